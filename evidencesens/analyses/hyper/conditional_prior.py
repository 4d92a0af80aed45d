"""The conditional prior of an extended model, as the user states it: "delta ~ cauchy(0, g) if effect == 1"."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evidencesens.analyses.grid import Point, as_text, unused_name, with_numbers
from evidencesens.arrays import Bools, Floats
from evidencesens.cache import Cache, cached
from evidencesens.errors import SpecError
from evidencesens.messages import option
from evidencesens.priors import catalogue
from evidencesens.priors.expressions import PLAIN_NAME, number
from evidencesens.priors.factors import Density, Joint, Univariate
from evidencesens.priors.grammar import Statement, parse, parse_expression
from evidencesens.priors.scope import Scope
from evidencesens.priors.spec import Spec
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run

# A value is a spike, which no density describes, if it holds this share of the rows and is repeated this many times
# as often as a typical value is.
SPIKE_SHARE, SPIKE_REPEATS = 0.02, 20


@dataclass(frozen=True)
class Clause:
    """One statement, and the text of the test that picks the rows where it holds."""

    statement: Statement
    only_if: str | None
    cache: Cache = field(default_factory=Cache, init=False, repr=False, compare=False)

    @property
    def text(self) -> str:
        return f"{', '.join(target.text for target in self.statement.targets)} ~ {self.statement.right.text}"

    @property
    def parameters(self) -> list[str]:
        return [name for target in self.statement.targets for name in target.names]

    def uses(self, hyper_name: str) -> bool:
        return hyper_name in self.statement.right.names

    @cached(latest=2048)  # The runs of a model average ask for the same cells.
    def density(self, hyper_names: tuple[str, ...], point: Point) -> Density:
        """The prior at these values of the hyper-parameters. It raises a SpecError if they make none."""
        meanings = {name: number(value) for name, value in zip(hyper_names, point, strict=True)}
        right = self.statement.right.substituted(meanings)
        targets = tuple(target.text for target in self.statement.targets)
        if len(targets) > 1:
            return Joint(targets, catalogue.gaussians(right))
        family = catalogue.family(right)
        if not family.proper:
            raise SpecError(f"{family.text} is improper, so it has no evidence: give finite limits")
        return Univariate(targets[0], family)


def parse_clauses(spec: Spec, hyper_names: Sequence[str], scope: Scope) -> list[Clause]:
    """The statements of `spec`, each of which must give a parameter's prior in terms of the hyper-parameters."""
    clauses = []
    for line in re.split(r"[;\n]", as_text(spec, scope)):
        if line.strip():
            text, *test = re.split(r"\s+if\s+", line, maxsplit=1)
            clauses += [
                Clause(statement, test[0] if test else None) for statement in parse(text, scope.names)
            ]
    for clause in clauses:
        names = [name for name in clause.statement.right.names if name != "pi"]
        if clause.statement.relation != "~" or set(clause.parameters) & set(hyper_names) or not names:
            raise SpecError(
                "state only the priors that depend on the hyper-parameters, as in "
                f"'x ~ normal(0, {hyper_names[0]})'; their own prior, and any other, goes in "
                + option("prior")
            )
        if others := [name for name in names if name not in hyper_names]:
            raise SpecError(
                f"{clause.text} uses {others[0]!r}, which has no grid: give it one (a single value holds it "
                f"there) or, if it is a centre, move it to the left, as in 'x - {others[0]} ~ ...'"
            )
    for name in hyper_names:
        if not any(clause.uses(name) for clause in clauses):
            raise unused_name(name)
    return clauses


def has_column(run: Run, name: str) -> bool:
    try:
        run.scope.full_name(name)
    except SpecError:
        return False
    return True


def rows_where(run: Run, test: str) -> Bools:
    """The rows on which a test such as "model == 2", "k > 0" or just "effect" (not zero) holds."""

    def as_inequality(match: re.Match[str]) -> str:
        """Expressions have no equality, so it is written as a distance."""
        name, negated, value = match.groups()
        return f"(abs({name} - {value}) {'>' if negated else '<'} 1e-9)"

    text = re.sub(rf"({PLAIN_NAME}|`[^`]*`)\s*(?:==?|(!)=)\s*(-?[\d.]+)", as_inequality, test)
    values = run.scope.resolve(parse_expression(text, run.scope.names))(run.posterior.columns)
    if values.shape != run.posterior.weights.shape or np.isnan(values).any():
        raise SpecError(f"{test!r} must be true or false on each of the chain's rows")
    return values != 0


