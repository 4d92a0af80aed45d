"""Limits of the estimator."""

from __future__ import annotations

from typing import Annotated

HARMONIC_TAIL_SIGMAS: Annotated[
    float,
    "Evidence",
    "The tail index of the harmonic mean's terms must be below its limit by this many standard errors. A target that "
    "has missed a thin ridge has an index of 1, which a short run shows as 0.6 to 0.8.",
] = 2.5
