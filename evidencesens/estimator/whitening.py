"""The fixed first layer of a flow, which reorders, standardises and whitens the columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.stats.weighted import moments

# An open side of the box is put this many standard deviations away, which keeps the arithmetic finite.
OPEN_SIDE = 1e4
# A prior edge further than this many standard deviations beyond the last row is treated as open.
MAX_EDGE_DISTANCE = 2.0
# This is added to the correlation matrix, so that rounding cannot stop its Cholesky factorisation.
JITTER = 1e-13


@dataclass(frozen=True, eq=False)
class Whitening:
    """The linear maps u = standardise @ (x - mean) and y = cholesky^-1 @ u. `lower` and `upper` bound u.

    The second map is triangular, so a bound on u_j is a bound on y_j once the earlier coordinates are known.
    `log_widths` sum to the log of the volume in x of a unit cube in y. Stored fits use these field names.
    """

    mean: Floats
    standardise: Floats
    cholesky: Floats
    log_widths: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats, order: Ints | None = None) -> Whitening:
        """The whitening of weighted rows, with the columns taken in `order` and no bounds."""
        if order is None:
            order = np.arange(x.shape[1])
        mean, covariance = moments(x, weights)
        scale = np.sqrt(np.diag(covariance))
        standardise = np.diag(1 / scale)[order]
        correlation = standardise @ covariance @ standardise.T
        cholesky = np.linalg.cholesky(correlation + JITTER * np.eye(len(order))).astype(float)
        log_widths = np.log(scale[order] * np.diag(cholesky))
        open_sides = np.full(len(order), OPEN_SIDE)
        return cls(mean, standardise, cholesky, log_widths, -open_sides, open_sides)

    @classmethod
    def in_box(cls, x: Floats, weights: Floats, order: Ints, lower: Floats, upper: Floats) -> Whitening:
        """As `of`, with those sides of the prior box that the rows come near."""
        unbounded = cls.of(x, weights, order)

        def standardised(point: Floats) -> Floats:
            # A matrix product would turn an infinite side into NaN.
            return (point - unbounded.mean)[order] * unbounded.standardise.sum(axis=1)

        lower, upper = standardised(lower), standardised(upper)
        return replace(
            unbounded,
            lower=np.where(lower > standardised(x.min(axis=0)) - MAX_EDGE_DISTANCE, lower, -OPEN_SIDE),
            upper=np.where(upper < standardised(x.max(axis=0)) + MAX_EDGE_DISTANCE, upper, OPEN_SIDE),
        )

    def rotated(self, axes: Floats) -> Whitening:
        """With the last whitened coordinates, which must be unbounded, rotated onto the rows of `axes`."""
        first = len(self.mean) - len(axes)
        standardise = self.standardise.copy()
        standardise[first:] = axes @ self.matrix[first:]
        cholesky = np.eye(len(self.mean))
        cholesky[:first] = self.cholesky[:first]
        return replace(self, standardise=standardise, cholesky=cholesky)

    def decoupled(self, coordinates: Ints) -> Whitening:
        """With these coordinates only standardised, and mixed with no other."""
        correlation = self.cholesky @ self.cholesky.T
        correlation[coordinates], correlation[:, coordinates] = 0, 0
        correlation[coordinates, coordinates] = 1
        cholesky = np.linalg.cholesky(correlation).astype(float)
        log_widths = self.log_widths + np.log(np.diag(cholesky) / np.diag(self.cholesky))
        return replace(self, cholesky=cholesky, log_widths=log_widths)

    def with_circles(self, circles: Ints, lower: Floats, upper: Floats) -> Whitening:
        """With the whole range of each of these coordinates taken to -pi to pi. The box is that of the columns."""
        columns, base = np.abs(self.standardise[circles]).argmax(axis=1), self.decoupled(circles)
        mean, standardise, log_widths = base.mean.copy(), base.standardise.copy(), base.log_widths.copy()
        mean[columns] = (upper[columns] + lower[columns]) / 2
        standardise[circles, columns] = 2 * np.pi / (upper[columns] - lower[columns])
        log_widths[circles] = -np.log(standardise[circles, columns])
        is_circle = np.isin(np.arange(len(mean)), circles)
        ends = np.where(is_circle, -np.pi, base.lower), np.where(is_circle, np.pi, base.upper)
        return Whitening(mean, standardise, base.cholesky, log_widths, *ends)

    @property
    def bounded(self) -> Ints:
        """The coordinates of u that come near a prior edge."""
        return np.flatnonzero((self.lower > -OPEN_SIDE) | (self.upper < OPEN_SIDE))

    @property
    def is_rotated(self) -> bool:
        """Whether u mixes columns. Otherwise `standardise` only reorders and scales them."""
        return bool(np.count_nonzero(self.standardise) > len(self.mean))

    @property
    def matrix(self) -> Floats:
        """The matrix that takes x - mean to y."""
        return np.linalg.solve(self.cholesky, self.standardise)  # type: ignore[return-value]

    def whiten(self, x: Floats) -> Floats:
        """y (n, d), for rows x (n, d)."""
        return (x - self.mean) @ self.matrix.T

    def unstandardise(self, u: Floats) -> Floats:
        """x (n, d), for u (d, n)."""
        return u.T @ np.linalg.inv(self.standardise).T + self.mean


def whiten(x: Floats, weights: Floats) -> Floats:
    """`x` with zero mean and unit covariance."""
    return Whitening.of(x, weights).whiten(x)
