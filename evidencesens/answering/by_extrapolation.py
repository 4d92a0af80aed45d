"""A fit to the stored ln L, integrated against the new prior, past the rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from evidencesens import limits
from evidencesens.answering.answers import Answer, Question, Verdict
from evidencesens.answering.past_the_rows import (
    chart_of,
    crossed_wall,
    obstacle,
    posterior_at,
    with_prior_error,
)
from evidencesens.arrays import normalised_weights
from evidencesens.flows import coordinates
from evidencesens.messages import percent
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run, disagreement
from evidencesens.surrogate.extrapolation import Extrapolation, original_log_integral
from evidencesens.surrogate.nearby_zero import VANISHING
from evidencesens.surrogate.plateau import unseen_plateau
from evidencesens.value import Value


def by_extrapolation(question: Question) -> Answer:
    return by_surrogate(question, "extrapolated", _how_far)


def by_surrogate(question: Question, verdict: Verdict, assumption: Callable[[Extrapolation], str]) -> Answer:
    found, log_integral = _integral(question)
    if found is None or log_integral.estimate is None:
        return question.refused(log_integral)
    run = question.run
    log_ratio = log_integral.noting(Reason(Code.ASSUMPTION, assumption(found))) - run.fit.log_z.with_reasons()
    answer = question.answered(verdict, log_ratio, partial(_posterior, found))
    return replace(answer, log_integral=log_integral.estimate.widened(run.log_z_doubt))


def _how_far(found: Extrapolation) -> str:
    past = percent(found.past_last_row(found.draws, found.chart))
    distance = f" to {found.sigmas:.1f} sigma" if found.sigmas > 1 else ""
    return (
        f"extrapolated{distance} from a fit to the stored ln L, with {past} of the new posterior past the chain's last "
        "row, assuming that L has no cliff or further mode out there"
    )


def why_not(question: Question) -> str | None:
    """Why there can be no extrapolation, as far as is known without trying."""
    run = question.run
    if run.posterior.log_posterior is None:
        return "the chain holds no ln L" if not run.unknown_priors else obstacle(question)
    if not chart_of(question).stand_ins.can_be_fitted:
        return "the chain has too few rows for so many parameters"
    return obstacle(question)


def _integral(question: Question) -> tuple[Extrapolation | None, Value]:
    """The extrapolation and ln of its integral, or else None and the reason."""
    run = question.run

    def refusal(text: str) -> tuple[None, Value]:
        return None, Value.absent(Reason(Code.CANNOT_EXTRAPOLATE, "it cannot be extrapolated, since " + text))

    if why := why_not(question):
        return refusal(why)
    if (log_original := run.bare_fit.log_z.estimate) is None:
        return refusal("the chain has no ln Z of its own")
    chart = chart_of(question)
    found = Extrapolation.towards(chart, question.change.touched, run.seed)
    if found is None:
        return refusal("the new prior is zero wherever the fit has its posterior")
    if wall := crossed_wall(chart, found.draws):
        return None, Value.absent(wall)
    if (
        found.unbelieved > limits.MAX_UNBELIEVED_FRACTION
        or found.draws.efficiency < limits.MIN_EXTRAPOLATION_EFFICIENCY
    ):
        return refusal("no fit to ln L that was tested on the outer rows reaches that far")
    if found.sigmas > limits.MAX_EXTRAPOLATED_SIGMAS:
        return refusal(
            f"it lies {found.sigmas:.0f} sigma out, and the limit is {limits.MAX_EXTRAPOLATED_SIGMAS}"
        )
    if found.missing_rows > limits.MAX_ROWS_PAST_THE_LAST or found.is_contradicted:
        return refusal("the likelihood falls away in that direction, where a fit to the other rows goes on")
    if (overshoot := found.overshoot(question.change.touched)) > limits.MAX_EXTRAPOLATION_ERROR:
        return refusal(VANISHING)
    if (plateau := unseen_plateau(found, question.change.touched)) > limits.MAX_EXTRAPOLATION_ERROR:
        return refusal("the likelihood has not yet fallen where the fits to it cease to agree")

    # Where the rows have a cut or a hole that the fit fills, the new posterior may have one too.
    filled = disagreement(original_log_integral(chart.stand_ins), log_original) or 0.0
    log_integral = with_prior_error(Value(found.log_integral), chart, found.draws)
    log_integral = log_integral.widened(math.hypot(filled, overshoot, plateau)).widened(
        _past_unstated_cuts(run, found)
    )
    assert log_integral.error is not None
    if not log_integral.error <= limits.MAX_EXTRAPOLATION_ERROR:
        return refusal(f"fits to ln L give it only to {log_integral.error:.1g}")
    return found, log_integral


def _past_unstated_cuts(run: Run, found: Extrapolation) -> float:
    """By how much ln of the integral would fall without the regions in which the flow found no rows."""
    columns = found.chart.parameters(found.draws.points)
    with np.errstate(all="ignore"):
        x = np.column_stack([expr(columns) for expr in coordinates(run.sampled_under, run.samples.sampled)])
    # An edge of the old prior may be among them, and the new prior may have moved it.
    past = np.zeros(len(x), bool)
    for cut in run.bare_fit.cuts:
        past |= (x @ cut.coefficients > cut.bound) & (cut.fraction > 0)
    past &= np.isfinite(run.sampled_under.on(run.samples.sampled).log_density(columns))
    return min(-found.draws.shift(np.where(past, -np.inf, 0)), 1e3)


def _posterior(found: Extrapolation) -> Posterior:
    draws = found.draws
    perturbed = normalised_weights(draws.log_weights + found.rival_log_factors(draws.x))
    return posterior_at(found.chart, draws.points, draws.log_weights, perturbed_weights=perturbed)
