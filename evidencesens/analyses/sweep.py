"""Bayes factors and posteriors over a whole family of priors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencesens.analyses import scan as summary
from evidencesens.analyses.alternative_row import alternative_row
from evidencesens.analyses.grid import Grid, GridSpec, Point, as_text, flat_row, point_text, template
from evidencesens.analyses.jeffreys import grades
from evidencesens.analyses.scan import Crossing, Span
from evidencesens.analyses.sweep_blocks import Blocks
from evidencesens.answering import Answer, Effort, Model, answer
from evidencesens.answering.nulls import Null, null_for
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.posterior import Posterior
from evidencesens.priors.grammar import parse
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.reading import read
from evidencesens.reasons import Code, Reason
from evidencesens.results import Alternative, Result, plain
from evidencesens.run import Run
from evidencesens.summaries import Summary
from evidencesens.weights.importance import Reweighting

STATISTICS = ("mean", "sd", "median", "lower_95", "upper_95")
_DIAGNOSTICS = ("k_hat", "ess_fraction", "effective_rows")


@dataclass(frozen=True, kw_only=True)
class Cell(Alternative):
    """The alternative at the values `hyper`. It keeps its summaries, and none of the rows' weights."""

    hyper: Mapping[str, float]
    summaries: Mapping[str, Summary] = field(default_factory=dict)

    if not TYPE_CHECKING:

        @property
        def posterior(self) -> Posterior | None:
            """Worked out afresh each time, so that a loop over the cells does not fill the memory."""
            return self.make_posterior() if self.make_posterior else None

    def number(self, key: str) -> float | None:
        """A field such as "log_bf", or a statistic of a quantity such as "r.upper_95" or "r.mean_err"."""
        quantity, _, statistic = key.rpartition(".")
        return getattr(self.summaries.get(quantity), statistic, None) if quantity else getattr(self, key)


