import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.cli import main
from tests.analyses.known_chains import box, metropolis, nested
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

NAMES, LABELS = ["x0", "x1"], {"x0": r"\Omega_{\rm m}", "x1": "=r, 100%"}
# Flat within its limits is what a .ranges file would make of this.
SLOPED = "x0 ~ powerlaw(2, 1, 9)"
FILES = {"getdist": "out", "anesthetic": "out.csv", "csv": "out.csv", "store": "out.h5"}
MEAN = np.array([5.0, 0.0])
GRID = np.linspace(1, 9, 4001)
HEIGHTS = stats.norm.pdf(GRID, 5, 0.8) * 3 * GRID**2 / 728
LOG_Z = math.log(np.trapezoid(HEIGHTS, GRID) / 20)
MEAN_X0 = HEIGHTS @ GRID / HEIGHTS.sum()


def log_l(x0, x1):
    return stats.norm.logpdf(x0, 5, 0.8) + stats.norm.logpdf(x1)


def log_prior(x0):
    return np.log(3 * x0**2 / 728 / 20)


@pytest.fixture(scope="module")
def run():
    return metropolis(MEAN, np.diag([0.64, 1]), NAMES, chains=4, labels=LABELS)


def exported(run, folder, to, spec=SLOPED, **options):
    es.export(run, spec, to=to, output=folder / FILES[to], **options)
    return folder / FILES[to]


def test_getdist_reads_it(run, tmp_path):
    import getdist

    loaded = getdist.loadMCSamples(str(exported(run, tmp_path, "getdist")), no_cache=True)
    for samples in (loaded, es.export(run, SLOPED).to_getdist()):
        x0, x1 = samples["x0"], samples["x1"]
        assert samples.loglikes == pytest.approx(-log_l(x0, x1) - log_prior(x0))
        assert samples["chi2"] == pytest.approx(-2 * log_l(x0, x1))
        assert samples.mean("x0") == pytest.approx(MEAN_X0, abs=0.06)
        assert len(samples.getSeparateChains()) == 4
        assert samples.getParamNames().getRunningNames() == NAMES
        assert samples.getParamNames().labels()[:2] == list(LABELS.values())
        assert (samples.getLower("x0"), samples.getUpper("x0")) == (1, 9)
    assert MEAN_X0 - 5 > 0.2


def test_anesthetic_reads_it(run, tmp_path):
    import anesthetic

    loaded = anesthetic.read_chains(str(exported(run, tmp_path, "anesthetic")))
    for frame in (loaded, es.export(run, SLOPED).to_anesthetic()):
        x0, x1 = frame.x0.to_numpy(), frame.x1.to_numpy()
        assert frame.logL.to_numpy() == pytest.approx(log_l(x0, x1))
        assert frame.logP.to_numpy() == pytest.approx(log_l(x0, x1) + log_prior(x0))
        assert frame.x0.mean() == pytest.approx(MEAN_X0, abs=0.06)
        assert set(frame.chain) == {1, 2, 3, 4}
        assert frame.get_label("x1") == f"${LABELS['x1']}$"


def test_harmonic_takes_it(run):
    harmonic = pytest.importorskip("harmonic")
    for source, chains in ((run, 4), (gaussian(2), 20)):
        made = es.export(source, SLOPED if source is run else "x0 ~ normal(0, 2)").to_harmonic()
        assert isinstance(made, harmonic.Chains)
        assert (made.nchains, len(set(np.diff(made.start_indices)))) == (chains, 1)
    made = es.export(run, SLOPED).to_harmonic()
    x0, x1 = made.samples.T
    assert made.ln_posterior == pytest.approx(log_l(x0, x1) + log_prior(x0))
    assert x0.mean() == pytest.approx(MEAN_X0, abs=0.06)


@pytest.mark.parametrize("to", FILES)
def test_read_back_it_gives_the_new_ln_z_and_is_never_taken_as_flat(run, tmp_path, to):
    path = exported(run, tmp_path, to)
    if to == "getdist":
        (tmp_path / "out.priors").rename(tmp_path / "aside")
    if to != "store":
        assert es.evidence(path).log_z is None
        assert es.compare(path, "x0 ~ uniform(3, 7)")[0].log_bf is None
    if to == "getdist":
        (tmp_path / "aside").rename(tmp_path / "out.priors")
    again = es.read(path, prior=None if to in ("store", "getdist") else tmp_path / "out.priors")
    result = es.evidence(again)
    assert_within(result.log_z, result.log_z_err, LOG_Z, most=0.01)
    assert abs(LOG_Z - math.log(1 / 8 / 20)) > 0.1
    assert again.posterior.batches.tau == pytest.approx(run.posterior.batches.tau, rel=0.35)


