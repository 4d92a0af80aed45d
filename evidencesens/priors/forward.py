"""Priors as a theory gives them: a model with parameters of its own that predicts the columns, or a cloud of draws."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats, Ints
from evidencesens.errors import SpecError
from evidencesens.priors.dependent import Singular
from evidencesens.priors.factors import Density, Factor
from evidencesens.priors.families import Family, require
from evidencesens.priors.from_draws import from_draws
from evidencesens.priors.prior import Prior, connected, parents_first
from evidencesens.stats.lattice import lattice

# Fewer draws cannot show their own scatter, and a pair of numbers was probably meant as a range.
MIN_DRAWS = 10
MAX_DRAWS = 10_000_000
# The cuts on a model's own parameters must leave this many points of a lattice of this size.
CUT_LATTICE, MIN_KEPT_POINTS = 2**17, 1000


@dataclass(frozen=True)
class Draws(Singular):
    """The rows of `x`, with `weights` that sum to one. Rows that share a `batch` are not independent."""

    statement: str
    parameters: tuple[str, ...]
    digest: str = field(repr=False)
    x: Floats = field(compare=False, repr=False)
    weights: Floats = field(compare=False, repr=False)
    batch: Ints = field(compare=False, repr=False)

    @classmethod
    def of(
        cls,
        text: str,
        names: tuple[str, ...],
        x: Floats,
        weights: Floats | None = None,
        batch: Ints | None = None,
    ) -> Draws:
        weights = np.ones(len(x)) if weights is None else weights
        require(
            bool(np.isfinite(weights).all() and (weights >= 0).all()),
            text,
            "a weight is negative or no number",
        )
        kept = np.flatnonzero(weights)
        require(MIN_DRAWS <= len(kept) <= MAX_DRAWS, text, f"give from {MIN_DRAWS} to {MAX_DRAWS:,} draws")
        x, weights = np.array(x[kept], float), weights[kept] / weights.sum()
        if lost := int((~np.isfinite(x).all(axis=1)).sum()):
            raise SpecError(
                f"{text}: {lost:,} of the draws are no finite numbers, or no values that the chain's can be"
            )
        # A draw that is repeated, as in a Markov chain, counts once.
        batch = np.cumsum(np.append(0, np.diff(x, axis=0).any(axis=1))) if batch is None else batch[kept]
        return cls(
            text, names, hashlib.sha256(x.tobytes() + weights.tobytes()).hexdigest(), x, weights, batch
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters

    @property
    def text(self) -> str:
        return self.statement

    @property
    def dimensions(self) -> int:
        return 1

    @cached_property
    def _cumulative(self) -> Floats:
        return np.cumsum(self.weights)

    def _chosen(self, unit: Floats) -> Ints:
        return np.minimum(np.searchsorted(self._cumulative, unit[:, 0]), len(self.x) - 1)

    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        return dict(zip(self.parameters, self.x[self._chosen(unit)].T, strict=True))

    def sources(self, unit: Floats) -> list[Ints]:
        return [self.batch[self._chosen(unit)]]

    def marginal(self, name: str) -> Family:
        values = self.x[:, self.parameters.index(name)]
        return from_draws(values, self.weights, (float(values.min()), float(values.max())))


@dataclass(frozen=True)
class ForwardMap(Singular):
    """A model that gives the sampled parameters `outputs`. The other parameters of its `steps` are its own.

    The extras of `steps` are cuts on its own parameters, and it is renormalised for them.
    """

    outputs: tuple[str, ...]
    steps: Prior

    def __post_init__(self) -> None:
        parents_first(self.steps.densities)  # This refuses steps that depend on each other in a circle.
        for step in self.steps.densities:
            require(
                step.proper, step.text, "a model's own parameter needs a proper prior, so give finite limits"
            )
        if self.steps.extras:
            require(
                not self.parents,
                self.text,
                "a cut on a model's own parameters may read no column of the chain",
            )

    @property
    def names(self) -> tuple[str, ...]:
        return self.outputs

    @cached_property
    def parents(self) -> tuple[str, ...]:
        read = [name for factor in self.steps.factors for name in factor.reads]
        return tuple(name for name in dict.fromkeys(read) if name not in self.steps.parameters)

    @property
    def own_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.steps.parameters if name not in self.outputs)

    @property
    def dimensions(self) -> int:
        return self.steps.dimensions

    @property
    def fixes(self) -> bool:
        return not self.dimensions and not self.parents

    @property
    def text(self) -> str:
        return self.steps.text

    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        return self.steps.draw(self._within_cuts(unit), columns)

    def sources(self, unit: Floats) -> list[Ints]:
        return self.steps.sources(self._within_cuts(unit))

    def marginal(self, name: str) -> Family:
        known = None if self.parents else self.steps.without_extras.marginal(name)
        if known is None or not self.steps.extras:
            return known or super().marginal(name)
        values = self.steps.draw(self._kept_points)[name]
        return from_draws(values, np.ones(len(values)), self.steps.bounds(name))

    def _passes(self, unit: Floats) -> Bools:
        return np.isfinite(Prior((), self.steps.extras).log_density(self.steps.draw(unit)))

    @cached_property
    def _kept_points(self) -> Floats:
        unit = lattice(CUT_LATTICE, self.dimensions)
        kept = unit[self._passes(unit)]
        require(
            len(kept) >= MIN_KEPT_POINTS, self.text, "the cuts leave next to nothing, so narrow the ranges"
        )
        return kept

    def _within_cuts(self, unit: Floats) -> Floats:
        """A point that a cut excludes gives way to an evenly chosen one that it allows, which keeps the prior right."""
        if not self.steps.extras:
            return unit
        excluded, unit = ~self._passes(unit), unit.copy()
        # The far digits of a point are uniform wherever it lies.
        picks = (unit[excluded] @ np.sqrt(np.arange(2, self.dimensions + 2)) * CUT_LATTICE) % 1
        unit[excluded] = self._kept_points[(picks * len(self._kept_points)).astype(int)]
        return unit


def free_names(prior: Prior) -> set[str]:
    """The parameters that vary, a model's own among them, and that do not follow from others."""
    names: set[str] = set()
    for density in prior.densities:
        if isinstance(density, ForwardMap):
            names |= free_names(density.steps)
        elif density.dimensions and not density.fixes:
            names.update(density.names)
    return names


def as_forward_maps(prior: Prior, own: Collection[str]) -> Prior:
    """`prior`, with the factors that are about the parameters `own` gathered into a map for each separate model."""
    steps = [factor for factor in prior.factors if factor.parents or not set(own).isdisjoint(factor.names)]
    written = {name for step in steps if step.is_density for name in step.names}
    factors = [factor for factor in prior.factors if factor not in steps]
    for group in connected(steps, [written.intersection(step.reads) for step in steps]):
        is_model = any(name in own for step in group for name in step.names)
        factors += [_gathered(group, own)] if is_model else group
    return Prior.of(factors)


def _gathered(steps: Sequence[Factor], own: Collection[str]) -> Density:
    model = Prior.of(steps)
    for extra in model.extras:
        require(
            bool(extra.inequality),
            extra.text,
            "a model's own parameter takes its whole prior with '~', and cuts",
        )
    outputs = tuple(name for name in model.parameters if name not in own)
    require(bool(outputs), model.text, "this gives none of the chain's parameters")
    ordered = sorted(model.densities, key=lambda step: (not set(step.names) <= set(own), bool(step.parents)))
    return ForwardMap(outputs, Prior(tuple(ordered), model.extras))
