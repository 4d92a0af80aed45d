"""The study behind the report: try the priors that a referee would ask about, and rank them by what they move."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from evidencesens.analyses.alternative_row import alternative_row
from evidencesens.analyses.compare import compare
from evidencesens.analyses.evidence import evidence_cautions, evidence_row, summarised_quantities
from evidencesens.analyses.grid import Grid, GridSpec
from evidencesens.analyses.info import Info, info
from evidencesens.analyses.power import PowerScaling, Reading, power
from evidencesens.analyses.suggested_priors import (
    EDGES_WIDENED,
    Suggestion,
    physical_edges,
    suggested_sweep,
    suggestions,
)
from evidencesens.analyses.sweep import Sweep, sweep
from evidencesens.answering import Answer, Effort, Model, answer
from evidencesens.answering.model import Alternatives, named
from evidencesens.answering.nulls import ChainNull, Null, NullSource, SpecNull, null_for
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.reading import Chain, read
from evidencesens.reasons import Reason, explained
from evidencesens.results import Alternative, Evidence, Result, by_name, labels_for
from evidencesens.run import Run
from evidencesens.summaries import Summary
from evidencesens.tables.notation import Notation
from evidencesens.tables.symbols import cosmological_symbol
from evidencesens.weights.change import Change

# A quoted number has moved if it shifts by this many of its original standard deviations, and by this many errors.
NOTABLE_MOVE, MOVE_ERRORS = 0.2, 3
# ln B counts as all volume if it is this near to the volume term.
VOLUME_ONLY = 0.05
# A marginal likelihood costs a conditional flow for each prior. With more suggested priors than this, a nuisance's is
# taken from the rows' positions alone. So is a null's, if its error is then no more than MAX_QUICK_NULL_ERROR.
MAX_PRECISE_PRIORS, MAX_QUICK_NULL_ERROR = 24, 0.15

Effect = Literal["moves constraints", "volume only", "small", "unclear", "refused"]


@dataclass(frozen=True)
class Move:
    """How far `prior` shifts one quoted `statistic` of `quantity`, in its original standard deviations."""

    prior: str
    quantity: str
    statistic: str
    size: float
    error: float

    @property
    def notable(self) -> bool:
        return self.size >= max(NOTABLE_MOVE, MOVE_ERRORS * self.error)

    @property
    def rank(self) -> tuple[bool, float]:
        return self.notable, self.size


def _largest(moves: Iterable[Move]) -> Move | None:
    """A move that is notable goes before a larger one that may be noise."""
    return max(moves, key=lambda move: move.rank, default=None)


@dataclass(frozen=True, kw_only=True)
class Trial(Alternative):
    """An alternative and what it moves. `subject` and `change` are None for one of the user's own.

    `log_bf_volume` is ln(new prior / original prior) at the original posterior's median. It is the change in the
    Occam factor: all that ln B would hold if the data pinned the parameter down.
    """

    subject: str | None = None
    change: str | None = None
    log_bf_volume: float | None = None
    moves: Mapping[str, Move] = field(default_factory=dict, repr=False)
    # A study has dozens of trials, so each keeps its summaries and not the weights behind them.
    kept_summaries: Mapping[str, Summary] = field(default_factory=dict, repr=False)

    __repr__ = Result.__str__

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        return self.kept_summaries

    @property
    def move(self) -> Move | None:
        return _largest(self.moves.values())

    @property
    def beyond_volume(self) -> float | None:
        return None if self.log_bf is None or self.log_bf_volume is None else self.log_bf - self.log_bf_volume

    @property
    def effect(self) -> Effect:
        move, rest = self.move, self.beyond_volume
        if self.verdict == "refit":
            return "refused"
        if move and move.notable:
            return "moves constraints"
        if move is None or move.size >= NOTABLE_MOVE:
            return "unclear"
        return "volume only" if rest is not None and abs(rest) < VOLUME_ONLY else "small"

    def _json_fields(self) -> dict[str, Any]:
        return super()._json_fields() | {"effect": self.effect, "largest_move": self.move}

    def _flat_rows(self) -> list[dict[str, Any]]:
        move = self.move
        first = {
            "name": self.name,
            "effect": self.effect,
            "log_bf": self.log_bf,
            "log_bf_err": self.log_bf_err,
            "log_bf_volume": self.log_bf_volume,
            "moved": move.quantity if move else None,
            "move": move.size if move else None,
            "move_err": move.error if move else None,
        }
        return [first | record for record in super()._flat_rows()]


@dataclass(frozen=True, kw_only=True)
class Constraint(Result):
    """One quantity under the original prior, its power-scaling `reading`, and its largest `move`."""

    name: str
    summary: Summary
    reading: Reading | None
    move: Move | None

    def _flat_rows(self) -> list[dict[str, Any]]:
        move = self.move
        moved = {
            "move": move.size if move else None,
            "move_err": move.error if move else None,
            "moved_by": move.prior if move else None,
        }
        own = {key: value for key, value in vars(self.summary).items() if not key.startswith("interval")}
        return [{"name": self.name, "reading": self.reading, **moved, **own}]


@dataclass(frozen=True, kw_only=True)
class Robustness(Result):
    """`alternatives` are ranked: first by how far they move a constraint, then by the part of ln B that is not volume.

    `unvaried` are the original's factors for which no alternative was made up, and `unknown` the parameters whose
    prior is not known. `stated` are the factors that the user gave, and not the files.
    `physical_edges` are those that the posterior reaches and that were not moved.
    `fault` says why the rows are no sample of the posterior, if they are not.
    """

    original: Evidence
    alternatives: tuple[Trial, ...]
    constraints: tuple[Constraint, ...]
    null: Alternative | Evidence | None
    power: PowerScaling | None
    sweeps: tuple[Sweep, ...]
    unvaried: tuple[str, ...]
    physical_edges: tuple[str, ...]
    unknown: tuple[str, ...]
    stated: tuple[str, ...]
    fault: str | None
    info: Info
    seed: int
    likelihood_calls: int = 0
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)
    asked: tuple[str, ...] = field(default=(), repr=False)  # The quantities that the user named.
    cautions: tuple[Reason, ...] = field(
        default=(), repr=False
    )  # The original's warnings, apart from their advice.

    def __getitem__(self, name: str) -> Trial:
        return by_name(self.alternatives, name, "alternative")

    __repr__ = Result.__str__

    @property
    def answered(self) -> list[Trial]:
        return [trial for trial in self.alternatives if trial.verdict != "refit"]

    @property
    def refused(self) -> list[Trial]:
        return [trial for trial in self.alternatives if trial.verdict == "refit"]

    @property
    def withheld(self) -> bool:
        rows: tuple[Evidence | Trial, ...] = (self.original, *self.alternatives)
        missing = any(row.withheld or (self.null is not None and row.log_bf_vs_null is None) for row in rows)
        unread = self.power is not None and any(row.reading is None for row in self.power)
        return missing or unread or any(sweep.withheld for sweep in self.sweeps)

    def _flat_rows(self) -> list[dict[str, Any]]:
        """One flat row for each alternative, in order of rank."""
        return [record for trial in self.alternatives for record in trial._flat_rows()]


def robustness(
    source: Chain,
    alternatives: Alternatives = (),
    *,
    null: NullSource = None,
    offset_is_real: bool = False,
    sweeps: Sequence[tuple[Spec, GridSpec]] = (),
    quantities: Sequence[str] | str = (),
    defaults: bool = True,
    param_labels: Mapping[str, str] | None = None,
    progress: Progress = iter,
    **options: Any,
) -> Robustness:
    """What the suggested priors and the user's `alternatives` do to ln Z and to each of `quantities`.

    The arguments are those of `report`. The user's priors are treated as by `compare`. The suggested ones, which are
    many, take no retrained flow.
    """
    run = read(source, progress=progress, **options)
    asked = tuple(dict.fromkeys([quantities] if isinstance(quantities, str) else quantities))
    for quantity in asked:
        run.scope.quantity(quantity)  # A misspelt name is refused before any work.
    hyper_names = [name for _, grid in sweeps for name in Grid.of(grid).names]
    labels = {**run.samples.labels, **labels_for(run.scope, param_labels or {}, hyper_names)}
    simpler = (
        None if null is None else null_for(run, null, Effort.NO_RETRAINING, offset_is_real=offset_is_real)
    )
    if isinstance(simpler, ChainNull):
        null = simpler.run  # The analyses below then share one reading of that chain, and one flow.
    own_specs = named(alternatives)
    own_priors = {name: Model.stated(run, spec).prior for name, spec in own_specs.items()}
    swept = [
        sweep(
            run,
            spec,
            grid,
            null=null,
            offset_is_real=offset_is_real,
            quantities=asked,
            log_z=False,
            progress=progress,
        )
        for spec, grid in sweeps
    ]

    base = answer(run, effort=Effort.NO_RETRAINING)
    compared = (
        compare(run, own_specs, null=null, offset_is_real=offset_is_real) if own_specs or simpler else None
    )
    original = compared.original if compared else evidence_row(base, quantities=summarised_quantities(run))
    faults = run.faults()
    original = replace(original, quantities=() if faults else asked or original.quantities)
    null_row = compared.null if compared else None
    null_parameters = null_row.touched if isinstance(null_row, Alternative) else ()

    trials = [_trial(run, original, row, own_priors[row.name]) for row in compared or ()]
    unvaried: list[str] = []
    if defaults and original.posterior:
        suggested, unvaried = suggestions(run, original.posterior)
        quick = None
        if isinstance(simpler, SpecNull) and len(suggested) > MAX_PRECISE_PRIORS:
            quick = replace(simpler, effort=Effort.NO_FLOWS)
        is_crowded = len(suggested) > MAX_PRECISE_PRIORS
        for done, suggestion in enumerate(progress(suggested), 1):
            run.reach.expect(len(suggested) - done)
            found = _suggested_answer(run, suggestion, (*asked, *null_parameters), is_crowded)
            name = f"{suggestion.name} (suggested)" if suggestion.name in own_specs else suggestion.name
            use_quick = quick is not None and _quick_null_serves(quick, found, null_parameters)
            row = alternative_row(Alternative, name, found, base, quick if use_quick else simpler)
            trials.append(_trial(run, original, row, suggestion.prior, suggestion))
        if not sweeps:
            swept = _suggested_sweeps(run, original, null, null_parameters, offset_is_real, labels)

    scaling = power(run, original.quantities) if original.quantities and not run.mixes_priors else None
    constraints = [
        Constraint(
            name=name,
            summary=summary,
            reading=scaling[name].reading if scaling else None,
            move=_largest(trial.moves[name] for trial in trials if name in trial.moves),
        )
        for name, summary in original.summaries.items()
    ]
    calls = run.likelihood_calls
    return Robustness(
        original=replace(original, likelihood_calls=calls),
        alternatives=tuple(
            replace(one, likelihood_calls=calls) for one in sorted(trials, key=_rank, reverse=True)
        ),
        constraints=tuple(constraints),
        null=null_row,
        power=scaling,
        sweeps=tuple(replace(one, labels={**one.labels, **labels}) for one in swept),
        physical_edges=tuple(
            physical_edges(run, original.posterior) if defaults and original.posterior else ()
        ),
        unvaried=tuple(unvaried),
        unknown=tuple(name for name in run.samples.sampled if name not in run.prior.parameters),
        stated=run.stated.statements,
        fault=explained(faults),
        info=info(run),
        seed=run.seed,
        likelihood_calls=calls,
        labels=labels,
        asked=asked,
        cautions=(*evidence_cautions(base), *(simpler.cautions if simpler else ())),
    )


def _suggested_answer(
    run: Run, suggestion: Suggestion, of_interest: Sequence[str], is_crowded: bool
) -> Answer:
    """Among many priors, a nuisance's is first tried without any flow."""
    model = Model(suggestion.prior)
    matters = any(name in of_interest or cosmological_symbol(name) for name in model.touched(run))
    if is_crowded and not matters and suggestion.change not in EDGES_WIDENED:
        found = answer(run, model, Effort.NO_FLOWS)
        if found.verdict != "refit" or not (run.extrapolate or run.reach.calls):
            return found
    return answer(run, model, Effort.NO_RETRAINING)


