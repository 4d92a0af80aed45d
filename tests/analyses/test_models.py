import json
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.analyses.models import log_p_of_chi2, sellke_sigma, sigma_of
from evidencesens.analyses.run_set import labelled, named_sources
from evidencesens.cli import main
from tests.analyses.known_chains import metropolis
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

# As in the DESI result: two strongly correlated extra parameters, whose null, at 0, lies at 4 sigma.
SD = np.array([0.5, 0.4, 1.0])
COV = np.array([[1, 0.4, -0.3], [0.4, 1, -0.9], [-0.3, -0.9, 1]]) * np.outer(SD, SD)
CHI2 = stats.chi2.isf(2 * stats.norm.sf(4), 2)
SHIFT = np.array([0.4, -1.0])
MEAN = np.array([1.0, *SHIFT * np.sqrt(CHI2 / (SHIFT @ np.linalg.solve(COV[1:, 1:], SHIFT)))])
OFFSET = -5000.0
EXTRA = stats.multivariate_normal(MEAN[1:], COV[1:, 1:])


@pytest.fixture(scope="module")
def pair():
    slope = np.linalg.solve(COV[1:, 1:], COV[0, 1:])
    mean, variance = MEAN[0] - slope @ MEAN[1:], COV[0, 0] - slope @ COV[0, 1:]
    return {
        "null": metropolis(np.array([mean]), variance, ["om"], OFFSET + EXTRA.logpdf([0, 0]), seed=1),
        "extended": metropolis(MEAN, COV, ["om", "w", "wa"], OFFSET, seed=2),
    }


def test_a_null_at_four_sigma_across_a_sweep_of_the_extensions_prior(pair):
    boxes = {f"w ~ uniform(-{h}, {h}); wa ~ uniform(-{2 * h}, {2 * h})": h for h in (2, 3, 5, 10, 30)}
    normals = {f"w ~ normal(0, {s}); wa ~ normal(0, {2.5 * s})": s for s in (1, 2, 4)}
    result = es.models(pair, [*boxes, *normals])
    truths = {"original": -math.log(400)}
    for spec, h in boxes.items():
        truths[spec] = math.log(EXTRA.cdf([h, 2 * h], lower_limit=[-h, -2 * h]) / (8 * h * h))
    for spec, s in normals.items():
        truths[spec] = stats.multivariate_normal.logpdf(
            MEAN[1:], cov=COV[1:, 1:] + np.diag([s, 2.5 * s]) ** 2
        )
    for name, truth in truths.items():
        row = result[name]["extended"]
        assert_within(row.log_bf, row.log_bf_err + 1e-4, truth - EXTRA.logpdf([0, 0]), most=0.02)
        assert result[name]["null"].log_z == result.original["null"].log_z
    assert np.ptp(list(truths.values())) > 4
    assert not result.withheld
    # The extension's chain alone has no rows near the null.
    assert es.compare(pair["extended"], null="w = 0; wa = 0").original.log_bf_vs_null is None


def test_grades_probabilities_and_sigmas(pair):
    result = es.models(pair, odds={"null": 10})
    null, row = result.original.models
    truth = -math.log(400) - EXTRA.logpdf([0, 0])
    assert row.grade == "moderate evidence for extended over null"
    assert_within(row.probability, row.probability_err, 1 / (1 + 10 * math.exp(-truth)), most=0.002)
    assert null.probability + row.probability == pytest.approx(1)
    assert row.probability_err == pytest.approx(row.probability * null.probability * row.log_bf_err)
    assert row.delta_chi2 == pytest.approx(-CHI2, abs=0.05)
    assert row.wilks_sigma == pytest.approx(4, abs=0.01)
    p = 2 * stats.norm.sf(row.sellke_sigma)
    assert -1 / (math.e * p * math.log(p)) == pytest.approx(math.exp(row.log_bf))
    assert row.sellke_sigma < 4  # it is the least significance that could give this B

    turned = es.models(pair, reference="extended").original["null"]
    assert (turned.log_bf, turned.grade) == (-row.log_bf, row.grade)
    assert (turned.wilks_sigma, turned.sellke_sigma) == (row.wilks_sigma, row.sellke_sigma)
    wide = es.models(pair, "wide: wa ~ uniform(-1e5, 1e5)")["wide"]["extended"]
    assert (wide.grade, wide.sellke_sigma) == ("strong evidence for null over extended", None)


