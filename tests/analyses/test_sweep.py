import gc
import json
import math
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import optimize, stats

import evidencesens as es
from evidencesens.analyses.grid import MAX_CELLS
from evidencesens.cli import main
from tests.analyses.gaussian_runs import close, flat_log_z, run_of
from tests.conftest import ROOT

BKP = str(ROOT / "chains/bkp_uniform_r/bkp")
MEASURED = 1.0


def normal_run(rows=4000):
    """x ~ normal(0, 5), measured as 1 +- 1."""
    x = np.random.default_rng(0).normal(MEASURED * 25 / 26, math.sqrt(25 / 26), rows)
    return es.read({"x": x}, prior="x ~ normal(0, 5)", kind="independent")


def log_bf(m, s):
    return stats.norm.logpdf(MEASURED, m, np.hypot(1, s)) - stats.norm.logpdf(MEASURED, 0, math.sqrt(26))


def posterior_mean(m, s):
    return (MEASURED * s**2 + m) / (1 + s**2)


def within(values, errors, truth):
    return bool(np.all(np.abs(values - truth) <= 4 * errors + 1e-9))


@pytest.fixture(scope="module")
def run():
    return normal_run()


@pytest.fixture(scope="module")
def surface(run):
    return es.sweep(
        run, "x ~ normal(m, s)", {"m": "-1.5:0.5:5", "s": [0.8, 1.5, 3, 5]}, quantities=["x", "2*x"]
    )


@pytest.fixture(scope="module")
def bkp():
    return es.read(BKP)


def bkp_log_bf(prior):
    """Against r = 0, by quadrature over the prior's quantiles."""
    r, log_l = np.loadtxt(ROOT / "chains/bkp_marginal_r.txt").T
    nodes = prior.ppf((np.arange(20_000) + 0.5) / 20_000)
    return math.log(np.exp(np.interp(nodes, r, log_l, right=-np.inf) - log_l[0]).mean())


def test_a_surface_matches_the_closed_form(surface):
    m, s = np.meshgrid(*(axis.values for axis in surface.grid.axes), indexing="ij")
    values, errors = surface.array(), surface.array("log_bf_err")
    assert {cell.verdict for cell in surface} == {"reweight"} and errors.max() < 0.06
    assert within(values, errors, log_bf(m, s)) and not within(values, errors, log_bf(m, 1.15 * s))
    assert within(surface.array("x.mean"), surface.array("x.mean_err"), posterior_mean(m, s))
    assert within(surface.array("2*x.sd"), surface.array("2*x.sd_err"), 2 * s / np.hypot(1, s))


def test_the_unchanged_prior_returns_the_original(surface, bkp):
    assert surface.reference == {"m": 0, "s": 5}
    assert abs(surface.array()[3, 3]) < 1e-12
    cell = es.sweep(bkp, "BBbetadust ~ normal(m, 0.11)", "m=1.49:1.69:21", quantities="r")[10]
    original = es.evidence(bkp)
    assert (cell.log_bf, cell.ess_fraction, cell.changes) == (0, 1, ())
    assert cell.log_z == pytest.approx(original.log_z, abs=1e-12)
    assert cell.summaries["r"].mean == pytest.approx(original.summary("r").mean, abs=1e-12)


def test_the_worst_prior_is_found_at_a_corner(surface):
    span = surface.spans["log_bf"]
    assert span.lowest.hyper == {"m": -1.5, "s": 0.8} and span.lowest.on_grid and span.complete
    assert close(span.lowest.value, span.lowest.error, log_bf(-1.5, 0.8), 0.06)
    assert surface.spans["x.mean"].lowest.hyper == {"m": -1.5, "s": 0.8}
    lines = np.r_[log_bf(np.linspace(-1.5, 0.5, 5), 5), log_bf(0, np.array([0.8, 1.5, 3, 5]))]
    assert span.one_at_a_time == pytest.approx(
        np.ptp(lines) / (log_bf(0.5, 0.8) - log_bf(-1.5, 0.8)), abs=0.03
    )


