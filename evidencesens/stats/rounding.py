"""How many digits a file kept."""

import numpy as np

from evidencesens.arrays import Floats

# More digits than this cannot be told from float64's own rounding.
MAX_DIGITS = 11
# The digits are read from about TESTED_VALUES distinct values. Fewer than MIN_TESTED_VALUES may be round by chance.
TESTED_VALUES, MIN_TESTED_VALUES = 64, 8
# float64 has this many more bits of mantissa than float32.
EXTRA_BITS = 29
# Powers of ten stay clear of underflow above this.
TINY = 1e-290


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


def _leading_place(values: Floats) -> Floats:
    """The power of ten of each value's first digit."""
    return 10.0 ** np.floor(np.log10(np.clip(np.abs(values), TINY, 1e300)))
