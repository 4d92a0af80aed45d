"""Evenly spread points in the unit cube, for integrals in a few dimensions."""

import numpy as np

from evidencesens.arrays import Floats


def lattice(count: int, dimensions: int, seed: int = 0) -> Floats:
    """`count` points of a randomly shifted Kronecker sequence.

    The first coordinate is a regular grid. The others step by powers of the generalised golden ratio, which is the
    root of x^d = 1 + x. scipy's Sobol points would do as well, but are slow to import.
    """
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / max(dimensions, 2))
    steps = np.append(1 / count, ratio ** -np.arange(1.0, dimensions))
    shift = np.random.default_rng(seed).random(dimensions)
    return np.clip((np.arange(count)[:, None] * steps + shift) % 1, 1e-15, 1 - 1e-15)
