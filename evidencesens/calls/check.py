"""Whether a function is the likelihood that the chain was sampled with, from its values on a few stored rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints
from evidencesens.calls.pool import CallPool
from evidencesens.errors import InputError
from evidencesens.stats.weighted import resample
from evidencesens.surrogate.stand_ins import StandIns

# So many rows are checked, or fewer if saved calls have already passed.
CHECKED_ROWS, RECHECKED_ROWS = 6, 3
# A scatter that is more than rounding may be at most this many times the noise.
NOISE_FACTOR = 3.0
# A fit's misfit to the stored ln L counts as their noise up to this. A larger one is more likely the fit's own fault.
MAX_STORED_NOISE = 0.1
# The noise is measured by calls this many posterior standard deviations from the rows, where ln L is still the same.
NUDGE = 1e-4
# An offset is always removed, and is reported if it is this many errors from zero.
OFFSET_ERRORS = 4


class Offset(NamedTuple):
    """The function less the stored ln L. `scatter` is that of one row's difference."""

    value: float = 0.0
    error: float = 0.0
    scatter: float = 0.0

    @classmethod
    def of(cls, stand_ins: StandIns, rows: Ints, values: Floats) -> Offset:
        """From the function's `values` on these rows."""
        differences = values - stand_ins.log_likelihood[rows]
        scatter = float(differences.std(ddof=1))
        if scatter > limits.MAX_EXACT_SCATTER and stand_ins.can_be_fitted:
            # A fit to the stored values leaves out their noise. It is high by the variance, as the rows favour high L.
            from_fit = values - stand_ins.fullest(stand_ins.x[rows])[0] + stand_ins.noise**2
            differences = min(differences, from_fit, key=np.std)
        return cls(float(differences.mean()), float(differences.std(ddof=1)) / math.sqrt(len(rows)), scatter)

    @property
    def is_significant(self) -> bool:
        return abs(self.value) > max(OFFSET_ERRORS * self.error, limits.MAX_EXACT_SCATTER)


def checked(
    stand_ins: StandIns,
    size: int,
    values_at: Callable[[Floats, bool], Floats],
    pool: CallPool,
    rng: np.random.Generator,
) -> tuple[Offset, float]:
    """As `passed`, on `size` rows or more. `values_at` calls the function, and is told whether its points are rows."""
    rows = rows_to_check(stand_ins, size, rng)
    values, noise = values_at(stand_ins.x[rows], True), 0.0
    scatter = Offset.of(stand_ins, rows, values).scatter
    may_be_noise = scatter > limits.MAX_EXACT_SCATTER and _tolerated_scatter(
        stand_ins
    ) < scatter < _tolerated_scatter(stand_ins, limits.MAX_LIKELIHOOD_NOISE)
    if may_be_noise and pool.left >= size:
        again = values_at(_nudged(stand_ins, stand_ins.x[rows], rng), False)
        noise = float(np.sqrt(np.square(again - values).mean() / 2))
    offset, tolerated = passed(stand_ins, rows, values, noise)
    # Under noise the offset needs more rows, or its error would rule the answer's.
    scatter = max(offset.scatter, noise)
    count = min(math.ceil((2.5 * scatter / pool.target_error) ** 2) - size, pool.left // 3)
    if count > 0:
        more = rows_to_check(stand_ins, count, rng)
        values = np.append(values, values_at(stand_ins.x[more], True))
        offset = Offset.of(stand_ins, np.append(rows, more), values)
    return offset, max(tolerated, 1.01 * offset.scatter)


def passed(stand_ins: StandIns, rows: Ints, values: Floats, noise: float = 0.0) -> tuple[Offset, float]:
    """The offset of a function with these `values` on `rows`, and the scatter that it was allowed, or an error."""
    offset = Offset.of(stand_ins, rows, values)
    # The noise of the stored values takes a fit to find, which an exact match can spare.
    tolerated = (
        limits.MAX_EXACT_SCATTER
        if offset.scatter <= limits.MAX_EXACT_SCATTER
        else _tolerated_scatter(stand_ins, noise)
    )
    if offset.scatter > tolerated:
        raise InputError(_mismatch(stand_ins, rows, values))
    return offset, tolerated


def rows_to_check(stand_ins: StandIns, count: int, rng: np.random.Generator) -> Ints:
    """Rows from the top of ln L to its tail, so that another scale or another term cannot pass for a constant."""
    drawn = np.unique(resample(stand_ins.posterior.weights, 4000, int(rng.integers(2**31))))
    ranked = drawn[np.argsort(stand_ins.log_likelihood[drawn])]
    places = ((np.arange(count) + rng.random(count)) / count) ** 2
    return ranked[(places * len(ranked)).astype(int)]


def _nudged(stand_ins: StandIns, x: Floats, rng: np.random.Generator) -> Floats:
    """Slightly towards other rows, which keeps within the prior's edges."""
    return x + NUDGE * (stand_ins.x[rng.choice(stand_ins.rows, len(x))] - x)


def _tolerated_scatter(stand_ins: StandIns, own_noise: float = 0.0) -> float:
    """For a function with this much noise. It is taken to be the sampler's code, and so to be in the rows too."""
    own_noise = min(own_noise, limits.MAX_LIKELIHOOD_NOISE)
    stored_noise = min(stand_ins.noise, MAX_STORED_NOISE) if stand_ins.can_be_fitted else 0.0
    return max(limits.MAX_EXACT_SCATTER, NOISE_FACTOR * math.hypot(own_noise, max(own_noise, stored_noise)))


def _mismatch(stand_ins: StandIns, rows: Ints, values: Floats) -> str:
    """What to say of a function whose `values` on these rows are not the stored ones plus a constant."""
    posterior, stored = stand_ins.posterior, stand_ins.log_likelihood[rows]
    scatter = float((values - stored).std(ddof=1))
    text = f"the likelihood is not the chain's: on {len(rows)} stored rows it differs from ln L by ± {scatter:.2g}"
    assert posterior.log_posterior is not None
    readings = {
        "it includes the prior, so take that out": values - posterior.log_posterior[rows],
        "it returns -ln L, so change its sign": -values - stored,
        "it returns chi-square, so multiply it by -0.5": -values / 2 - stored,
        "it returns log10 L, so multiply it by ln 10": values * math.log(10) - stored,
    }
    for reading, differences in readings.items():
        if differences.std() < scatter / 20:
            return f"{text}. It seems that {reading}"
    return text + ", apart from a constant. Check that it has the same data, units and settings, and no prior"
