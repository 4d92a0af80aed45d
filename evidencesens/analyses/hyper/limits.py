"""The limits of `hyper` that can withhold an answer, beyond those of its gate."""

from typing import Annotated

HYPER_CONTRADICTION_ERRORS: Annotated[
    float,
    "Density ratios (`hyper`)",
    "The sampled hyper-parameters contradict the stated model if a moment of their ranks is off by this many "
    "errors. It is high because each run takes several such tests, and a failure withholds every number.",
] = 5.0
MAX_HYPER_MISFIT: Annotated[
    float,
    "Density ratios (`hyper`)",
    "A moment that is off by less than this passes whatever its error, since the quadrature is not exact. The same "
    "share of the rows may be impossible under the stated model.",
] = 0.003
MIN_GATED_MODEL_SHARE: Annotated[
    float,
    "Density ratios (`hyper`)",
    "A model with no more than this share of a model average need not pass the gate: were it a hundred times "
    "larger, it would add 1%.",
] = 1e-4
