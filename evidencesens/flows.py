"""A posterior put into the estimator's terms: coordinates that suit its prior, and the box that holds it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from evidencesens import estimator
from evidencesens.arrays import Bools, Floats, log
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor
from evidencesens.priors.inverse import solved
from evidencesens.priors.prior import Prior
from evidencesens.priors.spread_integers import is_spread_integer

FlowDraws = estimator.Draws

# An open side is searched out to this multiple of the largest row, in enough steps for sixty decades.
OPEN_REACH, BISECTIONS = 1e6, 250


def coordinates(prior: Prior, names: tuple[str, ...]) -> tuple[Expr, ...]:
    """For each parameter, a function of it in which its prior is flat or nearly so. A flow cannot fit a pole."""
    stated = {density.names: density.univariate[0] for density in prior.transformed}
    chosen = []
    for name in names:
        expr, family = stated.get((name,)) or (column(name), prior.marginal(name))
        chosen.append(Expr("log", (expr,)) if family and family.logarithmic else expr)
    return tuple(chosen)


def flow_points(posterior: Posterior, sampled_under: Prior) -> estimator.WeightedPoints:
    """The estimator's input. No row lies outside the prior `sampled_under`, so the flow may not either."""
    assert posterior.log_posterior is not None
    names, log_posterior = posterior.sampled, posterior.log_posterior
    x = np.empty((len(posterior.rows), len(names)))
    lower, upper = np.empty(len(names)), np.empty(len(names))
    for i, (name, expr) in enumerate(zip(names, coordinates(posterior.prior, names), strict=True)):
        (old_lo, old_hi), (new_lo, new_hi) = sampled_under.bounds(name), posterior.prior.bounds(name)
        lo, hi = expr({name: np.array([max(new_lo, old_lo), min(new_hi, old_hi)])})
        x[:, i] = expr(posterior.columns)
        if is_spread_integer(posterior.scope, name):
            # The sum over its values is the integral of a density that is flat across each.
            # The seed is one that the sampler will not have used, or the spread would follow the values.
            x[:, i] += np.random.default_rng([len(x), i, 1]).uniform(-0.5, 0.5, len(x))
            lo, hi = np.ceil(lo) - 0.5, np.floor(hi) + 0.5
        if expr.op != "name":
            slope = expr.slope(posterior.columns, name)
            log_posterior = log_posterior - log(np.abs(slope))
            if not slope[0] > 0:
                lo, hi = hi, lo
        # An end that has no value in this coordinate, or that maps to the wrong side of the rows, bounds nothing.
        centre = x[:, i].mean()
        lower[i] = -math.inf if math.isnan(lo) or lo > centre else lo
        upper[i] = math.inf if math.isnan(hi) or hi < centre else hi
    # An angle whose prior keeps only a part of its circle has two ends like any other parameter.
    periodic = tuple(
        i
        for i, name in enumerate(names)
        if name in posterior.periodic
        and np.ptp(posterior.prior.bounds(name)) >= np.ptp(sampled_under.bounds(name))
    )
    points = estimator.WeightedPoints(
        x.clip(lower, upper),
        log_posterior,
        posterior.log_weights,
        lower,
        upper,
        posterior.batches,
        names,
        periodic,
        _within_cuts(posterior, sampled_under),
    )
    finite = np.isfinite(log_posterior) & np.isfinite(x).all(axis=1)
    return points if finite.all() else points.take(finite)


def _within_cuts(posterior: Posterior, sampled_under: Prior) -> Callable[[Floats], Bools] | None:
    """The test of which points, in the flow's coordinates, both priors allow. None if they allow all of their box.

    A cut that cannot be worked out from those coordinates, such as one on a derived column, is left to the guards.
    """
    names = posterior.sampled
    factors = dict.fromkeys((*posterior.prior.on(names).factors, *sampled_under.on(names).factors))
    cuts = [factor for factor in factors if _may_cut(factor)]
    read = {name for cut in cuts for name in cut.reads}
    inverses = {
        name: inverse
        for name, expr in zip(names, coordinates(posterior.prior, names), strict=True)
        if name in read and (inverse := solved(expr, name, column(name), posterior.columns))
    }
    stated = Prior.of([cut for cut in cuts if inverses.keys() >= set(cut.reads)])
    integers = [name for name in inverses if is_spread_integer(posterior.scope, name)]

    @np.errstate(all="ignore")
    def within(x: Floats) -> Bools:
        columns = {name: inverse({name: x[:, names.index(name)]}) for name, inverse in inverses.items()}
        return stated.log_density(columns | {name: columns[name].round() for name in integers}) > -np.inf

    return within if stated.factors else None


