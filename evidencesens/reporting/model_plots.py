"""The figure of a ranking of models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evidencesens.analyses.jeffreys import LEVELS
from evidencesens.analyses.models import Models
from evidencesens.analyses.ranking import ModelRanking
from evidencesens.reporting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More rows would not fit on a page.
MAX_ROWS, MAX_NAME_LENGTH = 60, 40
ROW_HEIGHT, MARGIN_HEIGHT = 0.15, 0.7


def plot_models(result: ModelRanking | Models, *, ax: Axes | None = None) -> Axes:
    """Draw each model's Bayes factor against the reference, the best at the top.

    Parameters
    ----------
    result
        What `models` returned. For several runs, the ranking under their own priors is drawn.
    ax
        The axes to draw on. By default, those of a new figure that is a journal's column wide.

    Returns
    -------
    matplotlib.axes.Axes
        An open arrow is a bound, and dotted lines part the Jeffreys grades.

    Examples
    --------
    >>> result = es.models(es.example_chain(), {"wide": "r ~ uniform(0, 0.5)", "narrow": "r ~ uniform(0, 0.1)"})
    >>> [label.get_text() for label in es.plot_models(result).get_yticklabels()]
    ['narrow', 'wide']
    """
    rows = list(result.models) if isinstance(result, ModelRanking) else []
    bars = [(row.name, row.log_bf, row.log_bf_err, row.log_bf_lower, row.log_bf_upper) for row in rows]
    if not isinstance(result, ModelRanking):
        bars = [(row.name, row.log_bf, row.log_bf_err, None, None) for row in result.original.models]
        bars.sort(key=lambda bar: (bar[1] is None, -(bar[1] or 0.0)))
    bars = bars[:MAX_ROWS]
    with style.drawing_on(ax) as drawn:
        if ax is None:
            drawn.figure.figure.set_size_inches(style.COLUMN, MARGIN_HEIGHT + ROW_HEIGHT * max(len(bars), 4))
        for place, (_, value, error, lower, upper) in enumerate(bars):
            if value is not None:
                drawn.barh(place, value, 0.6, color="0.85")
                drawn.errorbar(value, place, xerr=error, fmt="o", color=style.COLOURS[1])
            for bound, marker in ((upper, "<"), (lower, ">")):
                if bound is not None:
                    drawn.plot(
                        bound, place, marker, color=style.COLOURS[2], markerfacecolor="white", markersize=5
                    )
        drawn.use_sticky_edges = False
        left, right = drawn.get_xlim()
        for level in LEVELS:
            drawn.axvline(
                level, color=style.GREY if level else "black", linewidth=0.5, linestyle=":" if level else "-"
            )
        names = [
            name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "\u2026"
            for name, *_ in bars
        ]
        drawn.set_yticks(range(len(bars)), list(map(style.plain_text, names)))
        drawn.tick_params(axis="y", length=0)
        drawn.set(xlim=(min(left, -1.2), max(right, 0.3)), ylim=(len(bars) - 0.4, -0.6))
        drawn.set_xlabel(style.log_bf_title(result.reference).replace("the null model", "the reference"))
    return drawn
