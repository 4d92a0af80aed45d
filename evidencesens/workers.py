"""Local worker processes, or the caller's own executor, for a batch's chains and for likelihood calls."""

from __future__ import annotations

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from evidencesens.errors import InputError
from evidencesens.messages import option

# Each worker holds torch and a chain, and a cluster's login node is shared: more must be asked for.
MAX_DEFAULT_WORKERS = 8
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
                raise BrokenExecutor("the job was stopped")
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
    """A worker must not outlive a job that is killed. Ctrl-C is left to that job, which stops it."""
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
def chosen(executor: Any, workers: int | None) -> Iterator[Executor]:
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
