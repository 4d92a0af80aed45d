"""Coverage: how much could the new prior add to Z in the places where the chain has no rows?

Importance weights cannot see such places, and neither can k-hat. Four kinds are looked for:

- the region beyond the last row, at each end of each changed parameter;
- a spike or a pole of the new prior that falls between two rows;
- a hole in the old prior, which lies within the range of every parameter;
- a narrow part of a mixture on several parameters.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, Ints, log_sum
from evidencesens.cache import cached
from evidencesens.messages import percent
from evidencesens.posterior import Posterior
from evidencesens.priors.factors import Factor
from evidencesens.priors.families import Family
from evidencesens.priors.integers import cell_masses, whole_values
from evidencesens.priors.prior import Prior
from evidencesens.priors.stack import members
from evidencesens.stats.lattice import lattice
from evidencesens.stats.weighted import moments, resample
from evidencesens.weights.change import Change
from evidencesens.weights.extrapolation import Edge, edge

# A parameter's rows are put in bins so narrow that the likelihood is nearly constant in each.
MAX_BINS, MEAN_ROWS_PER_BIN = 200, 10
# No chain shows that two tails are exactly alike, so the error of ln B is never quite zero.
MIN_UNSEEN = 1e-5
# A bin may hide a spike if it holds this many times the prior mass that the density at its ends implies.
SPIKE_FACTOR = 1.5
# Holes are looked for with this many random steps from the rows, each of this many posterior standard deviations.
HOLE_STEPS, HOLE_STEP_SIZE = 8192, 0.6
# The exponential of a larger number overflows.
MAX_EXPONENT = 700


class Gap(NamedTuple):
    """A region without rows, which holds the fraction `prior_mass` of the new prior.

    The three sizes are what the region adds to Z, as fractions of the Z that the rows do account for.
    """

    name: str
    region: str
    prior_mass: float
    outside: float  # The likely part outside the old prior, which weights can never see.
    unseen: float  # The likely part inside the old prior, which weights see only on average over chains.
    most: float  # An upper bound on the two together.
    past_old_prior: bool = False

    @property
    def text(self) -> str:
        where = "which the old prior excluded" if self.past_old_prior else "where the chain has too few rows"
        return f"{percent(self.prior_mass)} of the new prior lies at {self.region}, {where}"


def all_gaps(posterior: Posterior, change: Change, log_ratios: Floats) -> list[list[Gap]]:
    """The gaps of all four kinds, for each change of a block. `log_ratios` is changes x rows."""
    shared = _hole_gaps(posterior, change, log_ratios)
    for as_column in change.on_functions(posterior):
        shared += gaps(*as_column)
    for factor in change.added:
        if len(factor.gaussians) > 1:
            shared += _mixture_gaps(posterior, factor)
    return [own + shared for own in _one_parameter_gaps(posterior, change)]


def gaps(posterior: Posterior, change: Change) -> list[Gap]:
    """The gaps that each changed parameter shows on its own: beyond its rows, and between them."""
    (found,) = _one_parameter_gaps(posterior, change)
    return found


# One parameter at a time.


def _one_parameter_gaps(posterior: Posterior, change: Change) -> list[list[Gap]]:
    """The `gaps` of each change of a block."""
    found: list[list[Gap]] = [[] for _ in range(change.count)]
    for name in change.touched:
        old, new = change.old.marginal(name), change.new.marginal(name)
        if old is None or new is None or old == new or not new.proper:
            continue
        if posterior.scope.is_integer(name):
            found = [own + _integer_gaps(posterior, name, old, new) for own in found]
            continue
        bins = _binned(posterior, name, old)
        # A cdf can be slow, so it is called once for the bins and both edges. Each row is one change of the block.
        cdf, count = np.atleast_2d(new.cdf(bins.cdf_points)), len(bins.boundaries)
        prior_masses = cdf[:, 1:count] - cdf[:, : count - 1]
        bayes_factors = np.maximum(prior_masses @ bins.likelihood, 1e-300)
        kinds = [
            _edge_gaps(name, bins.edges[0], new, cdf[:, -6:-3], bayes_factors, bins.old_integrals[0]),
            _edge_gaps(name, bins.edges[1], new, cdf[:, -3:], bayes_factors, bins.old_integrals[1]),
        ]
        owner = change.new.owner(name)
        if owner and len(owner.names) == 1:
            kinds.append(_spike_gaps(name, bins, new, prior_masses, bayes_factors))
        for kind in kinds:
            for i, own in enumerate(found):
                if gap := kind[i]:
                    own.append(gap)
    return found


def _integer_gaps(posterior: Posterior, name: str, old: Family, new: Family) -> list[Gap]:
    """The values of an integer that no row has. L need not be smooth from one value to the next."""
    seen, places = np.unique(posterior.columns[name], return_inverse=True)
    values = np.union1d(seen, whole_values(new))
    old_masses, new_masses = cell_masses(old, values), cell_masses(new, values)
    has_rows, was_allowed = np.isin(values, seen), old_masses > 0
    ratios = new_masses / np.where(was_allowed, old_masses, np.inf)
    bayes_factor = max(float(np.bincount(places, posterior.weights) @ ratios[has_rows]), 1e-300)
    found = []
    if (missed := ~has_rows & was_allowed & (new_masses > 0)).any():
        # Together they hold about one row's share of the old posterior, and at most three.
        size = float(ratios[missed].max()) / posterior.effective_rows / bayes_factor
        region = f"{name} = {values[missed][ratios[missed].argmax()]:g}"
        found.append(Gap(name, region, float(new_masses[missed].sum()), 0.0, size, 3 * size))
    if (mass := float(new_masses[~was_allowed].sum())) > 0:
        # L there is taken to be at most twice what the rows allow at the nearest value that the old prior had.
        allowed, outside = values[was_allowed], values[~was_allowed]
        nearest = np.searchsorted(allowed, outside).clip(0, len(allowed) - 1)
        masses = np.bincount(
            np.searchsorted(allowed, seen).clip(0, len(allowed) - 1)[places], posterior.weights, len(allowed)
        )
        likelihood = (masses + 3 / posterior.effective_rows) / old_masses[was_allowed]
        most = 2 * float(new_masses[~was_allowed] @ likelihood[nearest]) / bayes_factor
        region = f"{name} = {outside[new_masses[~was_allowed].argmax()]:g}"
        found.append(Gap(name, region, mass, 0.0, 0.0, most, past_old_prior=True))
    return found


@dataclass(frozen=True, eq=False)
class _Histogram:
    """One parameter's rows in rising order and in bins, with all that does not depend on the new prior."""

    x: Floats
    weights_over_prior: Floats  # Each row's weight over the old prior's density.
    boundaries: Floats
    first_rows: Ints
    likelihood: Floats  # Each bin's posterior mass over its old prior mass.
    edges: tuple[Edge, Edge]
    old_integrals: list[Floats]  # For each edge, its `integrals` against the old prior.
    cdf_points: Floats  # The boundaries, and then `last`, `outermost` and `limit` of each edge.


