"""A fit from start to end: try ever richer targets, choose among them, and give ln Z or the reason against it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.estimator import screening
from evidencesens.estimator.alignment import Target
from evidencesens.estimator.autoregressive import FlowMixture
from evidencesens.estimator.conditionals import log_conditional
from evidencesens.estimator.folding import Folding
from evidencesens.estimator.harmonic_mean import Assessment, assess
from evidencesens.estimator.interface import Draws, EmptyHalfSpace, Fit, WeightedPoints
from evidencesens.estimator.neural import NeuralFlow
from evidencesens.estimator.running import Hardware
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.targets import TargetBuilder
from evidencesens.estimator.training import TargetPair
from evidencesens.reasons import Code, Reason
from evidencesens.stats.weighted import moments, thin
from evidencesens.value import Value

# More rows than this in the harmonic mean add time, and no accuracy that matters.
MAX_SCORED_ROWS = 100_000
# More numbers than this in those rows would take too much memory.
MAX_SCORED_VALUES = 5_000_000
# Fits see ln(L pi) rounded to this step, so that adding a constant to it cannot change their course.
LOG_POSTERIOR_STEP = 2.0**-14
# Some codes store a failed likelihood as -1e30, whose square single precision cannot hold.
MAX_LOG_POSTERIOR_RANGE = 1e7
# A held-out scatter below this leaves a richer target nothing to gain that is worth its time.
GOOD_SCATTER = 0.05
# Below this scatter the search ends whatever the guards find, since the fault is then in the rows.
NEARLY_EXACT_SCATTER = 0.005
# Of the targets that are not good, at most this many are assessed, and only within twice the least scatter plus this.
MAX_POOR_TARGETS, ASSESSED_SCATTER_MARGIN = 3, 0.15
# Beyond this scatter a target's terms have too heavy a tail for it to check a clearly better one.
USELESS_SCATTER = 0.8
# A target may be chosen only within twice the least scatter plus this.
CHOSEN_SCATTER_MARGIN = 0.05
# The weight of the scatter beside the quoted error, in the choice among sound targets.
SCATTER_WEIGHT = 1.5
# Another target's ln Z is clearly lower from this many errors of the difference.
LOWER_TARGET_SIGMAS = 2.5
# Below this scatter ln(L pi) is taken to be a function of the columns, which decides how a wrong slope is explained.
SMOOTH_SCATTER = 0.5
# A parameter that moves a plane by less than this many standard deviations is reported as no part of it.
MIN_CUT_LOADING = 0.05
REMEDY = "run the sampler for longer, or take ln Z from nested sampling"


def fit(
    points: WeightedPoints, seed: int, hardware: Hardware, start: Fit | None, resampled: Ints | None
) -> Fit:
    search = _TargetSearch(points, seed)
    refusal = screening.refusal(search.scored)
    if refusal is not None:
        return refusal
    folding = Folding.of(search.scored)
    search.fold(folding)
    best = search.best(hardware, start, resampled=resampled)
    if best is None:
        text = "a target fitted to half of the chain misses the other half"
        return Fit(Value.absent(Reason(Code.POOR_FLOW, text, REMEDY)))
    reason = fault(best)
    if reason is not None:
        return Fit(Value.absent(reason), slope=best.slope, scatter=best.scatter)
    # An edge in a folded column may be the fold's own, and means nothing in the sampled ones.
    edges = [
        cut
        for cut in best.cuts
        if cut.fraction > 0 and not _main_coefficients(cut, search.scored)[folding.touched].any()
    ]
    return Fit(
        Value((best.log_z + search.offset).widened(-math.log1p(-folding.unvisited)), _notes(best, folding)),
        cuts=tuple(_as_reported(edge, search.scored) for edge in edges),
        slope=best.slope,
        scatter=best.scatter,
        parameters=_stored_parameters(best.target, [] if folding.touched else edges),
        leak=best.leak,
        kind=best.target.kind,
        leading=None if folding.touched else _leading_column(best),
    )


def conditional(
    points: WeightedPoints, leading: Sequence[int], seed: int, hardware: Hardware, like: Fit | None
) -> Floats | None:
    # A flow that must take certain columns first will do no better than one that was free to choose.
    if like and (like.scatter >= limits.MAX_CONDITIONAL_SCATTER or like.leak >= limits.MAX_CONDITIONAL_LEAK):
        return None
    search = _TargetSearch(points, seed)
    if screening.refusal(search.scored) is not None:
        return None
    # Its columns may be in other coordinates, so the edges that it found are not passed on.
    best = search.best(hardware, like and replace(like, parameters={}), leading=leading)
    if best is None or not _gives_conditional(best):
        return None
    # Nothing corrects for a leak, so the error of the first fit's ln Z, which every answer carries, must cover it.
    if like and like.log_z.estimate and best.leak > like.log_z.estimate.error:
        return None
    return log_conditional(best.target.mixtures, points, leading, best.cuts)


def draws(points: WeightedPoints, count: int, seed: int, hardware: Hardware) -> Draws | None:
    search = _TargetSearch(points, seed)
    if screening.refusal(search.scored) is not None:
        return None
    folding = Folding.of(search.scored)
    search.fold(folding)
    best = search.best(hardware, None)
    if best is None:
        return None
    target, rng = best.target.mixtures[0], np.random.default_rng([seed, count])

    def log_density(folded: Floats) -> Floats:
        return np.logaddexp.reduce(target.evaluate(folded)[0]) - math.log(folding.copies)

    drawn = rng.permutation(target.sample(count, rng)[0])
    held_out, on_rows = points.batches.fold == 0, np.full(len(points.x), np.nan)
    on_rows[held_out] = log_density(folding.fold(points.x[held_out]))
    return Draws(folding.unfold(drawn, rng), log_density(drawn), on_rows)


class _TargetSearch:
    """Trains and assesses targets on one set of rows.

    `offset` is taken off ln(L pi) throughout. `scored` are the rows of the harmonic mean, with rounded values.
    """

    def __init__(self, points: WeightedPoints, seed: int) -> None:
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self.offset = float(points.log_posterior[points.log_weights.argmax()])
        exact = (points.log_posterior - self.offset).clip(-MAX_LOG_POSTERIOR_RANGE, MAX_LOG_POSTERIOR_RANGE)
        self._points = replace(
            points, log_posterior=np.round(exact / LOG_POSTERIOR_STEP) * LOG_POSTERIOR_STEP
        )
        count = min(MAX_SCORED_ROWS, MAX_SCORED_VALUES // points.x.shape[1])
        kept, weights = thin(normalised_weights(points.log_weights), count, self._rng)
        self.scored = replace(self._points.take(kept), log_weights=np.log(weights))
        self._exact_log_posterior = exact[kept]

    def fold(self, folding: Folding) -> None:
        """Work from now on with the folded rows."""
        self.scored = folding.apply(self.scored)
        self._points = replace(folding.apply(self._points), periodic=self.scored.periodic)
        self.offset += math.log(folding.copies)

    def best(
        self,
        hardware: Hardware,
        start: Fit | None,
        resampled: Ints | None = None,
        leading: Sequence[int] = (),
    ) -> Assessment | None:
        """Try targets until a good one passes its guards, and choose among all that were assessed.

        The fit `start` has already searched this likelihood, so its kind of target is taken if it does about as well.
        """
        earlier = [stored_target(start, fold) for fold in (0, 1)] if start and start.parameters else []
        samples = partial(self._samples_of_folds, resampled)
        builder = TargetBuilder(self._points, samples, hardware, leading, self._seed, earlier)
        known_cuts = stored_cuts(start)
        effective_rows = self.scored.batches.effective_rows(self.scored.log_weights)
        same = builder.of_kind(start.kind) if start and start.kind else None
        if start and same and same.scatter < max(GOOD_SCATTER, 2 * start.scatter):
            assessment = assess(self.scored, self._exact_log_posterior, same, known_cuts, self._rng)
            # A leak does no harm if it is like the first fit's, or is lost in the noise of the rows.
            max_leak = 2 * (start.leak + start.scatter / math.sqrt(effective_rows))
            if assessment and assessment.leak <= max_leak and self._serves(assessment, leading):
                return assessment
        assessed: list[Assessment] = []
        poor: list[TargetPair] = []
        for target in builder.in_turn():
            if target.scatter >= GOOD_SCATTER:
                poor.append(target)
                continue
            assessment = assess(self.scored, self._exact_log_posterior, target, known_cuts, self._rng)
            if assessment is None:
                continue
            assessed.append(assessment)
            passed = assessment.leak == 0 and fault(assessment) is None
            if passed or target.scatter < NEARLY_EXACT_SCATTER:
                break

        # A poor target is worth assessing only if it is close enough to compete with the best, or to check it.
        scatters = [target.scatter for target in poor] + [each.scatter for each in assessed]
        least = min(scatters, default=0.0)
        max_scatter = min(
            2 * least + ASSESSED_SCATTER_MARGIN, max(least + ASSESSED_SCATTER_MARGIN, USELESS_SCATTER)
        )
        poor.sort(key=lambda target: target.scatter)
        for target in poor[:MAX_POOR_TARGETS]:
            if not assessed or target.scatter < max_scatter:
                assessment = assess(self.scored, self._exact_log_posterior, target, known_cuts, self._rng)
                if assessment is not None:
                    assessed.append(assessment)
        return choose(assessed, effective_rows) if assessed else None

    def _serves(self, assessment: Assessment, leading: Sequence[int]) -> bool:
        return _gives_conditional(assessment) if leading else fault(assessment) is None

    def _samples_of_folds(self, resampled: Ints | None, size: int) -> list[TrainingSet]:
        points, fold = self._points, self._points.batches.fold
        weights = normalised_weights(points.log_weights)
        # With few distinct draws, the rows that resampling passed over are needed as well.
        if resampled is not None and np.bincount(fold[np.unique(resampled)], minlength=2).min() > size:
            weights = np.bincount(resampled, minlength=len(weights)).astype(float)
        return [TrainingSet.of(points, weights * (fold == each), size, self._rng) for each in (0, 1)]


def choose(assessed: Sequence[Assessment], effective_rows: float) -> Assessment:
    """The most accurate target that has no fault, or else the one that follows the rows most closely."""
    closest = min(assessed, key=lambda each: each.scatter)
    # A poor target passes some tests only because it makes them blunt, so it cannot overrule a close one.
    max_scatter = 2 * closest.scatter + CHOSEN_SCATTER_MARGIN
    sound = [each for each in assessed if fault(each) is None and each.scatter < max_scatter]
    if not sound:
        return closest
    # Taking the least quoted error outright would favour a target whose error came out low by luck. The error that
    # its scatter implies is far steadier.
    steady = SCATTER_WEIGHT / math.sqrt(effective_rows)
    best = min(sound, key=lambda each: math.hypot(each.log_z.error, steady * each.scatter))
    return replace(best, log_z=best.log_z.widened(excess_over_others(best, assessed)))


def excess_over_others(best: Assessment, assessed: Sequence[Assessment]) -> float:
    """The error that the other targets imply for the best one.

    A leak can only raise ln Z. So it is a bad sign if another target gives clearly less, or if one that fits
    about as well was found to leak more and yet does not give more.
    """
    largest = 0.0
    for other in assessed:
        if other.tail_index > limits.MAX_HARMONIC_TAIL_INDEX:
            continue
        excess = best.log_z - other.log_z
        if excess.value > LOWER_TARGET_SIGMAS * excess.error:
            largest = max(largest, excess.value)
        if other.scatter < 2 * best.scatter:
            largest = max(largest, other.leak - best.leak + min(excess.value, 0))
    return largest


def fault(assessment: Assessment) -> Reason | None:
    """Why this target's ln Z cannot be trusted, if it cannot."""
    scatter, slope = assessment.scatter, assessment.slope
    # With a heavy tail a few rows hold all the target weight, and what the guards find means nothing.
    heavy_tail = assessment.tail_index > limits.MAX_HARMONIC_TAIL_INDEX
    if slope < limits.MIN_DENSITY_SLOPE or slope > limits.MAX_DENSITY_SLOPE:
        if scatter < SMOOTH_SCATTER:
            return Reason(
                Code.MISREAD_LOG_LIKELIHOOD,
                f"the rows follow the stored ln(L pi) times {slope:.2f}, not ln(L pi) itself",
                "check that column for a factor of 2, and the chain for a temperature, burn-in or a derived "
                "parameter",
            )
        return Reason(
            Code.MISSING_PARAMETERS,
            f"the stored ln(L pi) scatters by {scatter:.1f} about the best function found of these parameters, so "
            "either its shape is too hard to learn from these rows or it depends on others",
            f"check that the chain holds every sampled parameter and its ln posterior; if it does, {REMEDY}",
        )
    # A flat ln(L pi) has no slope to check, so it is believed only if the rows are as flat.
    max_leak = 0.0 if math.isnan(slope) else limits.MAX_LEAK
    if not heavy_tail and (assessment.leak > max_leak or assessment.cut_away > limits.MAX_CUT_AWAY):
        causes = (
            "the chain has not converged, a parameter is derived, or the prior has an edge that is not stated"
        )
        if scatter > SMOOTH_SCATTER:
            causes = "the posterior's shape is too hard to learn from these rows, or " + causes
        return Reason(
            Code.LEAKING_FLOW,
            "the rows do not fill the region that their ln(L pi) implies, so " + causes,
            f"state it, or {REMEDY}",
        )
    if heavy_tail or not assessment.log_z.error < limits.MAX_FLOW_LOG_Z_ERROR:
        return Reason(
            Code.POOR_FLOW,
            f"the posterior's shape is too hard to learn from so few rows: the best target misses ln(L pi) by "
            f"{scatter:.1f}, so a few rows decide the sum",
            f"{REMEDY}. Check too that the chain holds every sampled parameter",
        )
    return None


