"""The one call that answers for a prior. It tries each route in turn, and then checks what it found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.answering.by_marginal import by_marginal
from evidencesens.answering.by_weights import by_weights
from evidencesens.answering.model import Model
from evidencesens.answering.other_chain_error import with_other_chain_error
from evidencesens.answering.retraining import with_flow
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.importance import Reweighting

# The routes, cheapest first. Each returns an answer, a refusal with any bounds, or None if it does not apply.
ROUTES: tuple[Callable[[Question], Answer | None], ...] = (by_weights, by_marginal)

# Each check may sharpen an answer, widen its error or withhold it.
CHECKS: tuple[Callable[[Question, Answer], Answer], ...] = (with_flow, with_other_chain_error)


def answer(
    run: Run, model: Model | None = None, effort: Effort = Effort.FULL, reweighting: Reweighting | None = None
) -> Answer:
    """What `run` says under `model`, by default its original prior.

    Pass the model's `reweighting` if it is already known, as it is for the cells of a sweep.
    """
    question = Question(run, model or Model(run.prior), effort, reweighting)
    if obstacles := change_faults(run, question.change):
        found = Answer(run, question.model, "refit", Value.absent(*obstacles))
    else:
        found = _first_answer(question)
    for check in CHECKS:
        found = check(question, found)
    return found if found.log_ratio.known else _with_rerun_advised(found)


def change_faults(run: Run, change: Change) -> tuple[Reason, ...]:
    """Why no route can answer for this change: a fault of the run, or an original prior that is not known."""
    if faults := run.faults(priors=change.touched):
        return faults
    if change.unknown:
        text = f"the original prior of {', '.join(change.unknown)} is not in the files"
        return (Reason(Code.UNKNOWN_PRIOR, text, run.ask_for_prior(change.unknown)),)
    return ()


def _first_answer(question: Question) -> Answer:
    """The first route's that has a value. If none has, every route's reasons, and the tightest of their bounds."""
    refusals = []
    for route in ROUTES:
        if found := route(question):
            if found.log_ratio.known:
                return found
            refusals.append(found.log_ratio)
    lower = max((refusal.lower for refusal in refusals if refusal.lower is not None), default=None)
    upper = min((refusal.upper for refusal in refusals if refusal.upper is not None), default=None)
    if lower is not None and upper is not None:
        upper = max(upper, lower)  # Only the upper bound rests on an assumption, so it gives way.
    reasons = tuple(reason for refusal in refusals for reason in refusal.reasons)
    return question.refused(Value(None, reasons, lower, upper))


def _with_rerun_advised(refused: Answer) -> Answer:
    """Where a reason has no better remedy, the remedy is to sample this model."""
    rerun = _rerun(refused.run, refused.model)
    reasons = [
        reason if reason.remedy else replace(reason, remedy=rerun) for reason in refused.log_ratio.reasons
    ]
    return replace(refused, log_ratio=refused.log_ratio.with_reasons(*reasons))


def _rerun(run: Run, model: Model) -> str:
    wanted = [*model.changes(run), *(f"the data {text}" for text in model.data_texts(run))]
    return f"run the sampler again with {'; '.join(wanted)}" if wanted else "run the sampler again"
