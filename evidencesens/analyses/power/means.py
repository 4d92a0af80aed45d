"""Stand-in until the stats package has it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate


class WeightedMeans:
    """The jackknife for one quantity after another, under many sets of weights, with one pass over the rows for each.

    `Batches.sums` would put every product of weights and values in order of batch. Here the weights are put in order
    once. `others` are further sets of weights, and `functions` have a mean of zero under `weights`.
    """

    def __init__(
        self, batches: Batches, weights: Floats, others: Sequence[Floats], functions: Sequence[Floats]
    ) -> None:
        self._rows = np.argsort(batches.index, kind="stable")
        self._edges = np.searchsorted(batches.index[self._rows], np.arange(batches.count + 1))
        self._replicate_weights = None if batches.drift is None else batches._replicate_weights[:, self._rows]
        self._first_function = 1 + len(others)
        self._weights = np.empty((self._first_function + len(functions), len(weights)))
        for i, values in enumerate([weights, *others]):
            self._weights[i] = values[self._rows]
        for i, values in enumerate(functions, self._first_function):
            self._weights[i] = (weights * values)[self._rows]
        self._total_weights = self._sums(np.ones(len(weights)))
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
