"""Posteriors of the kinds that users bring every day."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy.integrate import quad
from scipy.special import ndtr

from benchmarks.problems.base import (
    Problem,
    boxed,
    correlating,
    factorised,
    keep_drawing,
    log_standard,
    units,
)
from evidencesens.arrays import Floats


def gaussian(rng: Generator, d: int) -> Problem:
    matrix = units(rng, d) * correlating(rng, d)
    return boxed(rng, log_standard, lambda rng, n: rng.standard_normal((n, d)), matrix, 7)


def rosenbrock(rng: Generator, swapped: bool = False) -> Problem:
    """ln L = -(a - x)^2 - b (y - x^2)^2. Swapped, y comes first, and x given y has two modes."""
    a, b = rng.uniform(0.7, 1.1), rng.uniform(50, 150)
    order = [1, 0] if swapped else [0, 1]
    lower, upper = np.array([-10.0, -5.0]), np.array([10.0, 15.0])
    sd = (2 * b) ** -0.5

    def log_likelihood(points: Floats) -> Floats:
        x, y = points.T[order]
        return -((a - x) ** 2) - b * (y - x**2) ** 2

    def some(rng: Generator, n: int) -> Floats:
        x = rng.normal(a, 0.5**0.5, n)
        y = rng.normal(x**2, sd)
        return np.c_[x, y][y < upper[1]][:, order]

    edge = upper[1] ** 0.5
    over_x = quad(
        lambda x: np.exp(-((a - x) ** 2)) * ndtr((upper[1] - x**2) / sd), -5, 5, points=[-edge, edge]
    )
    return Problem(
        **factorised(lower[order], upper[order], ["xy"[i] for i in order]),
        log_likelihood=log_likelihood,
        log_z=float(np.log(over_x[0] * np.sqrt(np.pi / b) / np.prod(upper - lower))),
        exact=keep_drawing(some),
        jump=0.02,
    )


def lensing(rng: Generator, d: int = 24) -> Problem:
    """A thin power-law degeneracy among a third of the parameters, which move with the rest.

    The rest are known only through their priors, half of them uniform and half normal.
    """
    measured, flat = d // 3, 2 * (d // 3)
    slopes = rng.normal(0, 1.5 / np.sqrt(d - measured), (d - measured, measured))
    length, width, power = rng.uniform(0.15, 0.22), rng.uniform(0.02, 0.04), rng.uniform(0.4, 0.6)

    def log_likelihood(x: Floats) -> Floats:
        ratio = x[:, :1] / 0.3
        t = np.c_[np.log(ratio) / length, (x[:, 1:measured] * ratio**power - 1) / width]
        log_volume = np.log(length * x[:, 0]) + (measured - 1) * np.log(width / ratio[:, 0] ** power)
        return log_standard(t - x[:, measured:] @ slopes) - log_volume

    def exact(rng: Generator, n: int) -> Floats:
        nuisances = np.c_[rng.uniform(-1, 1, (n, flat - measured)), rng.standard_normal((n, d - flat))]
        t = rng.standard_normal((n, measured)) + nuisances @ slopes
        ratio = np.exp(length * t[:, :1])
        return np.c_[0.3 * ratio, (1 + width * t[:, 1:]) / ratio**power, nuisances]

    is_measured = np.arange(d) < measured
    normals = dict.fromkeys(range(flat, d), (0.0, 1.0))
    return Problem(
        **factorised(np.where(is_measured, 0.0, -1.0), np.where(is_measured, 5.0, 1.0), normals=normals),
        log_likelihood=log_likelihood,
        log_z=float(-measured * np.log(5)),
        exact=exact,
    )


def planck_like(rng: Generator) -> Problem:
    """27 parameters in random order, with scales from 1e-9 to 1e3.

    Five correlated amplitudes pile up against zero. Five more are known only through their priors, two
    uniform and three normal. The other 17 depend on those ten and on each other, with mild curvature.
    """
    edges, flat, free, d = 5, 7, 10, 27
    rest = d - free
    # One common factor correlates the amplitudes, so their mass above zero is a one-dimensional integral.
    peak, loading = rng.uniform(-0.3, 1.5, edges), rng.uniform(-0.7, 0.7, edges)
    own = np.sqrt(1 - loading**2)
    root = np.linalg.cholesky(np.outer(loading, loading) + np.diag(own**2))
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    mass = weights @ ndtr((peak + loading * nodes[:, None]) / own).prod(axis=1) / weights.sum()
    slopes, mixing = rng.normal(0, 0.12, (free, rest)), correlating(rng, rest, 0.25)
    # The last five latent coordinates bend with the squares of the first five.
    bend = rng.uniform(0.05, 0.15, 5) * rng.choice([-1, 1], 5)
    white_edges, white_rest = np.linalg.inv(root).T, np.linalg.inv(mixing).T

    low = np.r_[np.zeros(edges), np.full(flat - edges, -1.7), np.full(d - flat, -12.0)]
    high = np.r_[np.full(edges, 9.0), -low[edges:]]
    scale = rng.permutation(np.geomspace(1e-9, 1e3, d))
    centre = scale * np.r_[np.zeros(edges), rng.uniform(15, 150, d - edges)]
    order = rng.permutation(d)
    place = np.argsort(order)
    offset = -rng.uniform(1000, 1500)

    def log_likelihood(x: Floats) -> Floats:
        u = (x[:, place] - centre) / scale
        z = (u[:, free:] - u[:, :free] @ slopes) @ white_rest
        z[:, -5:] -= bend * (z[:, :5] ** 2 - 1)
        return offset + log_standard((u[:, :edges] - peak) @ white_edges) + log_standard(z)

    def some(rng: Generator, n: int) -> Floats:
        u = rng.standard_normal((n, d))
        u[:, :edges] = peak + u[:, :edges] @ root.T
        u[:, edges:flat] = rng.uniform(low[edges:flat], high[edges:flat], (n, flat - edges))
        u[:, -5:] += bend * (u[:, free : free + 5] ** 2 - 1)
        u[:, free:] = u[:, :free] @ slopes + u[:, free:] @ mixing.T
        return (centre + scale * u[(u[:, :edges] > 0).all(axis=1)])[:, order]

    normals = {int(place[i]): (centre[i], scale[i]) for i in range(flat, free)}
    log_volume = np.log(np.delete(high - low, np.s_[edges:free])).sum()
    log_stretch = np.linalg.slogdet(root)[1] + np.linalg.slogdet(mixing)[1]
    return Problem(
        **factorised((centre + scale * low)[order], (centre + scale * high)[order], normals=normals),
        log_likelihood=log_likelihood,
        log_z=float(offset + np.log(mass) + log_stretch - log_volume),
        exact=keep_drawing(some),
    )
