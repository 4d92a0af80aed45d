import shutil

import numpy as np
import pytest

from evidencesens.arrays import normalised_weights
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, assert_text_parses_back, read, refusal
from tests.io.text_checks import assert_same, edit, said, unpacked

FIRST = "2026-01-01_5000__1.txt"


def write_run(folder, lines, second, *columns, name=FIRST):
    (folder / "log.param").write_text("\n".join(["data.experiments=['a', 'b']", *lines]))
    np.savetxt(folder / name, np.column_stack([np.ones(len(second)), second, *columns]))
    return folder


def entry(name, rest):
    return f"data.parameters['{name}'] = [{rest}]  # a comment"


def test_limits_scales_and_names(tmp_path):
    lines = [entry("100*theta", "1, -1, None, 1, 1e-2, 'cosmo'"), entry("w", "0, -1.0, 2**3, 1, 1, 'cosmo'")]
    samples = read(write_run(tmp_path, lines, *np.random.default_rng(0).random((3, 9))))
    assert samples.prior.text == "100theta ~ uniform(-inf, inf); w ~ uniform(-1, 8)"
    assert samples.scales == {"100theta": 0.01}


def test_gaussians_inside_the_likelihoods_move_to_the_prior(tmp_path):
    cal, sz, ksz = np.random.default_rng(0).random((3, 20)) * [[1000], [5], [5]]
    lines = [entry("cal", "1, 0, 2000, 1, 0.001, 'nuisance'")]
    lines += [entry(name, "1, 0, 10, 1, 1, 'nuisance'") for name in ("A_sz", "ksz_norm")]
    lines += [f"{like}.cal_prior_{key}" for like in "abc" for key in ("center = 1", "variance = 0.5")]
    lines += ["a.joint_sz_prior = True", "a.joint_sz_prior_center = 9.5", "a.joint_sz_prior_variance = 3.0"]
    inside = (
        2 * ((cal / 1000 - 1) / 0.5) ** 2 + ((ksz + 1.6 * sz - 9.5) / 3) ** 2
    )  # c is not among the experiments
    samples = read(write_run(tmp_path, lines, 7 + inside / 2, cal, sz, ksz))
    np.testing.assert_allclose(samples.log_likelihood, -7)
    assert np.ptp(samples.prior.log_density(samples.columns) + inside / 2) < 1e-9
    assert_text_parses_back(samples.prior, samples.scope)


@pytest.mark.parametrize(
    ("name", "prior"), [(FIRST, "uniform(-5, 5)"), ("chain_NS__accepted.txt", "normal(1, 2)")]
)
def test_a_listed_gaussian_holds_only_for_nested_runs(tmp_path, name, prior):
    lines = [entry("x", "0, -5., 5., 1, 1, 'nuisance', 'gaussian', 1, 2")]
    samples = read(write_run(tmp_path, lines, np.arange(5), np.arange(5), name=name))
    assert samples.prior.text == f"x ~ {prior}"
    assert ("ignores" in said(samples)) == (name == FIRST)


@pytest.mark.parametrize(("switch", "prior"), [(True, "truncnormal(1, 2, -5, 5)"), (False, "uniform(-5, 5)")])
def test_gaussians_listed_as_the_kids_likelihoods_list_them(tmp_path, switch, prior):
    lines = [entry("x", "0, -5., 5., 1, 1, 'nuisance'"), f"a.use_gaussian_prior_for_nuisance = {switch}"]
    lines += ["a.gaussian_prior_name = ['y', 'x']", "a.gaussian_prior_center = [0, 1]"]
    lines += ["a.gaussian_prior_sigma = [9, 2.0]"]
    assert read(write_run(tmp_path, lines, np.arange(5), np.arange(5))).prior.text == f"x ~ {prior}"


def test_rows_before_the_last_update_are_marked():
    samples = read(FOLDER / "montepython")
    assert np.flatnonzero(~samples.usable).tolist() == [*range(100), *range(2000, 2100)]


def test_a_restart_is_not_counted_twice(tmp_path):
    folder = unpacked("montepython", tmp_path)
    (folder / "2025-12-31_500__1.txt").write_text(
        "".join((folder / FIRST).read_text().splitlines(True)[:500])
    )
    assert_same(read(folder), read(FOLDER / "montepython"))


