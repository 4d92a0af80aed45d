"""Priors as Python source, for numpy as `np` and scipy.stats as `stats`.

The source is built from numbers, operators and checked names, so no text from a user's file becomes code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evidencesens.priors.borrowed import ChainLikelihood, ChainPosterior, NamedFamily
from evidencesens.priors.catalogue import named_call, standard_name
from evidencesens.priors.compound import Mixture, Tabulated, Truncated
from evidencesens.priors.dependent import Conditional
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import (
    Cut,
    Density,
    Factor,
    Formula,
    Gaussian,
    Joint,
    JointTerm,
    Term,
    Univariate,
)
from evidencesens.priors.families import (
    Beta,
    Cauchy,
    Family,
    Gamma,
    LogNormal,
    Normal,
    PowerLaw,
    Scipy,
    Uniform,
)
from evidencesens.priors.inverse import inverse
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed

# A function that gives the source text which stands for a column.
ColumnSource = Callable[[str], str]

# An unbounded prior loses this much mass at each end where a sampler needs a range.
TAIL_MASS = 1e-9
# The marginals of a transformed prior on several parameters come from draws, which stop short of its ends.
# Its box is widened by this fraction on each side.
BOX_MARGIN = 0.05
# The step of a central difference, as a fraction of the parameter's spread.
DIFFERENCE_STEP = 1e-6

_FUNCTIONS = {"ln": "np.log", "min": "np.minimum", "max": "np.maximum", "normal_log_pdf": "stats.norm.logpdf"}


class UnstatableError(Exception):
    """A prior has no form in the syntax that is wanted."""


class ScipyForm(NamedTuple):
    """A distribution of scipy.stats, by its name and keywords."""

    name: str
    keywords: dict[str, float]

    def call(self, method: str, x: str) -> str:
        keywords = ", ".join(f"{key}={literal(value)}" for key, value in self.keywords.items())
        return f"stats.{self.name}.{method}({x}, {keywords})"


class Reparametrisation(NamedTuple):
    """A prior `family` on the function `forward` of one parameter. `backward` gives the parameter from its value."""

    forward: Expr
    family: Family
    backward: Expr


def literal(value: float) -> str:
    if math.isfinite(value):
        return repr(float(value))
    return "np.inf" if value > 0 else "-np.inf"


def _array_literal(values: object) -> str:
    return repr(np.asarray(values, dtype=float).tolist())


def expression(expr: Expr, source_of: ColumnSource) -> str:
    if expr.op == "number":
        return f"({literal(expr.leaf)})" if expr.leaf < 0 else literal(expr.leaf)
    if expr.op == "name":
        return source_of(expr.leaf)
    arguments = [expression(argument, source_of) for argument in expr.args]
    if expr.op == "neg":
        return f"(-{arguments[0]})"
    if expr.op in ("and", "or") or not expr.op.isidentifier():
        return f"({arguments[0]} {expr.op} {arguments[1]})"
    function = _FUNCTIONS.get(expr.op, f"np.{expr.op}")
    return f"{function}({', '.join(arguments)})"


# One-dimensional families.


def scipy_form(family: Family | None) -> ScipyForm | None:
    """How scipy.stats has this very density, if it does."""
    match family:
        case Uniform(lo, hi) if family.proper:
            return ScipyForm("uniform", {"loc": lo, "scale": hi - lo})
        case Normal(mean, sd) if family.support == (-math.inf, math.inf):
            return ScipyForm("norm", {"loc": mean, "scale": sd})
        case Normal(mean, sd, lo, hi):
            return ScipyForm(
                "truncnorm", {"a": (lo - mean) / sd, "b": (hi - mean) / sd, "loc": mean, "scale": sd}
            )
        case PowerLaw(-1, lo, hi):
            return ScipyForm("loguniform", {"a": lo, "b": hi})
        case PowerLaw(index, 0, hi):
            return ScipyForm("powerlaw", {"a": index + 1, "scale": hi})
        case PowerLaw(index, lo, math.inf):
            return ScipyForm("pareto", {"b": -index - 1, "scale": lo})
        case LogNormal(mean_ln, sd_ln):
            return ScipyForm("lognorm", {"s": sd_ln, "scale": math.exp(mean_ln)})
        case Cauchy(centre, scale):
            return ScipyForm("cauchy", {"loc": centre, "scale": scale})
        case Gamma(1, scale):
            return ScipyForm("expon", {"scale": scale})
        case Gamma(shape, scale):
            return ScipyForm("gamma", {"a": shape, "scale": scale})
        case Beta(a, b):
            return ScipyForm("beta", {"a": a, "b": b})
        case Scipy(distribution=frozen, identity=None):  # It is one of scipy's named distributions.
            positional = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
            return ScipyForm(frozen.dist.name, dict(zip(positional, frozen.args, strict=False)) | frozen.kwds)
    return None


def quantile(family: Family, unit: str) -> str:
    """The point of `family` at which its cumulative distribution is `unit`."""
    form = scipy_form(family)
    if form is None:
        raise UnstatableError
    return form.call("ppf", unit)


def log_pdf(family: Family, x: str) -> str:
    form = scipy_form(family)
    if form:
        return form.call("logpdf", x)
    match family:
        case NamedFamily(_, whole):
            return log_pdf(whole, x)
        case Uniform(lo, hi):
            return _within("0.0", x, lo, hi)
        case PowerLaw(index, lo, hi):
            at_hi = float(family.log_pdf(np.array([hi]))[0])
            return _within(f"{literal(at_hi)} + {literal(index)} * np.log({x} / {literal(hi)})", x, lo, hi)
        case Truncated(whole, lo, hi):
            mass = float(np.diff(whole.cdf(np.array([lo, hi])))[0])
            return _within(f"{log_pdf(whole, x)} + {literal(-math.log(mass))}", x, lo, hi)
        case Mixture(weights, parts):
            return _log_mixture(weights, [log_pdf(part, x) for part in parts])
        case Tabulated(knots):
            density = np.exp(family.log_pdf(np.array(knots)))
            return (
                f"np.log(np.interp({x}, {_array_literal(knots)}, {_array_literal(density)}, left=0, right=0))"
            )
    raise UnstatableError


def _within(log_value: str, x: str, lo: float, hi: float) -> str:
    return f"({log_value} if {literal(lo)} <= {x} <= {literal(hi)} else -np.inf)"


def _log_mixture(weights: Sequence[float], log_pdfs: list[str]) -> str:
    if len(log_pdfs) == 1:
        return log_pdfs[0]
    terms = []
    for weight, component in zip(weights, log_pdfs, strict=True):
        terms.append(f"{literal(math.log(weight / sum(weights)))} + {component}")
    return f"np.logaddexp.reduce([{', '.join(terms)}])"


def finite_range(family: Family) -> tuple[float, float]:
    """The support of `family`, with an infinite end replaced by a far quantile."""
    ends = np.where(
        np.isfinite(family.support), family.support, family.ppf(np.array([TAIL_MASS, 1 - TAIL_MASS]))
    )
    if not np.isfinite(ends).all():
        raise UnstatableError
    return float(ends[0]), float(ends[1])


# Factors.


def log_density(factor: Factor, source_of: ColumnSource) -> str:
    """ln of `factor` at one point. Each class of factor needs its own code, so this is where they are told apart."""
    match factor:
        case Univariate(name, family) if not factor.has_point:
            return log_pdf(family, source_of(name))
        case Term(expr, family):
            return log_pdf(family, expression(expr, source_of))
        case JointTerm(joint):
            return log_density(joint, source_of)
        case Cut(test):
            return f"(0.0 if {expression(test, source_of)} else -np.inf)"
        case Formula(log_value):
            return expression(log_value, source_of)
        case Joint(parameters, gaussians):
            x = f"[{', '.join(map(source_of, parameters))}]"
            weights = [gaussian.weight for gaussian in gaussians]
            return _log_mixture(weights, [_log_gaussian(gaussian, x) for gaussian in gaussians])
        case Transformed() if not factor.has_point:
            return _log_transformed(factor, source_of)
        case Conditional(name, call):
            return _log_conditional(call, source_of(name), source_of)
        case ChainPosterior():
            return _log_chain_posterior(factor, source_of)
        case ChainLikelihood():
            return _log_chain_likelihood(factor, source_of)
    raise UnstatableError


def _log_conditional(call: Expr, x: str, source_of: ColumnSource) -> str:
    """For the families that are no more than a place and a scale. Where those make no density, fmax gives -inf."""
    if standard_name(call.op) not in ("uniform", "normal", "cauchy"):
        raise UnstatableError
    name, arguments = named_call(call)
    first, second = (expression(argument, source_of) for argument in arguments.values())
    scale = f"{second} - {first}" if name == "uniform" else second
    return f"np.fmax(stats.{'norm' if name == 'normal' else name}.logpdf({x}, {first}, {scale}), -np.inf)"


def _log_gaussian(gaussian: Gaussian, x: str) -> str:
    """The point is whitened here, because scipy takes a covariance of very unequal scales for a singular one."""
    root, mean = gaussian.root, gaussian.mean
    constant = -float(np.log(np.diag(root)).sum()) - len(mean) / 2 * math.log(2 * math.pi)
    whitening = _array_literal(np.tril(np.linalg.inv(root)))
    whitened = f"np.dot({whitening}, np.subtract({x}, {_array_literal(mean)}))"
    return f"({literal(constant)} - 0.5 * np.sum({whitened} ** 2))"


def _log_chain_posterior(density: ChainPosterior, source_of: ColumnSource, further_terms: str = "") -> str:
    """The fitted mixture, with the Jacobian of its logarithms, within the other chain's limits and cuts."""
    logged = [name for name, is_log in zip(density.names, density.logs, strict=True) if is_log]

    def mixture_coordinate(name: str) -> str:
        return f"np.log({source_of(name)})" if name in logged else source_of(name)

    total = log_density(density.mixture, mixture_coordinate)
    for name in logged:
        total += f" - np.log({source_of(name)})"
    total += f" + {literal(-density.log_mass)}{further_terms}"
    tests = []
    for name, (lo, hi) in zip(density.names, density.limits, strict=True):
        tests.append(f"{literal(lo)} < {source_of(name)} < {literal(hi)}")
    tests += [expression(cut, source_of) for cut in density.cuts]
    return f"({total} if {' and '.join(tests)} else -np.inf)"


