"""Global sensitivity by the Fisher divergence (Odnoblyudova, Dellaporta & Briol 2026, arXiv:2605.28099).

The *score* of a density is the gradient of its logarithm. The likelihood cancels in the difference of two
posteriors' scores, so the divergence is the posterior mean of |gradient of ln(new prior / original)|^2.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np

from evidencesens import limits
from evidencesens.analyses.grid import Grid, GridSpec, Point, SpecTemplate, point_text
from evidencesens.analyses.scan import Evaluation, Scan
from evidencesens.answering import Model
from evidencesens.arrays import Columns, Floats, log
from evidencesens.cache import cached
from evidencesens.errors import InputError, SpecError
from evidencesens.messages import option
from evidencesens.posterior import Posterior
from evidencesens.priors.expressions import name_text
from evidencesens.priors.factors import Factor
from evidencesens.priors.spec import Spec
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason, explained
from evidencesens.results import Result
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.lattice import lattice
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight_by

# Each hyper-parameter doubles the vertices of the box.
MAX_BOX_AXES = 12
# A search starts from the best few of this many points for each axis, because the divergence may have several peaks.
SEARCH_POINTS_PER_AXIS, SEARCH_STARTS = 32, 3
# A search takes its slopes over this fraction of the box, which is well above the noise of the scores.
SEARCH_STEP = 1e-5
# Straightness is tested on this many lines along each axis, at places that no symmetry of a family picks out.
STRAIGHTNESS_LINES, STRAIGHTNESS_FRACTIONS = 3, (0.13, 0.38, 0.61, 0.89)
# Scores and limits that agree to these relative tolerances differ only by finite differences or by rounding.
SCORE_TOLERANCE, ROUNDING_TOLERANCE = 1e-5, 1e-6
# A finite difference steps by this fraction of the posterior's width, and by at least this fraction of the value.
DIFFERENCE_STEP, MIN_RELATIVE_STEP = 1e-4, 1e-10
# The peak of a score is sought on this many points, and then again on as many around the highest.
PEAK_POINTS, PEAK_ZOOMS = 512, 2

_EQUAL_SUPPORTS = "the Fisher divergence needs equal supports"

# For each parameter that a change touches, the gradient of ln(new prior / original) on each row.
Scores = Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Divergence(Result):
    """From the original posterior to that under `changes`. `parts` are each parameter's, and add up to it."""

    hyper: Mapping[str, float]
    changes: tuple[str, ...]
    divergence: float | None = None
    divergence_err: float | None = None
    parts: Mapping[str, float] = field(default_factory=dict)
    k_hat: float | None = None
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))


@dataclass(frozen=True, kw_only=True)
class GlobalSensitivity(Result):
    """What `fisher` returns. If `standardised`, each parameter is measured in its posterior standard deviation.

    `supremum` is over the box that the grid spans. It is exact for these rows if `found_by` is "vertices", while a
    "search" can miss a narrow peak.
    """

    supremum: Divergence
    found_by: Literal["vertices", "search"]
    standardised: bool
    cells: tuple[Divergence, ...]
    original_prior: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    @property
    def withheld(self) -> bool:
        return any(cell.divergence is None for cell in (self.supremum, *self.cells))

    def _flat_rows(self) -> list[dict[str, Any]]:
        """One flat record for each cell, and a last for the supremum."""
        return [*(_record("cell", cell) for cell in self.cells), _record("supremum", self.supremum)]


def _record(kind: str, cell: Divergence) -> dict[str, Any]:
    return {
        "point": kind,
        **{f"hyper.{name}": value for name, value in cell.hyper.items()},
        "divergence": cell.divergence,
        "divergence_err": cell.divergence_err,
        "k_hat": cell.k_hat,
        "prior": "; ".join(cell.changes),
        "reason": cell.reason,
    }


