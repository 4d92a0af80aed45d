"""Whether Markov chains agree with each other and with themselves, and whether a run is long enough."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit.findings import Finding
from evidencesens.messages import counted, listed
from evidencesens.reasons import Code
from evidencesens.stats import convergence

# Chains are thinned to this many draws: far more than any threshold here can tell from infinity.
DRAWS, DRAWS_PER_CHAIN = 4096, 32
R_HAT_WARNS, R_HAT_REFUSES, R_HAT_ALWAYS_REFUSES = 1.05, 1.1, 1.3
TOO_FEW_ROWS, FEW_ROWS, AMPLE_ROWS = 40, 100, 400
MANY_CHAINS = 6  # from here on, one stray chain can hide in R-hat


@dataclass(frozen=True)
class Mixing:
    r_hat: float | None
    findings: tuple[Finding, ...] = ()
    sizes: Mapping[str, float] = field(default_factory=dict)  # effective rows, up to about DRAWS

    @property
    def refused(self) -> bool:
        return any(finding.spoils == "everything" for finding in self.findings)


def of_draws(effective_rows: float, nested: bool) -> tuple[Finding, ...]:
    """For rows that are not a Markov chain."""
    advice = "let the run finish, or use more live points" if nested else "draw more samples"
    cause = f"the weights leave only about {counted(round(effective_rows), 'effective row')}"
    if effective_rows < TOO_FEW_ROWS:
        return (Finding(Code.SHORT_RUN, f"{cause}, and {TOO_FEW_ROWS} are needed", advice, "everything"),)
    return (
        (Finding(Code.SHORT_RUN, f"{cause}, so the errors may be too small", advice),)
        if effective_rows < FEW_ROWS
        else ()
    )


def of_chains(
    traces: Mapping[str, Floats], rows: Ints, log_weights: Floats, chain: Ints, word: str
) -> Mixing:
    """`rows` hold one chain after another, labelled by `chain`. `word` is "chain" or "walker"."""
    count = 1 + int(np.count_nonzero(np.diff(chain)))
    draws = convergence.even_draws(normalised_weights(log_weights), max(DRAWS, DRAWS_PER_CHAIN * count))
    series = {name: trace[rows[draws]] for name, trace in traces.items()}
    names = [name for name, values in series.items() if np.ptp(values) > 0]
    chains = convergence.members(chain[draws])
    halves = convergence.halves(chains)
    if not names or not halves or len(rows) < TOO_FEW_ROWS:
        message = f"not converged: only {counted(len(rows), 'distinct row')} after burn-in"
        return Mixing(None, (Finding(Code.SHORT_RUN, message, "run for much longer", "everything"),))
    scores = convergence.bulk_and_tail(np.array([series[name] for name in names]))
    r_hats = convergence.scale_reduction(scores, halves).reshape(2, -1).max(axis=0)
    sizes = convergence.effective_sizes(scores[: len(names)].T, np.ones(len(draws)), chains)
    r_hat, size = float(r_hats.max()), float(sizes.min())
    # Many short chains scatter more than a few long ones that hold as much information.
    limit = float(np.clip(math.sqrt(1.1 + len(halves) / 120), R_HAT_REFUSES, R_HAT_ALWAYS_REFUSES))
    longer = min(max(2, math.ceil(AMPLE_ROWS / size), math.ceil((r_hat**2 - 1) / 0.04)), 20)
    advice = f"run at least {longer} times as long"
    who = f"the {count} {word}s" if count > 1 else "the two halves of the chain"
    measure = f"R-hat is {r_hat:.2f} for {names[r_hats.argmax()]}"
    shortage = f"{names[sizes.argmin()]} has only about {counted(round(size), 'effective row')}"
    modes = "or use nested sampling if there are several modes"
    refusal = None
    if strays := _strays(scores[: len(names)], chains, draws):
        labels = listed([str(chain[draws[chains[i][0]]]) for i in strays])
        verb = "are" if len(strays) > 1 else "is"
        refusal = (
            f"{counted(len(strays), word)} of {count} (number {labels}) {verb} stuck, or apart from the rest",
            f"run again from the others' last positions, {modes}",
        )
    elif r_hat > limit:
        refusal = f"{who} disagree ({measure}, and at most {limit:.2f} is accepted)", f"{advice}, {modes}"
    elif size < TOO_FEW_ROWS:
        refusal = f"{shortage}, and {TOO_FEW_ROWS} are needed", advice
    elif (drifting := _drifting(scores, halves)) is not None:
        refusal = f"{who} are still drifting together in {names[drifting % len(names)]}", advice
    findings: tuple[Finding, ...] = ()
    if refusal:
        findings = (Finding(Code.NOT_CONVERGED, f"not converged: {refusal[0]}", refusal[1], "everything"),)
    elif r_hat > R_HAT_WARNS or size < FEW_ROWS:
        cause = measure if r_hat > R_HAT_WARNS else shortage
        findings = (
            Finding(
                Code.NOT_CONVERGED,
                f"barely converged: {cause}, so the errors may be too small",
                f"{advice} to be sure",
            ),
        )
    return Mixing(r_hat, findings, dict(zip(names, sizes.tolist(), strict=True)))


def _strays(scores: Floats, chains: Sequence[Ints], draws: Ints) -> list[int]:
    """Among many chains, those that never move, or that keep to one end of some trace while the rest mix."""
    sizes = np.array([len(rows) for rows in chains])
    if len(chains) < MANY_CHAINS:
        return []
    moves = np.array([np.count_nonzero(np.diff(draws[rows])) for rows in chains])
    frozen = (moves == 0) & (np.median(moves) >= 20)
    means = np.add.reduceat(scores, np.cumsum(sizes) - sizes, axis=1) / sizes
    gaps = np.abs(means - np.median(means, axis=1, keepdims=True))
    apart = (gaps > 1.3 + 4 * np.median(gaps, axis=1, keepdims=True) / 0.6745).any(axis=0)
    return np.flatnonzero((frozen | apart) & (sizes > np.median(sizes) / 2)).tolist()


def _drifting(scores: Floats, halves: Sequence[Ints]) -> int | None:
    """The trace, if any, in which many chains all move one way. R-hat's limit is loose for many chains."""
    if len(halves) < 2 * MANY_CHAINS:
        return None
    means = np.array([scores[:, half].mean(axis=1) for half in halves])
    shifts = means[1::2] - means[0::2]
    excess = np.abs(shifts.mean(axis=0)) - 0.25 - 4 * shifts.std(axis=0, ddof=1) / math.sqrt(len(shifts))
    return int(excess.argmax()) if excess.max() > 0 else None
