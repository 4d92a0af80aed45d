"""The rows as seen in the changed parameters alone, and where there are enough of them to interpolate.

Here `x` holds values of the sampled parameters, and `points` the same in whitened coordinates, whose unit is the
posterior's standard deviation. A "likelihood" is the marginal likelihood over the evidence, which equals the
marginal posterior over the unnormalised old prior.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, Ints, log
from evidencesens.cache import Cache, cached
from evidencesens.marginal.nodes import Nodes
from evidencesens.posterior import Posterior
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.stats.weighted import moments, resample
from evidencesens.weights.extrapolation import edge

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Searches and fits use at most this many rows, which bounds their time.
MAX_FITTED_ROWS = 100_000
# A rough likelihood is the mean in the ball that holds this many independent rows. It is good to about 30%.
BALL_ROWS = 10
# In the fringe, a node's neighbours may be this many times as far as is usually allowed.
FRINGE_WIDENING = 2.5
# The peak of the likelihood is sought at this many rows.
PEAK_PROBES = 200
# A face of the rows' convex hull is a wall if this many distinct rows lie within this depth of it. A tail that
# dies out leaves only a few there.
WALL_ROWS, WALL_DEPTH = 2 * limits.MIN_ROWS_MISSING_AT_WALL, 0.08
# Where ln of the old prior drops by more than this, the prior explains a lack of rows.
MAX_LOG_PRIOR_DROP = 2
# In order of one parameter, a function of it turns at under this fraction of the rows. Any other turns at two thirds.
MAX_TURNING_FRACTION = 0.1


class Neighbourhood(NamedTuple):
    """For each node, whether it is among the rows, and a rough likelihood. Away from the rows that errs high.

    The nodes `in_fringe` count as among the rows, though those are too sparse there to show a cliff.
    """

    among_rows: Bools
    rough_likelihood: Floats
    in_fringe: Bools


@dataclass(frozen=True, eq=False)
class Subspace:
    """The sampled parameters `names`. Those of the densities `transformed` are first mapped to their functions."""

    posterior: Posterior
    names: tuple[str, ...]
    transformed: tuple[Transformed, ...] = ()
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    @cached_property
    def old_prior(self) -> Prior:
        return self.posterior.prior.on(self.names)

    def log_old_prior(self, x: Floats) -> Floats:
        return self.old_prior.log_density(self.columns(x))

    @cached_property
    def row_log_old_prior(self) -> Floats:
        return self.log_old_prior(self.x)

    def in_old_prior(self, x: Floats) -> Bools:
        return np.isfinite(self.log_old_prior(x))

    @cached_property
    def other_parameters(self) -> tuple[str, ...]:
        """The other sampled columns. One that only follows a changed parameter was taken as sampled by mistake."""
        posterior = self.posterior

        def follows(name: str, leader: str) -> bool:
            rows = posterior.columns.order(leader)[:: 1 + len(posterior.rows) // MAX_FITTED_ROWS]
            steps = np.sign(np.diff(posterior.columns[name][rows]))
            turns = np.diff(steps[steps != 0])
            return bool(np.count_nonzero(turns) <= MAX_TURNING_FRACTION * len(turns))

        others = [name for name in posterior.sampled if name not in self.names]
        with_prior = set(posterior.prior.parameters)
        return tuple(n for n in others if n in with_prior or not any(follows(n, own) for own in self.names))

    def sd(self, name: str) -> float:
        """The posterior standard deviation of any column, or zero if it varies only by rounding."""
        return _sd(self.posterior, name)

    # Coordinates.

    @cached_property
    def x(self) -> Floats:
        return self.posterior.matrix(self.names)

    @cached_property
    def x_moments(self) -> tuple[Floats, Floats]:
        return moments(self.x, self.posterior.weights)

    @cached_property
    def points(self) -> Floats:
        return self.whitened(self.x)

    def columns(self, x: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, x.T, strict=True))

    def whitened(self, x: Floats) -> Floats:
        """A point that has no finite coordinates is put very far from every row."""
        mean, matrix = self._whitening
        points = (self._mapped(x) - mean) @ matrix
        return np.nan_to_num(points, nan=1e100, posinf=1e100, neginf=-1e100).clip(-1e100, 1e100)

    def _mapped(self, x: Floats) -> Floats:
        mapped = x.copy()
        for density in self.transformed:
            axes = [self.names.index(name) for name in density.names]
            mapped[:, axes] = density.forward(x[:, axes])
        for axis, name in enumerate(self.names):
            if name in self.posterior.circles and not any(
                name in density.names for density in self.transformed
            ):
                # The circle is cut opposite the posterior, so that rows on both sides of the seam are neighbours.
                circle, centre = self.posterior.circles[name]
                mapped[:, axis] = circle.around(x[:, axis], centre)
        return mapped

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        mean, covariance = moments(self._mapped(self.x), self.posterior.weights)
        return mean, np.linalg.inv(np.linalg.cholesky(covariance)).T

    # Nearest neighbours.

    @cached_property
    def independent_rows(self) -> Ints:
        """Equally weighted draws of the rows, as many as are independent. Neighbours are counted among these."""
        count = int(np.clip(self.posterior.effective_rows, 2 * BALL_ROWS, MAX_FITTED_ROWS))
        return resample(self.posterior.weights, count)

    @cached_property
    def independent_points(self) -> Floats:
        return self.whitened(self.x[self.independent_rows])

    @cached_property
    def _tree(self) -> KDTree:
        from scipy.spatial import KDTree

        return KDTree(self.independent_points)

    @cached_property
    def _weights_over_prior(self) -> Floats:
        """Each independent row's weight, over the old prior's density in the whitened coordinates."""
        x = self.x[self.independent_rows]
        log_prior = self.log_old_prior(x) - np.linalg.slogdet(self._whitening[1])[1]
        for density in self.transformed:
            axes = [self.names.index(name) for name in density.names]
            log_prior -= log(np.abs(density.determinant(x[:, axes])))
        return np.exp(-log_prior) / len(x)

    def _neighbours(self, points: Floats, count: int) -> tuple[Floats, Ints]:
        """For each point, the distances to the `count` nearest independent rows, and their places among those."""
        distances, places = self._tree.query(points, min(count, self._tree.n))
        return distances, places

    def nearest_rows(self, points: Floats, count: int) -> Ints:
        """The `count` nearest independent rows of each point, all in one list."""
        _, places = self._neighbours(points, count)
        return self.independent_rows[places.ravel()]

    def _likelihood_in_ball(self, distances: Floats, places: Ints) -> Floats:
        """The nearest-neighbour estimate: the sum of weight / prior in the ball, over the ball's volume."""
        dimension, radius = len(self.names), np.clip(distances[:, -1], 1e-9, 1e90)
        volume = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1) * radius**dimension
        return self._weights_over_prior[places].sum(axis=1) / volume

    def _rough_likelihood(self, points: Floats, count: int = BALL_ROWS) -> Floats:
        return self._likelihood_in_ball(*self._neighbours(points, count))

    # Which points are among the rows.

    @property
    def _neighbour_radius(self) -> float:
        return limits.MAX_NEIGHBOUR_DISTANCE[len(self.names) - 1]

    @cached_property
    def is_isolated(self) -> Bools:
        """For each row, whether it has too few neighbours for a fit to be used there."""
        ranks = [limits.MIN_MARGINAL_NEIGHBOURS]
        distances, _ = self._tree.query(self.points, ranks, distance_upper_bound=self._neighbour_radius)
        return np.isinf(distances[:, 0])

    def neighbourhood(self, nodes: Nodes, *, with_fringe: bool = False) -> Neighbourhood:
        """A node is among the rows if it has enough neighbours, and is neither behind a wall nor far past an edge.

        The fringe is the tail, where the neighbours are further off or no row lies further out.
        """
        points = self.whitened(nodes.x)
        distances, places = self._neighbours(points, BALL_ROWS)
        nearest_row, distance = self.independent_rows[places[:, 0]], distances[:, 0]
        has_neighbours = distances[:, limits.MIN_MARGINAL_NEIGHBOURS - 1] <= self._neighbour_radius
        in_prior = self._prior_continues(self.x[nearest_row], nodes.x)
        behind_wall = self._in_void(nearest_row, distance) | self._beyond_hull_wall(points)
        near_edge = distance <= limits.MAX_MARGINAL_EXTRAPOLATION
        among_rows = has_neighbours & np.where(in_prior, ~behind_wall, near_edge)

        likelihood = self._likelihood_in_ball(distances, places)
        outside = ~(among_rows & in_prior)
        if outside.any():
            # The ball around such a node is mostly empty, so the level is carried over from the nearest row. At the
            # prior's edge half of that row's own ball is empty too.
            at_row = self._rough_likelihood(self.points[nearest_row[outside]])
            log_change = self._log_change_from_rows(nodes.x[outside], distance[outside])
            edge_factor = np.where(in_prior[outside], 1, 2)
            likelihood[outside] = at_row * edge_factor * np.exp(np.minimum(log_change, 50))
        in_fringe = np.zeros(len(points), bool)
        if with_fringe:
            sparse = (
                distances[:, limits.MIN_MARGINAL_NEIGHBOURS - 1] <= FRINGE_WIDENING * self._neighbour_radius
            )
            in_fringe = (
                sparse & in_prior & ~behind_wall & (~has_neighbours | self._past_last_rows(nodes.x, points))
            )
        return Neighbourhood(among_rows | in_fringe, likelihood, in_fringe)

    def _prior_continues(self, start: Floats, end: Floats) -> Bools:
        """Whether the old prior at `end` is near its level at `start`, so that rows would be expected there too."""
        return self.log_old_prior(end) > self.log_old_prior(start) - MAX_LOG_PRIOR_DROP

    def _in_void(self, nearest_row: Ints, distance: Floats) -> Bools:
        """Whether the empty ball around a node would hold many rows, at the density beside it.

        This finds a cut of any shape that the prior does not state, but only some way behind the cut.
        """
        # The density is measured on three times as many rows, so the ball in question has a third of the volume.
        radii = self._known_radii
        if len(new := np.unique(nearest_row[np.isnan(radii[nearest_row])])):
            radii[new] = self._neighbours(self.points[new], 3 * limits.MIN_ROWS_MISSING_AT_WALL)[0][:, -1]
        return distance > radii[nearest_row] * 3 ** (-1 / len(self.names))

    @cached_property
    def _known_radii(self) -> Floats:
        """The radius of that ball round each row, or NaN until some prior has needed it."""
        return np.full(len(self.points), np.nan)

    def _beyond_hull_wall(self, points: Floats) -> Bools:
        """Whether a point lies past a flat wall. This finds even the points that are just behind it."""
        walls = self._hull_walls
        return np.any(points @ walls[:, :-1].T + walls[:, -1] > 0, axis=1)

    @cached_property
    def _hull(self) -> Floats:
        """The faces of the rows' convex hull. Each is an outward normal followed by an offset."""
        from scipy.spatial import ConvexHull

        points = self.independent_points
        if len(self.names) == 1:
            return np.array([[1, -points.max()], [-1, points.min()]])
        return np.asarray(ConvexHull(points, qhull_options="QJ").equations)

    def _past_last_rows(self, x: Floats, points: Floats) -> Bools:
        """Whether a point lies outside the rows' hull, other than in the sliver between that and the prior's end."""
        heights = points @ self._hull[:, :-1].T + self._hull[:, -1]
        slopes = np.linalg.lstsq(
            np.c_[self.independent_points, np.ones(self._tree.n)], self.x[self.independent_rows]
        )[0]
        further_out = x + WALL_DEPTH * self._hull[heights.argmax(axis=1), :-1] @ slopes[:-1]
        return (heights.max(axis=1) > 0) & self.in_old_prior(further_out)

    @cached_property
    def _hull_walls(self) -> Floats:
        """The faces of the rows' convex hull at which they stop abruptly, although the old prior goes on."""
        points, x = self.independent_points, self.x[self.independent_rows]
        walls = []
        for face in self._hull:
            depths = -(points @ face[:-1] + face[-1])
            shallow = np.flatnonzero(depths < WALL_DEPTH)
            if len(np.unique(self.independent_rows[shallow])) < WALL_ROWS:
                continue
            # Carry the outermost rows across the face. If the prior allows most of them there, it is not the cause.
            outermost = shallow[np.argsort(depths[shallow])[:WALL_ROWS]]
            inward = np.linalg.lstsq(np.c_[depths, np.ones(len(points))], x)[0][0]
            across = x[outermost] - inward * (depths[outermost, None] + depths[outermost[-1]])
            if self._prior_continues(x[outermost], across).mean() > 0.75:
                walls.append(face)
        return np.reshape(walls, (-1, len(self.names) + 1))

    # Bounds on the likelihood away from the rows.

    def _log_change_from_rows(self, x: Floats, distance: Floats) -> Floats:
        """A generous change in ln L from the nearest row, which is `distance` away, out to `x`.

        Past the last row of a parameter it follows that edge's bound. Elsewhere it is -1 per standard deviation.
        """
        log_change, past_an_edge = np.zeros(len(x)), np.zeros(len(x), bool)
        for name, values in self.columns(x).items():
            for side in (-1, 1):
                end = edge(self.posterior, name, side)
                beyond = np.maximum(side * (values - end.last), 0)
                log_change += end.highest.rise(beyond)
                past_an_edge |= beyond > 0
        return np.where(past_an_edge, log_change, -distance)

    @property
    def likelihood_at_prior_edge(self) -> float:
        """The highest likelihood at an end of the old prior. It is zero if the posterior dies out before every end."""
        last_rows = [np.argmax(side * self.x[:, axis]) for axis, side, _ in self._live_ends]
        return float(self._rough_likelihood(self.points[last_rows]).max()) if last_rows else 0.0

    @cached_property
    def _live_ends(self) -> list[tuple[int, int, float]]:
        """The axis, the side and the place of each end of the old prior that the posterior reaches."""
        ends = [
            (axis, edge(self.posterior, name, side))
            for axis, name in enumerate(self.names)
            for side in (-1, 1)
        ]
        return [
            (axis, end.side, end.limit)
            for axis, end in ends
            if end.highest.slope * abs(end.limit - end.last) < 1
        ]

    def _may_rise_outside(self, x: Floats) -> bool:
        """Whether any of `x` lies outside the old prior, other than past an end that the posterior dies out before."""
        outside = x[~self.in_old_prior(x)]
        if not len(outside) or not self._live_ends:
            return False
        lower, upper = np.array([self.old_prior.bounds(name) for name in self.names]).T
        in_hole = ((outside >= lower) & (outside <= upper)).all(axis=1).any()
        return bool(in_hole) or any(
            (side * (outside[:, axis] - end) > 0).any() for axis, side, end in self._live_ends
        )

    def _ends_within_ball(self, rows: Ints) -> Ints:
        """For each row, how many parameters' priors end within its ball. In other coordinates, any of them may."""
        bounds = np.array([self.old_prior.bounds(name) for name in self.names])
        reaches = self._neighbours(self.points[rows], BALL_ROWS)[0][:, -1:] * np.sqrt(
            np.diag(self.x_moments[1])
        )
        if self.transformed or any(
            factor.has_holes or factor.inequality for factor in self.old_prior.factors
        ):
            reaches = np.full_like(reaches, math.inf)
        return (np.abs(self.x[rows, :, None] - bounds).min(axis=2) < reaches).sum(axis=1)

    def upper_bound(self, nodes: Nodes, resolved: Bools) -> float | None:
        """A bound on the integral from the likelihood at the nearest rows, if it is falling on the way there.

        The posterior's tail is no guide, since it may be the old prior that makes it fall. It need not be falling at
        the nodes that the rows have `resolved`.
        """
        matters = nodes.weights > 1e-6 * nodes.weights.max(initial=0)
        if not matters.any() or self._may_rise_outside(nodes.x[matters]):
            return None
        _, places = self._neighbours(self.whitened(nodes.x), 2)
        rows, of_node = np.unique(self.independent_rows[places[:, 0]], return_inverse=True)
        # It counts as falling if it is at most a quarter of the likelihood halfway to the posterior's mean.
        likelihood = self._rough_likelihood(self.points[rows])[of_node]
        halfway = self._rough_likelihood(self.points[rows] / 2, 4 * BALL_ROWS)[of_node]
        if (likelihood > halfway / 4)[matters & ~resolved].any():
            return None
        # At a corner of k ends of the prior only 2^-k of a ball is inside, and its count may be three sigma low.
        corners = self._ends_within_ball(rows)[of_node]
        bound = (1 + 3 / math.sqrt(BALL_ROWS)) ** 2 * float(
            nodes.weights @ (np.maximum(2.0**corners, self._thinness(rows)[of_node]) * likelihood)
        )
        if nodes.unseen_mass:  # Three draws' worth of the prior may lie at the peak, though no draw does.
            peak = self._rough_likelihood(self.independent_points[:PEAK_PROBES], 10 * BALL_ROWS).max()
            bound += 3 * nodes.unseen_mass * float(nodes.weights.sum() * peak)
        return bound

    def _thinness(self, rows: Ints) -> Floats:
        """The volume of the ball round each row, over that of the ellipsoid that the rows in it fill.

        A thin ridge fills little of a ball, and is higher than the ball's mean by about this factor.
        """
        distances, places = self._neighbours(self.points[rows], BALL_ROWS)
        around = self.independent_points[places]
        around = around - around.mean(axis=1, keepdims=True)
        count = len(self.names)
        spreads = (
            (count + 2)
            * around.mT
            @ around
            / (around.shape[1] - 1)
            / distances[:, -1, None, None].clip(1e-9) ** 2
        )
        return 1 / np.sqrt(np.linalg.det(spreads).clip(1e-12))


@cached()
def _sd(posterior: Posterior, name: str) -> float:
    (mean,), ((variance,),) = moments(posterior.matrix((name,)), posterior.weights)
    return math.sqrt(variance) if variance > (1e-12 * mean) ** 2 else 0.0
