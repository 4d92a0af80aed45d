"""The density that calls are drawn from must be the one that their weights divide by."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.priors.families import Normal, PowerLaw, Uniform
from evidencesens.surrogate.proposal import Proposal

PRIORS = [Uniform(0, 1), Uniform(-np.inf, np.inf), Normal(0.3, 0.2), PowerLaw(-1, 1e-4, 1)]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PRIORS), min_size=1, max_size=3), st.integers(0, 1000))
def test_draws_follow_the_density_and_survive_a_file(priors, seed):
    rng = np.random.default_rng(seed)
    points = rng.beta(1, 2, (2000, len(priors)))
    points[:, -1] = (points[:, -1] + points[:, 0] ** 2) / 2
    fitted = Proposal.fitted(points, rng.random(2000), priors)
    stored = Proposal.from_dict(json.loads(json.dumps(fitted.to_dict())))
    draws = fitted.draws(20_000, rng)
    assert np.array_equal(stored.log_density(draws), fitted.log_density(draws))
    # The mean of 1 / density over the draws in a box is its volume.
    inside = (abs(draws - 0.25) < 0.1).all(axis=1)
    terms = inside * np.exp(-fitted.log_density(draws).clip(-50))
    assert terms.mean() == pytest.approx(0.2 ** len(priors), abs=4 * terms.std() / len(terms) ** 0.5)
    assert terms.std() / len(terms) ** 0.5 < 0.1 * terms.mean()
