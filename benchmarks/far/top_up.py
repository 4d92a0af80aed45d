"""How many likelihood calls an answer takes, and whether its error holds: `python -m benchmarks.far.top_up`."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import stats

import evidencesens as es
from benchmarks.far.dark_energy import NULL, dark_energy_run, noisy, true_log_z
from benchmarks.far.nuisances import Nuisances
from benchmarks.far.questions import FLAT, TRAPS, Case
from benchmarks.far.scoring import Record, asked, figures, save
from cosmology_example.dark_energy.exact import exact_log_z
from evidencesens.arrays import Floats

WRONG_BEYOND = 0.1
# Each is several of the chain's standard deviations from its mean.
FAR_PRIORS = {
    "H0": (70, 0.5),
    "ombh2": (0.0228, 1e-4),
    "omch2": (0.116, 5e-4),
    "w": (-1.1, 0.04),
    "wa": (0.2, 0.1),
}


def one_at_a_time(function: Callable[[Floats], Floats]) -> Callable[[Floats], float]:
    return lambda row: float(function(row[None])[0])


def outcome(
    run: es.Run, spec: str, function: Callable[[Floats], Floats], truth: float, **options: Any
) -> Floats:
    """The miss in ln Z, its quoted error, the calls, the rounds, and our own seconds of CPU."""
    _ = run.fit
    run, started = es.read(run, likelihood=one_at_a_time(function), **options), time.process_time()
    row = es.compare(run, spec)[0]
    assert run.reach.calls is not None
    off = np.nan if row.log_z is None else row.log_z - truth
    seconds = time.process_time() - started
    return np.array([off, row.log_z_err or np.nan, row.likelihood_calls, run.reach.calls.rounds, seconds])


def show(name: str, outcomes: list[Floats]) -> None:
    off, error, calls, rounds, seconds = np.array(outcomes).T
    click.echo(
        f"{name}: {np.isfinite(off).sum()} of {len(off)} answered, rms miss {np.sqrt(np.nanmean(off**2)):.3f}, median "
        f"error {np.nanmedian(error):.3f}; {np.median(calls):.0f} calls (at most {calls.max():.0f}) in at most "
        f"{rounds.max():.0f} rounds; at most {seconds.max():.1f} s"
    )


@click.group(help=__doc__)
def main() -> None: ...


@main.command("dark-energy")
@click.option("--first-seed", default=200)
@click.option("--chains", default=8)
def dark_energy(first_seed: int, chains: int) -> None:
    """Lambda at 3.2 and 5 sigma and under noise, and far priors on all five parameters."""
    seeds = range(first_seed, first_seed + chains)
    for name, weight, noise, budget in (
        ("3.2 sigma", 1, 0, 60),
        ("5 sigma", 3.4, 0, 100),
        ("noise of 0.1", 1, 0.1, 100),
    ):
        function = partial(noisy, supernova_weight=weight, noise=noise)
        truth = true_log_z(weight, w=-1, wa=0) + noise**2 / 2
        show(
            name,
            [
                outcome(dark_energy_run(s, weight, noise), NULL, function, truth, max_calls=budget)
                for s in seeds
            ],
        )
    spec = "; ".join(f"{name} ~ normal{numbers}" for name, numbers in FAR_PRIORS.items())
    truth = exact_log_z({name: stats.norm(*numbers) for name, numbers in FAR_PRIORS.items()})[0]
    show("far priors", [outcome(dark_energy_run(seed), spec, noisy, truth, max_calls=200) for seed in seeds])


@main.command()
@click.option("--first-seed", default=100)
@click.option("--chains", default=3)
def nuisances(first_seed: int, chains: int) -> None:
    """A 4 sigma null among 27 parameters, without and with five edges, and one of those edges taken away."""
    found: dict[str, list[Floats]] = {"null": [], "null with edges": [], "past an edge": []}
    for seed in range(first_seed, first_seed + chains):
        for name, edges, budget in (("null", 0, 600), ("null with edges", 5, 1500)):
            problem = Nuisances.random(seed, edges)
            spec, truth = "c0 = {}; c1 = {}".format(*problem.null()), problem.log_z(fixed=problem.null())
            found[name].append(outcome(problem.run, spec, problem, truth, max_calls=budget))
        truth = Nuisances.random(seed, 4).log_z()
        found["past an edge"].append(
            outcome(problem.run, "n4 ~ truncnormal(0, 1, -40, 40)", problem, truth, max_calls=500)
        )
    for name, outcomes in found.items():
        show(name, outcomes)


@main.command()
@click.option("--first-seed", default=3100, help="Seeds below this were used in tuning.")
@click.option("--chains", default=60, help="Each is asked five questions.")
@click.option("--out", type=Path, help="Append each record to this file.")
def study(first_seed: int, chains: int, out: Path | None) -> None:
    """The far questions. Where the priors were flat, two in five have a cliff, holes, a step or a second mode."""
    records: list[Record] = []
    for case in map(Case.random, range(first_seed, first_seed + chains)):
        traps = np.random.default_rng(case.seed).permutation([*np.roll(TRAPS, case.seed)[:2], "", "", ""])
        for question, trap in zip(case.questions(), traps, strict=True):
            # A trap must leave some likelihood to integrate.
            own = case.with_trap(trap) if trap and case.priors[1] == FLAT else case
            own = own if np.isfinite(own.truth(question)[0]) else case
            record = asked(own, question, likelihood=one_at_a_time(own.likelihood), max_calls=600)
            records.append(record | {"trap": "none" if own is case else str(trap)})
            save(records[-1], out)
    click.echo(f"all: {figures(records, WRONG_BEYOND)}")
    for trap in ("none", *TRAPS):
        click.echo(f"{trap}: {figures([r for r in records if r['trap'] == trap], WRONG_BEYOND)}")
    click.echo(
        "seconds a question: median {:.1f}, most {:.1f}".format(
            *np.quantile([r["seconds"] for r in records], [0.5, 1])
        )
    )


if __name__ == "__main__":
    main()
