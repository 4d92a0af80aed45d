"""Flat edges that the prior does not state: half-spaces that hold draws from the target, but no rows.

Any finite sample leaves some half-spaces empty by chance. So a plane counts only if it removes far more of the
target than a plane fitted to one fold wrongly takes from the other fold. Planes are fitted in whitened coordinates.
The half-spaces that `find` returns are in the sampled ones, scaled so that `coefficients @ x` has unit variance.

The factors here are empirical, not derived. `benchmarks.calibration` measures the errors that they give, and
`tests/estimator` has a case for each rule that goes wrong without it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.estimator.guards import HeldOutRows, TargetDraws
from evidencesens.estimator.interface import EmptyHalfSpace, WeightedPoints
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.weighted import moments, thin

# These bound the time of the search. It gives up on each kind of candidate after this many have failed.
MAX_CUTS = 6
MAX_SIMPLE_FAILURES, MAX_LATENT_FAILURES = 2, 3
CANDIDATES_OF_EACH_KIND = 6
MAX_SEARCH_ROWS, MAX_PLANE_ROWS = 5000, 1500
# A fraction of the target is measured only on at least this many draws, and a candidate needs this fraction.
MIN_DRAWS, MIN_CANDIDATE_FRACTION = 100, 5e-4
# A cut must empty a region that would have held this many independent rows, and beat chance by this factor.
MIN_MISSING_ROWS, CHANCE_FACTOR = 10.0, 3.0
# A chain reaches further into the tails than its effective size suggests. There, a row of a chain counts for
# tau^-this of an independent one, and not for 1 / tau.
TAIL_TAU_POWER = 0.7
# The weight of a row at a plane is the mean of this many nearest ones.
EDGE_ROWS = 8
# Few rows in many dimensions leave wide gaps by chance. Half of what one holds beyond this counts in the error.
HARMLESS_GAP = 0.025
# The target stops short of a plane by this many times the rows' mean overshoot of the other fold's plane.
MARGIN_OVERSHOOTS = 2
# The error of a cut includes this fraction of what chance removes, and this fraction of a cut beside another.
CHANCE_ERROR, CURVED_EDGE_ERROR = 0.75, 0.15
# Two planes face each other if the cosine between their normals is below this.
FACING_COSINE = -0.2
# Rows are counted in slabs that hold these fractions of the target, and a lack counts from this many errors.
SLABS, SLAB_SIGMAS = (0.1, 0.03, 0.01), 2.5
# An edge is sharp if a slab with at most this much of the target holds this fraction of the rows that it should.
SHARP_SLAB, SHARP_FILLING = 0.05, 0.6
# A sum or difference of two parameters is a likely cut only if their spreads are within this factor.
MAX_SPREAD_RATIO = 10.0
# Such pairs are made only among so many of the first columns, since their number grows as its square.
MAX_PAIRED_COLUMNS = 64
# Latent directions are taken as the same if the cosine between them is above this.
SAME_DIRECTION_COSINE = 0.8


def allowed_rows(points: WeightedPoints, cuts: Sequence[EmptyHalfSpace]) -> Bools:
    return points.in_box(points.x) & short_of(points.x, cuts)


def allowed_draws(draws: TargetDraws, cuts: Sequence[EmptyHalfSpace]) -> Bools:
    return draws.in_prior & short_of(draws.x, cuts)


def short_of(x: Floats, cuts: Sequence[EmptyHalfSpace]) -> Bools:
    """Which of `x` are short of every cut's margin."""
    inside = np.ones(len(x), bool)
    for cut in cuts:
        inside &= x @ cut.coefficients <= cut.bound - cut.margin
    return inside


