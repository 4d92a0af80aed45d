"""Effective sample size and R-hat of weighted Markov chains."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints

# Longer chains are summed into about this many blocks first, in all and at least for each chain. That keeps the
# variance of the mean and bounds the cost.
MAX_BLOCKS, MIN_BLOCKS_PER_CHAIN = 4096, 128


def effective_sizes(x: Floats, weights: Floats, chains: Sequence[Ints]) -> Floats:
    """For each column, the number of independent draws that would give its mean as precisely.

    The weighted mean's error is the sum of w (x - mean) over rows. Its variance is the sum of that series'
    autocovariances, cut by Geyer's (1992) initial monotone sequence. The mean is common to all chains, so
    chains that disagree count for little.
    """
    order = np.concatenate(chains)
    weights = weights[order] / weights.sum()
    has_block, block_starts = _blocks(np.array([len(rows) for rows in chains]))
    n_lags = has_block.shape[1]
    # Padding to at least twice the length keeps the transform from wrapping round.
    fft_size = 1 << (2 * n_lags - 1).bit_length()
    variance = np.zeros(x.shape[1])
    power = np.zeros((fft_size // 2 + 1, x.shape[1]))
    block_sums = np.zeros(has_block.shape)
    for j, column in enumerate(x.T):
        centred = column[order] - column[order[0]]  # so that a constant column gives exactly zero
        centred -= weights @ centred
        terms = weights * centred
        variance[j] = terms @ centred
        block_sums[has_block] = np.add.reduceat(terms, block_starts)
        power[:, j] = (np.abs(np.fft.rfft(block_sums, fft_size)) ** 2).sum(axis=0)
    autocovariance = np.fft.irfft(power, fft_size, axis=0)[: n_lags + n_lags % 2]
    pairs = np.minimum.accumulate(np.maximum(autocovariance[0::2] + autocovariance[1::2], 0), axis=0)
    variance_of_mean = np.maximum(2 * pairs.sum(axis=0) - autocovariance[0], autocovariance[0])
    # A constant column keeps the effective size of the weights alone.
    sizes = np.full(x.shape[1], 1 / (weights @ weights))
    return np.divide(variance, variance_of_mean, out=sizes, where=variance_of_mean > 0)


def _blocks(lengths: Ints) -> tuple[Bools, Ints]:
    """For chains laid end to end: which blocks each has (chains x blocks), and the row at which each block starts."""
    longest = int(lengths.max())
    rows_per_block = math.ceil(longest / max(MAX_BLOCKS // len(lengths), MIN_BLOCKS_PER_CHAIN))
    offsets = np.arange(0, longest, rows_per_block)
    has_block = offsets < lengths[:, None]
    chain_starts = np.cumsum(lengths) - lengths
    return has_block, (chain_starts[:, None] + offsets)[has_block]


def effective_size(x: Floats, weights: Floats, chains: Sequence[Ints]) -> float:
    """One figure for all columns: the harmonic mean, in which the slow ones count most."""
    return 1 / float(np.mean(1 / effective_sizes(x, weights, chains)))


def members(chain: Ints) -> list[Ints]:
    """The rows of each chain, in their own order."""
    # numpy sorts 16-bit integers in linear time.
    small = chain.min() >= 0 and chain.max() < 1 << 16
    order = np.argsort(chain.astype(np.uint16) if small else chain, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(chain[order])) + 1)


def even_draws(weights: Floats, max_draws: int) -> Ints:
    """Up to `max_draws` equally weighted rows, in order, evenly spaced in cumulative weight.

    Where the weights count repeats and there is room, this writes the repeats out.
    """
    cumulative = np.cumsum(weights)
    total = cumulative[-1]
    weight_per_draw = max(float(weights[weights > 0].min()), total / max_draws)
    count = round(total / weight_per_draw)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) * (total / count))


def normal_scores(series: Floats) -> Floats:
    """Each row of `series` (k x n) replaced by the normal quantiles of its ranks. Ties share their mean rank."""
    table = _half_rank_scores(series.shape[1])
    scores = np.empty(series.shape)
    for i, values in enumerate(series):
        order = np.argsort(values)
        ordered = values[order]
        # Each run of equal values lies between two edges, whose sum gives twice its mean rank.
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        scores[i, order] = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores


def _half_rank_scores(n: int) -> Floats:
    """Blom's scores for the ranks 1, 1.5, ..., n. scipy.special would take longer to import than this to run."""
    lower = (np.arange(n) / 2 + 5 / 8) / (n + 1 / 4)
    scores = np.fromiter(map(NormalDist().inv_cdf, lower.tolist()), np.float64)
    return np.concatenate([scores, -scores[-2::-1]])


def halves(chains: Sequence[Ints]) -> list[Ints]:
    """The first and last half of each chain that has four draws or more."""
    result = []
    for rows in chains:
        half = len(rows) // 2
        if half >= 2:
            result += [rows[:half], rows[-half:]]
    return result


def scale_reduction(series: Floats, groups: Sequence[Ints]) -> Floats:
    """Gelman and Rubin's R-hat for each row of `series` (k x n). Groups count in proportion to their length."""
    sizes = np.array([len(group) for group in groups])
    fractions, starts = sizes / sizes.sum(), np.cumsum(sizes) - sizes
    grouped = series[:, np.concatenate(groups)]
    means = np.add.reduceat(grouped, starts, axis=1) / sizes
    squares = np.maximum(np.add.reduceat(grouped**2, starts, axis=1) - sizes * means**2, 0)
    within = squares.sum(axis=1) / (sizes.sum() - len(sizes))
    between = (means - (means @ fractions)[:, None]) ** 2 @ fractions * len(sizes) / (len(sizes) - 1)
    return np.sqrt(1 - 1 / sizes.mean() + between / np.maximum(within, 1e-12))


def bulk_and_tail(series: Floats) -> Floats:
    """The normal scores of the k rows of `series`, and below them those of the distances from the median.

    The larger `scale_reduction` of each pair over `halves` is the rank-normalised split R-hat of Vehtari et
    al. (2021), Bayesian Analysis 16, 667.
    """
    return normal_scores(np.vstack([series, np.abs(series - np.median(series, axis=1, keepdims=True))]))
