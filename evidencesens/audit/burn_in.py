"""The rows of Markov chains that come after the burn-in, and the chains that never got that far.

A trace that starts outside the range that it later keeps to is cut where it first crosses its later median.
Only ranks enter, so neither units nor a constant in ln L matter, and a chain that starts well loses nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.audit import doubts
from evidencesens.audit.findings import Audit, Finding, any_spoils
from evidencesens.audit.sampler_checks import Mixing, chain_noun, check_mixing
from evidencesens.audit.usable_rows import merge_repeats, stored_log_posterior, traces_of
from evidencesens.errors import InputError
from evidencesens.messages import counted, joined, listed, option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats import batches
from evidencesens.stats.convergence import members
from evidencesens.stats.weighted import even_draws

# The later range of a trace is measured on this many draws, and leaves out this fraction of them at each end.
REFERENCE_DRAWS = 2048
UNUSUAL_QUANTILE = 0.002
# The later half may itself hold burn-in, so the search is repeated on what is left, up to this many times.
SEARCH_ROUNDS = 4
# A trace that takes more than this fraction of its chain has not settled, which is for R-hat to report.
MAX_BURN_IN_FRACTION = 0.8
# A slow transient can stay within the later range, where only R-hat sees it. These fractions are then cut as well.
FURTHER_BURN_INS = (0.15, 0.3, 0.5)

# An ensemble is followed on at most this many steps and walkers, which bounds the cost.
ENSEMBLE_STEPS, ENSEMBLE_WALKERS = 256, 128

# A Metropolis step lowers ln P by x with a chance of exp(-x), so a fall of this much, plus this many interquartile
# ranges to allow for thinning, is the start of another chain.
RESTART_FALL, RESTART_QUARTILE_RANGES = 20, 10
# Falls that come more often than once in this many rows are not the joins of chains.
MIN_JOINED_CHAIN_ROWS = 200

# A chain is stuck if its ln P stays this far below the others', in all and for each parameter. Its region has
# negligible mass even if it is e^10 times as wide in every parameter.
STUCK_DEPTH, STUCK_DEPTH_PER_PARAMETER = 20, 10
# The others' ln P is taken at this quantile of the chains, so up to this fraction of them can be found stuck.
STUCK_FRACTION = 0.25
# A chain has only just begun if it is shorter than this fraction of the longest, and is still climbing.
JUST_BEGUN_FRACTION = 0.1

# A region that the chains have left may hold this fraction of the mass, which is below any error of theirs.
NEGLIGIBLE_MODE = 1e-3

# If a run has more values than this, its autocorrelation time is taken from some of its columns.
MAX_AUTOCORRELATION_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class _KeptRows:
    """The rows of each chain after some burn-in, the distinct ones among them, and how well those have mixed."""

    chains: Sequence[Ints]
    rows: Ints
    log_weights: Floats
    mixing: Mixing

    @classmethod
    def of(cls, samples: Samples, chains: Sequence[Ints], labels: Ints) -> _KeptRows:
        rows, log_weights = merge_repeats(samples, np.concatenate(chains), in_time_order=True)
        return cls(chains, rows, log_weights, check_mixing(samples, rows, log_weights, labels[rows]))


def select_from_chains(samples: Samples, usable: Bools, burn_in: float | None) -> Audit:
    """The `usable` rows that follow the burn-in, with the findings on their convergence."""
    labels = np.zeros(samples.n_rows, np.int64) if samples.chain is None else samples.chain
    whole_chains = members(labels)
    search = burn_in is None and not samples.burn_in_removed
    notes = []

    chains = _usable_chains(samples, whole_chains, usable, burn_in, search)
    chains, findings = _without_lost_chains(samples, chains, whole_chains, labels)
    if search and samples.kind == "mcmc":
        pieces = _split_at_restarts(samples, chains)
        if len(pieces) > len(chains):
            notes.append(
                f"split {counted(len(chains), 'chain')} into {len(pieces)}, where ln P plunges as at a fresh start"
            )
            chains, labels = pieces, np.zeros_like(labels)
            for number, rows in enumerate(chains):
                labels[rows] = number
    kept = _after_burn_in(samples, chains, labels) if search else _KeptRows.of(samples, chains, labels)

    usable_rows = int(usable.sum())
    burn_in_rows = usable_rows - sum(len(rows) for rows in kept.chains)
    notes.append(_burn_in_note(samples, burn_in, burn_in_rows, usable_rows))
    if burn_in_rows and not any_spoils(kept.mixing.findings, "everything"):
        findings += _check_abandoned_region(samples, usable, np.concatenate(kept.chains))
    hint = None if burn_in is None else "a longer " + option("burn_in") + " may be enough"
    for finding in kept.mixing.findings:
        findings.append(replace(finding, remedy=joined("; ", [finding.remedy, hint])))

    row_batches = _batches(samples, kept, labels, whole_chains)
    if kept.mixing.findings and not any_spoils(findings, "everything"):
        row_batches = doubts.with_uncertain_groups(row_batches, _half_chains(labels[kept.rows]))
    return Audit(
        samples,
        kept.rows,
        kept.log_weights,
        row_batches,
        findings=tuple(findings),
        notes=tuple(notes),
        burn_in_rows=burn_in_rows,
        r_hat=kept.mixing.r_hat,
    )


def _usable_chains(
    samples: Samples, chains: Sequence[Ints], usable: Bools, burn_in: float | None, search: bool
) -> list[Ints]:
    """Each chain's usable rows, after the burn-in that the user gave or that an ensemble needs as a whole."""
    if search and samples.kind == "ensemble":
        burn_in = _ensemble_burn_in(list(traces_of(samples).values()), chains)
    remaining = []
    for rows in chains:
        if burn_in:
            start = burn_in * len(rows) if burn_in < 1 else min(burn_in, len(rows))
            rows = rows[int(start) :]
        rows = rows[usable[rows]]
        if len(rows):
            remaining.append(rows)
    if not remaining:
        longest = counted(max(len(rows) for rows in chains), "row")
        raise InputError(f"the burn-in leaves nothing: the longest {chain_noun(samples)} has {longest}")
    return remaining


