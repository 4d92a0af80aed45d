"""What `models` and `tension` return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from evidencesens.analyses.jeffreys import SCALE
from evidencesens.answering import Verdict
from evidencesens.results import Result, by_name


@dataclass(frozen=True, kw_only=True)
class RunFit(Result):
    """One run under the priors called `priors`: `log_z` = `mean_log_l` - `kl_divergence`.

    `verdict` is None where those leave its own prior alone. `best_chi2` is -2 ln L of the best row, which in a Markov
    chain of a Gaussian posterior lies about `best_chi2_shortfall` above the minimum.
    """

    name: str
    priors: str
    verdict: Verdict | None
    log_z: float | None
    log_z_err: float | None
    mean_log_l: float | None
    mean_log_l_err: float | None
    kl_divergence: float | None
    kl_divergence_err: float | None
    dimensionality: float | None
    dimensionality_err: float | None
    best_chi2: float | None
    best_chi2_shortfall: float | None
    n_parameters: int
    convention: str
    changes: tuple[str, ...]
    prior: tuple[str, ...]
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class ModelRow(RunFit):
    """`log_bf` and `delta_chi2` are this model's less the reference's: above 0, `log_bf` favours this one.

    Both sigmas are for whichever of the two has more parameters.
    """

    prior_probability: float
    probability: float | None = None
    probability_err: float | None = None
    log_bf: float | None = None
    log_bf_err: float | None = None
    grade: str | None = None
    delta_chi2: float | None = None
    wilks_sigma: float | None = None
    sellke_sigma: float | None = None


@dataclass(frozen=True, kw_only=True)
class Ranking(Result):
    """All the models under one choice of priors. `ranking["lcdm"]` is that model's row."""

    name: str
    models: tuple[ModelRow, ...]
    probability_note: str | None = None

    def __getitem__(self, name: str) -> ModelRow:
        return by_name(self.models, name, "model")

    def records(self) -> list[dict[str, Any]]:
        return [row.records()[0] | {"probability_note": self.probability_note} for row in self.models]


@dataclass(frozen=True, kw_only=True)
class Models(Result):
    """`result["wide"]` is the ranking under the alternative of that name."""

    reference: str
    original: Ranking
    alternatives: tuple[Ranking, ...]
    warnings: tuple[str, ...]
    scale: str = SCALE

    def __getitem__(self, name: str) -> Ranking:
        return by_name(self.rankings, name, "alternative")

    @property
    def rankings(self) -> tuple[Ranking, ...]:
        return (self.original, *self.alternatives)

    @property
    def withheld(self) -> bool:
        return any(row.log_bf is None for ranking in self.rankings for row in ranking.models)

    def records(self) -> list[dict[str, Any]]:
        return [row | {"reference": self.reference} for ranking in self.rankings for row in ranking.records()]
