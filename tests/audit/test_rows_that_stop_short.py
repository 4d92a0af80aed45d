"""A posterior at a limit, x >= 0, whose rows begin further in than the prior does."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es

START = 0.5


def read(x, rng):
    y = rng.standard_normal(len(x))
    prior = "x ~ uniform(0, 10); y ~ uniform(-10, 10)"
    return es.read({"x": x, "y": y}, log_likelihood=-(x**2 + y**2) / 2, prior=prior, kind="independent")


@pytest.mark.parametrize("seed", range(3))
def test_displaced_rows_are_not_reweighted_into_a_region_that_they_lack(seed):
    rng = np.random.default_rng(seed)
    result = es.evidence(read(START + np.abs(rng.standard_normal(4000)), rng))
    assert result.log_z is None
    assert "short of the prior's edge in x" in result.reason


def test_a_fair_sample_beyond_an_unstated_cut_keeps_its_evidence():
    rng = np.random.default_rng(0)
    result = es.evidence(read(stats.truncnorm(START, 10).rvs(4000, rng), rng))
    truth = np.log(2 * np.pi * stats.norm.sf(START) / 200)
    assert abs(result.log_z - truth) < 3 * result.log_z_err < 0.05


def test_shrunken_rows_are_not_taken_for_a_power_of_the_likelihood():
    """Shrinking about the mean looks like a power of L, but leaves a gap at the limit, as no power does."""
    rng = np.random.default_rng(0)
    x = 1.2 + 0.82 * (stats.truncnorm.rvs(-1, 9, 1, size=2000, random_state=rng) - 1.2)
    y = 0.82 * rng.standard_normal(len(x))
    prior = "x ~ uniform(0, 10); y ~ uniform(-10, 10)"
    run = es.read(
        {"x": x, "y": y}, log_likelihood=-((x - 1) ** 2 + y**2) / 2, prior=prior, kind="independent"
    )
    (fault,) = run.faults()
    assert "ln L times" in fault.text
    assert "stop abruptly" in fault.text


def test_a_slight_displacement_from_an_edge_is_told_from_a_cut_there():
    def refused(x_of):
        rngs = map(np.random.default_rng, range(8))
        return sum(bool(read(x_of(rng), rng).faults()) for rng in rngs)

    assert refused(lambda rng: np.abs(rng.standard_normal(3000)) + 0.18) >= 6
    assert refused(lambda rng: stats.truncnorm.rvs(0.18, 9, size=3000, random_state=rng)) == 0
