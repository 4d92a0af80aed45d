"""Where a guide says that L dies out, and only calls can tell: past the old prior, or on a floor below the rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evidencesens.arrays import Floats
from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws
from evidencesens.surrogate.proposal import Proposal

CANDIDATES = 4000
# Each way of probing starts with this many calls. A floor is flat, so fewer show whether there is one.
PROBES, FLOOR_PROBES = 6, 3
# The chain says nothing of a place where a row's new weight would be above the average by this in its logarithm.
MIN_LOG_WEIGHT = 3
# The ordinary calls reach out to about this many standard deviations of the new posterior.
REACHED = 2.5
# Such places are probed if they hold this fraction of one parameter's new prior.
MIN_PRIOR_MASS = 0.05
# A region that should hold this many independent rows may by chance hold none.
UNSEEN_ROWS = 3
# On a plateau the other parameters are taken to be as they are in this many of the outermost independent rows.
OUTER_ROWS = 30


class Probing(NamedTuple):
    """Where to probe, and with how many calls at first."""

    proposal: Proposal
    calls: int


def probings(chart: Chart, draws: Draws, target: float, rng: Generator) -> list[Probing]:
    """The probes take one parameter to such a place. A floor is looked for all over the new prior.

    On a ridge the others move with it, as the posterior's `draws` suggest. These probes favour the nearer places,
    which finds a shoulder. On a plateau the others stay as they are at that end of the posterior.
    """
    old, (mean, covariance) = chart.stand_ins.posterior.prior, moments(draws.points, draws.weights)
    log_bayes_factor = _rough_log_bayes_factor(chart, draws)
    ridge, plateau = list[tuple[Floats, Floats]](), list[tuple[Floats, Floats]]()
    for i, (name, new) in enumerate(zip(chart.free, chart.marginals, strict=False)):
        own = old.marginal(name)
        if own is None or own == new or not (own.proper and new.proper):
            continue
        values = new.ppf(rng.random(CANDIDATES))
        distances = abs(values - mean[i]) / covariance[i, i] ** 0.5
        is_open = new.log_pdf(values) - min(log_bayes_factor, 0) > own.log_pdf(values) + MIN_LOG_WEIGHT
        is_open &= distances > REACHED
        if is_open.mean() >= MIN_PRIOR_MASS:
            values, nearness = values[is_open], 1 / distances[is_open]
            starts = draws.points[resample(draws.weights, len(values))]
            moved = starts + np.outer(values - starts[:, i], covariance[i] / covariance[i, i])
            ridge.append((moved, 1 / len(moved) + nearness / nearness.sum()))
            held = starts + np.where((values > mean[i])[:, None], *_shifts_at_ends(chart, i, mean))
            held[:, i] = values
            plateau.append((held, np.full(len(held), 1 / len(held))))
    floor = []
    # Over either prior a floor adds the same to Z, and one that put no row in the chain is under a few rows' worth.
    if np.log(UNSEEN_ROWS / chart.stand_ins.posterior.effective_rows / (2 * target)) > log_bayes_factor:
        spread = draws.points[resample(draws.weights, CANDIDATES)]
        for i, new in enumerate(chart.marginals):
            spread[:, i] = new.ppf(rng.random(CANDIDATES)) if new.proper else spread[:, i]
        floor.append((spread, np.full(CANDIDATES, 1 / CANDIDATES)))
    ways = (ridge, PROBES), (plateau, PROBES), (floor, FLOOR_PROBES)
    return [
        Probing(proposal, count) for parts, count in ways if parts and (proposal := _fitted(chart, parts))
    ]


def _shifts_at_ends(chart: Chart, axis: int, mean: Floats) -> tuple[Floats, Floats]:
    """From `mean` to that of the highest rows along `axis`, and of the lowest, where the prior is unchanged."""
    posterior = chart.stand_ins.posterior
    order = posterior.columns.order(chart.free[axis])
    shifts = np.zeros((2, len(mean)))
    for shift, inwards in zip(shifts, (order[::-1], order), strict=True):
        masses = np.cumsum(posterior.weights[inwards])
        outer = inwards[: np.searchsorted(masses, OUTER_ROWS / posterior.effective_rows) + 1]
        for i, (name, new) in enumerate(zip(chart.free, chart.marginals, strict=False)):
            if new == posterior.prior.marginal(name):
                shift[i] = (
                    np.average(posterior.columns[name][outer], weights=posterior.weights[outer]) - mean[i]
                )
    return shifts[0], shifts[1]


def _fitted(chart: Chart, parts: list[tuple[Floats, Floats]]) -> Proposal | None:
    """To those of the weighted points that the new prior allows, unless they are few."""
    points, weights = map(np.concatenate, zip(*parts, strict=True))
    allowed = np.isfinite(chart.placed(points)[1])
    if allowed.sum() < MIN_PRIOR_MASS * CANDIDATES / 2:
        return None
    return Proposal.fitted(points[allowed], weights[allowed], chart.marginals)


def _rough_log_bayes_factor(chart: Chart, draws: Draws) -> float:
    """It errs low, since no density has more entropy than a Gaussian of its covariance. Without ln L it is zero."""
    posterior, (_, covariance) = chart.stand_ins.posterior, chart.stand_ins.moments
    if posterior.log_posterior is None:
        return 0.0
    entropy = (np.linalg.slogdet(2 * np.pi * covariance)[1] + len(covariance)) / 2
    return float(draws.log_integral - posterior.weights @ posterior.log_posterior - entropy)
