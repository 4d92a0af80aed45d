"""The right-hand side of a statement, turned into a family or into correlated Gaussians."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from evidencesens.errors import SpecError, suggestion
from evidencesens.priors import integers
from evidencesens.priors.circles import Periodic, wrapped
from evidencesens.priors.compound import Mixture, Tabulated, truncated
from evidencesens.priors.expressions import OPERATIONS, Expr, number
from evidencesens.priors.factors import Gaussian
from evidencesens.priors.families import Beta, Cauchy, Family, Gamma, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.from_scipy import scipy_named, von_mises
from evidencesens.priors.integers import Discrete

FAMILIES: dict[str, Callable[..., Family]] = {
    "uniform": lambda lo, hi: Uniform(lo, hi),
    "loguniform": lambda lo, hi: PowerLaw(-1, lo, hi),
    "normal": lambda mean, sd: Normal(mean, sd),
    "truncnormal": lambda mean, sd, lo, hi: Normal(mean, sd, lo, hi),
    "halfnormal": lambda sd: Normal(0, sd, 0, math.inf),
    "lognormal": lambda mean_ln, sd_ln: LogNormal(mean_ln, sd_ln),
    "cauchy": lambda centre, scale: Cauchy(centre, scale),
    "exponential": lambda mean: Gamma(1, mean),
    "gamma": lambda shape, scale: Gamma(shape, scale),
    "beta": lambda a, b: Beta(a, b),
    "powerlaw": lambda index, lo, hi: PowerLaw(index, lo, hi),
    "tabulated": lambda x, density: Tabulated(x, density),
    "truncated": lambda family, lo, hi: (
        family.between(lo, hi) if isinstance(family, Discrete) else truncated(family, lo, hi)
    ),
    "periodic": lambda lo, hi: Periodic(lo, hi),
    "vonmises": lambda mean, kappa: von_mises(mean, kappa),
    "wrapped": lambda family, lo, hi: wrapped(family, lo, hi),
    "integers": lambda lo, hi: integers.integers(lo, hi),
    "bernoulli": lambda p: integers.bernoulli(p),
    "categorical": lambda probabilities, first=0: integers.categorical(probabilities, first),
    "poisson": lambda mean: integers.poisson(mean),
}
# These take only numbers, and many of one kind can be evaluated together.
_PLAIN = (
    *("uniform", "loguniform", "powerlaw", "normal", "truncnormal", "halfnormal"),
    *("lognormal", "cauchy", "exponential", "gamma", "beta"),
)
_SYNONYMS = {
    **dict.fromkeys(["u", "unif", "flat"], "uniform"),
    **dict.fromkeys(["n", "gauss", "gaussian"], "normal"),
    **dict.fromkeys(["logu", "logflat"], "loguniform"),
    **dict.fromkeys(["truncatednormal", "truncatedgaussian"], "truncnormal"),
    "discreteuniform": "integers",
    "halfgaussian": "halfnormal",
    "multivariatenormal": "mvnormal",
}
# Other words for each argument. `scale` is never a width of `uniform`, which scipy means by it.
_KEYWORDS = {
    "lo": ("min", "minimum", "low", "lower", "a"),
    "hi": ("max", "maximum", "high", "upper", "b"),
    "mean": ("mu", "loc"),
    "sd": ("sigma", "std", "scale"),
    "mean_ln": ("mu",),
    "sd_ln": ("sigma",),
    "centre": ("center", "loc"),
    "index": ("alpha",),
    "shape": ("k",),
    "a": ("alpha",),
    "b": ("beta",),
    "covariance": ("cov",),
}


def constant(expr: Expr) -> float:
    """The value of arithmetic on numbers."""
    if unknown := [name for name in expr.names if name != "pi"]:
        raise SpecError(f"{expr.text} must be a number, but {unknown[0]!r} has no value here")
    value = float(expr({"pi": math.pi}))  # type: ignore[dict-item]
    if math.isnan(value):
        raise SpecError(f"{expr.text} is not a number")
    return value


def listed(expr: Expr, item: Callable[[Expr], Any] = constant) -> tuple[Any, ...]:
    if expr.op != "list":
        raise SpecError(f"expected a list such as [0, 1], not {expr.text[:60]}")
    return tuple(map(item, expr.args))


def bound_arguments(call: Expr, name: str, function: Callable[..., Any]) -> dict[str, Expr]:
    signature = inspect.signature(function)
    own = {word: key for key in signature.parameters for word in _KEYWORDS.get(key, ())}
    if name == "truncnormal":  # scipy counts its a and b in standard deviations.
        del own["a"], own["b"]
    positional = [arg for arg in call.args if arg.op != "keyword"]
    if call.op.lower() == "n" and len(positional) == 2:
        positional[1] = _sd_of_n(call)
    keywords = {}
    for arg in call.args:
        if arg.op == "keyword":
            word, value = arg.leaf.lower(), arg.args[0]
            if word in ("var", "variance") and "sd" in signature.parameters:
                word, value = "sd", Expr("sqrt", (value,))
            keywords[own.get(word, word)] = value
    try:
        if len(positional) + len(keywords) < len(call.args):
            raise TypeError("an argument is given twice")
        return signature.bind(*positional, **keywords).arguments
    except TypeError:
        raise SpecError(f"{call.text[:60]}: write {name}({', '.join(signature.parameters)})") from None


def _sd_of_n(call: Expr) -> Expr:
    """Papers write both N(mean, sd) and N(mean, variance), so only what both would read alike is taken."""
    mean, second = call.args[:2]
    if second == number(1):
        return second
    if second.op == "**" and second.args[1] == number(2):
        return second.args[0]
    raise SpecError(
        f"{call.text[:60]} can be read in two ways: write normal({mean.text}, {second.text}) if {second.text} is the "
        f"standard deviation, or normal({mean.text}, sqrt({second.text})) if it is the variance"
    )


def weighted_terms(expr: Expr) -> list[tuple[tuple[Expr, ...], Expr]]:
    """The parts of "0.3*a(...) + 0.7*b(...)", each after the factors of its weight."""
    if expr.op == "+":
        return [term for arg in expr.args for term in weighted_terms(arg)]
    if expr.op == "*":
        arithmetic = expr.args[0].op in (*OPERATIONS, "number", "name") and not is_family(expr.args[0])
        weight, part = expr.args if arithmetic else expr.args[::-1]
        return [((weight, *inner), call) for inner, call in weighted_terms(part)]
    return [((), expr)]


def _terms(expr: Expr) -> list[tuple[float, Expr]]:
    return [(math.prod(map(constant, factors), start=1.0), call) for factors, call in weighted_terms(expr)]


def standard_name(written: str) -> str:
    name = written.lower().replace("_", "")
    return _SYNONYMS.get(name, name)


def is_family(expr: Expr) -> bool:
    """Whether it is a call of a family, or a weighted sum with one in it, and so no arithmetic."""
    if expr.op in ("+", "*"):
        return any(map(is_family, expr.args))
    return standard_name(expr.op) in FAMILIES or expr.op.lower().startswith("scipy.")


def is_arithmetic(expr: Expr) -> bool:
    return expr.op in ("name", "number") or (expr.op in OPERATIONS and all(map(is_arithmetic, expr.args)))


def plain(expr: Expr) -> tuple[Callable[..., Family], list[Expr]] | None:
    """What makes the family, and its arguments in order, if `expr` is one call that takes only numbers."""
    name = standard_name(expr.op)
    if name not in _PLAIN:
        return None
    return FAMILIES[name], list(named_call(expr)[1].values())


def named_call(expr: Expr) -> tuple[str, dict[str, Expr]]:
    """The standard name of the family that `expr` calls, and its arguments by their standard names."""
    written = str(expr.leaf if expr.op == "name" else expr.op)
    name = standard_name(written)
    if name not in FAMILIES:
        raise SpecError(f"{expr.text[:60]} is not a known prior family; {suggestion(written, FAMILIES)}")
    return name, bound_arguments(expr, name, FAMILIES[name])


def family(expr: Expr) -> Family:
    """The family that "normal(0, 1)", "scipy.t(3)" or a weighted sum of such calls stands for."""
    if isinstance(expr.leaf, Family):  # It was read from the file or the chain that the call names.
        return expr.leaf
    if expr.op in ("posterior", "likelihood"):
        raise SpecError(f"{expr.text[:60]} must stand alone, as an alternative prior or as added data")
    weights, calls = zip(*_terms(expr), strict=True)
    if len(calls) > 1:
        return Mixture(weights, tuple(map(family, calls)))
    if weights[0] != 1:
        raise SpecError(
            f"{expr.text[:60]}: a prior is always normalised, so it takes a weight only in a mixture"
        )
    if expr.op.lower().startswith("scipy."):
        keywords = {arg.leaf: constant(arg.args[0]) for arg in expr.args if arg.op == "keyword"}
        numbers = [constant(arg) for arg in expr.args if arg.op != "keyword"]
        return scipy_named(expr.op.rpartition(".")[2], *numbers, **keywords)
    name, arguments = named_call(expr)
    readers: dict[str, Callable[[Expr], Any]] = {"family": family}
    readers |= dict.fromkeys(["x", "density", "probabilities"], listed)
    return FAMILIES[name](**{key: readers.get(key, constant)(value) for key, value in arguments.items()})


def gaussians(expr: Expr) -> tuple[Gaussian, ...]:
    """The parts of "mvnormal(mean, covariance)", or of a weighted sum of them."""
    parts = []
    for weight, call in _terms(expr):
        if standard_name(call.op) != "mvnormal":
            raise SpecError(
                f"a prior on several parameters is mvnormal(mean, covariance), not {call.text[:60]}"
            )
        given = bound_arguments(call, "mvnormal", lambda mean, covariance: None)
        parts.append(Gaussian(weight, listed(given["mean"]), listed(given["covariance"], listed)))
    return tuple(parts)


def scipy_gaussian(value: Any) -> Gaussian | None:
    """scipy's frozen multivariate_normal; None for anything else."""
    if not hasattr(value, "cov") or callable(value.cov):
        return None
    return Gaussian(1.0, tuple(map(float, value.mean)), tuple(tuple(map(float, row)) for row in value.cov))
