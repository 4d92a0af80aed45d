"""Asking one question of a case through the public interface, and the figures of many such answers."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import evidencesens as es
from benchmarks.far.questions import Case, Question

Record = dict[str, Any]


def asked(case: Case, question: Question, **options: Any) -> Record:
    """A sweep of one cell is `compare` with no retrained flow, which would only cost time here."""
    run, started = case.run, time.process_time()
    if question.data:
        row = es.compare(run, add=question.data.text("p0"), **options)[0]
    else:
        (row,) = es.sweep(run, lambda _: question.spec, {"_": [0]}, refine=False, **options).cells
    truth, mean = case.truth(question)
    record = {
        "seed": case.seed,
        "likelihood": case.likelihood.kind,
        "parameters": len(case.likelihood.names),
        "nested": case.is_nested,
        "question": question.kind,
        "verdict": row.verdict,
        "truth": truth,
        "off": None if row.log_bf is None else row.log_bf - truth,
        "error": row.log_bf_err,
        "lower": row.log_bf_lower,
        "upper": row.log_bf_upper,
        "calls": row.origin.run.likelihood_calls if row.origin else 0,
        "gaussian_off": case.gaussian_savage_dickey(question) - truth,
        "reason": row.reason,
        "seconds": time.process_time() - started,
    }
    if row.posterior and question.priors[1].family != "fixed":
        summary = row.summary("p1")
        record["mean_errors_off"] = (summary.mean - mean) / summary.mean_err
    return record


def save(record: Record, path: Path | None) -> None:
    if path:
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")


def figures(records: Sequence[Record], wrong_beyond: float) -> str:
    """An answer is wrong if it is off by more than both five errors and `wrong_beyond`."""
    answered = [record for record in records if record["off"] is not None]
    text = f"{len(records)} asked, {len(answered)} answered {dict(Counter(r['verdict'] for r in answered))}"
    if not answered:
        return text
    off, error, gaussian = (np.abs([r[key] for r in answered]) for key in ("off", "error", "gaussian_off"))
    means = np.abs([r["mean_errors_off"] for r in answered if "mean_errors_off" in r] or [np.nan])
    return (
        f"{text}; {np.mean(off <= 2 * error):.1%} within two errors, "
        f"{np.sum((off > 5 * error) & (off > wrong_beyond))} wrong; "
        f"median miss {np.median(off):.3f} (Gaussian Savage-Dickey {np.median(gaussian):.3f}), median error "
        f"{np.median(error):.3f}; {np.mean(means < 2):.0%} of means within two errors; median calls "
        f"{np.median([r['calls'] for r in answered]):.0f}"
    )


def bounds(records: Sequence[Record]) -> str:
    above = np.array([r["upper"] - r["truth"] for r in records if r["upper"] is not None])
    below = np.array([r["truth"] - r["lower"] for r in records if r["lower"] is not None])
    return (
        f"{len(above)} upper bounds, a median of {np.median(above) if len(above) else np.nan:.1f} above the truth, "
        f"and {len(below)} lower ones; {np.sum(above < 0) + np.sum(below < 0)} broken"
    )
