"""Why a number is withheld, or what it assumes. Code acts on a reason's code, and only people read its text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto

from evidencesens.messages import joined


class Code(StrEnum):
    """The kinds of reason."""

    # The rows are not a fair sample of the posterior.
    NOT_CONVERGED = auto()
    LOST_CHAINS = auto()
    MISSED_MODE = auto()
    NOT_THE_POSTERIOR = auto()
    UNFINISHED_RUN = auto()
    SHORT_RUN = auto()
    BIASED_NESTED_RUN = auto()
    NOT_FINITE = auto()
    RUNS_CONTRADICT = auto()
    RUNS_DO_NOT_OVERLAP = auto()

    # The columns are not what they are taken for.
    READER_WARNING = auto()
    NO_LOG_LIKELIHOOD = auto()
    MISREAD_LOG_LIKELIHOOD = auto()
    ROUNDED_LOG_LIKELIHOOD = auto()
    MISSING_PARAMETERS = auto()
    NOT_SAMPLED = auto()
    POSSIBLE_WEIGHTS = auto()
    ROUNDED_COLUMN = auto()
    UNKNOWN_CONSTANT = auto()

    # A prior is not known, is wrong, or has no integral.
    UNKNOWN_PRIOR = auto()
    MISSTATED_PRIOR = auto()
    IMPROPER_PRIOR = auto()
    CANNOT_NORMALISE = auto()
    UNSTATED_CUT = auto()
    NO_SUCH_PRIOR = auto()

    # The estimator finds no ln Z.
    TOO_MANY_PARAMETERS = auto()
    POOR_FLOW = auto()
    LEAKING_FLOW = auto()

    # The new prior asks too much of the rows.
    NO_ROWS = auto()
    UNCOVERED = auto()
    HEAVY_TAIL = auto()
    FEW_EFFECTIVE_ROWS = auto()
    ONE_ROW_DOMINATES = auto()
    LARGE_ERROR = auto()
    NO_MARGINAL = auto()
    NO_POSTERIOR = auto()
    BEYOND_OTHER_CHAIN = auto()
    ESTIMATES_DISAGREE = auto()

    # The routes that go past the rows, and the bounds that hold without them.
    CANNOT_EXTRAPOLATE = auto()
    TOO_FEW_CALLS = auto()
    BOUND = auto()

    # Two runs cannot be set against each other.
    NOT_COMPARABLE = auto()

    # The number stands, with this to be said about it.
    ASSUMPTION = auto()
    COUNTS_AS_DATA = auto()
    METHOD = auto()

    # A stored fit of format 1 kept the text of its reason and no code.
    UNRECORDED = auto()


@dataclass(frozen=True)
class Reason:
    """`text` says what was found. `remedy` says what the user can do about it, if anything."""

    code: Code
    text: str
    remedy: str | None = None
    # The flags that would get the number if they were added to the same command, the cheapest first.
    options: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def message(self) -> str:
        return joined(": ", [self.text, self.remedy])

    def within(self, context: str) -> Reason:
        """The same reason, after words such as the name of the run that it is about."""
        return Reason(self.code, context + ": " + self.text, self.remedy, options=self.options)


def explanations(reasons: Iterable[Reason]) -> list[str]:
    """A clause for each distinct reason. A remedy that several share comes after the last of them."""
    distinct = list({reason.message: reason for reason in reasons}.values())
    last_with = {reason.remedy: reason for reason in distinct}
    return [reason.message if last_with[reason.remedy] is reason else reason.text for reason in distinct]


def explained(reasons: Iterable[Reason]) -> str | None:
    """The reasons as one text, or None if there are none."""
    return joined("; ", explanations(reasons)) or None
