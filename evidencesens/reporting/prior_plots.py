"""Posteriors and evidences under each prior, and the priors ranked by what they move."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.analyses.robustness import NOTABLE_MOVE, Robustness, Trial
from evidencesens.errors import InputError, suggestion
from evidencesens.messages import option
from evidencesens.reporting import style
from evidencesens.reporting.bayes_factors import BayesFactor
from evidencesens.reporting.figure_names import FigureNames
from evidencesens.reporting.posterior_plots import (
    default_quantities,
    draw_curves,
    draw_triangle,
    has_posterior,
    posterior_of,
)
from evidencesens.results import Alternative, Comparison, UnderPrior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What stays legible in a figure one column wide.
MAX_CURVES, MAX_CONTOURED, MAX_BARS = 6, 4, 20
# A smaller move, in standard deviations, does not show in a curve.
VISIBLE_MOVE = 0.02
_MEASURES = ("log_bf", "log_z", "log_bf_vs_null")


def plot_posteriors(
    result: Comparison | Robustness,
    quantity: str | Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    *,
    log: bool | None = None,
    ax: Axes | None = None,
) -> Any:
    """Draw the posterior under the original prior and under others: one quantity's curves, or a triangle plot.

    Parameters
    ----------
    result
        What `compare` or `report` returned.
    quantity
        A column or an expression of columns gives its curves, and a list of them a triangle plot. By default, the
        triangle of those whose prior changes and those that move most.
    names
        The alternatives to draw. By default all that have a posterior or, for a report, those that bear on the
        quantities.
    log
        Whether the axes are logarithmic. By default, one is if any of the priors drawn is. The density is then per
        logarithmic interval.
    ax
        The axes for one quantity. By default, those of a new figure that is a journal's column wide.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray
        The axes or, for a triangle, a square array of them with None above the diagonal. Curves are scaled to a
        peak of one, and contours hold 68% and 95%.

    Examples
    --------
    >>> result = es.compare(es.example_chain(), {"wide": "r ~ uniform(0, 1)"})
    >>> [line.get_label() for line in es.plot_posteriors(result, "r").lines]
    ['original', 'wide']
    >>> es.plot_posteriors(result, ["r", "BBdust"]).shape
    (2, 2)
    """
    posterior_of(result.original)
    chosen = (
        None if names is None else [result[name] for name in ([names] if isinstance(names, str) else names)]
    )
    for row in chosen or ():
        posterior_of(row)
    words = _names_of(result)
    if isinstance(quantity, str):
        for row in chosen or ():
            row.summary(quantity)  # This says why, if the quantity is withheld.
        others = _bearing_on(result, [quantity], MAX_CURVES) if chosen is None else chosen
        return draw_curves([result.original, *others], quantity, words, log, ax)
    if ax is not None:
        raise InputError("a triangle plot makes its own figure: give " + option("ax") + " with one quantity")
    if quantity is None:
        own = [row for row in result.alternatives if not (isinstance(row, Trial) and row.subject)]
        first = result.null.touched if isinstance(result.null, Alternative) else ()
        quantity = default_quantities([result.original, *(own if chosen is None else chosen)], first)
    quantities = list(dict.fromkeys(quantity))
    others = _bearing_on(result, quantities, MAX_CONTOURED) if chosen is None else chosen
    return draw_triangle([result.original, *others], quantities, words, log)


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
        Arrows start from bounds, and dotted lines part the grades of the Jeffreys scale.

    Examples
    --------
    >>> result = es.compare(es.example_chain(), {"wide": "r ~ uniform(0, 1)"})
    >>> [label.get_text() for label in es.plot_evidences(result, "log_z").get_yticklabels()]
    ['original', 'wide']
    """
    measure = measure or ("log_bf_vs_null" if result.null else "log_bf")
    if measure not in _MEASURES:
        raise InputError(f"there is no measure {measure!r}; {suggestion(measure, _MEASURES)}")
    # A suggested prior that has no number would only leave a gap.
    others: list[Alternative] = [
        row
        for row in result.alternatives
        if not (isinstance(row, Trial) and row.subject and BayesFactor.of(row, measure).withheld)
    ]
    if len(others) > most:
        centre = getattr(result.original, measure, None) or 0.0

        def distance(row: Alternative) -> float:
            value = getattr(row, measure)
            return 0.0 if value is None else abs(value - centre)

        others.sort(key=distance, reverse=True)
    rows: list[UnderPrior] = [*others[:most]]
    if measure != "log_bf":
        rows.insert(0, result.original)
    words = _names_of(result)
    routes = [words.route(row, with_null=measure == "log_bf_vs_null") for row in rows]
    # What holds for several rows and no exception is said once, in the axis's title.
    shared = routes[0] if len(routes) > 2 and len(set(routes)) == 1 else ""
    names = [words.name(row) + route.removesuffix(shared) for row, route in zip(rows, routes, strict=True)]
    with style.drawing_on(ax) as drawn:
        _label_rows(drawn, names, resize=ax is None)
        _draw_values(drawn, rows, measure)
        if measure == "log_bf_vs_null":
            spec = result.null.name if isinstance(result.null, Alternative) else None
            drawn.set_xlabel(style.log_bf_title(spec, result.labels) + shared)
        else:
            drawn.set_xlabel(style.AXIS_TITLES[measure] + shared)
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
    trials, words = ranked(result, most), _names_of(result)
    with style.drawing_on(ax) as drawn:
        _label_rows(drawn, [words.row(trial) for trial in trials], resize=ax is None)
        if measure == "log_bf":
            volumes = [trial.log_bf_volume or 0.0 for trial in trials]
            drawn.barh(range(len(trials)), volumes, 0.6, color="0.8")
            drawn.use_sticky_edges = False
            _draw_values(drawn, trials, measure)
            drawn.axvline(0, color="black", linewidth=0.5)
            drawn.set_xlabel(r"$\Delta\ln Z$ (points), volume term (bars)")
        else:
            _draw_moves(drawn, trials, words.quantity)
    return drawn