def fisher(
    source: Chain, spec: Spec, grid: GridSpec | None = None, *, standardise: bool = True, **options: Any
) -> GlobalSensitivity:
    """The Fisher divergence from the original posterior, and its largest value over a box of priors.

    Parameters
    ----------
    source
        A Run of one chain, or anything that `read` takes.
    spec
        A family of priors, as for `sweep`, or one prior if there is no grid. It must keep the original's support.
    grid
        As for `sweep`. Its ends are those of the box.
    standardise
        Measure each parameter in its posterior standard deviation, and not in the chain's own units.
    **options
        As for `read`.

    Returns
    -------
    GlobalSensitivity
        The divergence in each of the `cells`, and its `supremum` over the whole box.

    Examples
    --------
    >>> result = es.fisher(es.example_chain(), "r ~ truncnormal(0, s, 0, 0.5)", {"s": [0.05, 0.2]})
    >>> result.found_by, result.supremum.hyper
    ('vertices', {'s': 0.05})
    """
    box = Grid.of(grid) if grid else Grid(())
    if len(box.axes) > MAX_BOX_AXES:
        raise InputError(
            f"a box has at most {MAX_BOX_AXES} hyper-parameters, since each doubles its vertices"
        )
    run = read(source, **options)
    template = SpecTemplate.of(spec, box, run.scope) if grid else SpecTemplate("", function=lambda: spec)
    if run.mixes_priors:
        raise InputError("the Fisher divergence takes one chain, not several pooled")

    def scores_at(point: Point) -> Scores:
        return _scores(run.posterior, _change(run, template, box.named(point)), standardise)

    def evaluate(point: Point) -> Evaluation[Divergence]:
        return _evaluation(run, template, box.named(point), standardise)

    scan = Scan(box, evaluate, probe=partial(_probe, run.posterior, scores_at))
    cells = tuple(evaluation.cell() for evaluation in scan.evaluations)
    at_vertices = _scores_are_straight(run.posterior, box, scores_at)
    if refused := [cell for cell in cells if cell.divergence is None]:
        supremum = refused[0]
    elif at_vertices and _largest_cell_is_a_vertex(scan):
        supremum = max(cells, key=lambda cell: cell.divergence or 0.0)
    else:
        at_vertices, supremum = False, evaluate(_highest_point(scan)).cell()
    return GlobalSensitivity(
        supremum=supremum,
        found_by="vertices" if at_vertices else "search",
        standardised=standardise,
        cells=cells,
        original_prior=run.prior.statements,
        warnings=run.warnings,
    )


# The divergence at one point.


def _evaluation(
    run: Run, template: SpecTemplate, hyper: Mapping[str, float], standardise: bool
) -> Evaluation[Divergence]:
    posterior, change = run.posterior, _change(run, template, hyper)
    changes = tuple(run.scope.shown(factor) for factor in change.added)
    if faults := run.faults(priors=change.touched):
        return Evaluation(
            {"on_rows": Value.absent(*faults)}, Divergence(hyper=hyper, changes=changes, reasons=faults)
        )

    squares = {name: score**2 for name, score in _scores(posterior, change, standardise).items()}
    parts = {name: float(posterior.weights @ square) for name, square in squares.items()}
    divergence, k_hat = _checked(posterior, change, squares, standardise)
    cell = Divergence(
        hyper=hyper,
        changes=changes,
        divergence=divergence.value,
        divergence_err=divergence.error,
        parts=parts if divergence.known else {},
        k_hat=k_hat,
        reasons=divergence.reasons,
    )
    return Evaluation({"on_rows": Value(Estimate(sum(parts.values())))}, cell)


