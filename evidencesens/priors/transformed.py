"""A prior stated on functions of the sampled parameters, with its Jacobian."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evidencesens.arrays import Columns, Floats, log
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Density, Factor, Part
from evidencesens.priors.families import Family, Fixed, require
from evidencesens.priors.inverse import inverse
from evidencesens.stats.lattice import lattice

NEWTON_STEPS = 200


@dataclass(frozen=True)
class Transformed(Density):
    """`exprs[i] ~ families[i]`, where the expressions map `parameters` one to one.

    `anchors` are rows of the chain. They fix the branch of the inverse, and Newton's method starts there.
    """

    parameters: tuple[str, ...]
    exprs: tuple[Expr, ...]
    families: tuple[Family, ...]
    anchors: Floats = field(compare=False, repr=False)

    def __post_init__(self) -> None:
        signs = np.sign(self.determinant(self.anchors))
        one_to_one = np.isfinite(self.forward(self.anchors)).all() and abs(signs.sum()) == len(signs)
        need = f"this is not a one-to-one function of {', '.join(self.parameters)} on the chain, so use *="
        require(bool(one_to_one), self.text, need)

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters

    @property
    def text(self) -> str:
        return self.shown({})

    @property
    def univariate(self) -> tuple[Part, ...]:
        return tuple(map(Part, self.exprs, self.families))

    def with_families(self, families: Sequence[Family]) -> Factor:
        return replace(self, families=tuple(families))

    @property
    def has_holes(self) -> bool:
        return len(self.parameters) > 1

    @property
    def proper(self) -> bool:
        return all(family.proper for family in self.families)

    @property
    def has_point(self) -> bool:
        return any(isinstance(family, Fixed) for family in self.families)

    def forward(self, x: Floats) -> Floats:
        columns = dict(zip(self.parameters, x.T, strict=True))
        return np.column_stack([expr(columns) for expr in self.exprs])

    def _jacobian(self, x: Floats) -> Floats:
        columns = dict(zip(self.parameters, x.T, strict=True))
        slopes = [[expr.slope(columns, name) for name in self.parameters] for expr in self.exprs]
        return np.array(slopes).transpose(2, 0, 1)

    def determinant(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.linalg.det(self._jacobian(x)))

    def inverse(self, target: Floats) -> Floats:
        """The parameters at which the expressions take the values `target`; NaN where there are none."""
        # Every point takes damped Newton steps of its own, from the nearest anchor. scipy's root finders take either
        # one system at a time or single equations, and there are thousands of systems here.
        known = self.forward(self.anchors)
        scale, side = known.std(axis=0), np.sign(self.determinant(self.anchors[:1]))
        distances = sum(((target[:, i, None] - known[:, i]) / scale[i]) ** 2 for i in range(len(scale)))
        x = self.anchors[np.argmin(distances, axis=1)]
        # The tolerance is relative, so that 10**logr = 1e-20 is met. A target of zero takes the chain's scale.
        tolerance = 1e-11 * np.where(target == 0, scale, np.abs(target))
        damping, active = np.ones(len(x)), np.flatnonzero(np.isfinite(target).all(axis=1))
        with np.errstate(all="ignore"):
            for _ in range(NEWTON_STEPS):
                miss = self.forward(x[active]) - target[active]
                going = (np.abs(miss) > tolerance[active]).any(axis=1) & (damping[active] > 1e-18)
                active, miss = active[going], miss[going]
                if not len(active):
                    break
                step = np.linalg.solve(self._jacobian(x[active]), miss[:, :, None])[:, :, 0]
                trial = x[active] - damping[active, None] * step
                new_miss = self.forward(trial) - target[active]
                closer = np.abs(new_miss / scale).sum(axis=1) < np.abs(miss / scale).sum(axis=1)
                # A step may not cross to another branch of the inverse, where the Jacobian has the other sign.
                better = closer & (np.sign(self.determinant(trial)) == side)
                x[active[better]] = trial[better]
                damping[active] = np.where(better, np.minimum(4 * damping[active], 1), damping[active] / 16)
            found = (np.abs(self.forward(x) - target) <= tolerance + 1e-9 * scale).all(axis=1)
        return np.where((found & np.isfinite(target).all(axis=1))[:, None], x, np.nan)

    def log_density(self, columns: Columns) -> Floats:
        x = np.column_stack([columns[name] for name in self.parameters])
        stated = sum(family.log_pdf(u) for family, u in zip(self.families, self.forward(x).T, strict=True))
        return stated + log(np.maximum(self.determinant(x) * np.sign(self.determinant(self.anchors[:1])), 0))

    def draw(self, unit: Floats) -> Floats:
        return self.inverse(np.column_stack([f.ppf(u) for f, u in zip(self.families, unit.T, strict=True)]))

    def marginal(self, name: str) -> Family:
        return self._marginals[self.parameters.index(name)]

    @cached_property
    def _marginals(self) -> list[Family]:
        if len(self.parameters) == 1:
            return [_PulledBack(self)]
        draws = self.draw(lattice(8192, len(self.parameters)))
        draws = draws[np.isfinite(draws).all(axis=1)]
        require(len(draws) > 100, self.text, f"no values of {', '.join(self.parameters)} give these")
        return [_FromDraws(np.sort(values)) for values in draws.T]


@dataclass(frozen=True)
class _PulledBack(Family):
    """The density that a one-parameter `Transformed` gives to its sampled parameter."""

    density: Transformed

    @cached_property
    def _rising(self) -> bool:
        return bool(self.density.determinant(self.density.anchors[:1])[0] > 0)

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return self.density.proper

    @cached_property
    def support(self) -> tuple[float, float]:
        stated = np.array(self.density.families[0].support)
        ends = self.density.inverse(stated[:, None])[:, 0]
        # Newton's method stops at a finite value where the true end is infinite, as for 10**logr = 0.
        if undone := inverse(self.density.exprs[0], column("end")):
            ends = np.where(np.isinf(undone({"end": stated})), np.nan, ends)
        lo, hi = ends if self._rising else ends[::-1]
        return float(np.fmax(lo, -math.inf)), float(np.fmin(hi, math.inf))

    @property
    def text(self) -> str:
        return self.density.text

    def ppf(self, unit: Floats) -> Floats:
        return self.density.draw((unit if self._rising else 1 - unit).reshape(-1, 1)).reshape(unit.shape)

    def _log_pdf(self, x: Floats) -> Floats:
        return self.density.log_density({self.density.parameters[0]: x})

    def _cdf(self, x: Floats) -> Floats:
        below = self.density.families[0].cdf(self.density.forward(x[:, None])[:, 0])
        return below if self._rising else 1 - below


@dataclass(frozen=True, eq=False)
class _FromDraws(Family):
    """A marginal known only through sorted draws. Its ends are not limits that can be relied on."""

    draws: Floats

    @property
    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    @property
    def text(self) -> str:
        return "the marginal of a joint prior"

    def ppf(self, unit: Floats) -> Floats:
        return np.interp(unit, np.linspace(0, 1, len(self.draws)), self.draws)

    def _log_pdf(self, x: Floats) -> Floats:
        step = float(self.draws.std()) / 20 or 1.0
        return log((self._cdf(x + step) - self._cdf(x - step)) / (2 * step))

    def _cdf(self, x: Floats) -> Floats:
        return np.interp(x, self.draws, np.linspace(0, 1, len(self.draws)))