def ranked(result: Robustness, most: int = MAX_BARS) -> list[Trial]:
    """The answered priors that a chart has room for. The user's own always have a place."""
    chosen = sorted(result.answered, key=lambda trial: trial.subject is not None)[:most]
    return [trial for trial in result.answered if any(trial is one for one in chosen)]


def _names_of(result: Comparison | Robustness) -> FigureNames:
    return FigureNames(result.original, result.labels, result.likelihood_calls)


def _bearing_on(
    result: Comparison | Robustness, quantities: Sequence[str], most: int
) -> Sequence[Alternative]:
    """The user's own priors. A report adds those that change these quantities, up to `most` with the original."""
    own = [
        row
        for row in result.alternatives
        if not (isinstance(row, Trial) and row.subject)
        and any(has_posterior(row, name) for name in quantities)
    ]
    if isinstance(result, Comparison):
        return own
    # An expression that the report did not follow moves with the columns that it reads.
    scope, followed = posterior_of(result.original).scope, result.original.summaries
    about = [n for name in quantities for n in ([name] if name in followed else scope.quantity(name).names)]
    moves = {
        trial.name: max(found, key=lambda move: move.rank)
        for trial in result.answered
        if trial.subject and (found := [trial.moves[name] for name in about if name in trial.moves])
    }
    suggested = sorted(
        (result[name] for name in moves), key=lambda trial: moves[trial.name].rank, reverse=True
    )
    least = VISIBLE_MOVE if len(quantities) == 1 else NOTABLE_MOVE
    on_them = [trial for trial in suggested if trial.subject in about and moves[trial.name].size >= least]
    on_others = [trial for trial in suggested if trial.subject not in about and moves[trial.name].notable]
    # Where nothing moves the quantities, one curve on top of the original says so.
    unmoved = sorted(suggested, key=lambda t: t.subject not in about and moves[t.name].size < VISIBLE_MOVE)[
        :1
    ]
    return [*own, *on_them, *on_others[:1]][: max(most - 1, len(own))] or unmoved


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
        for bound, length in ((lower, 10), (upper, -10)):
            if bound is not None:
                ax.plot(bound, y, "|", color="black", ms=5, mew=0.7)
                arrow = {"arrowstyle": "<-", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
                ax.annotate("", (bound, y), (length, 0), textcoords="offset points", arrowprops=arrow)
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
    ax.set_xlabel(r"largest shift of a constraint ($\sigma$)")
