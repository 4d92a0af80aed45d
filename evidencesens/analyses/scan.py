"""What a curve or surface of Bayes factors comes to: its extremes, and where the conclusion changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np

from evidencesens.analyses.grid import Grid, Point
from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.arrays import Bools, Floats

FINEST_STEP = 1 / 64  # of a grid spacing
MOST_MOVES = 40

# A number and its error at any point of the box; None where the chain cannot answer.
Probe = Callable[[Point], tuple[float, float] | None]


@dataclass(frozen=True)
class Extreme:
    value: float
    error: float
    hyper: Mapping[str, float]
    on_grid: bool


@dataclass(frozen=True)
class Span:
    """How far one number moves over the box. Unless `complete`, it may move further in the refused cells.

    `one_at_a_time` is the share of that movement seen by changing each hyper-parameter alone, from the reference.
    """

    lowest: Extreme
    highest: Extreme
    one_at_a_time: float | None
    complete: bool


@dataclass(frozen=True)
class Crossing:
    """ln B passes `level` at `hyper`, as the hyper-parameter `along` grows. `error` is in its units."""

    level: float
    along: str
    hyper: Mapping[str, float]
    error: float
    rising: bool


def span(
    grid: Grid,
    values: Floats,
    errors: Floats,
    reference: tuple[int, ...] | None,
    probe: Probe | None,
    exists: Bools,
) -> Span | None:
    """The arrays have the grid's shape; `exists` marks cells that are priors. `probe` refines the extremes."""
    if np.isnan(values).all():
        return None
    lowest, highest = (_extreme(grid, values, errors, sign, probe) for sign in (-1, 1))
    share = None
    if reference is not None and sum(size > 1 for size in grid.shape) > 1 and highest.value > lowest.value:
        lines = np.concatenate([values[_line(reference, axis)] for axis in range(values.ndim)])
        if (lines := lines[np.isfinite(lines)]).size:
            share = float(np.ptp(lines)) / (highest.value - lowest.value)
    return Span(lowest, highest, share, not np.isnan(values[exists]).any())


def _line(index: tuple[int, ...], axis: int) -> tuple[int | slice, ...]:
    return (*index[:axis], slice(None), *index[axis + 1 :])


def first_probes(grid: Grid, values: Floats) -> Iterator[Point]:
    """Where `span` will probe for as long as it finds nothing beyond the extreme cells."""
    steps = [sign * 0.5**i for i in range(1, round(-math.log2(FINEST_STEP)) + 1) for sign in (-1, 1)]
    for find in () if np.isnan(values).all() else (np.nanargmin, np.nanargmax):
        place = [float(index) for index in np.unravel_index(find(values), grid.shape)]
        for axis, step in product(range(len(place)), steps):
            if 0 <= place[axis] + step <= grid.shape[axis] - 1:
                yield grid.at([*place[:axis], place[axis] + step, *place[axis + 1 :]])


def _extreme(grid: Grid, values: Floats, errors: Floats, sign: int, probe: Probe | None) -> Extreme:
    """A compass search from the best cell, which needs no slopes and steps round refused points."""
    start = np.unravel_index(np.nanargmax(sign * values), grid.shape)
    place, best = [float(index) for index in start], (float(values[start]), float(errors[start]))
    step, moves = 0.5, 0
    while probe and step >= FINEST_STEP and moves < MOST_MOVES:
        before = place
        for axis, direction in product(range(len(place)), (-step, step)):
            trial = [*place[:axis], place[axis] + direction, *place[axis + 1 :]]
            found = probe(grid.at(trial)) if 0 <= trial[axis] <= grid.shape[axis] - 1 else None
            # A gain far below the error, or one bought with a larger error, would only chase the rows' noise.
            if found and sign * (found[0] - best[0]) > max(0.01 * best[1], 2 * (found[1] - best[1])):
                place, best = trial, found
        step, moves = (step / 2, moves) if place is before else (step, moves + 1)
    return Extreme(*best, grid.named(grid.at(place)), all(index % 1 == 0 for index in place))


def crossings(
    grid: Grid, values: Floats, errors: Floats, reference: tuple[int, ...] | None, probe: Probe | None
) -> tuple[Crossing, ...]:
    """Where ln B changes sign or grade along each line of the grid.

    On the lines through `reference` each place is found with `probe`. The others are interpolated.
    """
    found = []
    for level, (i, axis) in product(LEVELS, enumerate(grid.axes)):
        offsets = values - level
        straddles = (offsets < 0).any(axis=i, keepdims=True) & (offsets > 0).any(axis=i, keepdims=True)
        for index in map(tuple, np.argwhere(straddles).tolist()):
            line = _line(index, i)
            finer = probe if reference is not None and line == _line(reference, i) else None
            for j in _brackets(offsets[line], errors[line]):
                offset_at = partial(_offset, finer, grid, index, i, level)
                place, error = _zero(offsets[line], errors[line], j, offset_at)
                (a, b), point = axis.values[j : j + 2], grid.at((*index[:i], place, *index[i + 1 :]))
                step = point[i] * math.log(b / a) if axis.log else b - a
                rising = bool(offsets[line][j + 1] * step > 0)
                found.append(Crossing(level, axis.name, grid.named(point), abs(error * step), rising))
    return tuple(found)


def _offset(
    probe: Probe | None, grid: Grid, index: tuple[int, ...], axis: int, level: float, place: float
) -> tuple[float, float] | None:
    found = probe(grid.at((*index[:axis], place, *index[axis + 1 :]))) if probe else None
    return found and (found[0] - level, found[1])


def _brackets(values: Floats, errors: Floats) -> Iterator[int]:
    """The cell before each passage from clearly one side of zero to clearly the other."""
    for a, b in pairwise(np.flatnonzero(np.abs(values) > errors).tolist()):
        if values[a] * values[b] < 0 and not np.isnan(values[a:b]).any():
            yield a + int(np.argmax(values[a + 1 : b + 1] * values[a] < 0))


def _zero(
    values: Floats, errors: Floats, i: int, value_at: Callable[[float], tuple[float, float] | None]
) -> tuple[float, float]:
    """The fractional index of the zero after cell `i`, and its error, which includes that of interpolating."""
    (a, b), (at_a, at_b), error = (
        (float(i), i + 1.0),
        values[i : i + 2].tolist(),
        float(errors[i : i + 2].max()),
    )
    bends = np.abs(np.diff(values[max(i - 1, 0) : i + 3], 2))
    bend = float(np.nanmax(bends)) if np.isfinite(bends).any() else 2 * abs(at_b - at_a)
    while b - a > FINEST_STEP and bend * (b - a) ** 2 / 8 > error / 3 and (found := value_at((a + b) / 2)):
        middle, (value, error) = (a + b) / 2, found
        bend = max(4 * abs(at_a + at_b - 2 * value) / (b - a) ** 2, bend / 2)
        a, at_a, b, at_b = (middle, value, b, at_b) if value * at_b <= 0 else (a, at_a, middle, value)
    slope = (at_b - at_a) / (b - a)
    place = a - at_a / slope
    return place, math.hypot(error, bend * (place - a) * (b - place) / 2) / abs(slope)
