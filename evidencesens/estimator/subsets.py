"""Which rows to train on and to score: no more than accuracy needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.interface import WeightedPoints

# Lighter rows than this share of a typical one say nothing about where the posterior has mass.
NEGLIGIBLE = 1e-3


def thin(weights: Floats, most: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """About `most` evenly spaced rows, and new weights that leave every weighted sum unbiased.

    A row is kept with probability min(1, weight / level) (Fearnhead & Clifford 2003).
    """
    if np.count_nonzero(weights) <= most:
        kept = np.flatnonzero(weights)
        return kept, weights[kept]
    ordered = np.sort(weights)
    levels = np.cumsum(ordered)[-most:] / np.arange(1, most + 1)
    level = levels.min()
    passed = np.floor(np.cumsum(np.minimum(weights, level) / level) + rng.random())
    kept = np.flatnonzero(np.diff(passed, prepend=0))
    return kept, np.maximum(weights[kept], level)


@dataclass(frozen=True, eq=False)
class Lesson:
    """One fold's training rows.

    `weights` make them a sample of the posterior. A row's value is informative whatever its weight, so the
    fit to values uses the more even `emphasis`. `effective` is the fold's number of independent rows.
    """

    x: Floats
    log_posterior: Floats
    weights: Floats
    emphasis: Floats
    effective: float

    @classmethod
    def of(cls, rows: WeightedPoints, weights: Floats, most: int, rng: np.random.Generator) -> Lesson:
        """From the rows whose `weights` are not zero."""
        weights = weights / weights.sum()
        effective = 1 / float(weights @ weights)
        weights = np.where(weights > NEGLIGIBLE / effective, weights, 0)
        power = 1.0 if effective > most / 2 else 0.6
        kept, emphasis = thin(weights**power, most, rng)
        weights = emphasis * weights[kept] ** (1 - power)
        weights, emphasis = weights / weights.sum(), emphasis / emphasis.sum()
        effective = min(effective / rows.batches.tau, 1 / float(weights @ weights))
        return cls(rows.x[kept], rows.log_posterior[kept], weights, emphasis, effective)
