"""Questions whose obvious treatment gives a confident wrong number."""

import anesthetic
import numpy as np
import pytest
from scipy import integrate, stats

import evidencesens as es
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

NORMAL, BOX = stats.norm, log_z_box(-10, 10)


def box(names):
    return "; ".join(f"{name} ~ uniform(-10, 10)" for name in names)


def unit_gaussian(names, cut=False, prior=None, rows=8000):
    x = np.random.default_rng(len(names)).normal(size=(rows, len(names)))
    x = x[x[:, 0] + x[:, 1] < 0] if cut else x
    log_likelihood = NORMAL.logpdf(x).sum(1) + (3 - len(names)) * NORMAL.logpdf(0)
    return es.read(
        x, names=list(names), log_likelihood=log_likelihood, prior=prior or box(names), kind="independent"
    )


def on_grid(likelihood, lo, hi, rows, seed=0, values=True):
    """Draws of x from any one-parameter likelihood under uniform(lo, hi), and its ln Z."""
    grid = np.linspace(lo, hi, 400_001)[1:]
    mass = np.cumsum(likelihood(grid))
    x = np.interp(np.random.default_rng(seed).random(rows), mass / mass[-1], grid)
    log_likelihood = np.log(likelihood(x)) if values else None
    run = es.read(
        x, names=["x"], log_likelihood=log_likelihood, prior=f"x ~ uniform({lo}, {hi})", kind="independent"
    )
    return run, np.log(mass[-1] / len(grid))


def assert_right_or_refused(row, truth):
    if row.verdict != "refit":
        assert_within(row.log_bf, row.log_bf_err, truth)
    assert (row.log_bf_lower or -np.inf) <= truth <= (row.log_bf_upper or np.inf)


def test_ln_l_cannot_see_an_unstated_cut_so_the_rows_must():
    run, log_z = unit_gaussian("xy", cut=True, rows=20_000), np.log(0.5 / 400)
    behind, astride, before = es.compare(
        run, ["x = 0; y = 0.1", "x = 0; y ~ normal(0, 0.03)", "x = 0; y = -0.5"]
    )
    assert behind.verdict == "refit"
    assert_right_or_refused(astride, np.log(0.5 / (2 * np.pi)) - log_z)
    assert_within(before.log_bf, before.log_bf_err, NORMAL.logpdf([0, 0.5]).sum() - log_z)


def test_a_prior_astride_a_cliff_in_one_parameter():
    run, log_z = on_grid(lambda x: NORMAL.pdf(x) * (x < 0.5), -10, 10, 10_000)
    for row, (mean, sd) in zip(
        es.compare(run, ["x ~ normal(0.5, 0.1)", "x ~ normal(0.52, 0.01)"]),
        [(0.5, 0.1), (0.52, 0.01)],
        strict=True,
    ):
        truth = integrate.quad(
            lambda x, mean=mean, sd=sd: NORMAL.pdf(x) * NORMAL.pdf(x, mean, sd), mean - 9 * sd, 0.5
        )[0]
        assert_right_or_refused(row, np.log(truth) - log_z)
        assert row.log_bf is not None or sd < 0.1


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda x: NORMAL.pdf(x, 0, 0.02) * np.exp(-2) + NORMAL.pdf(x, 0, 2),
        lambda x: NORMAL.pdf(x) * (1 - 0.9 * np.exp(-0.5 * (x / 0.05) ** 2)),
    ],
    ids=["peak", "dip"],
)
def test_a_narrow_feature_that_the_rows_resolve(likelihood):
    run, log_z = on_grid(likelihood, -10, 10, 5000)
    assert_right_or_refused(es.compare(run, ["x = 0"])[0], np.log(likelihood(0)) - log_z)


@pytest.mark.parametrize("seed", range(4))
def test_a_shoulder_before_a_power_law_tail(seed):
    """The marginal of an amplitude that multiplies an unknown coupling."""
    run, log_z = on_grid(
        lambda x: np.sqrt(np.pi / 2) * 0.02 / x * (2 * NORMAL.cdf(x / 0.02) - 1),
        0,
        1,
        10_000,
        seed,
        values=False,
    )
    assert_right_or_refused(es.compare(run, ["x = 0"])[0], -log_z)


def test_no_upper_bound_where_the_prior_makes_the_tail():
    x = np.random.default_rng(0).normal(1, 0.9**0.5, 10_000)
    row = es.compare(x, ["x = 8"], names=["x"], prior="x ~ normal(0, 1)")[0]
    assert (row.verdict, row.log_bf_upper) == ("refit", None)


def test_widening_past_an_edge_of_a_prior_on_functions():
    x = np.random.default_rng(0).normal([30, 27], 3, (20_000, 2))
    options = {
        "names": "a b",
        "define": "s = a + b; q = b/a",
        "prior": "s ~ uniform(30, 90); q ~ uniform(0.2, 1)",
    }
    wider, narrower = es.compare(
        x[x[:, 1] < x[:, 0]],
        [f"s ~ uniform(30, 90); q ~ uniform({q})" for q in ("0.2, 2", "0.3, 1")],
        **options,
    )
    assert wider.verdict == "refit"
    assert narrower.log_bf == pytest.approx(np.log(0.8 / 0.7), abs=0.01)


