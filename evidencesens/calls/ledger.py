"""One chain's rounds of points, and the likelihood's values there.

The journal holds three kinds of record. A *round* is a set of points, with the density that they were drawn from. A
*job* is one process, or one table that the user fills in, with the rows on which its likelihood was checked. A *value*
is one call by one job. A job's values are used only if its checked rows agree with this chain, so calls of another
likelihood are never mixed in.
"""

from __future__ import annotations

import math
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.cache import cached
from evidencesens.calls import check
from evidencesens.calls.check import Offset
from evidencesens.calls.journal import Record
from evidencesens.calls.likelihoods import OfRow, of_row, printing_aside
from evidencesens.calls.pool import CallPool
from evidencesens.errors import InputError, ReadError
from evidencesens.messages import counted
from evidencesens.reasons import Code, Reason
from evidencesens.samples import Samples
from evidencesens.surrogate.proposal import Proposal
from evidencesens.surrogate.stand_ins import StandIns

# Where the chain holds no ln L, this many saved calls are repeated to show that the function is the same.
REPEATED_CALLS = 2


@dataclass(frozen=True, eq=False)
class Round:
    """`points` in the coordinates `names`, and the sampled parameters `x` there. A value not yet known is NaN."""

    key: str
    names: tuple[str, ...]
    proposal: Proposal | None
    points: Floats
    x: Floats
    values: Floats


Wanted = Sequence[tuple[Round, int]]


