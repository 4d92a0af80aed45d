"""Models and populations from chains that are already there: accuracy against known truths, and time.

    python -m benchmarks.theory [inflation] [population] [--seeds N]

Run it on idle cores, with OMP_NUM_THREADS=1. `population` needs bilby.
"""

import argparse
import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

import evidencesens as es
from cosmology_example.inflation import likelihood
from cosmology_example.inflation.models import MODELS
from evidencesens.answering import Model
from evidencesens.arrays import Floats, log_sum
from evidencesens.stats.lattice import lattice

EVENTS, ROWS_PER_EVENT, SIDE = 50, 5000, 20


def timed(work: Callable[[], Any]) -> tuple[Any, str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return result, f"{wall:.2f} s ({cpu:.2f} s of CPU)", wall


def inflation_truths(count: int = 2**15) -> dict[str, tuple[float, float]]:
    """Each model's ln B against the chain's own prior, and how many sigma its best point lies from the peak."""
    run, truths = likelihood.chain(with_log_likelihood=False), {}
    peak = float(likelihood.log_likelihood(np.array(likelihood.N_S), np.array(likelihood.R)))
    for name, spec in MODELS.items():
        prior = Model.stated(run, spec).prior
        points = prior.draw(lattice(count, prior.dimensions, seed=99))
        log_l = likelihood.log_likelihood(points["n_s"], points["r"])
        truths[name] = log_sum(log_l) - np.log(count), float(np.sqrt(2 * (peak - log_l.max())))
    return truths


def inflation(seeds: int) -> None:
    truths = inflation_truths()
    es.models(likelihood.chain(seed=seeds), MODELS)  # The imports are not timed.
    for with_log_l, tolerance in ((True, 0.1), (False, 0.25)):
        misses, scores, margins, unanswered, bounded_near, times = [], [], [], 0, [], []
        for seed in range(seeds):
            run = likelihood.chain(seed=seed, with_log_likelihood=with_log_l)
            ranking, took, wall = timed(lambda run=run: es.models(run, MODELS, reference="original"))  # type: ignore[misc]
            times.append((wall, took))
            for name, (truth, sigmas) in truths.items():
                row = ranking[name]
                if row.log_bf is not None:
                    scores.append((row.log_bf - truth) / row.log_bf_err)
                    misses += [abs(row.log_bf - truth)] if sigmas <= 3 else []
                elif row.log_bf_upper is not None:
                    margins.append(row.log_bf_upper - truth)
                    bounded_near += [name] if sigmas <= 3 else []
                else:
                    unanswered += 1
        print(
            f"{len(MODELS)} inflation models, {'with' if with_log_l else 'without'} ln L, on {seeds} chains"
        )
        print(f"  median time {sorted(times)[len(times) // 2][1]}")
        print(f"  {len(scores)} values, {len(margins)} bounds, {unanswered} with neither")
        print(
            f"  within 3 sigma: {len(misses)} values, of which {sum(miss > tolerance for miss in misses)} miss by"
        )
        print(f"    over {tolerance}, the worst by {max(misses):.3f}; only bounded: {sorted(bounded_near)}")
        print(
            f"  misses over errors: rms {np.sqrt(np.mean(np.square(scores))):.2f}, worst {np.abs(scores).max():.1f}"
        )
        print(f"  the tightest bound lies {min(margins):.2f} above its truth")


def spin_events(count: int, rows: int, seed: int = 0) -> list[Floats]:
    """Posterior draws of a spin's size under a flat prior. The true sizes follow beta(2, 5), and are seen to 0.15."""
    rng = np.random.default_rng(seed)
    seen = rng.normal(rng.beta(2, 5, count), 0.15)
    return [
        scipy.stats.truncnorm.rvs(-x / 0.15, (1 - x) / 0.15, x, 0.15, rows, random_state=rng) for x in seen
    ]


def bilby_hyper_likelihood(events: list[Floats], grid: dict[str, Floats]) -> Floats:
    import bilby
    import pandas as pd

    logging.getLogger("bilby").setLevel(logging.ERROR)

    def density(dataset: dict[str, Floats], alpha: float, beta: float) -> Floats:
        return (
            dataset["a"] ** (alpha - 1) * (1 - dataset["a"]) ** (beta - 1) / scipy.special.beta(alpha, beta)
        )

    posteriors = [pd.DataFrame({"a": a, "prior": 1.0}) for a in events]
    hyper = bilby.hyper.likelihood.HyperparameterLikelihood(
        posteriors, density, log_evidences=np.zeros(len(events))
    )
    values = [
        [hyper.log_likelihood_ratio({"alpha": a, "beta": b}) for b in grid["beta"]] for a in grid["alpha"]
    ]
    return np.array(values)


def population() -> None:
    events, grid = (
        spin_events(EVENTS, ROWS_PER_EVENT),
        {"alpha": np.linspace(1, 4, SIDE), "beta": np.linspace(2, 9, SIDE)},
    )
    spec, options = "a ~ beta(alpha, beta)", {"prior": "a ~ uniform(0, 1)", "kind": "independent"}
    bilby_hyper_likelihood(events[:2], grid)  # The imports are not timed.
    es.population([{"a": events[0]}], spec, grid, **options)  # type: ignore[arg-type]
    theirs, their_time, their_wall = timed(lambda: bilby_hyper_likelihood(events, grid))
    ours, our_time, our_wall = timed(lambda: es.population([{"a": a} for a in events], spec, grid, **options))  # type: ignore[arg-type]
    gaps = np.abs(ours.array() - theirs)
    print(
        f"{EVENTS} events of {ROWS_PER_EVENT:,} rows on {theirs.size} cells, {np.isnan(gaps).sum()} of them withheld"
    )
    print(
        f"  largest gap from bilby {np.nanmax(gaps):.1e}; least error {np.nanmin(ours.array('log_bf_err')):.3f}"
    )
    print(
        f"  ours, with reading and auditing: {our_time}; bilby: {their_time}; ratio {our_wall / their_wall:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["inflation", "population"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if "inflation" in arguments.studies:
        inflation(arguments.seeds)
    if "population" in arguments.studies:
        population()
