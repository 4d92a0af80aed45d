"""A comparison of models as a paper's table: each model's ln B against the reference, and its probability."""

from __future__ import annotations

from evidencesens.analyses.models import Models
from evidencesens.analyses.ranking import ModelRanking, RankedModel
from evidencesens.reporting.model_views import probability_cell, short_grade
from evidencesens.reporting.paper_tables import (
    LOG_B,
    LOG_Z,
    NO_VALUE,
    PaperCells,
    conventions,
    prior_in_notation,
    sign_of,
)
from evidencesens.reporting.run_views import is_spec
from evidencesens.tables.abridging import abridged
from evidencesens.tables.notation import Notation
from evidencesens.tables.numerals import Number, quoted_log
from evidencesens.tables.parts import Table, TableCell


def ranking_tables(result: ModelRanking) -> list[Table]:
    notation = Notation(result.labels)
    cells = PaperCells(result.models[0], notation, result.likelihood_calls)

    def name(row: RankedModel) -> str:
        return prior_in_notation(row, notation) if is_spec(row.name) else abridged(row.name)

    body: list[list[TableCell]] = [
        [
            name(row),
            Number("0") if row.name == result.reference else cells.log_bf(row, "log_bf"),
            _or_dots(probability_cell(row)),
            None if row.name == result.reference else short_grade(row),
        ]
        for row in result
    ]
    reference = next((name(row) for row in result if row.name == result.reference), result.reference)
    notes = [sign_of("log_bf", "", reference), *conventions(result.models, (), ["log_bf"])]
    notes.append(_on_probabilities([row.prior_probability for row in result], result.withheld))
    caption = "Bayes factors and posterior probabilities of the models."
    return [cells.finished(Table(["Model", LOG_B, "Probability", "Evidence"], body, caption, notes))]


def models_tables(result: Models) -> list[Table]:
    rows = [row for ranking in result.rankings for row in ranking.models]
    body: list[list[TableCell]] = [
        [
            abridged(row.name),
            abridged(row.priors),
            NO_VALUE if row.log_z is None else quoted_log(row.log_z, row.log_z_err, signed=False),
            NO_VALUE if row.log_bf is None else quoted_log(row.log_bf, row.log_bf_err),
            _or_dots(probability_cell(row)),
        ]
        for row in rows
    ]
    notes = [f"{LOG_B} is relative to {abridged(result.reference)}; negative values favour that model."]
    shares = [row.prior_probability for row in result.original.models]
    notes.append(_on_probabilities(shares, any(row.log_bf is None for row in rows)))
    if past := [row for row in rows if row.verdict == "extrapolated"]:
        names = ", ".join(f"{abridged(row.name)} ({abridged(row.priors)})" for row in past)
        notes.append(f"The values for {names} are extrapolated beyond the samples.")
    if any(NO_VALUE in row for row in body):
        notes.append("Dots mark what the samples do not determine.")
    caption = "Evidences, Bayes factors and posterior probabilities of the models."
    table = Table(["Model", "Priors", LOG_Z, LOG_B, "Probability"], body, caption, notes)
    return [table if result.alternatives else table.with_columns([0, 2, 3, 4])]


def _or_dots(number: Number) -> TableCell:
    return NO_VALUE if number.withheld else number


def _on_probabilities(shares: list[float], some_lack_values: bool) -> str:
    odds = " : ".join(f"{share / min(shares):.3g}" for share in shares)
    prior = "equal prior odds" if max(shares) - min(shares) < 1e-12 else f"prior odds of {odds}"
    return f"Probabilities assume {prior}{', and are among the models with a value' * some_lack_values}."
