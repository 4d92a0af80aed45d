"""Constants in ln L, missed regions and seams between runs, each with a control that keeps its answer."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.answering.comparable import obstacles
from evidencesens.cli import main
from evidencesens.pooling.likelihoods import is_offset, log_l_difference
from evidencesens.reasons import Code
from evidencesens.stats.matching import difference
from tests.toys import assert_within, gaussian, log_z_box


def curved(seed, columns=3, rows=1500, shift=0.0, lo=-np.inf, hi=np.inf):
    """Draws of a skewed and bent density that no polynomial fits, and its logarithm."""
    u = np.random.default_rng(seed).normal(size=(12 * rows, columns))
    x = np.c_[np.sinh(0.6 * u[:, 0]) / 0.6 + shift, u[:, 1:] + 0.5 * np.sin(1.5 * u[:, :1])]
    kept = np.flatnonzero((lo < x[:, 0]) & (x[:, 0] < hi))[:rows]
    return x[kept], (-0.5 * (u**2).sum(axis=1) - np.log(np.cosh(0.6 * u[:, 0])))[kept]


def run_of(x, log_l, offset=0.0, lo=-40, hi=40):
    names = [f"x{i}" for i in range(x.shape[1])]
    prior = "; ".join([f"x0 ~ uniform({lo}, {hi})", *(f"{name} ~ uniform(-40, 40)" for name in names[1:])])
    return es.read(x, names=names, log_likelihood=log_l + offset, prior=prior, kind="independent")


def named(run, likelihoods):
    source = replace(run.samples.source, details={"likelihoods": likelihoods})
    return es.read(replace(run.samples, source=source))


@pytest.mark.parametrize("columns", [1, 3, 8])
@pytest.mark.parametrize("ranges", [({}, {}), ({}, {"lo": 0}), ({"hi": 1}, {"lo": 1})])
def test_a_constant_is_measured_in_an_overlap_and_at_a_seam(columns, ranges):
    (a, ours), (b, theirs) = (curved(seed, columns, 800, **ends) for seed, ends in enumerate(ranges))
    offset = difference((a, b), (ours - 900, theirs - 899.5)).offset
    assert_within(offset.value, offset.error, 0.5, most=0.15)
    assert offset.error < 0.1


def test_one_curved_likelihood_with_two_constants_is_told_from_two_likelihoods():
    first = run_of(*curved(0, 2))
    assert [reason.code for reason in obstacles(first, run_of(*curved(1, 2), 0.4))] == [Code.NOT_COMPARABLE]
    assert obstacles(first, run_of(*curved(1, 2))) == []
    for shift in (0.15, 2, 15):
        assert obstacles(first, run_of(*curved(2, 2, shift=shift), 4)) == []


def test_a_run_that_missed_a_mode_gets_no_bayes_factor():
    def run(seed, centres):
        rng = np.random.default_rng(seed)
        x = rng.normal(rng.choice(centres, 1500))
        return run_of(x[:, None], np.logaddexp(stats.norm.logpdf(x, -5), stats.norm.logpdf(x, 5)))

    row = es.models({"both": run(0, [-5, 5]), "one": run(1, [5])}).original["one"]
    assert row.log_bf is None
    assert Code.RUNS_CONTRADICT in [reason.code for reason in row.reasons]


def test_a_null_chain_with_another_constant_in_each_analysis(tmp_path, capsys):
    run, null = gaussian(n=2000), gaussian(n=2000, lo=-1, hi=1, seed=1, offset=2.0)
    truth = log_z_box(-10, 10) - log_z_box(-1, 1) - 2
    assert es.compare(run, null=null).original.log_bf_vs_null is None
    sweep = (run, "x0 ~ uniform(-h, h)", {"h": [8, 10]})
    assert es.sweep(*sweep, null=null).withheld
    row = es.sweep(*sweep, null=null, offset_is_real=True).cells[1]
    assert_within(row.log_bf_vs_null, row.log_bf_vs_null_err, truth, most=0.02)

    paths = [str(tmp_path / name) for name in ("run.h5", "null.h5")]
    for each, path in zip((run, null), paths, strict=True):
        es.import_(each, path, fit=True)
    words = ["compare", paths[0], "--null", paths[1], "--strict"]
    assert main(words) == 1
    assert "--offset-is-real" in capsys.readouterr().out
    assert main([*words, "--offset-is-real"]) == 0
    for real in (False, True):
        plan = {"chains": paths[0], "null": paths[1], "offset_is_real": real}
        assert es.batch(plan, tmp_path / f"{real}.csv", workers=1).withheld != real


def test_likelihoods_of_other_names_need_the_users_word_unless_their_values_agree():
    one, two = named(gaussian(n=2000), "plik"), named(gaussian(2, n=2000), "camspec")
    assert es.models([one, two]).original["run 2"].log_bf is None
    row = es.models([one, two], offset_is_real=True).original["run 2"]
    assert_within(row.log_bf, row.log_bf_err, log_z_box(-10, 10))
    assert obstacles(one, named(gaussian(n=2000, seed=1), "renamed")) == []


@pytest.mark.parametrize("seams", [(0,), (1,), (3,), (4.5,), (-4.5,), (-1, 1), (-4, 0, 2)])
def test_runs_that_split_one_range_are_pooled_wherever_the_seams_lie(seams):
    ends = (-6, *seams, 6)
    runs = [gaussian(n=2000, lo=ends[i], hi=ends[i + 1], seed=10 + i) for i in range(len(ends) - 1)]
    row = es.compare(runs, "x0 ~ uniform(-6, 6)")[0]
    assert_within(row.log_z, row.log_z_err, log_z_box(-6, 6), most=0.01)


def test_a_seam_may_have_a_kink_but_no_jump_and_no_change_of_shape():
    def side(sign, offset=0.0, centre=0.0):
        rng = np.random.default_rng(1 + sign)
        x = np.c_[sign * rng.exponential(size=2000), rng.normal(centre, size=2000)]
        return run_of(x, -abs(x[:, 0]) - (x[:, 1] - centre) ** 2 / 2, offset, *sorted((0, 40 * sign)))

    left = side(-1)
    assert not es.read([left, side(1)]).faults()
    assert es.read([left, side(1, offset=0.3)]).faults()
    assert es.read([left, side(1, centre=0.7)]).faults()


@pytest.mark.parametrize("offset", [0.0, -1.5])
def test_tension_needs_the_joint_ln_l_to_be_the_sum(offset):
    def run(*data, offset=0.0):
        x = np.random.default_rng(len(data)).normal(np.mean(data), len(data) ** -0.5, (2000, 1))
        return run_of(x, sum(stats.norm.logpdf(x[:, 0], datum) for datum in data), offset)

    separate, joint = [run(-1), run(1)], run(-1, 1, offset=offset)
    assert (es.tension(separate, joint).original.log_r is None) == bool(offset)
    row = es.tension(separate, joint, offset_is_real=True).original
    assert_within(row.log_r, row.log_r_err, stats.norm.logpdf(2, 0, math.sqrt(2)) + math.log(80) + offset)


@pytest.mark.parametrize("method", ["iwmde", "kde"])
@pytest.mark.parametrize("limit", [1.0, 6.0])
def test_hyper_counts_the_prior_past_the_samplers_limit(limit, method):
    """The data say delta = 1 +- 0.5, so a limit at 1 hides up to half of the evidence, and one at 6 none."""
    rng = np.random.default_rng(0)
    g = rng.uniform(0.2, 2, 20_000)
    delta = rng.normal(0, g)
    kept = (rng.random(g.size) < np.exp(-2 * (delta - 1) ** 2)) & (abs(delta) < limit)
    prior = f"g ~ uniform(0.2, 2); delta ~ uniform(-{limit}, {limit})"
    run = es.read({"delta": delta[kept], "g": g[kept]}, prior=prior)
    result = es.hyper(run, "delta ~ normal(0, g)", "g=0.5,1.8", anchor="g=0.5", method=method)
    cell = result.cells[1]
    truth = stats.norm.logpdf(1, 0, math.hypot(0.5, 1.8)) - stats.norm.logpdf(1, 0, math.hypot(0.5, 0.5))
    if limit == 1:
        assert result.withheld
    if limit == 6 or cell.log_bf is not None:
        assert_within(cell.log_bf, cell.log_bf_err, truth, errors=3)


def test_a_hyper_cell_that_is_only_warned_does_not_pass_as_whole():
    rng = np.random.default_rng(0)
    g = rng.uniform(0.01, 2, 20_000)
    delta = rng.normal(0, g)
    kept = rng.random(g.size) < np.exp(-0.5 * ((delta - 0.5) / 0.2) ** 2)
    run = es.read({"delta": delta[kept], "g": g[kept]}, prior="g ~ uniform(0.01, 2)")
    sound, thin = (
        es.hyper(run, "delta ~ normal(0, g)", grid, anchor="g=1") for grid in ("g=0.5,1", "g=0.07,1")
    )
    assert [cell.verdict for cell in thin.cells] == ["warned", "passed"]
    assert (sound.withheld, thin.withheld) == (False, True)


def test_a_post_processed_copy_shows_its_constant_exactly_in_many_dimensions():
    x, log_l = curved(0, 25, 1000)
    kept = x[:, 1] > -2.2
    parent = run_of(x, log_l)
    for offset in (0.0, 0.08):
        copy = run_of(x[kept], log_l[kept], offset)
        found = log_l_difference(parent.posterior, log_l, copy.posterior, log_l[kept] + offset)
        assert found.offset.value == pytest.approx(offset, abs=1e-9)
        assert is_offset(found) == bool(offset)
