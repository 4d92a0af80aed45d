"""How far one quantity's posterior has narrowed and moved from its prior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from evidencesens.arrays import Floats

Grade = Literal["strong", "moderate", "weak", "relocated"]
# The contractions from which the data count as having narrowed the prior strongly, and moderately.
STRONG_CONTRACTION, MODERATE_CONTRACTION = 0.9, 0.5
# The quantiles of a Gaussian at -1, 0 and 1 standard deviations.
ONE_SIGMA_QUANTILES = np.array([0.15865, 0.5, 0.84135])


@dataclass(frozen=True, eq=False)
class Sorted:
    """Values in increasing order, with weights that sum to one."""

    x: Floats
    weights: Floats

    @cached_property
    def cumulative(self) -> Floats:
        """The weight up to and including each value."""
        return np.cumsum(self.weights)

    @cached_property
    def ranks(self) -> Floats:
        """The weight below the middle of each value's own weight."""
        return self.cumulative - self.weights / 2

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        mean = float(self.weights @ self.x)
        return mean, math.sqrt(self.weights @ (self.x - mean) ** 2)

    def central(self) -> tuple[float, float]:
        """The median, and half the width of the central 68%."""
        low, median, high = np.interp(ONE_SIGMA_QUANTILES, self.ranks, self.x).tolist()
        return median, (high - low) / 2

    @property
    def heavy_tailed(self) -> bool:
        """Whether the outermost thousandth holds a quarter of the variance, which then may not even exist."""
        squares = self.weights * (self.x - self.central()[0]) ** 2
        return bool(squares[np.abs(self.ranks - 0.5) > 0.4995].sum() > 0.25 * squares.sum())


@dataclass(frozen=True)
class Learning:
    """What the data did to one quantity's prior.

    `contraction` is 1 - posterior variance / prior variance. `overlap` is the integral of the smaller of the two
    densities. `shift` is the distance between the means, in prior standard deviations.
    """

    contraction: float
    overlap: float
    shift: float

    @property
    def grade(self) -> Grade:
        is_weak = self.contraction < MODERATE_CONTRACTION
        # A narrow posterior may lie anywhere in the bulk of the prior, so it must move further to count.
        if self.shift > (1 if is_weak else 2):
            return "relocated"
        if self.contraction >= STRONG_CONTRACTION:
            return "strong"
        return "moderate" if self.contraction >= MODERATE_CONTRACTION else "weak"


def learning(prior: Sorted, posterior: Sorted, effective_rows: float) -> Learning | None:
    """Compare a posterior with its prior. None if the prior has no width.

    If the prior is heavy-tailed, medians and central widths stand in for the moments.
    """
    measure = Sorted.central if prior.heavy_tailed else Sorted.moments
    prior_centre, prior_width = measure(prior)
    centre, width = measure(posterior)
    if not 0 < prior_width < math.inf:
        return None
    return Learning(
        contraction=1 - (width / prior_width) ** 2,
        overlap=_overlap(prior, posterior, effective_rows),
        shift=abs(centre - prior_centre) / prior_width,
    )


def _overlap(prior: Sorted, posterior: Sorted, effective_rows: float) -> float:
    # The number of bins follows the Rice rule. They crowd the posterior's tails, where the two densities cross.
    n_bins = int(np.clip(2 * effective_rows ** (1 / 3), 6, 60))
    inner = (1 - np.cos(np.pi * np.arange(1, n_bins) / n_bins)) / 2
    outermost = [0.5 / effective_rows, 1 - 0.5 / effective_rows]
    edges = np.sort(np.interp(np.append(inner, outermost), posterior.ranks, posterior.x))

    def weight_in_bins(distribution: Sorted) -> Floats:
        return np.diff([0, *np.interp(edges, distribution.x, distribution.ranks, 0, 1), 1])

    return float(np.minimum(weight_in_bins(prior), weight_in_bins(posterior)).sum())
