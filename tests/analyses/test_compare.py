import dataclasses

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from benchmarks.problems import make
from benchmarks.runs import run_of
from benchmarks.samplers import draw
from evidencesens.answering import retraining
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal


@pytest.fixture(scope="module")
def one():
    return gaussian()


@pytest.fixture(scope="module")
def three():
    return gaussian(3, 20_000)


def test_ladder_of_narrower_priors_on_a_10d_gaussian():
    """The first toy experiment of Hu & McEwen (arXiv:2601.15132)."""

    def prior(sd):
        return "; ".join(f"x{i} ~ normal(0, {sd})" for i in range(10))

    x = np.random.default_rng(0).normal(0, 20 / np.hypot(1, 20), (32_000, 10))
    run = es.read(
        x, names=[f"x{i}" for i in range(10)], log_likelihood=stats.norm.logpdf(x).sum(1), prior=prior(20)
    )
    ladder = [10, 5, 2, 1, 0.7, 0.2, 0.05]
    result = es.compare(run, [prior(sd) for sd in ladder])
    assert [row.verdict for row in result] == ["reuse"] * 2 + ["retrain"] * 3 + ["refit"] * 2
    assert_within(result.original.log_z, result.original.log_z_err, 10 * log_z_normal(0, 20))
    for row, sd in zip(result, ladder, strict=True):
        truth = 10 * (log_z_normal(0, sd) - log_z_normal(0, 20))
        if row.verdict == "refit":
            assert (row.log_z, row.log_bf, row.summaries) == (None, None, {})
            assert row.log_bf_lower < truth
        else:
            assert_within(row.log_z, row.log_z_err, 10 * log_z_normal(0, sd))
            assert_within(row.log_bf, row.log_bf_err, truth)
            assert_within(row.summaries["x3"].sd, row.summaries["x3"].sd_err, sd / np.hypot(1, sd))


def test_shifted_priors_on_a_rosenbrock_likelihood():
    """Their second."""
    rng = np.random.default_rng(0)
    first = rng.normal(1, np.sqrt(0.5), 20_000)
    x = np.column_stack([first, rng.normal(first**2, np.sqrt(0.005))])

    def log_likelihood(a, b):
        return -((a - 1) ** 2) - 100 * (b - a**2) ** 2

    run = es.read(
        x, names="a b", log_likelihood=log_likelihood(*x.T), prior="a ~ uniform(-10, 10); b ~ uniform(-5, 40)"
    )
    centres = [(0.5, 1), (1.5, 2), (-6, 0)]
    result = es.compare(run, [f"a ~ normal({a}, 1); b ~ normal({b}, 2)" for a, b in centres])
    a, offset = np.linspace(-5, 6, 2201)[:, None], np.linspace(-0.6, 0.6, 241)
    for row, (mean_a, mean_b) in zip(result.alternatives[:2], centres, strict=False):
        b = a**2 + offset
        terms = np.exp(log_likelihood(a, b)) * stats.norm.pdf(a, mean_a) * stats.norm.pdf(b, mean_b, 2)
        assert_within(row.log_z, row.log_z_err, np.log(terms.sum() * 0.005**2), most=0.02)
    assert (result[2].verdict, result[2].log_z) == ("refit", None)
    assert "run the sampler again" in result[2].reason


@pytest.mark.parametrize("sampler", ["metropolis", "dynesty"])
def test_unchanged_prior_changes_nothing(sampler):
    draws = draw(make("gaussian_2"), sampler, size=3000, cache=False)
    assert np.ptp(draws.log_w) > 1
    result = es.compare(run_of(draws), [draws.problem.prior])
    row = result[0]
    assert (row.verdict, row.log_bf, row.log_bf_err, row.ess_fraction) == ("reuse", 0, 0, 1)
    assert row.log_z == result.original.log_z


