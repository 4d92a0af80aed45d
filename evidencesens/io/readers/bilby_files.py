"""A bilby result's JSON or HDF5 file, as a dictionary of plain data."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from evidencesens.errors import ReadError
from evidencesens.io import hdf5
from evidencesens.io.files import first_bytes, max_unpacked_size, opened, plain_name

MOST_JSON = 2 * 2**30
MOST_EXPANSION = 50  # of a gzipped file past its first 64 MB; results shrink about 4 times

KEYS = (
    *("sampler", "version", "priors", "search_parameter_keys", "posterior", "samples", "meta_data"),
    *("log_evidence", "log_evidence_err", "log_noise_evidence", "log_bayes_factor", "use_ratio"),
    *("log_likelihood_evaluations", "sampler_kwargs"),
)
# Of the groups that can be large or deep, only these members are read.
_WANTED = {
    "meta_data": ("likelihood", "reweighted_using_rejection_sampling"),
    "likelihood": ("name", *(f"{what}_marginalization" for what in ("distance", "phase", "time"))),
    "sampler_kwargs": ("nwalkers",),
}


def recognises(file: Path) -> bool:
    if plain_name(file).lower().endswith(".json"):
        start = first_bytes(file)
        return any(key in start for key in (b'"log_noise_evidence"', b'"search_parameter_keys"'))
    if not hdf5.is_hdf5(file):
        return False
    with hdf5.opened(file) as root:
        return "search_parameter_keys" in root or (root.has("DEEPDISH_IO_VERSION") and "result" in file.name)


def load(file: Path) -> dict[str, Any]:
    if not hdf5.is_hdf5(file):
        most = max_unpacked_size(file, MOST_JSON, MOST_EXPANSION)
        with opened(file) as stream:
            data = b"" if file.stat().st_size > most else stream.read(most + 1)
        if not 0 < len(data) <= most:
            raise ReadError(f"{file}: is larger than the limit of {most // 2**20:,} MB; save it as HDF5")
        return _decoded(data, file)
    with hdf5.opened(file) as root:
        if root.has("DEEPDISH_IO_VERSION"):
            raise ReadError(
                f"{file}: is in the pickled HDF5 of bilby before 1.1; save it as JSON with that bilby"
            )
        result = {key: _member(root[key], key) for key in KEYS if key in root}
    if isinstance(result.get("priors"), str):
        result["priors"] = _decoded(result["priors"], file)
    return result


def _decoded(text: str | bytes, file: Path) -> dict[str, Any]:
    try:
        content = json.loads(text, object_hook=_unwrapped)
    except RecursionError:
        raise ReadError(f"{file}: its JSON is nested too deeply") from None
    except ValueError as error:
        raise ReadError(f"{file}: is damaged or cut short: {str(error)[:200]}") from None
    if not isinstance(content, dict):
        raise ReadError(f"{file}: is not a bilby result")
    return content


def _unwrapped(item: dict[str, Any]) -> Any:
    wrapped = "content" in item and item.keys() & {"__array__", "__dataframe__", "__prior_dict__"}
    return item["content"] if wrapped else item


def _member(node: hdf5.Node, key: str) -> Any:
    if not node.is_group:
        value = node.read()
        return None if isinstance(value, str) and value == "__none__" else value
    if key in _WANTED:
        return {name: _member(node[name], name) for name in _WANTED[key] if name in node and name != key}
    return {name: node[name].read() for name in node.names() if not node[name].is_group}
