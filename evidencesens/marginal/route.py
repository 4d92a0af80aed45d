"""B = the integral of the changed parameters' marginal likelihood against their new prior."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from evidencesens.arrays import Floats, log
from evidencesens.cache import cached
from evidencesens.marginal import points
from evidencesens.marginal.local import Integral, Target
from evidencesens.marginal.nodes import Nodes, nodes
from evidencesens.marginal.positions import from_positions
from evidencesens.marginal.space import Neighbourhood, Space
from evidencesens.marginal.values import QUADRATURE, from_values
from evidencesens.messages import percent
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import Expr
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.change import Change

MOST_PARAMETERS = 3
LARGEST_ERROR = 0.4
# What lies away from the rows is bounded, and half the bound joins the value and the error. Past these it is refused:
# in all, and where the old prior allowed no rows.
LARGEST_DOUBT, LARGEST_DOUBT_OUTSIDE = 0.05, 0.01
# Weights up to this many times their mean are summed as they are; only the excess rests on a density model.
CAP = 4
_TOO_FAR = "too much of the new prior lies away from the chain's rows to interpolate"

# For the changed parameters: each row's ln(L x prior / q(the others | these)), and ln of its integral.
Readings = Callable[[tuple[str, ...]], tuple[Floats, Estimate] | None]


@dataclass(frozen=True, eq=False)
class Marginalised:
    """ln B for the unnormalised priors, or why there is none, and how to make the new posterior."""

    log_ratio: Value
    make_posterior: Callable[[], Posterior] | None = None


def applies(posterior: Posterior, change: Change) -> bool:
    names = change.touched
    stated = set(names) <= set(change.old.on(names).parameters)
    return len(names) <= MOST_PARAMETERS and stated and set(names) <= set(posterior.sampled)


# A prior that overflows gives infinities, which fail the tests below like any other unusable value.
@np.errstate(all="ignore")
def marginalise(posterior: Posterior, change: Change, readings: Readings | None = None) -> Marginalised:
    split = _split(posterior, change)
    if split is None:
        return Marginalised(
            Value.absent(Reason(Code.NO_ROWS, "the new prior lies wholly where the model is not defined"))
        )
    if not split.doubts[0] < LARGEST_ERROR * split.rough:
        return _declined(split, _TOO_FAR)
    given = readings(split.space.names) if readings else None
    best = _better(_by_positions(split), _by_values(split, *given) if given else None)
    if best is None:
        return _declined(split, "no smooth density fits the rows there")
    log_ratio = best.log_ratio.widened(_wobble(split, change.new.on(split.space.names)))
    doubt, outside = np.array(split.doubts) / math.exp(log_ratio.value)
    error = log_ratio.error
    if doubt > max(error, LARGEST_DOUBT) or outside > max(error, LARGEST_DOUBT_OUTSIDE):
        return _declined(split, _TOO_FAR)
    if not error <= LARGEST_ERROR:
        return _declined(split, f"the marginal density gives ln B only to {error:.1f}")
    text = (
        f"the marginal likelihood of {', '.join(split.space.names)}, fitted to the {best.source} of the rows, "
        "assuming that L is smooth on scales that the rows do not resolve"
    )
    if 0.005 < split.unresolved < 0.995:
        text += f", where {percent(split.unresolved)} of the new prior lies"
    log_ratio = log_ratio.widened(doubt / 2) + math.log1p(doubt / 2)
    how = Reason(Code.ASSUMPTION, f"answered from {text}")
    return Marginalised(Value(log_ratio, (how,)), partial(_cloud, split, best, change))


@dataclass(frozen=True, eq=False)
class _Split:
    """The new prior, `whole`, as the `capped` ratio that rows can carry and the `excess` over it."""

    space: Space
    whole: Nodes
    near: Neighbourhood
    rough: float
    capped: Floats
    excess: Nodes
    # The new prior's share where one independent row would carry over 1% of the answer.
    unresolved: float = 1.0

    @property
    def doubts(self) -> tuple[float, float]:
        """The most that the excess can add away from the rows, and the part of that outside the old prior."""
        away = self.excess.weights * self.near.rough * ~self.near.among_rows
        lost = self.whole.lost * self.space.live_edge_level if self.whole.lost else 0.0
        return float(away.sum()) + lost, float(away @ ~self.space.allowed(self.excess.x)) + lost

    def target(self, part: Nodes) -> Target:
        chosen = self.near.among_rows & (part.weights > 0)
        return Target(part.take(chosen), self.space.whitened(part.x[chosen]), self.near.rough[chosen])

    def summed(self, which: Floats | float = 1.0) -> Estimate:
        posterior = self.space.posterior
        return posterior.batches.mean(posterior.weights, self.capped * which)


@dataclass(frozen=True, eq=False)
class _Found:
    log_ratio: Estimate
    heights: Floats  # the likelihood at the nodes of the excess
    source: str


def _split(posterior: Posterior, change: Change) -> _Split | None:
    names = tuple(name for name in posterior.sampled if name in change.touched)
    new = change.new.on(names)
    # Of the sampled coordinates and those the prior is stated in, take the one that needs least extrapolation.
    stated = new.transformed
    spaces = [_space(posterior, names, mapped) for mapped in dict.fromkeys([stated, ()])]
    whole = nodes(new, names, *spaces[0].x_moments, separately=True)
    if not len(whole.x):
        return None
    space, near = max(
        ((s, s.neighbourhood(whole)) for s in spaces), key=lambda s: whole.weights @ s[1].among_rows
    )
    rough = float(whole.weights @ (near.rough * near.among_rows))
    if change.has_point or not rough:
        return _Split(space, whole, near, rough, np.zeros(len(posterior.weights)), whole)
    capped = np.exp(np.minimum(change.log_ratio(posterior), math.log(CAP * rough)))
    columns = space.columns(whole.x)
    with np.errstate(all="ignore"):
        carried = np.nan_to_num(
            CAP * rough * np.exp(space.old.log_density(columns) - new.log_density(columns))
        )
    sparse = near.among_rows & (carried < 100 * CAP / posterior.effective_rows)
    excess = Nodes(whole.x, whole.weights * np.clip(1 - carried, 0, 1))
    return _Split(
        space, whole, near, rough, capped, excess, float(whole.weights @ sparse / whole.weights.sum())
    )


def _wobble(split: _Split, new: Prior) -> float:
    """The quadrature's relative error, where extras may vary faster than the nodes resolve: from other nodes."""
    if not new.extras:
        return 0.0
    space, totals = split.space, []
    for seed in range(4):
        other = nodes(new, space.names, *space.x_moments, separately=True, seed=seed)
        totals.append(other.weights @ np.exp(-0.5 * np.square(space.whitened(other.x)).sum(axis=1)))
    return float(np.std(totals, ddof=1) / np.mean(totals)) if any(totals) else math.inf


