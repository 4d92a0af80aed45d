"""Power scaling against closed forms, quadrature and arviz-stats."""

import json
import math
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, signal, stats

import evidencesens as es
from evidencesens.analyses.power.log_terms import log_power_integral
from evidencesens.audit import Finding
from evidencesens.cli import main
from evidencesens.reasons import Code
from evidencesens.stats.cjs import cjs_distances
from evidencesens.stats.weighted import SortedSample

BKP = str(Path(__file__).parents[2] / "chains" / "bkp_uniform_r" / "bkp")
ALPHAS = (0.5, 0.65, 0.8, 0.9, 1.1, 1.25, 1.6, 2.0)
NAMES = ["a", "b", "c"]
CENTRES, WIDTHS = np.array([0.0, 1.0, -1.0]), np.array([2.0, 1.5, 3.0])
DATA, NOISE = np.array([1.0, 0.0, 1.0]), np.array([[1.0, 0.6, 0.0], [0.6, 1.0, 0.3], [0.0, 0.3, 2.0]])
PRIOR = "a ~ normal(0, 2); b ~ normal(1, 1.5); c ~ normal(-1, 3)"


def exact(prior=1.0, likelihood=1.0):
    """Mean, covariance and ln Z of the Gaussian model with each part raised to a power."""
    before, noise = np.diag(WIDTHS**2) / prior, NOISE / likelihood
    covariance = np.linalg.inv(np.linalg.inv(before) + np.linalg.inv(noise))
    mean = covariance @ (np.linalg.solve(before, CENTRES) + np.linalg.solve(noise, DATA))
    constant = (1 - likelihood) / 2 * np.linalg.slogdet(2 * np.pi * NOISE)[1] - 1.5 * math.log(likelihood)
    return mean, covariance, constant + stats.multivariate_normal(CENTRES, before + noise).logpdf(DATA)


def gaussian_run(n=20_000, memory=0.0, seed=0, **options):
    mean, covariance, _ = exact()
    white = np.random.default_rng(seed).standard_normal((n + 200, 3))
    white = signal.lfilter([math.sqrt(1 - memory**2)], [1, -memory], white, axis=0)[200:]
    x = mean + white @ np.linalg.cholesky(covariance).T
    given = {"log_likelihood": stats.multivariate_normal(DATA, NOISE).logpdf(x), "prior": PRIOR} | options
    return es.read(x, names=NAMES, kind="mcmc" if memory else "independent", **given)


def one_parameter(posterior, prior, log_likelihood=None, n=20_000):
    x = posterior.rvs(n, random_state=np.random.default_rng(1))
    return es.read(
        {"x": x}, prior=prior, kind="independent", log_likelihood=log_likelihood and log_likelihood(x)
    )


def conjugate(prior_sd, datum):
    sd = (1 + prior_sd**-2) ** -0.5
    return one_parameter(
        stats.norm(datum * sd**2, sd), f"x ~ normal(0, {prior_sd})", stats.norm(datum).logpdf
    )


def cut_gaussian(lo, hi, with_likelihood=True):
    return one_parameter(
        stats.truncnorm(lo, hi), f"x ~ uniform({lo}, {hi})", (with_likelihood and stats.norm.logpdf) or None
    )


@pytest.fixture(scope="module")
def run():
    return gaussian_run()


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_means_and_evidences_at_eight_powers_match_closed_forms(memory):
    result = es.power(gaussian_run(40_000, memory), alphas=ALPHAS)
    assert len(result.scaled) == 16
    far_from_unscaled = 0
    for scaled in result.scaled:
        mean, _, log_z = exact(**{scaled.component: scaled.alpha})
        assert abs(scaled.log_bf - (log_z - exact()[2])) < 4 * scaled.log_bf_err < 0.2
        for name, truth, unscaled in zip(NAMES, mean, exact()[0], strict=True):
            assert abs(scaled.means[name] - truth) < 4 * scaled.means_err[name]
            far_from_unscaled += abs(scaled.means[name] - unscaled) > 4 * scaled.means_err[name]
    assert far_from_unscaled > 10


@pytest.mark.parametrize("part", ["prior", "likelihood"])
def test_elasticities_match_closed_forms(run, part):
    result, span = es.power(run), math.log(1.25 / 0.8)
    (low, _, low_z), (high, _, high_z) = exact(**{part: 0.8}), exact(**{part: 1.25})
    for row, truth in zip(result, (high - low) / np.sqrt(np.diag(exact()[1])) / span, strict=True):
        assert (
            abs(getattr(row, f"{part}_elasticity") - truth) < 4 * getattr(row, f"{part}_elasticity_err") < 0.1
        )
    found, error = (getattr(result, f"log_z_{part}_elasticity{end}") for end in ("", "_err"))
    assert abs(found - (high_z - low_z) / span) < 4 * error < 0.1


