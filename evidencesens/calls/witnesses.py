"""The few saved calls that a new job tests its function on, before it trusts the rest."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.calls.check import NUDGE
from evidencesens.calls.rounds import BESIDE_STORED_ROWS, STORED_ROWS, Place, Rounds

# Only the latest so many spaces are tested, which bounds the cost of a long-lived file.
MAX_SPACES = 8


class Witness(NamedTuple):
    """The saved ln L, and a point so near its own that the same function gives it there too."""

    x: Floats
    value: float


def witnesses(saved: Rounds) -> list[Witness]:
    """The highest call in each space that was asked about, the median of all, and one where L was zero."""
    by_space: dict[object, list[Place]] = defaultdict(list)
    zeros: list[Place] = []
    for own in saved.by_key.values():
        if own.names not in (STORED_ROWS, BESIDE_STORED_ROWS) and not own.is_probing:
            fixed = np.where(np.ptp(own.x, axis=0) == 0, own.x[0], np.nan).tobytes() if len(own.x) else b""
            by_space[own.names, fixed] += [(own, int(at)) for at in np.flatnonzero(np.isfinite(own.values))]
            zeros += [(own, int(at)) for at in np.flatnonzero(np.isneginf(own.values))]
    chosen = [max(places, key=_value) for places in by_space.values() if places][-MAX_SPACES:]
    finite = sorted((place for places in by_space.values() for place in places), key=_value)
    # A call that raised an exception is no witness, since it is tried again in its own right.
    chosen += finite[len(finite) // 2 :][:1] + [place for place in zeros if place not in saved.faults][:1]
    return [Witness(_beside(place), _value(place)) for place in dict.fromkeys(chosen)]


def _value(place: Place) -> float:
    return float(place[0].values[place[1]])


def _beside(place: Place) -> Floats:
    """A little way towards another call of its round, which keeps any fixed value and repeats no call."""
    own, at = place
    made = np.flatnonzero(~np.isnan(own.values))
    return own.x[at] + NUDGE * (own.x[made[np.searchsorted(made, at) - 1]] - own.x[at])
