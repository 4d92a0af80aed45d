import copy
import gzip
import json
import pickle
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from evidencesens.errors import InputError, ReadError
from evidencesens.io.readers.bilby_priors import as_bilby_prior, prior_of, read_prior_text
from evidencesens.priors import spec
from evidencesens.priors.scope import Scope
from tests.fixtures.generate import posterior
from tests.io.object_checks import (
    FOLDER,
    assert_is_the_posterior,
    assert_text_parses_back,
    points,
    read,
    refusal,
)

BILBY = FOLDER / "bilby"
NESTED = json.loads(gzip.decompress((BILBY / "run_result.json.gz").read_bytes()))
NESTED |= {"nested_samples": None, "samples": None}
EMCEE = json.loads((BILBY / "emcee_result.json").read_text()) | {"walkers": None, "samples": None}


@pytest.fixture
def result():
    return json.loads(json.dumps(NESTED))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "run_result.json").write_text(json.dumps(content))
        return tmp_path / "run_result.json"

    return save


def stated(kind, module="bilby.core.prior.analytical", **keywords):
    return {"__prior__": True, "__module__": module, "__name__": kind, "kwargs": keywords}


@pytest.mark.parametrize("name", ["run_result.hdf5", "run_result.json.gz"])
def test_a_result_has_absolute_ln_l_and_its_prior(name):
    samples = read(BILBY / name)
    assert_is_the_posterior(samples)
    assert (samples.kind, samples.derived, samples.noise_log_z) == ("independent", ("amp",), -1250)
    assert samples.prior == spec.read(posterior.PRIOR, samples.scope)
    assert samples.labels == {"omegam": r"\Omega_m", "r": "r", "tau": r"\tau"}
    assert np.allclose(samples.log_prior, posterior.log_prior(points(samples)))
    assert abs(samples.sampler_evidence.log_z - posterior.LOG_Z) < 3 * samples.sampler_evidence.error


def test_emcees_values_are_matched_to_their_rows(saved):
    samples = read(BILBY / "emcee_result.json")
    true, stored = posterior.log_likelihood(points(samples)), EMCEE["posterior"]["content"]["log_likelihood"]
    assert not np.allclose(stored, true)
    assert np.allclose(samples.log_likelihood, true)
    assert np.allclose(samples.log_prior, posterior.log_prior(points(samples)))
    assert (samples.kind, samples.sampler_evidence, samples.chain[:26].tolist()) == (
        "ensemble",
        None,
        [0] * 25 + [1],
    )
    assert read(saved(EMCEE | {"sampler_kwargs": {}})).log_likelihood is None
    later = copy.deepcopy(EMCEE)
    later["posterior"]["content"]["log_likelihood"] = true.tolist()
    assert np.array_equal(read(saved(later)).log_likelihood, true)
    later["posterior"]["content"]["log_likelihood"] = np.random.default_rng(0).permutation(true).tolist()
    assert read(saved(later)).log_likelihood is None


@pytest.mark.parametrize("ratio", [True, False])
def test_a_result_of_the_first_releases(result, saved, ratio):
    """These have no use_ratio, and hold each prior as its repr."""
    del result["use_ratio"]
    result["priors"] = dict(line.split(" = ", 1) for line in (BILBY / "run.prior").read_text().splitlines())
    table = result["posterior"]["content"]
    table["log_likelihood"] = [value - 1250 * (not ratio) for value in table["log_likelihood"]]
    samples = read(saved(result))
    assert_is_the_posterior(samples)
    assert (samples.prior, samples.labels["tau"]) == (spec.read(posterior.PRIOR, samples.scope), r"\tau")
    result["log_evidence"] = result["log_bayes_factor"] = float("nan")
    assert "whether log_likelihood is a ratio" in read(saved(result)).no_likelihood_because


