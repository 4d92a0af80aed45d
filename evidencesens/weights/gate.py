"""The one gate that every weighted mean must pass before its number is given."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from evidencesens import limits
from evidencesens.reasons import Code, Reason
from evidencesens.weights.coverage import Gap


class Diagnostics(NamedTuple):
    """What is known about one weighted mean. The gate does not test what is None."""

    effective_rows: float | None = None
    ess_fraction: float | None = None  # The fraction of the effective rows that the new weights leave.
    k_hat: float | None = None
    largest_share: float | None = None  # The heaviest row's share of the weight.
    error: float | None = None  # The standard error of the logarithm of the mean.
    gaps: tuple[Gap, ...] = ()  # The regions that have prior mass and no rows.


@dataclass(frozen=True)
class Gate:
    """Limits on the diagnostics. Each method that rests on weights has an instance below."""

    min_effective_rows: float
    max_k_hat: float = math.inf
    max_largest_share: float = math.inf
    max_error: float = math.inf
    max_uncovered: float = math.inf

    def failures(self, found: Diagnostics) -> tuple[Reason, ...]:
        """Why the mean cannot be trusted: at most one reason about coverage, and then one about the weights."""
        if found.effective_rows == 0:
            return (Reason(Code.NO_ROWS, "the chain has no rows under the new prior"),)
        return tuple(filter(None, (self._coverage(found), self._weights(found))))

    def _coverage(self, found: Diagnostics) -> Reason | None:
        # A region without rows is harmless if it can move ln B by no more than a small error does.
        tolerated = max(self.max_uncovered, min(found.error or 0.0, limits.MAX_UNCOVERED_WITHIN_ERROR))
        # Within the old prior each chain misses its own parts by chance, so those add as errors do.
        by_chance = math.hypot(*(gap.most for gap in found.gaps if not gap.past_old_prior))
        if by_chance + sum(gap.most for gap in found.gaps if gap.past_old_prior) > tolerated:
            return Reason(Code.UNCOVERED, max(found.gaps, key=lambda gap: gap.most).text)
        return None

    def _weights(self, found: Diagnostics) -> Reason | None:
        if found.k_hat is not None and found.k_hat > self.max_k_hat:
            return Reason(
                Code.HEAVY_TAIL, f"a few rows carry the weight (k-hat {found.k_hat:.2f} > {self.max_k_hat})"
            )
        # Weights that hardly change leave the rows that the audit has already accepted.
        unchanged = found.ess_fraction is not None and found.ess_fraction >= limits.REUSE_ESS_FRACTION
        rows = found.effective_rows
        if rows is not None and rows < self.min_effective_rows and not unchanged:
            text = f"only {rows:.0f} effective rows are left, of the {self.min_effective_rows} needed"
            return Reason(Code.FEW_EFFECTIVE_ROWS, text)
        if found.largest_share is not None and found.largest_share >= self.max_largest_share:
            return Reason(Code.ONE_ROW_DOMINATES, f"one row carries {found.largest_share:.0%} of the weight")
        if found.error is not None and self.max_error < math.inf and not found.error < self.max_error:
            return Reason(Code.LARGE_ERROR, f"the density there has an error of {found.error:.0%}")
        return None


# The average importance weight, which answers for another prior, for added data and for a power.
IMPORTANCE_GATE = Gate(
    limits.MIN_EFFECTIVE_ROWS_FOR_WEIGHTS, max_k_hat=limits.MAX_K_HAT, max_uncovered=limits.MAX_UNCOVERED
)
# The rows of another chain, in the region where its fitted density is used.
OTHER_CHAIN_GATE = Gate(limits.MIN_OTHER_CHAIN_LOCAL_ROWS, max_error=limits.MAX_OTHER_CHAIN_ERROR)
# The posterior density of a hyper-parameter, at the level that withholds a number and at the one that warns.
DENSITY_RATIO_GATE = Gate(
    limits.MIN_DENSITY_RATIO_ROWS,
    max_largest_share=limits.MAX_DENSITY_RATIO_SHARE,
    max_error=limits.MAX_DENSITY_RATIO_ERROR,
)
DENSITY_RATIO_WARNING = Gate(100, max_largest_share=0.2, max_error=0.05)
