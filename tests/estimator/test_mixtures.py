"""The expectation-maximisation that groups the rows for a mixture of flows, and that describes another chain."""

import numpy as np
import pytest
from scipy import stats

from evidencesens.stats import mixtures
from tests.estimator.made import normal


def test_membership_and_density_agree_with_scipy():
    weights, means = np.array([0.3, 0.7]), np.array([[0.0, 1.0], [2.0, -1.0]])
    covariances = np.array([[[1.0, 0.6], [0.6, 2.0]], [[0.5, 0.0], [0.0, 0.2]]])
    x = normal(0, 50, 2)
    parts = np.array(
        [weights[k] * stats.multivariate_normal(means[k], covariances[k]).pdf(x) for k in (0, 1)]
    )
    membership, log_density = mixtures.GaussianMixture(weights, means, covariances).membership(x)
    np.testing.assert_allclose(log_density, np.log(parts.sum(axis=0)))
    np.testing.assert_allclose(membership, parts / parts.sum(axis=0), atol=1e-12)


def test_a_cut_gaussian_is_recovered_only_if_the_cut_is_given():
    x = normal(0, 12_000, 1)
    x = x[x[:, 0] > -0.5]
    arguments = x, np.ones(len(x)), np.arange(len(x)) % 2, len(x)
    with_cut = mixtures.fit(*arguments, lambda points: points[:, 0] > -0.5)
    assert with_cut.weights @ with_cut.means[:, 0] == pytest.approx(0, abs=0.1)
    without = mixtures.fit(*arguments, lambda points: np.ones(len(points), bool))
    assert without.weights @ without.means[:, 0] > 0.4
