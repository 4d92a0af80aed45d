"""The empirical rules of the estimator, each on a case that goes wrong without it. `test_guards` has the guards."""

import math
import warnings
from dataclasses import make_dataclass

import numpy as np
import pytest
from scipy import stats

from benchmarks.problems import make
from benchmarks.samplers import draw
from evidencesens import limits
from evidencesens.estimator import (
    Fit,
    fine_structure,
    fit,
    guards,
    half_spaces,
    harmonic_mean,
    ripples,
    screening,
    search,
    targets,
)
from evidencesens.estimator.training import TargetPair
from evidencesens.reasons import Code
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from tests.estimator.made import confidently_wrong, excluding, honest, log_normal, normal, rms_pull, rows_of


def chains(name, size, seeds=range(500, 506)):
    problems = {seed: make(name, seed) for seed in seeds}
    return [(draw(problem, seed=seed, size=size).rows(), problem.log_z) for seed, problem in problems.items()]


def pull_of(cases):
    return rms_pull((fit(points), truth) for points, truth in cases)


def count_honest(cases):
    return sum(honest(fit(points), truth) for points, truth in cases)


# Screening.


def test_a_wrong_sign_is_refused_where_the_rows_nearly_fill_the_prior(monkeypatch):
    x = stats.truncnorm(-1 / 0.75, 1 / 0.75, 0, 0.75).rvs((200, 1), random_state=1)
    points, truth = rows_of(x, 0.5 * (x[:, 0] / 0.75) ** 2, -1, 1), np.log(0.75 * 2.5066 * 0.8176)
    assert fit(points).log_z.has(Code.MISREAD_LOG_LIKELIHOOD)
    monkeypatch.setattr(screening, "_wrong_sign", lambda *_: None)
    monkeypatch.setattr(ripples, "leak", lambda *_: 0.0)
    assert confidently_wrong(fit(points), truth)


def test_a_fixed_column_is_named_in_a_chain_too_short_for_the_audit(monkeypatch):
    x = normal(0, 50, 4)
    points = rows_of(np.c_[x, np.full(50, 0.06)], log_normal(x))
    assert fit(points).log_z.reason.startswith("column 4 never varies")
    monkeypatch.setattr(screening, "_fixed_column", lambda *_: None)
    assert not fit(points).log_z.has(Code.NOT_SAMPLED)


def test_a_sum_of_columns_is_named_in_a_chain_too_short_for_the_audit(monkeypatch):
    x = normal(0, 50, 4)
    points = rows_of(np.c_[x, x[:, 0] + x[:, 2]], log_normal(x))
    assert fit(points).log_z.reason.startswith("column 0, column 2, column 4 are tied")
    monkeypatch.setattr(screening, "_derived_column", lambda *_: None)
    assert not fit(points).log_z.has(Code.NOT_SAMPLED)


def test_a_curved_relation_among_many_columns_is_refused(monkeypatch):
    x = normal(0, 6000, 15)
    points = rows_of(np.c_[x, x.sum(axis=1) + 0.03 * (x * x).sum(axis=1)], log_normal(x))
    assert fit(points).log_z.has(Code.NOT_SAMPLED)
    monkeypatch.setattr(screening, "_is_unsupported_ridge", lambda *_: False)
    monkeypatch.setattr(fine_structure, "ridge_leak", lambda *_: 0.0)
    assert confidently_wrong(fit(points))


# Cuts.


@pytest.fixture(scope="module")
def small_cuts():
    """Short chains, in which a cut of 3% is only just large enough to be found."""
    return chains("cut_3_in_10d", 5000)


def test_a_chain_shows_smaller_cuts_than_its_effective_size_suggests(small_cuts, monkeypatch):
    found = count_honest(small_cuts)
    monkeypatch.setattr(half_spaces, "TAIL_TAU_POWER", 1.0)
    assert count_honest(small_cuts) <= found - 2


def test_the_target_stops_short_of_a_plane_whose_tilt_is_uncertain(small_cuts, monkeypatch):
    found = count_honest(small_cuts)
    monkeypatch.setattr(half_spaces, "MARGIN_OVERSHOOTS", 0)
    assert count_honest(small_cuts) < found


