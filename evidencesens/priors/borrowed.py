"""Densities taken from a file or from another chain. Each is echoed as it was asked for, not as its numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats, log
from evidencesens.priors.compound import Mixture, truncated
from evidencesens.priors.expressions import Expr, column, name_text
from evidencesens.priors.factors import Density, Factor, Joint
from evidencesens.priors.families import Family, LogNormal, Normal
from evidencesens.priors.prior import Prior
from evidencesens.stats.batches import Batches
from evidencesens.stats.lattice import lattice

LATTICE_DRAWS = 65536


@dataclass(frozen=True)
class NamedFamily(Family):
    """`whole`, under the name `description`. `origin` is what it was fitted to, if anything."""

    description: str
    whole: Family
    origin: ChainPosterior | None = field(default=None, compare=False, repr=False)

    @property
    def fitted(self) -> ChainPosterior | None:
        return self.origin

    @property
    def logarithmic(self) -> bool:  # type: ignore[override]
        return self.whole.logarithmic or (self.origin is not None and self.origin.logs[0])

    @property
    def support(self) -> tuple[float, float]:
        return self.whole.support

    @property
    def text(self) -> str:
        return self.description

    def ppf(self, unit: Floats) -> Floats:
        return self.whole.ppf(unit)

    def _log_pdf(self, x: Floats) -> Floats:
        return self.whole.log_pdf(x)

    def _cdf(self, x: Floats) -> Floats:
        return self.whole.cdf(x)


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The rows of the chain called `name` that a density was fitted to."""

    name: str
    x: Floats
    log_weights: Floats
    batches: Batches


@dataclass(frozen=True)
class ChainPosterior(Density):
    """Another chain's marginal posterior: a Gaussian mixture, cut to that chain's prior and renormalised.

    The mixture is in the logarithm of each parameter that `logs` marks. `origin` holds the rows it was fitted to.
    """

    description: str
    mixture: Joint
    logs: tuple[bool, ...]
    limits: tuple[tuple[float, float], ...]
    cuts: tuple[Expr, ...]
    origin: FittedRows = field(compare=False, repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.mixture.names

    @property
    def text(self) -> str:
        return f"({', '.join(map(name_text, self.names))}) ~ {self.description}"

    @property
    def multivariate(self) -> Density:
        return self

    @property
    def borrowed(self) -> tuple[tuple[tuple[Expr, ...], ChainPosterior], ...]:
        return ((tuple(map(column, self.names)), self),)

    def mapped(self, x: Floats) -> Floats:
        """Points in the mixture's coordinates."""
        return np.where(self.logs, log(np.abs(x)), x)

    def unmapped(self, y: Floats) -> Floats:
        return np.where(self.logs, np.exp(np.minimum(y, 700)), y)

    def allows(self, x: Floats) -> Bools:
        """Which points lie within the other chain's prior."""
        lo, hi = np.array(self.limits).T
        inside = ((x >= lo) & (x <= hi) & ((x > 0) | ~np.array(self.logs))).all(axis=1)
        columns = dict(zip(self.names, x.T, strict=True))
        return np.logical_and.reduce([inside, *(cut(columns) > 0 for cut in self.cuts)])

    @cached_property
    def even_draws(self) -> Floats:
        """Evenly spread draws of the mixture, less those that the limits and cuts exclude."""
        x = self.unmapped(self.mixture.draw(lattice(LATTICE_DRAWS, len(self.names))))
        return x[self.allows(x)]

    @property
    def log_mass(self) -> float:
        """ln of the mixture's mass within the limits and cuts."""
        return math.log(len(self.even_draws) / LATTICE_DRAWS)

    def log_density(self, columns: Columns) -> Floats:
        x = np.column_stack([columns[name] for name in self.names])
        inside = self.allows(x)
        y = self.mapped(np.where(inside[:, None], x, 1.0))
        values = self.mixture.log_density(dict(zip(self.names, y.T, strict=True))) - y @ self.logs
        return np.where(inside, values - self.log_mass, -np.inf)

    def draw(self, unit: Floats) -> Floats:
        x = self.unmapped(self.mixture.draw(unit))
        outside = ~self.allows(x)
        # A draw that is excluded gives way to one of the even draws, which keeps the density right.
        count = int(outside.sum())
        picks = lattice(max(count, 1), 1)[:count, 0] * len(self.even_draws)
        x[outside] = self.even_draws[picks.astype(int)]
        return x

    def marginal(self, name: str) -> Family:
        """This is exact for one parameter. With more, the limits of the others are left out."""
        i, parts = self.names.index(name), self.mixture.parts
        shape = LogNormal if self.logs[i] else Normal
        families = tuple(shape(part.mean[i], math.sqrt(part.covariance[i][i])) for part in parts)
        whole = Mixture(tuple(part.weight for part in parts), families) if parts[1:] else families[0]
        return truncated(whole, *self.limits[i])


@dataclass(frozen=True)
class ChainLikelihood(Factor):
    """Another chain's likelihood of `exprs`, its other parameters integrated out: Z x its posterior / its prior.

    Where the chain has no ln Z, `log_z` is None and counts as 0.
    """

    description: str
    exprs: tuple[Expr, ...]
    posterior: ChainPosterior
    prior: Prior  # The other chain's prior on the names of `posterior`, which `log_normalisation` normalises.
    log_normalisation: float
    log_z: float | None
    log_z_err: float = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for expr in self.exprs for name in expr.names))

    @property
    def text(self) -> str:
        targets = ", ".join(expr.text for expr in self.exprs)
        return f"{f'({targets})' if self.exprs[1:] else targets} ~ {self.description}"

    @property
    def borrowed(self) -> tuple[tuple[tuple[Expr, ...], ChainPosterior], ...]:
        return ((self.exprs, self.posterior),)

    @property
    def log_constant(self) -> float:
        return (self.log_z or 0.0) + self.log_normalisation

    def log_density(self, columns: Columns) -> Floats:
        theirs = {name: expr(columns) for name, expr in zip(self.posterior.names, self.exprs, strict=True)}
        above, below = self.posterior.log_density(theirs), self.prior.log_density(theirs)
        known = np.isfinite(above) & np.isfinite(below)
        return np.where(known, above - np.where(known, below, 0.0) + self.log_constant, -np.inf)
