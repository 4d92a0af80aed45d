"""The one scan over a grid of priors: its cells, their extremes, and where the conclusion changes.

`sweep`, `hyper` and `fisher` each give a `Scan` the function that evaluates one point.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from evidencesens.analyses.grid import Grid, Point, Position
from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.priors.scope import Scope
from evidencesens.progress import Progress
from evidencesens.reasons import Code
from evidencesens.results import Result, labels_for
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.gate import Diagnostics

# Extremes and crossings are placed to this fraction of the grid's spacing.
FINEST_STEP = 1 / 64
# A search for an extreme stops after this many moves, so that a long ridge cannot hold it up.
MAX_MOVES = 40
# A move must gain this fraction of the error, and this many times any growth in the error. A smaller gain would
# only follow the noise of the rows.
MIN_GAIN, MIN_GAIN_OVER_ADDED_ERROR = 0.01, 2

CellType = TypeVar("CellType")
Index = tuple[int, ...]


class Evaluation(NamedTuple, Generic[CellType]):
    """What an analysis finds at one point: the `values` that a scan follows, and the cell that a user is given.

    Writing a cell's text can take longer than finding its numbers, so `cell_or_maker` may be a picklable function
    that makes the cell when it is wanted.
    """

    values: Mapping[str, Value]
    cell_or_maker: CellType | Callable[[], CellType]
    diagnostics: Diagnostics = Diagnostics()

    def cell(self) -> CellType:
        return self.cell_or_maker() if callable(self.cell_or_maker) else self.cell_or_maker

    @property
    def is_prior(self) -> bool:
        """False where the hyper-parameters make no prior, as when a lower limit lies above the upper."""
        return not all(value.has(Code.NO_SUCH_PRIOR) for value in self.values.values())


# The evaluations of several points. One that would take long is left as a function, to be called in its turn.
Block = dict[Point, Evaluation[CellType] | Callable[[], Evaluation[CellType]]]


@dataclass(frozen=True)
class Extreme:
    """The lowest or highest value of a number, and the hyper-parameters that give it."""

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


class Scan(Generic[CellType]):
    """Every cell of `grid`, evaluated at once, and whatever points between them its searches then need.

    Parameters
    ----------
    evaluate
        Evaluates one point.
    evaluate_block, block_size
        Evaluates up to that many points together. Any that it leaves out go to `evaluate`.
    probe
        Gives the values between the cells, if that can be done more cheaply than by `evaluate`.
    refine
        Without it, extremes and crossings come from the cells alone.
    """

    def __init__(
        self,
        grid: Grid,
        evaluate: Callable[[Point], Evaluation[CellType]],
        *,
        evaluate_block: Callable[[Sequence[Point]], Block[CellType]] | None = None,
        block_size: int = 1,
        probe: Callable[[Point], Mapping[str, Value]] | None = None,
        refine: bool = True,
        progress: Progress = iter,
    ) -> None:
        self.grid, self._refine = grid, refine
        self._evaluate, self._probe = evaluate, probe
        self._evaluate_block, self._block_size = evaluate_block, block_size
        self._arrays: dict[str, tuple[Floats, Floats]] = {}

        points = grid.points
        steps = zip(progress(points), self._evaluated(points), strict=True)
        self.evaluations = tuple(evaluation for _, evaluation in steps)
        self._known = {point: found.values for point, found in zip(points, self.evaluations, strict=True)}

    def _blocks(self, points: Sequence[Point]) -> Iterator[tuple[Sequence[Point], Block[CellType]]]:
        """Each block of `points`, with those of its evaluations that can be made together."""
        for start in range(0, len(points), self._block_size):
            block = points[start : start + self._block_size]
            yield block, self._evaluate_block(block) if self._evaluate_block else {}

    def _evaluated(self, points: Sequence[Point]) -> Iterator[Evaluation[CellType]]:
        for block, together in self._blocks(points):
            for point in block:
                found = together[point] if point in together else self._evaluate(point)
                yield found() if callable(found) else found

    def estimate(self, key: str, position: Position) -> Estimate | None:
        """One number anywhere in the box, or None where it is withheld. No point is evaluated twice."""
        point = self.grid.at(position)
        if point not in self._known:
            self._known[point] = self._probe(point) if self._probe else next(self._evaluated([point])).values
        return self._known[point][key].estimate

    def arrays(self, key: str) -> tuple[Floats, Floats]:
        """One number and its error in each cell, in the grid's shape, with NaN where it is withheld."""
        if key not in self._arrays:
            column = [evaluation.values[key] for evaluation in self.evaluations]
            values, errors = [found.value for found in column], [found.error for found in column]
            self._arrays[key] = self.grid.array(values), self.grid.array(errors)
        return self._arrays[key]

    # Extremes.

    def spans(self, keys: Iterable[str], reference: Index | None) -> dict[str, Span]:
        """The span of each of these numbers that any cell has."""
        found = {}
        for key in keys:
            values, _ = self.arrays(key)
            withheld = np.flatnonzero(np.isnan(values)).tolist()
            if len(withheld) == values.size:
                continue
            lowest, highest = self._extreme(key, -1), self._extreme(key, +1)
            one_at_a_time = _range_on_lines(values, reference, highest.value - lowest.value)
            complete = not any(self.evaluations[i].is_prior for i in withheld)
            found[key] = Span(lowest, highest, one_at_a_time, complete)
        return found

    def best_cell(self, key: str, sign: int) -> Index:
        """The cell with the highest value if `sign` is +1, or the lowest if it is -1."""
        return self.grid.index(int(np.nanargmax(sign * self.arrays(key)[0])))

    def _extreme(self, key: str, sign: int) -> Extreme:
        """The local extreme that a compass search reaches from the best cell.

        The search tries a step each way along each axis, and halves the step when none gains. It needs no slopes,
        and passes round refused points.
        """
        position: Position = self.best_cell(key, sign)
        best = self.estimate(key, position)
        assert best is not None
        step, moves = 0.5, 0
        while self._refine and step >= FINEST_STEP and moves < MAX_MOVES:
            before = position
            for axis, shift in product(range(len(position)), (-step, step)):
                trial = self._shifted(position, axis, shift)
                found = self.estimate(key, trial)
                if found is not None and _improves(found, best, sign):
                    position, best = trial, found
            if position == before:
                step /= 2
            else:
                moves += 1
        on_grid = all(index % 1 == 0 for index in position)
        return Extreme(float(best.value), best.error, self.grid.named(self.grid.at(position)), on_grid)

    def prefetch(self, key: str) -> None:
        """Evaluate in blocks the points that the searches of `spans` try for as long as they do not move."""
        if not self._refine or np.isnan(self.arrays(key)[0]).all():
            return
        steps = [0.5**halvings for halvings in range(1, round(-math.log2(FINEST_STEP)) + 1)]
        points = []
        for sign in (-1, 1):
            start = self.best_cell(key, sign)
            for axis, step, direction in product(range(len(start)), steps, (-1, 1)):
                points.append(self.grid.at(self._shifted(start, axis, direction * step)))
        for _, together in self._blocks([point for point in points if point not in self._known]):
            self._known.update(
                (point, found.values) for point, found in together.items() if not callable(found)
            )

    def _shifted(self, position: Position, axis: int, shift: float) -> tuple[float, ...]:
        """`position` moved along one axis, as far as the box allows."""
        index = min(max(position[axis] + shift, 0), self.grid.shape[axis] - 1)
        return _with_index(position, axis, index)

    # Crossings.

    def crossings(self, key: str, reference: Index | None) -> tuple[Crossing, ...]:
        """Where the Bayes factor `key` changes sign or grade, along each line of the grid.

        On the lines through `reference` each place is found by bisection. The others are interpolated.
        """
        values, errors = self.arrays(key)
        found = []
        for level, axis in product(LEVELS, range(values.ndim)):
            offsets = values - level
            below, above = (offsets < 0).any(axis, keepdims=True), (offsets > 0).any(axis, keepdims=True)
            for index in np.argwhere(below & above).tolist():
                line = _line(index, axis)
                bisect = self._refine and reference is not None and line == _line(reference, axis)
                for before in _cells_before_zeros(offsets[line], errors[line]):
                    cell = (*index[:axis], before, *index[axis + 1 :])
                    found.append(self._crossing(key, level, cell, axis, bisect))
        return tuple(found)

    def _crossing(self, key: str, level: float, cell: Index, axis: int, bisect: bool) -> Crossing:
        """The crossing between `cell` and the next along `axis`. Its error includes that of interpolating."""
        i, line = cell[axis], _line(cell, axis)
        values, errors = self.arrays(key)
        offsets = (values[line] - level).tolist()
        a, b = float(i), i + 1.0
        at_a, at_b = offsets[i : i + 2]
        error = max(errors[line][i : i + 2].tolist())
        slopes = [after - before for before, after in pairwise(offsets[max(i - 1, 0) : i + 3])]
        curvatures = [abs(after - before) for before, after in pairwise(slopes)]
        # With no third cell to show the curvature, it is taken to be large.
        curvature = max(filter(math.isfinite, curvatures), default=2 * abs(at_b - at_a))

        # A chord is off by at most curvature x width^2 / 8. Bisect until that is a third of the error.
        while bisect and b - a > FINEST_STEP and curvature * (b - a) ** 2 / 8 > error / 3:
            middle = (a + b) / 2
            found = self.estimate(key, _with_index(cell, axis, middle))
            if found is None:
                break
            at_middle, error = float(found.value) - level, found.error
            curvature = max(4 * abs(at_a + at_b - 2 * at_middle) / (b - a) ** 2, curvature / 2)
            if at_middle * at_b <= 0:
                a, at_a = middle, at_middle
            else:
                b, at_b = middle, at_middle
        slope = (at_b - at_a) / (b - a)
        zero = a - at_a / slope
        index_error = math.hypot(error, curvature * (zero - a) * (b - zero) / 2) / abs(slope)

        along, point = self.grid.axes[axis], self.grid.at(_with_index(cell, axis, zero))
        first, second = along.values[i : i + 2]
        spacing = point[axis] * math.log(second / first) if along.log else second - first
        rising = offsets[i + 1] * spacing > 0
        return Crossing(level, along.name, self.grid.named(point), abs(index_error * spacing), rising)


