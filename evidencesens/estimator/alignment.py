"""The two folds' targets in one frame, so that the guards can test their latent spaces together.

Each target is laid out from its own rows, so the two differ in their axes, and in the order and number of their
flows. Renumbering the flows and rotating a latent space change neither the density nor the latent ball.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.autoregressive import FlowMixture
from evidencesens.estimator.neural import NeuralFlow
from evidencesens.estimator.whitening import Whitening

Target = FlowMixture | NeuralFlow

# This stands for ln 0 where an infinity would turn a difference into NaN.
NO_DENSITY = -1e30


@dataclass(frozen=True, eq=False)
class AlignedTarget:
    """A mixture whose flow k is numbered `places[k]` of `count`, and has its latent space turned by `rotations[k]`."""

    mixture: Target
    places: Ints
    rotations: Floats
    count: int

    def evaluate(self, x: Floats) -> tuple[Floats, Floats]:
        """As `FlowMixture.evaluate`. A place that has no flow has no density."""
        own_components, own_latent = self.mixture.evaluate(x)
        log_components, latent = np.full((self.count, len(x)), NO_DENSITY), np.zeros((self.count, *x.T.shape))
        log_components[self.places], latent[self.places] = own_components, self.rotations @ own_latent
        return log_components, latent

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, Ints]:
        """As `FlowMixture.sample`."""
        x, latent, component = self.mixture.sample(count, rng)
        for k, rotation in enumerate(self.rotations):
            latent[:, component == k] = rotation @ latent[:, component == k]
        return x, latent, self.places[component]


def aligned(mixtures: Sequence[Target]) -> list[AlignedTarget]:
    """Each mixture in the frame of the one with most flows."""
    frame = max((mixture.whitenings for mixture in mixtures), key=len)
    targets = []
    for mixture in mixtures:
        own = mixture.whitenings
        places = _nearest_pairs(np.array([[_separation(each, other) for other in frame] for each in own]))
        rotations = np.array([_rotation(each, frame[place]) for each, place in zip(own, places, strict=True)])
        targets.append(AlignedTarget(mixture, places, rotations, len(frame)))
    return targets


def _separation(first: Whitening, second: Whitening) -> float:
    """The symmetric Kullback-Leibler divergence of two whitenings' Gaussians, up to a constant and a factor."""
    return sum(
        float(np.square(a.whiten(b.mean)).sum() + np.square(a.matrix @ np.linalg.inv(b.matrix)).sum())
        for a, b in ((first, second), (second, first))
    )


def _nearest_pairs(separations: Floats) -> Ints:
    """A different column for each row, taking the nearest pair first."""
    places = np.full(len(separations), -1)
    for row, column in zip(*np.unravel_index(separations.argsort(axis=None), separations.shape), strict=True):
        if places[row] < 0 and column not in places:
            places[row] = column
    return places


def _rotation(source: Whitening, frame: Whitening) -> Floats:
    """The orthogonal matrix nearest to the map from one's whitened coordinates to the other's."""
    left, _, right = np.linalg.svd(frame.matrix @ np.linalg.inv(source.matrix))
    return left @ right
