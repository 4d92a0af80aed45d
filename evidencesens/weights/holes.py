"""Coverage where the old prior is patchy: a region can lie within every parameter's range and still be excluded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evidencesens.posterior import Posterior
from evidencesens.priors.factors import Factor
from evidencesens.priors.prior import Prior
from evidencesens.stats.lattice import lattice
from evidencesens.stats.moments import moments
from evidencesens.stats.resampling import resample
from evidencesens.weights.change import Change
from evidencesens.weights.coverage import Gap

DRAWS = 8192
STEP = 0.6  # in posterior standard deviations


def holes(posterior: Posterior, change: Change, log_ratios: np.ndarray) -> list[list[Gap]]:
    """For each change of a block. One that replaces a patchy prior must be a block of its own."""
    patchy = [factor for factor in change.removed if factor.has_holes]
    names = tuple(name for name in change.old.parameters if any(name in factor.names for factor in patchy))
    if not names or not np.isfinite(log_ratios).any():
        return [[] for _ in log_ratios]
    (log_ratio,) = log_ratios
    return [_holes(posterior, change, log_ratio, patchy, names)]


def _holes(
    posterior: Posterior,
    change: Change,
    log_ratio: np.ndarray,
    patchy: Sequence[Factor],
    names: tuple[str, ...],
) -> list[Gap]:
    """The new posterior's rows each take a random step. Those that land in a hole show what it could hold."""
    # A density that joins these to other parameters needs those too.
    names = tuple(name for d in change.new.densities if set(d.names) & set(names) for name in d.names)
    old, new = Prior.of(patchy).on(names), change.new.on(names)
    x = posterior.matrix(names)
    spread = moments(x, posterior.weights)[1]
    start = x[resample(posterior.weights * np.exp(log_ratio - log_ratio.max()), DRAWS)]
    end = np.random.default_rng(0).multivariate_normal(np.zeros(len(names)), STEP**2 * spread, DRAWS) + start

    def in_hole(points: np.ndarray) -> np.ndarray:
        lo, hi = np.array([change.old.bounds(name) for name in names]).T
        within = ((points >= lo) & (points <= hi)).all(axis=1)
        return within & np.isneginf(old.log_density(dict(zip(names, points.T, strict=True))))

    fallen = in_hole(end)
    if not fallen.any():
        return []
    before, after = (new.log_density(dict(zip(names, p[fallen].T, strict=True))) for p in (start, end))
    terms = np.exp(np.minimum(np.nan_to_num(after - before, nan=-np.inf), 50))
    share = float(terms.sum()) / DRAWS
    if not share > 0:
        return []
    prior_share = 1.0
    if all(density.proper for density in new.densities):
        drawn = new.draw(lattice(DRAWS, len(names)))
        prior_share = max(float(in_hole(np.column_stack([drawn[name] for name in names])).mean()), 1 / DRAWS)
    lost = end[fallen][terms > 0]
    region = ", ".join(
        f"{lo:.3g} < {name} < {hi:.3g}" for name, lo, hi in zip(names, lost.min(0), lost.max(0), strict=True)
    )
    return [Gap(names[0], f"a hole near {region}", prior_share, share, 0.0, 2 * share, past_old_prior=True)]