def _quick_null_serves(quick: Null, found: Answer, null_parameters: tuple[str, ...]) -> bool:
    """Whether the null that fits no flow is good enough for this prior."""
    # A change to the null's own parameters leaves the null as it was, and its precise answer is already known.
    if not set(found.model.touched(found.run)).isdisjoint(null_parameters):
        return False
    # A refused prior has bounds at best, which a flow would hardly sharpen.
    if found.verdict == "refit":
        return True
    error = quick.against(found).error
    return error is not None and error <= MAX_QUICK_NULL_ERROR


def _suggested_sweeps(
    run: Run,
    original: Evidence,
    null: NullSource,
    null_parameters: tuple[str, ...],
    offset_is_real: bool,
    labels: Mapping[str, str],
) -> list[Sweep]:
    """The sweep of the top of an amplitude's range, if there is such an amplitude."""
    assert original.posterior is not None
    suggested = suggested_sweep(run, original.posterior, null_parameters)
    if suggested is None:
        return []
    name = suggested.parameter
    # The range of a parameter that the null shares all but cancels against it.
    if null_parameters and name not in null_parameters:
        null = None
    found = sweep(
        run,
        suggested.spec,
        suggested.grid,
        null=null,
        offset_is_real=offset_is_real,
        quantities=name,
        log_z=False,
        refine=False,
    )
    if symbol := Notation(labels).symbol(name):
        symbol = name if len(name) == 1 and symbol.startswith(name) else symbol
        top = rf"{symbol}_\mathrm{{max}}" if symbol.isalpha() else rf"{{{symbol}}}^\mathrm{{max}}"
        found = replace(found, labels={**found.labels, suggested.top: top})
    return [found]


