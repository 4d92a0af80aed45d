"""Numbers as a paper would print them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from functools import partial

from evidencesens.summaries import Summary

WITHHELD = "withheld"


def _decimals(error: float) -> int:
    """Enough for two digits of an error that starts with 1 or 2, and one of any other."""
    exponent = math.floor(math.log10(error))
    return -exponent + (error / 10**exponent < 2.95)


def log_number(value: float | None, error: float | None, signed: bool = False) -> str:
    """A ln Z or ln B. An error under 0.0001 shows as 0.0001."""
    if value is None:
        return WITHHELD
    if not error:
        return "0" if value == 0 else f"{value:{'+' if signed else ''}.4f}"
    decimals = min(max(_decimals(error), 1), 4)
    return f"{value:{'+' if signed else ''}z.{decimals}f} ± {max(error, 1e-4):.{decimals}f}"


def log_ratio(value: float | None, error: float | None, lower: float | None, upper: float | None) -> str:
    """A ln B, or the bounds on it, rounded outwards."""
    if value is not None:
        return log_number(value, error, signed=True)
    above = [] if lower is None else [f"> {math.floor(100 * lower) / 100:+.2f}"]
    below = [] if upper is None else [f"< {math.ceil(100 * upper) / 100:+.2f}"]
    return ", ".join(above + below) or WITHHELD


def measured(value: float, error: float) -> str:
    """A parameter's value, in whatever units."""
    if not error > 1e-12 * abs(value):
        return f"{value:.6g}"
    exponent = math.floor(math.log10(max(abs(value), error)))
    if not -4 <= exponent < 6:
        return f"({measured(value / 10**exponent, error / 10**exponent)})e{exponent}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z.{decimals}f} ± {error:.{decimals}f}"


def constraint(summary: Summary) -> str:
    """The one-sided limit where the posterior touches an end of its prior, and otherwise mean and spread."""
    if summary.limit in ("upper", "lower") and summary.sd > 1e-9 * abs(summary.mean):
        sign, value = ("<", summary.upper_95) if summary.limit == "upper" else (">", summary.lower_95)
        digits = 3 + max(math.floor(math.log10(abs(value) / summary.sd or 1)), 0)
        return f"{sign} {value:.{digits}g} (95%)"
    return measured(summary.mean, summary.sd)


def shortener(texts: Iterable[str]) -> Callable[[str], str]:
    """Drops the "section--" of the CosmoSIS names in `texts`, if no two of them would then be alike."""
    names = set(re.findall(r"\w+--\w+", " ".join(texts)))
    if not names or len({name.partition("--")[2] for name in names}) < len(names):
        return str
    return partial(re.compile(rf"\b(?=(?:{'|'.join(names)})\b)\w+--").sub, "")


def abridged(text: str) -> str:
    """With the middle of each long list of numbers left out, and long decimals rounded to seven digits."""
    text = re.sub(r"\[([^][,]+), (?:[^][,]+, ){5,}([^][,]+)\]", r"[\1, ..., \2]", text)
    return re.sub(r"(?<![\w.])\d+\.\d{10,}(?:e[-+]?\d+)?", lambda found: f"{float(found[0]):.7g}", text)
