"""Posterior means, spreads and limits, with their Monte Carlo errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.priors.circles import Circle
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate

# The ends of the two-sided 95% interval, the one-sided 95% limits, the ends of the 68% interval, and the median.
_LEVELS = np.array([0.025, 0.05, 0.15865, 0.5, 0.84135, 0.95, 0.975])
_DECILE_MIDDLES = np.linspace(0.05, 0.95, 10)
# A whole number gets a probability for each value if it takes at most this many.
MAX_LISTED_VALUES = 100
# An angle has a direction if the mean of its unit vectors is this many errors long.
DIRECTION_ERRORS = 5

Limit = Literal["two-sided", "upper", "lower", "none"]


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
    limit: Limit


@dataclass(frozen=True)
class IntegerSummary(Summary):
    """The summary of a whole number, with the posterior probability of each value that has rows, and its error."""

    probabilities: Mapping[int, float]
    probabilities_err: Mapping[int, float]


class Sample(NamedTuple):
    """One quantity on weighted points, with the perturbations that `summarise` takes."""

    values: Floats
    weights: Floats
    batches: Batches
    perturbed_weights: Floats | None
    perturbed_values: Sequence[Floats]


def with_probabilities(summary: Summary, sample: Sample) -> Summary:
    values, groups = np.unique(sample.values, return_inverse=True)
    if len(values) > MAX_LISTED_VALUES:
        return summary
    masses = np.bincount(groups, sample.weights)
    replicates = sample.batches.sums_by(sample.weights, groups, len(values))
    replicates = replicates / np.maximum(replicates.sum(axis=1, keepdims=True), 1e-300)
    shifts = np.zeros(len(values))
    if sample.perturbed_weights is not None:
        shifts += np.bincount(groups, sample.perturbed_weights) - masses
    present = np.flatnonzero(masses).tolist()
    return IntegerSummary(
        **vars(summary),
        probabilities={int(values[i]): float(masses[i]) for i in present},
        probabilities_err={
            int(values[i]): Estimate(0, replicates[:, i], abs(shifts[i])).error for i in present
        },
    )


def summarise_angle(
    sample: Sample, circle: Circle, quoted_near: float, bounds: tuple[float, float]
) -> Summary:
    """Round the circular mean: `sd` is the root mean square of the arcs from it, and an interval may cross the seam.

    An angle that shows no direction keeps the chain's own range.
    """
    x, weights, batches, perturbed_weights, perturbed = sample
    mean = float(circle.around(np.array(circle.mean(x, weights)), quoted_near))
    phases = 2 * np.pi * (x - mean) / circle.period
    along, across = batches.mean(weights, np.cos(phases)), batches.mean(weights, np.sin(phases))
    if along.value < DIRECTION_ERRORS * across.error:
        return summarise(x, np.argsort(x), weights, batches, bounds, perturbed_weights, perturbed)
    error = across.error / along.value * circle.period / (2 * np.pi)
    values = circle.around(x, mean)
    # The circle is cut opposite the mean, so an error in the mean carries some rows from one end to the other.
    perturbed = [circle.around(x, mean + error), *(circle.around(other, mean) for other in perturbed)]
    is_arc = bounds[1] - bounds[0] < circle.period
    ends = circle.around(np.array(bounds), mean).tolist() if is_arc else [-math.inf, math.inf]
    linear = summarise(
        values, np.argsort(values), weights, batches, (ends[0], ends[1]), perturbed_weights, perturbed
    )
    return replace(
        linear, mean=mean, sd=math.hypot(linear.sd, linear.mean - mean), mean_err=max(error, linear.mean_err)
    )


def summarise(
    values: Floats,
    order: Ints,
    weights: Floats,
    batches: Batches,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    perturbed_weights: Floats | None = None,
    perturbed_values: Sequence[Floats] = (),
) -> Summary:
    """`order` sorts `values`, and `weights` sum to one. The shift under each perturbation joins the errors."""
    mean = float(weights @ values)
    centred = values - mean
    weighted = weights * centred
    sd = math.sqrt(float(weighted @ centred))
    x, cdf = values[order], np.cumsum(weights[order])
    quantiles = _quantiles(x, cdf, _LEVELS)

    # A quantile's error follows from the jackknife error of the posterior mass below it.
    bin_count = len(_LEVELS) + 1
    bin_sizes = np.diff([0, *np.searchsorted(x, quantiles, side="right"), len(x)])
    bins = np.empty(len(x), np.int64)
    bins[order] = np.repeat(np.arange(bin_count), bin_sizes)
    replicate_masses = np.cumsum(batches.sums_by(weights, bins, bin_count), axis=1)
    replicate_totals = np.maximum(replicate_masses[:, -1], 1e-300)

    def error_of(replicate_sums: Floats) -> float:
        return Estimate(0, replicate_sums / replicate_totals).error

    level_errors = np.array([error_of(masses) for masses in replicate_masses.T[:-1]])
    above = _quantiles(x, cdf, _LEVELS + level_errors)
    below = _quantiles(x, cdf, np.maximum(_LEVELS - level_errors, 1e-12))
    quantile_errors = (above - below) / 2
    mean_error = error_of(batches.sums(weighted))
    sd_error = error_of(batches.sums(weighted * centred)) / (2 * sd) if sd else 0.0

    perturbations = [(other[order], weights[order]) for other in perturbed_values]
    if perturbed_weights is not None:
        perturbations.append((x, perturbed_weights[order]))
    for other_x, other_weights in perturbations:
        mean_shift = float(other_weights @ (other_x - mean))
        perturbed_sd = math.sqrt(max(float(other_weights @ (other_x - mean) ** 2) - mean_shift**2, 0.0))
        # These are nearly in order already, which is the stable sort's best case.
        rising = np.argsort(other_x, kind="stable")
        perturbed_quantiles = _quantiles(other_x[rising], np.cumsum(other_weights[rising]), _LEVELS)
        mean_error = math.hypot(mean_error, mean_shift)
        sd_error = math.hypot(sd_error, perturbed_sd - sd)
        quantile_errors = np.hypot(quantile_errors, perturbed_quantiles - quantiles)

    at = dict(zip(_LEVELS.tolist(), quantiles.tolist(), strict=True))
    error_at = dict(zip(_LEVELS.tolist(), quantile_errors.tolist(), strict=True))
    interval_68, interval_95 = (at[0.15865], at[0.84135]), (at[0.025], at[0.975])
    return Summary(
        mean=mean,
        mean_err=mean_error,
        sd=sd,
        sd_err=sd_error,
        median=at[0.5],
        median_err=error_at[0.5],
        lower_95=at[0.05],
        lower_95_err=error_at[0.05],
        upper_95=at[0.95],
        upper_95_err=error_at[0.95],
        interval_68=interval_68,
        interval_68_err=(error_at[0.15865], error_at[0.84135]),
        interval_95=interval_95,
        interval_95_err=(error_at[0.025], error_at[0.975]),
        limit=_limit_to_quote(_quantiles(x, cdf, _DECILE_MIDDLES), interval_68, interval_95, bounds),
    )


def _quantiles(sorted_values: Floats, cdf: Floats, levels: Floats) -> Floats:
    return sorted_values[np.minimum(np.searchsorted(cdf, levels), len(sorted_values) - 1)]


def _limit_to_quote(
    deciles: Floats,
    interval_68: tuple[float, float],
    interval_95: tuple[float, float],
    bounds: tuple[float, float],
) -> Limit:
    """GetDist's rule: the posterior touches an end of its prior if its density there is over exp(-2) of the peak.

    Densities are compared through the width that holds 2.5% of the posterior.
    """
    # A decile holds four times that mass, and the 68% interval 27 times.
    width_at_peak = min(np.diff(deciles).min() / 4, (interval_68[1] - interval_68[0]) / 27)
    touches_lower = abs(bounds[0] - interval_95[0]) * math.exp(-2) < width_at_peak
    touches_upper = abs(bounds[1] - interval_95[1]) * math.exp(-2) < width_at_peak
    if touches_lower and touches_upper:
        return "none"
    if touches_lower:
        return "upper"
    if touches_upper:
        return "lower"
    return "two-sided"
