"""The entries that change, for samplers whose priors are a few lines of a file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np

from evidencesens.io.rerun import code
from evidencesens.io.rerun.code import UnstatableError
from evidencesens.io.rerun.job import Job, centre_and_width, comments
from evidencesens.priors.borrowed import NamedFamily
from evidencesens.priors.compound import Tabulated, Truncated
from evidencesens.priors.expressions import number_text
from evidencesens.priors.factors import Density, Factor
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

TABLE_POINTS = 2001
# One parameter's lines, from its name, its new prior, and a start point and width.
Entry = Callable[[str, Family, float, float], str]


def _block(job: Job, sampler: str, entry: Entry, *remarks: str) -> str:
    """Extras on one sampled parameter are folded into its prior. What the sampler cannot state heads the file."""
    starts, lines = job.starts(), []
    alone = [f for f in job.changes if len(f.names) == 1 and f.names[0] in job.prior.parameters]
    unstated: list[Factor] = [*(factor for factor in job.changes if factor not in alone), *job.data]
    for name in dict.fromkeys(factor.names[0] for factor in alone):
        own = [factor for factor in alone if factor.names == (name,)]
        owner = job.prior.owner(name)
        try:
            if owner is None or owner.names[1:] or not re.fullmatch(r"[\w.{}+*-]+", name):
                raise UnstatableError
            fixed = code.fixed_values(owner)
            family = (
                Fixed(fixed[name])
                if fixed
                else Prior((owner,), tuple(f for f in own if not f.is_density)).marginal(name)
            )
            assert family is not None
            lines.append(entry(name, _plain(family), *centre_and_width(starts[name])))
        except UnstatableError:
            unstated += own
    cannot = [
        f"NOT INCLUDED: {sampler}'s own syntax cannot state {job.shown(factor)}. Add its log density to the likelihood"
        + (", over a flat prior that holds it." if isinstance(factor, Density) else ".")
        for factor in unstated
    ]
    return job.header(*cannot, *remarks) + "".join(f"{line}\n" for line in lines)


def _plain(family: Family) -> Family:
    return family.whole if isinstance(family, NamedFamily) else family


def _limits(family: Family) -> tuple[float, float]:
    ends = np.where(
        np.isfinite(family.support), family.support, family.ppf(np.array([code.LEFT_OUT, 1 - code.LEFT_OUT]))
    )
    if not np.isfinite(ends).all():
        raise UnstatableError
    return float(ends[0]), float(ends[1])


def _table(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Points that are close both in value and in rank."""
    lo, hi = _limits(family)
    x = np.array(family.x) if isinstance(family, Tabulated) else np.linspace(lo, hi, TABLE_POINTS)
    if not isinstance(family, Tabulated):
        x = np.unique(np.append(x, family.ppf(np.linspace(0, 1, TABLE_POINTS)[1:-1]).clip(lo, hi)))
    density = np.exp(family.log_pdf(x))
    return x[np.isfinite(density)], density[np.isfinite(density)]


def _numbers(*values: float, separator: str = " ") -> str:
    return separator.join(map(number_text, values))


def cosmosis(job: Job) -> dict[str, str]:
    """The priors file cuts each density to the range in the values file, and renormalises it."""
    values: dict[str, list[str]] = {}
    priors: dict[str, list[str]] = {}
    tables: dict[str, str] = {}

    def entry(name: str, family: Family, start: float, _: float) -> str:
        section, _dashes, key = name.rpartition("--")
        if not section:
            raise UnstatableError
        if isinstance(family, Fixed):
            values.setdefault(section, []).append(f"{key} = {number_text(family.value)}")
            return ""
        lo, hi = _limits(family)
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
                tables[ending] = "".join(f"{_numbers(*row)}\n" for row in zip(*_table(family), strict=True))
                prior = f"tabulated {' '.join(job.root.split())}{ending}"
        values.setdefault(section, []).append(f"{key} = {_numbers(lo, start, hi)}")
        priors.setdefault(section, []).append(f"{key} = {prior}")
        return ""

    header = _block(job, "CosmoSIS", entry).rstrip("\n") + "\n"

    def ini(sections: dict[str, list[str]], kind: str) -> str:
        body = "".join(
            f"\n[{section}]\n" + "".join(f"{line}\n" for line in lines) for section, lines in sections.items()
        )
        return header + comments([f"These entries replace those of the same name in the {kind} file."]) + body

    return {".values.ini": ini(values, "values"), ".priors.ini": ini(priors, "priors"), **tables}


