import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from benchmarks.prior_changes import random_changes, scores
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

BOX = log_z_box(-10, 10)


@pytest.fixture(scope="module", params=[True, False], ids=["ln L", "no ln L"])
def run(request):
    return gaussian(4, 20_000, values=request.param)


@pytest.mark.parametrize(
    ("spec", "truth"),
    [
        ("x0 = 2", stats.norm.logpdf(2) - BOX),
        ("x0 = -1; x2 = 0.5", stats.norm.logpdf([-1, 0.5]).sum() - 2 * BOX),
        ("x0 = -1; x2 = 0.5; x3 = 1", stats.norm.logpdf([-1, 0.5, 1]).sum() - 3 * BOX),
        ("x1 ~ normal(1, 1e-4)", stats.norm.logpdf(1) - BOX),
        ("x0 = 1; x1 ~ uniform(-100, 100)", stats.norm.logpdf(1) + log_z_box(-100, 100) - 2 * BOX),
        (
            "x0 ~ normal(1, 0.02); x1 ~ normal(0, 0.02)",
            log_z_normal(1, 0.02) + log_z_normal(0, 0.02) - 2 * BOX,
        ),
    ],
)
def test_points_and_narrow_priors(run, spec, truth):
    row = es.compare(run, [spec])[0]
    assert row.verdict == "marginal"
    assert_within(
        row.log_bf, row.log_bf_err, truth, most=0.02 if run.samples.log_likelihood is not None else 0.1
    )


@pytest.mark.parametrize("width", [0.03, 0.002])
def test_a_sharp_factor_on_two_parameters_has_its_quadrature_in_the_error(run, width):
    row = es.compare(run, [f"x0 ~ normal(0, 1); x1 ~ normal(0, 0.01); x0 + x1 *= normal(0, {width})"])[0]
    assert_within(row.log_bf, row.log_bf_err, 2 * (stats.norm.logpdf(0) - BOX))


def test_four_fixed_parameters_in_the_bulk_and_not_beyond(run):
    near, far = es.compare(run, ["x0 = 0; x1 = 0; x2 = 0; x3 = 0", "x0 = 2; x1 = 2; x2 = 2; x3 = 2"])
    assert_within(near.log_bf, near.log_bf_err, 4 * (stats.norm.logpdf(0) - BOX), most=0.1)
    assert (far.verdict, far.log_bf) == ("refit", None)
    assert "at most 3" in far.reason


def test_a_point_on_a_corner_of_the_prior():
    row = es.compare(gaussian(2, 20_000, lo=0, values=False), ["x0 = 0; x1 = 0"])[0]
    assert_within(row.log_bf, row.log_bf_err, 2 * (stats.norm.logpdf(0) - log_z_box(0, 10)), most=0.1)


def test_a_point_behind_an_unstated_cut_or_between_modes_is_refused():
    x = np.random.default_rng(0).normal(size=(30_000, 2))
    prior = "a ~ uniform(-20, 20); b ~ uniform(-20, 20)"
    behind, before = es.compare(
        x[x.sum(axis=1) < 0], ["a = 0.2; b = 0", "a = -1; b = 0"], names="a b", prior=prior
    )
    assert (behind.verdict, before.verdict) == ("refit", "marginal")
    assert_within(before.log_bf, before.log_bf_err, stats.norm.logpdf([1, 0]).sum() + np.log(2 * 1600))

    x[:, 0] += np.where(np.arange(len(x)) % 2, 8, -8)
    between, peak = es.compare(x, ["a = 0", "a = 8"], names="a b", prior=prior, kind="independent")
    assert (between.verdict, peak.verdict) == ("refit", "marginal")
    assert_within(peak.log_bf, peak.log_bf_err, stats.norm.logpdf(0) + np.log(20))


def test_other_parameters_follow_a_fixed_one():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 20_000)
    summary = es.compare(x, ["a = 2"], names="a b", prior="a ~ uniform(-9, 9)")[0].summaries["b"]
    assert_within(summary.mean, summary.mean_err, 1.6, most=0.1)
    assert_within(summary.sd, summary.sd_err, 0.6, most=0.05)


def test_random_changes_have_honest_errors():
    """A few chains of the study in benchmarks/prior_changes.py."""
    records = [record for seed in range(9000, 9004) for record in random_changes(seed)]
    ours = scores([record for record in records if record["miss"] is not None])
    assert ours["answered"] >= 25
    assert ours["wrong (5 errors and 0.1)"] == 0
    assert ours["within 2 errors"] >= 0.85
    assert not any(record["bound_broken"] for record in records)
    assert scores([r["weights"] for r in records if r["weights"]])["wrong (5 errors and 0.1)"] > 0
