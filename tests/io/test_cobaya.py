"""Cobaya's files and objects, and GetDist's exports of them."""

import math
import pickle
import shutil

import numpy as np
import pytest
from scipy import stats

from evidencesens.arrays import normalised_weights
from evidencesens.io.readers.cobaya_model import read_model
from evidencesens.priors.factors import Cut, Formula
from tests.fixtures.generate import posterior
from tests.io.object_checks import (
    FOLDER,
    assert_is_the_posterior,
    assert_text_parses_back,
    points,
    read,
    refusal,
)
from tests.io.text_checks import assert_same, edit, said, unpacked

BOX = "params:\n  x: [0, 2]\n  y: {prior: {min: 0, max: 1e0}}\n  k: 0.5\n"


def write_run(folder, yaml, external=None, **derived):
    """x and y under BOX, with a constant external prior or one of their functions."""
    x, y = np.random.default_rng(0).random((2, 50)) * 0.4 + 0.01
    extra = {"minuslogprior__e": -external(x, y) + 0 * x} if external else {}
    box, chi2 = np.full(50, math.log(2)), x**2 + y**2
    prior = box + sum(extra.values())
    table = {"weight": np.ones(50), "minuslogpost": prior + chi2 / 2, "x": x, "y": y}
    table |= {name: function(x, y) for name, function in derived.items()}
    table |= {"minuslogprior": prior, "minuslogprior__0": box, **extra, "chi2": chi2, "chi2__a": chi2}
    np.savetxt(folder / "run.1.txt", np.column_stack(list(table.values())), "%.8g", header=" ".join(table))
    (folder / "run.updated.yaml").write_text(yaml)
    return read(folder / "run")


@pytest.mark.parametrize(
    "definition",
    [
        [-1, 2],
        {"loc": -1, "scale": 3},
        {"max": 2},
        {"dist": "norm", "loc": 0.5, "scale": 2},
        {"dist": "halfnorm", "scale": 2},
        {"dist": "truncnorm", "loc": 0.5, "scale": 2, "min": 0, "max": 1.5},
        {"dist": "truncnorm", "loc": 0.5, "scale": 2, "a": -1, "b": 1},
        {"dist": "loguniform", "a": 0.01, "b": 3},
        {"dist": "beta", "a": 2, "b": 3, "min": -1, "max": 2},
        {"dist": "norm"},
    ],
)
def test_priors_are_what_cobaya_makes_of_them(definition):
    tools = pytest.importorskip("cobaya.tools")
    x = np.linspace(-1.45, 2.45, 40)
    family = read_model({"params": {"x": {"prior": definition}}}).priors["x"]
    np.testing.assert_allclose(family.log_pdf(x), tools.get_scipy_1d_pdf(definition).logpdf(x))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("lambda x, y: 0 if x + y < 1 else -np.inf", "x + y < 1"),
        ("lambda x, y, k: -np.inf if x > k or y > k else 0", "x <= 0.5 and y <= 0.5"),
        ("lambda x, y: np.log(x < 2 * k)", None),
        ("lambda x: np.log(x < 1)", "x < 1"),
    ],
)
def test_an_external_step_becomes_a_cut(tmp_path, source, text):
    samples = write_run(tmp_path, f"{BOX}prior:\n  e: '{source}'\n", lambda x, y: 0)
    (extra,) = samples.prior.extras
    assert extra.text == (text or "x, y *= exp(-minuslogprior__e)")
    assert isinstance(extra, Cut if text else Formula)
    assert not samples.log_prior_normalised
    assert_text_parses_back(samples.prior, samples.scope)


@pytest.mark.parametrize(
    ("source", "depends"), [("'lambda x: -3 * x'", ("x",)), ("true", None), ("import_module('m').f", None)]
)
def test_an_external_prior_that_is_not_reproduced_keeps_its_column(tmp_path, source, depends):
    samples = write_run(tmp_path, f"{BOX}prior:\n  e: {source}\n", lambda x, y: -x)
    (extra,) = samples.prior.extras
    assert (extra.names, extra.depends) == (("minuslogprior__e",), depends)
    np.testing.assert_allclose(samples.prior.log_density(samples.columns), samples.log_prior, atol=1e-7)