def test_sigmas_match_the_published_table_and_do_not_underflow():
    for p, odds in ((0.05, 2.5), (0.01, 8.0), (0.001, 53)):  # Sellke, Bayarri & Berger's calibration
        assert sellke_sigma(math.log(odds)) == pytest.approx(stats.norm.isf(p / 2), abs=0.02)
    assert sigma_of(log_p_of_chi2(50**2, 1)) == pytest.approx(50, abs=1e-4)
    assert sellke_sigma(5000) == pytest.approx(100, abs=0.2)


def test_fit_and_occam_penalty_of_a_markov_chain(pair):
    result = es.models(pair, {"pull": {"om": stats.norm(0.5, 0.8)}})
    row = result.original["extended"]
    entropy = stats.multivariate_normal(MEAN, COV).entropy()
    assert_within(row.mean_log_l, row.mean_log_l_err, OFFSET - entropy, most=0.1)
    assert_within(row.kl_divergence, row.kl_divergence_err, 3 * math.log(20) - entropy, most=0.1)
    assert_within(row.dimensionality, row.dimensionality_err, 3, most=0.4)
    assert row.mean_log_l_err > 2 * math.sqrt(1.5 / pair["extended"].samples.n_rows)  # rows are correlated

    precision = np.linalg.inv(COV) + np.diag([1 / 0.64, 0, 0])
    mean = np.linalg.solve(precision, np.linalg.solve(COV, MEAN) + np.array([0.5 / 0.64, 0, 0]))
    posterior = stats.multivariate_normal(mean, np.linalg.inv(precision))
    log_prior = stats.norm.logpdf(mean[0], 0.5, 0.8) - posterior.cov[0, 0] / 1.28 - 2 * math.log(20)
    row = result["pull"]["extended"]
    assert_within(row.kl_divergence, row.kl_divergence_err, -posterior.entropy() - log_prior, most=0.1)
    assert result["pull"]["null"].changes == row.changes != ()


def test_a_model_without_ln_z_has_a_reason_and_no_probability():
    runs = {"bare": gaussian(values=False), "one": gaussian(), "two": gaussian(2)}
    result = es.models(runs, ["a: x0 ~ normal(0, 2)", "far: x1 ~ uniform(8, 9)", "fixed: x1 = 0"])
    bare, one, two = result.original.models
    assert result.reference == "one"
    assert (bare.log_bf, bare.probability, bare.best_chi2) == (None, None, None)
    assert "ln L" in bare.reason
    assert one.probability + two.probability == pytest.approx(1)
    assert "among one, two alone" in result.original.probability_note
    assert_within(result["a"]["one"].log_z, result["a"]["one"].log_z_err, log_z_normal(0, 2))
    assert_within(result["a"]["two"].log_bf, result["a"]["two"].log_bf_err, log_z_box(-10, 10))
    far = result["far"]
    assert (far["two"].verdict, far["two"].log_bf, far["one"].probability) == ("refit", None, None)
    fixed = result["fixed"]["two"]
    assert_within(fixed.log_bf, fixed.log_bf_err, stats.norm.logpdf(0))
    assert (fixed.mean_log_l, fixed.best_chi2, fixed.n_parameters) == (None, None, 1)
    assert result.withheld
    assert len(result.records()) == 12
    json.dumps(result.to_dict(), allow_nan=False)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def cut_run(seed):
    """The likelihood code excludes x0 + x1 > 0.5."""
    x = np.random.default_rng(seed).standard_normal((12000, 2))
    x = x[x.sum(axis=1) < 0.5]
    return es.read(x, names=["x0", "x1"], log_likelihood=stats.norm.logpdf(x).sum(axis=1), kind="independent")


def test_models_are_never_compared_across_conventions():
    runs, prior = {"a": cut_run(0), "b": cut_run(1)}, "x0 ~ uniform(-10, 10); x1 ~ uniform(-10, 10)"
    row = es.models(runs, prior=[prior, "x0 + x1 < 0.5"]).original["b"]
    assert row.convention == "zero prior"
    assert_within(row.log_bf, row.log_bf_err, 0, most=0.02)
    mixed = es.models(runs, prior=[prior, "a: x0 + x1 < 0.5"]).original
    assert mixed["a"].log_z - mixed["b"].log_z > 0.6  # what would have passed for a Bayes factor
    assert (mixed["b"].log_bf, mixed["b"].probability, mixed["a"].probability) == (None, None, None)
    assert "zero likelihood" in mixed["b"].reason


