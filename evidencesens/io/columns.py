"""Turning the arrays of a file or a user into named columns and weights, with the checks that all readers need.

`what` and `where` begin the error's message. They may name an option, so they are joined with `+`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.errors import ReadError

# A table wider than this is taken for a mistake, such as one that was transposed.
MAX_COLUMNS = 20_000


def require_column_limit(count: int, what: str) -> None:
    if count > MAX_COLUMNS:
        raise ReadError(what + f" has {count:,} columns; the limit is {MAX_COLUMNS:,}")


def default_names(count: int) -> list[str]:
    return [f"p{i}" for i in range(1, count + 1)]


def require_distinct(names: Iterable[str], where: str) -> None:
    seen = set()
    for name in names:
        if not name.strip():
            raise ReadError(where + ": a column has an empty name")
        if name in seen:
            raise ReadError(where + f": two columns are called {name!r}")
        seen.add(name)


def named(names: Sequence[str], columns: Sequence[Floats], where: str) -> dict[str, Floats]:
    """The columns by name. A name may repeat if its values do, as when a sampler writes a quantity twice."""
    if len(names) != len(columns):
        raise ReadError(where + f": has {len(columns)} columns to name, but there are {len(names)} names")
    table: dict[str, Floats] = {}
    for name, values in zip(names, columns, strict=True):
        if name in table and not np.array_equal(table[name], values, equal_nan=True):
            raise ReadError(where + f": has {names.count(name)} different columns called {name!r}")
        table[name] = values
    return table


def floats(values: Any, what: str) -> Floats:
    """A copy of `values` as real numbers."""
    if np.ma.is_masked(values):
        raise ReadError(what + " has masked values; remove those rows")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            with np.errstate(invalid="ignore", over="ignore"):
                return np.array(array, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ReadError(what + " must be a regular array of real numbers")


def matrix_columns(values: Floats, names: Sequence[str], where: str) -> dict[str, Floats]:
    """The columns of a (rows, parameters) array, under `names` or else as p1, p2, ..."""
    count = values.shape[1]
    require_column_limit(count, where + ":")
    if names and len(names) != count:
        raise ReadError(where + f": holds {count} parameters, but {len(names)} names were given")
    names = names or default_names(count)
    require_distinct(names, where)
    return dict(zip(names, np.ascontiguousarray(values.T), strict=True))


def flattened(name: str, values: Any, leading: int = 1) -> dict[str, Floats]:
    """The columns of an array whose first `leading` axes run over the rows.

    They are called `name[i,j]`, or by the fields of a structured array. Whatever is not real numbers is left out.
    """
    array = np.asarray(values)
    if array.dtype.names:
        columns: dict[str, Floats] = {}
        for field in array.dtype.names:
            columns |= flattened(field, array[field], leading)
        return columns
    if array.dtype.kind not in "biuf" or array.ndim < leading or not array.size:
        return {}
    shape = array.shape[leading:]
    if np.prod(shape) > MAX_COLUMNS:
        raise ReadError(f"{name} has {np.prod(shape):,} components; the limit is {MAX_COLUMNS:,}")
    names = [name]
    if shape:
        names = [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
    return matrix_columns(floats(array, name).reshape(-1, len(names)), names, name)


def log_of_weights(weights: Floats, where: str) -> Floats:
    """ln of the weights, which must be finite, not negative, and not all zero."""
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        raise ReadError(
            where + f": row {bad.argmax() + 1} has the weight {weights[bad][0]:g}, which no row can have"
        )
    if len(weights) and not weights.any():
        raise ReadError(where + ": every row has weight 0")
    return log(weights)


def checked_log_weights(log_weights: Floats, what: str) -> Floats:
    """The same check as `log_of_weights`, for weights that are given as logarithms."""
    allowed = log_weights < np.inf
    if not allowed.all():
        raise ReadError(what + f" is NaN or infinite in row {np.argmin(allowed) + 1}")
    if len(log_weights) and not np.isfinite(log_weights).any():
        raise ReadError(what + " gives every row a weight of zero")
    return log_weights


def likelihood_from(log_posterior: Floats, log_prior: Floats) -> Floats:
    """ln L = ln posterior - ln prior. It is -inf outside the prior, where it was never computed."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(log_posterior), -np.inf, log_posterior - log_prior)
