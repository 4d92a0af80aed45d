"""What a robustness study comes to, in sentences that can go into a paper."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from evidencesens.analyses.jeffreys import grade
from evidencesens.analyses.robustness import NOTABLE_MOVE, Constraint, Robustness, Trial
from evidencesens.messages import counted, listed
from evidencesens.reporting.wording import constraint, log_number, log_ratio

MOST_EXAMPLES, MAX_LISTED_NAMES = 3, 14
SIGMA = "\u03c3"
_HINT = re.compile(
    r""": give (--prior (?:"[^"]*"|'[^']*')(?:, and name any derived columns with --derived)?)"""
)
_HELD = ("prior-dominated", "cut by the prior")
_READINGS = {
    "prior-dominated": "Set mostly by the prior, and so not measured by these data: {}.",
    "cut by the prior": "Resting on an edge of the prior, and so valid only with that edge stated: {}.",
    "prior-data conflict": "Responding to a prior that lies 2\u03c3 or more from the data: {}.",
    "prior-informed": "Informed by both the data and a prior, which agree within 2\u03c3: {}.",
    "prior-sensitive": "Responding to a prior that this chain cannot check against the data: {}.",
}


def conclusions(result: Robustness) -> list[tuple[str, str]]:
    """Short paragraphs, each under its heading."""
    if result.fault:
        return [("No conclusion", f"This chain supports no statement about its priors: {result.fault}.")]
    parts = {
        "In short": _in_short(result),
        "Evidence": _evidence(result),
        "Bayes factor": _against_null(result),
        "Constraints": _constraints(result),
        "Sweeps": _sweeps(result),
        "Prior or data": _readings(result),
        "Not tested": _untested(result),
        "To get ln Z": [f"Give {hint}." for hint in _HINT.findall(result.original.reason or "")],
    }
    return [(heading, text) for heading, sentences in parts.items() if (text := " ".join(sentences))]


def becomes(result: Robustness, row: Constraint) -> str:
    """A constraint under the prior that moves it most, in the form in which the original is quoted."""
    assert row.move is not None
    return constraint(replace(result[row.move.prior].summaries[row.name], limit=row.summary.limit))


def _names(names: Sequence[str]) -> str:
    return listed(names, MAX_LISTED_NAMES)


def _under(trial: Trial) -> str:
    return "; ".join(trial.changes) or trial.name


def _in_short(result: Robustness) -> Iterator[str]:
    tried, answered = len(result.alternatives), len(result.answered)
    if not tried:
        yield "No other prior was tried, so nothing here shows that the results are robust."
        return
    share = ("it" if tried == 1 else "all of them") if answered == tried else answered or "none"
    yield f"We tried {counted(tried, 'other prior')}, and the chain could answer {share}."
    moving = [trial for trial in result.answered if trial.effect == "moves constraints"]
    if moving:
        causes = list(dict.fromkeys(name for trial in moving for name in trial.touched))
        count, total = (
            sum(bool(row.move and row.move.notable) for row in result.constraints),
            len(result.constraints),
        )
        which = (
            "the constraint"
            if total == 1
            else f"{'all' if count == total else f'{count} of the'} {total} constraints"
        )
        yield (
            f"Those move {which} by {NOTABLE_MOVE}{SIGMA} or more, "
            f"through the prior{'s' * (len(causes) > 1)} on {listed(causes)}."
        )
        if firm := _firm(result):
            yield f"They leave {listed(firm)} in place."
    elif result.constraints and all(map(_is_steady, result.constraints)):
        yield f"None of those moves a constraint by as much as {NOTABLE_MOVE}{SIGMA}."
    if shifts := [abs(trial.log_bf) for trial in result.answered if trial.log_bf is not None]:
        yield f"The log evidence moves by up to {max(shifts):.2f}."
    if held := [row.name for row in result.constraints if row.reading in _HELD]:
        yield f"The prior, or one of its edges, shapes the result for {listed(held)}."


