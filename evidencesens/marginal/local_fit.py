"""The marginal likelihood m as exp(a polynomial f), fitted in a window around the place where the answer lies.

This is local likelihood (Loader 1999). With the rows' weights p and the window's kernel K, f maximises

    sum over rows of p K f  -  the integral of K exp(f) x the old prior.

`fit_to_positions` takes the integral by quadrature, so it needs only where the rows lie. `fit_to_values` takes it as
a sum over the rows, each with its own estimate of m, which removes most of the noise but needs ln L and a flow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, log, log_sum
from evidencesens.marginal.nodes import QUADRATURE_ERROR, quadrature_nodes
from evidencesens.marginal.subspace import MAX_FITTED_ROWS, Subspace
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.newton import minimise
from evidencesens.stats.weighted import moments, resample

# The first window's radius is at most this many posterior standard deviations, and each next one is smaller.
MAX_RADIUS, RADIUS_RATIO, MAX_WINDOWS = 9.0, 0.55, 14
# A polynomial needs this many effective rows for each of its coefficients.
MIN_ROWS_PER_TERM = 8
# Where the kernel is below this, the rows constrain the polynomial too loosely for it to be evaluated.
MIN_KERNEL = 0.02
# The highest degree, by the number of parameters. Values are less noisy than positions, so they support more.
MAX_DEGREE_FOR_POSITIONS = {1: 6, 2: 5, 3: 4}
MAX_DEGREE_FOR_VALUES = {1: 8, 2: 6, 3: 4}

# The next four are empirical, and `benchmarks.prior_changes` checks the errors that they lead to.
# A degree passes if its misfit is below this many sigmas.
MAX_MISFIT = 1.5
# A quadratic that passes may still be biased, so the answer is moved this far towards the cubic's.
CUBIC_FRACTION = 0.7
# Narrower windows are tried until their error is this many times the chosen one's.
MAX_CHECK_ERROR_RATIO = 2.5
# If one within that ratio differs by more than this many sigmas, the difference is added to the error.
SIGNIFICANT_SIGMAS = 1.7

# A fit to values with this relative error is good enough, and no narrower window is tried.
TARGET_VALUES_ERROR = 0.006
# A fit to values is checked at this many points of the integrand, on each of these numbers of nearest rows.
PROBE_POINTS, PROBE_NEIGHBOURS = 200, (8, 64)


class Integrand(NamedTuple):
    """The wanted integral is `weights @ m(points)`. The points are whitened, and m there is known roughly.

    L is smooth only within `max_radius` of them.
    """

    points: Floats
    weights: Floats
    rough_likelihood: Floats
    max_radius: float = math.inf


class LocalFit(NamedTuple):
    """The integral on the linear scale, and the fitted m at each point of the integrand."""

    integral: Estimate
    likelihood: Floats

    @property
    def relative_error(self) -> float:
        return self.integral.error / self.integral.value

    def widened(self, error: float) -> LocalFit:
        return LocalFit(self.integral.widened(error), self.likelihood)


# Windows, and what the two fits share.


class _Polynomial(NamedTuple):
    coefficients: Floats
    hessian: Floats  # Of the local likelihood, with respect to the coefficients.

    def __call__(self, basis: Floats) -> Floats:
        return self.coefficients @ basis[: len(self.coefficients)]


class KernelWindow:
    """The rows under a biweight kernel, and a basis of polynomials that is orthonormal on them.

    A basis is an array of terms x points. Its terms are in order of degree, so a lower degree uses the first few.
    """

    def __init__(
        self, space: Subspace, integrand: Integrand, centre: Floats, to_unit_ball: Floats, max_degree: int
    ) -> None:
        self.space, self.integrand, self.centre, self.to_unit_ball = space, integrand, centre, to_unit_ball
        posterior = space.posterior
        self._stride = math.ceil(len(space.points) / MAX_FITTED_ROWS)
        thinned_weights = posterior.weights[:: self._stride]
        self._thinned_weights = thinned_weights / thinned_weights.sum()
        kernel = self.kernel(space.points[:: self._stride])
        self._inside = np.flatnonzero(kernel)

        self.rows = self._inside * self._stride
        self.row_kernel = kernel[self._inside]
        self.weights = self._thinned_weights[self._inside] * self.row_kernel
        self.tau = max(posterior.batches.tau / self._stride, 1.0)
        self.batches = posterior.batches
        if self._stride > 1:
            self.batches = posterior.batches.take(np.arange(0, len(space.points), self._stride))

        sum_of_squares = float(self.weights @ self.weights)
        effective_rows = self.weights.sum() ** 2 / sum_of_squares / self.tau if sum_of_squares > 0 else 0
        self.degree = max_degree  # The highest that the rows can support.
        while self.degree > 0 and MIN_ROWS_PER_TERM * self.term_count(self.degree) > effective_rows:
            self.degree -= 1

    def kernel(self, points: Floats) -> Floats:
        squared_radius = (((points - self.centre) @ self.to_unit_ball) ** 2).sum(axis=1)
        return np.maximum(1 - squared_radius, 0) ** 2

    def term_count(self, degree: int) -> int:
        return math.comb(degree + len(self.centre), degree)

    def basis(self, points: Floats) -> Floats:
        return self._orthonormalised[0] @ self._monomials(points)

    def error_of_sum(self, terms: Floats) -> float:
        """The jackknife error of a sum over the window's rows."""
        return Estimate(0.0, self._row_batches.sums(terms)).error

    @cached_property
    def _row_batches(self) -> Batches:
        return self.batches.take(self._inside)

    @property
    def row_basis(self) -> Floats:
        return self._orthonormalised[1]

    @cached_property
    def _orthonormalised(self) -> tuple[Floats, Floats]:
        """The matrix that turns monomials into the basis, and the basis on the window's rows."""
        monomials = self._monomials(self.space.points[self.rows])
        gram = monomials * self.weights @ monomials.T / self.weights.sum()
        matrix = np.linalg.inv(np.linalg.cholesky(gram))
        return matrix, matrix @ monomials

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        """Monomials are well conditioned only in coordinates that are whitened on the window's own rows."""
        mean, covariance = moments(self.space.points[self.rows], self.weights)
        return mean, np.linalg.inv(np.linalg.cholesky(covariance)).T

    def _monomials(self, points: Floats) -> Floats:
        mean, matrix = self._whitening
        z = np.ascontiguousarray(((points - mean) @ matrix).T)
        monomials = np.ones((self.term_count(self.degree), len(points)))
        # Each monomial is an earlier one times a coordinate. It is known by the axes that it is the product of.
        index: dict[tuple[int, ...], int] = {(): 0}
        for degree in range(1, self.degree + 1):
            for axes in combinations_with_replacement(range(len(z)), degree):
                index[axes] = len(index)
                np.multiply(monomials[index[axes[:-1]]], z[axes[-1]], out=monomials[index[axes]])
        return monomials

    @cached_property
    def _covered(self) -> tuple[Ints, Floats]:
        """The points of the integrand at which a polynomial may be evaluated, and the basis there."""
        covered = np.flatnonzero(self.kernel(self.integrand.points) > MIN_KERNEL)
        return covered, self.basis(self.integrand.points[covered])

    def sensitivity(self, polynomial: _Polynomial, likelihood: Floats) -> Floats:
        """The derivative of the integral with respect to the rows' moments, through the fitted coefficients."""
        covered, basis = self._covered
        gradient = basis[: len(polynomial.coefficients)] @ (self.integrand.weights * likelihood)[covered]
        return np.asarray(np.linalg.solve(polynomial.hessian, gradient), np.float64)

    def integrate(self, polynomial: _Polynomial, residuals: Floats | float = 1.0) -> LocalFit:
        """The integral under one polynomial, with a jackknife error from each row's influence on it.

        Points that the window does not cover keep their rough likelihood, and half of their part is in the error.
        """
        covered, basis = self._covered
        likelihood = self.integrand.rough_likelihood.copy()
        likelihood[covered] = _exp(polynomial(basis))
        terms = self.integrand.weights * likelihood
        sensitivity = self.sensitivity(polynomial, likelihood)
        influence = np.zeros(len(self._thinned_weights))
        influence[self._inside] = (
            self.row_kernel * residuals * (sensitivity @ self.row_basis[: len(sensitivity)])
        )
        shifts = self.batches.mean(self._thinned_weights, influence).shifts
        uncovered = float(terms.sum() - terms[covered].sum())
        return LocalFit(Estimate(float(terms.sum()), shifts, uncovered / 2), likelihood)


