"""Arithmetic on named columns, held as a tree. Nothing here hands text to Python."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats
from evidencesens.errors import SpecError, suggestion

MAX_DEPTH = 150
PLAIN_NAME = r"\d*[^\W\d]\w*(?:(?:--|\.)\w+)*(?:\[[\d,]+\])?"


def _normal_log_pdf(x: Floats, mean: Floats, sd: Floats) -> Floats:
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * math.log(2 * math.pi)


# Each operation's function, and its partial derivatives as a function of its value and then of its arguments.
OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., tuple[Any, ...]] | None]] = {
    "+": (np.add, lambda y, a, b: (1.0, 1.0)),
    "-": (np.subtract, lambda y, a, b: (1.0, -1.0)),
    "*": (np.multiply, lambda y, a, b: (b, a)),
    "/": (np.divide, lambda y, a, b: (1 / b, -y / b)),
    "**": (np.power, lambda y, a, b: (b * a ** (b - 1), y * np.log(a))),
    "neg": (np.negative, lambda y, a: (-1.0,)),
    "exp": (np.exp, lambda y, a: (y,)),
    "log": (np.log, lambda y, a: (1 / a,)),
    "ln": (np.log, lambda y, a: (1 / a,)),
    "log10": (np.log10, lambda y, a: (1 / (a * math.log(10)),)),
    "sqrt": (np.sqrt, lambda y, a: (0.5 / y,)),
    "abs": (np.abs, lambda y, a: (np.sign(a),)),
    "sin": (np.sin, lambda y, a: (np.cos(a),)),
    "cos": (np.cos, lambda y, a: (-np.sin(a),)),
    "tan": (np.tan, lambda y, a: (1 + y**2,)),
    "tanh": (np.tanh, lambda y, a: (1 - y**2,)),
    "arcsin": (np.arcsin, lambda y, a: (1 / np.sqrt(1 - a**2),)),
    "arccos": (np.arccos, lambda y, a: (-1 / np.sqrt(1 - a**2),)),
    "arctan": (np.arctan, lambda y, a: (1 / (1 + a**2),)),
    "sinh": (np.sinh, lambda y, a: (np.cosh(a),)),
    "cosh": (np.cosh, lambda y, a: (np.sinh(a),)),
    "arcsinh": (np.arcsinh, lambda y, a: (1 / np.sqrt(a**2 + 1),)),
    "arccosh": (np.arccosh, lambda y, a: (1 / np.sqrt(a**2 - 1),)),
    "arctanh": (np.arctanh, lambda y, a: (1 / (1 - a**2),)),
    "floor": (np.floor, None),
    "round": (np.rint, None),
    "mod": (np.mod, lambda y, a, b: (1.0, -np.floor(a / b))),
    "min": (np.minimum, lambda y, a, b: (a <= b, a > b)),
    "max": (np.maximum, lambda y, a, b: (a >= b, a < b)),
    "<": (np.less, None),
    "<=": (np.less_equal, None),
    ">": (np.greater, None),
    ">=": (np.greater_equal, None),
    "and": (np.logical_and, None),
    "or": (np.logical_or, None),
    "where": (np.where, None),
    "normal_log_pdf": (_normal_log_pdf, None),
}
TESTS = ("<", "<=", ">", ">=", "and", "or")
# How tightly each operator binds, which decides where its text needs brackets.
_BINDING = {
    "or": 0,
    "and": 1,
    "<": 2,
    "<=": 2,
    ">": 2,
    ">=": 2,
    "+": 3,
    "-": 3,
    "*": 4,
    "/": 4,
    "neg": 5,
    "**": 6,
}


def number_text(value: float) -> str:
    """The shortest text that reads back as exactly `value`."""
    return repr(float(value)).removesuffix(".0")


def name_text(name: str) -> str:
    plain = re.fullmatch(PLAIN_NAME, name) and not re.fullmatch(r"\d+[eE]\d+|inf|and|or", name)
    return name if plain else f"`{name}`"


@dataclass(frozen=True, eq=False)
class Expr:
    """`op` applied to `args`. The leaves are "number", "name" and "string", with their content in `leaf`.

    Definitions that build on each other share their branches, so each branch is worked on only once.
    """

    op: str
    args: tuple[Expr, ...] = ()
    leaf: Any = None
    depth: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((arg.depth for arg in self.args), default=0))
        if self.depth > MAX_DEPTH:
            raise SpecError(f"an expression is nested more than {MAX_DEPTH} deep")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._equals(other, set())

    def _equals(self, other: Expr, equal: set[tuple[int, int]]) -> bool:
        if self is other or (id(self), id(other)) in equal:
            return True
        if (self.op, len(self.args), self.leaf) != (other.op, len(other.args), other.leaf):
            return False
        equal.add((id(self), id(other)))
        return all(ours._equals(theirs, equal) for ours, theirs in zip(self.args, other.args, strict=True))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.leaf))

    def __reduce__(self) -> tuple[type[Expr], tuple[Any, ...]]:
        # The hash of a text differs from one process to the next, so it must not travel.
        return Expr, (self.op, self.args, self.leaf)

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.op == "name":
            return (self.leaf,)
        return tuple(dict.fromkeys(name for arg in self.args for name in arg.names))

    @cached_property
    def closed(self) -> Expr:
        """With each strict inequality made to include its edge."""
        op = self.op + "=" if self.op in ("<", ">") else self.op
        return Expr(op, tuple(arg.closed for arg in self.args), self.leaf)

    def substituted(self, meanings: Mapping[str, Expr]) -> Expr:
        return self._substituted(meanings, {})

    def _substituted(self, meanings: Mapping[str, Expr], done: dict[int, Expr]) -> Expr:
        if not self.args:
            return meanings.get(self.leaf, self) if self.op == "name" else self
        if id(self) not in done:
            done[id(self)] = Expr(
                self.op, tuple(arg._substituted(meanings, done) for arg in self.args), self.leaf
            )
        return done[id(self)]

    @cached_property
    def _shared(self) -> frozenset[int]:
        """The ids of the branches that are used more than once. Only their values are worth keeping."""
        seen, shared, waiting = set(), set(), list(self.args)
        while waiting:
            branch = waiting.pop()
            if id(branch) in seen:
                shared.add(id(branch))
            elif branch.args:
                seen.add(id(branch))
                waiting += branch.args
        return frozenset(shared)

    def __call__(self, columns: Columns) -> Floats:
        """The value on each row; NaN where there is none."""
        with np.errstate(all="ignore"):
            return np.asarray(
                self._value_and_slope(columns, None, dict.fromkeys(self._shared))[0], dtype=np.float64
            )

    def holds(self, columns: Columns) -> Bools:
        """Whether a test is true on each row."""
        with np.errstate(all="ignore"):
            if self.op in TESTS:
                kept = dict.fromkeys(self._shared)
                sides = [arg._value_and_slope(columns, None, kept)[0] for arg in self.args]
                return np.asarray(OPERATIONS[self.op][0](*sides))
            return self(columns) > 0

    def slope(self, columns: Columns, name: str) -> Floats:
        """The derivative with respect to one column, on each row."""
        with np.errstate(all="ignore"):
            slope = self._value_and_slope(columns, name, dict.fromkeys(self._shared))[1]
        return np.zeros_like(columns[name]) + (0.0 if slope is None else slope)

    def _value_and_slope(self, columns: Columns, name: str | None, kept: dict[int, Any]) -> tuple[Any, Any]:
        """The value, and its derivative by the chain rule. The derivative is None where it is plainly zero."""
        if self.op == "number":
            return np.float64(self.leaf), None
        if self.op == "name":
            return columns[self.leaf], 1.0 if self.leaf == name else None
        if kept.get(id(self)):
            return kept[id(self)]
        if self.op not in OPERATIONS:
            functions = [op for op in OPERATIONS if op not in _BINDING]
            raise SpecError(
                f"{self.text} is not arithmetic that is understood; {suggestion(self.op, functions)}"
            )
        function, partials = OPERATIONS[self.op]
        if len(self.args) != getattr(function, "nin", 3):
            raise SpecError(f"{self.op} takes {getattr(function, 'nin', 3)} argument(s), in {self.text}")
        values, slopes = zip(*[arg._value_and_slope(columns, name, kept) for arg in self.args], strict=True)
        value, total = np.asarray(function(*values), dtype=np.float64), None
        if name is not None and partials is not None and any(slope is not None for slope in slopes):
            pairs = zip(partials(value, *values), slopes, strict=True)
            total = sum(partial * slope for partial, slope in pairs if slope is not None)
        if id(self) in kept:
            kept[id(self)] = value, total
        return value, total

    @cached_property
    def text(self) -> str:
        """Text that parses back to this tree."""
        if self.op == "number":
            return number_text(self.leaf)
        if self.op == "name":
            return name_text(self.leaf)
        if self.op == "pattern":
            return str(self.leaf)
        if self.op == "string":
            return f'"{self.leaf}"'
        if self.op not in _BINDING:
            inner = ", ".join(arg.text for arg in self.args)
            if self.op == "list":
                return f"[{inner}]"
            return f"{self.leaf}={inner}" if self.op == "keyword" else f"{self.op}({inner})"
        binding = _BINDING[self.op]
        if self.op == "neg":
            return "-" + self.args[0]._bracketed(binding + 1)
        left, right = self.args
        if self.op == "**":
            return f"{left._bracketed(binding + 1)}**{right._bracketed(binding)}"
        # Comparisons do not associate, so one on the left of another needs brackets too.
        left_binding = binding + 1 if binding == _BINDING["<"] else binding
        return f"{left._bracketed(left_binding)} {self.op} {right._bracketed(binding + 1)}"

    def _bracketed(self, binding: int) -> str:
        """The text, in brackets if it binds less tightly than `binding`."""
        own = _BINDING["neg"] if self.op == "number" and self.text[0] == "-" else _BINDING.get(self.op, 9)
        return f"({self.text})" if own < binding else self.text


def number(value: float) -> Expr:
    return Expr("number", leaf=float(value))


def column(name: str) -> Expr:
    return Expr("name", leaf=name)


def negated(arg: Expr) -> Expr:
    return number(-arg.leaf) if arg.op == "number" else Expr("neg", (arg,))


def chained(operands: list[Expr], relations: list[str]) -> Expr:
    """a < b < c, as (a < b) and (b < c)."""
    result = Expr(relations[0], (operands[0], operands[1]))
    for i, relation in enumerate(relations[1:], 1):
        result = Expr("and", (result, Expr(relation, (operands[i], operands[i + 1]))))
    return result
