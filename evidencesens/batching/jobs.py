"""One chain's share of a batch: its questions, and the rows that answer them."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evidencesens import __version__
from evidencesens.analyses.compare import compare
from evidencesens.analyses.evidence import evidence
from evidencesens.analyses.nulls import ChainNull, null_for
from evidencesens.analyses.sweep import STATISTICS, sweep
from evidencesens.batching.files import Stamps, belonging, stamps
from evidencesens.errors import InputError
from evidencesens.reading import read
from evidencesens.results import Alternative, Evidence, UnderPrior, plain
from evidencesens.run import Run

Row = dict[str, Any]
NUMBERS = (
    *("log_z", "log_z_err", "log_bf", "log_bf_err", "log_bf_lower", "log_bf_upper"),
    *("log_bf_vs_null", "log_bf_vs_null_err", "log_bf_vs_null_lower", "log_bf_vs_null_upper"),
    *("sampler_log_z", "sampler_log_z_err", "k_hat", "ess_fraction", "effective_rows"),
)
# Thread limits belong to the whole process, so the threads of one executor take turns.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Job:
    """Plain data, with absolute paths. `inputs` are the other files and chains that its questions name, and
    `own` the batch's files, which are never part of a chain. `fault` is why it cannot start."""

    name: str
    path: str
    options: Mapping[str, Any] = field(default_factory=dict)
    alternatives: Mapping[str, str] = field(default_factory=dict)
    null: str | None = None
    sweeps: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    quantities: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    own: tuple[str, ...] = ()
    fault: str | None = None

    @property
    def key(self) -> str:
        """The same for the same questions, put to the same version of this package."""
        return hashlib.sha256(json.dumps([__version__, asdict(self) | {"own": ()}]).encode()).hexdigest()

    def stamps(self) -> Stamps:
        files = [] if self.fault else belonging(Path(self.path), self.options.get("format"))
        files += [file for path in self.inputs for file in belonging(Path(path))]
        return stamps(file for file in files if str(file.resolve()) not in self.own)

    def failed(self, error: BaseException | str, question: str = "original", kind: str = "original") -> Row:
        cause = error if isinstance(error, InputError | str) else f"{type(error).__name__}: {error}"
        reason = " ".join(str(cause).split())
        return {"chain": self.name, "question": question, "kind": kind, "status": "failed", "reason": reason}


@dataclass(frozen=True)
class Outcome:
    """`stamps` are of the files as they were read. They are None if a second try might end otherwise."""

    rows: list[Row]
    stamps: Stamps | None = None


def answer(job: Job) -> Outcome:
    """On one thread, so that the digits do not depend on where it runs. A fault is a row, never an exception."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    with _ONE_AT_A_TIME, threadpool_limits(1):
        try:
            before = job.stamps()
            run = read(job.path, **job.options)
            return _Asking(job, run, stamps(run.samples.source.files) | before).outcome()
        except Exception as error:
            return Outcome([job.failed(error)])


@dataclass
class _Asking:
    job: Job
    run: Run
    stamps: Stamps | None
    null: Any = None
    null_fault: str | None = None

    def outcome(self) -> Outcome:
        job, run = self.job, self.run
        self._read_null()
        original = evidence(run) if self.null is None else compare(run, null=self.null).original
        rows = [self._row("original", "original", original)]
        for name, spec in job.alternatives.items():
            try:
                rows.append(self._row(name, "alternative", compare(run, {name: spec}, null=self.null)[0]))
            except Exception as error:
                rows.append(self._failed(error, name, "alternative"))
        for name, asked in job.sweeps.items():
            try:
                cells = sweep(run, asked["spec"], asked["grid"], null=self.null, refine=False).cells
                rows += [self._row(name, "sweep", cell, cell.hyper) for cell in cells]
            except Exception as error:
                rows.append(self._failed(error, name, "sweep"))
        return Outcome(plain(rows), self.stamps)

    def _read_null(self) -> None:
        """A chain of the simpler model is read, and fitted, once. One that is of no use spoils only its columns."""
        if self.job.null is None:
            return
        try:
            found = null_for(self.run, self.job.null)
        except InputError as error:
            self.null_fault = f"the null cannot be used: {error}"
            self.stamps = None if self.job.null in self.job.inputs else self.stamps
            return
        self.null = found.run if isinstance(found, ChainNull) else self.job.null
        if isinstance(self.null, Run) and self.stamps is not None:
            self.stamps = stamps(self.null.samples.source.files) | self.stamps

    def _failed(self, error: Exception, question: str, kind: str) -> Row:
        if not isinstance(error, InputError):
            self.stamps = None
        return self.job.failed(error, question, kind)

    def _row(
        self,
        question: str,
        kind: str,
        found: Evidence | Alternative,
        hyper: Mapping[str, float] | None = None,
    ) -> Row:
        summaries, faults = self._summaries(found)
        if found.log_z is None and found.reason is None:
            faults.append("no ln Z: see the chain's first row")
        withheld = found.withheld or faults or (self.job.null is not None and found.log_bf_vs_null is None)
        reasons = dict.fromkeys(filter(None, [found.reason, found.null_reason, self.null_fault, *faults]))
        return {
            "chain": self.job.name,
            "question": question,
            "kind": kind,
            "status": "withheld" if withheld else "ok",
            "verdict": getattr(found, "verdict", None),
            **{f"hyper.{name}": value for name, value in (hyper or {}).items()},
            **{name: getattr(found, name, None) for name in NUMBERS},
            **summaries,
            "convention": found.convention,
            "prior": "; ".join(getattr(found, "changes", found.prior)),
            "reason": "; ".join(reasons) or None,
            "warnings": "; ".join(getattr(found, "warnings", ())) or None,
        }

    def _summaries(self, found: UnderPrior) -> tuple[Row, list[str]]:
        row: Row = {}
        faults = []
        cloud = found.cloud if self.job.quantities else None
        for quantity in self.job.quantities:
            try:
                summary = cloud and cloud.summary(quantity)
            except InputError as error:
                summary = None
                faults.append(str(error))
            keys = [f"{statistic}{end}" for statistic in STATISTICS for end in ("", "_err")]
            row |= {f"{quantity}.{key}": getattr(summary, key, None) for key in keys}
        return row, faults
