"""Posteriors and evidences under each prior, and the priors ranked by what they move."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.analyses.robustness import NOTABLE_MOVE, Robustness, Trial
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.messages import joined
from evidencesens.posterior import Posterior
from evidencesens.reporting import style
from evidencesens.reporting.run_views import name_shortener
from evidencesens.results import Alternative, Comparison, UnderPrior
from evidencesens.tables.abridging import abridged

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What stays legible in a figure one column wide.
MAX_CURVES, MAX_BARS, MAX_NAME_LENGTH = 6, 20, 32
BINS = 400
# So many kernels are tried, down to this width. One contradicts another if their curves differ by this many sigmas,
# and by this fraction of the peak besides.
KERNEL_WIDTHS, MIN_KERNEL_BINS, KERNEL_SIGMAS, INVISIBLE_HEIGHT = 10, 1.5, 3.5, 0.005
# A curve ends in a cliff only if it is still this fraction of its peak, since a lower one may have run out of rows,
# and only if this many effective rows lie at its end, since fewer may be chance.
MIN_CLIFF_HEIGHT, MIN_CLIFF_ROWS = 0.25, 3
# A smaller move, in standard deviations, does not show in a curve.
VISIBLE_MOVE = 0.02
_MEASURES = ("log_bf", "log_z", "log_bf_vs_null")


def plot_posteriors(
    result: Comparison | Robustness,
    quantity: str,
    names: Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the marginal posterior of one quantity under the original prior and under others.

    Parameters
    ----------
    result
        What `compare` or `report` returned.
    quantity
        A column, or an expression of columns.
    names
        The alternatives to draw. By default the first five that have a posterior or, for a report, those that bear
        on the quantity.
    ax
        The axes to draw on. By default, those of a new figure that is a journal's column wide.

    Returns
    -------
    matplotlib.axes.Axes
        Each curve is smoothed, and scaled to a peak of one.

    Examples
    --------
    >>> result = es.compare(es.example_chain(), {"wide": "r ~ uniform(0, 1)"})
    >>> [line.get_label() for line in es.plot_posteriors(result, "r").lines]
    ['original', 'wide']
    """
    if result.original.posterior is None:
        raise InputError(joined(": ", ["there is no posterior to draw", result.original.reason]))
    rows: list[UnderPrior] = [result.original]
    rows += _bearing_on(result, quantity) if names is None else [result[name] for name in names]
    summaries = [row.summaries.get(quantity) or row.summary(quantity) for row in rows]
    # For a Gaussian these are 3.3 standard deviations from the mean, where the curve has come down to the axis.
    lo = min(summary.interval_95[0] - 1.3 * summary.sd for summary in summaries)
    hi = max(summary.interval_95[1] + 1.3 * summary.sd for summary in summaries)
    words = _FigureNames(result)
    with style.drawing_on(ax) as ax:
        for i, row in enumerate(rows):
            assert row.posterior is not None
            line = style.line_style(i)
            if row is result.original:
                line["linewidth"] = 1.6
            ax.plot(*_density(row.posterior, quantity, lo, hi), label=words.row(row, quantity), **line)
        ax.set(
            xlabel=words.quantity(quantity),
            ylabel=r"$P / P_\mathrm{max}$",
            ylim=(0, 1.08),
            yticks=[0, 0.5, 1],
        )
        ax.margins(x=0.02)
        ax.locator_params(axis="x", nbins=5)
        # The labels are given outright, since matplotlib would skip one that starts with an underscore.
        curves = ax.lines[-len(rows) :]
        labels = [f" {curve.get_label()}" for curve in curves]
        ax.legend(curves, labels, ncols=2, handlelength=2.8, handletextpad=0.3, **style.LEGEND_ABOVE)
    return ax


