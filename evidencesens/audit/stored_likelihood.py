"""Whether the stored ln L can be the one that the rows were drawn from, where no polynomial follows it.

The rows show the posterior density by how closely they lie, and the stored ln P should follow the log of that
density with a slope of 1. Most tests take the density from a Gaussian fitted to the rows:

    wrong sign        ln P rises outwards
    doubled           the slope is near 2
    halved            the slope is near 1/2
    missing columns   ln P varies more than d parameters can make it, which is by a variance of d / 2

A posterior that is far from Gaussian can mimic each sign, so each test has conditions on the shape of the rows,
and reports only plain cases. The conditions are empirical: the audit study measures what they let through. A last
test for a halved ln L takes the density from nearest neighbours, and assumes no shape.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints
from evidencesens.audit import stated_prior
from evidencesens.audit.findings import Finding, Spoils
from evidencesens.audit.sampler_checks import distance_from_uniform
from evidencesens.messages import counted, option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats.convergence import normal_scores
from evidencesens.stats.rounding import rounding_step

# Chance gives Kolmogorov's distance times the root of the number of rows more than this once in a thousand times.
PRIOR_DRAWS_DISTANCE = 1.95

# Rows that follow a smaller power of L than this are said not to follow it.
MIN_POWER = 0.1

NAME_THE_COLUMN = (
    "check what the column holds, and name it with "
    + option("log_likelihood")
    + " or "
    + option("log_posterior")
)


def check_columns(samples: Samples, draws: Ints) -> list[Finding]:
    """The faults that the stored columns show by themselves. `draws` are equally weighted rows."""
    return _check_rounding(samples, draws) + _check_offset(samples) + _check_sum_of_columns(samples, draws)


def check_roughly(samples: Samples, draws: Ints, effective_rows: float) -> list[Finding]:
    """The gross faults, for a posterior on which Stein's test cannot be made."""
    log_posterior = stated_prior.whole_log_posterior_at(samples, draws)
    if log_posterior is None:
        return []
    x = samples.positions(draws)
    log_likelihood = log_posterior if samples.log_likelihood is None else samples.log_likelihood[draws]
    log_posterior = log_posterior - np.median(log_posterior)
    if _follows_prior(samples, x, log_likelihood, min(effective_rows, len(draws))):
        text = "the rows follow the prior, although ln L varies over them, so they are not a sample of the posterior"
        return [
            Finding(Code.NOT_THE_POSTERIOR, text, "give ln L as their " + option("log_weight"), "everything")
        ]
    return _check_against_density(x, log_posterior, log_likelihood, min(effective_rows, len(draws)))


def ask_which_is_right(power: float) -> Finding:
    """The finding for rows that follow L to this `power`, which tempering and a misread column both explain."""
    if power < -MIN_POWER:
        text = "ln L is highest where the rows are fewest, so its sign is wrong"
        return Finding(Code.MISREAD_LOG_LIKELIHOOD, text, NAME_THE_COLUMN, "everything")
    if power < MIN_POWER:
        text = "the rows do not thin out where ln L falls, as if the column were not theirs"
    elif power > 1:
        text = f"ln L falls only {1 / power:.1f} times as fast as the rows thin out, as if it were halved"
    else:
        text = f"ln L falls {1 / power:.1f} times as fast as the rows thin out, as if it were -chi2"
    text += ", or the rows were tempered or drawn under another prior"
    remedy = NAME_THE_COLUMN + "; if it is right, check the prior, or give "
    remedy += option("log_weight") + f" with {1 - power:.2g} times ln L added"
    return Finding(Code.MISREAD_LOG_LIKELIHOOD, text, remedy, "everything")


def _follows_prior(samples: Samples, x: Floats, log_likelihood: Floats, effective_rows: float) -> bool:
    """Whether each column follows its prior, although ln L rises or falls along one of them."""
    families = [samples.prior.marginal(name) for name in samples.sampled]
    if samples.log_likelihood is None or samples.prior.improper or samples.prior.extras:
        return False
    explained = 0.0
    for family, values in zip(families, x.T, strict=True):
        if family is None:
            return False
        levels = family.cdf(values)
        if distance_from_uniform(levels)[0] * math.sqrt(effective_rows) > PRIOR_DRAWS_DISTANCE:
            return False
        explained = max(explained, _scatter_between_bins(levels, log_likelihood, effective_rows))
    return explained > limits.MIN_IGNORED_LOG_LIKELIHOOD_SCATTER


