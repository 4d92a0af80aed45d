"""Every command and its Python call, timed on inputs of 4,000 to 1,000,000 rows. Run it on an idle machine.

A command is a whole process, from start to exit. A Python call is timed in a fresh process too, after the imports.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import evidencesens as es
from benchmarks.problems.stars import Star
from benchmarks.runs import run_of
from benchmarks.samplers import Draws, draw

ROOT = Path(__file__).resolve().parents[1]
BKP, DARK_ENERGY = ROOT / "chains/bkp_uniform_r/bkp", ROOT / "chains/dark_energy/w0wa"
# An installed package starts from its compiled files, so they must be allowed.
AS_INSTALLED = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": str(ROOT)}
SIZES = {"table": 4000, "example": 46_000, "large": 100_000, "million": 1_000_000}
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
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=out, env=AS_INSTALLED)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise click.ClickException(f"{arguments} failed")
        out.seek(0)
        return seconds, usage.ru_maxrss / 1e6, out.read()


def call_seconds(call: str, folder: Path, before: str = "") -> float:
    return float(process(["-c", TIMED.format(before=before, call=call)], folder)[2].split()[-1])


def skewed_draws(rows: int, parameters: int, seed: int) -> Draws:
    """The first parameter is skewed and cut at zero, as r is, and two are curved."""
    rng, others = np.random.default_rng(seed), parameters - 1
    bend = np.append([0.1, -0.15], np.zeros(others - 2))
    box = np.append(0, np.full(others, -15.0)), np.full(parameters, 15.0)
    star = Star("skewed", rng.uniform(-0.4, 0.4, others), bend, rng.uniform(0.5, 1, others), *box)
    return draw(star.problem, "exact", seed, size=rows)


def hierarchical_store(path: Path, rows: int) -> None:
    """Write a store for an effect measured as 0.5 +- 0.2, with the prior normal(0, g) and g uniform on [0.1, 2]."""
    rng = np.random.default_rng(0)
    grid = np.linspace(0.1, 2, 2000)
    mass = np.cumsum(np.exp(-0.125 / (grid**2 + 0.04)) / np.hypot(grid, 0.2))
    g = np.interp(rng.random(rows), mass / mass[-1], grid)
    shrink = g**2 / (g**2 + 0.04)
    draws = {"delta": rng.normal(0.5 * shrink, 0.2 * np.sqrt(shrink)), "g": g}
    es.import_(draws, path, kind="independent", prior="g ~ uniform(0.1, 2)")


class Input(NamedTuple):
    """A chain, a parameter of it that lies on [0, `hi`], and any prior that its file lacks."""

    chain: str
    name: str
    hi: float
    prior: str | None = None


def written(size: str, folder: Path, seed: int) -> Input:
    """One of `SIZES`. The input for `hyper` goes beside it."""
    rows = SIZES[size]
    hierarchical_store(folder / "hyper.h5", rows)
    if size == "example":
        return Input(str(BKP), "r", 0.5)
    draws = skewed_draws(rows, 6 if size == "table" else 30, seed)
    if size != "table":
        es.import_(run_of(draws), folder / "run.h5")
        return Input("run.h5", "x0", 15)
    header = ",".join([*draws.problem.names, "log_likelihood"])
    table = np.c_[draws.x, draws.log_likelihood]
    np.savetxt(folder / "run.csv", table, delimiter=",", header=header, comments="")
    return Input("run.csv", "x0", 15, draws.problem.prior)


def timed_commands(given: Input) -> dict[str, tuple[list[str], str]]:
    """For each command, its arguments and the same in Python."""
    chain, name, hi, prior = given
    alternatives = [
        f"{name} ~ loguniform(1e-5, {hi})",
        f"{name} ~ uniform(0, {hi / 10})",
        f"{name} ~ uniform(0, {3 * hi})",
    ]
    flags, null = [word for spec in alternatives for word in ("--alt", spec)], f"{name} = 0"
    swept, grid = f"{name} ~ uniform(0, hi)", f"hi={hi / 10}:{hi}:46"
    rival = f"{name} ~ truncnormal(0, {hi / 5}, 0, {hi})"
    effect = "delta ~ normal(0, g)"
    run, read = [chain, *(["--prior", prior] if prior else [])], f"es.read({chain!r}, prior={prior!r})"
    return {
        "info": (run, f"es.info({read})"),
        "import": ([*run, "-o", "a.h5", "--fit"], f"es.import_({read}, 'b.h5', fit=True)"),
        "evidence": (run, f"es.evidence({read})"),
        "compare": (
            [*run, *flags, "--null", null],
            f"es.compare({read}, {alternatives}, null={null!r}).to_dict()",
        ),
        "sweep": ([*run, swept, "--grid", grid], f"es.sweep({read}, {swept!r}, {grid!r})"),
        "hyper": (
            ["hyper.h5", effect, "--grid", "g=0.1:2:40", "--anchor", "g=1", "--anchor-log-bf", "0"],
            f"es.hyper('hyper.h5', {effect!r}, 'g=0.1:2:40', anchor={{'g': 1}}, anchor_log_bf=0)",
        ),
        "power": (run, f"es.power({read})"),
        "fisher": ([*run, rival], f"es.fisher({read}, {rival!r})"),
        "models": ([f"a: {chain}", "b: a.h5", *run[1:]], f"es.models({{'a': {read}, 'b': 'a.h5'}})"),
        "export": (
            [*run, "--alt", alternatives[1], "--to", "getdist", "-o", "a"],
            f"es.export({read}, {alternatives[1]!r}, to='getdist', output='b')",
        ),
        "report": ([*run, "-o", "a.html"], f"es.report({read}, output='b.html')"),
        "batch": (["batch.yaml", "-o", "a.csv"], "es.batch('batch.yaml', 'b.csv')"),
    }


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.option("--size", "sizes", type=click.Choice(list(SIZES)), multiple=True, default=list(SIZES))
@click.option("--only", multiple=True, help="A command. Repeatable.")
@click.option("--seed", default=7000, show_default=True)
def each(sizes: tuple[str, ...], only: tuple[str, ...], seed: int) -> None:
    """The seconds as a command, then from Python, and the command's memory."""
    cells: dict[str, list[str]] = {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            # A child's peak memory starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as apart:
                given = apart.submit(written, size, folder, seed).result()
            batch = {
                "chains": [{"path": given.chain} | ({"prior": given.prior} if given.prior else {}), "a.h5"],
                "alternatives": {"half": f"{given.name} ~ uniform(0, {given.hi / 2})"},
            }
            (folder / "batch.yaml").write_text(json.dumps(batch))
            for command, (arguments, call) in timed_commands(given).items():
                if not only or command in (*only, "import"):
                    seconds, gigabytes, _ = process(["-m", "evidencesens", command, *arguments], folder)
                    cell = f"{seconds:.1f} / {call_seconds(call, folder):.1f} s, {gigabytes:.1f} GB"
                    cells.setdefault(command, []).append(cell)
    click.echo(f"| | {' | '.join(sizes)} |\n" + "|---" * (len(sizes) + 1) + "|")
    for command, own in cells.items():
        click.echo(f"| `{command}` | {' | '.join(own)} |")


@main.command()
def others() -> None:
    """Start-up, a stored fit, the routes past the rows, and long specs. Each is the least of three tries."""
    ours, log = ["-m", "evidencesens"], "r ~ loguniform(1e-5, 0.5)"
    far = [*ours, "compare", str(DARK_ENERGY), "--null", "w = -1; wa = 0"]
    jobs = {
        "--help": [*ours, "--help"],
        "a bare import of torch": ["-c", "import torch"],
        "evidence on the example": [*ours, "evidence", str(BKP)],
        "compare on a stored fit, by weights": [*ours, "compare", "fit.h5", "--alt", "r ~ uniform(0, 1)"],
        "the same, with a log prior and r = 0": [*ours, "compare", "fit.h5", "--alt", log, "--null", "r = 0"],
        "dark energy, --extrapolate": [*far, "--extrapolate"],
        "dark energy, --likelihood": [
            *far,
            "--likelihood",
            "cosmology_example.dark_energy.likelihood:log_likelihood",
        ],
    }
    cuts = "; ".join(f"r + {i / 1e5}*BBdust < 0.6" for i in range(2000))
    defines = ["d0 = r", *(f"d{i} = d{i - 1} + d{i - 1}" for i in range(1, 18))]
    read = "run = es.read('fit.h5')"
    calls = {
        "2,000 cuts, from Python": "es.compare(run, open('cuts.txt').read())",
        "18 defines that each use the last twice": f"es.compare(run, 'r ~ uniform(0, 1)', define={defines}).to_dict()",
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        es.import_(BKP, folder / "fit.h5", fit=True)
        (folder / "cuts.txt").write_text(cuts)
        for name, arguments in jobs.items():
            click.echo(f"| {name} | {min(process(arguments, folder)[0] for _ in range(3)):.2f} s |")
        for name, call in calls.items():
            click.echo(f"| {name} | {min(call_seconds(call, folder, read) for _ in range(3)):.2f} s |")


if __name__ == "__main__":
    main()
