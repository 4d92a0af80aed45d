"""Models whose every answer is a sum over one grid, and exact draws from them.

The questions are about one parameter, x. Given x and the unconstrained nuisances u, the measured parameters y are
Gaussian and far inside their flat priors, so y and u integrate out in closed form.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import signal, special, stats

from evidencesens.arrays import Bools, Floats

Table = dict[str, Floats]

STEP, REACH = 0.0025, 25
# The middles of the cells. A prior's edges have two decimals at most, so none falls within a cell.
X = np.arange(-REACH + STEP / 2, REACH, STEP)
Y_REACH = 60
LOWEST_G = 0.4


@dataclass(frozen=True, eq=False)
class Prior:
    """A spec, and the density on `X` that it gives x. With `highest_g`, x ~ normal(0, g) and g is sampled too."""

    spec: str
    density: Floats
    highest_g: float | None = None

    def times(self, spec: str, factor: Floats | Bools) -> Prior:
        product = self.density * factor
        return Prior(spec, product / (product.sum() * STEP))


def uniform(low: float, high: float) -> Prior:
    low, high = round(low, 1), round(high, 1)
    return Prior(f"x ~ uniform({low}, {high})", stats.uniform.pdf(X, low, high - low))


def normal(mean: float, sd: float) -> Prior:
    mean, sd = round(mean, 2), round(sd, 2)
    return Prior(f"x ~ normal({mean}, {sd})", stats.norm.pdf(X, mean, sd))


def cauchy(centre: float, scale: float) -> Prior:
    centre, scale = round(centre, 2), round(scale, 2)
    return Prior(f"x ~ cauchy({centre}, {scale})", stats.cauchy.pdf(X, centre, scale))


def hierarchical(highest_g: float) -> Prior:
    """The spec is that of g alone. The mean of normal(0, g) over g is a difference of exponential integrals."""
    highest_g = round(highest_g, 1)
    integral = special.exp1(0.5 * (X / highest_g) ** 2) - special.exp1(0.5 * (X / LOWEST_G) ** 2)
    density = integral / (math.sqrt(8 * math.pi) * (highest_g - LOWEST_G))
    return Prior(f"g ~ uniform({LOWEST_G}, {highest_g})", density, highest_g)


@dataclass(frozen=True, eq=False)
class Holes:
    """The likelihood is zero where `fails` holds for each of the `count` residuals after the first."""

    fails: Callable[[Floats], Bools]
    count: int

    def cover(self, residuals: Floats) -> Bools:
        return np.asarray(self.fails(residuals[:, 1 : 1 + self.count]).all(axis=1))

    def share(self, power: float) -> float:
        z = np.linspace(-12, 12, 480_001)
        return float(np.average(self.fails(z), weights=np.exp(-0.5 * power * z**2))) ** self.count


@dataclass(frozen=True, eq=False)
class Model:
    """y = slopes x + s(x) (offset + root z + mixing u), with s = exp(-bend x) and z the unit residuals.

    ln L = power (curve(x) - z.z / 2 - k ln s), for k measured parameters. The even nuisances have the prior
    uniform(-1, 1), and the odd ones normal(0, 1). The first y depends on the first residual alone.
    """

    curve: Callable[[Floats], Floats]
    prior: Prior
    slopes: Floats
    root: Floats
    mixing: Floats
    bend: float = 0.0
    offset: float = 0.0
    power: float = 1.0
    holes: Holes | None = None

    @property
    def measured(self) -> list[str]:
        return [f"y{i}" for i in range(len(self.slopes))]

    @property
    def nuisances(self) -> list[str]:
        return [f"u{i}" for i in range(self.mixing.shape[1])]

    @property
    def other_specs(self) -> list[str]:
        flat = [f"{name} ~ uniform({-Y_REACH}, {Y_REACH})" for name in self.measured]
        families = ("uniform(-1, 1)", "normal(0, 1)")
        return flat + [f"{name} ~ {families[i % 2]}" for i, name in enumerate(self.nuisances)]

    @property
    def spec(self) -> str:
        link = [f"x ~ uniform({-REACH}, {REACH})", "x *= exp(-0.5*(x/g)**2 - log(g))"]
        return "; ".join([self.prior.spec, *(link if self.prior.highest_g else []), *self.other_specs])

    def under(self, prior: Prior) -> Model:
        return replace(self, prior=prior)

    def raised(self, power: float) -> Model:
        return replace(self, power=self.power * power)

    def log_z_at(self, x: Floats | float) -> Floats:
        """ln Z of the model that holds x fixed."""
        k, x = len(self.slopes), np.asarray(x)
        width = math.sqrt(2 * math.pi / self.power) * np.diag(self.root) / (2 * Y_REACH)
        kept = 1 - self.holes.share(self.power) if self.holes else 1.0
        return (
            self.power * self.curve(x)
            + (self.power - 1) * k * self.bend * x
            + np.log(width).sum()
            + math.log(kept)
        )

    @cached_property
    def _log_masses(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self.log_z_at(X) + np.log(self.prior.density * STEP)

    @cached_property
    def log_z(self) -> float:
        return float(special.logsumexp(self._log_masses))

    @cached_property
    def masses(self) -> Floats:
        """The posterior probability of each cell."""
        return np.exp(self._log_masses - self.log_z)

    def quantile(self, level: float) -> float:
        return float(quantiles(self.masses, np.array(level)))

    def moments(self, name: str = "x") -> tuple[float, float]:
        """The posterior mean and standard deviation of x or of y0."""
        centres, variances = X, np.zeros_like(X)
        if name == "y0":
            scales = np.exp(-self.bend * X)
            of_nuisances = self.mixing[0] ** 2 @ np.resize([1 / 3, 1], len(self.nuisances))
            centres = self.slopes[0] * X + scales * self.offset
            variances = scales**2 * (self.root[0, 0] ** 2 / self.power + of_nuisances)
        mean = float(self.masses @ centres)
        return mean, math.sqrt(self.masses @ (variances + (centres - mean) ** 2))

    def rows_from(self, x: Floats, residuals: Floats, nuisances: Floats) -> Table:
        inner = self.offset + residuals @ self.root.T + nuisances @ self.mixing.T
        y = np.outer(x, self.slopes) + np.exp(-self.bend * x)[:, None] * inner
        return {"x": x} | dict(zip(self.measured + self.nuisances, np.c_[y, nuisances].T, strict=True))

    def residuals(self, rows: Table) -> Floats:
        x = rows["x"]
        y, u = np.hsplit(
            np.column_stack([rows[n] for n in self.measured + self.nuisances]), [len(self.slopes)]
        )
        inner = (y - np.outer(x, self.slopes)) * np.exp(self.bend * x)[:, None]
        return np.asarray(np.linalg.solve(self.root, (inner - self.offset - u @ self.mixing.T).T).T, float)

    def log_likelihood(self, rows: Table) -> Floats:
        x, z = rows["x"], self.residuals(rows)
        values = self.power * (self.curve(x) - 0.5 * (z**2).sum(axis=1) + len(self.slopes) * self.bend * x)
        return np.where(self.holes.cover(z), -np.inf, values) if self.holes else values

    def draws(self, rng: Generator, count: int, memory: float = 0.0, fixed_x: float | None = None) -> Table:
        """Rows of the posterior. With `memory` they are a stationary Markov chain, with that autocorrelation."""
        k = len(self.slopes)
        noise = rng.normal(size=(3 * count if self.holes else count, 1 + k + len(self.nuisances)))
        noise[1:] *= math.sqrt(1 - memory**2)
        noise = signal.lfilter([1], [1, -memory], noise, axis=0)
        x = (
            quantiles(self.masses, special.ndtr(noise[:, 0]))
            if fixed_x is None
            else np.full(len(noise), fixed_x)
        )
        z, u = noise[:, 1 : 1 + k] / math.sqrt(self.power), noise[:, 1 + k :]
        u[:, ::2] = 2 * special.ndtr(u[:, ::2]) - 1
        kept = np.flatnonzero(~self.holes.cover(z))[:count] if self.holes else slice(None)
        rows = self.rows_from(x[kept], z[kept], u[kept])
        if self.prior.highest_g and fixed_x is None:
            rows["g"] = _scales_given(rows["x"], self.prior.highest_g, rng)
        return rows


def quantiles(masses: Floats, levels: Floats) -> Floats:
    """The quantiles of x, when the cells of `X` have these masses."""
    cumulative = np.cumsum(masses)
    targets = levels * cumulative[-1]
    cells = np.searchsorted(cumulative, targets)
    return np.asarray(X[cells] + STEP * (0.5 - (cumulative[cells] - targets) / masses[cells]))


def _scales_given(x: Floats, highest_g: float, rng: Generator) -> Floats:
    """Draws of g given x, by bisection on their distribution function."""

    def integral(g: Floats | float) -> Floats:
        return special.exp1(0.5 * (x / g) ** 2)

    targets = integral(LOWEST_G) + rng.random(len(x)) * (integral(highest_g) - integral(LOWEST_G))
    low, high = np.full(len(x), LOWEST_G), np.full(len(x), highest_g)
    for _ in range(30):
        middle = (low + high) / 2
        below = integral(middle) < targets
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low


def random_model(rng: Generator, shape: str, prior: str, measured: int, nuisances: int = 0) -> Model:
    """x is "gaussian", "skewed", a "limit" or has two "modes", under a "flat", "normal" or "hierarchical" prior."""
    centre, width = rng.uniform(0.3, 1.5), rng.uniform(0.3, 0.6)
    if shape == "limit":
        centre = rng.uniform(-0.5, 1.5) * width
    other_height = rng.uniform(-0.7, 0.7)

    def curve(x: Floats) -> Floats:
        t = (x - centre) / width
        if shape == "skewed":
            return -0.5 * (t / 1.5) ** 2 + special.log_ndtr(2 * t)
        if shape == "modes":
            return np.logaddexp(
                -0.5 * ((x - 2.5) / width) ** 2, other_height - 0.5 * ((x + 2.5) / width) ** 2
            )
        return -0.5 * t**2

    priors = {
        "flat": uniform(0 if shape == "limit" else -rng.uniform(5, 8), rng.uniform(6, 9)),
        "normal": normal(centre + rng.normal(0, width), rng.uniform(1, 3) * width),
        "hierarchical": hierarchical(rng.uniform(2, 4)),
    }
    root = np.tril(rng.normal(size=(measured, measured)), -1) / math.sqrt(measured) + np.eye(measured)
    slopes, mixing = rng.normal(size=measured), rng.normal(size=(measured, nuisances))
    return Model(curve, priors[prior], slopes, root, 1.5 * mixing / math.sqrt(max(nuisances, 1)))


def lensing_like(model: Model, fall: float) -> Model:
    """The same with thin bananas: each y is measured to 3%, and ln y falls by `fall` over one width of x."""
    bend = fall / model.moments()[1]
    root, mixing = 0.03 * np.eye(len(model.slopes)), 0.03 * model.mixing
    return replace(model, slopes=0 * model.slopes, bend=bend, offset=1.0, root=root, mixing=mixing)