def find(
    rows: HeldOutRows,
    target_weights: Floats,
    draws: TargetDraws,
    known: Sequence[EmptyHalfSpace],
    rng: np.random.Generator,
) -> tuple[list[EmptyHalfSpace], float]:
    """The `known` cuts and any others, and the error for a cut that could hide in a gap left by chance."""
    cuts, hidden_cut_error = list(known), 0.0
    fitter = _PlaneFitter(rows, target_weights.sum(axis=0))
    if np.bincount(fitter.fold, minlength=2).min() < EDGE_ROWS:
        return cuts, hidden_cut_error
    drawn_y = fitter.whitening.whiten(draws.x).clip(-100, 100)
    uncut = allowed_draws(draws, cuts)
    min_candidate = max(MIN_CANDIDATE_FRACTION, min(fitter.min_fraction / 2, HARMLESS_GAP))
    latent = _latent_candidates(rows, target_weights, draws, rng)
    simple = _simple_candidates(rows, draws, rng)
    for candidates, max_failures in ((simple, MAX_SIMPLE_FAILURES), (latent, MAX_LATENT_FAILURES)):
        # A plane costs d^2 for each row, so in very many dimensions only the emptiest of each kind may fail.
        failures = 0 if len(draws.latent) <= MAX_PAIRED_COLUMNS else max_failures - 1
        for candidate in candidates:
            if len(cuts) == MAX_CUTS or uncut.sum() < MIN_DRAWS or failures == max_failures:
                break
            in_gap = candidate.draws_beyond[uncut]
            if in_gap.mean() < min_candidate:
                continue
            plane = fitter.fit(drawn_y[uncut], in_gap, candidate.coefficients)
            if fitter.beats_chance(plane, uncut.sum()):
                cuts.append(fitter.as_cut(plane, cuts))
                uncut = allowed_draws(draws, cuts)
            else:
                failures += 1
                hidden_cut_error = max(hidden_cut_error, (plane.fraction - HARMLESS_GAP) / 2)

    # The small addition keeps a mean defined if the cuts leave no weight.
    uncut_weights = target_weights.sum(axis=0) * allowed_rows(rows.points, cuts) + 1e-9 * rows.weights
    return [_backed_off(cut, rows, uncut_weights, draws.x[uncut]) for cut in cuts], hidden_cut_error


@dataclass(frozen=True, eq=False)
class _CandidateCut:
    """A place to look for a cut: the draws in an empty half-space, and its coefficients if they are known."""

    draws_beyond: Bools
    coefficients: Floats | None = None


@dataclass(frozen=True, eq=False)
class _FittedPlane:
    """A plane that touches the rows, with the unit `normal` in whitened coordinates and `fraction` of the draws beyond.

    `overshoot` is how far each row lies beyond the same plane fitted to the other fold. `chance` is the fraction of
    the target that such a plane wrongly removes.
    """

    normal: Floats
    fraction: float
    overshoot: Floats
    chance: float


