"""The limits of the importance weights that can withhold an answer."""

from typing import Annotated

MIN_MIXTURE_PART_ROWS: Annotated[
    int,
    "Importance weights",
    "The effective rows that each Gaussian of a mixture on several parameters needs. A part with fewer counts as a"
    " region without rows.",
] = 20
MAX_UNSEEN_RISE: Annotated[
    float,
    "Importance weights",
    "Where the outermost rows show no slope, ln L is allowed to rise by this much beyond them. The rise enters the"
    " bound on regions without rows.",
] = 1.5
