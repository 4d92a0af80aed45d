"""Opening a run's files, plain or gzipped, within stated limits."""

import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from evidencesens import inputs
from evidencesens.errors import InputError, ReadError

# These limits lie far above what samplers write. They stop a wrong or damaged file from filling the memory.
MAX_SIDE_FILE_BYTES = 16 * 2**20
MAX_LINE_BYTES = 2**20
MAX_BYTES = 32 * 2**30
# Any packed file may unpack to the allowance, and beyond it to this many times its size. Chains shrink 3 to 30 times.
UNPACKED_ALLOWANCE = 64 * 2**20
MAX_EXPANSION = 200

# A block and the arrays made from it are small enough for the processor's cache and the allocator's heap.
BLOCK = 2**18
# The first block is smaller, because many files are opened only for their header.
FIRST_BLOCK = 2**14

# The usual endings of a table in text.
TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".tab", ".ecsv")
# What follows their common root in the roots of a run's repeats, such as "run_1" and "run-2-".
REPEAT_NUMBER = r"[-_.]\d+[-_.]?"


def as_path(given: str | os.PathLike[str]) -> Path:
    """The path that a user gave. As in a shell, a "~" that names no user stands for itself."""
    try:
        if b"\0" not in os.fsencode(given):
            return Path(os.path.expanduser(given))  # noqa: PTH111
    except (TypeError, UnicodeError):
        pass
    raise InputError(f"{given!r:.80} cannot be the name of a file or folder")


def plain_name(path: Path) -> str:
    """The file's name without any ".gz"."""
    return path.name[:-3] if is_gzipped(path) else path.name


def is_gzipped(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def existing(root: Path, *endings: str) -> Path | None:
    """The first file that is `root` followed by one of `endings`, gzipped or not. ".TXT" counts as ".txt"."""
    for ending in endings or ("",):
        stem, suffix = os.path.splitext(f"{root}{ending}")  # noqa: PTH122
        for path in (
            Path(stem + case + packed) for case in (suffix, suffix.upper()) for packed in ("", ".gz")
        ):
            if path.is_file():
                return path
    return None


def matching(folder: Path, pattern: str) -> list[Path]:
    """The files whose plain names match `pattern`, in natural order. A file hides its own gzipped copy."""
    by_name: dict[str, Path] = {}
    found = [path for path in folder.iterdir() if re.fullmatch(pattern, plain_name(path), re.I)]
    for path in sorted(found, reverse=True):
        if path.is_file():
            by_name[plain_name(path)] = path
    return [by_name[name] for name in sorted(by_name, key=_natural_key)]


def _natural_key(name: str) -> str:
    """A key by which "run.2.txt" comes before "run.10.txt"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


@contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    """The file's bytes, unpacked if its name ends in ".gz"."""
    try:
        # Opening a named pipe would wait for a writer, and a device may never end.
        if not stat.S_ISREG(path.stat().st_mode):
            raise ReadError(f"{path}: is not an ordinary file; save its contents to one")
        inputs.note([path])
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise ReadError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def stated_size(path: Path) -> int:
    """The size when unpacked. A gzipped file's last four bytes give it modulo 4 GB, so this may be too low."""
    size = path.stat().st_size
    if not is_gzipped(path) or size < 4:
        return size
    with path.open("rb") as stream:
        stream.seek(size - 4)
        return int.from_bytes(stream.read(4), "little")


def max_unpacked_size(path: Path, ceiling: int | None = None, expansion: int = MAX_EXPANSION) -> int:
    """The number of bytes that the file may unpack to."""
    return min(ceiling or MAX_BYTES, UNPACKED_ALLOWANCE + expansion * path.stat().st_size)


def line_blocks(path: Path) -> Iterator[bytes]:
    """The file in blocks of whole lines, with every line end turned into a bare line feed."""
    with opened(path) as stream:
        max_size, expected_size = max_unpacked_size(path), stated_size(path)
        size = 0
        while block := stream.read(BLOCK if size else FIRST_BLOCK):
            rest_of_line = stream.readline(MAX_LINE_BYTES)
            if not size:
                _require_text(path, block)
                block = block.removeprefix(b"\xef\xbb\xbf")
            block += rest_of_line
            size += len(block) or 1
            if max(size, expected_size) > max_size:
                raise ReadError(
                    f"{path}: cannot be read: it is cut short, or unpacks to more than the limit of "
                    f"{max_size // 2**20:,} MB"
                )
            if len(rest_of_line) == MAX_LINE_BYTES:
                raise ReadError(f"{path}: has a line longer than the limit of {MAX_LINE_BYTES:,} characters")
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield block


def decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def read_text(path: Path, max_bytes: int = MAX_SIDE_FILE_BYTES) -> str:
    """The whole of a small file, such as the settings beside a chain."""
    with opened(path) as stream:
        data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise ReadError(
            f"{path}: is larger than the {max_bytes // 2**20} MB that a file of its kind may hold"
        )
    _require_text(path, data)
    return "\n".join(decoded(data).splitlines()) + "\n"


def first_bytes(path: Path, size: int = 65536) -> bytes:
    """The start of the file, by which its format is recognised."""
    with opened(path) as stream:
        data = stream.read(size)
    _require_fetched(path, data)
    return data


def _require_fetched(path: Path, data: bytes) -> None:
    if data.startswith(b"version https://git-lfs."):
        raise ReadError(f"{path}: is only a Git LFS pointer; fetch the file itself with 'git lfs pull'")


def _require_text(path: Path, data: bytes) -> None:
    _require_fetched(path, data)
    if b"\0" in data[:1024]:
        raise ReadError(f"{path}: is binary or UTF-16, where UTF-8 text was expected")
