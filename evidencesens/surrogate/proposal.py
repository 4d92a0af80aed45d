"""A density that can be drawn from, fitted to weighted points: a mixture of Student-t's, after a map of each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from evidencesens.arrays import Floats, log
from evidencesens.priors.families import Family
from evidencesens.stats.mixtures import GaussianMixture
from evidencesens.stats.weighted import moments

# An axis is mapped through the prior times a Gaussian this much wider than the points. Where the prior is flat that is
# a straight line, and near an edge or a pole it takes the edge away.
REFERENCE_WIDTH = 1.5
KNOTS, SUBDIVISIONS = np.linspace(-7, 7, 141), 5
# A further component needs this many effective points for each of its parameters.
MAX_COMPONENTS, POINTS_PER_PARAMETER, EM_STEPS = 4, 12, 5
# The degrees of freedom that are tried. Even the largest leaves tails that are heavier than a Gaussian's.
FREEDOMS = (4.0, 7.0, 12.0, 25.0, 60.0)


@dataclass(frozen=True, eq=False)
class Proposal:
    """Axis i is mapped linearly between the knots `places[i]` and `levels[i]`, and past the last in the same way.

    It is nothing but numbers, so that a file of likelihood calls can keep the density that they were drawn from.
    """

    places: Sequence[Floats]
    levels: Sequence[Floats]
    weights: Floats
    means: Floats
    roots: Floats  # The Cholesky factor of each component's scale matrix.
    freedom: float

    @classmethod
    def fitted(cls, points: Floats, weights: Floats, marginals: Sequence[Family]) -> Proposal:
        """`marginals` are the priors of the axes."""
        kept = weights > 1e-8 * weights.max()
        points, weights = points[kept], weights[kept] / weights[kept].sum()
        dimension, count = points.shape[1], 1 / float(weights @ weights)
        mean = weights @ points
        sd = np.maximum(np.sqrt(weights @ (points - mean) ** 2), 1e-12 * abs(mean) + 1e-150)
        places, levels = zip(*map(_knots, marginals, mean, REFERENCE_WIDTH * sd), strict=True)
        y, _ = _mapped(points, places, levels)
        centre, covariance = moments(y, weights)
        root = np.linalg.cholesky(covariance + 1e-10 * np.eye(dimension))
        mixture = _mixture((y - centre) @ np.linalg.inv(root).T, weights, count)
        means, roots = centre + mixture.means @ root.T, root @ np.linalg.cholesky(mixture.covariances)
        squares = _squares(y, means, roots)

        def with_freedom(freedom: float) -> Proposal:
            return cls(places, levels, mixture.weights, means, roots * math.sqrt(1 - 1 / freedom), freedom)

        def fit(freedom: float) -> float:
            return float(weights @ with_freedom(freedom)._log_mixture(squares / (1 - 1 / freedom)))

        # Slightly too heavy a tail costs little, and slightly too light a one can hide a part of the integral.
        scores = np.array([fit(freedom) for freedom in FREEDOMS])
        return with_freedom(FREEDOMS[int(np.argmax(scores > scores.max() - 0.03))])

    def draws(self, count: int, rng: Generator) -> Floats:
        """A Latin hypercube, so that even a few draws are spread evenly along every axis."""
        strata = rng.permuted(np.tile(np.arange(count), (len(self.places) + 1, 1)), axis=1)
        unit = ((strata + rng.random(strata.shape)) / count).clip(1e-15, 1 - 1e-15)
        component = np.searchsorted(np.cumsum(self.weights)[:-1], unit[0])
        y = (
            scipy.special.ndtri(unit[1:]).T
            * np.sqrt(self.freedom / rng.chisquare(self.freedom, count))[:, None]
        )
        for i, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            y[component == i] = mean + y[component == i] @ root.T
        return _mapped(y, self.levels, self.places)[0]

    def log_density(self, points: Floats) -> Floats:
        y, log_jacobian = _mapped(points, self.places, self.levels)
        return self._log_mixture(_squares(y, self.means, self.roots)) + log_jacobian

    def _log_mixture(self, squares: Floats) -> Floats:
        dimension, freedom = len(self.places), self.freedom
        power = (freedom + dimension) / 2
        constant = math.lgamma(power) - math.lgamma(freedom / 2) - dimension / 2 * math.log(freedom * math.pi)
        log_peaks = log(self.weights) - np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return constant + np.logaddexp.reduce(log_peaks[:, None] - power * np.log1p(squares / freedom))

    def to_dict(self) -> dict[str, Any]:
        parts = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "freedom"}
        return {key: [part.tolist() for part in value] for key, value in parts.items()} | {
            "freedom": self.freedom
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Proposal:
        places, levels = (
            [np.array(part, dtype=float) for part in stored[key]] for key in ("places", "levels")
        )
        weights, means, roots = (np.array(stored[key], dtype=float) for key in ("weights", "means", "roots"))
        return cls(places, levels, weights, means, roots, float(stored["freedom"]))


@np.errstate(all="ignore")
def _knots(prior: Family, mean: float, width: float) -> tuple[Floats, Floats]:
    """Places along one axis, and the standard normal quantile of the reference density at each."""
    places, (lo, hi) = mean + width * KNOTS, prior.support
    if prior.proper:
        places = np.append(places, prior.ppf(scipy.special.ndtr(KNOTS)))
    places = np.unique(places[abs(places - mean) <= width * KNOTS[-1] * 1.001].clip(lo, hi))
    log_masses, middles = _log_prior_masses(prior, places)
    for _ in range(SUBDIVISIONS * prior.proper):
        # A cell that spans a gap or an edge has its mass at one end, and is divided by the prior's quantiles.
        cdf = prior.cdf(places)
        uneven = np.flatnonzero(np.diff(cdf) > 1.5 * np.exp(log_masses) + 1e-12)
        if not len(uneven):
            break
        inner = prior.ppf(np.linspace(cdf[uneven], cdf[uneven + 1], 12)[1:-1].ravel())
        places = np.union1d(places, inner[np.isfinite(inner)])
        log_masses, middles = _log_prior_masses(prior, places)
    log_masses -= 0.5 * ((middles - mean) / width) ** 2
    masses = np.exp(log_masses - log_masses.max(initial=-np.inf))
    below, above = np.cumsum(masses)[:-1] / masses.sum(), np.cumsum(masses[::-1])[-2::-1] / masses.sum()
    levels = np.where(below < 0.5, scipy.special.ndtri(below), -scipy.special.ndtri(above))
    # The outermost knots feel the end of the grid, unless that is the prior's own end.
    places, levels = places[1:-1][abs(levels) < 6], levels[abs(levels) < 6]
    if len(places) < 2:
        return np.array([mean, mean + width]), np.array([0.0, 1.0])
    return places, levels + 1e-9 * np.arange(len(levels))  # It must rise even across a gap in the prior.


def _log_prior_masses(prior: Family, places: Floats) -> tuple[Floats, Floats]:
    middles = (places[1:] + places[:-1]) / 2
    return prior.log_pdf(middles) + np.log(np.diff(places)), middles


def _mapped(points: Floats, starts: Sequence[Floats], ends: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The points after each axis's map from `starts` to `ends`, and ln of its Jacobian."""
    mapped, log_jacobian = np.empty(points.shape[::-1]), np.zeros(len(points))
    for i, (values, start, end) in enumerate(zip(points.T, starts, ends, strict=True)):
        cell = np.searchsorted(start[1:-1], values)
        slopes = np.diff(end) / np.diff(start)
        mapped[i] = end[cell] + slopes[cell] * (values - start[cell])
        log_jacobian += np.log(slopes)[cell]
    return mapped.T, log_jacobian


