"""bilby's priors, from a result or a .prior file. Classes are looked up in a list, and nothing is imported or run.

Each is first read as a `BilbyPrior`, which is only a class name and arguments, and then turned into our factors.
The gravitational-wave priors that no family has are tabulated.
"""

from __future__ import annotations

import ast
import hashlib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError, SpecError
from evidencesens.messages import option
from evidencesens.priors.binaries import converted
from evidencesens.priors.catalogue import constant, standard_name
from evidencesens.priors.compound import Tabulated, truncated
from evidencesens.priors.dependent import Conditional
from evidencesens.priors.expressions import Expr, chained, column, number
from evidencesens.priors.factors import Cut, Density, Gaussian, Joint, Univariate
from evidencesens.priors.families import Beta, Cauchy, Family, Gamma, LogNormal, Normal, PowerLaw, Uniform
from evidencesens.priors.from_scipy import scipy_named
from evidencesens.priors.lambdas import read_lambda
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed

# These bound the work that one prior in a damaged file can cause. Real ones nest two or three deep.
MAX_PRIOR_CHARACTERS = 1_000_000
MAX_PRIOR_DEPTH = 8

# A table is refined until it is this close to the density, relatively, or has this many knots.
TABLE_TOLERANCE, MAX_KNOTS = 1e-4, 2000
# An interval with less than this fraction of the mass is not refined, so that a singularity takes few knots.
NEGLIGIBLE_MASS = 1e-7

# A table cannot jump, so each step of a staircase rises over this fraction of its width.
RISER_WIDTH = 1e-4

# An unknown class, or arguments that are not those of the class, can raise any of these.
UNREADABLE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)

# In `Source.details`, this and the name of a marginalised parameter give a digest of its prior.
UNSAMPLED_PRIOR = "digest of the prior of "

SPEED_OF_LIGHT = 299792.458  # km/s
# Photons and light neutrinos today. They move a distance by 1e-4 at z = 1.
OMEGA_RADIATION = 8e-5
# H0, Omega_m with massive neutrinos included, and Omega_r. Planck15 is bilby's default.
COSMOLOGIES = {
    "Planck13": (67.77, 0.30852, OMEGA_RADIATION),
    "Planck15": (67.74, 0.3089, OMEGA_RADIATION),
    "Planck18": (67.66, 0.31107, OMEGA_RADIATION),
    "Planck15_LAL": (67.90, 0.3065, 0.0),
    "WMAP9": (69.32, 0.2865, OMEGA_RADIATION),
}


@dataclass(frozen=True)
class BilbyPrior:
    """A prior's class and arguments. `kind` has the module in front unless the class is bilby's own."""

    kind: str
    keywords: Mapping[str, Any]

    def text(self, keyword: str) -> str:
        value = self.keywords.get(keyword)
        return value if isinstance(value, str) else ""


def described_in(text: str) -> dict[str, BilbyPrior]:
    """The lines of a .prior file, by the names of their parameters."""
    bilby_priors: dict[str, BilbyPrior] = {}
    for line_number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not line.strip() or name.startswith("#") or name in ("conversion_function", "condition_func"):
            continue
        if not equals or not name.isidentifier():
            raise ReadError(
                f"line {line_number} of the prior is not of the form name = Class(...): {line[:60]!r}"
            )
        bilby_priors[name] = _parsed(value, bilby_priors)
    return bilby_priors


def read_prior_text(text: str, sampled: Collection[str] | None = None) -> Prior:
    """The prior in a bilby .prior file. Give `sampled` to leave out the parameters that a run marginalised."""
    bilby_priors = described_in(text)
    varied = []
    for name, bilby_prior in bilby_priors.items():
        is_density = bilby_prior.kind not in ("DeltaFunction", "Constraint", "MultivariateGaussianDist")
        if is_density and (sampled is None or name in sampled):
            varied.append(name)
    prior, unknown = prior_of(bilby_priors, varied, None)
    if unknown:
        raise ReadError(
            f"the prior of {unknown[0]} ({bilby_priors[unknown[0]].kind}) is not one that can be read, with "
            "these arguments; remove that line, and state it with another " + option("prior")
        )
    if not prior.densities:
        raise ReadError("the prior file states no prior on a sampled parameter")
    return prior


