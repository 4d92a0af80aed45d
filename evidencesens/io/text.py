"""The one parser of numeric text tables, whatever samplers and people have done to them.

`read_head` finds a file's first row and its layout. `read_table` then takes the rows a block at a time. Arrow
converts each block that holds nothing but full rows of ordinary numbers, and any other block is read line by line,
so that an error can name its line.
"""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.errors import ReadError
from evidencesens.io.columns import require_column_limit
from evidencesens.io.files import MAX_EXPANSION, UNPACKED_ALLOWANCE, decoded, is_gzipped, line_blocks

# This many blocks are converted at once. Arrow and numpy release the interpreter's lock while they work.
THREADS = 4
# The search for a first row stops here, so that a long log file is not held in memory.
MAX_PREAMBLE_LINES = 100_000
MAX_PREAMBLE_CHARACTERS = 64 * 2**20
# A last line that has no line end is compared with this many lines, to see whether it is whole.
LINES_COMPARED = 200
# No more values than this (4 GB) are allocated on the strength of a file's stated size.
MAX_PREALLOCATED_VALUES = 2**29
# About this much memory is needed to keep a comment, beside its text.
BYTES_PER_COMMENT = 200

# A line of nothing but these characters is empty. Spreadsheets save an empty row as its separators.
_BLANK = ' \t\r\n,;"\ufeff\xa0\x1a'
# Fortran writes 1.0D+05, and leaves out the letter before an exponent of three digits: 1.0-100.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:[dD](?=[-+]?\d+$)|(?=[-+]\d{3}$))")
_SPREADSHEET_ERROR = re.compile(r'"?#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)')


# One line


def to_number(field: str) -> float | None:
    """A number as C, Python or Fortran writes it, or None if the text is not one."""
    try:
        return float(field)
    except ValueError:
        try:
            return float(_FORTRAN_EXPONENT.sub("e", field.replace("\u2212", "-").lstrip("'")))
        except ValueError:
            return None


def _cell_value(field: str, separator: str | None) -> float | None:
    """Where commas do not separate the cells, they are decimal marks."""
    return to_number(field if separator == "," else field.replace(",", "."))


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"\ufeff').startswith("#") and not _SPREADSHEET_ERROR.match(line)


def _has_content(line: str) -> bool:
    return bool(line.strip(_BLANK)) and not _is_comment(line)


def _comment_text(line: str) -> str:
    return line.partition("#")[2].rstrip(' \t,;"')


def _separator_of(line: str) -> str | None:
    """The character between the fields, or None for any white space."""
    if ";" in line:
        return ";"
    # Between tabs, a comma that no space follows is a decimal mark.
    if "," in line and ("\t" not in line.strip() or re.search(r",\s", line)):
        return ","
    for separator in "\t|":
        if separator in line.strip():
            return separator
    return None


