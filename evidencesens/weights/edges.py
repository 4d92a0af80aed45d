"""The likelihood beyond a parameter's outermost rows, extrapolated from the rows next to them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.priors.families import Family

# Windows of 8, 32, 128, ... effective rows, up to this share of the posterior.
FEWEST_ROWS, WIDEST_SHARE = 8, 0.25
# In ln L: the rise allowed for where the rows show none, and the fastest fall per posterior standard deviation.
UNSEEN_RISE, STEEPEST = 1.5, 6
_SLOPES = np.sinh(np.linspace(-2.2, 2.2, 177)) * 0.7  # in units of 1 / the window's mean distance
_STEPS = np.concatenate([[0], np.geomspace(1e-4, 1, 240)])


@dataclass(frozen=True)
class Curve:
    """The marginal likelihood over the evidence: exp(log_level - slope x the distance past `start`).

    It rises by no more than `most_rise` in the log.
    """

    start: float
    log_level: float
    slope: float
    most_rise: float = 100.0

    def rise(self, distance: Floats) -> Floats:
        return np.minimum(-self.slope * distance, self.most_rise)


@dataclass(frozen=True)
class Edge:
    """One end (`side` -1 or +1) of the rows. There are next to none past `last`; the old prior ends at `limit`.

    `likely` is the best exponential, and `highest` the most generous that the rows allow at two sigma. An
    exponential lies above any log-concave tail, so `highest` is a bound unless there is a further mode.
    """

    side: int
    last: float
    limit: float
    likely: Curve
    highest: Curve

    def masses(self, family: Family, beyond: float, inner: Floats) -> Floats:
        """The integrals of `likely` and of `highest` times the density `family`, from `beyond` outwards.

        `inner` is the cdf at `beyond` of each of the family's members. The result is 2 x members.
        """
        total = np.fmax(1 - inner if self.side > 0 else inner, 0)
        if not total.any():
            return np.zeros((2, len(inner)))
        # Quantiles that crowd the near end, since the prior may be far wider than the curve.
        unit = (inner[:, None] + self.side * total[:, None] * _QUANTILES).clip(0, 1)
        x = family.ppf(unit) if len(unit) > 1 else family.ppf(unit[0]).reshape(unit.shape)
        # A quantile that no parameter value reaches counts as the furthest that one does.
        start = self.likely.start
        distance = np.fmax.accumulate(np.fmax(self.side * (x - start), self.side * (beyond - start)), axis=1)
        distance = np.minimum(distance, 1e150)
        logs = [curve.log_level + curve.rise(distance) for curve in (self.likely, self.highest)]
        return total * (np.exp(np.minimum(logs, 200)) @ _QUANTILE_WIDTHS)


_QUANTILE_EDGES = np.concatenate([[0], np.geomspace(1e-12, 0.05, 70), np.linspace(0.1, 1, 19)])
_QUANTILES, _QUANTILE_WIDTHS = (_QUANTILE_EDGES[1:] + _QUANTILE_EDGES[:-1]) / 2, np.diff(_QUANTILE_EDGES)


@cached()
def edge(posterior: Posterior, name: str, side: int) -> Edge:
    old = posterior.prior.marginal(name)
    assert old is not None
    inwards = posterior.columns.order(name)[::-side]
    x, weights = posterior.columns[name][inwards], posterior.weights[inwards]
    share = np.cumsum(weights)
    # Rows too light to square count for nothing, whatever their number.
    count = np.where(weights > 1e-100, share**2 / np.maximum(np.cumsum(weights**2), 1e-300), 0)
    count = np.maximum.accumulate(count) / posterior.batches.tau
    windows: list[_Window] = []
    spread = math.sqrt(weights @ (x - weights @ x) ** 2)
    for size in FEWEST_ROWS * 4 ** np.arange(8):
        end = max(int(np.searchsorted(count, size)) + 1, int(np.argmax(x != x[0])))
        end = min(end, len(x) - 1)
        if windows and share[end] > WIDEST_SHARE:
            break
        window = _Window.fitted(old, side, x[: end + 1], weights[:end], max(float(count[end - 1]), 2), spread)
        windows.append(window)
    first = windows[0]
    last = x[np.searchsorted(share, first.share / (2 * first.count * posterior.batches.tau))]
    # A fit that expects many rows past the last one has missed a cliff.
    fitting = [wide for wide in windows[1:] if wide.past(last) < 5 * first.share / first.count]
    best = [first, *(wide for wide in fitting if all(map(wide.explains, windows[: windows.index(wide)])))][-1]
    return Edge(side, float(last), old.support[side > 0], best.likely, best.highest)


@dataclass(frozen=True, eq=False)
class _Window:
    """A maximum-likelihood exponential through the rows past `likely.start`, given the old prior."""

    side: int
    share: float
    count: float
    likely: Curve
    highest: Curve
    distances: Floats
    beyond: Floats  # the fitted share of the posterior past each of `distances`

    @classmethod
    def fitted(
        cls, old: Family, side: int, x: Floats, weights: Floats, count: float, spread: float
    ) -> _Window:
        start, share = float(x[-1]), float(weights.sum())
        mean = float(weights @ (side * (x[:-1] - start))) / share
        mean = mean or abs(start) * 1e-9 or 1e-9
        reach = max(min(side * (old.support[side > 0] - start), 60 * mean), 1.001 * mean)
        steps = reach * _STEPS
        middles = (steps[1:] + steps[:-1]) / 2
        log_prior = old.log_pdf(start + side * middles)
        slopes = _SLOPES / mean
        terms = np.exp(log_prior - log_prior.max() - slopes[:, None] * middles) * np.diff(steps)
        log_totals = np.log(terms.sum(axis=1)) + log_prior.max()
        log_likelihood = count * (-slopes * mean - log_totals)
        if side * (old.support[side > 0] - x[0]) < max(mean, 0.1 * spread):
            # Rows that reach the prior's end have met no cliff, so a steep fall among a few of them is chance.
            log_likelihood[slopes > STEEPEST / spread] = -np.inf
        best = int(np.argmax(log_likelihood))
        generous = int(np.argmax(log_likelihood >= log_likelihood[best] - 2))
        levels, margin, flat = (
            math.log(share) - log_totals,
            math.log1p(2 / math.sqrt(count)),
            len(slopes) // 2,
        )
        likely = Curve(start, levels[best], slopes[best])
        highest = Curve(start, levels[generous] + margin, slopes[generous])
        if log_likelihood[flat] >= log_likelihood[best] - 2:
            # The rows show no slope, and their noise must not be extrapolated into a rise without end.
            likely = Curve(start, levels[flat], 0.0)
            highest = replace(highest, most_rise=levels[flat] - levels[generous] + UNSEEN_RISE)
        beyond = share * (1 - np.append(0, np.cumsum(terms[best])) / terms[best].sum())
        return cls(side, share, count, likely, highest, steps, beyond)

    def past(self, x: float) -> float:
        """The share of the posterior that this fit puts beyond `x`."""
        return max(float(np.interp(self.side * (x - self.likely.start), self.distances, self.beyond)), 1e-300)

    def explains(self, narrower: _Window) -> bool:
        expected = self.past(narrower.likely.start)
        # Too high is safe, so it is allowed more room than too low.
        return -2.5 < math.log(expected / narrower.share) * math.sqrt(narrower.count) < 3.5
