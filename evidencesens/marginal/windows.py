"""The marginal likelihood m as exp(a polynomial f), fitted in a window around the place where the answer lies.

This is local likelihood (Loader 1999). With the rows' weights p and the window's kernel K, f maximises

    sum over rows of p K f  -  the integral of K exp(f) x the old prior.

`position_fit` takes the integral by quadrature, so it needs only where the rows lie. `value_fit` takes it as a sum
over the rows, each with its own estimate of m, which removes most of the noise but needs ln L and a flow.

m does not depend on the new prior. So windows are placed on a coarse lattice, and priors that are alike, such as the
cells of a sweep, share their windows and the fits in them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.marginal.subspace import MAX_FITTED_ROWS, Subspace
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.newton import minimise
from evidencesens.stats.weighted import moments

# The first window's radius is at most this many posterior standard deviations, and each next one is smaller.
MAX_RADIUS, RADIUS_RATIO, MAX_WINDOWS = 9.0, 0.55, 14
# A window's place and size are rounded to between this many and twice as many steps in its radius.
STEPS_PER_RADIUS = 8
# The fits of this many windows are kept. They hold nothing for each row.
KEPT_WINDOWS = 512
# A polynomial needs this many effective rows for each of its coefficients.
MIN_ROWS_PER_TERM = 8
# The distinct values in a window are counted among about this many of its rows.
COMPARED_ROWS = 500
# Where the kernel is below this, the rows constrain the polynomial too loosely for it to be evaluated.
MIN_KERNEL = 0.02


class Integrand(NamedTuple):
    """The wanted integral is `weights @ m(points)`. The points are whitened, and m there is known roughly.

    L is smooth only within `max_radius` of them.
    """

    points: Floats
    weights: Floats
    rough_likelihood: Floats
    max_radius: float = math.inf


class LocalFit(NamedTuple):
    """The integral on the linear scale, and the fitted m at each point of the integrand.

    `row_noise` is the relative error that one row leaves in m. For a row's position alone, that is one.
    """

    integral: Estimate
    likelihood: Floats
    row_noise: float = 1.0

    @property
    def relative_error(self) -> float:
        return self.integral.error / self.integral.value

    def widened(self, error: float) -> LocalFit:
        return self._replace(integral=self.integral.widened(error))


@dataclass(frozen=True)
class Ellipsoid:
    """The points `centre + root @ u` with |u| < 1, and a biweight kernel on them."""

    centre: tuple[float, ...]
    root: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, centre: Floats, root: Floats) -> Ellipsoid:
        return cls(tuple(centre.tolist()), tuple(map(tuple, root.tolist())))

    @cached_property
    def _to_unit_ball(self) -> Floats:
        return np.linalg.inv(self.root).T.astype(float)

    def kernel(self, points: Floats) -> Floats:
        u = (points - self.centre) @ self._to_unit_ball
        return np.maximum(1 - np.einsum("ij,ij->i", u, u), 0) ** 2


def ellipsoids(space: Subspace, integrand: Integrand) -> Iterator[Ellipsoid]:
    """From one that holds nearly every row, down to the narrowest that holds the integrand."""
    centre, covariance = moments(integrand.points, integrand.weights * integrand.rough_likelihood)
    furthest_row = float(np.linalg.norm(space.independent_points - centre, axis=1).max())
    # The margin gives the furthest row some weight.
    radius = min(1.3 * furthest_row, MAX_RADIUS, integrand.max_radius)
    for _ in range(MAX_WINDOWS):
        # However small the radius, a window spans sqrt(12) standard deviations of the integrand on each side.
        root = np.linalg.cholesky(radius**2 * np.eye(len(centre)) + 12 * covariance).astype(float)
        step = 2.0 ** math.floor(math.log2(root.diagonal().min() / STEPS_PER_RADIUS))
        yield Ellipsoid.of(np.round(centre / step) * step, np.round(root / step) * step)
        if radius**2 < 4 * np.linalg.eigvalsh(covariance)[0]:
            return  # A smaller radius would give nearly the same window.
        radius *= RADIUS_RATIO


class Basis(NamedTuple):
    """Polynomials up to `degree`. They are `matrix` times the monomials of `(points - mean) @ whitening`.

    Their values are an array of terms x points. The terms are in order of degree, so a lower degree uses the first few.
    """

    degree: int
    mean: Floats
    whitening: Floats
    matrix: Floats

    def __call__(self, points: Floats) -> Floats:
        return self.matrix @ monomials((points - self.mean) @ self.whitening, self.degree)


def monomials(points: Floats, max_degree: int) -> Floats:
    z = np.ascontiguousarray(points.T)
    terms = np.ones((math.comb(max_degree + len(z), max_degree), len(points)))
    # Each monomial is an earlier one times a coordinate. It is known by the axes that it is the product of.
    index: dict[tuple[int, ...], int] = {(): 0}
    for degree in range(1, max_degree + 1):
        for axes in combinations_with_replacement(range(len(z)), degree):
            index[axes] = len(index)
            np.multiply(terms[index[axes[:-1]]], z[axes[-1]], out=terms[index[axes]])
    return terms


class KernelWindow:
    """The rows under an ellipsoid's kernel, and a `basis` of polynomials that is orthonormal on them."""

    def __init__(self, space: Subspace, ellipsoid: Ellipsoid, max_degree: int) -> None:
        self.space, self.ellipsoid = space, ellipsoid
        posterior = space.posterior
        stride = math.ceil(len(space.points) / MAX_FITTED_ROWS)
        thinned_weights = posterior.weights[::stride]
        self._thinned_weights = thinned_weights / thinned_weights.sum()
        kernel = ellipsoid.kernel(space.points[::stride])
        self._inside = np.flatnonzero(kernel)

        self.rows = self._inside * stride
        self.row_kernel = kernel[self._inside]
        self.weights = self._thinned_weights[self._inside] * self.row_kernel
        self.tau = max(posterior.batches.tau / stride, 1.0)
        self._batches = posterior.batches
        if stride > 1:
            self._batches = posterior.batches.take(np.arange(0, len(space.points), stride))

        sum_of_squares = float(self.weights @ self.weights)
        effective_rows = self.weights.sum() ** 2 / sum_of_squares / self.tau if sum_of_squares > 0 else 0
        # The highest degree that the rows can support. However many they are, they may share a few values.
        some = space.x[self.rows[:: 1 + len(self.rows) // COMPARED_ROWS]]
        self.degree = max(min(max_degree, *(len(np.unique(values)) - 1 for values in some.T)), 0)
        while self.degree > 0 and MIN_ROWS_PER_TERM * self.term_count(self.degree) > effective_rows:
            self.degree -= 1

    def term_count(self, degree: int) -> int:
        return math.comb(degree + len(self.ellipsoid.centre), degree)

    @property
    def basis(self) -> Basis:
        return self._orthonormalised[0]

    @property
    def row_basis(self) -> Floats:
        return self._orthonormalised[1]

    @cached_property
    def _orthonormalised(self) -> tuple[Basis, Floats]:
        points = self.space.points[self.rows]
        # Monomials are well conditioned only in coordinates that are whitened on the window's own rows.
        mean, covariance = moments(points, self.weights)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        terms = monomials((points - mean) @ whitening, self.degree)
        gram = terms * self.weights @ terms.T / self.weights.sum()
        matrix = np.linalg.inv(np.linalg.cholesky(gram))
        return Basis(self.degree, mean, whitening, matrix), matrix @ terms

    def error_of_sum(self, terms: Floats) -> float:
        """The jackknife error of a sum over the window's rows."""
        return Estimate(0.0, self._row_batches.sums(terms)).error

    def moment_shifts(self, terms: int, residuals: Floats | float = 1.0) -> Floats:
        """How far each replicate moves the rows' moments of the first `terms`, each row's times its residual."""
        parts = (self.row_basis[:terms] * (self.weights * residuals)).T
        totals = np.maximum(self._batches.sums(self._thinned_weights), 1e-300)
        return self._row_batches.sums(parts) / totals[:, None] - parts.sum(axis=0)

    def as_if_refitted(self, moment_shifts: Floats) -> Floats:
        """Those shifts, enlarged by each batch's leverage.

        A fit passes close to the few rows of a tail, so their residuals understate how far it moves without them.
        """
        size = moment_shifts.shape[1]
        rest = (1 + 1e-9) * np.eye(size) - self._batch_grams[:, :size, :size]
        return np.linalg.solve(rest, moment_shifts[:, :, None])[:, :, 0].astype(float)

    @cached_property
    def _batch_grams(self) -> Floats:
        """Each batch's part of the basis's Gram matrix, which is the identity."""
        scaled, batches = (self.row_basis * np.sqrt(self.weights / self.weights.sum())).T, self._row_batches
        own = (scaled[batches.index == batch] for batch in range(batches.count))
        return np.array([rows.T @ rows for rows in own])

    @cached_property
    def _row_batches(self) -> Batches:
        return self._batches.take(self._inside)


class Polynomial(NamedTuple):
    coefficients: Floats
    hessian: Floats  # Of the local likelihood, with respect to the coefficients.

    def __call__(self, basis: Floats) -> Floats:
        return self.coefficients @ basis[: len(self.coefficients)]


def maximise(row_moments: Floats, basis: Floats, log_weights: Floats, start: Floats) -> Polynomial | None:
    """The c that maximises `row_moments` . c - sum exp(`log_weights` + c . `basis`), with as many terms as `start`."""
    row_moments, basis = row_moments[: len(start)], basis[: len(start)]

    def loss(coefficients: Floats) -> tuple[float, Floats]:
        with np.errstate(over="ignore"):
            terms = np.exp(log_weights + coefficients @ basis)
            return float(terms.sum() - row_moments @ coefficients), terms

    def derivatives(terms: Floats) -> tuple[Floats, Floats]:
        return basis @ terms - row_moments, basis * terms @ basis.T

    def converged(gradient: Floats, step: Floats) -> bool:
        return bool(-gradient @ step < 1e-10 * row_moments[0])

    coefficients, hessian = minimise(loss, derivatives, converged, start, max_steps=100)
    return None if hessian is None else Polynomial(coefficients, hessian)


def capped_exp(exponent: Floats) -> Floats:
    """The exponential, capped so that a wild polynomial gives a huge error and no overflow."""
    return np.exp(np.minimum(exponent, 300))


class CoveredIntegrand:
    """An integrand, with a window's basis at those of its points where a polynomial may be evaluated."""

    def __init__(self, integrand: Integrand, ellipsoid: Ellipsoid, basis: Basis) -> None:
        self._integrand = integrand
        is_covered = ellipsoid.kernel(integrand.points) > MIN_KERNEL
        self._covered: Ints = np.flatnonzero(is_covered)
        self._basis, self._weights = basis(integrand.points[self._covered]), integrand.weights[self._covered]
        self._uncovered = float(integrand.weights @ np.where(is_covered, 0, integrand.rough_likelihood))

    def integrate(self, polynomial: Polynomial, moment_shifts: Floats) -> tuple[LocalFit, Floats]:
        """The integral under one polynomial, and its derivative with respect to the rows' moments.

        Points that the window does not cover keep their rough likelihood, and half of their part is in the error.
        """
        size, likelihood = len(polynomial.coefficients), self._integrand.rough_likelihood.copy()
        likelihood[self._covered] = fitted = capped_exp(polynomial(self._basis))
        terms = self._weights * fitted
        sensitivity = np.asarray(np.linalg.solve(polynomial.hessian, self._basis[:size] @ terms), np.float64)
        shifts = moment_shifts[:, :size] @ sensitivity
        integral = Estimate(float(terms.sum()) + self._uncovered, shifts, self._uncovered / 2)
        return LocalFit(integral, likelihood), sensitivity
