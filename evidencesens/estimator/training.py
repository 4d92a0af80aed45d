"""Fitting one target to each fold, with as much capacity as the other fold rewards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from evidencesens.arrays import Floats
from evidencesens.estimator import starts
from evidencesens.estimator.frame import Frame
from evidencesens.estimator.growth import grow
from evidencesens.estimator.mixture import Mixture
from evidencesens.estimator.objective import EXACT, Objective, State
from evidencesens.estimator.subsets import Lesson

# Training stops once the scatter would give ln Z to this error.
GOAL = 1e-4
# Multiplications that one fold may spend on its normal equations before it stops growing.
BUDGET = 1.2e10
MOST_ROUNDS = 8
BENT_UP_TO = 20


@dataclass(frozen=True, eq=False)
class Trained:
    """`mixtures[f]` has not been fitted to fold f. `scatter` is that of ln phi - ln(L pi) there."""

    mixtures: tuple[Mixture, Mixture]
    scatter: float


def train(
    lessons: Sequence[Lesson], frames: Sequence[Frame], members: Sequence[Floats], device: torch.device
) -> Trained:
    """One flow on each frame. `members[f]` (k, n) says how much each row of fold f belongs to each."""
    objectives = [Objective(lesson, frames, device) for lesson in lessons]
    fitted: list[tuple[Mixture, State]] = []
    for own, other in ((1, 0), (0, 1)):
        start = _start(lessons[own], frames, members[own], objectives[own], objectives[other], device)
        mixture = _climb(start, objectives[own], objectives[other])
        state = objectives[other].state(mixture)
        if state.scatter < EXACT and not fitted:
            # A target that is exact on rows it never saw has learned nothing peculiar to its own.
            return Trained((mixture, mixture), state.scatter)
        fitted.append((mixture, state))
    (first, a), (second, b) = fitted
    scatter = math.sqrt(a.spread + b.spread)
    return Trained((first, second), scatter if math.isfinite(scatter) else math.inf)


def _start(
    lesson: Lesson,
    frames: Sequence[Frame],
    members: Floats,
    objective: Objective,
    other: Objective,
    device: torch.device,
) -> Mixture:
    """The best of the flows that need no iteration."""
    weights, d = members * lesson.weights + 1e-100, lesson.x.shape[1]
    logits = torch.as_tensor(np.log(weights.sum(axis=1) + 1e-4), dtype=torch.float32, device=device)
    flows = [starts.from_positions(f, lesson.x, w, device) for f, w in zip(frames, weights, strict=True)]
    best = Mixture(tuple(flows), logits)
    record = objective.state(best)
    if len(frames) == 1 and len(lesson.x) > 1.1 * starts.quadratic_terms(d):
        option = Mixture(
            (starts.from_values(frames[0], lesson.x, lesson.log_posterior, lesson.emphasis, device),), logits
        )
        state = objective.state(option)
        # Mass beyond an unstated cut counts against an exact fit, but can be cut away.
        if state.scatter < 0.3 * record.scatter or state.badness < record.badness:
            best, record = option, state
    if record.scatter > 0.3 and 1 < d <= BENT_UP_TO:
        each = zip(frames, objective.points, weights, strict=True)
        option = Mixture(tuple(starts.bent(f, p, w, lesson.effective * w.sum()) for f, p, w in each), logits)
        if other.state(option).badness < other.state(best).badness - 0.1:
            best = option
    return best


def _climb(start: Mixture, own: Objective, other: Objective) -> Mixture:
    """Add terms and refit for as long as the held-out rows gain by it."""
    enough = max(EXACT, GOAL * math.sqrt(2 * own.effective))
    best, record = start, other.state(start)
    if record.scatter < EXACT:
        return best
    mixture, spent, stalls = start, 0.0, 0
    for turn in range(MOST_ROUNDS):
        size = len(mixture.theta)
        if turn:
            room = int(own.rows / 3) - size
            grown = grow(mixture, own, min(room, max(10, size // 2), 80)) if room > 0 else None
            if grown is None:
                break
            mixture = grown
        cost = len(own.log_posterior) * len(mixture.theta) ** 2 / 2
        steps = int(np.clip(BUDGET / 8 / cost, 2, 8))
        mixture, _ = own.descend(mixture, steps)
        spent += (steps + 2) * cost
        state = other.state(mixture)
        gain = record.scatter - state.scatter + min(state.mean - record.mean, 0) / 2
        stalls = stalls + 1 if turn and not gain > 0.08 * record.scatter else 0
        if gain > 0 or state.badness < record.badness:
            best, record = mixture, state
        if record.scatter < enough or spent > BUDGET or stalls == 1 + (record.scatter > 0.1):
            break
    return best
