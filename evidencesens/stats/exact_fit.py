"""Least squares for values that are an exact sum of a few terms, but for their rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints

# With fewer rows than this for each term, a small misfit may be chance.
MIN_ROWS_PER_TERM = 4
# Even float64 values are known only to this fraction of their spread, once they have been through a fit.
MIN_MISFIT = 1e-11


class ExactFit(NamedTuple):
    """The values are `constant` plus `coefficients` times the terms `kept`, with an rms error of `misfit`."""

    kept: Ints
    coefficients: Floats
    constant: float
    misfit: float


def exact_fit(terms: Floats, values: Floats, tolerance: float) -> ExactFit | None:
    """The columns of `terms` that give `values` to within `tolerance` of their spread. None if they do not."""
    rows, count = terms.shape
    if not count or rows < MIN_ROWS_PER_TERM * (count + 1):
        return None
    if not (np.isfinite(terms).all() and np.isfinite(values).all() and np.ptp(values)):
        return None
    spread = terms.std(axis=0)
    kept, y = np.flatnonzero(spread), values - values.mean()
    while len(kept):
        z = (terms[:, kept] - terms[:, kept].mean(axis=0)) / spread[kept]
        inverse = np.linalg.pinv(z.T @ z, hermitian=True)
        slopes = inverse @ (z.T @ y)
        slopes += inverse @ (z.T @ (y - z @ slopes))  # This wins back the digits that squaring z lost.
        misfit = max(float((y - z @ slopes).std()), MIN_MISFIT * float(y.std()))
        if misfit > tolerance * y.std():
            return None
        # A term is needed if leaving it out would at least double the squared misfit.
        needed = slopes**2 > np.diag(inverse) * rows * misfit**2
        if needed.all():
            coefficients = slopes / spread[kept]
            return ExactFit(
                kept, coefficients, float((values - terms[:, kept] @ coefficients).mean()), misfit
            )
        kept = kept[needed]
    return None


def distinct_rows(values: Floats, most: int) -> Ints:
    """At most `most` evenly spread rows, with no finite value twice. A chain's repeated rows would flatter a fit."""
    rows = np.unique(np.linspace(0, len(values) - 1, 8 * most).astype(int))
    rows = rows[np.isfinite(values[rows])]
    rows = np.sort(rows[np.unique(values[rows], return_index=True)[1]])
    return rows[:: 1 + (len(rows) - 1) // most] if len(rows) else rows
