"""Priors on a whole number, as densities: each value stands for the unit cell round it, which holds its probability."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from evidencesens.arrays import Floats, Ints, log
from evidencesens.errors import SpecError
from evidencesens.messages import option
from evidencesens.priors.compound import list_text
from evidencesens.priors.expressions import name_text, number_text
from evidencesens.priors.families import Family, Fixed, Uniform, call_text, require

MAX_VALUES = 100_000
# A column with fewer whole values than this is too coarse to be a rounded measurement.
MIN_ROUNDED_VALUES = 10
# A family without ends is followed until this much of it is left.
TAIL_MASS = 1e-12


@dataclass(frozen=True)
class Discrete(Family):
    """The whole numbers from `first` on, in the proportions of `weights`.

    Within a cell it has the shape of `within`, the prior that the chain was sampled under. The ratio of the two is
    then the same all across a cell, wherever in it a row is taken to lie.
    """

    description: str
    first: int
    weights: tuple[float, ...]
    within: Family | None = None
    has_gaps = True

    def __post_init__(self) -> None:
        usable = all(0 <= weight < math.inf for weight in self.weights) and sum(self.weights) > 0
        require(usable, self.description, "probabilities must not be negative, or all zero")

    @property
    def is_one_value(self) -> bool:
        return len(self.weights) == 1

    @property
    def text(self) -> str:
        return number_text(self.first) if self.is_one_value else self.description

    @cached_property
    def support(self) -> tuple[float, float]:
        lo, hi = self.first - 0.5, self.first + len(self.weights) - 0.5
        old_lo, old_hi = self.within.support if self.within else (lo, hi)
        return old_lo if lo < old_lo < lo + 1 else lo, old_hi if hi - 1 < old_hi < hi else hi

    def between(self, lo: float, hi: float) -> Discrete:
        """Only the values from `lo` to `hi`, with both ends whole."""
        text = f"truncated({self.text}, {number_text(lo)}, {number_text(hi)})"
        kept = [i for i in range(len(self.weights)) if lo <= self.first + i <= hi]
        require(bool(kept), text, "the limits hold none of its values")
        return Discrete(text, self.first + kept[0], self.weights[kept[0] : kept[-1] + 1], self.within)

    @cached_property
    def _probabilities(self) -> Floats:
        return np.array(self.weights) / sum(self.weights)

    @cached_property
    def _below(self) -> Floats:
        return np.cumsum(self._probabilities) - self._probabilities

    @cached_property
    def _shape(self) -> tuple[Family, Floats, Floats]:
        """`within`, its cdf at the start of each cell, and its mass there. A cell that has none of it is flat."""
        edges = np.arange(len(self.weights) + 1, dtype=float) + (self.first - 0.5)
        shape = self.within or Uniform(edges[0], edges[-1])
        cdf = shape.cdf(edges)
        return shape, cdf[:-1], np.diff(cdf)

    def _cells(self, x: Floats) -> Ints:
        return np.nan_to_num(np.floor(x + 0.5) - self.first).clip(0, len(self.weights) - 1).astype(int)

    def _cells_at(self, unit: Floats) -> Ints:
        return np.clip(np.searchsorted(self._below, unit) - 1, 0, len(self.weights) - 1)

    def ppf(self, unit: Floats) -> Floats:
        cells = self._cells_at(unit)
        across = np.clip((unit - self._below[cells]) / np.maximum(self._probabilities[cells], 1e-300), 0, 1)
        shape, starts, masses = self._shape
        shaped = shape.ppf(starts[cells] + across * masses[cells])
        return np.where(masses[cells] > TAIL_MASS, shaped, self.first + cells - 0.5 + across)

    def draw(self, unit: Floats) -> Floats:
        return np.asarray(self.first + self._cells_at(unit), float)

    def _log_pdf(self, x: Floats) -> Floats:
        cells, (shape, _, masses) = self._cells(x), self._shape
        shaped = np.where(masses[cells] > TAIL_MASS, shape.log_pdf(x) - log(masses)[cells], 0.0)
        return log(self._probabilities)[cells] + shaped

    def _cdf(self, x: Floats) -> Floats:
        cells, (shape, starts, masses) = self._cells(x), self._shape
        shaped = (shape.cdf(x) - starts[cells]) / masses[cells]
        across = np.where(masses[cells] > TAIL_MASS, shaped, x + 0.5 - self.first - cells)
        return self._below[cells] + self._probabilities[cells] * across


def _values(text: str, first: float, last: float) -> Floats:
    whole = math.isfinite(first + last) and first == round(first) and last == round(last)
    require(whole and 0 <= last - first < MAX_VALUES, text, f"needs from 1 to {MAX_VALUES:,} whole numbers")
    return np.arange(first, last + 1, dtype=float)


def integers(lo: float, hi: float) -> Discrete:
    text = call_text("integers", lo, hi)
    count = len(_values(text, lo, hi))
    return Discrete(text, int(lo), (1.0,) * count)


def categorical(probabilities: tuple[float, ...], first: float = 0) -> Discrete:
    text = f"categorical({list_text(probabilities)}{f', {number_text(first)}' if first else ''})"
    _values(text, first, first + len(probabilities) - 1)
    return Discrete(text, int(first), probabilities)


def bernoulli(p: float) -> Discrete:
    return Discrete(call_text("bernoulli", p), 0, (1 - p, p))


def poisson(mean: float) -> Discrete:
    text = call_text("poisson", mean)
    require(0 < mean < math.inf, text, "the mean must be positive")
    k = _values(text, 0, math.ceil(mean + 8 * math.sqrt(mean) + 16))
    return Discrete(text, 0, tuple(np.exp(k * math.log(mean) - mean - scipy.special.gammaln(k + 1)).tolist()))


def whole_values(family: Family) -> Floats:
    """The whole numbers whose cells hold all but a trace of `family`."""
    first, last = np.floor(family.ppf(np.array([TAIL_MASS, 1 - TAIL_MASS])) + 0.5).tolist()
    return _values(family.text, first, last)


def cell_masses(family: Family, values: Floats) -> Floats:
    return np.maximum(family.cdf(values + 0.5) - family.cdf(values - 0.5), 0)


def is_for_integers(family: Family) -> bool:
    """Whether a prior says that a column of whole numbers is an integer, and no rounded measurement."""
    lo, hi = family.support
    return isinstance(family, Discrete) or (lo, hi) == (0, 1) or (lo % 1, hi % 1) == (0.5, 0.5)


def on_whole_numbers(family: Family, name: str, old: Family, values: Floats) -> Family:
    """`family` as a new prior for a column whose `values` are whole numbers, and were sampled under `old`."""
    if family == old or not family.proper:
        return family
    if (
        isinstance(family, Discrete | Fixed)
        and not is_for_integers(old)
        and 1 < len(np.unique(values)) < MIN_ROUNDED_VALUES
    ):
        raise SpecError(
            f"{name} takes only a few whole values, and {old.text} does not say what probability each had: state it "
            "with " + option("prior", f"{name_text(name)} ~ integers(LO, HI)")
        )
    within = old if old.proper else None
    if isinstance(family, Discrete):
        return replace(family, within=within)
    if not is_for_integers(old):
        return family
    lo, hi = family.support
    if isinstance(family, Fixed):
        if lo % 1:
            raise SpecError(f"{name} is a whole number, so it cannot be {family.text}")
        return replace(integers(lo, lo), within=within)
    if isinstance(family, Uniform) and not lo % 1 and not hi % 1:
        raise SpecError(
            f"{name} is a whole number, and {family.text} would give its two ends half a share: write "
            + call_text("integers", lo, hi)
        )
    centres = whole_values(family)
    return Discrete(family.text, int(centres[0]), tuple(cell_masses(family, centres).tolist()), within)
