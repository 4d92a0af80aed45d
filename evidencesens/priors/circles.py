"""Priors on an angle, whose range wraps round."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.priors.compound import quantile_of_mixture
from evidencesens.priors.expressions import Expr, chained, column, number, number_text
from evidencesens.priors.families import Family, Fixed, Uniform, require

# A file may round 2 pi, so a range within this fraction of a turn is one turn.
TURN_TOLERANCE = 1e-3
# A family is followed round the circle until this much of it is left, or for this many turns each way.
TAIL_MASS, MAX_TURNS = 1e-12, 50


class Circle(NamedTuple):
    """The range that the chain holds the angle in."""

    lo: float
    hi: float

    @property
    def period(self) -> float:
        return self.hi - self.lo

    def holding(self, x: Floats) -> Floats:
        """The same angles, within the range."""
        return np.where((x >= self.lo) & (x <= self.hi), x, self.lo + (x - self.lo) % self.period)

    def around(self, x: Floats, centre: float) -> Floats:
        """The same angles, within half a turn of `centre`."""
        return x - self.period * np.round((x - centre) / self.period)

    def mean(self, x: Floats, weights: Floats) -> float:
        """The direction of the mean of unit vectors."""
        resultant = weights @ np.exp(2j * np.pi * (x - self.lo) / self.period)
        return self.lo + self.period * float(np.angle(resultant) / (2 * np.pi) % 1)

    def expression(self, angle: Expr) -> Expr:
        """As `holding`."""
        if not self.lo:
            return Expr("mod", (angle, number(self.period)))
        turned = Expr("mod", (Expr("-", (angle, number(self.lo))), number(self.period)))
        return Expr("+", (number(self.lo), turned))

    def arc(self, angle: Expr, start: float, stop: float) -> Expr:
        """The test that `angle` lies between `start` and `stop`, on any turn."""
        turns = range(math.floor((start - self.lo) / self.period), math.ceil((stop - self.lo) / self.period))
        shifts = [turn * self.period for turn in turns[:3]]
        tests = [
            chained([number(start - shift), angle, number(stop - shift)], ["<", "<"]) for shift in shifts
        ]
        return reduce(lambda a, b: Expr("or", (a, b)), tests)

    def on_any_turn(self, test: Expr) -> Expr | None:
        """A test of one angle that holds on a bounded set, such as abs(phi) < 0.5, with that set wound round.

        None if the set spans more than a turn, as that of phi > 1 or of cos(phi) > 0 does.
        """
        (name,) = test.names
        x = np.linspace(self.lo - self.period, self.hi + self.period, 3000)
        with np.errstate(all="ignore"):
            holds = np.asarray(test({name: x}), bool)
        turns = [-1] * int(holds[x < self.lo].any()) + [1] * int(holds[x > self.hi].any())
        if holds[0] or holds[-1] or not holds.any() or np.ptp(x[holds]) > self.period:
            return None
        shifted = [Expr("+", (column(name), number(turn * self.period))) for turn in turns]
        return reduce(
            lambda a, b: Expr("or", (a, b)), [test, *(test.substituted({name: one}) for one in shifted)]
        )


def circle_of_sum(expr: Expr, circles: Mapping[str, Circle], columns: Columns) -> Circle | None:
    """For a sum or difference of angles with one period, which is itself an angle: the range of the first."""
    if len(expr.names) < 2 or not all(name in circles for name in expr.names):
        return None
    first = circles[expr.names[0]]
    for name in expr.names:
        is_whole = np.allclose(abs(expr.slope(columns, name)), 1) and np.ptp(expr.slope(columns, name)) == 0
        if not is_whole or abs(circles[name].period / first.period - 1) > TURN_TOLERANCE:
            return None
    return first


def stated_turn(family: Family, circle: Circle) -> Circle | None:
    """The turn that a prior which crosses the seam was stated on, such as -pi to pi for normal(0, 0.3)."""
    family = family.whole if isinstance(family, Wrapped) else family
    if not family.proper or isinstance(family, Periodic):
        return None
    lo, middle, hi = family.ppf(np.array([TURN_TOLERANCE, 0.5, 1 - TURN_TOLERANCE])).tolist()
    if circle.lo <= lo and hi <= circle.hi:
        return None
    return Circle(middle - circle.period / 2, middle + circle.period / 2)


def circle_of(bounds: tuple[float, float], x: Floats) -> Circle | None:
    """An angle's range, from its prior. With no prior, rows on both sides of the seam show it, if they span a turn."""
    if math.isfinite(bounds[1] - bounds[0]):
        return Circle(*bounds) if bounds[0] < bounds[1] else None
    for turn in (2 * math.pi, math.pi, 360.0, 1.0):
        if 0.99 * turn < np.ptp(x) <= turn:
            return Circle(float(x.min()), float(x.min()) + turn)
    return None


@dataclass(frozen=True)
class Periodic(Uniform):
    """Flat on a circle. As an original prior, it also says that the parameter is an angle."""


@dataclass(frozen=True)
class Wrapped(Family):
    """`whole`, wound round the circle from `lo` to `hi`. Build it with `wrapped`."""

    whole: Family
    lo: float
    hi: float
    has_gaps = True

    @property
    def support(self) -> tuple[float, float]:
        return self.lo, self.hi

    @property
    def text(self) -> str:
        return f"wrapped({self.whole.text}, {number_text(self.lo)}, {number_text(self.hi)})"

    @cached_property
    def _shifts(self) -> Floats:
        period = self.hi - self.lo
        ends = self.whole.ppf(np.array([TAIL_MASS, 0.5, 1 - TAIL_MASS]))
        first, middle, last = np.floor((ends - self.lo) / period)
        return period * np.arange(max(first, middle - MAX_TURNS), min(last, middle + MAX_TURNS) + 1)

    @cached_property
    def _even_mass(self) -> float:
        """The mass on the further turns, which is spread all but evenly."""
        below, above = self.whole.cdf(np.array([self.lo + self._shifts[0], self.hi + self._shifts[-1]]))
        return max(float(1 - above + below), 0.0)

    def ppf(self, unit: Floats) -> Floats:
        return quantile_of_mixture(
            self.cdf, np.array([np.full_like(unit, end) for end in self.support]), unit
        )

    def _log_pdf(self, x: Floats) -> Floats:
        even = np.full(np.shape(x), np.log(self._even_mass / (self.hi - self.lo)))
        return reduce(np.logaddexp, (self.whole.log_pdf(x + shift) for shift in self._shifts), even)

    def _cdf(self, x: Floats) -> Floats:
        total = (
            self._even_mass * (x - self.lo) / (self.hi - self.lo)
            - self.whole.cdf(self.lo + self._shifts).sum()
        )
        return np.clip(sum((self.whole.cdf(x + shift) for shift in self._shifts), total), 0, 1)


def wrapped(family: Family, lo: float, hi: float) -> Family:
    """`family` as the prior of an angle that the chain holds between `lo` and `hi`, in its simplest form."""
    require(-math.inf < lo < hi < math.inf, "wrapped", "the limits must be finite, with lo < hi")
    start, stop = family.support
    if isinstance(family, Fixed):
        return Fixed(float(Circle(lo, hi).holding(np.array(family.value))))
    if isinstance(family, Uniform) and abs((stop - start) / (hi - lo) - 1) < TURN_TOLERANCE:
        return Uniform(lo, hi)
    return family if (lo <= start and stop <= hi) or not family.proper else Wrapped(family, lo, hi)
