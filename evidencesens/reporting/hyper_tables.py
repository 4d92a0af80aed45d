"""Density ratios, for a terminal."""

from __future__ import annotations

from collections import Counter

from rich.console import Group, RenderableType

from evidencesens.analyses.grid import point_text
from evidencesens.analyses.hyper.density_ratios import DensityRatios, HyperCell
from evidencesens.reporting.sweep_tables import conclusions, span_text, thinned
from evidencesens.reporting.tables import listing, table
from evidencesens.reporting.wording import log_number

TITLES = {"log_bf": "ln B vs anchor", "log_bf_vs_null": "ln B vs null"}


def hyper_view(result: DensityRatios) -> RenderableType:
    keys = list(dict.fromkeys(["log_bf", result.measure]))

    def row(cell: HyperCell) -> list[str]:
        line = [*(f"{value:.4g}" for value in cell.hyper.values()), cell.verdict]
        line += [log_number(getattr(cell, key), getattr(cell, f"{key}_err"), signed=True) for key in keys]
        line.append("" if cell.effective_rows is None else f"{cell.effective_rows:,.0f}")
        return [*line, "" if cell.largest_share is None else f"{cell.largest_share:.1%}"]

    if result.reason and result.n_refused == len(result.cells):
        return listing(hyper_findings(result))
    headers = [
        *result.grid.names,
        "verdict",
        *map(TITLES.__getitem__, keys),
        "effective rows",
        "heaviest row",
    ]
    shown, note = thinned(result.cells)
    return Group(table(headers, map(row, shown)), "", listing([*note, *hyper_findings(result)]))


def hyper_findings(result: DensityRatios) -> list[tuple[str, str]]:
    """What the curve comes to, as labelled lines of plain text."""
    other = f"the null ({result.null})" if result.measure == "log_bf_vs_null" else "the anchor's"
    counts = Counter(cell.verdict for cell in result.cells)
    source = f"; ln B vs null rests on {result.anchored_by}" if result.anchored_by and result.null else ""
    lines = [
        ("Priors", result.spec),
        ("Hyper-prior", "; ".join(result.hyper_prior)),
        ("Anchor", point_text(result.anchor) + source),
        ("Sign", f"{TITLES[result.measure]} above 0 favours the cell's prior; below 0, {other}"),
        (
            "Cells",
            ", ".join(f"{n:,} {verdict}" for verdict, n in counts.items()) + f" ({result.method.upper()})",
        ),
        *([("Withheld", result.reason)] if result.reason else []),
        *((TITLES[key], span_text(span, True, result.reference)) for key, span in result.spans.items()),
        *conclusions(result.grades, result.crossings, result.reference),
    ]
    for verdict in ("refused", "warned"):
        if cells := [
            cell for cell in result.cells if cell.verdict == verdict and cell.reason != result.reason
        ]:
            text = f"{len(cells):,} of {len(result.cells):,}, such as {point_text(cells[0].hyper)}: {cells[0].reason}"
            lines.append((verdict.capitalize(), text))
    if counts["refused"] and not result.reason:
        lines.append(("Next", "run again with a hyper-prior that puts more of its mass on the refused cells"))
    return lines + [("Warning", warning) for warning in result.warnings]
