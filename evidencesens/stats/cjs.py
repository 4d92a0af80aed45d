"""The cumulative Jensen-Shannon distance between two weightings of the same rows (Kallioinen et al. 2024)."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.stats.contraction import Sorted

# Below this value of u^2, two terms of a series are more exact than the logarithms, which cancel.
MAX_SERIES_SQUARE = 1e-4


def cjs_distances(ranked: Sorted, changes: Iterable[Floats]) -> list[float]:
    """The distance from the weights of `ranked` to those weights plus each of `changes`, which sum to zero.

    Each is the larger of the distances for x and for -x. A distance shrinks as the range of x grows, and a nested
    run's rows span the whole prior, so only the range that as many equally weighted draws would reach is counted.
    """
    tail_weight = 0.5 * float(ranked.weights @ ranked.weights)
    start, stop = np.searchsorted(ranked.cumulative[:-1], [tail_weight, 1 - tail_weight])
    gaps = np.diff(ranked.x)[start:stop]
    distances = []
    for change in changes:
        half_change = np.cumsum(change)[start:stop] * 0.5
        mean_cdf = ranked.cumulative[start:stop] + half_change
        distances.append(
            max(_distance(gaps, mean_cdf, half_change), _distance(gaps, 1 - mean_cdf, half_change))
        )
    return distances


def _distance(gaps: Floats, mean_cdf: Floats, half_change: Floats) -> float:
    """The distance between the cumulative weights mean_cdf (1 - u) and mean_cdf (1 + u).

    Its integrand is mean_cdf [(1 + u) ln(1 + u) + (1 - u) ln(1 - u)], and the bracket is u^2 + u^4 / 6 + ...
    """
    u_squared = half_change / mean_cdf
    u_squared *= u_squared
    # The series is built in place, since this runs on every row for every quantity.
    integrand = u_squared * (1 / 6)
    integrand += 1
    integrand *= u_squared
    if u_squared.max(initial=0) > MAX_SERIES_SQUARE:
        large = u_squared > MAX_SERIES_SQUARE
        u = np.minimum(np.sqrt(u_squared[large]), 1 - 1e-15)
        integrand[large] = (1 + u) * np.log1p(u) + (1 - u) * np.log1p(-u)
    integrand *= mean_cdf
    area = mean_cdf @ gaps
    return math.sqrt(integrand @ gaps / (2 * math.log(2) * area)) if area else 0.0