def _scatter_between_bins(levels: Floats, values: Floats, effective_rows: float) -> float:
    """The scatter of the mean of `values` between tenths of `levels`, beyond what chance could give."""
    bins = (10 * levels).astype(int).clip(0, 9)
    means = np.bincount(bins, values, 10) / np.maximum(np.bincount(bins, minlength=10), 1)
    return float(means[bins].std() - limits.AUDIT_SIGMAS * values.std() * math.sqrt(10 / effective_rows) / 2)


# The stored columns by themselves.

# A column with fewer distinct values than this is too coarse for `rounding_step`. It is taken as rounded only if
# it is larger than this, since a small ln L with few values may be a true step function.
FEW_VALUES, LARGE_LOG_LIKELIHOOD = 8, 1e3
# The three stored logarithms may together be rounded by this fraction of ln P.
SUM_PRECISION = 1e-5


def _check_rounding(samples: Samples, draws: Ints) -> list[Finding]:
    for column in (samples.log_likelihood, samples.log_posterior):
        if column is None:
            continue
        step = _step_of(column[draws])
        # A step that equals a limit must reach it, whichever way its last bit falls.
        if step > 0.99 * limits.WARN_LOG_LIKELIHOOD_STEP:
            spoils: Spoils = "values" if step > 0.99 * limits.MAX_LOG_LIKELIHOOD_STEP else "nothing"
            text = (
                f"ln L is rounded to steps of {step:.2g}, which can move ln Z by {step**2 / 24:.1g} and blurs "
                "the fit"
            )
            remedy = "save the chain with more digits"
            return [Finding(Code.ROUNDED_LOG_LIKELIHOOD, text, remedy, spoils, log_z_error=step**2 / 24)]
    return []


def _check_offset(samples: Samples) -> list[Finding]:
    """A reader may have added a rounded constant to ln L, as for PESummary's ln Z of the noise."""
    error = float(samples.source.details.get("log_likelihood_offset_error", 0))
    text = "a constant in ln L was rounded in the file; the error of ln Z includes that"
    return [Finding(Code.ROUNDED_LOG_LIKELIHOOD, text, log_z_error=error)] if error else []


def _step_of(log_values: Floats) -> float:
    """The step to which a logarithm was rounded, whether the file held it or chi-squared, which is twice it."""
    median = np.median(log_values, keepdims=True)
    distinct = np.unique(log_values)
    is_coarse = 1 < len(distinct) < FEW_VALUES and (2 * distinct == np.round(2 * distinct)).all()
    if is_coarse and abs(median[0]) > LARGE_LOG_LIKELIHOOD:
        return float(np.diff(distinct).min())
    return max(float(rounding_step(scale * log_values, scale * median)[0]) / scale for scale in (1, 2))


def _check_sum_of_columns(samples: Samples, draws: Ints) -> list[Finding]:
    if samples.log_likelihood is None or samples.log_prior is None or samples.log_posterior is None:
        return []
    mismatch = samples.log_posterior[draws] - samples.log_likelihood[draws] - samples.log_prior[draws]
    mismatch = mismatch[np.isfinite(mismatch)]
    rounding = SUM_PRECISION * np.median(np.abs(samples.log_posterior[draws]))
    if not len(mismatch) or mismatch.std() < limits.MAX_LOG_POSTERIOR_MISMATCH + rounding:
        return []
    text = f"the stored ln posterior is not ln L + ln prior (they differ by {mismatch.std():.2g} from row to row)"
    return [Finding(Code.MISREAD_LOG_LIKELIHOOD, text, NAME_THE_COLUMN, "values")]


# The stored ln P against a Gaussian fitted to the rows.

# A covariance needs this many effective rows for each parameter.
EFFECTIVE_ROWS_PER_PARAMETER = 5
# A marginal is bell-shaped if its skewness and its excess kurtosis are within these of zero.
BELL_SKEWNESS, BELL_KURTOSIS = 0.5, 0.6


