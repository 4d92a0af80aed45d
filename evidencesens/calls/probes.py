"""Where a guide says that L dies out, and only calls can tell: past the old prior, or on a floor below the rows."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws
from evidencesens.surrogate.proposal import Proposal

CANDIDATES = 4000
# A floor is flat, so fewer calls show whether there is one.
PROBES, FLOOR_PROBES = 8, 3
# The chain says nothing of a place where the new prior is higher than the old by more than this in its logarithm.
MIN_LOG_PRIOR_RATIO = 3
# The ordinary calls reach out to about this many standard deviations of the new posterior.
REACHED = 2.5
# Such places are probed if they hold this fraction of one parameter's new prior.
MIN_PRIOR_MASS = 0.05
# A region that should hold this many independent rows may by chance hold none.
UNSEEN_ROWS = 3


def probing_proposal(
    chart: Chart, draws: Draws, target: float, rng: Generator
) -> tuple[Proposal | None, int]:
    """Where to probe, and with how many calls at first.

    The draws take one parameter to such a place, and move the others with it as the posterior's `draws` suggest.

    Half follow the new prior, which finds a plateau or a rise. Half favour the nearer places, which finds a shoulder.
    A floor is looked for all over the new prior.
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
    count = PROBES if points else FLOOR_PROBES
    if _floor_could_matter(chart, draws, target):
        spread = draws.points[resample(draws.weights, CANDIDATES)]
        for i, new in enumerate(chart.marginals):
            spread[:, i] = new.ppf(rng.random(CANDIDATES)) if new.proper else spread[:, i]
        points.append(spread[np.isfinite(chart.placed(spread)[1])])
        weights.append(np.full(len(points[-1]), max(sum(map(np.sum, weights)), 1.0) / CANDIDATES))
    if sum(map(len, points)) < MIN_PRIOR_MASS * CANDIDATES / 2:
        return None, 0
    return Proposal.fitted(np.vstack(points), np.concatenate(weights), chart.marginals), count


def _floor_could_matter(chart: Chart, draws: Draws, target: float) -> bool:
    """Whether a constant under L, as a model of outliers gives, could move this integral and yet hold no row.

    Over either prior, such a floor adds the same to Z. One that put no row in the chain is under a few rows' worth.
    """
    stand_ins = chart.stand_ins
    posterior, (_, covariance) = stand_ins.posterior, stand_ins.moments
    if posterior.log_posterior is None:
        return False
    # No density has more entropy than a Gaussian of its covariance, so this errs high.
    entropy = (np.linalg.slogdet(2 * np.pi * covariance)[1] + len(covariance)) / 2
    log_z = posterior.weights @ posterior.log_posterior + entropy
    return bool(
        log_z + np.log(UNSEEN_ROWS / posterior.effective_rows) > draws.log_integral + np.log(2 * target)
    )