def test_a_constant_in_ln_l_moves_ln_z_by_that_constant():
    plain, raised = (
        es.compare(gaussian(2, lo=-1, offset=c), ["x0 ~ uniform(0, 1)", "x1 = 0"]) for c in (0, 1e5)
    )
    assert raised.original.log_z - plain.original.log_z == pytest.approx(1e5, abs=1e-8)
    for a, b in zip(plain, raised, strict=True):
        assert b.log_z - a.log_z == pytest.approx(1e5, abs=1e-7)


@pytest.mark.parametrize("lengths", [[6000], [300, 2500, 4000]])
@pytest.mark.parametrize("d", [1, 2])
def test_single_and_unequal_chains(lengths, d):
    from scipy.signal import lfilter

    rng = np.random.default_rng(len(lengths))
    chains = [lfilter([0.6], [1, -0.8], rng.normal(size=(n + 50, d)), axis=0)[50:] for n in lengths]
    names = ["a", "b"][:d]
    log_likelihood = [stats.norm.logpdf(chain).sum(axis=1) for chain in chains]
    prior = dict.fromkeys(names, "uniform(-10, 10)")
    result = es.compare(
        chains, ["a ~ normal(0.5, 1)"], names=names, log_likelihood=log_likelihood, prior=prior
    )
    assert_within(result.original.log_z, result.original.log_z_err, d * log_z_box(-10, 10), most=0.01)
    assert_within(
        result[0].log_bf, result[0].log_bf_err, log_z_normal(0.5, 1) - log_z_box(-10, 10), most=0.01
    )


@pytest.mark.parametrize("hi", [50, 1e6])
def test_widening_past_a_dead_posterior_is_the_volume_ratio(one, hi):
    row = es.compare(one, [f"x0 ~ uniform(-10, {hi})"])[0]
    assert row.log_bf == pytest.approx(-np.log((hi + 10) / 20), abs=1e-6)
    assert "no further mode" in row.reason


@pytest.mark.parametrize("values", [True, False])
def test_widening_past_a_live_edge(values):
    run = gaussian(2, lo=0, values=values)
    far, tiny, small = es.compare(run, [f"x0 ~ uniform({lo}, 10)" for lo in (-5, -0.002, -0.1)])
    assert (far.verdict, far.log_bf, far.log_z) == ("refit", None, None)
    assert far.log_bf_lower == pytest.approx(-np.log(1.5))
    assert "x0 < 0" in far.reason
    for row, lo in ((tiny, -0.002), (small, -0.1)):
        assert_within(row.log_bf, row.log_bf_err, log_z_box(lo, 10) - log_z_box(0, 10), most=0.02)


@pytest.mark.parametrize(
    ("spec", "truth"),
    [
        ("x0 ~ normal(6, 0.3)", log_z_normal(6, 0.3)),
        ("x0 ~ uniform(7, 8)", log_z_box(7, 8)),
        ("x0 ~ uniform(4, 9)", log_z_box(4, 9)),
        ("x0 = 5", stats.norm.logpdf(5)),
        ("x0 = -30", stats.norm.logpdf(30)),
    ],
)
def test_a_prior_where_there_are_few_rows_gets_only_bounds(one, spec, truth):
    row = es.compare(one, [spec])[0]
    assert (row.verdict, row.log_bf, row.log_z) == ("refit", None, None)
    assert (row.log_bf_lower or -np.inf) < truth - log_z_box(-10, 10) < row.log_bf_upper < 0


def test_a_short_chain_still_takes_a_constant_ratio():
    """Its unsampled tails are as unsampled under the old prior."""
    for seed in range(8):
        row = es.compare(gaussian(n=80, seed=seed, values=False), ["x0 ~ uniform(-20, 20)"])[0]
        assert (row.verdict, row.log_bf) == ("reweight", pytest.approx(-np.log(2), abs=2e-3))


