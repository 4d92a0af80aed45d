"""A spec, as text or as Python objects, applied to a prior."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

from evidencesens.arrays import Floats
from evidencesens.errors import SpecError
from evidencesens.messages import option
from evidencesens.priors import catalogue
from evidencesens.priors.expressions import OPERATIONS, Expr, column
from evidencesens.priors.factors import (
    Cut,
    Density,
    Factor,
    Formula,
    Joint,
    JointTerm,
    PythonFunction,
    Term,
    Univariate,
)
from evidencesens.priors.families import Family, Fixed, Uniform
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.grammar import Statement, parse, parse_expression
from evidencesens.priors.prior import Prior, connected
from evidencesens.priors.relations import in_sampled_terms
from evidencesens.priors.scope import Scope
from evidencesens.priors.transformed import Transformed

# Text; a parsed statement; a Prior or a Factor; {name: text, number, function or scipy distribution}; a function that
# returns a log factor; or a list of any of these.
Spec: TypeAlias = str | Statement | Prior | Factor | Mapping[Any, Any] | Callable[..., Any] | Sequence["Spec"]


def apply(prior: Prior, spec: Spec, scope: Scope, *, keep_extras: bool = False) -> Prior:
    """`prior` with the densities that `spec` states put in place of its own, and the spec's extras added.

    A new density is the whole prior of its parameters, so it also replaces the old extras that read nothing else,
    unless they are cuts or `keep_extras` is set.
    """
    stated = read(spec, scope, prior)
    replaced = set(stated.parameters)
    for density in prior.densities:
        if replaced & set(density.names) and not replaced >= set(density.names):
            raise SpecError(
                f"{', '.join(density.names)} share one prior, so give a new prior for all of them"
            )
    kept = [density for density in prior.densities if not replaced & set(density.names)]
    densities = sorted([*kept, *stated.densities], key=lambda density: scope.sampled.index(density.names[0]))
    new = Prior(tuple(densities))
    old_extras = [extra for extra in prior.extras if keep_extras or not _is_replaced(extra, stated)]
    old = set(prior.extras)
    new_extras = [extra if extra in old else in_sampled_terms(extra, new, scope) for extra in stated.extras]
    fixed = new.fixed
    # A point on the edge of a cut, such as r = 0 under r > 0, is the limit from inside it.
    extras = [
        Cut(extra.test.closed) if isinstance(extra, Cut) and set(extra.names) <= fixed else extra
        for extra in (*old_extras, *new_extras)
    ]
    return Prior(tuple(densities), tuple(dict.fromkeys(extras)))


def _is_replaced(extra: Factor, stated: Prior) -> bool:
    # At a fixed value the factor is a constant, which the normalisation takes out.
    varied = [density for density in stated.densities if not density.has_point]
    return not extra.inequality and any(set(extra.inputs) <= set(density.names) for density in varied)


def read(spec: Spec, scope: Scope, old: Prior | None = None) -> Prior:
    """The factors that `spec` states, and no others. A function takes its range from the `old` prior."""
    collector = _Collector(scope, old or Prior())
    collector.add(spec)
    densities = [*collector.densities, *collector.univariate_densities()]
    names = [name for density in densities for name in density.names]
    for name in names:
        if name not in scope.sampled:
            raise SpecError(
                f"{name!r} is derived, so it has no prior of its own: multiply with '{name} *= ...', "
                "or say with " + option("define") + " how it follows from the sampled parameters"
            )
        if names.count(name) > 1:
            raise SpecError(f"{name!r} is given two priors in one spec")
    return Prior(tuple(densities), tuple(collector.extras))


@dataclass
class _Collector:
    """Gathers the factors of a spec. Priors on single quantities wait, since several may make one density."""

    scope: Scope
    old: Prior
    univariate: list[tuple[Expr, Family]] = field(default_factory=list)
    densities: list[Density] = field(default_factory=list)
    extras: list[Factor] = field(default_factory=list)

    def add(self, spec: Spec) -> None:
        if isinstance(spec, str):
            self.add(parse(spec, self.scope.names))
        elif isinstance(spec, Statement):
            self._statement(spec)
        elif isinstance(spec, Prior):
            self.add(list(spec.factors))
        elif isinstance(spec, Density):
            self.densities.append(spec)
        elif isinstance(spec, Factor):
            self._stored([column(name) for name in spec.names])
            self.extras.append(spec)
        elif isinstance(spec, Mapping):
            for key, value in spec.items():
                self._entry(key, value)
        elif isinstance(spec, Sequence):
            for part in spec:
                self.add(part)
        elif callable(spec):
            parameters = inspect.signature(spec).parameters.values()
            targets = [column(p.name) for p in parameters if p.default is p.empty]
            self.extras.append(PythonFunction.stated(self._stored(targets), spec, self.scope.columns))
        else:
            raise SpecError(
                f"a {type(spec).__name__} is not a prior: give text, or a mapping from names to priors"
            )

    def _columns(self, targets: Sequence[Expr]) -> tuple[str, ...]:
        if not targets or any(target.op != "name" for target in targets):
            raise SpecError(
                "a prior on several parameters, or a function, takes the names of the chain's columns"
            )
        return tuple(self.scope.full_name(target.leaf) for target in targets)

    def _stored(self, targets: Sequence[Expr]) -> tuple[str, ...]:
        names = self._columns(targets)
        if defined := [name for name in names if name not in self.scope.columns]:
            raise SpecError(f"{defined[0]!r} is a definition; this form takes only the chain's own columns")
        return names

    def _statement(self, statement: Statement) -> None:
        targets, right = statement.targets, statement.right
        if statement.relation == "cut":
            self.extras.append(Cut(self._varying(right)))
        elif statement.relation == "*=" and right.op == "exp" and len(right.args) == 1:
            depends = None if targets[0].text == "_" else self._columns(targets)
            self.extras.append(Formula(self._varying(right.args[0]), depends))
        elif statement.relation == "*=" and right.op in OPERATIONS and not catalogue.is_family(right):
            depends = None if targets[0].text == "_" else self._columns(targets)
            self.extras.append(Formula(Expr("log", (self._varying(right),)), depends))
        elif len(targets) > 1 and statement.relation == "*=":
            self.extras.append(JointTerm(Joint(self._stored(targets), catalogue.gaussians(right))))
        elif len(targets) > 1:
            self.densities.append(Joint(self._stored(targets), catalogue.gaussians(right)))
        elif statement.relation == "*=":
            self.extras.append(Term(self._varying(targets[0]), catalogue.family(right)))
        elif statement.relation == "=":
            if catalogue.is_family(right):
                raise SpecError(f"'=' fixes a value; for a prior write {targets[0].text} ~ {right.text}")
            self.univariate.append((self._varying(targets[0]), Fixed(catalogue.constant(right))))
        else:
            self.univariate.append((self._varying(targets[0]), catalogue.family(right)))

    def _entry(self, key: str | tuple[str, ...], value: Any) -> None:
        words = key if isinstance(key, tuple) else (key,)
        targets = tuple(parse_expression(str(word), self.scope.names) for word in words)
        if isinstance(value, str):
            self._statement(Statement("~", targets, parse_expression(value)))
        elif part := catalogue.scipy_gaussian(value):
            self.densities.append(Joint(self._stored(targets), (part,)))
        elif callable(value) and not hasattr(value, "logpdf"):
            self._function(self._stored(targets), value)
        elif len(targets) != 1:
            raise SpecError(
                f"a prior on {key} must be scipy's multivariate_normal, mvnormal(...) or a function"
            )
        elif isinstance(value, Real):
            self.univariate.append((self._varying(targets[0]), Fixed(float(value))))
        else:
            family = value if isinstance(value, Family) else scipy_object(value)
            self.univariate.append((self._varying(targets[0]), family))

    def _function(self, names: tuple[str, ...], log_density: Callable[..., Floats]) -> None:
        """A function in place of these parameters' priors: flat over their old range, times the function."""
        for name in names:
            flat = Uniform(*self.old.without_extras.bounds(name))
            if name in self.scope.sampled and not flat.proper:
                raise SpecError(
                    f"a function needs a finite range to be normalised on: give ['{name} ~ uniform(lo, hi)', function]"
                )
            if name in self.scope.sampled:
                self.univariate.append((column(name), flat))
        self.extras.append(PythonFunction.stated(names, log_density, self.scope.columns))

    def _varying(self, expr: Expr) -> Expr:
        resolved = self.scope.resolve(expr)
        if not resolved.names:
            raise SpecError(f"{expr.text} names none of the chain's parameters")
        return resolved

    def univariate_densities(self) -> list[Density]:
        densities: list[Density] = []
        for group in connected(self.univariate, [expr.names for expr, _ in self.univariate]):
            exprs, families = zip(*group, strict=True)
            names = tuple(dict.fromkeys(name for expr in exprs for name in expr.names))
            if len(names) < len(exprs):
                raise SpecError(f"{' and '.join(names)} cannot take {len(exprs)} priors in one spec")
            if len(names) > len(exprs):
                raise SpecError(
                    f"{exprs[0].text} depends on {len(names)} parameters ({', '.join(names)}): give priors on as "
                    "many independent functions of them, or multiply with *="
                )
            if len(exprs) == 1 and exprs[0].op == "name":
                densities.append(Univariate(names[0], families[0]))
            else:
                densities.append(Transformed(names, exprs, families, self.scope.anchors(names)))
        return densities
