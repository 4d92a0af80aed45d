"""The evidence at one value of the hyper-parameters, which turns a density ratio into a Bayes factor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from evidencesens.analyses.hyper.curves import Curve, inputs
from evidencesens.answering import Effort, Model, answer
from evidencesens.answering.nulls import null_for
from evidencesens.errors import SpecError
from evidencesens.priors import spec as specs
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.value import Value
from evidencesens.weights.change import Change


def anchored(curve: Curve, anchor: Mapping[str, float]) -> Run:
    """The extended run, reweighted into an ordinary one whose prior is the conditional prior at `anchor`."""
    run, conditional = curve.run, curve.conditional
    if not conditional.clauses:
        return run
    if any(clause.only_if for clause in conditional.clauses):
        raise SpecError("the run mixes several models")
    if run.prior != run.samples.prior:
        raise SpecError("it pools runs that have different priors")
    samples, hypers, parameters = run.samples, set(curve.columns), conditional.parameters
    linking = [extra for extra in run.prior.extras if inputs(extra) & hypers]
    rest = Prior(
        tuple(density for density in run.prior.densities if not hypers & set(density.names)),
        tuple(extra for extra in run.prior.extras if extra not in linking),
    )
    sampled = tuple(name for name in samples.sampled if name not in hypers)
    prior = specs.apply(rest, conditional.statements(anchor), replace(run.scope, sampled=sampled))

    # Files that give the parameters a whole prior of their own can only hold the conditional one elsewhere.
    stated = any(owner and owner.proper for owner in map(run.prior.owner, parameters))
    opaque = any(not inputs(extra) <= set(samples.sampled) for extra in rest.extras)
    hidden = opaque or (stated and not any(inputs(extra) & parameters for extra in linking))
    samples = replace(
        samples,
        sampled=sampled,
        prior=prior,
        log_prior=None,
        log_posterior=None,
        sampler_evidence=None,
        log_likelihood=None if hidden else samples.log_likelihood,
        no_likelihood_because="its ln L may hold the conditional prior"
        if hidden
        else samples.no_likelihood_because,
    )
    log_p = conditional(curve.point(anchor))
    assert log_p is not None
    log_weights = run.audit.log_weights + log_p - curve.iwmde.log_m
    kept = np.isfinite(log_weights)
    audit = replace(
        run.audit,
        samples=samples,
        rows=run.audit.rows[kept],
        log_weights=log_weights[kept],
        batches=run.audit.batches.take(kept),
    )
    return Run(audit, prior, run.seed, run.device)


def log_z_at(curve: Curve, anchor: Mapping[str, float]) -> Value:
    try:
        run = anchored(curve, anchor)
    except SpecError as error:
        return Value.absent(Reason(Code.NO_SUCH_PRIOR, error.message))
    return answer(run, effort=Effort.NO_RETRAINING).log_z


def log_bf_at(curve: Curve, anchor: Mapping[str, float], null: Any) -> Value:
    """Against a null that is a spec, such as "delta = 0"."""
    replaced = specs.read(null, curve.run.scope, curve.run.prior).parameters
    if shared := sorted(curve.conditional.parameters - set(replaced)):
        raise SpecError(
            f"the null keeps the conditional prior of {shared[0]}, so its evidence varies too: "
            "give an extended run of the null model instead"
        )
    try:
        run = anchored(curve, anchor)
    except SpecError as error:
        return Value.absent(Reason(Code.NO_SUCH_PRIOR, error.message))
    simpler = null_for(run, null)
    if unknown := Change(run.prior, simpler.model(Model(run.prior)).prior).unknown:
        return Value.absent(Reason(Code.UNKNOWN_PRIOR, run.ask_for_prior(unknown)))
    return simpler.against(answer(run, effort=Effort.NO_RETRAINING))
