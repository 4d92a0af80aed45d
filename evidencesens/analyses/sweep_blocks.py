"""Cells a block at a time, for specs that only put new numbers into `name ~ family(...)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evidencesens.analyses.grid import Point
from evidencesens.answering import Answer
from evidencesens.answering.router import change_faults
from evidencesens.errors import SpecError
from evidencesens.priors import catalogue
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family
from evidencesens.priors.grammar import Statement
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import apply
from evidencesens.priors.stack import Stack
from evidencesens.run import Run
from evidencesens.weights.change import Change
from evidencesens.weights.importance import Reweighting, reweight_block

# Cells x rows in a block: enough to share the cost of each numpy call, and few enough to take little memory.
BLOCK = 2**18
MOST_CELLS = 256


@dataclass(frozen=True, eq=False)
class _Slot:
    """A parameter's `old` prior, and its new one: `make` of the `arguments`, which read the hyper-parameters."""

    old: Univariate
    make: Callable[..., Family]
    arguments: Sequence[Expr]

    def families(self, names: Sequence[str], points: Sequence[Point]) -> list[Family | None]:
        """None where the numbers make no proper prior, or change nothing."""
        hyper = {"pi": np.array(np.pi)} | dict(zip(names, np.array(points).T, strict=True))
        numbers = np.empty((len(points), len(self.arguments)))
        for column, argument in zip(numbers.T, self.arguments, strict=True):
            column[:] = argument(hyper)
        return [self._family(row) for row in numbers.tolist()]

    def _family(self, numbers: list[float]) -> Family | None:
        try:
            family = self.make(*numbers)
        except SpecError:
            return None
        return family if family.proper and family != self.old.family else None


@dataclass(frozen=True, eq=False)
class Blocks:
    """Swaps of one normalised density for another, on parameters that nothing else in the prior reads.

    No normalisation then changes, so the average weight is itself ln B.
    """

    run: Run
    names: Sequence[str]
    slots: Sequence[_Slot]

    @classmethod
    def of(cls, original: Answer, statements: Sequence[Statement], names: Sequence[str]) -> Blocks | None:
        """None unless all `statements` are such swaps. They must make a prior at some value of `names`."""
        run, slots = original.run, []
        if not original.log_ratio.known or original.log_ratio.reasons or run.mixes_priors:
            return None
        if run.prior.extras and apply(run.prior, [], run.scope) != run.prior:
            return None  # any spec reorders this prior, and its normalisation may then not cancel exactly
        alone = run.prior.blocks()
        for statement in statements:
            target, *others = statement.targets or [statement.right]
            if statement.relation != "~" or others or target.op != "name" or target.leaf in names:
                return None
            old, call = run.prior.owner(run.scope.full_name(target.leaf)), catalogue.plain(statement.right)
            if not (call and isinstance(old, Univariate) and old.proper and old.family.constants):
                return None
            if Prior((old,)) not in alone:
                return None
            slots.append(_Slot(old, *call))
        return cls(run, names, slots) if slots else None

    @property
    def size(self) -> int:
        return min(max(BLOCK // len(self.run.posterior.weights), 1), MOST_CELLS)

    def passed(self, points: Sequence[Point]) -> dict[Point, Reweighting]:
        """The points that weights answer. The others need the whole route, one at a time."""
        rows = zip(*(slot.families(self.names, points) for slot in self.slots), strict=True)
        priors = {point: row for point, row in zip(points, rows, strict=True) if all(row)}
        if not priors:
            return {}
        swaps = {
            slot.old.names: Univariate(slot.old.name, Stack(families))
            for slot, families in zip(self.slots, zip(*priors.values(), strict=True), strict=True)
        }
        old = self.run.prior
        stacked = Prior(tuple(swaps.get(density.names, density) for density in old.densities), old.extras)
        change = Change(old, stacked)
        if change_faults(self.run, change):
            return {}
        weighings = zip(priors, reweight_block(self.run.posterior, change), strict=True)
        return {point: weighing for point, weighing in weighings if weighing.log_mean.known}
