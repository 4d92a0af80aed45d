"""Numbers, rounded as a paper would print them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from evidencesens.summaries import Summary
from evidencesens.tables.inline import marked, unmarked

SIGMA = "\N{GREEK SMALL LETTER SIGMA}"
MAX_LOG_DECIMALS = 4
MIN_QUOTED_ERROR = 0.005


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
    in_words: bool = False  # Whether bounds read "at least" and "at most", so that none passes for a value.
    remark: str = ""  # Such as "extrapolated".

    @property
    def withheld(self) -> bool:
        return not (self.value or self.lower or self.upper)

    @property
    def latex(self) -> str:
        """The figures alone, with signs for the bounds."""
        shown = _digits(self.value) or "{,} ".join(f"{sign} {_digits(bound)}" for sign, bound in self._bounds)
        if self.error:
            shown += rf" \pm {_digits(self.error)}"
        if self.exponent is not None:
            shown = rf"({shown})\times10^{{{self.exponent}}}"
        return rf"{shown}\ ({_digits(self.level)})" if self.level else shown

    @property
    def marked(self) -> str:
        """As text with its mathematics marked."""
        if self.withheld:
            return "withheld"
        if self.in_words and not self.value:
            lower, upper = (bound and marked(bound, _digits(bound)) for bound in (self.lower, self.upper))
            text = f"at least {lower}" if lower else f"at most {upper}"
            if lower and upper:
                text = f"between {lower} and {upper}"
        else:
            text = marked(self._plain, self.latex)
        return f"{text} ({self.remark})" if self.remark else text

    @property
    def _bounds(self) -> list[tuple[str, str]]:
        return [(sign, bound) for sign, bound in ((">", self.lower), ("<", self.upper)) if bound]

    @property
    def _plain(self) -> str:
        text = self.value or ", ".join(f"{sign} {bound}" for sign, bound in self._bounds)
        if self.error:
            text += f" ± {self.error}"
        if self.exponent is not None:
            text = f"({text})e{self.exponent}"
        return f"{text} ({self.level})" if self.level else text

    def __str__(self) -> str:
        return unmarked(self.marked)


def _digits(digits: str) -> str:
    """One figure as Python formats it, such as 1.5e-05, 1,200 or 95%, in LaTeX."""
    mantissa, _, exponent = digits.replace("%", r"\%").replace(",", "{,}").partition("e")
    return rf"{mantissa}\times10^{{{int(exponent)}}}" if exponent else mantissa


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
    if lower is None and upper is None:
        return WITHHELD
    return Number(
        lower="" if lower is None else f"{math.floor(100 * lower) / 100:+.2f}",
        upper="" if upper is None else f"{math.ceil(100 * upper) / 100:+.2f}",
        in_words=True,
    )


def quoted_log(value: float, error: float | None, signed: bool = True) -> Number:
    """A ln Z or ln B as a paper quotes it: to two decimals at most, with its error unless that would round to zero."""
    error = error or 0.0
    decimals = 1 if error >= 0.295 else 2
    shown_error = f"{error:.{decimals}f}" if error >= MIN_QUOTED_ERROR else ""
    digits = f"{value:{'+' * signed}z.{decimals}f}"
    return Number(digits if float(digits) else digits.lstrip("+"), shown_error)


def measured(value: float | None, error: float | None, *, brief: bool = False) -> Number:
    """A parameter's value in any units, with two digits of its error. If `brief`, as few as a paper would give."""
    if value is None:
        return WITHHELD
    # An error this small is only the rounding of a value that is fixed.
    if error is None or not error > 1e-12 * abs(value):
        return Number(f"{value:.6g}")
    exponent = math.floor(math.log10(max(abs(value), error)))
    if not -4 <= exponent < 6:  # Python's "g" format turns to powers of ten at the same sizes.
        return replace(measured(value / 10**exponent, error / 10**exponent, brief=brief), exponent=exponent)
    decimals = max(_decimals(error) if brief else 1 - math.floor(math.log10(error)), 0)
    return Number(f"{value:z.{decimals}f}", f"{error:.{decimals}f}")


def constraint(summary: Summary, *, brief: bool = False) -> Number:
    """The one-sided limit where the posterior touches an end of its prior, and otherwise the mean and spread.

    A `brief` one has the digits that a paper would give, and leaves the level of a limit to the caption.
    """
    is_spread = summary.sd > 1e-9 * abs(summary.mean)
    digits, level = (2, "") if brief else (3, "95%")
    if summary.limit == "upper" and is_spread:
        return Number(upper=_limit(summary.upper_95, summary.sd, digits), level=level)
    if summary.limit == "lower" and is_spread:
        return Number(lower=_limit(summary.lower_95, summary.sd, digits), level=level)
    return measured(summary.mean, summary.sd, brief=brief)


def _limit(value: float, sd: float, digits: int) -> str:
    """So many digits, and one more for each power of ten by which the limit exceeds the spread."""
    if not value:
        return "0"
    digits += max(math.floor(math.log10(abs(value) / sd)), 0)
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:.{max(digits - 1 - exponent, 0)}f}" if -4 <= exponent < 6 else f"{value:.{digits - 1}e}"
