"""Many models ranked from one chain. Each is a prior on its parameters, such as a theory's prediction for them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from evidencesens.analyses.alternative_row import alternative_row
from evidencesens.analyses.evidence import summarised_quantities
from evidencesens.analyses.jeffreys import GRADES, SCALE, strength
from evidencesens.analyses.run_set import ORIGINAL
from evidencesens.answering import Answer, Effort, Model, answer
from evidencesens.answering.model import Alternatives, named
from evidencesens.arrays import log_sum
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.messages import option
from evidencesens.priors.expressions import name_text
from evidencesens.priors.integers import cell_masses, whole_values
from evidencesens.progress import Progress
from evidencesens.results import Alternative, Result, by_name
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.summaries import MAX_LISTED_VALUES
from evidencesens.value import Value

# A grade names both sides of a boundary that lies within this many errors of ln B.
GRADE_ERRORS = 2


@dataclass(frozen=True, kw_only=True)
class RankedModel(Alternative):
    """An `Alternative` whose `log_bf`, and any bounds on it, are against the reference model.

    A model that has only an upper bound has a `probability_upper`, and no `probability`.
    """

    reference: str
    prior_probability: float
    probability: float | None = None
    probability_err: float | None = None
    probability_upper: float | None = None
    grade: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelRanking(Result):
    """What `models` returns for one chain. `ranking["R2"]` is that model's row, and a loop gives the best first."""

    reference: str
    models: tuple[RankedModel, ...]
    probability_note: str | None
    original_prior: tuple[str, ...]
    warnings: tuple[str, ...]
    likelihood_calls: int = 0
    scale: str = SCALE
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __getitem__(self, key: str | int) -> RankedModel:
        return self.models[key] if isinstance(key, int) else by_name(self.models, key, "model")

    def __iter__(self) -> Iterator[RankedModel]:
        return iter(self.models)

    @property
    def withheld(self) -> bool:
        return any(row.log_bf is None for row in self.models)

    def _flat_rows(self) -> list[dict[str, Any]]:
        records = [row._flat_rows()[0] for row in self.models]
        keys = dict.fromkeys(key for record in records for key in record)
        return [keys | record for record in records]


def ranked(
    run: Run,
    alternatives: Alternatives,
    each: str | None,
    reference: str | None,
    odds: Mapping[str, float],
    progress: Progress,
) -> ModelRanking:
    specs = named(alternatives)
    own_odds = dict.fromkeys(specs, 1.0)
    if each is not None:
        if specs:
            raise InputError("give either " + option("each") + " or " + option("alternatives", flag="--alt"))
        own_odds = _values_of(run, each)
        specs = {spec: spec for spec in own_odds}
    if not specs:
        raise InputError(
            "give two runs or more, or the models to rank on one with " + option("alternatives", flag="--alt")
        )
    models = {name: _stated(run, name, spec) for name, spec in specs.items()}
    if ORIGINAL not in models and (len(models) == 1 or ORIGINAL in (reference, *odds)):
        models[ORIGINAL], own_odds[ORIGINAL] = Model(run.prior), 1.0
    if reference is not None and reference not in models:
        raise InputError(f"no model is named {reference!r}; {suggestion(reference, models)}")
    shares = prior_probabilities(own_odds, odds)

    original = answer(run)
    answers: dict[str, Answer] = {}
    for name in progress(_likeliest_first(run, models)):
        run.reach.expect(len(models) - len(answers) - 1)
        answers[name] = answer(run, models[name])
    log_bfs = {name: found.over(original) for name, found in answers.items()}
    order = sorted(models, key=lambda name: _place(log_bfs[name]))
    reference = reference or (order[0] if log_bfs[order[0]].known else ORIGINAL)
    probabilities = posterior_probabilities({n: v.estimate for n, v in log_bfs.items() if v.estimate}, shares)
    ceilings = _ceilings(log_bfs, shares)
    # The models that have only a bound could take up to this share from the others.
    at_stake = sum(ceilings.values()) / (1 + sum(ceilings.values()))
    probabilities = {name: one.widened(one.value * at_stake) for name, one in probabilities.items()}
    quantities = summarised_quantities(run, models.values())

    def row(name: str) -> RankedModel:
        probability = Value(probabilities.get(name))
        return _row(
            name,
            answers[name],
            reference,
            answers.get(reference, original),
            quantities=quantities,
            prior_probability=shares[name],
            probability=probability.value,
            probability_err=probability.error,
            probability_upper=ceilings[name] / (1 + ceilings[name]) if name in ceilings else None,
        )

    rows = list(map(row, order))
    return ModelRanking(
        reference=reference,
        models=tuple(replace(one, likelihood_calls=run.likelihood_calls) for one in rows),
        likelihood_calls=run.likelihood_calls,
        probability_note=_note(order, probabilities, ceilings),
        original_prior=run.prior.statements,
        warnings=run.warnings,
        labels=run.samples.labels,
    )


def _stated(run: Run, name: str, spec: Any) -> Model:
    try:
        return Model.stated(run, spec)
    except SpecError as error:
        if name == spec:
            raise
        raise SpecError(f"{name}: " + error.message) from None


