"""Chen's (1994) importance-weighted marginal density of hyper-parameters g, with the best weighting density.

g enters only through the prior p(theta | g), so its true conditional is p(theta | g) pi(g) / m(theta), where m is
the integral of the numerator over g. With that as Chen's w, p(g | data) / pi(g) is the posterior mean of
p(theta | g) / m(theta). The likelihood cancels, and m takes one quadrature for each row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.priors.families import Family
from evidencesens.stats.batches import Batches

# Panels along each axis are doubled until ln m moves by less than this, on average over the rows.
TOLERANCE = 0.005
FIRST_PANELS, MOST_PANELS = 4, {1: 512, 2: 32}
# The rows contradict the stated model if a moment of g is off by this many errors, and this much in rank.
CONTRADICTION, NEGLIGIBLE = 5.0, 0.003
_GAUSS = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2

# ln p(theta | g) on each row, for one value of each hyper-parameter; None where those values make no prior.
Conditional = Callable[[tuple[float, ...]], Floats | None]
# Such values, and their share of the hyper-prior.
Node = tuple[tuple[float, ...], float]


@dataclass(frozen=True, eq=False)
class Hyper:
    """One hyper-parameter: its prior, and its value on each row. `weights` pick the rows that it bears on."""

    prior: Family
    values: Floats
    weights: Floats

    def distribution(self) -> tuple[Floats, Floats]:
        """Its values in order, and the share of the posterior below each."""
        order = np.argsort(self.values)
        order = order[self.weights[order] > 0]
        below = np.cumsum(self.weights[order])
        return self.values[order], (below - self.weights[order] / 2) / below[-1]


@dataclass(frozen=True, eq=False)
class Iwmde:
    """`log_m` on each row, the same by the rule of `coarse_nodes`, and whether the rows fit the stated model."""

    conditional: Conditional
    log_m: Floats
    coarse_log_m: Floats
    consistent: bool
    coarse_nodes: Sequence[Node]

    @classmethod
    def of(
        cls, conditional: Conditional, hypers: Sequence[Hyper], weights: Floats, batches: Batches
    ) -> Iwmde:
        spreads = [hyper.distribution() for hyper in hypers]
        panels, coarse, coarse_rules = FIRST_PANELS, None, []
        while True:
            rules = [_rule(h.prior, *spread, panels) for h, spread in zip(hypers, spreads, strict=True)]
            log_m, moments = _integrals(conditional, rules, len(weights))
            if coarse is not None:
                with np.errstate(invalid="ignore"):
                    moved = np.fmin(np.abs(log_m - coarse), 1.0)
                if weights @ moved < TOLERANCE or panels >= MOST_PANELS[len(hypers)]:
                    break
            panels, coarse, coarse_rules = 2 * panels, log_m, rules
        possible = np.isfinite(log_m)
        consistent = weights @ ~possible < NEGLIGIBLE and all(
            _fits(np.interp(h.values, *spread), pair, h.weights * possible, batches)
            for h, spread, pair in zip(hypers, spreads, moments, strict=True)
        )
        log_m, coarse = (np.where(np.isfinite(values), values, np.inf) for values in (log_m, coarse))
        nodes = [(point, math.prod(shares)) for point, shares, _ in _nodes(coarse_rules)]
        return cls(conditional, log_m, coarse, bool(consistent), nodes)

    def terms(self, point: tuple[float, ...]) -> tuple[float, Floats, Floats] | None:
        """A log scale; terms whose posterior mean, times it, is p(g | data) / pi(g); and cruder such terms."""
        log_p = self.conditional(point)
        if log_p is None:
            return None
        fine = log_p - self.log_m
        top = max(float(fine.max()), -1e300)
        return top, np.exp(fine - top), np.exp(np.minimum(log_p - self.coarse_log_m - top, 50))


def _rule(prior: Family, values: Floats, below: Floats, panels: int) -> tuple[Floats, Floats, Floats]:
    """Nodes, their shares of the prior, and their ranks in the posterior.

    Panels end at quantiles of both prior and posterior, since either may be far the wider, and crowd the ends.
    """
    levels = (1 - np.cos(np.linspace(0, np.pi, panels + 1))) / 2
    inner = (1 - np.cos(np.pi * (np.arange(panels) + 0.5) / panels)) / 2
    edges = np.unique(np.r_[levels, prior.cdf(np.interp(inner, below, values))].clip(0, 1))
    nodes = prior.ppf((edges[:-1, None] + np.diff(edges)[:, None] * _GAUSS).ravel())
    return nodes, np.repeat(np.diff(edges) / 2, 2), np.interp(nodes, values, below)


def _nodes(rules: Sequence[tuple[Floats, Floats, Floats]]) -> list[tuple[tuple[float, ...], ...]]:
    """The product of the rules: for each node its values, shares and ranks, one of each for each axis."""
    axes = (zip(*(part.tolist() for part in rule), strict=True) for rule in rules)
    return [tuple(zip(*node, strict=True)) for node in product(*axes)]


def _integrals(
    conditional: Conditional, rules: Sequence[tuple[Floats, Floats, Floats]], rows: int
) -> tuple[Floats, Floats]:
    """ln m on each row, and the conditional mean and mean square of each hyper-parameter's rank."""
    nodes = _nodes(rules)
    top, sums = np.full(rows, -1e300), np.zeros((1 + 2 * len(rules), rows))
    size = max(2**18 // rows, 4)
    for start in range(0, len(nodes), size):
        found = [(n, conditional(n[0])) for n in nodes[start : start + size]]
        if not (kept := [(node, log_p) for node, log_p in found if log_p is not None]):
            continue
        block, table = np.stack([log_p for _, log_p in kept]), np.array([node for node, _ in kept])
        ranks = table[:, 2].T
        factors = np.vstack([np.ones(len(kept)), ranks, ranks**2]) * table[:, 1].prod(axis=1)
        higher = np.maximum(top, block.max(axis=0))
        block -= higher
        sums, top = sums * np.exp(top - higher) + factors @ np.exp(block, out=block), higher
    moments = sums[1:] / np.maximum(sums[0], 1e-300)
    return top + log(sums[0]), moments.reshape(2, len(rules), rows).swapaxes(0, 1)


def _fits(rank: Floats, moments: Floats, weights: Floats, batches: Batches) -> bool:
    """Whether g is spread about each row's theta as the stated model says.

    The estimate never reads the sampled g, so this is an independent test of the conditional prior, of the
    hyper-prior, and of the likelihood's not depending on g.
    """
    mean, square = moments
    residual, lever = rank - mean, mean - weights @ mean / weights.sum()
    lever /= max(np.sqrt(weights @ lever**2 / weights.sum()), 0.01)
    tests = (batches.mean(weights, x) for x in (residual, residual * lever, rank**2 - square - residual))
    return all(abs(test.value) < max(CONTRADICTION * test.error, NEGLIGIBLE) for test in tests)