class _PlaneFitter:
    """Fits planes to the outside of the whitened rows, and weighs each against chance."""

    def __init__(self, rows: HeldOutRows, target_weights: Floats) -> None:
        points = rows.points
        self.whitening = Whitening.of(points.x, rows.weights)
        y = self.whitening.whiten(points.x)
        # Rows this far out, such as the first of a nested run, have no weight and would spoil single precision.
        self._near = np.einsum("ij,ij->i", y, y) < (math.sqrt(y.shape[1]) + 30) ** 2
        self._rows = rows
        self._y = y[self._near].astype(np.float32)
        self._target_weights = target_weights[self._near]
        self.fold = points.batches.fold[self._near]
        self._rows_per_independent = points.batches.tau**TAIL_TAU_POWER
        typical_weight = float(rows.weights @ rows.weights)
        self.min_fraction = MIN_MISSING_ROWS * typical_weight * self._rows_per_independent

    def fit(self, drawn_y: Floats, in_gap: Bools, coefficients: Floats | None) -> _FittedPlane:
        """The plane that best cuts off the draws `in_gap`, starting from these `coefficients` if there are any."""
        y, centre = self._y, drawn_y[in_gap].mean(axis=0)
        if coefficients is None:
            # In a Gaussian cloud, this is the normal of the half-space whose centre of mass is `centre`.
            start = _unit(np.linalg.lstsq(np.atleast_2d(np.cov(drawn_y.T)), centre - drawn_y.mean(axis=0))[0])
        else:
            start = _unit(self._whitened_normal(coefficients))
        normal, centre, fraction = _emptiest_plane(y, drawn_y, centre, start)
        by_fold = [_nearest_face(y[self.fold == fold], centre, normal) for fold in (0, 1)]
        overshoot = _overshoot(y, self.fold, by_fold)
        tilted = _FittedPlane(normal, fraction, overshoot, self._mass_beyond(overshoot))
        as_written = float(in_gap.mean())
        if coefficients is not None and self._is_better_untilted(as_written, tilted):
            overshoot = _overshoot(y, self.fold, [start, start])
            return _FittedPlane(start, as_written, overshoot, self._mass_beyond(overshoot))
        return tilted

    def _is_better_untilted(self, fraction: float, tilted: _FittedPlane) -> bool:
        """Whether a simple cut that removes `fraction` is kept as written. With no tilt to fit, chance gives it little.

        It must be clearly large enough, and tilting it must not remove much more.
        """
        return fraction > max(
            1.5 * self.min_fraction, tilted.fraction - 2 * tilted.chance, tilted.fraction / 2
        )

    def beats_chance(self, plane: _FittedPlane, draw_count: int) -> bool:
        # Reweighting can make the last few rows of a tail so heavy that their end looks like an edge.
        min_fraction = max(self.min_fraction, MIN_MISSING_ROWS * self._edge_row_weight(plane))
        noise = math.sqrt(plane.fraction / draw_count)
        return plane.fraction - noise >= min_fraction + CHANCE_FACTOR * plane.chance

    def as_cut(self, plane: _FittedPlane, earlier: Sequence[EmptyHalfSpace]) -> EmptyHalfSpace:
        """The plane in the sampled coordinates, with its margin and its error."""
        coefficients = plane.normal @ self.whitening.matrix
        bound = float((self._rows.points.x[self._near] @ coefficients).max())
        mean_overshoot = float(self._target_weights @ plane.overshoot) / max(
            self._mass_beyond(plane.overshoot), 1e-300
        )
        # Planes that do not face each other may touch one curved edge, and leave slivers beside it.
        curved = any(
            plane.normal @ self._whitened_normal(cut.coefficients) > FACING_COSINE for cut in earlier
        )
        slivers = CURVED_EDGE_ERROR * plane.fraction if curved else 0.0
        # The rows place even an exact edge only to within the mass of one of them.
        error = math.hypot(CHANCE_ERROR * plane.chance, self._edge_row_weight(plane), slivers)
        return EmptyHalfSpace(coefficients, bound, margin=MARGIN_OVERSHOOTS * mean_overshoot, error=error)

    def _whitened_normal(self, coefficients: Floats) -> Floats:
        return np.linalg.solve(self.whitening.matrix.T, coefficients)  # type: ignore[return-value]

    def _mass_beyond(self, overshoot: Floats) -> float:
        return float(self._target_weights @ (overshoot > 0))

    def _edge_row_weight(self, plane: _FittedPlane) -> float:
        """The posterior mass that one independent row at the plane stands for."""
        nearest = np.argpartition(_along(self._y, plane.normal), -EDGE_ROWS)[-EDGE_ROWS:]
        weight = float(self._rows.weights[self._near][nearest].mean())
        return weight * self._rows_per_independent


def _backed_off(
    cut: EmptyHalfSpace, rows: HeldOutRows, target_weights: Floats, drawn: Floats
) -> EmptyHalfSpace:
    """With a wider margin if rows are missing just inside the plane, as they are where the true edge curves."""
    if len(drawn) < MIN_DRAWS:
        return cut
    slab_depths = np.quantile(cut.bound - drawn @ cut.coefficients, SLABS)
    row_depths = cut.bound - rows.points.x @ cut.coefficients
    for expected, depth in zip(SLABS, slab_depths, strict=True):
        seen = rows.points.batches.mean(target_weights, (row_depths < depth).astype(float))
        # An empty slab has no scatter between batches, so half of the Poisson variance is a floor.
        row_variance = max(seen.error**2, expected / rows.effective_rows / 2)
        missing = expected - seen.value
        if missing > SLAB_SIGMAS * math.sqrt(row_variance + expected / len(drawn)):
            return replace(cut, margin=float(depth), error=math.hypot(cut.error, missing))
    return cut


def fraction_beyond_sharp_edge(cut: EmptyHalfSpace, rows: HeldOutRows, drawn: Floats) -> float:
    """The fraction of draws beyond a plane if the rows stop dead at it, and 0 if they only fade out before it."""
    depths = cut.bound - drawn @ cut.coefficients
    fraction, inside = float((depths < 0).mean()), np.sort(depths[depths >= 0])
    if not len(inside):
        return 0.0
    expected = min(fraction, SHARP_SLAB)
    slab_depth = inside[min(int(expected * len(inside)), len(inside) - 1)]
    seen = rows.weights @ (cut.bound - rows.points.x @ cut.coefficients < slab_depth)
    return fraction if seen > SHARP_FILLING * expected else 0.0


