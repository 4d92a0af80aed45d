"""ln Z from one pair of targets, with everything that the guards found counted in its error.

The target is cut to a ball in its latent space, to the prior, and at any empty half-space.
Then, with w the rows' weights,

    ln Z = -ln[ sum(w phi / (L pi)) / sum(w) ] + ln(mass of phi that is left).

The factors here are empirical, not derived. `benchmarks.calibration` measures the errors that they give, and
`tests/estimator` has a case for each rule that goes wrong without it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, normalised_weights
from evidencesens.estimator import fine_structure, guards, half_spaces, ripples
from evidencesens.estimator.guards import HeldOutRows, LatentBall, TargetDraws
from evidencesens.estimator.interface import EmptyHalfSpace, WeightedPoints
from evidencesens.estimator.neural import NeuralFlow
from evidencesens.estimator.training import TargetPair
from evidencesens.stats.estimate import Estimate

# The search for cuts takes this many draws. If much is cut away, new ones measure what is left, and there are
# enough of them for each effective row to add little to the error.
SEARCH_DRAWS = 8192
DRAWS_PER_EFFECTIVE_ROW, MIN_MEASURING_DRAWS, MAX_MEASURING_DRAWS = 40, 32_768, 131_072
# More numbers than this in those draws would take too much memory.
MAX_DRAWN_VALUES = 4_000_000
# Both folds' targets are evaluated on at most this many draws.
MAX_COMPARED_DRAWS = 3000
# Leaving out a fraction f of the target adds f to the variance of the terms. The widest ball leaves out this
# multiple of the variance that they have anyway, within these limits.
LEFT_OUT_PER_VARIANCE, MIN_LEFT_OUT, MAX_LEFT_OUT = 0.3, 1e-7, 0.02
# Smaller balls leave out these fractions. One is used if it brings the error below this fraction of the last.
SMALLER_BALLS, SMALLER_BALL_GAIN = (1e-3, 0.01, 0.05, 0.2, 0.5), 0.7
# An edge that would have stopped only one row or so cannot be seen. The error allows for one, up to this size.
MAX_UNSEEN_EDGE = 5e-4
# The guards see only part of a leak that is spread out, so the error takes this multiple of what they see.
LEAK_FACTOR = 1.5
# A missed ridge leaves more scatter than the first of these. That of a derived column, across which ln(L pi) does not
# fall, leaves more than the second, and is looked for where there are too many dimensions for neighbours to show it.
MIN_RIDGE_SCATTER, MIN_DERIVED_SCATTER = 0.3, 0.001
# Above this scatter a target may have blurred a whole feature.
POOR_SCATTER = 0.55
# A neural flow that does so spills about this fraction where no guard sees it, for each further unit of variance.
NEURAL_LEAK_PER_VARIANCE = 0.3
# Mass beyond the last row may be wrong by this fraction for each unit of scatter, up to this fraction.
EXTRAPOLATION_ERROR_PER_SCATTER, MAX_EXTRAPOLATION_ERROR = 30, 0.3


@dataclass(frozen=True, eq=False)
class Assessment:
    """ln Z from one target, and what was found about it.

    The `cuts` and the prior remove the fraction `cut_away` of the target, and `leak` of the rest still lies
    where the rows are not. `tail_index` is from `guards.highest_tail_index`, and `slope` from `guards.density_slope`.
    """

    target: TargetPair
    log_z: Estimate
    cuts: tuple[EmptyHalfSpace, ...]
    cut_away: float
    leak: float
    tail_index: float
    slope: float

    @property
    def scatter(self) -> float:
        return self.target.scatter


def assess(
    points: WeightedPoints,
    exact_log_posterior: Floats,
    target: TargetPair,
    known_cuts: Sequence[EmptyHalfSpace],
    rng: np.random.Generator,
) -> Assessment | None:
    """The target's ln Z, or None if it misses the rows.

    Every choice rests on the rounded `points.log_posterior`, and only the final sum on `exact_log_posterior`.
    """
    rows = HeldOutRows.of(points, target.aligned)
    balls = _balls(target.scatter, points.x.shape[1])
    log_components = rows.components_within(balls[0], np.ones(len(points.x), bool))
    if not _covers_both_folds(rows, log_components):
        return None

    cuts, hidden_cut_error, draws = _find_cuts(rows, log_components, target, known_cuts, rng)
    uncut_rows = half_spaces.allowed_rows(points, cuts)
    uncut_draws = half_spaces.allowed_draws(draws, cuts)
    log_components = rows.components_within(balls[0], uncut_rows)
    kept_draws = uncut_draws & (draws.radius_squared < balls[0].radius_squared)
    if kept_draws.mean() < limits.MIN_UNCUT_TARGET or not _covers_both_folds(rows, log_components):
        return None

    best = _in_best_ball(rows, balls, uncut_rows, draws, uncut_draws)
    terms = normalised_weights(points.log_weights + best.log_ratio)
    log_z = best.log_z - math.log(terms @ np.exp(points.log_posterior - exact_log_posterior))

    leak, guard_error, slope = _run_guards(rows, log_components, target, draws, kept_draws, cuts, rng)
    error = math.hypot(guard_error, hidden_cut_error, *[cut.error for cut in cuts])
    cut_away = 1 - float(uncut_draws.mean())
    tail_index = guards.highest_tail_index(best.tail_index, rows.effective_rows)
    return Assessment(target, log_z.widened(error), tuple(cuts), cut_away, leak, tail_index, slope)


def _balls(scatter: float, dimension: int) -> list[LatentBall]:
    """The balls to try, widest first."""
    least = float(np.clip(LEFT_OUT_PER_VARIANCE * scatter**2, MIN_LEFT_OUT, MAX_LEFT_OUT))
    fractions = [least] + [fraction for fraction in SMALLER_BALLS if fraction >= least]
    return [LatentBall.leaving_out(fraction, dimension) for fraction in fractions]


def _covers_both_folds(rows: HeldOutRows, log_components: Floats) -> bool:
    """Whether each fold's target reaches a fair part of the fold that it was not trained on."""
    fold, reached = rows.points.batches.fold, np.isfinite(log_components).any(axis=0)
    covered = np.bincount(fold, rows.weights * reached, 2)
    return bool((covered > limits.MIN_FOLD_COVERAGE * rows.fold_weights).all())


