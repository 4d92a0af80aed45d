"""Many priors of one family, evaluated together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.priors.families import Family

# What a family's formulas read: a number, or a tuple of numbers.
Constant = float | tuple[float, ...]


class Stack(Family):
    """Proper `members` of one class that has `constants`. Each function returns a row for each member."""

    def __init__(self, members: Sequence[Family]) -> None:
        self.members = members
        self._broadcasting = _with_columns(members)

    @property
    def support(self) -> tuple[float, float]:
        return self._broadcasting.support

    @property
    def text(self) -> str:
        return " or ".join(member.text for member in self.members)

    def ppf(self, unit: Floats) -> Floats:
        return self._rows(self._broadcasting.ppf(unit))

    def log_pdf(self, x: Floats) -> Floats:
        return self._rows(self._broadcasting.log_pdf(x))

    def cdf(self, x: Floats) -> Floats:
        return self._rows(self._broadcasting.cdf(x))

    _log_pdf, _cdf = log_pdf, cdf

    def _rows(self, values: Floats) -> Floats:
        return values if values.ndim == 2 else np.broadcast_to(values, (len(self.members), len(values)))


def members(family: Family) -> Sequence[Family]:
    return family.members if isinstance(family, Stack) else (family,)


def _with_columns(families: Sequence[Family]) -> Family:
    """One family whose `constants` are columns, with a row for each of `families`, so that its formulas broadcast.

    It is made without its constructor, whose checks and derived constants are written for single numbers. Each of
    `families` has passed those checks and worked out those constants already.
    """
    stacked = object.__new__(type(families[0]))
    for name in stacked.constants:
        vars(stacked)[name] = _column([getattr(family, name) for family in families])
    return stacked


def _column(values: list[Constant]) -> Constant | Floats:
    """Numbers become a column, and tuples a column for each place. What all share stays single, which is quicker."""
    if values.count(values[0]) == len(values):
        return values[0]
    return np.array(values, float).T[..., None]
