"""What the audit hands on: the rows to use, and each fault with the numbers that it spoils."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from evidencesens.arrays import Floats, Ints
from evidencesens.reasons import Reason
from evidencesens.samples import Samples
from evidencesens.stats.batches import Batches

Spoils = Literal["nothing", "constant", "values", "parameters", "everything"]


@dataclass(frozen=True)
class Finding(Reason):
    """A fault that the audit found. `spoils` says which numbers it withholds.

    - "nothing": none. If it could move a number, the batches or `log_z_error` carry that into the errors.
    - "constant": ln Z, although the shape of the density is right.
    - "values": whatever uses ln L, so that only the positions and weights of the rows remain.
    - "parameters": ln Z, and any change to the priors of `parameters`.
    - "everything": every number, since the rows are not a sample of the posterior.
    """

    spoils: Spoils = "nothing"
    parameters: tuple[str, ...] = ()
    log_z_error: float = 0.0

    def within(self, context: str) -> Finding:
        return replace(self, text=context + ": " + self.text)


@dataclass(frozen=True, eq=False)
class Audit:
    """The rows of a run that are a sample of its posterior, and the faults that were found.

    `rows` index the distinct rows of `samples` that have weight and come after the burn-in. `log_weights` and
    `batches` are for those rows, with repeats merged into the weights. `notes` say which rows were left out.
    Repairs to the samples themselves are noted in `samples.source.notes`, so that the notes stay with them.
    """

    samples: Samples
    rows: Ints
    log_weights: Floats
    batches: Batches
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    burn_in_rows: int = 0
    r_hat: float | None = None

    def adding(self, findings: Iterable[Finding]) -> Audit:
        return replace(self, findings=(*self.findings, *findings))


def any_spoils(findings: Iterable[Finding], *kinds: Spoils) -> bool:
    return any(finding.spoils in kinds for finding in findings)
