"""How fast a Cobaya run is read, beside anesthetic, GetDist and bare pyarrow, and how large a run can be imported.

    python -m benchmarks.reading peers [--megabytes 100]
    python -m benchmarks.reading large [--rows 1000000 --columns 100]

Each measurement is a fresh process, with the files in the page cache. Run it on a machine that is otherwise idle.
pyarrow's CSV reader cannot part columns that are padded with spaces, so it is given the same numbers between commas,
in fewer bytes, with their type stated and with every core.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CHAINS = 4
WIDTH = 16  # of a column, as Cobaya writes it
# What each imports, and the call that reads `root`. Imports that a reader puts off are made beforehand too.
READERS = {
    "evidencesens": (
        "import pyarrow.compute, ruamel.yaml; from evidencesens.io import read_samples, registry;"
        "[format.reader for format in registry.FORMATS]",
        "read_samples(root).n_rows",
    ),
    "anesthetic": ("import anesthetic, getdist.cobaya_interface", "len(anesthetic.read_chains(root))"),
    "GetDist": (
        "import getdist, getdist.cobaya_interface",
        "getdist.loadMCSamples(root, no_cache=True).numrows",
    ),
    "bare pyarrow": (
        "import glob, os, pyarrow; from pyarrow import csv; pyarrow.set_cpu_count(os.cpu_count());"
        "header = csv.ReadOptions(autogenerate_column_names=True);"
        "types = csv.ConvertOptions(column_types={f'f{i}': pyarrow.float64() for i in range(50)})",
        "sum(map(len, [csv.read_csv(file, header, None, types) for file in glob.glob(root + '_commas/*')]))",
    ),
}
TIMED = """
import json, sys, time
{imports}
root, wall, cpu = sys.argv[1], time.perf_counter(), time.process_time()
rows = {call}
print(json.dumps([int(rows), time.perf_counter() - wall, time.process_time() - cpu]))
"""


def write_run(folder: Path, rows: int, columns: int) -> Path:
    """Independent draws from a unit Gaussian under a wide box, in Cobaya's layout."""
    names = [f"x{i}" for i in range(columns - 6)]
    header = ["weight", "minuslogpost", *names, "minuslogprior", "minuslogprior__0", "chi2", "chi2__toy"]
    params = "".join(
        f"  {name}:\n    prior:\n      min: -10\n      max: 10\n    latex: {name}\n" for name in names
    )
    (folder / "run.updated.yaml").write_text(
        f"likelihood:\n  toy: null\nparams:\n{params}sampler:\n  mcmc: {{}}\n"
    )
    rng = np.random.default_rng(0)
    for chain in range(1, CHAINS + 1):
        with (folder / f"run.{chain}.txt").open("w") as file:
            file.write("#" + " ".join(name.rjust(WIDTH - 1) for name in header)[1:] + "\n")
            for part in np.array_split(np.arange(rows // CHAINS), rows // CHAINS // 10_000 + 1):
                x = rng.standard_normal((len(part), len(names)))
                chi2, prior = (x**2).sum(axis=1), np.full(len(part), len(names) * np.log(20))
                table = np.column_stack(
                    [rng.integers(1, 6, len(part)), prior + chi2 / 2, x, prior, prior, chi2, chi2]
                )
                text = io.StringIO()
                np.savetxt(text, table, f"%{WIDTH - 1}.8g")
                file.write(text.getvalue())
    return folder / "run"


def process(*arguments: str) -> tuple[str, float, float]:
    """A Python process's output, its seconds and its peak memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    return (
        output,
        time.perf_counter() - start,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    )


def timed(imports: str, call: str, path: Path, repeats: int) -> list[float]:
    """Medians of the rows, the call's seconds and CPU seconds, and the process's seconds and GB."""
    runs = [process("-c", TIMED.format(imports=imports, call=call), str(path)) for _ in range(repeats)]
    rows = [[*json.loads(output.splitlines()[-1]), seconds, memory] for output, seconds, memory in runs]
    return [statistics.median(values) for values in zip(*rows, strict=True)]


def peers(folder: Path, megabytes: float, repeats: int) -> None:
    root = write_run(folder, int(megabytes * 1e6 / WIDTH / 50), 50)
    (folder / "run_commas").mkdir()
    for file in folder.glob("run.*.txt"):
        with file.open() as lines, (folder / "run_commas" / file.name).open("w") as copy:
            copy.writelines(",".join(line.split()) + "\n" for line in lines if not line.startswith("#"))
    results = {name: timed(*code, root, repeats) for name, code in READERS.items()}
    print(f"{megabytes:g} MB, {CHAINS} chains, 50 columns; medians of {repeats}\n")
    print("| Reader | Rows | Reading (s) | CPU (s) | Whole process (s) | Memory (GB) |\n" + "|---" * 6 + "|")
    for name, (rows, *numbers) in results.items():
        print(f"| {name} | {rows:,.0f} | " + " | ".join(f"{number:.2f}" for number in numbers) + " |")
    ours, *others, bare = results.values()
    print(
        "\n| Ratio | Faster of anesthetic and GetDist, over ours | Ours over bare pyarrow |\n"
        + "|---" * 3
        + "|"
    )
    for i, what in ((1, "reading"), (2, "CPU time"), (3, "whole process")):
        print(f"| {what} | {min(other[i] for other in others) / ours[i]:.2f} | {ours[i] / bare[i]:.2f} |")


def large(folder: Path, rows: int, columns: int, repeats: int) -> None:
    root, store = write_run(folder, rows, columns), folder / "run.h5"
    command = "from evidencesens.cli import main; main()"
    _, seconds, memory = process("-c", command, "import", str(root), "-o", str(store))
    print(f"evidencesens import, {rows:,} rows of {columns} columns: {seconds:.1f} s, {memory:.2f} GB")
    _, inside, _, whole, memory = timed(
        "from evidencesens.io import read_samples", READERS["evidencesens"][1], store, repeats
    )
    print(f"reading the store: {inside:.2f} s ({whole:.2f} s as a whole process), {memory:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=["peers", "large"])
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.study == "peers":
            peers(Path(scratch), given.megabytes, given.repeats)
        else:
            large(Path(scratch), given.rows, given.columns, given.repeats)


if __name__ == "__main__":
    main()
