"""The difference between the prior that the rows were drawn under and another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.cache import cached
from evidencesens.errors import SpecError
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Factor, Univariate
from evidencesens.priors.induced import Induced
from evidencesens.priors.prior import Prior, connected
from evidencesens.priors.stack import members

# Ratios are worked out this many at a time, so that the temporary arrays stay in the processor's cache.
CHUNK = 2**16


@dataclass(frozen=True)
class Change:
    """A change of prior from `old` to `new`. Factors that both have cancel, so they may be improper or unknown.

    If `new` holds `Stack`s of one length, this is a block of that many changes.
    """

    old: Prior
    new: Prior

    @cached_property
    def removed(self) -> tuple[Factor, ...]:
        return _lacking(self.old, self.new)

    @cached_property
    def added(self) -> tuple[Factor, ...]:
        return _lacking(self.new, self.old)

    @cached_property
    def touched(self) -> tuple[str, ...]:
        """The columns that the ratio of the priors depends on."""
        return tuple(dict.fromkeys(name for factor in (*self.added, *self.removed) for name in factor.reads))

    @property
    def unknown(self) -> tuple[str, ...]:
        """The parameters whose prior is replaced although the old one is not known."""
        known = set(self.old.parameters)
        return tuple(name for name in self.new.parameters if name not in known)

    @property
    def has_point(self) -> bool:
        return self.new.has_point

    def on_functions(self, posterior: Posterior) -> list[tuple[Posterior, Change]]:
        """For each new prior on a function of several parameters, the same as a change to one sampled column."""
        found = []
        for factor in self.added:
            if isinstance(factor, Induced):
                name = factor.label or posterior.scope.defined_names.get(factor.expr, factor.expr.text)
                seen = _with_function(posterior, name, factor.expr, Univariate(name, factor.old))
                found.append((seen, Change(seen.prior, Prior((Univariate(name, factor.new),)))))
        return found

    def parts(self) -> list[Change]:
        """This change cut into changes from `old` that have no column in common."""
        factors = [*self.added, *self.removed]
        return [self.restricted(part) for part in connected(factors, [factor.reads for factor in factors])]

    def restricted(self, factors: list[Factor]) -> Change:
        """The change that adds or removes only `factors`."""
        chosen = set(factors)
        kept = [factor for factor in self.old.factors if factor not in chosen]
        added = [factor for factor in self.added if factor in chosen]
        return Change(self.old, Prior.of(kept + added))

    @property
    def count(self) -> int:
        """How many changes the block holds."""
        families = [factor.column_family for factor in self.added]
        return max((len(members(family)) for family in families if family), default=1)

    def row_log_ratios(self, posterior: Posterior) -> Floats:
        """ln(new / old) on each row, for the unnormalised priors."""
        (ratio,) = self.block_log_ratios(posterior)
        return ratio

    def block_log_ratios(self, posterior: Posterior) -> Floats:
        """The same for each change of a block, as an array of changes x rows."""
        posterior = posterior.unrounded(self.touched)
        columns, shared = posterior.columns, np.zeros(len(posterior.log_weights))
        for factor in self.removed:
            shared -= _old_log_density(posterior, factor)
        # Only a factor on one column can hold a stack, and so differ between the changes of a block.
        on_one_column = []
        for factor in self.added:
            if factor.column_family:
                on_one_column.append(factor)
            else:
                shared += _log_density(factor, columns)
        if not on_one_column:
            return shared[None]
        log_ratios = np.empty((self.count, len(shared)))
        step = max(CHUNK // len(log_ratios), 1)
        for start in range(0, len(shared), step):
            rows = slice(start, start + step)
            total = shared[rows]
            for factor in on_one_column:
                (name,) = factor.names
                total = np.add(
                    total, _log_density(factor, {name: columns[name][rows]}), out=log_ratios[:, rows]
                )
        return log_ratios


@cached(latest=5)
def _with_function(posterior: Posterior, name: str, expr: Expr, induced: Univariate) -> Posterior:
    columns = LazyColumns.of({}, **{name: expr(posterior.columns)})
    return Posterior(
        columns, (name,), posterior.rows, posterior.log_weights, posterior.batches, Prior((induced,))
    )


@cached()
def _old_log_density(posterior: Posterior, factor: Factor) -> Floats:
    return factor.log_density(posterior.columns)


def _log_density(factor: Factor, columns: Columns) -> Floats:
    values = factor.log_density(columns)
    if values.max() < np.inf:
        return values
    if not factor.is_density:
        raise SpecError(f"{factor.text} is infinite or not a number on some of the chain's rows")
    # A row rounded onto an integrable pole is given no weight. The coverage check allows for the mass near it.
    return np.where(values < np.inf, values, -np.inf)


def _lacking(prior: Prior, other: Prior) -> tuple[Factor, ...]:
    """The factors of `prior` that `other` lacks."""
    identical = set(map(id, other.factors))  # Most are the very same objects, which spares hashing them.
    unmatched = [factor for factor in prior.factors if id(factor) not in identical]
    if not unmatched:
        return ()
    names = {factor.names for factor in unmatched}
    others = {factor for factor in other.factors if factor.names in names}
    return tuple(factor for factor in unmatched if factor not in others)
