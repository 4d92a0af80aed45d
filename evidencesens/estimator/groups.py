"""Splitting the rows into groups, each of which starts one flow of a mixture."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.estimator.whitening import whiten
from evidencesens.stats.mixtures import GaussianMixture
from evidencesens.stats.weighted import moments

# A group that is thinner than this in some direction, against the whole, is rounding or a repeated value.
MIN_GROUP_WIDTH = 1e-5
# A row helps to split a group if it belongs to it by more than this fraction.
MIN_MEMBERSHIP_TO_SPLIT = 0.05
# Groups only start the flows, so a few steps of expectation-maximisation are enough.
SPLIT_STEPS, GROUPING_STEPS = 4, 6
# This much weight at the whole's own spread keeps a group's covariance invertible, and lets it be very thin.
GROUP_SHRINKAGE = 1e-10


def _max_flows(dimension: int) -> int:
    """The most flows in a mixture. Each costs more in more dimensions."""
    if dimension <= 3:
        return 16
    return 8 if dimension <= 12 else 5


def ever_finer(x: Floats, weights: Floats) -> Iterator[tuple[Floats, float]]:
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
