"""The report's words and tables, which the page and the LaTeX files share."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import PurePath

from evidencesens import limits
from evidencesens.analyses.robustness import NOTABLE_MOVE, Move, Robustness, Trial
from evidencesens.messages import for_python
from evidencesens.reporting.bayes_factors import BayesFactor
from evidencesens.reporting.causes import cause, sentence
from evidencesens.reporting.conclusions import conclusions
from evidencesens.reporting.paper_tables import LOG_B, PaperCells, conventions, sign_of
from evidencesens.reporting.report_words import NOTABLE, ReportWords, sigmas
from evidencesens.reporting.run_views import is_spec
from evidencesens.results import Evidence, UnderPrior
from evidencesens.tables.abridging import abridged, shortener
from evidencesens.tables.inline import marked
from evidencesens.tables.numerals import rounded
from evidencesens.tables.parts import Listing, Table, TableCell, TextEdit
from evidencesens.version import VERSION

# The table of priors has room for so many constraints.
MAX_BESIDE_PRIORS = 2
DELTA_LOG_Z, K_HAT = marked("change in ln Z", r"\Delta\ln Z"), marked("k-hat", r"\hat{k}")
_JOURNAL_HEADINGS = {"In short": "Summary", "Not tested": "Limitations"}
_ROUTES = {
    "reuse": "reweighting",
    "retrain": "reweighting",
    "reweight": "reweighting",
    "marginal": "marginalised likelihood",
    "extrapolated": "extrapolation",
    "top_up": "new evaluations",
}
_READINGS = {
    "data-driven": "data",
    "prior-dominated": "prior",
    "cut by the prior": "data and prior bound",
    "prior-informed": "data and prior",
    "prior-data conflict": "prior in conflict",
    "prior-sensitive": "partly prior",
}


@dataclass(frozen=True)
class Contents:
    """Each part of the report, ready to be set. All its text has passed through `say`."""

    result: Robustness

    @cached_property
    def words(self) -> ReportWords:
        return ReportWords(self.result)

    def say(self, text: str) -> str:
        """`text` with short names and lists, and without the author's folders."""
        text = for_python(text)
        for folder in self._folders:
            text = folder.sub("", text)
        return abridged(self._short_names(text))

    @cached_property
    def _folders(self) -> list[re.Pattern[str]]:
        paths = [self.result.info.path]
        if isinstance(self.result.null, Evidence):
            paths.append(self.result.null.name)
        folders = [PurePath(path).parent for path in paths]
        return [re.compile(rf"(?<![\w/]){re.escape(str(folder))}[/\\]") for folder in folders if folder.name]

    @cached_property
    def _short_names(self) -> TextEdit:
        sampled = [parameter.name for parameter in self.result.info.sampled]
        return shortener([*sampled, *self.result.original.quantities])

    @property
    def chain(self) -> str:
        return self.say(self.result.info.path) or "a chain in memory"

    @cached_property
    def conclusions(self) -> Listing:
        return conclusions(self.words).with_text(self.say)

    @property
    def for_journal(self) -> Listing:
        """The conclusions, under the headings that a paper would give them."""
        paragraphs = Listing()
        for heading, text in self.conclusions.lines:
            paragraphs.add(_JOURNAL_HEADINGS.get(heading, heading), text)
        return paragraphs

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Those that have rows, by the names of their files, in the order in which they are printed."""
        if self.result.fault:
            return {}
        cells = PaperCells(self.result.original, self.words.notation, self.result.likelihood_calls)
        makers = {
            "priors": _priors,
            "constraints": _constraints,
            "refused": _refused,
            "diagnostics": _diagnostics,
        }
        tables = {name: make(self.words, cells) for name, make in makers.items()}
        return {
            name: cells.finished(table).with_text(self.say) for name, table in tables.items() if table.rows
        }

    @property
    def facts(self) -> Listing:
        return _facts(self.words, self.chain).with_text(self.say)


def _change(words: ReportWords, trial: Trial) -> str | None:
    """What was done to make a suggested prior, or the label of one of the user's."""
    if trial.change:
        return words.notation.in_prose(trial.change, words.result.original.quantities)
    return None if is_spec(trial.name) or words.prior(trial) == abridged(trial.name) else trial.name


