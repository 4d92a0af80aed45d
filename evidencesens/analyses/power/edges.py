"""The hard edges of a prior, which no power can see, and the rows that are left when each is moved inwards."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Bools, Floats, log
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Cut, Factor, Formula, PythonFunction, Term, Univariate
from evidencesens.priors.families import Family
from evidencesens.priors.transformed import Transformed
from evidencesens.run import Run

# In posterior standard deviations: long enough to hold many rows, short enough to measure a slope.
STEP = 0.25


@dataclass(frozen=True, eq=False)
class MovedEdge:
    """`kept` marks the rows that are still inside once the edge has moved in by `STEP`.

    `distance` is each row's from the edge, standardised, and `response` is that distance's own.
    """

    text: str
    names: tuple[str, ...]
    kept: Bools
    distance: Floats
    response: float


def moved_edges(run: Run, unknown: tuple[str, ...]) -> list[MovedEdge]:
    """Each edge that has rows within a step of it. Inwards is the one direction that a chain can always answer."""
    posterior, moved = run.posterior, dict[str, MovedEdge]()
    weights = posterior.weights
    for factor in posterior.prior.factors:
        if set(factor.names) & set(unknown):
            continue
        for text, names, distance in _edges(run, factor):
            if not np.isfinite(distance).all():
                continue
            sd = math.sqrt(weights @ (distance - weights @ distance) ** 2)
            kept = distance > STEP * sd
            if weights[kept].any() and weights[~kept].sum() > 1e-9:
                z = (distance - weights @ distance) / (sd or 1.0)
                response = float(np.average(z[kept], weights=weights[kept])) / STEP
                moved[text] = MovedEdge(text, names, kept, z, response)
    return list(moved.values())


def behind_unseen_edges(run: Run) -> tuple[str, ...]:
    """The parameters of each function that is flat on the rows: it can only be a cut, in a place that is not known."""
    sampled, names = run.samples.sampled, list[str]()
    for factor in run.posterior.prior.extras:
        if (
            isinstance(factor, Formula | PythonFunction)
            and np.ptp(factor.log_density(run.posterior.columns)) == 0
        ):
            inputs = factor.depends if isinstance(factor, Formula) and factor.depends else factor.names
            names += inputs if set(inputs) <= set(sampled) else sampled
    return tuple(dict.fromkeys(names))


def _edges(run: Run, factor: Factor) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
    """Each edge in words, the columns that it reads, and each row's distance inside it."""
    if isinstance(factor, Cut):
        yield from _sides(run, factor.test)
    elif isinstance(factor, Univariate) and factor.name not in run.samples.periodic:
        yield from _ends(run, column(factor.name), factor.family)
    elif isinstance(factor, Term):
        yield from _ends(run, factor.expr, factor.family)
    elif isinstance(factor, Transformed):
        for expr, family in zip(factor.exprs, factor.families, strict=True):
            yield from _ends(run, expr, family)


def _ends(run: Run, expr: Expr, family: Family) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
    name = next((name for name, known in run.samples.definitions.items() if known == expr), expr.text)
    for sign, relation, end in zip((1, -1), "><", family.support, strict=True):
        # A density that falls to zero has no hard edge there, and a power sees the fall.
        if math.isfinite(end) and family.log_pdf(np.array([end]))[0] > -np.inf:
            x = expr(run.posterior.columns)
            distance = log(np.maximum(x, 1e-300) / end) if family.logarithmic and end > 0 else x - end
            yield f"{name} {relation} {end:.6g}", expr.names, sign * distance


def _sides(run: Run, test: Expr) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
    if test.op == "and":
        for part in test.args:
            yield from _sides(run, part)
    else:
        yield test.text, test.names, _margin(run, test)


def _margin(run: Run, test: Expr) -> Floats:
    """By how much each row passes a test."""
    if test.op in ("and", "or"):
        return (np.minimum if test.op == "and" else np.maximum)(*(_margin(run, part) for part in test.args))
    left, right = (side(run.posterior.columns) for side in test.args)
    return right - left if test.op.startswith("<") else left - right