def _improves(found: Estimate, best: Estimate, sign: int) -> bool:
    needed = max(MIN_GAIN * best.error, MIN_GAIN_OVER_ADDED_ERROR * (found.error - best.error))
    return sign * (found.value - best.value) > needed


def _with_index(position: Position, axis: int, index: float) -> tuple[float, ...]:
    return (*position[:axis], index, *position[axis + 1 :])


def _line(index: Sequence[int], axis: int) -> tuple[int | slice, ...]:
    """What picks out of an array the cells along `axis` through the cell `index`."""
    return (*index[:axis], slice(None), *index[axis + 1 :])


def _range_on_lines(values: Floats, reference: Index | None, whole_range: float) -> float | None:
    """The share of `whole_range` on the lines through `reference`. A grid that is a single line has none."""
    if reference is None or sum(size > 1 for size in values.shape) < 2 or not whole_range > 0:
        return None
    on_lines = np.concatenate([values[_line(reference, axis)] for axis in range(values.ndim)])
    on_lines = on_lines[np.isfinite(on_lines)]
    return float(np.ptp(on_lines)) / whole_range if on_lines.size else None


def _cells_before_zeros(values: Floats, errors: Floats) -> Iterator[int]:
    """The cell before each passage from clearly one side of zero to clearly the other."""
    clear_of_zero = np.flatnonzero(np.abs(values) > errors).tolist()
    for a, b in pairwise(clear_of_zero):
        if values[a] * values[b] < 0 and not np.isnan(values[a:b]).any():
            yield a + int(np.argmax(values[a + 1 : b + 1] * values[a] < 0))


