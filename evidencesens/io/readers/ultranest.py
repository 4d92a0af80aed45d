"""UltraNest's output folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.columns import log_of_weights, named
from evidencesens.io.files import existing, read_text
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.ultranest_warm_start import LOG_VOLUME, without_warm_start
from evidencesens.io.text import read_table
from evidencesens.io.unit_cube import recover_prior, recovery_note
from evidencesens.io.yaml_data import as_mapping, as_number
from evidencesens.priors.prior import Prior
from evidencesens.samples import SamplerEvidence, Samples, Source

_POSTERIOR = "chains/weighted_post.txt"
_FILE_PREFIXES = (
    "weighted_post",
    "equal_weighted_post",
    "run.txt",
    "results.json",
    "post_summary",
    "points.",
    "debug.log",
)


def root_of(file: Path) -> Path | None:
    if not file.name.startswith(_FILE_PREFIXES):
        return None
    parent = file.parent if file.parent.name else file.parent.absolute()
    # The file lies in a subfolder of the run, or in the run's folder itself.
    for root in (parent.parent, file.parent):
        if existing(root / _POSTERIOR):
            return root
    return None


def read(root: Path, options: ReadOptions) -> Samples:
    file = existing(root / _POSTERIOR) or root
    table = read_table(file)
    header = table.head.header() or []
    if [name.lower() for name in header[:2]] != ["weight", "logl"]:
        # Names may hold spaces, which the header does not quote.
        header = ["weight", "logl", *map(str, _read_results(root).get("paramnames") or ())]
    columns = named(header[2:], table.columns[2:], str(file))
    files, notes = [file], list(table.notes)
    sampled, prior = tuple(columns), Prior()
    # The unit-cube points show which parameters were sampled, and under what prior.
    cube = existing(root / "chains/weighted_post_untransformed.txt")
    if cube and LOG_VOLUME not in columns:
        unit = read_table(cube).columns
        if not 2 < len(unit) <= len(table.columns) or not np.array_equal(unit[1], table.columns[1]):
            raise ReadError(f"{cube}: does not hold the same points as {file.name}")
        sampled = sampled[: len(unit) - 2]
        prior = recover_prior(np.column_stack(unit[2:]), columns)
        files.append(cube)
        notes.append(recovery_note(prior, sampled))
    results = _read_results(root)
    log_z, error = as_number(results.get("logz")), as_number(results.get("logzerr"))
    if log_z is not None and not np.isfinite(log_z):
        log_z = None
    samples = Samples(
        columns=columns,
        sampled=sampled,
        log_weights=log_of_weights(table.columns[0], str(file)),
        kind="nested",
        source=Source(
            "ultranest", str(root), tuple(map(str, files)), tuple(notes), details={"sampler": "ultranest"}
        ),
        log_likelihood=table.columns[1],
        prior=prior,
        sampler_evidence=None if log_z is None else SamplerEvidence(log_z, error, "zero likelihood"),
        roles_known=cube is not None,
    )
    return without_warm_start(samples) if LOG_VOLUME in columns else samples


def _read_results(root: Path) -> dict[str, Any]:
    file = existing(root / "info/results.json")
    try:
        return as_mapping(json.loads(read_text(file))) if file else {}
    except (json.JSONDecodeError, RecursionError):
        raise ReadError(f"{file}: is not valid JSON") from None
