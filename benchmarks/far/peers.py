"""Our calls beside a rerun's and beside other tools' that start from the chain: `python -m benchmarks.far.peers`.

It needs `pip install ".[bench]"`. Every peer works in the coordinates that whiten the chain's
Gaussian, conditional on any fixed values. That is a generous start, and so is nautilus's box of ten of those sigmas.
"""

from __future__ import annotations

import contextlib
import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import click
import numpy as np
from scipy import linalg, optimize

import evidencesens as es
from benchmarks.far.dark_energy import NULL, dark_energy_run, true_log_z
from benchmarks.far.questions import FLAT, OTHERS_WIDE, Case
from benchmarks.far.top_up import outcome
from cosmology_example.dark_energy.likelihood import BOX, log_likelihoods
from evidencesens.arrays import Floats

TARGET_ERROR, BOX_SIGMAS, CAP_SECONDS = 0.05, 10, 1200


@dataclass
class Problem:
    """One question, as ln(L x prior) of the whitened free parameters. The first of those alone may have an edge."""

    name: str
    run: es.Run
    spec: str
    log_likelihood: Callable[[Floats], Floats]
    fixed: dict[int, float]
    log_prior: float
    truth: float
    first_range: tuple[float, float] = (-math.inf, math.inf)
    calls: int = 0
    deadline: float = field(default=math.inf)

    @cached_property
    def start(self) -> tuple[list[int], Floats, Floats]:
        """The free parameters, a point with their conditional mean, and the root of their conditional covariance."""
        x, weights = self.run.posterior.matrix(self.run.samples.sampled), self.run.posterior.weights
        mean, precision = weights @ x, np.linalg.inv(np.cov(x.T, aweights=weights))
        held, free = list(self.fixed), [i for i in range(len(mean)) if i not in self.fixed]
        covariance, point = np.linalg.inv(precision[np.ix_(free, free)]), mean.copy()
        point[held] = list(self.fixed.values())
        point[free] -= covariance @ precision[np.ix_(free, held)] @ (point - mean)[held]
        return free, point, linalg.cholesky(covariance, lower=True)

    @property
    def bounds(self) -> Floats:
        free, point, root = self.start
        bounds = np.tile([-math.inf, math.inf], (len(free), 1))
        bounds[0] = (np.array(self.first_range) - point[free[0]]) / root[0, 0]
        return bounds.T

    def __call__(self, z: Floats) -> Floats:
        if time.process_time() > self.deadline:
            raise TimeoutError
        (free, point, root), z = self.start, np.atleast_2d(z)
        x = np.tile(point, (len(z), 1))
        x[:, free] += z @ root.T
        self.calls += len(z)
        inside = ((z > self.bounds[0]) & (z < self.bounds[1])).all(axis=1)
        return np.where(
            inside, self.log_likelihood(x) + self.log_prior + np.log(root.diagonal()).sum(), -np.inf
        )


def problems(first_seed: int) -> Iterator[Problem]:
    log_prior = -sum(math.log(hi - lo) for lo, hi in list(BOX.values())[:3])
    run, truth = dark_energy_run(first_seed), true_log_z(1.0, w=-1, wa=0)
    yield Problem("dark energy", run, NULL, log_likelihoods, {3: -1, 4: 0}, log_prior, truth)
    wanted = {
        "edge": lambda case, d: case.priors[0] != FLAT and case.priors[1] == FLAT and d == 4,
        "bend": lambda case, d: case.priors[0] == FLAT and case.likelihood.kind == "bent" and d == 5,
        "12 free": lambda case, d: case.priors[0] == FLAT and d == 14,
    }
    for name, suits in wanted.items():
        cases = (case for case in map(Case.random, count(first_seed)) if not case.likelihood.noise)
        case = next(
            case for case in cases if suits(case, len(case.likelihood.names)) and not case.run.faults()
        )
        question = case.questions()[2 if name == "12 free" else 0]
        fixed = {i: own.first for i, own in enumerate(question.priors) if own.family == "fixed"}
        widths = [own.second - own.first for own in question.priors if own.family == "uniform"]
        log_prior = -np.log([*widths, *[2 * OTHERS_WIDE] * (len(case.likelihood.names) - 2)]).sum()
        ends = question.priors[0][1:] if name == "edge" else (-math.inf, math.inf)
        truth = case.log_z + case.truth(question)[0]
        yield Problem(name, case.run, question.spec, case.likelihood, fixed, log_prior, truth, ends)


