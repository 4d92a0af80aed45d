"""ArviZ: a netCDF file, or a live InferenceData or DataTree.

Its `lp` may hold a Jacobian and lack constants, so it is used only where emcee wrote it, or on request.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.columns import MAX_COLUMNS, flattened
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.row_order import with_row_order
from evidencesens.messages import option
from evidencesens.samples import Samples, Source

# The name and values of each variable in a group, with the axes (chain, draw, ...). They come one at a time,
# because a pointwise likelihood can be large.
Variables = Iterator[tuple[str, np.ndarray]]

_LIKELIHOOD_NAME = re.compile(r"like|^(ll|log_?l|ln_?l)$", re.I)


def root_of(file: Path) -> Path | None:
    return file if hdf5.matches(file, _has_posterior) else None


def _has_posterior(root: hdf5.Node) -> bool:
    return "posterior" in root and "chain" in root["posterior"] and "draw" in root["posterior"]


def read(root: Path, options: ReadOptions) -> Samples:
    with hdf5.opened(root) as file:
        library = str(file["posterior"].attribute("inference_library", ""))
        source = Source("arviz", str(root), (str(root),))
        return _samples(partial(_stored_variables, file), library, source, options)


def _stored_variables(file: hdf5.Node, group_name: str) -> Variables:
    if group_name not in file or "draw" not in file[group_name]:
        return
    group = file[group_name]
    leading = [group[axis].attribute("_Netcdf4Dimid") for axis in ("chain", "draw")]
    leading_shape = group["chain"].shape + group["draw"].shape
    for name in group.names():
        node = group[name]
        if len(node.shape) < 2 or not node.is_numeric:
            continue
        dimensions = list(node.attribute("_Netcdf4Coordinates", ()))
        if all(axis in dimensions for axis in leading):
            yield name, np.moveaxis(node.read(), [dimensions.index(axis) for axis in leading], [0, 1])
        elif not dimensions and node.shape[:2] == leading_shape:
            yield name, node.read()


def accepts(source: Any) -> bool:
    return hasattr(_live_group(source, "posterior"), "data_vars")


def convert(source: Any, options: ReadOptions) -> Samples:
    library = str(_live_group(source, "posterior").attrs.get("inference_library", ""))
    return _samples(partial(_live_variables, source), library, Source("arviz"), options)


def _live_group(source: Any, group_name: str) -> Any:
    """A lone Dataset is taken as the posterior group."""
    return getattr(source, group_name, source if group_name == "posterior" else None)


def _live_variables(source: Any, group_name: str) -> Variables:
    for name, array in getattr(_live_group(source, group_name), "data_vars", {}).items():
        if {"chain", "draw"} <= set(array.dims):
            yield str(name), array.transpose("chain", "draw", ...).to_numpy()


def _samples(
    variables_of: Callable[[str], Variables], library: str, source: Source, options: ReadOptions
) -> Samples:
    where = source.path or "arviz"
    columns: dict[str, Floats] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, values in variables_of("posterior"):
        shapes[name] = values.shape[:2]
        columns |= flattened(name, values, 2)
        if len(columns) > MAX_COLUMNS:
            raise ReadError(f"{where}: has more than the limit of {MAX_COLUMNS:,} columns")
    if not columns:
        raise ReadError(f"{where}: has no posterior group with numbers along the dimensions chain and draw")
    chains, draws = next(iter(shapes.values()))
    likelihood_terms = _sums_per_draw(variables_of("log_likelihood"), chains, draws)
    prior_terms = _sums_per_draw(variables_of("log_prior"), chains, draws)
    statistics = _sums_per_draw(variables_of("sample_stats"), chains, draws)
    nameable = {name: x for name, x in (likelihood_terms | statistics).items() if name not in columns}

    from_emcee = library == "emcee"
    if from_emcee:  # ArviZ files each of emcee's blobs as a likelihood, whatever it is.
        candidates = {name: x for name, x in likelihood_terms.items() if _LIKELIHOOD_NAME.search(name)}
        likelihood_terms = candidates if len(candidates) == 1 else {}
    zeros = np.zeros(chains * draws)
    log_likelihood = statistics.get("log_likelihood")
    if likelihood_terms:
        log_likelihood = sum(likelihood_terms.values(), zeros)
        note = f"ln L is the sum of the log_likelihood group ({', '.join(list(likelihood_terms)[:8])})"
        source = replace(source, notes=(note,))
    divergences = int(np.count_nonzero(statistics.get("diverging", ())))
    if divergences:
        warning = f"{divergences:,} transitions diverged, so the chains may have missed a region"
        source = replace(source, warnings=(warning,))
    because = (
        "the data have no log_likelihood group; add one, with all constants, "
        "or name a variable that holds ln L with " + option("log_likelihood")
    )
    samples = Samples(
        columns=columns,
        # PyMC can store a parameter's unconstrained copy beside it, as name_log__.
        sampled=tuple(name for name in columns if not name.partition("[")[0].endswith("__")),
        log_weights=zeros,
        kind="ensemble" if from_emcee else "mcmc",
        source=replace(source, details={"sampler": library} if library else {}),
        chain=np.repeat(np.arange(chains), draws) if chains > 1 else None,
        log_likelihood=log_likelihood,
        log_prior=sum(prior_terms.values(), zeros) if prior_terms.keys() >= shapes.keys() else None,
        log_posterior=statistics.get("lp") if from_emcee else None,
        roles_known=from_emcee,
        no_likelihood_because=because if log_likelihood is None else "",
    )
    samples = with_column_options(samples, options, nameable)
    return samples if from_emcee else with_row_order(samples)


def _sums_per_draw(variables: Variables, chains: int, draws: int) -> dict[str, Floats]:
    """Each variable, summed over all its axes but chain and draw. One with other draws is left out."""
    sums = {}
    for name, values in variables:
        if values.shape[:2] == (chains, draws) and values.dtype.kind in "biuf":
            sums[name] = values.reshape(chains * draws, -1).sum(axis=1, dtype=np.float64)
    return sums
