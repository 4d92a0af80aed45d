"""Likelihoods of 2 to 30 parameters, whose marginal in the first two is known in closed form.

The questions are about those two, `a`. The others are a shifted, bent and rescaled mixture of independent variates
`e`, so integrating them out leaves the two-dimensional shape alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator
from scipy import special

from evidencesens.arrays import Floats

KINDS = ("smooth", "skewed", "bent", "heavy-tailed", "noisy")
Shape = Callable[[Floats], Floats]


def gaussian(u: Floats) -> Floats:
    return -0.5 * u**2


def hashed_noise(x: Floats) -> Floats:
    """Standard normal noise that is a fixed function of the point, as a Boltzmann code's is."""
    hashed = (np.sin(x @ np.linspace(12.9, 78.2, x.shape[1])) * 43758.5453) % 1
    return special.ndtri(hashed.clip(1e-9, 1 - 1e-9))


def _skewed(rng: Generator, strength: float) -> Shape:
    """A gamma, a skew-normal, or the logarithm of a gamma, with a width of about 1."""
    side, k, alpha = rng.choice([-1, 1]), rng.uniform(8, 30) / strength**2, strength * rng.uniform(1, 3)
    return [
        lambda u: k * np.log(np.maximum(1 + side * u / k**0.5, 1e-300)) - side * u * k**0.5,
        lambda u: -0.25 * u**2 + special.log_ndtr(side * alpha * u / 2**0.5),
        lambda u: side * u * k**0.5 - k * np.expm1(np.minimum(side * u / k**0.5, 50)),
    ][rng.integers(3)]


def _smooth(rng: Generator) -> Shape:
    """A Gaussian in a mildly non-linear function of the parameter, as most measurements are."""
    rate = rng.choice([-1, 1]) * rng.uniform(0.02, 0.08)
    return lambda u: -0.5 * (np.expm1(np.minimum(rate * u, 50)) / rate) ** 2 - 0.02 * u**2


def _heavy(rng: Generator) -> Shape:
    nu = rng.uniform(8, 30)
    return [lambda u: -(nu + 1) / 2 * np.log1p(u**2 / nu), lambda u: -4 * np.logaddexp(u / 2, -u / 2)][
        rng.integers(2)
    ]


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`trap` is ln of a further factor on `a` and `e`, and `trap_marginal` is ln of its mean over `e`."""

    kind: str
    shapes: tuple[Shape, ...]  # One for each parameter.
    correlation: float
    bend: float
    slopes: Floats  # How the others follow a, and the products of a.
    mixing: Floats
    funnel: Floats  # Each e is wider by exp(this x a[0]).
    freedom: float | None = None  # With this, all the parameters together are a Student-t.
    noise: float = 0.0
    trap: Callable[[Floats, Floats], Floats] = field(default=lambda a, e: np.zeros(len(a)))
    trap_marginal: Callable[[Floats], Floats] = field(default=lambda a: np.zeros(len(a)))

    @classmethod
    def random(cls, kind: str, dimension: int, rng: Generator) -> Likelihood:
        others = dimension - 2
        make = {"skewed": lambda: _skewed(rng, 1), "heavy-tailed": lambda: _heavy(rng)}.get(
            kind, lambda: _smooth(rng)
        )
        # The first of the others stays Gaussian, for the traps. Up to three more are a little skewed.
        shapes = [make(), make(), *(_skewed(rng, 0.5) if 0 < i < 4 else gaussian for i in range(others))]
        is_bent = kind == "bent"
        strength = np.repeat([0.5, 0.25 if is_bent else 0.06], [2, 3])[:, None]
        slopes = strength * rng.normal(size=(5, others)) / max(others, 1) ** 0.25 / 2
        mixing = np.eye(others) + np.triu(rng.normal(0, 0.5, (others, others)), 1) / max(others, 1) ** 0.5
        made = cls(
            kind,
            tuple(shapes),
            correlation=rng.uniform(-0.9, 0.9),
            bend=rng.choice([-1, 1]) * (rng.uniform(0.1, 0.3) if is_bent else rng.uniform(0, 0.04)),
            slopes=slopes,
            mixing=mixing,
            funnel=rng.normal(0, 0.04, others) * (np.arange(others) < 3),
            noise=rng.uniform(0.02, 0.1) if kind == "noisy" else 0.0,
        )
        if kind == "heavy-tailed" and rng.random() < 0.5:
            plain = {"bend": 0.0, "funnel": 0 * made.funnel, "slopes": slopes * (np.arange(5) < 2)[:, None]}
            return replace(made, shapes=(gaussian,) * dimension, freedom=rng.uniform(5, 30), **plain)
        return made

    @property
    def names(self) -> list[str]:
        return [f"p{i}" for i in range(len(self.shapes))]

    def _straightened(self, a: Floats) -> Floats:
        second = (
            a[:, 1]
            - self.correlation * a[:, 0]
            - self.bend * (a[:, 0] ** 2 - 1) * (1 - self.correlation**2) ** 0.5
        )
        return np.c_[a[:, 0], second / (1 - self.correlation**2) ** 0.5]

    def _centres(self, a: Floats) -> Floats:
        return np.c_[a, a**2 - 1, a.prod(axis=1)] @ self.slopes

    def _widths(self, a: Floats) -> Floats:
        return np.exp(np.clip(a[:, :1], -50, 50) * self.funnel)

    def _shape(self, u: Floats) -> Floats:
        if self.freedom:
            return -(self.freedom + u.shape[1]) / 2 * np.log1p((u**2).sum(axis=1) / self.freedom)
        return sum((shape(column) for shape, column in zip(self.shapes, u.T, strict=False)), np.zeros(len(u)))

    def from_latent(self, u: Floats) -> tuple[Floats, Floats]:
        """The parameters at the independent variates `u`, and ln of the Jacobian up to a constant."""
        a = u[:, :2].copy()
        a[:, 1] = (u[:, 1] - self._straightened(a * [1, 0])[:, 1]) * (1 - self.correlation**2) ** 0.5
        widths = self._widths(a)
        return np.c_[a, self._centres(a) + (u[:, 2:] * widths) @ self.mixing], np.log(widths).sum(axis=1)

    def marginal(self, a: Floats) -> Floats:
        """ln L integrated over the other parameters, less `log_constant`."""
        return self._shape(self._straightened(a)) + self.trap_marginal(a)

    @property
    def log_constant(self) -> float:
        others, grid = len(self.shapes) - 2, np.linspace(-60, 60, 12_001)
        if nu := self.freedom:
            return (
                others / 2 * np.log(nu * np.pi)
                + special.gammaln(nu / 2 + 1)
                - special.gammaln((nu + others) / 2 + 1)
            )
        integrals = [special.logsumexp(shape(grid)) + np.log(0.01) for shape in self.shapes[2:]]
        return float(sum(integrals)) + self.noise**2 / 2

    def __call__(self, x: Floats) -> Floats:
        a, widths = x[:, :2], self._widths(x[:, :2])
        e = (x[:, 2:] - self._centres(a)) @ np.linalg.inv(self.mixing) / widths
        values = self._shape(np.c_[self._straightened(a), e]) - np.log(widths).sum(axis=1) + self.trap(a, e)
        return values + self.noise * hashed_noise(x)
