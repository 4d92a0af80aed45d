"""The rows of Markov chains that are a sample of the posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.audit import burn_in, mixing
from evidencesens.audit.findings import Audit, Finding
from evidencesens.audit.rows import log_height, merged, traces
from evidencesens.errors import InputError
from evidencesens.messages import counted, joined, listed, option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats import batches
from evidencesens.stats.convergence import members

# A slow transient can stay within the usual range, where only R-hat sees it. These shares are then tried.
FURTHER_CUTS = (0.15, 0.3, 0.5)
MOST_LOST = 0.25  # of the chains
MOST_ABANDONED = 0.02  # of the rows that are kept
JUST_BEGUN = 0.1  # of the longest chain
MOST_VALUES = 4_000_000  # the autocorrelation time of a longer run is taken from some of its columns


@dataclass(frozen=True, eq=False)
class _Choice:
    chains: Sequence[Ints]
    rows: Ints
    log_weights: Floats
    mixed: mixing.Mixing


def select(samples: Samples, keep: Bools, burn: float | None) -> Audit:
    label = np.zeros(samples.n_rows, np.int64) if samples.chain is None else samples.chain
    whole, watched = members(label), traces(samples)
    word = "walker" if samples.kind == "ensemble" else "chain"
    search = burn is None and not samples.burn_in_removed
    if burn:
        chains = [rows[int(burn * len(rows) if burn < 1 else min(burn, len(rows))) :] for rows in whole]
    elif search and samples.kind == "ensemble":
        start = burn_in.of_ensemble(list(watched.values()), whole)
        chains = [rows[start:] for rows in whole]
    else:
        chains = whole
    chains = [kept for rows in chains if len(kept := rows[keep[rows]])]
    if not chains:
        longest = counted(max(map(len, whole)), "row")
        raise InputError(f"the burn-in leaves nothing: the longest {word} has {longest}")
    findings = []
    if lost := _lost(samples, chains):
        chains = [rows for i, rows in enumerate(chains) if i not in lost]
    if absent := sorted({int(label[rows[0]]) for rows in whole} - {int(label[rows[0]]) for rows in chains}):
        findings += _absent(samples, absent, whole, label, word, bool(lost))
    notes: tuple[str, ...] = ()
    if search and samples.kind == "mcmc" and len(pieces := _unjoined(samples, chains)) > len(chains):
        notes = (
            f"split {counted(len(chains), word)} into {len(pieces)}, where ln P plunges as at a fresh start",
        )
        chains, label = pieces, np.zeros_like(label)
        for number, rows in enumerate(chains):
            label[rows] = number
    if search:
        cuts = burn_in.of_chains(list(watched.values()), samples.log_weights, chains)
        chains = [rows[cut:] for rows, cut in zip(chains, cuts, strict=True)]

    def choose(parts: Sequence[Ints]) -> _Choice:
        rows, log_weights = merged(samples, np.concatenate(parts), in_time_order=True)
        return _Choice(
            parts, rows, log_weights, mixing.of_chains(watched, rows, log_weights, label[rows], word)
        )

    choice = choose(chains)
    if search and choice.mixed.findings:
        # Trying several cuts gives luck several chances, so only one that leaves no doubt at all is taken.
        others = (choose([rows[int(share * len(rows)) :] for rows in chains]) for share in FURTHER_CUTS)
        choice = next((other for other in others if not other.mixed.findings), choice)
    burnt = int(keep.sum()) - sum(map(len, choice.chains))
    notes += _burn_in_note(samples, burnt, int(keep.sum()), burn)
    if burnt and not choice.mixed.refused:
        findings += _abandoned(
            samples, keep, np.concatenate(choice.chains), certain=search and word == "chain"
        )
    split = _batches(samples, choice, label, whole)
    hint = "a longer " + option("burn_in") + " may be enough" if burn is not None else None
    findings += [
        replace(finding, remedy=joined("; ", [finding.remedy, hint])) for finding in choice.mixed.findings
    ]
    return Audit(
        samples, choice.rows, choice.log_weights, split, tuple(findings), notes, burnt, choice.mixed.r_hat
    )


def _unjoined(samples: Samples, chains: Sequence[Ints]) -> list[Ints]:
    height = log_height(samples)
    if height is None:
        return list(chains)
    return [piece for rows in chains for piece in np.split(rows, burn_in.restarts(height, rows))]


def _lost(samples: Samples, chains: Sequence[Ints]) -> set[int]:
    """Chains that never reached the posterior: they have only just begun, or are stuck far below the others."""
    height = log_height(samples)
    if height is None or len(chains) == 1:
        return set()
    later = [height[rows[len(rows) // 2 :]] for rows in chains]
    usual = np.quantile([values.mean() for values in later], MOST_LOST, method="higher")
    # That allows each parameter to be e^10 times as wide there, and the whole e^20 times more.
    floor = usual - 20 - 10 * len(samples.sampled)
    longest = max(later, key=len)
    low, median = np.quantile(longest[:: 1 + len(longest) // 4096], [burn_in.UNUSUAL, 0.5])
    lost = {
        i
        for i, (rows, values) in enumerate(zip(chains, later, strict=True))
        if (values.max() < floor and len(chains) >= 1 / MOST_LOST)
        or (len(values) < JUST_BEGUN * len(longest) and height[rows[0]] < low and values.max() < median)
    }
    return (
        lost if len(lost) < len(chains) else set()
    )  # rounding, at ln P of -1e30, can put all below the floor


def _absent(
    samples: Samples, absent: list[int], whole: Sequence[Ints], label: Ints, word: str, lost: bool
) -> list[Finding]:
    height = log_height(samples)
    last = [rows[-1] for rows in whole if label[rows[0]] in absent]
    if not lost and (height is None or np.isfinite(height[last]).all()):
        return []
    message = (
        f"{counted(len(absent), word)} of {len(whole)} (number {listed([str(i) for i in absent])}) never reached "
        "the posterior"
    )
    if len(absent) > len(whole) / 2:
        return [
            Finding(
                Code.LOST_CHAINS,
                f"not converged: {message}",
                "start them all inside the posterior",
                "everything",
            )
        ]
    return [Finding(Code.LOST_CHAINS, f"{message}, and {'was' if len(absent) == 1 else 'were'} left out")]


def _abandoned(samples: Samples, keep: Bools, kept: Ints, certain: bool) -> list[Finding]:
    """Walkers can rightly leave a mode of little mass, and a burn-in that the user gives is the user's decision."""
    height, dropped = log_height(samples), keep.copy()
    if height is None:
        return []
    dropped[kept] = False
    columns = [samples.columns[name] for name in samples.sampled]
    which, count = burn_in.abandoned(columns, height, np.flatnonzero(dropped), kept)
    if count < MOST_ABANDONED * len(kept):
        return []
    message = (
        f"about {count:,.0f} early rows lie at values of {samples.sampled[which]} that are never visited again, "
        "although ln P is as high there, so a mode may be missing"
    )
    remedy = "use nested sampling, or run for much longer"
    return [
        Finding(Code.MISSED_MODE, f"not converged: {message}", remedy, "everything")
        if certain
        else Finding(Code.MISSED_MODE, message, remedy)
    ]


