"""Applying the user's statement of the prior that a chain was sampled under.

Two formats cannot be read in full without it. A nautilus checkpoint holds only unit-cube points, and harmonic's
chains hold only ln L + ln prior. Their readers leave a mark in `Source.details`, which stores keep.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from evidencesens.errors import SpecError
from evidencesens.io.notes import noted, with_notes
from evidencesens.messages import option
from evidencesens.priors import spec as specs
from evidencesens.priors.circles import Periodic
from evidencesens.priors.constants import reads_derived
from evidencesens.priors.expressions import name_text
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Uniform
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Samples, Source

# The marks, as entries of `Source.details`.
UNIT_CUBE = {"coordinates": "unit cube"}
NORMALISED_POSTERIOR = {"log_posterior": "ln L + normalised ln prior"}

# The statement that the prior was flat within the ranges that the files record.
FLAT = "flat"

UNIT_PREFIX = "u_"
# A source that is marked UNIT_CUBE has this as its first warning, and loses the two together.
UNIT_WARNING = (
    "a nautilus checkpoint holds only unit-cube points. ln Z needs no more, but for physical values give "
    + option("names")
    + " in the sampler's order, and "
    + option("prior")
    + " for each name"
)


def with_prior(samples: Samples, spec: specs.Spec) -> Samples:
    """`samples` with the original prior that `spec` states, and with what could not be read without it."""
    details = samples.source.details.items()
    if UNIT_CUBE.items() <= details:
        samples = _in_physical_values(samples, spec)
    # The rows were sampled under the external factors of the files, whatever the densities were.
    prior = specs.apply(samples.prior, spec, samples.scope, keep_extras=True)
    if angles := [density for density in prior.densities if isinstance(density.column_family, Periodic)]:
        flat = {
            angle: Univariate(angle.names[0], Uniform(*angle.marginal(angle.names[0]).support))
            for angle in angles
        }
        prior = Prior(tuple(flat.get(density, density) for density in prior.densities), prior.extras)
        samples = replace(
            samples, periodic=tuple(dict.fromkeys([*samples.periodic, *Prior(tuple(angles)).parameters]))
        )
    cuts = [extra for extra in prior.extras if extra.inequality and extra not in samples.prior.extras]
    on_derived = [cut for cut in cuts if reads_derived(cut, samples.sampled)]
    samples = replace(samples, prior=prior, user_cuts=(*samples.user_cuts, *on_derived))
    if NORMALISED_POSTERIOR.items() <= details:
        samples = _with_likelihood(samples)
    return samples


def with_flat_prior(samples: Samples) -> Samples:
    """`samples` with a flat prior within the recorded range of each parameter that has no other prior."""
    unknown = [name for name in samples.sampled if not samples.prior.owner(name)]
    flat = samples.assumed_prior.on(unknown)
    if unknown and not samples.assumed_prior.densities:
        raise SpecError(
            option("prior", FLAT) + f" means flat within the recorded ranges, and the files record none for "
            f"{unknown[0]}: give '{name_text(unknown[0])} ~ uniform(LO, HI)'"
        )
    if not flat.densities and not samples.flat_stated:
        samples = with_notes(
            samples, option("prior", FLAT) + " changes nothing: each prior is stated already"
        )
    return replace(with_prior(samples, flat) if flat.densities else samples, flat_stated=True)


def without_flat(text: str) -> tuple[str, bool]:
    """The other statements of a spec, and whether one of its statements is the word "flat"."""
    rest, count = re.subn(rf"(?im)(^|;)[ \t]*{FLAT}[ \t\r]*(?=$|[;#])", r"\1", text)
    return rest if rest.strip("; \t\r\n") or not count else "", bool(count)


def _in_physical_values(samples: Samples, spec: specs.Spec) -> Samples:
    """Replace each unit coordinate `u_x` by x = F^-1(u), if `spec` gives x a prior with the distribution F."""
    physical_names = {name: name.removeprefix(UNIT_PREFIX) for name in samples.sampled}
    unmapped = {physical for name, physical in physical_names.items() if physical != name}
    renamed = {physical_names.get(name, name): x for name, x in samples.columns.items()}
    try:
        densities = specs.read(spec, Scope(renamed, tuple(physical_names.values()))).densities
    except SpecError as error:
        raise SpecError(error.message + " (" + UNIT_WARNING + ")") from None

    values = dict(samples.columns)
    mapped: dict[str, str] = {}
    for density in densities:
        if unmapped.isdisjoint(density.names):
            continue
        family = density.column_family
        if family is None or not density.proper or density.has_point:
            raise SpecError(
                f"{density.text[:60]}: unit-cube points can be mapped only by a proper prior on each single "
                "parameter; pass the sampler itself to evidencesens.read"
            )
        unit_name = UNIT_PREFIX + density.names[0]
        mapped[unit_name] = density.names[0]
        values[unit_name] = family.ppf(values[unit_name])

    source = samples.source
    if mapped:
        names = ", ".join(mapped.values())
        source = noted(source, f"{names}: mapped from the unit cube by the quantiles of the stated prior")
    if len(mapped) == len(unmapped):
        source = _without_unit_cube_mark(source)
    kept = tuple(density for density in samples.prior.densities if density.names[0] not in mapped)
    return replace(
        samples,
        columns={mapped.get(name, name): x for name, x in values.items()},
        sampled=tuple(mapped.get(name, name) for name in samples.sampled),
        prior=Prior(kept, samples.prior.extras),
        source=source,
    )


def _without_unit_cube_mark(source: Source) -> Source:
    details = {key: value for key, value in source.details.items() if key not in UNIT_CUBE}
    return replace(source, warnings=source.warnings[1:], details=details)


def _with_likelihood(samples: Samples) -> Samples:
    """ln L is what is left of a normalised ln posterior, once the whole prior is known and can be normalised."""
    prior = samples.prior
    is_whole = set(prior.parameters) == set(samples.sampled) and not prior.improper
    if samples.log_posterior is None or not is_whole or prior.unintegrable:
        return samples
    log_prior = prior.log_density(samples.columns) - prior.log_normalisation.value
    log_likelihood = samples.log_posterior - np.where(np.isfinite(log_prior), log_prior, 0)
    note = "ln L = ln_posterior - the stated ln prior"
    return with_notes(samples, note, log_likelihood=log_likelihood, no_likelihood_because="")
