"""The formats that can be read, and the choice of one for a path or a live object."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from evidencesens.errors import ReadError, suggestion
from evidencesens.io.columns import flag
from evidencesens.io.files import opening, plain_name
from evidencesens.io.hdf5 import SUFFIXES as HDF5
from evidencesens.io.options import COLUMN_FIELDS, VALUE_FIELDS, ReadOptions
from evidencesens.io.overrides import overridden
from evidencesens.io.text_head import read_head
from evidencesens.samples import Samples

MOST_FOLDER_DEPTH = 3
MOST_FILES = 20_000
_COLUMN_OPTIONS = ("names", *COLUMN_FIELDS)


@dataclass(frozen=True)
class Format:
    """A reader, imported only for a file with one of `suffixes` or an object from one of `packages`."""

    name: str
    needs: str = ""  # in a few words, what its files are known by; empty if it reads none
    suffixes: tuple[str, ...] = ("",)  # in lower case, less any ".gz"
    packages: tuple[
        str, ...
    ] = ()  # where the object's class, or a base of it, is defined; "builtins" for any
    module: str = ""  # by default evidencesens.io.readers.<name>
    options: tuple[str, ...] = _COLUMN_OPTIONS  # those that it takes, of the options that describe columns

    @property
    def reader(self) -> ModuleType:
        return import_module(self.module or f"evidencesens.io.readers.{self.name}")

    def check(self, options: ReadOptions) -> None:
        for field in _COLUMN_OPTIONS:
            if field not in self.options and getattr(options, field) not in (None, ()):
                raise ReadError(
                    f"{flag(field)} does not apply, since {self.name} says what its columns are; "
                    "leave it out, or read one file with --format table"
                )


# The first that recognises a source reads it, so the particular come before the general, and "table" last.
FORMATS: tuple[Format, ...] = (
    # Formats that are one file, or live objects.
    Format(
        "store", "an HDF5 file written by evidencesens import", module="evidencesens.io.readers.stored_run"
    ),
    Format("anesthetic", "its CSV, Parquet or HDF5", (".csv", ".parquet", ".pq", *HDF5), ("pandas",)),
    Format("bilby", "a result in JSON or HDF5", (".json", *HDF5), ("bilby",), options=COLUMN_FIELDS),
    Format("emcee", "its HDF5 backend", packages=("emcee",)),
    Format("nautilus", "its HDF5 checkpoint", HDF5, ("nautilus",), options=("names",)),
    Format("arviz", "netCDF with a posterior group", packages=("arviz", "xarray"), options=COLUMN_FIELDS),
    Format("pickle", "--allow-pickle"),
    Format(
        "dynesty",
        "a pickle of its results, or a checkpoint",
        packages=("dynesty", "builtins"),
        options=("names",),
    ),
    Format("harmonic", packages=("builtins",)),
    # Formats that are several text files.
    Format("cobaya", "a header of weight and minuslogpost", packages=("cobaya", "builtins"), options=()),
    Format(
        "cosmosis",
        "a header of section--name columns",
        (".txt", ".csv", ".tsv", ".dat"),
        options=VALUE_FIELDS,
    ),
    Format("stan", "an lp__ column", (".csv",), options=VALUE_FIELDS),
    Format("montepython", "log.param", options=()),
    Format("ultranest", "chains/weighted_post.txt", options=()),
    Format("multinest", "ROOTstats.dat", options=("names",)),
    Format("polychord", "ROOT.stats or ROOT_dead-birth.txt", options=("names",)),
    Format("getdist", "ROOT.paramnames", packages=("getdist",), options=("names", *VALUE_FIELDS)),
    Format("arrays", packages=("numpy", "builtins"), module="evidencesens.io.readers.plain_arrays"),
    Format("table", "rows of numbers in .txt, .csv, .tsv, .dat or .npz", packages=("pandas",)),
)
Run = tuple[Format, Path]


@np.errstate(all="ignore")  # files may hold inf and NaN; the audit reports those
def read_samples(source: str | os.PathLike[str] | object, options: ReadOptions = ReadOptions()) -> Samples:  # noqa: B008
    """Read a run from its root, any one of its files or its folder, or from a sampler's own object."""
    formats = _chosen(options.format)
    if isinstance(source, Samples):
        samples = source
    elif isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise ReadError("the path of the chain is empty")
        try:
            format, root = locate(Path(os.path.expanduser(source)), [f for f in formats if f.needs])  # noqa: PTH111
            format.check(options)
            samples = format.reader.read(root, options)
        except OSError as error:
            raise ReadError(
                f"{error.filename or source}: cannot be read: {error.strerror or error}"
            ) from None
    else:
        samples = _converted(source, formats, options)
    return overridden(samples, options)


