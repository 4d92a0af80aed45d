"""Two estimates of p(g | data) / pi(g), the posterior density of the hyper-parameters g over their prior.

The default is Chen's (1994) importance-weighted marginal density estimate (IWMDE), with the best weighting density.
g enters only through the prior p(theta | g), so its true conditional is p(theta | g) pi(g) / m(theta), where m is
the integral of the numerator over g. With that as Chen's w, p(g | data) / pi(g) is the posterior mean of
p(theta | g) / m(theta). The likelihood cancels, and m takes one quadrature for each row.

The other is a kernel estimate, for comparison.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from evidencesens.analyses.grid import Point
from evidencesens.analyses.hyper import limits
from evidencesens.arrays import Floats, log
from evidencesens.priors.families import Family
from evidencesens.stats.batches import Batches

# The panels along each axis are doubled until ln m moves by less than this, on average over the rows.
QUADRATURE_TOLERANCE = 0.005
# The most panels depend on the number of hyper-parameters, since the nodes are a product over the axes.
FIRST_PANELS, MAX_PANELS = 4, {1: 512, 2: 32}
# Nodes x rows that are evaluated at a time, which bounds the memory.
MAX_CHUNK = 2**18

# The two-point Gauss-Legendre nodes on 0 to 1.
_GAUSS_NODES = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2

# ln p(theta | g) on each row, or None where g makes no prior.
LogConditional = Callable[[Point], Floats | None]


@dataclass(frozen=True, eq=False)
class SampledHyper:
    """One hyper-parameter's prior, and its value on each row. Rows whose prior does not use it have no weight."""

    prior: Family
    values: Floats
    weights: Floats

    @cached_property
    def _cdf(self) -> tuple[Floats, Floats]:
        """Its values in order, and the share of the posterior below each."""
        order = np.argsort(self.values)
        order = order[self.weights[order] > 0]
        below = np.cumsum(self.weights[order])
        return self.values[order], (below - self.weights[order] / 2) / below[-1]

    def ranks(self, values: Floats) -> Floats:
        """The share of the posterior below each of these values."""
        return np.interp(values, *self._cdf)

    def quantiles(self, ranks: Floats | Sequence[float]) -> Floats:
        in_order, below = self._cdf
        return np.interp(ranks, below, in_order)


class RowTerms(NamedTuple):
    """p(g | data) / pi(g) is exp(`log_scale`) times the posterior mean of `terms`.

    `cruder` are the same with more bias, so that the difference of the two means measures the bias.
    """

    log_scale: float
    terms: Floats
    cruder: Floats


class QuadratureNode(NamedTuple):
    """A value of g, its share of the hyper-prior, and the rank of each of its coordinates in the posterior."""

    point: Point
    weight: float
    ranks: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Iwmde:
    """`log_m` on each row, the same by the rule of `coarse_nodes`, and whether the rows fit the stated model."""

    log_conditional: LogConditional
    log_m: Floats
    coarse_log_m: Floats
    coarse_nodes: Sequence[QuadratureNode]
    consistent: bool

    @classmethod
    def of(
        cls,
        log_conditional: LogConditional,
        hypers: Sequence[SampledHyper],
        weights: Floats,
        batches: Batches,
    ) -> Iwmde:
        panels = FIRST_PANELS
        nodes = _quadrature_nodes(hypers, panels)
        log_m, _ = _integrals(log_conditional, nodes, len(weights))
        while True:
            coarse_nodes, coarse_log_m, panels = nodes, log_m, 2 * panels
            nodes = _quadrature_nodes(hypers, panels)
            log_m, moments = _integrals(log_conditional, nodes, len(weights))
            with np.errstate(invalid="ignore"):
                moved = np.fmin(np.abs(log_m - coarse_log_m), 1.0)
            if weights @ moved < QUADRATURE_TOLERANCE or panels >= MAX_PANELS[len(hypers)]:
                break

        possible = np.isfinite(log_m)
        consistent = weights @ ~possible < limits.MAX_HYPER_MISFIT and all(
            _spread_as_stated(hyper.ranks(hyper.values), own_moments, hyper.weights * possible, batches)
            for hyper, own_moments in zip(hypers, moments, strict=True)
        )
        # An infinite m gives no weight to a row that the stated model cannot produce.
        log_m = np.where(possible, log_m, np.inf)
        coarse_log_m = np.where(np.isfinite(coarse_log_m), coarse_log_m, np.inf)
        return cls(log_conditional, log_m, coarse_log_m, coarse_nodes, bool(consistent))

    def log_ratios(self, point: Point) -> Floats:
        """ln[p(theta | g) / m(theta)] on each row, which reweights the rows to the prior at `point`."""
        log_p = self.log_conditional(point)
        assert log_p is not None
        return log_p - self.log_m

    def row_terms(self, point: Point) -> RowTerms:
        """The terms at a `point` that makes a prior."""
        log_p = self.log_conditional(point)
        assert log_p is not None
        log_terms = log_p - self.log_m
        log_scale = max(float(log_terms.max()), -1e300)
        log_cruder = np.minimum(log_p - self.coarse_log_m - log_scale, 50)  # The cap prevents an overflow.
        return RowTerms(log_scale, np.exp(log_terms - log_scale), np.exp(log_cruder))


