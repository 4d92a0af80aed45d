"""The rows with their angles unwrapped and their copies laid on one another, where they show the need.

Every step keeps volume, and takes `copies` points of the prior box to one. So a density q of the folded rows is the
density q / `copies` of the original ones, and that is normalised whether or not the symmetry is exact. A symmetry that
fails only adds to the scatter. Copies are laid together only if the rows visit them, since a sampler may have been
kept out of the others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints, normalised_weights
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.whitening import whiten
from evidencesens.stats.weighted import even_draws, thin

TURN = 2 * math.pi
# A range of one of these widths, to this precision, is taken for an angle's even if the files do not say so.
ANGLE_RANGES, RANGE_PRECISION = np.array([TURN, math.pi, 360, 180]), 1e-3
SEARCHED_ROWS, LABEL_ROWS = 4000, 400
# An angle may repeat up to this many times in its range, and wind up to this many times with another.
MAX_REPEATS, MAX_WINDINGS = 4, 2
# A wave must have this mean to be followed, and each further twist must add this much to it.
MIN_WAVE, MIN_TWIST_GAIN = 0.3, 0.15
# A wave that breaks a symmetry counts from this many errors.
ASYMMETRY_SIGMAS = 4.0
# The rows reach an end of a range if some lie within this fraction of it.
NEAR_END = 0.05
# Whether they cross from one end to the other is judged on this many effective rows.
SEAM_ROWS = 40
# Labels are looked for only on columns whose entropy is this far below a Gaussian's, as separate peaks make it.
MIN_NEGENTROPY = 0.4
# Sorting must shrink ln of the rows' volume by this much more than the copies account for.
MIN_SORTING_GAIN = 0.3
MAX_LABELS = 8
# The rows must visit this fraction of the orders that chance would let them.
MIN_VISITED = 0.7


@dataclass(frozen=True)
class Twist:
    """A column becomes `repeats` times its phase, plus `windings` times its partner's, less `centre`."""

    column: int
    repeats: int
    partner: int
    windings: int
    centre: float


