"""Log or uniform prior on r? Answered from the uniform-prior chain alone, beside the real reruns."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from rich.console import Console

import evidencesens as es
from cosmology_example.figure import draw
from evidencesens.results import UnderPrior
from evidencesens.tables.as_terminal import renderable
from evidencesens.tables.numerals import log_number
from evidencesens.tables.parts import Table, TableCell

HERE = Path(__file__).resolve().parent
CHAINS = HERE.parent / "chains"
# The prior on r, and the folder of the run that was made under it.
PRIORS = {"r ~ uniform(0, 0.5)": "bkp_uniform_r", "r ~ loguniform(1e-5, 0.5)": "bkp_log_r"}


def cells(row: UnderPrior, against_none: tuple[float | None, float | None]) -> list[TableCell]:
    limit = row.summary("r")
    return [
        log_number(row.log_z, row.log_z_err),
        log_number(*against_none, signed=True),
        f"{limit.upper_95:.4f} ± {limit.upper_95_err:.4f}",
    ]


def nested_cells(runs: dict[str, Any], folder: str) -> list[TableCell]:
    """dynesty's own evidences, which take two runs for a Bayes factor."""
    run, none = runs[f"{folder}_nested"], runs["bkp_no_tensors_nested"]
    error = (run["log_z_err"] ** 2 + none["log_z_err"] ** 2) ** 0.5
    samples = es.read(
        CHAINS / run["root"], define="r = 10**logr" if "logr" in run["prior"] else None, sampled=sampled(run)
    )
    limit = es.evidence(samples).summary("r")
    return [
        log_number(run["log_z"], run["log_z_err"]),
        log_number(run["log_z"] - none["log_z"], error, signed=True),
        f"{limit.upper_95:.4f} ± {limit.upper_95_err:.4f}",
    ]


def sampled(run: dict[str, Any]) -> list[TableCell]:
    return [statement.split()[0] for statement in run["prior"].split(";")]


def main(figure: Path = HERE / "out" / "prior_on_r.png") -> None:
    runs = json.loads((CHAINS / "runs.json").read_text())
    start = time.perf_counter()
    result = es.compare(CHAINS / "bkp_uniform_r" / "bkp", list(PRIORS)[1:], null="r = 0")
    seconds = time.perf_counter() - start
    ours: list[UnderPrior] = [result.original, *result.alternatives]
    rerun = es.compare(CHAINS / "bkp_log_r" / "bkp", null="r = 0").original

    rows = []
    for (prior, folder), row in zip(PRIORS.items(), ours, strict=True):
        truth, none = runs["quadrature"][prior], runs["quadrature"]["r = 0"]["log_z"]
        rows.append([prior, "the uniform chain", *cells(row, (row.log_bf_vs_null, row.log_bf_vs_null_err))])
        if row is not result.original:
            rows.append(["", "MCMC rerun", *cells(rerun, (rerun.log_bf_vs_null, rerun.log_bf_vs_null_err))])
        rows.append(["", "nested rerun", *nested_cells(runs, folder)])
        rows.append(
            [
                "",
                "quadrature",
                f"{truth['log_z']:.4f}",
                f"{truth['log_z'] - none:+.4f}",
                f"{truth['r_95']:.4f}",
            ]
        )

    console = Console(highlight=False, markup=False, width=110)
    console.print("BICEP2/Keck + Planck B modes. ln B above 0 favours tensors; below 0, r = 0.\n")
    console.print(
        renderable([Table(["prior", "from", "ln Z", "ln B, tensors vs none", "95% limit on r"], rows)])
    )
    console.print(f"\nevidencesens: 0 likelihood calls, {seconds:.1f} s on this machine, start-up included")
    for name, folders in (
        ("nested reruns", [f for f in runs if f.endswith("_nested")]),
        ("MCMC rerun", ["bkp_log_r"]),
    ):
        calls, cpu = (
            sum(runs[folder][key] for folder in folders) for key in ("likelihood_calls", "cpu_seconds")
        )
        console.print(f"{name}: {calls:,} likelihood calls, {cpu:.0f} s as recorded")
    figure.parent.mkdir(exist_ok=True)
    draw(dict(zip(PRIORS, ours, strict=True)), rerun, result.null, runs).savefig(figure, dpi=160)
    console.print(
        f"figure: {figure.relative_to(Path.cwd()) if figure.is_relative_to(Path.cwd()) else figure}"
    )


if __name__ == "__main__":
    main()