def _squares(y: Floats, means: Floats, roots: Floats) -> Floats:
    """Each point's squared distance from each component, as components x points."""
    return np.square(np.linalg.inv(roots) @ (y.T - means[:, :, None])).sum(axis=1)


def _mixture(z: Floats, weights: Floats, count: float) -> GaussianMixture:
    """For whitened points. The components start as slices along the direction in which the points bend the most."""
    dimension = z.shape[1]
    components = int(np.clip(count / POINTS_PER_PARAMETER / math.comb(dimension + 2, 2), 1, MAX_COMPONENTS))
    membership = np.ones((1, len(z)))
    if components > 1:
        third = np.array([(z.T * (weights * column)) @ z for column in z.T]).reshape(dimension, -1)
        order = np.argsort(z @ np.linalg.eigh(third @ third.T)[1][:, -1])
        slices = np.empty(len(z), int)
        slices[order] = np.minimum(np.cumsum(weights[order]) * components, components - 1)
        membership = (slices == np.arange(components)[:, None]) + 0.2
    mixture = GaussianMixture.maximising(z, weights * membership / membership.sum(axis=0), 1 / count)
    for _ in range(EM_STEPS * (components > 1)):
        mixture = GaussianMixture.maximising(z, weights * mixture.membership(z)[0], 1 / count)
    return mixture