def test_errors_match_the_scatter_between_chains():
    rows = [es.power(gaussian_run(4000, 0.7, seed, burn_in=0), "a")["a"] for seed in range(30)]
    for key in ("prior_elasticity", "likelihood_derivative"):
        scatter = np.std([getattr(row, key) for row in rows], ddof=1)
        assert 0.65 < scatter / np.mean([getattr(row, f"{key}_err") for row in rows]) < 1.5


def test_blocks_sum_to_the_joint_derivative_and_each_matches_its_closed_form(run):
    mean, covariance, _ = exact()
    row = es.power(run, "a + c", blocks={"first": "a", "rest": ["b", "c*"]})["a + c"]
    direction = np.array([1.0, 0.0, 1.0])
    each = (
        direction @ covariance * (CENTRES - mean) / WIDTHS**2 / math.sqrt(direction @ covariance @ direction)
    )
    assert sum(part.derivative for part in row.blocks) == pytest.approx(row.prior_derivative, abs=1e-12)
    assert sum(part.share for part in row.blocks) == pytest.approx(1)
    for part, truth in zip(row.blocks, (each[0], each[1] + each[2]), strict=True):
        assert abs(part.derivative - truth) < 4 * part.derivative_err < 0.05
    assert [part.block for part in es.power(run, blocks="first = a")["a"].blocks] == ["first", "other"]


def test_k_hat_and_cjs_match_arviz(run):
    result, posterior = es.power(run, alphas=[0.5, 2]), run.posterior
    logs = {
        "prior": run.prior.log_density(posterior.columns),
        "likelihood": run.samples.log_likelihood[posterior.rows],
    }
    for scaled in result.scaled:
        # psislw takes minus the log ratios.
        theirs = array_stats.psislw(-(scaled.alpha - 1) * logs[scaled.component], r_eff=1)[1]
        assert scaled.k_hat == pytest.approx(theirs, abs=1e-8)
    for part, values in logs.items():
        raw = [np.exp((alpha - 1) * values) for alpha in (0.99, 1.01)]
        smoothed = [np.exp(array_stats.power_scale_lw(values, alpha, axis=0)) for alpha in (0.99, 1.01)]
        for name in NAMES:
            for weights, tolerance in ((raw, 1e-6), (smoothed, 0.01)):
                theirs = array_stats.power_scale_sense(
                    posterior.columns[name][None], *(w[None] for w in weights), 0.99, 1.01
                )
                assert getattr(result[name], f"{part}_cjs") == pytest.approx(theirs, rel=tolerance)


def test_cjs_of_very_unequal_weights_matches_arviz():
    x = np.sort(np.random.default_rng(0).standard_normal(500))
    other = np.exp(x) / np.exp(x).sum()
    theirs = max(array_stats._cjs_dist(x, other), array_stats._cjs_dist(-x, other))
    assert cjs_distances(SortedSample(x, np.full(500, 1 / 500)), [other - 1 / 500])[0] == pytest.approx(
        theirs, rel=1e-9
    )


def test_a_nested_run_under_a_vast_prior_reads_as_plain_draws_do():
    rng, live = np.random.default_rng(0), 2000
    volume = np.exp(-np.cumsum(rng.exponential(1 / live, 20 * live)))
    x = 1e4 * volume * rng.choice([-1, 1], len(volume))
    log_l = stats.norm.logpdf(x)
    run = es.read(
        {"x": x},
        log_likelihood=log_l,
        log_weights=log_l - np.arange(len(x)) / live,
        kind="nested",
        prior="x ~ uniform(-1e4, 1e4)",
    )
    nested, plain = es.power(run, ["x", "x**2"], alphas=[0.5, 2]), es.power(cut_gaussian(-1e4, 1e4))
    assert nested["x"].likelihood_cjs == pytest.approx(plain["x"].likelihood_cjs, rel=0.15)
    assert nested["x"].reading == "data-driven"
    for scaled in nested.scaled[2:]:
        truth = (1 - scaled.alpha) / 2 * math.log(2 * math.pi) - math.log(scaled.alpha) / 2
        assert abs(scaled.log_bf - truth) < 4 * scaled.log_bf_err < 0.1
        assert abs(scaled.means["x**2"] - 1 / scaled.alpha) < 4 * scaled.means_err["x**2"]


