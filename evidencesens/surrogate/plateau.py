"""What an extrapolation would miss, if the likelihood went on as it was going where the fits begin to part.

The fits' errors are measured on the surrogate's own posterior. That is blind to a region which the surrogate leaves
empty only because its polynomial dives past the rows, as it may on the plateau of a low log amplitude.
"""

from __future__ import annotations

import math

import numpy as np
import scipy

from evidencesens.arrays import Floats, Ints, log, log_sum
from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.extrapolation import Extrapolation
from evidencesens.weights.extrapolation import edge

# From so many points of the new posterior, rays of this many steps run both ways to the ends of the new prior.
RAYS, STEPS = 12, 40
# The fits have parted once their rms scatter in ln L is this large.
MAX_SCATTER = 0.3
# The surrogate has given up if it puts less than this much of a row past the last one.
GIVEN_UP_ROWS = 0.01


def unseen_plateau(found: Extrapolation, touched: tuple[str, ...]) -> float:
    """By how much ln of the integral would rise, over all the parameters that are `touched` and left free."""
    draws, chart = found.draws, found.chart
    axes = [i for i, name in enumerate(chart.free) if name in touched]
    if not axes:
        return 0.0
    starts, covariance = draws.points[resample(draws.weights, RAYS)], moments(draws.points, draws.weights)[1]
    gains = (
        max(_gain(found, starts, i, covariance[i]), _left_to_the_rows(found, i))
        for i in axes
        if covariance[i, i] > 0
    )
    return math.log1p(sum(gains))


def _left_to_the_rows(found: Extrapolation, axis: int) -> float:
    """Half of what a plateau could add, where the rows show one and the surrogate gives up before they end."""
    chart = found.chart
    posterior, name, new = chart.stand_ins.posterior, chart.free[axis], chart.marginals[axis]
    old, total = posterior.prior.marginal(name), 0.0
    if old is None or old == new or not new.proper or posterior.scope.is_integer(name):
        return 0.0
    for end in (edge(posterior, name, side) for side in (-1, 1)):
        beyond = found.draws.weights @ (end.side * (found.draws.points[:, axis] - end.last) > 0)
        if end.levels_off and beyond * posterior.effective_rows < GIVEN_UP_ROWS:
            total += float(end.integrals(new, end.last, new.cdf(np.array([end.last])))[1, 0])
    x = posterior.columns[name]
    log_on_rows = log_sum(log(posterior.weights) + new.log_pdf(x) - old.log_pdf(x)) if total else 0.0
    return total / 2 * math.exp(min(-log_on_rows, 30))


def _gain(found: Extrapolation, starts: Floats, axis: int, covariances: Floats) -> float:
    """The fraction that is added along one axis. The others move with it, as they do within the posterior."""
    sd, ends = math.sqrt(covariances[axis]), found.chart.marginals[axis].ppf(np.array([1e-9, 1 - 1e-9]))
    lengths = np.nan_to_num((ends[:, None] - starts[:, axis]) / sd).clip(-1e12, 1e12)
    # These arrays are sides x rays x steps, and the steps are in standard deviations.
    steps = np.sinh(np.arcsinh(lengths)[..., None] * np.linspace(0, 1, STEPS))
    points = starts[:, None] + steps[..., None] * covariances / sd
    x = np.nan_to_num(found.chart.placed(points.reshape(-1, len(covariances)))[0])
    fitted = found.surrogate.with_errors(x)[0]
    gaps = (found.fits(x) - fitted).clip(-1e6, 1e6).reshape(-1, *steps.shape)
    scatter = np.sqrt(np.tensordot(found.fit_weights, np.square(gaps - gaps[..., :1]), 1))
    last = np.logical_and.accumulate(scatter < MAX_SCATTER, axis=-1).sum(axis=-1, keepdims=True) - 1

    # On a plateau the others are free, so past that step they stay where they are, within their own priors.
    held = np.take_along_axis(points, np.minimum(np.arange(STEPS), last)[..., None], 2)
    held[..., axis] = points[..., axis]
    log_masses = found.chart.placed(held.reshape(-1, len(covariances)))[1].reshape(steps.shape)
    log_masses = log_masses + log(abs(np.gradient(steps, axis=-1)))
    onwards = _continued(abs(steps), fitted.reshape(steps.shape), scatter, last)
    # A polynomial may also soar again far out, but the integral holds only what its draws reached.
    drawn = found.draws.points[found.draws.weights > 0, axis]
    reached = (points[..., axis] >= drawn.min()) & (points[..., axis] <= drawn.max())
    values = np.where(reached, np.minimum(found.surrogate(x).reshape(steps.shape), onwards), -np.inf)
    taken, continued = (
        np.logaddexp.reduce(np.logaddexp.reduce(own + log_masses, axis=2), axis=0)
        for own in (values, onwards)
    )
    return max(math.expm1(min(float(np.median(continued - taken)), 30)), 0.0)


def _continued(steps: Floats, values: Floats, scatter: Floats, last: Ints) -> Floats:
    """Past the `last` step at which the fits agree, ln L falls as it did over the last standard deviation, if it did.

    A fall that has been slowing since its steepest step goes on slowing at the same rate, and so levels off.
    """

    def at(array: Floats, places: Ints) -> Floats:
        return np.take_along_axis(array, places, -1)

    agree = np.arange(STEPS) <= last
    step, value = at(steps, last), at(values, last)
    earlier = np.maximum((steps <= step - 1).sum(axis=-1, keepdims=True) - 1, 0)
    run = np.maximum(step - at(steps, earlier), 1e-9)
    fall = np.maximum(at(values, earlier) - value - MAX_SCATTER, 1e-9) / run

    highest = np.where(agree, values + scatter, value)
    falls = np.diff(-highest, prepend=-highest[..., :1]) / np.maximum(np.diff(steps, prepend=0), 1e-9)
    steepest = falls.argmax(axis=-1, keepdims=True)
    since = step - at(steps, steepest)
    slowing = np.where(since > 0, log(np.maximum(at(falls, steepest) / fall, 1)) / np.maximum(since, 1e-9), 0)
    beyond = np.maximum(steps - step, 0)
    return np.where(agree, values, value - fall * beyond * scipy.special.exprel(-slowing * beyond))