@dataclass(frozen=True, eq=False)
class Folding:
    """`blocks` (labels, columns of each) are sorted by their first columns, and then the `twists` are made in turn.

    `lower` and `upper` are the original box. `unvisited` is the fraction of the copies that the rows have
    missed, beyond what chance explains.
    """

    lower: Floats
    upper: Floats
    blocks: Ints
    twists: tuple[Twist, ...] = ()
    unvisited: float = 0.0

    @classmethod
    def of(cls, points: WeightedPoints) -> Folding:
        weights = normalised_weights(points.log_weights)
        rows = min(points.batches.effective_rows(points.log_weights), SEARCHED_ROWS)
        kept, kept_weights = thin(weights, SEARCHED_ROWS, np.random.default_rng(0))
        x, kept_weights = points.x[kept], kept_weights / kept_weights.sum()
        folding = cls(points.lower, points.upper, np.zeros((0, 0), np.int64))
        blocks = _exchanged_blocks(x[even_draws(kept_weights, LABEL_ROWS)], points.lower, points.upper)
        if blocks is not None:
            order = np.unique(x[:, blocks[:, 0]].argsort(axis=1), axis=0, return_inverse=True)[1].ravel()
            visited = _visited(order.max() + 1, math.factorial(len(blocks)), rows)
            by_label = replace(folding, blocks=blocks, unvisited=1 - visited)
            if visited > MIN_VISITED and _are_alike(by_label.fold(x), kept_weights, order, rows):
                folding = by_label
        angles = _angles(points)
        if not len(angles):
            return folding
        x = folding.fold(x)
        twists = _twists(x, folding._phases(x, angles), kept_weights, angles, rows)
        return replace(folding, twists=tuple(twists))

    @property
    def touched(self) -> list[int]:
        """The columns that it changes."""
        return [*self.blocks.ravel().tolist(), *(twist.column for twist in self.twists)]

    @property
    def copies(self) -> int:
        return math.factorial(len(self.blocks)) * math.prod(twist.repeats for twist in self.twists)

    def apply(self, points: WeightedPoints) -> WeightedPoints:
        """The folded points, which hold one copy's integral. Their `periodic` are the angles that go right round."""
        x, upper = self.fold(points.x), self.upper.copy()
        for twist in self.twists:
            upper[twist.column] -= self._width(twist.column) * (1 - 1 / twist.repeats)
        angles = _angles(points)
        if points.within_cuts and self.touched:
            points = replace(points, within_cuts=partial(self._copy_in_prior, points))
        if not len(angles):
            return replace(points, x=x, periodic=())
        bulk = x[even_draws(normalised_weights(points.log_weights), SEARCHED_ROWS)][:, angles]
        circles = angles[_reaches_both_ends((bulk - self.lower[angles]) / (upper - self.lower)[angles])]
        return replace(points, x=x, upper=upper, periodic=tuple(circles.tolist()))

    def fold(self, x: Floats) -> Floats:
        if not self.touched:
            return x
        x = x.copy()
        if len(self.blocks):
            x[:, self.blocks] = _reordered(x[:, self.blocks], x[:, self.blocks[:, 0]])
        for twist in self.twists:
            own, partner = self._phases(x, np.array([twist.column, twist.partner])).T
            phase = (twist.repeats * own + twist.windings * partner - twist.centre + math.pi) % TURN
            x[:, twist.column] = self._value(twist.column, phase / twist.repeats)
        return x

    def unfold(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Each folded point at one of its copies, at random. One that no point folds onto is put at infinity."""
        x, possible = x.copy(), np.ones(len(x), bool)
        for twist in reversed(self.twists):
            own, partner = self._phases(x, np.array([twist.column, twist.partner])).T
            possible &= (own >= 0) & (own * twist.repeats <= TURN)
            own += (twist.centre - math.pi - twist.windings * partner) / twist.repeats
            own += TURN * rng.integers(twist.repeats, size=len(x)) / twist.repeats
            x[:, twist.column] = self._value(twist.column, own % TURN)
        if len(self.blocks):
            possible &= (np.diff(x[:, self.blocks[:, 0]]) >= 0).all(axis=1)
            x[:, self.blocks] = _reordered(x[:, self.blocks], rng.random((len(x), len(self.blocks))))
        return np.where(possible[:, None], x, np.inf)

    def _copy_in_prior(self, points: WeightedPoints, folded: Floats) -> Bools:
        """A cut may take some copies of a point and leave others, so one at random stands for them all."""
        x = self.unfold(folded, np.random.default_rng(len(folded)))
        possible = np.asarray(np.isfinite(x).all(axis=1))
        possible[possible] = points.in_prior(x[possible])
        return possible

    def _width(self, columns: Ints | int) -> Floats:
        return np.asarray(self.upper[columns] - self.lower[columns])

    def _phases(self, x: Floats, columns: Ints) -> Floats:
        return TURN * (x[:, columns] - self.lower[columns]) / self._width(columns)

    def _value(self, column: int, phase: Floats) -> Floats:
        return self.lower[column] + self._width(column) * phase / TURN


def _reordered(blocks: Floats, keys: Floats) -> Floats:
    return np.take_along_axis(blocks, keys.argsort(axis=1)[:, :, None], axis=1)


# Angles.


def _angles(points: WeightedPoints) -> Ints:
    width = points.upper - points.lower
    is_angle = (np.abs(width[:, None] / ANGLE_RANGES - 1) < RANGE_PRECISION).any(axis=1)
    is_angle[list(points.periodic)] = True
    return np.flatnonzero(is_angle & np.isfinite(width))


def _reaches_both_ends(fractions: Floats) -> Bools:
    return (fractions.min(axis=0) < NEAR_END) & (fractions.max(axis=0) > 1 - NEAR_END)


def _crosses_seam(fractions: Floats, weights: Floats, rows: float) -> bool:
    """Whether the rows nearest the seam lie on both sides of it. To turn a pile-up at one end would hide a cliff."""
    nearest = np.argsort(np.minimum(fractions, 1 - fractions))
    nearest = nearest[: 1 + np.searchsorted(np.cumsum(weights[nearest]), SEAM_ROWS / rows)]
    share = weights[nearest] @ (fractions[nearest] < 0.5) / weights[nearest].sum()
    return bool(_reaches_both_ends(fractions)) and min(share, 1 - share) > 0.5 / SEAM_ROWS


def _twists(x: Floats, phases: Floats, weights: Floats, angles: Ints, rows: float) -> Iterator[Twist]:
    """For each angle, the strongest wave in it and one earlier angle. The last comes first, so no partner has moved."""
    windings = np.arange(-MAX_WINDINGS, MAX_WINDINGS + 1)
    waves = np.exp(1j * phases[:, :, None] * windings)
    whitened = whiten(x, weights)
    for j in reversed(range(len(angles))):
        own = np.exp(1j * np.outer(np.arange(1, MAX_REPEATS + 1), phases[:, j])) * weights
        means = np.tensordot(own, waves, axes=1)
        merits = np.abs(means) - MIN_TWIST_GAIN * (windings != 0)
        merits[:, j:, windings != 0] = -1
        merits[1:] -= MIN_TWIST_GAIN
        repeat, partner, winding = np.unravel_index(merits.argmax(), merits.shape)
        mean, repeats = means[repeat, partner, winding], int(repeat) + 1
        if abs(mean) < max(MIN_WAVE, ASYMMETRY_SIGMAS / math.sqrt(rows)):
            continue
        if repeats == 1 and not windings[winding] and not _crosses_seam(phases[:, j] / TURN, weights, rows):
            continue
        # If the angle repeats, its lower waves have nothing to do with any other column.
        others = np.column_stack([np.delete(waves, j, axis=1).reshape(len(x), -1), np.ones(len(x))])
        others = np.column_stack([others, np.delete(whitened, angles[j], axis=1)])
        if (np.abs(own[: repeats - 1] @ others) * math.sqrt(rows) < ASYMMETRY_SIGMAS).all():
            yield Twist(
                int(angles[j]), repeats, int(angles[partner]), int(windings[winding]), float(np.angle(mean))
            )


# Exchanged labels.


def _exchanged_blocks(x: Floats, lower: Floats, upper: Floats) -> Ints | None:
    """The columns (labels, columns of each) that trade places, with the one that tells them apart first.

    Samplers list the parameters label by label or kind by kind. Either way, those of one kind are evenly spaced.
    """
    d = x.shape[1]
    peaked = _negentropy(x) > MIN_NEGENTROPY
    same_box = (lower == lower[:, None]) & (upper == upper[:, None])
    keys, best_gain = None, MIN_SORTING_GAIN
    for first, second in np.argwhere(np.triu(same_box & peaked & peaked[:, None], 1)):
        columns = np.arange(first, d, second - first)[:MAX_LABELS]
        for count in range(2, int(np.cumprod((same_box[first] & peaked)[columns]).sum()) + 1):
            values = x[:, columns[:count]]
            gain = _log_volume(values) - _log_volume(np.sort(values, axis=1))
            # Columns that are in a fixed order gain nothing, and so fall below this.
            gain -= math.lgamma(count + 1)
            if gain > best_gain:
                keys, best_gain = columns[:count], gain
    if keys is None:
        return None
    kinds, used = [keys], set(keys.tolist())
    # Where each label's parameters stand together, an offset that runs into the next label's finds its place taken.
    for offset in sorted(range(-keys[0], d - keys[-1]), key=abs):
        columns = keys + offset
        if used.isdisjoint(columns.tolist()) and same_box[columns[0], columns].all():
            values = x[:, columns]
            moved = _reordered(values[:, :, None], x[:, keys])[:, :, 0]
            if _log_volume(moved) < _log_volume(values) + MIN_SORTING_GAIN:
                kinds.append(columns)
                used.update(columns.tolist())
    return np.array(kinds).T


def _log_volume(values: Floats) -> float:
    return float(np.log(values.std(axis=0) + 1e-300).sum())


def _negentropy(x: Floats) -> Floats:
    """How far each column's entropy, from the spacings of its values, lies below that of a Gaussian as wide."""
    ordered, step = np.sort(x, axis=0), max(len(x) // 40, 1)
    spacings = (ordered[step:] - ordered[:-step]) * len(x) / step / (x.std(axis=0) + 1e-300)
    return 0.5 * math.log(TURN * math.e) - np.log(spacings + 1e-12).mean(axis=0)


def _visited(seen: int, orders: int, rows: float) -> float:
    """The orders that were `seen`, as a fraction of the least number that so many independent rows would show."""
    missed = orders * math.exp(-rows / orders)
    expected = orders - missed - 3 * math.sqrt(missed * (1 - missed / orders))
    return min(1.0, seen / max(math.floor(expected + 0.5), 1))


def _are_alike(folded: Floats, weights: Floats, order: Ints, rows: float) -> bool:
    """Whether the rows of every order have the same centres and widths. If not, some have a mode that others lack."""
    y = whiten(folded, weights).clip(-3, 3)
    shares = np.bincount(order, weights)
    for values in np.hstack([y, y * y]).T:
        centred = values - weights @ values
        between = np.square(np.bincount(order, weights * centred)) @ (1 / shares) / (weights @ centred**2)
        if math.sqrt(between * rows) > math.sqrt(len(shares)) + ASYMMETRY_SIGMAS:
            return False
    return True
