import gzip
from itertools import takewhile

import numpy as np
import pytest

from tests.io.object_checks import FOLDER, points, read, refusal
from tests.io.text_checks import said


def write_run(file, sampler, outputs, priors="", footer="", rows=12, more=""):
    """One parameter on [1, 3], and a derived one."""
    x = np.linspace(1.1, 2.9, rows)
    header = [
        "\t".join(["s--x", "S--Y", *(name.strip() for name in outputs)]),
        f"sampler={sampler}",
        "n_varied=1",
        more,
    ]
    header += ["# START_OF_VALUES_INI", "# [S]", "# X = 1 2 3 ; a comment", "# z = 4", "# END_OF_VALUES_INI"]
    header += ["# START_OF_PRIORS_INI", "# [s]", f"# {priors}", "# END_OF_PRIORS_INI"]
    table = np.column_stack([x, x**2, *(value + 0 * x for value in outputs.values())])
    np.savetxt(file, table, delimiter="\t", header="\n".join(header), footer=footer, comments="#")
    return file


FLAT = {"prior": -np.log(2), "post": -5 - np.log(2)}


@pytest.mark.parametrize(
    ("line", "family"),
    [
        ("", "uniform(1, 3)"),
        ("x = uniform 0 2.95", "uniform(1, 2.95)"),
        ("x = Normal 2 0.5", "truncnormal(2, 0.5, 1, 3)"),
        ("x = exp 2", "truncated(exponential(2), 1, 3)"),
        ("x = oneoverx 0.5 10", "loguniform(1, 3)"),
        ("x = tabulated /etc/hostname", None),
    ],
)
def test_priors_are_cut_to_the_values_range(tmp_path, line, family):
    samples = read(write_run(tmp_path / "run.txt", "metropolis", FLAT, line))
    assert samples.prior.text == (f"s--x ~ {family}" if family else "")
    assert bool(samples.source.warnings) == (family is None)
    np.testing.assert_allclose(samples.log_likelihood, -5)


def test_walkers_are_interleaved_and_a_partial_step_is_dropped(tmp_path):
    samples = read(write_run(tmp_path / "run.txt", "emcee", FLAT, rows=14, more="walkers=4"))
    assert (samples.kind, samples.chain.tolist()) == ("ensemble", [0, 1, 2, 3] * 3)


def test_only_the_final_dump_of_a_nested_run_is_read(tmp_path):
    outputs = {**FLAT, "like": -5, "weight": 1}
    file = write_run(
        tmp_path / "run.txt",
        "polychord",
        outputs,
        footer="nsample=5\nlog_z=-3\nlog_z_error=0.1",
        more="log_zero=-1e6",
    )
    samples = read(file)
    assert (samples.n_rows, samples.columns["s--x"][-1], samples.sampler_evidence.log_z) == (5, 2.9, -3)
    unfinished = read(write_run(file, "polychord", outputs, more="log_zero=-1e6"))
    assert (unfinished.sampler_evidence, unfinished.n_rows) == (None, 12)
    assert "may not have finished" in said(unfinished)


@pytest.mark.parametrize("old", [{"old_weight": np.exp(2)}, {"old_log_weight": 2}, {"log_weight ": 2}])
def test_importance_weights_multiply_the_old_ones(tmp_path, old):
    outputs = {"prior ": 9, "like": 9, **old, "old_post": 9, "log_weight": 3, **FLAT}
    samples = read(write_run(tmp_path / "run.txt", "importance", outputs))
    np.testing.assert_allclose([samples.log_weights, -samples.log_likelihood], 5)
    added = read(write_run(tmp_path / "run.txt", "importance", outputs, more="add_to_likelihood=True"))
    assert added.log_likelihood is None


def test_an_old_release_with_one_value_column(tmp_path):
    file = write_run(tmp_path / "run.txt", "multinest", {"like": -5, "weight": 1})
    assert read(file).log_likelihood is None
    assert 'log_likelihood="like"' in read(file).no_likelihood_because
    np.testing.assert_allclose(read(file, log_likelihood="like").log_likelihood, -5)


def test_numbered_files_are_one_run_only_for_parallel_metropolis_chains(tmp_path):
    for i in (1, 2):
        write_run(tmp_path / f"mh_{i}.txt", "metropolis", FLAT)
        write_run(tmp_path / f"em_{i}.txt", "emcee", FLAT, more="walkers=4")
    write_run(tmp_path / "mh_3.txt", "metropolis", FLAT, "x = normal 2 1")
    assert np.bincount(read(tmp_path / "mh").chain).tolist() == [12, 12]
    assert read(tmp_path / "mh_3.txt").chain is None
    assert "em_2.txt (cosmosis)" in refusal(tmp_path / "em")


def test_a_grid_is_no_posterior_sample(tmp_path):
    assert "grid sampler" in refusal(write_run(tmp_path / "run.txt", "grid", FLAT))


def test_multinests_ordinary_evidence_is_found_from_its_weights():
    assert "-1005.11 (ordinary" in said(read(FOLDER / "cosmosis/multinest.txt.gz"))


def test_an_old_polychord_run_holds_ln_l_under_the_name_post(tmp_path):
    samples = read(write_run(tmp_path / "run.txt", "polychord", {"post": -5, "weight": 1}, "x = normal 2 1"))
    np.testing.assert_allclose(samples.log_likelihood, -5)
    assert samples.n_rows == 12


@pytest.mark.parametrize("more", [0, 900])
def test_interim_posteriors_with_no_footer_are_not_mixed(tmp_path, more):
    lines = gzip.decompress((FOLDER / "cosmosis/multinest.txt.gz").read_bytes()).decode().splitlines()
    header = "\n".join(takewhile(lambda line: line.startswith("#"), lines))
    final = np.loadtxt(lines)[-read(FOLDER / "cosmosis/multinest.txt.gz").n_rows :]
    early = final[:600].copy()
    early[:, -1] /= early[:, -1].sum()
    np.savetxt(tmp_path / "run.txt", np.vstack([early, final, final[:more]]), header=header, comments="")
    np.testing.assert_array_equal(points(read(tmp_path / "run.txt")), final[:, :3])
