"""Factors such as a hierarchical prior's, integrated over the one parameter that only they read.

A factor like normal(theta; mu, tau) is a ridge that few draws from the densities come near, and those few decide
the integral. Along theta the ridge is easy to find, and what is left varies gently with mu and tau.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.priors.factors import Density, Factor
from evidencesens.priors.families import Family

# The peak is sought on a grid of this many cells of equal prior mass, and then as often again within the best.
CELLS, ZOOMS = 16, 6
# Further cells halve in width towards the peak, down to about the finest of those grids.
_OFFSETS = 2.0 ** -np.arange(4, 22)


def own_parameters(densities: Sequence[Density], extras: Sequence[Factor]) -> dict[Factor, Density]:
    """For each extra on several parameters, the density of one that no other extra reads, if there is one."""
    found = {}
    for extra in extras:
        shared = {name for other in extras if other is not extra for name in other.names}
        for density in densities:
            is_free = density.column_family and density.proper and not density.has_point
            if is_free and len(extra.names) > 1 and density.names[0] in set(extra.names) - shared:
                found[extra] = density
                break
    return found


def log_mean_over(extra: Factor, name: str, family: Family, others: Columns, seed: int) -> Floats:
    """ln of the mean of `extra` over `name ~ family`, at each row of `others`.

    Each cell is represented by a random point in it, so the mean is unbiased even if the peak is missed.
    """
    rows = len(next(iter(others.values())))

    def log_factor(unit: Floats) -> Floats:
        columns = {each: np.repeat(others[each], unit.shape[1]) for each in extra.names if each != name}
        values = extra.log_density(columns | {name: family.ppf(unit.ravel().clip(1e-15, 1 - 1e-15))})
        return np.where(np.isnan(values), -np.inf, values).reshape(unit.shape)

    peak = _peak(log_factor, rows)
    even = np.broadcast_to(np.linspace(0, 1, CELLS + 1), (rows, CELLS + 1))
    edges = np.sort(np.hstack([even, peak - _OFFSETS, peak + _OFFSETS]).clip(0, 1), axis=1)
    widths = np.diff(edges, axis=1)
    points = edges[:, :-1] + widths * np.random.default_rng(seed).random(widths.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.logaddexp.reduce(log_factor(points) + np.log(widths), axis=1))


def _peak(log_factor: Callable[[Floats], Floats], rows: int) -> Floats:
    peak, reach = np.full((rows, 1), 0.5), 0.5
    for _ in range(ZOOMS + 1):
        grid = (peak + reach * np.linspace(-1, 1, CELLS + 1)).clip(0, 1)
        peak = np.take_along_axis(grid, log_factor(grid).argmax(axis=1)[:, None], axis=1)
        reach *= 2 / CELLS
    return peak
