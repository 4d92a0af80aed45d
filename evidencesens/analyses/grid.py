"""Grids of hyper-parameters, and specs that are written in terms of them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from evidencesens.arrays import Floats
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.priors.catalogue import constant
from evidencesens.priors.expressions import name_text, number, number_text
from evidencesens.priors.grammar import Statement, parse, parse_expression, split_label
from evidencesens.priors.scope import Scope
from evidencesens.priors.spec import Spec

# A result keeps every cell, so a mistyped count must not be allowed to fill the memory.
MAX_CELLS = 100_000
# With two values each, one axis more would pass MAX_CELLS.
MAX_AXES = 16
# Computed values keep this many digits of the grid's spacing, which drops the noise of their arithmetic.
DIGITS_OF_SPACING = 11

_FORMS = "write NAME=START:STOP:COUNT, with :log after it for log spacing, or NAME=A,B,C"

# {name: values, or "start:stop:count[:log]"}, or one or more "name=start:stop:count[:log]".
GridSpec = Mapping[str, ArrayLike] | Sequence[str] | str
# One value of each hyper-parameter.
Point = tuple[float, ...]
# An index along each axis. It is fractional between the cells.
Position = Sequence[float]


@dataclass(frozen=True)
class Axis:
    """One hyper-parameter's values, which rise or fall strictly."""

    name: str
    values: tuple[float, ...]
    log: bool = False

    def at(self, index: float) -> float:
        """The value at a fractional index."""
        whole, fraction = int(index), index % 1
        if not fraction:
            return self.values[whole]
        a, b = self.values[whole : whole + 2]
        return _rounded(a * (b / a) ** fraction if self.log else a + (b - a) * fraction, abs(b - a))


@dataclass(frozen=True)
class Grid:
    """Every combination of the axes' values. The last axis varies fastest."""

    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, given: GridSpec) -> Grid:
        """The grid that a user gave."""
        if isinstance(given, Mapping):
            pairs = [(str(name), values) for name, values in given.items()]
        elif isinstance(given, str):
            pairs = [_name_and_values(given)]
        elif isinstance(given, list | tuple):
            pairs = [_name_and_values(str(text)) for text in given]
        else:
            raise InputError(f"a grid is a mapping from names to values, or text: {_FORMS}")
        if not 0 < len(pairs) <= MAX_AXES:
            raise InputError(f"a grid has from 1 to {MAX_AXES} hyper-parameters: {_FORMS}")
        grid = cls(tuple(_axis(name, values) for name, values in pairs))
        if len(set(grid.names)) < len(pairs):
            raise InputError(f"{max(grid.names, key=grid.names.count)!r} is given two grids")
        _check_size(math.prod(grid.shape))
        return grid

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def points(self) -> list[Point]:
        return list(product(*(axis.values for axis in self.axes)))

    def at(self, position: Position) -> Point:
        return tuple(axis.at(index) for axis, index in zip(self.axes, position, strict=True))

    def index(self, cell_number: int) -> tuple[int, ...]:
        """The index along each axis of `points[cell_number]`."""
        return tuple(int(index) for index in np.unravel_index(cell_number, self.shape))

    def nearest(self, hyper: Mapping[str, float]) -> tuple[int, ...]:
        """The index of the cell that is nearest to these values."""
        return tuple(int(np.argmin(np.abs(np.subtract(axis.values, hyper[axis.name])))) for axis in self.axes)

    def named(self, point: Point) -> dict[str, float]:
        return dict(zip(self.names, point, strict=True))

    def array(self, values: Sequence[float | None]) -> Floats:
        """One number for each cell, in the grid's shape, with NaN for None."""
        return np.array(values, dtype=np.float64).reshape(self.shape)


def point_text(hyper: Mapping[str, float], digits: int = 6) -> str:
    return ", ".join(f"{name} = {value:.{digits}g}" for name, value in hyper.items())


def _check_size(cells: float) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"the grid has {cells:,.0f} cells, and at most {MAX_CELLS:,} are allowed")


def _name_and_values(text: str) -> tuple[str, ArrayLike]:
    name, equals, values = text.partition("=")
    if not equals or not name.strip():
        raise InputError(f"cannot read the grid {text[:60]!r}: {_FORMS}")
    return name.strip().strip("`"), values


def _rounded(value: float, spacing: float) -> float:
    """`value` without rounding noise, so that 0.1 + 0.2 on a grid is the 0.3 of a stated prior."""
    if not spacing:
        return float(value)
    return round(float(value), DIGITS_OF_SPACING - math.floor(math.log10(spacing))) + 0.0