def _evidence(result: Robustness) -> Iterator[str]:
    original = result.original
    valued = [trial for trial in result.answered if trial.log_bf is not None]
    if original.log_z is None:
        yield f"This chain gives no ln Z: {_HINT.sub('', original.reason or '')}."
        if valued:
            yield "Changes in ln Z do not need its value."
    else:
        yield f"Under the original prior, ln Z = {log_number(original.log_z, original.log_z_err)}."
    if original.sampler_log_z is not None:
        yield f"The sampler's own estimate is {log_number(original.sampler_log_z, original.sampler_log_z_err)}."
    if not valued:
        return
    values = [trial.log_bf or 0.0 for trial in valued]
    span = (
        f"by {values[0]:+.2f}"
        if len(values) == 1
        else f"by between {min(values):+.2f} and {max(values):+.2f}"
    )
    yield f"The other priors change ln Z {span}."
    if trivial := sum(trial.effect == "volume only" for trial in valued):
        cases = "In each case" if trivial == len(valued) else f"For {trivial} of the {len(valued)}"
        yield (
            f"{cases} the change is prior volume alone: the constraints stay as they are, "
            "and the change cancels in a Bayes factor between models that share the parameter and constrain it alike."
        )
    real = sorted((t for t in valued if t.effect == "moves constraints"), key=lambda t: -abs(t.log_bf or 0.0))
    if examples := [
        f"{log_number(t.log_bf, t.log_bf_err, True)} under {_under(t)}" for t in real[:MOST_EXAMPLES]
    ]:
        largest = "largest changes are" if len(real) > 1 else "change is"
        yield f"Where the constraints move too, the {largest} {_names(examples)}."


def _against_null(result: Robustness) -> Iterator[str]:
    original, null = result.original, result.null
    if null is None:
        return
    if original.log_bf_vs_null is None:
        bounds = log_ratio(None, None, original.log_bf_vs_null_lower, original.log_bf_vs_null_upper)
        why = f": {original.null_reason}" if original.null_reason else ""
        yield f"Against the null model ({null.name}), ln B under the original prior is {bounds}{why}."
    else:
        value = log_number(original.log_bf_vs_null, original.log_bf_vs_null_err, True)
        yield (
            f"Against the null model ({null.name}), the original prior gives ln B = {value}, where a positive value "
            f"favours the extended model. On the Jeffreys scale this is {_graded(original.log_bf_vs_null)}."
        )
    known = sorted(
        ((trial.log_bf_vs_null, trial) for trial in result.alternatives if trial.log_bf_vs_null is not None),
        key=lambda pair: pair[0],
    )
    if not known:
        return
    ends = dict.fromkeys(
        f"{log_number(value, trial.log_bf_vs_null_err, True)} under {_under(trial)}"
        for value, trial in (known[0], known[-1])
    )
    yield f"Over {counted(len(known), 'other prior')} it {'runs from' if len(ends) > 1 else 'is'} {' to '.join(ends)}."
    if unknown := len(result.alternatives) - len(known):
        yield f"It is withheld for {unknown} more."
    values = [value for value, _ in known] + (
        [] if original.log_bf_vs_null is None else [original.log_bf_vs_null]
    )
    low, high = _graded(min(values)), _graded(max(values))
    yield (
        f"Every known value is {low}."
        if low == high
        else f"So the verdict depends on the prior: it goes from {low} to {high}."
    )


def _graded(log_bf: float) -> str:
    strength, _, side = grade(log_bf).partition(" ")
    return (
        f"{strength} evidence for the {'extended model' if side == 'for' else 'null'}" if side else strength
    )