def _checked(
    posterior: Posterior, change: Change, squares: Mapping[str, Floats], standardise: bool
) -> tuple[Value, float | None]:
    """The mean of the summed `squares` if the rows can be trusted to give it, and their tail index if they vary."""
    mean = _mean(posterior, squares, standardise)
    total = sum(squares.values(), np.zeros(len(posterior.rows)))
    # A shifted Gaussian has the same gradient everywhere, and a Pareto fit would see only its rounding.
    if np.ptp(total) <= SCORE_TOLERANCE * total.max():
        return Value(mean), None
    # A mean of squares needs the same checks as a mean of weights, because beside a pole it may not exist.
    checked = reweight_by(posterior, log(total))
    k_hat, peaks = (
        checked.diagnostics.k_hat,
        [_peak(posterior, change, name, standardise) for name in squares],
    )
    # The rows can miss a region that holds about one of them.
    unseen = sum(
        max(peak - float(square.max()), 0.0) / posterior.effective_rows
        for peak, square in zip(peaks, squares.values(), strict=True)
        if peak is not None
    )
    # Terms with a known bound have a mean and a variance, whatever the shape of their tail.
    is_bounded = None not in peaks and max(unseen, mean.error) <= limits.MAX_FISHER_UNSEEN * mean.value
    if not (is_bounded or checked.log_mean.known):
        return Value.absent(*map(_as_possible_pole, checked.log_mean.reasons)), k_hat
    if unseen > limits.MAX_FISHER_UNSEEN * mean.value:
        text = "the gradient has a sharp peak where the chain has too few rows"
        return Value.absent(
            Reason(Code.UNCOVERED, text, "run a longer chain, or take a smoother prior")
        ), k_hat
    return Value(mean.widened(unseen)), k_hat


def _mean(posterior: Posterior, squares: Mapping[str, Floats], standardise: bool) -> Estimate:
    """The divergence. If it is standardised, the posterior variances are measured too, and have their own noise."""
    batches, weights, total = posterior.batches, posterior.weights, Estimate(0.0)
    for name, square in squares.items():
        part = batches.mean(weights, square)
        if standardise and part.value:
            x = posterior.columns[name]
            variance = batches.mean(weights, (x - weights @ x) ** 2)
            part += Estimate(0.0, variance.shifts * (part.value / variance.value))
        total += part
    return total


def _peak(posterior: Posterior, change: Change, name: str, standardise: bool) -> float | None:
    """The largest squared score of one parameter, among its rows and for a standard deviation beyond them.

    It is None if the score depends on other parameters too, or rises to a pole at an end of the prior.
    """
    added, removed = ([f for f in side if name in f.reads] for side in (change.added, change.removed))
    if any(len(factor.reads) > 1 for factor in (*added, *removed)):
        return None
    # A nested run has rows all over the prior, but those of no weight to speak of are not in the posterior.
    x = posterior.columns[name][posterior.weights > 1e-3 * posterior.weights.max()]
    sd, (lo, hi) = _sd(posterior, name), posterior.prior.bounds(name)
    start, stop, peaks = max(x.min() - sd, lo), min(x.max() + sd, hi), []
    for _ in range(PEAK_ZOOMS):
        edges = np.linspace(start, stop, PEAK_POINTS + 1)
        points = {name: (edges[1:] + edges[:-1]) / 2}
        score = np.zeros(PEAK_POINTS)
        for sign, factors in ((1, added), (-1, removed)):
            score += sign * sum(_score(posterior, factor, name, points) for factor in factors)
        top = int(np.abs(score).argmax())
        start, stop = edges[max(top - 1, 0)], edges[min(top + 2, PEAK_POINTS)]
        peaks.append(float(score[top] * (sd if standardise else 1.0)) ** 2)
    if (start == lo or stop == hi) and peaks[-1] > 2 * peaks[0]:
        return None
    return max(peaks)


def _as_possible_pole(failure: Reason) -> Reason:
    text = "the divergence may be infinite, since " + failure.text
    return Reason(failure.code, text, "if the prior has no pole there, run a longer chain")


def _probe(posterior: Posterior, scores_at: Callable[[Point], Scores], point: Point) -> dict[str, Value]:
    """The plain mean over the rows, with no error and no gate.

    A search must climb towards a pole, and not pass round it, so that the gate then withholds the supremum.
    """
    mean = sum(float(posterior.weights @ score**2) for score in scores_at(point).values())
    return {"on_rows": Value(Estimate(mean))}


