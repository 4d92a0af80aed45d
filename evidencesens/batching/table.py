"""A whole batch, and the table that it gives."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evidencesens.batching import executors
from evidencesens.batching.jobs import NUMBERS, Job, Outcome, Row, answer
from evidencesens.batching.journal import Journal
from evidencesens.batching.plan import plan
from evidencesens.errors import InputError
from evidencesens.progress import Progress
from evidencesens.reporting.csv_table import csv_text
from evidencesens.results import Result

# A worker may be killed for another job's sake, so a job is blamed only when it has lost a second.
TRIES = 2
_FIRST, _LAST = (
    ("chain", "question", "kind", "status", "verdict"),
    ("convention", "prior", "reason", "warnings"),
)


@dataclass(frozen=True, kw_only=True)
class Batch(Result):
    """One row for each chain and question, in the file's order. `n_resumed` chains came from the journal."""

    output: str | None
    n_chains: int
    n_resumed: int
    rows: tuple[Mapping[str, Any], ...]

    def __repr__(self) -> str:
        return f"<Batch of {self.n_chains} chains: {len(self.rows)} rows, {len(self.failed)} failed>"

    @property
    def failed(self) -> tuple[Mapping[str, Any], ...]:
        return tuple(row for row in self.rows if row["status"] == "failed")

    @property
    def withheld(self) -> bool:
        return any(row["status"] != "ok" for row in self.rows)

    def records(self) -> list[dict[str, Any]]:
        """The table's rows, each with every column."""
        return [dict(row) for row in self.rows]


def batch(
    source: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    executor: Any = None,
    resume: bool = True,
    overwrite: bool = False,
    allow_pickle: bool = False,
    progress: Progress = iter,
) -> Batch:
    """Put a batch file's questions to each of its chains. `source` is its path, or the same as a mapping.

    `output` is a CSV file; with it comes a journal, from which a later call resumes. The work is done by
    `workers` local processes (0: by this one), or by `executor`: any of concurrent.futures, or a Dask client.
    """
    executors.check_choice(executor, workers)
    journal = None if output is None else Journal(output, overwrite)
    # An existing file that is no table of a batch may be a chain, which even `overwrite` must spare.
    foreign = journal.table if journal and journal.table.exists() and not _is_table(journal.table) else None
    own = [path for path in (journal.table, journal.path) if path != foreign] if journal else []
    jobs = plan(source, own, allow_pickle)
    if foreign and any(str(foreign) in {*job.own, *map(os.path.realpath, job.stamps())} for job in jobs):
        raise InputError(f"{output} is one of the batch's inputs: choose another name for the table")
    outcomes = journal.resume(jobs if resume else []) if journal else {}
    resumed = len(outcomes)
    outcomes |= {i: Outcome([job.failed(job.fault)]) for i, job in enumerate(jobs) if job.fault}
    waiting = {i: job for i, job in enumerate(jobs) if i not in outcomes}
    with closing(_finished(waiting, executor, workers)) as finished:
        for _ in progress(list(waiting)):
            place, outcome = next(finished)
            outcomes[place] = outcome
            if journal:
                journal.record(jobs[place], outcome)
    rows = _aligned([row for place in range(len(jobs)) for row in outcomes[place].rows])
    if journal:
        journal.write_table(csv_text(rows))
    written = None if output is None else os.fspath(output)
    return Batch(output=written, n_chains=len(jobs), n_resumed=resumed, rows=tuple(rows))


def _is_table(path: Path) -> bool:
    with path.open("rb") as file:
        return ",".join(_FIRST).encode() in file.read(100)


def _finished(
    jobs: Mapping[int, Job], executor: Any, workers: int | None
) -> Generator[tuple[int, Outcome], None, None]:
    """Each job's place and outcome, as it ends."""
    if workers == 0:
        yield from ((place, answer(job)) for place, job in jobs.items())
        return
    with executors.chosen(executor, workers) as pool:
        # The largest first, so that no worker is left alone with one at the end.
        sizes = {i: sum(stamp[0] for stamp in job.stamps().values() if stamp) for i, job in jobs.items()}
        running = {_submitted(pool, jobs[i]): (i, 1) for i in sorted(jobs, key=lambda i: -sizes[i])}
        try:
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    place, tries = running.pop(future)
                    try:
                        outcome = future.result()
                    except Exception as error:
                        if tries < TRIES:
                            running[_submitted(pool, jobs[place])] = place, tries + 1
                            continue
                        outcome = Outcome([jobs[place].failed(_lost(error))])
                    yield place, outcome
        finally:
            for future in running:
                future.cancel()


def _submitted(pool: Executor, job: Job) -> Future[Outcome]:
    try:
        return pool.submit(answer, job)
    except BrokenExecutor as error:
        refused: Future[Outcome] = Future()
        refused.set_exception(error)
        return refused


def _lost(error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    return (
        f"its worker died or was lost, perhaps for want of memory; run the batch again to retry it ({cause})"
    )


def _aligned(rows: list[Row]) -> list[Row]:
    """The same columns in every row: fixed ones, with the hyper-parameters and the quantities among them."""
    others = [
        key
        for key in dict.fromkeys(key for row in rows for key in row)
        if key not in (*_FIRST, *NUMBERS, *_LAST)
    ]
    hyper = [key for key in others if key.startswith("hyper.")]
    columns = dict.fromkeys([*_FIRST, *hyper, *NUMBERS, *others, *_LAST])
    return [{column: row.get(column) for column in columns} for row in rows]
