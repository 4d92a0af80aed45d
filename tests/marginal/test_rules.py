"""One test for each rule of the marginal route. Each fails if its rule is taken out."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import stats

import evidencesens as es
from evidencesens.answering import Effort, Model, answer
from evidencesens.marginal.integral import ConditionalEstimates, integrate, out_of_reach, split_prior
from evidencesens.reasons import Code
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.change import Change
from tests.toys import assert_within, gaussian, log_z_box, log_z_normal

NORMAL, BOX = stats.norm, log_z_box(-10, 10)
GRID = np.linspace(-10, 10, 40_001)


def run_of(x, lo=-10):
    return es.read(x, names=["x"], prior=f"x ~ uniform({lo}, 10)", kind="independent")


def draws(likelihood, rows, seed=0):
    cdf = np.cumsum(likelihood(GRID))
    return np.interp(np.random.default_rng(seed).random(rows), cdf / cdf[-1], GRID)


def even_normal(rows):
    """Normal rows without noise, so that a test does not hang on where the outermost few happen to fall."""
    return np.random.default_rng(0).permutation(NORMAL.ppf((np.arange(rows) + 0.5) / rows))


def split_of(run, spec):
    return split_prior(run.posterior, Change(run.prior, Model.stated(run, spec).prior))


def log_bf(run, spec, log_likelihood=None):
    """The route's ln B for one parameter, from the positions alone or also from an exact `log_likelihood`."""
    split, estimates = split_of(run, spec), None
    if log_likelihood:
        x = run.posterior.columns["x"]
        log_z = np.log(np.exp(log_likelihood(GRID)).mean())
        estimates = ConditionalEstimates(log_likelihood(x) - np.log(20), Estimate(log_z))
    return out_of_reach(split) or integrate(split, estimates)[0]


def pulls_at_zero(likelihood, rows, seeds):
    """The miss over the quoted error of the Savage-Dickey ratio from positions, for each chain that answers."""
    truth = np.log(likelihood(0.0) / likelihood(GRID).mean())
    found = [log_bf(run_of(draws(likelihood, rows, seed)), "x = 0") for seed in range(seeds)]
    return np.array([(value.value - truth) / value.error for value in found if value.known])


def with_bump(height, width):
    return lambda x: NORMAL.pdf(x) * (1 + height * np.exp(-0.5 * (x / width) ** 2))


# Where a fit may be used. An exact ln L extrapolates smoothly through any cut, so only the rows can object.


def test_a_point_needs_neighbours():
    x = even_normal(2000)
    run = run_of(x[x < 3])
    assert not log_bf(run, "x = 3.1", NORMAL.logpdf).known
    assert log_bf(run, "x = 2.5", NORMAL.logpdf).known


def test_neighbours_may_lie_further_away_in_more_dimensions():
    """Three sigma out, a ball of the radius for two parameters holds too few of these rows."""
    run = gaussian(3, 6000, values=False)
    corners = itertools.product((-1.7, 1.7), repeat=3)
    splits = [split_of(run, f"x0 = {a}; x1 = {b}; x2 = {c}") for a, b, c in corners]
    assert sum(out_of_reach(split) is None for split in splits) >= 7


def test_a_point_in_a_void_between_rows_is_refused():
    x = even_normal(8000)
    run = run_of(x[abs(x - 1) > 0.02])
    assert not log_bf(run, "x = 1", NORMAL.logpdf).known
    assert log_bf(run, "x = 1.1", NORMAL.logpdf).known


def test_a_point_just_behind_a_wall_is_refused():
    x = even_normal(8000)
    run = run_of(x[x < 0.5])
    assert not log_bf(run, "x = 0.5005", NORMAL.logpdf).known
    assert log_bf(run, "x = 0.49", NORMAL.logpdf).known


def test_the_fit_reaches_only_a_little_past_the_old_prior():
    run = run_of(abs(even_normal(8000)), lo=0)
    near = log_bf(run, "x = -0.05")
    assert_within(near.value, near.error, NORMAL.logpdf(0.05) - log_z_box(0, 10))
    assert not log_bf(run, "x = -0.19").known


