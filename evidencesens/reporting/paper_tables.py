"""The table for a paper: each prior in mathematical notation, its ln B, and the limits as papers quote them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from evidencesens.analyses.run_set import ORIGINAL
from evidencesens.analyses.sweep import Sweep
from evidencesens.messages import counted, joined
from evidencesens.reporting.bayes_factors import (
    EXTRAPOLATION_ASSUMES,
    BayesFactor,
    is_extrapolated,
    reference_of,
)
from evidencesens.reporting.comparison_view import changed_quantities
from evidencesens.reporting.run_views import is_spec
from evidencesens.results import Alternative, Comparison, Evidence, UnderPrior
from evidencesens.tables.abridging import abridged
from evidencesens.tables.inline import marked
from evidencesens.tables.notation import Notation, key_to
from evidencesens.tables.numerals import MIN_QUOTED_ERROR, Number, constraint, quoted_log
from evidencesens.tables.parts import Table, TableCell, cell_text, inline

# So many constraints fit across a page.
MAX_QUANTITIES = 4
LOG_B, LOG_Z = marked("ln B", r"\ln B"), marked("ln Z", r"\ln Z")
DAGGER, DOUBLE_DAGGER = marked("†", r"{}^\dagger"), marked("‡", r"{}^\ddagger")
UNCONSTRAINED, NO_VALUE = "unconstrained", "\u2026"


def prior_in_notation(row: UnderPrior, notation: Notation) -> str:
    """What a row changes or, where that has no short form, the row's name."""
    if not isinstance(row, Alternative):
        return "the original prior"
    stated = notation.prior(row.changes) if row.changes else ""
    data = notation.prior(row.added_data) if row.added_data else ""
    if stated is None or data is None:
        return abridged(row.name)
    return joined(" ", [stated, data and f"with data {data}"]) or "the original prior"


def null_in_notation(null: Alternative | Evidence | None, notation: Notation) -> str:
    """Such as "the null model (r = 0)". A null that is a run of its own has only a path, which no paper prints."""
    stated = notation.prior(null.changes) if isinstance(null, Alternative) else None
    return f"the null model ({stated})" if stated else "the null model"


def quoted_constraint(row: UnderPrior, name: str, original: UnderPrior) -> Number | None:
    """A limit, or a mean and spread. It is None where the posterior fills the prior, as it did under the original."""
    summary = row.summaries[name]
    if summary.limit == "none" and summary.sd > 1e-9 * abs(summary.mean):
        before = original.summaries.get(name, summary)
        if before.limit == "none":
            return None
        # A narrower range keeps the original's one-sided limit only if it still begins at the same edge.
        side = {"upper": 0, "lower": 1}.get(before.limit)
        if side is not None and abs(summary.interval_95[side] - before.interval_95[side]) < summary.sd:
            summary = replace(summary, limit=before.limit)
    return constraint(summary, brief=True)


@dataclass(frozen=True)
class PaperCells:
    """The cells of a paper's tables, and the notes that they need."""

    original: UnderPrior
    notation: Notation
    likelihood_calls: int = 0

    def log_bf(self, row: UnderPrior, measure: str) -> TableCell:
        if measure == "log_bf" and not isinstance(row, Alternative):
            return Number("0")
        factor = BayesFactor.of(row, measure)
        if factor.withheld:
            return NO_VALUE
        verdicts = [getattr(row, "verdict", None), row.null_verdict if measure == "log_bf_vs_null" else None]
        return _with_marks(factor.quoted, factor.extrapolated, "top_up" in verdicts)

    def constraint(self, row: UnderPrior, name: str) -> TableCell:
        if name not in row.summaries:
            return NO_VALUE
        number = quoted_constraint(row, name, self.original) or UNCONSTRAINED
        return _with_marks(number, is_extrapolated(row), getattr(row, "verdict", None) == "top_up")

    def finished(self, table: Table) -> Table:
        """The table without the columns that say nothing, and with a note on each convention that it uses."""
        kept = [
            i
            for i in range(len(table.headers))
            if i == 0 or any(cell not in (NO_VALUE, Number("0"), None, "") for cell in table.column(i))
        ]
        table = table.with_columns(kept)
        cells = [cell for row in table.rows for cell in row]
        texts = [inline(cell) for cell in cells]
        plain = " ".join(map(cell_text, cells))
        calls = (
            counted(self.likelihood_calls, "new evaluation") if self.likelihood_calls else "new evaluations"
        )
        notes = {
            f"Entries of {LOG_B} that are given in words are bounds, not estimates.": any(
                getattr(cell, "in_words", False) or cell_text(cell).startswith(("at ", "between "))
                for cell in cells
            ),
            "A parameter is unconstrained if its posterior reaches both ends of its prior.": UNCONSTRAINED
            in plain,
            "Dots mark what the samples do not determine.": NO_VALUE in cells,
            f"{DAGGER}Extrapolated, assuming {EXTRAPOLATION_ASSUMES}.": "†" in plain,
            f"{DOUBLE_DAGGER}Obtained with {calls} of the likelihood.": "‡" in plain,
        }
        used = [*table.notes, key_to(texts), *(note for note, is_used in notes.items() if is_used)]
        return replace(table, notes=list(filter(None, used)))


def _with_marks(cell: TableCell, extrapolated: bool, topped_up: bool) -> TableCell:
    marks = DAGGER * extrapolated + DOUBLE_DAGGER * topped_up
    return inline(cell) + marks if marks else cell


