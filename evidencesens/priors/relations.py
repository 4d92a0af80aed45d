"""Derived columns as functions of the sampled ones, so that a cut or a factor on them can be normalised.

A formula is learned on the posterior and used on the whole prior. Only simple forms are tried, and only a fit
that is exact to the digits of the files can be carried so far.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Columns, Floats
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import STORED_FUNCTION, Cut, Factor, Formula, PythonFunction
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.stats.exact_fit import ExactFit, distinct_rows, exact_fit
from evidencesens.stats.rounding import rounding_step

# These bound the cost. A quadratic in 30 parameters has about 500 terms.
FITTED_ROWS, MAX_PARAMETERS, MAX_QUADRATIC_PARAMETERS = 2000, 100, 30
# A formula must hold on all of the prior but this much at each end.
PRIOR_TAIL = 1e-3
# A fit is exact if it misses by no more than this many times the rounding, or this fraction of the values.
ROUNDING_MARGIN, FIT_PRECISION = 3, 1e-10
# In order of a parameter, a function of it alone mostly steps by less than this fraction of its spread.
MAX_ROUGHNESS = 0.01
# Each power of a parameter that may multiply a sum, as in (ombh2 + omch2) / h**2.
POWERS = (-2, -1, 1, 2)


def in_sampled_terms(factor: Factor, prior: Prior, scope: Scope) -> Factor:
    """`factor` as a function of sampled parameters alone, if each derived column in it is a known one of them."""
    meanings = {}
    for name in factor.names:
        if name not in scope.sampled:
            inputs = factor.inputs if set(factor.inputs) <= set(scope.sampled) else scope.sampled
            meaning = scope.definitions.get(name) or learned(name, inputs, prior, scope.columns)
            if meaning is None or not set(meaning.names) <= set(scope.sampled):
                return factor
            meanings[name] = meaning
    if not meanings:
        return factor
    if (substituted := factor.substituted(meanings)) or factor.borrowed:
        return substituted or factor
    exprs = tuple(meanings.get(name, column(name)) for name in factor.names)
    names = tuple(dict.fromkeys(name for expr in exprs for name in expr.names))
    return PythonFunction(names, _Composed(factor, exprs, names))


def understood(factor: Factor, prior: Prior, scope: Scope) -> Factor:
    """A factor from a sampler's files, with whatever the rows show of it. Its cuts stay as they are."""
    if factor.inequality or set(factor.names) <= set(scope.sampled):
        return factor
    if any(name.startswith(STORED_FUNCTION) and name not in scope.definitions for name in factor.names):
        return factor  # It was normalised with its cuts, which its values on the rows do not show.
    values = factor.log_density(scope.columns)
    values = values[np.isfinite(values)]
    if isinstance(factor, Formula) and len(values) and not np.ptp(values):
        return Cut(Expr(">", (factor.log_value, number(-math.inf))))  # All that it does is to exclude.
    factor = in_sampled_terms(factor, prior, scope)
    if isinstance(factor, Formula) and not set(factor.inputs) <= set(scope.sampled):
        return replace(
            factor, depends=_only_input(factor.log_density(scope.columns), scope) or factor.depends
        )
    return factor


@dataclass(frozen=True)
class _Composed:
    """`factor`, with `exprs` of the columns `names` in place of its own columns."""

    factor: Factor
    exprs: tuple[Expr, ...]
    names: tuple[str, ...]

    @property
    def __name__(self) -> str:
        return self.factor.text

    def __call__(self, *values: Floats) -> Floats:
        columns = dict(zip(self.names, values, strict=True))
        own = zip(self.factor.names, self.exprs, strict=True)
        return self.factor.log_density({name: expr(columns) for name, expr in own})


def _only_input(values: Floats, scope: Scope) -> tuple[str] | None:
    rows = distinct_rows(values, FITTED_ROWS)
    for name in scope.sampled if len(rows) > 1 else ():
        steps = np.diff(values[rows][np.argsort(scope.columns[name][rows])])
        if (
            np.median(steps**2)
            < (MAX_ROUGHNESS * np.median(np.abs(values[rows] - np.median(values[rows])))) ** 2
        ):
            return (name,)
    return None


