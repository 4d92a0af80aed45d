"""Views of one run: what was read, its evidence, and what was written from it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evidencesens.analyses.export import Export
from evidencesens.analyses.info import Info, Parameter
from evidencesens.audit import Finding
from evidencesens.errors import SpecError
from evidencesens.messages import Message, counted, joined
from evidencesens.priors.grammar import parse
from evidencesens.reasons import explained
from evidencesens.reporting.bayes_factors import BayesFactor
from evidencesens.results import Alternative, Evidence, Result, UnderPrior
from evidencesens.run import Run
from evidencesens.tables.abridging import shortener
from evidencesens.tables.numerals import Number, constraint, log_bf_text, log_number, measured
from evidencesens.tables.parts import Listing, Paragraph, Table, TableCell, TextEdit, View

# What fits on one screen.
MAX_INFO_NAMES, MAX_INFO_TEXT, MAX_SHOWN_STATEMENTS = 24, 200, 8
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


def is_spec(name: str) -> bool:
    """Whether a row has no label, and so is named by its own statements."""
    try:
        # A row with added data joins two names with a plus sign.
        return bool(parse(re.split(r"(?<=\)) \+ ", name)[0]))
    except SpecError:
        return False


def name_shortener(original: UnderPrior) -> TextEdit:
    return shortener([*original.prior, *original.quantities])


def log_bf_cell(row: Alternative) -> Number:
    """For a table whose column of verdicts says which rows are extrapolated."""
    return log_bf_text(row.log_bf, row.log_bf_err, row.log_bf_lower, row.log_bf_upper)


def vs_null_cell(row: UnderPrior) -> Number:
    """The same. No verdict says that the null is extrapolated, so the cell does."""
    return replace(
        BayesFactor.of(row, "log_bf_vs_null"), extrapolated=row.null_verdict == "extrapolated"
    ).number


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


# evidence


def evidence_view(result: Evidence, verbose: bool = False) -> View:
    lines = Listing()
    lines.add("ln Z", str(log_number(result.log_z, result.log_z_err)))
    lines.add("Why", result.reason)
    add_second_opinions(lines, result)
    if verbose or len(result.prior) <= MAX_SHOWN_STATEMENTS:
        lines.add("Prior", prior_text(result.prior if verbose else [*map(_cut_short, result.prior)]))
    if verbose or result.convention == "zero prior":
        lines.add("Excluded regions", result.convention)
    lines.add_each("Note", result.notes)
    lines.add_each("Warning", result.warnings)
    return [lines.with_text(name_shortener(result))]


def add_second_opinions(lines: Listing, result: Evidence) -> None:
    for label, value, error in (
        ("Sampler's ln Z", result.sampler_log_z, result.sampler_log_z_err),
        ("harmonic's ln Z", result.harmonic_log_z, result.harmonic_log_z_err),
        ("ln B against noise", result.log_bf_vs_noise, result.log_z_err),
    ):
        if value is not None:
            lines.add(label, str(log_number(value, error)))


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
