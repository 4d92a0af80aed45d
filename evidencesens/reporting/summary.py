"""The report's first paragraph: the Bayes factor, its range over the priors, and then the limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evidencesens.analyses.robustness import NOTABLE_MOVE, Constraint
from evidencesens.analyses.sweep import Sweep
from evidencesens.messages import counted
from evidencesens.reporting.bayes_factors import EXTRAPOLATION_ASSUMES, BayesFactor, verdict_range
from evidencesens.reporting.causes import cause
from evidencesens.reporting.paper_tables import LOG_B, quoted_constraint
from evidencesens.reporting.report_words import NOTABLE, ReportWords, in_a_list, spelt
from evidencesens.results import UnderPrior
from evidencesens.tables.numerals import quoted_log

AGAINST_NULL = "log_bf_vs_null"


def in_short(words: ReportWords) -> Iterator[str]:
    result = words.result
    if result.null:
        yield from _against_null(words)
    if words.measure == "log_bf":
        yield from _against_original(words)
    elif words.measure is None and result.answered and not result.null:
        yield f"We tested {spelt(len(result.answered), 'alternative')} to the original prior."
    yield from _limits(words)
    if words.leads_with_extrapolation:
        yield f"Extrapolated values assume {EXTRAPOLATION_ASSUMES}."
    if result.likelihood_calls:
        yield f"These results took {counted(result.likelihood_calls, 'new evaluation')} of the likelihood."
    if not result.answered:
        could = "could be" if result.alternatives else "was"
        yield f"No other prior {could} tested, so nothing here shows that the results are robust."
    elif result.refused:
        yield f"The samples did not allow us to test {spelt(len(result.refused), 'further prior')}."


def _against_null(words: ReportWords) -> Iterator[str]:
    original = words.result.original
    factor = BayesFactor.of(original, AGAINST_NULL)
    start = f"Under the original prior, {words.original}," if words.original else "Under the original prior,"
    if factor.withheld:
        why = cause(original.null_reasons)
        yield f"{start} we obtain no Bayes factor relative to {words.null}, because {why}."
    elif factor.is_bound:
        yield (
            f"{start} the samples only bound the Bayes factor relative to {words.null}: "
            f"{LOG_B} is {_bound(words, factor)}."
        )
    else:
        yield (
            f"{start} the Bayes factor relative to {words.null} is "
            f"{words.log_bf(original, AGAINST_NULL, named=True)}, which is {factor.in_words(words.sides)} on the "
            "Jeffreys scale."
        )

    factors = [BayesFactor.of(row, AGAINST_NULL) for row in words.rows]
    valued = _by_value(words.rows, AGAINST_NULL)
    if others := [row for row in valued if row is not original]:
        if len(others) == 1:
            yield f"For {words.prior(others[0])} it is {words.log_bf(others[0], AGAINST_NULL, named=True)}."
        else:
            over = f"the {spelt(len(valued), 'prior')} for which we have a value"
            if len(valued) == len(words.rows) - len(words.result.refused):
                over = f"the {spelt(len(valued), 'prior')} that we tested"
            yield f"Across {over}, {LOG_B} {_range(words, valued, AGAINST_NULL)}."
    elif bounded := [row for row, one in zip(words.rows[1:], factors[1:], strict=True) if one.is_bound]:
        yield from _weakest_bound(words, bounded)
    for sweep in words.result.sweeps:
        if sweep.measure == AGAINST_NULL and (span := sweep.spans.get(AGAINST_NULL)):
            factors += [BayesFactor(end.value, end.error) for end in (span.lowest, span.highest)]
            yield sweep_sentence(words, sweep, LOG_B)
    yield from _verdict(words, [one for one in factors if not one.withheld])


def _bound(words: ReportWords, factor: BayesFactor) -> str:
    verb = "allows" if factor.steps == (-3, 3) else "means"
    return f"{factor.quoted.marked}, which {verb} {factor.in_words(words.sides)}"


def _by_value(rows: list[UnderPrior], measure: str) -> list[UnderPrior]:
    valued = [row for row in rows if getattr(row, measure, None) is not None]
    return sorted(valued, key=lambda row: getattr(row, measure))


def _range(words: ReportWords, valued: list[UnderPrior], measure: str) -> str:
    main = {row.name for row in words.main}

    def example(end: UnderPrior) -> UnderPrior:
        """Of the priors that give the same number, one on a main quantity says most."""
        alike = [row for row in valued if words.log_bf(row, measure) == words.log_bf(end, measure)]
        return next((row for row in alike if main.intersection(getattr(row, "touched", ()))), end)

    first, last = example(valued[0]), example(valued[-1])
    lowest, highest = (words.log_bf(row, measure) for row in (first, last))
    ends = [BayesFactor.of(row, measure) for row in (first, last)]
    if ends[0].quoted.value == ends[1].quoted.value:
        return f"is always {max(lowest, highest, key=len)}"
    both = ""
    if all(end.extrapolated for end in ends):
        lowest, highest, both = ends[0].quoted.marked, ends[1].quoted.marked, " (both values extrapolated)"
    return f"ranges from {lowest} for {words.prior(first)} to {highest} for {words.prior(last)}{both}"


def _weakest_bound(words: ReportWords, bounded: list[UnderPrior]) -> Iterator[str]:
    """The bound that holds for all of these priors."""
    factors = [BayesFactor.of(row, AGAINST_NULL) for row in bounded]
    lowers, uppers = (
        [end for one in factors if (end := getattr(one, side)) is not None] for side in ("lower", "upper")
    )
    common = BayesFactor(
        lower=min(lowers) if len(lowers) == len(factors) else None,
        upper=max(uppers) if len(uppers) == len(factors) else None,
    )
    start = f"For {spelt(len(bounded), 'other prior')} there are again only bounds"
    if common.withheld:
        yield start + "."
    else:
        yield f"{start}: {LOG_B} is always {_bound(words, common)}."


def _verdict(words: ReportWords, factors: list[BayesFactor]) -> Iterator[str]:
    values = [factor for factor in factors if not factor.is_bound]
    if factors and (steps := verdict_range(factors)):
        low, high = (words.sides.graded(step) if step else "no significant preference" for step in steps)
        yield f"The outcome of the comparison therefore depends on the prior, ranging from {low} to {high}."
    elif len(values) > 1:
        which = (
            "all of these priors" if len(values) == len(factors) else "all of the priors that give a value"
        )
        if len({factor.steps for factor in values}) == 1:
            yield f"The outcome of the comparison is the same for {which}."
        else:
            yield f"Within the numerical errors, the outcome of the comparison is the same for {which}."


def _against_original(words: ReportWords) -> Iterator[str]:
    valued = _by_value(words.rows, "log_bf")
    if len(valued) == 1:
        shown = words.log_bf(valued[0], "log_bf", named=True)
        yield f"Relative to the original prior, {words.prior(valued[0])} has a Bayes factor of {shown}."
    elif valued:
        start = f"We compared {spelt(len(valued), 'other prior')} with the original one."
        yield f"{start} Relative to it, their log Bayes factor {LOG_B} {_range(words, valued, 'log_bf')}."


def sweep_sentence(words: ReportWords, sweep: Sweep, subject: str) -> str:
    span = sweep.spans.get(sweep.measure)
    if span is None:
        return f"For {words.swept(sweep)}, the samples give no Bayes factor."
    lowest, highest = (quoted_log(end.value, end.error).marked for end in (span.lowest, span.highest))
    factors = [BayesFactor.of(cell, sweep.measure) for cell in sweep]
    ending = ", by extrapolation" if all(one.extrapolated for one in factors) else ""
    if not ending and any(one.extrapolated for one in factors):
        ending = ", partly by extrapolation"
    if not span.complete:
        ending += f", leaving out {sweep.n_refused} of the {len(sweep)} grid points that could not be tested"
    return f"In a scan of {words.swept(sweep)}, {subject} lies between {lowest} and {highest}{ending}."


def _limits(words: ReportWords) -> Iterator[str]:
    """The main constraints. Those that no prior moves share a sentence."""
    original = words.result.original
    steady = {
        row.name: number
        for row in words.main
        if is_steady(row) and row.name not in words.result.unknown
        if (number := quoted_constraint(original, row.name, original))
    }
    yield from constraint_sentences(words, [r for r in words.main if r.name not in steady or len(steady) < 2])
    if len(steady) > 1:
        shown = [
            words.notation.equation(name, one) + " (95%)" * (not one.value) for name, one in steady.items()
        ]
        yield f"The constraints {in_a_list(shown)} move by less than {NOTABLE} under every prior that we could test."


def is_steady(row: Constraint) -> bool:
    return row.move is not None and row.move.size + row.move.error < NOTABLE_MOVE


def constraint_sentences(words: ReportWords, rows: Sequence[Constraint]) -> Iterator[str]:
    """Each constraint, and the most that any prior does to it. Those that one prior moves are told together."""
    result, notation = words.result, words.notation
    changes: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    unmoved, untested, unconstrained = [], [], []
    for row in rows:
        before = quoted_constraint(result.original, row.name, result.original)
        if before is None:
            unconstrained.append(row.name)
            continue
        kind, stated = "constraint" if before.value else "95% limit", notation.equation(row.name, before)
        if row.move is None or row.name in result.unknown:
            untested.append(stated + " (95%)" * (not before.value))
        elif is_steady(row):
            unmoved.append(
                f"The {kind} {stated} moves by less than {NOTABLE} under every prior that we could test."
            )
        elif not row.move.notable:
            unmoved.append(
                f"The {kind} {stated} shows no shift that can be distinguished from sampling noise."
            )
        else:
            trial = result[row.move.prior]
            after = quoted_constraint(trial, row.name, result.original)
            assert after is not None
            level = " (95%)" if before.value and not after.value else ""
            how = " (extrapolated)" * (trial.verdict == "extrapolated")
            changes[trial.name].append((kind, stated, notation.equation(row.name, after) + level + how))
    for name, ((kind, stated, becomes), *others) in changes.items():
        yield f"The {kind} {stated} is most affected by adopting {words.prior(result[name])}, which gives {becomes}."
        if moves := [
            f"{new} in place of {old}{' (95%)' * (form != 'constraint')}" for form, old, new in others
        ]:
            yield f"The same prior gives {', and '.join(moves)}."
    yield from unmoved
    if untested:
        yield f"The samples give {in_a_list(untested)}."
    if unconstrained:
        yield f"The data do not constrain {words.quantities(unconstrained, 'or')} within the range of the prior."
