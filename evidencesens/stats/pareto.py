"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for rows that have weights of their own."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints

# A shorter tail cannot be fitted.
MIN_TAIL_LENGTH = 5
# The weak prior of Vehtari et al. pulls k towards 0.5, with the weight of 10 draws.
PRIOR_K, PRIOR_DRAWS = 0.5, 10
# Where there are this many rows for each one in the tail, its cutoff is first guessed from every CUTOFF_STRIDE-th.
ROWS_TO_GUESS_CUTOFF, CUTOFF_STRIDE = 40, 17


class Tail(NamedTuple):
    """The tail index, and the smoothed log ratios of the rows in the tail. A bounded tail is left as it is."""

    k_hat: float
    rows: Ints
    log_ratios: Floats

    def smoothed(self, log_ratios: Floats) -> Floats:
        result = log_ratios.copy()
        result[self.rows] = self.log_ratios
        return result


def fit_tail(
    log_ratios: Floats, counts: Floats | None = None, tau: float = 1.0, length: int | None = None
) -> Tail | None:
    """Fit the largest ratios, each of which stands for `counts` draws. None if they are too few or too alike.

    `tau` is the number of rows worth one independent row. It sets the `length` of the tail unless that is given.
    """
    return fit_tails(log_ratios[None], counts, tau, length)[0]


# Sets with no tail go through the arithmetic with the others, and are dropped at the end.
@np.errstate(all="ignore")
def fit_tails(
    log_ratios: Floats, counts: Floats | None = None, tau: float = 1.0, length: int | None = None
) -> list[Tail | None]:
    """`fit_tail` for several sets of ratios on the same rows. `log_ratios` is sets x rows."""
    n_sets, n_rows = log_ratios.shape
    length = length or int(min(n_rows / 5, 3 * math.sqrt(n_rows * tau)))
    if length < MIN_TAIL_LENGTH:
        return [None] * n_sets
    # The ratio just below the tail is its cutoff. All are scaled so that the largest is 1.
    rows, log_largest = _largest(log_ratios, length + 1)
    log_max = log_largest[:, -1:]
    ratios = np.exp(log_largest - log_max)
    rows, log_tail, cutoff = rows[:, 1:], log_largest[:, 1:], ratios[:, :1]
    excess = ratios[:, 1:] - cutoff
    quartile = excess[:, int(length / 4 + 0.5) - 1]
    # A tail that varies only at the level of rounding is constant too.
    has_tail = (quartile > excess[:, 0]) & (excess[:, -1] >= 1e-9)
    if not has_tail.any():
        return [None] * n_sets

    weights = np.ones(rows.shape) if counts is None else counts[rows]
    weights = weights / weights.sum(axis=1, keepdims=True)
    k, sigma = _generalised_pareto(excess, weights, quartile)
    k_hat = (length * k + PRIOR_DRAWS * PRIOR_K) / (length + PRIOR_DRAWS)
    heavy = k_hat[:, 0] > 0
    if heavy.any():
        # Each ratio is replaced by the fitted quantile at its rank, but none may pass the largest.
        ranks = np.cumsum(weights[heavy], axis=1) - weights[heavy] / 2
        quantiles = (sigma / k_hat)[heavy] * np.expm1(-k_hat[heavy] * np.log1p(-ranks))
        log_tail[heavy] = log_max[heavy] + np.log(np.minimum(cutoff[heavy] + quantiles, 1))
    return [Tail(float(k_hat[i, 0]), rows[i], log_tail[i]) if has_tail[i] else None for i in range(n_sets)]


def _generalised_pareto(excess: Floats, weights: Floats, quartile: Floats) -> tuple[Floats, Floats]:
    """The shape k and the scale sigma, each as a column, for sets of excesses in rising order.

    This is the estimate of Zhang & Stephens (2009): the posterior mean of theta = -k / sigma on a grid.
    """
    length = excess.shape[1]
    grid_size = 30 + int(math.sqrt(length))
    spacing = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    theta = 1 / excess[:, -1:] + spacing / (3 * quartile[:, None])
    k_of_theta = np.empty(theta.shape)
    for i in range(len(excess)):
        k_of_theta[i] = np.log(1 - theta[i, :, None] * excess[i]) @ weights[i]  # log1p takes twice as long.
    log_likelihood = length * (np.log(-theta / k_of_theta) - k_of_theta - 1)
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    mean_theta = (np.vecdot(theta, likelihood) / likelihood.sum(axis=1))[:, None]
    k = np.vecdot(np.log1p(-mean_theta * excess), weights)[:, None]
    return k, -k / mean_theta


def _largest(values: Floats, count: int) -> tuple[Ints, Floats]:
    """The rows of each set's `count` largest values, and those values, in rising order."""
    rows = np.array([_rows_of_largest(one_set, count) for one_set in values])
    largest = np.take_along_axis(values, rows, axis=1)
    order = np.argsort(largest)
    return np.take_along_axis(rows, order, axis=1), np.take_along_axis(largest, order, axis=1)


def _rows_of_largest(values: Floats, count: int) -> Ints:
    """The rows of the `count` largest values, in no order."""
    if len(values) > ROWS_TO_GUESS_CUTOFF * count:
        # Partitioning every row is a noticeable part of a sweep's time. So guess a cutoff that about twice
        # `count` rows pass, and partition only those.
        rank = 2 * count // CUTOFF_STRIDE + 1
        cutoff = np.partition(values[::CUTOFF_STRIDE], -rank)[-rank]
        rows = np.flatnonzero(values >= cutoff)
        if len(rows) >= count:
            return rows[values[rows].argpartition(-count)[-count:]]
    return values.argpartition(-count)[-count:].copy()
