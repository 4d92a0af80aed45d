"""The integral of L against a new prior from the stored ln L alone, with an error that the rows have tested."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from evidencesens.arrays import Floats, log_sum
from evidencesens.cache import cached
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.hidden_rows import Direction, TestedFits
from evidencesens.surrogate.integration import Draws, adapted, integrated
from evidencesens.surrogate.nearby_zero import Points, approached_ends, fall_to_a_zero
from evidencesens.surrogate.polynomial import MAX_BELIEVED_ERROR, Surrogate
from evidencesens.surrogate.stand_ins import StandIns
from evidencesens.surrogate.terms import MIN_GAIN

# The fits are compared on this many draws, and the rough one is set against so many rows.
ERROR_DRAWS, COMPARED_ROWS = 300, 2000
# The fits are alike in being polynomials, so their errors and their scatter fall short of the true error. This factor
# was set on the seeds below 100 of benchmarks/far.
ERROR_FACTOR = 2
# The first integral stands unless this much of it lies where the fit gives up, or its draws are less efficient than
# this. The second believes the fit out to this many times the largest error within the new posterior.
SETTLED_UNBELIEVED, SETTLED_EFFICIENCY, MARGIN = 0.01, 0.3, 5
# A stored ln L contradicts the surrogate if it is this much lower.
CONTRADICTION = 5


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """The `draws` follow the best of the `fits`, which is the `surrogate`."""

    chart: Chart
    direction: Direction
    fits: TestedFits
    surrogate: Surrogate
    draws: Draws

    @classmethod
    def towards(cls, chart: Chart, touched: tuple[str, ...], seed: int) -> Extrapolation | None:
        """For a prior that differs from the old in the columns `touched`. None if it is zero wherever it was tried."""
        stand_ins, rng = chart.stand_ins, np.random.default_rng(seed)
        pilot = adapted(chart, stand_ins.rough, rng)
        if pilot is None:
            return None
        posterior, columns = stand_ins.posterior, chart.columns(pilot.points, touched)
        direction = Direction.towards(posterior, touched or posterior.sampled, columns, pilot.weights)
        depth = stand_ins.typical_log_likelihood - float(pilot.weights @ pilot.log_likelihood)
        fits = TestedFits.of(stand_ins, direction.outwardness(posterior.columns), depth, touched)
        typical = pilot.x[resample(pilot.weights, ERROR_DRAWS)]
        surrogate = fits.surrogate(int(np.argmin(fits.means(typical)[1])))
        # The errors were tested in one direction. In another the fit may turn up while they still seem small, and
        # then it is believed only a little further out than the new posterior goes.
        nearer = MARGIN * float(np.quantile(surrogate.with_errors(typical)[1], 0.99))
        found = None
        for believed in (MAX_BELIEVED_ERROR, nearer)[: 1 + (0 < nearer < MAX_BELIEVED_ERROR)]:
            own = replace(surrogate, believed_error=believed)
            if draws := integrated(chart, own, rng, pilot.proposal):
                found = cls(chart, direction, fits, own, draws)
                if found.unbelieved < SETTLED_UNBELIEVED and draws.efficiency > SETTLED_EFFICIENCY:
                    break
        return found

    @cached_property
    def _typical(self) -> Floats:
        return self.draws.x[resample(self.draws.weights, ERROR_DRAWS)]

    @cached_property
    def _means(self) -> tuple[Floats, Floats]:
        """Each fit's mean of ln L over the new posterior, less the surrogate's, and its error."""
        means, errors = self.fits.means(self._typical)
        return means - self.surrogate.with_errors(self._typical)[0].mean(), errors

    @property
    def fit_weights(self) -> Floats:
        precisions = self._means[1] ** -2
        return precisions / precisions.sum()

    @cached_property
    def log_integral(self) -> Estimate:
        """The fits' mean, with each weighed by its own error. Their scatter joins the error."""
        (shifts, errors), weights = self._means, self.fit_weights
        mean = float(weights @ shifts)
        of_fits = ERROR_FACTOR * math.sqrt(errors.min() ** 2 + weights @ (shifts - mean) ** 2)
        # The rows favour the places where noise raises ln L, so a fit to them lies higher than the integral needs.
        noise = float(self.fits.noise[np.argmin(errors)]) ** 2 / 2
        # A misfit that averages to nothing still moves the integral, by half its variance.
        misfit = (
            float(np.square(self.surrogate.with_errors(self._typical)[1].clip(0, MAX_BELIEVED_ERROR)).mean())
            / 2
        )
        error = math.hypot(of_fits, self.draws.error, noise, misfit, self.unbelieved)
        return Estimate(self.draws.log_integral + mean - noise, systematic=error)

    @cached_property
    def unbelieved(self) -> float:
        """The fraction of the new posterior that lies where the surrogate has begun to give up."""
        return float((self.surrogate.with_errors(self._typical)[1] > self.surrogate.believed_error).mean())

    def overshoot(self, touched: tuple[str, ...]) -> float:
        """By how much ln of the integral would move, if L dies out towards an end of the prior as the rows suggest."""
        stand_ins, falls = self.chart.stand_ins, np.zeros(len(self._typical))
        x, values = stand_ins.x[self.fits.rows], stand_ins.log_likelihood[self.fits.rows]
        for axis, name in enumerate(self.chart.sampled):
            for end in (
                approached_ends(stand_ins.posterior, name, self._typical[:, axis]) if name in touched else []
            ):
                form = stand_ins.forms[0].with_powers_of([axis])
                on_rows, wanted = (
                    Points(form.terms(own), end.distances(own[:, axis])) for own in (x, self._typical)
                )
                falls += fall_to_a_zero(end, on_rows, values, wanted, form.sizes, MIN_GAIN)
        return abs(log_sum(-falls) - math.log(len(falls)))

    def rival_log_factors(self, x: Floats) -> Floats:
        """ln of a factor on L at the points `x` that is off by about one error, for the errors of summaries.

        It is the difference from the fit that adds most to the scatter, scaled to the rms of all the differences.
        """
        differences = self.fits(self._typical) - self.surrogate.with_errors(self._typical)[0]
        spreads, weights = np.maximum(differences.std(axis=1), 1e-12), self._means[1] ** -2
        rival = int(np.argmax(weights * spreads**2))
        scale = ERROR_FACTOR * math.sqrt(weights @ spreads**2 / weights.sum()) / spreads[rival]
        own = self.fits(x)[rival] - self.surrogate.with_errors(x)[0] - differences[rival].mean()
        return (scale * own).clip(-2 * MAX_BELIEVED_ERROR, 2 * MAX_BELIEVED_ERROR)

    # How far out it went.

    @property
    def sigmas(self) -> float:
        """The rise in chi-square from the old posterior to the new, as a Gaussian significance."""
        stand_ins, fixed = self.chart.stand_ins, len(self.chart.sampled) - len(self.chart.names)
        drop = stand_ins.typical_log_likelihood - float(self.draws.weights @ self.draws.log_likelihood)
        # A parameter that is fixed no longer wanders from the peak, which is worth a half in ln L.
        chance = scipy.special.chdtrc(max(fixed, 1), max(2 * drop + fixed, 0))
        return float(-scipy.special.ndtri(max(chance, 1e-300) / 2))

    @cached_property
    def _last_row(self) -> float:
        return float(self.direction.outwardness(self.chart.stand_ins.posterior.columns)[self.fits.rows[0]])

    def past_last_row(self, draws: Draws, chart: Chart) -> float:
        """The weight of the `draws` that lie further out than any row, in the direction asked about."""
        columns = chart.columns(draws.points, self.direction.names)
        return float(draws.weights @ (self.direction.outwardness(columns) > self._last_row))

    # What the rows have to say against it.

    @property
    def missing_rows(self) -> float:
        """The number of independent rows that the surrogate expects past the last one."""
        stand_ins = self.chart.stand_ins
        old = original_draws(stand_ins)
        if old is None:
            return math.inf
        return (
            self.past_last_row(old, Chart(stand_ins, stand_ins.posterior.prior))
            * stand_ins.posterior.effective_rows
        )

    @property
    def is_contradicted(self) -> bool:
        """Whether a row that was too deep to be fitted lies where the surrogate is sure of a high likelihood."""
        stand_ins = self.chart.stand_ins
        floor = float(np.quantile(self.surrogate(self._typical), 0.05))
        deep = np.flatnonzero(stand_ins.log_likelihood < floor - CONTRADICTION)
        # Only rows that are about as near to the new posterior as its own draws can speak against it.
        mean, covariance = moments(self._typical, np.ones(len(self._typical)))
        offsets = stand_ins.x[deep] - mean
        squares = (np.linalg.solve(covariance + stand_ins.moments[1] / 10, offsets.T).T * offsets).sum(axis=1)
        near = deep[squares < len(mean) + 3 * math.sqrt(2 * len(mean))]
        values, errors = self.surrogate.with_errors(stand_ins.x[near])
        return bool(((values > floor) & (errors < self.surrogate.believed_error / 4)).any())


@cached()
def original_draws(stand_ins: StandIns) -> Draws | None:
    """The rough surrogate's posterior under the prior that the rows were drawn under."""
    return integrated(Chart(stand_ins, stand_ins.posterior.prior), stand_ins.rough, np.random.default_rng(0))


@cached()
def original_log_integral(stand_ins: StandIns) -> Estimate | None:
    """ln Z from the rough surrogate, as the target of a harmonic mean. It is too high if that fills a hole."""
    draws, posterior = original_draws(stand_ins), stand_ins.posterior
    if draws is None:
        return None
    rows = resample(posterior.weights, COMPARED_ROWS)
    log_ratios = stand_ins.rough(stand_ins.x[rows]) - stand_ins.log_likelihood[rows]
    log_mean = log_sum(log_ratios) - math.log(len(rows))
    error = float(np.exp(log_ratios - log_mean).std()) / math.sqrt(min(len(rows), posterior.effective_rows))
    return Estimate(draws.log_integral - log_mean, systematic=math.hypot(error, draws.error))
