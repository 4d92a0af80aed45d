"""CmdStan's CSV files, one for each chain."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats
from evidencesens.errors import ReadError
from evidencesens.io.columns import named
from evidencesens.io.files import first_bytes, matching, plain_name
from evidencesens.io.read_options import ReadOptions, with_column_options
from evidencesens.io.text import TextTable, read_head, read_table
from evidencesens.messages import option
from evidencesens.samples import Samples, Source

NO_LIKELIHOOD = (
    "Stan's lp__ holds a Jacobian and drops constants; write the whole ln L as a generated quantity, "
    "and name it with " + option("log_likelihood")
)
_NOT_PARAMETERS = r"(log_lik|log_likelihood|lprior|log_prior)(\.\d+)*"
# A chain's number has few digits, unlike the time that CmdStanPy puts into a file's name.
_NUMBERED = r"[-_.]\d{1,4}\.csv"


def _is_stan(file: Path) -> bool:
    return bool(re.search(rb'(?i)(?:^|[\r\n])[^\w\r\n]*lp__"?[,;\t ]', first_bytes(file)))


def root_of(file: Path) -> Path | None:
    if not _is_stan(file):
        return None
    match = re.fullmatch(f"(.+){_NUMBERED}", plain_name(file), re.I)
    if match and not file.with_name(match[1]).is_file():
        return file.with_name(match[1])
    return file


def read(root: Path, options: ReadOptions) -> Samples:
    files = [root] if root.is_file() else matching(root.parent, re.escape(root.name) + _NUMBERED)
    chains = list(filter(_is_stan, files))
    table = read_table(*chains)
    if len({_model_and_data(file) for file in table.files}) > 1:
        raise ReadError(
            f"{root}: its numbered files have different models, data or headers; move one run to its own folder"
        )
    comments = "\n".join(table.first_file_comments)
    method = re.search(r"(?m)^ *method = (\w+)", comments)
    if method and method[1] != "sample":
        raise ReadError(
            f"{root}: is the output of Stan's {method[1]} method, which draws no posterior samples"
        )

    all_columns = named(table.head.header() or [], table.columns, str(root))
    columns = {name: x for name, x in all_columns.items() if not name.endswith("__")}
    parameters = [name for name in columns if not re.fullmatch(_NOT_PARAMETERS, name)]
    sums, summed = _summed_arrays(columns, options)
    notes = list(table.notes)
    if others := [file.name for file in files if file not in chains]:
        notes.append(f"left out, as the header does not start with lp__: {', '.join(others)}")
    if n_sampled := _metric_dimension(comments):
        parameters = parameters[:n_sampled]
        notes.append(
            f"Stan's metric has {n_sampled} dimensions, so the first {n_sampled} columns are sampled"
        )
    usable = _after_warm_up(table, comments)
    n_divergent = int(np.count_nonzero(all_columns.get("divergent__", 0) * usable))
    warnings = (f"Stan reports {n_divergent} divergent transitions",) if n_divergent else ()
    samples = Samples(
        columns={name: x for name, x in columns.items() if name not in summed},
        sampled=tuple(name for name in parameters if name not in summed),
        log_weights=np.zeros(len(usable)),
        kind="mcmc",
        source=Source(
            "stan", str(root), tuple(map(str, table.files)), tuple(notes), warnings, {"sampler": "stan"}
        ),
        chain=table.chain,
        roles_known=bool(n_sampled),
        usable=None if usable.all() else usable,
        no_likelihood_because=NO_LIKELIHOOD,
    )
    samples = with_column_options(samples, options, {**all_columns, **sums})
    # A file that has lost its comments cannot show whether it holds the warm-up.
    return replace(samples, burn_in_removed=bool(method and usable.all()))


def _summed_arrays(columns: Columns, options: ReadOptions) -> tuple[dict[str, Floats], set[str]]:
    """The sum of each array that the options name, such as a pointwise ln L, and the columns that went into them."""
    sums: dict[str, Floats] = {}
    summed: set[str] = set()
    for stem in {str(options.log_likelihood), str(options.log_prior)} - set(columns):
        if elements := [name for name in columns if name.startswith(f"{stem}.")]:
            sums[stem] = sum((columns[name] for name in elements), np.zeros(len(columns[elements[0]])))
            summed.update(elements)
    return sums, summed


def _model_and_data(file: Path) -> tuple[str, ...]:
    """What the chains of one run have in common: the model, the data file and the columns."""
    head = read_head(file)
    settings = re.findall(r"(?m)^# *(?:model = .*|data[ \t]*\n# *file = .*)", "\n".join(head.preamble))
    return (*settings, *(head.header() or ()))


def _metric_dimension(comments: str) -> int:
    """The number of unconstrained parameters, which come first among the columns. It is 0 if it is not recorded."""
    match = re.search(r"(?i)elements of inverse mass matrix:\n(.+)", comments)
    return len(match[1].split(",")) if match else 0


def _after_warm_up(table: TextTable, comments: str) -> Bools:
    """Saved warm-up rows stand above the comment that adaptation has ended."""
    ends = {file: row for file, row, text in table.comments if "Adaptation terminated" in text}
    saves_warm_up = re.search(r"(?i)save_warmup = (1|true)", comments)
    adapts = not re.search(r"(?i)engaged = (0|false)", comments)
    usable = []
    for file, length in enumerate(table.lengths):
        # A chain that should have that comment and lacks it is still warming up.
        n_warm_up = ends.get(file, length if saves_warm_up and adapts else 0)
        usable.append(np.arange(length) >= n_warm_up)
    return np.concatenate(usable)
