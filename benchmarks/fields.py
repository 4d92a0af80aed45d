"""ln Z on the shapes of real analyses, through `evidence` and beside harmonic's spline flow on the same rows.

Our time is that of the whole call, the audit included. Each run is written as it ends, so an interrupted study can
still be scored.
"""

from __future__ import annotations

import json
import math
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import click
import numpy as np

import evidencesens as es
from benchmarks.against_harmonic import Peer, harmonic
from benchmarks.harmonic_tables import Record
from benchmarks.problems import FIELDS, make
from benchmarks.samplers import Draws, draw

# A number is wrong if it is off by more than both of these.
WRONG_ERRORS, WRONG_MISS = 5, 0.1
COLUMNS = (
    "Family | Runs | Answered | Within two errors | Wrong | Median quoted | RMS error | Seconds: median | most"
    " | Runs of harmonic | On those, RMS error: ours | harmonic | Seconds: ours | harmonic"
)


def ours(draws: Draws, seed: int) -> Record:
    problem, start = draws.problem, time.perf_counter()
    result = es.evidence(
        draws.x,
        names=problem.names,
        log_likelihood=draws.log_likelihood,
        prior=problem.prior,
        kind=draws.kind,
        seed=seed,
        log_weights=draws.log_w if draws.kind == "nested" else None,
    )
    seconds = time.perf_counter() - start
    return {"log_z": result.log_z, "log_z_err": result.log_z_err, "reason": result.reason, "seconds": seconds}


def measure(peer: Peer | None, names: Sequence[str], seeds: range, sampler: str) -> Iterator[Record]:
    # Each side's first call pays for imports and one-off start-up, and is not counted.
    small = draw(make("rosenbrock"), size=1000)
    ours(small, 0)
    if peer:
        peer(small, "spline", 0)
    for seed in seeds:
        for name in names:
            problem = make(name, seed)
            draws = draw(problem, sampler, seed)
            record = {"problem": name, "family": problem.family, "seed": seed, "ours": ours(draws, seed)}
            record |= {"truth": problem.log_z, "truth_error": problem.log_z_error}
            if draws.sampler_log_z is not None:
                record["sampler"] = {"log_z": draws.sampler_log_z, "log_z_err": draws.sampler_log_z_err}
            yield record | ({"spline": peer(draws, "spline", seed)} if peer else {})


def table(records: Sequence[Record]) -> Iterator[str]:
    yield from [f"| {COLUMNS} |", "|---" * (COLUMNS.count("|") + 1) + "|"]
    for family in dict.fromkeys(record["family"] for record in records):
        yield _line(family, [record for record in records if record["family"] == family])
    yield _line("**all**", records)


def _line(name: str, records: Sequence[Record]) -> str:
    def misses(side: str, records: Sequence[Record]) -> np.ndarray:
        return np.array([abs(r[side]["log_z"] - r["truth"]) for r in records if r[side]["log_z"] is not None])

    def rms(values: np.ndarray) -> str:
        return f"{math.sqrt(np.mean(values**2)):.2g}" if len(values) else "-"

    def median(values: Sequence[float] | np.ndarray) -> str:
        return f"{np.median(values):.2g}" if len(values) else "-"

    missed, seconds = misses("ours", records), [record["ours"]["seconds"] for record in records]
    answered = [record for record in records if record["ours"]["log_z"] is not None]
    quoted = np.array([record["ours"]["log_z_err"] for record in answered])
    errors = np.hypot(quoted, [record["truth_error"] for record in answered])
    paired = [record for record in answered if "spline" in record]
    cells = [
        *(name, len(records), len(missed), np.sum(missed < 2 * errors)),
        np.sum(missed > np.maximum(WRONG_ERRORS * errors, WRONG_MISS)),
        *(median(quoted), rms(missed), median(seconds), f"{max(seconds):.2g}", len(paired)),
        *(rms(misses(side, paired)) for side in ("ours", "spline")),
        *(median([record[side]["seconds"] for record in paired]) for side in ("ours", "spline")),
    ]
    return f"| {' | '.join(map(str, cells))} |"


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True, help="Runs of each problem.")
@click.option("--first-seed", type=click.IntRange(0), default=1000, show_default=True)
@click.option("--problem", "names", type=click.Choice(FIELDS), multiple=True, help="Default: all.")
@click.option("--sampler", type=click.Choice(["exact", "dynesty"]), default="exact", show_default=True)
@click.option("--harmonic", "with_harmonic", is_flag=True, help="Run harmonic too.")
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), default="benchmarks/out/fields.jsonl"
)
@click.option(
    "--score", type=click.Path(exists=True, path_type=Path), multiple=True, help="Score earlier outputs."
)
def main(
    seeds: int,
    first_seed: int,
    names: Sequence[str],
    sampler: str,
    with_harmonic: bool,
    output: Path,
    score: Sequence[Path],
) -> None:
    if not score:
        output.parent.mkdir(parents=True, exist_ok=True)
        with harmonic() if with_harmonic else nullcontext() as peer, output.open("w") as file:
            for record in measure(peer, names or FIELDS, range(first_seed, first_seed + seeds), sampler):
                print(json.dumps(record), file=file, flush=True)
                click.echo("seed {seed}: {problem}".format(**record), err=True)
        click.echo(
            f"Our process took at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB.\n"
        )
    records = [json.loads(line) for path in score or [output] for line in path.read_text().splitlines()]
    click.echo("\n".join(table(records)))


if __name__ == "__main__":
    main()
