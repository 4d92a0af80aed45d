"""MultiNest and PyMultiNest. The root is a bare prefix, to which the files' endings are joined."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.files import existing, opening, plain_name, read_text
from evidencesens.io.numbers import checked_log_weights
from evidencesens.io.options import ReadOptions
from evidencesens.io.readers.getdist_files import ParamNames
from evidencesens.io.readers.nested_points import (
    NestedPoints,
    nested_samples,
    points_with_births,
    read_point_table,
    weighted_points,
)
from evidencesens.io.text_fields import to_number
from evidencesens.io.text_head import read_head
from evidencesens.samples import SamplerEvidence, Samples

_PARTS = (
    r"stats\.dat|post_equal_weights\.dat|post_separate\.dat|ev\.dat|(?:phys_)?live\.points|resume\.dat|summary\.txt"
    r"|dead-birth\.txt|phys_live-birth\.txt|IS\.(?:points|ptprob|iterinfo)|params\.json|\.(?:txt|paramnames|ranges)"
)
_EMPTY = ".txt"  # stands as the root's name where the prefix is a bare folder


def _file(root: Path, ending: str) -> Path | None:
    return existing(root.parent / ending) if root.name == _EMPTY else existing(root, ending)


def root_of(file: Path) -> Path | None:
    if match := re.fullmatch(rf"(.*?)(?:{_PARTS})", plain_name(file)):
        joins = ("",) if file.suffix not in (".paramnames", ".ranges") else ("", "-", "_")
        for root in (file.parent / (match[1] + join or _EMPTY) for join in joins):
            stats = _file(root, "stats.dat")
            own = (_file(root, end) for end in ("post_equal_weights.dat", "ev.dat", "phys_live.points"))
            if (stats and b"Global" in opening(stats)) or any(own) or _has_own_births(root):
                return root
    return None


def _has_own_births(root: Path) -> bool:
    """PolyChord's two files have the same names, but are of one width."""
    dead, live = _file(root, "dead-birth.txt"), _file(root, "phys_live-birth.txt")
    return bool(dead and live and len(read_head(dead).first_row) == len(read_head(live).first_row) + 1 > 1)


def _dead_and_live(dead: Path, live: Path) -> NestedPoints:
    """A dead point's prior mass is stored, and the live ones share what is left: N times the last shell."""
    old, new = read_point_table(dead, 4), read_point_table(live, 3)
    if len(old.columns) != len(new.columns) + 1:
        raise ReadError(f"{live}: does not have the same parameters as {dead.name}")
    log_mass, count = old.columns[-2], len(new.columns[0])
    if np.ptp(np.concatenate([old.columns[-1], new.columns[-1]])):
        raise ReadError(
            f"{dead}: has several modes, whose volumes it does not record; wait for MultiNest's .txt"
        )
    *parameters, log_likelihood = map(np.concatenate, zip(old.columns[:-2], new.columns[:-1], strict=True))
    log_weights = log_likelihood + np.concatenate([log_mass, np.full(count, log_mass[-1])])
    log_weights = checked_log_weights(log_weights, f"{dead}: ln L + ln prior mass")
    return NestedPoints(parameters, log_likelihood, log_weights, old.files + new.files, old.notes + new.notes)


def _points(root: Path) -> NestedPoints:
    dead, live = _file(root, "dead-birth.txt"), _file(root, "phys_live-birth.txt")
    if dead and live:
        return points_with_births(dead, live, extra=(2, 1))
    if weighted := _file(root, ".txt"):
        return weighted_points(weighted)
    if equal := _file(root, "post_equal_weights.dat"):
        table = read_point_table(equal, 2)
        *parameters, log_likelihood = table.columns
        weights = np.zeros(len(log_likelihood))
        return NestedPoints(parameters, log_likelihood, weights, table.files, table.notes, kind="independent")
    if (dead := _file(root, "ev.dat")) and (live := _file(root, "phys_live.points")):
        return _dead_and_live(dead, live)
    raise ReadError(
        f"{root}: MultiNest has not yet written its posterior, {root.name.removesuffix(_EMPTY)}.txt"
    )


def read_evidence(root: Path) -> tuple[SamplerEvidence | None, tuple[str, ...]]:
    """The ordinary ln Z, which is the one that the points stand for, and a note of the importance-sampled one."""
    text = read_text(file) if (file := _file(root, "stats.dat")) else ""
    found = {}
    for kind, value, error in re.findall(
        r"(?m)^(.{0,40})Global (?:Log-)?Evidence *: *(\S+) *\+/- *(\S+)", text
    ):
        if (log_z := to_number(value)) is not None:
            found["Importance" in kind] = SamplerEvidence(log_z, to_number(error), "zero prior")
    notes = (
        [f"MultiNest's importance nested sampling gave ln Z = {found[True].log_z:.3f}"]
        if True in found
        else []
    )
    return found.get(False), tuple(notes)


def _listed_names(root: Path) -> ParamNames | None:
    """PyMultiNest's examples save the names as a JSON list."""
    try:
        names = json.loads(read_text(file)) if (file := _file(root, "params.json")) else None
    except (json.JSONDecodeError, RecursionError):
        return None
    return ParamNames(names) if isinstance(names, list) and all(isinstance(n, str) for n in names) else None


def read(root: Path, options: ReadOptions, names: ParamNames | None = None) -> Samples:
    evidence, notes = read_evidence(root)
    points = _points(root)
    # live.points holds the unit cube, so only the sampled parameters, and then ln L.
    cube = _file(root, "live.points")
    n_sampled = len(read_head(cube).first_row) - 1 if cube else 0
    resume = _file(root, "resume.dat")
    # Each mode has a line that starts with whether it is done.
    running = bool(resume and re.search(rb"(?m)^ *F [TF] +\d+ +[1-9]", opening(resume)))
    return nested_samples(
        "multinest",
        root,
        replace(points, notes=points.notes + notes),
        options,
        n_sampled=n_sampled if 0 < n_sampled <= len(points.parameters) else None,
        evidence=None if running else evidence,
        names=names or _listed_names(root),
        warnings=["MultiNest had not finished when it wrote these files"] if running else [],
    )
