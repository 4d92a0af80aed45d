"""One case for each rule that qualifies another. Each test fails if its rule is taken out."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from evidencesens.audit import audit
from tests.audit.made import chains_of, ensemble_of, made, normal, only, paths, spoils
from tests.audit.test_columns import N, modes, product, student


def is_accepted(shape):
    return spoils(made(*shape(np.random.default_rng(0)))) == []


@pytest.mark.parametrize("fraction", [0.15, 0.3, 0.5])
def test_a_transient_that_starts_in_the_usual_range_gets_the_least_further_burn_in(fraction):
    walks = paths(4, 1000, 1, start=0.7)
    walks[:, 1 : int(1000 * fraction)] += 6
    result = audit(chains_of(walks))
    assert (result.findings, result.burn_in_rows) == ((), 4000 * fraction)


def test_a_further_burn_in_is_not_taken_if_a_warning_remains():
    assert audit(chains_of(paths(4, 170, 1, start=0.7))).burn_in_rows == 0


def test_the_search_for_burn_in_is_repeated_on_what_is_left():
    walks = paths(1, 3000, 2, start=0)
    walks[:, :100, 0] += 30
    walks[:, 50:300, 1] += 30
    assert 300 <= audit(replace(chains_of(walks), log_likelihood=None)).burn_in_rows < 400


def test_a_covariance_from_too_few_rows_is_not_used():
    x, log_l = student(100, 10)(np.random.default_rng(0))
    assert spoils(made(x[:200], log_l[:200])) == []


def test_a_steep_but_loose_fit_is_noise_and_not_a_doubling():
    x = normal(N, 8)
    assert "noisy" in only(made(x, -(x**2).sum(axis=1) + 5 * normal(N, 1, seed=1)[:, 0])).text


def test_frequent_falls_of_ln_p_are_not_taken_for_restarts():
    x = normal(2000, 1)
    log_l = -0.5 * x[:, 0] ** 2 - 100 * (np.arange(2000) % 50 == 25)
    assert not any("split" in note for note in audit(made(x, log_l, kind="mcmc")).notes)


def test_a_thinned_chain_of_many_parameters_is_not_split_at_its_ordinary_falls():
    x, log_l = student(20, 10)(np.random.default_rng(0))
    log_l = np.maximum(log_l, np.median(log_l) - 12)
    log_l[700] = log_l[699] - 35
    assert not any("split" in note for note in audit(made(x, log_l, kind="mcmc")).notes)


def test_one_of_two_chains_is_never_dropped_as_stuck():
    walks = paths(2, 1000, 2)
    walks[1] += 40
    assert spoils(chains_of(walks)) == ["everything"]


def test_the_limit_on_r_hat_rises_with_the_number_of_chains():
    result = audit(ensemble_of(paths(32, 47, 10, tau=5)))
    assert result.r_hat > 1.1
    assert [finding.spoils for finding in result.findings] == ["nothing"]


@pytest.mark.parametrize(("n_chains", "scatter"), [(4, 0.65), (200, 1.1)], ids=["few", "very many"])
def test_the_limit_on_r_hat_stays_tight(n_chains, scatter):
    offsets = scatter * stats.norm.ppf((np.arange(n_chains) + 0.5) / n_chains)
    finding = only(chains_of(paths(n_chains, 500, 1, tau=2) + offsets[:, None, None]), 0)
    assert finding.spoils == "everything"
    assert "disagree" in finding.text


def test_a_walker_that_never_moves_is_not_stuck_if_the_others_seldom_do():
    walks = np.repeat(paths(60, 12, 2, tau=1), 3, axis=1)
    walks[17] = 0.5
    assert "everything" not in spoils(ensemble_of(walks), 0)


def test_a_short_chain_may_stay_in_one_place():
    assert spoils(chains_of([*paths(7, 1000, 2), np.full((10, 2), 0.5)]), 0) == []


def test_a_prior_column_may_be_renormalised_after_a_cut():
    x = normal(2 * N, 2)
    x = x[x[:, 0] < x[:, 1]]
    prior, log_prior = "a ~ uniform(-10, 10); b ~ uniform(-10, 10); a < b", np.full(len(x), -np.log(200))
    assert spoils(made(x, prior=prior, log_prior=log_prior, log_prior_normalised=True)) == []
    assert spoils(made(x, prior=prior, log_prior=log_prior + 1, log_prior_normalised=True)) == ["constant"]


def test_few_values_of_ln_l_mean_rounding_only_if_it_is_large():
    upper = np.random.default_rng(0).random(N) > 1 / (1 + np.e)
    x = (upper + np.random.default_rng(1).random(N))[:, None]
    assert spoils(made(x, 1.0 * upper)) == []
    assert "rounded" in only(made(x, upper - 3e5)).text


def test_a_posterior_that_is_densest_at_its_edges_has_no_wrong_sign():
    assert is_accepted(product(stats.beta(0.3, 0.3)))


def test_a_nearly_flat_posterior_has_no_wrong_sign():
    rng = np.random.default_rng(0)
    x = rng.dirichlet(np.ones(6), 2 * N)
    log_l = 0.5 * ((x**2).sum(axis=1) - 1)
    kept = np.log(rng.random(2 * N)) < log_l
    assert spoils(made(x[kept, :5], log_l[kept])) == []


def test_a_narrow_outer_mode_is_not_a_wrong_sign():
    rng = np.random.default_rng(0)
    outer = rng.random(N) < 0.4
    radius = np.where(outer, 3 + rng.random(N), rng.random(N))
    radius[outer] = 3 + 0.01 * np.sqrt(rng.random(outer.sum()))
    log_l = np.where(outer, np.log(0.4 * 2e4 * np.abs(radius - 3)), np.log(0.6))
    far = rng.random(N) < 0.004
    radius[far], log_l[far] = 12 + rng.random(far.sum()), np.log(0.004)
    assert spoils(made((radius * rng.choice([-1, 1], N))[:, None], log_l)) == []


def test_a_wrong_sign_shows_on_a_skewed_posterior():
    x, log_l = product(*[stats.gamma(5)] * 3)(np.random.default_rng(0))
    assert "sign is wrong" in only(made(x, -log_l)).text


def test_a_weak_likelihood_under_a_strong_prior_is_not_misread():
    x = normal(N, 2)
    prior = "a ~ normal(0, 1.02); b ~ normal(0, 1.02)"
    assert spoils(made(x, -0.5 * (1 - 1.02**-2) * (x**2).sum(axis=1), prior)) == []


def test_a_narrow_mode_beside_a_wide_one_is_not_a_doubled_ln_l():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((N, 10)) * np.where(rng.random(N) < 0.5, 0.1, 1)[:, None]
    squares = (x**2).sum(axis=1)
    assert spoils(made(x, np.logaddexp(-squares / 2, 10 * np.log(10) - 50 * squares))) == []


def ball(rng):
    """The central twentieth of a Gaussian. Its marginals are bell-shaped, but it has no tails."""
    x = rng.standard_normal((20 * N, 12))
    squares = (x**2).sum(axis=1)
    inside = squares < np.quantile(squares, 0.05)
    return x[inside], -0.5 * squares[inside]


@pytest.mark.parametrize(
    "shape",
    [
        ball,
        product(*[stats.gamma(0.3)] * 2, *[stats.norm()] * 6),
        modes(2, 0.2, 0.01),
    ],
    ids=["light tails", "heavy tails", "marginals"],
)
def test_only_gaussian_rows_are_held_to_a_gaussian_s_slope_and_variance(shape):
    assert is_accepted(shape)


def test_a_ln_l_that_ignores_the_rows_is_refused():
    assert spoils(made(normal(N, 3), 0.1 * normal(N, 1, seed=1)[:, 0])) == ["everything"]


def test_noise_in_ln_l_does_not_count_as_a_halving():
    x = normal(N, 3)
    log_l = -0.25 * (x**2).sum(axis=1) + 1.6 * normal(N, 1, seed=1)[:, 0]
    assert "noisy" in only(made(x, log_l)).text


def test_half_the_columns_missing_show_on_gaussian_rows():
    x = normal(N, 4)
    assert "some are missing" in only(made(x[:, :2], -0.5 * (x**2).sum(axis=1))).text


def test_a_ln_l_that_the_columns_predict_is_not_blamed_on_missing_ones():
    x = normal(N, 10)
    assert not any("missing" in f.text for f in audit(made(x, -0.68 * (x**2).sum(axis=1))).findings)


def test_a_few_rows_of_low_ln_l_are_not_missing_columns():
    x = normal(2000, 2)
    log_l = -0.5 * (x**2).sum(axis=1)
    log_l[:3] -= 40
    assert spoils(made(x, log_l)) == []


def test_neighbours_are_also_sought_among_the_ranks():
    assert is_accepted(product(*[stats.gamma(0.3)] * 10))


def test_neighbours_must_leave_half_the_variance_of_ln_p():
    assert is_accepted(student(30, 3))


def test_distant_neighbours_in_many_dimensions_are_not_missing_columns():
    assert is_accepted(product(*[stats.laplace()] * 100))


def test_modes_visited_out_of_proportion_are_not_a_halved_ln_l():
    """Each mode is sampled exactly, but the narrow one has half of the rows and a tenth of the mass."""
    x, log_l = modes(2, 0.5, 0.1)(np.random.default_rng(0))
    is_narrow = x[:, 0] > 6
    log_l += np.where(is_narrow, np.log(0.1), np.log(0.9))
    assert not any("halved" in f.text for f in audit(made(x, log_l)).findings)


def test_the_density_of_neighbours_is_taken_at_a_fixed_prior():
    x = normal(N, 2)
    prior = "a ~ normal(0, 1.5); b ~ normal(0, 1.5)"
    assert spoils(made(x, -0.5 * (1 - 1.5**-2) * (x**2).sum(axis=1), prior)) == []


def test_a_repair_is_noted_once_and_only_in_the_source():
    x = np.column_stack([normal(N, 1), np.zeros(N)])
    again = audit(audit(made(x, prior="a ~ uniform(-9, 9)")).samples)
    assert again.samples.source.notes == ("took b as fixed: the same on every row",)
    assert again.notes == ()
