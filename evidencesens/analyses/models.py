"""Models of the same data, each with a run of its own. `ranking` has those that share one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from evidencesens.analyses.jeffreys import GRADES, SCALE
from evidencesens.analyses.ranking import (
    grade_text,
    posterior_probabilities,
    prior_probabilities,
    ranked,
)
from evidencesens.analyses.run_set import (
    ORIGINAL,
    NamedChains,
    OccamSplit,
    RunFit,
    likelihood_calls,
    named_sources,
    read_runs,
    run_cautions,
    splits_under_each,
)
from evidencesens.answering.comparable import (
    across_conventions,
    differing_priors,
    obstacles,
    overruled,
    unshared_factors,
)
from evidencesens.answering.model import Alternatives
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.progress import Progress
from evidencesens.reading import Chain
from evidencesens.reasons import Code, Reason
from evidencesens.results import Result, by_name
from evidencesens.stating import which_run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value

__all__ = ["ModelRow", "Models", "Ranking", "RunFit", "models"]


@dataclass(frozen=True, kw_only=True)
class ModelRow(RunFit):
    """`log_bf` and `delta_chi2` are this model's less the reference's: above 0, `log_bf` favours this one.

    Both sigmas are for whichever of the two has more parameters.
    """

    prior_probability: float
    probability: float | None = None
    probability_err: float | None = None
    log_bf: float | None = None
    log_bf_err: float | None = None
    grade: str | None = None
    delta_chi2: float | None = None
    wilks_sigma: float | None = None
    sellke_sigma: float | None = None


@dataclass(frozen=True, kw_only=True)
class Ranking(Result):
    """All the models under one choice of priors. `ranking["lcdm"]` is that model's row."""

    name: str
    models: tuple[ModelRow, ...]
    probability_note: str | None = None

    def __getitem__(self, name: str) -> ModelRow:
        return by_name(self.models, name, "model")

    def _flat_rows(self) -> list[dict[str, Any]]:
        return [row._flat_rows()[0] | {"probability_note": self.probability_note} for row in self.models]


@dataclass(frozen=True, kw_only=True)
class Models(Result):
    """`result["wide"]` is the ranking under the alternative of that name."""

    reference: str
    original: Ranking
    alternatives: tuple[Ranking, ...]
    warnings: tuple[str, ...]
    likelihood_calls: int = 0
    scale: str = SCALE

    def __getitem__(self, name: str) -> Ranking:
        return by_name(self.rankings, name, "alternative")

    @property
    def rankings(self) -> tuple[Ranking, ...]:
        return (self.original, *self.alternatives)

    @property
    def withheld(self) -> bool:
        return any(
            row.log_bf is None or row.kl_divergence is None
            for ranking in self.rankings
            for row in ranking.models
        )

    def _flat_rows(self) -> list[dict[str, Any]]:
        return [
            row | {"reference": self.reference} for ranking in self.rankings for row in ranking._flat_rows()
        ]


