"""Posterior means, spreads and limits, with their Monte Carlo errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate

_LEVELS = np.array([0.025, 0.05, 0.15865, 0.5, 0.84135, 0.95, 0.975])


@dataclass(frozen=True)
class Summary:
    """One quantity's marginal posterior. `lower_95` and `upper_95` are one-sided; intervals have equal tails.

    `limit` says which to quote: "upper" or "lower" where the posterior touches the other end of its prior,
    "none" where it touches both, and otherwise "two-sided".
    """

    mean: float
    mean_err: float
    sd: float
    sd_err: float
    median: float
    median_err: float
    lower_95: float
    lower_95_err: float
    upper_95: float
    upper_95_err: float
    interval_68: tuple[float, float]
    interval_68_err: tuple[float, float]
    interval_95: tuple[float, float]
    interval_95_err: tuple[float, float]
    limit: Literal["two-sided", "upper", "lower", "none"]


def summarise(
    values: Floats,
    order: Ints,
    weights: Floats,
    batches: Batches,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    other_weights: Floats | None = None,
) -> Summary:
    """`order` sorts `values`, and `weights` sum to one. Any shift under `other_weights` joins the errors."""
    mean = float(weights @ values)
    centred = values - mean
    moment = weights * centred
    variance = float(moment @ centred)
    x, below = values[order], np.cumsum(weights[order])

    def quantiles(levels: Floats, below: Floats = below) -> Floats:
        return x[np.minimum(np.searchsorted(below, levels), len(x) - 1)]

    limits = quantiles(_LEVELS)
    stretch = np.empty(len(x), np.int64)
    stretch[order] = np.repeat(np.arange(8), np.diff([0, *np.searchsorted(x, limits, side="right"), len(x)]))
    replicates = np.cumsum(batches.sums_by(weights, stretch, 8), axis=1)
    rest = np.maximum(replicates[:, -1], 1e-300)
    blur = np.array([Estimate(0, column / rest).error for column in replicates.T[:-1]])
    limit_errors = (quantiles(_LEVELS + blur) - quantiles(np.maximum(_LEVELS - blur, 1e-12))) / 2
    mean_error = Estimate(0, batches.sums(moment) / rest).error
    sd = math.sqrt(variance)
    sd_error = Estimate(0, batches.sums(moment * centred) / rest).error / (2 * sd) if sd else 0.0
    if other_weights is not None:
        shift = float(other_weights @ centred)
        mean_error = math.hypot(mean_error, shift)
        sd_error = math.hypot(
            sd_error, math.sqrt(max(float(other_weights @ centred**2) - shift**2, 0.0)) - sd
        )
        limit_errors = np.hypot(limit_errors, quantiles(_LEVELS, np.cumsum(other_weights[order])) - limits)

    # GetDist's rule: an end is touched where the density there is over exp(-2) of the peak.
    deciles = quantiles(np.linspace(0.05, 0.95, 10))
    thinnest = min(np.diff(deciles).min() / 4, (limits[4] - limits[2]) / 27)
    low, high = (abs(b - q) * math.exp(-2) < thinnest for b, q in zip(bounds, limits[[0, -1]], strict=True))
    q, e = limits.tolist(), limit_errors.tolist()
    return Summary(
        *(mean, mean_error, sd, sd_error, q[3], e[3], q[1], e[1], q[5], e[5]),
        *((q[2], q[4]), (e[2], e[4]), (q[0], q[6]), (e[0], e[6])),
        limit="none" if low and high else "upper" if low else "lower" if high else "two-sided",
    )
