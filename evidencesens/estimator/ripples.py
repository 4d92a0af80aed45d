"""A test for holes that lie along no parameter, from the Fourier transforms of the rows and of the target's draws.

The two transforms agree at every wave vector if the target does not leak. A slot, a set of stripes or a lattice of
holes that takes a fraction f makes them differ by up to f / (1 - f), at wave vectors across it. All the rows count
towards each wave, so this sees holes far smaller than the gaps between rows. The largest difference is found on a
grid, and then refined.
"""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.estimator.guards import HeldOutRows
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.weighted import thin

# Wave numbers are in radians for each standard deviation. A peak is about 1 wide, which sets the grid's step.
STEP, HIGHEST_WAVE_NUMBER = 1.6, 8.1
# The grid fills a ball in up to this many dimensions. In more it covers the plane of each two parameters.
MAX_GRID_DIMENSION = 6
# These bound the time. Each half of a wave vector takes at most this many values.
MAX_HALVES = 300
MAX_GRID_ROWS, MAX_REFINING_ROWS = 3000, 10_000
REFINED_PEAKS, REFINING_STEPS = 6, 4
# Chance passes the threshold in less than one fit in e^this.
LOG_ODDS_AGAINST_CHANCE = 6.0


def leak(rows: HeldOutRows, target_weights: Floats, drawn: Floats) -> float:
    """The least fraction of the target in holes that explains the largest difference, or 0 if chance would."""
    weights = target_weights.sum(axis=0)
    whitening = Whitening.of(rows.points.x, rows.weights)

    def both(size: int) -> tuple[Floats, Floats]:
        """Whitened rows and draws, with weights of opposite signs."""
        kept, kept_weights = thin(weights, size, np.random.default_rng(0))
        some = drawn[:: len(drawn) // size + 1]
        y = whitening.whiten(np.vstack([rows.points.x[kept], some])).clip(-1e3, 1e3)
        signed = np.r_[kept_weights / kept_weights.sum(), np.full(len(some), -1 / len(some))]
        return y.astype(np.float32), signed.astype(np.float32)

    first, second = _halves(whitening.cholesky)
    y, signed = both(MAX_GRID_ROWS)
    # A wave is the product of its two halves, so one matrix product gives the whole grid.
    on_grid = np.abs((_waves(first, y) * signed) @ _waves(second, y).T)
    i, j = np.unravel_index(np.argsort(-on_grid, axis=None)[:REFINED_PEAKS], on_grid.shape)
    y, signed = both(MAX_REFINING_ROWS)
    # A climb in many dimensions would find too much by chance, so there the grid's own waves are tested.
    climbs = y.shape[1] <= MAX_GRID_DIMENSION
    peak, difference = _highest_peak(first[i] + second[j], y, signed, REFINING_STEPS if climbs else 1)

    batches, row_count = rows.points.batches, rows.effective_under(weights)
    wave = _waves(peak[None], whitening.whiten(rows.points.x).clip(-1e3, 1e3))[0]
    by_batches = batches.mean(weights, wave.real).error ** 2 + batches.mean(weights, wave.imag).error ** 2
    variance = max(by_batches, 1 / min(row_count, MAX_REFINING_ROWS)) + 1 / np.count_nonzero(signed < 0)
    # By chance, each wave's squared difference over its variance is an exponential variate u. Peaks of that
    # height number (u / pi)^(d / 2) exp(-u) in each unit volume of wave vectors, by Rice's formula.
    u = difference**2 / variance
    log_trials = math.log(on_grid.size) + climbs * y.shape[1] / 2 * math.log1p(STEP**2 * u / math.pi)
    return difference / (1 + difference) if u > log_trials + LOG_ODDS_AGAINST_CHANCE else 0.0


def _halves(columns: Floats) -> tuple[Floats, Floats]:
    """Two sets of wave vectors, whose sums make the grid. `columns` (d, d) gives each parameter's direction."""
    d = len(columns)
    numbers = np.arange(0, HIGHEST_WAVE_NUMBER, STEP)
    if d <= MAX_GRID_DIMENSION:
        numbers = np.r_[-numbers[:0:-1], numbers]
        first, second = (_ball(numbers, axes) for axes in np.split(np.eye(d), [d // 2]))
        # A wave and its opposite differ only in phase.
        return first, second[second[:, -1] >= 0]
    along = (numbers[1:, None, None] * columns).reshape(-1, d)[: MAX_HALVES // 2]
    return along, np.vstack([np.zeros(d), along, -along])


def _ball(numbers: Floats, axes: Floats) -> Floats:
    """The shortest wave vectors of a grid on these axes."""
    vectors = np.zeros((1, axes.shape[1]))
    for axis in axes:
        vectors = (vectors[:, None] + np.outer(numbers, axis)).reshape(-1, len(axis))
    lengths = np.linalg.norm(vectors, axis=1)
    shortest = np.argsort(lengths, kind="stable")[: 2 * MAX_HALVES]
    return vectors[shortest[lengths[shortest] < HIGHEST_WAVE_NUMBER]]


def _waves(vectors: Floats, y: Floats) -> np.ndarray:
    """exp(i k . y), for each wave vector and each point. Two real functions are far quicker than the complex one."""
    phases = vectors.astype(np.float32) @ y.T.astype(np.float32)
    waves = np.empty(phases.shape, np.complex64)
    waves.real, waves.imag = np.cos(phases), np.sin(phases)
    return waves


def _highest_peak(vectors: Floats, y: Floats, signed: Floats, steps: int) -> tuple[Floats, float]:
    """The wave vector with the largest difference that is reached uphill from any of these, and that difference."""
    best, highest = vectors[0], 0.0
    for _ in range(steps):
        terms = _waves(vectors, y) * signed
        sums = terms.sum(axis=1) + 1e-12
        if np.abs(sums).max() > highest:
            best, highest = vectors[np.abs(sums).argmax()], float(np.abs(sums).max())
        # On whitened rows a peak is a unit Gaussian, so the gradient of its logarithm is Newton's step.
        vectors = vectors - (terms @ y / sums[:, None]).imag.clip(-STEP, STEP)
    return best, highest
