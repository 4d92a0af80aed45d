"""One chain's part in a batch: its questions, the rows that answer them, and the files that those rest on."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens import inputs
from evidencesens.analyses.compare import compare
from evidencesens.analyses.evidence import evidence
from evidencesens.analyses.grid import Grid
from evidencesens.analyses.population.family_of_priors import FamilyOfPriors
from evidencesens.analyses.population.terms import event_terms, selection_terms
from evidencesens.analyses.sweep import STATISTICS, sweep
from evidencesens.answering import Model
from evidencesens.answering.nulls import ChainNull, null_for
from evidencesens.errors import InputError
from evidencesens.estimator import METHOD_VERSION
from evidencesens.io.registry import FORMATS, locate
from evidencesens.messages import edited, joined
from evidencesens.reading import read
from evidencesens.reasons import explanations
from evidencesens.results import Alternative, Evidence, plain
from evidencesens.run import Run
from evidencesens.version import VERSION

# A row of the table. Its text keeps both wordings until the table is written.
BatchRow = dict[str, Any]
# For each file, its size and the times of its last changes, or an empty list if it is not there.
Stamps = dict[str, list[int]]

NUMBER_COLUMNS = (
    "log_z", "log_z_err", "log_bf", "log_bf_err", "log_bf_lower", "log_bf_upper",
    "log_bf_vs_null", "log_bf_vs_null_err", "log_bf_vs_null_lower", "log_bf_vs_null_upper",
    "sampler_log_z", "sampler_log_z_err", "k_hat", "ess_fraction", "effective_rows",
)  # fmt: skip
# Under this key a row carries an event's part of a population, which goes into the journal and not the table.
TERMS = "terms"
# Thread limits belong to the whole process, so the threads of one executor take turns.
_ONE_AT_A_TIME = threading.Lock()


class RowStatus(StrEnum):
    OK = auto()
    WITHHELD = auto()
    FAILED = auto()


@dataclass(frozen=True)
class ChainQuestions:
    """What a batch asks of one chain. It is plain data with absolute paths, so that any worker can take it."""

    name: str
    path: str
    options: Mapping[str, Any] = field(default_factory=dict)  # The keywords of `read`.
    alternatives: Mapping[str, str] = field(default_factory=dict)
    null: str | None = None
    offset_is_real: bool = False
    sweeps: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    populations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    totals: bool = False
    quantities: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # The other files and chains that the questions name.
    batch_files: tuple[str, ...] = ()  # The batch's own files, which are never part of a chain.
    fault: str | None = None  # Why the work cannot start.

    @property
    def key(self) -> str:
        """A digest that is the same for the same questions, put to the same version of this package."""
        questions = asdict(replace(self, batch_files=()))
        return hashlib.sha256(json.dumps([VERSION, METHOD_VERSION, questions]).encode()).hexdigest()

    def stamps(self) -> Stamps:
        files = [] if self.fault else files_of(Path(self.path), self.options.get("format"))
        files += [file for path in self.inputs for file in files_of(Path(path))]
        return stamps(file for file in files if str(file.resolve()) not in self.batch_files)

    def failed_row(self, why: str, question: str = "original", kind: str = "original") -> BatchRow:
        return {
            "chain": self.name,
            "question": question,
            "kind": kind,
            "status": RowStatus.FAILED.value,
            "reason": edited(why, lambda text: " ".join(text.split())),
        }


@dataclass(frozen=True)
class ChainRows:
    """`stamps` are of the files as they were read. They are None if a second try might give other rows."""

    rows: list[BatchRow]
    stamps: Stamps | None = None


def answer_questions(questions: ChainQuestions) -> ChainRows:
    """The rows for one chain, where a fault is a row and never an exception.

    The work is done on one thread, so that the digits do not depend on where it runs.
    """
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    with _ONE_AT_A_TIME, threadpool_limits(1), inputs.apart() as files:
        try:
            before = questions.stamps()
            run = read(questions.path, **questions.options)
            answered = _RowWriter(questions, run, stamps(files) | before).rows()
            # The questions may have opened further files, such as those of the null.
            return (
                answered
                if answered.stamps is None
                else replace(answered, stamps=stamps(files) | answered.stamps)
            )
        except Exception as error:
            return ChainRows([questions.failed_row(error_text(error))])


def error_text(error: Exception) -> str:
    if isinstance(error, InputError):
        return error.message
    return joined(": ", [type(error).__name__, str(error)])


def _both_wordings(text: str) -> str:
    return text


@dataclass
class _RowWriter:
    questions: ChainQuestions
    run: Run
    stamps: Stamps | None
    null: Run | str | None = None
    null_fault: str | None = None

    def rows(self) -> ChainRows:
        """Each question is put on its own, so that one which fails costs only its own row."""
        run = self.run
        self._read_null()
        against: dict[str, Any] = {"null": self.null, "offset_is_real": self.questions.offset_is_real}
        asked, rows = self.questions, []
        # A population needs no ln Z, which would take far longer than its own sums.
        if not asked.populations or asked.alternatives or asked.sweeps or asked.null or asked.quantities:
            original = evidence(run) if self.null is None else compare(run, **against).original
            rows.append(self._row("original", "original", original))
        for name, population in asked.populations.items():
            try:
                rows.append(self._event_row(name, population))
            except Exception as error:
                rows.append(self._failed_row(error, name, "population"))
        for name, spec in self.questions.alternatives.items():
            try:
                rows.append(self._row(name, "alternative", compare(run, {name: spec}, **against)[0]))
            except Exception as error:
                rows.append(self._failed_row(error, name, "alternative"))
        for name, swept in asked.sweeps.items():
            try:
                cells = sweep(run, swept["spec"], swept["grid"], **against, refine=False).cells
                rows += [self._row(name, "sweep", cell, cell.hyper) for cell in cells]
            except Exception as error:
                rows.append(self._failed_row(error, name, "sweep"))
        return ChainRows(plain(rows, _both_wordings), self.stamps)

    def _event_row(self, name: str, asked: Mapping[str, Any]) -> BatchRow:
        run, selection = self.run, None
        family = FamilyOfPriors.of(run, asked["spec"], Grid.of(asked["grid"]))
        if "injections" in asked:
            selection = selection_terms(
                run, family, asked["injections"], asked.get("injection_density"), asked.get("n_injected")
            )
        # As text, since strict JSON has no infinities.
        event, found = (
            None if terms is None else np.array(terms).astype(str).tolist()
            for terms in (event_terms(run, family), selection)
        )
        return {
            "chain": self.questions.name,
            "question": name,
            "kind": "population",
            "status": RowStatus.OK.value,
            "prior": asked["spec"],
            "warnings": joined("; ", run.warnings) or None,
            TERMS: {"event": event, "selection": found, "faults": family.faults},
        }

    def _read_null(self) -> None:
        """A chain of the simpler model is read, and fitted, once. One that is of no use spoils only its columns."""
        given = self.questions.null
        if given is None:
            return
        try:
            null = null_for(self.run, given)
        except InputError as error:
            self.null_fault = "the null cannot be used: " + error.message
            if given in self.questions.inputs:
                self.stamps = None
            return
        self.null = given
        if isinstance(null, ChainNull):
            self.null = null.run
            self.stamps = stamps(null.run.inputs) | (self.stamps or {})

    def _failed_row(self, error: Exception, question: str, kind: str) -> BatchRow:
        if not isinstance(error, InputError):
            self.stamps = None
        return self.questions.failed_row(error_text(error), question, kind)

    def _row(
        self,
        question: str,
        kind: str,
        result: Evidence | Alternative,
        hyper: Mapping[str, float] | None = None,
    ) -> BatchRow:
        # The batch has its own quantities, so the result's are not summarised.
        (record,) = replace(result, quantities=()).records(wording=_both_wordings)
        statistics, faults = self._statistics(result)
        if result.log_z is None and not result.reasons:
            faults.append("no ln Z: see the chain's first row")
        lacks_null = self.questions.null is not None and result.log_bf_vs_null is None
        status = RowStatus.WITHHELD if result.withheld or lacks_null or faults else RowStatus.OK
        reasons = explanations([*result.reasons, *result.null_reasons])
        return {
            "chain": self.questions.name,
            "question": question,
            "kind": kind,
            "status": status.value,
            **{f"hyper.{name}": value for name, value in (hyper or {}).items()},
            **{key: record.get(key) for key in ("verdict", *NUMBER_COLUMNS, "convention")},
            **statistics,
            "prior": record.get("changes", record["prior"]),
            "reason": joined("; ", dict.fromkeys([*reasons, self.null_fault, *faults])) or None,
            "warnings": record.get("warnings") or None,
        }

    @cached_property
    def _own_parameters(self) -> set[str]:
        """Those of any alternative's model. A row that lacks one is not at fault."""
        names: set[str] = set()
        for spec in self.questions.alternatives.values():
            with suppress(InputError):  # Its own row says what is wrong with it.
                names.update(Model.stated(self.run, spec).prior.own_parameters)
        return names

    def _statistics(self, result: Evidence | Alternative) -> tuple[BatchRow, list[str]]:
        """The columns of the batch's quantities, and what is wrong with any that have no summary."""
        columns: BatchRow = {}
        faults = []
        posterior = result.posterior if self.questions.quantities else None
        for quantity in self.questions.quantities:
            summary = None
            try:
                is_another_models = posterior and quantity in self._own_parameters - set(posterior.columns)
                summary = posterior.summary(quantity) if posterior and not is_another_models else None
            except InputError as error:
                faults.append(error.message)
            for statistic in STATISTICS:
                for key in (statistic, f"{statistic}_err"):
                    columns[f"{quantity}.{key}"] = getattr(summary, key) if summary else None
        return columns, faults


