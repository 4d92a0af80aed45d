"""Whether two runs that are offered as different models have one likelihood after all."""

from __future__ import annotations

from typing import NamedTuple

from evidencesens import limits
from evidencesens.pooling.agreement import agreement, as_members
from evidencesens.pooling.likelihoods import is_offset, log_l_difference, varies
from evidencesens.pooling.members import usable_log_likelihood
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.matching import Difference
from evidencesens.value import BOUND_ERRORS


class OneLikelihood(NamedTuple):
    """Two runs whose ln L are one function, up to a constant.

    `offset` is that constant, unless it is consistent with none, and `is_precise` says that a small one would show.
    `faults` are the ways in which the runs differ by more than their priors explain.
    """

    offset: Estimate | None
    is_precise: bool
    faults: tuple[str, ...]


def one_likelihood(first: Run, second: Run) -> OneLikelihood | None:
    """None if the runs' ln L are different functions, or nothing shows that they are one."""
    pair = as_members(first, second)
    if not pair and set(first.samples.sampled) != set(second.samples.sampled):
        return None
    ours, theirs = (each.posterior for each in pair or (first, second))
    found = log_l_difference(ours, usable_log_likelihood(first), theirs, usable_log_likelihood(second))
    if found is None or varies(found):
        return None
    rows = agreement(*pair) if pair else None
    if rows and rows.shift and not _too_even_to_explain(found, rows.shift):
        return None
    # Rows that only touch say little about the shape, unless it is their priors that keep them apart.
    if found.variation is None and (rows is None or rows.bridged):
        return None
    is_precise = limits.POOLED_CONTRADICTION_ERRORS * found.offset.error < limits.MAX_POOLED_LOG_DIFFERENCE
    return OneLikelihood(found.offset if is_offset(found) else None, is_precise, rows.faults if rows else ())


def _too_even_to_explain(found: Difference, shift: float) -> bool:
    """To move a posterior by `shift` standard deviations, a change of ln L must vary over it by at least as much.

    Different posteriors are normal between models, so they are put down to a missed region only if ln L rules that out.
    """
    if found.variation is None or not (found.mingle or found.variation.value == 0):
        return False
    value, margin = found.variation.value, BOUND_ERRORS * found.variation.error
    return value <= max(margin, limits.MAX_POOLED_LOG_DIFFERENCE) and value + margin < shift
