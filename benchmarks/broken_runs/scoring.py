"""Whether each reply was right, and the tables of that."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

# The sums that give the truths are good to about this.
TRUTH_ERROR = 1e-4
# A number is wrong if it is off by more than both of these. For a summary, the second is in posterior widths.
WRONG_ERRORS, WRONG_MISS = 5, 0.1
# A bound is broken if the truth lies further than this on its wrong side.
BOUND_TOLERANCE = 0.01
GOAL_WITHIN_TWO = 0.93

_GROUPS = {
    "sound": "Sound runs",
    "trace": "Breaks that leave a trace",
    "no trace": "Breaks that leave no trace",
}
_COLUMNS = ("Runs", "Asked", "Answered", "Within two errors", "Wrong", "Bounds", "Bounds broken", "Crashes")


@dataclass(frozen=True)
class Reply:
    """What the library said. With no `value` the number was withheld, unless there was a `crash`."""

    value: float | None = None
    error: float | None = None
    lower: float | None = None
    upper: float | None = None
    reason: str | None = None
    crash: str | None = None


@dataclass(frozen=True)
class Record:
    """One question. Each of its `readings` is a truth and the unit of a miss, and the reply may follow any."""

    seed: int
    kind: str
    group: str
    analysis: str
    question: str
    readings: Sequence[Sequence[float]]
    reply: Reply
    seconds: float = 0.0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, line: str) -> Record:
        fields = json.loads(line)
        return cls(**fields | {"reply": Reply(**fields["reply"])})

    @property
    def answered(self) -> bool:
        return self.reply.value is not None

    @property
    def within_two(self) -> bool:
        return self._within(2, 0)

    @property
    def wrong(self) -> bool:
        return self.answered and not self._within(WRONG_ERRORS, WRONG_MISS)

    @property
    def bounded(self) -> bool:
        return self.reply.lower is not None or self.reply.upper is not None

    @property
    def bound_broken(self) -> bool:
        lower = -math.inf if self.reply.lower is None else self.reply.lower - BOUND_TOLERANCE
        upper = math.inf if self.reply.upper is None else self.reply.upper + BOUND_TOLERANCE
        return not any(lower <= truth <= upper for truth, _ in self.readings)

    def _within(self, errors: float, floor: float) -> bool:
        value, error = self.reply.value, math.hypot(self.reply.error or 0, TRUTH_ERROR)
        return value is not None and any(
            abs(value - truth) <= max(errors * error, floor * unit) for truth, unit in self.readings
        )

    def __str__(self) -> str:
        reply, truths = self.reply, " or ".join(f"{truth:.4f}" for truth, _ in self.readings)
        if reply.value is not None:
            said = f"{reply.value:.4f} ± {reply.error or 0:.4f}"
        elif self.bounded:
            said = f"between {reply.lower} and {reply.upper}"
        else:
            said = reply.crash or f"withheld ({reply.reason})"
        return f"seed {self.seed}, {self.kind}, {self.analysis}: {self.question} is {truths}; got {said}"


def report(records: Sequence[Record]) -> Iterator[str]:
    """The lines of a page in Markdown. Breaks that leave no trace are shown, and kept out of the totals."""
    counted = [record for record in records if record.group != "no trace"]
    for group, title in _GROUPS.items():
        yield from _table(title, "kind", [record for record in records if record.group == group])
    yield from _table("Sound runs and breaks that leave a trace", "analysis", counted)
    faults = {
        "Wrong": [record for record in counted if record.wrong],
        "Bounds broken": [record for record in counted if record.bound_broken],
        "Crashes": [record for record in records if record.reply.crash],
    }
    for title, found in faults.items():
        yield from [f"## {title}: {len(found)}", "", *(f"- {record}" for record in found), ""]
    yield f"The goal is {'met' if goal_met(records) else 'NOT met'} on these {len(counted):,} questions."


def goal_met(records: Sequence[Record]) -> bool:
    """No crash; and where there is a trace, no wrong number, no broken bound, and honest errors."""
    counted = [record for record in records if record.group != "no trace"]
    within = [record.within_two for record in counted if record.answered]
    faulty = any(r.wrong or r.bound_broken for r in counted) or any(r.reply.crash for r in records)
    return not faulty and bool(within) and sum(within) >= GOAL_WITHIN_TWO * len(within)


def _table(title: str, by: str, records: Sequence[Record]) -> Iterator[str]:
    yield from [f"## {title}", "", f"| {by.capitalize()} | {' | '.join(_COLUMNS)} |", "|---" * 9 + "|"]
    for name in sorted({getattr(record, by) for record in records}):
        yield _row(name, [record for record in records if getattr(record, by) == name])
    yield from [_row("**all**", records), ""]


def _row(name: str, records: Sequence[Record]) -> str:
    answered = sum(record.answered for record in records)
    cells = [
        len({record.seed for record in records}),
        len(records),
        answered,
        f"{sum(record.within_two for record in records) / answered:.1%}" if answered else "",
        sum(record.wrong for record in records),
        sum(record.bounded for record in records),
        sum(record.bound_broken for record in records),
        sum(record.reply.crash is not None for record in records),
    ]
    return f"| {name} | {' | '.join(map(str, cells))} |"
