"""How often the audit raises a false alarm, what it catches, and what it costs.

python -m benchmarks.audit_study [chains] [shapes] [speed]
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks import problems, samplers
from evidencesens.arrays import Floats
from evidencesens.audit import Audit, audit
from evidencesens.io import store
from evidencesens.priors import spec
from evidencesens.samples import Kind, Samples, Source

# The runs of each kind of chain and of each benchmark posterior, and the chains' autocorrelation time.
RUNS, SHAPE_RUNS, TAU = 100, 1, 20


def normal_chains(seed: int, d: int, chains: int, steps: int, kind: Kind = "mcmc") -> Samples:
    """Stationary autoregressive chains on a standard normal, with autocorrelation time TAU."""
    rho = (TAU - 1) / (TAU + 1)
    noise = np.random.default_rng(seed).standard_normal((d, chains, steps))
    noise[:, :, 1:] *= np.sqrt(1 - rho**2)
    x = lfilter([1], [1, -rho], noise).reshape(d, -1)
    columns = {f"x{j}": values for j, values in enumerate(x)}
    label = np.repeat(np.arange(chains), steps)
    log_p = -0.5 * np.einsum("ij,ij->j", x, x)
    return Samples(
        columns, tuple(columns), np.zeros(len(label)), kind, Source("arrays"), label, log_posterior=log_p
    )


def tally(audits: Iterable[Audit]) -> str:
    """How many runs were refused or warned about, and the mean fraction that was cut as burn-in."""
    counts, cut = Counter[str](), []
    for result in audits:
        spoils = {finding.spoils for finding in result.findings}
        if spoils - {"nothing"}:
            counts["refused"] += 1
        elif spoils:
            counts["warned"] += 1
        cut.append(result.burn_in_rows / result.samples.n_rows)
    return f"{counts['refused']:4d} refused {counts['warned']:4d} warned, mean cut {np.mean(cut):.1%}"


def chains() -> None:
    print(f"{RUNS} stationary runs each: effective rows, parameters, chains")
    cases = [(300, d, m) for d in (3, 60) for m in (1, 4, 32)] + [(1000, 60, 4), (100, 3, 4), (30, 3, 4)]
    for effective, d, count in cases:
        kind: Kind = "ensemble" if count > 8 else "mcmc"
        runs = (normal_chains(seed, d, count, effective * TAU // count, kind) for seed in range(RUNS))
        print(f"{effective:5d} {d:3d} {count:3d} {tally(map(audit, runs))}", flush=True)


def as_samples(draws: samplers.Draws) -> Samples:
    columns = dict(zip(draws.problem.names, np.ascontiguousarray(draws.x.T), strict=True))
    kinds: dict[str, Kind] = {"markov": "mcmc", "ensemble": "mcmc", "nested": "nested"}
    samples = Samples(
        columns,
        draws.problem.names,
        draws.log_w,
        kinds.get(draws.kind, "independent"),
        Source("arrays"),
        draws.chain,
        draws.log_likelihood,
        draws.log_prior,
        log_prior_normalised=True,
    )
    return (
        replace(samples, prior=spec.read(draws.problem.prior, samples.scope))
        if draws.problem.prior
        else samples
    )


def faults(samples: Samples, log_l: Floats) -> dict[str, Samples]:
    """The same run with each fault of ln L put in."""
    half = samples.sampled[: (len(samples.sampled) + 1) // 2]
    part = Samples(samples.columns, half, samples.log_weights, samples.kind, samples.source, samples.chain)
    return {
        "sign": replace(samples, log_likelihood=-log_l),
        "doubled": replace(samples, log_likelihood=2 * log_l),
        "halved": replace(samples, log_likelihood=log_l / 2),
        "half missing": replace(
            part, log_posterior=log_l + (0 if samples.log_prior is None else samples.log_prior)
        ),
    }


def shapes() -> None:
    print(f"{SHAPE_RUNS} runs of each problem: as drawn, and the runs withheld with each fault put in")
    for name in problems.NAMES:
        audits, caught = [], Counter[str]()
        for seed in range(SHAPE_RUNS):
            problem = problems.make(name, seed)
            draws = samplers.draw(problem, problem.sampler.replace("dynesty", "metropolis"), seed)
            samples = as_samples(draws)
            audits.append(audit(samples))
            for fault, faulty in faults(samples, draws.log_likelihood).items():
                caught[fault] += any(finding.spoils != "nothing" for finding in audit(faulty).findings)
        print(f"{name:20} {tally(audits)}  {dict(caught)}", flush=True)
        for message in {finding.message[:150] for result in audits for finding in result.findings}:
            print("    ", message)


def speed() -> None:
    print("CPU seconds")
    for rows, d, derived in ((50_000, 3, 0), (100_000, 30, 0), (1_000_000, 30, 70)):
        samples = normal_chains(0, d, 4, rows // 4)
        prior = spec.read("; ".join(f"{name} ~ uniform(-9, 9)" for name in samples.sampled), samples.scope)
        columns = {**samples.columns, **{f"y{j}": samples.columns["x0"] for j in range(derived)}}
        samples = replace(samples, columns=columns, prior=prior, log_likelihood=samples.log_posterior)
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            store.write(Path(folder, "run.h5"), samples)
            written = time.process_time()
            samples = store.read(Path(folder, "run.h5"))[0]
            opened = time.process_time()
            audit(samples)
            audited = time.process_time()
        print(
            f"{rows:,} x {d + derived} ({d} sampled): write {written - start:.3f}, open {opened - written:.3f}, "
            f"audit {audited - opened:.3f}"
        )


if __name__ == "__main__":
    for study in (chains, shapes, speed):
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()
