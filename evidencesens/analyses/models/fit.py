"""One run under one prior: ln Z, split into fit and Occam penalty (Hergt et al. 2021, PRD 103, 123511)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from evidencesens.analyses.models.runs import Choice
from evidencesens.answering import Answer, Model, answer
from evidencesens.progress import Progress
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.change import Change


@dataclass(frozen=True, eq=False)
class Fitted:
    """`scored` is None if the run cannot take the prior. `reason` covers whatever else is None."""

    run: Run
    scored: Answer | None = None
    reason: str | None = None
    mean_log_l: Estimate | None = None
    dimensionality: Estimate | None = None
    best_chi2: float | None = None
    best_chi2_shortfall: float | None = None

    @property
    def log_z(self) -> Estimate | None:
        return self.scored.log_z.estimate if self.scored else None

    @property
    def model(self) -> Model:
        return self.scored.model if self.scored else Model(self.run.prior)

    @property
    def free(self) -> set[str]:
        """The sampled parameters that the prior does not fix."""
        fixed = {name for d in self.model.prior.densities if d.has_point for name in d.names}
        return {*self.run.samples.sampled, *self.run.samples.missing} - fixed

    def fields(self) -> dict[str, Any]:
        """Those of a `RunFit`, but for its names."""
        run, prior, log_z = self.run, self.model.prior, self.log_z
        changes = tuple(run.scope.shown(factor) for factor in Change(run.prior, prior).added)
        return {
            "prior": prior.statements if self.scored else (),
            "changes": changes,
            "verdict": "refit" if not self.scored else self.scored.verdict if changes else None,
            "convention": self.model.convention,
            "n_parameters": len(self.free),
            "best_chi2": self.best_chi2,
            "best_chi2_shortfall": self.best_chi2_shortfall,
            "reason": self.reason,
            **numbers("log_z", log_z),
            **numbers("mean_log_l", self.mean_log_l),
            **numbers("kl_divergence", self.mean_log_l - log_z if self.mean_log_l and log_z else None),
            **numbers("dimensionality", self.dimensionality),
        }


def numbers(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {name: estimate and float(estimate.value), f"{name}_err": estimate and estimate.error}


def fits(
    runs: Mapping[str, Run], choices: Mapping[str, Choice], progress: Progress
) -> Iterator[tuple[str, dict[str, Fitted]]]:
    """Every run under each choice of priors. A run that a choice leaves alone is answered once."""
    done: dict[tuple[str, Model | str], Fitted] = {}
    for label, choice in progress(list(choices.items())):
        for name, model in choice.items():
            if (name, model) not in done:
                done[name, model] = _fitted(runs[name], model)
        yield label, {name: done[name, model] for name, model in choice.items()}


def _fitted(run: Run, model: Model | str) -> Fitted:
    if isinstance(model, str):
        return Fitted(run, reason=f"it cannot take this prior: {model}")
    scored = answer(run, model)
    samples = run.samples
    why = scored.log_z.reason or ""
    notes = [why, *(r.message for r in scored.log_ratio.reasons if r not in scored.log_z.reasons)]
    if scored.verdict == "marginal":
        notes.append("ln L is not known on the points of that posterior, so ln Z is not split")
    bare = Fitted(run, scored, "; ".join(filter(None, notes)) or None)
    if (
        scored.verdict == "marginal"
        or not scored.make_posterior
        or samples.log_likelihood is None
        or run.faults(log_likelihood=True)
    ):
        return bare
    cloud = scored.make_posterior()
    weights, batches, own = cloud.weights, cloud.batches, samples.log_likelihood[cloud.rows]
    # A factor that cannot be normalised is part of the likelihood in ln Z, so it is here too.
    log_l = own + sum(extra.log_density(cloud.columns) for extra in model.prior.unnormalised)
    log_l = np.where(weights > 0, log_l, 0.0)
    mean = batches.mean(weights, log_l)
    # Far-flung rows of a nested run hold values whose squares overflow, and no weight.
    squares = np.minimum(np.abs(log_l - mean.value), 1e100) ** 2
    # In a Gaussian posterior, chi-squared above its minimum follows the law of that name.
    lowest = 2 * float(scipy.special.gammaincinv(len(bare.free) / 2, 1 / np.count_nonzero(weights)))
    return replace(
        bare,
        mean_log_l=mean,
        dimensionality=batches.mean(weights, squares).times(2),
        best_chi2=-2 * float(own[weights > 0].max()),
        best_chi2_shortfall=lowest if samples.kind in ("mcmc", "ensemble") else None,
    )
