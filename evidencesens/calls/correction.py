"""A Gaussian process through the true values, which corrects a stand-in for ln L where they show it to be wrong."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from evidencesens.arrays import Floats

# The amplitudes of the kernels are found in this many steps, or in fewer where so many points make each one slow.
STEPS, FEW_STEPS, MANY_POINTS = 25, 8, 250
CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit to values at whitened points `z`: a constant, a plane, a quadratic, a smooth remainder, and noise.

    `left_out` is what it gives at each point without that point's own value.
    """

    z: Floats
    amplitudes: Floats
    solved: Floats
    level: float
    left_out: Floats
    log_evidence: float

    @classmethod
    def of(cls, z: Floats, values: Floats, extra_noise: Floats) -> Regression:
        """`extra_noise` is the shape of a further variance at each point, whose size is found with the others."""
        level = float(np.median(values))
        y, count = values - level, len(values)
        kernels = np.array([*_kernels(z, z), np.eye(count), np.diag(extra_noise)])
        sizes = np.maximum(np.trace(kernels, axis1=1, axis2=2) / count, 1e-12)
        amplitudes = (y.var() + 1e-8) / sizes

        def solution() -> tuple[Floats, Floats, Floats]:
            covariance = np.tensordot(amplitudes, kernels, 1)
            covariance[np.diag_indices(count)] = covariance.diagonal() * (1 + 1e-10) + 1e-10
            factor, _ = scipy.linalg.cho_factor(covariance, lower=True)
            inverse = scipy.linalg.cho_solve((factor, True), np.eye(count))
            return factor, inverse, inverse @ y

        # These are MacKay's (1992) updates towards the greatest evidence, which need no step size. The constant is
        # left as free as it began.
        for _step in range(STEPS if count < MANY_POINTS else FEW_STEPS):
            _, inverse, solved = solution()
            ratios = kernels @ solved @ solved / (np.tensordot(kernels, inverse) + 1e-300)
            amplitudes[1:] *= ratios.clip(0.02, 50)[1:]
        factor, inverse, solved = solution()
        log_evidence = -0.5 * float(y @ solved) - float(np.log(factor.diagonal()).sum())
        return cls(z, amplitudes, solved, level, values - solved / inverse.diagonal(), log_evidence)

    def __call__(self, z: Floats) -> Floats:
        parts = [
            sum(
                a * (kernel @ self.solved)
                for a, kernel in zip(self.amplitudes, _kernels(part, self.z), strict=False)
            )
            for part in np.array_split(z, 1 + len(z) // CHUNK)
        ]
        return self.level + np.concatenate(parts)


def _kernels(first: Floats, second: Floats) -> list[Floats]:
    products = first @ second.T
    distances = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * products
    # Two points of the posterior are typically the root of twice the dimension apart.
    smooth = np.exp(-np.minimum(distances / (2 + 1.5 * first.shape[1]), 300))
    return [np.ones_like(products), products, products**2, smooth]
