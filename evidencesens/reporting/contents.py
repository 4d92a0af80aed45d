"""The report's words and tables, which the page and the LaTeX appendix share."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import PurePath

from evidencesens import __version__
from evidencesens.analyses.robustness import NOTABLE_MOVE, Move, Robustness, Trial
from evidencesens.analyses.sweep import Sweep
from evidencesens.reporting.citations import citations
from evidencesens.reporting.conclusions import SIGMA, becomes, conclusions
from evidencesens.reporting.printed import Cell, Labelled, Table
from evidencesens.reporting.sweep_tables import sweep_findings
from evidencesens.reporting.wording import abridged, constraint, log_number, log_ratio, shortener
from evidencesens.results import Evidence, UnderPrior
from evidencesens.weights.gates import FEWEST_EFFECTIVE_ROWS, LARGEST_K_HAT

Pairs = list[tuple[str, str]]
_LOG_B = Labelled("ln B", r"\ln B")
_VS_NULL = Labelled("ln B", r"\ln B", " vs null")


@dataclass(frozen=True)
class Contents:
    result: Robustness

    @cached_property
    def _short(self) -> Callable[[str], str]:
        names = [parameter.name for parameter in self.result.info.sampled]
        return shortener([*names, *self.result.original.quantities])

    def say(self, text: str) -> str:
        """With short names and lists, and without the folders of the author's machine."""
        null = self.result.null
        for path in (self.result.info.path, null.name if isinstance(null, Evidence) else ""):
            if (folder := PurePath(path).parent).name:
                text = re.sub(rf"(?<![\w/]){re.escape(str(folder))}[/\\]", "", text)
        return abridged(self._short(text))

    def _said(self, pairs: Pairs) -> Pairs:
        return [(self.say(label), self.say(text)) for label, text in pairs if text]

    def _quantity(self, name: str, rest: str = "") -> Labelled:
        return Labelled(self.say(name), self.result.labels.get(name, ""), self.say(rest))

    def _name(self, trial: Trial) -> Labelled:
        if trial.subject is None:
            return Labelled(self.say(trial.name))
        return self._quantity(trial.subject, f": {trial.change}")

    @property
    def chain(self) -> str:
        return self.say(self.result.info.path) or "a chain in memory"

    @property
    def conclusions(self) -> Pairs:
        return self._said(conclusions(self.result))

    @property
    def warnings(self) -> list[str]:
        """Those that the conclusions do not already give."""
        result = self.result
        told = f"{result.fault} {result.original.reason}"
        return [f"{self.say(text).rstrip('.')}." for text in result.original.warnings if text not in told]

    @property
    def priors(self) -> Table:
        result = self.result

        def against_null(row: UnderPrior) -> str:
            bounds = row.log_bf_vs_null_lower, row.log_bf_vs_null_upper
            return log_ratio(row.log_bf_vs_null, row.log_bf_vs_null_err, *bounds) if result.null else ""

        rows: list[list[Cell]] = [
            [
                self._name(trial),
                self.say("; ".join(trial.changes)),
                log_ratio(trial.log_bf, trial.log_bf_err, trial.log_bf_lower, trial.log_bf_upper),
                "" if trial.log_bf_volume is None else f"{trial.log_bf_volume:+z.2f}",
                against_null(trial),
                _size(trial.move),
                self._quantity(trial.move.quantity) if trial.move and trial.move.size >= NOTABLE_MOVE else "",
                trial.effect,
            ]
            for trial in result.answered
        ]
        caption = (
            "The priors that the chain can answer, in order of rank. ln B = ln Z(this prior) - ln Z(original). "
            "The volume term is the log ratio of the two priors at the posterior median. The move is the largest "
            "shift of a quoted mean, standard deviation or 95% limit, in original standard deviations."
        )
        headers: list[Cell] = [
            "Prior",
            "Statement",
            _LOG_B,
            "Volume",
            _VS_NULL,
            f"Move ({SIGMA})",
            "of",
            "Effect",
        ]
        return Table(headers, rows, caption).without_empty_columns()

    @property
    def constraints(self) -> Table:
        rows: list[list[Cell]] = []
        for row in self.result.constraints:
            trial = self.result[row.move.prior] if row.move and row.move.size >= NOTABLE_MOVE else None
            rows.append(
                [
                    self._quantity(row.name),
                    constraint(row.summary),
                    row.reading or "no reading",
                    _size(row.move),
                    self._name(trial) if trial else "",
                    becomes(self.result, row) if trial else "",
                ]
            )
        caption = (
            "Each constraint (mean and standard deviation, or a one-sided limit), its reading from power scaling, "
            f"and its largest move. The prior that causes a move is named from {NOTABLE_MOVE}{SIGMA}."
        )
        headers = ["Quantity", "Original prior", "Reading", f"Move ({SIGMA})", "Under", "Becomes"]
        return Table(headers, rows, caption).without_empty_columns()

    @property
    def refused(self) -> Table:
        rows: list[list[Cell]] = [
            [
                self._name(trial),
                log_ratio(None, None, trial.log_bf_lower, trial.log_bf_upper),
                self.say(
                    f"{trial.reason}"
                    + (
                        f"; the nearest prior that it can answer is {trial.nearest_prior}"
                        if trial.nearest_prior
                        else ""
                    )
                ),
            ]
            for trial in self.result.refused
        ]
        caption = (
            "Priors that this chain cannot answer, with any bounds on ln B. "
            "One that only crosses a physical limit needs no new run."
        )
        return Table(["Prior", _LOG_B, "Why, and what to run"], rows, caption).with_notes()

    @property
    def diagnostics(self) -> Table:
        rows: list[list[Cell]] = [
            [
                self._name(trial),
                trial.verdict,
                "" if trial.log_z is None else log_number(trial.log_z, trial.log_z_err),
                "" if trial.k_hat is None else f"{trial.k_hat:z.2f}",
                "" if trial.ess_fraction is None else f"{trial.ess_fraction:.2g}",
                "" if trial.effective_rows is None else f"{trial.effective_rows:.0f}",
                self.say("; ".join(dict.fromkeys(filter(None, (trial.reason, self._null_reason(trial)))))),
            ]
            for trial in self.result.answered
        ]
        caption = (
            f"How each prior was answered. Weights are trusted up to k-hat = {LARGEST_K_HAT} and down to "
            f"{FEWEST_EFFECTIVE_ROWS} effective rows, where the chain covers the new prior. Past that, the route "
            "\u201cmarginal\u201d uses the marginal likelihood of the changed parameters."
        )
        k_hat, log_z = Labelled("k-hat", r"\hat{k}"), Labelled("ln Z", r"\ln Z")
        headers: list[Cell] = ["Prior", "Route", log_z, k_hat, "ESS fraction", "Rows", "Assumptions"]
        return Table(headers, rows, caption).with_notes().without_empty_columns()

    def _null_reason(self, trial: Trial) -> str | None:
        return trial.null_reason if trial.null_reason != self.result.original.null_reason else None

    @property
    def tables(self) -> dict[str, Table]:
        """Those that have rows, in the order in which they are printed."""
        names = ("priors", "constraints", "refused", "diagnostics")
        return {name: table for name in names if (table := getattr(self, name)).rows}

    def findings(self, sweep: Sweep) -> Pairs:
        repeated = (
            "Original",
            "Warning",
            "Excluded regions",
            *(() if sweep.null else ("Jeffreys grade", "Changes")),
        )
        names = {"upper_95": "95% upper limit", "lower_95": "95% lower limit", "mean": "mean"}

        def title(label: str) -> str:
            quantity, _, statistic = label.rpartition(".")
            return f"{quantity}, {names.get(statistic, statistic)}" if quantity else label

        return self._said(
            [(title(label), text) for label, text in sweep_findings(sweep) if label not in repeated]
        )

    @property
    def facts(self) -> Pairs:
        """The chain, and how it was read."""
        result, info, null = self.result, self.result.info, self.result.null
        conventions = {
            "zero likelihood": "count as zero likelihood, and the prior keeps its nominal volume",
            "zero prior": "are cut from the prior, which is renormalised",
        }
        scaled = [f"{p.name} is in units of {p.scale:g}" for p in info.sampled if p.scale != 1]
        return self._said(
            [
                ("Chain", f"{self.chain} ({info.format})"),
                (
                    "Rows",
                    f"{info.rows:,} read, of which {info.distinct_rows:,} distinct ones are used",
                ),
                ("Effective rows", "" if result.fault else f"about {info.effective_rows:,.0f}"),
                ("R-hat", "" if info.r_hat is None else f"{info.r_hat:.3f}"),
                ("Original prior", "\n".join(result.original.prior) or "not stated"),
                ("Given by hand", _by_hand(result)),
                ("Defined", "\n".join(info.definitions)),
                ("Units", "; ".join(scaled + [f"{p.name} is in {p.unit}" for p in info.sampled if p.unit])),
                ("Excluded regions", conventions[result.original.convention]),
                ("Null model", "; ".join(filter(None, (null.name, null.reason))) if null else ""),
                ("Power scaling", (result.power.reason or "") if result.power else ""),
                *(("Note", note) for note in result.original.notes),
            ]
        )

    @property
    def versions(self) -> Pairs:
        libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "matplotlib"))
        return [
            ("Made with", f"evidencesens {__version__}, Python {platform.python_version()}, {libraries}"),
            ("Seed", str(self.result.seed)),
        ]

    @property
    def citations(self) -> Pairs:
        return citations(self.result)


def _by_hand(result: Robustness) -> str:
    """A referee cannot check against the chain's files what they do not state."""
    whole = result.stated and set(result.stated) >= set(result.original.prior)
    return "the whole of that prior" if whole else "\n".join(result.stated)


def _size(move: Move | None) -> str:
    if move is None:
        return ""
    return f"{move.size:.2f}" + (f" ± {move.error:.2f}" if move.error >= 0.005 else "")
