"""emcee: its HDF5 backend, or a live sampler or backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.columns import flattened, floats, matrix_columns
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.messages import option
from evidencesens.samples import Samples, Source


def root_of(file: Path) -> Path | None:
    return file if hdf5.matches(file, _run_names) else None


def _run_names(root: hdf5.Node) -> list[str]:
    return [name for name in root.names() if root[name].has("nwalkers") and "log_prob" in root[name]]


def read(root: Path, options: ReadOptions) -> Samples:
    with hdf5.opened(root) as file:
        runs = [name for name in _run_names(file) if file[name].attribute("iteration") > 0]
        if not runs:
            raise ReadError(f"{root}: the run has no steps yet")
        if len(runs) > 1 and "mcmc" not in runs:
            raise ReadError(
                f"{root}: holds {len(runs)} runs ({', '.join(runs[:12])}); "
                "pass emcee.backends.HDFBackend(path, name=..., read_only=True) to evidencesens.read"
            )
        name = "mcmc" if "mcmc" in runs else runs[0]
        group = file[name]
        # emcee sets aside room for later steps in advance, and fills it with zeros.
        steps, planned = int(group.attribute("iteration")), group["chain"].shape[0]
        chain, log_prob = group["chain"].read(steps), group["log_prob"].read(steps)
        blobs = group["blobs"].read(steps) if "blobs" in group and group.attribute("has_blobs") else None
    others = ", ".join(run for run in runs if run != name)
    source = Source(
        "emcee",
        str(root),
        (str(root),),
        notes=(f"the run stopped after {steps:,} of {planned:,} steps",) if steps < planned else (),
        warnings=(f"the run 'mcmc' was read; the file also holds {others}",) if others else (),
    )
    return _samples(chain, log_prob, blobs, source, options)


def accepts(source: object) -> bool:
    return hasattr(source, "get_chain") and hasattr(source, "get_log_prob")


def convert(source: Any, options: ReadOptions) -> Samples:
    if not getattr(source, "iteration", 0):
        raise ReadError("emcee: the run has no steps yet")
    options = replace(options, names=options.names or _parameter_names(source))
    return _samples(source.get_chain(), source.get_log_prob(), source.get_blobs(), Source("emcee"), options)


def _parameter_names(sampler: Any) -> tuple[str, ...]:
    """emcee maps each name to one position, or to the positions of a vector's components."""
    positioned = []
    for name, positions in (getattr(sampler, "parameter_names", None) or {}).items():
        if np.ndim(positions) == 0:
            positioned.append((positions, name))
        else:
            positioned += [(position, f"{name}[{i}]") for i, position in enumerate(positions)]
    return tuple(name for _, name in sorted(positioned))


def _samples(chain: Any, log_prob: Any, blobs: Any, source: Source, options: ReadOptions) -> Samples:
    where = source.path or "emcee"
    x, log_posterior = floats(chain, f"{where}: chain"), floats(log_prob, f"{where}: log_prob")
    if x.ndim != 3 or not x.size or log_posterior.shape != x.shape[:2]:
        raise ReadError(f"{where}: chain {x.shape} and log_prob {log_posterior.shape} are not of one run")
    steps, walkers, n_parameters = x.shape
    parameters = matrix_columns(x.reshape(-1, n_parameters), options.names, where)
    blob_columns = flattened("blob", blobs, 2) if np.shape(blobs)[:2] == (steps, walkers) else {}
    blob_columns = {name: values for name, values in blob_columns.items() if name not in parameters}
    samples = Samples(
        columns=parameters | blob_columns,
        sampled=tuple(parameters),
        log_weights=np.zeros(steps * walkers),
        kind="ensemble",
        source=replace(source, details={"sampler": "emcee"}),
        chain=np.tile(np.arange(walkers), steps),
        log_posterior=log_posterior.ravel(),
        no_likelihood_because=_why_no_likelihood(list(blob_columns)),
    )
    return with_column_options(samples, options, {"log_prob": log_posterior.ravel()})


def _why_no_likelihood(blob_names: Sequence[str]) -> str:
    text = (
        "emcee keeps only log_prob, whatever your function returned. If its prior was 0 inside a box, "
        "log_prob is ln L: add "
        + option("log_likelihood", "log_prob")
        + ". Otherwise give ln L as an expression, such as "
        + option("log_likelihood", "log_prob + 0.5*((x - mean)/sd)**2")
    )
    if blob_names:
        either = option("log_likelihood") + " or " + option("log_prior")
        text += f", or name a blob ({', '.join(blob_names[:8])}) with " + either
    return text
