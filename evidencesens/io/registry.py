"""The formats that can be read, and the choice of one for a path or a live object."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from evidencesens import inputs
from evidencesens.errors import ReadError, closest, suggestion
from evidencesens.io import numpy_files, parquet
from evidencesens.io.files import REPEAT_NUMBER, TABLE_SUFFIXES, as_path, first_bytes, plain_name
from evidencesens.io.hdf5 import SUFFIXES as HDF5
from evidencesens.io.read_options import (
    COLUMN_FIELDS,
    VALUE_FIELDS,
    ReadOptions,
    with_column_options,
    with_common_options,
)
from evidencesens.io.text import read_head
from evidencesens.messages import counted, joined, option, quoted
from evidencesens.samples import Samples

# These two keep the search short when a path names, say, a home folder.
MAX_FOLDER_DEPTH = 3
MAX_FILES = 20_000
MAX_LISTED_RUNS = 12

_COLUMN_OPTIONS = ("names", *COLUMN_FIELDS)
# In a folder, these are the files that are looked into for a table. A name with no ending counts as ending in ".".
_TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".out", ".chain", ".")


@dataclass(frozen=True)
class InputFormat:
    """A reader, which is imported only for a file with one of `suffixes` or an object from one of `packages`."""

    name: str
    # What its files are recognised by, in a few words. It is empty if the format has no files.
    needs: str = ""
    # The endings of its files' names, in lower case and without ".gz". The default matches every name.
    suffixes: tuple[str, ...] = ("",)
    # Where an object's class, or a base of it, is defined. "builtins" matches every object.
    packages: tuple[str, ...] = ()
    # The options that describe columns and that apply to it.
    options: tuple[str, ...] = _COLUMN_OPTIONS
    # The module in `evidencesens.io.readers`, if it is not called `name`.
    module: str = ""
    # Whether its files hold a live object, which its reader only `load`s.
    is_pickle: bool = False
    # Whether files that are no chain can pass for it, which its reader's `is_stray` then tells.
    has_strays: bool = False
    # Whether one file holds several runs, of which FILE/LABEL names one.
    has_labels: bool = False

    @property
    def reader(self) -> ModuleType:
        return import_module(f"evidencesens.io.readers.{self.module or self.name}")

    def check(self, options: ReadOptions) -> None:
        """Refuse an option that the reader would ignore."""
        for field in _COLUMN_OPTIONS:
            if field not in self.options and getattr(options, field) not in (None, ()):
                raise ReadError(
                    option(field)
                    + f" does not apply, since {self.name} says what its columns are; "
                    + "leave it out, or read one file with "
                    + option("format", "table")
                )


# The first format that recognises a source reads it, so the particular ones come before the general ones.
FORMATS: tuple[InputFormat, ...] = (
    # Formats that are one file, or live objects.
    InputFormat("store", "an HDF5 file written by evidencesens import", module="stored_run"),
    InputFormat("anesthetic", "its CSV, Parquet or HDF5", (".csv", *parquet.SUFFIXES, *HDF5), ("pandas",)),
    InputFormat(
        "pesummary", "a metafile in HDF5 or JSON", (".json", *HDF5), options=COLUMN_FIELDS, has_labels=True
    ),
    InputFormat("bilby", "a result in JSON or HDF5", (".json", *HDF5), ("bilby",), options=COLUMN_FIELDS),
    InputFormat("emcee", "its HDF5 backend", packages=("emcee",)),
    InputFormat("nautilus", "its HDF5 checkpoint", HDF5, ("nautilus",), options=("names",)),
    InputFormat(
        "arviz", "netCDF with a posterior group", packages=("arviz", "xarray"), options=COLUMN_FIELDS
    ),
    InputFormat("pickle", option("allow_pickle", True), is_pickle=True),
    InputFormat(
        "dynesty",
        "a pickle of its results, or a checkpoint",
        packages=("dynesty", "builtins"),
        options=("names",),
        is_pickle=True,
    ),
    InputFormat("harmonic", packages=("builtins",)),
    # Formats that are several text files.
    InputFormat("cobaya", "a header of weight and minuslogpost", packages=("cobaya", "builtins"), options=()),
    InputFormat("cosmosis", "a header of section--name columns", _TEXT_SUFFIXES, options=VALUE_FIELDS),
    InputFormat("stan", "an lp__ column", (".csv",), options=VALUE_FIELDS),
    InputFormat("montepython", "log.param", options=()),
    InputFormat("ultranest", "chains/weighted_post.txt", options=()),
    InputFormat("ptmcmc", "chain_1.txt with jumps.txt or pars.txt", (".txt", ".npy"), options=("names",)),
    InputFormat("multinest", "ROOTstats.dat", options=("names",)),
    InputFormat("polychord", "ROOT.stats or ROOT_dead-birth.txt", options=("names",)),
    InputFormat(
        "getdist", "ROOT.paramnames", packages=("getdist",), options=("names", *VALUE_FIELDS), has_strays=True
    ),
    # Numbers that no sampler has given a meaning.
    InputFormat("arrays", packages=("numpy", "builtins"), module="plain_arrays"),
    InputFormat(
        "table",
        "rows of numbers, as text, Parquet, .npy or .npz",
        (*_TEXT_SUFFIXES, *parquet.SUFFIXES, *numpy_files.SUFFIXES),
        packages=("pandas",),
        module="plain_table",
        has_strays=True,
    ),
)


class FoundRun(NamedTuple):
    """A run on disk that has been recognised and not yet read."""

    format: InputFormat
    root: Path

    @property
    def is_stray(self) -> bool:
        """Whether it is too short or too irregular for a chain, as a covariance, a summary or a log is."""
        try:
            with inputs.apart():
                return self.format.has_strays and self.format.reader.is_stray(self.root)
        except ReadError:  # It may be the chain, damaged, and then the user must hear of it.
            return False


@np.errstate(all="ignore")  # Files may hold inf and NaN, which the audit reports.
def read_samples(source: str | os.PathLike[str] | object, options: ReadOptions = ReadOptions()) -> Samples:  # noqa: B008
    """Read a run from its root, any one of its files or its folder, or from a sampler's own object."""
    formats = _formats_called(options.format)
    if isinstance(source, Samples):
        samples = with_column_options(source, options)
    elif isinstance(source, str | os.PathLike):
        samples = _read_path(os.fspath(source), formats, options)
    else:
        samples = _read_object(source, formats, options)
    return with_common_options(samples, options)


