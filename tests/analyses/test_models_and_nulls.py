"""A theorist's model against a null, in a ranking, from a file of draws and in a paper's table."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from tests.toys import assert_within, gaussian, log_z_box

CURVE = "t ~ uniform(0, 1); x0 = t; x1 = 1 - t"
LOG_Z_CURVE = np.log(np.mean(stats.norm.pdf(t := np.linspace(0, 1, 10001)) * stats.norm.pdf(1 - t)))


@pytest.fixture(scope="module")
def run():
    return gaussian(2, n=4000)


def test_a_null_that_sets_part_of_a_curve_keeps_the_original_prior_of_the_rest(run):
    result = es.compare(run, {"line": CURVE}, null="x1 = 0")
    row = result["line"]
    truth = LOG_Z_CURVE - stats.norm.logpdf(0) - log_z_box(-10, 10)
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, truth, most=0.02)
    assert "its null keeps the original prior of x0" in str(result)
    assert "t: 0.50 ± 0.28" in str(result)
    assert "line: $t" in result.to_latex()


def test_a_mild_change_of_a_shared_prior_keeps_a_null_at_an_edge():
    rng = np.random.default_rng(0)
    n_s, r = rng.normal(0.965, 0.004, 3000), stats.truncnorm(-1, 40, 0.012, 0.012).rvs(3000, random_state=rng)
    log_l = stats.norm.logpdf(n_s, 0.965, 0.004) + stats.norm.logpdf(r, 0.012, 0.012)
    rows = es.read({"n_s": n_s, "r": r}, log_likelihood=log_l, prior="n_s ~ U(0.9, 1.05); r ~ U(0, 0.5)")
    truth = np.log(stats.norm.cdf(1) / 0.5) - stats.norm.logpdf(0, 0.012, 0.012)
    for row in es.compare(rows, ["n_s ~ U(0.9, 1.04)", "n_s ~ U(0.927, 1.002)"], null="r = 0"):
        assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, truth, most=0.03)


def test_bilbys_priors_are_nulls(run):
    priors = pytest.importorskip("bilby.core.prior")
    for null in (priors.PriorDict({"x0": priors.Uniform(0, 1)}), priors.Uniform(0, 1, name="x0")):
        row = es.compare(run, null=null).original
        assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, log_z_box(-10, 10) - log_z_box(0, 1))


def test_every_view_of_a_ranking_names_its_reference(run):
    ranking = es.models(run, {"near": "x0 = 0", "mid": "x0 = 1.5", "far": "x0 = 4.5"})
    for text in (ranking.to_latex(caption=True), ranking["mid"].to_latex(caption=True)):
        assert "is relative to near;" in text
        assert "original" not in text
    assert "vs near" in ranking.to_latex(columns=["name", "log_bf"])
    assert "ln B vs near" in str(ranking["mid"])
    assert "--extrapolate" not in str(ranking)
    assert "extrapolate=True" in str(ranking)


def test_what_a_bounded_model_could_take_is_in_the_others_errors(run):
    ranking = es.models(run, {"near": "x0 = 0", "far": "x0 = 4.5"})
    assert ranking["near"].probability_err == pytest.approx(ranking["far"].probability_upper)
    assert ranking["near"].probability_err > np.exp(-(4.5**2) / 2)


def test_the_command_writes_the_table_of_one_chain_or_of_several(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    es.import_(run, "wide.h5")
    es.import_(gaussian(2, n=4000, lo=-5, hi=5, seed=1), "narrow.h5")
    assert (
        main(["models", "wide.h5", "--alt", "near: x0 = 0", "--alt", "x0 = 4.5", "--latex", "one.tex"]) == 0
    )
    assert "--latex one.tex --extrapolate --overwrite" in capsys.readouterr().out
    assert "near & $0$" in (tmp_path / "one.tex").read_text()
    assert main(["models", "wide.h5", "narrow.h5", "--latex", "two.tex"]) == 0
    assert f"narrow & $-4.61$ & $+{np.log(4):.2f}$" in (tmp_path / "two.tex").read_text()


@pytest.mark.parametrize("name", ["d.npy", "d.npz", "d.parquet", "from_r.txt"])
def test_draws_in_any_kind_of_table(run, tmp_path, name):
    x = np.random.default_rng(0).normal(size=(500, 2)) * [0.3, 0.5] + [0.5, 0]
    frame = pd.DataFrame({"x1": x[:, 1], "x0": x[:, 0]})
    np.save(tmp_path / "d.npy", x)
    np.savez(tmp_path / "d.npz", **frame)
    frame.to_parquet(tmp_path / "d.parquet")
    frame.to_csv(tmp_path / "from_r.txt", sep=" ", index_label=False)
    from_file = es.compare(run, f'(x0, x1) ~ samples("{tmp_path / name}")')[0]
    assert from_file.log_bf == pytest.approx(es.compare(run, {("x0", "x1"): x})[0].log_bf)


def test_a_column_of_draws_that_may_be_weights_is_asked_about(run, tmp_path):
    x = np.random.default_rng(0).normal(size=2000)
    pd.DataFrame({"x0": x, "w": np.exp(-(x**2))}).to_csv(tmp_path / "d.csv", index=False)
    spec = f'x0 ~ samples("{tmp_path / "d.csv"}"'
    with pytest.raises(es.InputError, match="may hold weights"):
        es.compare(run, spec + ")")
    for weight, variance in (("w", 1 / 3), ("none", 1)):
        row = es.compare(run, f'{spec}, weight="{weight}")')[0]
        truth = stats.norm.logpdf(0, 0, np.sqrt(1 + variance)) - log_z_box(-10, 10)
        assert_within(row.log_bf, row.log_bf_err, truth, most=0.04)


def test_a_truncated_integer_keeps_its_ends_whole():
    values, rng = np.arange(1, 9), np.random.default_rng(0)
    likelihood = stats.norm.pdf(values, 3, 0.8)
    n = rng.choice(values, 10_000, p=likelihood / likelihood.sum()) * 1.0
    rows = es.read({"n": n}, prior="n ~ integers(1, 8)", kind="independent")
    prior = stats.poisson.pmf(values, 3) * (values >= 3) * (values <= 5)
    row = es.compare(rows, "n ~ truncated(poisson(3), 3, 5)")[0]
    assert_within(row.log_bf, row.log_bf_err, np.log(likelihood @ prior / prior.sum() / likelihood.mean()))


def test_a_batch_summarises_a_models_own_parameter_where_there_is_one(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    es.import_(run, "run.h5")
    (tmp_path / "models.yaml").write_text(f"line: {CURVE}\n")
    (tmp_path / "batch.yaml").write_text(
        "chains: [run.h5]\nalternatives:\n  all: models.yaml\nquantities: [t]\n"
    )
    assert main(["batch", "batch.yaml", "-o", "out.csv", "-j", "1", "--strict"]) == 0
    means = pd.read_csv("out.csv").set_index("question")["t.mean"]
    assert np.isnan(means["original"])
    assert means["line"] == pytest.approx(0.5, abs=0.02)
