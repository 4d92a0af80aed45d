"""Figures of `sweep` and `hyper`: curves with their bands, and surfaces, with refused cells hatched."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencesens.analyses.grid import Axis, Grid, point_text
from evidencesens.analyses.hyper.density_ratios import DensityRatios
from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.analyses.sweep import Sweep
from evidencesens.arrays import Bools, Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.messages import counted
from evidencesens.reporting import style
from evidencesens.reporting.scan_views import STATISTIC_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis as DrawnAxis
    from matplotlib.contour import ContourSet
    from matplotlib.transforms import Transform

# The least distance between contour labels, as a fraction of the frame.
LABEL_ROOM = 0.12
_CURVE = "evidencesens curve"


def plot_sweep(
    result: Sweep, key: str | None = None, *, at: Mapping[str, float] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw one number of a sweep as a curve, or as a surface if the grid has two or more hyper-parameters.

    Parameters
    ----------
    result
        What `sweep` returned.
    key
        One of `result.keys`, such as "log_z" or "r.upper_95". By default, the Bayes factor.
    at
        Hyper-parameters to hold, each at the grid's nearest value. Any past the first two are held at the cell
        that is nearest the original prior.
    ax
        The axes to draw on. By default, those of a new figure that is a journal's column wide.

    Returns
    -------
    matplotlib.axes.Axes
        A band reaches one error each way, and refused cells are hatched.

    Examples
    --------
    >>> result = es.sweep(es.example_chain(), "r ~ uniform(0, hi)", "hi=0.1:0.5:5", log_z=False)
    >>> es.plot_sweep(result).get_xlabel()
    'hi'
    """
    key = key or result.measure
    values = result.array(key)
    errors = result.array(f"{key}_err") if f"{key}_err" in result.keys else np.zeros_like(values)
    index, axes, held = _section(result.grid, at or {}, result.reference)
    levels = LEVELS if key in ("log_bf", "log_bf_vs_null") else ()
    with style.drawing_on(ax) as ax:
        draw(ax, axes, values[index], errors[index], _title(result, key), levels, result.labels)
        _mark_routes(ax, result, key, index, axes, values[index])
        if len(axes) > 1 and not held and key in result.spans:
            for end, marker in (("lowest", "v"), ("highest", "^")):
                hyper = getattr(result.spans[key], end).hyper
                place = [hyper[axis.name] for axis in axes]
                ax.plot(*place, marker, color="black", mfc="white", ms=5, clip_on=False, zorder=5, label=end)
        _finish(ax, held)
    return ax


def _mark_routes(
    ax: Axes, result: Sweep, key: str, index: tuple[int | slice, ...], axes: list[Axis], values: Floats
) -> None:
    """Mark the cells whose numbers come from past the rows and, on a curve, those from the marginal likelihood."""
    calls = counted(result.likelihood_calls, "call")
    routes = {"extrapolated": ("extrapolated", "D"), "top_up": (f"with {calls} of $L$", "s")}
    if len(axes) == 1 and not all(cell.verdict == "marginal" for cell in result.cells):
        routes["marginal"] = ("marginal likelihood", "o")
    for verdict, (label, marker) in routes.items():
        by_null = key == "log_bf_vs_null" and verdict != "marginal"
        took = [
            cell.verdict == verdict or (by_null and cell.null_verdict == verdict) for cell in result.cells
        ]
        _mark(ax, axes, values, (result.grid.array(took)[index] > 0) & np.isfinite(values), label, marker)


def _title(result: Sweep, key: str) -> str:
    quantity, _, statistic = key.rpartition(".")
    if quantity:
        return f"{STATISTIC_NAMES.get(statistic, statistic)} of {style.label_text(quantity, result.labels)}"
    return (
        style.log_bf_title(result.null, result.labels)
        if key == "log_bf_vs_null"
        else style.AXIS_TITLES.get(key, key)
    )


