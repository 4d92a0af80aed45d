"""Each side of a Bayes factor is a weighted sum of models' evidences, and each evidence varies with the prior."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evidencesens.analyses.hyper import limits
from evidencesens.analyses.hyper.conditional_prior import rows_where
from evidencesens.analyses.hyper.extended_run import ExtendedRun, gate_failure
from evidencesens.arrays import Bools, log_sum
from evidencesens.errors import InputError
from evidencesens.messages import joined, option
from evidencesens.priors.spec import Spec
from evidencesens.reasons import Code, Reason
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.gate import DENSITY_RATIO_GATE, DENSITY_RATIO_WARNING, Diagnostics

# A model with less than this share of its side raises no warning. Its error still counts.
MIN_WARNED_MODEL_SHARE = 0.1

# A model is an extended run, or the ln Z of a model that has no parameters.
RunOrLogZ = ExtendedRun | float


@dataclass(frozen=True, eq=False)
class WeightedModel:
    """One model or, with `rows`, the models that those rows of a product-space run are in.

    Its run's log density ratio plus `offset` is ln(its prior probability within its side x its evidence).
    """

    extended: ExtendedRun | None
    offset: Estimate
    rows: Bools | None = None


@dataclass(frozen=True)
class ModelAverage:
    """ln Z of one side at one point, with the first `refusal` and `warning` that the gate gives any of its models.

    ln Z is the sum of `terms` whose errors are independent: one for each run's rows and one for each model's anchor.
    Within a term, errors cancel between two points. `diagnostics` are those of the models that count.
    """

    terms: Mapping[object, Estimate] = field(default_factory=dict)
    diagnostics: Sequence[Diagnostics] = ()
    refusal: Reason | None = None
    warning: Reason | None = None

    def over(self, other: ModelAverage | None) -> Value:
        """ln Z(this) - ln Z(`other`)."""
        if other is None:
            return Value()
        if refusal := self.refusal or other.refusal:
            return Value.absent(refusal)
        terms = dict(self.terms)
        for source, term in other.terms.items():
            terms[source] = terms[source] - term if source in terms else -term
        error = math.hypot(*(term.error for term in terms.values()))
        return Value(Estimate(sum(term.value for term in terms.values()), systematic=error))


def average_at(models: Sequence[WeightedModel], hyper: Mapping[str, float], name_runs: bool) -> ModelAverage:
    """The sum of the models' weighted evidences at `hyper`. With `name_runs`, a reason says which run it is about."""

    def about(model: WeightedModel, failure: Reason | None) -> Reason | None:
        if failure and name_runs and model.extended:
            return replace(failure, text=f"in {model.extended.name}, " + failure.text)
        return failure

    ratios, log_evidences = [], []
    for model in models:
        log_ratio, diagnostics = Value(Estimate(0.0)), Diagnostics()
        if model.extended:
            log_ratio, diagnostics = model.extended.log_density_ratio(hyper, model.rows)
        if log_ratio.estimate is None:
            (reason,) = log_ratio.reasons
            refusal = about(model, reason) if reason.code is Code.NO_ROWS else reason
            return ModelAverage(diagnostics=[diagnostics], refusal=refusal)
        ratios.append((log_ratio, diagnostics))
        log_evidences.append(log_ratio.estimate + replace(model.offset, systematic=0.0))

    log_z = log_sum(np.array([estimate.value for estimate in log_evidences]))
    terms: dict[object, Estimate] = {}
    counted, refusal, warning = [], None, None
    for model, log_evidence, (log_ratio, diagnostics) in zip(models, log_evidences, ratios, strict=True):
        # To first order, each model's error enters ln Z in proportion to its share of the sum.
        share = math.exp(log_evidence.value - log_z)
        term = Estimate(share * log_z, share * log_evidence.shifts, share * log_evidence.systematic)
        terms[model.extended] = terms[model.extended] + term if model.extended in terms else term
        # The anchor's error is written as two replicates, so that it cancels between two points.
        terms[model] = Estimate(0.0, share * model.offset.systematic * np.array([-1.0, 1.0]))
        if share > limits.MIN_GATED_MODEL_SHARE:
            counted.append(diagnostics)
            refusal = refusal or about(model, gate_failure(DENSITY_RATIO_GATE, log_ratio, diagnostics))
        if share >= MIN_WARNED_MODEL_SHARE:
            warning = warning or about(model, gate_failure(DENSITY_RATIO_WARNING, log_ratio, diagnostics))
    return ModelAverage(terms, counted, refusal, warning)