class Draft:
    """A cell that weights have answered. Its numbers are known; its text is written when it is first read."""

    def __init__(self, found: Reweighting, write: Callable[[Reweighting], Cell]) -> None:
        self._answer, self._write, self.verdict = (
            found._replace(log_ratios=found.log_ratios[:0].copy()),
            write,
            "reweight",
        )
        self.log_bf, self.log_bf_err = found.log_mean.value, found.log_mean.error
        self.effective_rows, self.ess_fraction, self.k_hat = found.diagnostics[:3]

    @cached_property
    def cell(self) -> Cell:
        return self._write(self._answer)

    def number(self, key: str) -> float | None:
        return getattr(self, key) if hasattr(self, key) else self.cell.number(key)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sweep(Result):
    """`cells` run through `grid` with the last hyper-parameter fastest.

    `grades` and `crossings` describe `measure`: "log_bf_vs_null" if there is a `null`, else "log_bf". `spans` has
    the extremes of that and of each quantity's statistics. `reference` is the cell nearest the original prior.
    """

    spec: str
    grid: Grid
    original_prior: tuple[str, ...]
    null: str | None
    measure: str
    quantities: tuple[str, ...]
    reference: Mapping[str, float] | None
    spans: Mapping[str, Span]
    grades: Mapping[str, int]
    crossings: tuple[Crossing, ...]
    n_refused: int
    withheld: bool
    advice: str | None
    warnings: tuple[str, ...]
    entries: tuple[Cell | Draft, ...] = field(repr=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(entry.cell if isinstance(entry, Draft) else entry for entry in self.entries)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cells": plain(self.cells)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sweep) and self.to_dict() == other.to_dict()

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Cell:
        return self.cells[index]

    def __repr__(self) -> str:
        return f"<Sweep of {self.spec}: {len(self)} cells, {self.n_refused} refused>"

    @property
    def keys(self) -> list[str]:
        """The numbers that each cell has."""
        ratios = ["log_bf", *(["log_bf_vs_null"] if self.null else [])]
        keys = [f"{name}{end}" for name in ratios for end in ("", "_err", "_lower", "_upper")]
        keys += ["log_z", "log_z_err", *_DIAGNOSTICS]
        return keys + [f"{q}.{s}{end}" for q in self.quantities for s in STATISTICS for end in ("", "_err")]

    def array(self, key: str | None = None) -> Floats:
        """One of `keys` (by default `measure`) in the grid's shape, with NaN where it is withheld."""
        key = key or self.measure
        if key not in self.keys:
            raise InputError(f"the sweep has no {key!r}; {suggestion(key, self.keys)}")
        return self.grid.array([entry.number(key) for entry in self.entries])

    def records(self) -> list[dict[str, Any]]:
        """One flat row for each cell."""
        keys = ["verdict", *self.keys]
        return [
            flat_row(
                cell.hyper,
                {key: cell.number(key) for key in keys}
                | {"prior": "; ".join(cell.changes), "reason": cell.reason or cell.null_reason},
            )
            for cell in self.cells
        ]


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
    simpler = None if null is None else null_for(run, null, Effort.NO_RETRAINING)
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
        null=simpler.name if simpler else None,
        measure=measure,
        quantities=names,
        reference=None if reference is None else box.named(points[reference]),
        spans={key: span for key, span in spans.items() if span},
        grades=grades(values),
        crossings=summary.crossings(box, values, errors, index, probes[measure]),
        n_refused=int(np.isnan(values).sum()),
        withheld=any(map(family.withholds, cells)),
        advice=_ADVICE.format(names=" and ".join(box.names)) if any(map(_needs_a_run, cells)) else None,
        warnings=(
            *run.warnings,
            *(c.message for c in (simpler.cautions if simpler else ())),
            *_no_log_z(family),
        ),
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
    def original(self) -> Answer:
        return answer(self.run, effort=Effort.NO_RETRAINING)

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

    def _weighings(self, points: Sequence[Point]) -> Iterator[tuple[Point, Reweighting | None]]:
        size = self.blocks.size if self.blocks else 1
        for block in (points[start : start + size] for start in range(0, len(points), size)):
            passed = self.blocks.passed(block) if self.blocks else {}
            yield from ((point, passed.get(point)) for point in block)

    def _weighed(self, point: Point, weighing: Reweighting) -> Cell | Draft:
        if self.null or self.quantities:
            return self.cell(point, weighing)
        return Draft(weighing, partial(self.cell, point))

    def cell(self, point: Point, weighing: Reweighting | None = None) -> Cell:
        hyper, model = self.grid.named(point), self.model(point)
        name = point_text(hyper)
        if isinstance(model, SpecError):
            reason = Reason(Code.NO_SUCH_PRIOR, "these values make no prior: " + model.message)
            return Cell(
                name=name,
                hyper=hyper,
                prior=(),
                verdict="refit",
                convention=self.original.model.convention,
                reasons=(reason,),
            )
        found = answer(self.run, model, Effort.NO_RETRAINING, weighing)
        make = found.make_posterior
        cloud = make() if make and self.quantities else None
        return alternative_row(
            Cell,
            name,
            found,
            self.original,
            self.null,
            with_log_z=self.log_z,
            hyper=hyper,
            summaries={quantity: cloud.summary(quantity) for quantity in self.quantities} if cloud else {},
            make_posterior=partial(_cloud, self.run, model) if make else None,
        )

    def withholds(self, cell: Cell | Draft) -> bool:
        if isinstance(cell, Draft):  # it has a ln Z if the original has
            return self.log_z and not self.original.log_z.known
        return None in (cell.log_bf, cell.log_bf_vs_null if self.null else 0, cell.log_z if self.log_z else 0)

    def probe(self, key: str, point: Point) -> tuple[float, float] | None:
        if point not in self._probed:
            (self._probed[point],) = self.cells([point])
        value, error = (self._probed[point].number(key + end) for end in ("", "_err"))
        return None if value is None or error is None else (value, error)


def _cloud(run: Run, model: Model) -> Posterior:
    make = answer(run, model, Effort.NO_RETRAINING).make_posterior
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
    reason = family.log_z and family.original.log_z.reason
    return (
        ["no ln Z under the original prior: " + reason]
        if reason and reason not in family.run.warnings
        else []
    )
