"""The rows of a batch that are about all its chains together, as independent events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evidencesens import limits
from evidencesens.analyses.grid import Grid
from evidencesens.analyses.population.hyper_likelihood import totals, variance_fault
from evidencesens.analyses.population.terms import Terms
from evidencesens.batching.questions import TERMS, BatchRow, ChainQuestions, RowStatus
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value

TOTAL = "total"


def total_rows(jobs: Sequence[ChainQuestions], rows: Sequence[Sequence[BatchRow]]) -> list[BatchRow]:
    """`rows` has those of each job. A chain that lacks a number withholds the total, and is never left out of it."""
    summed = {job.name: own for job, own in zip(jobs, rows, strict=True) if job.totals}
    asked = {job.name: {*job.alternatives, *job.sweeps} for job in jobs}
    by_question: dict[tuple[Any, ...], dict[str, BatchRow]] = {}
    for chain, own in summed.items():
        for row in own:
            if row["kind"] in ("alternative", "sweep") and row["status"] != RowStatus.FAILED:
                hyper = tuple((key, value) for key, value in row.items() if key.startswith("hyper."))
                by_question.setdefault((row["question"], row["kind"], hyper), {})[chain] = row
    found = []
    for (question, kind, hyper), answered in by_question.items():
        chains = {chain: answered.get(chain, {}) for chain in summed if question in asked[chain]}
        found.append({"chain": TOTAL, "question": question, "kind": kind, **dict(hyper), **_summed(chains)})
    for name, population in jobs[0].populations.items():
        events = {job.name: _terms_row(own, name) for job, own in zip(jobs, rows, strict=True)}
        found += [
            {"chain": TOTAL, "question": name, "kind": "population", **row}
            for row in _cells(population, events)
        ]
    return found


def _summed(chains: Mapping[str, BatchRow]) -> BatchRow:
    has_null = any(
        row.get("log_bf_vs_null" + end) is not None
        for row in chains.values()
        for end in ("", "_lower", "_upper")
    )
    columns: BatchRow = {}
    faults = []
    for key in ("log_bf", "log_bf_vs_null") if has_null else ("log_bf",):
        total = sum((_value(row, key) for row in chains.values()), Value(Estimate(0.0)))
        if lacking := [chain for chain, row in chains.items() if row.get(key) is None]:
            faults.append(f"{len(lacking)} of the {len(chains)} chains have no {key}, such as {lacking[0]}")
        elif (variance := (total.error or 0.0) ** 2) > limits.MAX_POPULATION_VARIANCE:
            faults.append(variance_fault(variance, "rows for each chain"))
            total = Value()
        columns |= {
            key: total.value,
            f"{key}_err": total.error,
            f"{key}_lower": total.lower,
            f"{key}_upper": total.upper,
        }
    status = RowStatus.WITHHELD if faults else RowStatus.OK
    return {"status": status.value, **columns, "reason": "; ".join(faults) or None}


def _value(row: BatchRow, key: str) -> Value:
    if row.get(key) is None:
        return Value(lower=row.get(f"{key}_lower"), upper=row.get(f"{key}_upper"))
    return Value(Estimate(row[key], systematic=row[f"{key}_err"]))


def _terms_row(rows: Sequence[BatchRow], name: str) -> Mapping[str, Any] | None:
    return next((row[TERMS] for row in rows if row["question"] == name and TERMS in row), None)


def _cells(population: Mapping[str, Any], events: Mapping[str, Mapping[str, Any] | None]) -> list[BatchRow]:
    usable = {chain: kept for chain, kept in events.items() if kept}
    if lacking := [chain for chain in events if chain not in usable]:
        reason = (
            f"{len(lacking)} of the {len(events)} chains cannot be used, such as {lacking[0]}: see its row"
        )
        return [{"status": RowStatus.WITHHELD.value, "reason": reason}]
    first = next(iter(usable.values()))
    selection = _restored(first["selection"]) if first["selection"] else None
    faults = {int(cell): text for cell, text in first["faults"].items()}
    cells = totals(
        Grid.of(population["grid"]),
        {chain: _restored(kept["event"]) for chain, kept in usable.items()},
        selection,
        faults,
    )
    return [
        {
            "status": (RowStatus.WITHHELD if cell.reason else RowStatus.OK).value,
            **{f"hyper.{name}": value for name, value in cell.hyper.items()},
            **{key: value for key, value in vars(cell).items() if key != "hyper"},
            "prior": population["spec"],
        }
        for cell in cells
    ]


def _restored(kept: Sequence[Sequence[str]]) -> Terms:
    return Terms(*np.array(kept, float))
