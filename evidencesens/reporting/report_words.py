"""How the report names its priors, models and numbers. The sentences and the tables share these words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from evidencesens.analyses.robustness import NOTABLE_MOVE, Constraint, Robustness, Trial
from evidencesens.analyses.sweep import Sweep
from evidencesens.messages import listed
from evidencesens.reporting.bayes_factors import BayesFactor, Sides
from evidencesens.reporting.causes import without_advice
from evidencesens.reporting.paper_tables import best_measure, null_in_notation, prior_in_notation
from evidencesens.results import Alternative, UnderPrior
from evidencesens.tables.inline import marked
from evidencesens.tables.notation import Notation
from evidencesens.tables.numerals import SIGMA, Number
from evidencesens.tables.symbols import cosmological_symbol

# What a sentence can hold.
MAX_MAIN_QUANTITIES, MAX_NAMES_IN_SENTENCE = 3, 12
_SMALL_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def sigmas(size: str) -> str:
    return marked(size + SIGMA, size + r"\sigma")


NOTABLE = sigmas(str(NOTABLE_MOVE))


def spelt(count: int, noun: str = "") -> str:
    """Such as "one prior", "seven priors" or "12 priors"."""
    number = _SMALL_NUMBERS[count] if count < len(_SMALL_NUMBERS) else f"{count:,}"
    return f"{number} {noun}{'s' * (count != 1)}" if noun else number


def in_a_list(items: Sequence[str]) -> str:
    return listed(items, MAX_NAMES_IN_SENTENCE)


def equation(plain: str, latex: str, number: Number) -> str:
    """Such as "ln B = -0.88"."""
    return marked(f"{plain} = {number}", f"{latex} = {number.latex}")


@dataclass(frozen=True)
class ReportWords:
    result: Robustness

    @cached_property
    def notation(self) -> Notation:
        return Notation(self.result.labels)

    @property
    def rows(self) -> list[UnderPrior]:
        return [self.result.original, *self.result.alternatives]

    @cached_property
    def measure(self) -> str | None:
        """The Bayes factor that the report leads with."""
        return best_measure(self.rows)

    @property
    def leads_with_extrapolation(self) -> bool:
        measure = self.measure
        return measure is not None and any(BayesFactor.of(row, measure).extrapolated for row in self.rows)

    @property
    def null(self) -> str:
        return null_in_notation(self.result.null, self.notation)

    @property
    def sides(self) -> Sides:
        null = self.result.null
        is_nested = not isinstance(null, Alternative) or null.fixed
        return Sides("the extended model" if is_nested else "the full model", "the null model")

    @cached_property
    def original(self) -> str | None:
        """The original prior on the main quantities, if it is short."""
        original = self.result.original
        statements = original.statements_on([row.name for row in self.main])
        return self.notation.prior(statements) if len(statements) <= MAX_MAIN_QUANTITIES else None

    def prior(self, row: UnderPrior) -> str:
        """To follow "for" or "under"."""
        shown = prior_in_notation(row, self.notation)
        if (
            isinstance(row, Trial)
            and row.subject
            and row.changes
            and self.notation.prior(row.changes) is None
        ):
            return f"the prior on {row.subject} with its {row.change}"
        if isinstance(row, Trial) and row.subject and any("*=" in text for text in row.changes):
            return "the " + shown.partition(", without ")[0]
        return shown

    def quantities(self, names: Iterable[str], conjunction: str = "and") -> str:
        shown = [self.notation.quantity(name) for name in names]
        if len(shown) > MAX_NAMES_IN_SENTENCE:
            shown[MAX_NAMES_IN_SENTENCE - 2 :] = [
                spelt(len(shown) - MAX_NAMES_IN_SENTENCE + 2, "other parameter")
            ]
        return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))

    def finding(self, text: str) -> str:
        """What a reason or a note says, without its advice and with symbols for the names in it."""
        return self.notation.in_prose(without_advice(text), self._names).replace("rows", "samples")

    @cached_property
    def _names(self) -> list[str]:
        return [*(parameter.name for parameter in self.result.info.sampled), *self.result.original.quantities]

    def log_bf(self, row: UnderPrior, measure: str, *, named: bool = False) -> str:
        """A value, as "ln B = -0.88" if `named`. One that is extrapolated says so."""
        factor = BayesFactor.of(row, measure)
        shown = equation("ln B", r"\ln B", factor.quoted) if named else factor.quoted.marked
        return shown + " (extrapolated)" * factor.extrapolated

    def swept(self, sweep: Sweep) -> str:
        """Such as "r ~ U(0, a), with a from 0.05 to 0.5"."""
        notation, ranges = Notation(sweep.labels), []
        for axis in sweep.grid.axes:
            lo, hi = (Number(f"{end:.4g}").marked for end in (min(axis.values), max(axis.values)))
            ranges.append(f"{notation.quantity(axis.name)} from {lo} to {hi}")
        return f"{notation.statement(sweep.spec)}, with {in_a_list(ranges)}"

    @cached_property
    def main(self) -> list[Constraint]:
        """The constraints that the paper is about: those that the user named, or else the likeliest."""
        result = self.result
        rows = {row.name: row for row in result.constraints}
        named = list(result.asked)
        named += result.null.touched if isinstance(result.null, Alternative) else ()
        named += [name for trial in result.alternatives if not trial.subject for name in trial.touched]
        if chosen := [rows[name] for name in dict.fromkeys(named) if name in rows]:
            return chosen[:MAX_MAIN_QUANTITIES]

        def interest(row: Constraint) -> tuple[bool, bool, bool, float]:
            is_limit, is_measured = row.summary.limit in ("upper", "lower"), row.reading != "prior-dominated"
            size = row.move.size if row.move and row.move.notable else 0.0
            return row.summary.limit != "none", is_limit, is_measured, size

        cosmological = [row for row in rows.values() if cosmological_symbol(row.name)]
        # A limit whose prior moves the cosmology belongs with it, whatever its name: CLASS's m_ncdm, for one.
        movers = {result[row.move.prior].subject for row in cosmological if row.move and row.move.notable}
        cosmological += [
            row
            for row in rows.values()
            if row.name in movers and row.summary.limit in ("upper", "lower") and row not in cosmological
        ]
        return sorted(cosmological or rows.values(), key=interest, reverse=True)[:MAX_MAIN_QUANTITIES]
