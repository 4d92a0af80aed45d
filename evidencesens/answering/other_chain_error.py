"""How far a density fitted to another chain can be trusted, in the region where an answer uses it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.answering.answers import Answer, Question
from evidencesens.answering.by_marginal import by_marginal
from evidencesens.answering.other_chain import ends_of
from evidencesens.arrays import Floats, log_sum, normalised_weights
from evidencesens.posterior import Posterior
from evidencesens.priors.borrowed import ChainLikelihood, ChainPosterior, FittedRows
from evidencesens.priors.expressions import column
from evidencesens.priors.forward import Draws
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import moments
from evidencesens.value import Value
from evidencesens.weights.gate import OTHER_CHAIN_GATE, Diagnostics

# The fit is checked on scales down to this, in the other posterior's standard deviations.
NARROWEST = 0.25
# With an error below this, the other chain's rows are not tried in place of the fit.
PRECISE_ENOUGH = 0.03


def with_other_chain_error(question: Question, found: Answer) -> Answer:
    """The answer under a density fitted to another chain, or under that chain's own rows if they do better."""
    fitted = _with_error_of_fit(question, found)
    on_rows = _on_its_rows(question, fitted)
    if on_rows is None:
        return fitted
    if not on_rows.log_ratio.known and (
        fitted.log_ratio.known or fitted.log_ratio.has(Code.BEYOND_OTHER_CHAIN)
    ):
        return fitted
    ours, theirs = fitted.log_ratio.estimate, on_rows.log_ratio.estimate
    if ours and theirs:
        # The rows rest on no fitted shape, so they also stand where the two disagree.
        agree = abs(ours.value - theirs.value) < limits.DISAGREEMENT_ERRORS * math.hypot(
            ours.error, theirs.error
        )
        if agree and ours.error <= theirs.error:
            return fitted
    return replace(on_rows, model=question.model)


def _on_its_rows(question: Question, fitted: Answer) -> Answer | None:
    """The answer with each borrowed prior as a cloud of draws. None if that cannot be, or cannot be much better."""
    model, clouds = question.model, {}
    if (fitted.log_ratio.error or math.inf) < PRECISE_ENOUGH or question.run.faults(
        priors=question.change.touched
    ):
        return None
    for density in model.prior.densities:
        for exprs, origin in density.borrowed:
            if exprs == tuple(map(column, density.names)) and density not in question.run.prior.densities:
                rows = origin.origin
                weights = normalised_weights(rows.log_weights)
                clouds[density] = Draws.of(density.text, density.names, rows.x, weights, rows.batches.index)
    prior = Prior(
        tuple(clouds.get(density, density) for density in model.prior.densities), model.prior.extras
    )
    # Any other factor on these parameters was normalised under the fitted density, and would not be under the rows.
    names = {name for density in clouds for name in density.names}
    if not clouds or question.change.unknown or any(names & set(extra.names) for extra in prior.extras):
        return None
    if any(factor.borrowed for factor in (*prior.factors, *model.data)):
        return None
    return by_marginal(Question(question.run, replace(model, prior=prior), question.effort))


def _with_error_of_fit(question: Question, found: Answer) -> Answer:
    """The answer with each fitted density's uncertainty in its error, or withheld if one is used beyond its rows."""
    product = question.change.new
    for factor in product.factors:
        for exprs, fitted in factor.borrowed:
            if found.make_posterior is None:
                # A bound would rest on the tail of the fit.
                return found.overruled(Value.absent(*found.log_ratio.reasons))
            posterior, name = found.make_posterior(), fitted.origin.name
            x, used = np.column_stack([expr(posterior.columns) for expr in exprs]), posterior.weights > 0
            local = _local_check(fitted, x[used], posterior.weights[used])
            if OTHER_CHAIN_GATE.failures(local):
                return _beyond(
                    found, f"the new posterior lies in the tail of {name}, where that chain has too few rows"
                )
            error = local.error or 0.0
            if isinstance(factor, ChainLikelihood):
                if why := _past_its_prior(factor, posterior, x, product):
                    return _beyond(found, why)
                error = math.hypot(error, factor.log_z_err)
            note = Reason(Code.METHOD, f"the density fitted to {name} adds {error:.1g} to the error")
            log_integral = found.log_integral.widened(error) if found.log_integral else None
            found = replace(
                found, log_ratio=found.log_ratio.widened(error).noting(note), log_integral=log_integral
            )
    return found


def _beyond(found: Answer, why: str) -> Answer:
    # A rerun under the fitted density would have the same fault.
    remedy = "run the sampler on both likelihoods together"
    return found.overruled(Value.absent(Reason(Code.BEYOND_OTHER_CHAIN, why, remedy)))


def _local_check(fitted: ChainPosterior, x: Floats, weights: Floats) -> Diagnostics:
    """The error that the fit gives to ln B, where the new posterior is at `x`, and the other chain's rows there.

    ln B is the mean of some function over the fitted density. A Gaussian stand-in for that function, which carries
    the other posterior to the new one, is averaged over the fit and over the rows: the two must agree.
    """
    rows: FittedRows = fitted.origin
    theirs = fitted.mapped(rows.x)
    centre, spread = moments(theirs, np.exp(rows.log_weights - rows.log_weights.max()))
    whiten = np.linalg.inv(np.linalg.cholesky(spread)).T
    inside = fitted.allows(x)
    mean, covariance = moments((fitted.mapped(x[inside]) - centre) @ whiten, weights[inside])
    variances, axes = np.linalg.eigh(covariance)
    precisions = 1 / np.clip(variances, NARROWEST**2, 1)

    def log_stand_in(y: Floats) -> Floats:
        z = (y - centre) @ whiten @ axes
        return z @ (precisions * (mean @ axes)) - 0.5 * z**2 @ (precisions - 1)

    on_rows, on_draws = log_stand_in(theirs), log_stand_in(fitted.mapped(fitted.even_draws))
    measured: Estimate = rows.batches.log_mean(rows.log_weights, on_rows)
    local = rows.batches.effective_rows(rows.log_weights + on_rows)
    error = math.hypot(measured.error, measured.value - log_sum(on_draws) + math.log(len(on_draws)))
    # The few rows in one small region are further apart in the chain, so they are less correlated than it is.
    return Diagnostics(effective_rows=local * math.sqrt(rows.batches.tau), error=error)


def _past_its_prior(factor: ChainLikelihood, posterior: Posterior, x: Floats, product: Prior) -> str | None:
    """Outside the other chain's prior its likelihood is unknown, not zero. That matters at an edge with rows on it."""
    for i, (name, expr) in enumerate(zip(factor.posterior.names, factor.exprs, strict=True)):
        sd = math.sqrt(moments(x[:, [i]], posterior.weights)[1][0, 0])
        ours = ends_of(product, expr, x[posterior.weights > 0, i])
        for side, end, own in zip((-1, 1), factor.posterior.limits[i], ours, strict=True):
            beyond = min(side * (own - end) / sd, 1.0) if math.isfinite(end) else 0.0
            if (
                beyond > 0
                and 2 * beyond * posterior.weights[np.abs(x[:, i] - end) < 0.5 * sd].sum()
                > limits.MAX_OTHER_CHAIN_CUT_OFF
            ):
                return (
                    f"the joint posterior reaches {name} = {end:.4g}, where the prior of "
                    f"{factor.posterior.origin.name} ends, and its likelihood beyond that is not known"
                )
    return None
