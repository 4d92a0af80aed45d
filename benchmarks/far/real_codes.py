"""Top-ups through Cobaya with CAMB, and through CosmoSIS's list sampler: `python -m benchmarks.far.real_codes`."""

from __future__ import annotations

import json
import os
import subprocess
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

import click
import numpy as np

import evidencesens as es
from benchmarks.far.dark_energy import true_log_z
from cosmology_example.dark_energy.exact import CENTRE, WIDTHS
from cosmology_example.dark_energy.likelihood import BOX, FOLDER, chi_square, measured

ROOT = Path(__file__).resolve().parents[2]


def camb_log_likelihood(_self: Any, ombh2: float, omch2: float) -> float:
    """The example's three data sets, with distances and sound horizons from CAMB."""
    theory, bao, z = _self.provider, measured("bao"), measured("supernovae")["z"]
    across, along = (
        (1 + bao["z"]) * theory.get_angular_diameter_distance(bao["z"]),
        299792.458 / theory.get_Hubble(bao["z"]),
    )
    kinds = {"D_M": across, "D_H": along, "D_V": np.cbrt(bao["z"] * across**2 * along)}
    distances = np.array([kinds[kind][i] for i, kind in enumerate(bao["quantity"])])
    total = chi_square("bao", distances / theory.get_param("rdrag"))
    total += chi_square(
        "supernovae", 5 * np.log10((1 + z) ** 2 * theory.get_angular_diameter_distance(z)) + 25
    )
    return (
        -float(
            total + chi_square("cmb", np.array([theory.get_param("thetastar") / 100, ombh2, ombh2 + omch2]))
        )
        / 2
    )


def camb_input(output: str, fixed: dict[str, float], rows: int) -> dict[str, Any]:
    z = np.union1d(measured("bao")["z"], measured("supernovae")["z"]).tolist()
    params: dict[str, Any] = {
        name: {"prior": {"min": lo, "max": hi}, "ref": centre, "proposal": width / 5}
        for (name, (lo, hi)), centre, width in zip(BOX.items(), CENTRE.tolist(), WIDTHS.tolist(), strict=True)
    }
    if fixed:  # Near the best fit of Lambda.
        params["H0"]["ref"], params["omch2"]["ref"] = 68.2, 0.1175
    needs = {"angular_diameter_distance": {"z": z}, "Hubble": {"z": z}, "rdrag": None, "thetastar": None}
    function = "import_module('benchmarks.far.real_codes').camb_log_likelihood"
    mcmc = {
        "seed": 1,
        "max_samples": rows,
        "Rminus1_stop": 0.02,
        "Rminus1_cl_stop": 1,
        "learn_proposal_Rminus1_max": 100,
    }
    return {
        "theory": {"camb": {"extra_args": {"dark_energy_model": "ppf"}}},
        "likelihood": {"background": {"external": function, "requires": needs}},
        "params": params | fixed,
        "sampler": {"mcmc": mcmc | {"covmat": str(FOLDER / "w0wa.covmat")}},
        "output": output,
        "timing": True,
    }


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.argument("folder", type=Path)
def camb(folder: Path) -> None:
    """A w0-wa run, Lambda from it by `--likelihood cobaya`, and a rerun of Lambda. It needs the extra `bench`."""
    import cobaya

    for name, fixed in (("w0wa", {}), ("lambda", {"w": -1.0, "wa": 0.0})):
        started = time.process_time()
        _, sampler = cobaya.run(camb_input(str(folder / name), fixed, 3000), force=True, debug=40)
        calls, seconds = sampler.model.likelihood["background"].timer.n, time.process_time() - started
        found = es.evidence(folder / name)
        click.echo(
            f"{name}: {calls} calls, {seconds:.0f} s, ln Z = {found.log_z} +- {found.log_z_err} {found.reason}"
        )
    started = time.process_time()
    row = es.compare(folder / "w0wa", "w = -1; wa = 0", likelihood="cobaya")[0]
    seconds = time.process_time() - started
    click.echo(
        f"top-up: {row.likelihood_calls} calls, {seconds:.0f} s, ln Z = {row.log_z} +- {row.log_z_err}"
    )


COSMOSIS_MODULE = f"""
import runpy, sys, types
sys.modules["evidencesens.arrays"] = types.SimpleNamespace(Floats=None)
model = runpy.run_path({str(ROOT / "cosmology_example/dark_energy/likelihood.py")!r})

def setup(options):
    return 1

def execute(block, config):
    block["likelihoods", "all_like"] = model["log_likelihood"](*(block["cosmo", name] for name in model["BOX"]))
    return 0
"""


@main.command()
@click.argument("folder", type=Path)
@click.option("--program", default="cosmosis", help="CosmoSIS's command.")
def cosmosis(folder: Path, program: str) -> None:
    """A w0-wa run of CosmoSIS, and Lambda from it by the rounds of `evidencesens points`."""

    def run(sampler: str, output: str, options: str) -> None:
        Path("run.ini").write_text(
            f"[runtime]\nsampler = {sampler}\nverbosity = silent\n[output]\nfilename = {output}\nformat = text\n"
            "[pipeline]\nmodules = all\nvalues = values.ini\nlikelihoods = all\n[all]\nfile = ./module.py\n"
            f"[{sampler}]\n{options}\n"
        )
        subprocess.run(
            [program, "run.ini"], check=True, env=os.environ | {"PYTHONPATH": ""}, capture_output=True
        )

    folder.mkdir(exist_ok=True)
    with chdir(folder):
        Path("module.py").write_text(COSMOSIS_MODULE)
        lines = (
            f"{name} = {lo:.4f} {centre} {hi:.4f}"
            for (name, (lo, hi)), centre in zip(BOX.items(), CENTRE, strict=True)
        )
        Path("values.ini").write_text("\n".join(["[cosmo]", *lines, ""]))
        np.savetxt("covmat.txt", np.loadtxt(FOLDER / "w0wa.covmat"))
        run("metropolis", "chain.txt", "samples = 24000\nnsteps = 1000\ncovmat = covmat.txt\nRconverge = -1")
        asked: dict[str, Any] = {"null": "w = -1; wa = 0", "save_calls": "calls.jsonl"}
        filled = None
        while (
            table := es.points("chain.txt", **asked, output="points.txt", filled=filled, overwrite=True)
        ).n_points:
            click.echo(json.dumps(table.to_dict()))
            run("list", filled := "filled.txt", "filename = points.txt")
        null = es.compare("chain.txt", **asked).null
    assert null is not None
    click.echo(f"ln Z = {null.log_z} +- {null.log_z_err}; exactly {true_log_z(1.0, w=-1, wa=0):.3f}")


if __name__ == "__main__":
    main()
