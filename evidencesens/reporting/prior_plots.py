"""Posteriors and evidences under each prior, and the priors ranked by what they move."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.analyses.robustness import NOTABLE_MOVE, Robustness, Trial
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.reporting import style
from evidencesens.reporting.sweep_plots import against
from evidencesens.reporting.wording import abridged, shortener
from evidencesens.results import Alternative, Comparison, UnderPrior
from evidencesens.weights.cloud import Cloud

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES, MOST_BARS, LONGEST_NAME = 6, 20, 32
BINS = 400
SHEER = 0.25  # of the peak: a curve that ends lower may just have run out of rows
FEWEST_AT_EDGE = 3  # effective rows, or a cliff may be chance
VISIBLE_MOVE = 0.02
_MEASURES = {"log_bf": r"$\ln B$ against the original prior", "log_z": r"$\ln Z$", "log_bf_vs_null": ""}


def plot_posteriors(
    result: Comparison | Robustness,
    quantity: str,
    names: Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The marginal posterior of a column or expression, under the original prior and the alternatives `names`.

    By default these are the first five that have a posterior or, for a report, those that bear on the quantity.
    """
    if result.original.cloud is None:
        raise InputError(f"there is no posterior to draw: {result.original.reason}")
    rows: list[UnderPrior] = [result.original]
    rows += _bearing_on(result, quantity) if names is None else [result[name] for name in names]
    ends = [(row.summaries.get(quantity) or row.summary(quantity)) for row in rows]
    lo = min(s.interval_95[0] - 1.3 * s.sd for s in ends)
    hi = max(s.interval_95[1] + 1.3 * s.sd for s in ends)
    words = _Words(result)
    with style.drawing_on(ax) as ax:
        for i, row in enumerate(rows):
            assert row.cloud is not None
            line: dict[str, Any] = style.line_style(i) | ({"linewidth": 1.6} if i == 0 else {})
            ax.plot(*_density(row.cloud, quantity, lo, hi), label=words.row(row, quantity), **line)
        ax.set(
            xlabel=words.quantity(quantity),
            ylabel=r"$P / P_\mathrm{max}$",
            ylim=(0, 1.08),
            yticks=[0, 0.5, 1],
        )
        ax.margins(x=0.02)
        ax.locator_params(axis="x", nbins=5)
        place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1.0), "borderaxespad": 0.1}
        # Given outright, since matplotlib would skip a label that starts with an underscore.
        lines = ax.lines[-len(rows) :]
        names = [f" {line.get_label()}" for line in lines]
        ax.legend(lines, names, ncols=2, handlelength=2.8, handletextpad=0.3, columnspacing=1.0, **place)
    return ax


def plot_evidences(
    result: Comparison | Robustness,
    measure: str | None = None,
    *,
    most: int = MOST_BARS,
    ax: Axes | None = None,
) -> Axes:
    """ "log_z", "log_bf" or (by default, if there is a null) "log_bf_vs_null" under each prior. Arrows are bounds."""
    measure = measure or ("log_bf_vs_null" if result.null else "log_bf")
    if measure not in _MEASURES:
        raise InputError(f"there is no measure {measure!r}; {suggestion(measure, _MEASURES)}")
    others: list[Alternative] = list(result.alternatives)
    if len(others) > most:
        centre = getattr(result.original, measure, None) or 0.0
        others.sort(key=lambda row: 0.0 if (value := getattr(row, measure)) is None else -abs(value - centre))
    rows = [*([] if measure == "log_bf" else [result.original]), *others[:most]]
    words = _Words(result)
    with style.drawing_on(ax) as drawn:
        _rows(drawn, [words.row(row) for row in rows], resize=ax is None)
        _values(drawn, rows, measure)
        drawn.set_xlabel(
            _MEASURES[measure]
            or against(words.short(result.null.name) if isinstance(result.null, Alternative) else None)
        )
        if measure != "log_z":
            _levels(drawn)
    return drawn


