"""The report's figures, each with the name of its file and its caption."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evidencesens.analyses.robustness import Robustness
from evidencesens.reporting import style
from evidencesens.reporting.conclusions import NOTABLE
from evidencesens.reporting.contents import Contents
from evidencesens.reporting.prior_plots import (
    MAX_BARS,
    chart_height,
    plot_evidences,
    plot_posteriors,
    plot_ranking,
    ranked,
)
from evidencesens.reporting.scan_plots import plot_sweep
from evidencesens.reporting.scan_views import quoted_statistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More would make the page slow to write and to open.
MAX_POSTERIORS, MAX_SWEPT_QUANTITIES = 36, 3
POSTERIORS_CAPTION = (
    "Marginal posteriors, smoothed and scaled to a peak of one. Beside the original prior (solid), each panel shows "
    "the priors that were given by hand, the changes to the quantity's own prior, and the other prior that moves it "
    "most. Most of those that leave the curve as it is are not drawn."
)


@dataclass(frozen=True)
class Drawing:
    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Figures:
    overview: list[Drawing]
    posteriors: list[Drawing]
    sweeps: list[list[Drawing]]

    @classmethod
    def of(cls, contents: Contents) -> Figures:
        result = contents.result
        with style.figure_style():
            overview = [_ranking(result)] if result.answered else []
            if any(row.log_bf_vs_null is not None for row in (result.original, *result.alternatives)):
                overview.append(_evidences(result))
            sweeps = [_sweep(contents, i) for i in range(len(result.sweeps))]
            return cls(overview, _posteriors(contents), sweeps)

    @property
    def all(self) -> list[Drawing]:
        return [*self.overview, *self.posteriors, *(drawing for group in self.sweeps for drawing in group)]


def _new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height))


def _ranking(result: Robustness) -> Drawing:
    shown, answered = ranked(result), len(result.answered)
    which = f"The first {MAX_BARS} of the {answered}" if answered > MAX_BARS else "The"
    caption = (
        f"{which} priors, ranked by how far they move a constraint. Bars are filled where the move is at least "
        f"{NOTABLE} (dotted) and stands out from the noise, and name the quantity that moves most."
    )
    measures, width = ["move"], 1.3 * style.COLUMN
    if any(trial.log_bf is not None for trial in shown):
        measures, width = ["move", "log_bf"], style.PAGE
        caption += (
            " On the right is the change in ln Z. A point at the end of its bar is the Occam volume term alone; "
            "a gap between the two means that the posterior itself responds to the prior."
        )
    figure = _new_figure(width, chart_height(len(shown)))
    (panels,) = figure.subplots(1, len(measures), sharey=True, squeeze=False)
    for measure, ax in zip(measures, panels, strict=True):
        plot_ranking(result, measure, ax=ax)
    return Drawing("ranking", figure, caption)


def _evidences(result: Robustness) -> Drawing:
    caption = (
        "The Bayes factor against the null model: a positive value favours the extended model. A change "
        "to a parameter that both models have applies to both. Dotted lines part the Jeffreys grades, "
        "and open arrows are bounds."
    )
    if len(result.alternatives) > MAX_BARS:
        caption += f" Of the other priors, the {MAX_BARS} that move it most are shown."
    return Drawing("evidences", plot_evidences(result).figure.figure, caption)


def _posteriors(contents: Contents) -> list[Drawing]:
    drawings = []
    for i, row in enumerate(contents.result.constraints[:MAX_POSTERIORS], 1):
        figure = _new_figure(style.COLUMN, 2.2)
        plot_posteriors(contents.result, row.name, ax=figure.add_subplot())
        name = contents.say(row.name)
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40].strip("-")
        drawings.append(Drawing(f"posterior-{i:02}-{stem}".rstrip("-"), figure, f"The posterior of {name}"))
    return drawings


def _sweep(contents: Contents, index: int) -> list[Drawing]:
    sweep = contents.result.sweeps[index]
    keys = [sweep.measure]
    for quantity in sweep.quantities[:MAX_SWEPT_QUANTITIES]:
        statistics = quoted_statistics(sweep, quantity) or ["mean"]
        keys.append(f"{quantity}.{statistics[0]}")
    caption = contents.say(f"The sweep of {sweep.spec}.")
    if len(sweep.grid.axes) == 1:
        caption += " Bands reach one error each way."
    if sweep.n_refused:
        caption += " Refused cells are hatched."
    figures = [plot_sweep(sweep, key).figure.figure for key in keys]
    return [Drawing(f"sweep-{index + 1}-{i}", figure, caption) for i, figure in enumerate(figures, 1)]
