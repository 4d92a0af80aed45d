"""The third route: more fixed parameters than the marginal route takes, at a point with rows all round it."""

from __future__ import annotations

import math

import numpy as np

from evidencesens import limits
from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.answering.by_extrapolation import by_surrogate
from evidencesens.arrays import Floats
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import moments
from evidencesens.value import Value

# The widths of the windows for a fit to positions, in posterior standard deviations. The narrowest is used whose
# error is under the limit, since its bias is the least.
WINDOWS, MAX_WINDOW_ERROR = (4.0, 2.0, 1.4, 1.0, 0.7), 0.12


def by_interpolation(question: Question) -> Answer | None:
    posterior, change = question.run.posterior, question.change
    names = tuple(name for name in posterior.sampled if name in change.new.fixed)
    if len(names) <= limits.MAX_MARGINAL_PARAMETERS or set(change.touched) != set(names):
        return None
    old, new = change.old.on(names), change.new.on(names)
    if new.dimensions or set(old.parameters) != set(names) or any(map(posterior.scope.is_integer, names)):
        return None
    point = new.draw(np.empty((1, 0)))
    log_prior_ratio = float(new.log_density(point)[0] - old.log_density(point)[0])
    x = posterior.matrix(names) - np.hstack([point[name] for name in names])
    mean, covariance = moments(x, posterior.weights)
    is_further_out = x @ np.linalg.solve(covariance, mean) <= 0
    if (
        not math.isfinite(log_prior_ratio)
        or posterior.weights @ is_further_out * posterior.effective_rows < limits.MIN_ROWS_FURTHER_OUT
    ):
        return None

    if question.effort is not Effort.NO_FLOWS:
        text = "answered from a fit to the stored ln L, assuming that L is smooth between the rows"
        if (found := by_surrogate(question, "marginal", lambda _: text)).log_ratio.known:
            return found
    ends = np.array([old.bounds(name) for name in names]) - np.array([point[name] for name in names])
    if old.extras or (abs(ends) < limits.MIN_EDGE_DISTANCE * np.sqrt(np.diag(covariance))[:, None]).any():
        return None
    log_density = _log_density_at_origin(posterior, x, covariance)
    if log_density is None or log_density.error > limits.MAX_MARGINAL_ERROR:
        return None
    assumption = Reason(
        Code.ASSUMPTION, "answered from the density of the rows, assuming that it is smooth there"
    )
    text = "there are no summaries or draws, since no rows lie near enough in so many parameters"
    no_draws = Reason(Code.NO_POSTERIOR, text, "run the sampler again under this prior")
    return question.answered("marginal", Value(log_density + log_prior_ratio, (assumption, no_draws)), None)


def _log_density_at_origin(posterior: Posterior, x: Floats, covariance: Floats) -> Estimate | None:
    """By local likelihood with a quadratic and a Gaussian window, which has a closed form (Loader 1999)."""
    root, count = np.linalg.cholesky(covariance), x.shape[1]
    z = np.c_[np.ones(len(x)), np.linalg.solve(root, x.T).T]

    def in_window(width: float) -> Estimate:
        weighted = z.T * posterior.weights * np.exp(-0.5 * np.square(z[:, 1:] / width).sum(axis=1))
        replicates = np.stack([posterior.batches.sums(z * row[:, None]) for row in weighted], axis=1)
        sums = np.concatenate(
            [[weighted @ z], replicates / posterior.batches.sums(posterior.weights)[:, None, None]]
        )
        mass, means = sums[:, 0, 0], sums[:, 0, 1:] / sums[:, :1, 0]
        spreads = sums[:, 1:, 1:] / mass[:, None, None] - means[:, :, None] * means[:, None]
        squares = (np.linalg.solve(spreads, means[:, :, None])[:, :, 0] * means).sum(axis=1)
        logs = np.log(mass) - (squares + np.linalg.slogdet(spreads)[1] + count * math.log(2 * math.pi)) / 2
        return Estimate(float(logs[0] - np.log(root.diagonal()).sum()), logs[1:] - logs[0])

    found, wider = None, in_window(WINDOWS[0])
    for width, wider_width in zip(WINDOWS[1:], WINDOWS, strict=False):
        own = in_window(width)
        if not own.error < MAX_WINDOW_ERROR:
            break
        # The bias falls as the square of the window's share of the variance, so the step from the last one shows it.
        bias, wider_bias = ((size**2 / (1 + size**2)) ** 2 for size in (width, wider_width))
        found, wider = own.widened(abs(own.value - wider.value) * bias / (wider_bias - bias)), own
    return found
