"""A likelihood that dies out as a power of the distance to the end of a prior, which no polynomial in ln L follows.

A rate or a mixture's fraction has such a zero when the data hold events that nothing else explains: L goes as
(s + b)^n for n counts on a small background b. Polynomials of every degree then stop short in much the same way, so
their scatter does not show it. The rival here is a polynomial plus k ln(distance + gap), with k and the gap fitted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.stats.weighted import SortedSample
from evidencesens.surrogate.terms import cholesky, forward

# The rows resolve nothing finer than the distance from the end that holds this many independent ones.
RESOLVING_ROWS = 10
# A zero is sought in the half of the rows that is nearest the end, or in so many independent ones. If there is one,
# L among the outermost rows is under this fraction of its mean over those.
MAX_FITTED_ROWS, MAX_LEVEL = 1000, 0.4
# The gaps that are tried, in units of that distance. The first stands for none.
GAPS = np.geomspace(1e-3, 1, 19)
# A weaker power than this is no zero.
MIN_POWER = 0.5

VANISHING = (
    "the likelihood may fall to zero at the end of the prior, too near it for the rows to show how far"
)


class End(NamedTuple):
    """The lower (`side` -1) or upper (+1) end of a parameter's range. The rows thin out within `unresolved` of it."""

    name: str
    side: int
    place: float
    unresolved: float

    def distances(self, values: Floats) -> Floats:
        return np.maximum(self.side * (self.place - values), 0)

    def is_near(self, values: Floats) -> Bools:
        return self.distances(values) < self.unresolved / 2


def approached_ends(posterior: Posterior, name: str, values: Floats) -> list[End]:
    """The ends that L falls towards and that the `values` come nearer to than the rows. A value past one moves it."""
    old = posterior.prior.marginal(name)
    if name in posterior.circles or old is None:
        return []
    ends = []
    for side, bound in zip((-1, 1), old.support, strict=True):
        place = side * max(side * bound, float((side * values).max()))
        if math.isfinite(place) and (inner := _thinning_from(posterior, name, side)) is not None:
            ends.append(End(name, side, place, side * (place - inner)))
    return [end for end in ends if end.is_near(values).any()]


@cached()
def _thinning_from(posterior: Posterior, name: str, side: int) -> float | None:
    """Where the outermost rows begin, or None if L is nearly as high among them as it is further in."""
    old, order = posterior.prior.marginal(name), posterior.columns.order(name)
    assert old is not None
    sample = SortedSample(posterior.columns[name][order], posterior.weights[order])
    shares = np.array([RESOLVING_ROWS, fitted_rows(posterior)]) / posterior.effective_rows
    places = np.interp(shares if side < 0 else 1 - shares, sample.ranks, sample.x)
    end = old.support[side > 0]
    masses = abs(old.cdf(places) - (side > 0)) if old.proper else abs(places - end)
    is_falling = math.isinf(end) or shares[0] * masses[1] < MAX_LEVEL * shares[1] * masses[0]
    return float(places[0]) if is_falling else None


def fitted_rows(posterior: Posterior) -> int:
    return int(min(posterior.effective_rows / 2, MAX_FITTED_ROWS))


class Points(NamedTuple):
    """A polynomial's terms x points, and the points' distances from an end."""

    terms: Floats
    distances: Floats


def fall_to_a_zero(
    end: End,
    rows: Points,
    log_values: Floats,
    wanted: Points,
    sizes: Sequence[int],
    cost_of_term: float,
    noise: Floats | float = 1.0,
) -> Floats:
    """How much lower ln L is at the `wanted` points than a polynomial says, if the rows prefer a zero. Else nothing.

    The polynomials have each of `sizes` leading terms. Fits are ranked by chi-square plus `cost_of_term` for each
    term, and a zero counts as two. It takes the smallest gap that is within one sigma of the best. Only the shape of
    the values' `noise` matters.
    """
    design, gaps = rows.terms / noise, end.unresolved * GAPS[:, None]
    factor = cholesky(design @ design.T)
    basis, wanted_basis = forward(factor, design), forward(factor, wanted.terms)
    values = (log_values - log_values.mean()) / noise
    logs, wanted_logs = np.log(rows.distances + gaps) / noise, np.log(wanted.distances + gaps)
    of_values, of_logs = basis @ values, logs @ basis.T

    def cost(residuals: Floats, terms: int) -> Floats:
        return len(values) * np.log(np.square(residuals).mean(axis=-1) + 1e-12) + cost_of_term * terms

    plain, with_zero = [], []
    for size in sizes:
        left, new = values - of_values[:size] @ basis[:size], logs - of_logs[:, :size] @ basis[:size]
        fitted = of_values[:size] @ wanted_basis[:size]
        plain.append((float(cost(left, size)), fitted))
        powers = np.maximum(new @ left / (np.square(new).sum(axis=1) + 1e-300), MIN_POWER)
        costs = cost(left - powers[:, None] * new, size + 2)
        i = int(np.argmax(costs <= costs.min() + 1))
        lowered = fitted + powers[i] * (wanted_logs[i] - of_logs[i, :size] @ wanted_basis[:size])
        with_zero.append((float(costs.min()), lowered))
    (plain_cost, fitted), (zero_cost, lowered) = (
        min(fits, key=lambda fit: fit[0]) for fits in (plain, with_zero)
    )
    # A real zero helps the plainest polynomial too. One that does not has only been fitted to what the others left.
    is_preferred = zero_cost < plain_cost and with_zero[0][0] < plain[0][0]
    return np.where(is_preferred & (wanted.distances < end.unresolved), fitted - lowered, 0.0)
