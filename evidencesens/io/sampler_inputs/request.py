"""What every writer of a rerun is given, and the start points and the header that they all need."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior, parents_first
from evidencesens.samples import Samples
from evidencesens.stats.lattice import lattice

# If less than this fraction of the draws lies within a new density, draws from that density replace them.
MIN_FRACTION_INSIDE = 0.1
# Draws outside a new factor are dropped only if this many for each parameter remain to give a covariance.
MIN_DRAWS_PER_PARAMETER = 5
# Rounding may move a start point by this fraction of the posterior's width.
MAX_START_ROUNDING = 0.02
COMMENT_WIDTH = 108


@dataclass(frozen=True, eq=False)
class RerunRequest:
    """A request to sample the likelihood of `samples`, times `data`, under `prior`.

    `changes` are the factors of `prior` that are new. `draws` are equally weighted and lie near the new posterior.
    `root` is where the new run is to be written.
    """

    samples: Samples
    prior: Prior
    changes: tuple[Factor, ...]
    data: tuple[Factor, ...]
    draws: Columns
    root: str

    @property
    def new_factors(self) -> Prior:
        """The `changes`, sorted into densities and extras."""
        return Prior.of(self.changes)

    @property
    def dropped(self) -> tuple[Factor, ...]:
        """The extra factors of the old prior that the new one lacks."""
        return tuple(extra for extra in self.samples.prior.extras if extra not in self.prior.extras)

    def shown(self, factor: Factor) -> str:
        return self.samples.scope.shown(factor)

    def removal(self, factor: Factor) -> str:
        """The remark for a `dropped` factor that the user has to take out."""
        return f"REMOVE: the new prior lacks {self.shown(factor)}. Take it out of the sampler's input."

    def start_points(self) -> dict[str, Floats]:
        """The sampled columns of `draws`, within the new prior."""
        points = {name: self.draws[name] for name in self.samples.sampled}
        n_draws = len(points[self.samples.sampled[0]])
        densities = self.new_factors.densities
        for seed in parents_first(densities):
            density = densities[seed]
            if density.has_point or np.isfinite(density.log_density(points)).mean() < MIN_FRACTION_INSIDE:
                # Each lattice is shuffled, or the draws from two densities would be correlated.
                unit = np.random.default_rng(seed).permutation(lattice(n_draws, density.dimensions))
                placed = density.place(unit, points)
                points |= {name: placed[name] for name in density.names}
        inside = np.isfinite(list(points.values())).all(axis=0)
        for factor in self.changes:
            is_fixed = factor.is_density and factor.has_point
            if set(factor.names) <= set(points) and not is_fixed:
                also_inside = inside & np.isfinite(factor.log_density(points))
                if also_inside.sum() > MIN_DRAWS_PER_PARAMETER * len(points):
                    inside = also_inside
        return {name: values[inside] for name, values in points.items()}

    def header(self, *remarks: str) -> str:
        """Comment lines that say what the file is."""
        wanted = [self.shown(factor) for factor in self.changes]
        wanted += [f"the data {self.shown(factor)}" for factor in self.data]
        chain = self.samples.source.path or "the chain"
        return comments([f"A rerun of {chain} with {'; '.join(wanted) or 'its own prior'}", *remarks])


def comments(paragraphs: Iterable[str]) -> str:
    """The paragraphs as comment lines. Control characters become spaces, so that no text can leave its comment."""
    lines = []
    for paragraph in paragraphs:
        printable = "".join(letter if letter.isprintable() else " " for letter in paragraph)
        lines += textwrap.wrap(printable, COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def to_digits(value: float, digits: int) -> float:
    """`value` rounded to this many significant digits."""
    return float(f"{value:.{digits}g}")


def start_and_width(values: Floats) -> tuple[float, float]:
    """The median and the standard deviation, rounded. The start stays among the values, and so within the prior."""
    median, width = float(np.median(values)), float(values.std())
    for digits in range(3, 17):
        start = to_digits(median, digits)
        if abs(start - median) <= MAX_START_ROUNDING * width and values.min() <= start <= values.max():
            return start, to_digits(width, 3)
    return median, to_digits(width, 3)
