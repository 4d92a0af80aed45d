"""For a prior that lies past the rows: the most that ln B can be, if the likelihood does not rise again out there."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.answering.answers import Answer, Effort, Question
from evidencesens.arrays import Floats, log, log_sum
from evidencesens.marginal.nodes import quadrature_nodes
from evidencesens.marginal.placed_nodes import needs_placing
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.weighted import SortedSample, kish, moments, thin
from evidencesens.value import BOUND_ERRORS

ASSUMPTION = Reason(
    Code.BOUND, "the bound assumes that the likelihood does not rise again past the chain's last rows"
)

# The likelihood at a point is at most the highest among its nearest rows, plus a margin in ln L for the ridge that may
# run between them. There are this many of those rows, and so many more for each parameter.
NEAREST_ROWS, ROWS_PER_PARAMETER, MARGIN = 2, 2, 0.3
# It is falling on the way to a point if it is lower by this much than halfway there.
MIN_FALL = 0.5
# A point is away from the rows if the nearest is further off than this many posterior standard deviations.
MAX_DISTANCE = 0.2
# An end of the old prior is live if all but this fraction of the posterior comes within that distance of it.
LIVE_FRACTION = 1e-3
# With twice the Kish size, nearly all of a Markov chain's rows are used.
ROWS_PER_KISH_ROW, MAX_ROWS = 2, 100_000


def with_upper_bound(question: Question, refused: Answer) -> Answer:
    """The refusal with a bound from the rows' own ln L, which sees a thin ridge better than counting them does."""
    why = refused.log_ratio
    bound = None if question.effort is Effort.NO_FLOWS else _bound(question)
    if bound is None:
        return refused
    bound = bound if why.lower is None else max(bound, why.lower)
    return replace(refused, log_ratio=replace(why, upper=bound).noting(ASSUMPTION))


def _bound(question: Question) -> float | None:
    from scipy.spatial import KDTree

    run, change = question.run, question.change
    posterior = run.posterior
    names = tuple(name for name in posterior.sampled if name in change.touched)
    old, new = change.old.on(names), change.new.on(names)
    is_small = len(names) <= limits.MAX_MARGINAL_PARAMETERS or not new.dimensions
    is_whole = set(change.touched) == set(old.parameters) == set(new.parameters) and not needs_placing(new)
    if posterior.log_posterior is None or not (names and is_small and is_whole):
        return None
    if any(map(run.scope.is_integer, names)):
        return None
    x = posterior.matrix(names)
    mean, covariance = moments(x, posterior.weights)
    nodes = quadrature_nodes(new, names, mean, covariance, separately=True)
    if not len(nodes.x) or nodes.lost_mass or _past_a_live_edge(posterior, names, nodes.x):
        return None
    log_original = run.fit.log_z.estimate
    log_conditional = None if log_original is None else run.log_conditional(posterior, names)
    if log_original is None or log_conditional is None:
        return None

    # Each row gives the marginal likelihood at its own place, times the true conditional density of the other
    # parameters over the flow's. The logarithm of that factor is positive on average, so the level errs high.
    # That needs rows which are a fair sample of those parameters, so a nested run's lightest are left out.
    size = min(round(ROWS_PER_KISH_ROW * kish(posterior.log_weights)), MAX_ROWS)
    rows = thin(posterior.weights, size, np.random.default_rng(0))[0]
    levels = (posterior.log_posterior - log_conditional - old.log_density(posterior.columns))[rows]
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    tree, points = KDTree((x[rows] - mean) @ whitening), ((nodes.x - mean) @ whitening).clip(-1e100, 1e100)
    count = NEAREST_ROWS + ROWS_PER_PARAMETER * len(names)
    distances, nearest = tree.query(points, count)
    halfway = tree.query(tree.data[nearest[:, 0]] / 2, 2 * count)[1]
    is_falling = np.median(levels[nearest], axis=1) < np.median(levels[halfway], axis=1) - MIN_FALL
    if nodes.weights[~is_falling & (distances[:, 0] > MAX_DISTANCE)].sum() > 1e-6 * nodes.weights.sum():
        return None
    # Halfway in, the rows lie so close together that their levels differ only by that factor's noise.
    highest = levels[nearest].max(axis=1) + levels[halfway].std(axis=1)
    bound = log_sum(log(nodes.weights) + highest) + MARGIN - log_original.value
    return bound + BOUND_ERRORS * log_original.error if math.isfinite(bound) else None


def _past_a_live_edge(posterior: Posterior, names: tuple[str, ...], x: Floats) -> bool:
    """Whether any of the points `x` is beyond an end of the old prior that the rows reach, or in one of its holes."""
    in_range = np.ones(len(x), bool)
    for name, values in zip(names, x.T, strict=True):
        order = posterior.columns.order(name)
        sample = SortedSample(posterior.columns[name][order], posterior.weights[order])
        tails = np.interp([LIVE_FRACTION, 1 - LIVE_FRACTION], sample.ranks, sample.x)
        for side, end, tail in zip((-1, 1), posterior.prior.bounds(name), tails, strict=True):
            beyond = side * (values - end) > 0
            if beyond.any() and abs(end - tail) < MAX_DISTANCE * sample.moments()[1]:
                return True
            in_range &= ~beyond
    return not np.isfinite(posterior.prior.on(names).log_density(dict(zip(names, x.T, strict=True))))[
        in_range
    ].all()
