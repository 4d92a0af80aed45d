"""Importance reweighting: the average weight, its diagnostics, and what the gate makes of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, log
from evidencesens.cache import cached
from evidencesens.posterior import Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.pareto import Tail, fit_tail, fit_tails
from evidencesens.value import BOUND_ERRORS, Value
from evidencesens.weights.change import CHUNK, Change
from evidencesens.weights.components import unseen_parts
from evidencesens.weights.coverage import Gap, block_gaps
from evidencesens.weights.gate import IMPORTANCE_GATE, Diagnostics
from evidencesens.weights.holes import holes

# Weights that differ by more than this factor are not repeat counts.
MAX_REPEATS = 1e4


class Reweighting(NamedTuple):
    """What the importance weights say about one change of prior."""

    log_mean: (
        Value  # ln of the average weight, with what lies past the rows; withheld if the gate refuses it.
    )
    diagnostics: Diagnostics
    log_ratios: Floats  # ln(new prior / old prior) on each row, Pareto-smoothed where that helps.
    on_rows: Estimate | None  # ln of the average weight alone, whether or not it can be trusted.

    @property
    def past_old_prior(self) -> Estimate:
        """What the regions that the old prior excluded add to ln B."""
        return _past_old_prior(self.diagnostics.gaps)

    @property
    def assumptions(self) -> tuple[Reason, ...]:
        return _assumptions(self.diagnostics.gaps)


def reweight(posterior: Posterior, change: Change) -> Reweighting:
    """Pass one change of prior through the gate."""
    (reweighting,) = reweight_block(posterior, change)
    return reweighting


def reweight_block(posterior: Posterior, change: Change) -> list[Reweighting]:
    """The same for each change of a block. The work on the rows is done for all at once."""
    log_ratios = change.log_ratios(posterior)
    parts = unseen_parts(posterior, change)
    regions = zip(block_gaps(posterior, change), holes(posterior, change, log_ratios), strict=True)
    return _gated(posterior, log_ratios, [[*ends, *hole, *parts] for ends, hole in regions])


def reweight_by(posterior: Posterior, log_ratios: Floats) -> Reweighting:
    """The same for ratios that leave the prior's support as it is, such as a power of the likelihood."""
    (reweighting,) = _gated(posterior, log_ratios[None], [[]])
    return reweighting


def _gated(posterior: Posterior, log_ratios: Floats, gaps: Sequence[Sequence[Gap]]) -> list[Reweighting]:
    sums = _summed(posterior, log_ratios)
    tails, on_ratios = _tails(posterior, log_ratios, sums)
    return [
        _judged(posterior, log_ratios[i], sums[i], tails[i], on_ratios, gaps[i])
        for i in range(len(log_ratios))
    ]


def _past_old_prior(gaps: Sequence[Gap]) -> Estimate:
    likely = sum(gap.outside for gap in gaps)
    most = sum(gap.most for gap in gaps if gap.past_old_prior)
    return Estimate(math.log1p(likely), systematic=max(most - likely, likely) / 2)


def _assumptions(gaps: Sequence[Gap]) -> tuple[Reason, ...]:
    regions = " or ".join([gap.region for gap in gaps if gap.past_old_prior])
    if not regions:
        return ()
    return (Reason(Code.ASSUMPTION, f"assumes no further mode at {regions}, which the old prior excluded"),)


class _Sums(NamedTuple):
    """Of one change's ratios, in units of the largest: exp(`top`). Without rows, `independent` is not positive."""

    shifts: Floats
    top: float
    total: float
    log_mean: float
    fraction: float
    independent: float
    varied: bool


