"""The last route: importance sampling on a few true values of the likelihood, guided by a fit to the rows."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from evidencesens.answering.answers import Answer, Question
from evidencesens.answering.original_integral import original
from evidencesens.answering.past_the_rows import (
    chart_of,
    crossed_wall,
    obstacle,
    posterior_at,
    with_prior_error,
)
from evidencesens.calls.top_up import topped_up
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value


def by_calls(question: Question) -> Answer:
    run, calls = question.run, question.run.reach.calls
    assert calls is not None
    if why := obstacle(question):
        return question.refused(
            Value.absent(Reason(Code.TOO_FEW_CALLS, "a few calls cannot answer it, since " + why))
        )
    log_original, chart = original(run).log_integral, chart_of(question)
    if log_original.error is None:
        return question.refused(log_original)
    # The original integral has an error too, and the target is for their ratio.
    target = math.sqrt(max(calls.target_error**2 - log_original.error**2, calls.target_error**2 / 2))
    found = topped_up(
        run.ledger, chart, question.change.touched, target, run.seed, partial(crossed_wall, chart)
    )
    if found.log_integral.estimate is None or found.draws is None or found.sample is None:
        return question.refused(found.log_integral)
    log_integral = with_prior_error(found.log_integral, chart, found.draws)
    is_original = question.change.new == question.change.old
    log_ratio = (
        Value(Estimate(0.0), log_integral.reasons)
        if is_original
        else log_integral - log_original.with_reasons()
    )
    answer = question.answered("top_up", log_ratio, partial(posterior_at, chart, *found.sample))
    return replace(answer, log_integral=log_integral.estimate)
