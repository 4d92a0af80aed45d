"""The volumes, weights and evidence of a nested run, from the contours at which its points were born and died.

The volumes are those of anesthetic's `NestedSamples`, and the tests compare the two. anesthetic is not used here
because importing it takes longer than reading a run does.
"""

import numpy as np

from evidencesens.arrays import Floats, log, log_sum


def live_counts(log_likelihood: Floats, log_birth: Floats) -> Floats:
    """The number of live points as each row died. The rows must be in the order of their deaths."""
    born = np.searchsorted(np.sort(log_birth), log_likelihood, side="left")
    # The initial points are all alive from the start, even for a row that dies at ln L = -inf.
    initial = np.count_nonzero(np.isneginf(log_birth))
    dead = np.arange(len(log_likelihood), dtype=np.float64)
    return np.maximum(born, initial) - dead


def log_volumes(n_live: Floats) -> Floats:
    """ln of the expected prior volume X within each row's contour. Each death shrinks X by n / (n + 1)."""
    return -np.cumsum(np.log1p(1 / n_live))


def log_shells(n_live: Floats) -> Floats:
    """ln of the prior volume that each row stands for, which is (X[i - 1] - X[i + 1]) / 2."""
    padded = np.concatenate([[0.0], log_volumes(n_live), [-np.inf]])
    outer, inner = padded[:-2], padded[2:]
    return outer + log(-np.expm1(inner - outer) / 2)


def evidence(log_likelihood: Floats, n_live: Floats) -> tuple[float, float]:
    """ln Z, and its error to first order in the scatter of each shrinkage, which is 1 / n in ln X.

    A change in shrinkage i rescales the evidence within contour i, less the part L[i] X[i] that lies below it.
    """
    log_weights = log_likelihood + log_shells(n_live)
    log_z = log_sum(log_weights)
    within_contour = 1 - np.cumsum(np.exp(log_weights - log_z))
    below_contour = np.exp(log_likelihood + log_volumes(n_live) - log_z)
    return log_z, float(np.linalg.norm((within_contour - below_contour) / n_live))