def _windows(space: Subspace, integrand: Integrand, max_degree: int) -> Iterator[KernelWindow]:
    """From one that holds nearly every row, down to the narrowest that has enough rows for a quadratic."""
    centre, covariance = moments(integrand.points, integrand.weights * integrand.rough_likelihood)
    furthest_row = float(np.linalg.norm(space.independent_points - centre, axis=1).max())
    radius = min(
        1.3 * furthest_row, MAX_RADIUS, integrand.max_radius
    )  # The margin gives the furthest row some weight.
    for _ in range(MAX_WINDOWS):
        # However small the radius, a window spans sqrt(12) standard deviations of the integrand on each side.
        extent = radius**2 * np.eye(len(centre)) + 12 * covariance
        window = KernelWindow(
            space, integrand, centre, np.linalg.inv(np.linalg.cholesky(extent)).T, max_degree
        )
        if window.degree < 2:
            return
        yield window
        if radius**2 < 4 * np.linalg.eigvalsh(covariance)[0]:
            return  # A smaller radius would give nearly the same window.
        radius *= RADIUS_RATIO


def _maximise(row_moments: Floats, basis: Floats, log_weights: Floats, start: Floats) -> _Polynomial | None:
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
    return None if hessian is None else _Polynomial(coefficients, hessian)


