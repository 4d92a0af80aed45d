"""The device and the threads that a fit runs on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from evidencesens.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int = 1

    def for_each_fold(self, work: Callable[[int], T], worth_threads: bool = True) -> list[T]:
        """`work` for folds 0 and 1, side by side if there are two threads. The results are the same either way."""
        if self.threads < 2 or not worth_threads:
            return [work(0), work(1)]
        with ThreadPoolExecutor(1) as pool:
            second = pool.submit(torch.inference_mode()(work), 1)
            return [work(0), second.result()]


@contextmanager
def running_on(name: str) -> Iterator[Hardware]:
    """The named device, with one thread for each operation and no record kept for autograd.

    A fit is many small operations. More threads gain little on each, stall on a busy machine, and change the rounding
    from one machine to the next. So the threads that torch was given go to the two folds instead.
    """
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"cannot use the device {name!r}: give 'cpu', or a GPU that PyTorch sees, such as 'cuda'"
        ) from error
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"), torch.inference_mode():
            yield Hardware(device, threads)
    finally:
        torch.set_num_threads(threads)
