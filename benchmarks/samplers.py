"""Rows from real samplers for the benchmark's problems."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.problems import Problem
from evidencesens.arrays import Floats, Ints
from evidencesens.estimator import WeightedPoints
from evidencesens.stats import batches
from evidencesens.stats.weighted import resample

Fields = dict[str, Any]

CACHE = Path(__file__).parent / "out" / "draws"
CHAINS = 8
LIVE_POINTS = 500


@dataclass(frozen=True, eq=False)
class Draws:
    """Distinct rows, chain after chain, with burn-in removed and repeats merged into `log_w`.

    `kind` is "markov", "ensemble", "nested" or "independent". `step` is the time at which a row was reached.
    """

    problem: Problem
    kind: str
    x: Floats
    log_likelihood: Floats
    log_prior: Floats
    log_w: Floats
    chain: Ints
    step: Ints
    sampler_log_z: float | None = None
    sampler_log_z_err: float | None = None

    def rows(self) -> WeightedPoints:
        if self.kind == "markov":
            split = batches.markov(self.x, self.log_w, self.chain)
        elif self.kind == "ensemble":
            split = batches.ensemble(self.x, self.log_w, self.chain, self.step)
        elif self.kind == "nested":
            split = batches.nested(self.log_w, self.log_likelihood, x=self.x)
        else:
            split = batches.independent(len(self.x))
        log_posterior = self.log_likelihood + self.log_prior
        problem = self.problem
        return WeightedPoints(
            self.x, log_posterior, self.log_w, problem.lower, problem.upper, split, problem.names
        )

    def equal_chains(self, seed: int = 0) -> tuple[Floats, Floats]:
        """Points (chain, step, d) and ln(L pi) (chain, step), for tools that take no weights.

        Repeats are written out. Nested rows are resampled, each chain from rows of its own.
        """
        picks = []
        for label in np.unique(self.chain):
            rows = np.flatnonzero(self.chain == label)
            weights = np.exp(self.log_w[rows])
            if self.kind == "nested":
                picks.append(rows[resample(weights, len(rows), seed)])
            else:
                picks.append(np.repeat(rows, np.rint(weights).astype(int)))
        length = min(len(pick) for pick in picks)
        index = np.array([pick[:length] for pick in picks])
        return self.x[index], (self.log_likelihood + self.log_prior)[index]


def draw(
    problem: Problem,
    sampler: str | None = None,
    seed: int = 0,
    *,
    size: int | None = None,
    cache: bool = True,
) -> Draws:
    """About `size` distinct rows; dynesty's number follows from its 500 live points instead."""
    sampler, size = sampler or problem.sampler, size or problem.size
    probe = problem.exact(np.random.default_rng(0), 2)
    key = repr((seed, size, problem.log_z, problem.jump, probe.tolist(), Path(__file__).read_text()))
    path = CACHE / f"{problem.name}-{sampler}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"
    cache = cache and sampler in ("emcee", "dynesty")
    if cache and path.exists():
        with np.load(path) as stored:
            fields = {name: values if values.ndim else values.item() for name, values in stored.items()}
    else:
        fields = SAMPLERS[sampler](problem, np.random.default_rng([seed, *problem.name.encode()]), size)
        if cache:
            CACHE.mkdir(parents=True, exist_ok=True)
            aside = path.with_suffix(f".{os.getpid()}.npz")
            np.savez(aside, **fields)
            aside.replace(path)
    x = fields["x"]
    return Draws(problem, log_likelihood=problem.log_likelihood(x), log_prior=problem.log_prior(x), **fields)


