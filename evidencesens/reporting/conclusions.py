"""What a robustness study comes to, in sentences that can go into a paper, and the papers to cite for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evidencesens.analyses.jeffreys import strength
from evidencesens.analyses.robustness import NOTABLE_MOVE, Constraint, Move, Robustness, Trial
from evidencesens.analyses.suggested_priors import RANGE_DOUBLED
from evidencesens.messages import counted, edited, joined, listed
from evidencesens.reasons import Code, Reason, explained
from evidencesens.reporting.run_views import log_bf_cell, vs_null_cell
from evidencesens.results import Alternative
from evidencesens.tables.numerals import SIGMA, Number, constraint, log_number
from evidencesens.tables.parts import Listing

# What a sentence can hold.
MAX_EXAMPLES, MAX_NAMES_IN_SENTENCE = 3, 14
NOTABLE = f"{NOTABLE_MOVE}{SIGMA}"

# The readings of power scaling under which a result rests on the prior, whether or not a trial moved it.
_SHAPED_BY_PRIOR = ("prior-dominated", "cut by the prior")
_READINGS = {
    "prior-dominated": "Set mostly by the prior, and so not measured by these data",
    "cut by the prior": "Resting on an edge of the prior, and so valid only with that edge stated",
    "prior-data conflict": f"Responding to a prior that lies 2{SIGMA} or more from the data",
    "prior-informed": f"Informed by both the data and a prior, which agree within 2{SIGMA}",
    "prior-sensitive": "Responding to a prior that this chain cannot check against the data",
}


def conclusions(result: Robustness) -> Listing:
    """Short paragraphs, each under its heading. A paragraph that has no sentence is left out."""
    paragraphs = Listing()
    if result.fault:
        paragraphs.add(
            "No conclusion", "This chain supports no statement about its priors: " + result.fault + "."
        )
        return paragraphs
    for heading, sentences in (
        ("In short", _in_short),
        ("Evidence", _evidence),
        ("Bayes factor", _against_null),
        ("Constraints", _constraints),
        ("Sweeps", _sweeps),
        ("Prior or data", _readings),
        ("Not tested", _untested),
        ("To get ln Z", _priors_to_state),
    ):
        paragraphs.add(heading, joined(" ", sentences(result)))
    return paragraphs


def moved_constraint(result: Robustness, row: Constraint, move: Move) -> Number:
    """A constraint under the prior that makes `move`, in the form in which the original is quoted."""
    return constraint(replace(result[move.prior].summaries[row.name], limit=row.summary.limit))


def _in_short(result: Robustness) -> Iterator[str]:
    tried, answered = len(result.alternatives), len(result.answered)
    if not tried:
        yield "No other prior was tried, so nothing here shows that the results are robust."
        return
    how_many = str(answered) if answered else "none"
    if answered == tried:
        how_many = "it" if tried == 1 else "all of them"
    yield f"We tried {counted(tried, 'other prior')}, and the chain could answer {how_many}."

    if moving := [trial for trial in result.answered if trial.effect == "moves constraints"]:
        causes = list(dict.fromkeys(name for trial in moving for name in trial.touched))
        priors = "priors" if len(causes) > 1 else "prior"
        yield f"Those move {_how_many_move(result)} by {NOTABLE} or more, through the {priors} on {listed(causes)}."
        if robust := _robust(result):
            yield f"They leave {listed(robust)} in place."
    elif result.constraints and all(map(_is_steady, result.constraints)):
        yield f"None of those moves a constraint by as much as {NOTABLE}."
    if shifts := [abs(trial.log_bf) for trial in result.answered if trial.log_bf is not None]:
        yield f"The log evidence moves by up to {max(shifts):.2f}."
    if shaped := [row.name for row in result.constraints if row.reading in _SHAPED_BY_PRIOR]:
        yield f"The prior, or one of its edges, shapes the result for {listed(shaped)}."


def _how_many_move(result: Robustness) -> str:
    count, total = len(_moved(result)), len(result.constraints)
    if total == 1:
        return "the constraint"
    return f"all {total} constraints" if count == total else f"{count} of the {total} constraints"


def _evidence(result: Robustness) -> Iterator[str]:
    original = result.original
    known = [(trial.log_bf, trial) for trial in result.answered if trial.log_bf is not None]
    if original.log_z is None:
        # The priors to state have a paragraph of their own.
        reasons = [replace(r, remedy=None) if _asks_for_a_prior(r) else r for r in original.reasons]
        yield joined(": ", ["This chain gives no ln Z", explained(reasons)]) + "."
        if known:
            yield "Changes in ln Z do not need its value."
    else:
        yield f"Under the original prior, ln Z = {log_number(original.log_z, original.log_z_err)}."
    if original.sampler_log_z is not None:
        yield f"The sampler's own estimate is {log_number(original.sampler_log_z, original.sampler_log_z_err)}."
    if not known:
        return

    values = [value for value, _ in known]
    if len(values) == 1:
        yield f"The other priors change ln Z by {values[0]:+.2f}."
    else:
        yield f"The other priors change ln Z by between {min(values):+.2f} and {max(values):+.2f}."
    if volume_only := sum(trial.effect == "volume only" for _, trial in known):
        cases = "In each case" if volume_only == len(known) else f"For {volume_only} of the {len(known)}"
        yield (
            f"{cases} the change is prior volume alone: the constraints stay as they are, "
            "and the change cancels in a Bayes factor between models that share the parameter and constrain it alike."
        )
    known.sort(key=lambda pair: -abs(pair[0]))
    if moving := [trial for _, trial in known if trial.effect == "moves constraints"]:
        examples = [f"{log_bf_cell(trial)} under {_statement(trial)}" for trial in moving[:MAX_EXAMPLES]]
        largest = "largest changes are" if len(moving) > 1 else "change is"
        yield f"Where the constraints move too, the {largest} {_names(examples)}."


def _asks_for_a_prior(reason: Reason) -> bool:
    return reason.code in (Code.UNKNOWN_PRIOR, Code.IMPROPER_PRIOR)


def _priors_to_state(result: Robustness) -> Iterator[str]:
    for reason in result.original.reasons:
        if _asks_for_a_prior(reason) and reason.remedy:
            yield edited(reason.remedy, lambda text: f"{text[0].upper()}{text[1:]}.")


def _against_null(result: Robustness) -> Iterator[str]:
    original, null = result.original, result.null
    if null is None:
        return
    start = f"Against the null model ({null.name}),"
    if original.log_bf_vs_null is None:
        bounded = f"{start} ln B under the original prior is {vs_null_cell(original)}"
        yield joined(": ", [bounded, original.null_reason]) + "."
    else:
        yield (
            f"{start} the original prior gives ln B = {vs_null_cell(original)}, where a positive value "
            f"favours the extended model. On the Jeffreys scale this is {_graded(original.log_bf_vs_null)}."
        )
    known = [
        (trial.log_bf_vs_null, trial) for trial in result.alternatives if trial.log_bf_vs_null is not None
    ]
    if not known:
        return

    known.sort(key=lambda pair: pair[0])
    lowest, highest = (
        f"{vs_null_cell(trial)} under {_statement(trial)}" for _, trial in (known[0], known[-1])
    )
    span = f"is {lowest}" if lowest == highest else f"runs from {lowest} to {highest}"
    yield f"Over {counted(len(known), 'other prior')} it {span}."
    if withheld := len(result.alternatives) - len(known):
        yield f"It is withheld for {withheld} more."
    values = [value for value, _ in known]
    if original.log_bf_vs_null is not None:
        values.append(original.log_bf_vs_null)
    low, high = _graded(min(values)), _graded(max(values))
    if low == high:
        yield f"Every known value is {low}."
    else:
        yield f"So the verdict depends on the prior: it goes from {low} to {high}."


def _graded(log_bf: float) -> str:
    name = strength(log_bf)
    if name == "inconclusive":
        return name
    return f"{name} evidence for the {'extended model' if log_bf > 0 else 'null'}"


def _constraints(result: Robustness) -> Iterator[str]:
    if robust := _robust(result):
        which = f"any of {_names(robust)}" if len(robust) > 1 else robust[0]
        yield f"No prior that the chain could answer moves {which} by as much as {NOTABLE}."
    if shaped := [
        row.name for row in result.constraints if _is_steady(row) and row.reading in _SHAPED_BY_PRIOR
    ]:
        yield (
            f"The answered priors move {_names(shaped)} by less than {NOTABLE}, "
            "though the prior, or one of its edges, shapes that result."
        )
    moved = _moved(result)
    changes_by_prior: dict[str, list[str]] = {}
    for row, move in moved[:MAX_EXAMPLES]:
        before, after = constraint(row.summary), moved_constraint(result, row, move)
        change = f"{row.name} goes from {before} to {after}, a move of {move.size:.1f}{SIGMA}"
        changes_by_prior.setdefault(move.prior, []).append(change)
    for name, changes in changes_by_prior.items():
        yield f"Under {_statement(result[name])}, {'; '.join(changes)}."
    if rest := [row.name for row, _ in moved[MAX_EXAMPLES:]]:
        yield f"Some prior also moves {_names(rest)} by {NOTABLE} or more."
    unclear = [
        row.name for row in result.constraints if row.move and not row.move.notable and not _is_steady(row)
    ]
    if unclear:
        yield f"For {_names(unclear)}, the chain cannot tell whether the largest move reaches {NOTABLE}."


def _moved(result: Robustness) -> list[tuple[Constraint, Move]]:
    """The constraints that some prior moves, the largest move first.

    Those that the data do not measure come last, since it is no news that a prior moves them.
    """

    def order(pair: tuple[Constraint, Move]) -> tuple[bool, float]:
        row, move = pair
        return row.reading == "prior-dominated" and row.summary.limit != "upper", -move.size

    return sorted(((row, row.move) for row in result.constraints if row.move and row.move.notable), key=order)


def _is_steady(row: Constraint) -> bool:
    return row.move is not None and row.move.size + row.move.error < NOTABLE_MOVE


def _robust(result: Robustness) -> list[str]:
    """The quantities that no prior moved, less those that may rest on a prior or an edge that was not varied."""
    steady = [row for row in result.constraints if _is_steady(row) and row.reading not in _SHAPED_BY_PRIOR]
    return [row.name for row in steady if row.name not in result.unknown]


def _sweeps(result: Robustness) -> Iterator[str]:
    for sweep in result.sweeps:
        ranges = [
            f"{axis.name} from {min(axis.values):.4g} to {max(axis.values):.4g}" for axis in sweep.grid.axes
        ]
        start = f"Over {sweep.spec}, with {_names(ranges)},"
        span = sweep.spans.get(sweep.measure)
        if span is None:
            yield f"{start} the chain gives no Bayes factor."
            continue
        other = "the null model" if sweep.null else "the original prior"
        yield f"{start} ln B against {other} runs from {span.lowest.value:+z.2f} to {span.highest.value:+z.2f}."
        if not span.complete:
            yield f"The chain cannot answer {sweep.n_refused} of its {len(sweep)} cells, which may lie beyond."


def _readings(result: Robustness) -> Iterator[str]:
    def with_edges(row: Constraint) -> str:
        if not (result.power and row.reading == "cut by the prior"):
            return row.name
        edges = [edge.edge for edge in result.power[row.name].edges if edge.cuts]
        return f"{row.name} (edge: {listed(edges)})" if edges else row.name

    for reading, meaning in _READINGS.items():
        if names := [with_edges(row) for row in result.constraints if row.reading == reading]:
            yield f"{meaning}: {_names(names)}."
    if result.constraints and all(row.reading == "data-driven" for row in result.constraints):
        yield "Power scaling finds no result that is dominated by the prior or cut by its edges."


def _untested(result: Robustness) -> Iterator[str]:
    if refused := [f"“{trial.name}”" for trial in result.refused]:
        yield (
            f"The chain cannot answer {counted(len(refused), 'prior')}, so the statements above do not cover "
            f"{'it' if len(refused) == 1 else 'them'}: {listed(refused)}."
        )
    if any(trial.change == RANGE_DOUBLED for trial in result.answered):
        yield "The answers for wider ranges assume that the likelihood has no further mode outside the original prior."
    if result.unknown:
        yield f"The files do not state the prior of {listed(result.unknown)}, so it could not be varied."
    if result.unvaried:
        yield f"No alternative was suggested for {listed(result.unvaried)}."
    if result.info.missing:
        yield f"The chain has no column for {listed(result.info.missing)}."
    if any(trial.subject for trial in result.alternatives):
        yield "The suggested priors change one factor at a time, so their joint effects are not covered."


def _names(names: Sequence[str]) -> str:
    return listed(names, MAX_NAMES_IN_SENTENCE)


def _statement(trial: Trial) -> str:
    return "; ".join(trial.changes) or trial.name


def citations(result: Robustness) -> Listing:
    """The papers behind the methods that this study used, each beside what it is cited for."""
    alternatives: list[Alternative] = [
        *result.alternatives,
        *(cell for sweep in result.sweeps for cell in sweep),
    ]
    rows, null = [result.original, *alternatives], result.null
    papers = Listing()
    if any(row.verdict != "refit" for row in alternatives):
        papers.add("Evidences under other priors, from one chain", "Hu & McEwen, arXiv:2601.15132")
    if any(row.log_z is not None for row in rows):
        papers.add("The learned harmonic mean", "McEwen et al., arXiv:2111.12720")
    if any(row.k_hat is not None for row in alternatives):
        papers.add(
            "Pareto smoothing and k-hat", "Vehtari, Simpson, Gelman, Yao & Gabry (2024), JMLR 25(72), 1"
        )
    if isinstance(null, Alternative) and null.verdict == "marginal" and null.fixed:
        papers.add("The Savage-Dickey density ratio", "Dickey (1971), Ann. Math. Statist. 42, 204")
    if any(row.reading for row in result.constraints):
        papers.add(
            "Power scaling",
            "Kallioinen, Paananen, Bürkner & Vehtari (2024), Stat. Comput. 34, 57, arXiv:2107.14054",
        )
    if any(row.log_bf_vs_null is not None for row in rows):
        papers.add("The Jeffreys scale", "Trotta (2008), Contemp. Phys. 49, 71, arXiv:0803.4089")
    if result.info.r_hat is not None:
        papers.add("R-hat", "Vehtari et al. (2021), Bayesian Analysis 16, 667")
    return papers
