"""A view as rich draws it. Every text is wrapped in `Text`, so that a user's names are never read as markup."""

from __future__ import annotations

import io

import rich.table
from rich import box
from rich.console import Console, Group, RenderableType
from rich.text import Text

from evidencesens.tables.inline import unmarked
from evidencesens.tables.parts import Listing, Paragraph, Table, View, cell_text, is_number
from evidencesens.tables.unbroken_hints import UnbrokenHints

MAX_LABEL_WIDTH, COLUMN_GAP = 36, 3
# Output to a file or a pipe has no width of its own, and tables would fold at rich's default of 80.
PIPED_WIDTH = 120


def text(view: View, console: Console | None = None) -> str:
    """The lines of `view`, as wide as `console` and in its styles, or else as plain text."""
    console = console or Console(
        file=io.StringIO(), width=PIPED_WIDTH, color_system=None, force_jupyter=False
    )
    hints = UnbrokenHints(console.width)
    parts: list[Table | Listing | Paragraph] = []
    for part in (part.with_text(unmarked) for part in view):
        parts += _within(part, console.width) if isinstance(part, Table) else [part]
    with console.capture() as captured:
        console.print(renderable([part.with_text(hints.held) for part in parts]))
    return "\n".join(line.rstrip() for line in hints.restored(captured.get()).splitlines())


def _within(table: Table, width: int) -> list[Table]:
    """A table that is too wide goes on below, under its leading columns again, so that no number is broken."""
    columns = range(len(table.headers))
    numeric = [any(map(is_number, table.column(i))) for i in columns]
    if table.compact or not any(numeric):
        return [table]
    longest = [max(len(cell_text(cell)) for cell in [table.headers[i], *table.column(i)]) for i in columns]
    needs = [
        COLUMN_GAP + (most if numeric[i] else min(most, MAX_LABEL_WIDTH)) for i, most in enumerate(longest)
    ]
    n_leading = next((i for i in columns[1:] if numeric[i] and not numeric[i - 1]), 1)
    groups = [list(columns[:n_leading])]
    for i in columns[n_leading:]:
        if len(groups[-1]) > n_leading and sum(needs[j] for j in [*groups[-1], i]) > width + COLUMN_GAP:
            groups.append(list(columns[:n_leading]))
        groups[-1].append(i)
    return [table.with_columns(group) for group in groups]


def renderable(view: View) -> RenderableType:
    """The parts of `view`, with a blank line between them."""
    drawn: list[RenderableType] = []
    for part in view:
        if drawn:
            drawn.append("")
        match part:
            case Table():
                drawn.append(_table(part))
            case Listing():
                drawn.append(_listing(part))
            case Paragraph():
                drawn.append(Text(part.text, style="bold" if part.bold else ""))
    return Group(*drawn)


def _table(table: Table) -> RenderableType:
    padding = (0, 0) if table.compact else (0, 1)
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    for i, header in enumerate(table.headers):
        drawn.add_column(
            Text(cell_text(header)),
            overflow="fold",
            no_wrap=i > 0 and (table.compact or any(map(is_number, table.column(i)))),
        )
    for row in table.rows:
        drawn.add_row(*(Text(cell_text(cell)) for cell in row))
    return Group(drawn, *map(Text, table.notes))


def _listing(listing: Listing) -> RenderableType:
    drawn = rich.table.Table.grid(padding=(0, 2))
    drawn.add_column(style="bold", max_width=MAX_LABEL_WIDTH, overflow="fold")
    drawn.add_column(overflow="fold")
    for label, text in listing.lines:
        drawn.add_row(Text(label), Text(text))
    return drawn
