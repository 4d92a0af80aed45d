"""Views of a comparison of models, and of the tension between data sets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from evidencesens.analyses.jeffreys import grade
from evidencesens.analyses.models import ModelRow, Models, RunFit
from evidencesens.analyses.ranking import ModelRanking, RankedModel, strengths
from evidencesens.analyses.tension import Tension
from evidencesens.messages import edited
from evidencesens.reasons import Reason, explained
from evidencesens.tables.abridging import abridged, shortener
from evidencesens.tables.numerals import SIGMA, Number, log_bf_text, log_number, measured, rounded
from evidencesens.tables.parts import Listing, Table, View

CHI2 = "χ²"
# A shortfall of the best chi-squared under this would print as 0.0.
MIN_SHOWN_SHORTFALL = 0.05


def models_view(result: Models | ModelRanking) -> View:
    if isinstance(result, ModelRanking):
        return ranking_view(result)
    rows = [row for ranking in result.rankings for row in ranking.models]
    ranked = Table.of(
        {
            "priors": row.priors,
            "model": row.name,
            "ln Z": log_number(row.log_z, row.log_z_err),
            f"ln B vs {result.reference}": log_bf_text(row.log_bf, row.log_bf_err),
            "probability": probability_cell(row),
            "on the Jeffreys scale": row.grade,
        }
        for row in rows
    )
    significances = Table.of(
        {
            "priors": row.priors,
            "model": row.name,
            f"best {CHI2}": rounded(row.best_chi2),
            f"Δ{CHI2}": rounded(row.delta_chi2, "+z.2f"),
            f"Wilks {SIGMA}": rounded(row.wilks_sigma),
            f"Sellke {SIGMA}": None if row.sellke_sigma is None else f"≥ {row.sellke_sigma:.2f}",
        }
        for row in rows
    )
    lines = _models_key(result, rows)
    _add_priors(lines, rows, with_reasons=True)
    for ranking in result.rankings:
        lines.add(ranking.name, ranking.probability_note)
    lines.add(
        "Excluded regions", "; ".join(f"{row.name}: {row.convention}" for row in result.original.models)
    )
    lines.add_each("Warning", result.warnings)
    return [ranked, _fit_and_occam(rows), significances, _with_short_names(lines, rows)]


def ranking_view(result: ModelRanking) -> View:
    ranked = Table.of(
        {
            "model": abridged(row.name),
            f"ln B vs {abridged(result.reference)}": log_bf_text(
                row.log_bf, row.log_bf_err, row.log_bf_lower, row.log_bf_upper
            ),
            "probability": probability_cell(row),
            "on the Jeffreys scale": "the reference" if row.name == result.reference else short_grade(row),
            "verdict": row.verdict,
        }
        for row in result
    )
    lines = Listing()
    lines.add("ln B", f"above 0 favours that row's model; below 0, {abridged(result.reference)}")
    lines.add("Scale", result.scale)
    if len({round(row.prior_probability, 12) for row in result}) > 1:
        lines.add("Prior odds", " : ".join(f"{row.name} {row.prior_probability:.3g}" for row in result))
    lines.add("Probability", result.probability_note)
    if result.likelihood_calls:
        lines.add("Likelihood calls", f"{result.likelihood_calls:,}")
    lines.add_gap()
    # Most models have the same thing said of them, so it is said once.
    by_reason: dict[str | None, list[str]] = {}
    for row in result:
        text = explained(_without_own_remedy(reason, row) for reason in row.reasons)
        by_reason.setdefault(text, []).append(abridged(row.name))
    for text, names in by_reason.items():
        lines.add(", ".join(names) if len(names) <= 2 else f"{len(names)} models", text)
    lines.add_each("Warning", result.warnings)
    return [ranked, lines]


def _without_own_remedy(reason: Reason, row: RankedModel) -> Reason:
    """A remedy that quotes the model's whole spec would differ from row to row, and the user has typed it already."""
    spec = "; ".join(row.changes)
    if not (reason.remedy and spec):
        return reason
    return replace(reason, remedy=edited(reason.remedy, lambda words: words.replace(spec, "that prior")))


def short_grade(row: RankedModel) -> str | None:
    if row.log_bf is not None and row.log_bf_err is not None:
        words = strengths(row.log_bf, row.log_bf_err)
        return words if words == "inconclusive" else f"{words} {'for' if row.log_bf > 0 else 'against'}"
    bound = row.log_bf_upper if (row.log_bf_upper or 0.0) < 0 else row.log_bf_lower
    return f"at least {grade(bound)}" if row.grade and bound is not None else None


def _at_most(probability: float) -> Number:
    """Rounded up to one digit."""
    place = 10.0 ** math.floor(math.log10(max(probability, 1e-300)))
    return Number(upper=f"{math.ceil(probability / place) * place:.1g}")


