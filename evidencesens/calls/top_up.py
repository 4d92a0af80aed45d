"""Rounds of calls for one prior, until its integral is known well enough or the budget is spent."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy
from numpy.random import Generator

from evidencesens import limits
from evidencesens.arrays import Floats, log_sum
from evidencesens.calls.guides import Corrected, guides
from evidencesens.calls.ledger import Ledger
from evidencesens.calls.probes import Probing, probings
from evidencesens.calls.tally import UNSEEN_HOLE, Calls, Sample, Tally
from evidencesens.messages import counted, option
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import kish, moments
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws, LogLikelihood, integrated
from evidencesens.surrogate.proposal import Proposal
from evidencesens.value import Value

# A round aims this far below the target error, so that another is seldom needed. It has at least so many calls.
AIM, MIN_ROUND = 0.92, 8
# The first round is at most this large, and each later one at most doubles the calls, since the guide learns from it.
MAX_FIRST_ROUND = 64
# A correction needs this many calls that did not fail. If so many have been made and all failed, no more are.
MIN_SUCCESSES, MAX_FAILURES = 3, 60
# A guide whose own draws are less efficient than this has a spurious peak, and is passed over.
MIN_EFFICIENCY = 0.05
# A guide may miss this share of the integral at the probes, and be no worse than one that misses none.
HARMLESS_MISS = 0.02
_ROUND_SIZES = np.unique(np.geomspace(MIN_ROUND, 1e6, 250).astype(int))
# The rows are taken for a sample of the posterior if its means and spreads are theirs to within this many errors.
AGREEMENT_ERRORS = 4


class TopUp(NamedTuple):
    """`draws` follow the corrected guide."""

    log_integral: Value
    draws: Draws | None = None
    sample: Sample | None = None


def topped_up(
    ledger: Ledger,
    chart: Chart,
    touched: tuple[str, ...],
    target: float,
    seed: int,
    veto: Callable[[Draws], Reason | None] = lambda draws: None,
) -> TopUp:
    """Calls are made until the error is within `target`, the budget is spent, or `veto` objects to the posterior."""
    rng, candidates = ledger.rng(seed), guides(chart, touched, seed)
    first = _first_guide(chart, candidates, rng)
    if first is None:
        return _refusal("the new prior is zero wherever the chain suggests that the posterior lies", None)
    draws = first[1]
    if objection := veto(draws):
        return TopUp(Value.absent(objection))
    if not chart.names:
        return _at_one_point(ledger, chart, draws)
    ways = probings(chart, draws, target, rng)
    while True:
        ledger.fill(Calls.of(ledger, chart).lacking)
        calls = Calls.of(ledger, chart)
        tally = _corrected_tally(chart, calls, candidates, draws, rng)
        # A correction is fitted to the ordinary calls, and the probes may show that it overshoots beyond them.
        if tally is None or _plain_tally(calls, *first).error < min(
            tally.probe_error, limits.MAX_TOP_UP_ERROR
        ):
            tally = _plain_tally(calls, *first)
        draws = tally.draws
        if objection := veto(draws):
            return TopUp(Value.absent(objection))
        others = math.hypot(draws.error, ledger.offset_error)
        ordinary, probes = _calls_needed(tally, math.sqrt(max(target**2 - others**2, target**2 / 2)))
        untried = [way for way in ways if not _is_covered(way, calls, rng)]
        first_probes = sum(way.calls for way in untried)
        probes = max(probes, first_probes) if ways else 0
        # Calls that are too few to give any answer are not worth making.
        is_hopeless = (
            UNSEEN_HOLE * tally.share_of_a_call(ledger.left - first_probes) > limits.MAX_TOP_UP_ERROR
        )
        is_hopeless |= len(calls.x) >= MAX_FAILURES and not np.isfinite(calls.values).any()
        if calls.lacking or is_hopeless or not (ledger.left and ordinary + probes):
            # Until the new part of the prior has been probed, nothing is known of its share.
            return _result(ledger, chart, tally, math.inf if untried else others, ordinary + probes)
        most = max(len(calls.x), MAX_FIRST_ROUND)
        probes = min(probes, most, max(ledger.left * probes // (ordinary + probes), first_probes))
        assert draws.proposal is not None
        for way, share in zip(ways, _shares(ways, tally), strict=True):
            if count := way.calls * (way in untried) + round(share * max(probes - first_probes, 0)):
                _draw_round(ledger, chart, way.proposal, count, rng, is_probing=True)
        if ordinary := min(ordinary, most, max(ledger.left - probes, 0)):
            # Points that the prior excludes cost no call, so the round is drawn larger by their fraction.
            _draw_round(ledger, chart, draws.proposal, round(ordinary * draws.count / len(draws.points)), rng)


def _first_guide(
    chart: Chart, candidates: list[LogLikelihood], rng: Generator
) -> tuple[LogLikelihood, Draws] | None:
    """The first that can be drawn from efficiently, or else the one that comes nearest."""
    tried = []
    for guide in candidates:
        if draws := integrated(chart, guide, rng):
            tried.append((guide, draws))
            if draws.efficiency > MIN_EFFICIENCY:
                break
    return max(tried, key=lambda pair: pair[1].efficiency, default=None)


def _corrected_tally(
    chart: Chart, calls: Calls, candidates: list[LogLikelihood], draws: Draws, rng: Generator
) -> Tally | None:
    """With the guide that the ordinary calls bear out best, corrected by them. The probes lie too far out for that."""
    near = ~calls.is_probe
    if np.isfinite(calls.values[near]).sum() < MIN_SUCCESSES:
        return None
    candidates = _borne_out_by_probes(calls, candidates)
    corrected = Corrected.best(candidates, draws, calls.x[near], calls.values[near], calls.log_prior[near])
    new_draws = integrated(chart, corrected, rng, draws.proposal)
    if new_draws is None or new_draws.efficiency < min(MIN_EFFICIENCY, draws.efficiency / 2):
        return None
    guessed = corrected(calls.x)
    guessed[near] = corrected.left_out
    return Tally(calls, new_draws, guessed)


def _borne_out_by_probes(calls: Calls, candidates: list[LogLikelihood]) -> list[LogLikelihood]:
    """The guides whose misses at the probes are harmless, or not much worse than the least."""
    if not calls.is_probe.any():
        return candidates
    log_volumes = calls.log_prior - calls.log_density(calls.points)
    log_volumes = (log_volumes - log_sum(calls.values + log_volumes))[calls.is_probe]
    true = np.exp(calls.values[calls.is_probe] + log_volumes)
    guessed = np.array([guide(calls.x[calls.is_probe]) for guide in candidates]) + log_volumes
    misses = np.linalg.norm(np.exp(np.minimum(np.nan_to_num(guessed), 100)) - true, axis=1)
    return list(compress(candidates, misses <= 2 * misses.min() + HARMLESS_MISS))


def _plain_tally(calls: Calls, guide: LogLikelihood, draws: Draws) -> Tally:
    """With the guide as it was, apart from a constant."""
    guessed = guide(calls.x)
    residuals = (calls.values - guessed)[np.isfinite(calls.values) & ~calls.is_probe]
    level = float(np.median(residuals)) if len(residuals) else 0.0
    return Tally(calls, replace(draws, log_likelihood=draws.log_likelihood + level), guessed + level)


def _calls_needed(tally: Tally, target: float) -> tuple[int, int]:
    """The further ordinary calls and probes that would meet the target, if the guide learned nothing from them."""
    if tally.error <= target:
        return 0, 0
    for_probes = min(tally.probe_error, AIM * target / math.sqrt(2))
    for_others = math.sqrt((AIM * target) ** 2 - for_probes**2)
    sizes = (size for size in (0, *_ROUND_SIZES) if tally.ordinary_error(size) <= for_others)
    more_probes = (
        tally.calls.is_probe.sum() * ((tally.probe_error / for_probes) ** 2 - 1) if for_probes else 0
    )
    return int(next(sizes, _ROUND_SIZES[-1])), max(math.ceil(more_probes), MIN_ROUND) if more_probes else 0


def _is_covered(way: Probing, calls: Calls, rng: Generator) -> bool:
    """Whether the calls lie at least half as densely as a first round of probes would, over most of its region."""
    points = way.proposal.draws(200, rng)
    return bool(
        np.median(calls.log_density(points) - way.proposal.log_density(points)) > math.log(way.calls / 2)
    )


def _shares(ways: list[Probing], tally: Tally) -> Floats:
    """How further probes are divided: by each way's part in the variance so far, but with some for each."""
    if not (ways and tally.probe_error > 0):
        return np.full(len(ways), 1 / max(len(ways), 1))
    points = tally.calls.points[tally.calls.is_probe]
    parts = (
        scipy.special.softmax([way.proposal.log_density(points) for way in ways], axis=0)
        @ tally.probe_terms**2
    )
    return 0.8 * parts / parts.sum() + 0.2 / len(ways)


