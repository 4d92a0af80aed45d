"""What an export keeps of its run. The formats themselves are tested with their writers."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from tests.analyses.gaussian_runs import close, run_of


def test_a_store_keeps_ln_z_where_a_cut_joins_parameters_that_are_not_neighbours(tmp_path):
    x = np.random.default_rng(0).normal(size=(8000, 3))
    x = x[x[:, 0] + x[:, 2] < 0]
    prior = "a ~ uniform(-9, 9); b ~ uniform(-9, 9); c ~ uniform(-9, 9); a + c < 0"
    run = es.read(
        x, names=list("abc"), log_likelihood=stats.norm.logpdf(x).sum(axis=1), kind="independent", prior=prior
    )
    assert es.export(run, to="store", output=tmp_path / "cut.h5").has_log_likelihood
    stored = es.evidence(tmp_path / "cut.h5")
    # The cut removes half of the likelihood and half of the prior.
    assert close(stored.log_z, stored.log_z_err, -3 * math.log(18), 0.05)


@pytest.mark.parametrize("spec", ["x ~ normal(0, 2)", "x = 0"])
def test_an_export_survives_pickling(spec):
    result = es.export(run_of(), spec)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.to_dict() == result.to_dict()
    assert np.array_equal(copy.outgoing.weights, result.outgoing.weights)


def test_a_refusal_for_harmonic_gives_its_own_cause():
    with pytest.raises(es.InputError, match=r"harmonic needs.*fitted marginal density of x"):
        es.export(run_of(), "x = 0").to_harmonic()
    with pytest.raises(es.InputError, match=r"harmonic needs.*do not state the prior of y"):
        es.export(run_of(prior="x ~ uniform(-10, 10)")).to_harmonic()
