"""How far one quantity's posterior has narrowed and moved from its prior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.stats.weighted import SortedSample

Grade = Literal["strong", "moderate", "weak", "relocated"]
# The contractions from which the data count as having narrowed the prior strongly, and moderately.
STRONG_CONTRACTION, MODERATE_CONTRACTION = 0.9, 0.5


@dataclass(frozen=True)
class Contraction:
    """What the data did to one quantity's prior.

    `contraction` is 1 - posterior variance / prior variance. `overlap` is the integral of the smaller of the two
    densities. `shift` is the distance between the means, in prior standard deviations. `narrowing` is the
    larger of `contraction` and the same for the widths exp(entropy). Those do not count the empty space between
    two modes, or between the two ends of an angle's range.
    """

    contraction: float
    overlap: float
    shift: float
    narrowing: float

    @property
    def grade(self) -> Grade:
        is_weak = self.narrowing < MODERATE_CONTRACTION
        # A narrow posterior may lie anywhere in the bulk of the prior, so it must move further to count.
        if self.shift > (1 if is_weak else 2):
            return "relocated"
        if self.narrowing >= STRONG_CONTRACTION:
            return "strong"
        return "moderate" if self.narrowing >= MODERATE_CONTRACTION else "weak"


def contraction_of(prior: SortedSample, posterior: SortedSample, effective_rows: float) -> Contraction | None:
    """Compare a posterior with its prior. None if the prior has no width.

    If the prior is heavy-tailed, medians and central widths stand in for the moments.
    """
    measure = SortedSample.central if prior.heavy_tailed else SortedSample.moments
    prior_centre, prior_width = measure(prior)
    centre, width = measure(posterior)
    if not 0 < prior_width < math.inf:
        return None
    by_entropy = occupied_width(posterior, effective_rows) / (
        occupied_width(prior, effective_rows) or math.nan
    )
    return Contraction(
        contraction=1 - (width / prior_width) ** 2,
        overlap=_overlap(prior, posterior, effective_rows),
        shift=abs(centre - prior_centre) / prior_width,
        narrowing=1 - float(np.fmin(width / prior_width, by_entropy)) ** 2,
    )


def _bin_count(effective_rows: float) -> int:
    return int(np.clip(2 * effective_rows ** (1 / 3), 6, 60))  # The Rice rule.


def occupied_width(sample: SortedSample, effective_rows: float) -> float:
    """About exp(entropy), from bins of equal weight. It is 4 standard deviations of a Gaussian."""
    n_bins = _bin_count(effective_rows)
    # The copies of a rounded value are merged, or else a bin could have no width.
    values, first = np.unique(sample.x, return_index=True)
    merged = SortedSample(values, np.add.reduceat(sample.weights, first))
    widths = np.diff(np.interp((np.arange(n_bins) + 0.5) / n_bins, merged.ranks, merged.x))
    widths = widths[widths > 0]
    return n_bins * float(np.exp(np.log(widths).mean())) if len(widths) else 0.0


def _overlap(prior: SortedSample, posterior: SortedSample, effective_rows: float) -> float:
    # The bins crowd the posterior's tails, where the two densities cross.
    n_bins = _bin_count(effective_rows)
    inner = (1 - np.cos(np.pi * np.arange(1, n_bins) / n_bins)) / 2
    outermost = [0.5 / effective_rows, 1 - 0.5 / effective_rows]
    edges = np.sort(np.interp(np.append(inner, outermost), posterior.ranks, posterior.x))

    def weight_in_bins(distribution: SortedSample) -> Floats:
        return np.diff([0, *np.interp(edges, distribution.x, distribution.ranks, 0, 1), 1])

    return float(np.minimum(weight_in_bins(prior), weight_in_bins(posterior)).sum())
