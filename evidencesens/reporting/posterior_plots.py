"""Posteriors under several priors: the curves of one quantity, and the triangle plot of a few."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencesens.analyses.robustness import NOTABLE_MOVE
from evidencesens.answering import Effort, answer
from evidencesens.errors import InputError, SpecError
from evidencesens.messages import joined
from evidencesens.posterior import Posterior
from evidencesens.reporting import style
from evidencesens.reporting.densities import MIN_LOG_RANGE, Marginal, has_log_prior, surface
from evidencesens.reporting.figure_names import FigureNames
from evidencesens.results import Alternative, UnderPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Unless others are asked for, a triangle has the changed quantities, and those that move most if it has too few.
MIN_DEFAULT_QUANTITIES, MAX_DEFAULT_QUANTITIES = 2, 6
# The time to draw a triangle grows as the square of this.
MAX_QUANTITIES = 30
# The side of a triangle's panel in inches, where the figure is wider than a column.
PANEL = 1.35
_FILLS = ("0.87", "0.70")


@dataclass(frozen=True)
class _Dimension:
    """One quantity under each prior, with None where it is withheld, on one axis that suits them all."""

    marginals: list[Marginal | None]
    log: bool
    lo: float
    hi: float

    @classmethod
    def of(cls, rows: Sequence[UnderPrior], quantity: str, log: bool | None) -> _Dimension:
        if not any(quantity in row.summaries for row in rows):
            rows[0].summary(
                quantity
            )  # This refuses an unknown name, or an expression that is not a finite number.
        posteriors = [row.posterior if has_posterior(row, quantity) else None for row in rows]
        if log is not False and any(
            posterior and has_log_prior(posterior, quantity) for posterior in posteriors
        ):
            # A value that is fixed at zero has no place on a logarithmic axis, and must not deny it to the others.
            kept = [one if one and Marginal(one, quantity).x.any() else None for one in posteriors]
            posteriors = (
                kept if all(Marginal(one, quantity).x.min() > 0 for one in kept if one) else posteriors
            )
        known = [posterior for posterior in posteriors if posterior]
        is_positive = all(Marginal(posterior, quantity).x.min() > 0 for posterior in known)
        if log and not is_positive:
            raise InputError(f"{quantity} is not always positive, so its axis cannot be logarithmic")
        if log is None and is_positive and any(has_log_prior(posterior, quantity) for posterior in known):
            # Over a narrower range the two scales look alike, and a logarithmic one has no round ticks.
            logarithmic = cls.of(rows, quantity, True)
            if 10 ** (logarithmic.hi - logarithmic.lo) >= MIN_LOG_RANGE:
                return logarithmic
        log = bool(log)
        marginals = [Marginal(posterior, quantity, log) if posterior else None for posterior in posteriors]
        los, his = zip(*(marginal.extent for marginal in marginals if marginal), strict=True)
        return cls(marginals, log, min(los), max(his))

    @property
    def limits(self) -> tuple[float, float]:
        margin = 0.02 * (self.hi - self.lo) or 0.05 * abs(self.hi) or 1.0
        lo, hi = self.lo - margin, self.hi + margin
        return (10**lo, 10**hi) if self.log else (lo, hi)


def has_posterior(row: UnderPrior, quantity: str) -> bool:
    if row.posterior is None:
        return False
    try:
        row.posterior.scope.quantity(quantity)
    except SpecError:  # It may be a parameter of another row's model.
        return False
    return not row.posterior.why_withheld(quantity)


def posterior_of(row: UnderPrior) -> Posterior:
    if row.posterior is None:
        raise InputError(joined(": ", [f"there is no posterior to draw for {row.name!r}", row.reason]))
    return row.posterior


def default_quantities(
    rows: Sequence[UnderPrior], first: Sequence[str] = (), changed: bool = True
) -> list[str]:
    """`first`, those whose prior is `changed`, and then those whose posterior changes most."""
    before, posterior = rows[0].summaries, posterior_of(rows[0])
    touched = [name for row in rows if changed and isinstance(row, Alternative) for name in row.touched]

    def shift(name: str) -> float:
        after = [row.summaries[name] for row in rows if name in row.summaries]
        shifts = [abs(one.mean - before[name].mean) + abs(one.sd - before[name].sd) for one in after]
        return max(shifts) / (before[name].sd or np.inf)

    wanted = [name for name in dict.fromkeys([*first, *touched]) if name in before]
    chosen: dict[tuple[str, ...], str] = {}
    for name in [*wanted, *sorted(before, key=shift, reverse=True)]:
        room = MIN_DEFAULT_QUANTITIES + (shift(name) >= NOTABLE_MOVE)
        if name in wanted or len(chosen) < room:
            # A function of one column would only repeat that column's panels.
            chosen.setdefault(posterior.scope.quantity(name).names, name)
    return list(chosen.values())[:MAX_DEFAULT_QUANTITIES]


def _line(index: int) -> dict[str, Any]:
    return style.line_style(index) | ({} if index else {"linewidth": 1.4})


def _draw_curves(ax: Axes, dimension: _Dimension, labels: Sequence[str]) -> list[Any]:
    curves = []
    for i, (marginal, label) in enumerate(zip(dimension.marginals, labels, strict=True)):
        places, heights = marginal.curve(dimension.lo, dimension.hi) if marginal else np.empty((2, 0))
        curves += ax.plot(places, heights, label=label, **_line(i))
    if dimension.log:
        ax.set_xscale("log")
    ax.set_ylim(0, 1.08)
    return curves


def _legend(place: Any, curves: Sequence[Any], **options: Any) -> None:
    # The labels are given outright, since matplotlib would skip one that starts with an underscore.
    labels = [f" {curve.get_label()}" for curve in curves]
    place.legend(curves, labels, handlelength=2.6, handletextpad=0.3, **options)


def _columns_for(labels: Sequence[str]) -> int:
    """The columns of a legend that is as wide as a journal's column."""
    return 2 if max(map(style.visible_length, labels)) <= 26 else 1


