"""Fisher divergences against closed forms."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main

BKP = str(Path(__file__).parents[2] / "chains" / "bkp_uniform_r" / "bkp")
MEAN, SD = 1.0, 0.5


@pytest.fixture(scope="module")
def run():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(MEAN, SD, 10_000), "y": rng.gamma(6, 0.5, 10_000), "u": rng.beta(1, 4, 10_000)}
    prior = "x ~ normal(0, 2); y ~ gamma(2, 1); u ~ uniform(0, 1)"
    return es.read(
        columns, derived={"d": np.sin(columns["x"] * columns["y"])}, prior=prior, kind="independent"
    )


def gaussian_truth(mu, sd):
    """The change of score is linear in x."""
    slope, at_mean = 1 / 4 - 1 / sd**2, (mu - MEAN) / sd**2 + MEAN / 4
    return at_mean**2 + (slope * SD) ** 2


def test_a_box_of_gaussians_matches_the_closed_form_and_peaks_at_a_vertex(run):
    result = es.fisher(run, "x ~ normal(mu, sd)", ["mu=-1:2:4", "sd=0.7,1,3"], standardise=False)
    for cell in result.cells:
        assert abs(cell.divergence - gaussian_truth(**cell.hyper)) < 4 * cell.divergence_err
        assert cell.divergence_err < 0.03 * cell.divergence
    dense = [
        (gaussian_truth(mu, sd), mu, sd) for mu in np.linspace(-1, 2, 61) for sd in np.linspace(0.7, 3, 47)
    ]
    assert result.found_by == "vertices"
    assert tuple(result.supremum.hyper.values()) == max(dense)[1:]
    assert len(result.records()) == 13


def test_a_peak_inside_the_box_is_found_by_search(run):
    result = es.fisher(run, "x ~ normal(3*sin(t), 2)", {"t": [0.1, 2.9]}, standardise=False)
    assert result.found_by == "search"
    assert result.supremum.hyper["t"] == pytest.approx(math.pi / 2, abs=1e-2)
    assert result.supremum.divergence == pytest.approx(9 / 16, rel=1e-4)
    assert max(cell.divergence for cell in result.cells) < 0.1


def test_a_heavy_tailed_family_is_searched_to_the_maximum_of_its_analytic_score(run):
    result, x = es.fisher(run, "x ~ cauchy(c, 0.5)", "c=-6,8", standardise=False), run.posterior.columns["x"]
    heights = [np.mean((x / 4 - 2 * (x - c) / (0.25 + (x - c) ** 2)) ** 2) for c in np.linspace(-6, 8, 561)]
    assert result.found_by == "search"
    assert result.supremum.divergence == pytest.approx(max(heights), rel=1e-3)


def test_a_search_follows_a_narrow_ridge_between_the_axes(run):
    """The prior's mean is largest, at 3, where a = b = 0.35."""
    spec = "x ~ normal(3*exp(-400*(a - b)^2 - (a + b - 0.7)^2), 1.5)"
    top = es.fisher(run, spec, ["a=-1,1", "b=-1,1.2"], standardise=False).supremum
    assert top.hyper == pytest.approx({"a": 0.35, "b": 0.35}, abs=0.01)
    assert abs(top.divergence - gaussian_truth(3, 1.5)) < 4 * top.divergence_err


def test_a_search_climbs_to_a_pole_between_the_cells_and_withholds_the_supremum(run):
    result = es.fisher(run, "u ~ beta(1 + t*(1 - t), 1)", "t=0,1")
    assert [cell.divergence for cell in result.cells] == [0, 0]
    assert result.supremum.divergence is None and "may be infinite" in result.supremum.reason


def test_parts_add_up_in_posterior_units_and_an_unchanged_prior_gives_zero(run):
    top = es.fisher(run, "x ~ normal(1, 2); y ~ gamma(3, 1)").supremum
    inverse_square = stats.gamma(6, scale=0.5).expect(lambda y: y**-2.0)
    assert top.parts == pytest.approx({"x": (SD / 4) ** 2, "y": 1.5 * inverse_square}, rel=0.06)
    assert sum(top.parts.values()) == pytest.approx(top.divergence)
    assert es.fisher(run, "x ~ normal(0, 2)").supremum.divergence == 0


def test_an_infinite_divergence_is_withheld(run):
    result = es.fisher(run, "u ~ beta(a, 1)", "a=1,1.5")
    assert result.cells[0].divergence == 0
    assert result.supremum.divergence is None
    assert "may be infinite" in result.supremum.reason
    assert result.withheld
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("u ~ uniform(0, 2)", "equal supports"),
        ("u ~ normal(0, 1)", "equal supports"),
        ("x + y < 99", "equal supports"),
        ("x + y *= uniform(-99, 99)", "equal supports"),
        ("x = 1", "equal supports"),
        ("d *= normal(0, 1)", "is derived"),
    ],
)
def test_changes_that_scores_cannot_see_are_refused(run, spec, message):
    with pytest.raises(es.InputError, match=message):
        es.fisher(run, spec)


def test_the_command(capsys):
    arguments = ["fisher", BKP, "r ~ truncnormal(0, s, 0, 0.5)", "--grid", "s=0.05,0.2"]
    assert main(arguments) == 0
    assert "s = 0.05: a vertex" in capsys.readouterr().out
    assert main([*arguments, "--json", "--no-standardise"]) == 0
    r = es.read(BKP).posterior
    truth = r.weights @ r.columns["r"] ** 2 / 0.05**4
    assert json.loads(capsys.readouterr().out)["supremum"]["divergence"] == pytest.approx(truth, rel=1e-6)


def test_errors_match_the_scatter_although_the_standard_deviation_is_measured():
    """The prior's shift adds 1 to the gradient of a unit Gaussian, so all the noise is that of its variance."""
    pulls = []
    for seed in range(40):
        x = np.random.default_rng(seed).normal(size=1000)
        top = es.fisher({"x": x}, "x ~ normal(9, 3)", prior="x ~ normal(0, 3)", kind="independent").supremum
        pulls.append((top.divergence - 1) / top.divergence_err)
    assert 0.7 < np.sqrt(np.mean(np.square(pulls))) < 1.35


@pytest.mark.parametrize(("centre", "width"), [(0.054, 0.007), (1.0, 0.0025), (1.0411, 0.0003), (70.0, 2.0)])
def test_a_shifted_gaussian_is_not_taken_for_a_pole(centre, width):
    x = np.random.default_rng(0).normal(centre, width / 2, 4000)
    run = es.read({"x": x}, prior=f"x ~ normal({centre}, {width})", kind="independent")
    for cell in es.fisher(run, f"x ~ normal({centre} + s*{width}, {width})", "s=0.01,0.3,2").cells:
        assert abs(cell.divergence - cell.hyper["s"] ** 2 / 4) < 4 * cell.divergence_err


def test_a_bounded_gradient_in_the_tail_is_answered_and_a_spike_between_the_rows_is_not(run):
    for cell in es.fisher(run, "x ~ cauchy(c, 0.3)", "c=-2:4:13", standardise=False).cells:
        c = cell.hyper["c"]
        truth = stats.norm(MEAN, SD).expect(lambda x, c=c: (x / 4 - 2 * (x - c) / (0.09 + (x - c) ** 2)) ** 2)
        assert abs(cell.divergence - truth) < 4 * cell.divergence_err
    assert es.fisher(run, "x ~ cauchy(3.1, 0.0003)").supremum.divergence is None
