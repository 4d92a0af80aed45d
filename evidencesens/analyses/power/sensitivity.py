"""What power scaling finds. A number that cannot be trusted is None, and a `reason` says why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from evidencesens.errors import InputError, suggestion
from evidencesens.reasons import Reason, explained
from evidencesens.results import Result, by_name
from evidencesens.stats.contraction import Grade

Component = Literal["prior", "likelihood"]
# "prior-sensitive" is a prior that matters, where the chain cannot check it against the data.
Reading = Literal[
    "data-driven",
    "cut by the prior",
    "prior-informed",
    "prior-dominated",
    "prior-data conflict",
    "prior-sensitive",
]
# For each fault that `failing` knows, the readings that show it or do not rule it out.
FAULTS: dict[str, tuple[Reading | None, ...]] = {
    "conflict": ("prior-data conflict", "prior-sensitive", None),
    "prior-dominated": ("prior-dominated", "prior-sensitive", None),
    "cut": ("cut by the prior", None),
    "any": (
        "prior-data conflict",
        "prior-dominated",
        "prior-sensitive",
        "prior-informed",
        "cut by the prior",
        None,
    ),
}


@dataclass(frozen=True, kw_only=True)
class BlockShare(Result):
    """`derivative` is Cov(q, ln prior of the block) / sd(q). `share` is its part of the sum of their sizes."""

    block: str
    derivative: float
    derivative_err: float
    share: float


@dataclass(frozen=True, kw_only=True)
class EdgeResponse(Result):
    """How far a mean moves, in its standard deviations, for each standard deviation that `edge` moves inwards.

    `cuts` says that the response reaches the threshold, and is not Monte Carlo noise.
    """

    edge: str
    response: float
    response_err: float
    cuts: bool


@dataclass(frozen=True, kw_only=True)
class Sensitivity(Result):
    """One quantity. An elasticity is the change of its mean, in standard deviations, per unit ln alpha between
    0.8 and 1.25; a derivative is the same at alpha = 1. `k_hat` and `ess_fraction` are the worst of those weights.

    `edges` are those that have rows near them. The ones that cut come first, and then they go by size.
    """

    name: str
    mean: float | None = None
    sd: float | None = None
    prior_elasticity: float | None = None
    prior_elasticity_err: float | None = None
    likelihood_elasticity: float | None = None
    likelihood_elasticity_err: float | None = None
    ratio: float | None = None
    prior_derivative: float | None = None
    prior_derivative_err: float | None = None
    likelihood_derivative: float | None = None
    likelihood_derivative_err: float | None = None
    prior_cjs: float | None = None
    likelihood_cjs: float | None = None
    contraction: float | None = None
    overlap: float | None = None
    shift: float | None = None
    grade: Grade | None = None
    k_hat: float | None = None
    ess_fraction: float | None = None
    reading: Reading | None = None
    sentence: str = ""
    blocks: tuple[BlockShare, ...] = ()
    edges: tuple[EdgeResponse, ...] = ()

    def record(self) -> dict[str, Any]:
        """The row with no lists in it: its first edge, and each block's share."""
        flat = {key: value for key, value in self._json_fields().items() if key not in ("blocks", "edges")}
        first = self.edges[0] if self.edges else None
        flat["edge"] = first.edge if first else None
        flat["edge_response"] = first.response if first else None
        flat["edge_response_err"] = first.response_err if first else None
        return flat | {f"share of {part.block}": part.share for part in self.blocks}


@dataclass(frozen=True, kw_only=True)
class Scaled(Result):
    """The prior or the likelihood to the power `alpha`. `log_bf` = ln Z(alpha) - ln Z(1), the prior renormalised."""

    component: Component
    alpha: float
    log_bf: float | None = None
    log_bf_err: float | None = None
    means: Mapping[str, float] = field(default_factory=dict)
    means_err: Mapping[str, float] = field(default_factory=dict)
    k_hat: float | None = None
    ess_fraction: float | None = None
    effective_rows: float | None = None
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))


@dataclass(frozen=True, kw_only=True)
class PowerScaling(Result):
    """`result["r"]` is that quantity's row. `reason` says why any number is withheld."""

    conclusion: str
    threshold: float
    rows: tuple[Sensitivity, ...]
    log_z_prior_elasticity: float | None = None
    log_z_prior_elasticity_err: float | None = None
    log_z_likelihood_elasticity: float | None = None
    log_z_likelihood_elasticity_err: float | None = None
    scaled: tuple[Scaled, ...] = ()
    prior: tuple[str, ...] = ()
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))

    __repr__ = Result.__str__

    def __getitem__(self, name: str) -> Sensitivity:
        return by_name(self.rows, name, "quantity")

    def __iter__(self) -> Iterator[Sensitivity]:
        return iter(self.rows)

    @property
    def withheld(self) -> bool:
        unread = any(row.reading is None for row in self.rows)
        return unread or self.reason is not None or any(scaled.reason for scaled in self.scaled)

    def failing(self, fault: str = "any") -> tuple[str, ...]:
        """The quantities that have a fault ("conflict", "prior-dominated", "cut", "any"), or are not cleared of it."""
        if fault not in FAULTS:
            raise InputError(f"there is no fault {fault!r}; {suggestion(fault, FAULTS)}")
        names = []
        for row in self.rows:
            # A quantity with a graver reading may rest on an edge, or on its prior, as well.
            also_cut = fault == "cut" and any(edge.cuts for edge in row.edges)
            also_weak = (
                fault == "prior-dominated" and row.reading == "prior-data conflict" and row.grade == "weak"
            )
            if row.reading in FAULTS[fault] or also_cut or also_weak:
                names.append(row.name)
        return tuple(names)

    def _flat_rows(self) -> list[dict[str, Any]]:
        """One flat record for each quantity."""
        return [row.record() for row in self.rows]
