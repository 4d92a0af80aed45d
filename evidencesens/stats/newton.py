"""Damped Newton steps for a smooth convex function.

The problems here have few unknowns and are solved by the hundred, so `scipy.optimize` would spend longer on its
own bookkeeping than on the function. It is also slow to import.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats

# A step that does not lower the function is divided by three, up to this many times.
MAX_BACKTRACKS = 50


class Minimum(NamedTuple):
    """The last point reached. `hessian` is the curvature there, or None if the search did not converge."""

    point: Floats
    hessian: Floats | None


def minimise(
    function: Callable[[Floats], tuple[float, Floats]],
    derivatives: Callable[[Floats], tuple[Floats, Floats]],
    converged: Callable[[Floats, Floats], bool],
    start: Floats,
    max_steps: int,
    max_step_size: float = math.inf,
) -> Minimum:
    """Minimise from `start`. A singular Hessian raises `LinAlgError`.

    `function(point)` returns the value, and an array of intermediate terms from which `derivatives(terms)` makes
    the gradient and the Hessian. `converged(gradient, step)` says whether the next step is too small to take.
    """
    point = start
    value, terms = function(point)
    if not math.isfinite(value):
        return Minimum(point, None)
    for _ in range(max_steps):
        gradient, hessian = derivatives(terms)
        step = np.asarray(np.linalg.solve(hessian, -gradient), np.float64)
        if converged(gradient, step):
            return Minimum(point, hessian)
        if max_step_size < math.inf:
            step *= min(1, max_step_size / np.abs(step).max())
        for _ in range(MAX_BACKTRACKS):
            trial_value, trial_terms = function(point + step)
            if trial_value < value:
                break
            step /= 3
        else:
            return Minimum(point, None)
        point, value, terms = point + step, trial_value, trial_terms
    return Minimum(point, None)
