"""A run of 27 parameters, shaped like a CMB analysis: 7 of interest, which bend 20 nuisances with Gaussian priors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

import evidencesens as es
from benchmarks.far.chains import metropolis
from evidencesens.arrays import Floats

MAIN, NUISANCES, WIDE = 7, 20, 20.0
NAMES = [f"c{i}" for i in range(MAIN)] + [f"n{i}" for i in range(NUISANCES)]
TRUTH_DRAWS = 400_000


@dataclass(frozen=True, eq=False)
class Nuisances:
    """Each nuisance is measured with its own `noise`, about a curved function of the others.

    The first `edges` of them have half-normal priors. Every nuisance can be integrated out in closed form.
    """

    seed: int
    root: Floats
    rates: Floats
    slopes: Floats
    offsets: Floats
    noise: Floats
    edges: int = 0

    @classmethod
    def random(cls, seed: int, edges: int = 0) -> Nuisances:
        rng = np.random.default_rng(seed)
        root = np.eye(MAIN) + np.triu(rng.normal(0, 0.4, (MAIN, MAIN)), 1)
        slopes = np.vstack([rng.normal(0, 0.1, (MAIN, NUISANCES)), rng.normal(0, 0.02, (3, NUISANCES))])
        noise = np.exp(rng.uniform(-0.5, 1.2, NUISANCES))
        return cls(seed, root, rng.normal(0, 0.04, MAIN), slopes, rng.normal(0, 0.7, NUISANCES), noise, edges)

    def _main(self, c: Floats) -> tuple[Floats, Floats]:
        """ln L of the main parameters alone, and where they put the nuisances."""
        straight = (np.expm1(self.rates * c) / self.rates) @ np.linalg.inv(self.root)
        centres = self.offsets + np.c_[c, c[:, :2] ** 2, c[:, 0] * c[:, 2]] @ self.slopes
        return -0.5 * (straight**2).sum(axis=1), centres

    def __call__(self, x: Floats) -> Floats:
        own, centres = self._main(x[:, :MAIN])
        return own - 0.5 * (((x[:, MAIN:] - centres) / self.noise) ** 2).sum(axis=1)

    def widened(self, width: float) -> str:
        return "; ".join(
            f"n{i} ~ halfnormal({width})" if i < self.edges else f"n{i} ~ normal(0, {width})"
            for i in range(NUISANCES)
        )

    def log_prior(self, x: Floats) -> Floats:
        inside = (x[:, MAIN : MAIN + self.edges] > 0).all(axis=1) & (abs(x[:, :MAIN]) < WIDE).all(axis=1)
        constant = (
            self.edges * math.log(2) - NUISANCES / 2 * math.log(2 * math.pi) - MAIN * math.log(2 * WIDE)
        )
        return np.where(inside, constant - 0.5 * (x[:, MAIN:] ** 2).sum(axis=1), -np.inf)

    @cached_property
    def run(self) -> es.Run:
        scales, rng = self.noise / np.hypot(self.noise, 1), np.random.default_rng([self.seed, 1])

        def target(u: Floats) -> tuple[Floats, Floats, Floats]:
            x = np.c_[0.85 * u[:, :MAIN] @ self.root, u[:, MAIN:] * scales]
            return x, self(x), self.log_prior(x)

        rows = metropolis(
            target, abs(rng.normal(0, 0.5, (32, len(NAMES)))), rng, 24_000, thin=10, burn_in=1500
        )
        prior = "; ".join([*(f"{name} ~ uniform({-WIDE}, {WIDE})" for name in NAMES[:MAIN]), self.widened(1)])
        return es.read(**rows, names=NAMES, prior=prior)

    def null(self, sigmas: float = 4.0) -> tuple[float, float]:
        """Values of the first two parameters that lie so many standard deviations out."""
        x = self.run.posterior.matrix(("c0", "c1"))
        first, second = x.mean(axis=0) + np.linalg.cholesky(np.cov(x.T)) @ [0.8 * sigmas, 0.6 * sigmas]
        return round(float(first), 3), round(float(second), 3)

    def log_z(self, width: float = 1.0, fixed: tuple[float, ...] = ()) -> float:
        """With the nuisances' priors of this `width`, and the first main parameters `fixed`, by importance sampling."""
        free, rng, sd = MAIN - len(fixed), np.random.default_rng(0), np.hypot(self.noise, width)
        mean, shape = np.zeros(free), 4 * (self.root.T @ self.root)[-free:, -free:]
        for count in (20_000, 20_000, 20_000, TRUTH_DRAWS):
            proposal = stats.multivariate_t(mean, shape, df=8, seed=rng)
            drawn = proposal.rvs(count)
            own, centres = self._main(np.c_[np.tile(fixed, (count, 1)), drawn])
            terms = np.log(self.noise / sd) - 0.5 * (centres / sd) ** 2
            terms[:, : self.edges] += (
                math.log(2) + special.log_ndtr(centres * width / self.noise / sd)[:, : self.edges]
            )
            log_weights = np.where((abs(drawn) < WIDE).all(axis=1), own + terms.sum(axis=1), -np.inf)
            log_weights -= proposal.logpdf(drawn) + free * math.log(2 * WIDE)
            weights = special.softmax(log_weights)
            mean, shape = weights @ drawn, np.cov(drawn.T, aweights=weights)
        return float(special.logsumexp(log_weights)) - math.log(TRUTH_DRAWS)