def _chosen(name: str | None) -> Sequence[Format]:
    chosen = [format for format in FORMATS if name is None or format.name == name.lower()]
    if name is not None and not chosen:
        raise ReadError(f"there is no --format {name!r}; {suggestion(name, (f.name for f in FORMATS))}")
    return chosen


def _converted(source: object, formats: Sequence[Format], options: ReadOptions) -> Samples:
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    for format in formats:
        if packages & set(format.packages) and format.reader.accepts(source):
            format.check(options)
            samples: Samples = format.reader.convert(source, options)
            return samples
    names = ", ".join(format.name for format in formats if format.packages)
    raise ReadError(
        f"a {type(source).__name__} is not a chain: give a path, or an object of {names or 'another format'}"
    )


def _run_of(file: Path, formats: Sequence[Format]) -> Run | None:
    name = plain_name(file).lower()
    for format in formats:
        if name.endswith(format.suffixes) and (root := format.reader.root_of(file)):
            return format, root
    return None


def _runs(files: Iterable[Path], formats: Sequence[Format], faults: list[ReadError]) -> list[Run]:
    """A stray file must not hide the run beside it, so its fault is only added to `faults`."""
    runs = []
    for file in files:
        try:
            if file.is_file() and not file.name.startswith("._") and (run := _run_of(file, formats)):
                runs.append(run)
        except ReadError as fault:
            faults.append(fault)
    return list(dict.fromkeys(runs))


def _particular(runs: list[Run]) -> list[Run]:
    """Samplers leave tables and pickles beside their runs, so those count only where they stand alone."""
    return [run for run in runs if run[0].name not in ("table", "pickle")]


def _runs_under(folder: Path, formats: Sequence[Format], faults: list[ReadError]) -> list[Run]:
    """The runs in the shallowest level of the folder that has any."""
    level, tables = [folder], list[Run]()
    for _ in range(MOST_FOLDER_DEPTH):
        entries = [entry for parent in level for entry in sorted(parent.iterdir())]
        if len(entries) > MOST_FILES:
            raise ReadError(f"{folder}: holds more than {MOST_FILES:,} files; name the run itself")
        runs = _runs(entries, formats, faults)
        if _particular(runs):
            return _particular(runs)
        tables = tables or runs
        level = [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    return tables


def locate(path: Path, formats: Sequence[Format]) -> Run:
    if path.is_file():
        if run := _run_of(path, formats):
            return run
        if not opening(path).strip():
            raise ReadError(f"{path}: is empty")
        table = plain_name(path).lower().endswith((".txt", ".csv", ".tsv", ".dat"))
        cause = "holds no rows of numbers, so " if table and not read_head(path).first_row else ""
        raise ReadError(f"{path}: {cause}is not a chain that can be read ({_rejections(formats)})")
    faults: list[ReadError] = []
    if path.is_dir() and (runs := _runs_under(path, formats, faults)):
        return _only(path, runs)
    if path.exists() and not path.is_dir():
        raise ReadError(f"{path}: is not an ordinary file; save the chain to one")
    beside = sorted(path.parent.iterdir()) if path.parent.is_dir() and path.name else []
    files = [file for file in beside if file.name.startswith(path.name) and file.is_file()]
    runs = _runs(files, formats, faults)
    # The root must be whole: "run" stands for "run.csv" or "run_result.json", but never for "run_v2.1.txt".
    whole = re.escape(path.name.rstrip("._-")) + r"[-_.]*|" + re.escape(path.name) + r"(_result)?\.\w+(\.gz)?"
    exact = [run for run in runs if run[1] == path]
    exact = exact or [run for run in runs if re.fullmatch(whole, run[1].name) or run[1] == path.parent]
    if exact:
        return _only(path, _particular(exact) or exact)
    if runs:
        raise ReadError(f"{path}: is the root of no run; name one of: {_listed(_particular(runs) or runs)}")
    if faults:
        raise faults[0]
    if files or path.is_dir():
        raise ReadError(f"{path}: holds no chain that can be read ({_rejections(formats)})")
    near = suggestion(path.name, {file.name.partition(".")[0] for file in beside})
    raise ReadError(f"{path}: no such file, folder or root" + (f"; {near}" if near.endswith("?") else ""))


def _only(path: Path, runs: list[Run]) -> Run:
    # GetDist saves its copy of a run under the sampler's own root, whose files say more.
    originals = {root for format, root in runs if format.name != "getdist"}
    runs = [(format, root) for format, root in runs if format.name != "getdist" or root not in originals]
    if len(runs) > 1:
        raise ReadError(f"{path} holds {len(runs)} runs; name one of: {_listed(runs)}")
    return runs[0]


def _listed(runs: list[Run]) -> str:
    return ", ".join(f"{root} ({format.name})" for format, root in runs[:12]) + ", ..." * (len(runs) > 12)


def _rejections(formats: Sequence[Format]) -> str:
    return "; ".join(f"{format.name} needs {format.needs}" for format in formats)
