"""The robustness appendix: one page for a referee, and its tables and figures as files."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evidencesens.analyses.robustness import Robustness, robustness
from evidencesens.errors import InputError
from evidencesens.io.atomic import check_target
from evidencesens.priors.spec import Spec
from evidencesens.reporting import style
from evidencesens.reporting.contents import Contents
from evidencesens.reporting.conversions import write_text
from evidencesens.reporting.csv_table import csv_text
from evidencesens.reporting.document import document, paragraphs
from evidencesens.reporting.figures import Figures
from evidencesens.reporting.latex import tabular
from evidencesens.reporting.page import page


def report(
    source: Any,
    alternatives: Mapping[str, Spec] | Sequence[Spec] | str = (),
    *,
    output: str | os.PathLike[str] | None = "report.html",
    files: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Robustness:
    """Try the priors that a referee would ask about, and `alternatives`, and write the page `output`.

    The folder `files` gets the tables as LaTeX, CSV and JSON, and the figures as PDF and PNG. With neither, nothing
    is written. `options` are `null`, `sweeps` (pairs of a spec and a grid), `quantities` (the constraints to follow),
    `defaults` (False: try only `alternatives`), `progress`, and those of `read`.
    """
    if output is not None:
        if Path(output).suffix.lower() not in (".html", ".htm"):
            raise InputError(
                f"cannot write {output}: the report is a web page, so its name must end in .html"
            )
        check_target(output, overwrite)
    folder = None if files is None else _checked_folder(files, overwrite)
    result = robustness(source, alternatives, **options)
    if output is not None or folder is not None:
        contents = Contents(result)
        figures = Figures.of(contents)
        if output is not None:
            write_text(page(contents, figures), output, overwrite)
        if folder is not None:
            _write_files(contents, figures, folder, overwrite)
    return result


def _checked_folder(files: str | os.PathLike[str], overwrite: bool) -> Path:
    """The names of its files are not known until the work is done, so it must be empty unless they may be replaced."""
    folder = Path(files).expanduser()
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if os.path.lexists(folder):
            raise InputError(f"cannot write into {files}: it is not a folder")
        return check_target(folder)
    check_target(folder / "report.json", overwrite)
    if not overwrite and any(folder.iterdir()):
        raise InputError(
            f"{files} is not empty: choose another folder, or ask to overwrite its files (--overwrite)"
        )
    return folder


def _write_files(contents: Contents, figures: Figures, folder: Path, overwrite: bool) -> None:
    result = contents.result
    records = {
        "priors": result.records(),
        "constraints": [record for row in result.constraints for record in row.records()],
        **{f"sweep-{i}": sweep.records() for i, sweep in enumerate(result.sweeps, 1)},
    }
    texts = {
        "report.json": json.dumps(result.to_dict(), allow_nan=False, indent=2) + "\n",
        "report.tex": document(contents, figures),
        "conclusion.tex": paragraphs(
            [*contents.conclusions, *(("Warning", text) for text in contents.warnings)]
        ),
        **{f"{name}.tex": tabular(table) for name, table in contents.tables.items()},
        **{f"{name}.csv": csv_text(rows) for name, rows in records.items() if rows},
    }
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        write_text(text, folder / name, overwrite)
    for drawing in figures.all:
        for suffix in ("pdf", "png"):
            style.save(drawing.figure, folder / f"{drawing.name}.{suffix}", overwrite)
