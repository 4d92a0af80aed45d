"""The one call that answers for a prior. It tries each route in turn, and then checks what it found."""

from __future__ import annotations

from collections.abc import Callable

from evidencesens.answering.advice import advised
from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.answering.by_calls import by_calls
from evidencesens.answering.by_extrapolation import by_extrapolation
from evidencesens.answering.by_interpolation import by_interpolation
from evidencesens.answering.by_marginal import by_marginal
from evidencesens.answering.by_weights import by_weights
from evidencesens.answering.model import Model
from evidencesens.answering.original_integral import original
from evidencesens.answering.other_chain_error import with_other_chain_error
from evidencesens.answering.past_the_rows import TOO_FAR
from evidencesens.answering.retraining import with_flow
from evidencesens.answering.upper_bound import with_upper_bound
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.importance import Reweighting, lower_bound

# The routes that keep among the rows, cheapest first. Each returns an answer, a refusal with any bounds, or None if
# it does not apply.
ROUTES: tuple[Callable[[Question], Answer | None], ...] = (by_weights, by_marginal, by_interpolation)


def answer(
    run: Run, model: Model | None = None, effort: Effort = Effort.FULL, reweighting: Reweighting | None = None
) -> Answer:
    """What `run` says under `model`, by default its original prior.

    Pass the model's `reweighting` if it is already known, as it is for the cells of a sweep.
    """
    question = Question(run, model or Model(run.prior), effort, reweighting)
    obstacles = change_faults(run, question.change)
    if _needs_true_values(question, obstacles):
        found = by_calls(question)
    elif obstacles:
        found = Answer(run, question.model, "refit", Value.absent(*obstacles))
    else:
        found = _past_the_rows(question, with_flow(question, _first_answer(question)))
    found = with_other_chain_error(question, found)
    return found if found.log_ratio.known else advised(question, found)


def _needs_true_values(question: Question, obstacles: tuple[Reason, ...]) -> bool:
    """Whether the rows are only an approximate posterior, which can still guide the calls that are on offer."""
    run = question.run
    if run.reach.calls is None or run.posterior.log_posterior is not None or run.unknown_priors:
        return False
    if obstacles:
        return all(reason.code == Code.NOT_THE_POSTERIOR for reason in obstacles)
    return not original(run).rows_hold


def _past_the_rows(question: Question, found: Answer) -> Answer:
    """The rows' own answer, unless they leave the question open and the user has offered a way to go on."""
    run, value = question.run, found.log_ratio
    calls, is_too_far = run.reach.calls, not value.known and value.has(*TOO_FAR)
    if question.effort is Effort.NO_FLOWS:
        return found
    tried = None
    if calls and (is_too_far or (value.known and not _suffices(found, calls.target_error))):
        tried = by_calls(question)
    # Calls that were too few may have met a cliff, which an extrapolation would then run over.
    if is_too_far and run.extrapolate and not (calls and run.ledger.has_values):
        tried = by_extrapolation(question)
    if tried and tried.log_ratio.error is not None:
        is_better = value.error is None or tried.log_ratio.error < value.error or not found.make_posterior
        return tried if is_better else found
    if not is_too_far:
        return found
    return with_upper_bound(
        question, found.overruled(value.noting(*tried.log_ratio.reasons)) if tried else found
    )


def _suffices(found: Answer, target_error: float) -> bool:
    return found.make_posterior is not None and (found.log_ratio.error or 0.0) <= target_error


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
    lowers = [refusal.lower for refusal in refusals]
    lowers += [lower_bound(question.run.posterior, question.reweighting)] if question.reweighting else []
    lower = max((bound for bound in lowers if bound is not None), default=None)
    upper = min((refusal.upper for refusal in refusals if refusal.upper is not None), default=None)
    if lower is not None and upper is not None:
        upper = max(upper, lower)  # Only the upper bound rests on an assumption, so it gives way.
    reasons = tuple(reason for refusal in refusals for reason in refusal.reasons)
    return question.refused(Value(None, reasons, lower, upper))
