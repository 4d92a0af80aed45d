"""The robustness appendix: one page for a referee, and the same as LaTeX, with its tables and figures as files."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evidencesens.analyses.grid import GridSpec
from evidencesens.analyses.robustness import Robustness, robustness
from evidencesens.answering.model import Alternatives
from evidencesens.errors import InputError
from evidencesens.io.atomic import (
    Content,
    Place,
    check_distinct,
    check_folder,
    check_target,
    one_line_errors,
    write_files,
)
from evidencesens.io.files import as_path
from evidencesens.messages import Wording, for_python, option
from evidencesens.priors.spec import Spec
from evidencesens.reading import Chain
from evidencesens.reporting import style
from evidencesens.reporting.contents import Contents
from evidencesens.reporting.figures import Drawing, Plate, plates
from evidencesens.results import json_text
from evidencesens.tables import as_latex
from evidencesens.tables.as_data import csv_text
from evidencesens.tables.as_html import templates
from evidencesens.tables.parts import Table

_PREAMBLE = r"""\documentclass[a4paper,twocolumn]{article}
\usepackage[margin=1.6cm]{geometry}
\usepackage{graphicx}
\sloppy
\begin{document}
\input{appendix}
"""


def report(
    source: Chain,
    alternatives: Alternatives = (),
    *,
    sweeps: Sequence[tuple[Spec, GridSpec]] = (),
    quantities: Sequence[str] | str = (),
    output: str | os.PathLike[str] | None = "report.html",
    files: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    wording: Wording = for_python,
    **options: Any,
) -> Robustness:
    """Try the priors that a referee would ask about, and write the appendix that says what rests on them.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    alternatives
        Your own priors, as for `compare`. They are tried beside the suggested ones.
    sweeps
        Pairs of a spec and a grid, as for `sweep`.
    quantities
        The columns or expressions to follow. By default, the sampled parameters and defined names.
    output
        The page to write, whose name ends in .html. None writes no page.
    files
        A new or empty folder for the appendix as LaTeX, its tables as CSV and JSON, and the figures as PDF and PNG.
    overwrite
        Replace the page, and files of the same names in the folder, unless they are inputs.
    wording
        By default, the JSON and CSV name options as Python keywords. `messages.for_command_line` names flags.
    **options
        `null` and `offset_is_real`, as for `compare`; `defaults=False` to try only `alternatives`; `param_labels`,
        such as {"r": "r_{0.05}"}; `progress`; and those of `read`.

    Returns
    -------
    Robustness
        The priors in order of rank, by name, each with its `effect` and largest `move`, together with the
        `original`, the `constraints` and the `sweeps`.

    Examples
    --------
    >>> narrow = {"narrow": "r ~ uniform(0, 0.1)"}
    >>> result = es.report(es.example_chain(), narrow, defaults=False, output=None)
    >>> result["narrow"].effect, result["narrow"].move.quantity
    ('moves constraints', 'r')
    """
    if output is not None:
        _check_page(output, overwrite)
    folder = None if files is None else _checked_folder(files, overwrite)
    check_distinct(place for place in (output, folder) if place is not None)
    result = robustness(source, alternatives, sweeps=sweeps, quantities=quantities, **options)
    if output is not None or folder is not None:
        contents = Contents(result)
        drawn = plates(contents)
        written = {} if folder is None else _files(contents, drawn, folder, wording)
        if output is not None:
            written[output] = _page(contents, drawn)
        write_files(written, overwrite, folder)
    return result


def _check_page(output: str | os.PathLike[str], overwrite: bool) -> None:
    if as_path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write {output}: the report is a web page, so its name must end in .html")
    check_target(output, overwrite)


def _checked_folder(files: str | os.PathLike[str], overwrite: bool) -> Path:
    """The names of its files are not known until the work is done, so it must be empty unless they may be replaced."""
    folder = check_folder(files)
    if not folder.is_dir():
        return folder
    check_target(folder / "report.json", overwrite)
    with one_line_errors(files):
        is_empty = not any(folder.iterdir())
    if not (overwrite or is_empty):
        remedy = "choose another folder, or ask to overwrite its files (" + option("overwrite", True) + ")"
        raise InputError(f"{files} is not empty: " + remedy)
    return folder


def _files(
    contents: Contents, drawn: Sequence[Plate], folder: Path, wording: Wording
) -> dict[Place, Content]:
    result = contents.result
    texts = {
        "report.json": json_text(result, wording) + "\n",
        "report.tex": _document(contents),
        "appendix.tex": _appendix(contents, drawn, folder),
        "conclusion.tex": as_latex.paragraphs(contents.for_journal),
    }
    for name, table in contents.tables.items():
        texts[f"{name}.tex"] = as_latex.tabular(table)
    listed = {"priors": [result], "constraints": result.constraints}
    listed |= {f"sweep-{i}": [sweep] for i, sweep in enumerate(result.sweeps, 1)}
    for name, parts in listed.items():
        if records := [record for part in parts for record in part.records(wording=wording)]:
            texts[f"{name}.csv"] = csv_text(Table.of(records))

    files: dict[Place, Content] = {folder / name: text for name, text in texts.items()}
    for drawing in (drawing for plate in drawn for drawing in plate.drawings):
        for suffix in ("pdf", "png"):
            files[folder / f"{drawing.name}.{suffix}"] = style.rendered(drawing.figure, suffix)
    return files


def _page(contents: Contents, drawn: Sequence[Plate]) -> str:
    """One HTML file, which needs no network and runs no script."""
    template = templates("evidencesens.reporting").get_template("report.html")
    return template.render(
        contents=contents, plates={plate.name: plate for plate in drawn}, address=_data_address
    )


def _data_address(drawing: Drawing) -> str:
    """The figure as the source of an image. There an SVG can run nothing, and its ids cannot clash with another's."""
    return f"data:image/svg+xml;base64,{base64.b64encode(style.rendered(drawing.figure, 'svg')).decode()}"


