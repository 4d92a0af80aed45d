import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from evidencesens.pooling import contradictions
from evidencesens.priors.expressions import column
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.inverse import inverse
from tests.analyses.gaussian_runs import LIKELIHOOD, close, flat_log_z, log_z, run_of

CHAINS = Path(__file__).parents[2] / "chains"
TRUTH = json.loads((CHAINS / "runs.json").read_text())["quadrature"]
LOG = "r ~ loguniform(1e-5, 0.5)"
BOTH = "x ~ uniform(-3, 3)"


@pytest.fixture(scope="module")
def left():
    return run_of((-3, 0.5), seed=1)


@pytest.fixture(scope="module")
def right():
    return run_of((0.5, 3), seed=2)


def test_neighbours_answer_what_neither_does_alone(left, right):
    assert [es.compare(run, BOTH)[0].verdict for run in (left, right)] == ["refit", "refit"]
    result = es.compare([left, right], BOTH)
    row = result[0]
    assert close(row.log_z, row.log_z_err, flat_log_z((-3, 3)), 0.02)
    assert close(row.log_bf, row.log_bf_err, flat_log_z((-3, 3)) - flat_log_z((-3, 0.5)), 0.02)
    x = row.summaries["x"]
    assert close(x.mean, x.mean_err, 0, 0.03)
    assert result.original.prior == left.prior.statements
    assert not result.original.warnings


def test_neighbours_with_another_constant_in_their_likelihood_are_refused(left):
    result = es.compare([left, run_of((0.5, 3), seed=2, offset=1.0)], BOTH)
    assert result[0].log_bf is None
    assert "ln L jumps" in result.original.reason


def test_bridge_sampling_errors_match_the_scatter():
    truth, pulls = flat_log_z((-3, 3)) - flat_log_z((-3, 0.2)), []
    for seed in range(24):
        runs = [
            run_of(x, seed=2 * seed + i, rows=1500, valued=False)
            for i, x in enumerate([(-3, 0.2), (-0.2, 3)])
        ]
        row = es.compare(runs, BOTH)[0]
        assert row.log_z is None
        pulls.append((row.log_bf - truth) / row.log_bf_err)
    assert 0.65 < np.sqrt(np.mean(np.square(pulls))) < 1.4


def test_runs_with_nothing_in_common_and_no_likelihood_are_not_weighed():
    result = es.compare([run_of((-3, 0), valued=False), run_of((0, 3), seed=1, valued=False)], BOTH)
    assert result[0].verdict == "refit"
    assert "too few rows in common" in result[0].reason


def test_a_gap_between_the_ranges_is_not_taken_for_covered(left):
    pool = es.read([left, run_of((1.5, 3), seed=3)])
    across, beside = es.compare(pool, [BOTH, "x ~ 0.5*uniform(-3, 0) + 0.5*uniform(2, 3)"])
    assert across.verdict == "refit"
    assert "hole" in across.reason
    truth = np.logaddexp(flat_log_z((-3, 0)), flat_log_z((2, 3))) - np.log(2)
    assert close(beside.log_z, beside.log_z_err, truth, 0.05)


def test_the_corner_that_two_strips_leave_out_is_not_taken_for_covered():
    pool = es.read([run_of((-4, 0), (-4, 4), valued=False), run_of((-4, 4), (-4, 0), seed=1, valued=False)])
    square, strip = es.compare(pool, ["x ~ uniform(-4, 4)", "x ~ uniform(-2, 2); y ~ uniform(-3, 0)"])
    assert square.verdict == "refit"
    assert close(
        strip.log_bf, strip.log_bf_err, flat_log_z((-2, 2), (-3, 0)) - flat_log_z((-4, 0), (-4, 4)), 0.05
    )


def test_runs_that_differ_by_a_cut():
    box = "x ~ uniform(-5, 5); y ~ uniform(-5, 5)"
    cut = run_of(
        (-5, 5), (-5, 5), keep=lambda x, y: x + y < 0, prior=f"{box}; x + y < 0", valued=False, seed=1
    )
    row = es.compare([run_of((-5, 5), (-5, 5), valued=False), cut], "x ~ normal(-1, 1)")[0]
    truth = log_z(lambda x, y: stats.norm.pdf(x, -1) / 10, (-5, 5), (-5, 5)) - flat_log_z((-5, 5), (-5, 5))
    assert close(row.log_bf, row.log_bf_err, truth, 0.02)


