"""GetDist's layout, and CosmoMC's."""

import numpy as np
import pytest

from evidencesens.arrays import normalised_weights
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, assert_text_parses_back, read, refusal
from tests.io.text_checks import assert_same, edit, unpacked

COSMOMC = FOLDER / "cosmomc"


def write_run(folder, names, table, ranges="", inputs=""):
    np.savetxt(folder / "run_1.txt", np.column_stack(table), "%.7E")
    for ending, text in (("paramnames", "\n".join(names)), ("ranges", ranges), ("inputparams", inputs)):
        if text:
            (folder / f"run.{ending}").write_text(text)
    return folder / "run"


def draws(columns):
    return np.random.default_rng(0).standard_normal((columns, 300))


def test_the_second_column_alone_is_no_likelihood(tmp_path):
    x, y = draws(2)
    root = write_run(
        tmp_path, ["x  x_1", "y*"], [np.ones(300), x**2 / 2, x, y], "x -9 N periodic\ny 0 N\nz 1 1"
    )
    samples = read(root)
    assert (samples.log_likelihood, samples.assumed_prior.text) == (None, "x ~ uniform(-9, inf)")
    assert (samples.labels, samples.periodic) == ({"x": "x_1"}, ("x",))
    np.testing.assert_allclose(samples.log_posterior, -(x**2) / 2, atol=1e-6)
    assert not samples.prior.factors
    assert 'log_likelihood="-col2"' in samples.no_likelihood_because
    np.testing.assert_allclose(read(root, log_likelihood="-col2").log_likelihood, -(x**2) / 2, atol=1e-6)
    np.testing.assert_allclose(read(root, log_likelihood=4).log_likelihood, y, atol=1e-6)


def test_a_nested_run_in_this_layout_has_no_known_second_column(tmp_path):
    folder = unpacked("multinest", tmp_path)
    (folder / "toy-.txt").rename(tmp_path / "run.txt")
    (tmp_path / "run.paramnames").write_text("omegam\nr\ntau\namp*\n")
    samples = read(tmp_path / "run")
    assert (samples.kind, samples.log_likelihood, samples.log_posterior) == ("nested", None, None)
    assert "-0.5*col2" in samples.no_likelihood_because


def test_names_and_ranges_that_do_not_fit(tmp_path):
    assert "2 names" in refusal(write_run(tmp_path, ["x", "y"], np.ones((3, 5))))
    assert "run.ranges, line 2" in refusal(write_run(tmp_path, ["x"], np.ones((3, 5)), "x 0 1\ny 0"))
    assert "weight -1" in refusal(write_run(tmp_path, ["x"], -np.ones((3, 5)), "x 0 1"))


def test_gaussians_are_recovered_from_chi2_prior(tmp_path):
    folder = unpacked("cosmomc", tmp_path)
    (folder / "toy.inputparams").unlink()
    assert_same(read(folder), read(COSMOMC))


def cosmomc_run(folder, temperature=1, stated=True):
    theta, a, b = draws(3)
    h0 = 70 + theta + np.sin(a * b)
    chi2, chi2_prior = theta**2 + 10, ((a + 1.6 * b - 1) / 3) ** 2 + ((h0 - 73) / 2) ** 2
    second = (chi2 + chi2_prior) / 2 / temperature
    inputs = "".join(f"param[{name}] = 0 -9 9 1 1\n" for name in ("theta", "a", "b")) + (
        f"temperature = {temperature}\nH0_min = 20\nH0_prior = 73 2\nprior[SZ] = 1 3\n"
        "linear_combination[SZ] = a b\nlinear_combination_weights[SZ] = 1 1.6\n"
    )
    table = [np.ones(300), second, theta, a, b, h0, chi2, 2 * second - chi2]
    names, ranges = ["theta", "a", "b", "H0*", "chi2_x*", "chi2_prior*"], "theta -9 9\na -9 9\nb -9 9"
    return read(write_run(folder, names, table, ranges, inputs if stated else "")), chi2, chi2_prior


@pytest.mark.parametrize("temperature", [1, 2])
def test_every_kind_of_cosmomc_prior_is_taken_out_of_the_likelihood(tmp_path, temperature):
    samples, chi2, chi2_prior = cosmomc_run(tmp_path, temperature)
    extras = ["a + 1.6 * b *= normal(1, 3)", "20 <= H0 and H0 <= 100", "H0 *= normal(73, 2)"]
    assert [extra.text for extra in samples.prior.extras] == extras
    assert_text_parses_back(samples.prior, samples.scope)
    np.testing.assert_allclose(samples.log_likelihood, -chi2 / 2, atol=1e-4)
    expected = normalised_weights(-(1 - 1 / temperature) * (chi2 + chi2_prior) / 2)
    np.testing.assert_allclose(normalised_weights(samples.log_weights), expected, rtol=1e-4)


def test_gaussians_on_sums_and_on_derived_columns_are_recovered(tmp_path):
    samples, chi2, _ = cosmomc_run(tmp_path, stated=False)
    assert [extra.text for extra in samples.prior.extras] == [
        "a + 1.6 * b *= normal(1, 3)",
        "H0 *= normal(73, 2)",
    ]
    np.testing.assert_allclose(samples.log_likelihood, -chi2 / 2, atol=1e-4)


def test_a_varied_parameter_without_a_column_is_missing(tmp_path):
    folder = unpacked("cosmomc", tmp_path, rows=100)
    edit(folder / "toy.inputparams", "param[w] = -1", "param[w] = -1 -3 1 0.1 0.1")
    assert read(folder).missing == ("w",)


def test_live_mcsamples(tmp_path):
    getdist = pytest.importorskip("getdist")
    loaded = getdist.loadMCSamples(str(unpacked("cosmomc", tmp_path) / "toy"), no_cache=True)
    assert_same(read(loaded), read(COSMOMC))
    x = posterior.draw(200, np.random.default_rng(0))
    bare = read(getdist.MCSamples(samples=x, names=["a", "b", "c*"], ranges={"a": (0, 1), "b": (0, None)}))
    assert (bare.sampled, bare.log_posterior) == (("a", "b"), None)
    assert bare.assumed_prior.text == "a ~ uniform(0, 1); b ~ uniform(0, inf)"
