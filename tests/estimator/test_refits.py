"""What a later fit to the same run takes from the first."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens import estimator
from evidencesens.answering import retraining
from evidencesens.estimator import ordering, targets
from tests.estimator.made import honest, log_normal, normal, rows_of, two_modes
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal


@pytest.fixture
def trained(monkeypatch):
    """The kinds of target that are asked for, in turn."""
    kinds, of_kind = [], targets.TargetBuilder.of_kind
    monkeypatch.setattr(
        targets.TargetBuilder, "of_kind", lambda self, kind: kinds.append(kind) or of_kind(self, kind)
    )
    return kinds


def test_a_refit_trains_only_the_kind_that_the_first_fit_chose(trained):
    first = estimator.fit(two_modes(0.2))
    assert first.kind == "mixture" != trained[0]
    trained.clear()
    assert honest(estimator.fit(two_modes(0.2, seed=2), start=first), within=0.01)
    assert trained == ["mixture"]


def test_a_refit_searches_again_where_that_kind_fails():
    first = estimator.fit(rows_of(normal(0, 4000, 3)))
    again = estimator.fit(two_modes(0.2), start=first)
    assert (first.kind, again.kind) == ("single", "mixture")
    assert honest(again, within=0.01)


def edged(rows=4000):
    """x1 is cut at zero, and x0 follows it with a scatter of 0.5."""
    z = normal(0, rows, 2)
    x = np.c_[np.abs(z[:, 1]) + 0.5 * z[:, 0], np.abs(z[:, 1])]
    return x, log_normal(z) - np.log(0.5)


def test_the_first_fit_is_the_conditional_flow_of_its_leading_column():
    x, log_likelihood = edged()
    points = replace(rows_of(x, log_likelihood), lower=np.array([-np.inf, 0]))
    fitted = estimator.with_conditional(estimator.fit(points), points)
    assert fitted.leading == 1
    assert fitted.log_conditional == pytest.approx(stats.norm.logpdf(x[:, 0], x[:, 1], 0.5), abs=1e-3)


def test_a_stored_fit_answers_a_null_on_that_column_without_torch(tmp_path):
    x, log_likelihood = edged()
    given = {"names": ["a", "r"], "prior": "a ~ uniform(-10, 10); r ~ uniform(0, 10)", "kind": "independent"}
    run = es.import_(x, tmp_path / "run.h5", fit=True, log_likelihood=log_likelihood, **given)

    def from_store(null):
        program = (
            "import json, sys, evidencesens as es\n"
            f"row = es.compare({str(tmp_path / 'run.h5')!r}, null={null!r}).original\n"
            "print(json.dumps([row.log_bf_vs_null, row.log_bf_vs_null_err, 'torch' in sys.modules]))"
        )
        return json.loads(
            subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
        )

    log_bf, error, imported_torch = from_store("r = 0")
    assert_within(log_bf, error, log_z_box(0, 10) - stats.norm.logpdf(0), 0.005)
    assert log_bf == pytest.approx(es.compare(run, null="r = 0").original.log_bf_vs_null, abs=1e-9)
    assert not imported_torch
    assert from_store("a = 0.5")[2]


def test_no_flow_is_retrained_that_could_not_beat_the_weights(monkeypatch):
    spec, truth = "x0 ~ normal(0, 1)", log_z_normal(0, 1) - log_z_box(-10, 10)
    run = gaussian(2, 4000)
    assert es.compare(run, spec)[0].verdict == "retrain"
    run.__dict__["bare_fit"] = replace(run.bare_fit, log_z=run.bare_fit.log_z.widened(0.2))
    monkeypatch.setattr(retraining, "_retrained", None)
    (row,) = es.compare(run, spec)
    assert row.verdict == "reweight"
    assert_within(row.log_bf, row.log_bf_err, truth, 0.02)


def test_a_function_of_another_column_is_ordered_after_it():
    """No linear measure could tell, since these columns are uncorrelated."""
    z = normal(0, 2000, 3)
    x = np.c_[z[:, 2] ** 2 + 0.1 * z[:, 0], z[:, 1:]]
    weights = np.full(len(x), 1 / len(x))
    assert ordering.dependent_last(x, weights, len(x))[-1] == 0
    assert ordering.dependent_last(x[:, [1, 0, 2]], weights, len(x))[-1] == 1
