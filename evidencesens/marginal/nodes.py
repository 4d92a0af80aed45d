"""Quadrature nodes for the integral of a prior times a function that is large only where the posterior is."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats, Ints
from evidencesens.priors.factors import Gaussian, Joint
from evidencesens.priors.prior import Prior
from evidencesens.stats.lattice import lattice

# By the number of parameters: how many nodes there are, and the relative error that is charged for the quadrature.
NODE_COUNT = {1: 2048, 2: 8192, 3: 16384}
QUADRATURE_ERROR = {1: 0.001, 2: 0.002, 3: 0.004}
# The Gaussian that places nodes is this much wider than the posterior, so that it covers the posterior's tails.
GAUSSIAN_WIDENING = 1.7


@dataclass(frozen=True, eq=False)
class Nodes:
    """The integral of g x prior is about `weights @ g(x)`.

    A prior on a function of the parameters may put mass on values that the function never takes. That is `lost_mass`.

    The rest are for a prior that places its own points. `own` holds the model's own parameters at each node. Each of
    `groups` gives every node a label, and every label its mass: nodes with different labels are independent. A cloud
    of draws may have missed a part of its prior of about the size `unseen_mass`.
    """

    x: Floats
    weights: Floats
    lost_mass: float = 0.0
    own: Columns = field(default_factory=dict)
    groups: tuple[tuple[Ints, Floats], ...] = ()
    unseen_mass: float = 0.0

    def take(self, chosen: Bools | Ints) -> Nodes:
        own = {name: values[chosen] for name, values in self.own.items()}
        groups = tuple((labels[chosen], masses) for labels, masses in self.groups)
        return replace(self, x=self.x[chosen], weights=self.weights[chosen], own=own, groups=groups)

    def weighted(self, weights: Floats) -> Nodes:
        return replace(self, weights=weights)

    def scatter(self, values: Floats) -> float:
        """The relative error of `weights @ values` that the `groups` show."""
        terms, variance = self.weights * values, 0.0
        for labels, masses in self.groups:
            shares = np.bincount(labels, terms, len(masses)) / terms.sum()
            count = np.count_nonzero(masses)
            variance += np.square(shares - masses / masses.sum()).sum() * count / max(count - 1, 1e-300)
        return math.sqrt(variance)


def quadrature_nodes(
    prior: Prior, names: tuple[str, ...], mean: Floats, covariance: Floats, *, separately: bool, seed: int = 0
) -> Nodes:
    """Half the nodes follow the prior and half a Gaussian around the posterior, so either may be the narrower.

    With `separately`, that choice is made for each density on its own. A narrow prior on one parameter beside a
    wide one on another needs this.
    """
    all_fixed = all(density.has_point and len(density.names) == 1 for density in prior.densities)
    count = 1 if all_fixed else NODE_COUNT[len(names)]
    unit = lattice(count, len(names), seed)
    x, weights = np.empty((count, len(names))), np.full(count, 1 / count)
    groups = prior.without_extras.blocks() if separately else [prior.without_extras]
    proposals = prior.proposal.densities
    for group in groups:
        proposal = Prior(tuple(density for density in proposals if density.names[0] in group.parameters))
        axes = [names.index(name) for name in group.parameters]
        group_moments = mean[axes], covariance[np.ix_(axes, axes)]
        x[:, axes], group_weights = _mixture_draws(group, proposal, unit[:, axes], *group_moments)
        weights *= group_weights

    exists = np.isfinite(x).all(axis=1)
    lost_mass = float(weights[~exists].sum())
    x, weights = x[exists], weights[exists]
    with np.errstate(over="ignore"):
        weights *= np.exp(Prior((), prior.extras).log_density(dict(zip(names, x.T, strict=True))))
    return Nodes(x, weights, lost_mass).take(weights > 0)


def _mixture_draws(
    prior: Prior, proposal: Prior, unit: Floats, mean: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """Map `unit` to draws from a mixture of `proposal` and the Gaussian. Each has the weight prior / mixture."""
    if prior.fixed:
        return np.column_stack(list(prior.draw(unit).values())), np.ones(len(unit))
    widened = GAUSSIAN_WIDENING**2 * (covariance + covariance.T) / 2
    gaussian = Joint(prior.parameters, (Gaussian(1.0, tuple(mean), tuple(map(tuple, widened))),))

    # The first coordinate chooses the part of the mixture, and is then stretched back over the unit interval.
    proposal_fraction = 0.0 if proposal.improper else 0.5
    from_proposal = unit[:, 0] < proposal_fraction
    unit, x = unit.copy(), np.empty_like(unit)
    unit[from_proposal, 0] *= 2
    unit[~from_proposal, 0] = (unit[~from_proposal, 0] - proposal_fraction) / (1 - proposal_fraction)
    x[~from_proposal] = gaussian.draw(unit[~from_proposal])
    if proposal_fraction:
        x[from_proposal] = np.column_stack(list(proposal.draw(unit[from_proposal]).values()))

    columns = dict(zip(prior.parameters, x.T, strict=True))
    with np.errstate(all="ignore"):
        log_prior = prior.log_density(columns)
        proposal_ratio = 1.0 if proposal == prior else np.exp(proposal.log_density(columns) - log_prior)
        gaussian_ratio = np.exp(gaussian.log_density(columns) - log_prior)
        weights = 1 / (proposal_fraction * proposal_ratio + (1 - proposal_fraction) * gaussian_ratio)
    # The ratios are NaN far from the posterior, and where a draw has no parameter values. Only the proposal, which
    # is half of the mixture, reaches those places.
    return x, np.where(np.isnan(weights), 2.0 * from_proposal, weights)
