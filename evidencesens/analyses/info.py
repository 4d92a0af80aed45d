"""What was read, how, and what is missing. No flow is fitted."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.audit import Finding
from evidencesens.reading import Chain, read
from evidencesens.reasons import Reason, explained
from evidencesens.results import Result
from evidencesens.run import Run


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A sampled column, in its stored units. `mean` and `sd` are None where the rows are not a fair sample."""

    name: str
    label: str | None
    prior: str | None
    mean: float | None
    sd: float | None
    lowest: float
    highest: float
    unit: str | None
    scale: float  # The physical value is the stored value times this.
    periodic: bool


@dataclass(frozen=True, kw_only=True)
class Info(Result):
    """`evidence_obstacle` says why there can be no ln Z; None means only that no reason shows without a flow."""

    format: str
    path: str
    files: tuple[str, ...]
    kind: str
    rows: int
    chains: int
    burn_in_rows: int
    distinct_rows: int
    effective_rows: float
    r_hat: float | None
    sampled: tuple[Parameter, ...]
    derived: tuple[str, ...]
    missing: tuple[str, ...]
    definitions: tuple[str, ...]
    prior: tuple[str, ...]
    prior_factors: tuple[str, ...]  # Those of its statements that are not the prior of one column.
    max_log_likelihood: float | None
    mean_log_likelihood: float | None
    has_log_posterior: bool
    sampler_log_z: float | None
    sampler_log_z_err: float | None
    sampler_convention: str | None
    noise_log_z: float | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    findings: tuple[Finding, ...]
    evidence_obstacle: str | None
    # The `warnings` and the `evidence_obstacle` as separate items.
    cautions: tuple[Reason, ...] = field(repr=False)
    reasons: tuple[Reason, ...] = field(repr=False)

    @property
    def withheld(self) -> bool:
        return self.evidence_obstacle is not None

    def _json_fields(self) -> dict[str, Any]:
        findings = [
            {
                "message": finding.message,
                "spoils": finding.spoils,
                "parameters": list(finding.parameters),
                "code": finding.code.value,
            }
            for finding in self.findings
        ]
        return super()._json_fields() | {"findings": findings}


def info(source: Chain, **options: Any) -> Info:
    """What was read from a chain, what the audit found, and what is missing for ln Z. No flow is fitted.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    **options
        As for `read`.

    Returns
    -------
    Info
        The files, the counts of rows, each `sampled` parameter with its prior, and the audit's `findings`.

    Examples
    --------
    >>> result = es.info(es.example_chain())
    >>> result.sampled[0].name, result.sampled[0].prior
    ('r', 'uniform(0, 0.5)')
    """
    run = read(source, **options)
    samples, audit, sampler = run.samples, run.audit, run.samples.sampler_evidence
    sampler_error = sampler.error if sampler else None
    weights = None if run.faults() else run.posterior.weights
    log_l = None if samples.log_likelihood is None else samples.log_likelihood[audit.rows]
    faults = run.evidence_faults()
    return Info(
        format=samples.source.format,
        path=samples.source.path,
        files=samples.source.files,
        kind=samples.kind,
        rows=samples.n_rows,
        chains=1 if samples.chain is None else 1 + int(np.count_nonzero(np.diff(np.sort(samples.chain)))),
        burn_in_rows=audit.burn_in_rows,
        distinct_rows=len(audit.rows),
        effective_rows=run.posterior.effective_rows,
        r_hat=audit.r_hat,
        sampled=tuple(_parameter(run, name, weights) for name in samples.sampled),
        derived=samples.derived,
        missing=samples.missing,
        definitions=tuple(f"{name} = {expr.text}" for name, expr in samples.definitions.items()),
        prior=run.prior.statements,
        prior_factors=tuple(factor.text for factor in run.prior.factors if not factor.column_family),
        max_log_likelihood=None if log_l is None else float(log_l.max()),
        mean_log_likelihood=None if log_l is None or weights is None else float(weights @ log_l),
        has_log_posterior=samples.log_posterior is not None,
        sampler_log_z=sampler.log_z if sampler else None,
        sampler_log_z_err=sampler_error if sampler_error is not None and np.isfinite(sampler_error) else None,
        sampler_convention=sampler.convention if sampler else None,
        noise_log_z=samples.noise_log_z,
        notes=(*samples.source.notes, *audit.notes),
        warnings=run.warnings,
        findings=audit.findings,
        evidence_obstacle=explained(faults),
        cautions=run.cautions,
        reasons=faults,
    )


def _parameter(run: Run, name: str, weights: Floats | None) -> Parameter:
    samples, owner = run.samples, run.prior.owner(name)
    values = run.posterior.columns[name]
    mean = sd = None
    if weights is not None:
        mean = float(weights @ values)
        sd = float(np.sqrt(weights @ (values - mean) ** 2))
    return Parameter(
        name=name,
        label=samples.labels.get(name),
        prior=(owner.column_family or owner).text if owner else None,
        mean=mean,
        sd=sd,
        lowest=float(values.min()),
        highest=float(values.max()),
        unit=samples.units.get(name),
        scale=samples.scales.get(name, 1.0),
        periodic=name in samples.periodic,
    )
