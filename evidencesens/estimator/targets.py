"""The targets to try, from the simplest up, and how each is laid over the rows.

A layout is an order of the coordinates, a rotation of them, or a split of the rows into groups with a flow each.
Each fold finds its own, since even a whitening that has seen the scored rows lowers ln Z, by about d^2 / rows.
The numbers here only decide what is tried. Every target is then judged on held-out rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.estimator import bends
from evidencesens.estimator.stretching import most_gaussian
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.training import Layout, TargetPair, quadratic_terms, train
from evidencesens.estimator.whitening import Whitening, whiten
from evidencesens.stats.mixtures import GaussianMixture
from evidencesens.stats.weighted import moments

# Above this dimension a target costs enough that it is tried only where the rows call for it.
MAX_CHEAP_DIMENSION = 8
# There, the reverse order is tried only if every single flow has had more scatter than this.
REVERSE_ORDER_SCATTER = 0.6
# The columns are stretched only if every single flow has had more scatter than this, and the stretch gains this much.
STRETCH_SCATTER, MIN_STRETCH_GAIN = 0.1, 0.03
# Ridges are looked for in the positions only if every single flow has had more scatter than this.
RIDGE_SCATTER = 0.3
# A column with more than this fraction of its rows piled up at an edge owes its skew to the edge, and is not stretched.
MAX_PILED_UP_TO_STRETCH = 0.1
# Each further group must gain this much mean log likelihood, beyond the penalty for its parameters.
MIN_GROUP_GAIN = 0.02
# A group that is thinner than this in some direction, against the whole, is rounding or a repeated value.
MIN_GROUP_WIDTH = 1e-5
# A row helps to whiten a group, or to split it, if it belongs to the group by more than these fractions.
MIN_MEMBERSHIP_TO_WHITEN, MIN_MEMBERSHIP_TO_SPLIT = 0.01, 0.05
# Groups only start the flows, so a few steps of expectation-maximisation are enough.
SPLIT_STEPS, GROUPING_STEPS = 4, 6
# This much weight at the whole's own spread keeps a group's covariance invertible, and lets it be very thin.
GROUP_SHRINKAGE = 1e-10
# A row within this many standard deviations of a prior edge counts as piled up against it.
NEAR_EDGE = 0.3
# The cubic fit that finds a rotation has about d^3 coefficients, which limits its dimension and its steps.
MAX_ROTATED_COORDINATES = 36
CUBIC_FIT_STEPS = 25


class TargetBuilder:
    """Makes targets for one pair of training sets. Every flow takes the columns `leading` first.

    `layout_sets` are further samples of the same two folds, which may be larger, since a whitening costs little.
    """

    def __init__(
        self,
        training_sets: Sequence[TrainingSet],
        layout_sets: Sequence[TrainingSet],
        lower: Floats,
        upper: Floats,
        device: torch.device,
        leading: Sequence[int] = (),
    ) -> None:
        self._training_sets, self._device = training_sets, device
        self._dimension, self._free = len(lower), len(lower) - len(leading)
        self._folds = [
            _FoldLayouts(rows, training, lower, upper, leading)
            for rows, training in zip(layout_sets, training_sets, strict=True)
        ]

    def in_turn(self, rotated_first: bool = False) -> Iterator[TargetPair]:
        """One flow; one on rotated axes, on stretched columns and along ridges; mixtures; and one in reverse order."""
        scatters = []
        for make in (self.rotated, self.single) if rotated_first else (self.single, self.rotated):
            target = make()
            if target is not None:
                scatters.append(target.scatter)
                yield target
        for make, worth_trying in ((self.stretched, STRETCH_SCATTER), (self.along_ridges, RIDGE_SCATTER)):
            target = make() if min(scatters) > worth_trying else None
            if target is not None:
                scatters.append(target.scatter)
                yield target
        for layouts in self.groupings():
            yield self._train(layouts)
        if self._free > 1 and (
            self._dimension <= MAX_CHEAP_DIMENSION or min(scatters) > REVERSE_ORDER_SCATTER
        ):
            yield self._train([fold.reversed() for fold in self._folds])

    def single(self) -> TargetPair:
        return self._train([fold.single() for fold in self._folds])

    def rotated(self) -> TargetPair | None:
        layouts = [fold.rotated() for fold in self._folds]
        return self._train(layouts) if any(layouts) else None

    def stretched(self) -> TargetPair | None:
        layouts = [fold.stretched() for fold in self._folds]
        return self._train(layouts) if any(layouts) else None

    def along_ridges(self) -> TargetPair | None:
        layouts = [fold.along_ridges() for fold in self._folds]
        return self._train(layouts) if any(layouts) else None

    def groupings(self) -> list[list[Layout | None]]:
        """Each fold's best grouping, and then each fold's split in two if some best one is much finer."""
        by_fold = [fold.groupings() for fold in self._folds]
        count = max(len(layouts) for layouts in by_fold)
        return [[layouts[index] if layouts else None for layouts in by_fold] for index in (0, -1)[:count]]

    def _train(self, layouts: Sequence[Layout | None]) -> TargetPair:
        """A fold that has no layout of this kind takes the simplest."""
        layouts_or_single = [
            layout or fold.single() for layout, fold in zip(layouts, self._folds, strict=True)
        ]
        return train(self._training_sets, layouts_or_single, self._device)


class _FoldLayouts:
    """The layouts that one fold's `rows` suggest, for the `training` rows of the same fold."""

    def __init__(
        self, rows: TrainingSet, training: TrainingSet, lower: Floats, upper: Floats, leading: Sequence[int]
    ) -> None:
        self._rows, self._training = rows, training
        self._lower, self._upper, self._leading = lower, upper, leading
        self._order = self._order_of(rows.x, rows.weights)

    def single(self) -> Layout:
        return self._one_flow(self._whitening(self._order))

    def reversed(self) -> Layout:
        fixed = len(self._leading)
        return self._one_flow(self._whitening(np.r_[self._order[:fixed], self._order[fixed:][::-1]]))

    def rotated(self) -> Layout | None:
        """One flow, with all but the bounded and the leading coordinates rotated towards the bends."""
        rows, (whitening, free) = self._rows, self._free_last()
        if not 2 <= free <= MAX_ROTATED_COORDINATES:
            return None
        axes = _bending_axes(whitening.whiten(rows.x), free, rows.log_posterior, rows.loss_weights)
        return self._one_flow(whitening.rotated(axes))

    def along_ridges(self) -> Layout | None:
        """As `rotated`, but towards the bends in the positions, which few rows show where a cubic fit needs many."""
        rows, (whitening, free) = self._rows, self._free_last()
        if free < 2:
            return None
        y = whitening.whiten(rows.x)
        along = bends.directions(y, rows.weights, rows.effective_rows, whitening.cholesky)
        if not len(along):
            return None
        # The directions that the bends displace come last, so that each can follow all the others.
        displaced = (np.square(y @ along.T).T * rows.weights) @ y
        axes = np.linalg.qr(np.vstack([along, displaced])[:, -free:].T, mode="complete")[0].T
        count = len(along)
        return self._one_flow(whitening.rotated(np.vstack([axes[:count], axes[count:][::-1]])))

    def _free_last(self) -> tuple[Whitening, int]:
        """A whitening with the bounded and the leading coordinates first, and how many others there are."""
        fixed = np.isin(self._order, self._leading)
        fixed[self._whitening(self._order).bounded] = True
        return self._whitening(np.r_[self._order[fixed], self._order[~fixed]]), int((~fixed).sum())

    def stretched(self) -> Layout | None:
        """One flow on stretched columns, if that makes the rows clearly more Gaussian."""
        rows = self._rows
        free = _piled_up(rows.x, rows.weights, self._lower, self._upper) < MAX_PILED_UP_TO_STRETCH
        stretch, gain = most_gaussian(rows.x, rows.weights, rows.effective_rows, free)
        if not gain > MIN_STRETCH_GAIN:
            return None
        lower, upper = stretch(self._lower), stretch(self._upper)
        layouts = _FoldLayouts(
            rows.stretched(stretch), self._training.stretched(stretch), lower, upper, self._leading
        )
        return replace(layouts.single(), stretch=stretch)

    def groupings(self) -> list[Layout]:
        """The grouping that best repays its parameters, and then that in two if it is much coarser."""
        rows, d = self._training, len(self._lower)
        penalty_per_group = quadratic_terms(d) / rows.effective_rows + MIN_GROUP_GAIN
        memberships, merits = [], []
        for membership, gain in _ever_finer_groupings(rows.x, rows.weights):
            memberships.append(membership)
            merits.append(gain - penalty_per_group * (len(membership) - 1))
        if not memberships or (d > MAX_CHEAP_DIMENSION and max(merits) < -MIN_GROUP_GAIN):
            return []
        best = memberships[int(np.argmax(merits))]
        return [self._mixture(each) for each in ([best, memberships[0]] if len(best) > 3 else [best])]

    def _mixture(self, membership: Floats) -> Layout:
        """One flow for each group. `membership` (k, n) says how much each row belongs to each."""
        rows, whitenings = self._training, []
        for in_group in membership:
            own = in_group > MIN_MEMBERSHIP_TO_WHITEN
            x, weights = rows.x[own], (rows.weights * in_group)[own]
            whitenings.append(
                Whitening.in_box(x, weights, self._order_of(x, weights), self._lower, self._upper)
            )
        return Layout(whitenings, membership)

    def _one_flow(self, whitening: Whitening) -> Layout:
        return Layout([whitening], np.ones((1, len(self._training.x))))

    def _order_of(self, x: Floats, weights: Floats) -> Ints:
        by_priority = np.argsort(-_priorities(x, weights, self._lower, self._upper), kind="stable")
        others = [j for j in by_priority if j not in self._leading]
        return np.array([*self._leading, *others], np.int64)

    def _whitening(self, order: Ints) -> Whitening:
        return Whitening.in_box(self._rows.x, self._rows.weights, order, self._lower, self._upper)


