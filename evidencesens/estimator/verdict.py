"""Choosing among the targets that were tried, and saying what was done or why nothing served."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats, normalised_weights
from evidencesens.estimator.assessment import Assessment
from evidencesens.estimator.cuts import Plane
from evidencesens.estimator.interface import EmptyHalfSpace, Fit, WeightedPoints
from evidencesens.reasons import Code, Reason
from evidencesens.stats.moments import moments
from evidencesens.value import Value

LARGEST_ERROR, LARGEST_LEAK, LARGEST_REMOVED, HEAVIEST_TAIL = 0.35, 0.22, 0.8, 0.7
SLOPES = (0.65, 1.5)
# An empty half-space is reported as a cut only where the target fits the rows this well.
CUT_SCATTER = 0.5
# A parameter that moves a plane by less than this many standard deviations is no part of it.
NO_PART = 0.05
# A conditional from a target with more scatter than this is of no use.
WORST_CONDITIONAL = 0.7
REMEDY = "run the sampler for longer, or take ln Z from nested sampling"


def fault(found: Assessment) -> Reason | None:
    """Why this target's ln Z cannot be trusted."""
    scatter, slope = found.trained.scatter, found.slope
    if slope < SLOPES[0] or slope > SLOPES[1]:
        if scatter < 0.5:
            return Reason(
                Code.MISREAD_LOG_LIKELIHOOD,
                f"the rows follow the stored ln(L pi) times {slope:.2f}, not ln(L pi) itself",
                "check that "
                "column for a factor of 2, and the chain for a temperature, burn-in or a derived parameter",
            )
        return Reason(
            Code.MISSING_PARAMETERS,
            f"the stored ln(L pi) scatters by {scatter:.1f} about the best function found of these parameters",
            f"check that the chain holds every sampled parameter and its ln posterior; if it does, {REMEDY}",
        )
    # A flat ln(L pi) has no slope to check, so it is believed only if the rows are as flat.
    largest_leak = 0.0 if math.isnan(slope) else LARGEST_LEAK
    if found.tail <= HEAVIEST_TAIL and (found.leak > largest_leak or found.removed > LARGEST_REMOVED):
        return Reason(
            Code.LEAKING_FLOW,
            "the rows do not fill the region that their ln(L pi) implies, so the chain has not converged, a "
            "parameter is derived, or the prior has an edge that is not stated",
            f"state it, or {REMEDY}",
        )
    if found.tail > HEAVIEST_TAIL or not found.log_z.error < LARGEST_ERROR:
        return Reason(
            Code.POOR_FLOW,
            f"no target follows the stored ln(L pi) well enough (scatter {scatter:.1f}), so a few rows decide "
            "the sum",
            f"check that the chain holds every sampled parameter; if it does, {REMEDY}",
        )
    return None


def clean(found: Assessment) -> bool:
    return not found.leak and fault(found) is None


def choose(assessed: Sequence[Assessment], rows: WeightedPoints) -> Assessment:
    """The most accurate target that has no fault, or else the one that follows the rows most closely."""
    closest = min(assessed, key=lambda found: found.trained.scatter)
    # A poor target passes some tests only because it makes them blunt, so it cannot overrule a close one.
    bar = 2 * closest.trained.scatter + 0.05
    sound = [found for found in assessed if fault(found) is None and found.trained.scatter < bar]
    if not sound:
        return closest
    # The scatter steadies the choice, which the quoted errors alone would leave to luck.
    root = math.sqrt(rows.batches.effective_rows(rows.log_weights))
    best = min(sound, key=lambda found: math.hypot(found.log_z.error, 1.5 * found.trained.scatter / root))
    return replace(best, log_z=best.log_z.widened(disagreement(best, assessed)))


def decide(assessed: Sequence[Assessment], rows: WeightedPoints, offset: float) -> Fit:
    if not assessed:
        return Fit(
            Value.absent(
                Reason(Code.POOR_FLOW, "a target fitted to half of the chain misses the other half", REMEDY)
            )
        )
    best = choose(assessed, rows)
    if (reason := fault(best)) is not None:
        return Fit(Value.absent(reason), slope=best.slope, scatter=best.trained.scatter)
    mixtures, scatter = best.trained.mixtures, best.trained.scatter
    notes = []
    if (count := len(mixtures[0].flows)) > 1:
        notes.append(f"one flow could not follow the posterior's shape, so {count} were fitted together")
    if best.leak:
        notes.append(
            f"the rows and the target differ in {best.leak:.1%} of its mass, which is counted in the error"
        )
    parameters = {f"{f}.{name}": a for f, each in enumerate(mixtures) for name, a in each.to_arrays().items()}
    pairs = zip(best.planes, best.shares, strict=True)
    edges = [(plane, share) for plane, share in pairs if share > 0 and scatter < CUT_SCATTER]
    parameters["planes"] = np.array([[p.bound, p.margin, p.doubt, *p.normal] for p, _ in edges])
    cuts = tuple(_cut(plane, share, rows) for plane, share in edges)
    return Fit(
        Value(best.log_z + offset, tuple(Reason(Code.METHOD, note) for note in notes)),
        cuts,
        best.slope,
        scatter,
        parameters,
    )


def disagreement(best: Assessment, assessed: Sequence[Assessment]) -> float:
    """The doubt that the other targets cast on the best one.

    A leak can only raise ln Z. So it is a bad sign if another target gives clearly less, or if it was found
    to leak and yet does not give more.
    """
    doubts = [0.0]
    for other in assessed:
        if other.tail <= HEAVIEST_TAIL:
            excess = best.log_z - other.log_z
            if excess.value > 2.5 * excess.error:
                doubts.append(excess.value)
            if other.trained.scatter < 2 * best.trained.scatter:
                doubts.append(other.leak - best.leak + min(excess.value, 0))
    return max(doubts)


def holds_given(found: Assessment, rows: WeightedPoints, leading: Sequence[int]) -> bool:
    """Whether a flow keeps to the rows in all but the leading columns, so that its conditional is normalised."""
    others = np.delete(np.arange(rows.x.shape[1]), leading)
    lost = found.removed if any(_plain(plane, rows)[others].any() for plane in found.planes) else 0.0
    return fault(found) is None and found.trained.scatter < WORST_CONDITIONAL and lost + found.leak < 0.05


def planes_of(fit: Fit | None) -> list[Plane]:
    """The edges that an earlier fit found. They belong to the likelihood, so they hold under any prior."""
    if fit is None:
        return []
    return [Plane(row[3:], *map(float, row[:3])) for row in fit.parameters.get("planes", ())]


def _cut(plane: Plane, share: float, rows: WeightedPoints) -> EmptyHalfSpace:
    normal = _plain(plane, rows)
    normal /= np.abs(normal).max()
    return EmptyHalfSpace(normal, float((rows.x @ normal).max()), share)


def _plain(plane: Plane, rows: WeightedPoints) -> Floats:
    """The plane's normal without the parameters that play no part in it."""
    scales = np.sqrt(np.diag(moments(rows.x, normalised_weights(rows.log_weights))[1]))
    parts = np.abs(plane.normal) * scales
    return np.where(parts > NO_PART * min(1.0, parts.max()), plane.normal, 0.0)
