"""Power scaling (Kallioinen et al. 2024): which results rest on the prior, and on which part of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.analyses.evidence import summarised_quantities
from evidencesens.analyses.power.conflict import distance_from_data, own_distance
from evidencesens.analyses.power.diagnosis import (
    Circumstances,
    conclusion,
    prior_sample,
    reading_of,
)
from evidencesens.analyses.power.log_terms import (
    LogTerm,
    PriorBlock,
    PriorBlocks,
    RaisedTerm,
    likelihood_faults,
    likelihood_term,
    prior_term,
    scaled_factors,
    unscaled_parameters,
)
from evidencesens.analyses.power.prior_edges import MovedEdge, behind_hidden_edges, moved_edges
from evidencesens.analyses.power.sensitivity import (
    BlockShare,
    EdgeResponse,
    PowerScaling,
    Scaled,
    Sensitivity,
)
from evidencesens.arrays import Floats, Ints
from evidencesens.errors import InputError
from evidencesens.messages import joined, listed
from evidencesens.priors.expressions import Expr
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason, explained
from evidencesens.run import Run
from evidencesens.stats.cjs import cjs_distances
from evidencesens.stats.contraction import Contraction, contraction_of, occupied_width
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.weighted import SortedSample
from evidencesens.value import Value

# The threshold and the two powers of the CJS sensitivity are those of arviz-stats, so that results can be compared.
DEFAULT_THRESHOLD = 0.05
CJS_POWERS = (0.99, 1.01)
# An elasticity is the slope in ln alpha between these powers, which lie equally far from 1.
LOW_POWER, HIGH_POWER = 0.8, 1.25
# Each power that is asked for holds a weight for every row.
MAX_POWERS = 100
# Modes are narrow if they occupy less than this many standard deviations, which is half of what a Gaussian does.
NARROW_MODES = 2


def power(
    source: Chain,
    quantities: str | Sequence[str] | None = None,
    *,
    blocks: PriorBlocks | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    alphas: float | Sequence[float] = (),
    **options: Any,
) -> PowerScaling:
    """How each quantity responds to a power of the prior or of the likelihood, and to the prior's edges.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes. No flow is fitted.
    quantities
        Columns, or expressions of them. The default is the sampled parameters and the defined names.
    blocks
        Groups of the prior's factors, such as {"calibration": "A_planck, cal*"}. By default each factor is a block.
    threshold
        The response from which a prior or an edge is said to matter.
    alphas
        Further powers, for each of which the means and ln Z are given.
    **options
        As for `read`.

    Returns
    -------
    PowerScaling
        A `conclusion`, and each quantity's row by name, with its `reading` and the numbers behind it.

    Examples
    --------
    >>> result = es.power(es.example_chain())
    >>> [row.reading for row in result]
    ['cut by the prior', 'cut by the prior', 'prior-dominated']
    """
    if not (isinstance(threshold, Real) and 0 < threshold < math.inf):
        raise InputError(f"the threshold must be a positive number, not {threshold!r}")
    powers = _checked_powers(alphas)
    run = read(source, **options)
    if run.mixes_priors:
        raise InputError("power scaling takes one chain, not several pooled under different priors")
    exprs = _expressions(run, quantities)
    if faults := run.faults():
        return _no_readings(run, list(exprs), float(threshold), faults)

    scaling = _Scaling(run, blocks, float(threshold), powers)
    rows, means = [], {}
    for name, expr in exprs.items():
        row, means[name] = scaling.measure(name, expr)
        rows.append(row)
    by_prior = scaling.log_z_elasticity(scaling.prior)
    by_likelihood = scaling.log_z_elasticity(scaling.likelihood)
    return PowerScaling(
        conclusion=conclusion(rows),
        threshold=scaling.threshold,
        rows=tuple(rows),
        log_z_prior_elasticity=by_prior.value,
        log_z_prior_elasticity_err=by_prior.error,
        log_z_likelihood_elasticity=by_likelihood.value,
        log_z_likelihood_elasticity_err=by_likelihood.error,
        scaled=tuple(
            _scaled_row(scaling.raised[term, alpha], means) for term in scaling.terms for alpha in powers
        ),
        prior=run.prior.statements,
        reasons=scaling.reasons(),
        notes=_notes(run),
        warnings=run.warnings,
        labels=run.samples.labels,
    )


def _checked_powers(alphas: float | Sequence[float]) -> tuple[float, ...]:
    given = np.ravel(alphas).tolist()
    for alpha in given:
        if not (isinstance(alpha, Real) and 1e-3 <= float(alpha) <= 1e3):
            raise InputError(f"a power must be a number from 0.001 to 1000, not {alpha!r}")
    if len(given) > MAX_POWERS:
        raise InputError(f"at most {MAX_POWERS} powers can be asked for at once, not {len(given)}")
    return tuple(dict.fromkeys(map(float, given)))


def _expressions(run: Run, quantities: str | Sequence[str] | None) -> dict[str, Expr]:
    names = [quantities] if isinstance(quantities, str) else list(quantities or ())
    exprs = {name: run.scope.quantity(name) for name in names or summarised_quantities(run)}
    for name, expr in exprs.items():
        if not expr.names:
            raise InputError(f"{name} names none of the chain's parameters")
        if not np.isfinite(expr(run.posterior.columns)).all():
            raise InputError(f"{name} is not a finite number on some of the chain's rows")
    return exprs


def _no_readings(run: Run, names: list[str], threshold: float, faults: tuple[Reason, ...]) -> PowerScaling:
    return PowerScaling(
        conclusion=joined("", ["This chain gives no reading: ", explained(faults), "."]),
        threshold=threshold,
        rows=tuple(
            Sensitivity(name=name, sentence=f"{name} has no reading: the chain is unsound.") for name in names
        ),
        prior=run.prior.statements,
        reasons=faults,
        warnings=run.warnings,
        labels=run.samples.labels,
    )


class _Shifts(NamedTuple):
    """How far one quantity's mean moves, in its standard deviations."""

    original: Estimate  # The mean itself, which is zero, with its replicates.
    at_power: dict[RaisedTerm, Estimate]  # Only for the powers that pass the gate.
    with_edge: dict[MovedEdge, Estimate]
    # The derivative of the mean with respect to alpha, at 1, is the quantity's covariance with the log density.
    term_derivative: dict[LogTerm, Estimate]
    block_derivative: dict[PriorBlock, Estimate]


