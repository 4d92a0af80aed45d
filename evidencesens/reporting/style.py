"""One look for every figure: a journal's column wide, and readable without colour."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import InputError
from evidencesens.io.atomic import check_target, write_files
from evidencesens.io.files import as_path
from evidencesens.tables.inline import pieces
from evidencesens.tables.notation import Notation
from evidencesens.tables.safe_math import mathematics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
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
    with figure_style():
        yield ax or new_figure().add_subplot()


def new_figure(width: float = COLUMN, height: float = 2.6) -> Figure:
    """Call this within `figure_style`."""
    from evidencesens.reporting.own_figure import OwnFigure

    return OwnFigure((width, height), gid=_OUR_FIGURE)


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


def figure_text(text: str) -> str:
    """Text with marked mathematics, each piece of which is set if matplotlib can set it."""
    shown = ""
    for plain, latex in pieces(text):
        latex = " ".join(latex.split())
        shown += f"${latex}$" if mathematics(latex) and _can_be_set(latex) else plain_text(plain)
    return shown


def _can_be_set(latex: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(f"${latex}$")
    except Exception:  # Besides ValueError, mathtext's own faults surface as several other types.
        return False
    return True


def visible_length(text: str) -> int:
    """Roughly how many letters a figure's text shows."""
    return len(re.sub(r"\\math\w+|(?<=\\[a-zA-Z])[a-zA-Z]+|[${}^_\\]", "", text))


def tick_text(tick: float, ticks: Floats) -> str:
    """A tick's whole value. A factor or an offset at the end of an axis would run into the next panel."""
    largest, step = np.abs(ticks).max(), np.ptp(ticks) / max(len(ticks) - 1, 1) or abs(tick) / 100 or 1.0
    exponent = int(np.floor(np.log10(largest))) if largest and not 1e-3 <= largest < 1e5 else 0
    decimals = max(-int(np.floor(np.log10(step) - exponent + 1e-6)), 0)
    digits = f"{tick / 10**exponent:z.{decimals}f}"
    return rf"${digits}\!\times\!10^{{{exponent}}}$" if exponent and float(digits) else f"${digits}$"


def plain_log_ticks(drawn: Axis, lo: float, hi: float) -> None:
    """On a log axis under two decades wide, matplotlib labels minor ticks too, and those labels collide."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

    if hi > 100 * lo:
        return
    if hi >= 6 * lo:  # Such a range holds at least two of the ticks 1, 2 and 5.
        drawn.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        drawn.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        drawn.set_minor_locator(NullLocator())
    drawn.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    drawn.set_minor_formatter(NullFormatter())


def label_text(name: str, labels: Mapping[str, str] | None = None) -> str:
    """The label for `name` where matplotlib can set it, and otherwise the name itself."""
    return figure_text(Notation(labels or {}).quantity(name))


def log_bf_title(against: str | None, labels: Mapping[str, str] | None = None) -> str:
    """The title of an axis of ln B against the null of that name, if that is short enough for an axis."""
    stated = against and Notation(labels or {}).prior([against])
    shown = figure_text(stated) if stated else ""
    return rf"$\ln B$ against {shown if 0 < visible_length(shown) < 30 else 'the null model'}"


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