def test_an_extreme_between_grid_points_is_found(run):
    arguments = run, "x ~ normal(m, s)", {"m": [-1, 0, 2.5], "s": [1, 2]}
    best = es.sweep(*arguments).spans["log_bf"].highest
    assert not best.on_grid and best.hyper == pytest.approx({"m": MEASURED, "s": 1}, abs=0.1)
    assert close(best.value, best.error, log_bf(MEASURED, 1), 0.02)
    assert es.sweep(*arguments, refine=False).spans["log_bf"].highest.value < best.value - 0.2


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("grid", ["s=1:30:2", "s=1:30:4:log", "s=30:1:7"])
def test_changes_of_sign_and_grade_are_placed_within_their_errors(run, grid, refine):
    found = es.sweep(run, "x ~ normal(1, s)", grid, refine=refine).crossings
    assert [(crossing.level, crossing.rising) for crossing in found] == [(-1, False), (0, False), (1, False)]
    for crossing in found:
        truth = optimize.brentq(lambda s, level: log_bf(1, s) - level, 1, 30, (crossing.level,))
        assert abs(crossing.hyper["s"] - truth) < 4 * crossing.error
        assert not refine or crossing.error < 0.03 * truth


def test_bkp_matches_quadrature_and_compare_on_both_routes(bkp):
    result = es.sweep(bkp, "r ~ loguniform(lo, hi)", ["lo=1e-6,1e-5,0.003,0.02", "hi=0.1,0.5"], null="r = 0")
    assert {cell.verdict for cell in result} == {"marginal", "reweight"}
    for cell in result:
        truth = bkp_log_bf(stats.loguniform(*cell.hyper.values()))
        assert close(cell.log_bf_vs_null, cell.log_bf_vs_null_err, truth, 0.03)
    cells = result[3], result[7]
    for cell, row in zip(cells, es.compare(bkp, [cell.changes[0] for cell in cells]), strict=True):
        assert (cell.k_hat, cell.ess_fraction) == (row.k_hat, row.ess_fraction)
        assert close(cell.log_z, math.hypot(cell.log_z_err, row.log_z_err), row.log_z, 0.03)


def test_the_bkp_curve_and_its_change_of_sign(bkp):
    result = es.sweep(bkp, "r ~ uniform(0, hi)", "hi=0.05:0.5:10", null="r = 0")
    truth = [bkp_log_bf(stats.uniform(0, cell.hyper["hi"])) for cell in result]
    assert within(result.array(), result.array("log_bf_vs_null_err"), truth)
    (crossing,) = result.crossings
    zero = optimize.brentq(lambda hi: bkp_log_bf(stats.uniform(0, hi)), 0.1, 0.5)
    assert close(crossing.hyper["hi"], crossing.error, zero, 0.002)


def test_against_a_second_chain_a_shared_prior_changes_in_both():
    wide, narrow = run_of(rows=2000), run_of(y=(0, 10), rows=2000, seed=1)
    for cell in es.sweep(wide, "x ~ uniform(-a, a)", "a=1,3", null=narrow, refine=False):
        x = (-cell.hyper["a"], cell.hyper["a"])
        assert close(
            cell.log_bf_vs_null, cell.log_bf_vs_null_err, flat_log_z(x) - flat_log_z(x, (0, 10)), 0.03
        )


def test_refused_cells_have_no_number_and_say_what_to_run(run):
    result = es.sweep(run, "x ~ uniform(lo, hi)", {"lo": [0, 8], "hi": [2, 9]}, quantities="x")
    answered, _, no_prior, far = result
    assert answered.verdict == "reweight" and no_prior.verdict == far.verdict == "refit"
    assert no_prior.log_bf is far.log_bf is None and not far.summaries
    assert "lo < hi" in no_prior.reason and "run the sampler again with x ~ uniform(8, 9)" in far.reason
    assert (
        "evidencesens hyper" in result.advice
        and result.n_refused == 2
        and not result.spans["log_bf"].complete
    )
    assert [row["x.mean"] is None for row in result.records()] == [False, False, True, True]
    assert es.sweep(run, "x ~ uniform(lo, 2)", {"lo": [0, 3]}).advice is None


def test_a_further_run_is_advised_only_where_it_would_help():
    x = np.random.default_rng(0).normal(size=2000)
    result = es.sweep(es.read({"x": x}, kind="independent"), "x ~ normal(m, 1)", "m=0,9")
    assert result.n_refused == 2 and "prior=" in result[1].reason and result.advice is None


@pytest.mark.parametrize("spec", ["x ~ normal(0, s)", lambda s: f"x ~ normal(0, {s})"])
def test_a_sweep_can_be_pickled_before_its_cells_are_read(run, spec):
    result = es.sweep(run, spec, {"s": [-1, 1, 2]})
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result and copy != es.sweep(run, spec, {"s": [-1, 1, 3]})
    assert copy[1].summary("x") == result[1].summary("x")