def probability_cell(row: ModelRow | RankedModel) -> Number:
    if isinstance(row, RankedModel) and row.probability_upper is not None:
        return _at_most(row.probability_upper)
    if row.probability is not None and row.probability - (row.probability_err or 0.0) > 0.9999:
        return Number(lower="0.9999")
    if row.probability is not None and row.probability < 1e-3:
        return Number(f"{row.probability:.1e}")
    return log_number(row.probability, row.probability_err)


def _models_key(result: Models, rows: Sequence[ModelRow]) -> Listing:
    best_chi2 = "-2 ln L of the chain's best row, which is no minimisation"
    shortfall = max(row.best_chi2_shortfall or 0.0 for row in rows)
    if shortfall >= MIN_SHOWN_SHORTFALL:
        best_chi2 += f": expect it to lie up to {shortfall:.1f} above the minimum"
    lines = Listing()
    lines.add("ln B", f"above 0 favours that row's model; below 0, {result.reference}")
    lines.add("Scale", result.scale)
    lines.add(
        "Prior odds", " : ".join(f"{row.name} {row.prior_probability:.3g}" for row in result.original.models)
    )
    _add_occam_key(lines)
    lines.add(f"best {CHI2}", best_chi2)
    lines.add(
        f"Wilks {SIGMA}",
        f"for the larger model, from Δ{CHI2}; it assumes nested models, with the simpler away from any prior edge",
    )
    lines.add(
        f"Sellke {SIGMA}",
        "where ln B favours the larger model: the least significance that could give it, if B ≤ -1/(e p ln p), "
        "as for priors centred on the simpler model. It is no probability of the model",
    )
    lines.add_gap()
    return lines


def tension_view(result: Tension) -> View:
    statistics = Table.of(
        {
            "priors": row.name,
            "ln R": log_bf_text(row.log_r, row.log_r_err),
            "I": log_number(row.information, row.information_err),
            "ln S": log_bf_text(row.log_s, row.log_s_err),
            "shared d": log_number(row.dimensionality, row.dimensionality_err),
            "p": measured(row.p_value, row.p_value_err),
            SIGMA: log_number(row.sigma, row.sigma_err),
        }
        for row in result.rows
    )
    fits = [fit for row in result.rows for fit in row.runs]
    lines = Listing()
    lines.add(
        "ln R",
        f"ln Z({result.joint}) less that of {' and '.join(result.separate)}: below 0 means tension, "
        "but it rises with the prior's width",
    )
    lines.add("ln S", "the suspiciousness, ln R - I, from which the prior's width cancels")
    lines.add(
        f"p, {SIGMA}",
        "the chance that consistent data look this discordant, if the posteriors are near Gaussian",
    )
    _add_occam_key(lines)
    lines.add_gap()
    _add_priors(lines, fits, with_reasons=False)
    for row in result.rows:
        lines.add(row.name, row.reason)
    lines.add_each("Warning", result.warnings)
    return [statistics, _fit_and_occam(fits), _with_short_names(lines, fits)]


def _fit_and_occam(rows: Sequence[RunFit]) -> Table:
    """Each run under its own prior, and again under each alternative that changes it."""
    return Table.of(
        {
            "priors": row.priors,
            "run": row.name,
            "fit": log_number(row.mean_log_l, row.mean_log_l_err),
            "Occam": log_number(row.kl_divergence, row.kl_divergence_err),
            "d": log_number(row.dimensionality, row.dimensionality_err),
            "parameters": Number(str(row.n_parameters)),
        }
        for row in rows
        if row.verdict or row.priors == rows[0].priors
    )


def _add_occam_key(lines: Listing) -> None:
    lines.add(
        "ln Z = fit - Occam",
        "the fit is the posterior mean of ln L, and the Occam penalty the KL divergence from prior to posterior; "
        "d = 2 Var(ln L) counts the constrained parameters",
    )


def _add_priors(lines: Listing, rows: Sequence[RunFit], *, with_reasons: bool) -> None:
    """Each run's own prior, and then what each alternative changes in it. A run's reasons are not repeated."""
    said: set[tuple[str, tuple[Reason, ...]]] = set()
    for row in rows:
        is_original = row.priors == rows[0].priors
        stated = "; ".join(row.prior if is_original else row.changes)
        if stated and row.verdict:
            stated += f" ({row.verdict})"
        reason = row.reason if with_reasons and (row.name, row.reasons) not in said else None
        said.add((row.name, row.reasons))
        lines.add(row.name if is_original else f"{row.priors}, {row.name}", stated, reason)


def _with_short_names(lines: Listing, rows: Sequence[RunFit]) -> Listing:
    return lines.with_text(shortener(statement for row in rows for statement in row.prior))