def _exp(exponent: Floats) -> Floats:
    """The exponential, capped so that a wild polynomial gives a huge error and no overflow."""
    return np.exp(np.minimum(exponent, 300))


# The fit to positions.


class _WindowAnswer(NamedTuple):
    log_integral: Estimate
    likelihood: Floats
    is_simple: bool  # Whether a cubic describes the whole marginal.


def fit_to_positions(space: Subspace, integrand: Integrand) -> LocalFit | None:
    """The answer of the widest window that no narrower one contradicts, or None if the rows reject every fit.

    A wide window has less noise, and a narrow one has less bias.
    """
    answers = _answers_by_window(space, integrand)
    if not answers:
        return None
    while _largest_difference(answers[0], answers[1:], limits.MAX_WINDOW_DISAGREEMENT):
        del answers[0]
    if not answers[0].is_simple:
        # An awkward shape may hide more bias than the tests show, so take the narrowest window that costs little.
        errors = np.array([answer.log_integral.error for answer in answers])
        del answers[: np.flatnonzero(errors <= 2 * errors.min())[-1]]
    chosen = answers[0]
    max_error = MAX_CHECK_ERROR_RATIO * chosen.log_integral.error
    precise = [answer for answer in answers[1:] if answer.log_integral.error < max_error]
    log_integral = chosen.log_integral.widened(_largest_difference(chosen, precise, SIGNIFICANT_SIGMAS))
    value = math.exp(log_integral.value)
    integral = Estimate(value, value * log_integral.shifts, value * log_integral.systematic)
    return LocalFit(integral, chosen.likelihood)


def _answers_by_window(space: Subspace, integrand: Integrand) -> list[_WindowAnswer]:
    """From the widest window inwards, until they are too noisy to check the one that may be chosen."""
    answers: list[_WindowAnswer] = []
    for i, window in enumerate(_windows(space, integrand, MAX_DEGREE_FOR_POSITIONS[len(space.names)])):
        with suppress(np.linalg.LinAlgError):
            if answer := _lowest_adequate_degree(
                window, is_widest=i == 0 and math.isinf(integrand.max_radius)
            ):
                answers.append(answer)
        if answers:
            chosen_error = answers[0].log_integral.error * (1 if answers[0].is_simple else 2)
            if answers[-1].log_integral.error > MAX_CHECK_ERROR_RATIO * chosen_error:
                break
    return answers


def _largest_difference(answer: _WindowAnswer, others: list[_WindowAnswer], min_sigmas: float) -> float:
    """The largest difference from one of the `others` that is more than `min_sigmas`, or 0 if there is none."""
    largest = 0.0
    for other in others:
        difference = other.log_integral - answer.log_integral
        if abs(difference.value) > min_sigmas * difference.error:
            largest = max(largest, abs(difference.value))
    return largest


