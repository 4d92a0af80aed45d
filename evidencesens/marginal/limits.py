"""The limits of the marginal route that can withhold an answer."""

from typing import Annotated

from evidencesens.limits import DISAGREEMENT_ERRORS  # noqa: F401

MAX_MARGINAL_PARAMETERS: Annotated[
    int,
    "The marginal route",
    "The most parameters whose joint marginal likelihood is fitted. A chain has too few rows near any one point in"
    " more dimensions.",
] = 3
MAX_MARGINAL_ERROR: Annotated[
    float,
    "The marginal route",
    "The largest error of ln B that the route reports. The error is worked out to first order, which fails once B"
    " is this uncertain.",
] = 0.4
MAX_MARGINAL_UNCOVERED: Annotated[
    float,
    "The marginal route",
    "The most that the new prior away from the rows may add to B, as a fraction, unless the error is larger.",
] = 0.05
MAX_MARGINAL_PAST_OLD_PRIOR: Annotated[
    float,
    "The marginal route",
    "The same for the part that the old prior excluded. It is tighter, since the lack of rows says nothing about"
    " the likelihood there.",
] = 0.01
MIN_MARGINAL_NEIGHBOURS: Annotated[
    int,
    "The marginal route",
    "A point is among the rows if this many independent rows lie within the next limit's distance.",
] = 5
MAX_NEIGHBOUR_DISTANCE: Annotated[
    tuple[float, float, float],
    "The marginal route",
    "That distance in posterior standard deviations, for one, two and three parameters. It grows because rows lie"
    " further apart in more dimensions. The values are empirical.",
] = (0.35, 0.55, 0.8)
MAX_MARGINAL_EXTRAPOLATION: Annotated[
    float,
    "The marginal route",
    "How far from the nearest row the fit is used outside the old prior, in posterior standard deviations.",
] = 0.25
MIN_ROWS_MISSING_AT_WALL: Annotated[
    int,
    "The marginal route",
    "A point lies behind a cut that the prior does not state if the empty space around it should hold this many"
    " independent rows. Chance leaves such a space about once in a million times.",
] = 14
MAX_WINDOW_DISAGREEMENT: Annotated[
    int,
    "The marginal route",
    "A fit to the rows' positions is discarded if one in a narrower window differs by more than this many errors.",
] = 4
