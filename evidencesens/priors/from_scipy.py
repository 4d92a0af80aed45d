"""scipy's distributions, by name or as objects, turned into families."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from evidencesens.errors import SpecError, suggestion
from evidencesens.priors.expressions import number_text
from evidencesens.priors.families import (
    Beta,
    Cauchy,
    Family,
    Gamma,
    Normal,
    PowerLaw,
    Scipy,
    Uniform,
    call_text,
    require,
)


def _loguniform(a: float, b: float, loc: float = 0, scale: float = 1) -> Family | None:
    return None if loc else PowerLaw(-1, a * scale, b * scale)


# We have these ourselves, so they equal the same prior typed as text. They also spare the import of scipy.stats,
# which takes longer than most commands do.
_OWN: dict[str, Callable[..., Family | None]] = {
    "uniform": lambda loc=0, scale=1: Uniform(loc, loc + scale),
    "norm": lambda loc=0, scale=1: Normal(loc, scale),
    "halfnorm": lambda loc=0, scale=1: Normal(loc, scale, loc, math.inf),
    "truncnorm": lambda a, b, loc=0, scale=1: Normal(loc, scale, loc + a * scale, loc + b * scale),
    "cauchy": lambda loc=0, scale=1: Cauchy(loc, scale),
    "expon": lambda loc=0, scale=1: None if loc else Gamma(1, scale),
    "gamma": lambda a, loc=0, scale=1: None if loc else Gamma(a, scale),
    "beta": lambda a, b, loc=0, scale=1: Beta(a, b) if (loc, scale) == (0, 1) else None,
    "loguniform": _loguniform,
    "reciprocal": _loguniform,
}


def scipy_continuous(name: str) -> Any:
    distribution = getattr(scipy.stats, name, None)
    if not isinstance(distribution, scipy.stats.rv_continuous):
        known = dict(
            inspect.getmembers(scipy.stats, lambda item: isinstance(item, scipy.stats.rv_continuous))
        )
        raise SpecError(f"scipy has no continuous distribution {name!r}; {suggestion(name, known)}")
    return distribution


def von_mises(mean: float, kappa: float) -> Family:
    """On the turn round `mean`."""
    require(math.isfinite(mean) and 0 < kappa < math.inf, "vonmises", "needs a finite mean and kappa > 0")
    return Scipy(call_text("vonmises", mean, kappa), scipy.stats.vonmises_line(kappa, mean))


def scipy_named(name: str, /, *args: float, **keywords: float) -> Family:
    """scipy.stats.<name>(*args, **keywords), with scipy's own meaning of loc and scale."""
    try:
        args, keywords = tuple(map(float, args)), {key: float(value) for key, value in keywords.items()}
        if name in _OWN and (family := _OWN[name](*args, **keywords)):
            return family
        frozen = scipy_continuous(name)(*args, **keywords)
    except SpecError:
        raise
    except (TypeError, ValueError):
        raise SpecError(f"scipy's {name} does not take the numbers {args} {keywords}") from None
    numbers = [*map(number_text, args), *(f"{key}={number_text(value)}" for key, value in keywords.items())]
    return Scipy(f"scipy.{name}({', '.join(numbers)})", frozen)


def scipy_object(distribution: Any) -> Family:
    """A frozen scipy distribution, or anything with its `logpdf`, `cdf`, `support` and quantile function."""
    generator = getattr(distribution, "dist", None)
    name = getattr(generator, "name", "")
    if generator is not None and type(getattr(scipy.stats, name, None)) is type(generator):
        return scipy_named(name, *distribution.args, **distribution.kwds)
    if not all(hasattr(distribution, method) for method in ("logpdf", "cdf", "support")):
        raise SpecError(
            f"a {type(distribution).__name__} is not a prior: give text or a continuous scipy distribution"
        )
    if (
        type(distribution) is scipy.stats.Normal
        and np.ndim(distribution.mu) + np.ndim(distribution.sigma) == 0
    ):
        return Normal(float(distribution.mu), float(distribution.sigma))
    family = Scipy(type(distribution).__name__, distribution, id(distribution))
    if hasattr(distribution, "icdf"):  # scipy's newer classes print their own numbers.
        return replace(family, description=f"<{' '.join(str(distribution).split())}>")
    quantiles = ", ".join(f"{x:.6g}" for x in family.ppf(np.array([0.05, 0.5, 0.95])))
    return replace(family, description=f"<{family.description} with 5%, 50% and 95% points {quantiles}>")
