"""Whether a mode of a nested run lost its live points while it still held much of the evidence.

A mode's share of the live points wanders, and can fall to nothing. Its last dead points are then too few and too light
to show a gap. But they surround the peak that they were climbing, and their ln P gives that peak's mass.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, normalised_weights
from evidencesens.audit import doubts, stated_prior
from evidencesens.audit.findings import Audit, Finding
from evidencesens.audit.mode_shares import log_gaussian
from evidencesens.reasons import Code
from evidencesens.stats.weighted import kish, moments

# The search takes the highest rows of this many, as its cost is quadratic, and tries this many summits.
SEARCHED_ROWS, MAX_SUMMITS = 1500, 3
# A summit is this much higher in ln P than a Gaussian would be at its distance from every higher row.
MIN_PROMINENCE = 2.0
# A peak is fitted to a mode's highest rows, with each of these numbers of rows for a coefficient in turn.
ROWS_PER_TERM = (4, 2)
# The fit is believed if it leaves less than this scatter in ln P, and its peak lies within this many standard
# deviations of those rows' centre. On a mere slope the peak would lie to one side.
MAX_SCATTER, MAX_OFFSET = 0.3, 1.5
# This many draws measure the part of a peak that lies within the prior's range.
PEAK_DRAWS = 2000


def checked(audit: Audit) -> Audit:
    """The audit, with a finding if a nested run's lesser mode holds far less weight than its peak implies."""
    samples = audit.samples
    if samples.kind != "nested":
        return audit
    log_posterior = stated_prior.whole_log_posterior_at(samples, audit.rows)
    if log_posterior is None or not np.isfinite(log_posterior).all():
        return audit
    x, weights = samples.positions(audit.rows), normalised_weights(audit.log_weights)
    bounds = np.array([samples.prior.bounds(name) for name in samples.sampled]).T
    for own in _around_summits(x, weights, log_posterior):
        held = audit.batches.mean(weights, own.astype(float))
        if held.value > 0.5 or kish(audit.log_weights[own]) > limits.MIN_ROWS_OF_LIVING_MODE:
            continue
        log_mass = _log_mass_of_peak(x[own], log_posterior[own], bounds)
        # This is ln of the other rows' mass plus a divergence, so it can only understate the mode's share.
        log_ratios = log_posterior[~own] - log_gaussian(x[~own], x[~own], weights[~own])
        log_odds = log_mass - np.average(log_ratios, weights=weights[~own])
        due = math.exp(-np.logaddexp(0, -log_odds))
        missing = due - held.value
        if not missing > max(limits.LOST_MODE_SIGMAS * held.error, held.value, weights.max()):
            continue
        text = (
            f"a separate mode all but died out: it holds {held.value:.1%} of the rows' weight, but its ln L + ln prior "
            f"rises towards a peak that holds {due:.1%}"
        )
        remedy = "run again with more live points"
        if missing > limits.MAX_LOST_MODE:
            return audit.adding([Finding(Code.NOT_THE_POSTERIOR, text, remedy, "everything")])
        finding = Finding(
            Code.NOT_THE_POSTERIOR, f"{text}; the errors include that", remedy, log_z_error=missing
        )
        return doubts.with_finding(audit, finding, own * missing / max(held.value, 1e-300))
    return audit


def _around_summits(x: Floats, weights: Floats, log_posterior: Floats) -> Iterator[Bools]:
    """For each row that stands high and far from every higher one, the rows that are nearer to it than to those."""
    mean, covariance = moments(x, weights)
    sd = np.maximum(np.sqrt(np.diag(covariance)), 1e-100)
    variances, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    y = (x - mean) / sd @ (axes / np.sqrt(np.maximum(variances, 1e-14)))
    # A long run is thinned evenly, but for its rows that lie far out, which a dying mode's do.
    order = np.argsort(-log_posterior, kind="stable")
    excess = np.square(y[order]).sum(axis=1) / 2 + log_posterior[order] - log_posterior[order[0]]
    outlying = np.flatnonzero(excess > MIN_PROMINENCE)[:SEARCHED_ROWS]
    if not len(outlying):
        return
    anchors = np.union1d(outlying, np.arange(0, outlying[-1], outlying[-1] // SEARCHED_ROWS + 1))
    points, others = y[order[outlying]], y[order[anchors]]
    squared = np.square(points).sum(axis=1)[:, None] - 2 * points @ others.T + np.square(others).sum(axis=1)
    squared[anchors >= outlying[:, None]] = np.inf
    prominence = squared.min(axis=1) / 2 + log_posterior[order[outlying]] - log_posterior[order[0]]
    prominence[outlying == 0] = 0
    for summit in np.argsort(-prominence)[:MAX_SUMMITS]:
        if prominence[summit] > MIN_PROMINENCE:
            higher = others[squared[summit].argmin()]
            yield (y - (points[summit] + higher) / 2) @ (points[summit] - higher) > 0


def _log_mass_of_peak(x: Floats, log_posterior: Floats, bounds: Floats) -> float:
    """ln of the mass of the Gaussian that the highest rows surround, or minus infinity if there is none.

    It lacks the constant that `log_gaussian` omits.
    """
    d = x.shape[1]
    first, second = np.triu_indices(d + 1)
    for count in len(first) * np.array(ROWS_PER_TERM):
        top = np.argsort(-log_posterior)[:count]
        mean, sd = x[top].mean(axis=0), x[top].std(axis=0)
        if len(top) < count or not sd.all():
            continue
        u = (x[top] - mean) / sd
        padded = np.column_stack([np.ones(count), u])
        design, form = padded[:, first] * padded[:, second], np.zeros((d + 1, d + 1))
        form[first, second] = np.linalg.lstsq(design, log_posterior[top])[0]
        residuals = design @ form[first, second] - log_posterior[top]
        precisions, axes = np.linalg.eigh(-(form + form.T)[1:, 1:])
        if not (precisions[0] > 0 and residuals @ residuals < MAX_SCATTER**2 * (count - len(first))):
            continue
        root = axes / np.sqrt(precisions)
        peak = root @ root.T @ form[0, 1:]
        z = np.random.default_rng(0).standard_normal((PEAK_DRAWS, d))
        drawn = mean + sd * (peak + z @ root.T)
        within = ((drawn > bounds[0]) & (drawn < bounds[1])).all(axis=1)
        if within.any() and peak @ np.linalg.pinv(u.T @ u / count) @ peak < MAX_OFFSET**2:
            height = form[0, 0] + form[0, 1:] @ peak / 2
            return float(height + np.log(sd / np.sqrt(precisions)).sum() + np.log(within.mean()))
    return -math.inf