def names_a_run(path: str) -> bool:
    """Whether the text is the file, folder or root of a run. This never raises.

    It is also true where the text fits several runs, or where the files are too damaged to be recognised, because
    reading that path then gives the error that the user needs.
    """
    if not path:
        return False
    formats = _with_files(FORMATS)
    faults: list[ReadError] = []
    try:
        place = as_path(path)
        if place.is_file():
            return _run_of_named(place, formats) is not None
        if _labelled_run(place, formats):
            return True
        if place.is_dir() and (_runs_under(place, formats, faults) or faults):
            return True
        files = _files_starting_with(place)
        runs = _runs(files, formats, [])
        if _with_root(place, runs) or _repeats(place, runs):
            return True
        own_files = [file for file in files if re.match(r"[._]", file.name.removeprefix(place.name))]
        _runs(own_files, formats, faults)
        return bool(faults)
    except ReadError:
        return True
    except (OSError, ValueError):  # The text is too long for a path, say.
        return False


def format_of(file: Path) -> str | None:
    """The name of the format whose run this file is part of, if any."""
    runs = _runs([file], _with_files(FORMATS), [])
    return runs[0].format.name if runs else None


def is_plain_data(source: object) -> bool:
    """Whether `source` is only numbers, and not a path or an object that has weights and roles of its own."""
    if isinstance(source, Samples | str | os.PathLike):
        return False
    format = _format_of_object(source, FORMATS)
    return format is None or format.name in ("arrays", "table")


def _formats_called(name: str | None) -> Sequence[InputFormat]:
    if name is None:
        return FORMATS
    formats = [format for format in FORMATS if format.name == name.lower()]
    if not formats:
        nearest = suggestion(name, (format.name for format in FORMATS))
        raise ReadError("there is no " + option("format", name) + f"; {nearest}")
    return formats


def _with_files(formats: Sequence[InputFormat]) -> list[InputFormat]:
    return [format for format in formats if format.needs]


def _read_path(path: str, formats: Sequence[InputFormat], options: ReadOptions) -> Samples:
    if not path:
        raise ReadError("the path of the chain is empty")
    try:
        format, root = locate(as_path(path), _with_files(formats))
        format.check(options)
        inputs.note(file for file in (as_path(path), root) if file.is_file())
        if format.is_pickle:
            return _read_pickle(format.reader.load(root, options), root, options)
        samples: Samples = format.reader.read(root, options)
    except OSError as error:
        raise ReadError(f"{error.filename or path}: cannot be read: {error.strerror or error}") from None
    except MemoryError:
        raise ReadError(
            f"{path}: does not fit in the memory; thin it, or read it on a larger machine"
        ) from None
    return samples


