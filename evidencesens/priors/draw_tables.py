"""Draws as a user holds them, in an array or a table, matched to the quantities that they are draws of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.errors import SpecError, suggestion
from evidencesens.stats.weight_signs import sign_of_weights

WEIGHTS, NO_WEIGHTS = ("weight", "weights"), "none"
LOG_WEIGHTS = ("log_weight", "log_weights", "ln_weight", "ln_weights", "logweight", "logwt", "logw")


@dataclass(frozen=True, eq=False)
class DrawTable:
    """`x` has a column for each quantity. `description` is what stands for it in a statement."""

    description: str
    x: Floats
    weights: Floats | None = None
    batch: Ints | None = None


def as_columns(table: Any) -> Mapping[str, Any] | None:
    """The columns of a mapping, a data frame or a structured array. None for anything else."""
    names = table if isinstance(table, Mapping) else getattr(table, "columns", None)
    if isinstance(table, np.ndarray):
        names = table.dtype.names
    return None if names is None else {str(name): table[name] for name in names}


def holds_draws(value: Any) -> bool:
    return as_columns(value) is not None or isinstance(value, list | tuple) or np.ndim(value) > 0


def draw_table(
    given: Any, names: Sequence[str], description: str = "", weight: str | None = None
) -> DrawTable:
    """The draws of `names`. An array has a column for each, in order. A table names them, and any weights."""
    columns, where = as_columns(given), description or "the draws"
    try:
        if columns is None:
            columns = _by_position(np.asarray(given, float), names, where)
        is_weight = [name.lower() in (*WEIGHTS, *LOG_WEIGHTS) for name in names]
        values = [name for name, skipped in zip(names, is_weight, strict=True) if not skipped]
        x = np.column_stack(
            [np.asarray(columns[place_in(list(columns), name, where)], float) for name in values]
        )
        weights = None if weight == NO_WEIGHTS else _weights(columns, weight, where)
        if weights is None and hasattr(given, "get_weights"):  # anesthetic keeps them in its index.
            weights = np.asarray(given.get_weights(), float)
        if weights is None and weight is None:
            _require_no_weights(columns, [place_in(list(columns), name, where) for name in values], where)
        if x.shape[1] != len(values) or (weights is not None and weights.shape != (len(x),)):
            raise ValueError("the shapes differ")
    except SpecError:
        raise
    except (TypeError, ValueError):
        raise SpecError(f"{where}: must be columns of numbers, all of one length") from None
    return DrawTable(description or f"<{len(x):,} draws>", x, weights)


def _by_position(array: Floats, names: Sequence[str], where: str) -> dict[str, Floats]:
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or len(names) not in array.shape:
        raise SpecError(
            f"{where}: has the shape {array.shape}, and no names: give a column for each of {', '.join(names)}"
        )
    return dict(zip(names, array.T if array.shape[1] == len(names) else array, strict=True))


def _weights(columns: Mapping[str, Any], named: str | None, where: str) -> Floats | None:
    found = [name for name in columns if name.lower() in (*WEIGHTS, *LOG_WEIGHTS)]
    if named is None and len(found) > 1:
        raise SpecError(f"{where}: both {found[0]} and {found[1]} look like weights, so keep one")
    if named is None and not found:
        return None
    name = found[0] if named is None else place_in(list(columns), named, where)
    values = np.asarray(columns[name], float)
    return np.exp(values - values.max()) if name.lower() in LOG_WEIGHTS else values


def _require_no_weights(columns: Mapping[str, Any], used: Sequence[str], where: str) -> None:
    for name in columns:
        values = np.asarray(columns[name])
        if name in used or values.dtype.kind not in "fiu" or values.ndim != 1 or not len(values):
            continue
        # A simulation's own parameters often lie beside its draws, and often span decades.
        if sign := sign_of_weights(name, values.astype(float), has_weights=False, by_span=False):
            raise SpecError(
                f"{where}: the column {name} is never negative and {sign}, so it may hold weights: call it weight, "
                f'or leave it out. In samples(), weight="{name}" or weight="{NO_WEIGHTS}" says which'
            )


def place_in(header: Sequence[str], name: str, where: str) -> str:
    """The word of `header` that stands for `name`: itself, or the same but for case and a CosmoSIS section."""
    found = [word for word in header if word == name]
    found = found or [word for word in header if _short_name(word) == _short_name(name)]
    if len(found) > 1:
        raise SpecError(f"{where}: has several columns for {name!r}")
    if not found:
        raise SpecError(f"{where}: has no column for {name!r}; {suggestion(name, header)}")
    return found[0]


def _short_name(name: str) -> str:
    return name.rpartition("--")[2].lower()
