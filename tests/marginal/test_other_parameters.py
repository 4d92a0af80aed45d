"""Where the other parameters show that L is sharp, and what becomes of their own posterior."""

import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import evidencesens as es
from evidencesens import limits
from evidencesens.answering import Model, answer
from evidencesens.reasons import Code

AMPLITUDE = "amp ~ uniform(0, 4); tilt ~ uniform(-4, 4)"


def amplitude_run(measured, rows, seed):
    """Exact draws when the data say amp exp(tilt) = measured +- 1, and ln B of amp = 0."""
    rng = np.random.default_rng(seed)
    amp, tilt = rng.uniform(0, 4, 12 * rows), rng.uniform(-4, 4, 12 * rows)
    kept = np.flatnonzero(rng.random(12 * rows) < np.exp(-0.5 * (amp * np.exp(tilt) - measured) ** 2))[:rows]

    def mean_likelihood(t):
        reach = 4 * np.exp(t)
        return np.sqrt(2 * np.pi) / reach * (special.ndtr(reach - measured) - special.ndtr(-measured))

    log_bf = -0.5 * measured**2 - np.log(integrate.quad(mean_likelihood, -4, 4)[0] / 8)
    return es.read({"amp": amp[kept], "tilt": tilt[kept]}, prior=AMPLITUDE, kind="independent"), log_bf


def answered(run, spec):
    return answer(run, Model.stated(run, spec))


@pytest.mark.parametrize("measured", [0, 2])
@pytest.mark.parametrize("rows", [1000, 5000])
def test_a_cusp_that_the_rows_do_not_resolve_is_refused(measured, rows):
    found = answered(amplitude_run(measured, rows, seed=0)[0], "amp = 0")
    assert found.verdict == "refit"
    assert found.log_ratio.has(Code.NO_MARGINAL)
    assert "tilt" in found.log_ratio.reason


def test_without_the_slices_that_cusp_gives_a_wrong_number(monkeypatch):
    monkeypatch.setattr(limits, "MIN_SLICE_WIDTH", 0)
    run, truth = amplitude_run(2, 5000, seed=0)
    found = es.compare(run, "amp = 0")[0]
    assert abs(found.log_bf - truth) > 4 * found.log_bf_err


def test_enough_rows_resolve_the_cusp_and_the_tilt_returns_to_its_prior():
    run, truth = amplitude_run(0, 60_000, seed=0)
    found = es.compare(run, "amp = 0")[0]
    tilt = found.summary("tilt")
    assert found.log_bf == pytest.approx(truth, abs=3 * found.log_bf_err)
    assert tilt.mean == pytest.approx(0, abs=3 * tilt.mean_err)
    assert tilt.upper_95 == pytest.approx(3.6, abs=3 * tilt.upper_95_err)


def test_the_same_run_answers_away_from_the_cusp(monkeypatch):
    run, at_zero = amplitude_run(0, 5000, seed=0)
    truth = at_zero + np.log(integrate.quad(lambda t: np.exp(-0.5 * (2 * np.exp(t)) ** 2), -4, 4)[0] / 8)
    found = es.compare(run, "amp = 2")[0]
    assert found.log_bf == pytest.approx(truth, abs=3 * found.log_bf_err)
    monkeypatch.setattr(limits, "MIN_SLICE_WIDTH", 0)
    assert found.log_bf_err == es.compare(run, "amp = 2")[0].log_bf_err


def curved_run(seed, rows=3000):
    """Given x, which is half-normal, `line` has the mean x, `bent` the mean x^2 / 2, and `fan` the spread 1 + x."""
    rng = np.random.default_rng(seed)
    x, noise = np.abs(rng.normal(size=rows)), rng.normal(size=(3, rows))
    columns = {"x": x, "line": x + noise[0], "bent": x**2 / 2 + 0.2 * noise[1], "fan": (1 + x) * noise[2]}
    prior = "x ~ uniform(0, 9); " + "; ".join(f"{name} ~ uniform(-50, 50)" for name in list(columns)[1:])
    columns |= {"log_x": np.log(x), "total": x + columns["line"]}
    return es.read(columns, prior=prior, derived=["log_x", "total"], kind="independent")


@pytest.mark.parametrize("x", [0, 2])
def test_errors_of_moved_rows_cover_the_conditional(x):
    truths = {"line": stats.norm(x, 1), "bent": stats.norm(x**2 / 2, 0.2), "fan": stats.norm(0, 1 + x)}
    pulls, relative_errors = [], []
    for seed in range(10):
        posterior = answered(curved_run(seed), f"x = {x}").make_posterior()
        for name, truth in truths.items():
            found = posterior.summary(name)
            pulls.append((found.mean - truth.mean()) / found.mean_err)
            pulls.append((found.sd - truth.std()) / found.sd_err)
            pulls.append((found.upper_95 - truth.ppf(0.95)) / found.upper_95_err)
            relative_errors.append(found.mean_err / truth.std())
    assert np.mean(np.abs(pulls) < 2) > 0.9
    assert np.abs(pulls).max() < 4
    assert np.median(relative_errors) < 0.13


def test_a_derived_column_that_cannot_be_moved_is_withheld_everywhere(tmp_path):
    run = curved_run(0)
    result = pickle.loads(pickle.dumps(es.compare(run, {"zero": "x = 0"})))
    for quantity in ("log_x", "2 * log_x"):
        with pytest.raises(es.InputError, match="define"):
            result[0].summary(quantity)
    assert set(result[0].draws()) == {"x", "line", "bent", "fan", "total"}
    assert [line.get_label() for line in es.plot_posteriors(result, "log_x").lines] == ["original"]
    es.export(run, "x = 0", to="csv", output=tmp_path / "out.csv")
    header = next(line for line in (tmp_path / "out.csv").read_text().splitlines() if "total" in line)
    assert "log_x" not in header
    total = result[0].summary("total")
    assert total.mean == pytest.approx(0, abs=3 * total.mean_err)


def test_ln_b_outlives_a_posterior_that_cannot_be_moved():
    """The marginal of x is a plain Gaussian, but y swings ever faster as x nears zero."""
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    columns = {"x": x, "y": np.cos(np.log(np.abs(x)) * 2) * 3 + 0.3 * noise}
    run = es.read(columns, prior="x ~ uniform(-9, 9); y ~ uniform(-9, 9)", kind="independent")
    found = es.compare(run, "x = 0")[0]
    assert found.log_bf == pytest.approx(np.log(18 * stats.norm.pdf(0)), abs=3 * found.log_bf_err)
    assert Code.NO_POSTERIOR in [reason.code for reason in found.reasons]
    assert found.summaries == {}
    with pytest.raises(es.InputError, match="run the sampler again"):
        found.draws()
