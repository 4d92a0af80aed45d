"""Global sensitivity by the Fisher divergence (Odnoblyudova, Dellaporta & Briol 2026, arXiv:2605.28099)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np

from evidencesens.analyses.grid import Grid, GridSpec, point_text, template
from evidencesens.answering import Model
from evidencesens.arrays import Floats, log
from evidencesens.errors import InputError, SpecError
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import name_text
from evidencesens.priors.factors import Cut, Factor, Term
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.reasons import explained
from evidencesens.results import Result
from evidencesens.run import Run
from evidencesens.stats.lattice import lattice
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight_by

_NEED = "the Fisher divergence needs equal supports"


def check(run: Run, change: Change) -> None:
    """Refuse a change whose gradient does not exist, or would miss a part of it."""
    if change.unknown:
        raise SpecError(
            f"the original prior of {', '.join(change.unknown)} is not known: "
            + run.ask_for_prior(change.unknown)
        )
    if derived := [name for name in change.touched if name not in run.samples.sampled]:
        raise SpecError(
            f"{derived[0]} is derived, so its gradient is not known: say with --define how it follows from the "
            "sampled parameters"
        )
    if change.has_point:
        raise SpecError(f"{_NEED}, and a fixed value has none to share: use compare or sweep")
    for name in change.touched:
        old, new = change.old.bounds(name), change.new.bounds(name)
        if not np.allclose(old, new, rtol=1e-6, atol=1e-6 * spread(run.posterior, name)):
            raise SpecError(
                f"{_NEED}, but the range of {name_text(name)} goes from [{old[0]:g}, {old[1]:g}] to "
                f"[{new[0]:g}, {new[1]:g}]: keep it (truncnormal and *= can), or use sweep, which can move an edge"
            )
    for factor in change.added:
        bounded = (
            isinstance(factor, Term) and factor.expr.op != "name" and np.isfinite(factor.family.support).any()
        )
        if (
            isinstance(factor, Cut)
            or bounded
            or not np.isfinite(factor.log_density(run.posterior.columns)).all()
        ):
            raise SpecError(f"{_NEED}, but {factor.text} excludes a part of the original's: use sweep")


def spread(posterior: Posterior, name: str) -> float:
    def sd() -> float:
        x = posterior.columns[name]
        return math.sqrt(posterior.weights @ (x - posterior.weights @ x) ** 2)

    return sd()


def score_change(posterior: Posterior, change: Change) -> dict[str, Floats]:
    """For each parameter that the change touches."""
    scores = {name: np.zeros(len(posterior.rows)) for name in change.touched}
    for factor in change.removed:
        for name in factor.names:
            slope: Callable[[], Floats] = partial(_slope, posterior, factor, name)
            scores[name] -= slope()
    for factor in change.added:
        for name in factor.names:
            scores[name] += _slope(posterior, factor, name)
    return scores


def _slope(posterior: Posterior, factor: Factor, name: str) -> Floats:
    """A central difference, with a step that shrinks near an edge, where there may be a pole. On it, one-sided."""
    columns = {other: posterior.columns[other] for other in factor.names}
    x, (lo, hi) = columns[name], posterior.prior.bounds(name)
    room, sd = np.minimum(x - lo, hi - x), spread(posterior, name)
    step = np.maximum(1e-4 * np.where(room > 0, np.minimum(sd, room), sd), 1e-10 * np.abs(x))
    here = factor.log_density(columns)
    ends = []
    for moved in (x - step, x + step):
        there = factor.log_density(columns | {name: moved})
        ends.append((np.where(np.isfinite(there), moved, x), np.where(np.isfinite(there), there, here)))
    (left, low), (right, high) = ends
    usable = (right > left) & np.isfinite(here)
    return np.subtract(high, low, out=np.zeros(len(x)), where=usable) / np.where(usable, right - left, 1.0)


MOST_AXES = 12
SEARCH_POINTS_PER_AXIS, SEARCH_STARTS = 32, 3


@dataclass(frozen=True, kw_only=True)
class Divergence(Result):
    """From the original posterior to that under `changes`. `parts` are each parameter's, and add up to it."""

    hyper: Mapping[str, float]
    changes: tuple[str, ...]
    divergence: float | None = None
    divergence_err: float | None = None
    parts: Mapping[str, float] = field(default_factory=dict)
    k_hat: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class GlobalSensitivity(Result):
    """`supremum` is over the box that the grid spans. It is exact for these rows if `found_by` is "vertices";
    a "search" can miss a narrow peak. If `standardised`, each parameter is measured in its posterior sd."""

    supremum: Divergence
    found_by: Literal["vertices", "search"]
    standardised: bool
    cells: tuple[Divergence, ...]
    original_prior: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    @property
    def withheld(self) -> bool:
        return any(cell.divergence is None for cell in (self.supremum, *self.cells))

    def records(self) -> list[dict[str, Any]]:
        """One flat record for each cell, and a last for the supremum."""
        return [
            {"point": "supremum" if i == len(self.cells) else "cell"}
            | {f"hyper.{name}": value for name, value in cell.hyper.items()}
            | {"divergence": cell.divergence, "divergence_err": cell.divergence_err, "k_hat": cell.k_hat}
            | {"prior": "; ".join(cell.changes), "reason": cell.reason}
            for i, cell in enumerate((*self.cells, self.supremum))
        ]