def _lowest_adequate_degree(window: KernelWindow, is_widest: bool) -> _WindowAnswer | None:
    """The answer of the lowest degree that no higher one improves on."""
    fits = _PositionFits(window)
    # A degree is tested against the two above it. A quadratic makes do with one, where there is room for no more.
    highest = 2 if window.degree == 3 else window.degree - 2
    for degree in range(2, highest + 1):
        if not fits.converges(degree):
            return None
        if fits.misfit(degree) < MAX_MISFIT and fits.converges(degree + 1):
            fit, next_fit = fits.integrate(degree), fits.integrate(degree + 1)
            if not min(fit.integral.value, next_fit.integral.value) > 0:
                return None
            lower, higher = fit.integral.log(), next_fit.integral.log()
            step = higher - lower
            moved = step.times(CUBIC_FRACTION if degree == 2 else 0.0)
            blend = Estimate(lower.value + moved.value, lower.shifts + moved.shifts, lower.systematic)
            # The test cannot see a bias below the noise that the next degree adds, so that noise is in the error.
            unseen_variance = max(higher.error**2 - blend.error**2, 0)
            log_integral = blend.widened(math.sqrt(step.value**2 / 2 + unseen_variance))
            return _WindowAnswer(
                log_integral, fit.likelihood * math.exp(moved.value), is_widest and degree <= 3
            )
    return None


class _PositionFits:
    """The fits of each degree to the positions in one window. Each starts from the one below it."""

    def __init__(self, window: KernelWindow) -> None:
        space, self.window = window.space, window
        mean, covariance = moments(space.x[window.rows], window.weights)
        nodes = quadrature_nodes(space.old_prior, space.names, mean, covariance, separately=False)
        points = space.whitened(nodes.x)
        kernel = window.kernel(points)
        inside = kernel > 0
        self.node_kernel, self.node_basis = kernel[inside], window.basis(points[inside])
        self.log_node_weights = log(nodes.weights[inside] * self.node_kernel)
        self.row_moments = window.row_basis @ window.weights
        # The posterior weight of one independent row.
        self.row_weight = (
            window.tau * (window.weights @ window.weights) / (window.weights @ window.row_kernel)
        )
        constant = math.log(self.row_moments[0]) - log_sum(self.log_node_weights)
        self.by_degree = [_Polynomial(np.array([constant]), self.row_moments[None, :1])]

    def converges(self, degree: int) -> bool:
        """Fit every degree up to this one, and say whether that could be done."""
        while len(self.by_degree) <= degree:
            below = self.by_degree[-1].coefficients
            start = np.pad(below, (0, self.window.term_count(len(self.by_degree)) - len(below)))
            polynomial = _maximise(self.row_moments, self.node_basis, self.log_node_weights, start)
            if polynomial is None:
                return False
            self.by_degree.append(polynomial)
        return True

    def _expected(self, degree: int) -> tuple[Floats, Floats]:
        """The fit's mass at each node, and the Poisson covariance of the rows' moments that it implies.

        Taken from the rows instead, that covariance would be smallest just where chance has left a gap.
        """
        mass = np.exp(self.log_node_weights + self.by_degree[degree](self.node_basis))
        return mass, self.row_weight * self.node_basis * (mass * self.node_kernel) @ self.node_basis.T

    def misfit(self, degree: int) -> float:
        """Score tests of the terms that this degree leaves out, in sigmas of their chi-squared."""
        mass, moment_covariance = self._expected(degree)
        basis, fitted = self.node_basis, self.window.term_count(degree)
        scores = (self.row_moments - basis @ mass)[fitted:]
        # The fitted terms absorb part of the noise in the others.
        absorbed = np.linalg.solve(self.by_degree[degree].hessian, basis[:fitted] * mass @ basis[fitted:].T)
        projection = np.c_[-absorbed.T, np.eye(len(scores))]
        covariance = projection @ moment_covariance @ projection.T

        def sigmas(count: int) -> float:
            chi2 = scores[:count] @ np.linalg.solve(covariance[:count, :count], scores[:count])
            return float(chi2 - count) / math.sqrt(2 * count)

        # One test is of the next two degrees. The other is of all higher ones, and is allowed 1.5 sigmas more.
        next_two = min(self.window.term_count(degree + 2) - fitted, len(scores))
        return max(sigmas(next_two), sigmas(len(scores)) - 1.5)

    def integrate(self, degree: int) -> LocalFit:
        """The integral, with the jackknife's error or the fit's own Poisson error, whichever is larger."""
        polynomial = self.by_degree[degree]
        fit, fitted = self.window.integrate(polynomial), len(polynomial.coefficients)
        sensitivity = self.window.sensitivity(polynomial, fit.likelihood)
        _, moment_covariance = self._expected(degree)
        variance = sensitivity @ moment_covariance[:fitted, :fitted] @ sensitivity
        # The total weight of the rows is fixed, which takes this much off the Poisson variance.
        variance -= self.row_weight * (sensitivity @ self.row_moments[:fitted]) ** 2
        return fit.widened(math.sqrt(max(float(variance) - fit.integral.error**2, 0.0)))


