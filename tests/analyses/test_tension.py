import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from tests.analyses.known_chains import box, metropolis, nested
from tests.toys import assert_within

NAMES = ["x0", "x1"]
A = np.array([1.0, 0.0]), np.array([[0.5, 0.2], [0.2, 0.4]])
B = np.array([-1.2, 0.8]), np.array([[0.6, -0.3], [-0.3, 0.9]])
_COV = np.linalg.inv(np.linalg.inv(A[1]) + np.linalg.inv(B[1]))
BOTH = _COV @ (np.linalg.solve(A[1], A[0]) + np.linalg.solve(B[1], B[0])), _COV
# The product of the two likelihoods is this constant times the normalised Gaussian BOTH.
OVERLAP = stats.multivariate_normal.logpdf(A[0], B[0], A[1] + B[1])
CHI2 = (A[0] - B[0]) @ np.linalg.solve(A[1] + B[1], A[0] - B[0])
TRUTH = {
    "log_r": OVERLAP + math.log(400),
    "log_s": 1 - CHI2 / 2,
    "information": OVERLAP + math.log(400) - 1 + CHI2 / 2,
    "dimensionality": 2,
    "p_value": stats.chi2.sf(CHI2, 2),
    "sigma": stats.norm.isf(stats.chi2.sf(CHI2, 2) / 2),
}


@pytest.fixture(scope="module")
def runs():
    return (
        {"A": metropolis(*A, NAMES, -100, seed=1), "B": metropolis(*B, NAMES, -2000, seed=2)},
        metropolis(*BOTH, NAMES, OVERLAP - 2100, seed=3),
    )


def test_markov_chains_against_closed_forms_and_r_follows_the_prior(runs):
    result = es.tension(*runs, [f"wide: {box(NAMES, 100)}", "normal: x0 ~ normal(0, 3); x1 ~ normal(0, 3)"])
    row, wide = result.original, result["wide"]
    for name, truth in TRUTH.items():
        assert_within(getattr(row, name), getattr(row, f"{name}_err"), truth, most=0.5)
    assert row.sigma_err < 0.1
    assert row.log_r == pytest.approx(row.information + row.log_s)
    assert_within(wide.log_r, wide.log_r_err, TRUTH["log_r"] + math.log(100), most=0.01)
    assert wide.log_s == pytest.approx(row.log_s)
    a, b, both = (stats.multivariate_normal.logpdf(m, cov=c + 9 * np.eye(2)) for m, c in (A, B, BOTH))
    assert_within(result["normal"].log_r, result["normal"].log_r_err, OVERLAP + both - a - b, most=0.02)
    assert [record["name"] for record in result.records()] == ["original", "wide", "normal"]


def test_nested_runs_agree_with_anesthetic():
    from anesthetic.tension import tension_stats

    frames = [nested(*A, seed=1), nested(*B, seed=2), nested(*BOTH, OVERLAP, seed=3)]
    row = es.tension(frames[:2], frames[2], prior=box(NAMES)).original
    state = np.random.get_state()  # noqa: NPY002  anesthetic draws from the global generator
    np.random.seed(0)  # noqa: NPY002
    tables = [frame.stats(nsamples=60) for frame in frames]
    np.random.set_state(state)  # noqa: NPY002
    for fit, theirs in zip(row.runs, tables, strict=True):
        for ours, name in (
            (fit.kl_divergence, "D_KL"),
            (fit.mean_log_l, "logL_P"),
            (fit.dimensionality, "d_G"),
        ):
            assert_within(ours, theirs[name].std(), theirs[name].mean(), errors=3)
    theirs = tension_stats(tables[2], *tables[:2])
    for name, key in zip(TRUTH, ("logR", "logS", "I", "d_G", "p", "sigma"), strict=True):
        assert_within(getattr(row, name), theirs[key].std(), theirs[key].mean(), errors=3)
        assert_within(getattr(row, name), getattr(row, f"{name}_err"), TRUTH[name])


def test_runs_under_different_priors_are_refused_until_given_one(runs):
    separate, joint = runs
    other = {**separate, "B": es.read(separate["B"], prior="x0 ~ uniform(-30, 30)")}
    result = es.tension(other, joint, "same: x0 ~ uniform(-10, 10)")
    assert (result.original.log_r, result.original.log_s) == (None, None)
    assert "different priors on x0" in result.original.reason
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    assert_within(result["same"].log_r, result["same"].log_r_err, TRUTH["log_r"])
    cut = es.tension(separate, joint, prior="A: x0 + x1 < 15").original
    assert cut.log_r is None


def test_a_nuisance_parameter_of_one_data_set_changes_nothing(runs):
    def with_nuisance(mean, cov, offset, seed):
        cov = np.block([[cov, np.zeros((2, 1))], [np.zeros((1, 2)), 0.3]])
        return metropolis(np.append(mean, 2), cov, [*NAMES, "n"], offset, seed)

    separate = {**runs[0], "A": with_nuisance(*A, -100, 4)}
    row = es.tension(separate, with_nuisance(*BOTH, OVERLAP - 2100, 5)).original
    for name in ("log_r", "log_s", "sigma"):
        assert_within(getattr(row, name), getattr(row, f"{name}_err"), TRUTH[name])
    assert "A samples n" in es.tension(separate, runs[1]).original.reason


def test_constants_that_do_not_cancel_are_pointed_out(runs):
    def told(run, likelihoods, shift=0.0):
        samples = run.samples
        source = replace(samples.source, details={"likelihoods": likelihoods})
        return replace(samples, source=source, log_likelihood=samples.log_likelihood + shift)

    separate = {"A": told(runs[0]["A"], "cmb"), "B": told(runs[0]["B"], "bao")}
    result = es.tension(separate, told(runs[1], "bao,cmb,sn", 30))
    assert result.original.sigma is None
    assert "constants included" in result.original.reason
    assert any("not those of the other runs" in warning for warning in result.warnings)


def test_the_command(runs, tmp_path, capsys):
    for name, run in {**runs[0], "AB": runs[1]}.items():
        es.import_(run, tmp_path / f"{name}.h5", fit=True)
    words = ["models", str(tmp_path / "A.h5"), str(tmp_path / "B.h5"), "--joint", str(tmp_path / "AB.h5")]
    assert main([*words, "--json", "--strict"]) == 0
    assert json.loads(capsys.readouterr().out)["original"]["log_r"] == pytest.approx(TRUTH["log_r"], abs=0.01)
    assert main(words) == 0
    assert "suspiciousness" in capsys.readouterr().out
