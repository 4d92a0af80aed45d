"""What PolyChord's and MultiNest's text files share: unnamed points, with weights or birth contours."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import births
from evidencesens.io.columns import default_names, log_of_weights, named
from evidencesens.io.files import REPEAT_NUMBER, existing
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.getdist_files import (
    ParamNames,
    flat_prior,
    read_paramnames,
    read_ranges,
)
from evidencesens.io.text import TextTable, read_head, read_table
from evidencesens.messages import option
from evidencesens.samples import Kind, SamplerEvidence, Samples, Source


@dataclass(frozen=True, eq=False)
class NestedPoints:
    """The rows of a nested run, before its parameters have names."""

    parameters: list[Floats]
    log_likelihood: Floats
    log_weights: Floats
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    log_birth: Floats | None = None
    kind: Kind = "nested"


def read_point_table(file: Path, min_columns: int) -> TextTable:
    table = read_table(file)
    if len(table.columns) < min_columns:
        raise ReadError(
            f"{file}: has {len(table.columns)} columns, where there must be {min_columns} or more"
        )
    return table


def weighted_points(file: Path, kind: Kind = "nested") -> NestedPoints:
    """The points of a file whose columns are the weight, -2 ln L and the parameters."""
    table = read_point_table(file, 3)
    weights, chi2, *parameters = table.columns
    log_weights = log_of_weights(weights, str(file))
    return NestedPoints(parameters, -0.5 * chi2, log_weights, table.files, table.notes, kind=kind)


def points_with_births(dead: Path, live: Path | None, extra: tuple[int, int] = (0, 0)) -> NestedPoints:
    """The points of files whose columns are the parameters, ln L and the birth contour.

    `extra` is the number of further columns in the file of dead points, and in that of live ones.
    """
    tables = [read_point_table(dead, 3 + extra[0])]
    columns = _without_last(tables[0], extra[0])
    if live and read_head(live).first_row:
        tables.append(read_point_table(live, 3 + extra[1]))
        live_columns = _without_last(tables[1], extra[1])
        if len(live_columns) != len(columns):
            raise ReadError(f"{live}: does not have the same parameters as {dead.name}")
        columns = np.hstack([columns, _still_alive(live_columns, columns)])

    notes = [note for table in tables for note in table.notes]
    accepted = columns[-2] > columns[-1]
    if not accepted.any():
        raise ReadError(f"{dead}: no point lies above its birth contour, so this is not a nested run")
    if not accepted.all():
        rejected = (~accepted).sum()
        notes.append(f"{rejected} rejected points, which lie below their birth contours, were left out")
    order = np.flatnonzero(accepted)[np.argsort(columns[-2][accepted], kind="stable")]
    *parameters, log_likelihood, log_birth = np.ascontiguousarray(columns[:, order])
    # The first points are born at the sampler's stand-in for ln 0, which is below every point.
    log_birth[log_birth < log_likelihood[0]] = -np.inf
    n_live = np.maximum(births.live_counts(log_likelihood, log_birth), 1)
    log_weights = log_likelihood + births.log_shells(n_live)
    files = tuple(file for table in tables for file in table.files)
    return NestedPoints(parameters, log_likelihood, log_weights, files, tuple(notes), log_birth)


def _without_last(table: TextTable, count: int) -> Floats:
    """The table as columns x rows, without its last `count` columns."""
    return np.array(table.columns[: len(table.columns) - count])


def _still_alive(live: Floats, dead: Floats) -> Floats:
    """The live points that are not also among the dead ones, as all those of a finished run are."""
    same_likelihood = np.isin(dead[-2], live[-2])
    dead_rows = {row.tobytes() for row in dead.T[same_likelihood]}
    return live[:, [row.tobytes() not in dead_rows for row in live.T]]


def nested_samples(
    format: str,
    root: Path,
    points: NestedPoints,
    options: ReadOptions,
    *,
    n_sampled: int | None,
    evidence: SamplerEvidence | None,
    names: ParamNames | None = None,
    warnings: Sequence[str] = (),
) -> Samples:
    """The points with names and limits, which come from GetDist's side files if the user wrote those."""
    names_root = _root_with_names(root, (n_sampled, len(points.parameters)))
    names_file = _side_file(names_root, ".paramnames")
    ranges_file = _side_file(root, ".ranges") or _side_file(names_root, ".ranges")
    notes = list(points.notes)
    if options.names:
        names = ParamNames(list(options.names))
    elif names is None:
        names = read_paramnames(names_file)
        if names_file is None:
            notes.append("the files hold no names; give them with " + option("names"))
    if len(names.names) == n_sampled or not names.names:  # Derived parameters often go unnamed.
        names.names.extend(default_names(len(points.parameters))[len(names.names) :])
    columns = named(names.names, points.parameters, str(points.files[0]))
    sampled = tuple(names.names[:n_sampled]) if n_sampled else names.sampled

    ranges = read_ranges(ranges_file)
    files = tuple(str(file) for file in (*points.files, names_file, ranges_file) if file)
    return Samples(
        columns=columns,
        sampled=sampled,
        log_weights=points.log_weights,
        kind=points.kind,
        source=Source(format, str(root), files, tuple(notes), tuple(warnings), {"sampler": format}),
        log_likelihood=points.log_likelihood,
        assumed_prior=flat_prior(ranges.limits, sampled),
        log_birth=points.log_birth,
        sampler_evidence=evidence,
        labels=names.labels,
        periodic=tuple(name for name in ranges.periodic if name in sampled),
        roles_known=bool(n_sampled or names.derived),
    )


def _root_with_names(root: Path, counts: tuple[int | None, int]) -> Path:
    """Repeats ROOT_1, ROOT_2, ... may share one ROOT.paramnames, which must have one of these numbers of names."""
    repeat = re.fullmatch(f"(.+?){REPEAT_NUMBER}", root.name)
    if repeat is None or _side_file(root, ".paramnames"):
        return root
    shared = root.with_name(repeat[1]) if repeat[1].strip(".") else root
    return shared if len(read_paramnames(_side_file(shared, ".paramnames")).names) in counts else root


def _side_file(root: Path, ending: str) -> Path | None:
    """A MultiNest root often ends in a separator, which the name of a side file may leave out."""
    stripped = root.with_name(root.name.rstrip("-_.") or root.name)
    return existing(root, ending) or existing(stripped, ending)
