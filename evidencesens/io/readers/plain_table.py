"""The format "table": any table with named columns, as text, an .npz archive or a pandas frame."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io.columns import default_names, named, require_column_limit
from evidencesens.io.files import max_unpacked_size, plain_name
from evidencesens.io.named_columns import from_named_columns
from evidencesens.io.read_options import COLUMN_FIELDS, ReadOptions
from evidencesens.io.text import read_head, read_table, text_columns
from evidencesens.messages import option
from evidencesens.samples import Samples, Source

# This is numpy's own limit, beyond which it does not parse the header of an untrusted array.
MAX_NPY_HEADER_BYTES = 10_000

# What zipfile and numpy raise for a damaged archive.
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    SyntaxError,
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
)


def root_of(file: Path) -> Path | None:
    if file.suffix.lower() == ".npz":
        return file
    if plain_name(file).lower().endswith((".txt", ".csv", ".tsv", ".dat", ".tab", ".ecsv")):
        return file if read_head(file).first_row else None
    return None


def read(root: Path, options: ReadOptions) -> Samples:
    if root.suffix.lower() == ".npz":
        arrays, notes = _read_archive(root)
        columns = _columns_of_arrays(arrays, options, str(root), notes)
    else:
        columns, notes = _read_text_columns(root, options)
    return from_named_columns(columns, options, Source("table", str(root), (str(root),), tuple(notes)))


def _read_text_columns(file: Path, options: ReadOptions) -> tuple[dict[str, Floats], list[str]]:
    """The columns of a text file, and notes on them."""
    head = read_head(file)
    header = head.header()
    if not (header or options.names or _numbers_in(options)):
        roles = option("weight") + " and " + option("log_likelihood")
        raise ReadError(
            f"{file}: has no header with one name for each of its {head.width} filled columns, nor a sampler's files; "
            + ("give " + option("names") + ", and say which columns are " + roles + " (such as -0.5*col2)")
        )
    table = read_table(file, words=bool(header))
    names = header if header and not options.names else _given_names(head.width, options, str(file))
    text_names = []
    for i in text_columns(head):
        # A column of numbers whose first cell is damaged, or written as "1,234.5", must not be dropped as text.
        looks_numeric = re.fullmatch(r"\W*\d[\d\s.,'%)]*", head.first_row[i])
        mostly_numbers = np.isfinite(table.columns[i]).mean() >= 0.5
        if looks_numeric or mostly_numbers or "weight" in names[i].lower():
            raise head.not_a_number(len(head.preamble) + 1, head.first_row[i], i)
        text_names.append(names[i])
    notes = list(table.notes)
    if text_names:
        notes.append(f"left out, as they hold text: {', '.join(text_names)}")
    # Text columns keep their place, so that columns can still be counted, and are later dropped as unnamed.
    columns = {}
    for i, (name, values) in enumerate(named(names, table.columns, str(file)).items()):
        columns[f"unnamed {i}" if name in text_names else name] = values
    return columns, notes


def _numbers_in(options: ReadOptions) -> set[int]:
    """The columns that the options point at by number, as in 2 or "-0.5*col2"."""
    numbers: set[int] = set()
    for field in COLUMN_FIELDS:
        choice = str(getattr(options, field) or "")
        numbers.update(map(int, re.findall(r"(?:^(?=\d+$)|\bcol)(\d{1,9})\b", choice)))
    return numbers


def _given_names(width: int, options: ReadOptions, where: str) -> list[str]:
    """`options.names` lists every column, or else those that no option points at by number."""
    if len(options.names) == width:
        return list(options.names)
    numbered = _numbers_in(options)
    others = [i for i in range(1, width + 1) if i not in numbered]
    names = options.names or default_names(len(others))
    if len(names) != len(others):
        raise ReadError(f"{where}: has {width} columns, but " + option("names") + f" lists {len(names)}")
    by_number = dict(zip(others, names, strict=True))
    return [by_number.get(i, f"col{i}") for i in range(1, width + 1)]


def _read_archive(file: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays of an .npz file, and notes on those that were not opened. Nothing is unpickled."""
    arrays, notes = {}, []
    try:
        with zipfile.ZipFile(file) as archive:
            max_size = max_unpacked_size(file)
            if sum(member.file_size for member in archive.infolist()) > max_size:
                raise ReadError(f"{file}: unpacks to more than the limit of {max_size // 2**20:,} MB")
            for member in archive.namelist():
                with archive.open(member) as stream:
                    try:
                        array = np.lib.format.read_array(stream, allow_pickle=False)
                    except ValueError:
                        if not _needs_trust(stream):
                            raise
                        notes.append(f"{member} holds pickled objects, and was not opened")
                    else:
                        arrays[member.removesuffix(".npy")] = array
    except ReadError:
        raise
    except _ARCHIVE_ERRORS as error:
        cause = " ".join(str(error).split())[:100]
        raise ReadError(f"{file}: is not a sound .npz archive: {cause}") from None
    return arrays, notes


