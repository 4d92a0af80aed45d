"""Tests for mass that the target puts where the rows are not, which would raise ln Z without a trace.

Weighted by phi / (L pi), held-out rows are a sample of phi wherever the sampler could go, however well or
badly phi fits. So any difference between them and draws from phi is a leak, or a fault of the chain. Those
weights are called `target_weights` here, and have one line for each flow of the mixture.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, Ints, normalised_weights
from evidencesens.estimator.alignment import NO_DENSITY, AlignedTarget
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.weighted import moments, thin

# A difference counts from this many standard errors, because one fit makes up to hundreds of comparisons.
LEAK_SIGMAS = 4.5
# Modes are judged apart if each holds this many independent rows of a fold, and no two overlap in more than this
# fraction of the lighter.
MIN_ROWS_PER_MODE, MAX_MODE_OVERLAP = 15, 0.01
# The latent radii that are compared have these fractions of a standard normal outside them.
OUTSIDE_RADII = (0.03, 0.2, 0.5, 0.8)
# Distances between neighbours say little in more dimensions than this.
MAX_NEIGHBOUR_DIMENSION = 6
# Each fold gives at most this many rows as neighbours, since the cost is quadratic, and needs at least this many.
MAX_NEIGHBOUR_ROWS, MIN_NEIGHBOUR_ROWS = 1500, 20
# Draws are counted beyond the distances that these fractions of the rows exceed.
DISTANCE_TAILS = np.array([0.003, 0.01, 0.03, 0.1])
# A cell is empty if it should hold this many independent rows and has under this fraction of them.
MIN_EXPECTED_IN_CELL, EMPTY_CELL = 22, 0.1
# Beside an empty cell, those with under this fraction of their rows are taken for part of the same hole.
DEPLETED_CELL = 0.7
# More rows than this add only time to the counts in cells, which are made among so many of the first columns.
MAX_CELL_ROWS, MAX_CELL_COLUMNS = 10_000, 100
# Two targets dispute a point if their log densities there differ by this much.
DISPUTED_LOG_RATIO = 3.0
# If ln(L pi) has less variance than this, the posterior is flat and has no slope to measure.
FLAT_VARIANCE = 0.05


@dataclass(frozen=True)
class LatentBall:
    """The ball about the origin of the latent space to which each flow is cut, and its exact mass."""

    radius_squared: float
    mass: float

    @classmethod
    def leaving_out(cls, fraction: float, dimension: int) -> LatentBall:
        """The smallest ball on a grid of radii that leaves out no more than `fraction` of a standard normal."""
        grid = torch.linspace(0, math.sqrt(dimension) + 6, 512, dtype=torch.float64, device="cpu") ** 2
        masses = torch.special.gammainc(grid.new_tensor(dimension / 2), grid / 2)
        index = int((masses < 1 - fraction).sum())
        return cls(float(grid[index]), float(masses[index]))


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Every row as the target for its fold sees it.

    `log_components` (k, n) is ln of each flow's part of phi, and `latent` (k, d, n) is that flow's image of the rows.
    """

    points: WeightedPoints
    log_components: Floats
    latent: Floats

    @classmethod
    def of(cls, points: WeightedPoints, targets: Sequence[AlignedTarget]) -> HeldOutRows:
        log_components = np.empty((targets[0].count, len(points.x)))
        latent = np.empty((len(log_components), *points.x.T.shape))
        for fold, target in enumerate(targets):
            own = np.flatnonzero(points.batches.fold == fold)
            log_components[:, own], latent[:, :, own] = target.evaluate(points.x[own])
        return cls(points, np.nan_to_num(log_components, nan=NO_DENSITY), latent)

    @cached_property
    def weights(self) -> Floats:
        return normalised_weights(self.points.log_weights)

    @cached_property
    def fold_weights(self) -> Floats:
        return np.bincount(self.points.batches.fold, self.weights, 2).astype(float)

    @cached_property
    def effective_rows(self) -> float:
        return self.points.batches.effective_rows(self.points.log_weights)

    @cached_property
    def radius_squared(self) -> Floats:
        return np.einsum("kdn,kdn->kn", self.latent, self.latent)

    def components_within(self, ball: LatentBall, allowed: Bools) -> Floats:
        """`log_components`, with no mass outside the ball or on rows that are not `allowed`."""
        return np.where((self.radius_squared < ball.radius_squared) & allowed, self.log_components, -np.inf)

    def log_ratio(self, log_components: Floats) -> Floats:
        """ln phi - ln(L pi)."""
        return np.logaddexp.reduce(log_components) - self.points.log_posterior

    def target_weights(self, log_components: Floats) -> Floats:
        """Weights (k, n), summing to 1, that make the rows a sample of each flow wherever the sampler could go."""
        return normalised_weights(log_components + self.points.log_weights - self.points.log_posterior)

    def effective_under(self, weights: Floats) -> float:
        """The number of independent rows under other weights."""
        return self.points.batches.effective_rows(np.log(weights + 1e-300))