def _quadrature_nodes(hypers: Sequence[SampledHyper], panels: int) -> list[QuadratureNode]:
    """The product of each hyper-parameter's rule."""
    nodes = []
    for coordinates in product(*(_axis_rule(hyper, panels) for hyper in hypers)):
        point, weights, ranks = zip(*coordinates, strict=True)
        nodes.append(QuadratureNode(point, math.prod(weights), ranks))
    return nodes


def _axis_rule(hyper: SampledHyper, panels: int) -> list[tuple[float, float, float]]:
    """Each node's value, its share of the prior, and its rank in the posterior.

    Panels end at quantiles of both the prior and the posterior, since either may be far the wider. Chebyshev
    spacing crowds them towards the ends.
    """
    prior_ranks = (1 - np.cos(np.linspace(0, np.pi, panels + 1))) / 2
    posterior_ranks = (1 - np.cos(np.pi * (np.arange(panels) + 0.5) / panels)) / 2
    edges = np.unique(np.r_[prior_ranks, hyper.prior.cdf(hyper.quantiles(posterior_ranks))].clip(0, 1))
    widths = np.diff(edges)
    values = hyper.prior.ppf((edges[:-1, None] + widths[:, None] * _GAUSS_NODES).ravel())
    weights = np.repeat(widths / 2, 2)
    return list(zip(values.tolist(), weights.tolist(), hyper.ranks(values).tolist(), strict=True))


