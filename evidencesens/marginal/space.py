"""Coordinates for the changed parameters, and where in them the chain has enough rows to interpolate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, log
from evidencesens.marginal.nodes import Nodes
from evidencesens.posterior import Posterior
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.stats.moments import moments
from evidencesens.stats.resampling import resample
from evidencesens.weights.edges import edge

# A point is among the rows if this many independent ones lie within RADIUS, in posterior standard deviations.
NEIGHBOURS = 5
RADIUS = {1: 0.35, 2: 0.55, 3: 0.8}
# How far past an edge of the old prior the likelihood is still extrapolated.
REACH = 0.25
# A place is behind a wall if it lacks this many expected rows, or twice as many lie within STEEP of an edge.
EMPTY_ROWS, STEEP = 14, 0.08
MOST_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """For each node: whether it is among the rows, and a rough likelihood there (elsewhere, a generous one)."""

    among_rows: Bools
    rough: Floats


@dataclass(frozen=True, eq=False)
class Space:
    """The sampled parameters `names`, with those of `stated` mapped to the functions it names, then whitened.

    Likelihoods here are over the evidence: the marginal posterior over the old prior's bare product.
    """

    posterior: Posterior
    names: tuple[str, ...]
    stated: tuple[Transformed, ...] = ()

    @cached_property
    def old(self) -> Prior:
        return self.posterior.prior.on(self.names)

    @cached_property
    def x(self) -> Floats:
        return self.posterior.matrix(self.names)

    @cached_property
    def x_moments(self) -> tuple[Floats, Floats]:
        return moments(self.x, self.posterior.weights)

    @cached_property
    def rows(self) -> Floats:
        return self.whitened(self.x)

    def columns(self, x: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, x.T, strict=True))

    def whitened(self, x: Floats) -> Floats:
        mean, matrix = self._whitening
        return np.nan_to_num((self._mapped(x) - mean) @ matrix, nan=1e100, posinf=1e100, neginf=-1e100).clip(
            -1e100, 1e100
        )

    def _mapped(self, x: Floats) -> Floats:
        mapped = x.copy()
        for density in self.stated:
            at = [self.names.index(name) for name in density.names]
            mapped[:, at] = density.forward(x[:, at])
        return mapped

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        mean, covariance = moments(self._mapped(self.x), self.posterior.weights)
        return mean, np.linalg.inv(np.linalg.cholesky(covariance)).T

    @cached_property
    def _drawn(self) -> Ints:
        """As many equally weighted rows as are independent."""
        return resample(
            self.posterior.weights, int(np.clip(self.posterior.effective_rows, 4 * NEIGHBOURS, MOST_ROWS))
        )

    def nearest_rows(self, points: Floats, count: int) -> Ints:
        return self._drawn[self._independent[0].query(points, min(count, len(self._drawn)))[1].ravel()]

    @cached_property
    def _independent(self) -> tuple[Any, Floats]:
        """A tree of the drawn rows, and each one's weight over the old prior."""
        from scipy.spatial import KDTree

        x, count = self.x[self._drawn], len(self._drawn)
        log_prior = self.old.log_density(self.columns(x)) - np.linalg.slogdet(self._whitening[1])[1]
        for density in self.stated:
            log_prior -= log(
                np.abs(density.determinant(x[:, [self.names.index(name) for name in density.names]]))
            )
        return KDTree(self.whitened(x)), np.exp(-log_prior) / count

    @property
    def independent_rows(self) -> Floats:
        return self._independent[0].data

    def _ball(self, points: Floats, count: int) -> tuple[Floats, Ints, Floats]:
        """The distances to the `count` nearest rows, the nearest one, and the mean likelihood in their ball."""
        tree, terms = self._independent
        distances, nearest = tree.query(points, min(count, tree.n))
        k = len(self.names)
        volume = math.pi ** (k / 2) / math.gamma(k / 2 + 1) * np.clip(distances[:, -1], 1e-9, 1e90) ** k
        return distances, self._drawn[nearest[:, 0]], terms[nearest].sum(axis=1) / volume

    @cached_property
    def outlying(self) -> Floats:
        """1 on the rows that are not themselves among the rows, and 0 on the others."""
        radius = RADIUS[len(self.names)]
        distances = self._independent[0].query(self.rows, [NEIGHBOURS], distance_upper_bound=radius)[0]
        return np.isinf(distances[:, 0]).astype(np.float64)

    def neighbourhood(self, nodes: Nodes) -> Neighbourhood:
        points = self.whitened(nodes.x)
        distances, rows, rough = self._ball(points, 2 * NEIGHBOURS)
        nearest, first, radius = self.rows[rows], distances[:, 0], distances[:, NEIGHBOURS - 1]
        beside = self._ball(nearest, 3 * EMPTY_ROWS)[0]
        # Behind a cut that nobody stated, the empty ball round a node would hold many rows at the density beside it.
        no_wall = first <= beside[:, -1] * 3 ** (-1 / len(self.names))
        normals, offsets = self._walls
        no_wall &= (points @ normals.T + offsets <= 0).all(axis=1)
        allowed = self._expects_rows(nodes.x, self.x[rows])
        among = (radius <= RADIUS[len(self.names)]) & np.where(allowed, no_wall, first <= REACH)
        # A ball round such a node is mostly empty, so the level is taken at the nearest row instead.
        if (off := ~(among & allowed)).any():
            fall = np.exp(np.minimum(self._log_fall(nodes.x[off], first[off]), 50))
            rough[off] = self._ball(nearest[off], 2 * NEIGHBOURS)[2] * np.where(allowed[off], 1, 2) * fall
        return Neighbourhood(among, rough)

    @cached_property
    def _walls(self) -> tuple[Floats, Floats]:
        """Faces of the rows' convex hull at which they stop abruptly, though the old prior goes on."""
        from scipy.spatial import ConvexHull

        rows, x = self.independent_rows, self.x[self._drawn]
        if len(self.names) == 1:
            planes = np.array([[1, -rows.max()], [-1, rows.min()]])
        else:
            planes = ConvexHull(rows, qhull_options="QJ").equations
        walls = []
        for plane in planes:
            depths = -(rows @ plane[:-1] + plane[-1])
            near = np.flatnonzero(depths < STEEP)
            if len(np.unique(self._drawn[near])) >= 2 * EMPTY_ROWS:
                # Carry the outermost rows across the face, and see whether the prior ends there.
                near = near[np.argsort(depths[near])[: 2 * EMPTY_ROWS]]
                inward = np.linalg.lstsq(np.c_[depths, np.ones(len(rows))], x)[0][0]
                beyond = x[near] - inward * (depths[near, None] + depths[near[-1]])
                walls += [plane] if self._expects_rows(beyond, x[near]).mean() > 0.75 else []
        found = np.reshape(walls, (-1, len(self.names) + 1))
        return found[:, :-1], found[:, -1]

    def _expects_rows(self, x: Floats, rows: Floats) -> Bools:
        """Whether the old prior at `x` is near its level at `rows`. Where it drops, a lack of rows is no wall."""
        return self.old.log_density(self.columns(x)) > self.old.log_density(self.columns(rows)) - 2

    def allowed(self, x: Floats) -> Bools:
        return np.isfinite(self.old.log_density(self.columns(x)))

    def _log_fall(self, x: Floats, distance: Floats) -> Floats:
        """How much the likelihood has fallen from the nearest row: past an axis' last row, by that edge's slope."""
        fall, past = np.zeros(len(x)), np.zeros(len(x), bool)
        for name, values in self.columns(x).items():
            for end in (edge(self.posterior, name, -1), edge(self.posterior, name, 1)):
                beyond = np.maximum(end.side * (values - end.last), 0)
                fall, past = fall + end.highest.rise(beyond), past | (beyond > 0)
        return np.where(past, fall, -distance)

    @property
    def live_edge_level(self) -> float:
        """The highest likelihood at an end of the old prior, if the posterior has not died out before it."""
        ends = [
            (i, edge(self.posterior, name, side)) for i, name in enumerate(self.names) for side in (-1, 1)
        ]
        live = [(i, end) for i, end in ends if end.highest.slope * abs(end.limit - end.last) < 1]
        rows = [np.argmax(end.side * self.x[:, i]) for i, end in live]
        return float(self._ball(self.rows[rows], 2 * NEIGHBOURS)[2].max()) if rows else 0.0

    def ceiling(self, nodes: Nodes) -> float | None:
        """An upper bound on the integral: the likelihood at the nearest rows, if it is falling on the way there.

        The posterior's tail is no guide, since it may be the old prior that makes it fall.
        """
        counted, count = nodes.weights > 1e-6 * nodes.weights.max(initial=0), 2 * NEIGHBOURS
        if not counted.any() or (not self.allowed(nodes.x[counted]).all() and self.live_edge_level > 0):
            return None
        nearest = self.rows[self._ball(self.whitened(nodes.x), count)[1]]
        level, halfway = self._ball(nearest, count)[2], self._ball(nearest / 2, 8 * NEIGHBOURS)[2]
        if (level > 0.25 * halfway)[counted].any():
            return None
        # Of a ball at a corner of the prior only 2^-k is inside, and the count may be three sigma low.
        walls = sum(any(map(math.isfinite, self.old.bounds(name))) for name in self.names)
        return 2.0**walls * (1 + 3 / math.sqrt(count)) ** 2 * float(nodes.weights @ level)
