"""One test for each rule of the gate, of its diagnostics and of coverage, on posteriors made by hand."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from evidencesens import limits
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors import spec as specs
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.reasons import Code
from evidencesens.stats import batches
from evidencesens.stats.pareto import fit_tail
from evidencesens.weights.change import Change
from evidencesens.weights.coverage import Gap, gaps
from evidencesens.weights.extrapolation import edge
from evidencesens.weights.gate import DENSITY_RATIO_GATE, IMPORTANCE_GATE, Diagnostics
from evidencesens.weights.importance import lower_bound, reweight, reweight_by
from tests.toys import assert_within, log_z_box, log_z_normal

WIDE, BOX = "x ~ uniform(-10, 10)", log_z_box(-10, 10)
SOUND = Diagnostics(effective_rows=1000, ess_fraction=0.5, k_hat=0.1, largest_share=0.01, error=0.01)


def posterior_of(x, prior=WIDE, log_weights=None, row_batches=None):
    """Rows of x, or of x and y, with no audit."""
    x = np.reshape(x, (len(x), -1))
    names = ("x", "y")[: x.shape[1]]
    columns = LazyColumns.of(dict(zip(names, x.T, strict=True)))
    return Posterior(
        columns=columns,
        sampled=names,
        rows=np.arange(len(x)),
        log_weights=np.zeros(len(x)) if log_weights is None else log_weights,
        batches=row_batches or batches.independent(len(x)),
        prior=specs.apply(Prior(), prior, Scope(columns, names, {})),
    )


def normal_rows(size=8000):
    return np.random.default_rng(0).normal(size=size)


def half_normal():
    return posterior_of(abs(normal_rows()), "x ~ uniform(0, 10)")


def change_to(posterior, spec):
    return Change(posterior.prior, specs.apply(posterior.prior, spec, posterior.scope))


def reweighted(posterior, spec):
    return reweight(posterior, change_to(posterior, spec))


def codes(gate=IMPORTANCE_GATE, **changes):
    return [reason.code for reason in gate.failures(SOUND._replace(**changes))]


def gap(most, region="x > 1"):
    return Gap("x", region, prior_mass=0.1, outside=0.0, unseen=0.0, most=most)


def assert_answers(reweighting, truth):
    assert_within(reweighting.log_mean.value, reweighting.log_mean.error, truth)


# The gate.


def test_sound_diagnostics_pass_and_missing_ones_are_not_tested():
    assert codes() == codes(DENSITY_RATIO_GATE) == []
    assert IMPORTANCE_GATE.failures(Diagnostics()) == ()


def test_no_rows_is_the_only_reason_given():
    assert codes(effective_rows=0, gaps=(gap(1),)) == [Code.NO_ROWS]


def test_a_heavy_tail_fails():
    assert codes(k_hat=0.7) == []
    assert codes(k_hat=0.71) == [Code.HEAVY_TAIL]


def test_too_few_effective_rows_fail():
    assert codes(effective_rows=50) == []
    assert codes(effective_rows=49) == [Code.FEW_EFFECTIVE_ROWS]


def test_rows_are_not_counted_again_if_the_weights_hardly_change():
    assert codes(effective_rows=45, ess_fraction=0.95) == []
    assert codes(effective_rows=45, ess_fraction=0.94) == [Code.FEW_EFFECTIVE_ROWS]


def test_only_a_density_ratio_fails_for_one_heavy_row():
    assert codes(DENSITY_RATIO_GATE, largest_share=0.5) == [Code.ONE_ROW_DOMINATES]
    assert codes(largest_share=0.5) == []


@pytest.mark.parametrize("error", [0.25, np.nan])
def test_only_a_density_ratio_fails_for_a_large_error(error):
    assert codes(DENSITY_RATIO_GATE, error=error) == [Code.LARGE_ERROR]
    assert codes(error=error) == []


def test_gaps_add_up_and_the_largest_is_named():
    small, large = gap(0.01), gap(0.015, "x < -1")
    # Within the old prior they are missed by chance, and add as errors do.
    assert codes(gaps=(small, large)) == []
    assert codes(gaps=(large, large)) == [Code.UNCOVERED]
    small, large = (own._replace(past_old_prior=True) for own in (small, large))
    assert codes(gaps=(large,)) == []
    (reason,) = IMPORTANCE_GATE.failures(SOUND._replace(gaps=(small, large)))
    assert reason.code is Code.UNCOVERED
    assert "x < -1" in reason.text


def test_a_gap_may_be_as_large_as_the_error_up_to_a_limit():
    assert codes(gaps=(gap(0.05),), error=0.06) == []
    assert codes(gaps=(gap(0.05),), error=0.04) == [Code.UNCOVERED]
    assert codes(gaps=(gap(0.11),), error=0.3) == [Code.UNCOVERED]


def test_coverage_comes_first_and_then_one_reason_about_the_weights():
    assert codes(gaps=(gap(1),), k_hat=2, effective_rows=3) == [Code.UNCOVERED, Code.HEAVY_TAIL]


# The diagnostics.


def test_an_unchanged_prior_gives_exactly_zero_whatever_the_weights():
    found = reweighted(posterior_of(normal_rows(), log_weights=normal_rows()[::-1]), WIDE)
    assert (found.log_mean.value, found.log_mean.error, found.diagnostics.ess_fraction) == (0, 0, 1)


def test_a_prior_that_leaves_no_rows_has_no_number_and_no_bound():
    posterior = posterior_of(normal_rows())
    found = reweighted(posterior, "x ~ uniform(8, 9)")
    assert found.log_mean.has(Code.NO_ROWS)
    assert lower_bound(posterior, found) is None


def test_a_cut_has_no_tail():
    found = reweighted(posterior_of(normal_rows()), "x ~ uniform(0, 1)")
    assert found.diagnostics.k_hat is None
    assert_answers(found, log_z_box(0, 1) - BOX)


def test_a_heavy_tail_is_refused_with_a_lower_bound_from_capped_ratios():
    posterior = posterior_of(normal_rows())
    x = posterior.columns["x"]
    found = reweight_by(posterior, 0.49 * x**2)
    assert found.log_mean.has(Code.HEAVY_TAIL)
    assert 0.5 < lower_bound(posterior, found) < -0.5 * np.log(1 - 0.98)
    # One wild row would otherwise give the sum such an error that the bound said nothing.
    assert lower_bound(posterior, reweight_by(posterior, 0.49 * x**2 + 20 * (x == x.max()))) > 0.5


def test_a_moderate_tail_is_smoothed_unless_the_weights_hardly_change():
    posterior = posterior_of(np.random.default_rng(0).exponential(size=8000), "x ~ uniform(0, 100)")
    for slope, is_smoothed in ((0.4, True), (0.15, False)):
        log_ratios = slope * posterior.columns["x"]
        found = reweight_by(posterior, log_ratios)
        assert 0 < found.diagnostics.k_hat < limits.MAX_K_HAT
        assert (found.log_ratios != log_ratios).any() == is_smoothed
        assert_answers(found, -np.log(1 - slope))


def test_the_peak_of_a_narrow_prior_is_no_heavy_tail():
    found = reweighted(posterior_of(normal_rows(100_000)), "x ~ normal(0, 0.003)")
    assert fit_tail(found.log_ratios).k_hat > limits.MAX_K_HAT
    assert_answers(found, log_z_normal(0, 0.003) - BOX)


def test_rows_that_a_narrow_prior_picks_from_a_slow_chain_count_as_independent():
    x = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], normal_rows(20_100))[100:]
    slow = batches.markov(x[:, None], np.zeros(len(x)), np.zeros(len(x), int))
    posterior = posterior_of(x, row_batches=slow)
    found = reweighted(posterior, "x ~ uniform(0, 0.1)")
    assert slow.effective_rows(found.log_ratios) < limits.MIN_EFFECTIVE_ROWS_FOR_WEIGHTS
    assert_answers(found, log_z_box(0, 0.1) - BOX)


def unevenly_kept(heavy_fraction, heavy_weight):
    """Normal rows of which some carry more weight and some none, as an importance sampler's shells do."""
    rng, x = np.random.default_rng(1), normal_rows(16_000)
    kind = rng.random(len(x))
    log_weights = np.log(heavy_weight) * (kind < heavy_fraction) - 50 * (kind > 0.9)
    return posterior_of(x, log_weights=log_weights + 0.01 * rng.normal(size=len(x)))