def _integrals(
    log_conditional: LogConditional, nodes: Sequence[QuadratureNode], n_rows: int
) -> tuple[Floats, Floats]:
    """ln m on each row, and for each hyper-parameter the mean and the mean square of its rank, given the row."""
    n_hypers = len(nodes[0].point)
    # The sums over the nodes of p, p x rank and p x rank^2 are kept in units of exp(log_scale).
    log_scale, sums = np.full(n_rows, -1e300), np.zeros((1 + 2 * n_hypers, n_rows))
    chunk_size = max(MAX_CHUNK // n_rows, 4)
    for start in range(0, len(nodes), chunk_size):
        chunk, log_ps = [], []
        for node in nodes[start : start + chunk_size]:
            log_p = log_conditional(node.point)
            if log_p is not None:
                chunk.append(node)
                log_ps.append(log_p)
        if not chunk:
            continue
        ranks = np.array([node.ranks for node in chunk]).T
        factors = np.vstack([np.ones(len(chunk)), ranks, ranks**2]) * [node.weight for node in chunk]
        table = np.stack(log_ps)
        new_scale = np.maximum(log_scale, table.max(axis=0))
        table -= new_scale
        sums = sums * np.exp(log_scale - new_scale) + factors @ np.exp(table, out=table)
        log_scale = new_scale
    moments = sums[1:] / np.maximum(sums[0], 1e-300)
    return log_scale + log(sums[0]), moments.reshape(2, n_hypers, n_rows).swapaxes(0, 1)


def _spread_as_stated(ranks: Floats, moments: Floats, weights: Floats, batches: Batches) -> bool:
    """Whether g is spread about each row's theta as the stated model says.

    The estimate never reads the sampled g, so this is an independent test of the conditional prior, of the
    hyper-prior, and of the likelihood's not depending on g. The residuals of the ranks must have no offset, no trend
    with the predicted rank, and the predicted scatter.
    """
    predicted, predicted_square = moments
    residual = ranks - predicted
    trend = predicted - weights @ predicted / weights.sum()
    trend /= max(
        np.sqrt(weights @ trend**2 / weights.sum()), 0.01
    )  # A flat prediction has no trend to magnify.
    for statistic in (residual, residual * trend, ranks**2 - predicted_square - residual):
        mean = batches.mean(weights, statistic)
        if not abs(mean.value) < max(limits.HYPER_CONTRADICTION_ERRORS * mean.error, limits.MAX_HYPER_MISFIT):
            return False
    return True


@dataclass(frozen=True, eq=False)
class Kde:
    """A kernel estimate in the hyper-prior's quantiles, where the density is the wanted ratio and lies in 0 to 1."""

    priors: tuple[Family, ...]
    quantiles: tuple[Floats, ...]
    bandwidths: tuple[float, ...]

    @classmethod
    def of(cls, hypers: Sequence[SampledHyper], effective_rows: float) -> Kde:
        """The bandwidths follow Silverman's rule, 0.9 min(sd, interquartile range / 1.34) n^(-1 / (4 + d))."""
        quantiles = tuple(hyper.prior.cdf(hyper.values) for hyper in hypers)
        bandwidths = []
        for hyper, u in zip(hypers, quantiles, strict=True):
            low, high = hyper.prior.cdf(hyper.quantiles([0.25, 0.75]))
            spread = min(math.sqrt(np.cov(u, aweights=hyper.weights, ddof=0)), (high - low) / 1.34)
            bandwidths.append(max(0.9 * spread * effective_rows ** (-1 / (4 + len(hypers))), 1e-12))
        return cls(tuple(hyper.prior for hyper in hypers), quantiles, tuple(bandwidths))

    def row_terms(self, point: Point) -> RowTerms:
        """The bias goes as the square of the bandwidth, so the cruder terms have twice as much."""
        return RowTerms(0.0, self._kernels(point, 1), self._kernels(point, math.sqrt(2)))

    def _kernels(self, point: Point, widening: float) -> Floats:
        kernels = []
        for prior, value, u, bandwidth in zip(
            self.priors, point, self.quantiles, self.bandwidths, strict=True
        ):
            kernels.append(_boundary_kernel(u, float(prior.cdf(np.array(value))), widening * bandwidth))
        return np.prod(kernels, axis=0)


def _boundary_kernel(u: Floats, centre: float, bandwidth: float) -> Floats:
    """A Gaussian times the line that restores its mass and mean within 0 to 1 (Jones 1993)."""
    a, b = -centre / bandwidth, (1 - centre) / bandwidth
    at_a, at_b = (math.exp(-(end**2) / 2) / math.sqrt(2 * math.pi) for end in (a, b))
    mass = (math.erf(b / math.sqrt(2)) - math.erf(a / math.sqrt(2))) / 2
    first_moment, second_moment = at_a - at_b, mass + a * at_a - b * at_b
    z = (u - centre) / bandwidth
    scale = bandwidth * math.sqrt(2 * math.pi) * (mass * second_moment - first_moment**2)
    return (second_moment - first_moment * z) * np.exp(-(z**2) / 2) / scale
