"""The report's text, in the sentences of a journal's appendix. It holds no advice, since its reader is a referee."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evidencesens.analyses.robustness import Trial
from evidencesens.analyses.suggested_priors import EDGES_WIDENED, RANGE_DOUBLED
from evidencesens.messages import counted, joined
from evidencesens.reasons import Code
from evidencesens.reporting.bayes_factors import EXTRAPOLATION_ASSUMES, BayesFactor
from evidencesens.reporting.causes import cause, sentence
from evidencesens.reporting.paper_tables import LOG_B, LOG_Z
from evidencesens.reporting.report_words import NOTABLE, ReportWords, equation, in_a_list, sigmas, spelt
from evidencesens.reporting.summary import constraint_sentences, in_short, is_steady, sweep_sentence
from evidencesens.results import Alternative
from evidencesens.tables.inline import marked
from evidencesens.tables.notation import key_to
from evidencesens.tables.numerals import Number, quoted_log
from evidencesens.tables.parts import Listing

# What a sentence can hold.
MAX_EXAMPLES = 3

# The readings of power scaling under which a result rests on the prior, whether or not a trial moved it.
_SHAPED_BY_PRIOR = ("prior-dominated", "cut by the prior")
# Each follows "The constraint on x" or "The constraints on x and y", with "is" or "are" in front.
_READINGS = {
    "prior-dominated": "dominated by the prior",
    "prior-data conflict": f"affected by a prior that lies {sigmas('2')} or more from what the data prefer",
    "prior-informed": f"informed by both the data and the prior, which agree within {sigmas('2')}",
    "prior-sensitive": "sensitive to a prior that these samples cannot check against the data",
}
_CHANGES = {
    "halving and doubling the range of each bounded prior": ("range halved", RANGE_DOUBLED),
    "halving and doubling the width of each Gaussian or similar prior": ("width halved", "width doubled"),
    "extending each boundary that the posterior reaches": EDGES_WIDENED,
    "exchanging uniform and log-uniform priors on scale parameters": ("log-uniform", "uniform"),
}


def conclusions(words: ReportWords) -> Listing:
    """Short paragraphs, each under its heading. A paragraph that has no sentence is left out."""
    paragraphs = Listing()
    if words.result.fault:
        why = cause(words.result.info.reasons)
        paragraphs.add("No conclusion", f"These samples support no statement about the prior, because {why}.")
        return paragraphs
    for heading, sentences in (
        ("In short", in_short),
        ("Caveats", _caveats),
        ("Method", _method),
        ("Evidence", _evidence),
        ("Constraints", _constraints),
        ("Influence of the prior", _readings),
        ("Assumptions", _assumptions),
        ("Not tested", _untested),
    ):
        paragraphs.add(heading, joined(" ", sentences(words)))
    return paragraphs


def _caveats(words: ReportWords) -> Iterator[str]:
    cautions = [caution for caution in words.result.cautions if caution.code != Code.COUNTS_AS_DATA]
    for text in dict.fromkeys(words.finding(caution.text) for caution in cautions):
        yield sentence(text) if text else "The chain's files leave part of its set-up in doubt."


def _alternatives(words: ReportWords) -> list[Alternative]:
    """Every model that was asked about, but for the original."""
    result = words.result
    null = [result.null] if isinstance(result.null, Alternative) else []
    return [*result.alternatives, *(cell for sweep in result.sweeps for cell in sweep), *null]


def _routes(words: ReportWords) -> set[str | None]:
    rows = _alternatives(words)
    return {*(row.verdict for row in rows), *(row.null_verdict for row in (words.result.original, *rows))}


def _method(words: ReportWords) -> Iterator[str]:
    result, routes = words.result, _routes(words)
    if not result.alternatives and not result.null and not result.sweeps:
        return
    worth = f"{float(f'{result.info.effective_rows:.2g}'):,.0f}"
    start = (
        f"All results are derived from the existing posterior samples (effective sample size about {worth})"
    )
    calls = counted(result.likelihood_calls, "new evaluation")
    yield f"{start} and {calls} of the likelihood." if result.likelihood_calls else f"{start}."
    if routes & {"reuse", "retrain", "reweight"}:
        yield (
            "Results under other priors follow from importance reweighting (Hu & McEwen, arXiv:2601.15132), with "
            "the Pareto diagnostic and smoothing of Vehtari et al. (2024, JMLR, 25, 72)."
        )
    if "marginal" in routes:
        is_fixed = (
            isinstance(result.null, Alternative) and result.null.verdict == "marginal" and result.null.fixed
        )
        ratio = "; for a fixed value, this is the Savage\u2013Dickey density ratio"
        ratio += " (Dickey 1971, Ann. Math. Stat., 42, 204)"
        yield (
            "Where reweighting is not reliable, we estimate the likelihood marginalised over all parameters whose "
            f"prior is unchanged, and integrate it over the new prior{ratio if is_fixed else ''}."
        )
    if "top_up" in routes:
        yield (
            "Where the samples do not suffice, a fit to their log-likelihood guides importance sampling with those "
            "new evaluations."
        )
    if "extrapolated" in routes:
        yield (
            "Outside the sampled region, we extrapolate a fit to the log-likelihood of the samples, and estimate its "
            "error by predicting the outermost samples from the rest."
        )
    changes = {(trial.change or "").partition(" in ")[0] for trial in result.alternatives}
    if done := [words_for for words_for, kinds in _CHANGES.items() if changes.intersection(kinds)]:
        steps = joined(", and ", [", ".join(done[:-1]), done[-1]])
        besides = "Besides the priors of direct interest, we" if "" in changes else "We"
        yield f"{besides} varied the prior on one parameter at a time, by {steps}."
        yield "These variations were chosen after inspecting the posterior, and serve only as tests of sensitivity."
    if words.measure == "log_bf_vs_null":
        yield (
            f"Positive values of {LOG_B} favour {words.sides.first}, and magnitudes above 1, 2.5 and 5 indicate weak, "
            "moderate and strong evidence (Trotta 2008, Contemp. Phys., 49, 71)."
        )
    if key := key_to(map(words.prior, result.alternatives)):
        yield f"In our notation, {key}"


def _evidence(words: ReportWords) -> Iterator[str]:
    result, original = words.result, words.result.original
    known = [trial for trial in result.answered if trial.log_bf is not None]
    if original.log_z is None:
        start = f"We do not quote the evidence {marked('Z', 'Z')} itself, because {cause(original.reasons)}."
        yield start + " Ratios of evidences under different priors do not require it." * bool(known)
    else:
        log_z = equation("ln Z", r"\ln Z", quoted_log(original.log_z, original.log_z_err, signed=False))
        yield (
            f"Under the original prior, the learned harmonic mean estimator (McEwen et al., arXiv:2111.12720) "
            f"gives {log_z}."
        )
    if words.measure is None and result.answered and not result.null:
        why = cause(reason for trial in result.answered for reason in trial.reasons)
        if original.log_z is None and why == cause(original.reasons):
            yield "For the same reason, we give no ratios of evidences under different priors."
        else:
            yield f"We give no ratios of evidences under different priors, because {why}."
    if original.sampler_log_z is not None:
        theirs = quoted_log(original.sampler_log_z, original.sampler_log_z_err, signed=False)
        yield f"The sampler's own estimate is {theirs.marked}."
    if len(known) > 1 and words.measure != "log_bf":
        known.sort(key=lambda trial: trial.log_bf or 0.0)
        lowest, highest = (words.log_bf(trial, "log_bf") for trial in (known[0], known[-1]))
        yield f"Under the other priors, the change in {LOG_Z} ranges from {lowest} to {highest}."
    if volume_only := sum(trial.effect == "volume only" for trial in known):
        cases = (
            "In each case,"
            if volume_only == len(known)
            else f"For {spelt(volume_only)} of the {spelt(len(known))} other priors,"
        )
        yield (
            f"{cases} the change in {LOG_Z} reflects prior volume alone, and the constraints are unaffected. Such "
            "a change enters the Bayes factor if the parameter belongs to only one model, and cancels if it is common "
            "to both and similarly constrained in each."
        )
    for sweep in result.sweeps:
        if sweep.measure == "log_bf":
            yield sweep_sentence(words, sweep, f"the change in {LOG_Z}")


def _constraints(words: ReportWords) -> Iterator[str]:
    """Those that the first paragraph has no room for."""
    result = words.result
    others = [row for row in result.constraints if row not in words.main and row.move]
    moved = [row for row in others if row.move and row.move.notable]
    # It is no news that a prior moves what the data do not measure, so those come last.
    moved.sort(key=lambda row: (row.reading == "prior-dominated", -(row.move.size if row.move else 0.0)))
    yield from constraint_sentences(words, moved[:MAX_EXAMPLES])
    if rest := [row.name for row in moved[MAX_EXAMPLES:]]:
        yield f"At least one prior also shifts {words.quantities(rest)} by {NOTABLE} or more."
    if steady := [row.name for row in others if is_steady(row) and row.name not in result.unknown]:
        start = _the_constraints_on(words, steady, "shifts", "shift")
        yield f"{start} by less than {NOTABLE} under every prior that we could test."
    if unclear := [row.name for row in others if row not in moved and not is_steady(row)]:
        yield f"For {words.quantities(unclear)}, the samples are too few to tell whether a shift reaches {NOTABLE}."


def _the_constraints_on(words: ReportWords, names: Sequence[str], singular: str, plural: str) -> str:
    if len(names) == 1:
        return f"The constraint on {words.quantities(names)} {singular}"
    return f"The constraints on {words.quantities(names)} {plural}"


def _readings(words: ReportWords) -> Iterator[str]:
    result = words.result
    if not (result.power and any(row.reading for row in result.constraints)):
        return
    yield (
        "To assess whether each constraint is driven by the data or by the prior, we applied power-scaling sensitivity "
        "analysis (Kallioinen et al. 2024, Stat. Comput., 34, 57) and moved each boundary of the prior inwards."
    )
    by_edges: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for row in result.constraints:
        if row.reading == "cut by the prior":
            by_edges[tuple(edge.edge for edge in result.power[row.name].edges if edge.cuts)].append(row.name)
    if len(by_edges) > MAX_EXAMPLES:
        names = [name for group in by_edges.values() for name in group]
        conditions = [words.notation.statement(edge) for edge in dict.fromkeys(sum(by_edges, ()))]
        start = _the_constraints_on(words, names, "", "are each")
        yield f"{start} sensitive to one or more of the prior bounds {in_a_list(conditions)}."
        by_edges.clear()
    for edges, names in by_edges.items():
        which = (
            f"the prior bound{'s' * (len(edges) > 1)} {in_a_list(list(map(words.notation.statement, edges)))}"
            if edges
            else ""
        )
        yield f"{_the_constraints_on(words, names, 'is', 'are')} sensitive to {which or 'a boundary of the prior'}."
    for reading, meaning in _READINGS.items():
        if names := [row.name for row in result.constraints if row.reading == reading]:
            yield f"{_the_constraints_on(words, names, 'is', 'are')} {meaning}."
    if all(row.reading == "data-driven" for row in result.constraints):
        yield "All constraints are found to be driven by the data."
    elif names := [row.name for row in result.constraints if row.reading == "data-driven"]:
        yield f"{_the_constraints_on(words, names, 'is', 'are')} driven by the data."


def _assumptions(words: ReportWords) -> Iterator[str]:
    result, routes = words.result, _routes(words)
    # The first paragraph states this already if one of its Bayes factors rests on it.
    if "extrapolated" in routes and not words.leads_with_extrapolation:
        yield f"Values marked as extrapolated assume {EXTRAPOLATION_ASSUMES}."
    if "marginal" in routes:
        yield "The marginalised likelihood is assumed to be smooth on scales that the samples do not resolve."
    if any(trial.change in (RANGE_DOUBLED, *EDGES_WIDENED) for trial in result.answered):
        yield "Results for wider ranges assume that the likelihood has no additional mode outside the original prior."
    reasons = [reason for row in words.rows for reason in (*row.reasons, *row.null_reasons)]
    bounds = dict.fromkeys(words.finding(reason.text) for reason in reasons if reason.code == Code.BOUND)
    yield from map(sentence, list(filter(None, bounds))[:MAX_EXAMPLES])
    factors = [BayesFactor.of(row, measure) for row in words.rows for measure in ("log_bf", "log_bf_vs_null")]
    has_upper = (
        any(one.upper is not None for one in factors[::2]) or result.original.log_bf_vs_null_lower is not None
    )
    if has_upper and not bounds:
        yield "Bounds assume that the likelihood has no additional mode where there are no samples."
    for factor in result.original.origin.model.prior.unintegrable if result.original.origin else ():
        stated = words.notation.prior([factor.text])
        which = f"The {'condition ' * bool(factor.inequality)}{stated}" if stated else "One further factor"
        yield f"{which} counts as part of the likelihood, as in the sampler, so the prior is not renormalised for it."
    if result.original.convention == "zero prior":
        yield "The prior is renormalised over the region that its cuts allow."


def _edge(words: ReportWords, trial: Trial) -> str:
    """The edge of the original prior that `trial` widens, such as "tau = 0.1"."""
    posterior = words.result.original.posterior
    assert posterior and trial.subject and trial.change
    end = posterior.prior.bounds_of(posterior.scope.quantity(trial.subject))[
        EDGES_WIDENED.index(trial.change)
    ]
    return words.notation.equation(trial.subject, Number(f"{end:.6g}"))


def _untested(words: ReportWords) -> Iterator[str]:
    result = words.result
    by_cause: dict[str, list[Trial]] = defaultdict(list)
    for trial in result.refused:
        if trial.change not in EDGES_WIDENED:
            by_cause[cause(trial.reasons)].append(trial)
    for why, trials in by_cause.items():
        which = (
            in_a_list(list(map(words.prior, trials)))
            if len(trials) <= MAX_EXAMPLES
            else spelt(len(trials), "prior")
        )
        subjects = dict.fromkeys(name for trial in trials for name in trial.touched)
        on = f" on {words.quantities(subjects)}" if len(trials) > MAX_EXAMPLES and subjects else ""
        yield f"We could not test {which}{on}, because {why}."
    if reached := [_edge(words, trial) for trial in result.refused if trial.change in EDGES_WIDENED]:
        edge, it = ("edges", "them") if len(reached) > 1 else ("edge", "it")
        yield (
            f"The posterior reaches the {edge} of the prior at {in_a_list(reached)}, and we could not test what lies "
            f"beyond {it}."
        )
    if edges := list(map(words.notation.statement, result.physical_edges)):
        are = "which we treat as physical limits" if len(edges) > 1 else "which we treat as a physical limit"
        yield f"We did not extend the prior beyond {in_a_list(edges)}, {are}."
    if result.unknown:
        yield f"The original prior on {words.quantities(result.unknown)} is not known, so we could not vary it."
    if result.unvaried and result.original.origin:
        factors = [
            factor for factor in result.original.origin.model.prior.factors if factor.text in result.unvaried
        ]
        if names := [name for factor in factors if factor.is_density for name in factor.names]:
            yield f"We kept the original prior on {words.quantities(names)} throughout."
        if others := sum(not factor.is_density for factor in factors):
            yield f"We kept {spelt(others, 'further factor')} of the prior fixed."
    if result.info.missing:
        count = spelt(len(result.info.missing))
        yield f"The chain omits {count} of the sampled parameters, so we could vary no prior on those."
    if any(trial.subject for trial in result.alternatives) and len(result.info.sampled) > 1:
        yield "Because we varied one prior at a time, we did not test the combined effect of several changes."