def _leading_column(assessment: Assessment) -> int | None:
    """The column that all the flows take first, if they give the density of the others at each value of it."""
    targets = assessment.target.mixtures
    firsts = {
        int(j) for target in targets for own in target.whitenings for j in own.standardise[0].nonzero()[0]
    }
    if len(firsts) > 1 or isinstance(targets[0], NeuralFlow):
        return None
    # Only sharp edges are stored with the flows.
    is_stored_whole = all(cut.fraction > 0 for cut in assessment.cuts)
    return min(firsts) if is_stored_whole and _gives_conditional(assessment) else None


def _gives_conditional(assessment: Assessment) -> bool:
    return (
        fault(assessment) is None
        and assessment.scatter < limits.MAX_CONDITIONAL_SCATTER
        and assessment.leak < limits.MAX_CONDITIONAL_LEAK
    )


def _notes(assessment: Assessment, folding: Folding) -> tuple[Reason, ...]:
    notes = []
    if folding.copies > 1:
        notes.append(f"exchanged labels or repeating angles make {folding.copies} copies, which ln Z counts")
    flows = max(len(mixture.whitenings) for mixture in assessment.target.mixtures)
    if flows > 1:
        notes.append(f"one flow could not follow the posterior's shape, so {flows} were fitted together")
    if assessment.leak > 0:
        notes.append(
            f"the rows and the target differ in {assessment.leak:.1%} of its mass, which is counted in the error"
        )
    return tuple(Reason(Code.METHOD, note) for note in notes)


