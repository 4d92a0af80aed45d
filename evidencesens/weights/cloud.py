"""A posterior under some prior, as weighted points: for summaries, plots and resampled draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from evidencesens.arrays import Columns, Floats, Ints, log
from evidencesens.errors import InputError
from evidencesens.priors.expressions import Expr
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.stats.batches import Batches
from evidencesens.stats.resampling import resample
from evidencesens.weights.posterior import Posterior
from evidencesens.weights.summaries import Summary, summarise


@dataclass(frozen=True, eq=False)
class Cloud:
    """`weights` sum to one. `other_weights`, if any, are one error away from them in a way that batches cannot show.

    `rows` is the row of the run's samples that each point is, or was made from; `moved` says that some were shifted.
    """

    columns: Columns
    sampled: tuple[str, ...]
    weights: Floats
    batches: Batches
    prior: Prior
    rows: Ints
    moved: bool = False
    other_weights: Floats | None = None
    order: Callable[[str], Ints] | None = None
    definitions: Mapping[str, Expr] = field(default_factory=dict)

    @classmethod
    def of(cls, posterior: Posterior, prior: Prior, weights: Floats) -> Cloud:
        """The posterior's own rows, with other weights."""
        columns, batches = posterior.columns, posterior.batches
        weights = weights / weights.sum()
        return cls(columns, posterior.sampled, weights, batches, prior, posterior.rows, order=posterior.order)

    @property
    def scope(self) -> Scope:
        return Scope(self.columns, self.sampled, self.definitions)

    @property
    def effective_rows(self) -> float:
        return self.batches.effective_rows(log(self.weights))

    def values(self, quantity: str) -> Floats:
        """A column, a defined name, or an expression of them, on each point."""
        return self._resolved(quantity)(self.columns)

    def summary(self, quantity: str) -> Summary:
        expr = self._resolved(quantity)
        values = np.broadcast_to(expr(self.columns), self.weights.shape)
        if not np.isfinite(values).all():
            if not np.isfinite(values[self.weights > 0]).all():
                raise InputError(f"{quantity} is not a finite number on some of the chain's rows")
            values = np.where(self.weights > 0, values, 0.0)
        order = self.order(expr.leaf) if self.order and expr.op == "name" else np.argsort(values)
        return summarise(values, order, self.weights, self.batches, self._ends(expr), self.other_weights)

    def draws(self, count: int | None = None, seed: int = 0) -> dict[str, Floats]:
        """Equally weighted draws of every column and definition; by default as many as there are effective rows."""
        count = math.ceil(self.effective_rows) if count is None else count
        if count < 1:
            raise InputError(f"cannot make {count} draws")
        rows = resample(self.weights, count, seed)
        drawn = {name: self.columns[name][rows] for name in self.columns}
        return drawn | {name: expr(drawn) for name, expr in self.definitions.items()}

    def _resolved(self, quantity: str) -> Expr:
        return self.scope.resolve(Expr("name", leaf=quantity) if quantity in self.scope.names else quantity)

    def _ends(self, expr: Expr) -> tuple[float, float]:
        """Where the prior ends, for a function of one sampled parameter."""
        if len(expr.names) != 1:
            return -math.inf, math.inf
        ends = expr({expr.names[0]: np.array(self.prior.bounds(expr.names[0]))})
        return (-math.inf, math.inf) if np.isnan(ends).any() else (float(ends.min()), float(ends.max()))
