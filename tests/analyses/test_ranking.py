"""Many models ranked from one chain, and the inflation example."""

import json

import numpy as np
import pytest

import evidencesens as es
from benchmarks.theory import inflation_truths
from cosmology_example.inflation import likelihood
from cosmology_example.inflation.models import MODELS
from cosmology_example.inflation.slow_roll import predictions
from evidencesens.answering import Model
from evidencesens.cli import main
from evidencesens.errors import InputError
from evidencesens.stats.lattice import lattice

R2 = "N ~ uniform(50, 60); n_s = 1 - 2/N; r = 12/N**2"


@pytest.fixture(scope="module")
def run():
    return likelihood.chain(seed=11, with_log_likelihood=False)


def test_every_inflation_model_has_a_right_value_or_an_unbroken_bound():
    ranking, truths = es.models(likelihood.chain(seed=11), MODELS), inflation_truths(2**12)
    assert len(ranking.models) >= 20
    best = max(truth for truth, _ in truths.values())
    assert ranking.reference == ranking[0].name == "Starobinsky"
    total = sum(np.exp(truth) for truth, _ in truths.values())
    for name, (truth, sigmas) in truths.items():
        row = ranking[name]
        if row.log_bf is None:
            assert sigmas > 2.5
            assert row.log_bf_upper > truth - best
            assert row.probability_upper > np.exp(truth) / total
            assert row.grade.startswith("at least")
        else:
            assert row.log_bf == pytest.approx(truth - best, abs=min(4 * row.log_bf_err + 0.005, 0.1))
            assert row.probability == pytest.approx(np.exp(truth) / total, abs=0.003)
    assert "could together take at most" in ranking.probability_note
    assert 50 < ranking["hilltop, p = 4"].summaries["N"].mean < 60


