"""A number, bounds on it, or neither, together with the reasons."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from evidencesens.reasons import Code, Reason, explained
from evidencesens.stats.estimate import Estimate

# Where an estimate is combined with a bound, it counts as the range within this many errors of it.
BOUND_ERRORS = 3


@dataclass(frozen=True, eq=False)
class Value:
    """Every number that a user is given is one of these until it is put into a result.

    With an `estimate`, the `reasons` say what it assumes. Without one they say why it is withheld, and there may be
    a `lower` or an `upper` bound. Sums and differences keep the reasons of both sides.
    """

    estimate: Estimate | None = None
    reasons: tuple[Reason, ...] = ()
    lower: float | None = None
    upper: float | None = None

    @classmethod
    def absent(cls, *reasons: Reason) -> Value:
        return cls(None, reasons)

    @property
    def known(self) -> bool:
        return self.estimate is not None

    @property
    def value(self) -> float | None:
        return None if self.estimate is None else float(self.estimate.value)

    @property
    def error(self) -> float | None:
        return None if self.estimate is None else self.estimate.error

    @property
    def reason(self) -> str | None:
        """The reasons as one text, for people."""
        return explained(self.reasons)

    @property
    def range(self) -> tuple[float | None, float | None]:
        """The least and the most that the number can be, as far as those are known."""
        if self.estimate is None:
            return self.lower, self.upper
        margin = BOUND_ERRORS * self.estimate.error
        return self.estimate.value - margin, self.estimate.value + margin

    def has(self, *codes: Code) -> bool:
        return any(reason.code in codes for reason in self.reasons)

    def noting(self, *reasons: Reason) -> Value:
        """The same number, with more to be said about it."""
        return replace(self, reasons=_distinct([*self.reasons, *reasons]))

    def with_reasons(self, *reasons: Reason) -> Value:
        """The same number, with these reasons in place of its own."""
        return replace(self, reasons=reasons)

    def unless(self, faults: Iterable[Reason]) -> Value:
        """The same number if there are no `faults`. Otherwise it is withheld, and so are its bounds."""
        faults = tuple(faults)
        return Value(None, faults) if faults else self

    def widened(self, error: float) -> Value:
        """With an independent error added in quadrature."""
        return self if self.estimate is None else replace(self, estimate=self.estimate.widened(error))

    def detached(self) -> Value:
        """Ready to be combined with a number from another run, with which it shares no error."""
        return self if self.estimate is None else replace(self, estimate=self.estimate.detached())

    def times(self, factor: float) -> Value:
        if self.estimate is not None:
            return Value(self.estimate.times(factor), self.reasons)
        lower, upper = (None if bound is None else factor * bound for bound in (self.lower, self.upper))
        return Value(None, self.reasons, *((lower, upper) if factor >= 0 else (upper, lower)))

    def __add__(self, other: Value | Estimate | float) -> Value:
        if not isinstance(other, Value):
            other = Value(other if isinstance(other, Estimate) else Estimate(other))
        reasons = _distinct([*self.reasons, *other.reasons])
        if self.estimate is not None and other.estimate is not None:
            return Value(self.estimate + other.estimate, reasons)
        (low, high), (other_low, other_high) = self.range, other.range
        return Value(None, reasons, _sum(low, other_low), _sum(high, other_high))

    def __neg__(self) -> Value:
        return self.times(-1)

    def __sub__(self, other: Value | Estimate | float) -> Value:
        return self + -other


def _sum(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else float(first + second)


def _distinct(reasons: list[Reason]) -> tuple[Reason, ...]:
    return tuple(dict.fromkeys(reasons))
