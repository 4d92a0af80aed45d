"""Limits of the readers and of the rerun files that can withhold an answer."""

from typing import Annotated

MAX_WEIGHT_OUTSIDE_WARM_BOX: Annotated[
    float,
    "Reading",
    "The fraction of the posterior that may lie outside the smallest box whose rows are kept from an UltraNest "
    "run that was started warm. If no box holds the rest, the run is refused.",
] = 0.005
MAX_ROWS_LACKING_AT_EDGE: Annotated[
    float,
    "Reading",
    "The effective rows that may be lacking just beyond the last row of a chain that CosmoSIS or bilby has "
    "reweighted. With more, the new range is wider than the sampled one, and is cut to it or asked for.",
] = 20
MAX_CONSTRAINT_MISFIT: Annotated[
    float,
    "Reading",
    "How far ln of the fraction of the prior that bilby's constraints keep may be from the one in its stored ln "
    "prior. bilby finds that by Monte Carlo and rounds it, which explains half of this.",
] = 0.04
MAX_TABLE_MISFIT: Annotated[
    float,
    "Reading",
    "The fraction of a prior's mass that its table in a rerun file may misplace, as the sampler reads it. With "
    "more, the file says that it cannot state the prior.",
] = 0.003
