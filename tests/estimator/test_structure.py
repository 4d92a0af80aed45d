"""Angles, exchanged labels, sparse and neural flows, and integers, each against a closed form or a quadrature."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats

import evidencesens as es
from benchmarks.problems import astronomy
from evidencesens import flows
from evidencesens.estimator import Fit, draws, fit, neural_training, running, search, targets, training
from evidencesens.estimator.folding import Folding
from evidencesens.estimator.neural import NeuralFlow
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.whitening import Whitening
from tests.estimator.made import honest, log_normal, normal, rows_of

TURN = 2 * np.pi


def stripes(n=3000, repeats=2):
    """A free angle, and one whose multiple follows it closely."""
    rng = np.random.default_rng(0)
    free = rng.uniform(0, TURN, n)
    tied = (rng.vonmises(1 - free, 30) + TURN * rng.integers(repeats, size=n)) / repeats % TURN
    log_p = 30 * np.cos(repeats * tied + free - 1) - np.log(TURN**2 * special.i0(30))
    return rows_of(np.c_[free, tied], log_p, 0, TURN)


def labelled(orders, n=3000):
    """Three unit Gaussians in two columns each, in these orders. Each order has an integral of 1."""
    z = normal(0, n, 6)
    x = z.reshape(n, 3, 2) + np.array([[10, 30], [40, 34], [80, 20]])
    x = np.take_along_axis(x, np.array(orders)[np.arange(n) % len(orders), :, None], axis=1)
    return rows_of(x.reshape(n, 6), log_normal(z), 0, np.tile([100, 50], 3))


EVERY_ORDER = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]


@pytest.mark.parametrize("repeats", [1, 2, 3])
def test_stripes_on_two_angles_are_unwound_and_their_copies_counted(repeats):
    points = stripes(repeats=repeats)
    assert Folding.of(points).copies == repeats
    result = fit(points)
    assert honest(result, within=2e-3)
    assert not result.cuts


def test_an_angle_whose_halves_differ_in_another_column_is_not_folded():
    points = stripes()
    other = normal(1, len(points.x), 1) + np.cos(points.x[:, 1:])
    assert Folding.of(rows_of(np.c_[points.x, other], lower=[0, 0, -9], upper=[TURN, TURN, 9])).copies == 1


def test_exchanged_labels_are_sorted_and_counted():
    result = fit(labelled(EVERY_ORDER))
    assert honest(result, np.log(6), within=2e-3)
    assert "6 copies" in result.log_z.reason


@pytest.mark.parametrize("count", [1, 2, 3])
def test_orders_that_the_rows_never_visit_are_not_counted(count):
    assert honest(fit(labelled(EVERY_ORDER[:count])), np.log(count), within=0.01)


@pytest.mark.parametrize("points", [stripes(), labelled(EVERY_ORDER)], ids=["angles", "labels"])
def test_draws_fill_every_copy_and_have_the_density_that_they_claim(points):
    drawn = draws(points, 4000)
    assert np.isnan(drawn.row_log_density).tolist() == (points.batches.fold == 1).tolist()
    log_z = np.log(6) * (points.x.shape[1] == 6)
    assert np.nanmedian(drawn.row_log_density - points.log_posterior) == pytest.approx(-log_z, abs=0.02)
    assert drawn.log_density.mean() == pytest.approx(points.log_posterior.mean() - log_z, abs=0.15)
    assert all(stats.ks_2samp(a, b).pvalue > 1e-3 for a, b in zip(drawn.x.T, points.x.T, strict=True))


def test_flow_draws_are_in_the_sampled_parameters():
    x = np.exp(normal(0, 3000, 1)[:, 0] / 2)
    run = es.read(
        {"a": x}, log_likelihood=-2 * np.log(x) ** 2, prior="a ~ loguniform(1e-4, 1e4)", kind="independent"
    )
    drawn = flows.flow_draws(run.posterior, run.sampled_under, 500, 0, "cpu")
    assert drawn.log_density == pytest.approx(stats.lognorm.logpdf(drawn.x[:, 0], 0.5), abs=0.01)
    assert np.nanmax(np.abs(drawn.row_log_density - stats.lognorm.logpdf(x, 0.5))) < 0.01


# The neural flow.


def neural_flow(device="cpu", seed=0):
    """Briefly fitted to a circle, a bounded column that follows it, and a circle that follows both."""
    rng = np.random.default_rng(0)
    first = rng.vonmises(0.5, 1, 2000) % TURN
    second = stats.truncnorm.rvs(-np.cos(first) - 1, 9, np.cos(first) + 1, random_state=rng)
    x = np.c_[first, second, rng.vonmises(first + second, 3) % TURN]
    log_p = np.cos(first - 0.5) + stats.truncnorm.logpdf(second, -np.cos(first) - 1, 9, np.cos(first) + 1)
    log_p += 3 * np.cos(x[:, 2] - first - second) - np.log(TURN**2 * special.i0(1) * special.i0(3))
    lower, upper, weights = np.zeros(3), np.array([TURN, 12, TURN]), np.full(2000, 1 / 2000)
    whitening = Whitening.in_box(x, weights, np.arange(3), lower, upper).with_circles(
        np.array([0, 2]), lower, upper
    )
    rows = TrainingSet(x, log_p, weights, weights, 2000)
    return neural_training.fitted(
        NeuralFlow(whitening, np.array([0, 2])), rows, torch.device(device), seed
    ), rows


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(neural_training, "STEPS", 200)


def test_a_neural_flow_is_normalised_and_draws_from_its_own_density(briefly):
    flow, rows = neural_flow()
    flow = NeuralFlow.from_arrays(flow.to_arrays())
    assert np.std(flow.evaluate(rows.x)[0] - rows.log_posterior) < 0.2
    box = np.array([TURN, 12, TURN])
    grid = stats.qmc.Sobol(3, seed=0).random_base2(15) * box
    mass = np.exp(flow.evaluate(grid)[0][0]) * box.prod() / len(grid)
    assert mass.sum() == pytest.approx(1, abs=0.005)
    x, latent, _ = flow.sample(100_000, np.random.default_rng(0))
    assert np.cos(x[:, 2] - x[:, 0] - x[:, 1]).mean() == pytest.approx(
        mass @ np.cos(grid[:, 2] - grid[:, 0] - grid[:, 1]), abs=0.015
    )
    assert flow.evaluate(x)[1][0] == pytest.approx(latent, abs=1e-6)
    assert all(stats.kstest(each, "norm").pvalue > 1e-3 for each in latent)


def test_planets_need_the_neural_flow(briefly, monkeypatch):
    problem = astronomy.planets(np.random.default_rng(0), 2, switching=True)
    x = problem.exact(np.random.default_rng(0), 4000)
    points = rows_of(x, problem.log_posterior(x), problem.lower, problem.upper)
    monkeypatch.setattr(targets, "NEURAL_SCATTER", 0.0)
    result = fit(points)
    assert honest(result, problem.log_z, within=0.02)
    assert isinstance(search.stored_target(Fit.from_arrays(result.to_arrays()), 0), NeuralFlow)
    monkeypatch.setattr(targets.TargetBuilder, "neural", lambda *_: None)
    assert fit(points).scatter > 1.2 * result.scatter


# Sparse flows.


def test_a_free_spectrum_needs_the_sparse_flow(monkeypatch):
    problem = astronomy.free_spectrum(np.random.default_rng(0), bins=16)
    x = problem.exact(np.random.default_rng(0), 800)
    points = rows_of(x, problem.log_posterior(x), problem.lower, problem.upper)
    result = fit(points)
    assert honest(result, problem.log_z, within=0.04)
    monkeypatch.setattr(targets.TargetBuilder, "in_turn", lambda self, **_: [self.single()])
    assert fit(points).scatter > 1.3 * result.scatter


def test_a_population_of_over_a_hundred_is_answered_and_not_taken_to_lack_columns():
    problem = astronomy.population(np.random.default_rng(0), 104)
    x = problem.exact(np.random.default_rng(0), 3000)
    result = es.evidence(
        x,
        names=problem.names,
        log_likelihood=problem.log_likelihood(x),
        prior=problem.prior,
        kind="independent",
    )
    assert abs(result.log_z - problem.log_z) < 3 * result.log_z_err < 0.3


# Integers, and threads.


@pytest.mark.parametrize("prior", ["n ~ uniform(-0.5, 5.5)", "n ~ integers(0, 5)"])
def test_an_integer_is_summed_over(prior):
    rng = np.random.default_rng(0)
    n = rng.binomial(5, 0.4, 2000)
    y = rng.normal(0.3 * n)
    log_l = stats.binom.logpmf(n, 5, 0.4) + stats.norm.logpdf(y, 0.3 * n)
    result = es.evidence({"n": n, "y": y}, log_likelihood=log_l, prior=prior + "; y ~ uniform(-10, 10)")
    assert abs(result.log_z + np.log(6 * 20)) < 3 * result.log_z_err < 0.06


def test_two_threads_give_the_very_same_fit(monkeypatch):
    z = normal(0, 1500, 3)
    points = rows_of(z + 0.3 * np.tanh(z[:, :1]) ** 2 * [0, 1, 1], log_normal(z))
    monkeypatch.setattr(training, "MIN_THREADED_VALUES", 0)
    with running.running_on("cpu") as hardware:
        one, two = (search.fit(points, 0, replace(hardware, threads=count), None, None) for count in (1, 2))
    assert one.log_z.value == two.log_z.value
