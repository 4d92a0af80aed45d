"""Whether two runs can be samples of one likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Floats, normalised_weights
from evidencesens.errors import InputError
from evidencesens.pooling.members import Member, members
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.extrapolation import edge

# A difference counts when it is over this many errors. There are dozens of tests, with errors from 20 batches.
ERRORS = 5
# It must also be large enough to matter: in posterior standard deviations, and in ln Z or ln L.
SMALLEST_SHIFT, SMALLEST_LOG = 0.15, 0.05
FEWEST_ROWS = 25  # effective, in each run, on the common support


@dataclass(frozen=True)
class Agreement:
    """`bridged` says that both runs have rows enough on their common support to be compared there."""

    faults: tuple[str, ...]
    bridged: bool
    values_agree: bool = False


def contradictions(first: Run, second: Run) -> list[str]:
    """How two runs differ by more than their priors explain. Runs of different parameters are not compared."""
    if first.faults() or second.faults():
        return []
    try:
        pair = members([first, second])[0]
    except InputError:
        return []
    return list(agreement(*pair).faults)


def agreement(a: Member, b: Member) -> Agreement:
    """Both runs are reweighted to the harmonic mean of their posteriors' priors, which no weight can exceed."""
    odds = [b.own.log_density(m.posterior.columns) - a.own.log_density(m.posterior.columns) for m in (a, b)]
    offset = _balance(odds, [a.posterior.weights, b.posterior.weights])
    ratios = -np.logaddexp(0, offset - odds[0]), -np.logaddexp(0, odds[1] - offset)
    pairs = list(zip((a, b), ratios, strict=True))
    if min(m.posterior.batches.effective_rows(m.posterior.log_weights + r) for m, r in pairs) < FEWEST_ROWS:
        return Agreement(tuple(_apart(a, b, odds)), bridged=False)
    weights = [normalised_weights(m.posterior.log_weights + r) for m, r in pairs]

    def gap(values: list[Floats]) -> tuple[Estimate, float, float]:
        ours, theirs = (
            m.posterior.batches.mean(w, v).detached() for m, w, v in zip((a, b), weights, values, strict=True)
        )
        return ours - theirs, ours.value, theirs.value

    shifted, spread = [], []
    for name in a.posterior.sampled:
        values = [m.posterior.columns[name] for m in (a, b)]
        difference, ours, theirs = gap(values)
        distance, near, far = gap([np.abs(v - (ours + theirs) / 2) for v in values])
        sd = 1.25 * (near + far) / 2
        if _differs(difference, SMALLEST_SHIFT * sd):
            shifted.append(
                (abs(difference.value) / sd, f"the mean of {name} is {ours:.4g} against {theirs:.4g}")
            )
        elif _differs(distance, SMALLEST_SHIFT * sd):
            spread.append(f"the spread of {name} differs by a factor {max(near, far) / min(near, far):.2g}")
    found = [*(text for _, text in sorted(shifted, reverse=True)), *spread][:2]
    valued = a.log_likelihood is not None and b.log_likelihood is not None
    if a.log_likelihood is not None and b.log_likelihood is not None:
        difference = gap([a.log_likelihood, b.log_likelihood])[0]
        if _differs(difference, SMALLEST_LOG):
            found.append(f"the mean ln L differs by {abs(difference.value):.3g}")
    if a.log_integral and b.log_integral:
        ours_z, theirs_z = (
            m.posterior.batches.log_mean(m.posterior.log_weights, r).detached() for m, r in pairs
        )
        difference = a.log_integral + ours_z + offset - b.log_integral - theirs_z
        if _differs(difference, SMALLEST_LOG):
            found.append(f"ln Z differs by {abs(difference.value):.3g} ± {difference.error:.1g}")
    faults = (f"where both priors have mass, {', and '.join(found)}",) if found else ()
    return Agreement(faults, bridged=True, values_agree=valued and not found)


def _differs(difference: Estimate, smallest: float) -> bool:
    return abs(difference.value) > max(ERRORS * difference.error, smallest)


def _balance(odds: list[Floats], weights: list[Floats]) -> float:
    """ln(Z_b / Z_a) by Bennett's condition, found by bisection. Any value is valid; this one is the most precise."""
    finite = np.concatenate([values[np.isfinite(values)] for values in odds])
    lo, hi = (finite.min() - 30, finite.max() + 30) if len(finite) else (0.0, 0.0)
    for _ in range(40):
        middle = (lo + hi) / 2
        from_a = weights[0] @ np.exp(-np.logaddexp(0, middle - odds[0]))
        from_b = weights[1] @ np.exp(-np.logaddexp(0, odds[1] - middle))
        lo, hi = (middle, hi) if from_a > from_b else (lo, middle)
    return float(lo + hi) / 2


def _apart(a: Member, b: Member, odds: list[Floats]) -> list[str]:
    """For runs with no common rows: each must show no trace of the other, and L must be continuous where they meet."""
    if not (a.log_integral and b.log_integral):
        return []
    log_ratio = b.log_integral.value - a.log_integral.value
    for one, other, log_odds in ((a, b, odds[0] - log_ratio), (b, a, log_ratio - odds[1])):
        # The share of the other's posterior that these rows imply, with no row counting for more than its own.
        implied = float(one.posterior.weights @ np.exp(np.minimum(log_odds, 0)))
        if implied * min(one.posterior.effective_rows, other.posterior.effective_rows) > 4 * FEWEST_ROWS:
            return [f"{other.name} has next to no rows where {one.name} shows that it should"]
    for name in a.own.parameters:
        for side in (-1, 1):
            if (
                a.posterior.prior.without_extras.bounds(name)[side > 0] * side
                > b.posterior.prior.without_extras.bounds(name)[side > 0] * side
            ):
                continue
            if len(a.own.parameters) == 1 and (step := _step(a, b, name, side)):
                return [step]
    return []


def _step(a: Member, b: Member, name: str, side: int) -> str | None:
    """The marginal likelihood on the two sides of the place where the rows of `a` end and those of `b` begin."""
    ends = edge(a.posterior, name, side), edge(b.posterior, name, -side)
    at = ends[0].limit
    if not math.isfinite(at) or any(abs(at - e.last) > 0.2 * abs(e.last - e.likely.start) for e in ends):
        return None
    levels, margin = [], SMALLEST_LOG
    for member, end in zip((a, b), ends, strict=True):
        assert member.log_integral is not None
        likely, highest = (c.log_level - c.slope * abs(at - c.start) for c in (end.likely, end.highest))
        levels.append(member.log_integral.value + likely)
        margin += highest - likely
    jump = abs(levels[0] - levels[1])
    return (
        f"ln L jumps by {jump:.2g} at {name} = {at:.4g}, where their priors meet" if jump > margin else None
    )