def test_models_are_not_compared_across_conventions():
    extended, null = (
        unit_gaussian("xyw", cut=True),
        unit_gaussian("xy", cut=True, prior=box("xy") + "; x + y < 0"),
    )
    crossed = es.compare(extended, null=null).original
    assert crossed.log_bf_vs_null is None
    assert "prior=" in crossed.null_reason
    alike = es.compare(extended, null=null, prior="x + y < 0").original
    assert_within(alike.log_bf_vs_null, alike.log_bf_vs_null_err, BOX - NORMAL.logpdf(0))


def test_a_cut_that_joins_shared_and_new_parameters():
    extended = unit_gaussian("xyw")
    assert es.compare(extended, ["x + w < -1"], null=unit_gaussian("xy"))[0].log_bf_vs_null is None
    row = es.compare(extended, ["x + w < -1"], null=["w = 0"])[0]
    truth = np.log(NORMAL.cdf(-(0.5**0.5)) / (19**2 / 800) / 400) - np.log(NORMAL.cdf(-1) / 9 * NORMAL.pdf(0))
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, truth)


def test_array_options_do_not_strip_a_frame_of_its_weights():
    frame = anesthetic.MCMCSamples(data=np.arange(200.0), columns=["x"], weights=np.arange(200.0))
    with pytest.raises(es.InputError, match="only for plain arrays"):
        es.read(frame, labels=["X"])


def test_a_spike_in_a_mixture_on_several_parameters():
    def part(variance):
        return f"mvnormal([0, 0, 0, 0], {(variance * np.eye(4)).tolist()})"

    specs = [f"(x0, x1, x2, x3) ~ {part(variance)} + {part(9)}" for variance in (1e-3, 1)]
    spike, broad = es.compare(gaussian(4, 20_000, values=False), specs)
    assert spike.verdict == "refit"
    assert_within(
        broad.log_bf,
        broad.log_bf_err,
        np.logaddexp(4 * log_z_normal(0, 1), 4 * log_z_normal(0, 3)) - np.log(2) - 4 * BOX,
    )


def test_a_factor_is_renormalised_or_gives_no_number():
    run = gaussian(2, lo=-1000, hi=1000, values=False)
    disc, correlated, empty = es.compare(
        run, ["x0**2 + x1**2 < 9", "(x0, x1) *= mvnormal([0, 0], [[1, 0], [0, 1]])", "x0 > 1; x0 < 0"]
    )
    assert (disc.log_bf, empty.log_bf) == (None, None)
    assert "cannot be renormalised" in disc.reason
    assert_within(correlated.log_bf, correlated.log_bf_err, 2 * (log_z_normal(0, 1) + np.log(2000)))


def test_a_boolean_function_is_a_cut():
    row = es.compare(gaussian(values=False), [lambda x0: x0 > 1])[0]
    assert_within(row.log_bf, row.log_bf_err, log_z_box(1, 10) - BOX)


def test_cuts_that_make_an_improper_prior_proper_and_points_on_their_edge():
    run = gaussian(lo=0, prior="x0 ~ uniform(-inf, inf); x0 > 0")
    row = es.compare(run, ["x0 < 10"], null="x0 = 0")[0]
    assert row.log_bf is None
    assert_within(row.log_z, row.log_z_err, log_z_box(0, 10))
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, log_z_box(0, 10) - NORMAL.logpdf(0))


def test_bounded_weights_from_a_narrow_factor_are_no_heavy_tail():
    x = np.random.default_rng(0).normal(size=100_000)
    row = es.compare(
        x, add="D ~ normal(0, 0.003)", names=["x"], derived={"D": np.tanh(x)}, prior="x ~ uniform(-9, 9)"
    )[0]
    assert_within(row.log_bf, row.log_bf_err, NORMAL.logpdf(0))


def test_overriding_the_files_prior_is_pointed_out():
    assert any(
        "overrides" in warning for warning in es.read(gaussian(), prior="x0 ~ uniform(-20, 20)").warnings
    )
    assert not es.read(gaussian(), prior="x0 ~ uniform(-10, 10)").warnings


@pytest.mark.parametrize("spec", ["b ~ normal(1, 1)", "a = 0; b = 1"])
def test_a_prior_on_a_column_that_never_varies_is_refused(spec):
    x = np.column_stack([np.random.default_rng(0).normal(size=3000), np.ones(3000)])
    row = es.compare(x, [spec], names="a b", prior=box("ab"), kind="independent")[0]
    assert (row.verdict, row.nearest_prior) == ("refit", None)


def test_a_factor_that_overflows_is_refused_quietly():
    assert es.compare(gaussian(values=False), ["x0 *= exp(1000*x0)"])[0].verdict == "refit"
