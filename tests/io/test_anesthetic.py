import pickle
import shutil
import subprocess
import sys

import anesthetic
import h5py
import numpy as np
import pandas as pd
import pytest

from evidencesens.arrays import normalised_weights
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, assert_is_the_posterior, read, refusal

CSV = FOLDER / "anesthetic/nested.csv"
pytestmark = pytest.mark.filterwarnings("ignore:The DataFrame has column names of mixed type")
X = posterior.draw(1000, np.random.default_rng(0))
LOG_L, LOG_PRIOR = posterior.log_likelihood(X), posterior.log_prior(X)


@pytest.fixture(scope="module")
def nested():
    return anesthetic.read_csv(CSV)


@pytest.fixture(params=["live", "csv", "parquet"])
def saved(request, tmp_path):
    def save(frame):
        if request.param == "live":
            return frame
        getattr(frame, f"to_{request.param}")(tmp_path / f"run.{request.param}")
        return tmp_path / f"run.{request.param}"

    return save


def chain(**columns):
    return anesthetic.MCMCSamples(
        {**dict(zip(posterior.NAMES, X.T, strict=True)), **columns}, weights=np.ones(1000)
    )


@pytest.mark.parametrize("name", ["nested.csv", "nested.parquet", "nested.h5", "live", "pandas"])
def test_a_nested_run_is_read_as_anesthetic_reads_it(nested, name):
    path = FOLDER / "anesthetic" / name
    samples = read({"live": nested, "pandas": pd.DataFrame(nested)}.get(name, path))
    assert_is_the_posterior(samples)
    assert (samples.kind, samples.labels, samples.roles_known) == ("nested", posterior.LABELS, False)
    assert samples.sampled == (*posterior.NAMES, "amp")
    assert np.allclose(
        normalised_weights(samples.log_weights), nested.get_weights() / nested.get_weights().sum()
    )
    assert samples.sampler_evidence.log_z == pytest.approx(nested.logZ(), abs=1e-8)
    assert samples.sampler_evidence.convention == "zero prior"


def test_the_error_of_ln_z_is_that_of_simulated_volumes(nested):
    live, log_l = nested.nlive.to_numpy(), nested.logL.to_numpy()
    volumes = np.cumprod(np.random.default_rng(0).random((1000, len(live))) ** (1 / live), axis=1)
    simulated = np.log(-np.diff(volumes, prepend=1) @ np.exp(log_l - log_l.max()))
    assert read(CSV).sampler_evidence.error == pytest.approx(simulated.std(), rel=0.08)


def test_its_files_are_read_without_pandas():
    code = (
        "import sys; from evidencesens.io import read_samples; [read_samples(path) for path in sys.argv[1:]];"
        "assert not {'pandas', 'anesthetic', 'tables'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code, CSV, CSV.with_suffix(".h5")], check=True, cwd=FOLDER.parents[1]
    )


def test_tempered_weights_are_not_used(nested, saved):
    assert np.allclose(read(saved(nested.set_beta(0.2))).log_weights, read(nested).log_weights)


def test_resampled_or_sliced_rows_are_no_longer_a_run(nested, saved):
    rows = np.random.default_rng(0).choice(len(nested), 800, p=normalised_weights(read(nested).log_weights))
    resampled = read(saved(nested.iloc[np.sort(rows)].set_weights(np.ones(800))))
    assert_is_the_posterior(resampled)
    for samples in (resampled, read(saved(nested.iloc[::3]))):
        assert (samples.kind, samples.sampler_evidence, samples.log_birth) == ("independent", None, None)


def test_posterior_points_are_equally_weighted_draws(nested):
    samples = read(nested.posterior_points())
    assert (samples.kind, samples.sampler_evidence, np.ptp(samples.log_weights)) == ("independent", None, 0)
    assert read(anesthetic.Samples(nested.reset_index(drop=True))).kind == "nested"


def test_a_run_without_births_uses_its_live_points(nested, saved):
    frame = anesthetic.NestedSamples(
        nested.iloc[:, :3].to_numpy(), logL=nested.logL.to_numpy(), logL_birth=170
    )
    assert read(saved(frame)).sampler_evidence.log_z == pytest.approx(nested.logZ(), abs=1e-6)


def test_importance_sampling_is_refused(nested):
    assert "birth contours were not" in refusal(nested.importance_sample(np.ones(len(nested))))


