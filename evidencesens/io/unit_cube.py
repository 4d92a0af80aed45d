"""A nested sampler's prior, recovered from its points in the unit cube and their physical values.

Where a parameter x is a function of its own unit coordinate u alone, u is the prior's cumulative distribution at x.
A family is accepted only if it reproduces this on every row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from evidencesens import limits
from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.prior import Prior

# Double precision explains a misfit in u of this much, so no other family is tried after such a fit.
EXACT_MISFIT = 1e-11
# A family with more numbers replaces a simpler one only if it fits this many times better.
MIN_IMPROVEMENT = 100
# The fits use one row from each of this many intervals of u, because most rows crowd into the posterior.
KNOT_INTERVALS = 200
# A fit that is not linear has up to four numbers. It is tried only with twice as many knots, and only if its
# starting point is already this close in u.
MIN_NONLINEAR_KNOTS, MAX_STARTING_MISFIT = 8, 0.02
# Rounding one of the numbers may worsen the misfit by this factor.
MAX_ROUNDING_LOSS = 4


class _FamilyFit(NamedTuple):
    """The family `build(*numbers)`, which may not exist."""

    build: Callable[..., Family]
    numbers: Sequence[float]

    def misfit(self, u: Floats, x: Floats) -> float:
        """The largest distance between the cumulative distribution at x and u. It is 1 if there is no family."""
        try:
            return float(np.nan_to_num(np.abs(self.build(*self.numbers).cdf(x) - u).max(), nan=1.0))
        except (SpecError, OverflowError):
            return 1.0


def recover_prior(unit: Floats, columns: Columns) -> Prior:
    """The priors of the first columns, one for each column of `unit`. Those not recognised are left out."""
    densities = []
    for u, (name, x) in zip(unit.T, columns.items(), strict=False):
        family = recognised_family(u, x)
        if family:
            densities.append(Univariate(name, family))
    return Prior(tuple(densities))


def recovery_note(prior: Prior, sampled: Sequence[str]) -> str:
    if not prior.densities:
        return "no prior was recognised from the unit-cube points"
    note = "the prior was recovered from the unit-cube points"
    unknown = [name for name in sampled if not prior.owner(name)]
    return f"{note}, except for {', '.join(unknown)}" if unknown else note


def recognised_family(u: Floats, x: Floats) -> Family | None:
    """The simple family whose cumulative distribution at each `x` is `u`, if there is one."""
    inside = (u > 0) & (u < 1) & np.isfinite(x)
    u, x = u[inside], x[inside]
    if len(u) < limits.MIN_UNIT_CUBE_ROWS or np.ptp(u) < limits.MIN_UNIT_CUBE_SPAN:
        return None
    if x[u.argmax()] < x[u.argmin()]:  # The transform runs downwards.
        u = 1 - u
    _, knots = np.unique((u * KNOT_INTERVALS).astype(int), return_index=True)
    if not (np.diff(x[knots]) > 0).all():
        return None

    best, best_misfit, misfit_to_beat = None, math.inf, limits.MAX_UNIT_CUBE_MISFIT
    with np.errstate(all="ignore"):
        for fit in _family_fits(u[knots], x[knots]):
            misfit = fit.misfit(u, x)
            if misfit < misfit_to_beat:
                best, best_misfit, misfit_to_beat = fit, misfit, misfit / MIN_IMPROVEMENT
            if misfit < EXACT_MISFIT:
                break
        if best is None:
            return None
        numbers = _as_typed(best, u, x, max(MAX_ROUNDING_LOSS * best_misfit, EXACT_MISFIT))
    return best.build(*numbers)


def _as_typed(fit: _FamilyFit, u: Floats, x: Floats, max_misfit: float) -> list[float]:
    """The numbers as the user will have typed them: each with the fewest digits that still fit."""
    numbers = [float(number) for number in fit.numbers]
    for i, number in enumerate(numbers):
        roundings = [0.0] + [float(f"{number:.{digits}g}") for digits in range(1, 13)]
        for rounded in roundings:
            trial = _FamilyFit(fit.build, [*numbers[:i], rounded, *numbers[i + 1 :]])
            if trial.misfit(u, x) <= max_misfit:
                numbers[i] = rounded
                break
    return numbers


def _family_fits(u: Floats, x: Floats) -> Iterator[_FamilyFit]:
    """Each family with the numbers that fit best, simplest first."""
    lo, width = _fit_line(u, x)
    yield _FamilyFit(Uniform, (lo, lo + width))
    yield _FamilyFit(Normal, _fit_line(scipy.special.ndtri(u), x))
    if x[0] > 0:
        log_lo, log_width = _fit_line(u, np.log(x))
        yield _FamilyFit(partial(PowerLaw, -1), (np.exp(log_lo), np.exp(log_lo + log_width)))
        yield _FamilyFit(LogNormal, _fit_line(scipy.special.ndtri(u), np.log(x)))

    # The density between neighbouring knots gives a starting point for the fits that are not linear.
    middles, log_density = (x[1:] + x[:-1]) / 2, np.log(np.diff(u) / np.diff(x))
    if len(u) < MIN_NONLINEAR_KNOTS or not np.isfinite(log_density).all():
        return
    if x[0] > 0:
        _, index = _fit_line(np.log(middles), log_density)
        yield from _power_law_fit(u, x, index)
    yield from _truncated_normal_fit(u, x, middles, log_density)


def _power_law_fit(u: Floats, x: Floats, rough_index: float) -> Iterator[_FamilyFit]:
    """Under a power law, x^(index + 1) is linear in u."""
    scaled = x / x[-1]
    fitted = _fit_until_linear(u, lambda numbers: scaled ** numbers[0], [rough_index + 1])
    if fitted is None:
        return
    power = fitted[0]
    start, width = _fit_line(u, scaled**power)
    ends = np.array([start, start + width])
    lo, hi = x[-1] * np.where(ends > EXACT_MISFIT, ends, 0) ** (1 / power)
    yield _FamilyFit(PowerLaw, (power - 1, lo, hi))


def _truncated_normal_fit(u: Floats, x: Floats, middles: Floats, log_density: Floats) -> Iterator[_FamilyFit]:
    """Under a truncated normal, the whole normal's cumulative distribution is linear in u."""
    centre, span = x.mean(), np.ptp(x)
    _, slope, curvature = np.polynomial.polynomial.polyfit((middles - centre) / span, log_density, 2)
    if not curvature < 0:
        return
    scaled = (x - centre) / span

    def normal_cdf(numbers: Floats) -> Floats:
        return scipy.special.ndtr((scaled - numbers[0]) / numbers[1])

    fitted = _fit_until_linear(u, normal_cdf, [-slope / (2 * curvature), 1 / math.sqrt(-2 * curvature)])
    if fitted is None:
        return
    mean, sd = centre + span * fitted[0], span * fitted[1]
    mass_below, mass_within = _fit_line(u, normal_cdf(fitted))
    tails = np.array([mass_below, 1 - mass_below - mass_within])
    lo, hi = scipy.special.ndtri(np.where(tails > EXACT_MISFIT, tails, 0)) * [sd, -sd] + mean
    yield _FamilyFit(Normal, (mean, sd, lo, hi))


def _fit_until_linear(u: Floats, curve: Callable[[Floats], Floats], start: Sequence[float]) -> Floats | None:
    """The numbers for which `curve(numbers)` is a straight line in u. None if there are none near `start`."""

    def residuals(numbers: Floats) -> Floats:
        y = curve(numbers)
        intercept, slope = _fit_line(y, u)
        return np.nan_to_num(intercept + slope * y - u, nan=1.0, posinf=1.0, neginf=1.0)

    if not np.abs(residuals(np.array(start))).max() < MAX_STARTING_MISFIT:
        return None
    from scipy.optimize import least_squares

    return least_squares(residuals, start, method="lm", xtol=1e-15, ftol=1e-15, gtol=1e-15, max_nfev=200).x


def _fit_line(t: Floats, y: Floats) -> tuple[float, float]:
    """The intercept and slope of y against t, by least squares."""
    slope = ((t - t.mean()) * (y - y.mean())).sum() / ((t - t.mean()) ** 2).sum()
    return y.mean() - slope * t.mean(), slope
