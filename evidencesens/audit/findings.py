"""What the audit hands on: the rows to use, and each fault with the numbers that it spoils."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from evidencesens.arrays import Floats, Ints
from evidencesens.reasons import Reason
from evidencesens.samples import Samples
from evidencesens.stats.batches import Batches

# "nothing": a warning. "constant": ln Z, though the density's shape is right. "values": whatever uses ln L,
# so only positions and weights remain. "parameters": ln Z, and any change to the priors of `parameters`.
# "everything": the rows are not a sample of the posterior.
Spoils = Literal["nothing", "constant", "values", "parameters", "everything"]


@dataclass(frozen=True)
class Finding(Reason):
    """A fault that the audit found, together with the numbers that it `spoils`."""

    spoils: Spoils = "nothing"
    parameters: tuple[str, ...] = ()

    def within(self, context: str) -> Finding:
        return replace(self, text=context + ": " + self.text)


@dataclass(frozen=True, eq=False)
class Audit:
    """`rows` index the distinct rows of `samples` that are left after burn-in and have weight.

    `log_weights` (repeats merged, all finite) and `batches` are for those rows.
    """

    samples: Samples
    rows: Ints
    log_weights: Floats
    batches: Batches
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()  # what was removed or repaired
    burn_in_rows: int = 0
    r_hat: float | None = None
