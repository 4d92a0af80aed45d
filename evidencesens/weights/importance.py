"""Importance reweighting: the average weight, its diagnostics, and what the gate makes of them.

With the rows' own weights p, which sum to one, and the ratios r = new prior / old prior, B = sum p r.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, log
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.pareto import Tail, fit_tail, fit_tails
from evidencesens.value import BOUND_ERRORS, Value
from evidencesens.weights.change import CHUNK, Change
from evidencesens.weights.coverage import Gap, all_gaps
from evidencesens.weights.gate import IMPORTANCE_GATE, Diagnostics

# The rows' weights are taken for a Markov chain's repeat counts if they span less than this factor, and if their
# Kish size is more than this fraction of the rows. Geometric repeat counts give at least a half.
MAX_REPEAT_COUNT, MIN_REPEAT_COUNT_ESS_FRACTION = 1e4, 0.3
# Where the largest p r lie within this factor of each other, they have no tail to fit.
MIN_TAIL_SPAN = 4


class Reweighting(NamedTuple):
    """What the importance weights say about one change of prior."""

    # ln of the average weight, with what lies past the rows. It is withheld if the gate refuses it.
    log_mean: Value
    diagnostics: Diagnostics
    # ln(new prior / old prior) on each row, Pareto-smoothed where that helps.
    log_ratios: Floats
    # ln of the average weight alone, whether or not it can be trusted.
    on_rows: Estimate | None

    @property
    def past_old_prior(self) -> Estimate:
        """What the regions that the old prior excluded add to ln B."""
        outside, error = _outside_old_prior(self.diagnostics.gaps)
        return Estimate(outside, systematic=error)

    @property
    def assumptions(self) -> tuple[Reason, ...]:
        return _assumptions(self.diagnostics.gaps)


def reweight(posterior: Posterior, change: Change) -> Reweighting:
    """Pass one change of prior through the gate."""
    (reweighting,) = reweight_block(posterior, change)
    return reweighting


def reweight_block(posterior: Posterior, change: Change) -> list[Reweighting]:
    """The same for each change of a block. The work on the rows is done for all at once."""
    posterior = posterior.unrounded(change.touched)
    log_ratios = change.block_log_ratios(posterior)
    return _reweight_all(posterior, log_ratios, all_gaps(posterior, change, log_ratios))


def reweight_by(posterior: Posterior, log_ratios: Floats) -> Reweighting:
    """The same for ratios that leave the prior's support as it is, such as a power of the likelihood."""
    (reweighting,) = _reweight_all(posterior, log_ratios[None], [[]])
    return reweighting


def lower_bound(posterior: Posterior, reweighting: Reweighting) -> float | None:
    """A lower bound on ln B where the gate refused. L is not negative, so B is at least what the rows add up to."""
    estimate, log_ratios = reweighting.on_rows, reweighting.log_ratios
    if estimate is None:
        return None
    if reweighting.log_mean.has(Code.HEAVY_TAIL, Code.FEW_EFFECTIVE_ROWS):
        # The sum's error cannot be trusted then, so the ratios are capped at a level that enough rows reach.
        falling = np.argsort(-log_ratios)
        mass_needed = limits.MIN_EFFECTIVE_ROWS_FOR_WEIGHTS / posterior.effective_rows
        rank = int(np.searchsorted(np.cumsum(posterior.weights[falling]), mass_needed))
        cap = log_ratios[falling[min(rank, len(falling) - 1)]]
        if not math.isfinite(cap):
            return None
        estimate = posterior.batches.log_mean(posterior.log_weights, np.minimum(log_ratios, cap))
    return estimate.value - BOUND_ERRORS * estimate.error


def _reweight_all(
    posterior: Posterior, log_ratios: Floats, gaps: Sequence[Sequence[Gap]]
) -> list[Reweighting]:
    """`log_ratios` is changes x rows, and `gaps` has a list for each change."""
    averages = _average_weights(posterior, log_ratios)
    tails = _pareto_tails(posterior, log_ratios, averages)
    return [
        _through_gate(posterior, *change) for change in zip(log_ratios, averages, tails, gaps, strict=True)
    ]


