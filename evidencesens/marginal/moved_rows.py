"""The whole posterior under the new prior, where weights alone cannot give it.

The changed parameters are drawn from their new marginal posterior. The other columns come from a donor row nearby,
moved along the local regression of their mean and their spread on the changed parameters (Beaumont, Zhang & Balding
2002; Blum & Francois 2010).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from evidencesens import limits
from evidencesens.arrays import Bools, Columns, Floats, Ints, log
from evidencesens.cache import Cache, cached
from evidencesens.marginal.nodes import Nodes
from evidencesens.marginal.other_columns import (
    SIGNIFICANT_SIGMAS,
    Regressions,
    Smoothness,
    alarm_sigmas,
    widest_smooth,
)
from evidencesens.marginal.row_groups import RowGroups
from evidencesens.marginal.sharpness import Sharpness
from evidencesens.marginal.subspace import Subspace
from evidencesens.marginal.windows import Ellipsoid, KernelWindow
from evidencesens.messages import option
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.weighted import moments, resample

MOVED_POINTS = 8192
# The donors are at first the nearest so many effective rows, but within these fractions of the posterior. Fewer give
# noisy summaries, and more reach where a quadratic no longer serves.
DONOR_ROWS, MIN_DONOR_MASS, MAX_DONOR_MASS = 700, 0.08, 0.8
# Each narrower set of donors keeps this fraction of the last, down to so many effective rows.
DONOR_RATIO, MIN_DONOR_ROWS = 0.4, 50
# The donors reach at least this many standard deviations of the points that they are moved to.
MIN_DONOR_REACH = 3
# A donor's own fitted spread counts as at least this fraction of the mean one, since its residual is divided by it.
MIN_DONOR_SPREAD = 0.3


def donors_for(
    space: Subspace, new_prior: Prior, nodes: Nodes, moved_mass: float, sharp: Sharpness
) -> Smoothness:
    """The widest set of donors in which every column that the posterior cannot do without is smooth."""
    mass = float(np.clip(DONOR_ROWS / space.posterior.effective_rows, MIN_DONOR_MASS, MAX_DONOR_MASS))
    points = space.whitened(nodes.x[resample(nodes.weights, MOVED_POINTS)])
    # A small part of the posterior cannot move a summary by much, however ill its rows are moved.
    if sharp.shown_by and moved_mass > limits.MAX_OTHER_PARAMETER_MISFIT:
        distances = np.linalg.norm(space.independent_points - points.mean(axis=0), axis=1)
        mass = min(mass, float(np.mean(distances < sharp.radius)))
        if mass * space.posterior.effective_rows < MIN_DONOR_ROWS:
            return Smoothness(None, (sharp.shown_by,))
    return widest_smooth(_donor_windows(space, points, mass), points, _needed(space, new_prior), moved_mass)


def _needed(space: Subspace, prior: Prior) -> tuple[str, ...]:
    """The other parameters, and the other columns that the prior or a definition reads."""
    names = [*space.other_parameters, *(name for factor in prior.factors for name in factor.reads)]
    names += [name for expr in space.posterior.definitions.values() for name in expr.names]
    return tuple(name for name in dict.fromkeys(names) if name not in space.names)


def _donor_windows(space: Subspace, points: Floats, mass: float) -> Iterator[KernelWindow]:
    """Windows round the `points`, from one that holds the fraction `mass` of the posterior downwards."""
    posterior = space.posterior
    centre, covariance = moments(points, np.ones(len(points)))
    # A fixed value has no spread, so a hundredth of the posterior's standard deviation is added.
    root = np.linalg.cholesky(covariance + 1e-4 * np.eye(len(centre)))
    distances = np.sort(np.linalg.norm((space.independent_points - centre) @ np.linalg.inv(root).T, axis=1))
    while True:
        radius = max(distances[int(mass * len(distances))], MIN_DONOR_REACH)
        yield KernelWindow(space, Ellipsoid.of(centre, root * radius), max_degree=2)
        mass *= DONOR_RATIO
        if radius == MIN_DONOR_REACH or mass * posterior.effective_rows < MIN_DONOR_ROWS:
            return


def with_moved_rows(
    regressions: Regressions,
    new_prior: Prior,
    row_weights: Floats,
    nodes: Nodes,
    is_extrapolated: Bools,
    moved_mass: float,
    moved_mass_error: float,
    shape_error: float,
) -> Posterior:
    """A posterior with the fraction `moved_mass` on points drawn from `nodes`, and the rest on the rows.

    `row_weights` and `nodes.weights` are proportional to the new posterior within each of the two parts.
    `shape_error` is the relative error of the likelihood that weighs the nodes.
    """
    space = regressions.window.space
    posterior = space.posterior
    drawn = resample(nodes.weights, MOVED_POINTS)
    staying = np.flatnonzero(row_weights > 0)
    groups = RowGroups(regressions)
    places = groups.donors(regressions.window.basis(space.whitened(nodes.x[drawn])))
    donors = regressions.window.rows[places]

    def joint_weights(mass: float, moved_weights: Floats) -> Floats:
        if not len(staying):
            return moved_weights / moved_weights.sum()
        on_rows = row_weights[staying] * ((1 - mass) / row_weights.sum())
        return np.append(on_rows, mass * moved_weights / moved_weights.sum())

    # The rows that moved least are the least distorted, so what they alone give measures the distortion. Keeping
    # all the extrapolated points meanwhile doubles their weight, which is only known to a factor of two.
    lengths = np.linalg.norm(space.whitened(nodes.x[drawn]) - space.points[donors], axis=1)
    kept_when_perturbed = np.where(is_extrapolated[drawn], 1.0, lengths <= np.median(lengths))
    perturbed_mass = moved_mass + (moved_mass_error if moved_mass < 0.5 else -moved_mass_error)

    placed = nodes.take(drawn)
    columns = _MovedColumns(groups, new_prior, staying, places, placed.x, placed.own, moved_mass, shape_error)
    rows = np.append(staying, donors)
    return replace(
        posterior,
        columns=LazyColumns([*posterior.columns, *placed.own], columns.column),
        rows=posterior.rows[rows],
        log_weights=log(joint_weights(moved_mass, np.ones(MOVED_POINTS))),
        batches=posterior.batches.take(rows),
        prior=new_prior,
        log_posterior=None,
        moved=True,
        perturbed_weights=joint_weights(perturbed_mass, kept_when_perturbed),
        perturbed_columns=columns.perturbed,
        column_faults=columns.faults,
    )


def sharp_turn(names: Iterable[str], space: Subspace) -> str:
    return (
        f"the posterior of {', '.join(names)} changes with {', '.join(space.names)} faster than the rows resolve "
        "where the new prior lies"
    )


class _Moved(NamedTuple):
    """One column on the moved points is `means` + `residuals`. The errors are those that the regression adds."""

    means: Floats
    residuals: Floats
    mean_error: float
    relative_spread_error: float


@dataclass(frozen=True, eq=False)
class _MovedColumns:
    """Makes each column when it is first read: the rows that stay, and then the moved ones."""

    groups: RowGroups
    prior: Prior
    staying: Ints
    places: Ints  # Of each point's donor, among the window's rows.
    x: Floats
    own: Columns  # The model's own parameters. A prior that has any leaves no row where it is.
    moved_mass: float
    shape_error: float
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    @property
    def regressions(self) -> Regressions:
        return self.groups.regressions

    @property
    def space(self) -> Subspace:
        return self.regressions.window.space

    def column(self, name: str) -> Floats:
        if name in self.own:
            return self.own[name]
        if name in self.space.names:
            return self._after_rows(name, self.x[:, self.space.names.index(name)])
        moved = self._moved(name)
        return self._within_prior(name, moved.means + moved.residuals)

    def perturbed(self, name: str) -> list[Floats]:
        """The column with its mean, and then its spread, off by one error on the moved points."""
        if name in (*self.space.names, *self.own):
            return self._slid(name)
        means, residuals, mean_error, spread_error = self._moved(name)
        return [
            self._within_prior(name, means + residuals + mean_error),
            self._within_prior(name, means + residuals * (1 + spread_error)),
        ]

    def _slid(self, name: str) -> list[Floats]:
        """A changed parameter under a tilted likelihood, and under a sharper one. Each keeps to the values it had."""
        column = self.column(name)
        moved = column[len(self.staying) :]
        order = np.argsort(moved)
        ordered = moved[order]
        scores = scipy.special.ndtri((np.arange(len(moved)) + 0.5) / len(moved))
        slid = []
        for new_scores in (scores + self.shape_error, scores / (1 + self.shape_error)):
            slid.append(column.copy())
            slid[-1][len(self.staying) + order] = np.interp(new_scores, scores, ordered)
        return slid

    @cached()
    @np.errstate(all="ignore")
    def faults(self, name: str) -> tuple[Reason, ...]:
        """Whether a derived column turns too sharply to be moved, as log(r) does near r = 0."""
        if name in (*self.space.names, *self.own, *_needed(self.space, self.prior)):
            return ()  # The donors were chosen to suit these.
        if not self.regressions.turns(name, alarm_sigmas(1), self.moved_mass):
            return ()
        remedy = "give its formula with " + option("define") + ", or run the sampler again under this prior"
        return (Reason(Code.NO_POSTERIOR, sharp_turn([name], self.space), remedy),)

    def _after_rows(self, name: str, moved: Floats) -> Floats:
        return np.append(self.space.posterior.columns[name][self.staying], moved)

    def _within_prior(self, name: str, moved: Floats) -> Floats:
        lower, upper = self.prior.bounds(name)
        donated = self.regressions.column(name)[self.places]
        moved = np.round(moved) if self.space.posterior.scope.is_integer(name) else moved
        return self._after_rows(name, np.where((moved >= lower) & (moved <= upper), moved, donated))

    @cached_property
    def _basis(self) -> Floats:
        return self.regressions.window.basis(self.space.whitened(self.x))

    @cached()
    @np.errstate(all="ignore")
    def _moved(self, name: str) -> _Moved:
        levels = self.groups.levels(self.regressions.column(name))
        values = self.regressions.column(name) - levels
        means, on_donors, mean_error = self._regressed(values, min_degree=1)
        residuals = values - on_donors
        spreads, on_donors, spread_error = self._regressed(np.abs(residuals), min_degree=0)
        typical = max(float(self.regressions.weights @ np.abs(residuals)), 1e-300)
        scaled = residuals / np.maximum(on_donors, MIN_DONOR_SPREAD * typical)
        scaled -= self.regressions.weights @ scaled
        # A spread that seems to vanish is known only to within its error.
        spreads = np.maximum(spreads, spread_error)
        sizes, sigmas = self.regressions.misfit(name)
        mean_misfit, spread_misfit = np.where(sigmas > SIGNIFICANT_SIGMAS, sizes, 0.0)
        return _Moved(
            means + levels[self.places],
            scaled[self.places] * spreads,
            math.hypot(mean_error, mean_misfit, self.shape_error * float(means.std())),
            math.hypot(spread_error, spread_misfit) / max(float(spreads.mean()), 1e-300),
        )

    def _regressed(self, values: Floats, min_degree: int) -> tuple[Floats, Floats, float]:
        """A fit on the moved points and on the window's rows, and the error of the mean step between the two."""
        regressions = self.regressions
        coefficients = regressions.fit(values, min_degree)
        size, step = len(coefficients), self._basis.mean(axis=1)
        on_rows = coefficients @ regressions.basis[:size]
        # The batches already show the noise of the constant term.
        noise = regressions.error(step[1:size] @ regressions.basis[1:size], values - on_rows)
        return coefficients @ self._basis[:size], on_rows, noise