def models(
    sources: NamedChains | Chain,
    alternatives: Alternatives = (),
    *,
    each: str | None = None,
    reference: str | None = None,
    odds: Mapping[str, float] | None = None,
    offset_is_real: bool = False,
    progress: Progress = iter,
    **options: Any,
) -> Any:  # Which of the two results it is shows only in the number of chains.
    """Compare models of the same data: from a run of each, or from one run under each model's prior.

    Parameters
    ----------
    sources
        A run of each model: {name: chain}, or a list of chains with an optional "label:" in front. Or one chain.
    alternatives
        Other priors, as for `compare`, or the path of a YAML file of named ones. With one chain these are the models
        to rank. With several, each statement changes the models that have its parameters.
    each
        With one chain, an integer parameter whose values are the models. Their odds are those of its prior.
    reference
        The model that Bayes factors are against. The default is the first that has a ln Z, or with one chain the best.
    odds
        The models' prior odds. A model that is not named has 1.
    offset_is_real
        Give Bayes factors even between runs whose ln L seem to be normalised in different ways.
    progress
        A function such as `tqdm` that wraps the list of steps.
    **options
        As for `read`. `prior` fills in what each run's files lack, and "NAME: SPEC" is for that run alone.
        `likelihood` may be {name: function}, and the runs share `max_calls`.

    Returns
    -------
    Models or ModelRanking
        For several runs, the `original` ranking and that of each alternative by name. A ranking has each model's row
        by name. For one run, the ranking itself, in which a model that the rows exclude has an upper bound.

    Examples
    --------
    >>> run = es.read(es.example_chain())
    >>> es.export(run, "r ~ uniform(0, 0.25)", to="store", output="narrow.h5").withheld
    False
    >>> result = es.models({"wide": run, "narrow": "narrow.h5"})
    >>> round(result.original["narrow"].log_bf, 1)
    0.7
    """
    sources = named_sources(sources)
    if len(sources) == 1:
        (run,) = read_runs(sources, progress=progress, **options).values()
        return ranked(run, alternatives, each, reference, odds or {}, progress)
    if not sources or each is not None:
        raise InputError(
            "give a run of each model, or one run with "
            + option("alternatives", flag="--alt")
            + " or "
            + option("each")
        )
    names = list(sources)
    by_name_or_number = {which_run(str(name), names): value for name, value in (odds or {}).items()}
    shares = prior_probabilities(dict.fromkeys(names, 1.0), by_name_or_number)
    reference = None if reference is None else which_run(reference, names)
    runs = read_runs(sources, progress=progress, **options)
    splits = splits_under_each(runs, alternatives, progress)

    original = splits[ORIGINAL]
    with_log_z = {name: run for name, run in runs.items() if original[name].log_z.known}
    reference = reference or next(iter(with_log_z), names[0])
    contest = _Contest(
        reference=reference,
        prior_probabilities=shares,
        other_convention=across_conventions(with_log_z),
        obstacles={(a, b): obstacles(runs[a], runs[b]) for a, b in combinations(names, 2)},
        offset_is_real=offset_is_real,
    )
    rankings = [contest.ranking(label, by_model) for label, by_model in splits.items()]

    cautions = run_cautions(original)
    for (first, second), found in contest.obstacles.items():
        ours, theirs = original[first].answer, original[second].answer
        unnormalised, conventions = unshared_factors(ours, theirs) if ours and theirs else ([], [])
        found = overruled([*found, *unnormalised]) if offset_is_real else [*found, *unnormalised]
        found += conventions + differing_priors(runs[first], runs[second])
        cautions += [caution.within(f"{first} and {second}") for caution in found]
    return Models(
        reference=reference,
        original=rankings[0],
        alternatives=tuple(rankings[1:]),
        warnings=tuple(caution.message for caution in cautions),
        likelihood_calls=likelihood_calls(runs.values()),
    )