def prior_of(
    bilby_priors: Mapping[str, BilbyPrior],
    sampled: Collection[str],
    columns: Columns | None,
    others: Collection[str] = (),
) -> tuple[Prior, list[str]]:
    """The priors of `sampled` and the constraints, and the names of those that could not be expressed.

    `others` are further sampled parameters, which these may depend on.
    """
    densities, cuts, unknown = [], [], []
    peaks = {name: p.keywords.get("peak") for name, p in bilby_priors.items() if p.kind == "DeltaFunction"}
    fixed = {name: peak for name, peak in peaks.items() if isinstance(peak, float | int)}
    for name in dict.fromkeys([*sampled, *bilby_priors]):
        try:
            with np.errstate(all="ignore"):
                if name in sampled:
                    density = density_of(name, bilby_priors[name])
                    if name not in density.names or not set(density.names) <= set(sampled):
                        raise ValueError("a joint prior must be on sampled parameters, this one among them")
                    if not set(density.parents) <= {*sampled, *others}:
                        raise ValueError("a conditional prior must depend on sampled parameters")
                    densities.append(density)
                elif bilby_priors[name].kind == "Constraint":
                    cuts.append(
                        _cut(name, bilby_priors[name], converted([*sampled, *others], fixed), columns)
                    )
        except UNREADABLE:
            unknown.append(name)
    # Each parameter of a joint prior gives the same density.
    return Prior(tuple(dict.fromkeys(densities)), tuple(cuts)), unknown


def unsampled_priors(bilby_priors: Mapping[str, BilbyPrior], names: Collection[str]) -> dict[str, str]:
    """The entries of `Source.details` by which a later dictionary is known to leave these parameters as they were."""
    described = {name: bilby_priors[name] for name in names if name in bilby_priors}
    texts = {density.names[0]: density.text for density in prior_of(described, names, None)[0].densities}
    # bilby leaves a fixed value in place of a prior that it has marginalised over.
    texts |= {
        name: repr(p.keywords.get("peak")) for name, p in described.items() if p.kind == "DeltaFunction"
    }
    return {
        UNSAMPLED_PRIOR + name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in texts.items()
    }


# Reading a class and its arguments.


def as_bilby_prior(prior: Any) -> BilbyPrior:
    """A prior as a result holds it: a live object, its JSON form, its repr or a fixed number."""
    return _from_object(prior, 0) or _parsed(prior if isinstance(prior, str) else repr(prior), {})


def _from_object(prior: Any, depth: int) -> BilbyPrior | None:
    """A live prior or its JSON form. None for anything else."""
    if hasattr(prior, "get_instantiation_dict"):
        kind = _kind(type(prior).__module__, type(prior).__name__)
        arguments = prior.get_instantiation_dict()
    elif isinstance(prior, Mapping) and isinstance(prior.get("kwargs"), Mapping):
        kind = _kind(str(prior.get("__module__", "")), str(prior.get("__name__")))
        arguments = prior["kwargs"]
    else:
        return None
    return BilbyPrior(kind, {key: _argument(value, depth + 1) for key, value in arguments.items()})


def _argument(value: Any, depth: int) -> Any:
    """An argument may be a prior itself, or an array in bilby's JSON form."""
    if depth > MAX_PRIOR_DEPTH:
        return None
    if isinstance(value, Mapping) and "__array__" in value:
        return value.get("content")
    return _from_object(value, depth) or value


def _kind(module: str, name: str) -> str:
    """One name for each of bilby's classes, several of which have two."""
    if module and module.partition(".")[0] != "bilby":
        return f"{module}.{name}"
    return name.replace("Normal", "Gaussian").replace("Lorentzian", "Cauchy")


def _parsed(text: str, earlier: Mapping[str, BilbyPrior]) -> BilbyPrior:
    """A prior written as Python. It may name the `earlier` ones of its file."""
    # bilby's own reader takes the backslashes of labels as they stand.
    source = text[:MAX_PRIOR_CHARACTERS].strip().replace("\\\\", "\\").replace("\\", "\\\\")
    try:
        value = _literal(ast.parse(source, mode="eval").body, earlier)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        value = None
    if isinstance(value, BilbyPrior):
        return value
    if isinstance(value, float):
        return BilbyPrior("DeltaFunction", {"peak": value})
    return BilbyPrior(f"unreadable {text.strip()[:40]!r}", {})


