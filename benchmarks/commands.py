"""Every command and its Python call, timed on a small and a large input. Run it on an idle machine.

A command is a whole process, from start to exit. A Python call is timed in a fresh process too, after the imports.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import evidencesens as es
from benchmarks.problems.stars import Star
from benchmarks.runs import run_of
from benchmarks.samplers import draw

BKP = Path(__file__).resolve().parents[1] / "chains" / "bkp_uniform_r" / "bkp"
TIMED = """
import sys, time, torch, scipy.special, scipy.spatial, scipy.optimize, matplotlib.figure, h5py, pyarrow.compute
import evidencesens as es
[getattr(es, name) for name in es.__all__]
{before}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


def process(arguments: list[str], folder: Path) -> tuple[float, float, str]:
    """Run Python with `arguments`, and give its seconds, its peak gigabytes and its standard output."""
    with tempfile.TemporaryFile("w+") as out:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=out)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise click.ClickException(f"{arguments} failed")
        out.seek(0)
        return seconds, usage.ru_maxrss / 1e6, out.read()


def call_seconds(call: str, folder: Path, before: str = "") -> float:
    return float(process(["-c", TIMED.format(before=before, call=call)], folder)[2].split()[-1])


def large_store(path: Path, rows: int, seed: int) -> None:
    """Write a store of 30 parameters. The first is skewed and cut at zero, as r is, and two are curved."""
    rng = np.random.default_rng(seed)
    bend = np.append([0.1, -0.15], np.zeros(27))
    lower = np.append(0, np.full(29, -15.0))
    star = Star("skewed", rng.uniform(-0.4, 0.4, 29), bend, rng.uniform(0.5, 1, 29), lower, np.full(30, 15.0))
    es.import_(run_of(draw(star.problem, "exact", seed, size=rows)), path)


def hierarchical_store(path: Path, rows: int) -> None:
    """Write a store for an effect measured as 0.5 +- 0.2, with the prior normal(0, g) and g uniform on [0.1, 2]."""
    rng = np.random.default_rng(0)
    grid = np.linspace(0.1, 2, 2000)
    mass = np.cumsum(np.exp(-0.125 / (grid**2 + 0.04)) / np.hypot(grid, 0.2))
    g = np.interp(rng.random(rows), mass / mass[-1], grid)
    shrink = g**2 / (g**2 + 0.04)
    draws = {"delta": rng.normal(0.5 * shrink, 0.2 * np.sqrt(shrink)), "g": g}
    es.import_(draws, path, kind="independent", prior="g ~ uniform(0.1, 2)")


def timed_commands(chain: str, name: str, hi: float, hyper: str) -> dict[str, tuple[list[str], str]]:
    """For each command, its arguments and the same in Python. `name` is a parameter on [0, hi]."""
    alternatives = [
        f"{name} ~ loguniform(1e-5, {hi})",
        f"{name} ~ uniform(0, {hi / 10})",
        f"{name} ~ uniform(0, {3 * hi})",
    ]
    flags, null = [word for spec in alternatives for word in ("--alt", spec)], f"{name} = 0"
    swept, grid = f"{name} ~ uniform(0, hi)", f"hi={hi / 10}:{hi}:46"
    rival = f"{name} ~ truncnormal(0, {hi / 5}, 0, {hi})"
    effect = "delta ~ normal(0, g)"
    return {
        "info": ([chain], f"es.info({chain!r})"),
        "import": ([chain, "-o", "a.h5", "--fit"], f"es.import_({chain!r}, 'b.h5', fit=True)"),
        "evidence": ([chain], f"es.evidence({chain!r})"),
        "compare": (
            [chain, *flags, "--null", null],
            f"es.compare({chain!r}, {alternatives}, null={null!r}).to_dict()",
        ),
        "sweep": ([chain, swept, "--grid", grid], f"es.sweep({chain!r}, {swept!r}, {grid!r})"),
        "hyper": (
            [hyper, effect, "--grid", "g=0.1:2:40", "--anchor", "g=1", "--anchor-log-bf", "0"],
            f"es.hyper({hyper!r}, {effect!r}, 'g=0.1:2:40', anchor={{'g': 1}}, anchor_log_bf=0)",
        ),
        "power": ([chain], f"es.power({chain!r})"),
        "fisher": ([chain, rival], f"es.fisher({chain!r}, {rival!r})"),
        "models": ([f"a: {chain}", "b: a.h5"], f"es.models({{'a': {chain!r}, 'b': 'a.h5'}})"),
        "export": (
            [chain, "--alt", alternatives[1], "--to", "getdist", "-o", "a"],
            f"es.export({chain!r}, {alternatives[1]!r}, to='getdist', output='b')",
        ),
        "report": ([chain, "-o", "a.html"], f"es.report({chain!r}, output='b.html')"),
        "batch": (["batch.yaml", "-o", "a.csv"], "es.batch('batch.yaml', 'b.csv')"),
    }


