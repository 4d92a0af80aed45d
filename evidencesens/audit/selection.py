"""The rows of a run that are a sample of its posterior, and how they depend on each other."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evidencesens.arrays import Bools, Floats, log_sum
from evidencesens.audit import chains, mixing
from evidencesens.audit.findings import Audit, Finding
from evidencesens.audit.rows import log_height, merged
from evidencesens.errors import InputError
from evidencesens.messages import counted, listed, option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats import batches

MOST_DROPPED = 1e-3  # of the weight: dropping more would leave a hole in the posterior
LARGEST = 1e150  # a parameter beyond this counts as infinite, since sums of its squares overflow


def select(samples: Samples, burn_in: float | None) -> Audit:
    keep, notes = np.isfinite(samples.log_weights), []
    if samples.usable is not None and not samples.usable.all():
        notes.append(
            f"left out {counted(int((~samples.usable).sum()), 'row')} that the sampler marks as tuning"
        )
        keep &= samples.usable
    samples, keep, findings = _finite(samples, keep)
    offered = samples.n_rows if samples.usable is None else int(samples.usable.sum())
    if dead := offered - int(keep.sum()):
        notes.append(f"left out {counted(dead, 'row')} of zero weight or with numbers that are not finite")
    if not keep.any():
        where = samples.source.path or samples.source.format
        raise InputError(f"{where}: no usable row is left; {'; '.join(notes)}")
    markov = samples.kind in ("mcmc", "ensemble")
    result = (chains.select if markov else _of_draws)(samples, keep, burn_in)
    return replace(result, findings=(*findings, *result.findings), notes=(*notes, *result.notes))


def _finite(samples: Samples, keep: Bools) -> tuple[Samples, Bools, list[Finding]]:
    """A row with ln P = -inf is no draw at all. One with a NaN is a draw, of which something was not recorded."""
    findings, height = [], log_height(samples)
    values = [column for column in (height, samples.log_likelihood) if column is not None]
    for column in values:
        keep = keep & (column != -np.inf)

    def share_outside(good: Bools) -> float:
        lost = samples.log_weights[keep & ~good]
        return float(np.exp(log_sum(lost) - log_sum(samples.log_weights[keep]))) if len(lost) else 0.0

    valued = np.logical_and.reduce([keep, *map(np.isfinite, values)])
    if (share := share_outside(valued)) > MOST_DROPPED:
        reason = f"ln L or the prior is not a number on rows that hold {share:.1%} of the weight"
        finding = Finding(Code.NOT_FINITE, reason, "mend that column", "values")
        samples = replace(
            samples,
            log_likelihood=None,
            log_prior=None,
            log_posterior=None,
            no_likelihood_because=finding.message,
        )
        findings.append(finding)
        valued = keep
    holed = [name for name in samples.sampled if not _is_bounded(samples.columns[name])]
    placed = np.logical_and.reduce([keep, *(np.abs(samples.columns[name]) < LARGEST for name in holed)])
    if (share := share_outside(placed)) > MOST_DROPPED:
        message = (
            f"{listed(holed)} {'is' if len(holed) == 1 else 'are'} not finite on rows that hold {share:.1%} of "
            "the weight"
        )
        remedy = "mend the file, or name a derived column with " + option("derived")
        findings.append(Finding(Code.NOT_FINITE, message, remedy, "everything"))
    return samples, valued & placed, findings


def _is_bounded(values: Floats) -> bool:
    return bool(values.min(initial=0) > -LARGEST and values.max(initial=0) < LARGEST)


def _of_draws(samples: Samples, keep: Bools, burn_in: float | None) -> Audit:
    rows, log_weights = merged(samples, np.flatnonzero(keep), in_time_order=False)
    notes = ("ignored the burn-in given: these rows are not a Markov chain",) if burn_in else ()
    if samples.kind == "nested" and samples.log_likelihood is not None:
        split = batches.nested(log_weights, samples.log_likelihood[rows])
    else:
        split = batches.independent(len(rows))
    findings = mixing.of_draws(split.effective_rows(log_weights), samples.kind == "nested")
    return Audit(samples, rows, log_weights, split, findings, notes)