@pytest.mark.parametrize("to", ["store", "getdist"])
def test_resampled_draws_are_worth_no_more_than_their_rows(run, tmp_path, to):
    again = es.read(exported(run, tmp_path, to, "x0 ~ normal(4, 2)", resample=60_000))
    assert again.samples.n_rows == 60_000
    assert not np.ptp(again.samples.log_weights)
    assert again.posterior.effective_rows < 1.3 * run.posterior.effective_rows
    result = es.evidence(again)
    assert_within(result.log_z, result.log_z_err, stats.norm.logpdf(4, 5, math.hypot(2, 0.8)) - math.log(20))


@pytest.mark.parametrize("spec", ["x0 = 5", "x0 ~ truncnormal(5, 0.001, 4, 6)"])
@pytest.mark.parametrize("to", FILES)
def test_moved_points_have_no_ln_l_and_answer_for_no_other_prior(run, tmp_path, to, spec):
    result = es.export(run, spec, to=to, output=tmp_path / FILES[to])
    assert (result.verdict, result.has_log_likelihood) == ("marginal", False)
    again = es.read(tmp_path / FILES[to])
    assert (again.samples.log_likelihood, again.samples.log_posterior) == (None, None)
    assert "x0" not in again.prior.parameters
    assert again.posterior.weights @ again.posterior.columns["x0"] == pytest.approx(5, abs=1e-3)
    with pytest.raises(es.InputError, match="harmonic needs"):
        result.to_harmonic()


def test_rows_that_stop_short_of_the_new_prior_give_no_ln_z(tmp_path):
    cut = gaussian(lo=0.0)
    for to in ("store", "getdist"):
        result = es.export(cut, "x0 ~ uniform(-0.01, 10)", to=to, output=tmp_path / FILES[to])
        assert "past the old prior" in result.warnings[0]
    assert es.evidence(tmp_path / "out.h5").log_z is None
    assert es.evidence(tmp_path / "out").log_z is None
    wider = es.evidence(exported(cut, tmp_path, "store", "x0 ~ uniform(0, 50)", overwrite=True))
    assert_within(wider.log_z, wider.log_z_err, log_z_box(0, 50))


def test_a_chain_without_ln_l_is_not_taken_as_flat_either(tmp_path):
    again = es.read(exported(gaussian(2, values=False), tmp_path, "getdist", "x0 ~ truncnormal(0, 2, -9, 9)"))
    assert again.prior.statements[0] == "x0 ~ truncnormal(0, 2, -9, 9)"


def test_getdist_sees_every_parameter_as_sampled_and_no_route_back_takes_one_as_flat(run, tmp_path):
    import getdist

    spec = f"{SLOPED}; x1 ~ truncnormal(0, 50, -10, 10); x0 *= normal(5, 3)"
    made, path = es.export(run, spec), exported(run, tmp_path, "getdist", spec)
    loaded = getdist.loadMCSamples(str(path), no_cache=True)
    assert loaded.getParamNames().getRunningNames() == NAMES
    for again in (es.read(path), es.read(loaded), es.read(path, prior=tmp_path / "out.priors")):
        assert again.prior.statements == made.prior
    assert not es.read(made.to_getdist()).prior.parameters


def test_a_cut_is_not_lost(tmp_path):
    source, truth = gaussian(3), -math.log(8000)  # half of the likelihood in half of the prior
    result = es.evidence(exported(source, tmp_path, "store", "x0 + x1 < 0"))
    assert_within(result.log_z, result.log_z_err, truth, most=0.02)
    result = es.evidence(exported(source, tmp_path, "getdist", "x0 + x1 < 0"))
    assert_within(result.log_z, result.log_z_err, truth, most=0.02)
    (tmp_path / "out.priors").unlink()
    assert es.read(tmp_path / "out").prior.parameters == ("x2",)


def test_a_prior_that_looks_flat_across_the_rows_is_not_taken_as_flat(tmp_path):
    narrow = metropolis(MEAN, np.diag([1e-6, 1]), NAMES, steps=1000)
    again = es.read(exported(narrow, tmp_path, "getdist", "x0 ~ loguniform(0.001, 10)"))
    assert again.prior.statements[0] == "x0 ~ loguniform(0.001, 10)"
    flat = es.read(exported(narrow, tmp_path, "getdist", "x0 ~ uniform(0.001, 10)", overwrite=True))
    assert flat.prior.statements[0] == "x0 ~ uniform(0.001, 10)"


