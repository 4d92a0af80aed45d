"""Every limit that can withhold an answer. The manual's table of limits is made from this file.

Each is annotated with the stage that applies it and with what it decides. Constants that only steer a fit, and
limits on the size of the input, stand beside the code that uses them.
"""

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
MAX_WEIGHT_OUTSIDE_WARM_BOX: Annotated[
    float,
    "Reading",
    "The fraction of the posterior that may lie outside the smallest box whose rows are kept from an UltraNest "
    "run that was started warm. If no box holds the rest, the run is refused.",
] = 0.005
MAX_ROWS_LACKING_AT_EDGE: Annotated[
    float,
    "Reading",
    "The effective rows that may be lacking just beyond the last row of a chain that CosmoSIS or bilby has "
    "reweighted. With more, the new range is wider than the sampled one, and is cut to it or asked for.",
] = 20
MAX_CONSTRAINT_MISFIT: Annotated[
    float,
    "Reading",
    "How far ln of the fraction of the prior that bilby's constraints keep may be from the one in its stored ln "
    "prior. bilby finds that by Monte Carlo and rounds it, which explains half of this.",
] = 0.04
MAX_TABLE_MISFIT: Annotated[
    float,
    "Reading",
    "The fraction of a prior's mass that its table in a rerun file may misplace, as the sampler reads it. With "
    "more, the file says that it cannot state the prior.",
] = 0.003

AUDIT_SIGMAS: Annotated[
    float,
    "Audit",
    "The standard errors by which a measured offset, drift, slope or variance must pass its limit. The audit makes "
    "many tests of each run, so chance must seldom trip any one of them.",
] = 4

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
    "The R-hat above which up to 6 chains give no numbers. This is the customary value.",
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
MAX_UNFINISHED_FRACTION: Annotated[
    float,
    "Audit: nested runs",
    "The fraction of Z that may lie within the last contour of a run that lacks its final live points. Less enters "
    "the errors.",
] = 0.02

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
MAX_DERIVED_REMAINDER: Annotated[
    float,
    "Audit: columns",
    "A column is derived if a polynomial in the others leaves a heavy-tailed remainder below this fraction of its "
    "spread, as a converging series does.",
] = 3e-3
MAX_DERIVED_NOISE: Annotated[
    float,
    "Audit: columns",
    "A column is also derived if the polynomial leaves noise below this fraction of its spread, as a Boltzmann "
    "code does, and ln P does not depend on that noise.",
] = 0.025
MAX_DERIVED_NOISE_EFFECT: Annotated[
    float,
    "Audit: columns",
    "ln P does not depend on that noise if the noise moves it by less than this, RMS. A sampled Gaussian direction "
    "moves it by 0.71.",
] = 0.4
MIN_WEIGHT_COLUMN_SPAN: Annotated[
    float,
    "Audit: columns",
    "A column with no stated role that is never negative may hold weights if its 99% point is this many times its 1% "
    "point. A limit on a positive parameter gives about 200, and an exponential 460.",
] = 1000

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

MAX_NORMALISATION_ERROR: Annotated[
    float,
    "Priors",
    "The relative error to which a prior with cuts or other extra factors must be integrated.",
] = 0.05
MAX_RELATION_MISFIT: Annotated[
    float,
    "Priors",
    "How far a formula that is learned for a derived column may be from it, as a fraction of the column's spread, "
    "times the number of posterior widths over which the prior extends. A cut or factor on the column is "
    "normalised only with such a formula.",
] = 0.01
MAX_NORMALISATION_K_HAT: Annotated[
    float,
    "Priors",
    "The Pareto tail index of the draws that integrate a prior with extra factors. Above it they have no variance, "
    "so their scatter says nothing of the error.",
] = 0.5

MAX_FLOW_PARAMETERS: Annotated[
    int,
    "Evidence",
    "The most sampled parameters for which ln Z is fitted. Time and memory grow as the square of their number, and "
    "have been measured up to 300.",
] = 500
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
    "error, and one of this size alone gives an error of a third.",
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
] = 0.5
HARMONIC_TAIL_SIGMAS: Annotated[
    float,
    "Evidence",
    "The tail index of the harmonic mean's terms must be below its limit by this many standard errors. A target that "
    "has missed a thin ridge has an index of 1, which a short run shows as 0.6 to 0.8.",
] = 2.5

MAX_K_HAT: Annotated[
    float,
    "Importance weights",
    "The Pareto tail index above which a weighted mean cannot be trusted (Vehtari et al. 2024).",
] = 0.7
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
SECOND_OPINION_ERRORS: Annotated[
    int,
    "Cross-checks",
    "If the sampler's own ln Z lies more than this many joint errors from ours, half of the gap enters our error.",
] = 3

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

