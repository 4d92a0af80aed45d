"""What the robustness study returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from evidencesens.analyses.info import Info
from evidencesens.analyses.power.results import PowerScaling, Reading
from evidencesens.analyses.sweep import Sweep
from evidencesens.results import Alternative, Evidence, Result, by_name, plain
from evidencesens.summaries import Summary

# A quoted number has moved if it shifts by this many of its original standard deviations, and by this many errors.
NOTABLE_MOVE, MOVE_ERRORS = 0.2, 3
# ln B is all volume if it is this near to the volume term.
VOLUME_ONLY = 0.05

Effect = Literal["moves constraints", "volume only", "small", "unclear", "refused"]


@dataclass(frozen=True)
class Move:
    """How far `prior` shifts one quoted `statistic` of `quantity`, in its original standard deviations."""

    prior: str
    quantity: str
    statistic: str
    size: float
    error: float

    @property
    def notable(self) -> bool:
        return self.size >= max(NOTABLE_MOVE, MOVE_ERRORS * self.error)

    @property
    def rank(self) -> tuple[bool, float]:
        return self.notable, self.size


@dataclass(frozen=True, kw_only=True)
class Trial(Alternative):
    """An alternative and what it moves. `subject` and `change` are None for one of the user's own.

    `log_bf_volume` is ln(new prior / original prior) at the original posterior's median. It is the change in the
    Occam factor: all that ln B would hold if the data pinned the parameter down.
    """

    subject: str | None = None
    change: str | None = None
    log_bf_volume: float | None = None
    moves: Mapping[str, Move] = field(default_factory=dict, repr=False)

    @property
    def move(self) -> Move | None:
        return max(self.moves.values(), key=lambda move: move.rank, default=None)

    @property
    def beyond_volume(self) -> float | None:
        return None if self.log_bf is None or self.log_bf_volume is None else self.log_bf - self.log_bf_volume

    @property
    def effect(self) -> Effect:
        move, rest = self.move, self.beyond_volume
        if self.verdict == "refit":
            return "refused"
        if move is None or move.size >= NOTABLE_MOVE:
            return "moves constraints" if move and move.notable else "unclear"
        return "volume only" if rest is not None and abs(rest) < VOLUME_ONLY else "small"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"effect": self.effect, "largest_move": plain(self.move)}

    def records(self) -> list[dict[str, Any]]:
        move = self.move
        first = {
            "name": self.name,
            "effect": self.effect,
            "log_bf": self.log_bf,
            "log_bf_err": self.log_bf_err,
            "log_bf_volume": self.log_bf_volume,
            "moved": move and move.quantity,
            "move": move and move.size,
            "move_err": move and move.error,
        }
        return [first | record for record in super().records()]


@dataclass(frozen=True, kw_only=True)
class Constraint(Result):
    """One quantity under the original prior, its power-scaling `reading`, and its largest `move`."""

    name: str
    summary: Summary
    reading: Reading | None
    move: Move | None

    def records(self) -> list[dict[str, Any]]:
        move = self.move
        moved = {"move": move and move.size, "move_err": move and move.error, "moved_by": move and move.prior}
        own = {key: value for key, value in vars(self.summary).items() if not key.startswith("interval")}
        return [{"name": self.name, "reading": self.reading, **moved, **own}]


@dataclass(frozen=True, kw_only=True)
class Robustness(Result):
    """`alternatives` are ranked: first by how far they move a constraint, then by the part of ln B that is not volume.

    `unvaried` are the original's factors for which no alternative was made up, and `unknown` the parameters whose
    prior is not known. `stated` are the factors that the user gave, and not the files.
    `fault` says why the rows are no sample of the posterior, if they are not.
    """

    original: Evidence
    alternatives: tuple[Trial, ...]
    constraints: tuple[Constraint, ...]
    null: Alternative | Evidence | None
    power: PowerScaling | None
    sweeps: tuple[Sweep, ...]
    unvaried: tuple[str, ...]
    unknown: tuple[str, ...]
    stated: tuple[str, ...]
    fault: str | None
    info: Info
    seed: int
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __getitem__(self, name: str) -> Trial:
        return by_name(self.alternatives, name, "alternative")

    def __repr__(self) -> str:
        return f"<Robustness: {len(self.answered)} of {len(self.alternatives)} priors answered>"

    @property
    def answered(self) -> list[Trial]:
        return [trial for trial in self.alternatives if trial.verdict != "refit"]

    @property
    def refused(self) -> list[Trial]:
        return [trial for trial in self.alternatives if trial.verdict == "refit"]

    @property
    def withheld(self) -> bool:
        rows: tuple[Evidence | Trial, ...] = (self.original, *self.alternatives)
        missing = any(row.withheld or (self.null is not None and row.log_bf_vs_null is None) for row in rows)
        return missing or any(sweep.withheld for sweep in self.sweeps)

    def records(self) -> list[dict[str, Any]]:
        """One flat row for each alternative, in order of rank."""
        return [record for trial in self.alternatives for record in trial.records()]
