import numpy as np
import pytest

from benchmarks import samplers
from benchmarks.problems import make
from evidencesens.arrays import normalised_weights


def pull(draws, exact):
    """The largest gap from the exact draws' mean, in any parameter or in ln L, over its error."""
    rows = draws.rows()
    ours = np.c_[rows.x, draws.log_likelihood].T
    truth = np.c_[exact, draws.problem.log_likelihood(exact)].mean(axis=0)
    means = [rows.batches.mean(normalised_weights(rows.log_weights), column) for column in ours]
    return max(abs(mean.value - true) / mean.error for mean, true in zip(means, truth, strict=True))


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        ("modes_5", "metropolis"),
        ("wrapped_angle", "metropolis"),
        ("cut_40_in_2d", "metropolis"),
        ("radiata_pine", "emcee"),
        ("rosenbrock", "exact"),
    ],
)
def test_rows_follow_the_posterior(name, sampler):
    problem = make(name)
    draws = samplers.draw(problem, sampler, cache=False)
    exact = problem.exact(np.random.default_rng(9), 200_000)
    assert pull(draws, exact) < 4.5
    assert pull(draws, exact[exact[:, 0] > np.quantile(exact[:, 0], 0.25)]) > 4.5
    assert len(np.unique(draws.x, axis=0)) == len(draws.x) == pytest.approx(problem.size, rel=0.25)


def test_equal_chains_write_out_every_repeat():
    draws = samplers.draw(make("gaussian_10"), size=1000)
    x, log_p = draws.equal_chains()
    assert log_p.size == round(np.exp(draws.log_w).sum())
    assert np.array_equal(x[draws.chain, draws.step], draws.x)
    assert log_p[3] == pytest.approx(draws.problem.log_posterior(x[3]))


def test_dynesty_run_is_right_and_comes_back_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(samplers, "CACHE", tmp_path)
    monkeypatch.setattr(samplers, "LIVE_POINTS", 100)
    problem = make("gaussian_1")
    first = samplers.draw(problem, "dynesty")
    assert abs(first.sampler_log_z - problem.log_z) < 4 * first.sampler_log_z_err < 0.8
    assert first.equal_chains()[1].mean() == pytest.approx(first.rows().log_posterior.max() - 0.5, abs=0.2)
    monkeypatch.delitem(samplers.SAMPLERS, "dynesty")
    again = samplers.draw(problem, "dynesty")
    assert (again.kind, again.sampler_log_z) == ("nested", first.sampler_log_z)
    assert np.array_equal(again.rows().log_weights, first.log_w)
