"""The integral of the true likelihood against a prior, from a few rounds of calls.

With a cheap stand-in S for L, and Q the sum of the densities that the calls were drawn from, each times its count:

    Z = (the integral of S x prior) + (the sum over the calls of (L - S) x prior / Q)

That holds for any S, so a wrong stand-in costs calls and not correctness. S is corrected by the calls themselves, and
each term uses the S that its own call had no part in. Rounds that were drawn for other priors count too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evidencesens.arrays import Floats, log_sum
from evidencesens.calls.guides import Corrected, guides
from evidencesens.calls.ledger import Ledger
from evidencesens.calls.rounds import Place, Round
from evidencesens.messages import counted, option
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import kish, moments
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws, integrated
from evidencesens.value import Value

# n draws can all miss a hole that holds a few times 1 / n of the posterior, so the error is at least this over n.
UNSEEN_HOLE, TAIL_LEVERAGE = 1.5, 2.0
# A round aims this far below the target error, so that another is seldom needed. It has at least so many calls.
AIM, MIN_ROUND = 0.92, 8
# The first round is at most this large, and each later one at most doubles the calls, since the guide learns from it.
MAX_FIRST_ROUND = 64
# With a larger error the few values cannot vouch for the error itself.
MAX_ERROR = 0.25
_ROUND_SIZES = np.unique(np.geomspace(MIN_ROUND, 1e6, 250).astype(int))
# The rows are taken for a sample of the posterior if its means and spreads are theirs to within this many errors.
AGREEMENT_ERRORS = 4


class Sample(NamedTuple):
    """Weighted points of the new posterior. Their shape is known only as well as `worth` independent draws give it."""

    points: Floats
    log_weights: Floats
    worth: float = math.inf


class TopUp(NamedTuple):
    """`draws` follow the corrected guide."""

    log_integral: Value
    draws: Draws | None = None
    sample: Sample | None = None


@dataclass(frozen=True, eq=False)
class _Calls:
    """The calls that count for one prior. Each of `rounds` is used up to its first point that has no value yet."""

    rounds: list[tuple[Round, int]]
    points: Floats
    x: Floats
    log_prior: Floats
    values: Floats
    lacking: list[Place]

    @classmethod
    def of(cls, ledger: Ledger, chart: Chart) -> _Calls:
        rounds, lacking = [], list[Place]()
        parts = [np.empty((0, len(chart.names) + len(chart.sampled) + 2))]
        for own in ledger.rounds:
            if own.names != chart.names or (own.proposal is None) == bool(chart.names):
                continue
            x, log_prior = _placed(chart, own.points)
            allowed = np.isfinite(log_prior)
            # Another fixed value or another map makes it a round for another space.
            if not np.allclose(np.nan_to_num(x), own.x, rtol=1e-12, atol=0):
                continue
            unknown = np.flatnonzero(allowed & np.isnan(own.values))
            lacking += [(own, int(i)) for i in unknown]
            if count := int(unknown.min(initial=len(x))):
                rounds.append((own, count))
                parts.append(np.c_[own.points, x, log_prior, own.values][:count][allowed[:count]])
        points, x, last = np.split(np.vstack(parts), [len(chart.names), -2], axis=1)
        return cls(rounds, points, x, last[:, 0], last[:, 1], lacking)

    def log_density(self, points: Floats) -> Floats:
        """ln Q: the number of calls in a unit volume."""
        terms = [
            math.log(count) + own.proposal.log_density(points) for own, count in self.rounds if own.proposal
        ]
        return np.logaddexp.reduce([np.full(len(points), -np.inf), *terms])


def _placed(chart: Chart, points: Floats) -> tuple[Floats, Floats]:
    """The likelihood is never called past a bound that may be physical."""
    x, log_prior = chart.placed(points)
    for wall in chart.walls:
        log_prior[chart.past_wall(chart.parameters(points), wall)] = -np.inf
    return x, log_prior


@dataclass(frozen=True, eq=False)
class _Tally:
    """What the `calls` say. `guessed` is ln S at each of them, and the `draws` follow S."""

    calls: _Calls
    draws: Draws
    guessed: Floats

    @cached_property
    def _log_volumes(self) -> Floats:
        """ln(prior / Q) at each call, over the integral of S."""
        return self.calls.log_prior - self.calls.log_density(self.calls.points) - self.draws.log_integral

    @cached_property
    def _terms(self) -> Floats:
        true, guessed = (
            np.exp((own + self._log_volumes).clip(-700, 50)) for own in (self.calls.values, self.guessed)
        )
        return true - guessed

    @property
    def total(self) -> float:
        """Z over the integral of S."""
        return max(1 + float(self._terms.sum()), 1e-3)

    @cached_property
    def _shares(self) -> tuple[Floats, Floats, Floats]:
        """On some of the draws: their weights, Q over the posterior, and the proposal over the posterior."""
        draws, some = self.draws, slice(4000)
        log_posterior = (draws.log_likelihood + draws.log_prior)[some] - draws.log_integral
        ratios = (
            self.calls.log_density(draws.points[some]) - log_posterior,
            draws.log_proposal[some] - log_posterior,
        )
        return draws.weights[some] / draws.weights[some].sum(), *(
            np.exp(own.clip(-300, 300)) for own in ratios
        )

    def share_of_a_call(self, more: int = 0) -> float:
        """The part of the posterior that one call stands for, after `more` of them. It is 1 where there are none."""
        weights, made, proposed = self._shares
        return float(weights @ (1 / np.maximum(made + more * proposed, 1)))

    @cached_property
    def variance(self) -> float:
        """The variance of L / S over the posterior, which is that of ln Z for one call."""
        if not len(self._terms):
            return 0.0
        seen = float(np.square(self._terms / self.total).sum()) / self.share_of_a_call()
        # A few values seldom include the largest. If ln(L / S) scatters widely, its upper side shows what is missed.
        weights = np.exp((self.guessed + self._log_volumes).clip(-700, 0))
        above = np.maximum(self.calls.values - self.guessed - math.log(self.total), 0)
        return max(seen, math.expm1(min(2 * float(weights @ above.clip(0, 3) ** 2 / weights.sum()), 10)))

    def error(self, more: int = 0) -> float:
        share = self.share_of_a_call(more)
        return math.hypot(math.sqrt(self.variance * share), UNSEEN_HOLE * share)

    def calls_needed(self, target: float) -> int:
        """The further calls that would meet the target if the guide learned nothing from them."""
        return int(
            next((size for size in _ROUND_SIZES if self.error(size) <= AIM * target), _ROUND_SIZES[-1])
        )

    @property
    def sample(self) -> Sample:
        """The guide's draws, or the calls themselves if the guide is so poor that those are worth more."""
        share, log_weights = self.share_of_a_call(), self.calls.values + self._log_volumes
        # A misfit or a hole in the tails moves a mean by more than it moves the integral.
        worth = 1 / (TAIL_LEVERAGE**2 * share * (self.variance + UNSEEN_HOLE**2 * share))
        if worth > kish(log_weights):
            return Sample(self.draws.points, self.draws.log_weights, worth)
        return Sample(self.calls.points[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)])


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
    draws = integrated(chart, candidates[0], rng)
    if draws is None:
        return _refusal("the new prior is zero wherever the chain suggests that the posterior lies", None)
    if not chart.names:
        return _at_one_point(ledger, chart, draws)
    while not (objection := veto(draws)):
        ledger.fill(_Calls.of(ledger, chart).lacking)
        calls = _Calls.of(ledger, chart)
        tally = _Tally(calls, draws, np.zeros(len(calls.x)))
        if np.isfinite(calls.values).sum() > 2:
            corrected = Corrected.best(candidates, draws, calls.x, calls.values, calls.log_prior)
            draws = integrated(chart, corrected, rng, draws.proposal) or draws
            tally = _Tally(calls, draws, corrected.left_out)
        elif len(calls.x):
            tally = _Tally(calls, draws, candidates[0](calls.x))
        others = math.hypot(draws.error, ledger.offset_error)
        own_target = math.sqrt(max(target**2 - others**2, target**2 / 2))
        needed = 0 if tally.error() <= own_target else tally.calls_needed(own_target)
        size = min(needed, max(len(calls.x), MAX_FIRST_ROUND), ledger.left)
        # Calls that are too few to give any answer are not worth making.
        if calls.lacking or not size or UNSEEN_HOLE * tally.share_of_a_call(ledger.left) > MAX_ERROR:
            if objection := veto(draws):
                break
            return _result(ledger, chart, tally, others, needed)
        _draw_round(ledger, chart, draws, size, rng)
    return TopUp(Value.absent(objection))


