"""Gaussian mixtures fitted to weighted points by expectation-maximisation (Dempster et al. 1977)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.stats.lattice import lattice
from evidencesens.stats.weighted import resample

# These bound the time of a fit. The search for more components ends after this many in a row have gained nothing.
MAX_COMPONENTS, MAX_STEPS, MAX_MISSES = 8, 300, 2
# A further component needs this many effective rows for each parameter, and must gain this much mean log density.
MIN_ROWS_PER_PARAMETER, MIN_GAIN = 10, 1e-4
# A fit has converged when a step moves the whitened parameters by less than this.
TOLERANCE = 1e-3
# This many quasi-random draws from each component stand for the part of it that is cut away.
DRAWS_PER_COMPONENT = 1024
# This fraction of a row at the points' own spread keeps a component from collapsing onto a few of them.
SHRINKAGE_ROWS = 0.05


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """k Gaussians in d dimensions: `weights` (k,), `means` (k, d) and `covariances` (k, d, d)."""

    weights: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def maximising(
        cls, x: Floats, weights: Floats, shrinkage: float, missing: tuple[Floats, Floats] | None = None
    ) -> GaussianMixture:
        """The maximisation step, for whitened points `x` (n, d) with `weights` (k, n) in each component.

        Each covariance is shrunk towards the identity, which counts with the weight `shrinkage`. `missing` holds
        further points (k, m, d) that belong to one component each, and their weights (k, m).
        """
        data = [(x, weights)] if missing is None else [(x, weights), missing]
        totals = np.full(len(weights), 1e-300)
        sums = np.zeros((len(weights), x.shape[1]))
        for points, own in data:
            totals += own.sum(axis=1)
            sums += (own[:, None] @ points)[:, 0]
        means = sums / totals[:, None]
        squares = shrinkage * np.eye(x.shape[1])
        for points, own in data:
            centred = points.mT - means[:, :, None]
            squares = squares + (centred * own[:, None]) @ centred.mT
        return cls(totals / totals.sum(), means, squares / (totals + shrinkage)[:, None, None])

    def membership(self, x: Floats) -> tuple[Floats, Floats]:
        """The expectation step: each component's fraction (k, n) of the density at `x`, and ln of that density."""
        cholesky = np.linalg.cholesky(self.covariances)
        z = np.linalg.inv(cholesky) @ (x.T - self.means[:, :, None])
        log_peaks = np.log(self.weights) - np.log(np.diagonal(cholesky, axis1=1, axis2=2)).sum(axis=1)
        log_components = log_peaks[:, None] - 0.5 * np.square(z).sum(axis=1)
        top = log_components.max(axis=0)
        # The floor avoids subnormal numbers, which are slow.
        densities = np.exp(np.maximum(log_components - top, -50))
        total = densities.sum(axis=0)
        return densities / total, top + np.log(total) - 0.5 * x.shape[1] * math.log(2 * math.pi)

    def draws(self, normals: Floats) -> Floats:
        """Draws (k, m, d) from each component, made from the same standard normal points (m, d)."""
        return self.means[:, None] + normals @ np.linalg.cholesky(self.covariances).mT


def fit(
    x: Floats, weights: Floats, fold: Ints, effective: float, allows: Callable[[Floats], Bools]
) -> GaussianMixture:
    """The mixture that, once cut to the region that `allows` marks, best describes the points `x`.

    Components are added while each fold's fit predicts the other fold better by more than chance would.
    `effective` is the number of independent points.
    """
    d = x.shape[1]
    centre = weights @ x / weights.sum()
    cholesky = np.linalg.cholesky(np.atleast_2d(np.cov(x.T, aweights=weights, ddof=0)))
    z = (x - centre) @ np.linalg.inv(cholesky).T
    normals = scipy.special.ndtri(lattice(DRAWS_PER_COMPONENT, d))
    normals = (normals - normals.mean(axis=0)) / normals.std(axis=0)

    def inside(whitened: Floats) -> Bools:
        return allows(whitened.reshape(-1, d) @ cholesky.T + centre).reshape(whitened.shape[:-1])

    def held_out_log_density(start: GaussianMixture) -> Floats:
        log_density = np.empty(len(z))
        for held_out in (fold == 0, fold != 0):
            fitted = _converged(start, z[~held_out], weights[~held_out], effective / 2, normals, inside)
            mass_inside = fitted.weights @ inside(fitted.draws(normals)).mean(axis=1)
            log_density[held_out] = fitted.membership(z[held_out])[1] - math.log(mass_inside)
        return log_density

    best_start = GaussianMixture(np.ones(1), np.zeros((1, d)), np.eye(d)[None])
    best_log_density, misses = held_out_log_density(best_start), 0
    for count in range(2, MAX_COMPONENTS + 1):
        parameters = count * (d + 1) * (d + 2) / 2
        if misses == MAX_MISSES or effective < MIN_ROWS_PER_PARAMETER * parameters:
            break
        start = _k_means_start(z, weights, count)
        log_density = held_out_log_density(start)
        gains = log_density - best_log_density
        mean_gain = np.average(gains, weights=weights)
        error = math.sqrt(np.average((gains - mean_gain) ** 2, weights=weights) / effective)
        if mean_gain > max(error, MIN_GAIN):
            best_start, best_log_density, misses = start, log_density, 0
        else:
            misses += 1
    fitted = _converged(best_start, z, weights, effective, normals, inside)
    means, covariances = fitted.means @ cholesky.T + centre, cholesky @ fitted.covariances @ cholesky.T
    return GaussianMixture(fitted.weights, means, covariances)


def _k_means_start(z: Floats, weights: Floats, count: int) -> GaussianMixture:
    """A start with widths that differ, so that a heavy tail can be found as well as a second mode."""
    from scipy.cluster.vq import kmeans

    means = kmeans(z[resample(weights, 1000)], count, iter=3, seed=np.random.default_rng(count))[0]
    covariances = np.geomspace(0.3, 1.0, len(means))[:, None, None] * np.eye(z.shape[1])
    return GaussianMixture(np.full(len(means), 1 / len(means)), means, covariances)


def _converged(
    mixture: GaussianMixture,
    z: Floats,
    weights: Floats,
    effective: float,
    normals: Floats,
    inside: Callable[[Floats], Bools],
) -> GaussianMixture:
    """Expectation-maximisation from `mixture`, in which what each component loses to the cut is missing data."""
    weights = weights / weights.sum()
    z = np.asfortranarray(z)
    for _ in range(MAX_STEPS):
        draws = mixture.draws(normals)
        cut_away = ~inside(draws) * mixture.weights[:, None] / len(normals)
        # The points have a total weight of 1 and stand for the mass inside. The floor keeps the steps stable.
        cut_away /= max(1 - cut_away.sum(), 0.02)
        by_component = mixture.membership(z)[0] * weights
        previous = mixture
        mixture = GaussianMixture.maximising(z, by_component, SHRINKAGE_ROWS / effective, (draws, cut_away))
        moved = np.abs(mixture.means - previous.means).max(axis=1)
        moved += np.abs(mixture.covariances - previous.covariances).max(axis=(1, 2))
        if mixture.weights @ moved + np.abs(mixture.weights - previous.weights).sum() < TOLERANCE:
            break
    return mixture
