"""The targets to try, from the simplest up, and how each is laid over the rows.

A layout is an order of the coordinates, a rotation of them, or a split of the rows into groups with a flow each.
Each fold finds its own, since even a whitening that has seen the scored rows lowers ln Z, by about d^2 / rows.
The numbers here only decide what is tried. Every target is then judged on held-out rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator import bends, groups, ordering, sparse
from evidencesens.estimator.alignment import Target
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.neural import NeuralFlow
from evidencesens.estimator.running import Hardware
from evidencesens.estimator.stretching import Stretch, most_gaussian
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.training import Layout, TargetPair, quadratic_terms, train, train_neural
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.bending import bending_axes
from evidencesens.stats.weighted import moments

# Above this dimension a target costs enough that it is tried only where the rows call for it.
MAX_CHEAP_DIMENSION = 8
# There, the reverse order is tried only if every single flow has had more scatter than this.
REVERSE_ORDER_SCATTER = 0.6
# Above this dimension only sparse flows are tried.
MAX_DENSE_DIMENSION = 100
# They are tried if the rows call for under the first share of the linear terms, and tried first under the second.
MAX_SPARSE_SHARE, VERY_SPARSE_SHARE = 0.6, 0.12
# They are then the last, if they leave less than this scatter and this fraction of a Gaussian's.
FAIR_SCATTER, MUCH_LESS_SCATTER = 0.7, 0.7
# A neural flow is tried if the best of the others has this scatter, and would leave this error in ln Z.
NEURAL_SCATTER, NEURAL_ERROR = 0.35, 0.0065
# Much rests on the order of its columns, so a second is tried if every target has had more scatter than this.
REORDER_SCATTER = 0.6
# It needs this many rows in a fold for each parameter, and at most this many parameters.
NEURAL_ROWS_PER_PARAMETER, MAX_NEURAL_DIMENSION = 60, 64
# It trains on at most the first of these numbers of rows, and a sparse flow of very many parameters on the second.
MAX_NEURAL_ROWS, MAX_WIDE_ROWS = 12_000, 30_000
# The columns are stretched only if every single flow has had more scatter than this, and the stretch gains this much.
STRETCH_SCATTER, MIN_STRETCH_GAIN = 0.1, 0.03
# Ridges are looked for in the positions only if every single flow has had more scatter than this.
RIDGE_SCATTER = 0.3
# A column with more than this fraction of its rows piled up at an edge owes its skew to the edge, and is not stretched.
MAX_PILED_UP_TO_STRETCH = 0.1
# Each further group must gain this much mean log likelihood, beyond the penalty for its parameters.
MIN_GROUP_GAIN = 0.02
# A row helps to whiten a group if it belongs to it by more than this fraction.
MIN_MEMBERSHIP_TO_WHITEN = 0.01
# A row within this many standard deviations of a prior edge counts as piled up against it.
NEAR_EDGE = 0.3
# Rows end at a cliff if this outermost fraction of them lies within so many standard deviations.
CLIFF_ROWS, CLIFF_WIDTH = 0.01, 0.2
# Where the order is chosen for few terms, a column's priority rises by this multiple of its piled-up weight.
EDGE_PRIORITY = 10
# The cubic fit that finds a rotation has about d^3 coefficients, which limits its dimension.
MAX_ROTATED_COORDINATES = 36


class TargetBuilder:
    """Makes targets for the two folds of some `points`. Every flow takes the columns `leading` first.

    `samples(size)` gives about so many rows of each fold. `earlier` are the targets of a fit to the same columns.
    """

    def __init__(
        self,
        points: WeightedPoints,
        samples: Callable[[int], Sequence[TrainingSet]],
        hardware: Hardware,
        leading: Sequence[int] = (),
        seed: int = 0,
        earlier: Sequence[Target] = (),
    ) -> None:
        self._samples, self._hardware, self._seed = samples, hardware, seed
        self._made: dict[str, TargetPair | None] = {}
        self._best_single = earlier
        d = self._dimension = len(points.lower)
        self._free, self._circles = d - len(leading), points.periodic
        # A few thousand values fix a flow, but there must be enough for the first regression on a quadratic.
        size = int(max(min(1000 + 150 * d, 3000), 1.5 * quadratic_terms(d) * (d <= MAX_DENSE_DIMENSION)))
        # A whitening costs little, so it takes more rows.
        self._training_sets = samples(size)
        layout_sets = samples(2 * size if d <= MAX_DENSE_DIMENSION else MAX_WIDE_ROWS)
        self._folds = [
            _FoldLayouts(rows, training, points.lower, points.upper, leading, points.periodic)
            for rows, training in zip(layout_sets, self._training_sets, strict=True)
        ]

    def of_kind(self, kind: str) -> TargetPair | None:
        """One kind of target, if the rows allow it. None is trained twice."""
        makers: dict[str, Callable[[], TargetPair | None]] = {
            "gaussian": self.gaussian,
            "single": self.single,
            "sparse": self.sparse,
            "sparse, stretched": partial(self.stretched, True),
            "rotated": self.rotated,
            "stretched": self.stretched,
            "ridges": self.along_ridges,
            "mixture": partial(self.mixture, 0),
            "mixture of two": partial(self.mixture, 1),
            "neural": self.neural,
            "neural, reordered": partial(self.neural, True),
            "reversed": self.reversed,
        }
        if kind not in self._made:
            target = makers[kind]()
            self._made[kind] = target and replace(target, kind=kind)
        return self._made[kind]

    def in_turn(self) -> Iterator[TargetPair]:
        """Each target that those before it leave a use for, from the cheapest up."""
        d, made = self._dimension, dict[str, TargetPair]()

        def attempt(kind: str, from_scatter: float = 0.0) -> list[TargetPair]:
            target = self.of_kind(kind) if kind not in made and scatter() >= from_scatter else None
            made.update({kind: target} if target else {})
            return [target] if target else []

        def scatter(*kinds: str) -> float:
            return min((made[kind].scatter for kind in kinds or made if kind in made), default=math.inf)

        share = max(fold.linear_share for fold in self._folds) if d > MAX_CHEAP_DIMENSION else 1.0
        # Uncorrelated columns may still hide an oblique bend, wherever a rotation is free to find one.
        is_very_sparse = share < VERY_SPARSE_SHARE and not any(fold.may_rotate for fold in self._folds)
        if d > MAX_DENSE_DIMENSION or is_very_sparse:
            if d <= MAX_DENSE_DIMENSION:
                yield from attempt("gaussian")
            yield from attempt("sparse")
            if d > MAX_DENSE_DIMENSION:
                return
            yield from attempt("sparse, stretched", NEURAL_SCATTER)
            if scatter() < min(FAIR_SCATTER, MUCH_LESS_SCATTER * scatter("gaussian")):
                return
        yield from attempt("single")
        # Nothing but the neural flow can follow an angle round its circle.
        along_parameters = (
            d > MAX_CHEAP_DIMENSION and bool(self._circles) and self._calls_for_neural(scatter())
        )
        if share < MAX_SPARSE_SHARE and not along_parameters:
            yield from attempt("sparse", NEURAL_SCATTER)
            yield from attempt("sparse, stretched", NEURAL_SCATTER)
        if not along_parameters:
            yield from attempt("rotated")
            yield from attempt("stretched", STRETCH_SCATTER)
            yield from attempt("ridges", RIDGE_SCATTER)
        self._best_single = min(made.values(), key=lambda target: target.scatter).mixtures
        if not along_parameters:
            yield from attempt("mixture")
            yield from attempt("mixture of two")
        if self._calls_for_neural(scatter()):
            yield from attempt("neural")
            yield from attempt("neural, reordered", REORDER_SCATTER)
        elif self._free > 1 and not along_parameters:
            yield from attempt("reversed", REVERSE_ORDER_SCATTER * (d > MAX_CHEAP_DIMENSION))

    def _calls_for_neural(self, scatter: float) -> bool:
        """A conditional density is not taken from one, since that must be closer than it gets."""
        d, rows = self._dimension, min(fold.rows.effective_rows for fold in self._folds)
        values = min(len(fold.rows.x) for fold in self._folds)
        enough = math.sqrt(rows * values) > NEURAL_ROWS_PER_PARAMETER * max(d, MAX_CHEAP_DIMENSION)
        # On a circle the others leave a heavier tail than their scatter suggests.
        is_poor = scatter > max(NEURAL_SCATTER, NEURAL_ERROR * math.sqrt(2 * rows) * (not self._circles))
        return is_poor and enough and 1 < d == self._free <= MAX_NEURAL_DIMENSION

    def neural(self, is_reordered: bool = False) -> TargetPair | None:
        """A neural flow, on the rotation or the stretch of the best single flow, or else of the earlier fit."""
        if not self._best_single:
            return None
        blanks = [
            fold.neural(earlier.whitenings[0], earlier.stretch, is_reordered)
            for fold, earlier in zip(self._folds, self._best_single[::-1], strict=True)
        ]
        return train_neural(self._samples(MAX_NEURAL_ROWS), blanks, self._hardware, self._seed)

    def gaussian(self) -> TargetPair:
        """The start of one flow, which is exact for a Gaussian."""
        return self._train([replace(fold.single(), grows=False) for fold in self._folds])

    def sparse(self) -> TargetPair:
        # Two very wide layouts at once would take too much memory.
        device, is_narrow = self._hardware.device, self._dimension <= MAX_DENSE_DIMENSION
        return self._train(
            self._hardware.for_each_fold(lambda fold: self._folds[fold].sparse(device), is_narrow)
        )

    def reversed(self) -> TargetPair:
        return self._train([fold.reversed() for fold in self._folds])

    def single(self) -> TargetPair:
        return self._train([fold.single() for fold in self._folds])

    def rotated(self) -> TargetPair | None:
        layouts = [fold.rotated() for fold in self._folds]
        return self._train(layouts) if any(layouts) else None

    def stretched(self, is_sparse: bool = False) -> TargetPair | None:
        layouts: list[Layout | None] = []
        for fold in self._folds:
            stretch = fold.stretch()
            if stretch is None:
                layouts.append(None)
                continue
            stretched = fold.stretched(stretch)
            layout = stretched.sparse(self._hardware.device) if is_sparse else stretched.single()
            layouts.append(replace(layout, stretch=stretch))
        return self._train(layouts) if any(layouts) else None

    def along_ridges(self) -> TargetPair | None:
        layouts = [fold.along_ridges() for fold in self._folds]
        return self._train(layouts) if any(layouts) else None

    def mixture(self, choice: int) -> TargetPair | None:
        """The first choice is each fold's best grouping. The second is its split in two, if the best is much finer."""
        by_fold = self._groupings
        if choice >= max(map(len, by_fold)):
            return None
        return self._train([layouts[-choice] if layouts else None for layouts in by_fold])

    @cached_property
    def _groupings(self) -> list[list[Layout]]:
        return self._hardware.for_each_fold(lambda fold: self._folds[fold].groupings())

    def _train(self, layouts: Sequence[Layout | None]) -> TargetPair:
        """A fold that has no layout of this kind takes the simplest."""
        layouts_or_single = [
            layout or fold.single() for layout, fold in zip(layouts, self._folds, strict=True)
        ]
        return train(self._training_sets, layouts_or_single, self._hardware)


