"""Rows that are no sample of the stored posterior are reweighted, counted in the errors or refused."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import evidencesens as es
from benchmarks.broken_runs import truths
from evidencesens.audit import audit
from evidencesens.audit.stein import SteinTest
from evidencesens.reasons import Code
from tests.audit.made import made, normal, only, spoils
from tests.audit.test_columns import N, product, ring


def log_l(x):
    return -0.5 * (x**2).sum(axis=1)


def read(x, edge=20, **options):
    names = list("abcdefghij"[: x.shape[1]])
    given = {"log_likelihood": log_l(x), "prior": "; ".join(f"{n} ~ uniform({-edge}, {edge})" for n in names)}
    return es.read(x, names=names, kind="independent", **given | options)


def keeping_the_core(run):
    """ln B for a ~ uniform(-1, 1), by an analysis that fits no flow."""
    return es.sweep(run, "a ~ uniform(-1, top)", {"top": [1, 1.5]}, log_z=False).cells[0]


def core_truth(edge=20):
    return np.log(edge * special.erf(0.5**0.5) / special.erf(edge * 0.5**0.5))


WIDE_ROWS = {
    "all by a fifth": (1.2 * normal(5000, 5), 20),
    "one of ten by an eighth": (normal(5000, 10) * [1.125, *[1] * 9], 20),
    "at a temperature of 3": (3**0.5 * normal(5000, 2), 20),
    "wide and displaced": (normal(5000, 3) * [1.3, 1, 1.1] + [0.3, 0, -0.2], 20),
    "prior draws": (np.random.default_rng(0).uniform(-3, 3, (5000, 2)), 3),
}


@pytest.mark.parametrize("name", WIDE_ROWS)
def test_rows_that_are_too_wide_are_reweighted(name):
    x, edge = WIDE_ROWS[name]
    run = read(x, edge)
    assert "were reweighted" in run.warnings[0]
    cell, summary = keeping_the_core(run), run.posterior.summary("a")
    assert abs(cell.log_bf - core_truth(edge)) < 3 * cell.log_bf_err < 0.06
    assert abs(summary.upper_95 - stats.truncnorm.ppf(0.95, -edge, edge)) < 3 * summary.upper_95_err
    unchecked = keeping_the_core(read(x, edge, log_likelihood=None))
    assert abs(unchecked.log_bf - core_truth(edge)) > 4 * unchecked.log_bf_err


def test_a_reweighted_run_pickles():
    run = read(WIDE_ROWS["all by a fifth"][0])
    assert pickle.loads(pickle.dumps(run)).posterior.summary("a") == run.posterior.summary("a")


def test_rows_at_a_temperature_of_2_are_asked_about_and_the_remedy_serves():
    x = 2**0.5 * normal(N, 2)
    assert [fault.code for fault in read(x).faults()] == [Code.MISREAD_LOG_LIKELIHOOD]
    assert keeping_the_core(read(x)).log_bf is None
    cell = keeping_the_core(read(x, log_weights=0.5 * log_l(x)))
    assert abs(cell.log_bf - core_truth()) < 3 * cell.log_bf_err


def test_tempering_shows_across_a_curved_ridge():
    x, values = ring(np.random.default_rng(0))
    assert spoils(made(x, 2 * values)) == ["everything"]


@pytest.mark.parametrize("d", [3, 10])
def test_a_wrong_sign_is_not_taken_for_a_cut(d):
    x, values = cut(d, lambda a, b, c: a + b < 1.5)(np.random.default_rng(0))
    assert "sign is wrong" in only(made(x, -values)).text


def test_a_prior_that_ln_l_holds_already_is_asked_about():
    finding = only(made(normal(N, 2), prior="a ~ normal(0, 1.5); b ~ uniform(-9, 9)"))
    assert finding.spoils == "everything"
    assert "holds the prior already" in finding.text


def test_a_slight_narrowness_enters_the_errors_and_a_gross_one_is_refused():
    x = normal(8000, 3)
    run, sound = read(x * [0.9, 1, 1]), read(x)
    assert (run.faults(), sound.warnings) == ((), ())
    cell, summary = keeping_the_core(run), run.posterior.summary("a")
    assert 5 * keeping_the_core(sound).log_bf_err < abs(cell.log_bf - core_truth()) < 2 * cell.log_bf_err
    assert abs(summary.sd - 1) < 2 * summary.sd_err < 0.3
    assert run.posterior.summary("b").sd_err < 2 * sound.posterior.summary("b").sd_err
    assert [fault.code for fault in read(x * [0.6, 1, 1]).faults()] == [Code.NOT_THE_POSTERIOR]


def test_rows_whose_density_cannot_be_learned_are_refused():
    x = stats.t(5).rvs((8000, 2), random_state=0) * 1.5
    assert spoils(made(x[np.abs(x).max(axis=1) < 9])) == ["everything"]


def test_tempering_shows_with_the_prior_of_only_one_parameter():
    x, prior = normal(N, 2), "a ~ uniform(-20, 20)"
    assert spoils(made(2 * x, prior=prior)) == ["everything"]
    assert spoils(made(x * [1, 0.5], prior=prior)) == []


def test_prior_draws_show_where_no_polynomial_follows_ln_l():
    x, prior = np.random.default_rng(0).uniform(-1, 1, (N, 2)), "a ~ uniform(-1, 1); b ~ uniform(-1, 1)"
    assert "follow the prior" in only(made(x, -300 * np.abs(x).sum(axis=1), prior)).text


def test_a_constant_in_place_of_ln_l_leaves_the_bayes_factors():
    assert spoils(made(normal(N, 2), np.zeros(N))) == ["values"]


def test_few_rows_of_many_parameters_are_no_mismatch():
    assert [spoils(made(normal(1000, 28, seed))) for seed in range(4)] == [[]] * 4


def dirichlet(rng):
    x = rng.dirichlet(np.full(7, 0.5), N)
    return x[:, :6], -0.5 * np.log(x).sum(axis=1)


def core(d, width):
    def shape(rng):
        x = rng.standard_normal((N, d)) * np.where(rng.random(N) < 0.1, width, 1)[:, None]
        return x, np.logaddexp(np.log(9) + log_l(x), log_l(x / width) - d * np.log(width))

    return shape


def cut(d, allowed):
    def shape(rng):
        x = rng.standard_normal((4 * N, d))
        x = x[allowed(*x.T[:3])][:N]
        return x, log_l(x)

    return shape


HONEST = {
    "dirichlet": dirichlet,
    "poles": product(*[stats.beta(0.4, 0.4)] * 2),
    "poles beside a Gaussian": product(stats.beta(0.4, 0.4), stats.norm()),
    "narrow core": core(2, 0.01),
    "core of many parameters": core(20, 0.3),
    "plane": cut(10, lambda a, b, c: a + b < 0.5),
    "two planes": cut(4, lambda a, b, c: (a < b) & (c < 1 - a)),
    "parabola": cut(4, lambda a, b, c: a < 1 - b**2 / 2),
    "ball": cut(3, lambda a, b, c: a**2 + b**2 + c**2 < 2),
}


@pytest.mark.parametrize("name", HONEST)
def test_poles_cores_and_unstated_cuts_are_no_mismatch(name):
    for seed in range(2):
        assert audit(made(*HONEST[name](np.random.default_rng(seed)))).findings == ()


def test_displaced_rows_of_a_skewed_posterior_have_honest_errors(monkeypatch):
    """The skew that the displacement adds is too small to be found, and yet moves the mean by several errors."""
    model = truths.random_model(np.random.default_rng(0), "skewed", "normal", measured=3)
    mean, sd = model.moments()

    def rms_pull():
        pulls = []
        for seed in range(8):
            rows = model.draws(np.random.default_rng(seed), 3600)
            rows = model.rows_from(rows["x"] + 0.6 * sd, model.residuals(rows), np.empty((3600, 0)))
            run = es.read(
                rows, log_likelihood=model.log_likelihood(rows), prior=model.spec, kind="independent"
            )
            if not run.faults():
                summary = run.posterior.summary("x")
                pulls.append((summary.mean - mean) / summary.mean_err)
        assert len(pulls) >= 3
        return np.sqrt(np.mean(np.square(pulls)))

    honest = rms_pull()
    monkeypatch.setattr(SteinTest, "with_shape", lambda self, ratio: ratio)
    assert honest < 2 < rms_pull()