def _burn_in_note(samples: Samples, burnt: int, total: int, burn: float | None) -> tuple[str, ...]:
    if burnt:
        how = "found from the traces" if burn is None else "as asked"
        return (f"removed {counted(burnt, 'row')} ({burnt / total:.1%}) as burn-in, {how}",)
    if burn is not None:
        return ("removed no burn-in, as asked",)
    return (
        "the files say that burn-in is already removed" if samples.burn_in_removed else "found no burn-in",
    )


def _batches(samples: Samples, choice: _Choice, label: Ints, whole: Sequence[Ints]) -> batches.Batches:
    rows = choice.rows
    x = np.array([samples.columns[name][rows] for name in _timed(samples, len(rows), choice.mixed.sizes)]).T
    if samples.kind != "ensemble":
        return batches.markov(x, choice.log_weights, label[rows])
    step = np.empty(samples.n_rows, np.int64)
    for walker in whole:
        step[walker] = np.arange(len(walker))
    return batches.ensemble(x, choice.log_weights, label[rows], step[rows])


def _timed(samples: Samples, n_rows: int, sizes: Mapping[str, float]) -> list[str]:
    """The columns that give the autocorrelation time: all, or evenly spaced ones from the slowest on."""
    names = sorted(samples.sampled, key=lambda name: sizes.get(name, np.inf))
    return names[:: 1 + n_rows * len(names) // MOST_VALUES]
