"""Cells that are answered in blocks are those that the whole route gives one at a time."""

import pickle

import numpy as np
import pytest

import evidencesens as es

NUMBERS = ("log_bf", "log_bf_err", "k_hat", "ess_fraction", "effective_rows")


def run_with(prior="x ~ uniform(0, 1); y ~ normal(0, 5)", weighted=False):
    rng = np.random.default_rng(2)
    columns = {"x": rng.beta(1.2, 6, 3000), "y": rng.normal(1, 1, 3000)}
    if weighted:
        columns["weight"] = np.exp(-12 * rng.random(3000))
    return es.read(columns, prior=prior, kind="independent", weight="weight" if weighted else None)


def from_blocks(result):
    """Whether a block answered any cell. Only those cells are left to be made when they are read."""
    return any(callable(evaluation.cell_or_maker) for evaluation in result.evaluations)


def both_ways(run, spec, grid):
    """A function for a spec is never put into blocks."""
    options = {"log_z": False, "refine": False}
    blocked = es.sweep(run, spec.replace("{", "").replace("}", ""), grid, **options)
    single = es.sweep(run, lambda **hyper: spec.format(**hyper), grid, **options)
    assert not from_blocks(single)
    for key in NUMBERS:
        np.testing.assert_allclose(blocked.array(key), single.array(key), rtol=1e-7, atol=1e-12)
    for ours, theirs in zip(blocked, single, strict=True):
        assert (ours.verdict, ours.prior, ours.reason) == (theirs.verdict, theirs.prior, theirs.reason)
    for key in NUMBERS:
        np.testing.assert_array_equal(
            blocked.array(key), blocked.grid.array([c.number(key) for c in blocked])
        )
    return blocked


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("spec", "grid"),
    [
        ("y ~ normal({a}, sd=2*{b})", {"a": [0, 1, 9], "b": [-1, 0.2, 2.5, 10]}),
        ("y ~ truncnormal(0, {a}, {b}, 4)", {"a": [1, 3], "b": [-2, 0.5, 5]}),
        ("y ~ cauchy({a}, 1); x ~ uniform(0, {b})", {"a": [0, 1], "b": [0.3, 1, 2]}),
        ("x ~ uniform({a}, {b})", {"a": [-0.5, -1e-4, 0.1], "b": [0.05, 0.5]}),
        ("x ~ powerlaw({a}, {b}, 1)", {"a": [-1, 0, 1], "b": [0, 0.05]}),
        ("x ~ beta({a}, {b})", {"a": [0.5, 2], "b": [1, 4]}),
        ("x ~ gamma({a}, {b})", {"a": [1, 2], "b": [0.05, 1]}),
        ("x ~ lognormal({a}, {b})", {"a": [-3, -2], "b": [1e-5, 1]}),
    ],
)
def test_blocks_agree_with_single_cells(spec, grid, weighted):
    result = both_ways(run_with(weighted=weighted), spec, grid)
    assert from_blocks(result)


def test_a_cut_on_the_parameter_is_renormalised_in_every_cell():
    run = run_with("x ~ uniform(0, 1); y ~ normal(0, 5); y > -4")
    result = both_ways(run, "y ~ normal(0, {a})", {"a": [2, 20]})
    assert not from_blocks(result)


def test_a_cell_from_a_block_has_its_posterior():
    run = run_with()
    cell = es.sweep(run, "y ~ normal(0, s)", {"s": [1, 2]}, log_z=False)[0]
    assert cell.summary("y").mean == pytest.approx(1 / (2 - 1 / 25), abs=0.06)


def test_cells_that_are_not_yet_made_keep_no_rows():
    run = run_with()
    few, many = (es.sweep(run, "y ~ normal(0, s)", f"s=1:2:{count}", log_z=False) for count in (10, 110))
    bytes_per_cell = (len(pickle.dumps(many)) - len(pickle.dumps(few))) / 100
    assert from_blocks(many) and bytes_per_cell < 8 * len(run.posterior.rows) / 10
