"""What suggests that a column holds weights: its name, or the look of its values."""

from __future__ import annotations

import re

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats

# These are matched against the name in lower case, less its digits and punctuation. The first kind of name is asked
# about even where the rows have weights already, which it may multiply.
_PLAIN_NAME = r".*(weight|wgt|wght|importance).*|imp|iw|isw|wts?"
_POSSIBLE_NAME = (
    r"ws?|ww|wi|(post|imp|is|norm|sample)(w|wts?)|mult.*|n?counts?|n?(repeats?|reps?|copies)|freq"
)
# Weights that were normalised have a mean of 1 to within this, or a sum of 1 to within a hundred times as much.
NORMALISED_PRECISION = 1e-5

# Whole numbers with up to this many values are taken for a model indicator.
MAX_INDICATOR_VALUES = 4


def sign_of_weights(name: str, values: Floats, has_weights: bool, *, by_span: bool = True) -> str | None:
    """In words, such as "sums to 1". It is None for a column that is ever negative."""
    if not 0 <= values.min() < values.max() < np.inf:
        return None
    word = re.sub(r"[\W\d_]", "", name.lower())
    if re.fullmatch(_PLAIN_NAME, word) or (not has_weights and re.fullmatch(_POSSIBLE_NAME, word)):
        return "has such a name"
    if has_weights:
        return None
    if abs(values.sum() - 1) < 100 * NORMALISED_PRECISION:
        return "sums to 1"
    # A parameter near 1 has that mean by chance within its own standard error.
    if abs(values.mean() - 1) < min(NORMALISED_PRECISION, 1e-3 * values.std() / np.sqrt(len(values))):
        return "has a mean of exactly 1"
    if (values == np.round(values)).all():
        # Repeats are mostly few, whereas a label or a row number takes each of its values about as often.
        mostly_few = values.mean() < (values.min() + values.max()) / 2.5
        return "holds counts" if mostly_few and len(np.unique(values)) > MAX_INDICATOR_VALUES else None
    # Weights that come from logarithms are often scaled by the largest. A parameter does not just touch 1.
    if values.max() == 1 and np.sort(values)[-2] < 1 - NORMALISED_PRECISION:
        return "has a largest value of exactly 1"
    low, high = np.quantile(values[values > 0], [0.01, 0.99])
    return "spans decades" if by_span and high > limits.MIN_WEIGHT_COLUMN_SPAN * low else None
