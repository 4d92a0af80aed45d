"""Answers from a few likelihood calls, against closed forms, and what is done to spare and to keep those calls."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from evidencesens.reasons import Code
from tests.conftest import ROOT
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

NULL, NULL_LOG_BF = "x0 = 4.5", stats.norm.logpdf(4.5) + np.log(20)


def log_l(x):
    return -0.5 * x @ x - len(x) / 2 * np.log(2 * np.pi)


class Counted:
    def __init__(self, function=log_l, stop_after=None):
        self.function, self.stop_after, self.points = function, stop_after, []

    def __call__(self, x):
        if len(self.points) == self.stop_after:
            raise KeyboardInterrupt
        self.points.append(tuple(x))
        return self.function(x)


@pytest.fixture(scope="module")
def run():
    return gaussian(3, n=3000)


def test_a_null_in_a_few_dozen_calls(run):
    function = Counted()
    result = es.compare(run, null=NULL, likelihood=function)
    assert result.null.verdict == "top_up"
    assert_within(result.null.log_bf, result.null.log_bf_err, NULL_LOG_BF, most=0.02)
    assert result.null.log_bf_err <= 0.05
    assert result.likelihood_calls == result.null.likelihood_calls == len(function.points) <= 60
    summary = result.null.summary("x1")
    assert_within(summary.sd, summary.sd_err, 1, most=0.1)
    assert pickle.loads(pickle.dumps(result)).null.draws(10)["x0"].tolist() == [4.5] * 10


def test_no_call_is_spent_on_what_the_rows_answer(run):
    function = Counted()
    assert es.compare(run, "x0 ~ normal(0, 1)", likelihood=function).likelihood_calls == 0
    assert not function.points


def test_a_smaller_target_error_spends_calls_on_an_imprecise_answer():
    rows = gaussian(4, n=600)
    spec = "; ".join(f"x{i} ~ normal(0.3, 1.1)" for i in range(4))
    plain = es.sweep(rows, lambda a: spec, {"a": [0]}).cells[0]
    assert plain.log_bf_err > 0.02
    result = es.sweep(rows, lambda a: spec, {"a": [0]}, likelihood=log_l, target_error=0.02)
    assert result.cells[0].verdict == "top_up"
    assert result.cells[0].log_bf_err <= 0.02 < result.likelihood_calls


def cliff(x):
    return log_l(x) if x[1] < 0.4 or x[0] < 4 else -np.inf


def raising(x):
    if x[1] > 0.4 and x[0] > 4:
        raise RuntimeError("the Boltzmann code gave up")
    return log_l(x)


@pytest.mark.parametrize(
    ("function", "change"),
    [
        pytest.param(cliff, stats.norm.logcdf(0.4), id="cliff"),
        pytest.param(raising, stats.norm.logcdf(0.4), id="exception"),
        pytest.param(
            lambda x: log_l(x) + (np.nan if x[1] > 0.4 and x[0] > 4 else 0), stats.norm.logcdf(0.4), id="nan"
        ),
        pytest.param(lambda x: log_l(x) + (x[0] > 4) * (2 + 3 * x[1]), 2 + 4.5, id="moved"),
        pytest.param(lambda x: log_l(x) + (x[0] > 4) * (12 * x[2] - 70), 2, id="moved-far"),
        pytest.param(lambda x: log_l(x) + (x[0] > 4) * 0.4 * x[1] ** 2, np.log(5) / 2, id="wider"),
    ],
)
def test_a_likelihood_that_no_fit_to_the_rows_could_foresee(run, function, change):
    if change == 2:  # The peak has moved to 12, past the prior's end at 10.
        change += stats.norm.logcdf(-2)
    row = es.compare(run, NULL, likelihood=function)[0]
    assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF + change, most=0.2)
    blind = es.compare(run, NULL, extrapolate=True)[0]
    assert abs(blind.log_bf - NULL_LOG_BF - change) > 0.3
    if function in (cliff, raising):
        assert_within(row.summary("x1").mean, row.summary("x1").mean_err, stats.truncnorm.mean(-10, 0.4))
    if function is raising:
        assert "the Boltzmann code gave up" in row.reason


def test_a_plateau_behind_a_widened_edge_is_found():
    rows, spec = gaussian(2, n=3000, lo=-5, hi=1), "x0 ~ uniform(-5, 100)"
    row = es.compare(rows, spec, likelihood=lambda x: log_l(np.minimum(x, [2.5, 9])))[0]
    truth = np.log((stats.norm.cdf(2.5) + 97.5 * stats.norm.pdf(2.5)) / 105) - log_z_box(-5, 1)
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.15)
    assert row.summary("x0").mean > 20
    assert truth - es.compare(rows, spec, extrapolate=True)[0].log_bf > 0.9


def test_a_floor_below_every_row_is_found(run):
    def with_floor(x):
        return np.logaddexp(log_l(x), -18.0)

    row = es.compare(run, NULL, likelihood=with_floor)[0]
    truth = np.log(np.exp(NULL_LOG_BF) + np.exp(-18) * 20**3)
    assert truth - NULL_LOG_BF > 0.3
    assert_within(row.log_bf, row.log_bf_err, truth, most=0.15)
    assert row.summary("x1").sd > 2


def test_one_call_at_a_fixed_point_has_the_noise_of_the_rows():
    def noisy(x):
        return log_l(x) + 0.1 * np.sin(1e4 * x.sum())

    x = np.random.default_rng(5).normal(size=(3000, 2))
    options = {"names": ["a", "b"], "prior": "a ~ uniform(-9, 9); b ~ uniform(-9, 9)", "kind": "independent"}
    rows = es.read(x, log_likelihood=np.array([noisy(row) for row in x]), **options)
    row = es.compare(rows, "a = 4; b = 1", likelihood=noisy)[0]
    assert_within(row.log_z, row.log_z_err, log_l(np.array([4, 1])), most=0.11, errors=2)
    assert row.likelihood_calls == 7


def test_a_samplers_log_zero_is_a_failed_call(run):
    row = es.compare(run, NULL, likelihood=lambda x: max(cliff(x), -1e30))[0]
    assert row.log_bf == es.compare(run, NULL, likelihood=cliff)[0].log_bf


def test_an_offset_that_noise_hides_is_still_removed(run):
    rng = np.random.default_rng(0)
    row = es.compare(run, NULL, likelihood=lambda x: log_l(x) + 0.45 + rng.normal(0, 0.3))[0]
    assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF, most=0.2)


def test_saved_failures_are_reported_and_made_again_once_the_code_is_mended(run, tmp_path):
    saved = tmp_path / "calls.jsonl"
    es.compare(run, NULL, likelihood=raising, save_calls=saved)
    assert "gave up" in es.compare(run, NULL, save_calls=saved)[0].reason
    row = es.compare(run, NULL, likelihood=log_l, save_calls=saved)[0]
    assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF, most=0.03)
    assert "failed" not in row.reason


def test_nothing_is_extrapolated_over_a_cliff_that_saved_calls_have_met(run, tmp_path):
    saved = tmp_path / "calls.jsonl"

    def nearly_all_cliff(x):
        return log_l(x) if x[1] < -1.3 or x[0] < 4 else -np.inf

    refused = es.compare(run, NULL, likelihood=nearly_all_cliff, save_calls=saved, max_calls=20)[0]
    assert refused.log_bf is None
    assert "extrapolate" not in refused.reason
    assert es.compare(run, NULL, save_calls=saved, extrapolate=True)[0].log_bf is None


def test_noise_is_told_from_a_mismatch(run):
    rng = np.random.default_rng(1)
    row = es.compare(run, NULL, likelihood=lambda x: log_l(x) + rng.normal(0, 0.1))[0]
    assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF, most=0.06)


def test_a_constant_is_removed_and_reported(run):
    row = es.compare(run, NULL, likelihood=lambda x: log_l(x) + 1000)[0]
    assert_within(row.log_z, row.log_z_err, NULL_LOG_BF - 3 * np.log(20), most=0.03)
    assert "+1000" in row.reason


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: log_l(x - 0.3), "same data"),
        (lambda x: log_l(x) - 0.5 * (x[2] / 2) ** 2, "no prior"),
        (lambda x: -log_l(x), "sign"),
        (lambda x: -2 * log_l(x), "chi-square"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_another_likelihood_is_refused_before_the_budget_is_spent(run, function, said):
    function = Counted(function)
    with pytest.raises(es.InputError, match=said):
        es.compare(run, NULL, likelihood=function)
    assert len(function.points) <= 12


@pytest.mark.parametrize("budget", [0, 5, 10, 25])
def test_the_budget_is_kept_and_the_shortfall_is_given(run, budget):
    function = Counted()
    result = es.compare(run, NULL, likelihood=function, max_calls=budget)
    assert result.likelihood_calls == len(function.points) <= budget
    assert any(reason.code is Code.TOO_FEW_CALLS and " more" in reason.text for reason in result[0].reasons)
    if budget == 25:
        assert_within(result[0].log_bf, result[0].log_bf_err, NULL_LOG_BF)
    else:
        assert result[0].log_bf is None


def test_one_pool_serves_a_whole_sweep():
    ends = np.linspace(0.5, 4, 8)
    rows = gaussian(2, n=3000, lo=-10, hi=0)
    result = es.sweep(rows, "x0 ~ uniform(-10, hi)", {"hi": ends}, likelihood=log_l, refine=False)
    assert result.array("log_bf") == pytest.approx(log_z_box(-10, ends) - log_z_box(-10, 0), abs=0.04)
    assert result.likelihood_calls < 3 * 45


def test_a_hard_question_leaves_calls_for_the_next(run):
    result = es.compare(run, [NULL, "x0 = -4.5"], likelihood=cliff, max_calls=120, target_error=0.04)
    assert [row.verdict for row in result] == ["top_up", "top_up"]


def test_the_likelihood_is_never_called_at_a_negative_amplitude():
    function = Counted()
    row = es.compare(gaussian(2, n=3000, lo=0, hi=10), "x0 ~ normal(0, 2)", likelihood=function)[0]
    assert (row.log_bf, function.points) == (None, [])


def test_arguments_that_name_columns_and_definitions(run):
    def named(x2, twice, x0, unused=7):
        return log_l(np.array([x0, twice / 2, x2]))

    for function in (named, lambda **point: log_l(np.array(list(point.values())))):
        row = es.compare(run, NULL, likelihood=function, define="twice = 2*x1")[0]
        assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF, most=0.02)
    with pytest.raises(es.InputError, match="takes omega, which the chain has no column for"):
        es.compare(run, NULL, likelihood=lambda x0, omega: 0)


def test_a_cobaya_model_and_a_bilby_likelihood(run):
    cobaya, bilby = pytest.importorskip("cobaya"), pytest.importorskip("bilby")
    params = {name: {"prior": {"min": -3, "max": 3}} for name in ("x2", "x1", "x0")}
    likelihood = {"toy": lambda x0, x1, x2: log_l(np.array([x0, x1, x2]))}
    model = cobaya.get_model({"likelihood": likelihood, "params": params})
    for given in (
        model,
        bilby.core.likelihood.AnalyticalMultidimensionalCovariantGaussian([0] * 3, np.eye(3)),
    ):
        row = es.compare(run, NULL, likelihood=given)[0]
        assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF, most=0.02)


def test_values_and_functions_are_sent_to_their_own_option(run):
    for values in ("loglike", "-0.5*chi2", np.zeros(5)):
        with pytest.raises(es.InputError, match="use log_likelihood="):
            es.evidence(run, likelihood=values)
    for function in (log_l, "model.py:log_l"):
        with pytest.raises(es.InputError, match="use likelihood="):
            es.evidence(np.zeros((50, 1)), log_likelihood=function)
    with pytest.raises(es.InputError, match="applies only with likelihood="):
        es.evidence(run, max_calls=5)


# ln Z under the original prior.


def test_a_chain_with_no_ln_l_gets_its_ln_z():
    result = es.compare(gaussian(3, n=3000, values=False), ["x0 ~ normal(0, 1)", NULL], likelihood=log_l)
    assert_within(result.original.log_z, result.original.log_z_err, -3 * np.log(20), most=0.05)
    assert_within(result[0].log_z, result[0].log_z_err, log_z_normal(0, 1) - 2 * np.log(20), most=0.08)
    assert_within(result[1].log_bf, result[1].log_bf_err, NULL_LOG_BF, most=0.08)
    assert [row.verdict for row in result] == ["reweight", "top_up"]


def test_approximate_rows_only_guide_the_calls():
    x = np.random.default_rng(2).normal(0.5, 1.4, (3000, 2))
    rows = es.read(
        x, names=["a", "b"], prior="a ~ uniform(-10, 10); b ~ uniform(-10, 10)", kind="independent"
    )
    result = es.compare(rows, "a ~ normal(2, 1)", likelihood=log_l)
    assert_within(result.original.log_z, result.original.log_z_err, -2 * np.log(20), most=0.05)
    assert_within(result[0].log_bf, result[0].log_bf_err, log_z_normal(2, 1) + np.log(20), most=0.08)
    assert result.original.summary("a").mean == pytest.approx(0, abs=0.15)
    assert abs(es.compare(rows, "a ~ normal(2, 1)")[0].log_bf - log_z_normal(2, 1) - np.log(20)) > 0.3


def test_a_stored_ln_posterior_gets_its_constant():
    x = np.random.default_rng(3).normal(size=(3000, 2))
    options = {
        "names": ["a", "b"],
        "prior": "a ~ uniform(-10, 10); b ~ uniform(-10, 10)",
        "kind": "independent",
    }
    result = es.evidence(x, log_posterior=77 - 0.5 * (x**2).sum(axis=1), likelihood=log_l, **options)
    assert_within(result.log_z, result.log_z_err, -2 * np.log(20), most=0.05)


def test_verifying_sees_holes_that_the_rows_cannot_show(run):
    def works(x):
        return (x @ [917.3, 533.1, 711.7]) % 1 < 0.7

    x = np.random.default_rng(4).normal(size=(5000, 3))
    x = x[works(x)]
    options = {"names": run.samples.sampled, "prior": run.prior.text, "kind": "independent"}
    holed = es.read(x, log_likelihood=np.array([log_l(row) for row in x]), **options)
    truth = np.log(0.7) - 3 * np.log(20)
    assert es.evidence(holed).log_z - truth > 0.3
    result = es.evidence(holed, likelihood=lambda x: log_l(x) if works(x) else -np.inf)
    assert_within(result.log_z, result.log_z_err, truth, most=0.12)

    sound = es.evidence(run, likelihood=log_l)
    assert_within(sound.log_z, sound.log_z_err, -3 * np.log(20), most=0.1)
    assert 0 < sound.likelihood_calls < 120


# Calls are precious.


def test_a_killed_job_resumes_with_no_call_repeated(run, tmp_path):
    saved, first, second, third = tmp_path / "calls.jsonl", Counted(stop_after=26), Counted(), Counted()
    with pytest.raises(KeyboardInterrupt):
        es.compare(run, NULL, likelihood=first, save_calls=saved)
    saved.write_text(saved.read_text() + '\n{"by": "a line cut sh')
    row = es.compare(run, NULL, likelihood=second, save_calls=saved)[0]
    assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF, most=0.02)
    assert not set(first.points) & set(second.points)
    assert len(second.points) < 30

    # Another question on the same points costs only the check, or nothing with no likelihood to check.
    assert (
        es.compare(run, NULL + "; x1 ~ normal(0, 5)", likelihood=third, save_calls=saved)[0].verdict
        == "top_up"
    )
    assert len(third.points) == 5  # Three are on stored rows, and two beside saved calls.
    assert es.compare(run, NULL, save_calls=saved)[0].log_bf == pytest.approx(row.log_bf, abs=0.02)


def test_saved_calls_of_another_likelihood_are_never_mixed_in(run, tmp_path):
    saved = tmp_path / "calls.jsonl"
    es.compare(run, NULL, likelihood=lambda x: log_l(x) + 5, save_calls=saved)
    with pytest.raises(es.InputError, match="not the chain's"):
        es.compare(run, NULL, likelihood=lambda x: log_l(x / 1.2), save_calls=saved)

    x = 1.1 * run.posterior.matrix(run.samples.sampled)
    options = {"names": run.samples.sampled, "prior": run.prior.text, "kind": "independent"}
    other = es.read(x, log_likelihood=np.array([log_l(row / 1.1) for row in x]), **options)
    assert es.compare(other, "x0 = 4.5", save_calls=saved)[0].verdict != "top_up"
    row = es.compare(
        other, "x0 = 4.5", likelihood=lambda x: log_l(x / 1.1), save_calls=saved, target_error=0.04
    )[0]
    assert_within(row.log_bf, row.log_bf_err, stats.norm.logpdf(4.5, 0, 1.1) + np.log(20), most=0.05)

    bare, own = gaussian(2, n=2000, values=False), tmp_path / "bare.jsonl"
    es.evidence(bare, likelihood=log_l, save_calls=own)
    with pytest.raises(es.InputError, match="another likelihood"):
        es.evidence(bare, likelihood=lambda x: log_l(x) + 5, save_calls=own)


@pytest.mark.parametrize("faulty", [cliff, lambda x: log_l(x) - 3 * (x[0] == 4.5)], ids=["cliff", "offset"])
def test_saved_calls_of_a_function_that_differed_only_past_the_rows_are_refused(run, tmp_path, faulty):
    saved = tmp_path / "calls.jsonl"
    es.compare(run, NULL, likelihood=faulty, save_calls=saved)
    assert es.compare(run, NULL, likelihood=faulty, save_calls=saved)[0].verdict == "top_up"
    with pytest.raises(es.InputError, match="another likelihood"):
        es.compare(run, NULL, likelihood=log_l, save_calls=saved)


def test_a_file_that_is_not_ours_is_left_alone(run, tmp_path):
    (tmp_path / "notes.txt").write_text("my notes\n")
    with pytest.raises(es.InputError, match="no file of saved likelihood calls"):
        es.compare(run, NULL, likelihood=log_l, save_calls=tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "my notes\n"


def test_an_executor_and_progress_give_the_same_answer(run):
    rounds = []
    with ThreadPoolExecutor(3) as executor:
        row = es.compare(
            run, NULL, likelihood=log_l, executor=executor, progress=lambda s: rounds.append(len(s)) or s
        )[0]
    assert row.log_bf == es.compare(run, NULL, likelihood=log_l)[0].log_bf
    assert sum(rounds[1:]) == row.likelihood_calls


def test_the_command_line_with_a_file_and_local_workers(run, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    es.import_(run, "run.h5")
    (tmp_path / "toy.py").write_text(
        "def f(x0, x1, x2):\n    print('noise')\n    return -(x0**2 + x1**2 + x2**2) / 2\n"
    )
    for more in ([], ["--workers", "2"]):
        assert main(["compare", "run.h5", "--alt", NULL, "--likelihood", "toy.py:f", "--json", *more]) == 0
        (row,) = json.loads(capsys.readouterr().out)["alternatives"]
        assert_within(row["log_bf"], row["log_bf_err"], NULL_LOG_BF, most=0.02)
    for wrong, said in (
        ("toy.py:g", "has no 'g'"),
        ("none.py:f", "no file"),
        ("cobaya", "needs a Cobaya run"),
    ):
        assert main(["compare", "run.h5", "--alt", NULL, "--likelihood", wrong]) == 2
        assert said in capsys.readouterr().err


def test_a_cobaya_run_builds_its_own_likelihood():
    pytest.importorskip("cobaya")
    result = es.compare(ROOT / "chains" / "dark_energy" / "w0wa", null="w = -1; wa = 0", likelihood="cobaya")
    assert_within(result.null.log_z, result.null.log_z_err, -39.657, most=0.03)
    assert result.likelihood_calls <= 60


def test_tables_for_a_code_that_runs_elsewhere(run, tmp_path):
    saved, table, filled = tmp_path / "calls.jsonl", tmp_path / "points.txt", tmp_path / "filled.csv"
    common = {"save_calls": saved, "output": table, "overwrite": True}

    def fill(function):
        x = np.loadtxt(table)[::-1]
        rows = np.c_[x[:, ::-1], [function(row) for row in x]]
        np.savetxt(filled, rows, "%.8g", ",", header="X2,x1,x0,lnL", comments="")

    assert es.points(run, NULL, **common).n_points < 60
    fill(lambda x: -2 * log_l(x))
    with pytest.raises(es.InputError, match="chi-square"):
        es.points(run, NULL, filled=filled, **common)
    for _ in range(5):
        fill(lambda x: cliff(x) + 3)
        if not es.points(run, NULL, filled=filled, **common).n_points:
            break
    row = es.compare(run, NULL, save_calls=saved)[0]
    assert (row.verdict, row.likelihood_calls) == ("top_up", 0)
    assert_within(row.log_bf, row.log_bf_err, NULL_LOG_BF + stats.norm.logcdf(0.4), most=0.15)


@pytest.mark.parametrize("spec", ["a = 0", "b = 0"])
def test_a_guide_that_is_astronomically_wrong_does_not_swamp_the_true_values(spec):
    """Only the product ab is measured, so ln L is fitted in logarithms, which have no value at zero."""

    def likelihood(a, b):
        return -0.5 * ((a * b - 5) / 0.3) ** 2

    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 30, 400_000), rng.uniform(0, 1, 400_000)
    kept = np.log(rng.random(len(a))) < likelihood(a, b)
    (row,) = es.compare(
        {"a": a[kept], "b": b[kept]},
        spec,
        log_likelihood=likelihood(a, b)[kept],
        prior="a ~ uniform(0, 30); b ~ uniform(0, 1)",
        kind="independent",
        likelihood=likelihood,
        max_calls=600,
    )
    assert_within(row.log_z, row.log_z_err, likelihood(0, 0), most=0.1)