def _log_chain_likelihood(factor: ChainLikelihood, source_of: ColumnSource) -> str:
    """The other chain's posterior over its prior, with each of its parameters written in this chain's columns."""
    sources = {}
    for name, expr in zip(factor.posterior.names, factor.exprs, strict=True):
        sources[name] = expression(expr, source_of)
    log_priors = [log_density(part, sources.__getitem__) for part in factor.prior.factors]
    further_terms = f" + {literal(factor.log_constant)} - {' - '.join(log_priors)}"
    return _log_chain_posterior(factor.posterior, sources.__getitem__, further_terms)


def _log_transformed(density: Transformed, source_of: ColumnSource) -> str:
    """The Jacobian is found by central differences.

    Where its sign turns, another branch of the inverse begins. The logarithm is NaN there, and fmax gives -inf.
    """
    steps = dict(
        zip(density.parameters, (DIFFERENCE_STEP * density.anchors.std(axis=0)).tolist(), strict=True)
    )

    def stepped(expr: Expr, name: str, sign: str) -> str:
        return expression(
            expr.substituted({name: Expr(sign, (column(name), number(steps[name])))}), source_of
        )

    rows = []
    for expr in density.exprs:
        slopes = [
            f"({stepped(expr, name, '+')} - {stepped(expr, name, '-')}) / {literal(2 * steps[name])}"
            for name in density.parameters
        ]
        rows.append(f"[{', '.join(slopes)}]")
    sign = literal(np.sign(density.determinant(density.anchors[:1])[0]))
    log_pdfs = [log_pdf(family, expression(expr, source_of)) for expr, family in density.univariate]
    return f"np.fmax({' + '.join(log_pdfs)} + np.log({sign} * np.linalg.det([{', '.join(rows)}])), -np.inf)"