def fisher(
    source: Any, spec: Spec, grid: GridSpec | None = None, *, standardise: bool = True, **options: Any
) -> GlobalSensitivity:
    """The posterior mean of |gradient of ln(new prior / original)|^2, and its largest value over a box.

    `spec` and `grid` are as for `sweep`; without a grid, `spec` is one prior. It must keep the original's support.
    Without `standardise`, the gradient is in the chain's own units.
    """
    box = Grid.of(grid) if grid else Grid(())
    if len(box.axes) > MOST_AXES:
        raise InputError(f"a box has at most {MOST_AXES} hyper-parameters, since each doubles its vertices")
    run = read(source, **options)
    family = _Family(run, box, template(spec, box.names, run.scope) if grid else lambda _: spec, standardise)
    places = [np.array(index, np.float64) for index in np.ndindex(box.shape)]
    cells = tuple(map(family.divergence, places))
    ends = np.array(box.shape, np.float64) - 1
    vertices = [np.array(corner) for corner in product(*({0.0, end} for end in ends))]
    at_vertices = _extreme_at_ends(family, ends)
    # The grid's ends are the box's, so each vertex is a cell already.
    refused = [cell for cell in cells if cell.divergence is None]
    best = refused[0] if refused else max(cells, key=lambda cell: cell.divergence or 0.0)
    if not refused:
        at_vertices = at_vertices and (best.divergence or 0.0) <= (1 + 1e-6) * max(
            map(family.value, vertices)
        )
        if not at_vertices:
            best = family.divergence(_searched(family, ends, places[cells.index(best)]))
    return GlobalSensitivity(
        supremum=best,
        found_by="vertices" if at_vertices else "search",
        standardised=standardise,
        cells=cells,
        original_prior=run.prior.statements,
        warnings=run.warnings,
    )