def _change(run: Run, template: SpecTemplate, hyper: Mapping[str, float]) -> Change:
    try:
        change = Change(run.prior, Model.stated(run, template.at(hyper)).prior)
        _check_gradient_exists(run, change)
    except SpecError as error:
        context = f"at {point_text(hyper)}: " if hyper else ""
        raise SpecError(context + error.message) from None
    return change


def _check_gradient_exists(run: Run, change: Change) -> None:
    """Refuse a change whose gradient does not exist, or would miss a part of it."""
    if change.unknown:
        text = f"the original prior of {', '.join(change.unknown)} is not known: "
        raise SpecError(text + run.ask_for_prior(change.unknown))
    if derived := [name for name in change.touched if name not in run.samples.sampled]:
        raise SpecError(
            f"{derived[0]} is derived, so its gradient is not known: say with "
            + option("define")
            + " how it follows from the sampled parameters"
        )
    if change.has_point:
        raise SpecError(f"{_EQUAL_SUPPORTS}, and a fixed value has none to share: use compare or sweep")
    for name in change.touched:
        old, new = change.old.bounds(name), change.new.bounds(name)
        if not np.allclose(
            old, new, rtol=ROUNDING_TOLERANCE, atol=ROUNDING_TOLERANCE * _sd(run.posterior, name)
        ):
            raise SpecError(
                f"{_EQUAL_SUPPORTS}, but the range of {name_text(name)} goes from [{old[0]:g}, {old[1]:g}] to "
                f"[{new[0]:g}, {new[1]:g}]: keep it (truncnormal and *= can), or use sweep, which can move an edge"
            )
    for factor in change.added:
        if _has_oblique_edge(factor) or not np.isfinite(factor.log_density(run.posterior.columns)).all():
            raise SpecError(
                f"{_EQUAL_SUPPORTS}, but {factor.text} excludes a part of the original's: use sweep"
            )


def _has_oblique_edge(factor: Factor) -> bool:
    """Whether it is a cut, or bounds a function of the parameters, which their own ranges need not show."""
    if factor.inequality:
        return True
    if factor.is_density:
        return False
    return any(expr.op != "name" and np.isfinite(family.support).any() for expr, family in factor.univariate)


def _scores(posterior: Posterior, change: Change, standardise: bool) -> Scores:
    scores = {name: np.zeros(len(posterior.rows)) for name in change.touched}
    for factor in change.removed:
        for name in factor.reads:
            scores[name] -= _original_score(posterior, factor, name)
    for factor in change.added:
        for name in factor.reads:
            scores[name] += _score(posterior, factor, name, posterior.columns)
    if standardise:
        for name in scores:
            scores[name] *= _sd(posterior, name)
    return scores


@cached()
def _sd(posterior: Posterior, name: str) -> float:
    x = posterior.columns[name]
    return math.sqrt(posterior.weights @ (x - posterior.weights @ x) ** 2)


@cached()
def _original_score(posterior: Posterior, factor: Factor, name: str) -> Floats:
    return _score(posterior, factor, name, posterior.columns)


def _score(posterior: Posterior, factor: Factor, name: str, points: Columns) -> Floats:
    """d ln(factor) / d name at the `points`, by a central difference that is one-sided on an edge.

    The step shrinks near an edge, where there may be a pole.
    """
    columns = {other: points[other] for other in factor.reads}
    x, sd = columns[name], _sd(posterior, name)
    lo, hi = posterior.prior.bounds(name)
    to_edge = np.minimum(x - lo, hi - x)
    scale = np.where(to_edge > 0, np.minimum(sd, to_edge), sd)
    step = np.maximum(DIFFERENCE_STEP * scale, MIN_RELATIVE_STEP * np.abs(x))
    here = factor.log_density(columns)

    def neighbour(moved: Floats) -> tuple[Floats, Floats]:
        there = factor.log_density(columns | {name: moved})
        inside = np.isfinite(there)
        return np.where(inside, moved, x), np.where(inside, there, here)

    left, at_left = neighbour(x - step)
    right, at_right = neighbour(x + step)
    usable = (right > left) & np.isfinite(here)
    rise = np.subtract(at_right, at_left, out=np.zeros(len(x)), where=usable)
    return rise / np.where(usable, right - left, 1.0)


