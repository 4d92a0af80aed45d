"""ln of the integral of L times the prior that the rows were drawn under. Every ln Z of a run rests on it."""

from __future__ import annotations

from typing import NamedTuple

from evidencesens.cache import cached
from evidencesens.calls.bridge import bridged
from evidencesens.calls.pool import CallPool
from evidencesens.calls.top_up import agrees_with_rows, topped_up
from evidencesens.messages import counted
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.stand_ins import stand_ins_of
from evidencesens.value import Value

# The flow's ln Z stands if the calls agree with it within this many errors.
CONFIRMING_ERRORS = 2


class Original(NamedTuple):
    """The integral is in the units of the rows' own ln L, or of the user's likelihood if they have none."""

    log_integral: Value
    by_flow: bool = False
    rows_hold: bool = True  # False if the calls show that the rows are no sample of this posterior.


def original(run: Run) -> Original:
    """From the flow, unless there is a likelihood to call and the flow has no precise value."""
    calls = run.reach.calls
    if calls is None:
        return Original(run.fit.log_z, by_flow=True)
    if run.posterior.log_posterior is None:
        return _without_stored_values(calls, run)
    by_flow = run.fit.log_z
    if by_flow.error is not None and by_flow.error <= calls.target_error and not run.reach.verify:
        return Original(by_flow, by_flow=True)
    return _checked(calls, run)


@cached()
def _without_stored_values(calls: CallPool, run: Run) -> Original:
    chart = Chart(stand_ins_of(run.posterior), run.sampled_under)
    if chart.stand_ins.has_separate_modes:
        text = "the chain holds no ln L, and its posterior has separate modes, which a few calls cannot weigh"
        return Original(Value.absent(Reason(Code.NO_LOG_LIKELIHOOD, text, "store ln L with the rows")))
    found = topped_up(run.ledger, chart, (), calls.target_error / 2**0.5, run.seed)
    return Original(
        found.log_integral, rows_hold=found.sample is None or agrees_with_rows(chart, found.sample)
    )


@cached()
def _checked(calls: CallPool, run: Run) -> Original:
    by_flow = run.fit.log_z
    bridge = bridged(run.ledger, calls.target_error / 2**0.5, run.seed, run.device)
    by_calls = bridge.log_integral.widened(run.log_z_doubt)
    if by_calls.estimate is None:
        return Original(by_flow.noting(*by_calls.reasons), by_flow=True)
    how = f"a bridge between the rows and {counted(bridge.calls, 'likelihood call')}"
    if by_flow.estimate is None:
        return Original(by_calls.noting(Reason(Code.METHOD, f"ln Z is from {how}, since the flow gave none")))
    gap = by_flow.estimate.detached() - by_calls.estimate.detached()
    is_confirmed = abs(gap.value) < CONFIRMING_ERRORS * gap.error and not bridge.failures
    if is_confirmed and by_flow.estimate.error < by_calls.estimate.error:
        text = f"{how} confirms ln Z: the two differ by {gap.value:+.3f} ± {gap.error:.3f}"
        return Original(by_flow.noting(Reason(Code.METHOD, text)), by_flow=True)
    text = f"ln Z is from {how}; the learned harmonic mean differs from it by {gap.value:+.3f}"
    return Original(by_calls.noting(Reason(Code.METHOD, text)))
