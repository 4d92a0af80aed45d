"""Array types, and the few log-space operations that every layer needs without importing scipy."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Columns = Mapping[str, Floats]


def log(values: Floats | float) -> Floats:
    """ln, with ln 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum(log_values: Floats) -> float:
    """ln of the sum of exp(log_values). An empty sum gives -inf."""
    log_max = float(np.max(log_values, initial=-np.inf))
    if not np.isfinite(log_max):
        return log_max
    return log_max + float(np.log(np.exp(log_values - log_max).sum()))


def normalised_weights(log_weights: Floats) -> Floats:
    """Linear weights that sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
