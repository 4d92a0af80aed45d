"""Which of a folder's files are runs, and which files make one run."""

import numpy as np
import pytest

import evidencesens as es
from evidencesens.io import names_a_run
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, read, refusal
from tests.io.text_checks import assert_same, said, unpacked
from tests.toys import assert_within

BOX, LOG_Z = "x ~ uniform(0, 1); y ~ uniform(50, 90)", np.log(2 * np.pi * 0.05 * 2 / 40)


def write_repeats(folder, stats=True, centres=(0.3, 0.3, 0.3)):
    """Exact nested runs of a Gaussian as MultiNest writes them, run_1 and so on, beside one run.paramnames."""
    (folder / "run.paramnames").write_text("x\tx\ny\ty\n")
    for number, centre in enumerate(centres, 1):
        rng = np.random.default_rng(number)
        volume = np.exp(-np.cumsum(rng.exponential(1 / 300, 3000)))  # within the contour at 6 sigma
        radius, turn = 6 * np.sqrt(volume), rng.uniform(0, 2 * np.pi, 3000)
        x, y = centre + 0.05 * radius * np.cos(turn), 70 + 2 * radius * np.sin(turn)
        weights = volume * np.exp(-0.5 * radius**2)
        np.savetxt(folder / f"run_{number}.txt", np.c_[weights / weights.sum(), radius**2, x, y])
        if stats:
            (folder / f"run_{number}stats.dat").write_text(f"Global Log-Evidence : {LOG_Z} +/- 0.1\n")
    return folder / "run"


def add_strays(folder):
    np.savetxt(folder / "fisher.txt", np.eye(40) + 0.1)
    (folder / "fisher.paramnames").write_text("".join(f"a{i}\n" for i in range(40)))
    np.savetxt(folder / "best_fit.dat", np.ones((1, 3)), header="a b c")
    np.savetxt(folder / "acceptance.txt", np.linspace(0, 1, 500))
    np.save(folder / "covariance.npy", np.eye(3))
    (folder / "slurm-17.out").write_text("".join(f"step {i} accepted 0.3\n" for i in range(500)))
    (folder / "job.out").write_text("1 2 3\n" + "still running\n" * 500)
    (folder / "LICENSE").write_text("Version 2.0\nVersion 3.0\n")
    (folder / "sampler").write_bytes(b"\x7fELF\0\0")


@pytest.mark.parametrize("name", ["montepython", "cobaya/mcmc", "cosmomc", "multinest", "ptmcmc"])
def test_stray_files_do_not_make_a_folder_two_runs(tmp_path, name):
    folder = unpacked(name, tmp_path)
    add_strays(folder)
    assert_same(read(folder), read(FOLDER / name))
    assert_same(read(tmp_path), read(FOLDER / name))
    assert "is a matrix and no chain" in refusal(folder / "fisher.txt")


@pytest.mark.parametrize("name", ["chain.csv", "chain.out", "chain", "chains/chain.dat"])
def test_stray_files_do_not_hide_a_table_and_a_second_table_is_offered(tmp_path, name):
    add_strays(tmp_path)
    (tmp_path / "chains").mkdir()
    x = posterior.draw(100, np.random.default_rng(0))
    np.savetxt(tmp_path / name, x, header="a b c")
    assert read(tmp_path).source.path == str(tmp_path / name)
    np.savetxt((tmp_path / name).with_name("second.txt"), x, header="a b c")
    message = refusal(tmp_path)
    assert "holds 2 runs" in message and "fisher" not in message


def test_a_damaged_chain_is_reported_rather_than_a_stray_file_read(tmp_path):
    add_strays(tmp_path)
    (tmp_path / "chain.txt").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(tmp_path)


def test_a_folder_is_not_offered_in_place_of_itself(tmp_path):
    folder = unpacked("montepython", tmp_path)
    np.savetxt(folder / "other.txt", np.random.default_rng(0).random((100, 3)))
    (folder / "other.paramnames").write_text("z\n")
    assert read(folder).source.format == "montepython"
    assert read(folder / "other").sampled == ("z",)


def test_a_repeat_takes_the_names_that_it_shares(tmp_path):
    write_repeats(tmp_path)
    result = es.evidence(tmp_path / "run_1", prior=BOX)
    assert_within(result.log_z, result.log_z_err, LOG_Z, most=0.1)
    (tmp_path / "run.paramnames").write_text("of\nanother\nmodel\n")
    assert read(tmp_path / "run_1").sampled == ("p1", "p2")


@pytest.mark.parametrize("name", ["run", "run.paramnames"])
def test_repeats_are_listed_as_nested_runs(tmp_path, name):
    assert names_a_run(str(write_repeats(tmp_path)))
    message = refusal(tmp_path / name)
    assert "3 nested runs" in message and "run_3 (multinest)" in message
    assert "holds 3 runs" in refusal(tmp_path)


def test_repeats_without_the_samplers_other_files_are_no_markov_chains(tmp_path):
    run = es.read(write_repeats(tmp_path, stats=False), log_likelihood="-0.5*col2", prior=BOX)
    assert (run.samples.kind, run.audit.burn_in_rows) == ("nested", 0)
    assert "repeats of a nested run" in said(run.samples)
    result = es.evidence(run)
    assert_within(result.log_z, result.log_z_err, LOG_Z, most=0.1)


def test_nested_runs_of_other_posteriors_are_not_joined(tmp_path):
    assert "differ too much" in refusal(write_repeats(tmp_path, stats=False, centres=(0.3, 0.35)))


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("cosmomc", "toy.paramnames"),
        ("getdist", "toy.ranges"),
        ("montepython", "log.param"),
        ("multinest", "toy-.txt"),
        ("multinest", "toy-stats.dat"),
        ("polychord", "toy_dead-birth.txt"),
        ("ptmcmc", "priors.txt"),
    ],
)
def test_an_ending_in_capitals(tmp_path, folder, name):
    file = unpacked(folder, tmp_path) / name
    file.rename(file.with_suffix(file.suffix.upper()))
    assert_same(read(file.parent), read(FOLDER / folder))
