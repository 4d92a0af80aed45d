"""ln Z from one pair of targets, with everything that the guards found counted in its error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Bools, Floats, normalised_weights
from evidencesens.estimator import cuts, guards
from evidencesens.estimator.cuts import Plane
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.scoring import Ball, Draws, Scored
from evidencesens.estimator.training import Trained
from evidencesens.stats.estimate import Estimate

DRAWS, MOST_DRAWS, COMPARED_DRAWS = 8192, 131_072, 3000
SMALLER_BALLS = (1e-3, 0.01, 0.05, 0.2, 0.5)
# An edge that would have stopped only one row or so cannot be seen; this is the most charged for it.
UNSEEN = 5e-4
# The guards see only part of a leak that is spread out.
LEAK_FACTOR = 1.5


@dataclass(frozen=True, eq=False)
class Assessment:
    """Of the target, `removed` is cut away and `leak` is still misplaced.

    `shares` lie beyond each plane that is a sharp edge, and are 0 for one that only trims the target's tail.
    """

    trained: Trained
    log_z: Estimate
    planes: tuple[Plane, ...]
    shares: tuple[float, ...]
    removed: float
    leak: float
    tail: float
    slope: float


def assess(
    rows: WeightedPoints,
    exact_log_p: Floats,
    trained: Trained,
    known: Sequence[Plane],
    rng: np.random.Generator,
) -> Assessment | None:
    """None if the targets miss the rows. Every choice rests on `rows.log_posterior`, and the sum on `exact_log_p`."""
    scored = Scored.of(rows, trained.mixtures)
    # The widest ball adds less to the variance than the scatter does.
    left_out = float(np.clip(0.3 * trained.scatter**2, 1e-7, 0.02))
    balls = [
        Ball.leaving_out(share, rows.x.shape[1]) for share in (left_out, *SMALLER_BALLS) if share >= left_out
    ]
    parts = scored.parts_in(balls[0], np.ones(len(rows.x), bool))
    if not _reaches(scored, parts):
        return None
    planes, hidden, draws = _planes(scored, parts, trained, known, rng)
    free_rows, free_draws = (cuts.allowed(x, rows, planes) for x in (rows.x, draws.x))
    parts = scored.parts_in(balls[0], free_rows)
    kept = free_draws & (draws.radius_squared < balls[0].radius_squared)
    if kept.mean() < 0.05 or not _reaches(scored, parts):
        return None

    best, *others = (_Sum.within(ball, scored, free_rows, draws, free_draws) for ball in balls)
    for other in others:
        # Taking the least error outright would favour a ball that happens to hold no large term.
        if other.log_z.error < 0.7 * best.log_z.error:
            best = other
    rounding = math.log(
        normalised_weights(rows.log_weights + best.log_ratio) @ np.exp(rows.log_posterior - exact_log_p)
    )

    boxed = draws.x[cuts.allowed(draws.x, rows, ())]
    beyond = tuple(cuts.sharp_share(plane, scored, boxed) for plane in planes)
    edges = [replace(plane, margin=0.0) for plane, share in zip(planes, beyond, strict=True) if share]
    leak, doubt, slope = _guard(scored, parts, trained, draws, kept, cuts.allowed(draws.x, rows, edges), rng)
    log_z = (best.log_z - rounding).widened(math.hypot(doubt, hidden, *(plane.doubt for plane in planes)))
    return Assessment(
        trained, log_z, tuple(planes), beyond, 1 - float(free_draws.mean()), leak, best.tail, slope
    )


def _planes(
    scored: Scored, parts: Floats, trained: Trained, known: Sequence[Plane], rng: np.random.Generator
) -> tuple[list[Plane], float, Draws]:
    """The planes at which to cut, the error for a cut that may be hidden, and draws to measure what is left."""
    draws = Draws.of(trained.mixtures, DRAWS, rng)
    # No row may be so heavy that it hides the others from the search.
    evened = np.minimum(scored.as_target(parts), 10 * scored.weights.max())
    planes, hidden = cuts.find(scored, evened / evened.sum(), draws, known, rng)
    if planes or cuts.allowed(draws.x, scored.rows, ()).mean() < 0.999:
        draws = Draws.of(trained.mixtures, int(np.clip(40 * scored.effective, 4 * DRAWS, MOST_DRAWS)), rng)
    return planes, hidden, draws


def _guard(
    scored: Scored,
    parts: Floats,
    trained: Trained,
    draws: Draws,
    kept: Bools,
    possible: Bools,
    rng: np.random.Generator,
) -> tuple[float, float, float]:
    """The leak, the error that all the guards add, and the slope.

    The `kept` draws are those of the target as it was cut. The `possible` ones are short of every sharp edge:
    the slope takes those, so that trimming a target that is too wide cannot hide a wrong temperature.
    """
    some = np.flatnonzero(possible)[:: possible.sum() // COMPARED_DRAWS + 1]
    drawn_parts = np.stack([mixture.evaluate(draws.x[some])[0] for mixture in trained.mixtures])
    second, inside = some >= len(draws.x) // 2, kept[some]
    as_target, misweighted = guards.within_modes(scored, scored.as_target(parts), draws.source[kept])
    leak = max(
        guards.latent_leak(scored, as_target, draws, kept),
        guards.stranded_leak(scored, as_target, draws.x[some[inside]], rng),
        guards.paired_leak(scored, as_target, draws.x[kept], rng),
    )
    doubt = math.hypot(
        LEAK_FACTOR * leak,
        guards.disputed(scored, drawn_parts[:, :, inside], second[inside]),
        # An exact fit extrapolates exactly; any other may be off by a good part of what it guesses.
        guards.unreached(scored.rows.x, draws.x[kept]) * min(0.3, 30 * trained.scatter),
        misweighted * trained.scatter,
        min(UNSEEN, 1 / scored.effective),
    )
    return leak, doubt, guards.slope(scored, np.where(second, drawn_parts[1], drawn_parts[0]))


def _reaches(scored: Scored, parts: Floats) -> bool:
    """Whether each fold's target covers a fair part of the fold that it was not trained on."""
    fold, inside = scored.rows.batches.fold, np.isfinite(parts).any(axis=0)
    return bool((np.bincount(fold, scored.weights * inside) > 0.2 * np.bincount(fold, scored.weights)).all())


