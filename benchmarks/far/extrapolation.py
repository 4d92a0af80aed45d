"""How well extrapolation answers, and whether the default's bounds hold: `python -m benchmarks.far.extrapolation`."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

import evidencesens as es
from benchmarks.far.dark_energy import NULL, dark_energy_run, true_log_z
from benchmarks.far.likelihoods import KINDS
from benchmarks.far.nuisances import Nuisances
from benchmarks.far.questions import FLAT, TRAPS, Case
from benchmarks.far.scoring import asked, bounds, figures, save

WRONG_BEYOND = 0.3


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.option("--first-seed", default=1100, help="Seeds below this were used in tuning.")
@click.option("--chains", default=100, help="Each is asked five questions.")
@click.option("--out", type=Path, help="Append each record to this file.")
def study(first_seed: int, chains: int, out: Path | None) -> None:
    """Far questions on smooth, skewed, bent, heavy-tailed and noisy likelihoods."""
    default, extrapolated = [], []
    for case in map(Case.random, range(first_seed, first_seed + chains)):
        for question in case.questions():
            default.append(asked(case, question))
            # The option changes no answer that the rows give by themselves.
            extrapolated.append(
                default[-1] if default[-1]["off"] is not None else asked(case, question, extrapolate=True)
            )
            save({"default": default[-1], "extrapolated": extrapolated[-1]}, out)
    click.echo(f"by default: {figures(default, WRONG_BEYOND)}\nbounds: {bounds(default)}")
    click.echo(f"all: {figures(extrapolated, WRONG_BEYOND)}")
    for kind in KINDS:
        click.echo(f"{kind}: {figures([r for r in extrapolated if r['likelihood'] == kind], WRONG_BEYOND)}")


@main.command()
@click.option("--first-seed", default=2000)
@click.option("--chains", default=10)
def traps(first_seed: int, chains: int) -> None:
    """A cliff, holes, a step or a second mode just past the last row, which no chain can show."""
    cases = (
        case
        for case in map(Case.random, range(first_seed, 10**6))
        if not case.is_nested and case.priors[1] == FLAT
    )
    records: dict[str, list[dict]] = {trap: [] for trap in TRAPS}
    for _, case in zip(range(chains), cases, strict=False):
        for trap in TRAPS:
            records[trap].append(asked(case.with_trap(trap), case.questions()[3], extrapolate=True))
    for trap in TRAPS:
        click.echo(f"{trap}: {figures(records[trap], WRONG_BEYOND)}")


@main.command("dark-energy")
@click.option("--first-seed", default=100)
@click.option("--chains", default=20)
def dark_energy(first_seed: int, chains: int) -> None:
    """Lambda from fresh w0-wa chains, at 3.2 sigma and at 4.1."""
    for weight in (1.0, 2.0):
        truth, answers, gaps = true_log_z(weight) - true_log_z(weight, w=-1, wa=0), [], []
        for seed in range(first_seed, first_seed + chains):
            run = dark_energy_run(seed, weight)
            row = es.compare(run, null=NULL, extrapolate=True).original
            if row.log_bf_vs_null is not None:
                answers.append((row.log_bf_vs_null - truth, row.log_bf_vs_null_err))
            if (bound := es.compare(run, null=NULL).original.log_bf_vs_null_lower) is not None:
                gaps.append(truth - bound)
        off, error = np.array(answers).T
        click.echo(
            f"ln B = {truth:.3f}: {len(off)} of {chains} answered, rms miss {np.sqrt(np.mean(off**2)):.3f}, "
            f"median error {np.median(error):.3f}, {np.sum(abs(off) <= 2 * error)} within two errors; "
            f"by default {len(gaps)} bounds, "
            f"{min(gaps, default=np.nan):.1f} to {max(gaps, default=np.nan):.1f} below the truth"
        )


@main.command()
@click.option("--first-seed", default=100)
@click.option("--chains", default=3)
def nuisances(first_seed: int, chains: int) -> None:
    """The Gaussian priors of 20 nuisances doubled, in a bent run of 27 parameters."""
    for seed in range(first_seed, first_seed + chains):
        problem = Nuisances.random(seed)
        row = es.compare(problem.run, problem.widened(2), extrapolate=True)[0]
        truth = problem.log_z(width=2) - problem.log_z()
        click.echo(f"truth {truth:.3f}: {row.verdict} {row.log_bf} +- {row.log_bf_err}")


if __name__ == "__main__":
    main()
