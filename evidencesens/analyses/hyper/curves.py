"""One extended run's evidence as a function of its hyper-parameters, and the gate that each value must pass."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evidencesens.analyses.hyper.coverage import Coverage, coverages
from evidencesens.analyses.hyper.iwmde import Hyper, Iwmde
from evidencesens.analyses.hyper.kde import Kde
from evidencesens.analyses.hyper.spec import Conditional, has
from evidencesens.arrays import Bools, Floats
from evidencesens.errors import InputError, SpecError
from evidencesens.priors.factors import Factor
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate


@dataclass(frozen=True)
class Limits:
    relative_error: float
    effective_rows: float
    largest_share: float


# The two levels that RoBMA applies to its density ordinates.
WARN, REFUSE = Limits(0.05, 100, 0.2), Limits(0.25, 20, 0.5)
NO_PRIOR = "these values make no prior"


@dataclass(frozen=True)
class Ordinate:
    """ln[p(g | data) / pi(g)], which is ln Z(g) over the extended model's Z. With no value, `absent` says why."""

    log_ratio: Estimate | None
    effective_rows: float | None = None
    largest_share: float | None = None
    absent: str | None = None
    uncovered: str | None = None  # the region without rows that most of the error comes from

    def fails(self, limits: Limits) -> str | None:
        if self.log_ratio is None or self.effective_rows is None or self.largest_share is None:
            return self.absent
        if self.effective_rows < limits.effective_rows:
            return f"only {self.effective_rows:.0f} effective rows bear on it"
        if self.largest_share >= limits.largest_share:
            return f"one row carries {self.largest_share:.0%} of the weight"
        if (error := self.log_ratio.error) >= limits.relative_error:
            if self.uncovered:
                return f"part of this prior lies at {self.uncovered}, where the chain has too few rows"
            return f"the density there has an error of {error:.0%}"
        return None


