"""Tables and listings as HTML, through templates that escape everything that enters them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from evidencesens.tables.parts import Table, cell_text, is_number

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def templates(package: str = "evidencesens.tables") -> Environment:
    """The templates of `package`, which may include table.html and listing.html from here."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("evidencesens.tables")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["unbroken"] = _unbroken
    environment.filters["cell_text"] = cell_text
    environment.tests["number"] = is_number
    return environment


def notebook_html(table: Table, remarks: Sequence[str]) -> str:
    """A table that a notebook shows as it is, with no mathematics set, and `remarks` in small print below it."""
    return templates().get_template("notebook.html").render(table=table, remarks=remarks)


def _unbroken(text: str) -> str:
    """Prose with no-break spaces, so that no line ends inside a value and its error, a limit or a prior."""
    return re.sub(r" (?=[±~] )|(?<=[±~<>]) |(?<=\d,) (?=-?\d[^ ]*[,)])", "\u00a0", text)
