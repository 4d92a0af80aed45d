"""Tests for mass that the target puts where the rows are not, which would raise ln Z without a trace.

Weighted by phi / (L pi), held-out rows are a sample of phi wherever the sampler could go, however well or
badly phi fits. So any difference between them and draws from phi is a leak, or a fault of the chain.
"""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.estimator.frame import Frame
from evidencesens.estimator.scoring import Ball, Draws, Scored
from evidencesens.estimator.subsets import thin
from evidencesens.stats.moments import moments

# A difference counts from this many standard errors. Up to hundreds of comparisons are made in a fit.
ALARM = 4.5
# Distances between neighbours say little in more dimensions than this.
NEIGHBOURS_UP_TO = 6
NEIGHBOUR_ROWS = 1500
# Two targets dispute a point if their log densities there differ by this much.
DISPUTE = 3.0
# A posterior whose log varies by less than this variance has no slope to measure.
FLAT = 0.05
# Independent rows that a mode must hold to be judged apart, and that an empty cell must lack to count.
FEWEST_IN_MODE, FEWEST_IN_CELL = 30, 22
PAIRED_ROWS = 10_000


def within_modes(scored: Scored, as_target: Floats, sources: Ints) -> tuple[Floats, float]:
    """`as_target` with separate, well-sampled modes given the target's shares, and how far off they were.

    Samplers seldom visit separate modes in proportion, and a target fitted to values does not need them to.
    """
    seen, total = as_target.sum(axis=1), as_target.sum(axis=0)
    sampled = seen**2 > FEWEST_IN_MODE * scored.rows.batches.tau * np.square(as_target).sum(axis=1)
    if not sampled.all() or (total - as_target.max(axis=0)).sum() > 0.005:
        return as_target, 0.0
    expected = np.bincount(sources, minlength=len(seen)) / len(sources)
    return as_target * (expected / seen)[:, None], float(np.abs(expected - seen).sum())


def latent_leak(scored: Scored, as_target: Floats, draws: Draws, kept: Bools) -> float:
    """The share of the target that would explain any difference in the latent means, spreads and radii."""
    batches, d = scored.rows.batches, len(draws.latent)
    radii = np.array([Ball.leaving_out(share, d).radius_squared for share in (0.03, 0.2, 0.5, 0.8)])

    def statistics(latent: Floats, radius_squared: Floats) -> Floats:
        z = latent.clip(-3, 3)
        return np.vstack([z, z * z, radius_squared > radii[:, None], np.ones(z.shape[1])])

    total = as_target.sum(axis=0)
    rest, count = batches.sums(total), batches.effective_rows(np.log(total + 1e-300))
    leak = 0.0
    for k, weights in enumerate(as_target):
        own = kept & (draws.source == k)
        drawn = statistics(draws.latent[:, own], draws.radius_squared[own])
        expected, squares = drawn.sum(axis=1) / kept.sum(), np.square(drawn).sum(axis=1) / kept.sum()
        variance = squares - expected**2
        terms = statistics(scored.latent[k], scored.radius_squared[k]) * weights
        replicates = batches.sums(terms.T) / np.maximum(rest, 1e-9)[:, None]
        noise = np.maximum((batches.count - 1) * replicates.var(axis=0), variance / count)
        error = np.sqrt(noise + (variance + 3 / kept.sum()) / kept.sum() + 1 / count**2)
        signed = terms.sum(axis=1) - expected
        difference, lever = np.abs(signed), 2 * np.sqrt(variance * kept.sum() / max(own.sum(), 1)) + 1e-9
        # Mass missing two standard deviations out moves a mean by twice its share. Mass missing from the
        # middle raises a variance by only its share.
        lever[d : 2 * d][signed[d : 2 * d] > 0] = 1.0
        size = (difference - error) / lever
        leak = max(leak, float(np.max(size, where=difference > ALARM * error, initial=0)))
        # An oblique leak moves many means a little. Wilson and Hilferty's cube root makes chi-squared normal.
        ratio, spread = float(np.mean((difference[:d] / error[:d]) ** 2)), 2 / (9 * d)
        if ratio ** (1 / 3) > 1 - spread + ALARM * math.sqrt(spread):
            shift = math.sqrt(float(np.sum(difference[:d] ** 2)) * (1 - 1 / ratio))
            leak = max(leak, shift / 2)
    return leak


def stranded_leak(scored: Scored, as_target: Floats, drawn: Floats, rng: np.random.Generator) -> float:
    """The excess share of draws far from any row: in a hole, between modes, or beyond a curved edge."""
    rows, d = scored.rows, drawn.shape[1]
    if d > NEIGHBOURS_UP_TO:
        return 0.0
    frame = Frame.whitening(rows.x, scored.weights)
    weights = as_target.sum(axis=0)
    picks = [thin(weights * (rows.batches.fold == fold), NEIGHBOUR_ROWS, rng) for fold in (0, 1)]
    if min(len(kept) for kept, _ in picks) < 20:
        return 1.0
    clouds = [frame.white(x).T.clip(-1e4, 1e4) for x in (*(rows.x[kept] for kept, _ in picks), drawn)]
    levels = np.array([0.003, 0.01, 0.03, 0.1])
    excess = np.zeros(len(levels))
    for fold, anchors in enumerate(clouds[:2]):
        held, shares = _nearest(clouds[1 - fold], anchors), picks[1 - fold][1]
        order = np.argsort(-held)
        limits = held[order][np.searchsorted(np.cumsum(shares[order]) / shares.sum(), levels)]
        excess += ((_nearest(clouds[2][:, fold::2], anchors) > limits[:, None]).mean(axis=1) - levels) / 2
    count = min(rows.batches.effective_rows(np.log(weights + 1e-300)), 2 * NEIGHBOUR_ROWS)
    error = np.sqrt(levels * (1 / count + 1 / len(drawn))) + 1 / count
    return float(np.max(excess, where=excess > ALARM * error, initial=0))


