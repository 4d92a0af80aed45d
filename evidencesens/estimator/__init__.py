"""ln Z from posterior samples: the learned harmonic mean, with a flow fitted to the stored ln(L pi).

Importing this package does not import torch; only fitting does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.interface import EmptyHalfSpace, Fit, WeightedPoints

__all__ = ["EmptyHalfSpace", "Fit", "WeightedPoints", "conditional", "fit"]


def fit(
    points: WeightedPoints,
    *,
    seed: int = 0,
    device: str = "cpu",
    start: Fit | None = None,
    train: Ints | None = None,
) -> Fit:
    """ln Z of `points`, or the reason it cannot be trusted.

    `start` is a fit to the same columns under another prior. `train` lists resampled draws to train on, with
    repeats; the sum itself always takes the weights.
    """
    from evidencesens.estimator import runtime, search

    with runtime.running_on(device) as where:
        return search.fit(points, seed, where, start, train)


def conditional(
    points: WeightedPoints,
    leading: Sequence[int],
    *,
    seed: int = 0,
    device: str = "cpu",
    start: Fit | None = None,
) -> Floats | None:
    """Held-out ln q(other columns | `leading` columns) for each row; None if no target fits.

    It is normalised over the other columns' box, whatever the values of the leading ones.
    """
    if len(leading) == points.x.shape[1]:
        return np.zeros(len(points.x))
    from evidencesens.estimator import runtime, search

    with runtime.running_on(device) as where:
        return search.conditional(points, leading, seed, where, start)
