"""ArviZ: a netCDF file, or a live InferenceData or DataTree.

Its `lp` may hold a Jacobian and lack constants, so it is used only where emcee wrote it, or on request.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.columns import MAX_COLUMNS, flattened
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.row_order import with_row_order
from evidencesens.samples import Samples, Source

# A group's variables, one at a time, each as (chain, draw, ...).
Variables = Callable[[str], Iterator[tuple[str, Any]]]


def root_of(file: Path) -> Path | None:
    if not hdf5.is_hdf5(file):
        return None
    with hdf5.opened(file) as root:
        return (
            file
            if "posterior" in root and all(axis in root["posterior"] for axis in ("chain", "draw"))
            else None
        )


def read(root: Path, options: ReadOptions) -> Samples:
    with hdf5.opened(root) as file:

        def variables(name: str) -> Iterator[tuple[str, Any]]:
            if name not in file or "draw" not in file[name]:
                return
            group = file[name]
            axes = [group[axis].attribute("_Netcdf4Dimid") for axis in ("chain", "draw")]
            lengths = group["chain"].shape + group["draw"].shape
            for key in group.names():
                node = group[key]
                if len(node.shape) >= 2 and node.raw.dtype.kind in "biuf":
                    own = list(node.attribute("_Netcdf4Coordinates", ()))
                    if all(axis in own for axis in axes):
                        yield key, np.moveaxis(node.read(), [own.index(axis) for axis in axes], [0, 1])
                    elif not own and node.shape[:2] == lengths:
                        yield key, node.read()

        library = file["posterior"].attribute("inference_library", "")
        return _samples(variables, str(library), Source("arviz", str(root), (str(root),)), options)


def accepts(source: Any) -> bool:
    return hasattr(getattr(source, "posterior", source), "data_vars")


def convert(source: Any, options: ReadOptions) -> Samples:
    """A lone Dataset is taken as the posterior group."""
    posterior = getattr(source, "posterior", source)

    def variables(name: str) -> Iterator[tuple[str, Any]]:
        group = posterior if name == "posterior" else getattr(source, name, None)
        for key, array in getattr(group, "data_vars", {}).items():
            if {"chain", "draw"} <= set(array.dims):
                yield str(key), array.transpose("chain", "draw", ...).to_numpy()

    return _samples(variables, str(posterior.attrs.get("inference_library", "")), Source("arviz"), options)


def _samples(variables: Variables, library: str, source: Source, options: ReadOptions) -> Samples:
    where = source.path or "arviz"
    columns: dict[str, Floats] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, values in variables("posterior"):
        shapes[name] = values.shape[:2]
        columns |= flattened(name, values, 2)
        if len(columns) > MAX_COLUMNS:
            raise ReadError(f"{where}: has more than the limit of {MAX_COLUMNS:,} columns")
    if not columns:
        raise ReadError(f"{where}: has no posterior group with numbers along the dimensions chain and draw")
    chains, draws = next(iter(shapes.values()))

    def totals(group: str) -> dict[str, Floats]:
        """Each variable, summed over all but its chain and draw. A group of other draws is of no use."""
        fitting = (
            (n, v) for n, v in variables(group) if v.shape[:2] == (chains, draws) and v.dtype.kind in "biuf"
        )
        return {name: v.reshape(chains * draws, -1).sum(axis=1, dtype=np.float64) for name, v in fitting}

    terms, priors, statistics = totals("log_likelihood"), totals("log_prior"), totals("sample_stats")
    others = {**terms, **statistics}
    if library == "emcee":  # every blob is filed as a likelihood, whatever it is
        likely = {n: v for n, v in terms.items() if re.search(r"like|^(ll|log_?l|ln_?l)$", n, re.I)}
        terms = likely if len(likely) == 1 else {}
    log_likelihood = (
        sum(terms.values(), np.zeros(chains * draws)) if terms else statistics.get("log_likelihood")
    )
    notes = [f"ln L is the sum of the log_likelihood group ({', '.join(list(terms)[:8])})"] if terms else []
    diverged = int(np.count_nonzero(statistics.get("diverging", ())))
    because = (
        "the data have no log_likelihood group; add one, with all constants, "
        "or name a variable that holds ln L with --log-likelihood"
    )
    samples = Samples(
        columns,
        # PyMC can store a parameter's unconstrained copy beside it, as name_log__.
        tuple(name for name in columns if not name.partition("[")[0].endswith("__")),
        np.zeros(chains * draws),
        "ensemble" if library == "emcee" else "mcmc",
        Source(
            source.format,
            source.path,
            source.files,
            tuple(notes),
            (f"{diverged:,} transitions diverged, so the chains may have missed a region",)
            if diverged
            else (),
            {"sampler": library} if library else {},
        ),
        chain=np.repeat(np.arange(chains), draws) if chains > 1 else None,
        log_likelihood=log_likelihood,
        log_prior=sum(priors.values(), np.zeros(chains * draws)) if priors.keys() >= shapes.keys() else None,
        log_posterior=statistics.get("lp") if library == "emcee" else None,
        roles_known=library == "emcee",
        no_likelihood_because=because if log_likelihood is None else "",
    )
    samples = with_column_options(
        samples, options, {name: v for name, v in others.items() if name not in columns}
    )
    return samples if library == "emcee" else with_row_order(samples)
