"""Stores of format 1, which hold one prior and do not mark the parts of it that were only assumed.

The release that wrote them said so in fixed words, which are thus a part of that format.
"""

from __future__ import annotations

from dataclasses import replace

from evidencesens.io.notes import noted
from evidencesens.priors.expressions import name_text
from evidencesens.priors.families import Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples

_ASSUMED = (
    "the prior is assumed flat within the limits in .ranges",
    "no .inputparams accounts for the chi2_prior",
)
_OVERRIDDEN = " overrides what the chain itself says ("
# Only these readers took cuts on derived columns from a sampler's files. GetDist's and PolyChord's did so for Cobaya.
_FORMATS_WITH_CUTS = ("cosmomc", "cobaya", "bilby", "getdist", "polychord")


def from_format_1(samples: Samples) -> Samples:
    """The samples, with each flat prior that nobody stated marked as assumed."""
    source, prior = samples.source, samples.prior
    assumptions = [warning for warning in source.warnings if warning.startswith(_ASSUMED)]
    if source.format not in _FORMATS_WITH_CUTS or (assumptions and source.format != "cosmomc"):
        samples = replace(samples, user_cuts=samples.sampler_cuts)
    if not assumptions:
        return samples
    overrides = [warning for warning in source.warnings if _OVERRIDDEN in warning]
    replaced = [text for warning in overrides for text in warning.partition(_OVERRIDDEN)[2].split("; ")]
    assumed = [
        density
        for density in prior.densities
        if isinstance(density.column_family, Uniform)
        and not any(text.startswith(f"{name_text(density.names[0])} ~ ") for text in replaced)
    ]
    # The column chi2_prior stood in for Gaussians that were not known.
    kept = [factor for factor in prior.factors if factor not in assumed and factor.names != ("chi2_prior",)]
    warnings = tuple(warning for warning in source.warnings if warning not in (*assumptions, *overrides))
    source = noted(
        replace(source, warnings=warnings), "the flat priors in this store were assumed, and not stated"
    )
    return replace(samples, prior=Prior.of(kept), assumed_prior=Prior(tuple(assumed)), source=source)
