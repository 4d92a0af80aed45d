"""ln Z from posterior samples: the learned harmonic mean, with a flow fitted to the stored ln(L pi).

For any normalised density phi, called the target, 1/Z is the posterior mean of phi / (L pi). The closer phi is
to the posterior, the smaller the error. Read the modules in this order:

- `interface`: what goes in (`WeightedPoints`) and what comes out (`Fit`);
- `search`: a fit from start to end, and when ln Z is withheld (`limits`);
- `screening`: the faults that the rows show before any training;
- `targets`, with `stretching` and `bends`: which targets are tried;
- `training` and `least_squares`: how one is fitted, on the rows that `subsets` picks;
- `autoregressive`, `flow_terms` and `whitening`: the flow itself;
- `harmonic_mean`: ln Z and its error from one target;
- `guards`, `half_spaces`, `fine_structure` and `ripples`: the tests for mass that the target puts where the
  posterior has none, made on both folds at once through `alignment`.

PyTorch is used as an array library that can also run on a GPU. There is no `torch.nn`, autograd or torch
optimiser: the flow's gradients are written out in `autoregressive.FlowPass.by_head`. Importing this package
does not import torch, and only fitting does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.interface import EmptyHalfSpace, Fit, WeightedPoints

__all__ = ["METHOD_VERSION", "EmptyHalfSpace", "Fit", "WeightedPoints", "conditional", "fit"]

# Raise this whenever a change can move ln Z or its error, so that stored fits are made again. A fit that records no
# version is of version 1.
METHOD_VERSION = 3


def fit(
    points: WeightedPoints,
    *,
    seed: int = 0,
    device: str = "cpu",
    start: Fit | None = None,
    train: Ints | None = None,
) -> Fit:
    """ln Z of `points`, or the reason why it cannot be trusted.

    `start` is a fit to the same columns under another prior. `train` lists resampled rows to train on, with
    repeats. The harmonic mean itself always uses the weights.
    """
    from evidencesens.estimator import search

    with search.running_on(device) as torch_device:
        return search.fit(points, seed, torch_device, start, train)


def conditional(
    points: WeightedPoints,
    leading: Sequence[int],
    *,
    seed: int = 0,
    device: str = "cpu",
) -> Floats | None:
    """Held-out ln q(other columns | `leading` columns) for each row, or None if no target fits.

    It is normalised over the other columns' box, whatever the values of the leading ones.
    """
    if len(leading) == points.x.shape[1]:
        return np.zeros(len(points.x))
    from evidencesens.estimator import search

    with search.running_on(device) as torch_device:
        return search.conditional(points, leading, seed, torch_device)
