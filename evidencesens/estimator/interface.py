"""What the estimator is given and what it returns, as plain arrays that need no torch."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.reasons import Code, Reason
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Distinct weighted points from a posterior.

    `x` is (n, d), in the sampled coordinates and their own units. `log_posterior` is ln(L pi) in those
    coordinates, and `log_weights` need not be normalised. `lower` and `upper` are the prior box, infinite where
    it is open. `names` are those of the columns, for messages. `periodic` are the columns whose range wraps round.
    If the prior is zero in a part of its box, `within_cuts` says which of some points of the box it allows.
    """

    x: Floats
    log_posterior: Floats
    log_weights: Floats
    lower: Floats
    upper: Floats
    batches: Batches
    names: tuple[str, ...] = ()
    periodic: tuple[int, ...] = ()
    within_cuts: Callable[[Floats], Bools] | None = None

    def in_box(self, x: Floats) -> Bools:
        return np.asarray(((x >= self.lower) & (x <= self.upper)).all(axis=1))

    def in_prior(self, x: Floats) -> Bools:
        inside = self.in_box(x)
        if self.within_cuts and inside.any():
            inside[inside] = self.within_cuts(x[inside])
        return inside

    def take(self, rows: Ints | Bools) -> WeightedPoints:
        return replace(
            self,
            x=self.x[rows],
            log_posterior=self.log_posterior[rows],
            log_weights=self.log_weights[rows],
            batches=self.batches.take(rows),
        )


class Draws(NamedTuple):
    """Draws `x` from one normalised density q, ln q at them, and ln q on each row, or NaN if q was fitted to it.

    A draw may lie outside the prior's box, or at infinity. It still counts as a draw, of zero prior.
    """

    x: Floats
    log_density: Floats
    row_log_density: Floats


def column_name(names: Sequence[str], column: int) -> str:
    return names[column] if column < len(names) else f"column {column}"


@dataclass(frozen=True, eq=False)
class EmptyHalfSpace:
    """A region that the target reaches and the rows do not: no row has `coefficients @ x > bound`.

    `fraction` is the part of the target that lay in it, or 0 if the rows only fade out before the plane. The
    target is cut `margin` short of the plane, because its tilt is uncertain. `error` is the part of the target
    that may be on the wrong side even so.
    """

    coefficients: Floats
    bound: float
    fraction: float = 0.0
    margin: float = 0.0
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class Fit:
    """ln Z, or the reason why it is withheld, with what the fit learned about the rows.

    `cuts` are the sharp edges that the prior does not state, each scaled so that its largest coefficient is
    +-1. `slope` is that of a density fitted to the positions alone against ln(L pi), and is near 1 if ln(L pi)
    is the rows' density. `scatter` is the held-out standard deviation of ln(target) - ln(L pi). `leak` is
    the fraction of the target that lies where the rows do not.

    `parameters` holds the fitted flows, and `kind` names their layout. If they take one column first, and are sound
    enough to give the density of the others at each value of it, that column is `leading`. ln of that density on each
    row is `log_conditional`, once it has been worked out.
    """

    log_z: Value
    cuts: tuple[EmptyHalfSpace, ...] = ()
    slope: float = math.nan
    scatter: float = math.nan
    leak: float = 0.0
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)
    kind: str = ""
    leading: int | None = None
    log_conditional: Floats | None = None

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The fit as arrays of numbers and text, for a store."""
        estimate = self.log_z.estimate
        refusals = self.log_z.reasons if estimate is None else ()
        notes = () if estimate is None else self.log_z.reasons
        arrays = {
            "reason": np.array([reason.text for reason in refusals], dtype=str),
            "notes": np.array([note.message for note in notes], dtype=str),
            "cuts": np.array([[cut.bound, cut.fraction, *cut.coefficients] for cut in self.cuts]),
            "slope": np.array(self.slope),
            "scatter": np.array(self.scatter),
            "leak": np.array(self.leak),
            "kind": np.array([self.kind], dtype=str),
            "leading": np.array([] if self.leading is None else [self.leading], dtype=np.int64),
        }
        if estimate is None:
            arrays["reason_code"] = np.array([reason.code.value for reason in refusals], dtype=str)
            arrays["reason_remedy"] = np.array([reason.remedy or "" for reason in refusals], dtype=str)
        else:
            arrays["log_z"] = np.array([estimate.value, estimate.systematic, *estimate.shifts])
        if self.log_conditional is not None:
            arrays["log_conditional"] = self.log_conditional
        for name, values in self.parameters.items():
            arrays[f"flow.{name}"] = values
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], names: Sequence[str] = ()) -> Fit:
        """The fit that `to_arrays` stored. `names` are those of the columns that were fitted."""
        if "log_z" in arrays:
            stored = arrays["log_z"]
            notes = tuple(Reason(Code.METHOD, str(text)) for text in arrays["notes"])
            log_z = Value(Estimate(float(stored[0]), stored[2:], float(stored[1])), notes)
        else:
            log_z = Value.absent(*_stored_refusals(arrays, names))
        flows = [name for name in arrays if name.startswith("flow.")]
        return cls(
            log_z,
            cuts=tuple(EmptyHalfSpace(row[2:], float(row[0]), float(row[1])) for row in arrays["cuts"]),
            slope=float(arrays["slope"]),
            scatter=float(arrays["scatter"]),
            leak=float(arrays.get("leak", 0.0)),
            parameters={name.removeprefix("flow."): arrays[name] for name in flows},
            kind="".join(map(str, arrays.get("kind", ()))),
            leading=next(map(int, arrays.get("leading", ())), None),
            log_conditional=arrays.get("log_conditional"),
        )


def _stored_refusals(arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> list[Reason]:
    if "reason_code" in arrays:
        stored = zip(arrays["reason_code"], arrays["reason"], arrays["reason_remedy"], strict=True)
        return [Reason(Code(str(code)), str(text), str(remedy) or None) for code, text, remedy in stored]

    # Arrays without a code hold the whole message, in which "{3}" stands for the name of column 3.
    def name_in(match: re.Match[str]) -> str:
        return column_name(names, int(match[1]))

    return [Reason(Code.UNRECORDED, re.sub(r"\{(\d+)\}", name_in, str(text))) for text in arrays["reason"]]
