"""The true ln Z under any prior, by importance sampling of the real likelihood. It uses nothing of the package's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from cosmology_example.dark_energy.likelihood import BOX, log_likelihoods
from evidencesens.arrays import Floats

# Near the best fit, and roughly the posterior's widths.
CENTRE = np.array([66.0, 0.0223, 0.1195, -0.68, -1.02])
WIDTHS = np.array([0.85, 0.00013, 0.0009, 0.09, 0.3])


def exact_log_z(
    changes: Mapping[str, Any],
    log_likelihood: Callable[[Floats], Floats] = log_likelihoods,
    draws: int = 2**16,
) -> tuple[float, float]:
    """ln Z and its error under DESI's box, with `changes`: a fixed value or a scipy distribution for some names."""
    priors = {name: stats.uniform(lo, hi - lo) for name, (lo, hi) in BOX.items()} | dict(changes)
    free = [i for i, prior in enumerate(priors.values()) if hasattr(prior, "logpdf")]
    start = np.array([CENTRE[i] if i in free else prior for i, prior in enumerate(priors.values())])
    densities = [list(priors.values())[i] for i in free]
    ranges = (np.array([density.support() for density in densities]) - start[free, None]) / WIDTHS[free, None]

    def log_posterior(steps: Floats) -> Floats:
        x = np.tile(start, (len(steps), 1))
        x[:, free] += steps * WIDTHS[free]
        log_prior = sum(density.logpdf(x[:, i]) for i, density in zip(free, densities, strict=True))
        return (
            np.concatenate([log_likelihood(part) for part in np.array_split(x, 1 + len(x) // 1024)])
            + log_prior
        )

    inside = np.clip(0, *(ranges + np.outer(np.diff(ranges).clip(0, 1), [0.1, -0.1])).T)
    best = optimize.minimize(
        lambda step: -log_posterior(step[None])[0], inside, method="Nelder-Mead", bounds=ranges
    )
    # Tempered weights let a Student-t settle on the posterior, and its heavy tails keep the last ones bounded.
    mean, shape, rng = best.x, np.eye(len(free)) / 4, np.random.default_rng(0)
    for count, power in [*[(2048, 0.3)] * 3, *[(4096, 1.0)] * 3, (draws, 1.0)]:
        proposal = stats.multivariate_t(mean, shape, df=5, seed=rng)
        steps = proposal.rvs(count)
        log_weights = log_posterior(steps) - proposal.logpdf(steps)
        weights = special.softmax(power * log_weights)
        mean, shape = weights @ steps, np.cov(steps.T, aweights=weights)
    log_z = special.logsumexp(log_weights) - math.log(draws) + np.log(WIDTHS[free]).sum()
    return float(log_z), math.sqrt(weights @ weights - 1 / draws)