MAX_CONDITIONAL_SCATTER: Annotated[
    float,
    "Conditional flow",
    "The largest held-out scatter of a flow whose conditional density is used. At this scatter it is typically "
    "wrong by a factor of two.",
] = 0.7
MAX_CONDITIONAL_LEAK: Annotated[
    float,
    "Conditional flow",
    "The largest fraction of that flow which may lie where the rows are not, short of any cut, since a conditional "
    "density cannot be renormalised for it.",
] = 0.05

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
HYPER_CONTRADICTION_ERRORS: Annotated[
    float,
    "Density ratios (`hyper`)",
    "The sampled hyper-parameters contradict the stated model if a moment of their ranks is off by this many "
    "errors. It is high because each run takes several such tests, and a failure withholds every number.",
] = 5.0
MAX_HYPER_MISFIT: Annotated[
    float,
    "Density ratios (`hyper`)",
    "A moment that is off by less than this passes whatever its error, since the quadrature is not exact. The same "
    "share of the rows may be impossible under the stated model.",
] = 0.003
MIN_GATED_MODEL_SHARE: Annotated[
    float,
    "Density ratios (`hyper`)",
    "A model with no more than this share of a model average need not pass the gate: were it a hundred times "
    "larger, it would add 1%.",
] = 1e-4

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

MAX_FISHER_UNSEEN: Annotated[
    float,
    "Fisher divergence",
    "The most that a peak of the squared gradient between or beside the rows may add, as a fraction of the "
    "divergence. A smaller one is counted in the error.",
] = 0.25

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
LOST_MODE_SIGMAS: Annotated[
    float,
    "Audit: rows against ln P",
    "The standard errors by which a mode of a nested run must fall short of the mass under its peak, for it to count "
    "as having died out. A smaller shortfall is covered by the noise in its share of the live points.",
] = 2.5
MIN_ROWS_OF_LIVING_MODE: Annotated[
    int,
    "Audit: rows against ln P",
    "The effective rows above which a mode of a nested run has not died out. A flow can then learn it, and the noise "
    "in its share of the live points is in the errors.",
] = 60
MAX_LOST_MODE: Annotated[
    float,
    "Audit: rows against ln P",
    "The largest fraction of the posterior that a mode which died out may lack, and be left to the errors.",
] = 0.05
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
MAX_SURROGATE_PARAMETERS: Annotated[
    int,
    "Extrapolation",
    "The sampled parameters for which ln L is fitted. The quadratic alone then has 1,891 terms.",
] = 60
MAX_EXTRAPOLATION_ERROR: Annotated[
    float,
    "Extrapolation",
    "The error of an extrapolated ln B.",
] = 0.5
MAX_EXTRAPOLATED_SIGMAS: Annotated[
    float,
    "Extrapolation",
    "How far out it goes, however well the fits agree.",
] = 7
MAX_UNBELIEVED_FRACTION: Annotated[
    float,
    "Extrapolation",
    "The fraction of the new posterior that may lie where the fit's own error has passed 1.",
] = 0.1
MIN_EXTRAPOLATION_EFFICIENCY: Annotated[
    float,
    "Extrapolation",
    "The effective fraction of the draws. With less, they have not found the fit's posterior.",
] = 0.01
MAX_ROWS_PAST_THE_LAST: Annotated[
    float,
    "Extrapolation",
    "The independent rows that the fit may expect past the chain's last one. With more, it has missed a "
    "cliff.",
] = 8
MAX_PAST_PHYSICAL_BOUND: Annotated[
    float,
    "Extrapolation",
    "The fraction of the new posterior that may lie past a bound that could be physical. It holds for calls "
    "too.",
] = 0.003
MAX_DERIVED_ERROR: Annotated[
    float,
    "Extrapolation",
    "The error of the fit to a derived column on new points, in that column's standard deviations.",
] = 0.15
MIN_ROWS_FURTHER_OUT: Annotated[
    float,
    "Four or more fixed parameters",
    "The independent rows that must lie further out than the point, in its direction.",
] = 10
MIN_EDGE_DISTANCE: Annotated[
    float,
    "Four or more fixed parameters",
    "With no ln L, how far the point must be from each end of the prior, in posterior standard deviations.",
] = 2.5
MAX_TOP_UP_ERROR: Annotated[
    float,
    "Likelihood calls",
    "The error of a value from calls. With a larger one, so few values cannot vouch for the error itself.",
] = 0.25
MAX_EXACT_SCATTER: Annotated[
    float,
    "Likelihood calls",
    "The scatter between a function and the stored ln L that is put down to rounding, or to another machine.",
] = 0.02
MAX_LIKELIHOOD_NOISE: Annotated[
    float,
    "Likelihood calls",
    "The most noise in a function that may excuse a larger scatter.",
] = 0.5
MAX_POPULATION_VARIANCE: Annotated[
    float,
    "Populations",
    "The largest variance of ln L that is reported (Talbot & Golomb 2023, MNRAS 526, 3495).",
] = 1.0
MIN_INJECTIONS_PER_EVENT: Annotated[
    float,
    "Populations",
    "The injections must be worth this many times the number of events (Farr 2019, RNAAS 3, 66).",
] = 4
MIN_EVENT_ROWS: Annotated[
    float,
    "Populations",
    "With fewer effective rows than this, an event's own variance cannot be told.",
] = 10
MAX_POPULATION_OUTSIDE: Annotated[
    float,
    "Populations",
    "The most that the population outside the events' own priors may add to ln L. Half of it joins the error.",
] = 0.2
MIN_COUNTED_ROWS: Annotated[
    float,
    "Integers",
    "A count of this many independent rows gives ln B to about 0.3.",
] = 10
