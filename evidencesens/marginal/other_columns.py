"""How the other columns follow the changed parameters within a window, and whether they do so smoothly.

Rows are moved along a polynomial. It is tested against a term that it was not fitted with, ln of the distance from
the new prior, which picks out what the nearest rows do and the further ones do not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.marginal.windows import KernelWindow
from evidencesens.stats.weighted import resample

# The new prior is stood for by this many of its points, and each of those by this many nearest rows.
PROBES, NEAREST_ROWS = 32, 3
# A term of a regression, or a misfit that a wider window has already shown, counts from this many sigmas.
SIGNIFICANT_SIGMAS = 2.0


class Misfit(NamedTuple):
    """How far a column's mean and its spread miss their polynomials at the new prior, in the column's own units."""

    sizes: Floats
    sigmas: Floats


class Regressions:
    """Least squares on the rows of one window, for use at the equally weighted whitened points `targets`."""

    def __init__(self, window: KernelWindow, targets: Floats) -> None:
        self.window, self.basis, self._targets = window, window.row_basis, targets
        self.weights = window.weights / window.weights.sum()

    def column(self, name: str) -> Floats:
        return self.window.space.posterior.columns[name][self.window.rows]

    def residuals(self, values: Floats) -> Floats:
        return values - (self.basis @ (self.weights * values)) @ self.basis

    def error(self, regressor: Floats, residuals: Floats) -> float:
        """Of the weighted mean of their product. The jackknife's alone is small by chance too often to test with."""
        terms = self.weights * regressor
        independent = math.sqrt((terms @ terms) * (self.weights @ residuals**2))
        return max(self.window.error_of_sum(terms * residuals), independent)

    def fit(self, values: Floats, min_degree: int) -> Floats:
        """The coefficients up to the highest degree that is significant."""
        coefficients, residuals = self.basis @ (self.weights * values), self.residuals(values)
        for degree in range(self.window.degree, min_degree, -1):
            terms = range(self.window.term_count(degree - 1), self.window.term_count(degree))
            chi2 = sum(
                (coefficients[i] / max(self.error(self.basis[i], residuals), 1e-150)) ** 2 for i in terms
            )
            if chi2 - len(terms) > SIGNIFICANT_SIGMAS * math.sqrt(2 * len(terms)):
                return coefficients[: terms.stop]
        return coefficients[: self.window.term_count(min_degree)]

    def misfit(self, name: str) -> Misfit:
        """A score test of one term that the polynomial lacks: ln of the distance from the new prior."""
        regressor, at_target = self._log_distance
        residuals = self.residuals(self.column(name))
        sizes, sigmas = np.empty(2), np.empty(2)
        for i, response in enumerate((residuals, self.residuals(np.abs(residuals)))):
            slope = float(self.weights @ (regressor * response))
            sizes[i] = abs(slope * at_target)
            sigmas[i] = abs(slope) / max(self.error(regressor, response - slope * regressor), 1e-150)
        return Misfit(sizes, sigmas)

    def turns(self, name: str, min_sigmas: float, share: float) -> bool:
        """Whether the misfit is significant, and matters when the fraction `share` of the answer rests on it."""
        sizes, sigmas = self.misfit(name)
        tolerated = limits.MAX_OTHER_PARAMETER_MISFIT * self.window.space.sd(name)
        return bool(((sigmas > min_sigmas) & (share * sizes > tolerated) & (tolerated > 0)).any())

    @cached_property
    def _log_distance(self) -> tuple[Floats, float]:
        """What the polynomial leaves of that term, scaled to unit variance, and the same at the new prior itself."""
        from scipy.spatial.distance import cdist

        window, space = self.window, self.window.space
        probes = self._targets[resample(np.ones(len(self._targets)), PROBES)]
        nearest = space.points[space.nearest_rows(probes, NEAREST_ROWS)].reshape(
            len(probes), NEAREST_ROWS, -1
        )
        # Nothing can be seen below the distance of the nearest rows.
        softening = np.square(nearest - probes[:, None]).sum(axis=2).mean(axis=1) + 1e-18

        def log_distance(points: Floats) -> Floats:
            return np.log(cdist(points, probes, "sqeuclidean") + softening).sum(axis=1)

        on_rows = log_distance(space.points[window.rows])
        coefficients = self.basis @ (self.weights * on_rows)
        regressor = on_rows - coefficients @ self.basis
        sd = max(math.sqrt(self.weights @ regressor**2), 1e-150)
        at_target = np.mean(log_distance(probes) - coefficients @ window.basis(probes))
        return regressor / sd, float(at_target) / sd


class Smoothness(NamedTuple):
    """The widest window in which no column turns sharply, if there is one, and the columns that did in a wider one."""

    regressions: Regressions | None
    turning: tuple[str, ...]


def alarm_sigmas(columns: int) -> float:
    """The significance that chance seldom gives to the mean or the spread of any of so many columns."""
    return -NormalDist().inv_cdf(limits.OTHER_PARAMETERS_FALSE_ALARM / (4 * max(columns, 1)))


def widest_smooth(
    windows: Iterable[KernelWindow], targets: Floats, names: tuple[str, ...], share: float = 1.0
) -> Smoothness:
    """Test the columns `names` in each of the `windows`, which go from wide to narrow."""
    min_sigmas = dict.fromkeys(names, alarm_sigmas(len(names)))
    turning: dict[str, float] = {}
    for window in windows:
        with suppress(np.linalg.LinAlgError):
            regressions = Regressions(window, targets)
            found = [name for name in names if regressions.turns(name, (min_sigmas | turning)[name], share)]
            if not found:
                return Smoothness(regressions, tuple(turning))
            # A narrower window has fewer rows, and must not pass for that reason alone.
            turning |= dict.fromkeys(found, SIGNIFICANT_SIGMAS)
    return Smoothness(None, tuple(turning))
