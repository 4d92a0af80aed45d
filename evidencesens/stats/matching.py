"""Whether two sets of rows hold values of one function, up to a constant.

A polynomial that both sets share takes out most of the variation. Each row is then paired with a near one of the other
set, which takes out most of the rest (Abadie & Imbens 2011). The sets need not be spread alike: they may only touch.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.polynomials import LeastSquares, affordable_degree, monomials, whitening

# A polynomial that misses the rows by less than this is the function itself, apart from rounding.
EXACT_MISFIT = 1e-3
# Two sets meet if no column has a gap between them of more than this many standard deviations of the wider one.
MAX_GAP = 0.25
# Pairs are taken, the nearest first, until there are this many, and this many for each column.
MIN_PAIRS, MIN_PAIRS_PER_COLUMN = 60, 6
MAX_DEGREE = 4
# Each further fit at a seam keeps one row in this many.
ZOOM = 2

Pair = tuple[Floats, Floats]


class Difference(NamedTuple):
    """The second set's values less the first's, where the sets meet.

    `variation` is the standard deviation of that difference from place to place. It is None where the sets do not
    `mingle`, and their polynomials are too rough to show it.
    """

    offset: Estimate
    variation: Estimate | None
    mingle: bool


def difference(points: Pair, values: Pair, tau: float = 1.0) -> Difference | None:
    """None if the sets are too small or lie too far apart to tell. `tau` rows are worth one independent row."""
    if min(map(len, points)) < MIN_PAIRS:
        return None
    fit = _SharedFit(points, values)
    if fit.misfit < EXACT_MISFIT:
        return Difference(Estimate(fit.step, systematic=EXACT_MISFIT), Estimate(0.0), mingle=False)
    if not _meet(*points):
        return None
    if fit.mingle:
        return Difference(fit.offset(tau), fit.trend(tau), mingle=True)
    # At a seam the polynomial has to bridge every pair, so one that is fitted to the rows beside it may do better.
    fits = [fit]
    while min(map(len, fits[-1].z)) >= ZOOM * fit.pairs_wanted:
        fits.append(fits[-1].nearer())
    offset = min((each.offset(tau) for each in fits), key=lambda estimate: estimate.error)
    return Difference(offset.widened(EXACT_MISFIT), fit.disagreement(), mingle=False)


def on_shared_points(points: Pair, values: Pair) -> Difference | None:
    """The constant, if it is plain from points that both sets hold, as a chain and its post-processed copy do."""
    keys = (np.ascontiguousarray(each).view(f"V{each.itemsize * each.shape[1]}").ravel() for each in points)
    _, ours, theirs = np.intersect1d(next(keys), next(keys), return_indices=True)
    gaps = values[1][theirs] - values[0][ours]
    if len(gaps) < MIN_PAIRS or gaps.std() >= EXACT_MISFIT:
        return None
    return Difference(Estimate(float(gaps.mean()), systematic=EXACT_MISFIT), Estimate(0.0), mingle=True)


class _SharedFit:
    """One polynomial for both sets, with a `step` between them, in the whitened coordinates `z`."""

    def __init__(self, points: Pair, values: Pair) -> None:
        x, first = np.vstack(points), len(points[0])
        z = (x - x.mean(axis=0)) @ whitening(np.vstack([each - each.mean(axis=0) for each in points]))
        self.z, self.values = (z[:first], z[first:]), values
        self.pairs_wanted = max(MIN_PAIRS, MIN_PAIRS_PER_COLUMN * z.shape[1])
        terms = monomials(z, affordable_degree(len(z), z.shape[1], MAX_DEGREE))
        # Each set's own mean is taken out first, since it may be many thousands.
        centred = np.concatenate([each - each.mean() for each in values])
        fit = LeastSquares(np.column_stack([np.arange(len(z)) >= first, terms]), centred)
        self.step = float(values[1].mean() - values[0].mean() + fit.coefficients[0])
        self.misfit = math.hypot(fit.misfit, fit.error(0))
        self._residuals = fit.residuals[:first], fit.residuals[first:]

    @cached_property
    def _squared_distances(self) -> Floats:
        first, second = self.z
        return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T

    @cached_property
    def _paired(self) -> tuple[Ints, Ints]:
        return _pairs(self._squared_distances.copy(), self.pairs_wanted)

    @property
    def _rest(self) -> Floats:
        """What the polynomial leaves of each pair's difference."""
        ours, theirs = self._paired
        return self._residuals[1][theirs] - self._residuals[0][ours]

    @property
    def _midpoints(self) -> Floats:
        return (self.z[0][self._paired[0]] + self.z[1][self._paired[1]]) / 2

    @property
    def _across(self) -> Floats:
        """Each pair's separation, along the mean of them all."""
        gaps = self.z[1][self._paired[1]] - self.z[0][self._paired[0]]
        return gaps @ gaps.mean(axis=0)

    @property
    def mingle(self) -> bool:
        """Whether the pairs lie either way round, as they do in an overlap and do not at a seam."""
        return bool(self._across.mean() <= self._across.std())

    def nearer(self) -> _SharedFit:
        """The fit to the part of each set that is nearest to the other."""
        first, second = (
            np.argsort(distances)[: len(distances) // ZOOM]
            for distances in (self._squared_distances.min(axis=1), self._squared_distances.min(axis=0))
        )
        return _SharedFit(
            (self.z[0][first], self.z[1][second]), (self.values[0][first], self.values[1][second])
        )

    def offset(self, tau: float) -> Estimate:
        """The pairs' difference at no separation. The whole of that extrapolation counts as error."""
        rest = self._rest
        line = LeastSquares(np.column_stack([np.ones(len(rest)), self._across]), rest)
        level = float(line.coefficients[0])
        return Estimate(
            self.step + level, systematic=math.hypot(line.error(0) * math.sqrt(tau), level - rest.mean())
        )

    def trend(self, tau: float) -> Estimate:
        found = _predictable(self._midpoints, self._rest - self._rest.mean())
        return Estimate(found.value, systematic=found.error * math.sqrt(tau))

    def disagreement(self) -> Estimate | None:
        """How the difference of each set's own polynomial varies along a seam, if both are exact."""
        ends = np.vstack([z[rows] for z, rows in zip(self.z, self._paired, strict=True)])
        at_ends = []
        for z, values in zip(self.z, self.values, strict=True):
            degree, centre = affordable_degree(*z.shape), z.mean(axis=0)
            own = LeastSquares(monomials(z - centre, degree), values - values.mean())
            if own.misfit >= EXACT_MISFIT:
                return None
            at_ends.append(monomials(ends - centre, degree) @ own.coefficients)
        near, far = np.split(at_ends[1] - at_ends[0], 2)
        # One function may have a kink at the seam, so the change across a pair is the error.
        error = math.hypot(math.sqrt(((far - near) ** 2).mean()) / 2, EXACT_MISFIT)
        return Estimate(float(np.std(near + far)) / 2, systematic=error)


def _meet(first: Floats, second: Floats) -> bool:
    gaps = np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0))
    return bool((gaps <= MAX_GAP * np.maximum(first.std(axis=0), second.std(axis=0))).all())


