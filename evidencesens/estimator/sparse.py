"""A flow with only the terms that the rows' positions call for, and an order of the coordinates that needs few.

A Gaussian has d^2 / 2 terms, and each that is fitted to noise costs accuracy. Most large posteriors need far fewer: the
bins of a spectrum barely know of each other, and the members of a population only of its few parameters.
"""

from __future__ import annotations

import math

import numpy as np
import torch

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.autoregressive import Flow, FlowInputs
from evidencesens.estimator.flow_terms import WARP_TERMS, all_features, coordinates_needed, feature_values
from evidencesens.estimator.least_squares import forward_selection
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.whitening import Whitening, whiten

# A term must explain this many times what chance would.
MIN_SIGNIFICANCE = 10.0
# So many curved features are considered, after they have been ranked on so many rows.
CURVED_FEATURES, RANKING_ROWS = 200, 3000
MAX_CURVED_TERMS, MAX_SCALE_TERMS = 12, 4
# A coordinate is warped from the start if its skewness and kurtosis stand for about twice this in log density.
MIN_WARP_GAIN = 0.03
# A squared residual counts for at most this many variances in the fit of a scale.
MAX_SQUARED_RESIDUAL = 12.0


def linear_share(correlation: Floats, order: Ints, rows: float) -> float:
    """The fraction of the linear terms that are significant, with the coordinates in this order."""
    d = len(order)
    inverse = np.linalg.inv(np.linalg.cholesky(correlation[np.ix_(order, order)] + 1e-13 * np.eye(d)))
    # The variance of a slope is that of the residual over that of its regressor given the other earlier ones.
    precisions = np.cumsum(inverse**2, axis=0)
    later, earlier = np.tril_indices(d, -1)
    significance = rows * inverse[later, earlier] ** 2 / precisions[later - 1, earlier]
    return float(np.mean(significance > MIN_SIGNIFICANCE / 2)) if d > 1 else 1.0


def from_positions(whitening: Whitening, rows: TrainingSet, dense: bool, device: torch.device) -> Flow:
    """Each coordinate's location and log scale regressed on the earlier ones. If `dense`, on all of them."""
    d, weights = len(whitening.mean), rows.weights
    chosen = np.r_[np.arange(d), _curved_features(whitening, rows, device)]
    features = all_features(d)[chosen]
    needed, count = coordinates_needed(features), len(chosen)
    vectors = _values(whitening, rows.x, features, device) * np.sqrt(weights)
    norms = np.linalg.norm(vectors, axis=1) + 1e-100
    vectors /= norms[:, None]
    products = vectors @ vectors.T
    least = MIN_SIGNIFICANCE / rows.effective_rows

    locations, left = np.zeros((d, count)), _without(products, 0)
    centred = left[:count, :count]
    for j in range(d):
        used = np.arange(j + 1 if dense else 1)
        left = _without(left, j) if dense and j else left
        others = np.setdiff1d(np.flatnonzero(needed <= j), used)
        lines = np.r_[others, count + j]
        most = MAX_CURVED_TERMS + j * (not dense)
        used = np.r_[used, others[forward_selection(left[np.ix_(lines, lines)], most, least)]]
        locations[j, used] = _solved(products, used, products[used, count + j])

    residuals = vectors[count:] - locations @ vectors[:count]
    squares = np.square(residuals) / weights / np.square(residuals).sum(axis=1, keepdims=True)
    # To first order, half the excess of a squared residual is its log scale.
    excess = squares.clip(max=MAX_SQUARED_RESIDUAL) / 2
    excess = (excess - (excess @ weights)[:, None]) * np.sqrt(weights)
    overlaps, log_scales = excess @ vectors[:count].T, np.zeros((d, count))
    for j in range(d):
        others = np.flatnonzero(needed <= j)[1:]
        size, own = np.linalg.norm(excess[j]) + 1e-100, overlaps[j, others]
        table = np.block([[centred[np.ix_(others, others)], own[:, None] / size], [own / size, np.ones(1)]])
        used = np.r_[0, others[forward_selection(table, MAX_SCALE_TERMS, least)]]
        log_scales[j, used] = _solved(products, used, overlaps[j, used])
    scaled = residuals * np.exp(-(log_scales @ vectors[:count] / np.sqrt(weights)).clip(-5, 5))
    log_scales[:, 0] += np.log(np.linalg.norm(scaled, axis=1) * norms[count:] + 1e-100) * norms[0]

    matrix = np.vstack([locations * norms[count:, None], log_scales]) / norms[:count]
    head, column = np.nonzero((matrix != 0) | (np.arange(count) == 0))
    flow = Flow(whitening, head, chosen[column], torch.tensor(matrix[head, column], device=device).float())

    # A plateau or a cliff needs several terms of its warp at once, which would not be chosen one by one.
    standardised = (scaled / np.linalg.norm(scaled, axis=1, keepdims=True) / np.sqrt(weights)).clip(-4, 4)
    unlike_normal = (standardised**3 @ weights) ** 2 / 6 + (standardised**4 @ weights - 3) ** 2 / 24
    warped = np.flatnonzero(unlike_normal > max(MIN_WARP_GAIN, 2 * least))
    heads = (2 * d + WARP_TERMS * warped[:, None] + np.arange(WARP_TERMS)).ravel()
    return flow.extended(heads, np.zeros_like(heads))


def _values(whitening: Whitening, x: Floats, features: Ints, device: torch.device) -> Floats:
    """The features, and then the whitened coordinates, with a column for each row."""
    pieces = []
    for piece in np.array_split(x, math.ceil(len(x) / 1000)):
        inputs = FlowInputs.of(whitening, piece, torch.float32, device)
        pieces.append(torch.cat([feature_values(inputs.atoms, features), inputs.y]).cpu().numpy())
    return np.concatenate(pieces, axis=1, dtype=float)


def _curved_features(whitening: Whitening, rows: TrainingSet, device: torch.device) -> Ints:
    """The features that best explain some later coordinate, or its square, beyond what the linear ones do."""
    d, some = len(whitening.mean), slice(None, None, len(rows.x) // RANKING_ROWS + 1)
    features, weights = all_features(d)[d:], rows.weights[some] / rows.weights[some].sum()
    values, y = np.split(_values(whitening, rows.x[some], features, device), [len(features)])
    values -= (values @ weights)[:, None]
    residuals = whiten(y.T, weights)
    responses = np.hstack([residuals, (residuals**2).clip(max=MAX_SQUARED_RESIDUAL) / math.sqrt(2)])
    explained = np.square(values @ (responses * weights[:, None]))
    is_later = coordinates_needed(features)[:, None] <= np.arange(2 * d) % d
    curved_variance = np.square(values) @ weights - np.where(is_later, 0, explained)[:, :d].sum(axis=1)
    scores = explained * is_later / np.maximum(curved_variance, 1e-3)[:, None]
    # A bend that moves many coordinates a little counts as much as one that moves a few by more.
    totals = np.maximum(scores - 3 / min(rows.effective_rows, len(weights)), 0).sum(axis=1)
    return d + np.argsort(-totals, kind="stable")[:CURVED_FEATURES]


def _without(products: Floats, line: int) -> Floats:
    """The inner products of the vectors, once one of them has explained what it can of the others."""
    return products - np.outer(products[line], products[line]) / (products[line, line] + 1e-14)


def _solved(products: Floats, used: Ints, overlaps: Floats) -> Floats:
    return np.linalg.solve(products[np.ix_(used, used)] + 1e-12 * np.eye(len(used)), overlaps)  # type: ignore[return-value]