def _piled_up(x: Floats, weights: Floats, lower: Floats, upper: Floats) -> Floats:
    """For each column, the weight of the rows that lie against a prior edge."""
    scale = np.sqrt(np.diag(moments(x, weights)[1]))
    return weights @ (np.minimum(x - lower, upper - x) < NEAR_EDGE * scale)


def _priorities(x: Floats, weights: Floats, lower: Floats, upper: Floats) -> Floats:
    """How early each column should come: early if it bends or widens others, or piles up at a prior edge."""
    weights = weights / weights.sum()
    mean, covariance = moments(x, weights)
    scale = np.sqrt(np.diag(covariance))
    u, correlation = (x - mean) / scale, covariance / np.outer(scale, scale)
    # This is the part of u^2 that is uncorrelated with u, at unit variance.
    square = u**2 - 1 - u * (weights @ u**3)
    square /= np.sqrt(weights @ square**2) + 1e-12
    # gain[i, j] is the log likelihood gained by letting j's mean follow i's square, and j's log spread follow i.
    explained = ((square.T * weights) @ u) ** 2 / np.maximum(1 - correlation**2, 1e-12)
    gain = -0.5 * np.log1p(-np.minimum(explained, 1 - 1e-6))
    gain += ((u.T * weights) @ np.log(u**2 + 1e-3)) ** 2 / 8
    return (gain - gain.T).sum(axis=1) + 2 * _piled_up(x, weights, lower, upper)