@pytest.mark.parametrize(
    ("change", "sign"), [({"centre": (0, 0.5)}, "the mean of y"), ({"offset": 0.5}, "the mean ln L")]
)
def test_runs_of_other_likelihoods_give_no_numbers(left, change, sign):
    other = run_of((-1, 3), seed=4, **change)
    result = es.compare([left, other], BOTH)
    assert sign in result.original.reason
    assert (result.original.log_z, result[0].log_bf, result[0].log_bf_lower) == (None, None, None)
    # As two models they may have different posteriors, but not one likelihood with two constants.
    assert (es.compare(left, null=other).original.log_bf_vs_null is None) == ("offset" in change)


def test_runs_of_one_likelihood_do_not_contradict_each_other(left):
    assert contradictions(left, run_of((-1, 3), seed=4)) == []


def test_what_cannot_be_pooled_is_one_clear_error(left, tmp_path):
    with pytest.raises(es.InputError, match="same rows"):
        es.read([left, left])
    points = LIKELIHOOD.rvs(500, random_state=0)
    with pytest.raises(es.InputError, match=r"same parameters \(y, z\)"):
        es.read([left, es.read(points, names=["x", "z"])])
    with pytest.raises(es.InputError, match="needs its prior on x"):
        es.read([left, es.read(points, names=["x", "y"])])
    with pytest.raises(es.InputError, match="import each"):
        es.import_([left, run_of(seed=9, rows=500, valued=False)], tmp_path / "pool.h5")


def test_a_stated_prior_fills_in_and_a_numbered_one_is_for_that_chain(left):
    bare = es.read(LIKELIHOOD.rvs(2000, random_state=0), names=["x", "y"])
    pool = es.read([left, bare], prior=["x ~ uniform(-9, 9)", "2: y ~ uniform(-10, 10)"])
    assert [run.prior.without_extras.bounds("x") for run in pool.pool.runs] == [(-3, 0.5), (-9, 9)]
    with pytest.raises(es.InputError, match="only 2 chains"):
        es.read([left, bare], prior="3: x ~ uniform(0, 1)")


@pytest.mark.parametrize(
    "text", ["10**x", "3*x - 1", "2/x", "1 - sqrt(x)", "exp(-x)/4", "2**x", "ln(1e10*x)", "x**3"]
)
def test_inverse_undoes(text):
    x, expr = np.linspace(0.1, 2, 7), parse_expression(text)
    assert np.allclose(inverse(expr, column("v"))({"v": expr({"x": x})}), x)
    assert inverse(parse_expression(f"x + {text}"), column("v")) is None


def test_runs_in_r_and_in_log_r_from_the_command_line(capsys):
    chains = [str(CHAINS / name / "bkp") for name in ("bkp_uniform_r", "bkp_log_r")]
    assert main(["compare", *chains, "--alt", LOG, "--null", "r = 0", "--json"]) == 0
    row = json.loads(capsys.readouterr().out)["alternatives"][0]
    assert row["verdict"] == "retrain"  # alone, the first chain's weights fail here
    assert close(row["log_z"], row["log_z_err"] + 1e-4, TRUTH[LOG]["log_z"], 0.003)
    assert close(
        row["log_bf_vs_null"], row["log_bf_vs_null_err"], TRUTH[LOG]["log_z"] - TRUTH["r = 0"]["log_z"], 0.005
    )


def test_a_markov_chain_in_log_r_with_a_nested_run_in_r():
    prior = "r ~ uniform(0, 0.5); BBdust ~ uniform(0, 15); BBbetadust ~ normal(1.59, 0.11)"
    chains = [CHAINS / "bkp_log_r/bkp", CHAINS / "bkp_uniform_r_nested/bkp.csv"]
    row = es.compare(chains, "r ~ uniform(0, 0.5)", prior=prior)[0]
    truth = TRUTH["r ~ uniform(0, 0.5)"]
    assert close(row.log_z, row.log_z_err + 1e-4, truth["log_z"], 0.005)
    assert close(row.summaries["r"].upper_95, row.summaries["r"].upper_95_err, truth["r_95"], 0.003)


def test_a_published_pair_of_which_one_missed_a_region(corpus):
    narrow, wide = (es.read(corpus / f"w0wa-cobaya-{name}") for name in ("narrow", "wide"))
    result = es.compare([narrow, wide], "w0 ~ uniform(-2, 0)")
    assert "contradict" in result.original.reason
    assert result[0].log_bf is None
    assert "contradict" in " ".join(es.compare(narrow, null=wide).original.warnings)
