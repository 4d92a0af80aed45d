"""Fixed values where the rows run out: in a tail, and at the end of a prior where the likelihood vanishes."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.answering import Model
from evidencesens.marginal.integral import ConditionalEstimates, integrate, out_of_reach, split_prior
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.change import Change
from tests.toys import assert_within


def counts(n, background, rows=2000, seed=0):
    """A signal s, given n counts on a known background, with one nuisance. Also the true ln B of s = 0."""
    rng, signal = np.random.default_rng(seed), stats.gamma(n + 1, loc=-background)
    s = signal.ppf(rng.uniform(signal.cdf(0), signal.cdf(40), rows))
    y = rng.normal(0.3 * np.sqrt(s + 1))
    run = es.read(
        {"s": s, "y": y},
        prior="s ~ uniform(0, 40); y ~ uniform(-10, 10)",
        kind="independent",
        log_likelihood=signal.logpdf(s) - 0.5 * (y - 0.3 * np.sqrt(s + 1)) ** 2,
        extrapolate=True,
    )
    return run, signal.logpdf(0) - np.log((signal.cdf(40) - signal.cdf(0)) / 40)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("n", "background"), [(1, 1e-6), (2, 1e-6), (2, 0.01)])
def test_counts_that_only_a_signal_explains_give_a_bound(n, background, seed):
    run, truth = counts(n, background, seed=seed)
    (row,) = es.compare(run, "s = 0")
    assert row.log_bf is None
    assert truth < row.log_bf_upper


@pytest.mark.parametrize(("n", "background"), [(1, 0.2), (3, 0.6), (10, 2)])
def test_a_background_that_the_rows_resolve_is_answered(n, background):
    run, truth = counts(n, background)
    (row,) = es.compare(run, "s = 0")
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.3)


def test_positions_alone_seldom_take_a_zero_for_a_tail():
    def answered(likelihood):
        runs = (
            es.read(
                {"s": likelihood.ppf(np.random.default_rng(seed).uniform(likelihood.cdf(0), 1, 8000))},
                prior="s ~ uniform(0, 40)",
                kind="independent",
            )
            for seed in range(30)
        )
        return sum(marginal(run, "s = 0").known for run in runs)

    assert answered(stats.gamma(1.7)) <= 4
    assert answered(stats.norm(2.5)) >= 28


def marginal(run, spec, estimates=None):
    split = split_prior(run.posterior, Change(run.prior, Model.stated(run, spec).prior))
    return out_of_reach(split) or integrate(split, estimates)[0]


def test_errors_are_honest_where_a_flow_is_poor_in_the_tail():
    pulls = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(6000)
        run = es.read({"x": x}, prior="x ~ uniform(-10, 10)", kind="independent")
        # One over each estimate is unbiased, as it is for any normalised flow.
        noise = 0.01 + 0.002 * x**4
        log_marginal = stats.norm.logpdf(x) + noise * rng.standard_normal(len(x)) + noise**2 / 2
        estimates = ConditionalEstimates(log_marginal, Estimate(0.0))
        for value in (-3.4, 3.4):
            if found := marginal(run, f"x = {value}", estimates).estimate:
                pulls.append((found.value - stats.norm.logpdf(value) - np.log(20)) / found.error)
    assert len(pulls) > 50
    assert np.mean(np.abs(pulls) < 2) > 0.88
    assert np.std(pulls) > 0.4


def test_a_circular_orbit_over_three_sigma_out_is_right_or_bounded():
    """The likelihood is Gaussian in e cos w and e sin w, so the rows near e = 0 fan out over all w."""

    def log_l(e, w):
        return stats.norm.logpdf(e * np.cos(w), 0.176, 0.06) + stats.norm.logpdf(e * np.sin(w), 0.132, 0.096)

    grid = np.meshgrid((np.arange(900) + 0.5) / 1000, np.linspace(-np.pi, np.pi, 600, endpoint=False))
    truth, pulls = log_l(0, 0) - np.log(np.exp(log_l(*grid)).mean()), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        e, w = rng.uniform(0, 0.9, 400_000), rng.uniform(-np.pi, np.pi, 400_000)
        values = log_l(e, w)
        kept = np.flatnonzero(np.log(rng.random(len(e))) < values - values.max())[:6000]
        run = es.read(
            {"e": e[kept], "w": w[kept]},
            log_likelihood=values[kept],
            prior="e ~ uniform(0, 0.9); w ~ uniform(-pi, pi)",
            kind="independent",
        )
        (row,) = es.compare(run, "e = 0")
        if row.log_bf is None:
            assert truth < row.log_bf_upper
        else:
            pulls.append((row.log_bf - truth) / row.log_bf_err)
    assert len(pulls) >= 4
    assert np.abs(pulls).max() < 3
