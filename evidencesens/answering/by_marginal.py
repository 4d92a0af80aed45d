"""The second route: the marginal likelihood of the few changed parameters, integrated against their new prior."""

from __future__ import annotations

import zlib

from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.arrays import Floats
from evidencesens.cache import cached
from evidencesens.marginal import route as marginal
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight


def by_marginal(question: Question) -> Answer | None:
    run, change, reweighting = question.run, question.change, question.reweighting
    posterior, first = _after_easy_parts(run.posterior, change)
    rest = Change(posterior.prior, change.new)
    if not marginal.applies(posterior, rest):
        if reweighting:
            return None
        text = (
            f"a fixed value needs the marginal density, which takes at most {marginal.MOST_PARAMETERS} sampled "
            f"parameters with known priors, and this changes {', '.join(rest.touched)}"
        )
        return question.refused(Value.absent(Reason(Code.NO_MARGINAL, text)))

    def readings(names: tuple[str, ...]) -> tuple[Floats, Estimate] | None:
        if posterior.log_posterior is None or run.fit.log_z.estimate is None:
            return None
        log_q = run.log_conditional(posterior, names)
        return None if log_q is None else (posterior.log_posterior - log_q, run.fit.log_z.estimate + first)

    found = marginal.marginalise(posterior, rest, None if question.effort is Effort.NO_FLOWS else readings)
    log_ratio = found.log_ratio + first
    if not log_ratio.known:
        if reweighting:  # The weights have already said where the rows fall short.
            log_ratio = log_ratio.because()
        if log_ratio.upper is not None:
            log_ratio = log_ratio.noting(Reason(Code.ASSUMPTION, "the upper bound assumes no further mode"))
        return question.refused(log_ratio)
    if reweighting:
        why_not_weights = [Reason(Code.METHOD, reason.text) for reason in reweighting.log_mean.reasons]
        log_ratio = log_ratio.because(*why_not_weights, *log_ratio.reasons, *reweighting.assumptions)
    return question.answered("marginal", log_ratio, found.make_posterior)


def _after_easy_parts(posterior: Posterior, change: Change) -> tuple[Posterior, Estimate]:
    """Reweight by the parts of a change that weights can carry, so that only the others need a density."""
    parts = change.parts()
    if len(parts) == 1 or (len(change.touched) <= 2 and marginal.applies(posterior, change)):
        return posterior, Estimate(0.0)
    weighed = {part: reweight(posterior, part) for part in parts if not part.has_point}
    ess = {
        part: found.diagnostics.ess_fraction or 0.0 for part, found in weighed.items() if found.log_mean.known
    }
    easy = sorted(ess, key=lambda part: -ess[part])
    # Give the marginal as many of the harsher parts as it can take.
    room = marginal.MOST_PARAMETERS - sum(len(part.touched) for part in parts if part not in easy)
    while easy and len(easy[-1].touched) <= room and marginal.applies(posterior, easy[-1]):
        if ess[easy[-1]] > 0.3 and len(easy) < len(parts):
            break
        room -= len(easy.pop().touched)
    if not easy or len(easy) == len(parts):
        return posterior, Estimate(0.0)
    first = change.restricted([factor for part in easy for factor in (*part.added, *part.removed)])
    log_mean = reweight(posterior, first).log_mean.estimate
    if log_mean is None:
        return posterior, Estimate(0.0)
    return _reweighted(posterior, first, zlib.crc32(first.log_ratio(posterior).tobytes())), log_mean


@cached(latest=5)
def _reweighted(posterior: Posterior, change: Change, checksum: int) -> Posterior:
    """It is kept with its conditional flows, which a prior and its null then share.

    The `checksum` of the ratios tells apart two priors that hold the same Python function in different states.
    """
    return posterior.reweighted(change.new, change.log_ratio(posterior))
