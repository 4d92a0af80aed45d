"""What every writer of a rerun is given."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.priors.factors import Density, Factor
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples
from evidencesens.stats.lattice import lattice


@dataclass(frozen=True, eq=False)
class Job:
    """Sample `samples`' likelihood, times `data`, under `prior`. `changes` are the factors of it that are new.

    `draws` are equally weighted and lie near the new posterior. `root` is where the new run is to be written.
    """

    samples: Samples
    prior: Prior
    changes: tuple[Factor, ...]
    data: tuple[Factor, ...]
    draws: Columns
    root: str

    @property
    def densities(self) -> list[Density]:
        return [factor for factor in self.changes if isinstance(factor, Density)]

    @property
    def extras(self) -> list[Factor]:
        return [factor for factor in self.changes if not isinstance(factor, Density)]

    def shown(self, factor: Factor) -> str:
        return self.samples.scope.shown(factor)

    def starts(self) -> dict[str, Floats]:
        """The sampled columns of `draws`, within the new prior. A prior that they miss gives draws of its own."""
        starts = {name: self.draws[name] for name in self.samples.sampled}
        count = len(starts[self.samples.sampled[0]])
        for i, density in enumerate(self.densities):
            if density.has_point or np.isfinite(density.log_density(starts)).mean() < 0.1:
                drawn = density.draw(np.random.default_rng(i).permutation(lattice(count, len(density.names))))
                starts |= dict(zip(density.names, drawn.T, strict=True))
        inside = np.isfinite(list(starts.values())).all(axis=0)
        for factor in self.changes:
            if set(factor.names) <= set(starts) and not (isinstance(factor, Density) and factor.has_point):
                narrower = inside & np.isfinite(factor.log_density(starts))
                inside = narrower if narrower.sum() > 5 * len(starts) else inside
        return {name: values[inside] for name, values in starts.items()}

    def header(self, *remarks: str) -> str:
        """Comment lines that say what this is."""
        wanted = [*map(self.shown, self.changes), *(f"the data {self.shown(factor)}" for factor in self.data)]
        lines = [
            f"A rerun of {self.samples.source.path or 'the chain'} with {'; '.join(wanted) or 'its own prior'}"
        ]
        return comments([*lines, *remarks])


def comments(lines: Iterable[str]) -> str:
    """Whatever the lines hold, it stays within comments."""
    printable = ("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)
    wrapped = (textwrap.wrap(line, 108, break_long_words=False, break_on_hyphens=False) for line in printable)
    return "".join(f"# {part}\n" for parts in wrapped for part in parts)


def short(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")


def centre_and_width(values: Floats) -> tuple[float, float]:
    """A start point that is one of the draws' own, rounded within their range, and their spread."""
    centre, width = float(np.median(values)), float(values.std())
    rounded = (short(centre, digits) for digits in range(3, 18))
    near = (x for x in rounded if abs(x - centre) <= 0.02 * width and values.min() <= x <= values.max())
    return next(near, centre), short(width, 3)