def _document(contents: Contents) -> str:
    """A document that holds the appendix, and the diagnostics that a paper would leave out."""
    diagnostics = contents.tables.get("diagnostics")
    table = as_latex.floats(diagnostics, "tab:prior-diagnostics") if diagnostics else ""
    facts = as_latex.labelled_lines(contents.facts)
    return f"{_PREAMBLE}{table}\\section*{{The chain}}\n{facts}\\end{{document}}\n"


def _appendix(contents: Contents, drawn: Sequence[Plate], folder: Path) -> str:
    """A section to input into a paper of one or two columns. Its figures may lie beside the paper or in `folder`."""
    tables = {name: table for name, table in contents.tables.items() if name != "diagnostics"}
    labels = {
        "Table": [f"tab:prior-{name}" for name in tables],
        "Figure": [f"fig:prior-{one.name}" for one in drawn],
    }
    parts = [
        "\\section{Sensitivity to the prior}\n\\label{sec:prior-sensitivity}\n",
        as_latex.paragraphs(contents.for_journal),
    ]
    if places := [_references(kind, names) for kind, names in labels.items() if names]:
        parts.append(f"The results are shown in {' and '.join(places)}.\n")
    parts += map(as_latex.floats, tables.values(), labels["Table"])
    if drawn:
        within = f"{{{folder.name}/}}" if re.fullmatch(r"[A-Za-z0-9_.-]+", folder.name) else ""
        parts += [
            f"\\begingroup\\graphicspath{{{within}{{./}}}}",
            *map(_figure, drawn, labels["Figure"]),
            "\\endgroup\n",
        ]
    return "\n".join(parts)


def _references(kind: str, labels: Sequence[str]) -> str:
    first, last = (rf"\ref{{{label}}}" for label in (labels[0], labels[-1]))
    if len(labels) == 1:
        return f"{kind}~{first}"
    return f"{kind}s~{first}{' and~' if len(labels) == 2 else '--'}{last}"


def _figure(plate: Plate, label: str) -> str:
    name, count = "figure*" if plate.is_wide else "figure", len(plate.drawings)
    # A figure keeps its own size, so that its type does, unless the line is narrower.
    share = 1.0 if count == 1 else 0.48 if count in (2, 4) else 0.32
    images = []
    for drawing in plate.drawings:
        size = rf"width={share}\linewidth,height={drawing.figure.get_figheight():.2f}in,keepaspectratio"
        images.append(rf"\includegraphics[{size}]{{{drawing.name}.pdf}}")
    caption = rf"\caption{{{as_latex.text(plate.caption)}}}\label{{{label}}}"
    return "\n".join([rf"\begin{{{name}}}", r"\centering", *images, caption, rf"\end{{{name}}}", ""])
