"""Densities made from a table, or from other densities."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.priors.expressions import number_text
from evidencesens.priors.families import Family, Normal, PowerLaw, Uniform, require


def list_text(numbers: tuple[float, ...]) -> str:
    return f"[{', '.join(map(number_text, numbers))}]"


def quantile_of_mixture(cdf: Callable[[Floats], Floats], quantiles: Floats, unit: Floats) -> Floats:
    """Where `cdf` reaches `unit`, which is between the `quantiles` of the parts."""
    lo, hi = np.nan_to_num(quantiles.min(axis=0)) / 2, np.nan_to_num(quantiles.max(axis=0)) / 2
    # Bisection works on halves, so that a sum cannot overflow.
    for _ in range(64):
        middle = (lo + hi) / 2
        below = cdf(2 * middle) < unit
        lo, hi = np.where(below, middle, lo), np.where(below, hi, middle)
    return 2 * hi


@dataclass(frozen=True)
class Tabulated(Family):
    """Straight lines between the points (x, density), normalised."""

    x: tuple[float, ...]
    density: tuple[float, ...]
    has_gaps = True

    def __post_init__(self) -> None:
        x, density = np.array(self.x), np.array(self.density)
        require(len(x) == len(density) > 1, "tabulated", "needs two or more x values, and a density for each")
        require(bool(np.isfinite(x).all() and (np.diff(x) > 0).all()), "tabulated", "x must increase")
        usable = np.isfinite(density).all() and density.min() >= 0 and density.max() > 0
        require(bool(usable), "tabulated", "densities must be finite, not negative, and not all zero")

    @cached_property
    def _table(self) -> tuple[Floats, Floats, Floats]:
        """The knots, the normalised density at each, and the mass below each."""
        x, density = np.array(self.x), np.array(self.density)
        below = np.append(0, np.cumsum(np.diff(x) * (density[1:] + density[:-1]) / 2))
        return x, density / below[-1], below / below[-1]

    @property
    def support(self) -> tuple[float, float]:
        return self.x[0], self.x[-1]

    @property
    def text(self) -> str:
        return f"tabulated({list_text(self.x)}, {list_text(self.density)})"

    def ppf(self, unit: Floats) -> Floats:
        x, density, below = self._table
        i = np.clip(np.searchsorted(below, unit) - 1, 0, len(x) - 2)
        rest, slope = unit - below[i], (np.diff(density) / np.diff(x))[i]
        mean_density = (density[i] + np.sqrt(np.maximum(density[i] ** 2 + 2 * slope * rest, 0))) / 2
        return np.minimum(x[i] + rest / np.maximum(mean_density, 1e-300), x[i + 1])

    def _log_pdf(self, x: Floats) -> Floats:
        return log(np.interp(x, *self._table[:2]))

    def _cdf(self, x: Floats) -> Floats:
        knots, density, below = self._table
        i = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
        return below[i] + (x - knots[i]) * (density[i] + np.interp(x, knots, density)) / 2


@dataclass(frozen=True)
class Mixture(Family):
    """A sum of densities, in the proportions of `weights`."""

    weights: tuple[float, ...]
    parts: tuple[Family, ...]
    has_gaps = True

    def __post_init__(self) -> None:
        require(
            all(0 < w < math.inf for w in self.weights), self.text, "a mixture's weights must be positive"
        )
        require(all(part.proper for part in self.parts), self.text, "a mixture's parts must be proper")

    @property
    def support(self) -> tuple[float, float]:
        return min(part.support[0] for part in self.parts), max(part.support[1] for part in self.parts)

    @property
    def text(self) -> str:
        return " + ".join(
            f"{number_text(w)}*{part.text}" for w, part in zip(self.weights, self.parts, strict=True)
        )

    def ppf(self, unit: Floats) -> Floats:
        return quantile_of_mixture(self.cdf, np.array([part.ppf(unit) for part in self.parts]), unit)

    def _log_pdf(self, x: Floats) -> Floats:
        terms = [math.log(w) + part.log_pdf(x) for w, part in zip(self.weights, self.parts, strict=True)]
        return np.logaddexp.reduce(terms) - math.log(sum(self.weights))

    def _cdf(self, x: Floats) -> Floats:
        return np.average([part.cdf(x) for part in self.parts], axis=0, weights=self.weights)


@dataclass(frozen=True)
class Truncated(Family):
    """`whole`, cut to [lo, hi] and renormalised. Build it with `truncated`."""

    whole: Family
    lo: float
    hi: float

    def __post_init__(self) -> None:
        require(self._mass[1] > 1e-12, self.text, "the limits hold none of the density")

    @cached_property
    def _mass(self) -> tuple[float, float]:
        """The mass of `whole` below the lower limit, and between the two limits."""
        below, above = self.whole.cdf(np.array(self.support))
        return below, above - below

    @property
    def has_gaps(self) -> bool:  # type: ignore[override]
        return self.whole.has_gaps

    @property
    def logarithmic(self) -> bool:  # type: ignore[override]
        return self.whole.logarithmic

    @property
    def support(self) -> tuple[float, float]:
        return self.lo, self.hi

    @property
    def text(self) -> str:
        return f"truncated({self.whole.text}, {number_text(self.lo)}, {number_text(self.hi)})"

    def ppf(self, unit: Floats) -> Floats:
        return np.clip(self.whole.ppf(np.minimum(self._mass[0] + unit * self._mass[1], 1)), *self.support)

    def _log_pdf(self, x: Floats) -> Floats:
        return self.whole.log_pdf(x) - math.log(self._mass[1])

    def _cdf(self, x: Floats) -> Floats:
        return (self.whole.cdf(x) - self._mass[0]) / self._mass[1]


def truncated(family: Family, lo: float, hi: float) -> Family:
    """`family` cut to [lo, hi] and renormalised, in its simplest form."""
    require(lo < hi, "truncated", "the limits must be lo < hi")
    lo, hi = max(lo, family.support[0]), min(hi, family.support[1])
    if (lo, hi) == family.support:
        return family
    require(lo < hi, family.text, "the limits hold none of the density")
    match family:
        case Uniform():
            return Uniform(lo, hi)
        case Normal(mean, sd):
            return Normal(mean, sd, lo, hi)
        case PowerLaw(index):
            return PowerLaw(index, lo, hi)
    return Truncated(family, lo, hi)
