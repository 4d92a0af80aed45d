"""What bilby's constraints did to a run.

bilby applies a constraint only if the conversion function of the prior dictionary makes its quantity, and a result
does not record that function. But its stored ln prior is renormalised for the constraints that it did apply.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from evidencesens import limits, limits_formats
from evidencesens.arrays import Columns, Floats
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Factor
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.prior import Prior

# Each of bilby's conversions for a compact binary, in terms of others. Where there are several, bilby takes the first
# whose inputs it has.
_EVEN = "(1 + 7*eta - 31*eta**2)"
_ODD = "sqrt(1 - 4*eta) * (1 + 9*eta - 11*eta**2)"
_DELTA_ODD = "sqrt(1 - 4*eta) * (1 - 13272/1319*eta + 8944/1319*eta**2)"
_DELTA_EVEN = "(1 - 15910/1319*eta + 32850/1319*eta**2 + 3380/1319*eta**3)"
_DETERMINANT = f"(2 * ({_ODD} * {_DELTA_ODD} - {_EVEN} * {_DELTA_EVEN}))"
_CONVERSIONS = {
    "mass_ratio": ["mass_2 / mass_1", "(1 - sqrt(1 - 4*eta)) / (1 + sqrt(1 - 4*eta))"],
    "mass_1": [
        "chirp_mass * (1 + mass_ratio)**0.2 / mass_ratio**0.6",
        "total_mass / (1 + mass_ratio)",
        "mass_2 / mass_ratio",
    ],
    "mass_2": ["mass_1 * mass_ratio"],
    "total_mass": ["mass_1 + mass_2"],
    "chirp_mass": ["(mass_1 * mass_2)**0.6 / (mass_1 + mass_2)**0.2"],
    "symmetric_mass_ratio": ["mass_ratio / (1 + mass_ratio)**2"],
    "lambda_1": [
        f"(13/8*lambda_tilde * ({_DELTA_ODD} - {_DELTA_EVEN}) - 2*delta_lambda_tilde * ({_EVEN} - {_ODD}))"
        f" / {_DETERMINANT}",
        f"13/8*lambda_tilde / ({_EVEN} * (1 + mass_ratio**(-5)) + {_ODD} * (1 - mass_ratio**(-5)))",
    ],
    "lambda_2": [
        f"(2*delta_lambda_tilde * ({_EVEN} + {_ODD}) - 13/8*lambda_tilde * ({_DELTA_ODD} + {_DELTA_EVEN}))"
        f" / {_DETERMINANT}",
        "lambda_1 / mass_ratio**5",
    ],
}


def converted(sampled: Iterable[str], fixed: Mapping[str, float]) -> dict[str, Expr]:
    """The quantities that bilby's conversions give, each in terms of the sampled parameters."""
    known = {name: number(value) for name, value in fixed.items()} | {name: column(name) for name in sampled}
    while found := next(_next_conversions(known), None):
        known[found[0]] = found[1]
    return known


def _next_conversions(known: Mapping[str, Expr]) -> Iterator[tuple[str, Expr]]:
    for name, formulas in _CONVERSIONS.items():
        for formula in () if name in known else formulas:
            expr = parse_expression(formula).substituted({"eta": column("symmetric_mass_ratio")})
            if set(expr.names) <= set(known):
                yield name, expr.substituted(known)


class AppliedConstraints(NamedTuple):
    """The `cuts` that bilby applied, and those that it `ignored`. Nothing shows which the `undecided` ones are.

    `log_kept` is ln of the fraction of the prior that they keep, where only the stored ln prior gives it.
    """

    cuts: tuple[Factor, ...]
    ignored: tuple[Factor, ...] = ()
    undecided: tuple[Factor, ...] = ()
    log_kept: float | None = None


def applied_constraints(
    prior: Prior, columns: Columns, log_kept: float | None, converts: bool
) -> AppliedConstraints:
    """`log_kept` is the `stored_log_kept`. The dictionary `converts` if it is one of those for compact binaries."""
    broken = tuple(cut for cut in prior.extras if not np.isfinite(cut.log_density(columns)).all())
    cuts = tuple(cut for cut in prior.extras if cut not in broken)
    whole = Prior(prior.densities, cuts)
    binding = tuple(cut for cut in cuts if _log_kept(prior, cut) < -limits.MAX_LOG_PRIOR_MISMATCH)
    others = tuple(cut for cut in cuts if cut not in binding)
    if log_kept is None:
        return AppliedConstraints(cuts, broken) if converts else AppliedConstraints(others, broken, binding)
    if binding and abs(log_kept) < limits.MAX_LOG_PRIOR_MISMATCH / 2:
        return AppliedConstraints(others if converts else (), broken + (binding if converts else cuts))
    if abs(whole.log_normalisation.value - log_kept) < limits_formats.MAX_CONSTRAINT_MISFIT:
        return AppliedConstraints(cuts, broken)
    return AppliedConstraints(cuts, broken, log_kept=log_kept)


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
    return float(np.median(offsets)) + sum(math.log(width / 2) for width in widths)
