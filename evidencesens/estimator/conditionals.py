"""A target's density of some columns given the others, normalised over what the cuts leave of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.estimator import half_spaces
from evidencesens.estimator.alignment import Target
from evidencesens.estimator.autoregressive import FlowMixture
from evidencesens.estimator.interface import EmptyHalfSpace, WeightedPoints

# Each row is redrawn up to this many times over, and a fold's rows about this many times in all.
MAX_REDRAWS, REDRAWS_OF_FOLD = 16, 60_000
MAX_TRIES = 100


def log_conditional(
    targets: Sequence[Target], points: WeightedPoints, leading: Sequence[int], cuts: Sequence[EmptyHalfSpace]
) -> Floats:
    """On each row, from the target that scores its fold."""
    log_q = np.empty(len(points.x))
    for fold, mixture in enumerate(targets):
        assert isinstance(mixture, FlowMixture)
        own = points.batches.fold == fold
        log_q[own] = mixture.log_conditional(points.x[own], leading)
        if cuts or points.within_cuts:
            log_q[own] += np.log(_mean_tries(mixture, points.take(own), leading, cuts))
    return log_q


def _mean_tries(
    mixture: FlowMixture, points: WeightedPoints, leading: Sequence[int], cuts: Sequence[EmptyHalfSpace]
) -> Floats:
    """How often each row's other columns must be drawn, on average, before the cuts allow them.

    A cut takes a different share of the density at each value of the leading columns. The number of tries is an
    unbiased estimate of one over the share that is left, so its noise averages out over the rows.
    """
    count = len(points.x)
    rng, planes = np.random.default_rng(count), [replace(cut, margin=0.0) for cut in cuts]
    redraws = int(np.clip(REDRAWS_OF_FOLD // count, 1, MAX_REDRAWS))
    waiting, tries = np.repeat(np.arange(count), redraws), np.zeros(count)
    for _ in range(MAX_TRIES):
        tries += np.bincount(waiting, minlength=count)
        drawn = mixture.redrawn(points.x[waiting], leading, rng)
        waiting = waiting[~(points.in_prior(drawn) & half_spaces.short_of(drawn, planes))]
        if not len(waiting):
            break
    return tries / redraws
