"""The flow under a new prior (Hu & McEwen 2026): reused while the ESS stays high, and otherwise retrained."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens import estimator, limits
from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.answering.original_integral import original
from evidencesens.arrays import Floats
from evidencesens.flows import coordinates, flow_points
from evidencesens.posterior import Posterior
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.weighted import resample
from evidencesens.value import Value

MAX_TRAINING_DRAWS = 50_000
# A new flow will be about as precise as the first. With this many times the weights' error, it could add nothing.
USELESS_FLOW_ERROR = 3


def with_flow(question: Question, weighed: Answer) -> Answer:
    """An answer from weights, checked against a flow and made more precise by it where that can be done.

    After retraining there are two estimates: the average weight, and the difference of the two flows' integrals.
    If they agree, ln B and ln Z each take whichever gives it the smaller error. So ln B may be the average weight
    even under the verdict "retrain", and it equals the difference of the two ln Z only within the errors.
    """
    run, reweighting, mean = question.run, question.reweighting, weighed.log_ratio.estimate
    if (
        weighed.verdict != "reweight"
        or question.effort is not Effort.FULL
        or run.evidence_faults(question.change.new)
    ):
        return weighed
    # A flow can show on any shape what the audit's polynomial may have missed.
    if run.fit.log_z.has(Code.MISREAD_LOG_LIKELIHOOD) and not run.fit.log_z.known:
        return weighed.overruled(run.fit.log_z)
    log_original = run.bare_fit.log_z.estimate
    # Where calls have replaced the flow's ln Z, a retrained flow would have the same fault.
    if log_original is None or reweighting is None or mean is None or not original(run).by_flow:
        return weighed
    if (reweighting.diagnostics.ess_fraction or 0.0) >= limits.REUSE_ESS_FRACTION:
        return replace(weighed, verdict="reuse")
    if log_original.error > USELESS_FLOW_ERROR * mean.error:
        return weighed

    # The flow is fitted to exact values of the log posterior, so it takes the ratios unsmoothed.
    posterior = run.posterior.unrounded(question.change.touched)
    log_ratios = question.change.row_log_ratios(posterior)
    if _has_unplaced_cut(posterior, question.change.new, log_ratios):
        return weighed

    retrained = _retrained(question, posterior.reweighted(question.change.new, log_ratios)).log_z.estimate
    if retrained is None:
        note = Reason(Code.METHOD, "a retrained flow failed its checks, so this is the average weight")
        return replace(weighed, log_ratio=weighed.log_ratio.noting(note))
    log_integral = retrained + reweighting.past_old_prior
    log_ratio = log_integral - log_original
    gap = abs(log_ratio.value - mean.value)
    if gap > limits.DISAGREEMENT_ERRORS * math.hypot(log_ratio.error, mean.error):
        return _in_disagreement(weighed, gap)
    # On a hard posterior both flows can be less precise than the average weight of a mild change.
    if mean.error < log_ratio.error:
        log_ratio, log_integral = mean, min(log_integral, log_original + mean, key=lambda total: total.error)
    value = Value(log_ratio, weighed.log_ratio.reasons)
    return replace(
        weighed, verdict="retrain", log_ratio=value, log_integral=log_integral.widened(run.log_z_doubt)
    )


def _has_unplaced_cut(posterior: Posterior, new: Prior, log_ratios: Floats) -> bool:
    """Whether rows are lost to a cut that a flow's draws cannot be tested against, and so may leak past."""
    placed = Prior.of([factor for factor in new.on(posterior.sampled).factors if not factor.is_opaque])
    lost = np.isneginf(log_ratios)
    return bool(lost.any() and np.isfinite(placed.log_density(posterior.columns)[lost]).any())


def _retrained(question: Question, posterior: Posterior) -> estimator.Fit:
    """A new flow, trained on draws resampled under the new prior. The evidence sum takes the weights themselves."""
    run, change = question.run, question.change
    points = flow_points(posterior, run.sampled_under)
    weights = np.exp(points.log_weights - points.log_weights.max())
    draws = resample(weights, min(len(points.x), MAX_TRAINING_DRAWS), run.seed)
    same_coordinates = coordinates(change.old, points.names) == coordinates(change.new, points.names)
    start = run.fit if same_coordinates else None
    return estimator.fit(points, seed=run.seed, device=run.device, start=start, train=draws)


def _in_disagreement(weighed: Answer, gap: float) -> Answer:
    text = f"the retrained flow and the average weight differ by {gap:.2g}"
    if gap > limits.MAX_FLOW_WEIGHTS_GAP:
        unfair = Reason(Code.ESTIMATES_DISAGREE, f"{text}, so the rows may not be a fair sample")
        return weighed.overruled(Value.absent(unfair))
    note = Reason(Code.METHOD, f"{text}, which is in the error")
    return replace(weighed, log_ratio=weighed.log_ratio.widened(gap).noting(note))
