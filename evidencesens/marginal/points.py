"""The whole posterior under the new prior, from its marginal: rows moved to where the weights fail."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, log
from evidencesens.marginal.nodes import Nodes
from evidencesens.marginal.space import Space
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.prior import Prior
from evidencesens.stats.moments import moments
from evidencesens.stats.resampling import resample

MOVED = 8192
DONORS = 400  # effective rows


def cloud(
    space: Space, new: Prior, kept: Floats, excess: Nodes, guessed: Bools, share: float, share_error: float
) -> Posterior:
    """The rows with weights `kept`, and a `share` of the posterior at the nodes `excess`.

    The weights of the nodes `guessed` are good only to a factor of two.

    At each such node the other columns come from a row nearby, moved along their local regression on the changed
    parameters (Beaumont, Zhang & Balding 2002).
    """
    posterior = space.posterior
    chosen = resample(excess.weights, MOVED)
    x = excess.x[chosen]
    points = space.whitened(x)
    centre, spread = moments(points, np.ones(MOVED))
    offsets = space.rows - centre
    distance = ((offsets @ np.linalg.inv(spread + 0.01 * np.eye(len(centre)))) * offsets).sum(axis=1)
    order = np.argsort(distance)
    enough = np.searchsorted(
        np.cumsum(posterior.weights[order]), np.clip(DONORS / posterior.effective_rows, 0.05, 0.6)
    )
    donors = resample(posterior.weights * (distance <= max(distance[order[enough]], 4)), MOVED, seed=1)
    regression = np.linalg.pinv(space.rows[donors] - space.rows[donors].mean(axis=0))
    step = points - space.rows[donors]
    staying = np.flatnonzero(kept > 0)

    def weights(share: float, moved: Floats) -> Floats:
        rest = kept[staying] * ((1 - share) / kept.sum()) if len(staying) else []
        return np.append(rest, share * moved / moved.sum())

    rows = np.append(staying, donors)
    share = share if len(staying) else 1.0
    # The rows that moved least are the least distorted, so what they alone give measures the distortion.
    length = np.linalg.norm(step, axis=1)
    nudge = (share_error if share < 0.5 else -share_error) if len(staying) else 0.0
    other = weights(share + nudge, np.where(guessed[chosen], 1.0, length <= np.median(length)))
    moves = _Moves(space, new, staying, donors, x, step, regression)
    return replace(
        posterior,
        columns=LazyColumns(posterior.columns, moves.column),
        rows=posterior.rows[rows],
        log_weights=log(weights(share, np.ones(MOVED))),
        batches=posterior.batches.take(rows),
        prior=new,
        log_posterior=None,
        moved=True,
        perturbed_weights=other,
    )


@dataclass(frozen=True, eq=False)
class _Moves:
    space: Space
    prior: Prior
    staying: Ints
    donors: Ints
    x: Floats
    step: Floats
    regression: Floats

    def column(self, name: str) -> Floats:
        values, donors = self.space.posterior.columns[name], self.donors
        if name in self.space.names:
            return np.append(values[self.staying], self.x[:, self.space.names.index(name)])
        moved = values[donors] + self.step @ (self.regression @ (values[donors] - values[donors].mean()))
        lo, hi = self.prior.bounds(name)
        return np.append(values[self.staying], np.where((moved >= lo) & (moved <= hi), moved, values[donors]))
