"""bilby's priors, from a result or a .prior file. Classes are looked up in a list, and nothing is imported or run."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evidencesens.arrays import Columns
from evidencesens.errors import ReadError
from evidencesens.io.readers import bilby_tables
from evidencesens.priors.compound import Tabulated, truncated
from evidencesens.priors.expressions import Expr, chained, column, number
from evidencesens.priors.factors import Cut, Density, Gaussian, Joint, Univariate
from evidencesens.priors.families import Cauchy, Family, Gamma, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.from_scipy import scipy_named
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.lambdas import read_lambda
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed

MOST_CHARACTERS = 1_000_000  # of one prior
MOST_DEPTH = 8


@dataclass(frozen=True)
class Entry:
    """A prior's class and arguments. `kind` has the module in front unless the class is bilby's own."""

    kind: str
    keywords: Mapping[str, Any]

    def text(self, keyword: str) -> str:
        value = self.keywords.get(keyword)
        return value if isinstance(value, str) else ""


def _aligned_spin(a_prior: Entry | None = None, z_prior: Entry | None = None, **limits: Any) -> Family:
    size, cosine = (_family(p) if p else Uniform(lo, 1) for p, lo in ((a_prior, 0), (z_prior, -1)))
    if not isinstance(size, Uniform) or size.lo != 0 or cosine != Uniform(-1, 1):
        raise ValueError("only isotropic spins of uniform size are known")
    return _limited(bilby_tables.aligned_spin(size.hi), **limits)


def _limited(family: Family, minimum: float | None = None, maximum: float | None = None, **_: Any) -> Family:
    lo, hi = np.array([minimum, maximum], dtype=float)  # None and NaN are no limit
    return truncated(family, float(np.fmax(lo, -math.inf)), float(np.fmin(hi, math.inf)))


def _power_law(alpha: float, lo: float, hi: float) -> Family:
    return PowerLaw(alpha, lo, hi) if alpha else Uniform(lo, hi)


# Each class's leading arguments, and the family that they give.
_FAMILIES: dict[str, tuple[str, Callable[..., Family]]] = {
    "Uniform": ("minimum maximum", Uniform),
    "LogUniform": ("minimum maximum", lambda lo, hi: PowerLaw(-1, lo, hi)),
    "PowerLaw": ("alpha minimum maximum", _power_law),
    "Gaussian": ("mu sigma", Normal),
    "TruncatedGaussian": ("mu sigma minimum maximum", Normal),
    "HalfGaussian": ("sigma", lambda sigma: Normal(0, sigma, 0, math.inf)),
    "LogGaussian": ("mu sigma", LogNormal),
    "Exponential": ("mu", lambda mean: Gamma(1, mean)),
    "Gamma": ("k theta", lambda k, theta=1.0: Gamma(k, theta)),
    "ChiSquared": ("nu", lambda nu: Gamma(nu / 2, 2)),
    "Cauchy": ("alpha beta", Cauchy),
    "StudentT": ("df mu scale", lambda df, mu=0.0, scale=1.0: scipy_named("t", df, mu, scale)),
    "Logistic": ("mu scale", lambda mu, scale: scipy_named("logistic", mu, scale)),
    "Beta": (
        "alpha beta minimum maximum",
        lambda a, b, lo=0.0, hi=1.0: scipy_named("beta", a, b, lo, hi - lo),
    ),
    "Triangular": (
        "mode minimum maximum",
        lambda mode, lo, hi: scipy_named("triang", (mode - lo) / (hi - lo), lo, hi - lo),
    ),
    "UniformInComponentsChirpMass": ("minimum maximum", lambda lo, hi: PowerLaw(1, lo, hi)),
    "UniformInComponentsMassRatio": ("minimum maximum", bilby_tables.mass_ratio),
}
_DEFAULTS = {"theta": 1.0, "mu": 0.0, "scale": 1.0}
# The function in which the prior is uniform, and the default limits.
_ANGLES = {"Sine": ("cos", 0.0, math.pi), "Cosine": ("sin", -math.pi / 2, math.pi / 2)}
_VOLUMES = ("UniformComovingVolume", "UniformSourceFrame")
_ARGUMENTS = {
    **{kind: names for kind, (names, _) in _FAMILIES.items()},
    **dict.fromkeys([*_ANGLES, "Constraint"], "minimum maximum"),
    **dict.fromkeys(_VOLUMES, "minimum maximum cosmology name"),
    "AlignedSpin": "a_prior z_prior",
    "Interped": "xx yy minimum maximum",
}
_MASSES = {
    ("chirp_mass", "mass_ratio"): {
        "mass_1": "chirp_mass * (1 + mass_ratio)**0.2 / mass_ratio**0.6",
        "mass_2": "chirp_mass * (1 + mass_ratio)**0.2 * mass_ratio**0.4",
        "total_mass": "chirp_mass * (1 + mass_ratio)**1.2 / mass_ratio**0.6",
    },
    ("mass_1", "mass_2"): {
        "mass_ratio": "mass_2 / mass_1",
        "total_mass": "mass_1 + mass_2",
        "chirp_mass": "(mass_1 * mass_2)**0.6 / (mass_1 + mass_2)**0.2",
    },
    ("total_mass", "mass_ratio"): {
        "mass_1": "total_mass / (1 + mass_ratio)",
        "mass_2": "total_mass * mass_ratio / (1 + mass_ratio)",
        "chirp_mass": "total_mass * mass_ratio**0.6 / (1 + mass_ratio)**1.2",
    },
}
# What a prior whose arguments are not those of its class raises. A SpecError is a ValueError.
_UNUSABLE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def _kind(module: str, name: str) -> str:
    if module and module.partition(".")[0] != "bilby":
        return f"{module}.{name}"
    return name.replace("Normal", "Gaussian").replace("Lorentzian", "Cauchy")


def entry_of(prior: Any, depth: int = 0) -> Any:
    """An Entry for a prior as a result holds it: a live object, its JSON form, its repr or a fixed number."""
    if depth > MOST_DEPTH:
        return None
    if hasattr(prior, "get_instantiation_dict"):
        kind = type(prior)
        prior = {
            "__module__": kind.__module__,
            "__name__": kind.__name__,
            "kwargs": prior.get_instantiation_dict(),
        }
    if isinstance(prior, Mapping) and isinstance(prior.get("kwargs"), Mapping):
        keywords = {key: entry_of(value, depth + 1) for key, value in prior["kwargs"].items()}
        return Entry(_kind(str(prior.get("__module__", "")), str(prior.get("__name__"))), keywords)
    if depth:
        return prior.get("content") if isinstance(prior, Mapping) and "__array__" in prior else prior
    return _parsed(prior if isinstance(prior, str) else repr(prior), {})


def _parsed(text: str, earlier: Mapping[str, Entry]) -> Entry:
    try:
        # bilby's own reader takes the backslashes of labels as they stand.
        tree = ast.parse(
            text[:MOST_CHARACTERS].strip().replace("\\\\", "\\").replace("\\", "\\\\"), mode="eval"
        )
        value = _value(tree.body, earlier)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        value = None
    if isinstance(value, float):
        return Entry("DeltaFunction", {})
    return value if isinstance(value, Entry) else Entry(f"unreadable {text.strip()[:40]!r}", {})


def _value(node: ast.expr, earlier: Mapping[str, Entry]) -> Any:
    match node:
        case ast.Constant(value=str() | bool() | None as value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, earlier) for item in items]
        case ast.Dict(keys=keys, values=items):
            return {ast.unparse(k): _value(item, earlier) for k, item in zip(keys, items, strict=True) if k}
        case ast.Name(id=name):
            return earlier.get(name) or {"inf": math.inf, "nan": math.nan, "pi": math.pi}.get(name, name)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -math.inf
        case ast.Call(func=function, args=arguments):
            module, _, name = ast.unparse(function).rpartition(".")
            if name in ("array", "float64", "int64") and arguments:
                return _value(arguments[0], earlier)
            if name[:1].isupper():
                kind = _kind(module, name)
                given = dict(zip(_ARGUMENTS.get(kind, "").split(), arguments, strict=False))
                given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
                return Entry(kind, {key: _value(value, earlier) for key, value in given.items()})
    _, arithmetic = read_lambda(f"lambda: {ast.unparse(node)}")
    return float(arithmetic({})) if arithmetic else ast.unparse(node)


def _family(entry: Entry) -> Family:
    given = entry.keywords
    if entry.kind in _VOLUMES:
        if entry.text("unit") not in ("", "Mpc"):
            raise ValueError("distances are known only in Mpc")
        limits = float(given["minimum"]), float(given["maximum"])
        return bilby_tables.volume(given["name"], *limits, given.get("cosmology"), entry.kind == _VOLUMES[1])
    if entry.kind == "AlignedSpin":
        return _aligned_spin(**given)
    if entry.kind == "Interped":
        x, density = (tuple(map(float, given[key])) for key in ("xx", "yy"))
        return _limited(Tabulated(x, density), **given)
    names, build = _FAMILIES[entry.kind]
    defaults = {"minimum": 0.0, "maximum": 1.0} if entry.kind == "Beta" else _DEFAULTS
    return build(*(float({**defaults, **given}[name]) for name in names.split()))


def _density(name: str, entry: Entry) -> Density:
    if entry.kind in _ANGLES:
        function, *whole = _ANGLES[entry.kind]
        lo, hi = (
            float(entry.keywords.get(key, end))
            for key, end in zip(("minimum", "maximum"), whole, strict=True)
        )
        expr, inside = Expr(function, (column(name),)), np.linspace(lo, hi, 66)[1:-1, None]
        ends = sorted(expr({name: np.array([lo, hi])}).tolist())
        return Transformed((name,), (expr,), (Uniform(*ends),), inside)
    if entry.kind == "MultivariateGaussian":
        return _joint(entry.keywords["dist"].keywords)
    return Univariate(name, _family(entry))


def _joint(given: Mapping[str, Any]) -> Joint:
    names, bounds = tuple(map(str, given["names"])), given.get("bounds") or ()
    if np.isfinite(
        np.array(list(bounds.values() if isinstance(bounds, Mapping) else bounds), dtype=float)
    ).any():
        raise ValueError("bilby does not renormalise a bounded Gaussian")
    size = len(names)
    means = np.array(given["mus"], dtype=float).reshape(-1, size)
    if given.get("covs") is not None:
        covariances = np.array(given["covs"], dtype=float).reshape(-1, size, size)
    else:
        sd = np.array(given["sigmas"], dtype=float).reshape(-1, size, 1)
        covariances = sd * sd.swapaxes(1, 2) * np.array(given.get("corrcoefs") or np.eye(size), dtype=float)
    weights = np.ravel(given.get("weights") or np.ones(len(means))).tolist()
    parts = zip(weights, means.tolist(), covariances.tolist(), strict=True)
    return Joint(names, tuple(Gaussian(w, tuple(mean), tuple(map(tuple, rows))) for w, mean, rows in parts))


def _cut(name: str, entry: Entry, sampled: Collection[str], columns: Columns | None) -> Cut:
    """A constraint, on the sampled masses where it follows from them, so that it can be normalised."""
    formula = next(
        (known[name] for pair, known in _MASSES.items() if name in known and {*pair} <= {*sampled}), ""
    )
    expr = parse_expression(formula) if formula else column(name)
    if columns is not None and name in columns and not np.allclose(expr(columns), columns[name]):
        expr = column(name)
    if columns is not None and not set(expr.names) <= set(columns):
        raise KeyError(name)
    lo, hi = (number(float(entry.keywords[key])) for key in ("minimum", "maximum"))
    return Cut(chained([lo, expr, hi], ["<", "<"]))


def prior_of(
    entries: Mapping[str, Entry], sampled: Collection[str], columns: Columns | None
) -> tuple[Prior, list[str]]:
    """The priors of `sampled` and the constraints, and the names of those that could not be expressed."""
    densities, cuts, unknown = [], [], []
    for name in dict.fromkeys([*sampled, *entries]):
        try:
            with np.errstate(all="ignore"):
                if name in sampled:
                    density = _density(name, entries[name])
                    if name not in density.names or not set(density.names) <= set(sampled):
                        raise KeyError(name)
                    densities.append(density)
                elif entries[name].kind == "Constraint":
                    cuts.append(_cut(name, entries[name], sampled, columns))
        except _UNUSABLE:
            unknown.append(name)
    return Prior(tuple(dict.fromkeys(densities)), tuple(cuts)), unknown


def read_prior_text(text: str, sampled: Collection[str] | None = None) -> Prior:
    """The prior in a bilby .prior file; that of `sampled` alone, if given, since a run may marginalise some."""
    entries: dict[str, Entry] = {}
    for place, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not (name or equals) or name.startswith("#") or name in ("conversion_function", "condition_func"):
            continue
        if not equals or not name.isidentifier():
            raise ReadError(f"line {place} of the prior is not of the form name = Class(...): {line[:60]!r}")
        entries[name] = _parsed(value, entries)
    others = ("DeltaFunction", "Constraint", "MultivariateGaussianDist")
    varied = [
        n for n, entry in entries.items() if entry.kind not in others and (sampled is None or n in sampled)
    ]
    prior, unknown = prior_of(entries, varied, None)
    if unknown:
        raise ReadError(
            f"the prior of {unknown[0]} ({entries[unknown[0]].kind}) is not one that can be read, with these "
            "arguments; remove that line, and state it with another --prior"
        )
    if not prior.densities:
        raise ReadError("the prior file states no prior on a sampled parameter")
    return prior
