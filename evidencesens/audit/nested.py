"""What the birth contours of a nested run show."""

from __future__ import annotations

import math

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.audit import stated_prior
from evidencesens.audit.findings import Finding
from evidencesens.messages import listed, option
from evidencesens.priors.factors import Univariate
from evidencesens.reasons import Code
from evidencesens.samples import Samples

MOST_TESTED, FEWEST_TESTED = 4000, 30
LOG_ZERO = -1e29  # samplers write the birth of their first points as -1e30 or lower
WARNS_AT, CERTAIN_AT = 1e-3, 1e-8  # p-values
GROSS = 0.2  # the largest gap between the distribution of the ranks and the uniform one


def check(samples: Samples) -> list[Finding]:
    if samples.kind != "nested" or samples.log_birth is None or samples.log_likelihood is None:
        return []
    return _insertions(samples.log_likelihood, samples.log_birth) + _first_points(samples, samples.log_birth)


def insertion_ranks(death: Floats, birth: Floats) -> Floats:
    """Where new points rank among the live ones, from 0 to 1: uniform if they were drawn fairly.

    Fowlie, Handley and Su (2020), MNRAS 497, 5256. Ties and the discreteness of ranks are spread at random.
    """
    real = np.flatnonzero(death > birth)
    real = real[np.argsort(birth[real], kind="stable")]
    death, birth = death[real], birth[real]
    tested = np.flatnonzero(birth > LOG_ZERO)
    tested = tested[:: 1 + len(tested) // MOST_TESTED]
    rng = np.random.default_rng(0)
    rank = np.empty(len(death), np.int64)
    rank[np.lexsort((rng.random(len(death)), death))] = np.arange(len(death))
    born = np.searchsorted(birth, birth[tested], side="right")
    dead = np.searchsorted(np.sort(death), birth[tested], side="right")
    # Every point before `first` was dead by then, which keeps each count short.
    first = np.searchsorted(np.maximum.accumulate(death), birth[tested], side="right")
    lower = [
        a + np.count_nonzero(rank[a:b] < own) for a, b, own in zip(first, born, rank[tested], strict=True)
    ]
    return (np.array(lower) - dead + rng.random(len(tested))) / (born - dead)


def _distance_from_uniform(unit: Floats) -> tuple[float, float]:
    """Kolmogorov's statistic, and Massart's upper bound on its p-value."""
    if len(unit) < FEWEST_TESTED:
        return 0.0, 1.0
    gap = float(np.abs(np.sort(unit) - (np.arange(len(unit)) + 0.5) / len(unit)).max()) + 0.5 / len(unit)
    return gap, min(1.0, 2 * math.exp(-2 * len(unit) * gap**2))


def _insertions(death: Floats, birth: Floats) -> list[Finding]:
    gap, p = _distance_from_uniform(insertion_ranks(death, birth))
    if p > WARNS_AT:
        return []
    gross = gap > GROSS and p < CERTAIN_AT
    message = (
        f"the nested run fails the insertion-index test (p = {max(p, 1e-300):.1g}, ranks off by {gap:.0%}), so its "
        f"weights {'are wrong' if gross else 'and its own ln Z may be biased'}"
    )
    remedy = "run it again with more steps for each new point, or a lower efficiency"
    return [Finding(Code.BIASED_NESTED_RUN, message, remedy, "everything" if gross else "nothing")]


def _first_points(samples: Samples, birth: Floats) -> list[Finding]:
    """The first live points are draws from the prior, which tests it where no prior column does."""
    if samples.log_prior is not None or samples.prior.extras or not stated_prior.is_complete(samples):
        return []
    first = np.flatnonzero(birth <= LOG_ZERO)
    names = [
        density.name
        for density in samples.prior.densities
        if isinstance(density, Univariate)
        and density.proper
        and _distance_from_uniform(density.family.cdf(samples.columns[density.name][first]))[1] < CERTAIN_AT
    ]
    if not names:
        return []
    message = (
        f"the run's first live points do not follow the stated prior of {listed(names)}: either the likelihood "
        "excludes part of it, or it is not the prior that was sampled"
    )
    return [Finding(Code.MISSTATED_PRIOR, message, "check " + option("prior"), "nothing", tuple(names))]
