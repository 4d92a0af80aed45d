"""A run that sampled the hyper-parameters: its evidence as a function of them, and its evidence at the anchor."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evidencesens.analyses.grid import Point
from evidencesens.analyses.hyper.conditional_prior import ClauseRows, ConditionalPrior, has_column
from evidencesens.analyses.hyper.hyper_density import Iwmde, Kde, QuadratureNode, RowTerms, SampledHyper
from evidencesens.answering import Effort, Model, answer
from evidencesens.answering.nulls import null_for
from evidencesens.answering.router import change_faults
from evidencesens.arrays import Bools, Floats
from evidencesens.errors import InputError, SpecError
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors import spec as specs
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.factors import Univariate
from evidencesens.priors.families import Family
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.change import Change
from evidencesens.weights.coverage import Gap, gaps
from evidencesens.weights.gate import DENSITY_RATIO_GATE, Diagnostics, Gate

# The error from regions without rows is capped, far above what the gate accepts, so that it stays finite.
MAX_GAP_ERROR = 100.0

# An averaged prior is tabulated at these ranks of the rows, and at these multiples of their range beyond each end.
_TABLE_RANKS = (1 - np.cos(np.linspace(0, np.pi, 40))) / 2
_TABLE_BEYOND = np.geomspace(0.01, 1, 6)


@dataclass(frozen=True, eq=False)
class ExtendedRun:
    """A run with its conditional prior. If it has none of that prior's parameters, its evidence does not vary."""

    conditional: ConditionalPrior
    method: str

    @property
    def run(self) -> Run:
        return self.conditional.run

    @property
    def name(self) -> str:
        return self.run.samples.source.path or "the chain"

    @cached_property
    def hyper_columns(self) -> tuple[str, ...]:
        for name in self.conditional.hyper_names:
            if not has_column(self.run, name):
                raise InputError(
                    f"{self.name} has no column {name!r}: `hyper` needs a run that sampled the hyper-parameter. "
                    "For a chain with a fixed prior, use `sweep`"
                )
        return tuple(map(self.run.scope.full_name, self.conditional.hyper_names))

    @cached_property
    def hypers(self) -> dict[str, SampledHyper]:
        """Each hyper-parameter that its conditional prior uses, by the grid's name for it."""
        run, found = self.run, {}
        tied = any(
            len(set(extra.inputs)) > 1 and set(extra.inputs) <= set(self.hyper_columns)
            for extra in run.sampled_under.extras
        )
        for name, column in zip(self.conditional.hyper_names, self.hyper_columns, strict=True):
            if column not in run.samples.sampled:
                raise SpecError(f"{name!r} was not sampled: write the spec and the grid in terms of what was")
            prior, owner = run.sampled_under.marginal(column), run.sampled_under.owner(column)
            if prior is None or owner is None or not prior.proper:
                raise SpecError(
                    f"the files give no proper hyper-prior for {name!r}: " + run.ask_for_prior([column])
                )
            if len(owner.names) > 1 or tied:
                raise SpecError(f"the hyper-prior of {name!r} must be independent of the other parameters")
            weights = run.posterior.weights * self.conditional.rows_that_use(name)
            found[name] = SampledHyper(prior, run.posterior.columns[column], weights)
        return found

    @cached_property
    def _iwmde(self) -> Iwmde:
        posterior, hypers = self.run.posterior, list(self.hypers.values())
        return Iwmde.of(self.conditional.log_density, hypers, posterior.weights, posterior.batches)

    @cached_property
    def _estimator(self) -> Iwmde | Kde:
        if self.method == "kde":
            return Kde.of(list(self.hypers.values()), self.run.posterior.effective_rows)
        return self._iwmde

    # What is wrong with the run.

    @property
    def faults(self) -> tuple[Reason, ...]:
        """Why this run can give no value at all."""
        if faults := self.run.faults():
            return faults
        if self.hypers and not self._iwmde.consistent:
            text = f"the sampled {' and '.join(self.hypers)} of {self.name} contradict the stated model"
            remedy = (
                "check the conditional prior (all that depends on the hyper-parameters, as it was sampled) and "
                "the hyper-prior, and that the likelihood does not use them"
            )
            return (Reason(Code.MISSTATED_PRIOR, text, remedy),)
        return ()

    @property
    def cautions(self) -> list[Reason]:
        """The run's own, as far as they bear on the conditional prior."""
        run, parameters = self.run, self.conditional.parameters
        # A fault in other parameters' priors, such as a model indicator's being discrete, does not matter here.
        used = parameters | set(self.hyper_columns)
        harmless = [
            finding
            for finding in run.audit.findings
            if finding.spoils == "parameters" and finding.parameters and used.isdisjoint(finding.parameters)
        ]
        return [caution for caution in run.cautions if caution not in harmless]

    # The evidence at any point, over that of the whole extended model.

    def log_density_ratio(
        self, hyper: Mapping[str, float], rows: Bools | None = None
    ) -> tuple[Value, Diagnostics]:
        """ln[p(g | data) / pi(g)], which is ln Z(g) less the extended model's ln Z. It has not passed the gate yet.

        With `rows`, it is the joint density of g and of the models that those rows are in.
        """
        if not self.hypers:
            return Value(Estimate(0.0)), Diagnostics()
        for name, sampled in self.hypers.items():
            lo, hi = sampled.prior.support
            if not lo <= hyper[name] <= hi:
                text = f"{name} = {hyper[name]:g} is outside its hyper-prior, {sampled.prior.text}"
                return Value.absent(Reason(Code.UNCOVERED, text)), Diagnostics()
        point = self.conditional.point(hyper)
        if fault := self.conditional.fault(point):
            return Value.absent(fault.within("these values make no prior")), Diagnostics()

        log_ratio, diagnostics = self._posterior_mean(self._estimator.row_terms(point), rows)
        if log_ratio.error is None:
            return log_ratio, diagnostics
        missed = self._gaps(point, rows)
        gap_error = sum(gap.most for gap in missed) / 2
        if gap_error > log_ratio.error:
            diagnostics = diagnostics._replace(gaps=tuple(missed))
        if gap_error > 0:
            log_ratio = log_ratio.widened(min(gap_error, MAX_GAP_ERROR))
        return log_ratio, diagnostics._replace(error=log_ratio.error)

    def _posterior_mean(self, found: RowTerms, rows: Bools | None) -> tuple[Value, Diagnostics]:
        posterior = self.run.posterior
        weights = posterior.weights if rows is None else posterior.weights * rows
        terms = weights * found.terms
        total, sum_of_squares = float(terms.sum()), float(terms @ terms)
        if not (total > 0 and sum_of_squares > 0):
            no_rows = Diagnostics(effective_rows=0.0)
            return Value.absent(*DENSITY_RATIO_GATE.failures(no_rows)), no_rows
        shifts = np.log(np.maximum(posterior.batches.sums(terms) / total, 1e-12) / self._jackknife_weights)
        bias = abs(float(weights @ found.cruder) / total - 1)
        diagnostics = Diagnostics(
            effective_rows=total**2 / sum_of_squares / posterior.batches.tau,
            largest_share=float(terms.max()) / total,
        )
        return Value(Estimate(found.log_scale + math.log(total), shifts, bias)), diagnostics

    @cached_property
    def _jackknife_weights(self) -> Floats:
        """The weight that is left without each batch."""
        return self.run.posterior.batches.sums(self.run.posterior.weights)

    def _gaps(self, point: Point, rows: Bools | None) -> list[Gap]:
        """Where the prior at `point` has mass and the chain has no rows, in the clauses that bear on `rows`.

        A narrow prior with heavy tails can centre where the chain has no rows. Its tails then give every row a
        similar weight, so no count of effective rows shows that its core was missed.
        """
        found = []
        for clause_rows, marginal in self._marginal_posteriors:
            if rows is None or (rows & clause_rows.rows).any():
                (name,) = marginal.sampled
                family = clause_rows.clause.density(self.conditional.hyper_names, point).marginal(name)
                found += gaps(marginal, Change(marginal.prior, Prior((Univariate(name, family),))))
        if self.method == "kde":
            # A kernel estimate reads only the sampled hyper-parameters, so it misses only what is past a limit.
            return [gap for gap in found if gap.past_old_prior and self._is_limited(gap.name)]
        return found

    def _is_limited(self, name: str) -> bool:
        return bool(np.isfinite(self.run.sampled_under.without_extras.bounds(name)).any())

    @cached_property
    def _marginal_posteriors(self) -> list[tuple[ClauseRows, Posterior]]:
        """Each parameter on its own, as if it had been sampled under its prior averaged over the hyper-prior.

        That prior stops at the sampler's limits, so what a conditional prior has past them is a region without rows.
        """
        whole, found = self.run.posterior, []
        for each in self.conditional.on_rows:
            for name, x in each.columns.items():
                ends = self.run.sampled_under.without_extras.bounds(name)
                averaged = _averaged_prior(
                    each, name, self.conditional.hyper_names, self._iwmde.coarse_nodes, ends
                )
                marginal = Posterior(
                    columns=LazyColumns.of({name: x}),
                    sampled=(name,),
                    rows=whole.rows[each.rows],
                    log_weights=whole.log_weights[each.rows],
                    batches=whole.batches.take(each.rows),
                    prior=Prior((Univariate(name, averaged),)),
                )
                found.append((each, marginal))
        return found

    # The evidence at the anchor, which turns a density ratio into a Bayes factor.

    def evidence_at(self, anchor: Mapping[str, float], null: Spec | None = None) -> Value:
        """ln Z under the conditional prior at `anchor`, or ln B against a `null` spec such as "delta = 0"."""
        if null is not None:
            replaced = specs.read(null, self.run.scope, self.run.prior).parameters
            if kept := sorted(self.conditional.parameters - set(replaced)):
                raise SpecError(
                    f"the null keeps the conditional prior of {kept[0]}, so its evidence varies too: "
                    "give an extended run of the null model instead"
                )
        try:
            run = self._reweighted_to(anchor)
        except SpecError as error:
            return Value.absent(Reason(Code.NO_SUCH_PRIOR, error.message))
        if null is None:
            return answer(run, effort=Effort.NO_RETRAINING).log_z
        simpler = null_for(run, null)
        if faults := change_faults(run, Change(run.prior, simpler.model(Model(run.prior)).prior)):
            return Value.absent(*faults)
        return simpler.against(answer(run, effort=Effort.NO_RETRAINING))

    def _reweighted_to(self, anchor: Mapping[str, float]) -> Run:
        """An ordinary run, whose prior is the conditional prior at `anchor`. A SpecError says why there is none."""
        run, conditional = self.run, self.conditional
        if not conditional.clauses:
            return run
        if any(clause.only_if for clause in conditional.clauses):
            raise SpecError("the run mixes several models")
        if run.mixes_priors:
            raise SpecError("it pools runs that have different priors")
        hypers, parameters = set(self.hyper_columns), conditional.parameters
        linking = [extra for extra in run.prior.extras if hypers.intersection(extra.inputs)]
        rest = Prior(
            tuple(density for density in run.prior.densities if hypers.isdisjoint(density.names)),
            tuple(extra for extra in run.prior.extras if extra not in linking),
        )
        sampled = tuple(name for name in run.samples.sampled if name not in hypers)
        scope = replace(run.scope, sampled=sampled)
        prior = specs.apply(rest, conditional.statements(anchor), scope, keep_extras=True)
        samples = replace(
            run.samples,
            sampled=sampled,
            prior=prior,
            log_prior=None,
            log_posterior=None,
            sampler_evidence=None,
        )

        # If the files give the parameters a whole prior of their own, and no factor links them to the
        # hyper-parameters, the conditional prior is in ln L or in a factor whose inputs are not known.
        has_own_prior = any(owner and owner.proper for owner in map(run.prior.owner, parameters))
        is_linked = any(parameters.intersection(extra.inputs) for extra in linking)
        has_unknown_factor = any(not set(extra.inputs) <= set(run.samples.sampled) for extra in rest.extras)
        if has_unknown_factor or (has_own_prior and not is_linked):
            because = "its ln L may hold the conditional prior"
            samples = replace(samples, log_likelihood=None, no_likelihood_because=because)

        log_weights = run.audit.log_weights + self._iwmde.log_ratios(conditional.point(anchor))
        kept = np.isfinite(log_weights)
        audit = replace(
            run.audit,
            samples=samples,
            rows=run.audit.rows[kept],
            log_weights=log_weights[kept],
            batches=run.audit.batches.take(kept),
        )
        return Run(audit, prior, run.seed, run.device)


