"""What a sweep returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evidencesens.analyses.router import Answer
from evidencesens.analyses.sweep_grid import Grid, flat_row
from evidencesens.analyses.sweep_summary import Crossing, Span
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.results import Alternative, Result, plain
from evidencesens.summaries import Summary
from evidencesens.weights.cloud import Cloud

STATISTICS = ("mean", "sd", "median", "lower_95", "upper_95")
_DIAGNOSTICS = ("k_hat", "ess_fraction", "effective_rows")


@dataclass(frozen=True, kw_only=True)
class Cell(Alternative):
    """The alternative at the values `hyper`. It keeps its summaries, and none of the rows' weights."""

    hyper: Mapping[str, float]
    summaries: Mapping[str, Summary] = field(default_factory=dict)

    if not TYPE_CHECKING:

        @property
        def cloud(self) -> Cloud | None:
            """Worked out afresh each time, so that a loop over the cells does not fill the memory."""
            return self.make_cloud() if self.make_cloud else None

    def number(self, key: str) -> float | None:
        """A field such as "log_bf", or a statistic of a quantity such as "r.upper_95" or "r.mean_err"."""
        quantity, _, statistic = key.rpartition(".")
        return getattr(self.summaries.get(quantity), statistic, None) if quantity else getattr(self, key)


class Draft:
    """A cell that weights have answered. Its numbers are known; its text is written when it is first read."""

    def __init__(self, answer: Answer, write: Callable[[Answer], Cell]) -> None:
        assert answer.log_ratio is not None
        self._answer, self._write, self.verdict = answer, write, answer.verdict
        self.log_bf, self.log_bf_err = answer.log_ratio.value, answer.log_ratio.error
        self.k_hat, self.ess_fraction = answer.k_hat, answer.ess_fraction
        self.effective_rows = answer.effective_rows

    @cached_property
    def cell(self) -> Cell:
        return self._write(self._answer)

    def number(self, key: str) -> float | None:
        return getattr(self, key) if hasattr(self, key) else self.cell.number(key)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sweep(Result):
    """`cells` run through `grid` with the last hyper-parameter fastest.

    `grades` and `crossings` describe `measure`: "log_bf_vs_null" if there is a `null`, else "log_bf". `spans` has
    the extremes of that and of each quantity's statistics. `reference` is the cell nearest the original prior.
    """

    spec: str
    grid: Grid
    original_prior: tuple[str, ...]
    null: str | None
    measure: str
    quantities: tuple[str, ...]
    reference: Mapping[str, float] | None
    spans: Mapping[str, Span]
    grades: Mapping[str, int]
    crossings: tuple[Crossing, ...]
    n_refused: int
    withheld: bool
    advice: str | None
    warnings: tuple[str, ...]
    entries: tuple[Cell | Draft, ...] = field(repr=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(entry.cell if isinstance(entry, Draft) else entry for entry in self.entries)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cells": plain(self.cells)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sweep) and self.to_dict() == other.to_dict()

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Cell:
        return self.cells[index]

    def __repr__(self) -> str:
        return f"<Sweep of {self.spec}: {len(self)} cells, {self.n_refused} refused>"

    @property
    def keys(self) -> list[str]:
        """The numbers that each cell has."""
        ratios = ["log_bf", *(["log_bf_vs_null"] if self.null else [])]
        keys = [f"{name}{end}" for name in ratios for end in ("", "_err", "_lower", "_upper")]
        keys += ["log_z", "log_z_err", *_DIAGNOSTICS]
        return keys + [f"{q}.{s}{end}" for q in self.quantities for s in STATISTICS for end in ("", "_err")]

    def array(self, key: str | None = None) -> Floats:
        """One of `keys` (by default `measure`) in the grid's shape, with NaN where it is withheld."""
        key = key or self.measure
        if key not in self.keys:
            raise InputError(f"the sweep has no {key!r}; {suggestion(key, self.keys)}")
        return self.grid.array([entry.number(key) for entry in self.entries])

    def records(self) -> list[dict[str, Any]]:
        """One flat row for each cell."""
        keys = ["verdict", *self.keys]
        return [
            flat_row(
                cell.hyper,
                {key: cell.number(key) for key in keys}
                | {"prior": "; ".join(cell.changes), "reason": cell.reason or cell.null_reason},
            )
            for cell in self.cells
        ]
