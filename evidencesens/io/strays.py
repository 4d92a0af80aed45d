"""Telling a chain from the other tables that lie beside it: covariances, best fits, summaries and logs."""

from __future__ import annotations

from evidencesens.io.row_order import MIN_ROWS
from evidencesens.io.text import TextHead, starts_with_rows


def min_rows(n_columns: int) -> int:
    """The fewest rows that a chain has. A matrix has no more rows than columns, and a summary has only a few."""
    return max(MIN_ROWS, 2 * n_columns)


def could_be_chain(head: TextHead) -> bool:
    return bool(head.first_row) and starts_with_rows(head, min_rows(head.width))