@dataclass(frozen=True, eq=False)
class _GaussianFit:
    """A Gaussian fitted to the rows, and the straight line of the stored ln P on its log density.

    If the posterior is Gaussian and ln P is right, then `tail_weight`, `bell_fraction`, `correlation` and `slope`
    are all 1.
    """

    whitened: Floats  # the rows, in coordinates of unit covariance
    log_density: Floats  # of the Gaussian at each row, up to a constant
    tail_weight: (
        float  # the variance of `log_density` over d / 2: less for a box or a ring, more for heavy tails
    )
    bell_fraction: float  # the fraction of the marginals that are bell-shaped
    correlation: float
    slope: float
    slope_margin: float  # how far chance could have moved the slope

    @classmethod
    def of(cls, x: Floats, log_posterior: Floats, effective_rows: float) -> _GaussianFit:
        standardised, whitened = _whiten(x)
        log_density = -0.5 * np.einsum("ij,ij->i", whitened, whitened)
        squares = standardised * standardised
        skewness, kurtosis = (squares * standardised).mean(axis=0), (squares**2).mean(axis=0) - 3
        is_bell = (np.abs(skewness) < BELL_SKEWNESS) & (np.abs(kurtosis) < BELL_KURTOSIS)
        correlation = _correlation(log_posterior, log_density)
        scale = float(log_posterior.std() / max(log_density.std(), 1e-12))
        slope_error = scale * math.sqrt(max(1 - correlation**2, 0) / effective_rows)
        return cls(
            whitened,
            log_density,
            tail_weight=2 * float(log_density.var()) / x.shape[1],
            bell_fraction=float(is_bell.mean()),
            correlation=correlation,
            slope=correlation * scale,
            slope_margin=limits.AUDIT_SIGMAS * slope_error,
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether the rows look Gaussian, both in their tails and in most of their marginals."""
        return (
            GAUSSIAN_TAILS[0] < self.tail_weight < GAUSSIAN_TAILS[1]
            and self.bell_fraction >= GAUSSIAN_BELL_FRACTION
        )


# The shape of the rows. `tail_weight` is 0.4 for a box, and 1 for a Gaussian.
GAUSSIAN_TAILS = (0.8, 1.25)
LIGHT_TAILS = 0.6  # below this the rows fill a box or a ring, and may rightly be densest at its rim
HEAVY_TAILS = 1.6  # above this a few far rows set the fit
GAUSSIAN_BELL_FRACTION = 0.75

# How closely ln P follows the fitted log density, as a correlation.
TIGHT_CORRELATION, GOOD_CORRELATION, FAIR_CORRELATION, NO_CORRELATION = 0.9, 0.85, 0.7, 0.2
# ln P rises outwards if its rank correlation with the radius passes these, over all rows and in each half of them.
RISES_OVERALL, RISES_IN_EACH_HALF = 0.6, 0.2
NORMAL_QUARTILE_RANGE = 1.349
# A ln P with a smaller standard deviation is too flat to have a sign.
MIN_SIGNED_SCATTER = 0.25


def _check_against_density(
    x: Floats, log_posterior: Floats, log_likelihood: Floats, effective_rows: float
) -> list[Finding]:
    """The first fault that is plain, if any. `log_likelihood` is the part of ln P that may have been misread."""
    d = x.shape[1]
    if effective_rows < EFFECTIVE_ROWS_PER_PARAMETER * d:
        return []
    if not x.std(axis=0).all():
        return []
    fit = _GaussianFit.of(x, log_posterior, effective_rows)

    # Poles at the edges and narrow cores mislead one Gaussian, so each sign needs a second witness.
    if (
        _has_wrong_sign(fit, log_posterior, log_likelihood)
        and _correlation(_copula_log_density(x), log_likelihood) < 0
    ):
        return [ask_which_is_right(-1)]
    outer = fit.log_density < np.median(fit.log_density)
    outer_slope = np.polyfit(fit.log_density[outer], log_posterior[outer], 1)[0]
    if (_is_too_steep(fit) and outer_slope > STEEP_IN_EACH_HALF) or _is_too_shallow(fit):
        return [ask_which_is_right(1 / max(fit.slope, 0.01))]
    if _has_missing_columns(fit, x, log_posterior, effective_rows):
        text = (
            f"ln L varies as it would with about {_implied_parameters(log_posterior):.0f} parameters, and "
            f"{counted(d, 'sampled column')} cannot account for that: some are missing, or ln L is noisy"
        )
        return [Finding(Code.MISSING_PARAMETERS, text, "for ln Z, use the full chain", "values")]
    slope = _steep_neighbour_slope(x, fit.whitened, log_posterior, log_likelihood, effective_rows)
    return [] if slope is None else [ask_which_is_right(slope)]


def _has_wrong_sign(fit: _GaussianFit, log_posterior: Floats, log_likelihood: Floats) -> bool:
    if fit.tail_weight <= LIGHT_TAILS:
        return False
    if log_posterior.std() <= MIN_SIGNED_SCATTER:
        return False
    if _rises_outwards(log_posterior, fit.log_density):
        return True
    # A prior that is stated rightly hides part of a wrong sign, so see whether the other sign of ln L fits.
    flipped_correlation = _correlation(log_posterior - 2 * log_likelihood, fit.log_density)
    return fit.correlation < NO_CORRELATION and flipped_correlation > GOOD_CORRELATION


def _copula_log_density(x: Floats) -> Floats:
    """The rows' log density from the spacings in each column, joined by a Gaussian copula. It follows a pole."""
    n = len(x)
    reach, ranks, ordered = (
        math.isqrt(n) // 2 + 1,
        np.argsort(np.argsort(x, axis=0), axis=0),
        np.sort(x, axis=0),
    )
    low, high = np.maximum(ranks - reach, 0), np.minimum(ranks + reach, n - 1)
    spacings = (np.take_along_axis(ordered, high, 0) - np.take_along_axis(ordered, low, 0)) / (high - low)
    scores, whitened = _whiten(normal_scores(x.T).T)
    return ((scores**2 - whitened**2) / 2 - np.log(np.maximum(spacings, 1e-300))).sum(axis=1)


def _rises_outwards(log_posterior: Floats, log_density: Floats) -> bool:
    """Whether ln P rises with the radius in both the inner and the outer rows. A second mode lifts only one."""
    ranks = np.argsort(np.argsort(log_posterior[np.argsort(-log_density)])).astype(np.float64)

    def trend(values: Floats) -> float:
        return _correlation(values, np.arange(float(len(values))))

    inner, outer = np.array_split(ranks, 2)
    return trend(ranks) > RISES_OVERALL and min(trend(inner), trend(outer)) > RISES_IN_EACH_HALF


def _is_too_steep(fit: _GaussianFit) -> bool:
    return (
        fit.tail_weight < HEAVY_TAILS
        and fit.correlation > FAIR_CORRELATION
        and fit.slope - fit.slope_margin > limits.MAX_LOG_POSTERIOR_SLOPE
    )


def _is_too_shallow(fit: _GaussianFit) -> bool:
    is_tight = fit.correlation > TIGHT_CORRELATION
    min_slope = limits.MIN_LOG_POSTERIOR_SLOPE if is_tight else limits.MIN_LOOSE_LOG_POSTERIOR_SLOPE
    return fit.is_gaussian and fit.slope + fit.slope_margin < min_slope


def _has_missing_columns(fit: _GaussianFit, x: Floats, log_posterior: Floats, effective_rows: float) -> bool:
    """Whether ln P varies too much for these columns, and in a way that their values do not predict."""
    n, d = x.shape
    # A population's width scales all its members, and so moves ln P by far more than one parameter's share.
    trend = fit.whitened @ (fit.whitened.T @ (log_posterior - log_posterior.mean())) / n
    implied = _implied_parameters(log_posterior - trend) * n / max(n - d, 1)
    # -2 ln P is chi-squared with d degrees of freedom, so its sample variance has this relative error.
    relative_error = math.sqrt((2 + 12 / d) / effective_rows)
    ratio = implied / d / (1 + limits.AUDIT_SIGMAS * relative_error)
    if ratio <= limits.MAX_IMPLIED_PARAMETER_RATIO:
        return False
    # A narrow core raises the variance through a few high rows, and leaves the quartiles nearly as they were.
    quartile_range = float(np.ptp(np.quantile(log_posterior, [0.25, 0.75])))
    if 2 * (quartile_range / NORMAL_QUARTILE_RANGE) ** 2 <= limits.MAX_IMPLIED_PARAMETER_RATIO * d:
        return False
    if fit.is_gaussian and fit.correlation < GOOD_CORRELATION:
        return True
    # On any other shape, most of the variance must remain between neighbours. They are sought among the ranks,
    # since a parameter that spans decades has false neighbours on a linear scale. With many columns even the
    # nearest rows lie far apart, so the variance must also pass d, which is twice a Gaussian posterior's.
    min_variance = max(d, float(log_posterior.var()) / 2)
    _, whitened_ranks = _whiten(normal_scores(x.T).T)
    return _variance_between_neighbours(whitened_ranks, log_posterior) > min_variance


def _implied_parameters(log_posterior: Floats) -> float:
    """2 var(ln P), to which each parameter adds about 1 whether or not it has a column. Outliers are clipped."""
    low, high = np.quantile(log_posterior, [0.002, 0.998])
    return 2 * float(np.clip(log_posterior, low, high).var())


def _whiten(x: Floats) -> tuple[Floats, Floats]:
    """The rows with each column standardised, and the same rows in coordinates of unit covariance."""
    standardised = (x - x.mean(axis=0)) / x.std(axis=0)
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(x))
    return standardised, standardised @ (axes / np.sqrt(np.maximum(variances, 1e-14)))


