"""Parquet files, read as plain numbers within a limit on their size."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io.columns import floats, require_column_limit, require_distinct
from evidencesens.io.files import first_bytes

SUFFIXES = (".parquet", ".pq")
# A small file can declare a huge table. Past the first 8 million numbers, each byte may hold 25.
MAX_CELLS, FREE_CELLS, MAX_CELLS_PER_BYTE = 2**31, 2**23, 25


def is_parquet(file: Path) -> bool:
    return first_bytes(file, 4) == b"PAR1"


@contextmanager
def opened(file: Path) -> Iterator[Any]:
    """pyarrow's view of the file. Any fault that is met while it is open becomes a ReadError."""
    import pyarrow.parquet

    faults = (OSError, ValueError, SyntaxError, LookupError, TypeError, AttributeError)
    try:
        with pyarrow.parquet.ParquetFile(file) as content:
            yield content
    except ReadError:
        raise
    except (pyarrow.ArrowException, *faults) as error:
        raise ReadError(f"{file}: is damaged: {' '.join(str(error).split())[:200]}") from None


def numeric_columns(content: Any, file: Path) -> dict[str, Floats]:
    """The columns that hold one number in each row. An empty cell is NaN."""
    import pyarrow
    from pyarrow import types

    require_column_limit(content.metadata.num_columns, f"{file}:")
    max_cells = min(MAX_CELLS, FREE_CELLS + MAX_CELLS_PER_BYTE * file.stat().st_size)
    if content.metadata.num_rows * content.metadata.num_columns > max_cells:
        raise ReadError(f"{file}: unpacks to more than the limit of {max_cells:,} numbers")
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    names = [field.name for field in content.schema_arrow if any(test(field.type) for test in tests)]
    require_distinct(filter(None, names), str(file))
    table = content.read(names)
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        whole = column.cast(pyarrow.float64(), safe=False).fill_null(np.nan).combine_chunks()
        columns[name] = floats(np.from_dlpack(whole), name)
    return columns
