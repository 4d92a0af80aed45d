"""Advice on which multiple of a column is ln L, tested on the rows before it is given.

The rows show the sign and the scale of a column. They cannot show whether a prior is inside it, or whether constants
were dropped, so the reading is only ever offered: the user must confirm it, and the audit then tests it fully.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evidencesens.arrays import Columns, Floats, Ints, normalised_weights
from evidencesens.messages import joined, option
from evidencesens.samples import Samples
from evidencesens.stats.convergence import members
from evidencesens.stats.weighted import kish, moments, thin

# ln L is this multiple of a column that holds ln L, -ln L, chi-squared or minus chi-squared.
FACTORS = (1.0, -1.0, -0.5, 0.5)

# The dead points of a nested run rise in ln L on over this fraction of their steps.
MIN_RISING_FRACTION = 0.85
# With the right factor the volumes are this many times smoother than with any other.
MIN_SMOOTHNESS_RATIO = 5

# No more rows than this are compared with a Gaussian, which needs this many effective ones for each parameter.
MAX_ROWS, MIN_ROWS_PER_PARAMETER = 4000, 20
# From these correlations with the Gaussian's ln density, a column shows its sign, and its scale.
SIGN_CORRELATION, SCALE_CORRELATION = 0.3, 0.85
# The scale is right if the two scatter alike to within this ratio. Neighbouring factors differ by 2.
MAX_SCATTER_RATIO = 1.25


def likelihood_advice(samples: Samples, columns: Columns, usual: Sequence[float] = ()) -> str:
    """What to add so that ln L is known, for `columns` that may hold it, under the names by which options know them.

    The factors that are `usual` in this format are offered if the rows show nothing.
    """
    for name, values in columns.items():
        if factor := _factor_from_weights(samples.log_weights, values):
            formula = _formula(factor, name)
            return (
                f"the weights show that the sampler's ln L was {formula}: if it holds no prior, add "
                + option("log_likelihood", formula)
            )
    possible = {name: _factors_from_spread(samples, values) for name, values in columns.items()}
    name, factors = min(possible.items(), key=lambda item: len(item[1]), default=("", FACTORS))
    if len(factors) == 1:
        formula = _formula(factors[0], name)
        return f"the rows follow {formula}: if it holds no prior, add " + option("log_likelihood", formula)
    if factors == FACTORS and not usual:
        return "the rows do not show it, so give it as a column or an expression, with " + option(
            "log_likelihood"
        )
    choices = (
        option("log_likelihood", _formula(factor, name))
        + f" if it is {_formula(1 / factor, 'ln L', ' ')} alone"
        for factor in (usual if factors == FACTORS else factors)
    )
    return "the rows do not show its scale, so add " + joined(", or ", choices)


def _formula(factor: float, name: str, times: str = "*") -> str:
    return {1.0: "", -1.0: "-"}.get(factor, f"{factor:g}{times}") + name


def _factor_from_weights(log_weights: Floats, values: Floats) -> float | None:
    """A nested run's ln weight is ln L plus a ln volume that falls steadily, which only one factor leaves smooth."""
    finite = np.isfinite(log_weights) & np.isfinite(values)
    log_weights, values = log_weights[finite], values[finite]
    lag = len(values) // 100  # Over this many rows ln L changes by far more than it is rounded.
    if not lag:
        return None

    def roughness(factor: float) -> float:
        return float(np.median(np.abs(np.diff((log_weights - factor * values)[::lag], 2))))

    (least, factor), (second, _), *_ = sorted((roughness(factor), factor) for factor in (0.0, *FACTORS))
    steps = factor * np.diff(values)
    rises = (steps > 0).sum() > MIN_RISING_FRACTION * (steps != 0).sum()
    return factor if rises and MIN_SMOOTHNESS_RATIO * least < second else None


def _factors_from_spread(samples: Samples, values: Floats) -> tuple[float, ...]:
    """The factors that are left once the column is compared with the ln density of a Gaussian fitted to the rows."""
    rows = _settled_rows(samples)
    rows = rows[np.isfinite(values[rows]) & np.isfinite(samples.log_weights[rows])]
    d = len(samples.sampled)
    if not len(rows) or min(kish(samples.log_weights[rows]), MAX_ROWS) < MIN_ROWS_PER_PARAMETER * d:
        return FACTORS
    kept, weights = thin(normalised_weights(samples.log_weights[rows]), MAX_ROWS, np.random.default_rng(0))
    x, values, weights = samples.positions(rows[kept]), values[rows[kept]], weights / weights.sum()
    if not (np.isfinite(x).all() and np.ptp(x, axis=0).all() and np.ptp(values)):
        return FACTORS
    x = (x - x.mean(axis=0)) / np.ptp(x, axis=0)
    mean, covariance = moments(x, weights)
    if not np.isfinite(covariance).all():
        return FACTORS
    log_density = -0.5 * (((x - mean) @ np.linalg.pinv(covariance, hermitian=True)) * (x - mean)).sum(axis=1)
    (centre, _), ((variance, joint), (_, expected)) = moments(np.column_stack([values, log_density]), weights)
    if not 0 < variance * expected < math.inf:
        return FACTORS
    correlation, sign = abs(joint) / math.sqrt(variance * expected), math.copysign(1, joint)
    # A posterior that is densest at its rim misleads a Gaussian, but ln L has its long tail downwards even there.
    if correlation < SIGN_CORRELATION or sign * weights @ (values - centre) ** 3 >= 0:
        return FACTORS
    signed = tuple(factor for factor in FACTORS if factor * sign > 0)
    ratio = math.sqrt(variance / expected)
    scaled = tuple(f for f in signed if 1 / MAX_SCATTER_RATIO < abs(f) * ratio < MAX_SCATTER_RATIO)
    return scaled if scaled and correlation > SCALE_CORRELATION else signed


def _settled_rows(samples: Samples) -> Ints:
    """Burn-in has not been found yet, so only the second half of each Markov chain is used."""
    if samples.kind in ("nested", "independent"):
        return np.arange(samples.n_rows)
    chains = [np.arange(samples.n_rows)] if samples.chain is None else members(samples.chain)
    return np.concatenate([rows[len(rows) // 2 :] for rows in chains])
