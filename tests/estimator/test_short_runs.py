"""Few rows in many dimensions, folds that learn nothing from the rows that they score, and fine structure."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from benchmarks.problems import make
from evidencesens import limits
from evidencesens.estimator import (
    Fit,
    alignment,
    conditional,
    fine_structure,
    fit,
    ripples,
    screening,
    search,
    targets,
    training,
)
from evidencesens.estimator.autoregressive import FlowMixture
from evidencesens.estimator.running import Hardware
from evidencesens.estimator.stretching import Stretch
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.whitening import Whitening
from evidencesens.reasons import Code
from tests.estimator.made import confidently_wrong, honest, log_normal, normal, rows_of

CPU = torch.device("cpu")


def exact_rows(name, size=None):
    problem = make(name, 500)
    x = problem.exact(np.random.default_rng(0), size or problem.size)
    return rows_of(x, problem.log_posterior(x), problem.lower, problem.upper), problem.log_z


@pytest.fixture
def only_gaussians(monkeypatch):
    """One flow that gets no terms beyond a Gaussian's."""
    monkeypatch.setattr(targets.TargetBuilder, "in_turn", lambda self, **_: [self.single()])
    monkeypatch.setattr(training, "CURVED_START_SCATTER", np.inf)
    monkeypatch.setattr(training, "MAX_ROUNDS", 1)


def test_a_short_lensing_run_is_answered_and_its_flow_is_stored():
    points, truth = exact_rows("short_lensing_24")
    result = fit(points)
    assert honest(result, truth, 0.04)
    mixture = search.stored_target(Fit.from_arrays(result.to_arrays()), 0)
    assert np.median(mixture.evaluate(points.x)[0] - points.log_posterior) == pytest.approx(-truth, abs=0.2)


def test_a_short_run_on_an_oblique_banana_is_answered():
    points, truth = exact_rows("short_banana_20")
    assert honest(fit(points), truth, 0.1)


def test_a_gaussian_over_a_thin_ridge_is_seen_to_leak(only_gaussians, monkeypatch):
    points, truth = exact_rows("short_lensing_24")
    monkeypatch.setattr(search.limits, "MAX_HARMONIC_TAIL_INDEX", np.inf)
    assert fit(points).log_z.has(Code.LEAKING_FLOW)
    monkeypatch.setattr(fine_structure, "ridge_leak", lambda *_: 0.0)
    monkeypatch.setattr(search.limits, "MAX_FLOW_LOG_Z_ERROR", np.inf)
    assert fit(points).log_z.value > truth + 0.5


def test_a_ridge_that_nothing_finds_is_refused_for_its_tail(only_gaussians, monkeypatch):
    cases = []
    for seed in range(6):
        z = normal(seed, 1000, 15)
        x = z + 2 * np.eye(15)[1] * (z[:, :1] ** 3 - 3 * z[:, :1])
        cases.append(rows_of(x @ stats.ortho_group.rvs(15, random_state=seed), log_normal(z)))
    assert not any(confidently_wrong(fit(points)) for points in cases)
    monkeypatch.setattr(limits, "HARMONIC_TAIL_SIGMAS", 0.0)
    results = (fit(points) for points in cases)
    assert any(each.log_z.known and not honest(each) for each in results)


def test_a_gaussian_with_more_terms_than_a_fold_has_rows_is_unbiased():
    assert honest(fit(rows_of(normal(0, 900, 30))), within=0.04)


def test_no_part_of_a_layout_depends_on_the_fold_that_it_scores(monkeypatch):
    monkeypatch.setattr(targets, "train", lambda _, layouts, __: layouts)

    def layouts(scored_seed):
        sets = []
        for seed in (scored_seed, 0):
            z = normal(seed, 600, 3)
            points = rows_of(np.c_[np.exp(0.4 * z[:, 0]), z[:, 1] + 2 * z[:, 2] ** 2, z[:, 2]], log_normal(z))
            sets.append(TrainingSet.of(points, np.ones(600), 600, np.random.default_rng(0)))
        builder = targets.TargetBuilder(points, lambda _: sets, Hardware(CPU))
        kinds = builder.single(), builder.rotated(), builder.stretched(), builder.along_ridges()
        return [[each.whitenings[0].matrix for each in pair] for pair in (*kinds, builder.mixture(0))]

    for one, other in zip(layouts(1), layouts(2), strict=True):
        np.testing.assert_array_equal(one[1], other[1])
        assert not np.allclose(one[0], other[0])