def test_an_external_prior_on_a_function_of_sampled_parameters(tmp_path):
    yaml = f"{BOX}  z: {{value: 'lambda x, k: k * x', derived: false}}\nprior:\n  e: 'lambda z: stats.norm.logpdf(z)'\n"
    samples = write_run(tmp_path, yaml, lambda x, y: stats.norm.logpdf(x / 2))
    assert samples.prior.extras[0].names == ("x",)
    assert samples.prior.log_normalisation.value == pytest.approx(math.log(stats.norm.cdf(1) - 0.5), abs=1e-3)


def test_definitions_are_checked_against_their_columns(tmp_path):
    yaml = (
        BOX
        + "  r: {value: 'lambda x: 10**x'}\n  s: {derived: 'lambda x: 2*x'}\n  t: {derived: 'lambda x, y: x*y'}\n"
    )
    samples = write_run(tmp_path, yaml, r=lambda x, y: 10**x, s=lambda x, y: 3 * x, t=lambda x, y: x * y)
    assert {name: expr.text for name, expr in samples.definitions.items()} == {"r": "10**x", "t": "x * y"}


def test_nothing_in_the_yaml_runs(tmp_path):
    mark = tmp_path / "ran"
    yaml = (
        f"{BOX}theory: !!python/object/apply:pathlib.Path.touch [!!python/object/apply:pathlib.Path ['{mark}']]\n"
        f"other: !defaults elsewhere\nprior:\n  e: \"lambda x: open('{mark}', 'w')\"\n"
    )
    assert write_run(tmp_path, yaml, lambda x, y: 0).sampled == ("x", "y")
    assert not mark.exists()


def test_yaml_that_is_broken_deep_or_explosive(tmp_path):
    laughs = "a0: &a0 {x: 1}\n" + "".join(
        f"a{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 60)
    )
    assert write_run(tmp_path, f"{laughs}{BOX}likelihood: *a59\n").source.details["likelihoods"] == "x"
    for yaml, message in (
        ("a: [1\nb: 2\n", "line 2"),
        ("a: " + "[" * 600, "too deeply"),
        (" " * 2**21, "larger"),
    ):
        (tmp_path / "run.updated.yaml").write_text(yaml)
        assert message in refusal(tmp_path / "run")


def test_a_sampled_parameter_without_a_column_is_missing(tmp_path):
    assert write_run(tmp_path, BOX + "  nuisance: [0, 1]\n").missing == ("nuisance",)


def test_an_older_post_block_changes_the_model():
    info = {
        "params": {"x": [0, 1], "y": [0, 1]},
        "prior": {"old": "lambda x: x"},
        "likelihood": {"a": None, "b": None},
        "post": {
            "skip": "0.3",
            "add": {"params": {"x": [0, 0.5]}},
            "remove": {"prior": ["old"], "likelihood": {"a": None}},
        },
    }
    model = read_model(info)
    assert (model.priors["x"].support, model.external, model.likelihoods) == ((0, 0.5), {}, ["b"])
    assert model.burn_in_removed


def test_a_post_run_and_its_parent_are_kept_apart(tmp_path):
    folder = unpacked("cobaya/mcmc", tmp_path)
    shutil.copytree(FOLDER / "cobaya/post", folder, dirs_exist_ok=True)
    assert_same(read(folder / "toy"), read(FOLDER / "cobaya/mcmc"))
    assert read(folder / "toy.post.tau").burn_in_removed
    assert "2 runs" in refusal(folder)


