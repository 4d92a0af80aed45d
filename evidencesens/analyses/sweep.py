"""Bayes factors and posteriors over a whole family of priors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencesens.analyses.alternative_row import alternative_row
from evidencesens.analyses.grid import Grid, GridSpec, Point, SpecTemplate, point_text
from evidencesens.analyses.jeffreys import grades
from evidencesens.analyses.scan import Block, Evaluation, Index, Scan, ScanResult
from evidencesens.answering import Answer, Effort, Model, answer
from evidencesens.answering.nulls import Null, NullSource, null_for
from evidencesens.answering.router import change_faults
from evidencesens.errors import SpecError
from evidencesens.posterior import Posterior
from evidencesens.priors import catalogue
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family
from evidencesens.priors.grammar import Statement
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec, apply
from evidencesens.priors.stack import Stack
from evidencesens.progress import Progress
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason, explained
from evidencesens.results import Alternative
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.summaries import Summary
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.gate import Diagnostics
from evidencesens.weights.importance import Reweighting, reweight_block

# Each cell has these statistics of each quantity, and all but the median get a span.
STATISTICS = ("mean", "sd", "median", "lower_95", "upper_95")
_SPANNED_STATISTICS = ("mean", "sd", "lower_95", "upper_95")

# A block has enough cells to share the cost of each numpy call, and few enough cells x rows to take little memory.
MAX_BLOCK_CELLS, MAX_BLOCK_RATIOS = 256, 2**20

# These reasons say that a prior is too far from the rows, which a run for `hyper` would mend.
_TOO_FAR = (Code.NO_ROWS, Code.UNCOVERED, Code.HEAVY_TAIL, Code.FEW_EFFECTIVE_ROWS)
_NO_RATIOS = np.empty(0)


@dataclass(frozen=True, kw_only=True)
class Cell(Alternative):
    """The alternative at the values `hyper`. It keeps its summaries, and none of the rows' weights."""

    hyper: Mapping[str, float]
    summaries: Mapping[str, Summary] = field(default_factory=dict)

    if not TYPE_CHECKING:  # mypy does not let a property replace a cached property.

        @property
        def posterior(self) -> Posterior | None:
            """It is made afresh each time, so that a loop over the cells does not fill the memory."""
            return self.make_posterior() if self.make_posterior else None

    def number(self, key: str) -> float | None:
        """A field such as "log_bf", or a statistic of a quantity such as "r.upper_95" or "r.mean_err"."""
        quantity, _, statistic = key.rpartition(".")
        if not quantity:
            return getattr(self, key)
        return getattr(self.summaries.get(quantity), statistic, None)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(ScanResult[Cell]):
    """What `sweep` returns. `reference` is the cell that is nearest to the original prior.

    `spans` has the extremes of the Bayes factors and of each quantity's statistics.
    """

    original_prior: tuple[str, ...]
    quantities: tuple[str, ...]
    withheld: bool
    advice: str | None

    @property
    def keys(self) -> list[str]:
        keys = ["log_bf", "log_bf_err", "log_bf_lower", "log_bf_upper"]
        if self.null:
            keys += ["log_bf_vs_null", "log_bf_vs_null_err", "log_bf_vs_null_lower", "log_bf_vs_null_upper"]
        keys += ["log_z", "log_z_err", "k_hat", "ess_fraction", "effective_rows"]
        for quantity in self.quantities:
            keys += [f"{quantity}.{statistic}{end}" for statistic in STATISTICS for end in ("", "_err")]
        return keys

    def _record(self, cell: Cell) -> dict[str, Any]:
        numbers = {key: cell.number(key) for key in self.keys}
        texts = {"prior": "; ".join(cell.changes), "reason": cell.reason or cell.null_reason}
        return {"verdict": cell.verdict, **numbers, **texts}