@dataclass(frozen=True, eq=False)
class Curve:
    """A run that has none of the conditional prior's parameters has a flat one."""

    conditional: Conditional
    method: str

    @property
    def run(self) -> Run:
        return self.conditional.run

    @property
    def name(self) -> str:
        return self.run.samples.source.path or "the chain"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if lacking := [name for name in self.conditional.names if not has(self.run, name)]:
            raise InputError(
                f"{self.name} has no column {lacking[0]!r}: `hyper` needs a run that sampled the hyper-parameter. "
                "For a chain with a fixed prior, use `sweep`"
            )
        return tuple(map(self.run.scope.full_name, self.conditional.names))

    @cached_property
    def hypers(self) -> list[Hyper]:
        run, sampled_under, found = self.run, self.run.samples.prior, []
        for name, column in zip(self.conditional.names, self.columns, strict=True):
            if column not in run.samples.sampled:
                raise SpecError(f"{name!r} was not sampled: write the spec and the grid in terms of what was")
            prior, owner = sampled_under.marginal(column), sampled_under.owner(column)
            if prior is None or owner is None or not prior.proper:
                raise SpecError(
                    f"the files give no proper hyper-prior for {name!r}: " + run.ask_for_prior([column])
                )
            tied = [f for f in sampled_under.extras if len(inputs(f)) > 1 and inputs(f) <= set(self.columns)]
            if len(owner.names) > 1 or tied:
                raise SpecError(f"the hyper-prior of {name!r} must be independent of the other parameters")
            weights = run.posterior.weights * self.conditional.bears_on(name)
            found.append(Hyper(prior, run.posterior.columns[column], weights))
        return found

    @cached_property
    def iwmde(self) -> Iwmde:
        posterior = self.run.posterior
        return Iwmde.of(self.conditional, self.hypers, posterior.weights, posterior.batches)

    @cached_property
    def _estimator(self) -> Iwmde | Kde:
        return Kde.of(self.hypers, self.run.posterior.effective_rows) if self.method == "kde" else self.iwmde

    @cached_property
    def obstacle(self) -> str | None:
        """Why this run can give no value at all."""
        if fault := "; ".join(f.message for f in self.run.faults()):
            return fault
        if self.hypers and not self.iwmde.consistent:
            return (
                f"the sampled {' and '.join(self.conditional.names)} of {self.name} contradict the stated model: "
                "check the conditional prior (all that depends on the hyper-parameters, as it was sampled) and "
                "the hyper-prior, and that the likelihood does not use them"
            )
        return None

    def point(self, hyper: Mapping[str, float]) -> tuple[float, ...]:
        return tuple(hyper[name] for name in self.conditional.names)

    def at(self, hyper: Mapping[str, float], rows: Bools | None = None) -> Ordinate:
        """With `rows`, the joint density of the hyper-parameters and of the models that those rows are in."""
        if not self.hypers:
            return Ordinate(Estimate(0.0))
        point = self.point(hyper)
        for name, value, stated in zip(self.conditional.names, point, self.hypers, strict=True):
            if not stated.prior.support[0] <= value <= stated.prior.support[1]:
                return Ordinate(
                    None, absent=f"{name} = {value:g} is outside its hyper-prior, {stated.prior.text}"
                )
        if fault := self.conditional.fault(point):
            return Ordinate(None, absent=f"{NO_PRIOR}: {fault}")
        terms = self._estimator.terms(point)
        assert terms is not None
        found = self._ordinate(*terms, rows)
        missed = [gap for coverage in self._coverages for gap in coverage.gaps(point, rows)]
        if found.log_ratio is None or not (most := sum(gap.most for gap in missed)) > 0:
            return found
        region = max(missed, key=lambda gap: gap.most).region if most / 2 > found.log_ratio.error else None
        return replace(found, log_ratio=found.log_ratio.widened(min(most / 2, 100.0)), uncovered=region)

    @cached_property
    def _coverages(self) -> list[Coverage]:
        # A kernel estimate reads only the sampled hyper-parameters, so it misses nothing in this way.
        return [] if self.method == "kde" else coverages(self.conditional, self.iwmde.coarse_nodes)

    def _ordinate(self, scale: float, terms: Floats, cruder: Floats, rows: Bools | None) -> Ordinate:
        posterior = self.run.posterior
        weights = posterior.weights if rows is None else posterior.weights * rows
        parts = weights * terms
        total, other, square = float(parts.sum()), float(weights @ cruder), float(parts @ parts)
        if not (total > 0 and square > 0):
            return Ordinate(None, 0.0, absent="none of the chain's rows bears on it")
        shifts = np.log(np.maximum(posterior.batches.sums(parts) / total, 1e-12) / self._rest)
        estimate = Estimate(scale + math.log(total), shifts, abs(other / total - 1))
        return Ordinate(estimate, total**2 / square / posterior.batches.tau, float(parts.max()) / total)

    @cached_property
    def _rest(self) -> Floats:
        return self.run.posterior.batches.sums(self.run.posterior.weights)

    @property
    def warnings(self) -> list[str]:
        """The run's own, and any limit that its files put on a parameter whose conditional prior goes further."""
        # A fault that spoils only other parameters' priors, such as a model indicator's being discrete, is none here.
        used = self.conditional.parameters | set(self.columns)
        findings = self.run.audit.findings
        harmless = [
            f.message
            for f in findings
            if f.spoils == "parameters" and f.parameters and not used & set(f.parameters)
        ]
        posterior, found = self.run.posterior, [w for w in self.run.warnings if w not in harmless]
        for name in sorted(self.conditional.parameters & set(self.run.samples.sampled)):
            x, (lo, hi) = posterior.columns[name], self.run.prior.without_extras.bounds(name)
            near = 0.1 * math.sqrt(np.cov(x, aweights=posterior.weights, ddof=0))
            if cuts := [end for end in (lo, hi) if end and posterior.weights @ (abs(x - end) < near) > 1e-3]:
                found.append(
                    f"the rows reach the sampler's limit at {name} = {cuts[0]:g}: any conditional prior past it "
                    "counts as having zero likelihood"
                )
        return found


def inputs(factor: Factor) -> set[str]:
    """The columns that a factor is a function of, as far as the files say."""
    return set(getattr(factor, "depends", None) or factor.names)
