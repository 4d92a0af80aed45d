"""A posterior under a new prior, as other tools' objects and files. docs/export.md lists the columns of each.

All the files of an export are checked before any is written, and `export_places` says where they may go.
"""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.errors import InputError
from evidencesens.io import export_places
from evidencesens.io.atomic import Content, Place, one_line_errors, write_files
from evidencesens.io.readers.getdist_files import NOT_FLAT
from evidencesens.messages import for_command_line
from evidencesens.priors.families import Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples
from evidencesens.stats.convergence import members

FORMATS = ("getdist", "anesthetic", "store", "csv")
# The `Source.format` of exported samples.
EXPORTED = "export"

# What the formats call their own columns, and what makes a reader take a file for Cobaya's or CosmoMC's.
_RESERVED_NAMES = re.compile(
    r"weights?|chain|log_?(l|p|likelihood|prior|posterior)|logl_birth|nlive|chi2(_prior)?|minuslogprior(__0)?",
    re.I,
)
# What would split a name, mark it as derived, start a comment, or make a spreadsheet take it for a formula.
_UNSAFE_IN_NAMES = re.compile(r"""[\s*?#,"]|^[-=+@]|^$""")
_COBAYA_LABELS = {"minuslogprior": r"-\log\pi", "minuslogprior__0": r"-\log\pi_0", "chi2": r"\chi^2"}
_ANESTHETIC_LABELS = {"logP": r"\ln\mathcal{P}", "logL": r"\ln\mathcal{L}"}


@dataclass(frozen=True, eq=False)
class ExportedRows:
    """The rows to export under the new `prior`. `samples.prior` is the part of it that they are an exact sample under.

    If `whole`, that is all of it, and `samples` has ln L and the normalised ln prior.
    """

    samples: Samples
    prior: Prior
    whole: bool

    @property
    def weights(self) -> Floats:
        """The weights, scaled to a mean of one. Equal weights are exactly one."""
        weights = normalised_weights(self.samples.log_weights)
        return weights / weights.mean() if np.ptp(weights) else np.ones(len(weights))

    @property
    def rows_by_chain(self) -> list[Ints]:
        if self.samples.chain is None:
            return [np.arange(self.samples.n_rows)]
        return list(members(self.samples.chain))

    @property
    def chain_numbers(self) -> Ints:
        """Each row's chain, counted from 1."""
        if self.samples.chain is None:
            return np.ones(self.samples.n_rows, np.int64)
        return np.unique(self.samples.chain, return_inverse=True)[1] + 1

    @property
    def names(self) -> dict[str, str]:
        """The name under which each column is exported: one safe word, which nothing else has."""
        words: dict[str, str] = {}
        for name in self.samples.columns:
            word = _UNSAFE_IN_NAMES.sub("_", name)
            while (
                _RESERVED_NAMES.fullmatch(word)
                or word in words.values()
                or (word != name and word in self.samples.columns)
            ):
                word += "_"
            words[name] = word
        return words

    @property
    def columns(self) -> dict[str, Floats]:
        return {word: self.samples.columns[name] for name, word in self.names.items()}

    @property
    def labels(self) -> dict[str, str]:
        """One line of LaTeX for each column that has a label."""
        labels = self.samples.labels
        return {word: " ".join(labels[name].split()) for name, word in self.names.items() if labels.get(name)}

    @property
    def cobaya_terms(self) -> dict[str, Floats]:
        """The columns by which GetDist's and anesthetic's users know the likelihood from the prior."""
        log_l, log_prior = self.samples.log_likelihood, self.samples.log_prior
        if log_l is None or log_prior is None:
            return {}
        return {"minuslogprior": -log_prior, "chi2": -2 * log_l}


# GetDist.


@dataclass(frozen=True, eq=False)
class GetDistLayout:
    """What GetDist is given, as files or as an MCSamples."""

    columns: Mapping[str, Floats]  # The sampled ones come first, and each derived name ends in a star.
    labels: list[str]
    ranges: Mapping[str, tuple[float | None, float | None]]  # None is no limit.
    periodic: list[str]
    minus_log_posterior: Floats | None
    sampler: str
    not_flat: list[str]  # These sampled parameters do not have a flat prior within their ranges.

    @classmethod
    def of(cls, exported: ExportedRows) -> GetDistLayout:
        samples, names, labels = exported.samples, exported.names, exported.labels
        columns = exported.columns
        # A term of the old run's prior that was kept would be read as one more part of the new ln prior.
        if exported.cobaya_terms and not any(name.startswith("minuslogprior__") for name in samples.columns):
            columns |= exported.cobaya_terms
            # This is Cobaya's term for the parameters' own priors. If it is the whole, the prior is normalised.
            columns["minuslogprior__0"] = columns["minuslogprior"]
        sampled = [names[name] for name in samples.sampled]
        derived = [word for word in columns if word not in sampled]
        bounds = _sampled_bounds(exported)
        ranges = {}
        for name, (lo, hi) in (_defined_bounds(samples, bounds) | bounds).items():
            ranges[names[name]] = (_finite_or_none(lo), _finite_or_none(hi))
        return cls(
            columns={word: columns[word] for word in sampled}
            | {f"{word}*": columns[word] for word in derived},
            labels=[
                labels.get(word) or _COBAYA_LABELS.get(word) or word.replace("_", r"\_")
                for word in sampled + derived
            ],
            ranges=ranges,
            periodic=[
                names[name] for name in samples.periodic if name in bounds and np.isfinite(bounds[name]).all()
            ],
            minus_log_posterior=None if samples.log_posterior is None else -samples.log_posterior,
            sampler={"nested": "nested", "independent": "uncorrelated"}.get(samples.kind, "mcmc"),
            not_flat=[names[name] for name in samples.sampled if not _is_flat(samples.prior, name)],
        )


