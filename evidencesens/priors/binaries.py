"""The quantities of a compact binary in terms of each other, under bilby's names and conventions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.grammar import parse_expression

# Each of bilby's conversions for a compact binary, in terms of others. Where there are several, bilby takes the first
# whose inputs it has.
_EVEN = "(1 + 7*eta - 31*eta**2)"
_ODD = "sqrt(1 - 4*eta) * (1 + 9*eta - 11*eta**2)"
_DELTA_ODD = "sqrt(1 - 4*eta) * (1 - 13272/1319*eta + 8944/1319*eta**2)"
_DELTA_EVEN = "(1 - 15910/1319*eta + 32850/1319*eta**2 + 3380/1319*eta**3)"
_DETERMINANT = f"(2 * ({_ODD} * {_DELTA_ODD} - {_EVEN} * {_DELTA_EVEN}))"
CONVERSIONS = {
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
    "spin_1z": ["chi_1", "a_1 * cos(tilt_1)", "a_1 * cos_tilt_1"],
    "spin_2z": ["chi_2", "a_2 * cos(tilt_2)", "a_2 * cos_tilt_2"],
    "chi_eff": ["(spin_1z + mass_ratio * spin_2z) / (1 + mass_ratio)"],
    "chi_1_in_plane": ["a_1 * sin(tilt_1)", "a_1 * sqrt(1 - cos_tilt_1**2)"],
    "chi_2_in_plane": ["a_2 * sin(tilt_2)", "a_2 * sqrt(1 - cos_tilt_2**2)"],
    "chi_p": ["max(chi_1_in_plane, (4*mass_ratio + 3) / (3*mass_ratio + 4) * mass_ratio * chi_2_in_plane)"],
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
    for name, formulas in CONVERSIONS.items():
        for formula in () if name in known else formulas:
            expr = parse_expression(formula).substituted({"eta": column("symmetric_mass_ratio")})
            if set(expr.names) <= set(known):
                yield name, expr.substituted(known)
