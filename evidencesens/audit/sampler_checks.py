"""Whether the sampler did its job: whether the run is long enough, its chains agree, and its new points are fair."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit import doubts
from evidencesens.audit.findings import Audit, Finding
from evidencesens.audit.usable_rows import traces_of
from evidencesens.messages import counted, listed
from evidencesens.reasons import Code
from evidencesens.samples import Kind, Samples
from evidencesens.stats import convergence
from evidencesens.stats.weighted import even_draws

# Chains are thinned to this many draws in all, or for each chain if that is more. No limit needs more to decide.
MIXING_DRAWS, MIXING_DRAWS_PER_CHAIN = 4096, 32
# From this many chains on, one stray chain or a common drift can hide in R-hat.
MANY_CHAINS = 6
# A chain that never moves is stuck if the typical chain moves this often.
USUAL_MOVES = 20
# The median absolute deviation of a standard normal.
NORMAL_MAD = 0.6745

# The advice on how much longer to run aims at these effective rows and this R-hat^2 - 1, which falls as 1 / length.
ADVISED_EFFECTIVE_ROWS, ADVISED_R_HAT_EXCESS = 400, 0.04
# A run that is further than this factor from converging says little about how far it is.
MAX_ADVISED_FACTOR = 20

# Samplers write the birth contour of their first live points as -1e30 or lower.
LOG_ZERO = -1e29
# Only about this many insertions are tested, which bounds the cost.
MAX_TESTED_INSERTIONS = 4000


def chain_noun(samples: Samples) -> str:
    return "walker" if samples.kind == "ensemble" else "chain"


def check_weights(effective_rows: float, kind: Kind) -> list[Finding]:
    """Whether the weights of rows that are not a Markov chain leave enough effective rows."""
    if effective_rows >= limits.WARN_EFFECTIVE_ROWS:
        return []
    text = f"the weights leave only about {counted(round(effective_rows), 'effective row')}"
    remedy = "let the run finish, or use more live points" if kind == "nested" else "draw more samples"
    if effective_rows < limits.MIN_EFFECTIVE_ROWS:
        return [
            Finding(
                Code.SHORT_RUN, f"{text}, and {limits.MIN_EFFECTIVE_ROWS} are needed", remedy, "everything"
            )
        ]
    return [Finding(Code.SHORT_RUN, f"{text}, so the errors are widened", remedy)]


# Markov chains.


@dataclass(frozen=True)
class Mixing:
    """How well Markov chains have mixed: the worst R-hat, and each trace's effective rows among the thinned draws."""

    r_hat: float | None
    findings: tuple[Finding, ...] = ()
    effective_rows: Mapping[str, float] = field(default_factory=dict)