@dataclass(frozen=True, eq=False)
class _Sum:
    """The harmonic mean, the tail index of its terms, and each row's ln phi - ln(L pi)."""

    log_z: Estimate
    tail: float
    log_ratio: Floats

    @classmethod
    def within(cls, ball: Ball, scored: Scored, free_rows: Bools, draws: Draws, free_draws: Bools) -> _Sum:
        """With the target cut to `ball` and to the free region."""
        free_draws = free_draws[draws.radius_squared < ball.radius_squared]
        rows, log_ratio = scored.rows, scored.log_ratio(scored.parts_in(ball, free_rows))
        free, tail = float(free_draws.mean()), guards.tail_index(log_ratio, scored.weights, scored.effective)
        if not (free > 0 and math.isfinite(tail)):
            return cls(Estimate(math.nan, systematic=math.inf), math.inf, log_ratio)
        log_z = -rows.batches.log_mean(rows.log_weights, log_ratio) + math.log(ball.mass * free)
        # With few rows expected outside the ball, often none is, and the batches show none of its variance.
        expected = (1 - ball.mass) * scored.effective
        variance = expected * math.exp(-expected / 3) / scored.effective**2
        variance += (1 - free) / free / len(free_draws)
        # What a power-law tail would add beyond the largest term seen.
        beyond = (
            float(normalised_weights(rows.log_weights + log_ratio).max())
            * min(tail, 0.8)
            / (1 - min(tail, 0.8))
        )
        return cls(log_z.widened(math.sqrt(variance + beyond**2)), tail, log_ratio)