def sweep(
    source: Chain,
    spec: Spec,
    grid: GridSpec,
    *,
    null: NullSource = None,
    offset_is_real: bool = False,
    quantities: Sequence[str] | str = (),
    log_z: bool = True,
    refine: bool = True,
    progress: Progress = iter,
    **options: Any,
) -> Sweep:
    """What a chain says under a family of priors: ln B at each point of a grid, and the worst case.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    spec
        A spec with names where numbers would stand, such as "r ~ uniform(0, hi)", or a function of those names
        that returns a spec.
    grid
        The values of each name: {name: values}, or one or more texts such as "hi=0.05:0.5:46".
    null
        The simpler model that each prior is tested against, as for `compare`.
    offset_is_real
        As for `compare`.
    quantities
        The columns or expressions to summarise in each cell.
    log_z
        Without it, no flow is fitted for the sake of ln Z.
    refine
        Without it, extremes and crossings come from the cells alone.
    progress
        A function such as `tqdm` that wraps the list of cells.
    **options
        As for `read`.

    Returns
    -------
    Sweep
        The `cells`, each an alternative as in `compare`, their numbers as an `array`, the extremes in `spans`, and
        the `crossings` where the conclusion changes.

    Examples
    --------
    >>> result = es.sweep(es.example_chain(), "r ~ uniform(0, hi)", {"hi": [0.1, 0.25, 0.5]}, log_z=False)
    >>> result.array("log_bf").round(1).tolist()
    [1.5, 0.7, 0.0]
    """
    box = Grid.of(grid)
    run = read(source, progress=progress, **options)
    names = tuple(dict.fromkeys([quantities] if isinstance(quantities, str) else quantities))
    simpler = (
        None if null is None else null_for(run, null, Effort.NO_RETRAINING, offset_is_real=offset_is_real)
    )
    template = SpecTemplate.of(spec, box, run.scope)
    _check_before_work(run, box, template, names)

    original = answer(run, effort=Effort.NO_RETRAINING)
    maker = _CellMaker(original, box, template, simpler, names, log_z)
    swaps = _swaps(original, template.statements, box.names)
    scan = Scan(
        box,
        maker.evaluate,
        evaluate_block=partial(maker.evaluate_block, swaps) if swaps else None,
        block_size=min(max(MAX_BLOCK_RATIOS // len(run.posterior.rows), 1), MAX_BLOCK_CELLS),
        refine=refine,
        progress=progress,
    )
    measure = "log_bf_vs_null" if simpler else "log_bf"
    if maker.needs_only_weights:
        scan.prefetch(measure)

    reference = _nearest_original(scan)
    values, _ = scan.arrays(measure)
    log_bf, log_bf_err = scan.arrays("log_bf")
    diagnostics = [evaluation.diagnostics for evaluation in scan.evaluations]
    # A cell that has a Bayes factor has a ln Z whenever the original prior has one.
    lacks_log_z = log_z and not original.log_z.known
    cautions = [*run.cautions, *(simpler.cautions if simpler else ())]
    warnings = [caution.message for caution in cautions]
    if lacks_log_z and (unsaid := explained(r for r in original.log_z.reasons if r not in cautions)):
        warnings.append("no ln Z under the original prior: " + unsaid)
    result = Sweep(
        spec=template.text,
        grid=box,
        original_prior=run.prior.statements,
        null=simpler.name if simpler else None,
        measure=measure,
        quantities=names,
        reference=None if reference is None else box.named(box.at(reference)),
        spans=scan.spans(maker.keys, reference),
        grades=grades(values),
        crossings=scan.crossings(measure, reference),
        n_refused=int(np.isnan(values).sum()),
        withheld=lacks_log_z or any(np.isnan(scan.arrays(key)[0]).any() for key in maker.keys),
        advice=_advice(scan),
        warnings=tuple(warnings),
        evaluations=scan.evaluations,
        ready_arrays={
            "log_bf": log_bf,
            "log_bf_err": log_bf_err,
            "k_hat": box.array([found.k_hat for found in diagnostics]),
            "ess_fraction": box.array([found.ess_fraction for found in diagnostics]),
            "effective_rows": box.array([found.effective_rows for found in diagnostics]),
        },
        labels=run.samples.labels,
    )
    # The search for extremes may have made calls too.
    return replace(result, likelihood_calls=run.likelihood_calls)


def _check_before_work(run: Run, grid: Grid, template: SpecTemplate, quantities: Sequence[str]) -> None:
    """Refuse a quantity that does not exist, and a spec that makes no prior in any cell."""
    first_error = None
    for point in grid.points:
        try:
            model = Model.stated(run, template.at(grid.named(point)))
        except SpecError as error:
            first_error = first_error or error
        else:
            for quantity in quantities:
                run.scope.with_parameters(model.prior.own_parameters).quantity(quantity)
            return
    assert first_error is not None
    raise first_error


def _nearest_original(scan: Scan[Cell]) -> Index | None:
    """The answered cell that moves the posterior least and, among equals, the evidence."""
    log_bf = scan.arrays("log_bf")[0].ravel()
    if np.isnan(log_bf).all():
        return None
    ess_fraction = np.round([found.diagnostics.ess_fraction or 0.0 for found in scan.evaluations], 6)
    return scan.grid.index(int(np.lexsort((np.abs(log_bf), -ess_fraction, np.isnan(log_bf)))[0]))


def _advice(scan: Scan[Cell]) -> str | None:
    """What to run, if cells were refused for lying too far from the rows and not for a faulty chain or spec."""
    for i in np.flatnonzero(np.isnan(scan.arrays("log_bf")[0])):
        if scan.evaluations[i].values["log_bf"].has(*_TOO_FAR):
            return (
                f"One further run can cover the refused cells: sample {' and '.join(scan.grid.names)} too, under "
                "a hyper-prior that spans the grid, and give that chain to `evidencesens hyper`"
            )
    return None


@dataclass(frozen=True, eq=False)
class _CellMaker:
    """Asks the same question of the run at any point of the grid's box."""

    original: Answer
    grid: Grid
    template: SpecTemplate
    null: Null | None
    quantities: tuple[str, ...]
    with_log_z: bool

    @property
    def keys(self) -> list[str]:
        """The numbers whose extremes are wanted."""
        keys = ["log_bf_vs_null", "log_bf"] if self.null else ["log_bf"]
        return keys + [f"{name}.{statistic}" for name in self.quantities for statistic in _SPANNED_STATISTICS]

    @property
    def needs_only_weights(self) -> bool:
        """Whether the average weight is the only number that the scan follows."""
        return self.null is None and not self.quantities

    def evaluate(self, point: Point) -> Evaluation[Cell]:
        hyper = self.grid.named(point)
        try:
            model = Model.stated(self.original.run, self.template.at(hyper))
        except SpecError as error:
            cell = Cell(
                name=point_text(hyper),
                hyper=hyper,
                prior=(),
                verdict="refit",
                convention=self.original.model.convention,
                reasons=(Reason(Code.NO_SUCH_PRIOR, "these values make no prior: " + error.message),),
            )
        else:
            cell = self._cell(point, model)
        return self._evaluation(cell)

    def evaluate_block(self, swaps: Sequence[_Swap], points: Sequence[Point]) -> Block[Cell]:
        """The weights of all the points together. One that they do not answer goes on to the other routes later."""
        run, names = self.original.run, [swap.name for swap in swaps]
        at_each_point = zip(*(swap.families(self.grid.names, points) for swap in swaps), strict=True)
        families = {point: new for point, new in zip(points, at_each_point, strict=True) if all(new)}
        if not families:
            return {}
        stacks = [Stack(members) for members in zip(*families.values(), strict=True)]
        change = Change(run.prior, _with_families(run.prior, names, stacks))
        if change_faults(run, change):
            return {}

        evaluations: Block[Cell] = {}
        for (point, new), found in zip(families.items(), reweight_block(run.posterior, change), strict=True):
            if found.log_mean.error is None or not _stands(run, found.log_mean.error):
                evaluations[point] = partial(self._evaluation_of_block, point, names, new, found)
            elif self.needs_only_weights:
                kept = _without_rows(found)
                make_cell = partial(self._cell_of_block, point, names, new, kept)
                evaluations[point] = Evaluation({"log_bf": kept.log_mean}, make_cell, kept.diagnostics)
            else:
                evaluations[point] = self._evaluation_of_block(point, names, new, found)
        return evaluations

    def _evaluation_of_block(
        self, point: Point, names: Sequence[str], families: Sequence[Family], reweighting: Reweighting
    ) -> Evaluation[Cell]:
        return self._evaluation(self._cell_of_block(point, names, families, reweighting))

    def _cell_of_block(
        self, point: Point, names: Sequence[str], families: Sequence[Family], reweighting: Reweighting
    ) -> Cell:
        return self._cell(point, Model(_with_families(self.original.run.prior, names, families)), reweighting)

    def _cell(self, point: Point, model: Model, reweighting: Reweighting | None = None) -> Cell:
        run, hyper = self.original.run, self.grid.named(point)
        found, summaries = answer(run, model, Effort.NO_RETRAINING, reweighting), {}
        if self.quantities and found.make_posterior:
            posterior = found.make_posterior()
            sound = [quantity for quantity in self.quantities if not posterior.why_withheld(quantity)]
            summaries = {quantity: posterior.summary(quantity) for quantity in sound}
        return alternative_row(
            Cell,
            point_text(hyper),
            found,
            self.original,
            self.null,
            with_log_z=self.with_log_z,
            hyper=hyper,
            summaries=summaries,
            # The answer's own function holds a ratio for every row, which a cell must not keep. One that came from
            # calls is kept, since making it afresh could make more of them.
            make_posterior=found.make_posterior
            if found.verdict in ("top_up", "refit") or not found.make_posterior
            else partial(_posterior_afresh, run, model),
        )

    def _evaluation(self, cell: Cell) -> Evaluation[Cell]:
        values = {}
        for key in self.keys:
            value, error = cell.number(key), cell.number(f"{key}_err")
            if value is None or error is None:
                reasons = cell.null_reasons if key == "log_bf_vs_null" else ()
                values[key] = Value.absent(*(reasons or cell.reasons))
            else:
                values[key] = Value(Estimate(value, systematic=error))
        return Evaluation(values, cell, Diagnostics(cell.effective_rows, cell.ess_fraction, cell.k_hat))


def _stands(run: Run, error: float) -> bool:
    """Whether weights with this error are the answer, and no calls would be spent on it."""
    return run.reach.calls is None or (
        error <= run.reach.calls.target_error and run.posterior.log_posterior is not None
    )


def _without_rows(passed: Reweighting) -> Reweighting:
    """Only what a cell shows of weights that passed the gate, so that a cell that is not yet made stays small."""
    found = passed.diagnostics
    diagnostics = Diagnostics(found.effective_rows, found.ess_fraction, found.k_hat)
    return Reweighting(passed.log_mean, diagnostics, _NO_RATIOS, None)


def _posterior_afresh(run: Run, model: Model) -> Posterior:
    make_posterior = answer(run, model, Effort.NO_RETRAINING).make_posterior
    assert make_posterior is not None
    return make_posterior()


# Cells a block at a time, for specs that only put new numbers into `name ~ family(...)`.


@dataclass(frozen=True, eq=False)
class _Swap:
    """One parameter's `old` prior, and its new one: `make` of the `arguments`, which read the hyper-parameters."""

    name: str
    old: Family
    make: Callable[..., Family]
    arguments: Sequence[Expr]

    def families(self, hyper_names: Sequence[str], points: Sequence[Point]) -> list[Family | None]:
        """The new prior at each point. It is None where the numbers make no proper prior, or change nothing."""
        hyper = {"pi": np.array(np.pi)} | dict(zip(hyper_names, np.array(points).T, strict=True))
        numbers = np.empty((len(points), len(self.arguments)))
        for i, argument in enumerate(self.arguments):
            numbers[:, i] = argument(hyper)
        return [self._family(row) for row in numbers.tolist()]

    def _family(self, numbers: list[float]) -> Family | None:
        try:
            family = self.make(*numbers)
        except SpecError:
            return None
        return family if family.proper and family != self.old else None


def _swaps(original: Answer, statements: Sequence[Statement], hyper_names: Sequence[str]) -> list[_Swap]:
    """The statements as swaps of one normalised density for another, or no swaps unless all of them are such.

    Nothing else in the prior may read a swapped parameter. No normalisation then changes, so the average weight is
    itself ln B.
    """
    run = original.run
    if not original.log_ratio.known or original.log_ratio.reasons or run.mixes_priors:
        return []
    if any(factor.borrowed for factor in run.prior.factors):
        return []  # A density that was fitted to another chain adds an error of its own to each cell.
    if run.prior.extras and apply(run.prior, [], run.scope) != run.prior:
        return []  # Any spec reorders this prior, and its normalisation may then not cancel exactly.
    independent_parts, swaps = run.prior.blocks(), []
    for statement in statements:
        if statement.relation != "~" or [target.op for target in statement.targets] != ["name"]:
            return []
        word, call = statement.targets[0].leaf, catalogue.plain(statement.right)
        if word in hyper_names or call is None:
            return []
        if not set(statement.right.names) <= {*hyper_names, "pi"} or not run.scope.knows(word):
            return []  # It depends on another parameter, or is a model's own.
        name = run.scope.full_name(word)
        if name in run.scope.circles or run.scope.is_integer(name):
            return []  # A family is first made to suit an angle or an integer.
        owner = run.prior.owner(name)
        if owner is None or Prior((owner,)) not in independent_parts:
            return []
        old = owner.column_family
        if old is None or not old.proper or not old.constants:
            return []
        swaps.append(_Swap(name, old, *call))
    return swaps


def _with_families(prior: Prior, names: Sequence[str], families: Sequence[Family]) -> Prior:
    """`prior`, with these families for the parameters `names`."""
    new: dict[tuple[str, ...], Univariate] = {}
    for name, family in zip(names, families, strict=True):
        new[name,] = Univariate(name, family)
    return Prior(tuple(new.get(density.names, density) for density in prior.densities), prior.extras)