def plot_ranking(
    result: Robustness, measure: str = "move", *, most: int = MOST_BARS, ax: Axes | None = None
) -> Axes:
    """The highest-ranked priors: how far each moves a constraint ("move"), or its ln B and volume term ("log_bf")."""
    if measure not in ("move", "log_bf"):
        raise InputError(f"the ranking shows 'move' or 'log_bf', not {measure!r}")
    trials, words = ranked(result, most), _Words(result)
    with style.drawing_on(ax) as drawn:
        _rows(drawn, [words.row(trial) for trial in trials], resize=ax is None)
        if measure == "log_bf":
            volumes = [trial.log_bf_volume or 0.0 for trial in trials]
            drawn.barh(range(len(trials)), volumes, 0.6, color="0.8")
            drawn.use_sticky_edges = False
            _values(drawn, trials, measure)
            drawn.axvline(0, color="black", linewidth=0.5)
            drawn.set_xlabel(r"$\ln B$ (points), volume term (bars)")
        else:
            _moves(drawn, trials, words.quantity)
    return drawn


def ranked(result: Robustness, most: int = MOST_BARS) -> list[Trial]:
    """The answered priors that a chart has room for. The user's own always have a place."""
    chosen = sorted(result.answered, key=lambda trial: trial.subject is not None)[:most]
    return [trial for trial in result.answered if any(trial is one for one in chosen)]


class _Words:
    """Names as a figure shows them."""

    def __init__(self, result: Comparison | Robustness) -> None:
        self.labels = result.labels
        self.short = shortener([*result.original.prior, *result.original.quantities])

    def quantity(self, name: str) -> str:
        label = style.label_text(name, self.labels)
        return self._plain(name) if label == style.plain_text(name) else label

    def row(self, row: UnderPrior, about: str | None = None) -> str:
        if not (isinstance(row, Trial) and row.subject and row.change):
            return self._plain(row.name)
        change = self._plain(row.change)
        return change if row.subject == about else f"{self.quantity(row.subject)}: {change}"

    def _plain(self, text: str) -> str:
        text = abridged(self.short(text))
        return style.plain_text(text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 1] + "\u2026")


def _bearing_on(result: Comparison | Robustness, quantity: str) -> Sequence[Alternative]:
    """The user's own priors, then the quantity's that change the curve, then the other that moves it most."""
    if isinstance(result, Comparison):
        return [row for row in result if row.cloud is not None][: MOST_CURVES - 1]
    own = [t for t in result.answered if t.subject is None]
    shifting = [t for t in result.answered if t.subject and quantity in t.moves]
    shifting.sort(key=lambda t: t.moves[quantity].rank, reverse=True)
    same = [t for t in shifting if t.subject == quantity and t.moves[quantity].size >= VISIBLE_MOVE]
    others = [t for t in shifting if t.subject != quantity and t.moves[quantity].notable]
    # Where nothing moves it, one curve on top of the original says so.
    least = sorted(shifting, key=lambda t: t.subject != quantity and t.moves[quantity].size < VISIBLE_MOVE)
    return [*own, *same, *others[:1]][: MOST_CURVES - 1] or least[:1]


