"""Views of the analyses that scan a grid of priors: `sweep`, `hyper` and `fisher`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from evidencesens.analyses.fisher import GlobalSensitivity
from evidencesens.analyses.grid import point_text
from evidencesens.analyses.hyper.density_ratios import DensityRatios
from evidencesens.analyses.jeffreys import grade
from evidencesens.analyses.scan import Crossing, Extreme, Span
from evidencesens.analyses.sweep import Cell, Sweep
from evidencesens.messages import counted, joined
from evidencesens.reporting.bayes_factors import EXTRAPOLATION_ASSUMES, BayesFactor
from evidencesens.reporting.run_views import (
    WHOLE_RESULT,
    constraint_cell,
    log_bf_cell,
    prior_text,
    vs_null_cell,
)
from evidencesens.tables.digest import K_HAT, LOG_B_VS_NULL, LOG_B_VS_ORIGINAL, LOG_Z
from evidencesens.tables.numerals import log_bf_text, log_number, measured, rounded
from evidencesens.tables.parts import Listing, Table, TableCell, View

_Item = TypeVar("_Item")

# What fits on one screen.
MAX_SHOWN_CELLS, MAX_SHOWN_CROSSINGS = 50, 8
STATISTIC_NAMES = {"lower_95": "95% lower limit", "upper_95": "95% upper limit", "sd": "standard deviation"}
_SWEEP_TITLES = {"log_bf": str(LOG_B_VS_ORIGINAL), "log_bf_vs_null": str(LOG_B_VS_NULL)}
_HYPER_TITLES = _SWEEP_TITLES | {"log_bf": "ln B vs anchor"}


# sweep


def sweep_view(result: Sweep, verbose: bool = False) -> View:
    """The range and the verdicts, then the cells, and then what there is to say about them."""
    headers: list[TableCell] = [*result.grid.names, "verdict", LOG_Z, LOG_B_VS_ORIGINAL]
    headers += [LOG_B_VS_NULL] * bool(result.null) + [K_HAT, "ESS fraction"] * verbose
    lines, rows = Listing(), []
    for cell in _thinned(result.cells, lines):
        row = [*_place(cell.hyper), _verdict(cell), log_number(cell.log_z, cell.log_z_err), log_bf_cell(cell)]
        if result.null:
            row.append(vs_null_cell(cell))
        if verbose:
            row += [rounded(cell.k_hat, ".2f"), rounded(cell.ess_fraction, ".2g")]
        rows.append(row + [constraint_cell(cell, quantity) for quantity in result.quantities])
    table = Table([*headers, *result.quantities], rows)

    other = f"the null ({result.null})" if result.null else "the original prior"
    lines.add("Sign", f"{_SWEEP_TITLES[result.measure]} above 0 favours the cell's prior; below 0, {other}")
    lines.add("Cells", _tally(map(_verdict, result.cells)))
    _add_refusals(lines, result)
    lines.add("Next", result.advice)
    _add_assumptions(lines, result)
    conventions = dict.fromkeys(cell.convention for cell in result.cells if cell.prior)
    if verbose:
        lines.add("Original", prior_text(result.original_prior))
    if verbose or "zero prior" in conventions:
        lines.add("Excluded regions", ", ".join(conventions))
    lines.add_each("Warning", result.warnings)
    return [_sweep_answer(result), table if verbose else table.without_empty_columns(), lines]


def _sweep_answer(result: Sweep) -> Listing:
    lines = Listing()
    lines.add("Priors", result.spec)
    for key, span in result.spans.items():
        quantity, _, statistic = key.rpartition(".")
        if key == result.measure:
            lines.add(_SWEEP_TITLES[key], *_span_lines(span, result.reference, is_log=True))
        elif quantity and statistic in quoted_statistics(result, quantity):
            lines.add(key, *_span_lines(span, result.reference, is_log=False))
    _add_grades(lines, result)
    if count := sum(BayesFactor.of(cell, result.measure).extrapolated for cell in result.cells):
        lines.add(
            "Extrapolated", f"{count:,} of {len(result):,} cells, which assumes {EXTRAPOLATION_ASSUMES}"
        )
    if result.likelihood_calls:
        lines.add("Topped up", f"with {counted(result.likelihood_calls, 'call')} of the likelihood")
    return lines


def quoted_statistics(result: Sweep, quantity: str) -> list[str]:
    """The statistics by which the cells would quote `quantity`, with the one-sided limits first."""
    quoted = set()
    for cell in result.cells:
        if cell.summaries:
            limit = cell.summaries[quantity].limit
            quoted.add(f"{limit}_95" if limit in ("upper", "lower") else "mean")
    return [statistic for statistic in ("upper_95", "lower_95", "mean") if statistic in quoted]


def _verdict(cell: Cell) -> str:
    return cell.verdict if cell.prior else "no prior"


def _add_refusals(lines: Listing, result: Sweep) -> None:
    """An example of the cells that the chain cannot answer, and one of those whose values make no prior."""
    refused = [cell for cell in result.cells if cell.number(result.measure) is None]
    for has_prior in (True, False):
        if cells := [cell for cell in refused if bool(cell.prior) == has_prior]:
            first = cells[0]
            why = first.reason if first.log_bf is None else first.null_reason
            lines.add("Refused", _such_as(f"{len(cells):,} of {len(result.cells):,}", first.name, why))


def _add_assumptions(lines: Listing, result: Sweep) -> None:
    answered = [cell for cell in result.cells if cell.number(result.measure) is not None]
    for verdict in ("reweight", "marginal", "extrapolated", "top_up"):
        if cells := [cell for cell in answered if cell.verdict == verdict and cell.reasons]:
            lines.add("Note", _such_as(f"{len(cells):,} {verdict}", cells[0].name, cells[0].reason))
    if answered:
        lines.add("Note", answered[0].null_reason)


# hyper


def hyper_view(result: DensityRatios) -> View:
    if result.reason and result.n_refused == len(result.cells):
        return [_hyper_findings(result)]
    against_null = result.measure == "log_bf_vs_null"
    headers: list[TableCell] = [*result.grid.names, "verdict", _HYPER_TITLES["log_bf"]]
    if against_null:
        headers.append(LOG_B_VS_NULL)
    headers += ["effective rows", "heaviest row"]

    lines, rows = Listing(), []
    for cell in _thinned(result.cells, lines):
        row = [*_place(cell.hyper), cell.verdict, log_bf_text(cell.log_bf, cell.log_bf_err)]
        if against_null:
            row.append(log_bf_text(cell.log_bf_vs_null, cell.log_bf_vs_null_err))
        rows.append([*row, rounded(cell.effective_rows, ",.0f"), rounded(cell.largest_share, ".1%")])
    lines.lines += _hyper_findings(result).lines
    return [Table(headers, rows), lines]


def _hyper_findings(result: DensityRatios) -> Listing:
    other = f"the null ({result.null})" if result.measure == "log_bf_vs_null" else "the anchor's"
    anchor = point_text(result.anchor)
    if result.anchored_by and result.null:
        anchor += "; ln B vs null rests on " + result.anchored_by
    lines = Listing()
    lines.add("Priors", result.spec)
    lines.add("Hyper-prior", "; ".join(result.hyper_prior))
    lines.add("Anchor", anchor)
    lines.add("Sign", f"{_HYPER_TITLES[result.measure]} above 0 favours the cell's prior; below 0, {other}")
    lines.add("Cells", f"{_tally(cell.verdict for cell in result.cells)} ({result.method.upper()})")
    lines.add("Withheld", result.reason)
    for key, span in result.spans.items():
        lines.add(_HYPER_TITLES[key], *_span_lines(span, result.reference, is_log=True))
    _add_grades(lines, result)

    with_own_reasons = [cell for cell in result.cells if cell.reasons != result.reasons]
    for verdict in ("refused", "warned"):
        if cells := [cell for cell in with_own_reasons if cell.verdict == verdict]:
            count, first = f"{len(cells):,} of {len(result.cells):,}", cells[0]
            found = joined("; ", [reason.text for reason in first.reasons])
            lines.add(verdict.capitalize(), _such_as(count, point_text(first.hyper), found))
    if not result.reasons:
        lines.add("Next", *dict.fromkeys(reason.remedy for cell in result.cells for reason in cell.reasons))
    lines.add_each("Warning", result.warnings)
    return lines


# fisher


def fisher_view(result: GlobalSensitivity) -> View:
    largest = result.supremum
    lines = Listing()
    lines.add(
        "Largest divergence" if largest.hyper else "Fisher divergence",
        str(measured(largest.divergence, largest.divergence_err)),
    )
    lines.add("Why", largest.reason)
    lines.add("Under", "; ".join(largest.changes) or "the original prior")
    if largest.hyper and not largest.reason:
        how = (
            "a vertex of the box" if result.found_by == "vertices" else "found by a search, so a lower bound"
        )
        lines.add("At", f"{point_text(largest.hyper)}: {how}")
    if len(largest.parts) > 1:
        lines.add("Parts", ", ".join(f"{name} {part:.3g}" for name, part in largest.parts.items()))
    if result.standardised:
        lines.add("Units", "posterior sd: moving a Gaussian's mean by s of them gives s^2")
    else:
        lines.add("Units", "the chain's")
    lines.add_each("Warning", result.warnings)
    if not 1 < len(result.cells) <= MAX_SHOWN_CELLS:
        return [lines]
    rows = [[*_place(cell.hyper, 6), measured(cell.divergence, cell.divergence_err)] for cell in result.cells]
    return [Table([*largest.hyper, "divergence"], rows), lines]


# Pieces that they share.


def _thinned(cells: Sequence[_Item], lines: Listing) -> Sequence[_Item]:
    """As many cells as a screen can use. If some are left out, a line that says so is added to `lines`."""
    if len(cells) <= MAX_SHOWN_CELLS:
        return cells
    places = np.linspace(0, len(cells) - 1, MAX_SHOWN_CELLS // 2).round().astype(int)
    lines.add("Shown", f"{len(places)} of the {len(cells):,} cells; " + WHOLE_RESULT + " gives them all")
    return [cells[i] for i in places]


def _place(hyper: Mapping[str, float], digits: int = 4) -> list[TableCell]:
    return [rounded(value, f".{digits}g") for value in hyper.values()]


def _tally(verdicts: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(verdicts).items())


def _such_as(count: str, example: str, reason: str | None) -> str:
    return joined(": ", [f"{count}, such as {example}", reason])


def _span_lines(span: Span, reference: Mapping[str, float] | None, *, is_log: bool) -> list[str]:
    def described(extreme: Extreme) -> str:
        number = (
            log_bf_text(extreme.value, extreme.error) if is_log else measured(extreme.value, extreme.error)
        )
        text = f"{number} at {point_text(extreme.hyper, 4)}"
        return text if extreme.on_grid else f"{text} (between cells)"

    lines = [f"lowest  {described(span.lowest)}", f"highest {described(span.highest)}"]
    if span.one_at_a_time is not None and reference:
        start = point_text(reference, 4)
        lines.append(f"changing one at a time from {start} shows {span.one_at_a_time:.0%} of this range")
    if not span.complete:
        lines.append("the refused cells may lie outside this range")
    return lines


def _add_grades(lines: Listing, result: Sweep | DensityRatios) -> None:
    """The Jeffreys grades that the cells reach, and where they change."""
    if not result.grades:
        return
    lines.add("Jeffreys grade", ", ".join(f"{name} ({count:,})" for name, count in result.grades.items()))
    shown = _crossings_to_show(result.crossings, result.reference or {})
    texts = [_crossing_text(crossing) for crossing in shown]
    if len(result.crossings) > len(shown):
        texts.append(f"and at {len(result.crossings) - len(shown):,} more places (" + WHOLE_RESULT + ")")
    lines.add("Changes", *texts)


def _crossings_to_show(crossings: Sequence[Crossing], reference: Mapping[str, float]) -> list[Crossing]:
    """Those on the lines through the reference cell or, if there are none, one for each level."""
    shown = []
    for crossing in crossings:
        if all(value == reference.get(name) for name, value in _held(crossing).items()):
            shown.append(crossing)
    if not shown:
        shown = list({crossing.level: crossing for crossing in crossings}.values())
    shown.sort(key=lambda crossing: (crossing.along, crossing.hyper[crossing.along]))
    return shown[:MAX_SHOWN_CROSSINGS]


def _held(crossing: Crossing) -> dict[str, float]:
    return {name: value for name, value in crossing.hyper.items() if name != crossing.along}


def _crossing_text(crossing: Crossing) -> str:
    below, above = "negative", "positive"
    if crossing.level:  # No two levels are within 0.1 of each other.
        below, above = grade(crossing.level - 0.1), grade(crossing.level + 0.1)
    change = f"{below} to {above}" if crossing.rising else f"{above} to {below}"
    text = f"{change} as {crossing.along} passes {measured(crossing.hyper[crossing.along], crossing.error)}"
    held = _held(crossing)
    return f"{text} (at {point_text(held, 4)})" if held else text
