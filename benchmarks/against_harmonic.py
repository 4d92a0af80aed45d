"""Our estimator against harmonic and dynesty, on the same rows: `python -m benchmarks.against_harmonic`.

The tables are rewritten after every problem, so an interrupted run still leaves them.
"""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.harmonic_tables import FLOWS, Record, tables
from benchmarks.problems import NAMES, ORDINARY, make
from benchmarks.samplers import Draws, draw
from evidencesens.estimator import fit

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv-harmonic"
REQUIREMENTS = ROOT / "benchmarks" / "harmonic-requirements.txt"
# The ordinary problems on which dynesty takes seconds, not minutes.
NESTED = (
    "gaussian_1",
    "gaussian_2",
    "gaussian_10",
    "rosenbrock",
    "rosenbrock_swapped",
    "bkp",
    "radiata_pine",
)

Peer = Callable[[Draws, str, int], Record]


def harmonic_python() -> Path:
    """harmonic's pins conflict with torch's, so it has an environment of its own."""
    python, installed = ENVIRONMENT / "bin" / "python", ENVIRONMENT / REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
        installed.write_text(REQUIREMENTS.read_text())
    return python


@contextmanager
def harmonic() -> Iterator[Peer]:
    command = [str(harmonic_python()), "-m", "benchmarks.harmonic_worker"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as worker,
    ):

        def ask(draws: Draws, flow: str, seed: int) -> Record:
            assert worker.stdin and worker.stdout
            path = Path(scratch) / "chains.npz"
            x, log_posterior = draws.equal_chains(seed)
            np.savez(path, x=x, log_posterior=log_posterior)
            request = {"path": str(path), "rows": len(draws.x), "flow": flow, "seed": seed}
            print(json.dumps(request), file=worker.stdin, flush=True)
            reply = worker.stdout.readline()
            if not reply:
                raise click.ClickException("harmonic's process stopped; its message is above")
            return json.loads(reply)

        yield ask


def ours(draws: Draws, seed: int) -> Record:
    """The time includes finding the batches, which harmonic is spared by being given chains."""
    start = time.perf_counter()
    result = fit(draws.rows(), seed=seed)
    seconds = time.perf_counter() - start
    if not result.log_z.known:
        return {"log_z": None, "reason": result.log_z.reason, "seconds": seconds}
    return {"log_z": result.log_z.value, "log_z_err": result.log_z.error, "seconds": seconds}


def measure(peer: Peer | None, names: tuple[str, ...], seeds: range) -> Iterator[Record]:
    """Without a `peer`, only the comparison with dynesty is made."""
    # Each side's first call pays for imports and one-off start-up, and is not counted.
    small = draw(make("rosenbrock"), size=1000)
    ours(small, 0)
    if peer:
        for flow in FLOWS:
            peer(small, flow, 0)
    for seed in seeds:
        for name in names:
            problem = make(name, seed)
            about: dict[str, Any] = {"problem": name, "seed": seed, "truth": problem.log_z}
            if peer:
                draws = draw(problem, seed=seed)
                record = about | {"against": "harmonic", "sampler": problem.sampler, "rows": len(draws.x)}
                record["ours"] = ours(draws, seed)
                # A coupling layer needs two coordinates.
                flows = FLOWS if len(problem.names) > 1 else ["spline"]
                yield record | {flow: peer(draws, flow, seed) for flow in flows}
            if name in NESTED:
                draws = draw(problem, "dynesty", seed)
                own = {"log_z": draws.sampler_log_z, "log_z_err": draws.sampler_log_z_err}
                yield about | {
                    "against": "dynesty",
                    "rows": len(draws.x),
                    "ours": ours(draws, seed),
                    "dynesty": own,
                }


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True, help="Runs of each problem.")
@click.option("--first-seed", type=click.IntRange(0), default=1000, show_default=True)
@click.option(
    "--problem", "names", type=click.Choice(NAMES), multiple=True, help="Default: the ordinary ones."
)
@click.option("--dynesty-only", is_flag=True, help="Leave out harmonic, which takes nearly all the time.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default=ROOT / "benchmarks" / "out" / "against_harmonic",
    help="Written with the endings .md and .json.",
)
def main(seeds: int, first_seed: int, names: tuple[str, ...], dynesty_only: bool, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    records: list[Record] = []
    with nullcontext() if dynesty_only else harmonic() as peer:
        for record in measure(peer, names or ORDINARY, range(first_seed, first_seed + seeds)):
            records.append(record)
            click.echo("seed {seed}: {problem} against {against}".format(**record), err=True)
            for ending, text in [(".json", json.dumps(records, indent=1)), (".md", tables(records))]:
                aside = out.with_suffix(".partial")
                aside.write_text(text + "\n")
                aside.replace(out.with_suffix(ending))
    click.echo(tables(records))


if __name__ == "__main__":
    main()
