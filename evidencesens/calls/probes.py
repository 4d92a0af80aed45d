"""Where a new prior goes that the old one did not. A guide says that L dies out there, and only calls can tell."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws
from evidencesens.surrogate.proposal import Proposal

CANDIDATES = 4000
# The chain says nothing of a place where the new prior is higher than the old by more than this in its logarithm.
MIN_LOG_PRIOR_RATIO = 3
# The ordinary calls reach out to about this many standard deviations of the new posterior.
REACHED = 2.5
# Such places are probed if they hold this fraction of one parameter's new prior.
MIN_PRIOR_MASS = 0.05


def probing_proposal(chart: Chart, draws: Draws, rng: Generator) -> Proposal | None:
    """Its draws take one parameter to such a place, and move the others with it as the posterior's `draws` suggest.

    Half follow the new prior, which finds a plateau or a rise. Half favour the nearer places, which finds a shoulder.
    """
    old, (mean, covariance) = chart.stand_ins.posterior.prior, moments(draws.points, draws.weights)
    points, weights = [], []
    for i, (name, new) in enumerate(zip(chart.free, chart.marginals, strict=False)):
        own = old.marginal(name)
        if own is None or own == new or not (own.proper and new.proper):
            continue
        values = new.ppf(rng.random(CANDIDATES))
        distances = abs(values - mean[i]) / covariance[i, i] ** 0.5
        is_open = (new.log_pdf(values) > own.log_pdf(values) + MIN_LOG_PRIOR_RATIO) & (distances > REACHED)
        if is_open.mean() >= MIN_PRIOR_MASS:
            starts = draws.points[resample(draws.weights, int(is_open.sum()))]
            moved = starts + np.outer(values[is_open] - starts[:, i], covariance[i] / covariance[i, i])
            nearness = 1 / distances[is_open]
            allowed = np.isfinite(chart.placed(moved)[1])
            points.append(moved[allowed])
            weights.append((1 / len(moved) + nearness / nearness.sum())[allowed])
    if sum(map(len, points)) < MIN_PRIOR_MASS * CANDIDATES / 2:
        return None
    return Proposal.fitted(np.vstack(points), np.concatenate(weights), chart.marginals)
