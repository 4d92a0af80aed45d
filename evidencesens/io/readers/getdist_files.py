"""The .paramnames, .ranges and .ini files of GetDist's layout, which several samplers write.

A .ranges file holds limits and never shapes. The prior is fitted to a stored ln prior, or else asked for.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError
from evidencesens.io.files import read_text
from evidencesens.io.text import to_number
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.prior import Prior

ParameterLimits = Mapping[str, tuple[float, float]]

# In the .properties.ini of our own exports, this key lists the parameters whose limits are not a flat prior.
NOT_FLAT = "priors_not_flat"

# These bound the least-squares fit of Gaussian priors, which has two unknowns for each parameter.
MAX_FITTED_PARAMETERS = 300
MAX_FITTED_ROWS = 4000
MIN_ROWS_PER_PARAMETER = 10
# A prior is flat if its ln density bends by less than this over one posterior standard deviation.
MIN_CURVATURE = 1e-4
# Cobaya lists an unbounded Gaussian with limits this many standard deviations from its mean.
COBAYA_GAUSSIAN_LIMIT = 5.026


@dataclass(frozen=True)
class ParamNames:
    """The content of a .paramnames file."""

    names: list[str] = field(default_factory=list)
    derived: set[str] = field(default_factory=set)
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def sampled(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.derived)


@dataclass(frozen=True)
class Ranges:
    """The content of a .ranges file."""

    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    periodic: tuple[str, ...] = ()


def _numbered_lines(file: Path | None) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments. A file that is absent has none."""
    lines = read_text(file).split("\n") if file else []
    return [(n, line) for n, line in enumerate(map(str.strip, lines), 1) if line and not line.startswith("#")]


def read_paramnames(file: Path | None) -> ParamNames:
    """Each line has a name, with "*" if it is derived, and then perhaps a label."""
    found = ParamNames()
    for _, line in _numbered_lines(file):
        word, *rest = line.split(maxsplit=1)
        name = word.removesuffix("*")
        found.names.append(name)
        if name != word:
            found.derived.add(name)
        if rest and (label := rest[0].partition("#")[0].strip("$ \t")):
            found.labels[name] = label
    return found


def read_ranges(file: Path | None) -> Ranges:
    """Each line has a name and two limits, and then perhaps a word that marks the parameter as periodic."""
    limits, periodic = {}, []
    for number, line in _numbered_lines(file):
        name, *fields = line.partition("#")[0].split()
        lo = hi = None
        if len(fields) >= 2:
            lo, hi = _limit(fields[0], -math.inf), _limit(fields[1], math.inf)
        if lo is None or hi is None or not lo <= hi:
            raise ReadError(
                f"{file}, line {number}: expected a name, a lower and an upper limit (N for none)"
            )
        limits[name] = lo, hi
        if len(fields) > 2 and fields[2].lower() in ("periodic", "t", "true"):
            periodic.append(name)
    return Ranges(limits, tuple(periodic))


def _limit(text: str, unlimited: float) -> float | None:
    return unlimited if text.upper() in ("N", "NONE") else to_number(text)


def read_settings(file: Path | None) -> dict[str, str]:
    """The "key = value" lines of an .inputparams or .properties.ini file."""
    settings = {}
    for _, line in _numbered_lines(file):
        key, equals, value = line.partition("=")
        if equals:
            settings[key.strip()] = value.partition("#")[0].strip()
    return settings


def flat_prior(limits: ParameterLimits, sampled: Sequence[str]) -> Prior:
    """A uniform prior for each sampled parameter that has a range."""
    varied = [name for name in sampled if name in limits and limits[name][0] < limits[name][1]]
    return Prior(tuple(Univariate(name, Uniform(*limits[name])) for name in varied))


def fitted_prior(
    limits: ParameterLimits, sampled: Sequence[str], columns: Columns, log_density: Floats
) -> Prior | None:
    """The flat and Gaussian priors that give `log_density`, up to a constant, on every row. None if none do.

    Such a ln prior is a sum of one quadratic for each parameter, so linear least squares finds it.
    """
    rows = np.unique(np.linspace(0, len(log_density) - 1, MAX_FITTED_ROWS).astype(int))
    if not 0 < len(sampled) <= min(MAX_FITTED_PARAMETERS, len(rows) // MIN_ROWS_PER_PARAMETER):
        return None
    x = np.column_stack([columns[name][rows] for name in sampled])
    if not (np.isfinite(x).all() and np.isfinite(log_density).all() and np.ptp(x, axis=0).all()):
        return None
    centre, spread = x.mean(axis=0), x.std(axis=0)
    z = (x - centre) / spread
    coefficients = np.linalg.lstsq(np.column_stack([z, z**2, np.ones(len(z))]), log_density[rows])[0]

    densities = []
    for i, name in enumerate(sampled):
        slope, curvature = coefficients[i], coefficients[len(sampled) + i]
        lo, hi = limits.get(name, (-math.inf, math.inf))
        if not lo < hi:
            return None
        if curvature < -MIN_CURVATURE:
            mean = centre[i] - spread[i] * slope / (2 * curvature)
            sd = spread[i] / math.sqrt(-2 * curvature)
            densities.append(Univariate(name, gaussian_as_typed(mean, sd, lo, hi)))
        elif name in limits:
            densities.append(Univariate(name, Uniform(lo, hi)))
    prior = Prior(tuple(densities))
    with np.errstate(invalid="ignore"):
        misfit = prior.log_density(columns) - log_density
        # The tolerance allows for the rounding of the file, and for that of the fitted numbers.
        return prior if np.ptp(misfit) < 0.01 + 2e-3 * np.ptp(log_density) else None


def gaussian_as_typed(mean: float, sd: float, lo: float = -math.inf, hi: float = math.inf) -> Family:
    """The Gaussian with its width rounded to four digits, and without limits that Cobaya only made up."""
    decimals = 3 - math.floor(math.log10(sd))
    mean, sd = round(float(mean), decimals + 1), round(float(sd), decimals)
    if any(math.isclose(reach, COBAYA_GAUSSIAN_LIMIT * sd, rel_tol=2e-3) for reach in (mean - lo, hi - mean)):
        return Normal(mean, sd)
    return Normal(mean, sd, lo, hi)
