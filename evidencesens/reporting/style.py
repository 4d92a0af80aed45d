"""One look for every figure: a journal's column wide, and readable without colour."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from evidencesens.errors import InputError
from evidencesens.io.atomic import check_target, write_files
from evidencesens.io.files import as_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

# The widths of a journal's column and page, in inches.
COLUMN, PAGE = 3.4, 7.0
FORMATS = ("pdf", "png", "svg")
MAX_FIGURE_LABEL = 200
# Okabe & Ito's colours, each with a dash pattern of its own.
COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (8, 2)))
GREY = "#777777"
COLOUR_MAP = "cividis"  # Its lightness rises evenly, so it survives a grey print.
REFUSED: dict[str, Any] = {"facecolor": "white", "edgecolor": GREY, "hatch": "////", "linewidth": 0}
# A legend goes above its axes, where it hides nothing.
LEGEND_ABOVE: dict[str, Any] = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1.0),
    "borderaxespad": 0.1,
    "columnspacing": 1.0,
}
AXIS_TITLES = {
    "log_bf": r"$\ln B$ against the original prior",
    "log_z": r"$\ln Z$",
    "k_hat": r"$\hat{k}$",
    "ess_fraction": "ESS fraction",
}

_OUR_FIGURE = "evidencesens"
_SETTINGS: dict[Any, Any] = {
    "figure.figsize": (COLUMN, 2.6),
    "figure.constrained_layout.use": True,
    "savefig.dpi": 300,
    "font.size": 8,
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "axes.labelsize": 9,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.formatter.use_mathtext": True,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "svg.hashsalt": "evidencesens",  # The same figure then gives the same file.
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Our settings in place of the user's, which come back afterwards. Draw and save inside it."""
    import matplotlib.style

    with matplotlib.style.context(["default", _SETTINGS]):
        yield


@contextmanager
def drawing_on(ax: Axes | None) -> Iterator[Axes]:
    """The axes to draw on. The user's axes keep the user's settings, and new ones are unknown to pyplot."""
    if ax is not None and ax.figure.get_gid() != _OUR_FIGURE:
        yield ax
        return
    from matplotlib.figure import Figure

    with figure_style():
        yield ax or Figure(gid=_OUR_FIGURE).add_subplot()


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of a figure's `index`th curve."""
    turn, place = divmod(index, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": DASHES[(place + turn) % len(DASHES)]}


def plain_text(text: str) -> str:
    """Any text, shown as it was typed. Join it to mathematics with a space."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(printable) > MAX_FIGURE_LABEL:
        printable = printable[: MAX_FIGURE_LABEL - 1] + "\u2026"
    return printable.replace("$", r"\$")


def label_text(name: str, labels: Mapping[str, str] | None = None) -> str:
    """The chain's LaTeX label for `name` where matplotlib can set it, and otherwise the name itself."""
    from matplotlib.mathtext import MathTextParser

    latex = " ".join((labels or {}).get(name, "").strip("$ ").split())
    if not latex or "$" in latex or len(latex) > MAX_FIGURE_LABEL:
        return plain_text(name)
    try:
        MathTextParser("path").parse(f"${latex}$")
    except Exception:  # Besides ValueError, mathtext's own faults surface as several other types.
        return plain_text(name)
    return f"${latex}$"


def log_bf_title(against: str | None) -> str:
    """The title of an axis of ln B against the null of that name, if the name is short enough for an axis."""
    return rf"$\ln B$ against {plain_text(against) if against and len(against) < 30 else 'the null model'}"


def check_figure_target(path: str | os.PathLike[str], overwrite: bool = False) -> str:
    """The format that `path` asks for, if a figure may be written there. Call this before long work."""
    suffix = as_path(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise InputError(f"cannot write {path}: a figure's name must end in .{', .'.join(FORMATS)}")
    check_target(path, overwrite)
    return suffix


def save(figure: Figure | SubFigure, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a figure whole or not at all."""
    write_files({path: rendered(figure, check_figure_target(path, overwrite))}, overwrite)


def rendered(figure: Figure | SubFigure, format: str) -> bytes:
    """The figure's file. It is made in memory, since matplotlib does not recover from a write that fails."""
    undated: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None, "Creator": None}}
    stream = io.BytesIO()
    with figure_style():
        figure.figure.savefig(stream, format=format, metadata=undated.get(format))
    return stream.getvalue()
