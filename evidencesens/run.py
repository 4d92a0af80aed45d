"""A Run: audited samples, the prior that they are reported under, and the flow fitted to them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from evidencesens import estimator, flows, limits
from evidencesens.arrays import Floats
from evidencesens.audit import Audit, Finding
from evidencesens.cache import Cache
from evidencesens.calls.ledger import Ledger, ledger_of
from evidencesens.estimator import Fit, WeightedPoints
from evidencesens.messages import MAX_LISTED_NAMES, option
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.constants import unknown_constants
from evidencesens.priors.expressions import name_text
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.reach import Reach
from evidencesens.reasons import Code, Reason
from evidencesens.samples import Samples
from evidencesens.stats.estimate import Estimate
from evidencesens.surrogate.stand_ins import stand_ins_of


@dataclass(frozen=True, eq=False)
class Pool:
    """What a Run keeps of the runs that it was pooled from."""

    runs: tuple[Run, ...]
    fit: Fit  # It follows from the runs' own fits.
    differing: frozenset[str]  # The columns on which the runs' priors differ.
    own_names: tuple[Mapping[str, str], ...]  # For each run, its name for what it sampled in another form.


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A chain that has been read and audited. `read` returns one, and every analysis takes one.

    Flows are fitted when they are first needed and then kept, so further questions to the same Run are quick.

    Attributes
    ----------
    samples
        Every row as the files hold it, burn-in included.
    prior
        The original prior, which Bayes factors are against.
    warnings
        What a user should know before quoting a number from this run.
    """

    audit: Audit
    prior: Prior
    seed: int = 0
    device: str = "cpu"
    burn_in: float | None = None  # As the user chose it.
    stated: Prior = field(default_factory=Prior)  # The part of `prior` that the user gave.
    stored_fit: Mapping[str, np.ndarray] = field(default_factory=dict)
    pool: Pool | None = None
    same_flow_as: Run | None = None
    reach: Reach = field(default_factory=Reach)
    inputs: set[str] = field(
        default_factory=set
    )  # The files that it was read from, which no output may replace.

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.samples.n_rows} rows of {', '.join(self.samples.sampled)}>"

    @property
    def name(self) -> str:
        return self.samples.source.path or self.samples.source.format

    @property
    def samples(self) -> Samples:
        return self.audit.samples

    @property
    def sampled_under(self) -> Prior:
        """The prior that the rows were drawn under. In a pool it is a blend, while `prior` is the first run's."""
        return self.samples.prior

    @property
    def mixes_priors(self) -> bool:
        """Whether it pools runs that have different priors."""
        return self.sampled_under != self.prior

    @cached_property
    def posterior(self) -> Posterior:
        """The rows that the audit kept, under `sampled_under`."""
        samples, audit = self.samples, self.audit
        if self.same_flow_as and self.same_flow_as.audit is audit:
            return self.same_flow_as.posterior
        columns = LazyColumns.on_rows(samples.columns, audit.rows)
        return Posterior(
            columns=columns,
            sampled=samples.sampled,
            rows=audit.rows,
            log_weights=audit.log_weights,
            batches=audit.batches,
            prior=self.sampled_under,
            log_posterior=self._log_posterior(columns),
            definitions=samples.definitions,
            periodic=samples.periodic,
        )

    def _log_posterior(self, columns: LazyColumns) -> Floats | None:
        samples, rows = self.samples, self.audit.rows
        if self.unknown_priors or self.faults(log_likelihood=True, priors="all"):
            return None
        if samples.log_likelihood is not None:
            values = samples.log_likelihood[rows] + self.sampled_under.log_density(columns)
        elif samples.log_posterior is not None:
            values = samples.log_posterior[rows]
        else:
            return None
        return values if np.isfinite(values).all() else None

    @property
    def scope(self) -> Scope:
        return self.posterior.scope

    @property
    def cache(self) -> Cache:
        """All the work on this run that does not depend on the question."""
        return self.posterior.cache

    def with_column(self, name: str, values: Floats) -> Run:
        """The same run with one more derived column, which has a value for every row of `samples`."""
        samples = replace(self.samples, columns=LazyColumns.of(self.samples.columns, **{name: values}))
        return replace(self, audit=replace(self.audit, samples=samples), same_flow_as=self)

    # How far past the rows it may go.

    def with_reach(self, reach: Reach) -> Run:
        """The same run and fits."""
        return self if reach == self.reach else replace(self, reach=reach, same_flow_as=self)

    @property
    def among_rows(self) -> Run:
        return self.with_reach(Reach())

    @property
    def extrapolate(self) -> bool:
        return self.reach.extrapolate

    @property
    def likelihood_calls(self) -> int:
        """How often the likelihood that it was read with has been called so far."""
        return self.reach.calls.made if self.reach.calls else 0

    @cached_property
    def ledger(self) -> Ledger:
        assert self.reach.calls is not None
        return ledger_of(self.reach.calls, self.samples, stand_ins_of(self.posterior))

    # What is wrong with the run, and which numbers that withholds.

    @property
    def cautions(self) -> tuple[Reason, ...]:
        """What the reader and the audit found, whether or not it withholds a number."""
        from_reader = (Reason(Code.READER_WARNING, text) for text in self.samples.source.warnings)
        return (*from_reader, *self.audit.findings)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(caution.message for caution in self.cautions)

    def faults(
        self,
        *,
        log_likelihood: bool = False,
        constants: bool = False,
        priors: Collection[str] | Literal["all"] = (),
    ) -> tuple[Finding, ...]:
        """The audit's findings that withhold a number, given what the number rests on.

        Every number rests on the rows being a fair sample. It may also rest on how the stored `log_likelihood`
        varies from row to row, on the `constants` in ln L and the prior, and on the original `priors` of some
        parameters. This is the one place that decides which finding reaches which number.
        """
        findings = self.audit.findings
        if unfair := tuple(finding for finding in findings if finding.spoils == "everything"):
            return unfair
        found = []
        for finding in findings:
            reaches = {
                "values": log_likelihood,
                "constant": constants,
                "parameters": priors == "all" or not set(priors).isdisjoint(finding.parameters),
            }
            if reaches.get(finding.spoils):
                found.append(finding)
        return tuple(found)

    def evidence_faults(self, prior: Prior | None = None) -> tuple[Reason, ...]:
        """Why there can be no ln Z under `prior` (by default the original), as far as is known without a flow."""
        if faults := self.faults(log_likelihood=True, constants=True, priors="all"):
            return faults
        samples, found = self.samples, []
        if samples.log_likelihood is None:
            text = samples.no_likelihood_because or "the chain holds no ln L, so it has no ln Z"
            found.append(Reason(Code.NO_LOG_LIKELIHOOD, text))
        if unknown := self.unknown_priors:
            remedy = self.ask_for_prior(unknown)
            if not samples.roles_known:
                remedy += ", and name any derived columns with " + option("derived")
            found.append(
                Reason(Code.UNKNOWN_PRIOR, f"the files do not state the prior of {_few(unknown)}", remedy)
            )
        if improper := (prior or self.prior).proposal.improper:
            text = f"the prior of {_few(improper)} is improper, so no ln Z exists"
            found.append(Reason(Code.IMPROPER_PRIOR, text, self.ask_for_prior(improper)))
        found += () if found else unknown_constants(self.unnormalised(prior or self.prior), samples.sampled)
        if not found and self.posterior.log_posterior is None:
            text = "ln L or the stated prior is not finite on some rows that have weight"
            found.append(Reason(Code.NOT_FINITE, text, "check that column, and the prior"))
        return tuple(found)

    def unnormalised(self, prior: Prior) -> list[Factor]:
        """The factors of `prior` that should be renormalised and cannot be."""
        own = (self.pool.runs[0] if self.pool else self).samples.sampler_cuts
        return [extra for extra in prior.unintegrable if extra not in own]

    @property
    def unknown_priors(self) -> list[str]:
        """The sampled parameters whose prior neither the files nor the user state."""
        known = set(self.sampled_under.parameters)
        return [name for name in self.samples.sampled if name not in known]

    def ask_for_prior(self, names: Sequence[str]) -> str:
        """The remedy for an original prior that is missing: the option to give, with any limits that are known."""
        assumed = self.samples.assumed_prior
        if set(names) <= set(assumed.parameters) and not assumed.on(names).improper:
            flat = option("prior", "flat")
            return (
                "give "
                + flat
                + " if it was flat within the recorded ranges, or else state it with "
                + option("prior")
            )
        statements = []
        for name in names:
            lo, hi = (assumed if assumed.owner(name) else self.sampled_under).without_extras.bounds(name)
            ends = (f"{lo:g}" if np.isfinite(lo) else "LO", f"{hi:g}" if np.isfinite(hi) else "HI")
            statements.append(f"{name_text(name)} ~ uniform({', '.join(ends)})")
        return "give " + option("prior", "; ".join(statements))

    # The flows.

    @property
    def flow_points(self) -> WeightedPoints:
        return flows.flow_points(self.posterior, self.sampled_under)

    @cached_property
    def fit(self) -> Fit:
        """The flow under `sampled_under`, and with it ln of the integral of L times that unnormalised prior."""
        return replace(self.bare_fit, log_z=self.bare_fit.log_z.widened(self.log_z_doubt))

    @property
    def log_z_doubt(self) -> float:
        """The error that every ln Z of this run shares and that no flow shows. It cancels in a Bayes factor."""
        if self.pool:  # Its fit follows from the runs' own, which hold theirs.
            return 0.0
        # With half of the gap in our error, the sampler's value lies within two errors.
        gap = self.sampler_gap or 0.0
        return math.hypot(gap / 2, *(finding.log_z_error for finding in self.audit.findings))

    @property
    def sampler_log_integral(self) -> Estimate | None:
        """The sampler's own value for `fit.log_z`, on our convention for what the likelihood code excludes."""
        reported = self.samples.sampler_evidence
        if reported is None:
            return None
        log_z = Estimate(reported.log_z, systematic=reported.error or 0.0)
        if reported.convention == "zero likelihood":
            return log_z
        log_usable = reported.log_usable
        return log_z + (self.prior.log_normalisation.value if log_usable is None else log_usable)

    @property
    def sampler_gap(self) -> float | None:
        """Our ln Z less the sampler's, if they disagree."""
        if self.posterior.log_posterior is None:
            return None
        return disagreement(self.bare_fit.log_z.estimate, self.sampler_log_integral)

    @cached_property
    def bare_fit(self) -> Fit:
        """`fit`, without `log_z_doubt` in its error."""
        if self.same_flow_as:
            return self.same_flow_as.bare_fit
        if self.pool:
            return self.pool.fit
        if self._stored_fit_serves():
            return Fit.from_arrays(self.stored_fit, self.samples.sampled)
        return estimator.fit(self.flow_points, seed=self.seed, device=self.device)

    def fit_arrays(self) -> dict[str, np.ndarray]:
        """The fit, for a store."""
        return estimator.with_conditional(self.bare_fit, self.flow_points).to_arrays() | {
            "made_from": self._fingerprint,
            "version": np.array(estimator.METHOD_VERSION),
        }

    def _stored_fit_serves(self) -> bool:
        current = self.stored_fit.get("version") == estimator.METHOD_VERSION
        return bool(current) and np.array_equal(self.stored_fit["made_from"], self._fingerprint)

    @property
    def _fingerprint(self) -> np.ndarray:
        """A stored fit serves only the very rows, batches, prior and seed that it was made with."""
        posterior = self.posterior
        layout = (posterior.rows, posterior.batches.index, posterior.batches.fold)
        texts = (posterior.prior.text, *posterior.sampled)
        sums = [zlib.crc32(part.tobytes()) for part in layout] + [zlib.crc32(repr(texts).encode())]
        return np.array([self.seed, *sums], dtype=np.int64)

    def log_conditional(self, posterior: Posterior, given: tuple[str, ...]) -> Floats | None:
        """ln q(the other sampled parameters | `given`) on the rows of this run's `posterior` under any prior."""
        pool = self.pool
        if not (pool and posterior.prior == self.sampled_under and pool.differing <= set(given)):
            return flows.log_conditional(
                posterior, given, self.sampled_under, self.bare_fit, self.seed, self.device
            )
        # Given all that the priors differ in, each run's own flow serves. The steps in a blend would defeat one.
        pieces = []
        for run, own_names in zip(pool.runs, pool.own_names, strict=True):
            wanted = {own_names.get(name, name) for name in given}
            piece = run.log_conditional(run.posterior, tuple(n for n in run.samples.sampled if n in wanted))
            if piece is None:
                return None
            pieces.append(piece)
        return np.concatenate(pieces)


def disagreement(ours: Estimate | None, theirs: Estimate | None) -> float | None:
    """Our ln Z less another code's, if that is more than their errors allow."""
    if ours is None or theirs is None or not theirs.error > 0:
        return None
    gap = ours.value - theirs.value
    return gap if abs(gap) > limits.SECOND_OPINION_ERRORS * math.hypot(ours.error, theirs.error) else None


def _few(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= MAX_LISTED_NAMES else f"{len(names)} parameters"
