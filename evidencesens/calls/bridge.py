"""ln Z by a bridge between the rows and draws from a density that was fitted to them (Meng & Wong 1996).

The harmonic mean sees only the rows, so it is too high if its target fills a hole. The draws fall into that hole, and
the true likelihood is zero there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy

from evidencesens.arrays import Floats, log_sum
from evidencesens.calls.ledger import Ledger, Round
from evidencesens.calls.top_up import AIM, MAX_ERROR, MIN_ROUND, UNSEEN_HOLE
from evidencesens.messages import counted, option
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.proposal import Proposal
from evidencesens.value import Value

MAX_DRAWS, STRATA, ITERATIONS = 4000, 50, 100
# The `names` of a round of such draws.
_BRIDGE = ("bridge",)


class Bridge(NamedTuple):
    log_integral: Value
    calls: int = 0
    failures: int = 0


class _Drawn(NamedTuple):
    """Draws `x` from a density q, ln q there, and ln q on the rows. That is NaN on those that q was fitted to."""

    x: Floats
    log_density: Floats
    row_log_density: Floats


def _drawn(chart: Chart, seed: int) -> _Drawn:
    posterior, x = chart.stand_ins.posterior, chart.stand_ins.x
    fitted, rng = posterior.batches.fold == 0, np.random.default_rng(seed)
    proposal = Proposal.fitted(x[fitted], posterior.weights[fitted], chart.marginals)
    draws = np.vstack([proposal.draws(STRATA, rng) for _ in range(MAX_DRAWS // STRATA)])
    return _Drawn(draws, proposal.log_density(draws), np.where(fitted, np.nan, proposal.log_density(x)))


def bridged(ledger: Ledger, target: float, seed: int) -> Bridge:
    posterior = ledger.stand_ins.posterior
    drawn = _drawn(Chart(ledger.stand_ins, posterior.prior), seed)
    log_prior = Chart(ledger.stand_ins, posterior.prior).placed(drawn.x)[1]
    used, count = 0, math.ceil(UNSEEN_HOLE / target / AIM**2)
    found = Bridge(Value())
    while True:
        values, lacking = _values(ledger, drawn.x[:count], np.isfinite(log_prior[:count]))
        ledger.fill(lacking)
        values = _values(ledger, drawn.x[:count], np.isfinite(log_prior[:count]))[0]
        known = int(np.flatnonzero(np.isnan(values)).min(initial=len(values)))
        if known > used and np.isfinite(values[:known]).any():
            on_draws = (values + log_prior[: len(values)] - drawn.log_density[: len(values)])[:known]
            estimate = _estimate(ledger, on_draws, drawn.row_log_density)
            made = np.isfinite(log_prior[:known])
            found = Bridge(
                Value(estimate, ledger.notes), int(made.sum()), int(np.isinf(values[:known][made]).sum())
            )
        error = found.log_integral.error or math.inf
        if error <= target or known < count or count == MAX_DRAWS or not ledger.left:
            break
        wanted = known * min(error / target / AIM, 1.5) ** 2
        used, count = known, min(max(math.ceil(wanted), known + MIN_ROUND), MAX_DRAWS)
    if error <= MAX_ERROR:
        return found
    text = f"{counted(found.calls, 'likelihood call')} were too few to check ln Z"
    return Bridge(Value.absent(Reason(Code.TOO_FEW_CALLS, text, "raise " + option("max_calls"))))


def _values(ledger: Ledger, x: Floats, allowed: np.ndarray) -> tuple[Floats, list[tuple[Round, int]]]:
    """ln L at the draws, which is NaN where it is not yet known, and the places in the ledger of those."""

    def places() -> dict[bytes, tuple[Round, int]]:
        rounds = [own for own in ledger.rounds if own.names == _BRIDGE]
        return {row.astype(np.float32).tobytes(): (own, i) for own in rounds for i, row in enumerate(own.x)}

    keys, saved = [row.astype(np.float32).tobytes() for row in x[allowed]], places()
    if ledger.left and (new := [i for i, key in enumerate(keys) if key not in saved]):
        ledger.new_round(_BRIDGE, None, np.empty((len(new), 0)), x[allowed][new])
        saved = places()
    values = np.full(len(x), -np.inf)
    values[allowed] = [saved[key][0].values[saved[key][1]] if key in saved else np.nan for key in keys]
    return values, [
        saved[key]
        for key, value in zip(keys, values[allowed], strict=True)
        if key in saved and np.isnan(value)
    ]


def _estimate(ledger: Ledger, on_draws: Floats, row_log_density: Floats) -> Estimate:
    """`on_draws` is ln(L x prior / q) at each draw."""
    posterior, held_out = ledger.stand_ins.posterior, ~np.isnan(row_log_density)
    assert posterior.log_posterior is not None
    on_rows, batches = (posterior.log_posterior - row_log_density)[held_out], posterior.batches.take(held_out)
    log_weights = posterior.log_weights[held_out]
    # The rows count for at most as many as the draws. More would make it plain importance sampling, whose weights
    # have no bound.
    log_odds = math.log(min(batches.effective_rows(log_weights) / len(on_draws), 4))
    log_z = float(np.median(on_rows))
    for _ in range(ITERATIONS):
        above = scipy.special.log_expit(on_draws - log_z + log_odds)
        below = batches.log_mean(log_weights, scipy.special.log_expit(log_z - log_odds - on_rows))
        log_mean = log_sum(above) - math.log(len(above))
        log_z += log_mean - below.value - log_odds
    scatter = float(np.exp(above - log_mean).std()) / math.sqrt(len(above))
    error = math.hypot(scatter, below.error, UNSEEN_HOLE / len(above), ledger.offset_error)
    return Estimate(log_z, systematic=error)
