"""A Run: audited samples, the prior that they are reported under, and the flows fitted to them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.audit import Audit
from evidencesens.estimator import Fit, Rows
from evidencesens.flows import Flows
from evidencesens.priors.expressions import name_text
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Samples
from evidencesens.weights.posterior import LazyColumns, Posterior


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `read` returns, and every analysis takes. Fits are made when first needed, and then kept.

    `prior` is the original prior. `stated` is the part of it that the user gave, and `burn_in` the user's choice.
    """

    audit: Audit
    prior: Prior
    seed: int = 0
    device: str = "cpu"
    burn_in: float | None = None
    stated: Prior = field(default_factory=Prior)
    stored_fit: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __repr__(self) -> str:
        source = self.samples.source
        return f"<Run {source.path or source.format}: {self.samples.n_rows} rows of {', '.join(self.samples.sampled)}>"

    @property
    def samples(self) -> Samples:
        return self.audit.samples

    @cached_property
    def posterior(self) -> Posterior:
        samples, rows = self.samples, self.audit.rows
        columns = LazyColumns(samples.columns, lambda name: samples.columns[name][rows])
        log_density = self._log_density(columns)
        return Posterior(
            columns,
            samples.sampled,
            rows,
            self.audit.log_weights,
            self.audit.batches,
            samples.prior,
            log_density,
        )

    @property
    def scope(self) -> Scope:
        return Scope(self.posterior.columns, self.samples.sampled, self.samples.definitions)

    @cached_property
    def flows(self) -> Flows:
        return Flows(self.samples.prior, self.seed, self.device)

    @property
    def rows(self) -> Rows:
        """The estimator's input."""
        return self.flows.rows(self.posterior)

    @cached_property
    def fit(self) -> Fit:
        """The flow under the prior that the rows were drawn under: the store's, if it is of these very rows."""
        if self.stored_fit and np.array_equal(self.stored_fit["made_from"], self._fingerprint):
            return self.posterior.remember("fit", lambda: Fit.from_arrays(self.stored_fit))
        return self.flows.fit(self.posterior)

    def fit_arrays(self) -> dict[str, np.ndarray]:
        return self.fit.to_arrays() | {"made_from": self._fingerprint}

    @property
    def _fingerprint(self) -> np.ndarray:
        posterior = self.posterior
        layout = (posterior.rows, posterior.batches.index, posterior.batches.fold)
        texts = (posterior.prior.text, *posterior.sampled)
        sums = [zlib.crc32(part.tobytes()) for part in layout] + [zlib.crc32(repr(texts).encode())]
        return np.array([self.seed, *sums], dtype=np.int64)

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.samples.source.warnings, *(finding.message for finding in self.audit.findings))

    def spoilt(self, *kinds: str) -> str | None:
        """The audit's messages about faults that spoil one of `kinds`."""
        return (
            "; ".join(finding.message for finding in self.audit.findings if finding.spoils in kinds) or None
        )

    @property
    def evidence_obstacle(self) -> str | None:
        """Why there can be no ln Z under the original prior, as far as is known without a flow."""
        return self.obstacle_under(self.prior)

    def obstacle_under(self, prior: Prior) -> str | None:
        """Why there can be no ln Z under `prior`."""
        if fault := self.spoilt("everything") or self.spoilt("values", "constant", "parameters"):
            return fault
        samples, reasons = self.samples, []
        if samples.log_likelihood is None:
            reasons.append(samples.no_likelihood_because or "the chain holds no ln L, so it has no ln Z")
        unknown = [name for name in samples.sampled if name not in samples.prior.parameters]
        improper = [
            name for density in prior.proposal.densities if not density.proper for name in density.names
        ]
        if unknown:
            unmarked = "" if samples.roles_known else ", and name any derived columns with --derived"
            reasons.append(
                f"the files do not state the prior of {_listed(unknown)}: give {self.hint(unknown)}{unmarked}"
            )
        if improper:
            reasons.append(
                f"the prior of {_listed(improper)} is improper, so no ln Z exists: give {self.hint(improper)}"
            )
        if not reasons and self.posterior.log_density is None:
            reasons.append("ln L or the stated prior is not finite on some rows that have weight")
        return "; ".join(reasons) or None

    def hint(self, names: list[str] | tuple[str, ...]) -> str:
        """The option that states these parameters' original priors."""
        statements = []
        for name in names:
            ends = zip(self.samples.prior.without_extras.bounds(name), ("LO", "HI"), strict=True)
            lo, hi = (f"{end:g}" if np.isfinite(end) else word for end, word in ends)
            statements.append(f"{name_text(name)} ~ uniform({lo}, {hi})")
        text = "; ".join(statements)
        quote = "'" if set(text) & set('`$\\!"') else '"'
        return f"--prior {quote}{text.replace(chr(39), '')}{quote}"

    def _log_density(self, columns: LazyColumns) -> Floats | None:
        samples, rows = self.samples, self.audit.rows
        if self.spoilt("everything", "values", "parameters") or set(samples.sampled) - set(
            samples.prior.parameters
        ):
            return None
        if samples.log_likelihood is not None:
            values = samples.log_likelihood[rows] + samples.prior.log_density(columns)
        elif samples.log_posterior is not None:
            values = samples.log_posterior[rows]
        else:
            return None
        return values if np.isfinite(values).all() else None


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 6 else f"{len(names)} parameters"
