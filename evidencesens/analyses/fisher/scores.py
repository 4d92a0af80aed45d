"""The gradient of ln(new prior / old prior) on the rows, which is that of the ratio of the posteriors too."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import SpecError
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import name_text
from evidencesens.priors.factors import Cut, Factor, Term
from evidencesens.run import Run
from evidencesens.weights.change import Change

_NEED = "the Fisher divergence needs equal supports"


def check(run: Run, change: Change) -> None:
    """Refuse a change whose gradient does not exist, or would miss a part of it."""
    if change.unknown:
        raise SpecError(
            f"the original prior of {', '.join(change.unknown)} is not known: give {run.hint(change.unknown)}"
        )
    if derived := [name for name in change.touched if name not in run.samples.sampled]:
        raise SpecError(
            f"{derived[0]} is derived, so its gradient is not known: say with --define how it follows from the "
            "sampled parameters"
        )
    if change.has_point:
        raise SpecError(f"{_NEED}, and a fixed value has none to share: use compare or sweep")
    for name in change.touched:
        old, new = change.old.bounds(name), change.new.bounds(name)
        if not np.allclose(old, new, rtol=1e-6, atol=1e-6 * spread(run.posterior, name)):
            raise SpecError(
                f"{_NEED}, but the range of {name_text(name)} goes from [{old[0]:g}, {old[1]:g}] to "
                f"[{new[0]:g}, {new[1]:g}]: keep it (truncnormal and *= can), or use sweep, which can move an edge"
            )
    for factor in change.added:
        bounded = (
            isinstance(factor, Term) and factor.expr.op != "name" and np.isfinite(factor.family.support).any()
        )
        if (
            isinstance(factor, Cut)
            or bounded
            or not np.isfinite(factor.log_density(run.posterior.columns)).all()
        ):
            raise SpecError(f"{_NEED}, but {factor.text} excludes a part of the original's: use sweep")


def spread(posterior: Posterior, name: str) -> float:
    def sd() -> float:
        x = posterior.columns[name]
        return math.sqrt(posterior.weights @ (x - posterior.weights @ x) ** 2)

    return posterior.remember(("sd", name), sd)


def score_change(posterior: Posterior, change: Change) -> dict[str, Floats]:
    """For each parameter that the change touches."""
    scores = {name: np.zeros(len(posterior.rows)) for name in change.touched}
    for factor in change.removed:
        for name in factor.names:
            slope: Callable[[], Floats] = partial(_slope, posterior, factor, name)
            scores[name] -= posterior.remember(("score", factor, name), slope)
    for factor in change.added:
        for name in factor.names:
            scores[name] += _slope(posterior, factor, name)
    return scores


def _slope(posterior: Posterior, factor: Factor, name: str) -> Floats:
    """A central difference, with a step that shrinks near an edge, where there may be a pole. On it, one-sided."""
    columns = {other: posterior.columns[other] for other in factor.names}
    x, (lo, hi) = columns[name], posterior.prior.bounds(name)
    room, sd = np.minimum(x - lo, hi - x), spread(posterior, name)
    step = np.maximum(1e-4 * np.where(room > 0, np.minimum(sd, room), sd), 1e-10 * np.abs(x))
    here = factor.log_density(columns)
    ends = []
    for moved in (x - step, x + step):
        there = factor.log_density(columns | {name: moved})
        ends.append((np.where(np.isfinite(there), moved, x), np.where(np.isfinite(there), there, here)))
    (left, low), (right, high) = ends
    usable = (right > left) & np.isfinite(here)
    return np.subtract(high, low, out=np.zeros(len(x)), where=usable) / np.where(usable, right - left, 1.0)
