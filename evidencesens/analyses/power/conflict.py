"""How far a prior lies from the data. Power scaling alone reads an informative prior and a conflicting one alike.

The distance is shift / sqrt(contraction), in the coordinate where the prior is a unit Gaussian. Over data drawn from
the prior, the mean square shift equals the mean contraction. For Gaussians this is the familiar |difference of the
two means| / sqrt(sum of the two variances).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy

from evidencesens.arrays import Floats
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor
from evidencesens.priors.families import Family
from evidencesens.priors.prior import Prior
from evidencesens.stats.polynomials import LeastSquares, affordable_degree, monomials
from evidencesens.stats.weighted import even_draws

# A prior and the data are in conflict if they lie this far apart. One sound prior in twenty does so by chance.
CONFLICT_SIGMA = 2.0
# A shift counts from this many errors, since each of many priors is tested.
SHIFT_ERRORS = 4
# A contraction is taken as at least this many errors. Dividing by noise would make a conflict of any shift.
CONTRACTION_ERRORS = 3
# The curvature of ln L is fitted to at most this many rows.
MAX_CURVATURE_ROWS = 4000


def distance_from_data(posterior: Posterior, log_l: Floats | None, factors: Sequence[Factor]) -> float | None:
    """The largest distance, in sigma, from one of `factors` to the rest of the model.

    Only proper one-dimensional densities can be measured. If there are other factors, and no conflict is found
    without them, the distance is not known.
    """
    measurable = [
        factor
        for factor in factors
        if factor.univariate and all(family.proper for _, family in factor.univariate)
    ]
    distances = [
        _distance(posterior, log_l, expr, _unit_gaussian(posterior, expr, family))
        for factor in measurable
        for expr, family in factor.univariate
    ]
    if not distances:
        return None
    return max(distances) if len(measurable) == len(factors) or max(distances) >= CONFLICT_SIGMA else None


def own_distance(
    posterior: Posterior, log_l: Floats | None, factors: Sequence[Factor], quantity: Expr
) -> float:
    """The largest distance of the data into a tail of a prior on the quantity's own parameters.

    Very sharp data do not move with the prior, and very broad data move nothing, so no power shows these conflicts.
    """
    distances, names = [0.0], quantity.names
    for factor in factors:
        for expr, family in () if set(names).isdisjoint(factor.names) else _one_dimensional(factor, names):
            if not family.proper:
                continue
            z = _unit_gaussian(posterior, expr, family)
            if _falls_away(family, float(z @ posterior.weights)):
                distances.append(_distance(posterior, log_l, expr, z))
    return max(distances)


def _one_dimensional(factor: Factor, names: Sequence[str]) -> list[tuple[Expr, Family]]:
    """The factor's parts that read any of `names`, or else its marginal for each of them."""
    if factor.univariate or not factor.is_density:
        return [(expr, family) for expr, family in factor.univariate if set(expr.names) & set(names)]
    marginals = {name: Prior((factor,)).marginal(name) for name in names if name in factor.names}  # type: ignore[arg-type]
    return [(column(name), family) for name, family in marginals.items() if family]


def _falls_away(family: Family, side: float) -> bool:
    """Whether the prior has a tail on that side. The end of a flat prior, or a half-normal's peak, is none."""
    x = family.ppf(scipy.special.ndtr(np.array([0.0, math.copysign(CONFLICT_SIGMA, side)])))
    middle, outer = family.log_pdf(x) + (np.log(np.abs(x)) if family.logarithmic else 0.0)
    return bool(outer < middle - 1)


def _unit_gaussian(posterior: Posterior, expr: Expr, family: Family) -> Floats:
    return scipy.special.ndtri(np.clip(family.cdf(expr(posterior.columns)), 1e-15, 1 - 1e-15))


def _distance(posterior: Posterior, log_l: Floats | None, expr: Expr, z: Floats) -> float:
    """`z` is `expr` in the coordinate where its prior is a unit Gaussian."""
    shift = posterior.batches.mean(posterior.weights, z)
    if abs(shift.value) < SHIFT_ERRORS * shift.error:
        return 0.0
    variance = posterior.batches.mean(posterior.weights, (z - shift.value) ** 2)
    contraction, noise = 1 - variance.value, CONTRACTION_ERRORS * variance.error
    if contraction < noise:
        contraction = noise
        if log_l is not None and expr.op == "name" and expr.leaf in posterior.sampled:
            contraction = min(noise, _most_contraction(posterior, log_l, expr.leaf, z))
    return abs(shift.value) / math.sqrt(max(contraction, shift.error**2, 1e-12))


def _most_contraction(posterior: Posterior, log_l: Floats, name: str, z: Floats) -> float:
    """An upper bound from the curvature of ln L along `z`, which the rows give far better than a change of variance.

    The other parameters are held fixed. Integrating them out could only flatten the likelihood.
    """
    rows = np.unique(even_draws(posterior.weights, MAX_CURVATURE_ROWS))
    x = np.column_stack(
        [z[rows], *(posterior.columns[other][rows] for other in posterior.sampled if other != name)]
    )
    if affordable_degree(*x.shape) < 2:
        return 1.0
    scale = np.maximum(x.std(axis=0), 1e-300)
    fit = LeastSquares(monomials((x - x.mean(axis=0)) / scale, 2), log_l[rows])
    square = 1 + x.shape[1]  # The term in z^2 comes first after the linear ones.
    error = fit.error(square) * math.sqrt(max(len(rows) / posterior.effective_rows, 1))
    curvature = 2 * (abs(fit.coefficients[square]) + CONTRACTION_ERRORS * error) / scale[0] ** 2
    return float(curvature / (1 + curvature))