def _literal(node: ast.expr, earlier: Mapping[str, BilbyPrior]) -> Any:
    """The value that `node` spells out. Whatever would have to be run stays as text."""
    match node:
        case ast.Constant(value=str() | bool() | None as value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item, earlier) for item in items]
        case ast.Dict(keys=keys, values=items):
            pairs = zip(keys, items, strict=True)
            return {ast.unparse(key): _literal(item, earlier) for key, item in pairs if key}
        case ast.Name(id=name) if name in earlier:
            return earlier[name]
        case ast.Name(id=name):
            return {"inf": math.inf, "nan": math.nan, "pi": math.pi}.get(name, name)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -math.inf
        case ast.Call(func=function, args=arguments):
            module, _, name = ast.unparse(function).rpartition(".")
            if name in ("array", "float64", "int64") and arguments:
                return _literal(arguments[0], earlier)
            if name[:1].isupper():
                kind = _kind(module, name)
                given = dict(zip(_POSITIONAL_ARGUMENTS.get(kind, "").split(), arguments, strict=False))
                given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
                return BilbyPrior(kind, {key: _literal(value, earlier) for key, value in given.items()})
    _, arithmetic = read_lambda(f"lambda: {ast.unparse(node)}")
    return float(arithmetic({})) if arithmetic else ast.unparse(node)


# The gravitational-wave priors.


def _tabulated(density: Callable[[Floats], Floats], knots: Floats) -> Tabulated:
    """Intervals are halved until a straight line is close at their middle, or their mass is negligible.

    Knots and values are rounded, because a result and a store hold the table as text.
    """
    while len(knots) < MAX_KNOTS:
        values, middles = density(knots), (knots[1:] + knots[:-1]) / 2
        interpolated, exact = (values[1:] + values[:-1]) / 2, density(middles)
        masses = np.diff(knots) * interpolated
        inexact = np.abs(interpolated - exact) > TABLE_TOLERANCE * exact
        too_coarse = inexact & (masses > NEGLIGIBLE_MASS * masses.sum())
        refined = np.union1d(knots, [float(f"{middle:.8g}") for middle in middles[too_coarse]])
        if not too_coarse.any() or len(refined) == len(knots):
            break
        knots = refined
    values = density(knots)
    return Tabulated(tuple(knots.tolist()), tuple(float(f"{value:.6g}") for value in values / values.max()))


def _mass_ratio(lo: float, hi: float) -> Tabulated:
    """The density of q that is uniform in the two masses, at a given chirp mass."""
    return _tabulated(lambda q: (1 + q) ** 0.4 / q**1.2, np.array([lo, hi]))


def _aligned_spin(keywords: Mapping[str, Any]) -> Tabulated:
    """One component of an isotropic spin whose size is uniform up to a_max. Its density is -ln(|chi| / a_max)."""
    size = _family(keywords["a_prior"]) if keywords.get("a_prior") else Uniform(0, 1)
    cosine = _family(keywords["z_prior"]) if keywords.get("z_prior") else Uniform(-1, 1)
    if not isinstance(size, Uniform) or size.lo != 0 or cosine != Uniform(-1, 1):
        raise ValueError("only isotropic spins of uniform size are known")
    a_max = size.hi
    # The floor keeps the density finite at chi = 0.
    return _tabulated(
        lambda chi: -np.log(np.maximum(np.abs(chi) / a_max, 1e-9)), np.array([-a_max, 0, a_max])
    )