# Where to look.


def _simple_candidates(
    rows: HeldOutRows, draws: TargetDraws, rng: np.random.Generator
) -> list[_CandidateCut]:
    """Limits on one parameter, or on the sum or difference of two, which is how most cuts are written."""
    # Thinning on a low power of the weights keeps the light rows, which reach furthest.
    kept, weights = thin(rows.weights**0.3, MAX_SEARCH_ROWS, rng)
    x = rows.points.x[kept]
    mean, covariance = moments(x, weights * rows.weights[kept] ** 0.7)
    scale = np.sqrt(np.diag(covariance))
    comparable = np.abs(np.log(scale / scale[:, None])) < np.log(MAX_SPREAD_RATIO)
    first, second = np.nonzero(np.triu(comparable, 1)[:MAX_PAIRED_COLUMNS, :MAX_PAIRED_COLUMNS])
    axes = np.eye(len(mean))
    normals = np.vstack([axes, axes[first] + axes[second], axes[first] - axes[second]])
    spreads = np.sqrt(np.einsum("ij,jk,ik->i", normals, covariance, normals))
    standardised_normals = (normals * scale / spreads[:, None]).astype(np.float32)

    def project(x: Floats) -> Floats:
        return standardised_normals @ ((x - mean) / scale).clip(-1e6, 1e6).astype(np.float32).T

    of_rows, of_draws = project(x), project(draws.x)
    beyond = np.vstack([of_draws > of_rows.max(axis=1)[:, None], of_draws < of_rows.min(axis=1)[:, None]])
    emptiest = np.argsort(-np.count_nonzero(beyond, axis=1), kind="stable")[:CANDIDATES_OF_EACH_KIND]
    gaps = []
    for normal in np.vstack([normals, -normals])[emptiest]:
        gaps.append(_CandidateCut(draws.x @ normal > (rows.points.x @ normal).max(), normal))
    return gaps


