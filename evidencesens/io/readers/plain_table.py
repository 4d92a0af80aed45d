"""The format "table": any table with named columns, as text, Parquet, numpy's files or a pandas frame."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import numpy_files, parquet
from evidencesens.io.columns import default_names, log_of_weights, named, require_column_limit
from evidencesens.io.files import TABLE_SUFFIXES, first_bytes, plain_name
from evidencesens.io.likelihood_advice import likelihood_advice
from evidencesens.io.named_columns import from_named_columns, header_of
from evidencesens.io.read_options import COLUMN_FIELDS, ReadOptions
from evidencesens.io.row_order import chains_of_stack
from evidencesens.io.strays import could_be_chain, min_rows
from evidencesens.io.text import TextHead, read_head, read_table, text_columns
from evidencesens.messages import option
from evidencesens.samples import Samples, Source


def root_of(file: Path) -> Path | None:
    if numpy_files.is_numpy(file) or parquet.is_parquet(file):
        return file
    if plain_name(file).lower().endswith(TABLE_SUFFIXES):
        return file if read_head(file).first_row else None
    # Under any other name a file is more often a log, a script or a program, so its rows must be mostly numbers.
    if b"\0" in first_bytes(file, 1024):
        return None
    head = read_head(file)
    return file if 2 * len(text_columns(head)) < head.width else None


def is_stray(root: Path) -> bool:
    if numpy_files.is_numpy(root):
        shapes = numpy_files.shapes(root)
        sizes = [
            (math.prod(shape[:-1]), shape[-1]) if shape[1:] else (math.prod(shape), 1) for shape in shapes
        ]
    elif parquet.is_parquet(root):
        with parquet.opened(root) as content:
            sizes = [(content.metadata.num_rows, content.metadata.num_columns)]
    else:
        head = read_head(root)
        # A lone column with no name is a trace or a log.
        return not could_be_chain(head) or (head.width == 1 and not head.header())
    return all(n_rows < min_rows(n_columns) for n_rows, n_columns in sizes)


def read(root: Path, options: ReadOptions) -> Samples:
    source = Source("table", str(root), (str(root),))
    if numpy_files.is_numpy(root):
        return _read_arrays(root, options, source)
    columns, notes = _read_parquet(root, options) if parquet.is_parquet(root) else _read_text(root, options)
    return from_named_columns(columns, options, replace(source, notes=tuple(notes)))


def _read_text(file: Path, options: ReadOptions) -> tuple[dict[str, Floats], list[str]]:
    """The columns of a text file, and notes on them."""
    head = read_head(file)
    table = read_table(file, words=bool(head.headers(head.width, head.width - 1)))
    columns, notes = table.columns, list(table.notes)
    header, others = header_of(head, columns[0])
    if others and not options.names:
        notes.append(
            f"the names were taken from the line {' '.join(header or ())[:60]!r}, and not from "
            f"{' '.join(others[0])[:60]!r}; if that is wrong, give " + option("names")
        )
    if header and not (options.names or options.gives_weights):
        _require_weights_named(head, header)
    if header is None and _starts_with_column_numbers(head, columns):
        columns = [values[1:] for values in columns]
    if header and not options.names:
        names = header
    elif header and not header[0] and len(options.names) == head.width - 1:
        names = ["", *options.names]  # The first column holds the rows' labels.
    else:
        _require_names(
            columns, options, f"{file}: has no header with one name for each of its {head.width} columns"
        )
        names = _given_names(head.width, options, str(file))
    left_out = []
    for i in text_columns(head):
        # A column of numbers whose first cell is damaged, or written as "1,234.5", must not be dropped as text.
        looks_numeric = re.fullmatch(r"\W*\d[\d\s.,'%)]*", head.first_row[i])
        mostly_numbers = np.isfinite(columns[i]).mean() >= 0.5
        if (names[i] or i) and (looks_numeric or mostly_numbers or "weight" in names[i].lower()):
            raise head.not_a_number(len(head.preamble) + 1, head.first_row[i], i)
        left_out.append(names[i])
    if any(left_out):
        notes.append(f"left out, as they hold no numbers: {', '.join(filter(None, left_out))}")
    # Such columns keep their place, so that columns can still be counted, and are later dropped as unnamed.
    names = [f"unnamed {i}" if name in left_out else name for i, name in enumerate(names)]
    return named(names, columns, str(file)), notes


def _require_weights_named(head: TextHead, header: list[str]) -> None:
    """A header of several lines, as pandas writes for an index, may name the weights on another line than the rest."""
    weights = {"weight", "weights"}
    other = head.without_comments.header(
        lambda names: len(names) == head.width and not weights.isdisjoint(names)
    )
    if other and not weights & {name.lower() for name in header} and not all(other):
        number = 1 + next(i for i, name in enumerate(other) if name in weights)
        raise ReadError(
            f"{head.path}: its header has several lines, and only another than that of the names has weights in "
            f"column {number}; put the names on one line, or give " + option("weight", number)
        )


def _starts_with_column_numbers(head: TextHead, columns: list[Floats]) -> bool:
    """pandas heads columns that have no names with 0, 1, 2, ..., which looks like a row."""
    numbers = [field for field in head.first_row if field]
    has_fractions = any((values != np.round(values))[1:].any() for values in columns)
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))) and has_fractions


def _require_names(columns: list[Floats], options: ReadOptions, fault: str) -> None:
    """Any of a table's unnamed columns may be weights or ln L, so the user must say something about them."""
    if options.names or _numbers_in(options):
        return
    text = f"{fault}; give " + option("names") + ", and say which columns are "
    text += option("weight") + " and " + option("log_likelihood") + ", if any"
    raise ReadError(text + _advice_on_getdist_layout(columns))


