"""How rows of unknown origin depend on each other, judged from the order in which they come.

Calling independent rows a Markov chain costs nothing, so that is the answer unless the rows show otherwise.
Cutting burn-in from rows that are sorted by likelihood, or missing it in interleaved walkers, gives a wrong number.
The thresholds are rules of thumb. Only that on repeats of a nested run can refuse the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.errors import ReadError
from evidencesens.io.notes import with_notes
from evidencesens.samples import Kind, Samples
from evidencesens.stats.weighted import moments

# Fewer rows than this show no order.
MIN_ROWS = 30
# These three bound the time that the tests take.
MAX_WALKERS = 10_000
COLUMNS_TESTED = 4
ROWS_TESTED = 200_000

# Fewer labels than this that take turns are parallel chains which wrote to one file.
MIN_WALKERS = 8
# The ln weights of a Markov chain are those of repeat counts, and seldom span more than this.
MAX_CHAIN_WEIGHT_RANGE = 8
# Uncorrelated rows whose ln weights span more than this are importance samples.
IMPORTANCE_WEIGHT_RANGE = 20
# Rows are uncorrelated if the rank correlation of neighbours is below this.
MAX_INDEPENDENT_CORRELATION = 0.1
# Joined runs, and a last set of live points, break the order of a nested run in at most this fraction of steps.
MAX_UNSORTED_FRACTION = 0.15
# Weights follow the rows' order if their rank correlation over a fiftieth of the file exceeds this.
MIN_TREND_CORRELATION = 0.7
# Rows were resampled if, with consecutive copies counted once, less than this fraction of them are distinct.
MAX_RESAMPLED_DISTINCT_FRACTION = 0.95
# A spike of autocorrelation must stand this far above its neighbours, and this many times 1 / sqrt(rows).
MIN_SPIKE, MIN_SPIKE_SIGMAS = 0.03, 7
# The joins of chains must stand out by this many standard errors, which fewer than ten chains cannot do.
MIN_JOIN_SIGMAS, MIN_JOINED_CHAINS = 4.5, 10
# The posterior means of repeats of a nested run lie within this many standard deviations of each other.
MAX_REPEAT_SHIFT = 0.5


@dataclass(frozen=True, eq=False)
class RowOrder:
    kind: Kind
    chain: Ints | None
    note: str


def with_row_order(samples: Samples) -> Samples:
    """`samples` with the kind that the order of its rows shows, and with the chains too if it has none."""
    log_target = samples.log_posterior if samples.log_likelihood is None else samples.log_likelihood
    if samples.chain is None:
        parameters = [samples.columns[name] for name in samples.sampled]
        order = row_order(parameters, samples.log_weights, log_target)
    elif sorted_order := _sorted_order(samples.log_weights, log_target):
        order = sorted_order  # The labels are those of several nested runs, say, and not of chains.
    else:
        # Walkers take turns, whereas chains follow one another.
        take_turns = (samples.chain[1:] != samples.chain[:-1]).sum() > samples.n_rows / 2
        is_ensemble = take_turns and samples.chain.max() + 1 >= MIN_WALKERS
        return replace(samples, kind="ensemble" if is_ensemble else "mcmc")
    return with_notes(samples, order.note, kind=order.kind, chain=order.chain)


def row_order(parameters: Sequence[Floats], log_weights: Floats, log_target: Floats | None) -> RowOrder:
    """What kind of rows these are. `log_target` is ln L or ln posterior, if there is either."""
    n_rows = len(log_weights)
    varying = [x for x in parameters if (x != x[:1]).any()][:COLUMNS_TESTED]
    one_chain = RowOrder("mcmc", None, "the rows are taken as one Markov chain, in order")
    if n_rows < MIN_ROWS or not varying:
        return one_chain
    if order := _sorted_order(log_weights, log_target):
        return order
    ranks = np.array([_ranks(x[-ROWS_TESTED:]) for x in varying])
    if walkers := _interleaved_walkers(ranks):
        note = f"the rows are taken as {walkers} interleaved walkers, since each follows the one {walkers} before"
        return RowOrder("ensemble", np.arange(n_rows) % walkers, note)
    uncorrelated = _autocorrelation(ranks, 1) < MAX_INDEPENDENT_CORRELATION
    if uncorrelated and (_has_scattered_copies(varying) or _range(log_weights) > IMPORTANCE_WEIGHT_RANGE):
        return RowOrder("independent", None, "the rows are taken as weighted or resampled draws in no order")
    if chains := _joined_chains(varying):
        note = f"the rows are taken as {chains} chains of equal length, one after another"
        return RowOrder("mcmc", np.arange(n_rows) // (n_rows // chains), note)
    return one_chain


def order_of_files(
    file: Ints, parameters: Sequence[Floats], log_weights: Floats, log_target: Floats | None, where: str
) -> RowOrder:
    """Numbered files are Markov chains, unless each is a nested run. `file` numbers each row's file from 0."""
    order = _sorted_order(log_weights, log_target)
    if order is None or order.kind != "nested" or log_target is None:
        return RowOrder("mcmc", file, "")
    # No test of convergence will compare them, so runs on other data or models must be told apart here.
    runs = [np.flatnonzero((file == number) & np.isfinite(log_weights)) for number in range(file.max() + 1)]
    runs = [rows for rows in runs if len(rows)]
    for values in (log_target, *parameters):
        found = [moments(values[rows, None], normalised_weights(log_weights[rows])) for rows in runs]
        means, variances = ([part.item() for part in parts] for parts in zip(*found, strict=True))
        if np.ptp(means) > MAX_REPEAT_SHIFT * math.sqrt(min(variances)) + 1e-9 * np.abs(means).max():
            raise ReadError(
                f"{where}: its {len(runs)} files are nested runs, and differ too much to be repeats of one; "
                "give each ROOT_N.txt its own ROOT_N.paramnames, and name one"
            )
    note = f"the {len(runs)} files are each sorted by likelihood, so are taken as repeats of a nested run"
    return RowOrder("nested", None, note)


