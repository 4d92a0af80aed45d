"""What the tests of the object and binary readers share."""

from pathlib import Path

import numpy as np
import pytest

from evidencesens.arrays import normalised_weights
from evidencesens.errors import ReadError
from evidencesens.io import ReadOptions, read_samples
from evidencesens.priors import spec
from tests.fixtures.generate import posterior

FOLDER = Path(__file__).parents[1] / "fixtures"
TRUE_MEAN = posterior.draw(50_000, np.random.default_rng(0)).mean(axis=0)


def read(source, **options):
    return read_samples(source, ReadOptions(**options))


def refusal(source, **options):
    with pytest.raises(ReadError) as caught:
        read(source, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def points(samples):
    return np.column_stack([samples.columns[name] for name in samples.sampled[:3]])


def assert_is_the_posterior(samples, start=0):
    """Each row has its own true ln L, and the weighted mean is the posterior's."""
    x = points(samples)
    np.testing.assert_allclose(samples.log_likelihood, posterior.log_likelihood(x), rtol=0, atol=1e-6)
    mean = normalised_weights(samples.log_weights[start:]) @ x[start:]
    assert (np.abs(mean - TRUE_MEAN) < 0.2 * posterior.SD).all()


def assert_text_parses_back(prior, scope):
    assert spec.read(prior.text, scope) == prior
