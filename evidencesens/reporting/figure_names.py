"""The names of quantities and priors, as a figure shows them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from evidencesens.analyses.robustness import Trial
from evidencesens.messages import counted
from evidencesens.reporting import style
from evidencesens.reporting.paper_tables import prior_in_notation
from evidencesens.reporting.run_views import is_spec, name_shortener
from evidencesens.results import UnderPrior
from evidencesens.tables.abridging import abridged
from evidencesens.tables.notation import Notation

MAX_NAME_LENGTH = 32


class FigureNames:
    def __init__(self, original: UnderPrior, labels: Mapping[str, str], likelihood_calls: int) -> None:
        self.notation, self.short = Notation(labels), name_shortener(original)
        self._calls = counted(likelihood_calls, "call") if likelihood_calls else "calls"
        self._figure_text = cache(style.figure_text)  # matplotlib is slow to parse, and names recur.

    def quantity(self, name: str) -> str:
        return self._shown(self.notation.quantity(name), name)

    def axis(self, name: str) -> str:
        return self._shown(self.notation.heading(name), name)

    def row(self, row: UnderPrior, about: str | None = None) -> str:
        return self.name(row, about) + self.route(row)

    def route(self, row: UnderPrior, *, with_null: bool = False) -> str:
        """What follows a row's name if its numbers, or `with_null` its null's, come from past the rows."""
        verdicts = [getattr(row, "verdict", None), row.null_verdict if with_null else None]
        return " (extrapolated)" * ("extrapolated" in verdicts) + f" (with {self._calls} of $L$)" * (
            "top_up" in verdicts
        )

    def name(self, row: UnderPrior, about: str | None = None) -> str:
        """The user's label or, where a spec names itself, that prior in notation."""
        if isinstance(row, Trial) and row.subject and row.change:
            change = self._shown(self.notation.in_prose(row.change, self.notation.labels), row.change)
            return change if row.subject == about else f"{self.quantity(row.subject)}: {change}"
        shown = self._shown(
            prior_in_notation(row, self.notation) if is_spec(row.name) else row.name, row.name
        )
        return (
            shown if style.visible_length(shown) <= 2 * MAX_NAME_LENGTH else self._shown(row.name, row.name)
        )

    def _shown(self, typeset: str, plain: str) -> str:
        if typeset != plain:
            return self._figure_text(self.short(typeset))
        text = abridged(self.short(plain))
        return style.plain_text(
            text if len(text) <= MAX_NAME_LENGTH else text[: MAX_NAME_LENGTH - 1] + "\u2026"
        )
