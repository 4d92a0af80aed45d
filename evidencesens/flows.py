"""A posterior handed to the estimator: the coordinates that suit its prior, and the fits that are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evidencesens import estimator
from evidencesens.arrays import Floats, log
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.prior import Prior
from evidencesens.priors.transformed import Transformed
from evidencesens.stats.resampling import resample
from evidencesens.weights.posterior import Posterior

MOST_DRAWS = 50_000


def coordinates(prior: Prior, names: tuple[str, ...]) -> tuple[Expr, ...]:
    """For each parameter, a function of it in which its prior is flat or nearly so. A flow cannot fit a pole."""
    chosen = []
    for name in names:
        owner, family = prior.owner(name), prior.marginal(name)
        if isinstance(owner, Transformed) and len(owner.names) == 1:
            logarithmic, expr = owner.families[0].logarithmic, owner.exprs[0]
        else:
            logarithmic, expr = family is not None and family.logarithmic, column(name)
        chosen.append(Expr("log", (expr,)) if logarithmic else expr)
    return tuple(chosen)


@dataclass(frozen=True, eq=False)
class Flows:
    """Fits to one run's rows under any prior. No row lies outside `sampled_under`, so neither may a flow."""

    sampled_under: Prior
    seed: int = 0
    device: str = "cpu"

    def rows(self, posterior: Posterior) -> estimator.Rows:
        assert posterior.log_density is not None
        names = posterior.sampled
        x, box, log_p = (
            np.empty((len(posterior.rows), len(names))),
            np.empty((2, len(names))),
            posterior.log_density,
        )
        for i, (name, expr) in enumerate(zip(names, coordinates(posterior.prior, names), strict=True)):
            (old_lo, old_hi), (lo, hi) = self.sampled_under.bounds(name), posterior.prior.bounds(name)
            x[:, i], ends = (
                expr(posterior.columns),
                expr({name: np.array([max(lo, old_lo), min(hi, old_hi)])}),
            )
            if expr.op != "name":
                slope = expr.slope(posterior.columns, name)
                log_p = log_p - log(np.abs(slope))
                ends = ends if slope[0] > 0 else ends[::-1]
            box[:, i] = np.fmax(ends[0], -math.inf), np.fmin(ends[1], math.inf)
            box[:, i] = np.where(
                [box[0, i] > x[:, i].mean(), box[1, i] < x[:, i].mean()], [-np.inf, np.inf], box[:, i]
            )
        rows = estimator.Rows(x.clip(*box), log_p, posterior.log_weights, box[0], box[1], posterior.batches)
        finite = np.isfinite(log_p) & np.isfinite(x).all(axis=1)
        return rows if finite.all() else rows.take(finite)

    def fit(self, posterior: Posterior) -> estimator.Fit:
        return posterior.remember(
            "fit", lambda: estimator.fit(self.rows(posterior), seed=self.seed, device=self.device)
        )

    def retrain(self, original: Posterior, posterior: Posterior) -> estimator.Fit:
        """A new flow, trained on draws resampled under the new prior. The evidence sum takes the weights."""
        rows = self.rows(posterior)
        same = coordinates(original.prior, original.sampled) == coordinates(
            posterior.prior, posterior.sampled
        )
        draws = resample(np.exp(rows.log_w - rows.log_w.max()), min(len(rows.x), MOST_DRAWS), self.seed)
        start = self.fit(original) if same else None
        return estimator.fit(rows, seed=self.seed, device=self.device, start=start, train=draws)

    def conditional(self, posterior: Posterior, names: tuple[str, ...]) -> Floats | None:
        """ln q(the other sampled parameters | `names`) on each row, as a density in the sampled coordinates."""

        def fitted() -> Floats | None:
            rows, leading = self.rows(posterior), [posterior.sampled.index(name) for name in names]
            if len(rows.x) < len(posterior.rows):
                return None
            log_q = estimator.conditional(rows, leading, seed=self.seed, device=self.device)
            for name, expr in zip(
                posterior.sampled, coordinates(posterior.prior, posterior.sampled), strict=True
            ):
                if log_q is not None and name not in names and expr.op != "name":
                    log_q = log_q + log(np.abs(expr.slope(posterior.columns, name)))
            return log_q

        return posterior.remember(("conditional", names), fitted)