def _burn_in_note(samples: Samples, burn_in: float | None, burn_in_rows: int, usable_rows: int) -> str:
    if burn_in_rows:
        how = "found from the traces" if burn_in is None else "as asked"
        return f"removed {counted(burn_in_rows, 'row')} ({burn_in_rows / usable_rows:.1%}) as burn-in, {how}"
    if burn_in is not None:
        return "removed no burn-in, as asked"
    if samples.burn_in_removed:
        return "the files say that burn-in is already removed"
    return "found no burn-in"


# The search for the burn-in.


def _after_burn_in(samples: Samples, chains: Sequence[Ints], labels: Ints) -> _KeptRows:
    """Cut each chain where its traces settle, and cut more if that is what R-hat needs."""
    cuts = _chain_burn_ins(list(traces_of(samples).values()), samples.log_weights, chains)
    chains = [rows[cut:] for rows, cut in zip(chains, cuts, strict=True)]
    kept = _KeptRows.of(samples, chains, labels)
    if not kept.mixing.findings:
        return kept
    for fraction in FURTHER_BURN_INS:
        shorter = _KeptRows.of(samples, [rows[int(fraction * len(rows)) :] for rows in chains], labels)
        # Several cuts give luck several chances, so a cut is taken only if it leaves not even a warning.
        if not shorter.mixing.findings:
            return shorter
    return kept