def check_mixing(samples: Samples, rows: Ints, log_weights: Floats, labels: Ints) -> Mixing:
    """Test the chains against each other and against themselves. `rows` hold one chain after another."""
    n_chains = 1 + int(np.count_nonzero(np.diff(labels)))
    n_draws = max(MIXING_DRAWS, MIXING_DRAWS_PER_CHAIN * n_chains)
    draws = even_draws(normalised_weights(log_weights), n_draws)
    traces = {name: trace[rows[draws]] for name, trace in traces_of(samples).items()}
    names = [name for name, values in traces.items() if np.ptp(values) > 0]
    chains = convergence.members(labels[draws])
    halves = convergence.halves(chains)
    if not names or not halves or len(rows) < limits.MIN_EFFECTIVE_ROWS:
        text = f"only {counted(len(rows), 'distinct row')} after burn-in"
        return Mixing(None, (_not_converged(text, "run for much longer", Code.SHORT_RUN),))

    scores = convergence.bulk_and_tail(np.array([traces[name] for name in names]))
    bulk_scores = scores[: len(names)]
    r_hats = convergence.scale_reduction(scores, halves).reshape(2, -1).max(axis=0)
    sizes = convergence.effective_sizes(bulk_scores.T, np.ones(len(draws)), chains)
    r_hat, effective_rows = float(r_hats.max()), float(sizes.min())
    max_r_hat = _max_r_hat(len(halves))
    strays = _stray_chains(bulk_scores, chains, draws)
    drifting = _common_drift(scores, halves)

    noun = chain_noun(samples)
    subject = f"the {n_chains} {noun}s" if n_chains > 1 else "the two halves of the chain"
    worst_r_hat = f"R-hat is {r_hat:.2f} for {names[r_hats.argmax()]}"
    shortage = f"{names[sizes.argmin()]} has only about {counted(round(effective_rows), 'effective row')}"
    run_longer = f"run at least {_advised_factor(r_hat, effective_rows)} times as long"
    or_nested = "or use nested sampling if there are several modes"
    findings = []
    if strays:
        numbers = listed([str(labels[draws[chains[i][0]]]) for i in strays])
        verb = "are" if len(strays) > 1 else "is"
        text = f"{counted(len(strays), noun)} of {n_chains} (number {numbers}) {verb} stuck, or apart from the rest"
        findings.append(_not_converged(text, f"run again from the others' last positions, {or_nested}"))
    elif r_hat > max_r_hat:
        text = f"{subject} disagree ({worst_r_hat}, and at most {max_r_hat:.2f} is accepted)"
        findings.append(_not_converged(text, f"{run_longer}, {or_nested}"))
    elif effective_rows < limits.MIN_EFFECTIVE_ROWS:
        text = f"{shortage}, and {limits.MIN_EFFECTIVE_ROWS} are needed"
        findings.append(_not_converged(text, run_longer, Code.SHORT_RUN))
    elif drifting is not None:
        text = f"{subject} are still drifting together in {names[drifting % len(names)]}"
        findings.append(_not_converged(text, run_longer))
    elif r_hat > limits.WARN_R_HAT:
        findings.append(_barely_converged(worst_r_hat, run_longer))
    elif effective_rows < limits.WARN_EFFECTIVE_ROWS:
        findings.append(_barely_converged(shortage, run_longer, Code.SHORT_RUN))
    return Mixing(r_hat, tuple(findings), dict(zip(names, sizes.tolist(), strict=True)))


def _not_converged(text: str, remedy: str, code: Code = Code.NOT_CONVERGED) -> Finding:
    return Finding(code, f"not converged: {text}", remedy, "everything")


def _barely_converged(text: str, remedy: str, code: Code = Code.NOT_CONVERGED) -> Finding:
    return Finding(
        code,
        f"barely converged: {text}, so the errors include the scatter between chains",
        f"{remedy} for smaller ones",
    )


def _max_r_hat(n_halves: int) -> float:
    """The limit on R-hat for this many half chains.

    Converged chains with N effective rows in all have R-hat^2 of about 1 + n_halves / N. The limit allows what
    N = 120 would give, and 0.1 more. The audit study measures how often that refuses converged chains.
    """
    return float(np.clip(math.sqrt(1.1 + n_halves / 120), limits.MAX_R_HAT, limits.MAX_R_HAT_OF_MANY_CHAINS))


def _advised_factor(r_hat: float, effective_rows: float) -> int:
    """How many times as long the run should be."""
    factor = max(2, ADVISED_EFFECTIVE_ROWS / effective_rows, (r_hat**2 - 1) / ADVISED_R_HAT_EXCESS)
    return min(math.ceil(factor), MAX_ADVISED_FACTOR)


def _stray_chains(scores: Floats, chains: Sequence[Ints], draws: Ints) -> list[int]:
    """Among many chains, those that never move, or that keep to one end of some trace while the rest mix."""
    if len(chains) < MANY_CHAINS:
        return []
    moves = np.array([np.count_nonzero(np.diff(draws[chain])) for chain in chains])
    frozen = (moves == 0) & (np.median(moves) >= USUAL_MOVES)
    lengths = np.array([len(chain) for chain in chains])
    means = np.add.reduceat(scores, np.cumsum(lengths) - lengths, axis=1) / lengths
    offsets = np.abs(means - np.median(means, axis=1, keepdims=True))
    scatter = np.median(offsets, axis=1, keepdims=True) / NORMAL_MAD
    apart = (offsets > limits.MAX_CHAIN_OFFSET + limits.AUDIT_SIGMAS * scatter).any(axis=0)
    # A chain much shorter than the rest can stay in one place by chance.
    long_enough = lengths > np.median(lengths) / 2
    return np.flatnonzero((frozen | apart) & long_enough).tolist()


