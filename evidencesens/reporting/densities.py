"""Marginal densities for figures: curves that keep their sharp features, and GetDist's surfaces."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy

from evidencesens.arrays import Bools, Floats
from evidencesens.posterior import Posterior

BINS = 400
# So many kernels are tried, down to this width. One contradicts another if their curves differ by this many sigmas,
# and by this fraction of the peak besides.
KERNEL_WIDTHS, MIN_KERNEL_BINS, KERNEL_SIGMAS, INVISIBLE_HEIGHT = 10, 1.5, 3.5, 0.005
# A curve ends in a cliff only if it is still this fraction of its peak, since a lower one may have run out of rows,
# and only if this many effective rows lie at its end, since fewer may be chance.
MIN_CLIFF_HEIGHT, MIN_CLIFF_ROWS = 0.25, 3
# The posterior mass within the outer and the inner contour.
CONTOURS = (0.95, 0.68)
# On a logarithmic axis GetDist's kernel is narrowed by this factor, or it blurs the fall at the end of the plateau.
LOG_KERNEL_SCALE = 0.7
# A surface leaves out this much of the weight at each end.
NEGLIGIBLE_TAIL = 1e-4
# A prior counts as logarithmic if it is flat in the logarithm over at least this factor.
MIN_LOG_RANGE = 3


def has_log_prior(posterior: Posterior, quantity: str) -> bool:
    """Whether the prior of a function of one parameter is flat in its logarithm, however that prior was stated."""
    expr = posterior.scope.quantity(quantity)
    family = posterior.prior.without_extras.marginal(expr.names[0]) if len(expr.names) == 1 else None
    if family is None or not family.proper:
        return False
    values = expr({expr.names[0]: family.ppf(np.linspace(0.01, 0.99, 5))})
    if not (np.isfinite(values).all() and 0 < MIN_LOG_RANGE * values.min() < values.max()):
        return False
    steps = np.diff(np.log(values))
    return bool(np.allclose(steps, steps[0], rtol=0.02, atol=0))


@dataclass(frozen=True, eq=False)
class Marginal:
    """One quantity on the points that have weight. If `log`, its density is that of its logarithm."""

    posterior: Posterior
    quantity: str
    log: bool = False

    @cached_property
    def weights(self) -> Floats:
        return self.posterior.weights[self.posterior.weights > 0]

    @cached_property
    def variances(self) -> Floats:
        """What each point adds to the variance of a count. Points that were made from one row go together."""
        rows = self.posterior.rows[self.posterior.weights > 0]
        return self.weights * np.bincount(rows, self.weights)[rows] * self.posterior.batches.tau

    @cached_property
    def effective_rows(self) -> float:
        return max(min(self.posterior.effective_rows, self.weights.sum() ** 2 / self.variances.sum()), 1)

    @cached_property
    def x(self) -> Floats:
        kept = self.posterior.weights > 0
        values = np.broadcast_to(self.posterior.values(self.quantity), kept.shape)[kept]
        return np.log10(values) if self.log else values

    @property
    def is_fixed(self) -> bool:
        return not np.ptp(self.x) > 1e-12 * abs(self.x[0])

    @cached_property
    def ends(self) -> tuple[float, float]:
        """Where the prior ends, as far as that is known."""
        lo, hi = self.posterior.prior.bounds_of(self.posterior.scope.quantity(self.quantity))
        if self.log:
            lo, hi = (math.log10(end) if end > 0 else -math.inf for end in (lo, hi))
        # An expression that is not monotonic goes beyond its values at the prior's ends.
        slack = 1e-6 * np.ptp(self.x)
        return lo if lo <= self.x.min() + slack else -math.inf, hi if hi >= self.x.max() - slack else math.inf

    @cached_property
    def extent(self) -> tuple[float, float]:
        """For a Gaussian, 3.3 standard deviations each way, where the curve has come down to the axis."""
        lo, hi = np.quantile(self.x, [0.025, 0.975], weights=self.weights, method="inverted_cdf")
        sd = math.sqrt(
            np.average((self.x - np.average(self.x, weights=self.weights)) ** 2, weights=self.weights)
        )
        return max(lo - 1.3 * sd, self.ends[0]), min(hi + 1.3 * sd, self.ends[1])

    @cached_property
    def in_bulk(self) -> Bools:
        levels = [NEGLIGIBLE_TAIL, 1 - NEGLIGIBLE_TAIL]
        lo, hi = np.quantile(self.x, levels, weights=self.weights, method="inverted_cdf")
        return (self.x >= lo) & (self.x <= hi)

    @cached_property
    def walls(self) -> list[float | None]:
        """Where the density drops to zero: at an end of the prior, or at a cliff that no stated prior explains."""
        places, _ = _density(self, *self.extent)
        cliffs = (
            places[0] if places[0] == places[1] else None,
            places[-1] if places[-1] == places[-2] else None,
        )
        return [
            end if cliff is None and math.isfinite(end) else cliff
            for cliff, end in zip(cliffs, self.ends, strict=True)
        ]

    def on_axis(self, places: Floats) -> Floats:
        return 10**places if self.log else places

    def curve(self, lo: float, hi: float) -> tuple[Floats, Floats]:
        places, heights = _density(self, lo, hi)
        return self.on_axis(places), heights


class Surface(NamedTuple):
    """A joint density on a grid, and its heights at the `CONTOURS`."""

    x: Floats
    y: Floats
    density: Floats
    levels: Sequence[float]


def surface(across: Marginal, up: Marginal) -> Surface | None:
    """GetDist's estimate for two quantities of one posterior. There is none if either is a function of the other."""
    from getdist import MCSamples

    posterior = across.posterior
    if across.is_fixed or up.is_fixed or len({*_columns(across), *_columns(up)}) < 2:
        return None
    if abs(np.corrcoef(across.x, up.x)[0, 1]) > 1 - 1e-6:
        return None
    # A nested run's points span the whole prior, and GetDist would spread its grid over all of them.
    kept = np.flatnonzero(across.in_bulk & up.in_bulk)
    # In the order of the rows, GetDist sees that points made from one row are not independent, and smooths more.
    order = kept[np.argsort(posterior.rows[posterior.weights > 0][kept], kind="stable")]
    ranges = {"x": across.walls, "y": up.walls}
    scale = LOG_KERNEL_SCALE if across.log or up.log else 1.0
    with _quiet_getdist():
        samples = MCSamples(
            samples=np.column_stack([across.x, up.x])[order],
            weights=across.weights[order],
            names=["x", "y"],
            ranges=ranges,
            settings={"fine_bins_2D": 128, "smooth_scale_2D": -scale},
        )
        found = samples.get2DDensityGridData("x", "y", get_density=True)
        levels = found.getContourLevels(CONTOURS)
    return Surface(across.on_axis(found.x), up.on_axis(found.y), found.P, levels)


