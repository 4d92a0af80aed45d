"""The study of broken runs: its truths against other ways to the same numbers, and its scoring."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, special, stats

import evidencesens as es
from benchmarks.broken_runs import truths
from benchmarks.broken_runs.__main__ import main
from benchmarks.broken_runs.breaks import KINDS, kind_of
from benchmarks.broken_runs.nested import nested_run
from benchmarks.broken_runs.questions import questions, reply_to
from benchmarks.broken_runs.scoring import Record, Reply, goal_met


def model_of(shape="gaussian", prior="flat", measured=2, nuisances=0):
    return truths.random_model(np.random.default_rng(0), shape, prior, measured, nuisances)


def test_grid_agrees_with_a_conjugate_gaussian():
    model = replace(model_of(), curve=lambda x: -0.5 * ((x - 1) / 0.5) ** 2, prior=truths.normal(0, 2))
    sd = (0.5**-2 + 2**-2) ** -0.5
    log_z = np.log(np.sqrt(2 * np.pi) * 0.5 * stats.norm.pdf(1, 0, np.hypot(0.5, 2)) * 2 * np.pi / 120**2)
    assert model.log_z == pytest.approx(log_z, abs=1e-6)
    assert model.moments() == pytest.approx((4 * sd**2, sd), abs=1e-6)
    assert model.quantile(0.95) == pytest.approx(stats.norm.ppf(0.95, 4 * sd**2, sd), abs=1e-5)


def test_hierarchical_prior_and_its_draws_agree_with_quadrature():
    model = model_of(prior="hierarchical")
    g, x = np.linspace(truths.LOWEST_G, model.prior.highest_g, 401), np.linspace(-6, 8, 1401)[:, None]
    of_g = integrate.simpson(np.exp(model.log_z_at(x)) * stats.norm.pdf(x, 0, g), x=x[:, 0], axis=0) / np.ptp(
        g
    )
    assert model.log_z == pytest.approx(np.log(integrate.simpson(of_g, x=g)), abs=1e-5)
    drawn = model.draws(np.random.default_rng(1), 10_000)["g"]
    mean = integrate.simpson(g * of_g, x=g) / integrate.simpson(of_g, x=g)
    assert abs(drawn.mean() - mean) < 4 * drawn.std() / 100 < abs(g.mean() - mean)


@pytest.mark.parametrize("power", [1, 0.5])
def test_bent_model_with_holes_agrees_with_a_plain_integral_of_its_likelihood(power):
    """Uniform points in a box round the posterior check ln Z, the moments and the draws, through ln L alone."""
    rng, count = np.random.default_rng(2), 600_000
    holes = truths.Holes(lambda z: z > 0.5, 1)
    model = replace(model_of("skewed", nuisances=1), bend=0.2, offset=1.0, holes=holes).raised(power)
    ranges = {"x": (-3, 6), "y0": (-14, 14), "y1": (-14, 14), "u0": (-1, 1)}
    points = {name: rng.uniform(*ends, count) for name, ends in ranges.items()}
    weights = np.exp(model.log_likelihood(points)) * model.prior.density.max() * 9 * (28 / 120) ** 2
    error = weights.std() / weights.mean() / np.sqrt(count)
    assert (
        abs(np.log(weights.mean()) - model.log_z) < 4 * error < replace(model, holes=None).log_z - model.log_z
    )
    drawn = model.draws(rng, 20_000)
    for name in ("x", "y0"):
        mean, sd = model.moments(name)
        for values, weight in ((points[name], weights), (drawn[name], None)):
            assert np.average(values, weights=weight) == pytest.approx(mean, abs=0.05 * sd)
            assert np.average((values - mean) ** 2, weights=weight) ** 0.5 == pytest.approx(sd, rel=0.04)


def test_nested_run_sums_to_the_evidence():
    model, live = model_of(measured=1), 400
    log_l = nested_run(model, np.random.default_rng(3), live)[:-live, -2]
    log_z = special.logsumexp(log_l - np.arange(len(log_l)) / live) - np.log(live)
    assert log_z == pytest.approx(model.log_z, abs=4 * np.sqrt(-model.log_z / live))


def test_default_study_has_every_kind_and_two_thousand_questions_that_count(tmp_path):
    counts = {}
    for kind in KINDS:
        rng = np.random.default_rng(4)
        case = kind.make(rng, tmp_path)
        asked = list(questions(case, rng, tmp_path))
        assert np.isfinite([question.truth(model) for question in asked for model in case.readings]).all()
        counts[kind.name] = len(asked) * (kind.group != "no trace")
    runs = next(option.default for option in main.params if option.name == "runs")
    names = [kind_of(seed).name for seed in range(runs)]
    assert set(names) == set(counts)
    assert sum(counts[name] for name in names) >= 2000


def record(reply, readings=((1.0, 1.0),), group="trace"):
    return Record(7, "tempered", group, "compare", "ln B", readings, reply)


@pytest.mark.parametrize(
    ("reply", "readings", "within_two", "wrong"),
    [
        (Reply(1.05, 0.03), [(1, 1)], True, False),
        (Reply(1.09, 0.001), [(1, 1)], False, False),
        (Reply(1.4, 0.1), [(1, 1)], False, False),
        (Reply(1.2, 0.03), [(1, 1)], False, True),
        (Reply(1.05, 0.001), [(1, 0.2)], False, True),
        (Reply(2.0, 0.01), [(1, 1), (2, 1)], True, False),
        (Reply(1.5, 0.01), [(1, 1), (2, 1)], False, True),
        (Reply(np.nan, 0.01), [(1, 1)], False, True),
        (Reply(), [(1, 1)], False, False),
    ],
)
def test_wrong_means_beyond_both_limits_under_every_reading(reply, readings, within_two, wrong):
    found = record(reply, readings)
    assert (found.within_two, found.wrong) == (within_two, wrong)


def test_bounds_are_broken_from_either_side():
    replies = [Reply(lower=0.5, upper=2), Reply(), Reply(lower=1.1), Reply(upper=0.9)]
    assert [record(reply).bound_broken for reply in replies] == [False, False, True, True]


def test_only_an_input_error_is_a_refusal():
    def raising(error):
        raise error

    assert reply_to(lambda: raising(es.InputError("no"))) == Reply(reason="no")
    assert "ValueError" in reply_to(lambda: raising(ValueError("no"))).crash


def test_goal_counts_only_what_leaves_a_trace():
    right, wrong, loose = record(Reply(1.0, 0.01)), record(Reply(3.0, 0.01)), record(Reply(1.03, 0.01))
    assert goal_met([right] * 93 + [loose] * 7 + [replace(wrong, group="no trace")])
    assert not goal_met([right] * 92 + [loose] * 8)
    for fault in (wrong, record(Reply(lower=2)), record(Reply(crash="KeyError"))):
        assert not goal_met([right] * 99 + [fault])
    assert not goal_met([record(Reply())])


def test_kept_results_are_scored_with_the_seed_of_each_wrong_answer(tmp_path):
    path = tmp_path / "kept.jsonl"
    path.write_text(
        "\n".join(record(reply).to_json() for reply in (Reply(3.0, 0.01), Reply(1.0, 0.01), Reply()))
    )
    result = CliRunner().invoke(main, ["--score", str(path)])
    assert result.exit_code == 1
    assert "| tempered | 1 | 3 | 2 | 50.0% | 1 | 0 | 0 | 0 |" in result.output
    assert "- seed 7, tempered, compare: ln B is 1.0000; got 3.0000 ± 0.0100" in result.output
