"""The speed and memory of `sweep`, beside a loop of scipy's log densities and arviz-stats' `psislw`.

Run `python -m benchmarks.sweeps`. Each chain is read before the clock starts, and no ln Z is asked for.
When the clock stops, every cell's ln B, error, k-hat and effective size are in hand, and so is the summary.
The `Cell` objects, with their text, are made only when read, and that is timed apart.
"""

from __future__ import annotations

import argparse
import resource
import time
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

import evidencesens as es
from evidencesens.arrays import Floats
from evidencesens.messages import for_command_line
from evidencesens.results import json_text

BKP = Path(__file__).parents[1] / "chains/bkp_uniform_r/bkp"
OLD_SD = 5.0


def draws(rows: int) -> Floats:
    """Of x ~ normal(0, OLD_SD), measured as 1 +- 1."""
    variance = 1 / (1 + OLD_SD**-2)
    return np.random.default_rng(0).normal(variance, np.sqrt(variance), rows)


def grid(means: int, widths: int) -> dict[str, Floats]:
    return {"m": np.linspace(-1, 2, means), "s": np.geomspace(0.5, 10, widths)}


def truth(cells: dict[str, Floats]) -> Floats:
    new = stats.norm.logpdf(1, cells["m"][:, None], np.hypot(1, cells["s"]))
    return new - stats.norm.logpdf(1, 0, np.hypot(1, OLD_SD))


def by_hand(x: Floats, cells: dict[str, Floats]) -> list[tuple[float, float, float]]:
    """ln B, k-hat and the effective size of each cell. It has no errors, coverage check or summary."""
    from arviz_stats.base import array_stats

    old, found = stats.norm.logpdf(x, 0, OLD_SD), []
    for m, s in product(*cells.values()):
        log_ratio = stats.norm.logpdf(x, m, s) - old
        log_weights, k_hat = array_stats.psislw(-log_ratio)  # it negates its input
        log_bf = special.logsumexp(log_ratio) - np.log(len(x))
        found.append((log_bf, k_hat, 1 / np.exp(2 * log_weights).sum()))
    return found


def timed(job: Callable[[], Any], repeats: int = 1) -> tuple[Any, float, float]:
    """The result, and the least wall and CPU seconds."""
    seconds = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        result = job()
        seconds.append((time.perf_counter() - wall, time.process_time() - cpu))
    return result, *np.min(seconds, axis=0)


def swept(rows: int, cells: dict[str, Floats], repeats: int) -> tuple[float, float]:
    runs = [
        es.read({"x": draws(rows)}, prior=f"x ~ normal(0, {OLD_SD})", kind="independent")
        for _ in range(repeats)
    ]

    def job() -> tuple[Any, dict[str, Floats]]:
        result = es.sweep(runs.pop(), "x ~ normal(m, s)", cells, log_z=False)
        numbers = {key: result.array(key) for key in ("log_bf", "log_bf_err", "k_hat", "effective_rows")}
        return result, numbers

    (result, numbers), wall, cpu = timed(job, repeats)
    worst = np.nanmax(np.abs(numbers["log_bf"] - truth(cells)) / numbers["log_bf_err"])
    print(f"{len(result):,} cells on {rows:,} rows: {wall:.3f} s, {cpu:.3f} s of CPU")
    print(f"  {result.n_refused} refused; furthest from the closed form: {worst:.1f} errors")
    print(f"  writing out every Cell afterwards: {timed(lambda: result.cells)[2]:.3f} s of CPU")
    return wall, cpu


def small() -> None:
    cells = grid(41, 37)
    wall, cpu = swept(4000, cells, 5)
    _, loop_wall, loop_cpu = timed(lambda: by_hand(draws(4000), cells), 3)
    print(f"  the loop: {loop_wall:.3f} s, {loop_cpu:.3f} s of CPU")
    print(f"  the loop over sweep: {loop_wall / wall:.1f}x, and {loop_cpu / cpu:.1f}x in CPU time")

    def as_json() -> str:
        run = es.read({"x": draws(4000)}, prior=f"x ~ normal(0, {OLD_SD})", kind="independent")
        return json_text(es.sweep(run, "x ~ normal(m, s)", cells, log_z=False), for_command_line)

    _, json_wall, json_cpu = timed(as_json, 3)
    print(f"  with the audit and --json: {json_wall:.3f} s, {json_cpu:.3f} s of CPU")
    print(f"  the loop over that: {loop_wall / json_wall:.1f}x, and {loop_cpu / json_cpu:.1f}x in CPU time")


def large() -> None:
    for means in (10, 100):
        swept(100_000, grid(means, 100), 1)
        print(
            f"  the process' peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
        )


def marginal() -> None:
    run, cells = es.read(BKP), ["lo=1e-8:1e-5:20:log", "hi=0.05:0.5:10"]
    es.compare(run, null="r = 0")  # This fits the flows.
    result, wall, _ = timed(
        lambda: es.sweep(run, "r ~ loguniform(lo, hi)", cells, null="r = 0", refine=False)
    )
    verdicts = dict(Counter(cell.verdict for cell in result))
    print(
        f"BKP, log-uniform priors, once the flows are fitted: {verdicts}, {1000 * wall / len(result):.0f} ms a cell"
    )


def main() -> None:
    parts = {"small": small, "large": large, "marginal": marginal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
