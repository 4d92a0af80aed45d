"""Limits of the marginal route's test of the other parameters."""

from typing import Annotated

OTHER_PARAMETERS_FALSE_ALARM: Annotated[
    float,
    "The marginal route",
    "How often chance may make another column seem to turn sharply where rows are moved to. Nearer rows are then "
    "used, and if there are too few the summaries and draws are withheld.",
] = 0.001
MAX_OTHER_PARAMETER_MISFIT: Annotated[
    float,
    "The marginal route",
    "The size of such a turn that is let through however significant it is, in that parameter's posterior standard "
    "deviations. It joins the errors of the summaries.",
] = 0.15
MIN_SLICE_WIDTH: Annotated[
    float,
    "The marginal route",
    "At fixed other parameters, the posterior near the new prior may be this fraction of its usual width. If it is "
    "narrower, the marginal likelihood may have a cusp there. A mere edge of the prior leaves it wider than this.",
] = 0.3
SLICE_WIDTHS_PER_WINDOW: Annotated[
    float,
    "The marginal route",
    "The fit and the moved rows then keep within this many times that fraction of a posterior standard deviation, "
    "and are withheld if too few rows lie there.",
] = 2.0
