"""For a prior that the chain cannot answer, the nearest one that it can."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.answering.answers import Answer, Effort
from evidencesens.answering.model import Model
from evidencesens.answering.router import answer
from evidencesens.arrays import Floats, Ints
from evidencesens.cache import cached
from evidencesens.errors import InputError, SpecError
from evidencesens.priors.compound import truncated
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Cut, Factor
from evidencesens.priors.families import Cauchy, Family, Fixed, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.run import Run
from evidencesens.stats.weighted import resample
from evidencesens.weights.change import Change

DRAWS = 20_000
STEPS = 16  # from the prior asked for to one centred on the posterior
TAILS = (1e-3, 0.01, 0.05)  # shares of the posterior that a clipped prior may leave out
MIN_KEPT = 0.02  # of a peaked prior, for its clipped form still to resemble it


@dataclass(frozen=True, eq=False)
class Nearest:
    spec: str
    answer: Answer


def nearest(refused: Answer) -> Nearest | None:
    """Each statement that fails alone is clipped to where the chain has rows, or else moved towards them.

    Every candidate is text, read and routed as the user's would be, so what is returned is known to be answered.
    """
    run, model = refused.run.among_rows, refused.model
    change = Change(run.prior, model.prior)
    if run.faults() or change.unknown or not change.added:
        return None

    stated = [
        *map(column, change.touched),
        *(expr for factor in change.added for expr, _ in factor.univariate),
    ]
    if not all(_draws(run, expr).std() > 0 for expr in stated):
        return None  # there is no scale on which to move towards a quantity that never varies

    def attempt(factors: list[Factor]) -> Nearest | None:
        if factors == list(change.added):
            return None
        spec = "; ".join(run.scope.shown(factor) for factor in factors)
        with suppress(InputError):  # such as a Python function, which has no text
            found = answer(run, replace(Model.stated(run, spec), data=model.data), Effort.NO_RETRAINING)
            is_new = bool(found.model.changes(run))
            return Nearest(spec, found) if found.log_ratio.known and is_new else None
        return None

    factors = [*change.added, *(cut for factor in change.added for cut in _old_edges(run, factor))]
    for i, factor in enumerate(factors):
        if len(factors) > 1 and attempt([factor]):
            continue
        factors[i] = next((near for near in _clipped(run, factor) if attempt([near])), factor)
    if found := attempt(factors):
        return found
    stuck = [factor for factor in factors if len(factors) == 1 or not attempt([factor])]
    for moving in (stuck, factors) if 0 < len(stuck) < len(factors) else (factors,):

        def at(step: int, moving: list[Factor] = moving) -> Nearest | None:
            with suppress(SpecError):
                return attempt([_moved(run, f, step / STEPS) if f in moving else f for f in factors])
            return None

        if found := _first(at):
            return found
    return None


def _old_edges(run: Run, factor: Factor) -> list[Factor]:
    """Cuts that keep a correlated prior within the old one's range."""
    cuts: list[Factor] = []
    joint = factor.multivariate
    if joint is None or not factor.is_density:
        return cuts
    for name in joint.names:
        ends = run.sampled_under.bounds(name)
        below = joint.marginal(name).cdf(np.array(ends))
        for sign, end, beyond in zip("><", ends, (below[0], 1 - below[1]), strict=True):
            if 1e-3 < beyond < 1 - MIN_KEPT:
                cuts.append(Cut(Expr(sign, (column(name), number(end)))))
    return cuts


def _first(attempt: Callable[[int], Nearest | None]) -> Nearest | None:
    """The fewest steps that succeed, by bisection."""
    failed, passed, found = 0, STEPS, attempt(STEPS)
    while found and passed - failed > 1:
        middle = (failed + passed) // 2
        if nearer := attempt(middle):
            passed, found = middle, nearer
        else:
            failed = middle
    return found


