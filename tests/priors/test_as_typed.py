"""Specs and prior files as people type them, and definitions that build on each other."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evidencesens as es
from evidencesens.priors import spec
from evidencesens.priors.prior import connected
from evidencesens.priors.scope import Scope

COLUMNS = dict(zip("xy", np.random.default_rng(0).normal(0.5, 0.05, (2, 500)), strict=True))
SCOPE = Scope(COLUMNS, ("x", "y"))


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("x ~ U(0, 1)", "x ~ uniform(0, 1)"),
        ("x ~ Uniform(min=0, max=1)", "x ~ uniform(0, 1)"),
        ("x ~ N(0.5, 1)", "x ~ normal(0.5, 1)"),
        ("x ~ N(0.5, 0.1**2)", "x ~ normal(0.5, 0.1)"),
        ("x ~ N(0.5, 0.1\xb2)", "x ~ normal(0.5, 0.1)"),
        ("x ~ N(0.5, variance=4)", "x ~ normal(0.5, 2)"),
        ("x ~ N(0.5, sigma=4)", "x ~ normal(0.5, 4)"),
        ("x ~ NORMAL(mu=0.3, sigma=0.1)", "x ~ normal(0.3, 0.1)"),
        ("x ~ Log-Uniform(0.1, 1)", "x ~ loguniform(0.1, 1)"),
        ("x ~ half-normal(1)", "x ~ halfnormal(1)"),
        ("x ~ lognormal(mu=0, sigma=2)", "x ~ lognormal(0, 2)"),
        ("(x, y) ~ MVNormal([0, 0], cov=[[1, 0], [0, 1]])", "(x, y) ~ mvnormal([0, 0], [[1, 0], [0, 1]])"),
        ("0 \u2264 x \u2264 1; y \u2265 0", "0 <= x <= 1; y >= 0"),
        ("x *= 1/x", "x *= exp(log(1/x))"),
    ],
)
def test_typed_form_is_the_clean_one(typed, clean):
    assert spec.read(typed, SCOPE) == spec.read(clean, SCOPE)


@pytest.mark.parametrize("name", ["specs.txt", "specs.prior"])
def test_prior_file_of_specs_takes_a_table(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tab.txt").write_text("0 1\n1 3\n")
    (tmp_path / name).write_text('x ~ tabulated("tab.txt")\ny ~ uniform(0, 1)\n')
    assert es.read(COLUMNS, prior=name).prior.text == "x ~ tabulated([0, 1], [1, 3]); y ~ uniform(0, 1)"


def test_definitions_that_each_use_the_last_twice():
    """Written out, the last would have 2**60 terms."""
    scope = SCOPE.defining("d0 = x; " + "; ".join(f"d{i + 1} = (d{i} + d{i}) / 2" for i in range(60)))
    last = scope.resolve("d60")
    np.testing.assert_allclose(last(COLUMNS), COLUMNS["x"])
    np.testing.assert_allclose(last.slope(COLUMNS, "x"), 1)
    assert {last: 1}[pickle.loads(pickle.dumps(last))] == 1
    assert last != scope.resolve("d59")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sets(st.sampled_from("abcdefgh"), max_size=3), max_size=8))
def test_connected_groups_are_the_smallest_that_share_nothing(inputs):
    groups = connected(range(len(inputs)), inputs)
    linked = np.array([[i == j or bool(a & b) for j, b in enumerate(inputs)] for i, a in enumerate(inputs)])
    reached = np.linalg.matrix_power(linked.reshape(len(inputs), len(inputs)) * 1.0, 8) > 0
    assert groups == [list(group) for group in sorted({tuple(np.flatnonzero(row)) for row in reached})]
