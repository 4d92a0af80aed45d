"""The text of a spec, parsed into statements."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from evidencesens.errors import SpecError
from evidencesens.priors.expressions import (
    PLAIN_NAME,
    TESTS,
    Expr,
    chained,
    column,
    name_text,
    negated,
    number,
)

MAX_SPEC_CHARACTERS = 1_000_000
_FORMS = "write 'x ~ family(...)', 'x = number', 'x *= family(...)' or a cut such as 'x + y < 0'"
_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_CONSTANTS = {"inf": math.inf, "Inf": math.inf, "np.inf": math.inf}
# What a PDF or a word processor makes of the signs that a user copies from it.
_TYPESET = str.maketrans("\u2212\u2013\u223c\u02dc\u201c\u201d\u2018\u2019\xa0\xd7", "--~~\"\"'' *")
_SPELLED_OUT = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2a7d": "<=", "\u2a7e": ">="})
# A family's name as papers hyphenate it. Before a bracket it cannot be a difference, since `log` is no column.
_HYPHENATED = r"\b(log|half|trunc|truncated|power)[- ](?=(?:uniform|normal|gaussian|law)\s*\()"
# An error bar, as in "71 +- 1" or "71 +2 -1", which would otherwise pass for a sum.
_ERROR_BAR = r"\+/?-|-/?\+|\+ +- |\xb1|(?<![<>*])=\s*-?[\d.]+\s*\+\s*[\d.]+\s*/?-\s*[\d.]+\s*(?=$|[;\n])"

_GRAMMAR = rf"""
start: statement? (_END statement?)*
statement: targets (TILDE | EQUALS | TIMES_EQUALS) test | test
targets: target ("," target)* | "(" target ("," target)+ ")" | "(" pattern ")"
?target: test | pattern
pattern: PATTERN
?test: both | test "or" both -> either
?both: relation | both "and" relation
?relation: sum (RELATION sum)*
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product (STAR | SLASH) signed -> binary
?signed: power | MINUS signed -> minus | PLUS signed -> plus
?power: atom | atom ("**" | "^") signed
?atom: NUMBER -> number | NAME -> name | QUOTED -> quoted | "(" test ")"
     | NAME "(" [arguments] ")" -> call | "[" [arguments] "]" -> list
arguments: argument ("," argument)*
?argument: test | NAME EQUALS test -> keyword
NUMBER.2: /(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])/
PATTERN.3: /[^\W\d]\w*(?:(?:--|\.)\w*)*(?:\*|\[\*\])(?=[ \t]*[~,)])/
NAME: /{PLAIN_NAME}/
QUOTED: /{_QUOTED}/
RELATION: /[<>]=?/
_END: /[;\n]/
TILDE: "~"
EQUALS: "="
TIMES_EQUALS: "*="
PLUS: "+"
MINUS: "-"
STAR: "*"
SLASH: "/"
%ignore /[ \t\r]+|#[^\n]*/
"""


@dataclass(frozen=True)
class Statement:
    """`targets` related to `right` by "~", "=" or "*="; or a "cut", which is `right` alone."""

    relation: str
    targets: tuple[Expr, ...]
    right: Expr


def _statement(parts: list[Any]) -> Statement:
    if len(parts) == 3:
        return Statement(str(parts[1]), tuple(parts[0]), parts[2])
    if parts[0].op not in TESTS:
        raise SpecError(f"{parts[0].text!r} is not a statement: {_FORMS}")
    return Statement("cut", (), parts[0])


class _Builder:
    """Lark calls the method named after each rule with that rule's children."""

    start = targets = arguments = staticmethod(lambda c: c)
    statement = staticmethod(_statement)
    either = staticmethod(lambda c: Expr("or", tuple(c)))
    both = staticmethod(lambda c: Expr("and", tuple(c)))
    relation = staticmethod(lambda c: chained(c[::2], [str(sign) for sign in c[1::2]]))
    binary = staticmethod(lambda c: Expr(str(c[1]), (c[0], c[2])))
    minus = staticmethod(lambda c: negated(c[1]))
    plus = staticmethod(lambda c: c[1])
    power = staticmethod(lambda c: Expr("**", tuple(c)))
    number = staticmethod(lambda c: number(float(c[0])))
    name = staticmethod(lambda c: number(_CONSTANTS[c[0]]) if c[0] in _CONSTANTS else column(str(c[0])))
    pattern = staticmethod(lambda c: Expr("pattern", leaf=str(c[0])))
    quoted = staticmethod(lambda c: Expr("name" if c[0][0] == "`" else "string", leaf=str(c[0][1:-1])))
    call = staticmethod(lambda c: _call(str(c[0]), tuple(c[1] or ())))
    keyword = staticmethod(lambda c: Expr("keyword", (c[2],), str(c[0])))
    list = staticmethod(lambda c: Expr("list", tuple(c[0] or ())))


def _call(function: str, args: tuple[Expr, ...]) -> Expr:
    if function in ("number", "name", "string", "pattern", "keyword", "neg", "and", "or"):
        raise SpecError(f"there is no function {function!r}")
    return Expr(function, args)


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


def parse(spec: str, names: Iterable[str] = ()) -> list[Statement]:
    """The statements of `spec`. Any of `names` may stand in it as it is, however odd its characters."""
    from lark import UnexpectedInput

    if len(spec) > MAX_SPEC_CHARACTERS:
        raise SpecError(f"a spec may hold at most {MAX_SPEC_CHARACTERS:,} characters")
    text = spec.translate(_TYPESET).translate(_SPELLED_OUT)
    # A name such as `100*theta_s` is put in backticks, the longest first so that none is split by a shorter one.
    odd = sorted((name for name in names if name_text(name) != name and name in text), key=len, reverse=True)
    if odd:
        pattern = rf"({_QUOTED})|(?<![\w.])({'|'.join(map(re.escape, odd))})(?![\w.])"
        text = re.sub(pattern, lambda match: match[1] or f"`{match[2]}`", text)
    text = re.sub(rf"({_QUOTED})|\xb2", lambda match: match[1] or "**2", text)
    text = re.sub(rf"(?i)({_QUOTED})|{_HYPHENATED}", lambda match: match[1] or match[2], text)
    if re.search(_ERROR_BAR, re.sub(rf"{_QUOTED}|#[^\n]*", "", text)):
        raise SpecError(
            f"cannot read the spec {spec[:80]!r}: write a value with an error as 'x ~ normal(value, sd)', "
            "or a sum with a negative term as 'a + (-b)'"
        )
    try:
        statements = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        where = "it ends too soon" if ended else f"unexpected {text[error.pos_in_stream :][:12]!r}"
        raise SpecError(f"cannot read the spec {spec[:80]!r}: {where}; {_FORMS}") from None
    if not statements:
        raise SpecError(f"the spec is empty: {_FORMS}")
    return statements


def parse_expression(text: str, names: Iterable[str] = ()) -> Expr:
    """One expression, such as "sigma8 * sqrt(omegam / 0.3)"."""
    statements = parse(f"_ = {text}", names)
    if len(statements) != 1:
        raise SpecError(f"{text!r} is not one expression")
    return statements[0].right


def split_label(spec: str) -> tuple[str, str]:
    """The label and the statements of "label: statements". With no label, the statements name themselves."""
    label, colon, rest = spec.partition(":")
    in_quotes = re.search(r"""[(,]\s*["'][^"']*$|^[^`]*`[^`]*$""", label)
    if not colon or in_quotes:
        return spec.strip(), spec.strip()
    return label.strip() or rest.strip(), rest.strip()