def test_a_spike_between_rows_is_not_missed(one):
    """k-hat is blind to it: no row lies in the spike, so the weights are constant."""
    row = es.compare(one, ["x0 ~ normal(0.3, 1e-9) + uniform(-10, 10)"])[0]
    assert row.verdict == "marginal"
    assert_within(row.log_bf, row.log_bf_err, np.log(0.5 + 0.5 * 20 * stats.norm.pdf(0.3)))


@pytest.mark.parametrize("prior", ["x0 ~ uniform(-10, 10)", "x0 ~ uniform(-10, 10); x1 ~ uniform(-10, inf)"])
def test_a_missing_or_improper_prior_cancels(prior):
    result = es.compare(gaussian(2, prior=prior), ["x0 ~ normal(0, 1)"], null="x0 = 0")
    row = result[0]
    assert (result.original.log_z, row.log_z, row.verdict) == (None, None, "reweight")
    assert 'prior="x1 ~ uniform(' in result.original.reason
    assert_within(row.log_bf, row.log_bf_err, log_z_normal(0, 1) - log_z_box(-10, 10))
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, -np.log(2) / 2)


def test_replacing_an_improper_prior_gives_ln_z_but_no_ratio_to_it():
    row = es.compare(gaussian(prior="x0 ~ uniform(-inf, inf)"), ["x0 ~ normal(0, 2)"], null="x0 = 0")[0]
    assert row.log_bf is None
    assert "improper" in row.reason
    assert_within(row.log_z, row.log_z_err, log_z_normal(0, 2))
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, -np.log(5) / 2)


def test_replacing_an_unknown_prior_asks_for_it():
    row = es.compare(gaussian(prior=None), ["x0 ~ normal(0, 2)"])[0]
    assert (row.verdict, row.log_bf) == ("refit", None)
    assert 'prior="x0 ~ uniform(LO, HI)"' in row.reason


COVARIANCE = np.array([[1, 0.7], [0.7, 2]])
BOX = log_z_box(-10, 10)


@pytest.mark.parametrize(
    ("spec", "truth"),
    [
        ({"x0": stats.halfnorm(scale=2)}, log_z_normal(0, 2) - BOX),
        ({"x0": lambda x: -0.5 * x**2}, log_z_normal(0, 1) - BOX),
        (lambda x0: 0 if x0 > 1 else -np.inf, log_z_box(1, 10) - BOX),
        ("x0 *= normal(1, 0.5)", log_z_normal(1, 0.5) - BOX),
        ("x0 + x1 < 1", np.log(stats.norm.cdf(1 / np.sqrt(2)) / (1 - 19**2 / 800))),
        (
            {("x0", "x1"): stats.multivariate_normal([1, 0], COVARIANCE)},
            stats.multivariate_normal.logpdf([1, 0], cov=COVARIANCE + np.eye(2)) - 2 * BOX,
        ),
        (
            "x0 + x1 ~ normal(0, 0.01); x0 - x1 ~ normal(0, 2)",
            np.log(2) - np.log(2 * np.pi * np.sqrt(12)) - 2 * BOX,
        ),
    ],
)
def test_priors_as_people_state_them(three, spec, truth):
    row = es.compare(three, {"it": spec})[0]
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.02)


def test_a_factor_on_a_derived_column_is_normalised():
    x = np.random.default_rng(0).normal(size=8000)
    run = es.read(
        x,
        names=["x"],
        log_likelihood=stats.norm.logpdf(x),
        derived={"H0": 70 + 2 * x},
        prior="x ~ uniform(-9, 9)",
    )
    row = es.compare(run, ["H0 *= normal(73, 1)"])[0]
    assert_within(row.log_bf, row.log_bf_err, stats.norm.logpdf(3, scale=np.sqrt(5)) + np.log(36))
    assert_within(row.summaries["H0"].mean, row.summaries["H0"].mean_err, 72.4)
    assert row.changes == ("H0 *= normal(73, 1)",)


