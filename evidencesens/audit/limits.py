"""The limits at which the audit withholds an answer, or warns that it is close to doing so."""

from typing import Annotated

MAX_NON_FINITE_WEIGHT: Annotated[
    float,
    "Audit: rows",
    "The fraction of the weight that may lie on rows with a NaN or an infinity. Leaving out more would cut a hole "
    "in the posterior.",
] = 1e-3
MIN_EFFECTIVE_ROWS: Annotated[
    int,
    "Audit: convergence",
    "The effective rows that a run needs, in its weights and in its slowest parameter. With fewer, the errors "
    "cannot themselves be estimated.",
] = 40
WARN_EFFECTIVE_ROWS: Annotated[
    int,
    "Audit: convergence",
    "With fewer effective rows than this, the audit warns that the errors may be too small.",
] = 100
WARN_R_HAT: Annotated[
    float,
    "Audit: convergence",
    "The rank-normalised split R-hat (Vehtari et al. 2021) above which the audit warns.",
] = 1.05
MAX_R_HAT: Annotated[
    float,
    "Audit: convergence",
    "The R-hat above which up to 6 chains give no numbers. It is Gelman and Rubin's customary value.",
] = 1.1
MAX_R_HAT_OF_MANY_CHAINS: Annotated[
    float,
    "Audit: convergence",
    "The limit on R-hat rises to this for 36 chains or more, since many short chains scatter more than a few long "
    "ones with as many effective rows.",
] = 1.3
MAX_CHAIN_OFFSET: Annotated[
    float,
    "Audit: convergence",
    "How far the mean of one among 6 or more chains may lie from the others', beyond their own scatter, in "
    "posterior standard deviations. R-hat would average such a chain away.",
] = 1.3
MAX_COMMON_DRIFT: Annotated[
    float,
    "Audit: convergence",
    "How far 6 or more chains may move together between their two halves, beyond chance, in posterior standard "
    "deviations. The limit on R-hat is too loose to see this in many chains.",
] = 0.25
MAX_LOST_CHAIN_FRACTION: Annotated[
    float,
    "Audit: convergence",
    "The fraction of the chains that may be left out for never reaching the posterior. Most must have reached it.",
] = 0.5
MAX_ABANDONED_FRACTION: Annotated[
    float,
    "Audit: convergence",
    "The early rows that may lie in a region of high ln P to which the chain never returns, as a fraction of the "
    "rows kept. More are a sign of a missing mode.",
] = 0.02
AUDIT_SIGMAS: Annotated[
    float,
    "Audit",
    "The standard errors by which a measured offset, drift, slope or variance must pass its limit. The audit makes "
    "many tests of each run, so chance must seldom trip any one of them.",
] = 4
WARN_INSERTION_P_VALUE: Annotated[
    float,
    "Audit: nested runs",
    "The p-value of the insertion-index test (Fowlie, Handley & Su 2020) below which the audit warns.",
] = 1e-3
MAX_INSERTION_RANK_GAP: Annotated[
    float,
    "Audit: nested runs",
    "The Kolmogorov distance of the insertion ranks from uniform beyond which the weights are taken to be wrong. "
    "A long run can fail the test by a margin that does no harm, so the p-value alone does not decide.",
] = 0.2
DECISIVE_P_VALUE: Annotated[
    float,
    "Audit: nested runs",
    "The p-value below which chance is ruled out, for the insertion ranks and for the first live points.",
] = 1e-8
MAX_LOG_PRIOR_MISMATCH: Annotated[
    float,
    "Audit: prior",
    "How far ln of the stated prior may differ from the stored prior column, beyond rounding. Less than this "
    "cannot matter in ln Z.",
] = 0.01
MIN_DISTINCT_VALUES: Annotated[
    int,
    "Audit: columns",
    "A sampled column with fewer distinct values counts as discrete. This is about two to a standard deviation.",
] = 12
WARN_LOG_LIKELIHOOD_STEP: Annotated[
    float,
    "Audit: ln L",
    "The rounding step of ln L from which the audit warns. A step q moves ln Z by q^2 / 24.",
] = 0.1
MAX_LOG_LIKELIHOOD_STEP: Annotated[
    float,
    "Audit: ln L",
    "The rounding step from which ln L is not used. It then moves ln Z by 0.01, and blurs the fit.",
] = 0.5
MAX_LOG_POSTERIOR_MISMATCH: Annotated[
    float,
    "Audit: ln L",
    "The scatter, beyond rounding, that the stored ln posterior may have about ln L + ln prior.",
] = 0.05
MAX_LOG_POSTERIOR_SLOPE: Annotated[
    float,
    "Audit: ln L",
    "The largest slope of the stored ln posterior on the log density of a Gaussian fitted to the rows. It should "
    "be 1, and is 2 if the column holds -chi2.",
] = 1.45
MIN_LOG_POSTERIOR_SLOPE: Annotated[
    float,
    "Audit: ln L",
    "The smallest value of that slope, where the rows are Gaussian and the fit is tight. It is 0.5 if ln L was halved.",
] = 0.65
MIN_LOOSE_LOG_POSTERIOR_SLOPE: Annotated[
    float,
    "Audit: ln L",
    "The smallest value of that slope where the fit is loose, which itself lowers the slope.",
] = 0.35
MAX_IMPLIED_PARAMETER_RATIO: Annotated[
    float,
    "Audit: ln L",
    "The largest ratio of 2 var(ln P) to the number of sampled columns. It is 1 for a Gaussian posterior, and 2 if "
    "half of its columns are missing.",
] = 1.4
MAX_NEIGHBOUR_DENSITY_SLOPE: Annotated[
    float,
    "Audit: ln L",
    "The largest slope on ln L of the log density that the rows' nearest neighbours show. It should be at most 1, "
    "and nears 2 if ln L was halved.",
] = 1.35
