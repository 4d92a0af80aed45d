"""How often scattered holes in a Gaussian posterior are found, beside what a test that was told their place would see.

The holes are the cells of a lattice in one to three random directions, as in `benchmarks.broken_runs`.
"""

from __future__ import annotations

import math

import click
import numpy as np

from evidencesens import estimator
from evidencesens.arrays import Floats
from evidencesens.stats import batches


def with_holes(
    seed: int, dimension: int, rows: int, directions: int, share: float
) -> tuple[estimator.WeightedPoints, float, Floats]:
    """Rows of a standard normal that lacks about `share` of its mass, their true ln Z, and the lattice's waves."""
    rng = np.random.default_rng(seed)
    waves = rng.uniform(3, 7) * np.linalg.qr(rng.normal(size=(dimension, directions)))[0]
    x = rng.normal(size=(400_000, dimension))
    works = ~(np.cos(x @ waves + 1) > math.cos(math.pi * share ** (1 / directions))).all(axis=1)
    x, open_side = x[works][:rows], np.full(dimension, np.inf)
    log_p = -0.5 * np.square(x).sum(axis=1) - dimension / 2 * math.log(2 * math.pi)
    points = estimator.WeightedPoints(
        x, log_p, np.zeros(rows), -open_side, open_side, batches.independent(rows)
    )
    return points, math.log(works.mean()), waves


@click.command()
@click.option("--runs", type=click.IntRange(1), default=10, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
def main(runs: int, first_seed: int) -> None:
    """Print a table in Markdown."""
    click.echo(
        "| Parameters | Rows | Directions | Share | Found | Errors, if told where |\n" + "|---" * 6 + "|"
    )
    cases = [(3, 2000, 1, 0.1), (5, 2000, 1, 0.1), (5, 2000, 3, 0.2), (5, 2000, 3, 0.1), (5, 8000, 3, 0.1)]
    for case in [*cases, (6, 2000, 1, 0.2), (8, 2000, 1, 0.2), (12, 2000, 1, 0.2)]:
        found, sigmas = 0, []
        for seed in range(first_seed, first_seed + runs):
            points, truth, waves = with_holes(seed, *case)
            log_z = estimator.fit(points).log_z.estimate
            found += log_z is None or abs(log_z.value - truth) < 3 * log_z.error
            sigmas.append(
                np.abs(np.exp(1j * points.x @ waves).mean(axis=0)).mean() * math.sqrt(2 * len(points.x))
            )
        click.echo(f"| {' | '.join(map(str, case))} | {found} of {runs} | {np.mean(sigmas):.1f} |")


if __name__ == "__main__":
    main()