def _advice_on_getdist_layout(columns: list[Floats]) -> str:
    """Many samplers write a weight, a multiple of ln L and then the parameters. That is offered if the rows fit it."""
    if len(columns) < 3:
        return ""
    weights, second, *parameters = columns
    are_counts = (weights == np.round(weights)).all() and len(np.unique(weights)) < len(weights) / 2
    are_shares = abs(weights.sum() - 1) < 0.01 or weights.max() == 1
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf and (are_counts or are_shares)):
        return ""
    table = dict(zip(default_names(len(parameters)), parameters, strict=True))
    samples = Samples(
        table, tuple(table), log_of_weights(weights, ""), "mcmc" if are_counts else "nested", Source("")
    )
    advice = likelihood_advice(samples, {"col2": second})
    return ". Column 1 looks like weights (" + option("weight", 1) + "). As for ln L, " + advice


def _read_parquet(file: Path, options: ReadOptions) -> tuple[dict[str, Floats], list[str]]:
    with parquet.opened(file) as content:
        table = parquet.numeric_columns(content, file)
        # pandas gives such names to an index that has none.
        own = [name for name in content.schema_arrow.names if not re.fullmatch(r"__index_level_\d+__", name)]
    numeric = {name: table[name] for name in own if name in table}
    return _frame_columns(
        list(numeric), list(numeric.values()), [n for n in own if n not in table], options, str(file)
    )


def _frame_columns(
    names: list[str], values: list[Floats], others: list[str], options: ReadOptions, where: str
) -> tuple[dict[str, Floats], list[str]]:
    """The columns of numbers in a frame, and a note on the `others`."""
    for name in others:
        if "weight" in name.lower() and not options.gives_weights:
            raise ReadError(f"{where}: the column {name!r} does not hold numbers; convert it, or remove it")
    only_numbered = names == list(map(str, range(len(names))))
    if options.names or only_numbered:
        names = _given_names(len(names), options, where)
    notes = [f"left out, as they hold no numbers: {', '.join(others)}"] if others else []
    return named(names, values, where), notes


def _numbers_in(options: ReadOptions) -> set[int]:
    """The columns that the options point at by number, as in 2 or "-0.5*col2"."""
    numbers: set[int] = set()
    for field in COLUMN_FIELDS:
        choice = str(getattr(options, field) or "")
        numbers.update(map(int, re.findall(r"(?:^(?=\d+$)|\bcol)(\d{1,9})\b", choice)))
    return numbers


def _given_names(width: int, options: ReadOptions, where: str) -> list[str]:
    """`options.names` lists every column, or else those that no option points at by number."""
    if len(options.names) == width:
        return list(options.names)
    numbered = _numbers_in(options)
    others = [i for i in range(1, width + 1) if i not in numbered]
    names = options.names or default_names(len(others))
    if len(names) != len(others):
        raise ReadError(f"{where}: has {width} columns, but " + option("names") + f" lists {len(names)}")
    by_number = dict(zip(others, names, strict=True))
    return [by_number.get(i, f"col{i}") for i in range(1, width + 1)]


