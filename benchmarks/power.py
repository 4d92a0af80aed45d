"""The power-scaling table beside arviz-stats' psense_summary, on the same draws. Needs arviz-stats[xarray].

python -m benchmarks.power [--quick]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from arviz_base import from_dict
from arviz_stats import psense_summary

import evidencesens as es

SIZES = ((4000, 3), (4000, 27), (100_000, 27))
CHAINS, PRIOR_SD, DATUM = 4, 2.0, 1.0


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The least time on the clock, after a first call that pays for imports."""
    result, times = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times), result


def measured(rows: int, parameters: int, repeats: int) -> str:
    variance = 1 / (1 + PRIOR_SD**-2)
    x = np.random.default_rng(0).normal(DATUM * variance, variance**0.5, (CHAINS, rows // CHAINS, parameters))
    log_prior, log_l = (-0.5 * (z**2).sum(axis=2) for z in (x / PRIOR_SD, x - DATUM))
    names = [f"p{i}" for i in range(parameters)]
    posterior = dict(zip(names, np.moveaxis(x, 2, 0), strict=True))
    tree = from_dict(
        {"posterior": posterior, "log_prior": {"all": log_prior}, "log_likelihood": {"y": log_l}}
    )
    prior = "; ".join(f"{name} ~ normal(0, {PRIOR_SD})" for name in names)

    def read() -> es.Run:
        return es.read(x, names=names, log_likelihood=log_l, prior=prior, burn_in=0)

    run = read()
    theirs, summary = timed(lambda: psense_summary(tree, round_to=9), repeats)
    # A copy of the Run has none of the sorted columns that the last call kept.
    ours, table = timed(lambda: es.power(replace(run)), repeats)
    whole, _ = timed(lambda: es.power(read()), repeats)
    gap = max(
        abs(getattr(table[name], f"{part}_cjs") / summary.loc[name, part] - 1)
        for name in names
        for part in ("prior", "likelihood")
    )
    cells = [f"{rows:,} x {parameters}", f"{theirs:.3f}", f"{ours:.3f}", f"{theirs / ours:.1f}x"]
    return f"| {' | '.join(cells)} | {whole:.3f} | {theirs / whole:.1f}x | {gap:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the smallest size only, once")
    quick = parser.parse_args().quick
    print(
        "| rows x parameters | psense_summary, s | power, s | speed-up | with the audit, s | speed-up | CJS gap |"
    )
    print("|---" * 7 + "|")
    for rows, parameters in SIZES[:1] if quick else SIZES:
        print(measured(rows, parameters, 1 if quick else 3), flush=True)


if __name__ == "__main__":
    main()
