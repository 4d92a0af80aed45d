"""Tests for leaks that leave the rows' broad shape alone: beside a thin ridge, and in scattered small holes.

Each learns where to look from one fold, and compares the other fold's rows with draws from the target that scores it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.estimator import bends
from evidencesens.estimator.guards import LEAK_SIGMAS, HeldOutRows
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.weighted import thin

# More rows and draws than these add only time.
MAX_RIDGE_ROWS, MAX_RIDGE_DRAWS, MAX_PATCH_ROWS = 2000, 4000, 20_000
# A ridge may follow any quadratic if there are this many rows for each product of two coordinates.
ROWS_PER_PRODUCT = 8
# A ridge ends where this many independent rows are left on each side, and this many must be missing beyond.
ROWS_BEYOND_RIDGE, MIN_MISSING_ROWS = 2.0, 12.0
# Cells are made in every set of two or three parameters if there are no more sets than this, and in all of a few.
MAX_COLUMN_SETS, MAX_CELL_DIMENSION = 60, 6
MAX_SETS_IF_POOR = 500
# The bins along each parameter. Finer ones would take the rounding of a column for holes.
BINS = (4, 6, 9, 14, 21, 32)
# A grid is of use if one fold has between these numbers of rows in an average cell.
MIN_ROWS_PER_CELL, MAX_ROWS_PER_CELL = 0.2, 100


def ridge_leak(
    rows: HeldOutRows, target_weights: Floats, drawn: Floats, drawn_fold: Ints, rng: np.random.Generator
) -> float:
    """The fraction of the target that lies beside a curved ridge, beyond the rows. Each draw has its fold."""
    points, weights = rows.points, target_weights.sum(axis=0)
    missing = seen = 0.0
    for fold, share in enumerate(rows.fold_weights):
        scored = points.batches.fold == fold
        own_draws = drawn[drawn_fold == fold][:MAX_RIDGE_DRAWS]
        if len(own_draws) < 10 * drawn.shape[1] or not weights[scored].sum() > 0:
            continue
        across, drawn_across = _across_ridge(rows, scored, own_draws, rng)
        tail = min(0.1, ROWS_BEYOND_RIDGE / (share * rows.effective_rows))
        low, high = np.quantile(across, [tail, 1 - tail], weights=rows.weights[scored], method="inverted_cdf")
        seen_here = share * float(np.average((across < low) | (across > high), weights=weights[scored]))
        missing += share * float(np.mean((drawn_across < low) | (drawn_across > high))) - seen_here
        seen += seen_here
    chance = seen + MIN_MISSING_ROWS / min(rows.effective_rows, len(drawn))
    return missing if missing > chance else 0.0


def _across_ridge(
    rows: HeldOutRows, scored: Bools, drawn: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """How far the scored rows and the draws lie across the thinnest ridge that the other rows show."""
    kept, weights = thin(rows.weights * ~scored / rows.weights[~scored].sum(), MAX_RIDGE_ROWS, rng)
    x = rows.points.x[kept]
    whitening = Whitening.of(x, weights)
    effective_rows = min(rows.effective_rows / 2, len(x))
    first, second = np.triu_indices(x.shape[1])
    whole_quadratic = len(first) * ROWS_PER_PRODUCT < min(len(x), len(drawn))
    found = np.zeros((0, x.shape[1]))
    if not whole_quadratic:
        found = bends.directions(whitening.whiten(x), weights, effective_rows, whitening.cholesky)

    def features(x: Floats) -> Floats:
        """The coordinates, curves in each column, and all products or else those that hold and tilt the bends."""
        y = whitening.whiten(x).clip(-30, 30)
        u, along = y @ whitening.cholesky.T, y @ found.T
        curves = [y, u * u, np.tanh(u)]
        if whole_quadratic:
            return np.hstack([*curves, y[:, first] * y[:, second]])
        products = [along[:, :, None] * along[:, None], along[:, :2, None] * y[:, None]]
        return np.hstack([*curves, *(each.reshape(len(y), -1) for each in products)])

    drawn_features = features(drawn)
    across = bends.across_thinnest_ridge(features(x), weights, drawn_features)
    return features(rows.points.x[scored]) @ across, drawn_features @ across


def patch_leak(
    rows: HeldOutRows, target_weights: Floats, drawn: Floats, rng: np.random.Generator, is_poor: bool = False
) -> float:
    """The fraction of the target in holes that are each too small to see, from how the two folds cluster together.

    If holes take a fraction f, a row is 1 / (1 - f) times as likely as a draw to share a small cell with a row of the
    other fold. That needs no cell to be clearly empty, since all the cells count together. A target that
    `is_poor` may have blurred a thin arc, which shows in the same way, so more sets of parameters are then tried.
    """
    points, d = rows.points, drawn.shape[1]
    column_sets = list(_column_sets(d, MAX_SETS_IF_POOR if is_poor else MAX_COLUMN_SETS))
    if not column_sets:
        return 0.0
    kept, weights = thin(target_weights.sum(axis=0), MAX_PATCH_ROWS, rng)
    drawn, batches = drawn[:: len(drawn) // MAX_PATCH_ROWS + 1], points.batches.take(kept)
    first = batches.fold == 0
    if first.all() or not first.any():
        return 0.0
    x = np.vstack([points.x[kept], drawn])
    by_column = _ranks(x, len(kept))
    by_axis = _ranks(Whitening.of(points.x[kept], weights).whiten(x), len(kept))
    marking, scored = weights * first, weights * ~first / weights[~first].sum()
    replicate_totals = np.maximum(batches.sums(scored), 1e-9)
    row_count = batches.effective_rows(np.log(scored + 1e-300))

    leak = 0.0
    for bins in BINS:
        for columns in column_sets:
            cells = bins ** len(columns)
            if not MIN_ROWS_PER_CELL < first.sum() / cells < MAX_ROWS_PER_CELL:
                continue
            ranks = by_axis if len(columns) == d else by_column[columns]
            cell = bins ** np.arange(len(columns)) @ (ranks * bins).astype(np.int64)
            at_rows, at_draws = np.split(np.bincount(cell[: len(kept)], marking, cells)[cell], [len(kept)])
            seen, expected = float(scored @ at_rows), float(at_draws.mean())
            draw_variance = at_draws.var() / len(at_draws)
            least_variance = at_draws.var() / row_count + draw_variance
            if seen - expected > LEAK_SIGMAS * math.sqrt(least_variance):
                replicates = batches.sums(scored * at_rows) / replicate_totals
                if seen - expected > LEAK_SIGMAS * math.sqrt(
                    batches.count * replicates.var() + draw_variance
                ):
                    leak = max(leak, 1 - expected / seen)
    return leak


def _column_sets(dimension: int, most: int) -> Iterator[list[int]]:
    for size in (2, 3):
        if size < dimension and math.comb(dimension, size) <= most:
            yield from map(list, combinations(range(dimension), size))
    if 1 < dimension <= MAX_CELL_DIMENSION:
        yield list(range(dimension))


def _ranks(x: Floats, first_draw: int) -> Floats:
    """For each column (d, n), about the fraction of the draws, which come last, that lie below each value."""
    levels = np.linspace(0, 1 - 1e-9, 33)
    knots = np.quantile(x[first_draw :: len(x) // 4000 + 1], levels, axis=0)
    return np.array([np.interp(values, own, levels) for values, own in zip(x.T, knots.T, strict=True)])
