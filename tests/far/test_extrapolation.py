"""Answers past the last row from the stored ln L alone, against closed forms and quadrature."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import evidencesens as es
from evidencesens.reasons import Code
from tests.conftest import ROOT
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

DARK_ENERGY = ROOT / "chains" / "dark_energy" / "w0wa"
# From cosmology_example/dark_energy/exact.py, each to 0.003.
LAMBDA_LOG_Z, BOX_LOG_Z = -39.657, -38.722


def bent_log_l(x, y):
    """x is skewed, and y follows a parabola in it."""
    return 12 * np.log1p(x / 12**0.5) - 12**0.5 * x - 0.5 * (y - 0.15 * x**2) ** 2


@pytest.fixture(scope="module")
def bent():
    rng = np.random.default_rng(1)
    x = (rng.gamma(13, size=6000) - 12) / 12**0.5
    y = rng.normal(0.15 * x**2)
    columns = {"x": x, "y": y, "total": x + np.exp(y / 10)}
    prior = "x ~ uniform(-3.4, 20); y ~ uniform(-20, 40)"
    return es.read(
        columns, log_likelihood=bent_log_l(x, y), prior=prior, derived=["total"], kind="independent"
    )


def bent_marginal(x):
    return np.exp(bent_log_l(x, 0.15 * x**2))


def bent_log_bf(mean_marginal):
    return np.log(mean_marginal * 23.4 / integrate.quad(bent_marginal, -3.4, 20)[0])


@pytest.fixture(scope="module")
def dark_energy():
    return es.read(DARK_ENERGY)


def test_lambda_from_a_w0_wa_chain(dark_energy):
    result = es.compare(dark_energy, null="w = -1; wa = 0", extrapolate=True)
    assert result.null.verdict == "extrapolated"
    row = result.original
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, BOX_LOG_Z - LAMBDA_LOG_Z, most=0.1)
    assert_within(result.null.log_z, result.null.log_z_err, LAMBDA_LOG_Z, most=0.1)
    assert "3.2 sigma" in result.null.reason or "3.3 sigma" in result.null.reason
    assert result.likelihood_calls == 0


def test_by_default_lambda_gets_a_bound_and_the_ways_on(dark_energy):
    result = es.compare(dark_energy, null="w = -1; wa = 0")
    row = result.original
    assert row.log_bf_vs_null is None
    assert 0 < BOX_LOG_Z - LAMBDA_LOG_Z - row.log_bf_vs_null_lower < 4
    assert any(reason.code is Code.BOUND for reason in result.null.reasons)
    assert result.null.reasons[0].options == ("--extrapolate", "--likelihood cobaya")
    assert "run the sampler again with w = -1; wa = 0" in result.null.reason


def test_a_value_far_along_a_bent_and_skewed_ridge(bent):
    row = es.compare(bent, "x = 6", extrapolate=True)[0]
    truth = bent_log_bf(bent_marginal(6))
    assert row.verdict == "extrapolated"
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.15)
    # The Gaussian that users fit by hand is far off here.
    x = bent.posterior.columns["x"]
    assert abs(stats.norm.logpdf(6, x.mean(), x.std()) + np.log(23.4) - truth) > 3

    y, total = row.summary("y"), row.summary("total")
    assert_within(y.mean, y.mean_err, 5.4, most=0.15)
    assert_within(total.mean, total.mean_err, 6 + np.exp(0.54 + 0.005), most=0.05)
    assert pickle.loads(pickle.dumps(row)).draws(500)["y"].mean() == pytest.approx(5.4, abs=0.2)


def test_data_in_tension_on_a_derived_column(bent):
    row = es.compare(bent, add="total ~ normal(8, 0.3)", extrapolate=True)[0]
    x, y = np.meshgrid(np.linspace(2, 10, 400), np.linspace(-5, 20, 400))
    terms = np.exp(bent_log_l(x, y)) * stats.norm.pdf(x + np.exp(y / 10), 8, 0.3)
    assert row.verdict == "extrapolated"
    assert_within(
        row.log_bf, row.log_bf_err, bent_log_bf(terms.mean() * 200 / np.sqrt(2 * np.pi) / 23.4), most=0.3
    )


def test_a_range_widened_past_a_live_edge():
    run = gaussian(3, lo=0.5, hi=10)
    refused = es.compare(run, "x0 ~ uniform(-3, 10)")[0]
    assert (refused.verdict, refused.log_bf_upper) == ("refit", None)
    assert refused.nearest_prior != "x0 ~ uniform(0.5, 10)"
    row = es.compare(run, "x0 ~ uniform(-3, 10)", extrapolate=True)[0]
    assert_within(row.log_bf, row.log_bf_err, log_z_box(-3, 10) - log_z_box(0.5, 10), most=0.04)
    assert_within(row.summary("x0").mean, row.summary("x0").mean_err, stats.truncnorm.mean(-3, 10))


def test_a_sign_is_not_crossed_unless_the_prior_has_an_end_there():
    run = gaussian(2, lo=0, hi=10)
    over = es.compare(run, "x0 ~ normal(0, 2)", extrapolate=True)[0]
    assert over.log_bf is None
    assert 'add the cut "x0 > 0"' in over.reason
    moved = es.compare(run, "x0 ~ truncnormal(0, 2, -20, 20)", extrapolate=True)[0]
    assert_within(moved.log_bf, moved.log_bf_err, log_z_normal(0, 2) - log_z_box(0, 10), most=0.04)


def test_a_stated_cut_is_not_crossed():
    x = np.random.default_rng(2).normal(size=(12000, 2))
    x = x[(x.sum(axis=1) < 1) & (x[:, 0] < 0.5)]
    prior = "a ~ uniform(-10, 0.5); b ~ uniform(-10, 10); a + b < 1"
    run = es.read(
        x, names=["a", "b"], log_likelihood=-0.5 * (x**2).sum(axis=1), prior=prior, kind="independent"
    )
    row = es.compare(run, "a ~ uniform(-10, 10)", extrapolate=True)[0]
    old_mass = integrate.quad(lambda a: stats.norm.pdf(a) * stats.norm.cdf(1 - a), -10, 0.5)[0]
    old_area, new_area = 10.5 * 20 - 9.5**2 / 2, 400 - 19**2 / 2
    assert_within(
        row.log_bf, row.log_bf_err, np.log(stats.norm.cdf(0.5**0.5) / new_area * old_area / old_mass), 0.04
    )
    assert (row.posterior.values("a + b") < 1).all()


def test_a_cliff_that_the_rows_show_is_not_crossed():
    """The likelihood code fails past 2 sigma, and the prior does not say so."""
    x = np.random.default_rng(3).normal(size=(8000, 2))
    x = x[x[:, 0] < 2]
    prior = "a ~ uniform(-10, 10); b ~ uniform(-10, 10)"
    run = es.read(
        x, names=["a", "b"], log_likelihood=-0.5 * (x**2).sum(axis=1), prior=prior, kind="independent"
    )
    beyond, other_side = es.compare(run, ["a = 4", "a = -4.5"], extrapolate=True)
    assert beyond.log_bf is None
    assert other_side.verdict == "extrapolated"
    assert_within(
        other_side.log_bf, other_side.log_bf_err, stats.norm.logpdf(4.5) - log_z_box(-10, 2) + np.log(20 / 12)
    )


def test_student_t_tails():
    x = stats.multivariate_t(np.zeros(4), df=8, seed=4).rvs(6000)
    names = list("abcd")
    log_l = stats.multivariate_t(np.zeros(4), df=8).logpdf(x)
    prior = "; ".join(f"{name} ~ uniform(-100, 100)" for name in names)
    run = es.read(x, names=names, log_likelihood=log_l, prior=prior, kind="independent")
    truth = stats.t.logpdf(12, 8) + np.log(200)
    assert es.compare(run, "a = 12")[0].log_bf_upper > truth
    row = es.compare(run, "a = 12", extrapolate=True)[0]
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.1)


@pytest.mark.parametrize("has_log_l", [True, False])
def test_a_bound_holds_on_a_thin_curved_ridge(has_log_l):
    a, scatter = np.random.default_rng(8).normal(size=(2, 3000))
    log_l = stats.norm.logpdf(a) + stats.norm.logpdf(scatter) if has_log_l else None
    prior = "a ~ uniform(-10, 10); b ~ uniform(-10, 40)"
    run = es.read({"a": a, "b": a**2 + scatter / 10}, log_likelihood=log_l, prior=prior, kind="independent")
    for place in (3.5, -4):
        row = es.compare(run, f"a = {place}; b = {place**2}")[0]
        truth = stats.norm.logpdf(place) + stats.norm.logpdf(0, 0, 0.1) + np.log(1000)
        assert row.log_bf_upper > truth if has_log_l else (row.log_bf_upper or np.inf) > truth


def test_a_prior_with_two_lumps_keeps_both():
    specs = ["abs(x0) > 4.5", "x0 ~ 0.5*normal(-4.5, 0.02) + 0.5*normal(4.5, 0.02)"]
    cut, lumps = es.compare(gaussian(3, n=3000), specs, extrapolate=True)
    assert_within(cut.log_bf, cut.log_bf_err, np.log(2 * stats.norm.sf(4.5) * 20 / 11))
    assert_within(lumps.log_bf, lumps.log_bf_err, log_z_normal(4.5, 0.02) + np.log(20))


def test_a_log_normal_nuisance_is_no_obstacle():
    z = np.random.default_rng(9).normal(size=(3000, 2))
    columns, prior = (
        {"A": 10 ** (z[:, 0] / 2), "b": z[:, 1]},
        "A ~ loguniform(1e-5, 1e5); b ~ uniform(-10, 10)",
    )
    run = es.read(columns, log_likelihood=stats.norm.logpdf(z).sum(axis=1), prior=prior, kind="independent")
    row = es.compare(run, "b = 4.5", extrapolate=True)[0]
    assert_within(row.log_bf, row.log_bf_err, stats.norm.logpdf(4.5) + np.log(20), most=0.03)


def test_what_cannot_be_predicted_gets_no_value():
    """ln L ripples faster than any fit follows."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=(30_000, 2))
    ripple = 0.5 * x[:, 0] ** 2 * np.sin(9 * x[:, 0]) ** 2 / 4
    kept = rng.random(len(x)) < np.exp(-ripple)
    log_l = -0.5 * (x**2).sum(axis=1) - ripple
    prior = "a ~ uniform(-10, 10); b ~ uniform(-10, 10)"
    run = es.read(x[kept], names=["a", "b"], log_likelihood=log_l[kept], prior=prior, kind="independent")
    row = es.compare(run, "a = 5", extrapolate=True)[0]
    assert row.log_bf is None
    assert any(reason.code is Code.CANNOT_EXTRAPOLATE for reason in row.reasons)


