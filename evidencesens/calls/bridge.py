"""ln Z by a bridge between the rows and draws from the flow (Meng & Wong 1996).

The harmonic mean sees only the rows, so it is too high if its target fills a hole. The draws fall into that hole, and
the true likelihood is zero there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy

from evidencesens import limits
from evidencesens.arrays import Floats, log_sum
from evidencesens.calls.ledger import Ledger
from evidencesens.calls.rounds import Place
from evidencesens.calls.tally import UNSEEN_HOLE
from evidencesens.calls.top_up import AIM, MIN_ROUND
from evidencesens.flows import flow_draws
from evidencesens.messages import counted, option
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.surrogate.chart import Chart
from evidencesens.value import Value

MAX_DRAWS, ITERATIONS = 4000, 100
# The `names` of a round of such draws.
_BRIDGE = ("bridge",)


class Bridge(NamedTuple):
    log_integral: Value
    calls: int = 0
    failures: int = 0


def bridged(ledger: Ledger, target: float, seed: int, device: str) -> Bridge:
    posterior = ledger.stand_ins.posterior
    drawn = flow_draws(posterior, posterior.prior, MAX_DRAWS, seed, device)
    if drawn is None:
        return Bridge(
            Value.absent(Reason(Code.TOO_FEW_CALLS, "there is no flow to draw from, so no calls check ln Z"))
        )
    exists = np.isfinite(drawn.x).all(axis=1)
    log_prior = np.full(MAX_DRAWS, -np.inf)
    log_prior[exists] = Chart(ledger.stand_ins, posterior.prior).placed(drawn.x[exists])[1]
    log_prior_over_flow = np.subtract(
        log_prior, drawn.log_density, out=log_prior.copy(), where=np.isfinite(log_prior)
    )
    used, count = 0, math.ceil(UNSEEN_HOLE / target / AIM**2)
    found = Bridge(Value())
    while True:
        values, lacking = _values(ledger, drawn.x[:count], np.isfinite(log_prior[:count]))
        ledger.fill(lacking)
        values = _values(ledger, drawn.x[:count], np.isfinite(log_prior[:count]))[0]
        known = int(np.flatnonzero(np.isnan(values)).min(initial=len(values)))
        if known > used and np.isfinite(values[:known]).any():
            on_draws = values[:known] + log_prior_over_flow[:known]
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
    if error <= limits.MAX_TOP_UP_ERROR:
        return found
    text = f"{counted(found.calls, 'likelihood call')} were too few to check ln Z"
    return Bridge(Value.absent(Reason(Code.TOO_FEW_CALLS, text, "raise " + option("max_calls"))))


def _values(ledger: Ledger, x: Floats, allowed: np.ndarray) -> tuple[Floats, list[Place]]:
    """ln L at the draws, which is NaN where it is not yet known, and the places in the ledger of those."""

    def places() -> dict[bytes, Place]:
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
