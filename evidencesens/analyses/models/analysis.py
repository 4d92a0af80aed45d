"""Two or more models of the same data, each with a run of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from evidencesens.analyses.evidence import evidence_cautions
from evidencesens.analyses.jeffreys import GRADES, grade
from evidencesens.analyses.models.fit import Fitted, fits, numbers
from evidencesens.analyses.models.results import ModelRow, Models, Ranking
from evidencesens.analyses.models.runs import ORIGINAL, Sources, choices, named_sources, read_runs, which
from evidencesens.analyses.models.sigmas import log_p_of_chi2, sellke_sigma, sigma_of
from evidencesens.answering.comparable import across_conventions, mismatches
from evidencesens.arrays import normalised_weights
from evidencesens.errors import InputError
from evidencesens.pooling import contradictions
from evidencesens.priors.spec import Spec
from evidencesens.progress import Progress


def models(
    sources: Sources,
    alternatives: Mapping[str, Spec] | Sequence[Spec] | str = (),
    *,
    reference: str | None = None,
    odds: Mapping[str, float] | None = None,
    progress: Progress = iter,
    **options: Any,
) -> Models:
    """Compare `sources`: {name: chain}, or a list of chains with an optional "label:" in front.

    Bayes factors are against `reference`, by default the first model that has a ln Z. `odds` are the models' prior
    odds, 1 for any that is not named. Each statement of an alternative changes the models that have its parameters.
    `options` are those of `read`; `prior` fills in what each run's files lack, and "NAME: SPEC" is for that run alone.
    """
    sources = named_sources(sources)
    if len(sources) < 2:
        raise InputError(
            "models needs two runs or more; to test a model within one chain, use compare --null"
        )
    names = list(sources)
    before = _prior_probabilities(names, odds or {})
    reference = None if reference is None else which(reference, names)
    runs = read_runs(sources, **options)
    fitted = dict(fits(runs, choices(runs, alternatives), progress))
    first = fitted[ORIGINAL]
    reference = reference or next((name for name in names if first[name].log_z), names[0])
    barred = across_conventions({name: runs[name] for name in names if first[name].log_z})
    barred = {name: reason.message for name, reason in barred.items()}
    doubted = {name for name in names if name != reference and contradictions(runs[reference], runs[name])}
    rankings = [_ranking(label, each, reference, before, barred, doubted) for label, each in fitted.items()]
    warnings = run_warnings(first)
    for a, b in combinations(names, 2):
        found = [*(r.message for r in mismatches(runs[a], runs[b])), *_unshared_factors(first[a], first[b])]
        warnings += [f"{a} and {b}: {text}" for text in found]
    return Models(
        reference=reference, original=rankings[0], alternatives=tuple(rankings[1:]), warnings=tuple(warnings)
    )


def run_warnings(original: Mapping[str, Fitted]) -> list[str]:
    return [
        warning.within(name).message
        for name, fit in original.items()
        if fit.scored
        for warning in evidence_cautions(fit.scored)
    ]


def _prior_probabilities(names: list[str], odds: Mapping[str, float]) -> dict[str, float]:
    given = dict.fromkeys(names, 1.0)
    for name, value in odds.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"the prior odds of {name} must be a positive number, not {value!r}")
        given[which(str(name), names)] = float(value)
    return {name: value / sum(given.values()) for name, value in given.items()}


def _unshared_factors(a: Fitted, b: Fitted) -> list[str]:
    ours, theirs = ({extra.text for extra in fit.model.prior.unnormalised} for fit in (a, b))
    differing = " and ".join(sorted(ours ^ theirs))
    return [f"only one has {differing}, which counts as part of its likelihood"] if differing else []


def _ranking(
    label: str,
    fitted: Mapping[str, Fitted],
    reference: str,
    before: Mapping[str, float],
    barred: Mapping[str, str],
    doubted: set[str],
) -> Ranking:
    known = {name: z for name, fit in fitted.items() if (z := fit.log_z) and name not in barred}
    extra: dict[str, dict[str, Any]] = {name: {} for name in fitted}
    note = None
    if len(known) > 1:
        p = normalised_weights(np.array([z.value + math.log(before[name]) for name, z in known.items()]))
        errors = p * np.sqrt((np.eye(len(p)) - p) ** 2 @ [z.error**2 for z in known.values()])
        for name, value, error in zip(known, p, errors, strict=True):
            extra[name] |= {"probability": float(value), "probability_err": float(error)}
    if absent := ", ".join(name for name in fitted if name not in known):
        start = (
            f"the probabilities are among {', '.join(known)} alone" if len(known) > 1 else "no probabilities"
        )
        note = f"{start}: there is no comparable ln Z for {absent}"
    rows = []
    for name, fit in fitted.items():
        fields, reasons = fit.fields(), [fit.reason, barred.get(name)]
        if name == reference:
            extra[name] |= {"log_bf": 0.0, "log_bf_err": 0.0} if name in known else {}
        else:
            extra[name] |= _by_chi2(fit, fitted[reference])
            if name in known and reference in known:
                log_bf = known[name].detached() - known[reference].detached()
                for_larger = np.sign(len(fit.free) - len(fitted[reference].free)) * log_bf.value
                doubt = ", unless one run missed a region (see the warning)" if name in doubted else ""
                extra[name] |= numbers("log_bf", log_bf) | {
                    "grade": _in_words(log_bf.value, log_bf.error, name, reference) + doubt,
                    "sellke_sigma": sellke_sigma(float(for_larger)) if for_larger >= GRADES["weak"] else None,
                }
            elif name in known:
                reasons.append(f"there is no comparable ln Z for the reference, {reference}")
        fields["reason"] = "; ".join(filter(None, reasons)) or None
        rows.append(
            ModelRow(name=name, priors=label, prior_probability=before[name], **fields, **extra[name])
        )
    return Ranking(name=label, models=tuple(rows), probability_note=note)


def _in_words(log_bf: float, error: float, name: str, reference: str) -> str:
    """The grade, or the two that lie within two errors."""
    lowest, highest = (grade(max(abs(log_bf) + step, 0.0)).split()[0] for step in (-2 * error, 2 * error))
    if highest == "inconclusive":
        return f"inconclusive between {name} and {reference}"
    winner, loser = (name, reference) if log_bf > 0 else (reference, name)
    return f"{lowest if lowest == highest else f'{lowest} to {highest}'} evidence for {winner} over {loser}"


def _by_chi2(fit: Fitted, reference: Fitted) -> dict[str, float]:
    """Wilks' theorem is for one model within another, which is taken to be so if it has some of its parameters."""
    if fit.best_chi2 is None or reference.best_chi2 is None:
        return {}
    delta = fit.best_chi2 - reference.best_chi2
    if not (fit.free < reference.free or reference.free < fit.free):
        return {"delta_chi2": delta}
    more = len(fit.free) - len(reference.free)
    return {"delta_chi2": delta, "wilks_sigma": sigma_of(log_p_of_chi2(-delta * np.sign(more), abs(more)))}