def plot_evidences(
    result: Comparison | Robustness,
    measure: str | None = None,
    *,
    most: int = MAX_BARS,
    ax: Axes | None = None,
) -> Axes:
    """Draw ln Z or a Bayes factor under each prior, with its error.

    Parameters
    ----------
    result
        What `compare` or `report` returned.
    measure
        "log_z", "log_bf" or "log_bf_vs_null". By default the last if there is a null, and otherwise "log_bf".
    most
        The most alternatives to show. Those furthest from the original are chosen.
    ax
        The axes to draw on. By default, those of a new figure that is a journal's column wide.

    Returns
    -------
    matplotlib.axes.Axes
        Open arrows are bounds, and dotted lines part the grades of the Jeffreys scale.

    Examples
    --------
    >>> result = es.compare(es.example_chain(), {"wide": "r ~ uniform(0, 1)"})
    >>> [label.get_text() for label in es.plot_evidences(result, "log_z").get_yticklabels()]
    ['original', 'wide']
    """
    measure = measure or ("log_bf_vs_null" if result.null else "log_bf")
    if measure not in _MEASURES:
        raise InputError(f"there is no measure {measure!r}; {suggestion(measure, _MEASURES)}")
    others: list[Alternative] = list(result.alternatives)
    if len(others) > most:
        centre = getattr(result.original, measure, None) or 0.0

        def distance(row: Alternative) -> float:
            value = getattr(row, measure)
            return 0.0 if value is None else abs(value - centre)

        others.sort(key=distance, reverse=True)
    rows: list[UnderPrior] = [*others[:most]]
    if measure != "log_bf":
        rows.insert(0, result.original)
    words = _FigureNames(result)
    with style.drawing_on(ax) as drawn:
        _label_rows(drawn, [words.row(row) for row in rows], resize=ax is None)
        _draw_values(drawn, rows, measure)
        if measure == "log_bf_vs_null":
            spec = words.short(result.null.name) if isinstance(result.null, Alternative) else None
            drawn.set_xlabel(style.log_bf_title(spec))
        else:
            drawn.set_xlabel(style.AXIS_TITLES[measure])
        if measure != "log_z":
            _draw_levels(drawn)
    return drawn


def plot_ranking(
    result: Robustness, measure: str = "move", *, most: int = MAX_BARS, ax: Axes | None = None
) -> Axes:
    """Draw a report's highest-ranked priors as a bar chart.

    Parameters
    ----------
    result
        What `report` returned.
    measure
        "move" shows how far each prior moves a constraint, and "log_bf" shows its ln B beside its volume term.
    most
        The most priors to show. Your own always have a place.
    ax
        The axes to draw on. By default, those of a new figure that is a journal's column wide.

    Returns
    -------
    matplotlib.axes.Axes
        A bar is filled where its move is notable and stands out from the noise.

    Examples
    --------
    >>> result = es.report(es.example_chain(), {"wide": "r ~ uniform(0, 1)"}, defaults=False, output=None)
    >>> [label.get_text() for label in es.plot_ranking(result).get_yticklabels()]
    ['wide']
    """
    if measure not in ("move", "log_bf"):
        raise InputError(f"the ranking shows 'move' or 'log_bf', not {measure!r}")
    trials, words = ranked(result, most), _FigureNames(result)
    with style.drawing_on(ax) as drawn:
        _label_rows(drawn, [words.row(trial) for trial in trials], resize=ax is None)
        if measure == "log_bf":
            volumes = [trial.log_bf_volume or 0.0 for trial in trials]
            drawn.barh(range(len(trials)), volumes, 0.6, color="0.8")
            drawn.use_sticky_edges = False
            _draw_values(drawn, trials, measure)
            drawn.axvline(0, color="black", linewidth=0.5)
            drawn.set_xlabel(r"$\ln B$ (points), volume term (bars)")
        else:
            _draw_moves(drawn, trials, words.quantity)
    return drawn


