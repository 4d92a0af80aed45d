"""The one parser of numeric text tables, whatever samplers and people have done to them.

`read_head` finds a file's first row and its layout. `read_table` then takes the rows a block at a time. Arrow
converts each block that holds nothing but full rows of ordinary numbers, and any other block is read line by line,
so that an error can name its line.
"""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.errors import ReadError
from evidencesens.io.columns import require_column_limit
from evidencesens.io.files import MAX_EXPANSION, UNPACKED_ALLOWANCE, decoded, is_gzipped, line_blocks
from evidencesens.messages import counted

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

# A line that has this share of its characters in decimal numbers is a row, even if it cannot be read as one.
MIN_NUMERIC_SHARE = 0.7

_DECIMAL = re.compile(r"[-+]?\d+\.\d+(?:[eE][-+]?\d+)?")
# A line of nothing but these characters is empty. Spreadsheets save an empty row as its separators.
_BLANK = ' \t\r\n,;"\ufeff\xa0\x1a'
# Fortran writes 1.0D+05, and leaves out the letter before an exponent of three digits: 1.0-100.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:[dD](?=[-+]?\d+$)|(?=[-+]\d{3}$))")
_SPREADSHEET_ERROR = re.compile(r'"?#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)')
# A line with one of these words is more likely a remark than a header. None is a usual name for a parameter.
_PROSE = re.compile(r"(?i:the|this|these|and|from|with|for|are|was)|by|of|on|in|is|to|=|.*[:.]")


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

    @property
    def without_comments(self) -> TextHead:
        """The head with only the bare lines of its preamble, in which to look for a header."""
        return replace(self, preamble=tuple(filter(_has_content, self.preamble)))

    def header(self, test: Callable[[list[str]], bool] | None = None) -> list[str] | None:
        """The fields of the line nearest the rows that passes `test`.

        By default it is the first of the `headers` that have a name for each column.
        """
        candidates = filter(test, self._possible_headers()) if test else iter(self.headers(self.width))
        return next(candidates, None)

    def headers(self, *widths: int) -> list[list[str]]:
        """The lines that have one of these numbers of names, nearest first.

        Bare lines are preferred to comments, and both to a remark or a line of units.
        """
        for head, are_sure in ((self.without_comments, True), (self, True), (self, False)):
            found = {
                tuple(names): names
                for names in head._possible_headers()
                if len(names) in widths and not (are_sure and _are_no_names(names))
            }
            if found:
                return list(found.values())
        return []

    def require_names(self, names: Sequence[str]) -> None:
        """Refuse a header that does not name every column."""
        if len(names) != self.width:
            raise ReadError(f"{self.path}: has {self.width} columns, but {len(names)} names in its header")

    def require_no_lost_rows(self) -> None:
        """Refuse rows that were passed over as titles. Only a last line may be one that is still being written."""
        lines = [(n, line) for n, line in enumerate(self.preamble, 1) if _has_content(line)]
        for number, line in lines if self.first_row else lines[:-1]:
            if error := _SPREADSHEET_ERROR.match(line):
                raise self.not_a_number(number, error[0], 0)
            decimals = _DECIMAL.findall(line)
            if len(decimals) > 1 and len("".join(decimals)) > MIN_NUMERIC_SHARE * len("".join(line.split())):
                raise ReadError(
                    f"{self.path}, line {number}: {line.strip()[:40]!r} starts a row that cannot be read; its numbers "
                    "must be whole, outside any shared quotes, and parted by one kind of separator"
                )

    def not_a_number(self, line_number: int, field: str, index: int) -> ReadError:
        """The error for a field of this file that ought to be a number."""
        remedy = "mend or remove that line"
        if re.fullmatch(r"[-+]?[\d.\s]+,[\d.,]+", field):
            remedy = "a comma here may be a decimal mark or group thousands, so write only decimal points"
        return ReadError(
            f"{self.path}, line {line_number}: {field[:30]!r} in column {index + 1} is not a number; {remedy}"
        )

    def _possible_headers(self) -> Iterator[list[str]]:
        """Each line split in each likely way, from the rows upwards, and those that are not comments first."""
        uncommented = [line for line in self.preamble if not _is_comment(line)]
        comments = [line for line in self.preamble if _is_comment(line)]
        for line in [*reversed(uncommented), *reversed(comments)]:
            text = line.strip().removeprefix('"#').lstrip("#") if _is_comment(line) else line
            text = unicodedata.normalize("NFC", text)  # macOS stores an accent apart from its letter.
            for separator in dict.fromkeys([self.separator, _separator_of(text), None]):
                # A header is often typed with commas, whatever separates the numbers.
                names = [name.rstrip(",;") for name in _split_fields(text, separator)]
                if separator is None:
                    names = list(filter(None, names))
                _drop_trailing_blanks(names, self.width)
                if any(names):
                    yield names


