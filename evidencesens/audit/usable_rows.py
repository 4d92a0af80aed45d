"""Which rows of a run hold a draw, and which are copies of one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evidencesens.arrays import Bools, Floats, Ints, log_sum
from evidencesens.audit import limits
from evidencesens.audit.findings import Finding
from evidencesens.errors import InputError
from evidencesens.messages import counted, listed, option
from evidencesens.reasons import Code
from evidencesens.samples import Samples

# A parameter beyond this counts as infinite, since sums of its squares overflow.
MAX_MAGNITUDE = 1e150
# Rows are hashed on this many columns, and only those whose hashes match are compared in full.
HASHED_COLUMNS = 3
# Equal rows count as copies only if rounding would give under this fraction of the rows an unrelated twin.
MAX_CHANCE_TWINS = 0.01
# This many rows are enough to show the spacing of a column's values.
SPACING_ROWS = 8192


def stored_log_posterior(samples: Samples) -> Floats | None:
    """ln(L pi) up to a constant, as far as the stored columns give it. It is ln L if they hold no prior."""
    if samples.log_posterior is not None:
        return samples.log_posterior
    if samples.log_likelihood is not None and samples.log_prior is not None:
        with np.errstate(invalid="ignore"):
            return samples.log_likelihood + samples.log_prior
    return samples.log_likelihood


def traces_of(samples: Samples) -> dict[str, Floats]:
    """The quantities that are watched along a chain: the sampled parameters and the log posterior."""
    traces = {name: samples.columns[name] for name in samples.sampled}
    log_posterior = stored_log_posterior(samples)
    if log_posterior is not None:
        traces["the log posterior"] = log_posterior
    return traces


def find(samples: Samples) -> tuple[Samples, Bools, list[Finding], list[str]]:
    """The samples, the rows of them that hold a draw, the findings, and notes on the rows that were left out.

    The samples lose their ln L and prior columns if those are NaN on too much of the weight.
    """
    usable = np.isfinite(samples.log_weights)
    notes = []
    tuning_rows = 0
    if samples.usable is not None and not samples.usable.all():
        tuning_rows = int((~samples.usable).sum())
        notes.append(f"left out {counted(tuning_rows, 'row')} that the sampler marks as tuning")
        usable &= samples.usable
    samples, usable, findings = _finite_rows(samples, usable)
    empty_rows = samples.n_rows - tuning_rows - int(usable.sum())
    if empty_rows:
        notes.append(
            f"left out {counted(empty_rows, 'row')} of zero weight or with numbers that are not finite"
        )
    if not usable.any():
        where = samples.source.path or samples.source.format
        raise InputError(f"{where}: no usable row is left; {'; '.join(notes)}")
    return samples, usable, findings, notes


def _finite_rows(samples: Samples, usable: Bools) -> tuple[Samples, Bools, list[Finding]]:
    """Leave out the rows whose numbers are not finite.

    A row with ln P = -inf is no draw at all. A row with a NaN is a draw of which something was not recorded, so it
    can be left out only if such rows hold little weight.
    """
    findings = []
    log_columns = [
        column for column in (stored_log_posterior(samples), samples.log_likelihood) if column is not None
    ]
    for column in log_columns:
        usable = usable & (column != -np.inf)

    has_log_posterior = usable.copy()
    for column in log_columns:
        has_log_posterior &= np.isfinite(column)
    fraction = _weight_lost(samples.log_weights, usable, has_log_posterior)
    if fraction > limits.MAX_NON_FINITE_WEIGHT:
        text = f"ln L or the prior is not a number on rows that hold {fraction:.1%} of the weight"
        finding = Finding(Code.NOT_FINITE, text, "mend that column", "values")
        findings.append(finding)
        samples = replace(
            samples,
            log_likelihood=None,
            log_prior=None,
            log_posterior=None,
            no_likelihood_because=finding.message,
        )
        has_log_posterior = usable

    not_finite = [name for name in samples.sampled if not _is_finite(samples.columns[name])]
    has_position = usable.copy()
    for name in not_finite:
        has_position &= np.abs(samples.columns[name]) < MAX_MAGNITUDE
    fraction = _weight_lost(samples.log_weights, usable, has_position)
    if fraction > limits.MAX_NON_FINITE_WEIGHT:
        verb = "is" if len(not_finite) == 1 else "are"
        text = f"{listed(not_finite)} {verb} not finite on rows that hold {fraction:.1%} of the weight"
        remedy = "mend the file, or name a derived column with " + option("derived")
        findings.append(Finding(Code.NOT_FINITE, text, remedy, "everything"))
    return samples, has_log_posterior & has_position, findings


def _weight_lost(log_weights: Floats, before: Bools, after: Bools) -> float:
    """The fraction of the weight of the rows `before` that is not among the rows `after`."""
    lost = log_weights[before & ~after]
    if not len(lost):
        return 0.0
    return float(np.exp(log_sum(lost) - log_sum(log_weights[before])))


def _is_finite(values: Floats) -> bool:
    return bool(values.min(initial=0) > -MAX_MAGNITUDE and values.max(initial=0) < MAX_MAGNITUDE)


def merge_repeats(samples: Samples, rows: Ints, in_time_order: bool) -> tuple[Ints, Floats]:
    """The first of each set of equal `rows`, and ln of each set's total weight."""
    # The log posterior comes first, since it tells rows apart best.
    columns = list(traces_of(samples).values())[::-1]
    log_weights = samples.log_weights[rows]
    hashes = _hashes(columns[:HASHED_COLUMNS], rows)
    sorted_hashes = np.sort(hashes)
    if (sorted_hashes[1:] != sorted_hashes[:-1]).all():
        return rows, log_weights

    # Rounding makes distant rows of a chain equal by chance. Those are draws in their own right, so then only
    # consecutive rows are merged.
    consecutive_only = in_time_order and _has_chance_twins(samples, rows)
    order = np.arange(len(rows)) if consecutive_only else np.argsort(hashes, kind="stable")
    matches = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
    matches = matches[_are_equal(columns, rows[order[matches]], rows[order[matches + 1]])]
    starts = np.delete(np.arange(len(rows)), matches + 1)
    log_totals = np.logaddexp.reduceat(log_weights[order], starts)
    firsts = order[starts]
    original_order = np.argsort(firsts)
    return rows[firsts[original_order]], log_totals[original_order]


def _hashes(columns: Sequence[Floats], rows: Ints) -> NDArray[np.uint64]:
    """A multiplicative hash of each row's bits. The multiplier is 2^64 over the golden ratio."""
    hashes = np.zeros(len(rows), np.uint64)
    for values in columns:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        hashes += np.asarray(values[rows], np.float64).view(np.uint64)
    return hashes


def _are_equal(columns: Sequence[Floats], first: Ints, second: Ints) -> Bools:
    equal = np.ones(len(first), bool)
    for values in columns:
        equal &= values[first] == values[second]
    return equal


def _has_chance_twins(samples: Samples, rows: Ints) -> bool:
    """Whether the columns keep so few digits that unrelated rows are often equal."""
    expected_twins = float(len(rows))
    for name in samples.sampled:
        values = np.unique(samples.columns[name][rows[:: 1 + len(rows) // SPACING_ROWS]])
        if len(values) > 1:
            # Two rows agree in this column with a chance of about its spacing over twice its central range.
            central = values[len(values) // 4 : len(values) * 3 // 4 + 2]
            expected_twins *= float(np.diff(central).min() / np.ptp(central)) / 2
        if expected_twins < MAX_CHANCE_TWINS:
            return False
    return True