def test_less_may_lie_outside_the_old_prior_than_away_from_the_rows():
    run = run_of(abs(even_normal(20_000)), lo=0)
    split = split_of(run, "x ~ 0.99*uniform(0, 1) + 0.01*uniform(-0.4, -0.3)")
    uncovered, past_old_prior = np.array(split.uncovered) / split.rough_integral
    assert 0.01 < past_old_prior <= uncovered < 0.05
    assert not integrate(split, None)[0].known


# The fit to positions.


def test_a_wide_window_is_dropped_if_a_narrow_one_contradicts_it():
    pulls = pulls_at_zero(with_bump(0.3, 0.15), 20_000, seeds=12)
    assert len(pulls) == 12
    assert abs(pulls).max() < 4


def test_an_awkward_shape_takes_a_narrow_window_and_the_step_to_the_next_is_in_the_error():
    pulls = pulls_at_zero(lambda x: np.exp(-abs(x)), 20_000, seeds=16)
    assert len(pulls) == 16
    assert abs(pulls).max() < 4


def test_a_misfit_that_only_the_highest_degrees_show_rejects_a_fit():
    """The rule decides about one such chain in thirty. This is one of them, which is wrong by 2 without it."""
    found = log_bf(run_of(draws(with_bump(-0.9, 0.05), 5000, seed=13)), "x = 0")
    assert found.has(Code.NO_MARGINAL)


def test_a_quadratic_is_moved_towards_the_cubic():
    """Rows without noise show the bias alone. The skew is too slight for the quadratic to fail its test."""

    def skewed(x):
        return NORMAL.pdf(x) * np.exp(0.015 * np.clip(x, -5, 5) ** 3)

    cdf = np.cumsum(skewed(GRID))
    x = np.interp(NORMAL.cdf(even_normal(3000)), cdf / cdf[-1], GRID)
    found = log_bf(run_of(x), "x = 1")
    assert abs(found.value - np.log(skewed(1.0) / skewed(GRID).mean())) < 0.012


@pytest.mark.parametrize("log_likelihood", [None, NORMAL.logpdf], ids=["positions", "values"])
def test_a_sliver_of_the_prior_on_few_nodes_has_that_in_its_error(log_likelihood):
    spec = "x ~ 0.0025*normal(0, 1e-5) + 0.9975*uniform(-1e5, 1e5)"
    found = log_bf(run_of(even_normal(8000)), spec, log_likelihood)
    assert_within(found.value, found.error, np.log(0.0025 * NORMAL.pdf(0) + 0.9975 / 2e5) - BOX)


# The fit to values.


def test_a_narrow_peak_that_no_polynomial_sees_is_in_the_error():
    peaked = with_bump(0.3, 0.02)
    found = log_bf(run_of(draws(peaked, 5000)), "x = 0", lambda x: np.log(peaked(x)))
    assert_within(found.value, found.error, np.log(peaked(0.0) / peaked(GRID).mean()))


def test_values_that_the_positions_contradict_are_not_used():
    found = log_bf(run_of(even_normal(8000)), "x = 0", lambda x: NORMAL.logpdf(x, scale=1.5))
    assert_within(found.value, found.error, NORMAL.logpdf(0) - BOX, most=0.02)
    assert found.error > 0.1


# Which parts of a change are fitted.


def marginal_answer(run, spec):
    return answer(run, Model.stated(run, spec), Effort.NO_FLOWS)


@pytest.fixture(scope="module")
def three():
    return gaussian(3, 4000, values=False)


def test_a_mild_part_is_left_to_the_weights_and_a_harsh_one_is_fitted(three):
    found = marginal_answer(three, "x0 = 1; x1 ~ normal(0, 0.1); x2 ~ normal(0, 2)").log_ratio
    assert "marginal likelihood of x0, x1, fitted" in found.reason
    truth = NORMAL.logpdf(1) + log_z_normal(0, 0.1) + log_z_normal(0, 2) - 3 * BOX
    assert_within(found.value, found.error, truth)


def test_two_parameters_are_fitted_together_so_that_every_such_prior_shares_one_flow(three):
    found = marginal_answer(three, "x0 = 1; x2 ~ normal(0, 2)").log_ratio
    assert "marginal likelihood of x0, x2, fitted" in found.reason


def test_the_maker_of_the_posterior_survives_pickle(three):
    make_posterior = marginal_answer(three, "x0 ~ normal(1, 0.001)").make_posterior
    assert pickle.loads(pickle.dumps(make_posterior))().summary("x1") == make_posterior().summary("x1")
