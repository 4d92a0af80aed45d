"""The view of `compare`: its table, and then only what a reader needs to use that table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from string import ascii_uppercase

from evidencesens.messages import Message, counted, joined, listed
from evidencesens.reasons import Code, Reason, explanations
from evidencesens.reporting.bayes_factors import BayesFactor, Sides, reference_of
from evidencesens.reporting.run_views import (
    add_second_opinions,
    constraint_cell,
    is_spec,
    log_bf_cell,
    name_shortener,
    prior_text,
    vs_null_cell,
)
from evidencesens.results import Alternative, Comparison, Evidence, UnderPrior
from evidencesens.tables.digest import LOG_B_VS_NULL, LOG_B_VS_ORIGINAL, LOG_Z, log_b_vs
from evidencesens.tables.notation import Notation
from evidencesens.tables.numerals import log_number
from evidencesens.tables.parts import Listing, Table, TableCell, TextEdit, View

MAX_NAME_LENGTH = 30
VERBOSE = Message("to_text(verbose=True)", "--verbose")
PAST_THE_ROWS = ("extrapolated", "top_up")
_AGAINST_NULL, _AGAINST_ORIGINAL = (
    Sides("the extended model", "the null"),
    Sides("this prior", "the original"),
)


def comparison_view(result: Comparison, verbose: bool = False) -> View:
    rows, short = (result.original, *result.alternatives), name_shortener(result.original)
    keys = _keys(rows, short)
    table = _table(
        rows, keys, changed_quantities(result), Notation(result.labels), bool(result.null), verbose
    )
    return [table.with_text(short), _details(result, keys, table, verbose).with_text(short)]


def alternative_view(row: Alternative, verbose: bool = False) -> View:
    """One row on its own."""
    quantities = [name for name in dict.fromkeys([*row.touched, *row.summaries]) if name in row.summaries]
    short, lines = name_shortener(row), Listing()
    keys = _keys([row], short)
    reasons = Remedies().explained([*_worth_saying(row, verbose), *row.null_reasons, *_of_its_null(row)])
    lines.add(keys[row.name], _stated(row, keys, verbose), *reasons, *_leads(row))
    _add_calls(lines, row.likelihood_calls)
    has_null = bool(row.null_verdict or row.null_reasons)
    table = _table([row], keys, quantities, Notation(row.labels), has_null, verbose)
    return [table.with_text(short), lines.with_text(short)]


def _keys(rows: Sequence[UnderPrior], short: TextEdit) -> dict[str, str]:
    """What each row goes by: its name or, if that would crowd out the numbers, a letter."""
    names = [row.name for row in rows]
    spare = (key for key in chain(ascii_uppercase, map("#{}".format, count(27))) if key not in names)
    return {name: name if len(short(name)) <= MAX_NAME_LENGTH else next(spare) for name in names}


def changed_quantities(result: Comparison) -> list[str]:
    rows = [row for row in (*result.alternatives, result.null) if isinstance(row, Alternative)]
    touched = dict.fromkeys(name for row in rows for name in row.touched)
    return [name for name in touched if any(name in row.summaries for row in (result.original, *result))]


def _table(
    rows: Sequence[UnderPrior],
    keys: Mapping[str, str],
    quantities: list[str],
    notation: Notation,
    has_null: bool,
    verbose: bool,
) -> Table:
    cells: list[list[TableCell]] = []
    for row in rows:
        own: list[TableCell] = [keys[row.name], None, log_number(row.log_z, row.log_z_err), None]
        if isinstance(row, Alternative):
            own[1], own[3] = row.verdict, log_bf_cell(row)
        cells.append(
            [*own, *[vs_null_cell(row)] * has_null, *(constraint_cell(row, name) for name in quantities)]
        )
    headers: list[TableCell] = [
        "prior",
        "verdict",
        LOG_Z,
        log_b_vs(reference_of(rows[0])),
        *[LOG_B_VS_NULL] * has_null,
    ]
    table = Table([*headers, *map(notation.quantity, quantities)], cells)
    return table if verbose else table.without_empty_columns()


class Remedies:
    """It remembers the remedies that have been given, so that each is given once."""

    def __init__(self) -> None:
        self._given: set[str | None] = set()

    def explained(self, reasons: Iterable[Reason]) -> list[str]:
        fresh = [
            replace(reason, remedy=None) if reason.remedy in self._given else reason for reason in reasons
        ]
        self._given.update(reason.remedy for reason in fresh)
        return explanations(fresh)


def _details(result: Comparison, keys: Mapping[str, str], table: Table, verbose: bool) -> Listing:
    original, null = result.original, result.null
    rows = (original, *result.alternatives)
    lines = Listing()
    if null:
        lines.add("Evidence", *_grades(rows, keys))
    if LOG_B_VS_ORIGINAL in table.headers and result.alternatives:
        lines.add(str(LOG_B_VS_ORIGINAL), "above 0 favours that row's prior; below 0, the original")
    if null and LOG_B_VS_NULL in table.headers:
        lines.add(str(LOG_B_VS_NULL), f"above 0 favours that row's model; below 0, the null ({null.name})")
    _add_accounts(lines, result, keys, verbose)
    _add_calls(lines, result.likelihood_calls)
    if verbose or LOG_Z in table.headers:
        add_second_opinions(lines, original)
    renormalised = [keys[row.name] for row in rows if row.convention == "zero prior"]
    if renormalised and len(renormalised) < len(rows):
        lines.add("Excluded regions", f"zero prior for {listed(renormalised)}, and otherwise zero likelihood")
    elif renormalised or verbose:
        lines.add("Excluded regions", original.convention)
    lines.add("Note", joined("\n" if verbose else "; ", original.notes))
    lines.add_each("Warning", original.warnings)
    return lines


def _grades(rows: Sequence[UnderPrior], keys: Mapping[str, str]) -> list[str]:
    """Each verdict on the Jeffreys scale, with the priors that give it."""
    priors = defaultdict(list)
    for row in rows:
        factor = BayesFactor.of(row, "log_bf_vs_null")
        if not factor.withheld:
            words = factor.in_words(_AGAINST_NULL) + ", from a bound alone" * factor.is_bound
            priors[words + ", by extrapolation" * factor.extrapolated].append(keys[row.name])
    return [f"{words} ({', '.join(names)})" for words, names in priors.items()]


def _add_accounts(lines: Listing, result: Comparison, keys: Mapping[str, str], verbose: bool) -> None:
    """A line for each row, and then one for each reason that several rows share."""
    original, null = result.original, result.null
    rows: list[UnderPrior] = [original, *result.alternatives]
    reasons = {id(row): _worth_saying(row, verbose) + _null_reasons(row, null) for row in rows}
    if null:
        rows.append(null)
        reasons[id(null)] = _worth_saying(null, verbose)
    holders: dict[Reason, list[UnderPrior]] = defaultdict(list)
    for row in rows:
        for reason in dict.fromkeys(reasons[id(row)]):
            holders[reason].append(row)

    def label(row: UnderPrior) -> str:
        return "null" if row is null else keys[row.name]

    # The Bayes factors do not need the priors that ln Z lacks, so the list of those waits until it is asked for.
    lacking = (Code.UNKNOWN_PRIOR, Code.IMPROPER_PRIOR)
    no_log_z = [r for r in original.reasons if original.log_z is None and len(holders.get(r, ())) == 1]
    remedies, shared = Remedies(), defaultdict(list)
    changed = [n for row in rows if isinstance(row, Alternative) and not row.added_data for n in row.touched]
    changed = [name for name in changed if name in original.summaries]
    for row in rows:
        own = [reason for reason in reasons[id(row)] if len(holders[reason]) == 1 and reason not in no_log_z]
        stated = _null_stated(row) if row is null else _stated(row, keys, verbose, changed)
        lines.add(
            label(row),
            stated,
            _own_constraints(row),
            *_bound_in_words(row, row is null),
            *remedies.explained(own),
            *_leads(row),
        )
    for reason, group in holders.items():
        if len(group) > 1:
            names = [label(row) for row in group]
            shared["all" if len(group) == len(rows) else listed(names, 4)].append(reason)
    for names_text, common in shared.items():
        lines.add(names_text, *remedies.explained(common))
    if not verbose:
        later = VERBOSE + " shows how to state it"
        no_log_z = [
            replace(reason, remedy=later) if reason.code in lacking else reason for reason in no_log_z
        ]
    lines.add("No ln Z", *remedies.explained(no_log_z))


def _worth_saying(row: UnderPrior, verbose: bool) -> list[Reason]:
    """How a number was found waits for `verbose`, unless it comes from past the rows. What it assumes never waits."""
    is_plain = row.log_z is not None if isinstance(row, Evidence) else False
    if isinstance(row, Alternative):
        is_plain = row.verdict not in ("refit", *PAST_THE_ROWS)
    return [reason for reason in row.reasons if verbose or not is_plain or reason.code != Code.METHOD]


def _of_its_null(row: UnderPrior) -> list[Reason]:
    """How the null was answered under this row's prior, if that was from past the rows."""
    if row.null_origin is None or row.null_verdict not in PAST_THE_ROWS:
        return []
    return [reason.within("its null") for reason in row.null_origin.log_ratio.reasons]