def test_a_large_ratio_on_a_row_of_no_weight_is_harmless():
    posterior = unevenly_kept(0, 1)
    x, weightless = posterior.columns["x"], posterior.log_weights < -40
    log_ratios = np.where(weightless, 2 * x**2, -0.5 * x**2)
    assert fit_tail(log_ratios, posterior.weights).k_hat > limits.MAX_K_HAT
    assert_answers(reweight_by(posterior, log_ratios), -0.5 * np.log(2))


def test_the_tail_of_the_samplers_own_weights_does_not_refuse_a_slight_change():
    posterior = unevenly_kept(0.005, 10)
    found = reweighted(posterior, "x ~ normal(0, 5)")
    assert fit_tail(found.log_ratios + posterior.log_weights).k_hat > limits.MAX_K_HAT
    assert_answers(found, log_z_normal(0, 5) - BOX)


def test_weights_with_a_flat_top_have_no_tail():
    posterior = unevenly_kept(0.005, 3)
    found = reweighted(posterior, "x ~ normal(0, 1)")
    assert found.diagnostics.ess_fraction < limits.REUSE_ESS_FRACTION
    assert fit_tail(found.log_ratios + posterior.log_weights).k_hat > limits.MAX_K_HAT
    assert_answers(found, log_z_normal(0, 1) - BOX)


def test_a_reweighting_survives_pickle():
    found = reweighted(half_normal(), "x ~ uniform(0, 20)")
    assert pickle.loads(pickle.dumps(found)).log_mean.value == found.log_mean.value


# Coverage.


def test_a_posterior_that_has_died_out_allows_any_widening():
    found = reweighted(posterior_of(normal_rows()), "x ~ uniform(-1000, 1000)")
    assert_answers(found, np.log(0.01))
    assert found.log_mean.has(Code.ASSUMPTION)