def _needs_trust(stream: IO[bytes]) -> bool:
    """Whether numpy would open this .npy only with `allow_pickle`: it holds objects, or has an outsize header."""
    stream.seek(0)
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    start = stream.tell()
    if int.from_bytes(stream.read(2 if is_version_1 else 4), "little") > MAX_NPY_HEADER_BYTES:
        return True
    stream.seek(start)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    _, _, dtype = read_header(stream)
    return bool(dtype.hasobject)


def _columns_of_arrays(
    arrays: Mapping[str, np.ndarray], options: ReadOptions, where: str, notes: list[str]
) -> dict[str, Floats]:
    """Each vector is a column. A matrix holds several, named by `options.names` or by an array of strings."""
    fields = {name: array[name] for array in arrays.values() for name in array.dtype.names or ()}
    numeric = {name: x for name, x in {**arrays, **fields}.items() if x.dtype.kind in "fiub" and x.ndim}
    for name, x in numeric.items():
        if x.ndim > 2:
            raise ReadError(f"{where}: {name} has {x.ndim} axes; load it, and pass the arrays themselves")
    n_rows = max(map(len, numeric.values()), default=0)
    if shorter := [name for name, x in numeric.items() if len(x) != n_rows]:
        notes.append(f"left out, as they do not have {n_rows} rows: {', '.join(shorter)}")

    # A matrix takes the first unused list of its width: the user's, then those called "names", then any other.
    texts = [name for name, x in arrays.items() if x.dtype.kind in "US" and x.ndim == 1]
    name_lists = [list(options.names)]
    for name in sorted(texts, key=lambda name: "name" not in name):
        name_lists.append(list(map(str, arrays[name].astype(str))))

    names: list[str] = []
    columns: list[Floats] = []
    for name, x in numeric.items():
        if len(x) != n_rows:
            continue
        matrix = x.reshape(n_rows, -1) if n_rows else x.reshape(0, 1)
        width = matrix.shape[1]
        require_column_limit(width, f"{where}: {name}")
        fitting = [given for given in name_lists if len(given) == width > 0]
        if x.ndim == 2 and fitting:
            names += fitting[0]
            name_lists.remove(fitting[0])
        elif width == 1:
            names.append(name)
        else:
            names += [f"{name}_{i + 1}" for i in range(width)]
        columns += list(np.ascontiguousarray(matrix.T, dtype=np.float64))
    if not set(options.names) <= set(names):
        raise ReadError(
            f"{where}: holds no matrix with a column for each of the {len(options.names)} " + option("names")
        )
    return named(names, columns, where)


def accepts(source: object) -> bool:
    return hasattr(source, "select_dtypes")


def convert(source: Any, options: ReadOptions) -> Samples:
    frame = source.reset_index() if any(source.index.names) else source
    numbers = frame.select_dtypes(["number", "bool"], exclude=["complex", "timedelta"])
    others = [str(name) for name in frame.columns if name not in numbers.columns]
    notes = (f"left out, as they hold no numbers: {', '.join(others)}",) if others else ()
    names = [str(name[0] if isinstance(name, tuple) else name) for name in numbers.columns]
    only_numbered = names == list(map(str, range(len(names))))
    if options.names or only_numbered:
        names = _given_names(len(names), options, "the frame")
    values = list(np.array(numbers.to_numpy(np.float64, na_value=np.nan).T, order="C"))
    return from_named_columns(named(names, values, "the frame"), options, Source("table", notes=notes))
