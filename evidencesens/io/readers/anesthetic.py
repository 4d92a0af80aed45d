"""anesthetic's frames, live or saved as CSV, Parquet or HDF5.

A frame does not mark derived columns, and keeps no prior. What its `logL` holds depends on what it was read from,
which only the other columns can show.

The files are read without anesthetic. Importing it takes longer than reading a run does, and its
HDF5 reader is that of pandas, which unpickles.
"""

from __future__ import annotations

import ast
import pickletools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.errors import ReadError
from evidencesens.io import births, hdf5, parquet
from evidencesens.io.columns import floats, log_of_weights, require_distinct
from evidencesens.io.files import first_bytes, plain_name
from evidencesens.io.likelihood_advice import likelihood_advice
from evidencesens.io.notes import with_notes
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.row_order import with_row_order
from evidencesens.io.temperature import cooled, cooling_note, found_temperature
from evidencesens.io.text import TextHead, read_head, read_table, text_columns
from evidencesens.messages import option
from evidencesens.samples import SamplerEvidence, Samples, Source

# anesthetic and PolyChord store this for ln 0.
LOG_ZERO = -1e30
# A Parquet column's name and label are a Python tuple in text. No more than this is parsed.
MAX_PARQUET_NAME_LENGTH = 2000
# A frame without weights is a whole nested run if over this fraction of its `nlive` fits its birth contours.
MIN_MATCHING_LIVE_COUNTS = 0.9
# Every birth contour is the logL of a dead point. If under 2% of over 50 contours are, logL has been changed.
MIN_MATCHING_BIRTHS, MIN_BIRTHS_TO_TEST = 0.02, 50
# beta is fitted to the rows within this much of the largest ln weight, since light rows may have been rounded.
HEAVY_LOG_WEIGHT_RANGE = 8
# With a larger mean misfit in ln weight, the stored weights are no power of L times the volumes.
MAX_LOG_WEIGHT_MISFIT = 0.005

_SAMPLER_COLUMNS = ("logL", "logL_birth", "nlive", "insertion", "chain")
# Cobaya's and CosmoMC's terms of ln L and ln prior, which are never sampled parameters.
_POSTERIOR_TERMS = re.compile(r"chi2(_.*)?|minuslogprior(__.*)?|log(prior|like)__.*")


@dataclass(frozen=True, eq=False)
class AnestheticFrame:
    """A table as anesthetic holds it. `beta` is the inverse temperature of its weights, where that is kept."""

    names: Sequence[str]
    labels: Sequence[str]
    columns: Sequence[Floats]
    weights: Floats | None
    beta: float = 1.0
    notes: tuple[str, ...] = ()


def root_of(file: Path) -> Path | None:
    name = plain_name(file).lower()
    if name.endswith(".csv"):
        recognised = _is_csv_frame(file)
    elif name.endswith(hdf5.SUFFIXES):
        recognised = hdf5.matches(file, _frame_keys)
    else:
        recognised = _is_parquet_frame(file)
    return file if recognised else None


def read(root: Path, options: ReadOptions) -> Samples:
    if plain_name(root).lower().endswith(".csv"):
        frame = _read_csv(root)
    elif hdf5.is_hdf5(root):
        frame = _read_hdf5(root)
    else:
        frame = _read_parquet(root)
    if frame is None:
        raise ReadError(f"{root}: is not a table of anesthetic's")
    return _samples(frame, Source("anesthetic", str(root), (str(root),)), options)


def accepts(source: Any) -> bool:
    """Whether `source` is one of anesthetic's frames, or one that pandas restored from its files."""
    if not hasattr(source, "columns"):
        return False
    return hasattr(source, "isweighted") or "weights" in source.index.names


def convert(source: Any, options: ReadOptions) -> Samples:
    numeric = [i for i, dtype in enumerate(source.dtypes) if dtype.kind in "biuf"]
    header, index = source.columns[numeric], source.index
    values = floats(source.iloc[:, numeric].to_numpy(dtype=float), "the frame")
    frame = AnestheticFrame(
        names=[str(name) for name in header.get_level_values(0)],
        labels=[str(label) for label in header.get_level_values("labels")]
        if "labels" in header.names
        else [],
        columns=list(np.ascontiguousarray(values.T)),
        weights=floats(index.get_level_values("weights"), "weights") if "weights" in index.names else None,
        beta=float(getattr(source, "_beta", 1.0)),
    )
    return _samples(frame, Source("anesthetic"), options)