def _common_drift(scores: Floats, halves: Sequence[Ints]) -> int | None:
    """The row of `scores`, if any, in which many chains all move one way from their first half to their second."""
    if len(halves) < 2 * MANY_CHAINS:
        return None
    means = np.array([scores[:, half].mean(axis=1) for half in halves])
    drifts = means[1::2] - means[0::2]
    error = drifts.std(axis=0, ddof=1) / math.sqrt(len(drifts))
    excess = np.abs(drifts.mean(axis=0)) - limits.MAX_COMMON_DRIFT - limits.AUDIT_SIGMAS * error
    return int(excess.argmax()) if excess.max() > 0 else None


# Nested runs.


def with_insertions_checked(audit: Audit) -> Audit:
    """The insertion-index test, for a nested run that stored its birth contours."""
    samples = audit.samples
    if samples.kind != "nested" or samples.log_birth is None or samples.log_likelihood is None:
        return audit
    gap, p_value = distance_from_uniform(insertion_ranks(samples.log_likelihood, samples.log_birth))
    if p_value > limits.WARN_INSERTION_P_VALUE:
        return audit
    text = f"the nested run fails the insertion-index test (p = {max(p_value, 1e-300):.1g}, ranks off by {gap:.0%})"
    remedy = "run it again with more steps for each new point, or a lower efficiency"
    if gap > limits.MAX_INSERTION_RANK_GAP and p_value < limits.DECISIVE_P_VALUE:
        return audit.adding(
            [Finding(Code.BIASED_NESTED_RUN, f"{text}, so its weights are wrong", remedy, "everything")]
        )
    text += ", so its own ln Z may be biased; the errors include the bias of its weights"
    # Ranks whose density tilts by this gap change each step in ln X by twice that fraction.
    log_volumes = _log_volumes(samples.log_likelihood[audit.rows], audit.log_weights)
    return doubts.with_finding(audit, Finding(Code.BIASED_NESTED_RUN, text, remedy), 2 * gap * log_volumes)


def _log_volumes(log_likelihood: Floats, log_weights: Floats) -> Floats:
    """ln of the prior volume within each row's contour, up to a constant."""
    order = np.argsort(-log_likelihood)
    log_volumes = np.empty(len(order))
    log_volumes[order] = np.logaddexp.accumulate((log_weights - log_likelihood)[order])
    return log_volumes


def insertion_ranks(death: Floats, birth: Floats) -> Floats:
    """Where each new point ranks among the live ones, from 0 to 1. The ranks are uniform if it was drawn fairly.

    See Fowlie, Handley and Su (2020), MNRAS 497, 5256. `death` is each point's own ln L, and `birth` the contour
    within which it was drawn. Ties and the discreteness of the ranks are spread at random.
    """
    points = np.flatnonzero(death > birth)
    points = points[np.argsort(birth[points], kind="stable")]
    death, birth = death[points], birth[points]
    tested = np.flatnonzero(birth > LOG_ZERO)
    tested = tested[:: 1 + len(tested) // MAX_TESTED_INSERTIONS]
    rng = np.random.default_rng(0)
    rank = np.empty(len(death), np.int64)
    rank[np.lexsort((rng.random(len(death)), death))] = np.arange(len(death))

    n_born = np.searchsorted(birth, birth[tested], side="right")
    n_dead = np.searchsorted(np.sort(death), birth[tested], side="right")
    # Every point before `first_live` was dead by then, which keeps each count short.
    first_live = np.searchsorted(np.maximum.accumulate(death), birth[tested], side="right")
    n_lower = [
        start + np.count_nonzero(rank[start:stop] < own_rank)
        for start, stop, own_rank in zip(first_live, n_born, rank[tested], strict=True)
    ]
    return (np.array(n_lower) - n_dead + rng.random(len(tested))) / (n_born - n_dead)


def distance_from_uniform(values: Floats) -> tuple[float, float]:
    """Kolmogorov's statistic D for n values in [0, 1], and Massart's bound 2 exp(-2 n D^2) on its p-value."""
    n = len(values)
    if not n:
        return 0.0, 1.0
    gap = float(np.abs(np.sort(values) - (np.arange(n) + 0.5) / n).max()) + 0.5 / n
    return gap, min(1.0, 2 * math.exp(-2 * n * gap**2))