# The ways in which a sampler can be given a density: fixed, reparametrised, or as a weight on a flat box.


def fixed_values(density: Density) -> dict[str, float]:
    """The values of its parameters if the density fixes them all, and nothing if it fixes none."""
    if not density.has_point:
        return {}
    if not density.fixes:
        raise UnstatableError
    # Two different points of the unit cube give the same draw only if nothing is left free.
    first, second = density.draw(np.array([[0.3] * len(density.names), [0.7] * len(density.names)]))
    if not np.array_equal(first, second):
        raise UnstatableError
    return dict(zip(density.names, first.tolist(), strict=True))


def reparametrisation(density: Density) -> Reparametrisation | None:
    """For a prior on an invertible function of one parameter, in a family that scipy has. None for any other."""
    transformed = Prior((density,)).transformed
    if not transformed or len(density.names) != 1:
        return None
    forward, family = density.univariate[0]
    backward = inverse(forward, column("_")) if scipy_form(family) else None
    if backward is None:
        return None
    # An inverse such as a square root may give another branch than the chain's.
    anchors = transformed[0].anchors
    if not np.allclose(backward({"_": transformed[0].forward(anchors)}), anchors, rtol=1e-8, atol=0):
        return None
    return Reparametrisation(forward, family, backward)


def box(density: Density) -> dict[str, Uniform]:
    """A flat prior for each parameter, on a finite range that holds the density."""
    marginals_from_draws = len(density.univariate) > 1
    flat_priors = {}
    for name in density.names:
        family = density.marginal(name)
        if not family.proper:
            raise UnstatableError
        lo, hi = finite_range(family)
        margin = BOX_MARGIN * (hi - lo) if marginals_from_draws else 0.0
        flat_priors[name] = Uniform(lo - margin, hi + margin)
    return flat_priors


def log_density_over_box(density: Density, source_of: ColumnSource) -> str:
    """ln of the factor that turns the flat priors of its `box` into this density, normalised."""
    log_volume = sum(math.log(flat.hi - flat.lo) for flat in box(density).values())
    return f"{log_density(density, source_of)} + {literal(log_volume)}"