def _values_of(run: Run, word: str) -> dict[str, float]:
    """A spec for each value of an integer, with the probability that the chain's own prior gives it."""
    name = run.scope.full_name(word)
    family = run.prior.marginal(name) if name in run.samples.sampled and run.scope.is_integer(name) else None
    if family is None:
        raise InputError(
            option("each", word)
            + " takes a sampled column of whole numbers, whose prior is such as integers(1, 12)"
        )
    values = whole_values(family)
    masses = cell_masses(family, values)
    if np.count_nonzero(masses) > MAX_LISTED_VALUES:
        raise InputError(
            f"{name} takes more than {MAX_LISTED_VALUES} values: name those that you want as models"
        )
    return {
        f"{name_text(name)} = {value:.0f}": float(mass)
        for value, mass in zip(values, masses, strict=True)
        if mass
    }


def _likeliest_first(run: Run, models: Mapping[str, Model]) -> list[str]:
    """Likelihood calls should go to the models that may matter, and not to those that the rows already exclude."""
    if run.reach.calls is None:
        return list(models)
    rows_alone = run.among_rows
    highest = {
        name: answer(rows_alone, own, Effort.NO_RETRAINING).log_ratio.range[1] for name, own in models.items()
    }
    return sorted(models, key=lambda name: -math.inf if highest[name] is None else -(highest[name] or 0.0))


def _place(log_bf: Value) -> tuple[int, float]:
    """Values come first, then upper bounds, each from the highest down."""
    if log_bf.value is not None:
        return 0, -log_bf.value
    return (2, 0.0) if log_bf.upper is None else (1, -log_bf.upper)


def _row(name: str, found: Answer, reference: str, against: Answer, **own_fields: Any) -> RankedModel:
    row = alternative_row(RankedModel, name, found, against, reference=reference, **own_fields)
    if found is against:
        return row
    # What the reference's own number assumes is said on its own row.
    said = set(against.log_ratio.reasons) - set(found.log_ratio.reasons) if against.log_ratio.known else set()
    grade = None
    if row.log_bf is not None and row.log_bf_err is not None:
        grade = grade_text(name, reference, row.log_bf, row.log_bf_err)
    elif row.log_bf_upper is not None and row.log_bf_upper <= -GRADES["weak"]:
        grade = f"at least {strength(row.log_bf_upper)} evidence for {reference} over {name}"
    elif row.log_bf_lower is not None and row.log_bf_lower >= GRADES["weak"]:
        grade = f"at least {strength(row.log_bf_lower)} evidence for {name} over {reference}"
    return replace(row, grade=grade, reasons=tuple(reason for reason in row.reasons if reason not in said))


def grade_text(name: str, reference: str, log_bf: float, error: float) -> str:
    if abs(log_bf) + GRADE_ERRORS * error < GRADES["weak"]:
        return f"inconclusive between {name} and {reference}"
    winner, loser = (name, reference) if log_bf > 0 else (reference, name)
    return f"{strengths(log_bf, error)} evidence for {winner} over {loser}"


def strengths(log_bf: float, error: float) -> str:
    least, most = max(abs(log_bf) - GRADE_ERRORS * error, 0.0), abs(log_bf) + GRADE_ERRORS * error
    return " to ".join(dict.fromkeys([strength(least), strength(most)]))


def prior_probabilities(defaults: Mapping[str, float], odds: Mapping[str, float]) -> dict[str, float]:
    """The `defaults`, with the user's `odds` in their place, scaled to sum to one."""
    given = dict(defaults)
    for name, value in odds.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"the prior odds of {name} must be a positive number, not {value!r}")
        if name not in given:
            raise InputError(f"no model is named {name!r}; {suggestion(str(name), given)}")
        given[name] = float(value)
    return {name: value / sum(given.values()) for name, value in given.items()}


def posterior_probabilities(
    log_z: Mapping[str, Estimate], shares: Mapping[str, float]
) -> dict[str, Estimate]:
    """Their errors follow from dp_i / d ln Z_j = p_i (delta_ij - p_j), so an error that all share cancels."""
    log_odds = np.array([estimate.value + math.log(shares[name]) for name, estimate in log_z.items()])
    p, found = np.exp(log_odds - log_sum(log_odds)), {}
    for name, own, slopes in zip(log_z, p.tolist(), p[:, None] * (np.eye(len(p)) - p), strict=True):
        terms = [
            estimate.times(slope) for estimate, slope in zip(log_z.values(), slopes.tolist(), strict=True)
        ]
        found[name] = replace(sum(terms, Estimate(0.0)), value=own)
    return found


def _ceilings(log_bfs: Mapping[str, Value], shares: Mapping[str, float]) -> dict[str, float]:
    """For each model with only an upper bound, its highest odds against all that have a value."""
    known = [
        value.value + math.log(shares[name]) for name, value in log_bfs.items() if value.value is not None
    ]
    return {
        name: shares[name] * math.exp(min(value.upper - log_sum(np.array(known)), 100))
        for name, value in log_bfs.items()
        if known and not value.known and value.upper is not None
    }


def _note(
    names: list[str], probabilities: Mapping[str, Estimate], ceilings: Mapping[str, float]
) -> str | None:
    if not probabilities:
        return "no probabilities: no model has a Bayes factor"
    if len(probabilities) == len(names):
        return None
    note = (
        f"the probabilities are among the {len(probabilities)} of the {len(names)} models that have a value"
    )
    if total := sum(ceilings.values()):
        note += f"; those with a bound could together take at most {total / (1 + total):.2g}, which is in the errors"
    if unbounded := [name for name in names if name not in probabilities and name not in ceilings]:
        note += f"; nothing limits the share of {', '.join(unbounded)}"
    return note
