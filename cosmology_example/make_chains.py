"""Remake `chains/` with Cobaya and dynesty: `python -m cosmology_example.make_chains DATA_FOLDER`."""

from __future__ import annotations

import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import cobaya
import dynesty
import numpy as np
from anesthetic import NestedSamples
from scipy.special import ndtri

from cosmology_example.likelihood import BKP, DATA_VARIABLE, FIXED
from cosmology_example.quadrature import answers, marginal_likelihood
from evidencesens.arrays import Floats
from evidencesens.stats.convergence import effective_sizes
from evidencesens.stats.weighted import kish

Record = dict[str, Any]

CHAINS = 4
LIVE_POINTS = 500
# Rows left out of each chain when counting its effective rows. The files keep them.
BURN_IN_ROWS = 300
LOG_R_RANGE = (-5.0, math.log10(0.5))
DUST_PRIOR = "BBdust ~ uniform(0, 15); BBbetadust ~ normal(1.59, 0.11)"
LABELS = {
    "r": "r",
    "logr": r"\log_{10} r",
    "BBdust": r"A_{B,\mathrm{dust}}",
    "BBbetadust": r"\beta_{B,\mathrm{dust}}",
}
RANGES = {"r": (0.0, 0.5), "logr": LOG_R_RANGE}


def prior_text(tensors: str | None) -> str:
    first = "{} ~ uniform({:.16g}, {:.16g})".format(tensors, *RANGES[tensors]) if tensors else "r = 0"
    return f"{first}; {DUST_PRIOR}"


def cobaya_input(tensors: str, rows: int, seed: int) -> Record:
    """`tensors` names the parameter that is sampled uniformly: r or logr."""

    def sampled(name: str, prior: Record, proposal: float) -> Record:
        return {name: {"prior": prior, "proposal": proposal, "latex": LABELS[name]}}

    low, high = RANGES[tensors]
    params = sampled(tensors, {"min": low, "max": high}, 0.03 if tensors == "r" else 1.2)
    params |= sampled("BBdust", {"min": 0, "max": 15}, 0.8)
    params |= sampled("BBbetadust", {"dist": "norm", "loc": 1.59, "scale": 0.11}, 0.1)
    mcmc = {
        "seed": seed,
        # The length is set in advance, not by R - 1.
        "max_samples": rows,
        "Rminus1_stop": 0,
        "learn_every": 500,
        # Oversampling the only block makes Cobaya thin by 4, which keeps the files small.
        "blocking": [[4, list(params)]],
        "measure_speeds": False,
    }
    if tensors == "logr":
        params["logr"]["drop"] = True
        params["r"] = {"value": "lambda logr: 10**logr", "latex": LABELS["r"]}
    return {
        "likelihood": {"bkp": {"class": "cosmology_example.likelihood.BKP"}},
        "params": params | FIXED,
        "sampler": {"mcmc": mcmc},
        "output": "bkp",
    }


def run_cobaya(folder: Path, *, tensors: str, rows: int, first_seed: int) -> Record:
    """Separate seeded runs stand in for MPI. The side files are those of the first."""
    folder.mkdir(exist_ok=True)
    calls, tables = 0, []
    for number in range(1, CHAINS + 1):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            _, sampler = cobaya.run(cobaya_input(tensors, rows, first_seed + number - 1))
            calls += sampler.model.likelihood["bkp"].calls
            tables.append(sampler.products()["sample"].data[["weight", tensors]].to_numpy()[BURN_IN_ROWS:])
            shutil.copy("bkp.1.txt", folder / f"bkp.{number}.txt")
            for ending in ["input.yaml", "updated.yaml", "covmat"] if number == 1 else []:
                shutil.copy(f"bkp.{ending}", folder)
    table = np.concatenate(tables)
    members = np.split(np.arange(len(table)), np.cumsum([len(part) for part in tables])[:-1])
    return {
        "root": f"{folder.name}/bkp",
        "sampler": "cobaya",
        "version": version("cobaya"),
        "prior": prior_text(tensors),
        "likelihood_calls": calls,
        "rows": len(table) + CHAINS * BURN_IN_ROWS,
        "effective_rows": round(effective_sizes(table[:, 1:], table[:, 0], members)[0]),
    }


