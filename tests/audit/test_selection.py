from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from evidencesens.audit import audit
from evidencesens.errors import InputError
from tests.audit.made import chains_of, ensemble_of, made, normal, only, paths, spoils


def test_burn_in_is_removed_and_little_more():
    samples = chains_of(paths(4, 2000, 3, tau=20, start=50))
    result = audit(samples)
    # The start decays as 50 exp(-step / 10), which is one sigma at step 39.
    assert 4 * 39 < result.burn_in_rows < 4 * 150
    assert abs(samples.columns["a"][result.rows].mean()) < 0.15
    assert not result.findings
    assert f"removed {result.burn_in_rows} rows" in result.notes[0]
    assert samples.columns["a"][audit(samples, 0).rows].mean() > 0.2


def test_good_chains_lose_almost_nothing():
    cut = [audit(chains_of(paths(4, 1000, 8, seed=seed))).burn_in_rows for seed in range(10)]
    assert np.mean(cut) < 0.005 * 4000


def test_burn_in_ignores_a_constant_in_ln_l():
    samples = chains_of(paths(2, 1500, 2, start=30))
    shifted = replace(samples, log_likelihood=samples.log_likelihood + 1e5)
    assert np.array_equal(audit(samples).rows, audit(shifted).rows)


def test_burn_in_longer_than_half_the_run_is_found():
    walks = paths(4, 3000, 2)
    walks[:, :1800] += np.linspace(40, 0, 1800)[:, None]
    result = audit(chains_of(walks))
    assert 4 * 1700 < result.burn_in_rows < 4 * 2000
    assert not result.findings


def test_an_ensemble_that_starts_in_a_ball_is_cut_until_it_has_spread():
    result = audit(ensemble_of(paths(40, 1200, 3, tau=30, start=0)))
    assert result.rows.min() // 40 > 15  # the variance has reached 87% by then
    assert result.burn_in_rows < 0.15 * 40 * 1200
    assert not result.findings
    assert audit(ensemble_of(paths(40, 1200, 3, tau=30))).burn_in_rows < 0.005 * 40 * 1200


def test_a_mode_that_the_chain_left_for_good_is_not_burn_in():
    z = paths(1, 6000, 2)[0]
    x = z + np.where(np.arange(6000) < 1500, 15, 0)[:, None] * [0, 1]
    log_l = -0.5 * (z**2).sum(axis=1)
    finding = only(made(x, log_l, kind="mcmc"))
    assert finding.spoils == "everything"
    assert "values of b" in finding.message
    assert spoils(made(x, log_l, kind="mcmc"), 0.3) == ["everything"]
    assert spoils(made(x, log_l - 30 * (np.arange(6000) < 1500), kind="mcmc")) == []


def test_chains_laid_end_to_end_each_lose_their_burn_in():
    samples = replace(chains_of(paths(3, 1500, 2, start=30)), chain=None)
    result = audit(samples)
    assert samples.columns["a"][result.rows].max() < 5
    assert "into 3" in result.notes[0]


@pytest.mark.parametrize("fields", [{"kind": "nested"}, {"kind": "independent"}, {"burn_in_removed": True}])
def test_burn_in_is_not_sought_where_there_can_be_none(fields):
    assert len(audit(chains_of(paths(1, 1000, 2, start=30), **fields)).rows) == 1000


def test_a_given_burn_in_counts_rows_or_a_share_of_each_chain():
    samples = chains_of([normal(400, 2), normal(1000, 2, seed=1)])
    assert audit(samples, 0.25).rows.tolist() == [*range(100, 400), *range(650, 1400)]
    assert audit(samples, 30).rows.tolist() == [*range(30, 400), *range(430, 1400)]
    assert audit(ensemble_of(paths(8, 200, 2)), 30).rows.min() == 30 * 8
    assert audit(made(normal(500, 2)), 0.5).burn_in_rows == 0


@pytest.mark.parametrize("value", [-0.1, 1.5, np.nan, np.inf, "0.3", True, 500, 1e300])
def test_a_burn_in_that_cannot_be_meant_is_refused(value):
    with pytest.raises(InputError, match="burn-in"):
        audit(chains_of(paths(2, 500, 1)), value)


def test_rows_that_hold_no_draw_are_left_out():
    x = normal(4000, 2)
    log_l, log_weights = -0.5 * (x**2).sum(axis=1), np.zeros(4000)
    log_weights[5], log_l[6], log_l[7], x[8, 0] = -np.inf, -np.inf, np.nan, np.nan
    result = audit(made(x, log_l, log_weights=log_weights, usable=np.arange(4000) >= 5))
    assert result.rows.tolist() == list(range(9, 4000))
    assert not result.findings
    with pytest.raises(InputError, match="no usable row"):
        audit(made(x, log_weights=np.full(4000, -np.inf)))


def test_many_holes_are_not_quietly_dropped():
    x = normal(2000, 2)
    result = audit(made(x, np.where(x[:, 0] > 1, np.nan, -0.5 * (x**2).sum(axis=1))))
    assert [finding.spoils for finding in result.findings] == ["values"]
    assert len(result.rows) == 2000
    assert result.samples.log_likelihood is None
    assert spoils(made(np.where(x > 1, np.nan, x), np.zeros(2000))) == ["everything"]


