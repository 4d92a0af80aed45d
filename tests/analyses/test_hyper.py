import json
import math
import pickle
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import evidencesens as es
from benchmarks.density_ratios import MetaAnalysis, TTest, accepted, as_run, scale_curve
from evidencesens.cli import main

TEST, META = TTest(), MetaAnalysis()
CAUCHY, HYPER_PRIOR = "delta ~ cauchy(0, g)", "g ~ uniform(0, 2)"
FOUR = "mu ~ normal(0, g) if effect == 1; tau ~ halfnormal(h) if random"
BOX = {"g": [0.1, 0.4, 1.0], "h": [0.05, 0.2, 0.5]}


def matches(result, truth, most_error):
    """Every cell is within four quoted errors of `truth`, and the errors are small enough to mean something."""
    values, errors = result.array(), result.array(f"{result.measure}_err")
    expected = np.reshape([truth(**cell.hyper) for cell in result], values.shape)
    return bool(np.all(np.abs(values - expected) < 4 * errors + 1e-4) and errors.max() < most_error)


@pytest.fixture(scope="module")
def draws():
    return TEST.draws(3000, 0)


@pytest.fixture(scope="module")
def run(draws):
    return as_run(draws, HYPER_PRIOR)


@pytest.fixture(scope="module")
def product_space():
    return as_run(META.draws(4000, 0), META.prior)


def test_the_cauchy_scale_curve_is_within_0_02_and_closer_than_the_kde():
    worst = {}
    for method in ("iwmde", "kde"):
        deviations, errors = np.transpose([scale_curve(TEST, seed, method) for seed in range(20)], (1, 0, 2))
        worst[method] = np.median(np.abs(deviations).max(axis=1))
        assert 0.6 < np.sqrt(np.mean((deviations / errors) ** 2)) < 1.4
    assert worst["iwmde"] < 0.02 and worst["iwmde"] < worst["kde"] / 3


def test_the_kde_is_corrected_at_the_boundary():
    test = TTest(t=1.0)
    result = es.hyper(as_run(test.draws(20_000, 0), HYPER_PRIOR), CAUCHY, "g=2", anchor="g=1", method="kde")
    assert matches(result, lambda g: test.log_bf(g) - test.log_bf(1), math.log(2) / 5)


@pytest.fixture(scope="module")
def informed():
    return as_run(TEST.draws(3000, 0, informed=True), [HYPER_PRIOR, "m ~ uniform(-0.5, 1)"])


def test_a_narrow_prior_centred_beyond_the_rows_is_refused_or_right(informed):
    """Its tails weigh all rows alike, so the effective rows alone would pass it."""
    result = es.hyper(
        informed, "delta ~ cauchy(m, g)", ["m=-0.5:-0.2:4", "g=0.002,0.01,0.1"], anchor="m=0.5,g=0.5"
    )
    assert result[0].effective_rows > 100 and "too few rows" in result[0].reason and result.n_refused <= 8
    for cell in result:
        truth = TEST.log_bf(**cell.hyper) - TEST.log_bf(0.5, 0.5)
        assert cell.log_bf is None or abs(cell.log_bf - truth) < 4 * cell.log_bf_err


def test_a_joint_conditional_prior():
    """(x, y) ~ a correlated Gaussian of scale g, each measured as 1 +- 0.7."""
    shape = np.array([[1, 0.5], [0.5, 1]])

    def propose(rng, n):
        g = rng.uniform(0.1, 3, n)
        x, y = g * rng.multivariate_normal([0, 0], shape, n).T
        return {"x": x, "y": y, "g": g, "log_l": -((x - 1) ** 2 + (y - 1) ** 2) / 0.98}

    def log_z(g):
        return stats.multivariate_normal.logpdf([1, 1], cov=g**2 * shape + 0.49 * np.eye(2))

    run = as_run(accepted(propose, 0, 3000, 0), "g ~ uniform(0.1, 3)")
    spec = "(x, y) ~ mvnormal([0, 0], [[g^2, g^2/2], [g^2/2, g^2]])"
    assert matches(es.hyper(run, spec, "g=0.3:3:4", anchor="g=1"), lambda g: log_z(g) - log_z(1), 0.05)


