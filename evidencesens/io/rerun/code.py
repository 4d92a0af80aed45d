"""Priors as Python source, for numpy as `np` and scipy.stats as `stats`. Only numbers and operators come from them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from evidencesens.priors.borrowed import ChainLikelihood, ChainPosterior, NamedFamily
from evidencesens.priors.compound import Mixture, Tabulated, Truncated
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Cut, Density, Factor, Formula, Joint, JointTerm, Term, Univariate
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
from evidencesens.priors.transformed import Transformed

# The source text that stands for a column.
Names = Callable[[str], str]
LEFT_OUT = 1e-9  # of an unbounded prior, at each end, where it must be given a range
_FUNCTIONS = {"ln": "np.log", "min": "np.minimum", "max": "np.maximum", "normal_log_pdf": "stats.norm.logpdf"}


class UnstatableError(Exception):
    """A prior that has no form in the syntax wanted."""


def literal(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else "np.inf" if value > 0 else "-np.inf"


def _array(values: object) -> str:
    return repr(np.asarray(values, dtype=float).tolist())


def expression(expr: Expr, names: Names) -> str:
    if expr.op == "number":
        return f"({literal(expr.leaf)})" if expr.leaf < 0 else literal(expr.leaf)
    if expr.op == "name":
        return names(expr.leaf)
    args = [expression(arg, names) for arg in expr.args]
    if expr.op == "neg":
        return f"(-{args[0]})"
    if expr.op in ("and", "or") or not expr.op.isidentifier():
        return f"({args[0]} {expr.op} {args[1]})"
    return f"{_FUNCTIONS.get(expr.op, f'np.{expr.op}')}({', '.join(args)})"


def in_scipy(family: Family) -> tuple[str, dict[str, float]] | None:
    """The name and keywords under which scipy.stats has this very density."""
    match family:
        case Uniform(lo, hi) if family.proper:
            return "uniform", {"loc": lo, "scale": hi - lo}
        case Normal(mean, sd, lo, hi):
            limits = (
                {} if (lo, hi) == (-math.inf, math.inf) else {"a": (lo - mean) / sd, "b": (hi - mean) / sd}
            )
            return "truncnorm" if limits else "norm", {**limits, "loc": mean, "scale": sd}
        case PowerLaw(-1, lo, hi):
            return "loguniform", {"a": lo, "b": hi}
        case PowerLaw(index, 0, hi):
            return "powerlaw", {"a": index + 1, "scale": hi}
        case PowerLaw(index, lo, math.inf):
            return "pareto", {"b": -index - 1, "scale": lo}
        case LogNormal(mean_ln, sd_ln):
            return "lognorm", {"s": sd_ln, "scale": math.exp(mean_ln)}
        case Cauchy(centre, scale):
            return "cauchy", {"loc": centre, "scale": scale}
        case Gamma(shape, scale):
            return ("expon", {"scale": scale}) if shape == 1 else ("gamma", {"a": shape, "scale": scale})
        case Beta(a, b):
            return "beta", {"a": a, "b": b}
        case Scipy(description, frozen) if description.startswith("scipy."):
            order = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
            return frozen.dist.name, dict(zip(order, frozen.args, strict=False)) | frozen.kwds
    return None


def scipy_call(family: Family, method: str, x: str) -> str:
    name, keywords = in_scipy(family) or ("", {})
    return f"stats.{name}.{method}({x}, {', '.join(f'{key}={literal(value)}' for key, value in keywords.items())})"


def _within(code: str, x: str, lo: float, hi: float) -> str:
    return f"({code} if {literal(lo)} <= {x} <= {literal(hi)} else -np.inf)"


def log_pdf(family: Family, x: str) -> str:
    if in_scipy(family):
        return scipy_call(family, "logpdf", x)
    match family:
        case NamedFamily(_, whole):
            return log_pdf(whole, x)
        case Uniform(lo, hi):
            return _within("0.0", x, lo, hi)
        case PowerLaw(index, lo, hi):
            level = float(family.log_pdf(np.array([hi]))[0])
            return _within(f"{literal(level)} + {literal(index)} * np.log({x} / {literal(hi)})", x, lo, hi)
        case Truncated(whole, lo, hi):
            mass = float(np.diff(whole.cdf(np.array([lo, hi])))[0])
            return _within(f"{log_pdf(whole, x)} + {literal(-math.log(mass))}", x, lo, hi)
        case Mixture(weights, parts):
            return _mixed(weights, [log_pdf(part, x) for part in parts])
        case Tabulated(knots):
            heights = np.exp(family.log_pdf(np.array(knots)))
            return f"np.log(np.interp({x}, {_array(knots)}, {_array(heights)}, left=0, right=0))"
    raise UnstatableError


def _mixed(weights: tuple[float, ...], terms: list[str]) -> str:
    shares = (literal(math.log(weight / sum(weights))) for weight in weights)
    listed = ", ".join(f"{share} + {term}" for share, term in zip(shares, terms, strict=True))
    return f"np.logaddexp.reduce([{listed}])" if terms[1:] else terms[0]


def log_density(factor: Factor, names: Names) -> str:
    """An expression for one point."""
    match factor:
        case Univariate(name, family) if not factor.has_point:
            return log_pdf(family, names(name))
        case Term(expr, family):
            return log_pdf(family, expression(expr, names))
        case JointTerm(joint):
            return log_density(joint, names)
        case Cut(test):
            return f"(0.0 if {expression(test, names)} else -np.inf)"
        case Formula(log_value):
            return expression(log_value, names)
        case Joint(parameters, parts):
            x = f"[{', '.join(map(names, parameters))}]"
            terms = [_gaussian(x, part.mean, part.root) for part in parts]
            return _mixed(tuple(part.weight for part in parts), terms)
        case Transformed() if not factor.has_point:
            return _transformed(factor, names)
        case ChainPosterior():
            return _fitted(factor, names)
        case ChainLikelihood():
            codes = {
                n: expression(e, names) for n, e in zip(factor.posterior.names, factor.exprs, strict=True)
            }
            below = [log_density(f, codes.__getitem__) for f in factor.prior.factors]
            return _fitted(
                factor.posterior,
                codes.__getitem__,
                f" + {literal(factor.log_constant)} - {' - '.join(below)}",
            )
    raise UnstatableError


def _gaussian(x: str, mean: tuple[float, ...], root: np.ndarray) -> str:
    """Whitened here, as scipy takes a covariance of unlike scales for a singular one."""
    constant = -float(np.log(np.diag(root)).sum()) - len(mean) / 2 * math.log(2 * math.pi)
    z = f"np.dot({_array(np.tril(np.linalg.inv(root)))}, np.subtract({x}, {_array(mean)}))"
    return f"({literal(constant)} - 0.5 * np.sum({z} ** 2))"


def _fitted(density: ChainPosterior, names: Names, rest: str = "") -> str:
    logged = [name for name, is_log in zip(density.names, density.logs, strict=True) if is_log]
    code = log_density(
        density.mixture, lambda name: f"np.log({names(name)})" if name in logged else names(name)
    )
    code += "".join(f" - np.log({names(name)})" for name in logged) + f" + {literal(-density.log_mass)}{rest}"
    tests = [
        f"{literal(lo)} < {names(n)} < {literal(hi)}"
        for n, (lo, hi) in zip(density.names, density.limits, strict=True)
    ]
    return f"({code} if {' and '.join([*tests, *(expression(cut, names) for cut in density.cuts)])} else -np.inf)"


def _transformed(density: Transformed, names: Names) -> str:
    """The Jacobian is by central differences. Where its sign turns, the other branch of the inverse begins."""
    steps = dict(zip(density.parameters, (1e-6 * density.anchors.std(axis=0)).tolist(), strict=True))

    def slope(expr: Expr, name: str) -> str:
        up, down = (
            expression(expr.substituted({name: Expr(sign, (column(name), number(steps[name])))}), names)
            for sign in "+-"
        )
        return f"({up} - {down}) / {literal(2 * steps[name])}"

    rows = ", ".join(
        f"[{', '.join(slope(expr, name) for name in density.parameters)}]" for expr in density.exprs
    )
    sign = literal(np.sign(density.determinant(density.anchors[:1])[0]))
    terms = [log_pdf(f, expression(e, names)) for e, f in zip(density.exprs, density.families, strict=True)]
    return f"np.fmax({' + '.join(terms)} + np.log({sign} * np.linalg.det([{rows}])), -np.inf)"


def box(density: Density) -> dict[str, Uniform]:
    """Finite ranges that hold the density."""
    ranges = {}
    for name in density.names:
        family = density.marginal(name)
        if not family.proper:
            raise UnstatableError
        lo, hi = np.where(
            np.isfinite(family.support), family.support, family.ppf(np.array([LEFT_OUT, 1 - LEFT_OUT]))
        )
        # The marginals of a transformed prior come from draws, which stop short of its ends.
        margin = 0.05 * (hi - lo) if isinstance(density, Transformed) and density.names[1:] else 0.0
        if not math.isfinite(hi - lo):
            raise UnstatableError
        ranges[name] = Uniform(float(lo - margin), float(hi + margin))
    return ranges


def over_box(density: Density, names: Names) -> str:
    """What turns flat priors on its `box` into this density, normalised."""
    volume = sum(math.log(flat.hi - flat.lo) for flat in box(density).values())
    return f"{log_density(density, names)} + {literal(volume)}"


def fixed_values(density: Density) -> dict[str, float] | None:
    """The values, where the density fixes all of its parameters."""
    if not density.has_point:
        return None
    low, high = density.draw(np.array([[0.3] * len(density.names), [0.7] * len(density.names)]))
    if not np.array_equal(low, high):
        raise UnstatableError
    return dict(zip(density.names, low.tolist(), strict=True))


def reparametrised(density: Density) -> tuple[Expr, Family, Expr] | None:
    """For a prior on one function of one parameter: that function, its family, and the parameter in terms of `_`."""
    if not (isinstance(density, Transformed) and len(density.names) == 1 and in_scipy(density.families[0])):
        return None
    back = inverse(density.exprs[0], column("_"))
    undone = back and np.allclose(back({"_": density.forward(density.anchors)}), density.anchors, 1e-8, 0)
    return (density.exprs[0], density.families[0], back) if back and undone else None