def test_the_temperature_is_the_users_to_state():
    cold, hot = read(FOLDER / "montepython"), read(FOLDER / "montepython", temperature=2)
    np.testing.assert_allclose(hot.log_likelihood - cold.log_likelihood, cold.log_posterior)
    np.testing.assert_allclose(
        normalised_weights(hot.log_weights), normalised_weights(cold.log_weights + cold.log_posterior)
    )


def test_multinest_output_that_was_never_converted(tmp_path):
    shutil.copytree(FOLDER / "multinest", tmp_path / "NS")
    (tmp_path / "NS/toy.paramnames").write_text("omegam\nr\ntau\namp")
    lines = [entry(name, f"0, {lo}, {hi}, 1, 1, 'cosmo'") for name, (lo, hi) in posterior.BOUNDS.items()]
    (tmp_path / "log.param").write_text("\n".join(lines))
    native = read(FOLDER / "multinest")
    for samples in (read(tmp_path), read(tmp_path / "NS/toy-stats.dat")):
        assert (samples.source.format, samples.prior.parameters) == ("montepython", posterior.NAMES)
        assert samples.sampler_evidence == native.sampler_evidence
        np.testing.assert_array_equal(samples.log_likelihood, native.log_likelihood)


def test_log_param_is_never_run(tmp_path):
    folder, mark = unpacked("montepython", tmp_path, rows=50), tmp_path / "ran"
    edit(folder / "log.param", "toy.use_nuisance", f"open('{mark}', 'w')\ntoy.use_nuisance")
    assert read(folder).sampled == posterior.NAMES
    edit(folder / "log.param", "1./2", f"open('{mark}', 'w').fileno()")
    assert "log.param, line 5" in refusal(folder)
    assert not mark.exists()


@pytest.mark.parametrize("target", ["", "chain", "chain_1.txt"])
def test_chains_that_were_renamed_for_getdist_keep_their_priors(tmp_path, target):
    folder = unpacked("montepython", tmp_path)
    for file in list(folder.glob("2026*")):
        file.rename(folder / file.name.replace("2026-01-01_5000_", "chain"))
    assert_same(read(folder / target), read(FOLDER / "montepython"))


def test_a_renamed_nested_run_with_a_column_added(tmp_path):
    native = read(FOLDER / "polychord")
    x = native.columns["p1"]
    write_run(tmp_path, [entry("x", "0, 0., 1., 1, 1, 'cosmo'")], x, x, name="kids.txt")
    np.savetxt(
        tmp_path / "kids.txt",
        np.column_stack([normalised_weights(native.log_weights), -native.log_likelihood, x, x**2]),
    )
    (tmp_path / "kids.paramnames").write_text("x\nS8\n")
    samples = read(tmp_path)
    assert (samples.kind, samples.sampled, list(samples.columns)) == ("nested", ("x",), ["x", "S8"])
    assert samples.prior.text == "x ~ uniform(0, 1)"


def test_a_proposal_that_is_updated_to_the_end_leaves_rows_to_use(tmp_path):
    folder = unpacked("montepython", tmp_path)
    for file in folder.glob("*.txt"):
        file.write_text(
            file.read_text() + "# After 2000 accepted steps: update proposal with max(R-1) = 0.4\n"
        )
    samples = read(folder)
    assert samples.usable is None
    assert "still being updated" in said(samples)


@pytest.mark.parametrize("more", [[], ["b.x_prior_center = 1", "b.x_prior_variance = 2"]])
def test_gaussians_given_as_a_mapping_count_once(tmp_path, more):
    lines = [
        entry("x", "0, -5., 5., 1, 1, 'nuisance'"),
        "a.nuisance_priors = {'y': [0, 9], 'x': [1.0, 2]}",
        *more,
    ]
    x = np.arange(5)
    samples = read(write_run(tmp_path, lines, 7 + (x - 1) ** 2 / 8, x))
    assert samples.prior.text == "x ~ truncnormal(1, 2, -5, 5)"
    np.testing.assert_allclose(samples.log_likelihood, -7)