def _may_cut(factor: Factor) -> bool:
    """Whether it may be zero within the prior's box."""
    if factor.has_point:
        return False
    has_ends = any(np.isfinite(family.support).any() for _, family in factor.univariate)
    return bool(factor.inequality) or factor.has_holes or (has_ends and len(factor.reads) > 1)


@cached()
def log_conditional(
    posterior: Posterior,
    given: tuple[str, ...],
    sampled_under: Prior,
    original: estimator.Fit,
    seed: int,
    device: str,
) -> Floats | None:
    """ln q(the other sampled parameters | `given`) on each row, from a flow. None if no flow fits.

    It is a density in the sampled parameters, and not in the flow's coordinates. The run's `original` fit gives it
    where it can, and otherwise shows which kind of flow to train.
    """
    points = flow_points(posterior, sampled_under)
    if len(points.x) < len(posterior.rows):
        return None
    leading = [posterior.sampled.index(name) for name in given]
    if leading == [original.leading] and posterior.prior == sampled_under:
        log_q = estimator.with_conditional(original, points).log_conditional
    else:
        log_q = estimator.conditional(points, leading, seed=seed, device=device, like=original)
    if log_q is None:
        return None
    for name, expr in zip(posterior.sampled, coordinates(posterior.prior, posterior.sampled), strict=True):
        if name not in given and expr.op != "name":
            log_q = log_q + log(np.abs(expr.slope(posterior.columns, name)))
    return log_q


def flow_draws(
    posterior: Posterior, sampled_under: Prior, count: int, seed: int, device: str
) -> FlowDraws | None:
    """Draws from one flow, as a density in the sampled parameters, even if it is too poor to give ln Z.

    None if no flow fits, or if a parameter is an integer, which has no density.
    """
    points, names = flow_points(posterior, sampled_under), posterior.sampled
    if len(points.x) < len(posterior.rows) or any(map(posterior.scope.is_integer, names)):
        return None
    drawn = estimator.draws(points, count, seed=seed, device=device)
    if drawn is None:
        return None
    x, log_density, on_rows = (values.copy() for values in drawn)
    for i, (name, expr) in enumerate(zip(names, coordinates(posterior.prior, names), strict=True)):
        if expr.op != "name":
            x[:, i] = _inverse(expr, name, x[:, i], posterior.columns[name], sampled_under.bounds(name))
            known = np.isfinite(x[:, i])
            log_density[known] += log(np.abs(expr.slope({name: x[known, i]}, name)))
            on_rows += log(np.abs(expr.slope(posterior.columns, name)))
    return FlowDraws(x, log_density, on_rows)


def _inverse(expr: Expr, name: str, values: Floats, rows: Floats, bounds: tuple[float, float]) -> Floats:
    """Where a monotonic coordinate has these values, by bisection. It is infinite for those that it never has."""
    reach = OPEN_REACH * np.abs(rows).max()
    low, high = (np.full(len(values), end) for end in np.clip(bounds, -reach, reach))
    rising = expr.slope({name: np.median(rows, keepdims=True)}, name)[0] > 0
    ends = low[0], high[0]
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        at_middle = expr({name: middle})
        # Where it has no value, as a logarithm has none below zero, the answer lies towards the rows.
        above = np.where(np.isnan(at_middle), middle < rows[0], (at_middle < values) == rising)
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return np.where((low > ends[0]) & (high < ends[1]) & np.isfinite(values), high, np.inf)