def test_the_informed_surface_matches_quadrature(informed):
    result = es.hyper(informed, "delta ~ cauchy(m, g)", ["m=-0.3:0.9:5", "g=0.1:2:4"], null="delta = 0")
    assert matches(result, TEST.log_bf, 0.15) and not matches(result, lambda m, g: TEST.log_bf(g), 0.15)
    assert result.spans["log_bf_vs_null"].highest.hyper == pytest.approx({"m": 0.5, "g": 0.1}, abs=0.05)


def test_a_computed_anchor_uses_ln_l_where_the_chain_has_it(draws):
    result = es.hyper(as_run(draws, HYPER_PRIOR, values=True), CAUCHY, "g=0.3:2:5", null="delta = 0")
    assert matches(result, TEST.log_bf, 0.025) and not result.warnings


def test_a_stored_ln_l_that_may_hold_the_conditional_prior_is_not_used(draws):
    inside = draws | {"log_l": draws["log_l"] + stats.cauchy.logpdf(draws["delta"], 0, draws["g"])}
    run = as_run(inside, [HYPER_PRIOR, "delta ~ uniform(-5, 5)"], values=True)
    assert matches(es.hyper(run, CAUCHY, "g=0.3:2:5", null="delta = 0"), TEST.log_bf, 0.2)
    against_a_number = es.hyper(run, CAUCHY, "g=0.3:2:5", null=0.0)
    assert "anchor_log_bf=" in against_a_number.reason and against_a_number[0].log_bf_vs_null is None


def test_a_given_anchor_passes_on_its_value_and_error(run):
    (cell, other) = es.hyper(run, CAUCHY, "g=1,2", anchor={"g": 1}, anchor_log_bf=3.0, anchor_error=0.5)
    assert (cell.log_bf, cell.log_bf_vs_null, cell.log_bf_vs_null_err) == pytest.approx((0, 3, 0.5), abs=1e-4)
    assert other.log_bf_err < 0.01 and other.log_bf_vs_null == pytest.approx(3 + other.log_bf)


def test_a_moving_edge_under_a_logarithmic_hyper_prior():
    """x ~ uniform(0, hi), measured as 1 +- 0.5. The curve spans two decades."""

    def propose(rng, n):
        hi = stats.loguniform(0.3, 50).rvs(n, rng)
        x = rng.uniform(0, hi)
        return {"x": x, "hi": hi, "log_l": -2 * (x - 1) ** 2}

    def log_z(hi):
        return math.log((stats.norm.cdf(hi, 1, 0.5) - stats.norm.cdf(0, 1, 0.5)) / hi)

    run = as_run(accepted(propose, 0, 4000, 0), "hi ~ loguniform(0.3, 50)")
    result = es.hyper(run, "x ~ uniform(0, hi)", "hi=0.4:50:8:log", anchor="hi=1.5")
    assert matches(result, lambda hi: log_z(hi) - log_z(1.5), 0.05)


def test_many_parameters_that_pin_the_hyper_parameter_down():
    """Thirty effects, each measured with error 1, by a Gibbs sampler; the hyper-prior is far wider than needed."""
    rng, size, g, rows = np.random.default_rng(0), 30, 2.0, []
    data = rng.normal(0, math.sqrt(5), size)
    for _ in range(2000):
        shrink = g**2 / (1 + g**2)
        effects = rng.normal(shrink * data, math.sqrt(shrink))
        g = math.sqrt(effects @ effects / rng.chisquare(size - 1))
        rows.append([*effects, g])
    names = [f"a{i}" for i in range(size)]
    run = es.read(np.array(rows), names=[*names, "g"], prior="g ~ uniform(0, 1000)", kind="mcmc")
    spec = [f"{name} ~ normal(0, g)" for name in names]

    def log_z(g):
        return stats.norm.logpdf(data, 0, math.hypot(1, g)).sum()

    result = es.hyper(run, spec, "g=1.2:3:5", anchor="g=2")
    assert matches(result, lambda g: log_z(g) - log_z(2), 0.2)
    assert es.hyper(run, spec, "g=0.2", anchor="g=2")[0].verdict == "refused"