def test_a_function_a_mapping_and_text_state_the_same_family(run):
    specs = ["wide: x ~ normal(0, 2*s)", {"x": "normal(0, 2*s)"}, lambda s: {"x": stats.norm(0, 2 * s)}]
    first, *others = (es.sweep(run, spec, {"s": [1, 2]}).array() for spec in specs)
    assert np.allclose(others, first, atol=1e-9)


@pytest.mark.parametrize(
    "spec", ["x ~ normal(m, 2)", "x ~ normal(m, 2); y = 0; z ~ normal(0, 2); w ~ normal(0, 2)"]
)
def test_cells_keep_no_rows(spec):
    rows = 10_000
    columns = dict(zip("xyzw", np.random.default_rng(0).normal(size=(4, rows)), strict=True))
    run = es.read(
        columns, prior="; ".join(f"{name} ~ uniform(-9, 9)" for name in columns), kind="independent"
    )
    es.sweep(run, spec, "m=-1:-0.5:2", refine=False, quantities="x")

    def kept(count):
        tracemalloc.start()
        result = es.sweep(run, spec, f"m=0:{count / 20}:{count}", refine=False, quantities="x")
        assert not result.n_refused and result[1].summary("x").mean == result[1].summaries["x"].mean
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    assert kept(14) - kept(6) < 2 * 8 * rows


@pytest.mark.parametrize(
    ("spec", "grid", "message"),
    [
        ("x ~ normal(0, s)", "s", "NAME=START:STOP:COUNT"),
        ("x ~ normal(0, s)", "s=1:2", "NAME=START:STOP:COUNT"),
        ("x ~ normal(0, s)", "s=1:2:0.1", "count"),
        ("x ~ normal(0, s)", "s=1:2:1", "count"),
        ("x ~ normal(0, s)", "s=0:2:5:log", "above 0"),
        ("x ~ normal(0, s)", "s=1:inf:5", "finite"),
        ("x ~ normal(0, s)", "s=1:2:1e12", f"{MAX_CELLS:,}"),
        ("x ~ normal(m, s)", ["m=1:2:1000", "s=1:2:1000"], f"{MAX_CELLS:,}"),
        ("x ~ normal(0, s)", ["s=1,2", "s=3"], "two grids"),
        ("x ~ normal(0, s)", {"s": []}, "finite numbers"),
        ("x ~ normal(0, s)", {"s": ["a"]}, "not numbers"),
        ("x ~ normal(0, width)", "widht=1,2", "did you mean 'width'"),
        ("x ~ normal(m, s)", "s=1,2", "'m' has no value"),
        ("x ~ normal(0, x)", "x=1,2", "also a column"),
        ("y ~ normal(0, s)", "s=1,2", "no parameter 'y'"),
        ("x ~ normal(0, s)", "s=-1,-2", "sd > 0"),
    ],
)
def test_input_that_cannot_be_used_is_named(run, spec, grid, message):
    with pytest.raises(es.InputError, match=message):
        es.sweep(run, spec, grid)


def test_the_command_gives_the_promised_json_without_torch():
    script = "import sys; from evidencesens.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    arguments = [
        "sweep",
        BKP,
        "r ~ uniform(0, hi)",
        "--grid",
        "hi=0.05:0.5:46",
        "--json",
        "--no-log-z",
        "--strict",
    ]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True, cwd=ROOT
    )
    cells = json.loads(done.stdout, parse_constant=pytest.fail)["cells"]
    assert [cell["hyper"] for cell in cells] == [{"hi": i / 100} for i in range(5, 51)]
    promised = {
        "name",
        "verdict",
        "log_z",
        "log_z_err",
        "log_bf",
        "log_bf_err",
        "k_hat",
        "ess_fraction",
        "reason",
    }
    assert promised | {"summaries"} <= set(cells[0])


def test_the_command_draws_and_never_overwrites_unasked(tmp_path, capsys):
    figure = tmp_path / "curve.svg"
    arguments = [
        "sweep",
        BKP,
        "r ~ uniform(lo, 0.5)",
        "--grid",
        "lo=0,0.05,0.6",
        "--no-log-z",
        "--quantity",
        "r",
    ]
    arguments += ["--plot", str(figure)]
    assert main(arguments) == 0 and b"<svg" in figure.read_bytes()
    assert "no prior" in capsys.readouterr().out
    figure.write_text("mine")
    assert main(arguments) == 2 and figure.read_text() == "mine"
    assert main([*arguments, "--overwrite", "--strict"]) == 1 and b"<svg" in figure.read_bytes()
