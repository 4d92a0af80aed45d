"""A view as rich draws it. Every text is wrapped in `Text`, so that a user's names are never read as markup."""

from __future__ import annotations

import io

import rich.table
from rich import box
from rich.console import Console, Group, RenderableType
from rich.text import Text

from evidencesens.tables.inline import unmarked
from evidencesens.tables.parts import Listing, Paragraph, Table, View, cell_text
from evidencesens.tables.unbroken_hints import UnbrokenHints

MAX_LABEL_WIDTH = 36
# Output to a file or a pipe has no width of its own, and tables would fold at rich's default of 80.
PIPED_WIDTH = 120


def text(view: View, console: Console | None = None) -> str:
    """The lines of `view`, as wide as `console` and in its styles, or else as plain text."""
    console = console or Console(
        file=io.StringIO(), width=PIPED_WIDTH, color_system=None, force_jupyter=False
    )
    hints = UnbrokenHints(console.width)
    with console.capture() as captured:
        console.print(renderable([part.with_text(unmarked).with_text(hints.held) for part in view]))
    return "\n".join(line.rstrip() for line in hints.restored(captured.get()).splitlines())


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
        drawn.add_column(Text(cell_text(header)), overflow="fold", no_wrap=table.compact and i > 0)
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