def learned(name: str, inputs: Sequence[str], prior: Prior, columns: Columns) -> Expr | None:
    """The column `name` as a formula in `inputs` that can be trusted over their `prior`. None if there is none."""
    rows = distinct_rows(columns[name], FITTED_ROWS)
    if len(rows) < 2 or len(inputs) > MAX_PARAMETERS:
        return None
    x, y = {each: columns[each][rows] for each in inputs}, columns[name][rows]
    for formula in _formulas(x, y):
        formula = _as_typed(formula, x, y)
        families = {each: prior.without_extras.marginal(each) for each in formula.names}
        tails = np.array([PRIOR_TAIL, 1 - PRIOR_TAIL])
        ends = {each: family.ppf(tails) for each, family in families.items() if family and family.proper}
        if len(ends) < len(families):
            continue
        # A bend that the misfit hides grows, against the formula itself, in proportion to the distance.
        reach = max(np.abs(ends[each] - x[each].mean()).max() / x[each].std() for each in ends)
        misfit = _rms((formula(columns) - columns[name])[np.isfinite(columns[name])])
        is_exact = misfit <= ROUNDING_MARGIN * _rounding(formula, x, y)
        reaches = misfit * reach < limits.MAX_RELATION_MISFIT * y.std()
        if is_exact and reaches and np.isfinite(formula(ends)).all():
            return formula
    return None


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _rounding(formula: Expr, x: Columns, y: Floats) -> float:
    """The most that rounding the columns, or the fit's own arithmetic, can put between `formula` and `y`."""
    steps = [formula.slope(x, name) * rounding_step(x[name], x[name]) for name in formula.names]
    return _rms(np.abs([rounding_step(y, y), *steps]).sum(axis=0)) / 2 + FIT_PRECISION * _rms(y)


def _formulas(x: Mapping[str, Floats], y: Floats) -> Iterator[Expr]:
    """The formulas that fit, the simplest first."""
    plain = [column(name) for name in x]
    logs = [Expr("log", (column(name),)) for name in x if x[name].min() > 0]
    sign = float(np.sign(y[0]))
    with np.errstate(all="ignore"):
        log_y = np.log(sign * y)
    found: list[tuple[float, Expr]] = []

    def fitted(terms: Sequence[Expr], values: Floats) -> ExactFit | None:
        matrix = np.column_stack([term(x) for term in terms]) if terms else np.empty((len(y), 0))
        return exact_fit(matrix, values, limits.MAX_RELATION_MISFIT)

    def offer(formula: Expr) -> None:
        found.append((_rms(formula(x) - y), formula))

    for terms in (plain, logs, plain + logs):
        if fit := fitted(terms, y):
            offer(_sum(terms, fit))
        if fit := fitted(terms, log_y):
            offer(_product(terms, fit, sign))
    for term in plain:
        for power in POWERS:
            scale = Expr("**", (term, number(power)))
            with np.errstate(all="ignore"):
                if fit := fitted(plain, y / scale(x)):
                    offer(Expr("*", (_sum(plain, fit), scale)))
    if len(plain) <= MAX_QUADRATIC_PARAMETERS:
        terms = plain + [Expr("*", pair) for pair in combinations_with_replacement(plain, 2)]
        if fit := fitted(terms, y):
            offer(_sum(terms, fit))
    # A formula that another beats by more than rounding explains is only an approximation.
    least = max(min((misfit for misfit, _ in found), default=0.0), FIT_PRECISION * _rms(y))
    yield from (formula for misfit, formula in found if misfit <= 2 * least)


def _sum(terms: Sequence[Expr], fit: ExactFit) -> Expr:
    parts = [Expr("*", (number(c), terms[i])) for i, c in zip(fit.kept, fit.coefficients, strict=True)]
    return reduce(lambda a, b: Expr("+", (a, b)), [*parts, number(fit.constant)])


def _product(terms: Sequence[Expr], fit: ExactFit, sign: float) -> Expr:
    """The exponential of a sum, with each logarithm in it written as a power."""
    with np.errstate(over="ignore"):
        product = number(sign * np.exp(fit.constant))
    for i, c in zip(fit.kept, fit.coefficients, strict=True):
        if terms[i].op == "log":
            part = Expr("**", (terms[i].args[0], number(c)))
        else:
            part = Expr("exp", (Expr("*", (number(c), terms[i])),))
        product = Expr("*", (product, part))
    return product


def _as_typed(formula: Expr, x: Columns, y: Floats) -> Expr:
    """The formula with the fewest digits that fit about as well, so that h is 0.01 * H0 exactly."""

    def misfit(expr: Expr) -> float:
        return _rms(expr(x) - y) if expr.names else math.inf

    allowed = 2 * misfit(formula) + 1e-12 * float(y.std())
    for digits in range(1, 16):
        for negligible in (1e-3 * float(y.std()), 0.0):
            if misfit(rounded := _rounded(formula, digits, negligible)) <= allowed:
                return rounded
    return formula


def _rounded(expr: Expr, digits: int, negligible: float) -> Expr:
    if expr.op == "number":
        return number(float(f"{expr.leaf:.{digits}g}"))
    args = tuple(_rounded(arg, digits, negligible) for arg in expr.args)
    if expr.op == "+" and args[1].op == "number" and abs(args[1].leaf) <= negligible:
        return args[0]
    if expr.op in ("*", "**") and args[1] == number(1):
        return args[0]
    return args[1] if expr.op == "*" and args[0] == number(1) else Expr(expr.op, args, expr.leaf)
