"""Bayes factors and posteriors over a whole family of priors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from evidencesens.analyses import sweep_summary as summary
from evidencesens.analyses.compare import Progress, alternative, with_null
from evidencesens.analyses.jeffreys import grades
from evidencesens.analyses.nulls import ChainNull, Null, null_for
from evidencesens.analyses.router import Answer, reweighted, with_cloud
from evidencesens.analyses.scoring import Model, Score, score
from evidencesens.analyses.sweep_blocks import Blocks
from evidencesens.analyses.sweep_grid import Grid, GridSpec, Point, as_text, point_text, template
from evidencesens.analyses.sweep_results import Cell, Draft, Sweep
from evidencesens.errors import SpecError
from evidencesens.priors.grammar import parse
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.run import Run
from evidencesens.weights.change import Change
from evidencesens.weights.cloud import Cloud
from evidencesens.weights.gates import Weighing

_SPANNED = ("mean", "sd", "lower_95", "upper_95")
_ADVICE = (
    "One further run can cover the refused cells: sample {names} too, under a hyper-prior that spans the grid, "
    "and give that chain to `evidencesens hyper`"
)


def sweep(
    source: Any,
    spec: Spec,
    grid: GridSpec,
    *,
    null: Any = None,
    quantities: Sequence[str] | str = (),
    log_z: bool = True,
    refine: bool = True,
    progress: Progress = iter,
    **options: Any,
) -> Sweep:
    """What `source` says under `spec`, such as "r ~ uniform(0, hi)", at each point of `grid`.

    `grid` is {name: values} or "hi=0.05:0.5:46", and `spec` may be a function of its names that returns a spec.
    `quantities` are the columns or expressions to summarise in each cell. Without `log_z` no flow is fitted for
    the sake of ln Z; without `refine` the extremes are those of the cells. The rest is as for `compare`.
    """
    box = Grid.of(grid)
    run = read(source, **options)
    names = tuple(dict.fromkeys([quantities] if isinstance(quantities, str) else quantities))
    simpler = None if null is None else null_for(run, null, retrain=False)
    family = _Family(run, box, spec, template(spec, box.names, run.scope), simpler, names, log_z)
    family.check()
    points = box.points
    cells = tuple(cell for _, cell in zip(progress(points), family.cells(points), strict=True))

    measure = "log_bf_vs_null" if simpler else "log_bf"
    reference = _nearest_original(cells)
    index = None if reference is None else tuple(map(int, np.unravel_index(reference, box.shape)))
    keys = [*dict.fromkeys([measure, "log_bf"]), *(f"{q}.{s}" for q in names for s in _SPANNED)]
    tables = {
        key: [box.array([cell.number(key + end) for cell in cells]) for end in ("", "_err")] for key in keys
    }
    if refine:
        family.prepare(list(summary.first_probes(box, tables[measure][0])))
    probes = {key: partial(family.probe, key) if refine else None for key in keys}
    exists = box.array([isinstance(cell, Draft) or bool(cell.prior) for cell in cells]) > 0
    spans = {
        key: summary.span(box, values, errors, index, probes[key], exists)
        for key, (values, errors) in tables.items()
    }
    values, errors = tables[measure]
    return Sweep(
        spec=f"<{getattr(spec, '__name__', 'function').strip('<>')}>"
        if callable(spec)
        else as_text(spec, run.scope),
        grid=box,
        original_prior=run.prior.statements,
        null=_null_name(simpler) if simpler else None,
        measure=measure,
        quantities=names,
        reference=None if reference is None else box.named(points[reference]),
        spans={key: span for key, span in spans.items() if span},
        grades=grades(values),
        crossings=summary.crossings(box, values, errors, index, probes[measure]),
        n_refused=int(np.isnan(values).sum()),
        withheld=any(map(family.withholds, cells)),
        advice=_ADVICE.format(names=" and ".join(box.names)) if any(map(_needs_a_run, cells)) else None,
        warnings=(*run.warnings, *(simpler.warnings if simpler else ()), *_no_log_z(family)),
        entries=cells,
        labels=run.samples.labels,
    )


@dataclass(frozen=True, eq=False)
class _Family:
    """The cell at any point of the box."""

    run: Run
    grid: Grid
    spec: Spec
    spec_at: Callable[[Mapping[str, float]], Spec]
    null: Null | None
    quantities: tuple[str, ...]
    log_z: bool
    _probed: dict[Point, Cell | Draft] = field(default_factory=dict, init=False)

    @cached_property
    def original(self) -> Score:
        return score(self.run, Model(self.run.prior), retrain=False)

    @cached_property
    def blocks(self) -> Blocks | None:
        if callable(self.spec):
            return None
        scope = self.run.scope
        return Blocks.of(self.original, parse(as_text(self.spec, scope), scope.names), self.grid.names)

    def model(self, point: Point) -> Model | SpecError:
        try:
            return Model.stated(self.run, self.spec_at(self.grid.named(point)))
        except SpecError as error:
            return error

    def check(self) -> None:
        """Refuse, before any long work, a spec that makes no prior anywhere and a quantity that does not exist."""
        for quantity in self.quantities:
            if quantity not in self.run.scope.names:
                self.run.scope.resolve(quantity)
        first = self.model(self.grid.at([0] * len(self.grid.shape)))
        if isinstance(first, SpecError) and all(
            isinstance(self.model(p), SpecError) for p in self.grid.points
        ):
            raise first

    def cells(self, points: Sequence[Point]) -> Iterator[Cell | Draft]:
        for point, weighing in self._weighings(points):
            yield self._weighed(point, weighing) if weighing else self.cell(point)

    def prepare(self, points: Sequence[Point]) -> None:
        """Answer likely probes in advance, where blocks make that cheap."""
        if not (self.null or self.quantities):
            self._probed.update((p, self._weighed(p, found)) for p, found in self._weighings(points) if found)

    def _weighings(self, points: Sequence[Point]) -> Iterator[tuple[Point, Weighing | None]]:
        size = self.blocks.size if self.blocks else 1
        for block in (points[start : start + size] for start in range(0, len(points), size)):
            passed = self.blocks.passed(block) if self.blocks else {}
            yield from ((point, passed.get(point)) for point in block)

    def _weighed(self, point: Point, weighing: Weighing) -> Cell | Draft:
        if self.null or self.quantities:
            return self.cell(point, lambda model: with_cloud(self.run, model.product, weighing))
        return Draft(reweighted(weighing), partial(self._written, point))

    def _written(self, point: Point, answer: Answer) -> Cell:
        return self.cell(point, lambda _: answer)

    def cell(self, point: Point, answer: Callable[[Model], Answer] | None = None) -> Cell:
        """`answer` stands in for the route, where a block has already passed the gates."""
        hyper, model = self.grid.named(point), self.model(point)
        name = point_text(hyper)
        if isinstance(model, SpecError):
            convention, reason = self.original.model.convention, f"these values make no prior: {model}"
            return Cell(
                name=name, hyper=hyper, prior=(), verdict="refit", convention=convention, reason=reason
            )
        scored = Score(self.run, model, answer(model)) if answer else score(self.run, model, retrain=False)
        row = with_null(alternative(name, scored, self.original, with_log_z=self.log_z), scored, self.null)
        make = scored.make_cloud
        cloud = make() if make and self.quantities else None
        own: dict[str, Any] = {
            "hyper": hyper,
            "summaries": {quantity: cloud.summary(quantity) for quantity in self.quantities} if cloud else {},
            "make_cloud": partial(_cloud, self.run, model) if make or answer else None,
        }
        return Cell(**vars(row) | own)

    def withholds(self, cell: Cell | Draft) -> bool:
        if isinstance(cell, Draft):  # it has a ln Z if the original has
            return self.log_z and self.original.log_z is None
        return None in (cell.log_bf, cell.log_bf_vs_null if self.null else 0, cell.log_z if self.log_z else 0)

    def probe(self, key: str, point: Point) -> tuple[float, float] | None:
        if point not in self._probed:
            (self._probed[point],) = self.cells([point])
        value, error = (self._probed[point].number(key + end) for end in ("", "_err"))
        return None if value is None or error is None else (value, error)


def _cloud(run: Run, model: Model) -> Cloud:
    make = score(run, model, retrain=False).make_cloud
    assert make is not None
    return make()


def _nearest_original(cells: Sequence[Cell | Draft]) -> int | None:
    """The answered cell that moves the posterior least and, among equals, the evidence."""
    distances = [
        (-round(cell.ess_fraction or 0.0, 6), abs(cell.log_bf), i)
        for i, cell in enumerate(cells)
        if cell.log_bf is not None
    ]
    return min(distances)[2] if distances else None


def _needs_a_run(cell: Cell | Draft) -> bool:
    """Whether the gates refused it: they leave an ESS fraction, which a faulty chain or spec does not."""
    return cell.verdict == "refit" and cell.ess_fraction is not None


def _no_log_z(family: _Family) -> list[str]:
    reason = family.log_z and family.original.no_log_z_because
    return (
        [f"no ln Z under the original prior: {reason}"]
        if reason and reason not in family.run.warnings
        else []
    )


def _null_name(null: Null) -> str:
    if isinstance(null, ChainNull):
        return null.run.samples.source.path or "the null chain"
    added = Change(null.run.prior, null.model(Model(null.run.prior)).prior).added
    return "; ".join(null.run.scope.shown(factor) for factor in added) or "the original prior"
