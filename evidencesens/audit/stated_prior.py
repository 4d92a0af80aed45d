"""The stated prior against the rows, and against the prior column that the sampler stored."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.audit.findings import Finding
from evidencesens.audit.rows import log_height
from evidencesens.messages import counted, listed, option
from evidencesens.priors.compound import Mixture, Tabulated, Truncated
from evidencesens.priors.factors import Factor, Formula, Univariate
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats.rounding import rounding_step

LIMIT_DIGITS = 1e-7  # a limit is itself rounded when it is printed
MOST_NUDGED = 4  # columns of one factor that are moved in every combination of directions
TOLERANCE = 0.01  # in ln(prior): below this, a disagreement cannot matter


def is_complete(samples: Samples) -> bool:
    return set(samples.sampled) <= set(samples.prior.parameters)


def log_density(samples: Samples, rows: Ints) -> Floats:
    prior = samples.prior
    names = {*samples.sampled, *(name for factor in prior.extras for name in factor.names)}
    with np.errstate(invalid="ignore"):
        return prior.log_density({name: samples.columns[name][rows] for name in names})


def height(samples: Samples, rows: Ints) -> Floats | None:
    """ln(L pi) up to a constant. Where no prior is stored, it lacks any factor that is not stated."""
    stored = log_height(samples)
    if samples.log_likelihood is None or (stored is not samples.log_likelihood and not is_complete(samples)):
        return None if stored is None else stored[rows]
    with np.errstate(invalid="ignore"):
        return samples.log_likelihood[rows] + log_density(samples, rows)


def inside(samples: Samples, rows: Ints) -> tuple[Samples, list[Finding], list[str]]:
    """With the values that only rounding puts outside the prior moved back in; findings; notes."""
    findings, notes = [], []
    for factor in samples.prior.factors:
        if _plainly_inside(factor, samples):
            continue
        values = {name: samples.columns[name][rows] for name in factor.names}
        outside = rows[~np.isfinite(factor.log_density(values))]
        if not len(outside):
            continue
        moved = _moved_inside(samples, factor, outside)
        if moved is None:
            findings.append(_outside(samples, factor, outside, len(rows)))
            continue
        columns = dict(samples.columns)
        for name in factor.names:
            columns[name] = columns[name].copy()
            columns[name][outside] = moved[name]
        samples = replace(samples, columns=columns)
        notes.append(f"moved {counted(len(outside), 'row')} that rounding had put outside {factor.text[:80]}")
    return samples, findings, notes


def _plainly_inside(factor: Factor, samples: Samples) -> bool:
    """A short cut for families that have no gaps, which spares evaluating them on every row."""
    if not isinstance(factor, Univariate) or isinstance(factor.family, Mixture | Tabulated | Truncated):
        return False
    values = samples.columns[factor.name]
    return bool(np.isfinite(factor.family.log_pdf(np.array([values.min(), values.max()]))).all())


def _moved_inside(samples: Samples, factor: Factor, rows: Ints) -> dict[str, Floats] | None:
    best = {name: samples.columns[name][rows] for name in factor.names}
    left = np.ones(len(rows), bool)
    for trial in _within_rounding(samples, factor, rows):
        mended = left & np.isfinite(factor.log_density(trial))
        best = {name: np.where(mended, trial[name], best[name]) for name in best}
        left &= ~mended
        if not left.any():
            return best
    return None


def _within_rounding(samples: Samples, factor: Factor, rows: Ints) -> Iterator[dict[str, Floats]]:
    """Values that the file would have written as it wrote these rows, the nearest first."""
    x = {name: samples.columns[name][rows] for name in factor.names}
    if not all(np.isfinite(values).all() for values in x.values()):
        return
    steps = {
        name: np.maximum(rounding_step(samples.columns[name], x[name]) / 2, LIMIT_DIGITS * np.abs(x[name]))
        for name in x
    }
    yield {
        name: np.clip(
            np.clip(x[name], *samples.prior.without_extras.bounds(name)),
            x[name] - steps[name],
            x[name] + steps[name],
        )
        for name in x
    }
    for signs in itertools.product((1, -1), repeat=min(len(x), MOST_NUDGED)):
        yield {name: x[name] + sign * steps[name] for name, sign in zip(x, itertools.cycle(signs))}


def _outside(samples: Samples, factor: Factor, rows: Ints, total: int) -> Finding:
    reach = ""
    if len(factor.names) == 1 and np.isfinite(values := samples.columns[factor.names[0]][rows]).all():
        reach = f", as far as {values[np.abs(values - np.mean(_finite_ends(samples, factor))).argmax()]:.6g}"
    message = f"{len(rows):,} of {total:,} rows lie outside the stated prior {factor.text[:120]}{reach}"
    advice = "state the prior that the sampler used, in the chain's own units, with " + option("prior")
    depends = factor.depends if isinstance(factor, Formula) else None
    return Finding(Code.MISSTATED_PRIOR, message, advice, "parameters", depends or factor.names)


def _finite_ends(samples: Samples, factor: Factor) -> list[float]:
    return [end for end in samples.prior.without_extras.bounds(factor.names[0]) if np.isfinite(end)] or [0.0]


def against_column(samples: Samples, draws: Ints) -> list[Finding]:
    if samples.log_prior is None or samples.missing or not is_complete(samples):
        return []
    gap = samples.log_prior[draws] - log_density(samples, draws)
    draws, gap = draws[np.isfinite(gap)], gap[np.isfinite(gap)]
    if not len(gap):
        return []
    # A prior column that is the difference of two others has their rounding.
    stored = [v[draws] for v in (samples.log_prior, samples.log_posterior) if v is not None]
    tolerance = TOLERANCE + sum(2e-6 * float(np.median(np.abs(values))) for values in stored)
    offset, spread = float(np.median(gap)), float(np.ptp(np.quantile(gap, [0.01, 0.99]))) / 4
    advice = "state the prior that the sampler used with " + option("prior")
    if spread > tolerance:
        names = _blamed(samples, draws, gap)
        message = (
            f"the stated prior of {listed(names)} has another shape than the prior stored with the rows (their "
            f"logarithms differ by about {spread:.2g} from row to row)"
        )
        return [Finding(Code.MISSTATED_PRIOR, message, advice, "parameters", tuple(names))]
    if not samples.log_prior_normalised or abs(offset) <= tolerance:
        return []
    if not all(density.proper for density in samples.prior.densities):
        return []
    # Some samplers renormalise after a cut, by Monte Carlo, and others do not.
    if samples.prior.extras and abs(offset + samples.prior.log_normalisation.value) < 5 * tolerance:
        return []
    message = (
        f"ln of the stated prior is {abs(offset):.3f} {'below' if offset > 0 else 'above'} the normalised one "
        f"stored with the rows, so a range or a unit differs"
    )
    return [Finding(Code.MISSTATED_PRIOR, message, advice, "constant")]


def _blamed(samples: Samples, draws: Ints, gap: Floats) -> list[str]:
    """The parameters on which `gap` depends; all of them, unless it is a sum of terms in one each."""
    blocks = []
    for name in samples.sampled:
        values, axis = samples.columns[name][draws], samples.prior.without_extras.marginal(name)
        z = (values - values.mean()) / (values.std() or 1.0)
        own = axis.log_pdf(values) if isinstance(samples.prior.owner(name), Univariate) and axis else z
        terms = np.column_stack([z, z**2, z**3, own, np.log(values) if values.min() > 0 else z])
        blocks.append(terms - terms.mean(axis=0))
    gap = gap - gap.mean()
    coefficients = np.linalg.lstsq(np.hstack(blocks), gap, rcond=1e-9)[0].reshape(len(blocks), -1)
    parts = np.array([block @ part for block, part in zip(blocks, coefficients, strict=True)])
    left = float((gap - parts.sum(axis=0)).std())
    names = [name for name, part in zip(samples.sampled, parts, strict=True) if part.std() > TOLERANCE / 2]
    return names if names and left < max(TOLERANCE, 0.05 * gap.std()) else list(samples.sampled)