def ranked(result: Robustness, most: int = MAX_BARS) -> list[Trial]:
    """The answered priors that a chart has room for. The user's own always have a place."""
    chosen = sorted(result.answered, key=lambda trial: trial.subject is not None)[:most]
    return [trial for trial in result.answered if any(trial is one for one in chosen)]


class _FigureNames:
    """Names as a figure shows them."""

    def __init__(self, result: Comparison | Robustness) -> None:
        self.labels = result.labels
        self.short = name_shortener(result.original)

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
        return style.plain_text(
            text if len(text) <= MAX_NAME_LENGTH else text[: MAX_NAME_LENGTH - 1] + "\u2026"
        )


def _bearing_on(result: Comparison | Robustness, quantity: str) -> Sequence[Alternative]:
    """The user's own priors, then the quantity's that change the curve, then the other that moves it most."""
    if isinstance(result, Comparison):
        return [row for row in result if _has_posterior(row, quantity)][: MAX_CURVES - 1]
    own = [trial for trial in result.answered if trial.subject is None and _has_posterior(trial, quantity)]
    suggested = [trial for trial in result.answered if trial.subject and quantity in trial.moves]
    suggested.sort(key=lambda trial: trial.moves[quantity].rank, reverse=True)
    visible = [trial for trial in suggested if trial.moves[quantity].size >= VISIBLE_MOVE]
    on_it = [trial for trial in visible if trial.subject == quantity]
    on_others = [trial for trial in visible if trial.subject != quantity and trial.moves[quantity].notable]
    if chosen := [*own, *on_it, *on_others[:1]]:
        return chosen[: MAX_CURVES - 1]
    # Where nothing moves the quantity, one curve on top of the original says so.
    suggested.sort(key=lambda trial: trial.subject != quantity and trial.moves[quantity].size < VISIBLE_MOVE)
    return suggested[:1]


def _has_posterior(row: Alternative, quantity: str) -> bool:
    return row.posterior is not None and not row.posterior.why_withheld(quantity)


