"""An order of the columns for the neural flow, in which those that are functions of the others come after them.

A conditional is easy to learn where it is one narrow peak that moves with the earlier columns. Turned round, the same
relation makes separate branches: a gravitational wave's distance follows from its inclination, but not the reverse.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evidencesens.arrays import Floats, Ints

# Products of two columns are used up to this dimension, and only squares above it.
MAX_DIMENSION_FOR_PRODUCTS = 24


def dependent_last(x: Floats, weights: Floats, effective_rows: float) -> Ints:
    """From the end, each place goes to the column that a quadratic in those still left predicts best."""
    d = x.shape[1]
    u = x - weights @ x
    u = np.c_[np.ones(len(x)), (u / np.sqrt(weights @ u**2)).clip(-4, 4)]
    pairs = np.array(np.triu_indices(d + 1)).T
    if d > MAX_DIMENSION_FOR_PRODUCTS:
        pairs = pairs[(pairs[:, 0] == 0) | (pairs[:, 0] == pairs[:, 1])]
    features = u[:, pairs[:, 0]] * u[:, pairs[:, 1]]
    gram = features.T * weights @ features
    gram += np.diag(np.diag(gram)) / effective_rows

    def unexplained(column: int, others: Sequence[int]) -> float:
        # The first d + 1 features are the constant and the columns themselves.
        used = np.isin(pairs, [0, *others]).all(axis=1)
        overlaps = gram[used, column]
        return float(gram[column, column] - overlaps @ np.linalg.solve(gram[np.ix_(used, used)], overlaps))

    left, order = set(range(1, d + 1)), []
    while left:
        order.append(min(left, key=lambda column: unexplained(column, [*(left - {column})])))
        left.remove(order[-1])
    return np.array(order[::-1]) - 1
