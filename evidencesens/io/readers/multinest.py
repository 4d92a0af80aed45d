"""MultiNest and PyMultiNest. The root is a bare prefix, to which the files' endings are joined."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.columns import checked_log_weights
from evidencesens.io.files import existing, first_bytes, plain_name, read_text
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.getdist_files import ParamNames
from evidencesens.io.readers.nested_points import (
    NestedPoints,
    nested_samples,
    points_with_births,
    read_point_table,
    weighted_points,
)
from evidencesens.io.text import read_head, to_number
from evidencesens.samples import SamplerEvidence, Samples

_ENDINGS = (
    r"stats\.dat|post_equal_weights\.dat|post_separate\.dat|ev\.dat|(?:phys_)?live\.points|resume\.dat|summary\.txt"
    r"|dead-birth\.txt|phys_live-birth\.txt|IS\.(?:points|ptprob|iterinfo)|params\.json|\.(?:txt|paramnames|ranges)"
)
# A path cannot have an empty name, so this stands for the prefix where that is a bare folder.
_NO_PREFIX = ".txt"


def _file(root: Path, ending: str) -> Path | None:
    return existing(root.parent / ending) if root.name == _NO_PREFIX else existing(root, ending)


def root_of(file: Path) -> Path | None:
    match = re.fullmatch(rf"(.*?)(?:{_ENDINGS})", plain_name(file), re.I)
    if match is None:
        return None
    # Users write run.paramnames beside a run whose prefix is "run-" or "run_".
    separators = ("", "-", "_") if file.suffix.lower() in (".paramnames", ".ranges") else ("",)
    for separator in separators:
        root = file.parent / (match[1] + separator or _NO_PREFIX)
        if _is_multinest(root):
            return root
    return None


def _is_multinest(root: Path) -> bool:
    stats = _file(root, "stats.dat")
    if stats and b"Global" in first_bytes(stats):
        return True
    if any(_file(root, ending) for ending in ("post_equal_weights.dat", "ev.dat", "phys_live.points")):
        return True
    # PolyChord's files of birth contours have the same names, but its two are of one width.
    dead, live = _file(root, "dead-birth.txt"), _file(root, "phys_live-birth.txt")
    return bool(dead and live and read_head(dead).width == read_head(live).width + 1 > 1)


def _points_by_mass(dead_file: Path, live_file: Path, with_births: bool = False) -> NestedPoints:
    """The points of a run that has written no posterior yet, weighted by MultiNest's own prior masses.

    A dead point's row ends with ln L, ln prior mass and its mode, and a live point's with ln L and its mode. The birth
    files have the birth contour after ln L. The N live points of a mode divide what is left of its volume, which is
    N times the mass of its last dead point.
    """
    dead, live = read_point_table(dead_file, 4 + with_births), read_point_table(live_file, 3 + with_births)
    if len(dead.columns) != len(live.columns) + 1:
        raise ReadError(f"{live_file}: does not have the same parameters as {dead_file.name}")
    *dead_values, log_mass, dead_modes = dead.columns
    *live_values, live_modes = live.columns
    last_log_mass = dict(zip(dead_modes, log_mass, strict=True))
    if not last_log_mass.keys() >= set(live_modes):
        raise ReadError(
            f"{dead_file}: has several modes, and no volume yet for the newest; wait for MultiNest's .txt"
        )
    values = [np.concatenate(pair) for pair in zip(dead_values, live_values, strict=True)]
    *parameters, log_likelihood = values[:-1] if with_births else values
    log_weights = log_likelihood + np.concatenate([log_mass, [last_log_mass[mode] for mode in live_modes]])
    log_weights = checked_log_weights(log_weights, f"{dead_file}: ln L + ln prior mass")
    return NestedPoints(
        parameters, log_likelihood, log_weights, dead.files + live.files, dead.notes + live.notes
    )


def _modes_were_separated(dead: Path, live: Path) -> bool:
    """The last column is each point's mode, which is 1 until the first separation.

    A separated mode shrinks its own volume at its own pace, so the birth contours no longer give the volumes.
    """
    files = [file for file in (live, dead) if read_head(file).first_row]
    return any((read_point_table(file, 3).columns[-1] > 1).any() for file in files)


def _read_points(root: Path) -> NestedPoints:
    dead, live = _file(root, "dead-birth.txt"), _file(root, "phys_live-birth.txt")
    if dead and live and not _modes_were_separated(dead, live):
        return points_with_births(dead, live, extra=(2, 1))
    if weighted := _file(root, ".txt"):
        return weighted_points(weighted)
    if dead and live:
        return _points_by_mass(dead, live, with_births=True)
    if equal := _file(root, "post_equal_weights.dat"):
        table = read_point_table(equal, 2)
        *parameters, log_likelihood = table.columns
        log_weights = np.zeros(table.n_rows)
        return NestedPoints(
            parameters, log_likelihood, log_weights, table.files, table.notes, kind="independent"
        )
    dead, live = _file(root, "ev.dat"), _file(root, "phys_live.points")
    if dead and live:
        return _points_by_mass(dead, live)
    raise ReadError(
        f"{root}: MultiNest has not yet written its posterior, {root.name.removesuffix(_NO_PREFIX)}.txt"
    )


def read_evidence(root: Path) -> tuple[SamplerEvidence | None, tuple[str, ...]]:
    """The ordinary ln Z, which is the one that the points stand for, and a note of the importance-sampled one."""
    file = _file(root, "stats.dat")
    text = read_text(file) if file else ""
    evidence = None
    notes: tuple[str, ...] = ()
    for method, value, error in re.findall(
        r"(?m)^(.{0,40})Global (?:Log-)?Evidence *: *(\S+) *\+/- *(\S+)", text
    ):
        log_z = to_number(value)
        if log_z is None:
            continue
        if "Importance" in method:
            notes = (f"MultiNest's importance nested sampling gave ln Z = {log_z:.3f}",)
        else:
            evidence = SamplerEvidence(log_z, to_number(error), "zero prior")
    return evidence, notes


def _names_in_json(root: Path) -> ParamNames | None:
    """PyMultiNest's examples save the names as a JSON list."""
    file = _file(root, "params.json")
    if file is None:
        return None
    try:
        names = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError):
        return None
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return ParamNames(names)
    return None


def read(root: Path, options: ReadOptions, names: ParamNames | None = None) -> Samples:
    """A caller that knows the columns better than the side files do gives their `names`."""
    evidence, notes = read_evidence(root)
    points = _read_points(root)
    # live.points holds the unit cube, which has only the sampled parameters, and then ln L.
    cube = _file(root, "live.points")
    n_sampled = 0
    if cube:
        head = read_head(cube)
        head.require_no_lost_rows()
        n_sampled = head.width - 1
    # In resume.dat each mode has a line that starts with F until the mode is done.
    resume = _file(root, "resume.dat")
    running = bool(resume and re.search(rb"(?m)^ *F [TF] +\d+ +[1-9]", first_bytes(resume)))
    return nested_samples(
        "multinest",
        root,
        replace(points, notes=points.notes + notes),
        options,
        n_sampled=n_sampled if 0 < n_sampled <= len(points.parameters) else None,
        evidence=None if running else evidence,
        names=names or _names_in_json(root),
        warnings=["MultiNest had not finished when it wrote these files"] if running else [],
    )
