"""Files that a spec names: a covariance, or a density in two columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.errors import SpecError
from evidencesens.io.files import read_text
from evidencesens.io.text import Table, read_table
from evidencesens.io.text_fields import to_number
from evidencesens.priors.borrowed import NamedFamily
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.expressions import Expr, number
from evidencesens.priors.grammar import Statement

MOST_POINTS = 100_000
_DENSITY = r"p|pdf|prob\w*|dens\w*|prior|posterior|p\(.*\)"  # a header that puts the density first


def with_files(statement: Statement, *, named: bool = True) -> Statement:
    """With the files that it names read in. With `named`, a table is echoed by its file's name."""

    def resolved(expr: Expr) -> Expr:
        paths = [inner.leaf for inner in map(unkeyed, expr.args) if inner.op == "string"]
        if expr.op.lower() == "tabulated" and len(paths) == len(expr.args) == 1:
            table = tabulated(paths[0])
            return replace(expr, leaf=NamedFamily(f'tabulated("{paths[0]}")', table) if named else table)
        if expr.op == "mvnormal" and paths and unkeyed(last := expr.args[-1]).op == "string":
            matrix = covariance(paths[0], [target.leaf or target.text for target in statement.targets])
            rows = Expr("list", tuple(Expr("list", tuple(map(number, row))) for row in matrix))
            return replace(expr, args=(*expr.args[:-1], replace(last, args=(rows,)) if last.args else rows))
        return replace(expr, args=tuple(map(resolved, expr.args))) if expr.args else expr

    return replace(statement, right=resolved(statement.right))


def unkeyed(argument: Expr) -> Expr:
    return argument.args[0] if argument.op == "keyword" else argument


def _table(path: str) -> Table:
    file = Path(path).expanduser()
    if not file.is_file():
        raise SpecError(f"there is no file {path!r}")
    table = read_table(file)
    if not table.notes:
        return table
    # A short last line with no line break is a stopped sampler in a chain, but here it is someone's typing.
    fields = replace(table.head, preamble=(read_text(file).splitlines()[-1],)).header() or [""]
    last = [value for field in fields if (value := to_number(field)) is not None]
    if len(last) != len(table.columns):
        raise SpecError(f"{path}: its last line is not whole, or lacks a line break")
    return replace(table, columns=[np.append(*pair) for pair in zip(table.columns, last, strict=True)])


def tabulated(path: str) -> Tabulated:
    """x and the density there, on any scale. x may rise or fall."""
    table = _table(path)
    columns = table.columns
    if len(columns) != 2:
        raise SpecError(
            f"{path}: a tabulated density needs two columns, x and the density, not {len(columns)}"
        )
    if len(columns[0]) > MOST_POINTS:
        raise SpecError(f"{path}: a tabulated density may have at most {MOST_POINTS:,} rows")
    header = table.head.header() or ["", ""]
    if any(to_number(field) is not None for field in header) and not table.head.preamble[
        -1
    ].lstrip().startswith("#"):
        raise SpecError(
            f"{path}: the line {table.head.preamble[-1].strip()[:40]!r} is neither a header nor two numbers"
        )
    if [bool(re.fullmatch(_DENSITY, word, re.I)) for word in header] == [True, False]:
        columns = columns[::-1]
    order = slice(None, None, -1 if columns[0][0] > columns[0][-1] else 1)
    try:
        return Tabulated(*(tuple(values[order].tolist()) for values in columns))
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None


def covariance(path: str, names: Sequence[str]) -> list[list[float]]:
    """The block for `names`, by the header. A file with no header must hold that block alone."""
    table = _table(path)
    matrix = np.array(table.columns).T
    if matrix.shape[0] != matrix.shape[1]:
        raise SpecError(
            f"{path}: a covariance is square, but this has {len(matrix)} rows of {matrix.shape[1]}"
        )
    header = table.head.header()
    if header is None:
        if len(matrix) != len(names):
            raise SpecError(f"{path}: has no header that names its {len(matrix)} columns")
        return matrix.tolist()
    places = []
    for name in names:
        found = [i for i, word in enumerate(header) if word == name]
        found = found or [i for i, word in enumerate(header) if _ending(word) == _ending(name)]
        if len(found) != 1:
            listed = ", ".join(header[:12]) + (", ..." if header[12:] else "")
            raise SpecError(
                f"{path}: has {'several columns' if found else 'no column'} for {name!r} (it has {listed})"
            )
        places += found
    return matrix[np.ix_(places, places)].tolist()


def _ending(name: str) -> str:
    return name.rpartition("--")[2].lower()
