"""Record the JSON of every command, and hold a later version of the code to the record.

    python -m benchmarks.answers record BEFORE [--corpus FOLDER]
    python -m benchmarks.answers record AFTER [--corpus FOLDER]
    python -m benchmarks.answers compare BEFORE AFTER

It uses only the command line, so the same script can record any commit.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from evidencesens.cli import main as evidencesens

CHAINS = Path(__file__).resolve().parents[1] / "chains"
UNIFORM, LOG = "chains/bkp_uniform_r/bkp", "chains/bkp_log_r/bkp"
NESTED, NO_TENSORS = "chains/bkp_uniform_r_nested/bkp.csv", "chains/bkp_no_tensors_nested/bkp.csv"
DUST = "BBdust ~ uniform(0, 15); BBbetadust ~ normal(1.59, 0.11)"
NESTED_PRIOR = f'--prior "r ~ uniform(0, 0.5); {DUST}"'
EXTENDED = 'extended.csv "delta ~ normal(0, g)" --prior "g ~ uniform(0.1, 2)"'
BATCH = f"""
chains: [{UNIFORM}, {NESTED}, nowhere]
alternatives: {{narrow: "r ~ uniform(0, 0.1)", far: "r = 0.45"}}
null: r = 0
sweeps: {{upper: {{spec: "r ~ uniform(0, hi)", grid: "hi=0.1:0.5:3"}}}}
quantities: [r]
"""

EXAMPLE_COMMANDS = {
    "info": f"info {UNIFORM}",
    "info-nested": f"info {NESTED}",
    "import": f"import {UNIFORM} -o stored.h5 --fit",
    "evidence": f"evidence {UNIFORM}",
    "evidence-stored": "evidence stored.h5",
    "evidence-nested": f"evidence {NESTED} {NESTED_PRIOR}",
    "evidence-no-prior": f"evidence {NESTED}",
    "compare": f'compare {UNIFORM} --alt "log: r ~ loguniform(1e-5, 0.5)" --alt "r ~ uniform(0, 3)" '
    '--alt "r ~ halfnormal(0.05)" --alt "r + 0.01*BBdust < 0.1" --null "r = 0"',
    "compare-refused": f'compare {UNIFORM} --alt "r ~ truncnormal(0.4, 0.02, 0, 0.5)" --alt "r = 0.45" '
    '--alt "r ~ uniform(-0.5, 0.5)" --null "r = 0.4" --write-rerun reruns',
    "compare-two-parameters": f'compare {UNIFORM} --alt "r = 0; BBbetadust ~ normal(1.6, 0.08)" '
    '--alt "(r, BBdust) ~ mvnormal([0.06, 3.3], [[0.0001, 0], [0, 0.5]])" --alt "BBdust *= gamma(9, 0.4)"',
    "compare-defined": f'compare {UNIFORM} --define "logr = log10(r)" --alt "logr ~ uniform(-3, -0.301)"',
    "compare-pooled": f'compare {UNIFORM} {LOG} --alt "log: r ~ loguniform(1e-5, 0.5)" --null "r = 0"',
    "compare-added": f'compare {UNIFORM} --add "next: r ~ normal(0.02, 0.01)" --add {LOG} --null "r = 0"',
    "compare-borrowed": f"""compare {UNIFORM} --alt 'BBdust ~ posterior("{LOG}")'""",
    "compare-null-chain": f'compare {NESTED} {NESTED_PRIOR} --alt "r ~ uniform(0, 0.1)" --null {NO_TENSORS}',
    "compare-no-prior": f'compare {NESTED} --alt "r ~ uniform(0, 0.1)" --null "r = 0"',
    "sweep": f'sweep {UNIFORM} "r ~ uniform(0, hi)" --grid hi=0.05:0.5:6 --null "r = 0" --quantity r',
    "sweep-blocks": f'sweep {UNIFORM} "BBbetadust ~ normal(m, s)" --grid m=1.4:2.2:5 --grid s=-0.1,0.05,0.1',
    "hyper": f'hyper {EXTENDED} --grid g=0.05:2:7 --null "delta = 0"',
    "hyper-kde": f"hyper {EXTENDED} --grid g=0.2:2:4 --method kde --anchor g=1 --anchor-log-bf 1.3",
    "power": f'power {UNIFORM} --block "dust = BB*" --alpha 0.5 --alpha 2',
    "power-no-prior": f"power {NESTED}",
    "fisher": f'fisher {UNIFORM} "BBbetadust ~ normal(mu, sd)" --grid mu=1.5,1.7 --grid sd=0.08,0.2',
    "models": f'models "none: {NO_TENSORS}" "tensors: {UNIFORM}" --prior "{DUST}" --alt "r ~ uniform(0, 0.1)"',
    "tension": f'models "a: {UNIFORM}" "b: stored.h5" --joint {NESTED} {NESTED_PRIOR}',
    "export": f'export {UNIFORM} --alt "r ~ halfnormal(0.05)" --to getdist -o narrow',
    "export-store": f'export {UNIFORM} --alt "r ~ uniform(0, 0.1)" --to store -o narrow.h5',
    "export-marginal": f'export {UNIFORM} --alt "r = 0" --to csv -o draws.csv --resample 500',
    "export-refused": f'export {UNIFORM} --alt "r = 0.45" --to csv -o none.csv',
    "report": f'report {UNIFORM} --alt "log: r ~ loguniform(1e-5, 0.5)" --null "r = 0" --quantity r',
    "batch": "batch batch.yaml -o table.csv -j 1",
}

_BAO_RANGES = ["0.0211, 0.0235", "0.108, 0.131", "1.038, 1.044", "0.01, 0.16", "0.938, 1", "2.95, 3.25"]
_BAO = "; ".join(f"p{i} ~ uniform({limits})" for i, limits in enumerate(_BAO_RANGES))
_KERNEL_PHASE = "sep ~ uniform(40, 200); angle ~ uniform(0, 360); contrast ~ uniform(100, 1000)"
# What the published runs' files leave out.
CORPUS_OPTIONS = {
    "bao-polychord-narrow": f'--prior "{_BAO}"',
    "kernelphase-multinest": f'--names sep,angle,contrast --prior "{_KERNEL_PHASE}"',
    "r-spa-bk18-getdist": "--prior flat",
}


def write_inputs(folder: Path) -> None:
    """The example chains, a batch file, and an effect of 0.5 +- 0.2 under normal(0, g) with g sampled too."""
    (folder / "chains").symlink_to(CHAINS)
    (folder / "batch.yaml").write_text(BATCH)
    rng, grid = np.random.default_rng(0), np.linspace(0.1, 2, 2000)
    mass = np.cumsum(np.exp(-0.125 / (grid**2 + 0.04)) / np.hypot(grid, 0.2))
    g = np.interp(rng.random(3000), mass / mass[-1], grid)
    shrinkage = g**2 / (g**2 + 0.04)
    delta = rng.normal(0.5 * shrinkage, 0.2 * np.sqrt(shrinkage))
    np.savetxt(folder / "extended.csv", np.c_[delta, g], delimiter=",", header="delta,g", comments="")


def ask(command: str) -> dict[str, Any]:
    """The command's JSON, or the error that it printed."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = evidencesens([*shlex.split(command), "--json"])
    return {"error": err.getvalue()} if status == 2 else json.loads(out.getvalue())