def _bending_axes(y: Floats, count: int, log_posterior: Floats, weights: Floats) -> Floats:
    """Orthonormal axes (rows) for the last `count` whitened coordinates, with those that bend the others first.

    A ridge along a that bends towards b adds a^2 b to ln(L pi). So if T is the cubic part of a polynomial fit,
    T_ijk T_ljk has the eigenvector a, and b with half the eigenvalue.
    """
    cubic = _cubic_part(y, count, log_posterior, weights)
    return np.linalg.eigh(cubic.T @ cubic)[1].T[::-1]


def _cubic_part(y: Floats, count: int, log_posterior: Floats, weights: Floats) -> Floats:
    """T (count^2, count), from a least-squares fit of a quadratic in `y` and a cubic in its last `count` columns.

    The fit uses Hermite polynomials, which are nearly orthogonal on whitened rows, so a few steps of conjugate
    gradients solve it without forming the normal equations. Importing scipy's solver would take longer than that.
    """
    radius_squared = np.square(y).sum(axis=1)
    # A polynomial cannot follow the far tails and would be led by them, so their weight is tapered off.
    taper = 1 + (radius_squared / (2 * y.shape[1] + 6)) ** 3
    root_weights = np.sqrt(weights / weights.sum() / taper).astype(np.float32)
    padded = np.column_stack([np.ones(len(y)), y]).astype(np.float32)
    size = padded.shape[1]
    free = np.ascontiguousarray(padded[:, -count:])
    # For a symmetric T, the normalised Hermite cubic is T_ijk (y_i y_j - 3 delta_ij) y_k / sqrt(6).
    pairs = (free[:, :, None] * free[:, None]).reshape(len(y), -1) / np.float32(np.sqrt(6))
    delta = np.eye(count, dtype=np.float32).ravel() * np.float32(np.sqrt(1.5))

    def predict(coefficients: Floats) -> Floats:
        form, cubic = coefficients[: size**2].reshape(size, -1), coefficients[size**2 :].reshape(-1, count)
        quadratic = ((padded @ form) * padded).sum(axis=1) - np.trace(form[1:, 1:])
        return root_weights * (quadratic + ((pairs @ cubic - delta @ cubic) * free).sum(axis=1))

    def steepest_descent(residual: Floats) -> Floats:
        weighted = root_weights * residual
        form = (padded.T * weighted) @ padded - weighted.sum() * np.diag(np.arange(size) > 0)
        cubic = (pairs.T @ (free * weighted[:, None]) - np.outer(delta, weighted @ free)).reshape([count] * 3)
        symmetric = (cubic + cubic.transpose(1, 2, 0) + cubic.transpose(2, 0, 1)) / 3
        return np.concatenate([form.ravel(), symmetric.ravel()]).astype(np.float32)

    values = log_posterior + radius_squared / 2
    residual = (root_weights * (values - np.average(values, weights=weights))).astype(np.float32)
    direction = steepest_descent(residual)
    coefficients, squared_gradient = np.zeros_like(direction), direction @ direction
    for _ in range(CUBIC_FIT_STEPS):
        change = predict(direction)
        step = squared_gradient / (change @ change + 1e-30)
        coefficients += step * direction
        residual -= step * change
        descent = steepest_descent(residual)
        direction = descent + direction * (descent @ descent / (squared_gradient + 1e-30))
        squared_gradient = descent @ descent
    return coefficients[size**2 :].reshape(-1, count).astype(float)


