"""What `report` tells its author: the result, and the advice that the referee's page leaves out."""

from __future__ import annotations

from collections.abc import Sequence

from evidencesens.analyses.robustness import Robustness
from evidencesens.messages import counted, joined, option
from evidencesens.reasons import Code
from evidencesens.reporting.comparison_view import VERBOSE, Remedies
from evidencesens.reporting.conclusions import conclusions
from evidencesens.reporting.report_words import ReportWords
from evidencesens.reporting.run_views import name_shortener
from evidencesens.tables.abridging import abridged
from evidencesens.tables.inline import unmarked
from evidencesens.tables.parts import Listing, View
from evidencesens.tables.symbols import cosmological_symbol

MAX_SHOWN_REFUSALS = 3


def report_view(result: Robustness, written: Sequence[str | None] = (), verbose: bool = False) -> View:
    lines, remedies, original = Listing(), Remedies(), result.original
    if result.fault:
        lines.add("No conclusion", "This chain supports no statement about its priors: " + result.fault + ".")
    else:
        for heading, text in conclusions(ReportWords(result)).lines:
            if heading == "In short" or (verbose and heading not in ("Caveats", "Not tested")):
                lines.add(heading, abridged(text))
        if original.log_bf_vs_null is None:
            lines.add("Null", *remedies.explained(original.null_reasons))
        if original.log_z is None:
            lines.add("No ln Z", *remedies.explained(original.reasons))
        _add_refusals(lines, result, remedies, verbose)
        lines.add("Next", _suggested_null(result))
    lines.add_each("Warning", original.warnings)
    lines.add("Written", joined(", ", written))
    return [lines.with_text(name_shortener(original))]


def _add_refusals(lines: Listing, result: Robustness, remedies: Remedies, verbose: bool) -> None:
    """The user's own priors, and as many others as there is room for, with those on the main quantities first."""
    main = [row.name for row in ReportWords(result).main]
    refused = sorted(result.refused, key=lambda trial: (trial.subject is not None, trial.subject not in main))
    room = len(refused) if verbose else max(MAX_SHOWN_REFUSALS, sum(not trial.subject for trial in refused))
    for trial in refused[:room]:
        why = remedies.explained(one for one in trial.reasons if verbose or one.code != Code.COUNTS_AS_DATA)
        if trial.nearest_prior:
            why.append(f"the nearest prior that this chain can answer is {trial.nearest_prior}")
        lines.add("Not tested", unmarked(trial.name) + ": " + joined("; ", why))
    if len(refused) > room:
        lines.add("Not tested", f"{counted(len(refused) - room, 'more prior')}, which " + VERBOSE + " lists")


def _suggested_null(result: Robustness) -> str | None:
    """An amplitude that has only an upper limit suggests the model without it."""
    if result.null is not None:
        return None
    edges = [edge for edge in result.physical_edges if cosmological_symbol(edge.removesuffix(" = 0"))]
    how = option("null", edges[0]) if edges else option("null")
    return "to lead with the Bayes factor against a simpler model, name it with " + how
