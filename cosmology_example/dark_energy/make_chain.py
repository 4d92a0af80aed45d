"""Remake `chains/dark_energy/` with Cobaya: `python -m cosmology_example.dark_energy.make_chain`."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import chdir
from typing import Any

import cobaya

from cosmology_example.dark_energy.exact import CENTRE, WIDTHS
from cosmology_example.dark_energy.likelihood import BOX, FOLDER

CHAINS, ROWS = 4, 2500
LABELS = {
    "H0": "H_0",
    "ombh2": r"\Omega_\mathrm{b} h^2",
    "omch2": r"\Omega_\mathrm{c} h^2",
    "w": "w_0",
    "wa": "w_a",
}


def cobaya_input(seed: int) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for (name, (lo, hi)), centre, width in zip(BOX.items(), CENTRE.tolist(), WIDTHS.tolist(), strict=True):
        start = {"dist": "norm", "loc": centre, "scale": width / 10}
        params[name] = {
            "prior": {"min": lo, "max": hi},
            "ref": start,
            "proposal": width / 5,
            "latex": LABELS[name],
        }
    params["omegam"] = {
        "derived": "lambda H0, ombh2, omch2: (ombh2 + omch2 + 0.06 / 93.14) / (H0 / 100)**2",
        "latex": r"\Omega_\mathrm{m}",
    }
    module = "cosmology_example.dark_energy.likelihood"
    # The length is set in advance, not by R - 1. Oversampling the only block makes Cobaya thin by 2.
    mcmc = {"seed": seed, "max_samples": ROWS, "Rminus1_stop": 0, "learn_proposal_Rminus1_max": 100}
    return {
        "likelihood": {"bao_cmb_sn": f"import_module('{module}').log_likelihood"},
        "params": params,
        "sampler": {"mcmc": mcmc | {"blocking": [[2, list(BOX)]], "measure_speeds": False}},
        "output": "w0wa",
    }


def main() -> None:
    """Separate seeded runs stand in for MPI. The side files are those of the first."""
    for number in range(1, CHAINS + 1):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            cobaya.run(cobaya_input(number))
            shutil.copy("w0wa.1.txt", FOLDER / f"w0wa.{number}.txt")
            for ending in ["input.yaml", "updated.yaml", "covmat"] if number == 1 else []:
                shutil.copy(f"w0wa.{ending}", FOLDER)


if __name__ == "__main__":
    main()