def _draw_round(
    ledger: Ledger, chart: Chart, proposal: Proposal, count: int, rng: Generator, is_probing: bool = False
) -> None:
    points = proposal.draws(count, rng)
    ledger.new_round(chart.names, proposal, points, np.nan_to_num(chart.positions(points)), is_probing)


def _result(ledger: Ledger, chart: Chart, tally: Tally, other_errors: float, needed: int) -> TopUp:
    calls, error = tally.calls, math.hypot(tally.error, other_errors)
    more = f"about {float(f'{needed:.2g}'):,.0f} more"
    if len(calls.x) and not np.isfinite(calls.values).any():
        return _refusal(f"the likelihood is zero at all {len(calls.x)} points that were tried", None, ledger)
    if not error <= limits.MAX_TOP_UP_ERROR and needed >= _ROUND_SIZES[-1]:
        text = f"no fit to the {counted(len(calls.x), 'call')} for this prior finds its posterior"
        return _refusal(text, None, ledger)
    if not error <= limits.MAX_TOP_UP_ERROR or np.isfinite(calls.values).sum() < MIN_SUCCESSES:
        rough = f", and give it only to {error:.1g}" if error < 1 and len(calls.x) else ""
        text = f"the {counted(len(calls.x), 'call')} for this prior are too few{rough}: it needs {more}"
        return _refusal(text, "raise " + option("max_calls"), ledger)
    notes = [
        Reason(Code.ASSUMPTION, f"from {counted(len(calls.x), 'likelihood call')}, assuming no further mode"),
        *ledger.notes,
    ]
    if needed:
        text = f"the calls ran out before the target error was met, which needs {more}"
        notes.append(Reason(Code.TOO_FEW_CALLS, text, "raise " + option("max_calls")))
    estimate = Estimate(tally.draws.log_integral + math.log(tally.total), systematic=error)
    return TopUp(Value(estimate, tuple(notes)), tally.draws, tally.sample)


