"""Families whose numbers differ from row to row, as in normal(mu, tau). Numbers that make no density give NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError
from evidencesens.priors import catalogue
from evidencesens.priors.compound import quantile_of_mixture
from evidencesens.priors.expressions import Expr
from evidencesens.priors.from_scipy import scipy_continuous


class PerRow(NamedTuple):
    log_pdf: Callable[[Floats], Floats]
    cdf: Callable[[Floats], Floats]
    ppf: Callable[[Floats], Floats]


def _scipy(name: str, *args: Any, **keywords: Any) -> PerRow:
    # Freezing a distribution would take longer than evaluating it.
    distribution = scipy_continuous(name)

    def call(method: Callable[..., Floats], x: Floats) -> Floats:
        try:
            return method(x, *args, **keywords)
        except TypeError:
            raise SpecError(f"scipy's {name} does not take these arguments") from None

    return PerRow(
        *(partial(call, method) for method in (distribution.logpdf, distribution.cdf, distribution.ppf))
    )


def _power_law(index: Floats, lo: Floats, hi: Floats) -> PerRow:
    """The Box-Cox transform of x is uniform. scipy has no one distribution for every index."""
    unit = np.where(index > -1, hi, lo)
    start, stop = (scipy.special.boxcox(end / unit, index + 1) for end in (lo, hi))
    width = np.where((stop > start) & np.isfinite(stop - start), stop - start, np.nan)

    def log_pdf(x: Floats) -> Floats:
        inside = (x >= lo) & (x <= hi)
        return np.where(inside, scipy.special.xlogy(index, x / unit), -np.inf) - np.log(unit * width)

    return PerRow(
        log_pdf,
        lambda x: (scipy.special.boxcox(np.clip(x, lo, hi) / unit, index + 1) - start) / width,
        lambda u: np.clip(unit * scipy.special.inv_boxcox(start + u * width, index + 1), lo, hi),
    )


def _truncated(family: PerRow, lo: Floats, hi: Floats) -> PerRow:
    below = family.cdf(lo)
    mass = family.cdf(hi) - below
    mass = np.where(mass > 1e-12, mass, np.nan)
    return PerRow(
        lambda x: np.where((x >= lo) & (x <= hi), family.log_pdf(x), -np.inf) - np.log(mass),
        lambda x: (family.cdf(np.clip(x, lo, hi)) - below) / mass,
        lambda u: np.clip(family.ppf(below + u * mass), lo, hi),
    )


def _mixture(weights: list[Floats], parts: list[PerRow]) -> PerRow:
    shares = [np.where(weight >= 0, weight / sum(weights), np.nan) for weight in weights]
    pairs = list(zip(shares, parts, strict=True))

    def cdf(x: Floats) -> Floats:
        return np.sum([share * part.cdf(x) for share, part in pairs], axis=0)

    def ppf(unit: Floats) -> Floats:
        x = quantile_of_mixture(cdf, np.array([part.ppf(unit) for part in parts]), unit)
        return np.where(np.isnan(cdf(x)), np.nan, x)

    return PerRow(
        lambda x: np.logaddexp.reduce([np.log(share) + part.log_pdf(x) for share, part in pairs]), cdf, ppf
    )


_FAMILIES: dict[str, Callable[..., PerRow]] = {
    "uniform": lambda lo, hi: _scipy("uniform", lo, np.where(np.isfinite(hi - lo), hi - lo, np.nan)),
    "loguniform": lambda lo, hi: _power_law(np.array(-1.0), lo, hi),
    "normal": lambda mean, sd: _scipy("norm", mean, sd),
    "truncnormal": lambda mean, sd, lo, hi: _scipy("truncnorm", (lo - mean) / sd, (hi - mean) / sd, mean, sd),
    "halfnormal": lambda sd: _scipy("halfnorm", 0, sd),
    "lognormal": lambda mean_ln, sd_ln: _scipy("lognorm", sd_ln, 0, np.exp(mean_ln)),
    "cauchy": lambda centre, scale: _scipy("cauchy", centre, scale),
    "exponential": lambda mean: _scipy("expon", 0, mean),
    "gamma": lambda shape, scale: _scipy("gamma", shape, 0, scale),
    "beta": lambda a, b: _scipy("beta", a, b),
    "powerlaw": _power_law,
    "truncated": _truncated,
}


def per_row(call: Expr, columns: Columns) -> PerRow:
    """The family that `call` stands for, with the `columns` in its arguments."""
    if not call.names:
        family = catalogue.family(call)
        if not family.proper:
            raise SpecError(
                f"{call.text} is improper, so it cannot be part of a prior that depends on a parameter"
            )
        return PerRow(family.log_pdf, family.cdf, family.ppf)
    terms = catalogue.weighted_terms(call)
    if len(terms) > 1:
        weights = [
            math.prod((factor(columns) for factor in factors), start=np.ones(1)) for factors, _ in terms
        ]
        return _mixture(weights, [per_row(part, columns) for _, part in terms])
    if call.op.lower().startswith("scipy."):
        keywords = {arg.leaf: arg.args[0](columns) for arg in call.args if arg.op == "keyword"}
        numbers = [arg(columns) for arg in call.args if arg.op != "keyword"]
        return _scipy(call.op.rpartition(".")[2], *numbers, **keywords)
    name, arguments = catalogue.named_call(call)
    if name not in _FAMILIES:
        raise SpecError(f"{call.text[:60]}: {name} takes only numbers")
    values = {
        key: per_row(arg, columns) if key == "family" else arg(columns) for key, arg in arguments.items()
    }
    return _FAMILIES[name](**values)