@np.errstate(divide="ignore", invalid="ignore")
def _summed(posterior: Posterior, log_ratios: Floats) -> list[_Sums]:
    rows = log_ratios.shape[1]
    step = max(CHUNK // rows, 1)
    chunks = [_moments(posterior, log_ratios[i : i + step]) for i in range(0, len(log_ratios), step)]
    top, total, cross, square, varied, replicates = map(np.concatenate, zip(*chunks, strict=True))
    # Summed in the same way, so that an unchanged prior gives exactly 1.
    _, whole, *_, rest = _unchanged_moments(posterior)
    shifts = log(np.maximum(replicates / total[:, None], 1e-12) / (rest / whole))
    fraction = np.minimum((total**2 / cross / whole).round(14), 1)
    independent = np.where(square > 0, total**2 / square, 0)
    numbers = top, total, top + np.log(total / whole), fraction, independent, varied
    return list(map(_Sums, shifts, *(column.tolist() for column in numbers)))


@cached()
def _unchanged_moments(posterior: Posterior) -> tuple[np.ndarray, ...]:
    return _moments(posterior, np.zeros((1, len(posterior.rows))))


@cached()
def _may_be_repeat_counts(posterior: Posterior) -> bool:
    return bool(np.ptp(posterior.log_weights) < math.log(MAX_REPEATS))


def _moments(posterior: Posterior, log_ratios: Floats) -> tuple[np.ndarray, ...]:
    """ln of the largest r; in its units the sums of p r, p r^2 and (p r)^2; whether r varies; the replicates."""
    top = log_ratios.max(axis=1)
    ratios = log_ratios - top[:, None]
    np.exp(ratios, out=ratios)
    terms = ratios * posterior.weights
    sums = np.vecdot(posterior.weights, ratios), np.vecdot(terms, ratios), np.vecdot(terms, terms)
    varied = ((ratios > 0) & (ratios < 1 - 1e-9)).any(axis=1)
    return top, *sums, varied, posterior.batches.sums(terms.T).T


def _judged(
    posterior: Posterior,
    log_ratio: Floats,
    sums: _Sums,
    tail: Tail | None,
    on_ratios: bool,
    regions: Sequence[Gap],
) -> Reweighting:
    found = tuple([gap for gap in regions if gap.prior_share > 0])
    weights, fraction, independent = posterior.weights, sums.fraction, sums.independent
    if not independent > 0:
        diagnostics = Diagnostics(effective_rows=0.0, ess_fraction=0.0, gaps=found)
        return Reweighting(Value.absent(*IMPORTANCE_GATE.failures(diagnostics)), diagnostics, log_ratio, None)
    covered = Estimate(sums.log_mean, sums.shifts)
    # Rows that a narrow prior picks out are further apart in the chain, and the scatter of ln B shows it.
    scatter = (1 - fraction) / covered.error**2 if fraction < 0.5 and covered.error else 0.0
    effective = min(independent, max(independent / posterior.batches.tau, scatter))

    if tail and tail.k_hat > limits.MAX_K_HAT and on_ratios and 100 < independent < len(tail.rows):
        # The fit then spans a narrow prior's whole peak, and the rows of no weight round it. Look at the top alone.
        top_only = fit_tail(log_ratio, weights, length=int(independent / 3))
        tail = top_only if top_only and top_only.k_hat < 0 else tail
    k_hat = tail.k_hat if tail else None
    if tail and 0 < tail.k_hat <= limits.MAX_K_HAT and fraction < limits.REUSE_ESS_FRACTION:
        base, before = posterior.log_weights, np.exp(log_ratio[tail.rows] - sums.top)
        log_ratio = tail.smoothed(log_ratio) if on_ratios else tail.smoothed(log_ratio + base) - base
        change_in_total = weights[tail.rows] @ (np.exp(log_ratio[tail.rows] - sums.top) - before)
        covered += math.log1p(change_in_total / sums.total)

    diagnostics = Diagnostics(effective, fraction, k_hat, error=covered.error, gaps=found)
    if failures := IMPORTANCE_GATE.failures(diagnostics):
        return Reweighting(Value.absent(*failures), diagnostics, log_ratio, covered)
    # What the rows miss within the old prior averages out, so it enters the error and not the value.
    log_mean = (covered + _past_old_prior(found)).widened(sum(gap.unseen for gap in found))
    return Reweighting(Value(log_mean, _assumptions(found)), diagnostics, log_ratio, covered)


def _tails(
    posterior: Posterior, log_ratios: Floats, sums: Sequence[_Sums]
) -> tuple[Sequence[Tail | None], bool]:
    """The Pareto fits, and whether they are to the ratios themselves.

    Repeat counts only say how often a ratio was drawn. Nested and importance weights span many decades, and a
    large ratio on a row of no weight is harmless, so there the fit is to weight x ratio.
    """
    if not any(each.varied for each in sums):
        return [None] * len(sums), True
    batches = posterior.batches
    alike = _may_be_repeat_counts(posterior)
    if alike and batches.drift is None and posterior.effective_rows * batches.tau > 0.3 * log_ratios.shape[1]:
        tails = fit_tails(log_ratios, posterior.weights, batches.tau)
        return [tail if each.varied else None for tail, each in zip(tails, sums, strict=True)], True

    # On the flat top of a nested run's weights, or with ratios that hardly vary, the fit describes only the sampler.
    def idle(tail: Tail, terms: Floats, fraction: float) -> bool:
        flat = fraction >= limits.REUSE_ESS_FRACTION or float(np.ptp(terms[tail.rows])) < math.log(4)
        return tail.k_hat > 0 and flat

    log_terms = log_ratios + posterior.log_weights
    return [
        tail if tail and each.varied and not idle(tail, terms, each.fraction) else None
        for tail, terms, each in zip(fit_tails(log_terms, None, batches.tau), log_terms, sums, strict=True)
    ], False


def lower_bound(posterior: Posterior, reweighting: Reweighting) -> float | None:
    """ln B cannot be below what the rows account for. Capped weights keep the bound's own error honest."""
    if reweighting.on_rows is None:
        return None
    estimate = reweighting.on_rows
    if reweighting.log_mean.has(Code.HEAVY_TAIL, Code.FEW_EFFECTIVE_ROWS):
        by_ratio = np.argsort(-reweighting.log_ratios)
        enough = np.searchsorted(
            np.cumsum(posterior.weights[by_ratio]),
            limits.MIN_EFFECTIVE_ROWS_FOR_WEIGHTS / posterior.effective_rows,
        )
        cap = reweighting.log_ratios[by_ratio[min(int(enough), len(by_ratio) - 1)]]
        if not math.isfinite(cap):
            return None
        estimate = posterior.batches.log_mean(posterior.log_weights, np.minimum(reweighting.log_ratios, cap))
    return estimate.value - BOUND_ERRORS * estimate.error
