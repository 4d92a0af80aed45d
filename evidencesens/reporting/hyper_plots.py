"""Density ratios as a curve or a surface."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from evidencesens.analyses.grid import point_text
from evidencesens.analyses.hyper.density_ratios import DensityRatios
from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.reporting import style
from evidencesens.reporting.sweep_plots import against, draw, finish, mark, section

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_hyper(
    result: DensityRatios, *, at: Mapping[str, float] | None = None, ax: Axes | None = None
) -> Axes:
    """The Bayes factor. Pass the axes back with another result to lay the two methods' curves over each other."""
    index, axes, held = section(result.grid, at or {}, result.reference)
    values, errors = (result.array(result.measure + end)[index] for end in ("", "_err"))
    other = result.null if result.measure == "log_bf_vs_null" else point_text(result.anchor, 3)
    warned = result.grid.array([cell.verdict == "warned" for cell in result.cells])[index] > 0
    with style.drawing_on(ax) as ax:
        draw(ax, axes, values, errors, against(other), LEVELS, result.labels, result.method.upper())
        places = [np.array(axis.values)[i] for axis, i in zip(axes, np.nonzero(warned), strict=True)]
        mark(ax, places[0], places[1] if len(axes) > 1 else values[warned], "warned")
        finish(ax, held)
    return ax
