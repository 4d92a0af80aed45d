"""PESummary's metafiles."""

import gzip
import shutil

import h5py
import numpy as np
import pytest

from evidencesens.io import names_a_run
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, read, refusal
from tests.io.text_checks import said

TWO, ONE = FOLDER / "pesummary/two.h5", FOLDER / "pesummary/one.json.gz"


@pytest.fixture
def copy(tmp_path):
    """The HDF5 fixture with only its bilby analysis, open for changes."""
    with h5py.File(shutil.copy(TWO, tmp_path / "run.h5"), "r+") as file:
        del file["bare"]
        yield file


def closed(file):
    path = file.filename
    file.close()
    return path


@pytest.mark.parametrize("path", [TWO / "C01:toy", ONE, ONE / "toy"])
def test_an_analysis_is_the_bilby_result_that_it_came_from(path):
    samples, original = read(path), read(FOLDER / "bilby/run_result.hdf5")
    assert (samples.source.format, samples.kind, samples.derived) == ("pesummary", "independent", ("amp",))
    assert (samples.sampled, samples.prior, samples.labels) == (
        original.sampled,
        original.prior,
        original.labels,
    )
    np.testing.assert_array_equal(samples.log_likelihood, original.log_likelihood)
    assert samples.sampler_evidence.log_z == pytest.approx(original.sampler_evidence.log_z, abs=0.005)
    assert "rounds ln Z(noise)" in said(samples)
    assert names_a_run(str(path))


def test_one_of_several_analyses_must_be_named():
    assert "2 analyses" in refusal(TWO) and "two.h5/bare" in refusal(TWO)
    assert "did you mean 'bare'" in refusal(TWO / "baer")


def test_without_priors_ln_l_may_be_a_ratio_and_is_asked_for():
    samples = read(TWO / "bare")
    assert (samples.log_likelihood, samples.prior.factors, samples.roles_known) == (None, (), False)
    stated = read(TWO / "bare", log_likelihood="log_likelihood - 1250")
    np.testing.assert_allclose(stated.log_likelihood, read(ONE).log_likelihood)


def test_marginalised_parameters_count_as_derived_and_reweighting_removes_the_old_prior(copy):
    group = copy["C01:toy"]
    rows = group.pop("posterior_samples")[()]
    rows.dtype.names = [name.replace("omegam", "luminosity_distance") for name in rows.dtype.names]
    group["posterior_samples"] = rows
    group["priors/analytic"].move("omegam", "luminosity_distance")
    group["meta_data/meta_data/reweighting"] = [b"uniform_in_comoving_volume"]
    path = closed(copy)
    samples = read(path)
    assert (samples.prior.parameters, samples.sampler_evidence) == (("r", "tau"), None)
    assert "luminosity_distance" in samples.sampled and "reweighted" in samples.source.warnings[0]

    with h5py.File(path, "r+") as file:
        file["C01:toy/meta_data/meta_data/distance_marginalization"] = [b"True"]
    samples = read(path)
    assert (samples.sampled, samples.log_likelihood) == (("r", "tau"), None)


@pytest.mark.parametrize("power", [0, 1])
def test_separate_chains_and_weights(copy, power):
    group = copy["C01:toy"]
    rows = group.pop("posterior_samples")[()]
    rows.dtype.names = [name.replace("fixed", "weights") for name in rows.dtype.names]
    rows["weights"] = rows["amp"] ** power
    group["mcmc_chains/chain_0"], group["mcmc_chains/chain_1"] = rows[:400], rows[400:]
    samples = read(closed(copy))
    assert (samples.kind, samples.sampled) == ("mcmc", posterior.NAMES)
    assert np.bincount(samples.chain).tolist() == [400, len(rows) - 400]
    np.testing.assert_allclose(samples.log_weights, np.log(rows["weights"]))


def test_damaged_json(tmp_path):
    text = gzip.decompress(ONE.read_bytes())
    for damaged in (text[:-5000], text.replace(b'"parameter_names": [', b'"parameter_names": ["one more",')):
        (tmp_path / "run.json").write_bytes(damaged)
        assert "is damaged" in refusal(tmp_path / "run.json")
