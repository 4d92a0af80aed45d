import emcee
import numpy as np
import pytest
from scipy.signal import lfilter

import evidencesens as es
from evidencesens.errors import ReadError
from evidencesens.io.original_prior import with_prior
from evidencesens.io.readers.plain_arrays import from_arrays
from tests.fixtures.generate import posterior
from tests.io.object_checks import read, refusal

X = np.random.default_rng(0).normal(size=(600, 2))


def chains(count, steps, memory=0.9, seed=1):
    noise = np.random.default_rng(seed).normal(size=(count, steps + 100, 2))
    return lfilter([1], [1, -memory], noise, axis=1)[:, 100:]


@pytest.fixture(scope="module")
def walkers():
    sampler = emcee.EnsembleSampler(12, 2, lambda x: -0.5 * (x**2).sum(axis=1), vectorize=True)
    sampler.run_mcmc(emcee.State(5 + 0.01 * X[:12], random_state=np.random.RandomState(0).get_state()), 3000)
    return sampler


def test_rows_keep_their_values_and_are_copied():
    x, weights, log_l = X.copy(), np.arange(600.0) % 3, -X[:, 0]
    samples = from_arrays(
        x, "a, b", weights=weights, log_likelihood=log_l, labels=["$A$"], derived={"c": x[:, 0]}
    )
    x[:], weights[:], log_l[:] = 0, 0, 0
    assert (samples.sampled, samples.derived, samples.labels) == (("a", "b"), ("c",), {"a": "A"})
    assert np.array_equal([samples.columns[name] for name in "abc"], X.T[[0, 1, 0]])
    assert np.array_equal(samples.log_likelihood, -X[:, 0])
    assert np.allclose(np.exp(samples.log_weights), np.arange(600) % 3)


@pytest.mark.parametrize(
    ("x", "log_l", "lengths"),
    [
        (X.reshape(3, 200, 2), X[:, 0].reshape(3, 200), [200] * 3),
        ([X[:100], X[100:]], [X[:100, 0], X[100:, 0]], [100, 500]),
        ([X[:100], X[100:]], X[:, 0], [100, 500]),
        ({"a": X[:, 0].reshape(2, 300), "b": X[:, 1].reshape(2, 300)}, X[:, 0].reshape(2, 300), [300] * 2),
        ({"a": X[:, 0], "b": X[:, 1]}, X[:, 0], None),
        (np.rec.fromarrays(X.T, names="a,b"), X[:, 0], None),
        (X[:, 0], X[:, 0], None),
        (X.tolist(), X[:, 0].tolist(), None),
    ],
)
def test_each_layout_keeps_rows_with_their_values(x, log_l, lengths):
    samples = from_arrays(x, log_likelihood=log_l)
    assert samples.kind == "mcmc"
    assert np.array_equal(samples.columns[samples.sampled[0]], X[:, 0])
    assert np.array_equal(samples.log_likelihood, X[:, 0])
    assert lengths == (None if samples.chain is None else np.bincount(samples.chain).tolist())


@pytest.mark.parametrize("thin", [1, 20])
@pytest.mark.parametrize("flat", [True, False])
def test_emcee_arrays_show_their_walkers(walkers, thin, flat):
    samples = from_arrays(walkers.get_chain(flat=flat, thin=thin, discard=100))
    assert samples.kind == "ensemble"
    assert np.array_equal(samples.chain, np.arange(samples.n_rows) % 12)


def test_walkers_one_after_another_are_told_apart(walkers):
    samples = from_arrays(walkers.get_chain().swapaxes(0, 1).reshape(-1, 2))
    assert np.array_equal(samples.chain, np.repeat(np.arange(12), 3000))


def test_many_short_chains_are_not_taken_for_walkers():
    assert np.array_equal(from_arrays(chains(200, 50)).chain, np.repeat(np.arange(200), 50))


@pytest.mark.parametrize("memory", [-0.7, 0, 0.5, 0.99])
def test_one_chain_is_left_whole(memory):
    for seed in range(10):
        x = chains(1, 2400, memory, seed)[0]
        samples = from_arrays(x, weights=1 + np.arange(2400) % 3, log_likelihood=-(x**2).sum(axis=1))
        assert (samples.kind, samples.chain) == ("mcmc", None)


def test_a_chain_that_is_still_climbing_is_not_taken_for_a_nested_run():
    x = chains(1, 2000)[0] + np.linspace(100, 0, 2000)[:, None]
    assert from_arrays(x, log_likelihood=-(x**2).sum(axis=1)).kind == "mcmc"


