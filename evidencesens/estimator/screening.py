"""Rows that no target could serve, recognised from the rows alone before any training.

The audit looks for some of the same faults. It passes over short chains, rows that nearly fill their prior and
curved relations among many columns, and for those the guards after the fit can let a wrong ln Z through.
"""

from __future__ import annotations

import math

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.estimator.guards import FLAT_VARIANCE
from evidencesens.estimator.interface import Fit, WeightedPoints, column_name
from evidencesens.estimator.whitening import whiten
from evidencesens.reasons import Code, Reason
from evidencesens.stats.weighted import kish, moments, thin
from evidencesens.value import Value

# A column takes part in a relation if its component of the thinnest direction is above this.
MIN_LOADING = 0.03
# A curved relation is looked for by a quadratic regression, which is too slow above this dimension.
MAX_DIMENSION_FOR_CURVED_RELATION = 40
MIN_REGRESSION_ROWS = 1500
# It is looked for only if the standardised rows have less than this variance in some direction.
THIN_VARIANCE = 0.05
# Such rows are a ridge if a quadratic leaves less than this fraction of their width, or if the width is below this.
RIDGE_RESIDUAL, RIDGE_WIDTH = 0.2, 0.0025
# Rows fill a side of the prior box if they have this fraction of the spread of a uniform.
MIN_FILLING = 0.6
# The two signs of ln(L pi) are normalised on this many points of the box.
BOX_POINTS = 20_000
# The other sign is believed from these log odds, which sound rows reach less than once in e^this.
WRONG_SIGN_LOG_ODDS = 6.0


def refusal(points: WeightedPoints) -> Fit | None:
    """A fit with no ln Z if the rows cannot give one, and None otherwise."""
    weights = normalised_weights(points.log_weights)
    for check in (_wrong_size, _fixed_column, _derived_column):
        reason = check(points, weights)
        if reason is not None:
            return Fit(Value.absent(reason))
    return _wrong_sign(points, weights)


def _wrong_size(points: WeightedPoints, weights: Floats) -> Reason | None:
    d = points.x.shape[1]
    if d > limits.MAX_FLOW_PARAMETERS:
        return Reason(
            Code.TOO_MANY_PARAMETERS,
            f"there are {d} sampled parameters, and ln Z is fitted for at most {limits.MAX_FLOW_PARAMETERS}",
        )
    effective_rows = points.batches.effective_rows(points.log_weights)
    folds = [weights[points.batches.fold == fold] for fold in (0, 1)]
    rows_per_fold = min(fold.sum() ** 2 / (fold @ fold + 1e-300) for fold in folds)
    if (
        effective_rows < limits.MIN_EFFECTIVE_ROWS_FOR_FLOW
        or rows_per_fold < d + limits.MIN_SPARE_ROWS_PER_FOLD
    ):
        return Reason(
            Code.FEW_EFFECTIVE_ROWS,
            f"the rows are worth only {effective_rows:.0f} independent ones, too few to learn a posterior of "
            f"{d} parameters",
            "run the sampler for longer",
        )
    return None


def _fixed_column(points: WeightedPoints, weights: Floats) -> Reason | None:
    mean, covariance = moments(points.x, weights)
    # A constant column has only the spread that rounding its mean gives it.
    fixed = np.sqrt(np.diag(covariance)) <= 1e-14 * np.abs(mean)
    if not fixed.any():
        return None
    name = column_name(points.names, int(fixed.argmax()))
    return Reason(Code.NOT_SAMPLED, f"{name} never varies, so it is not a sampled parameter", "leave it out")


def _derived_column(points: WeightedPoints, weights: Floats) -> Reason | None:
    """Columns in a relation that holds far more tightly than ln(L pi) demands."""
    mean, covariance = moments(points.x, weights)
    scale = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    singular = variances[0] < limits.MIN_RELATIVE_WIDTH**2
    if not singular and not _is_unsupported_ridge(points, weights, mean, scale, variances, axes):
        return None
    tied: Ints = np.flatnonzero(np.abs(axes[:, 0]) > MIN_LOADING)
    names = ", ".join(column_name(points.names, column) for column in tied)
    text = f"{names} are tied by an exact relation, so one is derived, not sampled"
    return Reason(Code.NOT_SAMPLED, text, "leave it out")


