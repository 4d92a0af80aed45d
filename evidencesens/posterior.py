"""A weighted sample of the posterior under one prior."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from evidencesens.arrays import Columns, Floats, Ints, normalised_weights
from evidencesens.cache import Cache, cached
from evidencesens.errors import InputError
from evidencesens.priors.circles import Circle, circle_of
from evidencesens.priors.expressions import Expr
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.reasons import Reason, explained
from evidencesens.stats.batches import Batches
from evidencesens.stats.rounding import coarse_steps, places_within_cells
from evidencesens.stats.weighted import resample
from evidencesens.summaries import Sample, Summary, summarise, summarise_angle, with_probabilities


class LazyColumns(Mapping[str, Floats]):
    """Columns that are made when first read, since most questions read few of a run's hundred.

    `make` must be a module's function or a `partial` of one, so that the columns can be pickled.
    """

    def __init__(self, names: Iterable[str], make: Callable[[str], Floats]) -> None:
        self._names, self._make, self.cache = dict.fromkeys(names), make, Cache()

    @classmethod
    def of(cls, columns: Columns, /, **more: Floats) -> LazyColumns:
        return cls([*columns, *more], partial(_from_either, more, columns))

    @classmethod
    def on_rows(cls, columns: Columns, rows: Ints) -> LazyColumns:
        return cls(columns, partial(_on_rows, columns, rows))

    def __getitem__(self, name: str) -> Floats:
        if name not in self._names:
            raise KeyError(name)
        return self._column(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached()
    def _column(self, name: str) -> Floats:
        return self._make(name)

    @cached()
    def order(self, name: str) -> Ints:
        """The rows in rising order of one column."""
        return np.argsort(self[name])

    @cached()
    def coarse_steps(self, name: str) -> Floats | None:
        """The step that each value of one column was rounded to, or None if the rounding cannot matter."""
        return coarse_steps(self[name], self[name][self.order(name)])


def _from_either(first: Columns, second: Columns, name: str) -> Floats:
    return first[name] if name in first else second[name]


def _on_rows(columns: Columns, rows: Ints, name: str) -> Floats:
    return columns[name][rows]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Weighted points, each of which is the row `rows[i]` of the run's samples or was made from it.

    `log_posterior` is ln L plus the unnormalised `prior`, where that is known at least up to a constant.

    Only the marginal route sets the last four. `moved` says that some points were shifted from their rows.
    `perturbed_weights`, and each of the `perturbed_columns` of a name, are off by one standard error of a kind that
    the batches cannot show. `column_faults` says why a derived column must not be shown.
    """

    columns: LazyColumns
    sampled: tuple[str, ...]
    rows: Ints
    log_weights: Floats
    batches: Batches
    prior: Prior
    log_posterior: Floats | None = None
    definitions: Mapping[str, Expr] = field(default_factory=dict)
    periodic: tuple[str, ...] = ()  # The sampled parameters whose range wraps round.
    # Each angle's range, and the direction that its summaries are quoted near. They stay the same under a new prior.
    circles: Mapping[str, tuple[Circle, float]] = field(default_factory=dict)
    moved: bool = False
    perturbed_weights: Floats | None = None
    perturbed_columns: Callable[[str], list[Floats]] | None = None
    column_faults: Callable[[str], tuple[Reason, ...]] | None = None
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.periodic and not self.circles:
            ranges = {
                name: circle_of(self.prior.without_extras.bounds(name), self.columns[name])
                for name in self.periodic
            }
            circles = {
                name: (circle, circle.mean(self.columns[name], self.weights))
                for name, circle in ranges.items()
                if circle
            }
            object.__setattr__(self, "circles", circles)

    @cached_property
    def weights(self) -> Floats:
        """The weights, which sum to one."""
        return normalised_weights(self.log_weights)

    @cached_property
    def effective_rows(self) -> float:
        return self.batches.effective_rows(self.log_weights)

    @property
    def scope(self) -> Scope:
        circles = {name: circle for name, (circle, _) in self.circles.items()}
        return Scope(self.columns, self.sampled, self.definitions, circles, self.prior)

    def matrix(self, names: tuple[str, ...]) -> Floats:
        return np.column_stack([self.columns[name] for name in names])

    def with_weights(self, prior: Prior, log_weights: Floats) -> Posterior:
        """The same points as a sample under `prior`, for summaries and draws. Some may have no weight."""
        return replace(self, prior=prior, log_weights=log_weights, log_posterior=None)

    def with_ratios(self, prior: Prior, log_ratios: Floats) -> Posterior:
        """As `with_weights`, where `log_ratios` multiply the present weights."""
        return self.with_weights(prior, self.log_weights + log_ratios)

    def reweighted(self, prior: Prior, log_ratios: Floats) -> Posterior:
        """The posterior under `prior`, for further fits. It leaves out the rows that `prior` gives no weight.

        `log_ratios` are the exact ln(`prior` / our own prior) on each row.
        """
        kept = np.flatnonzero(np.isfinite(log_ratios))
        all_kept = len(kept) == len(log_ratios)
        return replace(
            self,
            columns=self.columns if all_kept else LazyColumns.on_rows(self.columns, kept),
            rows=self.rows[kept],
            log_weights=(self.log_weights + log_ratios)[kept],
            batches=self.batches if all_kept else self.batches.take(kept),
            prior=prior,
            log_posterior=None if self.log_posterior is None else (self.log_posterior + log_ratios)[kept],
        )

    def why_withheld(self, quantity: str) -> tuple[Reason, ...]:
        """Why a quantity cannot be given, if it reads a column whose values on moved points cannot be trusted."""
        if self.column_faults is None:
            return ()
        return tuple(why for name in self.scope.quantity(quantity).names for why in self.column_faults(name))

    @property
    def sound_columns(self) -> list[str]:
        """The columns that may go into draws and exports."""
        return [name for name in self.columns if not (self.column_faults and self.column_faults(name))]

    def _expression(self, quantity: str) -> Expr:
        if why := explained(self.why_withheld(quantity)):
            raise InputError(f"there is no posterior of {quantity}: " + why)
        return self.scope.quantity(quantity)

    def unrounded(self, names: Iterable[str]) -> Posterior:
        """The same points, with each coarsely rounded one of these columns spread over the range that it stands for.

        On a grid, an edge or a narrow prior takes in a whole step of rows or none, and a quantile has no scatter.
        """
        coarse = tuple(sorted(name for name in names if self._is_coarse(name)))
        return self._unrounded(coarse) if coarse else self

    def _is_coarse(self, name: str) -> bool:
        if name in self.prior.own_parameters:
            return False
        steps = self.columns.coarse_steps(name)
        # Whole numbers in a derived column are counts or labels.
        if steps is None or self.scope.is_integer(name):
            return False
        return name in self.sampled or bool(steps.min() < 1)

    @cached(latest=5)
    def _unrounded(self, names: tuple[str, ...]) -> Posterior:
        spread = {name: self._spread(name) for name in names}
        # A row keeps its values where the new ones would cross a cut.
        reading = Prior.of([factor for factor in self.prior.factors if set(factor.reads) & set(names)])
        allowed = np.isfinite(reading.log_density(LazyColumns.of(self.columns, **spread)))
        spread = {name: np.where(allowed, values, self.columns[name]) for name, values in spread.items()}
        return replace(self, columns=LazyColumns.of(self.columns, **spread))

    def _spread(self, name: str) -> Floats:
        """Within its cell, each value is drawn from the prior times a likelihood that slopes as the cells around do."""
        values, steps = self.columns[name], self.columns.coarse_steps(name)
        assert steps is not None
        prior = self.prior.marginal(name)
        centres, firsts, cells = np.unique(
            np.round(values / steps) * steps, return_index=True, return_inverse=True
        )
        ends = prior.support if prior else (values.min(), values.max())
        lower, upper = (np.clip(centres + side * steps[firsts] / 2, *ends) for side in (-1, 1))
        prior = prior if prior and prior.proper else None
        start, stop = (prior.cdf(lower), prior.cdf(upper)) if prior else (lower, upper)
        likelihood = np.zeros(len(centres))
        np.divide(np.bincount(cells, self.weights), stop - start, out=likelihood, where=stop > start)
        places = places_within_cells(centres, likelihood, upper - lower, cells, zlib.crc32(name.encode()))
        drawn = start[cells] + places * (stop - start)[cells]
        return np.clip(prior.ppf(drawn) if prior else drawn, lower[cells], upper[cells])

    def values(self, quantity: str) -> Floats:
        """A column, a defined name, or an expression of them, on each point."""
        expr = self._expression(quantity)
        return expr(self.unrounded(expr.names).columns)

    def summary(self, quantity: str) -> Summary:
        """The mean, spread and limits of a column, a defined name, or an expression of them."""
        expr = self._expression(quantity)
        columns = self.unrounded(expr.names).columns
        values = np.broadcast_to(expr(columns), self.weights.shape)
        if not np.isfinite(values).all():
            if not np.isfinite(values[self.weights > 0]).all():
                raise InputError(f"{quantity} is not a finite number on some of the chain's rows")
            values = np.where(self.weights > 0, values, 0.0)
        order = columns.order(expr.leaf) if expr.op == "name" else np.argsort(values)
        ends = self.prior.bounds_of(expr)
        perturbed = []
        for name in expr.names:
            for column in self.perturbed_columns(name) if self.perturbed_columns else ():
                other = expr(LazyColumns.of(columns, **{name: column}))
                perturbed.append(np.where(np.isfinite(other), other, values))
        sample = Sample(values, self.weights, self.batches, self.perturbed_weights, perturbed)
        if expr.op == "name" and expr.leaf in self.circles:
            return summarise_angle(sample, *self.circles[expr.leaf], ends)
        summary = summarise(
            values, order, self.weights, self.batches, ends, self.perturbed_weights, perturbed
        )
        return with_probabilities(summary, sample) if self._takes_whole_values(expr, values) else summary

    def _takes_whole_values(self, expr: Expr, values: Floats) -> bool:
        """A parameter that is merely fixed at a whole number does not count."""
        if (values[:8] % 1).any() or (values % 1).any():
            return False
        return bool(np.ptp(values)) or (expr.op == "name" and self.scope.is_integer(expr.leaf))

    def draws(self, count: int | None = None, seed: int = 0) -> dict[str, Floats]:
        """Equally weighted draws of every sound column and definition; by default one for each effective row."""
        count = math.ceil(self.effective_rows) if count is None else count
        if count < 1:
            raise InputError(f"cannot make {count} draws")
        points = resample(self.weights, count, seed)
        drawn = {name: self.columns[name][points] for name in self.sound_columns}
        return drawn | {name: expr(drawn) for name, expr in self.definitions.items()}
