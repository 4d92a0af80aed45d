"""The conditional prior of an extended model, as the user states it: "delta ~ cauchy(0, g) if effect == 1"."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from evidencesens.analyses.grid import as_text, filled
from evidencesens.arrays import Bools, Floats
from evidencesens.errors import SpecError
from evidencesens.priors import catalogue
from evidencesens.priors.expressions import PLAIN_NAME, Expr, number
from evidencesens.priors.factors import Density, Joint, Univariate
from evidencesens.priors.grammar import Statement, parse, parse_expression
from evidencesens.priors.scope import Scope
from evidencesens.run import Run

# A value that holds this share of the rows is a spike, which no density describes.
SPIKE = 0.02


@dataclass(frozen=True)
class Clause:
    """One statement, and the text of the test that picks the rows where it holds."""

    statement: Statement
    only_if: str | None

    @property
    def text(self) -> str:
        return f"{', '.join(target.text for target in self.statement.targets)} ~ {self.statement.right.text}"

    @property
    def parameters(self) -> list[str]:
        return [name for target in self.statement.targets for name in target.names]


def clauses(spec: object, hypers: Sequence[str], scope: Scope) -> list[Clause]:
    """The statements of `spec`, each of which gives a parameter's prior in terms of `hypers`."""
    found = []
    for line in filter(str.strip, re.split(r"[;\n]", as_text(spec, scope))):
        text, *test = re.split(r"\s+if\s+", line, maxsplit=1)
        found += [Clause(statement, test[0] if test else None) for statement in parse(text, scope.names)]
    for clause in found:
        names = [name for name in clause.statement.right.names if name != "pi"]
        if clause.statement.relation != "~" or set(clause.parameters) & set(hypers) or not names:
            raise SpecError(
                f"state only the priors that depend on the hyper-parameters, as in 'x ~ normal(0, {hypers[0]})'; "
                "their own prior, and any other, goes in --prior"
            )
        if others := [name for name in names if name not in hypers]:
            raise SpecError(
                f"{clause.text} uses {others[0]!r}, which has no grid: give it one (a single value holds it "
                f"there) or, if it is a centre, move it to the left, as in 'x - {others[0]} ~ ...'"
            )
    for name in hypers:
        if not any(name in clause.statement.right.names for clause in found):
            raise SpecError(f"the spec does not use the grid's {name!r}: write it where a number would stand")
    return found


def has(run: Run, name: str) -> bool:
    try:
        return bool(run.scope.full_name(name))
    except SpecError:
        return False


def shared_out(prior: object, runs: Sequence[Run], scope: Scope) -> list[list[Statement]]:
    """For each of several runs, the statements of a stated prior that it has the columns for."""
    shares: list[list[Statement]] = [[] for _ in runs]
    for statement in parse(as_text(prior, scope), scope.names):
        names = [
            name for expr in (*statement.targets, statement.right) for name in expr.names if name != "pi"
        ]
        takers = [share for share, run in zip(shares, runs, strict=True) if all(has(run, n) for n in names)]
        if not takers:
            raise SpecError(f"--prior names {', '.join(names)}, which none of the runs has")
        for share in takers:
            share.append(statement)
    return shares


def rows_where(run: Run, test: str) -> Bools:
    """The rows on which a test such as "model == 2", "k > 0" or just "effect" (not zero) holds."""
    equality = rf"({PLAIN_NAME}|`[^`]*`)\s*(?:==?|(!)=)\s*(-?[\d.]+)"
    text = re.sub(equality, lambda m: f"(abs({m[1]} - {m[3]}) {'>' if m[2] else '<'} 1e-9)", test)
    values = run.scope.resolve(parse_expression(text, run.scope.names))(run.posterior.columns)
    if values.shape != run.posterior.weights.shape or np.isnan(values).any():
        raise SpecError(f"{test!r} must be true or false on each of the chain's rows")
    return values != 0


