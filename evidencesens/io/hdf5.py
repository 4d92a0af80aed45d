"""Other programs' HDF5 files, read as plain data: no link is followed, nothing is unpickled, and size is limited."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import InputError, ReadError
from evidencesens.io.files import first_bytes, max_unpacked_size

SUFFIXES = (".h5", ".hdf5", ".hdf", ".hd5", ".he5", ".nc", ".nc4", ".netcdf")
MOST_BYTES = 16 * 2**30
MOST_MEMBERS = 50_000


def is_hdf5(path: Path) -> bool:
    return first_bytes(path, 8) == b"\x89HDF\r\n\x1a\n"


@dataclass
class _Allowance:
    path: Path
    most: int
    used: int = 0


@dataclass(frozen=True)
class Node:
    """A group or a dataset."""

    raw: Any
    _allowance: _Allowance

    @property
    def is_group(self) -> bool:
        return hasattr(self.raw, "keys")

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.is_group else self.raw.shape or ()

    def _refusal(self, what: str) -> ReadError:
        return ReadError(f"{self._allowance.path}: {self.raw.name!r} {what}")

    def names(self) -> list[str]:
        """The members that are stored in this very file."""
        if not self.is_group:
            return []
        if len(self.raw) > MOST_MEMBERS:
            raise self._refusal(f"has more than the limit of {MOST_MEMBERS:,} members")
        return [name for name in self.raw if isinstance(name, str) and name in self]

    def __contains__(self, name: str) -> bool:
        import h5py

        plain = self.is_group and name not in ("", ".") and "/" not in name
        return plain and self.raw.get(name, getclass=True, getlink=True) is h5py.HardLink

    def __getitem__(self, name: str) -> Node:
        if name not in self:
            raise self._refusal(f"holds no {name!r} (links are not followed)")
        return Node(self.raw[name], self._allowance)

    def has(self, attribute: str) -> bool:
        return attribute in self.raw.attrs

    def attribute(self, name: str, default: Any = None) -> Any:
        if np.iscomplexobj(value := self.raw.attrs.get(name, default)):
            raise self._refusal(f"has a complex {name}")
        return _plain(value)

    def read(self, rows: int | None = None) -> Any:
        """A dataset's values, or its first `rows`. Text comes as str."""
        data, allowance = self.raw, self._allowance
        if self.is_group:
            raise self._refusal("is a group, where numbers were expected")
        if data.is_virtual or data.external:
            raise self._refusal("is stored in another file, which is not followed")
        shape = self.shape if rows is None else (min(rows, self.shape[0]), *self.shape[1:])
        allowance.used += math.prod(shape) * max(data.dtype.itemsize, 8)
        if max(allowance.used, math.prod(data.chunks or ()) * data.dtype.itemsize) > allowance.most:
            raise self._refusal(f"unpacks to more than the limit of {allowance.most // 2**20:,} MB")
        return _plain(data[()] if rows is None else data[:rows])


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "SO":
        return [_plain(item) for item in value]
    return value


@contextmanager
def opened(path: Path) -> Iterator[Node]:
    """The root group. Any fault that the library meets, or a layout that is not the format's, is a ReadError."""
    import h5py

    allowance = _Allowance(path, max_unpacked_size(path, MOST_BYTES))
    try:
        # Without a lock, so that a running job's file can be read and the job is not stopped.
        with h5py.File(path, "r", locking=False) as file:
            yield Node(file, allowance)
    except InputError:
        raise
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ReadError(f"{path}: is damaged, or is being written: {cause}") from None
