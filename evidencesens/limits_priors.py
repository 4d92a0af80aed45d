"""Limits on priors that can withhold an answer."""

from typing import Annotated

MAX_RELATION_MISFIT: Annotated[
    float,
    "Priors",
    "How far a formula that is learned for a derived column may be from it, as a fraction of the column's spread, "
    "times the number of posterior widths over which the prior extends. A cut or factor on the column is "
    "normalised only with such a formula.",
] = 0.01
MAX_NORMALISATION_K_HAT: Annotated[
    float,
    "Priors",
    "The Pareto tail index of the draws that integrate a prior with extra factors. Above it they have no variance, "
    "so their scatter says nothing of the error.",
] = 0.5
