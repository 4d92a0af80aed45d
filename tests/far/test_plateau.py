"""Lowering the limit of a log amplitude, whose likelihood levels off where the signal is too faint to matter."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from tests.toys import assert_within

FREQUENCIES = np.arange(1, 21.0)


def red_noise(log_amplitude, rows, seed=0):
    """A power law over white noise. Also the true ln B, as a function of the lower limit of its log amplitude."""

    def log_l(a, g):
        power = 1 + 10 ** a[..., None] * FREQUENCIES ** -g[..., None]
        return -(np.log(power) + (1 + 10**log_amplitude / FREQUENCIES**3) / power).sum(axis=-1)

    def log_z(lo):
        a, g = ((np.arange(n) + 0.5) / n for n in (2000, 50))
        return np.log(np.exp(log_l(*np.meshgrid(lo + (3 - lo) * a, 1 + 5 * g))).mean())

    rng = np.random.default_rng(seed)
    a, g = rng.uniform(-3, 3, 50 * rows), rng.uniform(1, 6, 50 * rows)
    values = log_l(a, g)
    kept = np.flatnonzero(np.log(rng.random(len(a))) < values - values.max())[:rows]
    prior = "a ~ uniform(-3, 3); g ~ uniform(1, 6)"
    run = es.read({"a": a[kept], "g": g[kept]}, log_likelihood=values[kept], prior=prior, kind="independent")
    return run, lambda lo: log_z(lo) - log_z(-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("log_amplitude", "rows"), [(0.75, 1500), (0.8, 1500), (0.85, 6000)])
def test_a_plateau_that_holds_a_few_percent_of_the_rows_is_a_live_edge(log_amplitude, rows, seed):
    run, truth = red_noise(log_amplitude, rows, seed)
    row = es.compare(run, "a ~ uniform(-20, 3)")[0]
    assert truth(-20) - np.log(6 / 23) > 0.07
    assert row.log_bf is None
    assert row.log_bf_lower < truth(-20) < (row.log_bf_upper or np.inf)


def test_a_tail_that_goes_on_falling_still_allows_a_wide_step():
    rng, answered = np.random.default_rng(0), []
    for _ in range(20):
        a = stats.truncnorm.rvs(-3.5, 10, size=6000, random_state=rng)
        row = es.compare({"a": a}, "a ~ uniform(-50, 10)", prior="a ~ uniform(-3.5, 10)", kind="independent")[
            0
        ]
        answered += [] if row.log_bf is None else [row.log_bf]
    assert len(answered) >= 16
    assert answered == pytest.approx([np.log(13.5 / 60)] * len(answered), abs=0.01)


@pytest.mark.parametrize(("log_amplitude", "lo"), [(0.3, -7), (0.7, -7), (0.75, -20)])
def test_an_extrapolation_has_the_plateau_in_its_error(log_amplitude, lo):
    runs = [red_noise(log_amplitude, 6000, seed) for seed in range(3)]
    rows = [es.compare(run, f"a ~ uniform({lo}, 3)", extrapolate=True)[0] for run, _ in runs]
    answers = [row for row in rows if row.log_bf is not None]
    assert answers
    for row in answers:
        assert_within(row.log_bf, row.log_bf_err, runs[0][1](lo), errors=3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("spec", "prior"),
    [
        ("uniform(0.03, 100)", stats.uniform(0.03, 99.97)),
        ("loguniform(0.03, 1e10)", stats.loguniform(0.03, 1e10)),
    ],
)
def test_calls_find_a_plateau_on_which_a_correlation_ends(spec, prior, seed):
    """A decay rate is measured at 3 sigma, and the lifetime is sampled. The nuisance follows it only in the bulk."""

    def log_l(tau, y):
        return -0.5 * (1 / tau - 3) ** 2 - 0.5 * (y - 2 * np.tanh(tau)) ** 2

    def marginal(tau):
        return np.exp(-0.5 * (1 / tau - 3) ** 2)

    rng, unit = np.random.default_rng(seed), (np.arange(200_000) + 0.5) / 200_000
    grid = 0.03 + 3.97 * unit
    tau = np.interp(rng.random(6000), np.cumsum(marginal(grid)) / marginal(grid).sum(), grid)
    y = rng.normal(2 * np.tanh(tau))
    old = "tau ~ uniform(0.03, 4); y ~ uniform(-10, 10)"
    run = es.read({"tau": tau, "y": y}, log_likelihood=log_l(tau, y), prior=old, kind="independent")
    row = es.compare(run, f"tau ~ {spec}", likelihood=log_l, max_calls=600)[0]
    truth = np.log(marginal(prior.ppf(unit)).mean() / marginal(grid).mean())
    assert row.verdict == "top_up"
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.2)
    # Without the plateau past the old prior, the answer would be much lower.
    within = prior.ppf(unit) < 4
    assert truth - np.log((marginal(prior.ppf(unit)) * within).mean() / marginal(grid).mean()) > 0.2
