"""anesthetic's CSV, Parquet and HDF5 files, read without anesthetic, pandas or PyTables."""

from __future__ import annotations

import ast
import pickletools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.columns import floats
from evidencesens.io.files import first_bytes, plain_name
from evidencesens.io.text import TextHead, read_head, read_table, text_columns

MOST_PARQUET_CELLS = 2**31


@dataclass(frozen=True, eq=False)
class Frame:
    """A table as anesthetic holds it. `beta` is the inverse temperature of its weights, where that is kept."""

    names: Sequence[str]
    labels: Sequence[str]
    columns: Sequence[Floats]
    weights: Floats | None
    beta: float = 1.0
    notes: tuple[str, ...] = ()


def recognises(file: Path) -> bool:
    name = plain_name(file).lower()
    if name.endswith(".csv"):
        start = first_bytes(file).lower()
        marked = any(word in start for word in (b"weights", b"labels", b"logl_birth"))
        return marked and _csv_header(read_head(file)) is not None
    if name.endswith(hdf5.SUFFIXES):
        if not hdf5.is_hdf5(file):
            return False
        with hdf5.opened(file) as root:
            return bool(_frames(root))
    return first_bytes(file, 4) == b"PAR1" and _parquet(file, only_schema=True) is not None


def load(file: Path) -> Frame:
    name = plain_name(file).lower()
    frame = _csv(file) if name.endswith(".csv") else _hdf5(file) if hdf5.is_hdf5(file) else _parquet(file)
    if not isinstance(frame, Frame):
        raise ReadError(f"{file}: is not a table of anesthetic's")
    return frame


def _csv_header(head: TextHead) -> tuple[list[str], list[str], bool] | None:
    """The names and labels of all columns, the index included, and whether the second is the weight."""
    width = len(head.first_row)

    def row(test: Any) -> list[str] | None:
        return head.header(lambda cells: len(cells) == width > 2 and test([c.lower() for c in cells]))

    def is_names(cells: Sequence[str]) -> bool:
        return cells[0] in ("", "#") and all(cells[2:])

    names = row(is_names)
    if names is None and text_columns(head) and is_names(head.first_row):
        names = list(head.first_row)  # columns that are only numbered make the header look like a row
    if names is None:
        return None
    labels = row(lambda cells: cells[0] == "labels")
    lowered = [name.lower() for name in names]
    if above := row(lambda cells: is_names(cells) and cells != lowered):  # the labels have lost their title
        names, labels = above, names
    weighted = names[1].lower() == "weights" or row(lambda cells: cells[1] == "weights") is not None
    if weighted or labels or "logl_birth" in map(str.lower, names):
        return names, labels or [""] * width, weighted
    return None


def _csv(file: Path) -> Frame | None:
    head = read_head(file)
    if (header := _csv_header(head)) is None:
        return None
    names, labels, weighted = header
    table = read_table(file, words=True)
    columns = [values[1:] for values in table.columns] if names == list(head.first_row) else table.columns
    kept = [i for i in range(1 + weighted, len(names)) if not np.isnan(columns[i]).all()]  # words are NaN
    return Frame(
        [names[i] for i in kept],
        [labels[i] for i in kept],
        [columns[i] for i in kept],
        columns[1] if weighted else None,
        notes=table.notes,
    )


def _parquet(file: Path, only_schema: bool = False) -> Frame | bool | None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file) as source:
            layout = source.schema_arrow.pandas_metadata or {}
            levels = [level["name"] for level in layout.get("column_indexes", ())]
            index = [name for name in layout.get("index_columns", ()) if isinstance(name, str)]
            if "labels" not in levels and "weights" not in index:
                return None
            if only_schema:
                return True
            most = min(MOST_PARQUET_CELLS, 2**23 + 25 * file.stat().st_size)
            if source.metadata.num_rows * source.metadata.num_columns > most:
                raise ReadError(f"{file}: unpacks to more than the limit of {most:,} numbers")
            numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
            kept = [field.name for field in source.schema_arrow if any(test(field.type) for test in numeric)]
            table = source.read(kept)
            values = {
                name: floats(
                    np.from_dlpack(column.cast(pa.float64()).fill_null(np.nan).combine_chunks()), name
                )
                for name, column in zip(table.column_names, table.columns, strict=True)
            }
            data = [name for name in values if name not in index]
            pairs = [ast.literal_eval(name[:2000]) if "labels" in levels else (name, "") for name in data]
            names, labels = ([str(pair[i]) for pair in pairs] for i in (0, -1))
    except ReadError:
        raise
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        SyntaxError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise ReadError(f"{file}: is damaged: {' '.join(str(error).split())[:200]}") from None
    return Frame(
        names, labels, [values[name] for name in data], values["weights"] if "weights" in index else None
    )


def _frames(root: hdf5.Node) -> list[str]:
    return [name for name in root.names() if root[name].has("anesthetic_type")]


def _hdf5(file: Path) -> Frame:
    """pandas' "fixed" layout: an index for each axis, and the columns in blocks of one type."""
    with hdf5.opened(file) as root:
        keys = _frames(root)
        if len(keys) != 1:
            raise ReadError(
                f"{file}: holds {len(keys)} tables ({', '.join(keys[:12])}); "
                "pass the one from anesthetic.read_hdf(path, key), or save it with to_csv"
            )
        group = root[keys[0]]
        if group.attribute("pandas_type") != "frame":
            raise ReadError(
                f"{file}: is in pandas' 'table' layout, whose names are pickled; save it with to_csv"
            )
        values: dict[str, Floats] = {}
        for block in range(int(group.attribute("nblocks"))):
            items, data = _index(group, f"block{block}_items"), group[f"block{block}_values"]
            if data.raw.dtype.kind in "biuf":  # anything else is pickled
                rows = floats(data.read(), str(file))
                values |= zip(map(str, items[0][1]), np.ascontiguousarray(rows.T), strict=True)
        header, index = _index(group, "axis0"), dict(_index(group, "axis1"))
        names = [str(name) for name in header[0][1]]
        weights = floats(index["weights"], "weights").ravel() if "weights" in index else None
        labels = dict(zip(names, map(str, dict(header).get("labels", ())), strict=False))
    names = [name for name in names if name in values]
    return Frame(names, [labels.get(name, "") for name in names], [values[name] for name in names], weights)


def _index(group: hdf5.Node, key: str) -> list[tuple[str, Any]]:
    """Each level's name and its values along the axis."""
    if group.attribute(f"{key}_variety") != "multi":
        return [("", _level(group[key]))]
    levels = []
    for i in range(int(group.attribute(f"{key}_nlevels"))):
        level, codes = group[f"{key}_level{i}"], group[f"{key}_label{i}"].read()
        values = np.asarray(_level(level))[codes]
        levels.append(
            (level.attribute("name"), np.where(codes < 0, "", values) if codes.min() < 0 else values)
        )
    return levels


def _level(node: hdf5.Node) -> Any:
    if node.attribute("kind") != "object":
        return node.read()
    # A mix of numbers and words is pickled. Its literals are listed here, and nothing is unpickled.
    steps = dropwhile(lambda step: step[0].name != "EMPTY_LIST", pickletools.genops(node.read()[0].tobytes()))
    return [str(value) for code, value, _ in steps if "INT" in code.name or "UNICODE" in code.name]
