"""A prior on one function of several parameters, such as chi_eff, in place of the one that their priors induce.

The new prior is the old one times f(chi) / p(chi), where p is the induced density. At each value of the function, the
parameters are then distributed as they were.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Columns, Floats, normalised_weights
from evidencesens.cache import cached
from evidencesens.errors import SpecError
from evidencesens.priors.circles import circle_of_sum
from evidencesens.priors.compound import truncated
from evidencesens.priors.dependent import Relation
from evidencesens.priors.expressions import Expr, column, name_text, number
from evidencesens.priors.factors import Density, Factor, Part, Term
from evidencesens.priors.families import Family
from evidencesens.priors.from_draws import FromDraws, ends_of, from_draws
from evidencesens.priors.inverse import solved
from evidencesens.priors.prior import SHIFTED_LATTICES, Prior
from evidencesens.priors.scope import Scope
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.lattice import lattice

LATTICE_SIZE = 16384
MIN_KEPT_DRAWS = 4000


class _InducedDensity(NamedTuple):
    family: FromDraws
    masses: Floats  # Each lattice's own estimate of the mass in each cell of `family`, and in its two tails.


@dataclass(frozen=True)
class Induced(Factor):
    """`expr ~ family`, where `base` is the prior that the parameters of `expr` had. `rows` are the chain's values."""

    expr: Expr
    family: Family
    base: Prior
    label: str | None = field(compare=False)
    rows: Floats = field(compare=False, repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.expr.names

    @property
    def text(self) -> str:
        return f"{self.expr.text} ~ {self.family.text}"

    def shown(self, names: Mapping[Expr, str], *, as_data: bool = False) -> str:
        label = names.get(self.expr, self.label)
        return f"{name_text(label)} ~ {self.family.text}" if label else self.text

    @property
    def univariate(self) -> tuple[Part, ...]:
        return (Part(self.expr, self.family),)

    def with_families(self, families: Sequence[Family]) -> Factor:
        return replace(self, family=families[0])

    @property
    def old(self) -> FromDraws:
        return self._induced.family

    @cached_property
    def new(self) -> Family:
        """`family`, renormalised on the values that the function can take."""
        return truncated(self.family, *self.old.support)

    @cached_property
    def _induced(self) -> _InducedDensity:
        return _induced_density(self.base.densities[0], self.base, self.expr)

    def log_density(self, columns: Columns) -> Floats:
        values = np.clip(self.expr(columns), *self.old.support)
        return self.new.log_pdf(values) - self.old.log_pdf(values)

    def log_integral_with(self, others: Sequence[Factor]) -> Estimate | None:
        """It leaves the integral of `base` as it is. The error of the induced density goes with it, into ln B."""
        if set(others) != set(self.base.factors) or self.base.unintegrable:
            return None
        return self.base.log_normalisation.widened(self.error)

    @property
    def error(self) -> float:
        """What the finite number of draws behind the induced density does to ln B."""
        knots, masses = self.old.knots, self._induced.masses
        mean = np.maximum(masses.mean(axis=0), 1e-300)
        # The new posterior's share of a cell is its new prior mass times the likelihood that the rows show there.
        counts = np.bincount(np.searchsorted(knots, self.rows), minlength=len(mean))
        shares = np.diff(self.new.cdf(knots), prepend=0, append=1) * counts / mean
        shares = shares / shares.sum() if shares.any() else np.diff(self.new.cdf(knots), prepend=0, append=1)
        scatter = float(((masses / mean) @ shares).std(ddof=1)) / math.sqrt(len(masses))
        # Past the outermost draws the induced density is known only in size.
        return math.hypot(scatter, shares[0] + shares[-1])


@cached(latest=8)
def _induced_density(owner: Density, base: Prior, expr: Expr) -> _InducedDensity:
    """`owner` only keeps the result, so that the cells of a sweep share it."""

    def values_and_log_weights(unit: Floats) -> tuple[Floats, Floats]:
        draws = base.draw(unit)
        with np.errstate(invalid="ignore"):
            log_weights = Prior((), base.extras).log_density(draws)
        return np.where(np.isfinite(log_weights), expr(draws), np.nan), log_weights

    unit = np.vstack([lattice(LATTICE_SIZE, base.dimensions, seed) for seed in range(SHIFTED_LATTICES)])
    values, log_weights = values_and_log_weights(unit)
    kept = np.flatnonzero(np.isfinite(values))
    family = None
    if len(kept) >= MIN_KEPT_DRAWS and len(kept) >= 0.999 * np.isfinite(log_weights).sum():
        weights = normalised_weights(log_weights[kept])
        family = from_draws(
            values[kept], weights, ends_of(lambda u: values_and_log_weights(u)[0], unit, values)
        )
    if not isinstance(family, FromDraws):
        raise SpecError(
            f"{expr.text[:60]} does not vary, or has no value, on much of the prior of its parameters"
        )
    cells = len(family.knots) + 1
    places = kept // LATTICE_SIZE * cells + np.searchsorted(family.knots, values[kept])
    masses = np.bincount(places, weights * SHIFTED_LATTICES, SHIFTED_LATTICES * cells)
    return _InducedDensity(family, masses.reshape(-1, cells).astype(float))


def induced(expr: Expr, family: Family, prior: Prior, columns: Columns, label: str | None) -> Induced:
    """`expr ~ family`, where the parameters of `expr` have `prior`."""
    parts = [
        part
        for part in prior.on(prior.parameters).blocks()
        if not set(expr.names).isdisjoint(part.parameters)
    ]
    base = Prior.of([factor for part in parts for factor in part.factors])
    lacking = [name for name in expr.names if name not in base.parameters] + base.improper
    if lacking or not family.proper:
        needed = f"a proper prior on {', '.join(lacking)}" if lacking else "finite limits"
        raise SpecError(f"{label or expr.text[:60]} ~ {family.text} needs {needed}; or multiply with *=")
    factor = Induced(expr, family, base, label, expr(columns))
    factor.new  # noqa: B018 (A family that lies outside the function's range is refused now.)
    return factor


def conditioned(expr: Expr, value: float, prior: Prior, scope: Scope) -> list[Factor]:
    """`prior` where the sum or difference `expr` has `value`, as in the Savage-Dickey ratio of that quantity.

    One parameter then follows from the others, and its own prior weighs them.
    """
    columns = scope.columns
    for name in reversed(expr.names):
        owner, formula = prior.owner(name), solved(expr, name, number(value), columns)
        family = owner.column_family if owner and not owner.has_point else None
        if formula and family and not np.ptp(expr.slope(columns, name)):
            own_extras = [extra for extra in prior.extras if extra.inputs == (name,)]
            if circle_of_sum(expr, scope.circles, columns):
                formula = scope.circles[name].expression(formula)
            return [Relation(name, formula), Term(column(name), family), *own_extras]
    raise SpecError(
        f"{expr.text[:60]} can be fixed only if it is a sum or a difference of parameters with priors of their own: "
        "solve it for one of them, as in 'b = 1/a', or give it a narrow prior"
    )
