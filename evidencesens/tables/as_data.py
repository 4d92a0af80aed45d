"""A table for other programs, as CSV or a DataFrame."""

from __future__ import annotations

import csv
import io
import math
from typing import TYPE_CHECKING

from evidencesens.tables.parts import Table, TableCell

if TYPE_CHECKING:
    from pandas import DataFrame

# A spreadsheet reads a cell that begins with one of these, even after blanks, as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(table: Table) -> str:
    """CSV that a spreadsheet opens without running anything.

    Floats keep every digit, and a withheld one is an empty cell. Text that would be read as a formula gets a
    leading apostrophe. Lines end in CRLF, so write the text with `newline=""`.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (table.headers, *table.rows):
        writer.writerow(map(_csv_cell, row))
    return text.getvalue()


def _csv_cell(cell: TableCell) -> str | float | None:
    if isinstance(cell, float):
        return float(cell) if math.isfinite(cell) else None
    if cell is None or isinstance(cell, int):
        return cell
    text = str(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def data_frame(table: Table) -> DataFrame:
    import pandas

    frame = pandas.DataFrame(list(table.rows), columns=list(table.headers))
    # A column of withheld numbers is still a column of numbers.
    empty = [key for key in frame if frame[key].isna().all()]
    return frame.astype(dict.fromkeys(empty, float))
