"""A shifted logarithm of each column, which straightens a power-law degeneracy such as that of Omega_m and sigma_8.

A flow can learn such a bend term by term, but in many dimensions that takes more terms than a short run can fix.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.stats.weighted import moments

# Below this argument the logarithm goes on as its tangent, so that the map takes the whole line to itself.
LEAST_ARGUMENT = 0.05
# A column is stretched only if its rate is this many errors from zero.
MIN_RATE_SIGMAS = 3.0
NEWTON_STEPS = 12


@dataclass(frozen=True, eq=False)
class Stretch:
    """Takes x to ln(1 + rate (x - centre)) / rate, column by column. A rate of zero only shifts its column."""

    centre: Floats
    rate: Floats

    def __call__(self, x: Floats) -> Floats:
        """The stretched rows. An infinite value, as on an open side of the prior box, stays as it is."""
        offset = np.where(np.isfinite(x), x - self.centre, 0.0)
        step = self.rate * offset
        on_curve = np.maximum(step, LEAST_ARGUMENT - 1)
        curved = np.log1p(on_curve) + (step - on_curve) / LEAST_ARGUMENT
        return np.where(np.isfinite(x), np.divide(curved, self.rate, out=offset, where=self.rate != 0), x)

    def log_slopes(self, x: Floats) -> Floats:
        """ln of each column's derivative (n, d)."""
        return -np.log1p(np.maximum(self.rate * (x - self.centre), LEAST_ARGUMENT - 1))

    def inverse(self, stretched: Floats) -> Floats:
        curved = self.rate * stretched
        # The upper limit keeps a runaway draw finite.
        on_curve = curved.clip(np.log(LEAST_ARGUMENT), 60)
        step = np.expm1(on_curve) + (curved - on_curve) * LEAST_ARGUMENT
        return self.centre + np.divide(step, self.rate, out=stretched.copy(), where=self.rate != 0)


def most_gaussian(x: Floats, weights: Floats, effective_rows: float, free: Bools) -> tuple[Stretch, float]:
    """The stretch of the `free` columns under which a Gaussian fits the rows best, and its gain in mean log density."""
    mean, covariance = moments(x, weights)
    scale = np.sqrt(np.diag(covariance))
    u = (x - mean) / scale
    rate, variance = _fit_rates(u, weights, free)
    rate, _ = _fit_rates(u, weights, rate**2 * effective_rows > MIN_RATE_SIGMAS**2 * variance)
    # Few rows fix the rates poorly. Most such bends are power laws, so logarithms are taken unless they fit worse.
    positive = free & (x.min(axis=0) > 0)
    plain = np.divide(scale, mean, out=rate.copy(), where=positive)
    loss = _log_likelihood(u, weights, rate) - _log_likelihood(u, weights, plain)
    if loss * effective_rows < MIN_RATE_SIGMAS * np.count_nonzero(rate[positive]):
        rate = plain
    gain = _log_likelihood(u, weights, rate) - _log_likelihood(u, weights, 0 * rate)
    return Stretch(mean, rate / scale), gain


def _log_likelihood(u: Floats, weights: Floats, rate: Floats) -> float:
    stretch = Stretch(0 * rate, rate)
    log_volume = np.linalg.slogdet(moments(stretch(u), weights)[1])[1] / 2
    return float(weights @ stretch.log_slopes(u).sum(axis=1) - log_volume)


def _fit_rates(u: Floats, weights: Floats, free: Bools) -> tuple[Floats, Floats]:
    """The best rates for standardised rows, by Gauss-Newton steps, and the variance that one row would leave them."""
    d, nudge = u.shape[1], 1e-5
    rate, variance = np.zeros(d), np.ones(d)
    reached = _log_likelihood(u, weights, rate)
    for _ in range(NEWTON_STEPS if free.any() else 0):
        here, nudged = Stretch(0 * rate, rate), Stretch(0 * rate, rate + nudge)
        values = here(u)
        joint = moments(np.hstack([values, (nudged(u) - values) / nudge]), weights)[1]
        precision = np.linalg.pinv(joint[:d, :d], hermitian=True)
        regression = precision @ joint[:d, d:]
        gradient = weights @ (nudged.log_slopes(u) - here.log_slopes(u)) / nudge - np.diag(regression)
        # The identity is what the Jacobian adds to the information, for rows that are nearly Gaussian.
        information = precision * (joint[d:, d:] - joint[d:, :d] @ regression) + np.eye(d)
        inverse = np.linalg.inv(information[np.ix_(free, free)])
        step = np.zeros(d)
        step[free], variance[free] = inverse @ gradient[free], np.diag(inverse)
        for length in (1.0, 0.3, 0.1):
            gain = _log_likelihood(u, weights, rate + length * step) - reached
            if gain > 0:
                rate, reached = rate + length * step, reached + gain
                break
        if not gain > 1e-4:
            break
    return rate, variance
