"""The other priors that a referee would ask about, each differing from the original in one factor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.posterior import Posterior
from evidencesens.priors import spec as specs
from evidencesens.priors.expressions import Expr, name_text, number_text
from evidencesens.priors.factors import Factor, Gaussian
from evidencesens.priors.families import Cauchy, Family, Gamma, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.run import Run
from evidencesens.summaries import Summary

# A positive parameter whose range spans this factor counts as a scale, and is also tried with a log-uniform prior.
SCALE_RANGE = 10
# The halved range is slid across the original in this many steps.
HALF_RANGE_STEPS = 50
# An edge that the posterior reaches is moved out by this many posterior standard deviations.
EDGE_WIDENING = 2
RANGE_DOUBLED = "range doubled"
EDGES_WIDENED = ("lower edge widened", "upper edge widened")
WIDTH_CHANGES = (("width halved", 0.5), ("width doubled", 2.0))


@dataclass(frozen=True)
class Suggestion:
    """`prior` is the whole prior, after `change` (such as "range halved") is made to that of `subject`."""

    subject: str
    change: str
    prior: Prior

    @property
    def name(self) -> str:
        return f"{self.subject}: {self.change}"


class SuggestedSweep(NamedTuple):
    """A sweep of the hyper-parameter `top`, which is the upper end of the flat prior of `parameter`."""

    parameter: str
    top: str
    spec: str
    grid: str


def suggestions(run: Run, posterior: Posterior) -> tuple[list[Suggestion], list[str]]:
    """The priors to try, and the factors of the original, apart from cuts, that have no obvious alternative."""
    found, unvaried = [], []
    for factor in run.prior.factors:
        own = list(_suggestions_for(run, posterior, factor))
        found += own
        if not own and not factor.inequality:
            unvaried.append(factor.text)
    return found, unvaried


def physical_edges(run: Run, posterior: Posterior) -> list[str]:
    """The edges that the posterior reaches and that are never moved, such as "r = 0"."""
    found = []
    for factor in run.prior.densities:
        for expr, family in factor.univariate:
            if _is_logarithm(run, factor, expr) or set(expr.names) <= set(run.samples.periodic):
                continue
            ends = [family.support[side] for side in _live_sides(family, posterior, expr)]
            name = name_text(run.scope.defined_names[expr]) if expr in run.scope.defined_names else expr.text
            found += [f"{name} = {end:.6g}" for end in ends if _is_physical(end)]
    return found


def suggested_sweep(run: Run, posterior: Posterior, preferred: tuple[str, ...]) -> SuggestedSweep | None:
    """For the first amplitude that has a flat prior from zero and only an upper limit. `preferred` ones come first."""
    for name in sorted(run.samples.sampled, key=lambda name: name not in preferred):
        family = run.prior.without_extras.marginal(name)
        if not (isinstance(family, Uniform) and family.lo == 0 and family.proper):
            continue
        summary = posterior.summary(name)
        # The sweep starts at the median rounded to one digit, which can be half as large again.
        if summary.limit != "upper" or not 0 < summary.median < family.hi / 1.5:
            continue
        top = f"{name.rpartition('--')[2]}_max" if name.replace("--", "_").isidentifier() else "top"
        if top in run.scope.names:
            continue
        # With linear steps over a wider range, all the change would fall between the first few cells.
        spacing = ":log" if family.hi > 30 * summary.median else ""
        grid = f"{top}={summary.median:.1g}:{number_text(family.hi)}:46{spacing}"
        return SuggestedSweep(name, top, f"{name_text(name)} ~ uniform(0, {top})", grid)
    return None


def _suggestions_for(run: Run, posterior: Posterior, factor: Factor) -> Iterator[Suggestion]:
    def in_its_place(new: Factor) -> Prior:
        return Prior.of([new if old is factor else old for old in run.prior.factors])

    if factor.column_family and factor.names[0] in run.samples.periodic:
        return
    linear = _flat_in_exponential(run, factor)
    families = [family for _, family in factor.univariate]
    for i, (expr, family) in enumerate(factor.univariate):
        subject = expr.leaf if expr.op == "name" else run.scope.defined_names.get(expr, expr.text)
        changes = list(_other_widths(family))
        if factor.is_density:
            is_logarithm = _is_logarithm(run, factor, expr)
            changes += _other_ranges(family, posterior, expr, is_logarithm)
            changes += _wider_edges(family, posterior, expr, is_logarithm)
        else:
            subject = f"factor on {subject}"
        for change, new in changes:
            yield Suggestion(
                subject, change, in_its_place(factor.with_families([*families[:i], new, *families[i + 1 :]]))
            )
    if linear:
        defined_name, flat = linear
        prior = specs.apply(run.prior, {defined_name: flat}, run.scope)
        yield Suggestion(factor.names[0], f"uniform in {defined_name}", prior)
    if factor.is_density and factor.gaussians:
        for change, scale in WIDTH_CHANGES:
            widened = factor.with_gaussians([_widened(gaussian, scale) for gaussian in factor.gaussians])
            yield Suggestion(", ".join(factor.names), change, in_its_place(widened))


def _is_logarithm(run: Run, factor: Factor, expr: Expr) -> bool:
    return expr.op.startswith("log") or _flat_in_exponential(run, factor) is not None


def _summary(posterior: Posterior, expr: Expr) -> Summary:
    return posterior.summary(expr.leaf if expr.op == "name" else expr.text)


def _is_physical(end: float) -> bool:
    """Whether an edge is zero, past which a parameter would change its sign, or the end of an angle's range."""
    return any(math.isclose(abs(end), quarters * math.pi / 2, rel_tol=1e-4) for quarters in (0, 1, 2, 4))


