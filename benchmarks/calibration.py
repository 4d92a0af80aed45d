"""Whether the estimator's quoted errors are honest: `python -m benchmarks.calibration`.

Every run has a known ln Z and a shape, a chain and a seed of its own. Finished runs are kept in the output
folder, so an interrupted study resumes; pass `--fresh` after changing the estimator. The estimator was tuned on
seeds below 1000.
"""

from __future__ import annotations

import json
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.problems import HARD, ORDINARY, Problem, make
from benchmarks.samplers import draw
from evidencesens.arrays import Floats, normalised_weights
from evidencesens.estimator import WeightedPoints, fit

OUT = Path(__file__).parent / "out"
# A case is a problem, then after a colon another sampler than its usual one, or a retraining.
NESTED = ("gaussian_1", "rosenbrock", "bkp", "ring", "cut_10_in_2d")
RETRAINED = ("gaussian_10", "gaussian_30", "bkp", "planck_27", "cut_10_in_10d")
CASES = (
    *ORDINARY,
    *HARD,
    *(f"{name}:dynesty" for name in NESTED),
    *(f"{name}:retrain" for name in RETRAINED),
)
# Quoted errors below this may be generous.
SMALL_ERROR = 1e-3


@dataclass(frozen=True)
class Outcome:
    """`error` is the estimate less the truth. It and `quoted` are None where ln Z was withheld."""

    case: str
    seed: int
    family: str
    hard: bool
    error: float | None
    quoted: float | None
    seconds: float


def retraining(problem: Problem, seed: int) -> tuple[WeightedPoints, WeightedPoints]:
    """A chain run under another prior, and the same chain reweighted to the problem's own.

    The priors differ by an exponential in one parameter, which for a Gaussian leaves between 1% and 60% of
    the effective rows.
    """
    rng = np.random.default_rng([seed, 2])
    column = int(rng.integers(len(problem.names)))
    pilot = problem.exact(rng, 1000)[:, column]
    strength = rng.uniform(0.7, 1.75 if problem.size < 10_000 else 2.15) / pilot.std()

    def log_ratio(x: Floats) -> Floats:
        return strength * (x[:, column] - pilot.mean())

    tilted = replace(problem, log_prior=lambda x: problem.log_prior(x) - log_ratio(x))
    rows = draw(tilted, "metropolis", seed).rows()
    return rows, replace(
        rows,
        log_posterior=rows.log_posterior + log_ratio(rows.x),
        log_weights=rows.log_weights + log_ratio(rows.x),
    )


def run(case: str, seed: int) -> Outcome:
    name, _, variant = case.partition(":")
    problem = make(name, seed)
    start, draws = None, None
    with threadpool_limits(1):
        if variant == "retrain":
            original, rows = retraining(problem, seed)
            start = fit(original, seed=seed)
            draws = np.random.default_rng(seed).choice(
                len(rows.x), len(rows.x), p=normalised_weights(rows.log_weights)
            )
        else:
            rows = draw(problem, variant or None, seed).rows()
        began = time.process_time()
        log_z = fit(rows, seed=seed, start=start, train=draws).log_z.estimate
        seconds = time.process_time() - began
    error, quoted = (None, None) if log_z is None else (log_z.value - problem.log_z, log_z.error)
    family = "retrained" if variant == "retrain" else problem.family
    return Outcome(case, seed, family, problem.hard, error, quoted, seconds)


def table(outcomes: Sequence[Outcome]) -> str:
    """Markdown: a row for each family of problems, then for all ordinary runs, all hard ones, and all."""
    groups = {
        family: [o for o in outcomes if o.family == family] for family in sorted({o.family for o in outcomes})
    }
    groups |= {
        "**ordinary**": [o for o in outcomes if not o.hard],
        "**hard**": [o for o in outcomes if o.hard],
    }
    lines = [
        "| Family | Runs | Withheld | Within two errors | Confidently wrong | RMS error | Median quoted "
        f"| RMS error / quoted | The same, where quoted > {SMALL_ERROR} (runs) |",
        "|---" * 9 + "|",
    ]
    for label, group in (groups | {"**all**": list(outcomes)}).items():
        answered = np.array([(o.error, o.quoted) for o in group if o.error is not None]).reshape(-1, 2)
        cells = [label, str(len(group)), str(len(group) - len(answered))]
        if len(answered):
            error, quoted = np.abs(answered.T)
            pull, large = error / quoted, quoted > SMALL_ERROR
            cells += [
                f"{np.mean(pull < 2):.1%}",
                str(np.sum((pull > 5) & (error > 0.05))),
                f"{_rms(error):.2g}",
                f"{np.median(quoted):.2g}",
                f"{_rms(pull):.2f}",
                f"{_rms(pull[large]):.2f} ({large.sum()})" if large.any() else "none",
            ]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines) + "\n"


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


@click.command(help=__doc__)
@click.argument("cases", nargs=-1)
@click.option("--seeds", default=8, show_default=True, help="Runs of each case.")
@click.option("--first-seed", default=1000, show_default=True)
@click.option("--workers", default=2, show_default=True)
@click.option("--fresh", is_flag=True, help="Forget finished runs.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=OUT)
def main(cases: tuple[str, ...], seeds: int, first_seed: int, workers: int, fresh: bool, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    journal = out / "calibration.jsonl"
    lines = journal.read_text().splitlines() if journal.exists() and not fresh else []
    done = {(o.case, o.seed): o for o in (Outcome(**json.loads(line)) for line in lines)}
    wanted = [(case, seed) for seed in range(first_seed, first_seed + seeds) for case in cases or CASES]
    with (
        journal.open("w" if fresh else "a") as kept,
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool,
    ):
        for future in as_completed([pool.submit(run, *key) for key in wanted if key not in done]):
            outcome = future.result()
            done[outcome.case, outcome.seed] = outcome
            print(json.dumps(asdict(outcome)), file=kept, flush=True)
    text = table([done[key] for key in wanted])
    (out / "calibration.md").write_text(text)
    click.echo(text)


if __name__ == "__main__":
    main()