def test_importance_rows_far_out_in_the_tails_give_right_numbers_or_none():
    answered = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.permutation(np.append(rng.normal(0, 1.2, 9700), rng.uniform(-25, 25, 300)))
        log_l, proposal = stats.norm.logpdf(x), 0.97 * stats.norm(0, 1.2).pdf(x) + 0.03 / 50
        given = {"log_likelihood": log_l, "log_weights": log_l - np.log(proposal), "kind": "independent"}
        result = es.power(
            {"x": x}, "x**2", alphas=[0.2, 0.3, 0.5, 0.8], prior="x ~ uniform(-25, 25)", **given
        )
        for scaled in (scaled for scaled in result.scaled[4:] if not scaled.reason):
            truth = (1 - scaled.alpha) / 2 * math.log(2 * math.pi) - math.log(scaled.alpha) / 2
            assert abs(scaled.log_bf - truth) < 4 * scaled.log_bf_err
            assert abs(scaled.means["x**2"] - 1 / scaled.alpha) < 4 * scaled.means_err["x**2"]
            answered += 1
    assert answered >= 15


@pytest.mark.parametrize(
    ("prior_sd", "datum", "reading", "grade"),
    [
        (10, 1, "data-driven", "strong"),
        (2, 0, "data-driven", "moderate"),
        (0.1, 0.5, "prior-dominated", "weak"),
        (0.8, 6, "prior-data conflict", "relocated"),
    ],
)
def test_readings_grades_and_learning_of_conjugate_models(prior_sd, datum, reading, grade):
    row = es.power(conjugate(prior_sd, datum))["x"]
    variance = 1 / (1 + prior_sd**-2)
    x = np.linspace(-12, 12, 200_001)
    smaller = np.minimum(stats.norm(0, prior_sd).pdf(x), stats.norm(datum * variance, variance**0.5).pdf(x))
    assert (row.reading, row.grade) == (reading, grade)
    truth = (1 - variance / prior_sd**2, np.trapezoid(smaller, x), datum * variance / prior_sd)
    assert (row.contraction, row.overlap, row.shift) == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize(
    ("prior_sd", "datum", "reading"),
    [(1.2, 1.5, "prior-informed"), (1.2, 2.5, "prior-informed"), (1.2, 4.5, "prior-data conflict")],
)
def test_an_informative_prior_is_a_conflict_only_if_it_is_far_from_the_data(prior_sd, datum, reading):
    result = es.power(conjugate(prior_sd, datum))
    assert result["x"].reading == reading
    assert bool(result.failing("conflict")) == (reading == "prior-data conflict")
    if result.failing("conflict"):
        sigma = float(result["x"].sentence.partition("about ")[2].split()[0])
        assert sigma == pytest.approx(datum / math.hypot(1, prior_sd), abs=0.15)


@pytest.mark.parametrize(("power", "grade"), [(1.4, "weak"), (2, "moderate")])
def test_data_that_press_on_one_edge_read_as_cut_on_either_side_of_a_grade(power, grade):
    """L = (1 - x)^power on a flat prior from 0 to 1: the contractions are 0.43 and 0.55."""
    x = np.random.default_rng(0).beta(1, 1 + power, (20_000, 1))
    log_l = power * np.log1p(-x[:, 0])
    row = es.power(x, names=["x"], log_likelihood=log_l, kind="independent", prior="x ~ uniform(0, 1)")["x"]
    assert (row.reading, row.grade) == ("cut by the prior", grade)


def test_a_posterior_equal_to_its_cauchy_prior_has_learnt_nothing():
    row = es.power(one_parameter(stats.cauchy(), "x ~ cauchy(0, 1)"))["x"]
    assert abs(row.contraction) < 0.1
    assert row.reading == "prior-dominated"


@pytest.mark.parametrize(("lo", "hi"), [(0, 50), (-1, 50), (-2, 50), (-50, 1.5), (3, 50)])
@pytest.mark.parametrize("with_likelihood", [True, False])
def test_a_posterior_cut_by_a_uniform_prior_is_never_data_driven(lo, hi, with_likelihood):
    row = es.power(cut_gaussian(lo, hi, with_likelihood))["x"]
    old = stats.truncnorm(lo, hi)
    step = 0.25 * old.std()
    new = stats.truncnorm(lo + step, hi) if hi == 50 else stats.truncnorm(lo, hi - step)
    assert row.prior_cjs == row.prior_elasticity == 0
    assert row.reading == "cut by the prior"
    assert "physical" in row.sentence
    assert abs(row.edges[0].response - (new.mean() - old.mean()) / step) < 4 * row.edges[0].response_err


