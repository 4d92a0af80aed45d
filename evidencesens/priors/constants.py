"""Why a prior's normalisation is not known, where a number would rest on it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from evidencesens.messages import option
from evidencesens.priors.factors import Factor
from evidencesens.reasons import Code, Reason

# A message quotes this many characters of a factor.
MAX_QUOTED = 120


def reads_derived(factor: Factor, sampled: Collection[str]) -> bool:
    """Whether it reads a column that may depend on any of the sampled parameters."""
    return not set(factor.inputs) <= set(sampled)


def unknown_constants(unintegrable: Iterable[Factor], sampled: Collection[str]) -> tuple[Reason, ...]:
    """One reason for each kind of cause among these factors."""
    found: dict[str, Reason] = {}
    for factor in unintegrable:
        if derived := [name for name in factor.inputs if name not in sampled]:
            cause = f"{derived[0]} is no known function of the sampled parameters"
            remedy = (
                "count it as data with " + option("add") + ", or give that function with " + option("define")
            )
        elif not set(factor.names) <= set(sampled):
            cause = "only its values on the rows are known"
            remedy = f"give the formula of the column {factor.names[0]} with " + option("define")
        else:
            cause = "it leaves next to none of the prior, or the prior is improper"
            remedy = "narrow the ranges in the same spec, or give a measurement with " + option("add")
        text = f"{factor.text[:MAX_QUOTED]} cannot be renormalised, as {cause}"
        found.setdefault(cause, Reason(Code.CANNOT_NORMALISE, text, remedy))
    return tuple(found.values())