# Each closed form's potential, and two fields between which inflation ends.
POTENTIALS = {
    **{name: (lambda x, own: x ** own["p"], 10, 0) for name in MODELS if name.startswith("phi")},
    "natural": (lambda x, own: 1 + np.cos(x / own["f"]), 0, None),
    "Starobinsky": (lambda x, own: (1 - np.exp(-np.sqrt(2 / 3) * x)) ** 2, 5, 0),
    "E-model": (lambda x, own: (1 - np.exp(-np.sqrt(2 / (3 * own["alpha"])) * x)) ** 2, 5, 0),
    "exponential SUSY": (lambda x, own: 1 - np.exp(-own["q"] * x), 5, 0),
    "T-model, n = 1": (lambda x, own: np.tanh(x / np.sqrt(6 * own["alpha"])) ** 2, 5, 0),
    "T-model, n = 2": (lambda x, own: np.tanh(x / np.sqrt(6 * own["alpha"])) ** 4, 5, 0),
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_closed_form_is_the_slow_roll_of_its_potential(run, name):
    prior, (potential, slow, fast) = Model.stated(run, MODELS[name]).prior, POTENTIALS[name]
    own = prior.draw(lattice(20, prior.dimensions))
    n_s, r = predictions(
        lambda x: potential(x, own), own["N"], slow, np.pi * own["f"] if fast is None else fast
    )
    np.testing.assert_allclose(own["n_s"], n_s, atol=2e-5)
    np.testing.assert_allclose(own["r"], r, rtol=1e-3)


def test_odds_reference_and_the_chains_own_prior(run):
    alternatives = {"R2": R2, "same": R2, "beyond": "r ~ uniform(-1, -0.5)"}
    ranking = es.models(run, alternatives, odds={"same": 3}, reference="original")
    assert ranking["same"].probability / ranking["R2"].probability == pytest.approx(3)
    assert ranking["R2"].log_bf == pytest.approx(es.compare(run, R2)[0].log_bf)
    assert ranking["original"].log_bf == 0
    assert ranking[-1].name == "beyond"
    assert "nothing limits the share of beyond" in ranking.probability_note
    for wrong in ({"reference": "R3"}, {"odds": {"R3": 2}}, {"odds": {"R2": 0}}, {"each": "r"}):
        with pytest.raises(InputError):
            es.models(run, alternatives, **wrong)


def test_values_of_an_integer_are_models():
    rng = np.random.default_rng(1)
    columns = {"k": rng.choice(3, 4000, p=[0.6, 0.1, 0.3]), "x": rng.normal(size=4000)}
    prior = "k ~ categorical([1, 1, 6, 2]); x ~ uniform(-9, 9)"
    ranking = es.models([columns], each="k", prior=prior, kind="independent")
    assert [row.name for row in ranking] == ["k = 0", "k = 1", "k = 2", "k = 3"]
    for row, probability, odds in zip(ranking, [0.6, 0.1, 0.3], [1, 1, 6], strict=False):
        assert row.probability == pytest.approx(probability, abs=4 * row.probability_err)
        assert row.log_bf == pytest.approx(np.log(probability / odds / 0.6), abs=4 * row.log_bf_err + 1e-9)
    assert ranking["k = 3"].log_bf_upper < -5


def test_command_takes_a_file_of_models_and_draws_them(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    es.import_(run, "run.h5")
    (tmp_path / "theory").mkdir()
    np.savetxt("theory/cloud.txt", np.random.default_rng(0).uniform(0, 0.02, 500))
    text = f'R2: {R2}\ncloud: r ~ samples("cloud.txt")\nquartic:\n  - N ~ U(50, 60)\n  - r = 16/N\n'
    (tmp_path / "theory/models.yaml").write_text(text)
    assert main(["models", "run.h5", "--alt", "theory/models.yaml", "--plot", "ranking.svg"]) == 0
    assert "at most" in next(
        line for line in capsys.readouterr().out.splitlines() if line.startswith("quartic")
    )
    assert (tmp_path / "ranking.svg").stat().st_size
    main(["models", "run.h5", "--alt", "theory/models.yaml", "--alt", "none: r = 0", "--json"])
    assert [row["name"] for row in json.loads(capsys.readouterr().out)["models"]] == [
        "R2",
        "cloud",
        "none",
        "quartic",
    ]
    rows = es.batch({"chains": ["run.h5"], "alternatives": "theory/models.yaml"}, workers=0).rows
    assert [row["verdict"] for row in rows[1:]] == ["marginal", "marginal", "refit"]
    (tmp_path / "theory/models.yaml").write_text(text + "R2: r = 0\n")
    with pytest.raises(InputError, match="repeats a key"):
        es.models(run, "theory/models.yaml")


def test_forward_map_goes_whole_to_each_of_several_runs():
    result = es.models({"a": likelihood.chain(2000, 1), "b": likelihood.chain(2000, 2)}, {"R2": R2})
    for row in result["R2"].models:
        assert (row.verdict, row.n_parameters) == ("marginal", 1)
        assert row.log_z == pytest.approx(inflation_r2(), abs=0.03)


def inflation_r2():
    n = np.linspace(50, 60, 1001)
    return np.log(np.exp(likelihood.log_likelihood(1 - 2 / n, 12 / n**2)).mean())


def test_excluded_models_are_reached_by_extrapolation_and_by_calls():
    models, n = (
        {"R2": R2, "linear": "N ~ uniform(50, 60); n_s = 1 - 1.5/N; r = 4/N"},
        np.linspace(50, 60, 1001),
    )
    truth = np.log(np.exp(likelihood.log_likelihood(1 - 1.5 / n, 4 / n)).mean()) - inflation_r2()
    for options in ({"extrapolate": True}, {"likelihood": likelihood.log_likelihood}):
        ranking = es.models(likelihood.chain(seed=12), models, **options)
        assert ranking["linear"].log_bf == pytest.approx(truth, abs=4 * ranking["linear"].log_bf_err + 0.01)
        assert (ranking.likelihood_calls > 0) == ("likelihood" in options)


def test_several_runs_share_one_budget_and_keep_it_under_a_stated_prior():
    runs = {"a": likelihood.chain(2000, 1), "b": likelihood.chain(2000, 2)}
    made = []

    def counted(n_s, r):
        made.append(r)
        return likelihood.log_likelihood(n_s, r)

    result = es.models(runs, "r = 0.08", likelihood={"b": counted}, max_calls=150, define="twice = 2*r")
    assert [row.verdict for row in result["r = 0.08"].models] == ["refit", "top_up"]
    assert 0 < result.likelihood_calls == len(made) <= 150
