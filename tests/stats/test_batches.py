"""Quoted errors against the scatter of many independent runs."""

import numpy as np
import pytest

from evidencesens.arrays import normalised_weights
from evidencesens.stats import batches
from tests.audit.made import paths

RUNS = 150


def scatter_over_error(estimates):
    return np.std([e.value for e in estimates]) / np.sqrt(np.mean([e.error**2 for e in estimates]))


def test_errors_allow_for_autocorrelation():
    label, step, flat = np.arange(4000) // 500, np.arange(4000) % 500, np.zeros(4000)
    means = {"markov": [], "ensemble": [], "independent": []}
    for seed in range(RUNS):
        x = paths(8, 500, 1, tau=6, seed=seed).reshape(-1, 1)
        means["markov"].append(batches.markov(x, flat, label).mean(flat + 1, x[:, 0]))
        means["ensemble"].append(batches.ensemble(x, flat, label, step).mean(flat + 1, x[:, 0]))
        means["independent"].append(batches.independent(4000).mean(flat + 1, x[:, 0]))
    assert scatter_over_error(means["markov"]) == pytest.approx(1, abs=0.2)
    assert scatter_over_error(means["ensemble"]) == pytest.approx(1, abs=0.2)
    assert scatter_over_error(means["independent"]) > 2


def test_errors_of_nested_runs_allow_for_the_volumes():
    nested, plain = [], []
    for seed in range(RUNS):
        log_volume = -np.cumsum(np.random.default_rng(seed).exponential(size=1500)) / 50
        log_l = -0.5 * (20 * np.exp(log_volume / 8)) ** 2
        log_w = log_l - np.arange(1500) / 50
        nested.append(batches.nested(log_w, log_l, seed).mean(normalised_weights(log_w), log_l))
        plain.append(batches.independent(1500, seed).mean(normalised_weights(log_w), log_l))
    assert scatter_over_error(nested) == pytest.approx(1, abs=0.25)
    assert scatter_over_error(plain) > scatter_over_error(nested) * 1.1


def test_folds_are_whole_chains_unless_those_cannot_be_balanced():
    x, flat = paths(1, 1000, 1)[0], np.zeros(1000)
    label = np.arange(1000) % 4
    fold = batches.markov(x, flat, label).fold
    assert [len(set(fold[label == i])) for i in range(4)] == [1] * 4
    assert fold.sum() == 500
    assert batches.markov(x, flat, (np.arange(1000) < 100).astype(int)).fold.sum() == 500


def test_a_short_ensemble_has_no_empty_batch():
    label, step = np.arange(120) // 6, np.arange(120) % 6 * 3
    split = batches.ensemble(paths(1, 120, 1)[0], np.zeros(120), label, step)
    assert np.bincount(split.index, minlength=split.count).tolist() == [20] * 6


@pytest.mark.parametrize("kind", ["independent", "markov", "nested"])
def test_many_means_in_one_pass_are_those_taken_one_at_a_time(kind):
    rng, flat = np.random.default_rng(0), np.zeros(900)
    x, other, factor = rng.standard_normal(900), rng.random(900), rng.standard_normal(900)
    x -= x.mean()
    split = {
        "independent": batches.independent(900),
        "markov": batches.markov(x[:, None], flat, np.zeros(900, int)),
        "nested": batches.nested(flat, x),
    }[kind]
    (mean,), (covariance,) = split.weighted_means(flat + 1, [other], [factor]).of(x)
    for found, expected in ((mean, split.mean(other, x)), (covariance, split.mean(flat + 1, factor * x))):
        assert (found.value, found.error) == pytest.approx((expected.value, expected.error))
