"""Model averages: each side of a Bayes factor is a weighted sum of models, each with a curve of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.analyses.hyper.curves import REFUSE, WARN, Curve, Ordinate
from evidencesens.arrays import Bools, log_sum
from evidencesens.stats.estimate import Estimate

# A model below this share of its side passes no gate: were it a hundred times larger, it would add 1%.
NEGLIGIBLE_SHARE = 1e-4
# Models with less than this share of their side raise no warning. Their errors still count.
MINOR_SHARE = 0.1

# A number as a sum of independent parts: each run's rows and each model's anchor. Errors cancel within a part.
Parts = dict[object, Estimate]


@dataclass(frozen=True, eq=False)
class Member:
    """One model or, with `rows`, the models that those rows of a product-space run are in.

    `offset` added to the curve gives ln(its prior probability within its side x its evidence).
    """

    curve: Curve | None
    offset: Estimate
    rows: Bools | None = None

    def at(self, hyper: Mapping[str, float]) -> Ordinate:
        return self.curve.at(hyper, self.rows) if self.curve else Ordinate(Estimate(0.0))


@dataclass(frozen=True)
class Total:
    """ln of one side's evidence, and the ordinates that count in it, each with its share and its run's name."""

    parts: Parts | None
    counted: tuple[tuple[Ordinate, float, str], ...]

    def complaint(self, refusing: bool) -> str | None:
        for ordinate, share, prefix in self.counted:
            why = ordinate.fails(REFUSE if refusing else WARN)
            if why and (refusing or share >= MINOR_SHARE):
                return prefix + why
        return None


def total(members: Sequence[Member], hyper: Mapping[str, float], named: bool) -> Total:
    ordinates = [member.at(hyper) for member in members]
    prefixes = [f"in {m.curve.name}, " if named and m.curve else "" for m in members]
    logs = []
    for member, ordinate, prefix in zip(members, ordinates, prefixes, strict=True):
        if ordinate.log_ratio is None:
            return Total(None, ((ordinate, 1.0, "" if ordinate.effective_rows is None else prefix),))
        logs.append(ordinate.log_ratio + replace(member.offset, systematic=0.0))
    value = log_sum(np.array([estimate.value for estimate in logs]))
    shares = [math.exp(estimate.value - value) for estimate in logs]
    parts: list[Parts] = [
        {
            member.curve: Estimate(share * value, share * estimate.shifts, share * estimate.systematic),
            member: Estimate(0.0, share * member.offset.systematic * np.array([-1.0, 1.0])),
        }
        for member, estimate, share in zip(members, logs, shares, strict=True)
    ]
    counted = zip(ordinates, shares, prefixes, strict=True)
    return Total(_added(*parts), tuple(item for item in counted if item[1] > NEGLIGIBLE_SHARE))


def _added(*terms: Parts) -> Parts:
    found: Parts = {}
    for run, estimate in (item for term in terms for item in term.items()):
        found[run] = found[run] + estimate if run in found else estimate
    return found


def difference(first: Parts, second: Parts) -> Estimate:
    parts = _added(first, {run: -estimate for run, estimate in second.items()}).values()
    return Estimate(sum(part.value for part in parts), systematic=math.hypot(*(part.error for part in parts)))
