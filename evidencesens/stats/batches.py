"""How rows depend on each other: batches for errors, folds for cross-fitting, and the effective count."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, log, normalised_weights
from evidencesens.stats.convergence import effective_size, members
from evidencesens.stats.estimate import Estimate

# With fewer than 20 batches an error is itself too uncertain; more than 40 add nothing.
FEWEST, MOST = 20, 40
# A batch of a Markov chain must span many autocorrelation times to be independent of the next.
EFFECTIVE_ROWS_PER_BATCH = 25
# The volumes of a longer nested run are simulated several rows at a time.
MOST_VOLUME_STEPS = 20_000


def kish(log_weights: Floats) -> float:
    """(sum w)^2 / sum w^2: the effective number of independent weighted rows."""
    if not np.isfinite(log_weights.max(initial=-np.inf)):
        return 0.0
    weights = normalised_weights(log_weights)
    return 1 / float(weights @ weights)


@dataclass(frozen=True, eq=False)
class Batches:
    """Rows split into `count` nearly independent batches, and into two folds.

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
        order, used, starts = self._runs
        inside = np.zeros((self.count, *values.shape[1:]))
        ordered = values.T if order is None else values.T.take(order, axis=-1, mode="clip")
        inside[used] = np.add.reduceat(ordered, starts, axis=-1, dtype=np.float64).T
        return inside.sum(axis=0) - inside

    def sums_by(self, values: Floats, group: Ints, groups: int) -> Floats:
        """As `sums`, kept apart for each group of rows: replicates x groups."""
        if self.drift is not None:
            return self.sums(values[:, None] * (group[:, None] == np.arange(groups)))
        inside = np.bincount(self.index * groups + group, values, self.count * groups).reshape(-1, groups)
        return inside.sum(axis=0) - inside

    def mean(self, weights: Floats, values: Floats) -> Estimate:
        """The weighted mean of `values`."""
        value = float(weights @ values / weights.sum())
        rest = np.maximum(self.sums(weights), 1e-300)
        return Estimate(value, self.sums(weights * (values - value)) / rest)

    def log_total(self, log_terms: Floats) -> Estimate:
        """ln of a sum over rows. Only a difference of two such totals has a meaningful error."""
        top = float(log_terms.max())
        terms = np.exp(log_terms - top)
        total = float(terms.sum())
        return Estimate(top + float(np.log(total)), log(np.maximum(self.sums(terms) / total, 1e-12)))

    def log_mean(self, log_weights: Floats, log_values: Floats) -> Estimate:
        """ln of the weighted mean of exp(log_values)."""
        return self.log_total(log_weights + log_values) - self.log_total(log_weights)

    @cached_property
    def _runs(self) -> tuple[Ints | None, Ints, Ints]:
        """The rows in order of batch (None if they are so), the batches that have any, and where those start."""
        sizes = np.bincount(self.index)
        used, in_order = np.flatnonzero(sizes), (self.index[1:] >= self.index[:-1]).all()
        order = None if in_order else np.argsort(self.index.astype(np.int16), kind="stable")
        return order, used, (np.cumsum(sizes) - sizes)[used]

    @cached_property
    def _replicate_weights(self) -> Floats:
        return (self.index != np.arange(self.count)[:, None]) * self.drift


def independent(n_rows: int, seed: int = 0) -> Batches:
    """For distinct rows that were drawn independently, in any order."""
    count = min(MOST, n_rows)
    index = np.random.default_rng(seed).permutation(n_rows) % count
    return Batches(index, index % 2, count)


def markov(x: Floats, log_weights: Floats, chain: Ints) -> Batches:
    """For Markov chains, each in time order, with repeats merged into weights.

    Batches are stretches of a chain. Folds are whole chains where those can be balanced, else halves.
    """
    weights = normalised_weights(log_weights)
    chains = members(chain)
    tau = max(1.0, kish(log_weights) / effective_size(x, weights, chains))
    count = int(np.clip(kish(log_weights) / tau // EFFECTIVE_ROWS_PER_BATCH, FEWEST, MOST))
    count = min(count, len(x))
    index, fold = np.empty(len(x), np.int64), np.empty(len(x), np.int64)
    order = np.concatenate(chains)
    index[order] = np.arange(len(x)) * count // len(x)
    sizes = [0, 0]
    for rows in sorted(chains, key=len, reverse=True):
        smaller = int(sizes[1] < sizes[0])
        fold[rows] = smaller
        sizes[smaller] += len(rows)
    if min(sizes) < 0.3 * len(x):
        for rows in chains:
            fold[rows] = np.arange(len(rows)) * 2 // len(rows)
    return Batches(index, fold, count, tau)


def ensemble(x: Floats, log_weights: Floats, walker: Ints, step: Ints) -> Batches:
    """For walkers that interact, so that only stretches of time are independent. Repeats are merged."""
    walkers = markov(x, log_weights, walker)
    # Stretches hold equal numbers of rows as nearly as whole steps allow, and none is empty.
    per_step = np.bincount(step - step.min())
    stretch = (np.cumsum(per_step) - per_step) * FEWEST // len(step)
    used = np.unique(stretch[per_step > 0])
    index = np.searchsorted(used, stretch)[step - step.min()]
    # Walkers pass through each other's positions only by chance, so whole walkers still make fair folds.
    return Batches(index, walkers.fold, len(used), walkers.tau)


def nested(log_weights: Floats, log_likelihood: Floats, seed: int = 0) -> Batches:
    """For a nested-sampling run, whose weights rest on prior volumes that are known only statistically.

    Each step shrinks ln X by an exponential variate (Skilling 2006), whose spread equals its mean. The mean
    is read back from the weights, so no birth contours are needed, and each replicate simulates the rest.
    """
    plain = independent(len(log_weights), seed)
    order = np.argsort(log_likelihood, kind="stable")
    log_shell = (log_weights - log_likelihood)[order]
    log_volume = np.logaddexp.accumulate(log_shell[::-1])[::-1]
    shrink = np.exp(log_shell - log_volume)
    stride = -(-len(order) // MOST_VOLUME_STEPS)
    spread = np.sqrt(np.add.reduceat(shrink**2, np.arange(0, len(order), stride)))
    noise = np.random.default_rng(seed + 1).standard_normal((plain.count, len(spread)))
    drift = np.exp(np.cumsum(noise * spread, axis=1) / np.sqrt(max(plain.count - 1, 1)))
    return replace(plain, drift=np.take(drift, np.argsort(order) // stride, axis=1))