def test_far_edges_cut_nothing_and_near_ones_dominate():
    assert es.power(cut_gaussian(-3.5, 3.5))["x"].reading == "data-driven"
    assert es.power(cut_gaussian(-0.3, 0.3))["x"].reading == "prior-dominated"


def test_a_joint_cut_reaches_the_quantities_that_lean_on_it_and_no_others():
    x = np.random.default_rng(0).standard_normal((30_000, 3))
    prior = "a ~ uniform(-9, 9); b ~ uniform(-9, 9); c ~ uniform(-9, 9); a + b < 0"
    result = es.power(x[x[:, 0] + x[:, 1] < 0], ["a", "c", "a - b"], names=NAMES, prior=prior)
    assert [row.reading for row in result] == ["cut by the prior", "data-driven", "data-driven"]
    assert result["a"].edges[0].edge == "a + b < 0"
    assert result.log_z_prior_elasticity == 0


def test_a_short_chain_does_not_clear_a_quantity_that_is_correlated_with_a_cut_one():
    rng = np.random.default_rng(0)
    found = []
    for _ in range(20):
        a, b, c = np.abs(rng.normal(size=300)), *rng.normal(size=(2, 300))
        prior = "a ~ uniform(0, 9); b ~ uniform(-9, 9); c ~ uniform(-9, 9)"
        result = es.power(np.column_stack([a, a + b, c]), names=NAMES, prior=prior, kind="independent")
        found.append([row.reading == "cut by the prior" for row in result])
    cut, correlated, independent = np.sum(found, axis=0)
    assert (cut, independent) == (20, 0)
    assert correlated >= 18


def test_a_correlation_lets_a_response_of_three_errors_count():
    """The response of b is 0.115: between three and four of its errors, and under three times the threshold."""
    law, rng = stats.halfnorm(), np.random.default_rng(0)
    step = 0.25 * law.std()
    correlation = 0.115 / ((stats.truncnorm(step, np.inf).mean() - law.mean()) / step)
    prior = "a ~ uniform(0, 9); b ~ uniform(-9, 9); c ~ uniform(-9, 9)"
    found = []
    for _ in range(20):
        a, noise, c = np.abs(rng.normal(size=16_000)), *rng.normal(size=(2, 16_000))
        b = correlation * a / law.std() + math.sqrt(1 - correlation**2) * noise
        result = es.power({"a": a, "b": b, "c": c}, ["b", "c"], prior=prior, kind="independent")
        found.append([row.reading == "cut by the prior" for row in result])
    correlated, independent = np.sum(found, axis=0)
    assert correlated >= 14
    assert independent == 0


def test_a_factor_that_may_hide_a_cut_clears_nothing_that_it_reads():
    x = np.random.default_rng(0).standard_normal((5000, 2))
    prior = ["a ~ uniform(-9, 9); b ~ uniform(-9, 9)", lambda a: np.where(a > 0, 0.0, -np.inf)]
    result = es.power(x[x[:, 0] > 0], names=["a", "b"], prior=prior)
    assert [row.reading for row in result] == [None, "data-driven"]


def test_the_prior_that_is_blamed_is_the_one_that_sets_the_width():
    x = np.random.default_rng(0).standard_normal((3000, 6))
    names = list("abcdef")
    result = es.power(x, names=names, prior="; ".join(f"{name} ~ normal(0, 1)" for name in names))
    assert all(f"the prior on {row.name}:" in row.sentence for row in result)


@pytest.mark.parametrize("alpha", [0.7, 1.25, 2])
@pytest.mark.parametrize(
    ("spec", "density", "ends"),
    [
        ("a ~ cauchy(1, 2)", stats.cauchy(1, 2).pdf, (-np.inf, np.inf)),
        ("a ~ loguniform(1e-3, 5)", stats.loguniform(1e-3, 5).pdf, (1e-3, 5)),
        ("a ~ gamma(0.7, 2)", lambda x: x**-0.3 * math.exp(-x / 2) / math.gamma(0.7) / 2**0.7, (0, np.inf)),
        ("a ~ uniform(-1, 4); a *= normal(0, 1)", lambda x: stats.norm.pdf(x) / 5, (-1, 4)),
    ],
)
def test_the_scaled_prior_is_renormalised_as_by_quadrature(spec, density, ends, alpha):
    prior = one_parameter(
        stats.uniform(0.1, 1), spec.replace("a ~", "x ~").replace("a *", "x *"), n=200
    ).prior
    scaled, whole = (integrate.quad(lambda x, p=p: density(x) ** p, *ends)[0] for p in (alpha, 1))
    assert log_power_integral(prior, alpha).value == pytest.approx(math.log(scaled / whole), abs=1e-4)


