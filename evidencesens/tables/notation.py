"""Parameters, expressions and priors as a paper writes them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from evidencesens.errors import InputError, SpecError
from evidencesens.messages import joined
from evidencesens.priors.expressions import Expr
from evidencesens.priors.grammar import Statement, parse, parse_expression
from evidencesens.tables import symbols
from evidencesens.tables.inline import marked, pieces
from evidencesens.tables.numerals import Number
from evidencesens.tables.safe_math import TOKEN, mathematics

# Each family, with {0}, {1}, ... for its arguments. {s1} is the square of one, since N(a, b) alone is ambiguous.
_FAMILIES = {
    "uniform": r"\mathcal{{U}}({0}, {1})",
    "loguniform": r"\log\mathcal{{U}}({0}, {1})",
    "normal": r"\mathcal{{N}}({0}, {s1})",
    "truncnormal": r"\mathcal{{N}}_{{[{2},{3}]}}({0}, {s1})",
    "halfnormal": r"\mathcal{{N}}_{{+}}(0, {s0})",
    "lognormal": r"\log\mathcal{{N}}({0}, {s1})",
    "truncated": r"{0}_{{[{1},{2}]}}",
    "cauchy": r"\mathrm{{Cauchy}}({0}, {1})",
    "gamma": r"\mathrm{{Gamma}}({0}, {1})",
    "beta": r"\mathrm{{Beta}}({0}, {1})",
    "exponential": r"\mathrm{{Exp}}(\mathrm{{mean}}\ {0})",
    "powerlaw": r"\mathrm{{PowerLaw}}_{{[{1},{2}]}}({0})",
}
# What the notation of each family means, where a reader could doubt it.
_KEYS = {
    r"\log\mathcal{U}": (r"\log\mathcal{U}(a, b)", "is uniform in the logarithm"),
    r"\mathcal{N}_{[": (r"\mathcal{N}_{[a,b]}", "is a Gaussian truncated to that range"),
    r"\mathcal{N}_{+}": (r"\mathcal{N}_{+}", "is the positive half of a Gaussian"),
    r"\log\mathcal{N}": (r"\log\mathcal{N}", "is Gaussian in the natural logarithm"),
}
_OPERATORS = {"+": "+", "-": "-", "*": r"\,", "/": "/", "<": "<", ">": ">", "<=": r"\leq", ">=": r"\geq"}
_BINDING = {"<": 2, ">": 2, "<=": 2, ">=": 2, "+": 3, "-": 3, "*": 4, "/": 4, "neg": 4, "**": 6}
_FUNCTIONS = {
    "log": r"\ln",
    "ln": r"\ln",
    "log10": r"\log_{10}",
    "exp": r"\exp",
    "sin": r"\sin",
    "cos": r"\cos",
}
_WITHOUT = "without "


class _NoNotation(Exception):
    """A table of numbers, a file or a function has no short form."""


def checked_label(name: str, latex: str) -> str:
    """A label that the user gave, if it can be set."""
    checked = mathematics(latex)
    if checked is None:
        raise InputError(
            f"cannot label {name} as {latex!r}: a label is well-formed LaTeX mathematics that holds only symbols, "
            r"accents and fonts, such as \Sigma m_\nu"
        )
    return checked.strip("$")


@dataclass(frozen=True)
class Notation:
    """All that it returns is text with its mathematics marked. `labels` has the chain's or the user's LaTeX."""

    labels: Mapping[str, str] = field(default_factory=dict)

    def symbol(self, name: str) -> str:
        """The LaTeX for a name: its label, or else the usual symbol, or else ""."""
        label = self.labels.get(name, "")
        # Samplers fill in a missing label with the name.
        checked = mathematics(label) if label.strip("$ ") != name else None
        return checked.strip("$") if checked else symbols.symbol(name)

    def quantity(self, text: str) -> str:
        """A column, or an expression of columns."""
        if latex := self.symbol(text):
            return marked(text, latex)
        try:
            expr = parse_expression(text, self.labels)
            return text if expr.op == "name" else marked(text, self._expression(expr))
        except (SpecError, _NoNotation):
            return text

    def unit(self, name: str) -> str:
        """The LaTeX for a parameter's unit, unless its label has one already."""
        return "" if re.search(r"\[|eV|km", self.symbol(name)) else symbols.unit(name)

    def heading(self, name: str) -> str:
        """A quantity with its unit, for the top of a column or the side of a figure."""
        unit = self.unit(name)
        return self.quantity(name) + (marked("", rf"\,[{unit}]") if unit else "")

    def equation(self, name: str, number: Number) -> str:
        """Such as "r < 0.034" or "w = -0.68 ± 0.09", with the unit."""
        relation = "= " if number.value else ""
        right = relation + number.latex + self._after_number(name)
        ((_, left),) = pieces(self.quantity(name))
        plain = relation + str(number)
        return marked(f"{name} {plain}", f"{left} {right}") if left else f"{name} {marked(plain, right)}"

    def prior(self, statements: Iterable[str]) -> str | None:
        """The statements of a prior, or None if one of them has no short form."""
        try:
            return ", ".join(self._statements(text) for text in statements) or None
        except (SpecError, _NoNotation):
            return None

    def family(self, text: str) -> str | None:
        """The right side of a statement, such as "uniform(0, 1)", or None if it has no short form."""
        try:
            latex = self._expression(parse_expression(text))
        except (SpecError, _NoNotation):
            return None
        return marked(text, latex) if mathematics(latex) else None

    def statement(self, text: str) -> str:
        """One statement, which stays as it is if it has no short form."""
        return self.prior([text]) or text

    def in_prose(self, text: str, names: Iterable[str]) -> str:
        """`text` with the symbol for each of `names` that stands in it as a word."""
        known = sorted(
            (name for name in names if name not in "aAI" and self.symbol(name)), key=len, reverse=True
        )
        word = rf"(?<![\w'./-])({'|'.join(map(re.escape, known))})(?![\w'-])"
        return re.sub(word, lambda found: self.quantity(found[0]), text) if known else text

    def _statements(self, text: str) -> str:
        if text.startswith(_WITHOUT):
            return _WITHOUT + self._statements(text.removeprefix(_WITHOUT))
        shown = []
        for plain, statement in zip(text.split("; "), parsed := parse(text, self.labels), strict=False):
            latex = self._statement(statement)
            if mathematics(latex) is None or len(parsed) != text.count("; ") + 1:
                raise _NoNotation
            shown.append(
                marked("", r"\mathrm{factor}\ ") * (statement.relation == "*=") + marked(plain, latex)
            )
        return ", ".join(shown)

    def _statement(self, statement: Statement) -> str:
        right = self._expression(statement.right)
        if statement.relation == "cut":
            sides = statement.right.args
            is_limit = [side.op for side in sides] == ["name", "number"]
            return right + (self._after_number(sides[0].leaf) if is_limit else "")
        if len(statement.targets) != 1 or statement.right.op == "exp":
            raise _NoNotation
        relation = "=" if statement.relation == "=" else r"\sim"
        target = statement.targets[0]
        unit = self._after_number(target.leaf) if target.op == "name" else ""
        return f"{self._expression(target)} {relation} {right}{unit}"

    def _after_number(self, name: str) -> str:
        unit = self.unit(name)
        return rf"\,{unit}" if unit else ""

    def _expression(self, expr: Expr, binding: int = 0) -> str:
        """In brackets if it binds less tightly than `binding`."""
        op, args = expr.op, expr.args
        if op == "number":
            shown = _number(expr.leaf)
            is_compound = expr.leaf < 0 or "^" in shown
            return f"({shown})" if is_compound and binding > _BINDING["*"] + 1 else shown
        if op == "name":
            shown = self.symbol(expr.leaf) or _upright(expr.leaf)
            if binding <= _BINDING["**"]:
                return shown
            return f"({shown})" if re.search(r"[ ^']", shown) else shown
        if op == "and" and args[0].args[1:] == args[1].args[:1] and args[1].op in _OPERATORS:
            return f"{self._expression(args[0])} {_OPERATORS[args[1].op]} {self._expression(args[1].args[1])}"
        if op in ("and", "or"):
            shown = rf"\ \mathrm{{{op}}}\ ".join(self._expression(arg, op == "and") for arg in args)
            return f"({shown})" if binding and op == "or" else shown
        if op in _BINDING:
            shown = self._operation(op, args)
            return f"({shown})" if _BINDING[op] < binding else shown
        return self._call(op, args)

    def _operation(self, op: str, args: tuple[Expr, ...]) -> str:
        own = _BINDING[op]
        if op == "neg":
            return "-" + self._expression(args[0], own)
        if op == "**":
            return f"{self._expression(args[0], own + 1)}^{{{self._expression(args[1])}}}"
        left, right = self._expression(args[0], own), self._expression(args[1], own + (op in "-/"))
        if right.startswith("-") and own > _BINDING["<"]:
            right = f"({right})"
        if op == "*":
            return left + (r" \times " if right[0].isdigit() or args[0].op == "/" else r"\,") + right
        return f"{left}/{right}" if op == "/" else f"{left} {_OPERATORS[op]} {right}"

    def _call(self, op: str, args: tuple[Expr, ...]) -> str:
        if op in ("list", "string", "keyword"):
            raise _NoNotation
        shown = [self._expression(arg) for arg in args]
        if op in _FAMILIES:
            squares = {
                f"s{i}": self._expression(arg, _BINDING["**"] + 1) + "^2" for i, arg in enumerate(args)
            }
            try:
                return _FAMILIES[op].format(*shown, **squares)
            except LookupError:
                raise _NoNotation from None
        if op in ("sqrt", "abs") and len(args) == 1:
            return rf"\sqrt{{{shown[0]}}}" if op == "sqrt" else f"|{shown[0]}|"
        if op in _FUNCTIONS and len(args) == 1 and args[0].op == "name" and op != "exp":
            return f"{_FUNCTIONS[op]} {shown[0]}"
        return f"{_FUNCTIONS.get(op) or _upright(op)}({', '.join(shown)})"


def key_to(texts: Iterable[str]) -> str:
    """A sentence that explains whatever notation in `texts` is not universal, or ""."""
    used = " ".join(latex for text in texts for _, latex in pieces(text))
    clauses = [f"{marked(sign, sign)} {meaning}" for start, (sign, meaning) in _KEYS.items() if start in used]
    return joined(", and ", [", ".join(clauses[:-1]), clauses[-1]]) + "." if clauses else ""


def _upright(name: str) -> str:
    short = symbols.short_name(name)
    if not re.fullmatch(r"[\w.]+", short) or "".join(TOKEN.findall(short)) != short:
        raise _NoNotation
    return r"\mathrm{" + short.replace("_", r"\_") + "}"


def _number(value: float) -> str:
    if math.isinf(value):
        return r"\infty" if value > 0 else r"-\infty"
    if not value or 1e-3 <= abs(value) < 1e5:
        return f"{value:z.6g}"
    mantissa, exponent = f"{value:.5e}".split("e")
    factor = f"{float(mantissa):g}"
    return {"1": "", "-1": "-"}.get(factor, rf"{factor}\times") + f"10^{{{int(exponent)}}}"
