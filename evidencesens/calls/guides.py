"""Stand-ins for ln L that can guide the calls anywhere, however far from the rows, and their corrections."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.calls.correction import Regression
from evidencesens.stats.polynomials import whitening
from evidencesens.stats.weighted import resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.extrapolation import Extrapolation
from evidencesens.surrogate.integration import Draws, LogLikelihood, adapted
from evidencesens.surrogate.polynomial import Surrogate
from evidencesens.surrogate.proposal import Proposal
from evidencesens.surrogate.stand_ins import StandIns

# The extrapolation guides the first round unless it gives up on this much of its posterior, or is hard to draw from.
MAX_UNBELIEVED, MIN_EFFICIENCY = 0.3, 0.1
# Beneath it lies a crude quadratic, with this fraction of its integral.
FLOOR = 0.003
# A correction is fitted to at most this many calls, the highest in the posterior.
MAX_FITTED_CALLS = 600
# Past the calls a correction may rise by their own range, and at least by this much.
MIN_RISE = 2.0
# Where calls have failed, the guide keeps this fraction of its height, so that such a region is still tested.
MIN_SUCCESS = 0.03
# A guide that is further than this from the rows' ln L goes on only as a logarithm.
GUIDE_RANGE = 1e5


def guides(chart: Chart, touched: tuple[str, ...], seed: int) -> list[LogLikelihood]:
    """The most promising comes first."""
    level = chart.stand_ins.typical_log_likelihood if chart.stand_ins.has_values else 0.0
    return [partial(_within_precision, guide, level) for guide in _unbounded_guides(chart, touched, seed)]


def _within_precision(guide: LogLikelihood, level: float, x: Floats) -> Floats:
    """Far from the rows a fit may give -1e30, beside which a true value of ln L would be lost in rounding."""
    return level + GUIDE_RANGE * np.arcsinh((guide(x) - level) / GUIDE_RANGE)


def _unbounded_guides(chart: Chart, touched: tuple[str, ...], seed: int) -> list[LogLikelihood]:
    stand_ins = chart.stand_ins
    if stand_ins.posterior.log_posterior is None or not stand_ins.can_be_fitted:
        found: list[LogLikelihood] = [partial(_gaussian_over_prior, stand_ins)]
        if chart.prior == stand_ins.posterior.prior:
            proposal = Proposal.fitted(stand_ins.x, stand_ins.posterior.weights, chart.marginals)
            found.insert(0, partial(_density_over_prior, chart, proposal))
        return found
    crude, extrapolation = stand_ins.falling_quadratic, Extrapolation.towards(chart, touched, seed)
    crude_draws = adapted(chart, crude, np.random.default_rng(seed))
    levelled = partial(_levelled, stand_ins, touched)
    if extrapolation is None or crude_draws is None:
        return [crude, levelled]
    level = extrapolation.draws.log_integral + math.log(FLOOR) - crude_draws.log_integral
    found = [partial(_with_floor, extrapolation.surrogate, crude, level), crude]
    is_good = extrapolation.unbelieved < MAX_UNBELIEVED and extrapolation.draws.efficiency > MIN_EFFICIENCY
    return [*(found if is_good else found[::-1]), levelled]


def _levelled(stand_ins: StandIns, touched: tuple[str, ...], x: Floats) -> Floats:
    """Past the last rows of the `touched` parameters L keeps its level, as on the plateau of a log amplitude."""
    posterior, x = stand_ins.posterior, x.copy()
    for name, column in zip(posterior.sampled, x.T, strict=True):
        if name in touched:
            column.clip(*stand_ins.ranges[name], out=column)
    return _with_floor(stand_ins.rough, stand_ins.falling_quadratic, math.log(FLOOR), x)


def _with_floor(surrogate: Surrogate, crude: LogLikelihood, level: float, x: Floats) -> Floats:
    """The surrogate falls steeply where it gives up, and the calls must be able to show that L does not."""
    return np.logaddexp(surrogate(x), crude(x) + level)


def _gaussian_over_prior(stand_ins: StandIns, x: Floats) -> Floats:
    """From the rows' positions alone. Past an edge the old prior keeps its level."""
    posterior, (mean, covariance) = stand_ins.posterior, stand_ins.moments
    values = -0.5 * np.square(np.linalg.solve(np.linalg.cholesky(covariance), (x - mean).T)).sum(axis=0)
    for name, column, on_rows in zip(posterior.sampled, x.T, stand_ins.x.T, strict=True):
        if (own := posterior.prior.marginal(name)) and own.proper:
            values -= own.log_pdf(column.clip(on_rows.min(), on_rows.max())).clip(-1e3)
    return values