def test_joint_priors_are_renormalised():
    x = np.random.default_rng(0).standard_normal((200, 2))
    truth = -0.25 * math.log(2 * math.pi * math.sqrt(0.75)) - math.log(1.25)
    for spec in (
        "(a, b) ~ mvnormal([0, 0], [[1, 0.5], [0.5, 1]])",
        "(a, b) ~ mvnormal([0, 0], [[1, 0.5], [0.5, 1]]); a + b < 90",
    ):
        found = log_power_integral(es.read(x, names=["a", "b"], prior=spec).prior, 1.25)
        assert found.value == pytest.approx(truth, abs=1e-9 + 4 * found.error)


def test_a_power_that_cannot_be_normalised_or_weighted_is_withheld(run):
    cauchy = es.power(one_parameter(stats.norm(0, 0.01), "x ~ cauchy(0, 1)"), alphas=0.5).scaled[0]
    assert cauchy.log_bf is None
    assert "cannot be normalised" in cauchy.reason
    assert cauchy.means
    far = es.power(run, alphas=1000).scaled[1]
    assert (far.log_bf, far.means) == (None, {})
    assert far.reason
    assert all(reason.remedy for reason in (*far.reasons, *cauchy.reasons))


def test_a_chain_without_ln_l_gets_the_prior_half(run):
    half, whole = es.power(gaussian_run(log_likelihood=None)), es.power(run)
    assert half["a"].prior_elasticity == whole["a"].prior_elasticity
    assert half.log_z_prior_elasticity == whole.log_z_prior_elasticity
    assert half["a"].likelihood_elasticity is half["a"].likelihood_cjs is None
    assert "likelihood is not scaled" in half.reason
    assert not whole.withheld


def test_without_ln_l_a_conflict_is_not_told_from_a_strong_prior():
    result = es.power(one_parameter(stats.norm(2.3, 0.62), "x ~ normal(0, 0.8)"))
    assert result["x"].reading == "prior-sensitive"
    assert result.failing("conflict") == result.failing("prior-dominated") == ("x",)


def test_noise_from_many_other_priors_is_seldom_read_as_a_fault():
    names = [f"p{i}" for i in range(60)]
    prior = "; ".join(
        f"{name} ~ {'normal(0, 1)' if i < 30 else 'uniform(-9, 9)'}" for i, name in enumerate(names)
    )
    x = np.random.default_rng(0).standard_normal((400, 60))
    rows = es.power(x, names[30:], names=names, prior=prior).rows
    assert sum(row.prior_cjs >= 0.05 for row in rows) >= 10
    assert sum(row.reading not in (None, "data-driven") for row in rows) <= 3


def test_an_unknown_prior_clears_nothing_that_leans_on_it():
    x = np.random.default_rng(0).multivariate_normal([0, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]], 5000)
    result = es.power(x, names=NAMES, prior="b ~ uniform(-9, 9); c ~ uniform(-9, 9)")
    assert [row.reading for row in result] == [None, None, "data-driven"]
    assert result.log_z_prior_elasticity is None
    assert 'prior="a ~' in result.reason
    assert result.failing("conflict") == ("a", "b")


@pytest.mark.parametrize(
    ("spoils", "kept"),
    [
        ("nothing", [True, True, True, True]),
        ("constant", [True, True, True, False]),
        ("values", [True, True, False, False]),
        ("parameters", [True, False, True, False]),
        ("everything", [False, False, False, False]),
    ],
)
def test_the_audit_withholds_what_it_spoils(run, spoils, kept):
    spoilt = replace(
        run, audit=replace(run.audit, findings=(Finding(Code.METHOD, "a fault", None, spoils, ("a",)),))
    )
    result = es.power(spoilt)
    row = result["c"]
    found = [
        row.prior_cjs,
        result.log_z_prior_elasticity,
        row.likelihood_cjs,
        result.log_z_likelihood_elasticity,
    ]
    assert [value is not None for value in found] == kept
    assert (result["a"].contraction is None) == (spoils in ("parameters", "everything"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"quantities": "aa"}, "did you mean 'a'"),
        ({"quantities": "log(a)"}, "not a finite number"),
        ({"quantities": "2"}, "names none"),
        ({"threshold": math.nan}, "positive number"),
        ({"alphas": [0]}, "a power must"),
        ({"blocks": ["a, b"]}, "cannot read the block"),
        ({"blocks": {"x": "a", "y": "a, b"}}, "in two blocks"),
        ({"blocks": {"x": "z*"}}, "no sampled parameter matches"),
    ],
)
def test_bad_input_is_named(run, given, message):
    with pytest.raises(es.InputError, match=message):
        es.power(run, **given)


