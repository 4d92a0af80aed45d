"""The view, the paper's table and the rows of a result of any kind. Its methods come here when they are called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from evidencesens.analyses.export import Export, exported_rows
from evidencesens.analyses.fisher import GlobalSensitivity
from evidencesens.analyses.hyper.density_ratios import DensityRatios
from evidencesens.analyses.info import Info
from evidencesens.analyses.models import Models
from evidencesens.analyses.power import PowerScaling
from evidencesens.analyses.ranking import ModelRanking
from evidencesens.analyses.robustness import Robustness
from evidencesens.analyses.sweep import Sweep
from evidencesens.analyses.tension import Tension
from evidencesens.io.export_formats import ExportedRows
from evidencesens.posterior import Posterior
from evidencesens.reporting import model_tables, model_views, paper_tables, run_views, scan_views
from evidencesens.reporting.comparison_view import alternative_view, comparison_view
from evidencesens.reporting.contents import Contents
from evidencesens.reporting.power_view import power_view
from evidencesens.reporting.report_view import report_view
from evidencesens.results import Alternative, Comparison, Evidence, Result, UnderPrior
from evidencesens.tables import as_latex
from evidencesens.tables.abridging import abridged
from evidencesens.tables.digest import digest
from evidencesens.tables.notation import Notation
from evidencesens.tables.parts import Listing, Table, View

MAX_SHOWN_RECORDS = 60


def view_of(result: Result, verbose: bool = False) -> View:
    """What the result's command prints."""
    match result:
        case Comparison():
            return comparison_view(result, verbose)
        case Alternative():
            return alternative_view(result, verbose)
        case Evidence():
            return run_views.evidence_view(result, verbose)
        case Robustness():
            return report_view(result, verbose=verbose)
        case Sweep():
            return scan_views.sweep_view(result, verbose)
        case DensityRatios():
            return scan_views.hyper_view(result)
        case GlobalSensitivity():
            return scan_views.fisher_view(result)
        case PowerScaling():
            return power_view(result)
        case Info():
            return run_views.info_view(result)
        case Export():
            return run_views.export_view(result)
        case Models() | ModelRanking():
            return model_views.models_view(result)
        case Tension():
            return model_views.tension_view(result)
    return _records_view(result)


def _records_view(result: Result) -> View:
    records = result.records()
    shown, lines = records[:MAX_SHOWN_RECORDS], Listing()
    reasons = [record[key] for record in shown for key in ("reason", "null_reason") if record.get(key)]
    lines.add_each("Why", map(abridged, dict.fromkeys(reasons)))
    if len(records) > len(shown):
        lines.add("Shown", f"{len(shown)} of {len(records):,} rows; to_pandas() gives them all")
    return [digest(shown, None, {}), lines]


def rows_of(row: UnderPrior, posterior: Posterior) -> ExportedRows:
    """A row's posterior as `export` gives it, with the row's labels."""
    assert row.origin is not None
    rows = exported_rows(row.name, row.origin, posterior)
    labels = {name: label for name in rows.samples.columns if (label := Notation(row.labels).symbol(name))}
    return replace(rows, samples=replace(rows.samples, labels={**rows.samples.labels, **labels}))


def latex_of(result: Result, columns: Sequence[str] | None, caption: str | bool) -> str:
    tables = _paper_tables(result) if columns is None else []
    tables = tables or [digest(result.records(), columns, getattr(result, "labels", {}))]
    if not caption:
        return "\\par\\medskip\n".join(map(as_latex.tabular, tables))
    if isinstance(caption, str):
        tables = [replace(table, caption=caption) for table in tables]
    label = f"tab:{'priors' if isinstance(result, Comparison) else type(result).__name__.lower()}"
    return "".join(
        as_latex.floats(table, f"{label}-{i + 1}" if i else label) for i, table in enumerate(tables)
    )


def _paper_tables(result: Result) -> list[Table]:
    match result:
        case Comparison():
            return paper_tables.comparison_tables(result)
        case UnderPrior():
            return paper_tables.row_tables(result)
        case Sweep():
            return paper_tables.sweep_tables(result)
        case ModelRanking():
            return model_tables.ranking_tables(result)
        case Models():
            return model_tables.models_tables(result)
        case Robustness():
            tables = Contents(result).tables
            return [tables["priors"]] if "priors" in tables else []
    return []
