"""A new HDF5 file, written so that a full disk is an ordinary OSError.

The HDF5 library cannot close a file that it has failed to write, and it ends the process when it tries. So it writes
through a Python file that keeps any failure to itself, and the failure is raised from outside the library.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class _QuietFile(io.FileIO):
    """After its first failure it only pretends to write."""

    failure: BaseException | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            if not self.failure:
                return super().truncate(size)
        except OSError as error:
            self.failure = error
        return size or 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def created(path: Path) -> Iterator[tuple[Any, Callable[[], None]]]:
    """h5py's file, and a function to call between datasets, which raises if a write has failed."""
    import h5py

    with _QuietFile(path, "w+") as stream:
        try:
            # The 1.8 layout puts checksums on HDF5's own structures, and every library since 2008 reads it.
            with h5py.File(stream, "w", libver="v108", alignment_interval=8) as file:
                yield file, stream.raise_failure
        finally:
            stream.raise_failure()
