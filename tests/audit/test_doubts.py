"""What the audit once only warned about enters the errors or withholds the numbers."""

from dataclasses import replace

import numpy as np
import pytest

import evidencesens as es
from evidencesens.audit import audit
from evidencesens.io import births
from evidencesens.reasons import Code
from evidencesens.run import Run
from evidencesens.samples import SamplerEvidence
from tests.audit.made import chains_of, ensemble_of, made, normal, only, paths, rounded, spoils
from tests.audit.test_nested import LIVE, run


def as_run(samples):
    return Run(audit(samples), samples.prior)


def first_rows(samples, count, with_births):
    """A file of dead points cut short, with the weights that a reader would find for it."""
    log_l, birth = samples.log_likelihood[:count], samples.log_birth[:count]
    live = np.maximum(births.live_counts(log_l, birth), 1) if with_births else np.full(count, LIVE)
    columns, log_weights = {"a": samples.columns["a"][:count]}, log_l + births.log_shells(live)
    birth = birth if with_births else None
    return replace(samples, columns=columns, log_likelihood=log_l, log_birth=birth, log_weights=log_weights)


@pytest.mark.parametrize("with_births", [False, True])
def test_a_nested_run_cut_short_is_refused_until_the_rest_is_negligible(with_births):
    def unfinished(count):
        findings = audit(first_rows(run(), count, with_births)).findings
        return [finding.spoils for finding in findings if finding.code == Code.UNFINISHED_RUN]

    assert [unfinished(n * LIVE) for n in (3, 5, 8)] == [["everything"], ["everything"], ["nothing"]]
    assert unfinished(11 * LIVE) == []


def test_a_run_that_stopped_early_and_kept_its_live_points_is_whole():
    whole = run()
    kept = np.flatnonzero(whole.log_birth < whole.log_likelihood[3 * LIVE])
    log_l, birth = whole.log_likelihood[kept], whole.log_birth[kept]
    log_weights = log_l + births.log_shells(births.live_counts(log_l, birth))
    x = whole.columns["a"][kept, None]
    assert (
        spoils(made(x, log_l, "a ~ uniform(-20, 20)", "nested", log_birth=birth, log_weights=log_weights))
        == []
    )


def test_unfair_insertions_widen_the_errors():
    unfair = run(lazy=0.1)
    with_test, without = (as_run(s).posterior.summary("a") for s in (unfair, replace(unfair, log_birth=None)))
    assert with_test.sd == without.sd
    assert with_test.sd_err > 2 * without.sd_err


def test_the_errors_of_barely_converged_chains_cover_the_truth():
    runs = [as_run(chains_of(paths(4, 2000, 1, tau=110, seed=seed))) for seed in range(60)]
    doubted = [each for each in runs if each.warnings and not each.faults()]

    def rms_pull(posteriors):
        return np.sqrt(np.mean([(s.mean / s.mean_err) ** 2 for s in (p.summary("a") for p in posteriors)]))

    posteriors = [each.posterior for each in doubted]
    unwidened = [replace(p, batches=replace(p.batches, drift=None)) for p in posteriors]
    assert len(doubted) > 25
    assert 0.6 < rms_pull(posteriors) < 1.1
    assert rms_pull(unwidened) > 1.3 * rms_pull(posteriors)


@pytest.mark.parametrize(("width", "expected"), [(1, ["everything"]), (0.01, [])])
def test_walkers_may_leave_only_a_mode_of_no_mass(width, expected):
    walks = paths(16, 1500, 2)
    log_l = -0.5 * (walks**2).sum(axis=2)
    walks[:, :200] = 30 + width * walks[:, :200]
    assert spoils(replace(ensemble_of(walks), log_likelihood=log_l.T.ravel()), 200) == expected


def test_doubts_about_ln_z_enter_its_error():
    x = normal(1500, 2)
    samples = made(x, prior="a ~ uniform(-10, 10); b ~ uniform(-10, 10)")
    sound, truth = as_run(samples), np.log(2 * np.pi / 400)

    def with_sampler(log_z):
        reported = replace(samples, sampler_evidence=SamplerEvidence(log_z, 0.1, "zero likelihood"))
        return replace(as_run(reported), same_flow_as=sound)

    assert es.evidence(with_sampler(truth + 0.2)).log_z_err < 0.01
    result = es.compare(with_sampler(truth + 1), "a ~ normal(0, 1)")
    assert (result.original.log_z_err, result[0].log_z_err) == pytest.approx((0.5, 0.5), abs=0.02)
    assert result[0].log_bf_err < 0.03
    coarse = only(replace(samples, log_likelihood=rounded(samples.log_likelihood - 3e4, 6)))
    assert coarse.log_z_error == pytest.approx(0.1**2 / 24)


RNG = np.random.default_rng(0)
EXTRA_COLUMNS = [
    ("W", RNG.uniform(0.5, 2, 500), True),
    ("imp_wts", RNG.uniform(0.5, 2, 500), True),
    ("k", RNG.geometric(0.3, 500), True),
    ("q", RNG.dirichlet(np.full(500, 9)), True),
    ("u", np.exp(RNG.normal(0, 3, 500)), True),
    ("w", RNG.normal(-1, 0.1, 500), False),
    ("slab", np.abs(RNG.normal(0, 1, 500)) * (RNG.random(500) < 0.3), False),
    ("effect", 1.0 * (RNG.random(500) < 0.2), False),
    ("H0", RNG.normal(70, 1, 500), False),
    ("r", np.abs(RNG.normal(0, 0.02, 500)), False),
    ("A_planck", RNG.normal(1, 0.0025, 500), False),
]


@pytest.mark.parametrize(("name", "values", "asked"), EXTRA_COLUMNS, ids=[each[0] for each in EXTRA_COLUMNS])
def test_a_column_that_may_hold_weights_is_asked_about(name, values, asked):
    columns, prior = {"x": normal(500, 1)[:, 0], name: values}, "x ~ uniform(-9, 9)"
    codes = [fault.code for fault in es.read(columns, prior=prior, kind="independent").faults()]
    assert codes == [Code.POSSIBLE_WEIGHTS] * asked
    assert es.read(columns, prior=prior, kind="independent", derived=name).faults() == ()
