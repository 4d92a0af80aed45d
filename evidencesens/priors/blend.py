"""The prior that the rows of several runs together were drawn under: a weighted sum of theirs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.priors.compound import Mixture
from evidencesens.priors.factors import Density, Factor
from evidencesens.priors.families import Family
from evidencesens.priors.prior import Prior


def _log_sum(weights: Sequence[float], parts: Sequence[Prior], columns: Columns) -> Floats:
    terms = [math.log(w) + part.log_density(columns) for w, part in zip(weights, parts, strict=True)]
    return np.logaddexp.reduce(terms)


@dataclass(frozen=True)
class Blend(Density):
    """`parts` are proper densities of the same parameters, and `weights` sum to one."""

    weights: tuple[float, ...]
    parts: tuple[Prior, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts[0].parameters

    @property
    def text(self) -> str:
        return " + ".join(f"{w:.3g}*({part.text})" for w, part in zip(self.weights, self.parts, strict=True))

    @property
    def has_holes(self) -> bool:
        return True

    def log_density(self, columns: Columns) -> Floats:
        return _log_sum(self.weights, self.parts, columns)

    def draw(self, unit: Floats) -> Floats:
        # The first coordinate picks the part, and what is left of it is uniform again.
        edges = np.cumsum([0, *self.weights])
        chosen = np.clip(np.searchsorted(edges, unit[:, 0]) - 1, 0, len(self.parts) - 1)
        draws = np.empty_like(unit)
        for i in np.unique(chosen):
            own = unit[chosen == i]
            own[:, 0] = np.clip((own[:, 0] - edges[i]) / self.weights[i], 1e-15, 1 - 1e-15)
            drawn = self.parts[i].draw(own)
            draws[chosen == i] = np.column_stack([drawn[name] for name in self.names])
        return draws

    def marginal(self, name: str) -> Family:
        return Mixture(self.weights, tuple(family for part in self.parts if (family := part.marginal(name))))


@dataclass(frozen=True)
class BlendedExtras(Factor):
    """What the cuts and factors of `parts` do to the weighted sum of their densities."""

    weights: tuple[float, ...]
    parts: tuple[Prior, ...]

    @property
    def names(self) -> tuple[str, ...]:
        factors = (factor for part in self.parts for factor in part.factors)
        return tuple(dict.fromkeys(name for factor in factors for name in factor.names))

    @property
    def text(self) -> str:
        return " or ".join(f"({Prior((), part.extras).text or 'no factor'})" for part in self.parts)

    @property
    def has_holes(self) -> bool:
        return True

    def log_density(self, columns: Columns) -> Floats:
        whole = _log_sum(self.weights, self.parts, columns)
        densities = _log_sum(self.weights, [Prior(part.densities) for part in self.parts], columns)
        return whole - np.where(np.isfinite(densities), densities, 0.0)


def differences(priors: Sequence[Prior]) -> tuple[Prior, list[Prior]]:
    """The factors that all have, and what each has beside them."""
    factors = [prior.factors for prior in priors]
    shared = [factor for factor in factors[0] if all(factor in others for others in factors)]
    return Prior.of(shared), [Prior.of([factor for factor in own if factor not in shared]) for own in factors]


def blended(priors: Sequence[Prior], weights: Floats) -> Prior:
    """The sum of the unnormalised products of `priors`, with `weights` that sum to one."""
    shared, parts = differences(priors)
    given = tuple(map(float, np.maximum(weights, 1e-300)))
    densities = (Blend(given, tuple(Prior(part.densities) for part in parts)),) if parts[0].densities else ()
    extras = (BlendedExtras(given, tuple(parts)),) if any(part.extras for part in parts) else ()
    return Prior((*densities, *shared.densities), (*shared.extras, *extras))
