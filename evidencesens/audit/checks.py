"""The audit itself: it repairs the samples, chooses the rows, and then runs each check in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from evidencesens.arrays import Bools, normalised_weights
from evidencesens.audit import (
    doubts,
    lost_modes,
    mode_shares,
    row_density,
    sampled_columns,
    sampler_checks,
    stated_prior,
    stored_likelihood,
    unfinished,
    usable_rows,
    weight_columns,
)
from evidencesens.audit.burn_in import select_from_chains
from evidencesens.audit.findings import Audit, any_spoils
from evidencesens.errors import InputError
from evidencesens.samples import Samples
from evidencesens.stats import batches
from evidencesens.stats.weighted import even_draws

# The checks of the columns look only for gross faults, which this many posterior draws show.
CHECKED_DRAWS = 2048


def audit(samples: Samples, burn_in: float | None = None) -> Audit:
    """Choose the rows to use, and find what is wrong with them.

    `burn_in` is a fraction below 1 of each chain's rows, or a whole number of rows per chain (steps, for an
    ensemble). If it is None, the burn-in is found from the traces.
    """
    if burn_in is not None and not _is_burn_in(burn_in):
        raise InputError(
            "the burn-in must be a fraction from 0 to below 1, or a whole number of rows per chain, "
            f"not {burn_in!r}"
        )
    # Weights can be a function of the parameters, so they must not be repaired into a derived column.
    possible_weights = weight_columns.check(samples)
    samples, column_repairs, column_notes = (
        (samples, [], []) if possible_weights else sampled_columns.repair(samples)
    )
    selected = _select_rows(samples, burn_in)
    samples, outside_prior, edge_repairs = stated_prior.move_inside(selected.samples, selected.rows)
    samples = _with_notes(samples, [*column_repairs, *edge_repairs])
    draws = selected.rows[even_draws(normalised_weights(selected.log_weights), CHECKED_DRAWS)]

    found = replace(selected, samples=samples, notes=(*column_notes, *selected.notes))
    found = sampler_checks.with_insertions_checked(unfinished.checked(found.adding(possible_weights)))
    found = found.adding(stated_prior.check_first_live_points(samples))
    found = found.adding([*outside_prior, *stated_prior.check_prior_column(samples, draws)])
    # The remaining checks take the rows for a sample of the posterior, and would echo any fault found so far.
    if not any_spoils(found.findings, "everything"):
        found = found.adding(sampled_columns.check(samples, draws))
    if not any_spoils(found.findings, "everything", "values", "parameters"):
        found = found.adding(stored_likelihood.check_columns(samples, draws))
    if any_spoils(found.findings, "everything", "values", "parameters"):
        return found
    # The checks of the rows' density take it to be smooth. With an integer, that is left to the flow's guards.
    if sampled_columns.integers(samples):
        return found
    effective_rows = selected.batches.effective_rows(selected.log_weights)
    found = row_density.checked(found) or found.adding(
        stored_likelihood.check_roughly(samples, draws, effective_rows)
    )
    for check in (lost_modes.checked, mode_shares.checked):
        if not any_spoils(found.findings, "everything", "values"):
            found = check(found)
    return found


def _is_burn_in(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    number = float(value)
    return 0 <= number < 1 or (number >= 1 and number.is_integer())


def _select_rows(samples: Samples, burn_in: float | None) -> Audit:
    """The rows that are a sample of the posterior, and how they depend on each other."""
    samples, usable, findings, notes = usable_rows.find(samples)
    if samples.kind in ("mcmc", "ensemble"):
        selected = select_from_chains(samples, usable, burn_in)
    else:
        selected = _select_from_draws(samples, usable)
        if burn_in:
            notes.append("ignored the burn-in given: these rows are not a Markov chain")
    return replace(selected, findings=(*findings, *selected.findings), notes=(*notes, *selected.notes))


def _select_from_draws(samples: Samples, usable: Bools) -> Audit:
    """For nested runs and independent draws, which have no burn-in."""
    rows, log_weights = np.flatnonzero(usable), samples.log_weights[usable]
    # Where every parameter is an integer, equal rows are draws in their own right.
    if len(sampled_columns.integers(samples)) < len(samples.sampled):
        rows, log_weights = usable_rows.merge_repeats(samples, rows, in_time_order=False)
    if samples.kind == "nested" and samples.log_likelihood is not None:
        x = samples.positions(rows)
        row_batches = batches.nested(log_weights, samples.log_likelihood[rows], x=x)
    else:
        row_batches = batches.independent(len(rows))
    findings = sampler_checks.check_weights(row_batches.effective_rows(log_weights), samples.kind)
    if findings:
        row_batches = doubts.with_uncertain_groups(row_batches, row_batches.index)
    return Audit(samples, rows, log_weights, row_batches, tuple(findings))


def _with_notes(samples: Samples, notes: Sequence[str]) -> Samples:
    new = [note for note in notes if note not in samples.source.notes]
    if not new:
        return samples
    return replace(samples, source=replace(samples.source, notes=(*samples.source.notes, *new)))
