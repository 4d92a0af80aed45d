"""Whether two runs can be samples of one likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.errors import InputError
from evidencesens.pooling.members import Member, members
from evidencesens.posterior import Posterior
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.extrapolation import edge

# Two runs are compared only if each has this many effective rows where both priors have mass.
MIN_COMMON_ROWS = 25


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
    """Compare two runs under the harmonic mean of their normalised priors, to which both have bounded weights."""
    log_odds = [
        b.own.log_density(m.posterior.columns) - a.own.log_density(m.posterior.columns) for m in (a, b)
    ]
    log_z_ratio = _log_z_ratio(log_odds, [a.posterior.weights, b.posterior.weights])
    log_ratios = -np.logaddexp(0, log_z_ratio - log_odds[0]), -np.logaddexp(0, log_odds[1] - log_z_ratio)
    first, second = (
        m.posterior.with_ratios(m.posterior.prior, r) for m, r in zip((a, b), log_ratios, strict=True)
    )
    if min(first.effective_rows, second.effective_rows) < MIN_COMMON_ROWS:
        return Agreement(tuple(_without_common_rows(a, b, log_odds)), bridged=False)

    found = _parameter_differences(first, second)[:2]
    has_values = False
    if a.log_likelihood is not None and b.log_likelihood is not None:
        has_values = True
        difference = _mean(first, a.log_likelihood) - _mean(second, b.log_likelihood)
        if _differs(difference, limits.MAX_POOLED_LOG_DIFFERENCE):
            found.append(f"the mean ln L differs by {abs(difference.value):.3g}")
    if a.log_integral and b.log_integral:
        ours = (
            a.log_integral + a.posterior.batches.log_mean(a.posterior.log_weights, log_ratios[0]).detached()
        )
        theirs = (
            b.log_integral + b.posterior.batches.log_mean(b.posterior.log_weights, log_ratios[1]).detached()
        )
        difference = ours + log_z_ratio - theirs
        if _differs(difference, limits.MAX_POOLED_LOG_DIFFERENCE):
            found.append(f"ln Z differs by {abs(difference.value):.3g} ± {difference.error:.1g}")
    faults = (f"where both priors have mass, {', and '.join(found)}",) if found else ()
    return Agreement(faults, bridged=True, values_agree=has_values and not found)


def _parameter_differences(first: Posterior, second: Posterior) -> list[str]:
    """The parameters whose means differ, the largest shift first, and then those whose spreads differ."""
    shifts, spreads = [], []
    for name in first.sampled:
        ours, theirs = (_mean(each, each.columns[name]) for each in (first, second))
        centre = (ours.value + theirs.value) / 2
        our_spread, their_spread = (
            _mean(each, np.abs(each.columns[name] - centre)) for each in (first, second)
        )
        # A Gaussian's standard deviation is 1.25 times its mean absolute deviation.
        sd = 1.25 * (our_spread.value + their_spread.value) / 2
        if _differs(ours - theirs, limits.MAX_POOLED_SHIFT * sd):
            text = f"the mean of {name} is {ours.value:.4g} against {theirs.value:.4g}"
            shifts.append((abs(ours.value - theirs.value) / sd, text))
        elif _differs(our_spread - their_spread, limits.MAX_POOLED_SHIFT * sd):
            narrow, wide = sorted((our_spread.value, their_spread.value))
            spreads.append(f"the spread of {name} differs by a factor {wide / narrow:.2g}")
    return [text for _, text in sorted(shifts, reverse=True)] + spreads


def _mean(posterior: Posterior, values: Floats) -> Estimate:
    return posterior.batches.mean(posterior.weights, values).detached()


def _differs(difference: Estimate, tolerated: float) -> bool:
    return abs(difference.value) > max(limits.POOLED_CONTRADICTION_ERRORS * difference.error, tolerated)


def _log_z_ratio(odds: list[Floats], weights: list[Floats]) -> float:
    """ln(Z_b / Z_a) by Bennett's condition, found by bisection. Any value is valid; this one is the most precise."""
    finite = np.concatenate([values[np.isfinite(values)] for values in odds])
    lo, hi = (finite.min() - 30, finite.max() + 30) if len(finite) else (0.0, 0.0)
    for _ in range(40):
        middle = (lo + hi) / 2
        from_a = weights[0] @ np.exp(-np.logaddexp(0, middle - odds[0]))
        from_b = weights[1] @ np.exp(-np.logaddexp(0, odds[1] - middle))
        lo, hi = (middle, hi) if from_a > from_b else (lo, middle)
    return float(lo + hi) / 2


def _without_common_rows(a: Member, b: Member, odds: list[Floats]) -> list[str]:
    """For runs with no common rows: each must show no trace of the other, and L must be continuous where they meet."""
    if not (a.log_integral and b.log_integral):
        return []
    log_ratio = b.log_integral.value - a.log_integral.value
    for one, other, log_odds in ((a, b, odds[0] - log_ratio), (b, a, log_ratio - odds[1])):
        # The share of the other's posterior that these rows imply, with no row counting for more than its own.
        implied = float(one.posterior.weights @ np.exp(np.minimum(log_odds, 0)))
        if implied * min(one.posterior.effective_rows, other.posterior.effective_rows) > 4 * MIN_COMMON_ROWS:
            return [f"{other.name} has next to no rows where {one.name} shows that it should"]
    if len(a.own.parameters) != 1:
        return []
    (name,) = a.own.parameters
    ours, theirs = (member.posterior.prior.without_extras.bounds(name) for member in (a, b))
    for side, our_end, their_end in zip((-1, 1), ours, theirs, strict=True):
        if side * our_end <= side * their_end and (jump := _jump_at_seam(a, b, name, side)):
            return [jump]
    return []


def _jump_at_seam(a: Member, b: Member, name: str, side: int) -> str | None:
    """The marginal likelihood on the two sides of the place where the rows of `a` end and those of `b` begin."""
    ends = edge(a.posterior, name, side), edge(b.posterior, name, -side)
    at = ends[0].limit
    if not math.isfinite(at) or any(abs(at - e.last) > 0.2 * abs(e.last - e.likely.start) for e in ends):
        return None
    levels, margin = [], limits.MAX_POOLED_LOG_DIFFERENCE
    for member, end in zip((a, b), ends, strict=True):
        assert member.log_integral is not None
        likely, highest = (c.log_level - c.slope * abs(at - c.start) for c in (end.likely, end.highest))
        levels.append(member.log_integral.value + likely)
        margin += highest - likely
    jump = abs(levels[0] - levels[1])
    return (
        f"ln L jumps by {jump:.2g} at {name} = {at:.4g}, where their priors meet" if jump > margin else None
    )