class _FoldLayouts:
    """The layouts that one fold's `rows` suggest, for the `training` rows of the same fold."""

    def __init__(
        self,
        rows: TrainingSet,
        training: TrainingSet,
        lower: Floats,
        upper: Floats,
        leading: Sequence[int],
        circles: Sequence[int],
    ) -> None:
        self.rows, self._training, self._circles = rows, training, list(circles)
        self._lower, self._upper, self._leading = lower, upper, leading
        self._order = self._order_of(rows.x, rows.weights)

    def single(self) -> Layout:
        return self._one_flow(self._whitening(self._order))

    def reversed(self) -> Layout:
        fixed = len(self._leading)
        return self._one_flow(self._whitening(np.r_[self._order[:fixed], self._order[fixed:][::-1]]))

    def rotated(self) -> Layout | None:
        """One flow, with all but the bounded and the leading coordinates rotated towards the bends."""
        rows, (whitening, free) = self.rows, self._free_last()
        if not 2 <= free <= MAX_ROTATED_COORDINATES:
            return None
        axes = bending_axes(whitening.whiten(rows.x), free, rows.log_posterior, rows.loss_weights)
        return self._one_flow(whitening.rotated(axes))

    def along_ridges(self) -> Layout | None:
        """As `rotated`, but towards the bends in the positions, which few rows show where a cubic fit needs many."""
        rows, (whitening, free) = self.rows, self._free_last()
        if free < 2:
            return None
        y = whitening.whiten(rows.x)
        along = bends.directions(y, rows.weights, rows.effective_rows, whitening.cholesky)
        if not len(along):
            return None
        # The directions that the bends displace come last, so that each can follow all the others.
        displaced = (np.square(y @ along.T).T * rows.weights) @ y
        axes = np.linalg.qr(np.vstack([along, displaced])[:, -free:].T, mode="complete")[0].T
        count = len(along)
        return self._one_flow(whitening.rotated(np.vstack([axes[:count], axes[count:][::-1]])))

    @property
    def may_rotate(self) -> bool:
        """Whether most coordinates are far from the prior's edges, and few enough to be rotated."""
        return len(self._lower) / 2 < self._free_last()[1] <= MAX_ROTATED_COORDINATES

    def _free_last(self) -> tuple[Whitening, int]:
        """A whitening with the bounded and the leading coordinates first, and how many others there are."""
        fixed = np.isin(self._order, self._leading)
        fixed[self._whitening(self._order).bounded] = True
        return self._whitening(np.r_[self._order[fixed], self._order[~fixed]]), int((~fixed).sum())

    def stretch(self) -> Stretch | None:
        """A stretch of the columns, if one makes the rows clearly more Gaussian."""
        rows = self.rows
        free = _piled_up(rows.x, rows.weights, self._lower, self._upper) < MAX_PILED_UP_TO_STRETCH
        free[self._circles] = False
        stretch, gain = most_gaussian(rows.x, rows.weights, rows.effective_rows, free)
        return stretch if gain > MIN_STRETCH_GAIN else None

    def stretched(self, stretch: Stretch) -> _FoldLayouts:
        rows, training = self.rows.stretched(stretch), self._training.stretched(stretch)
        return _FoldLayouts(
            rows, training, stretch(self._lower), stretch(self._upper), self._leading, self._circles
        )

    @cached_property
    def _ranked_orders(self) -> list[Ints]:
        """The orders in which the columns that the others fix most tightly come last, and first.

        The one suits parameters that are measured given the nuisances, and the other those of a population.
        """
        rows = self.rows
        piled_up = _piled_up(rows.x, rows.weights, self._lower, self._upper)
        piled_up[self._circles] = 0
        first = _priorities(rows.x, rows.weights, self._lower, self._upper) + EDGE_PRIORITY * piled_up
        tightness = np.log(np.diag(np.linalg.pinv(self._correlation, hermitian=True))) / 2
        return [self._after_leading(first + sign * tightness) for sign in (-1, 1)]

    @cached_property
    def _correlation(self) -> Floats:
        cholesky = Whitening.of(self.rows.x, self.rows.weights).cholesky
        return cholesky @ cholesky.T

    @cached_property
    def _sparsest(self) -> tuple[float, Ints]:
        """The share of the linear terms that the better of those orders needs, and that order."""
        shares = [
            sparse.linear_share(self._correlation, o, self.rows.effective_rows) for o in self._ranked_orders
        ]
        return min(shares), self._ranked_orders[int(np.argmin(shares))]

    @property
    def linear_share(self) -> float:
        return self._sparsest[0]

    def sparse(self, device: torch.device) -> Layout:
        """One flow that starts from the positions. It takes every linear term only if most are needed."""
        dense = self.linear_share > MAX_SPARSE_SHARE
        if not dense:
            whitening = self._whitening(self._sparsest[1]).decoupled(np.arange(len(self._lower)))
        else:
            whitening = self._whitening(self._order)
        start = sparse.from_positions(whitening, self.rows, dense, device)
        return replace(self._one_flow(whitening), start=start)

    def neural(self, whitening: Whitening, stretch: Stretch | None, is_reordered: bool) -> NeuralFlow:
        """A neural flow with no layers yet, which keeps this stretch. It keeps a rotation unless it `is_reordered`."""
        if stretch is not None:
            return replace(self.stretched(stretch).neural(whitening, None, is_reordered), stretch=stretch)
        if is_reordered:
            order = ordering.dependent_last(self.rows.x, self.rows.weights, self.rows.effective_rows)
        elif whitening.is_rotated and not self._circles:
            return NeuralFlow(whitening, np.zeros(0, np.int64))
        else:
            order = self._ranked_orders[0]
        circles = np.flatnonzero(np.isin(order, self._circles))
        whitening = Whitening.in_box(self.rows.x, self.rows.weights, order, *self._box_within_cliffs())
        return NeuralFlow(whitening.with_circles(circles, self._lower, self._upper), circles)

    def _box_within_cliffs(self) -> tuple[Floats, Floats]:
        """The prior's box, drawn in wherever the rows end abruptly, as they do at the rim of a ring.

        A few normals can follow the values up to such a cliff only by putting much of their mass beyond it.
        """
        x = self.rows.x
        (least, low), (high, most) = np.quantile(x, [[0, CLIFF_ROWS], [1 - CLIFF_ROWS, 1]], axis=0)
        sharp = CLIFF_WIDTH * x.std(axis=0)
        lower = np.where(low - least < sharp, least - (low - least) / 4, -np.inf)
        upper = np.where(most - high < sharp, most + (most - high) / 4, np.inf)
        return np.maximum(self._lower, lower), np.minimum(self._upper, upper)

    def groupings(self) -> list[Layout]:
        """The grouping that best repays its parameters, and then that in two if it is much coarser."""
        rows, d = self._training, len(self._lower)
        penalty_per_group = quadratic_terms(d) / rows.effective_rows + MIN_GROUP_GAIN
        memberships, merits = [], []
        for membership, gain in groups.ever_finer(rows.x, rows.weights):
            memberships.append(membership)
            merits.append(gain - penalty_per_group * (len(membership) - 1))
        if not memberships or (d > MAX_CHEAP_DIMENSION and max(merits) < -MIN_GROUP_GAIN):
            return []
        best = memberships[int(np.argmax(merits))]
        return [self._mixture(each) for each in ([best, memberships[0]] if len(best) > 3 else [best])]

    def _mixture(self, membership: Floats) -> Layout:
        """One flow for each group. `membership` (k, n) says how much each row belongs to each."""
        rows, whitenings = self._training, []
        for in_group in membership:
            own = in_group > MIN_MEMBERSHIP_TO_WHITEN
            x, weights = rows.x[own], (rows.weights * in_group)[own]
            whitenings.append(
                Whitening.in_box(x, weights, self._order_of(x, weights), self._lower, self._upper)
            )
        return Layout(whitenings, membership)

    def _one_flow(self, whitening: Whitening) -> Layout:
        return Layout([whitening], np.ones((1, len(self._training.x))))

    def _order_of(self, x: Floats, weights: Floats) -> Ints:
        return self._after_leading(_priorities(x, weights, self._lower, self._upper))

    def _after_leading(self, priorities: Floats) -> Ints:
        others = [j for j in np.argsort(-priorities, kind="stable") if j not in self._leading]
        return np.array([*self._leading, *others], np.int64)

    def _whitening(self, order: Ints) -> Whitening:
        return Whitening.in_box(self.rows.x, self.rows.weights, order, self._lower, self._upper)


