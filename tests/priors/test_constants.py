"""No number rests on a normalisation that is not known."""

import numpy as np
import pytest
import yaml
from scipy import special, stats

import evidencesens as es
from evidencesens.priors import spec
from evidencesens.priors.prior import Prior
from evidencesens.priors.relations import learned
from evidencesens.priors.scope import Scope
from evidencesens.reasons import Code
from tests.toys import assert_within, log_z_box, log_z_normal

BOX = "a ~ uniform(1, 9); b ~ uniform(1, 9); c ~ uniform(-5, 5)"


def draws(rows=3000, sd=0.3):
    a, b, c = np.random.default_rng(0).normal([4, 5, 0], [sd, sd, 1], (rows, 3)).T
    return {"a": a, "b": b, "c": c}


def run_with(prior=BOX, **options):
    """`half` is a plain function of a, and `hard` is not."""
    x = draws()
    derived = {"half": x["a"] / 2, "hard": x["a"] + 0.1 * np.sin(5 * x["b"])}
    return es.read(x, derived=derived, prior=prior, kind="independent", **options)


def prior_of(text, columns):
    return spec.apply(Prior(), text, Scope(columns, tuple(columns)))


@pytest.mark.parametrize(
    "formula",
    [
        "a / 100",
        "a - 2*c + 3",
        "10**c",
        "log10(a)",
        "-a * (b / 100)**2",
        "(a + c + 0.1) / b**2",
        "a*c + b**2",
    ],
)
def test_a_simple_function_is_learned_and_holds_on_the_whole_prior(formula):
    x = draws()
    prior, truth = prior_of(BOX, x), Scope(x, tuple(x)).resolve(formula)
    as_written = {name: np.char.mod("%.7e", v).astype(float) for name, v in (x | {"d": truth(x)}).items()}
    far = prior.draw(np.random.default_rng(1).random((200, 3)))
    found = learned("d", tuple(x), prior, as_written)(far)
    np.testing.assert_allclose(found, truth(far), rtol=1e-4, atol=1e-4 * truth(far).std())


@pytest.mark.parametrize("sd", [0.3, 0.03, 0.003])
def test_a_function_that_only_looks_simple_on_the_rows_is_not_learned(sd):
    x = draws(sd=sd)
    d = np.char.mod("%.7e", np.sin(x["a"]) + x["b"]).astype(float)
    narrow = "a ~ uniform(3.5, 4.5); b ~ uniform(4.5, 5.5); c ~ uniform(-5, 5)"
    assert learned("d", tuple(x), prior_of(narrow if sd == 0.03 else BOX, x), x | {"d": d}) is None


def test_a_cut_on_a_derived_column_is_normalised_or_gives_only_summaries():
    specs = {"known": "1 < half < 3", "function": lambda half: (half > 1) & (half < 3), "not": "hard > 4"}
    result = es.compare(run_with(), specs, null="c = 0")
    for name in ("known", "function"):
        assert result[name].log_bf == pytest.approx(np.log(2), abs=0.005)
    row = result["not"]
    assert (row.log_bf, row.log_bf_vs_null) == (None, None)
    assert "with add" in row.reason and "with define" in row.reason
    assert row.summaries["hard"].mean > 4.2
    row = es.compare(run_with(define="hard = a + 0.1*sin(5*b)"), "2 < hard < 6")[0]
    assert row.log_bf == pytest.approx(np.log(2), abs=0.005)


def test_a_stated_cut_that_cannot_be_normalised_leaves_no_ln_z_and_cancels_in_ln_b(tmp_path):
    x = draws()
    log_l = stats.norm.logpdf(np.column_stack(list(x.values())), [4, 5, 0], [0.3, 0.3, 1]).sum(axis=1)
    es.import_(run_with(BOX + "; hard < 8", log_likelihood=log_l), tmp_path / "run.h5")
    result = es.compare(tmp_path / "run.h5", "c ~ normal(0, 2)")
    assert [reason.code for reason in result.original.reasons] == [Code.CANNOT_NORMALISE]
    assert_within(result[0].log_bf, result[0].log_bf_err, log_z_normal(0, 2) - log_z_box(-5, 5))


