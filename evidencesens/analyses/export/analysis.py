"""The posterior under a new prior, for other tools."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.analyses.export import rows as export_rows
from evidencesens.answering import Answer, Effort, Model, Verdict, answer
from evidencesens.errors import InputError, suggestion
from evidencesens.io import export_files, store
from evidencesens.io.export import Outgoing, as_anesthetic, as_getdist, as_harmonic
from evidencesens.limits import DISAGREEMENT_ERRORS
from evidencesens.posterior import Posterior
from evidencesens.priors.grammar import split_label
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.results import Result
from evidencesens.samples import Samples
from evidencesens.stats.batches import FEWEST, kish

MOST_CELLS = 10**9


@dataclass(frozen=True, kw_only=True)
class Export(Result):
    """What was exported. Under a `refit` verdict there is nothing, and `reason` says why."""

    name: str
    verdict: Verdict
    prior: tuple[str, ...]
    format: str | None = None
    files: tuple[str, ...] = ()
    n_rows: int = 0
    effective_rows: float | None = None
    has_log_likelihood: bool = False
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    outgoing: Outgoing | None = field(default=None, repr=False, compare=False)
    make_harmonic: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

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
        if not self._rows().whole or self.make_harmonic is None:
            raise InputError(
                f"harmonic needs ln L + the normalised ln prior of an exact sample, and {self.name!r} has none: "
                + "; ".join(self.warnings[-1:] or ["the chain has no ln Z"])
            )
        return self.make_harmonic()

    def _rows(self) -> Outgoing:
        if self.outgoing is None:
            raise InputError(f"there is no posterior for {self.name!r}: {self.reason}")
        return self.outgoing


def export(
    source: Any,
    alternative: Spec = None,
    *,
    to: str | None = None,
    output: str | os.PathLike[str] | None = None,
    resample: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Export:
    """The posterior of `source` under the prior `alternative` (by default its own), without burn-in.

    `to` is "getdist", "anesthetic", "store" or "csv", and `output` the file, or GetDist's root. Without the two,
    nothing is written, and the result's methods give live objects. `resample` is a number of equally weighted draws.
    """
    _check(to, output, resample)
    run = read(source, **options)
    if resample and resample * len(run.samples.columns) > MOST_CELLS:
        raise InputError(f"{resample:,} draws are more than the limit of {MOST_CELLS:,} numbers in all")
    path = Path(output or "").expanduser()
    given = [*_listed(source), *_listed(options.get("prior"))]
    standing = export_files.check(to, path, overwrite, run.samples.source, given) if to else []
    name, spec = split_label(alternative) if isinstance(alternative, str) else ("alternative", alternative)
    name, model = ("original", Model(run.prior)) if spec is None else (name, Model.stated(run, spec))
    scored = answer(run, model, Effort.NO_RETRAINING)
    facts: dict[str, Any] = {"name": name, "verdict": scored.verdict, "prior": model.prior.statements}
    if scored.make_posterior is None:
        return Export(**facts, reason=scored.log_ratio.reason, warnings=run.warnings)

    cloud = scored.make_posterior()
    points, weights = export_rows.weighted_points(cloud)
    if resample:
        points, weights = export_rows.resampled_points(cloud, resample, run.seed), np.ones(resample)
    leaving = export_rows.outgoing(scored, cloud, points, weights, name)
    written, files = leaving.samples, list[Path]()
    warnings = list(written.source.warnings)
    if to == "store":
        written, kept = _verified(export_rows.for_store(scored, cloud, points, leaving), scored)
        store.write(path, written, kept, overwrite)
        files = [path]
    elif to:
        files = export_files.write_text_files(to, path, leaving, standing, overwrite)
    if written.log_likelihood is None and written.no_likelihood_because not in warnings:
        warnings.append(f"there is no ln L: {written.no_likelihood_because or 'the chain holds none'}")
    renamed = [f"{old!r} as {new}" for old, new in leaving.names.items() if old != new and to != "store"]
    notes = [*written.source.notes[1:], *([f"wrote {', '.join(renamed)}"] if renamed else [])]
    return Export(
        **facts,
        format=to,
        files=tuple(map(str, files)),
        n_rows=len(points),
        effective_rows=min(_effective_rows(cloud), resample or math.inf),
        has_log_likelihood=written.log_likelihood is not None,
        reason="; ".join(notes) or None,
        warnings=tuple(warnings),
        outgoing=leaving,
        make_harmonic=lambda: _harmonic(scored, cloud, resample),
    )


def _check(to: str | None, output: Any, resample: Any) -> None:
    if to is not None and to not in export_files.FORMATS:
        raise InputError(f"cannot export to {to!r}; {suggestion(str(to), export_files.FORMATS)}")
    if bool(to) != bool(output):
        raise InputError("to write files, give both the format (--to) and the output (-o)")
    if resample is not None and (
        isinstance(resample, bool) or not isinstance(resample, Integral) or resample < 1
    ):
        raise InputError(f"--resample takes a whole number of draws, not {resample!r}")


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _effective_rows(cloud: Posterior) -> float:
    """Points that were made from one row count as one."""
    weights = np.bincount(cloud.rows, cloud.weights)
    return kish(np.log(weights[weights > 0])) / cloud.batches.tau


def _verified(samples: Samples, scored: Answer) -> tuple[Samples, store.Extras]:
    """A flow fitted to few effective rows can leak unseen, and a reader has no average weight to check it against."""
    kept = {"choices": {"seed": np.array(scored.run.seed)}}
    if samples.log_likelihood is None or scored.run.evidence_faults(scored.model.prior):
        return samples, kept
    again = read(samples, seed=scored.run.seed, device=scored.run.device)
    theirs, ours = answer(again, Model(again.prior)).log_z.estimate, scored.log_z.estimate
    if theirs is None:
        return samples, kept
    if ours is None:
        return export_rows.without_values(
            samples, f"the original chain has no ln Z: {scored.log_z.reason}"
        ), kept
    if abs(theirs.value - ours.value) > DISAGREEMENT_ERRORS * math.hypot(theirs.error, ours.error):
        why = f"ln Z from these rows alone would be off by {theirs.value - ours.value:.2g}: use the original chain"
        return export_rows.without_values(samples, why), kept
    return samples, kept | {"fit": again.fit_arrays()}


def _harmonic(scored: Answer, cloud: Posterior, count: int | None) -> Any:
    """Chains of equal length, since harmonic splits others wrongly: the run's own, or else independent batches."""
    run, seed = scored.run, scored.run.seed
    count = count or math.ceil(1 / float(cloud.weights @ cloud.weights))
    markov = run.samples.kind in ("mcmc", "ensemble")
    label = run.samples.chain[cloud.rows] if markov and run.samples.chain is not None else np.zeros(1)
    chains = np.unique(label[cloud.weights > 0] if len(label) > 1 else label)
    if len(chains) > 1:
        each = -(-count // len(chains))
        points = np.array(
            [export_rows.resampled_points(cloud, each, seed, label == chain) for chain in chains]
        )
    else:
        drawn = export_rows.resampled_points(cloud, FEWEST * -(-count // FEWEST), seed)
        points = drawn[np.argsort(cloud.batches.index[drawn], kind="stable")].reshape(FEWEST, -1)
    samples = export_rows.outgoing(scored, cloud, points.ravel(), np.ones(points.size), "").samples
    assert samples.log_posterior is not None
    x = np.stack([samples.columns[name].reshape(points.shape) for name in samples.sampled], axis=2)
    return as_harmonic(x, samples.log_posterior.reshape(points.shape))