def _axis(name: str, given: ArrayLike) -> Axis:
    log = None
    try:
        if not isinstance(given, str):
            values = np.array(given, float, ndmin=1)
        elif ":" in given:
            values, log = _spaced_values(given)
        else:
            words = re.split(r",(?![^(]*\))", given.strip().strip("[],"))  # A comma in brackets is a call's.
            values = np.array(_numbers(words, given))
    except InputError as error:
        raise InputError(f"cannot use the grid of {name!r}: " + error.message) from None
    except (TypeError, ValueError):
        raise InputError(f"cannot use the grid of {name!r}: its values are not numbers") from None
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(f"the grid of {name!r} needs a list of finite numbers")
    _check_size(len(values))
    if not ((np.diff(values) > 0).all() or (np.diff(values) < 0).all()):
        values = np.unique(values)
    return Axis(name, tuple(values.tolist()), _is_logarithmic(values) if log is None else log)


def _is_logarithmic(values: Floats) -> bool:
    """A list counts as logarithmic if its logarithms are spaced at least twice as evenly as it is."""

    def unevenness(x: Floats) -> float:
        steps = np.abs(np.diff(x))
        return float(steps.max() / max(steps.min(), 1e-300))

    if len(values) < 3 or values.min() <= 0:
        return False
    return unevenness(np.log(values)) < unevenness(values) / 2


def _numbers(words: Sequence[str], text: str) -> list[float]:
    try:
        return [constant(parse_expression(word)) for word in words]
    except SpecError:
        raise InputError(f"cannot read {text[:60]!r}; {_FORMS}") from None


def _spaced_values(text: str) -> tuple[Floats, bool]:
    """The values of "start:stop:count[:log]", and whether they are spaced logarithmically."""
    words = [word.strip().lower() for word in text.split(":")]
    if len(words) < 3 or words[3:] not in ([], ["log"], ["lin"], ["linear"]):
        raise InputError(f"cannot read {text[:60]!r}; {_FORMS}")
    start, stop, count = _numbers(words[:3], text)
    log = words[3:] == ["log"]
    if not math.isfinite(stop - start):
        raise InputError("its ends must be finite")
    _check_size(count)
    if count < 1 or count % 1 or (count == 1) != (start == stop):
        raise InputError(
            f"the third number is the count of values from one end to another, so not {number_text(count)} here"
        )
    if log and min(start, stop) <= 0:
        raise InputError("log spacing needs ends above 0")
    values = np.geomspace(start, stop, int(count)) if log else np.linspace(start, stop, int(count))
    spacings = np.abs(np.diff(values))
    for i in range(1, len(values) - 1):
        values[i] = _rounded(values[i], spacings[i - 1])
    return values, log


@dataclass(frozen=True)
class SpecTemplate:
    """A spec in which the names of a grid stand for numbers, or a `function` of those names that returns a spec."""

    text: str
    statements: tuple[Statement, ...] = ()
    function: Callable[..., Spec] | None = None

    @classmethod
    def of(cls, spec: Spec, grid: Grid, scope: Scope) -> SpecTemplate:
        if callable(spec):
            return cls(f"<{getattr(spec, '__name__', 'function').strip('<>')}>", function=spec)
        text = as_text(spec, scope)
        statements = tuple(parse(text, scope.names))
        used: list[str] = []
        for statement in statements:
            used += [name for expr in (*statement.targets, statement.right) for name in expr.names]
        for name in grid.names:
            if name in scope.names:
                raise SpecError(
                    f"the grid's {name!r} is also a column of the chain: give the hyper-parameter another name"
                )
            if name not in used:
                free = [word for word in used if word not in scope.names and word not in grid.names]
                raise unused_name(name, free)
        return cls(text, statements)

    def at(self, hyper: Mapping[str, float]) -> Spec:
        return self.function(**hyper) if self.function else with_numbers(self.statements, hyper)


def unused_name(name: str, free_names: Sequence[str] = ()) -> SpecError:
    """The error for a name of the grid that the spec lacks. `free_names` are those that it may be a slip for."""
    advice = f"; {suggestion(name, free_names)}" if free_names else ": write it where a number would stand"
    return SpecError(f"the spec does not use the grid's {name!r}{advice}")


def as_text(spec: Spec, scope: Scope) -> str:
    """Text, a list of texts, or {parameter: text}, as one text without labels."""
    if isinstance(spec, Mapping):
        statements = []
        for name, value in spec.items():
            target = name_text(name) if name in scope.names else name
            statements.append(f"{target} ~ {value}" if isinstance(value, str) else f"{target} = {value}")
        spec = statements
    texts = [spec] if isinstance(spec, str) else spec
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise SpecError("give the family of priors as text, such as 'r ~ uniform(0, hi)'")
    return "; ".join(split_label(text)[1] for text in texts)


def with_numbers(statements: Sequence[Statement], hyper: Mapping[str, float]) -> list[Statement]:
    """The statements with numbers in place of the hyper-parameters."""
    meanings = {name: number(value) for name, value in hyper.items()}
    filled = []
    for statement in statements:
        targets = tuple(target.substituted(meanings) for target in statement.targets)
        filled.append(Statement(statement.relation, targets, statement.right.substituted(meanings)))
    return filled
