"""What the calls made so far say about the integral of the true likelihood against one prior.

With a cheap stand-in S for L, and Q the sum of the densities that the calls were drawn from, each times its count:

    Z = (the integral of S x prior) + (the sum over the calls of (L - S) x prior / Q)

That holds for any S, so a wrong stand-in costs calls and not correctness. Each term uses the S that its own call had
no part in. Rounds that were drawn for other priors count too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.calls.ledger import Ledger
from evidencesens.calls.rounds import Place, Round
from evidencesens.stats.weighted import kish
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws

# n draws can all miss a hole that holds a few times 1 / n of the posterior, so the error is at least this over n.
UNSEEN_HOLE = 1.5
# A misfit or a hole in the tails moves a mean by about this many times as much as it moves the integral.
TAIL_LEVERAGE = 2.0
# Samplers write a failed call as -1e30 or the like. A value this far below the highest is taken for one.
LOG_ZERO_DEPTH = 1e5
# The coverage of the posterior is worked out on this many of its draws.
COVERAGE_DRAWS = 4000
# Logarithms are kept below this, so that their squared exponentials are finite.
MAX_EXPONENT = 300


class Sample(NamedTuple):
    """Weighted points of the new posterior. Their shape is known only as well as `worth` independent draws give it."""

    points: Floats
    log_weights: Floats
    worth: float = math.inf


@dataclass(frozen=True, eq=False)
class Calls:
    """The calls that count for one prior. Each of `rounds` is used up to its first point that is `lacking` a value."""

    rounds: list[tuple[Round, int]]
    points: Floats
    x: Floats
    log_prior: Floats
    values: Floats
    is_probe: Bools
    lacking: list[Place]

    @classmethod
    def of(cls, ledger: Ledger, chart: Chart) -> Calls:
        rounds, lacking = [], list[Place]()
        parts = [np.empty((0, len(chart.names) + len(chart.sampled) + 3))]
        for each in (each for each in ledger.rounds if each.names == chart.names):
            x, log_prior = chart.placed(each.points)
            # Another fixed value or another map makes it a round for another space.
            if not np.allclose(np.nan_to_num(x), each.x, rtol=1e-12, atol=0):
                continue
            allowed = np.isfinite(log_prior)
            for wall in chart.walls:  # The likelihood is never called past a bound that may be physical.
                allowed &= ~chart.past_wall(chart.parameters(each.points), wall)
            unknown = np.flatnonzero(allowed & np.isnan(each.values))
            lacking += [(each, int(i)) for i in unknown]
            if count := int(unknown.min(initial=len(x))):
                rounds.append((each, count))
                table = np.c_[each.points, x, log_prior, each.values, np.full(len(x), each.is_probing)]
                parts.append(table[:count][allowed[:count]])
        points, x, last = np.split(np.vstack(parts), [len(chart.names), -3], axis=1)
        log_prior, values, is_probe = last.T
        known = chart.stand_ins.typical_log_likelihood if chart.stand_ins.has_values else -math.inf
        values = np.where(values > values.max(initial=known) - LOG_ZERO_DEPTH, values, -np.inf)
        return cls(rounds, points, x, log_prior, values, is_probe > 0, lacking)

    def log_density(self, points: Floats) -> Floats:
        """ln Q: the number of calls in a unit volume."""
        terms = [
            math.log(count) + each.proposal.log_density(points)
            for each, count in self.rounds
            if each.proposal
        ]
        return np.logaddexp.reduce([np.full(len(points), -np.inf), *terms])


def _exp(log_values: Floats) -> Floats:
    return np.exp(log_values.clip(-2 * MAX_EXPONENT, MAX_EXPONENT))


@dataclass(frozen=True, eq=False)
class Tally:
    """`guessed` is ln S at each of the `calls`, and the `draws` follow S x prior."""

    calls: Calls
    draws: Draws
    guessed: Floats

    @cached_property
    def _log_volumes(self) -> Floats:
        """ln(prior / Q) at each call, over the integral of S."""
        return self.calls.log_prior - self.calls.log_density(self.calls.points) - self.draws.log_integral

    @cached_property
    def _terms(self) -> Floats:
        return _exp(self.calls.values + self._log_volumes) - _exp(self.guessed + self._log_volumes)

    @property
    def total(self) -> float:
        """Z over the integral of S. An estimate that is not positive has so large an error that it is refused."""
        return max(1 + float(self._terms.sum()), 1e-3)

    @cached_property
    def _calls_in_posterior(self) -> tuple[Floats, Floats, Floats]:
        """The weights of some draws. At each, how many calls the whole posterior would hold at the density of the
        calls there, and how many one more call from the present proposal would add to that.
        """
        draws, some = self.draws, slice(COVERAGE_DRAWS)
        log_posterior = (draws.log_likelihood + draws.log_prior)[some] - draws.log_integral
        made = _exp(self.calls.log_density(draws.points[some]) - log_posterior)
        return (
            draws.weights[some] / draws.weights[some].sum(),
            made,
            _exp(draws.log_proposal[some] - log_posterior),
        )

    def share_of_a_call(self, more: int = 0) -> float:
        """The part of the posterior that one call stands for, after `more` of them. It is 1 where there are none."""
        weights, made, from_one_more = self._calls_in_posterior
        return float(weights @ (1 / np.maximum(made + more * from_one_more, 1)))

    @cached_property
    def _variance_of_one(self) -> float:
        """The variance of ln Z if one call stood for the whole posterior, leaving out the probes."""
        # Terms that were capped would agree with each other, however wrong the guide.
        if (self.calls.values + self._log_volumes > MAX_EXPONENT).any():
            return math.inf
        ordinary = ~self.calls.is_probe
        if not ordinary.any():
            return 0.0
        seen = float(np.square(self._terms[ordinary] / self.total).sum()) / self.share_of_a_call()
        # A few values seldom include the largest. If ln(L / S) is Gaussian with the variance v, which is twice the
        # mean square of its upper side, then L / S has the variance exp(v) - 1.
        weights = _exp(self.guessed + self._log_volumes)[ordinary].clip(max=1)
        above = (self.calls.values - self.guessed - math.log(self.total))[ordinary].clip(0, 3)
        return max(seen, math.expm1(2 * float(weights @ above**2 / weights.sum())))

    @property
    def probe_terms(self) -> Floats:
        return self._terms[self.calls.is_probe] / self.total

    @property
    def probe_error(self) -> float:
        """From what the probes found where S has next to nothing. It is large if one of them met a high L."""
        terms = self.probe_terms
        count = sum(count for each, count in self.calls.rounds if each.is_probing)
        return math.sqrt(max(float(terms @ terms) - float(terms.sum()) ** 2 / (count + 1), 0))

    def ordinary_error(self, more: int = 0) -> float:
        """The rest of the error, after `more` calls from which the guide learns nothing."""
        share = self.share_of_a_call(more)
        return math.hypot(math.sqrt(self._variance_of_one * share), UNSEEN_HOLE * share)

    @property
    def error(self) -> float:
        return math.hypot(self.ordinary_error(), self.probe_error)

    @property
    def sample(self) -> Sample:
        """The guide's draws, or the calls themselves if the guide is so poor that those are worth more."""
        log_weights = self.calls.values + self._log_volumes
        unforeseen = float(self.probe_terms.sum())
        worth = (TAIL_LEVERAGE * self.error) ** -2
        if worth > kish(log_weights) and unforeseen < self.error / TAIL_LEVERAGE:
            return Sample(self.draws.points, self.draws.log_weights, worth)
        return Sample(self.calls.points[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)])
