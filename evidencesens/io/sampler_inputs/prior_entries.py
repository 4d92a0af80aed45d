"""The entries that change, for the samplers whose priors are a few lines of a file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evidencesens.io.sampler_inputs.python_source import (
    UnstatableError,
    finite_range,
    fixed_values,
    scipy_form,
)
from evidencesens.io.sampler_inputs.request import RerunRequest, comments, start_and_width
from evidencesens.io.sampler_inputs.tables import even_table, free_table
from evidencesens.io.unit_cube import recognised_family
from evidencesens.priors.borrowed import NamedFamily
from evidencesens.priors.compound import Truncated
from evidencesens.priors.expressions import number_text
from evidencesens.priors.factors import Factor
from evidencesens.priors.families import (
    Beta,
    Cauchy,
    Family,
    Fixed,
    Gamma,
    LogNormal,
    Normal,
    PowerLaw,
    Uniform,
)
from evidencesens.priors.prior import Prior

# A prior on a function of a parameter is compared with the simple families at these ranks.
RANKS = np.linspace(0, 1, 1001)[1:-1]
# bilby's names for two of scipy's distributions, and for their keywords.
_BILBY_FOR_SCIPY = {"t": "StudentT", "logistic": "Logistic"}
_BILBY_KEYWORDS = {"loc": "mu"}


class ParameterSetting(NamedTuple):
    """One parameter's new prior, with a start point and a proposal width."""

    name: str
    family: Family
    start: float
    width: float


def _header_and_entries(
    request: RerunRequest, sampler: str, write_entry: Callable[[ParameterSetting], str | None], *remarks: str
) -> str:
    """A header, and what `write_entry` gives for each parameter whose prior changes.

    Extras on one sampled parameter are folded into its prior. The header lists what the sampler cannot state.
    """
    factors_by_name: dict[str, list[Factor]] = {}
    unstated: list[Factor] = []
    for factor in request.changes:
        if len(factor.names) == 1 and factor.names[0] in request.prior.parameters:
            factors_by_name.setdefault(factor.names[0], []).append(factor)
        else:
            unstated.append(factor)
    unstated += request.data

    points, entries = request.start_points(), []
    for name, factors in factors_by_name.items():
        try:
            family = _new_family(request.prior, name, factors)
            start, width = start_and_width(points[name])
            entries.append(write_entry(ParameterSetting(name, family, start, width)))
        except UnstatableError:
            unstated += factors

    warnings = [request.removal(factor) for factor in request.dropped]
    for factor in unstated:
        ending = ", over a flat prior that holds it." if factor.is_density else "."
        warnings.append(
            f"NOT INCLUDED: {sampler}'s own syntax cannot state {request.shown(factor)}. "
            f"Add its log density to the likelihood{ending}"
        )
    return request.header(*warnings, *remarks) + "".join(f"{entry}\n" for entry in entries if entry)


def _new_family(prior: Prior, name: str, new_factors: Sequence[Factor]) -> Family:
    owner = prior.owner(name)
    # Any other character in a name could be taken for the file's own syntax.
    if owner is None or len(owner.reads) > 1 or not re.fullmatch(r"[\w.{}()^/+*-]+", name):
        raise UnstatableError
    if owner.has_point:
        return Fixed(fixed_values(owner)[name])
    family = Prior((owner,), Prior.of(new_factors).extras).marginal(name)
    assert family is not None
    if owner.column_family is None:  # A prior that is uniform in log10(x) is a log-uniform one, say.
        simple = None if Prior.of(new_factors).extras else recognised_family(RANKS, family.ppf(RANKS))
        return simple or family
    return family.whole if isinstance(family, NamedFamily) else family


def _numbers(*values: float, separator: str = " ") -> str:
    return separator.join(map(number_text, values))


def cosmosis_files(request: RerunRequest) -> dict[str, str]:
    """CosmoSIS cuts each density of its priors file to the range in its values file, and renormalises it."""
    # The lines of each section of the two files, and the text of each table by the ending of its name.
    values: dict[str, list[str]] = {}
    priors: dict[str, list[str]] = {}
    tables: dict[str, str] = {}

    def add_entries(setting: ParameterSetting) -> None:
        section, _, key = setting.name.rpartition("--")
        family = setting.family
        if not section:
            raise UnstatableError
        if isinstance(family, Fixed):
            values.setdefault(section, []).append(f"{key} = {number_text(family.value)}")
            return
        lo, hi = finite_range(family)
        match family.whole if isinstance(family, Truncated) else family:
            case Uniform():
                prior = f"uniform {_numbers(lo, hi)}"
            case Normal(mean, sd):
                prior = f"gaussian {_numbers(mean, sd)}"
            case PowerLaw(-1):
                prior = f"oneoverx {_numbers(lo, hi)}"
            case Gamma(1, mean):
                prior = f"exponential {_numbers(mean)}"
            case _:
                ending = f".table{len(tables) + 1}.txt"
                rows = zip(*free_table(family), strict=True)
                tables[ending] = "".join(f"{_numbers(x, density)}\n" for x, density in rows)
                prior = f"tabulated {' '.join(request.root.split())}{ending}"
        values.setdefault(section, []).append(f"{key} = {_numbers(lo, setting.start, hi)}")
        priors.setdefault(section, []).append(f"{key} = {prior}")

    header = _header_and_entries(request, "CosmoSIS", add_entries)
    files = {}
    for kind, sections in (("values", values), ("priors", priors)):
        text = header + comments([f"These entries replace those of the same name in the {kind} file."])
        for section, lines in sections.items():
            text += f"\n[{section}]\n" + "".join(f"{line}\n" for line in lines)
        files[f".{kind}.ini"] = text
    return files | tables