def test_a_simple_cut_is_not_tilted(monkeypatch):
    cases = [excluding(lambda x: x[:, 0] - x[:, 1] > 2, 12, 2000, seed) for seed in range(4)]
    errors = [fit(points).log_z.error for points, _ in cases]
    monkeypatch.setattr(half_spaces._PlaneFitter, "_is_better_untilted", lambda *_: False)
    assert np.mean([fit(points).log_z.error for points, _ in cases]) > 2 * np.mean(errors)


def test_what_chance_takes_from_a_cut_is_counted_in_the_error(monkeypatch):
    cases = chains("cut_10_in_2d", 600, range(500, 516))
    pull = pull_of(cases)
    assert pull < 1.5
    monkeypatch.setattr(half_spaces, "CHANCE_ERROR", 0.0)
    assert pull_of(cases) > 1.25 * pull


def test_heavy_rows_at_the_end_of_a_tail_do_not_make_a_cut(monkeypatch):
    cases = []
    for seed in range(6):
        x = normal(seed, 20_000, 2)
        cases.append(rows_of(x, log_normal(x - [2.2, 0]), log_w=2.2 * x[:, 0]))
    assert not any(fit(points).cuts for points in cases)
    monkeypatch.setattr(half_spaces._PlaneFitter, "_edge_row_weight", lambda *_: 0.0)
    assert any(fit(points).cuts for points in cases)


def test_a_plane_before_which_the_rows_fade_out_is_not_reported(monkeypatch):
    points, _ = excluding(lambda x: x[:, 0] > 1.6 - 0.4 * x[:, 1] ** 2, 10)
    reported = len(fit(points).cuts)
    monkeypatch.setattr(half_spaces, "SHARP_FILLING", 0.0)
    assert len(fit(points).cuts) > reported


def test_a_target_that_is_nearly_all_cut_away_gives_way_to_the_next(monkeypatch):
    points, truth = excluding(lambda x: x[:, 0] < 2, 2, 80_000)
    assert honest(fit(points), truth, 0.01)
    monkeypatch.setattr(limits, "MIN_UNCUT_TARGET", 0.0)
    assert not fit(points).log_z.known


def test_a_cut_that_leaves_draws_but_no_row_gives_a_refusal(monkeypatch):
    x = normal(0, 4000, 1)
    points = rows_of(x[x[:, 0] > 1])
    cut = half_spaces.EmptyHalfSpace(np.ones(1), 0.9)
    monkeypatch.setattr(half_spaces, "find", lambda *_: ([cut], 0.0))
    monkeypatch.setattr(targets.TargetBuilder, "mixture", lambda *_: None)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert fit(points).log_z.has(Code.POOR_FLOW)
    monkeypatch.setattr(limits, "MIN_FOLD_COVERAGE", -1.0)
    with warnings.catch_warnings(action="error", category=RuntimeWarning), pytest.raises(RuntimeWarning):
        fit(points)


# The harmonic mean and its error.


def test_the_latent_ball_trims_the_tail_of_an_inexact_target(monkeypatch):
    x = normal(0, 40_000, 10)
    x = x[(x * x).sum(axis=1) < stats.chi2.ppf(0.985, 10)]
    # Noise of this mean leaves the mean of 1 / L as it was.
    points = rows_of(x, log_normal(x) + 0.3 * normal(1, len(x), 1)[:, 0] + 0.3**2 / 2)
    assert abs(fit(points).log_z.value - np.log(0.985)) < 0.007
    monkeypatch.setattr(harmonic_mean, "LEFT_OUT_PER_VARIANCE", 0.0)
    assert abs(fit(points).log_z.value - np.log(0.985)) > 0.007


