"""Every limit that can withhold an answer. The manual's table of limits is made from this file.

Each is annotated with the stage that applies it and with what it decides. Constants that only steer a fit, and
limits on the size of the input, stand beside the code that uses them.
"""

from typing import Annotated

MAX_K_HAT: Annotated[
    float,
    "Importance weights",
    "The Pareto tail index above which a weighted mean cannot be trusted (Vehtari et al. 2024).",
] = 0.7
MAX_NORMALISATION_ERROR: Annotated[
    float,
    "Priors",
    "The relative error to which a prior with cuts or other extra factors must be integrated.",
] = 0.05
