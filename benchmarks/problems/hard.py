"""Posteriors on which a fitted target is likely to put mass where there is none."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy.integrate import quad
from scipy.spatial.distance import pdist
from scipy.special import erf, gammaln, i0e, ndtri

from benchmarks.problems.base import (
    HALF_LOG_2PI,
    Problem,
    boxed,
    correlating,
    factorised,
    keep_drawing,
    log_standard,
    rotation,
    units,
)
from evidencesens.arrays import Bools, Floats


def modes(rng: Generator, count: int, d: int = 5) -> Problem:
    """Gaussians of unlike shape and mass, the closest two 10 to 16 of the widest sigmas apart."""
    mass = rng.permutation(np.geomspace(1, rng.uniform(2, 9), count))
    mass /= mass.sum()
    centres = rng.standard_normal((count, d))
    centres *= rng.uniform(10, 16) / pdist(centres).min()
    shapes = np.array([correlating(rng, d, 0.4) for _ in range(count)])
    inverses, log_peak = np.linalg.inv(shapes), np.log(mass) - np.linalg.slogdet(shapes)[1]

    def log_density(u: Floats) -> Floats:
        z = np.einsum("kij,nkj->nki", inverses, u[:, None] - centres)
        return np.logaddexp.reduce(log_peak + log_standard(z), axis=1)

    def exact(rng: Generator, n: int) -> Floats:
        mode = rng.choice(count, n, p=mass)
        return centres[mode] + np.einsum("nij,nj->ni", shapes[mode], rng.standard_normal((n, d)))

    scale = units(rng, d).ravel()
    reach = np.abs(centres).max() + 7
    return boxed(rng, log_density, exact, np.diag(scale), reach, jump=0.05, proposal=np.diag(scale**2))


def ring(rng: Generator) -> Problem:
    width = rng.uniform(0.04, 0.12)

    def log_density(u: Floats) -> Floats:
        return -0.5 * ((np.hypot(*u.T) - 1) / width) ** 2

    def some(rng: Generator, n: int) -> Floats:
        radius, angle = rng.normal(1, width, n), rng.uniform(0, 2 * np.pi, n)
        # The area element favours larger radii.
        return (radius[:, None] * np.c_[np.cos(angle), np.sin(angle)])[rng.uniform(0, 2, n) < radius]

    matrix, log_mass = units(rng, 2) * correlating(rng, 2, 0.5), np.log(width) + 3 * HALF_LOG_2PI
    return boxed(rng, log_density, keep_drawing(some), matrix, 2, log_mass=log_mass, jump=0.02)


def funnel(rng: Generator, d: int = 6) -> Problem:
    """Neal's (2003): one parameter, in any column, is the log variance of all the others."""
    sd, neck, edge = rng.uniform(1.5, 3), int(rng.integers(d)), 200.0
    others = np.arange(d) != neck

    def log_likelihood(x: Floats) -> Floats:
        return log_standard(x[:, others] * np.exp(-x[:, [neck]] / 2)) - (d - 1) * x[:, neck] / 2

    def some(rng: Generator, n: int) -> Floats:
        x = rng.standard_normal((n, d))
        x[:, neck] *= sd
        x[:, others] *= np.exp(x[:, [neck]] / 2)
        return x[(np.abs(x) < edge).all(axis=1)]

    def inside(z: float) -> float:
        return np.exp(-z * z / 2 - HALF_LOG_2PI) * erf(edge / np.sqrt(2 * np.exp(sd * z))) ** (d - 1)

    return Problem(
        **factorised(np.full(d, -edge), np.full(d, edge), normals={neck: (0.0, sd)}),
        log_likelihood=log_likelihood,
        log_z=float(np.log(quad(inside, -9, 9)[0]) - (d - 1) * np.log(2 * edge)),
        exact=keep_drawing(some),
        jump=0.05,
    )


def student_t(rng: Generator, d: int = 10) -> Problem:
    nu = rng.uniform(3, 5)
    return boxed(
        rng,
        lambda u: -(nu + d) / 2 * np.log1p((u * u).sum(axis=1) / nu),
        lambda rng, n: rng.standard_normal((n, d)) * np.sqrt(nu / rng.chisquare(nu, (n, 1))),
        units(rng, d) * correlating(rng, d),
        500,
        log_mass=gammaln(nu / 2) - gammaln((nu + d) / 2) + d / 2 * np.log(nu * np.pi),
        jump=0.005,
    )


