"""A flow is smooth, so it spills past any cut. The truths are by plain Monte Carlo, and good to about 0.001."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens import flows
from tests.toys import assert_within

NAMES, WIDTH, TRUTH_ERROR = ["a", "b", "c", "d", "e", "f", "g"], 18, 0.001
BOX = "; ".join(f"{name} ~ uniform(-9, 9)" for name in NAMES)
CUTS = {
    "a + b + c < 1": lambda a, b, c: a + b + c < 1,
    "a*b*c < 0.3": lambda a, b, c: a * b * c < 0.3,
    "abs(a - c) > 0.1": lambda a, b, c: abs(a - c) > 0.1,
    "a**2 + b**2 > 0.3": lambda a, b, c: a**2 + b**2 > 0.3,
}


def centre_of_b(a):
    return 0.5 * a + 0.2 * (a**2 - 1)


def draws(count, seed, columns=None):
    z = np.random.default_rng(seed).normal(size=(columns or len(NAMES), count))
    z[1] = centre_of_b(z[0]) + 0.8 * z[1]
    return z


@cache
def truth_draws():
    return draws(2_000_000, 1, 3), np.random.default_rng(2).uniform(-9, 9, (3, 2_000_000))


def log_gain(cut, c=None, *, renormalised=True):
    """ln Z with the cut, and with `c` fixed if it is given, less ln Z with neither."""
    in_posterior, in_prior = (CUTS[cut](*z[:2], z[2] if c is None else c).mean() for z in truth_draws())
    fixing = 0 if c is None else math.log(WIDTH * stats.norm.pdf(c))
    return fixing + math.log(in_posterior) - renormalised * math.log(in_prior)


def run_of(z, prior):
    log_l = stats.norm.logpdf(np.delete(z, 1, axis=0)).sum(axis=0)
    log_l += stats.norm.logpdf(z[1], centre_of_b(z[0]), 0.8)
    return es.read(dict(zip(NAMES, z, strict=True)), log_likelihood=log_l, prior=prior, kind="independent")


def cut_run(cut, *, stated=True):
    z = draws(6000, 0)
    return run_of(z[:, CUTS[cut](*z[:3])], f"{BOX}; {cut}" if stated else BOX)


def log_z(cut):
    return log_gain(cut) - len(NAMES) * math.log(WIDTH)


@pytest.mark.parametrize("cut", CUTS)
def test_a_run_with_a_stated_cut(cut):
    run = cut_run(cut)
    found = es.evidence(run)
    assert_within(found.log_z, found.log_z_err + TRUTH_ERROR, log_z(cut), most=0.02)
    row = es.compare(run, "c = 1.5")[0]
    assert_within(row.log_bf, row.log_bf_err + TRUTH_ERROR, log_gain(cut, 1.5) - log_gain(cut), most=0.05)


def test_a_flow_that_is_not_told_of_the_cut_is_far_off(monkeypatch):
    monkeypatch.setattr(flows, "_within_cuts", lambda *_: None)
    assert es.evidence(cut_run("abs(a - c) > 0.1")).log_z > log_z("abs(a - c) > 0.1") + 0.04


@pytest.mark.parametrize("cut", CUTS)
def test_a_cut_as_the_new_prior(cut):
    row = es.compare(run_of(draws(6000, 0), BOX), cut)[0]
    assert row.verdict == "retrain"
    assert_within(row.log_bf, row.log_bf_err + TRUTH_ERROR, log_gain(cut), most=0.01)


def test_a_fixed_value_beside_an_unstated_edge():
    """The edge takes more of the other parameters' density as c grows."""
    cut = "a + b + c < 1"
    row = es.compare(cut_run(cut, stated=False), "c = 1.5")[0]
    truth = log_gain(cut, 1.5, renormalised=False) - log_gain(cut, renormalised=False)
    assert_within(row.log_bf, row.log_bf_err + TRUTH_ERROR, truth, most=0.05)


def test_a_cut_that_a_flow_cannot_be_told_of_is_left_to_the_weights():
    cut = "a*b*c < 0.3"
    row = es.compare(run_of(draws(6000, 0), BOX), {"cut": [CUTS[cut]]})[0]
    assert row.verdict == "reweight"
    assert_within(row.log_bf, row.log_bf_err + TRUTH_ERROR, log_gain(cut))
