"""A kernel estimate of hyper-parameters' posterior over their prior, corrected at the boundaries.

It is made in the prior's quantiles, where the density is that ratio itself and the range is always 0 to 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencesens.analyses.hyper.iwmde import Hyper
from evidencesens.arrays import Floats
from evidencesens.priors.families import Family


@dataclass(frozen=True, eq=False)
class Kde:
    priors: tuple[Family, ...]
    quantiles: tuple[Floats, ...]
    bandwidths: tuple[float, ...]

    @classmethod
    def of(cls, hypers: Sequence[Hyper], effective_rows: float) -> Kde:
        """With Silverman's rule for the bandwidths."""
        quantiles, bandwidths = tuple(hyper.prior.cdf(hyper.values) for hyper in hypers), []
        for hyper, u in zip(hypers, quantiles, strict=True):
            values, below = hyper.distribution()
            low, high = hyper.prior.cdf(np.interp([0.25, 0.75], below, values))
            spread = min(math.sqrt(np.cov(u, aweights=hyper.weights, ddof=0)), (high - low) / 1.34)
            bandwidths.append(max(0.9 * spread * effective_rows ** (-1 / (4 + len(hypers))), 1e-12))
        return cls(tuple(hyper.prior for hyper in hypers), quantiles, tuple(bandwidths))

    def terms(self, point: tuple[float, ...]) -> tuple[float, Floats, Floats]:
        """As `Iwmde.terms`. The cruder terms have twice the bias, so the difference measures it."""
        centres = [float(prior.cdf(np.array(g))) for prior, g in zip(self.priors, point, strict=True)]
        axes = list(zip(self.quantiles, centres, self.bandwidths, strict=True))
        fine, coarse = (
            np.prod([_kernel(u, c, k * h) for u, c, h in axes], axis=0) for k in (1, math.sqrt(2))
        )
        return 0.0, fine, coarse


def _kernel(u: Floats, centre: float, bandwidth: float) -> Floats:
    """A Gaussian times the line that restores its mass and mean within 0 to 1 (Jones 1993)."""
    a, b = -centre / bandwidth, (1 - centre) / bandwidth
    at_a, at_b = (math.exp(-(end**2) / 2) / math.sqrt(2 * math.pi) for end in (a, b))
    mass = (math.erf(b / math.sqrt(2)) - math.erf(a / math.sqrt(2))) / 2
    first, second = at_a - at_b, mass + a * at_a - b * at_b
    z = (u - centre) / bandwidth
    scale = bandwidth * math.sqrt(2 * math.pi) * (mass * second - first**2)
    return (second - first * z) * np.exp(-(z**2) / 2) / scale
