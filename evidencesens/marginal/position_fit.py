"""The marginal likelihood fitted to the rows' positions, in the widest of the `windows` that the rows allow."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, log, log_sum
from evidencesens.cache import cached
from evidencesens.marginal.nodes import quadrature_nodes
from evidencesens.marginal.subspace import Subspace
from evidencesens.marginal.windows import (
    KEPT_WINDOWS,
    Basis,
    CoveredIntegrand,
    Ellipsoid,
    Integrand,
    KernelWindow,
    LocalFit,
    Polynomial,
    ellipsoids,
    maximise,
)
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import moments

# The highest degree, by the number of parameters.
MAX_DEGREE = {1: 6, 2: 5, 3: 4}

# The next four are empirical, and `benchmarks.prior_changes` checks the errors that they lead to.
# A degree passes if its misfit is below this many sigmas.
MAX_MISFIT = 1.5
# A quadratic that passes may still be biased, so the answer is moved this far towards the cubic's.
CUBIC_FRACTION = 0.7
# Narrower windows are tried until their error is this many times the chosen one's.
MAX_CHECK_ERROR_RATIO = 2.5
# If one within that ratio differs by more than this many sigmas, the difference is added to the error.
SIGNIFICANT_SIGMAS = 1.7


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
    for i, ellipsoid in enumerate(ellipsoids(space, integrand)):
        has_rows, adequate = _fit_within(space, ellipsoid)
        if not has_rows:
            break
        is_widest = i == 0 and math.isinf(integrand.max_radius)
        with suppress(np.linalg.LinAlgError):
            if adequate and (answer := _answer(integrand, ellipsoid, adequate, is_widest)):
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


class _Fitted(NamedTuple):
    """One polynomial, and the covariance of the rows' moments that it implies."""

    polynomial: Polynomial
    moment_covariance: Floats


class _Adequate(NamedTuple):
    """A window's lowest `degree` that no higher one improves on. `fits` are of that degree and the next."""

    degree: int
    basis: Basis
    moment_shifts: Floats
    fits: tuple[_Fitted, _Fitted]


@cached(latest=KEPT_WINDOWS)
def _fit_within(space: Subspace, ellipsoid: Ellipsoid) -> tuple[bool, _Adequate | None]:
    """Whether the window has enough rows for a quadratic, and its fit unless they reject every one."""
    window = KernelWindow(space, ellipsoid, MAX_DEGREE[len(space.names)])
    if window.degree < 2:
        return False, None
    with suppress(np.linalg.LinAlgError):
        fits = _PositionFits(window)
        # A degree is tested against the two above it. A quadratic makes do with one, where there is room for no more.
        highest = 2 if window.degree == 3 else window.degree - 2
        for degree in range(2, highest + 1):
            if not fits.converges(degree):
                break
            if fits.misfit(degree) < MAX_MISFIT and fits.converges(degree + 1):
                shifts = window.moment_shifts(window.term_count(degree + 1))
                return True, _Adequate(degree, window.basis, shifts, (fits.of(degree), fits.of(degree + 1)))
    return True, None


def _answer(
    integrand: Integrand, ellipsoid: Ellipsoid, adequate: _Adequate, is_widest: bool
) -> _WindowAnswer | None:
    covered = CoveredIntegrand(integrand, ellipsoid, adequate.basis)

    def integrated(fitted: _Fitted) -> LocalFit:
        """With the jackknife's error or the fit's own Poisson error, whichever is larger."""
        fit, sensitivity = covered.integrate(fitted.polynomial, adequate.moment_shifts)
        variance = float(sensitivity @ fitted.moment_covariance @ sensitivity)
        return fit.widened(math.sqrt(max(variance - fit.integral.error**2, 0.0)))

    fit, next_fit = map(integrated, adequate.fits)
    if not min(fit.integral.value, next_fit.integral.value) > 0:
        return None
    lower, higher = fit.integral.log(), next_fit.integral.log()
    step = higher - lower
    moved = step.times(CUBIC_FRACTION if adequate.degree == 2 else 0.0)
    blend = Estimate(lower.value + moved.value, lower.shifts + moved.shifts, lower.systematic)
    # The test cannot see a bias below the noise that the next degree adds, so that noise is in the error.
    unseen_variance = max(higher.error**2 - blend.error**2, 0)
    log_integral = blend.widened(math.sqrt(step.value**2 / 2 + unseen_variance))
    return _WindowAnswer(
        log_integral, fit.likelihood * math.exp(moved.value), is_widest and adequate.degree <= 3
    )


class _PositionFits:
    """The fits of each degree to the positions in one window. Each starts from the one below it."""

    def __init__(self, window: KernelWindow) -> None:
        space, self.window = window.space, window
        mean, covariance = moments(space.x[window.rows], window.weights)
        nodes = quadrature_nodes(space.old_prior, space.names, mean, covariance, separately=False)
        points = space.whitened(nodes.x)
        kernel = window.ellipsoid.kernel(points)
        inside = kernel > 0
        self.node_kernel, self.node_basis = kernel[inside], window.basis(points[inside])
        self.log_node_weights = log(nodes.weights[inside] * self.node_kernel)
        self.row_moments = window.row_basis @ window.weights
        # The posterior weight of one independent row.
        self.row_weight = (
            window.tau * (window.weights @ window.weights) / (window.weights @ window.row_kernel)
        )
        constant = math.log(self.row_moments[0]) - log_sum(self.log_node_weights)
        self.by_degree = [Polynomial(np.array([constant]), self.row_moments[None, :1])]

    def converges(self, degree: int) -> bool:
        """Fit every degree up to this one, and say whether that could be done."""
        while len(self.by_degree) <= degree:
            below = self.by_degree[-1].coefficients
            start = np.pad(below, (0, self.window.term_count(len(self.by_degree)) - len(below)))
            polynomial = maximise(self.row_moments, self.node_basis, self.log_node_weights, start)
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

    def of(self, degree: int) -> _Fitted:
        size = self.window.term_count(degree)
        covariance, row_moments = self._expected(degree)[1][:size, :size], self.row_moments[:size]
        # The total weight of the rows is fixed, which takes this much off the Poisson covariance.
        return _Fitted(
            self.by_degree[degree], covariance - self.row_weight * np.outer(row_moments, row_moments)
        )
