"""From the router's integrals of bare products to evidences and Bayes factors of normalised priors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from evidencesens.analyses.borrowed import resolved
from evidencesens.analyses.other_chain import vetted
from evidencesens.analyses.router import Answer, route
from evidencesens.errors import SpecError
from evidencesens.priors import spec as specs
from evidencesens.priors.factors import Cut, Factor, Formula
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.change import Change
from evidencesens.weights.cloud import Cloud


@dataclass(frozen=True)
class Model:
    """A prior, and any further data: factors of the likelihood, which are never renormalised."""

    prior: Prior
    data: tuple[Factor, ...] = ()

    @classmethod
    def stated(cls, run: Run, spec: Spec) -> Model:
        """The run's original prior, changed as `spec` says."""
        prior = specs.apply(run.prior, resolved(run, spec), run.scope)
        for density in prior.densities:
            if not density.proper and density not in run.prior.densities:
                raise SpecError(f"{density.text} is improper, so it has no evidence: give finite limits")
        return cls(prior)

    @property
    def product(self) -> Prior:
        return Prior(self.prior.densities, (*self.prior.extras, *self.data))

    def unnormalisable(self, run: Run) -> str | None:
        """Why there is no number, if a new factor on sampled parameters should be renormalised and cannot be."""
        for extra in self.prior.unnormalised:
            if extra not in run.prior.extras and set(extra.names) <= set(self.prior.parameters):
                return (
                    f"{extra.text} cannot be renormalised, as it leaves next to none of the prior or the prior is "
                    "improper: narrow the ranges in the same spec, or give a measurement with --add"
                )
        return None

    @property
    def convention(self) -> str:
        """Whether excluded regions count as zero likelihood, or the prior is renormalised on the rest."""
        left = self.prior.unnormalised
        renormalised = any(isinstance(extra, Cut) and extra not in left for extra in self.prior.extras)
        return "zero prior" if renormalised else "zero likelihood"


@dataclass(frozen=True)
class Ratio:
    """A log Bayes factor, or bounds on it. `caveat` says what it is relative to, or why there is none."""

    estimate: Estimate | None = None
    lower: float | None = None
    upper: float | None = None
    caveat: str | None = None

    def fields(self, name: str) -> dict[str, Any]:
        return numbers(name, self.estimate) | {f"{name}_lower": self.lower, f"{name}_upper": self.upper}


def numbers(name: str, estimate: Estimate | None) -> dict[str, Any]:
    """An estimate as a result's two fields."""
    return {name: estimate and float(estimate.value), f"{name}_err": estimate and estimate.error}


@dataclass(frozen=True, eq=False)
class Score:
    """One model, answered from one run."""

    run: Run
    model: Model
    answer: Answer

    @cached_property
    def no_log_z_because(self) -> str | None:
        run = self.run
        if obstacle := run.obstacle_under(self.model.prior) or self.model.unnormalisable(run):
            return obstacle
        if self.answer.log_ratio is None:
            return "; ".join(self.answer.notes)
        return None if run.fit.log_z else str(run.fit.reason).format(*run.samples.sampled)

    @cached_property
    def log_z(self) -> Estimate | None:
        answer = self.answer
        if self.no_log_z_because or answer.log_ratio is None or self.run.fit.log_z is None:
            return None
        return (
            answer.log_integral or self.run.fit.log_z + answer.log_ratio
        ) - self.model.prior.log_normalisation

    @property
    def make_cloud(self) -> Callable[[], Cloud] | None:
        make, definitions = self.answer.cloud, self.run.samples.definitions
        return (lambda: replace(make(), definitions=definitions)) if make else None

    def over(self, other: Score) -> Ratio:
        """ln Z(this) - ln Z(other), for two models answered from the same run."""
        if self.model == other.model and self.answer.log_ratio is not None:
            return Ratio(Estimate(0.0))
        mine, theirs = (
            _own_blocks(self.model.prior, other.model.prior),
            _own_blocks(other.model.prior, self.model.prior),
        )
        if obstacle := self.model.unnormalisable(self.run) or other.model.unnormalisable(self.run):
            return Ratio(caveat=obstacle)
        unshared = set(mine.proposal.densities) ^ set(theirs.proposal.densities)
        if improper := sorted(name for density in unshared if not density.proper for name in density.names):
            return Ratio(
                caveat=f"no Bayes factor exists against an improper prior: give {self.run.hint(improper)}"
            )
        shift = theirs.log_normalisation - mine.log_normalisation
        a, b = self.answer, other.answer
        caveat = _unnormalised(self.model.prior, other.model.prior)
        pairs = (a.log_integral, b.log_integral), (a.log_ratio, b.log_ratio)
        if differences := [first - second for first, second in pairs if first and second]:
            return Ratio(min(differences, key=lambda difference: difference.error) + shift, caveat=caveat)
        (a_lo, a_hi), (b_lo, b_hi) = _range(a), _range(b)
        lower = None if a_lo is None or b_hi is None else float(a_lo - b_hi + shift.value)
        upper = None if a_hi is None or b_lo is None else float(a_hi - b_lo + shift.value)
        return Ratio(None, lower, upper, caveat)


def score(run: Run, model: Model, *, retrain: bool = True, by_values: bool = True) -> Score:
    answer = route(run, model.product, retrain=retrain, by_values=by_values)
    return Score(run, model, vetted(answer, model.product))


def _range(answer: Answer) -> tuple[float | None, float | None]:
    if known := answer.log_ratio:
        return known.value - 3 * known.error, known.value + 3 * known.error
    return answer.lower, answer.upper


def _own_blocks(prior: Prior, other: Prior) -> Prior:
    """The independent parts of `prior` that `other` does not share. The rest cancel, normalised or not."""
    if not prior.extras and not other.extras:
        return Prior(tuple(density for density in prior.densities if density not in other.densities))
    shared = other.blocks()
    return Prior.of([f for block in prior.blocks() if block not in shared for f in block.factors])


def _unnormalised(prior: Prior, other: Prior) -> str | None:
    """What a Bayes factor means where a factor that it depends on cannot be normalised."""
    changed = set(Change(other, prior).touched)
    left = prior.unnormalised
    if new := [extra.text for extra in left if extra not in other.extras]:
        return (
            f"{' and '.join(new)} cannot be normalised from the chain, so it counts as added data: "
            "ln B holds the log of its posterior mean, not divided by its prior mean"
        )

    def may_depend(extra: Factor) -> bool:
        inputs = extra.depends if isinstance(extra, Formula) and extra.depends else extra.names
        return bool(changed) and (bool(changed & set(inputs)) or not set(inputs) <= set(prior.parameters))

    if old := [extra.text for extra in left if may_depend(extra)]:
        return (
            f"{' and '.join(old)} cannot be normalised from the chain, so it counts as part of the likelihood"
        )
    return None
