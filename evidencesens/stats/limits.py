"""The limits within which a column counts as a function of others, so that the audit withholds ln Z."""

from typing import Annotated

MAX_DERIVED_REMAINDER: Annotated[
    float,
    "Audit: columns",
    "A column is derived if a polynomial in the others leaves a heavy-tailed remainder below this fraction of its "
    "spread, as a converging series does.",
] = 3e-3
MAX_DERIVED_NOISE: Annotated[
    float,
    "Audit: columns",
    "A column is also derived if the polynomial leaves noise below this fraction of its spread, as a Boltzmann "
    "code does, and ln P does not depend on that noise.",
] = 0.025
MAX_DERIVED_NOISE_EFFECT: Annotated[
    float,
    "Audit: columns",
    "ln P does not depend on that noise if the noise moves it by less than this, RMS. A sampled Gaussian direction "
    "moves it by 0.71.",
] = 0.4
