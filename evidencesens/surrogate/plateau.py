"""What an extrapolation would miss, if the likelihood went on as it was going where the fits begin to part.

The fits' errors are measured on the surrogate's own posterior. That is blind to a region which the surrogate leaves
empty only because its polynomial dives past the rows, as it may on the plateau of a low log amplitude.
"""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.extrapolation import Extrapolation

# From so many points of the new posterior, rays of this many steps run both ways to the ends of the new prior.
RAYS, STEPS = 12, 40
# The fits have parted once their rms scatter in ln L is this large.
MAX_SCATTER = 0.3


def unseen_plateau(found: Extrapolation, touched: tuple[str, ...]) -> float:
    """By how much ln of the integral would rise, over all the parameters that are `touched` and left free."""
    draws, chart = found.draws, found.chart
    axes = [i for i, name in enumerate(chart.free) if name in touched]
    if not axes:
        return 0.0
    starts, covariance = draws.points[resample(draws.weights, RAYS)], moments(draws.points, draws.weights)[1]
    return math.log1p(sum(_gain(found, starts, i, covariance[i]) for i in axes if covariance[i, i] > 0))


def _gain(found: Extrapolation, starts: Floats, axis: int, covariances: Floats) -> float:
    """The fraction that is added along one axis. The others move with it, as they do within the posterior."""
    sd, ends = math.sqrt(covariances[axis]), found.chart.marginals[axis].ppf(np.array([1e-9, 1 - 1e-9]))
    lengths = np.nan_to_num((ends[:, None] - starts[:, axis]) / sd).clip(-1e12, 1e12)
    # These arrays are sides x rays x steps, and the steps are in standard deviations.
    steps = np.sinh(np.arcsinh(lengths)[..., None] * np.linspace(0, 1, STEPS))
    points = starts[:, None] + steps[..., None] * covariances / sd
    x, log_prior = found.chart.placed(points.reshape(-1, len(covariances)))
    x = np.nan_to_num(x)
    gaps = (found.fits(x) - found.surrogate.with_errors(x)[0]).clip(-1e6, 1e6).reshape(-1, *steps.shape)
    scatter = np.sqrt(np.tensordot(found.fit_weights, np.square(gaps - gaps[..., :1]), 1))

    values = found.surrogate(x).reshape(steps.shape)
    log_masses = log_prior.reshape(steps.shape) + log(abs(np.gradient(steps, axis=-1)))
    taken, continued = (
        np.logaddexp.reduce(np.logaddexp.reduce(own + log_masses, axis=2), axis=0)
        for own in (values, _continued(abs(steps), values, scatter))
    )
    return max(math.expm1(min(float(np.median(continued - taken)), 30)), 0.0)


def _continued(steps: Floats, values: Floats, scatter: Floats) -> Floats:
    """Past the last step at which the fits agree, ln L falls as it did over the last standard deviation, if it did."""
    agree = np.logical_and.accumulate(scatter < MAX_SCATTER, axis=-1)
    last = agree.sum(axis=-1, keepdims=True) - 1
    step, value = (np.take_along_axis(each, last, -1) for each in (steps, values))
    earlier = np.maximum((steps <= step - 1).sum(axis=-1, keepdims=True) - 1, 0)
    run = np.maximum(step - np.take_along_axis(steps, earlier, -1), 1e-9)
    slope = np.minimum(value + MAX_SCATTER - np.take_along_axis(values, earlier, -1), 0) / run
    return np.where(agree, values, value + slope * (steps - step))
