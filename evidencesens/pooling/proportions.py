"""Each run's evidence relative to the others', with replicates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, log
from evidencesens.pooling.members import Member
from evidencesens.stats.newton import minimise


def log_integrals(
    members: Sequence[Member],
    log_priors: Floats,
    origin: Ints,
    weights: Floats,
    seam_errors: Floats,
    seed: int,
) -> Floats:
    """ln Z of each run (columns) for each row of `weights`: the whole sample first, then its replicates.

    `log_priors` is each run's prior (rows) on the pooled rows, and `origin` each row's run. A flow gives Z
    where there is one. The rest follow from the rows alone, and where no run has a flow, up to a constant.
    `seam_errors` are added to those of the flows.
    """
    count = len(weights) - 1
    log_z, known = np.zeros((count + 1, len(members))), np.zeros(len(members), bool)
    # Columns of unit variance that do not correlate, so that each flow's error is reproduced exactly.
    noise = np.random.default_rng(seed).standard_normal((count, len(members)))
    noise -= noise.mean(axis=0)
    noise = np.linalg.qr(noise)[0] if len(members) < count else noise / np.linalg.norm(noise, axis=0)
    for k, member in enumerate(members):
        if estimate := member.log_integral:
            known[k] = True
            log_z[:, k] = estimate.value + np.append(0, noise[:, k]) * estimate.widened(
                seam_errors[k]
            ).error * np.sqrt(count / (count - 1))
    known[0] |= not known.any()
    if not known.all():
        sizes = np.bincount(origin, weights[0]).astype(np.float64)
        for b in range(count + 1):
            start = np.where(known, log_z[b], log_z[0] if b else log_z[0, known].mean())
            log_z[b] = _bridged(log_priors, weights[b], sizes, start, ~known)
    return log_z


def _bridged(log_priors: Floats, weights: Floats, sizes: Floats, start: Floats, free: Bools) -> Floats:
    """ln Z of every run, with those that are `free` solved for by MBAR (Shirts & Chodera 2008).

    Each run must account for its own fraction, `sizes`, of the pooled weight. These equations are the gradient of a
    convex function, so they are solved by minimising it.
    """
    log_z = start.copy()

    def function(free_log_z: Floats) -> tuple[float, Floats]:
        """The value, and the probability that each row came from each free run."""
        log_z[free] = free_log_z
        log_terms = log_priors + (log(sizes) - log_z)[:, None]
        log_blend = np.logaddexp.reduce(log_terms)
        return float(weights @ log_blend + sizes @ log_z), np.exp(log_terms[free] - log_blend)

    def derivatives(membership: Floats) -> tuple[Floats, Floats]:
        claimed = membership @ weights
        # The small ridge keeps the Hessian invertible for a run that overlaps no other.
        return sizes[free] - claimed, np.diag(claimed + 1e-12) - membership * weights @ membership.T

    def converged(gradient: Floats, step: Floats) -> bool:
        return bool(np.abs(step).max() < 1e-6)

    # Far from the solution the function is nearly linear, so an unlimited step would overshoot.
    minimum = minimise(function, derivatives, converged, start[free], max_steps=200, max_step_size=20)
    log_z[free] = minimum.point
    return log_z
