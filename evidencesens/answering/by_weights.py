"""The first route: ln B is ln of the average importance weight, if the weights pass the gate."""

from __future__ import annotations

from functools import partial

from evidencesens.answering.answers import Answer, Question


def by_weights(question: Question) -> Answer | None:
    posterior, reweighting = question.run.posterior, question.reweighting
    if reweighting is None:
        return None
    if not reweighting.log_mean.known:
        return question.refused(reweighting.log_mean)
    posterior = posterior.unrounded(question.change.touched)
    make_posterior = partial(posterior.with_ratios, question.model.product, reweighting.log_ratios)
    return question.answered("reweight", reweighting.log_mean, make_posterior)
