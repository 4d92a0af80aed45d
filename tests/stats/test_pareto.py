import numpy as np
import pytest
from arviz_stats.base import array_stats

from evidencesens.arrays import log_sum
from evidencesens.stats.pareto import fit_tail
from evidencesens.stats.weighted import resample


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_matches_arviz_and_the_true_index(k):
    log_ratios = k * np.random.default_rng(1).standard_exponential(20_000)
    tail = fit_tail(log_ratios)
    weights, k_hat = array_stats.psislw(-log_ratios)  # it negates its input
    smoothed = tail.smoothed(log_ratios)
    assert tail.k_hat == pytest.approx(k_hat, abs=1e-9)
    assert tail.k_hat == pytest.approx(k, abs=0.2)
    np.testing.assert_allclose(smoothed - log_sum(smoothed), weights, atol=1e-9)


def test_counts_stand_for_repeated_draws():
    """Rows thinned to every fourth in the far tail, with counts of four, give the index that they hide."""
    log_ratios = -0.8 * np.log((np.arange(40_000) + 0.5) / 40_000)
    rank = np.arange(len(log_ratios))
    kept, counts = (rank >= 200) | (rank % 4 == 2), np.where(rank < 200, 4.0, 1.0)
    assert fit_tail(log_ratios[kept], counts[kept]).k_hat == pytest.approx(0.8, abs=0.06)
    assert fit_tail(log_ratios[kept]).k_hat != pytest.approx(0.8, abs=0.06)


def test_constant_and_short_tails_have_no_fit():
    assert fit_tail(np.where(np.arange(1000) % 2, 0.0, -np.inf)) is None
    assert fit_tail(np.arange(20.0)) is None


def test_resampling_gives_each_row_its_share():
    weights = np.random.default_rng(0).exponential(size=50) * (np.arange(50) % 5 > 0)
    counts = np.bincount(resample(weights, 1000, seed=3), minlength=50)
    assert np.abs(counts - 1000 * weights / weights.sum()).max() < 1
