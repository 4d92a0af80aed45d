"""The view of power scaling."""

from __future__ import annotations

from evidencesens.analyses.power import PowerScaling, Sensitivity
from evidencesens.messages import joined
from evidencesens.tables.abridging import shortener
from evidencesens.tables.numerals import WITHHELD, log_bf_text, measured, rounded
from evidencesens.tables.parts import Listing, Paragraph, Table, TableCell, View

# What fits on one screen.
MAX_SHOWN_MEANS, MAX_SHOWN_BLOCKS = 3, 3
# A response to the prior is split among the blocks only if it is this many errors from zero.
MIN_SPLIT_ERRORS = 3
_KEY = {
    "elast.": "elasticity: change of the mean, in its sd, per unit ln alpha (alpha from 0.8 to 1.25)",
    "edge": "change of the mean, in its sd, per sd that an edge of the prior moves in; blank where none cuts",
    "contr.": "1 - posterior variance / prior variance; shift is in prior sd; ESS is a fraction of the chain's",
}


def power_view(result: PowerScaling) -> View:
    if all(row.mean is None for row in result.rows):
        return [Paragraph(result.conclusion)]
    view: list[Paragraph | Table | Listing] = [
        Paragraph(result.conclusion, bold=True),
        _sensitivities(result),
    ]
    if result.scaled:
        view.append(_powers(result))
    view.append(_details(result))
    short = shortener([*result.prior, *(row.name for row in result.rows)])
    return [part.with_text(short) for part in view]


def _sensitivities(result: PowerScaling) -> Table:
    # A header of two lines groups its column with those that follow it.
    columns = [
        [
            ("quantity", row.name),
            ("elast.\nprior", rounded(row.prior_elasticity, "+z.2f")),
            ("\nlikel.", rounded(row.likelihood_elasticity, "+z.2f")),
            ("\nratio", rounded(row.ratio, "+z.2f")),
            ("CJS\nprior", rounded(row.prior_cjs, ".3f")),
            ("\nlikel.", rounded(row.likelihood_cjs, ".3f")),
            ("edge", rounded(_cutting_response(row), "+z.2f")),
            ("contr.", rounded(row.contraction)),
            ("overlap", rounded(row.overlap)),
            ("shift", rounded(row.shift)),
            ("grade", row.grade),
            ("k-hat", rounded(row.k_hat)),
            ("ESS", rounded(row.ess_fraction)),
            ("reading", row.reading or WITHHELD),
        ]
        for row in result.rows
    ]
    headers = [header for header, _ in columns[0]]
    return Table(headers, [[cell for _, cell in row] for row in columns], compact=True)


def _cutting_response(row: Sensitivity) -> float | None:
    return row.edges[0].response if row.edges and row.edges[0].cuts else None


def _powers(result: PowerScaling) -> Table:
    records = []
    for scaled in result.scaled:
        record: dict[str, TableCell] = {
            "scaled": scaled.component,
            "alpha": rounded(scaled.alpha, "g"),
            "change of ln Z": log_bf_text(scaled.log_bf, scaled.log_bf_err),
        }
        for row in result.rows[:MAX_SHOWN_MEANS]:
            record[f"mean {row.name}"] = measured(scaled.means.get(row.name), scaled.means_err.get(row.name))
        records.append(record | {"k-hat": rounded(scaled.k_hat), "ESS": rounded(scaled.ess_fraction)})
    return Table.of(records)


def _details(result: PowerScaling) -> Listing:
    lines = Listing()
    for row in result.rows:
        if row.reading != "data-driven":
            lines.add(row.name, row.sentence, _blocks(row))
    prior = log_bf_text(result.log_z_prior_elasticity, result.log_z_prior_elasticity_err)
    likelihood = log_bf_text(result.log_z_likelihood_elasticity, result.log_z_likelihood_elasticity_err)
    lines.add(
        "ln Z", f"per unit ln alpha: {prior} for the prior, renormalised; {likelihood} for the likelihood"
    )
    lines.add_gap()
    for label, meaning in _KEY.items():
        lines.add(label, meaning)
    lines.add("threshold", f"{result.threshold:g}, for the CJS and the edges")
    lines.add("Withheld", result.reason)
    for scaled in result.scaled:
        if scaled.reason:
            lines.add(
                "Withheld", joined(": ", [f"{scaled.component} to the power {scaled.alpha:g}", scaled.reason])
            )
    lines.add_each("Note", result.notes)
    lines.add_each("Warning", result.warnings)
    return lines


def _blocks(row: Sensitivity) -> str | None:
    """The blocks that carry a quantity's response to the prior, if that is more than noise."""
    is_noise = abs(row.prior_derivative or 0) <= MIN_SPLIT_ERRORS * (row.prior_derivative_err or 0)
    if len(row.blocks) < 2 or is_noise:
        return None
    largest = sorted(row.blocks, key=lambda part: -part.share)[:MAX_SHOWN_BLOCKS]
    parts = ", ".join(f"{part.block} {part.derivative:+z.2f} ({part.share:.0%})" for part in largest)
    return f"Prior derivative {row.prior_derivative:+z.2f}: {parts}"
