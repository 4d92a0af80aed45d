"""Tables for the priors that a sampler has no family for.

CosmoSIS and bilby both integrate a table by trapezia. Their Markov chains interpolate the density, and their nested
samplers the cumulative distribution, which makes the density constant between knots. A table must serve both.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.io.sampler_inputs.python_source import TAIL_MASS, UnstatableError, finite_range
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.families import Family

# The sizes of even table that are tried. bilby's time to parse one grows as the square of its size.
EVEN_SIZES = (2001, 8001)
# A free table starts from this many quantiles. Its intervals are halved until the density changes by less than
# this fraction across each.
QUANTILES, MAX_DENSITY_STEP = 2001, 0.01
MAX_KNOTS, MAX_HALVINGS = 100_000, 60


class DensityTable(NamedTuple):
    x: Floats
    density: Floats

    @classmethod
    def of(cls, family: Family, x: Floats) -> DensityTable:
        return cls(x, np.exp(family.log_pdf(x)))

    @property
    def masses(self) -> Floats:
        return np.diff(self.x) * (self.density[1:] + self.density[:-1]) / 2

    def states(self, family: Family) -> bool:
        """Whether the table puts the mass where `family` has it, on a grid that resolves both."""
        if len(self.x) < 2 or not np.isfinite(self.density).all() or not self.masses.sum() > 0:
            return False
        probes = np.unique(np.concatenate([self.x, (self.x[1:] + self.x[:-1]) / 2, _quantiles(family)]))
        cdf = np.interp(probes, self.x, np.append(0, np.cumsum(self.masses)) / self.masses.sum())
        misplaced = np.abs(np.diff(cdf - family.cdf(probes), prepend=0, append=0)).sum() / 2
        return bool(misplaced < limits.MAX_TABLE_MISFIT)


def even_table(family: Family) -> DensityTable:
    """For bilby, which moves the knots of any table onto an even grid."""
    for size in EVEN_SIZES:
        table = DensityTable.of(family, np.linspace(*finite_range(family), size))
        if table.states(family):
            return table
    raise UnstatableError


def free_table(family: Family) -> DensityTable:
    """For CosmoSIS, which keeps the knots where they are."""
    knots = np.union1d(finite_range(family), _quantiles(family))
    if isinstance(family, Tabulated):
        knots = np.union1d(knots, family.x)
    for _ in range(MAX_HALVINGS):
        x, density = table = DensityTable.of(family, knots)
        with np.errstate(invalid="ignore"):
            is_even = np.abs(np.diff(density)) < MAX_DENSITY_STEP * np.minimum(density[1:], density[:-1])
            true_masses = np.diff(family.cdf(x))
            is_even &= np.abs(table.masses - true_masses) < MAX_DENSITY_STEP * true_masses
        # An interval that ends at a pole is judged by its true mass, and is dropped below.
        masses = np.maximum(true_masses, np.nan_to_num(table.masses, posinf=0))
        knots = np.union1d(x, ((x[1:] + x[:-1]) / 2)[~is_even & (masses > TAIL_MASS)])
        if not len(x) < len(knots) <= MAX_KNOTS:
            break
    table = DensityTable(x[np.isfinite(density)], density[np.isfinite(density)])
    if not table.states(family):
        raise UnstatableError
    return table


def _quantiles(family: Family) -> Floats:
    quantiles = family.ppf(np.linspace(0, 1, QUANTILES)[1:-1]).clip(*finite_range(family))
    return quantiles[np.isfinite(quantiles)]
