"""emcee, nautilus and ArviZ, and what every HDF5 reader must refuse."""

import shutil
from contextlib import suppress

import emcee
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.errors import InputError, SpecError
from evidencesens.io.original_prior import with_prior
from evidencesens.priors import spec
from tests.fixtures.generate import posterior
from tests.io.object_checks import FOLDER, assert_is_the_posterior, points, read, refusal

EMCEE, NAUTILUS, ARVIZ = FOLDER / "emcee/run.h5", FOLDER / "nautilus/checkpoint.h5", FOLDER / "arviz/run.nc"
FILES = [EMCEE, NAUTILUS, ARVIZ, FOLDER / "anesthetic/nested.h5", FOLDER / "bilby/run_result.hdf5"]


def test_emcee_has_no_ln_l_until_the_user_says_what_it_is():
    samples = read(EMCEE)
    assert (samples.kind, samples.n_rows, samples.log_likelihood) == ("ensemble", 16 * 256, None)
    assert (samples.sampled, samples.derived) == (("p1", "p2", "p3"), ("log_prior", "amp"))
    assert 'log_likelihood="log_prob"' in samples.no_likelihood_because
    assert np.array_equal(read(EMCEE, log_likelihood="log_prob").log_likelihood, samples.log_posterior)
    assert "did you mean 'log_prob'" in refusal(EMCEE, log_likelihood="logprob").lower()


@pytest.mark.parametrize("options", [{"log_prior": "log_prior"}, {"log_likelihood": "log_prob - log_prior"}])
def test_emcee_blobs_give_ln_l(options):
    samples = read(EMCEE, names=posterior.NAMES, **options)
    assert_is_the_posterior(samples, start=16 * 30)
    walker = emcee.backends.HDFBackend(EMCEE, read_only=True).get_chain()[:, 5]
    assert np.array_equal(points(samples)[samples.chain == 5], walker)


def test_a_live_emcee_sampler_or_backend():
    sampler = emcee.EnsembleSampler(
        8, 3, lambda p: (-(p["b"] ** 2).sum() - p["a"] ** 2, p["a"]), parameter_names={"b": [1, 2], "a": 0}
    )
    assert "no steps yet" in refusal(sampler)
    sampler.run_mcmc(np.random.default_rng(0).normal(size=(8, 3)), 10)
    samples = read(sampler)
    assert samples.sampled == ("a", "b[0]", "b[1]")
    assert np.array_equal(samples.columns["blob"], samples.columns["a"])
    assert np.array_equal(read(sampler.backend).log_posterior, sampler.get_log_prob(flat=True))


def test_emcee_steps_that_were_never_taken_are_not_rows(tmp_path):
    path = shutil.copy(EMCEE, tmp_path)
    with h5py.File(path, "r+") as file:
        file["mcmc"].attrs["iteration"] = 100
        file["mcmc/chain"].resize(10**9, axis=0)
        file.move("mcmc", "first")
    assert read(path).n_rows == 1600
    with h5py.File(path, "r+") as file:
        file.copy("first", "second")
    assert "2 runs (first, second)" in refusal(path)


@pytest.mark.parametrize(
    ("name", "steps", "walkers", "count", "stuck"),
    [("lcdm-emcee-h5", 109, 16, 8, 0), ("bigravity-emcee-h5-interrupted", 113, 56, 14, 0.27)],
)
def test_published_emcee_files(corpus, name, steps, walkers, count, stuck):
    samples = read(corpus / name)
    assert (samples.n_rows, samples.chain.max() + 1, len(samples.sampled)) == (
        steps * walkers,
        walkers,
        count,
    )
    assert samples.log_posterior.max() < 0
    assert np.isneginf(samples.log_posterior).mean() == pytest.approx(stuck, abs=0.01)


def test_a_nautilus_checkpoint_stays_in_the_unit_cube_until_the_prior_is_stated():
    unit = read(NAUTILUS, names=posterior.NAMES)
    evidence = unit.sampler_evidence
    assert unit.prior.text == "u_omegam ~ uniform(0, 1); u_r ~ uniform(0, 1); u_tau ~ uniform(0, 1)"
    assert abs(evidence.log_z - posterior.LOG_Z) < 3 * evidence.error < 0.15
    partly = with_prior(unit, "r ~ uniform(0, 0.5)")
    assert (partly.sampled, partly.source.warnings) == (("u_omegam", "r", "u_tau"), unit.source.warnings)
    for samples in (with_prior(unit, posterior.PRIOR), with_prior(partly, posterior.PRIOR)):
        assert_is_the_posterior(samples)
        assert (samples.prior, samples.source.warnings) == (spec.read(posterior.PRIOR, samples.scope), ())


def test_a_prior_that_cannot_map_the_cube_is_refused():
    with pytest.raises(SpecError, match="give names="):
        with_prior(read(NAUTILUS), posterior.PRIOR)
    with pytest.raises(SpecError, match="each single parameter"):
        with_prior(read(NAUTILUS), "(p1, p2) ~ mvnormal([0, 0], [[1, 0], [0, 1]])")


