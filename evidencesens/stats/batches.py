"""How rows depend on each other: batches for errors, folds for cross-fitting, and the effective count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, log, normalised_weights
from evidencesens.stats.convergence import effective_size, members
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.modes import share_noise
from evidencesens.stats.weighted import kish

# With fewer batches than MIN_BATCHES an error is itself too uncertain, and more than MAX_BATCHES add nothing.
MIN_BATCHES, MAX_BATCHES = 20, 40
# A batch of a Markov chain must span many autocorrelation times to be independent of the next.
EFFECTIVE_ROWS_PER_BATCH = 25
# The volumes of a longer nested run are simulated several rows at a time.
MAX_VOLUME_STEPS = 20_000
# Whole chains make the two folds only if the smaller fold then has this fraction of the rows.
MIN_FOLD_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class Batches:
    """Rows split into `count` nearly independent batches, and into two folds.

    Errors come from a jackknife, whose replicate `b` leaves out batch `b`. `index` and `fold` give each row's batch
    and fold.

    Copies of a row share a batch and a fold. `tau` is the number of rows worth one independent row, beyond
    what their weights show. `drift[b]` multiplies the weights in replicate `b`, for weights that are
    themselves uncertain.
    """

    index: Ints
    fold: Ints
    count: int
    tau: float = 1.0
    drift: Floats | None = None

    def effective_rows(self, log_weights: Floats) -> float:
        return kish(log_weights) / self.tau

    def take(self, rows: Ints | Bools) -> Batches:
        drift = None if self.drift is None else self.drift[:, rows]
        return replace(self, index=self.index[rows], fold=self.fold[rows], drift=drift)

    def sums(self, values: Floats) -> Floats:
        """For each replicate b, the sum of `values` (n, or n x m) over the rows outside batch b."""
        if self.drift is not None:
            return self._replicate_weights @ values
        order, edges = self._order
        # Reducing along the last axis is the quickest, and "clip" spares a check of the indices.
        ordered = values.T if order is None else values.T.take(order, axis=-1, mode="clip")
        used = np.flatnonzero(edges[1:] > edges[:-1])
        inside = np.zeros((self.count, *values.shape[1:]))
        inside[used] = np.add.reduceat(ordered, edges[used], axis=-1, dtype=np.float64).T
        return inside.sum(axis=0) - inside

    def sums_by(self, values: Floats, group: Ints, groups: int) -> Floats:
        """As `sums`, but for each `group` of rows apart. The result is replicates x groups."""
        if self.drift is not None:
            return self.sums(values[:, None] * (group[:, None] == np.arange(groups)))
        inside = np.bincount(self.index * groups + group, values, self.count * groups).reshape(-1, groups)
        return inside.sum(axis=0) - inside

    def mean(self, weights: Floats, values: Floats) -> Estimate:
        """The weighted mean of `values`."""
        value = float(weights @ values / weights.sum())
        total_weights = np.maximum(self.sums(weights), 1e-300)
        return Estimate(value, self.sums(weights * (values - value)) / total_weights)

    def weighted_means(
        self, weights: Floats, others: Sequence[Floats], functions: Sequence[Floats]
    ) -> WeightedMeans:
        """As `mean`, for many sets of weights and many quantities. See `WeightedMeans`."""
        return WeightedMeans(self, weights, others, functions)

    def log_total(self, log_terms: Floats) -> Estimate:
        """ln of a sum over rows. Only a difference of two such totals has a meaningful error."""
        log_max = float(log_terms.max())
        terms = np.exp(log_terms - log_max)
        total = float(terms.sum())
        return Estimate(log_max + float(np.log(total)), log(np.maximum(self.sums(terms) / total, 1e-12)))

    def log_mean(self, log_weights: Floats, log_values: Floats) -> Estimate:
        """ln of the weighted mean of exp(log_values)."""
        return self.log_total(log_weights + log_values) - self.log_total(log_weights)

    @cached_property
    def _order(self) -> tuple[Ints | None, Ints]:
        """The rows in order of batch, or None if they are so already, and the edges of the batches in that order."""
        edges = np.append(0, np.cumsum(np.bincount(self.index, minlength=self.count)))
        if (self.index[1:] >= self.index[:-1]).all():
            return None, edges
        # numpy sorts 16-bit integers in linear time.
        return np.argsort(self.index.astype(np.int16), kind="stable"), edges

    @cached_property
    def _replicate_weights(self) -> Floats:
        return (self.index != np.arange(self.count)[:, None]) * self.drift


class WeightedMeans:
    """The means of one quantity after another under many sets of weights, with one pass over the rows for each.

    `Batches.sums` would put every product of weights and values in order of batch. Here the weights are put in order
    once. `others` are further sets of weights, and each of `functions` has a mean of zero under `weights`.
    """

    def __init__(
        self, batches: Batches, weights: Floats, others: Sequence[Floats], functions: Sequence[Floats]
    ) -> None:
        order, self._edges = batches._order
        self._rows = slice(None) if order is None else order
        self._first_function = 1 + len(others)
        # A covariance is a mean under the weights times the function, divided by the total of the weights alone.
        sets = [weights, *others, *(weights * values for values in functions)]
        self._weights = np.array([values[self._rows] for values in sets])
        self._replicate_weights = None if batches.drift is None else batches._replicate_weights[:, self._rows]
        self._total_weights = self._sums(np.ones(len(batches.index)))
        self._total_weights[:, self._first_function :] = self._total_weights[:, :1]

    def of(self, centred: Floats) -> tuple[list[Estimate], list[Estimate]]:
        """For a quantity of mean zero: its mean under each of `others`, and its covariance with each of `functions`."""
        means = self._sums(centred[self._rows]) / np.maximum(self._total_weights, 1e-300)
        estimates = [Estimate(float(column[0]), column[1:] - column[0]) for column in means.T]
        return estimates[1 : self._first_function], estimates[self._first_function :]

    def _sums(self, values: Floats) -> Floats:
        """The weighted sums over all rows, and below them those of each replicate. Each set has a column."""
        if self._replicate_weights is not None:
            return np.vstack([self._weights @ values, self._replicate_weights @ (self._weights * values).T])
        inside = np.array(
            [self._weights[:, start:stop] @ values[start:stop] for start, stop in pairwise(self._edges)]
        )
        total = inside.sum(axis=0)
        return np.vstack([total, total - inside])


def independent(n_rows: int, seed: int = 0) -> Batches:
    """Batches for distinct rows that were drawn independently, in any order."""
    count = min(MAX_BATCHES, n_rows)
    index = np.random.default_rng(seed).permutation(n_rows) % count
    return Batches(index, index % 2, count)


def markov(x: Floats, log_weights: Floats, chain: Ints) -> Batches:
    """Batches for Markov chains, each in time order, with repeats merged into weights.

    Batches are stretches of a chain. Folds are whole chains where those can be balanced, else halves.
    """
    weights = normalised_weights(log_weights)
    chains = members(chain)
    weighted_rows = kish(log_weights)
    tau = max(1.0, weighted_rows / effective_size(x, weights, chains))
    count = int(np.clip(weighted_rows / tau // EFFECTIVE_ROWS_PER_BATCH, MIN_BATCHES, MAX_BATCHES))
    count = min(count, len(x))
    index, fold = np.empty(len(x), np.int64), np.empty(len(x), np.int64)
    order = np.concatenate(chains)
    index[order] = np.arange(len(x)) * count // len(x)
    sizes = [0, 0]
    for rows in sorted(chains, key=len, reverse=True):
        smaller = int(sizes[1] < sizes[0])
        fold[rows] = smaller
        sizes[smaller] += len(rows)
    if min(sizes) < MIN_FOLD_FRACTION * len(x):
        for rows in chains:
            fold[rows] = np.arange(len(rows)) * 2 // len(rows)
    return Batches(index, fold, count, tau)


def ensemble(x: Floats, log_weights: Floats, walker: Ints, step: Ints) -> Batches:
    """Batches for walkers that interact, so that only stretches of time are independent. Repeats are merged."""
    walkers = markov(x, log_weights, walker)
    # Stretches hold equal numbers of rows as nearly as whole steps allow, and none is empty.
    per_step = np.bincount(step - step.min())
    stretch = (np.cumsum(per_step) - per_step) * MIN_BATCHES // len(step)
    used = np.unique(stretch[per_step > 0])
    index = np.searchsorted(used, stretch)[step - step.min()]
    # Walkers pass through each other's positions only by chance, so whole walkers still make fair folds.
    return Batches(index, walkers.fold, len(used), walkers.tau)


def nested(log_weights: Floats, log_likelihood: Floats, seed: int = 0, *, x: Floats | None = None) -> Batches:
    """Batches for a nested-sampling run, whose weights rest on prior volumes that are known only statistically.

    Each step shrinks ln X by an exponential variate (Skilling 2006), whose spread equals its mean. The mean
    is read back from the weights, so no birth contours are needed, and each replicate simulates the rest.
    Given the sampled parameters `x`, it also simulates the share of the live points that each separate mode held.
    """
    independent_rows = independent(len(log_weights), seed)
    order = np.argsort(log_likelihood, kind="stable")
    log_shell = (log_weights - log_likelihood)[order]
    log_volume = np.logaddexp.accumulate(log_shell[::-1])[::-1]
    shrink = np.exp(log_shell - log_volume)
    stride = math.ceil(len(order) / MAX_VOLUME_STEPS)
    spread = np.sqrt(np.add.reduceat(shrink**2, np.arange(0, len(order), stride)))
    noise = np.random.default_rng(seed + 1).standard_normal((independent_rows.count, len(spread)))
    log_drift = np.take(np.cumsum(noise * spread, axis=1), np.argsort(order) // stride, axis=1)
    if x is not None:
        weights = normalised_weights(log_weights)[order]
        shares = share_noise(x[order], weights, shrink, independent_rows.count, seed + 2)
        if shares is not None:
            log_drift[:, order] += shares
    # The jackknife multiplies the scatter of its replicates by sqrt(count - 1), so the noise is divided by that.
    log_drift /= math.sqrt(max(independent_rows.count - 1, 1))
    return replace(independent_rows, drift=np.exp(log_drift, out=log_drift))
