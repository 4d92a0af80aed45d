"""A fit from start to end: try ever richer targets until one is accurate and passes its guards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.estimator import verdict
from evidencesens.estimator.assessment import Assessment, assess
from evidencesens.estimator.cuts import Plane
from evidencesens.estimator.interface import Fit, WeightedPoints
from evidencesens.estimator.screening import screen
from evidencesens.estimator.starts import quadratic_terms
from evidencesens.estimator.subsets import Lesson, thin
from evidencesens.estimator.targets import Targets
from evidencesens.estimator.training import Trained

MOST_SCORED = 100_000
# A held-out scatter below this leaves a richer target nothing to gain that is worth its time.
GOOD_SCATTER = 0.05
MOST_COMPARED, CHECKING_SCATTER = 3, 0.15
# Fits see ln(L pi) on this grid, so that adding a constant to it cannot change their course.
GRID = 2.0**-14
# Some codes store a failed likelihood as -1e30, whose square single precision cannot hold.
FURTHEST = 1e7


def fit(rows: WeightedPoints, seed: int, device: torch.device, start: Fit | None, draws: Ints | None) -> Fit:
    rng = np.random.default_rng(seed)
    rounded, scored, exact = _prepare(rows, rng)
    if (refusal := screen(scored)) is not None:
        return refusal
    targets = Targets(_lessons(rounded, draws, rng), rows.lower, rows.upper, device)
    assessed = _search(scored, exact, targets.in_turn(start), verdict.planes_of(start), rng)
    return verdict.decide(assessed, scored, _offset(rows))


def conditional(
    rows: WeightedPoints, leading: Sequence[int], seed: int, device: torch.device, start: Fit | None
) -> Floats | None:
    rng = np.random.default_rng(seed)
    rounded, scored, exact = _prepare(rows, rng)
    if screen(scored) is not None:
        return None
    targets = Targets(_lessons(rounded, None, rng), rows.lower, rows.upper, device, tuple(leading))
    assessed = _search(scored, exact, targets.in_turn(start), verdict.planes_of(start), rng)
    best = verdict.choose(assessed, scored) if assessed else None
    if best is None or not verdict.holds_given(best, scored, leading):
        return None
    log_q = np.empty(len(rows.x))
    for fold, mixture in enumerate(best.trained.mixtures):
        own = rows.batches.fold == fold
        log_q[own] = mixture.log_conditional(rows.x[own], len(leading))
    return log_q


def _offset(rows: WeightedPoints) -> float:
    return float(rows.log_posterior[rows.log_weights.argmax()])


def _prepare(rows: WeightedPoints, rng: np.random.Generator) -> tuple[WeightedPoints, WeightedPoints, Floats]:
    """The rows with centred and rounded values; as many of those as are worth scoring; and their exact values."""
    exact = (rows.log_posterior - _offset(rows)).clip(-FURTHEST, FURTHEST)
    rounded = replace(rows, log_posterior=np.round(exact / GRID) * GRID)
    kept, weights = thin(normalised_weights(rows.log_weights), MOST_SCORED, rng)
    return rounded, replace(rounded.take(kept), log_weights=np.log(weights)), exact[kept]


def _lessons(rows: WeightedPoints, draws: Ints | None, rng: np.random.Generator) -> list[Lesson]:
    d, weights = rows.x.shape[1], normalised_weights(rows.log_weights)
    size = int(max(min(1000 + 150 * d, 3000), 1.5 * quadratic_terms(d)))
    # With few distinct draws, the rows that resampling passed over are needed as well.
    if draws is not None and np.bincount(rows.batches.fold[np.unique(draws)], minlength=2).min() > size:
        weights = np.bincount(draws, minlength=len(weights)).astype(float)
    return [Lesson.of(rows, weights * (rows.batches.fold == fold), size, rng) for fold in (0, 1)]


def _search(
    rows: WeightedPoints,
    exact: Floats,
    targets: Iterable[Trained],
    known: Sequence[Plane],
    rng: np.random.Generator,
) -> list[Assessment]:
    assessed: list[Assessment] = []
    waiting: list[Trained] = []
    for trained in targets:
        if trained.scatter >= GOOD_SCATTER:
            waiting.append(trained)
        elif (latest := assess(rows, exact, trained, known, rng)) is not None:
            assessed.append(latest)
            # Where the target is all but exact, what the guards find is a fault of the rows.
            if verdict.clean(latest) or trained.scatter < GOOD_SCATTER / 10:
                break
    # The others are worth scoring only if they are close enough to compete with the best, or to check it.
    least = min((each.scatter for each in (*waiting, *(found.trained for found in assessed))), default=0.0)
    for trained in sorted(waiting, key=lambda option: option.scatter)[:MOST_COMPARED]:
        if not assessed or trained.scatter < 2 * least + CHECKING_SCATTER:
            assessed += filter(None, [assess(rows, exact, trained, known, rng)])
    return assessed