def run_dynesty(folder: Path, *, tensors: str | None, seed: int) -> Record:
    likelihood = BKP()
    names = [name for name in (tensors, "BBdust", "BBbetadust") if name]

    def transform(unit: Floats) -> Floats:
        first = [np.interp(unit[0], [0, 1], RANGES[tensors])] if tensors else []
        return np.array([*first, 15 * unit[-2], 1.59 + 0.11 * ndtri(unit[-1])])

    def log_likelihood(x: Floats) -> float:
        r = {"r": x[0], "logr": 10 ** x[0], None: 0.0}[tensors]
        return likelihood.fiducial(r, x[-2], x[-1])

    sampler = dynesty.NestedSampler(
        log_likelihood, transform, len(names), nlive=LIVE_POINTS, rstate=np.random.default_rng(seed)
    )
    sampler.run_nested(dlogz=0.01, print_progress=False)
    results = sampler.results
    # A point is born at the likelihood of the one whose slot it took.
    births = np.full(len(results.logl), -np.inf)
    for slot in range(LIVE_POINTS):
        thread = np.flatnonzero(results.samples_id == slot)
        births[thread[1:]] = results.logl[thread[:-1]]
    labels = {name: f"${LABELS[name]}$" for name in names}
    frame = NestedSamples(results.samples, columns=names, logL=results.logl, logL_birth=births, labels=labels)
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "bkp.csv")
    return {
        "root": f"{folder.name}/bkp.csv",
        "sampler": "dynesty",
        "version": version("dynesty"),
        "prior": prior_text(tensors),
        "likelihood_calls": likelihood.calls,
        "rows": len(frame),
        "effective_rows": round(kish(results.logwt)),
        "log_z": round(results.logz[-1], 4),
        "log_z_err": round(results.logzerr[-1], 4),
        "anesthetic_log_z": round(frame.logZ(), 4),
    }


RUNS: dict[str, Callable[[Path], Record]] = {
    "bkp_uniform_r": partial(run_cobaya, tensors="r", rows=11500, first_seed=1),
    "bkp_log_r": partial(run_cobaya, tensors="logr", rows=6000, first_seed=11),
    "bkp_uniform_r_nested": partial(run_dynesty, tensors="r", seed=21),
    "bkp_log_r_nested": partial(run_dynesty, tensors="logr", seed=22),
    "bkp_no_tensors_nested": partial(run_dynesty, tensors=None, seed=23),
}


def timed(run: Callable[[Path], Record], folder: Path) -> Record:
    cpu, wall = time.process_time(), time.perf_counter()
    record = run(folder)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    return record | {"cpu_seconds": round(cpu, 1), "wall_seconds": round(wall, 1)}


def quadrature(out: Path) -> Record:
    marginal = marginal_likelihood(np.vectorize(BKP().fiducial))
    r = np.linspace(0, 0.5, 501)
    header = "r, and ln L averaged over the dust priors"
    np.savetxt(out / "bkp_marginal_r.txt", np.c_[r, marginal(r)], fmt=["%.3f", "%.6f"], header=header)
    return answers(marginal)


@click.command(help=__doc__)
@click.argument("data_folder", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), default="chains")
@click.option("--only", type=click.Choice([*RUNS, "quadrature"]), multiple=True, help="Remake just this.")
def main(data_folder: str, out: Path, only: tuple[str, ...]) -> None:
    # Through the environment, so that the YAML files name no folder.
    os.environ[DATA_VARIABLE] = data_folder
    out.mkdir(parents=True, exist_ok=True)
    index = out / "runs.json"
    for name in only or [*RUNS, "quadrature"]:
        record = timed(RUNS[name], out / name) if name in RUNS else quadrature(out)
        records = json.loads(index.read_text()) if index.exists() else {}
        index.write_text(json.dumps(dict(sorted((records | {name: record}).items())), indent=2) + "\n")


if __name__ == "__main__":
    main()
