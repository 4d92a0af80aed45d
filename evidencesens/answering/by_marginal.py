"""The second route: the marginal likelihood of the few changed parameters, integrated against their new prior."""

from __future__ import annotations

import zlib

from evidencesens import limits
from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.answering.by_counts import by_counts
from evidencesens.answering.upper_bound import ASSUMPTION
from evidencesens.cache import cached
from evidencesens.marginal.integral import ConditionalEstimates, applies, integrate, out_of_reach, split_prior
from evidencesens.marginal.placed_nodes import needs_placing
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight

# A part of a change is left to the weights if it keeps more than this ESS fraction. A harsher one would thin the
# rows that the marginal likelihood is fitted to, so it joins the fit where there is room.
MILD_ESS_FRACTION = 0.3


def by_marginal(question: Question) -> Answer | None:
    """A change of two parameters is first fitted whole, since then all such priors share one fit."""
    posterior, change = question.run.posterior.unrounded(question.change.touched), question.change
    if len(change.touched) > 2 or not applies(posterior, change):
        return _fitted(question, *_after_mild_parts(posterior, change))
    whole = _fitted(question, posterior, Value(Estimate(0.0)))
    if whole and whole.log_ratio.known:
        return whole
    reweighted, mild_parts = _after_mild_parts(posterior, change)
    in_parts = None if reweighted is posterior else _fitted(question, reweighted, mild_parts)
    return in_parts if in_parts and in_parts.log_ratio.known else whole


def _fitted(question: Question, posterior: Posterior, mild_parts: Value) -> Answer | None:
    """The answer from a fit to whatever part of the change `posterior` has not been weighted for."""
    # The weights have had their turn and were refused, unless the prior fixes a value and so has none.
    refused_weights = question.reweighting
    rest = Change(posterior.prior, question.change.new)
    if integer := next((name for name in rest.touched if posterior.scope.is_integer(name)), None):
        return by_counts(question, integer)
    on_function = not rest.removed and len(rest.added) == 1 and rest.on_functions(posterior)
    if on_function:
        ((posterior, rest),) = on_function
    if not applies(posterior, rest):
        if refused_weights:
            return None
        subject = "a prior with no density" if needs_placing(rest.new) else "a fixed value"
        text = (
            f"{subject} needs the marginal density, which takes at most {limits.MAX_MARGINAL_PARAMETERS} "
            f"sampled parameters with known priors, and this changes {', '.join(rest.touched)}"
        )
        return question.refused(Value.absent(Reason(Code.NO_MARGINAL, text)))

    split = split_prior(posterior, rest)
    if split is None:
        text = "the new prior lies wholly where the model is not defined"
        remedy = "give it values that the sampled parameters can produce, and that no cut excludes"
        return question.refused(Value.absent(Reason(Code.NO_ROWS, text, remedy)))
    if too_far := out_of_reach(split):
        # The weights' own reason names the region that has no rows, so it need not be said twice.
        return _refused(question, (too_far.with_reasons() if refused_weights else too_far) + mild_parts)

    estimates = None
    if question.effort is not Effort.NO_FLOWS:
        estimates = _conditional_estimates(question.run, posterior, split.space.names, mild_parts)
    log_ratio, make_posterior = integrate(split, estimates)
    log_ratio += mild_parts
    if not log_ratio.known:
        return _refused(question, log_ratio)
    log_ratio = log_ratio.noting(*_what_stays(question.change))
    if on_function:
        text = (
            f"there are no summaries or draws, since too few rows lie under this prior on {rest.touched[0]}"
        )
        log_ratio = log_ratio.noting(
            Reason(Code.NO_POSTERIOR, text, "run the sampler again under this prior")
        )
        make_posterior = None
    if refused_weights:
        why_not_weights = [Reason(Code.METHOD, reason.text) for reason in refused_weights.log_mean.reasons]
        log_ratio = log_ratio.with_reasons(*why_not_weights, *log_ratio.reasons).noting(
            *refused_weights.assumptions
        )
    return question.answered("marginal", log_ratio, make_posterior)


def _what_stays(change: Change) -> list[Reason]:
    """A relation leaves open which prior the other parameters have, so the choice is said."""
    reasons = []
    for density in change.new.densities:
        if density.has_point and density.parents:
            names, parents = ", ".join(density.names), ", ".join(density.parents)
            is_restated = any(name in factor.names for factor in change.added for name in density.parents)
            text = f"{names} follows from the chain's {parents}, whose prior is "
            text += "as stated" if is_restated else "kept"
            if weighing := [extra.text for extra in change.new.extras if extra.names == density.names]:
                text += f" and then weighed by {'; '.join(weighing)}"
            reasons.append(Reason(Code.ASSUMPTION, text))
    return reasons


def _refused(question: Question, refusal: Value) -> Answer:
    if refusal.upper is not None:
        refusal = refusal.noting(ASSUMPTION)
    return question.refused(refusal)


def _conditional_estimates(
    run: Run, posterior: Posterior, names: tuple[str, ...], mild_parts: Value
) -> ConditionalEstimates | None:
    """This fits a conditional flow, which is the route's main cost. None if there is no ln L, or no flow fits."""
    if posterior.log_posterior is None:
        return None
    log_integral = (run.bare_fit.log_z + mild_parts).estimate
    if log_integral is None:
        return None
    log_conditional = run.log_conditional(posterior, names)
    if log_conditional is None:
        return None
    return ConditionalEstimates(posterior.log_posterior - log_conditional, log_integral)


def _after_mild_parts(posterior: Posterior, change: Change) -> tuple[Posterior, Value]:
    """The posterior reweighted by the parts of a change that weights can carry, and ln B of those parts."""
    if parts := _mild_parts(posterior, change):
        mild = change.restricted([factor for part in parts for factor in (*part.added, *part.removed)])
        log_mean = reweight(posterior, mild).log_mean
        if log_mean.known:
            return _reweighted(
                posterior, mild, zlib.crc32(mild.row_log_ratios(posterior).tobytes())
            ), log_mean
    return posterior, Value(Estimate(0.0))


def _mild_parts(posterior: Posterior, change: Change) -> list[Change]:
    """The independent parts of a change that are left to the weights, so that only the others need a fit."""
    parts = change.parts()
    if len(parts) == 1:
        return []
    ess_fractions = {}
    for part in parts:
        if not part.has_point:
            reweighting = reweight(posterior, part)
            if reweighting.log_mean.known:
                ess_fractions[part] = reweighting.diagnostics.ess_fraction or 0.0
    mild = sorted(ess_fractions, key=lambda part: -ess_fractions[part])

    # The harshest of them join the fit while it has room. The weights refused the whole, so at least one must.
    room = limits.MAX_MARGINAL_PARAMETERS - sum(len(part.touched) for part in parts if part not in mild)
    while mild and len(mild[-1].touched) <= room and applies(posterior, mild[-1]):
        if ess_fractions[mild[-1]] > MILD_ESS_FRACTION and len(mild) < len(parts):
            break
        room -= len(mild.pop().touched)
    return mild if len(mild) < len(parts) else []


@cached(latest=5)
def _reweighted(posterior: Posterior, change: Change, checksum: int) -> Posterior:
    """The reweighted posterior is kept with its conditional flows, which a prior and its null then share.

    The `checksum` of the ratios tells apart two priors that hold the same Python function in different states.
    """
    return posterior.reweighted(change.new, change.row_log_ratios(posterior))
