"""A number with its error, in a form that lets shared errors cancel."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from evidencesens.arrays import Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value, its jackknife replicates, and the part of its error that they cannot show.

    `shifts[b]` is how far the value moves without batch `b`. Estimates made on the same `Batches` add and
    subtract replicate by replicate. Use `detached` before combining estimates from different runs.
    """

    value: float
    shifts: Floats = field(default_factory=lambda: np.zeros(1))
    systematic: float = 0.0

    @property
    def error(self) -> float:
        """The jackknife error, with the systematic part added in quadrature."""
        # On so few numbers, plain Python is quicker than numpy.
        shifts, count = self.shifts.tolist(), len(self.shifts)
        spread = math.dist(shifts, [sum(shifts) / count] * count)
        return math.hypot(spread * math.sqrt(1 - 1 / count), self.systematic)

    def widened(self, error: float) -> Estimate:
        """With an independent error added in quadrature."""
        return Estimate(self.value, self.shifts, math.hypot(self.systematic, error))

    def log(self) -> Estimate:
        return Estimate(math.log(self.value), self.shifts / self.value, self.systematic / self.value)

    def times(self, factor: float) -> Estimate:
        return Estimate(self.value * factor, self.shifts * factor, self.systematic * abs(factor))

    def detached(self) -> Estimate:
        """With the whole error counted as independent of any other estimate."""
        return Estimate(self.value, systematic=self.error)

    def __add__(self, other: Estimate | float) -> Estimate:
        if not isinstance(other, Estimate):
            return Estimate(self.value + other, self.shifts, self.systematic)
        systematic = math.hypot(self.systematic, other.systematic)
        return Estimate(self.value + other.value, self.shifts + other.shifts, systematic)

    def __neg__(self) -> Estimate:
        return Estimate(-self.value, -self.shifts, self.systematic)

    def __sub__(self, other: Estimate | float) -> Estimate:
        return self + -other