def _constraints(result: Robustness) -> Iterator[str]:
    tested = [row for row in result.constraints if row.move]
    moved = sorted((row for row in tested if row.move and row.move.notable), key=_gravity)
    if firm := _firm(result):
        which = f"{'any of ' * (len(firm) > 1)}{_names(firm)}"
        yield f"No prior that the chain could answer moves {which} by as much as {NOTABLE_MOVE}{SIGMA}."
    if held := [row.name for row in tested if _is_steady(row) and row.reading in _HELD]:
        yield (
            f"The answered priors move {_names(held)} by less than {NOTABLE_MOVE}{SIGMA}, "
            "though the prior, or one of its edges, shapes that result."
        )
    by_prior: dict[str, list[str]] = {}
    for row in moved[:MOST_EXAMPLES]:
        assert row.move is not None
        after = becomes(result, row)
        change = (
            f"{row.name} goes from {constraint(row.summary)} to {after}, a move of {row.move.size:.1f}{SIGMA}"
        )
        by_prior.setdefault(row.move.prior, []).append(change)
    for name, changes in by_prior.items():
        yield f"Under {_under(result[name])}, {'; '.join(changes)}."
    if rest := [row.name for row in moved[MOST_EXAMPLES:]]:
        yield f"Some prior also moves {_names(rest)} by {NOTABLE_MOVE}{SIGMA} or more."
    if unclear := [row.name for row in tested if row not in moved and not _is_steady(row)]:
        yield f"For {_names(unclear)}, the chain cannot tell whether the largest move reaches {NOTABLE_MOVE}{SIGMA}."


def _is_steady(row: Constraint) -> bool:
    return row.move is not None and row.move.size + row.move.error < NOTABLE_MOVE


def _firm(result: Robustness) -> list[str]:
    """What no prior moved, leaving out what may rest on a prior or an edge that was not varied."""
    steady = [row for row in result.constraints if _is_steady(row) and row.reading not in _HELD]
    return [row.name for row in steady if row.name not in result.unknown]


def _gravity(row: Constraint) -> tuple[bool, float]:
    """It is no news that a prior moves what the data do not measure."""
    return row.reading == "prior-dominated" and row.summary.limit != "upper", -(
        row.move.size if row.move else 0.0
    )


def _sweeps(result: Robustness) -> Iterator[str]:
    for sweep in result.sweeps:
        ranges = [
            f"{axis.name} from {min(axis.values):.4g} to {max(axis.values):.4g}" for axis in sweep.grid.axes
        ]
        start = f"Over {sweep.spec}, with {_names(ranges)},"
        if (span := sweep.spans.get(sweep.measure)) is None:
            yield f"{start} the chain gives no Bayes factor."
            continue
        other = "the null model" if sweep.null else "the original prior"
        yield f"{start} ln B against {other} runs from {span.lowest.value:+z.2f} to {span.highest.value:+z.2f}."
        if not span.complete:
            yield f"The chain cannot answer {sweep.n_refused} of its {len(sweep)} cells, which may lie beyond."


def _readings(result: Robustness) -> Iterator[str]:
    def shown(row: Constraint) -> str:
        edges = result.power[row.name].edges if result.power and row.reading == "cut by the prior" else ()
        return (
            f"{row.name} (edge: {listed([edge.edge for edge in edges if edge.cuts])})" if edges else row.name
        )

    for reading, sentence in _READINGS.items():
        if names := [shown(row) for row in result.constraints if row.reading == reading]:
            yield sentence.format(_names(names))
    if result.constraints and all(row.reading == "data-driven" for row in result.constraints):
        yield "Power scaling finds no result that is dominated by the prior or cut by its edges."


def _untested(result: Robustness) -> Iterator[str]:
    if refused := [trial.name for trial in result.refused]:
        yield (
            f"The chain cannot answer {counted(len(refused), 'prior')}, so the statements above do not cover "
            f"{'it' if len(refused) == 1 else 'them'}: {listed([f'“{name}”' for name in refused])}."
        )
    if any(trial.change == "range doubled" for trial in result.answered):
        yield "The answers for wider ranges assume that the likelihood has no further mode outside the original prior."
    if result.unknown:
        yield f"The files do not state the prior of {listed(result.unknown)}, so it could not be varied."
    if result.unvaried:
        yield f"No alternative was suggested for {listed(result.unvaried)}."
    if missing := result.info.missing:
        yield f"The chain has no column for {listed(missing)}."
    if any(trial.subject for trial in result.alternatives):
        yield "The suggested priors change one factor at a time, so their joint effects are not covered."