def _uniform_in_volume(bilby_prior: BilbyPrior) -> Tabulated:
    """A redshift or distance that is uniform in the comoving volume of a flat universe.

    `UniformSourceFrame` is uniform in the source's time too, which divides the density by 1 + z.
    """
    if bilby_prior.text("unit") not in ("", "Mpc"):
        raise ValueError("distances are known only in Mpc")
    keywords = bilby_prior.keywords
    h0, omega_m, omega_r = COSMOLOGIES[_cosmology_name(keywords.get("cosmology"))]
    one_plus_z = np.exp(np.linspace(0, 3, 6001) ** 2 * 0.75)  # This reaches 850, and is finest near today.
    expansion_rate = np.sqrt(omega_m * one_plus_z**3 + omega_r * one_plus_z**4 + 1 - omega_m - omega_r)
    comoving_slope = SPEED_OF_LIGHT / h0 / expansion_rate
    comoving = np.append(0, np.cumsum(np.diff(one_plus_z) * (comoving_slope[1:] + comoving_slope[:-1]) / 2))
    # The parameter at each z, and its derivative by z.
    values, slope = {
        "redshift": (one_plus_z - 1, 1.0),
        "comoving_distance": (comoving, comoving_slope),
        "luminosity_distance": (comoving * one_plus_z, comoving + one_plus_z * comoving_slope),
    }[keywords["name"]]
    lo, hi = float(keywords["minimum"]), float(keywords["maximum"])
    if not 0 <= lo < hi <= values[-1]:
        raise ValueError("the limits are out of range")
    time_dilation = one_plus_z if bilby_prior.kind == "UniformSourceFrame" else 1
    # The square root of the density is nearly linear, so that is what is interpolated.
    root_density = comoving * np.sqrt(comoving_slope / slope / time_dilation)
    return _tabulated(lambda x: np.interp(x, values, root_density) ** 2, np.linspace(lo, hi, 3))


def _cosmology_name(cosmology: Any) -> str:
    """bilby holds a cosmology as a name, as astropy's object or as that object's JSON form."""
    if cosmology is None:
        return "Planck15"
    if isinstance(cosmology, Mapping):
        return str(cosmology.get("name"))
    return str(getattr(cosmology, "name", cosmology))


# From a class and its arguments to our factors.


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
    "Gamma": ("k theta", Gamma),
    "ChiSquared": ("nu", lambda nu: Gamma(nu / 2, 2)),
    "Cauchy": ("alpha beta", Cauchy),
    "StudentT": ("df mu scale", lambda df, mu, scale: scipy_named("t", df, mu, scale)),
    "Logistic": ("mu scale", lambda mu, scale: scipy_named("logistic", mu, scale)),
    "Beta": ("alpha beta minimum maximum", lambda a, b, lo, hi: scipy_named("beta", a, b, lo, hi - lo)),
    "Triangular": (
        "mode minimum maximum",
        lambda mode, lo, hi: scipy_named("triang", (mode - lo) / (hi - lo), lo, hi - lo),
    ),
    "UniformInComponentsChirpMass": ("minimum maximum", lambda lo, hi: PowerLaw(1, lo, hi)),
    "UniformInComponentsMassRatio": ("minimum maximum", _mass_ratio),
}
_DEFAULTS = {"theta": 1.0, "mu": 0.0, "scale": 1.0}
_BETA_DEFAULTS = {"minimum": 0.0, "maximum": 1.0}
# The function of the angle in which the prior is uniform, and the angle's default limits.
_ANGLES = {"Sine": ("cos", 0.0, math.pi), "Cosine": ("sin", -math.pi / 2, math.pi / 2)}
_VOLUMES = ("UniformComovingVolume", "UniformSourceFrame")
# The family of each conditional class, and its arguments before the upper limit.
_CONDITIONAL = {
    "ConditionalUniform": ("uniform", ("minimum",)),
    "ConditionalLogUniform": ("loguniform", ("minimum",)),
    "ConditionalPowerLaw": ("powerlaw", ("alpha", "minimum")),
}
# The classes that a spec may name, whatever its case and underscores.
_IN_SPECS = {
    kind.lower(): kind
    for kind in (
        *_ANGLES,
        *_VOLUMES,
        "AlignedSpin",
        "UniformInComponentsChirpMass",
        "UniformInComponentsMassRatio",
    )
}
_POSITIONAL_ARGUMENTS = {
    **{kind: arguments for kind, (arguments, _) in _FAMILIES.items()},
    **dict.fromkeys([*_ANGLES, "Constraint"], "minimum maximum"),
    **dict.fromkeys(_VOLUMES, "minimum maximum cosmology name"),
    "DeltaFunction": "peak",
    "AlignedSpin": "a_prior z_prior",
    "Interped": "xx yy minimum maximum",
}