def _max_flows(dimension: int) -> int:
    """The most flows in a mixture. Each costs more in more dimensions."""
    if dimension <= 3:
        return 16
    return 8 if dimension <= 12 else 5


def _ever_finer_groupings(x: Floats, weights: Floats) -> Iterator[tuple[Floats, float]]:
    """Gaussian mixtures of 2, 3, ... groups, each made by splitting one group of the last.

    This yields each row's membership (k, n) and the gain in mean log likelihood over one Gaussian.
    """
    y = whiten(x, weights)
    membership = np.ones((1, len(x)))
    one_gaussian = _refine(y, weights, membership, 1)[1]
    while len(membership) < _max_flows(x.shape[1]):
        splits = []
        for group, in_group in enumerate(membership):
            own = np.flatnonzero(in_group > MIN_MEMBERSHIP_TO_SPLIT)
            halves, gain = _best_split(x[own], (weights * in_group)[own])
            if halves is not None:
                splits.append((gain * float(weights @ in_group), group, own, halves))
        if not splits:
            return
        _, group, own, halves = max(splits, key=lambda split: split[0])
        membership = np.vstack([membership, np.zeros(len(x))])
        membership[-1, own] = membership[group, own] * halves[1]
        membership[group] -= membership[-1]
        membership, log_likelihood = _refine(y, weights, membership, GROUPING_STEPS)
        if not _can_hold_flows(y, weights, membership):
            return
        yield membership, log_likelihood - one_gaussian


