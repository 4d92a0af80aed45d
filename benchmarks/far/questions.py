"""Seeded chains of those likelihoods, far questions to put to each, and their true answers by quadrature."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special, stats

import evidencesens as es
from benchmarks.far.chains import metropolis, nested
from benchmarks.far.likelihoods import KINDS, Likelihood
from evidencesens.arrays import Floats

DIMENSIONS = (2, 3, 4, 5, 6, 8, 10, 14, 20, 30)
MAX_NESTED_DIMENSION = 10
WIDE, OTHERS_WIDE = 40.0, 300.0
TRAPS = ("cliff", "holes", "step", "mode")
GRID = 2 * np.sinh(np.linspace(-1, 1, 701) * math.asinh(WIDE / 2))


class OnOne(NamedTuple):
    """The prior of one parameter: ("fixed", value, 0), ("normal", mean, sd) or ("uniform", lo, hi)."""

    family: str
    first: float
    second: float = 0.0

    def text(self, name: str) -> str:
        first, second = float(self.first), float(self.second)
        return (
            f"{name} = {first!r}"
            if self.family == "fixed"
            else f"{name} ~ {self.family}({first!r}, {second!r})"
        )

    def log_pdf(self, x: Floats) -> Floats:
        if self.family == "normal":
            return -0.5 * ((x - self.first) / self.second) ** 2 - math.log(
                self.second * math.sqrt(2 * math.pi)
            )
        return np.where((x >= self.first) & (x <= self.second), -math.log(self.second - self.first), -np.inf)

    def nodes(self) -> tuple[Floats, Floats]:
        """Quadrature nodes, and ln of the prior mass of each."""
        if self.family == "fixed":
            return np.array([self.first]), np.zeros(1)
        own = self.first + self.second * np.linspace(-8, 8, 161) if self.family == "normal" else self[1:]
        ends = np.union1d(GRID, own)
        middles = (ends[1:] + ends[:-1]) / 2
        log_masses = self.log_pdf(middles) + np.log(np.diff(ends))
        return middles[log_masses > -80], log_masses[log_masses > -80]


FLAT = OnOne("uniform", -WIDE, WIDE)


class Question(NamedTuple):
    """New priors for the first two parameters, and perhaps a further measurement of the first."""

    kind: str
    priors: tuple[OnOne, OnOne]
    data: OnOne | None = None

    @property
    def spec(self) -> str:
        return "; ".join(prior.text(f"p{i}") for i, prior in enumerate(self.priors))


@dataclass(frozen=True, eq=False)
class Case:
    """One likelihood, the priors that its chain was sampled under, and the `side` of p0 that the questions go to."""

    seed: int
    likelihood: Likelihood
    priors: tuple[OnOne, OnOne]
    side: int
    is_nested: bool

    @classmethod
    def random(cls, seed: int) -> Case:
        """Each five seeds in a row hold every kind of likelihood."""
        rng = np.random.default_rng([seed, 0])
        dimension, side = int(rng.choice(DIMENSIONS)), int(rng.choice([-1, 1]))
        likelihood = Likelihood.random(KINDS[seed % len(KINDS)], dimension, rng)
        with_edge = OnOne("uniform", *sorted([-side * WIDE, side * rng.uniform(0, 1)]))
        first, second = (OnOne("normal", rng.normal(0, 0.7), rng.uniform(0.6, 1.2)) for _ in range(2))
        priors = [(FLAT, FLAT), (with_edge, FLAT), (first, second)][rng.choice(3, p=[0.6, 0.2, 0.2])]
        return cls(seed, likelihood, priors, side, dimension <= MAX_NESTED_DIMENSION and rng.random() < 0.4)

    @property
    def prior(self) -> str:
        others = [
            OnOne("uniform", -OTHERS_WIDE, OTHERS_WIDE).text(name) for name in self.likelihood.names[2:]
        ]
        return "; ".join([Question("", self.priors).spec, *others])

    @cached_property
    def run(self) -> es.Run:
        rng, dimension = np.random.default_rng([self.seed, 1]), len(self.likelihood.names)

        def target(u: Floats) -> tuple[Floats, Floats, Floats]:
            x, log_jacobian = self.likelihood.from_latent(u)
            log_prior = self.priors[0].log_pdf(x[:, 0]) + self.priors[1].log_pdf(x[:, 1]) + log_jacobian
            return x, self.likelihood(x), np.where((abs(x) < OTHERS_WIDE).all(axis=1), log_prior, -np.inf)

        rows: dict[str, Any]
        if self.is_nested:
            rows = nested(target, dimension, rng)
        else:
            start = rng.standard_normal((2000, dimension))
            _, log_l, log_prior = target(start)
            picks = rng.choice(2000, 16, p=special.softmax(log_l + log_prior + 0.5 * (start**2).sum(axis=1)))
            rows = metropolis(
                target, start[picks], rng, int(rng.integers(12_000, 30_000)), thin=1 + dimension // 8
            )
        return es.read(**rows, names=self.likelihood.names, prior=self.prior)

    # The truth.

    def _log_grid(self, priors: Sequence[OnOne]) -> tuple[Floats, Floats]:
        (first, first_masses), (second, second_masses) = (prior.nodes() for prior in priors)
        a = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1).reshape(-1, 2)
        return a, self.likelihood.marginal(a) + np.add.outer(first_masses, second_masses).ravel()

    @cached_property
    def _log_original(self) -> float:
        return float(special.logsumexp(self._log_grid(self.priors)[1]))

    @property
    def log_z(self) -> float:
        others = len(self.likelihood.names) - 2
        return self._log_original + self.likelihood.log_constant - others * math.log(2 * OTHERS_WIDE)

    def truth(self, question: Question) -> tuple[float, float]:
        """ln B against the original prior, and the new posterior mean of p1."""
        a, log_terms = self._log_grid(question.priors)
        if question.data:
            log_terms = log_terms + question.data.log_pdf(a[:, 0])
        if not np.isfinite(log_terms).any():
            return -math.inf, math.nan
        return float(special.logsumexp(log_terms)) - self._log_original, float(
            special.softmax(log_terms) @ a[:, 1]
        )

    def gaussian_savage_dickey(self, question: Question) -> float:
        """ln B if the posterior is taken for a Gaussian with the rows' mean and covariance, as users do by hand."""
        posterior = self.run.posterior
        x = posterior.matrix(("p0", "p1"))
        fitted = stats.multivariate_normal(posterior.weights @ x, np.cov(x.T, aweights=posterior.weights))
        (first, first_masses), (second, second_masses) = (prior.nodes() for prior in question.priors)
        a = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1).reshape(-1, 2)
        log_terms = fitted.logpdf(a) + np.add.outer(first_masses, second_masses).ravel()
        for old, values in zip(self.priors, a.T, strict=True):
            # A flat prior keeps its level past its edge.
            log_terms -= old.log_pdf(values if old.family == "normal" else np.full(1, old.first))
        return float(special.logsumexp(log_terms + (question.data.log_pdf(a[:, 0]) if question.data else 0)))

    # The questions.

    @cached_property
    def _profile(self) -> tuple[Floats, Floats]:
        """For each value of p0 on the grid: the highest ln marginal likelihood less its peak, and p1 there."""
        a = np.stack(np.meshgrid(GRID, GRID, indexing="ij"), axis=-1)
        values = replace(self.likelihood, trap_marginal=lambda a: 0 * a[:, 0]).marginal(a.reshape(-1, 2))
        values = values.reshape(len(GRID), -1)
        return values.max(axis=1) - values.max(), GRID[values.argmax(axis=1)]

    def at_sigmas(self, sigmas: float) -> tuple[float, float]:
        """The point on the ridge, on this case's side, where chi-square has risen by `sigmas` squared."""
        drop, second = (values[:: self.side] for values in self._profile)
        i = np.argmax((drop < -0.5 * sigmas**2) & (np.arange(len(drop)) > drop.argmax()))
        return round(float(GRID[:: self.side][i]), 3), round(float(second[i]), 3)

    def questions(self) -> list[Question]:
        """Five, of the kinds that suit the original prior."""
        rng = np.random.default_rng([self.seed, 2])
        if self.priors[0] == FLAT:
            kinds = ["one value", "one value", "two values", "narrow prior", "data in tension"]
        else:
            kinds = ["wider Gaussians" if self.priors[0].family == "normal" else "past an edge"] * 5
        return [self._question(kind, rng) for kind in kinds]

    def _question(self, kind: str, rng: Generator) -> Question:
        if kind == "wider Gaussians":
            first, second = (
                old._replace(second=round(old.second * rng.uniform(2, 5), 3)) for old in self.priors
            )
            return Question(kind, (first, second))
        if kind == "past an edge":
            edge = (self.priors[0].second if self.side > 0 else self.priors[0].first) + self.side * math.exp(
                rng.uniform(-0.5, 3)
            )
            return Question(kind, (OnOne("uniform", *sorted([-self.side * WIDE, round(edge, 3)])), FLAT))
        sigmas = rng.uniform(3, 5)
        p0, p1 = self.at_sigmas(sigmas)
        if kind == "data in tension":
            # The joint posterior then lies about that far out.
            return Question(kind, self.priors, OnOne("normal", round(p0 + sigmas**2 / p0 * 0.16, 3), 0.4))
        first = (
            OnOne("normal", p0, round(rng.uniform(0.02, 0.2), 3))
            if kind == "narrow prior"
            else OnOne("fixed", p0)
        )
        return Question(kind, (first, OnOne("fixed", p1) if kind == "two values" else FLAT))

    def with_trap(self, trap: str) -> Case:
        """The same chain, with something past its last rows that they cannot show."""
        rng = np.random.default_rng([self.seed, 3])
        start = float((self.side * self.run.posterior.columns["p0"]).max()) + 0.01
        if (
            self.is_nested and self.priors[0] == FLAT
        ):  # Its outer rows have no weight, so those may lie in the trap.
            start = self.side * self.at_sigmas(2.9)[0]
        share, depth = rng.uniform(0.05, 0.5), rng.uniform(1, 4)
        start += rng.uniform(0, 0.7) * (trap in ("cliff", "step"))
        has_others = len(self.likelihood.names) > 2 and not self.likelihood.freedom

        def marginal(a: Floats) -> Floats:
            past = self.side * a[:, 0] - start
            if trap == "holes":
                gone = math.log1p(-share) if has_others else np.where(a[:, 1] * 1.7 % 1 < share, -np.inf, 0)
                return np.where(past > 0, gone, 0)
            if trap == "mode":
                return np.where(past > 0, depth * np.sin(np.minimum(past, math.pi)) ** 2, 0)
            return np.where(past > 0, -np.inf if trap == "cliff" else -depth, 0)

        def factor(a: Floats, e: Floats) -> Floats:
            if trap != "holes" or not has_others:
                return marginal(a)
            in_hole = special.ndtr(e[:, 0]) * 3 % 1 < share
            return np.where((self.side * a[:, 0] > start) & in_hole, -np.inf, 0)

        trapped = replace(self, likelihood=replace(self.likelihood, trap=factor, trap_marginal=marginal))
        if not self.is_nested:
            vars(trapped)["run"] = self.run
        return trapped
