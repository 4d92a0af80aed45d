"""Polynomials that are fitted to values on the rows, and the surrogate of ln L that one of them makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.surrogate.terms import Terms, backward, cholesky, forward

# Points are evaluated this many at a time, so that the terms stay in the processor's cache.
CHUNK = 512
# A fit is not believed where its error in ln L is larger than this. So many copies show that error.
MAX_BELIEVED_ERROR, COPIES = 1.0, 12


class Warp(NamedTuple):
    """The polynomial is fitted to (1 - exp(-rate x (ln L - top))) / rate, which is ln L - top if `rate` is zero.

    A Student-t likelihood is then exactly quadratic. Such tails come from an estimated covariance
    (Sellentin & Heavens 2016), or from a noise level that was integrated out.
    """

    top: float = 0.0
    rate: float = 0.0

    def applied(self, values: Floats) -> Floats:
        return -np.expm1(-self.rate * (values - self.top)) / self.rate if self.rate else values - self.top

    def undone(self, warped: Floats) -> Floats:
        return self.top + (np.log(self.slope(warped)) / self.rate if self.rate else warped)

    def slope(self, warped: Floats) -> Floats:
        """The derivative of `undone`."""
        return 1 / np.maximum(1 - self.rate * warped, 1e-30)


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Fits with the same `terms`. Each row of `coefficients` is one fit."""

    terms: Terms
    warp: Warp
    coefficients: Floats

    def __call__(self, x: Floats) -> Floats:
        """Fits x points."""
        parts = [
            self.coefficients @ self.terms(x[start : start + CHUNK]) for start in range(0, len(x), CHUNK)
        ]
        return self.warp.undone(np.hstack([np.empty((len(self.coefficients), 0)), *parts]))


def solved(design: Floats, values: Floats, sizes: Sequence[int]) -> tuple[Floats, Floats]:
    """The Cholesky factor of the normal equations, and the `nested_coefficients`."""
    factor = cholesky(design @ design.T)
    return factor, nested_coefficients(factor, forward(factor, design @ values), sizes)


def nested_coefficients(factor: Floats, projections: Floats, sizes: Sequence[int]) -> Floats:
    """One Cholesky `factor` serves every fit whose terms are the leading ones. The result is fits x terms."""
    return backward(factor, projections[:, None] * (np.arange(len(factor))[:, None] < np.array(sizes))).T


@dataclass(frozen=True, eq=False)
class Surrogate:
    """One fit to ln L, followed by copies whose coefficients are off by their errors.

    A polynomial turns up somewhere far from the rows, and would draw any integral to that place. The copies show
    that it is not to be believed there, so the surrogate falls away wherever they scatter.
    """

    fits: Polynomials
    believed_error: float = MAX_BELIEVED_ERROR

    @classmethod
    def of(cls, like: Polynomials, coefficients: Floats, factor: Floats, scale: float) -> Surrogate:
        """`factor` is that of the normal equations for the leading terms of `like`, and `scale` one row's error."""
        shifts = scale * backward(factor, np.random.default_rng(0).standard_normal((len(factor), COPIES))).T
        terms = replace(like.terms, products=like.terms.products[: len(factor)])
        return cls(Polynomials(terms, like.warp, np.vstack([coefficients, coefficients + shifts])))

    def with_errors(self, x: Floats) -> tuple[Floats, Floats]:
        """The fit and its error at each point."""
        fits = self.fits(x)
        return fits[0], np.sqrt(np.square(fits[1:] - fits[0]).mean(axis=0))

    def __call__(self, x: Floats) -> Floats:
        values, errors = self.with_errors(x)
        return values - np.clip((errors / self.believed_error) ** 2 - 1, 0, 1e50) ** 2
