"""Equally weighted draws from weighted rows."""

import numpy as np

from evidencesens.arrays import Floats, Ints


def resample(weights: Floats, count: int, seed: int = 0) -> Ints:
    """`count` row numbers in random order. Systematic resampling draws each within one of its expected count."""
    rng = np.random.default_rng(seed)
    cumulative = np.cumsum(weights)
    positions = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return rng.permutation(np.minimum(np.searchsorted(cumulative, positions, side="right"), len(weights) - 1))
