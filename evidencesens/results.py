"""Frozen results. A number that cannot be trusted is None, and `reason` says why."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from evidencesens.answering import Verdict
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.posterior import Posterior
from evidencesens.reasons import Reason, explained
from evidencesens.summaries import Summary

_Row = TypeVar("_Row")
_LEADING = ("name", "verdict", "log_z", "log_bf", "log_bf_vs_null", "k_hat", "ess_fraction", "sampler_log_z")


def plain(value: Any) -> Any:
    """`value` as what strict JSON can hold. Fields left out of a result's repr are left out here too."""
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return {item.name: plain(getattr(value, item.name)) for item in fields(value) if item.repr}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def by_name(rows: Sequence[_Row], name: str, noun: str) -> _Row:
    found = {row.name: row for row in rows}  # type: ignore[attr-defined]
    if name not in found:
        raise KeyError(f"no {noun} is named {name!r}; {suggestion(str(name), found)}")
    return found[name]


@dataclass(frozen=True, kw_only=True)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {item.name: plain(getattr(self, item.name)) for item in fields(self) if item.repr}

    def records(self) -> list[dict[str, Any]]:
        """Flat rows of numbers and text. A result that is no list of things gives one."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        flat = {key: plain(value) for key, value in values.items() if value is None or np.isscalar(value)}
        texts = {key: value for key, value in values.items() if _is_texts(value)}
        return [flat | {key: "; ".join(value) for key, value in texts.items()}]

    def to_pandas(self) -> Any:
        """`records` as a DataFrame, with NaN for a withheld number."""
        return _conversions().data_frame(self.records())

    def to_csv(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> str:
        """`records` with every digit. The text is also written to `path`, if there is one."""
        return str(_conversions().as_csv(self.records(), path, overwrite))

    def to_latex(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        columns: Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> str:
        """A tabular that needs no package. `columns` are keys of `records`: by default the first few short ones."""
        return str(_conversions().as_latex(self, columns, path, overwrite))

    def _repr_html_(self) -> str:
        return str(_conversions().as_html(self))


def _is_texts(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, str) for item in value)


def _conversions() -> Any:
    """The one import that points up the layers, made only when a result is asked to show itself."""
    return import_module("evidencesens.reporting.conversions")


@dataclass(frozen=True, kw_only=True)
class UnderPrior(Result):
    """What the chain says under one prior. The posterior is worked out only when it is asked for."""

    name: str
    prior: tuple[str, ...]
    log_z: float | None = None
    log_z_err: float | None = None
    convention: str
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)
    log_bf_vs_null: float | None = None
    log_bf_vs_null_err: float | None = None
    log_bf_vs_null_lower: float | None = None
    log_bf_vs_null_upper: float | None = None
    null_reasons: tuple[Reason, ...] = field(default=(), repr=False)
    null_reason: str | None = field(init=False)
    make_posterior: Callable[[], Posterior] | None = field(default=None, repr=False, compare=False)
    quantities: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))
        object.__setattr__(self, "null_reason", explained(self.null_reasons))

    @cached_property
    def posterior(self) -> Posterior | None:
        """The posterior as weighted points."""
        return self.make_posterior() if self.make_posterior else None

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        """Each sampled parameter, defined name and changed column."""
        posterior = self.posterior
        return {name: posterior.summary(name) for name in self.quantities} if posterior else {}

    def summary(self, quantity: str) -> Summary:
        """Any column, or an expression of columns."""
        return self._posterior().summary(quantity)

    def draws(self, count: int | None = None, seed: int = 0) -> dict[str, Floats]:
        """Equally weighted draws of every column; by default as many as there are effective rows."""
        return self._posterior().draws(count, seed)

    def _posterior(self) -> Posterior:
        if self.posterior is None:
            raise InputError(
                f"there is no posterior for {self.name!r}: " + (self.reason or "it was withheld")
            )
        return self.posterior

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"summaries": plain(self.summaries)} if self.quantities else {})

    def records(self) -> list[dict[str, Any]]:
        """One row, which ends with each quantity's statistics under keys such as "r.upper_95"."""
        (own,) = super().records()
        first = {key + end: own[key + end] for key in _LEADING for end in ("", "_err") if key + end in own}
        statistics = {
            f"{name}.{key}": value
            for name, summary in self.summaries.items()
            for key, value in vars(summary).items()
            if isinstance(value, float)
        }
        return [first | own | statistics]


@dataclass(frozen=True, kw_only=True)
class Evidence(UnderPrior):
    """ln Z under the original prior. The sampler's is put on our `convention`, as far as its files allow."""

    sampler_log_z: float | None = None
    sampler_log_z_err: float | None = None
    log_bf_vs_noise: float | None = None
    harmonic_log_z: float | None = None
    harmonic_log_z_err: float | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def withheld(self) -> bool:
        return self.log_z is None


@dataclass(frozen=True, kw_only=True)
class Alternative(UnderPrior):
    """`log_bf` = ln Z(this) - ln Z(original): positive favours this prior. `changes` are its own statements."""

    verdict: Verdict
    changes: tuple[str, ...] = ()
    touched: tuple[str, ...] = ()  # the quantities whose prior it changes
    added_data: tuple[str, ...] = ()
    log_bf: float | None = None
    log_bf_err: float | None = None
    log_bf_lower: float | None = None
    log_bf_upper: float | None = None
    k_hat: float | None = None
    ess_fraction: float | None = None
    effective_rows: float | None = None
    nearest_prior: str | None = None
    rerun_files: tuple[str, ...] = ()

    @property
    def withheld(self) -> bool:
        return self.log_bf is None or self.log_z is None


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """`comparison["log"]` is the alternative of that name. `null` is the simpler model, if one was named."""

    original: Evidence
    alternatives: tuple[Alternative, ...]
    null: Alternative | Evidence | None = None
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __getitem__(self, key: str | int) -> Alternative:
        if isinstance(key, int):
            return self.alternatives[key]
        return by_name(self.alternatives, key, "alternative")

    def __iter__(self) -> Iterator[Alternative]:
        return iter(self.alternatives)

    @property
    def withheld(self) -> bool:
        rows: tuple[Evidence | Alternative, ...] = (self.original, *self.alternatives)
        return any(row.withheld or (self.null is not None and row.log_bf_vs_null is None) for row in rows)

    def records(self) -> list[dict[str, Any]]:
        """A row for the original prior, and then one for each alternative. All have the same keys."""
        original, *others = (record for row in (self.original, *self) for record in row.records())
        keys = dict.fromkeys(key for record in (*others, original) for key in record)
        return [keys | record for record in (original, *others)]