def cosmomc_files(request: RerunRequest) -> dict[str, str]:
    def entry(setting: ParameterSetting) -> str:
        name, family, start, width = setting
        if isinstance(family, Fixed):
            return f"param[{name}] = {number_text(family.value)}"
        if not isinstance(family, Uniform | Normal):
            raise UnstatableError
        lo, hi = finite_range(family)
        lines = f"param[{name}] = {_numbers(start, lo, hi, width, width)}"
        if isinstance(family, Normal):
            lines += f"\nprior[{name}] = {_numbers(family.mean, family.sd)}"
        return lines

    remark = "Put these in the .ini file with a new file_root, and remove any other prior[...] of these parameters."
    return {".ini": _header_and_entries(request, "CosmoMC", entry, remark)}


def montepython_files(request: RerunRequest) -> dict[str, str]:
    described = json.loads(request.samples.source.details.get("log_param", "{}"))

    def entry(setting: ParameterSetting) -> str:
        name, family, start, width = setting
        if isinstance(family, Fixed):
            numbers = f"{number_text(family.value)}, None, None, 0"
        elif isinstance(family, Uniform):
            lo, hi = finite_range(family)
            # MontePython's prior class reads a limit of exactly -1 as no limit.
            if lo == -1:
                lo += 1e-12
            if hi == -1:
                hi -= 1e-12
            numbers = _numbers(start, lo, hi, width, separator=", ")
        else:
            raise UnstatableError
        scale = number_text(request.samples.scales.get(name, 1))
        own = described.get(name, {"name": name, "role": "cosmo"})
        return f"data.parameters[{own['name']!r}] = [{numbers}, {scale}, {own['role']!r}]"

    def without_old_gaussians(name: str) -> str:
        """The likelihoods add these, whatever the parameter's own line says."""
        old = request.samples.prior.owner(name)
        if name not in described and old and isinstance(old.column_family, Normal):
            return comments([f"REMOVE the old Gaussian: set each likelihood's {name}_prior_variance to 0."])
        lines = ""
        for key in described.get(name, {}).get("gaussians", ()):
            # The .param file overrides a likelihood's .data file, and a variance of 0 means no Gaussian.
            if re.fullmatch(r"\w+\.\w+_prior_variance", key):
                lines += f"{key} = 0\n"
            else:
                lines += comments([f"REMOVE the old Gaussian on {name} from {key}."])
        return lines

    remark = "Put these lines in the .param file, and run into a new folder: an old log.param would win."
    if not described:
        remark += " Keep the names and the roles of your own lines, such as '100*theta_s' and 'nuisance'."
    removals = "".join(map(without_old_gaussians, request.new_factors.parameters))
    return {".param": _header_and_entries(request, "MontePython", entry, remark) + removals}


def bilby_files(request: RerunRequest) -> dict[str, str]:
    def entry(setting: ParameterSetting) -> str:
        name, family = setting.name, setting.family
        if not name.isidentifier():
            raise UnstatableError
        if isinstance(family, Fixed):
            return f"{name} = {family.value!r}"
        kind, keywords = _bilby_class(family)
        if name in request.samples.periodic:
            keywords["boundary"] = "periodic"
        keywords["name"] = name
        arguments = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
        return f"{name} = {kind}({arguments})"

    remark = "These lines replace those of the same name in the .prior file."
    return {".prior": _header_and_entries(request, "bilby", entry, remark)}


def _bilby_class(family: Family) -> tuple[str, dict[str, object]]:
    """The name of bilby's class for `family`, and its keywords."""
    lo, hi = finite_range(family)
    ends: dict[str, object] = {"minimum": lo, "maximum": hi}
    match family:
        case Uniform():
            return "Uniform", ends
        case PowerLaw(-1):
            return "LogUniform", ends
        case PowerLaw(index):
            return "PowerLaw", {"alpha": index, **ends}
        case Normal(mean, sd) if family.support == (-math.inf, math.inf):
            return "Gaussian", {"mu": mean, "sigma": sd}
        case Normal(mean, sd):
            return "TruncatedGaussian", {"mu": mean, "sigma": sd, **ends}
        case LogNormal(mean_ln, sd_ln):
            return "LogNormal", {"mu": mean_ln, "sigma": sd_ln}
        case Cauchy(centre, scale):
            return "Cauchy", {"alpha": centre, "beta": scale}
        case Gamma(shape, scale):
            return "Gamma", {"k": shape, "theta": scale}
        case Beta(a, b):
            return "Beta", {"alpha": a, "beta": b}
    form = scipy_form(family)
    if form and form.name in _BILBY_FOR_SCIPY:
        keywords = {_BILBY_KEYWORDS.get(key, key): float(value) for key, value in form.keywords.items()}
        return _BILBY_FOR_SCIPY[form.name], {"mu": 0.0, "scale": 1.0, **keywords}
    x, density = even_table(family)
    return "Interped", {
        "xx": x.tolist(),
        "yy": density.tolist(),
        "minimum": float(x[0]),
        "maximum": float(x[-1]),
    }
