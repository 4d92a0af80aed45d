"""A polynomial fitted to values at scattered points, for the sake of its gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from evidencesens.arrays import Floats

# These degrees are tried in turn. One above 2 may have this many terms, and a quadratic this many.
DEGREES = (2, 3, 4, 6, 8)
MAX_TERMS, MAX_QUADRATIC_TERMS = 400, 2000
MIN_POINTS_PER_TERM = 2
# The fit takes this many points for each term, and at least this many. The rest only test it.
FITTED_PER_TERM, MIN_FITTED = 4, 2048
# A fit with less scatter than this is not worth improving.
CLOSE_SCATTER = 0.03


@dataclass(frozen=True, eq=False)
class PolynomialFit:
    """`gradients` is (functions, points, d). `laplacian`, `residuals` and `scatter` are those of the first function.

    `scatter` is what a new point would show, by generalised cross-validation.
    """

    gradients: Floats
    laplacian: Floats
    residuals: Floats
    scatter: float


def best_fit(z: Floats, values: Floats) -> PolynomialFit | None:
    """The fit of least scatter to `values` (points, functions) at whitened points. None if they are too few."""
    n, d = z.shape
    fits: list[PolynomialFit] = []
    for degree in DEGREES:
        most = min(MAX_TERMS if fits else MAX_QUADRATIC_TERMS, n / MIN_POINTS_PER_TERM)
        if math.comb(d + degree, degree) > most or (fits and fits[-1].scatter < CLOSE_SCATTER):
            break
        fits.append(_fit(z, values, degree))
    return min(fits, key=lambda fit: fit.scatter, default=None)


def _fit(z: Floats, values: Floats, degree: int) -> PolynomialFit:
    n, d = z.shape
    terms = [term for k in range(degree + 1) for term in combinations_with_replacement(range(d), k)]
    position = {term: i for i, term in enumerate(terms)}
    axes, design = np.ascontiguousarray(z.T), np.ones((len(terms), n))
    for i, term in enumerate(terms[1:], 1):
        np.multiply(design[position[term[:-1]]], axes[term[-1]], out=design[i])

    fitted = slice(None, None, max(1, n // max(MIN_FITTED, FITTED_PER_TERM * len(terms))))
    part = np.ascontiguousarray(design[:, fitted])
    gram = part @ part.T
    gram[np.diag_indices_from(gram)] *= 1 + 1e-11
    coefficients = np.linalg.solve(gram, part @ values[fitted])
    residuals = values[:, 0] - coefficients[:, 0] @ design
    expected = residuals.copy()
    expected[fitted] /= 1 - len(terms) / part.shape[1]

    # The derivative of each term is a sum of terms of lower degree.
    slopes = np.zeros((values.shape[1], math.comb(d + degree - 1, d), d))
    for i, term in enumerate(terms):
        for k, axis in enumerate(term):
            slopes[:, position[term[:k] + term[k + 1 :]], axis] += coefficients[i]
    curvature = np.zeros(slopes.shape[1])
    for i, term in enumerate(terms[: len(curvature)]):
        for k, axis in enumerate(term):
            curvature[position[term[:k] + term[k + 1 :]]] += slopes[0, i, axis]
    lower = design[: len(curvature)].T
    # A few far points, to which a polynomial cannot extrapolate, say nothing about the rest.
    limit = np.quantile(np.abs(expected), 0.995)
    scatter = float(np.sqrt(np.mean(expected.clip(-limit, limit) ** 2)))
    return PolynomialFit(lower @ slopes, lower @ curvature, residuals, scatter)