def _chain_burn_ins(traces: Sequence[Floats], log_weights: Floats, chains: Sequence[Ints]) -> list[int]:
    """The number of rows to drop from the start of each chain."""
    cuts = [0] * len(chains)
    for _ in range(SEARCH_ROUNDS):
        later = np.concatenate(
            [rows[(len(rows) + cut) // 2 :] for rows, cut in zip(chains, cuts, strict=True)]
        )
        weights = np.exp(log_weights[later] - log_weights[later].max())
        reference = later[even_draws(weights, REFERENCE_DRAWS)]
        low, median, high = np.quantile(
            [trace[reference] for trace in traces], [UNUSUAL_QUANTILE, 0.5, 1 - UNUSUAL_QUANTILE], axis=1
        )
        previous_cuts = list(cuts)
        for i, rows in enumerate(chains):
            start = np.array([trace[rows[cuts[i]]] for trace in traces])
            ahead = rows[cuts[i] : int(MAX_BURN_IN_FRACTION * len(rows))]
            unusual = np.flatnonzero((start < low) | (start > high)).tolist()
            cuts[i] += max((_first_crossing(traces[j], ahead, median[j]) for j in unusual), default=0)
        if cuts == previous_cuts:
            break
    return cuts


def _ensemble_burn_in(traces: Sequence[Floats], walkers: Sequence[Ints]) -> int:
    """The number of steps before the ensemble as a whole has settled, in its centre and in its spread.

    This sees a start in a small ball, in which no single walker looks unusual.
    """
    steps = min(len(rows) for rows in walkers)
    stride = math.ceil(steps / ENSEMBLE_STEPS)
    grid = np.stack([rows[:steps:stride] for rows in walkers[:ENSEMBLE_WALKERS]], axis=1)
    traces = [trace[grid] for trace in traces]
    cut = 0
    for _ in range(SEARCH_ROUNDS):
        ahead = np.arange(cut, int(MAX_BURN_IN_FRACTION * len(grid)))
        latest_crossing = 0
        for trace in traces:
            later = np.sort(trace[(len(grid) + cut) // 2 :], axis=None)
            later = later[:: 1 + len(later) // REFERENCE_DRAWS]
            unusual = np.abs(_ensemble_offsets(trace[cut : cut + 1], later)[:, 0]) > limits.AUDIT_SIGMAS
            if unusual.any():
                for offsets in _ensemble_offsets(trace, later)[unusual]:
                    latest_crossing = max(latest_crossing, _first_crossing(offsets, ahead, 0.0))
        if not latest_crossing:
            break
        cut += latest_crossing
    return stride * cut


def _ensemble_offsets(trace: Floats, later: Floats) -> Floats:
    """For each step of `trace` (steps x walkers), how many sigma its centre and its spread are from those of `later`.

    In a settled ensemble the walkers' ranks among the later draws are independent and uniform, with variance 1/12.
    """
    rank = (np.searchsorted(later, trace) + np.searchsorted(later, trace, side="right")) / (2 * len(later))
    centre, spread = rank - 0.5, np.abs(2 * rank - 1) - 0.5
    return np.array([centre, spread]).mean(axis=2) * np.sqrt(12 * trace.shape[1])


def _first_crossing(trace: Floats, rows: Ints, level: float) -> int:
    """How many of `rows` pass before `trace` first reaches `level`. It is 0 if that never happens."""
    # The crossing usually comes early, so the rows are read in growing windows.
    start, window = 0, 256
    while start < len(rows):
        values = trace[rows[start : start + window]]
        reached = values >= level if trace[rows[0]] < level else values <= level
        if reached.any():
            return start + int(reached.argmax())
        start, window = start + window, 4 * window
    return 0


def _split_at_restarts(samples: Samples, chains: Sequence[Ints]) -> list[Ints]:
    """Take apart chains that were laid end to end in one file, so that each can lose its own burn-in."""
    log_posterior = stored_log_posterior(samples)
    if log_posterior is None:
        return list(chains)
    pieces = []
    for rows in chains:
        pieces += np.split(rows, _restarts(log_posterior[rows]))
    return pieces


def _restarts(log_posterior: Floats) -> list[int]:
    """The positions at which ln P falls further than an accepted step could take it."""
    falls = log_posterior[:-1] - log_posterior[1:]
    if not (falls > RESTART_FALL).any():
        return []
    quartile_range = np.ptp(np.quantile(log_posterior, [0.25, 0.75]))
    restarts = np.flatnonzero(falls > RESTART_FALL + RESTART_QUARTILE_RANGES * quartile_range) + 1
    if len(restarts) * MIN_JOINED_CHAIN_ROWS > len(log_posterior):
        return []
    return restarts.tolist()


# Chains and regions that are left out.


def _without_lost_chains(
    samples: Samples, chains: Sequence[Ints], whole_chains: Sequence[Ints], labels: Ints
) -> tuple[list[Ints], list[Finding]]:
    """The chains that reached the posterior, and a finding if some of the `whole_chains` did not."""
    log_posterior = stored_log_posterior(samples)
    if log_posterior is None:
        return list(chains), []
    lost = _lost_chains(log_posterior, chains, len(samples.sampled))
    chains = [rows for i, rows in enumerate(chains) if i not in lost]
    present = {int(labels[rows[0]]) for rows in chains}
    absent = [rows for rows in whole_chains if int(labels[rows[0]]) not in present]
    # A chain that ends at a finite ln P may simply be shorter than the burn-in, which is no fault.
    if not lost and all(np.isfinite(log_posterior[rows[-1]]) for rows in absent):
        return chains, []

    numbers = listed([str(labels[rows[0]]) for rows in absent])
    text = (
        f"{counted(len(absent), chain_noun(samples))} of {len(whole_chains)} (number {numbers}) "
        "never reached the posterior"
    )
    if len(absent) > limits.MAX_LOST_CHAIN_FRACTION * len(whole_chains):
        remedy = "start them all inside the posterior"
        return chains, [Finding(Code.LOST_CHAINS, f"not converged: {text}", remedy, "everything")]
    verb = "was" if len(absent) == 1 else "were"
    return chains, [Finding(Code.LOST_CHAINS, f"{text}, and {verb} left out")]


def _lost_chains(log_posterior: Floats, chains: Sequence[Ints], n_parameters: int) -> set[int]:
    """The indices of the chains that are stuck far below the others, or have only just begun."""
    if len(chains) == 1:
        return set()
    later_halves = [log_posterior[rows[len(rows) // 2 :]] for rows in chains]
    usual = np.quantile([half.mean() for half in later_halves], STUCK_FRACTION, method="higher")
    floor = usual - STUCK_DEPTH - STUCK_DEPTH_PER_PARAMETER * n_parameters
    longest = max(later_halves, key=len)
    low, median = np.quantile(longest[:: 1 + len(longest) // (2 * REFERENCE_DRAWS)], [UNUSUAL_QUANTILE, 0.5])
    lost = set()
    for i, (rows, half) in enumerate(zip(chains, later_halves, strict=True)):
        stuck = half.max() < floor and len(chains) >= 1 / STUCK_FRACTION
        climbing = log_posterior[rows[0]] < low and half.max() < median
        if stuck or (climbing and len(half) < JUST_BEGUN_FRACTION * len(longest)):
            lost.add(i)
    # Where ln P is near -1e30, rounding can put every chain below the floor.
    return lost if len(lost) < len(chains) else set()


def _check_abandoned_region(samples: Samples, usable: Bools, kept: Ints) -> list[Finding]:
    """Look for dropped rows that lie well outside the range of the kept ones, although ln P is as high there.

    Such rows are not burn-in. They are a part of the posterior to which the chain never returned, unless their
    region is so narrow that it holds no mass, as a chain may rightly leave such a mode.
    """
    log_posterior = stored_log_posterior(samples)
    if log_posterior is None:
        return []
    is_dropped = usable.copy()
    is_dropped[kept] = False
    dropped = np.flatnonzero(is_dropped)
    stride = 1 + len(dropped) // REFERENCE_DRAWS
    dropped = dropped[::stride]
    reference = kept[:: 1 + len(kept) // (4 * REFERENCE_DRAWS)]
    dropped = dropped[log_posterior[dropped] >= np.quantile(log_posterior[reference], 0.25)]

    outside = {}
    for name in samples.sampled:
        usual, values = samples.columns[name][reference], samples.columns[name][dropped]
        outside[name] = dropped[(values < usual.min() - usual.std()) | (values > usual.max() + usual.std())]
    name = max(outside, key=lambda name: len(outside[name]))
    count = stride * len(outside[name])
    if count < limits.MAX_ABANDONED_FRACTION * len(kept):
        return []
    log_share = _log_mass(samples, log_posterior, outside[name]) - _log_mass(
        samples, log_posterior, reference
    )
    if log_share < math.log(NEGLIGIBLE_MODE):
        return []
    text = (
        f"about {count:,} early rows lie at values of {name} that are never visited again, "
        "although ln P is as high there, so a mode may be missing"
    )
    remedy = "use nested sampling, or run for much longer"
    return [Finding(Code.MISSED_MODE, f"not converged: {text}", remedy, "everything")]


def _log_mass(samples: Samples, log_posterior: Floats, rows: Ints) -> float:
    """ln of the mass of the region that `rows` sample, up to a constant. It is too high unless Gaussian."""
    x = np.array([samples.columns[name][rows] for name in samples.sampled])
    if len(np.unique(x[0])) <= 2 * len(x):
        return math.nan
    return float(log_posterior[rows].mean() + np.linalg.slogdet(np.atleast_2d(np.cov(x)))[1] / 2)


# How the kept rows depend on each other.


def _half_chains(labels: Ints) -> Ints:
    """A label for each half of each chain. Where batches are too short to be independent, these still nearly are."""
    halves = 2 * labels
    for rows in members(labels):
        halves[rows[len(rows) // 2 :]] += 1
    return halves


def _batches(
    samples: Samples, kept: _KeptRows, labels: Ints, whole_chains: Sequence[Ints]
) -> batches.Batches:
    rows = kept.rows
    # The slowest parameter comes first, so that it is among the columns used even if some are skipped.
    names = sorted(samples.sampled, key=lambda name: kept.mixing.effective_rows.get(name, np.inf))
    names = names[:: 1 + len(rows) * len(names) // MAX_AUTOCORRELATION_VALUES]
    x = np.array([samples.columns[name][rows] for name in names]).T
    if samples.kind != "ensemble":
        return batches.markov(x, kept.log_weights, labels[rows])
    step = np.empty(samples.n_rows, np.int64)
    for walker in whole_chains:
        step[walker] = np.arange(len(walker))
    return batches.ensemble(x, kept.log_weights, labels[rows], step[rows])
