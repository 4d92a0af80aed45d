"""The corpus of published chains as one batch, on one single-threaded worker and on two.

python -m benchmarks.batches [--only TEXT] [--keep FOLDER]

The corpus is the folder EVIDENCESENS_CORPUS, or ../shared/corpus. The targets are under 3 minutes, and two workers
1.6 times as fast as one. Times are on the wall clock, so nothing else should be running.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

CORPUS = Path(
    os.environ.get("EVIDENCESENS_CORPUS") or Path(__file__).resolve().parents[2] / "shared" / "corpus"
)


def uniform_priors(**ranges: tuple[float, float]) -> str:
    return "; ".join(f"{name} ~ uniform({lo}, {hi})" for name, (lo, hi) in ranges.items())


def swept(spec: str, grid: str) -> dict[str, Any]:
    return {"sweeps": {"range": {"spec": spec, "grid": grid}}}


NEUTRINO = {"alternatives": "mnu ~ loguniform(0.06, 0.6)", **swept("mnu ~ uniform(0.06, hi)", "hi=0.2:0.6:9")}
DARK_ENERGY = {"alternatives": "w0 ~ normal(-1, 1)"}
# The priors that the files lack are those of the corpus's index.
SETTINGS: dict[str, dict[str, Any]] = {
    "bao-polychord-narrow": {
        "prior": uniform_priors(
            p0=(0.0211, 0.0235),
            p1=(0.108, 0.131),
            p2=(1.038, 1.044),
            p3=(0.01, 0.16),
            p4=(0.938, 1),
            p5=(2.95, 3.25),
        ),
        "alternatives": "p3 ~ uniform(0.01, 0.1)",
    },
    "des3x2pt-cosmosis-multinest": {"alternatives": "n_s *= normal(0.96, 0.05)"},
    "kernelphase-multinest": {
        "names": "separation, angle, contrast",
        "prior": uniform_priors(separation=(40, 200), angle=(0, 360), contrast=(100, 1000)),
        "alternatives": "contrast ~ loguniform(100, 1000)",
    },
    "kids1000-montepython-ns": {"alternatives": "h *= normal(0.7, 0.1)"},
    "lcdm-dovekie-nautilus": {"alternatives": "omega_m *= normal(0.3, 0.05)"},
    "mnu-desy5-planck-emcee": NEUTRINO,
    "mnu-desy5-planck-polychord": NEUTRINO,
    "mnu-litebird-montepython": {"alternatives": "m_ncdm ~ uniform(0, 0.3)"},
    "planck18-cosmomc-post": {"alternatives": "tau ~ normal(0.06, 0.01)"},
    "r-spa-bk18-getdist": {
        "alternatives": "r ~ loguniform(1e-5, 1)",
        "null": "r = 0",
        **swept("r ~ uniform(0, hi)", "hi=0.05:0.5:10"),
    },
    "w0wa-cobaya-narrow": DARK_ENERGY,
    "w0wa-cobaya-wide": DARK_ENERGY,
    "w0wa-dovekie-nautilus": {"null": "w = -1; wa = 0", **swept("wa ~ uniform(lo, 2)", "lo=-3:-1:5")},
}


def timed_batch(batch: Path, workers: int) -> tuple[float, bytes]:
    """The seconds that the whole command takes, start-up included, and the table that it wrote."""
    table = batch.with_name(f"table-{workers}.csv")
    command = [sys.executable, "-m", "evidencesens", "batch", str(batch), "-o", str(table)]
    start = time.perf_counter()
    subprocess.run([*command, "-j", str(workers), "--no-resume"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, table.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="only the runs whose names hold this text")
    parser.add_argument("--keep", type=Path, help="an existing folder for the batch file and its tables")
    arguments = parser.parse_args()
    runs = sorted(path for path in CORPUS.glob("*") if path.is_dir() and arguments.only in path.name)
    if not runs:
        parser.error(f"no runs in {CORPUS}: set EVIDENCESENS_CORPUS")
    chains = [
        {"path": str(path.resolve()), "name": path.name, **SETTINGS.get(path.name, {})} for path in runs
    ]
    with tempfile.TemporaryDirectory() as scratch:
        batch = (arguments.keep or Path(scratch)) / "corpus.yaml"
        batch.write_text(json.dumps({"chains": chains}, indent=1))  # JSON is also YAML.
        (one, first), (two, second) = timed_batch(batch, 1), timed_batch(batch, 2)
    rows = list(csv.DictReader(first.decode().splitlines()))
    print(f"{len(runs)} runs, {len(rows)} rows: {dict(Counter(row['status'] for row in rows))}")
    for row in rows:
        if row["status"] == "failed":
            print(f"failed: {row['chain']}, {row['question']}: {row['reason']}")
    print(f"one worker {one:.1f} s; two workers {two:.1f} s; {one / two:.2f} times as fast")
    print("the two tables are identical" if first == second else "THE TWO TABLES DIFFER")
    sys.exit(first != second)


if __name__ == "__main__":
    main()