def test_four_models_in_one_run_match_quadrature(product_space):
    result = es.hyper(product_space, FOUR, BOX, include="effect", prior_inclusion=0.5)
    assert matches(result, META.log_inclusion, 0.1) and not result.warnings
    tilted = es.hyper(product_space, FOUR, BOX, include="effect != 0", prior_inclusion=0.2)
    assert tilted.array() - result.array() == pytest.approx(math.log(4))


def test_four_runs_with_evidences_of_their_own_match_quadrature():
    both, fixed, random = (
        as_run(META.draws(2000, i, model=m), None, True) for i, m in enumerate([(1, 1), (1, 0), (0, 1)])
    )
    nothing, priors = float(META.log_l(0, 0)), np.array([3, 1, 1, 2])
    result = es.hyper(
        [both, fixed], META.spec, BOX, null=[random, nothing], prior=META.prior, model_priors=priors
    )

    def truth(g, h):
        log_z = [META.log_z(effect, kind, g, h) for effect, kind in product((1, 0), (1, 0))]
        return logsumexp(log_z[:2], b=priors[:2] / 4) - logsumexp(log_z[2:], b=priors[2:] / 3)

    assert matches(result, truth, 0.05) and not matches(result, META.log_inclusion, 0.05)
    assert not result.warnings


def test_thirty_six_models_match_quadrature():
    biases = np.linspace(0, 0.8, 9)
    run = as_run(META.draws(5000, 0, biases, h=0.2), "g ~ uniform(0, 1)")
    result = es.hyper(run, "mu ~ normal(0, g) if effect", "g=0.05:1:5", include="effect", prior_inclusion=0.5)
    assert matches(result, lambda g: META.log_inclusion(g, 0.2, biases), 0.06)


@pytest.mark.parametrize(
    ("spec", "prior"),
    [
        ("delta ~ normal(0, g)", HYPER_PRIOR),
        ("delta ~ cauchy(0, 2*g)", HYPER_PRIOR),
        ("delta ~ cauchy(0, g**2)", HYPER_PRIOR),
        ("delta ~ uniform(0, g)", HYPER_PRIOR),
        (CAUCHY, "g ~ exponential(1)"),
    ],
)
def test_a_misstated_model_gives_no_number(draws, spec, prior):
    result = es.hyper(as_run(draws, prior), spec, "g=0.5,1")
    assert "contradict" in result.reason and np.isnan(result.array()).all() and result.withheld


def test_the_two_levels_of_the_gate(run):
    result = es.hyper(run, "delta ~ cauchy(0, g)", "g=-1,0,1e-5,0.01,1,3")
    assert [cell.verdict for cell in result] == [
        "refused",
        "refused",
        "refused",
        "warned",
        "passed",
        "refused",
    ]
    assert [cell.log_bf is None for cell in result] == [cell.verdict == "refused" for cell in result]
    assert "no prior" in result[1].reason and "outside its hyper-prior" in result[5].reason
    assert [row["verdict"] for row in result.records()] == [cell.verdict for cell in result]


def test_an_anchor_where_the_data_say_little(run):
    poor, hopeless = (es.hyper(run, CAUCHY, "g=1", anchor={"g": g}, anchor_log_bf=0.0) for g in (0.01, 1e-5))
    assert "says little" in poor.warnings[0] and poor[0].log_bf_vs_null_err > 0.05
    assert "says little" in hopeless.reason and hopeless[0].log_bf_vs_null is None


