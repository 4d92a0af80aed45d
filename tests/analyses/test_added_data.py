import json

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from tests.analyses.gaussian_runs import COVARIANCE, LIKELIHOOD, close, flat_log_z, log_z, run_of

GAIN = stats.norm.logpdf(1, 0, 1.25**0.5)  # of the measurement x = 1 +- 0.5


@pytest.fixture(scope="module")
def run():
    return run_of()


def measured(x):
    return stats.norm.logpdf(x, 1, 0.5)


def test_every_form_of_one_measurement_gives_the_joint_evidence(run):
    forms = {
        "text": "x ~ normal(1, 0.5)",
        "expression": "normal_log_pdf(x, 1, 0.5)",
        "array": measured(run.samples.columns["x"]),
        "function": measured,
        "scipy": {"x": stats.norm(1, 0.5)},
    }
    result = es.compare(run, add=forms)
    assert [row.name for row in result] == list(forms)
    for row in result:
        assert close(row.log_bf, row.log_bf_err, GAIN, 0.03)
        assert close(row.log_z, row.log_z_err, GAIN + flat_log_z(), 0.03)
        y = row.summaries["y"]
        assert close(y.mean, y.mean_err, 0.4, 0.03)
        assert row.prior == result.original.prior


def test_data_are_not_renormalised_as_a_prior_is(run):
    as_prior, as_data, both = es.compare(run, "p: x *= normal(1, 0.5)", add="d: x ~ normal(1, 0.5)")
    assert as_prior.log_bf - as_data.log_bf == pytest.approx(np.log(20), abs=0.01)
    assert both.name == "p + d"
    truth = log_z(lambda x, y: np.exp(2 * measured(x)) / 20)
    assert close(both.log_z, both.log_z_err, truth, 0.03)


def test_correlated_data_and_the_null_that_shares_them(run):
    row = es.compare(run, add="(x, y) ~ mvnormal([1, 0], [[2, -1], [-1, 1]])", null="x = 0")[0]
    data = stats.multivariate_normal([1, 0], [[2, -1], [-1, 1]])
    assert es.compare(run, add={"same": {("x", "y"): data}})[0].added_data == row.added_data
    joint = stats.multivariate_normal([1, 0], data.cov + COVARIANCE).logpdf([0, 0]) - np.log(400)
    assert close(row.log_z, row.log_z_err, joint, 0.03)
    on_line = np.c_[np.zeros(2001), np.linspace(-10, 10, 2001)]
    null = np.log(np.mean(LIKELIHOOD.pdf(on_line) * data.pdf(on_line)) * 2001 / 2000)
    assert close(row.log_bf_vs_null, row.log_bf_vs_null_err, joint - null, 0.06)


def test_data_in_tension_are_refused(run):
    row = es.compare(run, add="x + y ~ normal(9, 0.5)")[0]
    assert (row.verdict, row.log_z) == ("refit", None)
    assert "the data x + y" in row.reason


def other_experiment(valued=True, lo=-10):
    """x = 1 +- 0.5 through a nuisance parameter n, under a prior on x that is far from flat."""
    rng = np.random.default_rng(5)
    x = rng.normal(0.8, 0.2**0.5, 12000)
    x = x[x > lo][:5000]
    n = rng.normal(x, 1)
    values = measured(x) + stats.norm.logpdf(n, x) + 3
    prior = f"x ~ truncnormal(0, 1, {lo}, 10); n ~ uniform(-10, 10)"
    return es.read(
        {"x": x, "n": n}, log_likelihood=values if valued else None, kind="independent", prior=prior
    )


def test_another_chain_gives_its_likelihood_with_its_prior_divided_out(run, tmp_path, capsys):
    es.import_(other_experiment(), tmp_path / "other.h5")
    es.import_(run, tmp_path / "run.h5", fit=True)
    assert main(["compare", str(tmp_path / "run.h5"), "--add", f"theirs: {tmp_path}/other.h5", "--json"]) == 0
    row = json.loads(capsys.readouterr().out)["alternatives"][0]
    assert close(row["log_z"], row["log_z_err"], flat_log_z() + GAIN + 3 - np.log(20), 0.02)
    assert row["summaries"]["x"]["mean"] == pytest.approx(0.8, abs=0.04)  # with its prior left in, 0.67


def test_without_its_evidence_the_number_is_relative_to_it(run):
    row = es.compare(run, add={"theirs": {"x": other_experiment(valued=False)}})[0]
    assert close(row.log_bf, row.log_bf_err, 0.0, 0.02)  # this posterior of x is that chain's prior
    assert "relative to its evidence" in row.reason
    assert row.log_z is None


def test_a_shared_parameter_is_found_under_the_other_chains_definition(run):
    x = np.random.default_rng(6).normal(1, 0.5, 4000)
    given = {"kind": "independent", "prior": "half ~ uniform(-5, 5)"}
    other = es.read({"half": x / 2}, log_likelihood=measured(x), define="x = 2*half", **given)
    row = es.compare(run, add=other)[0]
    assert close(row.log_bf, row.log_bf_err, GAIN, 0.03)
    unlinked = es.read({"half": x / 2, "y": x[::-1]}, derived={"x": x}, **given)
    with pytest.raises(es.InputError, match="derives x"):
        es.compare(run, add=unlinked)


def test_a_likelihood_is_not_taken_for_zero_past_its_chains_prior(run):
    other = other_experiment(valued=False, lo=0.5)
    wide, within = es.compare(run, "x ~ uniform(0.5, 5)", add=other).alternatives[1:]
    assert wide.verdict == "refit"
    assert "not known" in wide.reason
    assert within.log_bf is not None


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (np.zeros(7), "each of the 4000 rows"),
        (np.full(4000, np.nan), "not a number"),
        ("x = 1", "have an error"),
        ("z", "no parameter 'z'"),
        ("no/such/chain", "no/such/chain"),
        (3.0, "not data"),
    ],
)
def test_bad_data_get_one_clear_error(run, add, message):
    with pytest.raises(es.InputError, match=message):
        es.compare(run, add=add)
