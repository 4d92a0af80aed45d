"""Cobaya: its MCMC, post-processed and PolyChord output, and its collections and samplers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.errors import ReadError
from evidencesens.io.columns import named
from evidencesens.io.files import existing, matching, plain_name
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.cobaya_model import (
    TOTALS,
    CobayaModel,
    CobayaSideFiles,
    cobaya_file,
    from_cobaya_columns,
    is_cobaya_chain,
    read_model,
    read_side_files,
)
from evidencesens.io.readers.polychord import log_usable_fraction
from evidencesens.io.row_order import row_order
from evidencesens.io.text import TextHead, read_head, read_table
from evidencesens.io.yaml_data import as_number, read_yaml
from evidencesens.messages import option
from evidencesens.samples import Kind, SamplerEvidence, Samples, Source

# Every list is offered to this reader, so only the start of a long list of rows is searched for collections.
MAX_COLLECTIONS = 1000

_TABLE_SUFFIX = r"\.(?:txt|csv|tsv|dat)"
_SIDE_FILE = (
    r"(?:(?:minimize\.)?(?:updated|input|full)\.(?:ya?ml|dill_pickle)(?:\.locked)?|checkpoint|progress|covmat|logZ"
    r"|paramnames|ranges|(?:minimum|bestfit)(?:\.txt)?)"
)


def root_of(file: Path) -> Path | None:
    name = plain_name(file)
    # The files are ROOT.1.txt, ROOT.updated.yaml and so on, or the same in a folder with no prefix.
    if match := re.fullmatch(rf"(?:(.+?)\.)??(?:\d+{_TABLE_SUFFIX}|{_SIDE_FILE})", name, re.I):
        root = file.parent / (match[1] or "")
        if re.search(rf"\d{_TABLE_SUFFIX}$", name, re.I) and is_cobaya_chain(file):
            return root
        if is_cobaya_chain(cobaya_file(root, "1.txt") or existing(root, "_1.txt", ".txt")):
            return root
        if name.endswith("updated.yaml") and any(map(is_cobaya_chain, _chain_files(root))):
            return root
        return None
    match = re.fullmatch(rf"(.+?)(_\d+)?{_TABLE_SUFFIX}", name, re.I)
    if match is None or not is_cobaya_chain(file):
        return None
    # Before version 2.0 the chain's number followed an underscore, but such a number may be part of a run's name.
    root = file.with_name(match[1])
    if cobaya_file(root, "full.yaml", "updated.yaml", "input.yaml"):
        return root
    return file.with_name(match[1] + (match[2] or ""))


def _chain_files(root: Path) -> list[Path]:
    for number in (r"\.\d+", r"_\d+", ""):
        for suffix in (r"\.txt", _TABLE_SUFFIX):
            if found := matching(root.parent, re.escape(root.name) + number + suffix):
                return found
    return matching(root, rf"\d+{_TABLE_SUFFIX}") if root.is_dir() else []


def _column_names(head: TextHead) -> list[str]:
    """The header, with Cobaya's own words in lower case in case the file was retyped."""
    names = (
        head.header(lambda names: [name.lower() for name in names[:2]] == ["weight", "minuslogpost"]) or []
    )
    head.require_names(names)
    own_words = r"(?i)^(weight$|minuslogpost$|minuslogprior(?=$|__)|chi2(?=$|__))"
    return [re.sub(own_words, lambda match: match[0].lower(), name) for name in names]


def read(root: Path, options: ReadOptions) -> Samples:
    table = read_table(*_chain_files(root))
    names = _column_names(table.head)
    for file in table.files:
        head = read_head(file)
        if head.preamble and _column_names(head) != names:
            raise ReadError(
                f"{file}: has other columns than {table.head.path.name}, so is not of the same run"
            )
    side = read_side_files(root)
    model, notes = side.model, list(table.notes)
    if model.priors and not set(model.priors) & set(names):
        raise ReadError(f"{side.files[0]}: samples {next(iter(model.priors))}, but no chain has that column")
    if not side.files:
        notes.append(
            f"there is no {root.name}.updated.yaml, so the priors are not known; give them with "
            + option("prior")
        )
    columns = named(names, table.columns, str(root))
    evidence = _read_evidence(root)

    kind: Kind = "mcmc"
    if evidence or "polychord" in model.sampler:
        kind = "nested"
    elif model.sampler != "mcmc" and table.chain is None:
        with np.errstate(all="ignore"):
            order = row_order(table.columns[2:3], np.log(columns["weight"]), -columns["minuslogpost"])
        if order.kind != "ensemble":  # Cobaya has no ensemble sampler.
            kind = order.kind

    files = tuple(map(str, (*table.files, *side.files)))
    source = Source("cobaya", str(root), files, tuple(notes), details=side.details)
    samples = from_cobaya_columns(
        columns, model, _sampled_names(root, names, side), kind, table.chain, source
    )
    return replace(samples, sampler_evidence=evidence)