def _read_arrays(file: Path, options: ReadOptions, source: Source) -> Samples:
    arrays, notes = numpy_files.read_arrays(file)
    numeric = {name: x for name, x in arrays.items() if x.dtype.kind in "fiub" and x.size}
    for name, x in numeric.items():
        if x.ndim > 3:
            raise ReadError(f"{file}: {name} has {x.ndim} axes; load it, and pass the arrays themselves")
    # Chains or walkers are stacked along two axes, which the arrays of ln L and the like then share.
    stack = max((x for x in numeric.values() if x.ndim == 3), key=np.size, default=None)
    order = None
    if stack is not None and stack.size >= max(x.size for x in numeric.values()):
        order = chains_of_stack(stack.astype(np.float64), "the array")
        notes.append(order.note)
        stacked = {name: x for name, x in arrays.items() if x.shape[:2] == stack.shape[:2]}
        if unlike := [name for name, x in numeric.items() if x.ndim and name not in stacked]:
            # A flat array could have been flattened either way, and weights must not be lost.
            if weights := [name for name in unlike if "weight" in name.lower()]:
                raise ReadError(
                    f"{file}: {weights[0]} does not have the shape of the rows, {stack.shape[:2]}"
                )
            notes.append(f"left out, as they do not have the shape {stack.shape[:2]}: {', '.join(unlike)}")
        arrays = {name: x for name, x in arrays.items() if name not in numeric}
        arrays |= {name: x.reshape(-1, *x.shape[2:]) for name, x in stacked.items()}

    if len(arrays) == 1 == len(numeric) and (only := next(iter(arrays.values()))).ndim == 2:
        if only.shape[1] > len(only):
            raise ReadError(f"{file}: has {len(only)} rows of {only.shape[1]} columns; is it transposed?")
        require_column_limit(only.shape[1], f"{file}:")
        values = list(np.ascontiguousarray(only.T, dtype=np.float64))
        if order is None and not file.name.lower().endswith(".npz"):
            _require_names(values, options, f"{file}: holds no names for its {len(values)} columns")
        if options.names or not file.name.lower().endswith(".npz"):
            arrays = dict(named(_given_names(len(values), options, str(file)), values, str(file)))
    columns = _columns_of_arrays(arrays, options, str(file), notes)
    source = replace(source, notes=tuple(notes))
    if order is None:
        return from_named_columns(columns, options, source)
    return replace(from_named_columns(columns, options, source, order.kind), chain=order.chain)


def _columns_of_arrays(
    arrays: Mapping[str, np.ndarray], options: ReadOptions, where: str, notes: list[str]
) -> dict[str, Floats]:
    """Each vector is a column. A matrix holds several, named by `options.names` or by an array of strings."""
    fields = {name: array[name] for array in arrays.values() for name in array.dtype.names or ()}
    numeric = {name: x for name, x in {**arrays, **fields}.items() if x.dtype.kind in "fiub" and x.ndim}
    for name in [name for name, x in numeric.items() if x.ndim > 2]:
        notes.append(f"left out, as it has {numeric.pop(name).ndim} axes: {name}")
    n_rows = max(map(len, numeric.values()), default=0)
    if shorter := [name for name, x in numeric.items() if len(x) != n_rows]:
        notes.append(f"left out, as they do not have {n_rows} rows: {', '.join(shorter)}")

    # A matrix takes the first unused list of its width: the user's, then those called "names", then any other.
    texts = [name for name, x in arrays.items() if x.dtype.kind in "US" and x.ndim == 1]
    name_lists = [list(options.names)]
    for name in sorted(texts, key=lambda name: "name" not in name):
        name_lists.append(list(map(str, arrays[name].astype(str))))

    names: list[str] = []
    columns: list[Floats] = []
    for name, x in numeric.items():
        if len(x) != n_rows:
            continue
        matrix = x.reshape(n_rows, -1) if n_rows else x.reshape(0, 1)
        width = matrix.shape[1]
        require_column_limit(width, f"{where}: {name}")
        fitting = [given for given in name_lists if len(given) == width > 0]
        if fitting and (x.ndim == 2 or len(numeric) == 1):
            names += fitting[0]
            name_lists.remove(fitting[0])
        elif width == 1:
            names.append(name)
        else:
            names += [f"{name}_{i + 1}" for i in range(width)]
        columns += list(np.ascontiguousarray(matrix.T, dtype=np.float64))
    if not set(options.names) <= set(names):
        raise ReadError(
            f"{where}: holds no matrix with a column for each of the {len(options.names)} " + option("names")
        )
    return named(names, columns, where)


def accepts(source: object) -> bool:
    return hasattr(source, "select_dtypes")


def convert(source: Any, options: ReadOptions) -> Samples:
    frame = source.reset_index() if any(source.index.names) else source
    numbers = frame.select_dtypes(["number", "bool"], exclude=["complex", "timedelta"])
    others = [str(name) for name in frame.columns if name not in numbers.columns]
    names = [str(name[0] if isinstance(name, tuple) else name) for name in numbers.columns]
    values = list(np.array(numbers.to_numpy(np.float64, na_value=np.nan).T, order="C"))
    columns, notes = _frame_columns(names, values, others, options, "the frame")
    return from_named_columns(columns, options, Source("table", notes=tuple(notes)))