def _density_over_prior(chart: Chart, proposal: Proposal, x: Floats) -> Floats:
    return proposal.log_density(x) - chart.placed(x)[1].clip(-1e3)


@dataclass(frozen=True, eq=False)
class Corrected:
    """A guide, times a smooth correction, times the chance that a call succeeds.

    `left_out` is its logarithm at each call, as it would be without that call.
    """

    guide: LogLikelihood
    mean: Floats
    whitening: Floats
    correction: Regression
    ceiling: float
    success: Regression | None
    left_out: Floats

    @classmethod
    def best(
        cls, candidates: list[LogLikelihood], draws: Draws, x: Floats, values: Floats, log_prior: Floats
    ) -> Corrected:
        """From the guide that suits the true `values` best. Some must be finite. `draws` set the scale."""
        typical = draws.x[resample(draws.weights, 2000)]
        mean = typical.mean(axis=0)
        # Fixed parameters differ from their mean by rounding, which must not be taken for a direction.
        matrix = whitening((typical - mean) * (np.ptp(typical, axis=0) > 0))
        matrix = matrix[:, matrix.any(axis=0)]
        z, heights = ((x - mean) @ matrix).clip(-1e4, 1e4), values + log_prior
        fitted = np.argsort(-heights)[: min(int(np.isfinite(values).sum()), MAX_FITTED_CALLS)]
        # A call far down the posterior says little about its bulk, and may lie beyond a cliff.
        depths = np.maximum(heights.max() - heights[fitted] - z.shape[1] - 2 * math.sqrt(z.shape[1]) - 2, 0)
        fits = []
        for guide in candidates:
            guessed = guide(x).clip(-1e9, 1e9)
            residuals = (values - guessed)[fitted].clip(-1e9, 1e9)
            fits.append(
                (Regression.of(z[fitted], residuals, depths.clip(0, 1e9) ** 2), guide, guessed, residuals)
            )
        correction, guide, guessed, residuals = max(fits, key=lambda fit: fit[0].log_evidence)

        high = residuals[np.argsort(depths, kind="stable")[: max(len(depths) // 2, int((depths == 0).sum()))]]
        ceiling = float(high.max()) + max(float(np.ptp(high)), MIN_RISE)
        corrections = correction(z)
        corrections[fitted] = correction.left_out
        left_out, success = guessed + np.minimum(corrections, ceiling), None
        if not np.isfinite(values).all():
            latest = slice(-MAX_FITTED_CALLS, None)
            success = Regression.of(z[latest], np.isfinite(values[latest]) * 1.0, np.zeros(len(z[latest])))
            chances = success(z)
            chances[latest] = success.left_out
            left_out += log(chances.clip(MIN_SUCCESS, 1))
        return cls(guide, mean, matrix, correction, ceiling, success, left_out)

    def __call__(self, x: Floats) -> Floats:
        z = ((x - self.mean) @ self.whitening).clip(-1e4, 1e4)
        values = self.guide(x) + np.minimum(self.correction(z), self.ceiling)
        return values + log(self.success(z).clip(MIN_SUCCESS, 1)) if self.success else values