def _trial(
    run: Run, original: Evidence, row: Alternative, prior: Prior, suggestion: Suggestion | None = None
) -> Trial:
    """`row`, which is for `prior`, together with what it does to the original's quantities."""
    row = replace(row, quantities=original.quantities)
    moves = {}
    for name, summary in row.summaries.items():
        # To fix a parameter is to leave the model, which says nothing of how robust its own limit is.
        if name not in row.fixed and (move := _move(row, name, original.summaries[name], summary)):
            moves[name] = move
    inherited = {item.name: getattr(row, item.name) for item in fields(Alternative) if item.init}
    return Trial(
        **inherited,
        subject=suggestion.subject if suggestion else None,
        change=suggestion.change if suggestion else None,
        log_bf_volume=None if row.log_bf is None else _volume_term(run, original, prior),
        moves=moves,
        kept_summaries=row.summaries,
    )


def _move(row: Alternative, quantity: str, before: Summary, after: Summary) -> Move | None:
    """The largest shift among the numbers that a paper would quote under the original prior."""
    if not before.sd > 1e-12 * abs(before.mean):  # The quantity is constant, apart from rounding.
        return None
    # Both come from the same rows, so only the part of the error that the new weights bring is left in the shift.
    unshared = 1.0 if row.verdict == "marginal" else math.sqrt(1 - (row.ess_fraction or 0.0))

    def move(statistic: str, shift: float, *errors: float) -> Move:
        return Move(row.name, quantity, statistic, abs(shift) / before.sd, unshared * max(errors) / before.sd)

    if before.limit == "upper":
        return move("upper_95", after.upper_95 - before.upper_95, before.upper_95_err, after.upper_95_err)
    if before.limit == "lower":
        return move("lower_95", after.lower_95 - before.lower_95, before.lower_95_err, after.lower_95_err)
    of_mean = move("mean", after.mean - before.mean, before.mean_err, after.mean_err)
    of_sd = move("sd", after.sd - before.sd, before.sd_err, after.sd_err)
    return _largest([of_mean, of_sd])


def _volume_term(run: Run, original: Evidence, prior: Prior) -> float | None:
    """ln(new prior / original prior) at the median of the original posterior."""
    change, posterior = Change(run.prior, prior), original.posterior
    if change.has_point or posterior is None:
        return None
    medians = {
        name: np.quantile(posterior.columns[name], [0.5], weights=posterior.weights, method="inverted_cdf")
        for name in change.touched
    }

    def at_median(factors: Iterable[Factor]) -> float:
        return sum(float(factor.log_density(medians)[0]) for factor in factors)

    new = at_median(change.added) - prior.log_normalisation.value
    old = at_median(change.removed) - run.prior.log_normalisation.value
    return new - old if math.isfinite(new - old) else None


def _rank(trial: Trial) -> tuple[bool, float, float, float]:
    """Answered priors go first. Rounding keeps priors that differ only by noise in the order in which they came."""
    move = trial.move
    return (
        trial.verdict != "refit",
        move.size if move and move.notable else 0.0,
        round(abs(trial.beyond_volume or 0.0), 2),
        round(abs(trial.log_bf or 0.0), 3),
    )