def _through_gate(
    posterior: Posterior,
    log_ratios: Floats,
    average: _AverageWeight | None,
    tail: Tail | None,
    all_regions: Sequence[Gap],
) -> Reweighting:
    gaps = tuple([gap for gap in all_regions if gap.prior_mass > 0])
    if average is None:
        diagnostics = Diagnostics(effective_rows=0.0, ess_fraction=0.0, gaps=gaps)
        return Reweighting(
            Value.absent(*IMPORTANCE_GATE.failures(diagnostics)), diagnostics, log_ratios, None
        )

    on_rows = average.log_mean
    if tail and 0 < tail.k_hat <= limits.MAX_K_HAT and average.ess_fraction < limits.REUSE_ESS_FRACTION:
        log_ratios, on_rows = _smoothed(posterior, log_ratios, on_rows, tail)
    diagnostics = Diagnostics(
        effective_rows=_effective_rows(posterior, average),
        ess_fraction=average.ess_fraction,
        k_hat=tail.k_hat if tail else None,
        error=on_rows.error,
        gaps=gaps,
    )
    if failures := IMPORTANCE_GATE.failures(diagnostics):
        return Reweighting(Value.absent(*failures), diagnostics, log_ratios, on_rows)
    # What the rows miss within the old prior averages out over chains, so it enters the error and not the value.
    unseen = sum([gap.unseen for gap in gaps])
    outside, outside_error = _outside_old_prior(gaps)
    systematic = math.hypot(on_rows.systematic, outside_error, unseen)
    log_mean = Estimate(on_rows.value + outside, on_rows.shifts, systematic)
    return Reweighting(Value(log_mean, _assumptions(gaps)), diagnostics, log_ratios, on_rows)


def _outside_old_prior(gaps: Sequence[Gap]) -> tuple[float, float]:
    """ln(1 + the likely part), and its error. Two errors reach from it up to the bound, and down to nothing."""
    likely = most = 0.0
    for gap in gaps:
        likely += gap.outside
        if gap.past_old_prior:
            most += gap.most
    return math.log1p(likely), max(most - likely, likely) / 2


def _assumptions(gaps: Sequence[Gap]) -> tuple[Reason, ...]:
    regions = " or ".join([gap.region for gap in gaps if gap.past_old_prior])
    if not regions:
        return ()
    return (Reason(Code.ASSUMPTION, f"assumes no further mode at {regions}, which the old prior excluded"),)


# The average weight.


class _AverageWeight(NamedTuple):
    log_mean: Estimate
    ess_fraction: float  # (sum p r)^2 / sum p r^2
    kish_size: (
        float  # (sum p r)^2 / sum (p r)^2, which is the effective number of rows if they are independent.
    )
    varies: bool  # False if the change only cuts rows, so that the ratios on the others are all equal.


class _RatioSums(NamedTuple):
    """Sums over the rows, with an entry for each change. The ratios r are in units of their largest."""

    log_unit: Floats
    p_r: Floats
    p_r2: Floats
    p2_r2: Floats
    replicates: Floats  # The sum of p r without each batch in turn.
    varies: Bools


