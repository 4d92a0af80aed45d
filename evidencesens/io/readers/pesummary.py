"""PESummary's metafiles, in HDF5 or JSON. One file holds several analyses, and FILE/LABEL names one of them.

An analysis that kept bilby's priors is read as the bilby result that it came from, and any other as a table.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.errors import ReadError, suggestion
from evidencesens.io import hdf5
from evidencesens.io.columns import flattened, floats, matrix_columns, require_column_limit
from evidencesens.io.files import first_bytes, max_unpacked_size, plain_name, read_text
from evidencesens.io.named_columns import from_named_columns
from evidencesens.io.notes import with_notes
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers import bilby
from evidencesens.io.readers.bilby_priors import as_bilby_prior
from evidencesens.io.row_order import with_row_order
from evidencesens.io.yaml_data import as_mapping, as_number, as_text, is_true
from evidencesens.messages import joined, option, quoted
from evidencesens.samples import Samples, Source

# PESummary rounds each ln Z to 0.01, and that of the noise is part of ln L. This is the error of such rounding.
ROUNDING_ERROR = 0.01 / math.sqrt(12)

_SAMPLES, _CHAINS = "posterior_samples", "mcmc_chains"
_NOT_SAMPLED = ("DeltaFunction", "Constraint", "EOSCheck")
_MARGINALISATIONS = ("distance_marginalization", "phase_marginalization", "time_marginalization")
# Only these groups of an analysis are read, and in them only single values. Others hold spectra and sky maps.
_SETTINGS = (
    "priors/analytic",
    "meta_data/sampler",
    "meta_data/meta_data",
    "meta_data/other/likelihood",
    "meta_data/other/command_line_args",
)


@dataclass(frozen=True, eq=False)
class _Analysis:
    columns: dict[str, Floats]
    chain: Ints | None
    settings: dict[str, dict[str, Any]]  # By the last part of each name in `_SETTINGS`.
    version: str


def root_of(file: Path) -> Path | None:
    if plain_name(file).lower().endswith(".json"):
        recognised = bool(re.search(rb'"injection_data"\s*:\s*\{|"pesummary"\s*:\s*\[', first_bytes(file)))
    else:
        recognised = hdf5.matches(file, lambda root: "version" in root and _labels(root))
    return file if recognised else None


def _labels(root: hdf5.Node) -> list[str]:
    return [name for name in root.names() if _SAMPLES in root[name] or _CHAINS in root[name]]


def read(root: Path, options: ReadOptions) -> Samples:
    file, label = (root, None) if root.is_file() else (root.parent, root.name)
    analysis = _read_hdf5(file, label) if hdf5.is_hdf5(file) else _read_json(file, label)
    source = Source("pesummary", str(root), (str(file),))
    weights = analysis.columns.get("weights")
    if weights is not None and (weights != weights[:1]).any() and not options.gives_weights:
        options = replace(options, weight="weights")
    if analysis.settings["analytic"]:
        samples = _as_bilby_result(analysis, source, options)
    else:
        samples = _as_table(analysis, source, options)
    if analysis.chain is not None:
        samples = replace(samples, kind="mcmc", chain=analysis.chain)
    elif analysis.settings["analytic"] and options.chain is None:
        samples = with_row_order(samples)
    return _after_reweighting(samples, analysis, options)


def _as_bilby_result(analysis: _Analysis, source: Source, options: ReadOptions) -> Samples:
    settings, sampler = analysis.settings, analysis.settings["sampler"]
    priors = {name: as_text(text) for name, text in settings["analytic"].items()}
    likelihood = settings["meta_data"] | settings["likelihood"]
    flags = {name: is_true(str(likelihood.get(name))) for name in _MARGINALISATIONS}
    result = SimpleNamespace(
        posterior=analysis.columns,
        priors=priors,
        search_parameter_keys=[
            name for name, text in priors.items() if as_bilby_prior(text).kind not in _NOT_SAMPLED
        ],
        sampler=as_text(settings["command_line_args"].get("sampler")),
        version=analysis.version,
        meta_data={"likelihood": {"name": as_text(likelihood.get("name")), **flags}},
        log_evidence=as_number(sampler.get("ln_evidence")),
        log_evidence_err=as_number(sampler.get("ln_evidence_error")),
        log_noise_evidence=as_number(sampler.get("ln_noise_evidence")),
        log_bayes_factor=as_number(sampler.get("ln_bayes_factor")),
    )
    try:
        samples = bilby.convert(result, options)
    except ReadError as error:
        raise ReadError(f"{source.path}: " + error.message) from None
    samples = replace(
        samples, source=replace(samples.source, format=source.format, path=source.path, files=source.files)
    )
    stored = analysis.columns.get("log_likelihood")
    if options.log_likelihood is not None or samples.log_likelihood is None or stored is None:
        return samples
    if np.array_equal(samples.log_likelihood, stored):
        return samples
    details = {**samples.source.details, "log_likelihood_offset_error": repr(ROUNDING_ERROR)}
    note = "PESummary rounds ln Z(noise) to 0.01, so ln L and ln Z may be off by up to 0.005"
    return with_notes(replace(samples, source=replace(samples.source, details=details)), note)


def _as_table(analysis: _Analysis, source: Source, options: ReadOptions) -> Samples:
    samples = from_named_columns(
        analysis.columns, options, source, None if analysis.chain is None else "mcmc"
    )
    if options.log_likelihood is not None or "log_likelihood" not in analysis.columns:
        return samples
    because = (
        "the analysis does not say whether log_likelihood is a ratio to noise; add "
        + option("log_likelihood", "log_likelihood")
        + ", plus ln Z(noise) if it is one"
    )
    return replace(samples, log_likelihood=None, no_likelihood_because=because)


def _after_reweighting(samples: Samples, analysis: _Analysis, options: ReadOptions) -> Samples:
    """PESummary resamples the rows to another prior, and keeps the old analytic priors and the old log_prior."""
    method = as_text(analysis.settings["meta_data"].get("reweighting"))
    if not method or method.lower() == "none":
        return samples
    changed = (
        {"luminosity_distance"} if method.startswith("uniform_in_comoving_volume") else set(samples.sampled)
    )
    kept = tuple(density for density in samples.prior.densities if changed.isdisjoint(density.names))
    text = f"PESummary reweighted the rows to another prior ({method[:60]})"
    changes: dict[str, Any] = {}
    # A likelihood that is marginalised over the distance has the old prior inside it.
    if options.log_likelihood is None and not changed <= set(samples.sampled):
        changes = {"log_likelihood": None, "no_likelihood_because": text + ", and ln L holds the old one"}
    return with_notes(
        samples,
        warning=text + ", which the file does not state; give it with " + option("prior"),
        prior=replace(samples.prior, densities=kept),
        log_prior=None,
        log_posterior=None,
        sampler_evidence=None,
        **changes,
    )


def _chosen(labels: list[str], label: str | None, file: Path) -> str:
    if label in labels or (label is None and len(labels) == 1):
        return label or labels[0]
    if not labels:
        raise ReadError(f"{file}: holds no posterior samples")
    if label is not None:
        raise ReadError(f"{file}: holds no analysis {label!r}; {suggestion(label, labels)}")
    paths = joined(", ", (quoted(str(file / name), bare=True) for name in labels[:12]))
    raise ReadError(f"{file} holds {len(labels)} analyses; name one of: " + paths)


def _joined(chains: list[dict[str, Floats]], file: Path) -> tuple[dict[str, Floats], Ints | None]:
    """The columns of the chains end to end, and each row's chain if there are several."""
    if not chains or not chains[0] or any(chain.keys() != chains[0].keys() for chain in chains):
        raise ReadError(f"{file}: holds no samples, or chains with different parameters")
    require_column_limit(len(chains[0]), f"{file}:")
    lengths = [len(next(iter(chain.values()))) for chain in chains]
    columns = {name: np.concatenate([chain[name] for chain in chains]) for name in chains[0]}
    return columns, np.repeat(np.arange(len(chains)), lengths) if len(chains) > 1 else None


