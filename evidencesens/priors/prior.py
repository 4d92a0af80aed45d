"""A prior: a product of factors over named columns, with its marginals and its normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Columns, Floats, Ints, log_sum
from evidencesens.cache import cached
from evidencesens.errors import SpecError
from evidencesens.priors.conditionals import log_mean_over, own_parameters
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import UNKNOWN, Density, Factor, Univariate
from evidencesens.priors.families import Family
from evidencesens.priors.folding import folded
from evidencesens.priors.from_draws import ends_of, from_draws
from evidencesens.priors.integers import Discrete
from evidencesens.priors.transformed import Transformed
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.lattice import lattice
from evidencesens.stats.pareto import fit_tail

Item = TypeVar("Item")

# An integral is the mean over this many randomly shifted lattices, whose scatter gives its error.
SHIFTED_LATTICES = 8
# The larger lattice is used only if the smaller one misses the target error.
LATTICE_SIZES, TARGET_ERROR = (8192, 131072), 1e-3
# Each point of these lattices costs a one-dimensional integral for each factor.
CONDITIONAL_LATTICE_SIZE = 1024
# A marginal that has no formula is found from this many draws.
MARGINAL_DRAWS = 8192


@dataclass(frozen=True)
class Prior:
    """Each of `densities` owns some sampled parameters. A parameter that none owns has an unknown prior.

    The `extras` (cuts, external priors and `*=` terms) multiply them. `log_density` is the product as it stands,
    which is unnormalised if there are extras, and `log_normalisation` is what it integrates to.
    """

    densities: tuple[Density, ...] = ()
    extras: tuple[Factor, ...] = ()
    # The sampler's own value of `log_normalisation`. A prior that is made from this one does not inherit it.
    recorded: Estimate | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, factors: Sequence[Factor]) -> Prior:
        densities = tuple(factor for factor in factors if isinstance(factor, Density))
        return cls(densities, tuple(factor for factor in factors if not factor.is_density))

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (*self.densities, *self.extras)

    @property
    def statements(self) -> tuple[str, ...]:
        return tuple(factor.text for factor in self.factors)

    @property
    def text(self) -> str:
        return "; ".join(self.statements)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for density in self.densities for name in density.names)

    @property
    def fixed(self) -> set[str]:
        """The parameters that it fixes, or fixes a function of."""
        return {name for density in self.densities if density.fixes for name in density.names}

    @property
    def has_point(self) -> bool:
        return any(density.has_point for density in self.densities)

    @property
    def own_parameters(self) -> tuple[str, ...]:
        """The model's own parameters, which are no columns of the chain."""
        return tuple(name for density in self.densities for name in density.own_parameters)

    @property
    def dimensions(self) -> int:
        """How many coordinates of the unit cube `draw` takes."""
        return sum(density.dimensions for density in self.densities)

    @property
    def improper(self) -> list[str]:
        """The parameters whose density has no finite integral."""
        return [name for density in self.densities if not density.proper for name in density.names]

    @property
    def transformed(self) -> tuple[Transformed, ...]:
        """The densities that are stated on functions of the sampled parameters."""
        return tuple(density for density in self.densities if isinstance(density, Transformed))

    @property
    def without_extras(self) -> Prior:
        return Prior(self.densities)

    def owner(self, name: str) -> Density | None:
        return next((density for density in self.densities if name in density.names), None)

    def marginal(self, name: str) -> Family | None:
        """One parameter's prior, with the extras that read it alone folded in. None if it is not known."""
        owner = self.owner(name)
        if owner is None:
            models = [density for density in self.densities if name in density.own_parameters]
            return models[0].marginal(name) if models else None
        family = owner.marginal(name)
        if family is UNKNOWN:
            family = _drawn_marginal(owner, self.with_ancestors(owner), name)
            owner = Univariate(name, family)
        extras = tuple(extra for extra in self.extras if extra.names == (name,))
        return folded(extras[-1], extras[:-1], owner, name) if extras else family

    def with_ancestors(self, density: Density) -> Prior:
        """`density`, and the densities that its parents come from, and theirs."""
        found = [density]
        for child in found:
            found += [
                own for own in self.densities if set(own.names) & set(child.parents) and own not in found
            ]
        return Prior(tuple(found))

    @property
    def can_be_drawn(self) -> bool:
        """Whether its densities are proper, and every parent has one."""
        parents = {name for density in self.densities for name in density.parents}
        return not self.improper and parents <= set(self.parameters)

    def bounds(self, name: str) -> tuple[float, float]:
        """Where `marginal(name)` ends."""
        family = self.marginal(name)
        return family.support if family else (-math.inf, math.inf)

    def bounds_of(self, expr: Expr) -> tuple[float, float]:
        """Where the prior ends, for a rising or falling function of one parameter. Others have no known ends."""
        if len(expr.names) != 1:
            return -math.inf, math.inf
        ends = expr({expr.names[0]: np.array(self.bounds(expr.names[0]))})
        return (-math.inf, math.inf) if np.isnan(ends).any() else (float(ends.min()), float(ends.max()))

    def on(self, names: Iterable[str]) -> Prior:
        """The factors that read nothing but these columns."""
        allowed = set(names)
        return Prior.of([factor for factor in self.factors if allowed.issuperset(factor.reads)])

    def log_density(self, columns: Columns) -> Floats:
        total = np.zeros(len(next(iter(columns.values()))))
        allowed = np.ones(len(total), bool)
        for factor in self.factors:
            if test := factor.inequality:
                allowed &= test.holds(columns)
            else:
                total += factor.log_density(columns)
        total[~allowed] = -np.inf
        return total

    def draw(self, unit: Floats, given: Columns | None = None) -> dict[str, Floats]:
        """Points of the unit cube mapped to draws from the densities, before the extras.

        Only the first `dimensions` coordinates are used. `given` holds any parents that are not among its parameters.
        The result has the parameters in their order, and then the `own_parameters`.
        """
        drawn, parts = dict(given or {}), self._parts_of(unit)
        for i in parents_first(self.densities):
            drawn |= self.densities[i].place(parts[i], drawn)
        return {name: drawn[name] for name in (*self.parameters, *self.own_parameters)}

    def sources(self, unit: Floats) -> list[Ints]:
        """The `sources` of all its densities, for the points that `draw` makes."""
        pairs = zip(self.densities, self._parts_of(unit), strict=True)
        return [labels for density, part in pairs for labels in density.sources(part)]

    def _parts_of(self, unit: Floats) -> list[Floats]:
        return np.split(
            unit, np.cumsum([density.dimensions for density in self.densities], dtype=int), axis=1
        )[:-1]

    @property
    def proposal(self) -> Prior:
        """The densities to draw from when integrating, each with the extras on its one parameter folded in."""
        if not self.extras:
            return self
        shaped = {extra.names for extra in self.extras if len(extra.names) == 1}
        densities = []
        for density in self.densities:
            is_shaped = density.names in shaped and not (
                density.has_point or density.parents or _is_discrete(density)
            )
            family = self.marginal(density.names[0]) if is_shaped else None
            densities.append(Univariate(density.names[0], family) if family else density)
        return Prior(tuple(densities))

    def blocks(self) -> list[Prior]:
        """The prior split into independent parts. A factor whose inputs are unknown stands alone."""
        inputs = [(*factor.names, *factor.inputs) for factor in self.factors]
        return [Prior.of(group) for group in connected(self.factors, inputs)]

    @property
    def log_normalisation(self) -> Estimate:
        """ln of the integral of the product, leaving out the `unintegrable` extras."""
        return self._normalisation[0]

    @property
    def unintegrable(self) -> tuple[Factor, ...]:
        """The extras that cannot be integrated, such as those that read derived columns."""
        return self._normalisation[1]

    @cached_property
    def _normalisation(self) -> tuple[Estimate, tuple[Factor, ...]]:
        if self.recorded is not None:
            return self.recorded, ()
        total, left = Estimate(0.0), list[Factor]()
        for block in self.blocks() if self.extras else ():
            parameters = set(block.parameters)
            known = tuple(extra for extra in block.extras if parameters.issuperset(extra.names))
            integral = _log_integral(known[-1], Prior(block.densities, known)) if known else None
            total += integral or 0.0
            left += [e for e in block.extras if integral is None or not parameters.issuperset(e.names)]
        return total, tuple(left)


