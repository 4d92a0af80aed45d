"""The items of a spec, turned into factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import SpecError
from evidencesens.priors import catalogue
from evidencesens.priors.circles import Circle, circle_of_sum, stated_turn, wrapped
from evidencesens.priors.dependent import Computed, Conditional, Dirichlet, Ordered, Relation, targets_text
from evidencesens.priors.draw_tables import LOG_WEIGHTS, WEIGHTS, DrawTable, draw_table, holds_draws
from evidencesens.priors.expressions import Expr, column, number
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
from evidencesens.priors.folding import simple_limits
from evidencesens.priors.forward import Draws
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.grammar import Statement
from evidencesens.priors.integers import Discrete, on_whole_numbers
from evidencesens.priors.inverse import solved
from evidencesens.priors.items import Entry, Item
from evidencesens.priors.prior import Prior, connected
from evidencesens.priors.scope import Scope
from evidencesens.priors.transformed import Transformed


@dataclass
class Collector:
    """Gathers the factors of a spec. Priors on single quantities wait, since several may make one density.

    The model's `own` parameters count as sampled columns of `scope`.
    """

    scope: Scope
    old: Prior
    own: Sequence[str] = ()
    # Formulas read each of these angles on this turn, and any other angle in the chain's own range.
    turns: Mapping[str, Circle] = field(default_factory=dict)
    univariate: list[tuple[Expr, Family]] = field(default_factory=list)
    densities: list[Density] = field(default_factory=list)
    extras: list[Factor] = field(default_factory=list)
    # The priors on one function of several parameters, which can be worked out only once the others are known.
    on_functions: list[tuple[Expr, Family]] = field(default_factory=list)
    labels: dict[Expr, str] = field(default_factory=dict)

    def add(self, item: Item) -> None:
        if isinstance(item, Statement):
            self._statement(item.relation, self._expanded(item.targets, item.right.names), item.right)
        elif isinstance(item, Entry):
            self._entry(item._replace(targets=self._expanded(item.targets, ())))
        elif isinstance(item, Density):
            self.densities.append(item)
        else:
            self._stored([column(name) for name in item.names])
            self.extras.append(item)

    # Names.

    def _expanded(self, targets: Sequence[Expr], parents: Sequence[str]) -> tuple[Expr, ...]:
        """With the parameters that fit each pattern in its place. None of them is its own parent."""
        found: list[Expr] = []
        for target in targets:
            if target.op == "pattern":
                found += [column(name) for name in self.scope.matching(target.leaf) if name not in parents]
            else:
                found.append(target)
        return tuple(found)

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

    def _varying(self, expr: Expr) -> Expr:
        resolved = self.scope.resolve(expr)
        if not resolved.names:
            raise SpecError(f"{expr.text} names none of the chain's parameters")
        return resolved

    def _target(self, target: Expr) -> Expr:
        """What a prior is stated for. A known quantity of a compact binary stands for its formula."""
        is_bare = target.op == "name" and target.leaf not in self.scope.definitions
        if is_bare and (formula := self.scope.formula(target.leaf)):
            self.labels[formula] = target.leaf
            return formula
        return self._varying(target)

    def _on_values(self, expr: Expr) -> Expr:
        """An integer's prior may have been stated as a density, whose draws lie between the whole numbers."""
        continuous = [
            name
            for name in expr.names
            if self.scope.is_integer(name) and not isinstance(self.scope.whole_number_prior(name), Discrete)
        ]
        return (
            expr.substituted({name: Expr("round", (column(name),)) for name in continuous})
            if continuous
            else expr
        )

    def _on_turns(self, expr: Expr) -> Expr:
        turned = {
            name: self.turns[name].expression(column(name)) for name in expr.names if name in self.turns
        }
        return self._on_values(expr.substituted(turned) if turned else expr)

    def stated_turns(self) -> dict[str, Circle]:
        """For each angle whose prior crosses the seam, the turn on which that prior was stated."""
        circles = self.scope.circles
        families = {name: owner.column_family for name in circles if (owner := self.old.owner(name))}
        families |= {expr.leaf: family for expr, family in self.univariate if expr.op == "name"}
        turns = {
            name: stated_turn(family, circles[name]) for name in circles if (family := families.get(name))
        }
        return {name: turn for name, turn in turns.items() if turn}

    def _reads_parameters(self, right: Expr) -> bool:
        return any(self.scope.knows(word) for word in right.names)

    def _in_parents(self, right: Expr) -> Expr:
        """A right-hand side in terms of sampled parameters, and the model's own."""
        resolved = self.scope.substituted(right)
        if derived := [name for name in resolved.names if name not in self.scope.sampled]:
            raise SpecError(
                f"{right.text[:60]} reads {derived[0]}, which is derived: a prior can depend only on sampled parameters"
            )
        return self._on_turns(resolved)

    # Statements.

    def _statement(self, relation: str, targets: tuple[Expr, ...], right: Expr) -> None:
        form = catalogue.standard_name(right.op)
        if relation == "cut":
            self._cut(self._varying(right))
        elif relation == "*=":
            self._factor(targets, right)
        elif isinstance(right.leaf, DrawTable):
            self._draws(targets, right.leaf)
        elif isinstance(right.leaf, Transformed):  # A prior on an angle, which knows its own branch.
            (name,), density = self._stored(targets), right.leaf
            exprs = tuple(expr.substituted({density.names[0]: column(name)}) for expr in density.exprs)
            self.densities.append(replace(density, parameters=(name,), exprs=exprs))
        elif form == "dirichlet":
            self._dirichlet(targets, right)
        elif form == "ordered":
            inner = catalogue.bound_arguments(right, "ordered", lambda family: None)["family"]
            self.densities.append(Ordered(self._stored(targets), catalogue.family(inner)))
        elif relation == "=":
            for target in targets:
                self._equation(target, right)
        elif len(targets) > 1 and not catalogue.is_family(right):
            self.densities.append(Joint(self._stored(targets), catalogue.gaussians(right)))
        elif catalogue.is_family(right) and self._reads_parameters(right):
            call = self._in_parents(right)
            self.densities += [Conditional(name, call) for name in self._stored(targets)]
        else:
            self.univariate += [(self._target(target), catalogue.family(right)) for target in targets]

    def _cut(self, test: Expr) -> None:
        angle = next((side for side in _sides(test) if self._circle(side)), None)
        if angle is not None and angle.op != "name":
            # The cut is on a sum of angles, which is taken for one angle while it is wound.
            circle, alone = self._circle(angle), _replaced(test, angle, column("angle"))
            if circle and alone.names == ("angle",) and (wound := _wound(alone, circle)) is not None:
                self.extras.append(Cut(wound.substituted({"angle": circle.expression(angle)})))
                return
        circle = self.scope.circles.get(test.names[0]) if len(test.names) == 1 else None
        wound = _wound(test, circle) if circle else None
        self.extras.append(Cut(self._on_turns(test) if wound is None else wound))

    def _factor(self, targets: tuple[Expr, ...], right: Expr) -> None:
        if right.args and catalogue.is_arithmetic(right):
            is_exponential = right.op == "exp" and len(right.args) == 1
            log_value = (
                self._varying(right.args[0]) if is_exponential else Expr("log", (self._varying(right),))
            )
            depends = None if targets[0].text == "_" else self._columns(targets)
            self.extras.append(Formula(self._on_turns(log_value), depends))
        elif len(targets) > 1:
            self.extras.append(JointTerm(Joint(self._stored(targets), catalogue.gaussians(right))))
        else:
            expr = self._varying(targets[0])
            wound, family = self._wound(expr, catalogue.family(right))
            self.extras.append(Term(wound if self._circle(expr) else self._on_turns(expr), family))

    def _circle(self, expr: Expr) -> Circle | None:
        """The range of an angle, or of a sum or difference of angles."""
        if expr.op == "name":
            return self.scope.circles.get(expr.leaf)
        return circle_of_sum(expr, self.scope.circles, self.scope.columns)

    def _wound(self, expr: Expr, family: Family) -> tuple[Expr, Family]:
        """An angle and its density, both on its circle. Anything else is left as it is."""
        if (circle := self._circle(expr)) is None or (isinstance(family, Fixed) and expr.op != "name"):
            return expr, family
        return expr if expr.op == "name" else circle.expression(expr), wrapped(family, *circle)

    def _equation(self, target: Expr, right: Expr) -> None:
        if catalogue.is_family(right):
            raise SpecError(f"'=' fixes a value; for a prior write {target.text} ~ {right.text}")
        if self._reads_parameters(right):
            self.scope.resolve(right)  # This refuses whatever is not arithmetic.
            self.densities.append(Relation(*self._solved(target, self._in_parents(right))))
        else:
            self.univariate.append((self._target(target), Fixed(catalogue.constant(right))))

    def _solved(self, target: Expr, value: Expr) -> tuple[str, Expr]:
        """The sampled parameter that `target` stands for, and what it is where `target` has `value`."""
        expr = self._varying(target)
        name = expr.names[0]
        formula = solved(expr, name, value, self.scope.columns) if len(expr.names) == 1 else None
        if formula is None:
            raise SpecError(
                f"{target.text} cannot be solved for one of the chain's parameters: put that parameter on the left"
            )
        circle = self.scope.circles.get(name)
        return name, circle.expression(formula) if circle else formula

    def _draws(self, targets: Sequence[Expr], table: DrawTable) -> None:
        targets = [target for target in targets if target.text.lower() not in (*WEIGHTS, *LOG_WEIGHTS)]
        names, formulas = zip(*(self._solved(target, column("drawn")) for target in targets), strict=True)
        x = np.column_stack(
            [formula({"drawn": drawn}) for formula, drawn in zip(formulas, table.x.T, strict=True)]
        )
        text = f"{targets_text([target.leaf or target.text for target in targets])} ~ {table.description}"
        self.densities.append(Draws.of(text, names, x, table.weights, table.batch))

    def _dirichlet(self, targets: tuple[Expr, ...], right: Expr) -> None:
        given = right.args[0].args if len(right.args) == 1 and right.args[0].op == "list" else right.args
        alphas, names = tuple(map(catalogue.constant, given)), self._stored(targets)
        if len(alphas) < 2 or len(alphas) - len(names) not in (0, 1):
            raise SpecError(f"{right.text[:60]}: give a number for each fraction, as in dirichlet([1, 1, 1])")
        if len(alphas) == len(names):
            # One fraction follows from the others. It is the one that the chain derived, or else the last.
            last = next((i for i, name in enumerate(names) if name not in self.scope.sampled), len(names) - 1)
            rest = number(1)
            for name in (free := names[:last] + names[last + 1 :]):
                rest = Expr("-", (rest, column(name)))
            if names[last] in self.scope.sampled:
                self.densities.append(Relation(names[last], rest))
            elif not self.scope.matches(names[last], rest):
                raise SpecError(f"{right.text[:60]}: the chain's {', '.join(names)} do not sum to one")
            names, alphas = free, (*alphas[:last], *alphas[last + 1 :], alphas[last])
        self.densities.append(Dirichlet(names, alphas))

    # Python objects.

    def _entry(self, entry: Entry) -> None:
        targets, value = entry
        if not targets:
            arguments = self._stored([column(name) for name in entry.arguments])
            self.extras.append(PythonFunction.stated(arguments, value, self.scope.columns))
        elif part := catalogue.scipy_gaussian(value):
            self.densities.append(Joint(self._stored(targets), (part,)))
        elif not set(self.own).isdisjoint(entry.arguments):
            self._map(entry)
        elif entry.is_function:
            self._function(self._stored(targets), value)
        elif holds_draws(value):
            self._draws(targets, draw_table(value, [target.leaf or target.text for target in targets]))
        elif isinstance(value, Real):
            self.univariate += [(self._target(target), Fixed(float(value))) for target in targets]
        else:
            family = value if isinstance(value, Family) else scipy_object(value)
            self.univariate += [(self._target(target), family) for target in targets]

    def _map(self, entry: Entry) -> None:
        """A function of the model's own parameters. What is no plain column is one more of those."""
        arguments = tuple(self._in_parents(column(name)).names[0] for name in entry.arguments)
        self._stored([column(name) for name in entry.arguments])
        outputs = []
        for target in entry.targets:
            stated = column(f"{target.text} of the model")
            name, formula = self._solved(target, stated)
            outputs.append(name if formula == stated else stated.leaf)
            if formula != stated:
                self.own = [*self.own, stated.leaf]
                self.densities.append(Relation(name, formula))
        self.densities.append(Computed(tuple(outputs), arguments, entry.value))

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

    # The priors on single quantities.

    def finish(self) -> None:
        for group in connected(self.univariate, [expr.names for expr, _ in self.univariate]):
            names = tuple(dict.fromkeys(name for expr, _ in group for name in expr.names))
            if len(names) < len(group):
                raise SpecError(f"{' and '.join(names)} cannot take {len(group)} priors in one spec")
            if len(names) == len(group):
                self.densities.append(self._density(names, group))
                continue
            functions = [part for part in group if len(part[0].names) > 1]
            if len(functions) > 1:
                raise SpecError(
                    f"{len(functions)} functions of {len(names)} parameters ({', '.join(names)}) are given priors: "
                    "give a prior to one, or to as many independent functions as parameters, or multiply with *="
                )
            self.on_functions += [self._wound(*part) for part in functions]
            self.densities += [
                self._density(part[0].names, [part]) for part in group if part not in functions
            ]

    def _density(self, names: tuple[str, ...], parts: Sequence[tuple[Expr, Family]]) -> Density:
        exprs, families = zip(*parts, strict=True)
        if len(exprs) > 1 or exprs[0].op != "name":
            if not set(self.own).isdisjoint(names):
                raise SpecError(
                    f"{exprs[0].text} is a function of a model's own parameters: give each its own prior"
                )
            return Transformed(names, exprs, families, self.scope.anchors(names))
        name, family = names[0], self._wound(exprs[0], families[0])[1]
        if old := self.scope.whole_number_prior(name):
            family = on_whole_numbers(family, name, old, self.scope.columns[name])
        elif isinstance(family, Discrete) and name not in self.own and not self.scope.is_whole(name):
            raise SpecError(f"{name} ~ {family.text}: the chain's {name} is not a whole number on every row")
        return Univariate(name, family)


def _sides(test: Expr) -> list[Expr]:
    """The parts of an expression, the outermost first."""
    return [test, *(part for argument in test.args for part in _sides(argument))]


def _replaced(expr: Expr, part: Expr, new: Expr) -> Expr:
    return new if expr == part else replace(expr, args=tuple(_replaced(arg, part, new) for arg in expr.args))


def _wound(test: Expr, circle: Circle) -> Expr | None:
    """A cut that keeps a bounded set of one angle, wound round its circle. None for any other cut."""
    start, stop = simple_limits(test) or (-math.inf, math.inf)
    if -math.inf < start < stop < math.inf:
        is_within = circle.lo <= start and stop <= circle.hi
        return test if is_within else circle.arc(column(test.names[0]), start, stop)
    return circle.on_any_turn(test)
