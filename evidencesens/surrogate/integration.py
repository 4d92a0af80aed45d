"""The integral of a cheap ln L against a prior, by population Monte Carlo (Wraith et al. 2009)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.random import Generator

from evidencesens.arrays import Floats, log_sum, normalised_weights
from evidencesens.stats.weighted import kish, resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.proposal import Proposal

LogLikelihood = Callable[[Floats], Floats]

# Each step draws this many points, and so many more for each coordinate.
BASE_DRAWS, DRAWS_PER_COORDINATE = 1200, 120
# Weights are tempered until they keep this fraction of the points, so that a step cannot collapse onto a few.
MIN_KEPT_FRACTION = 0.2
# The steps end when they gain less than this factor in efficiency, or reach this efficiency.
MAX_STEPS, MIN_GAIN, GOOD_EFFICIENCY = 25, 1.15, 0.75
TARGET_ERROR, MAX_DRAWS = 0.006, 30_000
NEWTON_STEPS = 40
# Draws from the new prior join the start if this many of them lie near enough to the rows to matter.
MIN_LUMP_DRAWS = 10


@dataclass(frozen=True, eq=False)
class Draws:
    """Points from `proposal`, without those that the prior excludes. `count` includes them."""

    proposal: Proposal | None  # There is none if the prior fixes every parameter.
    count: int
    points: Floats
    x: Floats
    log_prior: Floats
    log_proposal: Floats
    log_likelihood: Floats

    @property
    def log_weights(self) -> Floats:
        return self.log_likelihood + self.log_prior - self.log_proposal

    @cached_property
    def weights(self) -> Floats:
        return normalised_weights(self.log_weights)

    @property
    def log_integral(self) -> float:
        return log_sum(self.log_weights) - math.log(self.count)

    @property
    def efficiency(self) -> float:
        return kish(self.log_weights) / self.count

    @property
    def error(self) -> float:
        return math.sqrt(max(1 / self.efficiency - 1, 0) / self.count)

    def shift(self, log_factors: Floats) -> float:
        """By how much ln of the integral moves if the integrand is multiplied by these."""
        return log_sum(self.log_weights + log_factors) - log_sum(self.log_weights)


def drawn(
    chart: Chart, log_likelihood: LogLikelihood, proposal: Proposal | None, count: int, rng: Generator
) -> Draws:
    points = proposal.draws(count, rng) if proposal else np.empty((1, 0))
    x, log_prior = chart.placed(points)
    inside = np.isfinite(log_prior)
    log_proposal = proposal.log_density(points[inside]) if proposal else np.zeros(inside.sum())
    values = np.nan_to_num(log_likelihood(x[inside]), nan=-1e300)
    return Draws(proposal, len(points), points[inside], x[inside], log_prior[inside], log_proposal, values)


def adapted(
    chart: Chart, log_likelihood: LogLikelihood, rng: Generator, start: Proposal | None = None
) -> Draws | None:
    """A few draws from a proposal that has settled on the posterior. None if none lies where the prior is not zero."""
    count, last_efficiency = BASE_DRAWS + DRAWS_PER_COORDINATE * len(chart.names), 0.0
    proposal = (start or _first_proposal(chart, count, rng)) if chart.names else None
    for _ in range(MAX_STEPS):
        draws = drawn(chart, log_likelihood, proposal, count, rng)
        if len(draws.x) <= 2 * len(chart.names):
            return None
        least = MIN_KEPT_FRACTION * len(draws.x)
        has_settled = kish(draws.log_weights) > least / 2 and draws.efficiency < MIN_GAIN * last_efficiency
        if has_settled or draws.efficiency > GOOD_EFFICIENCY:
            break
        proposal = Proposal.fitted(draws.points, _tempered(draws.log_weights, least), chart.marginals)
        last_efficiency = draws.efficiency
    return draws


def integrated(
    chart: Chart, log_likelihood: LogLikelihood, rng: Generator, start: Proposal | None = None
) -> Draws | None:
    """As `adapted`, with enough fresh draws for a small error."""
    draws = adapted(chart, log_likelihood, rng, start)
    if draws is None or not chart.names:
        return draws
    count = int(np.clip(draws.count * (draws.error / TARGET_ERROR) ** 2, 2 * draws.count, MAX_DRAWS))
    return drawn(chart, log_likelihood, draws.proposal, count, rng)


def _tempered(log_weights: Floats, least: float) -> Floats:
    """The weights to the highest power, up to 1, that leaves `least` effective points."""
    power = 1.0
    while power > 1e-12 and kish(power * log_weights) < least:
        power /= 1.5
    return normalised_weights(power * log_weights)


def _first_proposal(chart: Chart, count: int, rng: Generator) -> Proposal:
    """Laplace's approximation to the new prior times a Gaussian that is fitted to the rows.

    The coordinates whose prior has changed are taken through its quantiles, so that a narrow or a distant one is no
    obstacle. The others are left to that Gaussian, which has their old prior in it already.
    """
    mean, covariance = chart.stand_ins.moments
    old, sd = chart.stand_ins.posterior.prior, np.sqrt(np.diag(covariance))
    whitening = (
        np.linalg.inv(np.linalg.cholesky(covariance / np.outer(sd, sd) + 1e-12 * np.eye(len(sd)))) / sd
    )
    free = [chart.sampled.index(name) for name in chart.free]
    changed = [
        i for i, (name, own) in enumerate(zip(chart.names, chart.marginals, strict=True))
        if own.proper and (name not in chart.free or own != old.marginal(name))
    ]  # fmt: skip
    prior_rows = np.diag(np.where(np.isin(np.arange(len(chart.names)), changed), 1, 1e-3))

    def points_at(y: Floats) -> Floats:
        points = y.copy()
        points[:, : len(free)] = mean[free] + sd[free] * y[:, : len(free)]
        for i in changed:
            points[:, i] = chart.marginals[i].ppf(scipy.special.ndtr(y[:, i].clip(-7.5, 7.5)))
        return points

    def residuals(y: Floats) -> Floats:
        with np.errstate(all="ignore"):
            distances = (chart.positions(points_at(y)) - mean) @ whitening.T
        return np.c_[y @ prior_rows, np.nan_to_num(distances, nan=1e20).clip(-1e20, 1e20)]

    # Gauss-Newton steps, each the best of several lengths.
    trials, step = rng.standard_normal((256, len(chart.names))), 1e-6 * np.eye(len(chart.names))
    for _ in range(NEWTON_STEPS):
        best = int(np.argmin(np.square(residuals(trials)).sum(axis=1)))
        y, around = trials[best], residuals(trials[best] + np.vstack([0 * step[0], step]))
        slopes = (around[1:] - around[0]) / 1e-6
        inverse = np.linalg.pinv(slopes.T)
        move = -inverse @ around[0]
        if np.square(move @ slopes).sum() < 0.01:
            break
        trials = y + np.outer([0, *np.geomspace(1e-3, 1, 12)], move)
    starts = y + 1.2 * rng.standard_normal((count, inverse.shape[1])) @ inverse.T
    # A prior with several lumps has a peak for each. So some of the points are draws from it, with the unchanged
    # parameters at their best, picked by the root of that Gaussian.
    others, lumps = [i for i in range(len(y)) if i not in changed], starts.copy()
    lumps[:, changed] = rng.standard_normal((count, len(changed)))
    misses = residuals(lumps)[:, len(y) :] - (starts - y)[:, others] @ slopes[others, len(y) :]
    moves = -misses @ np.linalg.pinv(slopes[others, len(y) :])
    lumps[:, others] += moves
    heights = -np.square(misses + moves @ slopes[others, len(y) :]).sum(axis=1) / 4
    if changed and kish(heights) > MIN_LUMP_DRAWS:
        starts[: count // 2] = lumps[resample(normalised_weights(heights), count // 2)]
    points = points_at(starts)
    lower, upper = np.array([own.support for own in chart.marginals]).T
    # Points past an edge are reflected in it.
    points = np.where(
        points < lower, 2 * lower - points, np.where(points > upper, 2 * upper - points, points)
    )
    points = np.nan_to_num(points).clip(lower, upper)
    return Proposal.fitted(points, np.ones(count), chart.marginals)