def _piled_up(x: Floats, weights: Floats, lower: Floats, upper: Floats) -> Floats:
    """For each column, the weight of the rows that lie against a prior edge."""
    scale = np.sqrt(np.diag(moments(x, weights)[1]))
    return weights @ (np.minimum(x - lower, upper - x) < NEAR_EDGE * scale)


def _priorities(x: Floats, weights: Floats, lower: Floats, upper: Floats) -> Floats:
    """How early each column should come: early if it bends or widens others, or piles up at a prior edge."""
    weights = weights / weights.sum()
    mean, covariance = moments(x, weights)
    scale = np.sqrt(np.diag(covariance))
    u, correlation = (x - mean) / scale, covariance / np.outer(scale, scale)
    # This is the part of u^2 that is uncorrelated with u, at unit variance.
    square = u**2 - 1 - u * (weights @ u**3)
    square /= np.sqrt(weights @ square**2) + 1e-12
    # gain[i, j] is the log likelihood gained by letting j's mean follow i's square, and j's log spread follow i.
    explained = ((square.T * weights) @ u) ** 2 / np.maximum(1 - correlation**2, 1e-12)
    gain = -0.5 * np.log1p(-np.minimum(explained, 1 - 1e-6))
    gain += ((u.T * weights) @ np.log(u**2 + 1e-3)) ** 2 / 8
    return (gain - gain.T).sum(axis=1) + 2 * _piled_up(x, weights, lower, upper)
