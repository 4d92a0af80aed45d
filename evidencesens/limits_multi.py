"""Limits on comparisons between runs, and on the Fisher divergence."""

from typing import Annotated

MAX_FISHER_UNSEEN: Annotated[
    float,
    "Fisher divergence",
    "The most that a peak of the squared gradient between or beside the rows may add, as a fraction of the "
    "divergence. A smaller one is counted in the error.",
] = 0.25
