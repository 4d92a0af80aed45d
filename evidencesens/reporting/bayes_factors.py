"""One row's Bayes factor, whether it is a value or a bound, as a number and in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evidencesens.analyses.jeffreys import GRADES, strength
from evidencesens.analyses.ranking import RankedModel
from evidencesens.analyses.run_set import ORIGINAL
from evidencesens.results import Alternative, UnderPrior
from evidencesens.tables.numerals import Number, log_bf_text, quoted_log

# A value may have any grade that lies within this many errors of it.
GRADE_ERRORS = 2
# What an extrapolated value rests on, to follow "assumes".
EXTRAPOLATION_ASSUMES = (
    "that the likelihood continues smoothly beyond the samples, with no sharp cut-off or additional mode"
)
_LEAST = sorted(GRADES.values())


def _step(log_bf: float) -> int:
    """The grade as a whole number: 0 is inconclusive, and -3 and 3 are strong."""
    return int(math.copysign(sum(abs(log_bf) >= least for least in _LEAST[1:]), log_bf))


def _name(step: int) -> str:
    return strength(_LEAST[abs(step)])


@dataclass(frozen=True)
class Sides:
    """The two models, as a sentence names them. A positive ln B favours the `first`."""

    first: str
    second: str

    def graded(self, step: int) -> str:
        return f"{_name(step)} evidence for {self.first if step > 0 else self.second}" if step else _name(0)


@dataclass(frozen=True)
class BayesFactor:
    value: float | None = None
    error: float | None = None
    lower: float | None = None
    upper: float | None = None
    extrapolated: bool = False

    @classmethod
    def of(cls, row: UnderPrior, measure: str) -> BayesFactor:
        """`measure` is "log_bf" or "log_bf_vs_null". Under the original prior the first is empty."""
        value, error, lower, upper = (
            getattr(row, measure + end, None) for end in ("", "_err", "_lower", "_upper")
        )
        by_null = measure == "log_bf_vs_null" and row.null_verdict == "extrapolated"
        return cls(value, error, lower, upper, is_extrapolated(row) or by_null)

    @property
    def is_bound(self) -> bool:
        return self.value is None and not self.withheld

    @property
    def withheld(self) -> bool:
        return self.value is None and self.lower is None and self.upper is None

    @property
    def number(self) -> Number:
        """With all the digits that its error allows."""
        number = log_bf_text(self.value, self.error, self.lower, self.upper)
        return replace(number, remark="extrapolated") if self.extrapolated and not self.withheld else number

    @property
    def quoted(self) -> Number:
        """As a paper would quote it. Whoever sets it must say if it is extrapolated."""
        if self.value is None:
            return log_bf_text(None, None, self.lower, self.upper)
        return quoted_log(self.value, self.error)

    @property
    def steps(self) -> tuple[int, int]:
        """The lowest and the highest grade that it may have."""
        if self.value is None:
            lower, upper = self.lower, self.upper
            return _step(-math.inf if lower is None else lower), _step(math.inf if upper is None else upper)
        margin = GRADE_ERRORS * (self.error or 0.0)
        return _step(self.value - margin), _step(self.value + margin)

    def in_words(self, sides: Sides) -> str:
        """Such as "weak evidence for the null", or for a bound "at least moderate evidence for the extended model"."""
        low, high = self.steps
        if low == high:
            return sides.graded(low)
        weaker, stronger = sorted((low, high), key=abs)
        if not self.is_bound:
            if low * high < 0:
                return "too uncertain to grade"
            return f"{_name(weaker)} to {sides.graded(stronger)}"
        if low * high > 0:
            return f"at least {sides.graded(weaker)}"
        if weaker == 0:
            return f"no evidence for {sides.second if stronger > 0 else sides.first}"
        return (
            f"at most {sides.graded(weaker)}"
            if abs(weaker) < abs(stronger) or abs(weaker) < 3
            else "no verdict"
        )


def reference_of(row: UnderPrior) -> str:
    """What the row's `log_bf` is against."""
    return row.reference if isinstance(row, RankedModel) else ORIGINAL


def is_extrapolated(row: UnderPrior) -> bool:
    return isinstance(row, Alternative) and row.verdict == "extrapolated"


def verdict_range(factors: Sequence[BayesFactor]) -> tuple[int, int] | None:
    """Two grades between which the verdict certainly moves, or None if one grade is within the errors of all."""
    low, high = min(factor.steps[1] for factor in factors), max(factor.steps[0] for factor in factors)
    return (low, high) if low < high else None
