"""The rounds of points that belong to one chain, and the values of those jobs that had its likelihood.

The journal holds four kinds of record. A *round* is a set of points, with the density that they were drawn from. A
*job* is one process, or one table that the user fills in. A *value* is one call by one job. A job has *passed* once
its values on some stored rows were found to be the chain's. They are checked again for each chain that opens the
journal, so calls of another likelihood are never mixed in.
"""

from __future__ import annotations

import math
import uuid
import zlib
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.calls.check import RECHECKED_ROWS, Offset
from evidencesens.calls.journal import Journal, Record
from evidencesens.errors import ReadError
from evidencesens.samples import Samples
from evidencesens.surrogate.proposal import Proposal
from evidencesens.surrogate.stand_ins import StandIns

# The `names` of a round of stored rows, and of one that measures the noise beside them.
STORED_ROWS, BESIDE_STORED_ROWS = ("stored rows",), ("beside stored rows",)


@dataclass(frozen=True, eq=False)
class Round:
    """`points` in the coordinates `names`, and the sampled parameters `x` there. A value not yet known is NaN."""

    key: str
    names: tuple[str, ...]
    proposal: Proposal | None
    points: Floats
    x: Floats
    values: Floats
    is_probing: bool  # Whether it was drawn far from the posterior, where only the new prior goes.


# One point of one round.
Place = tuple[Round, int]


class Rounds:
    """Values are in the units of the stored ln L. `offsets` says how much higher each trusted job's own were."""

    def __init__(self, journal: Journal, samples: Samples, stand_ins: StandIns) -> None:
        self._journal, self._stand_ins = journal, stand_ins
        self.by_key: dict[str, Round] = {}
        self.offsets: dict[str, Offset] = {}
        self.faults: dict[Place, str] = {}  # The calls that raised an exception or gave no number.
        # With a stored ln L any chain of these parameters may share the calls, since its rows can vouch for them.
        checksum = zlib.crc32(samples.positions(np.arange(min(samples.n_rows, 1000))).tobytes())
        self._chain = [*samples.sampled, *([] if stand_ins.has_values else [checksum])]
        try:
            self._read([record for record in journal.records if record.get("chain") == self._chain])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ReadError(f"{journal.path}: a saved call cannot be read ({error!r})") from None

    def add_round(
        self, names: tuple[str, ...], proposal: Proposal | None, points: Floats, x: Floats, is_probing: bool
    ) -> Round:
        record = {
            "round": uuid.uuid4().hex,
            "chain": self._chain,
            "names": names,
            "x": x.tolist(),
            "probing": is_probing,
        }
        record |= {"points": points.tolist(), "proposal": proposal.to_dict() if proposal else None}
        self._journal.add(record)
        return self._take_round(record)

    def add_job(self) -> str:
        job = uuid.uuid4().hex
        self._journal.add({"job": job, "chain": self._chain})
        return job

    def add_value(self, job: str, place: Place, value: float, fault: str = "") -> None:
        record = {
            "by": job,
            "of": place[0].key,
            "at": int(place[1]),
            "value": value if value > -math.inf else None,
        }
        record |= {"fault": fault} if fault else {}
        self._journal.add(record)
        self._take_value(record)

    def add_pass(self, job: str, offset: Offset, tolerated_scatter: float) -> None:
        self._journal.add({"passed": job, "tolerated": tolerated_scatter})
        self.offsets[job] = offset

    def rows_at(self, place: Place) -> Ints:
        """The chain's rows that are at this point."""
        return np.flatnonzero((self._stand_ins.x == place[0].x[place[1]]).all(axis=1))

    def _read(self, own: list[Record]) -> None:
        for record in own:
            if "round" in record:
                self._take_round(record)
        records = self._journal.records
        passes = {record["passed"]: record["tolerated"] for record in records if "passed" in record}
        for job in (record["job"] for record in own if record.get("job") in passes):
            values = [record for record in records if record.get("by") == job]
            offset = self._offset_of(values) if self._stand_ins.has_values else Offset()
            if values and offset is not None and offset.scatter <= passes[job]:
                self.offsets[job] = offset
                for record in values:
                    self._take_value(record)

    def _offset_of(self, values: list[Record]) -> Offset | None:
        """From those of a job's checked rows that this chain has too. None if they are too few."""
        checked: list[tuple[int, float]] = []
        for record in values:
            if self.by_key[record["of"]].names == STORED_ROWS and record["value"] is not None:
                rows = self.rows_at((self.by_key[record["of"]], record["at"]))
                checked += [(row, record["value"]) for row in rows[:1]]
        if len(checked) < RECHECKED_ROWS:
            return None
        return Offset.of(self._stand_ins, *map(np.array, zip(*checked, strict=True)))

    def _take_round(self, record: Record) -> Round:
        proposal = Proposal.from_dict(record["proposal"]) if record["proposal"] else None
        x, points = np.array(record["x"], dtype=float), np.array(record["points"], dtype=float)
        found = Round(
            record["round"],
            tuple(record["names"]),
            proposal,
            points,
            x,
            np.full(len(x), np.nan),
            bool(record["probing"]),
        )
        return self.by_key.setdefault(found.key, found)

    def _take_value(self, record: Record) -> None:
        value = -math.inf if record["value"] is None else record["value"]
        place = self.by_key[record["of"]], record["at"]
        self.faults.pop(place, None)
        self.faults |= {place: record["fault"]} if "fault" in record else {}
        self.by_key[record["of"]].values[record["at"]] = (
            value - self.offsets.get(record["by"], Offset()).value
        )
