"""Fresh Metropolis chains of the dark-energy likelihood."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
from scipy import optimize

import evidencesens as es
from benchmarks.far.chains import metropolis
from benchmarks.far.likelihoods import hashed_noise
from cosmology_example.dark_energy.exact import CENTRE, WIDTHS, exact_log_z
from cosmology_example.dark_energy.likelihood import BOX, PRIOR, log_likelihoods
from evidencesens.arrays import Floats

STEPS, CHAINS = 24_000, 8
NULL = "w = -1; wa = 0"


@cache
def _laplace(supernova_weight: float) -> tuple[Floats, Floats]:
    """The best fit and a root of the covariance there, as a sampler learns them before it starts in earnest."""

    def minus_log_l(steps: Floats) -> float:
        return -float(log_likelihoods((CENTRE + steps * WIDTHS)[None], supernova_weight)[0])

    best = optimize.minimize(minus_log_l, np.zeros(5)).x
    hessian = optimize.approx_fprime(best, lambda at: optimize.approx_fprime(at, minus_log_l, 1e-4), 1e-3)
    return CENTRE + best * WIDTHS, WIDTHS[:, None] * np.linalg.cholesky(
        np.linalg.inv((hessian + hessian.T) / 2)
    )


def noisy(x: Floats, supernova_weight: float = 1.0, noise: float = 0.0) -> Floats:
    """ln L, with noise that is a fixed function of the point."""
    return log_likelihoods(x, supernova_weight) + noise * hashed_noise(x / WIDTHS)


def dark_energy_run(seed: int, supernova_weight: float = 1.0, noise: float = 0.0) -> es.Run:
    best, root = _laplace(supernova_weight)
    lower, upper = np.array(list(BOX.values())).T

    def target(u: Floats) -> tuple[Floats, Floats, Floats]:
        x = best + u @ root.T
        return (
            x,
            noisy(x, supernova_weight, noise),
            np.where(((x > lower) & (x < upper)).all(axis=1), 0, -np.inf),
        )

    rng = np.random.default_rng(seed)
    rows = metropolis(target, 0.3 * rng.standard_normal((CHAINS, 5)), rng, STEPS)
    return es.read(**rows, names=list(BOX), prior=PRIOR)


@cache
def true_log_z(supernova_weight: float, **fixed: float) -> float:
    return exact_log_z(fixed, partial(log_likelihoods, supernova_weight=supernova_weight), draws=2**17)[0]
