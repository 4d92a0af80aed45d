"""Every limit that can withhold an answer. The manual's table of limits is made from this file.

Each is annotated with the stage that applies it and with what it decides. Constants that only steer a fit, and
limits on the size of the input, stand beside the code that uses them.
"""

from typing import Annotated

MAX_K_HAT: Annotated[
    float,
    "Importance weights",
    "The Pareto tail index above which a weighted mean cannot be trusted (Vehtari et al. 2024).",
] = 0.7
MAX_NORMALISATION_ERROR: Annotated[
    float,
    "Priors",
    "The relative error to which a prior with cuts or other extra factors must be integrated.",
] = 0.05
REUSE_ESS_FRACTION: Annotated[
    float,
    "Importance weights",
    "At or above this ESS fraction the original flow serves. Below it a flow is retrained, and the rows that "
    "are left are counted (Hu & McEwen 2026).",
] = 0.95
MIN_EFFECTIVE_ROWS_FOR_WEIGHTS: Annotated[
    int,
    "Importance weights",
    "The effective rows that new weights must leave, after autocorrelation. With fewer, neither k-hat nor the"
    " jackknife error is reliable.",
] = 50
MAX_UNCOVERED: Annotated[
    float,
    "Importance weights",
    "The most that regions without rows may move ln B, whatever its error.",
] = 0.02
MAX_UNCOVERED_WITHIN_ERROR: Annotated[
    float,
    "Importance weights",
    "Regions without rows may also move ln B by as much as its own error, up to this.",
] = 0.1
DISAGREEMENT_ERRORS: Annotated[
    int,
    "Cross-checks",
    "Two of our estimates of one number disagree if they differ by more than this many joint errors.",
] = 4
MAX_FLOW_WEIGHTS_GAP: Annotated[
    float,
    "Cross-checks",
    "A retrained flow and the average weight that disagree put their gap in the error. Past this gap the rows"
    " themselves are in doubt.",
] = 0.5
MIN_OTHER_CHAIN_ROWS: Annotated[
    int,
    "Another chain as prior or data",
    "The effective rows that a chain needs for a density to be fitted to it.",
] = 100
MIN_OTHER_CHAIN_LOCAL_ROWS: Annotated[
    int,
    "Another chain as prior or data",
    "The effective rows that it needs where the new posterior lies. They only check the fitted density, so "
    "few will do.",
] = 15
MAX_OTHER_CHAIN_ERROR: Annotated[
    float,
    "Another chain as prior or data",
    "The largest error that the fitted density may add to ln B.",
] = 0.5
MAX_OTHER_CHAIN_CUT_OFF: Annotated[
    float,
    "Another chain as prior or data",
    "The fraction of the joint posterior that may lie past the other chain's prior, where its likelihood is "
    "not known.",
] = 0.02
MIN_DENSITY_RATIO_ROWS: Annotated[
    int,
    "Density ratios (`hyper`)",
    "The effective rows that must bear on a density. This and the next two are RoBMA's limits, kept so that "
    "results can be compared.",
] = 20
MAX_DENSITY_RATIO_SHARE: Annotated[
    float,
    "Density ratios (`hyper`)",
    "The heaviest row's largest share of a density.",
] = 0.5
MAX_DENSITY_RATIO_ERROR: Annotated[
    float,
    "Density ratios (`hyper`)",
    "A density's largest relative error.",
] = 0.25
POOLED_CONTRADICTION_ERRORS: Annotated[
    int,
    "Pooling",
    "Two runs contradict each other if they differ by this many errors, and by more than the next two limits. It is "
    "high because there are dozens of comparisons, with errors from as few as 20 batches.",
] = 5
MAX_POOLED_SHIFT: Annotated[
    float,
    "Pooling",
    "The difference in a parameter's mean or spread that is too small to matter, in posterior standard deviations.",
] = 0.15
MAX_POOLED_LOG_DIFFERENCE: Annotated[
    float, "Pooling", "The difference in ln Z or in the mean ln L that is too small to matter."
] = 0.05
