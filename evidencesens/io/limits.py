"""The limits by which a reader refuses a run, or leaves its prior unknown."""

from typing import Annotated

MAX_UNSAMPLED_EVIDENCE_FRACTION: Annotated[
    float,
    "Reading",
    "The fraction of Z that may lie within the last contour of dynesty results that lack their final live "
    "points. With more, the peak of the posterior is missing and the results are refused.",
] = 0.005
MAX_BILBY_PRIOR_MISFIT: Annotated[
    float,
    "Reading",
    "The scatter between bilby's stored ln prior and our tables of its gravitational-wave priors. The tables "
    "are good to 0.001, so a larger scatter means another cosmology, and those priors count as unknown.",
] = 0.02
MAX_UNIT_CUBE_MISFIT: Annotated[
    float,
    "Reading",
    "How far a recovered prior's cumulative distribution may be from a nested sampler's unit-cube coordinate, "
    "on any row. Single precision or a text file explains this much.",
] = 2e-6
MIN_UNIT_CUBE_ROWS: Annotated[
    int,
    "Reading",
    "The rows that are needed to recover a prior from unit-cube points: several times the four numbers of "
    "the richest family that is tried.",
] = 20
MIN_UNIT_CUBE_SPAN: Annotated[
    float,
    "Reading",
    "The part of the unit interval that those points must span. From less, the prior's limits would be a long "
    "extrapolation.",
] = 0.25
