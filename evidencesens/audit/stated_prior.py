"""Checks of the stated prior against the rows, the stored prior column and a nested run's first live points."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints
from evidencesens.audit.findings import Finding
from evidencesens.audit.sampler_checks import LOG_ZERO, distance_from_uniform
from evidencesens.audit.usable_rows import stored_log_posterior
from evidencesens.messages import counted, listed, option
from evidencesens.priors.factors import Factor
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats.rounding import rounding_step

# The edge of a prior is itself rounded when it is printed, by about this fraction.
EDGE_PRECISION = 1e-7
# At most this many columns of one factor are nudged in every combination of directions, which bounds the cost.
MAX_NUDGED_COLUMNS = 4
# A stored logarithm may be rounded by this fraction of its size.
STORED_PRECISION = 2e-6
# A sampler that renormalises after a cut does so by Monte Carlo, so it is allowed this many times the mismatch.
RENORMALISED_TOLERANCE_FACTOR = 5
# A mismatch is put down to single parameters if terms in one parameter each leave under this fraction of it.
MAX_UNEXPLAINED_FRACTION = 0.05


def is_complete(samples: Samples) -> bool:
    """Whether every sampled parameter has a stated prior."""
    return set(samples.sampled) <= set(samples.prior.parameters)


def is_known(samples: Samples, name: str) -> bool:
    """Whether `log_posterior_at` holds the prior of this parameter."""
    return _is_stored(samples) or name in samples.prior.parameters


def _is_stored(samples: Samples) -> bool:
    return samples.log_posterior is not None or samples.log_prior is not None


def log_posterior_at(samples: Samples, rows: Ints) -> Floats | None:
    """ln(L pi) up to a constant, under the stated prior unless the stored columns know more of it.

    If no prior is stored, the result lacks any factor that is not stated.
    """
    if samples.log_likelihood is None or (_is_stored(samples) and not is_complete(samples)):
        stored = stored_log_posterior(samples)
        return None if stored is None else stored[rows]
    with np.errstate(invalid="ignore"):
        return samples.log_likelihood[rows] + _log_prior_at(samples, rows)


def whole_log_posterior_at(samples: Samples, rows: Ints) -> Floats | None:
    """As `log_posterior_at`, but None unless it holds every sampled parameter's prior and is finite on every row."""
    if not all(is_known(samples, name) for name in samples.sampled):
        return None
    log_posterior = log_posterior_at(samples, rows)
    return log_posterior if log_posterior is not None and np.isfinite(log_posterior).all() else None


def _log_prior_at(samples: Samples, rows: Ints) -> Floats:
    names = set(samples.sampled)
    for factor in samples.prior.extras:
        names.update(factor.names)
    with np.errstate(invalid="ignore"):
        return samples.prior.log_density({name: samples.columns[name][rows] for name in names})


# Rows outside the prior.


def move_inside(samples: Samples, rows: Ints) -> tuple[Samples, list[Finding], list[str]]:
    """Move back the values that only rounding put outside the prior.

    Returns the repaired samples, findings for the rows that lie further out, and notes on the repairs.
    """
    findings, repairs = [], []
    for factor in samples.prior.factors:
        if _extremes_are_inside(samples, factor):
            continue
        values = {name: samples.columns[name][rows] for name in factor.reads}
        outside = rows[~np.isfinite(factor.log_density(values))]
        if not len(outside):
            continue
        moved = _values_inside(samples, factor, outside)
        if moved is None:
            findings.append(_outside_prior(samples, factor, outside, len(rows)))
            continue
        columns = dict(samples.columns)
        for name in factor.reads:
            columns[name] = columns[name].copy()
            columns[name][outside] = moved[name]
        samples = replace(samples, columns=columns)
        repairs.append(
            f"moved {counted(len(outside), 'row')} that rounding had put outside {factor.text[:80]}"
        )
    return samples, findings, repairs