def chains_of_stack(x: Floats, name: str) -> RowOrder:
    """The chains or walkers of a 3-D array, for its rows as they come when its first two axes are flattened."""
    first, second = x.shape[:2]
    if _steps_come_first(x):
        note = f"{name} is taken as {first:,} steps of {second:,} walkers"
        order = RowOrder("ensemble", np.tile(np.arange(second), first), note)
    else:
        note = f"{name} is taken as {first:,} chains of {second:,} steps"
        order = RowOrder("mcmc", np.repeat(np.arange(first), second), note)
    return order if np.any(order.chain) else RowOrder("mcmc", None, note)


def _steps_come_first(x: Floats) -> bool:
    """Whether a 3-D array is (steps, walkers, parameters), as emcee gives it, and not (chains, steps, ...)."""
    if min(x.shape[:2]) >= 2:
        columns = [_ranks(x[..., i].ravel()) for i in range(min(x.shape[2], COLUMNS_TESTED))]
        ranks = np.array(columns).reshape(-1, *x.shape[:2])
        first, second = (np.abs(np.diff(ranks, axis=axis)).mean() for axis in (1, 2))
        # Neighbours are alike along the axis of time, so its mean step is clearly the shorter.
        if min(first, second) < 0.8 * max(first, second):
            return bool(first < second)
    # Where the values do not tell, time is the longer axis.
    return x.shape[0] > x.shape[1]


def _ranks(x: Floats) -> Floats:
    """Ranks scaled to mean 0 and variance about 1. Equal values have equal ranks."""
    _, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2)[place] / len(x) - 0.5) * math.sqrt(12)


def _autocorrelation(ranks: Floats, lag: int) -> float:
    return float((ranks[..., lag:] * ranks[..., :-lag]).mean())


def _range(log_weights: Floats) -> float:
    finite = log_weights[np.isfinite(log_weights)]
    return float(np.ptp(finite)) if len(finite) else 0.0