class _Response(NamedTuple):
    """How one quantity responds to the prior, or to the likelihood."""

    derivative: Value = Value()
    elasticity: Value = Value()
    cjs: float | None = None


class _Scaling:
    """The weights of one run under each power and each moved edge. Every quantity shares them."""

    def __init__(
        self, run: Run, blocks: PriorBlocks | None, threshold: float, powers: tuple[float, ...]
    ) -> None:
        self.run, self.threshold = run, threshold
        self.unscaled = unscaled_parameters(run)
        self.unmeasured = list(dict.fromkeys([*self.unscaled, *behind_hidden_edges(run)]))
        self.likelihood_faults = likelihood_faults(run)

        prior = prior_term(run, blocks)
        self.blocks = prior.blocks
        self.prior = prior if len(self.unscaled) < len(run.samples.sampled) else None
        self.likelihood = None if self.likelihood_faults else likelihood_term(run)
        self.terms = [term for term in (self.prior, self.likelihood) if term]

        alphas = dict.fromkeys((LOW_POWER, HIGH_POWER, *powers))
        self.raised = {(term, alpha): term.raised(alpha) for term in self.terms for alpha in alphas}
        self.passed = [raised for raised in self.raised.values() if raised.passed_gate]
        self.factors = scaled_factors(run)
        self.edges = moved_edges(run, self.factors)
        self._log_l = self.likelihood.centred if self.likelihood else None

        weights = run.posterior.weights
        new_weights = [weights] + [
            raised.term.weights(raised.reweighting.log_ratios) for raised in self.passed
        ]
        new_weights += [weights * edge.kept for edge in self.edges]
        log_densities = [term.centred for term in self.terms] + [block.centred for block in self.blocks]
        self._means = run.posterior.batches.weighted_means(weights, new_weights, log_densities)
        # Powers this near 1 give ratios with no tail to smooth, so they need no gate.
        self._cjs_weight_changes = {
            term: [term.weights(term.log_ratios(alpha)) - weights for alpha in CJS_POWERS]
            for term in self.terms
            if term.sd
        }

    def measure(self, name: str, expr: Expr) -> tuple[Sensitivity, dict[RaisedTerm, Estimate]]:
        """The quantity's row, and its mean under each power that passes the gate."""
        posterior = self.run.posterior
        values = np.asarray(expr(posterior.columns), np.float64)
        mean = float(posterior.weights @ values)
        sd = math.sqrt(posterior.weights @ (values - mean) ** 2)
        if not sd > 1e-13 * abs(mean):  # Rounding leaves a constant this much scatter.
            return Sensitivity(
                name=name, mean=mean, sd=0.0, sentence=f"{name} has no reading: it is constant."
            ), {}

        z = (values - mean) / sd
        shifts = self._shifts(z)
        order = posterior.columns.order(expr.leaf) if expr.op == "name" else np.argsort(values)
        ranked = SortedSample(values[order], posterior.weights[order])
        prior = self._response(self.prior, shifts, ranked, order)
        likelihood = self._response(self.likelihood, shifts, ranked, order)
        learnt = self._learning(expr, ranked)
        diagnostics = [
            raised.reweighting.diagnostics for term in self.terms for raised in self._low_and_high(term)
        ]
        row = Sensitivity(
            name=name,
            mean=mean,
            sd=sd,
            prior_elasticity=prior.elasticity.value,
            prior_elasticity_err=prior.elasticity.error,
            likelihood_elasticity=likelihood.elasticity.value,
            likelihood_elasticity_err=likelihood.elasticity.error,
            ratio=self._ratio(prior.elasticity.estimate, likelihood.elasticity.estimate),
            prior_derivative=prior.derivative.value,
            prior_derivative_err=prior.derivative.error,
            likelihood_derivative=likelihood.derivative.value,
            likelihood_derivative_err=likelihood.derivative.error,
            prior_cjs=prior.cjs,
            likelihood_cjs=likelihood.cjs,
            contraction=learnt.contraction if learnt else None,
            overlap=learnt.overlap if learnt else None,
            shift=learnt.shift if learnt else None,
            grade=learnt.grade if learnt else None,
            k_hat=max((each.k_hat for each in diagnostics if each.k_hat is not None), default=None),
            ess_fraction=min((each.ess_fraction or 0.0 for each in diagnostics), default=None),
            blocks=_block_shares(shifts),
            edges=self._edge_responses(expr, z, shifts),
        )
        reading, sentence = reading_of(row, self._circumstances(expr, z, ranked, shifts, prior))
        means = {
            raised: (shifts.original + shift).times(sd) + mean for raised, shift in shifts.at_power.items()
        }
        return replace(row, reading=reading, sentence=sentence), means

    def log_z_elasticity(self, term: LogTerm | None) -> Value:
        if term is None:
            return Value()
        low, high = self._low_and_high(term)
        for raised in (low, high):
            if not raised.passed_gate:
                context = (
                    f"no {term.component} elasticities (the derivatives, the CJS and the readings stand), "
                    f"because of the weights at the power {raised.alpha}"
                )
                return Value.absent(*(reason.within(context) for reason in raised.log_bf.reasons))
        for raised in (low, high):
            if not raised.log_bf.known:
                context = f"no {term.component} elasticity of ln Z"
                return Value.absent(*(reason.within(context) for reason in raised.log_bf.reasons))
        return _elasticity(low.log_bf, high.log_bf)

    def reasons(self) -> tuple[Reason, ...]:
        """Why any number of the table is withheld."""
        reasons = []
        if self.unscaled:
            text = f"the prior of {listed(self.unscaled)} is not known, so it is not scaled"
            reasons.append(Reason(Code.UNKNOWN_PRIOR, text, self.run.ask_for_prior(self.unscaled)))
        reasons += [fault.within("the likelihood is not scaled") for fault in self.likelihood_faults]
        for term in self.terms:
            reasons += self.log_z_elasticity(term).reasons
        return tuple(reasons)

    def _low_and_high(self, term: LogTerm) -> tuple[RaisedTerm, RaisedTerm]:
        return self.raised[term, LOW_POWER], self.raised[term, HIGH_POWER]

    def _shifts(self, z: Floats) -> _Shifts:
        (original, *moved), covariances = self._means.of(z)
        # Most of a mean's noise is in the original mean too, and cancels replicate by replicate.
        means = [mean - original for mean in moved]
        powers, terms = len(self.passed), len(self.terms)
        return _Shifts(
            original=original,
            at_power=dict(zip(self.passed, means[:powers], strict=True)),
            with_edge=dict(zip(self.edges, means[powers:], strict=True)),
            term_derivative=dict(zip(self.terms, covariances[:terms], strict=True)),
            block_derivative=dict(zip(self.blocks, covariances[terms:], strict=True)),
        )

    def _response(
        self, term: LogTerm | None, shifts: _Shifts, ranked: SortedSample, order: Ints
    ) -> _Response:
        if term is None:
            return _Response()
        low, high = (Value(shifts.at_power.get(raised)) for raised in self._low_and_high(term))
        cjs = 0.0
        if term.sd:
            distances = cjs_distances(ranked, (change[order] for change in self._cjs_weight_changes[term]))
            cjs = float(np.mean(distances / np.abs(np.log2(CJS_POWERS))))
        return _Response(Value(shifts.term_derivative[term]), _elasticity(low, high), cjs)

    def _ratio(self, prior: Estimate | None, likelihood: Estimate | None) -> float | None:
        """The prior's elasticity over the likelihood's, unless both are near zero or the divisor is noise."""
        if prior is None or likelihood is None:
            return None
        if max(abs(prior.value), abs(likelihood.value)) < self.threshold:
            return None
        if abs(likelihood.value) <= 2 * likelihood.error:
            return None
        return prior.value / likelihood.value + 0.0  # Adding zero turns -0.0 into 0.0.

    def _learning(self, expr: Expr, ranked: SortedSample) -> Contraction | None:
        if not set(expr.names).isdisjoint(self.unscaled):
            return None
        before = prior_sample(self.run.prior, expr)
        return contraction_of(before, ranked, max(self.run.posterior.effective_rows, 2)) if before else None

    def _edge_responses(self, expr: Expr, z: Floats, shifts: _Shifts) -> tuple[EdgeResponse, ...]:
        responses = []
        for edge, shift in shifts.with_edge.items():
            response = shift.times(1 / edge.step)
            cuts = edge.cuts(self.run.posterior, expr, z, response, self.threshold)
            responses.append(
                EdgeResponse(edge=edge.text, response=response.value, response_err=response.error, cuts=cuts)
            )
        return tuple(sorted(responses, key=lambda edge: (not edge.cuts, -abs(edge.response))))

    def _circumstances(
        self, expr: Expr, z: Floats, ranked: SortedSample, shifts: _Shifts, prior: _Response
    ) -> Circumstances:
        block = self._main_block(z, shifts) if (prior.cjs or 0.0) >= self.threshold else None
        return Circumstances(
            threshold=self.threshold,
            prior_noise=self._cjs_noise(self.prior),
            likelihood_noise=self._cjs_noise(self.likelihood),
            main_block=block.name if block else None,
            distance=distance_from_data(self.run.posterior, self._log_l, block.factors) if block else None,
            own_distance=own_distance(self.run.posterior, self._log_l, self.factors, expr),
            narrow_modes=occupied_width(ranked, self.run.posterior.effective_rows)
            < NARROW_MODES * ranked.moments()[1],
            unmeasured=self._unmeasured_behind(expr, z),
        )

    def _cjs_noise(self, term: LogTerm | None) -> float:
        return (
            limits.CJS_NOISE_FACTOR * term.sd / math.sqrt(self.run.posterior.effective_rows) if term else 0.0
        )

    def _main_block(self, z: Floats, shifts: _Shifts) -> PriorBlock | None:
        """The block that moves the mean and the width most. A prior centred on the posterior moves only the width."""
        if len(self.blocks) < 2:
            return self.blocks[0] if self.blocks else None
        # For a Gaussian z, (z^2 - 1) / sqrt(2) has unit variance too, so the two covariances can be compared.
        weighted_square = self.run.posterior.weights * (z * z - 1) / math.sqrt(2)
        return max(
            self.blocks,
            key=lambda block: math.hypot(
                shifts.block_derivative[block].value, weighted_square @ block.centred
            ),
        )

    def _unmeasured_behind(self, expr: Expr, z: Floats) -> Sequence[str]:
        """The parameters whose priors could not be tested and may matter: the quantity's own, or correlated ones."""
        if own := [name for name in self.unmeasured if name in expr.names]:
            return own
        posterior, correlated = self.run.posterior, []
        noise = limits.UNKNOWN_PRIOR_CORRELATION_ERRORS / math.sqrt(posterior.effective_rows)
        for name in self.unmeasured:
            other = posterior.columns[name] - posterior.weights @ posterior.columns[name]
            covariance, sd = posterior.weights @ (z * other), math.sqrt(posterior.weights @ other**2)
            if abs(covariance) > max(self.threshold, noise) * sd:
                correlated.append(name)
        if not correlated and self.prior is None:
            return self.unscaled
        return correlated


