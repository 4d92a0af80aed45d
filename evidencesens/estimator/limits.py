"""The limits at which the estimator withholds ln Z."""

from typing import Annotated

MAX_FLOW_PARAMETERS: Annotated[
    int,
    "Evidence",
    "The most sampled parameters for which ln Z is fitted. The cost of the first fit grows as the sixth power of "
    "their number.",
] = 100
MIN_EFFECTIVE_ROWS_FOR_FLOW: Annotated[
    int,
    "Evidence",
    "The fewest effective rows to which a flow is fitted. The audit asks more of a chain, to judge its convergence, "
    "but this limit also meets rows that were reweighted after the audit passed them.",
] = 30
MIN_SPARE_ROWS_PER_FOLD: Annotated[
    int,
    "Evidence",
    "How many more distinct rows than parameters each half of the chain must be worth, for it to have a covariance.",
] = 10
MIN_RELATIVE_WIDTH: Annotated[
    float,
    "Evidence",
    "Standardised rows that are thinner than this in some direction are tied by an exact relation. Below it, the "
    "smallest variance is lost in rounding.",
] = 1e-6
MIN_RIDGE_FALL: Annotated[
    float,
    "Evidence",
    "Across a thin ridge of rows, ln(L pi) must show this fraction of the fall that the ridge's width implies. "
    "A real ridge shows all of it, and a derived column none.",
] = 0.1
MIN_GAUSSIAN_CORRELATION: Annotated[
    float,
    "Evidence",
    "The lowest correlation of the stored ln(L pi) with the log density of a Gaussian fitted to the rows. It is near "
    "-1 if the sign of ln L is wrong.",
] = -0.9
MIN_UNCUT_TARGET: Annotated[
    float,
    "Evidence",
    "A target is passed over for the next if unstated cuts leave less than this fraction of it, which is too little "
    "to measure or to test.",
] = 0.05
MIN_FOLD_COVERAGE: Annotated[
    float,
    "Evidence",
    "The fraction of each half of the chain that a target fitted to the other half must reach. A good target "
    "reaches nearly all of it.",
] = 0.2
MIN_DENSITY_SLOPE: Annotated[
    float,
    "Evidence",
    "The lowest slope of the rows' log density against the stored ln(L pi). It is 1 for a sound chain, and 0.5 if "
    "the stored values are doubled.",
] = 0.65
MAX_DENSITY_SLOPE: Annotated[
    float,
    "Evidence",
    "The highest slope of the rows' log density against the stored ln(L pi). It is 2 if the stored values are halved.",
] = 1.5
MAX_HARMONIC_TAIL_INDEX: Annotated[
    float,
    "Evidence",
    "The largest tail index of the harmonic mean's terms. Above it a few rows decide the sum, as with importance "
    "weights.",
] = 0.7
MAX_LEAK: Annotated[
    float,
    "Evidence",
    "The largest fraction of the target that may lie where the rows are not. A smaller leak is counted in the "
    "error, and one of this size alone nearly fills the largest error allowed.",
] = 0.22
MAX_CUT_AWAY: Annotated[
    float,
    "Evidence",
    "The largest fraction of the target that unstated cuts may remove. Beyond it, rows in so small a part of their "
    "stored posterior are taken for a chain that has not converged.",
] = 0.8
MAX_FLOW_LOG_Z_ERROR: Annotated[
    float,
    "Evidence",
    "The largest error with which ln Z is given. The parts of the error are first-order estimates, which a larger "
    "error would strain.",
] = 0.35
MAX_CONDITIONAL_SCATTER: Annotated[
    float,
    "Conditional flow",
    "The largest held-out scatter of a flow whose conditional density is used. At this scatter it is typically "
    "wrong by a factor of two.",
] = 0.7
MAX_CONDITIONAL_LEAK: Annotated[
    float,
    "Conditional flow",
    "The largest fraction of that flow which may lie where the rows are not, since a conditional density cannot be "
    "renormalised for it.",
] = 0.05
