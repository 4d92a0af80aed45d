"""Markov chains and nested runs of any vectorised likelihood."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from evidencesens.arrays import Floats

# From independent variates to the parameters, ln L there, and ln of the prior density of those variates.
Target = Callable[[Floats], tuple[Floats, Floats, Floats]]


def metropolis(
    target: Target, start: Floats, rng: Generator, steps: int, *, thin: int = 1, burn_in: int = 300
) -> dict[str, Any]:
    """The keywords of `read` for a chain from each row of `start`, with `steps` kept steps in all."""
    u, (chains, dimension) = start.copy(), start.shape
    x, log_l, log_prior = target(u)
    step, kept = 2.4 / dimension**0.5, []
    for i in range(burn_in + steps // chains * thin):
        proposed = u + step * rng.standard_normal(u.shape)
        new = target(proposed)
        accept = new[1] + new[2] - log_l - log_prior > -rng.standard_exponential(chains)
        for old, values in zip((u, x, log_l, log_prior), (proposed, *new), strict=True):
            old[accept] = values[accept]
        if i < burn_in:
            step *= np.exp(0.1 * (accept.mean() - 0.28))
        elif (i - burn_in) % thin == 0:
            kept.append(np.c_[x, log_l])
    # Text files keep about eight digits.
    table = np.array(kept).swapaxes(0, 1).reshape(-1, dimension + 1).astype(np.float32).astype(float)
    chain = np.repeat(np.arange(chains), len(kept))
    return {"source": table[:, :-1], "log_likelihood": table[:, -1], "chain": chain, "kind": "mcmc"}


def nested(target: Target, dimension: int, rng: Generator, live_points: int = 400) -> dict[str, Any]:
    """The keywords of `read` for a perfect nested run, less its first points, which have no weight.

    A large weighted pool gives the prior volume within each contour. The dead points are the pool's points at
    volumes that shrink at random, as a sampler's do, and their weights rest on the expected volumes.
    """
    scales = np.geomspace(0.15, 12, 24)
    u = rng.standard_normal((200_000, dimension)) * rng.choice(scales, (200_000, 1))
    log_pool = special.logsumexp(
        -0.5 * np.outer((u**2).sum(axis=1), scales**-2) - dimension * np.log(scales), axis=1
    )
    x, log_l, log_prior = target(u)
    order = np.argsort(-log_l)
    order = order[np.isfinite(log_prior[order]) & (log_l[order] > log_l.max() - 40 - dimension)]
    log_volume = np.logaddexp.accumulate((log_prior - log_pool)[order])
    shrunk = log_volume[-1] - np.cumsum(rng.standard_exponential(60 * live_points)) / live_points
    picks = np.searchsorted(log_volume, shrunk)
    log_weights = log_l[order[picks]] - np.arange(len(picks)) / live_points
    left = np.cumsum(special.softmax(log_weights)[::-1])[::-1]
    # Where the pool has too few points for one contour, a point stands for all its picks.
    rows, first = np.unique(-picks[left > 1e-4], return_index=True)
    merged = np.logaddexp.reduceat(log_weights[left > 1e-4], first)
    return {
        "source": x[order[-rows]],
        "log_likelihood": log_l[order[-rows]],
        "log_weights": merged,
        "kind": "nested",
    }
