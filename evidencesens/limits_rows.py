"""Limits on how far the rows may be from a sample of the posterior."""

from typing import Annotated

MAX_STEIN_SCATTER: Annotated[
    float,
    "Audit: rows against ln P",
    "The largest scatter of the stored ln P about a polynomial whose gradient is used to test the rows. One sampled "
    "parameter with no column leaves 0.71, and can explain any mismatch.",
] = 0.55
MISMATCH_SIGMAS: Annotated[
    float,
    "Audit: rows against ln P",
    "The standard errors by which the rows must differ from the stored ln P, in the worst of about four tests for "
    "each parameter, for the difference to count.",
] = 4
MAX_ROW_MISMATCH: Annotated[
    float,
    "Audit: rows against ln P",
    "For rows that cannot be reweighted, the most by which their mismatch with the stored ln P may move a mean, in "
    "standard deviations, or the logarithm of a variance. It enters the errors only to first order.",
] = 0.35
MAX_CORRECTED_WIDENING: Annotated[
    float,
    "Audit: rows against ln P",
    "The factor, beyond chance, by which reweighting to the stored ln P may widen a parameter. Rows that are too "
    "narrow may have been drawn with data or a prior that the stored ln P lacks.",
] = 1.03
MIN_IGNORED_LOG_LIKELIHOOD_SCATTER: Annotated[
    float,
    "Audit: rows against ln P",
    "Rows that follow the prior are refused if ln L varies over them by more than this, in a way that their positions "
    "predict.",
] = 0.7
MAX_UNFINISHED_FRACTION: Annotated[
    float,
    "Audit: nested runs",
    "The fraction of Z that may lie within the last contour of a run that lacks its final live points. Less enters "
    "the errors.",
] = 0.02
MIN_WEIGHT_COLUMN_SPAN: Annotated[
    float,
    "Audit: columns",
    "A column with no stated role that is never negative may hold weights if its 99% point is this many times its 1% "
    "point. A limit on a positive parameter gives about 200, and an exponential 460.",
] = 1000
SECOND_OPINION_ERRORS: Annotated[
    int,
    "Cross-checks",
    "If the sampler's own ln Z lies more than this many joint errors from ours, half of the gap enters our error.",
] = 3
