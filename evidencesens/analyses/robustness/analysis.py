"""The robustness study: try the priors that a referee would ask about, and rank them by what they move."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from evidencesens.analyses.alternative_row import alternative_row
from evidencesens.analyses.compare import compare
from evidencesens.analyses.evidence import evidence_row
from evidencesens.analyses.grid import GridSpec
from evidencesens.analyses.info import info
from evidencesens.analyses.power.analysis import power
from evidencesens.analyses.robustness.results import Constraint, Move, Robustness, Trial
from evidencesens.analyses.robustness.suggestions import suggested_sweep, suggestions
from evidencesens.analyses.sweep import sweep
from evidencesens.answering import Effort, Model, answer
from evidencesens.answering.model import named
from evidencesens.answering.nulls import ChainNull, null_for
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress
from evidencesens.reading import read
from evidencesens.reasons import explained
from evidencesens.results import Alternative, Evidence
from evidencesens.run import Run
from evidencesens.weights.change import Change

_QUOTED = {"upper": ("upper_95",), "lower": ("lower_95",)}


def robustness(
    source: Any,
    alternatives: Mapping[str, Spec] | Sequence[Spec] | str = (),
    *,
    null: Any = None,
    sweeps: Sequence[tuple[Spec, GridSpec]] = (),
    quantities: Sequence[str] | str = (),
    defaults: bool = True,
    progress: Progress = iter,
    **options: Any,
) -> Robustness:
    """What the suggested priors and the user's `alternatives` do to ln Z and to each of `quantities`.

    The user's priors are treated as by `compare`. The suggested ones, which are many, take no retrained flow.
    """
    run = read(source, **options)
    asked = tuple(dict.fromkeys([quantities] if isinstance(quantities, str) else quantities))
    for quantity in asked:
        if quantity not in run.scope.names:
            run.scope.resolve(quantity)
    simpler = None if null is None else null_for(run, null, Effort.NO_RETRAINING)
    null = simpler.run if isinstance(simpler, ChainNull) else null  # so that its flow is fitted once
    own = named(alternatives)
    priors = {name: Model.stated(run, spec).prior for name, spec in own.items()}
    swept = [sweep(run, spec, grid, null=null, quantities=asked, log_z=False) for spec, grid in sweeps]

    base = answer(run, Model(run.prior), Effort.NO_RETRAINING)
    compared = compare(run, own, null=null) if own or simpler else None
    original = compared.original if compared else evidence_row(base)
    fault, cloud = explained(run.faults()), original.posterior
    names = () if cloud is None else asked or original.quantities or _default_quantities(run)
    original = replace(original, quantities=names)

    trials = [_trial(run, original, row, priors[row.name]) for row in compared or ()]
    suggested, unvaried = suggestions(run, cloud) if cloud and defaults else ([], [])
    fixed = compared.null.touched if compared and isinstance(compared.null, Alternative) else ()
    for one in progress(suggested):
        scored = answer(run, Model(one.prior), Effort.NO_RETRAINING)
        name = f"{one.name} (suggested)" if one.name in own else one.name
        row = alternative_row(Alternative, name, scored, base, simpler)
        trials.append(_trial(run, original, row, one.prior, subject=one.subject, change=one.change))

    if cloud and defaults and not sweeps and (found := suggested_sweep(run, cloud, fixed)):
        name, spec, grid = found
        # The range of a parameter that the null shares all but cancels against it.
        other = None if fixed and name not in fixed else null
        own_sweep = sweep(run, spec, grid, null=other, quantities=name, log_z=False, refine=False)
        label = (
            {own_sweep.grid.names[0]: rf"\max\,{own_sweep.labels[name]}"} if name in own_sweep.labels else {}
        )
        swept.append(replace(own_sweep, labels={**own_sweep.labels, **label}))

    scaling = power(run, names) if names and run.posterior.prior == run.prior else None
    constraints = tuple(
        Constraint(
            name=name,
            summary=summary,
            reading=scaling[name].reading if scaling else None,
            move=max((t.moves[name] for t in trials if name in t.moves), key=lambda m: m.rank, default=None),
        )
        for name, summary in original.summaries.items()
    )
    return Robustness(
        original=original,
        alternatives=tuple(sorted(trials, key=_rank, reverse=True)),
        constraints=constraints,
        null=compared.null if compared else None,
        power=scaling,
        sweeps=tuple(swept),
        unvaried=tuple(unvaried),
        unknown=tuple(name for name in run.samples.sampled if name not in run.prior.parameters),
        stated=run.stated.statements,
        fault=fault,
        info=info(run),
        seed=run.seed,
        labels=run.samples.labels,
    )


def _default_quantities(run: Run) -> tuple[str, ...]:
    scope = run.scope
    finite = [name for name, expr in scope.definitions.items() if np.isfinite(expr(scope.columns)).all()]
    return tuple(dict.fromkeys([*scope.sampled, *finite]))


def _trial(run: Run, original: Evidence, row: Alternative, prior: Prior, **more: Any) -> Trial:
    row = replace(row, quantities=original.quantities)
    trial = Trial(
        **{item.name: getattr(row, item.name) for item in fields(row) if item.init},
        **more,
        log_bf_volume=None if row.log_bf is None else _volume(run, original, prior),
        moves={
            name: max(moves, key=lambda move: move.rank)
            for name in row.summaries
            if (moves := list(_moves(original, row, name)))
        },
    )
    vars(trial)["summaries"] = row.summaries  # they are kept, and the weights behind them are not
    return trial


def _volume(run: Run, original: Evidence, prior: Prior) -> float | None:
    change, cloud = Change(run.prior, prior), original.posterior
    if change.has_point or cloud is None:
        return None
    medians = {
        name: np.quantile(cloud.columns[name], [0.5], weights=cloud.weights, method="inverted_cdf")
        for name in change.touched
    }
    new, old = (
        sum(float(factor.log_density(medians)[0]) for factor in factors) - whole.log_normalisation.value
        for factors, whole in ((change.added, prior), (change.removed, run.prior))
    )
    return new - old if math.isfinite(new - old) else None


def _moves(original: Evidence, row: Alternative, name: str) -> Iterator[Move]:
    """Of the numbers that a paper would quote under the original prior."""
    before, after = original.summaries[name], row.summaries[name]
    if not before.sd > 1e-12 * abs(before.mean):
        return
    # Both come from the same rows, so only the part of the error that the new weights bring is left in the shift.
    unshared = 1.0 if row.verdict == "marginal" else math.sqrt(1 - (row.ess_fraction or 0.0))
    for statistic in _QUOTED.get(before.limit, ("mean", "sd")):
        shift = abs(getattr(after, statistic) - getattr(before, statistic))
        error = unshared * max(getattr(side, f"{statistic}_err") for side in (before, after))
        yield Move(row.name, name, statistic, shift / before.sd, error / before.sd)


def _rank(trial: Trial) -> tuple[bool, float, float, float]:
    move = trial.move
    return (
        trial.verdict != "refit",
        move.size if move and move.notable else 0.0,
        round(abs(trial.beyond_volume or 0.0), 2),
        round(abs(trial.log_bf or 0.0), 3),
    )