@cached(latest=64)
def _drawn_marginal(owner: Density, ancestors: Prior, name: str) -> Family:
    """`owner` only keeps the result."""
    if not ancestors.can_be_drawn:
        return UNKNOWN

    def drawn(unit: Floats) -> Floats:
        return ancestors.draw(unit)[name]

    unit = lattice(MARGINAL_DRAWS, ancestors.dimensions)
    values = drawn(unit)
    exists = np.isfinite(values)
    if not exists.any():
        return UNKNOWN
    return from_draws(values[exists], np.ones(exists.sum()), ends_of(drawn, unit[exists], values[exists]))


@cached(latest=64)
def _log_integral(newest: Factor, block: Prior) -> Estimate | None:
    """ln of the mean of the extras over the densities, or None where that cannot be found well enough.

    `newest` is the extra that was stated last, and serves only as the owner of the cache. The result thus lasts as
    long as that statement does, and a prior that is stated again is integrated again.
    """
    if known := newest.log_integral_with([factor for factor in block.factors if factor is not newest]):
        return known if known.error < limits.MAX_NORMALISATION_ERROR else None
    proposals = [block.proposal]
    for extra in () if block.has_point else block.extras:
        # A correlated factor far narrower than the prior is found only by drawing from it.
        if extra.multivariate:
            others = [
                density for density in proposals[0].densities if not set(density.names) & set(extra.names)
            ]
            proposals.append(Prior((extra.multivariate, *others)))
    needed = {name for density in block.densities for name in density.reads}
    usable = [p for p in proposals if set(p.parameters) == needed and not p.improper]
    integrals = [_sampled_integral(block, proposal) for proposal in usable]
    if usable and min(integral.systematic for integral in integrals) > TARGET_ERROR:
        integrals += _conditional_integrals(block)
    best = min(integrals, key=lambda integral: integral.systematic, default=None)
    return best if best and best.systematic < limits.MAX_NORMALISATION_ERROR else None


