"""Whether separate modes hold the shares of the rows that the stored ln P gives them.

Samplers seldom cross between modes, and Stein's test sees only inside each. For any normalised density g, the mean of
ln(P / g) over a mode's rows is ln of its mass, plus the divergence of the mode from g. With g the mode's own Gaussian,
that divergence is close to half the variance of ln(P / g), so long as this is small.

A hole in one mode would look the same as too few rows there. So the weights are moved only halfway, and the whole
difference enters the errors. Those are of first order, and hold far better from the middle than from either end.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit import doubts, stated_prior
from evidencesens.audit.findings import Audit, Finding
from evidencesens.reasons import Code
from evidencesens.stats import modes
from evidencesens.stats.weighted import moments, thin


def checked(audit: Audit) -> Audit:
    """The audit, with a finding if the run has nearly Gaussian modes that it visited out of proportion."""
    samples = audit.samples
    weights = normalised_weights(audit.log_weights)
    kept, kept_weights = thin(weights, modes.SEARCHED_ROWS, np.random.default_rng(0))
    log_posterior = stated_prior.whole_log_posterior_at(samples, audit.rows[kept])
    if log_posterior is None:
        return audit
    order = np.argsort(log_posterior)
    kept, kept_weights, log_posterior = kept[order], kept_weights[order], log_posterior[order]
    x = samples.positions(audit.rows[kept])
    cores = _cores(x, kept_weights)
    if len(cores) < 2:
        return audit

    every_x = samples.positions(audit.rows)
    mode = np.argmax([log_gaussian(every_x, x[rows], kept_weights[rows]) for rows in cores], axis=0)
    members = [np.flatnonzero(mode[kept] == each) for each in range(len(cores))]
    if min(map(len, members)) < modes.ROWS_PER_PARAMETER * (x.shape[1] + 1):
        return audit
    log_masses, variances = np.transpose(
        [_log_mass(x[rows], kept_weights[rows], log_posterior[rows]) for rows in members]
    )
    if not math.sqrt(variances.max()) < limits.MAX_STEIN_SCATTER:
        return audit

    due = normalised_weights(log_masses)
    held = [audit.batches.mean(weights, (mode == each).astype(float)) for each in range(len(cores))]
    shares, errors = np.array([(share.value, share.error) for share in held]).T
    # The correction for a mode's shape is trusted only to within twice the largest of them.
    allowed = limits.MISMATCH_SIGMAS * errors + due * (1 - due) * variances.max()
    worst = np.argmax(np.abs(shares - due) - allowed)
    if abs(shares[worst] - due[worst]) <= allowed[worst]:
        return audit
    text = (
        f"one of {len(cores)} separate modes holds {shares[worst]:.0%} of the rows' weight, but {due[worst]:.0%} of "
        "the stored ln L + ln prior; the weights were moved halfway, and the errors include the difference"
    )
    remedy = "for smaller errors, use a sampler that moves between modes"
    log_excess = np.log(shares / due)[mode]
    audit = replace(audit, log_weights=audit.log_weights - log_excess / 2)
    return doubts.with_finding(audit, Finding(Code.NOT_THE_POSTERIOR, text, remedy), log_excess)


def _cores(x: Floats, weights: Floats) -> list[Ints]:
    """For each mode, those of its rows that lie above the last crossing to another. They are in order of rising P."""
    cores = [np.arange(len(x))]
    for rows, in_first in modes.splits(x, weights):
        cores = [core for core in cores if rows[0] not in core] + [rows[in_first], rows[~in_first]]
    return cores


def _log_mass(x: Floats, weights: Floats, log_posterior: Floats) -> tuple[float, float]:
    """ln of a mode's mass, and the variance of ln P about its Gaussian."""
    mean, variance = moments((log_posterior - log_gaussian(x, x, weights))[:, None], weights)
    return mean.item() - variance.item() / 2, variance.item()


def log_gaussian(at: Floats, x: Floats, weights: Floats) -> Floats:
    """ln of the Gaussian with the moments of `x`, short of the constant that all modes share."""
    mean, covariance = moments(x, weights)
    sd = np.maximum(np.sqrt(np.diag(covariance)), 1e-100)
    variances, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    variances = np.maximum(variances, 1e-14)
    radii: Floats = np.square((at - mean) / sd @ axes) @ (1 / variances)
    return -(radii + np.log(variances).sum()) / 2 - float(np.log(sd).sum())
