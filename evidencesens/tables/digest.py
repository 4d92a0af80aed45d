"""A few columns of any result's records, rounded for a paper or a notebook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evidencesens.errors import InputError, suggestion
from evidencesens.tables.abridging import abridged
from evidencesens.tables.notation import Notation
from evidencesens.tables.numerals import Number, log_bf_text, log_number, measured
from evidencesens.tables.parts import Label, Table, TableCell

# What fits across a page.
MAX_DIGEST_COLUMNS, MAX_DIGEST_TEXT = 7, 60

LOG_Z = Label("ln Z", r"\ln Z")
LOG_B = Label("ln B", r"\ln B")
LOG_B_VS_ORIGINAL = Label("ln B", r"\ln B", " vs original")
LOG_B_VS_NULL = Label("ln B", r"\ln B", " vs null")
K_HAT = Label("k-hat", r"\hat{k}")
_TITLES = {
    "log_z": LOG_Z,
    "log_bf": LOG_B_VS_ORIGINAL,
    "log_bf_vs_null": LOG_B_VS_NULL,
    "log_bf_volume": Label("volume term"),
    "k_hat": K_HAT,
    "ess_fraction": Label("ESS fraction"),
}
_ASIDES = ("convention", "notes", "warnings", "null_verdict")
# A record holds a number's error and bounds under its key with these endings. They share its cell.
_ENDINGS = ("_err", "_lower", "_upper")

_Record = Mapping[str, TableCell]


def log_b_vs(reference: str) -> Label:
    return Label("ln B", r"\ln B", f" vs {abridged(reference)}")


def digest(records: Sequence[_Record], columns: Sequence[str] | None, labels: Mapping[str, str]) -> Table:
    """The `columns` of the records, or by default the first few short ones. `labels` holds LaTeX for names."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    if isinstance(columns, str):
        columns = [columns]
    for key in columns or ():
        if key not in keys:
            raise InputError(f"the result has no column {key!r}; {suggestion(key, keys)}")
    shown = columns or [key for key in keys if _is_worth_a_column(key, keys, records)][:MAX_DIGEST_COLUMNS]
    notation = Notation(labels)
    titles = _TITLES
    if reference := records and records[0].get("reference"):
        titles = titles | {"log_bf": log_b_vs(str(reference))}
    headers = [titles.get(key) or Label(key, labels.get(key, "")) for key in shown]
    rows = [
        [_remarked(_cell(record, key, notation), record, key, shown) for key in shown] for record in records
    ]
    return Table(headers, rows)


def _remarked(cell: TableCell, record: _Record, key: str, shown: Sequence[str]) -> TableCell:
    """A number says that it is extrapolated, unless a column of verdicts does."""
    by_own = record.get("verdict") == "extrapolated" and "verdict" not in shown
    by_null = record.get("null_verdict") == "extrapolated" and key == "log_bf_vs_null"
    if isinstance(cell, Number) and not cell.withheld and (by_own or by_null):
        return replace(cell, remark="extrapolated")
    return cell


def _is_worth_a_column(key: str, keys: Sequence[str], records: Sequence[_Record]) -> bool:
    if key in _ASIDES or any(key.endswith(end) and key.removesuffix(end) in keys for end in _ENDINGS):
        return False
    values = [record.get(key + end) for record in records for end in ("", *_ENDINGS)]
    if key != keys[0] and any(len(str(value)) > MAX_DIGEST_TEXT for value in values):
        return False
    return any(value not in (None, "") for value in values)


def _cell(record: _Record, key: str, notation: Notation) -> TableCell:
    value = record.get(key)
    error, lower, upper = (_number(record.get(key + end)) for end in _ENDINGS)
    if key == "log_z":
        return log_number(_number(value), error)
    if key in ("log_bf", "log_bf_vs_null"):
        # The original prior's row has no verdict, and no Bayes factor against itself to withhold.
        is_original = "verdict" in record and record["verdict"] is None
        if key == "log_bf" and value is None and is_original:
            return None
        return log_bf_text(_number(value), error, lower, upper)
    match value:
        case bool():
            return str(value)
        case int():
            return Number(str(value))
        case float() if key in _TITLES and not error:
            return Number(f"{value:.2g}")
        case float():
            return measured(value, error)
        case str():
            return Label(abridged(value), notation.symbol(value) if key == "name" else "")
    return value


def _number(cell: TableCell) -> float | None:
    return cell if isinstance(cell, int | float) else None