def test_a_stated_cut_renormalises_and_an_unstated_one_is_pointed_out():
    x = np.random.default_rng(0).normal(size=(16_000, 2))
    x = x[x.sum(axis=1) < 1]
    run = es.read(
        x,
        names="w wa",
        log_likelihood=stats.norm.logpdf(x).sum(1),
        prior="w ~ uniform(-10, 10); wa ~ uniform(-10, 10)",
    )
    unstated, stated = es.evidence(run), es.evidence(run, prior="w + wa < 1")
    assert_within(unstated.log_z, unstated.log_z_err, np.log(stats.norm.cdf(1 / np.sqrt(2)) / 400), most=0.01)
    assert stated.log_z - unstated.log_z == pytest.approx(-np.log(1 - 19**2 / 800), abs=2e-3)
    assert (unstated.convention, stated.convention) == ("zero likelihood", "zero prior")
    assert any("w + wa < 1" in warning for warning in unstated.warnings)
    assert not stated.warnings


def test_an_unstated_floor_is_written_as_a_floor():
    x = np.random.default_rng(0).normal(size=(16_000, 2))
    x = x[x[:, 0] > -0.5]
    prior = "tau ~ uniform(-10, 10); b ~ uniform(-10, 10)"
    run = es.read(x, names="tau b", log_likelihood=stats.norm.logpdf(x).sum(1), prior=prior)
    assert any("near tau > -0.5 " in warning for warning in es.evidence(run).warnings)


def test_a_shared_change_applies_to_the_null_too():
    rng = np.random.default_rng(0)
    covariance = (
        np.eye(6) + 0.5 * np.eye(6, k=1) * (np.arange(6) == 1) + 0.5 * np.eye(6, k=-1) * (np.arange(6) == 0)
    )
    x = rng.multivariate_normal(np.zeros(6), covariance, 30_000)
    names = list("abcdef")
    log_likelihood = stats.multivariate_normal.logpdf(x, cov=covariance)
    run = es.read(
        x, names=names, log_likelihood=log_likelihood, prior=dict.fromkeys(names, "uniform(-10, 10)")
    )
    result = es.compare(run, [dict.fromkeys(names[1:], "normal(1, 2)")], null="a = 1")
    # Given a = 1, b is normal(0.5, sqrt(0.75)).
    null = stats.norm.logpdf(1) + stats.norm.logpdf(1, 0.5, np.sqrt(4.75))
    assert_within(
        result[0].log_bf_vs_null, result[0].log_bf_vs_null_err, log_z_normal(1, 2) + BOX - null, most=0.04
    )
    assert_within(
        result.original.log_bf_vs_null, result.original.log_bf_vs_null_err, BOX - stats.norm.logpdf(1)
    )


def test_a_null_far_in_the_tail_gives_a_bound(one):
    result = es.compare(one, null="x0 = 5").original
    assert result.log_bf_vs_null is None
    assert 1 < result.log_bf_vs_null_lower < BOX - stats.norm.logpdf(5)


@pytest.mark.parametrize("ordering", [(0.0087, 0.0502), (0.0492, 0.05)])
def test_a_prior_on_the_mass_sum_from_the_lightest_neutrino(ordering):
    def total(m):
        return m + sum(np.hypot(m, gap) for gap in ordering)

    grid = np.linspace(0, 0.2, 20_001)
    density = np.exp(-0.5 * (total(grid) / 0.1) ** 2)
    m = np.interp(np.random.default_rng(0).random(8000), np.cumsum(density) / density.sum(), grid)
    define = f"mnu = m + sqrt(m**2 + {ordering[0]}**2) + sqrt(m**2 + {ordering[1]}**2)"
    run = es.read(
        m,
        names=["m"],
        log_likelihood=-0.5 * (total(m) / 0.1) ** 2,
        prior="m ~ uniform(0, 0.2)",
        define=define,
    )
    floor = sum(ordering)
    row = es.compare(run, [f"mnu ~ uniform({floor}, 0.6)"])[0]
    truth = np.log(np.sqrt(2 * np.pi) * 0.1 * stats.norm.sf(floor / 0.1) / (0.6 - floor))
    assert_within(row.log_z, row.log_z_err, truth, most=0.01)