def test_a_marginalised_parameter_is_no_dimension(result, saved):
    table = result["posterior"]["content"]
    table["phase"] = table["amp"]
    table["snr"] = [{"__complex__": True, "real": 1, "imag": 2}] * len(table["amp"])
    result["priors"]["phase"] = stated("Uniform", minimum=0, maximum=6.28)
    result["meta_data"]["likelihood"] = {"phase_marginalization": True}
    for extra in ([], ["phase"]):
        result["search_parameter_keys"] += extra
        samples = read(saved(result))
        assert (samples.sampled, samples.derived) == (samples.prior.parameters, ("amp", "phase"))


def test_another_likelihood_by_reweighting_is_not_given_the_noise_term(result, saved):
    result["meta_data"]["reweighted_using_rejection_sampling"] = True
    assert_is_the_posterior(read(saved(result)))
    table = result["posterior"]["content"]
    table["log_likelihood"] = [value - 1250 for value in table["log_likelihood"]]
    assert "reweighted" in read(saved(result)).no_likelihood_because
    assert_is_the_posterior(read(saved(result), log_likelihood="log_likelihood"))


def test_constraints_are_cuts_and_a_users_class_is_not_guessed(result, saved):
    result["priors"]["amp"] = stated("Constraint", minimum=0, maximum=float("inf"))
    result["priors"]["hidden"] = stated("Constraint", minimum=0, maximum=1)
    result["priors"]["r"]["__module__"] = "my_priors"
    samples = read(saved(result))
    assert (samples.prior.parameters, samples.log_prior_normalised) == (("omegam", "tau"), False)
    assert [cut.text for cut in samples.prior.extras] == ["0 < amp and amp < inf", "meets_constraints > 0"]
    assert_text_parses_back(samples.prior, samples.scope)
    assert "my_priors.Uniform" in samples.source.warnings[0]
    assert "constraint on hidden" in " ".join(samples.source.notes)


def test_a_table_that_the_stored_prior_contradicts_is_dropped(result, saved):
    for density, known in (([1, 1], True), ([1, 0], False)):
        result["priors"]["r"] = stated("Interped", xx={"__array__": True, "content": [0, 0.5]}, yy=density)
        assert ("r" in read(saved(result)).prior.parameters) == known


def test_the_folder_of_a_run_with_its_pickles(tmp_path):
    shutil.copy(BILBY / "run_result.hdf5", tmp_path)
    (tmp_path / "run_resume.pickle").write_bytes(pickle.dumps({}))
    assert read(tmp_path).source.format == read(tmp_path / "run").source.format == "bilby"


def test_the_published_result(corpus):
    samples = read(corpus / "gw-bilby")
    assert (samples.n_rows, samples.sampled, samples.derived) == (2013, samples.prior.parameters, ())
    assert samples.sampler_evidence.log_z == pytest.approx(-3984.792, abs=1e-3)
    assert samples.sampler_evidence.log_z - samples.noise_log_z == pytest.approx(7334.334, abs=1e-3)
    assert 10 < samples.log_likelihood.mean() - samples.sampler_evidence.log_z < 20