@cached()
def _binned(posterior: Posterior, name: str, old: Family) -> _Histogram:
    order = posterior.columns.order(name)
    x, weights = posterior.columns[name][order], posterior.weights[order]
    # Chebyshev spacing in rank gives the smallest bins to the ends, where the likelihood changes fastest.
    angles = np.linspace(0, np.pi, min(MAX_BINS, len(x) // MEAN_ROWS_PER_BIN) + 2)
    ranks = (len(x) - 1) * (1 - np.cos(angles)) / 2
    boundaries = np.unique(x[ranks.astype(int)])
    first_rows = np.searchsorted(x, boundaries[:-1])
    posterior_masses, prior_masses = np.add.reduceat(weights, first_rows), np.diff(old.cdf(boundaries))
    likelihood = np.zeros(len(prior_masses))
    np.divide(posterior_masses, prior_masses, out=likelihood, where=prior_masses > 0)

    edges = edge(posterior, name, -1), edge(posterior, name, 1)
    old_integrals = [np.zeros((2, 1)), np.zeros((2, 1))]
    if old.proper:
        old_integrals = [end.integrals(old, end.last, old.cdf(np.array([end.last]))) for end in edges]
    return _Histogram(
        x=x,
        weights_over_prior=weights * np.exp(-np.maximum(old.log_pdf(x), -MAX_EXPONENT)),
        boundaries=boundaries,
        first_rows=first_rows,
        likelihood=likelihood,
        edges=edges,
        old_integrals=old_integrals,
        cdf_points=np.append(boundaries, [(end.last, end.outermost, end.limit) for end in edges]),
    )


@np.errstate(over="ignore", invalid="ignore")
def _edge_gaps(
    name: str, end: Edge, new: Family, cdf: Floats, bayes_factors: Floats, old_integrals: Floats
) -> list[Gap | None]:
    """The region beyond the last row, for each member of `new`. The `bayes_factors` are what the rows account for.

    The columns of `cdf` are the new prior's at `end.last`, `end.outermost` and `end.limit`.
    """
    past_rows = end.integrals(new, end.last, cdf[:, 0]) / bayes_factors
    past_prior = np.minimum(end.integrals(new, end.outermost, cdf[:, 1]) / bayes_factors, past_rows)
    (likely, highest), (likely_outside, highest_outside) = past_rows, past_prior
    old_likely, old_highest = old_integrals
    # The rows miss the old posterior's tail too, and that much cancels in the Bayes factor.
    unseen = np.fmax(abs(likely - likely_outside - old_likely), MIN_UNSEEN)
    most = np.fmax(highest - old_highest, highest_outside)
    prior_masses = 1 - cdf if end.side > 0 else cdf

    relation = ">" if end.side > 0 else "<"
    beyond_prior, beyond_rows = f"{name} {relation} {end.limit:.4g}", f"{name} {relation} {end.last:.4g}"
    all_sizes = np.array([likely_outside, unseen, most]).T.tolist()
    found: list[Gap | None] = []
    for masses, (outside, inside, bound) in zip(abs(prior_masses).tolist(), all_sizes, strict=True):
        mass_past_rows, mass_past_both, mass_past_prior = masses
        bound = max(bound, outside + inside)
        if not mass_past_rows > 0:
            found.append(None)
        elif mass_past_both > mass_past_rows / 2:
            # The gap is named after the old prior's end if most of it lies beyond that.
            found.append(
                Gap(name, beyond_prior, mass_past_prior, outside, inside, bound, past_old_prior=True)
            )
        else:
            found.append(Gap(name, beyond_rows, mass_past_rows, outside, inside, bound))
    return found


def _spike_gaps(
    name: str, bins: _Histogram, new: Family, prior_masses: Floats, bayes_factors: Floats
) -> list[Gap | None]:
    """Prior mass in a spike or a pole between rows, for each member of `new`. The bins count it, and weights do not."""
    density = np.exp(np.minimum(new.log_pdf(bins.boundaries), MAX_EXPONENT))
    widths = bins.boundaries[1:] - bins.boundaries[:-1]
    spiked = prior_masses > SPIKE_FACTOR * widths * np.maximum(density[..., 1:], density[..., :-1])
    found: list[Gap | None] = [None] * len(prior_masses)
    for i in np.flatnonzero(spiked.any(axis=1)).tolist():
        missed = _missed_by_rows(bins, members(new)[i], prior_masses[i], spiked[i])
        worst, total = int(np.argmax(missed)), float(missed.sum())
        unseen = total / max(float(bayes_factors[i]) - total, 1e-300)
        region = f"{bins.boundaries[worst]:.4g} < {name} < {bins.boundaries[worst + 1]:.4g}"
        found[i] = Gap(name, region, float(prior_masses[i, worst]), 0.0, unseen, 2 * unseen)
    return found


def _missed_by_rows(bins: _Histogram, new: Family, prior_masses: Floats, spiked: Bools) -> Floats:
    """For each bin that is `spiked`, its likelihood times its prior mass, less what its rows' weights add up to."""
    missed = np.zeros(len(prior_masses))
    stops = np.append(bins.first_rows[1:], len(bins.x))
    for i in np.flatnonzero(spiked):
        rows = slice(bins.first_rows[i], stops[i])
        density = np.exp(np.minimum(new.log_pdf(bins.x[rows]), MAX_EXPONENT))
        missed[i] = max(bins.likelihood[i] * prior_masses[i] - bins.weights_over_prior[rows] @ density, 0)
    return missed


# Several parameters together.


def _hole_gaps(posterior: Posterior, change: Change, log_ratios: Floats) -> list[Gap]:
    """What the new prior puts in the holes of the old one. Such a change must be a block of its own.

    Draws from the new posterior each take a random step. Those that land in a hole show what it could hold.
    """
    # A conditional prior may leave the old one's range just where its parents are, which no marginal shows.
    conditional = {name for factor in change.added if factor.parents for name in factor.names}
    holed = [factor for factor in change.removed if factor.has_holes or conditional & set(factor.names)]
    holed_names = {name for factor in holed for name in factor.reads} & set(change.old.parameters)
    if not holed_names or not np.isfinite(log_ratios).any():
        return []
    (log_ratio,) = log_ratios
    # A new density that joins these parameters to others needs those too.
    joined = [
        ancestor
        for density in change.new.densities
        if not holed_names.isdisjoint(density.names)
        for ancestor in change.new.with_ancestors(density).densities
    ]
    names = tuple(dict.fromkeys(name for density in joined for name in density.reads))
    old, new = Prior.of(holed).on(names), change.new.on(names)
    everywhere = -math.inf, math.inf
    lower, upper = np.array(
        [everywhere if name in conditional else change.old.bounds(name) for name in names]
    ).T

    def log_density(prior: Prior, points: Floats) -> Floats:
        return prior.log_density(dict(zip(names, points.T, strict=True)))

    def in_hole(points: Floats) -> Bools:
        in_range = ((points >= lower) & (points <= upper)).all(axis=1)
        return in_range & np.isneginf(log_density(old, points))

    x = posterior.matrix(names)
    _, covariance = moments(x, posterior.weights)
    starts = x[resample(posterior.weights * np.exp(log_ratio - log_ratio.max()), HOLE_STEPS)]
    rng = np.random.default_rng(0)
    ends = starts + rng.multivariate_normal(np.zeros(len(names)), HOLE_STEP_SIZE**2 * covariance, HOLE_STEPS)
    fell_in = in_hole(ends)
    if not fell_in.any():
        return []
    # The likelihood is taken to be the same at both ends of a step, so only the new prior's ratio weighs it.
    log_weights = log_density(new, ends[fell_in]) - log_density(new, starts[fell_in])
    weights = np.exp(np.minimum(np.nan_to_num(log_weights, nan=-np.inf), 50))
    outside = float(weights.sum()) / HOLE_STEPS
    if not outside > 0:
        return []

    prior_mass = 1.0
    if new.can_be_drawn:
        draws = new.draw(lattice(HOLE_STEPS, len(names)))
        prior_mass = float(in_hole(np.column_stack([draws[name] for name in names])).mean())
        prior_mass = max(prior_mass, 1 / HOLE_STEPS)
    ranges = []
    for name, values in zip(names, ends[fell_in][weights > 0].T, strict=True):
        ranges.append(f"{values.min():.3g} < {name} < {values.max():.3g}")
    region = "a hole near " + ", ".join(ranges)
    return [Gap(names[0], region, prior_mass, outside, 0.0, 2 * outside, past_old_prior=True)]


def _mixture_gaps(posterior: Posterior, mixture: Factor) -> list[Gap]:
    """Each Gaussian of `mixture` that has too few rows, and what it would add if the posterior were Gaussian."""
    x = posterior.matrix(mixture.names)
    mean, covariance = moments(x, posterior.weights)
    log_evidences = np.empty(len(mixture.gaussians))
    for i, part in enumerate(mixture.gaussians):
        convolved = replace(part, covariance=tuple(map(tuple, np.array(part.covariance) + covariance)))
        log_evidences[i] = math.log(part.weight) + float(convolved.log_pdf(mean[None])[0])
    fractions = np.exp(log_evidences - log_sum(log_evidences))
    total_weight = sum(part.weight for part in mixture.gaussians)

    found = []
    for part, fraction in zip(mixture.gaussians, fractions, strict=True):
        rows = posterior.batches.effective_rows(posterior.log_weights + part.log_pdf(x))
        if rows < limits.MIN_MIXTURE_PART_ROWS:
            region = f"({', '.join(mixture.names)}) = ({', '.join(f'{value:.3g}' for value in part.mean)})"
            unseen = fraction / max(1 - fraction, 1e-300)
            found.append(Gap(mixture.names[0], region, part.weight / total_weight, 0.0, unseen, 2 * unseen))
    return found
