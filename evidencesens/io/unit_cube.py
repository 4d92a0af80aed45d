"""A nested sampler's prior, recovered from its points in the unit cube and their physical values.

Where a parameter is a function of its own unit coordinate alone, that coordinate is the prior's cumulative
distribution. A family is accepted only if it reproduces this on every row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.prior import Prior

EXACT = 1e-11  # the misfit in the unit coordinate that double precision explains
CLOSE = 2e-6  # and that single precision, or a text file, explains
FEWEST_POINTS = 20
LEAST_SPAN = 0.25  # of the unit interval; from less, the limits would be a long extrapolation

Candidate = tuple[Callable[..., Family], Sequence[float]]


def recover_prior(unit: Floats, columns: Columns) -> Prior:
    """The priors of the first columns, one for each column of `unit`; none for those not recognised."""
    found = ((name, _family(u, x)) for u, (name, x) in zip(unit.T, columns.items(), strict=False))
    return Prior(tuple(Univariate(name, family) for name, family in found if family))


def recovery_note(prior: Prior, sampled: Sequence[str]) -> str:
    unknown = [name for name in sampled if not prior.owner(name)]
    if not prior.densities:
        return "no prior was recognised from the unit-cube points"
    return "the prior was recovered from the unit-cube points" + (
        f", except for {', '.join(unknown)}" if unknown else ""
    )


def _family(u: Floats, x: Floats) -> Family | None:
    inside = (u > 0) & (u < 1) & np.isfinite(x)
    u, x = u[inside], x[inside]
    if len(u) < FEWEST_POINTS or np.ptp(u) < LEAST_SPAN:
        return None
    if x[u.argmax()] < x[u.argmin()]:
        u = 1 - u
    # Knots spread evenly over the interval, although most rows crowd into the posterior.
    _, knots = np.unique((u * 200).astype(int), return_index=True)
    if not (np.diff(x[knots]) > 0).all():
        return None

    def misfit(build: Callable[..., Family], numbers: Sequence[float]) -> float:
        try:
            return float(np.nan_to_num(np.abs(build(*numbers).cdf(x) - u).max(), nan=1.0))
        except (SpecError, OverflowError):
            return 1.0

    best: tuple[float, Candidate] | None = None
    with np.errstate(all="ignore"):
        for candidate in _candidates(u[knots], x[knots]):
            error = misfit(*candidate)
            if error < (best[0] / 100 if best else CLOSE):  # a richer family must earn its place
                best = error, candidate
            if error < EXACT:
                break
        if best is None:
            return None
        error, (build, numbers) = best
        # The numbers as the user typed them: each with the fewest digits that fit as well.
        kept = [float(number) for number in numbers]
        for i, number in enumerate(kept):
            for short in (0.0, *(float(f"{number:.{digits}g}") for digits in range(1, 13))):
                if misfit(build, [*kept[:i], short, *kept[i + 1 :]]) <= max(4 * error, EXACT):
                    kept[i] = short
                    break
    return build(*kept)


def _line(t: Floats, y: Floats) -> tuple[float, float]:
    """The intercept and slope of y against t."""
    slope = ((t - t.mean()) * (y - y.mean())).sum() / ((t - t.mean()) ** 2).sum()
    return y.mean() - slope * t.mean(), slope


def _candidates(u: Floats, x: Floats) -> Iterator[Candidate]:
    """Each family with the numbers that fit best, simplest first."""
    lo, width = _line(u, x)
    yield Uniform, (lo, lo + width)
    yield Normal, _line(scipy.special.ndtri(u), x)
    # The density between neighbouring knots starts the fits that are not linear.
    middle, log_density = (x[1:] + x[:-1]) / 2, np.log(np.diff(u) / np.diff(x))
    if x[0] > 0:
        lo, width = _line(u, np.log(x))
        yield (lambda a, b: PowerLaw(-1, a, b)), (np.exp(lo), np.exp(lo + width))
        yield LogNormal, _line(scipy.special.ndtri(u), np.log(x))
    if len(u) < 8 or not np.isfinite(log_density).all():
        return
    if x[0] > 0:
        yield from _power_law(u, x, _line(np.log(middle), log_density)[1])
    yield from _cut_normal(u, x, middle, log_density)


def _straightened(u: Floats, shape: Callable[[Floats], Floats], start: Sequence[float]) -> Floats | None:
    """The numbers for which `shape` is a straight line in u; None if there are no such near `start`."""

    def residuals(numbers: Floats) -> Floats:
        y = shape(numbers)
        intercept, slope = _line(y, u)
        return np.nan_to_num(intercept + slope * y - u, nan=1.0, posinf=1.0, neginf=1.0)

    if not np.abs(residuals(np.array(start))).max() < 0.02:
        return None
    from scipy.optimize import least_squares

    return least_squares(residuals, start, method="lm", xtol=1e-15, ftol=1e-15, gtol=1e-15, max_nfev=200).x


def _power_law(u: Floats, x: Floats, index: float) -> Iterator[Candidate]:
    if (fit := _straightened(u, lambda p: (x / x[-1]) ** p[0], [index + 1])) is not None:
        start, width = _line(u, (x / x[-1]) ** fit[0])
        ends = np.array([start, start + width])
        yield PowerLaw, (fit[0] - 1, *(x[-1] * np.where(ends > EXACT, ends, 0) ** (1 / fit[0])))


def _cut_normal(u: Floats, x: Floats, middle: Floats, log_density: Floats) -> Iterator[Candidate]:
    centre, span = x.mean(), np.ptp(x)
    _, slope, curvature = np.polynomial.polynomial.polyfit((middle - centre) / span, log_density, 2)
    if not curvature < 0:
        return
    z = (x - centre) / span
    start = [-slope / (2 * curvature), 1 / math.sqrt(-2 * curvature)]
    if (fit := _straightened(u, lambda p: scipy.special.ndtr((z - p[0]) / p[1]), start)) is not None:
        below, mass = _line(u, scipy.special.ndtr((z - fit[0]) / fit[1]))
        mean, sd = centre + span * fit[0], span * fit[1]
        tails = np.array([below, 1 - below - mass])
        lo, hi = scipy.special.ndtri(np.where(tails > EXACT, tails, 0)) * [sd, -sd] + mean
        yield Normal, (mean, sd, lo, hi)