def test_cobayas_raw_polychord_likelihood_loses_its_prior(nested):
    frame = nested.drop_labels().copy()
    frame["loglike__all"] = frame.logL - frame.r
    frame["logprior__0"] = frame.r
    samples = read(frame)
    assert np.allclose(samples.log_likelihood, frame["loglike__all"])
    assert (samples.log_birth, len(samples.sampled)) == (None, 4)


@pytest.mark.parametrize("count", [1, 3, 6])
def test_columns_that_are_only_numbered(saved, count):
    x = np.random.default_rng(1).normal(size=(200, count))
    samples = read(saved(anesthetic.MCMCSamples(x, logL=x[:, 0], weights=1 + np.arange(200) % 4)))
    assert samples.sampled == tuple(f"p{i + 1}" for i in range(count))
    assert np.array_equal(samples.columns["p1"], x[:, 0])
    assert np.array_equal(samples.log_likelihood, x[:, 0])
    assert np.allclose(np.exp(samples.log_weights), 1 + np.arange(200) % 4)


def test_log_l_from_a_chains_files_is_not_taken_for_ln_l(saved):
    source = saved(chain(logL=LOG_L + LOG_PRIOR, chain=np.repeat([1, 2], 500)))
    samples = read(source)
    assert (samples.log_likelihood, np.bincount(samples.chain).tolist()) == (None, [500, 500])
    assert 'log_likelihood="logL"' in samples.no_likelihood_because
    assert np.allclose(read(source, log_likelihood="logL").log_likelihood, LOG_L + LOG_PRIOR)


def test_a_period_or_a_luminosity_is_a_parameter():
    samples = read(chain(logP=X[:, 0] ** 2, log_L=X[:, 1] ** 2))
    assert (samples.sampled[3:], samples.log_likelihood) == (("logP", "log_L"), None)


def test_cosmomcs_gaussian_priors_are_taken_out():
    penalty = ((X[:, 2] - posterior.TAU_MEAN) / posterior.TAU_SD) ** 2
    samples = read(chain(chi2_prior=penalty, logL=LOG_L - penalty / 2, chain=np.ones(1000)))
    assert_is_the_posterior(samples)
    assert samples.sampled == posterior.NAMES


@pytest.mark.parametrize("temperature", [1, 2])
@pytest.mark.parametrize("name", ["logP", "logL"])
def test_a_cobaya_chain_is_cooled_and_has_ln_l_from_chi2(temperature, name):
    log_p = LOG_L + LOG_PRIOR
    frame = chain(minuslogprior=-LOG_PRIOR, chi2=-2 * LOG_L, **{"logL": LOG_L, name: log_p / temperature})
    samples = read(frame)
    assert np.allclose(samples.log_likelihood, LOG_L)
    assert np.allclose(samples.log_weights, (1 - 1 / temperature) * (log_p - log_p.max()))


def test_a_csv_from_a_spreadsheet_gives_the_same(tmp_path):
    text = "\ufeffMy run\n\n" + CSV.read_text().replace(",", ";").replace("logL", "LOGL")
    (tmp_path / "RUN.CSV").write_bytes(text.replace("\n", "\r\n").encode())
    assert read(tmp_path).sampler_evidence == read(CSV).sampler_evidence


def test_pickled_names_in_hdf5_are_listed_and_not_unpickled(tmp_path, monkeypatch):
    path = shutil.copy(CSV.with_suffix(".h5"), tmp_path)
    with h5py.File(path, "r+") as file:
        for key in ("axis0_level0", "block0_items_level0", "block1_items_level0"):
            names = np.array(
                [0 if name == b"r" else name.decode() for name in file["run"][key]], dtype=object
            )
            del file["run"][key]
            level = file["run"].create_dataset(key, (1,), dtype=h5py.vlen_dtype(np.uint8))
            level[0], level.attrs["kind"] = np.frombuffer(pickle.dumps(names), np.uint8), b"object"
    monkeypatch.delattr(pickle, "loads")
    assert read(path).sampled == ("omegam", "p1", "tau", "amp")


def test_two_tables_in_one_file_are_listed(tmp_path):
    path = shutil.copy(CSV.with_suffix(".h5"), tmp_path)
    with h5py.File(path, "r+") as file:
        file.copy("run", "other")
    assert "2 tables (other, run)" in refusal(path)
