"""What PolyChord's and MultiNest's text files share: unnamed points, with weights or birth contours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io.births import live_counts, log_shells
from evidencesens.io.columns import default_names, log_of_weights, named
from evidencesens.io.files import existing
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.getdist_files import (
    ASSUMED_FLAT,
    ParamNames,
    flat_prior,
    read_paramnames,
    read_ranges,
)
from evidencesens.io.text import TextTable, read_head, read_table
from evidencesens.samples import Kind, SamplerEvidence, Samples, Source


@dataclass(frozen=True, eq=False)
class Points:
    parameters: list[Floats]
    log_likelihood: Floats
    log_weights: Floats
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    log_birth: Floats | None = None
    kind: Kind = "nested"


def table_of(file: Path, least: int) -> TextTable:
    table = read_table(file)
    if len(table.columns) < least:
        raise ReadError(f"{file}: has {len(table.columns)} columns, where there must be {least} or more")
    return table


def weighted_points(file: Path, kind: Kind = "nested") -> Points:
    """Weight, -2 ln L, the parameters."""
    table = table_of(file, 3)
    weights, deviance, *parameters = table.columns
    return Points(
        parameters,
        -0.5 * deviance,
        log_of_weights(weights, str(file)),
        table.files,
        table.notes,
        kind=kind,
    )


def born_points(dead: Path, live: Path | None, extra: tuple[int, int] = (0, 0)) -> Points:
    """The parameters, ln L, birth contour, and then as many more columns as `extra` says for each file."""
    tables = [table_of(dead, 3 + extra[0])]
    if live and read_head(live).first_row:
        tables.append(table_of(live, 3 + extra[1]))
    parts = [
        np.array(table.columns[: len(table.columns) - n]) for table, n in zip(tables, extra, strict=False)
    ]
    if len(parts[0]) != len(parts[-1]):
        raise ReadError(f"{live}: does not have the same parameters as {dead.name}")
    # A finished run's dead points include the last live ones.
    if parts[1:]:
        dead_already = {row.tobytes() for row in parts[0].T[np.isin(parts[0][-2], parts[1][-2])]}
        parts[1] = parts[1][:, [row.tobytes() not in dead_already for row in parts[1].T]]
    points = np.hstack(parts)
    notes = [note for table in tables for note in table.notes]
    if not (born := points[-2] > points[-1]).any():
        raise ReadError(f"{dead}: no point lies above its birth contour, so this is not a nested run")
    if not born.all():
        notes.append(f"{(~born).sum()} rejected points, which lie below their birth contours, were left out")
    order = np.flatnonzero(born)[np.argsort(points[-2][born], kind="stable")]
    *parameters, log_likelihood, log_birth = np.ascontiguousarray(points[:, order])
    # The first points are born at the sampler's stand-in for ln 0, below every point.
    log_birth[log_birth < log_likelihood[0]] = -np.inf
    log_weights = log_likelihood + log_shells(np.maximum(live_counts(log_likelihood, log_birth), 1))
    files = tuple(file for table in tables for file in table.files)
    return Points(parameters, log_likelihood, log_weights, files, tuple(notes), log_birth)


def nested_samples(
    format: str,
    root: Path,
    points: Points,
    options: ReadOptions,
    *,
    n_sampled: int | None,
    evidence: SamplerEvidence | None,
    names: ParamNames | None = None,
    warnings: Sequence[str] = (),
) -> Samples:
    """Names and limits come from GetDist's side files, where the user wrote them."""
    roots = (root, root.with_name(root.name.rstrip("-_.") or root.name))
    side = [next(filter(None, (existing(r, end) for r in roots)), None) for end in (".paramnames", ".ranges")]
    listed = ParamNames(list(options.names)) if options.names else names or read_paramnames(side[0])
    width, notes = len(points.parameters), list(points.notes)
    if len(listed.names) == n_sampled or not listed.names:  # derived parameters often go unnamed
        listed.names.extend(default_names(width)[len(listed.names) :])
    if not (options.names or names or side[0]):
        notes.append("the files hold no names; give them with --names")
    columns = named(listed.names, points.parameters, str(points.files[0]))
    sampled = tuple(listed.names[:n_sampled]) if n_sampled else listed.sampled
    ranges = read_ranges(side[1])
    prior = flat_prior(ranges.limits, sampled)
    files = tuple(str(file) for file in (*points.files, *side) if file)
    warnings = (*warnings, *([ASSUMED_FLAT] if prior.densities else []))
    return Samples(
        columns=columns,
        sampled=sampled,
        log_weights=points.log_weights,
        kind=points.kind,
        source=Source(format, str(root), files, tuple(notes), warnings, {"sampler": format}),
        log_likelihood=points.log_likelihood,
        prior=prior,
        log_birth=points.log_birth,
        sampler_evidence=evidence,
        labels=listed.labels,
        periodic=tuple(name for name in ranges.periodic if name in sampled),
        roles_known=bool(n_sampled or listed.derived),
    )
