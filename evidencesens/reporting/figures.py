"""The report's figures, each with the name of its file and its caption."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from evidencesens.analyses.robustness import Robustness
from evidencesens.reporting import style
from evidencesens.reporting.bayes_factors import BayesFactor
from evidencesens.reporting.contents import Contents
from evidencesens.reporting.paper_tables import LOG_B
from evidencesens.reporting.posterior_plots import default_quantities
from evidencesens.reporting.prior_plots import (
    MAX_BARS,
    chart_height,
    plot_evidences,
    plot_posteriors,
    plot_ranking,
    ranked,
)
from evidencesens.reporting.report_words import NOTABLE
from evidencesens.reporting.scan_plots import plot_sweep
from evidencesens.reporting.scan_views import quoted_statistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More would make the page slow to write, and would tell a referee nothing that the tables do not.
MAX_POSTERIORS, MAX_SWEPT_QUANTITIES = 6, 3
_LOGARITHMIC = " On a logarithmic axis, densities are per logarithmic interval."


@dataclass(frozen=True)
class Drawing:
    name: str
    figure: Figure
    title: str


@dataclass(frozen=True)
class Plate:
    """One numbered figure of the report, which may have several panels."""

    name: str
    drawings: list[Drawing]
    caption: str

    @classmethod
    def single(cls, name: str, figure: Figure, title: str, caption: str) -> Plate:
        return cls(name, [Drawing(name, figure, title)], caption)

    @property
    def is_wide(self) -> bool:
        return sum(drawing.figure.get_figwidth() for drawing in self.drawings) > 1.1 * style.COLUMN


def plates(contents: Contents) -> list[Plate]:
    result = contents.result
    if result.fault or result.original.posterior is None:
        return []
    with style.figure_style():
        found = (
            [_evidences(contents)] if contents.words.measure == "log_bf_vs_null" and result.answered else []
        )
        found += [_triangle(contents), *(_sweep(contents, i) for i in range(len(result.sweeps)))]
        found += [_ranking(result)] if result.answered else []
        found.append(_posteriors(contents))
    return [replace(plate, caption=contents.say(plate.caption)) for plate in found if plate.drawings]


def _ranking(result: Robustness) -> Plate:
    shown, answered = ranked(result), len(result.answered)
    which = f"The first {MAX_BARS} of the {answered}" if answered > MAX_BARS else "The"
    caption = (
        f"{which} priors that we tested, ranked by the largest shift that they cause in any constraint. A bar is "
        f"filled where the shift reaches {NOTABLE} (dotted line) and exceeds the sampling noise."
    )
    measures, width = ["move"], style.COLUMN
    if any(trial.log_bf is not None for trial in shown):
        measures, width = ["move", "log_bf"], style.PAGE
        caption += (
            " The right panel shows the change in the log evidence (points) and the part of it that is due to prior "
            "volume (bars). The two differ where the new prior also changes the posterior."
        )
    figure = style.new_figure(width, chart_height(len(shown)))
    (panels,) = figure.subplots(1, len(measures), sharey=True, squeeze=False)
    for measure, ax in zip(measures, panels, strict=True):
        plot_ranking(result, measure, ax=ax)
    return Plate.single("ranking", figure, "The priors, ranked", caption)


def _evidences(contents: Contents) -> Plate:
    result, words = contents.result, contents.words
    caption = (
        f"The Bayes factor relative to {words.null} under each prior. For a parameter common to both models, the "
        "prior is changed in both. Dotted lines separate the grades of the Jeffreys scale."
    )
    if any(BayesFactor.of(row, "log_bf_vs_null").is_bound for row in words.rows):
        caption += " Arrows start from bounds."
    if len(result.alternatives) > MAX_BARS:
        caption += f" Only the {MAX_BARS} priors that change {LOG_B} most are shown."
    return Plate.single("evidences", plot_evidences(result).figure.figure, "The Bayes factors", caption)


def _triangle(contents: Contents) -> Plate:
    result = contents.result
    main = [row.name for row in contents.words.main]
    names = default_quantities([result.original, *result.answered], main, changed=False)
    if len(names) < 2:
        return Plate("triangle", [], "")
    caption = "Marginal posteriors under the original prior (filled)"
    caption += " and under the priors that affect them most" * bool(result.answered)
    caption += ". Contours enclose 68% and 95% of the probability."
    axes = plot_posteriors(result, names)
    caption += _LOGARITHMIC * any(ax.get_xscale() == "log" for ax in axes[-1])
    return Plate.single("triangle", axes[0, 0].figure, "A triangle plot of the posteriors", caption)


def _posteriors(contents: Contents) -> Plate:
    """The main quantities, and then those that move most."""
    result, main = contents.result, contents.words.main
    moved = [row for row in result.constraints if row not in main and row.move and row.move.notable]
    moved.sort(key=lambda row: (row.reading == "prior-dominated", -(row.move.size if row.move else 0.0)))
    drawings = []
    for i, row in enumerate([*main, *moved][:MAX_POSTERIORS], 1):
        figure = style.new_figure(style.COLUMN, 2.3)
        plot_posteriors(result, row.name, ax=figure.add_subplot())
        name = contents.say(row.name)
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40].strip("-")
        drawings.append(Drawing(f"posterior-{i:02}-{stem}".rstrip("-"), figure, f"The posterior of {name}"))
    caption = "Marginal posteriors, scaled to a peak of one, under the original prior (solid)"
    caption += " and under the priors that affect each parameter most" * bool(result.answered) + "."
    return Plate("posteriors", drawings, caption)


def _sweep(contents: Contents, index: int) -> Plate:
    sweep = contents.result.sweeps[index]
    keys = [sweep.measure] if sweep.measure in sweep.spans else []
    for quantity in sweep.quantities[:MAX_SWEPT_QUANTITIES]:
        keys += [f"{quantity}.{statistic}" for statistic in quoted_statistics(sweep, quantity)[:1]]
    caption = f"Results of the scan over {contents.words.swept(sweep)}."
    if len(sweep.grid.axes) == 1:
        caption += " Bands show the numerical error."
    if sweep.n_refused:
        caption += " Hatching marks priors that we could not test."
    name = f"sweep-{index + 1}"
    figures = [plot_sweep(sweep, key).figure.figure for key in keys]
    return Plate(
        name, [Drawing(f"{name}-{i}", one, "A sweep of priors") for i, one in enumerate(figures, 1)], caption
    )
