"""Where a refusal leads: the ways of getting the answer, the cheapest first, each only where it would help."""

from __future__ import annotations

from dataclasses import replace

from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.answering.by_extrapolation import by_extrapolation, why_not
from evidencesens.answering.past_the_rows import TOO_FAR, obstacle
from evidencesens.messages import Message, joined, option
from evidencesens.reasons import Code


def advised(question: Question, refused: Answer) -> Answer:
    """The refusal, with the advice on each reason that has no better remedy."""
    reasons = refused.log_ratio.reasons
    lacking = [reason for reason in reasons if not reason.remedy and reason.code != Code.BOUND]
    if not lacking:
        return refused
    ways = _cheaper_ways(question, refused)
    remedy = joined(", or ", [*ways.values(), _rerun(question)])
    options = tuple(way.with_flags for way in ways)
    reasons = tuple(
        replace(reason, remedy=remedy, options=options) if reason in lacking else reason for reason in reasons
    )
    return replace(refused, log_ratio=refused.log_ratio.with_reasons(*reasons))


def _cheaper_ways(question: Question, refused: Answer) -> dict[Message, str]:
    """Each option that would help, with the words for it."""
    run, ways, extrapolate = question.run, dict[Message, str](), option("extrapolate", True)
    if not refused.log_ratio.has(*TOO_FAR) or question.effort is Effort.NO_FLOWS or obstacle(question):
        return {}
    if not run.extrapolate and run.reach.calls is None and not why_not(question):
        # It takes about a second to find out, which is too long for each of many priors.
        if question.effort is not Effort.FULL:
            ways[extrapolate] = "try " + extrapolate
        elif (tried := by_extrapolation(question).log_ratio).known:
            ways[extrapolate] = "add " + extrapolate + f" to get it to about {tried.error:.1g}"
        elif any(reason.remedy for reason in tried.reasons):
            return {}  # It runs over a bound that may be physical, which calls would not cross either.
    if run.reach.calls is None:
        own = Message("likelihood=f", "--likelihood FILE.py:FUNCTION")
        own = option("likelihood", "cobaya") if "input_yaml" in run.samples.source.details else own
        ways[own] = "add " + own + " for a few dozen calls"
    return ways


def _rerun(question: Question) -> str:
    run, model = question.run, question.model
    wanted = [*model.changes(run), *(f"the data {text}" for text in model.data_texts(run))]
    return f"run the sampler again with {'; '.join(wanted)}" if wanted else "run the sampler again"
