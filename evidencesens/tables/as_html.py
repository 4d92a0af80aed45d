"""Tables and listings as HTML, through templates that escape everything that enters them."""

from __future__ import annotations

import html
from functools import cache
from typing import TYPE_CHECKING

from evidencesens.tables.html_math import math_html
from evidencesens.tables.inline import pieces
from evidencesens.tables.parts import Listing, Table, TableCell, View, inline, is_number
from evidencesens.tables.safe_math import mathematics

if TYPE_CHECKING:
    from jinja2 import Environment
    from markupsafe import Markup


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
    environment.filters["typeset"] = typeset
    environment.tests["number"] = is_number
    environment.tests["table"] = lambda part: isinstance(part, Table)
    environment.tests["listing"] = lambda part: isinstance(part, Listing)
    return environment


def notebook_html(view: View) -> str:
    """A view that a notebook shows as it is, without looking for mathematics of its own in it."""
    return templates().get_template("notebook.html").render(view=view)


def typeset(content: TableCell) -> Markup:
    """Text or a cell, escaped, with its mathematics set."""
    from markupsafe import Markup

    shown = []
    for plain, latex in pieces(inline(content)):
        checked = mathematics(latex)
        shown.append(math_html(checked.strip("$")) if checked else html.escape(plain))
    return Markup("".join(shown))
