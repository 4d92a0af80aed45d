"""Runs' stored ln L, compared as functions of the parameters, whatever their priors and wherever their rows lie."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints
from evidencesens.pooling.members import usable_log_likelihood
from evidencesens.posterior import Posterior
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.matching import Difference, difference, on_shared_points
from evidencesens.stats.polynomials import LeastSquares, affordable_degree, monomials, whitening
from evidencesens.stats.weighted import even_draws

# Every row of one run is measured against every row of the other, so each gives at most this many.
MAX_COMPARED_ROWS = 1500


def differs(difference: Estimate, tolerated: float) -> bool:
    """Whether a difference between two runs is beyond both chance and what is `tolerated`."""
    return abs(difference.value) > max(limits.POOLED_CONTRADICTION_ERRORS * difference.error, tolerated)


def is_offset(found: Difference) -> bool:
    return differs(found.offset, limits.MAX_POOLED_LOG_DIFFERENCE)


def varies(found: Difference) -> bool:
    """Whether the two are clearly different functions."""
    variation = found.variation
    return (
        variation is not None and variation.value > 0 and differs(variation, limits.MAX_POOLED_LOG_DIFFERENCE)
    )


def log_l_difference(
    first: Posterior, ours: Floats | None, second: Posterior, theirs: Floats | None
) -> Difference | None:
    """The second's ln L less the first's, for posteriors of the same parameters. None if it cannot be measured."""
    if ours is None or theirs is None or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return None
    x, y = first.matrix(first.sampled), second.matrix(first.sampled)
    if exact := on_shared_points((x, y), (ours, theirs)):
        return exact
    a, b = _typical_rows(first), _typical_rows(second)
    # Paired rows lie too close for their order in the chain to matter much, so only a part of tau is counted.
    tau = math.sqrt(max(len(a) / first.effective_rows, len(b) / second.effective_rows, 1.0))
    return difference((x[a], y[b]), (ours[a], theirs[b]), tau)


def remainder_of_sum(joint: Run, parts: Sequence[Run]) -> Estimate | None:
    """The root mean square, over the joint run's rows, of its ln L less the sum of quadratics fitted to the others'."""
    total, rows = usable_log_likelihood(joint), _typical_rows(joint.posterior)
    if total is None:
        return None
    remainder, error = total[rows], 0.0
    for run in parts:
        names, values, own = run.samples.sampled, usable_log_likelihood(run), _typical_rows(run.posterior)
        if values is None or not set(names) <= set(joint.samples.sampled):
            return None
        x, level = run.posterior.matrix(names)[own], values[own].mean()
        if affordable_degree(*x.shape) < 2 or not math.isfinite(level):
            return None
        centre = x.mean(axis=0)
        to_white = whitening(x - centre)
        fit = LeastSquares(monomials((x - centre) @ to_white, 2), values[own] - level)
        z = (joint.posterior.matrix(names)[rows] - centre) @ to_white
        remainder = remainder - level - monomials(z, 2) @ fit.coefficients
        # A quadratic's misfit grows as the cube of the distance from its rows.
        error += fit.misfit * (1 + float(np.linalg.norm(z.mean(axis=0)))) ** 3
    return Estimate(math.sqrt((remainder**2).mean()), systematic=error)


def _typical_rows(posterior: Posterior) -> Ints:
    return np.unique(even_draws(np.maximum(posterior.weights, 1e-300), MAX_COMPARED_ROWS))
