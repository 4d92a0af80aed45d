"""Grids of hyper-parameters, and specs that are written in terms of them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.priors.catalogue import constant
from evidencesens.priors.expressions import name_text, number, number_text
from evidencesens.priors.grammar import Statement, parse, parse_expression, split_label
from evidencesens.priors.scope import Scope
from evidencesens.priors.spec import Spec

MOST_CELLS = 100_000
MOST_AXES = 16
_FORMS = "write NAME=START:STOP:COUNT, with :log after it for log spacing, or NAME=A,B,C"

# {name: values, or "start:stop:count[:log]"}, or one or more "name=start:stop:count[:log]".
GridSpec = Mapping[str, Any] | Sequence[str] | str
Point = tuple[float, ...]


@dataclass(frozen=True)
class Axis:
    """One hyper-parameter's values, which rise or fall strictly."""

    name: str
    values: tuple[float, ...]
    log: bool = False

    def at(self, place: float) -> float:
        """The value at a fractional index."""
        if place == int(place):
            return self.values[int(place)]
        (a, b), share = self.values[int(place) : int(place) + 2], place % 1
        return _tidy(a * (b / a) ** share if self.log else a + (b - a) * share, abs(b - a))


@dataclass(frozen=True)
class Grid:
    """Every combination of the axes' values. The last axis varies fastest."""

    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, given: GridSpec) -> Grid:
        if isinstance(given, Mapping):
            pairs = [(str(name), values) for name, values in given.items()]
        elif isinstance(given, str | list | tuple):
            pairs = [_split(text) for text in ([given] if isinstance(given, str) else given)]
        else:
            raise InputError(f"a grid is a mapping from names to values, or text: {_FORMS}")
        if not 0 < len(pairs) <= MOST_AXES:
            raise InputError(f"a grid has from 1 to {MOST_AXES} hyper-parameters: {_FORMS}")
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

    def at(self, place: Sequence[float]) -> Point:
        return tuple(axis.at(index) for axis, index in zip(self.axes, place, strict=True))

    def nearest(self, hyper: Mapping[str, float]) -> tuple[int, ...]:
        """The index of the cell nearest to these values."""
        return tuple(int(np.argmin(np.abs(np.subtract(axis.values, hyper[axis.name])))) for axis in self.axes)

    def named(self, point: Point) -> dict[str, float]:
        return dict(zip(self.names, point, strict=True))

    def array(self, values: Sequence[float | None]) -> Floats:
        """One number for each cell, in the grid's shape, with NaN for None."""
        return np.array(values, dtype=np.float64).reshape(self.shape)


def point_text(hyper: Mapping[str, float], digits: int = 6) -> str:
    return ", ".join(f"{name} = {value:.{digits}g}" for name, value in hyper.items())


def flat_row(hyper: Mapping[str, float], numbers: dict[str, Any]) -> dict[str, Any]:
    """A cell as a table's row. A hyper-parameter named like another column gets "hyper." in front."""
    return {f"hyper.{name}" if name in numbers else name: value for name, value in hyper.items()} | numbers


def _check_size(cells: float) -> None:
    if cells > MOST_CELLS:
        raise InputError(f"the grid has {cells:,.0f} cells, and at most {MOST_CELLS:,} are allowed")


def _split(text: Any) -> tuple[str, str]:
    name, equals, values = str(text).partition("=")
    if not equals or not name.strip():
        raise InputError(f"cannot read the grid {str(text)[:60]!r}: {_FORMS}")
    return name.strip().strip("`"), values


def _tidy(value: float, step: float) -> float:
    """Without the rounding noise of its arithmetic, so that 0.1 + 0.2 on a grid is the 0.3 of a stated prior."""
    return round(float(value), 11 - math.floor(math.log10(step))) + 0.0 if step else float(value)