def _elasticity(at_low_power: Value, at_high_power: Value) -> Value:
    return (at_high_power - at_low_power).times(1 / math.log(HIGH_POWER / LOW_POWER))


def _block_shares(shifts: _Shifts) -> tuple[BlockShare, ...]:
    total = sum(abs(derivative.value) for derivative in shifts.block_derivative.values()) or 1.0
    return tuple(
        BlockShare(
            block=block.name,
            derivative=derivative.value,
            derivative_err=derivative.error,
            share=abs(derivative.value) / total,
        )
        for block, derivative in shifts.block_derivative.items()
    )


def _scaled_row(raised: RaisedTerm, means: Mapping[str, Mapping[RaisedTerm, Estimate]]) -> Scaled:
    own = {name: by_power[raised] for name, by_power in means.items() if raised in by_power}
    diagnostics = raised.reweighting.diagnostics
    return Scaled(
        component=raised.term.component,
        alpha=raised.alpha,
        log_bf=raised.log_bf.value,
        log_bf_err=raised.log_bf.error,
        means={name: mean.value for name, mean in own.items()},
        means_err={name: mean.error for name, mean in own.items()},
        k_hat=diagnostics.k_hat,
        ess_fraction=diagnostics.ess_fraction,
        effective_rows=diagnostics.effective_rows,
        reasons=raised.log_bf.reasons,
    )


def _notes(run: Run) -> tuple[str, ...]:
    prior, notes = run.prior, []
    ranges = [prior.without_extras.bounds(name) for name in prior.parameters]
    if any(math.isfinite(hi - lo) for lo, hi in ranges):
        notes.append(
            "ln Z also rests on each prior's range, which no power changes: doubling a uniform range that "
            "the posterior does not reach lowers it by 0.69"
        )
    # A factor of derived columns acts on the sampled parameters in an unknown way, unless it names its inputs.
    of_derived = [extra for extra in prior.extras if not set(extra.names) <= set(prior.parameters)]
    if left_out := [extra.text for extra in of_derived if extra.inputs == extra.names]:
        notes.append(f"contraction, overlap and shift are from the prior without {listed(left_out)}")
    if missing := run.samples.missing:
        notes.append(f"the chain has no column for {listed(missing)}, so no prior on them is scaled")
    return tuple(notes)
