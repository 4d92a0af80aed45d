"""Rows that are moved to a new prior keep to their modes and their whole numbers, and carry the fit's doubt."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from tests.toys import assert_within


@pytest.mark.parametrize("with_index", [True, False])
def test_moved_rows_stay_in_their_modes(with_index):
    rng = np.random.default_rng(0)
    m = rng.integers(0, 2, 6000) * 1.0
    a, b = rng.normal(1.2 * m, 0.8), rng.normal(4 * m, 0.3)
    columns, prior = {"a": a, "b": b}, "a ~ uniform(-4, 5); b ~ uniform(-2, 6)"
    if with_index:
        columns, prior = columns | {"m": m}, prior + "; m ~ bernoulli(0.5)"
    row = es.compare(es.read(columns, prior=prior, kind="independent"), "t ~ uniform(0, 1); a = 1.6*t")[0]
    low, high = (np.ptp(stats.norm.cdf([0, 1.6], centre, 0.8)) for centre in (0, 1.2))
    drawn, summary = row.draws(4000), row.summary("b")
    assert row.verdict == "marginal"
    assert np.mean(abs(drawn["b"] - 2) < 0.7) < 0.002
    assert_within(summary.mean, summary.mean_err, 4 * high / (low + high), most=0.2)
    if with_index:
        index = row.summary("m")
        assert set(drawn["m"]) == {0, 1}
        assert np.array_equal(drawn["m"] == 1, drawn["b"] > 2)
        assert_within(index.probabilities[1], index.probabilities_err[1], high / (low + high), most=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_the_doubt_in_a_fit_across_a_ridge_reaches_the_summaries(seed):
    def log_l(a, b):
        return -0.5 * ((a / 0.5) ** 2 + ((b - 1.5 * a * a) / 0.15) ** 2)

    rng = np.random.default_rng(seed)
    a = rng.normal(0, 0.5, 6000)
    b = rng.normal(1.5 * a * a, 0.15)
    run = es.read(
        {"a": a, "b": b}, log_likelihood=log_l(a, b), prior="a ~ uniform(-3, 3); b ~ uniform(-1, 14)"
    )
    grid = np.linspace(-1, 1, 20001)
    mass = np.cumsum(np.exp(log_l(grid, 0.7)))
    summary = es.compare(run, "a ~ uniform(-1, 1); b = 0.7")[0].summary("a")
    assert_within(summary.upper_95, summary.upper_95_err, np.interp(0.95, mass / mass[-1], grid))