PRIORS = {
    "Uniform(-1, 2 * np.pi, 'x')": stats.uniform(-1, 1 + 2 * np.pi).pdf,
    "bilby.core.prior.LogUniform(minimum=1e-2, maximum=1e2)": stats.loguniform(0.01, 100).pdf,
    "PowerLaw(alpha=2, minimum=0, maximum=3)": lambda x: x**2 / 9,
    "Normal(mu=1, sigma=2, latex_label='$\\nu_\\xi$')": stats.norm(1, 2).pdf,
    "TruncatedNormal(0, 2, minimum=-2, maximum=np.inf)": stats.truncnorm(-1, np.inf, 0, 2).pdf,
    "HalfNormal(sigma=2)": stats.halfnorm(scale=2).pdf,
    "LogNormal(mu=1, sigma=0.5)": stats.lognorm(0.5, scale=np.e).pdf,
    "Exponential(mu=3)": stats.expon(scale=3).pdf,
    "Gamma(k=2, theta=3)": stats.gamma(2, scale=3).pdf,
    "ChiSquared(nu=3)": stats.chi2(3).pdf,
    "Lorentzian(alpha=1, beta=2)": stats.cauchy(1, 2).pdf,
    "StudentT(df=3, mu=1)": stats.t(3, 1).pdf,
    "Logistic(mu=1, scale=2)": stats.logistic(1, 2).pdf,
    "Beta(alpha=2, beta=3, maximum=4)": stats.beta(2, 3, 0, 4).pdf,
    "Triangular(mode=2, minimum=1, maximum=5)": stats.triang(0.25, 1, 4).pdf,
    "Sine(name='x')": lambda x: np.sin(x) / 2,
    "Cosine()": lambda x: np.cos(x) / 2,
    "bilby.gw.prior.UniformInComponentsChirpMass(minimum=1, maximum=3)": lambda x: x / 4,
    "bilby.gw.prior.UniformInComponentsMassRatio(minimum=0.125, maximum=1)": lambda q: (
        (1 + q) ** 0.4 / q**1.2 / integrate.quad(lambda q: (1 + q) ** 0.4 / q**1.2, 0.125, 1)[0]
    ),
    "bilby.gw.prior.AlignedSpin(a_prior=Uniform(minimum=0, maximum=0.8))": lambda x: (
        -np.log(abs(x) / 0.8) / 1.6
    ),
}
VOLUMES = [
    f"bilby.gw.prior.{kind}(name='{name}', minimum={lo}, maximum={hi}, cosmology='{cosmology}')"
    for kind in ("UniformSourceFrame", "UniformComovingVolume")
    for name, lo, hi, cosmology in [
        ("luminosity_distance", 100, 15000, "Planck15"),
        ("luminosity_distance", 10, 500, "Planck15_LAL"),
        ("comoving_distance", 100, 5000, "Planck18"),
        ("redshift", 0.01, 2, "WMAP9"),
        ("redshift", 0.01, 2, "Planck13"),
    ]
]


def quantiles(prior):
    return prior.draw(np.linspace(0.01, 0.99, 40)[:, None])


@pytest.mark.parametrize("text", PRIORS)
def test_each_class_has_its_density(text):
    prior = read_prior_text(f"# a comment\r\n\r\nx = {text}\r\nfixed = -2 * np.pi\r\n")
    columns = quantiles(prior)
    assert np.allclose(prior.log_density(columns), np.log(PRIORS[text](columns["x"])), rtol=0, atol=3e-4)
    assert_text_parses_back(prior, Scope(columns, ("x",)))


def test_an_angle_keeps_its_limits():
    assert read_prior_text("x = Sine()").bounds("x") == pytest.approx((0, np.pi), abs=1e-3)
    assert read_prior_text("x = Cosine()").bounds("x") == pytest.approx((-np.pi / 2, np.pi / 2), abs=1e-3)


def test_part_of_an_angles_range_is_normalised_although_bilbys_column_is_not(result, saved):
    result["priors"]["r"] = stated("Cosine", minimum=0, maximum=np.pi / 2)
    samples = read(saved(result))
    assert np.allclose(
        samples.prior.owner("r").log_density(samples.columns), np.log(np.cos(samples.columns["r"]))
    )
    assert not samples.log_prior_normalised


def test_a_volume_prior_is_euclidean_nearby():
    prior = read_prior_text("d = bilby.gw.prior.UniformSourceFrame(0.1, 1, name='luminosity_distance')")
    d = quantiles(prior)["d"]
    assert np.allclose(np.exp(prior.log_density({"d": d})), 3 * d**2 / 0.999, rtol=2e-3)


def test_mass_constraints_can_be_normalised():
    lines = ["mass_2 = Constraint(5, 100)", "chirp_mass = Uniform(5, 30)", "mass_ratio = Uniform(0.125, 1)"]
    chirp, q = np.random.default_rng(0).uniform([5, 0.125], [30, 1], (400_000, 2)).T
    second = q * chirp / (q**0.6 / (1 + q) ** 0.2)
    prior = read_prior_text("\n".join(lines))
    normalisation, left = prior.log_normalisation, prior.unintegrable
    assert (normalisation.value, left) == (pytest.approx(np.log((second > 5).mean()), abs=0.003), ())


