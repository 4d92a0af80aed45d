"""Multiple importance sampling (Veach & Guibas 1995), put as a single run.

Run k samples L x prior_k / Z_k. With a share s_k of the weight each, the rows together sample L times the blend of
the priors in the proportions s_k / Z_k, and every route treats that blend as the prior that they were drawn under.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, log, log_sum, normalised_weights
from evidencesens.audit import Audit, Finding
from evidencesens.errors import InputError
from evidencesens.estimator import Fit
from evidencesens.pooling.agreement import agreement
from evidencesens.pooling.members import Member, members
from evidencesens.pooling.proportions import log_integrals
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.blend import blended
from evidencesens.priors.prior import connected
from evidencesens.reasons import Code
from evidencesens.run import Pool, Run
from evidencesens.samples import Samples
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value

MAX_POOLED_RUNS = 32
# A jump in ln L at a seam enters the error from this many of its own errors.
SEAM_ERRORS = 2


def pooled(runs: Sequence[Run]) -> Run:
    """`runs` as one. If they cannot be, the result holds a finding that says why and withholds every number."""
    runs = tuple(run for given in runs for run in (given.pool.runs if given.pool else (given,)))
    if len(runs) > MAX_POOLED_RUNS:
        raise InputError(f"at most {MAX_POOLED_RUNS} runs can be pooled, not {len(runs)}")
    parts, definitions = members(runs)
    _refuse_copies(parts)
    findings = [finding.within(part.name) for part in parts for finding in part.run.audit.findings]
    seam_errors = np.zeros(len(parts))
    if not any(run.faults() for run in runs):
        found, seam_errors = _checked(parts)
        findings += found

    first = runs[0]
    source = replace(
        first.samples.source,
        path=" + ".join(part.name for part in parts),
        files=tuple(file for run in runs for file in run.samples.source.files),
        notes=tuple(
            f"{p.name}: " + note for p in parts for note in (*p.run.samples.source.notes, *p.run.audit.notes)
        ),
        warnings=tuple(f"{p.name}: " + warning for p in parts for warning in p.run.samples.source.warnings),
    )
    samples = replace(first.samples, source=source, sampler_evidence=None, definitions=definitions)
    if faults := [finding for finding in findings if finding.spoils == "everything"]:
        audit, fit = replace(first.audit, samples=samples, notes=()), Fit(Value.absent(*faults))
    else:
        audit, fit = _joined(parts, samples, seam_errors, first.seed)
    differing = frozenset(name for part in parts for factor in part.own.factors for name in factor.reads)
    pool = Pool(runs, fit, differing, tuple(part.its_names for part in parts))
    return replace(first, audit=replace(audit, findings=tuple(findings)), stored_fit={}, pool=pool)


def _refuse_copies(parts: Sequence[Member]) -> None:
    """Rows that are counted twice would make the errors too small."""
    names = parts[0].posterior.sampled
    # A sum with irrational coefficients is one number that tells the rows apart.
    coefficients = np.sqrt(np.arange(2, len(names) + 2))
    for a, b in combinations(parts, 2):
        ours, theirs = (member.posterior.matrix(names) @ coefficients for member in (a, b))
        if len(np.unique(theirs)) > 0.9 * len(theirs) and np.isin(theirs, ours).mean() > 0.5:
            raise InputError(f"{a.name} and {b.name} hold the same rows, so they are not separate runs")


def _checked(parts: Sequence[Member]) -> tuple[list[Finding], Floats]:
    """The runs must agree where they overlap, and each must be tied to the rest by common rows or by its ln Z.

    A jump in ln L at a seam that is too slight to refuse them is returned, as an error of the later run's ln Z.
    """
    bridges, seams, errors = [], [], np.zeros(len(parts))
    for (_, a), (k, b) in combinations(enumerate(parts), 2):
        found = agreement(a, b)
        faults = list(found.faults)
        ours, theirs = (member.run.samples.source for member in (a, b))
        names = [source.details.get("likelihoods") for source in (ours, theirs)]
        if ours.format == theirs.format and all(names) and names[0] != names[1] and not found.values_agree:
            faults.insert(0, f"their likelihoods are {names[0]} and {names[1]}")
        if faults:
            text = f"{a.name} and {b.name} contradict each other, so they are not pooled: {'; '.join(faults)}"
            text += ". Either their likelihoods differ, or one missed a region"
            remedy = "look at each alone, and run them for longer"
            return [Finding(Code.RUNS_CONTRADICT, text, remedy, spoils="everything")], errors
        bridges += [(a.name, b.name)] if found.bridged else []
        if jump := found.jump:
            if abs(jump.value) > SEAM_ERRORS * jump.error:
                errors[k] = max(errors[k], abs(jump.value))
            if SEAM_ERRORS * jump.error < limits.MAX_POOLED_LOG_DIFFERENCE:
                seams.append((a.name, b.name))
    alone = [(part.name,) for part in parts]
    with_flows = tuple(part.name for part in parts if part.log_integral)
    if _groups([*alone, *bridges, with_flows]) > 1:
        text = (
            "the runs have too few rows in common to be weighed against each other, and not all have a ln Z"
        )
        return [
            Finding(
                Code.RUNS_DO_NOT_OVERLAP, text, "add a run whose prior overlaps theirs", spoils="everything"
            )
        ], errors
    if _groups([*alone, *bridges, *seams]) > 1:
        text = (
            "the runs have too few rows in common to show that they share one likelihood: "
            "pooling assumes that they do, its constants included"
        )
        return [Finding(Code.RUNS_DO_NOT_OVERLAP, text)], errors
    return [], errors


def _groups(links: list[tuple[str, ...]]) -> int:
    links = [link for link in links if link]
    return len(connected(links, links))


def _joined(parts: Sequence[Member], first: Samples, seam_errors: Floats, seed: int) -> tuple[Audit, Fit]:
    """All the rows as one sample, each run weighted by its effective rows, and the evidence of their blended prior."""
    posteriors = [part.posterior for part in parts]
    columns = _columns(posteriors)
    origin = np.repeat(np.arange(len(parts)), [len(posterior.rows) for posterior in posteriors])
    sizes = normalised_weights(log(np.array([posterior.effective_rows for posterior in posteriors])))
    weights = np.concatenate([size * p.weights for size, p in zip(sizes, posteriors, strict=True)])
    batches, drift = _batches(posteriors, origin, weights, sizes)
    kept = batches.index != np.arange(batches.count)[:, None]
    log_priors = np.array([part.own.log_density(columns) for part in parts])
    log_z = log_integrals(
        parts, log_priors, origin, np.vstack([weights, weights * drift * kept]), seam_errors, seed
    )

    # The blend is fixed, so an error in a run's Z is an error in the share of the weight that its rows should have.
    moves = np.exp(log_z[1:] - log_z[0])
    drift *= moves[:, origin]
    fit = _fit(parts, Estimate(-log_sum(log(sizes) - log_z[0]), log(moves @ sizes)))
    values = [part.log_likelihood for part in parts]
    lacking = [part.name for part, column in zip(parts, values, strict=True) if column is None]
    log_likelihood, why_none = None, ""
    if lacking:
        why_none = f"{lacking[0]} holds no ln L that can be used, so the pool has no ln Z"
    else:
        log_likelihood = np.concatenate([column for column in values if column is not None])
    samples = Samples(
        columns=columns,
        sampled=first.sampled,
        log_weights=np.concatenate(
            [log(s) + p.log_weights - log_sum(p.log_weights) for s, p in zip(sizes, posteriors, strict=True)]
        ),
        kind="independent",
        source=first.source,
        chain=origin,
        log_likelihood=log_likelihood,
        prior=blended(
            [posterior.prior for posterior in posteriors], normalised_weights(log(sizes) - log_z[0])
        ),
        noise_log_z=first.noise_log_z,
        labels={name: label for part in reversed(parts) for name, label in part.run.samples.labels.items()},
        scales=first.scales,
        units=first.units,
        periodic=first.periodic,
        definitions={
            name: expr for name, expr in first.definitions.items() if set(expr.names) <= set(columns)
        },
        roles_known=first.roles_known,
        burn_in_removed=True,
        no_likelihood_because=why_none,
        assumed_prior=first.assumed_prior,
    )
    notes = tuple(
        f"pooled {part.name} ({part.own.text or 'the same prior'}) with {size:.0%} of the weight, "
        f"weighed by {'its ln Z' if part.log_integral else 'bridge sampling'}"
        for part, size in zip(parts, sizes, strict=True)
    )
    rows = np.arange(len(origin))
    return Audit(samples, rows, samples.log_weights, replace(batches, drift=drift), notes=notes), fit


def _fit(parts: Sequence[Member], log_z: Estimate) -> Fit:
    fitted = [part.run.fit for part in parts if part.log_integral]
    if fitted:
        return Fit(Value(log_z), cuts=fitted[0].cuts if parts[0].log_integral else ())
    run = parts[0].run
    faults = run.evidence_faults()
    return Fit(Value.absent(*faults)) if faults else Fit(run.fit.log_z)


def _columns(posteriors: Sequence[Posterior]) -> LazyColumns:
    """The columns that every run has."""
    names = [name for name in posteriors[0].columns if all(name in p.columns for p in posteriors)]
    return LazyColumns(names, partial(_joined_column, posteriors))


def _joined_column(posteriors: Sequence[Posterior], name: str) -> Floats:
    return np.concatenate([posterior.columns[name] for posterior in posteriors])


def _batches(
    posteriors: Sequence[Posterior], origin: Ints, weights: Floats, sizes: Floats
) -> tuple[Batches, Floats]:
    """Each replicate drops a batch of every run. The drift gives each run its share back, and keeps its own drift."""
    own = [posterior.batches for posterior in posteriors]
    count = min(batches.count for batches in own)
    index = np.concatenate([batches.index * count // batches.count for batches in own])
    drift = np.ones((count, len(origin)))
    for k, batches in enumerate(own):
        rows = origin == k
        if batches.drift is not None:
            drift[:, rows] = batches.drift[:count] ** np.sqrt((batches.count - 1) / (count - 1))
        left = (drift[:, rows] * (index[rows] != np.arange(count)[:, None])) @ weights[rows]
        drift[:, rows] *= (sizes[k] / np.maximum(left, 1e-12 * sizes[k]))[:, None]
    tau = max(1 / float(weights @ weights) / sum(posterior.effective_rows for posterior in posteriors), 1.0)
    return Batches(index, np.concatenate([batches.fold for batches in own]), count, tau), drift
