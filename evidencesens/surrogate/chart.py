"""The coordinates in which a prior has a density, and the columns that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evidencesens.arrays import Bools, Columns, Floats, Ints
from evidencesens.priors.families import Family, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.surrogate.stand_ins import StandIns


@dataclass(frozen=True, eq=False)
class Chart:
    """A `point` holds the parameters that `prior` leaves free, and then a unit cube for its densities that do not.

    A fixed value takes no coordinate of that cube, and a forward map takes one for each parameter of its own.
    Any derived columns that the prior reads come from the best of their fits, or from the `coarser` one.
    """

    stand_ins: StandIns
    prior: Prior
    coarser: bool = False

    @property
    def sampled(self) -> tuple[str, ...]:
        return self.stand_ins.posterior.sampled

    @cached_property
    def _singular(self) -> Prior:
        return Prior(tuple(density for density in self.prior.densities if density.has_point))

    @cached_property
    def free(self) -> tuple[str, ...]:
        return tuple(name for name in self.sampled if name not in self._singular.parameters)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.free, *(f"#{i}" for i in range(self._singular.dimensions)))

    @cached_property
    def marginals(self) -> list[Family]:
        """Each coordinate's own prior. They only guide the draws, so they need not be exact."""
        own = [self.prior.marginal(name) or Uniform(-math.inf, math.inf) for name in self.free]
        return own + [Uniform(0.0, 1.0)] * self._singular.dimensions

    @cached_property
    def derived(self) -> tuple[str, ...]:
        known = {*self.sampled, *self.prior.own_parameters}
        read = (name for factor in self.prior.factors for name in factor.reads)
        return tuple(dict.fromkeys(name for name in read if name not in known))

    @property
    def with_coarser_fits(self) -> Chart:
        return replace(self, coarser=True)

    def parameters(self, points: Floats) -> dict[str, Floats]:
        """The sampled parameters, and any of the model's own. They are NaN where they do not exist."""
        columns = dict(zip(self.free, points.T, strict=False))
        if self._singular.densities:
            columns |= self._singular.draw(points[:, len(self.free) :].clip(1e-15, 1 - 1e-15), columns)
        return columns

    def sources(self, points: Floats) -> list[Ints]:
        """For each cloud of draws in the prior, which of its draws each point is."""
        return self._singular.sources(points[:, len(self.free) :]) if self._singular.densities else []

    def positions(self, points: Floats) -> Floats:
        """The sampled parameters, as points x parameters."""
        columns = self.parameters(points)
        return np.column_stack([columns[name] for name in self.sampled])

    def columns(self, points: Floats, more: tuple[str, ...] = ()) -> dict[str, Floats]:
        """The `parameters`, the derived columns that the prior reads, and any `more`."""
        columns = self.parameters(points)
        x = np.column_stack([columns[name] for name in self.sampled])
        derived = {*self.derived, *more} - set(columns)
        return columns | {name: self.stand_ins.derived(name).fits(x)[int(self.coarser)] for name in derived}

    @np.errstate(all="ignore")
    def placed(self, points: Floats) -> tuple[Floats, Floats]:
        """The `positions`, and ln of the unnormalised prior density of the `points`."""
        columns = self.columns(points)
        x = np.column_stack([columns[name] for name in self.sampled])
        values = Prior.of([factor for factor in self.prior.factors if not factor.has_point]).log_density(
            columns
        )
        in_cube = (abs(points[:, len(self.free) :] - 0.5) < 0.5).all(axis=1)
        return x, np.where(in_cube & np.isfinite(x).all(axis=1) & (values < np.inf), values, -np.inf)

    @cached_property
    def walls(self) -> list[tuple[str, int, float]]:
        """The name, side and place of each bound that may be physical, and that the new prior's tail runs over.

        Zero is such a bound for a parameter that had one sign, and so is an old end at 1 or -1 for a fraction or a
        cosine, and the seam of an angle. A prior with an end of its own on that side has moved the bound.
        """
        posterior, found = self.stand_ins.posterior, []
        for name in self.free:
            old = posterior.prior.without_extras.bounds(name)
            for side, end, other_end, new_end in zip(
                (-1, 1), old, old[::-1], self.prior.bounds(name), strict=True
            ):
                is_physical = name in posterior.periodic or (end == side and abs(other_end) <= 1)
                if math.isinf(new_end) and (is_physical or side * end <= 0):
                    found.append((name, side, end if is_physical else 0.0))
        return found

    def past_wall(self, columns: Columns, wall: tuple[str, int, float]) -> Bools:
        name, side, place = wall
        return side * (columns[name] - place) > 0