def _sampled_integral(block: Prior, proposal: Prior) -> Estimate:
    # The densities that the two share cancel, and are not evaluated.
    above = Prior(tuple(own for own in block.densities if own not in proposal.densities), block.extras)
    below = Prior(tuple(own for own in proposal.densities if own not in block.densities))

    def log_values(size: int, seed: int) -> Floats:
        draws = proposal.draw(lattice(size, proposal.dimensions, seed))
        return above.log_density(draws) - below.log_density(draws)

    return _lattice_mean(log_values, LATTICE_SIZES)


def _conditional_integrals(block: Prior) -> list[Estimate]:
    """The integral with each factor first averaged over a parameter of its own, if any has one."""
    own = own_parameters(block.densities, block.extras)
    densities = tuple(density for density in block.densities if density not in own.values())
    rest = Prior(densities, tuple(extra for extra in block.extras if extra not in own))
    if (
        not own
        or rest.proposal.improper
        or block.has_point
        or any(d.parents or _is_discrete(d) for d in block.densities)
    ):
        return []

    def log_values(size: int, seed: int) -> Floats:
        draws = rest.proposal.draw(lattice(size, len(rest.parameters), seed))
        total = rest.log_density(draws) - rest.proposal.log_density(draws)
        for i, (extra, density) in enumerate(own.items()):
            name = density.names[0]
            total += log_mean_over(extra, name, density.marginal(name), draws, seed * len(own) + i)
        return total

    return [_lattice_mean(log_values, (CONDITIONAL_LATTICE_SIZE,))]


def _lattice_mean(log_values: Callable[[int, int], Floats], sizes: Sequence[int]) -> Estimate:
    """ln of the mean of the values on shifted lattices. Its error is infinite if rare points may decide it."""
    for size in sizes:
        with np.errstate(invalid="ignore"):
            values = np.array([log_values(size, seed) for seed in range(SHIFTED_LATTICES)])
        values[np.isnan(values)] = -np.inf
        logs = np.array([log_sum(row) for row in values]) - math.log(size)
        mean, error = log_sum(logs) - math.log(len(logs)), math.inf
        if math.isfinite(mean):
            error = float(np.exp(logs - mean).std(ddof=1)) / math.sqrt(len(logs))
        if error < TARGET_ERROR:
            return Estimate(mean, systematic=error)
    tail = fit_tail(values[np.isfinite(values)]) if math.isfinite(error) else None
    is_heavy = tail is not None and tail.k_hat > limits.MAX_NORMALISATION_K_HAT
    return Estimate(mean, systematic=math.inf if is_heavy else error)


def _is_discrete(density: Density) -> bool:
    return isinstance(density.column_family, Discrete)


def parents_first(densities: Sequence[Density]) -> list[int]:
    """The places of `densities`, in an order in which each comes after those of its parents."""
    if not any(density.parents for density in densities):
        return list(range(len(densities)))
    places = {name: i for i, density in enumerate(densities) for name in density.names}
    needs = {i: [places[name] for name in own.parents if name in places] for i, own in enumerate(densities)}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        names = " and ".join(dict.fromkeys(densities[i].names[0] for i in error.args[1]))
        raise SpecError(f"the prior of {names} depends on itself: state one of them outright") from None


def connected(items: Sequence[Item], inputs: Sequence[Iterable[str]]) -> list[list[Item]]:
    """`items` grouped so that two which share an input are together, each group in the order given."""
    leaders, first_with = list(range(len(items))), dict[str, int]()

    def leader(i: int) -> int:
        while leaders[i] != i:
            leaders[i] = i = leaders[leaders[i]]
        return i

    for i, own in enumerate(inputs):
        for name in own:
            earlier, later = sorted((leader(first_with.setdefault(name, i)), leader(i)))
            leaders[later] = earlier
    groups: dict[int, list[Item]] = {}
    for i, item in enumerate(items):
        groups.setdefault(leader(i), []).append(item)
    return list(groups.values())
