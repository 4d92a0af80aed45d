"""Least-squares polynomials in several columns, which stand in for a smooth function that is known only on the rows."""

from __future__ import annotations

import math
from itertools import combinations_with_replacement

import numpy as np

from evidencesens.arrays import Floats

# A polynomial has at most this many terms, and this many rows for each.
MAX_TERMS, MIN_ROWS_PER_TERM = 1000, 3
# Terms above the second degree are added only while there are no more than this in all.
MAX_HIGH_DEGREE_TERMS = 130


def monomials(z: Floats, degree: int) -> Floats:
    """The constant, the columns of `z`, and then their products up to `degree`, as rows x terms."""
    terms = [np.ones(len(z))]
    for order in range(1, degree + 1):
        terms += [
            z[:, list(which)].prod(axis=1)
            for which in combinations_with_replacement(range(z.shape[1]), order)
        ]
    return np.column_stack(terms)


def affordable_degree(rows: float, columns: int, most: int = 2) -> int:
    """The highest degree, up to `most`, that so many rows can fit quickly. It is at least 1."""
    for degree in range(most, 1, -1):
        limit = min(MAX_TERMS if degree == 2 else MAX_HIGH_DEGREE_TERMS, rows / MIN_ROWS_PER_TERM)
        if math.comb(columns + degree, degree) <= limit:
            return degree
    return 1


def whitening(centred: Floats) -> Floats:
    """The matrix that gives these rows uncorrelated columns of unit variance, with zeros for those that do not vary."""
    scale = np.sqrt((centred**2).mean(axis=0))
    scale[scale == 0] = 1.0
    variances, axes = np.linalg.eigh((centred / scale).T @ (centred / scale) / len(centred))
    return axes / scale[:, None] / np.sqrt(np.where(variances > 1e-14, variances, np.inf))


class LeastSquares:
    """A fit of `values` to the columns of `design`.

    `residuals` are those of each row when it is left out of the fit, so they show the misfit to new rows.
    """

    def __init__(self, design: Floats, values: Floats) -> None:
        gram = design.T @ design
        # The small ridge keeps terms that the rows cannot tell apart from making the matrix singular.
        gram[np.diag_indices_from(gram)] *= 1 + 1e-11
        self._influence = np.linalg.inv(gram + 1e-300 * np.eye(len(gram))) @ design.T
        self.coefficients = self._influence @ values
        leverage = np.minimum((design * self._influence.T).sum(axis=1), 1 - 1e-6)
        self.residuals = (values - design @ self.coefficients) / (1 - leverage)

    def error(self, term: int) -> float:
        """The jackknife error of one coefficient, for independent rows."""
        return float(np.linalg.norm(self._influence[term] * self.residuals))

    @property
    def misfit(self) -> float:
        return math.sqrt((self.residuals**2).mean())
