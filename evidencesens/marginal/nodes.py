"""Quadrature nodes for integrals against a prior, of functions that live where the posterior does."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.priors.factors import Gaussian, Joint
from evidencesens.priors.prior import Prior
from evidencesens.stats.lattice import lattice

COUNTS = {1: 2048, 2: 8192, 3: 16384}
WIDENING = 1.7


@dataclass(frozen=True, eq=False)
class Nodes:
    """The integral of g x prior is about `weights @ g(x)`. `lost` is prior mass that no parameter values reach."""

    x: Floats
    weights: Floats
    lost: float = 0.0

    def take(self, chosen: Bools) -> Nodes:
        return Nodes(self.x[chosen], self.weights[chosen], self.lost)


def nodes(
    prior: Prior, names: tuple[str, ...], mean: Floats, covariance: Floats, *, separately: bool, seed: int = 0
) -> Nodes:
    """Half the nodes follow the prior, and half a Gaussian round the posterior, so either may be the narrower.

    With `separately` that choice is made for each density on its own, as a narrow prior on one parameter beside
    a wide one on another needs.
    """
    groups = [[density] for density in prior.densities] if separately else [list(prior.densities)]
    fixed = all(density.has_point and len(density.names) == 1 for density in prior.densities)
    count = 1 if fixed else COUNTS[len(names)]
    unit, x, weights = (
        lattice(count, len(names), seed),
        np.empty((count, len(names))),
        np.full(count, 1 / count),
    )
    guides = prior.proposal
    for group in groups:
        own = Prior(tuple(group))
        guide = Prior(tuple(density for density in guides.densities if density.names[0] in own.parameters))
        at = [names.index(name) for name in own.parameters]
        x[:, at], factor = _mixed(own, guide, unit[:, at], mean[at], covariance[np.ix_(at, at)])
        weights *= factor
    found = np.isfinite(x).all(axis=1)
    x, lost, weights = x[found], float(weights[~found].sum()), weights[found]
    with np.errstate(over="ignore"):
        weights *= np.exp(Prior((), prior.extras).log_density(dict(zip(names, x.T, strict=True))))
    return Nodes(x, weights, lost).take(weights > 0)


def _mixed(
    prior: Prior, guide: Prior, unit: Floats, mean: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    def stacked(draws: dict[str, Floats]) -> Floats:
        return np.column_stack(list(draws.values()))

    if any(density.has_point for density in prior.densities):
        return stacked(prior.draw(unit)), np.ones(len(unit))
    share = 0.5 if all(density.proper for density in guide.densities) else 0.0
    spread = WIDENING**2 * (covariance + covariance.T) / 2
    wide = Joint(prior.parameters, (Gaussian(1.0, tuple(mean), tuple(map(tuple, spread))),))
    own, unit, x = unit[:, 0] < share, unit.copy(), np.empty_like(unit)
    unit[:, 0] = np.where(own, 2 * unit[:, 0], (unit[:, 0] - share) / (1 - share))
    x[~own] = wide.draw(unit[~own])
    if share:
        x[own] = stacked(guide.draw(unit[own]))
    columns = dict(zip(prior.parameters, x.T, strict=True))
    with np.errstate(all="ignore"):
        log_prior = prior.log_density(columns)
        guided = 1.0 if guide == prior else np.exp(guide.log_density(columns) - log_prior)
        factor = 1 / (share * guided + (1 - share) * np.exp(wide.log_density(columns) - log_prior))
    # Far from the posterior, or with no preimage, only the prior's own draws exist.
    return x, np.where(np.isnan(factor), np.where(own, 1 / (share or math.inf), 0.0), factor)
