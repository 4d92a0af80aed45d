"""Curves with their bands, and surfaces, with refused cells hatched."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencesens.analyses.grid import Axis, Grid, point_text
from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.analyses.sweep import Sweep
from evidencesens.arrays import Bools, Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.reporting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_ROOM = 0.12  # between contour labels, as a share of the frame
_CURVE = "evidencesens curve"
_STATISTICS = {"lower_95": "95% lower limit", "upper_95": "95% upper limit", "sd": "standard deviation"}
_NUMBERS = {
    "log_bf": r"$\ln B$ against the original prior",
    "log_z": r"$\ln Z$",
    "k_hat": r"$\hat{k}$",
    "ess_fraction": "ESS fraction",
}


def plot_sweep(
    result: Sweep, key: str | None = None, *, at: Mapping[str, float] | None = None, ax: Axes | None = None
) -> Axes:
    """One of `result.keys`, by default the Bayes factor, as a curve or a surface.

    `at` holds hyper-parameters at their nearest grid values. Any past the first two are held at the reference.
    """
    key = key or result.measure
    values = result.array(key)
    errors = result.array(f"{key}_err") if f"{key}_err" in result.keys else np.zeros_like(values)
    index, axes, held = section(result.grid, at or {}, result.reference)
    levels = LEVELS if key in ("log_bf", "log_bf_vs_null") else ()
    with style.drawing_on(ax) as ax:
        draw(ax, axes, values[index], errors[index], _title(result, key), levels, result.labels)
        if len(axes) == 1:
            marginal = result.grid.array([cell.verdict == "marginal" for cell in result.cells])[index] > 0
            marginal &= not marginal.all()
            mark(ax, np.array(axes[0].values)[marginal], values[index][marginal], "marginal route")
        elif not held and key in result.spans:
            for end, marker in (("lowest", "v"), ("highest", "^")):
                hyper = getattr(result.spans[key], end).hyper
                place = [hyper[axis.name] for axis in axes]
                ax.plot(*place, marker, color="black", mfc="white", ms=5, clip_on=False, zorder=5, label=end)
        finish(ax, held)
    return ax


def _title(result: Sweep, key: str) -> str:
    quantity, _, statistic = key.rpartition(".")
    if quantity:
        return f"{_STATISTICS.get(statistic, statistic)} of {style.label_text(quantity, result.labels)}"
    return against(result.null) if key == "log_bf_vs_null" else _NUMBERS.get(key, key)


def against(null: str | None) -> str:
    return rf"$\ln B$ against {style.plain_text(null) if null and len(null) < 30 else 'the null model'}"


def mark(ax: Axes, x: Floats, y: Floats, label: str) -> None:
    if len(x):
        ax.plot(x, y, "o", color="black", mfc="white", ms=2.5, mew=0.6, label=label)


def section(
    grid: Grid, at: Mapping[str, float], reference: Mapping[str, float] | None
) -> tuple[tuple[int | slice, ...], list[Axis], dict[str, float]]:
    """The index of a line or plane of the grid, its axes, and the values at which the others are held."""
    for name in at:
        if name not in grid.names:
            raise InputError(f"the grid has no {name!r}; {suggestion(name, grid.names)}")
    free = [axis for axis in grid.axes if axis.name not in at]
    shown = [axis for axis in free if len(axis.values) > 1][:2] or free[:1]
    if not shown:
        raise InputError("every hyper-parameter is held, so there is nothing to draw")
    wanted = {axis.name: axis.values[len(axis.values) // 2] for axis in grid.axes} | {
        **(reference or {}),
        **at,
    }
    nearest = dict(zip(grid.names, grid.nearest(wanted), strict=True))
    index = tuple(slice(None) if axis in shown else nearest[axis.name] for axis in grid.axes)
    return index, shown, {a.name: a.values[nearest[a.name]] for a in grid.axes if a not in shown}


def draw(
    ax: Axes,
    axes: list[Axis],
    values: Floats,
    errors: Floats,
    title: str,
    levels: tuple[float, ...],
    labels: Mapping[str, str],
    name: str | None = None,
) -> None:
    """A curve over one axis or a surface over two. NaN marks a refused cell, and `levels` get lines."""
    ax.set_xlabel(style.label_text(axes[0].name, labels))
    ax.set_xscale("log" if axes[0].log else "linear")
    _ticks(ax.xaxis, axes[0])
    if len(axes) == 1:
        earlier = sum(line.get_gid() == _CURVE for line in ax.lines)
        curve(ax, axes[0], values, errors, label=name, gid=_CURVE, **style.line_style(earlier))
        _hatch(ax, _edges(axes[0]), np.array([0, 1]), np.isnan(values)[:, None], ax.get_xaxis_transform())
        ax.set_ylabel(title)
        if len(values) > 1:
            ax.set_xlim(min(axes[0].values), max(axes[0].values))
        lo, hi = ax.get_ylim()
        for level in (level for level in levels if lo < level < hi and np.isfinite(values).any()):
            ax.axhline(level, color=style.GREY, linewidth=0.5, linestyle=":" if level else "-", zorder=1)
        return
    ax.set_ylabel(style.label_text(axes[1].name, labels))
    ax.set_yscale("log" if axes[1].log else "linear")
    _ticks(ax.yaxis, axes[1])
    x, y = map(_edges, axes)
    mesh = ax.pcolormesh(x, y, np.ma.masked_invalid(values.T), cmap=style.COLOUR_MAP, rasterized=True)
    _hatch(ax, x, y, np.isnan(values), ax.transData)
    if np.isfinite(values).any():
        ax.figure.colorbar(mesh, ax=ax, label=title)
        _contours(ax, axes, values, levels)


def _ticks(drawn: Any, axis: Axis) -> None:
    """On a log axis under two decades wide, matplotlib labels minor ticks too, and those labels collide."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

    if not axis.log or (ratio := max(axis.values) / min(axis.values)) > 100:
        return
    drawn.set_major_locator(LogLocator(subs=(1, 2, 5)) if ratio >= 6 else MaxNLocator(4, steps=[1, 2, 5, 10]))
    drawn.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    drawn.set_minor_formatter(NullFormatter())
    if ratio < 6:
        drawn.set_minor_locator(NullLocator())


