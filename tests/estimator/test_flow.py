"""The flow is a normalised, invertible map, and its hand-written gradients are right."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from evidencesens.estimator import flow_terms, training
from evidencesens.estimator.autoregressive import FlowInputs, FlowMixture, FlowPass
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.weighted import thin
from tests.estimator.made import normal

CPU = torch.device("cpu")
LOWER, UPPER = np.array([0.0, -2.5, -np.inf, -np.inf]), np.array([np.inf, 3.0, np.inf, np.inf])


def wild_flow(seed, d, rotated=False):
    """A flow with bounds and every kind of term, at random values, and points inside its box."""
    rng = np.random.default_rng(seed)
    x = normal(seed, 300, d) @ (np.eye(d) + 0.3 * rng.random((d, d)))
    x = x[((x > LOWER[:d]) & (x < UPPER[:d])).all(axis=1)]
    order = np.r_[1, 0, 2:d]
    whitening = Whitening.in_box(x, np.ones(len(x)), order, LOWER[:d], UPPER[:d])
    if rotated:
        whitening = whitening.rotated(np.array([[0.6, 0.8], [-0.8, 0.6]]))
    flow = training.gaussian_from_positions(whitening, x, np.ones(len(x)), CPU)
    needs = flow_terms.coordinates_needed(flow_terms.all_features(d))
    for head in range(2 * d):
        nonlinear = d + np.flatnonzero(needs[d:] <= head % d)
        if len(nonlinear):
            flow = flow.extended(np.full(2, head), rng.choice(nonlinear, 2, replace=False))
    flow = flow.extended(
        2 * d + np.arange(d * flow_terms.WARP_TERMS), np.zeros(d * flow_terms.WARP_TERMS, int)
    )
    return replace(flow, theta=flow.theta.double() + torch.tensor(rng.normal(0, 0.03, len(flow.theta)))), x


@pytest.mark.parametrize("seed", range(3))
def test_density_integrates_to_one_over_the_box(seed):
    flow, _ = wild_flow(seed, 2)
    first, second = (np.arange(500) + 0.5) * 9 / 500, -2.5 + (np.arange(300) + 0.5) * 5.5 / 300
    grid = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
    density = torch.cat([done.log_density for done in flow.evaluate(grid)]).exp()
    assert float(density.mean()) * 9 * 5.5 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("rotated", [False, True])
def test_sampling_inverts_the_map_and_density_is_its_jacobian(rotated):
    flow, x = wild_flow(3, 4, rotated)
    (done,) = flow.evaluate(x)
    np.testing.assert_allclose(flow.sample(done.latent()), x, atol=1e-6)
    steps = 1e-6 * np.eye(4)
    jacobian = np.stack(
        [(next(flow.evaluate(x + h)).latent() - next(flow.evaluate(x - h)).latent()).T / 2e-6 for h in steps],
        -1,
    )
    expected = stats.norm.logpdf(done.latent()).sum(axis=0) + np.linalg.slogdet(jacobian)[1]
    np.testing.assert_allclose(done.log_density, expected, atol=1e-4)


def test_draws_stay_in_the_box():
    flow, _ = wild_flow(4, 3)
    x = FlowMixture((flow,), torch.zeros(1)).sample(20_000, np.random.default_rng(0))[0]
    assert ((x >= LOWER[:3]) & (x <= UPPER[:3])).all()
    assert x[:, 0].min() < 1e-3


def test_gradients_agree_with_finite_differences():
    flow, x = wild_flow(5, 3)
    points = FlowInputs.of(flow.whitening, x, torch.float64, CPU)
    design = flow.design(points)
    analytic = FlowPass(flow, flow.theta, points, design).by_head()[flow.head] * design[flow.design_row]
    for i, step in enumerate(1e-6 * torch.eye(len(flow.theta), dtype=torch.float64)):
        above, below = (FlowPass(flow, flow.theta + h, points, design).log_density for h in (step, -step))
        np.testing.assert_allclose(analytic[i], (above - below) / 2e-6, rtol=1e-5, atol=1e-6)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.floats(-0.7, 0.7), min_size=flow_terms.WARP_TERMS, max_size=flow_terms.WARP_TERMS))
def test_every_warp_rises_and_can_be_inverted(coefficients):
    shape, t = (
        torch.tensor(coefficients, dtype=torch.float64),
        torch.linspace(-9, 9, 201, dtype=torch.float64),
    )
    value = flow_terms.Warp(shape[None], t[None]).value[0]
    assert (value.diff() > 0).all()
    np.testing.assert_allclose(flow_terms.invert_warp(shape, value), t, atol=1e-6)


def test_thinning_keeps_weighted_sums_unbiased():
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 2, 300)
    totals = np.zeros(300)
    for _ in range(4000):
        kept, new = thin(weights, 60, rng)
        assert abs(len(kept) - 60) <= 1
        totals[kept] += new / 4000
    np.testing.assert_allclose(totals, weights, atol=0.04 * new.min())
