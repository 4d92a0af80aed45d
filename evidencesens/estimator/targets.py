"""The targets to try, from the simplest up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator import axes, layout
from evidencesens.estimator.frame import Frame
from evidencesens.estimator.interface import Fit
from evidencesens.estimator.starts import quadratic_terms
from evidencesens.estimator.subsets import Lesson
from evidencesens.estimator.training import Trained, train

# The most flows in a mixture, up to each dimension.
MOST_FLOWS = ((3, 16), (12, 8), (math.inf, 5))
# Above this dimension a target costs enough that it is tried only where the rows call for it.
CHEAP_UP_TO = 8


@dataclass(frozen=True, eq=False)
class Targets:
    """Both folds' targets share a layout, so that their latent spaces can be tested together.

    Every flow takes the columns `leading` first.
    """

    lessons: Sequence[Lesson]
    lower: Floats
    upper: Floats
    device: torch.device
    leading: Sequence[int] = ()

    def in_turn(self, start: Fit | None) -> Iterator[Trained]:
        """One flow; one flow on turned axes (first, if `start` had them); mixtures; and the reverse order."""
        order, d, first = self._order(self._x, self._weights), len(self.lower), len(self.leading)
        makers: list[Callable[[Ints], Trained | None]] = [self.single, self.turned]
        if start is not None and np.count_nonzero(start.parameters.get("0.0.standardise", 0)) > d:
            makers.reverse()
        scatters = []
        for trained in filter(None, (make(order) for make in makers)):
            scatters.append(trained.scatter)
            yield trained
        for members in self._groupings():
            yield self.mixture(members)
        if d > first + 1 and (d <= CHEAP_UP_TO or min(scatters) > 0.6):
            yield self.single(np.r_[order[:first], order[first:][::-1]])

    def single(self, order: Ints) -> Trained:
        return self._train([self._frame(order)], np.ones((1, len(self._x))))

    def turned(self, order: Ints) -> Trained | None:
        """With all but the bounded and the leading coordinates rotated."""
        fixed = np.isin(np.arange(len(order)), self._frame(order).bounded) | np.isin(order, self.leading)
        if not 2 <= (~fixed).sum() <= axes.MOST_TURNED:
            return None
        frame = self._frame(np.r_[order[fixed], order[~fixed]])
        log_p = np.concatenate([lesson.log_posterior for lesson in self.lessons])
        emphasis = np.concatenate([lesson.emphasis for lesson in self.lessons])
        rotation = axes.bending_axes(frame.white(self._x), int((~fixed).sum()), log_p, emphasis)
        return self._train([frame.turned(rotation)], np.ones((1, len(self._x))))

    def mixture(self, members: Floats) -> Trained:
        frames = []
        for member in members:
            x, weights = self._x[member > 0.01], (self._weights * member)[member > 0.01]
            frames.append(Frame.around(x, weights, self._order(x, weights), self.lower, self.upper))
        return self._train(frames, members)

    def _groupings(self) -> list[Floats]:
        """The grouping that best repays its parameters, then the one in two if that is much coarser."""
        d, effective = len(self.lower), sum(lesson.effective for lesson in self.lessons)
        found = list(
            layout.groupings(self._x, self._weights, next(most for top, most in MOST_FLOWS if d <= top))
        )
        penalty = 2 * quadratic_terms(d) / effective + 0.02
        merits = [gain - penalty * (len(members) - 1) for members, gain in found]
        if not found or (d > CHEAP_UP_TO and max(merits) < -0.02):
            return []
        best = int(np.argmax(merits))
        return [found[best][0], found[0][0]] if best > 1 else [found[best][0]]

    def _order(self, x: Floats, weights: Floats) -> Ints:
        return layout.ordering(x, weights, self.lower, self.upper, self.leading)

    def _frame(self, order: Ints) -> Frame:
        return Frame.around(self._x, self._weights, order, self.lower, self.upper)

    def _train(self, frames: Sequence[Frame], members: Floats) -> Trained:
        return train(self.lessons, frames, np.split(members, [len(self.lessons[0].x)], axis=1), self.device)

    @cached_property
    def _x(self) -> Floats:
        return np.concatenate([lesson.x for lesson in self.lessons])

    @cached_property
    def _weights(self) -> Floats:
        return np.concatenate([lesson.weights for lesson in self.lessons]) / 2
