"""Priors and summaries on a column that was written with few digits."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.posterior import Posterior

DATA = stats.norm(67.4, 0.3)


@pytest.fixture
def run():
    rng = np.random.default_rng(0)
    columns = {"h": DATA.rvs(40_000, rng).round(1), "y": rng.normal(size=40_000)}
    columns["count"] = rng.poisson(20, 40_000).astype(float)
    prior = "h ~ uniform(60, 80); y ~ uniform(-9, 9)"
    return es.read(columns, prior=prior, derived=["count"], kind="independent")


def log_bf_of_range(lo, hi):
    return np.log(20 * (DATA.cdf(hi) - DATA.cdf(lo)) / (hi - lo))


CHANGES = {
    "h ~ uniform(67.4, 67.6)": log_bf_of_range(67.4, 67.6),
    "h ~ uniform(67.86, 67.89)": log_bf_of_range(67.86, 67.89),
    "h ~ normal(67.5, 0.01)": np.log(20 * stats.norm.pdf(67.5, 67.4, np.hypot(0.3, 0.01))),
    "h > 67.8": log_bf_of_range(67.8, 80),
    "h = 67.75": np.log(20 * DATA.pdf(67.75)),
}


@pytest.mark.parametrize("spec", CHANGES)
def test_edges_and_narrow_priors(run, spec):
    found = es.compare(run, spec)[0]
    assert found.log_bf == pytest.approx(CHANGES[spec], abs=3 * found.log_bf_err)
    assert found.log_bf_err < 0.06


def test_the_grid_itself_gives_a_wrong_number(run, monkeypatch):
    monkeypatch.setattr(Posterior, "unrounded", lambda self, names: self)
    found = es.compare(run, "h ~ uniform(67.4, 67.6)")[0]
    assert abs(found.log_bf - log_bf_of_range(67.4, 67.6)) > 10 * found.log_bf_err


def test_a_sweep_and_draws_agree(run):
    for cell in es.sweep(run, "h ~ uniform(67.4, top)", {"top": [67.5, 67.7]}, log_z=False).cells:
        truth = log_bf_of_range(67.4, cell.hyper["top"])
        assert cell.log_bf == pytest.approx(truth, abs=3 * cell.log_bf_err)
        drawn = cell.draws()["h"]
        assert 67.4 <= drawn.min() < drawn.max() <= cell.hyper["top"]


def test_limits_fall_between_the_steps(run):
    found = run.posterior.summary("h")
    assert found.upper_95 == pytest.approx(DATA.ppf(0.95), abs=3 * found.upper_95_err)
    assert found.sd == pytest.approx(0.3, abs=3 * found.sd_err)


def test_counts_and_fine_columns_are_left_alone(run):
    assert run.posterior.unrounded(["count", "y"]) is run.posterior


def test_values_stay_within_a_logarithmic_prior():
    """Most of the rows are written as 0.000, and the prior says where within that step they lay."""
    rng = np.random.default_rng(0)
    r = 10 ** rng.uniform(-5, -1, 20_000)
    columns = {"r": r.round(3).clip(1e-5), "y": rng.normal(size=20_000)}
    run = es.read(columns, prior="r ~ loguniform(1e-5, 0.1); y ~ uniform(-9, 9)", kind="independent")
    found = es.compare(run, "r ~ loguniform(1e-4, 0.1)")[0]
    assert found.log_bf == pytest.approx(0, abs=3 * found.log_bf_err)
