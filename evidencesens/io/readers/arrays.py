"""Plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.errors import ReadError, suggestion
from evidencesens.io.columns import (
    checked_log_weights,
    floats,
    likelihood_from,
    log_of_weights,
    matrix_columns,
    require_distinct,
)
from evidencesens.io.named_columns import from_named_columns
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.row_order import steps_come_first, with_row_order
from evidencesens.samples import Kind, Samples, Source

NO_LIKELIHOOD = "no ln L was given: pass log_likelihood, with its constants and with no prior inside"


def accepts(source: object) -> bool:
    return isinstance(source, np.ndarray | list | tuple | Mapping)


def convert(source: Any, options: ReadOptions) -> Samples:
    samples, layout = _assembled(source, options.names)
    table = from_named_columns(samples.columns, options, samples.source, samples.kind if layout else None)
    return replace(table, chain=samples.chain) if layout else table


def from_arrays(
    x: Any,
    names: Sequence[str] | str | None = None,
    *,
    weights: Any = None,
    log_weights: Any = None,
    log_likelihood: Any = None,
    log_prior: Any = None,
    log_posterior: Any = None,
    chain: Any = None,
    derived: Sequence[str] | str | Mapping[str, Any] | None = None,
    labels: Sequence[str] | Mapping[str, str] | None = None,
    kind: Kind | None = None,
) -> Samples:
    """Samples from copies of the user's arrays.

    `x` is (rows, parameters), (chains, steps, parameters), emcee's (steps, walkers, parameters), a list of
    chains of unequal length, one parameter's values, or a mapping from names to values. The other arrays have
    one value for each row, laid out as `x` is. `derived` names the columns of `x` that were not sampled, or
    maps further names to their values. Without `kind`, the order of the rows decides it.
    """
    if kind not in (None, *get_args(Kind)):
        raise ReadError(f"there is no kind {kind!r}; {suggestion(str(kind), get_args(Kind))}")
    if weights is not None and log_weights is not None:
        raise ReadError("give weights or log_weights, not both")
    samples, layout = _assembled(x, _words(names))
    changes: dict[str, Any] = {}

    def per_row(values: Any, what: str) -> Floats:
        return _per_row(values, what, layout or (samples.n_rows,))

    if weights is not None:
        changes["log_weights"] = log_of_weights(per_row(weights, "weights"), "weights")
    if log_weights is not None:
        changes["log_weights"] = checked_log_weights(per_row(log_weights, "log_weights"), "log_weights")
    given = {"log_likelihood": log_likelihood, "log_prior": log_prior, "log_posterior": log_posterior}
    for what, values in given.items():
        if values is not None:
            changes[what] = per_row(values, what)
            if not (finite := changes[what] < np.inf).all():
                raise ReadError(f"{what} is NaN or +inf in row {np.argmin(finite) + 1}; use -inf for a zero")
    if log_likelihood is None and log_prior is not None and log_posterior is not None:
        changes["log_likelihood"] = likelihood_from(changes["log_posterior"], changes["log_prior"])
    if "log_likelihood" in changes:
        changes["no_likelihood_because"] = ""
    if chain is not None:
        if layout or np.shape(chain) != (samples.n_rows,):
            raise ReadError("chain takes one label for each row of a flat x")
        ids = np.asarray(chain)
        changes["chain"] = np.unique(ids.astype(str) if ids.dtype == object else ids, return_inverse=True)[1]
    if isinstance(derived, Mapping):
        require_distinct([*samples.columns, *map(str, derived)], "arrays")
        added = {str(name): per_row(values, str(name)) for name, values in derived.items()}
        changes |= {"columns": {**samples.columns, **added}, "roles_known": True}
    elif derived is not None:
        unsampled = _known(_words(derived), samples.sampled, "derived")
        changes |= {"sampled": tuple(n for n in samples.sampled if n not in unsampled), "roles_known": True}
    samples = replace(samples, **changes)
    for name in samples.sampled:
        if not (finite := np.isfinite(samples.columns[name])).all():
            raise ReadError(f"{name} is NaN or infinite in row {np.argmin(finite) + 1}; remove such rows")
    if labels is not None:
        samples = replace(samples, labels=_labels(labels, tuple(samples.columns)))
    if kind is None:
        return samples if layout else with_row_order(samples)
    if kind == "ensemble" and samples.chain is None:
        samples = with_row_order(samples)
        if samples.chain is None:
            raise ReadError("an ensemble needs its walkers: give chain, or x as (steps, walkers, parameters)")
    return replace(samples, kind=kind)


def _words(names: Sequence[str] | str | None) -> tuple[str, ...]:
    return ReadOptions(names=names).names  # type: ignore[arg-type]


def _known(words: Sequence[str], names: Sequence[str], what: str) -> Sequence[str]:
    if unknown := [word for word in words if word not in names]:
        raise ReadError(
            f"{what} names {unknown[0]!r}, which is not a column; {suggestion(unknown[0], names)}"
        )
    return words


def _labels(labels: Sequence[str] | Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        if isinstance(labels, str) or len(labels) > len(names):
            raise ReadError(f"labels must be a mapping, or a list in the order of the {len(names)} columns")
        labels = dict(zip(names, labels, strict=False))
    return {name: str(labels[name]).strip("$") for name in _known(list(labels), names, "labels")}


def _lengths(values: Any) -> list[int] | None:
    """The lengths of a list of unequal chains; None for anything else."""
    if isinstance(values, list | tuple) and all(isinstance(part, np.ndarray | list) for part in values):
        lengths = [len(part) for part in values if isinstance(part, list) or part.ndim]
        return lengths if len(set(lengths)) > 1 and len(lengths) == len(values) else None
    return None


def _per_row(values: Any, what: str, shape: tuple[int, ...] | list[int]) -> Floats:
    """`values` flat. `shape` is that of the rows of x, or the list of its chains' lengths."""
    rows = sum(shape) if isinstance(shape, list) else int(np.prod(shape))
    if lengths := _lengths(values):
        if lengths != shape:
            raise ReadError(f"{what} has chains of lengths {lengths[:8]}, unlike x")
        values = _joined(values, what)
    array = floats(values, what)
    # A flat array beside a 3-D x could have been flattened either way.
    if array.shape != (shape if isinstance(shape, tuple) else (rows,)):
        raise ReadError(f"{what} has shape {array.shape}, but the rows of x have {shape}")
    return array.ravel()


