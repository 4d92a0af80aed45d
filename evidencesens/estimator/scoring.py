"""Every row as seen by the target that was not trained on it, beside draws from the same targets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from evidencesens.arrays import Bools, Floats, Ints, normalised_weights
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.estimator.mixture import Mixture


@dataclass(frozen=True)
class Ball:
    """The ball about the origin of the latent space to which each flow is cut, and its exact mass."""

    radius_squared: float
    mass: float

    @classmethod
    def leaving_out(cls, share: float, dimension: int) -> Ball:
        grid = torch.linspace(0, math.sqrt(dimension) + 6, 512, dtype=torch.float64) ** 2
        masses = torch.special.gammainc(grid.new_tensor(dimension / 2), grid / 2)
        index = int((masses < 1 - share).sum())
        return cls(float(grid[index]), float(masses[index]))


@dataclass(frozen=True, eq=False)
class Scored:
    """`log_parts` (k, n) is each flow's part of ln phi, and `latent` (k, d, n) its image of the rows."""

    rows: WeightedPoints
    log_parts: Floats
    latent: Floats

    @classmethod
    def of(cls, rows: WeightedPoints, mixtures: Sequence[Mixture]) -> Scored:
        log_parts = np.empty((len(mixtures[0].flows), len(rows.x)))
        latent = np.empty((len(log_parts), *rows.x.T.shape))
        for fold, mixture in enumerate(mixtures):
            own = np.flatnonzero(rows.batches.fold == fold)
            log_parts[:, own], latent[:, :, own] = mixture.evaluate(rows.x[own])
        return cls(rows, np.nan_to_num(log_parts, nan=-1e30), latent)

    @cached_property
    def weights(self) -> Floats:
        return normalised_weights(self.rows.log_weights)

    @cached_property
    def effective(self) -> float:
        return self.rows.batches.effective_rows(self.rows.log_weights)

    @cached_property
    def radius_squared(self) -> Floats:
        return np.einsum("kdn,kdn->kn", self.latent, self.latent)

    def parts_in(self, ball: Ball, allowed: Bools) -> Floats:
        """`log_parts`, with no mass outside the ball or the allowed rows."""
        return np.where((self.radius_squared < ball.radius_squared) & allowed, self.log_parts, -np.inf)

    def log_ratio(self, log_parts: Floats) -> Floats:
        """ln phi - ln(L pi)."""
        return np.logaddexp.reduce(log_parts) - self.rows.log_posterior

    def as_target(self, log_parts: Floats) -> Floats:
        """Weights (k, n), summing to 1, that turn the rows into a sample of each flow where it has support."""
        return normalised_weights(log_parts + self.rows.log_weights - self.rows.log_posterior)


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws (m, d) from both folds' targets in equal numbers, their latent points (d, m), and their flows."""

    x: Floats
    latent: Floats
    source: Ints

    @classmethod
    def of(cls, mixtures: Sequence[Mixture], count: int, rng: np.random.Generator) -> Draws:
        x, latent, source = zip(*(mixture.sample(count // 2, rng) for mixture in mixtures), strict=True)
        return cls(np.concatenate(x), np.concatenate(latent, axis=1), np.concatenate(source))

    @cached_property
    def radius_squared(self) -> Floats:
        return np.einsum("dn,dn->n", self.latent, self.latent)