def curve(ax: Axes, axis: Axis, values: Floats, errors: Floats, **line: Any) -> None:
    """With a band of one error. A value with no neighbour to join gets a point and a bar."""
    x, known = np.array(axis.values), np.pad(np.isfinite(values), 1)
    ax.plot(x, values, **line)
    ax.fill_between(x, values - errors, values + errors, color=line["color"], alpha=0.2, linewidth=0)
    if (alone := known[1:-1] & ~known[:-2] & ~known[2:]).any():
        ax.errorbar(x[alone], values[alone], errors[alone], fmt="o", color=line["color"], clip_on=False)


def finish(ax: Axes, held: Mapping[str, float]) -> None:
    """The key goes above the axes, where it hides nothing."""
    handles, labels = ax.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        title = style.plain_text(point_text(held, 4)) or None
        place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1.0), "borderaxespad": 0.1}
        ax.legend(
            entries.values(),
            entries,
            ncols=min(len(entries), 4),
            title=title,
            columnspacing=1.0,
            handletextpad=0.4,
            **place,
        )
    elif held:
        ax.set_title(style.plain_text(point_text(held, 4)))


def _contours(ax: Axes, axes: list[Axis], values: Floats, levels: tuple[float, ...]) -> None:
    """At the grades' boundaries; where the surface crosses fewer than two, at round numbers."""
    from matplotlib.patheffects import withStroke
    from matplotlib.ticker import MaxNLocator

    lo, hi = np.nanmin(values), np.nanmax(values)
    inside = [level for level in levels if lo < level < hi]
    if len(inside) < 2:
        inside = [level for level in MaxNLocator(5).tick_values(lo, hi) if lo < level < hi]
    if inside:
        halo = [withStroke(linewidth=1.4, foreground="white")]
        x, y = (axis.values for axis in axes)
        lines = ax.contour(
            x, y, np.ma.masked_invalid(values.T), inside, colors="black", linewidths=0.6, linestyles="-"
        )
        lines.set(path_effects=halo)
        for level, place in _label_places(ax, lines).items():
            text = ax.annotate(f"{level:g}", place, ha="center", va="center", fontsize=7, color="black")
            text.set(path_effects=[withStroke(linewidth=2.2, foreground="white")])


def _label_places(ax: Axes, lines: Any) -> dict[float, tuple[float, float]]:
    """For each level, the point of its line that is furthest from the frame and the other labels, if it has room."""
    ax.get_xlim(), ax.get_ylim()  # settles the limits, on which the transform rests
    to_frame = ax.transScale + ax.transLimits
    places: dict[float, Floats] = {}
    for level, segments in sorted(
        zip(lines.levels, lines.allsegs, strict=True), key=lambda pair: abs(pair[0])
    ):
        steps = [np.linspace(a, b, 9) for line in segments for a, b in pairwise(to_frame.transform(line))]
        if steps:
            points = np.vstack(steps)
            room = 2 * np.minimum(points, 1 - points).min(axis=1)
            for other in places.values():
                room = np.minimum(room, np.hypot(*(points - other).T))
            if room.max() >= LABEL_ROOM:
                places[level] = points[room.argmax()]
    return {level: tuple(to_frame.inverted().transform(place)) for level, place in places.items()}


def _edges(axis: Axis) -> Floats:
    x = np.log(axis.values) if axis.log else np.array(axis.values)
    middles = (x[1:] + x[:-1]) / 2
    edges = (
        np.r_[2 * x[0] - middles[0], middles, 2 * x[-1] - middles[-1]]
        if len(x) > 1
        else np.r_[x - 0.5, x + 0.5]
    )
    return np.exp(edges) if axis.log else edges


def _hatch(ax: Axes, x: Floats, y: Floats, refused: Bools, transform: Any) -> None:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    corners = [
        [(x[i], y[j]), (x[i + 1], y[j]), (x[i + 1], y[j + 1]), (x[i], y[j + 1])]
        for i, j in np.argwhere(refused)
    ]
    if corners:
        path = Path.make_compound_path_from_polys(np.array(corners))
        ax.add_patch(PathPatch(path, transform=transform, label="refused", zorder=0.5, **style.REFUSED))
