"""What bilby's constraints did to a run.

bilby applies a constraint only if the conversion function of the prior dictionary makes its quantity, and a result
does not record that function. But its stored ln prior is renormalised for the constraints that it did apply.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Columns, Floats
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.relations import in_sampled_terms
from evidencesens.priors.scope import Scope

# bilby finds the fraction that its constraints keep by Monte Carlo, and rounds it by up to 1.5%.
LOG_KEPT_ERROR = 0.01


class AppliedConstraints(NamedTuple):
    """The `cuts` that bilby applied, and those that it `ignored`. Nothing shows which the `undecided` ones are.

    `log_kept` is ln of the fraction of the prior that they keep, where only the stored ln prior gives it.
    """

    cuts: tuple[Factor, ...]
    ignored: tuple[Factor, ...] = ()
    undecided: tuple[Factor, ...] = ()
    log_kept: float | None = None


def applied_constraints(
    prior: Prior, scope: Scope, log_kept: float | None, *, converts: bool, has_unseen: bool
) -> AppliedConstraints:
    """Sort the extras of `prior`, given the `stored_log_kept`.

    A prior dictionary `converts` if it is one of those for compact binaries. It `has_unseen` constraints if some
    have no column.
    """
    broken = tuple(cut for cut in prior.extras if not np.isfinite(cut.log_density(scope.columns)).all())
    as_stated = tuple(cut for cut in prior.extras if cut not in broken)
    cuts = tuple(in_sampled_terms(cut, prior, scope) for cut in as_stated)
    binding = tuple(cut for cut in cuts if _log_kept(prior, cut) < -limits.MAX_LOG_PRIOR_MISMATCH)
    others = tuple(cut for cut in cuts if cut not in binding)
    undecided = AppliedConstraints(others, broken, binding)
    if log_kept is None:
        return AppliedConstraints(cuts, broken) if converts else undecided
    if binding and abs(log_kept) < limits.MAX_LOG_PRIOR_MISMATCH / 2:
        # Such a dictionary applies them unless it was given another conversion function.
        return undecided if converts else AppliedConstraints(others, broken + binding)
    whole = Prior(prior.densities, cuts)
    agrees = abs(whole.log_normalisation.value - log_kept) < limits.MAX_CONSTRAINT_MISFIT
    if agrees and not whole.unintegrable and not has_unseen:
        return AppliedConstraints(cuts, broken)
    if agrees and abs(log_kept) < limits.MAX_LOG_PRIOR_MISMATCH / 2:
        return AppliedConstraints(cuts, broken, log_kept=0.0)
    if whole.unintegrable or has_unseen or cuts != as_stated or broken:
        # A formula that was learned from the rows is used only where bilby's constant confirms it.
        return AppliedConstraints(as_stated, broken, log_kept=log_kept)
    return undecided


def _log_kept(prior: Prior, cut: Factor) -> float:
    """It is 0 for a cut that cannot be integrated."""
    return Prior(prior.densities, (cut,)).log_normalisation.value


def stored_log_kept(prior: Prior, columns: Columns, log_prior: Floats) -> float | None:
    """ln of the fraction of the prior that bilby's constraints keep. None if `log_prior` is not that of `prior`."""
    with np.errstate(invalid="ignore"):
        offsets = prior.without_extras.log_density(columns) - log_prior
        if not np.std(offsets) < limits.MAX_BILBY_PRIOR_MISFIT:
            return None
    # bilby does not renormalise a Sine or a Cosine on part of its range.
    widths = [np.ptp(density.families[0].support) for density in prior.transformed]
    log_kept = float(np.median(offsets)) + sum(math.log(width / 2) for width in widths)
    return log_kept if log_kept < limits.MAX_LOG_PRIOR_MISMATCH else None
