"""An integer has no smooth marginal likelihood. Where the weights have too few rows, its rows are simply counted."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from evidencesens import limits
from evidencesens.answering.answers import Answer, Question
from evidencesens.priors.integers import whole_values
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.value import Value

# A count's upper bound is this many Poisson sigmas above it.
BOUND_SIGMAS = 3


def by_counts(question: Question, name: str) -> Answer:
    """For a change that rests on the integer `name`, and that the weights have refused."""
    posterior, change, reweighting = question.run.posterior, question.change, question.reweighting
    old, new = change.old.marginal(name), change.new.marginal(name)
    if reweighting is None or change.touched != (name,) or old is None or new is None:
        text = f"{name} is an integer, so no smooth likelihood can be fitted across its values"
        return question.refused(Value.absent(Reason(Code.NO_MARGINAL, text)))
    gaps, log_ratios = reweighting.diagnostics.gaps, change.row_log_ratios(posterior)
    if any(gap.past_old_prior for gap in gaps):
        return question.refused(Value())
    rows = posterior.batches.effective_rows(posterior.log_weights + log_ratios)
    unseen = sum(gap.most for gap in gaps)
    if rows >= limits.MIN_COUNTED_ROWS and unseen < 1 / math.sqrt(rows):
        log_mean = posterior.batches.log_mean(posterior.log_weights, log_ratios)
        # A jackknife of so few rows can be small by chance, and their Poisson error cannot.
        log_mean = log_mean.widened(math.sqrt(max(1 / rows - log_mean.error**2, 0) + unseen**2))
        note = Reason(Code.METHOD, f"this rests on only {rows:.0f} effective rows")
        return question.answered(
            "reweight",
            Value(log_mean, (note,)),
            partial(posterior.with_ratios, question.model.product, log_ratios),
        )
    values = whole_values(new)
    seen = posterior.weights @ np.exp(log_ratios) * posterior.effective_rows
    with np.errstate(all="ignore"):
        above, below = (Prior.of(side).log_density({name: values}) for side in (change.added, change.removed))
        largest = max(float(np.exp(np.nanmax(above - below, initial=-np.inf))), 1e-300)
    # No row can carry more than the largest ratio, so the sum is bounded as a count of such rows is.
    most = largest * (math.sqrt(seen / largest + 1) + BOUND_SIGMAS / 2) ** 2 / posterior.effective_rows
    return question.refused(Value(upper=math.log(most) if 0 < most < math.inf else None))
