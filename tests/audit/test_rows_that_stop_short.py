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