@dataclass(frozen=True, eq=False)
class ClauseRows:
    """One clause on one run: the `rows` where it holds, and its targets' values on them."""

    clause: Clause
    rows: Bools
    columns: Mapping[str, Floats]

    @classmethod
    def of(cls, run: Run, clause: Clause) -> ClauseRows:
        shape = run.posterior.weights.shape
        rows = np.ones(shape, bool) if clause.only_if is None else rows_where(run, clause.only_if)
        if not rows.any():
            raise SpecError(f"{clause.text}: none of the chain's rows has {clause.only_if}")
        columns = {}
        for target in clause.statement.targets:
            values = np.broadcast_to(run.scope.resolve(target)(run.posterior.columns), shape)[rows]
            spike = _spike(values)
            if spike is not None:
                raise SpecError(
                    f"{target.text} is {spike:g} on many rows, as in a model that leaves it out: "
                    f"say where the prior holds, as in '{clause.text} if INDICATOR == 1'"
                )
            columns[target.text] = values
        return cls(clause, rows, columns)


def _spike(x: Floats) -> float | None:
    """The value that a sampler seems to have stored wherever the parameter was not in the model, if any."""
    if not np.isfinite(x).all():
        return np.nan
    values, counts = np.unique(x, return_counts=True)
    if len(values) < 2 or counts.max() > max(SPIKE_SHARE * len(x), SPIKE_REPEATS * np.median(counts)):
        return float(values[np.argmax(counts)])
    return None


@dataclass(frozen=True, eq=False)
class ConditionalPrior:
    """The clauses about parameters that one run has. A point has a value for each of `hyper_names`, which they use."""

    run: Run
    clauses: tuple[Clause, ...]
    hyper_names: tuple[str, ...]

    @classmethod
    def of(cls, run: Run, stated: Sequence[Clause], hyper_names: Sequence[str]) -> ConditionalPrior:
        own = tuple(clause for clause in stated if all(has_column(run, name) for name in clause.parameters))
        return cls(run, own, tuple(name for name in hyper_names if any(clause.uses(name) for clause in own)))

    @property
    def parameters(self) -> set[str]:
        """The columns whose prior it states."""
        targets = (target for clause in self.clauses for target in clause.statement.targets)
        return {name for target in targets for name in self.run.scope.resolve(target).names}

    @cached_property
    def on_rows(self) -> list[ClauseRows]:
        return [ClauseRows.of(self.run, clause) for clause in self.clauses]

    def point(self, hyper: Mapping[str, float]) -> Point:
        return tuple(hyper[name] for name in self.hyper_names)

    def statements(self, hyper: Mapping[str, float]) -> list[Statement]:
        return with_numbers([clause.statement for clause in self.clauses], hyper)

    def rows_that_use(self, hyper_name: str) -> Bools:
        """The rows whose prior depends on one hyper-parameter."""
        return np.any([each.rows for each in self.on_rows if each.clause.uses(hyper_name)], axis=0)

    def fault(self, point: Point) -> Reason | None:
        """Why these values make no prior, if they make none."""
        for each in self.on_rows:
            try:
                each.clause.density(self.hyper_names, point)
            except SpecError as error:
                return Reason(Code.NO_SUCH_PRIOR, error.message)
        return None

    def log_density(self, point: Point) -> Floats | None:
        """ln p(parameters | `point`) on each row, or None if that is no prior.

        It leaves out the Jacobian of any target that is a function, which does not depend on the point.
        """
        total = np.zeros(len(self.run.posterior.weights))
        for each in self.on_rows:
            try:
                density = each.clause.density(self.hyper_names, point)
            except SpecError:
                return None
            values = density.log_density(each.columns)
            if len(values) == len(total):
                total += values
            else:
                total[each.rows] += values
        # A row that was rounded onto an integrable pole has measure zero.
        return total if total.max() < np.inf else np.where(total < np.inf, total, -np.inf)
