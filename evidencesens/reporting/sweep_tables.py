"""A sweep, for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from rich.console import Group, RenderableType

from evidencesens.analyses.grid import point_text
from evidencesens.analyses.jeffreys import grade
from evidencesens.analyses.scan import Crossing, Extreme, Span
from evidencesens.analyses.sweep import Cell, Sweep
from evidencesens.reporting.tables import listing, table
from evidencesens.reporting.wording import constraint, log_number, log_ratio, measured

Item = TypeVar("Item")
MOST_ROWS, MOST_CROSSINGS = 50, 8
TITLES = {"log_bf": "ln B vs original", "log_bf_vs_null": "ln B vs null"}


def sweep_view(result: Sweep) -> RenderableType:
    with_log_z = any(cell.log_z is not None for cell in result.cells)

    def row(cell: Cell) -> list[str]:
        line = [
            *(f"{value:.4g}" for value in cell.hyper.values()),
            cell.verdict if cell.prior else "no prior",
        ]
        line += [log_number(cell.log_z, cell.log_z_err)] if with_log_z else []
        for key in dict.fromkeys(["log_bf", result.measure]):
            line.append(log_ratio(*(cell.number(key + end) for end in ("", "_err", "_lower", "_upper"))))
        line.append("" if cell.k_hat is None else f"{cell.k_hat:.2f}")
        line.append("" if cell.ess_fraction is None else f"{cell.ess_fraction:.2g}")
        return line + [constraint(cell.summaries[q]) if cell.summaries else "" for q in result.quantities]

    headers = [*result.grid.names, "verdict", *(["ln Z"] if with_log_z else []), TITLES["log_bf"]]
    headers += [
        *([TITLES[result.measure]] if result.null else []),
        "k-hat",
        "ESS fraction",
        *result.quantities,
    ]
    shown, note = thinned(result.cells)
    return Group(table(headers, map(row, shown)), "", listing([*note, *sweep_findings(result)]))


def thinned(cells: Sequence[Item]) -> tuple[Sequence[Item], list[tuple[str, str]]]:
    """As many cells as a screen can use, and a line that says so."""
    if len(cells) <= MOST_ROWS:
        return cells, []
    shown = [cells[i] for i in np.linspace(0, len(cells) - 1, MOST_ROWS // 2).round().astype(int)]
    return shown, [("Shown", f"{len(shown)} of the {len(cells):,} cells; --json gives them all")]


def sweep_findings(result: Sweep) -> list[tuple[str, str]]:
    """What the sweep comes to, as labelled lines of plain text."""
    other = f"the null ({result.null})" if result.null else "the original prior"
    counts = Counter(cell.verdict if cell.prior else "no prior" for cell in result.cells)
    lines = [
        ("Priors", result.spec),
        ("Original", "; ".join(result.original_prior) or "not stated"),
        ("Sign", f"{TITLES[result.measure]} above 0 favours the cell's prior; below 0, {other}"),
        ("Cells", ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())),
    ]
    for key, span in result.spans.items():
        if _worth_showing(result, key):
            lines.append((TITLES.get(key, key), span_text(span, key in TITLES, result.reference)))
    lines += conclusions(result.grades, result.crossings, result.reference)
    refused = [cell for cell in result.cells if cell.number(result.measure) is None]
    for kind in ([cell for cell in refused if cell.prior], [cell for cell in refused if not cell.prior]):
        if kind:
            why = kind[0].reason if kind[0].log_bf is None else kind[0].null_reason
            lines.append(
                ("Refused", f"{len(kind):,} of {len(result.cells):,}, such as {kind[0].name}: {why}")
            )
    if result.advice:
        lines.append(("Next", result.advice))
    answered = [cell for cell in result.cells if cell.number(result.measure) is not None]
    for verdict in ("reweight", "marginal"):
        if noted := [cell for cell in answered if cell.verdict == verdict and cell.reason]:
            lines.append(("Note", f"{len(noted):,} {verdict}, such as {noted[0].name}: {noted[0].reason}"))
    lines += [("Note", note) for note in {cell.null_reason: 0 for cell in answered[:1]} if note]
    conventions = dict.fromkeys(cell.convention for cell in result.cells if cell.prior)
    return [*lines, ("Excluded regions", ", ".join(conventions)), *(("Warning", w) for w in result.warnings)]


def _worth_showing(result: Sweep, key: str) -> bool:
    """The measure, and for each quantity the statistics that its cells quote."""
    quantity, _, statistic = key.rpartition(".")
    if not quantity:
        return key == result.measure
    limits = {cell.summaries[quantity].limit for cell in result.cells if cell.summaries}
    return statistic in {f"{limit}_95" if limit in ("upper", "lower") else "mean" for limit in limits}


def span_text(span: Span, is_log: bool, reference: Mapping[str, float] | None) -> str:
    def end(extreme: Extreme) -> str:
        value, error = extreme.value, extreme.error
        number = log_number(value, error, signed=True) if is_log else measured(value, error)
        return f"{number} at {point_text(extreme.hyper, 4)}{'' if extreme.on_grid else ' (between cells)'}"

    lines = [f"lowest  {end(span.lowest)}", f"highest {end(span.highest)}"]
    if span.one_at_a_time is not None and reference:
        lines.append(
            f"changing one at a time from {point_text(reference, 4)} shows {span.one_at_a_time:.0%} of this range"
        )
    return "\n".join([*lines, *([] if span.complete else ["the refused cells may lie outside this range"])])


def conclusions(
    grades: Mapping[str, int], crossings: Sequence[Crossing], reference: Mapping[str, float] | None
) -> list[tuple[str, str]]:
    """The grades reached, and where they change: with several hyper-parameters, on lines through the reference."""

    def through_reference(crossing: Crossing) -> bool:
        return all(v == (reference or {}).get(k) for k, v in crossing.hyper.items() if k != crossing.along)

    def text(crossing: Crossing) -> str:
        sides = (
            [grade(crossing.level + step) for step in (-0.1, 0.1)]
            if crossing.level
            else ["negative", "positive"]
        )
        before, after = sides if crossing.rising else sides[::-1]
        held = point_text({k: v for k, v in crossing.hyper.items() if k != crossing.along}, 4)
        place = measured(crossing.hyper[crossing.along], crossing.error)
        return f"{before} to {after} as {crossing.along} passes {place}{held and f' (at {held})'}"

    if not grades:
        return []
    lines = [("Jeffreys grade", ", ".join(f"{name} ({count:,})" for name, count in grades.items()))]
    shown = [crossing for crossing in crossings if through_reference(crossing)] or [
        *{crossing.level: crossing for crossing in crossings}.values()
    ]
    shown = sorted(shown, key=lambda crossing: (crossing.along, crossing.hyper[crossing.along]))[
        :MOST_CROSSINGS
    ]
    more = (
        [f"and at {len(crossings) - len(shown):,} more places (--json)"]
        if len(crossings) > len(shown)
        else []
    )
    return lines + ([("Changes", "\n".join([*map(text, shown), *more]))] if shown else [])