def _read_pickle(content: object, file: Path, options: ReadOptions) -> Samples:
    """A pickle holds a live object, which may be of any of the formats."""
    try:
        samples = content if isinstance(content, Samples) else _read_object(content, FORMATS, options)
    except ReadError as error:
        raise ReadError(f"{file}: " + error.message) from None
    return replace(samples, source=replace(samples.source, path=str(file), files=(str(file),)))


def _format_of_object(source: object, formats: Sequence[InputFormat]) -> InputFormat | None:
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    for format in formats:
        if packages & set(format.packages) and format.reader.accepts(source):
            return format
    return None


def _read_object(source: object, formats: Sequence[InputFormat], options: ReadOptions) -> Samples:
    format = _format_of_object(source, formats)
    if format is None:
        names = ", ".join(known.name for known in formats if known.packages) or "another format"
        raise ReadError(f"a {type(source).__name__} is not a chain: give a path, or an object of {names}")
    format.check(options)
    samples: Samples = format.reader.convert(source, options)
    return samples


def locate(path: Path, formats: Sequence[InputFormat]) -> FoundRun:
    """The one run that `path` names. It is tried as a file, then as a folder, and then as a root."""
    if path.is_file():
        return _locate_file(path, formats)
    if run := _labelled_run(path, formats):
        return run
    faults: list[ReadError] = []
    if path.is_dir():
        if runs := _runs_under(path, formats, faults):
            return _only(path, runs)
    elif path.exists():
        raise ReadError(f"{path}: is not an ordinary file; save the chain to one")

    files = _files_starting_with(path)
    runs = _runs(files, formats, faults)
    if exact := _with_root(path, runs):
        return _only(path, _likeliest(exact))
    _refuse_repeats(path, runs)
    if runs:
        raise ReadError(f"{path}: is the root of no run; name one of: " + _listed(_likeliest(runs)))
    if faults:
        raise faults[0]
    if files or path.is_dir():
        raise ReadError(f"{path}: holds no chain that can be read (" + _requirements(formats) + ")")
    stems = {file.name.partition(".")[0] for file in _siblings(path)}
    nearest = closest(path.name, stems)
    hint = "" if nearest is None else f"; did you mean {nearest!r}?"
    raise ReadError(f"{path}: no such file, folder or root{hint}")


def _locate_file(file: Path, formats: Sequence[InputFormat]) -> FoundRun:
    if run := _run_of_named(file, formats):
        return run
    stem = file.with_name(plain_name(file)).with_suffix("")
    _refuse_repeats(stem, _runs(_files_starting_with(stem), formats, []))
    if not first_bytes(file).strip():
        raise ReadError(f"{file}: is empty")
    cause = ""
    if first_bytes(file, 2) in (b"\xff\xfe", b"\xfe\xff"):
        cause = "is UTF-16 and not UTF-8, so "
    elif (
        _ending(file) in _TEXT_SUFFIXES
        and b"\0" not in first_bytes(file)
        and not (head := read_head(file)).first_row
    ):
        head.require_no_lost_rows()
        cause = "holds no rows of numbers, so "
    raise ReadError(f"{file}: {cause}is not a chain that can be read (" + _requirements(formats) + ")")


def _run_of_named(file: Path, formats: Sequence[InputFormat]) -> FoundRun | None:
    """A file that the user names may be a table whatever its ending, unless that is one of data with a structure."""
    run, ending = _run_of(file, formats), _ending(file)
    if run or ending in (*_TEXT_SUFFIXES, ".json", ".yaml", ".yml"):
        return run
    return _run_of(file, [format for format in formats if "." in format.suffixes], ending=".")


def _labelled_run(path: Path, formats: Sequence[InputFormat]) -> FoundRun | None:
    run = (
        _run_of(path.parent, [format for format in formats if format.has_labels])
        if path.parent.is_file()
        else None
    )
    return run and FoundRun(run.format, path)


def _ending(file: Path) -> str:
    _, dot, ending = plain_name(file).lower().rpartition(".")
    return f".{ending}" if dot else "."


def _run_of(file: Path, formats: Sequence[InputFormat], ending: str = "") -> FoundRun | None:
    ending = ending or _ending(file)
    with inputs.apart():  # The search looks into files that turn out to be no part of the run.
        for format in formats:
            if ending.endswith(format.suffixes) and (root := format.reader.root_of(file)):
                return FoundRun(format, root)
    return None