def _columns(marginal: Marginal) -> tuple[str, ...]:
    return marginal.posterior.scope.quantity(marginal.quantity).names


@contextmanager
def _quiet_getdist() -> Iterator[None]:
    """GetDist prints as it loads samples. It also logs to the root logger, which would then set itself up to print."""
    from getdist import chains

    handler, prints = logging.NullHandler(), chains.print_load_details
    logging.root.addHandler(handler)
    chains.print_load_details = False
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        chains.print_load_details = prints


def _density(marginal: Marginal, lo: float, hi: float) -> tuple[Floats, Floats]:
    """A smoothed histogram with a peak of one, reflected at each edge, which so stays sharp."""
    x, weights, ends = marginal.x, marginal.weights, marginal.ends
    lo, hi = max(lo, x.min()), min(hi, x.max())
    if not hi - lo > 1e-12 * abs(hi):
        return np.array([x[0], x[0]]), np.array([0.0, 1.0])
    # This is Silverman's rule, with the width of the narrowest half or quarter of the weight in place of the standard
    # deviation, so that a sharp peak beside a plateau survives.
    levels = np.quantile(x, np.linspace(0, 1, 21), weights=weights, method="inverted_cdf")
    width = min(0.7 * np.min(levels[10:] - levels[:-10]), 2 * np.min(levels[5:] - levels[:-5]))
    width *= marginal.effective_rows**-0.2
    bandwidth = max(width, 1.5 * (hi - lo) / BINS)
    rows = weights * marginal.effective_rows / weights.sum()
    # Where the points only thin out, the curve tails off: a cliff there would pass for an edge of the prior.
    left = right = False
    if lo == x.min():
        left = lo - ends[0] < bandwidth or _is_cliff(x - lo, rows, bandwidth)
        if not left:
            lo = max(lo - 2.5 * bandwidth, ends[0])
    if hi == x.max():
        right = ends[1] - hi < bandwidth or _is_cliff(hi - x, rows, bandwidth)
        if not right:
            hi = min(hi + 2.5 * bandwidth, ends[1])
    counts, edges = np.histogram(x, BINS, (lo, hi), weights=weights)
    variances = np.histogram(x, edges, weights=marginal.variances)[0]
    smooth = _smoothed(counts, variances, BINS * bandwidth / (hi - lo))
    places, density = (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()
    if left:
        places, density = np.r_[lo, lo, places], np.r_[0, density[0], density]
    if right:
        places, density = np.r_[places, hi, hi], np.r_[density, density[-1], 0]
    return places, density


def _smoothed(counts: Floats, variances: Floats, widest: float) -> Floats:
    """A histogram under the widest kernel, at each place, that no narrower one contradicts (Lepski 1991).

    One width for the whole curve would suit a plateau and blur the fall at its end. Widths are in bins.
    """
    blurred = partial(scipy.ndimage.gaussian_filter1d, mode="reflect")
    widths = np.geomspace(widest, min(widest, MIN_KERNEL_BINS), KERNEL_WIDTHS)
    curves = np.array([blurred(counts, width) for width in widths])
    # A Gaussian kernel's square is a narrower Gaussian.
    noise = np.sqrt([blurred(variances, w / np.sqrt(2)) / (2 * np.sqrt(np.pi) * w) for w in widths])
    fails = []
    for i, curve in enumerate(curves):
        # Where chance has left few rows, a narrower kernel would show too little noise of its own.
        expected = np.maximum(noise[i:], noise[i] * np.sqrt(widths[i] / widths[i:])[:, None])
        margins = KERNEL_SIGMAS * expected + INVISIBLE_HEIGHT * curves[0].max()
        fails.append((np.abs(curves[i:] - curve) > margins).any(axis=0))
    # The first kernel to pass may be just as biased as the test allows, so a narrower one is taken.
    choice = np.argmin(fails, axis=0)
    choice = np.minimum(choice + 2 * (choice > 0), KERNEL_WIDTHS - 1).astype(float)
    # The choice is spread and blended, so that the curve has no kinks where it changes.
    choice = blurred(scipy.ndimage.maximum_filter1d(choice, 2 * int(widest) + 1), widest / 2)
    blend = np.maximum(1 - np.abs(choice - np.arange(KERNEL_WIDTHS)[:, None]), 0)
    return (blend * curves).sum(axis=0)


def _is_cliff(inside: Floats, rows: Floats, bandwidth: float) -> bool:
    """Whether the points are dense at their very end, and about as dense as a little way `inside` it."""
    # At an even density, `near` would be an eighth of `further` and a quarter of the rows in one bandwidth.
    near, further = rows[inside < bandwidth / 4].sum(), rows[inside < 2 * bandwidth].sum()
    peak = np.bincount(np.minimum(inside / bandwidth, 10 * BINS).astype(int), rows)[: 10 * BINS].max()
    return bool(near > max(further / 16, MIN_CLIFF_HEIGHT * peak / 4, MIN_CLIFF_ROWS))