def _sorted_order(log_weights: Floats, log_target: Floats | None) -> RowOrder | None:
    """The order of rows that are sorted by likelihood or by weight. None if they are not."""
    uneven_weights = _range(log_weights) > MAX_CHAIN_WEIGHT_RANGE
    if log_target is not None:
        rises = (log_target[1:] > log_target[:-1]).sum()
        falls = (log_target[1:] < log_target[:-1]).sum()
        max_unsorted = MAX_UNSORTED_FRACTION * (rises + falls) if uneven_weights else 0
        if rises + falls >= MIN_ROWS and min(rises, falls) <= max_unsorted:
            if uneven_weights and rises > falls:
                return RowOrder(
                    "nested", None, "the rows are sorted by likelihood, so are taken as a nested run"
                )
            return RowOrder(
                "independent", None, "the rows are sorted by likelihood, so are not a Markov chain"
            )
    if uneven_weights and _weights_have_trend(log_weights, log_target):
        return RowOrder(
            "independent", None, "the weights follow the rows' order, so this is not a Markov chain"
        )
    return None


def _weights_have_trend(log_weights: Floats, log_target: Floats | None) -> bool:
    """In the shells of an importance sampler a row's weight, or its volume, follows its place in the file."""
    finite = np.isfinite(log_weights)
    if log_target is None:
        series = [log_weights[finite]]
    else:
        finite &= np.isfinite(log_target)
        series = [log_weights[finite], log_weights[finite] - log_target[finite]]
    lag = max(len(log_weights) // 50, 1)
    if finite.sum() <= 2 * lag:
        return False
    return max(_autocorrelation(_ranks(values), lag) for values in series) > MIN_TREND_CORRELATION


def _interleaved_walkers(ranks: Floats) -> int | None:
    """The number of walkers, as the lag at which the autocorrelation has a lone spike. None if it has none."""
    n_rows = ranks.shape[1]
    max_lag = min(n_rows // 4, MAX_WALKERS)
    padded_length = 1 << (n_rows + max_lag + 2).bit_length()
    power = (np.abs(np.fft.rfft(ranks, padded_length)) ** 2).mean(axis=0)
    acf = np.fft.irfft(power)[: max_lag + 2] / n_rows
    spikes = acf[2:-1] - np.maximum(acf[1:-2], acf[3:])
    if spikes.max() < max(MIN_SPIKE, MIN_SPIKE_SIGMAS / math.sqrt(n_rows)):
        return None
    # Multiples of the lag have spikes too, so the first that is nearly the highest is taken.
    lag = 2 + int(np.argmax(spikes > 0.7 * spikes.max()))
    # Hamiltonian chains can alternate, and samplers that cycle through blocks are most alike at lag 1.
    return lag if acf[lag] > abs(acf[1]) else None


def _has_scattered_copies(parameters: Sequence[Floats]) -> bool:
    """Whether many rows are copies of a row that is not next to them, which no chain in order gives."""
    x = np.column_stack([values[-ROWS_TESTED:] for values in parameters])
    n_moves = 1 + (x[1:] != x[:-1]).any(axis=1).sum()
    return bool(len(np.unique(x, axis=0)) < MAX_RESAMPLED_DISTINCT_FRACTION * n_moves)


def _joined_chains(parameters: Sequence[Floats]) -> int | None:
    """The number of chains of equal length whose joins show as unusually long steps. None if no number does."""
    n_rows = len(parameters[0])
    step_lengths = np.zeros(n_rows - 1)
    for x in parameters:
        step_lengths = step_lengths + np.abs(np.diff(x)) / np.ptp(x)
    steps = _ranks(step_lengths)
    best, best_sigmas = None, MIN_JOIN_SIGMAS
    for count in range(MIN_JOINED_CHAINS, min(n_rows // MIN_ROWS, MAX_WALKERS) + 1):
        if n_rows % count == 0:
            length = n_rows // count
            sigmas = steps[length - 1 :: length].mean() * math.sqrt(count - 1)
            if sigmas > best_sigmas:
                best, best_sigmas = count, sigmas
    return best