# The supremum over the box.


def _scores_are_straight(posterior: Posterior, grid: Grid, scores_at: Callable[[Point], Scores]) -> bool:
    """Whether along each axis the scores stay on the straight segment between their values at its two ends.

    The divergence is then a convex quadratic of the position on that segment, so it is largest at a vertex. That
    holds for natural parameters, and for monotonic functions of them, such as a Gaussian's mean and width.
    """
    ends = np.array(grid.shape) - 1.0
    if not ends.any():
        return True
    lines = lattice(STRAIGHTNESS_LINES, len(ends)) * ends
    for position, axis in product(lines if len(ends) > 1 else lines[:1], np.flatnonzero(ends)):
        along_axis = []
        for fraction in (0, *STRAIGHTNESS_FRACTIONS, 1):
            moved = position.tolist()
            moved[axis] = float(fraction * ends[axis])
            along_axis.append(scores_at(grid.at(moved)))
        if not _on_one_segment(along_axis, posterior.weights):
            return False
    return True


def _on_one_segment(scores: list[Scores], weights: Floats) -> bool:
    """Whether each lies between the first and the last, as vectors whose squared length is the divergence."""
    names = list(dict.fromkeys(name for each in scores for name in each))
    if not names:
        return True
    root = np.sqrt(weights)
    first, *inner, last = (np.concatenate([root * each.get(name, 0.0) for name in names]) for each in scores)
    segment = last - first
    tolerance = SCORE_TOLERANCE * (np.linalg.norm(first) + np.linalg.norm(last))
    for vector in inner:
        fraction = np.clip((vector - first) @ segment / max(segment @ segment, 1e-300), 0, 1)
        if np.linalg.norm(vector - first - fraction * segment) > tolerance:
            return False
    return True


def _largest_cell_is_a_vertex(scan: Scan[Divergence]) -> bool:
    values, _ = scan.arrays("on_rows")
    at_vertices = max(values[vertex] for vertex in product((0, -1), repeat=values.ndim))
    return bool(values.max() <= (1 + ROUNDING_TOLERANCE) * at_vertices)


def _highest_point(scan: Scan[Divergence]) -> Point:
    """The best of a few local climbs, from the best cell and from points spread through the box.

    The mean over the rows is smooth and is never withheld, so the climbs can use its slopes. The scan's own
    search moves along the axes, and would stall on a narrow ridge that runs between them.
    """
    from scipy.optimize import minimize

    ends = np.array(scan.grid.shape) - 1.0

    def position(unit: Floats) -> list[float]:
        return (np.clip(unit, 0, 1) * ends).tolist()

    def divergence(unit: Floats) -> float:
        found = scan.estimate("on_rows", position(unit))
        return found.value if found else 0.0

    best_cell = np.array(scan.best_cell("on_rows", +1)) / np.maximum(ends, 1)
    spread_out = lattice(SEARCH_POINTS_PER_AXIS * len(ends), len(ends))
    starts = sorted([best_cell, *spread_out], key=divergence, reverse=True)[:SEARCH_STARTS]
    scale = max(divergence(starts[0]), 1e-300)

    def loss(unit: Floats) -> float:
        return -divergence(unit) / scale

    bounds = [(0, 1)] * len(ends)
    climbs = [
        minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"eps": SEARCH_STEP})
        for start in starts
    ]
    return scan.grid.at(position(min(climbs, key=lambda climb: climb.fun).x))
