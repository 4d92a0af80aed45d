"""What a view is made of: tables of typed cells, labelled lines and paragraphs.

Text may be a `Message`, with both its wordings. Whatever writes the output picks one with `with_text`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from evidencesens.messages import joined
from evidencesens.tables.inline import marked, unmarked
from evidencesens.tables.numerals import WITHHELD, Number

TextEdit = Callable[[str], str]


@dataclass(frozen=True)
class Label:
    """A name that LaTeX may set as the mathematics `latex`, followed by the ordinary text `rest`."""

    name: str
    latex: str = ""
    rest: str = ""

    def __str__(self) -> str:
        return self.name + self.rest


# A plain float, int or bool keeps every digit, for CSV and pandas. None is an empty cell.
TableCell = Number | Label | str | float | None


def cell_text(cell: TableCell) -> str:
    return "" if cell is None else unmarked(str(cell))


def inline(cell: TableCell) -> str:
    """A cell as text, with its mathematics marked."""
    match cell:
        case Label():
            return marked(cell.name, cell.latex) + cell.rest
        case Number():
            return cell.marked
    return "" if cell is None else str(cell)


def is_number(cell: TableCell) -> bool:
    return isinstance(cell, Number) and not cell.withheld


@dataclass(frozen=True)
class Table:
    headers: Sequence[TableCell]
    rows: Sequence[Sequence[TableCell]]
    caption: str = ""
    notes: Sequence[str] = ()
    compact: bool = False  # On a terminal its many columns stand close together, and only the first wraps.

    @classmethod
    def of(cls, records: Iterable[Mapping[str, TableCell]], caption: str = "") -> Table:
        """A row for each record, and a column for each key in order of first use."""
        records = list(records)
        keys = list(dict.fromkeys(key for record in records for key in record))
        return cls(keys, [[record.get(key) for key in keys] for record in records], caption)

    def column(self, index: int) -> list[TableCell]:
        return [row[index] for row in self.rows]

    def without_empty_columns(self) -> Table:
        """The same table, less each column that is blank or withheld all the way down."""
        filled = [[cell != WITHHELD and cell_text(cell) for cell in row] for row in self.rows]
        return self.with_columns([i for i in range(len(self.headers)) if any(row[i] for row in filled)])

    def with_columns(self, kept: Sequence[int]) -> Table:
        rows = [[row[i] for i in kept] for row in self.rows]
        return replace(self, headers=[self.headers[i] for i in kept], rows=rows)

    def with_text(self, edit: TextEdit) -> Table:
        """The same table, with `edit` applied to all its text and to none of its numbers."""
        return replace(
            self,
            headers=[_with_text(header, edit) for header in self.headers],
            rows=[[_with_text(cell, edit) for cell in row] for row in self.rows],
            caption=edit(self.caption),
            notes=list(map(edit, self.notes)),
        )


def _with_text(cell: TableCell, edit: TextEdit) -> TableCell:
    match cell:
        case str():
            return edit(cell)
        case Label():
            return Label(edit(cell.name), cell.latex, edit(cell.rest))
    return cell


class Listing:
    """Short labels, each beside a text that may run over several lines."""

    def __init__(self, lines: Iterable[tuple[str, str]] = ()) -> None:
        self.lines = list(lines)

    def add(self, label: str, *texts: str | None) -> None:
        """One label for the `texts`, each on a line of its own. Nothing is added if all are empty or None."""
        if text := joined("\n", texts):
            self.lines.append((label, text))

    def add_each(self, label: str, texts: Iterable[str]) -> None:
        for text in texts:
            self.add(label, text)

    def add_gap(self) -> None:
        self.lines.append(("", ""))

    def with_text(self, edit: TextEdit) -> Listing:
        return Listing((edit(label), edit(text)) for label, text in self.lines)


@dataclass(frozen=True)
class Paragraph:
    text: str
    bold: bool = False

    def with_text(self, edit: TextEdit) -> Paragraph:
        return replace(self, text=edit(self.text))


# All that a command shows, from top to bottom.
View = Sequence[Table | Listing | Paragraph]
