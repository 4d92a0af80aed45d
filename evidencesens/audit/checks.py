"""Every check, in order."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real

from evidencesens.arrays import normalised_weights
from evidencesens.audit import nested, roles, stated_prior, values
from evidencesens.audit.findings import Audit
from evidencesens.audit.selection import select
from evidencesens.errors import InputError
from evidencesens.samples import Samples
from evidencesens.stats.convergence import even_draws

DRAWS = 2048  # the checks of the columns need no more


def audit(samples: Samples, burn_in: float | None = None) -> Audit:
    """The rows to use, and what is wrong with them.

    `burn_in` is None to find it, a fraction below 1 of each chain's rows, or a whole number of rows per chain
    (steps, for an ensemble).
    """
    _check_burn_in(burn_in)
    samples, repairs, doubts = roles.repaired(samples)
    chosen = select(samples, burn_in)
    samples, outside, moves = stated_prior.inside(chosen.samples, chosen.rows)
    draws = chosen.rows[even_draws(normalised_weights(chosen.log_weights), DRAWS)]
    findings = [
        *chosen.findings,
        *nested.check(samples),
        *outside,
        *stated_prior.against_column(samples, draws),
    ]
    # The remaining signs take the rows for a sample of the posterior, and would echo any fault found so far.
    if not any(finding.spoils == "everything" for finding in findings):
        findings += roles.check(samples, draws)
    if not any(finding.spoils in ("everything", "values", "parameters") for finding in findings):
        findings += values.check(samples, draws, chosen.batches.effective_rows(chosen.log_weights))
    if repairs or moves:
        recorded = tuple(dict.fromkeys([*samples.source.notes, *repairs, *moves]))
        samples = replace(samples, source=replace(samples.source, notes=recorded))
    notes = (*doubts, *chosen.notes)
    return replace(chosen, samples=samples, findings=tuple(findings), notes=notes)


def _check_burn_in(value: object) -> None:
    if value is None:
        return
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 <= number < 1 or (number >= 1 and number.is_integer())):
        raise InputError(
            f"the burn-in must be a fraction from 0 to below 1, or a whole number of rows per chain, not {value!r}"
        )