def _runs(files: Iterable[Path], formats: Sequence[InputFormat], faults: list[ReadError]) -> list[FoundRun]:
    """The runs that the files belong to. A stray file must not hide a run, so its error only joins `faults`."""
    runs = []
    for file in files:
        if not file.is_file() or file.name.startswith("._"):  # macOS keeps a file's attributes in "._NAME".
            continue
        try:
            if run := _run_of(file, formats):
                runs.append(run)
        except ReadError as fault:
            faults.append(fault)
    return list(dict.fromkeys(runs))


def _rank(run: FoundRun) -> int:
    """Samplers leave tables and pickles beside their runs, and people leave matrices and logs beside either."""
    if run.is_stray:
        return 2
    return 1 if run.format.name in ("table", "pickle") else 0


def _likeliest(runs: list[FoundRun]) -> list[FoundRun]:
    """The samplers' runs if there are any, or else the tables and pickles. Stray files count only where alone."""
    ranks = list(map(_rank, runs))
    best = min(ranks, default=0)
    return [run for run, rank in zip(runs, ranks, strict=True) if rank == best]


def _runs_under(folder: Path, formats: Sequence[InputFormat], faults: list[ReadError]) -> list[FoundRun]:
    """The likeliest runs in the folder, from the shallowest level that has any such."""
    level = [folder]
    best: list[FoundRun] = []
    for _ in range(MAX_FOLDER_DEPTH):
        entries = [entry for parent in level for entry in sorted(parent.iterdir())]
        if len(entries) > MAX_FILES:
            raise ReadError(f"{folder}: holds more than {MAX_FILES:,} files; name the run itself")
        runs = _likeliest(_runs(entries, formats, faults))
        if runs and (not best or _rank(runs[0]) < _rank(best[0])):
            best = runs
        if best and _rank(best[0]) == 0:
            break
        level = [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    # Where the chain itself is damaged, its fault says more than a stray file would.
    return [] if faults and best and best[0].is_stray else best


def _siblings(path: Path) -> list[Path]:
    return list(path.parent.iterdir()) if path.name and path.parent.is_dir() else []


def _files_starting_with(root: Path) -> list[Path]:
    return sorted(file for file in _siblings(root) if file.name.startswith(root.name) and file.is_file())


def _with_root(root: Path, runs: list[FoundRun]) -> list[FoundRun]:
    """A root must be whole: "run" stands for "run.csv" or "run_result.json", but never for "run_v2.1.txt"."""
    exact = [run for run in runs if run.root == root]
    if exact or not runs:
        return exact
    with_separator = re.escape(root.name.rstrip("._-")) + r"[-_.]*"
    with_suffix = re.escape(root.name) + r"(_result)?\.\w+(\.gz)?"
    whole = f"{with_separator}|{with_suffix}"
    return [run for run in runs if re.fullmatch(whole, run.root.name) or run.root == root.parent]


def _repeats(root: Path, runs: list[FoundRun]) -> list[FoundRun]:
    """The nested runs ROOT_1, ROOT_2, ..., whose files look like those of the Markov chains of ROOT."""
    nested = [run for run in runs if run.format.name in ("multinest", "polychord")]
    return [run for run in nested if re.fullmatch(re.escape(root.name) + REPEAT_NUMBER, run.root.name)]


def _refuse_repeats(root: Path, runs: list[FoundRun]) -> None:
    """Nothing in their files says that they are of one model and one set of data, so only the user may pool them."""
    if repeats := _repeats(root, runs):
        pool = ", or give them all to compare, which pools them" if len(repeats) > 1 else ""
        raise ReadError(
            f"{root} stands for {counted(len(repeats), 'nested run')}; name one{pool}: " + _listed(repeats)
        )


def _only(path: Path, runs: list[FoundRun]) -> FoundRun:
    # A run whose root is this very folder has no other name by which it could be chosen.
    runs = [run for run in runs if path.is_dir() and run.root.absolute() == path.absolute()] or runs
    # GetDist saves its copy of a run under the sampler's own root, and the sampler's files say more.
    originals = {run.root for run in runs if run.format.name != "getdist"}
    runs = [run for run in runs if run.format.name != "getdist" or run.root not in originals]
    if len(runs) > 1:
        raise ReadError(f"{path} holds {len(runs)} runs; name one of: " + _listed(runs))
    return runs[0]


def _listed(runs: list[FoundRun]) -> str:
    shown = [quoted(str(run.root), bare=True) + f" ({run.format.name})" for run in runs[:MAX_LISTED_RUNS]]
    if len(runs) > MAX_LISTED_RUNS:
        shown.append("...")
    return joined(", ", shown)


def _requirements(formats: Sequence[InputFormat]) -> str:
    return joined("; ", (f"{format.name} needs " + format.needs for format in formats))
