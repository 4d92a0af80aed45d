"""Model comparisons and tension, for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Group, RenderableType

from evidencesens.analyses.models import ModelRow, Models, RunFit
from evidencesens.analyses.tension import Tension, TensionRow
from evidencesens.reporting.tables import listing, table
from evidencesens.reporting.wording import WITHHELD, log_number, measured, shortener

CHI2, SIGMA = "χ²", "\N{GREEK SMALL LETTER SIGMA}"
_OCCAM = (
    "ln Z = fit - Occam",
    "the fit is the posterior mean of ln L, and the Occam penalty the KL divergence from prior to posterior; "
    "d = 2 Var(ln L) counts the constrained parameters",
)


def models_view(result: Models) -> RenderableType:
    rows = [row for ranking in result.rankings for row in ranking.models]
    ranked = table(
        ["priors", "model", "ln Z", f"ln B vs {result.reference}", "probability", "on the Jeffreys scale"],
        (
            [
                row.priors,
                row.name,
                log_number(row.log_z, row.log_z_err),
                log_number(row.log_bf, row.log_bf_err, signed=True),
                _probability(row),
                row.grade or "",
            ]
            for row in rows
        ),
    )
    quoted = [
        [
            row.priors,
            row.name,
            _fixed(row.best_chi2),
            _fixed(row.delta_chi2, "+"),
            _fixed(row.wilks_sigma),
            "" if row.sellke_sigma is None else f"≥ {row.sellke_sigma:.2f}",
        ]
        for row in rows
    ]
    shortfall = max(row.best_chi2_shortfall or 0.0 for row in rows)
    lines = [
        ("ln B", f"above 0 favours that row's model; below 0, {result.reference}"),
        ("Scale", result.scale),
        (
            "Prior odds",
            " : ".join(f"{row.name} {row.prior_probability:.3g}" for row in result.original.models),
        ),
        _OCCAM,
        (
            f"best {CHI2}",
            "-2 ln L of the chain's best row, which is no minimisation"
            + (f": expect it to lie up to {shortfall:.1f} above the minimum" if shortfall >= 0.05 else ""),
        ),
        (
            f"Wilks {SIGMA}",
            f"for the larger model, from Δ{CHI2}; it assumes nested models, with the simpler away from any prior edge",
        ),
        (
            f"Sellke {SIGMA}",
            "where ln B favours the larger model: the least significance that could give it, if B ≤ -1/(e p ln p), "
            "as for priors centred on the simpler model. It is no probability of the model",
        ),
        ("", ""),
        *_accounts(rows),
        *(
            (ranking.name, ranking.probability_note)
            for ranking in result.rankings
            if ranking.probability_note
        ),
        ("Excluded regions", "; ".join(f"{row.name}: {row.convention}" for row in result.original.models)),
        *(("Warning", warning) for warning in result.warnings),
    ]
    headers = ["priors", "model", f"best {CHI2}", f"Δ{CHI2}", f"Wilks {SIGMA}", f"Sellke {SIGMA}"]
    return Group(ranked, "", _split(rows), "", table(headers, quoted), "", _shortened(lines, rows))


def tension_view(result: Tension) -> RenderableType:
    fits = [fit for row in result.rows for fit in row.runs]
    lines = [
        (
            "ln R",
            f"ln Z({result.joint}) less that of {' and '.join(result.separate)}: below 0 means tension, "
            "but it rises with the prior's width",
        ),
        ("ln S", "the suspiciousness, ln R - I, from which the prior's width cancels"),
        (
            f"p, {SIGMA}",
            "the chance that consistent data look this discordant, if the posteriors are near Gaussian",
        ),
        _OCCAM,
        ("", ""),
        *_accounts(fits, reasons=False),
        *((row.name, row.reason) for row in result.rows if row.reason),
        *(("Warning", warning) for warning in result.warnings),
    ]
    statistics = table(["priors", "ln R", "I", "ln S", "shared d", "p", SIGMA], map(_statistics, result.rows))
    return Group(statistics, "", _split(fits), "", _shortened(lines, fits))


def _shortened(lines: Sequence[tuple[str, str]], rows: Sequence[RunFit]) -> RenderableType:
    short = shortener(statement for row in rows for statement in row.prior)
    return listing((label, short(text)) for label, text in lines)


def _statistics(row: TensionRow) -> list[str]:
    return [
        row.name,
        log_number(row.log_r, row.log_r_err, signed=True),
        log_number(row.information, row.information_err),
        log_number(row.log_s, row.log_s_err, signed=True),
        log_number(row.dimensionality, row.dimensionality_err),
        WITHHELD if row.p_value is None else measured(row.p_value, row.p_value_err or 0.0),
        log_number(row.sigma, row.sigma_err),
    ]


def _split(rows: Sequence[RunFit]) -> RenderableType:
    return table(
        ["priors", "run", "fit", "Occam", "d", "parameters"],
        (
            [
                row.priors,
                row.name,
                log_number(row.mean_log_l, row.mean_log_l_err),
                log_number(row.kl_divergence, row.kl_divergence_err),
                log_number(row.dimensionality, row.dimensionality_err),
                str(row.n_parameters),
            ]
            for row in rows
            if row.verdict or row.priors == rows[0].priors
        ),
    )


def _accounts(rows: Sequence[RunFit], reasons: bool = True) -> list[tuple[str, str]]:
    """Each run's own prior, then what each alternative changes in it."""
    lines, said = [], set[tuple[str, str | None]]()
    for row in rows:
        first = row.priors == rows[0].priors
        stated = "; ".join(row.prior if first else row.changes)
        stated += f" ({row.verdict})" if stated and row.verdict else ""
        reason = row.reason if reasons and (row.name, row.reason) not in said else None
        said.add((row.name, row.reason))
        if text := "\n".join(filter(None, (stated, reason))):
            lines.append((row.name if first else f"{row.priors}, {row.name}", text))
    return lines


def _probability(row: ModelRow) -> str:
    if row.probability is None:
        return WITHHELD
    if row.probability > 0.9999:
        return "> 0.9999"
    return (
        f"{row.probability:.1e}"
        if row.probability < 1e-3
        else log_number(row.probability, row.probability_err)
    )


def _fixed(value: float | None, sign: str = "") -> str:
    return "" if value is None else f"{value:{sign}z.2f}"
