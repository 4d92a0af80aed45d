"""Power scaling and Fisher divergences, for a terminal."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from evidencesens.analyses.grid import point_text
from evidencesens.reporting.tables import listing, table
from evidencesens.reporting.wording import WITHHELD, log_number, measured, shortener

if TYPE_CHECKING:
    from evidencesens.analyses.fisher import Divergence, GlobalSensitivity
    from evidencesens.analyses.power import PowerScaling, Sensitivity

MOST_MEANS, MOST_BLOCKS, MOST_CELLS = 3, 3, 50
_HEADERS = (
    *("quantity", "elast.\nprior", "\nlikel.", "\nratio", "CJS\nprior", "\nlikel.", "edge"),
    *("contr.", "overlap", "shift", "grade", "k-hat", "ESS", "reading"),
)
_KEY = (
    ("elast.", "elasticity: change of the mean, in its sd, per unit ln alpha (alpha from 0.8 to 1.25)"),
    (
        "edge",
        "change of the mean, in its sd, per sd that an edge of the prior moves in; blank where none cuts",
    ),
    (
        "contr.",
        "1 - posterior variance / prior variance; shift is in prior sd; ESS is a fraction of the chain's",
    ),
)


def power_view(result: PowerScaling) -> RenderableType:
    if all(row.mean is None for row in result.rows):
        return Text(result.conclusion)
    result = _without_sections(result)
    main = table(_HEADERS, map(_cells, result.rows))
    main.padding = (0, 0, 0, 0)
    for column in main.columns[1:]:
        column.no_wrap = True
    parts: list[RenderableType] = [Text(result.conclusion, style="bold"), "", main, ""]
    if result.scaled:
        parts += [_powers(result), ""]
    lines = [(row.name, _account(row)) for row in result.rows if row.reading != "data-driven"]
    prior = log_number(result.log_z_prior_elasticity, result.log_z_prior_elasticity_err, signed=True)
    data = log_number(result.log_z_likelihood_elasticity, result.log_z_likelihood_elasticity_err, signed=True)
    lines += [("ln Z", f"per unit ln alpha: {prior} for the prior, renormalised; {data} for the likelihood")]
    lines += [("", ""), *_KEY, ("threshold", f"{result.threshold:g}, for the CJS and the edges")]
    lines += [("Withheld", result.reason)] if result.reason else []
    lines += [
        ("Withheld", f"{s.component} to the power {s.alpha:g}: {s.reason}") for s in result.scaled if s.reason
    ]
    lines += [*(("Note", note) for note in result.notes), *(("Warning", text) for text in result.warnings)]
    return Group(*parts, listing(lines))


def _without_sections(result: PowerScaling) -> PowerScaling:
    """CosmoSIS's "section--name" as "name", unless two would then be alike."""
    short = shortener([*result.prior, *(row.name for row in result.rows)])
    rows = [
        replace(
            row,
            name=short(row.name),
            sentence=short(row.sentence),
            blocks=tuple(replace(part, block=short(part.block)) for part in row.blocks),
        )
        for row in result.rows
    ]
    scaled = [
        replace(
            power,
            means={short(name): value for name, value in power.means.items()},
            means_err={short(name): value for name, value in power.means_err.items()},
        )
        for power in result.scaled
    ]
    return replace(result, conclusion=short(result.conclusion), rows=tuple(rows), scaled=tuple(scaled))


def _number(value: float | None, form: str = "z.2f") -> str:
    return "" if value is None else format(value, form)


def _cells(row: Sensitivity) -> list[str]:
    cutting = row.edges[0].response if row.edges and row.edges[0].cuts else None
    return [
        row.name,
        *(_number(value, "+z.2f") for value in (row.prior_elasticity, row.likelihood_elasticity, row.ratio)),
        *(_number(value, ".3f") for value in (row.prior_cjs, row.likelihood_cjs)),
        _number(cutting, "+z.2f"),
        *map(_number, (row.contraction, row.overlap, row.shift)),
        row.grade or "",
        *map(_number, (row.k_hat, row.ess_fraction)),
        row.reading or WITHHELD,
    ]


def _account(row: Sensitivity) -> str:
    """The sentence, and the blocks that carry a response to the prior that is more than noise."""
    if len(row.blocks) < 2 or abs(row.prior_derivative or 0) <= 3 * (row.prior_derivative_err or 0):
        return row.sentence
    largest = sorted(row.blocks, key=lambda part: -part.share)[:MOST_BLOCKS]
    shares = ", ".join(f"{part.block} {part.derivative:+z.2f} ({part.share:.0%})" for part in largest)
    return f"{row.sentence}\nPrior derivative {row.prior_derivative:+z.2f}: {shares}"


def _powers(result: PowerScaling) -> RenderableType:
    names = [row.name for row in result.rows[:MOST_MEANS]]
    rows = [
        [
            *(
                scaled.component,
                f"{scaled.alpha:g}",
                log_number(scaled.log_bf, scaled.log_bf_err, signed=True),
            ),
            *(
                measured(scaled.means[n], scaled.means_err[n]) if n in scaled.means else WITHHELD
                for n in names
            ),
            *map(_number, (scaled.k_hat, scaled.ess_fraction)),
        ]
        for scaled in result.scaled
    ]
    return table(
        ["scaled", "alpha", "change of ln Z", *(f"mean {name}" for name in names), "k-hat", "ESS"], rows
    )


def fisher_view(result: GlobalSensitivity) -> RenderableType:
    top = result.supremum
    lines = [("Largest divergence" if top.hyper else "Fisher divergence", _divergence(top))]
    lines += [("Why", top.reason)] if top.reason else []
    lines += [("Under", "; ".join(top.changes) or "the original prior")]
    if top.hyper and not top.reason:
        how = (
            "a vertex of the box" if result.found_by == "vertices" else "found by a search, so a lower bound"
        )
        lines.append(("At", f"{point_text(top.hyper)}: {how}"))
    if len(top.parts) > 1:
        lines.append(("Parts", ", ".join(f"{name} {part:.3g}" for name, part in top.parts.items())))
    unit = (
        "posterior sd: moving a Gaussian's mean by s of them gives s^2"
        if result.standardised
        else "the chain's"
    )
    lines += [("Units", unit), *(("Warning", warning) for warning in result.warnings)]
    if not 1 < len(result.cells) <= MOST_CELLS:
        return listing(lines)
    rows = ([*(f"{value:.6g}" for value in cell.hyper.values()), _divergence(cell)] for cell in result.cells)
    return Group(table([*top.hyper, "divergence"], rows), "", listing(lines))


def _divergence(cell: Divergence) -> str:
    return WITHHELD if cell.divergence is None else measured(cell.divergence, cell.divergence_err or 0.0)