def _extremes_are_inside(samples: Samples, factor: Factor) -> bool:
    """Whether a column's two extremes show that every row is inside, which spares evaluating them all."""
    family = factor.column_family
    if family is None or factor.has_holes:
        return False
    values = samples.columns[factor.names[0]]
    return bool(np.isfinite(family.log_pdf(np.array([values.min(), values.max()]))).all())


def _values_inside(samples: Samples, factor: Factor, rows: Ints) -> dict[str, Floats] | None:
    """Values inside the factor that round to those of `rows`. None if some row has no such values."""
    best = {name: samples.columns[name][rows] for name in factor.reads}
    still_outside = np.ones(len(rows), bool)
    for trial in _within_rounding(samples, factor, rows):
        mended = still_outside & np.isfinite(factor.log_density(trial))
        best = {name: np.where(mended, trial[name], best[name]) for name in best}
        still_outside &= ~mended
        if not still_outside.any():
            return best
    return None


def _within_rounding(samples: Samples, factor: Factor, rows: Ints) -> Iterator[dict[str, Floats]]:
    """Values that the file would have written as it wrote these rows: first the prior's edges, then each corner."""
    values = {name: samples.columns[name][rows] for name in factor.reads}
    if not all(np.isfinite(x).all() for x in values.values()):
        return
    half_steps, at_edges = {}, {}
    for name, x in values.items():
        half_step = np.maximum(rounding_step(samples.columns[name], x) / 2, EDGE_PRECISION * np.abs(x))
        lower, upper = samples.prior.without_extras.bounds(name)
        half_steps[name] = half_step
        at_edges[name] = np.clip(np.clip(x, lower, upper), x - half_step, x + half_step)
    yield at_edges
    for signs in itertools.product((1, -1), repeat=min(len(values), MAX_NUDGED_COLUMNS)):
        yield {
            name: values[name] + sign * half_steps[name] for name, sign in zip(values, itertools.cycle(signs))
        }


def _outside_prior(samples: Samples, factor: Factor, outside: Ints, total: int) -> Finding:
    text = f"{len(outside):,} of {total:,} rows lie outside the stated prior {factor.text[:120]}"
    if len(factor.names) == 1:
        name = factor.names[0]
        values = samples.columns[name][outside]
        if np.isfinite(values).all():
            edges = [edge for edge in samples.prior.without_extras.bounds(name) if np.isfinite(edge)]
            centre = np.mean(edges) if edges else 0.0
            text += f", as far as {values[np.abs(values - centre).argmax()]:.6g}"
    remedy = "state the prior that the sampler used, in the chain's own units, with " + option("prior")
    return Finding(Code.MISSTATED_PRIOR, text, remedy, "parameters", factor.inputs)


# The prior that the sampler recorded.


def check_prior_column(samples: Samples, draws: Ints) -> list[Finding]:
    """Compare the stated prior with the stored prior column, in shape and then in normalisation."""
    if samples.log_prior is None or samples.missing or not is_complete(samples):
        return []
    mismatch = samples.log_prior[draws] - _log_prior_at(samples, draws)
    finite = np.isfinite(mismatch)
    if not finite.any():
        return []
    draws, mismatch = draws[finite], mismatch[finite]
    tolerance = limits.MAX_LOG_PRIOR_MISMATCH
    # A prior column may have been made as ln posterior - ln L, and then has the rounding of those.
    for column in (samples.log_prior, samples.log_posterior):
        if column is not None:
            tolerance += STORED_PRECISION * float(np.median(np.abs(column[draws])))
    remedy = "state the prior that the sampler used with " + option("prior")

    # A quarter of the central 98% is about one standard deviation, and a few odd rows do not move it.
    scatter = float(np.ptp(np.quantile(mismatch, [0.01, 0.99]))) / 4
    if scatter > tolerance:
        names = _mismatched_parameters(samples, draws, mismatch)
        text = (
            f"the stated prior of {listed(names)} has another shape than the prior stored with the rows (their "
            f"logarithms differ by about {scatter:.2g} from row to row)"
        )
        return [Finding(Code.MISSTATED_PRIOR, text, remedy, "parameters", tuple(names))]

    offset = float(np.median(mismatch))
    if not samples.log_prior_normalised or samples.prior.improper or abs(offset) <= tolerance:
        return []
    # Some samplers renormalise the prior after a cut, and others do not.
    if samples.prior.extras:
        renormalised_offset = offset + samples.prior.log_normalisation.value
        if abs(renormalised_offset) < RENORMALISED_TOLERANCE_FACTOR * tolerance:
            return []
    text = (
        f"ln of the stated prior is {abs(offset):.3f} {'below' if offset > 0 else 'above'} the normalised one "
        "stored with the rows, so a range or a unit differs"
    )
    return [Finding(Code.MISSTATED_PRIOR, text, remedy, "constant")]


