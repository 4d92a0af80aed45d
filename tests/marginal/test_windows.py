"""Priors that are alike share their windows, and that changes no answer."""

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.marginal import value_fit
from evidencesens.marginal.subspace import Subspace
from evidencesens.marginal.windows import Ellipsoid, KernelWindow
from tests.toys import assert_within, gaussian, log_z_box

VALUES = np.linspace(0, 1, 41)


def test_a_sweep_fits_each_window_once_and_every_cell_is_right(monkeypatch):
    fitted, by_degree = [], value_fit._by_degree
    monkeypatch.setattr(value_fit, "_by_degree", lambda *given: fitted.append(given) or by_degree(*given))
    swept = es.sweep(gaussian(2), "x0 = v", {"v": VALUES}, refine=False)
    assert 0 < len(fitted) < len(VALUES) / 4
    for cell, value in zip(swept, VALUES, strict=True):
        assert_within(cell.log_bf, cell.log_bf_err, stats.norm.logpdf(value) - log_z_box(-10, 10), 0.005)


@pytest.mark.parametrize("values", [True, False])
def test_an_answer_does_not_depend_on_what_was_asked_before(values):
    used = gaussian(2, values=values)
    es.sweep(used, "x0 = v", {"v": VALUES})
    (after,), (fresh,) = (es.compare(run, "x0 = 0.51") for run in (used, gaussian(2, values=values)))
    assert (after.log_bf, after.log_bf_err) == (fresh.log_bf, fresh.log_bf_err)


def test_the_shifts_in_the_moments_are_the_jackknifes():
    posterior = gaussian(2, 2000).posterior
    window = KernelWindow(Subspace(posterior, ("x0",)), Ellipsoid((0.5,), ((1.5,),)), 3)
    for term, shifts in enumerate(window.moment_shifts(4).T):
        values = np.zeros(len(posterior.weights))
        values[window.rows] = window.row_kernel * window.row_basis[term]
        assert shifts == pytest.approx(posterior.batches.mean(posterior.weights, values).shifts, abs=1e-12)


@pytest.mark.parametrize(("step", "origin"), [(0.2, 0), (0.25, 0), (0.25, 0.11), (0.5, 0.2)])
@pytest.mark.parametrize("value", [1.0, 1.1])
def test_a_column_on_a_coarse_grid_is_answered_or_refused(step, origin, value):
    x = np.random.default_rng(0).normal(size=(4000, 2))
    log_likelihood = stats.norm.logpdf(x).sum(axis=1)
    x[:, 0] = np.round((x[:, 0] - origin) / step) * step + origin
    prior = "a ~ uniform(-10, 10); b ~ uniform(-10, 10)"
    (row,) = es.compare(x, f"a = {value}", names=["a", "b"], log_likelihood=log_likelihood, prior=prior)
    if origin == 0 or row.log_bf is not None:
        assert_within(row.log_bf, row.log_bf_err, stats.norm.logpdf(value) - log_z_box(-10, 10))
