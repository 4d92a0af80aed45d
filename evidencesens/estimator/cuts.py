"""Flat edges that the prior does not state: half-spaces that hold draws from the target, but no rows.

Any finite sample leaves some half-spaces empty by chance. So a plane counts only if it removes far more of the
target than a plane fitted to one fold wrongly takes from the other fold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.estimator import gaps, hull
from evidencesens.estimator.frame import Frame
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.scoring import Draws, Scored

MOST_CUTS = 6
# A cut must empty a region that would have held this many independent rows, and beat chance by this factor.
FEWEST_MISSING, CLEARANCE = 10.0, 3.0
LAST_ROWS, FEWEST_DRAWS = 8, 100
# Few rows in many dimensions leave wide gaps by chance. Those that hold more than this count in the error.
HARMLESS_GAP = 0.025
# Shares of the target, next to a plane, in which the rows are counted.
SLABS = (0.1, 0.03, 0.01)


@dataclass(frozen=True, eq=False)
class Plane:
    """No row has `normal @ x > bound`. The target stops `margin` short of that, as the tilt is uncertain.

    `normal @ x` has unit variance. `doubt` is the share of the target that it may put on the wrong side.
    """

    normal: Floats
    bound: float
    margin: float
    doubt: float


def allowed(x: Floats, rows: WeightedPoints, planes: Sequence[Plane]) -> Bools:
    """Which points are inside the rows' box and short of every plane."""
    inside = np.asarray(((x >= rows.lower) & (x <= rows.upper)).all(axis=1))
    for plane in planes:
        inside &= x @ plane.normal <= plane.bound - plane.margin
    return inside


def find(
    scored: Scored, as_target: Floats, draws: Draws, known: Sequence[Plane], rng: np.random.Generator
) -> tuple[list[Plane], float]:
    """The `known` planes and any others, and the error for a cut that could hide in a chance gap.

    `as_target` weights the rows into a sample of each flow.
    """
    rows, planes, hidden = scored.rows, list(known), 0.0
    frame = Frame.whitening(rows.x, scored.weights)
    y, drawn = frame.white(rows.x), frame.white(draws.x).clip(-100, 100)
    near = np.einsum("ij,ij->i", y, y) < (math.sqrt(y.shape[1]) + 30) ** 2
    y, weights, fold = y[near].astype(np.float32), as_target.sum(axis=0)[near], rows.batches.fold[near]
    if np.bincount(fold, minlength=2).min() < LAST_ROWS:
        return planes, hidden
    # A chain reaches further into the tails than its autocorrelation time suggests.
    least = FEWEST_MISSING / (scored.effective * rows.batches.tau**0.3)
    free, tries = allowed(draws.x, rows, planes), {"plain": 2, "latent": 3}
    for empty, guess in gaps.candidates(scored, as_target, draws, rng):
        kind, promise = "latent" if guess is None else "plain", (empty & free).sum() / max(free.sum(), 1)
        if len(planes) == MOST_CUTS or free.sum() < FEWEST_DRAWS:
            break
        if not tries[kind] or promise < max(5e-4, min(least / 2, HARMLESS_GAP)):
            continue
        centre, cloud = drawn[empty & free].mean(axis=0), drawn[free]
        start = hull.unit(
            hull.towards(cloud, centre) if guess is None else np.linalg.solve(frame.whiten.T, guess)
        )
        normal, centre, share = hull.emptiest(y, cloud, centre, start)
        overshoot = hull.overshoot(y, fold, [hull.tightest(y[fold == own], centre, normal) for own in (0, 1)])
        # A chain's overshoot rests on a few excursions, and is never truly much less than this.
        chance = max(float(weights @ (overshoot > 0)), 0.15 * y.shape[1] / scored.effective)
        # A plain cut has no tilt to fit, so chance gives it little, unless fitting one finds much more.
        if guess is not None and promise > max(1.5 * least, share - 2 * chance, share / 2):
            normal, share, overshoot = start, promise, hull.overshoot(y, fold, [start, start])
            chance = float(weights @ (overshoot > 0))
        # Reweighting can make the last few rows of a tail so heavy that their end looks like an edge.
        last = np.argpartition(hull.along(y, normal), -LAST_ROWS)[-LAST_ROWS:]
        grain = float(scored.weights[near][last].mean()) * rows.batches.tau**0.7
        if share - math.sqrt(share / len(cloud)) < max(least, FEWEST_MISSING * grain) + CLEARANCE * chance:
            tries[kind] -= 1
            hidden = max(hidden, (share - HARMLESS_GAP) / 2)
            continue
        raw = normal @ frame.whiten
        margin = 2 * float(weights @ overshoot) / max(float(weights @ (overshoot > 0)), 1e-300)
        # Planes that do not face each other may touch one curved edge, and leave slivers beside it.
        curved = any(normal @ np.linalg.solve(frame.whiten.T, plane.normal) > -0.2 for plane in planes)
        doubt = math.hypot(0.75 * chance, grain, 0.15 * share * curved)
        planes.append(Plane(raw, float((rows.x[near] @ raw).max()), margin, doubt))
        free = allowed(draws.x, rows, planes)
    return [_backed_off(p, scored, as_target.sum(axis=0), draws.x[free], planes) for p in planes], hidden


def _backed_off(
    plane: Plane, scored: Scored, weights: Floats, drawn: Floats, planes: Sequence[Plane]
) -> Plane:
    """With a wider margin if rows are missing just inside the plane, as they are where the true edge curves."""
    weights = weights * allowed(scored.rows.x, scored.rows, planes) + 1e-9 * scored.weights
    if len(drawn) < FEWEST_DRAWS:
        return plane
    depths = np.quantile(plane.bound - drawn @ plane.normal, SLABS)
    below = plane.bound - scored.rows.x @ plane.normal
    for slab, depth in zip(SLABS, depths, strict=True):
        seen = scored.rows.batches.mean(weights, (below < depth).astype(float))
        error = math.sqrt(max(seen.error**2, slab / scored.effective / 2) + slab / len(drawn))
        if slab - seen.value > 2.5 * error:
            return replace(plane, margin=float(depth), doubt=math.hypot(plane.doubt, slab - seen.value))
    return plane


def sharp_share(plane: Plane, scored: Scored, drawn: Floats) -> float:
    """The share of draws beyond a plane if the rows stop dead at it, and 0 if they only fade out before it."""
    below = plane.bound - drawn @ plane.normal
    share, short = float((below < 0).mean()), np.sort(below[below >= 0])
    if not len(short):
        return 0.0
    slab = min(share, 0.05)
    depth = short[min(int(slab * len(short)), len(short) - 1)]
    rows_in_slab = scored.weights @ (plane.bound - scored.rows.x @ plane.normal < depth)
    return share if rows_in_slab > 0.6 * slab else 0.0
