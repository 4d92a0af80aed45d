import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens import flows
from evidencesens.analyses.robustness import robustness
from evidencesens.analyses.suggested_priors import suggestions
from tests.analyses.gaussian_runs import close, flat_log_z, run_of

ROWS = 4000


def run_from(values, prior, **options):
    return es.read(np.column_stack([values]), names=["x"], kind="independent", prior=prior, **options)


def suggested(run):
    found, left = suggestions(run, run.posterior)
    return {one.change: one.prior for one in found}, left


def draws(distribution):
    return distribution.rvs(ROWS, random_state=np.random.default_rng(0))


def test_an_amplitude_keeps_its_zero_and_is_tried_as_a_logarithm():
    found, _ = suggested(run_from(draws(stats.halfnorm(scale=0.05)), "x ~ uniform(0, 0.5)"))
    assert {change: prior.text for change, prior in found.items()} == {
        "range halved": "x ~ uniform(0, 0.25)",
        "range doubled": "x ~ uniform(0, 1)",
        "log-uniform": "x ~ loguniform(0.0001, 0.5)",
    }


@pytest.mark.parametrize(
    ("lo", "hi", "centre"), [(0, 400, 300), (-10, 10, -7), (0.8, 1.2, 0.9), (-3, -0.4, -1)]
)
def test_a_range_is_halved_about_the_posterior_and_doubled_with_no_new_sign(lo, hi, centre):
    values = draws(stats.norm(centre, (hi - lo) / 50))
    found, _ = suggested(run_from(values, f"x ~ uniform({lo}, {hi})"))
    (a, b), (c, d) = (found[f"range {change}"].bounds("x") for change in ("halved", "doubled"))
    assert lo <= a < values.min() < values.max() < b <= hi
    assert c <= lo < hi <= d
    assert (b - a, d - c) == pytest.approx(((hi - lo) / 2, 2 * (hi - lo)))
    assert (c < 0, d > 0) == (lo < 0, hi > 0)


def test_a_logarithm_is_tried_as_linear_only_where_it_is_defined_as_one():
    values = draws(stats.norm(-2, 0.2))
    assert "uniform in r" not in suggested(run_from(values, "x ~ uniform(-5, 0)", define="r = x**3"))[0]
    found, _ = suggested(run_from(values, "x ~ uniform(-5, 0)", define="r = 10**x"))
    density = np.exp(found["uniform in r"].log_density({"x": np.array([-2.0])}))
    assert density == pytest.approx(0.01 * math.log(10) / (1 - 1e-5))
    assert found["range doubled"].bounds("x") == (-10, 0)
    found, _ = suggested(run_from(10**values, "x ~ loguniform(1e-4, 1)"))
    assert found["uniform"].text == "x ~ uniform(0.0001, 1)"
    assert found["range doubled"].text == "x ~ loguniform(1e-08, 1)"
    assert math.log10(np.divide(*found["range halved"].bounds("x"))) == pytest.approx(-2)


def test_gaussians_are_rescaled_in_place_and_the_rest_is_listed():
    values = draws(stats.norm(0.5, 0.05))
    found, _ = suggested(run_from(values, "x ~ truncnormal(0.5, 0.1, 0, 1)"))
    assert found["width doubled"].text == "x ~ truncnormal(0.5, 0.2, 0, 1)"
    found, left = suggested(run_from(values, "x ~ beta(2, 2); x *= normal(0.5, 0.2)"))
    assert found["width halved"].text == "x ~ beta(2, 2); x *= normal(0.5, 0.1)"
    assert left == ["x ~ beta(2, 2)"]
    found, _ = suggested(run_of(prior="(x, y) ~ mvnormal([0, 0], [[100, 10], [10, 100]])", valued=False))
    assert found["width doubled"].text == "(x, y) ~ mvnormal([0, 0], [[400, 40], [40, 400]])"


@pytest.fixture(scope="module")
def study():
    """The data pin y down inside its range, and x is cut by both edges of its own."""
    return robustness(run_of(x=(-1, 1), rows=8000), {"mine": "y ~ normal(2, 1)"}, null="y = 0")