def _at_one_point(ledger: Ledger, chart: Chart, draws: Draws) -> TopUp:
    """A prior that fixes every parameter takes one call."""
    if not (calls := Calls.of(ledger, chart)).rounds and not calls.lacking and ledger.left:
        ledger.new_round((), None, draws.points, draws.x)
    ledger.fill(Calls.of(ledger, chart).lacking)
    calls = Calls.of(ledger, chart)
    if not len(calls.values):
        return _refusal("no call is left for this point", "raise " + option("max_calls"), ledger)
    if not np.isfinite(calls.values[0]):
        return _refusal("the likelihood is zero at this point", "leave this model out", ledger)
    # A code's numerical noise is the same on each call at one point, so the check does not show it. The rows do.
    stand_ins = chart.stand_ins
    noise = stand_ins.noise if stand_ins.has_values and stand_ins.can_be_fitted else 0.0
    error = math.hypot(max(ledger.offset.scatter, min(noise, limits.MAX_TOP_UP_ERROR)), ledger.offset_error)
    estimate = Estimate(log_sum(calls.values[:1] + calls.log_prior[:1]), systematic=error)
    notes = (Reason(Code.METHOD, "from 1 likelihood call"), *ledger.notes)
    return TopUp(Value(estimate, notes), draws, Sample(draws.points, np.zeros(1)))


def _refusal(text: str, remedy: str | None, ledger: Ledger | None = None) -> TopUp:
    return TopUp(Value.absent(Reason(Code.TOO_FEW_CALLS, text, remedy), *(ledger.notes if ledger else ())))


def agrees_with_rows(chart: Chart, sample: Sample) -> bool:
    """Whether the sample has the rows' means and spreads, in the rows' own principal axes and in the parameters."""
    points, log_weights, worth = sample
    stand_ins, weights = chart.stand_ins, np.exp(log_weights - log_weights.max())
    (old_mean, old_covariance), (mean, covariance) = (
        stand_ins.moments,
        moments(chart.positions(points), weights),
    )
    sd = np.sqrt(np.diag(old_covariance))
    axes = np.c_[np.eye(len(sd)), np.linalg.eigh(old_covariance / np.outer(sd, sd))[1]] / sd[:, None]
    old_variances, variances = (((own @ axes) * axes).sum(axis=0) for own in (old_covariance, covariance))
    gaps = np.append((mean - old_mean) @ axes / np.sqrt(old_variances), (variances / old_variances - 1) / 2)
    error = math.sqrt(1 / kish(log_weights) + 1 / worth + 1 / stand_ins.posterior.effective_rows)
    return bool(abs(gaps).max() < AGREEMENT_ERRORS * error)
