"""Other programs' HDF5 files, read as plain data: no link is followed, nothing is unpickled, and size is limited."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import InputError, ReadError
from evidencesens.io.files import first_bytes, max_unpacked_size

SUFFIXES = (".h5", ".hdf5", ".hdf", ".hd5", ".he5", ".nc", ".nc4", ".netcdf")
# A small file can declare datasets that would fill the memory, or groups that would take minutes to list.
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_GROUP_MEMBERS = 50_000


def is_hdf5(path: Path) -> bool:
    return first_bytes(path, 8) == b"\x89HDF\r\n\x1a\n"


def matches(path: Path, test: Callable[[Node], object]) -> bool:
    """Whether `path` is an HDF5 file whose root group passes `test`."""
    if not is_hdf5(path):
        return False
    with opened(path) as root:
        return bool(test(root))


@contextmanager
def opened(path: Path) -> Iterator[Node]:
    """The root group. Any fault that the library meets, or a layout that is not the format's, is a ReadError."""
    import h5py

    budget = _ReadBudget(path, max_unpacked_size(path, MAX_UNPACKED_BYTES))
    try:
        # No lock is taken, so that a running job's file can be read and the job is not stopped.
        with h5py.File(path, "r", locking=False) as file:
            yield Node(file, budget)
    except InputError:
        raise
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ReadError(f"{path}: is damaged, or is being written: {cause}") from None


@dataclass
class _ReadBudget:
    """The bytes that all the datasets of one file may unpack to, and those that they have unpacked to so far."""

    path: Path
    max_bytes: int
    used_bytes: int = 0


@dataclass(frozen=True)
class Node:
    """A group or a dataset."""

    _item: Any  # h5py's own object
    _budget: _ReadBudget

    @property
    def is_group(self) -> bool:
        return hasattr(self._item, "keys")

    @property
    def is_numeric(self) -> bool:
        """Whether it is a dataset of real numbers."""
        return not self.is_group and self._item.dtype.kind in "biuf"

    @property
    def shape(self) -> tuple[int, ...]:
        if self.is_group or self._item.shape is None:
            return ()
        return self._item.shape

    def names(self) -> list[str]:
        """The members that are stored in this very file."""
        if not self.is_group:
            return []
        if len(self._item) > MAX_GROUP_MEMBERS:
            raise self._error(f"has more than the limit of {MAX_GROUP_MEMBERS:,} members")
        return [name for name in self._item if isinstance(name, str) and name in self]

    def __contains__(self, name: str) -> bool:
        import h5py

        if not self.is_group or name in ("", ".") or "/" in name:
            return False
        return self._item.get(name, getclass=True, getlink=True) is h5py.HardLink

    def __getitem__(self, name: str) -> Node:
        if name not in self:
            raise self._error(f"holds no {name!r} (links are not followed)")
        return Node(self._item[name], self._budget)

    def has(self, attribute: str) -> bool:
        return attribute in self._item.attrs

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self._item.attrs.get(name, default)
        if np.iscomplexobj(value):
            raise self._error(f"has a complex {name}")
        return _text_decoded(value)

    def read(self, rows: int | None = None) -> Any:
        """A dataset's values, or its first `rows`. Text comes as str."""
        dataset, budget = self._item, self._budget
        if self.is_group:
            raise self._error("is a group, where numbers were expected")
        if dataset.is_virtual or dataset.external:
            raise self._error("is stored in another file, which is not followed")
        shape = self.shape if rows is None else (min(rows, self.shape[0]), *self.shape[1:])
        # Narrower numbers are widened to 8 bytes by the readers, and a chunk is always unpacked whole.
        budget.used_bytes += math.prod(shape) * max(dataset.dtype.itemsize, 8)
        chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
        if max(budget.used_bytes, chunk_bytes) > budget.max_bytes:
            raise self._error(f"unpacks to more than the limit of {budget.max_bytes // 2**20:,} MB")
        return _text_decoded(dataset[()] if rows is None else dataset[:rows])

    def _error(self, what: str) -> ReadError:
        return ReadError(f"{self._budget.path}: {self._item.name!r} {what}")


def _text_decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "SO":
        return [_text_decoded(item) for item in value]
    return value
