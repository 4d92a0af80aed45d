"""Whether a prior and the data disagree, or are only both informative. Power scaling alone reads the two alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy

from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor, Term, Univariate
from evidencesens.priors.families import Family
from evidencesens.priors.transformed import Transformed

CONFLICT_SIGMA = 2.0
# Under this, the contraction is mostly noise, and dividing by it would make a conflict of any shift.
LEAST_CONTRACTION = 0.1


def disagreement(posterior: Posterior, factors: Sequence[Factor]) -> float | None:
    """The largest distance, in sigma, from one of `factors` to the rest of the model. None if it is not known."""
    parts = [_one_dimensional(factor) for factor in factors]
    found = [_distance(posterior, expr, family) for part in parts for expr, family in part]
    largest = max(found, default=0.0)
    return largest if largest >= CONFLICT_SIGMA or (parts and all(parts)) else None


def _one_dimensional(factor: Factor) -> list[tuple[Expr, Family]]:
    pairs = []
    if isinstance(factor, Univariate):
        pairs = [(column(factor.name), factor.family)]
    elif isinstance(factor, Term):
        pairs = [(factor.expr, factor.family)]
    elif isinstance(factor, Transformed):
        pairs = list(zip(factor.exprs, factor.families, strict=True))
    return pairs if all(family.proper for _, family in pairs) else []


def _distance(posterior: Posterior, expr: Expr, family: Family) -> float:
    """In the coordinate where the prior is a unit Gaussian, shift / sqrt(contraction).

    Over data drawn from the prior, the mean square shift equals the mean contraction. For Gaussians this is the
    familiar |difference of the two means| / sqrt(sum of the two variances).
    """
    z = scipy.special.ndtri(np.clip(family.cdf(expr(posterior.columns)), 1e-15, 1 - 1e-15))
    shift = float(posterior.weights @ z)
    contraction = 1 - float(posterior.weights @ (z - shift) ** 2)
    return abs(shift) / math.sqrt(max(contraction, LEAST_CONTRACTION))
