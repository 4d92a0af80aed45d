"""Holes that lie along no parameter, in Gaussians whose lost mass is counted on other draws."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.holes import with_holes
from evidencesens.estimator import fit, ripples
from tests.estimator.made import confidently_wrong, honest, normal, rows_of


def oblique_slot():
    x = normal(0, 4000, 6)
    across = x @ np.linalg.qr(normal(1, 6, 1))[0][:, 0]
    return rows_of(x[(across < 0.2) | (across > 0.5)]), np.log(1 - np.diff(stats.norm.cdf([0.2, 0.5])).item())


CASES = {
    "stripes": lambda: with_holes(0, 4, 2000, 1, 0.12)[:2],
    "a lattice": lambda: with_holes(0, 5, 2000, 3, 0.2)[:2],
    "one slot": oblique_slot,
}


@pytest.mark.parametrize("name", CASES)
def test_oblique_holes_enter_the_error(name, monkeypatch):
    points, truth = CASES[name]()
    assert honest(fit(points), truth, within=0.25)
    monkeypatch.setattr(ripples, "leak", lambda *_: 0.0)
    assert confidently_wrong(fit(points), truth)


@pytest.mark.parametrize("d", [1, 2, 4, 6, 9])
def test_sound_rows_show_none(d):
    assert all(honest(fit(rows_of(normal(seed, 2000, d))), within=0.01) for seed in range(3))
