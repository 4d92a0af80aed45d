"""A question to a run, and its answer: from the integral of an unnormalised prior to ln Z and Bayes factors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Literal

from evidencesens.answering.model import Model
from evidencesens.answering.original_integral import original
from evidencesens.posterior import Posterior
from evidencesens.priors.constants import reads_derived, unknown_constants
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.gate import Diagnostics
from evidencesens.weights.importance import Reweighting, reweight

# The route that gave an answer. "refit" means that none did, so the sampler itself must be run again.
Verdict = Literal["reuse", "retrain", "reweight", "marginal", "extrapolated", "top_up", "refit"]


class Effort(Enum):
    """Which flows may be fitted for the sake of one answer. Less effort can give a larger error, not a wrong one."""

    FULL = auto()
    NO_RETRAINING = (
        auto()
    )  # Weights that pass the gate are the answer. This suits a question about many priors.
    NO_FLOWS = auto()  # Nor is a conditional flow fitted, so a marginal comes from the rows' positions alone.


@dataclass(frozen=True, eq=False)
class Question:
    """What a route is asked. Work that several routes need is done here, once."""

    run: Run
    model: Model
    effort: Effort
    known_reweighting: Reweighting | None = None  # A sweep works these out for a block of priors at once.

    @cached_property
    def change(self) -> Change:
        """From the prior that the rows were drawn under to the model's prior times its data."""
        return Change(self.run.sampled_under, self.model.product)

    @cached_property
    def reweighting(self) -> Reweighting | None:
        """What importance weights say. A prior that fixes a value has none."""
        if self.known_reweighting is not None or self.change.has_point:
            return self.known_reweighting
        return reweight(self.run.posterior, self.change)

    def answered(
        self, verdict: Verdict, log_ratio: Value, make_posterior: Callable[[], Posterior] | None
    ) -> Answer:
        diagnostics = self.reweighting.diagnostics if self.reweighting else Diagnostics()
        return Answer(self.run, self.model, verdict, log_ratio, diagnostics, make_posterior)

    def refused(self, why: Value) -> Answer:
        return self.answered("refit", why, None)