def _split_fields(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [field.strip() for field in line.split(separator)]
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator or " ", skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _drop_trailing_blanks(fields: list[str], width: int) -> None:
    """Remove the empty fields that trailing separators add beyond `width`."""
    while len(fields) > width and not fields[-1]:
        fields.pop()


def _lines_of(block: bytes) -> list[str]:
    return decoded(block).removesuffix("\n").split("\n")


# The top of a file


@dataclass(frozen=True)
class TextHead:
    """What stands above a file's first row, and how that row is laid out."""

    path: Path
    preamble: tuple[str, ...]  # Every line above the first row.
    first_row: tuple[str, ...]  # It is empty if the file has no rows.
    separator: str | None  # None stands for any white space.
    row_length: int = 0  # The characters in the first row, with its line end.

    @property
    def width(self) -> int:
        return len(self.first_row)

    def header(self, test: Callable[[list[str]], bool] | None = None) -> list[str] | None:
        """The fields of the line nearest the rows that passes `test`.

        By default it is the nearest that has a name for each column, and a line of units counts only if there is
        no other.
        """
        candidates = (names for names in self._possible_headers() if any(names))
        if test:
            return next(filter(test, candidates), None)
        units = None
        for names in candidates:
            if len(names) == self.width:
                if not _are_units(names):
                    return names
                units = units or names
        return units

    def require_names(self, names: Sequence[str]) -> None:
        """Refuse a header that does not name every column."""
        if len(names) != self.width:
            raise ReadError(f"{self.path}: has {self.width} columns, but {len(names)} names in its header")

    def not_a_number(self, line_number: int, field: str, index: int) -> ReadError:
        """The error for a field of this file that ought to be a number."""
        return ReadError(
            f"{self.path}, line {line_number}: {field[:30]!r} in column {index + 1} is not a number; "
            "mend or remove that line"
        )

    def _possible_headers(self) -> Iterator[list[str]]:
        """Each line split in each likely way, from the rows upwards, and those that are not comments first."""
        uncommented = [line for line in self.preamble if not _is_comment(line)]
        for line in [*reversed(uncommented), *reversed(self.preamble)]:
            text = line.strip().removeprefix('"#').lstrip("#") if _is_comment(line) else line
            for separator in dict.fromkeys([self.separator, _separator_of(text), None]):
                names = _split_fields(text, separator)
                _drop_trailing_blanks(names, self.width)
                yield names


def _are_units(names: list[str]) -> bool:
    """Names do not repeat, and units do, or stand in brackets, or are dashes."""
    return len(set(names)) < len(names) or any(re.fullmatch(r"-+|\[.*\]|\(.*\)", name) for name in names)


def read_head(path: Path) -> TextHead:
    """Find the first row. It holds only numbers, or numbers and words in a layout that the next line repeats."""
    lines: list[str] = []
    n_characters = 0
    # A line of numbers and words may be a title or a row, so it waits here until the next line decides.
    pending: TextHead | None = None
    pending_numeric: list[bool] = []
    for line in (line for block in line_blocks(path) for line in _lines_of(block)):
        if _has_content(line):
            separator, fields = _layout_of(line)
            require_column_limit(len(fields), f"{path}:")
            numeric = [_cell_value(field, separator) is not None for field in fields]
            if pending and _is_same_layout(pending_numeric, numeric):
                return pending
            pending, pending_numeric = None, numeric
            if any(numeric):
                pending = TextHead(path, tuple(lines), tuple(fields), separator, len(line) + 1)
                if all(numeric):
                    return pending
        lines.append(line)
        if len(lines) > MAX_PREAMBLE_LINES:
            raise ReadError(f"{path}: has no row of numbers in its first {MAX_PREAMBLE_LINES:,} lines")
        n_characters += len(line)
        if n_characters > MAX_PREAMBLE_CHARACTERS:
            raise ReadError(
                f"{path}: has no row of numbers in its first {MAX_PREAMBLE_CHARACTERS // 2**20} MB"
            )
    return TextHead(path, tuple(lines), (), None)


def _layout_of(line: str) -> tuple[str | None, list[str]]:
    """The separator and the fields of a line that may be the first row."""
    separator = _separator_of(line)
    fields = _split_fields(line, separator)
    if separator == "\t":
        # Some samplers put tabs between some numbers and spaces between others.
        words = [field.split() for field in fields]
        if any(len(parts) > 1 and to_number(parts[0]) is not None for parts in words):
            separator, fields = None, line.split()
    _drop_trailing_blanks(fields, 0)
    return separator, fields


def _is_same_layout(first: list[bool], second: list[bool]) -> bool:
    """Whether two lines have numbers in the same places, or are as wide and the first is mostly numbers."""
    return first == second or (len(first) == len(second) and sum(first) > len(first) / 2)


def text_columns(head: TextHead) -> list[int]:
    """The columns in which the first row has no number."""
    return [i for i, field in enumerate(head.first_row) if _cell_value(field, head.separator) is None]


# Blocks of rows


@dataclass(frozen=True)
class _ParsedBlock:
    rows: Floats
    n_lines: int
    comments: tuple[tuple[int, str], ...] = ()  # Each follows the number of this block's rows above it.


def _parse_with_arrow(block: bytes, head: TextHead) -> _ParsedBlock | None:
    """The rows of a block that holds nothing but full rows of ordinary numbers. None for any other block."""
    import pyarrow as pa

    data, width = np.frombuffer(block, np.uint8), head.width
    separator = None if head.separator in (None, "\t") else ord(head.separator or "")

    # `edges` holds where each number starts and ends. Bytes up to 32 are white space.
    in_number = np.zeros(len(data) + 1, dtype=bool)
    np.greater(data, 32, out=in_number[1:])
    if separator:
        in_number[1:] &= data != separator
    edges = np.flatnonzero(in_number[1:] != in_number[:-1]).astype(np.int32)

    # Each line must hold `width` numbers.
    ends_line = np.equal(data, ord("\n"), out=in_number[1:])
    if len(edges) != 2 * width * np.count_nonzero(ends_line) or b"\0" in block:
        return None
    rows = edges.reshape(-1, 2 * width)
    if not ends_line[rows[:, -1]].all():  # Some lines end in spaces, or hold too many or too few numbers.
        line_ends = np.flatnonzero(ends_line)
        if (rows[:, -1] > line_ends).any() or (rows[1:, 0] < line_ends[:-1]).any():
            return None
    # One separator must follow each number but the last of its row, and there must be no others.
    if separator and (
        (data[rows[:, 1:-1:2]] != separator).any() or block.count(separator) != (width - 1) * len(rows)
    ):
        return None

    # Arrow reads the block in place, as strings in which every other one, the gap, is marked as null.
    valid = pa.py_buffer(b"\x55" * (len(edges) // 8 + 1))
    strings = pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges), pa.py_buffer(block), valid)
    try:
        values = np.frombuffer(strings.cast(pa.float64()).buffers()[1], np.float64, len(strings))
    except pa.ArrowInvalid:
        return None
    return _ParsedBlock(values[::2].reshape(-1, width), len(rows))


def _parse_by_line(
    block: bytes, head: TextHead, lines_above: int, with_words: frozenset[int]
) -> _ParsedBlock:
    """The rows of any block. Text is NaN in the columns `with_words`, and an error in the others."""
    # Files that were joined end to end repeat their header.
    preamble = {"".join(line.split()) for line in head.preamble}
    lines, width = _lines_of(block), head.width
    rows: list[list[float]] = []
    comments = []
    for number, line in enumerate(lines, lines_above + 1):
        if _is_comment(line):
            comments.append((len(rows), _comment_text(line)))
            continue
        if not line.strip(_BLANK) or "".join(line.lstrip("\ufeff").split()) in preamble:
            continue
        fields = _split_fields(line, head.separator)
        if head.separator == "\t" and len(fields) != width:
            fields = line.split()
        _drop_trailing_blanks(fields, width)
        if len(fields) != width:
            raise ReadError(
                f"{head.path}, line {number}: has {len(fields)} values where the first row has {width}; "
                "mend or remove that line"
            )
        try:
            row = list(map(float, fields))
        except ValueError:
            row = []
        rows.append(row or _unusual_row(fields, line, number, head, with_words))
    return _ParsedBlock(np.array(rows, dtype=np.float64).reshape(-1, width), len(lines), tuple(comments))


def _unusual_row(
    fields: list[str], line: str, number: int, head: TextHead, with_words: frozenset[int]
) -> list[float]:
    """A row that has words, Fortran's exponents or decimal commas."""
    # Beside decimal points a comma groups thousands, so "1,234" has two readings and is refused.
    has_points = re.search(r"\d\.\d", line)
    row = []
    for i, field in enumerate(fields):
        value = to_number(field) if has_points else _cell_value(field, head.separator)
        if value is None and i not in with_words:
            raise head.not_a_number(number, field, i)
        row.append(np.nan if value is None else value)
    return row


def _is_cut_short(last: str, above: list[str], head: TextHead) -> bool:
    """Whether the writer was stopped within this last line, judged against the lines above it."""
    if not _has_content(last):
        return False
    last = last.rstrip(_BLANK)
    fields = _split_fields(last, head.separator)
    if len(fields) < head.width:
        return True
    rows = [line.rstrip(_BLANK) for line in above if _has_content(line)]
    if len({len(row) for row in rows}) == 1:  # The columns have fixed widths.
        return len(last) < len(rows[0])
    last_fields = [_split_fields(row, head.separator)[-1].lstrip("-") for row in rows]
    if _cell_value(fields[-1], head.separator) is None:
        return all(_cell_value(field, head.separator) is not None for field in last_fields)
    return len(fields[-1].lstrip("-")) < min(map(len, last_fields), default=0)


def _row_blocks(head: TextHead, cut_short: list[Path]) -> Iterator[bytes]:
    """The blocks below the preamble. A last line that is not whole is left out, and its file joins `cut_short`."""
    lines_to_skip, previous = len(head.preamble), b""
    for block in line_blocks(head.path):
        if lines_to_skip:
            *skipped, block = block.split(b"\n", lines_to_skip)
            lines_to_skip -= len(skipped)
        if block and not block.endswith(b"\n"):
            tail = (previous + block).rsplit(b"\n", LINES_COMPARED)[-LINES_COMPARED:]
            *above, last = decoded(b"\n".join(tail)).split("\n")
            if _is_cut_short(last, above, head):
                cut_short.append(head.path)
                block = block[: block.rfind(b"\n") + 1]
            else:
                block += b"\n"
        if block:
            yield block
        previous = block


def _parsed_blocks(
    head: TextHead, with_words: frozenset[int], cut_short: list[Path], pool: ThreadPoolExecutor
) -> Iterator[_ParsedBlock]:
    """The file's blocks in order, while the pool works a few blocks ahead."""
    waiting: deque[tuple[bytes, Future[_ParsedBlock | None]]] = deque()
    blocks, lines_above = _row_blocks(head, cut_short), len(head.preamble)
    while True:
        while len(waiting) <= THREADS and (block := next(blocks, None)):
            waiting.append((block, pool.submit(_parse_with_arrow, block, head)))
        if not waiting:
            return
        block, future = waiting.popleft()
        parsed = future.result() or _parse_by_line(block, head, lines_above, with_words)
        lines_above += parsed.n_lines
        yield parsed


# Whole files


class TableComment(NamedTuple):
    file: int  # Its place in `TextTable.files`.
    row: int  # The number of that file's rows above it.
    text: str  # What follows the "#".


@dataclass(frozen=True, eq=False)
class TextTable:
    """The rows of one or more files of one layout, end to end."""

    head: TextHead  # That of the first file with whole rows.
    columns: list[Floats]
    files: tuple[Path, ...]  # Only the files that have rows.
    lengths: tuple[int, ...]  # The number of rows from each.
    comments: tuple[TableComment, ...]
    notes: tuple[str, ...]
    last_line_dropped: bool = False  # Whether some file ends within a row.

    @property
    def n_rows(self) -> int:
        return len(self.columns[0])

    @property
    def chain(self) -> Ints | None:
        """Each row's file, or None if there is only one."""
        return np.repeat(np.arange(len(self.files)), self.lengths) if len(self.files) > 1 else None

    @property
    def first_file_comments(self) -> list[str]:
        return [comment.text for comment in self.comments if comment.file == 0]


def read_table(*paths: Path, words: bool = False) -> TextTable:
    """Every row of these files. With `words`, text is NaN, and not an error, in a column that starts with text."""
    heads = [read_head(path) for path in paths]
    notes = [f"{head.path.name} holds no rows" for head in heads if not head.first_row]
    heads = [head for head in heads if head.first_row]
    if not heads:
        raise ReadError(f"{paths[0]}: holds no rows of numbers")
    widest = max(heads, key=lambda head: head.width)
    buffer = _ColumnBuffer(widest.width, _expected_rows(heads, widest.width))
    lengths: dict[Path, int] = {}
    comments: list[TableComment] = []
    cut_short: list[Path] = []
    with ThreadPoolExecutor(THREADS) as pool:
        for head in heads:
            if head.width != widest.width:
                _require_unfinished_first_row(head, widest)
                notes.append(f"{head.path.name} holds no whole row")
                continue
            start, file = buffer.n_rows, len(lengths)
            with_words = frozenset(text_columns(head) if words else ())
            comments += [
                TableComment(file, 0, _comment_text(line)) for line in head.preamble if _is_comment(line)
            ]
            for block in _parsed_blocks(head, with_words, cut_short, pool):
                rows_above = buffer.n_rows - start
                comments += [TableComment(file, rows_above + row, text) for row, text in block.comments]
                buffer.append(block.rows)
            lengths[head.path] = buffer.n_rows - start
            if head.path in cut_short:
                notes.append(f"the last line of {head.path.name} is cut short, and was left out")
    return TextTable(
        head=widest,
        columns=buffer.columns(),
        files=tuple(lengths),
        lengths=tuple(lengths.values()),
        comments=tuple(comments),
        notes=tuple(notes),
        last_line_dropped=bool(cut_short),
    )


def _require_unfinished_first_row(head: TextHead, widest: TextHead) -> None:
    """A file may be narrower than the others only if its writer was stopped within its first row."""
    n_line_ends = sum(block.count(b"\n") for block in line_blocks(head.path))
    if n_line_ends > len(head.preamble):
        raise ReadError(
            f"{head.path}, line {len(head.preamble) + 1}: has {head.width} values where "
            f"{widest.path.name} has {widest.width}, so the files are not of one run"
        )


def _expected_rows(heads: Sequence[TextHead], width: int) -> int:
    """Packed files are measured before any row is kept, since only unpacking them shows how much they hold."""
    packed = [head.path for head in heads if is_gzipped(head.path)]
    max_bytes = UNPACKED_ALLOWANCE + MAX_EXPANSION * sum(path.stat().st_size for path in packed)
    n_lines = n_comments = size = 0
    for path in packed:
        n_lines += 1  # The last may have no line end.
        for block in line_blocks(path):
            n_lines += block.count(b"\n")
            n_comments += block.count(b"#")
            size += len(block)
            if max(size, 8 * width * n_lines + BYTES_PER_COMMENT * n_comments) > max_bytes:
                raise ReadError(
                    f"{path}: cannot be read: it unpacks to more than the limit of {max_bytes // 2**20:,} MB "
                    "of text or numbers; if it is a chain, unpack it with gunzip"
                )
    plain = [head for head in heads if not is_gzipped(head.path)]
    return n_lines + sum(head.path.stat().st_size // head.row_length + 1 for head in plain)


class _ColumnBuffer:
    """Contiguous columns that grow as rows are appended."""

    def __init__(self, width: int, expected_rows: int) -> None:
        self.n_rows = 0
        # The margin is small because spare room lies between the columns, where huge pages make it cost memory.
        capacity = min(expected_rows + expected_rows // 16, MAX_PREALLOCATED_VALUES // width)
        self._values = np.empty((width, capacity))

    def append(self, rows: Floats) -> None:
        end = self.n_rows + len(rows)
        if end > self._values.shape[1]:
            larger = np.empty((len(self._values), end + end // 2))
            larger[:, : self.n_rows] = self._values[:, : self.n_rows]
            self._values = larger
        self._values[:, self.n_rows : end] = rows.T
        self.n_rows = end

    def columns(self) -> list[Floats]:
        return list(self._values[:, : self.n_rows])
