"""How sharp L is where the new prior lies, as the other parameters show it.

The marginal likelihood is a sum of slices, one for each value of the others. Where an amplitude has a free tilt, the
slices near zero are far narrower than the rest, and their sum has a cusp that too few rows lie in for a fit to see.
The slices themselves are plain to see: rows of like tilt then have nearly the same amplitude.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints
from evidencesens.cache import cached
from evidencesens.marginal.subspace import Subspace
from evidencesens.marginal.windows import Integrand
from evidencesens.stats.weighted import resample

# A slice holds this many rows. Its width is the usual span of a few of them, which a second branch does not inflate.
SLICE_ROWS, SPANNED_ROWS = 16, 4
# The slices are those of this many rows nearest to each of this many points of the new prior.
NEAREST_ROWS, PROBES = 32, 16
# A slice's usual width is the median over about this many.
USUAL_SLICES = 256
# Priors whose centres round alike, to this many posterior standard deviations, share their slices.
CENTRE_STEP = 1 / 32


class Sharpness(NamedTuple):
    """L is smooth within `radius` posterior standard deviations, and `shown_by` shows that it is no further."""

    radius: float = math.inf
    shown_by: str | None = None


def sharpness(space: Subspace, integrand: Integrand) -> Sharpness:
    """Compare the slices through the rows nearest the integrand with the usual ones, along each other parameter."""
    weights = integrand.weights * integrand.rough_likelihood
    if not space.other_parameters or not weights.sum() > 0:
        return Sharpness()
    rows = _distinct_rows(space)
    if len(rows) < 4 * SLICE_ROWS:
        return Sharpness()
    probes = integrand.points[resample(weights, PROBES)]
    nearest = space.nearest_rows(probes, NEAREST_ROWS)
    near, counts = np.unique(np.searchsorted(rows, nearest[np.isin(nearest, rows)]), return_counts=True)
    if not len(near):
        return Sharpness()

    found = [(name, _slices(space, name)) for name in space.other_parameters]
    if len(found) > 1:
        found.append(_joint_slices(space, tuple(np.round(probes.mean(axis=0) / CENTRE_STEP) * CENTRE_STEP)))
    ratios = [slices.narrowing(near, counts) for _, slices in found]
    if min(ratios) > limits.MIN_SLICE_WIDTH:
        return Sharpness()
    return Sharpness(limits.SLICE_WIDTHS_PER_WINDOW * min(ratios), found[int(np.argmin(ratios))][0])


class _Slices:
    """The changed parameters `x`, in order of some other quantity."""

    def __init__(self, x: Floats, other: Floats) -> None:
        order = np.argsort(other, kind="stable")
        self.x, self.ranks = x[order], np.argsort(order)
        self.usual = np.median(self._widths(np.arange(0, len(x), 1 + len(x) // USUAL_SLICES)), axis=0)

    def _widths(self, ranks: Ints) -> Floats:
        firsts = np.clip(ranks - SLICE_ROWS // 2, 0, len(self.x) - SLICE_ROWS)
        values = np.sort(self.x[firsts[:, None] + np.arange(SLICE_ROWS)], axis=1)
        return np.median(values[:, SPANNED_ROWS:] - values[:, :-SPANNED_ROWS], axis=1)

    def narrowing(self, rows: Ints, counts: Ints) -> float:
        """The width of these rows' slices over the usual one. Curvatures add, so the narrow ones count for most."""
        curvatures = np.square(self.usual / np.maximum(self._widths(self.ranks[rows]), 1e-100))
        return float(np.average(curvatures, axis=0, weights=counts).max()) ** -0.5


@cached()
def _distinct_rows(space: Subspace) -> Ints:
    """The independent rows, without those that repeat a value, as a chain with fast and slow parameters does."""
    rows = space.independent_rows
    for values in space.x.T:
        rows = rows[np.unique(values[rows], return_index=True)[1]]
    return np.sort(rows)


@cached()
def _slices(space: Subspace, name: str) -> _Slices:
    rows = _distinct_rows(space)
    return _Slices(space.x[rows], space.posterior.columns[name][rows])


@cached(latest=16)
def _joint_slices(space: Subspace, centre: tuple[float, ...]) -> tuple[str, _Slices]:
    """Along the sum of the other parameters that best tells how near a row is, named after its largest term."""
    rows = _distinct_rows(space)
    others = np.column_stack([space.posterior.columns[name][rows] for name in space.other_parameters])
    others = (others - others.mean(axis=0)) / np.maximum(others.std(axis=0), 1e-300)
    ranks = np.argsort(np.argsort(np.linalg.norm(space.points[rows] - centre, axis=1)))
    slopes = np.linalg.lstsq(others.T @ others, others.T @ np.log1p(ranks))[0]
    return space.other_parameters[int(np.argmax(np.abs(slopes)))], _Slices(space.x[rows], others @ slopes)