def corpus_answers(corpus: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each published run, asked about priors on its first parameter that are set by its own posterior."""
    for folder in sorted(path for path in corpus.iterdir() if path.is_dir()):
        run = f"{folder} {CORPUS_OPTIONS.get(folder.name, '')}"
        info = ask(f"info {run}")
        yield f"{folder.name}.info", info
        first = info["sampled"][0]
        name, mean, sd = f"`{first['name']}`", first["mean"] or first["lowest"], first["sd"] or 1.0
        ends = f"{first['lowest']:.4g}, {first['highest']:.4g}"
        narrow, point = f"{name} ~ truncnormal({mean:.4g}, {sd:.2g}, {ends})", f"{name} = {mean + sd:.4g}"
        family = (
            f"'{name} ~ truncnormal({mean:.4g}, width, {ends})' --grid width={sd / 8:.2g}:{sd * 8:.2g}:4:log"
        )
        commands = {
            "evidence": f"evidence {run}",
            "compare": f"compare {run} --alt '{narrow}' --alt '{name} = {mean + 6 * sd:.4g}' --null '{point}'",
            "sweep": f"sweep {run} {family} --no-log-z",
            "power": f"power {run}",
            "fisher": f"fisher {run} '{name} *= normal({mean:.4g}, {3 * sd:.2g})'",
            "export": f"export {run} --alt '{narrow}' --to csv -o {folder.name}.csv",
        }
        for key, command in commands.items():
            yield f"{folder.name}.{key}", ask(command)
    pair = f"{corpus}/lcdm-dovekie-nautilus {corpus}/w0wa-dovekie-nautilus"
    yield "dovekie.models", ask(f"models {pair} --alt 'w ~ uniform(-2, -0.5)'")
    yield "dovekie.report", ask(f"report {corpus}/w0wa-dovekie-nautilus --null 'w = -1; wa = 0' -o w0wa.html")
    yield "w0wa.pooled", ask(f"compare {corpus}/w0wa-cobaya-wide {corpus}/w0wa-cobaya-narrow --null 'wa = 0'")


def differences(before: Any, after: Any, where: str = "", error: Any = None) -> Iterator[tuple[str, str]]:
    """Each difference, as (kind, description). Only the kinds "moved", "lost" and "changed" break the promise.

    A number has "moved" if it left its quoted `error`, or changed by over a thousandth where it has none.
    The kind "error" is a quoted error that has itself changed by over a thousandth.
    """
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            if key not in after:
                yield "lost", f"{where}.{key}"
            else:
                own_error = before.get(f"{key}_err", before.get("error") if key == "value" else None)
                yield from differences(value, after[key], f"{where}.{key}", own_error)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        errors = error if isinstance(error, list) else [None] * len(before)
        for i, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from differences(old, new, f"{where}[{i}]", errors[i])
    elif isinstance(before, float) and isinstance(after, float):
        if math.isclose(before, after, rel_tol=1e-7, abs_tol=1e-10):
            return
        allowed = error if isinstance(error, float) else 1e-3 * abs(before)
        kind = "shifted" if abs(after - before) <= allowed else "moved"
        if kind == "moved" and re.search(r"(_err|\.error)(\[\d\])?$", where):
            kind = "error"
        yield kind, f"{where}: {before:.6g} -> {after:.6g}"
    elif before != after:
        worded = isinstance(after, str) and (before is None or " " in str(before))
        kind = "reworded" if worded else "lost" if after is None else "changed"
        yield kind, f"{where}: {before!r} -> {after!r}"


@click.group()
def main() -> None:
    """Hold a change of the code to the answers that it gave before."""


@main.command()
@click.argument("output", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--corpus", type=click.Path(exists=True, path_type=Path, resolve_path=True))
def record(output: Path, corpus: Path | None) -> None:
    """Write one JSON file for each command into OUTPUT."""
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs(Path(scratch))
        answers = {name: ask(command) for name, command in EXAMPLE_COMMANDS.items()}
        answers.update(corpus_answers(corpus) if corpus else ())
        for name, answer in answers.items():
            (output / f"{name}.json").write_text(json.dumps(answer, indent=1).replace(f"{scratch}/", ""))


@main.command()
@click.argument("before", type=click.Path(exists=True, path_type=Path))
@click.argument("after", type=click.Path(exists=True, path_type=Path))
@click.option("--all", "show_all", is_flag=True, help="Also list rewordings, and shifts within the errors.")
def compare(before: Path, after: Path, show_all: bool) -> None:
    """List how the records in AFTER differ from those in BEFORE."""
    counts = dict.fromkeys(("moved", "lost", "changed", "error", "shifted", "reworded"), 0)
    files = sorted(after.glob("*.json"))
    for file in files:
        old, new = (json.loads((folder / file.name).read_text()) for folder in (before, after))
        for kind, description in differences(old, new, file.stem):
            counts[kind] += 1
            if show_all or kind not in ("shifted", "reworded"):
                click.echo(f"{kind}: {description}")
    click.echo(f"{len(files)} commands: " + ", ".join(f"{count} {kind}" for kind, count in counts.items()))


if __name__ == "__main__":
    main()
