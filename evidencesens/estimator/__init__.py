"""ln Z from posterior samples: the learned harmonic mean, with a flow fitted to the stored ln(L pi).

For any normalised density phi, called the target, 1/Z is the posterior mean of phi / (L pi). The closer phi is
to the posterior, the smaller the error. Read the modules in this order:

- `interface`: what goes in (`WeightedPoints`) and what comes out (`Fit`);
- `search`: a fit from start to end, and when ln Z is withheld (`limits`);
- `screening`: the faults that the rows show before any training;
- `folding`: angles and exchanged labels, which are put right first;
- `targets`, with `stretching`, `bends`, `groups` and `sparse`: which targets are tried;
- `training` and `least_squares`: how one is fitted, on the rows that `subsets` picks and the threads of `running`;
- `autoregressive`, `flow_terms` and `whitening`: the flow itself;
- `neural`, `ordering` and `neural_training`: the flow for shapes that defeat that one;
- `harmonic_mean`: ln Z and its error from one target;
- `conditionals`: its density of some columns given the others;
- `guards`, `half_spaces`, `fine_structure` and `ripples`: the tests for mass that the target puts where the
  posterior has none, made on both folds at once through `alignment`.

Only the neural flow uses autograd. For the others PyTorch is an array library that can also run on a GPU, and their
gradients are written out in `autoregressive.FlowPass.by_head`. Importing this package does not import torch, and only
fitting does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.interface import Draws, EmptyHalfSpace, Fit, WeightedPoints

__all__ = [
    "METHOD_VERSION",
    "Draws",
    "EmptyHalfSpace",
    "Fit",
    "WeightedPoints",
    "conditional",
    "draws",
    "fit",
    "with_conditional",
]

# Raise this whenever a change can move ln Z or its error, so that stored fits are made again. A fit that records no
# version is of version 1.
METHOD_VERSION = 6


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
    from evidencesens.estimator import running, search

    with running.running_on(device) as hardware:
        return search.fit(points, seed, hardware, start, train)


def conditional(
    points: WeightedPoints,
    leading: Sequence[int],
    *,
    seed: int = 0,
    device: str = "cpu",
    like: Fit | None = None,
) -> Floats | None:
    """Held-out ln q(other columns | `leading` columns) for each row, or None if no target fits.

    It is normalised over what the prior and any empty half-space allow, whatever the values of the leading columns.
    `like` is a fit to the same columns, whose kind of target is tried first.
    """
    if len(leading) == points.x.shape[1]:
        return np.zeros(len(points.x))
    from evidencesens.estimator import running, search

    with running.running_on(device) as hardware:
        return search.conditional(points, leading, seed, hardware, like)


def with_conditional(fitted: Fit, points: WeightedPoints) -> Fit:
    """A fit to these very rows, with its `log_conditional` if it has a `leading` column. Nothing is trained."""
    if fitted.leading is None or fitted.log_conditional is not None:
        return fitted
    from evidencesens.estimator import conditionals, running, search

    with running.running_on("cpu"):
        targets = [search.stored_target(fitted, fold) for fold in (0, 1)]
        log_q = conditionals.log_conditional(targets, points, [fitted.leading], search.stored_cuts(fitted))
        return replace(fitted, log_conditional=log_q)


def draws(points: WeightedPoints, count: int, *, seed: int = 0, device: str = "cpu") -> Draws | None:
    """Draws from the best target for one fold, even if it is too poor to give ln Z. None if there is no target."""
    from evidencesens.estimator import running, search

    with running.running_on(device) as hardware:
        return search.draws(points, count, seed, hardware)
