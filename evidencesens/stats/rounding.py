"""How many digits a file kept, and where within its last digit a value may have lain."""

import numpy as np

from evidencesens.arrays import Floats, Ints, log

# More digits than this cannot be told from float64's own rounding.
MAX_DIGITS = 11
# The digits are read from about TESTED_VALUES distinct values. Fewer than MIN_TESTED_VALUES may be round by chance.
TESTED_VALUES, MIN_TESTED_VALUES = 64, 8
# float64 has this many more bits of mantissa than float32.
EXTRA_BITS = 29
# Powers of ten stay clear of underflow above this.
TINY = 1e-290
# Rounding is coarse once this many rows share a value beside another. With fewer it is lost in their Poisson noise.
CROWDED_ROWS = 8
# ln of a density changes by at most this across one step. A larger change is the noise of a sparse tail.
MAX_TILT = 4


def rounding_step(column: Floats, at: Floats) -> Floats:
    """The distance between the numbers that `column` could hold near the values `at`.

    The column may have been written with a fixed number of significant digits or of decimals, or as float32.
    """
    values = np.unique(column[:: 1 + len(column) // (8 * TESTED_VALUES)])
    values = values[np.isfinite(values) & (np.abs(values) > TINY)]
    step = np.spacing(np.abs(at))
    if len(values) < MIN_TESTED_VALUES:
        return step
    # The smallest values are the ones that tell significant digits from decimals.
    smallest = values[np.argsort(np.abs(values))[:4]]
    values = np.append(values[:: 1 + len(values) // TESTED_VALUES], smallest)

    leading = _leading_place(values)
    places = 10.0 ** -np.arange(MAX_DIGITS)[:, None]
    # Significant digits count from each value's own leading place, and decimals from one place for all.
    for unit, unit_at in ((leading, _leading_place(at)), (leading.max(), leading.max())):
        multiples = values / (unit * places)
        all_whole = (np.abs(multiples - np.round(multiples)) < 1e-4).all(axis=1)
        if all_whole.any():
            step = np.maximum(step, unit_at * places[all_whole.argmax(), 0])
    was_float32 = (values.view(np.uint64) % np.uint64(2**EXTRA_BITS) == 0).all()
    if was_float32:
        step = np.maximum(step, np.spacing(np.abs(at)) * 2**EXTRA_BITS)
    return step


def coarse_steps(column: Floats, ordered: Floats) -> Floats | None:
    """Each value's rounding step, or None unless rows crowd on neighbouring steps. `ordered` is `column` sorted."""
    crowded = ordered[CROWDED_ROWS - 1 :] == ordered[: 1 - CROWDED_ROWS]
    # A Markov chain may also repeat a value, but its next value is then many steps away.
    lasts = np.flatnonzero(crowded[:-1] & (ordered[CROWDED_ROWS:] > ordered[CROWDED_ROWS - 1 : -1]))
    if not len(lasts) or not np.isfinite(ordered[[0, -1]]).all():
        return None
    values, next_values = ordered[lasts], ordered[lasts + CROWDED_ROWS]
    # Rows at either end may have been moved off the grid, onto an edge of the prior.
    inner = column[(column > ordered[0]) & (column < ordered[-1])]
    grid = _grid_step(np.unique(inner))
    if not (next_values - values < 1.5 * np.maximum(rounding_step(inner, values), grid)).any():
        return None
    return np.maximum(rounding_step(inner, column), grid)


def _grid_step(distinct: Floats) -> float:
    """The least gap between these sorted values if all are multiples of it, as of 0.25, and otherwise zero."""
    if len(distinct) < MIN_TESTED_VALUES:
        return 0.0
    step = float(f"{np.diff(distinct).min():.6g}")
    multiples = distinct / step
    # Any number is a multiple of a step that is lost in its own rounding.
    is_whole = (np.abs(multiples - np.round(multiples)) < 1e-4) & (np.abs(multiples) < 10.0**MAX_DIGITS)
    return step if is_whole.all() else 0.0


def places_within_cells(centres: Floats, densities: Floats, widths: Floats, cells: Ints, seed: int) -> Floats:
    """For each row, a random fraction of the way across its cell, under the slope that the `densities` show.

    An even spread would leave steps in the density, and would add to the variance that rounding has already added.
    """
    log_densities = log(np.maximum(densities, 1e-12 * densities.max()))
    tilts = np.clip(np.gradient(log_densities, centres) * widths, -MAX_TILT, MAX_TILT)
    tilts = np.where(np.abs(tilts) > 1e-6, tilts, 1e-6)[cells]
    return np.log1p(np.random.default_rng(seed).random(len(cells)) * np.expm1(tilts)) / tilts


def _leading_place(values: Floats) -> Floats:
    """The power of ten of each value's first digit."""
    return 10.0 ** np.floor(np.log10(np.clip(np.abs(values), TINY, 1e300)))