@dataclass(frozen=True, eq=False)
class _Family:
    """A place is a fractional index along each axis of the grid."""

    run: Run
    grid: Grid
    spec_at: Callable[[Mapping[str, float]], Spec]
    standardise: bool

    def hyper(self, place: Floats) -> dict[str, float]:
        return self.grid.named(self.grid.at(place.tolist()))

    def change(self, place: Floats) -> Change:
        run, hyper = self.run, self.hyper(place)
        if run.posterior.prior != run.prior:
            raise InputError("the Fisher divergence takes one chain, not several pooled")
        try:
            change = Change(run.prior, Model.stated(run, self.spec_at(hyper)).prior)
            check(run, change)
        except SpecError as error:
            raise SpecError(f"at {point_text(hyper)}: {error}" if hyper else str(error)) from None
        return change

    def scores(self, change: Change) -> dict[str, Floats]:
        posterior = self.run.posterior
        scores = score_change(posterior, change)
        return {
            name: score * (spread(posterior, name) if self.standardise else 1)
            for name, score in scores.items()
        }

    def value(self, place: Floats) -> float:
        weights = self.run.posterior.weights
        return sum(float(weights @ score**2) for score in self.scores(self.change(place)).values())

    def divergence(self, place: Floats) -> Divergence:
        run, change = self.run, self.change(place)
        posterior = run.posterior
        common: dict[str, Any] = {
            "hyper": self.hyper(place),
            "changes": tuple(run.scope.shown(factor) for factor in change.added),
        }
        if fault := explained(run.faults(priors=change.touched)):
            return Divergence(**common, reason=fault)
        squares = {name: score**2 for name, score in self.scores(change).items()}
        total = sum(squares.values(), np.zeros(len(posterior.rows)))
        # A mean of squares needs the same checks as a mean of weights: beside a pole it may not exist.
        weighing = reweight_by(posterior, log(total)) if total.any() else None
        k_hat = weighing.diagnostics.k_hat if weighing else None
        if weighing and weighing.log_mean.reason:
            reason = f"the divergence may be infinite, or needs a longer chain: {weighing.log_mean.reason}"
            return Divergence(**common, k_hat=k_hat, reason=reason)
        parts = {name: float(posterior.weights @ values) for name, values in squares.items()}
        mean = posterior.batches.mean(posterior.weights, total)
        return Divergence(
            **common, divergence=float(mean.value), divergence_err=mean.error, parts=parts, k_hat=k_hat
        )


def _extreme_at_ends(family: _Family, ends: Floats) -> bool:
    """Whether along each axis the scores stay on the straight segment between their values at its two ends.

    The divergence is then a convex quadratic of the position on that segment, so it is largest at a vertex. That
    holds for natural parameters, and for monotonic functions of them, such as a Gaussian's mean and width.
    """
    root = np.sqrt(family.run.posterior.weights)

    def along(place: Floats, axis: int, share: float) -> dict[str, Floats]:
        moved = np.where(np.arange(len(ends)) == axis, share * ends, place)
        return family.scores(family.change(moved))

    for unit, axis in product(
        lattice(3, max(len(ends), 1))[: 3 if len(ends) > 1 else 1], np.flatnonzero(ends)
    ):
        found = [along(unit * ends, int(axis), share) for share in (0, 1, 0.13, 0.38, 0.61, 0.89)]
        names = list(dict.fromkeys(name for scores in found for name in scores))
        if not names:
            continue
        first, last, *inner = (
            np.concatenate([root * scores.get(name, 0.0) for name in names]) for scores in found
        )
        segment = last - first
        tolerance = 1e-5 * (np.linalg.norm(first) + np.linalg.norm(last))
        for point in inner:
            position = np.clip((point - first) @ segment / max(segment @ segment, 1e-300), 0, 1)
            if np.linalg.norm(point - first - position * segment) > tolerance:
                return False
    return True


def _searched(family: _Family, ends: Floats, best_cell: Floats) -> Floats:
    """Local climbs from the best of the cells and of points spread through the box."""
    from scipy.optimize import minimize

    units = [best_cell / np.maximum(ends, 1), *lattice(SEARCH_POINTS_PER_AXIS * len(ends), len(ends))]
    heights = np.array([family.value(unit * ends) for unit in units])
    top = max(float(heights.max()), 1e-300)

    def depth(unit: Floats) -> float:
        return -family.value(np.clip(unit, 0, 1) * ends) / top

    climbs = [
        minimize(depth, units[i], method="L-BFGS-B", bounds=[(0, 1)] * len(ends), options={"eps": 1e-5})
        for i in np.argsort(-heights)[:SEARCH_STARTS]
    ]
    return np.clip(min(climbs, key=lambda climb: climb.fun).x, 0, 1) * ends
