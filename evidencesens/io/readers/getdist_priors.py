"""The prior that a .ranges file stands for. It holds limits, and never shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.prior import Prior

ASSUMED_FLAT = (
    "the prior is assumed flat within the limits in .ranges, which cannot show a Gaussian or any other shape; "
    "give any such with --prior"
)
# The key, in the .properties.ini of our exports, that lists the parameters whose limits are no flat prior.
NOT_FLAT = "priors_not_flat"
Limits = Mapping[str, tuple[float, float]]
MOST_FITTED = 300


def flat_prior(limits: Limits, sampled: Sequence[str]) -> Prior:
    varied = [name for name in sampled if name in limits and limits[name][0] < limits[name][1]]
    return Prior(tuple(Univariate(name, Uniform(*limits[name])) for name in varied))


def shaped_prior(
    limits: Limits, sampled: Sequence[str], columns: Columns, log_density: Floats
) -> Prior | None:
    """Flat and Gaussian priors whose product is `log_density` plus a constant, on every row; else None."""
    rows = np.unique(np.linspace(0, len(log_density) - 1, 4000).astype(int))
    if not 0 < len(sampled) <= min(MOST_FITTED, len(rows) // 10):
        return None
    x, y = np.column_stack([columns[name][rows] for name in sampled]), log_density[rows]
    if not (np.isfinite(x).all() and np.isfinite(log_density).all() and np.ptp(x, axis=0).all()):
        return None
    centre, spread = x.mean(axis=0), x.std(axis=0)
    z = (x - centre) / spread
    fit = np.linalg.lstsq(np.column_stack([z, z**2, np.ones(len(z))]), y)[0]
    families: dict[str, Family] = {}
    for i, name in enumerate(sampled):
        slope, curvature = fit[i], fit[len(sampled) + i]
        lo, hi = limits.get(name, (-math.inf, math.inf))
        if not lo < hi:
            return None
        if curvature < -1e-4:
            sd = spread[i] / math.sqrt(-2 * curvature)
            mean = centre[i] - spread[i] * slope / (2 * curvature)
            digits = 3 - math.floor(math.log10(sd))
            mean, sd = round(float(mean), digits + 1), round(float(sd), digits)
            # Cobaya lists an unbounded Gaussian with limits 5 sd out.
            unbounded = math.isclose(mean - lo, 5.026 * sd, rel_tol=2e-3) or math.isclose(
                hi - mean, 5.026 * sd, rel_tol=2e-3
            )
            families[name] = Normal(mean, sd) if unbounded else Normal(mean, sd, lo, hi)
        elif name in limits:
            families[name] = Uniform(lo, hi)
    prior = Prior(tuple(Univariate(name, family) for name, family in families.items()))
    with np.errstate(invalid="ignore"):
        misfit = prior.log_density(columns) - log_density
        return prior if np.ptp(misfit) < 0.01 + 2e-3 * np.ptp(log_density) else None