def test_the_result_survives_pickling(run):
    result = es.power(run, alphas=[0.5, 1000])
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_the_command_gives_a_status_a_table_and_strict_json(capsys):
    assert (
        main(
            ["power", BKP, "--quantity", "BBdust", "--fail-on", "prior-dominated", "--strict", "--alpha", "2"]
        )
        == 0
    )
    assert "cut by the prior" in capsys.readouterr().out
    assert main(["power", BKP, "--fail-on", "conflict"]) == 0
    capsys.readouterr()
    assert main(["power", BKP, "--fail-on", "cut", "--json"]) == 1
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["reading"] for row in rows] == ["cut by the prior", "cut by the prior", "prior-dominated"]


def test_records_are_flat_and_no_torch_is_imported():
    script = (
        "import sys, evidencesens as es; records = es.power(sys.argv[1]).records(); "
        "assert records[0]['edge'] == 'r > 0' and 'torch' not in sys.modules; "
        "assert all(isinstance(v, str | float | None) for record in records for v in record.values())"
    )
    subprocess.run([sys.executable, "-c", script, BKP], check=True)


def test_an_edge_response_has_the_error_of_its_scatter():
    old = stats.truncnorm(-1.5, 50)
    step = 0.25 * old.std()
    truth, pulls = (stats.truncnorm(-1.5 + step, 50).mean() - old.mean()) / step, []
    for seed in range(40):
        x = old.rvs(2000, random_state=seed)
        (edge,) = es.power({"x": x}, prior="x ~ uniform(-1.5, 50)", kind="independent")["x"].edges
        pulls.append((edge.response - truth) / edge.response_err)
    assert 0.7 < np.sqrt(np.mean(np.square(pulls))) < 1.35


def test_an_angle_across_its_seam_and_two_narrow_modes_are_measured():
    rng = np.random.default_rng(2)
    angle, free = rng.normal(2, 5, 3000) % 360, rng.uniform(0, 360, 3000)
    u = rng.choice([-1, 1], 3000) * rng.normal(0.8, 0.03, 3000)
    log_l = -0.5 * (((angle + 178) % 360 - 180) / 5) ** 2 - 0.5 * ((abs(u) - 0.8) / 0.03) ** 2
    prior = "angle ~ uniform(0, 360); u ~ uniform(-1, 1); free ~ uniform(0, 360)"
    result = es.power(
        {"angle": angle, "u": u, "free": free}, log_likelihood=log_l, prior=prior, kind="independent"
    )
    assert [row.reading for row in result] == ["data-driven", "data-driven", "prior-dominated"]


@pytest.mark.parametrize("prior_sd", [200, 20, 1, 0.2, 0.04])
@pytest.mark.parametrize("sigmas", [-5, 1, 5])
def test_a_conflict_is_found_however_sharp_or_broad_the_data(prior_sd, sigmas):
    result = es.power(conjugate(prior_sd, sigmas * math.hypot(1, prior_sd)))
    assert (result["x"].reading == "prior-data conflict") == (abs(sigmas) == 5)


@pytest.mark.parametrize("prior", ["halfnormal(500)", "loguniform(1e-9, 20)", "uniform(0, 900)"])
def test_data_near_the_end_of_a_prior_that_has_no_tail_there_are_no_conflict(prior):
    law = stats.norm(5 if prior[0] != "l" else 15, 0.1)
    assert es.power(one_parameter(law, f"x ~ {prior}", law.logpdf, n=3000))["x"].reading == "data-driven"


def test_a_parameter_that_only_follows_anothers_prior_is_prior_dominated_however_narrow():
    b, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    given = {"log_likelihood": -0.5 * noise**2, "prior": "a ~ uniform(-50, 50); b ~ normal(0, 1)"}
    row = es.power({"a": b + 0.01 * noise, "b": b}, kind="independent", **given)["a"]
    assert (row.grade, row.reading) == ("strong", "prior-dominated")