def conventions(rows: Sequence[UnderPrior], quantities: Sequence[str], measures: Sequence[str]) -> list[str]:
    """Sentences that say what the numbers of a table are."""
    numbers = [
        constraint(row.summaries[name]) for row in rows for name in quantities if name in row.summaries
    ]
    kinds = {
        "limits are one-sided 95% credible bounds": any(number.level for number in numbers),
        "two-sided constraints are posterior means and standard deviations": any(
            number.error for number in numbers
        ),
    }
    said = joined(", and ", [kind for kind, is_used in kinds.items() if is_used])
    sentences = [said[0].upper() + said[1:] + "."] if said else []
    factors = [BayesFactor.of(row, measure) for row in rows for measure in measures]
    errors = [factor.error or 0.0 for factor in factors if factor.value is not None]
    if errors and max(errors) < MIN_QUOTED_ERROR:
        sentences.append(f"Numerical uncertainties on {LOG_B} are below {MIN_QUOTED_ERROR}.")
    elif errors:
        omitted = f", and are omitted when below {MIN_QUOTED_ERROR}" * (min(errors) < MIN_QUOTED_ERROR)
        sentences.append(f"Uncertainties on {LOG_B} are numerical{omitted}.")
    return sentences


def sign_of(measure: str, null: str, reference: str = ORIGINAL) -> str:
    if measure == "log_bf" and reference != ORIGINAL:
        return f"{LOG_B} is relative to {abridged(reference)}; negative values favour that model."
    if measure == "log_bf":
        return f"{LOG_B} is relative to the original prior; negative values favour the original prior."
    return f"{LOG_B} is relative to {null}; negative values favour the null model."


def best_measure(rows: Sequence[UnderPrior]) -> str | None:
    """The Bayes factor against the null if any row has it, or else that against the original prior."""
    for measure in ("log_bf_vs_null", "log_bf"):
        if not all(BayesFactor.of(row, measure).withheld for row in rows):
            return measure
    return None


def comparison_tables(result: Comparison) -> list[Table]:
    notation, original = Notation(result.labels), result.original
    quantities = changed_quantities(result)
    first = notation.prior(original.statements_on(quantities))
    priors = [f"{first} (original)" if first and len(quantities) <= MAX_QUANTITIES else "Original"]
    priors += [_with_models_name(row, prior_in_notation(row, notation)) for row in result]
    rows = [original, *result.alternatives]
    cells = PaperCells(original, notation, result.likelihood_calls)
    return _tables(
        cells, rows, ["Prior"], [[p] for p in priors], quantities, null_in_notation(result.null, notation)
    )


def _with_models_name(row: Alternative, prior: str) -> str:
    """Readers know a theorist's model by its name, and any other prior by its formula."""
    is_named = row.own_parameters and not is_spec(row.name) and prior != abridged(row.name)
    return f"{abridged(row.name)}: {prior}" if is_named else prior


def row_tables(row: UnderPrior) -> list[Table]:
    """One prior on its own: its evidence, and each of its constraints."""
    notation = Notation(row.labels)
    cells = PaperCells(row, notation, row.likelihood_calls)
    lines: list[list[TableCell]] = [
        [notation.heading(name), cells.constraint(row, name)] for name in row.summaries
    ]
    notes = conventions([row], list(row.summaries), [measure] if (measure := best_measure([row])) else [])
    if row.log_z is not None:
        log_z = quoted_log(row.log_z, row.log_z_err, signed=False)
        lines.append(
            [LOG_Z, _with_marks(log_z, is_extrapolated(row), getattr(row, "verdict", None) == "top_up")]
        )
    if measure:
        lines.append([LOG_B, cells.log_bf(row, measure)])
        notes.insert(0, sign_of(measure, "the null model", reference_of(row)))
    caption = f"Results for {prior_in_notation(row, notation)}."
    return [cells.finished(Table(["Quantity", "Value"], lines, caption, notes))]


def sweep_tables(result: Sweep) -> list[Table]:
    notation = Notation(result.labels)
    nearest = next((cell for cell in result.cells if cell.hyper == result.reference), result.cells[0])
    cells = PaperCells(nearest, notation, result.likelihood_calls)
    places = [[Number(f"{value:.4g}") for value in cell.hyper.values()] for cell in result.cells]
    stated = notation.prior([result.null]) if result.null else None
    null = f"the null model ({stated})" if stated else "the null model"
    headers = list(map(notation.quantity, result.grid.names))
    tables = _tables(cells, result.cells, headers, places, result.quantities, null)
    return [
        replace(table, caption=f"Results for the priors {notation.statement(result.spec)}.")
        for table in tables
    ]


def _tables(
    cells: PaperCells,
    rows: Sequence[UnderPrior],
    headers: Sequence[str],
    leading: Sequence[Sequence[TableCell]],
    quantities: Sequence[str],
    null: str,
) -> list[Table]:
    """One table, and further ones for the constraints that it has no room for."""
    measure, tables = best_measure(rows), []
    for start in range(0, max(len(quantities), 1), MAX_QUANTITIES):
        names, measures = (
            quantities[start : start + MAX_QUANTITIES],
            [measure] if measure and not start else [],
        )
        body = [
            [
                *first,
                *(cells.log_bf(row, m) for m in measures),
                *(cells.constraint(row, name) for name in names),
            ]
            for row, first in zip(rows, leading, strict=True)
        ]
        holds = joined(" and ", ["Bayes factors" * len(measures), "constraints" * bool(names)]) or "Results"
        notes = [*(sign_of(m, null) for m in measures), *conventions(rows, names, measures)]
        if measures == ["log_bf"] and any(getattr(row, "added_data", ()) for row in rows):
            notes.insert(
                1,
                f"Where data are added, {LOG_B} includes their log probability, and compares no two models.",
            )
        titles = [*headers, *[LOG_B] * len(measures), *map(cells.notation.heading, names)]
        caption = f"{holds[0].upper()}{holds[1:]} under different priors."
        tables.append(cells.finished(Table(titles, body, caption, notes)))
    return tables
