"""Whether the stored ln L can be the one that the rows were drawn from.

Only plain cases are reported. The shape of a posterior alone can mimic each sign in part, so each test here first
asks that the cloud of rows has a shape for which the sign means what it says.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.audit import crowding, stated_prior
from evidencesens.audit.findings import Finding
from evidencesens.messages import counted, option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats.convergence import normal_scores
from evidencesens.stats.rounding import rounding_step

SIGMAS = 4
STEP_WARNS, STEP_REFUSES = 0.1, 0.5  # rounding ln L to steps of q moves ln Z by q^2 / 24
NEIGHBOUR_ROWS = 800
_NAME_IT = (
    "check what the column holds, and name it with "
    + option("log_likelihood")
    + " or "
    + option("log_posterior")
)


def check(samples: Samples, draws: Ints, effective_rows: float) -> list[Finding]:
    findings = _rounding(samples, draws) + _sum_of_columns(samples, draws)
    if samples.log_posterior is None and samples.log_prior is None and not stated_prior.is_complete(samples):
        return findings
    height = stated_prior.height(samples, draws)
    if height is None or not np.isfinite(height).all() or any(f.spoils == "values" for f in findings):
        return findings
    x = np.column_stack([samples.columns[name][draws] for name in samples.sampled])
    log_l = height if samples.log_likelihood is None else samples.log_likelihood[draws]
    fault = _against_positions(x, height - np.median(height), log_l, min(effective_rows, len(draws)))
    return [*findings, fault] if fault else findings


def _rounding(samples: Samples, draws: Ints) -> list[Finding]:
    for stored in (samples.log_likelihood, samples.log_posterior):
        if stored is None:
            continue
        values = stored[draws]
        middle = np.median(values, keepdims=True)
        levels = np.unique(values)
        # Twice the value covers a stored chi-squared. A few levels are taken for rounding only where large.
        step = max(float(rounding_step(k * values, k * middle)[0]) / k for k in (1, 2))
        if 1 < len(levels) < 8 and abs(middle[0]) > 1e3 and (2 * levels == np.round(2 * levels)).all():
            step = float(np.diff(levels).min())
        if step > 0.99 * STEP_WARNS:
            message = (
                f"ln L is rounded to steps of {step:.2g}, which can move ln Z by {step**2 / 24:.1g} and blurs "
                "the fit"
            )
            return [
                Finding(
                    Code.ROUNDED_LOG_LIKELIHOOD,
                    message,
                    "save the chain with more digits",
                    "values" if step > 0.99 * STEP_REFUSES else "nothing",
                )
            ]
    return []


def _sum_of_columns(samples: Samples, draws: Ints) -> list[Finding]:
    if samples.log_likelihood is None or samples.log_prior is None or samples.log_posterior is None:
        return []
    gap = samples.log_posterior[draws] - samples.log_likelihood[draws] - samples.log_prior[draws]
    gap = gap[np.isfinite(gap)]
    if not len(gap) or gap.std() < 0.05 + 1e-5 * np.median(np.abs(samples.log_posterior[draws])):
        return []
    message = (
        f"the stored ln posterior is not ln L + ln prior (they differ by {gap.std():.2g} from row to row)"
    )
    return [_misread(message)]


@dataclass(frozen=True)
class _Cloud:
    """Rows in coordinates of unit covariance, and the log density of the Gaussian that fits them."""

    z: Floats
    log_gaussian: Floats
    tails: float  # the variance of `log_gaussian`, over what a Gaussian cloud would give
    bell_share: float  # the share of the columns whose skewness and kurtosis are near a Gaussian's

    @classmethod
    def of(cls, x: Floats) -> _Cloud:
        unit = (x - x.mean(axis=0)) / x.std(axis=0)
        variances, axes = np.linalg.eigh(unit.T @ unit / len(x))
        z = unit @ (axes / np.sqrt(np.maximum(variances, 1e-14)))
        log_gaussian = -0.5 * np.einsum("ij,ij->i", z, z)
        squares = unit * unit
        bells = (np.abs((squares * unit).mean(axis=0)) < 0.5) & (np.abs((squares**2).mean(axis=0) - 3) < 0.6)
        return cls(z, log_gaussian, 2 * float(log_gaussian.var()) / x.shape[1], float(bells.mean()))


def _against_positions(x: Floats, height: Floats, log_l: Floats, effective_rows: float) -> Finding | None:
    """The fault, if one is plain. `log_l` is the part of the height that may have been misread."""
    d = x.shape[1]
    if effective_rows < max(100, 5 * d) or not x.std(axis=0).all():
        return None
    cloud = _Cloud.of(x)
    # For a Gaussian posterior, the slope of the height on the fitted log density is 1 and so is the correlation.
    correlation = _correlation(height, cloud.log_gaussian)
    ratio = float(height.std() / max(cloud.log_gaussian.std(), 1e-12))
    slope = correlation * ratio
    margin = SIGMAS * ratio * math.sqrt(max(1 - correlation**2, 0) / effective_rows)
    gaussian = 0.8 < cloud.tails < 1.25 and cloud.bell_share >= 0.75
    # A prior that is stated rightly hides part of a wrong sign, so the other sign is tried as well.
    other_fits = correlation < 0.2 and _correlation(height - 2 * log_l, cloud.log_gaussian) > 0.85
    upside_down = _rises_outwards(height, cloud.log_gaussian) or (other_fits and cloud.bell_share >= 0.5)
    if cloud.tails > 0.6 and height.std() > 0.25 and upside_down:
        return _misread("ln L is highest where the rows are fewest, so its sign is wrong")
    if 0.6 < cloud.tails < 1.6 and correlation > 0.7 and slope - margin > 1.45:
        return _misread(
            f"ln L falls {slope:.1f} times as fast as the rows thin out, as if it were -chi2 or the chain were "
            "tempered",
            _NAME_IT + ", or give " + option("temperature"),
        )
    if gaussian and slope + margin < (0.65 if correlation > 0.9 else 0.35):
        return _misread(
            f"ln L + ln prior falls only {max(slope, 0):.1f} times as fast as the rows thin out, so one of them "
            "is not what was sampled",
            "check the prior; " + _NAME_IT,
        )
    # Each parameter adds about 1/2 to the variance of the height, whether or not it has a column.
    parameters = 2 * float(np.clip(height, *np.quantile(height, [0.002, 0.998])).var())
    excess = parameters / d / (1 + SIGMAS * math.sqrt((2 + 12 / d) / effective_rows))
    if excess > 1.4 and ((gaussian and correlation < 0.85) or _is_scattered(x, cloud, height)):
        return Finding(
            Code.MISSING_PARAMETERS,
            f"ln L varies as it would with about {parameters:.0f} parameters, and {counted(d, 'sampled column')} "
            "cannot account for that: some are missing, or ln L is noisy",
            "for ln Z, use the full chain",
            "values",
        )
    if steep := crowding.steep_slope(x, cloud.z, log_l, height - log_l, effective_rows):
        return _misread(
            f"ln L falls only {1 / steep:.1f} times as fast as the rows thin out, as if it were halved"
        )
    return None


def _misread(text: str, remedy: str = _NAME_IT) -> Finding:
    return Finding(Code.MISREAD_LOG_LIKELIHOOD, text, remedy, "values")


def _correlation(a: Floats, b: Floats) -> float:
    return float(np.mean((a - a.mean()) * (b - b.mean())) / max(a.std() * b.std(), 1e-300))


def _rises_outwards(height: Floats, log_gaussian: Floats) -> bool:
    """Overall, and in both the inner and the outer half, as a ring or a second mode would not."""
    ranks = np.argsort(np.argsort(height[np.argsort(-log_gaussian)])).astype(np.float64)
    whole, inner, outer = (
        _correlation(r, np.arange(float(len(r)))) for r in (ranks, *np.array_split(ranks, 2))
    )
    return whole > 0.6 and min(inner, outer) > 0.2


def _is_scattered(x: Floats, cloud: _Cloud, height: Floats) -> bool:
    """Whether most of the height's variance remains between neighbours, on a linear scale and in ranks."""
    least = max(x.shape[1], float(height.var()) / 2)
    return _scatter_of_neighbours(cloud.z, height) > least and (
        _scatter_of_neighbours(_Cloud.of(normal_scores(x.T).T).z, height) > least
    )


def _scatter_of_neighbours(z: Floats, height: Floats) -> float:
    """The variance of the height at a fixed position, from the closest quarter of the nearest neighbours."""
    rows = np.unique(z[:, 0], return_index=True)[1]
    rows = np.sort(rows)[:: -(-len(rows) // NEIGHBOUR_ROWS)]
    z, height = z[rows], height[rows]
    distances = crowding.squared_distances(z)
    np.fill_diagonal(distances, np.inf)
    closest = np.argsort(distances.min(axis=1))[: 1 + len(z) // 4]
    differences = np.abs(height[closest] - height[distances[closest].argmin(axis=1)])
    return float(np.quantile(differences, 0.68)) ** 2 / 2