def _joined(parts: Sequence[Any], what: str) -> Floats:
    arrays = [floats(part, what) for part in parts]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise ReadError(f"the chains of {what} do not all have the same parameters")
    return np.concatenate(arrays)


def _assembled(x: Any, names: Sequence[str]) -> tuple[Samples, tuple[int, ...] | list[int]]:
    """Equally weighted samples, and the layout of their chains, which is empty for flat rows."""
    if fields := getattr(getattr(x, "dtype", None), "names", None):
        x = {field: x[field] for field in fields}
    layout: tuple[int, ...] | list[int]
    if hasattr(x, "keys"):
        names = names or [str(key) for key in x]
        parts = [x[key] for key in x]
        if not parts:
            raise ReadError("x holds no parameters")
        layout = _lengths(parts[0]) or floats(parts[0], names[0]).shape
        if isinstance(layout, tuple) and len(layout) not in (1, 2):
            raise ReadError(f"{names[0]} has shape {layout}, where (rows,) or (chains, steps) was expected")
        values = np.column_stack([_per_row(x[key], str(key), layout) for key in x])
    elif layout := _lengths(x) or ():
        values = _joined(x, "x")
        values = values[:, None] if values.ndim == 1 else values
    else:
        values = floats(x, "x")
        values = values[:, None] if values.ndim == 1 else values
        layout = values.shape[:-1]
        values = values.reshape(layout[0] * layout[1], values.shape[2]) if values.ndim == 3 else values
    if values.ndim != 2 or not values.size:
        raise ReadError(f"x has shape {values.shape}: give (rows, parameters) or (chains, steps, parameters)")
    if values.shape[1] > len(values):
        raise ReadError(f"x has {len(values)} rows of {values.shape[1]} parameters; is it transposed?")
    chain: Ints | None = None
    kind: Kind = "mcmc"
    notes = []
    if isinstance(layout, list):
        chain = np.repeat(np.arange(len(layout)), layout)
    elif len(layout) == 1:
        layout = ()
    elif steps_come_first(values.reshape(*layout, -1)):
        chain, kind = np.tile(np.arange(layout[1]), layout[0]), "ensemble"
        notes.append(f"x is taken as {layout[0]:,} steps of {layout[1]:,} walkers")
    else:
        chain = np.repeat(np.arange(layout[0]), layout[1])
        notes.append(f"x is taken as {layout[0]:,} chains of {layout[1]:,} steps")
    if chain is not None and not chain.any():
        chain, kind = None, "mcmc"
    columns = matrix_columns(values, names, "x")
    samples = Samples(
        columns,
        tuple(columns),
        np.zeros(len(values)),
        kind,
        Source("arrays", notes=tuple(notes)),
        chain=chain,
        roles_known=False,
        no_likelihood_because=NO_LIKELIHOOD,
    )
    return samples, layout
