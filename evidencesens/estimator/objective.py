"""What training minimises, and the Levenberg-Marquardt steps that do it.

With r = ln phi - ln(L pi), the loss is a robust variance of r, less a share of its mean. The mean is the
log likelihood of the positions, and holds phi's mass on the rows. Its share shrinks with the scatter, so an
exact fit stays exact.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from evidencesens.estimator.flow import Pass, Points
from evidencesens.estimator.frame import Frame
from evidencesens.estimator.linear import gram, solve
from evidencesens.estimator.mixture import Mixture
from evidencesens.estimator.subsets import Lesson

# The loss turns from quadratic to linear at these residuals. Too much target is worse than too little.
KNEE_ABOVE, KNEE_BELOW = 2.0, 0.5
# Below this scatter the target is the posterior, to the digits that chains keep.
EXACT = 1e-3


@dataclass(frozen=True, eq=False)
class State:
    """A mixture's residuals on a lesson, about their robust centre."""

    passes: list[Pass]
    responsibility: Tensor
    residual: Tensor
    robust_weights: Tensor
    spread: float
    mean: float

    @property
    def scatter(self) -> float:
        return math.sqrt(2 * self.spread)

    @property
    def badness(self) -> float:
        """Lower is better. Mass that the target puts where there are no rows lowers `mean` by as much."""
        total = self.scatter - self.mean
        return total if math.isfinite(total) else math.inf


class Objective:
    """A lesson, made ready for mixtures on the given frames."""

    def __init__(self, lesson: Lesson, frames: Sequence[Frame], device: torch.device) -> None:
        self.points = [Points.of(frame, lesson.x, torch.float32, device) for frame in frames]
        self.log_posterior, self.weights, self.emphasis = (
            self.points[0].y.new_tensor(values)
            for values in (lesson.log_posterior, lesson.weights, lesson.emphasis)
        )
        self.effective = lesson.effective
        self.rows = 1 / float(lesson.emphasis @ lesson.emphasis)

    def designs(self, mixture: Mixture) -> list[Tensor]:
        return [flow.design(points) for flow, points in zip(mixture.flows, self.points, strict=True)]

    def state(self, mixture: Mixture, all_warps: bool = False) -> State:
        return self._state(mixture, mixture.theta, self.designs(mixture), all_warps)

    def _state(
        self, mixture: Mixture, theta: Tensor, designs: list[Tensor], all_warps: bool = False
    ) -> State:
        *parts, logits = mixture.split(theta)
        passes = [
            Pass(*each, all_warps) for each in zip(mixture.flows, parts, self.points, designs, strict=True)
        ]
        log_parts = torch.stack([done.log_density for done in passes]) + logits.log_softmax(0)[:, None]
        log_density = log_parts.logsumexp(0) if len(passes) > 1 else log_parts[0]
        raw = log_density - self.log_posterior
        centre = raw.median()
        for _ in range(3):
            knee = torch.full_like(raw, KNEE_BELOW).masked_fill_(raw > centre, KNEE_ABOVE)
            stretch = ((raw - centre) / knee).square_().add_(1).sqrt_()
            robust = self.emphasis / stretch
            residual = raw - centre
            centre = centre + robust @ residual / robust.sum()
        # A stray row that the target misses altogether counts for little more than one that it misses badly.
        softened = torch.where(residual < -5, -5 - 5 * (-residual / 5).log(), residual)
        spread = float(self.emphasis @ (softened.square() / ((softened / knee).square().add_(1).sqrt_() + 1)))
        robust = robust * torch.where(residual < -5, -5 / residual, 1.0)
        mean = float(self.weights @ (raw - residual + softened))
        gap = log_parts - log_density
        responsibility = torch.where(gap > -15, gap.clamp(min=-15).exp(), 0.0)
        return State(passes, responsibility, residual, robust, spread, mean)

    def jacobian(self, state: State, heads: list[Tensor], logits: Tensor) -> Tensor:
        """The gradient (parameters, n) of each row's log density."""
        jacobian = self.log_posterior.new_empty(
            sum(len(p.flow.head) + 1 for p in state.passes), len(self.log_posterior)
        )
        start = 0
        for done, by_head in zip(state.passes, heads, strict=True):
            head, place = (
                torch.as_tensor(a, device=logits.device) for a in (done.flow.head, done.flow.used[1])
            )
            part = torch.index_select(by_head, 0, head, out=jacobian[start : start + len(head)])
            part.mul_(done.design.index_select(0, place))
            start += len(head)
        jacobian[start:] = state.responsibility - logits.softmax(0)[:, None]
        return jacobian

    def by_head(self, state: State) -> list[Tensor]:
        pairs = zip(state.passes, state.responsibility, strict=True)
        return [done.by_head().mul_(share).nan_to_num_(0, 0, 0) for done, share in pairs]

    def standardise(self, columns: Tensor, state: State) -> Tensor:
        """In place: gradients with their mean removed, since ln Z is free, and scaled by the rows' weights."""
        weights = state.robust_weights
        return columns.sub_((columns @ weights / weights.sum())[:, None]).mul_(weights.sqrt())

    def descend(self, mixture: Mixture, steps: int, tolerance: float = 0.03) -> tuple[Mixture, State]:
        """Up to `steps` steps, until one gains less than `tolerance` of the scatter."""
        designs, theta, damping = self.designs(mixture), mixture.theta, 1e-3
        state = self._state(mixture, theta, designs)
        for _ in range(steps):
            if not state.scatter > EXACT / 10:
                break
            # Positions are noisy, so they count for less where there are few of them to each parameter.
            pull = min(1.0, state.scatter * 0.5 * min(1.0, math.sqrt(self.effective / len(theta))))
            ridge = min(state.scatter, 1.0) ** 2 / self.rows

            def loss(at: State, theta: Tensor, pull: float = pull, ridge: float = ridge) -> float:
                return at.spread - pull * at.mean + ridge * float(theta @ theta) / 2

            jacobian = self.jacobian(state, self.by_head(state), mixture.split(theta)[-1])
            gradient = ridge * theta - pull * (jacobian @ (self.weights * (state.residual > -20)))
            gradient += self.standardise(jacobian, state) @ (state.residual * state.robust_weights.sqrt())
            curvature = gram(jacobian).mul_(1 + pull)
            diagonal, before = curvature.diagonal().clone(), loss(state, theta)
            for _ in range(6):
                curvature.diagonal().copy_(diagonal + damping * (diagonal + 0.01) + ridge)
                factor, failed = torch.linalg.cholesky_ex(curvature)
                if not failed:
                    moved = theta - solve(factor, gradient)
                    trial = self._state(mixture, moved, designs)
                    if (gain := before - loss(trial, moved)) > 0:
                        break
                damping *= 8
            else:
                break
            settled = gain < 2 * tolerance * state.spread and damping < 0.02
            theta, state, damping = moved, trial, max(damping / 6, 2e-6)
            if settled:
                break
        return mixture.moved(theta), state
