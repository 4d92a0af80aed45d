"""The posterior under a new prior, for other tools. Its rows keep only those values and statements that still hold."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from evidencesens import limits
from evidencesens.answering import Answer, Effort, Model, Verdict, answer
from evidencesens.arrays import Floats, Ints, log
from evidencesens.errors import InputError, suggestion
from evidencesens.io import export_formats, export_places, store
from evidencesens.io.export_formats import ExportedRows, as_anesthetic, as_getdist, as_harmonic
from evidencesens.io.files import as_path
from evidencesens.messages import joined, option
from evidencesens.posterior import Posterior
from evidencesens.priors.factors import Factor
from evidencesens.priors.grammar import split_label
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code, Reason, explained
from evidencesens.results import Result
from evidencesens.run import Run
from evidencesens.samples import Samples, Source
from evidencesens.stats.batches import MIN_BATCHES
from evidencesens.stats.weighted import kish
from evidencesens.stats.weighted import resample as resampled
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight

Entry = TypeVar("Entry")

# Draws times columns. This many numbers take 8 GB.
MAX_EXPORTED_NUMBERS = 10**9

# The names that samplers give to derived columns which hold the old prior, and to those which hold terms of ln L.
_PRIOR_COLUMN = re.compile(r"(minus|-)?(log|ln)?_?(prior|post|posterior|prob)(__.*)?|chi2_prior|lp__", re.I)
_LIKELIHOOD_COLUMN = re.compile(r"(.*[-_])?(chi2|chisq|(minus)?(log|ln)?_?like(lihood)?|logl)(_.*)?", re.I)


@dataclass(frozen=True, kw_only=True)
class Export(Result):
    """What was exported. Under a `refit` verdict there is nothing, and `reason` says why."""

    name: str
    verdict: Verdict
    prior: tuple[str, ...]
    format: str | None = None
    files: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()  # The chain files of an earlier export to the same root.
    n_rows: int = 0
    effective_rows: float | None = None
    has_log_likelihood: bool = False
    likelihood_calls: int = 0
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)
    warnings: tuple[str, ...] = ()
    outgoing: ExportedRows | None = field(default=None, repr=False, compare=False)
    make_harmonic: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))

    @property
    def withheld(self) -> bool:
        return self.outgoing is None

    def to_getdist(self) -> Any:
        """GetDist's MCSamples, whose `loglikes` are -ln posterior."""
        return as_getdist(self._rows(), self.name)

    def to_anesthetic(self) -> Any:
        """anesthetic's MCMCSamples, whose `logL` is ln L alone."""
        return as_anesthetic(self._rows(), self.name)

    def to_harmonic(self) -> Any:
        """harmonic's Chains of the sampled parameters. It takes no weights, so they are resampled."""
        if self.make_harmonic is None:
            raise self._refusal()
        return self.make_harmonic()

    def _rows(self) -> ExportedRows:
        if self.outgoing is None:
            raise self._refusal()
        return self.outgoing

    def _refusal(self) -> InputError:
        return InputError(joined(": ", [f"there is no posterior for {self.name!r}", self.reason]))


