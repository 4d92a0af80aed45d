"""Where a batch's jobs run. A job is the questions for one chain."""

from __future__ import annotations

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from evidencesens.batching.questions import ChainQuestions, ChainRows, answer_questions, error_text
from evidencesens.errors import InputError
from evidencesens.messages import option

# Each worker holds torch and a chain, and a cluster's login node is shared: more must be asked for.
MAX_DEFAULT_WORKERS = 8
# A worker may be killed for another job's sake, so a job is blamed only when it has lost a second.
MAX_TRIES = 2
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# loky would take the import of torch for a leak, and restart the worker.
_ENVIRONMENT = dict.fromkeys(_THREAD_COUNTS, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}


class LocalProcesses(Executor):
    """Single-threaded processes, each a pool of its own, so that one which dies takes only its own job with it.

    loky starts them without importing the caller's script, which therefore needs no `__main__` guard.
    """

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pools: list[Any] = []
        self._starting, self._closed = threading.Lock(), False

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        return self._threads.submit(self._run, function, *args, **keywords)

    def _run(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        from loky import ProcessPoolExecutor

        with self._starting:
            if self._closed:
                raise BrokenExecutor("the batch was stopped")
            if self._idle.empty():
                pool = ProcessPoolExecutor(
                    1, initializer=_end_with, initargs=(os.getpid(),), env=_ENVIRONMENT
                )
                self._pools.append(pool)
            else:
                pool = self._idle.get()
            future = pool.submit(function, *args, **keywords)
        if not isinstance(future.exception(), BrokenExecutor):
            self._idle.put(pool)
        return future.result()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, jobs that are running are stopped too."""
        self._threads.shutdown(wait=not cancel_futures, cancel_futures=cancel_futures)
        with self._starting:
            self._closed = True
        for pool in self._pools:
            pool.shutdown(wait, kill_workers=cancel_futures)


def _end_with(parent: int) -> None:
    """A worker must not outlive a batch that is killed. Ctrl-C is left to the batch, which stops it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def check_choice(executor: Any, workers: int | None) -> None:
    if workers is not None and executor is not None:
        raise InputError(
            "give a number of workers or an executor (" + option("executor", flag="--dask") + "), not both"
        )
    if workers is not None and not (isinstance(workers, Integral) and workers >= 0):
        raise InputError(f"workers must be a whole number, or 0 for this process alone, not {workers!r}")
    if not (executor is None or hasattr(executor, "submit")):
        raise InputError(f"a {type(executor).__name__} is not a concurrent.futures executor or a Dask client")


@contextmanager
def _chosen(executor: Any, workers: int | None) -> Iterator[Executor]:
    """The caller's executor or Dask client, which is left running; or else local processes, which are not."""
    if executor is not None:
        # Without pure=False, Dask would hand back an earlier result for a chain that has changed since.
        yield executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        return
    from loky import cpu_count

    local = LocalProcesses(workers or min(cpu_count(), MAX_DEFAULT_WORKERS))
    try:
        yield local
    finally:
        local.shutdown(cancel_futures=True)


def run_all(
    jobs: Mapping[int, ChainQuestions], executor: Any, workers: int | None
) -> Generator[tuple[int, ChainRows], None, None]:
    """Each job's key in `jobs` and its rows, as it ends."""
    if workers == 0:
        for place, job in jobs.items():
            yield place, answer_questions(job)
        return
    with _chosen(executor, workers) as pool:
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
