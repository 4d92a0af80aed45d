"""The first route: ln B is ln of the average importance weight, if the weights pass the gate."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from evidencesens.answering.answers import Answer, Question
from evidencesens.weights.importance import lower_bound


def by_weights(question: Question) -> Answer | None:
    posterior, reweighting = question.run.posterior, question.reweighting
    if reweighting is None:
        return None
    if not reweighting.log_mean.known:
        return question.refused(replace(reweighting.log_mean, lower=lower_bound(posterior, reweighting)))
    posterior = posterior.unrounded(question.change.touched)
    make_posterior = partial(posterior.with_ratios, question.model.product, reweighting.log_ratios)
    return question.answered("reweight", reweighting.log_mean, make_posterior)
