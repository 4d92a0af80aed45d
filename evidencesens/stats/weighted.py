"""Weighted rows: their effective number and moments, and the ways of picking some of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights

# The quantiles of a Gaussian at -1, 0 and 1 standard deviations.
ONE_SIGMA_QUANTILES = np.array([0.15865, 0.5, 0.84135])


def kish(log_weights: Floats) -> float:
    """(sum w)^2 / sum w^2: the effective number of independent weighted rows."""
    if not np.isfinite(log_weights.max(initial=-np.inf)):
        return 0.0
    weights = normalised_weights(log_weights)
    return 1 / float(weights @ weights)


def moments(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and covariance."""
    weights = weights / weights.sum()
    mean = weights @ x
    scaled = x - mean
    scaled *= np.sqrt(weights)[:, None]
    return mean, scaled.T @ scaled


def resample(weights: Floats, count: int, seed: int = 0) -> Ints:
    """`count` row numbers in random order. Systematic resampling draws each within one of its expected count."""
    rng = np.random.default_rng(seed)
    cumulative = np.cumsum(weights)
    positions = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return rng.permutation(np.minimum(np.searchsorted(cumulative, positions, side="right"), len(weights) - 1))


def even_draws(weights: Floats, max_draws: int) -> Ints:
    """Up to `max_draws` equally weighted rows, in order, evenly spaced in cumulative weight.

    Where the weights count repeats and there is room, this writes the repeats out.
    """
    cumulative = np.cumsum(weights)
    total = cumulative[-1]
    weight_per_draw = max(float(weights[weights > 0].min()), total / max_draws)
    count = round(total / weight_per_draw)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) * (total / count))


def thin(weights: Floats, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """About `size` evenly spaced rows, and new weights that leave every weighted sum unbiased.

    A row is kept with probability min(1, weight / level) (Fearnhead & Clifford 2003).
    """
    if np.count_nonzero(weights) <= size:
        kept = np.flatnonzero(weights)
        return kept, weights[kept]
    # The level at which the probabilities sum to `size` is the least of these, one for each number of heavy rows.
    level = (np.cumsum(np.sort(weights))[-size:] / np.arange(1, size + 1)).min()
    kept_so_far = np.floor(np.cumsum(np.minimum(weights, level) / level) + rng.random())
    kept = np.flatnonzero(np.diff(kept_so_far, prepend=0))
    return kept, np.maximum(weights[kept], level)


@dataclass(frozen=True, eq=False)
class SortedSample:
    """Values in increasing order, with weights that sum to one."""

    x: Floats
    weights: Floats

    @cached_property
    def cumulative(self) -> Floats:
        """The weight up to and including each value."""
        return np.cumsum(self.weights)

    @cached_property
    def ranks(self) -> Floats:
        """The weight below the middle of each value's own weight."""
        return self.cumulative - self.weights / 2

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        mean = float(self.weights @ self.x)
        return mean, math.sqrt(self.weights @ (self.x - mean) ** 2)

    def central(self) -> tuple[float, float]:
        """The median, and half the width of the central 68%."""
        low, median, high = np.interp(ONE_SIGMA_QUANTILES, self.ranks, self.x).tolist()
        return median, (high - low) / 2

    @property
    def heavy_tailed(self) -> bool:
        """Whether the outermost thousandth holds a quarter of the variance, which then may not even exist."""
        squares = self.weights * (self.x - self.central()[0]) ** 2
        return bool(squares[np.abs(self.ranks - 0.5) > 0.4995].sum() > 0.25 * squares.sum())