@dataclass(frozen=True, eq=False)
class TargetDraws:
    """Draws `x` (m, d), their latent points (d, m), and the flow of the mixture that made each.

    The first `from_first` are from fold 0's target, and the rest from fold 1's. The prior allows those `in_prior`.
    """

    x: Floats
    latent: Floats
    component: Ints
    in_prior: Bools
    from_first: int = 0

    @classmethod
    def of(
        cls, targets: Sequence[AlignedTarget], rows: HeldOutRows, count: int, rng: np.random.Generator
    ) -> TargetDraws:
        """Draws from each target in proportion to the weight of the rows that it scores."""
        first = int(np.clip(count * rows.fold_weights[0], 1, count - 1))
        parts = targets[0].sample(first, rng), targets[1].sample(count - first, rng)
        x, latent, component = zip(*parts, strict=True)
        drawn = np.concatenate(x)
        in_prior = rows.points.in_prior(drawn)
        return cls(drawn, np.concatenate(latent, axis=1), np.concatenate(component), in_prior, first)

    @cached_property
    def radius_squared(self) -> Floats:
        return np.einsum("dn,dn->n", self.latent, self.latent)


def rebalance_modes(
    rows: HeldOutRows, target_weights: Floats, drawn_components: Ints, drawn_fold: Ints
) -> tuple[Floats, float]:
    """`target_weights` with separate, well-sampled modes given the target's masses, and how far off they were.

    Samplers seldom visit separate modes in proportion, and a target that is fitted to values does not need them to.
    The folds are taken one at a time, since their targets may share out a mode among different flows.
    """
    batches, balanced, change = rows.points.batches, target_weights.copy(), np.zeros(len(target_weights))
    for fold in (0, 1):
        own = batches.fold == fold
        weights = target_weights[:, own]
        drawn = np.bincount(drawn_components[drawn_fold == fold], minlength=len(weights))
        same_mode = _same_mode(weights) | (np.eye(len(weights)) > 0)
        by_mode = same_mode @ weights
        seen = by_mode.sum(axis=1)
        well_sampled = seen**2 > MIN_ROWS_PER_MODE * batches.tau * np.square(by_mode).sum(axis=1)
        if drawn.any() and well_sampled[drawn > 0].all():
            expected = same_mode @ drawn / drawn.sum() * weights.sum()
            factors = np.divide(expected, seen, out=np.ones(len(seen)), where=well_sampled)
            balanced[:, own] *= factors[:, None]
            change += (factors - 1) * weights.sum(axis=1)
    return balanced, float(np.abs(change).sum())


def _same_mode(weights: Floats) -> Bools:
    """Which flows (k, k) overlap on the rows, directly or through others."""
    overlaps = np.array([np.minimum(weights, each).sum(axis=1) for each in weights])
    lighter = np.minimum.outer(np.diag(overlaps), np.diag(overlaps))
    return np.linalg.matrix_power((overlaps > MAX_MODE_OVERLAP * lighter).astype(float), len(weights)) > 0


