"""Thin curved ridges, found from the rows' positions.

Across such a ridge ln(L pi) falls steeply, and a target that has missed the bend puts most of its mass beside the
ridge, where no row could ever show it. Its scatter is then only that of one unexplained dimension, about 0.7.
"""

from __future__ import annotations

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.stats.weighted import moments

# Every start takes the first few steps, and only this many of the best take the rest.
FIRST_STEPS, LAST_STEPS, FINALISTS = 12, 30, 12
# Directions are taken as the same bend if the cosine between them is above this.
SAME_BEND_COSINE = 0.5
MAX_BENDS, SKEWED_AXES = 4, 5
# All the third moments cost d^3 for each row, which is too much above this dimension.
MAX_DIMENSION_FOR_THIRD_MOMENTS = 64
# A bend must explain this many times what its free parameters would by chance, or else this fraction.
CHANCE_FACTOR, SURE_BEND = 2.0, 0.35


def directions(y: Floats, weights: Floats, effective_rows: float, columns: Floats) -> Floats:
    """Unit vectors a (k, d), strongest first, for which (a . y)^2 is nearly linear in the other directions of y.

    `y` is whitened, and `columns` (d, d) gives each sampled column as a function of it. The search starts from those
    columns and their principal axes, since a bend usually lies near one of them, and from the third moments.
    """
    d = y.shape[1]
    if d < 2:
        return np.zeros((0, d))
    columns = _unit_rows(columns)
    y, weights = y.clip(-8, 8).astype(np.float32), (weights / weights.sum()).astype(np.float32)
    skewed = _most_skewed(y, weights)
    first, second = np.triu_indices(len(skewed), 1)
    mixed = np.vstack([skewed[first] + skewed[second], skewed[first] - skewed[second]])
    starts = _unit_rows(np.vstack([columns, np.linalg.svd(columns)[2], skewed, mixed]).astype(y.dtype))
    found, explained = _ascend(y, weights, starts, FIRST_STEPS)
    found = found[_distinct(found, explained)[:FINALISTS]]
    found, explained = _ascend(y, weights, np.vstack([found, _partners(y, weights, found[0])]), LAST_STEPS)
    taken = _distinct(found, explained)[:MAX_BENDS]
    return found[taken[explained[taken] > min(SURE_BEND, CHANCE_FACTOR * 2 * d / effective_rows)]].astype(
        float
    )


def _distinct(found: Floats, explained: Floats) -> Ints:
    """The best direction of each bend, best first."""
    taken: list[int] = []
    for i in np.argsort(-explained):
        if not (np.abs(found[taken] @ found[i]) > SAME_BEND_COSINE).any():
            taken.append(i)
    return np.array(taken)


def _partners(y: Floats, weights: Floats, bend: Floats) -> Floats:
    """Starts for other bends that displace the same direction as this one, as the two of a saddle do."""
    displaced = _unit_rows(((y @ bend) ** 2 * weights @ y)[None])[0]
    others = y - np.outer(y @ displaced, displaced)
    return np.linalg.eigh((others.T * (weights * (y @ displaced))) @ others)[1].T[[0, -2, -1]]


def _most_skewed(y: Floats, weights: Floats) -> Floats:
    """The axes (rows) that take most part in the third moments T: the first eigenvectors of T_ijk T_ljk."""
    radius_squared = np.square(y).sum(axis=1)
    if y.shape[1] > MAX_DIMENSION_FOR_THIRD_MOMENTS:
        # The sum of all the bends displaces one direction, and T along that alone has the bends for eigenvectors.
        displaced = y @ ((weights * radius_squared) @ y)
        sizes, axes = np.linalg.eigh((y.T * (weights * displaced)) @ y)
        return axes.T[np.argsort(np.abs(sizes))[-SKEWED_AXES:]]
    third = np.array([((y.T * (weights * column)) @ y).ravel() for column in y.T])
    # Each row's product with itself is left out, or the outermost rows would decide.
    own = (y.T * (weights * radius_squared) ** 2) @ y
    return np.linalg.eigh(third @ third.T - own)[1].T[-SKEWED_AXES:]


def _ascend(y: Floats, weights: Floats, found: Floats, steps: int) -> tuple[Floats, Floats]:
    """Each direction after some steps uphill, and its explained fraction. A step that fails is halved."""
    explained, uphill = _explained(y, weights, found)
    lengths = np.full(len(found), 0.25, np.float32)
    for _ in range(steps):
        trial = _unit_rows(found + lengths[:, None] * uphill)
        trial_explained, trial_uphill = _explained(y, weights, trial)
        better = trial_explained > explained
        found, uphill = np.where(better[:, None], [trial, trial_uphill], [found, uphill])
        explained, lengths = (
            np.maximum(explained, trial_explained),
            np.where(better, 1.2 * lengths, lengths / 2),
        )
    return found, explained


def _explained(y: Floats, weights: Floats, found: Floats) -> tuple[Floats, Floats]:
    """The fraction of the variance of each direction's square that the others explain, and the gradient of its log."""
    along = found @ y.T
    square = along * along
    square -= (square @ weights)[:, None]
    # A direction's own skew is no bend, so that part of its square is left out.
    skew = ((square * along) @ weights)[:, None]
    square -= skew * along
    slopes = (square * weights) @ y
    variance = np.square(square) @ weights + 1e-9
    explained = np.square(slopes).sum(axis=1) / variance + 1e-9
    by_row = (slopes @ y.T - explained[:, None] * square) * (2 * along - skew)
    return explained, 2 * (by_row * weights) @ y / (variance * explained)[:, None]


def across_thinnest_ridge(features: Floats, weights: Floats, drawn_features: Floats) -> Floats:
    """The combination of the features that varies least among the rows, against how it varies among the draws."""
    variances, axes = np.linalg.eigh(moments(drawn_features, np.ones(len(drawn_features)))[1])
    independent = variances > 1e-9 * variances[-1]
    basis = axes[:, independent] / np.sqrt(variances[independent])
    return basis @ np.linalg.eigh(moments(features @ basis, weights)[1])[1][:, 0]


def _unit_rows(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)
