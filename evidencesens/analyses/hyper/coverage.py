"""The coverage gate, for an extended run.

A narrow prior with heavy tails can centre where the chain has no rows. Its tails then give every row a similar
weight, so no count of effective rows shows that its core was missed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencesens.analyses.hyper.iwmde import Node
from evidencesens.analyses.hyper.spec import Conditional, Part
from evidencesens.arrays import Bools
from evidencesens.errors import SpecError
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.factors import Univariate
from evidencesens.priors.prior import Prior
from evidencesens.weights.change import Change
from evidencesens.weights.coverage import Gap, gaps

_RANKS = (1 - np.cos(np.linspace(0, np.pi, 40))) / 2
_BEYOND = np.geomspace(0.01, 1, 6)  # in units of the rows' range


@dataclass(frozen=True, eq=False)
class Coverage:
    """One parameter on its own, as if sampled under its prior averaged over the hyper-prior."""

    part: Part
    name: str
    posterior: Posterior

    def gaps(self, point: tuple[float, ...], rows: Bools | None) -> list[Gap]:
        """Where the prior at `point` has mass and the chain no rows, if that bears on `rows`."""
        density = self.part.density(point)
        if isinstance(density, SpecError) or (rows is not None and not (rows & self.part.rows).any()):
            return []
        new = Prior((Univariate(self.name, density.marginal(self.name)),))
        return gaps(self.posterior, Change(self.posterior.prior, new))


def coverages(conditional: Conditional, nodes: Sequence[Node]) -> list[Coverage]:
    found, whole = [], conditional.run.posterior
    for part in conditional.parts:
        pairs = [(part.density(point), share) for point, share in nodes]
        densities = [(density, share) for density, share in pairs if not isinstance(density, SpecError)]
        for name, x in part.columns.items():
            families = [(density.marginal(name), share) for density, share in densities]
            supports = [family.support for family, _ in families]
            lo, hi = min(np.min(supports), x.min()), max(np.max(supports), x.max())
            edges = np.r_[
                x.min() - np.ptp(x) * _BEYOND, np.quantile(x, _RANKS), x.max() + np.ptp(x) * _BEYOND
            ]
            edges = np.unique(edges.clip(lo, hi))
            # Each bin's mass, not the density at points, since the mixture's parts may be narrower than a bin.
            masses = np.diff(np.sum([share * family.cdf(edges) for family, share in families], axis=0))
            heights, middles = np.maximum(masses, 1e-16) / np.diff(edges), (edges[1:] + edges[:-1]) / 2
            knots = np.unique(np.r_[edges[0], middles, edges[-1]])
            mixture = Tabulated(tuple(knots), tuple(np.interp(knots, middles, heights)))
            own = whole.rows[part.rows], whole.log_weights[part.rows], whole.batches.take(part.rows)
            posterior = Posterior(
                LazyColumns.of({name: x}), (name,), *own, Prior((Univariate(name, mixture),))
            )
            found.append(Coverage(part, name, posterior))
    return found
