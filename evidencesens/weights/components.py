"""Coverage of a mixture on several parameters: a narrow part can fall between the rows, and leave no trace."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats, log_sum
from evidencesens.posterior import Posterior
from evidencesens.priors.factors import Factor, Gaussian
from evidencesens.stats.moments import moments
from evidencesens.weights.change import Change
from evidencesens.weights.coverage import Gap

FEWEST_ROWS = 20


def unseen_parts(posterior: Posterior, change: Change) -> list[Gap]:
    """Each part with too few rows, and what it would add if the posterior were Gaussian."""
    mixtures = [factor for factor in change.added if len(factor.gaussians) > 1]
    return [gap for factor in mixtures for gap in _gaps(posterior, factor)]


def _gaps(posterior: Posterior, joint: Factor) -> list[Gap]:
    x = posterior.matrix(joint.names)
    mean, spread = moments(x, posterior.weights)

    def expected(part: Gaussian) -> float:
        widened: Floats = np.array(part.covariance) + spread
        blurred = replace(part, covariance=tuple(map(tuple, widened)))
        return math.log(part.weight) + float(blurred.log_pdf(mean[None])[0])

    logs = np.array([expected(part) for part in joint.gaussians])
    gaps = []
    for part, share in zip(joint.gaussians, np.exp(logs - log_sum(logs)), strict=True):
        if posterior.batches.effective_rows(posterior.log_weights + part.log_pdf(x)) < FEWEST_ROWS:
            region = f"({', '.join(joint.names)}) = ({', '.join(f'{value:.3g}' for value in part.mean)})"
            odds, weight = (
                share / max(1 - share, 1e-300),
                part.weight / sum(each.weight for each in joint.gaussians),
            )
            gaps.append(Gap(joint.names[0], region, weight, 0.0, odds, 2 * odds))
    return gaps
