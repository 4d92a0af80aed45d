"""One parameter's prior, with the extra factors that read it alone folded in."""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.cache import cached
from evidencesens.errors import SpecError
from evidencesens.priors.compound import Tabulated, truncated
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Cut, Density, Factor, Term
from evidencesens.priors.families import Family, Fixed, Uniform


@cached(latest=64)
def folded(newest: Factor, earlier: tuple[Factor, ...], owner: Density, name: str) -> Family:
    """The marginal of `name` in `owner`, times extra factors that read no other column.

    The extra that was stated last keeps the result, so a prior that is stated again is folded again.
    """
    family, extras, rest = owner.marginal(name), (*earlier, newest), []
    if isinstance(family, Fixed):
        return family
    try:
        for extra in extras:
            if isinstance(extra, Cut) and (limits := simple_limits(extra.test)):
                family = truncated(family, *limits)
            elif isinstance(extra, Term) and extra.expr.op == "name" and isinstance(family, Uniform):
                family = truncated(extra.family, *family.support)
            else:
                rest.append(extra)
        return _tabulated(family, rest, name) if rest and family.proper else family
    except SpecError:  # Next to nothing is left, which the weights will show.
        return family


def simple_limits(test: Expr) -> tuple[float, float] | None:
    """The range that "x < 1" or "0 < x < 1" allows; None for any other form."""
    if test.op == "and":
        first, second = map(simple_limits, test.args)
        return (max(first[0], second[0]), min(first[1], second[1])) if first and second else None
    if test.op == "or":
        return None
    smaller, larger = test.args if test.op.startswith("<") else test.args[::-1]
    if smaller.op == "name" and not larger.names:
        return -math.inf, float(larger({}))
    if larger.op == "name" and not smaller.names:
        return float(smaller({})), math.inf
    return None


def _tabulated(family: Family, extras: list[Factor], name: str) -> Family:
    """The product on a grid of the quantiles of every family in it, so that a narrow factor is resolved too."""
    ends = np.geomspace(1e-12, 0.01, 400)
    unit = np.concatenate([ends, np.linspace(0.01, 0.99, 4000), 1 - ends])
    terms = [extra.family for extra in extras if isinstance(extra, Term) and extra.expr.op == "name"]
    grids: list[Floats] = [part.ppf(unit) for part in (family, *terms) if part.proper]
    x = np.unique(np.clip(np.concatenate([*grids, family.support]), *family.support))
    x = x[np.isfinite(x)]
    log_density = family.log_pdf(x) + sum(extra.log_density({name: x}) for extra in extras)
    log_density = np.where(np.isfinite(log_density), log_density, -np.inf)
    if not np.isfinite(log_density).any():
        return family
    return Tabulated(tuple(x), tuple(np.exp(log_density - log_density.max())))
