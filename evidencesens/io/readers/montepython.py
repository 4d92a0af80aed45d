"""MontePython: a folder of Metropolis chains, or of a MultiNest or PolyChord run."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.arrays import Bools
from evidencesens.errors import ReadError
from evidencesens.io.columns import log_of_weights, named
from evidencesens.io.files import existing, matching, plain_name
from evidencesens.io.notes import with_notes
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers import multinest, polychord
from evidencesens.io.readers.getdist_files import ParamNames, read_paramnames
from evidencesens.io.readers.montepython_params import LogParam, read_log_param, rerun_details, separate_prior
from evidencesens.io.row_order import order_of_files, with_row_order
from evidencesens.io.text import TextTable, read_head, read_table
from evidencesens.messages import option
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples, Source

# If a smaller fraction of the rows follow the last update of the proposal, all are used, as in any adaptive chain.
MIN_MARKOVIAN_FRACTION = 0.25

# A nested sampler's own files are in a subfolder, and MontePython converts them to one chain of its own.
_NESTED_READERS = {"NS": multinest, "PC": polychord}
_CONVERTED_CHAIN = r"chain_(?:NS|PC)__accepted\.txt"
_METROPOLIS_CHAIN = r".*__\d+\.txt"
_MODE_FOLDER = r"mode_\d+"
_ENDINGS = (".txt", ".param", ".paramnames", ".covmat", ".bestfit", ".log", "stats.dat")


def root_of(file: Path) -> Path | None:
    folder, name = file.parent, plain_name(file).lower()
    if folder.absolute().name in _NESTED_READERS:
        root = folder.absolute().parent
        return root if existing(root / "log.param") else None
    whole_run = folder.absolute().parent
    is_mode = re.fullmatch(_MODE_FOLDER, folder.absolute().name) and existing(whole_run / "log.param")
    if is_mode and _nested_root(whole_run, "NS"):
        return (
            whole_run  # One mode is no sample of the posterior, and its log.param does not state the prior.
        )
    if not name.endswith(_ENDINGS) or not existing(folder / "log.param"):
        return None
    if name.endswith(".txt") and "__" not in name and file not in _chain_files(folder):
        return None  # This is some other table that lies in the run's folder.
    return folder


def _log_param_file(root: Path) -> Path:
    return existing(root / "log.param") or root


def _chain_files(root: Path) -> list[Path]:
    if own := matching(root, _CONVERTED_CHAIN)[:1] or matching(root, _METROPOLIS_CHAIN):
        return own
    # Published chains are often renamed, to ROOT_N.txt beside one ROOT.paramnames as GetDist wants them.
    sampled = read_log_param(_log_param_file(root)).sampled
    groups = []
    for file in matching(root, r".*\.paramnames"):
        stem = re.escape(plain_name(file).rpartition(".")[0])
        files = matching(root, rf"{stem}[_.]\d+\.txt") or matching(root, rf"{stem}\.txt")
        if files and read_paramnames(file).names[: len(sampled)] == sampled:
            groups.append(files)
    return groups[0] if len(groups) == 1 else []


def read(root: Path, options: ReadOptions) -> Samples:
    file = _log_param_file(root)
    log_param = read_log_param(file)
    names = _column_names(root, log_param)
    samples = _read_nested_files(root, log_param) or _read_chains(root, names.names, log_param)
    stored, source, nested = samples.log_likelihood, samples.source, samples.kind == "nested"
    assert stored is not None
    separated = separate_prior(log_param, samples.columns, nested)
    notes = source.notes + separated.notes
    if separated.in_likelihood.any():
        # The sampler's ln Z and birth contours belong to the ln L that still held the Gaussians.
        if own := samples.sampler_evidence:
            notes += (
                f"the sampler's ln Z, {own.log_z:.3f}, counts those Gaussians as data, so is not comparable",
            )
        samples = replace(samples, log_birth=None, sampler_evidence=None)
    details = {
        "sampler": "metropolis",
        **source.details,
        "likelihoods": ",".join(sorted(log_param.likelihoods)),
        **rerun_details(log_param),
    }
    warnings = source.warnings + separated.warnings
    prior = separated.prior
    if log_param.of_one_mode:
        prior = Prior((), prior.extras)
        warnings += (
            "this is one mode of a MultiNest run, and its limits are only the extent of its rows; read the whole "
            "run's folder, or give limits that hold no other mode with " + option("prior"),
        )
    scales = {name: entry.scale for name, entry in log_param.parameters.items() if entry.scale != 1}
    return replace(
        samples,
        sampled=tuple(name for name in samples.columns if name in log_param.sampled),
        source=Source("montepython", str(root), (*source.files, str(file)), notes, warnings, details),
        # The stored value is ln L / T, and nothing records T. The registry brings the weights to T = 1.
        log_likelihood=(options.temperature or 1) * stored - separated.in_likelihood,
        log_posterior=None if nested else stored,
        prior=prior,
        assumed_prior=Prior(),
        labels={name: _label_of_stored(label, scales.get(name, 1)) for name, label in names.labels.items()},
        scales={name: scale for name, scale in scales.items() if name in samples.columns},
        roles_known=True,
    )


def _label_of_stored(label: str, scale: float) -> str:
    """Some files label a column in units of 1e-9 as 10^{-9}A_s, though what it holds is 10^{9}A_s."""
    # MontePython's own labels leave a subscript in italics, as in m_{ncdm }, and papers set it upright.
    label = re.sub(r"(?:\{\})?_\{([A-Za-z]+) \}", r"_\\mathrm{\1}", label)
    power = re.match(r"\s*10\^\{([-+]?\d{1,3})\}", label)
    if power and scale != 1 and np.isclose(float(f"1e{power[1]}"), scale, rtol=1e-6, atol=0):
        return f"10^{{{-int(power[1])}}}{label[power.end() :]}"
    return label


def _column_names(root: Path, log_param: LogParam) -> ParamNames:
    """The names in log.param. A .paramnames is used if it has the same ones, or adds derived columns after them."""
    names = [*log_param.sampled, *log_param.derived]
    for file in matching(root, r".*\.paramnames"):
        listed = read_paramnames(file)
        if sorted(listed.names) == sorted(names):
            return listed
        chains = _chain_files(root)
        if (
            listed.names[: len(names)] == names
            and chains
            and read_head(chains[0]).width == 2 + len(listed.names)
        ):
            return listed
    return ParamNames(names)


def _nested_root(root: Path, subfolder: str) -> tuple[Path, Path] | None:
    """The root of the nested sampler's own posterior in `subfolder`, and the file of its names."""
    files = matching(root / subfolder, r".*\.paramnames") if (root / subfolder).is_dir() else []
    nested_root = _NESTED_READERS[subfolder].root_of(files[0]) if files else None
    return (nested_root, files[0]) if nested_root and existing(nested_root, ".txt") else None


