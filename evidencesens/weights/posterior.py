"""The audited rows as a weighted sample of the posterior under one prior."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from evidencesens.arrays import Columns, Floats, Ints, normalised_weights
from evidencesens.priors.prior import Prior
from evidencesens.stats.batches import Batches

Value = TypeVar("Value")
# Kinds of remembered work that hold rows and may differ for every new prior. Only the latest few are kept.
_PER_PRIOR, MOST_PER_PRIOR = ("reweighted", "space"), 5


class LazyColumns(Mapping[str, Floats]):
    """Columns that are made when first read. Most questions read few of a run's hundred."""

    def __init__(self, names: Mapping[str, Any] | list[str], make: Callable[[str], Floats]) -> None:
        self._make, self._made = make, dict[str, Floats | None].fromkeys(names)

    def __getitem__(self, name: str) -> Floats:
        values = self._made[name]
        if values is None:
            values = self._made[name] = self._make(name)
        return values

    def __contains__(self, name: object) -> bool:
        return name in self._made

    def __iter__(self) -> Iterator[str]:
        return iter(self._made)

    def __len__(self) -> int:
        return len(self._made)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Distinct rows with finite weights: numbers `rows` of the run's samples.

    `log_density` is ln(L x the bare product of `prior`), where that is known at least up to a constant.
    """

    columns: Columns
    sampled: tuple[str, ...]
    rows: Ints
    log_weights: Floats
    batches: Batches
    prior: Prior
    log_density: Floats | None = None
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def weights(self) -> Floats:
        return normalised_weights(self.log_weights)

    @cached_property
    def effective_rows(self) -> float:
        return self.batches.effective_rows(self.log_weights)

    def remember(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Work that depends on these rows alone is done once, however many priors are asked about."""
        if key not in self._memory:
            self._memory[key] = make()
            if isinstance(key, tuple) and key[0] in _PER_PRIOR:
                alike = [other for other in self._memory if isinstance(other, tuple) and other[0] == key[0]]
                for oldest in alike[:-MOST_PER_PRIOR]:
                    del self._memory[oldest]
        return self._memory[key]

    def order(self, name: str) -> Ints:
        return self.remember(("order", name), lambda: np.argsort(self.columns[name]))

    def matrix(self, names: tuple[str, ...]) -> Floats:
        return np.column_stack([self.columns[name] for name in names])

    def reweighted(self, prior: Prior, log_ratio: Floats) -> Posterior:
        """The posterior under `prior`, without the rows that it gives no weight."""
        rows = np.flatnonzero(np.isfinite(log_ratio))
        whole = len(rows) == len(log_ratio)
        return Posterior(
            self.columns if whole else LazyColumns(self.columns, lambda name: self.columns[name][rows]),
            self.sampled,
            self.rows[rows],
            (self.log_weights + log_ratio)[rows],
            self.batches if whole else self.batches.take(rows),
            prior,
            None if self.log_density is None else (self.log_density + log_ratio)[rows],
        )
