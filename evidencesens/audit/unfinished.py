"""Whether a nested run stops short of the peak, with neither its final live points nor a negligible remainder."""

from __future__ import annotations

import math

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, log_sum, normalised_weights
from evidencesens.audit import doubts
from evidencesens.audit.findings import Audit, Finding
from evidencesens.reasons import Code

# The shells are followed over this many rows before the last two, whose weights a quadrature may treat apart.
LAST_SHELLS = 20
# Those of dead points shrink by one factor at each step, so their logarithms follow a line at least this closely.
STEADY_CORRELATION = 0.995
# The final live points are missing if fewer rows than this fraction of the live points lie above the last birth.
MIN_FINAL_LIVE_FRACTION = 0.3
# A remainder below this fraction of Z moves no number.
NEGLIGIBLE_FRACTION = 1e-3


def checked(audit: Audit) -> Audit:
    samples = audit.samples
    if samples.kind != "nested" or samples.log_likelihood is None:
        return audit
    log_likelihood = samples.log_likelihood[audit.rows]
    order = np.argsort(log_likelihood, kind="stable")
    log_weights = audit.log_weights[order] - log_sum(audit.log_weights)
    fraction = _after_last_shell(log_likelihood[order], log_weights)
    if samples.log_birth is not None:
        births = samples.log_birth[audit.rows]
        fraction = max(fraction, _after_last_birth(log_likelihood[order], births, log_weights))
    if fraction < NEGLIGIBLE_FRACTION:
        return audit
    text = f"the nested run stops short, and lacks its final live points, which hold at least {fraction:.1%} of Z"
    if fraction > limits.MAX_UNFINISHED_FRACTION:
        remedy = "let the run finish, and give the whole of its output"
        return doubts.with_finding(audit, Finding(Code.UNFINISHED_RUN, text, remedy, "everything"))
    # The missing rows lie among the highest, whose weight would double.
    highest = np.empty(len(order))
    highest[order] = np.cumsum(normalised_weights(log_weights)) > 1 - fraction
    finding = Finding(Code.UNFINISHED_RUN, f"{text}; the errors include that", log_z_error=fraction)
    return doubts.with_finding(audit, finding, highest)


def _after_last_shell(log_likelihood: Floats, log_weights: Floats) -> float:
    """The least share of Z within the last contour, if the shells shrink to the end, as live points' do not."""
    if len(log_weights) < 3 * LAST_SHELLS:
        return 0.0
    last = slice(-LAST_SHELLS - 2, -2)
    log_shells, steps = (log_weights - log_likelihood)[last], np.arange(LAST_SHELLS)
    # Rows that were resampled to equal weights no longer show their shells.
    if min(np.ptp(log_weights[last]), np.ptp(log_shells)) < 1e-9:
        return 0.0
    if np.corrcoef(steps, log_shells)[0, 1] > -STEADY_CORRELATION:
        return 0.0
    shrinkage = -np.polyfit(steps, log_shells, 1)[0]
    # The shells that would have followed are a geometric series, and their ln L is at least the last row's.
    remainder = math.exp(min(log_shells[-1] + log_likelihood[-1], 50)) / shrinkage
    return remainder / (1 + remainder)


def _after_last_birth(log_likelihood: Floats, births: Floats, log_weights: Floats) -> float:
    """The share of Z on the last rows, if points were still being born among them. The live ones are then missing."""
    born = np.searchsorted(np.sort(births), log_likelihood, side="left")
    live = born - np.arange(len(births))
    # The least count over the first half of the run is that of the base run, to which a dynamic one adds.
    usual = int(np.quantile(live[: len(live) // 2 + 1], 0.1))
    above = int(np.count_nonzero(log_likelihood > births.max()))
    if usual < 1 or above >= MIN_FINAL_LIVE_FRACTION * usual:
        return 0.0
    return float(np.exp(log_sum(log_weights[-usual // 2 :])))
