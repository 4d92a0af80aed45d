"""The report's words and tables, which the page, the LaTeX files and the terminal share."""

from __future__ import annotations

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import PurePath

from evidencesens import limits
from evidencesens.analyses.robustness import NOTABLE_MOVE, Move, Robustness, Trial
from evidencesens.analyses.sweep import Sweep
from evidencesens.messages import Wording, for_python, joined
from evidencesens.reasons import Reason
from evidencesens.reporting.conclusions import NOTABLE, citations, conclusions, moved_constraint
from evidencesens.reporting.run_views import log_bf_cell, vs_null_cell
from evidencesens.reporting.scan_views import sweep_findings
from evidencesens.results import Evidence
from evidencesens.tables.abridging import abridged, shortener
from evidencesens.tables.digest import K_HAT, LOG_B, LOG_B_VS_NULL, LOG_Z
from evidencesens.tables.numerals import SIGMA, Number, constraint, log_bf_text, log_number, rounded
from evidencesens.tables.parts import Label, Listing, Remarks, Table, TableCell, TextEdit, View
from evidencesens.version import VERSION

_CONVENTIONS = {
    "zero likelihood": "count as zero likelihood, and the prior keeps its nominal volume",
    "zero prior": "are cut from the prior, which is renormalised",
}


@dataclass(frozen=True)
class Contents:
    """Each part of the report, ready to be set. All its text has passed through `say`."""

    result: Robustness
    wording: Wording = for_python

    def say(self, text: str) -> str:
        """`text` in the report's wording, with short names and lists, and without the author's folders."""
        text = self.wording(text)
        for folder in self._folders:
            text = folder.sub("", text)
        return abridged(self._short_names(text))

    @cached_property
    def _folders(self) -> list[re.Pattern[str]]:
        paths = [self.result.info.path]
        if isinstance(self.result.null, Evidence):
            paths.append(self.result.null.name)
        folders = [PurePath(path).parent for path in paths]
        return [re.compile(rf"(?<![\w/]){re.escape(str(folder))}[/\\]") for folder in folders if folder.name]

    @cached_property
    def _short_names(self) -> TextEdit:
        sampled = [parameter.name for parameter in self.result.info.sampled]
        return shortener([*sampled, *self.result.original.quantities])

    @property
    def chain(self) -> str:
        return self.say(self.result.info.path) or "a chain in memory"

    @property
    def conclusions(self) -> Listing:
        return conclusions(self.result).with_text(self.say)

    @property
    def warnings(self) -> list[str]:
        return [self.say(text).rstrip(".") + "." for text in self.result.original.warnings]

    @property
    def conclusions_and_warnings(self) -> Listing:
        lines = self.conclusions
        lines.add_each("Warning", self.warnings)
        return lines

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Those that have rows, by the names of their files, in the order in which they are printed."""
        tables = {
            "priors": _priors(self.result),
            "constraints": _constraints(self.result),
            "refused": _refused(self.result),
            "diagnostics": _diagnostics(self.result),
        }
        return {
            name: table.with_text(self.say).with_notes().without_empty_columns()
            for name, table in tables.items()
            if table.rows
        }

    def findings(self, sweep: Sweep) -> Listing:
        return sweep_findings(sweep, in_report=True).with_text(self.say)

    @property
    def facts(self) -> Listing:
        return _facts(self.result, self.chain).with_text(self.say)

    @property
    def versions(self) -> Listing:
        libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "matplotlib"))
        lines = Listing()
        lines.add("Made with", f"evidencesens {VERSION}, Python {platform.python_version()}, {libraries}")
        lines.add("Seed", str(self.result.seed))
        return lines

    @property
    def citations(self) -> Listing:
        return citations(self.result)


def report_view(contents: Contents, written: Sequence[str | None]) -> View:
    lines = contents.conclusions_and_warnings
    lines.add("Written", joined(", ", written))
    return [lines]


def _priors(result: Robustness) -> Table:
    rows: list[list[TableCell]] = []
    for trial in result.answered:
        move = trial.move
        rows.append(
            [
                _trial_label(result, trial),
                "; ".join(trial.changes),
                log_bf_cell(trial),
                rounded(trial.log_bf_volume, "+z.2f"),
                vs_null_cell(trial) if result.null else None,
                _move_cell(move),
                _quantity_label(result, move.quantity) if move and move.size >= NOTABLE_MOVE else None,
                trial.effect,
            ]
        )
    return Table(
        ["Prior", "Statement", LOG_B, "Volume", LOG_B_VS_NULL, f"Move ({SIGMA})", "of", "Effect"],
        rows,
        "The priors that the chain can answer, in order of rank. ln B = ln Z(this prior) - ln Z(original). "
        "The volume term is the log ratio of the two priors at the posterior median. The move is the largest "
        "shift of a quoted mean, standard deviation or 95% limit, in original standard deviations.",
    )


def _constraints(result: Robustness) -> Table:
    rows: list[list[TableCell]] = []
    for row in result.constraints:
        under = becomes = None
        if row.move and row.move.size >= NOTABLE_MOVE:
            under = _trial_label(result, result[row.move.prior])
            becomes = moved_constraint(result, row, row.move)
        name, reading = _quantity_label(result, row.name), row.reading or "no reading"
        rows.append([name, constraint(row.summary), reading, _move_cell(row.move), under, becomes])
    return Table(
        ["Quantity", "Original prior", "Reading", f"Move ({SIGMA})", "Under", "Becomes"],
        rows,
        "Each constraint (mean and standard deviation, or a one-sided limit), its reading from power scaling, "
        f"and its largest move. The prior that causes a move is named from {NOTABLE}.",
    )


def _refused(result: Robustness) -> Table:
    rows: list[list[TableCell]] = []
    for trial in result.refused:
        clauses = _clauses(trial.reasons)
        if trial.nearest_prior:
            clauses.append(f"the nearest prior that it can answer is {trial.nearest_prior}")
        bounds = log_bf_text(None, None, trial.log_bf_lower, trial.log_bf_upper)
        rows.append([_trial_label(result, trial), bounds, Remarks(clauses)])
    return Table(
        ["Prior", LOG_B, "Why, and what to run"],
        rows,
        "Priors that this chain cannot answer, with any bounds on ln B. "
        "One that only crosses a physical limit needs no new run.",
    )


def _diagnostics(result: Robustness) -> Table:
    rows: list[list[TableCell]] = []
    for trial in result.answered:
        reasons = trial.reasons
        if trial.null_reasons != result.original.null_reasons:
            reasons += trial.null_reasons
        rows.append(
            [
                _trial_label(result, trial),
                trial.verdict,
                None if trial.log_z is None else log_number(trial.log_z, trial.log_z_err),
                rounded(trial.k_hat),
                rounded(trial.ess_fraction, ".2g"),
                rounded(trial.effective_rows, ".0f"),
                Remarks(_clauses(reasons)),
            ]
        )
    return Table(
        ["Prior", "Route", LOG_Z, K_HAT, "ESS fraction", "Rows", "Assumptions"],
        rows,
        f"How each prior was answered. Weights are trusted up to k-hat = {limits.MAX_K_HAT} and down to "
        f"{limits.MIN_EFFECTIVE_ROWS_FOR_WEIGHTS} effective rows, where the chain covers the new prior. Past that, "
        "the route “marginal” uses the marginal likelihood of the changed parameters.",
    )


def _clauses(reasons: Sequence[Reason]) -> list[str]:
    """What was found, and then what to do. They are kept apart so that a finding which rows share can be a note."""
    remedies = [reason.remedy for reason in reasons if reason.remedy]
    return list(dict.fromkeys([*(reason.text for reason in reasons), *remedies]))


def _quantity_label(result: Robustness, name: str, rest: str = "") -> Label:
    return Label(name, result.labels.get(name, ""), rest)


def _trial_label(result: Robustness, trial: Trial) -> Label:
    if trial.subject is None:
        return Label(trial.name)
    return _quantity_label(result, trial.subject, f": {trial.change}")


def _move_cell(move: Move | None) -> Number | None:
    """A move, with its error unless that would print as zero."""
    if move is None:
        return None
    return Number(f"{move.size:.2f}", f"{move.error:.2f}" if move.error >= 0.005 else "")


def _facts(result: Robustness, chain: str) -> Listing:
    """The chain, and how it was read."""
    info, original = result.info, result.original
    lines = Listing()
    lines.add("Chain", f"{chain} ({info.format})")
    lines.add("Rows", f"{info.rows:,} read, of which {info.distinct_rows:,} distinct ones are used")
    if not result.fault:
        lines.add("Effective rows", f"about {info.effective_rows:,.0f}")
    if info.r_hat is not None:
        lines.add("R-hat", f"{info.r_hat:.3f}")
    lines.add("Original prior", "\n".join(original.prior) or "not stated")
    # A referee cannot check against the chain's files what they do not state.
    if result.stated and set(result.stated) >= set(original.prior):
        lines.add("Given by hand", "the whole of that prior")
    else:
        lines.add("Given by hand", *result.stated)
    lines.add("Defined", *info.definitions)
    units = [f"{p.name} is in units of {p.scale:g}" for p in info.sampled if p.scale != 1]
    units += [f"{p.name} is in {p.unit}" for p in info.sampled if p.unit]
    lines.add("Units", "; ".join(units))
    lines.add("Excluded regions", _CONVENTIONS[original.convention])
    if result.null:
        lines.add("Null model", joined("; ", [result.null.name, result.null.reason]))
    if result.power:
        lines.add("Power scaling", result.power.reason)
    lines.add_each("Note", original.notes)
    return lines
