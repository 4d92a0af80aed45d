"""The next round of likelihood calls as a table, for a code that runs somewhere else."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from evidencesens.analyses.compare import compare
from evidencesens.analyses.evidence import evidence
from evidencesens.answering.added_data import AddedData
from evidencesens.answering.model import Alternatives
from evidencesens.answering.nulls import NullSource
from evidencesens.calls import point_tables
from evidencesens.calls.pool import CallPool
from evidencesens.io.atomic import check_distinct, check_target, write_text
from evidencesens.io.files import as_path
from evidencesens.reading import Chain, read
from evidencesens.results import Result

Place = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Points(Result):
    """What `points` did. If `n_points` is zero no table was written, since more calls would answer nothing more."""

    n_points: int
    output: str | None
    n_taken: int  # The values that came from the filled table.
    save_calls: str


def points(
    source: Chain,
    alternatives: Alternatives = (),
    *,
    save_calls: Place,
    output: Place,
    filled: Place | None = None,
    null: NullSource = None,
    add: AddedData = None,
    max_calls: int | None = None,
    target_error: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Points:
    """Write the points at which the likelihood is needed next, to answer these questions.

    Fill in ln L, and call this again with that table as `filled`, until it has no more points. Then any analysis that
    is given the same `save_calls` has the answers.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    alternatives, null, add
        The questions, as for `compare`. With none, the calls check ln Z under the original prior.
    save_calls
        The file that keeps the points and their values from one round to the next.
    output
        The table to write.
    filled
        The last table, with a column of ln L.
    max_calls
        The most points in this table. The default is 300.
    target_error
        As for `read`.
    overwrite
        Replace `output` if it exists.
    **options
        As for `read`.

    Returns
    -------
    Points
        `n_points` is the number of rows in the table.

    Examples
    --------
    >>> es.points(es.example_chain(), "r = 0.3", save_calls="calls.jsonl", output="round1.txt").n_points > 0
    True
    """
    check_distinct([save_calls, output])
    check_target(output, overwrite)
    pool = CallPool(None, max_calls, target_error, save_calls, planning=True)
    run = read(source, likelihood=pool, **options)
    wanted, values = point_tables.filled(run.ledger, as_path(filled)) if filled else ([], None)
    check_target(output, overwrite)  # Only now is it known which files are inputs.
    if wanted and values is not None:
        run.ledger.take_table(wanted, values)
    if alternatives or null is not None or add is not None:
        compare(run, alternatives, null=null, add=add)
    else:
        evidence(run)
    if count := len(run.ledger.waiting):
        write_text(point_tables.table_text(run.ledger), output, overwrite)
    return Points(
        n_points=count, output=str(output) if count else None, n_taken=len(wanted), save_calls=str(save_calls)
    )
