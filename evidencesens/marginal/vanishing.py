"""How far a fit to the marginal likelihood m may overshoot, where m dies out towards an end of the prior."""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.marginal.subspace import Subspace
from evidencesens.marginal.value_fit import MAX_DEGREE
from evidencesens.marginal.windows import MIN_ROWS_PER_TERM, monomials
from evidencesens.stats.weighted import SortedSample
from evidencesens.surrogate.nearby_zero import End, Points, approached_ends, fall_to_a_zero, fitted_rows

# Without ln L, each stretch that holds this many independent rows gives one value of m.
STRETCH_ROWS, MAX_STRETCH_DEGREE = 2, 5
# What a term must gain in chi-square. Positions say so little that Akaike's value is all that can be asked of them.
COST_WITH_VALUES, COST_WITH_POSITIONS = 4.0, 2.0
# The noise of the values is measured in groups of this many rows.
NOISE_ROWS = 25


def falls(space: Subspace, x: Floats, log_estimates: Floats | None) -> Floats:
    """By how much ln m at the points `x` may lie below a polynomial. `log_estimates` are the rows' own, if any."""
    total = np.zeros(len(x))
    for axis, name in enumerate(space.names):
        for end in approached_ends(space.posterior, name, x[:, axis]):
            if log_estimates is None:
                total += _from_positions(space, end, end.distances(x[:, axis]))
            else:
                total += _from_values(space, end, x, log_estimates)
    return total


def _from_values(space: Subspace, end: End, x: Floats, log_estimates: Floats) -> Floats:
    axis, dimension = space.names.index(end.name), len(space.names)
    rows = np.unique(space.independent_rows)
    rows = rows[np.isfinite(log_estimates[rows])]
    rows = rows[np.argsort(end.distances(space.x[rows, axis]))[: fitted_rows(space.posterior)]]
    sizes = [math.comb(degree + dimension, degree) for degree in range(2, MAX_DEGREE[dimension] + 1)]
    sizes = [size for size in sizes if MIN_ROWS_PER_TERM * size <= len(rows)]
    if len(sizes) < 2:
        return _from_positions(space, end, end.distances(x[:, axis]))
    mean, sd = space.x[rows].mean(axis=0), space.x[rows].std(axis=0)
    on_rows, wanted = (
        Points(monomials((own - mean) / sd, len(sizes) + 1), end.distances(own[:, axis]))
        for own in (space.x[rows], x)
    )
    # A flow is poorest on the outermost rows, and a high degree must get no credit for following that noise.
    values = log_estimates[rows]
    misfits = values - np.linalg.lstsq(on_rows.terms.T, values)[0] @ on_rows.terms
    groups = np.arange(len(rows)) * max(len(rows) // NOISE_ROWS, 1) // len(rows)
    noise = np.sqrt(np.bincount(groups, misfits**2) / np.bincount(groups) + 1e-12)[groups]
    return fall_to_a_zero(end, on_rows, values, wanted, sizes, COST_WITH_VALUES, noise)


def _from_positions(space: Subspace, end: End, distances: Floats) -> Floats:
    """Stretches of equal posterior mass are the longer, in the old prior's mass, the lower m is."""
    posterior = space.posterior
    old, inwards = posterior.prior.marginal(end.name), posterior.columns.order(end.name)[:: -end.side]
    assert old is not None
    sample = SortedSample(end.distances(posterior.columns[end.name][inwards]), posterior.weights[inwards])
    counts = np.arange(STRETCH_ROWS, fitted_rows(space.posterior), STRETCH_ROWS)
    start = end.distances(np.array([old.support[end.side > 0]]))
    borders = np.append(start, np.interp(counts / posterior.effective_rows, sample.ranks, sample.x))
    middles = (borders[1:] + borders[:-1]) / 2
    log_values = -log(np.diff(borders)) - old.log_pdf(end.place - end.side * middles)
    middles, log_values = middles[np.isfinite(log_values)], log_values[np.isfinite(log_values)]
    if len(middles) < 2 * MAX_STRETCH_DEGREE:
        return np.zeros(len(distances))
    on_rows, wanted = (
        Points(monomials((own[:, None] - middles.mean()) / middles.std(), MAX_STRETCH_DEGREE), own)
        for own in (middles, distances)
    )
    sizes = range(2, MAX_STRETCH_DEGREE + 2)
    return fall_to_a_zero(end, on_rows, log_values, wanted, sizes, COST_WITH_POSITIONS)
