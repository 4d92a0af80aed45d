"""The arithmetic in a sampler's "lambda x: ..." string, read as data and never run."""

import ast
import math
from functools import reduce

from evidencesens.errors import SpecError
from evidencesens.priors.expressions import OPERATIONS, Expr, chained, column, negated, number

MAX_LAMBDA_CHARACTERS = 2000
_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.And: "and", ast.Or: "or"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
_SYNONYMS = {"power": "**", "minimum": "min", "maximum": "max", "fabs": "abs"}


def read_lambda(source: str) -> tuple[tuple[str, ...] | None, Expr | None]:
    """The lambda's arguments (None if it is no lambda) and its body (None if that is not plain arithmetic)."""
    if len(source) > MAX_LAMBDA_CHARACTERS:
        return None, None
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None, None
    if not isinstance(tree, ast.Lambda):
        return None, None
    arguments = tuple(argument.arg for argument in tree.args.args)
    try:
        body = _convert(tree.body)
        # A trial evaluation refuses unknown names and wrong counts of arguments.
        body(dict.fromkeys(arguments, number(1)({})))
    except (KeyError, SpecError, RecursionError, OverflowError):
        return arguments, None
    return arguments, body


def _convert(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(value=int() | float() as value):
            return number(value)
        case ast.Name(id=name):
            return column(name)
        case ast.Attribute(value=ast.Name(id="np" | "numpy" | "math"), attr=name):
            return number(_CONSTANTS[name])
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return negated(_convert(operand))
        case ast.BinOp(left=left, op=op, right=right):
            return Expr(_SIGNS[type(op)], (_convert(left), _convert(right)))
        case ast.BoolOp(op=op, values=values):
            return reduce(lambda a, b: Expr(_SIGNS[type(op)], (a, b)), map(_convert, values))
        case ast.Compare(left=left, ops=ops, comparators=rest):
            return chained([_convert(part) for part in (left, *rest)], [_SIGNS[type(op)] for op in ops])
        case ast.IfExp(test=test, body=body, orelse=other):
            return Expr("where", (_convert(test), _convert(body), _convert(other)))
        case ast.Call():
            return _call(node)
    raise KeyError(type(node))


def _call(node: ast.Call) -> Expr:
    path = ast.unparse(node.func)
    args = [_convert(arg) for arg in node.args]
    if path.removeprefix("scipy.") == "stats.norm.logpdf":
        given = dict(zip(("x", "loc", "scale"), args, strict=False))
        given |= {str(keyword.arg): _convert(keyword.value) for keyword in node.keywords}
        return Expr(
            "normal_log_pdf", (given["x"], given.get("loc", number(0)), given.get("scale", number(1)))
        )
    module, _, name = path.rpartition(".")
    name = _SYNONYMS.get(name, name)
    if module not in ("", "np", "numpy", "math") or name not in OPERATIONS or node.keywords:
        raise KeyError(path)
    return Expr(name, tuple(args))