def latent_leak(rows: HeldOutRows, target_weights: Floats, draws: TargetDraws, kept: Bools) -> float:
    """The fraction of the target that would explain any difference in the latent means, spreads and radii."""
    batches, d, draw_count = rows.points.batches, len(draws.latent), kept.sum()
    radii_squared = np.array([LatentBall.leaving_out(each, d).radius_squared for each in OUTSIDE_RADII])

    def statistics(latent: Floats, radius_squared: Floats) -> Floats:
        """d lines for the means, d for the squares, one for each radius, and one for the flow's own mass."""
        z = latent.clip(-3, 3)
        return np.vstack([z, z * z, radius_squared > radii_squared[:, None], np.ones(z.shape[1])])

    total_weights = target_weights.sum(axis=0)
    replicate_totals = np.maximum(batches.sums(total_weights), 1e-9)
    row_count = rows.effective_under(total_weights)
    leak = 0.0
    for k, weights in enumerate(target_weights):
        own = kept & (draws.component == k)
        drawn = statistics(draws.latent[:, own], draws.radius_squared[own])
        expected = drawn.sum(axis=1) / draw_count
        variance = np.square(drawn).sum(axis=1) / draw_count - expected**2
        terms = statistics(rows.latent[k], rows.radius_squared[k]) * weights
        replicates = batches.sums(terms.T) / replicate_totals[:, None]
        row_variance = np.maximum((batches.count - 1) * replicates.var(axis=0), variance / row_count)
        # The squared counts keep an error on a statistic that no draw or no row happens to have.
        error = np.sqrt(row_variance + (variance + 3 / draw_count) / draw_count + 1 / row_count**2)
        difference = np.abs(terms.sum(axis=1) - expected)

        # Mass that is missing two standard deviations out moves a statistic by twice its fraction.
        shift_per_leak = 2 * np.sqrt(variance * draw_count / max(own.sum(), 1)) + 1e-9
        implied = (difference - error) / shift_per_leak
        leak = max(leak, float(np.max(implied, where=difference > LEAK_SIGMAS * error, initial=0)))
        leak = max(leak, _oblique_leak(difference[:d], error[:d]))
    return leak


def _oblique_leak(shifts: Floats, errors: Floats) -> float:
    """The leak implied by many latent means that each move a little, as they do for a leak along no axis."""
    reduced_chi2 = float(np.mean((shifts / errors) ** 2))
    # Its cube root is nearly normal, with this variance (Wilson & Hilferty 1931).
    variance = 2 / (9 * len(shifts))
    if reduced_chi2 ** (1 / 3) > 1 - variance + LEAK_SIGMAS * math.sqrt(variance):
        return math.sqrt(float(np.sum(shifts**2)) * (1 - 1 / reduced_chi2)) / 2
    return 0.0