def draw_curves(
    rows: Sequence[UnderPrior], quantity: str, words: FigureNames, log: bool | None, ax: Axes | None
) -> Axes:
    """`rows` begin with the original prior."""
    dimension = _Dimension.of(rows, quantity, log)
    with style.drawing_on(ax) as ax:
        labels = [words.row(row, quantity) for row in rows]
        curves = _draw_curves(ax, dimension, labels)
        title = r"$P / P_\mathrm{max}$" + ", per logarithmic interval" * dimension.log
        ax.set(xlabel=words.axis(quantity), ylabel=title, yticks=[0, 0.5, 1])
        ax.margins(x=0.02)
        if dimension.log:
            style.plain_log_ticks(ax.xaxis, *dimension.limits)
        else:
            ax.locator_params(axis="x", nbins=5)
        _legend(ax, curves, ncols=_columns_for(labels), **style.LEGEND_ABOVE)
    return ax


def draw_triangle(
    rows: Sequence[UnderPrior], quantities: Sequence[str], words: FigureNames, log: bool | None
) -> Any:
    """The array of axes, with None above the diagonal. The original prior's contours are filled."""
    count = len(quantities)
    if not 0 < count <= MAX_QUANTITIES:
        raise InputError(f"a triangle plot takes from 1 to {MAX_QUANTITIES} quantities, not {count}")
    if count == 1:
        return np.array([[draw_curves(rows, quantities[0], words, log, None)]])
    dimensions = [_Dimension.of(rows, quantity, log) for quantity in quantities]
    labels = [words.row(row) for row in rows]
    side = style.COLUMN if count <= 3 else max(PANEL * count, 1.5 * style.COLUMN)
    axes = np.full((count, count), None)
    with style.figure_style():
        columns = _columns_for(labels) * round(side / style.COLUMN)
        figure = style.new_figure(side, side + 0.14 * -(-len(rows) // columns))
        figure.set_layout_engine("constrained", w_pad=0.01, h_pad=0.01, wspace=0, hspace=0)
        grid = figure.add_gridspec(count, count)
        for i, j in np.argwhere(np.tri(count)).tolist():
            ax = axes[i, j] = figure.add_subplot(grid[i, j])
            if i == j:
                curves = _draw_curves(ax, dimensions[j], labels)
                ax.set_yticks([])
            else:
                _draw_contours(ax, dimensions[j], dimensions[i])
                ax.set(yscale="log" if dimensions[i].log else "linear", ylim=dimensions[i].limits)
                _ticks(ax.yaxis, dimensions[i], words.axis(quantities[i]) if j == 0 else None)
            ax.set(xscale="log" if dimensions[j].log else "linear", xlim=dimensions[j].limits)
            _ticks(ax.xaxis, dimensions[j], words.axis(quantities[j]) if i == count - 1 else None)
        _legend(figure, curves, loc="outside upper center", ncols=columns)
    return axes


def _ticks(axis: Any, dimension: _Dimension, title: str | None) -> None:
    """A few ticks, none so near an end that its label would meet the next panel's. Inner axes have no labels."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    lo, hi = dimension.lo, dimension.hi
    margin = 0.07 * (hi - lo)
    ticks: Any
    if dimension.log:
        step = max(round((hi - lo) / 2.5), 1)
        subs = (1,) if hi - lo > 2 else (1, 3) if hi - lo > 1.2 else (1, 2, 5)
        ticks = LogLocator(10**step, subs=subs, numticks=9).tick_values(10**lo, 10**hi)
        ticks = ticks[(np.log10(ticks) > lo + margin) & (np.log10(ticks) < hi - margin)]
    else:
        for bins in (3, 4, 5):
            ticks = MaxNLocator(bins, steps=[1, 2, 4, 5, 10]).tick_values(lo + margin, hi - margin)
            ticks = ticks[(ticks >= lo + margin) & (ticks <= hi - margin)]
            if len(ticks) >= 2:
                break
        if axis.axis_name == "x" and sum(style.visible_length(style.tick_text(t, ticks)) for t in ticks) > 12:
            ticks = ticks[::2] if len(ticks) > 2 else ticks
    axis.set_ticks(ticks)
    axis.set_minor_locator(NullLocator())
    axis.set_tick_params(length=2.5, labelsize=7, label1On=title is not None)
    if not dimension.log:
        axis.set_ticklabels([style.tick_text(tick, ticks) for tick in ticks])
    elif hi - lo <= 2:
        axis.set_ticklabels([f"{tick:g}" for tick in ticks])
    if title:
        axis.set_label_text(title)


def _draw_contours(ax: Axes, across: _Dimension, up: _Dimension) -> None:
    for i, (x, y) in enumerate(zip(across.marginals, up.marginals, strict=True)):
        if not (x and y):
            continue
        line, found = _line(i), surface(x, y)
        if found is None:
            # The posterior lies along a line, or at a point.
            ends = [np.flatnonzero((one.x >= one.extent[0]) & (one.x <= one.extent[1])) for one in (x, y)]
            inside = np.intersect1d(ends[0], ends[1])
            path = inside[np.lexsort((y.x[inside], x.x[inside]))][:: max(len(inside) // 200, 1)]
            marker = "+" if x.is_fixed and y.is_fixed else ""
            ax.plot(x.on_axis(x.x[path]), y.on_axis(y.x[path]), marker=marker, **line)
            continue
        levels = np.unique(found.levels)
        if i == 0:
            ax.contourf(found.x, found.y, found.density, [*levels, np.inf], colors=_FILLS)
        look: dict[str, Any] = {
            "colors": [line["color"]],
            "linestyles": [line["linestyle"]],
            "linewidths": 0.9 if i else 0.5,
        }
        ax.contour(found.x, found.y, found.density, levels, **look)


def plot_row(row: UnderPrior, quantities: Sequence[str] | str | None) -> Figure:
    """One row against the original prior of its run."""
    posterior_of(row)
    rows = [row]
    if isinstance(row, Alternative) and row.origin:
        original = answer(row.origin.run, effort=Effort.NO_RETRAINING)
        before = UnderPrior(
            name="original",
            prior=original.model.prior.statements,
            convention=original.model.convention,
            make_posterior=original.make_posterior,
            # A model's own parameters have no posterior under the original prior.
            quantities=tuple(name for name in row.quantities if original.run.scope.knows(name))
            or original.run.samples.sampled,
        )
        rows.insert(0, before)
    words = FigureNames(row, row.labels, row.likelihood_calls)
    if isinstance(quantities, str):
        return draw_curves(rows, quantities, words, None, None).figure.figure
    names = default_quantities(rows) if quantities is None else quantities
    return draw_triangle(rows, names, words, None)[0, 0].figure.figure
