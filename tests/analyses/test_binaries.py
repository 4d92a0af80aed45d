"""Gravitational-wave priors, a prior on chi_eff, and the hyper-likelihood of a population."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evidencesens as es
from benchmarks.theory import bilby_hyper_likelihood, spin_events
from evidencesens.batching.plan import plan
from evidencesens.errors import InputError

SPINS = "mass_ratio ~ uniform(0.2, 1); (a_1, a_2) ~ uniform(0, 0.99); tilt_1 ~ sine(); tilt_2 ~ sine(0, pi)"
FLAT = {"prior": "a ~ uniform(0, 1)", "kind": "independent"}
GRID = (np.arange(2000) + 0.5) / 2000


def right(row, truth, most_error=0.1):
    assert row.log_bf is not None, row.reason
    assert row.log_bf_err < most_error
    assert row.log_bf == pytest.approx(truth, abs=4 * row.log_bf_err + 0.003)


@pytest.fixture(scope="module")
def binary():
    """The data say only that chi_eff = 0.2 +- 0.1. With the run comes its evidence."""
    rng, n = np.random.default_rng(0), 40_000
    q, a, tilt = rng.uniform(0.2, 1, n), rng.uniform(0, 0.99, (2, n)), np.arccos(rng.uniform(-1, 1, (2, n)))
    chi = (a[0] * np.cos(tilt[0]) + q * a[1] * np.cos(tilt[1])) / (1 + q)
    like = np.exp(-0.5 * ((chi - 0.2) / 0.1) ** 2)
    columns = {
        "mass_ratio": q,
        "a_1": a[0],
        "a_2": a[1],
        "tilt_1": tilt[0],
        "tilt_2": tilt[1],
        "chi_eff": chi,
    }
    kept = rng.random(n) < like
    return es.read(
        {k: v[kept] for k, v in columns.items()}, prior=SPINS, derived="chi_eff", kind="independent"
    ), like.mean()


def mean_likelihood(density):
    return np.exp(-0.5 * ((density.ppf(GRID) - 0.2) / 0.1) ** 2).mean()


def test_prior_on_chi_eff_replaces_the_induced_one(binary):
    run, z = binary
    priors = {
        "chi_eff ~ normal(0.1, 0.15)": stats.norm(0.1, 0.15),
        "chi_eff ~ uniform(-1, 1)": stats.uniform(-0.99, 1.98),
        "chi_eff ~ normal(0.3, 0.0001)": stats.norm(0.3, 0.0001),
    }
    result = es.compare(run, [*priors, "chi_eff *= uniform(-1, 1)"])
    for row, (spec, density) in zip(result, priors.items(), strict=False):
        right(row, np.log(mean_likelihood(density) / z))
        assert row.changes == (spec,)
    assert result[1].summaries["chi_eff"].mean == pytest.approx(0.2, abs=0.006)
    # Multiplying leaves the induced prior in, which pulls the mean towards zero.
    assert result[3].summaries["chi_eff"].mean < 0.18


def test_population_of_chi_eff(binary):
    run, z = binary
    result = es.population([run], "chi_eff ~ normal(mu, 0.15)", "mu=0.1,0.3")
    for cell in result.cells:
        right(cell, np.log(mean_likelihood(stats.norm(cell.hyper["mu"], 0.15)) / z))


def test_bilbys_objects_dictionaries_and_files_are_alternatives(binary, tmp_path):
    priors = pytest.importorskip("bilby").core.prior
    run, _ = binary
    spec = "a_1 ~ powerlaw(2, 0, 0.99); tilt_1 ~ sine(0, 1.5); a_2 < 0.8"
    objects = {
        "a_1": priors.PowerLaw(2, 0, 0.99),
        "tilt_1": priors.Sine(0, 1.5),
        "a_2": priors.Constraint(0, 0.8),
    }
    whole = priors.PriorDict(objects | {"phase": 0.0, "tilt_2": priors.Sine()})
    whole.to_file(str(tmp_path), "other")
    result = es.compare(run, [spec, objects, whole, str(tmp_path / "other.prior"), tmp_path / "other.prior"])
    for row in (*result, es.compare(run, whole)[0]):
        assert row.log_bf == pytest.approx(result[0].log_bf, abs=1e-3)
    assert abs(result[0].log_bf) > 0.2
    alone = es.compare(
        run, [priors.FermiDirac(0.1, mu=0.3, name="a_2"), "a_2 ~ tabulated([0, 0.3, 0.6], [1, 0.5, 0])"]
    )
    assert alone[0].log_bf == pytest.approx(alone[1].log_bf, abs=0.03)
    with pytest.raises(InputError, match="did not sample luminosity_distance"):
        es.compare(run, priors.PriorDict({"luminosity_distance": priors.Uniform(1, 2)}))


def test_dictionary_may_keep_the_prior_that_the_likelihood_was_marginalised_over():
    bilby = pytest.importorskip("bilby")
    priors, rng = bilby.core.prior, np.random.default_rng(5)
    own = {"x": priors.Uniform(0, 1), "luminosity_distance": priors.PowerLaw(2, 100, 5000)}
    result = bilby.core.result.Result(
        search_parameter_keys=["x"],
        priors=priors.PriorDict(own),
        posterior=pd.DataFrame(
            {"x": rng.normal(0.3, 0.03, 2000), "luminosity_distance": rng.normal(900, 50, 2000)}
        ),
        meta_data={"likelihood": {"distance_marginalization": True}},
    )
    row = es.compare(result, priors.PriorDict(own | {"x": priors.Uniform(0, 0.5)}))[0]
    assert row.log_bf == pytest.approx(np.log(2), abs=1e-3)
    with pytest.raises(InputError, match="did not sample luminosity_distance"):
        es.compare(result, priors.PriorDict(own | {"luminosity_distance": priors.Uniform(100, 5000)}))


def test_bilbys_conditional_priors():
    bilby = pytest.importorskip("bilby")
    priors, x = bilby.core.prior, np.random.default_rng(1).normal([7, 6], 0.7, (4000, 2))
    run = es.read(x, names=["mass_1", "mass_2"], prior="mass_* ~ uniform(3, 11)", kind="independent")

    def below(reference_params, mass_1):
        return {"minimum": reference_params["minimum"], "maximum": mass_1}

    conditions = (below, bilby.gw.prior.secondary_mass_condition_function)
    given = [
        {"mass_2": priors.ConditionalUniform(condition, minimum=3, maximum=11)} for condition in conditions
    ]
    text, live, known = es.compare(run, ["mass_2 ~ uniform(3, mass_1)", *given])
    assert text.log_bf == pytest.approx(live.log_bf) == known.log_bf
    assert known.changes == text.changes
    simplex = priors.DirichletPriorDict(n_dim=4, label="f")
    f = np.random.default_rng(2).dirichlet([5, 5, 5, 5], 500)[:, :3]
    stated = es.read(f, names=["f0", "f1", "f2"], prior=simplex)
    np.testing.assert_allclose(stated.prior.log_density(stated.samples.columns), np.log(6))


def test_distance_prior_by_name():
    gw = pytest.importorskip("bilby").gw.prior
    d = np.random.default_rng(3).normal(1500, 200, 4000)
    run = es.read(
        {"luminosity_distance": d}, prior="luminosity_distance ~ powerlaw(2, 100, 5000)", kind="independent"
    )
    theirs = gw.UniformSourceFrame(100, 5000, name="luminosity_distance")
    truth = np.log(np.mean(theirs.prob(d) / (3 * d**2 / (5000**3 - 100**3))))
    for row in es.compare(run, ["luminosity_distance ~ uniform_source_frame(100, 5000)", theirs]):
        assert row.log_bf == pytest.approx(truth, abs=0.003)


# Populations.


def test_hyper_likelihood_of_fifty_events_is_bilbys():
    pytest.importorskip("bilby")
    events, grid = spin_events(50, 1000), {"alpha": np.array([1, 2, 3.0]), "beta": np.array([1, 5, 7.0])}
    ours = es.population([{"a": a} for a in events], "a ~ beta(alpha, beta)", grid, **FLAT)
    given = np.isfinite(ours.array())
    assert given.sum() >= 7
    np.testing.assert_allclose(ours.array()[given], bilby_hyper_likelihood(events, grid)[given], atol=1e-4)


def exact_events(seen, rows, seed):
    rng = np.random.default_rng(seed)
    return [{"a": stats.truncnorm.rvs(-x / 0.1, (1 - x) / 0.1, x, 0.1, rows, random_state=rng)} for x in seen]


def test_error_is_the_scatter_about_the_quadrature():
    seen, a = np.linspace(0.1, 0.6, 6), GRID[:, None]
    like = stats.norm.pdf(a, seen, 0.1)
    truth = np.log((like * stats.beta.pdf(a, 3, 8)).mean(axis=0) / like.mean(axis=0)).sum()
    cells = [
        es.population(exact_events(seen, 400, seed), "a ~ beta(3, b)", "b=8", **FLAT).cells[0]
        for seed in range(16)
    ]
    assert 0.6 < np.sqrt(np.mean([((cell.log_bf - truth) / cell.log_bf_err) ** 2 for cell in cells])) < 1.5


def test_cells_that_cannot_be_trusted_are_withheld():
    events = exact_events([0.05, 0.3, 0.3], 400, 0)
    result = es.population(events, "a ~ normal(mu, sd)", {"mu": [0.0, 0.3], "sd": [-1, 0.002, 0.3]}, **FLAT)
    assert "no prior" in result.cells[0].reason
    assert "effective rows" in result.cells[4].reason
    assert "past the prior of run 1" in result.cells[2].reason
    many = es.population(exact_events([0.3] * 40, 200, 1), "a ~ normal(0.3, sd)", "sd=0.01,0.05", **FLAT)
    assert [cell.log_likelihood is None for cell in many.cells] == [True, False]
    assert many.best is many.cells[1]


def test_selection_and_totals_in_a_batch(tmp_path):
    """A source is found with probability a, so the found fraction of beta(p, 5) is p / (p + 5)."""
    rng, events = np.random.default_rng(4), exact_events([0.2, 0.3, 0.5], 2000, 2)
    drawn = rng.beta(1, 2, 40_000)
    found = drawn[rng.random(40_000) < drawn]
    np.savetxt(tmp_path / "found.txt", np.c_[found, 2 * (1 - found)], header="a sampling_pdf")
    for i, event in enumerate(events):
        es.import_(event, tmp_path / f"event{i}.h5", **FLAT)
    (tmp_path / "batch.yaml").write_text(
        "chains: event*.h5\ntotals: true\nalternatives:\n  two: a ~ beta(2, 5)\n  far: a ~ uniform(0.99, 1)\n"
        "populations:\n  spins:\n    spec: a ~ beta(p, 5)\n    grid: p=-1,2,3\n"
        "    injections: found.txt\n    n_injected: 40000\n"
    )
    first, again = (es.batch(tmp_path / "batch.yaml", tmp_path / "table.csv", workers=0) for _ in range(2))
    assert (again.n_resumed, again.rows) == (3, first.rows)
    two, far, invalid, *cells = (row for row in first.rows if row["chain"] == "total")
    assert two["log_bf"] == pytest.approx(
        sum(row["log_bf"] for row in first.rows[:-5] if row["question"] == "two")
    )
    assert two["log_bf"] == pytest.approx(cells[0]["log_bf"], abs=0.01)
    assert (far["status"], invalid["status"]) == ("withheld", "withheld")
    assert far["log_bf_upper"] < 0
    for cell in cells:
        assert cell["log_selection"] == pytest.approx(
            np.log(cell["hyper.p"] / (cell["hyper.p"] + 5)), abs=0.03
        )
        assert cell["log_likelihood"] == pytest.approx(cell["log_bf"] - 3 * cell["log_selection"])
        assert cell["log_likelihood_err"] > cell["log_bf_err"]
    few = {"a": found[:10], "prior": 2 * (1 - found[:10])}
    assert (
        "injections are worth"
        in es.population(events, "a ~ beta(p, 5)", "p=2", injections=few, **FLAT).cells[0].reason
    )
    (tmp_path / "event1.h5").write_text("damaged")
    spoilt = [row for row in es.batch(tmp_path / "batch.yaml", workers=0).rows if row["chain"] == "total"]
    assert {row["status"] for row in spoilt} == {"withheld"}


def test_batch_file_cannot_name_a_likelihood():
    for document in (
        {"chains": ["x"], "likelihood": "m:f"},
        {"chains": [{"path": "x", "likelihood": "m:f"}]},
    ):
        with pytest.raises(InputError, match="code to run"):
            es.batch(document, workers=0)
    assert plan({"chains": ["x"], "extrapolate": "true"}, [], allow_pickle=False)[0].options == {
        "extrapolate": True
    }