# What the columns of a frame mean.


def _samples(frame: AnestheticFrame, source: Source, options: ReadOptions) -> Samples:
    where = source.path or "the frame"
    names = _standard_names(frame.names)
    # logP is anesthetic's own only in a Cobaya chain. Elsewhere it may be a period or a pressure.
    reserved = (*_SAMPLER_COLUMNS, "logP") if "minuslogprior" in names else _SAMPLER_COLUMNS
    parameters = [name for name in names if name not in reserved]
    if options.names:
        if len(options.names) != len(parameters):
            raise ReadError(
                f"{where}: holds {len(parameters)} parameters, but {len(options.names)} names were given"
            )
        renamed = dict(zip(parameters, options.names, strict=True))
        names = [renamed.get(name, name) for name in names]
        parameters = list(options.names)
    require_distinct(names, where)

    table = dict(zip(names, frame.columns, strict=True))
    sampler_columns = {name: values for name, values in table.items() if name not in parameters}
    for name in sampler_columns.keys() & {"logL", "logL_birth"}:
        sampler_columns[name] = np.where(table[name] <= LOG_ZERO, -np.inf, table[name])
    n_rows = len(frame.columns[0]) if frame.columns else 0
    weights = np.ones(n_rows) if frame.weights is None else frame.weights
    labels = {}
    for name, label in zip(names, frame.labels, strict=False):
        if name in parameters and label not in ("", "nan"):
            labels[name] = label.strip("$")
    samples = Samples(
        columns={name: table[name] for name in parameters},
        sampled=tuple(name for name in parameters if not _POSTERIOR_TERMS.fullmatch(name)),
        log_weights=log_of_weights(weights, where),
        kind="mcmc",
        source=replace(source, notes=frame.notes),
        labels=labels,
        roles_known=False,
    )
    if "logL" in sampler_columns and sampler_columns.keys() & {"logL_birth", "nlive"}:
        samples = _without_cobaya_prior(_as_nested_run(samples, sampler_columns, frame))
        return with_column_options(samples, options, sampler_columns)
    samples = _as_markov_chains(samples, sampler_columns)
    return with_row_order(with_column_options(samples, options, sampler_columns))


def _standard_names(given: Sequence[str]) -> list[str]:
    """Numbered columns are named as in other formats, and a nested run's own columns as anesthetic spells them."""
    keys = [re.sub("[ _]", "", name.lower()) for name in given]
    spellings = {}
    if "loglbirth" in keys:
        spellings = {name.lower().replace("_", ""): name for name in _SAMPLER_COLUMNS if name not in given}
    names = []
    for key, name in zip(keys, given, strict=True):
        if name.isdecimal():
            names.append(f"p{int(name) + 1}")
        else:
            names.append(spellings.get(key, name))
    return names