def _as_reported(cut: EmptyHalfSpace, points: WeightedPoints) -> EmptyHalfSpace:
    """The cut as a user might write it: in its main parameters, and with a largest coefficient of +-1."""
    coefficients = _main_coefficients(cut, points)
    coefficients /= np.abs(coefficients).max()
    return EmptyHalfSpace(coefficients, float((points.x @ coefficients).max()), cut.fraction)


def _main_coefficients(cut: EmptyHalfSpace, points: WeightedPoints) -> Floats:
    """The cut's coefficients, with zero for each parameter that plays no part in it."""
    scales = np.sqrt(np.diag(moments(points.x, normalised_weights(points.log_weights))[1]))
    loadings = np.abs(cut.coefficients) * scales
    return np.where(loadings > MIN_CUT_LOADING * min(1.0, loadings.max()), cut.coefficients, 0.0)


def _stored_parameters(target: TargetPair, edges: Sequence[EmptyHalfSpace]) -> dict[str, np.ndarray]:
    parameters = {}
    for fold, mixture in enumerate(target.mixtures):
        for name, values in mixture.to_arrays().items():
            parameters[f"{fold}.{name}"] = values
    parameters["planes"] = np.array(
        [[edge.bound, edge.margin, edge.error, *edge.coefficients] for edge in edges]
    )
    return parameters


def stored_target(fit: Fit, fold: int) -> Target:
    """The target that scored this fold, from a fit that has a ln Z. It is a density of the folded rows."""
    prefix = f"{fold}."
    own = [name for name in fit.parameters if name.startswith(prefix)]
    kind = NeuralFlow if f"{prefix}circles" in own else FlowMixture
    return kind.from_arrays({name.removeprefix(prefix): fit.parameters[name] for name in own})


def stored_cuts(start: Fit | None) -> list[EmptyHalfSpace]:
    """The edges that an earlier fit found. They belong to the likelihood, so they hold under any prior."""
    if start is None:
        return []
    return [
        EmptyHalfSpace(row[3:], float(row[0]), margin=float(row[1]), error=float(row[2]))
        for row in start.parameters.get("planes", ())
    ]
