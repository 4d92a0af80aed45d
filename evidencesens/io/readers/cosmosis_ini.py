"""The ini files that CosmoSIS copies into a chain's header, and the prior that they state."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from evidencesens.errors import SpecError
from evidencesens.io.text_fields import to_number
from evidencesens.priors.compound import truncated
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family, Gamma, Normal, PowerLaw, Uniform
from evidencesens.priors.prior import Prior


def embedded(comments: Sequence[str], which: str) -> dict[str, str]:
    """The entries of the PARAMS, VALUES or PRIORS file, by "section--name" in lower case."""
    entries, section, inside = {}, "", False
    for line in (re.sub(r"\s[;#].*", "", comment.lstrip("#").strip()) for comment in comments):
        if line.upper().endswith(f"_OF_{which}_INI"):
            inside = line.upper().startswith("START")
        elif inside and line.startswith("["):
            section = line.strip("[] ")
        elif inside and (match := re.fullmatch(r"([^=:;#]+)[=:](.*)", line)):
            entries[f"{section}--{match[1].strip()}".lower()] = match[2].strip()
    return entries


def varied(comments: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The limits of each parameter given as "min max" or "min start max"."""
    limits = {}
    for name, text in embedded(comments, "VALUES").items():
        numbers = [to_number(field) for field in text.split()]
        lo, hi = (numbers[0], numbers[-1]) if len(numbers) in (2, 3) else (None, None)
        if lo is not None and hi is not None and lo < hi:
            limits[name] = lo, hi
    return limits


def stated_prior(comments: Sequence[str], sampled: Sequence[str]) -> tuple[Prior, list[str]]:
    """Each prior is cut to its parameter's range and renormalised. Also warnings, for those not understood."""
    limits, shapes = varied(comments), embedded(comments, "PRIORS")
    densities, warnings = [], []
    if (
        limits
        and embedded(comments, "PARAMS").get("pipeline--priors")
        and "START_OF_PRIORS" not in "".join(comments)
    ):
        return Prior(), [
            "the run used a priors file that its header does not hold; give the priors with --prior"
        ]
    for name in sampled:
        if name.lower() in limits:
            try:
                densities.append(
                    Univariate(name, truncated(_family(shapes.get(name.lower())), *limits[name.lower()]))
                )
            except SpecError:
                warnings.append(f"the prior of {name} is {shapes[name.lower()][:60]!r}; give it with --prior")
    return Prior(tuple(densities)), warnings


def _family(text: str | None) -> Family:
    """CosmoSIS goes by the first three letters."""
    word, *fields = text.lower().split() if text else ["uniform", "-inf", "inf"]
    match word[:3], *map(to_number, fields):
        case "uni", float(lo), float(hi):
            return Uniform(lo, hi)
        case "gau" | "nor", float(mean), float(sd):
            return Normal(mean, sd)
        case "exp", float(mean):
            return Gamma(1, mean)
        case "one", float(lo), float(hi) if math.isfinite(hi):
            return PowerLaw(-1, lo, hi)
    raise SpecError(f"{text} is not a prior that can be read from the chain")