def _read_nested_files(root: Path, log_param: LogParam) -> Samples | None:
    """A nested sampler's own files, if they are there. They keep more digits than the converted chain, and ln Z."""
    for subfolder, reader in _NESTED_READERS.items():
        if found := _nested_root(root, subfolder):
            nested_root, names_file = found
            names = [name.replace("*", "") for name in read_paramnames(names_file).names]
            if set(log_param.sampled) <= set(names):
                samples: Samples = reader.read(nested_root, ReadOptions(), ParamNames(names))
                return samples
    return None


def _read_chains(root: Path, names: list[str], log_param: LogParam) -> Samples:
    files = _chain_files(root)
    if not files:
        raise ReadError(f"{root}: has a log.param, but no chain such as DATE_STEPS__1.txt")
    table = read_table(*files)
    table, usable = _without_copies(table, _markovian_rows(table))
    notes = table.notes
    if usable.mean() < MIN_MARKOVIAN_FRACTION:
        notes += (
            "the proposal was still being updated late in the run, so the rows before that are used too",
        )
        usable = np.ones_like(usable)
    columns = named(names, table.columns[2:], f"{table.head.path}, after its weight and -ln L")

    nested = bool(matching(root, _CONVERTED_CHAIN))
    details, evidence = {}, None
    if nested:
        details["sampler"] = "multinest" if "_NS_" in files[0].name else "polychord"
        stats = matching(root / "NS", r".*-stats\.dat") if (root / "NS").is_dir() else []
        if stats and (nested_root := multinest.root_of(stats[0])):
            evidence, _ = multinest.read_evidence(nested_root)
    samples = Samples(
        columns=columns,
        sampled=tuple(log_param.sampled),
        log_weights=log_of_weights(table.columns[0], str(root)),
        kind="nested" if nested else "mcmc",
        source=Source("montepython", str(root), tuple(map(str, table.files)), notes, details=details),
        chain=table.chain,
        log_likelihood=-table.columns[1],
        sampler_evidence=evidence,
        usable=None if usable.all() else usable,
    )
    if nested or re.fullmatch(_METROPOLIS_CHAIN, plain_name(files[0])):
        return samples
    # Files that were renamed may be those of nested runs.
    if samples.chain is None:
        return with_row_order(samples)
    parameters = [columns[name] for name in samples.sampled]
    order = order_of_files(samples.chain, parameters, samples.log_weights, samples.log_likelihood, str(root))
    return with_notes(samples, order.note, kind=order.kind, chain=order.chain)


def _markovian_rows(table: TextTable) -> Bools:
    """True on the rows that follow their file's last update of the proposal."""
    starts = np.cumsum([0, *table.lengths])
    markovian = np.ones(table.n_rows, dtype=bool)
    for file, row, text in table.comments:
        if "update proposal" in text:
            markovian[starts[file] : starts[file] + row] = False
    return markovian


def _without_copies(table: TextTable, usable: Bools) -> tuple[TextTable, Bools]:
    """A restart copies the old chain into the new file, so a file that another one begins with is left out."""
    first_parameter = table.columns[min(2, len(table.columns) - 1)]
    chains = np.split(first_parameter, np.cumsum(table.lengths)[:-1])
    kept = np.ones(len(chains), dtype=bool)
    for i, chain in enumerate(chains):
        others = (other for j, other in enumerate(chains) if kept[j] and j != i)
        if len(chain) > 1 and any(np.array_equal(other[: len(chain)], chain) for other in others):
            kept[i] = False
    if kept.all():
        return table, usable
    rows = np.repeat(kept, table.lengths)
    copied = ", ".join(table.files[i].name for i in np.flatnonzero(~kept))
    table = replace(
        table,
        columns=[values[rows] for values in table.columns],
        files=tuple(table.files[i] for i in np.flatnonzero(kept)),
        lengths=tuple(table.lengths[i] for i in np.flatnonzero(kept)),
        notes=(*table.notes, f"left out, since a restart holds the same rows: {copied}"),
    )
    return table, usable[rows]
