"""Power scaling (Kallioinen et al. 2024): which results rest on the prior, and on which part of it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from evidencesens.analyses.power import priors, terms
from evidencesens.analyses.power.conflict import disagreement
from evidencesens.analyses.power.edges import STEP, MovedEdge, behind_unseen_edges, moved_edges
from evidencesens.analyses.power.means import Means
from evidencesens.analyses.power.reading import conclusion, read_row
from evidencesens.analyses.power.results import BlockShare, EdgeResponse, PowerScaling, Scaled, Sensitivity
from evidencesens.analyses.power.terms import Blocks, LogTerm
from evidencesens.arrays import Floats
from evidencesens.errors import InputError
from evidencesens.messages import listed
from evidencesens.priors.expressions import Expr
from evidencesens.reading import read
from evidencesens.reasons import explained
from evidencesens.run import Run
from evidencesens.stats.cjs import cjs_distances
from evidencesens.stats.contraction import Sorted, learning
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.importance import Reweighting

THRESHOLD = 0.05
LOW, HIGH = 0.8, 1.25
CJS_POWERS = (0.99, 1.01)
MOST_POWERS = 100
# By chance alone, the CJS sensitivity is seldom above this times sd(log density) / sqrt(effective rows).
CJS_NOISE = 0.5
# Each quantity is tested against every edge, so another parameter's edge must stand out by this many errors.
EDGE_ERRORS = 4
# Fewer will do if a correlation implies the threshold too, and none if it implies this many times the threshold.
BORNE_OUT_ERRORS, INHERITED = 3, 3


def power(
    source: Any,
    quantities: str | Sequence[str] | None = None,
    *,
    blocks: Blocks | None = None,
    threshold: float = THRESHOLD,
    alphas: float | Sequence[float] = (),
    **options: Any,
) -> PowerScaling:
    """How each of `quantities` responds to a power of the prior or the likelihood, and to the prior's edges.

    `quantities` are columns or expressions: by default the sampled parameters and defined names. `blocks`, such as
    {"calibration": "A_planck, cal*"}, group the prior's factors. Each of `alphas` also gets its means and ln Z.
    `source` is a Run, or anything that `read` takes with `options`.
    """
    if not (isinstance(threshold, Real) and 0 < threshold < math.inf):
        raise InputError(f"the threshold must be a positive number, not {threshold!r}")
    powers = _powers(alphas)
    run = read(source, **options)
    if run.posterior.prior != run.prior:
        raise InputError("power scaling takes one chain, not several pooled under different priors")
    exprs = _resolved(run, quantities)
    common: dict[str, Any] = {
        "threshold": float(threshold),
        "prior": run.prior.statements,
        "warnings": run.warnings,
        "labels": run.samples.labels,
    }
    if fault := explained(run.faults()):
        rows = tuple(
            Sensitivity(name=name, sentence=f"{name} has no reading: the chain is unsound.") for name in exprs
        )
        return PowerScaling(
            conclusion=f"This chain gives no reading: {fault}.", rows=rows, reason=fault, **common
        )
    study = _Study(run, terms.prior_term(run, blocks), threshold, powers)
    measured = {name: study.measure(name, expr) for name, expr in exprs.items()}
    rows = tuple(row for row, _ in measured.values())
    log_z: dict[str, Any] = {}
    for term in study.terms:
        low, high = study.log_bf[term, LOW], study.log_bf[term, HIGH]
        if not isinstance(low, str) and not isinstance(high, str):
            log_z |= numbers(f"log_z_{term.component}_elasticity", _slope(low, high))
    means = {name: found for name, (_, found) in measured.items()}
    return PowerScaling(
        conclusion=conclusion(rows),
        rows=rows,
        **log_z,
        scaled=tuple(study.scaled(term, alpha, means) for term in study.terms for alpha in powers),
        reason=study.reason,
        notes=study.notes,
        **common,
    )


def numbers(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {name: estimate and float(estimate.value), f"{name}_err": estimate and estimate.error}


def _powers(alphas: float | Sequence[float]) -> tuple[float, ...]:
    given = np.ravel(alphas).tolist()
    if wrong := [alpha for alpha in given if not (isinstance(alpha, Real) and 1e-3 <= float(alpha) <= 1e3)]:
        raise InputError(f"a power must be a number from 0.001 to 1000, not {wrong[0]!r}")
    if len(given) > MOST_POWERS:
        raise InputError(f"at most {MOST_POWERS} powers can be asked for at once, not {len(given)}")
    return tuple(dict.fromkeys(map(float, given)))


def _resolved(run: Run, quantities: str | Sequence[str] | None) -> dict[str, Expr]:
    scope = run.scope
    asked = [quantities] if isinstance(quantities, str) else list(quantities or ())
    exprs = {}
    for name in asked or [*scope.sampled, *scope.definitions]:
        expr = scope.resolve(Expr("name", leaf=name) if name in scope.names else name)
        if not expr.names:
            raise InputError(f"{name} names none of the chain's parameters")
        if np.isfinite(expr(scope.columns)).all():
            exprs[name] = expr
        elif asked:
            raise InputError(f"{name} is not a finite number on some of the chain's rows")
    return exprs


def _slope(low: Estimate, high: Estimate) -> Estimate:
    return (high - low).times(1 / math.log(HIGH / LOW))


@dataclass(frozen=True, eq=False)
class _Study:
    """The weights of one run, which every quantity shares."""

    run: Run
    prior: LogTerm
    threshold: float
    powers: tuple[float, ...]

    @cached_property
    def unknown(self) -> tuple[str, ...]:
        return terms.unknown_priors(self.run)

    @cached_property
    def unmeasured(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.unknown, *behind_unseen_edges(self.run)]))

    @cached_property
    def likelihood(self) -> LogTerm | str:
        return terms.likelihood_term(self.run)

    @cached_property
    def terms(self) -> list[LogTerm]:
        prior = [self.prior] if len(self.unknown) < len(self.run.samples.sampled) else []
        return prior if isinstance(self.likelihood, str) else [*prior, self.likelihood]

    @cached_property
    def weighings(self) -> dict[tuple[LogTerm, float], Reweighting]:
        powers = dict.fromkeys((LOW, HIGH, *self.powers))
        return {(term, alpha): term.weighed(alpha) for term in self.terms for alpha in powers}

    @cached_property
    def edges(self) -> list[MovedEdge]:
        return moved_edges(self.run, self.unknown)

    @cached_property
    def means(self) -> Means:
        posterior = self.run.posterior
        weights: dict[Hashable, Floats] = {None: posterior.weights}
        weights |= {
            key: key[0].weights(w.log_ratios) for key, w in self.weighings.items() if not w.log_mean.reason
        }
        weights |= {edge: posterior.weights * edge.kept for edge in self.edges}
        signed: dict[Hashable, Floats] = {term: posterior.weights * term.centred for term in self.terms}
        signed |= {name: posterior.weights * values for name, values in self.prior.blocks.items()}
        return Means(posterior.batches, weights, signed)

    @cached_property
    def cjs_changes(self) -> dict[LogTerm, list[Floats]]:
        """Of the weights. Powers this near 1 give ratios with no tail to smooth."""
        weights, varying = self.run.posterior.weights, [term for term in self.terms if term.sd]
        return {
            term: [term.weights(term.log_ratio(alpha)) - weights for alpha in CJS_POWERS] for term in varying
        }

    @cached_property
    def log_bf(self) -> dict[tuple[LogTerm, float], Estimate | str]:
        """ln Z(alpha) - ln Z(1), or why it is withheld."""
        return {
            key: weighing.log_mean.reason or self._log_bf(*key, weighing)
            for key, weighing in self.weighings.items()
        }

    def _log_bf(self, term: LogTerm, alpha: float, weighing: Reweighting) -> Estimate | str:
        bare = weighing.log_mean.estimate + (alpha - 1) * term.mean
        if term is not self.prior:
            if self.run.samples.log_likelihood is None:
                return "ln L is known only up to a constant"
            return explained(self.run.faults(constants=True, priors="all")) or bare
        if self.unknown or self.run.samples.missing:
            return "it needs the prior of every sampled parameter"
        integral = priors.log_power_integral(self.run.posterior.prior, alpha)
        if isinstance(integral, str):
            return integral
        return (
            bare - integral
            if term.sd or integral.error
            else Estimate(round((bare - integral).value, 9) + 0.0)
        )

    def measure(self, name: str, expr: Expr) -> tuple[Sensitivity, dict[Hashable, Estimate]]:
        """The quantity's row, and its mean under each power that passes the gates."""
        posterior = self.run.posterior
        values = np.asarray(expr(posterior.columns), np.float64)
        mean = float(posterior.weights @ values)
        sd = math.sqrt(posterior.weights @ (values - mean) ** 2)
        if not sd > 1e-13 * abs(mean):
            return Sensitivity(
                name=name, mean=mean, sd=0.0, sentence=f"{name} has no reading: it is constant."
            ), {}
        z = (values - mean) / sd
        found = self.means(z)
        order = posterior.columns.order(expr.leaf) if expr.op == "name" else np.argsort(values)
        ranked = Sorted(values[order], posterior.weights[order])
        fields = self._gates | self._learning(expr, ranked)
        for term in self.terms:
            fields |= numbers(f"{term.component}_derivative", found[term])
            if (term, LOW) in found and (term, HIGH) in found:
                fields |= numbers(f"{term.component}_elasticity", _slope(found[term, LOW], found[term, HIGH]))
            fields[f"{term.component}_cjs"] = 0.0
            if term.sd:
                distances = cjs_distances(ranked, (change[order] for change in self.cjs_changes[term]))
                fields[f"{term.component}_cjs"] = float(np.mean(distances / np.abs(np.log2(CJS_POWERS))))
        row = Sensitivity(
            name=name,
            mean=mean,
            sd=sd,
            blocks=self._shares(found),
            edges=self._responses(expr, z, found),
            **fields,
        )
        noise = [
            0.0 if isinstance(term, str) else CJS_NOISE * term.sd / math.sqrt(posterior.effective_rows)
            for term in (self.prior, self.likelihood)
        ]
        source = self._source(z, found) if (row.prior_cjs or 0) >= self.threshold else None
        sigma = disagreement(posterior, self.prior.factors.get(source, ())) if source else None
        reading, sentence = read_row(
            row, self.threshold, (noise[0], noise[1]), source, sigma, self._doubt(expr, z)
        )
        scaled: dict[Hashable, Estimate] = {
            key: found[key].times(sd) + mean for key in self.weighings if key in found
        }
        return replace(row, ratio=self._ratio(row), reading=reading, sentence=sentence), scaled

    @cached_property
    def _gates(self) -> dict[str, Any]:
        used = [self.weighings[term, alpha] for term in self.terms for alpha in (LOW, HIGH)]
        return {
            "k_hat": max(
                (w.diagnostics.k_hat for w in used if w.diagnostics.k_hat is not None), default=None
            ),
            "ess_fraction": min((w.diagnostics.ess_fraction for w in used), default=None),
        }

    def _learning(self, expr: Expr, ranked: Sorted) -> dict[str, Any]:
        posterior = self.run.posterior
        points = None if set(expr.names) & set(self.unknown) else priors.prior_points(posterior.prior, expr)
        learnt = points and learning(points, ranked, max(posterior.effective_rows, 2))
        return asdict(learnt) | {"grade": learnt.grade} if learnt else {}

    def _ratio(self, row: Sensitivity) -> float | None:
        """Prior over likelihood, unless both are near zero or the divisor is noise."""
        prior, likelihood = row.prior_elasticity, row.likelihood_elasticity
        if prior is None or likelihood is None or max(abs(prior), abs(likelihood)) < self.threshold:
            return None
        return (
            prior / likelihood + 0.0 if abs(likelihood) > 2 * (row.likelihood_elasticity_err or 0) else None
        )

    def _shares(self, found: Mapping[Hashable, Estimate]) -> tuple[BlockShare, ...]:
        total = sum(abs(found[block].value) for block in self.prior.blocks) or 1.0
        return tuple(
            BlockShare(
                block=block, **numbers("derivative", found[block]), share=abs(found[block].value) / total
            )
            for block in self.prior.blocks
        )

    def _responses(
        self, expr: Expr, z: Floats, found: Mapping[Hashable, Estimate]
    ) -> tuple[EdgeResponse, ...]:
        responses = []
        for edge in self.edges:
            response = found[edge].times(1 / STEP)
            noise = 0.0 if set(edge.names) == set(expr.names) else EDGE_ERRORS * response.error
            implied = self._inherited(edge, z) * np.sign(response.value) / self.threshold
            if implied >= 1:
                noise = 0.0 if implied >= INHERITED else min(noise, BORNE_OUT_ERRORS * response.error)
            cuts = abs(response.value) >= max(self.threshold, noise)
            responses.append(EdgeResponse(edge=edge.text, **numbers("response", response), cuts=cuts))
        return tuple(sorted(responses, key=lambda edge: (not edge.cuts, -abs(edge.response))))

    def _inherited(self, edge: MovedEdge, z: Floats) -> float:
        """The response that a clear correlation with the edge's own quantity implies. It rests on all the rows, so
        it can bear out one that the few rows beside the edge give only roughly."""
        posterior = self.run.posterior
        correlation = float(posterior.weights @ (z * edge.distance))
        clear = abs(correlation) > EDGE_ERRORS / math.sqrt(posterior.effective_rows)
        return correlation * edge.response if clear else 0.0

    def _source(self, z: Floats, found: Mapping[Hashable, Estimate]) -> str | None:
        """The block that moves the mean and the width most. A prior centred on the posterior moves only the width."""
        if len(self.prior.blocks) < 2:
            return next(iter(self.prior.blocks), None)
        square = self.run.posterior.weights * (z * z - 1) / math.sqrt(2)
        pulls = {
            name: math.hypot(found[name].value, square @ values) for name, values in self.prior.blocks.items()
        }
        return max(pulls, key=pulls.__getitem__)

    def _doubt(self, expr: Expr, z: Floats) -> str | None:
        """A prior that is not known can move a quantity by as much as the two are correlated."""
        posterior = self.run.posterior
        linked = [name for name in self.unmeasured if name in expr.names]
        for name in () if linked else self.unmeasured:
            other = posterior.columns[name] - posterior.weights @ posterior.columns[name]
            least = max(self.threshold, 3 / math.sqrt(posterior.effective_rows))
            if abs(posterior.weights @ (z * other)) > least * math.sqrt(posterior.weights @ other**2):
                linked.append(name)
        if linked or self.prior not in self.terms:
            return f"it may rest on the prior of {listed(linked or self.unknown)}, which is not fully known"
        return None

    def scaled(self, term: LogTerm, alpha: float, means: Mapping[str, Mapping[Hashable, Estimate]]) -> Scaled:
        weighing, log_bf = self.weighings[term, alpha], self.log_bf[term, alpha]
        found = {name: own[term, alpha] for name, own in means.items() if (term, alpha) in own}
        return Scaled(
            component=term.component,
            alpha=alpha,
            **numbers("log_bf", None if isinstance(log_bf, str) else log_bf),
            means={name: mean.value for name, mean in found.items()},
            means_err={name: mean.error for name, mean in found.items()},
            k_hat=weighing.diagnostics.k_hat,
            ess_fraction=weighing.diagnostics.ess_fraction,
            effective_rows=weighing.diagnostics.effective_rows,
            reason=log_bf if isinstance(log_bf, str) else None,
        )

    @property
    def reason(self) -> str | None:
        reasons = []
        if self.unknown:
            reasons.append(
                f"the prior of {listed(self.unknown)} is not known, so it is not scaled: "
                + self.run.ask_for_prior(self.unknown)
            )
        if isinstance(self.likelihood, str):
            reasons.append(f"the likelihood is not scaled: {self.likelihood}")
        for term in self.terms:
            keys = [(term, LOW), (term, HIGH)]
            if failed := [key for key in keys if self.weighings[key].log_mean.reason]:
                reasons.append(
                    f"no {term.component} elasticities, since at the power {failed[0][1]} "
                    f"{self.weighings[failed[0]].log_mean.reason}; the derivatives, the CJS and the readings stand"
                )
            elif why := [found for key in keys if isinstance(found := self.log_bf[key], str)]:
                reasons.append(f"no {term.component} elasticity of ln Z: {why[0]}")
        return "; ".join(reasons) or None

    @property
    def notes(self) -> tuple[str, ...]:
        prior, notes = self.run.posterior.prior, []
        if any(math.isfinite(hi - lo) for lo, hi in map(prior.without_extras.bounds, prior.parameters)):
            notes.append(
                "ln Z also rests on each prior's range, which no power changes: doubling a uniform range that "
                "the posterior does not reach lowers it by 0.69"
            )
        if undrawn := priors.undrawn_factors(prior):
            notes.append(f"contraction, overlap and shift are from the prior without {listed(undrawn)}")
        if missing := self.run.samples.missing:
            notes.append(f"the chain has no column for {listed(missing)}, so no prior on them is scaled")
        return tuple(notes)