@pytest.mark.parametrize("kind", ["mcmc", "independent"])
def test_copies_become_weights_wherever_they_stand(kind):
    x, rng = normal(1000, 2), np.random.default_rng(1)
    picks = rng.integers(1000, size=3000)
    result = audit(made(x[picks], kind=kind), 0)
    assert sorted(picks[result.rows]) == np.unique(picks).tolist()
    assert np.allclose(np.exp(result.log_weights), np.bincount(picks)[picks[result.rows]])


def test_rows_equal_only_through_rounding_stay_apart():
    x = np.round(paths(1, 5000, 1, tau=3)[0], 2)
    result = audit(made(x, kind="mcmc"), 0)
    assert len(result.rows) == 1 + np.count_nonzero(np.diff(x[:, 0]))
    assert not result.findings


def test_chains_that_disagree_give_nothing():
    walks = paths(4, 1500, 3)
    assert spoils(chains_of(walks)) == []
    walks[0, :, 1] += 2
    finding = only(chains_of(walks))
    assert finding.spoils == "everything"
    assert "R-hat" in finding.message
    assert "for b" in finding.message


def test_chains_that_differ_only_in_width_give_nothing():
    walks = paths(4, 1500, 1)
    walks[:2] *= 5
    assert spoils(chains_of(walks)) == ["everything"]


def test_one_slow_parameter_among_many_is_enough():
    walks = paths(4, 1000, 30, tau=3)
    walks[:, :, 20] = paths(4, 1000, 1, tau=1000, seed=1)[:, :, 0]
    finding = only(chains_of(walks))
    assert finding.spoils == "everything"
    assert "p20" in finding.message


def test_a_single_chain_that_drifts_gives_nothing():
    assert spoils(chains_of(paths(1, 4000, 2) + np.linspace(0, 8, 4000)[:, None])) == ["everything"]


def test_false_alarms_are_rare_on_short_converged_runs():
    runs = [chains_of(paths(4, 375, 60, tau=5, seed=seed)) for seed in range(8)]
    runs += [chains_of(paths(1, 1500, 3, tau=5, seed=seed)) for seed in range(8)]
    runs += [ensemble_of(paths(32, 47, 10, tau=5, seed=seed)) for seed in range(8)]
    assert not any("everything" in spoils(run) for run in runs)


def test_a_warning_comes_before_a_refusal():
    assert [spoils(made(normal(n, 2))) for n in (20, 70, 300)] == [["everything"], ["nothing"], []]


@pytest.mark.parametrize("stray", [lambda walk: 0 * walk + 0.5, lambda walk: 0.1 * walk + 3])
def test_one_stuck_walker_among_many_gives_nothing(stray):
    walks = paths(60, 400, 2)
    assert spoils(ensemble_of(walks)) == []
    walks[17] = stray(walks[17])
    finding = only(ensemble_of(walks))
    assert finding.spoils == "everything"
    assert "number 17" in finding.message


def test_a_walker_lost_where_the_posterior_is_negligible_is_left_out():
    walks = paths(20, 400, 2)
    walks[3] += 40
    samples = ensemble_of(walks)
    result = audit(samples)
    assert [finding.spoils for finding in result.findings] == ["nothing"]
    assert set(samples.chain[result.rows]) == set(range(20)) - {3}


def test_a_chain_that_has_only_just_begun_is_left_out():
    old, new = paths(1, 5000, 2)[0], paths(1, 40, 2, tau=100, start=8)[0]
    assert audit(chains_of([old, new])).rows.max() < 5000
    assert audit(chains_of([old, paths(1, 40, 2, seed=1)[0]])).rows.max() == 5039


def test_walkers_that_drift_together_give_nothing():
    walks = paths(100, 200, 2) + np.linspace(0, 1.8, 200)[:, None]
    finding = only(ensemble_of(walks), 0)
    assert finding.spoils == "everything"
    assert "drifting together" in finding.message


odd = st.sampled_from([0.0, 1.0, -1.0, 2.5, 1e-30, -1e30, np.nan, np.inf, -np.inf])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    hnp.arrays(np.float64, st.tuples(st.integers(1, 150), st.just(4)), elements=odd),
    st.sampled_from([0.0, 1.0]),
    st.sampled_from(["mcmc", "ensemble", "nested", "independent"]),
    st.integers(1, 9),
)
def test_any_rows_give_a_consistent_audit_or_one_error(table, noise, kind, chains):
    table = table + noise * normal(len(table), 4)
    label = np.arange(len(table)) % chains
    samples = made(table[:, :2], table[:, 2], kind=kind, log_weights=table[:, 3], chain=label)
    try:
        result = audit(samples)
    except InputError as error:
        assert "no usable row" in str(error) or "leaves nothing" in str(error)
        return
    assert len(set(result.rows)) == len(result.log_weights) == len(result.batches.index) > 0
    assert np.isfinite(result.log_weights).all()
    assert np.isfinite(table[result.rows, :2]).all()
    assert set(result.batches.index) == set(range(result.batches.count))
