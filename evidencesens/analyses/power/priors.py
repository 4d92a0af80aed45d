"""What power scaling needs of the prior alone: the integral of its power, and a quantity's own prior."""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats, log, log_sum, normalised_weights
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Cut, Density, Formula, Joint, PythonFunction, Univariate
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.stats.batches import kish
from evidencesens.stats.contraction import Sorted
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.lattice import lattice

PRIOR_POINTS = 4096
# At one half, a Gaussian's draws give the integral of its power an infinite variance.
SMALLEST_DRAWN_POWER = 0.6


def log_power_integral(prior: Prior, alpha: float) -> Estimate | str:
    """ln of the integral of the bare product to the power `alpha`, over that of the product; or why there is none."""
    total = Estimate(0.0)
    for block in prior.blocks():
        found = _block_integral(block, alpha)
        if found is None:
            return f"{block.text} cannot be normalised at the power {alpha:g}"
        total += found
    return total


def _block_integral(block: Prior, alpha: float) -> Estimate | None:
    densities, extras = block.densities, block.extras
    flat = all(
        isinstance(density, Univariate) and isinstance(density.family, Uniform) for density in densities
    )
    if flat and all(isinstance(extra, Cut) for extra in extras):
        heights = [density.marginal(density.names[0]) for density in densities]
        return Estimate((alpha - 1) * sum(float(h.log_pdf(np.array(h.support[:1]))[0]) for h in heights))
    if not _drawable(block):
        return None
    names = block.parameters
    if not extras and (centre := _gaussian_centre(densities[0])):
        peak = float(block.log_density(dict(zip(names, np.array(centre)[:, None], strict=True)))[0])
        return Estimate((alpha - 1) * peak - len(names) / 2 * math.log(alpha))
    if len(names) == 1 and (family := block.marginal(names[0])) and family.proper:
        return _by_quadrature(block, family, alpha)
    if alpha < SMALLEST_DRAWN_POWER:
        return None

    def extra_power(*columns: Floats) -> Floats:
        values = block.log_density(dict(zip(names, columns, strict=True)))
        return (alpha - 1) * np.where(np.isfinite(values), values, 0.0)

    scaled = Prior(densities, (*extras, PythonFunction(names, extra_power)))
    return None if scaled.unnormalised else scaled.log_normalisation - block.log_normalisation


def _gaussian_centre(density: Density) -> tuple[float, ...] | None:
    """None unless it is one Gaussian, with no limits."""
    if isinstance(density, Joint):
        return density.parts[0].mean if len(density.parts) == 1 else None
    family = density.family if isinstance(density, Univariate) else None
    return (family.mean,) if isinstance(family, Normal) and np.isinf(family.support).all() else None


def _by_quadrature(block: Prior, family: Family, alpha: float) -> Estimate | None:
    """Gauss-Legendre panels between quantiles, which then double in length (or halve) towards each end."""
    knots = np.unique(family.ppf(1 / (1 + np.exp(np.linspace(-23, 23, 369)))))
    knots = knots[np.isfinite(knots)]
    doubling = 2.0 ** np.arange(1, 300)
    for end, last, next_in in zip(family.support, knots[[0, -1]], knots[[1, -2]], strict=True):
        beyond = end + (last - end) / doubling if math.isfinite(end) else last + (last - next_in) * doubling
        knots = np.append(knots, beyond[np.isfinite(beyond) & (beyond != end)])
    knots = np.unique(knots)
    nodes, node_weights = np.polynomial.legendre.leggauss(6)
    half = np.diff(knots)[:, None] / 2
    x = knots[:-1, None] + half * (1 + nodes)
    with np.errstate(all="ignore"):
        heights = block.log_density({block.parameters[0]: x.ravel()})
    heights = np.where(np.isfinite(heights), heights, -np.inf)
    whole, scaled = (power * heights + log(half * node_weights).ravel() for power in (1, alpha))
    # An integral that converges has nothing left in the outermost panels.
    tails = normalised_weights(scaled).reshape(x.shape).sum(axis=1)
    left = float(tails[:5].sum() + tails[-5:].sum())
    return Estimate(log_sum(scaled) - log_sum(whole), systematic=left) if left < 1e-3 else None


def _drawable(block: Prior) -> bool:
    return all(set(extra.names) <= set(block.parameters) for extra in block.extras)


def prior_points(prior: Prior, expr: Expr) -> Sorted | None:
    """The prior of a function of sampled parameters, as weighted points; None where it cannot be drawn from."""
    names = set(expr.names)
    blocks = [block for block in prior.blocks() if names & set(block.parameters)]
    own = Prior.of([factor for block in blocks for factor in block.factors])
    if not names <= set(own.parameters) or not _drawable(own):
        return None
    if len(own.parameters) == 1 and (family := own.marginal(own.parameters[0])) and family.proper:
        draws = {own.parameters[0]: family.ppf((np.arange(PRIOR_POINTS) + 0.5) / PRIOR_POINTS)}
        log_weights = np.zeros(PRIOR_POINTS)
    elif all(density.proper for density in own.densities):
        draws = own.draw(lattice(8 * PRIOR_POINTS, len(own.parameters)))
        log_weights = Prior((), own.extras).log_density(draws)
    else:
        return None
    values = expr(draws)
    kept = np.isfinite(log_weights)
    if not np.isfinite(values[kept]).all() or kish(log_weights[kept]) < 500:
        return None
    order = np.argsort(values[kept])
    return Sorted(values[kept][order], normalised_weights(log_weights[kept][order]))


def undrawn_factors(prior: Prior) -> list[str]:
    """Extras that read derived columns, and so act on the sampled parameters in a way that is not known."""
    return [
        extra.text
        for extra in prior.extras
        if not set(extra.names) <= set(prior.parameters)
        and not (isinstance(extra, Formula) and extra.depends)
    ]
