"""The marginal likelihood fitted to the rows' own estimates of it, in the most precise of the `windows`."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints, log
from evidencesens.cache import cached
from evidencesens.marginal.nodes import QUADRATURE_ERROR
from evidencesens.marginal.subspace import Subspace
from evidencesens.marginal.windows import (
    KEPT_WINDOWS,
    MIN_KERNEL,
    Basis,
    CoveredIntegrand,
    Ellipsoid,
    Integrand,
    KernelWindow,
    LocalFit,
    Polynomial,
    capped_exp,
    ellipsoids,
    maximise,
)
from evidencesens.stats.weighted import resample

# The highest degree, by the number of parameters. Values are less noisy than positions, so they support more.
MAX_DEGREE = {1: 8, 2: 6, 3: 4}
# A fit with this relative error is good enough, and no narrower window is tried.
TARGET_ERROR = 0.006
# The estimates' noise is skewed, so a few rows usually show too little of it. Where n independent rows decide a fit,
# its variance is raised by this over n. The value is empirical.
FEW_ROWS = 10
# A fit is checked at this many points of the integrand, on each of these numbers of nearest rows.
PROBE_POINTS, PROBE_NEIGHBOURS = 200, (8, 64)


def fit_to_values(space: Subspace, integrand: Integrand, log_estimates: Floats) -> LocalFit | None:
    """The most precise fit of any window and degree, or None if none converges.

    `log_estimates` holds each row's estimate of ln m, which is ln(L x the others' prior / (Z q(others | changed))).
    For any normalised q, the posterior mean of one over the estimate at fixed changed parameters is 1 / m. With a
    flow for q each estimate is nearly exact, and the polynomial averages out what noise is left.
    """
    estimates = _estimates(space, _Estimates(zlib.crc32(log_estimates.tobytes()), log_estimates))
    probes = _Probes.of(space, integrand)
    fits: list[LocalFit] = []
    for ellipsoid in ellipsoids(space, integrand):
        has_rows, fitted = _fits_within(space, ellipsoid, estimates)
        if not has_rows:
            break
        with suppress(np.linalg.LinAlgError):
            if fitted and fitted.by_degree:
                covered = CoveredIntegrand(integrand, ellipsoid, fitted.basis)
                by_degree = [_integrated(covered, fitted, *each) for each in fitted.by_degree]
                misfits = probes.misfits(ellipsoid, fitted, log_estimates)
                fits += _with_bias(by_degree, misfits, QUADRATURE_ERROR[len(space.names)])
        if any(fit.relative_error < TARGET_ERROR for fit in fits):
            break
    best = min(fits, key=lambda fit: fit.relative_error, default=None)
    return best._replace(row_noise=min(fit.row_noise for fit in fits)) if best else None


@dataclass(frozen=True)
class _Estimates:
    """The cache's key for the rows' estimates."""

    checksum: int
    log_values: Floats = field(compare=False)


@cached()
def _estimates(space: Subspace, estimates: _Estimates) -> _Estimates:
    """The first copy that was seen, so that the keys of all the windows hold one array between them."""
    return estimates


class _Fits(NamedTuple):
    """Each polynomial from degree two upwards, for as long as they converge, with its `moment_shifts`.

    `unit_covariance` is that of the rows' moments, if each independent row's estimate had a relative noise of one.
    """

    basis: Basis
    by_degree: list[tuple[Polynomial, Floats]]
    unit_covariance: Floats


@cached(latest=KEPT_WINDOWS)
def _fits_within(space: Subspace, ellipsoid: Ellipsoid, estimates: _Estimates) -> tuple[bool, _Fits | None]:
    """Whether the window has enough rows for a quadratic, and its fits."""
    window = KernelWindow(space, ellipsoid, MAX_DEGREE[len(space.names)])
    if window.degree < 2:
        return False, None
    with suppress(np.linalg.LinAlgError):
        weighted = window.row_basis * window.weights
        by_degree = _by_degree(window, estimates.log_values[window.rows])
        return True, _Fits(window.basis, by_degree, window.tau * weighted @ weighted.T)
    return True, None


def _integrated(covered: CoveredIntegrand, fits: _Fits, polynomial: Polynomial, shifts: Floats) -> LocalFit:
    fit, sensitivity = covered.integrate(polynomial, shifts)
    size = len(sensitivity)
    unit_variance = float(sensitivity @ fits.unit_covariance[:size, :size] @ sensitivity)
    if not (fit.integral.value > 0 and unit_variance > 0):
        return fit
    error, share_of_a_row = fit.integral.error, min(math.sqrt(unit_variance) / fit.integral.value, 1) ** 2
    fit = fit._replace(row_noise=error / math.sqrt(unit_variance))
    return fit.widened(error * math.sqrt(FEW_ROWS * share_of_a_row))


def _by_degree(window: KernelWindow, log_estimates: Floats) -> list[tuple[Polynomial, Floats]]:
    basis = window.row_basis
    row_moments, log_weights = basis @ window.weights, log(window.weights) - log_estimates
    # Each fit starts from least squares.
    finite = np.isfinite(log_estimates)
    weighted_basis = basis * (window.weights * finite)
    normal_matrix, projections = weighted_basis @ basis.T, weighted_basis @ np.where(finite, log_estimates, 0)
    fits = []
    for degree in range(2, window.degree + 1):
        size = window.term_count(degree)
        start = np.asarray(np.linalg.solve(normal_matrix[:size, :size], projections[:size]), np.float64)
        polynomial = maximise(row_moments, basis, log_weights, start)
        if polynomial is None:
            break
        shifts = window.moment_shifts(size, 1 - capped_exp(polynomial(basis) - log_estimates))
        fits.append((polynomial, window.as_if_refitted(shifts)))
    return fits


class _Probes(NamedTuple):
    """The rows nearest the integrand, and for each number of neighbours how often each row is one."""

    rows: Ints
    points: Floats
    counts: Floats

    @classmethod
    def of(cls, space: Subspace, integrand: Integrand) -> _Probes:
        count = min(len(integrand.points), PROBE_POINTS)
        probes = integrand.points[resample(integrand.weights * integrand.rough_likelihood, count)]
        nearest = space.nearest_rows(probes, max(PROBE_NEIGHBOURS)).reshape(count, -1)
        counts = [
            np.bincount(nearest[:, :each].ravel(), minlength=len(space.points)) for each in PROBE_NEIGHBOURS
        ]
        rows = np.flatnonzero(counts[-1])
        return cls(rows, space.points[rows], np.array([own[rows] for own in counts], float))

    def misfits(self, ellipsoid: Ellipsoid, fits: _Fits, log_estimates: Floats) -> list[float]:
        """By how much, in ln m, these rows contradict each fit beyond three times their noise.

        No polynomial sees a narrow peak or dip, so the spread over degrees would not show one.
        """
        covered = ellipsoid.kernel(self.points) > MIN_KERNEL
        basis, values = fits.basis(self.points[covered]), log_estimates[self.rows[covered]]
        ratios = capped_exp(np.array([polynomial(basis) for polynomial, _ in fits.by_degree]) - values)
        largest = np.zeros(len(ratios))
        for counts in self.counts[:, covered]:
            if (total := counts.sum()) < 4:  # So few rows do not show their own noise.
                continue
            means = np.maximum(ratios @ counts / total, 1e-300)
            variances = np.square((ratios / means[:, None] - 1) * (counts > 0)) @ counts / (total - 1)
            largest = np.maximum(largest, np.log(means) ** 2 - 3**2 * variances / np.count_nonzero(counts))
        return np.sqrt(largest).tolist()


def _with_bias(fits: list[LocalFit], misfits: list[float], quadrature_error: float) -> list[LocalFit]:
    """The fits that have two higher degrees to bound their bias, or one if there is room for no more."""
    checked = []
    for i, fit in enumerate(fits[:-2] or fits[:-1]):
        value = fit.integral.value
        if value > 0:
            spread = max(abs(higher.integral.value - value) for higher in fits[i + 1 :])
            # A bias that is under the noise of the higher degrees would not show, so that noise is in the error.
            unseen = math.sqrt(max(each.integral.error for each in fits[i:]) ** 2 - fit.integral.error**2)
            checked.append(
                fit.widened(math.hypot(spread, unseen, value * misfits[i], value * quadrature_error))
            )
    return checked
