"""Simple functions of one name, undone in closed form."""

import math

import numpy as np

from evidencesens.arrays import Columns
from evidencesens.priors.expressions import Expr, number

_UNDONE = {"exp": "log", "log": "exp", "ln": "exp", "neg": "neg"}


def solved(expr: Expr, name: str, value: Expr, columns: Columns) -> Expr | None:
    """As `inverse`, but None unless it takes the branch that the rows of `columns` lie on."""
    check, rows = inverse(expr, expr, name), columns[name]
    if check is None or not np.allclose(check(columns), rows, rtol=1e-6, atol=1e-6 * rows.std()):
        return None
    return inverse(expr, value, name)


def inverse(expr: Expr, value: Expr, name: str | None = None) -> Expr | None:
    """`name`, or the one name in `expr`, given that `expr` equals `value`; None if a step cannot be undone.

    A power takes its positive root, so check the result on the values that matter.
    """
    if expr.op == "name":
        return value
    varying = [i for i, arg in enumerate(expr.args) if (name in arg.names if name else arg.names)]
    if len(varying) != 1:
        return None
    inner, undone = varying[0], None
    if len(expr.args) == 1:
        undone = _unary(expr.op, value)
    elif len(expr.args) == 2:
        undone = _binary(expr.op, value, expr.args[1 - inner], on_left=inner == 0)
    return inverse(expr.args[inner], undone, name) if undone else None


def _unary(op: str, value: Expr) -> Expr | None:
    if op == "log10":
        return Expr("**", (number(10), value))
    if op == "sqrt":
        return Expr("**", (value, number(2)))
    return Expr(_UNDONE[op], (value,)) if op in _UNDONE else None


def _binary(op: str, value: Expr, constant: Expr, on_left: bool) -> Expr | None:
    """The other operand of `op`, given one that is `constant`. `on_left` says which side the other stands on."""
    if op in ("+", "*"):
        return Expr("-" if op == "+" else "/", (value, constant))
    if op in ("-", "/"):
        return Expr("+" if op == "-" else "*", (value, constant)) if on_left else Expr(op, (constant, value))
    if op != "**":
        return None
    if on_left:
        return Expr("**", (value, Expr("/", (number(1), constant))))
    if constant.names:
        return None
    base = float(constant({}))
    if base == 10:
        return Expr("log10", (value,))
    return Expr("/", (Expr("log", (value,)), number(math.log(base)))) if base > 0 else None
