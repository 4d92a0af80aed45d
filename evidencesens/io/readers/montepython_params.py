"""MontePython's log.param: the parameters, their prior, and the part of the prior that is hidden in ln L.

MontePython runs this file as Python. Here it is only parsed.
"""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError
from evidencesens.io.files import read_text
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Term, Univariate
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.lambdas import MAX_LAMBDA_CHARACTERS, read_lambda
from evidencesens.priors.prior import Prior

_PARAMETER_LINE = re.compile(r"""data\.parameters\s*\[\s*(['"])(.+?)\1\s*\]\s*=(.*)""")
_SETTING_LINE = re.compile(r"(\w+)\.([^\s=]+)\s*=(.*)")

_MeanAndSd = tuple[float, float]


@dataclass(frozen=True)
class LogParamEntry:
    """One parameter's `[start, min, max, sigma, scale, role]`, all in the chain's stored units."""

    name: str  # As log.param spells it.
    start: float
    lo: float
    hi: float
    varied: bool
    scale: float
    role: str
    gaussian: _MeanAndSd | None  # This comes from a list that goes on `..., 'gaussian', mean, sd]`.


@dataclass(frozen=True)
class LogParam:
    # The parameters go by the chain's names for them, from which "*" is dropped.
    parameters: dict[str, LogParamEntry]
    # The text of each setting is kept under "data" or under the name of its likelihood.
    settings: dict[str, dict[str, str]]
    # MontePython writes one for each mode of a MultiNest run, with limits that are cropped to the mode's rows.
    of_one_mode: bool = False

    @property
    def sampled(self) -> list[str]:
        return [
            name
            for name, entry in self.parameters.items()
            if entry.varied and not entry.role.startswith("derived")
        ]

    @property
    def derived(self) -> list[str]:
        """The derived parameters, in the order of their columns."""
        roles = ("derived", "derived_lkl")
        return [name for role in roles for name, entry in self.parameters.items() if entry.role == role]

    @property
    def likelihoods(self) -> list[str]:
        return _quoted_words(self.settings.get("data", {}).get("experiments", ""))

    @property
    def likelihood_settings(self) -> list[dict[str, str]]:
        return [self.settings.get(likelihood, {}) for likelihood in self.likelihoods]


def _quoted_words(text: str) -> list[str]:
    return re.findall(r"""['"]([^'"]+)['"]""", text.partition("#")[0])


def _constant(text: str) -> float | None:
    """The value of plain arithmetic on numbers, or None if the text is anything else."""
    _, body = read_lambda(f"lambda: {text}")
    if body is None:
        return None
    value = float(body({}))
    return None if math.isnan(value) else value


def read_log_param(file: Path) -> LogParam:
    found = LogParam({}, {})
    for line_number, line in enumerate(map(str.strip, read_text(file).split("\n")), 1):
        if match := _PARAMETER_LINE.fullmatch(line):
            entry = _entry(match[2], match[3])
            if entry is None and match[3].endswith("]]"):  # MontePython doubles the bracket in a mode's file.
                entry, found = _entry(match[2], match[3][:-1]), replace(found, of_one_mode=True)
            if entry is None:
                raise ReadError(
                    f"{file}, line {line_number}: expected [start, min, max, sigma, scale, 'role']"
                )
            found.parameters[match[2].replace("*", "")] = entry
        elif match := _SETTING_LINE.fullmatch(line):
            found.settings.setdefault(match[1], {})[match[2]] = match[3].strip()
    if not found.sampled:
        raise ReadError(f"{file}: lists no varied parameter")
    return found


def _list_items(text: str) -> list[str]:
    """The source of each item of a Python list or tuple. Any other text has no items."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip()[:MAX_LAMBDA_CHARACTERS], mode="eval").body
        return list(map(ast.unparse, tree.elts)) if isinstance(tree, ast.List | ast.Tuple) else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _entry(name: str, text: str) -> LogParamEntry | None:
    items = _list_items(text)
    if len(items) < 6:
        return None
    # The integer -1 means that there is no limit, whereas -1.0 is a limit.
    lo = -math.inf if items[1] in ("None", "-1") else _constant(items[1])
    hi = math.inf if items[2] in ("None", "-1") else _constant(items[2])
    sigma, scale = _constant(items[3]), _constant(items[4])
    if lo is None or hi is None or sigma is None or not scale:
        return None
    gaussian = None
    if len(items) > 6 and items[6].strip("'").lower() == "gaussian":
        if len(items) < 9:
            return None
        mean, sd = _constant(items[7]), _constant(items[8])
        if mean is None or not sd:
            return None
        gaussian = mean, sd
    return LogParamEntry(
        name, _constant(items[0]) or 0.0, lo, hi, sigma != 0, scale, items[5].strip("'"), gaussian
    )


@dataclass(frozen=True, eq=False)
class SeparatedPrior:
    """A run's whole prior, including the Gaussians that its likelihoods apply to their nuisance parameters."""

    prior: Prior
    in_likelihood: Floats  # What those Gaussians add to the stored ln L of each row.
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def separate_prior(log_param: LogParam, columns: Columns, nested: bool) -> SeparatedPrior:
    in_likelihood = np.zeros(len(next(iter(columns.values()))))
    densities, moved, ignored = [], [], []
    for name in log_param.sampled:
        entry, gaussians = log_param.parameters[name], _nuisance_gaussians(log_param, name)
        family: Family = Uniform(entry.lo, entry.hi)
        if entry.gaussian and nested:
            # MontePython itself refuses such a run. The fork that KiDS used draws from the whole Gaussian, whatever
            # the limits. Any other Gaussians stay in ln L.
            family = Normal(*entry.gaussian)
        elif gaussians:
            family = Normal(*_product(gaussians), entry.lo, entry.hi)
            in_likelihood -= 0.5 * sum(((columns[name] - mean) / sd) ** 2 for mean, sd in gaussians)
            moved.append(name)
        if entry.gaussian and not nested:
            ignored.append(
                f"log.param asks for a Gaussian prior on {name}, which MontePython's Metropolis ignores"
            )
        densities.append(Univariate(name, family))
    terms = []
    for expr, (mean, sd) in _sz_priors(log_param):
        terms.append(Term(expr, Normal(mean, sd)))
        in_likelihood -= 0.5 * ((expr(columns) - mean) / sd) ** 2
        moved.append(expr.text)
    notes = (f"moved from ln L to the prior: the Gaussians on {', '.join(moved)}",) if moved else ()
    return SeparatedPrior(Prior(tuple(densities), tuple(terms)), in_likelihood, notes, tuple(ignored))


