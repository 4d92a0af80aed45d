"""The difference between the prior that the rows were drawn under and another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.cache import cached
from evidencesens.errors import SpecError
from evidencesens.posterior import Posterior
from evidencesens.priors.factors import Density, Factor, Univariate
from evidencesens.priors.prior import Prior, connected
from evidencesens.priors.stack import members

CHUNK = 2**16  # ratios at a time, so that the temporary arrays stay in the processor's cache


@dataclass(frozen=True)
class Change:
    """From `old` to `new`. Factors that both have cancel, so they may be improper or unknown.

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

    @property
    def touched(self) -> tuple[str, ...]:
        """The columns that the ratio of the priors depends on."""
        return tuple(dict.fromkeys(name for factor in (*self.added, *self.removed) for name in factor.names))

    @property
    def unknown(self) -> tuple[str, ...]:
        """Parameters whose prior is replaced though the old one is not known."""
        known = set(self.old.parameters)
        return tuple(name for name in self.new.parameters if name not in known)

    @property
    def has_point(self) -> bool:
        return any(density.has_point for density in self.new.densities)

    def parts(self) -> list[Change]:
        """Changes from `old` that touch no column in common, and together make this one."""
        factors = [*self.added, *self.removed]
        return [self.restricted(part) for part in connected(factors, [factor.names for factor in factors])]

    def restricted(self, factors: list[Factor]) -> Change:
        """The change that adds or removes only `factors`."""
        chosen = [f for f in self.old.factors if f not in factors]
        return Change(self.old, Prior.of([*chosen, *(f for f in self.added if f in factors)]))

    @property
    def count(self) -> int:
        """How many changes the block holds."""
        return max((len(members(f.family)) for f in self.added if isinstance(f, Univariate)), default=1)

    def log_ratio(self, posterior: Posterior) -> Floats:
        """ln(new / old) on each row, for the bare products."""
        (ratio,) = self.log_ratios(posterior)
        return ratio

    def log_ratios(self, posterior: Posterior) -> Floats:
        """The same for each change of a block: changes x rows."""
        columns, shared = posterior.columns, np.zeros(len(posterior.log_weights))
        for factor in self.removed:
            shared -= _old_log_density(posterior, factor)
        marginals = [factor for factor in self.added if isinstance(factor, Univariate)]
        for factor in self.added:
            if not isinstance(factor, Univariate):
                shared += _log_density(factor, columns)
        if not marginals:
            return shared[None]
        ratios = np.empty((self.count, len(shared)))
        step = max(CHUNK // len(ratios), 1)
        for rows in (slice(start, start + step) for start in range(0, len(shared), step)):
            total = shared[rows]
            for factor in marginals:
                values = _log_density(factor, {factor.name: columns[factor.name][rows]})
                total = np.add(total, values, out=ratios[:, rows])
        return ratios


@cached()
def _old_log_density(posterior: Posterior, factor: Factor) -> Floats:
    return factor.log_density(posterior.columns)


def _log_density(factor: Factor, columns: Columns) -> Floats:
    values = factor.log_density(columns)
    if values.max() < np.inf:
        return values
    if not isinstance(factor, Density):
        raise SpecError(f"{factor.text} is infinite or not a number on some of the chain's rows")
    # A row rounded onto an integrable pole has measure zero; the coverage gate weighs its surroundings.
    return np.where(values < np.inf, values, -np.inf)


def _lacking(prior: Prior, other: Prior) -> tuple[Factor, ...]:
    others = other.factors
    same = set(map(id, others))  # most are the very same objects, which spares comparing each with all
    return tuple(f for f in prior.factors if id(f) not in same and f not in others)