def _latent_candidates(
    rows: HeldOutRows, target_weights: Floats, draws: TargetDraws, rng: np.random.Generator
) -> list[_CandidateCut]:
    """The emptiest directions in the flows' latent spaces, where a plane's mass depends on its distance alone."""
    gaps = []
    for k, weights in enumerate(target_weights):
        if np.count_nonzero(weights) < MIN_MISSING_ROWS:
            continue
        kept, weights = thin(weights, MAX_SEARCH_ROWS // len(target_weights), rng)
        latent = rows.latent[k][:, kept].astype(np.float32)
        directions = _least_reached_directions(latent, (weights / weights.sum()).astype(np.float32), rng)
        # Very light rows belong to another flow, and say nothing about this one's edge.
        reach = (directions @ latent[:, weights > 0.02 * weights.mean()]).max(axis=1)
        taken: list[int] = []
        for i in np.argsort(reach):
            is_new = not (directions[taken] @ directions[i] > SAME_DIRECTION_COSINE).any()
            if is_new and len(taken) < CANDIDATES_OF_EACH_KIND:
                taken.append(i)
                gaps.append(_CandidateCut((draws.component == k) & (directions[i] @ draws.latent > reach[i])))
    gaps.sort(key=lambda gap: -int(gap.draws_beyond.sum()))
    return gaps[:CANDIDATES_OF_EACH_KIND]


def _least_reached_directions(latent: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """Unit vectors along which the rows reach least far, by descent with momentum on an ever sharper soft maximum.

    All the starts descend at once: the mean, the skew, the narrowest axes, some coordinates and some at random.
    """
    d = len(latent)
    narrowest = np.linalg.eigh((latent * weights) @ latent.T)[1].T[:2]
    skew = latent @ (weights * (np.square(latent).sum(axis=0) - d))
    starts = np.vstack(
        [latent @ weights, skew, narrowest, np.eye(d)[:8], rng.standard_normal((min(d, 20), d))]
    )
    directions = (np.vstack([starts, -starts]) + 1e-9).astype(np.float32)
    velocity, log_weights = np.zeros_like(directions), np.log(weights + 1e-30)
    for sharpness in np.geomspace(1.2, 12, min(40, 4 * d)).astype(np.float32):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        softmax = (sharpness * directions) @ latent
        softmax += log_weights
        softmax -= softmax.max(axis=1, keepdims=True)
        np.exp(np.maximum(softmax, -40, out=softmax), out=softmax)
        gradient = softmax @ latent.T / softmax.sum(axis=1, keepdims=True)
        gradient -= directions * (gradient * directions).sum(axis=1, keepdims=True)
        velocity = 0.6 * velocity - gradient / sharpness
        directions += 0.7 * velocity
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


# Planes that touch the convex hull of whitened rows y (n, d).


def _emptiest_plane(
    y: Floats, drawn_y: Floats, centre: Floats, normal: Floats
) -> tuple[Floats, Floats, float]:
    """The nearby plane with no rows and the most draws beyond it: its normal, its centre and that fraction of draws.

    The plane is refitted about the centre of the draws nearest to it, until a turn gains less than a tenth.
    """
    fraction = 0.0
    for turn in range(8):
        normal = _nearest_face(y, centre, normal)
        beyond = drawn_y @ normal - _along(y, normal).max()
        previous, fraction = fraction, float((beyond > 0).mean())
        nearest = np.argsort(np.abs(beyond))[: max(2 * MIN_DRAWS, int(fraction * len(drawn_y)))]
        centre = drawn_y[nearest].mean(axis=0)
        if turn > 0 and fraction <= 1.1 * previous:
            break
    return normal, centre, fraction


def _overshoot(y: Floats, fold: Ints, normals: Sequence[Floats]) -> Floats:
    """How far each row lies beyond the other fold's plane, given each fold's normal."""
    beyond = np.empty(len(y))
    for fitted_fold, normal in enumerate(normals):
        fitted, distances = fold == fitted_fold, _along(y, normal)
        beyond[~fitted] = np.maximum(distances[~fitted] - distances[fitted].max(), 0)
    return beyond


def _nearest_face(y: Floats, centre: Floats, normal: Floats) -> Floats:
    """The unit normal of the face of the rows' convex hull that is nearest to `centre`, along `normal`.

    This is damped Newton's method on an ever sharper soft maximum of the rows' distances, which is convex in the
    plane's tilt. Each stage needs only a few loose steps, which take less time than importing scipy's optimisers.
    """
    tangents = np.linalg.svd(normal[None])[2][1:]
    if not len(tangents):
        return _unit(normal)
    step_lengths = 0.3 ** np.arange(3)
    for sharpness in (3.0, 8.0, 20.0, 60.0, 180.0, 500.0):
        # Only the outermost rows can touch the plane. A spread of others keeps it from tilting into the rest.
        outermost = np.argpartition(_along(y, normal), max(0, len(y) - MAX_PLANE_ROWS))[-MAX_PLANE_ROWS:]
        offsets = np.concatenate([y[outermost], y[:: len(y) // MAX_PLANE_ROWS + 1]]) - centre
        distances, sideways = sharpness * offsets @ normal, offsets @ tangents.T
        for _ in range(4):
            maximum = _soft_maximum(distances)
            weights = np.exp(np.maximum(distances - maximum, -60))
            gradient = weights @ sideways
            hessian = (sideways.T * weights) @ sideways - np.outer(gradient, gradient)
            step = -np.linalg.solve(hessian + 0.02 * np.eye(len(tangents)), gradient)
            trials = distances + np.outer(step_lengths, sideways @ step)
            maxima = _soft_maximum(trials)
            best = int(maxima.argmin())
            if maxima[best] > maximum - 0.02:
                break
            distances = trials[best]
            normal = normal + step_lengths[best] * step @ tangents / sharpness
    return _unit(normal)


def _along(y: Floats, normal: Floats) -> Floats:
    return y @ normal.astype(y.dtype)


def _unit(vector: np.ndarray) -> Floats:
    return vector / (float(np.linalg.norm(vector)) + 1e-300)


def _soft_maximum(values: Floats) -> Floats:
    top = values.max(axis=-1)
    return top + np.log(np.exp(np.maximum(values - top[..., None], -60)).sum(axis=-1))
