"""A batch of 200 chains, and a top-up, on a Dask scheduler whose workers are processes. One is killed half way.

Each result is set beside that of the same job in this process alone.
"""

from __future__ import annotations

import os
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import distributed

import evidencesens as es
from benchmarks.commands import DARK_ENERGY, skewed_draws
from benchmarks.runs import run_of
from cosmology_example.dark_energy.likelihood import log_likelihood

SECONDS_PER_CALL = 0.2


class Killer:
    """A `progress` that kills a busy worker half way through the first list of at least ten steps."""

    def __init__(self, client: distributed.Client) -> None:
        self.client, self.killed = client, 0

    def __call__(self, steps: Sequence[Any]) -> Iterator[Any]:
        process_ids = self.client.run(os.getpid)
        for done, step in enumerate(steps):
            if not self.killed and len(steps) >= 10 and done == len(steps) // 2:
                busy = next(worker for worker, tasks in self.client.processing().items() if tasks)
                os.kill(process_ids[busy], signal.SIGKILL)
                self.killed += 1
            yield step


def slow_likelihood(H0: float, ombh2: float, omch2: float, w: float, wa: float) -> float:
    time.sleep(SECONDS_PER_CALL)
    return log_likelihood(H0, ombh2, omch2, w, wa)


def batch_survives(client: distributed.Client, folder: Path, chains: int) -> bool:
    for seed in range(chains):
        es.import_(run_of(skewed_draws(2000, 4, seed)), folder / f"run{seed}.h5")
    questions = {"chains": [str(folder / "run*.h5")], "alternatives": "x0 ~ uniform(0, 30)", "null": "x0 = 0"}
    killer, start = Killer(client), time.perf_counter()
    found = es.batch(questions, folder / "table.csv", executor=client, progress=killer)
    seconds = time.perf_counter() - start
    is_same = found.rows == es.batch(questions, workers=0).rows
    click.echo(
        f"{found.n_chains} chains in {seconds:.0f} s, with {killer.killed} worker killed: {len(found.rows)} rows, "
        f"{len(found.failed)} failed; the same as in one process: {is_same}"
    )
    return is_same and killer.killed == 1


def top_up_survives(client: distributed.Client) -> bool:
    run, killer, null = es.read(DARK_ENERGY), Killer(client), "w = -1; wa = 0"
    (found,) = es.compare(run, null, likelihood=slow_likelihood, executor=client, progress=killer)
    (alone,) = es.compare(run, null, likelihood=log_likelihood)
    is_same = (found.log_z, found.log_z_err) == (alone.log_z, alone.log_z_err)
    click.echo(
        f"a top-up with {killer.killed} worker killed: ln Z = {found.log_z:.3f} from {found.likelihood_calls} calls; "
        f"the same as in one process: {is_same}"
    )
    return is_same and killer.killed == 1


@click.command(help=__doc__)
@click.option("--chains", default=200, show_default=True)
def main(chains: int) -> None:
    on_this_machine = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        tempfile.TemporaryDirectory() as scratch,
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            local_directory=scratch,
            dashboard_address=None,
            **on_this_machine,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        survived = [batch_survives(client, Path(scratch), chains), top_up_survives(client)]
    if not all(survived):
        raise click.ClickException("something was lost")


if __name__ == "__main__":
    main()