def cosmomc(job: Job) -> dict[str, str]:
    def entry(name: str, family: Family, start: float, width: float) -> str:
        if isinstance(family, Fixed):
            return f"param[{name}] = {number_text(family.value)}"
        if not isinstance(family, Uniform | Normal):
            raise UnstatableError
        line = f"param[{name}] = {_numbers(start, *_limits(family), width, width)}"
        return line + (
            f"\nprior[{name}] = {_numbers(family.mean, family.sd)}" if isinstance(family, Normal) else ""
        )

    remark = "Put these in the .ini file with a new file_root, and remove any other prior[...] of these parameters."
    return {".ini": _block(job, "CosmoMC", entry, remark)}


def montepython(job: Job) -> dict[str, str]:
    def entry(name: str, family: Family, start: float, width: float) -> str:
        if isinstance(family, Fixed):
            numbers = f"{number_text(family.value)}, None, None, 0"
        elif isinstance(family, Uniform):
            # MontePython's prior class reads a limit of exactly -1 as none.
            lo, hi = (
                -1 + side * 1e-12 if end == -1 else end
                for side, end in zip((1, -1), _limits(family), strict=True)
            )
            numbers = _numbers(start, lo, hi, width, separator=", ")
        else:
            raise UnstatableError
        return f"data.parameters[{name!r}] = [{numbers}, {number_text(job.samples.scales.get(name, 1))}, 'cosmo']"

    remark = (
        "Replace these lines in the .param file, and run into a new folder: an old log.param would win. "
        "Where your line ends in 'nuisance', keep that."
    )
    return {".param": _block(job, "MontePython", entry, remark)}


def bilby(job: Job) -> dict[str, str]:
    def entry(name: str, family: Family, *_: float) -> str:
        if not name.isidentifier():
            raise UnstatableError
        if isinstance(family, Fixed):
            return f"{name} = {family.value!r}"
        kind, keywords = _in_bilby(family)
        keywords |= {"boundary": "periodic"} if name in job.samples.periodic else {}
        return f"{name} = {kind}({', '.join(f'{key}={value!r}' for key, value in keywords.items())}, name={name!r})"

    return {
        ".prior": _block(
            job, "bilby", entry, "These lines replace those of the same name in the .prior file."
        )
    }


def _in_bilby(family: Family) -> tuple[str, dict[str, object]]:
    lo, hi = _limits(family)
    limits: dict[str, object] = {"minimum": lo, "maximum": hi}
    match family:
        case Uniform():
            return "Uniform", limits
        case PowerLaw(index):
            return ("LogUniform", limits) if index == -1 else ("PowerLaw", {"alpha": index, **limits})
        case Normal(mean, sd):
            whole = family.support == (-math.inf, math.inf)
            return "Gaussian" if whole else "TruncatedGaussian", {
                "mu": mean,
                "sigma": sd,
                **({} if whole else limits),
            }
        case LogNormal(mean_ln, sd_ln):
            return "LogNormal", {"mu": mean_ln, "sigma": sd_ln}
        case Cauchy(centre, scale):
            return "Cauchy", {"alpha": centre, "beta": scale}
        case Gamma(shape, scale):
            return "Gamma", {"k": shape, "theta": scale}
        case Beta(a, b):
            return "Beta", {"alpha": a, "beta": b}
    x, density = _table(family)
    return "Interped", {
        "xx": x.tolist(),
        "yy": density.tolist(),
        "minimum": float(x[0]),
        "maximum": float(x[-1]),
    }
