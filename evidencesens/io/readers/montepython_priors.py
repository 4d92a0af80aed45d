"""The prior of a MontePython run, and the part of it that the likelihoods add to ln L."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.io.readers.montepython_params import LogParam, constant, words
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Term, Univariate
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.prior import Prior


@dataclass(frozen=True, eq=False)
class Separated:
    prior: Prior
    inside: Floats  # what the Gaussian priors add to the stored ln L
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def separate_prior(log: LogParam, columns: Columns, nested: bool) -> Separated:
    inside = np.zeros(len(next(iter(columns.values()))))
    densities, moved, warnings = [], [], []
    for name in log.sampled:
        parameter, shapes = log.parameters[name], list(_nuisance_gaussians(log, name))
        family: Family = Uniform(parameter.lo, parameter.hi)
        if parameter.gaussian and nested:
            # A nested sampler draws from the whole Gaussian, whatever the limits; any other stays in ln L.
            family = Normal(*parameter.gaussian)
        elif shapes:
            precision = sum(sd**-2 for _, sd in shapes)
            mean = sum(mean * sd**-2 for mean, sd in shapes) / precision
            mean, sd = shapes[0] if len(shapes) == 1 else (mean, precision**-0.5)
            family = Normal(mean, sd, parameter.lo, parameter.hi)
            inside -= 0.5 * sum(((columns[name] - mean) / sd) ** 2 for mean, sd in shapes)
            moved.append(name)
        if parameter.gaussian and not nested:
            warnings.append(
                f"log.param asks for a Gaussian prior on {name}, which MontePython's Metropolis ignores"
            )
        densities.append(Univariate(name, family))
    terms = list(_sz_terms(log))
    for term in terms:
        assert isinstance(term.family, Normal)
        inside -= 0.5 * ((term.expr(columns) - term.family.mean) / term.family.sd) ** 2
        moved.append(term.expr.text)
    notes = [f"moved from ln L to the prior: the Gaussians on {', '.join(moved)}"] if moved else []
    return Separated(Prior(tuple(densities), tuple(terms)), inside, tuple(notes), tuple(warnings))


def _gaussian(settings: dict[str, str], name: str) -> tuple[float, float] | None:
    """What is called the variance is used as the standard deviation."""
    sd = constant(settings.get(f"{name}_prior_variance") or settings.get(f"{name}_prior_std") or "0")
    mean = constant(settings.get(f"{name}_prior_center", "1"))
    return (mean, sd) if mean is not None and sd and 1e-100 < sd < 1e100 and math.isfinite(mean) else None


def _nuisance_gaussians(log: LogParam, name: str) -> Iterator[tuple[float, float]]:
    """One from each likelihood that states one, in stored units."""
    scale = log.parameters[name].scale
    each = (log.settings.get(likelihood, {}) for likelihood in log.likelihoods)
    using = [settings for settings in each if name in words(settings.get("use_nuisance", repr(name)))]
    shapes = [shape for s in using for shape in (_gaussian(s, name), _listed_gaussian(s, name)) if shape]
    for mean, sd in shapes or filter(None, (_mapped_gaussian(settings, name) for settings in using)):
        yield mean / scale, sd / abs(scale)


def _mapped_gaussian(settings: dict[str, str], name: str) -> tuple[float, float] | None:
    """`nuisance_priors = {name: [mean, sd]}`. Beside the usual settings, it only repeats them."""
    pattern = rf"""['"]{re.escape(name)}['"]\s*:\s*[\[(]([^,]{{1,80}}),([^,\])]{{1,80}})[\])]"""
    match = re.search(pattern, settings.get("nuisance_priors", ""))
    return match and _gaussian({"_prior_center": match[1], "_prior_std": match[2]}, "")


def _listed_gaussian(settings: dict[str, str], name: str) -> tuple[float, float] | None:
    """The KiDS likelihoods keep their priors in three parallel lists, behind a switch."""
    if not settings.get("use_gaussian_prior_for_nuisance", "").startswith("True"):
        return None
    means, sds = (
        settings.get(f"gaussian_prior_{key}", "").strip("[]").split(",") for key in ("center", "sigma")
    )
    for listed, mean, sd in zip(words(settings.get("gaussian_prior_name", "")), means, sds, strict=False):
        if listed == name:
            return _gaussian({"_prior_center": mean, "_prior_std": sd}, "")
    return None


def _sz_terms(log: LogParam) -> Iterator[Term]:
    """Planck's prior on ksz_norm + 1.6 A_sz, as Likelihood_clik applies it."""

    def physical(name: str, factor: float) -> Expr:
        parameter = log.parameters[name]
        value = column(name) if name in log.sampled else number(parameter.start)
        return (
            value if factor * parameter.scale == 1 else Expr("*", (number(factor * parameter.scale), value))
        )

    if {"ksz_norm", "A_sz"} <= set(log.parameters):
        total = Expr("+", (physical("ksz_norm", 1), physical("A_sz", 1.6)))
        for settings in (log.settings.get(likelihood, {}) for likelihood in log.likelihoods):
            shape = _gaussian(settings, "joint_sz")
            if settings.get("joint_sz_prior", "").startswith("True") and shape and total.names:
                yield Term(total, Normal(*shape))