def test_a_nested_run_keeps_its_volume_errors_and_loses_its_own_ln_z(tmp_path):
    source = es.read(nested(np.zeros(2), np.eye(2)), prior=box(NAMES))
    again = es.read(exported(source, tmp_path, "store", "x0 ~ normal(0, 3)"))
    result = es.evidence(again)
    assert_within(result.log_z, result.log_z_err, log_z_normal(0, 3) - math.log(20))
    assert (result.sampler_log_z, again.samples.log_birth) == (None, None)
    assert again.posterior.batches.drift is not None
    assert "logL_birth" not in es.export(source, "x0 ~ normal(0, 3)").to_anesthetic()


def test_walkers_keep_their_steps(run, tmp_path):
    source = es.read(replace(run.samples, kind="ensemble"))
    again = es.read(exported(source, tmp_path, "store", "x0 ~ normal(4, 2)"))
    assert np.array_equal(again.posterior.rows, source.posterior.rows)
    assert np.array_equal(again.posterior.batches.index, source.posterior.batches.index)


def test_odd_names_and_stale_columns(run, tmp_path):
    x0 = run.samples.columns["x0"]
    columns = {**run.samples.columns, "=a b": x0**2, "weight": -x0, "chi2_prior": x0 + 1}
    source = es.read(replace(run.samples, columns=columns), define="y = 2*x0")
    header = exported(source, tmp_path, "csv").read_text().partition("\n")[0]
    assert header == "weight,chain,log_likelihood,log_prior,x0,x1,_a_b,weight_,y"
    assert es.export(source, SLOPED).to_getdist().getUpper("y") == 18


@pytest.mark.parametrize(
    ("to", "name"),
    [
        *(("getdist", f"out{end}") for end in ("_1.txt", "_9.txt", ".paramnames", ".ranges", ".priors")),
        ("getdist", "out.properties.ini"),
        ("csv", "out.priors"),
        ("anesthetic", "out.priors"),
    ],
)
def test_a_file_that_was_neither_named_nor_written_by_an_export_is_kept(run, tmp_path, to, name):
    (tmp_path / name).write_text("1 2 3\n")
    with pytest.raises(es.InputError, match=f"{name} would be read as part of it or replaced"):
        exported(run, tmp_path, to, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["1 2 3\n"]


def test_a_chain_that_was_changed_since_its_export_is_kept(run, tmp_path):
    exported(run, tmp_path, "getdist")
    (tmp_path / "out_1.txt").write_text("1 2 3\n")
    with pytest.raises(es.InputError, match=r"out_1\.txt would be"):
        exported(run, tmp_path, "getdist", overwrite=True)
    assert (tmp_path / "out_1.txt").read_text() == "1 2 3\n"


def test_nothing_is_overwritten_unasked(run, tmp_path):
    (tmp_path / "out_other_1.txt").write_text("kept")
    exported(run, tmp_path, "getdist", None)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(es.InputError, match="exists"):
        exported(run, tmp_path, "getdist")
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}
    exported(run, tmp_path, "getdist", overwrite=True)
    assert (tmp_path / "out_1.txt").read_bytes() != before[tmp_path / "out_1.txt"]
    assert {file.name for file in tmp_path.glob("*.txt")} == {
        f"out_{end}.txt" for end in (1, 2, 3, 4, "other_1")
    }
    with pytest.raises(es.InputError, match="exists"):  # its priors would replace the root's
        exported(run, tmp_path, "csv")
    (tmp_path / "out.updated.yaml").write_text("params: {}")
    with pytest.raises(es.InputError, match="another run"):
        exported(run, tmp_path, "getdist", overwrite=True)


@pytest.mark.parametrize("to", ["getdist", "csv", "store"])
def test_the_users_chain_is_never_replaced(run, tmp_path, to):
    path = tmp_path / FILES[to]
    es.import_(run, path) if to == "store" else exported(run, tmp_path, to, None)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for source in (path, es.read(path)):
        with pytest.raises(es.InputError, match="chain's own files"):
            exported(source, tmp_path, to, None, overwrite=True)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_the_command_writes_nothing_for_a_refused_prior(run, tmp_path, capsys):
    es.import_(run, tmp_path / "run.h5")
    words = ["export", str(tmp_path / "run.h5"), "--to", "csv", "-o", str(tmp_path / "out.csv")]
    assert main([*words, "--alt", "x1 ~ uniform(8, 9)", "--json", "--strict"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["verdict"], result["files"]) == ("refit", [])
    assert "run the sampler again" in result["reason"]
    assert [file.name for file in tmp_path.iterdir()] == ["run.h5"]
    assert main([*words, "--resample", "0"]) == main([*words, "--alt", "x0 < 6", "--alt", "x1 < 1"]) == 2
    assert main([*words, "--alt", SLOPED, "--resample", "500"]) == 0
    assert "500 rows" in capsys.readouterr().out