def _by_positions(split: _Split) -> _Found | None:
    target = split.target(split.excess)
    rest = float(target.nodes.weights @ target.rough)
    fitted: Integral | None = Integral(Estimate(rest, systematic=rest), target.rough)
    if rest > 3e-4 * split.rough:  # else a rough value of the excess will do
        fitted = from_positions(split.space, target)
    if fitted is None:
        return None
    quadrature = fitted.estimate.value * QUADRATURE[len(split.space.names)]
    if len(split.whole.x) > 1:  # a thin sliver of prior may hold one node more or fewer
        quadrature += 0.5 * float(np.max(target.nodes.weights * fitted.heights, initial=0))
    return _Found((split.summed() + fitted.estimate.widened(quadrature)).log(), fitted.heights, "positions")


def _by_values(split: _Split, log_joint: Floats, log_integral: Estimate) -> _Found | None:
    """Here the fit is far less noisy than a sum over rows, so it takes the whole prior, wherever there are rows."""
    space = split.space
    readings = log_joint - space.old.log_density(space.columns(space.x)) - log_integral.value
    fitted = from_values(space, split.target(split.whole), readings)
    if fitted is None:
        return None
    total = fitted.estimate + (split.summed(space.outlying) if split.capped.any() else 0.0)
    heights = fitted.heights[split.excess.weights[split.near.among_rows] > 0]
    return _Found(total.log() - log_integral + log_integral.value, heights, "ln L")


def _better(positions: _Found | None, values: _Found | None) -> _Found | None:
    """The more precise. If they disagree, the one that assumes less, with the gap in its error."""
    if positions is None or values is None:
        return positions or values
    gap = abs(values.log_ratio.value - positions.log_ratio.value)
    if gap > 4 * math.hypot(positions.log_ratio.error, values.log_ratio.error):
        return replace(positions, log_ratio=positions.log_ratio.widened(gap / 2))
    return min(values, positions, key=lambda found: found.log_ratio.error)


def _cloud(split: _Split, found: _Found, change: Change) -> Posterior:
    posterior, excess, among = split.space.posterior, split.excess, split.near.among_rows
    kept, heights = posterior.weights * split.capped, split.near.rough / 2
    heights[among & (excess.weights > 0)] = found.heights
    placed = Nodes(excess.x, excess.weights * heights)
    if not placed.weights.any():
        return posterior.with_weights(change.new, log(kept))
    total, summed = math.exp(found.log_ratio.value) + split.doubts[0] / 2, split.summed()
    share = float(np.clip(1 - summed.value / total, 0, 1))
    error = min(math.hypot(found.log_ratio.error * (1 - share), summed.error / total), 0.4)
    return points.cloud(split.space, change.new, kept, placed, ~among, share, error)


def _space(posterior: Posterior, names: tuple[str, ...], stated: tuple[Transformed, ...]) -> Space:
    return _cached_space(posterior, names, _Coordinates(tuple(density.exprs for density in stated), stated))


@dataclass(frozen=True)
class _Coordinates:
    """Densities that are stated on the same functions give the same space, whatever their families."""

    exprs: tuple[tuple[Expr, ...], ...]
    stated: tuple[Transformed, ...] = field(compare=False)


@cached(latest=5)
def _cached_space(posterior: Posterior, names: tuple[str, ...], coordinates: _Coordinates) -> Space:
    return Space(posterior, names, coordinates.stated)


def _declined(split: _Split, why: str) -> Marginalised:
    ceiling = split.space.ceiling(split.whole)
    return Marginalised(
        Value(None, (Reason(Code.NO_MARGINAL, why),), upper=math.log(ceiling) if ceiling else None)
    )