def _null_reasons(row: UnderPrior, null: UnderPrior | None) -> list[Reason]:
    """What there is to say of a row's ln B against the null, less what the null's own line says."""
    if null is None:
        return []
    reasons = list(row.null_reasons)
    if row.null_verdict != getattr(null, "verdict", None):
        reasons += _of_its_null(row)
    return [reason for reason in reasons if not any(reason.text.endswith(own.text) for own in null.reasons)]


def _stated(
    row: UnderPrior, keys: Mapping[str, str], verbose: bool, changed: Sequence[str] = ()
) -> str | None:
    """The prior as it was understood. Of the original, only the part that the others change is given."""
    if not isinstance(row, Alternative):
        return prior_text(row.prior) if verbose else "; ".join(row.statements_on(changed))
    stated = "; ".join([*row.changes, *(f"data: {text}" for text in row.added_data)]) or "the original prior"
    if keys[row.name] != row.name and not is_spec(row.name):
        stated = f"{row.name}: {stated}"
    diagnostics = []
    if verbose and row.k_hat is not None:
        diagnostics.append(f"k-hat {row.k_hat:.2f}")
    if verbose and row.ess_fraction is not None:
        diagnostics.append(f"ESS fraction {row.ess_fraction:.2g}")
    if diagnostics:
        return f"{stated} ({', '.join(diagnostics)})"
    return None if stated == keys[row.name] else stated