@dataclass(frozen=True, eq=False)
class Conditional:
    """The clauses about parameters that one run has, on its rows."""

    run: Run
    clauses: tuple[Clause, ...]
    names: tuple[str, ...]  # of the hyper-parameters that they use

    @classmethod
    def of(cls, run: Run, stated: Sequence[Clause], hypers: Sequence[str]) -> Conditional:
        own = tuple(clause for clause in stated if all(has(run, name) for name in clause.parameters))
        return cls(run, own, tuple(h for h in hypers if any(h in c.statement.right.names for c in own)))

    @property
    def parameters(self) -> set[str]:
        targets = (target for clause in self.clauses for target in clause.statement.targets)
        return {name for target in targets for name in self.run.scope.resolve(target).names}

    def statements(self, hyper: Mapping[str, float]) -> list[Statement]:
        return filled([clause.statement for clause in self.clauses], hyper)

    @cached_property
    def parts(self) -> list[Part]:
        return [Part.of(self.run, clause, self.names) for clause in self.clauses]

    def bears_on(self, name: str) -> Bools:
        """The rows whose prior depends on one hyper-parameter."""
        return np.any([part.rows for part in self.parts if name in part.right.names], axis=0)

    def fault(self, point: tuple[float, ...]) -> str | None:
        """Why these values make no prior."""
        return next((str(d) for part in self.parts if isinstance(d := part.density(point), SpecError)), None)

    def __call__(self, point: tuple[float, ...]) -> Floats | None:
        """ln p(parameters | these hyper-parameters) on each row, up to a Jacobian that does not depend on them."""
        total = np.zeros(len(self.run.posterior.weights))
        for part in self.parts:
            if isinstance(density := part.density(point), SpecError):
                return None
            values = density.log_density(part.columns)
            total[slice(None) if len(values) == len(total) else part.rows] += values
        # A row rounded onto an integrable pole has measure zero.
        return total if total.max() < np.inf else np.where(total < np.inf, total, -np.inf)


@dataclass(frozen=True, eq=False)
class Part:
    """One clause on one run: the rows where it holds, and its targets' values on them."""

    right: Expr
    hypers: tuple[str, ...]
    rows: Bools
    columns: Mapping[str, Floats]

    @classmethod
    def of(cls, run: Run, clause: Clause, hypers: tuple[str, ...]) -> Part:
        shape = run.posterior.weights.shape
        rows = np.ones(shape, bool) if clause.only_if is None else rows_where(run, clause.only_if)
        if not rows.any():
            raise SpecError(f"{clause.text}: none of the chain's rows has {clause.only_if}")
        columns = {}
        for target in clause.statement.targets:
            x = columns[target.text] = np.broadcast_to(
                run.scope.resolve(target)(run.posterior.columns), shape
            )[rows]
            values, counts = np.unique(x, return_counts=True)
            if (
                len(values) < 2
                or not np.isfinite(x).all()
                or counts.max() > max(SPIKE * len(x), 20 * np.median(counts))
            ):
                held = values[np.argmax(counts)] if np.isfinite(x).all() else np.nan
                raise SpecError(
                    f"{target.text} is {held:g} on many rows, as in a model that leaves it out: "
                    f"say where the prior holds, as in '{clause.text} if INDICATOR == 1'"
                )
        return cls(clause.statement.right, hypers, rows, columns)

    def density(self, point: tuple[float, ...]) -> Density | SpecError:
        return _density(self.right, tuple(self.columns), self.hypers, point)


@lru_cache(maxsize=2048)  # the runs of an ensemble share their cells
def _density(
    right: Expr, targets: tuple[str, ...], hypers: tuple[str, ...], point: tuple[float, ...]
) -> Density | SpecError:
    right = right.substituted({name: number(value) for name, value in zip(hypers, point, strict=True)})
    try:
        if len(targets) > 1:
            return Joint(targets, catalogue.gaussians(right))
        family = catalogue.family(right)
    except SpecError as error:
        return error.with_traceback(None)
    if not family.proper:
        return SpecError(f"{family.text} is improper, so it has no evidence: give finite limits")
    return Univariate(targets[0], family)