def test_volume_is_told_from_real_sensitivity(study):
    for change, truth in (("halved", math.log(2)), ("doubled", -math.log(2))):
        trial = study[f"y: range {change}"]
        assert trial.effect == "volume only"
        assert (trial.log_bf, trial.log_bf_volume) == pytest.approx((truth, truth), abs=2e-3)
        assert trial.log_bf_vs_null == pytest.approx(study.original.log_bf_vs_null + truth, abs=0.01)
    halved = study["x: range halved"]
    ends = tuple(map(float, halved.changes[0].removeprefix("x ~ uniform(").rstrip(")").split(",")))
    assert close(halved.log_bf, halved.log_bf_err, flat_log_z(x=ends) - flat_log_z(x=(-1, 1)), 0.02)
    assert halved.log_bf_volume == pytest.approx(math.log(2))
    assert halved.effect == "moves constraints"


def test_a_move_is_measured_in_original_standard_deviations(study):
    before, after = stats.truncnorm(-1, 1).std(), stats.truncnorm(-0.5, 0.5).std()
    move = study["x: range halved"].move
    assert (move.quantity, move.statistic) == ("x", "sd")
    assert move.size == pytest.approx(1 - after / before, abs=0.02)


def many_parameters(rows, count):
    """The data measure y alone, and each of `count` others follows its Gaussian prior."""
    points = np.random.default_rng(0).normal(size=(rows, 1 + count))
    names = ["y", *(f"x{i}" for i in range(count))]
    prior = "y ~ uniform(-10, 10); " + "; ".join(f"{name} ~ normal(0, 1)" for name in names[1:])
    return es.read(
        points, names=names, log_likelihood=stats.norm.logpdf(points[:, 0]), kind="independent", prior=prior
    )


@pytest.mark.parametrize(("count", "quick"), [(1, False), (12, True)])
def test_with_many_priors_the_null_comes_from_positions_and_fits_no_conditional(monkeypatch, count, quick):
    conditioned_on, log_conditional = set(), flows.log_conditional

    def recorded(posterior, given, *rest):
        conditioned_on.update(given)
        return log_conditional(posterior, given, *rest)

    def only_one(suggested):
        return [suggestion for suggestion in suggested if suggestion.name == "x0: width halved"]

    monkeypatch.setattr(flows, "log_conditional", recorded)
    (trial,) = robustness(many_parameters(4000, count), null="y = 0", progress=only_one).alternatives
    assert ("x0" not in conditioned_on) == quick
    assert close(trial.log_bf_vs_null, trial.log_bf_vs_null_err, -math.log(20 * stats.norm.pdf(0)), 0.15)


def test_a_quick_null_with_a_large_error_gives_way_to_the_flow(monkeypatch):
    """The positions of 200 rows give this Bayes factor only to 0.16."""
    monkeypatch.setattr("evidencesens.analyses.robustness.MAX_PRECISE_PRIORS", 0)
    trial = robustness(many_parameters(200, 1), null="y = 1.5")["x0: width halved"]
    assert close(trial.log_bf_vs_null, trial.log_bf_vs_null_err, -math.log(20 * stats.norm.pdf(1.5)), 0.15)


def test_the_study_survives_pickling_and_keeps_no_weights_for_its_trials(study):
    assert not any("posterior" in vars(trial) for trial in study.alternatives)
    copy = pickle.loads(pickle.dumps(study))
    assert copy.to_dict() == study.to_dict()
    assert copy["mine"].summary("x + y") == replace(study["mine"]).summary("x + y")


def test_ranking_and_refusals(study):
    assert [trial.name for trial in study.alternatives[:2]] == ["mine", "x: range halved"]
    assert study["mine"].verdict == "retrain"
    widened = {"x: range doubled", "x: lower edge widened", "x: upper edge widened"}
    assert {trial.name for trial in study.refused} == widened == {row.name for row in study.alternatives[-3:]}
    assert study.withheld
    assert {row.name: row.reading for row in study.constraints}["x"] == "prior-dominated"
    rows = json.loads(json.dumps(study.to_dict(), allow_nan=False))["alternatives"]
    assert (rows[0]["largest_move"]["quantity"], rows[-1]["effect"]) == ("y", "refused")


def test_noise_is_not_called_a_move():
    """Thinning by an independent flat parameter changes the other's mean by chance alone."""
    rng = np.random.default_rng(1)
    points = np.column_stack([rng.uniform(size=120), *rng.normal(size=(12, 120))])
    names = ["u", *(f"z{i}" for i in range(12))]
    result = robustness(points, names=names, kind="independent", prior="u ~ uniform(-1e-9, 1)")
    moves = result["u: range halved"].moves
    assert moves["u"].notable
    assert max(moves[name].size for name in names[1:]) > 0.1
    assert not any(moves[name].notable for name in names[1:])
    assert result.unknown == tuple(names[1:])