@dataclass(frozen=True)
class _Contest:
    """What the rankings under every choice of priors have in common."""

    reference: str
    prior_probabilities: Mapping[str, float]
    other_convention: Mapping[str, Reason]  # The models whose ln Z is on another convention.
    obstacles: Mapping[tuple[str, str], Sequence[Reason]]  # For each pair of runs.
    offset_is_real: bool

    def ranking(self, label: str, splits: Mapping[str, OccamSplit]) -> Ranking:
        comparable, barred = {}, self._barred(splits)
        for name, split in splits.items():
            if split.log_z.estimate and name not in barred:
                comparable[name] = split.log_z.estimate.detached()
        probabilities = (
            posterior_probabilities(comparable, self.prior_probabilities) if len(comparable) > 1 else {}
        )
        note = None
        if left_out := ", ".join(name for name in splits if name not in comparable):
            among = f"the probabilities are among {', '.join(comparable)} alone"
            note = f"{among if probabilities else 'no probabilities'}: there is no comparable ln Z for {left_out}"
        rows = [
            self._row(
                name, label, splits, self._log_bf(name, comparable, barred), Value(probabilities.get(name))
            )
            for name in splits
        ]
        return Ranking(name=label, models=tuple(rows), probability_note=note)

    def _barred(self, splits: Mapping[str, OccamSplit]) -> dict[str, list[Reason]]:
        """The models to leave out. Of two at odds both go, unless one is the reference or is out already."""
        barred = {name: [reason] for name, reason in self.other_convention.items()}
        at_odds = {}
        for pair, found in () if self.offset_is_real else self.obstacles.items():
            first, second = (splits[name].answer for name in pair)
            if first and second and first.log_z.known and second.log_z.known:
                at_odds[pair] = [*found, *unshared_factors(first, second)[0]]
        for with_reference in (True, False):
            out = set(barred)
            for pair, found in at_odds.items():
                if found and (self.reference in pair) == with_reference and out.isdisjoint(pair):
                    for name, other in (pair, pair[::-1]):
                        if name != self.reference:
                            barred.setdefault(name, []).extend(
                                each.within(f"against {other}") for each in found
                            )
        return barred

    def _row(
        self,
        name: str,
        label: str,
        splits: Mapping[str, OccamSplit],
        log_bf: Value,
        probability: Value,
    ) -> ModelRow:
        split, reference = splits[name], splits[self.reference]
        grade = sellke = delta_chi2 = wilks = None
        if name != self.reference:
            if log_bf.estimate:
                grade = grade_text(name, self.reference, log_bf.estimate.value, log_bf.estimate.error)
                sellke = _sellke_sigma_of_larger(split, reference, log_bf.estimate.value)
            # A constant in ln L that withholds ln B is in chi-squared too.
            at_odds = self.obstacles.get((name, self.reference)) or self.obstacles.get((self.reference, name))
            if (
                (self.offset_is_real or not at_odds)
                and split.best_chi2 is not None
                and reference.best_chi2 is not None
            ):
                delta_chi2 = split.best_chi2 - reference.best_chi2
                wilks = _wilks_sigma(split, reference, delta_chi2)
        return split.noting(*log_bf.reasons).row(
            ModelRow,
            name,
            label,
            prior_probability=self.prior_probabilities[name],
            probability=probability.value,
            probability_err=probability.error,
            log_bf=log_bf.value,
            log_bf_err=log_bf.error,
            grade=grade,
            delta_chi2=delta_chi2,
            wilks_sigma=wilks,
            sellke_sigma=sellke,
        )

    def _log_bf(
        self, name: str, comparable: Mapping[str, Estimate], barred: Mapping[str, Sequence[Reason]]
    ) -> Value:
        if name in barred:
            return Value.absent(*barred[name])
        if name not in comparable:
            return Value()  # The run's own reasons say why it has no ln Z.
        if name == self.reference:
            return Value(Estimate(0.0))
        if self.reference not in comparable:
            text = f"there is no comparable ln Z for the reference, {self.reference}"
            return Value.absent(
                Reason(Code.NOT_COMPARABLE, text, "choose another with " + option("reference"))
            )
        return Value(comparable[name] - comparable[self.reference])


# The numbers of sigma that papers quote. Each is the two-sided Gaussian equivalent of a p-value.


def _wilks_sigma(split: OccamSplit, reference: OccamSplit, delta_chi2: float) -> float | None:
    """Wilks' theorem is for one model within another. A model is taken to be so if its parameters are a subset."""
    ours, theirs = split.free_parameters, reference.free_parameters
    if theirs < ours:
        return sigma_of(log_p_of_chi2(-delta_chi2, len(ours - theirs)))
    if ours < theirs:
        return sigma_of(log_p_of_chi2(delta_chi2, len(theirs - ours)))
    return None


def _sellke_sigma_of_larger(split: OccamSplit, reference: OccamSplit, log_bf: float) -> float | None:
    """It is given only where there is at least weak evidence for the model that has more parameters."""
    for_larger = float(np.sign(len(split.free_parameters) - len(reference.free_parameters))) * log_bf
    return sellke_sigma(for_larger) if for_larger >= GRADES["weak"] else None


def sigma_of(log_p: float) -> float:
    return abs(float(scipy.special.ndtri_exp(log_p - math.log(2))))


def log_p_of_chi2(chi2: float, degrees_of_freedom: float) -> float:
    """ln of the chance of a larger chi-squared."""
    a, x = degrees_of_freedom / 2, max(chi2, 0.0) / 2
    p = float(scipy.special.gammaincc(a, x))
    if p > 1e-300:
        return math.log(p)
    # Where the incomplete gamma function underflows, its expansion for large x serves.
    return (a - 1) * math.log(x) - x - math.lgamma(a) - math.log1p(-(a - 1) / x)


def sellke_sigma(log_bf: float) -> float:
    """The significance whose p-value solves B = -1 / (e p ln p), for B > 1.

    That is the most that a p-value can favour the larger model (Sellke, Bayarri & Berger 2001; Trotta 2008), so
    this is the least significance that could give B.
    """
    # With u = -ln p the equation is u - ln u = 1 + ln B. Newton's method converges from above the root, and does not
    # underflow for a large B, as the closed form with Lambert's W does.
    u = 2 * (1 + log_bf)
    for _ in range(60):
        u -= (u - math.log(u) - 1 - log_bf) / max(1 - 1 / u, 1e-9)
    return sigma_of(-u)