def gate_failure(gate: Gate, log_ratio: Value, diagnostics: Diagnostics) -> Reason | None:
    """Why a density ratio has no value or fails `gate`.

    Its diagnostics have gaps only if those are most of its error, and a large error is then put down to them.
    """
    if not log_ratio.known:
        return log_ratio.reasons[0]
    failure = next(iter(gate.failures(diagnostics)), None)
    if failure and failure.code is Code.LARGE_ERROR and diagnostics.gaps:
        worst = max(diagnostics.gaps, key=lambda gap: gap.most)
        text = f"part of this prior lies at {worst.region}, where the chain has too few rows"
        remedy = "run again with wider limits, or state the conditional prior with its own if it was truncated there"
        return Reason(Code.UNCOVERED, text, remedy if worst.past_old_prior else None)
    return failure


def _averaged_prior(
    clause_rows: ClauseRows,
    name: str,
    hyper_names: tuple[str, ...],
    nodes: Sequence[QuadratureNode],
    ends: tuple[float, float],
) -> Family:
    """One parameter's conditional prior, averaged over the hyper-prior and tabulated around its rows."""
    families = []
    for node in nodes:
        with suppress(SpecError):  # A part of the hyper-prior may make no prior.
            families.append((node.weight, clause_rows.clause.density(hyper_names, node.point).marginal(name)))
    x, supports = clause_rows.columns[name], [family.support for _, family in families]
    lo, hi = min(max(np.min(supports), ends[0]), x.min()), max(min(np.max(supports), ends[1]), x.max())
    beyond = np.ptp(x) * _TABLE_BEYOND
    edges = np.unique(np.r_[x.min() - beyond, np.quantile(x, _TABLE_RANKS), x.max() + beyond].clip(lo, hi))
    # The table takes each bin's mass and not the density at points, since a node's prior may be narrower than a bin.
    masses = np.diff(np.sum([weight * family.cdf(edges) for weight, family in families], axis=0))
    densities, middles = np.maximum(masses, 1e-16) / np.diff(edges), (edges[1:] + edges[:-1]) / 2
    knots = np.unique(np.r_[edges[0], middles, edges[-1]])
    return Tabulated(tuple(knots), tuple(np.interp(knots, middles, densities)))