def laplace(problem: Problem) -> float:
    def minus(z: Floats) -> float:
        return -float(problem(z)[0])

    lower, upper = problem.bounds
    best = optimize.minimize(minus, 0 * lower.clip(-1, 1), bounds=np.c_[lower + 0.05, upper - 0.05], tol=1e-5)
    hessian = optimize.approx_fprime(best.x, lambda at: optimize.approx_fprime(at, minus, 0.01), 0.01)
    return -best.fun + len(lower) / 2 * math.log(2 * math.pi) - np.linalg.slogdet(hessian)[1] / 2


def nautilus(problem: Problem) -> float:
    from nautilus import Sampler

    lower, upper = problem.bounds.clip(-BOX_SIGMAS, BOX_SIGMAS)
    options = {"n_dim": len(lower), "n_live": 300, "vectorized": True, "seed": 0}
    sampler = Sampler(lambda unit: lower + unit * (upper - lower), problem, **options)
    sampler.run(n_eff=TARGET_ERROR**-2)
    return float(sampler.log_z + np.log(upper - lower).sum())


def pyvbmc(problem: Problem) -> float:
    from pyvbmc import VBMC

    np.random.seed(0)  # noqa: NPY002
    # It takes a parameter with two bounds or with none.
    lower, upper = (side[None] for side in problem.bounds)
    plausible = np.maximum(-1, lower + 0.1), np.minimum(1, upper - 0.1)
    fit = VBMC(
        lambda z: float(problem(z)[0]),
        sum(plausible) / 2,
        lower,
        upper,
        *plausible,
        options={"display": "off"},
    )
    return float(fit.optimize()[1]["elbo"])


def aspire(problem: Problem) -> float:
    """Importance sampling from its flow, with the draws doubled until its own error meets the target."""
    from aspire import Aspire
    from aspire.samples import Samples

    dimension = len(problem.start[0])
    model = Aspire(
        log_likelihood=lambda samples: problem(np.asarray(samples.x, dtype=float)).clip(-1e30),
        log_prior=lambda samples: np.zeros(len(samples.x)),
        dims=dimension,
    )
    model.fit(Samples(np.random.default_rng(0).standard_normal((2000, dimension))), n_epochs=30)
    for draws in 50 * 2 ** np.arange(12):
        problem.calls = 0
        found = model.sample_posterior(int(draws))
        if float(found.log_evidence_error) <= TARGET_ERROR:
            break
    return float(found.log_evidence)


PEERS = {peer.__name__: peer for peer in (laplace, nautilus, aspire, pyvbmc)}


@click.command(help=__doc__)
@click.option("--first-seed", default=5000)
@click.option("--peer", "peers", type=click.Choice(list(PEERS)), multiple=True, default=list(PEERS))
def main(first_seed: int, peers: tuple[str, ...]) -> None:
    for problem in problems(first_seed):
        off, error, calls, _, seconds = outcome(
            problem.run, problem.spec, problem.log_likelihood, problem.truth
        )
        click.echo(
            f"{problem.name}: evidencesens {calls:.0f} calls, off by {off:+.3f} (error {error:.3f}), {seconds:.1f} s"
        )
        for name in peers:
            started = time.process_time()
            problem.calls, problem.deadline = 0, started + CAP_SECONDS
            try:
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    result = f"off by {PEERS[name](problem) - problem.truth:+.3f}"
            except TimeoutError:
                result = "timed out"
            click.echo(f"  {name} {problem.calls} calls, {result}, {time.process_time() - started:.0f} s")


if __name__ == "__main__":
    main()