def density_of(name: str, bilby_prior: BilbyPrior) -> Density:
    if bilby_prior.kind in ("DirichletElement", *_CONDITIONAL):
        return _conditional(name, bilby_prior)
    if bilby_prior.kind in _VOLUMES and not bilby_prior.text("name"):
        bilby_prior = BilbyPrior(bilby_prior.kind, {**bilby_prior.keywords, "name": name})
    if bilby_prior.kind in _ANGLES:
        return _angle_density(name, bilby_prior)
    if bilby_prior.kind == "MultivariateGaussian":
        return _multivariate_gaussian(bilby_prior.keywords["dist"].keywords)
    return Univariate(name, _family(bilby_prior))


def _conditional(name: str, bilby_prior: BilbyPrior) -> Density:
    """Only bilby's own conditions are known, since a file holds no more of a function than its name."""
    keywords = bilby_prior.keywords
    if bilby_prior.kind == "DirichletElement":
        # It is flat on the simplex, so each element takes a beta-distributed share of what the earlier ones left.
        order, label = int(keywords["order"]), bilby_prior.text("label")
        later = int(keywords["n_dimensions"]) - order - 1
        if not order:
            return Univariate(name, Beta(1, later))
        left = number(1)
        for i in range(order):
            left = Expr("-", (left, column(f"{label}{i}")))
        return Conditional(name, Expr("scipy.beta", (number(1), number(later), number(0), left)))
    condition = keywords.get("condition_func")
    if callable(condition):
        condition = f"{condition.__module__}.{condition.__name__}"
    if str(condition).removeprefix("bilby.gw.prior.") != "secondary_mass_condition_function":
        raise ValueError("the condition is not one of bilby's own")
    family, leading = _CONDITIONAL[bilby_prior.kind]
    return Conditional(name, Expr(family, (*(number(keywords[key]) for key in leading), column("mass_1"))))


def named_in_spec(name: str, call: Expr) -> Density | None:
    """The density of `name ~ call`, if that calls one of the gravitational-wave priors. Otherwise None."""
    kind = _IN_SPECS.get(standard_name(str(call.leaf) if call.op == "name" else call.op))
    if kind is None:
        return None
    words = "a_max" if kind == "AlignedSpin" else _POSITIONAL_ARGUMENTS[kind].removesuffix(" name")
    given = dict(zip(words.split(), (arg for arg in call.args if arg.op != "keyword"), strict=False))
    given |= {arg.leaf: arg.args[0] for arg in call.args if arg.op == "keyword"}
    keywords = {key: arg.leaf if arg.op == "string" else constant(arg) for key, arg in given.items()}
    try:
        if len(given) < len(call.args) or not set(given) <= {*words.split(), "name"}:
            raise ValueError("it takes no such argument")
        if kind == "AlignedSpin":
            keywords = {"a_prior": BilbyPrior("Uniform", {"minimum": 0, "maximum": keywords.get("a_max", 1)})}
        return density_of(name, BilbyPrior(kind, keywords))
    except UNREADABLE:
        advice = f"write {call.leaf or call.op}({', '.join(words.split())})"
        if kind in _VOLUMES:
            advice += (
                f', with a cosmology such as "Planck15". Unless {name} is called so, add name="redshift", '
                '"comoving_distance" or "luminosity_distance"'
            )
        raise SpecError(f"{call.text[:60]}: {advice}") from None


def _family(bilby_prior: BilbyPrior) -> Family:
    kind, keywords = bilby_prior.kind, bilby_prior.keywords
    if kind in _VOLUMES:
        return _uniform_in_volume(bilby_prior)
    if kind == "AlignedSpin":
        return _within_limits(_aligned_spin(keywords), keywords)
    if kind == "Interped":
        return _interped(keywords)
    arguments, build = _FAMILIES[kind]
    given = {**(_BETA_DEFAULTS if kind == "Beta" else _DEFAULTS), **keywords}
    numbers = [float(given[argument]) for argument in arguments.split()]
    return build(*numbers)


