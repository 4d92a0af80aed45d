"""The report's figures, each with the name of its file and its caption."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from evidencesens.analyses.robustness import NOTABLE_MOVE, Robustness
from evidencesens.reporting import style
from evidencesens.reporting.conclusions import SIGMA
from evidencesens.reporting.contents import Contents
from evidencesens.reporting.prior_plots import (
    MOST_BARS,
    height,
    plot_evidences,
    plot_posteriors,
    plot_ranking,
    ranked,
)
from evidencesens.reporting.sweep_plots import plot_sweep

MOST_POSTERIORS = 36
POSTERIORS_CAPTION = (
    "Marginal posteriors, smoothed and scaled to a peak of one. Beside the original prior (solid), each panel shows "
    "the priors that were given by hand, the changes to the quantity's own prior, and the other prior that moves it "
    "most. Most of those that leave the curve as it is are not drawn."
)


@dataclass(frozen=True)
class Drawing:
    name: str
    figure: Any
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
                caption = (
                    "The Bayes factor against the null model: a positive value favours the extended model. A change "
                    "to a parameter that both models have applies to both. Dotted lines part the Jeffreys grades, "
                    "and open arrows are bounds."
                )
                if len(result.alternatives) > MOST_BARS:
                    caption += f" Of the other priors, the {MOST_BARS} that move it most are shown."
                overview.append(Drawing("evidences", plot_evidences(result).figure, caption))
            return cls(
                overview, _posteriors(contents), [_sweep(contents, i) for i in range(len(result.sweeps))]
            )

    @property
    def all(self) -> list[Drawing]:
        return [*self.overview, *self.posteriors, *(drawing for group in self.sweeps for drawing in group)]


def _figure(width: float, tall: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, tall))


def _ranking(result: Robustness) -> Drawing:
    shown, answered = ranked(result), len(result.answered)
    measures = ["move", *(["log_bf"] if any(trial.log_bf is not None for trial in shown) else [])]
    figure = _figure(style.PAGE if len(measures) > 1 else 1.3 * style.COLUMN, height(len(shown)))
    for measure, ax in zip(
        measures, figure.subplots(1, len(measures), sharey=True, squeeze=False)[0], strict=True
    ):
        plot_ranking(result, measure, ax=ax)
    caption = (
        f"{f'The first {MOST_BARS} of the {answered}' if answered > MOST_BARS else 'The'} priors, ranked by how far "
        f"they move a constraint. Bars are filled where the move is at least {NOTABLE_MOVE}{SIGMA} (dotted) and stands "
        "out from the noise, and name the quantity that moves most."
    )
    if len(measures) > 1:
        caption += (
            " On the right is the change in ln Z. A point at the end of its bar is the Occam volume term alone; "
            "a gap between the two means that the posterior itself responds to the prior."
        )
    return Drawing("ranking", figure, caption)


def _posteriors(contents: Contents) -> list[Drawing]:
    drawings = []
    for i, row in enumerate(contents.result.constraints[:MOST_POSTERIORS], 1):
        name = contents.say(row.name)
        ax = plot_posteriors(contents.result, row.name, ax=_figure(style.COLUMN, 2.2).add_subplot())
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40].strip("-")
        drawings.append(
            Drawing(f"posterior-{i:02}-{stem}".rstrip("-"), ax.figure, f"The posterior of {name}")
        )
    return drawings


def _sweep(contents: Contents, index: int) -> list[Drawing]:
    sweep = contents.result.sweeps[index]
    keys = [sweep.measure]
    for quantity in sweep.quantities[:3]:
        limits = {cell.summaries[quantity].limit for cell in sweep if cell.summaries}
        keys.append(
            f"{quantity}.{next((f'{end}_95' for end in ('upper', 'lower') if end in limits), 'mean')}"
        )
    caption = contents.say(f"The sweep of {sweep.spec}.")
    caption += " Bands reach one error each way." * (len(sweep.grid.axes) == 1)
    caption += " Refused cells are hatched." * bool(sweep.n_refused)
    axes = [plot_sweep(sweep, key) for key in keys]
    return [Drawing(f"sweep-{index + 1}-{i}", ax.figure, caption) for i, ax in enumerate(axes, 1)]