def test_a_stated_prior_never_replaces_one_that_a_run_has():
    runs = {"known": gaussian(), "unknown": gaussian(2, prior=None)}
    result = es.models(runs, prior="x0 ~ uniform(-20, 20); x1 ~ uniform(-10, 10)")
    row = result.original["unknown"]
    assert_within(row.log_bf, row.log_bf_err, log_z_box(-20, 20))
    assert any("different priors on x0" in warning for warning in result.warnings)


def test_a_run_with_a_constant_in_its_ln_l_is_left_out_unless_the_offset_is_real():
    runs = {"a": gaussian(), "same": gaussian(seed=1), "shifted": gaussian(seed=2, offset=3.0)}
    result = es.models(runs)
    row = result.original["shifted"]
    assert (row.log_bf, row.probability, row.grade, row.delta_chi2) == (None, None, None, None)
    assert "constant of 3" in row.reason
    assert result.withheld
    assert result.original["same"].grade == "inconclusive between same and a"
    real = es.models(runs, offset_is_real=True)
    assert_within(real.original["shifted"].log_bf, real.original["shifted"].log_bf_err, 3, most=0.01)
    assert not real.withheld


def test_names():
    assert list(named_sources(["a/lcdm.txt", "b/wcdm.txt"])) == ["lcdm", "wcdm"]
    assert list(named_sources(["lcdm/chain", "wcdm/chain"])) == ["lcdm", "wcdm"]
    assert named_sources(["flat: a/chain", "b/chain"]) == {"flat": "a/chain", "chain": "b/chain"}


def test_a_colon_is_read_in_the_one_way_that_names_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    es.import_(gaussian(), "b.h5")
    es.import_(gaussian(), "a:c.h5")
    assert labelled("a:b.h5") == ("a", "b.h5")
    assert labelled("a:c.h5") == ("", "a:c.h5")
    (tmp_path / "a:b.h5").mkdir()  # A folder that holds no run is not a second reading.
    assert labelled("a:b.h5") == ("a", "b.h5")

    es.import_(gaussian(), "c.h5")
    with pytest.raises(
        es.InputError, match=r"write 'NAME: a:c.h5' for the first, or 'a : c.h5' for the second"
    ):
        es.models(["a:c.h5", "b.h5"])
    assert labelled("NAME: a:c.h5") == ("NAME", "a:c.h5")
    assert labelled("a : c.h5") == ("a", "c.h5")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"alternatives": "wq ~ uniform(0, 1)"}, "no parameter 'wq'"),
        ({"alternatives": "w ~ unifrom(0, 1)"}, "uniform"),
        ({"reference": "nul"}, "did you mean 'null'"),
        ({"odds": {"null": -1}}, "positive"),
        ({"prior": "extnded: w < 5"}, "did you mean 'extended'"),
    ],
)
def test_bad_input(pair, given, message):
    with pytest.raises(es.InputError, match=message):
        es.models(pair, **given)


def test_the_command(pair, tmp_path, capsys):
    es.import_(pair["null"], tmp_path / "null.h5", fit=True)
    es.import_(pair["extended"], tmp_path / "extended.h5", fit=True)
    chains = [str(tmp_path / "null.h5"), f"[bold]w0wa: {tmp_path / 'extended.h5'}"]
    assert main(["models", *chains, "--odds", "null=2"]) == 0
    text = capsys.readouterr().out
    for words in ("evidence for [bold]w0wa", "no minimisation", "Jeffreys"):
        assert words in text
    assert main(["models", *chains, "--alt", "w ~ uniform(8, 9)", "--json", "--strict"]) == 1
    assert json.loads(capsys.readouterr().out)["alternatives"][0]["models"][1]["log_bf"] is None
    assert main(["models", chains[0]]) == main(["models", *chains, "--odds", "2"]) == 2


def test_the_dovekie_pair(corpus):
    runs = {name: es.read(corpus / f"{name}-dovekie-nautilus") for name in ("w0wa", "lcdm")}
    assert es.models(runs).original["lcdm"].log_bf == pytest.approx(0.907, abs=0.03)
    assert es.models(runs, prior="w + wa < 0").original["lcdm"].log_bf == pytest.approx(0.803, abs=0.03)