def _as_nested_run(samples: Samples, sampler_columns: dict[str, Floats], frame: AnestheticFrame) -> Samples:
    """A whole run gets its weights and ln Z from its contours. Any other keeps the weights of the frame."""
    log_l, log_birth = sampler_columns["logL"], sampler_columns.get("logL_birth")
    samples = replace(samples, log_likelihood=log_l)
    order = np.argsort(log_l, kind="stable")
    if log_birth is None:
        n_live = sampler_columns["nlive"][order]
    else:
        n_live = births.live_counts(log_l[order], log_birth[order])

    is_whole_run = (log_l < np.inf).all() and np.isfinite(log_l).any() and (n_live >= 1).all()
    if is_whole_run and frame.weights is None and "nlive" in sampler_columns:
        # posterior_points() keeps the run's columns and no weights, so only nlive shows that rows are gone.
        is_whole_run = np.mean(sampler_columns["nlive"][order] == n_live) > MIN_MATCHING_LIVE_COUNTS
    if not is_whole_run:
        return _with_frame_weights(samples, log_l, frame.beta)
    log_shells = np.empty(len(order))
    log_shells[order] = births.log_shells(n_live)
    beta = 1.0 if frame.weights is None else _inverse_temperature(samples.log_weights, log_shells, log_l)
    if beta is None:
        return _with_frame_weights(samples, log_l, frame.beta)

    samples = replace(samples, kind="nested", log_weights=log_l + log_shells)
    if log_birth is not None and _likelihood_was_changed(log_l, log_birth):
        raise ReadError(
            f"{samples.source.path or 'the frame'}: logL was changed after the run (importance_sample does so) but "
            "the birth contours were not, which biases the weights; give the original run, and state the change "
            "as a new prior or as added data"
        )
    log_z, error = births.evidence(log_l[order], n_live)
    note = "the weights and the sampler's ln Z are recomputed from the points"
    if abs(beta - 1) > 1e-3:
        note += f"; the stored weights were for beta = {beta:.3g}"
    evidence = SamplerEvidence(log_z, error, "zero prior")
    return with_notes(samples, note, log_birth=log_birth, sampler_evidence=evidence)


def _with_frame_weights(samples: Samples, log_l: Floats, beta: float) -> Samples:
    """The stored weights, brought from the inverse temperature `beta` to 1."""
    log_weights = samples.log_weights + (1 - beta) * np.where(np.isfinite(log_l), log_l, 0)
    note = "rows were removed, resampled or reweighted after the run, so the frame's own weights are used"
    return with_notes(samples, note, kind="independent", log_weights=log_weights)


def _likelihood_was_changed(log_l: Floats, log_birth: Floats) -> bool:
    contours = log_birth[np.isfinite(log_birth)]
    return len(contours) > MIN_BIRTHS_TO_TEST and bool(np.isin(contours, log_l).mean() < MIN_MATCHING_BIRTHS)


def _inverse_temperature(log_weights: Floats, log_shells: Floats, log_l: Floats) -> float | None:
    """The beta for which the stored weights are L^beta times the volumes. None if there is no such beta."""
    heavy = (log_weights > log_weights.max() - HEAVY_LOG_WEIGHT_RANGE) & np.isfinite(log_l)
    if heavy.sum() < 3:  # A line fits any two points.
        return None
    x, y = log_l[heavy], (log_weights - log_shells)[heavy]
    x, y = x - x.mean(), y - y.mean()
    beta = float(x @ y / (x @ x)) if x.any() else 1.0
    return beta if np.abs(y - beta * x).mean() < MAX_LOG_WEIGHT_MISFIT else None


def _without_cobaya_prior(samples: Samples) -> Samples:
    """Cobaya gives PolyChord ln L + ln prior + ln volume as its likelihood, and stores the terms beside it."""
    log_l, stored = _sum_of_columns(samples, "loglike__"), samples.log_likelihood
    if log_l is None or stored is None:
        return samples
    samples = with_notes(
        samples,
        "ln L is the sum of Cobaya's loglike columns",
        log_prior=_sum_of_columns(samples, "logprior__"),
    )
    # Under a flat prior the two are the same to the precision of the files, and the birth contours still hold.
    finite = np.isfinite(stored)
    if np.allclose(log_l[finite], stored[finite], rtol=0, atol=1e-4):
        return samples
    return replace(samples, log_likelihood=log_l, log_birth=None)


def _sum_of_columns(samples: Samples, prefix: str) -> Floats | None:
    terms = [values for name, values in samples.columns.items() if name.startswith(prefix)]
    return np.sum(terms, axis=0) if terms else None