def test_it_changes_no_answer_that_the_rows_give(bent):
    specs = ["x ~ normal(0, 2)", "x = 1"]
    plain, allowed = es.compare(bent, specs), es.compare(bent, specs, extrapolate=True)
    assert plain.to_dict() == allowed.to_dict()
    assert [row.verdict for row in plain] == ["reuse", "marginal"]


def test_without_ln_l_it_is_neither_advised_nor_done():
    run = gaussian(2, values=False)
    assert "extrapolate" not in es.compare(run, "x0 = 5")[0].reason
    assert "holds no ln L" in es.compare(run, "x0 = 5", extrapolate=True)[0].reason


def test_five_fixed_parameters_in_the_bulk_by_default():
    run = gaussian(6)
    near, far = es.compare(run, ["; ".join(f"x{i} = {value}" for i in range(5)) for value in (0.6, 2)])
    assert_within(near.log_bf, near.log_bf_err, 5 * (stats.norm.logpdf(0.6) + np.log(20)), most=0.03)
    assert far.log_bf is None
    assert far.log_bf_upper > 5 * (stats.norm.logpdf(2) + np.log(20))


def test_four_fixed_parameters_with_no_ln_l():
    skewed, names = stats.gamma(8), list("abcd")
    prior = "; ".join(f"{name} ~ uniform(-50, 50)" for name in names)
    x = skewed.rvs((30_000, 4), random_state=7)
    row = es.compare(x, "a = 6; b = 6; c = 5.5; d = 6", names=names, prior=prior, kind="independent")[0]
    truth = skewed.logpdf([6, 6, 5.5, 6]).sum() + 4 * np.log(100)
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.2)
    assert abs(stats.norm.logpdf([6, 6, 5.5, 6], 8, 8**0.5).sum() + 4 * np.log(100) - truth) > 0.5