def _density(posterior: Posterior, quantity: str, lo: float, hi: float) -> tuple[Floats, Floats]:
    """A smoothed histogram with a peak of one, reflected at each edge, which so stays sharp."""
    kept = posterior.weights > 0
    x, weights = np.broadcast_to(posterior.values(quantity), kept.shape)[kept], posterior.weights[kept]
    lo, hi = max(lo, x.min()), min(hi, x.max())
    if not hi - lo > 1e-12 * abs(hi):
        return np.array([x[0], x[0]]), np.array([0.0, 1.0])
    # This is Silverman's rule, with the width of the narrowest half or quarter of the weight in place of the standard
    # deviation, so that a sharp peak beside a plateau survives.
    levels = np.quantile(x, np.linspace(0, 1, 21), weights=weights, method="inverted_cdf")
    width = min(0.7 * np.min(levels[10:] - levels[:-10]), 2 * np.min(levels[5:] - levels[:-5]))
    width *= max(posterior.effective_rows, 1) ** -0.2
    bandwidth = max(width, 1.5 * (hi - lo) / BINS)
    ends = posterior.prior.bounds(quantity) if quantity in posterior.sampled else (-np.inf, np.inf)
    rows = weights * posterior.effective_rows / weights.sum()
    # Where the points only thin out, the curve tails off: a cliff there would pass for an edge of the prior.
    left = right = False
    if lo == x.min():
        left = lo - ends[0] < bandwidth or _is_cliff(x - lo, rows, bandwidth)
        if not left:
            lo = max(lo - 2.5 * bandwidth, ends[0])
    if hi == x.max():
        right = ends[1] - hi < bandwidth or _is_cliff(hi - x, rows, bandwidth)
        if not right:
            hi = min(hi + 2.5 * bandwidth, ends[1])
    counts, edges = np.histogram(x, BINS, (lo, hi), weights=weights)
    variances = np.histogram(x, edges, weights=weights**2)[0] * posterior.batches.tau
    smooth = _smoothed(counts, variances, BINS * bandwidth / (hi - lo))
    places, density = (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()
    if left:
        places, density = np.r_[lo, lo, places], np.r_[0, density[0], density]
    if right:
        places, density = np.r_[places, hi, hi], np.r_[density, density[-1], 0]
    return places, density


def _smoothed(counts: Floats, variances: Floats, widest: float) -> Floats:
    """A histogram under the widest kernel, at each place, that no narrower one contradicts (Lepski 1991).

    One width for the whole curve would suit a plateau and blur the fall at its end. Widths are in bins.
    """
    blurred = partial(scipy.ndimage.gaussian_filter1d, mode="reflect")
    widths = np.geomspace(widest, min(widest, MIN_KERNEL_BINS), KERNEL_WIDTHS)
    curves = np.array([blurred(counts, width) for width in widths])
    # A Gaussian kernel's square is a narrower Gaussian.
    noise = np.sqrt([blurred(variances, w / np.sqrt(2)) / (2 * np.sqrt(np.pi) * w) for w in widths])
    fails = []
    for i, curve in enumerate(curves):
        # Where chance has left few rows, a narrower kernel would show too little noise of its own.
        expected = np.maximum(noise[i:], noise[i] * np.sqrt(widths[i] / widths[i:])[:, None])
        margins = KERNEL_SIGMAS * expected + INVISIBLE_HEIGHT * curves[0].max()
        fails.append((np.abs(curves[i:] - curve) > margins).any(axis=0))
    # The first kernel to pass may be just as biased as the test allows, so a narrower one is taken.
    choice = np.argmin(fails, axis=0)
    choice = np.minimum(choice + 2 * (choice > 0), KERNEL_WIDTHS - 1).astype(float)
    # The choice is spread and blended, so that the curve has no kinks where it changes.
    choice = blurred(scipy.ndimage.maximum_filter1d(choice, 2 * int(widest) + 1), widest / 2)
    blend = np.maximum(1 - np.abs(choice - np.arange(KERNEL_WIDTHS)[:, None]), 0)
    return (blend * curves).sum(axis=0)


def _is_cliff(inside: Floats, rows: Floats, bandwidth: float) -> bool:
    """Whether the points are dense at their very end, and about as dense as a little way `inside` it."""
    # At an even density, `near` would be an eighth of `further` and a quarter of the rows in one bandwidth.
    near, further = rows[inside < bandwidth / 4].sum(), rows[inside < 2 * bandwidth].sum()
    peak = np.bincount(np.minimum(inside / bandwidth, 10 * BINS).astype(int), rows)[: 10 * BINS].max()
    return bool(near > max(further / 16, MIN_CLIFF_HEIGHT * peak / 4, MIN_CLIFF_ROWS))


def chart_height(rows: int) -> float:
    """The height in inches of a chart with that many rows."""
    return 0.65 + 0.19 * max(rows, 2)


def _label_rows(ax: Axes, names: list[str], resize: bool) -> None:
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color="0.9", linewidth=0.4)
    ax.set_axisbelow(True)
    if resize:
        ax.figure.set_figheight(chart_height(len(names)))  # type: ignore[union-attr]


def _draw_values(ax: Axes, rows: Sequence[UnderPrior], measure: str) -> None:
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
            at_left = ax.get_yaxis_transform()
            ax.text(
                0.03,
                y,
                "withheld",
                fontsize="small",
                style="italic",
                transform=at_left,
                va="center",
                color=style.GREY,
            )
    ax.margins(x=0.08)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(axis="x", useOffset=False)


def _draw_levels(ax: Axes) -> None:
    lo, hi = ax.get_xlim()
    for level in LEVELS:
        if lo < level < hi:
            ax.axvline(level, color=style.GREY, linewidth=0.6, linestyle=":" if level else "-", zorder=1)


def _draw_moves(ax: Axes, trials: Sequence[Trial], label: Callable[[str], str]) -> None:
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