@pytest.mark.parametrize("edge", [15, 200])
def test_a_hierarchical_prior_given_as_factors_is_normalised(edge):
    names = ["t0", "t1", "t2"]
    text = "mu ~ normal(0, 4); tau ~ halfnormal(3)"
    text += "".join(
        f"; {t} ~ uniform({-edge}, {edge}); {t} *= exp(normal_log_pdf({t}, mu, tau))" for t in names
    )
    found = prior_of(text, dict.fromkeys(["mu", "tau", *names], np.ones(2))).log_normalisation
    mu, tau = np.random.default_rng(0).normal(0, [4, 3], (200_000, 2)).T
    inside = special.ndtr((edge - mu) / abs(tau)) - special.ndtr((-edge - mu) / abs(tau))
    assert_within(found.value, found.error, np.log(np.mean(inside**3) / (2 * edge) ** 3), most=0.01)


def test_an_integral_that_rare_draws_decide_is_not_used():
    text = "a ~ normal(0, 1); b ~ normal(0, 1); c ~ normal(0, 1); _ *= exp(POWER*(a*a + b*b + c*c)); a + b + c < 99"
    x = draws(10)
    assert prior_of(text.replace("POWER", "0.36"), x).unintegrable
    found = prior_of(text.replace("POWER", "0.1"), x).log_normalisation
    assert_within(found.value, found.error, -1.5 * np.log(0.8))


def cobaya_run(folder, source, log_prior):
    """The data say a = 0 +- 1 and b = 0 +- 1. The rows are weighted by the external prior `log_prior` of a."""
    a, b = np.random.default_rng(0).normal(size=(2, 4000))
    own, external, chi2 = np.full(len(a), np.log(400)), -log_prior(a), a**2 + b**2 + 2 * np.log(2 * np.pi)
    table = {"weight": np.exp(-external), "minuslogpost": own + external + chi2 / 2, "a": a, "b": b}
    table |= {
        "minuslogprior": own + external,
        "minuslogprior__0": own,
        "minuslogprior__e": external,
        "chi2": chi2,
    }
    np.savetxt(folder / "run.1.txt", np.column_stack(list(table.values())), "%.8g", header=" ".join(table))
    info = {"params": {"a": [-10, 10], "b": [-10, 10]}, "prior": {"e": source}}
    (folder / "run.updated.yaml").write_text(yaml.safe_dump(info))
    return es.read(folder / "run", burn_in=0)


@pytest.mark.parametrize("source", ["lambda a: stats.norm.logpdf(a, loc=1, scale=2)", "import_module('m').f"])
def test_a_new_density_replaces_an_external_one(tmp_path, source):
    run = es.read(cobaya_run(tmp_path, source, stats.norm(1, 2).logpdf), prior="a > -9")
    row = es.compare(run, "a ~ normal(0, 1.5)")[0]
    assert_within(row.log_bf, row.log_bf_err, log_z_normal(0, 1.5) - log_z_normal(1, 2))
    assert [change.split()[0] for change in row.changes] == ["a", "without"]
    assert "a > -9" in row.prior


def test_an_external_prior_that_is_only_a_column_cancels_or_withholds(tmp_path):
    run = cobaya_run(tmp_path, "import_module('m').f", stats.cauchy(1, 2).logpdf)
    result = es.compare(run, ["b ~ normal(0, 2)", "a ~ normal(0, 1)"])
    assert (result.original.log_z, result[1].log_bf) == (None, None)
    assert_within(result[0].log_bf, result[0].log_bf_err, log_z_normal(0, 2) - log_z_box(-10, 10))
    assert_within(result[1].summaries["a"].mean, result[1].summaries["a"].mean_err, 0)


def test_an_external_prior_that_only_excludes_is_zero_likelihood(tmp_path):
    result = es.evidence(cobaya_run(tmp_path, "import_module('m').f", np.zeros_like))
    assert result.convention == "zero likelihood"
    assert_within(result.log_z, result.log_z_err, 2 * log_z_box(-10, 10))
