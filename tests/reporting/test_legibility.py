from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import stats

import evidencesens as es
from evidencesens.analyses.grid import Grid
from evidencesens.analyses.robustness import robustness
from evidencesens.reporting import style
from evidencesens.reporting.scan_plots import draw


def drawn(grids, values):
    with style.drawing_on(None) as ax:
        draw(ax, list(Grid.of(grids).axes), values, np.zeros_like(values), "ln B", (), {})
        FigureCanvasAgg(ax.figure).draw()
    return ax


def assert_apart(texts):
    assert len(texts) >= 2
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(texts, 2))


@pytest.mark.parametrize("ends", ["0.1:0.9", "0.02:0.09", "0.04:0.5", "1000:8000", "1e-5:1"])
def test_the_labels_of_a_log_axis_do_not_collide(ends):
    ax = drawn([f"s={ends}:5:log"], np.arange(5.0))
    lo, hi = ax.get_xlim()
    labels = ax.get_xticklabels(which="both")
    assert_apart([text for text in labels if text.get_text() and lo <= text.get_position()[0] <= hi])


def test_contour_labels_do_not_collide_where_one_cell_holds_every_line():
    values = np.zeros((4, 4))
    values[0] = -30
    assert_apart(drawn(["a=0:1:4", "b=0:1:4"], values).texts)


def test_a_sharp_peak_beside_a_plateau_is_drawn_as_it_is_with_a_cliff_only_at_the_edge():
    rng = np.random.default_rng(0)
    x = rng.permutation(np.r_[rng.uniform(0.1, 0.2, 400), rng.normal(0.31, 0.01, 600)])
    result = robustness(
        x[:, None], names=["x"], kind="independent", prior="x ~ uniform(0.1, 0.9)", defaults=False
    )
    places, heights = es.plot_posteriors(result, "x").lines[0].get_data()
    plateau = 0.4 / 0.1 / (0.6 * stats.norm.pdf(0, 0, 0.01))
    assert np.interp(0.15, places, heights) == pytest.approx(plateau, abs=0.05)
    assert heights[0] == 0 < plateau / 2 < heights[1]
    assert heights[-2] < 0.01
