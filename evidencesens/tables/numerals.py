"""Numbers, rounded as a paper would print them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from evidencesens.summaries import Summary

SIGMA = "\N{GREEK SMALL LETTER SIGMA}"
MAX_LOG_DECIMALS = 4


@dataclass(frozen=True)
class Number:
    """A value with its error, or bounds on it. A number that has neither is withheld.

    Each part is already rounded, and a renderer only sets the parts side by side.
    """

    value: str = ""
    error: str = ""
    exponent: int | None = None  # The power of ten that multiplies both the value and its error.
    lower: str = ""
    upper: str = ""
    level: str = ""  # The credible level of the bounds, such as "95%".

    @property
    def withheld(self) -> bool:
        return not (self.value or self.lower or self.upper)

    @property
    def bounds(self) -> list[tuple[str, str]]:
        """Each bound that there is, after its sign."""
        return [(sign, bound) for sign, bound in ((">", self.lower), ("<", self.upper)) if bound]

    def __str__(self) -> str:
        if self.withheld:
            return "withheld"
        text = self.value or ", ".join(f"{sign} {bound}" for sign, bound in self.bounds)
        if self.error:
            text += f" ± {self.error}"
        if self.exponent is not None:
            text = f"({text})e{self.exponent}"
        return f"{text} ({self.level})" if self.level else text


WITHHELD = Number()


def rounded(value: float | None, form: str = "z.2f") -> Number | None:
    """A figure that has no error, in the format `form`. None stays None, which is an empty cell."""
    return None if value is None else Number(format(value, form))


def log_number(value: float | None, error: float | None, signed: bool = False) -> Number:
    """A ln Z or ln B. An error too small for the last decimal is rounded up to it."""
    if value is None:
        return WITHHELD
    sign = "+" if signed else ""
    if not error:
        return Number("0" if value == 0 else f"{value:{sign}.{MAX_LOG_DECIMALS}f}")
    decimals = min(max(_decimals(error), 1), MAX_LOG_DECIMALS)
    error = max(error, 10**-MAX_LOG_DECIMALS)
    return Number(f"{value:{sign}z.{decimals}f}", f"{error:.{decimals}f}")


def _decimals(error: float) -> int:
    """The decimals that show two digits of an error that starts with 1 or 2, and one digit of any other."""
    exponent = math.floor(math.log10(error))
    return 1 - exponent if error / 10**exponent < 2.95 else -exponent


def log_bf_text(
    value: float | None, error: float | None, lower: float | None = None, upper: float | None = None
) -> Number:
    """A ln B, or the bounds on it, which are rounded outwards."""
    if value is not None:
        return log_number(value, error, signed=True)
    return Number(
        lower="" if lower is None else f"{math.floor(100 * lower) / 100:+.2f}",
        upper="" if upper is None else f"{math.ceil(100 * upper) / 100:+.2f}",
    )


def measured(value: float | None, error: float | None) -> Number:
    """A parameter's value in any units, with two digits of its error."""
    if value is None:
        return WITHHELD
    # An error this small is only the rounding of a value that is fixed.
    if error is None or not error > 1e-12 * abs(value):
        return Number(f"{value:.6g}")
    exponent = math.floor(math.log10(max(abs(value), error)))
    if not -4 <= exponent < 6:  # Python's "g" format turns to powers of ten at the same sizes.
        return replace(measured(value / 10**exponent, error / 10**exponent), exponent=exponent)
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return Number(f"{value:z.{decimals}f}", f"{error:.{decimals}f}")


def constraint(summary: Summary) -> Number:
    """The one-sided limit where the posterior touches an end of its prior, and otherwise the mean and spread."""
    is_spread = summary.sd > 1e-9 * abs(summary.mean)
    if summary.limit == "upper" and is_spread:
        return Number(upper=_limit(summary.upper_95, summary.sd), level="95%")
    if summary.limit == "lower" and is_spread:
        return Number(lower=_limit(summary.lower_95, summary.sd), level="95%")
    return measured(summary.mean, summary.sd)


def _limit(value: float, sd: float) -> str:
    """Three digits, and one more for each power of ten by which the limit exceeds the spread."""
    extra_digits = max(math.floor(math.log10(abs(value) / sd)), 0) if value else 0
    return f"{value:.{3 + extra_digits}g}"
