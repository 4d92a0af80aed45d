import numpy as np
import pytest
from arviz_stats.base import array_stats

from evidencesens.stats import convergence
from evidencesens.stats.rounding import rounding_step
from evidencesens.stats.weighted import even_draws
from tests.audit.made import paths, rounded


def r_hat(values, chain):
    halves = convergence.halves(convergence.members(chain))
    return convergence.scale_reduction(convergence.bulk_and_tail(values[None]), halves).max()


@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (1, 1), (0, 4)])
def test_r_hat_of_weighted_rows_is_arviz_on_the_written_out_chains(shift, stretch):
    rng = np.random.default_rng(0)
    walks = np.exp(paths(4, 300, 1)[:, :, 0])
    walks[0] = walks[0] ** stretch + shift
    counts = rng.geometric(0.4, 300)
    weights = np.array([rng.permutation(counts) for _ in walks])
    written = np.array([np.repeat(walk, repeats) for walk, repeats in zip(walks, weights, strict=True)])
    draws = even_draws(weights.ravel() / 7, 10_000)
    ours = r_hat(walks.ravel()[draws], draws // 300)
    assert ours == pytest.approx(array_stats.rhat(written), abs=1e-3)
    assert (ours > 1.05) == ((shift, stretch) != (0, 1))


@pytest.mark.parametrize("tau", [1, 8, 60])
def test_effective_size_matches_the_closed_form_and_arviz(tau):
    walks = paths(4, 20_000, 3, tau)
    chains = convergence.members(np.arange(80_000) // 20_000)
    sizes = convergence.effective_sizes(walks.reshape(-1, 3), np.ones(80_000), chains)
    assert sizes == pytest.approx(80_000 / tau, rel=0.2)
    assert sizes[0] == pytest.approx(array_stats.ess(walks[:, :, 0], method="mean"), rel=0.15)


def test_chains_that_disagree_count_for_little_and_constants_do_no_harm():
    x = np.column_stack([paths(1, 3000, 1, 1)[0, :, 0] + 3 * (np.arange(3000) < 1000), np.full(3000, 0.1)])
    sizes = convergence.effective_sizes(x, np.ones(3000), [np.arange(1000), np.arange(1000, 3000)])
    assert sizes[0] < 5
    assert sizes[1] == pytest.approx(3000)


def test_even_draws_follow_the_weights():
    weights = np.random.default_rng(0).exponential(size=50) * (np.arange(50) % 5 > 0)
    counts = np.bincount(even_draws(weights, 200), minlength=50)
    assert np.abs(counts - counts.sum() * weights / weights.sum()).max() < 1
    assert not counts[::5].any()


def test_the_rounding_of_a_column_is_recognised():
    x, at = np.random.default_rng(0).uniform(0, 40, 1000), np.array([0.5, 20.0])
    assert rounding_step(rounded(x, 7), at) == pytest.approx([1e-7, 1e-5])
    assert rounding_step(np.round(x, 3), at) == pytest.approx([1e-3, 1e-3])
    assert rounding_step(x.astype(np.float32).astype(float), at).tolist() == [2**-24, 2**-19]
    assert rounding_step(x, at).max() < 1e-14
