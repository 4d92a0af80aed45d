"""Whether two runs can be samples of one likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.errors import InputError
from evidencesens.pooling.likelihoods import differs, is_offset, log_l_difference, varies
from evidencesens.pooling.members import Member, members
from evidencesens.posterior import Posterior
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.extrapolation import edge

# Two runs are compared only if each has this many effective rows where both priors have mass.
MIN_COMMON_ROWS = 25
# At a seam, those rows must lie within this many standard deviations of it.
SEAM_WIDTH = 0.2


@dataclass(frozen=True)
class Agreement:
    """`bridged` says that both runs have rows enough on their common support to be compared there.

    `shift` is the most by which their posteriors differ there, beyond chance, in standard deviations. Without a
    bridge, `jump` is the second's ln L less the first's where they meet, if that can be measured.
    """

    faults: tuple[str, ...]
    bridged: bool
    values_agree: bool = False
    shift: float = 0.0
    jump: Estimate | None = None


def contradictions(first: Run, second: Run) -> list[str]:
    """How two runs differ by more than their priors explain. Runs of different parameters are not compared."""
    pair = as_members(first, second)
    return list(agreement(*pair).faults) if pair else []


def as_members(first: Run, second: Run) -> list[Member] | None:
    """None unless both runs are sound, and could be pooled as far as their parameters and priors go."""
    if first.faults() or second.faults():
        return None
    try:
        return members([first, second])[0]
    except InputError:
        return None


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
        return _without_common_rows(a, b, log_odds)

    shifts = [
        _shift(name, first, first.columns[name], second, second.columns[name]) for name in first.sampled
    ]
    if a.log_likelihood is not None and b.log_likelihood is not None:
        # A constant must not count here, so each run's ln L is taken about its own mean.
        ours, theirs = _centred(first, a.log_likelihood), _centred(second, b.log_likelihood)
        shifts.append(_shift("ln L", first, ours, second, theirs))
    ranked = sorted(filter(None, shifts), reverse=True)
    found = [text for _, text in ranked[:2]]
    has_values = False
    if a.log_likelihood is not None and b.log_likelihood is not None:
        has_values = True
        difference = _mean(first, a.log_likelihood) - _mean(second, b.log_likelihood)
        if differs(difference, limits.MAX_POOLED_LOG_DIFFERENCE):
            found.append(f"the mean ln L differs by {abs(difference.value):.3g}")
    if a.log_integral and b.log_integral:
        by_first = (
            a.log_integral + a.posterior.batches.log_mean(a.posterior.log_weights, log_ratios[0]).detached()
        )
        by_second = (
            b.log_integral + b.posterior.batches.log_mean(b.posterior.log_weights, log_ratios[1]).detached()
        )
        difference = by_first + log_z_ratio - by_second
        if differs(difference, limits.MAX_POOLED_LOG_DIFFERENCE):
            found.append(f"ln Z differs by {abs(difference.value):.3g} ± {difference.error:.1g}")
    faults = (f"where both priors have mass, {', and '.join(found)}",) if found else ()
    return Agreement(
        faults, bridged=True, values_agree=has_values and not found, shift=ranked[0][0] if ranked else 0.0
    )


def _shift(name: str, first: Posterior, x: Floats, second: Posterior, y: Floats) -> tuple[float, str] | None:
    """How far the mean of a quantity differs, or else its spread, in standard deviations and in words."""
    ours, theirs = _mean(first, x), _mean(second, y)
    centre = (ours.value + theirs.value) / 2
    our_spread, their_spread = _mean(first, np.abs(x - centre)), _mean(second, np.abs(y - centre))
    # A Gaussian's standard deviation is 1.25 times its mean absolute deviation.
    sd = 1.25 * (our_spread.value + their_spread.value) / 2
    if differs(ours - theirs, limits.MAX_POOLED_SHIFT * sd):
        return abs(
            ours.value - theirs.value
        ) / sd, f"the mean of {name} is {ours.value:.4g} against {theirs.value:.4g}"
    if differs(our_spread - their_spread, limits.MAX_POOLED_SHIFT * sd):
        narrow, wide = sorted((our_spread.value, their_spread.value))
        return (
            wide - narrow
        ) / sd, f"the spread of {name} differs by a factor {wide / max(narrow, 1e-300):.2g}"
    return None


def _centred(posterior: Posterior, values: Floats) -> Floats:
    return np.where(posterior.weights > 0, values - posterior.weights @ values, 0.0)


def _mean(posterior: Posterior, values: Floats) -> Estimate:
    return posterior.batches.mean(posterior.weights, values).detached()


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


def _without_common_rows(a: Member, b: Member, odds: list[Floats]) -> Agreement:
    """The stored ln L must be continuous where the runs meet, and each run must account for the other's rows."""
    found = log_l_difference(a.posterior, a.log_likelihood, b.posterior, b.log_likelihood)
    if found and varies(found):
        faults = ["ln L has another shape on each side of the place where their priors meet"]
    elif found and is_offset(found):
        faults = [f"ln L jumps by {abs(found.offset.value):.2g} from one to the other"]
    else:
        faults = _missed_rows(a, b, odds)
    return Agreement(tuple(faults), bridged=False, jump=found.offset if found else None)


def _missed_rows(a: Member, b: Member, odds: list[Floats]) -> list[str]:
    """Each run must show no trace of the other, and the marginal likelihood must be continuous where they meet."""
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
    # In a tail the level would be an extrapolation, and a seam in the tail is no fault.
    if not math.isfinite(at) or min(_rows_beside(m.posterior, name, at) for m in (a, b)) < MIN_COMMON_ROWS:
        return None
    levels = []
    for member, end in zip((a, b), ends, strict=True):
        assert member.log_integral is not None
        likely, highest = (c.log_level - c.slope * abs(at - c.start) for c in (end.likely, end.highest))
        levels.append(member.log_integral + Estimate(likely, systematic=(highest - likely) / 2))
    jump = levels[0] - levels[1]
    if not differs(jump, limits.MAX_POOLED_LOG_DIFFERENCE):
        return None
    return f"ln of the marginal likelihood jumps by {abs(jump.value):.2g} at {name} = {at:.4g}, where their priors meet"


def _rows_beside(posterior: Posterior, name: str, at: float) -> float:
    """The effective rows within `SEAM_WIDTH` of a value."""
    x, weights = posterior.columns[name], posterior.weights
    sd = math.sqrt(weights @ (x - weights @ x) ** 2)
    return float(weights @ (np.abs(x - at) < SEAM_WIDTH * sd)) * posterior.effective_rows