class Ledger:
    """Values are in the units of the stored ln L. The user's function is higher than those by the `offset`."""

    def __init__(self, pool: CallPool, samples: Samples, stand_ins: StandIns) -> None:
        self.pool, self.samples, self.stand_ins = pool, samples, stand_ins
        self.has_stored_values = stand_ins.posterior.log_posterior is not None
        self.offset, self.faults, self.waiting = Offset(), list[str](), list[tuple[Round, int]]()
        self._job: Record | None = None
        self._offsets: dict[str, Offset] = {}
        self._rounds: dict[str, Round] = {}
        self._is_open = False

    @property
    def rounds(self) -> list[Round]:
        if not self._is_open:
            self._is_open = True
            try:
                self._open()
            except (LookupError, TypeError, AttributeError) as error:
                raise ReadError(
                    f"{self.pool.journal.path}: a saved call cannot be read ({error!r})"
                ) from None
        return list(self._rounds.values())

    @property
    def left(self) -> int:
        """The calls that are left once the likelihood has been checked."""
        return max(self.pool.left - (0 if self._job else self._check_size), 0)

    @property
    def offset_error(self) -> float:
        return max((offset.error for offset in self._offsets.values()), default=0.0)

    @property
    def notes(self) -> tuple[Reason, ...]:
        texts = []
        if self.offset.value and self.samples.log_likelihood is not None:
            texts.append(
                f"the likelihood differs from the stored ln L by {self.offset.value:+.4g}, which was removed"
            )
        if self.faults:
            texts.append(
                f"{counted(len(self.faults), 'call')} failed, and count as zero likelihood ({self.faults[0]})"
            )
        return tuple(Reason(Code.METHOD, text) for text in texts)

    def knows_offset(self) -> bool:
        """It checks the likelihood, if that has not been done and the budget allows."""
        _ = self.rounds
        if (
            self.has_stored_values
            and not self._offsets
            and not self._job
            and self.pool.left >= self._check_size
        ):
            self._start_job()
        return bool(self._offsets) or not self.has_stored_values

    def rng(self, seed: int) -> np.random.Generator:
        """A resumed job must not draw the points of an earlier one again."""
        return np.random.default_rng([seed, len(self.rounds), len(self._offsets)])

    def new_round(
        self, names: tuple[str, ...], proposal: Proposal | None, points: Floats, x: Floats
    ) -> Round:
        record = {"round": uuid.uuid4().hex, "chain": self._chain, "names": names, "x": x.tolist()}
        record |= {"points": points.tolist(), "proposal": proposal.to_dict() if proposal else None}
        self.pool.journal.add(record)
        return self._take_round(record)

    def fill(self, wanted: Wanted) -> None:
        """Call the likelihood at these points, as far as the budget goes. If it is planning, they wait for the user."""
        wanted = [place for place in wanted if place not in self.waiting][: self.left]
        if wanted and not self._job:
            self._start_job()
        if wanted := wanted[: self.left]:
            if self.pool.planning:
                self.waiting += wanted
                self.pool.planned += len(wanted)
            else:
                self._call(wanted)

    # Reading the journal.

    @cached_property
    def _chain(self) -> list[str | int]:
        """With a stored ln L any chain of the same parameters may share calls, since its rows can vouch for them."""
        checksum = zlib.crc32(self.samples.positions(np.arange(min(self.samples.n_rows, 1000))).tobytes())
        return [*self.samples.sampled, *([] if self.has_stored_values else [checksum])]

    def _open(self) -> None:
        records = self.pool.journal.records
        for record in records:
            if "round" in record and record["chain"] == self._chain:
                self._take_round(record)
        jobs = [record for record in records if "job" in record and record["chain"] == self._chain]
        values = {
            job["job"]: [record for record in records if record.get("by") == job["job"]] for job in jobs
        }
        for job in jobs:
            if (offset := self._saved_offset(job, values[job["job"]])) is not None:
                self.offset = self._offsets[job["job"]] = offset
                for record in values[job["job"]]:
                    self._take_value(record)
        # Saved calls may be all that a question needs, and must not then answer for another function.
        if self._offsets and self.pool.likelihood is not None and self.pool.left >= self._check_size:
            self._start_job()

    def _take_round(self, record: Record) -> Round:
        proposal = Proposal.from_dict(record["proposal"]) if record["proposal"] else None
        x, points = np.array(record["x"], dtype=float), np.array(record["points"], dtype=float)
        found = Round(record["round"], tuple(record["names"]), proposal, points, x, np.full(len(x), np.nan))
        return self._rounds.setdefault(found.key, found)

    def _take_value(self, record: Record) -> None:
        value = -math.inf if record["value"] is None else record["value"]
        self._rounds[record["of"]].values[record["at"]] = (
            value - self._offsets.get(record["by"], Offset()).value
        )

    def _saved_offset(self, job: Record, values: list[Record]) -> Offset | None:
        """None unless the job's likelihood is this chain's."""
        if not self.has_stored_values:
            return Offset() if values else None
        differences = []
        for record in values:
            if self._rounds[record["of"]].names == _CHECK and record["value"] is not None:
                same = (self.stand_ins.x == self._rounds[record["of"]].x[record["at"]]).all(axis=1)
                differences += [record["value"] - value for value in self.stand_ins.log_likelihood[same][:1]]
        if len(differences) < check.RECHECKED_ROWS - 1:
            return None
        offset = Offset.of(np.array(differences))
        passed = [
            record["tolerated"] for record in self.pool.journal.records if record.get("passed") == job["job"]
        ]
        return offset if passed and offset.scatter <= passed[0] else None

    # Calling, and checking first.

    @cached_property
    def _function(self) -> OfRow:
        with printing_aside(self.pool.likelihood):
            return of_row(self.pool.likelihood, self.samples)

    @property
    def _check_size(self) -> int:
        if not self.has_stored_values:
            return REPEATED_CALLS if self._offsets and not self.pool.planning else 0
        return check.RECHECKED_ROWS if self._offsets else check.CHECKED_ROWS

    def _call(self, wanted: Wanted) -> None:
        assert self._job is not None
        for i, outcome in self.pool.call(self._function, np.array([own.x[at] for own, at in wanted])):
            self.faults += [outcome.fault] if outcome.fault else []
            record = value_record(self._job["job"], wanted[i][0].key, wanted[i][1], outcome.value)
            self.pool.journal.add(record)
            self._take_value(record)

    def _values_at(self, names: tuple[str, ...], x: Floats) -> Floats:
        own = self.new_round(names, None, x, x)
        self._call([(own, i) for i in range(len(x))])
        return own.values

    def _start_job(self) -> None:
        size, rng = self._check_size, self.rng(1)
        job: Record = {"job": uuid.uuid4().hex, "chain": self._chain}
        self._job = job
        if self.pool.planning:
            if size:
                x = self.stand_ins.x[check.rows_to_check(self.stand_ins, size, rng)]
                own = self.new_round(_CHECK, None, x, x)
                self.waiting += [(own, i) for i in range(size)]
                self.pool.planned += size
            return
        self.pool.journal.add(job)
        try:
            self.offset = self._offsets[job["job"]] = self._checked(size, rng) if size else Offset()
        except BaseException:
            self._job = None
            raise

    def _checked(self, size: int, rng: np.random.Generator) -> Offset:
        stand_ins = self.stand_ins
        if not self.has_stored_values:
            self._require_the_saved_function()
            return Offset()
        rows = check.rows_to_check(stand_ins, size, rng)
        values = self._values_at(_CHECK, stand_ins.x[rows])
        if not np.isfinite(values).all():
            how = self.faults[0] if self.faults else "it returned -inf"
            raise InputError(f"the likelihood fails on a stored row of the chain ({how})")
        offset, tolerated = Offset.of(values - stand_ins.log_likelihood[rows]), check.TOLERATED_SCATTER
        if offset.scatter > tolerated:
            tolerated = check.tolerated_scatter(stand_ins)
        if (
            tolerated < offset.scatter < check.tolerated_scatter(stand_ins, check.MAX_NOISE)
            and self.pool.left >= size
        ):
            again = self._values_at(("nudged rows",), check.nudged(stand_ins, stand_ins.x[rows], rng))
            tolerated = check.tolerated_scatter(
                stand_ins, float(np.sqrt(np.square(again - values).mean() / 2))
            )
        if offset.scatter > tolerated:
            raise InputError(check.mismatch(stand_ins, rows, values))
        # A real offset under noise needs more rows, or its error would rule the answer's.
        needed = math.ceil(size * (2 * offset.error / self.pool.target_error) ** 2) - size
        if (count := min(needed, self.pool.left // 3)) > 0:
            more = check.rows_to_check(stand_ins, count, rng)
            rows, values = (
                np.append(rows, more),
                np.append(values, self._values_at(_CHECK, stand_ins.x[more])),
            )
            offset = Offset.of((values - stand_ins.log_likelihood[rows])[np.isfinite(values)])
        assert self._job is not None
        self.pool.journal.add(
            {"passed": self._job["job"], "tolerated": max(tolerated, 1.01 * offset.scatter)}
        )
        return offset

    def _require_the_saved_function(self) -> None:
        x = np.vstack([own.x for own in self._rounds.values()])
        saved = np.concatenate([own.values for own in self._rounds.values()])
        known = np.flatnonzero(np.isfinite(saved))[:REPEATED_CALLS]
        # These are not journalled, since a job's values count here as soon as it has any.
        outcomes = dict(self.pool.call(self._function, x[known]))
        if any(
            not abs(outcomes[i].value - saved[at]) <= check.TOLERATED_SCATTER for i, at in enumerate(known)
        ):
            raise InputError(
                f"{self.pool.journal.path} holds the calls of another likelihood: choose another file"
            )

    def take_table(self, wanted: Wanted, values: Floats) -> None:
        """Values that the user worked out, as one job. Nothing is saved unless its checked rows pass."""
        job: Record = {"job": uuid.uuid4().hex, "chain": self._chain}
        records = [
            job,
            *(
                value_record(job["job"], own.key, at, value)
                for (own, at), value in zip(wanted, values.tolist(), strict=True)
            ),
        ]
        offset = Offset()
        if self.has_stored_values:
            checked = [i for i, (own, _) in enumerate(wanted) if own.names == _CHECK]
            rows: Ints = np.array(
                [(self.stand_ins.x == wanted[i][0].x[wanted[i][1]]).all(axis=1).argmax() for i in checked]
            )
            if len(rows) < check.RECHECKED_ROWS or not np.isfinite(values[checked]).all():
                raise InputError(
                    "the table needs ln L on its first points, which are rows of the chain and check the rest"
                )
            offset = Offset.of(values[checked] - self.stand_ins.log_likelihood[rows])
            tolerated = check.tolerated_scatter(self.stand_ins)
            if offset.scatter > tolerated:
                raise InputError(check.mismatch(self.stand_ins, rows, values[checked]))
            records.append({"passed": job["job"], "tolerated": tolerated})
        self.pool.journal.add(*records)
        self.offset = self._offsets[job["job"]] = offset
        for record in records[1 : len(wanted) + 1]:
            self._take_value(record)


# The `names` of a round of stored rows.
_CHECK = ("stored rows",)


def value_record(job: str, key: str, at: int, value: float) -> Record:
    return {"by": job, "of": key, "at": int(at), "value": value if math.isfinite(value) else None}


@cached()
def _ledgers(pool: CallPool) -> dict[tuple[object, ...], Ledger]:
    return {}


def ledger_of(pool: CallPool, samples: Samples, stand_ins: StandIns) -> Ledger:
    """The one ledger of these rows, whatever further columns they have been given."""
    key = (*samples.sampled, zlib.crc32(stand_ins.x.tobytes()), stand_ins.posterior.log_posterior is None)
    return _ledgers(pool).setdefault(key, Ledger(pool, samples, stand_ins))
