"""The study's command."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from benchmarks.broken_runs.breaks import KINDS
from benchmarks.broken_runs.questions import study
from benchmarks.broken_runs.scoring import Record, goal_met, report


def _studied(seeds: Sequence[int], workers: int) -> Iterator[list[Record]]:
    if workers == 1:
        yield from map(study, seeds)
        return
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        yield from pool.imap_unordered(study, seeds)


@click.command()
@click.option("--runs", type=click.IntRange(1), default=180, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True)
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), default="benchmarks/out/broken_runs.jsonl"
)
@click.option(
    "--score", type=click.Path(exists=True, path_type=Path), multiple=True, help="Score an earlier output."
)
@click.option("--seed", type=click.IntRange(0), help="Repeat this run alone, and show every answer.")
@click.option("--kinds", is_flag=True, help="List the kinds of run, and the trace that each break leaves.")
def main(
    runs: int,
    first_seed: int,
    workers: int,
    output: Path,
    score: Sequence[Path],
    seed: int | None,
    kinds: bool,
) -> None:
    """Break runs with known answers, ask every analysis, and score the answers. Exits with 1 if the goal is missed."""
    if kinds:
        click.echo("\n".join(f"{kind.name} ({kind.group}): {kind.why}" for kind in KINDS))
        return
    if seed is not None:
        click.echo("\n".join(f"{'WRONG ' * record.wrong}{record}" for record in study(seed)))
        return
    if not score:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("w") as file:
            for found in _studied(range(first_seed, first_seed + runs), workers):
                print("\n".join(record.to_json() for record in found), file=file, flush=True)
                wrong = sum(record.wrong for record in found)
                click.echo(f"seed {found[0].seed}, {found[0].kind}: {wrong} wrong", err=True)
    records = [Record.from_json(line) for path in score or [output] for line in path.read_text().splitlines()]
    click.echo("\n".join(report(records)))
    click.echo(f"The library took {sum(record.seconds for record in records):.0f} s of CPU time.")
    raise SystemExit(not goal_met(records))


if __name__ == "__main__":
    main()
