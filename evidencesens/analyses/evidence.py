"""ln Z under the original prior, beside the sampler's own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from evidencesens.answering import Answer, Model, answer
from evidencesens.answering.comparable import unstated_cuts
from evidencesens.answering.nulls import Null
from evidencesens.answering.original_integral import original as original_integral
from evidencesens.errors import InputError
from evidencesens.estimator import EmptyHalfSpace
from evidencesens.flows import coordinates
from evidencesens.messages import option, percent
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason
from evidencesens.results import Evidence
from evidencesens.run import Run, disagreement
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.change import Change


def evidence(source: Chain, *, cross_check: str | None = None, **options: Any) -> Evidence:
    """The log evidence of a chain under the prior that it was sampled with.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    cross_check
        With "harmonic", your own installation of harmonic gives a second opinion on the same rows.
    **options
        As for `read`. With `likelihood`, a few calls test the learned harmonic mean, and replace it where it is wrong
        or gives no value.

    Returns
    -------
    Evidence
        `log_z` and `log_z_err`, the sampler's own value where the files hold one, and each parameter's
        `summaries`. If `log_z` cannot be trusted it is None, and `reason` says why.

    Examples
    --------
    >>> result = es.evidence(es.example_chain())
    >>> round(result.log_z, 2)
    -24.35
    """
    if cross_check not in (None, "harmonic"):
        raise InputError(f"the only cross-check is 'harmonic', not {cross_check!r}")
    run = read(source, **options)
    run = run.with_reach(replace(run.reach, verify=run.reach.calls is not None))
    harmonic = _harmonic_log_z(run) if cross_check and not run.evidence_faults() else None
    return evidence_row(answer(run), quantities=summarised_quantities(run), harmonic=harmonic)


def evidence_row(
    original: Answer,
    null: Null | None = None,
    *,
    name: str = "original",
    quantities: tuple[str, ...] = (),
    harmonic: Estimate | None = None,
) -> Evidence:
    """The row of a run's answer under its original prior."""
    run, log_z = original.run, original.log_z
    samples, sampler = run.samples, _sampler_log_z(run)
    vs_null = null.against(original) if null else Value()
    gap = disagreement(log_z.estimate, harmonic)
    log_z = log_z.widened((gap or 0.0) / 2)
    cautions = [*evidence_cautions(original), *_disagreement("harmonic's", gap)]
    cautions += null.cautions if null else ()
    notes = [*samples.source.notes, *run.audit.notes]
    if log_z.known:
        notes += [reason.message for reason in original_integral(run).log_integral.reasons]
    noise = samples.noise_log_z
    return Evidence(
        name=name,
        prior=run.prior.statements,
        convention=original.model.convention,
        log_z=log_z.value,
        log_z_err=log_z.error,
        reasons=log_z.reasons,
        log_bf_vs_null=vs_null.value,
        log_bf_vs_null_err=vs_null.error,
        log_bf_vs_null_lower=vs_null.lower,
        log_bf_vs_null_upper=vs_null.upper,
        null_reasons=vs_null.reasons,
        origin=original,
        null_origin=null.answer(original.model) if null and vs_null.known else None,
        sampler_log_z=sampler.value if sampler else None,
        sampler_log_z_err=sampler.error if sampler and sampler.error else None,
        harmonic_log_z=harmonic.value if harmonic else None,
        harmonic_log_z_err=harmonic.error if harmonic else None,
        log_bf_vs_noise=None if noise is None else (log_z - noise).value,
        warnings=tuple(caution.message for caution in cautions),
        notes=tuple(notes),
        make_posterior=original.make_posterior,
        quantities=quantities,
        likelihood_calls=run.likelihood_calls,
    )


def evidence_cautions(original: Answer) -> list[Reason]:
    """What to know before quoting a run's ln Z, less what its own reasons already say."""
    run, log_z = original.run, original.log_z
    said = {reason.message for reason in log_z.reasons}
    cautions = [caution for caution in run.cautions if caution.message not in said]
    if not log_z.known:
        return cautions
    cautions += [_unstated_cut(run, cut) for cut in unstated_cuts(run)]
    if unnormalised := " and ".join(extra.text for extra in original.model.prior.unintegrable):
        text = f"{unnormalised} is not renormalised, as in the sampler: what it excludes counts as zero likelihood"
        cautions.append(
            Reason(Code.COUNTS_AS_DATA, text, "compare this ln Z only with one that has the same factor")
        )
    return cautions + _disagreement("the sampler's", run.sampler_gap)


def summarised_quantities(run: Run, models: Collection[Model] = ()) -> tuple[str, ...]:
    """What gets a summary: the sampled parameters, and those defined names and changed columns that are finite."""
    touched = [name for model in models for name in Change(run.prior, model.product).touched]
    touched += [name for model in models for factor in model.as_stated.values() for name in factor.names]
    others = [*run.samples.definitions, *touched]
    finite = [name for name in others if np.isfinite(run.posterior.values(name)).all()]
    return tuple(dict.fromkeys([*run.samples.sampled, *finite]))


def _sampler_log_z(run: Run) -> Estimate | None:
    """The sampler's ln Z on our convention: the nominal prior, renormalised for the extra factors that are stated."""
    log_integral = run.sampler_log_integral
    return None if log_integral is None else log_integral - run.prior.log_normalisation.value


def _harmonic_log_z(run: Run) -> Estimate:
    from evidencesens.estimator.cross_check import harmonic_log_z

    value, error = harmonic_log_z(run.flow_points, run.seed)
    return Estimate(value, systematic=error) - run.sampled_under.log_normalisation


def _disagreement(whose: str, gap: float | None) -> list[Reason]:
    if gap is None:
        return []
    text = (
        f"our ln Z differs from {whose} by {gap:+.2f}, so one of the two is wrong, or the stated prior is not the "
        "one that was sampled. Half of that gap is in our error"
    )
    return [Reason(Code.ESTIMATES_DISAGREE, text, "a rerun would settle it")]


def _unstated_cut(run: Run, cut: EmptyHalfSpace) -> Reason:
    where = f"near {_inequality(run, cut)} (it removes about {percent(cut.fraction)} of the fitted density)"
    # The flow sees only the sampled parameters, so it meets a stated cut on a derived column as a new one.
    if on_derived := [extra.text for extra in run.prior.unintegrable if extra.inequality]:
        stated = "; ".join(on_derived)
        text = f"the rows stop {where}. That may be a stated cut ({stated}), and counts as zero likelihood"
        return Reason(Code.UNSTATED_CUT, text)
    text = f"the rows stop at a cut that the prior does not state, {where}. It counts as zero likelihood"
    remedy = "state it exactly with " + option("prior") + " to renormalise the prior instead"
    return Reason(Code.UNSTATED_CUT, text, remedy)


def _inequality(run: Run, cut: EmptyHalfSpace) -> str:
    """What the rows satisfy, with its first term positive."""
    sign = next(np.sign(coefficient) for coefficient in cut.coefficients if coefficient)
    left_side = ""
    for coefficient, expr in zip(
        cut.coefficients, coordinates(run.sampled_under, run.samples.sampled), strict=True
    ):
        if coefficient:
            size = f"{abs(coefficient):.2g}"
            term = expr.text if expr.op in ("name", "log") else f"({expr.text})"
            left_side += (
                f" {'+' if sign * coefficient > 0 else '-'} {term if size == '1' else f'{size}*{term}'}"
            )
    return f"{left_side.removeprefix(' + ')} {'<' if sign > 0 else '>'} {sign * cut.bound:z.2g}"
