"""Arithmetic on named columns, held as a tree. Nothing here hands text to Python."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evidencesens.arrays import Columns, Floats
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


@dataclass(frozen=True)
class Expr:
    """`op` applied to `args`. The leaves are "number", "name" and "string", with their content in `leaf`."""

    op: str
    args: tuple[Expr, ...] = ()
    leaf: Any = None
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((arg.depth for arg in self.args), default=0))
        if self.depth > MAX_DEPTH:
            raise SpecError(f"an expression is nested more than {MAX_DEPTH} deep")

    @property
    def names(self) -> tuple[str, ...]:
        if self.op == "name":
            return (self.leaf,)
        return tuple(dict.fromkeys(name for arg in self.args for name in arg.names))

    @property
    def closed(self) -> Expr:
        """With each strict inequality made to include its edge."""
        op = self.op + "=" if self.op in ("<", ">") else self.op
        return Expr(op, tuple(arg.closed for arg in self.args), self.leaf)

    def substituted(self, meanings: Mapping[str, Expr]) -> Expr:
        if self.op == "name":
            return meanings.get(self.leaf, self)
        return Expr(self.op, tuple(arg.substituted(meanings) for arg in self.args), self.leaf)

    def __call__(self, columns: Columns) -> Floats:
        """The value on each row; NaN where there is none."""
        with np.errstate(all="ignore"):
            return np.asarray(self._value_and_slope(columns, None)[0], dtype=np.float64)

    def slope(self, columns: Columns, name: str) -> Floats:
        """The derivative with respect to one column, on each row."""
        with np.errstate(all="ignore"):
            slope = self._value_and_slope(columns, name)[1]
        return np.zeros_like(columns[name]) + (0.0 if slope is None else slope)

    def _value_and_slope(self, columns: Columns, name: str | None) -> tuple[Any, Any]:
        """The value, and its derivative by the chain rule. The derivative is None where it is plainly zero."""
        if self.op == "number":
            return np.float64(self.leaf), None
        if self.op == "name":
            return columns[self.leaf], 1.0 if self.leaf == name else None
        if self.op not in OPERATIONS:
            functions = [op for op in OPERATIONS if op not in _BINDING]
            raise SpecError(
                f"{self.text} is not arithmetic that is understood; {suggestion(self.op, functions)}"
            )
        function, partials = OPERATIONS[self.op]
        if len(self.args) != getattr(function, "nin", 3):
            raise SpecError(f"{self.op} takes {getattr(function, 'nin', 3)} argument(s), in {self.text}")
        values, slopes = zip(*(arg._value_and_slope(columns, name) for arg in self.args), strict=True)
        value = np.asarray(function(*values), dtype=np.float64)
        if partials is None or all(slope is None for slope in slopes):
            return value, None
        pairs = zip(partials(value, *values), slopes, strict=True)
        return value, sum(partial * slope for partial, slope in pairs if slope is not None)

    @property
    def text(self) -> str:
        """Text that parses back to this tree."""
        if self.op == "number":
            return number_text(self.leaf)
        if self.op == "name":
            return name_text(self.leaf)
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