def _can_hold_flows(y: Floats, weights: Floats, membership: Floats) -> bool:
    """Whether every group has some width in every direction, and a few rows of its own for each dimension."""
    min_rows = 2 * y.shape[1] + 10
    for in_group in membership:
        own = np.where(in_group > 0.5, weights * in_group, 0.0)
        if own.sum() ** 2 <= min_rows * (own @ own):
            return False
        if np.linalg.eigvalsh(moments(y, own)[1])[0] < MIN_GROUP_WIDTH**2:
            return False
    return True


def _best_split(x: Floats, weights: Floats) -> tuple[Floats | None, float]:
    """The membership (2, n) of the best division in two, if there is one, and its gain in mean log likelihood.

    The divisions tried are at the two clearest gaps (along a column, an axis of the kurtosis or the direction of
    the skew), through the middle along the skew, and by radius.
    """
    weights = weights / weights.sum()
    y = whiten(x, weights)
    radius_squared = (y**2).sum(axis=1)
    kurtosis_axes = np.linalg.eigh((y.T * (weights * radius_squared)) @ y)[1]
    along_skew = y @ ((weights * radius_squared) @ y)
    gaps = [_clearest_gap(values, weights) for values in np.vstack([x.T, kurtosis_axes.T @ y.T, along_skew])]
    gaps.sort(key=lambda gap: -gap[0])
    one_gaussian = _refine(y, weights, np.ones((1, len(y))), 1)[1]
    best, best_gain = None, -np.inf
    for side in (gaps[0][1], gaps[1][1], along_skew > 0, radius_squared > np.median(radius_squared)):
        halves, log_likelihood = _refine(y, weights, np.array([side, ~side], float), SPLIT_STEPS)
        gain = log_likelihood - one_gaussian
        if gain > best_gain and _can_hold_flows(y, weights, halves):
            best, best_gain = halves, gain
    return best, best_gain


def _clearest_gap(values: Floats, weights: Floats) -> tuple[float, Bools]:
    """How well two normals of one width fit at the best threshold (Kittler & Illingworth 1986), and the rows above."""
    order = np.argsort(values)
    centred = values[order] - weights @ values
    below = np.clip(np.cumsum(weights[order])[:-1], 1e-9, 1 - 1e-9)
    variance_between = np.cumsum(weights[order] * centred)[:-1] ** 2 / (below * (1 - below))
    fraction_within = np.maximum(1 - variance_between / (weights[order] @ centred**2 + 1e-300), 1e-12)
    score = below * np.log(below) + (1 - below) * np.log1p(-below) - 0.5 * np.log(fraction_within)
    # Each side must hold at least 1% of the weight.
    best = int(np.argmax(np.where(np.abs(below - 0.5) < 0.49, score, -np.inf)))
    return float(score[best]), values > values[order[best]]


def _refine(y: Floats, weights: Floats, membership: Floats, steps: int) -> tuple[Floats, float]:
    """The membership after some steps of expectation-maximisation, and the mean log likelihood that they reach."""
    # The two steps run faster with each coordinate contiguous in memory.
    y = np.asfortranarray(y)
    for _ in range(steps):
        mixture = GaussianMixture.maximising(y, membership * weights, GROUP_SHRINKAGE)
        membership, log_density = mixture.membership(y)
    return membership, float(weights @ log_density)