def test_post_processing_cannot_widen_what_was_sampled(tmp_path):
    folder = unpacked("cobaya/post", tmp_path, rows=100)
    edit(folder / "toy.post.tau.updated.yaml", "max: 0.1\n", "max: 0.2\n")
    samples = read(folder)
    assert (samples.prior.text, samples.log_prior_normalised) == (posterior.PRIOR, False)
    assert "wider than the range" in said(samples)


def test_without_the_yaml(tmp_path):
    folder = unpacked("cobaya/mcmc", tmp_path, rows=100)
    (folder / "toy.updated.yaml").unlink()
    assert read(folder).prior == read(FOLDER / "cobaya/mcmc").prior
    (folder / "toy.input.yaml").unlink()
    bare = read(folder)
    assert (bare.sampled, bare.roles_known, bare.prior.text) == ((*posterior.NAMES, "amp"), False, "")
    assert bare.log_prior_normalised
    (folder / "toy.covmat").write_text("# omegam r tau\n1 0 0\n0 1 0\n0 0 1\n")
    assert (read(folder).sampled, read(folder).roles_known) == (posterior.NAMES, True)


@pytest.mark.parametrize(
    "names",
    [("run_1.txt", "run_2.txt", "run.full.yaml"), ("1.txt", "2.txt", "updated.yaml")],
    ids=["old", "no prefix"],
)
def test_other_ways_of_naming_the_files(tmp_path, names):
    folder = unpacked("cobaya/mcmc", tmp_path)
    (folder / "toy.input.yaml").unlink()
    for old, new in zip(("toy.1.txt", "toy.2.txt", "toy.updated.yaml"), names, strict=True):
        (folder / old).rename(folder / new)
    assert_same(read(folder), read(FOLDER / "cobaya/mcmc"))


def test_a_running_job(tmp_path):
    folder = unpacked("cobaya/mcmc", tmp_path, rows=101)
    (folder / "toy.2.txt").write_bytes((folder / "toy.2.txt").read_bytes()[:-3])
    (folder / "toy.3.txt").touch()
    for name in ("toy.updated.dill_pickle", "toy.py_mcsamples", "results.pkl"):
        (folder / name).write_bytes(pickle.dumps({}))
    (folder / "toy.checkpoint").write_text(
        "sampler:\n  mcmc:\n    converged: false\n    Rminus1_last: .inf\n"
    )
    shutil.copy(folder / "toy.1.txt", folder / "toy.minimum.txt")
    samples = read(folder)
    assert np.bincount(samples.chain).tolist() == [100, 99]
    assert "has not converged" in samples.source.warnings[0]


def test_chains_of_different_runs_and_altered_columns(tmp_path):
    folder = unpacked("cobaya/mcmc", tmp_path, rows=100)
    edit(folder / "toy.2.txt", "omegam", "omegab")
    assert "other columns" in refusal(folder)
    (folder / "toy.2.txt").unlink()
    edit(folder / "toy.1.txt", " chi2 ", " other ")
    edit(folder / "toy.1.txt", " amp ", " chi2 ")
    assert read(folder).log_likelihood is None


def test_a_recorded_temperature_cannot_be_contradicted():
    assert_same(read(FOLDER / "cobaya/tempered", temperature=2), read(FOLDER / "cobaya/tempered"))
    assert "temperature of 2" in refusal(FOLDER / "cobaya/tempered", temperature=3)