def test_nothing_in_a_prior_file_runs(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for text in (touch, f"Uniform(minimum={touch}, maximum=1)", "os.Uniform(0, 1)", "Uniform(0, 9**9**9)x"):
        with pytest.raises(ReadError, match="the prior of x"):
            read_prior_text(f"x = {text}")
    assert not (tmp_path / "ran").exists()
    assert read_prior_text("x = Unknown()\ny = Uniform(0, 1)", sampled=["y"]).text == "y ~ uniform(0, 1)"


@pytest.mark.parametrize("text", [*PRIORS, *VOLUMES])
def test_each_class_agrees_with_bilby_itself(text):
    bilby, *_ = map(pytest.importorskip, ("bilby", "astropy", "lal"))
    theirs = eval(text.replace("\\", ""), {**vars(bilby.core.prior), "bilby": bilby, "np": np})
    for form in (theirs, json.loads(theirs.to_json()), repr(theirs)):
        prior, unknown = prior_of({"x": as_bilby_prior(form)}, ["x"], None)
        assert not unknown
        columns = quantiles(prior)
        assert np.allclose(prior.log_density(columns), theirs.ln_prob(columns["x"]), rtol=0, atol=1e-3)


def test_a_joint_gaussian_agrees_with_bilby_itself(tmp_path):
    prior = pytest.importorskip("bilby").core.prior
    dist = prior.MultivariateGaussianDist(["a", "b"], mus=[1, 2], covs=[[1, 0.5], [0.5, 2]])
    theirs = prior.PriorDict({name: prior.MultivariateGaussian(dist, name) for name in "ab"})
    theirs.to_file(tmp_path, "joint")
    forms = [
        {n: as_bilby_prior(form(theirs[n])) for n in "ab"}
        for form in (lambda p: p, lambda p: json.loads(p.to_json()))
    ]
    for ours in (
        read_prior_text((tmp_path / "joint.prior").read_text()),
        *(prior_of(f, "ab", None)[0] for f in forms),
    ):
        assert ours.text == "(a, b) ~ mvnormal([1, 2], [[1, 0.5], [0.5, 2]])"


def test_a_live_or_pickled_result_agrees_with_its_file(tmp_path):
    live = pytest.importorskip("bilby").read_in_result(str(BILBY / "run_result.hdf5"))
    live.save_to_file(str(tmp_path / "run_result.pkl"), extension="pkl", outdir=tmp_path)
    assert "allow_pickle=True" in refusal(tmp_path)
    for samples in (read(live), read(tmp_path, allow_pickle=True)):
        assert_is_the_posterior(samples)
        assert samples.prior == read(BILBY / "run_result.hdf5").prior


@pytest.mark.parametrize(
    ("tail", "message"),
    [(b"", "cut short"), (b"[" * 100_000, "nested too deeply"), (b" " * 2**27, "larger than the limit")],
    ids=["cut", "deep", "large"],
)
def test_damaged_or_outsize_json_is_one_error(tmp_path, tail, message):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b'{"log_noise_evidence": ' + tail, 1))
    assert message in refusal(tmp_path)


ODD = st.sampled_from(
    [None, True, 0, -1, 10**400, 0.5, float("nan"), "", "r", [], [1], [[1]], ["a"], {}, {"a": 1}]
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(data=st.data())
def test_any_change_to_a_result_is_read_or_refused(tmp_path_factory, data):
    holder = content = json.loads(json.dumps(EMCEE))
    key = data.draw(st.sampled_from(["priors", "posterior", *holder]))
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 4)):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else [0]))
    holder[key] = data.draw(ODD)
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(content))
    with suppress(InputError):
        samples = read(path)
        assert not samples.prior.densities or spec.read(samples.prior.text, samples.scope) == samples.prior


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from([*PRIORS, VOLUMES[0]]),
    st.integers(0, 70),
    st.integers(0, 4),
    st.text("()[],=-*.'09e ax\0", max_size=3),
)
def test_any_change_to_a_prior_file_is_read_or_refused(text, start, length, typed):
    with suppress(InputError):
        assert read_prior_text(f"x = {text[:start]}{typed}{text[start + length :]}").parameters == ("x",)