def test_every_parameter_fixed():
    row = es.compare(gaussian(2), "x0 = 4; x1 = 1", extrapolate=True)[0]
    assert_within(row.log_z, row.log_z_err, stats.norm.logpdf([4, 1]).sum(), most=0.01)
    assert row.summary("x0").mean == pytest.approx(4)


def test_ten_gaussian_priors_a_fifth_wider_by_default():
    rng = np.random.default_rng(6)
    measured, names = rng.normal(0, 10**0.5, 10), [f"p{i}" for i in range(10)]
    x = rng.normal(measured / 10, 0.9**0.5, (4000, 10))

    def answer(sd):
        old, new = ("; ".join(f"{name} ~ normal(0, {own})" for name in names) for own in (1, sd))
        return es.compare(x, new, names=names, prior=old, kind="independent")[0]

    truth = (stats.norm.logpdf(measured, 0, np.hypot(3, 1.2)) - stats.norm.logpdf(measured, 0, 10**0.5)).sum()
    assert_within(answer(1.2).log_bf, answer(1.2).log_bf_err, truth, most=0.1)
    assert answer(2).log_bf is None


def test_a_sweep_an_export_and_a_forward_map(tmp_path):
    run = es.read(gaussian(2), extrapolate=True)
    swept = es.sweep(run, "x0 = a", {"a": [1, 5]}, refine=False)
    assert [cell.verdict for cell in swept.cells] == ["marginal", "extrapolated"]
    assert swept.array("log_bf") == pytest.approx(stats.norm.logpdf([1, 5]) + np.log(20), abs=0.03)

    written = es.export(run, "x0 ~ normal(5, 0.2)", to="csv", output=tmp_path / "far.csv")
    assert (written.verdict, written.has_log_likelihood) == ("extrapolated", False)
    assert written.to_getdist().mean("x0") == pytest.approx(5 / 1.04, abs=0.02)

    row = es.compare(run, "t ~ uniform(4, 5); x0 = t; x1 = t - 4")[0]
    z = integrate.quad(lambda t: stats.norm.pdf(t) * stats.norm.pdf(t - 4), 4, 5)[0]
    assert_within(row.log_z, row.log_z_err, np.log(z), most=0.03)
    assert 4.1 < row.summaries["t"].mean < 4.3
