"""The limits at which an analysis withholds a number or a reading."""

from typing import Annotated

CJS_NOISE_FACTOR: Annotated[
    float,
    "Power scaling",
    "By chance alone, a CJS sensitivity is seldom above this times sd(log density) / sqrt(effective rows). A "
    "quantity whose response to the prior is past the threshold but below that gets no reading.",
] = 0.5
UNKNOWN_PRIOR_CORRELATION_ERRORS: Annotated[
    int,
    "Power scaling",
    "A quantity is not called data-driven if its correlation with a parameter of unknown prior is past the "
    "threshold and past this many errors. Smaller correlations arise by chance.",
] = 3
MIN_SAMPLED_PRIOR_POWER: Annotated[
    float,
    "Power scaling",
    "The lowest power at which a joint prior is renormalised from its own draws. At one half, a Gaussian's draws "
    "give that integral an infinite variance.",
] = 0.6
MAX_POWER_INTEGRAL_TAIL: Annotated[
    float,
    "Power scaling",
    "The fraction of a scaled prior's integral that may lie in the outermost panels of the quadrature. An "
    "integral that converges has next to nothing there.",
] = 1e-3
MIN_EFFECTIVE_PRIOR_DRAWS: Annotated[
    int,
    "Power scaling",
    "The effective draws from a prior with cuts or other factors that contraction, overlap and shift need. They "
    "give its width to about 3%.",
] = 500
MIN_SHARED_DIMENSIONALITY_ERRORS: Annotated[
    int,
    "Tension",
    "A p-value needs the number of parameters that both data sets constrain to be this many errors above zero.",
] = 2
MIN_TENSION_CHI2: Annotated[
    float,
    "Tension",
    "d - 2 ln S cannot be negative for Gaussian posteriors. If it is below this by more than two estimates may "
    "disagree, the likelihoods' constants are in doubt and there is no p-value.",
] = -1.0
MAX_EXPORT_UNCOVERED: Annotated[
    float,
    "Export",
    "The fraction of an exported posterior that may lie past the old prior, where there are no rows. With more, "
    "ln Z from the exported rows would show the loss, so a store holds no ln L.",
] = 1e-3
