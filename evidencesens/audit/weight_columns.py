"""Columns with no stated role that may hold the rows' weights."""

from __future__ import annotations

from evidencesens import limits
from evidencesens.audit.findings import Finding
from evidencesens.messages import option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats.weight_signs import sign_of_weights


def check(samples: Samples) -> list[Finding]:
    if samples.roles_known or samples.n_rows < limits.MIN_EFFECTIVE_ROWS:
        return []
    stated = {*samples.prior.parameters, *samples.assumed_prior.parameters}
    has_weights = samples.log_weights.min() < samples.log_weights.max()
    for name in samples.sampled:
        values = samples.columns[name]
        if name not in stated and (sign := sign_of_weights(name, values, has_weights)):
            text = (
                f"the column {name} has no stated role, is never negative and {sign}, so it may hold weights"
            )
            remedy = "name it with " + option("weight", name) + ", or else give its prior, or name it with "
            remedy += option("sampled") + " or " + option("derived")
            return [Finding(Code.POSSIBLE_WEIGHTS, text, remedy, "everything")]
    return []
