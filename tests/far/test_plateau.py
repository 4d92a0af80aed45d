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