def export(
    source: Chain,
    alternative: Spec | None = None,
    *,
    to: str | None = None,
    output: str | os.PathLike[str] | None = None,
    resample: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Export:
    """The posterior under another prior, without burn-in, as files or as another tool's objects.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes.
    alternative
        The new prior, with an optional "label:" in front. The default is the chain's own.
    to
        The format: "getdist", "anesthetic", "store" or "csv". Without it and `output`, nothing is written.
    output
        The file to write, or GetDist's root.
    resample
        A number of equally weighted draws, to give in place of the weighted rows.
    overwrite
        Replace the files if they exist, unless they are inputs.
    **options
        As for `read`.

    Returns
    -------
    Export
        What was written. Its methods `to_getdist`, `to_anesthetic` and `to_harmonic` give live objects. If the
        chain cannot give that posterior, nothing is written and `reason` says why.

    Examples
    --------
    >>> result = es.export(es.example_chain(), "r ~ halfnormal(0.05)", to="csv", output="draws.csv", resample=500)
    >>> result.verdict, result.n_rows
    ('reweight', 500)
    """
    _check_arguments(to, output, resample)
    run = read(source, **options)
    if resample and resample * len(run.samples.columns) > MAX_EXPORTED_NUMBERS:
        raise InputError(
            f"{resample:,} draws are more than the limit of {MAX_EXPORTED_NUMBERS:,} numbers in all"
        )
    name, model = _named_model(run, alternative)
    path = as_path(output or "")
    if to:
        export_places.check(to, path, overwrite)

    found = answer(run, model, Effort.NO_RETRAINING)
    if found.make_posterior is None:
        return Export(
            name=name,
            verdict=found.verdict,
            prior=model.prior.statements,
            reasons=found.log_ratio.reasons,
            warnings=run.warnings,
            likelihood_calls=run.likelihood_calls,
        )

    sample = _ExportedSample(name, found, found.make_posterior(), resample)
    points, weights = sample.points()
    outgoing = sample.outgoing(points, weights)
    written, files, removed = outgoing.samples, list[Path](), list[Path]()
    if to == "store":
        written, stored = _with_verified_fit(sample.for_store(outgoing, points), found)
        store.write(path, written, stored, overwrite)
        files = [path]
    elif to:
        files, removed = export_formats.write_text_files(to, path, outgoing, overwrite)

    warnings = list(sample.warnings)
    if written.log_likelihood is None and written.no_likelihood_because not in warnings:
        warnings.append("there is no ln L: " + (written.no_likelihood_because or "the chain holds none"))
    notes = sample.notes
    renamed = [f"{old!r} as {new}" for old, new in outgoing.names.items() if old != new]
    if renamed and to != "store":
        notes += (Reason(Code.METHOD, f"wrote {', '.join(renamed)}"),)
    return Export(
        name=name,
        verdict=found.verdict,
        prior=model.prior.statements,
        format=to,
        files=tuple(map(str, files)),
        removed=tuple(map(str, removed)),
        n_rows=len(points),
        effective_rows=sample.effective_rows,
        has_log_likelihood=written.log_likelihood is not None,
        likelihood_calls=run.likelihood_calls,
        reasons=notes,
        warnings=tuple(warnings),
        outgoing=outgoing,
        make_harmonic=sample.for_harmonic,
    )


def exported_rows(name: str, found: Answer, posterior: Posterior) -> ExportedRows:
    """The weighted rows of a posterior that has been found already."""
    sample = _ExportedSample(name, found, posterior, None)
    return sample.outgoing(*sample.points())


def _check_arguments(to: str | None, output: str | os.PathLike[str] | None, resample: object) -> None:
    if to is not None and to not in export_formats.FORMATS:
        raise InputError(f"cannot export to {to!r}; {suggestion(str(to), export_formats.FORMATS)}")
    if bool(to) != bool(output):
        both = "the format (" + option("to") + ") and the output (" + option("output", flag="-o") + ")"
        raise InputError("to write files, give both " + both)
    if resample is None:
        return
    if isinstance(resample, bool) or not isinstance(resample, Integral) or resample < 1:
        raise InputError(option("resample") + f" takes a whole number of draws, not {resample!r}")


def _named_model(run: Run, alternative: Spec | None) -> tuple[str, Model]:
    if alternative is None:
        return "original", Model(run.prior)
    name, spec = split_label(alternative) if isinstance(alternative, str) else ("alternative", alternative)
    return name, Model.stated(run, spec)


class _Approximation(NamedTuple):
    """The parameters for which the exported rows are not an exact sample under the new prior, and why."""

    parameters: frozenset[str] = frozenset()
    reasons: tuple[Reason, ...] = ()
    uncovered: float = 0.0  # The fraction of the posterior that the rows lack.


@dataclass(frozen=True, eq=False)
class _ExportedSample:
    """The `posterior` that was `found`, to be given as weighted rows or as a number of `draws`."""

    name: str
    found: Answer
    posterior: Posterior
    draws: int | None

    @property
    def run(self) -> Run:
        return self.found.run

    @property
    def prior(self) -> Prior:
        return self.found.model.prior

    @property
    def is_drawn_afresh(self) -> bool:
        return self.found.verdict in ("extrapolated", "top_up")

    # What still holds.

    @cached_property
    def approximation(self) -> _Approximation:
        run = self.run
        change = Change(run.sampled_under, self.prior)
        touched = frozenset([*change.touched, *Change(run.prior, self.prior).touched])
        remedy = "use them for plots and summaries, and the original chain for evidences and other priors"
        if self.is_drawn_afresh:
            text = "these points were drawn from a fit to ln L, whose error shows only in what they are worth"
            return _Approximation(frozenset(run.samples.sampled), (Reason(Code.METHOD, text, remedy),))
        if self.found.verdict == "marginal":
            text = (
                f"these points rest on a fitted marginal density of {', '.join(sorted(touched))}, whose error shows "
                "only in what they are worth, and any that were moved have no ln L"
            )
            return _Approximation(touched, (Reason(Code.METHOD, text, remedy),))
        if run.pool:
            text = "these rows are pooled, and the errors of that show only in what they are worth"
            return _Approximation(frozenset(run.samples.sampled), (Reason(Code.METHOD, text, remedy),))
        if faults := run.faults(constants=True, priors="all"):
            faulty = [name for fault in faults for name in fault.parameters or run.samples.sampled]
            return _Approximation(frozenset(faulty), faults)
        uncovered = reweight(run.posterior, change).past_old_prior.value
        if uncovered > limits.MAX_EXPORT_UNCOVERED:
            text = f"about {uncovered:.2%} of this posterior lies past the old prior, where there are no rows"
            return _Approximation(touched, (Reason(Code.UNCOVERED, text, remedy),), uncovered)
        return _Approximation()

    @cached_property
    def evidence_faults(self) -> tuple[Reason, ...]:
        """Why no ln Z may be taken from the exported rows."""
        return self.approximation.reasons or self.run.evidence_faults(self.prior)

    @cached_property
    def exact_prior(self) -> Prior:
        """The new prior without its independent parts that the rows are only an approximate sample under."""
        left_out: list[Factor] = []
        for part in self.prior.blocks():
            if any(self.approximation.parameters.intersection(factor.names) for factor in part.factors):
                left_out += part.factors
        return Prior.of([factor for factor in self.prior.factors if factor not in left_out])

    @cached_property
    def stale_columns(self) -> list[str]:
        """The derived columns that hold the old prior, and on points that were moved those that hold terms of ln L."""
        needed = {name for factor in self.prior.factors for name in factor.names} | set(
            self.run.samples.sampled
        )
        stale = []
        for name in self.posterior.scope.names:
            outdated = _PRIOR_COLUMN.fullmatch(name) or (
                self.posterior.moved and _LIKELIHOOD_COLUMN.fullmatch(name)
            )
            if (outdated and name not in needed) or self.posterior.why_withheld(name):
                stale.append(name)
        return stale

    @property
    def notes(self) -> tuple[Reason, ...]:
        if not self.stale_columns:
            return self.found.log_ratio.reasons
        text = f"left out, as they no longer hold: {', '.join(self.stale_columns)}"
        return (Reason(Code.METHOD, text), *self.found.log_ratio.reasons)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys([*self.run.warnings, *(reason.message for reason in self.approximation.reasons)])
        )

    @property
    def effective_rows(self) -> float:
        """The number of independent draws that would be as precise. This is the one error that an export quotes."""
        # Points that were made from one row count as one.
        weights = np.bincount(self.posterior.rows, self.posterior.weights)
        counts = [kish(np.log(weights[weights > 0])) / self.posterior.batches.tau, self.draws or math.inf]
        if self.approximation.reasons or self.posterior.batches.drift is not None:
            # The summaries' errors include what the rows cannot show: a fitted density's error, or doubtful weights.
            for name in self.run.samples.sampled:
                if name not in self.prior.fixed and (summary := self.posterior.summary(name)).mean_err > 0:
                    counts.append((summary.sd / summary.mean_err) ** 2)
        if missing := self.approximation.uncovered:
            # The mass below a 95% limit is off by that much, and N draws would give it to sqrt(0.95 * 0.05 / N).
            counts.append(0.95 * 0.05 / missing**2)
        return min(counts)

    # The rows.

    def points(self) -> tuple[Ints, Floats]:
        """The points of the posterior to export, and their weights."""
        if self.draws:
            return self._drawn(self.draws, self.posterior.weights), np.ones(self.draws)
        points = self._in_order(np.flatnonzero(self.posterior.weights > 0))
        return points, self.posterior.weights[points]

    def _drawn(self, count: int, weights: Floats) -> Ints:
        return self._in_order(resampled(weights, count, self.run.seed))

    def _in_order(self, points: Ints) -> Ints:
        """In the order of the run's rows, which keeps each chain's autocorrelation."""
        return points[np.lexsort((points, self.posterior.rows[points]))]

    def outgoing(self, points: Ints, weights: Floats) -> ExportedRows:
        old, prior, rows = self.run.samples, self.prior, self.posterior.rows[points]
        columns = self._columns(points)
        log_likelihood, log_posterior = self._log_values(columns, rows)
        whole, log_prior = not self.evidence_faults, None
        if whole and log_likelihood is not None:
            log_prior = prior.log_density(columns) - prior.log_normalisation.value
            log_posterior = log_likelihood + log_prior

        no_likelihood_because = ""
        if log_likelihood is None:
            reasons = self.approximation.reasons or self.run.faults(log_likelihood=True)
            no_likelihood_because = explained(reasons) or old.no_likelihood_because
        columns = {name: values for name, values in columns.items() if name not in self.stale_columns}
        # A prior that fixes a function of several parameters leaves each of them varying.
        constant = {name for name in prior.fixed if not np.ptp(columns[name])}
        samples = Samples(
            columns=columns,
            sampled=tuple(name for name in old.sampled if name not in constant) or old.sampled,
            log_weights=log(weights),
            kind="independent" if self.is_drawn_afresh else old.kind,
            source=self._source(),
            chain=None if old.chain is None or self.is_drawn_afresh else old.chain[rows],
            log_likelihood=log_likelihood,
            log_prior=log_prior,
            log_posterior=log_posterior,
            log_prior_normalised=whole and not prior.extras,
            prior=self.exact_prior,
            noise_log_z=old.noise_log_z,
            labels=_for_columns(old.labels, columns),
            scales=_for_columns(old.scales, columns),
            units=_for_columns(old.units, columns),
            periodic=tuple(name for name in old.periodic if name not in constant and self._keeps_range(name)),
            definitions={
                name: expr for name, expr in old.definitions.items() if set(expr.names) <= set(columns)
            },
            roles_known=old.roles_known,
            missing=old.missing,
            burn_in_removed=True,
            no_likelihood_because=no_likelihood_because,
        )
        return ExportedRows(samples, prior, whole)

    def _columns(self, points: Ints) -> dict[str, Floats]:
        """Every column and defined name. A column that has a definition is worked out again on moved points."""
        columns = {name: self.posterior.columns[name][points] for name in self.posterior.sound_columns}
        defined = {}
        for name, expr in self.run.samples.definitions.items():
            if self.posterior.moved or name not in columns:
                defined[name] = expr(columns)
        return columns | defined

    def _log_values(self, columns: Mapping[str, Floats], rows: Ints) -> tuple[Floats | None, Floats | None]:
        """ln L, and ln posterior up to a constant, as far as the run gives them."""
        old = self.run.samples
        if self.posterior.moved or self.run.faults(log_likelihood=True):
            return None, None
        log_likelihood = None if old.log_likelihood is None else old.log_likelihood[rows]
        if log_likelihood is not None and set(old.sampled) <= set(self.prior.parameters):
            return log_likelihood, log_likelihood + self.prior.log_density(columns)
        if old.log_posterior is None:
            return log_likelihood, None
        change = Change(old.prior, self.prior)
        log_ratios = Prior.of(change.added).log_density(columns) - Prior.of(change.removed).log_density(
            columns
        )
        return log_likelihood, old.log_posterior[rows] + log_ratios

    def _source(self) -> Source:
        old = self.run.samples.source
        origin = f"the posterior of {self.run.name} under the prior called {self.name!r}"
        return Source(
            format=export_formats.EXPORTED,
            path=old.path,
            files=old.files,
            notes=(origin, *(note.message for note in self.notes)),
            warnings=self.warnings,
            details={"prior": self.prior.text, "likelihoods": old.details.get("likelihoods", "")},
        )

    def _keeps_range(self, name: str) -> bool:
        return self.prior.without_extras.bounds(name) == self.run.prior.without_extras.bounds(name)

    # What single formats need.

    def for_store(self, outgoing: ExportedRows, points: Ints) -> Samples:
        """A store is read as a run in its own right, so it holds ln L only where ln Z may be taken from it."""
        samples = outgoing.samples
        if self.exact_prior != self.prior:
            samples = _without_log_values(samples, explained(self.approximation.reasons) or "")
        if samples.kind != "ensemble":
            return samples
        if self.posterior.moved:
            return replace(samples, kind="mcmc")
        return _on_every_step(samples, self.posterior.rows[points], self.run.samples)

    def for_harmonic(self) -> Any:
        """Chains of equal length, since harmonic splits others wrongly."""
        if self.evidence_faults:
            need = f"harmonic needs ln L + the normalised ln prior of an exact sample, and {self.name!r} has none"
            raise InputError(joined(": ", [need, explained(self.evidence_faults)]))
        points = self._equal_chains()
        samples = self.outgoing(points.ravel(), np.ones(points.size)).samples
        assert samples.log_posterior is not None
        x = np.stack([samples.columns[name].reshape(points.shape) for name in samples.sampled], axis=2)
        return as_harmonic(x, samples.log_posterior.reshape(points.shape))

    def _equal_chains(self) -> Ints:
        """Draws, as chains x steps. The chains are the run's own if it has several, and otherwise its batches."""
        samples, weights = self.run.samples, self.posterior.weights
        count = self.draws or math.ceil(1 / float(weights @ weights))
        if samples.kind in ("mcmc", "ensemble") and samples.chain is not None:
            chain = samples.chain[self.posterior.rows]
            labels = np.unique(chain[weights > 0])
            if len(labels) > 1:
                length = math.ceil(count / len(labels))
                return np.array([self._drawn(length, weights * (chain == label)) for label in labels])
        drawn = self._drawn(MIN_BATCHES * math.ceil(count / MIN_BATCHES), weights)
        return drawn[np.argsort(self.posterior.batches.index[drawn], kind="stable")].reshape(MIN_BATCHES, -1)