def _draws(run: Run, expr: Expr) -> Floats:
    return expr(run.posterior.columns)[_equally_weighted_rows(run)]


@cached()
def _equally_weighted_rows(run: Run) -> Ints:
    return resample(run.posterior.weights, DRAWS)


def _rounded(value: float, scale: float, direction: Callable[[float], int] = round) -> float:
    """To half of `scale` or finer; a small number keeps a digit of its own."""
    if not math.isfinite(value) or value == 0:
        return value
    digits = -math.floor(math.log10(min(scale / 2, abs(value))))
    return round(direction(round(value * 10.0**digits, 6)) / 10.0**digits, digits)


def _clipped(run: Run, factor: Factor) -> Iterator[Factor]:
    """Cut back to the old prior's range, then ever further into the posterior; one end before both."""
    if len(parts := factor.univariate) != 1 or isinstance(parts[0][1], Fixed):
        return
    (expr, family), seen = parts[0], set()
    values = _draws(run, expr)
    old = np.array([-math.inf, math.inf])
    if len(expr.names) == 1:
        ends = np.sort(expr({expr.names[0]: np.array(run.posterior.prior.bounds(expr.names[0]))}))
        old = ends if ends[0] <= values.min() and values.max() <= ends[1] else old
    levels = [old, *(np.quantile(values, [tail, 1 - tail]) for tail in TAILS)]
    for i, (lo, hi) in enumerate(levels):
        scale = float(values.std()) / (1 if i else 100)
        lo, hi = _rounded(lo, scale, math.ceil), _rounded(hi, scale, math.floor)
        for limits in ((lo, math.inf), (-math.inf, hi), (lo, hi), (old[0], hi), (lo, old[1])):
            kept = np.diff(family.cdf(np.array(limits)))[0]
            if kept > (0 if isinstance(family, Uniform | PowerLaw) else MIN_KEPT):
                with suppress(SpecError):
                    near = truncated(family, float(limits[0]), float(limits[1]))
                    if near != family and near not in seen:
                        seen.add(near)
                        yield factor.with_families([near])


def _moved(run: Run, factor: Factor, share: float) -> Factor:
    """That `share` of the way to the posterior."""
    if not factor.gaussians:
        return factor.with_families(
            [_moved_family(family, _draws(run, expr), share) for expr, family in factor.univariate]
        )
    draws, gaussians = [_draws(run, column(name)) for name in factor.names], []
    for gaussian in factor.gaussians:
        mean = tuple(_towards(old, x, 0.5, share) for old, x in zip(gaussian.mean, draws, strict=True))
        gaussians.append(replace(gaussian, mean=mean))
    return factor.with_gaussians(gaussians)


def _towards(value: float, draws: Floats, level: float, share: float) -> float:
    """From `value` to a quantile of `draws`, in steps that are even near the rows and longer far from them."""
    goal, sd = float(np.quantile(draws, level)), float(draws.std())
    start = math.asinh(np.clip((value - goal) / (3 * sd), -1e6, 1e6))
    return _rounded(goal + 3 * sd * math.sinh(start * (1 - share)), sd)


def _moved_family(family: Family, draws: Floats, share: float) -> Family:
    match family:
        case Fixed(value):
            return Fixed(_towards(value, draws, 0.5, share))
        case Normal(mean):
            return replace(family, mean=_towards(mean, draws, 0.5, share))
        case Cauchy(centre):
            return replace(family, centre=_towards(centre, draws, 0.5, share))
        case LogNormal(mean_ln) if draws.min() > 0:
            return replace(family, mean_ln=_towards(mean_ln, np.log(draws), 0.5, share))
        case Uniform(lo, hi) | PowerLaw(_, lo, hi):
            # Only an end that keeps the prior from the rows is moved.
            lo, hi = min(lo, _towards(lo, draws, 0.05, share)), max(hi, _towards(hi, draws, 0.95, share))
            return replace(family, lo=lo, hi=hi)
    return family