def neighbour_leak(
    rows: HeldOutRows, target_weights: Floats, drawn: Floats, rng: np.random.Generator
) -> float:
    """The excess fraction of draws that are far from any row: in a hole, between modes, or beyond a curved edge."""
    if drawn.shape[1] > MAX_NEIGHBOUR_DIMENSION:
        return 0.0
    whitening = Whitening.of(rows.points.x, rows.weights)

    def whitened(x: Floats) -> Floats:
        return whitening.whiten(x).T.clip(-1e4, 1e4)

    weights = target_weights.sum(axis=0)
    folds = [thin(weights * (rows.points.batches.fold == fold), MAX_NEIGHBOUR_ROWS, rng) for fold in (0, 1)]
    if min(len(kept) for kept, _ in folds) < MIN_NEIGHBOUR_ROWS:
        return 1.0
    fold_y = [whitened(rows.points.x[kept]) for kept, _ in folds]
    drawn_y = whitened(drawn)
    excess = np.zeros(len(DISTANCE_TAILS))
    for fold, anchors in enumerate(fold_y):
        # The other fold's rows show how far a fair draw lies from this fold's.
        distances, other_weights = _to_nearest(fold_y[1 - fold], anchors), folds[1 - fold][1]
        order = np.argsort(-distances)
        tail = np.cumsum(other_weights[order]) / other_weights.sum()
        thresholds = distances[order][np.searchsorted(tail, DISTANCE_TAILS)]
        beyond = (_to_nearest(drawn_y[:, fold::2], anchors) > thresholds[:, None]).mean(axis=1)
        excess += (beyond - DISTANCE_TAILS) / 2
    row_count = min(rows.effective_under(weights), 2 * MAX_NEIGHBOUR_ROWS)
    error = np.sqrt(DISTANCE_TAILS * (1 / row_count + 1 / len(drawn))) + 1 / row_count
    return float(np.max(excess, where=excess > LEAK_SIGMAS * error, initial=0))


def _to_nearest(y: Floats, anchors: Floats) -> Floats:
    """The squared distance from each point (d, n) to the nearest anchor (d, m)."""
    left = np.vstack([y, np.ones(y.shape[1])]).T.astype(np.float32)
    right = np.vstack([-2 * anchors, np.square(anchors).sum(axis=0)]).astype(np.float32)
    return (left @ right).min(axis=1) + np.square(y).sum(axis=0)


