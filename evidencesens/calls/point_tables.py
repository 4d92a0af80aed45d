"""A round of points as a text table, and the same table once another code has filled in ln L."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.calls.ledger import Ledger
from evidencesens.calls.rounds import Place
from evidencesens.errors import InputError, ReadError
from evidencesens.io.text import read_table
from evidencesens.messages import counted, listed

_LOG_LIKELIHOOD = re.compile(r"(log|ln)[-_ ]?l(ike(lihood)?)?|like", re.I)
# A filled row is one of our points if it is within this many posterior standard deviations of it. Any further, and
# the value would be that of another place.
MAX_DISTANCE = 1e-3


def table_text(ledger: Ledger) -> str:
    """The waiting points, under a header that CosmoSIS's list sampler and `numpy.loadtxt` both take."""
    rows = ("\t".join(map(repr, own.x[at].tolist())) for own, at in ledger.waiting)
    return "\n".join(["#" + "\t".join(ledger.samples.sampled), *rows]) + "\n"


def filled(ledger: Ledger, path: Path) -> tuple[list[Place], Floats]:
    """The points of the table that had no value, in any order, and their ln L."""
    from scipy.spatial import KDTree

    x, values = _read(path, ledger.samples.sampled)
    places = [(own, at) for own in ledger.rounds for at in range(len(own.x))]
    if not places:
        raise InputError(
            f"{ledger.pool.journal.path} holds no points of this chain, so {path} is not from it"
        )
    # A stored row can be in several tables, so those without a value are looked at first.
    places.sort(key=lambda place: not np.isnan(place[0].values[place[1]]))
    sd = np.sqrt(np.diag(ledger.stand_ins.moments[1]))
    known, firsts = np.unique([own.x[at] for own, at in places], axis=0, return_index=True)
    distances, nearest = KDTree(known / sd).query(np.nan_to_num(x / sd), p=np.inf)
    if (distances > MAX_DISTANCE).any():
        raise InputError(
            f"{path}: {counted(int((distances > MAX_DISTANCE).sum()), 'row')} are not points that were asked for: "
            "keep the parameters as they were written, to at least 8 digits"
        )
    found = {places[firsts[i]]: value for i, value in zip(nearest, values, strict=True)}
    found = {(own, at): value for (own, at), value in found.items() if np.isnan(own.values[at])}
    return list(found), np.array(list(found.values()))


def _read(path: Path, sampled: tuple[str, ...]) -> tuple[Floats, Floats]:
    table = read_table(path)
    header = table.head.header(
        lambda names: {name.lower() for name in names} >= {name.lower() for name in sampled}
    )
    if header is None:
        raise ReadError(f"{path}: needs a header that names {listed(sampled)}, as the table of points had")
    # A column of values that was simply added at the end needs no name.
    header = header + ["loglike"] * (len(header) == len(sampled) == table.head.width - 1)
    table.head.require_names(header)
    columns = dict(zip((name.lower() for name in header), table.columns, strict=True))
    x = np.column_stack([columns.pop(name.lower()) for name in sampled])
    if "prior" in columns and not np.isfinite(columns["prior"]).all():
        raise InputError(
            f"{path}: the prior of the code that filled it excluded some points, so it did not work out ln L there: "
            "widen its ranges to hold them all"
        )
    if names := [name for name in columns if _LOG_LIKELIHOOD.fullmatch(name)]:
        values = columns[names[0]]
    elif {"post", "prior"} <= set(columns):
        values = columns["post"] - columns["prior"]
    else:
        raise ReadError(f"{path}: has no column of ln L: add one named loglike")
    # An empty cell is a call that has not been made, and must not be taken for one that failed.
    return x[~np.isnan(values)], np.where(values < np.inf, values, -np.inf)[~np.isnan(values)]