# Which files a chain's rows rest on, and whether they have changed.


def root_of(path: Path, format: str | None = None) -> Path | None:
    """The root that all the files of a run share; None if `path` is not one run."""
    formats = [known for known in FORMATS if known.needs and (not format or format.lower() == known.name)]
    try:
        return locate(path, formats).root
    except Exception:  # Reading it will fail again, and that puts the reason in its row.
        return None


def files_of(path: Path, format: str | None = None) -> list[Path]:
    """The files that are, or could become, part of what `path` names: those in its root, or that begin with it."""
    root = root_of(path, format) or path
    with suppress(OSError, ValueError):
        if root.is_dir():
            return [file for file in root.iterdir() if file.is_file() and not file.name.startswith(".")]
        files = [file for file in root.parent.iterdir() if file.name.startswith(root.name)]
        if not root.name[-1:].isalnum():
            return files
        # The root "run" has "run.1.txt" and "run_1.txt", but not "run2.txt".
        return [file for file in files if not file.name.removeprefix(root.name)[:1].isalnum()]
    return []


def stamps(files: Iterable[str | Path]) -> Stamps:
    found: Stamps = {}
    for file in map(Path, files):
        found[str(file)] = []
        with suppress(OSError, ValueError):
            if file.is_file():
                status = file.stat()
                found[str(file)] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return found
