"""Plain arrays: a matrix, a stack or list of chains, or a mapping from names to values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from evidencesens.io.row_order import chains_of_stack, with_row_order
from evidencesens.samples import Kind, Samples, Source

NO_LIKELIHOOD = "no ln L was given: pass log_likelihood, with its constants and with no prior inside"


@dataclass(frozen=True)
class _RowLayout:
    """How the user laid out the rows of x. Every other array must follow it.

    `shape` is (rows,), (chains, steps) or (steps, walkers). Chains of unequal `lengths` have the shape (rows,).
    """

    shape: tuple[int, ...]
    lengths: list[int] | None = None

    @classmethod
    def of_chains(cls, lengths: list[int]) -> _RowLayout:
        return cls((sum(lengths),), lengths)

    @property
    def has_chains(self) -> bool:
        return self.lengths is not None or len(self.shape) == 2

    def flat(self, values: Any, what: str) -> Floats:
        """A copy of `values`, with one entry for each row."""
        lengths = _unequal_lengths(values)
        if lengths:
            if lengths != self.lengths:
                raise ReadError(f"{what} has chains of lengths {lengths[:8]}, unlike x")
            values = _concatenated(values, what)
        array = floats(values, what)
        # A flat array beside a 3-D x is refused, because it could have been flattened either way.
        if array.shape != self.shape:
            raise ReadError(
                f"{what} has shape {array.shape}, but the rows of x have {self.lengths or self.shape}"
            )
        return array.ravel()


def accepts(source: object) -> bool:
    return isinstance(source, np.ndarray | list | tuple | Mapping)


def convert(source: Any, options: ReadOptions) -> Samples:
    """Arrays that come alone are read as a table, in which some columns may be weights or ln L."""
    samples, layout = _equally_weighted(source, options.names)
    if not layout.has_chains:
        return from_named_columns(samples.columns, options, samples.source)
    table = from_named_columns(samples.columns, options, samples.source, samples.kind)
    return replace(table, chain=samples.chain)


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
    samples, layout = _equally_weighted(x, _name_list(names))
    if weights is not None:
        samples = replace(samples, log_weights=log_of_weights(layout.flat(weights, "weights"), "weights"))
    if log_weights is not None:
        log_weights = layout.flat(log_weights, "log_weights")
        samples = replace(samples, log_weights=checked_log_weights(log_weights, "log_weights"))

    log_likelihood = _log_densities(log_likelihood, "log_likelihood", layout)
    log_prior = _log_densities(log_prior, "log_prior", layout)
    log_posterior = _log_densities(log_posterior, "log_posterior", layout)
    if log_likelihood is None and log_prior is not None and log_posterior is not None:
        log_likelihood = likelihood_from(log_posterior, log_prior)
    samples = replace(
        samples,
        log_likelihood=log_likelihood,
        log_prior=log_prior,
        log_posterior=log_posterior,
        no_likelihood_because=NO_LIKELIHOOD if log_likelihood is None else "",
    )

    if chain is not None:
        samples = replace(samples, chain=_chain_numbers(chain, layout))
    if derived is not None:
        samples = _with_derived(samples, derived, layout)
    for name in samples.sampled:
        finite = np.isfinite(samples.columns[name])
        if not finite.all():
            raise ReadError(f"{name} is NaN or infinite in row {np.argmin(finite) + 1}; remove such rows")
    if labels is not None:
        samples = replace(samples, labels=_labels(labels, tuple(samples.columns)))

    if kind is None:
        return samples if layout.has_chains else with_row_order(samples)
    if kind == "ensemble" and samples.chain is None:
        samples = with_row_order(samples)
        if samples.chain is None:
            raise ReadError("an ensemble needs its walkers: give chain, or x as (steps, walkers, parameters)")
    return replace(samples, kind=kind)


def _log_densities(values: Any, what: str, layout: _RowLayout) -> Floats | None:
    if values is None:
        return None
    flat = layout.flat(values, what)
    valid = flat < np.inf
    if not valid.all():
        raise ReadError(f"{what} is NaN or +inf in row {np.argmin(valid) + 1}; use -inf for a zero")
    return flat


def _chain_numbers(chain: Any, layout: _RowLayout) -> Ints:
    if layout.has_chains or np.shape(chain) != layout.shape:
        raise ReadError("chain takes one label for each row of a flat x")
    chain_labels = np.asarray(chain)
    if chain_labels.dtype == object:
        chain_labels = chain_labels.astype(str)
    return np.unique(chain_labels, return_inverse=True)[1]


def _with_derived(
    samples: Samples, derived: Sequence[str] | str | Mapping[str, Any], layout: _RowLayout
) -> Samples:
    if isinstance(derived, Mapping):
        require_distinct([*samples.columns, *map(str, derived)], "arrays")
        added = {str(name): layout.flat(values, str(name)) for name, values in derived.items()}
        return replace(samples, columns={**samples.columns, **added}, roles_known=True)
    derived = _name_list(derived)
    _require_columns(derived, samples.sampled, "derived")
    sampled = tuple(name for name in samples.sampled if name not in derived)
    return replace(samples, sampled=sampled, roles_known=True)


def _labels(labels: Sequence[str] | Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        if isinstance(labels, str) or len(labels) > len(names):
            raise ReadError(f"labels must be a mapping, or a list in the order of the {len(names)} columns")
        labels = dict(zip(names, labels, strict=False))
    _require_columns(list(labels), names, "labels")
    return {name: str(labels[name]).strip("$") for name in list(labels)}


def _name_list(names: Sequence[str] | str | None) -> tuple[str, ...]:
    """Names as every other reader takes them: a sequence, or one text with commas or spaces."""
    return ReadOptions(names=names).names  # type: ignore[arg-type]


def _require_columns(given: Sequence[str], columns: Sequence[str], what: str) -> None:
    for name in given:
        if name not in columns:
            raise ReadError(f"{what} names {name!r}, which is not a column; {suggestion(name, columns)}")


def _equally_weighted(x: Any, names: Sequence[str]) -> tuple[Samples, _RowLayout]:
    """The rows of `x` in their chains, and how they were laid out."""
    fields = getattr(getattr(x, "dtype", None), "names", None)
    if fields:
        x = {field: x[field] for field in fields}
    if hasattr(x, "keys"):
        names = names or [str(key) for key in x]
        matrix, layout = _matrix_of_mapping(x, names)
    else:
        matrix, layout = _matrix_of_array(x)
    if matrix.ndim != 2 or not matrix.size:
        raise ReadError(f"x has shape {matrix.shape}: give (rows, parameters) or (chains, steps, parameters)")
    if matrix.shape[1] > len(matrix):
        raise ReadError(f"x has {len(matrix)} rows of {matrix.shape[1]} parameters; is it transposed?")

    chain: Ints | None = None
    kind: Kind = "mcmc"
    notes = []
    if layout.lengths:
        chain = np.repeat(np.arange(len(layout.lengths)), layout.lengths)
    elif layout.has_chains:
        order = chains_of_stack(matrix.reshape(*layout.shape, -1), "x")
        chain, kind = order.chain, order.kind
        notes.append(order.note)
    columns = matrix_columns(matrix, names, "x")
    samples = Samples(
        columns=columns,
        sampled=tuple(columns),
        log_weights=np.zeros(len(matrix)),
        kind=kind,
        source=Source("arrays", notes=tuple(notes)),
        chain=chain,
        roles_known=False,
    )
    return samples, layout


def _matrix_of_mapping(x: Any, names: Sequence[str]) -> tuple[Floats, _RowLayout]:
    """The first parameter sets the layout."""
    keys = list(x)
    if not keys:
        raise ReadError("x holds no parameters")
    lengths = _unequal_lengths(x[keys[0]])
    if lengths:
        layout = _RowLayout.of_chains(lengths)
    else:
        shape = floats(x[keys[0]], names[0]).shape
        if len(shape) not in (1, 2):
            raise ReadError(f"{names[0]} has shape {shape}, where (rows,) or (chains, steps) was expected")
        layout = _RowLayout(shape)
    return np.column_stack([layout.flat(x[key], str(key)) for key in keys]), layout


def _matrix_of_array(x: Any) -> tuple[Floats, _RowLayout]:
    lengths = _unequal_lengths(x)
    values = _concatenated(x, "x") if lengths else floats(x, "x")
    if values.ndim == 1:
        values = values[:, None]
    if lengths:
        return values, _RowLayout.of_chains(lengths)
    layout = _RowLayout(values.shape[:-1])
    if values.ndim == 3:
        values = values.reshape(math.prod(layout.shape), values.shape[2])
    return values, layout


def _unequal_lengths(values: Any) -> list[int] | None:
    """The lengths of a list of unequal chains. None for anything else."""
    if not isinstance(values, list | tuple):
        return None
    lengths = []
    for part in values:
        is_chain = isinstance(part, list) or (isinstance(part, np.ndarray) and part.ndim > 0)
        if not is_chain:
            return None
        lengths.append(len(part))
    return lengths if len(set(lengths)) > 1 else None


def _concatenated(chains: Sequence[Any], what: str) -> Floats:
    arrays = [floats(chain, what) for chain in chains]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise ReadError(f"the chains of {what} do not all have the same parameters")
    return np.concatenate(arrays)
