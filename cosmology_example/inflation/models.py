"""The models. Those with no closed form are Python functions, from the same source as `closed_forms.yaml`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cosmology_example.inflation.slow_roll import predictions
from evidencesens.arrays import Floats
from evidencesens.io.model_files import read_models

CLOSED_FORMS = Path(__file__).with_name("closed_forms.yaml")


def from_potential(
    potential: Callable[[Floats, Floats], Floats], prior: str, slow: float, fast: float
) -> Any:
    """A potential of x and a scale mu, which has that `prior`. Inflation ends between x = `slow` mu and `fast` mu."""

    def slow_roll(N: Floats, mu: Floats) -> tuple[Floats, Floats]:
        return predictions(lambda x: potential(x, mu), N, slow * mu, fast * mu)

    return {"N": "uniform(50, 60)", "mu": prior, ("n_s", "r"): slow_roll}


MODELS = read_models(str(CLOSED_FORMS)) | {
    # SFI
    "hilltop, p = 2": from_potential(lambda x, mu: 1 - (x / mu) ** 2, "loguniform(10, 100)", 0, 1),
    "hilltop, p = 4": from_potential(lambda x, mu: 1 - (x / mu) ** 4, "loguniform(1, 100)", 0, 1),
    "hilltop, p = 6": from_potential(lambda x, mu: 1 - (x / mu) ** 6, "loguniform(1, 100)", 0, 1),
    # DWI
    "double well": from_potential(lambda x, mu: ((x / mu) ** 2 - 1) ** 2, "loguniform(10, 100)", 0, 1),
    # MHI
    "mutated hilltop": from_potential(lambda x, mu: 1 - 1 / np.cosh(x / mu), "loguniform(0.1, 10)", 20, 0),
    # LI, whose alpha is mu here.
    "loop": from_potential(lambda x, mu: 1 + mu * np.log(x), "loguniform(0.001, 0.1)", 10, 0.2),
    # RGI, whose alpha is mu^2 here.
    "radion gauge": from_potential(lambda x, mu: x**2 / (mu**2 + x**2), "loguniform(0.1, 10)", 20, 0),
    # BI and KKLTI
    "brane, p = 2": from_potential(lambda x, mu: 1 - (mu / x) ** 2, "loguniform(0.1, 10)", 20, 1),
    "KKLT, p = 4": from_potential(lambda x, mu: 1 / (1 + (mu / x) ** 4), "loguniform(0.1, 10)", 20, 0),
}