def plot_hyper(
    result: DensityRatios, *, at: Mapping[str, float] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the Bayes factor from `hyper` as a curve or a surface.

    Parameters
    ----------
    result
        What `hyper` returned.
    at
        Hyper-parameters to hold, as for `plot_sweep`.
    ax
        The axes to draw on. Pass back those of another result to lay two methods' curves over each other.

    Returns
    -------
    matplotlib.axes.Axes
        Cells with a warning are ringed, and refused cells are hatched.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> g = rng.uniform(0.5, 2, 2000)
    >>> run = es.read({"delta": rng.normal(0, g), "g": g}, prior="g ~ uniform(0.5, 2)", kind="independent")
    >>> result = es.hyper(run, "delta ~ normal(0, g)", "g=0.6:1.8:5")
    >>> es.plot_hyper(result).get_xlabel()
    '$g$'
    """
    index, axes, held = _section(result.grid, at or {}, result.reference)
    values, errors = result.array()[index], result.array(f"{result.measure}_err")[index]
    title = style.log_bf_title(result.null, result.labels)
    if result.measure != "log_bf_vs_null":
        title = rf"$\ln B$ against {style.plain_text(point_text(result.anchor, 3))}"
    warned = result.grid.array([cell.verdict == "warned" for cell in result.cells])[index] > 0
    with style.drawing_on(ax) as ax:
        draw(ax, axes, values, errors, title, LEVELS, result.labels, result.method.upper())
        _mark(ax, axes, values, warned, "warned")
        _finish(ax, held)
    return ax


def _mark(ax: Axes, axes: list[Axis], values: Floats, which: Bools, label: str, marker: str = "o") -> None:
    x, *others = (np.array(axis.values)[i] for axis, i in zip(axes, np.nonzero(which), strict=True))
    if len(x):
        ax.plot(
            x,
            others[0] if others else values[which],
            marker,
            color="black",
            mfc="white",
            ms=2.5,
            mew=0.6,
            label=label,
        )


def _section(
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
    wanted = {axis.name: axis.values[len(axis.values) // 2] for axis in grid.axes}
    wanted.update(reference or {})
    wanted.update(at)
    nearest = dict(zip(grid.names, grid.nearest(wanted), strict=True))
    index = tuple(slice(None) if axis in shown else nearest[axis.name] for axis in grid.axes)
    held = {axis.name: axis.values[nearest[axis.name]] for axis in grid.axes if axis not in shown}
    return index, shown, held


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
        _curve(ax, axes[0], values, errors, label=name, gid=_CURVE, **style.line_style(earlier))
        _hatch(
            ax, _cell_edges(axes[0]), np.array([0, 1]), np.isnan(values)[:, None], ax.get_xaxis_transform()
        )
        ax.set_ylabel(title)
        if len(values) > 1:
            ax.set_xlim(min(axes[0].values), max(axes[0].values))
        lo, hi = ax.get_ylim()
        for level in levels:
            if lo < level < hi and np.isfinite(values).any():
                ax.axhline(level, color=style.GREY, linewidth=0.5, linestyle=":" if level else "-", zorder=1)
        return
    ax.set_ylabel(style.label_text(axes[1].name, labels))
    ax.set_yscale("log" if axes[1].log else "linear")
    _ticks(ax.yaxis, axes[1])
    x, y = map(_cell_edges, axes)
    mesh = ax.pcolormesh(x, y, np.ma.masked_invalid(values.T), cmap=style.COLOUR_MAP, rasterized=True)
    _hatch(ax, x, y, np.isnan(values), ax.transData)
    if np.isfinite(values).any():
        ax.figure.colorbar(mesh, ax=ax, label=title)
        _contours(ax, axes, values, levels)


def _ticks(drawn: DrawnAxis, axis: Axis) -> None:
    if axis.log:
        style.plain_log_ticks(drawn, min(axis.values), max(axis.values))


def _curve(ax: Axes, axis: Axis, values: Floats, errors: Floats, **line: Any) -> None:
    """Draw a line with a band of one error. A value with no neighbour to join gets a point and a bar."""
    x, known = np.array(axis.values), np.pad(np.isfinite(values), 1)
    ax.plot(x, values, **line)
    ax.fill_between(x, values - errors, values + errors, color=line["color"], alpha=0.2, linewidth=0)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    if alone.any():
        ax.errorbar(x[alone], values[alone], errors[alone], fmt="o", color=line["color"], clip_on=False)


def _finish(ax: Axes, held: Mapping[str, float]) -> None:
    """Add the legend, and say where the hyper-parameters that are not shown are `held`."""
    handles, labels = ax.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    title = style.plain_text(point_text(held, 4))
    if entries:
        columns = min(len(entries), 4)
        ax.legend(
            entries.values(),
            entries,
            ncols=columns,
            title=title or None,
            handletextpad=0.4,
            **style.LEGEND_ABOVE,
        )
    elif held:
        ax.set_title(title)


def _contours(ax: Axes, axes: list[Axis], values: Floats, levels: tuple[float, ...]) -> None:
    """Draw contours at `levels` or, where the surface crosses fewer than two of those, at round numbers."""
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


def _label_places(ax: Axes, lines: ContourSet) -> dict[float, tuple[float, float]]:
    """For each level, the point of its line that is furthest from the frame and the other labels, if it has room."""
    ax.get_xlim(), ax.get_ylim()  # This settles the limits, on which the transform rests.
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


def _cell_edges(axis: Axis) -> Floats:
    """The edges of the cells along an axis, midway between its values."""
    x = np.log(axis.values) if axis.log else np.array(axis.values)
    if len(x) == 1:
        edges = np.r_[x - 0.5, x + 0.5]
    else:
        middles = (x[1:] + x[:-1]) / 2
        edges = np.r_[2 * x[0] - middles[0], middles, 2 * x[-1] - middles[-1]]
    return np.exp(edges) if axis.log else edges


def _hatch(ax: Axes, x: Floats, y: Floats, refused: Bools, transform: Transform) -> None:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    corners = [
        [(x[i], y[j]), (x[i + 1], y[j]), (x[i + 1], y[j + 1]), (x[i], y[j + 1])]
        for i, j in np.argwhere(refused)
    ]
    if corners:
        path = Path.make_compound_path_from_polys(np.array(corners))
        ax.add_patch(PathPatch(path, transform=transform, label="refused", zorder=0.5, **style.REFUSED))