def _in_order(words: ReportWords) -> list[Trial]:
    """The user's priors, then those on the main quantities, and then the others by rank."""
    main = [row.name for row in words.main]
    return sorted(words.result.answered, key=lambda t: (t.subject is not None, t.subject not in main))


def _priors(words: ReportWords, cells: PaperCells) -> Table:
    result, notation = words.result, words.notation
    has_null = words.measure == "log_bf_vs_null"
    measures = ["log_bf_vs_null"] * has_null + ["log_bf"]
    names = [row.name for row in words.main if row.summary.limit != "none"][:MAX_BESIDE_PRIORS]

    def numbers(row: UnderPrior) -> list[TableCell]:
        return [
            *(cells.log_bf(row, measure) for measure in measures),
            *(cells.constraint(row, name) for name in names),
        ]

    first = words.original if len(words.main) <= MAX_BESIDE_PRIORS else None
    rows: list[list[TableCell]] = [
        [first or "Original", *numbers(result.original), None, first and "original"]
    ]
    for trial in _in_order(words):
        move, shift = trial.move, None
        if move:
            where = f" in {notation.quantity(move.quantity)}" if move.size >= NOTABLE_MOVE else ""
            shift = _size(move) + where
        rows.append([words.prior(trial).removeprefix("the "), *numbers(trial), shift, _change(words, trial)])
    titles = [LOG_B, DELTA_LOG_Z] if has_null else [LOG_B]
    notes = [sign_of(words.measure, words.null)] if words.measure else []
    if has_null:
        notes.append(f"{DELTA_LOG_Z} is the change in the log evidence from the original prior.")
    notes.append(
        "The shift is the largest change in any mean, standard deviation or limit, in units of the original "
        "posterior standard deviation."
    )
    return Table(
        ["Prior", *titles, *map(notation.heading, names), "Shift", "Variation"],
        rows if result.answered else [],
        "Results under each prior that we tested.",
        [*notes, *conventions([result.original, *result.answered], names, measures)],
    )


def _size(move: Move) -> str:
    """A shift that would be printed as reaching the threshold, and yet does not count, shows its error."""
    if round(move.size, 1) >= NOTABLE_MOVE and not move.notable:
        size, error = f"{move.size:.2f}", f"{move.error:.2f}"
        return marked(f"({size} ± {error}) sigma", rf"({size} \pm {error})\sigma")
    return sigmas(f"{move.size:.1f}") if move.size >= 0.095 else sigmas("< 0.1")


def _family(words: ReportWords, prior: str) -> str | None:
    return "flat, unbounded" if prior == "uniform(-inf, inf)" else words.notation.family(prior)


def _constraints(words: ReportWords, cells: PaperCells) -> Table:
    result, notation = words.result, words.notation
    rows: list[list[TableCell]] = []
    priors = {one.name: _family(words, one.prior) for one in result.info.sampled if one.prior}
    for row in result.constraints:
        under = becomes = None
        if row.move and row.move.notable:
            trial = result[row.move.prior]
            under, becomes = _change(words, trial) or words.prior(trial), cells.constraint(trial, row.name)
            if trial.subject:
                under = f"{notation.quantity(trial.subject)}: {under}"
        stated = cells.constraint(result.original, row.name)
        size = _size(row.move) if row.move else None
        rows.append(
            [
                notation.heading(row.name),
                priors.get(row.name),
                stated,
                _READINGS.get(row.reading or ""),
                size,
                under,
                becomes,
            ]
        )
    return Table(
        [
            "Parameter",
            "Original prior",
            "Constraint",
            "Driven by",
            "Shift",
            "Variation",
            "New constraint",
        ],
        rows,
        "Constraints under the original prior, and their largest shift under any other prior.",
        [
            f"The variation responsible is given where the shift reaches {NOTABLE} and exceeds the sampling noise.",
            *conventions([result.original], [row.name for row in result.constraints], []),
        ],
    )


