"""Markdown tables of the runs that `against_harmonic` records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

Record = dict[str, Any]

FLOWS = ("spline", "realnvp")
# Each ratio's description, the value that its median must reach, and the goal.
TARGETS = {
    "error": ("RMS error against harmonic's better flow", 10, 30),
    "spline": ("time against its spline", 10, 20),
    "realnvp": ("time against its RealNVP", 2, 5),
    "dynesty": ("RMS error against dynesty's own", 20, 100),
}


def tables(records: Sequence[Record]) -> str:
    """A ratio above 1 favours us. A problem on which we withheld every run counts as a ratio of 0."""
    ratios: dict[str, list[float]] = {key: [] for key in TARGETS}
    flows, nested = [], []
    for name, runs in _by_problem(records, "harmonic").items():
        errors = [_rms(runs, method) for method in ("ours", *FLOWS)]
        seconds = [_seconds(runs, method) for method in ("ours", *FLOWS)]
        best = min((error for error in errors[1:] if not math.isnan(error)), default=math.nan)
        gains = [_gain(best, errors[0]), seconds[1] / seconds[0], seconds[2] / seconds[0]]
        for key, gain in zip(("error", *FLOWS), gains, strict=True):
            if not math.isnan(gain):
                ratios[key].append(gain)
        flows.append([name, runs[0]["sampler"], *_counts(runs), *errors, *seconds, *gains])
    for name, runs in _by_problem(records, "dynesty").items():
        errors = [_rms(runs, "ours"), _rms(runs, "dynesty")]
        ratios["dynesty"].append(_gain(errors[1], errors[0]))
        nested.append([name, *_counts(runs), *errors, ratios["dynesty"][-1]])

    summary = []
    for key, (label, must, goal) in TARGETS.items():
        if ratios[key]:
            middle, worst = median(ratios[key]), min(ratios[key])
            # The error must also never be higher than harmonic's.
            met = middle >= must and (key != "error" or worst >= 1)
            verdict = "missed"
            if met:
                verdict = "goal met" if middle >= goal else "met"
            summary.append([label, middle, worst, must, goal, verdict])
    flow_heads = (
        "Problem|Sampler|Rows|Runs|RMS error: ours|spline|RealNVP|Seconds: ours|spline|RealNVP"
        "|Error ratio|Time ratio: spline|RealNVP"
    )
    parts = [
        (flow_heads, flows),
        ("dynesty run|Rows|Runs|RMS error: ours|dynesty|Ratio", nested),
        ("Ratio|Median|Worst|Must reach|Goal|Verdict", summary),
    ]
    return "\n\n".join(_markdown(heads.split("|"), rows) for heads, rows in parts if rows)


def _by_problem(records: Sequence[Record], against: str) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record["against"] == against:
            groups.setdefault(record["problem"], []).append(record)
    return groups


def _counts(runs: list[Record]) -> list[Any]:
    """The typical number of rows, and the number of runs with any that gave no answer."""
    silent = {
        method: sum(run[method]["log_z"] is None for run in runs)
        for method in ("ours", *FLOWS)
        if method in runs[0]
    }
    notes = "".join(f"; {method} gave no answer in {count}" for method, count in silent.items() if count)
    return [round(median(run["rows"] for run in runs)), f"{len(runs)}{notes}"]


def _rms(runs: list[Record], method: str) -> float:
    answered = [run for run in runs if run.get(method, {}).get("log_z") is not None]
    squares = [(run[method]["log_z"] - run["truth"]) ** 2 for run in answered]
    return math.sqrt(fmean(squares)) if squares else math.nan


def _seconds(runs: list[Record], method: str) -> float:
    return median(run[method]["seconds"] for run in runs) if method in runs[0] else math.nan


def _gain(theirs: float, ours: float) -> float:
    return 0.0 if math.isnan(ours) else theirs / max(ours, 1e-16)


def _markdown(heads: list[str], rows: list[list[Any]]) -> str:
    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        if math.isnan(value):
            return "-"
        return f"{value:.0f}" if 10 <= value < 1e5 else f"{value:.2g}"

    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in [heads, ["---"] * len(heads), *rows])