def test_the_rows_of_a_nested_run_are_never_a_chain():
    rng = np.random.default_rng(2)
    log_volume = -np.cumsum(rng.exponential(1 / 100, 1500))
    radius, angle = 10 * np.exp(log_volume / 2), rng.uniform(0, 2 * np.pi, 1500)
    x, log_l = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)], -(radius**2) / 2
    log_w = log_l - np.arange(1500) / 100
    drawn = rng.choice(1500, 1500, p=np.exp(log_w) / np.exp(log_w).sum())
    shuffled = rng.permutation(1500)
    assert from_arrays(x, log_weights=log_w, log_likelihood=log_l).kind == "nested"
    assert from_arrays(x, log_weights=log_w).kind == "independent"
    assert from_arrays(x[shuffled], log_weights=log_w[shuffled]).kind == "independent"
    assert from_arrays(x[drawn]).kind == "independent"
    assert from_arrays(x[np.sort(drawn)], log_likelihood=log_l[np.sort(drawn)]).kind == "independent"


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        (np.where(X > 3, np.nan, X), {}, "NaN or infinite in row"),
        (X, {"weights": -np.ones(600)}, "weight -1"),
        (X, {"weights": np.zeros(600)}, "weight 0"),
        (X, {"log_weights": np.full(600, np.nan)}, "NaN or infinite in row 1"),
        (X, {"weights": np.ones(600), "log_weights": np.ones(600)}, "not both"),
        (X, {"log_likelihood": np.zeros(599)}, r"shape \(599,\)"),
        (X, {"log_likelihood": np.full(600, np.nan)}, "NaN or \\+inf"),
        (X.reshape(3, 200, 2), {"log_likelihood": np.zeros(600)}, r"shape \(600,\)"),
        (X, {"names": ["a", "a"]}, "two columns are called 'a'"),
        (X, {"names": ["a"]}, "2 parameters, but 1 names"),
        (X, {"names": ["aa", "bb"], "derived": ["bbb"]}, "did you mean 'bb'"),
        (X, {"kind": "nest"}, "did you mean 'nested'"),
        (X, {"kind": "ensemble"}, "needs its walkers"),
        (X, {"chain": [0, 1]}, "one label for each row"),
        (X.T, {}, "transposed"),
        (X + 1j, {}, "real numbers"),
        (X.reshape(2, 3, 100, 2), {}, "give \\(rows, parameters\\)"),
        ([X[:100], X[100:, :1]], {}, "same parameters"),
        ({"a": X[:, 0], "b": X[:5, 0]}, {}, "b has shape"),
        (np.ma.masked_greater(X, 1), {}, "masked"),
        ([], {}, "shape"),
        ({}, {}, "no parameters"),
        (3.0, {}, "shape"),
        (["a", "b"], {}, "real numbers"),
    ],
)
def test_unusable_arrays_are_refused(x, keywords, message):
    with pytest.raises(ReadError, match=message):
        from_arrays(x, **keywords)


def test_ln_l_follows_from_ln_posterior_and_ln_prior():
    log_prior = np.where(X[:, 0] > 0, X[:, 1], -np.inf)
    samples = from_arrays(X, log_posterior=log_prior - 3, log_prior=log_prior)
    assert np.allclose(samples.log_likelihood, np.where(X[:, 0] > 0, -3, -np.inf))


def test_a_mapping_is_read_as_a_table_is():
    samples = read({"a": X[:, 0], "logl": X[:, 1]})
    assert samples.sampled == ("a",)
    assert np.array_equal(samples.log_likelihood, X[:, 1])


class Chains:
    """The attributes of harmonic's class of this name."""

    def __init__(self, x, starts):
        self.samples, self.start_indices = x, starts
        self.ln_posterior = posterior.log_likelihood(x) + posterior.log_prior(x)


def test_harmonic_chains_give_ln_l_once_the_prior_is_stated():
    x = posterior.draw(500, np.random.default_rng(3))
    samples = read(Chains(x, [0, 200, 500]), names=posterior.NAMES)
    assert np.bincount(samples.chain).tolist() == [200, 300]
    assert with_prior(samples, "r ~ uniform(0, 0.5)").log_likelihood is None
    assert np.allclose(
        with_prior(samples, posterior.PRIOR).log_likelihood, posterior.log_likelihood(x), 0, 1e-9
    )
    assert "start_indices" in refusal(Chains(x, [0, 200]))


def test_harmonics_own_chains():
    harmonic = pytest.importorskip("harmonic")
    x = posterior.draw(500, np.random.default_rng(3))
    chains = harmonic.Chains(3)
    for part in (x[:200], x[200:]):
        chains.add_chain(part, posterior.log_likelihood(part) + posterior.log_prior(part))
    samples = with_prior(read(chains, names=posterior.NAMES), posterior.PRIOR)
    assert np.bincount(samples.chain).tolist() == [200, 300]
    np.testing.assert_allclose(samples.log_likelihood, posterior.log_likelihood(x), 0, 1e-9)


def test_columns_can_be_named_beside_keywords_that_hold_values():
    x, weights = np.random.default_rng(0).random((2, 500))
    columns = {"x": x, "w": weights, "chi2": x**2}
    samples = es.read(columns, kind="independent", weight="w", log_likelihood="-0.5*chi2").samples
    assert samples.sampled == ("x",)
    np.testing.assert_allclose(np.exp(samples.log_weights), weights)
    np.testing.assert_allclose(samples.log_likelihood, -0.5 * x**2)
