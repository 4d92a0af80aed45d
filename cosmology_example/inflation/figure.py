"""The models' curves over the chain's contours, beside their ranking."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

import evidencesens as es
from cosmology_example.inflation.models import MODELS
from evidencesens.analyses.ranking import ModelRanking
from evidencesens.answering import Model
from evidencesens.reporting import style

N_S_RANGE, R_RANGE = (0.935, 0.995), (1e-4, 0.5)


def draw(run: es.Run, ranking: ModelRanking) -> Figure:
    with style.figure_style():
        figure = Figure((style.PAGE, 4.2))
        plane, bars = figure.subplots(1, 2, width_ratios=[2.2, 1])
        _contours(plane, run)
        es.plot_models(ranking, ax=bars)
        for place, (row, label) in enumerate(zip(ranking, bars.get_yticklabels(), strict=True)):
            colour = style.COLOURS[place % len(style.COLOURS)]
            label.set_color(colour)
            _curve(plane, run, row.name, place + 1, colour)
        bars.set_yticks(bars.get_yticks(), [f"{row.name} ({place})" for place, row in enumerate(ranking, 1)])
        plane.set(xlim=N_S_RANGE, ylim=R_RANGE, yscale="log", xlabel="$n_s$", ylabel="$r$")
    return figure


def _contours(ax: Axes, run: es.Run) -> None:
    """The regions that hold 68% and 95% of the posterior. The histogram is mirrored at r = 0."""
    posterior = run.posterior
    n_s, r = posterior.values("n_s"), posterior.values("r")
    counts, x, y = np.histogram2d(n_s, r, 120, [N_S_RANGE, (0, 2 * r.max())], weights=posterior.weights)
    density = gaussian_filter(counts, 3, mode="reflect")
    falling = np.sort(density.ravel())[::-1]
    levels = falling[np.searchsorted(np.cumsum(falling), [0.95, 0.68])]
    heights = np.append(R_RANGE[0], (y[2:] + y[1:-1]) / 2)
    ax.contourf((x[1:] + x[:-1]) / 2, heights, density.T, [*levels, np.inf], colors=["0.92", "0.8"])


def _curve(ax: Axes, run: es.Run, name: str, number: int, colour: str) -> None:
    """Along the model's last parameter. If N is not its only one, N is 55."""
    (model,) = Model.stated(run, MODELS[name]).prior.on(["n_s", "r"]).densities
    unit = np.full((200, model.dimensions), 0.5)
    unit[:, -1] = np.linspace(1e-6, 1 - 1e-6, 200)
    placed = model.place(unit, {})
    x, y = placed["n_s"], placed["r"]
    ax.plot(x, y, color=colour, linewidth=0.9)
    seen = np.flatnonzero((x > N_S_RANGE[0]) & (x < N_S_RANGE[1]) & (y > 1.3 * R_RANGE[0]) & (y < R_RANGE[1]))
    # Many curves end at the same point, so their numbers are staggered along them.
    at = seen[int(len(seen) * (0.1 + 0.618 * number % 0.8))]
    box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    ax.text(x[at], y[at], str(number), color=colour, fontsize=6, ha="center", va="center", bbox=box)