def test_polychord_through_cobaya(tmp_path):
    """Laid out as cobaya/samplers/polychord/polychord.py writes it, from PolyChord's own points."""
    native = read(FOLDER / "polychord/toy")
    x, like, weights = points(native), native.log_likelihood, normalised_weights(native.log_weights)
    prior = posterior.log_prior(x)
    raw = tmp_path / "toy_polychord_raw"
    raw.mkdir()
    np.savetxt(raw / "toy.txt", np.column_stack([weights, -2 * (like + prior - 4), x, prior, like]))
    (raw / "toy.paramnames").write_text("omegam\nr\ntau\nlogprior__0*\nloglike__toy*\n")
    (raw / "toy.prior_info").write_text("nprior = 200\nndiscarded = 400\n")
    table = np.column_stack([weights, -like - prior, x, -prior, -prior, -2 * like, -2 * like])
    header = "weight minuslogpost omegam r tau minuslogprior minuslogprior__0 chi2 chi2__toy"
    np.savetxt(tmp_path / "toy.1.txt", table, header=header)
    (tmp_path / "toy.logZ").write_text("# log-evidence\nlogZ: -1005.2\nlogZstd: 0.1\n")
    shutil.copy(FOLDER / "cobaya/mcmc/toy.updated.yaml", tmp_path)
    for samples in (read(tmp_path), read(raw)):
        assert (samples.kind, samples.prior.text, samples.log_birth) == ("nested", posterior.PRIOR, None)
        np.testing.assert_allclose(samples.log_likelihood, like)
    own = read(tmp_path).sampler_evidence
    assert (own.log_z, own.convention, own.log_usable) == (-1005.2, "zero likelihood", math.log(0.5))
    (raw / "toy.paramnames").unlink()
    (tmp_path / "toy.updated.yaml").unlink()
    assert read(raw).log_likelihood is None


def test_live_objects():
    cobaya = pytest.importorskip("cobaya")
    info = {
        "likelihood": {"toy": lambda x: -0.5 * x**2},
        "params": {
            "x": {"prior": {"min": -5, "max": 5}, "proposal": 1, "ref": 0},
            "y": {"derived": "lambda x: 2*x"},
        },
        "sampler": {"mcmc": {"max_samples": 120, "seed": 1, "temperature": 2, "measure_speeds": False}},
    }
    result = cobaya.run(info)
    collection = result[1].products()["sample"]
    for source in (result, result[1], result[1].products(), collection, [collection, collection]):
        samples = read(source)
        assert (samples.sampled, samples.source.format) == (("x",), "cobaya")
        np.testing.assert_allclose(samples.log_likelihood, -0.5 * samples.columns["x"] ** 2)
        assert "temperature 2" in said(samples)
    assert read(result[1]).prior.text == "x ~ uniform(-5, 5)"
    exported = read(collection.to_getdist())
    assert exported.prior.text == "x ~ uniform(-5, 5)"
    np.testing.assert_allclose(exported.log_weights, read(collection).log_weights)


@pytest.mark.parametrize("target", ["", "toy", "toy_polychord_raw"])
def test_a_polychord_job_before_cobaya_has_written_its_chain(tmp_path, target):
    folder = unpacked("cobaya_polychord", tmp_path)
    for name in ("toy.1.txt", "toy.logZ", "toy_polychord_raw/toy.paramnames"):
        (folder / name).unlink()
    samples = read(folder / target)
    assert (samples.kind, samples.prior.text) == ("nested", posterior.PRIOR)
    assert_is_the_posterior(samples)


def test_the_raw_folder_of_an_old_release_never_passes_its_prior_off_as_ln_l(tmp_path):
    folder = unpacked("cobaya_polychord", tmp_path)
    raw = (folder / "toy_polychord_raw").rename(folder / "raw_polychord_output")
    (raw / "toy.paramnames").unlink()
    assert_is_the_posterior(read(raw))
    edit(folder / "toy.updated.yaml", "likelihood:\n", "likelihood:\n  another: null\n")
    assert read(raw).log_likelihood is None


@pytest.mark.parametrize("target", ["", "toy"])
def test_a_getdist_copy_under_the_same_root_is_the_same_run(tmp_path, target):
    folder = unpacked("cobaya/mcmc", tmp_path)
    shutil.copytree(FOLDER / "getdist", folder, dirs_exist_ok=True)
    assert_same(read(folder / target), read(FOLDER / "cobaya/mcmc"))
    copy = next(folder.glob("toy.txt*"))
    assert_same(read(copy), read(FOLDER / "getdist"))