def _for_columns(table: Mapping[str, Entry], columns: Mapping[str, Floats]) -> dict[str, Entry]:
    return {name: entry for name, entry in table.items() if name in columns}


def _without_log_values(samples: Samples, why: str) -> Samples:
    return replace(
        samples, log_likelihood=None, log_prior=None, log_posterior=None, no_likelihood_because=why
    )


def _on_every_step(samples: Samples, rows: Ints, original: Samples) -> Samples:
    """`samples`, which are the `rows` of an ensemble, spread out again over all the steps of the `original`.

    Walkers are batched by step, so every step must keep its place. One that was left out repeats the next exported
    row, with no weight.
    """
    following = np.minimum(np.searchsorted(rows, np.arange(original.n_rows)), len(rows) - 1)

    def spread(values: Floats | None) -> Floats | None:
        return None if values is None else values[following]

    return replace(
        samples,
        columns={name: values[following] for name, values in samples.columns.items()},
        log_weights=log(np.bincount(rows, np.exp(samples.log_weights), original.n_rows).astype(float)),
        chain=original.chain,
        log_likelihood=spread(samples.log_likelihood),
        log_prior=spread(samples.log_prior),
        log_posterior=spread(samples.log_posterior),
    )


def _with_verified_fit(samples: Samples, found: Answer) -> tuple[Samples, store.Extras]:
    """What to store: the rows with their flow, or without their ln L if that flow's ln Z is not the original chain's.

    A flow that is fitted to few effective rows can leak unseen, and whoever reads the store has no average weight to
    check it against.
    """
    run = found.run
    stored = {"choices": {"seed": np.array(run.seed)}}
    if samples.log_likelihood is None or run.evidence_faults(found.model.prior):
        return samples, stored
    exported = read(samples, seed=run.seed, device=run.device)
    own_log_z = answer(exported).log_z
    if not own_log_z.known:
        return samples, stored
    gap = (own_log_z.detached() - found.log_z.detached()).estimate
    if gap is None:
        return _without_log_values(
            samples, joined(": ", ["the original chain has no ln Z", found.log_z.reason])
        ), stored
    if abs(gap.value) > limits.DISAGREEMENT_ERRORS * gap.error:
        why = f"ln Z from these rows alone would be off by {gap.value:.2g}: use the original chain"
        return _without_log_values(samples, why), stored
    return samples, stored | {"fit": exported.fit_arrays()}