def _single(value: Any) -> Any:
    """PESummary keeps a single value as a list of one."""
    return value[0] if isinstance(value, list | np.ndarray) and len(value) == 1 else value


def _read_hdf5(file: Path, label: str | None) -> _Analysis:
    def columns_of(node: hdf5.Node) -> dict[str, Floats]:
        if node.is_group:  # Early releases kept a matrix and its names.
            return matrix_columns(
                floats(node["samples"].read(), str(file)), node["parameter_names"].read(), str(file)
            )
        return flattened(_SAMPLES, node.read())

    def values_in(node: hdf5.Node, path: str) -> dict[str, Any]:
        for name in path.split("/"):
            if name not in node:
                return {}
            node = node[name]
        single = [name for name in node.names() if not node[name].is_group and node[name].shape in ((), (1,))]
        return {name: _single(node[name].read()) for name in single}

    with hdf5.opened(file) as root:
        group = root[_chosen(_labels(root), label, file)]
        nodes = (
            [group[_CHAINS][name] for name in group[_CHAINS].names()]
            if _CHAINS in group
            else [group[_SAMPLES]]
        )
        settings = {path.rpartition("/")[2]: values_in(group, path) for path in _SETTINGS}
        version = as_text(_single(group["version"].read())) if "version" in group else ""
        return _Analysis(*_joined(list(map(columns_of, nodes)), file), settings, version)


def _read_json(file: Path, label: str | None) -> _Analysis:
    def values_in(node: Any, path: str) -> Mapping[str, Any]:
        for name in path.split("/"):
            node = as_mapping(node).get(name)
        return as_mapping(node)

    max_bytes = max_unpacked_size(file, bilby.MAX_JSON_BYTES, bilby.MAX_JSON_EXPANSION)
    try:
        content = as_mapping(json.loads(read_text(file, max_bytes)))
        labels = [name for name, item in content.items() if {_SAMPLES, _CHAINS} & as_mapping(item).keys()]
        group = content[_chosen(labels, label, file)]
        if _SAMPLES not in group:
            raise ReadError(f"{file}: holds separate chains, which are read only from PESummary's HDF5")
        table = group[_SAMPLES]
        # A complex number is an object of two parts, so its column is left out.
        values = zip(*table["samples"], strict=True)
        columns: dict[str, Floats] = {}
        for name, column in zip(table["parameter_names"], values, strict=True):
            columns |= flattened(str(name), column)
    except ReadError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ReadError(f"{file}: is damaged or cut short: {str(error)[:200]}") from None
    settings = {
        path.rpartition("/")[2]: {name: _single(value) for name, value in values_in(group, path).items()}
        for path in _SETTINGS
    }
    return _Analysis(*_joined([columns], file), settings, as_text(_single(group.get("version"))))