def test_an_exact_fit_does_not_score_the_fold_that_made_it():
    points = rows_of(normal(0, 1000, 3))
    result = fit(points)
    for fold in (0, 1):
        mean = search.stored_target(result, fold).flows[0].whitening.mean
        np.testing.assert_allclose(mean, points.x[points.batches.fold != fold].mean(axis=0), atol=1e-12)


def test_targets_with_other_axes_and_orders_share_a_latent_space():
    clouds = [normal(0, 500, 3) @ np.tril(np.ones((3, 3))), normal(1, 500, 3) + 20]
    weights = np.full(500, 1 / 500)

    def mixture(groups, order):
        flows = [
            training.gaussian_from_positions(Whitening.of(x, weights, np.array(order)), x, weights, CPU)
            for x in groups
        ]
        return FlowMixture(tuple(flows), torch.zeros(len(flows)))

    first, second = alignment.aligned([mixture(clouds[1:], [2, 0, 1]), mixture(clouds, [0, 1, 2])])
    np.testing.assert_allclose(first.evaluate(clouds[1])[1][1], second.evaluate(clouds[1])[1][1], atol=1e-4)
    x, latent, component = first.sample(50, np.random.default_rng(0))
    assert (component == 1).all()
    np.testing.assert_allclose(second.evaluate(x)[1][1], latent, atol=1e-4)


@pytest.mark.parametrize("rate", [-0.7, 0.0, 0.4])
def test_a_stretch_is_invertible_and_keeps_a_density_normalised(rate):
    stretch, x = Stretch(np.ones(1), np.array([rate])), np.linspace(-200, 200, 400_001)[:, None]
    np.testing.assert_allclose(stretch.inverse(stretch(x)), x, atol=1e-8)
    density = np.exp(log_normal(stretch(x)) + stretch.log_slopes(x)[:, 0])
    assert integrate.trapezoid(density, x[:, 0]) == pytest.approx(1, abs=1e-4)


def test_a_conditional_on_stretched_columns_is_a_density_in_the_columns(monkeypatch):
    monkeypatch.setattr(targets.TargetBuilder, "in_turn", lambda self, **_: [self.stretched()])
    z = normal(0, 3000, 3)
    logs = 0.4 * np.cumsum(z, axis=1) / np.sqrt([1, 2, 3])
    log_widths = logs + np.log(0.4 / np.sqrt([1, 2, 3]))
    log_q = conditional(rows_of(np.exp(logs), log_normal(z) - log_widths.sum(axis=1)), [0])
    assert np.median(np.abs(log_q - log_normal(z[:, 1:]) + log_widths[:, 1:].sum(axis=1))) < 0.03


@pytest.mark.parametrize("d", [3, 7])
def test_scattered_patches_of_failed_likelihood_are_counted_in_the_error(d, monkeypatch):
    points, truth = exact_rows("patches_3")
    others = normal(1, len(points.x), d - 3)
    points = rows_of(np.c_[others, points.x], points.log_posterior + log_normal(others))
    monkeypatch.setattr(ripples, "leak", lambda *_: 0.0)
    assert honest(fit(points), truth)
    monkeypatch.setattr(fine_structure, "patch_leak", lambda *_: 0.0)
    assert confidently_wrong(fit(points), truth)


def test_rounded_columns_are_not_taken_for_patches():
    x = normal(0, 20_000, 3)
    assert honest(fit(rows_of(x.round(2), log_normal(x))), within=1e-3)


def test_a_derived_column_that_is_curved_in_twelve_others_is_refused(only_gaussians, monkeypatch):
    z = normal(0, 3000, 12)
    points = rows_of(np.c_[z, z.sum(axis=1) + 0.5 * (z[:, 1:] * z[:, :-1]).sum(axis=1)], log_normal(z))
    assert fit(points).log_z.has(Code.LEAKING_FLOW)
    monkeypatch.setattr(fine_structure, "ridge_leak", lambda *_: 0.0)
    assert confidently_wrong(fit(points))


def test_a_wrong_sign_is_refused_where_the_values_are_too_flat_for_a_slope(monkeypatch):
    x = stats.truncnorm(-1, 1).rvs((800, 2), random_state=0)
    sound, truth = rows_of(x, log_normal(x), -1, 1), 2 * np.log(1 - 2 * stats.norm.sf(1))
    flipped = replace(sound, log_posterior=-sound.log_posterior)
    assert honest(fit(sound), truth, 0.01)
    assert fit(flipped).log_z.has(Code.MISREAD_LOG_LIKELIHOOD)
    monkeypatch.setattr(screening, "WRONG_SIGN_LOG_ODDS", np.inf)
    assert screening.refusal(flipped) is None
