"""Views of one run: what was read, its evidence, its answers for other priors, and what was written from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from evidencesens.analyses.export import Export
from evidencesens.analyses.info import Info, Parameter
from evidencesens.audit import Finding
from evidencesens.messages import Message, counted, joined
from evidencesens.reasons import explained
from evidencesens.results import Alternative, Comparison, Evidence, Result, UnderPrior
from evidencesens.run import Run
from evidencesens.tables.abridging import shortener
from evidencesens.tables.digest import LOG_B_VS_NULL, LOG_B_VS_ORIGINAL, LOG_Z
from evidencesens.tables.numerals import Number, constraint, log_bf_text, log_number, measured
from evidencesens.tables.parts import Listing, Paragraph, Table, TableCell, TextEdit, View

# What fits on one screen.
MAX_INFO_NAMES, MAX_INFO_TEXT, MAX_CONSTRAINT_COLUMNS = 24, 200, 3
# Where a view sends its reader for what it leaves out.
WHOLE_RESULT = Message("to_dict()", "--json")

_KINDS = {"nested": "a nested run", "independent": "independent draws"}
_FINDING_LABELS = {
    "nothing": "Warning",
    "constant": "Spoils ln Z",
    "values": "Spoils ln L",
    "parameters": "Spoils priors",
    "everything": "Spoils all",
}


# Pieces that other views share.


def prior_text(statements: Sequence[str]) -> str:
    return "; ".join(statements) or "not stated"


def name_shortener(original: Evidence) -> TextEdit:
    return shortener([*original.prior, *original.quantities])


def log_bf_cell(row: Alternative) -> Number:
    return log_bf_text(row.log_bf, row.log_bf_err, row.log_bf_lower, row.log_bf_upper)


def vs_null_cell(row: UnderPrior) -> Number:
    return log_bf_text(
        row.log_bf_vs_null, row.log_bf_vs_null_err, row.log_bf_vs_null_lower, row.log_bf_vs_null_upper
    )


def constraint_cell(row: UnderPrior, quantity: str) -> Number | None:
    return constraint(row.summaries[quantity]) if quantity in row.summaries else None


# info


def info_view(info: Info) -> View:
    files = f", {counted(len(info.files), 'file')}" if info.files else ""
    top = Listing()
    top.add("Read", f"{info.path or 'from memory'} ({info.format}{files})")
    top.add("Rows", _rows_read(info))

    rest = Listing()
    rest.add("Derived", _first_names(info.derived))
    rest.add("Not in the files", _first_names(info.missing))
    rest.add("Defined", _first_names([_cut_short(text) for text in info.definitions]))
    rest.add_each("Also in the prior", map(_cut_short, info.prior_factors))
    rest.add("ln L", _log_likelihood(info))
    if info.sampler_log_z is not None:
        log_z = log_number(info.sampler_log_z, info.sampler_log_z_err)
        rest.add("Sampler's ln Z", f"{log_z}, with excluded regions as {info.sampler_convention}")
    if info.noise_log_z is not None:
        rest.add("Noise ln Z", str(log_number(info.noise_log_z, None)))
    rest.add_each("Note", info.notes)
    for caution in info.cautions:
        rest.add(
            _FINDING_LABELS[caution.spoils] if isinstance(caution, Finding) else "Warning", caution.message
        )
    if not info.reasons:
        rest.add("ln Z", "nothing is missing")
    elif any(reason in info.findings for reason in info.reasons):
        rest.add("No ln Z", "see the faults above")
    else:
        rest.add("No ln Z", info.evidence_obstacle)
    return [top, _parameter_table(info), rest]


def _rows_read(info: Info) -> str:
    chains = counted(info.chains, "walker" if info.kind == "ensemble" else "chain")
    text = f"{info.rows:,} from {_KINDS.get(info.kind, chains)}"
    if info.burn_in_rows:
        text += f", {info.burn_in_rows:,} burn-in"
    text += f", {info.distinct_rows:,} distinct ones kept, about {info.effective_rows:,.0f} effective"
    return text if info.r_hat is None else f"{text}; R-hat {info.r_hat:.3f}"


def _parameter_table(info: Info) -> Table:
    records = []
    for parameter in info.sampled:
        record: dict[str, TableCell] = {"sampled": parameter.name, "prior": _prior_cell(parameter, info)}
        if parameter.mean is None:
            record["range of the rows"] = f"{parameter.lowest:.5g} to {parameter.highest:.5g}"
        else:
            record["mean ± sd"] = measured(parameter.mean, parameter.sd)
        record["unit"] = parameter.unit
        record["physical value"] = None if parameter.scale == 1 else f"stored x {parameter.scale:g}"
        records.append(record)
    return Table.of(records).without_empty_columns()


def _prior_cell(parameter: Parameter, info: Info) -> str:
    text = (
        "see below" if parameter.prior in info.prior_factors else _cut_short(parameter.prior or "not stated")
    )
    return f"{text}, periodic" if parameter.periodic else text


def _log_likelihood(info: Info) -> str:
    if info.max_log_likelihood is None:
        return "absent; there is only ln(L x prior), up to a constant" if info.has_log_posterior else "absent"
    mean = "" if info.mean_log_likelihood is None else f", mean {info.mean_log_likelihood:.2f}"
    return f"highest {info.max_log_likelihood:.2f}{mean}"


def _first_names(names: Sequence[str]) -> str:
    text = ", ".join(names[:MAX_INFO_NAMES])
    if len(names) > MAX_INFO_NAMES:
        text += f" and {len(names) - MAX_INFO_NAMES} more (" + WHOLE_RESULT + " lists all)"
    return text


def _cut_short(text: str) -> str:
    return text if len(text) <= MAX_INFO_TEXT else text[: MAX_INFO_TEXT - 3] + "..."


# evidence and compare


def evidence_view(result: Evidence) -> View:
    lines = Listing()
    lines.add("ln Z", str(log_number(result.log_z, result.log_z_err)))
    lines.add("Why", result.reason)
    _add_second_opinions(lines, result)
    lines.add("Prior", prior_text(result.prior))
    _add_remarks(lines, result)
    return [lines.with_text(name_shortener(result))]


def _add_second_opinions(lines: Listing, result: Evidence) -> None:
    for label, value, error in (
        ("Sampler's ln Z", result.sampler_log_z, result.sampler_log_z_err),
        ("harmonic's ln Z", result.harmonic_log_z, result.harmonic_log_z_err),
        ("ln B against noise", result.log_bf_vs_noise, result.log_z_err),
    ):
        if value is not None:
            lines.add(label, str(log_number(value, error)))


def _add_remarks(lines: Listing, result: Evidence) -> None:
    lines.add("Excluded regions", result.convention)
    lines.add_each("Note", result.notes)
    lines.add_each("Warning", result.warnings)


def comparison_view(result: Comparison) -> View:
    short = name_shortener(result.original)
    return [_comparison_table(result).with_text(short), _comparison_details(result).with_text(short)]


def _comparison_table(result: Comparison) -> Table:
    quantities = _changed_quantities(result)
    headers: list[TableCell] = ["prior", "verdict", LOG_Z, LOG_B_VS_ORIGINAL]
    if result.null:
        headers.append(LOG_B_VS_NULL)
    rows = []
    for row in (result.original, *result.alternatives):
        log_z = log_number(row.log_z, row.log_z_err)
        cells: list[TableCell] = [row.name, None, log_z, None]
        if isinstance(row, Alternative):
            cells = [row.name, row.verdict, log_z, log_bf_cell(row)]
        if result.null:
            cells.append(vs_null_cell(row))
        rows.append(cells + [constraint_cell(row, quantity) for quantity in quantities])
    return Table([*headers, *quantities], rows)


def _changed_quantities(result: Comparison) -> list[str]:
    rows = [row for row in (*result.alternatives, result.null) if isinstance(row, Alternative)]
    touched = dict.fromkeys(name for row in rows for name in row.touched)
    return [name for name in touched if name in result.original.summaries][:MAX_CONSTRAINT_COLUMNS]


def _comparison_details(result: Comparison) -> Listing:
    original, null = result.original, result.null
    lines = Listing()
    if result.alternatives:
        lines.add("ln B vs original", "above 0 favours that row's prior; below 0, the original")
    if null:
        lines.add("ln B vs null", f"above 0 favours that row's model; below 0, the null ({null.name})")
    lines.add_gap()
    lines.add("original", prior_text(original.prior), original.reason, _further_null_reason(original))
    for row in result.alternatives:
        lines.add(row.name, *_account(row, original))
    if null:
        log_z = log_number(null.log_z, null.log_z_err)
        rerun = _rerun_note(null) if isinstance(null, Alternative) else None
        lines.add("null", null.name, f"ln Z = {log_z}", null.reason, rerun)
    _add_second_opinions(lines, original)
    _add_remarks(lines, original)
    return lines


def _account(row: Alternative, original: Evidence) -> list[str | None]:
    """The prior as it was understood, the diagnostics of its weights, and whatever else the row has to say."""
    stated = "; ".join([*row.changes, *(f"data: {text}" for text in row.added_data)]) or "the original prior"
    diagnostics = []
    if row.k_hat is not None:
        diagnostics.append(f"k-hat {row.k_hat:.2f}")
    if row.ess_fraction is not None:
        diagnostics.append(f"ESS fraction {row.ess_fraction:.2g}")
    lines: list[str | None] = [f"{stated} ({', '.join(diagnostics)})" if diagnostics else stated]
    lines.append("as the original" if row.reasons and row.reasons == original.reasons else row.reason)
    if row.nearest_prior:
        lines.append(f"the nearest prior that this chain can answer is {row.nearest_prior}")
    lines.append(_rerun_note(row))
    if row.null_reasons != original.null_reasons:
        lines.append(_further_null_reason(row))
    return lines


def _further_null_reason(row: UnderPrior) -> str | None:
    return None if row.null_reasons == row.reasons else row.null_reason


def _rerun_note(row: Alternative) -> str | None:
    return f"the rerun is in {', '.join(row.rerun_files)}" if row.rerun_files else None


# export and import


def export_view(result: Export) -> View:
    lines = Listing()
    if result.withheld:
        lines.add("Wrote", "nothing: this chain cannot give that posterior")
    else:
        rows = f"{result.n_rows:,} rows, worth about {result.effective_rows:,.0f} independent ones"
        lines.add("Wrote", f"{rows}, to {', '.join(result.files)}")
    if result.removed:
        lines.add("Removed", f"{', '.join(result.removed)}, from an earlier export")
    lines.add("Prior", prior_text(result.prior))
    lines.add("Verdict", result.verdict)
    lines.add("Why" if result.withheld else "Note", result.reason)
    lines.add_each("Warning", result.warnings)
    return [lines]


@dataclass(frozen=True, kw_only=True)
class WrittenStore(Result):
    """What the command `import` reports. In Python, `import_` returns the Run itself."""

    output: str
    n_rows: int
    fitted: bool
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, run: Run, output: str, asked_to_fit: bool) -> WrittenStore:
        fitted = asked_to_fit and run.posterior.log_posterior is not None
        warnings = run.warnings
        if asked_to_fit and not fitted:
            warnings += (joined(": ", ["no flow was fitted", explained(run.evidence_faults())]),)
        return cls(output=output, n_rows=run.samples.n_rows, fitted=fitted, warnings=warnings)


def store_view(result: WrittenStore) -> View:
    flow = " and the fitted flow" if result.fitted else ""
    lines = [f"Wrote {result.n_rows:,} rows{flow} to {result.output}"]
    lines += ["Warning: " + warning for warning in result.warnings]
    return [Paragraph(joined("\n", lines))]
