"""The ranges of a chain that its sampler has reweighted to another prior, as CosmoSIS and bilby can.

A new range that is wider than the old one has no rows in the added part. The files state only the new one. CosmoSIS
keeps the old ln prior of each row, which tests any guess at the old ranges.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, normalised_weights
from evidencesens.io.notes import with_notes
from evidencesens.messages import listed, option
from evidencesens.priors.compound import truncated
from evidencesens.priors.factors import Univariate
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples

# The density at the end of the rows is measured over this many standard deviations.
EDGE_WINDOW = 0.25


def within_sampled_ranges(
    samples: Samples, old_log_prior: Floats | None = None, parent: Prior | None = None
) -> Samples:
    """`samples` with a prior that its rows cover. `parent` is the prior of what may be the old chain."""
    stated = samples.prior

    def is_old_prior(prior: Prior) -> bool:
        if old_log_prior is None:
            return False
        misfit = np.abs(prior.log_density(samples.columns) - old_log_prior)[np.isfinite(old_log_prior)]
        return bool(len(misfit) and misfit.max() < limits.MAX_LOG_PRIOR_MISMATCH)

    if parent and is_old_prior(parent):
        return _narrowed(samples, _cut(stated, {name: parent.bounds(name) for name in parent.parameters}))
    if is_old_prior(stated):
        return samples
    weights = normalised_weights(samples.log_weights)
    edges = {
        name: _edges(samples.columns[name], weights, *stated.without_extras.bounds(name))
        for name in stated.parameters
    }
    cut = _cut(stated, edges)
    if cut == stated or is_old_prior(cut):
        return _narrowed(samples, cut)
    unknown = [name for name in stated.parameters if cut.owner(name) != stated.owner(name)]
    warning = (
        f"the rows were reweighted, and end abruptly within the stated range of {listed(unknown)}; "
        "read the original run, or give the prior within the range that was sampled with "
    )
    known = Prior(tuple(own for own in stated.densities if own in cut.densities), stated.extras)
    return with_notes(samples, warning=warning + option("prior"), prior=known, log_prior_normalised=False)


def _cut(prior: Prior, ranges: dict[str, tuple[float, float]]) -> Prior:
    densities = []
    for density in prior.densities:
        name, family = density.names[0], density.column_family
        has_range = family is not None and name in ranges
        densities.append(
            Univariate(name, truncated(family, *ranges[name])) if family and has_range else density
        )
    return Prior(tuple(densities), prior.extras)


def _narrowed(samples: Samples, prior: Prior) -> Samples:
    changed = [density.text for density in prior.densities if density not in samples.prior.densities]
    if not changed:
        return samples
    warning = (
        "the rows were reweighted to a wider range than was sampled; the chain's prior is taken as "
        + "; ".join(changed)
    )
    return with_notes(replace(samples, prior=prior), warning=warning, log_prior_normalised=False)


def _edges(x: Floats, weights: Floats, lo: float, hi: float) -> tuple[float, float]:
    """The range from `lo` to `hi`, less any end that the rows stop short of while they are still dense."""
    values, inverse = np.unique(x, return_inverse=True)
    # A repeated row counts once among the effective rows.
    weights = np.asarray(np.bincount(inverse, weights), dtype=np.float64)
    window = EDGE_WINDOW * math.sqrt(weights @ (values - weights @ values) ** 2)

    def edge(last: float, limit: float) -> float:
        rows_at_end = weights[np.abs(values - last) < window].sum() / (weights @ weights)
        # These rows would lie between the last one and the limit, up to one window, if the density held.
        rows_lacking = rows_at_end * min(abs(limit - last) / window, 1) if window else 0
        return float(last) if rows_lacking > limits.MAX_ROWS_LACKING_AT_EDGE else limit

    return max(edge(values[0], lo), lo), min(edge(values[-1], hi), hi)
