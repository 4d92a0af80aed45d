"""The targets to try, from the simplest up, and how each is laid over the rows.

A layout is an order of the coordinates, a rotation of them, or a split of the rows into groups with a flow each.
The numbers here only decide what is tried. Every target is then judged on held-out rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.training import TargetPair, quadratic_terms, train
from evidencesens.estimator.whitening import Whitening, whiten
from evidencesens.stats.mixtures import GaussianMixture
from evidencesens.stats.weighted import moments

# Above this dimension a target costs enough that it is tried only where the rows call for it.
MAX_CHEAP_DIMENSION = 8
# There, the reverse order is tried only if every single flow has had more scatter than this.
REVERSE_ORDER_SCATTER = 0.6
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

    The two folds' targets share a layout, found from both, so that their latent spaces can be tested together.
    """

    def __init__(
        self,
        training_sets: Sequence[TrainingSet],
        lower: Floats,
        upper: Floats,
        device: torch.device,
        leading: Sequence[int] = (),
    ) -> None:
        self._training_sets = training_sets
        self._lower, self._upper = lower, upper
        self._device = device
        self._leading = leading
        self._x = np.concatenate([each.x for each in training_sets])
        self._weights = np.concatenate([each.weights for each in training_sets]) / 2

    def in_turn(self, rotated_first: bool = False) -> Iterator[TargetPair]:
        """One flow; one flow on rotated axes; mixtures of flows; and one flow in the reverse order."""
        order = self._order(self._x, self._weights)
        scatters = []
        for make in (self.rotated, self.single) if rotated_first else (self.single, self.rotated):
            target = make(order)
            if target is not None:
                scatters.append(target.scatter)
                yield target
        for membership in self.groupings():
            yield self.mixture(membership)
        d, fixed = len(order), len(self._leading)
        if d > fixed + 1 and (d <= MAX_CHEAP_DIMENSION or min(scatters) > REVERSE_ORDER_SCATTER):
            yield self.single(np.r_[order[:fixed], order[fixed:][::-1]])

    def single(self, order: Ints) -> TargetPair:
        return self._train([self._whitening(order)], np.ones((1, len(self._x))))

    def rotated(self, order: Ints) -> TargetPair | None:
        """One flow, with all but the bounded and the leading coordinates rotated towards the bends."""
        fixed = np.isin(order, self._leading)
        fixed[self._whitening(order).bounded] = True
        free = int((~fixed).sum())
        if not 2 <= free <= MAX_ROTATED_COORDINATES:
            return None
        whitening = self._whitening(np.r_[order[fixed], order[~fixed]])
        log_posterior = np.concatenate([each.log_posterior for each in self._training_sets])
        loss_weights = np.concatenate([each.loss_weights for each in self._training_sets])
        axes = _bending_axes(whitening.whiten(self._x), free, log_posterior, loss_weights)
        return self._train([whitening.rotated(axes)], np.ones((1, len(self._x))))

    def mixture(self, membership: Floats) -> TargetPair:
        """One flow for each group. `membership` (k, n) says how much each row belongs to each."""
        whitenings = []
        for in_group in membership:
            own = in_group > MIN_MEMBERSHIP_TO_WHITEN
            x, weights = self._x[own], (self._weights * in_group)[own]
            whitenings.append(Whitening.in_box(x, weights, self._order(x, weights), self._lower, self._upper))
        return self._train(whitenings, membership)

    def groupings(self) -> list[Floats]:
        """The membership of the grouping that best repays its parameters, then of that in two if it is much coarser."""
        d = len(self._lower)
        effective_rows = sum(each.effective_rows for each in self._training_sets)
        penalty_per_group = 2 * quadratic_terms(d) / effective_rows + MIN_GROUP_GAIN
        memberships, merits = [], []
        for membership, gain in _ever_finer_groupings(self._x, self._weights):
            memberships.append(membership)
            merits.append(gain - penalty_per_group * (len(membership) - 1))
        if not memberships or (d > MAX_CHEAP_DIMENSION and max(merits) < -MIN_GROUP_GAIN):
            return []
        best = memberships[int(np.argmax(merits))]
        return [best, memberships[0]] if len(best) > 3 else [best]

    def _order(self, x: Floats, weights: Floats) -> Ints:
        by_priority = np.argsort(-_priorities(x, weights, self._lower, self._upper), kind="stable")
        others = [j for j in by_priority if j not in self._leading]
        return np.array([*self._leading, *others], np.int64)

    def _whitening(self, order: Ints) -> Whitening:
        return Whitening.in_box(self._x, self._weights, order, self._lower, self._upper)

    def _train(self, whitenings: Sequence[Whitening], membership: Floats) -> TargetPair:
        by_fold = np.split(membership, [len(self._training_sets[0].x)], axis=1)
        return train(self._training_sets, whitenings, by_fold, self._device)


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
    at_edge = weights @ (np.minimum(x - lower, upper - x) < NEAR_EDGE * scale)
    return (gain - gain.T).sum(axis=1) + 2 * at_edge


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
    min_rows = 4 * y.shape[1] + 12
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
