"""The separate modes of a nested run, and the noise in the share of the live points that each of them holds.

A sampler that walks from a live point leaves the new one in the same mode. Each mode's share then wanders as in
Moran's (1958) model of a population, and its posterior weight wanders with it. Splitting the rows into batches cannot
show this, since every batch has the same shares.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.stats.rounding import rounding_step

# Gaps are looked for inside the contours that leave out these fractions of the posterior, in at most so many rows.
LEFT_OUT, SEARCHED_ROWS = (0.01, 0.1, 0.5), 2000
# A gap parts two modes if one mode would leave it empty with a probability below exp(-this).
MIN_SURPRISE = 20
# The rows that the search needs for each parameter. With fewer, some direction would show a gap by chance.
ROWS_PER_PARAMETER = 10
# A direction is improved this many times. Rows in this central fraction of a gap show that it could still be crossed.
REFINEMENTS, CROSSING_FRACTION = 6, 0.1
# The errors are made to hold out to this many sigmas.
CURVATURE_SIGMAS = 1.5


class Split(NamedTuple):
    """The `rows` of two modes from the last crossing between them onwards, and which of them are in the first."""

    rows: Ints
    in_first: Bools


def share_noise(x: Floats, weights: Floats, shrink: Floats, count: int, seed: int) -> Floats | None:
    """`count` simulations of the error in ln of each row's weight, or None if there is one mode.

    The rows are in order of rising L, and `shrink` is one over the number of live points at each.
    """
    rng, noise = np.random.default_rng(seed), None
    for rows, in_first in splits(x, weights):
        # The live points at a row's death are about as many rows as that, on either side of it.
        reach = 0.5 / shrink[rows].clip(1 / len(x), 0.5)
        start, stop = np.searchsorted(rows, rows - reach), np.searchsorted(rows, rows + reach, side="right")
        firsts = np.append(0, np.cumsum(in_first))
        live = np.maximum(stop - start, 2)
        share = np.clip(firsts[stop] - firsts[start], 1, live - 1) / live
        # Each death and birth moves the logit of the share by this much.
        spread = np.sqrt(2 / (share * (1 - share))) / live
        spread *= _curvature_factor(weights[rows], in_first, np.cumsum(spread**2), count)
        steps = rng.standard_normal((count, len(rows))) * spread
        noise = np.zeros((count, len(x))) if noise is None else noise
        noise[:, rows] += np.where(
            in_first, np.cumsum(steps * (1 - share), axis=1), -np.cumsum(steps * share, axis=1)
        )
    return noise


def _curvature_factor(weights: Floats, in_first: Bools, variances: Floats, count: int) -> float:
    """By how much the noise must be raised, since the jackknife carries it into an error only to first order.

    A mode that has wandered to a small weight could have had a far larger one. The greater mode's ln B is
    the number that a first-order error then serves worst, so the noise is made to suit that.
    """
    lesser = weights * (in_first if weights @ in_first < weights.sum() / 2 else ~in_first)
    if not lesser.sum() > 0:
        return 1.0
    share, sd = lesser.sum() / weights.sum(), math.sqrt(lesser @ variances / lesser.sum())
    raised = share / (share + (1 - share) * math.exp(-CURVATURE_SIGMAS * sd))
    error = math.log((1 - share) / max(1 - raised, 1e-300)) / CURVATURE_SIGMAS
    # The replicates multiply the lesser weight by a log-normal variate, which must have this standard deviation.
    scatter = error / share / math.sqrt(count - 1)
    log_scatter = math.sqrt(math.log(0.5 + math.hypot(0.5, scatter)))
    return max(log_scatter * math.sqrt(count - 1) / sd, 1.0)


def splits(x: Floats, weights: Floats) -> Iterator[Split]:
    """Each parting of a mode into two by an empty slab. The rows are in order of rising L."""
    x, groups = _unrounded(x), [np.arange(len(x))]
    while groups:
        rows = groups.pop()
        mass = np.cumsum(weights[rows])
        for first in np.searchsorted(mass, mass[-1] * np.array(LEFT_OUT)):
            searched = rows[first :: 1 + (len(rows) - first) // SEARCHED_ROWS]
            if (slab := _empty_slab(x[searched])) is not None:
                offsets = x[rows] @ slab[:-1] + slab[-1]
                crossing = np.flatnonzero(np.abs(offsets[:first]) < CROSSING_FRACTION)
                apart = slice(crossing.max(initial=-1) + 1, None)
                rows, in_first = rows[apart], offsets[apart] < 0
                yield Split(rows, in_first)
                groups += [rows[in_first], rows[~in_first]]
                break


def mode_labels(x: Floats, sample: Ints) -> Ints:
    """A number for the mode of each row. The modes are those that the distinct rows `sample` show."""
    x, labels = _unrounded(x), np.zeros(len(x), np.int64)
    waiting, sample = [0], sample[:: 1 + len(sample) // SEARCHED_ROWS]
    while waiting:
        label = waiting.pop()
        if (slab := _empty_slab(x[sample[labels[sample] == label]])) is not None:
            waiting += [label, int(labels.max()) + 1]
            labels[(labels == label) & (x @ slab[:-1] + slab[-1] > 0)] = waiting[-1]
    return labels


def _unrounded(x: Floats) -> Floats:
    """A rounded column has gaps of its own, which this fills."""
    steps = np.column_stack([rounding_step(column, column) for column in x.T])
    return x + steps * np.random.default_rng(0).uniform(-0.5, 0.5, x.shape)


def _empty_slab(x: Floats) -> Floats | None:
    """The clearest gap, as the slopes and the offset of a linear function that runs from -1 to 1 across it."""
    if len(x) < ROWS_PER_PARAMETER * (x.shape[1] + 1):
        return None
    mean, sd = x.mean(axis=0), np.maximum(x.std(axis=0), 1e-300)
    scaled = (x - mean) / sd
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(x))
    kept = variances > 1e-12
    if not kept.any():
        return None
    whitening = axes[:, kept] / np.sqrt(variances[kept])
    z = scaled @ whitening
    # Two modes lie along a parameter, or along a direction in which the rows are skewed or flat-topped.
    radii = np.square(z).sum(axis=1)
    found = np.c_[z.T @ scaled, z.T @ radii, np.linalg.eigh(z.T * radii @ z)[1]]
    for _ in range(REFINEMENTS):
        found = z.T @ _upper_group(z @ found)
    directions = np.c_[np.eye(len(mean)), whitening @ found]

    along = np.sort(scaled @ directions, axis=0)
    gaps, below = np.diff(along, axis=0), np.arange(len(x) - 1)[:, None]
    # Within one mode, a gap would be at least as dense as the rows on its sparser side are on average.
    surprise = np.minimum(
        below * np.log1p(gaps / np.maximum(along[:-1] - along[0], 1e-12)),
        below[::-1] * np.log1p(gaps / np.maximum(along[-1] - along[1:], 1e-12)),
    )
    i, j = np.unravel_index(np.argmax(surprise), surprise.shape)
    if not surprise[i, j] > MIN_SURPRISE:
        return None
    slopes, half_width = directions[:, j] / sd, gaps[i, j] / 2
    return np.append(slopes, -(mean @ slopes + along[i, j] + half_width)) / half_width


def _upper_group(values: Floats) -> Floats:
    """One for the values above each column's best cut into two groups (Otsu 1979). The columns have a mean of zero."""
    ordered, below = np.sort(values, axis=0), np.arange(1, len(values))[:, None]
    between = np.cumsum(ordered[:-1], axis=0) ** 2 / (below * below[::-1])
    return (values > ordered[between.argmax(axis=0), np.arange(values.shape[1])]).astype(float)
