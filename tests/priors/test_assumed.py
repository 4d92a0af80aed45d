"""A prior that the files only suggest is asked for, and no statement is dropped or misread."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import evidencesens as es
from evidencesens.reasons import Code
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

OLD_STORE = Path(__file__).parents[1] / "fixtures" / "store" / "assumed.h5"
# The second column is -ln L, less the constant that makes it a unit Gaussian in each parameter.
WITH_LOG_L = {"log_likelihood": "-col2"}


def bare_root(folder, name="run", seed=0, **edges):
    """A unit Gaussian in each parameter, under a flat prior within +- its edge."""
    edges = edges or {"a": 10, "b": 20}
    x = np.random.default_rng(seed).normal(size=(2000, len(edges)))
    minus_log_l = (x**2 + np.log(2 * np.pi)).sum(axis=1) / 2
    np.savetxt(folder / f"{name}.txt", np.column_stack([np.ones(len(x)), minus_log_l, x]))
    (folder / f"{name}.paramnames").write_text("\n".join(edges))
    (folder / f"{name}.ranges").write_text("".join(f"{key} {-edge} {edge}\n" for key, edge in edges.items()))
    return folder / name


def test_ranges_are_no_prior_until_the_user_says_so(tmp_path):
    root, specs = bare_root(tmp_path), ["a ~ normal(0, 2)", "a > 0"]
    for row in es.compare(root, specs):
        assert row.log_bf is None
        assert 'prior="flat"' in row.reason
    row = es.compare(root, specs, prior="flat")[0]
    assert_within(row.log_bf, row.log_bf_err, log_z_normal(0, 2) - log_z_box(-10, 10))


@pytest.mark.parametrize("prior", ["flat; b ~ normal(0, 9)", ["b ~ normal(0, 9)", " Flat "], "FILE"])
def test_flat_is_for_what_the_other_statements_leave(tmp_path, prior):
    (tmp_path / "prior.txt").write_text("flat  # the rest\nb ~ normal(0, 9)\n")
    run = es.read(bare_root(tmp_path), prior=tmp_path / "prior.txt" if prior == "FILE" else prior)
    assert (run.prior.text, run.warnings) == ("a ~ uniform(-10, 10); b ~ normal(0, 9)", ())


def test_flat_needs_ranges_and_replaces_nothing():
    with pytest.raises(es.InputError, match="record none for x0"):
        gaussian(prior="flat")
    assert es.read(gaussian(), prior="flat").prior.text == "x0 ~ uniform(-10, 10)"


def test_each_chain_is_flat_within_its_own_ranges(tmp_path):
    roots = [bare_root(tmp_path, "one"), bare_root(tmp_path, "two", 1, a=6, b=20)]
    with pytest.raises(es.InputError, match="different ranges of a"):
        es.read(roots)
    pool = es.read(roots, prior=["flat", "b ~ normal(0, 9)"])
    assert [run.prior.text for run in pool.pool.runs] == [
        f"a ~ uniform(-{edge}, {edge}); b ~ normal(0, 9)" for edge in (10, 6)
    ]
    assert es.read([roots[0], bare_root(tmp_path, "same", 2)], prior=["2: flat", "1: flat"]).prior.densities

    null = es.read(bare_root(tmp_path, "null", 3, a=6), **WITH_LOG_L)
    row = es.compare(roots[0], null=null, prior="flat", **WITH_LOG_L).original
    truth = log_z_box(-10, 10) + log_z_box(-20, 20) - log_z_box(-6, 6)
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, truth)


def test_flat_in_a_batch_file(tmp_path):
    bare_root(tmp_path)
    plan = {"chains": [{"path": "run", "prior": "flat"}], "alternatives": {"n": "a ~ normal(0, 2)"}}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    (row,) = [row for row in es.batch(tmp_path / "plan.yaml").rows if row.get("log_bf")]
    assert_within(row["log_bf"], row["log_bf_err"], log_z_normal(0, 2) - log_z_box(-10, 10))


def test_a_line_of_a_prior_file_must_fit_some_chain(tmp_path):
    roots, file = [bare_root(tmp_path), bare_root(tmp_path, "small", 1, a=10)], tmp_path / "prior.txt"
    file.write_text("a ~ uniform(-10, 10)\nb ~ uniform(-20, 20)\n")
    with pytest.raises(es.InputError, match="no parameter 'b'"):
        es.read(roots[1], prior=file)
    row = es.models({"small": roots[1], "large": roots[0]}, prior=file, **WITH_LOG_L).original["large"]
    assert_within(row.log_bf, row.log_bf_err, log_z_box(-20, 20))
    file.write_text("a ~ uniform(-10, 10)\nB ~ uniform(-20, 20)\n")
    with pytest.raises(es.InputError, match="no parameter 'B'"):
        es.models(roots, prior=file)


def test_a_samplers_own_file_may_list_other_names(tmp_path):
    root, file = bare_root(tmp_path), tmp_path / "other.ranges"
    file.write_text("a -10 10\nw -2 0\n")
    assert es.read(root, prior=file).prior.text == "a ~ uniform(-10, 10)"
    file.write_text("a -10 10\nB -2 0\n")
    with pytest.raises(es.InputError, match="did you mean 'b'"):
        es.read(root, prior=file)


@pytest.mark.parametrize("value", ["1 +- 1", "1+-1", "1 +/- 1", "1 \xb1 1", "1 + - 1", "1 -+ 1", "1 +2 -1"])
def test_an_error_bar_is_no_sum(value):
    with pytest.raises(es.InputError, match=r"normal\(value, sd\)"):
        es.compare(gaussian(n=500, values=False), f"x0 = {value}")


def test_a_sum_with_a_negative_term_is_still_read():
    assert (
        gaussian(n=500, prior="x0 ~ uniform(-10, 11 + -1)  # +- nothing").prior.text
        == "x0 ~ uniform(-10, 10)"
    )


def test_a_store_keeps_an_assumed_prior_apart(tmp_path):
    es.import_(bare_root(tmp_path), tmp_path / "run.h5")
    assert es.read(tmp_path / "run.h5").unknown_priors == ["a", "b"]
    assert es.read(tmp_path / "run.h5", prior="flat").prior == es.read(tmp_path / "run", prior="flat").prior


def test_a_store_of_format_1_has_its_assumed_prior_marked():
    run = es.read(OLD_STORE)
    assert (run.prior.text, run.samples.assumed_prior.text) == ("b ~ uniform(-8, 8)", "a ~ uniform(-10, 10)")
    assert [reason.code for reason in es.evidence(run).reasons] == [Code.UNKNOWN_PRIOR]
    result = es.evidence(OLD_STORE, prior="flat")
    assert_within(result.log_z, result.log_z_err, np.log(2 * np.pi / (20 * 16)))
