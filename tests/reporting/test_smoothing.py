"""A posterior's curve keeps its sharp features, and gains none."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import evidencesens as es
from evidencesens.reporting import densities


def curve(result, quantity):
    return es.plot_posteriors(result, quantity, ax=Figure().subplots()).lines[-1].get_data()


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_fall_at_the_end_of_a_plateau(adaptive, monkeypatch):
    """Under a logarithmic prior the curve of log10(a) is the likelihood. One width for all of it is the control."""
    if not adaptive:
        monkeypatch.setattr(densities, "INVISIBLE_HEIGHT", np.inf)
    a = stats.truncnorm.rvs(-1, np.inf, 1, 1, 6000, random_state=np.random.default_rng(3))
    run = es.read({"a": a}, prior="a ~ uniform(0, 50)", kind="independent")
    places, heights = curve(es.compare(run, "a ~ loguniform(1e-4, 50)"), "log10(a)")
    at = np.array([2.5, 3, 3.5, 4, 5])
    misses = np.interp(np.log10(at), places, heights, right=0) - np.exp(-0.5 * (at - 1) ** 2)
    assert (np.abs(misses).max() < 0.05) == adaptive


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_is_not_made_any_rougher(seed, monkeypatch):
    x = np.random.default_rng(seed).normal(size=2000)
    run = es.read({"x": x}, prior="x ~ uniform(-9, 9)", kind="independent")
    result = es.compare(run, "x ~ uniform(-8, 8)")
    _, heights = curve(result, "x")
    monkeypatch.setattr(densities, "INVISIBLE_HEIGHT", np.inf)
    assert heights == pytest.approx(curve(result, "x")[1], abs=0.01)


def test_points_that_were_moved_from_few_rows_are_drawn_smoothly():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    run = es.read({"a": x[:, 0], "r": abs(x[:, 1])}, prior="a ~ U(-9, 9); r ~ U(0, 9)", kind="independent")
    result = es.compare(run, {"none": "r = 0", "log": "r ~ loguniform(1e-4, 9)"})
    places, heights = densities.Marginal(result["none"].posterior, "a").curve(-3, 3)
    assert abs(heights - np.exp(-(places**2) / 2)).max() < 0.15
    assert es.plot_posteriors(result, "r").get_xscale() == "log"