def _own_constraints(row: UnderPrior) -> str | None:
    """A model's own parameters have no column in the table, since the other rows lack them."""
    names = row.own_parameters if isinstance(row, Alternative) else ()
    cells = {name: constraint_cell(row, name) for name in names}
    return (
        ", ".join(f"{name}: {cell}" for name, cell in cells.items() if cell and row.summaries[name].sd)
        or None
    )


def _null_stated(null: UnderPrior) -> str:
    how = f" ({null.verdict})" if isinstance(null, Alternative) else ""
    log_z = "" if null.log_z is None else f": ln Z = {log_number(null.log_z, null.log_z_err)}"
    return null.name + how + log_z


def _bound_in_words(row: UnderPrior, is_null: bool) -> list[str]:
    factor = BayesFactor.of(row, "log_bf")
    if is_null or not factor.is_bound:
        return []
    return [f"ln B vs original has only a bound: {factor.in_words(_AGAINST_ORIGINAL)}"]


def _leads(row: UnderPrior) -> list[str]:
    """Where a refusal leads."""
    leads = []
    if isinstance(row, Alternative) and row.nearest_prior:
        leads.append(f"the nearest prior that this chain can answer is {row.nearest_prior}")
    if isinstance(row, Alternative) and row.rerun_files:
        leads.append(f"the rerun is in {', '.join(row.rerun_files)}")
    return leads


def _add_calls(lines: Listing, calls: int) -> None:
    if calls:
        lines.add("Calls", f"{counted(calls, 'call')} of the likelihood in all")
