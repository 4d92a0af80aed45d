"""ln Z under the original prior, beside the sampler's own."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from evidencesens.analyses.conventions import unstated_cuts
from evidencesens.analyses.scoring import Model, Score, numbers, score
from evidencesens.errors import InputError
from evidencesens.estimator import Cut
from evidencesens.flows import coordinates
from evidencesens.messages import percent
from evidencesens.reading import read
from evidencesens.results import Evidence
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate


def evidence(source: Any, *, cross_check: str | None = None, **options: Any) -> Evidence:
    """ln Z of `source`, which is a Run or anything that `read` takes with `options`.

    With `cross_check="harmonic"`, the user's own installation of harmonic gives a second opinion on the same rows.
    """
    if cross_check not in (None, "harmonic"):
        raise InputError(f"the only cross-check is 'harmonic', not {cross_check!r}")
    run = read(source, **options)
    result = described(score(run, Model(run.prior)))
    return _with_harmonic(run, result) if cross_check and run.evidence_obstacle is None else result


def described(original: Score, name: str = "original") -> Evidence:
    run, log_z = original.run, original.log_z
    samples, sampler = run.samples, _sampler_log_z(run)
    warnings, notes = list(run.warnings), [*samples.source.notes, *run.audit.notes]
    if log_z is not None:
        notes += [note.format(*samples.sampled) for note in run.fit.notes]
        warnings += [_cut_warning(run, cut) for cut in unstated_cuts(run)]
        if left := original.model.prior.unnormalised:
            warnings.append(
                f"{' and '.join(extra.text for extra in left)} cannot be normalised from the files, "
                "so it counts as part of the likelihood: compare this ln Z only with one that has the same factor"
            )
        if sampler and sampler.error:
            warnings += _disagreement("the sampler's", log_z, sampler)
    noise = samples.noise_log_z
    return Evidence(
        name=name,
        prior=run.prior.statements,
        **numbers("log_z", log_z),
        sampler_log_z=sampler.value if sampler else None,
        sampler_log_z_err=(sampler.error or None) if sampler else None,
        log_bf_vs_noise=None if log_z is None or noise is None else log_z.value - noise,
        convention=original.model.convention,
        reason=original.no_log_z_because,
        warnings=tuple(warning for warning in warnings if warning not in (original.no_log_z_because or "")),
        notes=tuple(notes),
        make_cloud=original.make_cloud,
    )


def _sampler_log_z(run: Run) -> Estimate | None:
    """The sampler's ln Z on our convention: the nominal prior, renormalised for the extras that are stated."""
    own = run.samples.sampler_evidence
    if own is None:
        return None
    value = Estimate(own.log_z, systematic=own.error or 0.0)
    if own.convention == "zero prior" and own.log_usable is None:
        return value
    nominal = value + (own.log_usable or 0.0 if own.convention == "zero prior" else 0.0)
    return nominal - run.prior.log_normalisation.value


def _disagreement(whose: str, ours: Estimate, theirs: Estimate) -> list[str]:
    gap, error = ours.value - theirs.value, math.hypot(ours.error, theirs.error)
    if abs(gap) <= 3 * error:
        return []
    return [
        f"our ln Z differs from {whose} by {gap:+.2f}, which is {abs(gap) / error:.1f} joint errors: one of the two is "
        "wrong, or the stated prior is not the one that was sampled. Do not quote either until a rerun settles it"
    ]


def _cut_warning(run: Run, cut: Cut) -> str:
    axes = coordinates(run.posterior.prior, run.samples.sampled)
    side = ""
    for coefficient, expr in zip(cut.coefficients, axes, strict=True):
        if coefficient:
            size = "" if f"{abs(coefficient):.2g}" == "1" else f"{abs(coefficient):.2g}*"
            term = expr.text if expr.op in ("name", "log") else f"({expr.text})"
            side += f" {'+' if coefficient > 0 else '-'} {size}{term}"
    return (
        f"the rows stop at a cut that the prior does not state, "
        f"near {side.removeprefix(' + ').strip()} < {cut.bound:.2g} "
        f"(it removes about {percent(cut.share)} of the fitted density). It counts as zero likelihood; "
        "state it exactly with --prior to renormalise the prior instead"
    )


def _with_harmonic(run: Run, result: Evidence) -> Evidence:
    from evidencesens.estimator.cross_check import harmonic_log_z

    value, error = harmonic_log_z(run.rows, run.seed)
    theirs = Estimate(value, systematic=error) - run.posterior.prior.log_normalisation
    warnings = result.warnings
    if result.log_z is not None:
        warnings += tuple(
            _disagreement("harmonic's", Estimate(result.log_z, systematic=result.log_z_err or 0), theirs)
        )
    return replace(result, **numbers("harmonic_log_z", theirs), warnings=warnings)
