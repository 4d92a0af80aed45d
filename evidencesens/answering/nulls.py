"""The simpler model that each prior is tested against: a spec on the same run, or a run of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evidencesens.answering.answers import Answer, Effort
from evidencesens.answering.comparable import (
    across_conventions,
    differing_priors,
    obstacles,
    overruled,
    unshared_factors,
)
from evidencesens.answering.model import Model
from evidencesens.answering.other_sources import resolved
from evidencesens.answering.router import answer
from evidencesens.cache import Cache, cached
from evidencesens.errors import SpecError
from evidencesens.io import names_a_run
from evidencesens.io.readers.bilby_alternatives import is_bilby_prior, is_prior_dict
from evidencesens.priors import spec as specs
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.spec_or_path import spec_or_path
from evidencesens.stating import passed_on, shared_among
from evidencesens.value import Value
from evidencesens.weights.change import Change

# A spec such as "r = 0", or anything that `read` takes.
NullSource = Any


@dataclass(frozen=True, eq=False)
class Null(ABC):
    """A change to a parameter that both models have applies to both, so each prior has a null of its own."""

    run: Run  # The run that answers for the null.
    effort: Effort
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def model(self, extension: Model) -> Model:
        """The null that goes with this model of the extension."""

    @abstractmethod
    def _log_bf(self, extension: Answer, null: Answer) -> Value: ...

    @property
    def cautions(self) -> Sequence[Reason]:
        return ()

    def answer(self, extension: Model) -> Answer:
        return self._answer(self.model(extension))

    @cached(latest=16)  # Most priors share one null, but a sweep of a shared prior has one for each cell.
    def _answer(self, model: Model) -> Answer:
        return answer(self.run, model, self.effort)

    def against(self, extension: Answer) -> Value:
        """ln Z(extension) - ln Z(null)."""
        try:
            null = self.answer(extension.model)
        except SpecError as error:
            return Value.absent(
                Reason(Code.NO_SUCH_PRIOR, "the null model cannot take this prior: " + error.message)
            )
        log_bf = self._log_bf(extension, null)
        if log_bf.known or null.log_ratio.known:
            return log_bf
        first, *others = null.log_ratio.reasons
        return log_bf.with_reasons(first.within("the null model cannot be answered"), *others)


@dataclass(frozen=True, eq=False)
class SpecNull(Null):
    """The extension's own run under `spec`. For a fixed value this gives the Savage-Dickey ratio."""

    spec: Spec

    @property
    def name(self) -> str:
        return "; ".join(self.model(Model(self.run.prior)).changes(self.run)) or "the original prior"

    def model(self, extension: Model) -> Model:
        prior = specs.apply(self._shared(extension.prior), self.spec, self.run.scope)
        # A cut or factor that the extension puts on parameters that the null fixes is no part of the null.
        extras = [e for e in prior.extras if e in self.run.prior.extras or not set(e.names) <= prior.fixed]
        return Model(Prior(prior.densities, tuple(extras)), extension.data)

    def _predicted(self, prior: Prior) -> list[str]:
        """The parameters of each curve or cloud of which the null sets only some, so that it cannot take the rest."""
        curves = [one for one in prior.densities if one.has_point and len(one.names) > 1]
        set_by_null = set(self._stated.parameters) if curves else set()
        return [
            name
            for curve in curves
            if curve not in self.run.prior.densities
            and 0 < len(set_by_null & set(curve.names)) < len(curve.names)
            for name in curve.names
        ]

    @cached_property
    def _stated(self) -> Prior:
        return specs.read(self.spec, self.run.scope, self.run.prior)

    def _shared(self, prior: Prior) -> Prior:
        """`prior`, with the original back in place of what only the extension's own model predicts."""
        names = self._predicted(prior)
        return specs.apply(prior, self.run.prior.on(names), self.run.scope) if names else prior

    def _log_bf(self, extension: Answer, null: Answer) -> Value:
        log_bf = extension.over(null)
        if kept := [
            name for name in self._predicted(extension.model.prior) if name not in self._stated.parameters
        ]:
            log_bf = log_bf.noting(
                Reason(Code.ASSUMPTION, f"its null keeps the original prior of {', '.join(kept)}")
            )
        # What either side's own number assumes is said on that side's row.
        said = [
            reason for side in (extension, null) if side.log_ratio.known for reason in side.log_ratio.reasons
        ]
        return log_bf.with_reasons(*(reason for reason in log_bf.reasons if reason not in said))


