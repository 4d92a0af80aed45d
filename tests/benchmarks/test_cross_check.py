import sys
from dataclasses import replace

import pytest

from benchmarks.problems import make
from benchmarks.samplers import draw
from evidencesens.errors import InputError
from evidencesens.estimator.cross_check import harmonic_log_z


def test_missing_harmonic_names_the_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "harmonic", None)
    with pytest.raises(InputError, match="pip install harmonic"):
        harmonic_log_z(draw(make("rosenbrock"), size=400).rows())


def test_harmonic_finds_the_evidence_of_weighted_rows_beyond_float32():
    pytest.importorskip("harmonic")
    problem = make("gaussian_2")
    rows = draw(problem, "metropolis", size=6000).rows()
    log_z, error = harmonic_log_z(replace(rows, x=rows.x + 1e8, log_posterior=rows.log_posterior - 1e8))
    assert 1e-3 < error < 0.03
    assert abs(log_z + 1e8 - problem.log_z) < 4 * error
