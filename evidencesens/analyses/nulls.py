"""The simpler model that each prior is tested against: a spec on the same run, or another run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from evidencesens.analyses.borrowed import resolved
from evidencesens.analyses.conventions import across_conventions
from evidencesens.analyses.scoring import Model, Ratio, Score, score
from evidencesens.errors import SpecError
from evidencesens.pooling import contradictions
from evidencesens.priors import spec as specs
from evidencesens.priors.factors import Density, Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.reading import names_a_file, read
from evidencesens.run import Run
from evidencesens.weights.change import Change


@dataclass(frozen=True, eq=False)
class Null(ABC):
    """A change to a parameter that both models have applies to both, so each prior has a null of its own."""

    run: Run  # that answers for the null
    extended: Run
    retrain: bool
    by_values: bool = field(default=True, kw_only=True)
    _scores: dict[Model, Score] = field(default_factory=dict, init=False)

    @abstractmethod
    def model(self, extension: Model) -> Model: ...

    @abstractmethod
    def _ratio(self, extension: Score, null: Score) -> Ratio: ...

    @property
    def warnings(self) -> list[str]:
        return []

    def score(self, extension: Model) -> Score:
        model = self.model(extension)
        if model not in self._scores:
            if len(self._scores) > 16:  # a sweep of a shared prior makes one for each cell
                self._scores.clear()
            self._scores[model] = score(self.run, model, retrain=self.retrain, by_values=self.by_values)
        return self._scores[model]

    def against(self, extension: Score) -> Ratio:
        """ln Z(extension) - ln Z(null). If there is no value, the caveat says why."""
        try:
            null = self.score(extension.model)
        except SpecError as error:
            return Ratio(caveat=f"the null model cannot take this prior: {error}")
        ratio = self._ratio(extension, null)
        if ratio.estimate is None and null.answer.log_ratio is None:
            return replace(ratio, caveat=f"the null model cannot be answered: {'; '.join(null.answer.notes)}")
        return ratio


@dataclass(frozen=True, eq=False)
class SpecNull(Null):
    spec: Spec = None

    def model(self, extension: Model) -> Model:
        prior = specs.apply(extension.prior, self.spec, self.run.scope)
        # A cut or factor that the extension puts on parameters that the null fixes is no part of the null.
        fixed = {name for density in prior.densities if density.has_point for name in density.names}
        extras = (
            extra for extra in prior.extras if extra in self.run.prior.extras or not set(extra.names) <= fixed
        )
        return Model(Prior(prior.densities, tuple(extras)), extension.data)

    def _ratio(self, extension: Score, null: Score) -> Ratio:
        return extension.over(null)


@dataclass(frozen=True, eq=False)
class ChainNull(Null):
    def model(self, extension: Model) -> Model:
        changes = _shared(Change(self.extended.prior, extension.prior).added, self.run)
        if absent := [
            name for factor in extension.data for name in factor.names if name not in self.run.samples.columns
        ]:
            raise SpecError(f"its chain has no column {absent[0]!r} for the added data")
        return Model(
            specs.apply(self.run.prior, changes, self.run.scope) if changes else self.run.prior,
            extension.data,
        )

    def _ratio(self, extension: Score, null: Score) -> Ratio:
        if null.log_z is None:
            return Ratio(caveat=f"the null chain has no ln Z: {null.no_log_z_because}")
        if extension.log_z is None:
            return Ratio(caveat=extension.no_log_z_because)
        if barred := across_conventions({"the extension": extension.run, "the null": null.run}):
            return Ratio(caveat="; ".join(f"{name}: {why}" for name, why in barred.items()))
        ours, theirs = (set(side.model.prior.unnormalised) for side in (extension, null))
        caveat = None
        if differing := sorted(extra.text for extra in ours ^ theirs):
            caveat = f"only one model has {' and '.join(differing)}, which counts as part of its likelihood"
        return Ratio(extension.log_z.detached() - null.log_z.detached(), caveat=caveat)

    @property
    def warnings(self) -> list[str]:
        return [
            *(f"null chain: {warning}" for warning in self.run.warnings),
            *mismatches(self.extended, self.run),
        ]


def mismatches(first: Run, second: Run) -> list[str]:
    """What two runs that are compared differ in, beyond the parameters that only one has."""
    found = []
    likelihoods = [run.samples.source.details.get("likelihoods") for run in (first, second)]
    if all(likelihoods) and likelihoods[0] != likelihoods[1]:
        found.append(
            f"the runs' likelihoods differ ({likelihoods[0]} against {likelihoods[1]}), "
            "so their constants need not cancel"
        )
    owners = {name: (first.prior.owner(name), second.prior.owner(name)) for name in first.samples.sampled}
    if differing := [name for name, (a, b) in owners.items() if a and b and a != b]:
        found.append(
            f"the runs have different priors on {', '.join(differing)}, and the Bayes factor includes that"
        )
    if faults := contradictions(first, second):
        found.append(
            f"if the two runs share one likelihood, they contradict each other: {'; '.join(faults)}. "
            "One of them then missed a region, and the Bayes factor between them is wrong"
        )
    return found


def null_for(run: Run, null: Any, *, retrain: bool = True) -> Null:
    """`null` is a spec, or a chain of the simpler model. That takes the stated priors that its own files lack."""
    parts = null if isinstance(null, list | tuple) else [null]
    is_spec = all(isinstance(part, str) and not names_a_file(part) for part in parts)
    if (
        is_spec
        or isinstance(null, Prior | Factor)
        or type(null) is dict
        or (isinstance(null, Mapping) and not null)
    ):
        found = SpecNull(run, run, retrain, resolved(run, null))
        Model.stated(run, null)  # a spec that cannot be read is refused before any work
        return found
    other = read(null, seed=run.seed, device=run.device)
    stated = list(run.stated.factors)
    lacking = [
        factor
        for factor in _shared(stated, other, whole=False)
        if not isinstance(factor, Density)
        or not all(d and d.proper for d in map(other.prior.owner, factor.names))
    ]
    return ChainNull(read(other, prior=[Prior.of(lacking)] if lacking else None), run, retrain)


def _shared(factors: Any, null: Run, whole: bool = True) -> list[Factor]:
    """The factors that the null has the parameters for. With `whole`, a prior that it has only part of is refused."""
    shared = []
    for factor in factors:
        owns = isinstance(factor, Density)
        has = [name in (null.samples.sampled if owns else null.samples.columns) for name in factor.names]
        if all(has):
            shared.append(factor)
        elif any(has) and whole:
            raise SpecError(f"it has only some of {', '.join(factor.names)}")
    return shared
