"""The hard edges of a prior, which no power can move. Each is moved inwards, to see which means follow it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Bools, Floats, log
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Factor
from evidencesens.priors.families import Family, Uniform
from evidencesens.run import Run
from evidencesens.stats.contraction import occupied_width
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import SortedSample

# An edge moves by this many posterior standard deviations: enough to pass many rows, and few enough to give a slope.
EDGE_STEP = 0.25
# Each quantity is tested against every edge, so its response to another's edge must stand out by this many errors.
EDGE_ERRORS = 4
# A clear correlation with the edge's own quantity implies a response too. If that one reaches the threshold, this many
# errors will do. If it reaches DECISIVE_IMPLIED_RESPONSE times the threshold, the errors do not count. Without either
# rule, published chains have quantities read as data-driven that are correlated with a cut one.
CORROBORATED_EDGE_ERRORS = 3
DECISIVE_IMPLIED_RESPONSE = 3
# The weights beside the two ends of an angle's range differ by less than this factor, if the rows pass through.
MAX_SEAM_RATIO = 10


class _Boundary(NamedTuple):
    """An edge in words, the columns that it reads, and how far inside it each row lies."""

    text: str
    names: tuple[str, ...]
    distance: Floats


@dataclass(frozen=True, eq=False)
class MovedEdge:
    """An edge that has moved in by `step` standard deviations. `kept` marks the rows that are still inside it.

    `distance` is each row's distance from the edge, standardised. `own_response` is the response of that distance.
    """

    text: str
    names: tuple[str, ...]
    step: float
    kept: Bools
    distance: Floats
    own_response: float

    def cuts(self, posterior: Posterior, expr: Expr, z: Floats, response: Estimate, threshold: float) -> bool:
        """Whether the `response` of a quantity, standardised as `z`, reaches the threshold and is not noise."""
        size = abs(response.value)
        if size < threshold:
            return False
        if set(self.names) == set(expr.names) or size >= EDGE_ERRORS * response.error:
            return True
        # Only the few rows beside the edge give the response, but all of them give the correlation with the edge.
        correlation = float(posterior.weights @ (z * self.distance))
        if abs(correlation) <= EDGE_ERRORS / math.sqrt(posterior.effective_rows):
            return False
        implied = correlation * self.own_response * math.copysign(1, response.value)
        if implied >= DECISIVE_IMPLIED_RESPONSE * threshold:
            return True
        return implied >= threshold and size >= CORROBORATED_EDGE_ERRORS * response.error


def moved_edges(run: Run, factors: Sequence[Factor]) -> list[MovedEdge]:
    """Each edge of `factors` that has rows within a step of it. A chain can always answer for a move inwards."""
    weights, moved = run.posterior.weights, dict[str, MovedEdge]()
    for text, names, distance in (boundary for factor in factors for boundary in _boundaries(run, factor)):
        if not np.isfinite(distance).all():
            continue
        centred = distance - weights @ distance
        sd = math.sqrt(weights @ centred**2)
        # Two narrow modes have a large standard deviation, and a step of that size would leap from afar onto one.
        order = np.argsort(distance)
        width = occupied_width(SortedSample(distance[order], weights[order]), run.posterior.effective_rows)
        step = EDGE_STEP * width / sd if 0 < width < sd else EDGE_STEP
        kept = distance > step * sd
        # A nested run has rows beside every edge, but most of them have no weight to speak of.
        if weights[kept].any() and weights[~kept].sum() > 1e-9:
            z = centred / (sd or 1.0)
            own_response = float(np.average(z[kept], weights=weights[kept])) / step
            moved[text] = MovedEdge(text, names, step, kept, z, own_response)
    return list(moved.values())


def behind_hidden_edges(run: Run) -> list[str]:
    """The parameters of each function that is flat on the rows. It can only be a cut, in a place that is not known."""
    sampled, names = run.samples.sampled, list[str]()
    for factor in run.prior.extras:
        if factor.is_opaque and np.ptp(factor.log_density(run.posterior.columns)) == 0:
            # A derived column may depend on any parameter.
            names += factor.inputs if set(factor.inputs) <= set(sampled) else sampled
    return names


def _boundaries(run: Run, factor: Factor) -> Iterator[_Boundary]:
    if factor.inequality:
        yield from _sides_of_cut(run.posterior, factor.inequality)
    if factor.column_family and _wraps_round(run, factor.names[0], factor.column_family):
        return
    for expr, family in factor.univariate:
        yield from _ends_of_range(run, expr, family)


def _wraps_round(run: Run, name: str, family: Family) -> bool:
    """Whether the files say that it is periodic, or its prior is flat over one whole turn in radians or degrees."""
    lo, hi = family.support
    is_turn = any(math.isclose(hi - lo, turn, rel_tol=1e-3) for turn in (2 * math.pi, 360))
    if name in run.samples.periodic or not (is_turn and isinstance(family, Uniform)):
        return name in run.samples.periodic
    # Rows that meet only one end have been cut there.
    x, weights = run.posterior.columns[name], run.posterior.weights
    step = EDGE_STEP * math.sqrt(weights @ np.minimum(x - lo, hi - x) ** 2)
    below, above = weights @ (x < lo + step), weights @ (x > hi - step)
    return bool(min(below, above) > max(below, above) / MAX_SEAM_RATIO)


def _ends_of_range(run: Run, expr: Expr, family: Family) -> Iterator[_Boundary]:
    name = run.scope.defined_names.get(expr, expr.text)
    lo, hi = family.support
    for end, relation, inwards in ((lo, ">", 1), (hi, "<", -1)):
        # A density that falls to zero has no hard edge there, and a power sees the fall.
        if math.isfinite(end) and family.log_pdf(np.array([end]))[0] > -np.inf:
            x = expr(run.posterior.columns)
            offset = log(np.maximum(x, 1e-300) / end) if family.logarithmic and end > 0 else x - end
            yield _Boundary(f"{name} {relation} {end:.6g}", expr.names, inwards * offset)


def _sides_of_cut(posterior: Posterior, test: Expr) -> Iterator[_Boundary]:
    if test.op == "and":
        for part in test.args:
            yield from _sides_of_cut(posterior, part)
    else:
        yield _Boundary(test.text, test.names, _margin(posterior, test))


def _margin(posterior: Posterior, test: Expr) -> Floats:
    """By how much each row passes a test."""
    if test.op in ("and", "or"):
        first, second = (_margin(posterior, part) for part in test.args)
        return np.minimum(first, second) if test.op == "and" else np.maximum(first, second)
    left, right = (side(posterior.columns) for side in test.args)
    return right - left if test.op in ("<", "<=") else left - right
