"""The calls that one chain's questions ask for: checked first, kept within the budget, and saved as they end."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.cache import cached
from evidencesens.calls import check
from evidencesens.calls.check import Offset
from evidencesens.calls.likelihoods import OfRow, of_row, printing_aside
from evidencesens.calls.pool import CallPool
from evidencesens.calls.rounds import BESIDE_STORED_ROWS, STORED_ROWS, Place, Round, Rounds
from evidencesens.calls.witnesses import Witness, witnesses
from evidencesens.errors import InputError
from evidencesens.messages import counted
from evidencesens.reasons import Code, Reason
from evidencesens.samples import Samples
from evidencesens.surrogate.proposal import Proposal
from evidencesens.surrogate.stand_ins import StandIns


class Ledger:
    """If the pool is planning, the points that are asked for are left `waiting` for the user to fill in."""

    def __init__(self, pool: CallPool, samples: Samples, stand_ins: StandIns) -> None:
        self.pool, self.samples, self.stand_ins = pool, samples, stand_ins
        self.waiting: list[Place] = []
        self._job: str | None = None
        self._saved = Rounds(pool.journal, samples, stand_ins)

    @property
    def rounds(self) -> list[Round]:
        # Saved calls may be all that a question needs, and must not then answer for another function.
        if self._saved.offsets and self.pool.likelihood is not None:
            self._start_job()
        return list(self._saved.by_key.values())

    @property
    def left(self) -> int:
        """The calls that are left once the likelihood has been checked."""
        return max(self.pool.left - (0 if self._job else self._check_size), 0)

    @property
    def offset(self) -> Offset:
        """How much higher the user's function is than the stored ln L."""
        return next(reversed(self._saved.offsets.values()), Offset())

    @property
    def offset_error(self) -> float:
        return max((offset.error for offset in self._saved.offsets.values()), default=0.0)

    @property
    def has_values(self) -> bool:
        return bool(self._saved.offsets)

    def knows_offset(self) -> bool:
        """It checks the likelihood, if that has not been done and the budget allows."""
        if self.stand_ins.has_values and not self._saved.offsets:
            self._start_job()
        return bool(self._saved.offsets) or not self.stand_ins.has_values

    @property
    def notes(self) -> tuple[Reason, ...]:
        texts = []
        if self.offset.is_significant and self.samples.log_likelihood is not None:
            texts.append(
                f"the likelihood differs from the stored ln L by {self.offset.value:+.4g}, which was removed"
            )
        if faults := list(self._saved.faults.values()):
            texts.append(f"{counted(len(faults), 'call')} failed, and count as zero likelihood ({faults[0]})")
        return tuple(Reason(Code.METHOD, text) for text in texts)

    def rng(self, seed: int) -> np.random.Generator:
        """A resumed job must not draw the points of an earlier one again."""
        return np.random.default_rng([seed, len(self._saved.by_key)])

    def new_round(
        self,
        names: tuple[str, ...],
        proposal: Proposal | None,
        points: Floats,
        x: Floats,
        is_probing: bool = False,
    ) -> Round:
        return self._saved.add_round(names, proposal, points, x, is_probing)

    def fill(self, wanted: Sequence[Place]) -> None:
        """Call the likelihood at these points, as far as the budget goes."""
        wanted = [place for place in wanted if place not in self.waiting]
        if wanted and self.left:
            self._start_job()
            self._ask(wanted[: self.left])

    def take_table(self, places: Sequence[Place], values: Floats) -> None:
        """Values that the user worked out, as one job. Nothing is saved unless its stored rows pass the check."""
        passed = Offset(), 0.0
        if self.stand_ins.has_values:
            found = [
                (i, self._saved.rows_at(place))
                for i, place in enumerate(places)
                if place[0].names == STORED_ROWS
            ]
            checked, rows = (
                [i for i, own in found if len(own)],
                np.array([own[0] for _, own in found if len(own)]),
            )
            if len(checked) < check.RECHECKED_ROWS or not np.isfinite(values[checked]).all():
                raise InputError(
                    "the table needs ln L on its first points, which are stored rows that check the rest"
                )
            passed = check.passed(self.stand_ins, rows, values[checked])
        job = self._saved.add_job()
        self._saved.add_pass(job, *passed)
        for place, value in zip(places, values.tolist(), strict=True):
            self._saved.add_value(job, place, value)

    @cached_property
    def _function(self) -> OfRow:
        with printing_aside(self.pool.likelihood):
            return of_row(self.pool.likelihood, self.samples)

    def _ask(self, wanted: Sequence[Place]) -> None:
        assert self._job is not None
        if self.pool.planning:
            self.waiting += wanted
            self.pool.planned += len(wanted)
        elif wanted:
            for i, outcome in self.pool.call(self._function, np.array([own.x[at] for own, at in wanted])):
                self._saved.add_value(self._job, wanted[i], *outcome)

    def _values_at(self, x: Floats, are_rows: bool) -> Floats:
        own = self.new_round(STORED_ROWS if are_rows else BESIDE_STORED_ROWS, None, x, x)
        self._ask([(own, i) for i in range(len(x))])
        if not (self.pool.planning or np.isfinite(own.values).all()):
            how = next(reversed(self._saved.faults.values()), "it returned -inf")
            raise InputError(
                f"the likelihood fails {'on' if are_rows else 'beside'} a stored row of the chain ({how})"
            )
        return own.values

    @property
    def _check_size(self) -> int:
        return self._rows_to_check + len(self._witnesses)

    @property
    def _rows_to_check(self) -> int:
        if not self.stand_ins.has_values:
            return 0
        return check.RECHECKED_ROWS if self._saved.offsets else check.CHECKED_ROWS

    @property
    def _witnesses(self) -> list[Witness]:
        return [] if self.pool.planning else witnesses(self._saved)

    def _start_job(self) -> None:
        """Check the likelihood, unless that has been done or the budget does not allow it."""
        if self._job or self.pool.left < max(self._check_size, 1):
            return
        size, rng, stand_ins = self._rows_to_check, self.rng(1), self.stand_ins
        if self.pool.planning:
            self._job = "a table"
            if size:
                self._values_at(stand_ins.x[check.rows_to_check(stand_ins, size, rng)], True)
            return
        self._job = self._saved.add_job()
        try:
            passed = Offset(), 0.0
            if stand_ins.has_values:
                passed = check.checked(stand_ins, size, self._values_at, self.pool, rng)
            self._require_the_saved_function(*passed)
        except BaseException:
            self._job = None
            raise
        self._saved.add_pass(self._job, *passed)
        self._retry_saved_faults()

    def _retry_saved_faults(self) -> None:
        """If one call that failed in an earlier job now works, the code has been mended, and all are made again."""
        failed = list(self._saved.faults)
        if not failed or not self.pool.left:
            return
        self._ask(failed[-1:])
        if failed[-1] not in self._saved.faults:
            for own, at in failed[:-1]:
                own.values[at] = np.nan
            self._saved.faults.clear()

    def _require_the_saved_function(self, offset: Offset, tolerated_scatter: float) -> None:
        """Two functions can agree on every stored row, and differ just where the saved calls were needed."""
        chosen = self._witnesses[: self.pool.max_calls - self.pool.made]
        tolerance = 2 * max(tolerated_scatter, limits.MAX_EXACT_SCATTER)
        outcomes = self.pool.call(self._function, np.array([one.x for one in chosen])) if chosen else ()
        agrees = [np.isclose(got.value - offset.value, chosen[i].value, 0, tolerance) for i, got in outcomes]
        if not all(agrees):
            raise InputError(
                f"{self.pool.journal.path} holds the calls of another likelihood: choose another file"
            )


def ledger_of(pool: CallPool, samples: Samples, stand_ins: StandIns) -> Ledger:
    """The one ledger of these rows, whatever further columns they have been given."""
    ledgers, key = _ledgers(pool), (*samples.sampled, zlib.crc32(stand_ins.x.tobytes()), stand_ins.has_values)
    if key not in ledgers:
        ledgers[key] = Ledger(pool, samples, stand_ins)
    return ledgers[key]


@cached()
def _ledgers(pool: CallPool) -> dict[tuple[object, ...], Ledger]:
    return {}