def _live_sides(family: Family, posterior: Posterior, expr: Expr) -> list[int]:
    """The ends of a family's own range that the posterior reaches: 0 for the lower, and 1 for the upper."""
    if not isinstance(family, Uniform | PowerLaw | Normal) or not any(map(math.isfinite, family.support)):
        return []
    reached = {"upper": [0], "lower": [1], "none": [0, 1]}.get(_summary(posterior, expr).limit, [])
    # Where a cut comes first, the posterior stops at that.
    ends = posterior.prior.bounds_of(expr)
    return [side for side in reached if math.isclose(ends[side], family.support[side], abs_tol=1e-300)]


def _wider_edges(
    family: Family, posterior: Posterior, expr: Expr, is_logarithm: bool
) -> Iterator[tuple[str, Family]]:
    """Each edge that the posterior reaches, moved outwards, though never past zero."""
    if not isinstance(family, Uniform | PowerLaw | Normal):
        return
    is_log_uniform = isinstance(family, PowerLaw) and family.index == -1
    for side in _live_sides(family, posterior, expr):
        end = family.support[side]
        if side == 0 and (is_logarithm or is_log_uniform):
            continue  # Doubling the range lowers such a floor.
        if _is_physical(end) and not is_logarithm:
            continue
        step = float(f"{EDGE_WIDENING * _summary(posterior, expr).sd:.1g}")
        new = _rounded(end + (step if side else -step))
        if new * end <= 0 and not is_logarithm:
            new = end / 2 if isinstance(family, PowerLaw) else 0.0
        yield EDGES_WIDENED[side], replace(family, hi=new) if side else replace(family, lo=new)


def _widened(gaussian: Gaussian, scale: float) -> Gaussian:
    covariance = tuple(tuple(scale**2 * entry for entry in row) for row in gaussian.covariance)
    return replace(gaussian, covariance=covariance)


def _flat_in_exponential(run: Run, factor: Factor) -> tuple[str, Uniform] | None:
    """The defined quantity that a flat parameter is the logarithm of, and a flat prior on it over the same range."""
    family = factor.column_family
    if not (isinstance(family, Uniform) and family.proper):
        return None
    for defined_name, expr in run.samples.definitions.items():
        if expr.names != factor.names:
            continue
        # An exponential turns equal steps into equal ratios. One that hardly changes would pass for any function.
        values = expr({factor.names[0]: np.linspace(family.lo, family.hi, 5)})
        if np.isfinite(values).all() and values.min() > 0 and values.max() > 1.01 * values.min():
            steps = np.diff(np.log(values))
            if np.allclose(steps, steps[0], rtol=1e-9, atol=0):
                return defined_name, Uniform(_rounded(values.min()), _rounded(values.max()))
    return None


def _other_widths(family: Family) -> Iterator[tuple[str, Family]]:
    for change, scale in WIDTH_CHANGES:
        if isinstance(family, Normal):
            yield change, replace(family, sd=scale * family.sd)
        elif isinstance(family, LogNormal):
            yield change, replace(family, sd_ln=scale * family.sd_ln)
        elif isinstance(family, Cauchy | Gamma):
            yield change, replace(family, scale=scale * family.scale)