def _axis(name: str, given: Any) -> Axis:
    try:
        values, log = _from_text(given) if isinstance(given, str) else (np.array(given, float, ndmin=1), None)
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, InputError) else "its values are not numbers"
        raise InputError(f"cannot use the grid of {name!r}: {cause}") from None
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(f"the grid of {name!r} needs a list of finite numbers")
    _check_size(len(values))
    if not ((np.diff(values) > 0).all() or (np.diff(values) < 0).all()):
        values = np.unique(values)
    if log is None:  # a list counts as logarithmic if that spaces it more evenly
        steps = [np.abs(np.diff(x)) for x in (values, np.log(np.maximum(values, 1e-300)))]
        log = len(values) > 2 and values.min() > 0 and _unevenness(steps[1]) < _unevenness(steps[0]) / 2
    return Axis(name, tuple(values.tolist()), bool(log))


def _unevenness(steps: Floats) -> float:
    return float(steps.max() / max(steps.min(), 1e-300))


def _from_text(text: str) -> tuple[Floats, bool | None]:
    def numbers(words: Sequence[str]) -> list[float]:
        try:
            return [constant(parse_expression(word)) for word in words]
        except SpecError:
            raise InputError(f"cannot read {text[:60]!r}; {_FORMS}") from None

    if ":" not in text:
        return np.array(numbers(re.split(r",(?![^(]*\))", text.strip().strip("[],")))), None
    words = [word.strip().lower() for word in text.split(":")]
    if len(words) < 3 or words[3:] not in ([], ["log"], ["lin"], ["linear"]):
        raise InputError(f"cannot read {text[:60]!r}; {_FORMS}")
    (start, stop, count), log = numbers(words[:3]), words[3:] == ["log"]
    if not math.isfinite(stop - start):
        raise InputError("its ends must be finite")
    _check_size(count)
    if count < 1 or count % 1 or (count == 1) != (start == stop):
        raise InputError(
            f"the third number is the count of values from one end to another, so not {number_text(count)} here"
        )
    if log and min(start, stop) <= 0:
        raise InputError("log spacing needs ends above 0")
    values = (np.geomspace if log else np.linspace)(start, stop, int(count))
    if count > 2:
        values[1:-1] = [
            _tidy(v, step) for v, step in zip(values[1:-1], np.abs(np.diff(values)), strict=False)
        ]
    return values, log


def as_text(spec: Any, scope: Scope) -> str:
    """Text, a list of texts, or {parameter: text}, as one text without labels."""
    if isinstance(spec, Mapping):
        spec = [
            f"{name_text(name) if name in scope.names else name} {'~' if isinstance(value, str) else '='} {value}"
            for name, value in spec.items()
        ]
    texts = [spec] if isinstance(spec, str) else spec
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise SpecError("give the family of priors as text, such as 'r ~ uniform(0, hi)'")
    return "; ".join(split_label(text)[1] for text in texts)


def filled(statements: Sequence[Statement], hyper: Mapping[str, float]) -> list[Statement]:
    """With numbers in place of the hyper-parameters."""
    meanings = {name: number(value) for name, value in hyper.items()}
    return [
        Statement(
            s.relation, tuple(t.substituted(meanings) for t in s.targets), s.right.substituted(meanings)
        )
        for s in statements
    ]


def template(spec: Any, names: Sequence[str], scope: Scope) -> Callable[[Mapping[str, float]], Spec]:
    """The spec at each value of the hyper-parameters `names`. A function is called with them as keywords."""
    if callable(spec):
        return lambda hyper: spec(**hyper)
    parsed = parse(as_text(spec, scope), scope.names)
    used = [name for s in parsed for expr in (*s.targets, s.right) for name in expr.names]
    for name in names:
        if name in scope.names:
            raise SpecError(
                f"the grid's {name!r} is also a column of the chain: give the hyper-parameter another name"
            )
        if name not in used:
            free = [word for word in used if word not in scope.names and word not in names]
            raise SpecError(
                f"the spec does not use the grid's {name!r}"
                + (f"; {suggestion(name, free)}" if free else ": write it where a number would stand")
            )
    return partial(filled, parsed)
