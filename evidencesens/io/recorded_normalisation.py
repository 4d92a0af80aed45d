"""The integral of a prior that only its sampler could work out, as with bilby's constraints on derived quantities.

It is kept in `Source.details`, which stores keep, with the statements of the one prior that it holds for.
"""

from __future__ import annotations

from dataclasses import replace

from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples
from evidencesens.stats.estimate import Estimate

_PRIOR, _VALUE, _ERROR = "normalised_prior", "log_normalisation", "log_normalisation_error"


def recording(prior: Prior, log_normalisation: float, error: float) -> dict[str, str]:
    """The entries for `Source.details`."""
    return {_PRIOR: prior.text, _VALUE: repr(log_normalisation), _ERROR: repr(error)}


def with_recorded_normalisation(samples: Samples) -> Samples:
    details = samples.source.details
    if _PRIOR not in details or details[_PRIOR] != samples.prior.text:
        return samples
    recorded = Estimate(float(details[_VALUE]), systematic=float(details[_ERROR]))
    return replace(samples, prior=replace(samples.prior, recorded=recorded))
