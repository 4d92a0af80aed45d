"""The HDF5 store: `Samples` as plain arrays and text. docs/store.md gives the layout."""

from __future__ import annotations

import json
import mmap
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, get_args
from urllib.parse import quote

import numpy as np

from evidencesens import inputs
from evidencesens.errors import InputError, ReadError, SpecError
from evidencesens.io import hdf5_output
from evidencesens.io.atomic import writing
from evidencesens.io.files import as_path
from evidencesens.io.old_stores import from_format_1
from evidencesens.messages import Message, for_command_line, for_python
from evidencesens.priors import spec
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import STORED_FUNCTION, Formula, PythonFunction
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Kind, SamplerEvidence, Samples, Source

FORMAT, VERSION = "evidencesens", 2
# A file of this size or more is mapped into memory, so that unused columns are never read.
MAPPED_FROM_BYTES = 32 << 20
# gzip cannot reach this ratio, so a dataset that claims it declares data that the file does not hold.
MAX_COMPRESSION = 1100

# Named groups of numeric or text arrays that are kept beside the samples, such as a fitted flow.
Extras = Mapping[str, Mapping[str, np.ndarray]]

# The fields of `Samples` that are stored as they are, by their type.
_ARRAYS = ("log_weights", "chain", "log_likelihood", "log_prior", "log_posterior", "log_birth", "usable")
_NAME_LISTS = ("sampled", "periodic", "missing")
_MAPPINGS = ("labels", "scales", "units")
_SCALARS = ("kind", "log_prior_normalised", "noise_log_z", "roles_known", "burn_in_removed")


def write(
    path: str | os.PathLike[str],
    samples: Samples,
    extras: Extras = MappingProxyType({}),
    overwrite: bool = False,
) -> None:
    """Save `samples` and `extras`. The file appears whole or not at all."""
    samples = _without_functions(samples)
    description = _description(samples, extras)
    _require_readable_prior(description, Scope(samples.columns, samples.sampled))
    datasets = {"description": np.array(json.dumps(description, indent=1, default=np.generic.item))}
    for name in description["arrays"]:
        datasets[name] = getattr(samples, name)
    for name, values in samples.columns.items():
        datasets[_dataset_path("columns", name)] = values
    for group, members in extras.items():
        for name, values in members.items():
            datasets[_dataset_path("extras", group, name)] = np.asarray(values)
    with inputs.recording():
        inputs.note_chain(samples.source.path, samples.source.files)
        with writing(path, overwrite) as temporary, hdf5_output.created(temporary) as (file, require_room):
            file.attrs["format"], file.attrs["format_version"] = np.bytes_(FORMAT), VERSION
            for key, values in datasets.items():
                _write_array(file, key, values)
                require_room()


