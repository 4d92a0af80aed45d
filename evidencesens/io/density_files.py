"""Files that a spec names: a covariance matrix, a density in two columns, or draws."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import SpecError
from evidencesens.io import numpy_files, parquet
from evidencesens.io.files import as_path, read_text
from evidencesens.io.named_columns import header_of
from evidencesens.io.text import TextTable, read_table, to_number
from evidencesens.priors.borrowed import NamedFamily
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.draw_tables import DrawTable, draw_table, place_in
from evidencesens.priors.expressions import Expr, number
from evidencesens.priors.grammar import Statement

# A table is written out in full in the prior's text, so its length is bounded.
MAX_TABULATED_POINTS = 100_000
# A header calls the density by one of these names.
_DENSITY_NAME = r"p|pdf|prob\w*|dens\w*|prior|posterior|p\(.*\)"


def with_files(statement: Statement, *, named: bool = True) -> Statement:
    """The statement with the files that it names read in. With `named`, a table is echoed by its file's name."""

    def resolved(expr: Expr) -> Expr:
        if not expr.args:
            return expr
        paths = [argument.leaf for argument in map(unkeyed, expr.args) if argument.op == "string"]
        if expr.op.lower() == "tabulated" and len(paths) == len(expr.args) == 1:
            table = tabulated(paths[0])
            return replace(expr, leaf=NamedFamily(f'tabulated("{paths[0]}")', table) if named else table)
        if expr.op.lower() == "samples" and expr is statement.right and statement.relation == "~":
            return expr if expr.leaf else replace(expr, leaf=_draws(expr, statement.targets))
        last = expr.args[-1]
        if expr.op.lower() == "mvnormal" and unkeyed(last).op == "string":
            matrix = covariance(paths[0], [target.leaf or target.text for target in statement.targets])
            argument = Expr("list", tuple(Expr("list", tuple(map(number, row))) for row in matrix))
            if last.op == "keyword":
                argument = replace(last, args=(argument,))
            return replace(expr, args=(*expr.args[:-1], argument))
        return replace(expr, args=tuple(map(resolved, expr.args)))

    return statement if statement.relation == "cut" else replace(statement, right=resolved(statement.right))


def unkeyed(argument: Expr) -> Expr:
    """The value of an argument, whether or not it was given by keyword."""
    return argument.args[0] if argument.op == "keyword" else argument


def _existing(path: str) -> Path:
    file = as_path(path)
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise SpecError(f"there is no file {path!r}")
    return file


def _read_typed_table(path: str, *, words: bool = False) -> TextTable:
    """A short last line with no line break is a stopped sampler in a chain, but here it is someone's typing."""
    file = _existing(path)
    table = read_table(file, words=words)
    if not table.last_line_dropped:
        return table
    # The search for a header splits the line in whichever way gives one field for each column.
    last_line = read_text(file).splitlines()[-1]
    fields = replace(table.head, preamble=(last_line,)).header() or []
    last_row = [value for value in map(to_number, fields) if value is not None]
    if len(last_row) != len(table.columns):
        raise SpecError(f"{path}: its last line is not whole, or lacks a line break")
    columns = [np.append(values, last) for values, last in zip(table.columns, last_row, strict=True)]
    return replace(table, columns=columns)


def tabulated(path: str) -> Tabulated:
    """The density in a file of two columns: x, which may rise or fall, and the density there on any scale."""
    table = _read_typed_table(path)
    if len(table.columns) != 2:
        raise SpecError(
            f"{path}: a tabulated density needs two columns, x and the density, not {len(table.columns)}"
        )
    if table.n_rows > MAX_TABULATED_POINTS:
        raise SpecError(f"{path}: a tabulated density may have at most {MAX_TABULATED_POINTS:,} rows")
    header = table.head.header() or ["", ""]
    if any(to_number(field) is not None for field in header):
        # This is probably a first row with a typing error, which must not be skipped in silence.
        line = table.head.preamble[-1].strip()
        if not line.startswith("#"):
            raise SpecError(f"{path}: the line {line[:40]!r} is neither a header nor two numbers")
    x, density = table.columns
    first_is_density, second_is_density = (re.fullmatch(_DENSITY_NAME, name, re.I) for name in header)
    if first_is_density and not second_is_density:
        x, density = density, x
    if x[0] > x[-1]:
        x, density = x[::-1], density[::-1]
    try:
        return Tabulated(tuple(x.tolist()), tuple(density.tolist()))
    except SpecError as error:
        raise SpecError(f"{path}: " + error.message) from None


def covariance(path: str, names: Sequence[str]) -> list[list[float]]:
    """The block of a covariance file for `names`. A file with no header must hold that block alone."""
    table = _read_typed_table(path)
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
    places = [header.index(place_in(header, name, path)) for name in names]
    return matrix[np.ix_(places, places)].tolist()


def _draws(call: Expr, targets: Sequence[Expr]) -> DrawTable:
    """The table in `samples("file")`. Further arguments are its names for the targets, and `weight="column"`."""
    keywords = {argument.leaf: argument.args[0] for argument in call.args if argument.op == "keyword"}
    given = [argument for argument in call.args if argument.op != "keyword"]
    are_texts = all(argument.op == "string" for argument in (*given, *keywords.values()))
    if not are_texts or len(given) - 1 not in (0, len(targets)) or set(keywords) - {"weight", "weights"}:
        raise SpecError(
            f'{call.text[:60]}: write samples("file"), or samples("file", "its name for each", ..., weight="column")'
        )
    if any(target.op == "pattern" for target in targets):
        raise SpecError(f"{call.text[:60]}: name each parameter that the draws are for")
    path, *theirs = (argument.leaf for argument in given)
    names = theirs or [target.leaf or target.text for target in targets]
    weight = next((argument.leaf for argument in keywords.values()), None)
    return draw_table(read_columns(path), names, call.text, weight)


def read_columns(path: str) -> dict[str, Floats] | Floats:
    """A table's columns by their names, or its rows as an array if it has none. A column of text is NaN."""
    file = _existing(path)
    if parquet.is_parquet(file):
        with parquet.opened(file) as content:
            return parquet.numeric_columns(content, file)
    if numpy_files.is_numpy(file):
        arrays, _ = numpy_files.read_arrays(file)
        only = next(iter(arrays.values())) if len(arrays) == 1 else None
        return (
            arrays
            if only is None or (only.ndim == 1 and "p" not in arrays and not only.dtype.names)
            else only
        )
    table = _read_typed_table(path, words=True)
    header, _ = header_of(table.head, table.columns[0])
    if header and all(to_number(word) is None for word in header):
        return dict(zip(header, table.columns, strict=True))
    return np.array(table.columns).T