# The fit to values.


def fit_to_values(space: Subspace, integrand: Integrand, log_estimates: Floats) -> LocalFit | None:
    """The most precise fit of any window and degree, or None if none converges.

    `log_estimates` holds each row's estimate of ln m, which is ln(L x the others' prior / (Z q(others | changed))).
    For any normalised q, the posterior mean of one over the estimate at fixed changed parameters is 1 / m. With a
    flow for q each estimate is nearly exact, and the polynomial averages out what noise is left.
    """
    count = min(len(integrand.points), PROBE_POINTS)
    probes = integrand.points[resample(integrand.weights * integrand.rough_likelihood, count)]
    probe_rows = [space.nearest_rows(probes, neighbours) for neighbours in PROBE_NEIGHBOURS]
    fits: list[LocalFit] = []
    for window in _windows(space, integrand, MAX_DEGREE_FOR_VALUES[len(space.names)]):
        with suppress(np.linalg.LinAlgError):
            fits += _with_spread_over_degrees(window, _value_fits(window, log_estimates, probe_rows))
        if any(fit.relative_error < TARGET_VALUES_ERROR for fit in fits):
            break
    return min(fits, key=lambda fit: fit.relative_error, default=None)


def _value_fits(window: KernelWindow, log_estimates: Floats, probe_rows: list[Ints]) -> list[LocalFit]:
    """A fit of each degree from two upwards, for as long as they converge."""
    basis, in_window = window.row_basis, log_estimates[window.rows]
    row_moments, log_weights = basis @ window.weights, log(window.weights) - in_window
    # Each fit starts from least squares.
    finite = np.isfinite(in_window)
    weighted_basis = basis * (window.weights * finite)
    normal_matrix, projections = weighted_basis @ basis.T, weighted_basis @ np.where(finite, in_window, 0)
    probes = []
    for rows in probe_rows:
        covered = rows[window.kernel(window.space.points[rows]) > MIN_KERNEL]
        probes.append(
            (window.basis(window.space.points[covered]), log_estimates[covered], len(np.unique(covered)))
        )

    fits = []
    for degree in range(2, window.degree + 1):
        size = window.term_count(degree)
        start = np.asarray(np.linalg.solve(normal_matrix[:size, :size], projections[:size]), np.float64)
        polynomial = _maximise(row_moments, basis, log_weights, start)
        if polynomial is None:
            break
        fit = window.integrate(polynomial, residuals=1 - _exp(polynomial(basis) - in_window))
        misfit = max(_local_misfit(polynomial, *probe) for probe in probes)
        fits.append(fit.widened(misfit * fit.integral.value))
    return fits


def _local_misfit(polynomial: _Polynomial, basis: Floats, log_estimates: Floats, distinct_rows: int) -> float:
    """By how much, in ln m, the rows nearest the integrand contradict the fit beyond three times their noise.

    No polynomial sees a narrow peak or dip, so the spread over degrees would not show one.
    """
    if len(log_estimates) < 4:  # So few rows do not show their own noise.
        return 0.0
    ratios = _exp(polynomial(basis) - log_estimates)
    mean = max(float(ratios.mean()), 1e-300)
    noise = float((ratios / mean).std(ddof=1)) / math.sqrt(distinct_rows)
    return math.sqrt(max(math.log(mean) ** 2 - (3 * noise) ** 2, 0))


def _with_spread_over_degrees(window: KernelWindow, fits: list[LocalFit]) -> list[LocalFit]:
    """The fits that have two higher degrees to bound their bias, or one if there is room for no more."""
    checked = []
    for i, fit in enumerate(fits[:-2] or fits[:-1]):
        value = fit.integral.value
        if value > 0:
            spread = max(abs(higher.integral.value - value) for higher in fits[i + 1 :])
            checked.append(fit.widened(spread).widened(value * QUADRATURE_ERROR[len(window.centre)]))
    return checked