@dataclass(frozen=True)
class Hypotheses:
    """The models on each side of the Bayes factor. If there are `reasons`, they say why a side has no models."""

    with_effect: Sequence[WeightedModel] = ()
    without_effect: Sequence[WeightedModel] = ()
    null_name: str | None = None
    anchored_by: str | None = None
    reasons: tuple[Reason, ...] = ()


def in_product_space(extended: ExtendedRun, include: str | None, prior_inclusion: float | None) -> Hypotheses:
    """The two sides of one run that holds every model. Its rows' shares give the odds, so it needs no anchor."""
    if include is None or prior_inclusion is None or not 0 < prior_inclusion < 1:
        raise InputError(
            "a product-space run needs both a test such as "
            + option("include", "effect == 1")
            + " and "
            + option("prior_inclusion")
            + ", the probability (between 0 and 1) that the sampler's prior gave those models"
        )
    rows, null_name = rows_where(extended.run, include), f"the models without {include}"
    if rows.all() or not rows.any():
        text = f"{include} is {bool(rows.any())} on every row"
        reason = Reason(Code.NO_ROWS, text, "run again with prior odds that favour the other side")
        return Hypotheses(null_name=null_name, reasons=(reason,))
    return Hypotheses(
        with_effect=[WeightedModel(extended, Estimate(-math.log(prior_inclusion)), rows)],
        without_effect=[WeightedModel(extended, Estimate(-math.log1p(-prior_inclusion)), ~rows)],
        null_name=null_name,
        anchored_by=f"the model indicator, with prior inclusion {prior_inclusion:g}",
    )


def tied_to_anchor(
    with_effect: Sequence[RunOrLogZ],
    without_effect: Sequence[RunOrLogZ],
    null_spec: Spec | None,
    anchor: Mapping[str, float],
    given_evidences: Sequence[Value],
    model_priors: Sequence[float],
) -> Hypotheses:
    """The two sides, with each run's curve raised to its evidence at the anchor, which is computed unless given."""
    runs = [model for model in (*with_effect, *without_effect) if isinstance(model, ExtendedRun)]
    if null_spec is not None and len(with_effect) > 1:
        raise InputError("with several runs, the null models are runs too, or numbers (their ln Z)")
    # A single run's curve has a shape even where its evidence at the anchor is not known.
    shape_only = [WeightedModel(runs[0], Estimate(0.0))] if list(with_effect) == runs[:1] else []
    null_name = _null_name(null_spec, without_effect)
    if len(with_effect) == 1 and not without_effect:
        if not given_evidences and null_spec is None:
            return Hypotheses(shape_only)
        # The value at the anchor is a Bayes factor already, so the null's evidence counts as 1.
        without_effect, model_priors = [0.0], [1.0, 1.0]
        null_name = null_name or "the anchor's null model"

    evidences = given_evidences or [extended.evidence_at(anchor, null_spec) for extended in runs]
    offsets = {}
    for extended, evidence in zip(runs, evidences, strict=True):
        offset = evidence - extended.log_density_ratio(anchor)[0]
        if offset.estimate is None:
            text = joined("", [f"the anchor cannot be computed for {extended.name} (", offset.reason, ")"])
            reason = Reason(offset.reasons[0].code, text, "give it with " + option("anchor_log_bf"))
            return Hypotheses(shape_only, null_name=null_name, reasons=(reason,))
        offsets[extended] = offset.estimate

    def weighted(side: Sequence[RunOrLogZ], priors: Sequence[float]) -> list[WeightedModel]:
        models = []
        for model, prior in zip(side, priors, strict=True):
            log_prior = math.log(prior / sum(priors))
            if isinstance(model, ExtendedRun):
                models.append(WeightedModel(model, offsets[model] + log_prior))
            else:
                models.append(WeightedModel(None, Estimate(model + log_prior)))
        return models

    if given_evidences:
        anchored_by = "the value given"
    else:
        anchored_by = "this run's marginal density" if null_spec else "each run's own ln Z"
    return Hypotheses(
        with_effect=weighted(with_effect, model_priors[: len(with_effect)]),
        without_effect=weighted(without_effect, model_priors[len(with_effect) :]),
        null_name=null_name,
        anchored_by=anchored_by,
    )


def _null_name(null_spec: Spec | None, models: Sequence[RunOrLogZ]) -> str | None:
    if null_spec:
        return str(null_spec)
    if len(models) > 2:
        return f"{len(models)} models"
    names = [model.name if isinstance(model, ExtendedRun) else f"ln Z = {model:g}" for model in models]
    return ", ".join(names) or None