def _finite_or_none(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None


def _sampled_bounds(exported: ExportedRows) -> dict[str, tuple[float, float]]:
    """The new prior's bounds on each sampled parameter that has any."""
    bounds = {name: exported.prior.bounds(name) for name in exported.samples.sampled}
    return {name: ends for name, ends in bounds.items() if np.isfinite(ends).any()}


def _defined_bounds(
    samples: Samples, sampled_bounds: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """The bounds of named functions of one parameter, such as r from its logarithm, unless rows lie past them."""
    bounds = {}
    for name, expr in samples.definitions.items():
        if name in samples.columns and len(expr.names) == 1 and expr.names[0] in sampled_bounds:
            parameter = expr.names[0]
            with np.errstate(all="ignore"):
                lo, hi = np.sort(expr({parameter: np.array(sampled_bounds[parameter])}))
            if lo <= samples.columns[name].min() and samples.columns[name].max() <= hi:
                bounds[name] = float(lo), float(hi)
    return bounds


def _is_flat(prior: Prior, name: str) -> bool:
    owner = prior.owner(name)
    if owner is None or any(name in extra.names for extra in prior.extras):
        return False
    return isinstance(owner.column_family, Uniform)


def as_getdist(exported: ExportedRows, label: str) -> Any:
    getdist, layout = _imported("getdist"), GetDistLayout.of(exported)
    x, weights, chains = (
        np.column_stack(list(layout.columns.values())),
        exported.weights,
        exported.rows_by_chain,
    )
    loglikes = None
    if layout.minus_log_posterior is not None:
        loglikes = [layout.minus_log_posterior[rows] for rows in chains]
    # A third entry marks a range as periodic.
    ranges = {
        name: [*ends, True] if name in layout.periodic else [*ends] for name, ends in layout.ranges.items()
    }
    make = partial(
        getdist.MCSamples,
        samples=[x[rows] for rows in chains],
        weights=[weights[rows] for rows in chains],
        loglikes=loglikes,
        names=list(layout.columns),
        labels=layout.labels,
        ranges=ranges,
        sampler=layout.sampler,
        label=label,
        ignore_rows=0,
    )
    with redirect_stdout(io.StringIO()):  # GetDist says that it has removed no burn-in.
        mc_samples = make()
    mc_samples.properties.params[NOT_FLAT] = " ".join(layout.not_flat)
    return mc_samples


def _getdist_writers(root: Path, exported: ExportedRows) -> dict[Place, Content]:
    layout, weights = GetDistLayout.of(exported), exported.weights
    minus_log_posterior = layout.minus_log_posterior
    if minus_log_posterior is None:
        minus_log_posterior = np.zeros(len(weights))  # GetDist itself writes zeros if it has no values.
    table = [weights, minus_log_posterior, *layout.columns.values()]
    writers: dict[str, Content] = {}
    digests: list[str] = []

    def write_chain(rows: Ints, file: Path) -> None:
        _write_table([], table, " ", rows, file)
        digests.append(export_places.digest(file))

    for number, rows in enumerate(exported.rows_by_chain, 1):
        writers[f"_{number}.txt"] = partial(write_chain, rows)

    paramnames = [f"{name}\t{label}" for name, label in zip(layout.columns, layout.labels, strict=True)]
    ranges = []
    for name, ends in layout.ranges.items():
        lo, hi = ["N" if end is None else repr(end) for end in ends]
        ranges.append(f"{name} {lo} {hi} periodic" if name in layout.periodic else f"{name} {lo} {hi}")
    properties = ["burn_removed=T", f"sampler={layout.sampler}", f"{NOT_FLAT}={' '.join(layout.not_flat)}"]

    def write_properties(file: Path) -> None:
        """This comes after the chains, whose digests it records."""
        record = f"{export_places.CHAIN_DIGESTS}={' '.join(digests)}"
        file.write_text(_text([*properties, record]), encoding="utf-8", errors="replace")

    writers[".paramnames"] = _text(paramnames)
    writers[".ranges"] = _text(ranges)
    writers[".properties.ini"] = write_properties
    return {Path(f"{root}{ending}"): writer for ending, writer in writers.items()}


# anesthetic, harmonic and plain CSV.


def _anesthetic_columns(exported: ExportedRows) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The columns of an MCMCSamples frame, and their labels. Birth contours would not hold under a new prior."""
    samples, terms = exported.samples, exported.cobaya_terms
    columns: dict[str, np.ndarray] = exported.columns | terms
    if terms and samples.log_posterior is not None:
        columns["logP"] = samples.log_posterior
    if samples.log_likelihood is not None:
        columns["logL"] = samples.log_likelihood
    columns["chain"] = exported.chain_numbers
    labels = exported.labels | _COBAYA_LABELS | _ANESTHETIC_LABELS
    return columns, {name: f"${labels[name]}$" if name in labels else name for name in columns}


def as_anesthetic(exported: ExportedRows, label: str) -> Any:
    columns, labels = _anesthetic_columns(exported)
    return _imported("anesthetic").MCMCSamples(
        np.column_stack(list(columns.values())),
        columns=list(columns),
        weights=exported.weights,
        labels=labels,
        label=label,
    )


def _anesthetic_writers(file: Path, exported: ExportedRows) -> dict[Place, Content]:
    """The layout of anesthetic's `to_csv`. anesthetic is not used, because it is slow to import."""
    columns, labels = _anesthetic_columns(exported)
    header = [["", "", *columns], ["labels", "", *labels.values()], ["", "weights"] + [""] * len(columns)]
    table = [np.arange(exported.samples.n_rows), exported.weights, *columns.values()]
    return {file: partial(_write_table, header, table, ",", slice(None))}


def as_harmonic(x: Floats, log_posterior: Floats) -> Any:
    """`x` has the shape (chains, draws, parameters)."""
    chains = _imported("harmonic").Chains(x.shape[2])
    chains.add_chains_3d(np.ascontiguousarray(x), np.ascontiguousarray(log_posterior))
    return chains


def _csv_writers(file: Path, exported: ExportedRows) -> dict[Place, Content]:
    samples = exported.samples
    leading = {
        "weight": exported.weights,
        "chain": None if samples.chain is None else exported.chain_numbers,
        "log_likelihood": samples.log_likelihood,
        "log_prior": samples.log_prior,
    }
    columns = {name: values for name, values in leading.items() if values is not None} | exported.columns
    return {file: partial(_write_table, [list(columns)], list(columns.values()), ",", slice(None))}


def _imported(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise InputError(f"this needs {package}, which cannot be imported: pip install {package}") from error


# Writing the files.


def write_text_files(
    to: str, output: Path, exported: ExportedRows, overwrite: bool
) -> tuple[list[Path], list[Path]]:
    """Write any format but the store. Returns the files, and the chains of an earlier export that were removed."""
    writers_of = {"getdist": _getdist_writers, "anesthetic": _anesthetic_writers, "csv": _csv_writers}[to]
    writers = writers_of(output, exported)
    priors = writers[export_places.priors_file(to, output)] = _text(_prior_lines(exported))
    files = list(map(Path, writers))
    export_places.check(to, output, overwrite)
    export_places.require_unshared_priors(to, output, priors)
    surplus = export_places.surplus_chains(output, files) if to == "getdist" else []
    write_files(writers, overwrite)
    for file in surplus:
        with one_line_errors(file):
            file.unlink(missing_ok=True)
    return files, surplus


def _prior_lines(exported: ExportedRows) -> list[str]:
    """A prior file for reading the export back. A statement that the rows are no exact sample under is a comment."""
    source, exact = exported.samples.source, exported.samples.prior.statements
    lines = [export_places.PRIORS_HEADING]
    lines += ["# " + " ".join(for_command_line(text).split()) for text in (*source.notes, *source.warnings)]
    for statement in exported.prior.statements:
        lines.append(statement if statement in exact else f"# {statement}")
    return lines


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _write_table(
    header: Sequence[Sequence[str]],
    columns: Sequence[np.ndarray],
    delimiter: str,
    rows: Ints | slice,
    file: Path,
) -> None:
    """Write the `rows` of `columns` below the `header` lines. The numbers keep every digit."""
    import pyarrow.csv

    header_text = io.StringIO()
    csv.writer(header_text, lineterminator="\n").writerows(header)
    table = pyarrow.table({str(i): np.ascontiguousarray(values[rows]) for i, values in enumerate(columns)})
    with file.open("wb") as stream:
        stream.write(header_text.getvalue().encode(errors="replace"))
        pyarrow.csv.write_csv(
            table, stream, pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
        )
