"""The distribution of one quantity under a prior that can only be drawn from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.priors.families import Family, Fixed

# The quantiles crowd towards the two ends, where a density changes fastest. A cell holds this many draws on average.
MAX_CELLS, MIN_MEAN_DRAWS = 160, 100
# An end is sought in steps that halve down to this fraction of the unit cube's side.
FINEST_STEP, MAX_STEPS = 1e-4, 60
# An end that still moves between these distances from the cube's faces is infinite.
NEAR_FACE, AT_FACE = 1e-12, 1e-15


@dataclass(frozen=True, eq=False)
class FromDraws(Family):
    """The cdf is `levels` at `knots`, and straight between them. Past the outer knots it dies out towards `ends`."""

    knots: Floats
    levels: Floats
    ends: tuple[float, float]

    @property
    def support(self) -> tuple[float, float]:
        return self.ends

    @property
    def text(self) -> str:
        return "the marginal of a joint prior"

    @cached_property
    def _log_densities(self) -> Floats:
        return np.log(np.diff(self.levels) / np.diff(self.knots))

    @cached_property
    def _tails(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The mass of each exponential tail, and the length that makes the density continuous."""
        lower, upper = float(self.levels[0]), float(1 - self.levels[-1])
        return (lower, lower / math.exp(self._log_densities[0])), (
            upper,
            upper / math.exp(self._log_densities[-1]),
        )

    def ppf(self, unit: Floats) -> Floats:
        (lower, lower_length), (upper, upper_length) = self._tails
        with np.errstate(divide="ignore"):
            x = np.interp(unit, self.levels, self.knots) + lower_length * np.log(np.minimum(unit / lower, 1))
            return np.clip(x - upper_length * np.log(np.minimum((1 - unit) / upper, 1)), *self.ends)

    def _depths(self, x: Floats) -> tuple[Floats, Floats]:
        """How many lengths into each tail."""
        (_, lower_length), (_, upper_length) = self._tails
        return np.maximum(self.knots[0] - x, 0) / lower_length, np.maximum(
            x - self.knots[-1], 0
        ) / upper_length

    def _log_pdf(self, x: Floats) -> Floats:
        below, above = self._depths(x)
        return np.interp(x, (self.knots[1:] + self.knots[:-1]) / 2, self._log_densities) - below - above

    def _cdf(self, x: Floats) -> Floats:
        (lower, _), (upper, _) = self._tails
        below, above = self._depths(x)
        cdf = np.interp(x, self.knots, self.levels) + lower * np.expm1(-below) - upper * np.expm1(-above)
        return np.where(x <= self.ends[0], 0.0, np.where(x >= self.ends[1], 1.0, cdf))


def from_draws(values: Floats, weights: Floats, ends: tuple[float, float]) -> Family:
    order = np.argsort(values)
    x, weights = values[order], weights[order] / weights.sum()
    cells = int(np.clip(len(x) // MIN_MEAN_DRAWS, 2, MAX_CELLS))
    ranks = np.round((len(x) - 1) * (1 - np.cos(np.linspace(0, np.pi, cells + 1))) / 2).astype(int)
    knots, firsts = np.unique(x[ranks], return_index=True)
    if len(knots) == 1:
        return Fixed(float(knots[0]))
    # Half a draw lies beyond each outer knot. The even share keeps every cell's mass above zero.
    levels = 0.999999 * (np.cumsum(weights) - weights / 2) + 0.000001 * (np.arange(len(x)) + 0.5) / len(x)
    return FromDraws(knots, levels[ranks[firsts]], ends)


def ends_of(quantity: Callable[[Floats], Floats], unit: Floats, values: Floats) -> tuple[float, float]:
    """The least and the most that `quantity` is on the unit cube. It has the `values` at the points `unit`."""
    spread = float(np.ptp(np.nanquantile(values, [0.1, 0.9])))
    ends = []
    for sign in (-1, 1):
        best = _highest(lambda points, sign=sign: sign * quantity(points), unit[np.nanargmax(sign * values)])  # type: ignore[misc]
        near, at = quantity(np.array([best.clip(NEAR_FACE, 1 - NEAR_FACE), best]))
        is_finite = abs(at - near) <= 1e-3 * spread
        # Rounding puts it on an edge such as 3, which the cube's faces only come near.
        digits = 9 - math.floor(math.log10(spread or 1.0))
        ends.append(round(float(at), digits) if is_finite else sign * math.inf)
    return min(ends[0], float(np.nanmin(values))), max(ends[1], float(np.nanmax(values)))


def _highest(quantity: Callable[[Floats], Floats], point: Floats) -> Floats:
    """A compass search, which needs no derivatives and takes all its trial points in one call."""
    step, axes = 1.0, np.eye(len(point))
    for _ in range(MAX_STEPS):
        trials = np.vstack([point, point + step * axes, point - step * axes]).clip(AT_FACE, 1 - AT_FACE)
        best = int(np.argmax(np.nan_to_num(quantity(trials), nan=-np.inf, neginf=-np.inf)))
        point, step = trials[best], step if best else step / 4
        if step < FINEST_STEP:
            break
    return point
