"""A population's density at every cell of a grid, and its mean over weighted points."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evidencesens.analyses.grid import Grid, SpecTemplate
from evidencesens.answering.other_sources import resolved
from evidencesens.arrays import Columns, Floats, log
from evidencesens.errors import SpecError
from evidencesens.priors import spec as specs
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Factor
from evidencesens.priors.families import Family
from evidencesens.priors.induced import Induced
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.priors.stack import Stack
from evidencesens.run import Run
from evidencesens.weights.change import CHUNK

# So many cells are evaluated together, on few enough points that the arrays stay in the processor's cache.
BLOCK_CELLS = 16
# A term this far below the largest is lost in the sum, and the square of a smaller one would underflow.
LOG_FLOOR = -40.0


class Sums(NamedTuple):
    """For each cell, ln of the sum of the terms, and the sum of their squares over the square of their sum."""

    log_total: Floats
    concentration: Floats


@dataclass(frozen=True, eq=False)
class FamilyOfPriors:
    """The factors that a spec states at each cell of `grid` that makes a prior. Those cells are the `valid` ones."""

    grid: Grid
    template: SpecTemplate
    valid: list[int]
    priors: list[Prior]
    faults: Mapping[int, str]

    @classmethod
    def of(cls, run: Run, spec: Spec, grid: Grid) -> FamilyOfPriors:
        scope, priors, faults = run.scope, {}, {}
        template = SpecTemplate.of(spec, grid, scope)
        for i, point in enumerate(grid.points):
            try:
                priors[i] = _usable(
                    specs.read(resolved(run, template.at(grid.named(point))), scope, run.prior)
                )
            except SpecError as error:
                faults[i] = error.message
        if not priors:
            raise SpecError(faults[0])
        if len({_shape(prior) for prior in priors.values()}) > 1:
            raise SpecError(
                "every cell of a population must give priors to the same quantities, in the same order"
            )
        return cls(grid, template, list(priors), list(priors.values()), faults)

    def stated_for(self, run: Run) -> Prior:
        """The first cell's factors as they are for another run, whose own prior they are set against."""
        spec = self.template.at(self.grid.named(self.grid.points[self.valid[0]]))
        stated = specs.read(resolved(run, spec), run.scope, run.prior)
        if _shape(stated) != _shape(self.priors[0]):
            raise SpecError(
                "it sampled other parameters than the first event, so the spec means something else for it"
            )
        return stated

    @cached_property
    def quantities(self) -> list[Expr]:
        """Those that have a one-dimensional density."""
        return [expr for expr, _ in _parts(self.priors[0])]

    @property
    def other_columns(self) -> list[str]:
        return [name for factor in _others(self.priors[0]) for name in factor.reads]

    @cached_property
    def _blocks(self) -> list[tuple[slice, list[list[Family]]]]:
        """Each block's cells, and for each quantity its families there, as one stack if they can be."""
        families = [[family for _, family in _parts(prior)] for prior in self.priors]
        blocks = [slice(start, start + BLOCK_CELLS) for start in range(0, len(families), BLOCK_CELLS)]
        return [(cells, [stacked(own) for own in zip(*families[cells], strict=True)]) for cells in blocks]

    @cached_property
    def _log_normalisations(self) -> Floats:
        return np.array([_normalised_part(prior).log_normalisation.value for prior in self.priors])

    def sums(self, values: Sequence[Floats], columns: Columns, log_terms: Floats) -> Sums:
        """The sums over points of the density times exp(`log_terms`). `values` are those of the `quantities`."""
        log_totals, concentrations = np.empty(len(self.priors)), np.empty(len(self.priors))
        step = CHUNK // BLOCK_CELLS
        for cells, families in self._blocks:
            priors, pieces = self.priors[cells], []
            for start in range(0, len(log_terms), step):
                rows = slice(start, start + step)
                total = np.empty((len(priors), len(log_terms[rows])))
                total[:] = log_terms[rows]
                for own, x in zip(families, values, strict=True):
                    total += (
                        own[0].log_pdf(x[rows])
                        if len(own) == 1
                        else [family.log_pdf(x[rows]) for family in own]
                    )
                if self.other_columns:
                    some = {name: columns[name][rows] for name in self.other_columns}
                    total += [Prior.of(_others(prior)).log_density(some) for prior in priors]
                pieces.append(_log_sums(total))
            log_total, log_squares = np.logaddexp.reduce(pieces)
            with np.errstate(invalid="ignore"):
                log_totals[cells], concentrations[cells] = log_total, np.exp(log_squares - 2 * log_total)
        return Sums(log_totals - self._log_normalisations, np.nan_to_num(concentrations, nan=np.inf))

    @cached_property
    def marginals(self) -> dict[str, list[Family]]:
        """Each sampled parameter's prior in all the cells, where that is known."""
        found = {name: [prior.marginal(name) for prior in self.priors] for name in self.priors[0].parameters}
        return {
            name: stacked([family for family in families if family])
            for name, families in found.items()
            if all(family and family.proper for family in families)
        }

    def spread(self, values: Floats) -> Floats:
        """A number for each valid cell, as one for every cell of the grid."""
        everywhere = np.full(len(self.valid) + len(self.faults), np.nan)
        everywhere[self.valid] = values
        return everywhere


def stacked(families: Sequence[Family]) -> list[Family]:
    is_stackable = families[0].constants and len(set(map(type, families))) == 1
    return [Stack(families)] if is_stackable else list(families)


def _log_sums(log_terms: Floats) -> Floats:
    """ln of each row's sum, and of its sum of squares. A point on a pole of the density is given no weight."""
    largest = log_terms.max(axis=1)
    if not (largest < np.inf).all():
        log_terms[~(log_terms < np.inf)] = -np.inf
        largest = log_terms.max(axis=1)
    # The exponential is most of the work. Scaled to the largest, single precision gives each sum to 1e-6.
    log_terms -= np.where(np.isfinite(largest), largest, 0.0)[:, None]
    terms = np.maximum(log_terms, LOG_FLOOR, out=log_terms).astype(np.float32)
    np.exp(terms, out=terms)
    sums = np.array([terms.sum(axis=1), np.vecdot(terms, terms)], float)
    return log(sums) + np.array([largest, 2 * largest])


def _is_on_quantities(factor: Factor) -> bool:
    return isinstance(factor, Induced) or (factor.is_density and bool(factor.univariate))


def _parts(prior: Prior) -> Iterator[tuple[Expr, Family]]:
    for factor in filter(_is_on_quantities, prior.factors):
        yield from [(factor.expr, factor.new)] if isinstance(factor, Induced) else factor.univariate


def _others(prior: Prior) -> list[Factor]:
    return [factor for factor in prior.factors if not _is_on_quantities(factor)]


def _normalised_part(prior: Prior) -> Prior:
    return Prior.of([factor for factor in prior.factors if not isinstance(factor, Induced)])


def _shape(prior: Prior) -> tuple[object, ...]:
    return tuple(expr for expr, _ in _parts(prior)), tuple(factor.reads for factor in _others(prior))


def _usable(prior: Prior) -> Prior:
    if prior.has_point or prior.improper:
        raise SpecError(
            f"{prior.text[:80]}: a population needs a proper density, so give each quantity a width"
        )
    if loose := _normalised_part(prior).unintegrable:
        raise SpecError(
            f"{loose[0].text[:80]} cannot be normalised: give the population of all that it reads with '~'"
        )
    return prior