def _find_cuts(
    rows: HeldOutRows,
    log_components: Floats,
    target: TargetPair,
    known_cuts: Sequence[EmptyHalfSpace],
    rng: np.random.Generator,
) -> tuple[list[EmptyHalfSpace], float, TargetDraws]:
    """The cuts, the error for a cut that may be hidden, and draws with which to measure what the cuts leave."""
    draws = TargetDraws.of(target.aligned, rows, SEARCH_DRAWS, rng)
    target_weights = rows.target_weights(log_components)
    cuts, hidden_cut_error = half_spaces.find(rows, target_weights, draws, known_cuts, rng)
    # The search chose its cuts for the draws beyond them, so those draws would overstate what is removed.
    if cuts or draws.in_prior.mean() < 0.999:
        count = np.clip(
            DRAWS_PER_EFFECTIVE_ROW * rows.effective_rows, MIN_MEASURING_DRAWS, MAX_MEASURING_DRAWS
        )
        count = min(count, MAX_DRAWN_VALUES // draws.x.shape[1])
        draws = TargetDraws.of(target.aligned, rows, int(count), rng)
    in_prior = draws.x[draws.in_prior]
    cuts = [
        replace(cut, fraction=half_spaces.fraction_beyond_sharp_edge(cut, rows, in_prior)) for cut in cuts
    ]
    return cuts, hidden_cut_error, draws


@dataclass(frozen=True, eq=False)
class _HarmonicMean:
    """ln Z, the tail index of the terms, and each row's ln phi - ln(L pi)."""

    log_z: Estimate
    tail_index: float
    log_ratio: Floats


def _in_best_ball(
    rows: HeldOutRows, balls: Sequence[LatentBall], uncut_rows: Bools, draws: TargetDraws, uncut_draws: Bools
) -> _HarmonicMean:
    best = _harmonic_mean(rows, balls[0], uncut_rows, draws, uncut_draws)
    for ball in balls[1:]:
        other = _harmonic_mean(rows, ball, uncut_rows, draws, uncut_draws)
        # Taking the least error outright would favour a ball that happens to hold no large term.
        is_steadier = other.log_z.error < SMALLER_BALL_GAIN * best.log_z.error
        # Where only the core of a target is sound, its noisier value is better than none.
        tails = (guards.highest_tail_index(each.tail_index, rows.effective_rows) for each in (other, best))
        if is_steadier or next(tails) <= limits.MAX_HARMONIC_TAIL_INDEX < next(tails):
            best = other
    return best


def _harmonic_mean(
    rows: HeldOutRows, ball: LatentBall, uncut_rows: Bools, draws: TargetDraws, uncut_draws: Bools
) -> _HarmonicMean:
    """The sum with the target cut to `ball` and to the uncut region."""
    points, effective_rows = rows.points, rows.effective_rows
    uncut_draws = uncut_draws[draws.radius_squared < ball.radius_squared]
    uncut_mass = float(uncut_draws.mean())
    log_ratio = rows.log_ratio(rows.components_within(ball, uncut_rows))
    tail_index = guards.tail_index(log_ratio, rows.weights, effective_rows)
    if not (uncut_mass > 0 and math.isfinite(tail_index)):
        return _HarmonicMean(Estimate(math.nan, systematic=math.inf), math.inf, log_ratio)
    log_z = -points.batches.log_mean(points.log_weights, log_ratio) + math.log(ball.mass * uncut_mass)

    draw_variance = (1 - uncut_mass) / uncut_mass / len(uncut_draws)
    largest_term = float(normalised_weights(points.log_weights + log_ratio).max())
    unseen_tail = _unseen_tail(largest_term, tail_index)
    error = math.sqrt(_ball_variance(ball, effective_rows) + draw_variance + unseen_tail**2)
    return _HarmonicMean(log_z.widened(error), tail_index, log_ratio)


def _ball_variance(ball: LatentBall, effective_rows: float) -> float:
    """The Poisson variance of the rows outside the ball, where so few are expected that often there is none.

    The batches show this variance once there are a few such rows, so the term then fades out.
    """
    expected_outside = (1 - ball.mass) * effective_rows
    return expected_outside * math.exp(-expected_outside / 3) / effective_rows**2


def _unseen_tail(largest_term: float, tail_index: float) -> float:
    """What a power-law tail of index k adds beyond the largest term: k / (1 - k) times as much, with k capped."""
    k = min(tail_index, 0.8)
    return largest_term * k / (1 - k)


def _run_guards(
    rows: HeldOutRows,
    log_components: Floats,
    target: TargetPair,
    draws: TargetDraws,
    kept: Bools,
    cuts: Sequence[EmptyHalfSpace],
    rng: np.random.Generator,
) -> tuple[float, float, float]:
    """The leak, the error that all the guards add, and the slope. The `kept` draws are those that no cut removed."""
    # The slope takes every draw short of a sharp edge, so that trimming a target that is too wide cannot hide a
    # wrong temperature.
    sharp_edges = [replace(cut, margin=0.0) for cut in cuts if cut.fraction > 0]
    compared = np.flatnonzero(half_spaces.allowed_draws(draws, sharp_edges))
    compared = compared[:: len(compared) // MAX_COMPARED_DRAWS + 1]
    at_draws = np.stack([each.evaluate(draws.x[compared])[0] for each in target.aligned])
    from_second, is_kept = compared >= draws.from_first, kept[compared]
    slope = guards.density_slope(rows, np.where(from_second, at_draws[1], at_draws[0]))

    target_weights = rows.target_weights(log_components)
    drawn_fold = (np.arange(len(draws.x)) >= draws.from_first).astype(np.int64)
    target_weights, mode_imbalance = guards.rebalance_modes(
        rows, target_weights, draws.component[kept], drawn_fold[kept]
    )
    leak = max(
        guards.latent_leak(rows, target_weights, draws, kept),
        guards.neighbour_leak(rows, target_weights, draws.x[compared[is_kept]], rng),
        guards.cell_leak(rows, target_weights, draws.x[kept], rng),
        fine_structure.patch_leak(
            rows, target_weights, draws.x[kept & (drawn_fold == 1)], rng, target.scatter > POOR_SCATTER
        ),
        ripples.leak(rows, target_weights, draws.x[kept]),
    )
    neighbours_serve = draws.x.shape[1] <= guards.MAX_NEIGHBOUR_DIMENSION
    if target.scatter > (MIN_RIDGE_SCATTER if neighbours_serve else MIN_DERIVED_SCATTER):
        leak = max(
            leak, fine_structure.ridge_leak(rows, target_weights, draws.x[kept], drawn_fold[kept], rng)
        )
    # An exact fit extrapolates exactly, and any other may be off by a good part of what it guesses.
    extrapolation_error = min(MAX_EXTRAPOLATION_ERROR, EXTRAPOLATION_ERROR_PER_SCATTER * target.scatter)
    is_neural = isinstance(target.mixtures[0], NeuralFlow)
    error = math.hypot(
        LEAK_FACTOR * leak,
        is_neural * NEURAL_LEAK_PER_VARIANCE * max(target.scatter**2 - POOR_SCATTER**2, 0),
        guards.disputed_mass(rows, at_draws[:, :, is_kept], from_second[is_kept], target.scatter),
        guards.extrapolated_mass(rows.points.x, draws.x[kept]) * extrapolation_error,
        # Each mode's misfit enters ln Z in the proportion in which it was visited, and not in its true one.
        mode_imbalance * target.scatter,
        min(MAX_UNSEEN_EDGE, 1 / rows.effective_rows),
    )
    return leak, error, slope
