"""emcee: its HDF5 backend, or a live sampler or backend."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.columns import flattened, floats, matrix_columns
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.samples import Samples, Source


def root_of(file: Path) -> Path | None:
    if not hdf5.is_hdf5(file):
        return None
    with hdf5.opened(file) as root:
        return file if _runs(root) else None


def _runs(root: hdf5.Node) -> list[str]:
    return [name for name in root.names() if root[name].has("nwalkers") and "log_prob" in root[name]]


def read(root: Path, options: ReadOptions) -> Samples:
    with hdf5.opened(root) as file:
        runs = [name for name in _runs(file) if file[name].attribute("iteration") > 0]
        if not runs:
            raise ReadError(f"{root}: the run has no steps yet")
        if len(runs) > 1 and "mcmc" not in runs:
            raise ReadError(
                f"{root}: holds {len(runs)} runs ({', '.join(runs[:12])}); "
                "pass emcee.backends.HDFBackend(path, name=..., read_only=True) to evidencesens.read"
            )
        name = "mcmc" if "mcmc" in runs else runs[0]
        group = file[name]
        # Room for later steps is set aside in advance, and filled with zeros.
        steps, planned = int(group.attribute("iteration")), group["chain"].shape[0]
        x, log_prob = group["chain"].read(steps), group["log_prob"].read(steps)
        blobs = group["blobs"].read(steps) if "blobs" in group and group.attribute("has_blobs") else None
    others = ", ".join(run for run in runs if run != name)
    source = Source(
        "emcee",
        str(root),
        (str(root),),
        notes=(f"the run stopped after {steps:,} of {planned:,} steps",) if steps < planned else (),
        warnings=(f"the run 'mcmc' was read; the file also holds {others}",) if others else (),
    )
    return _samples(x, log_prob, blobs, source, options)


def accepts(source: object) -> bool:
    return hasattr(source, "get_chain") and hasattr(source, "get_log_prob")


def convert(source: Any, options: ReadOptions) -> Samples:
    if not getattr(source, "iteration", 0):
        raise ReadError("emcee: the run has no steps yet")
    names: list[tuple[int, str]] = []
    for name, places in (getattr(source, "parameter_names", None) or {}).items():
        names += (
            [(places, name)] if np.ndim(places) == 0 else [(p, f"{name}[{i}]") for i, p in enumerate(places)]
        )
    options = replace(options, names=options.names or tuple(name for _, name in sorted(names)))
    return _samples(source.get_chain(), source.get_log_prob(), source.get_blobs(), Source("emcee"), options)


def _samples(chain: Any, log_prob: Any, blobs: Any, source: Source, options: ReadOptions) -> Samples:
    where = source.path or "emcee"
    x, log_posterior = floats(chain, f"{where}: chain"), floats(log_prob, f"{where}: log_prob")
    if x.ndim != 3 or not x.size or log_posterior.shape != x.shape[:2]:
        raise ReadError(f"{where}: chain {x.shape} and log_prob {log_posterior.shape} are not of one run")
    steps, walkers, count = x.shape
    columns = matrix_columns(x.reshape(-1, count), options.names, where)
    extra = flattened("blob", blobs, 2) if np.shape(blobs)[:2] == (steps, walkers) else {}
    extra = {name: values for name, values in extra.items() if name not in columns}
    because = (
        "emcee keeps only log_prob, whatever your function returned. If its prior was 0 inside a box, log_prob is "
        "ln L: add --log-likelihood log_prob. Otherwise give ln L as an expression, such as "
        "--log-likelihood 'log_prob + 0.5*((x - mean)/sd)**2'"
    )
    if extra:
        because += f", or name a blob ({', '.join(list(extra)[:8])}) with --log-likelihood or --log-prior"
    samples = Samples(
        columns | extra,
        tuple(columns),
        np.zeros(steps * walkers),
        "ensemble",
        replace(source, details={"sampler": "emcee"}),
        chain=np.tile(np.arange(walkers), steps),
        log_posterior=log_posterior.ravel(),
        no_likelihood_because=because,
    )
    return with_column_options(samples, options, {"log_prob": log_posterior.ravel()})