def cell_leak(rows: HeldOutRows, target_weights: Floats, drawn: Floats, rng: np.random.Generator) -> float:
    """The fraction missing from the plane of two parameters, if a cell that the draws fill holds almost no rows.

    This sees a hole or a notch that is written in two parameters, however many others there are.
    """
    drawn = drawn[:, :MAX_CELL_COLUMNS]
    weights, d = target_weights.sum(axis=0), drawn.shape[1]
    row_count = min(rows.effective_under(weights), MAX_CELL_ROWS)
    # The grid is as fine as leaves an average cell half again as many rows as it needs.
    bins = int(np.clip(math.sqrt(row_count / (1.5 * MIN_EXPECTED_IN_CELL)), 3, 10))
    kept, weights = thin(weights, MAX_CELL_ROWS, rng)
    drawn = drawn[:: len(drawn) // MAX_CELL_ROWS + 1]
    edges = np.quantile(drawn, np.arange(1, bins) / bins, axis=0)

    def histograms(x: Floats, weights: Floats) -> Floats:
        """The mass (d, d, bins, bins) in each cell of each pair of parameters."""
        in_bin = (x[:, None] > edges).sum(axis=1)[:, :, None] == np.arange(bins)
        marks = in_bin.reshape(len(x), -1) * np.sqrt(weights / weights.sum()).astype(np.float32)[:, None]
        return (marks.T @ marks).reshape(d, bins, d, bins).swapaxes(1, 2)

    seen, expected = histograms(rows.points.x[kept, :d], weights), histograms(drawn, np.ones(len(drawn)))
    empty = (seen < EMPTY_CELL * expected) & (expected * row_count > MIN_EXPECTED_IN_CELL)
    missing = np.where(seen < DEPLETED_CELL * expected, expected - seen, 0).sum(axis=(2, 3))
    return float(np.max(missing, where=empty.any(axis=(2, 3)), initial=0))


def tail_index(log_ratio: Floats, weights: Floats, effective_rows: float) -> float:
    """Hill's (1975) estimate for the largest ratios. From 0.5 their variance is infinite, and from 1 their mean."""
    order = np.argsort(-log_ratio)
    end = int(np.searchsorted(np.cumsum(weights[order]), _tail_mass(effective_rows))) + 1
    tail, threshold = order[:end], log_ratio[order[end]]
    if not np.isfinite(threshold):
        return math.inf
    return float(np.average(log_ratio[tail], weights=weights[tail]) - threshold)


def highest_tail_index(index: float, effective_rows: float) -> float:
    """The most that a measured tail index could truly be. Hill's error is k / sqrt(rows in the tail)."""
    tail_rows = _tail_mass(effective_rows) * effective_rows
    return index * (1 + limits.HARMONIC_TAIL_SIGMAS / math.sqrt(tail_rows))


def _tail_mass(effective_rows: float) -> float:
    """The tail is as long as in Pareto-smoothed importance sampling (Vehtari et al. 2024)."""
    return min(0.2, 3 / math.sqrt(effective_rows))


def disputed_mass(rows: HeldOutRows, at_draws: Floats, from_second: Bools, scatter: float) -> float:
    """The fraction of draws that the other fold's target all but excludes, beyond the fraction of rows that it does.

    Where no row holds the two targets together, at least one of them is guessing. `at_draws[f]` (k, m) are the log
    components of target f at the draws, and `from_second` marks the draws that target 1 made.
    """
    first_less_second = np.logaddexp.reduce(at_draws[0]) - np.logaddexp.reduce(at_draws[1])
    own_less_other = np.where(from_second, -first_less_second, first_less_second)
    # Two targets that each scatter about the posterior differ by this much anyway, at three standard deviations.
    by_chance = scatter**2 + 3 * math.sqrt(2) * scatter
    excluded_draws = float((own_less_other > max(DISPUTED_LOG_RATIO, by_chance)).mean())
    log_ratio = rows.log_ratio(rows.log_components)
    median = np.quantile(log_ratio, 0.5, weights=rows.weights, method="inverted_cdf")
    excluded_rows = float(rows.weights @ (log_ratio < median - DISPUTED_LOG_RATIO))
    return max(0.0, excluded_draws - excluded_rows)


def extrapolated_mass(x: Floats, drawn: Floats) -> float:
    """The largest fraction of draws beyond every row in one parameter, where the target can only extrapolate."""
    below, above = (drawn < x.min(axis=0)).mean(axis=0), (drawn > x.max(axis=0)).mean(axis=0)
    return float(max(below.max(), above.max()))


def density_slope(rows: HeldOutRows, at_draws: Floats) -> float:
    """The slope of ln phi against ln(L pi), once phi is raised to the power that best fits the rows' positions.

    It is NaN if it cannot be measured. `at_draws` (k, m) are the log components at the target's own draws.

    Under phi^beta the mean of ln phi lies Var(ln phi) / beta below its top, exactly so for a Gaussian. The
    comparison is made within each flow, since a sampler may visit separate modes out of proportion.
    """
    on_rows, on_draws = np.logaddexp.reduce(rows.log_components), np.logaddexp.reduce(at_draws)
    # Rows that the target misses altogether would swamp the regression.
    usable = on_rows > on_draws.min() - 10 * (1 + on_draws.std())
    if not rows.weights @ usable > 0.5:
        return math.nan
    on_rows, weights = on_rows[usable], rows.weights[usable] / rows.weights[usable].sum()
    covariance = moments(np.column_stack([on_rows, rows.points.log_posterior[usable]]), weights)[1]
    if covariance[1, 1] < FLAT_VARIANCE:
        return math.nan

    # Each flow's mean of ln phi includes one draw at the overall mean, in case it has none of its own.
    flow_of_draw, flow_of_row = at_draws.argmax(axis=0), rows.log_components.argmax(axis=0)[usable]
    totals = np.bincount(flow_of_draw, on_draws, len(at_draws)) + on_draws.mean()
    means = totals / (np.bincount(flow_of_draw, minlength=len(at_draws)) + 1)
    fall = weights @ (means[flow_of_row] - on_rows)
    # The two floors keep the ratio finite for a target that is nearly flat.
    temperature = 1 + fall / max(np.var(on_draws - means[flow_of_draw]), 0.25)
    return float(covariance[0, 1] / covariance[1, 1] / max(temperature, 0.1))