def _is_unsupported_ridge(
    points: WeightedPoints, weights: Floats, mean: Floats, scale: Floats, variances: Floats, axes: Floats
) -> bool:
    """Whether the rows lie on a thin, perhaps curved, ridge across which ln(L pi) does not fall.

    `variances` and `axes` are the eigenvalues and eigenvectors of the correlation matrix, thinnest first.
    """
    d = len(mean)
    if not 1 < d <= MAX_DIMENSION_FOR_CURVED_RELATION or variances[0] > THIN_VARIANCE:
        return False
    kept, weights = thin(weights, max(MIN_REGRESSION_ROWS, 2 * d * d), np.random.default_rng(0))
    first, second = np.triu_indices(d)
    if kish(np.log(weights)) < 4 * len(first):
        return False
    y = (points.x[kept] - mean) / scale @ (axes / np.sqrt(variances))
    root_weights = np.sqrt(weights / weights.sum())
    along = np.column_stack([np.ones(len(y)), y[:, 1:]])
    design = along[:, first] * along[:, second] * root_weights[:, None]
    inverse = np.linalg.inv(design.T @ design + 1e-9 * np.eye(len(first)))

    def unexplained(values: Floats) -> Floats:
        """The weighted residuals from a quadratic in the directions along the ridge."""
        return root_weights * values - design @ (inverse @ (design.T @ (root_weights * values)))

    across = unexplained(y[:, 0])
    width = float(np.linalg.norm(across))
    if width > RIDGE_RESIDUAL and math.sqrt(variances[0]) > RIDGE_WIDTH:
        return False
    # Across a real ridge, however thin, ln(L pi) falls by half the squared distance in widths.
    expected = unexplained(-0.5 * (across / root_weights / width) ** 2)
    stored = unexplained(points.log_posterior[kept] - points.log_posterior[kept].max())
    return bool(expected @ stored < limits.MIN_RIDGE_FALL * expected @ expected)


def _wrong_sign(points: WeightedPoints, weights: Floats) -> Fit | None:
    log_gaussian = -0.5 * np.square(whiten(points.x, weights)).sum(axis=1)
    covariance = moments(np.column_stack([log_gaussian, points.log_posterior]), weights)[1]
    lowest = limits.MIN_GAUSSIAN_CORRELATION * math.sqrt(covariance[0, 0] * covariance[1, 1])
    is_inverted = covariance[0, 1] < lowest and covariance[1, 1] > FLAT_VARIANCE
    if is_inverted or _log_odds_of_other_sign(points, weights) > WRONG_SIGN_LOG_ODDS:
        text = "the stored ln(L pi) is lowest where the rows are densest"
        reason = Reason(Code.MISREAD_LOG_LIKELIHOOD, text, "check the sign of that column")
        return Fit(Value.absent(reason), slope=float(covariance[0, 1] / covariance[1, 1]))
    return None


def _log_odds_of_other_sign(points: WeightedPoints, weights: Floats) -> float:
    """How much better 1 / (L pi) explains the rows than L pi does, if they fill the prior box, and otherwise 0.

    Such a posterior is too flat for a slope to be measured, but both signs can be normalised over the box.
    """
    d, width = points.x.shape[1], points.upper - points.lower
    if not (12 * np.diag(moments(points.x, weights)[1]) > (MIN_FILLING * width) ** 2).all():
        return 0.0
    rng = np.random.default_rng(0)
    kept, weights = thin(weights, MIN_REGRESSION_ROWS, rng)
    first, second = np.triu_indices(d + 1)
    if kish(np.log(weights)) < 2 * len(first):
        used = (first == 0) | (first == second)
        first, second = first[used], second[used]
    weights, values = weights / weights.sum(), points.log_posterior[kept]
    values = values - weights @ values
    padded = np.column_stack([np.ones(len(kept)), (points.x[kept] - points.lower) / width - 0.5])
    design, form = padded[:, first] * padded[:, second], np.zeros((d + 1, d + 1))
    form[first, second] = np.linalg.lstsq(design * np.sqrt(weights)[:, None], values * np.sqrt(weights))[0]
    # A quadratic that does not follow the values cannot stand for them in the rest of the box.
    if not weights @ (design @ form[first, second] - values) ** 2 < 0.1 * weights @ values**2:
        return 0.0
    box = np.column_stack([np.ones(BOX_POINTS), rng.uniform(-0.5, 0.5, (BOX_POINTS, d))])
    in_box = ((box @ form) * box).sum(axis=1)
    # The values have a mean of zero on the rows, so only the two normalisations are left.
    per_row = np.logaddexp.reduce(in_box) - np.logaddexp.reduce(-in_box)
    return float(per_row) * min(points.batches.effective_rows(points.log_weights), len(kept))
