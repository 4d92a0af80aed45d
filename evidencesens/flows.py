"""A posterior put into the estimator's terms: coordinates that suit its prior, and the box that holds it."""

from __future__ import annotations

import math

import numpy as np

from evidencesens import estimator
from evidencesens.arrays import Floats, log
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.prior import Prior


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
        if expr.op != "name":
            slope = expr.slope(posterior.columns, name)
            log_posterior = log_posterior - log(np.abs(slope))
            if not slope[0] > 0:
                lo, hi = hi, lo
        # An end that has no value in this coordinate, or that maps to the wrong side of the rows, bounds nothing.
        centre = x[:, i].mean()
        lower[i] = -math.inf if math.isnan(lo) or lo > centre else lo
        upper[i] = math.inf if math.isnan(hi) or hi < centre else hi
    points = estimator.WeightedPoints(
        x.clip(lower, upper), log_posterior, posterior.log_weights, lower, upper, posterior.batches, names
    )
    finite = np.isfinite(log_posterior) & np.isfinite(x).all(axis=1)
    return points if finite.all() else points.take(finite)


@cached()
def log_conditional(
    posterior: Posterior, given: tuple[str, ...], sampled_under: Prior, seed: int, device: str
) -> Floats | None:
    """ln q(the other sampled parameters | `given`) on each row, from a flow. None if no flow fits.

    It is a density in the sampled parameters, and not in the flow's coordinates.
    """
    points = flow_points(posterior, sampled_under)
    if len(points.x) < len(posterior.rows):
        return None
    leading = [posterior.sampled.index(name) for name in given]
    log_q = estimator.conditional(points, leading, seed=seed, device=device)
    if log_q is None:
        return None
    for name, expr in zip(posterior.sampled, coordinates(posterior.prior, posterior.sampled), strict=True):
        if name not in given and expr.op != "name":
            log_q = log_q + log(np.abs(expr.slope(posterior.columns, name)))
    return log_q
