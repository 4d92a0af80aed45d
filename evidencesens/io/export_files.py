"""Exported files: all are checked before any is written, and none replaces a file of the user's run."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import InputError, ReadError
from evidencesens.io import store
from evidencesens.io.atomic import check_target, writing
from evidencesens.io.export import GetDistLayout, Outgoing, anesthetic_columns
from evidencesens.io.readers.getdist_files import NOT_FLAT
from evidencesens.samples import Source

FORMATS = ("getdist", "anesthetic", "store", "csv")
EXPORTED = "export"  # the `Source.format` of an exported store
PRIORS = ".priors"
Writer = Callable[[Path], object]

_GETDIST_OWN = r"([_.]\d+)?\.txt(\.gz)?|\.(paramnames|ranges|properties\.ini|py_mcsamples|priors)"
_SAMPLERS_OWN = r"\.(inputparams|stats|checkpoint|(updated|input|full)\.ya?ml)|_dead-birth\.txt|_?stats\.dat"


def check(to: str, output: Path, overwrite: bool, source: Source, given: Iterable[Any] = ()) -> list[Path]:
    """The files that stand where the export goes, if they may be replaced. `given` may name the user's own."""
    if to in ("anesthetic", "csv") and output.suffix.lower() != ".csv":
        raise InputError(f"cannot write {output}: the name must end in .csv")
    if to == "getdist":
        if output.is_dir() or output.suffix.lower() == ".txt":
            raise InputError(
                f"cannot write {output}: give a root, such as {output.with_suffix('') / 'chain'}"
            )
        check_target(f"{output}.paramnames", True)
        standing = _of_root(output)
    else:
        standing = [output] if to == "store" else [output, output.with_suffix(PRIORS)]
    origin = Path(source.path)
    own = [Path(folder, name) for name in source.files for folder in ("", origin, origin.parent)]
    own += [origin, *(Path(path).expanduser() for path in given if isinstance(path, str | os.PathLike))]
    for file in filter(Path.exists, standing):
        if any(os.path.isfile(path) and path.samefile(file) for path in own) or _is_import_of(file, source):  # noqa: PTH113
            raise InputError(f"{file} is one of the chain's own files: choose another name for the export")
    for file in standing:
        check_target(file, overwrite)
    return [file for file in standing if file.exists()]


def _of_root(root: Path) -> list[Path]:
    """Whatever GetDist would read as part of this root."""
    endings = {
        file: file.name[len(root.name) :] for file in root.parent.iterdir() if file.name.startswith(root.name)
    }
    for file, ending in sorted(endings.items()):
        if re.fullmatch(_SAMPLERS_OWN, ending) or re.fullmatch(r"[_.]\d+\.paramnames", ending):
            raise InputError(f"cannot write {root}: {file} belongs to another run, so choose another root")
    return sorted(file for file, ending in endings.items() if re.fullmatch(_GETDIST_OWN, ending, re.I))


def _is_import_of(file: Path, source: Source) -> bool:
    """A Run does not remember the store that it was read from, but the two name the same chain."""
    try:
        theirs = store.read(file)[0].source if file.is_file() and store.is_store(file) else None
    except (OSError, ReadError):
        return False
    return theirs is not None and (theirs.format, theirs.path) == (source.format, source.path)


def write_text_files(
    to: str, output: Path, outgoing: Outgoing, standing: Sequence[Path], overwrite: bool
) -> list[Path]:
    """Write the files of a format other than the store, and remove what is left of those `standing`."""
    writers = {"getdist": _getdist, "anesthetic": _anesthetic, "csv": _csv}[to](output, outgoing)
    priors = Path(f"{output}{PRIORS}") if to == "getdist" else output.with_suffix(PRIORS)
    writers[priors] = _lines(_prior_lines(outgoing))
    with ExitStack() as stack:
        for file, write in writers.items():
            write(stack.enter_context(writing(file, overwrite)))
    for file in set(standing) - set(writers):
        file.unlink(missing_ok=True)
    return list(writers)


def _prior_lines(outgoing: Outgoing) -> list[str]:
    """A file that --prior takes. What the rows are no exact sample under is only a comment."""
    exact, source = outgoing.samples.prior.statements, outgoing.samples.source
    comments = [f"# {' '.join(text.split())}" for text in (*source.notes, *source.warnings)]
    return [*comments, *(text if text in exact else f"# {text}" for text in outgoing.prior.statements)]


def _getdist(root: Path, outgoing: Outgoing) -> dict[Path, Writer]:
    layout, weights = GetDistLayout.of(outgoing), outgoing.weights
    # GetDist itself writes zeros where it has no posterior values.
    second = np.zeros(len(weights)) if layout.minus_log_posterior is None else layout.minus_log_posterior
    table = [weights, second, *layout.columns.values()]
    ranges = [
        " ".join(
            [
                name,
                *("N" if end is None else repr(end) for end in ends),
                *["periodic"] * (name in layout.periodic),
            ]
        )
        for name, ends in layout.ranges.items()
    ]
    writers: dict[str, Writer] = {
        f"_{i}.txt": partial(_table, [], table, " ", rows) for i, rows in enumerate(outgoing.chains, 1)
    }
    writers |= {
        ".paramnames": _lines(map("\t".join, zip(layout.columns, layout.labels, strict=True))),
        ".ranges": _lines(ranges),
        ".properties.ini": _lines(
            ["burn_removed=T", f"sampler={layout.sampler}", f"{NOT_FLAT}={' '.join(layout.shaped)}"]
        ),
    }
    return {Path(f"{root}{ending}"): writer for ending, writer in writers.items()}


def _anesthetic(file: Path, outgoing: Outgoing) -> dict[Path, Writer]:
    columns, labels = anesthetic_columns(outgoing)
    header = [["", "", *columns], ["labels", "", *labels.values()], ["", "weights", *[""] * len(columns)]]
    table = [np.arange(outgoing.samples.n_rows), outgoing.weights, *columns.values()]
    return {file: partial(_table, header, table, ",", slice(None))}


def _csv(file: Path, outgoing: Outgoing) -> dict[Path, Writer]:
    samples = outgoing.samples
    own: Mapping[str, Any] = {
        "weight": outgoing.weights,
        "chain": None if samples.chain is None else outgoing.chain_numbers,
        "log_likelihood": samples.log_likelihood,
        "log_prior": samples.log_prior,
    }
    columns = {name: values for name, values in own.items() if values is not None} | outgoing.columns
    return {file: partial(_table, [list(columns)], list(columns.values()), ",", slice(None))}


def _lines(lines: Iterable[str]) -> Writer:
    text = "".join(f"{line}\n" for line in lines)
    return lambda file: file.write_text(text, encoding="utf-8", errors="replace")


def _table(header: list[list[str]], columns: list[Any], delimiter: str, rows: Any, file: Path) -> None:
    """Numbers keep every digit."""
    import pyarrow as pa
    import pyarrow.csv

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(header)
    table = pa.table({str(i): np.ascontiguousarray(values[rows]) for i, values in enumerate(columns)})
    with file.open("wb") as stream:
        stream.write(text.getvalue().encode(errors="replace"))
        pyarrow.csv.write_csv(
            table, stream, pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
        )