def _draw_round(ledger: Ledger, chart: Chart, draws: Draws, size: int, rng: Generator) -> None:
    """Points that the prior excludes cost no call, so a round is drawn larger by their fraction."""
    assert draws.proposal is not None
    points = draws.proposal.draws(round(size * draws.count / len(draws.points)), rng)
    ledger.new_round(chart.names, draws.proposal, points, np.nan_to_num(chart.positions(points)))


def _result(ledger: Ledger, chart: Chart, tally: _Tally, other_errors: float, needed: int) -> TopUp:
    calls, error = tally.calls, math.hypot(tally.error(), other_errors)
    more = f"about {float(f'{needed:.2g}'):,.0f} more"
    if len(calls.x) and not np.isfinite(calls.values).any():
        return _refusal(f"the likelihood is zero at all {len(calls.x)} points that were tried", None, ledger)
    if not error <= MAX_ERROR or np.isfinite(calls.values).sum() <= 2:
        rough = f", and give it only to {error:.1g}" if error < 1 and len(calls.x) else ""
        text = f"the {counted(len(calls.x), 'call')} for this prior are too few{rough}: it needs {more}"
        return _refusal(text, "raise " + option("max_calls"), ledger)
    notes = [Reason(Code.METHOD, f"from {counted(len(calls.x), 'likelihood call')}"), *ledger.notes]
    if needed:
        text = f"the calls ran out before the target error was met, which needs {more}"
        notes.append(Reason(Code.TOO_FEW_CALLS, text, "raise " + option("max_calls")))
    estimate = Estimate(tally.draws.log_integral + math.log(tally.total), systematic=error)
    return TopUp(Value(estimate, tuple(notes)), tally.draws, tally.sample)


def _at_one_point(ledger: Ledger, chart: Chart, draws: Draws) -> TopUp:
    """A prior that fixes every parameter takes one call."""
    if not (calls := _Calls.of(ledger, chart)).rounds and not calls.lacking and ledger.left:
        ledger.new_round((), None, draws.points, draws.x)
    ledger.fill(_Calls.of(ledger, chart).lacking)
    calls = _Calls.of(ledger, chart)
    if not len(calls.values):
        return _refusal("no call is left for this point", "raise " + option("max_calls"), ledger)
    if not np.isfinite(calls.values[0]):
        return _refusal("the likelihood is zero at this point", "leave this model out", ledger)
    error = math.hypot(ledger.offset.scatter, ledger.offset_error)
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