def test_a_posterior_that_touches_its_edge_allows_no_large_step():
    found = reweighted(half_normal(), "x ~ uniform(-1, 10)")
    assert [reason.code for reason in found.log_mean.reasons] == [Code.UNCOVERED]
    assert max(found.diagnostics.gaps, key=lambda gap: gap.most)[:3] == ("x", "x < 0", pytest.approx(1 / 11))


def test_a_small_step_past_the_edge_is_extrapolated():
    found, truth = (
        reweighted(half_normal(), "x ~ uniform(-0.015, 10)"),
        log_z_box(-0.015, 10) - log_z_box(0, 10),
    )
    assert_answers(found, truth)
    assert abs(found.on_rows.value - truth) > 0.01


def test_prior_mass_beyond_the_last_row_is_a_gap():
    posterior = posterior_of(normal_rows())
    (found,) = [gap for gap in gaps(posterior, change_to(posterior, "x ~ normal(5, 0.3)")) if gap.most > 0.1]
    assert found.prior_mass > 0.99
    assert not found.past_old_prior


def test_the_tail_that_the_old_prior_also_has_cancels():
    posterior = posterior_of(normal_rows(200))
    found = gaps(posterior, change_to(posterior, "x ~ uniform(-9.9, 9.9)"))
    assert 0 < sum(gap.unseen for gap in found) < 0.1 / 200


def test_a_spike_between_rows_is_a_gap():
    found = reweighted(posterior_of(normal_rows()), "x ~ 0.5*normal(1, 1e-7) + 0.5*uniform(-10, 10)")
    assert [reason.code for reason in found.log_mean.reasons] == [Code.UNCOVERED]
    assert abs(found.on_rows.value - np.logaddexp(log_z_normal(1, 0) - BOX, 0) + np.log(2)) > 1


def test_filling_a_hole_in_the_old_prior_is_a_gap():
    x = normal_rows()
    posterior = posterior_of(x[abs(x) > 0.5], "x ~ 0.5*uniform(-10, -0.5) + 0.5*uniform(0.5, 10)")
    found = reweighted(posterior, WIDE)
    assert found.log_mean.has(Code.UNCOVERED)
    (hole,) = [gap for gap in found.diagnostics.gaps if gap.past_old_prior and gap.most > 0.1]
    assert hole.prior_mass == pytest.approx(0.05, abs=0.005)
    assert reweighted(posterior, "x ~ uniform(0.5, 5)").log_mean.known


@pytest.mark.parametrize(("variance", "is_covered"), [(1e-7, False), (0.1, True)])
def test_each_part_of_a_joint_mixture_needs_rows(variance, is_covered):
    posterior = posterior_of(normal_rows((8000, 2)), WIDE + "; y ~ uniform(-10, 10)")
    spec = (
        f"(x, y) ~ mvnormal([0, 0], [[{variance}, 0], [0, {variance}]]) + mvnormal([0, 0], [[9, 0], [0, 9]])"
    )
    assert reweighted(posterior, spec).log_mean.has(Code.UNCOVERED) != is_covered


# The likelihood beyond the rows.


def test_an_exponential_tail_is_recovered_and_bounded():
    end = edge(posterior_of(np.random.default_rng(0).exponential(0.5, 8000), "x ~ uniform(0, 100)"), "x", 1)
    assert end.likely.slope == pytest.approx(2, rel=0.2)
    assert 1 < end.highest.slope < end.likely.slope


def test_noise_at_a_flat_edge_is_not_extrapolated_into_an_endless_rise():
    end = edge(posterior_of(np.random.default_rng(0).random(8000), "x ~ uniform(0, 1)"), "x", 1)
    assert end.likely.slope == 0
    assert 0 < end.highest.rise(1000.0) < 2


def test_a_chance_fall_at_the_priors_end_is_not_taken_for_a_cliff():
    x = abs(normal_rows())
    # The nine rows nearest the edge happen to crowd away from it.
    lowest = np.argsort(x)[:9]
    x[lowest] = x[lowest[-1]] * np.linspace(0.9, 1, 9)
    found = reweighted(posterior_of(x, "x ~ uniform(0, 10)"), "x ~ uniform(-1, 10)")
    assert found.log_mean.has(Code.UNCOVERED)


def test_a_wide_fit_that_misses_a_cliff_is_not_used():
    """The Gaussian's own tail would put a dozen rows beyond the cliff."""
    x = stats.norm.ppf((np.arange(8000) + 0.5) / 8000)
    end = edge(posterior_of(x[x < 2.95]), "x", 1)
    box = posterior_of(x).prior.marginal("x")
    (expected_beyond,), _ = end.integrals(box, end.last, box.cdf(np.array([end.last])))
    assert 8000 * expected_beyond < 8


def test_a_wide_fit_that_misses_a_faint_plateau_is_not_used():
    plateau = np.random.default_rng(1).uniform(-10, 10, 200)
    found = reweighted(posterior_of(np.append(normal_rows(), plateau)), "x ~ uniform(-10, 100)")
    assert found.log_mean.has(Code.UNCOVERED)
