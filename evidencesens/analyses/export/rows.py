"""The rows of a posterior under a new prior, with only those values and statements that still hold."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from evidencesens.answering import Answer
from evidencesens.arrays import Floats, Ints, log
from evidencesens.io.export import Outgoing
from evidencesens.io.export_files import EXPORTED
from evidencesens.posterior import Posterior
from evidencesens.priors.prior import Prior
from evidencesens.reasons import explained
from evidencesens.run import Run
from evidencesens.samples import Samples, Source
from evidencesens.stats.resampling import resample
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight

# The share of the posterior that may lie past the old prior, and so have no rows, before ln Z would show it.
MOST_UNCOVERED = 1e-3
# Derived columns that hold the old prior, and those that hold terms of ln L.
_OF_PRIOR = re.compile(r"(minus|-)?(log|ln)?_?(prior|post|posterior|prob)(__.*)?|chi2_prior|lp__", re.I)
_OF_LIKELIHOOD = re.compile(r"(.*[-_])?(chi2|chisq|(minus)?(log|ln)?_?like(lihood)?|logl)(_.*)?", re.I)


def outgoing(scored: Answer, cloud: Posterior, points: Ints, weights: Floats, name: str) -> Outgoing:
    """The `points` of `cloud`, with these `weights`."""
    run, prior = scored.run, scored.model.prior
    old, rows = run.samples, cloud.rows[points]
    columns = {key: cloud.columns[key][points] for key in cloud.columns}
    columns |= {
        key: expr(columns) for key, expr in old.definitions.items() if cloud.moved or key not in columns
    }
    doubtful, why = _inexact(scored)
    log_l, log_posterior = (None, None) if cloud.moved else _values(run, prior, columns, rows)
    whole = log_l is not None and not doubtful and run.evidence_faults(prior) == ()
    log_prior = prior.log_density(columns) - prior.log_normalisation.value if whole else None

    read = {key for factor in prior.factors for key in factor.names} | set(old.sampled)
    stale = [
        key
        for key in columns
        if key not in read and (_OF_PRIOR.fullmatch(key) or (cloud.moved and _OF_LIKELIHOOD.fullmatch(key)))
    ]
    columns = {key: values for key, values in columns.items() if key not in stale}
    fixed = {key for d in prior.densities if d.has_point for key in d.names if not np.ptp(columns[key])}
    notes = [f"the posterior of {old.source.path or old.source.format} under the prior called {name!r}"]
    notes += [f"left out, as they no longer hold: {', '.join(stale)}"] if stale else []
    samples = Samples(
        columns=columns,
        sampled=tuple(key for key in old.sampled if key not in fixed) or old.sampled,
        log_weights=log(weights),
        kind=old.kind,
        source=Source(
            EXPORTED,
            old.source.path,
            old.source.files,
            (*notes, *(r.message for r in scored.log_ratio.reasons)),
            (*run.warnings, *([why] if why else [])),
            {"prior": prior.text, "likelihoods": old.source.details.get("likelihoods", "")},
        ),
        chain=None if old.chain is None else old.chain[rows],
        log_likelihood=log_l,
        log_prior=log_prior,
        log_posterior=log_posterior if log_l is None or log_prior is None else log_l + log_prior,
        log_prior_normalised=whole and not prior.extras,
        prior=Prior.of(
            [f for block in prior.blocks() if not doubtful & _names(block) for f in block.factors]
        ),
        noise_log_z=old.noise_log_z,
        labels=_of(old.labels, columns),
        scales=_of(old.scales, columns),
        units=_of(old.units, columns),
        periodic=tuple(key for key in old.periodic if key not in fixed and _same_range(run, prior, key)),
        definitions={key: expr for key, expr in old.definitions.items() if set(expr.names) <= set(columns)},
        roles_known=old.roles_known,
        missing=old.missing,
        burn_in_removed=True,
        no_likelihood_because=""
        if log_l is not None
        else why or explained(run.faults(log_likelihood=True)) or old.no_likelihood_because,
    )
    return Outgoing(samples, prior, whole)


def weighted_points(cloud: Posterior) -> tuple[Ints, Floats]:
    """The points that have weight, in the order of the run's rows, which keeps each chain's autocorrelation."""
    points = _in_order(cloud, np.flatnonzero(cloud.weights > 0))
    return points, cloud.weights[points]


def resampled_points(cloud: Posterior, count: int, seed: int, among: Floats | float = 1.0) -> Ints:
    return _in_order(cloud, resample(cloud.weights * among, count, seed))


def _in_order(cloud: Posterior, points: Ints) -> Ints:
    return points[np.lexsort((points, cloud.rows[points]))]


def _inexact(scored: Answer) -> tuple[set[str], str | None]:
    """The parameters whose new prior the rows cannot be treated as a run under, and why."""
    run, posterior = scored.run, scored.run.posterior
    change = Change(posterior.prior, scored.model.prior)
    touched = set(change.touched) | set(Change(run.prior, scored.model.prior).touched)
    advice = "use them for plots and summaries, and the original chain for evidences and other priors"
    if scored.verdict == "marginal":
        return touched, (
            f"these points rest on a fitted marginal density of {', '.join(sorted(touched))}, whose error they do not "
            f"show, and any that were moved have no ln L: {advice}"
        )
    if run.pool:
        return set(run.samples.sampled), f"these rows do not show the errors of pooling: {advice}"
    if faulty := {
        name
        for f in run.audit.findings
        if f.spoils in ("parameters", "constant")
        for name in f.parameters or run.samples.sampled
    }:
        return faulty, explained(run.faults(constants=True, priors="all"))
    if (share := reweight(posterior, change).past_old_prior.value) > MOST_UNCOVERED:
        return (
            touched,
            f"about {share:.2%} of this posterior lies past the old prior, where there are no rows: {advice}",
        )
    return set(), None


def _values(
    run: Run, prior: Prior, columns: Mapping[str, Floats], rows: Ints
) -> tuple[Floats | None, Floats | None]:
    """ln L, and ln posterior up to a constant, as far as the run gives them."""
    old = run.samples
    if explained(run.faults(log_likelihood=True)):
        return None, None
    log_l = None if old.log_likelihood is None else old.log_likelihood[rows]
    if log_l is not None and set(old.sampled) <= set(prior.parameters):
        return log_l, log_l + prior.log_density(columns)
    if old.log_posterior is None:
        return log_l, None
    change = Change(old.prior, prior)
    ratio = Prior.of(change.added).log_density(columns) - Prior.of(change.removed).log_density(columns)
    return log_l, old.log_posterior[rows] + ratio


def _names(block: Prior) -> set[str]:
    return {name for factor in block.factors for name in factor.names}


def _of(table: Mapping[str, Any], columns: Mapping[str, Floats]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name in columns}


def _same_range(run: Run, prior: Prior, name: str) -> bool:
    return prior.without_extras.bounds(name) == run.prior.without_extras.bounds(name)


def for_store(scored: Answer, cloud: Posterior, points: Ints, leaving: Outgoing) -> Samples:
    """A store is read as a run in its own right, so it holds ln L only where ln Z may be taken from it."""
    samples, old = leaving.samples, scored.run.samples
    if samples.prior != leaving.prior:
        samples = without_values(samples, samples.source.warnings[-1])
    if samples.kind != "ensemble":
        return samples
    if cloud.moved:
        return replace(samples, kind="mcmc")
    # Walkers are batched by step, so every step keeps its place: the rows that are left out have no weight.
    rows = cloud.rows[points]
    nearest = np.minimum(np.searchsorted(rows, np.arange(old.n_rows)), len(rows) - 1)
    arrays = {
        key: values[nearest]
        for key in ("log_likelihood", "log_prior", "log_posterior")
        if (values := getattr(samples, key)) is not None
    }
    return replace(
        samples,
        columns={key: values[nearest] for key, values in samples.columns.items()},
        log_weights=log(np.bincount(rows, np.exp(samples.log_weights), old.n_rows).astype(float)),
        chain=old.chain,
        **arrays,
    )


def without_values(samples: Samples, why: str) -> Samples:
    return replace(
        samples, log_likelihood=None, log_prior=None, log_posterior=None, no_likelihood_because=why
    )
