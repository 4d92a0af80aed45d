"""Every study that the manual quotes, one after another, written to `benchmarks/out/bench.md` as each ends.

It takes several hours on two cores, and needs an idle machine. A study that fails is named at the end.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "benchmarks" / "out" / "bench.md"
# One of each family. harmonic would take hours over the largest problems.
BESIDE_HARMONIC = (
    *("gw_5000", "injection_over_phase", "planets_3_ordered", "planets_3_switching"),
    *("spectrum_2000", "3x2pt_1500", "dense_30", "population_100"),
)
# The timings come first, since they are the quickest.
STUDIES = (
    "commands others",
    "commands each",
    "published",
    "sweeps",
    "power",
    "reading peers",
    "reading large",
    "batches",
    "cluster",
    "audit_study",
    "audit_study speed",
    "density_ratios",
    "pooling",
    "theory",
    "prior_changes random",
    "prior_changes bkp --chains 40",
    "broken_runs --first-seed 5000",
    "holes",
    "calibration --first-seed 3000 --fresh",
    "far.extrapolation study",
    "far.extrapolation dark-energy",
    "far.extrapolation nuisances",
    "far.extrapolation traps",
    "far.top_up dark-energy",
    "far.top_up nuisances",
    "far.top_up study",
    "far.peers",
    "far.real_codes camb benchmarks/out/camb",
    "far.real_codes cosmosis benchmarks/out/cosmosis",
    "against_harmonic",
    "fields --first-seed 3000",
    "fields --first-seed 3000 --harmonic --problem " + " --problem ".join(BESIDE_HARMONIC),
    "fields --first-seed 3000 --seeds 2 --sampler dynesty --problem 3x2pt_5000 --problem planets_2_ordered",
)


@click.command(help=__doc__)
@click.argument("only", nargs=-1)
def main(only: tuple[str, ...]) -> None:
    OUTPUT.parent.mkdir(exist_ok=True)
    failed = []
    with OUTPUT.open("w") as output:
        for study in (study for study in STUDIES if not only or study.startswith(only)):
            click.echo(f"python -m benchmarks.{study}", err=True)
            print(f"\n## python -m benchmarks.{study}\n", file=output, flush=True)
            arguments = [sys.executable, "-m", *f"benchmarks.{study}".split()]
            if subprocess.run(arguments, cwd=ROOT, stdout=output, check=False).returncode:
                failed.append(study)
    click.echo(OUTPUT.read_text())
    if failed:
        raise click.ClickException("these failed: " + "; ".join(failed))


if __name__ == "__main__":
    main()