def _density(cloud: Cloud, quantity: str, lo: float, hi: float) -> tuple[Floats, Floats]:
    """A smoothed histogram with a peak of one, reflected at each edge, which so stays sharp."""
    kept = cloud.weights > 0
    x, weights = np.broadcast_to(cloud.values(quantity), kept.shape)[kept], cloud.weights[kept]
    lo, hi = max(lo, x.min()), min(hi, x.max())
    if not hi - lo > 1e-12 * abs(hi):
        return np.array([x[0], x[0]]), np.array([0.0, 1.0])
    # The width of the narrowest half and quarter of the weight, so that a sharp peak beside a plateau survives.
    levels = np.quantile(x, np.linspace(0, 1, 21), weights=weights, method="inverted_cdf")
    width = min(0.7 * np.min(levels[10:] - levels[:-10]), 2 * np.min(levels[5:] - levels[:-5]))
    width *= max(cloud.effective_rows, 1) ** -0.2
    bandwidth = max(width, 1.5 * (hi - lo) / BINS)
    ends = cloud.prior.bounds(quantity) if quantity in cloud.sampled else (-np.inf, np.inf)
    rows = weights * cloud.effective_rows / weights.sum()
    # Where the points only thin out, the curve tails off: a cliff there would pass for an edge of the prior.
    left = lo == x.min() and (lo - ends[0] < bandwidth or _is_sheer(x - lo, rows, bandwidth))
    right = hi == x.max() and (ends[1] - hi < bandwidth or _is_sheer(hi - x, rows, bandwidth))
    lo = max(lo - 2.5 * bandwidth, ends[0]) if lo == x.min() and not left else lo
    hi = min(hi + 2.5 * bandwidth, ends[1]) if hi == x.max() and not right else hi
    counts, edges = np.histogram(x, BINS, (lo, hi), weights=weights)
    smooth = scipy.ndimage.gaussian_filter1d(counts, BINS * bandwidth / (hi - lo), mode="reflect")
    places, heights = (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()
    if left:
        places, heights = np.r_[lo, lo, places], np.r_[0, heights[0], heights]
    if right:
        places, heights = np.r_[places, hi, hi], np.r_[heights, heights[-1], 0]
    return places, heights


def _is_sheer(inside: Floats, rows: Floats, bandwidth: float) -> bool:
    """Whether the points are dense at their very end, and about as dense as a little way `inside` it."""
    near, further = (rows[inside < part * bandwidth].sum() for part in (0.25, 2))
    peak = np.bincount(np.minimum(inside / bandwidth, 10 * BINS).astype(int), rows)[: 10 * BINS].max()
    return bool(near > max(further / 16, SHEER * peak / 4, FEWEST_AT_EDGE))


def height(rows: int) -> float:
    """Of a chart with that many rows, in inches."""
    return 0.65 + 0.19 * max(rows, 2)


def _rows(ax: Axes, names: list[str], resize: bool) -> None:
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color="0.9", linewidth=0.4)
    ax.set_axisbelow(True)
    if resize:
        ax.figure.set_figheight(height(len(names)))  # type: ignore[union-attr]


def _values(ax: Axes, rows: Sequence[UnderPrior], measure: str) -> None:
    for y, row in enumerate(rows):
        value, error, lower, upper = (
            getattr(row, measure + end, None) for end in ("", "_err", "_lower", "_upper")
        )
        if value is not None:
            ax.errorbar(value, y, xerr=error, fmt="o" if isinstance(row, Alternative) else "s", color="black")
            continue
        for bound, marker in ((lower, ">"), (upper, "<")):
            if bound is not None:
                ax.plot(bound, y, marker, color="black", mfc="white", ms=4.5, mew=0.7)
        if lower is None and upper is None:
            place: dict[str, Any] = {
                "transform": ax.get_yaxis_transform(),
                "va": "center",
                "color": style.GREY,
            }
            ax.text(0.03, y, "withheld", fontsize="small", style="italic", **place)
    ax.margins(x=0.08)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(axis="x", useOffset=False)


def _levels(ax: Axes) -> None:
    lo, hi = ax.get_xlim()
    for level in (level for level in LEVELS if lo < level < hi):
        ax.axvline(level, color=style.GREY, linewidth=0.6, linestyle=":" if level else "-", zorder=1)


def _moves(ax: Axes, trials: Sequence[Trial], label: Callable[[str], str]) -> None:
    reach = NOTABLE_MOVE
    for y, move in enumerate(trial.move for trial in trials):
        if move is not None:
            fill = "0.35" if move.notable else "white"
            ax.barh(y, move.size, 0.6, xerr=move.error, color=fill, ec="black", lw=0.5, error_kw={"lw": 0.6})
            reach = max(reach, move.size + move.error)
            words = label(move.quantity) if move.size >= NOTABLE_MOVE else f"{move.size:.2f}"
            end = (move.size + move.error, y)
            ax.annotate(words, end, (3, 0), textcoords="offset points", va="center", size="small")
    ax.axvline(NOTABLE_MOVE, color=style.GREY, linewidth=0.6, linestyle=":", zorder=0.8)
    ax.set_xlim(0, 1.35 * reach)
    ax.set_xlabel(r"largest move of a constraint ($\sigma$)")