def _exact(problem: Problem, rng: Generator, size: int) -> Fields:
    return _merged(
        "independent", problem.exact(rng, size // CHAINS * CHAINS).reshape(-1, CHAINS, len(problem.names))
    )


def _metropolis(problem: Problem, rng: Generator, size: int) -> Fields:
    """Random-walk chains that start from exact draws, and tune their step during a discarded burn-in."""
    d = len(problem.names)
    pilot = problem.exact(rng, 200 * d)
    covariance = np.atleast_2d(np.cov(pilot.T)) if problem.proposal is None else problem.proposal
    root = np.linalg.cholesky(covariance) * 2.4 / np.sqrt(d)
    path = pilot[None, :CHAINS]
    for _ in range(6):
        path, accepted = _walk(problem, rng, path[-1], root, 80)
        root = root * np.exp(1.5 * (accepted - 0.28))
    path, accepted = _walk(problem, rng, path[-1], root, 300)
    steps = round(size / CHAINS / (accepted + problem.jump))
    return _merged("markov", _walk(problem, rng, path[-1], root, steps)[0])


def _walk(problem: Problem, rng: Generator, start: Floats, root: Floats, steps: int) -> tuple[Floats, float]:
    """The path (step, chain, d), and the fraction of random-walk proposals that were accepted."""
    x, log_posterior = start.copy(), problem.log_posterior(start)
    path = rng.standard_normal((steps, *x.shape)) @ root.T
    slack = rng.standard_exponential((steps, len(x)))
    # A proposal drawn from the posterior itself is always accepted.
    jumps = rng.random(steps) < problem.jump
    landings = iter(problem.exact(rng, jumps.sum() * len(x)).reshape(-1, *x.shape))
    slack[jumps] = np.inf
    accepted = np.empty(slack.shape, dtype=bool)
    for step in range(steps):
        proposed = next(landings) if jumps[step] else x + path[step]
        new_log_posterior = problem.log_posterior(proposed)
        accept = accepted[step] = new_log_posterior > log_posterior - slack[step]
        np.copyto(x, proposed, where=accept[:, None])
        np.copyto(log_posterior, new_log_posterior, where=accept)
        path[step] = x
    return path, float(accepted[~jumps].mean())


def _emcee(problem: Problem, rng: Generator, size: int) -> Fields:
    import emcee

    d = len(problem.names)
    walkers = max(32, 4 * d)
    sampler = emcee.EnsembleSampler(walkers, d, problem.log_posterior, vectorize=True)
    generator = np.random.RandomState(rng.integers(2**32))
    state = sampler.run_mcmc(
        emcee.State(problem.exact(rng, walkers), random_state=generator.get_state()), 100
    )
    steps = round(size / walkers / sampler.acceptance_fraction.mean())
    sampler.reset()
    sampler.run_mcmc(state, steps)
    return _merged("ensemble", sampler.get_chain())


def _dynesty(problem: Problem, rng: Generator, _: int) -> Fields:
    import dynesty

    sampler = dynesty.NestedSampler(
        lambda x: problem.log_likelihood(x[None])[0],
        lambda unit: problem.from_unit(unit[None])[0],
        len(problem.names),
        nlive=LIVE_POINTS,
        rstate=rng,
    )
    sampler.run_nested(dlogz=0.01, print_progress=False)
    results = sampler.results
    # dynesty stores zero likelihood as -1e300.
    kept = results.logl > -1e299
    return {
        "kind": "nested",
        "x": results.samples[kept],
        "log_w": results.logwt[kept] - results.logz[-1],
        "chain": results.samples_id[kept] % CHAINS,
        "step": np.flatnonzero(kept),
        "sampler_log_z": float(results.logz[-1]),
        "sampler_log_z_err": float(results.logzerr[-1]),
    }


def _merged(kind: str, path: Floats) -> Fields:
    moved = np.ones(path.shape[:2], dtype=bool)
    moved[1:] = (path[1:] != path[:-1]).any(axis=2)
    chain, step = np.nonzero(moved.T)
    repeats = np.diff(chain * len(path) + step, append=moved.size)
    return {"kind": kind, "x": path[step, chain], "log_w": np.log(repeats), "chain": chain, "step": step}


SAMPLERS: dict[str, Callable[[Problem, Generator, int], Fields]] = {
    "exact": _exact,
    "metropolis": _metropolis,
    "emcee": _emcee,
    "dynesty": _dynesty,
}
