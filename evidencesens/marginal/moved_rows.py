"""The whole posterior under the new prior, where weights alone cannot give it.

The changed parameters are drawn from their new marginal posterior. The other columns come from a donor row nearby,
moved along their local regression on the changed parameters (Beaumont, Zhang & Balding 2002).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, log
from evidencesens.marginal.nodes import Nodes
from evidencesens.marginal.subspace import Subspace
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.prior import Prior
from evidencesens.stats.weighted import moments, resample

MOVED_POINTS = 8192
# The donors are the nearest so many effective rows, but within these fractions of the posterior. Fewer give noisy
# summaries, and more reach where the regression is no longer linear.
DONOR_ROWS, MIN_DONOR_MASS, MAX_DONOR_MASS = 400, 0.05, 0.6


def with_moved_rows(
    space: Subspace,
    new_prior: Prior,
    row_weights: Floats,
    nodes: Nodes,
    is_extrapolated: Bools,
    moved_mass: float,
    moved_mass_error: float,
) -> Posterior:
    """A posterior with the fraction `moved_mass` on points drawn from `nodes`, and the rest on the rows.

    `row_weights` and `nodes.weights` are proportional to the new posterior within each of the two parts.
    """
    posterior = space.posterior
    drawn = resample(nodes.weights, MOVED_POINTS)
    x = nodes.x[drawn]
    points = space.whitened(x)
    donors = _donors(space, points)
    steps = points - space.points[donors]
    staying = np.flatnonzero(row_weights > 0)

    def joint_weights(mass: float, moved_weights: Floats) -> Floats:
        if not len(staying):
            return moved_weights / moved_weights.sum()
        on_rows = row_weights[staying] * ((1 - mass) / row_weights.sum())
        return np.append(on_rows, mass * moved_weights / moved_weights.sum())

    # The rows that moved least are the least distorted, so what they alone give measures the distortion. Keeping
    # all the extrapolated points meanwhile doubles their weight, which is only known to a factor of two.
    lengths = np.linalg.norm(steps, axis=1)
    kept_when_perturbed = np.where(is_extrapolated[drawn], 1.0, lengths <= np.median(lengths))
    perturbed_mass = moved_mass + (moved_mass_error if moved_mass < 0.5 else -moved_mass_error)

    regression = np.linalg.pinv(space.points[donors] - space.points[donors].mean(axis=0))
    columns = _MovedColumns(space, new_prior, staying, donors, x, steps, regression)
    rows = np.append(staying, donors)
    return replace(
        posterior,
        columns=LazyColumns(posterior.columns, columns.column),
        rows=posterior.rows[rows],
        log_weights=log(joint_weights(moved_mass, np.ones(MOVED_POINTS))),
        batches=posterior.batches.take(rows),
        prior=new_prior,
        log_posterior=None,
        moved=True,
        perturbed_weights=joint_weights(perturbed_mass, kept_when_perturbed),
    )


def _donors(space: Subspace, points: Floats) -> Ints:
    """A row for each point, drawn from the rows near the points as a whole."""
    posterior = space.posterior
    centre, covariance = moments(points, np.ones(len(points)))
    # A fixed value has no spread, so a tenth of the posterior's standard deviation is added.
    precision = np.linalg.inv(covariance + 0.01 * np.eye(len(centre)))
    offsets = space.points - centre
    squared_distance = ((offsets @ precision) * offsets).sum(axis=1)
    order = np.argsort(squared_distance)
    mass = np.clip(DONOR_ROWS / posterior.effective_rows, MIN_DONOR_MASS, MAX_DONOR_MASS)
    furthest = order[np.searchsorted(np.cumsum(posterior.weights[order]), mass)]
    # Every row within two standard deviations of the points may be a donor too.
    is_near = squared_distance <= max(squared_distance[furthest], 2**2)
    return resample(posterior.weights * is_near, len(points), seed=1)


@dataclass(frozen=True, eq=False)
class _MovedColumns:
    """Makes each column when it is first read: the rows that stay, and then the moved ones."""

    space: Subspace
    prior: Prior
    staying: Ints
    donors: Ints
    x: Floats
    steps: Floats
    regression: Floats  # Times a centred column on the donors, it gives the column's slopes.

    def column(self, name: str) -> Floats:
        values = self.space.posterior.columns[name]
        if name in self.space.names:
            return np.append(values[self.staying], self.x[:, self.space.names.index(name)])
        donated = values[self.donors]
        moved = donated + self.steps @ (self.regression @ (donated - donated.mean()))
        lower, upper = self.prior.bounds(name)
        return np.append(values[self.staying], np.where((moved >= lower) & (moved <= upper), moved, donated))