def scaling(folder: Path, store: Path, seed: int) -> None:
    read = f"run = es.read({str(store)!r}); run.posterior"
    click.echo(
        f"\nln Z of 100,000 x 30, after reading: {call_seconds('es.evidence(run)', folder, read):.2f} s"
    )
    large_store(folder / "million.h5", 1_000_000, seed)
    seconds = call_seconds("es.evidence(run)", folder, "run = es.read('million.h5'); run.posterior")
    click.echo(f"ln Z of 1,000,000 x 30, after reading: {seconds:.2f} s")
    for verdict, spec in (
        ("reuse", "x3 ~ normal(0, {} + 5)"),
        ("retrain", "x3 ~ normal(0, {})"),
        ("marginal", "x0 = {}"),
    ):
        first = f"{read}; es.compare(run, [{spec.format(1)!r}]).to_dict()"
        asked = f"assert es.compare(run, [{spec.format(0.9)!r}])[0].verdict == {verdict!r}"
        click.echo(f"a further alternative, {verdict}: {call_seconds(asked, folder, first):.3f} s")


@click.command()
@click.option("--only", multiple=True, help="A command, or 'scaling'. Repeatable.")
@click.option("--seed", default=7000, show_default=True)
def main(only: tuple[str, ...], seed: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        small, large = Path(temporary, "small"), Path(temporary, "large")
        inputs = {
            small: (str(BKP), "r", 0.5, "hyper.h5"),
            large: (str(large / "run.h5"), "x0", 15, "hyper.h5"),
        }
        for folder, rows in ((small, 3000), (large, 100_000)):
            folder.mkdir()
            hierarchical_store(folder / "hyper.h5", rows)
        large_store(large / "run.h5", 100_000, seed)
        help_seconds = min(process(["-m", "evidencesens", "--help"], small)[0] for _ in range(3))
        click.echo(f"--help: {help_seconds:.2f} s\n")
        click.echo(
            "| | small: command | Python | large: command | Python | large: memory |\n" + "|---" * 6 + "|"
        )
        for command in timed_commands(*inputs[small]):
            if only and command not in (*only, "import"):
                continue
            cells = []
            for folder, (chain, name, hi, hyper) in inputs.items():
                question = {
                    "chains": [chain, "a.h5"],
                    "alternatives": {"half": f"{name} ~ uniform(0, {hi / 2})"},
                }
                (folder / "batch.yaml").write_text(json.dumps(question))
                arguments, call = timed_commands(chain, name, hi, hyper)[command]
                seconds, gigabytes, _ = process(["-m", "evidencesens", command, *arguments], folder)
                cells += [f"{seconds:.2f} s", f"{call_seconds(call, folder):.2f} s"]
            click.echo(f"| `{command}` | {' | '.join(cells)} | {gigabytes:.2f} GB |")
        if not only or "scaling" in only:
            scaling(large, large / "run.h5", seed)


if __name__ == "__main__":
    main()
