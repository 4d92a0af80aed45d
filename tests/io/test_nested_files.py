"""PolyChord's, MultiNest's and UltraNest's own files, and CmdStan's."""

import math

import numpy as np
import pytest

from evidencesens.arrays import log_sum, normalised_weights
from tests.io.object_checks import FOLDER, assert_is_the_posterior, points, read, refusal
from tests.io.text_checks import assert_same, edit, said, unpacked


def test_polychord_without_births_has_the_same_posterior(tmp_path):
    folder = unpacked("polychord", tmp_path)
    (folder / "toy_dead-birth.txt").unlink()
    weighted, born = read(folder), read(FOLDER / "polychord")
    assert weighted.log_birth is None
    np.testing.assert_allclose(np.sort(weighted.log_likelihood), born.log_likelihood[-weighted.n_rows :])
    means = [normalised_weights(samples.log_weights) @ points(samples) for samples in (weighted, born)]
    np.testing.assert_allclose(*means, rtol=2e-3)


def test_a_running_polychord_job_is_completed_by_its_live_points(tmp_path):
    folder = unpacked("polychord", tmp_path)
    rows = np.loadtxt(folder / "toy_dead-birth.txt")
    np.savetxt(folder / "toy_dead-birth.txt", rows[:1500])
    np.savetxt(folder / "toy_phys_live-birth.txt", rows[1500:][rows[1500:, -1] <= rows[1499, -2]])
    edit(folder / "toy.stats", "nlive:             0", "nlive:           200")
    samples = read(folder)
    assert (samples.n_rows, samples.sampler_evidence) == (1700, None)
    assert "had not finished" in said(samples)
    assert log_sum(samples.log_weights) == pytest.approx(
        read(FOLDER / "polychord").sampler_evidence.log_z, abs=0.05
    )


@pytest.mark.parametrize(("counts", "share"), [((190, 200), 1), ((200, 400), 0.5)])
def test_the_usable_share_counts_the_points_born_from_the_prior(tmp_path, counts, share):
    folder = unpacked("polychord", tmp_path)
    (folder / "toy.prior_info").write_text("nprior = {}\nndiscarded = {}\n".format(*counts))
    assert read(folder).sampler_evidence.log_usable == math.log(share)


def test_names_and_ranges_beside_a_nested_run(tmp_path):
    folder = unpacked("multinest", tmp_path)
    assert read(folder).sampled == ("p1", "p2", "p3")
    (folder / "toy-params.json").write_text('["a", "b", "c"]')
    assert list(read(folder).columns) == ["a", "b", "c", "p4"]
    (folder / "toy-params.json").unlink()
    (folder / "toy.paramnames").write_text("x\ny\nz\nd*\n")
    (folder / "toy.ranges").write_text("x 0 1\n")
    samples = read(folder)
    assert (samples.source.format, samples.assumed_prior.text) == ("multinest", "x ~ uniform(0, 1)")
    assert not samples.prior.factors
    assert "2 names" in refusal(folder, names=("a", "b"))


def test_multinest_births_are_not_taken_for_polychords(tmp_path):
    native = read(FOLDER / "polychord")
    rows = np.column_stack(
        [*native.columns.values(), native.log_likelihood, np.maximum(native.log_birth, -1e300)]
    )
    np.savetxt(tmp_path / "run_dead-birth.txt", np.column_stack([rows[:-200], np.ones((len(rows) - 200, 2))]))
    np.savetxt(tmp_path / "run_phys_live-birth.txt", np.column_stack([rows[-200:], np.ones(200)]))
    (tmp_path / "run_ev.dat").touch()
    samples = read(tmp_path)
    assert samples.source.format == "multinest"
    np.testing.assert_array_equal(samples.log_weights, native.log_weights)


def test_multinest_with_equal_weights_alone_or_no_prefix(tmp_path):
    np.savetxt(tmp_path / "post_equal_weights.dat", [[1, -3], [2, -4]])
    samples = read(tmp_path)
    assert (samples.kind, samples.log_likelihood.tolist()) == ("independent", [-3, -4])


def test_an_unfinished_multinest_run_has_no_evidence(tmp_path):
    folder = unpacked("multinest", tmp_path)
    edit(folder / "toy-resume.dat", " T F ", " F F ")
    assert read(folder).sampler_evidence is None


def test_ultranest_without_its_unit_cube(tmp_path):
    folder = unpacked("ultranest", tmp_path)
    (folder / "toy/chains/weighted_post_untransformed.txt").unlink()
    samples = read(folder)
    assert (len(samples.sampled), samples.roles_known, samples.prior.text) == (4, False, "")


def test_stan_marks_warm_up_and_gives_no_likelihood_unasked():
    samples = read(FOLDER / "stan")
    assert np.flatnonzero(~samples.usable).tolist() == [*range(200), *range(1400, 1600)]
    assert (samples.log_likelihood, samples.log_posterior) == (None, None)
    assert "lp__" in samples.no_likelihood_because


def test_stan_files_of_other_models_or_methods(tmp_path):
    folder = unpacked("stan", tmp_path)
    assert_same(read(folder), read(FOLDER / "stan"))
    edit(folder / "toy_2.csv", "model = toy", "model = other")
    assert "different models" in refusal(folder)
    (folder / "toy_2.csv").unlink()
    edit(folder / "toy_1.csv", "method = sample", "method = variational")
    assert "variational" in refusal(folder)


def test_multinest_birth_files_alone(tmp_path):
    native = read(FOLDER / "polychord")
    births = np.maximum(native.log_birth, -1e300)
    rows = np.column_stack(
        [*native.columns.values(), native.log_likelihood, births, *np.ones((2, len(births)))]
    )
    np.savetxt(tmp_path / "rundead-birth.txt", rows[:-200])
    np.savetxt(tmp_path / "runphys_live-birth.txt", rows[-200:, :-1])
    np.testing.assert_array_equal(read(tmp_path).log_weights, native.log_weights)


def test_multinest_before_it_writes_its_posterior(tmp_path):
    native, dead = read(FOLDER / "polychord"), 1200
    rows = np.column_stack([points(native), native.log_likelihood])
    live = rows[dead:][native.log_birth[dead:] <= native.log_likelihood[dead - 1]]
    log_mass = -np.log(len(live)) - np.arange(dead) / len(live)
    np.savetxt(tmp_path / "run-ev.dat", np.column_stack([rows[:dead], log_mass, np.ones(dead)]))
    np.savetxt(tmp_path / "run-phys_live.points", np.column_stack([live, np.ones(len(live))]))
    samples = read(tmp_path)
    assert_is_the_posterior(samples)
    assert log_sum(samples.log_weights) == pytest.approx(native.sampler_evidence.log_z, abs=0.05)
    np.savetxt(tmp_path / "run-phys_live.points", np.column_stack([live, 1 + np.arange(len(live)) % 2]))
    assert "several modes" in refusal(tmp_path)