def _pairs(distances: Floats, wanted: int) -> tuple[Ints, Ints]:
    """The rows that are each other's nearest. While those are too few, so are such pairs among the rest."""
    ours, theirs = list[int](), list[int]()
    while len(ours) < min(wanted, *distances.shape):
        nearest = distances.argmin(axis=1)
        mutual = np.flatnonzero(
            (distances.argmin(axis=0)[nearest] == np.arange(len(distances)))
            & np.isfinite(distances.min(axis=1))
        )
        ours += mutual.tolist()
        theirs += nearest[mutual].tolist()
        distances[mutual], distances[:, nearest[mutual]] = np.inf, np.inf
    return np.array(ours), np.array(theirs)


def _predictable(places: Floats, values: Floats) -> Estimate:
    """The spread of the part of `values` that can be predicted from `places`.

    Each half of the rows predicts the other, by a line and by a polynomial. The prediction from the radius alone is for
    a change of shape that leaves the covariance as it was. The most significant of the three is taken.
    """
    centred = places - places.mean(axis=0)
    z = centred / np.maximum(centred.std(axis=0).max(), 1e-300)
    radius = np.sqrt((z**2).mean(axis=1, keepdims=True))
    halves = np.arange(len(z)) < len(z) // 2
    # The ridge below lets a quadratic have more terms than there are rows.
    degree = max(
        affordable_degree(len(z) // 2, z.shape[1], MAX_DEGREE), affordable_degree(math.inf, z.shape[1])
    )
    found = []
    for design in (monomials(z, 1), monomials(z, degree), monomials(radius, 2)):
        terms = design[:, 1:] - design[:, 1:].mean(axis=0)
        terms /= np.maximum(terms.std(axis=0), 1e-300)
        predicted = np.empty(len(z))
        for half in (halves, ~halves):
            gram = terms[half].T @ terms[half] + terms.shape[1] * np.eye(terms.shape[1])
            predicted[~half] = terms[~half] @ np.linalg.solve(gram, terms[half].T @ values[half])
        products = predicted * values / max(float(predicted.std()), 1e-300)
        # Each product of two rows appears in both halves, which doubles the variance of the sum.
        found.append(Estimate(float(products.mean()), systematic=math.sqrt(2 * products @ products) / len(z)))
    return max(found, key=lambda estimate: estimate.value / max(estimate.error, 1e-300))