def _nearest(points: Floats, anchors: Floats) -> Floats:
    """The squared distance from each point (d, n) to the nearest anchor (d, m)."""
    left = np.vstack([points, np.ones(points.shape[1])]).T.astype(np.float32)
    right = np.vstack([-2 * anchors, np.square(anchors).sum(axis=0)]).astype(np.float32)
    return (left @ right).min(axis=1) + np.square(points).sum(axis=0)


def paired_leak(scored: Scored, as_target: Floats, drawn: Floats, rng: np.random.Generator) -> float:
    """The share missing from the plane of two parameters, if a well-filled cell of it holds almost no rows.

    This sees a hole or a notch that is written in two parameters, however many others there are.
    """
    batches, weights = scored.rows.batches, as_target.sum(axis=0)
    count = min(batches.effective_rows(np.log(weights + 1e-300)), PAIRED_ROWS)
    bins = int(np.clip(math.sqrt(count / (1.5 * FEWEST_IN_CELL)), 3, 10))
    kept, weights = thin(weights, PAIRED_ROWS, rng)
    drawn, d = drawn[:: len(drawn) // PAIRED_ROWS + 1], drawn.shape[1]
    edges = np.quantile(drawn, np.arange(1, bins) / bins, axis=0)

    def cells(x: Floats, weights: Floats) -> Floats:
        member = (x[:, None] > edges).sum(axis=1)[:, :, None] == np.arange(bins)
        marks = member.reshape(len(x), -1) * np.sqrt(weights / weights.sum()).astype(np.float32)[:, None]
        return (marks.T @ marks).reshape(d, bins, d, bins).swapaxes(1, 2)

    seen, expected = cells(scored.rows.x[kept], weights), cells(drawn, np.ones(len(drawn)))
    emptied = ((seen < 0.1 * expected) & (expected * count > FEWEST_IN_CELL)).any(axis=(2, 3))
    missing = np.where(seen < 0.7 * expected, expected - seen, 0).sum(axis=(2, 3))
    return float(np.max(missing, where=emptied, initial=0))


def tail_index(log_ratio: Floats, weights: Floats, effective: float) -> float:
    """Hill's (1975) estimate for the largest ratios. From 0.5 their variance is infinite, from 1 their mean."""
    order = np.argsort(-log_ratio)
    end = int(np.searchsorted(np.cumsum(weights[order]), min(0.2, 3 / math.sqrt(effective)))) + 1
    if not np.isfinite(log_ratio[order[end]]):
        return math.inf
    return float(np.average(log_ratio[order[:end]], weights=weights[order[:end]]) - log_ratio[order[end]])


def disputed(scored: Scored, drawn_parts: Floats, second: Bools) -> float:
    """The share of draws that the other fold's target all but excludes, beyond the share of rows that it does.

    Where no row holds the two targets together, at least one of them is guessing. `drawn_parts[f]` (k, m) are
    target f's parts at the draws, and `second` marks the draws that target 1 made.
    """
    difference = np.logaddexp.reduce(drawn_parts[0]) - np.logaddexp.reduce(drawn_parts[1])
    log_ratio = scored.log_ratio(scored.log_parts)
    typical = np.quantile(log_ratio, 0.5, weights=scored.weights, method="inverted_cdf")
    missed = float(scored.weights @ (log_ratio < typical - DISPUTE))
    return max(0.0, float((np.where(second, -difference, difference) > DISPUTE).mean()) - missed)


def unreached(x: Floats, drawn: Floats) -> float:
    """The largest share of draws beyond every row in one parameter, where the target can only extrapolate."""
    return float(max((drawn < x.min(axis=0)).mean(axis=0).max(), (drawn > x.max(axis=0)).mean(axis=0).max()))


def slope(scored: Scored, drawn_parts: Floats) -> float:
    """The slope of ln phi against ln(L pi), once phi is raised to the power that best fits the positions.

    Under phi^beta the mean of ln phi lies Var(ln phi) / beta below its top, exactly so for a Gaussian. The
    comparison is made within each flow, since a sampler may visit separate modes out of proportion.
    """
    own, drawn = np.logaddexp.reduce(scored.log_parts), np.logaddexp.reduce(drawn_parts)
    usable = own > drawn.min() - 10 * (1 + drawn.std())
    if not scored.weights @ usable > 0.5:
        return math.nan
    own, weights = own[usable], scored.weights[usable] / scored.weights[usable].sum()
    (_, shared), (_, variance) = moments(np.column_stack([own, scored.rows.log_posterior[usable]]), weights)[
        1
    ]
    if variance < FLAT:
        return math.nan
    source, count = drawn_parts.argmax(axis=0), len(drawn_parts)
    levels = (np.bincount(source, drawn, count) + drawn.mean()) / (np.bincount(source, minlength=count) + 1)
    fall = weights @ (levels[scored.log_parts.argmax(axis=0)[usable]] - own)
    temperature = 1 + fall / max(np.var(drawn - levels[source]), 0.25)
    return float(shared / variance / max(temperature, 0.1))
