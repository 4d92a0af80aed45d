"""Whether one column is a function of others.

A tight correlation is not enough, since a real posterior can be very thin. The residuals from a polynomial tell
the two apart. In a thin posterior they are noise, and ln P falls where they are large. A function leaves only the
rounding of the file, the heavy-tailed remainder of a converging series, or numerical noise that ln P ignores.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.stats import limits
from evidencesens.stats.convergence import normal_scores

# A polynomial is fitted to at most FITTED_ROWS distinct rows. It needs MIN_FITTED_ROWS, and some for each term.
FITTED_ROWS, MIN_FITTED_ROWS, ROWS_PER_TERM = 640, 40, 3
# These bound the size of a polynomial, and so its cost.
MAX_TERMS, MAX_DEGREE = 170, 9
# In turn, this many of the likeliest inputs get terms above the linear one.
CURVED_INPUTS = (1, 3, 8)
# A series is converging if its higher terms shrink the residuals by this factor.
CONVERGENCE_FACTOR = 5
# Residuals with a larger kurtosis are heavy-tailed. A Gaussian's is 3.
HEAVY_KURTOSIS = 5.0
# Only this many columns are given the full test.
MAX_SUSPECTS = 6
# The rows may be correlated, so no more than this many count as independent.
MAX_INDEPENDENT_ROWS = 200


def suspects(x: Floats) -> Ints:
    """The columns of `x` (n x d) that are worth testing: those whose linear residual is small or far from normal."""
    if x.shape[1] <= MAX_SUSPECTS:
        return np.arange(x.shape[1])
    z = _standardised(x)
    precision = np.linalg.inv(z.T @ z / len(z) + 1e-13 * np.eye(x.shape[1]))
    # Column j of z @ precision is its residual from all the others, whose variance is 1 / precision[j, j].
    kurtosis = (_standardised(z @ precision) ** 4).mean(axis=0)
    thinness = 2 * limits.MAX_DERIVED_NOISE * np.sqrt(np.abs(np.diag(precision)))
    suspicion = np.maximum(kurtosis / HEAVY_KURTOSIS, thinness)
    likeliest = np.argsort(-suspicion)[:MAX_SUSPECTS]
    return np.sort(likeliest[suspicion[likeliest] > 1])


def inputs_of(table: Floats, rounding_steps: Floats, log_posterior: Floats | None) -> Ints | None:
    """The columns of `table` that its first column is a function of. None if it is not a function of them."""
    rows = np.sort(np.unique(table[:, 0], return_index=True)[1])
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), FITTED_ROWS)).astype(int)]
    if len(rows) < max(MIN_FITTED_ROWS, ROWS_PER_TERM * table.shape[1]):
        return None
    table = table[rows]
    if log_posterior is not None:
        log_posterior = _without_trend(log_posterior[rows], table[:, 1:])
    relation = _Relation(table, rounding_steps, log_posterior)
    inputs = 1 + np.flatnonzero(np.ptp(table[:, 1:], axis=0) > 0)
    if not relation.holds_with(inputs):
        return None

    # Drop the least likely inputs for as long as the function survives, in ever smaller groups.
    inputs = inputs[_likeliest_first(table[:, 0], table[:, inputs])]
    group_size = len(inputs) // 2
    while group_size:
        for end in range(len(inputs), 0, -group_size):
            fewer = np.delete(inputs, slice(max(end - group_size, 0), end))
            if relation.holds_with(fewer):
                inputs = fewer
        group_size = min(group_size // 2, len(inputs))
    return np.sort(inputs)


@dataclass(frozen=True, eq=False)
class _Relation:
    """The claim that the first column of `table` is a function of some of the others."""

    table: Floats
    rounding_steps: Floats
    log_posterior: Floats | None

    def holds_with(self, inputs: Ints) -> bool:
        if not len(inputs):
            return False
        if self._polynomial_fits(inputs):
            return True
        # Products, ratios and powers are linear in the logarithms.
        positive = self.table.min(axis=0) > 0
        if not positive.any():
            return False
        table, steps = self.table.copy(), self.rounding_steps.copy()
        steps[positive] /= np.median(table[:, positive], axis=0)
        table[:, positive] = np.log(table[:, positive])
        return replace(self, table=table, rounding_steps=steps)._polynomial_fits(inputs)

    def _polynomial_fits(self, inputs: Ints) -> bool:
        y, x = self.table[:, 0], self.table[:, inputs]
        z, target = _standardised(x), _standardised(y)
        spread = float(np.ptp(np.quantile(target, [0.16, 0.84]))) / 2
        max_noise = limits.MAX_DERIVED_NOISE * spread
        linear = np.column_stack([np.ones(len(y)), z])
        coefficients, residuals = _least_squares(linear, target)
        within_rounding = min(2 * self._rounding_error(inputs, coefficients[1:]), max_noise)
        linear_size = _residual_size(residuals)
        if linear_size < within_rounding:
            return True

        order = _likeliest_first(y, x)
        max_terms = min(MAX_TERMS, len(y) // ROWS_PER_TERM - len(inputs))
        for count in sorted({min(count, len(inputs)) for count in CURVED_INPUTS}):
            terms = _monomials(z[:, order[:count]], max_terms)
            _, curved_residuals = _least_squares(np.column_stack([linear, *terms]), target)
            residuals = min(residuals, curved_residuals, key=_residual_size)
        size = _residual_size(residuals)
        if size < within_rounding:
            return True
        is_converging = size < min(limits.MAX_DERIVED_REMAINDER * spread, linear_size / CONVERGENCE_FACTOR)
        if is_converging and np.mean(residuals**4) > HEAVY_KURTOSIS * np.mean(residuals**2) ** 2:
            return True
        return size < max_noise and self._log_posterior_ignores(residuals)

    def _rounding_error(self, inputs: Ints, slopes: Floats) -> float:
        """What the rounding of the first column and of its inputs adds to the standardised residuals."""
        steps = self.rounding_steps / np.maximum(self.table.std(axis=0), 1e-300)
        # The last term is the precision of the least-squares fit itself.
        return math.hypot(steps[0], *(slopes * steps[inputs]), 1e-11)

    def _log_posterior_ignores(self, residuals: Floats) -> bool:
        """Whether ln P is flat in the residuals, by three errors, in both a linear and a quadratic term."""
        if self.log_posterior is None:
            return False
        scores = normal_scores(residuals[None])[0]
        # These two Hermite polynomials are uncorrelated and have unit variance.
        design = np.column_stack([scores, (scores**2 - 1) / math.sqrt(2)])
        effects, scatter = _least_squares(design, self.log_posterior)
        error = float(scatter.std()) / math.sqrt(min(len(scores), MAX_INDEPENDENT_ROWS))
        return math.hypot(*effects) + 3 * error < limits.MAX_DERIVED_NOISE_EFFECT


def _without_trend(log_posterior: Floats, x: Floats) -> Floats:
    """ln P less a rough quadratic in `x`, which sharpens a test of what else it depends on."""
    z = _standardised(x[:, np.ptp(x, axis=0) > 0])
    squared_radius = (np.linalg.qr(z)[0] ** 2).sum(axis=1)
    design = np.column_stack([np.ones(len(z)), squared_radius, z, z**2])
    return _least_squares(design, log_posterior - log_posterior.mean())[1]


def _likeliest_first(y: Floats, x: Floats) -> Ints:
    """The columns of `x` in order of how much they seem to bear on `y`, through a slope or through curvature."""
    z = _standardised(x)
    slopes, residuals = _least_squares(z, _standardised(y))
    signed_and_absolute = _standardised(np.column_stack([residuals, np.abs(residuals)]))
    curvature = _standardised(np.abs(z)).T @ signed_and_absolute / len(y)
    return np.argsort(-np.abs(slopes) - residuals.std() * np.abs(curvature).max(axis=1))


def _monomials(z: Floats, max_terms: int) -> list[Floats]:
    """The products of the columns of degree 2 and up, for as many whole degrees as fit in `max_terms`."""
    z = np.asfortranarray(z)
    d = z.shape[1]
    products: dict[tuple[int, ...], Floats] = {(j,): z[:, j] for j in range(d)}
    for degree in range(2, MAX_DEGREE + 1):
        if math.comb(d + degree, degree) > max_terms:
            break
        for columns in combinations_with_replacement(range(d), degree):
            products[columns] = products[columns[:-1]] * z[:, columns[-1]]
    return list(products.values())[d:]


def _least_squares(design: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The coefficients and the residuals. Normal equations are quick, and a second pass restores the digits."""
    gram = design.T @ design
    gram[np.diag_indices_from(gram)] *= 1 + 1e-13
    coefficients = np.linalg.solve(gram, design.T @ y).astype(np.float64)
    coefficients += np.linalg.solve(gram, design.T @ (y - design @ coefficients))
    return coefficients, y - design @ coefficients


def _residual_size(residuals: Floats) -> float:
    """The size within which nine residuals in ten lie."""
    return float(np.sort(np.abs(residuals))[len(residuals) * 9 // 10])


def _standardised(x: Floats) -> Floats:
    centred = x - x.mean(axis=0)
    return centred / np.maximum(centred.std(axis=0), 1e-300)
