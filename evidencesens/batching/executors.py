"""Where a batch's jobs run. A job is the questions for one chain."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any

from evidencesens.batching.questions import ChainQuestions, ChainRows, answer_questions, error_text
from evidencesens.workers import chosen

# A worker may be killed for another job's sake, so a job is blamed only when it has lost a second.
MAX_TRIES = 2


def run_all(
    jobs: Mapping[int, ChainQuestions], executor: Any, workers: int | None
) -> Generator[tuple[int, ChainRows], None, None]:
    """Each job's key in `jobs` and its rows, as it ends."""
    if workers == 0:
        for place, job in jobs.items():
            yield place, answer_questions(job)
        return
    with chosen(executor, workers) as pool:
        # The largest go first, so that no worker is left alone with one at the end.
        largest_first = sorted(jobs, key=lambda place: -_size(jobs[place]))
        running = {_submitted(pool, jobs[place]): (place, 1) for place in largest_first}
        try:
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    place, tries = running.pop(future)
                    try:
                        rows = future.result()
                    except Exception as error:
                        if tries < MAX_TRIES:
                            running[_submitted(pool, jobs[place])] = place, tries + 1
                            continue
                        rows = _lost(jobs[place], error)
                    yield place, rows
        finally:
            for future in running:
                future.cancel()


def _size(job: ChainQuestions) -> int:
    return sum(stamp[0] for stamp in job.stamps().values() if stamp)


def _submitted(pool: Executor, job: ChainQuestions) -> Future[ChainRows]:
    try:
        return pool.submit(answer_questions, job)
    except BrokenExecutor as error:
        refused: Future[ChainRows] = Future()
        refused.set_exception(error)
        return refused


def _lost(job: ChainQuestions, error: Exception) -> ChainRows:
    why = "its worker died or was lost, perhaps for want of memory; run the batch again to retry it"
    return ChainRows([job.failed_row(why + " (" + error_text(error) + ")")])