def _correlation(a: Floats, b: Floats) -> float:
    return float(np.mean((a - a.mean()) * (b - b.mean())) / max(a.std() * b.std(), 1e-300))


# The stored ln P against the rows' nearest neighbours.

# The distance between every pair of rows is found, so only this many rows are used for a variance or a slope.
VARIANCE_ROWS, SLOPE_ROWS = 800, 1024
# The density at a row goes as r^-d, where r is the distance to this neighbour.
NEIGHBOUR_RANK = 3
# This limit only saves time: with more columns, nearly every row is near an edge and would be left out.
MAX_NEIGHBOUR_COLUMNS = 8
# Modes that were visited out of proportion tilt the whole, so the high and low halves must each be this steep.
STEEP_IN_EACH_HALF = 1.15
# A ln prior with a smaller standard deviation is flat.
FLAT_PRIOR_SCATTER = 1e-3


def _variance_between_neighbours(whitened: Floats, log_posterior: Floats) -> float:
    """The variance of ln P at a fixed position, from the closest quarter of the pairs of nearest neighbours."""
    rows = np.sort(np.unique(whitened[:, 0], return_index=True)[1])
    rows = rows[:: math.ceil(len(rows) / VARIANCE_ROWS)]
    log_posterior = log_posterior[rows]
    distances = _squared_distances(whitened[rows])
    np.fill_diagonal(distances, np.inf)
    closest = np.argsort(distances.min(axis=1))[: 1 + len(rows) // 4]
    differences = np.abs(log_posterior[closest] - log_posterior[distances[closest].argmin(axis=1)])
    # 68% of the differences lie within one of their standard deviations, and they have twice the variance.
    return float(np.quantile(differences, 0.68)) ** 2 / 2


def _steep_neighbour_slope(
    x: Floats, whitened: Floats, log_posterior: Floats, log_likelihood: Floats, effective_rows: float
) -> float | None:
    """The slope of the rows' log density on ln L, if it is plainly above 1.

    Neighbours smooth the density, which lowers the slope, so a low slope is no sign of a fault. An edge can raise
    it, so rows near the end of a column's range are left out.
    """
    d = x.shape[1]
    if d > MAX_NEIGHBOUR_COLUMNS:
        return None
    thinned = slice(None, None, math.ceil(len(x) / SLOPE_ROWS))
    x, log_prior, log_likelihood = (
        x[thinned],
        (log_posterior - log_likelihood)[thinned],
        log_likelihood[thinned],
    )
    radius = _neighbour_distances(whitened[thinned])
    if not np.isfinite(radius).all():
        return None
    to_edge = (np.minimum(x - x.min(axis=0), x.max(axis=0) - x) / x.std(axis=0)).min(axis=1)
    interior = np.flatnonzero(to_edge > np.median(radius))
    if len(interior) < 2:  # The rows are split in two below, and neither half may be empty.
        return None

    interior = interior[np.argsort(log_likelihood[interior])]
    table = np.column_stack([log_likelihood, log_prior, -d * np.log(radius)])[interior]
    slope, error = _density_slope(table)
    margin = limits.AUDIT_SIGMAS * error * math.sqrt(max(len(x) / effective_rows, 1))
    half_slopes = [_density_slope(half)[0] for half in np.array_split(table, 2)]
    if slope - margin > limits.MAX_NEIGHBOUR_DENSITY_SLOPE and min(half_slopes) > STEEP_IN_EACH_HALF:
        return slope
    return None


def _density_slope(table: Floats) -> tuple[float, float]:
    """From columns of ln L, ln prior and ln density: the slope of the last on ln L at a fixed prior, and its error."""
    log_likelihood, log_prior, log_density = (table - table.mean(axis=0)).T
    if log_prior.std() > FLAT_PRIOR_SCATTER:
        direction = log_prior / np.linalg.norm(log_prior)
        log_likelihood = log_likelihood - direction * (log_likelihood @ direction)
        log_density = log_density - direction * (log_density @ direction)
    sum_of_squares = max(float(log_likelihood @ log_likelihood), 1e-12)
    slope = float(log_likelihood @ log_density) / sum_of_squares
    return slope, float((log_density - slope * log_likelihood).std()) / math.sqrt(sum_of_squares)


def _neighbour_distances(whitened: Floats) -> Floats:
    """Each row's distance to its neighbour of rank NEIGHBOUR_RANK, not counting itself or its copies."""
    distances = _squared_distances(whitened)
    distances[distances < 1e-12] = np.inf
    distances.partition(NEIGHBOUR_RANK - 1, axis=1)
    return np.sqrt(distances[:, NEIGHBOUR_RANK - 1])


def _squared_distances(points: Floats) -> Floats:
    squares = np.einsum("ij,ij->i", points, points)
    distances: Floats = points @ (-2 * points.T)
    distances += squares[:, None]
    distances += squares
    return distances