def _are_no_names(fields: list[str]) -> bool:
    """Units repeat, stand in brackets or are dashes, labels are LaTeX, and remarks have the small words of prose."""
    return len(set(fields)) < len(fields) or any(
        re.fullmatch(r"-+|\[.*\]|\(.*\)|\$.*\$", field) or _PROSE.fullmatch(field) for field in fields
    )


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
            if pending and separator and separator == pending.separator:
                numeric += [False] * (min(pending.width, line.count(separator) + 1) - len(numeric))
            if pending and _is_same_layout(pending_numeric, numeric):
                return pending
            numeric = numeric[: len(fields)]
            pending, pending_numeric = None, numeric
            if any(numeric):
                pending = TextHead(path, tuple(lines), tuple(fields), separator, len(line) + 1)
                pending = _with_named_blanks(pending, line)
                if all(numeric):
                    return pending
                pending_numeric = numeric + [False] * (pending.width - len(fields))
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


def _with_named_blanks(head: TextHead, line: str) -> TextHead:
    """Empty cells at the end of the first row are columns if the line above gives them names."""
    if head.separator is None or not line.rstrip(' "').endswith(head.separator):
        return head
    above = next((text for text in reversed(head.preamble) if text.strip(_BLANK)), "")
    names, cells = _split_fields(above, head.separator), _split_fields(line, head.separator)
    _drop_trailing_blanks(names, 0)
    return (
        replace(head, first_row=tuple(cells[: len(names)])) if head.width < len(names) <= len(cells) else head
    )


def _is_same_layout(first: list[bool], second: list[bool]) -> bool:
    """Whether two lines have numbers in the same places, or are as wide and the first is mostly numbers."""
    return first == second or (len(first) == len(second) and sum(first) > len(first) / 2)


def text_columns(head: TextHead) -> list[int]:
    """The columns in which the first row has no number."""
    return [i for i, field in enumerate(head.first_row) if _cell_value(field, head.separator) is None]


def starts_with_rows(head: TextHead, count: int) -> bool:
    """Whether the first row begins an unbroken table of `count` rows or more. No more than those are read."""
    lines = (line for block in line_blocks(head.path) for line in _lines_of(block))
    rows = islice(filter(_has_content, islice(lines, len(head.preamble), None)), count)
    n_numbers = head.width - len(text_columns(head))
    n_rows = 0
    for separator, fields in map(_layout_of, rows):
        n_rows += sum(_cell_value(field, separator) is not None for field in fields) > n_numbers / 2
    # A few damaged rows are left for the reader to report.
    return n_rows > 0.9 * count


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

    # The two masks share one allocation, which the allocator then keeps for the next block rather than page in anew.
    in_number, mask = np.empty((2, len(data) + 1), dtype=bool)
    in_number[0], mask = False, mask[1:]
    np.greater(data, 32, out=in_number[1:])  # Bytes up to 32 are white space.
    n_separators = 0
    if separator:
        in_number[1:] &= np.not_equal(data, separator, out=mask)
        n_separators = len(data) - int(np.count_nonzero(mask))
    # `edges` holds where each number starts and ends.
    edges = np.flatnonzero(np.not_equal(in_number[1:], in_number[:-1], out=mask)).astype(np.int64, copy=False)

    # Each line must hold `width` numbers.
    ends_line = np.equal(data, ord("\n"), out=mask)
    if len(edges) != 2 * width * np.count_nonzero(ends_line) or b"\0" in block:
        return None
    rows = edges.reshape(-1, 2 * width)
    if not ends_line[rows[:, -1]].all():  # Some lines end in spaces, or hold too many or too few numbers.
        line_ends = np.flatnonzero(ends_line)
        if (rows[:, -1] > line_ends).any() or (rows[1:, 0] < line_ends[:-1]).any():
            return None
    # One separator must follow each number but the last of its row, and there must be no others.
    if separator and ((data[rows[:, 1:-1:2]] != separator).any() or n_separators != (width - 1) * len(rows)):
        return None

    # Arrow reads the block in place, as strings in which every other one, the gap, is marked as null.
    valid = pa.py_buffer(b"\x55" * (len(edges) // 8 + 1))
    strings = pa.LargeStringArray.from_buffers(
        len(edges) - 1, pa.py_buffer(edges), pa.py_buffer(block), valid
    )
    try:
        values = np.frombuffer(strings.cast(pa.float64()).buffers()[1], np.float64, len(strings))
    except pa.ArrowInvalid:
        return None
    # The columns are gathered here, while the block is still in this core's cache.
    return _ParsedBlock(np.asfortranarray(values[::2].reshape(-1, width)), len(rows))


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
                f"{head.path}, line {number}: has {counted(len(fields), 'value')} where the first row has {width}; "
                f"mend or remove that line, which starts {line.strip()[:30]!r}"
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
    if len(_split_fields(last.rstrip("\x1a"), head.separator)) < head.width:
        return True
    last = last.rstrip(_BLANK)
    fields = _split_fields(last, head.separator)
    if len(fields) < head.width:  # Its last cells are empty, as they may be in a column of remarks.
        return len(fields) not in text_columns(head)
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
    for head in heads:
        head.require_no_lost_rows()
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
