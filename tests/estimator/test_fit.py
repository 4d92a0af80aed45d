"""What callers rely on: known answers, invariances, storage, and no trace left behind."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import calibration
from benchmarks.problems import make
from benchmarks.samplers import draw
from evidencesens.errors import InputError
from evidencesens.estimator import Fit, conditional, fit, search
from evidencesens.reasons import Code, Reason
from evidencesens.value import Value
from tests.estimator.made import excluding, honest, log_normal, normal, rows_of, two_modes

# The largest error that each case may quote.
CASES = {
    "gaussian_1": 1e-3,
    "gaussian_10": 1e-3,
    "rosenbrock": 1e-3,
    "rosenbrock_swapped": 1e-3,
    "bkp": 2e-3,
    "bkp_log_r": 2e-3,
    "planck_27": 3e-3,
    "modes_5": 2e-3,
    "ring": 3e-3,
    "funnel": 0.01,
    "student_t": 0.02,
    "ridge": 0.02,
    "wrapped_angle": 3e-3,
    "cut_3_in_27d": 0.01,
    "cut_40_in_10d": 0.01,
    "few_rows": 0.01,
    "gaussian_10:retrain": 0.05,
    "cut_10_in_10d:retrain": 0.1,
}


@pytest.fixture(scope="module")
def bkp():
    rows = draw(make("bkp", 500), seed=500).rows()
    return rows, fit(rows)


@pytest.mark.parametrize("case", CASES)
def test_known_evidence(case):
    outcome = calibration.run(case, 500)
    assert abs(outcome.error) < 4 * outcome.quoted
    assert outcome.quoted < CASES[case]


def test_errors_are_neither_too_small_nor_too_large():
    pulls = [o.error / o.quoted for o in (calibration.run("cut_40_in_2d", seed) for seed in range(500, 516))]
    assert 0.6 < np.sqrt(np.mean(np.square(pulls))) < 1.5


def test_the_study_counts_refusals_and_confident_errors():
    results = [(0.001, 0.002), (0.2, 0.01), (0.02, 0.002), (None, None)]
    outcomes = [calibration.Outcome("ring", 0, "ring", True, *result, 1.0) for result in results]
    assert "| ring | 4 | 1 | 33.3% | 1 |" in calibration.table(outcomes)


def test_a_nested_run_is_far_more_precise_than_its_sampler():
    draws = draw(make("gaussian_1", 500), "dynesty", 500, cache=False)
    assert honest(fit(draws.rows()), draws.problem.log_z, within=draws.sampler_log_z_err / 20)


def test_an_offset_moves_log_z_by_exactly_that(bkp):
    rows, result = bkp
    moved = fit(replace(rows, log_posterior=rows.log_posterior + 1e5))
    assert moved.log_z.value - 1e5 == pytest.approx(result.log_z.value, abs=1e-9)


def test_units_and_rounding_do_not_matter(bkp):
    rows, result = bkp
    scale, centre = np.array([1e-9, 1e3, 1.0]), np.array([0.0, -1e5, 50.0])
    x, lower, upper = (values * scale + centre for values in (rows.x, rows.lower, rows.upper))
    log_p = np.round(rows.log_posterior - np.log(scale).sum(), 3)
    assert honest(
        fit(replace(rows, x=x, log_posterior=log_p, lower=lower, upper=upper)), result.log_z.value, 2e-3
    )


def test_a_seed_fixes_the_result_and_global_state_is_neither_used_nor_changed(bkp):
    rows, result = bkp
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    try:
        torch.set_num_threads(2)
        torch.set_default_dtype(torch.float64)
        again = fit(rows)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
    assert again.log_z.value == result.log_z.value
    assert torch.equal(torch.get_rng_state(), state)
    assert fit(rows, seed=1).log_z.value != result.log_z.value


def test_replicates_are_on_the_rows_batches(bkp):
    rows, result = bkp
    assert result.log_z.estimate.shifts.shape == (rows.batches.count,)


def test_a_fit_survives_storage_and_its_flow_can_be_sampled():
    for result in (
        fit(excluding(lambda x: x[:, 0] + x[:, 1] > 1, 2)[0]),
        fit(two_modes(0.2)),
        Fit(Value.absent(Reason(Code.POOR_FLOW, "why {0}", "what to do"))),
        Fit(Value.absent(Reason(Code.TOO_MANY_PARAMETERS, "why"))),
    ):
        arrays = result.to_arrays()
        assert all(values.dtype.kind in "fiU" for values in arrays.values())
        again = Fit.from_arrays(arrays, ("a", "b", "c"))
        np.testing.assert_equal(again.to_arrays(), arrays)
        assert (again.log_z.reasons, len(again.cuts)) == (result.log_z.reasons, len(result.cuts))
    stored = Fit.from_arrays(fit(two_modes(0.2)).to_arrays())
    mixture = search.stored_target(stored, 0)
    assert np.mean(mixture.sample(5000, np.random.default_rng(0))[0][:, 0] > 6) == pytest.approx(
        0.2, abs=0.005
    )


def released_fit(case, names):
    """A fit as `Fit.to_arrays` of commit 2623f44 wrote it."""
    with np.load(Path(__file__).with_name("fits_of_format_1.npz")) as stored:
        arrays = {key.partition("/")[2]: stored[key] for key in stored if key.startswith(case + "/")}
    return arrays, Fit.from_arrays(arrays, names)


def test_a_released_refusal_gets_its_column_names():
    _, result = released_fit("derived", ("a", "b", r"\Omega_{1}", "d"))
    text = r"a, \Omega_{1}, d are tied by an exact relation, so one is derived, not sampled: leave it out"
    assert not result.log_z.known
    assert result.log_z.reasons == (Reason(Code.UNRECORDED, text),)
    assert Fit.from_arrays(result.to_arrays(), tuple("wxyz")).log_z.reasons == result.log_z.reasons


def test_a_released_fit_keeps_its_notes_and_its_flow():
    arrays, result = released_fit("modes", ("a", "b", "c"))
    again = result.to_arrays()
    np.testing.assert_equal({name: again[name] for name in arrays}, arrays)
    assert honest(result, within=1e-3)
    assert result.log_z.has(Code.METHOD) and "2 were fitted" in result.log_z.reason
    points = two_modes(0.2)
    log_components = search.stored_target(result, 0).evaluate(points.x)[0]
    np.testing.assert_allclose(np.logaddexp.reduce(log_components), points.log_posterior, atol=0.02)


def test_a_released_fit_keeps_its_cut_and_can_start_another():
    _, result = released_fit("cut", ("a", "b"))
    points, truth = excluding(lambda x: x[:, 0] + x[:, 1] > 1, 2)
    (cut,) = result.cuts
    np.testing.assert_allclose([*cut.coefficients, cut.bound, cut.fraction], [1, 1, 1, 0.24], atol=0.01)
    again = fit(points, start=result)
    assert honest(again, truth, 0.01)
    np.testing.assert_array_equal(again.parameters["planes"], result.parameters["planes"])


def test_reading_a_fit_does_not_import_torch():
    code = (
        "import sys, evidencesens.estimator as e; from evidencesens.value import Value;"
        "e.Fit.from_arrays(e.Fit(Value()).to_arrays());"
    )
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta", ""])
def test_a_bad_device_is_named(bkp, device):
    with pytest.raises(InputError, match=f"cannot use the device '{device}'"):
        fit(bkp[0], device=device)


def test_scoring_only_some_rows_keeps_the_answer(monkeypatch):
    monkeypatch.setattr(search, "MAX_SCORED_ROWS", 2000)
    x = 1.3 * normal(0, 30_000, 3)
    x[:, 0] = np.abs(x[:, 0])
    log_w = log_normal(x) - log_normal(x / 1.3)
    assert honest(fit(rows_of(x, lower=[0, -np.inf, -np.inf], log_w=log_w)), np.log(0.5), 1e-3)


def test_retraining_on_one_row_in_a_hundred():
    x = normal(0, 20_000, 10)
    log_ratio = stats.norm.logpdf(x[:, 3], 2.6, 0.15)
    rows = rows_of(x, log_normal(x) + log_ratio, log_w=log_ratio)
    assert rows.batches.effective_rows(rows.log_weights) < 200
    draws = np.random.default_rng(0).choice(len(x), len(x), p=np.exp(log_ratio) / np.exp(log_ratio).sum())
    result = fit(rows, start=fit(rows_of(x)), train=draws)
    assert result.log_z.value == pytest.approx(stats.norm.logpdf(2.6, 0, np.hypot(1, 0.15)), abs=1e-4)
    assert result.log_z.error < 0.02


def test_a_flat_posterior():
    x = np.random.default_rng(0).uniform(0, 2, (3000, 3))
    assert honest(fit(rows_of(x, np.zeros(len(x)), 0, 2)), np.log(8), 1e-3)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.sampled_from([5, 60, 300]),
    st.integers(1, 4),
    st.sampled_from([0.0, -1.0, 1e6, 1e-6]),
    st.sampled_from([0.0, 3.0, 300.0]),
    st.sampled_from([np.round, np.exp, np.abs, np.positive, np.reciprocal]),
    st.booleans(),
)
def test_senseless_rows_give_a_number_or_a_reason(n, d, factor, unevenness, distort, failures):
    x = normal(n + d, n, d)
    log_p = np.where(failures & (np.arange(n) % 7 == 0), -1e30, factor * log_normal(x))
    result = fit(rows_of(distort(x), log_p, log_w=unevenness * normal(1, n, 1)[:, 0]))
    assert (
        result.log_z.reason
        if result.log_z.estimate is None
        else np.isfinite(result.log_z.value + result.log_z.error)
    )


def test_conditional_follows_a_bend_and_respects_the_box():
    rng = np.random.default_rng(0)
    lead = np.abs(rng.standard_normal(4000))
    given_lead = stats.truncnorm(-(0.5 + lead) / 0.7, np.inf, 0.5 + lead, 0.7)
    other = given_lead.rvs(random_state=rng)
    free = stats.norm(0.3 * lead**2, 2)
    x = np.column_stack([other, free.rvs(random_state=rng), lead])
    truth = given_lead.logpdf(other) + free.logpdf(x[:, 1])
    log_q = conditional(rows_of(x, truth + stats.halfnorm.logpdf(lead), [0, -np.inf, 0]), [2])
    assert np.sqrt(np.mean((log_q - truth) ** 2)) < 0.02


def test_conditional_across_separate_modes():
    rows = two_modes(0.2)
    marginal = np.log(0.8 * stats.norm.pdf(rows.x[:, 1]) + 0.2 * stats.norm.pdf(rows.x[:, 1], 5))
    np.testing.assert_allclose(conditional(rows, [1]), rows.log_posterior - marginal, atol=0.02)


def test_conditional_is_normalised_for_a_cut_in_the_other_columns():
    rows, _ = excluding(lambda x: x[:, 0] + x[:, 1] > 1, 3)
    left = stats.norm.cdf(1 - rows.x[:, 0])
    ratios = np.exp(conditional(rows, [0]) - log_normal(rows.x[:, 1:])) * left
    for part in (left < 0.6, left > 0.9):
        assert ratios[part].mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(conditional(rows, [1, 0]), log_normal(rows.x[:, 2:]), atol=1e-3)
    assert not conditional(rows, [2, 0, 1]).any()
