"""The marginal likelihood beyond a parameter's outermost rows, extrapolated from the rows next to them.

An exponential likelihood is fitted to the outermost 8, 32, 128, ... effective rows. A wider fit is more precise, so
the widest one that accounts for the narrower ones is kept.
It bounds the tail only if ln L is concave, so that is tested.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.priors.families import Family

# The effective rows in each fit. Fits after the first may hold at most this fraction of the posterior.
FIT_SIZES = 8 * 4 ** np.arange(8)
MAX_FITTED_MASS = 0.25
# A wide fit that expects this many independent rows beyond the last one has missed a cliff.
MAX_MISSING_ROWS = 5
# A wide fit must predict the mass in each narrower one to within these sigmas. Too high a prediction only loosens
# the bound, so it is allowed more room.
MAX_SHORTFALL_SIGMAS, MAX_EXCESS_SIGMAS = 2.5, 3.5
# Where the rows reach the prior's end, ln L may fall by at most this much per posterior standard deviation.
MAX_SLOPE_AT_PRIOR_END = 6
# A tail levels off if an outer stretch of it lies this many sigmas above the line through two inner ones.
CONVEX_SIGMAS = 2
# It is no plateau if at its lowest level it would have put this many rows between the last one and the prior's end.
MAX_MISSING_PLATEAU_ROWS = 10

# The slopes that are tried, in units of 1 / (the rows' mean distance). The middle one is zero.
_SLOPES = np.sinh(np.linspace(-2.2, 2.2, 177)) * 0.7
# The cells on which a fit is normalised, as fractions of its range.
_CELL_ENDS = np.concatenate([[0], np.geomspace(1e-4, 1, 240)])
# The quantiles on which a prior is integrated. They crowd the near end, since the prior may be far wider than the fit.
_QUANTILE_ENDS = np.concatenate([[0], np.geomspace(1e-12, 0.05, 70), np.linspace(0.1, 1, 19)])
_QUANTILES = (_QUANTILE_ENDS[1:] + _QUANTILE_ENDS[:-1]) / 2
_QUANTILE_WIDTHS = np.diff(_QUANTILE_ENDS)


@dataclass(frozen=True)
class ExponentialLikelihood:
    """ln(marginal likelihood / Z) = `log_level` - `slope` x the distance past `start`, until it levels off."""

    start: float
    log_level: float
    slope: float
    max_rise: float = 100.0
    max_fall: float = math.inf

    def rise(self, distance: Floats) -> Floats:
        return np.clip(-self.slope * distance, -self.max_fall, self.max_rise)

    def above(self, log_floor: float, start: float) -> ExponentialLikelihood:
        """The same from `start` on, but never below `log_floor`."""
        rise = min(-self.slope * abs(start - self.start), self.max_rise)
        log_level = max(self.log_level + rise, log_floor)
        return ExponentialLikelihood(
            start, log_level, self.slope, self.max_rise - rise, log_level - log_floor
        )


@dataclass(frozen=True)
class Edge:
    """The lower (`side` -1) or upper (+1) end of the rows. They stop at `last`, and the old prior ends at `limit`.

    `likely` is the best fit, and `highest` is the highest that the rows allow at two sigma. An exponential lies
    above any log-concave tail, and any other is held level, so `highest` is a bound unless there is a further mode.
    """

    side: int
    last: float
    limit: float
    likely: ExponentialLikelihood
    highest: ExponentialLikelihood

    @property
    def levels_off(self) -> bool:
        return self.highest.max_fall < math.inf

    @property
    def outermost(self) -> float:
        """The further out of `limit` and `last`. Rounding can put a row just outside the prior."""
        return self.side * max(self.side * self.limit, self.side * self.last)

    def integrals(self, prior: Family, beyond: float, cdf: Floats) -> Floats:
        """The integrals of `likely` and of `highest` times `prior`, from `beyond` outwards, as a 2 x members array.

        `prior` may be a stack of families. `cdf` holds each member's cdf at `beyond`.
        """
        prior_mass = np.fmax(1 - cdf if self.side > 0 else cdf, 0)
        if not prior_mass.any():
            return np.zeros((2, len(cdf)))
        unit = (cdf[:, None] + self.side * prior_mass[:, None] * _QUANTILES).clip(0, 1)
        x = prior.ppf(unit) if len(unit) > 1 else prior.ppf(unit[0]).reshape(unit.shape)
        # A quantile that no parameter value reaches is NaN. It counts as the furthest quantile that has a value.
        outwards = np.fmax(self.side * x, self.side * beyond)
        outwards = np.minimum(np.fmax.accumulate(outwards, axis=1), 1e150)
        log_likelihoods = [
            fit.log_level + fit.rise(outwards - self.side * fit.start) for fit in (self.likely, self.highest)
        ]
        return prior_mass * (np.exp(np.minimum(log_likelihoods, 200)) @ _QUANTILE_WIDTHS)


@cached()
def edge(posterior: Posterior, name: str, side: int) -> Edge:
    """Fit one end of the rows of the parameter `name`, whose prior must be known."""
    old = posterior.prior.marginal(name)
    assert old is not None
    inwards = posterior.columns.order(name)[::-side]
    x, weights = posterior.columns[name][inwards], posterior.weights[inwards]
    sd = math.sqrt(weights @ (x - weights @ x) ** 2)
    mass = np.cumsum(weights)
    # The effective number of rows from the end up to each row. Weights whose squares underflow count for nothing.
    effective_rows = np.where(weights > 1e-100, mass**2 / np.maximum(np.cumsum(weights**2), 1e-300), 0)
    effective_rows = np.maximum.accumulate(effective_rows) / posterior.batches.tau

    fits: list[_EdgeFit] = []
    first_distinct = int(np.argmax(x != x[0]))
    for size in FIT_SIZES:
        end = max(int(np.searchsorted(effective_rows, size)) + 1, first_distinct)
        end = min(end, len(x) - 1)
        if fits and mass[end] > MAX_FITTED_MASS:
            break
        count = max(float(effective_rows[end - 1]), 2)
        fits.append(_fit_edge(old, side, x[: end + 1], weights[:end], count, sd))

    # The rows end where half a typical row's weight lies further out. A nested run has rows of no weight far beyond.
    narrowest = fits[0]
    last = x[np.searchsorted(mass, narrowest.mass / (2 * narrowest.count * posterior.batches.tau))]
    best = narrowest
    for i, wide in enumerate(fits[1:], 1):
        misses_cliff = not wide.mass_beyond(last) < MAX_MISSING_ROWS * narrowest.mass / narrowest.count
        if not misses_cliff and all(wide.predicts(narrow) for narrow in fits[:i]):
            best = wide
    highest = best.highest
    if old.proper and (floor := _level_of_a_convex_tail(posterior, old, side, x, weights, effective_rows)):
        highest = highest.above(math.log(floor), float(last))
    return Edge(side, float(last), old.support[side > 0], best.likely, highest)


def _level_of_a_convex_tail(
    posterior: Posterior, old: Family, side: int, x: Floats, weights: Floats, effective_rows: Floats
) -> float | None:
    """The highest L / Z at which a tail could go on for ever, or None if the rows show no such tail.

    The plateau of a log amplitude is such a tail. The arrays run inwards, and are cut into stretches that grow.
    """
    most_rows = effective_rows[np.searchsorted(np.cumsum(weights), 0.5)]
    if most_rows < 32:
        return None
    sizes = np.geomspace(2, most_rows, int(math.log(most_rows / 2, 4)) + 2)
    ends = np.append(0, np.searchsorted(effective_rows, sizes * (1 - 1e-9))).clip(max=len(x) - 1)
    ends = ends[np.append(True, np.diff(x[ends]) != 0)]
    masses, squares = (np.add.reduceat(each, ends)[:-1] for each in (weights, weights**2))
    rows, prior_masses = masses**2 / squares / posterior.batches.tau, abs(old.cdf(x[ends]) - (side > 0))
    if len(masses) < 3 or not (np.diff(prior_masses) > 0).all():
        return None
    levels, middles = np.log(masses / np.diff(prior_masses)), (x[ends[1:]] + x[ends[:-1]]) / 2
    if math.exp(levels.min()) * prior_masses[0] * posterior.effective_rows > MAX_MISSING_PLATEAU_ROWS:
        return None
    outer, inner = np.triu_indices(len(masses) - 1, 1)
    reach = (middles[outer] - middles[inner]) / (middles[inner] - middles[inner + 1])
    excess = levels[outer] - (1 + reach) * levels[inner] + reach * levels[inner + 1]
    variance = 1 / rows[outer] + (1 + reach) ** 2 / rows[inner] + reach**2 / rows[inner + 1]
    if not (excess > CONVEX_SIGMAS * np.sqrt(variance)).any():
        return None
    # A likelihood that does not rise again ends below its mean over any outer stretch, the empty one included.
    most_masses = np.append(3 * masses[0] / rows[0], np.cumsum(masses * (1 + 2 / np.sqrt(rows))))
    return float((most_masses / np.maximum(prior_masses, 1e-300)).min())


@dataclass(frozen=True, eq=False)
class _EdgeFit:
    """The fit to the outermost `count` effective rows, which hold the fraction `mass` of the posterior."""

    side: int
    mass: float
    count: float
    likely: ExponentialLikelihood
    highest: ExponentialLikelihood
    distances: Floats
    masses_beyond: Floats  # The fraction of the posterior that the fit puts past each of `distances`.

    def mass_beyond(self, x: float) -> float:
        distance = self.side * (x - self.likely.start)
        return max(float(np.interp(distance, self.distances, self.masses_beyond)), 1e-300)

    def predicts(self, narrower: _EdgeFit) -> bool:
        """Whether this fit puts about the right mass in the range of a narrower one, given Poisson noise."""
        expected = self.mass_beyond(narrower.likely.start)
        sigmas = math.log(expected / narrower.mass) * math.sqrt(narrower.count)
        return -MAX_SHORTFALL_SIGMAS < sigmas < MAX_EXCESS_SIGMAS


def _fit_edge(old: Family, side: int, x: Floats, weights: Floats, count: float, sd: float) -> _EdgeFit:
    """Fit the density old prior x exp(-slope x distance) by maximum likelihood, on a grid of slopes.

    `x` runs inwards. Its last value is where the fit starts, and has no weight. `sd` is the whole posterior's.
    """
    start, mass = float(x[-1]), float(weights.sum())
    prior_end = old.support[side > 0]
    mean_distance = float(weights @ (side * (x[:-1] - start))) / mass
    if mean_distance == 0:
        mean_distance = abs(start) * 1e-9 or 1e-9

    # The density is normalised out to the prior's end, or to where any falling fit has died out.
    fitted_range = max(min(side * (prior_end - start), 60 * mean_distance), 1.001 * mean_distance)
    distances = fitted_range * _CELL_ENDS
    middles = (distances[1:] + distances[:-1]) / 2
    log_prior = old.log_pdf(start + side * middles)
    slopes = _SLOPES / mean_distance
    cell_masses = np.exp(log_prior - log_prior.max() - slopes[:, None] * middles) * np.diff(distances)
    log_norms = np.log(cell_masses.sum(axis=1)) + log_prior.max()
    log_likelihood = count * (-slopes * mean_distance - log_norms)
    if side * (prior_end - x[0]) < max(mean_distance, 0.1 * sd):
        # Rows that reach the prior's end have met no cliff, so a steep fall among a few of them is chance.
        log_likelihood[slopes > MAX_SLOPE_AT_PRIOR_END / sd] = -np.inf

    best, flat = int(np.argmax(log_likelihood)), len(slopes) // 2
    within_two_sigma = log_likelihood >= log_likelihood[best] - 2
    shallowest = int(np.argmax(within_two_sigma))
    log_levels = math.log(mass) - log_norms
    poisson_margin = math.log1p(2 / math.sqrt(count))
    likely = ExponentialLikelihood(start, log_levels[best], slopes[best])
    highest = ExponentialLikelihood(start, log_levels[shallowest] + poisson_margin, slopes[shallowest])
    if within_two_sigma[flat]:
        # The rows show no slope, and their noise must not be extrapolated into a rise without end.
        likely = ExponentialLikelihood(start, log_levels[flat], 0.0)
        max_rise = log_levels[flat] - log_levels[shallowest] + limits.MAX_UNSEEN_RISE
        highest = replace(highest, max_rise=max_rise)
    masses_beyond = mass * (1 - np.append(0, np.cumsum(cell_masses[best])) / cell_masses[best].sum())
    return _EdgeFit(side, mass, count, likely, highest, distances, masses_beyond)