def test_a_prior_on_chirp_mass_and_mass_ratio():
    masses = np.random.default_rng(0).normal([36, 25], [2, 1.5], (12_000, 2))

    def log_likelihood(m1, m2):
        return stats.norm.logpdf(m1, 36, 2) + stats.norm.logpdf(m2, 25, 1.5)

    run = es.read(
        masses,
        names="m1 m2",
        log_likelihood=log_likelihood(*masses.T),
        prior="m1 ~ uniform(5, 80); m2 ~ uniform(5, 80)",
        define={"mc": "(m1*m2)**0.6 / (m1 + m2)**0.2", "q": "m2/m1"},
    )
    mc, q = np.meshgrid(
        np.linspace(15, 40, 400, endpoint=False) + 25 / 800, np.linspace(0.2, 1, 400, endpoint=False) + 1e-3
    )
    m1 = mc * (1 + q) ** 0.2 / q**0.6
    row = es.compare(run, ["mc ~ uniform(15, 40); q ~ uniform(0.2, 1)"])[0]
    assert_within(row.log_z, row.log_z_err, np.log(np.exp(log_likelihood(m1, q * m1)).mean()), most=0.01)


def test_chains_that_disagree_give_no_numbers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 2000, 1)) + np.array([0, 0, 0, 3])[:, None, None]
    result = es.compare(
        x, ["x ~ normal(0, 5)"], names=["x"], log_likelihood=-0.5 * x[..., 0] ** 2, prior="x ~ uniform(-9, 9)"
    )
    assert (result.original.log_z, result.original.summaries) == (None, {})
    assert (result[0].verdict, result[0].log_bf, result[0].log_bf_lower) == ("refit", None, None)


def test_a_flow_that_disagrees_with_the_weights_is_not_believed(one, monkeypatch):
    retrained = retraining._retrained

    def leaking(by):
        def fit(*arguments):
            good = retrained(*arguments)
            return dataclasses.replace(good, log_z=good.log_z + by)

        monkeypatch.setattr(retraining, "_retrained", fit)
        return es.compare(one, ["x0 ~ normal(1, 1)"])[0]

    row = leaking(0.2)
    assert row.verdict == "reweight"
    assert_within(row.log_bf, row.log_bf_err, log_z_normal(1, 1) - BOX, most=0.05)
    assert leaking(2).verdict == "refit"
    assert leaking(0).verdict == "retrain"


def test_the_flow_is_retrained_only_when_the_gate_says_so(one, monkeypatch):
    monkeypatch.setattr(retraining, "_retrained", None)
    assert es.compare(one, ["x0 ~ normal(0, 3)"])[0].verdict == "reuse"
    with pytest.raises(TypeError):
        es.compare(one, ["x0 ~ normal(0, 1)"])


def test_results_are_frozen_and_repeatable():
    first, second = (es.compare(gaussian(2, 2000, lo=0), ["x0 ~ halfnormal(1)"], seed=3) for _ in range(2))
    assert first.to_dict() == second.to_dict()
    with pytest.raises(dataclasses.FrozenInstanceError):
        first[0].log_bf = 0


def test_a_fixed_value_keeps_what_the_other_changes_assume():
    """The weights carry the changes to x1 and x2, and x1 goes past its old prior."""
    row = es.compare(gaussian(3, 4000), "x0 = 0.5; x1 ~ uniform(-20, 20); x2 ~ normal(0, 3)")[0]
    assert row.verdict == "marginal"
    assert "assumes no further mode at x1 < -10 or x1 > 10" in row.reason


def test_an_unknown_keyword_beside_a_run_is_named_as_unknown(one):
    with pytest.raises(es.InputError, match="no option 'quantities'"):
        es.compare(one, "x0 = 0", quantities=["x0"])