@dataclass(frozen=True, eq=False)
class Answer:
    """One model, answered from one run.

    The routes integrate L times the model's unnormalised `product`. `log_ratio` is ln of that integral over the
    same for the prior that the rows were drawn under. `log_z` and `over` then put the normalisations in.
    """

    run: Run
    model: Model
    verdict: Verdict
    log_ratio: Value
    diagnostics: Diagnostics = Diagnostics()  # noqa: RUF009
    # A posterior holds a weight for every row, so it is made only when it is wanted. This must be picklable.
    make_posterior: Callable[[], Posterior] | None = None
    log_integral: Estimate | None = None  # ln of the integral itself, where a route gave it directly.

    def overruled(self, why: Value) -> Answer:
        """The same question, refused after all."""
        return replace(self, verdict="refit", log_ratio=why, make_posterior=None, log_integral=None)

    @cached_property
    def log_z(self) -> Value:
        """ln Z under the normalised prior. Reading it fits the run's flow, if nothing else has."""
        run, prior = self.run, self.model.prior
        faults = run.evidence_faults(prior)
        if (
            run.reach.calls
        ):  # They make up for a missing ln L, and for rows that only approximate the posterior.
            mended = (Code.NO_LOG_LIKELIHOOD, *([Code.NOT_THE_POSTERIOR] if self.verdict == "top_up" else []))
            faults = tuple(fault for fault in faults if fault.code not in mended)
        if faults:
            return Value.absent(*faults)
        if self.log_ratio.estimate is None:
            return Value.absent(*self.log_ratio.reasons)
        log_original = original(run).log_integral
        if log_original.estimate is None:
            return log_original
        log_integral = self.log_integral or log_original.estimate + self.log_ratio.estimate
        if run.reach.calls and run.samples.log_likelihood is None:
            # A stored ln posterior lacks a constant, which the calls show.
            if not run.ledger.knows_offset():
                return Value.absent(*run.evidence_faults(prior))
            log_integral += Estimate(run.ledger.offset.value, systematic=run.ledger.offset.error)
        return Value(log_integral - prior.log_normalisation)

    def over(self, other: Answer) -> Value:
        """ln B = ln Z(this) - ln Z(other), for two answers from the same run. It needs neither ln Z."""
        if self.model == other.model and self.log_ratio.known:
            return Value(Estimate(0.0), self.log_ratio.reasons)
        # The independent parts that the two priors share cancel, whether or not they can be normalised.
        ours, theirs = (
            _own_blocks(self.model.prior, other.model.prior),
            _own_blocks(other.model.prior, self.model.prior),
        )
        faults = [*_unknown_constants(self.run, ours, theirs), *_unknown_constants(self.run, theirs, ours)]
        # A derived column may depend on what the two differ in, so a new factor on one does not cancel.
        new = [extra for extra in self.model.prior.unintegrable if extra not in self.run.prior.extras]
        sampled = self.run.samples.sampled
        faults += unknown_constants([extra for extra in new if reads_derived(extra, sampled)], sampled)
        unshared = set(ours.proposal.densities) ^ set(theirs.proposal.densities)
        if not faults and (improper := sorted(Prior(tuple(unshared)).improper)):
            text = "no Bayes factor exists against an improper prior"
            faults.append(Reason(Code.IMPROPER_PRIOR, text, self.run.ask_for_prior(improper)))
        difference = self.log_ratio - other.log_ratio
        if faults:
            return Value.absent(*difference.reasons, *faults)
        # Between two retrained flows the original flow's error plays no part, so that way can be the more precise.
        if self.log_integral and other.log_integral and difference.estimate:
            by_flows = self.log_integral - other.log_integral
            difference = Value(min(by_flows, difference.estimate, key=lambda e: e.error), difference.reasons)
        log_bf = difference + (theirs.log_normalisation - ours.log_normalisation)
        return log_bf.noting(*_counted_as_data(self.run, self.model.prior, other.model.prior))


def _own_blocks(prior: Prior, other: Prior) -> Prior:
    """The independent parts of `prior` that `other` does not have."""
    if not prior.extras and not other.extras:
        return Prior(tuple(density for density in prior.densities if density not in other.densities))
    shared = other.blocks()
    return Prior.of([factor for block in prior.blocks() if block not in shared for factor in block.factors])


def _unknown_constants(run: Run, own: Prior, others: Prior) -> Sequence[Reason]:
    """Why the parts of a prior that another lacks cannot be normalised."""
    sampled = run.samples.sampled
    # One that the chain was sampled under cancels, even if it shares a column with a factor that is new.
    cancelling = [e for e in run.prior.extras if e in others.extras and reads_derived(e, sampled)]
    extras = [extra for extra in run.unnormalised(own) if extra not in cancelling]
    unknown = set(run.unknown_priors) - set(own.parameters)
    if names := [name for name in sampled if name in unknown and any(name in e.inputs for e in extras)]:
        text = f"the original prior of {', '.join(names)} is not in the files"
        return [Reason(Code.UNKNOWN_PRIOR, text, run.ask_for_prior(names))]
    return unknown_constants(extras, sampled)


def _counted_as_data(run: Run, prior: Prior, other: Prior) -> list[Reason]:
    """The convention for the factors on derived columns that two different priors share."""
    shared = [extra for extra in prior.unintegrable if reads_derived(extra, run.samples.sampled)]
    if not shared or not Change(other, prior).touched:
        return []
    role = "zero likelihood" if all(extra.inequality for extra in shared) else "part of the likelihood"
    text = f"{' and '.join(extra.text for extra in shared)} counts as {role} under both priors, as in the sampler"
    return [Reason(Code.COUNTS_AS_DATA, text)]
