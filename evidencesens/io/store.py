"""The HDF5 store: `Samples` as plain arrays and text. docs/store.md gives the layout."""

from __future__ import annotations

import json
import mmap
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, get_args
from urllib.parse import quote

import numpy as np

from evidencesens.errors import InputError, ReadError, SpecError
from evidencesens.io.atomic import writing
from evidencesens.priors import spec
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Formula, PythonFunction
from evidencesens.priors.grammar import parse_expression
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Kind, SamplerEvidence, Samples, Source

FORMAT, VERSION = "evidencesens", 1
MAPPED_FROM_BYTES = 32 << 20  # a larger file is mapped into memory, so unused columns are never read
MOST_COMPRESSION = 1100  # beyond what gzip can reach, a dataset declares data that the file does not hold

Extras = Mapping[str, Mapping[str, np.ndarray]]

_ARRAYS = ("log_weights", "chain", "log_likelihood", "log_prior", "log_posterior", "log_birth", "usable")
_NAME_LISTS = ("sampled", "periodic", "missing")
_TABLES = ("labels", "scales", "units")
_VALUES = (
    "kind",
    "log_prior_normalised",
    "noise_log_z",
    "roles_known",
    "burn_in_removed",
    "no_likelihood_because",
)


def write(
    path: str | os.PathLike[str],
    samples: Samples,
    extras: Extras = MappingProxyType({}),
    overwrite: bool = False,
) -> None:
    """Save `samples`, and `extras`: named groups of numeric or text arrays."""
    import h5py

    samples = _without_functions(samples)
    description = _description(samples) | {"extras": {name: list(group) for name, group in extras.items()}}
    _require_readable_text(samples, description)
    arrays = {"description": np.array(json.dumps(description, indent=1, default=np.generic.item))}
    arrays |= {name: values for name in _ARRAYS if (values := getattr(samples, name)) is not None}
    arrays |= {_key("columns", name): values for name, values in samples.columns.items()}
    for group, members in extras.items():
        arrays |= {_key("extras", group, name): np.asarray(values) for name, values in members.items()}
    with writing(path, overwrite) as aside:
        _protect_source(Path(path).expanduser(), samples.source)
        # The 1.8 layout puts checksums on HDF5's own structures, and every library since 2008 reads it.
        with h5py.File(aside, "w", libver="v108", locking=False, alignment_interval=8) as file:
            file.attrs["format"], file.attrs["format_version"] = np.bytes_(FORMAT), VERSION
            for key, values in arrays.items():
                _write_array(file, key, values)