def _as_markov_chains(samples: Samples, sampler_columns: dict[str, Floats]) -> Samples:
    columns, stored = samples.columns, sampler_columns.get("logL")
    if "chain" in sampler_columns:
        chain_labels = np.unique(sampler_columns["chain"])
        if len(chain_labels) > 1:
            samples = replace(samples, chain=np.searchsorted(chain_labels, sampler_columns["chain"]))
    if {"chi2", "minuslogprior"} <= columns.keys():
        return _as_cobaya_chains(samples, sampler_columns.get("logP", stored))
    if stored is None:
        because = "the frame has no logL; name a column with " + option("log_likelihood")
        return replace(samples, no_likelihood_because=because)
    if "chi2_prior" in columns:
        note = "logL holds CosmoMC's Gaussian priors, so ln L = logL + chi2_prior/2"
        return with_notes(
            samples, note, log_likelihood=stored + columns["chi2_prior"] / 2, log_posterior=stored
        )
    if "chain" in sampler_columns:
        because = (
            "anesthetic fills logL from column 2 of a chain's files, which may hold priors or twice ln L, so read "
            "those files themselves if you can; "
            + likelihood_advice(samples, {"logL": stored}, usual=(1, 0.5))
        )
        return replace(samples, log_posterior=stored, no_likelihood_because=because)
    return with_notes(samples, "logL is taken as ln L, with no prior inside", log_likelihood=stored)


def _as_cobaya_chains(samples: Samples, tempered: Floats | None) -> Samples:
    """`tempered` is ln P / T, which older anesthetic calls logL. anesthetic leaves the weights at that T."""
    log_l, log_prior = -samples.columns["chi2"] / 2, -samples.columns["minuslogprior"]
    log_posterior = log_l + log_prior
    samples = with_notes(
        samples, "ln L = -chi2/2", log_likelihood=log_l, log_prior=log_prior, log_posterior=log_posterior
    )
    if tempered is None or np.allclose(tempered, log_l):
        return samples
    temperature = found_temperature(tempered, log_posterior)
    if temperature is None or temperature == 1:
        return samples
    source = replace(samples.source, details={"temperature": repr(temperature)})
    return with_notes(
        replace(samples, source=source),
        cooling_note(temperature),
        log_weights=cooled(samples.log_weights, log_posterior, temperature),
    )


# CSV: up to three header lines (names, labels, the index's names), and then the index, the weight and the columns.


class _CsvHeader(NamedTuple):
    """The names and labels cover all columns, the index included. If `weighted`, the second is the weight."""

    names: list[str]
    labels: list[str]
    weighted: bool


def _is_csv_frame(file: Path) -> bool:
    start = first_bytes(file).lower()
    if not any(word in start for word in (b"weights", b"labels", b"logl_birth")):
        return False
    return _csv_header(read_head(file)) is not None


def _csv_header(head: TextHead) -> _CsvHeader | None:
    width = len(head.first_row)

    def line_that(test: Callable[[Sequence[str]], bool]) -> list[str] | None:
        return head.header(lambda cells: len(cells) == width > 2 and test([cell.lower() for cell in cells]))

    def holds_names(cells: Sequence[str]) -> bool:
        return cells[0] in ("", "#") and all(cells[2:])

    names = line_that(holds_names)
    if names is None and text_columns(head) and holds_names(head.first_row):
        names = list(head.first_row)  # Columns that are only numbered make the header look like a row.
    if names is None:
        return None
    labels = line_that(lambda cells: cells[0] == "labels")
    lowered = [name.lower() for name in names]
    line_above = line_that(lambda cells: holds_names(cells) and cells != lowered)
    if line_above:  # The labels have lost their title, and were taken for the names.
        names, labels = line_above, names
    weighted = names[1].lower() == "weights" or line_that(lambda cells: cells[1] == "weights") is not None
    if weighted or labels or "logl_birth" in map(str.lower, names):
        return _CsvHeader(names, labels or [""] * width, weighted)
    return None


def _read_csv(file: Path) -> AnestheticFrame | None:
    head = read_head(file)
    header = _csv_header(head)
    if header is None:
        return None
    table = read_table(file, words=True)
    columns = table.columns
    if header.names == list(head.first_row):
        columns = [values[1:] for values in columns]
    first = 2 if header.weighted else 1
    # A column of words is read as NaN.
    numeric = [i for i in range(first, len(header.names)) if not np.isnan(columns[i]).all()]
    return AnestheticFrame(
        names=[header.names[i] for i in numeric],
        labels=[header.labels[i] for i in numeric],
        columns=[columns[i] for i in numeric],
        weights=columns[1] if header.weighted else None,
        notes=table.notes,
    )