def _sampled_names(root: Path, names: list[str], side: CobayaSideFiles) -> list[str] | None:
    """The sampled parameters, which follow weight and minuslogpost. None if nothing shows where they end."""
    model = side.model
    if side.complete and model.priors:
        return list(model.priors)
    if covmat := cobaya_file(root, "covmat"):
        listed = read_head(covmat).header() or []
        if listed and set(listed) == set(names[2 : 2 + len(listed)]):
            return listed
    # The user's own input lacks the parameters that the likelihoods bring, so it can only confirm the last one.
    leading = []
    for name in names[2:]:
        if name in TOTALS or name in model.derived or "chi2__" in name:
            break
        leading.append(name)
    return leading if leading and leading[-1] in model.priors else None


def _read_evidence(root: Path) -> SamplerEvidence | None:
    file = cobaya_file(root, "logZ")
    stated = read_yaml(file) if file else {}
    log_z = as_number(stated.get("logZ"))
    if log_z is None:
        return None
    log_usable = log_usable_fraction(root.parent / f"{root.name}_polychord_raw" / root.name)
    return SamplerEvidence(log_z, as_number(stated.get("logZstd")), "zero likelihood", log_usable)


def accepts(source: object) -> bool:
    collections, _ = _collections_and_input(source)
    return bool(collections)


def _collections_and_input(source: Any) -> tuple[list[Any], Any]:
    """The collections in a sampler, its products, a list or what `cobaya.run` returns, and the input if known."""
    if any(base.__module__ == "cobaya.sampler" for base in type(source).__mro__):
        collections, _ = _collections_and_input(getattr(source, "collection", None))
        return collections, source.model.info()
    content = source.get("sample") if isinstance(source, dict) else source
    items = content[:MAX_COLLECTIONS] if isinstance(content, list | tuple) else [content]
    if not any(type(item).__module__.startswith("cobaya") for item in items):
        return [], None
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], Mapping):
        info, sampler = source
        collections, _ = _collections_and_input(sampler)
        return collections, info
    return [item for item in items if hasattr(item, "sampled_params") and hasattr(item, "data")], None


def convert(source: Any, options: ReadOptions) -> Samples:
    collections, info = _collections_and_input(source)
    first = collections[0]
    names = list(first.data.columns)
    if any(list(collection.data.columns) != names for collection in collections):
        raise ReadError("these Cobaya collections have different columns, so are not of one run")
    columns = {
        name: np.concatenate([collection.data[name].to_numpy(np.float64) for collection in collections])
        for name in names
    }
    chain = None
    if len(collections) > 1:
        chain = np.repeat(np.arange(len(collections)), [len(collection) for collection in collections])
    if info:
        model, origin = read_model(dict(info)), Source("cobaya")
    else:
        model = CobayaModel(labels=dict(getattr(first, "_cached_labels", {})))
        origin = Source(
            "cobaya", notes=("a collection holds no priors; pass the sampler instead, or give them",)
        )
    kind: Kind = "nested" if getattr(first, "sample_type", None) == "nested" else "mcmc"
    samples = from_cobaya_columns(columns, model, first.sampled_params, kind, chain, origin)

    sampler = source[1] if isinstance(source, tuple) and info else source
    log_z = as_number(getattr(sampler, "logZ", None))
    if log_z is None:
        return samples
    error = as_number(getattr(sampler, "logZstd", None))
    return replace(samples, sampler_evidence=SamplerEvidence(log_z, error, "zero likelihood"))