def rerun_details(log_param: LogParam) -> dict[str, str]:
    """What a rerun needs of each sampled parameter, as an entry of `Source.details`.

    That is its own spelling, its role, and the settings through which likelihoods put Gaussians on it.
    """
    described = {}
    for name in log_param.sampled:
        keys = []
        for likelihood, settings in zip(log_param.likelihoods, log_param.likelihood_settings, strict=True):
            width = f"{name}_prior_variance" if f"{name}_prior_variance" in settings else f"{name}_prior_std"
            forms = {
                width: _named_gaussian,
                "gaussian_prior_name": _listed_gaussian,
                "nuisance_priors": _mapped_gaussian,
            }
            keys += [f"{likelihood}.{key}" for key, gaussian in forms.items() if gaussian(settings, name)]
        entry = log_param.parameters[name]
        described[name] = {"name": entry.name, "role": entry.role, "gaussians": keys}
    return {"log_param": json.dumps(described)}


def _product(gaussians: list[_MeanAndSd]) -> _MeanAndSd:
    """The Gaussian that is proportional to the product of these."""
    if len(gaussians) == 1:
        return gaussians[0]
    precision = sum(sd**-2 for _, sd in gaussians)
    return sum(mean * sd**-2 for mean, sd in gaussians) / precision, precision**-0.5


def _nuisance_gaussians(log_param: LogParam, name: str) -> list[_MeanAndSd]:
    """The Gaussians that the likelihoods put on a parameter, in its stored units."""
    users = []
    for settings in log_param.likelihood_settings:
        if "use_nuisance" not in settings or name in _quoted_words(settings["use_nuisance"]):
            users.append(settings)
    found = []
    for settings in users:
        found += [_named_gaussian(settings, name), _listed_gaussian(settings, name)]
    if not any(found):  # Beside those two forms, the third only repeats them.
        found = [_mapped_gaussian(settings, name) for settings in users]
    scale = log_param.parameters[name].scale
    return [(mean / scale, sd / abs(scale)) for mean, sd in filter(None, found)]


def _gaussian(mean_text: str, sd_text: str) -> _MeanAndSd | None:
    mean, sd = _constant(mean_text), _constant(sd_text or "0")
    # The limits on the width keep its square within floating point.
    if mean is None or not math.isfinite(mean) or sd is None or not 1e-100 < sd < 1e100:
        return None
    return mean, sd


def _named_gaussian(settings: dict[str, str], name: str) -> _MeanAndSd | None:
    """The form NAME_prior_center. MontePython uses what it calls the variance as the standard deviation."""
    sd = settings.get(f"{name}_prior_variance") or settings.get(f"{name}_prior_std", "")
    return _gaussian(settings.get(f"{name}_prior_center", "1"), sd)


def _listed_gaussian(settings: dict[str, str], name: str) -> _MeanAndSd | None:
    """The form of the KiDS likelihoods: three parallel lists, behind a switch."""
    if not settings.get("use_gaussian_prior_for_nuisance", "").startswith("True"):
        return None
    names = _quoted_words(settings.get("gaussian_prior_name", ""))
    means = settings.get("gaussian_prior_center", "").strip("[]").split(",")
    sds = settings.get("gaussian_prior_sigma", "").strip("[]").split(",")
    for listed, mean, sd in zip(names, means, sds, strict=False):
        if listed == name:
            return _gaussian(mean, sd)
    return None


def _mapped_gaussian(settings: dict[str, str], name: str) -> _MeanAndSd | None:
    """The form `nuisance_priors = {name: [mean, sd]}`."""
    pattern = rf"""['"]{re.escape(name)}['"]\s*:\s*[\[(]([^,]{{1,80}}),([^,\])]{{1,80}})[\])]"""
    match = re.search(pattern, settings.get("nuisance_priors", ""))
    return _gaussian(match[1], match[2]) if match else None


def _sz_priors(log_param: LogParam) -> list[tuple[Expr, _MeanAndSd]]:
    """Planck's prior on ksz_norm + 1.6 A_sz, once for each likelihood in which Likelihood_clik applies it."""
    if not {"ksz_norm", "A_sz"} <= set(log_param.parameters):
        return []

    def physical(name: str, coefficient: float) -> Expr:
        entry = log_param.parameters[name]
        value = column(name) if name in log_param.sampled else number(entry.start)
        coefficient *= entry.scale
        return value if coefficient == 1 else Expr("*", (number(coefficient), value))

    total = Expr("+", (physical("ksz_norm", 1), physical("A_sz", 1.6)))
    priors = []
    for settings in log_param.likelihood_settings:
        gaussian = _named_gaussian(settings, "joint_sz")
        if settings.get("joint_sz_prior", "").startswith("True") and gaussian and total.names:
            priors.append((total, gaussian))
    return priors