def read(path: str | os.PathLike[str]) -> tuple[Samples, dict[str, dict[str, np.ndarray]]]:
    """The samples and the extras that `write` was given."""
    import h5py

    location = as_path(path)
    if not location.is_file():
        raise ReadError(f"{path}: there is no such file")
    inputs.note([location])
    try:
        with location.open("rb") as stream, h5py.File(location, "r", locking=False) as file:
            _require_known_format(file, path)
            memory_map = None
            if location.stat().st_size >= MAPPED_FROM_BYTES:
                memory_map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
            return _read_contents(file, memory_map)
    except _UnknownFormatError as error:
        raise ReadError(str(error)) from None
    except PermissionError:
        raise ReadError(f"{path}: permission denied") from None
    except (OSError, KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise ReadError(f"{path}: is damaged, or is not a store ({cause}); import the chain again") from error


def is_store(path: Path) -> bool:
    """Whether `path` says that it is a store, of any version and whole or not."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(512)
    if not start.startswith(b"\x89HDF"):
        return False
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            return _has_format_attribute(file)
    except (OSError, KeyError, RuntimeError):
        return FORMAT.encode() in start


class _UnknownFormatError(Exception):
    """A file that is not damaged, but that this release must not read."""


def _has_format_attribute(file: Any) -> bool:
    name = file.attrs.get("format")
    return isinstance(name, bytes) and name == FORMAT.encode()


def _require_known_format(file: Any, path: str | os.PathLike[str]) -> None:
    if not _has_format_attribute(file):
        raise _UnknownFormatError(f"{path}: is an HDF5 file, but not an evidencesens store")
    version = int(file.attrs["format_version"])
    if version > VERSION:
        raise _UnknownFormatError(
            f"{path}: is in store format {version}, and this release reads up to format {VERSION}: "
            "upgrade evidencesens"
        )


# From samples to a description and back.


def _without_functions(samples: Samples) -> Samples:
    """The samples, with each Python function in the prior replaced by a column of its values."""
    columns, extras = dict(samples.columns), list(samples.prior.extras)
    for i, factor in enumerate(extras):
        if isinstance(factor, PythonFunction):
            name = f"{STORED_FUNCTION}{i + 1}"
            while name in columns or name in samples.definitions:
                name += "_"
            columns[name] = factor.log_density(samples.columns)
            extras[i] = Formula(column(name), factor.names)
    return replace(samples, columns=columns, prior=replace(samples.prior, extras=tuple(extras)))


def _description(samples: Samples, extras: Extras) -> dict[str, Any]:
    """Everything but the arrays. Messages name command-line flags, except under "python_wording"."""
    source, evidence = samples.source, samples.sampler_evidence
    return {
        "columns": list(samples.columns),
        "arrays": [name for name in _ARRAYS if getattr(samples, name) is not None],
        **{name: getattr(samples, name) for name in (*_NAME_LISTS, *_SCALARS)},
        "no_likelihood_because": for_command_line(samples.no_likelihood_because),
        **{name: dict(getattr(samples, name)) for name in _MAPPINGS},
        "prior": samples.prior.statements,
        "assumed_prior": samples.assumed_prior.on(samples.sampled).statements,
        "user_cuts": [cut.text for cut in samples.user_cuts],
        "definitions": {name: expr.text for name, expr in samples.definitions.items()},
        "sampler_evidence": asdict(evidence) if evidence else None,
        "source": {
            "format": source.format,
            "path": source.path,
            "files": source.files,
            "notes": [for_command_line(note) for note in source.notes],
            "warnings": [for_command_line(warning) for warning in source.warnings],
            "details": dict(source.details),
        },
        "extras": {group: list(members) for group, members in extras.items()},
        "python_wording": {
            for_command_line(text): for_python(text)
            for text in (*source.notes, *source.warnings, samples.no_likelihood_because)
            if for_command_line(text) != for_python(text)
        },
    }


def _require_readable_prior(description: Mapping[str, Any], scope: Scope) -> None:
    """A store must never be written that cannot be opened."""
    text = ""
    try:
        earlier = Prior()
        for text in description["prior"]:
            earlier = _parsed_prior([text], scope, earlier)
        for text in description["definitions"].values():
            _parsed_definition(text, scope)
    except SpecError as error:
        raise InputError(
            f"cannot store {text[:80]!r}: a store keeps priors as text, and this has none that reads back; "
            "state it as a spec, for instance with tabulated([x, ...], [density, ...])"
        ) from error


def _parsed_prior(statements: Sequence[str], scope: Scope, earlier: Prior | None = None) -> Prior:
    """One statement is read at a time, which keeps their order. It may be stated against the `earlier` ones."""
    prior = earlier or Prior()
    for text in statements:
        prior = Prior.of([*prior.factors, *spec.read(str(text), scope, prior).factors])
    return prior


def _parsed_definition(text: str, scope: Scope) -> Expr:
    return scope.resolve(parse_expression(text))


def _read_contents(
    file: Any, memory_map: mmap.mmap | None
) -> tuple[Samples, dict[str, dict[str, np.ndarray]]]:
    description = json.loads(_read_array(file, "description").item())
    if description["kind"] not in get_args(Kind):
        raise ValueError(f"the kind of run, {description['kind']!r}, is unknown")
    fields: dict[str, Any] = {name: description[name] for name in (*_MAPPINGS, *_SCALARS)}
    fields |= {name: tuple(description[name]) for name in _NAME_LISTS}
    fields |= {name: _read_array(file, name, memory_map) for name in description["arrays"]}
    columns = {}
    for name in description["columns"]:
        # Checking a derived column of a mapped file would read it, which the mapping is there to avoid.
        verify = memory_map is None or name in fields["sampled"]
        columns[name] = _read_array(file, _dataset_path("columns", name), memory_map, verify)

    scope, evidence = Scope(columns, fields["sampled"]), description["sampler_evidence"]
    python_wording = description.get("python_wording", {})
    samples = Samples(
        columns=columns,
        source=_source(description["source"], python_wording),
        sampler_evidence=SamplerEvidence(**evidence) if evidence else None,
        prior=_parsed_prior(description["prior"], scope),
        assumed_prior=_parsed_prior(description.get("assumed_prior", ()), scope),
        user_cuts=_parsed_prior(description.get("user_cuts", ()), scope).extras,
        definitions={
            name: _parsed_definition(text, scope) for name, text in description["definitions"].items()
        },
        no_likelihood_because=_message(description["no_likelihood_because"], python_wording),
        **fields,
    )
    if int(file.attrs["format_version"]) == 1:
        samples = from_format_1(samples)
    extras = {}
    for group, names in description["extras"].items():
        extras[group] = {name: _read_array(file, _dataset_path("extras", group, name)) for name in names}
    return samples, extras


def _source(stored: Mapping[str, Any], python_wording: Mapping[str, str]) -> Source:
    # Format 1 may hold the audit's notes on its repairs as the lines of one detail.
    details = dict(stored["details"])
    notes = [*stored["notes"], *details.pop("repairs", "").splitlines()]
    return Source(
        format=stored["format"],
        path=stored["path"],
        files=tuple(stored["files"]),
        notes=tuple(_message(note, python_wording) for note in notes),
        warnings=tuple(_message(warning, python_wording) for warning in stored["warnings"]),
        details=details,
    )


def _message(with_flags: str, python_wording: Mapping[str, str]) -> str:
    """A stored text, in both its wordings if the store has both."""
    if with_flags in python_wording:
        return Message(python_wording[with_flags], with_flags)
    return with_flags


# One dataset.


def _dataset_path(top: str, *names: str) -> str:
    """An HDF5 path, in which each name is percent-encoded because HDF5 gives "/" and "." meanings."""
    parts = [top]
    for name in names:
        encoded = quote(name, safe="", errors="surrogatepass")
        parts.append({"": "%", ".": "%2E"}.get(encoded, encoded))
    return "/".join(parts)


def _checksum(values: np.ndarray) -> np.uint64:
    """The sum of the 64-bit words, which is as quick as reading them."""
    raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    if len(raw) % 8:
        raw = np.append(raw, np.zeros(-len(raw) % 8, np.uint8))
    return raw.view("<u8").sum(dtype=np.uint64)


def _write_array(file: Any, key: str, values: np.ndarray) -> None:
    if values.dtype.kind not in "biufU":
        raise InputError(
            f"cannot store {key}: it holds {values.dtype}, and a store keeps only numbers and text"
        )
    if values.dtype.kind == "U":
        values = np.asarray(np.strings.encode(values, "utf-8", "surrogatepass"), "S")
    file.create_dataset(key, data=values).attrs["checksum"] = _checksum(values)


def _read_array(file: Any, key: str, memory_map: mmap.mmap | None = None, verify: bool = True) -> np.ndarray:
    import h5py

    node = file
    for name in key.split("/"):
        if not isinstance(node.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{key} is absent, or a link")
        node = node[name]
    if node.external or node.is_virtual or node.nbytes > MAX_COMPRESSION * node.id.get_storage_size():
        raise ValueError(f"the data of {key} are not in the file")
    if node.dtype.kind not in "biufS":
        raise ValueError(f"{key} holds neither numbers nor text")
    # A dataset has an offset only if it lies in one piece.
    if memory_map is not None and node.id.get_offset() is not None:
        values = np.frombuffer(memory_map, node.dtype, node.size, node.id.get_offset()).reshape(node.shape)
    else:
        values = node[...]
    if verify and _checksum(values) != node.attrs["checksum"]:
        raise ValueError(f"{key} has changed since it was written")
    if values.dtype.kind == "S":
        return np.asarray(np.strings.decode(values, "utf-8", "surrogatepass"), "U")
    return values
