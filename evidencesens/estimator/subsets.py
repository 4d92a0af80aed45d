"""Subsets of the rows to train on and to score, no larger than accuracy needs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.stretching import Stretch
from evidencesens.stats.weighted import thin

# Rows lighter than this fraction of a typical one say nothing about where the posterior has mass.
NEGLIGIBLE_WEIGHT = 1e-3
# Where a few rows hold most of the weight, the loss takes the weights to this power, so that more rows count.
FLATTENING_POWER = 0.6


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """One fold's training rows.

    `weights` make them a sample of the posterior. A row's ln(L pi) is informative whatever its weight, so the
    fit to those values uses the more even `loss_weights`. Both sum to one.
    """

    x: Floats
    log_posterior: Floats
    weights: Floats
    loss_weights: Floats
    effective_rows: float

    @classmethod
    def of(cls, points: WeightedPoints, weights: Floats, size: int, rng: np.random.Generator) -> TrainingSet:
        """About `size` of the rows whose `weights` are not zero."""
        weights = weights / weights.sum()
        kish_size = 1 / float(weights @ weights)
        weights = np.where(weights > NEGLIGIBLE_WEIGHT / kish_size, weights, 0)
        power = 1.0 if kish_size > size / 2 else FLATTENING_POWER
        kept, loss_weights = thin(weights**power, size, rng)
        weights = loss_weights * weights[kept] ** (1 - power)
        weights, loss_weights = weights / weights.sum(), loss_weights / loss_weights.sum()
        effective_rows = min(kish_size / points.batches.tau, 1 / float(weights @ weights))
        return cls(points.x[kept], points.log_posterior[kept], weights, loss_weights, effective_rows)

    def stretched(self, stretch: Stretch | None) -> TrainingSet:
        """The same rows and their density in the stretched columns."""
        if stretch is None:
            return self
        log_posterior = self.log_posterior - stretch.log_slopes(self.x).sum(axis=1)
        return replace(self, x=stretch(self.x), log_posterior=log_posterior)
