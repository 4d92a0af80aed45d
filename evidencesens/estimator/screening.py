"""Rows that no target could serve, told from the rows alone before any training."""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.estimator.frame import whiten
from evidencesens.estimator.interface import Fit, WeightedPoints, column_name
from evidencesens.estimator.subsets import thin
from evidencesens.reasons import Code, Reason
from evidencesens.stats.batches import kish
from evidencesens.stats.moments import moments
from evidencesens.value import Value

MOST_COLUMNS = 100
FEWEST_EFFECTIVE = 30
# Relative widths below which a cloud is singular, and below which it may be only rounding or curvature.
SINGULAR, THIN = 1e-6, 0.05
# The search for a curved relation is a quadratic regression, whose cost grows as the fourth power.
CURVED_UP_TO = 40


def screen(rows: WeightedPoints) -> Fit | None:
    """The refusal, if there is one."""
    d, weights = rows.x.shape[1], normalised_weights(rows.log_weights)
    if d > MOST_COLUMNS:
        return _no(
            Code.TOO_MANY_PARAMETERS,
            f"there are {d} sampled parameters, and ln Z is fitted for at most {MOST_COLUMNS}",
        )
    effective = rows.batches.effective_rows(rows.log_weights)
    halves = [weights[rows.batches.fold == fold] for fold in (0, 1)]
    distinct = min(half.sum() ** 2 / (half @ half + 1e-300) for half in halves)
    if effective < FEWEST_EFFECTIVE or distinct < d + 10:
        return _no(
            Code.FEW_EFFECTIVE_ROWS,
            f"the rows are worth only {effective:.0f} independent ones, too few to learn a posterior of "
            f"{d} parameters",
            "run the sampler for longer",
        )
    mean, covariance = moments(rows.x, weights)
    scale = np.sqrt(np.diag(covariance))
    if (fixed := scale <= 1e-14 * np.abs(mean)).any():
        return _no(
            Code.NOT_SAMPLED,
            f"{column_name(rows.names, int(fixed.argmax()))} never varies, so it is not a sampled parameter",
            "leave it out",
        )
    if (tied := _tied(rows, weights)) is not None:
        names = ", ".join(column_name(rows.names, j) for j in tied)
        return _no(
            Code.NOT_SAMPLED,
            f"{names} are tied by an exact relation, so one is derived, not sampled",
            "leave it out",
        )
    pair = np.column_stack([-0.5 * np.square(whiten(rows.x, weights)).sum(axis=1), rows.log_posterior])
    (gaussian, shared), (_, stored) = moments(pair, weights)[1]
    if shared < -0.9 * math.sqrt(gaussian * stored) and stored > 0.05:
        return _no(
            Code.MISREAD_LOG_LIKELIHOOD,
            "the stored ln(L pi) is lowest where the rows are densest",
            "check the sign of that column",
            slope=float(shared / stored),
        )
    return None


def _no(code: Code, text: str, remedy: str | None = None, slope: float = math.nan) -> Fit:
    return Fit(Value.absent(Reason(code, text, remedy)), slope=slope)


def _tied(rows: WeightedPoints, weights: Floats) -> Ints | None:
    """The columns in a relation that holds far more tightly than ln(L pi) demands, as for a derived one."""
    mean, covariance = moments(rows.x, weights)
    scale, d = np.sqrt(np.diag(covariance)), len(mean)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    columns = np.flatnonzero(np.abs(axes[:, 0]) > 0.03)
    if variances[0] < SINGULAR**2:
        return columns
    kept, weights = thin(weights, max(1500, 2 * d * d), np.random.default_rng(0))
    if not 1 < d <= CURVED_UP_TO or variances[0] > 0.05 or kish(np.log(weights)) < 2 * d * (d + 1):
        return None
    y, root = (rows.x[kept] - mean) / scale @ (axes / np.sqrt(variances)), np.sqrt(weights / weights.sum())
    padded, (first, second) = np.column_stack([np.ones(len(y)), y[:, 1:]]), np.triu_indices(d)
    design = padded[:, first] * padded[:, second] * root[:, None]
    inverse = np.linalg.inv(design.T @ design + 1e-9 * np.eye(len(first)))

    def unexplained(values: Floats) -> Floats:
        return root * values - design @ (inverse @ (design.T @ (root * values)))

    across = unexplained(y[:, 0])
    width = float(np.linalg.norm(across))
    if width > 4 * THIN and math.sqrt(variances[0]) > THIN**2:
        return None
    # Across a real ridge, however thin, ln(L pi) falls by half the squared distance in widths.
    fall = unexplained(-0.5 * (across / root / width) ** 2)
    return (
        columns
        if fall @ unexplained(rows.log_posterior[kept] - rows.log_posterior[kept].max()) < 0.1 * fall @ fall
        else None
    )