def sums_with_terms(log_terms, balls, repeats=400, n=300):
    """Harmonic means, whose truth is 0, for a standard normal target and terms of mean 1 from `log_terms(rng, n)`."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((1, 1000))
    draws = guards.TargetDraws(latent.T, latent, np.zeros(1000, int), np.ones(1000, bool))
    found = []
    for _ in range(repeats):
        x = rng.standard_normal((n, 1))
        rows = guards.HeldOutRows(
            rows_of(x, log_normal(x) - log_terms(rng, n)), log_normal(x)[None], x.T[None]
        )
        found.append(
            harmonic_mean._in_best_ball(rows, balls, np.ones(n, bool), draws, np.ones(1000, bool)).log_z
        )
    return np.array([each.value for each in found]), np.array([each.error for each in found])


def log_pareto(rng, n, index=0.65):
    return index * rng.standard_exponential(n) + np.log1p(-index)


def test_the_error_counts_rows_that_might_have_been_outside_the_ball(monkeypatch):
    def missed():
        values, errors = sums_with_terms(lambda _, n: np.zeros(n), [guards.LatentBall.leaving_out(1e-3, 1)])
        return np.mean(np.abs(values) > 3 * errors)

    assert missed() < 0.02
    monkeypatch.setattr(harmonic_mean, "_ball_variance", lambda *_: 0.0)
    assert missed() > 0.5


def test_the_error_counts_a_heavy_tail_beyond_the_largest_term(monkeypatch):
    def missed():
        values, errors = sums_with_terms(log_pareto, [guards.LatentBall.leaving_out(0.02, 1)])
        return np.mean(np.abs(values) > 3 * errors)

    with_the_rule = missed()
    monkeypatch.setattr(harmonic_mean, "_unseen_tail", lambda *_: 0.0)
    assert missed() > with_the_rule + 0.02


def test_a_smaller_ball_is_not_chosen_for_a_lucky_error(monkeypatch):
    balls = harmonic_mean._balls(0.5, 1)
    values = sums_with_terms(log_pareto, balls)[0]
    monkeypatch.setattr(harmonic_mean, "SMALLER_BALL_GAIN", 1.0)
    added_bias = sums_with_terms(log_pareto, balls)[0] - values
    assert values.mean() > 0 and added_bias.mean() > 3 * stats.sem(added_bias)


def test_a_smaller_ball_is_used_if_the_large_terms_are_in_the_tail(monkeypatch):
    x = normal(0, 6000, 10)
    points, truth = rows_of(x[(x * x).sum(axis=1) < stats.chi2.ppf(0.9, 10)]), np.log(0.9)
    error = abs(fit(points).log_z.value - truth)
    monkeypatch.setattr(harmonic_mean, "SMALLER_BALLS", ())
    assert abs(fit(points).log_z.value - truth) > 1.5 * error


def test_the_error_allows_for_an_edge_too_far_out_to_see(monkeypatch):
    x = normal(0, 2000, 2)
    points, truth = rows_of(x[x[:, 0] < 3.6]), stats.norm.logcdf(3.6)
    assert honest(fit(points), truth, 1e-3)
    monkeypatch.setattr(harmonic_mean, "MAX_UNSEEN_EDGE", 0.0)
    assert not honest(fit(points), truth)


def test_the_error_allows_for_the_part_of_a_leak_that_the_guards_miss(monkeypatch):
    cases = [excluding(lambda x: np.hypot(x[:, 0] - 0.5, x[:, 1]) < 0.5, 10, seed=seed) for seed in range(4)]
    pull = pull_of(cases)
    monkeypatch.setattr(harmonic_mean, "LEAK_FACTOR", 1.0)
    assert pull < 1 < pull_of(cases)


def test_a_leak_along_no_axis_is_seen_in_all_the_latent_means_together(monkeypatch):
    cases = []
    for seed in range(3):
        x = normal(seed, 10_000, 30)
        outside_slot = np.abs(x.sum(axis=1) / np.sqrt(30) - 0.8) > 0.2
        cases.append((rows_of(x[outside_slot]), np.log(stats.norm.sf(1.0) + stats.norm.cdf(0.6))))
    found = count_honest(cases)
    monkeypatch.setattr(guards, "_oblique_leak", lambda *_: 0.0)
    assert count_honest(cases) < found


# The search, and the choice among targets.


def assessment(log_z=0.0, error=0.01, scatter=0.1, leak=0.0, slope=1.0):
    target = TargetPair((None, None), scatter)
    return harmonic_mean.Assessment(target, Estimate(log_z, systematic=error), (), 0.0, leak, 0.1, slope)


def test_a_poor_target_cannot_overrule_the_refusal_of_a_close_one(monkeypatch):
    assessed = [assessment(scatter=0.01, slope=0.5), assessment(scatter=0.15)]
    assert search.fault(search.choose(assessed, 1000)).code == Code.MISREAD_LOG_LIKELIHOOD
    monkeypatch.setattr(search, "CHOSEN_SCATTER_MARGIN", math.inf)
    assert search.fault(search.choose(assessed, 1000)) is None


def test_a_leak_in_another_target_with_the_same_value_widens_the_error():
    assert search.choose([assessment(), assessment(error=0.15, leak=0.1)], 1000).log_z.error > 0.1
    # If the leaking target is higher by its leak, the two agree.
    assert search.choose([assessment(), assessment(0.1, 0.15, leak=0.1)], 1000).log_z.error == pytest.approx(
        0.01
    )


def test_a_large_leak_or_a_large_error_is_refused():
    assert search.fault(assessment(leak=0.2, error=0.3)) is None
    assert search.fault(assessment(leak=0.25, error=0.3)).code == Code.LEAKING_FLOW
    assert search.fault(assessment(error=0.6)).code == Code.POOR_FLOW


def test_flat_values_are_believed_only_with_no_leak():
    assert search.fault(assessment(slope=math.nan)) is None
    assert search.fault(assessment(slope=math.nan, leak=0.05)).code == Code.LEAKING_FLOW


def test_a_chain_that_is_stuck_in_a_thin_slab_is_refused(monkeypatch):
    x = normal(0, 20_000, 2)
    points = rows_of(x[(x[:, 0] > 1.1) & (x[:, 0] < 2)])
    assert fit(points).log_z.has(Code.LEAKING_FLOW)
    monkeypatch.setattr(limits, "MAX_CUT_AWAY", 1.0)
    assert confidently_wrong(fit(points))


@pytest.fixture
def trained(monkeypatch):
    """A list to which every target that is trained is added."""
    made, original = [], targets.train

    def recording(*arguments):
        made.append(original(*arguments))
        return made[-1]

    monkeypatch.setattr(targets, "train", recording)
    return made


def test_no_richer_target_is_tried_for_a_leak_in_an_exact_one(trained, monkeypatch):
    points, _ = excluding(lambda x: np.hypot(x[:, 0] - 0.5, x[:, 1]) < 0.5, 10)
    assert "counted in the error" in fit(points).log_z.reason
    assert len(trained) == 1
    monkeypatch.setattr(search, "NEARLY_EXACT_SCATTER", 0.0)
    fit(points)
    assert len(trained) > 2


def test_rotated_axes_are_tried_first_if_the_earlier_fit_needed_them(trained):
    z = normal(0, 6000, 12)
    x = (z + 0.15 * np.eye(12)[1] * z[:, :1] ** 2) @ stats.ortho_group.rvs(12, random_state=0)
    points = rows_of(x, log_normal(z))
    first = fit(points, start=Fit(Value()))
    assert len(trained) == 2
    assert fit(points, start=first).scatter == first.scatter
    assert len(trained) == 3


# Doubts that enter the error, and the choice among targets.


def test_an_exact_cut_is_placed_only_to_the_mass_of_one_row():
    x = normal(0, 4000, 2)
    x = x[x.sum(axis=1) < 1]
    ((_, _, error, *_),) = fit(rows_of(x, log_normal(x))).parameters["planes"]
    assert error > 0.9 / len(x)


def test_modes_visited_out_of_proportion_widen_the_error(monkeypatch):
    """Two equal modes that no flow fits exactly, with four times as many rows in one as in the other."""
    rng = np.random.default_rng(0)
    x = rng.logistic(size=(5000, 2))
    log_posterior = stats.logistic.logpdf(x).sum(axis=1) + np.log(0.5)
    x[:, 0] += np.where(rng.random(5000) < 0.8, -25, 25)
    found, rebalance = fit(rows_of(x, log_posterior)), guards.rebalance_modes
    assert honest(found, 0.0)
    monkeypatch.setattr(guards, "rebalance_modes", lambda *given: (rebalance(*given)[0], 0.0))
    assert fit(rows_of(x, log_posterior)).log_z.error < 0.8 * found.log_z.error


def test_a_looser_target_is_not_chosen_for_a_luckily_small_error(monkeypatch):
    target = make_dataclass("Target", ["log_z", "scatter", ("tail_index", float, 0.0), ("leak", float, 0.0)])
    close, lucky = (
        target(Estimate(0.0, systematic=0.0030), 0.10),
        target(Estimate(0.0, systematic=0.0028), 0.22),
    )
    monkeypatch.setattr(search, "fault", lambda _: None)
    assert search.choose([lucky, close], effective_rows=2000).scatter == 0.10
    monkeypatch.setattr(search, "SCATTER_WEIGHT", 0.0)
    assert search.choose([lucky, close], effective_rows=2000).scatter == 0.22
