"""A posterior with a known evidence, and the pieces that most of them are built from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from evidencesens.arrays import Floats

Function = Callable[[Floats], Floats]
Exact = Callable[[Generator, int], Floats]

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class Problem:
    """Functions take points as (n, d).

    `prior` is spec text, or None where the prior does not factorise. `from_unit` maps the unit cube to the
    prior, and `exact(rng, n)` gives independent posterior draws. `sampler` and `size` (distinct rows) are
    the defaults for `draw`. Where a random walk would not converge, a fraction `jump` of its steps go to an
    exact draw; `proposal` is its covariance where that of the whole posterior would not serve.
    """

    names: tuple[str, ...]
    lower: Floats
    upper: Floats
    log_likelihood: Function
    log_prior: Function
    from_unit: Function
    prior: str | None
    log_z: float
    exact: Exact
    log_z_error: float = 1e-3  # Of `log_z`, where that is a numerical integral.
    jump: float = 0.0
    proposal: Floats | None = None
    name: str = ""
    family: str = ""
    hard: bool = False
    sampler: str = "metropolis"
    size: int = 20_000

    def log_posterior(self, x: Floats) -> Floats:
        """ln(L pi), without calling the likelihood outside the prior."""
        values = self.log_prior(x)
        inside = values > -np.inf
        if inside.all():
            return values + self.log_likelihood(x)
        values[inside] += self.log_likelihood(x[inside])
        return values


def factorised(
    lower: Floats,
    upper: Floats,
    names: Sequence[str] = (),
    normals: dict[int, tuple[float, float]] | None = None,
) -> dict[str, Any]:
    """The prior's fields of a Problem: uniform in the box, but normal(mean, sd) in the columns of `normals`."""
    normals = normals or {}
    names = tuple(names) or tuple(f"x{i}" for i in range(len(lower)))
    normal = np.array(list(normals), dtype=int)
    mean, sd = np.reshape(list(normals.values()), (-1, 2)).T
    start, width = lower.astype(float), (upper - lower).astype(float)
    start[normal], width[normal] = mean, sd
    is_normal = np.isin(np.arange(len(names)), normal)
    lower, upper = np.where(is_normal, -np.inf, lower), np.where(is_normal, np.inf, upper)
    peak = -np.log(width).sum()

    def log_prior(x: Floats) -> Floats:
        inside = ((x >= lower) & (x <= upper)).all(axis=1)
        shape = log_standard((x[:, normal] - mean) / sd) if normals else 0.0
        return np.where(inside, peak + shape, -np.inf)

    def from_unit(unit: Floats) -> Floats:
        return start + width * (np.where(is_normal, ndtri(unit), unit) if normals else unit)

    statements = [
        "{} ~ {}({}, {})".format(name, "normal" if i in normals else "uniform", *normals.get(i, box))
        for i, (name, box) in enumerate(zip(names, zip(lower, upper, strict=True), strict=True))
    ]
    return {
        "names": names,
        "lower": lower,
        "upper": upper,
        "log_prior": log_prior,
        "from_unit": from_unit,
        "prior": "; ".join(statements),
    }


def boxed(
    rng: Generator,
    log_density: Function,
    exact: Exact,
    matrix: Floats,
    reach: float,
    *,
    log_mass: float = 0.0,
    **fields: Any,
) -> Problem:
    """A latent density of total mass exp(`log_mass`), seen as x = centre + `matrix` u under a uniform prior.

    The box extends at least `reach` times each row's norm, which must leave a negligible mass outside.
    """
    scale = np.linalg.norm(matrix, axis=1)
    centre = scale * rng.normal(0, 5, len(scale))
    lower = centre - reach * scale * rng.uniform(1, 1.5, len(scale))
    upper = centre + reach * scale * rng.uniform(1, 1.5, len(scale))
    inverse, offset = np.linalg.inv(matrix).T, -rng.uniform(0, 100)
    return Problem(
        **factorised(lower, upper),
        log_likelihood=lambda x: offset + log_density((x - centre) @ inverse),
        log_z=float(offset + log_mass + np.linalg.slogdet(matrix)[1] - np.log(upper - lower).sum()),
        exact=lambda rng, n: centre + exact(rng, n) @ matrix.T,
        **fields,
    )


def log_standard(z: Floats) -> Floats:
    """ln density of independent standard normals, along the last axis."""
    return -0.5 * (z * z).sum(axis=-1) - z.shape[-1] * HALF_LOG_2PI


def rotation(rng: Generator, d: int) -> Floats:
    q, r = np.linalg.qr(rng.standard_normal((d, d)))
    return q * np.sign(np.diag(r))


def correlating(rng: Generator, d: int, narrowest: float = 0.15) -> Floats:
    """A matrix that stretches by factors from `narrowest` to 1, then rotates."""
    return rotation(rng, d) * narrowest ** rng.uniform(0, 1, d)


def units(rng: Generator, d: int) -> Floats:
    """A column of unlike scales."""
    return 10 ** rng.uniform(-1.5, 1.5, (d, 1))


def keep_drawing(some: Exact) -> Exact:
    """An exact sampler from one that rejects, and so returns fewer rows than it is asked for."""

    def exact(rng: Generator, n: int) -> Floats:
        parts = [some(rng, n)]
        while sum(map(len, parts)) < n:
            parts.append(some(rng, max(n, 1000)))
        return np.concatenate(parts)[:n]

    return exact