@dataclass(frozen=True, eq=False)
class ChainNull(Null):
    """A run of the simpler model. The Bayes factor is the difference of the two runs' ln Z."""

    extended: Run
    offset_is_real: bool = False

    @property
    def name(self) -> str:
        return self.run.samples.source.path or "the null chain"

    @property
    def cautions(self) -> Sequence[Reason]:
        return [
            *(caution.within("null chain") for caution in self.run.cautions),
            *differing_priors(self.extended, self.run),
            *(overruled(self._obstacles) if self.offset_is_real else self._obstacles),
        ]

    @cached_property
    def _obstacles(self) -> list[Reason]:
        return obstacles(self.extended, self.run)

    def model(self, extension: Model) -> Model:
        samples, changes = self.run.samples, []
        for factor in Change(self.extended.prior, extension.prior).added:
            has = [
                name in (samples.sampled if factor.is_density else samples.columns) for name in factor.reads
            ]
            if all(has):
                changes.append(factor)
            elif any(has):
                raise SpecError(f"it has only some of {', '.join(factor.reads)}")
        if absent := [
            name for factor in extension.data for name in factor.names if name not in samples.columns
        ]:
            raise SpecError(f"its chain has no column {absent[0]!r} for the added data")
        prior = specs.apply(self.run.prior, changes, self.run.scope) if changes else self.run.prior
        return Model(prior, extension.data)

    def _log_bf(self, extension: Answer, null: Answer) -> Value:
        if not null.log_z.known:
            return Value.absent(
                *(reason.within("the null chain has no ln Z") for reason in null.log_z.reasons)
            )
        if not extension.log_z.known:
            return extension.log_z
        barred = across_conventions({"the extension": extension.run, "the null": null.run})
        log_bf = extension.log_z.detached() - null.log_z.detached()
        unnormalised, conventions = unshared_factors(extension, null)
        if self.offset_is_real:
            log_bf = log_bf.noting(*conventions, *overruled(unnormalised))
        else:
            log_bf = log_bf.noting(*conventions).unless([*self._obstacles, *unnormalised])
        return log_bf.unless(reason.within(name) for name, reason in barred.items())


def null_for(
    run: Run, null: NullSource, effort: Effort = Effort.FULL, *, offset_is_real: bool = False
) -> Null:
    """The null of `run` that the user gave. A chain takes those priors stated for `run` that its own files lack."""

    def as_spec() -> Null:
        Model.stated(run, null)  # A spec that cannot be applied is refused before any work.
        return SpecNull(run, effort, resolved(run, null))

    def as_chain() -> Null:
        other = {"null": read(null, seed=run.seed, device=run.device, extrapolate=run.extrapolate)}
        return ChainNull(
            shared_among(other, passed_on(run), all_used=False)["null"], effort, run, offset_is_real
        )

    if isinstance(null, Prior | Factor) or type(null) is dict or (isinstance(null, Mapping) and not null):
        return as_spec()
    parts = null if isinstance(null, list | tuple) else [null]
    if any(is_prior_dict(part) or is_bilby_prior(part) for part in parts):
        return as_spec()
    if not all(isinstance(part, str) for part in parts):
        return as_chain()
    # The first of several texts decides for all, since they are statements of one spec or chains of one pool.
    return spec_or_path(
        "null", parts[0] if parts else null, as_spec=as_spec, as_path=as_chain, exists=names_a_run
    )
