"""The robustness appendix: one page for a referee, and the same as LaTeX, with its tables and figures as files."""

from __future__ import annotations

import base64
import os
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
from evidencesens.reporting.figures import POSTERIORS_CAPTION, Drawing, Figures
from evidencesens.results import json_text
from evidencesens.tables import as_latex
from evidencesens.tables.as_data import csv_text
from evidencesens.tables.as_html import templates
from evidencesens.tables.parts import Listing, Table

PANELS_PER_PAGE = 12
_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{graphicx}
\usepackage{longtable}
\setlength{\LTcapwidth}{\textwidth}
\setlength{\tabcolsep}{4pt}
\renewcommand{\arraystretch}{1.3}
% Figures stay where they are put, since floats would drift past the long tables.
\makeatletter
\newenvironment{placed}{\par\bigskip\noindent\minipage{\linewidth}\centering\def\@captype{figure}}
  {\endminipage\par\bigskip}
\makeatother
\sloppy
\begin{document}
\section*{Sensitivity to the prior}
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
        A new or empty folder for the tables as LaTeX, CSV and JSON, and the figures as PDF and PNG.
    overwrite
        Replace the page, and files of the same names in the folder, unless they are inputs.
    wording
        By default, what is written names options as Python keywords. `messages.for_command_line` names flags.
    **options
        `null` and `offset_is_real`, as for `compare`; `defaults=False` to try only `alternatives`; `progress`; and
        those of `read`.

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
        contents = Contents(result, wording)
        figures = Figures.of(contents)
        written = {} if folder is None else _files(contents, figures, folder)
        if output is not None:
            written[output] = _page(contents, figures)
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


def _files(contents: Contents, figures: Figures, folder: Path) -> dict[Place, Content]:
    result, wording = contents.result, contents.wording
    texts = {
        "report.json": json_text(result, wording) + "\n",
        "report.tex": _document(contents, figures),
        "conclusion.tex": as_latex.paragraphs(contents.conclusions_and_warnings),
    }
    for name, table in contents.tables.items():
        texts[f"{name}.tex"] = as_latex.tabular(table)
    listed = {"priors": [result], "constraints": result.constraints}
    listed |= {f"sweep-{i}": [sweep] for i, sweep in enumerate(result.sweeps, 1)}
    for name, parts in listed.items():
        if records := [record for part in parts for record in part.records(wording=wording)]:
            texts[f"{name}.csv"] = csv_text(Table.of(records))

    files: dict[Place, Content] = {folder / name: text for name, text in texts.items()}
    for drawing in figures.all:
        for suffix in ("pdf", "png"):
            files[folder / f"{drawing.name}.{suffix}"] = style.rendered(drawing.figure, suffix)
    return files


def _page(contents: Contents, figures: Figures) -> str:
    """One HTML file, which needs no network and runs no script."""
    template = templates("evidencesens.reporting").get_template("report.html")
    return template.render(
        contents=contents,
        result=contents.result,
        tables=contents.tables,
        closing=Listing([*contents.versions.lines, *contents.citations.lines]),
        figures=figures,
        posteriors_caption=POSTERIORS_CAPTION,
        address=_data_address,
    )


def _data_address(drawing: Drawing) -> str:
    """The figure as the source of an image. There an SVG can run nothing, and its ids cannot clash with another's."""
    return f"data:image/svg+xml;base64,{base64.b64encode(style.rendered(drawing.figure, 'svg')).decode()}"


def _document(contents: Contents, figures: Figures) -> str:
    """A LaTeX document, which takes its figures from the files beside it."""
    parts = [_PREAMBLE, as_latex.paragraphs(contents.conclusions_and_warnings)]
    for drawing in figures.overview:
        is_wide = drawing.figure.get_figwidth() >= style.PAGE
        parts.append(_placed([drawing], drawing.caption, r"width=\linewidth" if is_wide else "scale=1"))
    for table in contents.tables.values():
        parts.append(f"{{\\scriptsize\n{as_latex.tabular(table, long=True)}}}\n")
    for start in range(0, len(figures.posteriors), PANELS_PER_PAGE):
        caption = "Marginal posteriors, continued." if start else POSTERIORS_CAPTION
        parts.append(
            _placed(figures.posteriors[start : start + PANELS_PER_PAGE], caption, r"width=0.32\linewidth")
        )
    for sweep, drawings in zip(contents.result.sweeps, figures.sweeps, strict=True):
        parts.append(_subsection("Sweep", contents.findings(sweep)))
        parts.append(_placed(drawings, drawings[0].caption, r"width=0.48\linewidth"))
    parts.append(_subsection("The chain", contents.facts, contents.versions))
    if contents.citations.lines:
        parts.append(_subsection("References", contents.citations))
    return "\n".join([*parts, r"\end{document}", ""])


def _subsection(title: str, *listings: Listing) -> str:
    return f"\\subsection*{{{title}}}\n" + "".join(map(as_latex.labelled_lines, listings))


def _placed(drawings: Sequence[Drawing], caption: str, size: str) -> str:
    images = "\n".join(rf"\includegraphics[{size}]{{{drawing.name}.pdf}}" for drawing in drawings)
    return f"\\begin{{placed}}\n{images}\n\\caption{{{as_latex.text(caption)}}}\n\\end{{placed}}\n"
