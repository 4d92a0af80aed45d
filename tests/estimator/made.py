"""Rows from normalised densities, so that the true ln Z is 0 unless a test removes some mass."""

import numpy as np

from evidencesens.estimator import WeightedPoints
from evidencesens.stats import batches


def normal(seed, n, d):
    return np.random.default_rng(seed).standard_normal((n, d))


def log_normal(x):
    return -0.5 * (x * x).sum(axis=1) - 0.5 * x.shape[1] * np.log(2 * np.pi)


def rows_of(x, log_p=None, lower=-np.inf, upper=np.inf, log_w=None):
    n, d = x.shape
    log_p = log_normal(x) if log_p is None else log_p
    log_w = np.zeros(n) if log_w is None else log_w
    return WeightedPoints(
        x, log_p, log_w, np.full(d, lower, float), np.full(d, upper, float), batches.independent(n)
    )


def excluding(forbidden, d, n=6000, seed=0):
    """A standard normal with zero likelihood where `forbidden`, which may use only the first two columns."""
    x = normal(seed, n, d)
    edges = np.linspace(-6, 6, 2002)
    grid = np.stack(np.meshgrid(*2 * [(edges[1:] + edges[:-1]) / 2]), axis=-1).reshape(-1, 2)
    mass = np.exp(log_normal(grid)) @ ~forbidden(grid) * (edges[1] - edges[0]) ** 2
    return rows_of(x[~forbidden(x)]), np.log(mass)


def two_modes(share, n=4000, seed=0):
    """Modes of mass 0.8 and 0.2, with `share` of the rows in the second."""
    apart = np.array([12.0, 5.0, 0.0])
    x = normal(seed, n, 3) + apart * (np.random.default_rng(seed + 1).random((n, 1)) < share)
    return rows_of(x, np.logaddexp(log_normal(x) + np.log(0.8), log_normal(x - apart) + np.log(0.2)))


def honest(result, truth=0.0, within=np.inf):
    """Answered, within four quoted errors of the truth, and with a quoted error below `within`."""
    log_z = result.log_z.estimate
    return log_z is not None and abs(log_z.value - truth) < 4 * log_z.error and log_z.error < within


def confidently_wrong(result, truth=0.0, by=0.05):
    log_z = result.log_z.estimate
    return log_z is not None and abs(log_z.value - truth) > max(5 * log_z.error, by)


def rms_pull(cases):
    pulls = [(result.log_z.value - truth) / result.log_z.error for result, truth in cases]
    return np.sqrt(np.mean(np.square(pulls)))