def _other_ranges(
    family: Family, posterior: Posterior, expr: Expr, is_logarithm: bool
) -> Iterator[tuple[str, Family]]:
    """Half and twice the range of a flat or power-law prior, and the swap between uniform and log-uniform."""
    if not isinstance(family, Uniform | PowerLaw):
        return
    lo, hi = family.support
    summary = _summary(posterior, expr)
    values = expr(posterior.columns)
    if isinstance(family, PowerLaw) and family.index == -1:
        decades = np.log10(np.maximum(values, lo))
        start, end = _halved(
            math.log10(lo), math.log10(hi), decades, posterior.weights, summary.limit, is_logarithm=True
        )
        yield "range halved", PowerLaw(-1, _rounded(10**start, 12), _rounded(10**end, 12))
        yield RANGE_DOUBLED, PowerLaw(-1, _rounded(lo * lo / hi), hi)
        yield "uniform", Uniform(lo, hi)
        return
    if math.isfinite(hi - lo):
        start, end = _halved(lo, hi, values, posterior.weights, summary.limit, is_logarithm)
        yield "range halved", replace(family, lo=start, hi=end)
        start, end = (_rounded(2 * lo - hi), hi) if is_logarithm else _doubled(lo, hi)
        if is_logarithm or not (hi and _is_physical(hi)):  # An angle's range is whole already.
            yield RANGE_DOUBLED, replace(family, lo=start, hi=end)
    elif lo >= 0:
        # A log-uniform prior needs a top, which is put where the posterior has long died out.
        hi = 10.0 ** math.ceil(math.log10(summary.mean + 10 * summary.sd))
    if not is_logarithm and lo >= 0 and hi >= SCALE_RANGE * lo and summary.median > 0:
        # It needs a floor too. This one gives at least three decades, two of them below the median.
        floor = lo or 10.0 ** math.floor(math.log10(min(hi / 1000, summary.median / 100)))
        yield "log-uniform", PowerLaw(-1, floor, hi)


def _halved(
    lo: float, hi: float, values: Floats, weights: Floats, limit: str, is_logarithm: bool
) -> tuple[float, float]:
    """The half of a range that holds most of the posterior. `limit` is the kind of limit that the posterior gives.

    An edge that the posterior leans on stays, and so does zero. The floor of a logarithm is a mere choice, and moves.
    """
    half, steps = (hi - lo) / 2, HALF_RANGE_STEPS
    starts = lo + half * np.linspace(0, 1, steps + 1)
    cumulative = np.cumsum([0, *np.histogram(values, 2 * steps, (lo, hi), weights=weights)[0]])
    lost = np.maximum(cumulative[-1] - (cumulative[steps:] - cumulative[: steps + 1]), 0)

    if is_logarithm and limit in ("upper", "none"):
        # The new range ends where 99.9% of the posterior lies below it.
        end = int(np.searchsorted(cumulative, 0.999 * cumulative[-1]))
        start = float(starts[max(end - steps, 0)])
    elif limit == "upper" or (lo == 0 and (limit == "none" or lost[0] < 1e-3)):
        start = lo
    elif limit == "lower" or (hi == 0 and (limit == "none" or lost[-1] < 1e-3)):
        start = starts[-1]
    else:
        # Among the places that lose about as little as the best, the range is centred on the posterior.
        good = starts[lost <= 1.1 * lost.min() + 1e-6]
        start = float(good[np.argmin(abs(good + half / 2 - weights @ values))])

    if start == lo:
        return lo, _rounded(lo + half)
    if start == starts[-1]:
        return _rounded(hi - half), hi
    start = round(start, 2 - math.floor(math.log10(half)))  # To the third digit of the new range's length.
    return start, _rounded(start + half)


def _doubled(lo: float, hi: float) -> tuple[float, float]:
    """Outwards on both sides, unless that would let the parameter change its sign."""
    half = (hi - lo) / 2
    if 0 <= lo <= half:
        return lo, _rounded(hi + 2 * half)
    if -half <= hi <= 0:
        return _rounded(lo - 2 * half), hi
    return _rounded(lo - half), _rounded(hi + half)


def _rounded(value: float, digits: int = 14) -> float:
    """Without the floating-point error that would show when the prior is printed."""
    return float(f"{value:.{digits}g}")
