"""Quadrature nodes for a prior that has no density, such as a curve or a cloud of draws: its own points."""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.marginal.nodes import Nodes
from evidencesens.priors.forward import Draws
from evidencesens.priors.prior import SHIFTED_LATTICES, Prior
from evidencesens.stats.lattice import lattice
from evidencesens.stats.weighted import thin

# Each shifted lattice has this many points at first, and at most.
FIRST_SIZE, MAX_SIZE = 512, 32768
# The lattices grow until this many points lie within this many posterior standard deviations of its mean.
NEAR_NODES, NEAR = 1500, 4.0
# More nodes than this are thinned, the far ones most. A cloud of draws is kept whole up to the larger number.
MAX_NODES, MAX_DRAWS = 6000, 32768
FAR_SHARE = 0.02


def needs_placing(prior: Prior) -> bool:
    """Whether it has a part that is neither a density nor simply a fixed value."""
    return any(density.has_point and not density.univariate for density in prior.densities)


def placed_nodes(prior: Prior, names: tuple[str, ...], mean: Floats, covariance: Floats) -> Nodes:
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T

    def distances(nodes: Nodes) -> Floats:
        return np.linalg.norm((nodes.x - mean) @ whitening, axis=1)

    clouds = [density for density in prior.densities if isinstance(density, Draws)]
    if clouds and prior.dimensions == 1:
        # The middle of each draw's own stretch of the unit interval picks it.
        weights = clouds[0].weights
        nodes, most = (
            _placed(prior, names, (np.cumsum(weights) - weights / 2)[:, None], weights, []),
            MAX_DRAWS,
        )
    elif not prior.dimensions:
        return _placed(prior, names, np.empty((1, 0)), np.ones(1), [])
    else:
        nodes, most = _on_lattices(prior, names, FIRST_SIZE), MAX_NODES
        near = int((distances(nodes) < NEAR).sum())
        if 0 < near < NEAR_NODES:
            nodes = _on_lattices(prior, names, min(math.ceil(FIRST_SIZE * NEAR_NODES / near), MAX_SIZE))
    if len(nodes.x) <= most:
        return nodes
    importance = np.where(distances(nodes) < NEAR, 1.0, FAR_SHARE)
    kept, weights = thin(nodes.weights * importance, most, np.random.default_rng(0))
    return nodes.take(kept).weighted(weights / importance[kept])


def _on_lattices(prior: Prior, names: tuple[str, ...], size: int) -> Nodes:
    unit = np.vstack([lattice(size, prior.dimensions, seed) for seed in range(SHIFTED_LATTICES)])
    return _placed(prior, names, unit, np.full(len(unit), 1 / len(unit)), [np.arange(len(unit)) // size])


def _placed(
    prior: Prior, names: tuple[str, ...], unit: Floats, weights: Floats, lattices: list[Ints]
) -> Nodes:
    placed = prior.draw(unit)
    x = np.column_stack([placed[name] for name in names])
    weights = weights * np.exp(Prior((), prior.extras).log_density(placed))
    exists = np.isfinite(x).all(axis=1) & (weights > 0)
    weights = np.where(exists, weights, 0.0)
    clouds = prior.sources(unit)
    # The scatter between the draws of a cloud takes in that between the lattices.
    groups = tuple((labels, np.bincount(labels, weights).astype(float)) for labels in clouds or lattices)
    own = {name: placed[name] for name in prior.own_parameters}
    unseen = sum(1 / _effective_count(masses) for _, masses in groups) if clouds and exists.any() else 0.0
    return Nodes(x, weights, 0.0, own, groups, unseen).take(exists)


def _effective_count(masses: Floats) -> float:
    return float(masses.sum() ** 2 / (masses @ masses))
