"""The table and the figure that a command writes for a paper."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from evidencesens.results import Result
    from evidencesens.tables.parts import View

latex_option = click.option(
    "--latex", metavar="FILE", help="Write the table for a paper, to \\input as it is."
)


def check_outputs(latex: str | None, plot: str | None, overwrite: bool) -> None:
    """Refuse a file that cannot be written before the work is done."""
    from evidencesens.io.atomic import check_distinct, check_target
    from evidencesens.reporting.style import check_figure_target

    check_distinct(filter(None, [latex, plot]))
    if latex:
        check_target(latex, overwrite)
    if plot:
        check_figure_target(plot, overwrite)


def write_outputs(
    result: Result, latex: str | None, plot: str | None, draw: Callable[[], Figure | None], overwrite: bool
) -> View:
    """Write the table and the figure, both or neither, and say so."""
    from evidencesens.io.atomic import Content, Place, write_files
    from evidencesens.reporting import style
    from evidencesens.tables.parts import Listing

    files: dict[Place, Content] = {latex: result.to_latex(caption=True)} if latex else {}
    lines = Listing()
    if plot and (figure := draw()):
        files[plot] = style.rendered(figure, style.check_figure_target(plot, overwrite))
    elif plot:
        lines.add("Not written", f"{plot}, since there is no posterior to draw")
    write_files(files, overwrite)
    lines.add("Written", ", ".join(map(str, files)))
    return [lines] if lines.lines else []