def ridge(rng: Generator, d: int = 6, bend: float = 2.0) -> Problem:
    """A bent and twisted ridge that lies along no axis. `bend` is in units of its thickness."""
    curve, twist = bend * rng.uniform(0.7, 1.3, 2)

    def shift(u: Floats) -> Floats:
        moved = np.zeros_like(u)
        moved[:, 1], moved[:, 2] = curve * (u[:, 0] ** 2 - 1), twist * np.sin(1.5 * u[:, 0])
        return moved

    def exact(rng: Generator, n: int) -> Floats:
        z = rng.standard_normal((n, d))
        return z + shift(z)

    matrix = units(rng, d) * rotation(rng, d) * np.r_[1, rng.uniform(0.15, 0.3, d - 1)]
    return boxed(rng, lambda u: log_standard(u - shift(u)), exact, matrix, 10 + 30 * curve, jump=0.005 * bend)


def banana(rng: Generator, d: int) -> Problem:
    """One thin bend, along no axis, in a posterior that is otherwise Gaussian."""
    bend = rng.uniform(2, 4) * np.eye(d)[1]

    def exact(rng: Generator, n: int) -> Floats:
        z = rng.standard_normal((n, d))
        return z + bend * z[:, :1] ** 2

    matrix = units(rng, d) * rotation(rng, d)
    return boxed(rng, lambda u: log_standard(u - bend * u[:, :1] ** 2), exact, matrix, 150)


def patches(rng: Generator, d: int = 3) -> Problem:
    """A Gaussian whose likelihood code fails in patches, about a sigma apart in three parameters, that hold a fifth."""
    frequency, phase = rng.uniform(4, 6), rng.uniform(0, 2 * np.pi, 3)

    def works(u: Floats) -> Bools:
        return np.cos(frequency * u[:, :3] + phase).sum(axis=1) < 1

    def some(rng: Generator, n: int) -> Floats:
        u = rng.standard_normal((n, d))
        return u[works(u)]

    # At these frequencies the three phases are uniform to a part in a thousand.
    cosines = np.cos((np.arange(400) + 0.5) * np.pi / 400)
    mass = 1 - np.arccos((1 - cosines - cosines[:, None]).clip(-1, 1)).mean() / np.pi
    return boxed(
        rng,
        lambda u: np.where(works(u), log_standard(u), -np.inf),
        keep_drawing(some),
        np.diag(units(rng, d).ravel()),
        7,
        log_mass=np.log(mass),
    )


def wrapped_angle(rng: Generator, d: int = 4) -> Problem:
    """An angle on [0, 2 pi] whose one mode straddles the ends, and parameters that follow its sine."""
    peak, kappa = rng.uniform(-0.25, 0.25), rng.uniform(4, 20)
    slopes, mixing = rng.normal(0, 1.5, d - 1), correlating(rng, d - 1, 0.3)
    inverse, edge = np.linalg.inv(mixing).T, np.abs(slopes) + 7

    def log_likelihood(x: Floats) -> Floats:
        turn = x[:, :1] - peak
        return kappa * (np.cos(turn[:, 0]) - 1) + log_standard((x[:, 1:] - np.sin(turn) * slopes) @ inverse)

    def exact(rng: Generator, n: int) -> Floats:
        turn = rng.vonmises(0, kappa, (n, 1))
        others = np.sin(turn) * slopes + rng.standard_normal((n, d - 1)) @ mixing.T
        return np.c_[(peak + turn) % (2 * np.pi), others]

    return Problem(
        **factorised(np.r_[0, -edge], np.r_[2 * np.pi, edge], ["phi", *(f"x{i}" for i in range(1, d))]),
        log_likelihood=log_likelihood,
        log_z=float(np.log(i0e(kappa)) + np.linalg.slogdet(mixing)[1] - np.log(2 * edge).sum()),
        exact=exact,
        jump=0.05,
        proposal=np.diag(np.r_[1 / kappa, np.full(d - 1, 0.4)]),
    )


def unstated_cut(rng: Generator, d: int, fraction: float) -> Problem:
    """A Gaussian whose likelihood is zero past a plane in two, three or all of the parameters."""
    mixing = correlating(rng, d)
    involved = rng.permutation(d) < rng.choice([2, 3, d])
    normal = (involved * rng.uniform(0.5, 1, d) * rng.choice([-1, 1], d)) @ mixing
    normal /= np.linalg.norm(normal)
    bound = ndtri(1 - fraction)

    def some(rng: Generator, n: int) -> Floats:
        u = rng.standard_normal((n, d))
        return u[u @ normal < bound]

    return boxed(
        rng,
        lambda u: np.where(u @ normal < bound, log_standard(u), -np.inf),
        keep_drawing(some),
        units(rng, d) * mixing,
        7,
        log_mass=np.log1p(-fraction),
    )
