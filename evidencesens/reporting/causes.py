"""Reasons as a referee should read them: what was found, with no advice to the author and no option."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import takewhile

from evidencesens.messages import for_command_line, for_python
from evidencesens.reasons import Code, Reason

# Each clause follows "because". Where a number has several reasons, the first of these that applies is given.
_CAUSES = {
    "the chains have not converged": (Code.NOT_CONVERGED, Code.LOST_CHAINS, Code.MISSED_MODE),
    "the run is too short": (Code.UNFINISHED_RUN, Code.SHORT_RUN),
    "the samples do not follow the stated posterior": (
        Code.NOT_THE_POSTERIOR,
        Code.BIASED_NESTED_RUN,
        Code.MISSTATED_PRIOR,
        Code.RUNS_CONTRADICT,
    ),
    "the original prior is not fully known": (Code.UNKNOWN_PRIOR,),
    "the original prior is improper": (Code.IMPROPER_PRIOR,),
    "the chain does not hold all of the sampled parameters": (Code.MISSING_PARAMETERS,),
    "the chain does not hold the likelihood of its samples": (Code.NO_LOG_LIKELIHOOD,),
    "the stored likelihood values cannot be used": (
        Code.MISREAD_LOG_LIKELIHOOD,
        Code.ROUNDED_LOG_LIKELIHOOD,
        Code.NOT_FINITE,
    ),
    "the normalisation of the prior or the likelihood is not known": (
        Code.CANNOT_NORMALISE,
        Code.UNKNOWN_CONSTANT,
    ),
    "the two runs are not comparable": (Code.NOT_COMPARABLE,),
    "the two models cannot share that prior": (Code.NO_SUCH_PRIOR,),
    "the posterior could not be modelled accurately enough": (
        Code.TOO_MANY_PARAMETERS,
        Code.POOR_FLOW,
        Code.LEAKING_FLOW,
    ),
    "independent estimates disagree": (Code.ESTIMATES_DISAGREE,),
    "the likelihood evaluations that we allowed were too few": (Code.TOO_FEW_CALLS,),
    "the likelihood cannot be extrapolated reliably that far": (Code.CANNOT_EXTRAPOLATE,),
}
NOT_COVERED = "the samples do not cover the relevant region well enough"


def cause(reasons: Iterable[Reason]) -> str:
    """Why a number is missing, as a clause that follows "because"."""
    codes = {reason.code for reason in reasons}
    return next((clause for clause, own in _CAUSES.items() if codes.intersection(own)), NOT_COVERED)


def without_advice(text: str) -> str:
    """`text` up to the last whole clause before it names an option, which is where its two wordings part."""
    python, shell = for_python(text), for_command_line(text)
    if python == shell:
        return python
    shared = "".join(
        pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(python, shell, strict=False))
    )
    clauses = re.match(r"(.*)(?:[:;.] | \()", shared, re.DOTALL) or re.match(r"(.*), ", shared, re.DOTALL)
    return clauses[1] if clauses else ""


def sentence(clause: str) -> str:
    """A clause as a sentence of its own. One that starts with a name or a symbol keeps its case."""
    is_word = re.match(r"(?!ln )(?:a|[a-z]{2,})[ ',]", clause)
    return (clause[0].upper() + clause[1:] if is_word else clause).rstrip(".") + "."