# Parquet: pandas records the levels of the header and of the index in the file's metadata.


def _parquet_levels(content: Any) -> tuple[list[str], list[str]]:
    """The names of the header's levels, and those of the columns that make up the index."""
    metadata = content.schema_arrow.pandas_metadata or {}
    header = [level["name"] for level in metadata.get("column_indexes", ())]
    index = [name for name in metadata.get("index_columns", ()) if isinstance(name, str)]
    return header, index


def _is_parquet_frame(file: Path) -> bool:
    if not parquet.is_parquet(file):
        return False
    with parquet.opened(file) as content:
        header, index = _parquet_levels(content)
    return "labels" in header or "weights" in index


def _read_parquet(file: Path) -> AnestheticFrame | None:
    if not _is_parquet_frame(file):
        return None
    with parquet.opened(file) as content:
        header, index = _parquet_levels(content)
        table = parquet.numeric_columns(content, file)
        names, labels, columns = [], [], []
        for key, values in table.items():
            if key not in index:
                levels = ast.literal_eval(key[:MAX_PARQUET_NAME_LENGTH]) if "labels" in header else (key, "")
                names.append(str(levels[0]))
                labels.append(str(levels[-1]))
                columns.append(values)
        return AnestheticFrame(names, labels, columns, table["weights"] if "weights" in index else None)


# HDF5: pandas' "fixed" layout has an index for each axis, and the columns in blocks of one type.


def _frame_keys(root: hdf5.Node) -> list[str]:
    return [name for name in root.names() if root[name].has("anesthetic_type")]


def _read_hdf5(file: Path) -> AnestheticFrame:
    with hdf5.opened(file) as root:
        keys = _frame_keys(root)
        if len(keys) != 1:
            raise ReadError(
                f"{file}: holds {len(keys)} tables ({', '.join(keys[:12])}); "
                "pass the one from anesthetic.read_hdf(path, key), or save it with to_csv"
            )
        group = root[keys[0]]
        if group.attribute("pandas_type") != "frame":
            raise ReadError(
                f"{file}: is in pandas' 'table' layout, whose names are pickled; save it with to_csv"
            )
        table: dict[str, Floats] = {}
        for block in range(int(group.attribute("nblocks"))):
            block_header, data = _axis_levels(group, f"block{block}_items"), group[f"block{block}_values"]
            if data.is_numeric:  # Any other block is pickled.
                rows = floats(data.read(), str(file))
                table |= zip(map(str, block_header[0][1]), np.ascontiguousarray(rows.T), strict=True)
        header, index = _axis_levels(group, "axis0"), dict(_axis_levels(group, "axis1"))
        names = [str(name) for name in header[0][1]]
        weights = floats(index["weights"], "weights").ravel() if "weights" in index else None
        labels = dict(zip(names, map(str, dict(header).get("labels", ())), strict=False))
    names = [name for name in names if name in table]
    return AnestheticFrame(
        names, [labels.get(name, "") for name in names], [table[name] for name in names], weights
    )


def _axis_levels(group: hdf5.Node, axis: str) -> list[tuple[str, Any]]:
    """Each level's name, and its values along the axis."""
    if group.attribute(f"{axis}_variety") != "multi":
        return [("", _level_values(group[axis]))]
    levels = []
    for i in range(int(group.attribute(f"{axis}_nlevels"))):
        level, positions = group[f"{axis}_level{i}"], group[f"{axis}_label{i}"].read()
        values = np.asarray(_level_values(level))[positions]
        if positions.min() < 0:  # pandas marks a missing value with -1.
            values = np.where(positions < 0, "", values)
        levels.append((level.attribute("name"), values))
    return levels


def _level_values(node: hdf5.Node) -> Any:
    if node.attribute("kind") != "object":
        return node.read()
    # pandas pickles a mix of numbers and words. The literals in its list are collected, and nothing is unpickled.
    values, in_list = [], False
    for opcode, value, _ in pickletools.genops(node.read()[0].tobytes()):
        if opcode.name == "EMPTY_LIST":
            in_list = True
        elif in_list and ("INT" in opcode.name or "UNICODE" in opcode.name):
            values.append(str(value))
    return values