def _mismatched_parameters(samples: Samples, draws: Ints, mismatch: Floats) -> list[str]:
    """The parameters on which `mismatch` depends. It names them all unless it is a sum of terms in one each."""
    bases = [_basis_functions(samples, name, draws) for name in samples.sampled]
    mismatch = mismatch - mismatch.mean()
    coefficients = np.linalg.lstsq(np.hstack(bases), mismatch, rcond=1e-9)[0].reshape(len(bases), -1)
    terms = np.array([basis @ own for basis, own in zip(bases, coefficients, strict=True)])
    unexplained = float((mismatch - terms.sum(axis=0)).std())
    tolerance = limits.MAX_LOG_PRIOR_MISMATCH
    names = [name for name, term in zip(samples.sampled, terms, strict=True) if term.std() > tolerance / 2]
    if names and unexplained < max(tolerance, MAX_UNEXPLAINED_FRACTION * mismatch.std()):
        return names
    return list(samples.sampled)


def _basis_functions(samples: Samples, name: str, draws: Ints) -> Floats:
    """Centred functions of one parameter that span the usual mistakes: a cubic, its stated ln prior and its log."""
    x = samples.columns[name][draws]
    z = (x - x.mean()) / (x.std() or 1.0)
    owner = samples.prior.owner(name)
    family = owner.column_family if owner else None
    log_prior = family.log_pdf(x) if family else z
    log_x = np.log(x) if x.min() > 0 else z
    basis = np.column_stack([z, z**2, z**3, log_prior, log_x])
    return basis - basis.mean(axis=0)


def check_first_live_points(samples: Samples) -> list[Finding]:
    """A nested run's first live points are draws from the prior, so they test it where no prior column does."""
    if samples.kind != "nested" or samples.log_birth is None or samples.log_likelihood is None:
        return []
    if samples.log_prior is not None or samples.prior.extras or not is_complete(samples):
        return []
    first = np.flatnonzero(samples.log_birth <= LOG_ZERO)
    # Where the sampler records how much the likelihood excluded, the points may be that far from the prior.
    reported = samples.sampler_evidence
    excluded = 1 - np.exp(reported.log_usable) if reported and reported.log_usable else 0.0
    names = []
    for density in samples.prior.densities:
        family, name = density.column_family, density.names[0]
        if family is None or not density.proper:
            continue
        gap, _ = distance_from_uniform(family.cdf(samples.columns[name][first]))
        if 2 * np.exp(-2 * len(first) * max(gap - excluded, 0) ** 2) < limits.DECISIVE_P_VALUE:
            names.append(name)
    if not names:
        return []
    text = (
        f"the run's first live points do not follow the stated prior of {listed(names)}: either the likelihood "
        "excludes part of it, or it is not the prior that was sampled"
    )
    remedy = "state the prior that was sampled, with any cut, in " + option("prior")
    return [Finding(Code.MISSTATED_PRIOR, text, remedy, "parameters", tuple(names))]