@pytest.mark.parametrize("form", ["Prior", "array", "dictionary"])
def test_a_live_nautilus_sampler(form, tmp_path):
    nautilus, stats = pytest.importorskip("nautilus"), pytest.importorskip("scipy.stats")
    prior = nautilus.Prior()
    for name, distribution in {"a": (-4, 4), "fixed": 2.0, "b": stats.norm(0, 2), "alias": "a"}.items():
        prior.add_parameter(name, distribution)
    transform = {"Prior": prior, "array": prior.unit_to_physical, "dictionary": prior.unit_to_dictionary}[
        form
    ]

    def likelihood(x):
        a, b = x if form == "array" else (x["a"], x["b"])
        return -0.5 * (a**2 + b**2)

    sampler = nautilus.Sampler(transform, likelihood, 2, 100, n_networks=0, pass_dict=form != "array", seed=0)
    assert "no points yet" in refusal(sampler)
    sampler.run(n_eff=100, f_live=0.5, discard_exploration=form == "Prior")
    sampler.write(tmp_path / "run.h5")
    samples = read(sampler, names=("a", "b") if form == "array" else ())
    assert samples.prior.text == "a ~ uniform(-4, 4); b ~ normal(0, 2)"
    assert np.allclose(samples.log_likelihood, -0.5 * (samples.columns["a"] ** 2 + samples.columns["b"] ** 2))
    assert samples.sampler_evidence.log_z == pytest.approx(sampler.log_z)
    assert samples.sampler_evidence.error == pytest.approx(sampler.n_eff**-0.5)
    assert np.array_equal(read(tmp_path).log_weights, samples.log_weights)


def test_arviz_sums_the_pointwise_likelihood_and_leaves_lp_alone():
    samples = read(ARVIZ, derived="amp")
    assert_is_the_posterior(samples)
    assert (samples.kind, samples.log_posterior, np.bincount(samples.chain).tolist()) == (
        "mcmc",
        None,
        [500] * 4,
    )


def test_arviz_without_a_likelihood_says_so(tmp_path):
    path = shutil.copy(ARVIZ, tmp_path)
    with h5py.File(path, "r+") as file:
        del file["log_likelihood"]
    assert "no log_likelihood group" in read(path).no_likelihood_because
    assert read(path, log_likelihood="lp").log_likelihood is not None


def test_live_arviz_data_agree_with_their_file(tmp_path):
    arviz = pytest.importorskip("arviz")
    data = arviz.from_netcdf(ARVIZ)
    assert_is_the_posterior(read(data))
    assert_is_the_posterior(read(pytest.importorskip("xarray").open_datatree(ARVIZ)))
    data.posterior["v"] = ("k", "draw", "chain"), np.random.default_rng(0).random((2, 500, 4))
    data.to_netcdf(str(tmp_path / "run.nc"))
    for samples in (read(data), read(tmp_path)):
        assert np.array_equal(samples.columns["v[1]"], data.posterior["v"].to_numpy()[1].T.ravel())


def test_arviz_from_emcee_does_not_sum_its_blobs():
    arviz = pytest.importorskip("arviz")
    sampler = emcee.EnsembleSampler(8, 2, lambda x: (-x @ x, 7.0, -x @ x - 7))
    sampler.run_mcmc(np.random.default_rng(0).normal(size=(8, 2)), 20)
    samples = read(arviz.from_emcee(sampler, blob_names=["prior", "log_like"]))
    assert samples.kind == "ensemble"
    assert np.allclose(samples.log_likelihood, samples.log_posterior - 7)


@pytest.mark.parametrize("how", ["link", "virtual", "external", "huge"])
def test_other_files_are_not_read_and_size_is_limited(tmp_path, how):
    path = shutil.copy(EMCEE, tmp_path)
    with h5py.File(path, "r+") as file:
        group, shape = file["mcmc"], file["mcmc/chain"].shape
        del group["chain"]
        if how == "link":
            group["chain"] = h5py.ExternalLink(EMCEE, "mcmc/chain")
        elif how == "virtual":
            layout = h5py.VirtualLayout(shape, float)
            layout[:] = h5py.VirtualSource(EMCEE, "mcmc/chain", shape)
            group.create_virtual_dataset("chain", layout)
        elif how == "external":
            group.create_dataset("chain", shape, float, external=[(EMCEE, 0, h5py.h5f.UNLIMITED)])
        else:
            group.create_dataset("chain", (256, 10**6, 10**3), float, chunks=True)
    assert ("limit of" if how == "huge" else "not followed") in refusal(path)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)
def test_a_cut_file_is_one_error(file, tmp_path):
    (tmp_path / file.name).write_bytes(file.read_bytes()[:50_000])
    assert "damaged" in refusal(tmp_path / file.name)


ODD = [
    0,
    -1,
    2.5,
    np.nan,
    "text",
    [],
    np.zeros(3),
    np.zeros((2, 2)),
    np.zeros((2, 2, 2, 2)),
    [b"a", b"b"],
    1j,
]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)
@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(data=st.data())
def test_any_change_of_layout_is_read_or_refused(file, tmp_path_factory, data):
    path = shutil.copy(file, tmp_path_factory.getbasetemp() / f"changed{file.suffix}")
    with h5py.File(path, "r+") as root:
        names = []
        root.visit(names.append)
        places = [(root, name) for name in names if not name.startswith(("bound", "sampler_kwargs/"))]
        places += [(root[name].attrs, key) for name in names if "/" not in name for key in root[name].attrs]
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        del holder[key]
        if (choice := data.draw(st.integers(0, len(ODD)))) < len(ODD):
            holder[key] = ODD[choice]
    with suppress(InputError):
        samples = read(path)
        assert all(column.shape == (samples.n_rows,) for column in samples.columns.values())