def _interped(keywords: Mapping[str, Any]) -> Tabulated:
    """bilby moves the knots onto an even grid between the limits, and keeps their number."""
    x, density = np.array(keywords["xx"], dtype=float), np.array(keywords["yy"], dtype=float)
    order = np.argsort(x)
    grid = np.linspace(*_within_limits(Uniform(x.min(), x.max()), keywords).support, len(x))
    return Tabulated(tuple(grid.tolist()), tuple(np.interp(grid, x[order], density[order]).tolist()))


def as_drawn_from_cube(table: Tabulated) -> Tabulated:
    """An Interped as a nested sampler has it: `rescale` is linear between knots, so the density is a staircase."""
    x, density = np.array(table.x), np.array(table.density)
    if not np.ptp(density):
        return table
    riser = RISER_WIDTH * np.diff(x)
    ends = np.column_stack([x[:-1] + riser, x[1:] - riser]).ravel()
    ends[[0, -1]] = x[[0, -1]]
    return Tabulated(tuple(ends.tolist()), tuple(np.repeat((density[1:] + density[:-1]) / 2, 2).tolist()))


def _within_limits(family: Family, keywords: Mapping[str, Any]) -> Family:
    """`family` cut to the prior's minimum and maximum. None and NaN mean no limit."""
    lo, hi = np.array([keywords.get("minimum"), keywords.get("maximum")], dtype=float)
    return truncated(family, float(np.fmax(lo, -math.inf)), float(np.fmin(hi, math.inf)))


def _angle_density(name: str, bilby_prior: BilbyPrior) -> Transformed:
    function, default_lo, default_hi = _ANGLES[bilby_prior.kind]
    lo = float(bilby_prior.keywords.get("minimum", default_lo))
    hi = float(bilby_prior.keywords.get("maximum", default_hi))
    expr = Expr(function, (column(name),))
    ends = sorted(expr({name: np.array([lo, hi])}).tolist())
    # Points within the limits fix the branch of the inverse. The ends are left out, as the slope may be 0 there.
    anchors = np.linspace(lo, hi, 66)[1:-1, None]
    return Transformed((name,), (expr,), (Uniform(*ends),), anchors)


def _multivariate_gaussian(keywords: Mapping[str, Any]) -> Joint:
    """`keywords` are those of a MultivariateGaussianDist, which may have several modes."""
    names = tuple(map(str, keywords["names"]))
    bounds = keywords.get("bounds") or ()
    if isinstance(bounds, Mapping):
        bounds = bounds.values()
    if np.isfinite(np.array(list(bounds), dtype=float)).any():
        raise ValueError("bilby does not renormalise a bounded Gaussian")
    size = len(names)
    means = np.array(keywords["mus"], dtype=float).reshape(-1, size)
    if keywords.get("covs") is not None:
        covariances = np.array(keywords["covs"], dtype=float).reshape(-1, size, size)
    else:
        sigmas = np.array(keywords["sigmas"], dtype=float).reshape(-1, size, 1)
        correlations = np.array(keywords.get("corrcoefs") or np.eye(size), dtype=float)
        covariances = sigmas * sigmas.swapaxes(1, 2) * correlations
    weights = np.ravel(keywords.get("weights") or np.ones(len(means))).tolist()
    modes = []
    for weight, mean, covariance in zip(weights, means.tolist(), covariances.tolist(), strict=True):
        modes.append(Gaussian(weight, tuple(mean), tuple(map(tuple, covariance))))
    return Joint(names, tuple(modes))


def _cut(name: str, constraint: BilbyPrior, formulas: Mapping[str, Expr], columns: Columns | None) -> Cut:
    """A constraint. It is written in the sampled parameters where that is possible, so that it can be normalised."""
    expr = formulas.get(name, column(name))
    if not expr.names:
        raise ValueError("the constrained quantity is fixed")
    if columns is not None:
        if name in columns and not np.allclose(expr(columns), columns[name]):
            expr = column(name)  # The run defines this name in another way.
        if not set(expr.names) <= set(columns):
            raise ValueError("there is no column for the constraint")
    lo, hi = float(constraint.keywords["minimum"]), float(constraint.keywords["maximum"])
    return Cut(chained([number(lo), expr, number(hi)], ["<", "<"]))
