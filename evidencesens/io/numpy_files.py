"""The arrays of numpy's .npy and .npz files. Nothing is unpickled, and no array is larger than its file allows."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.files import first_bytes, max_unpacked_size, opened, plain_name

SUFFIXES = (".npy", ".npz")
# This is numpy's own limit, beyond which it does not parse the header of an untrusted array.
MAX_HEADER_BYTES = 10_000

# What zipfile and numpy raise for a damaged file.
_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    SyntaxError,
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
)


def is_numpy(file: Path) -> bool:
    return plain_name(file).lower().endswith(SUFFIXES) or _is_one_array(file)


def read_arrays(file: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays by name, and notes on those that were not opened. The one array of an .npy file is called "p"."""
    arrays, notes = {}, []
    room = max_size = max_unpacked_size(file)
    with _members(file) as members:
        for name, stream in members:
            header = _header(stream)
            if header is None:
                notes.append(f"{name} holds pickled objects, and was not opened")
                continue
            shape, dtype = header
            room -= math.prod(shape) * max(dtype.itemsize, 8)  # Narrower numbers are widened to 8 bytes.
            if room < 0:
                raise ReadError(f"{file}: unpacks to more than the limit of {max_size // 2**20:,} MB")
            stream.seek(0)
            arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
    if notes and not arrays:
        raise ReadError(
            f"{file}: holds only pickled objects, which are never opened; save plain arrays of numbers"
        )
    return arrays, notes


def shapes(file: Path) -> list[tuple[int, ...]]:
    """The shape of each array, none of which is read."""
    with _members(file) as members:
        return [header[0] for _, stream in members if (header := _header(stream))]


def _is_one_array(file: Path) -> bool:
    return first_bytes(file, 6) == np.lib.format.MAGIC_PREFIX


@contextmanager
def _members(file: Path) -> Iterator[Iterator[tuple[str, Any]]]:
    """Each array's name and bytes. Any fault that is met while they are read becomes a ReadError."""

    def of_archive(archive: zipfile.ZipFile) -> Iterator[tuple[str, Any]]:
        for member in archive.namelist():
            with archive.open(member) as stream:
                yield member.removesuffix(".npy"), stream

    is_archive = not (_is_one_array(file) or plain_name(file).lower().endswith(".npy"))
    try:
        with opened(file) as stream:
            yield of_archive(zipfile.ZipFile(stream)) if is_archive else iter([("p", stream)])
    except ReadError:
        raise
    except _ERRORS as error:
        cause = " ".join(str(error).split())[:100]
        raise ReadError(
            f"{file}: is not a sound {'.npz archive' if is_archive else '.npy file'}: {cause}"
        ) from None


def _header(stream: Any) -> tuple[tuple[int, ...], np.dtype] | None:
    """An array's shape and type. None if numpy would need `allow_pickle`: it has objects, or an outsize header."""
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    start = stream.tell()
    if int.from_bytes(stream.read(2 if is_version_1 else 4), "little") > MAX_HEADER_BYTES:
        return None
    stream.seek(start)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if min(shape, default=0) < 0:
        raise ValueError(f"an array has the shape {shape}")
    return None if dtype.hasobject else (shape, dtype)
