"""The user's statement of the original prior, which some formats need before their rows mean anything."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evidencesens.errors import SpecError
from evidencesens.io.remarks import noted, told
from evidencesens.priors import spec as specs
from evidencesens.priors.factors import Univariate
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Samples

# Marks that a reader leaves in `Source.details`.
UNIT_CUBE = {"coordinates": "unit cube"}
NORMALISED_POSTERIOR = {"log_posterior": "ln L + normalised ln prior"}

UNIT_PREFIX = "u_"
UNIT_WARNING = (
    "a nautilus checkpoint holds only unit-cube points. ln Z needs no more, but for physical values give --names "
    "in the sampler's order, and --prior for each name"
)


def with_prior(samples: Samples, spec: specs.Spec) -> Samples:
    """`samples` with the original prior that `spec` states, and with what could not be read without it."""
    details = samples.source.details.items()
    if UNIT_CUBE.items() <= details:
        samples = _physical(samples, spec)
    samples = replace(samples, prior=specs.apply(samples.prior, spec, samples.scope))
    return _separated(samples) if NORMALISED_POSTERIOR.items() <= details else samples


def _physical(samples: Samples, spec: specs.Spec) -> Samples:
    """Each unit coordinate `u_x` whose `x` has a stated prior, passed through that prior's quantile function."""
    plain = {
        name: name.removeprefix(UNIT_PREFIX) if name in samples.sampled else name for name in samples.columns
    }
    waiting = {plain[name] for name in samples.sampled if plain[name] != name}
    scope = Scope({plain[n]: x for n, x in samples.columns.items()}, tuple(plain[n] for n in samples.sampled))
    try:
        stated = specs.read(spec, scope).densities
    except SpecError as error:
        raise SpecError(f"{error} ({UNIT_WARNING})") from None
    values, new_names = dict(samples.columns), {}
    for density in stated:
        if waiting & set(density.names):
            if not isinstance(density, Univariate) or not density.proper or density.has_point:
                raise SpecError(
                    f"{density.text[:60]}: unit-cube points can be mapped only by a proper prior on each single "
                    "parameter; pass the sampler itself to evidencesens.read"
                )
            new_names[UNIT_PREFIX + density.name] = density.name
            values[UNIT_PREFIX + density.name] = density.family.ppf(values[UNIT_PREFIX + density.name])
    source = samples.source
    if new_names:
        note = (
            f"{', '.join(new_names.values())}: mapped from the unit cube by the quantiles of the stated prior"
        )
        source = noted(source, note)
    if len(new_names) == len(waiting):
        source = replace(
            source,
            warnings=tuple(warning for warning in source.warnings if warning != UNIT_WARNING),
            details={key: value for key, value in source.details.items() if key not in UNIT_CUBE},
        )
    kept = tuple(density for density in samples.prior.densities if density.names[0] not in new_names)
    return replace(
        samples,
        columns={new_names.get(name, name): x for name, x in values.items()},
        sampled=tuple(new_names.get(name, name) for name in samples.sampled),
        prior=Prior(kept, samples.prior.extras),
        source=source,
    )


def _separated(samples: Samples) -> Samples:
    """ln L, as what is left of a normalised ln posterior once the whole prior is known."""
    prior = samples.prior
    whole = set(prior.parameters) == set(samples.sampled) and all(
        density.proper for density in prior.densities
    )
    if samples.log_posterior is None or not whole:
        return samples
    if prior.unnormalised:
        return samples
    log_prior = prior.log_density(samples.columns) - prior.log_normalisation.value
    log_likelihood = samples.log_posterior - np.where(np.isfinite(log_prior), log_prior, 0)
    note = "ln L = ln_posterior - the stated ln prior"
    return told(samples, note, log_likelihood=log_likelihood, no_likelihood_because="")
