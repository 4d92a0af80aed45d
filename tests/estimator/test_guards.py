"""Each guard on a case that needs it: right with the guard, and wrong with it switched off."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration
from benchmarks.problems import make
from benchmarks.samplers import draw
from evidencesens import limits
from evidencesens.estimator import fine_structure, fit, guards, half_spaces, ripples, search, targets
from evidencesens.stats import batches
from tests.estimator.made import (
    confidently_wrong,
    excluding,
    honest,
    log_normal,
    normal,
    rms_pull,
    rows_of,
    two_modes,
)


@pytest.fixture
def without(monkeypatch):
    """Make a function of a module return a constant."""
    return lambda module, name, value: monkeypatch.setattr(module, name, lambda *_: value)


def oblique(d, n, share, seed=0):
    x = normal(seed, n, d)
    return rows_of(x[x.sum(axis=1) < stats.norm.isf(share) * np.sqrt(d)]), np.log1p(-share)


def test_an_oblique_cut_in_many_dimensions_is_cut_away(without):
    rows, truth = oblique(27, 8000, 0.06)
    result = fit(rows)
    assert honest(result, truth, 0.01)
    np.testing.assert_allclose(result.cuts[0].coefficients, 1, atol=0.25)
    without(half_spaces, "_latent_candidates", [])
    without(half_spaces, "_simple_candidates", [])
    assert not honest(fit(rows), truth, 0.01)


def test_a_plainly_written_cut_is_reported_as_written():
    rows, truth = excluding(lambda x: x[:, 0] - x[:, 1] > 2, 5)
    result = fit(replace(rows, x=rows.x + 10))
    (cut,) = result.cuts
    assert honest(result, truth, 0.005)
    np.testing.assert_allclose(cut.coefficients, [1, -1, 0, 0, 0], atol=1e-9)
    assert cut.bound == pytest.approx(2, abs=0.02)
    assert cut.fraction == pytest.approx(1 - np.exp(truth), abs=0.005)


@pytest.mark.parametrize(("d", "n"), [(1, 200), (2, 300), (10, 500), (27, 1500)])
def test_gaps_left_by_chance_are_not_cuts(d, n):
    for seed in range(5):
        result = fit(rows_of(normal(seed, n, d)))
        assert not result.cuts and not result.log_z.reasons
        assert abs(result.log_z.value) < 1e-4


def test_the_widest_gap_in_a_long_chain_is_not_cut():
    for seed in range(4):
        problem = make("gaussian_30", 500 + seed)
        assert abs(fit(draw(problem, seed=seed, size=30_000).rows()).log_z.value - problem.log_z) < 1e-4


def test_a_gap_large_enough_to_hide_a_cut_is_counted_in_the_error(monkeypatch):
    problem = make("cut_10_in_27d", 500)
    rows = draw(problem, seed=500, size=2500).rows()
    assert honest(fit(rows), problem.log_z)
    monkeypatch.setattr(half_spaces, "HARMLESS_GAP", 1.0)
    assert confidently_wrong(fit(rows), problem.log_z)


def test_a_cut_found_under_the_first_prior_is_kept_under_the_next():
    rows, _ = excluding(lambda x: x[:, 0] > 1.5, 2, n=20_000)
    log_ratio = stats.norm.logpdf(rows.x[:, 1], 2.8, 0.1)
    moved = replace(rows, log_posterior=rows.log_posterior + log_ratio, log_weights=log_ratio).take(
        log_ratio > -5
    )
    truth = stats.norm.logcdf(1.5) + stats.norm.logpdf(2.8, 0, np.hypot(1, 0.1))
    assert honest(fit(moved, start=fit(rows)), truth, 0.01)
    assert not honest(fit(moved), truth, 0.01)


def test_the_end_of_a_reweighted_tail_is_not_a_cut():
    x = normal(0, 20_000, 2)
    for shift in (2.0, 2.2):
        result = fit(rows_of(x, log_normal(x - [shift, 0]), log_w=shift * x[:, 0]))
        assert not result.cuts and abs(result.log_z.value) < 1e-3


def test_slivers_beside_a_curved_edge_are_counted_in_the_error(monkeypatch):
    cases = [excluding(lambda x: x[:, 0] > 1.6 - 0.4 * x[:, 1] ** 2, 10, seed=seed) for seed in range(8)]
    monkeypatch.setattr(fine_structure, "patch_leak", lambda *_: 0.0)
    assert rms_pull((fit(rows), truth) for rows, truth in cases) < 1.5
    monkeypatch.setattr(half_spaces, "CURVED_EDGE_ERROR", 0.0)
    assert rms_pull((fit(rows), truth) for rows, truth in cases) > 1.5


def test_a_plane_backs_off_from_an_edge_that_curves_gently(monkeypatch):
    cases = [excluding(lambda x: x[:, 0] > 1.2 - 0.05 * x[:, 1] ** 2, 3, 12_000, seed) for seed in range(4)]
    monkeypatch.setattr(half_spaces, "MAX_CUTS", 1)
    assert rms_pull((fit(rows), truth) for rows, truth in cases) < 2
    monkeypatch.setattr(half_spaces, "_backed_off", lambda plane, *_: plane)
    assert rms_pull((fit(rows), truth) for rows, truth in cases) > 4


def test_latent_radii_see_a_missing_outer_shell(without):
    x = normal(0, 6000, 10)
    rows, truth = rows_of(x[(x * x).sum(axis=1) < stats.chi2.ppf(0.9, 10)]), np.log(0.9)
    result = fit(rows)
    assert honest(result, truth) and "counted in the error" in result.log_z.reason
    without(guards, "latent_leak", 0.0)
    assert confidently_wrong(fit(rows), truth)


def test_cells_see_a_hole_in_two_of_many_parameters(without):
    cases = [excluding(lambda x: np.hypot(x[:, 0] - 0.5, x[:, 1]) < 0.5, 10, seed=seed) for seed in range(4)]
    without(fine_structure, "patch_leak", 0.0)
    without(ripples, "leak", 0.0)
    assert all(honest(fit(rows), truth) for rows, truth in cases)
    without(guards, "cell_leak", 0.0)
    assert any(confidently_wrong(fit(rows), truth) for rows, truth in cases)


def test_neighbours_see_holes_that_leave_the_moments_alone(without):
    rows, truth = excluding(lambda x: (np.abs(x[:, :2] % 1.2 - 0.6) < 0.2).all(axis=1), 2)
    without(guards, "cell_leak", 0.0)
    without(fine_structure, "patch_leak", 0.0)
    without(ripples, "leak", 0.0)
    assert honest(fit(rows), truth)
    without(guards, "neighbour_leak", 0.0)
    assert confidently_wrong(fit(rows), truth)


def test_separate_modes_get_a_flow_each(without):
    result = fit(two_modes(0.2))
    assert honest(result, within=1e-3) and "2 were fitted" in result.log_z.reason
    without(targets.TargetBuilder, "mixture", None)
    result = fit(two_modes(0.2))
    assert not honest(result, within=0.01) and not confidently_wrong(result)


def test_modes_visited_out_of_proportion_are_still_answered(monkeypatch):
    assert honest(fit(two_modes(0.5)), within=1e-3)
    monkeypatch.setattr(guards, "rebalance_modes", lambda rows, weights, *_: (weights, 0.0))
    assert fit(two_modes(0.5)).log_z.estimate is None


def test_chains_that_share_no_mode_are_refused():
    rows = two_modes(0.5)
    chain = (rows.x[:, 0] > 6).astype(int)
    result = fit(replace(rows, batches=replace(batches.independent(len(chain)), fold=chain)))
    assert result.log_z.estimate is None and "longer" in result.log_z.reason


def test_turning_the_axes_follows_an_oblique_bend(without):
    z = normal(0, 6000, 12)
    x = (z + 0.15 * np.eye(12)[1] * z[:, :1] ** 2) @ stats.ortho_group.rvs(12, random_state=0)
    turned = fit(rows_of(x, log_normal(z)))
    assert honest(turned, within=1e-3)
    without(targets.TargetBuilder, "rotated", None)
    assert fit(rows_of(x, log_normal(z))).scatter > 3 * turned.scatter


def test_extrapolation_beyond_the_last_row_is_counted_in_the_error(without):
    problems = {seed: make("bkp", seed) for seed in range(10, 20)}
    cases = [(calibration.retraining(problem, seed)[1], problem.log_z) for seed, problem in problems.items()]
    assert rms_pull((fit(rows), truth) for rows, truth in cases) < 1.5
    without(guards, "extrapolated_mass", 0.0)
    assert rms_pull((fit(rows), truth) for rows, truth in cases) > 2


def test_mass_that_only_one_folds_target_claims_is_disputed():
    rows = rows_of(normal(0, 1000, 1))
    scored = guards.HeldOutRows(rows, rows.log_posterior[None], rows.x.T[None])
    second, parts = np.arange(1000) >= 500, np.zeros((2, 1, 1000))
    assert guards.disputed_mass(scored, parts, second, scatter=0.1) == 0
    parts[1, 0, :40] = -10
    assert guards.disputed_mass(scored, parts, second, scatter=0.1) == pytest.approx(0.04)
    assert guards.disputed_mass(scored, parts, second, scatter=2) == 0
    # The same disagreement is harmless if the rows show that the lower target is the one at fault.
    short = replace(scored, log_components=rows.log_posterior + parts[1])
    assert guards.disputed_mass(short, parts, second, scatter=0.1) == pytest.approx(0)


def test_a_lower_value_from_another_target_widens_the_error(monkeypatch):
    rows, original = rows_of(normal(0, 2000, 2)), search.choose

    def with_a_leaking_best(assessed, effective_rows):
        (found,) = assessed
        both = [replace(found, log_z=found.log_z + 0.1), replace(found, log_z=found.log_z.widened(0.01))]
        return original(both, effective_rows)

    monkeypatch.setattr(search, "choose", with_a_leaking_best)
    assert honest(fit(rows))
    monkeypatch.setattr(search, "excess_over_others", lambda *_: 0.0)
    assert confidently_wrong(fit(rows))


def test_heavy_terms_reveal_one_missing_column(without):
    x = normal(0, 4000, 6)
    rows = rows_of(x[:, 1:], log_normal(x))
    result = fit(rows)
    assert result.log_z.estimate is None and "every sampled parameter" in result.log_z.reason
    assert result.scatter == pytest.approx(np.sqrt(0.5), abs=0.12)
    without(guards, "tail_index", 0.0)
    assert confidently_wrong(fit(rows))


def test_two_columns_of_eighteen_are_refused():
    x = normal(0, 4000, 18)
    result = fit(rows_of(x[:, :2], log_normal(x)))
    assert result.log_z.estimate is None and "every sampled parameter" in result.log_z.reason
    assert result.slope == pytest.approx(2 / 18, abs=0.05)


@pytest.mark.parametrize("d", [1, 10])
@pytest.mark.parametrize(("factor", "word"), [(2, "factor of 2"), (0.5, "factor of 2"), (-1, "sign")])
def test_a_misread_posterior_column_is_refused(d, factor, word):
    x = normal(0, 4000, d)
    result = fit(rows_of(x, factor * log_normal(x)))
    assert result.log_z.estimate is None and word in result.log_z.reason
    assert result.slope == pytest.approx(1 / factor, rel=0.15)


def test_only_the_slope_sees_halved_values_that_planes_would_trim_to_fit(without):
    x = normal(1, 6000, 1)
    without(guards, "density_slope", 1.0)
    assert fit(rows_of(x, 0.5 * log_normal(x))).log_z.known


def test_a_constant_posterior_column_is_refused():
    x = normal(0, 3000, 2)
    assert fit(rows_of(x, np.zeros(len(x)))).log_z.estimate is None


@pytest.mark.parametrize(
    "derive",
    [lambda a, b: a + b, lambda a, b: np.round(a + b, 4), lambda a, b: (a + 10) * (b + 20)],
    ids=["sum", "rounded sum", "product"],
)
def test_a_derived_column_is_named(derive):
    x = normal(0, 3000, 4)
    result = fit(
        replace(rows_of(np.column_stack([x, derive(x[:, 0], x[:, 2])]), log_normal(x)), names=tuple("abcde"))
    )
    assert result.log_z.reason.startswith("a, c, e are tied")


def test_a_real_ridge_as_thin_as_a_derived_column_is_answered():
    z = normal(0, 3000, 3)
    x = np.column_stack([z[:, :2], z[:, 0] + z[:, 1] + 1e-4 * z[:, 2]])
    assert honest(fit(rows_of(x, log_normal(z) - np.log(1e-4))), within=1e-3)


@pytest.mark.parametrize(
    ("x", "word"),
    [
        (normal(0, 20, 2), "only 20 independent"),
        (np.column_stack([normal(0, 500, 1), np.full(500, 0.06)]), "column 1 never varies"),
        (normal(0, 500, limits.MAX_FLOW_PARAMETERS + 1), "at most 500"),
    ],
)
def test_rows_that_cannot_serve_are_refused_with_the_cause(x, word):
    assert word in fit(rows_of(x)).log_z.reason