@pytest.mark.parametrize(
    ("spec", "grid", "options", "message"),
    [
        (META.spec, BOX, {}, "if INDICATOR == 1"),
        (FOUR, BOX, {"include": "effect"}, "prior_inclusion="),
        (FOUR, BOX, {"include": "effect", "prior_inclusion": 0.5, "null": "mu = 0"}, "takes no other"),
        (FOUR, BOX, {"null": "mu = 0"}, "keeps the conditional prior of tau"),
        (FOUR, BOX, {"anchor_log_bf": 1.0}, "with anchor="),
        (FOUR, BOX, {"anchor": "g=1"}, "one value for each hyper-parameter"),
        (FOUR, BOX, {"method": "histogram"}, "iwmde or kde"),
        (FOUR, BOX | {"k": [1]}, {}, "one or two"),
        (FOUR, "g=1", {}, "'h', which has no grid"),
        ("mu ~ normal(0, s)", "s=1", {}, "use `sweep`"),
        ("nu ~ normal(0, g)", "g=1", {}, "no parameter 'nu'"),
        ("mu ~ norml(0, g) if effect", "g=1", {}, "did you mean 'normal'"),
        ("mu ~ normal(0, g); g ~ uniform(0, 1)", "g=1", {}, "goes in prior="),
    ],
)
def test_input_that_cannot_be_used_is_named(product_space, spec, grid, options, message):
    with pytest.raises(es.InputError, match=message):
        es.hyper(product_space, spec, grid, **options)


def test_a_result_can_be_pickled(run):
    result = es.hyper(run, CAUCHY, "g=-1,1,2", anchor="g=1", anchor_log_bf=1.0)
    assert pickle.loads(pickle.dumps(result)) == result != es.hyper(run, CAUCHY, "g=-1,1,2", anchor="g=1")


def test_a_null_that_is_both_a_spec_and_a_run_is_never_guessed_at(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(es.InputError, match="nowhere"):
        es.hyper(run, CAUCHY, "g=1", null="nowhere")
    (tmp_path / "delta=0").mkdir()
    rows = np.random.default_rng(0).normal(size=(200, 2))
    np.savetxt(tmp_path / "delta=0" / "chain.csv", rows, delimiter=",", header="a,b", comments="")
    with pytest.raises(es.InputError, match="is a spec, and also"):
        es.hyper(run, CAUCHY, "g=1", null="delta=0")


def test_each_run_takes_the_hyper_priors_that_it_lacks():
    both, fixed = (as_run(META.draws(1000, i, model=m), None) for i, m in enumerate([(1, 1), (1, 0)]))
    options = {"null": 0.0, "anchor": "g=0.4", "anchor_log_bf": [1.0, 2.0]}
    as_mapping = dict(statement.strip().split(" ~ ") for statement in META.prior.split(";"))
    first, second = (
        es.hyper([both, fixed], "mu ~ normal(0, g)", "g=0.2,1", prior=prior, **options)
        for prior in (META.prior, as_mapping)
    )
    assert "h" not in fixed.scope.names and first == second and not first.n_refused


def test_the_command(draws, tmp_path, capsys):
    chain, figure = tmp_path / "extended.csv", tmp_path / "curve.png"
    np.savetxt(chain, np.c_[draws["delta"], draws["g"]], delimiter=",", header="delta,g", comments="")
    arguments = [
        "hyper",
        str(chain),
        CAUCHY,
        "--grid",
        "g=0.5:2.5:5",
        "--anchor",
        "g=1",
        "--anchor-log-bf",
        "1.5",
    ]
    assert main(arguments) == 2 and "--prior" in capsys.readouterr().err
    arguments += ["--prior", HYPER_PRIOR]
    assert main(["hyper", str(chain), *arguments[1:]]) == 2 and "named twice" in capsys.readouterr().err
    assert main([*arguments, "--json", "--strict"]) == 1
    cells = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["cells"]
    assert cells[0]["log_bf_vs_null"] == pytest.approx(1.5 + TEST.log_bf(0.5) - TEST.log_bf(1), abs=0.02)
    assert main([*arguments, "--plot", str(figure)]) == 0 and figure.read_bytes().startswith(b"\x89PNG")
    assert "outside its hyper-prior" in capsys.readouterr().out
