"""The other priors that a referee would ask about, each differing from the original in one factor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.posterior import Posterior
from evidencesens.priors import spec as specs
from evidencesens.priors.expressions import Expr, name_text, number_text
from evidencesens.priors.factors import Cut, Factor, Gaussian, Joint, Term, Univariate
from evidencesens.priors.families import Cauchy, Family, Gamma, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.run import Run

# A positive parameter whose range spans this factor counts as a scale.
SCALE_RANGE = 10
PLACES = 50  # at which the halved range is tried
_WIDTHS = {Normal: "sd", LogNormal: "sd_ln", Cauchy: "scale", Gamma: "scale"}
_SCALINGS = (("width halved", 0.5), ("width doubled", 2.0))


@dataclass(frozen=True)
class Suggestion:
    """`prior` is the whole prior, after `change` (such as "range halved") is made to that of `subject`."""

    subject: str
    change: str
    prior: Prior

    @property
    def name(self) -> str:
        return f"{self.subject}: {self.change}"


def suggestions(run: Run, posterior: Posterior) -> tuple[list[Suggestion], list[str]]:
    """The priors to try, and the factors of the original that have no obvious alternative."""
    found, left = [], []
    for factor in run.prior.factors:
        own = list(_for_factor(run, posterior, factor))
        found += own
        left += [] if own or isinstance(factor, Cut) else [factor.text]
    return found, left


def suggested_sweep(
    run: Run, posterior: Posterior, preferred: tuple[str, ...]
) -> tuple[str, str, str] | None:
    """The name, spec and grid that move the top of the flat prior of an amplitude that has only an upper limit."""
    for name in sorted(run.samples.sampled, key=lambda name: name not in preferred):
        flat = run.prior.without_extras.marginal(name)
        if isinstance(flat, Uniform) and flat.lo == 0 and flat.proper:
            summary = posterior.summary(name)
            if summary.limit == "upper" and 0 < summary.median < flat.hi / 1.5:
                top = f"{name.rpartition('--')[2]}_max" if name.replace("--", "_").isidentifier() else "top"
                if top not in run.scope.names:
                    spacing = ":log" if flat.hi > 30 * summary.median else ""
                    grid = f"{top}={summary.median:.1g}:{number_text(flat.hi)}:46{spacing}"
                    return name, f"{name_text(name)} ~ uniform(0, {top})", grid
    return None


def _for_factor(run: Run, posterior: Posterior, factor: Factor) -> Iterator[Suggestion]:
    def swapped(new: Factor) -> Prior:
        return Prior.of([new if old is factor else old for old in run.prior.factors])

    def subject(expr: Expr) -> str:
        known = (name for name, defined in run.samples.definitions.items() if defined == expr)
        return expr.leaf if expr.op == "name" else next(known, expr.text)

    if isinstance(factor, Univariate) and factor.name not in run.samples.periodic:
        name, family = factor.name, factor.family
        linear = _exponential_of(run, name, family)
        for change, new in _families(family, posterior, name, is_log=linear is not None):
            yield Suggestion(name, change, swapped(Univariate(name, new)))
        if linear:
            yield Suggestion(
                name, f"uniform in {linear[0]}", specs.apply(run.prior, dict([linear]), run.scope)
            )
    elif isinstance(factor, Transformed):
        for i, expr in enumerate(factor.exprs):
            for change, new in _families(
                factor.families[i], posterior, expr.text, is_log=expr.op.startswith("log")
            ):
                families = (*factor.families[:i], new, *factor.families[i + 1 :])
                yield Suggestion(subject(expr), change, swapped(replace(factor, families=families)))
    elif isinstance(factor, Term):
        for change, new in _rescaled(factor.family):
            name = f"factor on {subject(factor.expr)}"
            yield Suggestion(name, change, swapped(Term(factor.expr, new)))
    elif isinstance(factor, Joint):
        for change, by in _SCALINGS:
            parts = tuple(
                Gaussian(
                    part.weight, part.mean, tuple(tuple(by**2 * c for c in row) for row in part.covariance)
                )
                for part in factor.parts
            )
            yield Suggestion(", ".join(factor.names), change, swapped(Joint(factor.names, parts)))


def _exponential_of(run: Run, name: str, family: Family) -> tuple[str, Uniform] | None:
    """The defined quantity that a flat parameter is the logarithm of, and a flat prior on it over the same range."""
    if not (isinstance(family, Uniform) and family.proper):
        return None
    for defined, expr in run.samples.definitions.items():
        if expr.names == (name,):
            values = expr({name: np.linspace(family.lo, family.hi, 5)})
            if np.isfinite(values).all() and values.min() > 0 and values.max() > 1.01 * values.min():
                steps = np.diff(np.log(values))
                if np.allclose(steps, steps[0], rtol=1e-9, atol=0):
                    return defined, Uniform(_tidy(values.min()), _tidy(values.max()))
    return None


def _families(
    family: Family, posterior: Posterior, quantity: str, is_log: bool
) -> Iterator[tuple[str, Family]]:
    yield from _rescaled(family)
    if not isinstance(family, Uniform | PowerLaw):
        return
    (lo, hi), summary, values = family.support, posterior.summary(quantity), posterior.values(quantity)
    if isinstance(family, PowerLaw) and family.index == -1:
        decades = np.log10(np.maximum(values, lo))
        ends = _halved(math.log10(lo), math.log10(hi), decades, posterior.weights, summary.limit, is_log=True)
        yield "range halved", PowerLaw(-1, *(_tidy(10**end, 12) for end in ends))
        yield "range doubled", PowerLaw(-1, _tidy(lo * lo / hi), hi)
        yield "uniform", Uniform(lo, hi)
        return
    if math.isfinite(hi - lo):
        halved = _halved(lo, hi, values, posterior.weights, summary.limit, is_log)
        doubled = (_tidy(2 * lo - hi), hi) if is_log else _doubled(lo, hi)
        yield "range halved", replace(family, lo=halved[0], hi=halved[1])
        yield "range doubled", replace(family, lo=doubled[0], hi=doubled[1])
    elif lo >= 0:  # open above, so close it where the posterior has long died out
        hi = 10.0 ** math.ceil(math.log10(summary.mean + 10 * summary.sd))
    if not is_log and lo >= 0 and hi >= SCALE_RANGE * lo and summary.median > 0:
        floor = lo or 10.0 ** math.floor(math.log10(min(hi / 1000, summary.median / 100)))
        yield "log-uniform", PowerLaw(-1, floor, hi)


def _rescaled(family: Family) -> Iterator[tuple[str, Family]]:
    if width := _WIDTHS.get(type(family)):
        for change, by in _SCALINGS:
            yield change, replace(family, **{width: by * getattr(family, width)})  # type: ignore[type-var]


def _halved(
    lo: float, hi: float, values: Floats, weights: Floats, limit: str, is_log: bool
) -> tuple[float, float]:
    """The half that holds most of the posterior and, among those that do about as well, is centred on it.

    An edge that the posterior leans on stays, and so does zero. The floor of a logarithm is a mere choice, and moves.
    """
    half = (hi - lo) / 2
    starts = lo + half * np.linspace(0, 1, PLACES + 1)
    below = np.cumsum([0, *np.histogram(values, 2 * PLACES, (lo, hi), weights=weights)[0]])
    lost = np.maximum(below[-1] - (below[PLACES:] - below[: PLACES + 1]), 0)
    good = starts[lost <= 1.1 * lost.min() + 1e-6]
    start = float(good[np.argmin(abs(good + half / 2 - weights @ values))])
    if is_log and limit in ("upper", "none"):
        start = float(starts[max(int(np.searchsorted(below, 0.999 * below[-1])) - PLACES, 0)])
    elif limit == "upper" or (lo == 0 and (limit == "none" or lost[0] < 1e-3)):
        start = lo
    elif limit == "lower" or (hi == 0 and (limit == "none" or lost[-1] < 1e-3)):
        start = starts[-1]
    if start in (lo, starts[-1]):
        return (lo, _tidy(lo + half)) if start == lo else (_tidy(hi - half), hi)
    start = round(start, 2 - math.floor(math.log10(half)))
    return start, _tidy(start + half)


def _doubled(lo: float, hi: float) -> tuple[float, float]:
    """Outwards on both sides, unless that would let the parameter change its sign."""
    half = (hi - lo) / 2
    if 0 <= lo <= half:
        return lo, _tidy(hi + 2 * half)
    if -half <= hi <= 0:
        return _tidy(lo - 2 * half), hi
    return _tidy(lo - half), _tidy(hi + half)


def _tidy(value: float, digits: int = 14) -> float:
    return float(f"{value:.{digits}g}")
