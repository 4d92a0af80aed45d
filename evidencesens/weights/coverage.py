"""The first gate: how much could the new prior's mass add to Z, where the chain has no rows?"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.cache import cached
from evidencesens.messages import percent
from evidencesens.posterior import Posterior
from evidencesens.priors.families import Family
from evidencesens.priors.stack import members
from evidencesens.weights.change import Change
from evidencesens.weights.edges import Edge, edge

BINS = 200
# No chain shows that two tails are exactly alike, so an error is never quite zero.
LEAST_UNSEEN = 1e-5


class Gap(NamedTuple):
    """A region without rows. All but `prior_share` are shares of the evidence that the rows do account for.

    `outside` is the likely part past the old prior, which weights can never see. `unseen` is the likely part
    within it, which they see only on average. `most` bounds the two together.
    """

    name: str
    region: str
    prior_share: float
    outside: float
    unseen: float
    most: float
    past_old_prior: bool = False

    @property
    def text(self) -> str:
        where = "which the old prior excluded" if self.past_old_prior else "where the chain has too few rows"
        return f"{percent(self.prior_share)} of the new prior lies at {self.region}, {where}"


def gaps(posterior: Posterior, change: Change) -> list[Gap]:
    """For each changed parameter on its own: both ends of its rows, and the spaces between them."""
    (found,) = block_gaps(posterior, change)
    return found


def block_gaps(posterior: Posterior, change: Change) -> list[list[Gap]]:
    """The `gaps` of each change of a block."""
    found: list[list[Gap]] = []
    for name in change.touched:
        old, new = change.old.marginal(name), change.new.marginal(name)
        if old is None or new is None or old == new or not new.proper:
            continue
        bins = _bins(posterior, name, old)
        below = np.atleast_2d(new.cdf(bins.marks))
        masses = below[:, 1 : len(bins.edges)] - below[:, : len(bins.edges) - 1]
        seen = np.maximum(masses @ bins.likelihood, 1e-300)
        found += [
            _end_gaps(end, usual, name, new, seen, cdf)
            for end, usual, cdf in zip(bins.ends, bins.usual, (below[:, -6:-3], below[:, -3:]), strict=True)
        ]
        owner = change.new.owner(name)
        if owner and len(owner.names) == 1:
            found.append(_inner_gaps(bins, name, new, masses, seen))
    return [[kind[i] for kind in found] for i in range(change.count)]


def _no_gap(name: str) -> Gap:
    return Gap(name, "", 0.0, 0.0, 0.0, 0.0)


def _outermost(end: Edge) -> float:
    return end.side * max(end.side * end.limit, end.side * end.last)


@np.errstate(over="ignore", invalid="ignore")
def _end_gaps(end: Edge, usual: Floats, name: str, new: Family, seen: Floats, cdf: Floats) -> list[Gap]:
    """The region past the last row, where the rows account for the evidence ratio `seen`. `cdf` is at its marks."""
    whole = end.masses(new, end.last, cdf[:, 0]) / seen
    outside = np.minimum(end.masses(new, _outermost(end), cdf[:, 1]) / seen, whole)
    # What the rows miss of the old posterior too cancels in the ratio.
    likelies = outside[0] + np.fmax(abs(whole[0] - outside[0] - usual[0]), LEAST_UNSEEN)
    mosts = np.fmax(whole[1] - usual[1], outside[1])
    numbers = np.array([*abs((end.side > 0) - cdf.T), likelies, mosts, outside[0]]).T.tolist()
    past_limit, past_last = (f"{name} {'>' if end.side > 0 else '<'} {x:.4g}" for x in (end.limit, end.last))

    def gap(beyond: float, past: float, excluded: float, likely: float, most: float, outside: float) -> Gap:
        if not beyond > 0:
            return _no_gap(name)
        sizes = outside, likely - outside, max(most, likely)
        if past > 0.5 * beyond:
            return Gap(name, past_limit, excluded, *sizes, True)
        return Gap(name, past_last, beyond, *sizes)

    return [gap(*each) for each in numbers]


@dataclass(frozen=True, eq=False)
class _Bins:
    """Rows in order, binned finely enough that the likelihood is nearly constant in each bin."""

    edges: Floats
    likelihood: Floats  # each bin's share of the posterior over its share of the old prior
    x: Floats
    terms: Floats  # each row's weight over the old prior's density
    starts: Ints
    ends: tuple[Edge, Edge]
    usual: list[Floats]  # for each end, its `masses` under the old prior

    @classmethod
    def of(cls, posterior: Posterior, name: str, old: Family) -> _Bins:
        order = posterior.columns.order(name)
        x, weights = posterior.columns[name][order], posterior.weights[order]
        # Chebyshev spacing in rank gives the ends, where the likelihood changes fastest, the smallest bins.
        ranks = (len(x) - 1) * (1 - np.cos(np.linspace(0, np.pi, min(BINS, len(x) // 10) + 2))) / 2
        edges = np.unique(x[ranks.astype(int)])
        starts = np.searchsorted(x, edges[:-1])
        prior = np.diff(old.cdf(edges))
        likelihood = np.divide(
            np.add.reduceat(weights, starts), prior, out=np.zeros(len(prior)), where=prior > 0
        )
        ends = edge(posterior, name, -1), edge(posterior, name, 1)
        usual = [
            end.masses(old, end.last, old.cdf(np.array([end.last]))) if old.proper else np.zeros((2, 1))
            for end in ends
        ]
        return cls(
            edges, likelihood, x, weights * np.exp(-np.maximum(old.log_pdf(x), -700)), starts, ends, usual
        )

    @cached_property
    def marks(self) -> Floats:
        """Everywhere that a new prior's cdf is needed, so that one call serves."""
        return np.append(self.edges, [(end.last, _outermost(end), end.limit) for end in self.ends])


@cached()
def _bins(posterior: Posterior, name: str, old: Family) -> _Bins:
    return _Bins.of(posterior, name, old)


def _inner_gaps(bins: _Bins, name: str, new: Family, masses: Floats, seen: Floats) -> list[Gap]:
    """Mass in a spike or a pole between rows: the bins count it, and the weights do not."""
    # A spike shows as a bin that holds much more of the new prior than the density at its ends implies.
    ends = np.exp(np.minimum(new.log_pdf(bins.edges), 700))
    suspect = masses > 1.5 * (bins.edges[1:] - bins.edges[:-1]) * np.maximum(ends[..., 1:], ends[..., :-1])
    found = [_no_gap(name)] * len(masses)
    for i in np.flatnonzero(suspect.any(axis=1)).tolist():
        found[i] = _spike(bins, name, members(new)[i], np.flatnonzero(suspect[i]), masses[i], float(seen[i]))
    return found


def _spike(bins: _Bins, name: str, new: Family, suspects: Ints, masses: Floats, seen: float) -> Gap:
    smooth = bins.likelihood * masses
    missed = np.zeros(len(masses))
    stops = np.append(bins.starts[1:], len(bins.x))
    for i in suspects:
        rows = slice(bins.starts[i], stops[i])
        missed[i] = max(smooth[i] - bins.terms[rows] @ np.exp(np.minimum(new.log_pdf(bins.x[rows]), 700)), 0)
    worst, total = int(np.argmax(missed)), float(missed.sum())
    share = total / max(seen - total, 1e-300)
    region = f"{bins.edges[worst]:.4g} < {name} < {bins.edges[worst + 1]:.4g}"
    return Gap(name, region, float(masses[worst]), 0.0, share, 2 * share)
