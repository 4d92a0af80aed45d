"""Simple functions of one name, undone in closed form."""

import math

from evidencesens.priors.expressions import Expr, number

_UNDONE = {"exp": "log", "log": "exp", "ln": "exp", "neg": "neg"}


def inverse(expr: Expr, value: Expr) -> Expr | None:
    """The one name in `expr`, given that `expr` equals `value`; None if the steps cannot be undone one by one.

    A power takes its positive root, so check the result on the values that matter.
    """
    if expr.op == "name":
        return value
    varying = [i for i, arg in enumerate(expr.args) if arg.names]
    if len(varying) != 1:
        return None
    inner, undone = varying[0], None
    if len(expr.args) == 1:
        undone = _unary(expr.op, value)
    elif len(expr.args) == 2:
        undone = _binary(expr.op, value, expr.args[1 - inner], on_left=inner == 0)
    return inverse(expr.args[inner], undone) if undone else None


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
    base = float(constant({}))
    if base == 10:
        return Expr("log10", (value,))
    return Expr("/", (Expr("log", (value,)), number(math.log(base)))) if base > 0 else None