def _refused(words: ReportWords, cells: PaperCells) -> Table:
    measure = words.measure or "log_bf"
    rows: list[list[TableCell]] = []
    for trial in words.result.refused:
        prior, bound = words.prior(trial).removeprefix("the "), cells.log_bf(trial, measure)
        rows.append([prior, bound, _change(words, trial), cause(trial.reasons)])
    has_bounds = any(BayesFactor.of(trial, measure).is_bound for trial in words.result.refused)
    caption = "Priors that we could not test" + ", with bounds on their Bayes factors" * has_bounds + "."
    return Table(
        ["Prior", LOG_B, "Variation", "Reason"], rows, caption, [sign_of(measure, words.null)] * has_bounds
    )


def _diagnostics(words: ReportWords, cells: PaperCells) -> Table:
    rows: list[list[TableCell]] = []
    for trial in _in_order(words):
        by_weights = _ROUTES[trial.verdict] == "reweighting"
        weights = [
            rounded(trial.k_hat),
            rounded(trial.ess_fraction, ".2f"),
            rounded(trial.effective_rows, ",.0f"),
        ]
        shown = weights if by_weights else [None] * len(weights)
        rows.append([words.prior(trial).removeprefix("the "), _ROUTES[trial.verdict], *shown])
    return Table(
        ["Prior", "Method", K_HAT, "Efficiency", "Effective samples"],
        rows,
        f"How each prior was tested. Importance weights are used only if the samples cover the new prior, their Pareto "
        f"tail index {K_HAT} is at most {limits.MAX_K_HAT}, and they leave at least "
        f"{limits.MIN_EFFECTIVE_ROWS_FOR_WEIGHTS} effective samples. Weights that have no tail have no {K_HAT}. The "
        "efficiency is the fraction of the effective samples that remains.",
    )


def _facts(words: ReportWords, chain: str) -> Listing:
    """The chain, and how it was read."""
    result, notation = words.result, words.notation
    info, original = result.info, result.original
    lines = Listing()
    lines.add("Chain", f"{chain} ({info.format})")
    worth = "" if result.fault else f" and worth about {info.effective_rows:,.0f} independent ones"
    lines.add("Samples", f"{info.rows:,} read, of which {info.distinct_rows:,} are used{worth}")
    if info.r_hat is not None:
        lines.add("Convergence", marked(f"R-hat = {info.r_hat:.3f}", rf"\hat{{R}} = {info.r_hat:.3f}"))
    lines.add("Original prior", *map(notation.statement, original.prior or ["not known"]))
    # A referee cannot check against the chain's files what they do not state.
    is_all = result.stated and set(result.stated) >= set(original.prior)
    lines.add(
        "Stated by the authors",
        *(["the whole of that prior"] if is_all else map(notation.statement, result.stated)),
    )
    lines.add("Definitions", *map(notation.statement, info.definitions))
    units = [
        f"{p.name} is in units of {p.scale:g}"
        for p in info.sampled
        if p.scale != 1 and not notation.symbol(p.name)
    ]
    units += [f"{notation.quantity(p.name)} is in {p.unit}" for p in info.sampled if p.unit]
    lines.add("Units", "; ".join(units))
    lines.add("Processing", " ".join(sentence(text) for text in map(words.finding, original.notes) if text))
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "matplotlib", "getdist")
    )
    lines.add(
        "Software",
        f"evidencesens {VERSION} (seed {result.seed}), Python {platform.python_version()}, {libraries}",
    )
    return lines