def read(path: str | os.PathLike[str]) -> tuple[Samples, dict[str, dict[str, np.ndarray]]]:
    """What `write` was given."""
    import h5py

    where = Path(path).expanduser()
    if not where.is_file():
        raise ReadError(f"{path}: there is no such file")
    try:
        with where.open("rb") as raw, h5py.File(where, "r", locking=False) as file:
            _require_known_format(file, path)
            large = where.stat().st_size >= MAPPED_FROM_BYTES
            return _contents(file, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_COPY) if large else None)
    except _Refused as error:
        raise ReadError(str(error)) from None
    except PermissionError:
        raise ReadError(f"{path}: permission denied") from None
    except (OSError, KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise ReadError(f"{path}: is damaged, or is not a store ({cause}); import the chain again") from error


def is_store(path: Path) -> bool:
    """Whether `path` says that it is a store, of any version and whole or not."""
    with path.open("rb") as raw:
        head = raw.read(512)
    if not head.startswith(b"\x89HDF"):
        return False
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            return _has_mark(file)
    except (OSError, KeyError, RuntimeError):
        return FORMAT.encode() in head


class _Refused(Exception):
    """A whole file that this release must not read."""


def _has_mark(file: Any) -> bool:
    mark = file.attrs.get("format")
    return isinstance(mark, bytes) and mark == FORMAT.encode()


def _require_known_format(file: Any, path: str | os.PathLike[str]) -> None:
    if not _has_mark(file):
        raise _Refused(f"{path}: is an HDF5 file, but not an evidencesens store")
    version = int(file.attrs["format_version"])
    if version > VERSION:
        raise _Refused(
            f"{path}: is in store format {version}, and this release reads up to format {VERSION}: "
            "upgrade evidencesens"
        )


def _protect_source(target: Path, source: Source) -> None:
    origin = Path(source.path)
    names = [Path(folder, name) for name in source.files for folder in ("", origin, origin.parent)]
    same = target.exists() and any(name.is_file() and name.samefile(target) for name in (origin, *names))
    if same and not is_store(target):
        raise InputError(f"{target} is one of the chain's own files: choose another name for the store")


def _key(top: str, *names: str) -> str:
    """An HDF5 path, in which each name is percent-encoded because HDF5 gives "/" and "." meanings."""
    parts = (quote(name, safe="", errors="surrogatepass") for name in names)
    return "/".join([top, *({"": "%", ".": "%2E"}.get(part, part) for part in parts)])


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


def _read_array(file: Any, key: str, mapping: mmap.mmap | None = None, verify: bool = True) -> np.ndarray:
    import h5py

    node = file
    for name in key.split("/"):
        if not isinstance(node.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{key} is absent, or a link")
        node = node[name]
    if node.external or node.is_virtual or node.nbytes > MOST_COMPRESSION * node.id.get_storage_size():
        raise ValueError(f"the data of {key} are not in the file")
    if node.dtype.kind not in "biufS":
        raise ValueError(f"{key} holds neither numbers nor text")
    if mapping is not None and (offset := node.id.get_offset()) is not None:
        values = np.frombuffer(mapping, node.dtype, node.size, offset).reshape(node.shape)
    else:
        values = node[...]
    if verify and _checksum(values) != node.attrs["checksum"]:
        raise ValueError(f"{key} has changed since it was written")
    if values.dtype.kind == "S":
        return np.asarray(np.strings.decode(values, "utf-8", "surrogatepass"), "U")
    return values


def _without_functions(samples: Samples) -> Samples:
    """With each Python function in the prior replaced by a column of its values."""
    columns, extras = dict(samples.columns), list(samples.prior.extras)
    for i, factor in enumerate(extras):
        if isinstance(factor, PythonFunction):
            name = f"log_prior_factor_{i + 1}"
            while name in columns or name in samples.definitions:
                name += "_"
            columns[name] = factor.log_density(samples.columns)
            extras[i] = Formula(column(name), factor.arguments)
    return replace(samples, columns=columns, prior=replace(samples.prior, extras=tuple(extras)))


def _description(samples: Samples) -> dict[str, Any]:
    source, evidence = samples.source, samples.sampler_evidence
    return {
        "columns": list(samples.columns),
        "arrays": [name for name in _ARRAYS if getattr(samples, name) is not None],
        **{name: getattr(samples, name) for name in (*_NAME_LISTS, *_VALUES)},
        **{name: dict(getattr(samples, name)) for name in _TABLES},
        "prior": samples.prior.statements,
        "definitions": {name: expr.text for name, expr in samples.definitions.items()},
        "sampler_evidence": asdict(evidence) if evidence else None,
        "source": asdict(replace(source, details=dict(source.details))),
    }


def _parsed(description: Mapping[str, Any], scope: Scope) -> tuple[Prior, dict[str, Expr]]:
    """The prior and the definitions. One statement is read at a time, which keeps their order."""
    parts = [spec.read(str(statement), scope) for statement in description["prior"]]
    prior = Prior(sum((part.densities for part in parts), ()), sum((part.extras for part in parts), ()))
    texts = description["definitions"]
    return prior, {name: scope.resolve(parse_expression(text)) for name, text in texts.items()}


def _require_readable_text(samples: Samples, description: Mapping[str, Any]) -> None:
    scope = Scope(samples.columns, samples.sampled)
    pieces = [(text, {"prior": [text], "definitions": {}}) for text in description["prior"]]
    pieces += [
        (text, {"prior": [], "definitions": {"": text}}) for text in description["definitions"].values()
    ]
    for text, piece in pieces:
        try:
            _parsed(piece, scope)
        except SpecError as error:
            raise InputError(
                f"cannot store {text[:80]!r}: a store keeps priors as text, and this has none that reads back; "
                "state it as a spec, for instance with tabulated([x, ...], [density, ...])"
            ) from error


def _contents(file: Any, mapping: mmap.mmap | None) -> tuple[Samples, dict[str, dict[str, np.ndarray]]]:
    description = json.loads(_read_array(file, "description").item())
    if description["kind"] not in get_args(Kind):
        raise ValueError(f"the kind of run, {description['kind']!r}, is unknown")
    lists: dict[str, Any] = {name: tuple(description[name]) for name in _NAME_LISTS}
    columns = {
        name: _read_array(file, _key("columns", name), mapping, mapping is None or name in lists["sampled"])
        for name in description["columns"]
    }
    arrays: dict[str, Any] = {name: _read_array(file, name, mapping) for name in description["arrays"]}
    source, evidence = description["source"], description["sampler_evidence"]
    prior, definitions = _parsed(description, Scope(columns, lists["sampled"]))
    samples = Samples(
        columns=columns,
        source=Source(**source | {name: tuple(source[name]) for name in ("files", "notes", "warnings")}),
        sampler_evidence=SamplerEvidence(**evidence) if evidence else None,
        prior=prior,
        definitions=definitions,
        **{name: description[name] for name in (*_TABLES, *_VALUES)},
        **lists,
        **arrays,
    )
    extras = {
        group: {name: _read_array(file, _key("extras", group, name)) for name in names}
        for group, names in description["extras"].items()
    }
    return samples, extras