class GridCell(Protocol):
    """What a `ScanResult` needs of its cells."""

    @property
    def hyper(self) -> Mapping[str, float]: ...

    def number(self, key: str) -> float | None: ...


ResultCell = TypeVar("ResultCell", bound=GridCell)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScanResult(Result, ABC, Generic[ResultCell]):
    """Bayes factors over a grid. `cells` run through `grid` with the last hyper-parameter fastest.

    `grades`, `crossings` and `n_refused` describe `measure`, which is "log_bf_vs_null" if there is a Bayes factor
    against a `null`, and otherwise "log_bf". Crossings are placed most exactly on the lines through `reference`.
    """

    spec: str
    grid: Grid
    null: str | None
    measure: str
    reference: Mapping[str, float] | None
    spans: Mapping[str, Span]
    grades: Mapping[str, int]
    crossings: tuple[Crossing, ...]
    n_refused: int
    warnings: tuple[str, ...]
    likelihood_calls: int = 0
    evaluations: tuple[Evaluation[ResultCell], ...] = field(repr=False)
    # `array` gives these without making the cells.
    ready_arrays: Mapping[str, Floats] = field(default_factory=dict, repr=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    @abstractmethod
    def keys(self) -> list[str]:
        """The numbers that each cell has."""

    @abstractmethod
    def _record(self, cell: ResultCell) -> dict[str, Any]:
        """A cell's row in `records`, apart from its hyper-parameters."""

    @cached_property
    def cells(self) -> tuple[ResultCell, ...]:
        return tuple(evaluation.cell() for evaluation in self.evaluations)

    def array(self, key: str | None = None) -> Floats:
        """One of `keys` (by default `measure`) in the grid's shape, with NaN where it is withheld."""
        key = key or self.measure
        if key not in self.keys:
            raise InputError(f"the cells have no {key!r}; {suggestion(key, self.keys)}")
        if key in self.ready_arrays:
            return self.ready_arrays[key].copy()
        return self.grid.array([cell.number(key) for cell in self.cells])

    def with_labels(self, labels: Mapping[str, str]) -> Self:
        """The same result, with these LaTeX labels for parameters and hyper-parameters in its tables and figures."""
        origin = next(filter(None, (getattr(cell, "origin", None) for cell in self.cells)), None)
        given = labels_for(
            origin.run.scope if origin else Scope({}, ()), labels, [*self.grid.names, *self.labels]
        )
        return replace(self, labels={**self.labels, **given})

    def _flat_rows(self) -> list[dict[str, Any]]:
        """One flat row for each cell. A hyper-parameter that is named like another column gets "hyper." in front."""
        rows = []
        for cell in self.cells:
            record = self._record(cell)
            hyper = {f"hyper.{name}" if name in record else name: value for name, value in cell.hyper.items()}
            rows.append(hyper | record)
        return rows

    def _json_fields(self) -> dict[str, Any]:
        return super()._json_fields() | {"cells": self.cells}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()

    def __iter__(self) -> Iterator[ResultCell]:
        return iter(self.cells)

    def __len__(self) -> int:
        return len(self.evaluations)

    def __getitem__(self, index: int) -> ResultCell:
        return self.cells[index]

    __repr__ = Result.__str__