def _average_weights(posterior: Posterior, log_ratios: Floats) -> list[_AverageWeight | None]:
    """For each change, or None for one that leaves no row any weight."""
    # The weights' own total is summed in the same way, so that an unchanged prior gives exactly ln B = 0.
    unchanged = _sums_without_change(posterior)
    averages: list[_AverageWeight | None] = []
    step = max(CHUNK // log_ratios.shape[1], 1)
    for start in range(0, len(log_ratios), step):
        with np.errstate(divide="ignore", invalid="ignore"):
            sums = _ratio_sums(posterior, log_ratios[start : start + step])
            log_means = sums.log_unit + np.log(sums.p_r / unchanged.p_r)
            remaining = np.maximum(sums.replicates / sums.p_r[:, None], 1e-12)
            shifts = log(remaining / (unchanged.replicates / unchanged.p_r))
            ess_fractions = np.minimum((sums.p_r**2 / sums.p_r2 / unchanged.p_r).round(14), 1)
            kish_sizes = np.where(sums.p2_r2 > 0, sums.p_r**2 / sums.p2_r2, 0)
        for i, kish_size in enumerate(kish_sizes.tolist()):
            if kish_size > 0:
                log_mean = Estimate(log_means.item(i), shifts[i])
                averages.append(
                    _AverageWeight(log_mean, ess_fractions.item(i), kish_size, sums.varies.item(i))
                )
            else:
                averages.append(None)
    return averages


def _ratio_sums(posterior: Posterior, log_ratios: Floats) -> _RatioSums:
    log_unit = log_ratios.max(axis=1)
    ratios = log_ratios - log_unit[:, None]
    np.exp(ratios, out=ratios)
    terms = ratios * posterior.weights
    return _RatioSums(
        log_unit=log_unit,
        p_r=np.vecdot(posterior.weights, ratios),
        p_r2=np.vecdot(terms, ratios),
        p2_r2=np.vecdot(terms, terms),
        replicates=posterior.batches.sums(terms.T).T,
        varies=((ratios > 0) & (ratios < 1 - 1e-9)).any(axis=1),
    )


@cached()
def _sums_without_change(posterior: Posterior) -> _RatioSums:
    return _ratio_sums(posterior, np.zeros((1, len(posterior.rows))))


def _effective_rows(posterior: Posterior, average: _AverageWeight) -> float:
    """The number of independent rows that the new weights leave.

    The rows that a narrow prior picks out lie far apart in the chain, so dividing by its autocorrelation time
    undercounts them. The scatter of ln B gives a second count n, through variance = (1 - ESS fraction) / n.
    """
    rows = average.kish_size / posterior.batches.tau
    if average.ess_fraction < 0.5 and (error := average.log_mean.error):
        rows = max(rows, (1 - average.ess_fraction) / error**2)
    return min(average.kish_size, rows)


# The Pareto tail (Vehtari et al. 2024).


@cached()
def _has_repeat_counts(posterior: Posterior) -> bool:
    """Whether the rows' weights only say how often each was drawn. Nested and importance weights do not."""
    batches = posterior.batches
    return bool(
        batches.drift is None
        and np.ptp(posterior.log_weights) < math.log(MAX_REPEAT_COUNT)
        and posterior.effective_rows * batches.tau > MIN_REPEAT_COUNT_ESS_FRACTION * len(posterior.rows)
    )


def _pareto_tails(
    posterior: Posterior, log_ratios: Floats, averages: Sequence[_AverageWeight | None]
) -> list[Tail | None]:
    """For each change, the Pareto fit to its largest weights, or None if they have no tail.

    With repeat counts the fit is to r. Other weights span many decades, and a large ratio on a row of no weight is
    harmless, so there the fit is to p r.
    """
    if not any(average and average.varies for average in averages):
        return [None] * len(averages)
    repeat_counts = _has_repeat_counts(posterior)
    fitted_to = log_ratios if repeat_counts else log_ratios + posterior.log_weights
    fits = fit_tails(fitted_to, posterior.weights if repeat_counts else None, posterior.batches.tau)
    tails: list[Tail | None] = []
    for tail, log_values, average in zip(fits, fitted_to, averages, strict=True):
        if tail is None or average is None or not average.varies:
            tails.append(None)
        elif repeat_counts:
            tails.append(_refitted_if_peaked(posterior, tail, log_values, average))
        elif _describes_only_the_sampler(tail, log_values, average):
            tails.append(None)
        else:
            tails.append(tail)
    return tails


def _refitted_if_peaked(
    posterior: Posterior, tail: Tail, log_ratios: Floats, average: _AverageWeight
) -> Tail:
    """A narrow prior can hold fewer rows than the tail does. The fit then spans its whole peak and the rows of no
    weight around it, which looks like a heavy tail. The top third of the peak shows whether the ratios are bounded.
    """
    if tail.k_hat > limits.MAX_K_HAT and 100 < average.kish_size < len(tail.rows):
        top = fit_tail(log_ratios, posterior.weights, length=int(average.kish_size / 3))
        if top and top.k_hat < 0:
            return top
    return tail


def _describes_only_the_sampler(tail: Tail, log_terms: Floats, average: _AverageWeight) -> bool:
    """Whether a fit to p r found its tail in the run's own weights p, which the change has not made worse."""
    hardly_changed = average.ess_fraction >= limits.REUSE_ESS_FRACTION
    flat_top = float(np.ptp(log_terms[tail.rows])) < math.log(MIN_TAIL_SPAN)
    return tail.k_hat > 0 and (hardly_changed or flat_top)


def _smoothed(
    posterior: Posterior, log_ratios: Floats, log_mean: Estimate, tail: Tail
) -> tuple[Floats, Estimate]:
    """The ratios with the tail's replaced by quantiles of the Pareto fit, and ln of their average."""
    if _has_repeat_counts(posterior):
        smoothed = tail.smoothed(log_ratios)
    else:
        smoothed = tail.smoothed(log_ratios + posterior.log_weights) - posterior.log_weights
    # Each tail row's fraction of the average is p r / mean.
    log_scaled_weights = log(posterior.weights[tail.rows]) - log_mean.value
    before = np.exp(log_scaled_weights + log_ratios[tail.rows])
    after = np.exp(log_scaled_weights + smoothed[tail.rows])
    return smoothed, log_mean + math.log1p((after - before).sum())
