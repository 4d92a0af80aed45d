"""CosmoMC's Gaussian priors on single parameters, on weighted sums and on derived columns, from their chi2 alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.io.readers.getdist_files import (
    MAX_FITTED_ROWS,
    ParameterLimits,
    fitted_prior,
    gaussian_as_typed,
)
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Factor, Term
from evidencesens.priors.prior import Prior, connected
from evidencesens.stats.exact_fit import distinct_rows, exact_fit

# A quadratic in this many parameters has about 1,000 terms, which bounds the cost.
MAX_PARAMETERS = 44
# Rounding leaves less than this fraction of the spread of ln prior, and of its curvature.
ROUNDING = 0.003


class _Quadratic(NamedTuple):
    """The `slope` and the negative curvature are those at `centre`."""

    names: Sequence[str]
    centre: Floats
    slope: Floats
    precision: Floats
    misfit: float


def recovered_gaussians(
    limits: ParameterLimits,
    sampled: Sequence[str],
    derived: Sequence[str],
    columns: Columns,
    log_density: Floats,
) -> Prior | None:
    """The prior that gives `log_density` on every row, up to a constant. None if no such Gaussians do.

    Where several Gaussians overlap, their sum does not show each. Those parameters are left without a prior.
    """
    if prior := fitted_prior(limits, sampled, columns, log_density):
        return prior
    candidates = [[*sampled, *also] for also in _subsets(derived)]
    fits = [fit for names in candidates if (fit := _quadratic(names, len(sampled), columns, log_density))]
    if not fits:
        return None
    # A derived column is nearly linear in the sampled ones, so a fit without it may be close and yet not exact.
    least = min(fit.misfit for fit in fits)
    names, centre, slope, precision, _ = next(fit for fit in fits if fit.misfit <= 2 * least)
    terms: list[Factor] = []
    rest, unclear = log_density.copy(), set[str]()
    linked = [[name for name, entry in zip(names, row, strict=True) if entry] for row in precision]
    for block in connected(range(len(names)), linked):
        own, matrix = [names[i] for i in block], precision[np.ix_(block, block)]
        if not matrix.any() or (len(block) == 1 and own[0] in sampled):
            continue
        x = np.column_stack([columns[name] for name in own]) - centre[block]
        rest -= x @ slope[block] - 0.5 * ((x @ matrix) * x).sum(axis=1)
        if term := _gaussian_on_a_sum(own, centre[block], slope[block], matrix):
            terms.append(term)
        else:
            unclear.update(own)
    if unclear <= set(sampled) and (prior := fitted_prior(limits, sampled, columns, rest)):
        return Prior(prior.on(set(sampled) - unclear).densities, tuple(terms))
    return None


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(names) + 1):
        yield from combinations(names, size)


def _quadratic(
    names: Sequence[str], n_sampled: int, columns: Columns, log_density: Floats
) -> _Quadratic | None:
    """The quadratic in `names` that gives `log_density`. Only sampled parameters enter in pairs."""
    rows, count = distinct_rows(log_density, MAX_FITTED_ROWS), len(names)
    if count > MAX_PARAMETERS or not len(rows):
        return None
    x = np.column_stack([columns[name][rows] for name in names])
    centre = x.mean(axis=0)
    x -= centre
    first, second = np.array([*((i, i) for i in range(count)), *combinations(range(n_sampled), 2)]).T
    fit = exact_fit(np.column_stack([x, x[:, first] * x[:, second]]), log_density[rows], ROUNDING)
    if fit is None:
        return None
    coefficients, precision = np.zeros(count + len(first)), np.zeros((count, count))
    coefficients[fit.kept] = fit.coefficients
    precision[first, second] = -coefficients[count:]
    return _Quadratic(names, centre, coefficients[:count], precision + precision.T, fit.misfit)


def _gaussian_on_a_sum(
    names: Sequence[str], centre: Floats, slope: Floats, precision: Floats
) -> Factor | None:
    """The one Gaussian that has this slope and curvature at `centre`, if one does."""
    if precision[0, 0] <= 0:
        return None
    weights = precision[0] / precision[0, 0]
    if not np.allclose(precision, precision[0, 0] * np.outer(weights, weights), rtol=ROUNDING, atol=0):
        return None
    weights = np.array([float(f"{weight:.4g}") for weight in weights])
    parts = [
        column(name) if weight == 1 else Expr("*", (number(weight), column(name)))
        for name, weight in zip(names, weights, strict=True)
    ]
    family = gaussian_as_typed(weights @ centre + slope[0] / precision[0, 0], precision[0, 0] ** -0.5)
    return Term(reduce(lambda a, b: Expr("+", (a, b)), parts), family)
