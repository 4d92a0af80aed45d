"""The directions along which a posterior bends, from the cubic part of its logarithm."""

from __future__ import annotations

import numpy as np

from evidencesens.arrays import Floats

CUBIC_FIT_STEPS = 25


def bending_axes(y: Floats, count: int, log_posterior: Floats, weights: Floats) -> Floats:
    """Orthonormal axes (rows) for the last `count` whitened coordinates, with those that bend the others first.

    A ridge along a that bends towards b adds a^2 b to ln(L pi). So if T is the cubic part of a polynomial fit,
    T_ijk T_ljk has the eigenvector a, and b with half the eigenvalue.
    """
    cubic = _cubic_part(y, count, log_posterior, weights)
    return np.linalg.eigh(cubic.T @ cubic)[1].T[::-1]


def _cubic_part(y: Floats, count: int, log_posterior: Floats, weights: Floats) -> Floats:
    """T (count^2, count), from a least-squares fit of a quadratic in `y` and a cubic in its last `count` columns.

    The fit uses Hermite polynomials, which are nearly orthogonal on whitened rows, so a few steps of conjugate
    gradients solve it without forming the normal equations. Importing scipy's solver would take longer than that.
    """
    radius_squared = np.square(y).sum(axis=1)
    # A polynomial cannot follow the far tails and would be led by them, so their weight is tapered off.
    taper = 1 + (radius_squared / (2 * y.shape[1] + 6)) ** 3
    root_weights = np.sqrt(weights / weights.sum() / taper).astype(np.float32)
    padded = np.column_stack([np.ones(len(y)), y]).astype(np.float32)
    size = padded.shape[1]
    free = np.ascontiguousarray(padded[:, -count:])
    # For a symmetric T, the normalised Hermite cubic is T_ijk (y_i y_j - 3 delta_ij) y_k / sqrt(6).
    pairs = (free[:, :, None] * free[:, None]).reshape(len(y), -1) / np.float32(np.sqrt(6))
    delta = np.eye(count, dtype=np.float32).ravel() * np.float32(np.sqrt(1.5))

    def predict(coefficients: Floats) -> Floats:
        form, cubic = coefficients[: size**2].reshape(size, -1), coefficients[size**2 :].reshape(-1, count)
        quadratic = ((padded @ form) * padded).sum(axis=1) - np.trace(form[1:, 1:])
        return root_weights * (quadratic + ((pairs @ cubic - delta @ cubic) * free).sum(axis=1))

    def steepest_descent(residual: Floats) -> Floats:
        weighted = root_weights * residual
        form = (padded.T * weighted) @ padded - weighted.sum() * np.diag(np.arange(size) > 0)
        cubic = (pairs.T @ (free * weighted[:, None]) - np.outer(delta, weighted @ free)).reshape([count] * 3)
        symmetric = (cubic + cubic.transpose(1, 2, 0) + cubic.transpose(2, 0, 1)) / 3
        return np.concatenate([form.ravel(), symmetric.ravel()]).astype(np.float32)

    values = log_posterior + radius_squared / 2
    residual = (root_weights * (values - np.average(values, weights=weights))).astype(np.float32)
    direction = steepest_descent(residual)
    coefficients, squared_gradient = np.zeros_like(direction), direction @ direction
    for _ in range(CUBIC_FIT_STEPS):
        change = predict(direction)
        step = squared_gradient / (change @ change + 1e-30)
        coefficients += step * direction
        residual -= step * change
        descent = steepest_descent(residual)
        direction = descent + direction * (descent @ descent / (squared_gradient + 1e-30))
        squared_gradient = descent @ descent
    return coefficients[size**2 :].reshape(-1, count).astype(float)
