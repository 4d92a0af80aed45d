"""A whole batch: the table that it gives, and the journal from which a killed one resumes."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evidencesens import inputs
from evidencesens.analyses.grid import point_text
from evidencesens.batching import executors
from evidencesens.batching.plan import plan
from evidencesens.batching.questions import (
    NUMBER_COLUMNS,
    TERMS,
    BatchRow,
    ChainQuestions,
    ChainRows,
    RowStatus,
    stamps,
)
from evidencesens.batching.totals import TOTAL, total_rows
from evidencesens.errors import InputError
from evidencesens.io.atomic import check_target, one_line_errors, write_files
from evidencesens.messages import Message, Wording, for_command_line, for_python
from evidencesens.progress import Progress
from evidencesens.results import Result
from evidencesens.tables.as_data import csv_text
from evidencesens.tables.numerals import log_bf_text
from evidencesens.tables.parts import Listing, Table, View
from evidencesens.workers import check_choice

MAX_SHOWN_FAILURES = 20
_FIRST_COLUMNS = ("chain", "question", "kind", "status", "verdict")
_LAST_COLUMNS = ("convention", "prior", "reason", "warnings")
_JOURNAL_HEADER = b'{"evidencesens batch journal": 1}\n'


@dataclass(frozen=True, kw_only=True)
class Batch(Result):
    """What `batch` returns.

    Attributes
    ----------
    rows
        One for each chain and question, in the file's order. Each has a `status`: "ok", "withheld" or "failed".
    n_chains, n_resumed
        How many chains there are, and how many of them came from the journal.
    output
        The table that was written, if any.
    """

    output: str | None
    n_chains: int
    n_resumed: int
    rows: tuple[Mapping[str, Any], ...]

    def __repr__(self) -> str:
        return f"<Batch of {self.n_chains} chains: {len(self.rows)} rows, {len(self.failed)} failed>"

    @property
    def failed(self) -> tuple[Mapping[str, Any], ...]:
        return tuple(row for row in self.rows if row["status"] == RowStatus.FAILED)

    @property
    def withheld(self) -> bool:
        return any(row["status"] != RowStatus.OK for row in self.rows)

    def _flat_rows(self) -> list[dict[str, Any]]:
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
    wording: Wording = for_python,
    progress: Progress = iter,
) -> Batch:
    """Put the same questions to many chains, and gather the answers in one table.

    Parameters
    ----------
    source
        The path of a YAML file with the keys `chains`, `alternatives`, `null`, `sweeps`, `quantities`, `totals` and
        `populations`, and any options of `read`. Or the same as a mapping.
    output
        The CSV file to write. With it comes a journal, from which a later call resumes.
    workers
        The number of local processes, or 0 for this process alone. By default, one for each core, up to 8.
    executor
        Any `concurrent.futures` executor, or a Dask client, in place of `workers`. It is left running.
    resume
        Keep the journal's rows for the chains whose files and questions have not changed.
    overwrite
        Replace `output` even if it is not a table that this batch wrote.
    allow_pickle
        Open pickled chains. This runs any code that they hold.
    wording
        By default, the table names options as Python keywords. `messages.for_command_line` names flags.
    progress
        A function such as `tqdm` that wraps the list of chains to do.

    Returns
    -------
    Batch
        A row for each chain and question. A chain or a question that fails is a row with its `reason`, and never
        ends the batch.

    Examples
    --------
    >>> questions = {"chains": [es.example_chain()], "alternatives": {"wide": "r ~ uniform(0, 1)"}}
    >>> [(row["question"], row["status"]) for row in es.batch(questions, workers=0).records()]
    [('original', 'ok'), ('wide', 'ok')]
    """
    check_choice(executor, workers)
    journal = None if output is None else Journal(output, overwrite)
    jobs = plan(source, journal.own_files if journal else [], allow_pickle)
    with journal.kept_if_useful() if journal else nullcontext():
        return _carried_out(jobs, output, journal, resume, executor, workers, wording, progress)


def _carried_out(
    jobs: list[ChainQuestions],
    output: str | os.PathLike[str] | None,
    journal: Journal | None,
    resume: bool,
    executor: Any,
    workers: int | None,
    wording: Wording,
    progress: Progress,
) -> Batch:
    done: dict[int, ChainRows] = {}
    if journal:
        for job in jobs:
            inputs.note(job.stamps())
        journal.check_table()
        done = journal.resume(jobs if resume else [])
    n_resumed = len(done)
    for place, job in enumerate(jobs):
        if job.fault:
            done[place] = ChainRows([job.failed_row(job.fault)])

    waiting = {place: job for place, job in enumerate(jobs) if place not in done}
    with closing(executors.run_all(waiting, executor, workers)) as finished:
        for _ in progress(list(waiting)):
            place, rows = next(finished)
            done[place] = rows
            if journal:
                journal.record(jobs[place], rows)

    by_job = [done[place].rows for place in range(len(jobs))]
    result = Batch(
        output=None if output is None else os.fspath(output),
        n_chains=len(jobs),
        n_resumed=n_resumed,
        rows=_aligned([*(row for own in by_job for row in own), *total_rows(jobs, by_job)]),
    )
    if journal:
        # Other processes did the reading, and so only their rows tell of files that other files name.
        inputs.note(file for rows in done.values() for file in rows.stamps or ())
        journal.write_table(csv_text(Table.of(result.records(wording=wording))))
    return result


def _aligned(rows: list[BatchRow]) -> tuple[BatchRow, ...]:
    """The same columns in every row: fixed ones, with the hyper-parameters and the quantities among them."""
    used = dict.fromkeys(key for row in rows for key in row if key != TERMS)
    others = [key for key in used if key not in (*_FIRST_COLUMNS, *NUMBER_COLUMNS, *_LAST_COLUMNS)]
    hyper = [key for key in others if key.startswith("hyper.")]
    columns = dict.fromkeys([*_FIRST_COLUMNS, *hyper, *NUMBER_COLUMNS, *others, *_LAST_COLUMNS])
    return tuple({column: row.get(column) for column in columns} for row in rows)


def batch_view(result: Batch) -> View:
    counts, failed = Counter(row["status"] for row in result.rows), result.failed
    lines = Listing()
    lines.add("Wrote", result.output)
    lines.add("Chains", f"{result.n_chains}, of which {result.n_resumed} were kept from the last run")
    lines.add("Rows", ", ".join(f"{counts[status]} {status}" for status in RowStatus))
    totals = [row for row in result.rows if row["chain"] == TOTAL]
    for row in totals:
        if row["kind"] == "alternative":
            log_bf = log_bf_text(*(row[f"log_bf{end}"] for end in ("", "_err", "_lower", "_upper")))
            lines.add("Total ln B", f"{row['question']}: {log_bf}", row["reason"])
    for question in dict.fromkeys(row["question"] for row in totals if row["kind"] == "population"):
        cells = [
            row for row in totals if row["question"] == question and row.get("log_likelihood") is not None
        ]
        if best := max(cells, key=lambda row: row["log_likelihood"], default=None):
            hyper = {
                key[6:]: value
                for key, value in best.items()
                if key.startswith("hyper.") and value is not None
            }
            lines.add("Best cell", f"{question}: {point_text(hyper)}")
    for row in failed[:MAX_SHOWN_FAILURES]:
        lines.add("Failed", f"{row['chain']}, {row['question']}: " + row["reason"])
    if len(failed) > MAX_SHOWN_FAILURES:
        lines.add("Failed", f"{len(failed) - MAX_SHOWN_FAILURES} more: see the table")
    return [lines]


class Journal:
    """A file beside the table, with a line of JSON for each finished chain.

    It also holds a digest of each table that was written, by which a batch knows the table that it may replace.
    """

    def __init__(self, output: str | os.PathLike[str], overwrite: bool) -> None:
        self._overwrite = overwrite
        self.table = check_target(output, overwrite=True)
        self.path = check_target(f"{self.table}.journal", overwrite=True)
        self._done: dict[str, dict[str, Any]] = {}
        self._tables: list[str] = []
        self._n_recorded = 0
        self._is_foreign_journal = False
        with one_line_errors(self.path), suppress(FileNotFoundError), self.path.open("rb") as file:
            if file.read(len(_JOURNAL_HEADER)) != _JOURNAL_HEADER:
                check_target(self.path, overwrite)
                self._is_foreign_journal = True
                file.seek(0, os.SEEK_END)
            for line in file:
                self._take(line)
        self.check_table()
        # An existing file that is no table of a batch may be a chain, which even `overwrite` must spare.
        self._is_foreign = self.table.exists() and not _is_batch_table(self.table)

    @property
    def own_files(self) -> list[Path]:
        """The files that no pattern should take for a chain."""
        is_foreign = {self.table: self._is_foreign, self.path: self._is_foreign_journal}
        return [file for file, foreign in is_foreign.items() if not foreign]

    def _take(self, line: bytes) -> None:
        """A line that a kill cut short, or that is otherwise damaged, only costs its job being done again."""
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"table": str(digest)}:
                    self._tables.append(digest)
                case {"key": str(key), "stamps": dict(), "rows": [_, *_] as rows} as entry:
                    if all(map(_is_row, rows)):
                        self._done[key] = entry

    def check_table(self) -> None:
        """A table that this batch wrote, and nobody has edited, is its own to replace."""
        with one_line_errors(self.table):
            is_own = self.table.exists() and _digest(self.table.read_bytes()) in self._tables
        check_target(self.table, is_own or self._overwrite)

    def resume(self, jobs: list[ChainQuestions]) -> dict[int, ChainRows]:
        """The rows that still hold, by their jobs' places. The journal starts again from these."""
        kept = {}
        for place, job in enumerate(jobs):
            entry = self._done.get(job.key)
            if entry and entry["stamps"] == stamps(entry["stamps"]) | job.stamps():
                kept[place] = entry
        lines = [*({"table": digest} for digest in self._tables[-2:]), *kept.values()]
        write_files({self.path: _JOURNAL_HEADER + b"".join(map(_line, lines))}, overwrite=True)
        return {
            place: ChainRows(list(map(_from_journal, entry["rows"])), entry["stamps"])
            for place, entry in kept.items()
        }

    def record(self, job: ChainQuestions, answered: ChainRows) -> None:
        if answered.stamps is not None:
            self._append(
                {"key": job.key, "stamps": answered.stamps, "rows": list(map(_for_journal, answered.rows))}
            )
            self._n_recorded += 1

    def write_table(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        self.check_table()
        if _digest(data) not in self._tables[-1:]:
            self._append({"table": _digest(data)})
        write_files({self.table: data}, overwrite=True)

    def _append(self, entry: dict[str, Any]) -> None:
        with one_line_errors(self.path), self.path.open("ab") as file:
            file.write(_line(entry))
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def kept_if_useful(self) -> Iterator[None]:
        """A batch that fails leaves its journal only if there is something in it to resume from."""
        existed = self.path.exists()
        try:
            yield
        except InputError:
            if not (existed or self._n_recorded):
                with suppress(OSError):
                    self.path.unlink()
            raise


def _is_batch_table(path: Path) -> bool:
    with path.open("rb") as file:
        return ",".join(_FIRST_COLUMNS).encode() in file.read(100)


def _is_row(row: object) -> bool:
    return isinstance(row, dict) and {"chain", "question", "status"} <= set(row)


def _for_journal(row: BatchRow) -> BatchRow:
    """A message is kept in both wordings, since Python may resume what the command line began."""
    return {
        key: [for_python(cell), for_command_line(cell)] if isinstance(cell, Message) else cell
        for key, cell in row.items()
    }


def _from_journal(row: BatchRow) -> BatchRow:
    restored = dict(row)
    for key, cell in row.items():
        match cell:
            case [str(with_keywords), str(with_flags)]:
                restored[key] = Message(with_keywords, with_flags)
    return restored


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
