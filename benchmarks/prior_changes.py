"""Are Bayes factors between priors right, and their errors honest? Random changes, and fresh BKP chains."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

import evidencesens as es
from benchmarks.problems import bkp, make
from benchmarks.problems.stars import Star
from benchmarks.runs import run_of
from benchmarks.samplers import draw
from evidencesens import limits
from evidencesens.answering import Model
from evidencesens.weights.change import Change
from evidencesens.weights.importance import reweight

Record = dict[str, Any]
DIMENSIONS = (1, 2, 3, 3, 5, 5, 10, 30)
CHANGES_PER_CHAIN = 10
# The quadrature that gives the truth is good to about this.
TRUTH_ERROR = 1e-4
# A bound counts as broken if the truth lies further than this on its wrong side.
BOUND_TOLERANCE = 0.01


def record(run: es.Run, spec: str, truth: float, **facts: Any) -> Record:
    """Our answer, beside the average weight wherever k-hat alone would let it through."""
    ours = es.compare(run, [spec])[0]
    too_high = ours.log_bf_lower is not None and ours.log_bf_lower > truth + BOUND_TOLERANCE
    too_low = ours.log_bf_upper is not None and ours.log_bf_upper < truth - BOUND_TOLERANCE
    return facts | {
        "verdict": ours.verdict,
        "miss": None if ours.log_bf is None else ours.log_bf - truth,
        "error": ours.log_bf_err,
        "bound_broken": bool(too_high or too_low),
        "spec": spec,
        "truth": truth,
        "reason": ours.reason,
        "weights": average_weight(run, spec, truth),
    }


def average_weight(run: es.Run, spec: str, truth: float) -> Record | None:
    """The published method: ln of the average weight, which passes if its k-hat does."""
    change = Change(run.prior, Model.stated(run, spec).prior)
    if change.has_point:
        return None
    reweighting = reweight(run.posterior, change)
    log_mean, k_hat = reweighting.on_rows, reweighting.diagnostics.k_hat
    if log_mean is None:
        return None
    passed = k_hat is None or k_hat <= limits.MAX_K_HAT
    return {"miss": log_mean.value - truth, "error": log_mean.error, "passed": passed}


def random_changes(seed: int) -> Iterator[Record]:
    rng = np.random.default_rng(seed)
    d = DIMENSIONS[seed % len(DIMENSIONS)]
    star = Star.random(rng, d)
    sampler = "dynesty" if d <= 5 and rng.random() < 0.3 else "metropolis"
    with_likelihood = sampler == "dynesty" or rng.random() < 0.65
    size = int(rng.choice([1500, 5000]) * max(d, 2))
    run = run_of(draw(star.problem, sampler, seed, size=size), with_likelihood)
    for _ in range(CHANGES_PER_CHAIN):
        kind, priors = star.random_change(rng)
        spec = "; ".join(choice.text for choice in priors.values())
        truth = star.log_z(priors) - star.problem.log_z
        yield record(
            run,
            spec,
            truth,
            seed=seed,
            d=d,
            shape=star.shape,
            sampler=sampler,
            kind=kind,
            values=with_likelihood,
        )


def bkp_changes(seed: int) -> Iterator[Record]:
    log_z = {spec: answer["log_z"] for spec, answer in bkp.truths().items()}
    uniform, logarithmic = "r ~ uniform(0, 0.5)", "r ~ loguniform(1e-5, 0.5)"
    for name, old, new in (("bkp", uniform, logarithmic), ("bkp_log_r", logarithmic, uniform)):
        draws = draw(make(name), seed=seed)
        for with_likelihood in (True, False):
            run = es.read(
                run_of(draws, with_likelihood), define="r = 10**logr" if name == "bkp_log_r" else None
            )
            for spec in (new, "r = 0"):
                kind = f"{old} to {spec}, {'with' if with_likelihood else 'without'} ln L"
                yield record(run, spec, log_z[spec] - log_z[old], seed=seed, kind=kind)


def scores(answers: list[Record]) -> dict[str, float]:
    miss = np.array([answer["miss"] for answer in answers])
    pull = miss / np.hypot([answer["error"] for answer in answers], TRUTH_ERROR)
    return {
        "answered": len(answers),
        "RMS error": float(np.sqrt(np.mean(miss**2))),
        "within 2 errors": float(np.mean(np.abs(pull) < 2)),
        "RMS error / quoted": float(np.sqrt(np.mean(pull**2))),
        "wrong (5 errors and 0.1)": int(np.sum((np.abs(pull) > 5) & (np.abs(miss) > 0.1))),
    }


def markdown(records: list[Record], by: str) -> str:
    given = [r for r in records if r["miss"] is not None]
    groups = {key: [r for r in given if r[by] == key] for key in sorted({r[by] for r in given})}
    groups["all"] = given
    weights = [r for r in records if r["weights"]]
    if by == "kind":
        for key in sorted({r[by] for r in weights}):
            groups[f"{key}: the average weight"] = [r["weights"] for r in weights if r[by] == key]
    groups["the k-hat gate alone"] = [r["weights"] for r in weights if r["weights"]["passed"]]
    rows = {key: scores(group) for key, group in groups.items() if group}
    lines = [["", *rows["all"]], ["---"] * 6]
    for key, row in rows.items():
        lines.append([key] + [f"{score:.3g}" for score in row.values()])
    broken = sum(r["bound_broken"] for r in records)
    ending = f"\n\n{len(records)} changes, {len(records) - len(given)} refused, {broken} bounds broken"
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + ending


@click.command()
@click.argument("study", type=click.Choice(["random", "bkp"]))
@click.option("--chains", default=64, show_default=True)
@click.option("--first-seed", default=5000, show_default=True)
def main(study: str, chains: int, first_seed: int) -> None:
    """Print the study's table, and keep each answer in benchmarks/out."""
    changes = random_changes if study == "random" else bkp_changes
    records = [answer for seed in range(first_seed, first_seed + chains) for answer in changes(seed)]
    out = Path(__file__).parent / "out"
    out.mkdir(exist_ok=True)
    (out / f"prior_changes_{study}.json").write_text(json.dumps(records, indent=1, default=float))
    click.echo(markdown(records, "verdict" if study == "random" else "kind"))


if __name__ == "__main__":
    main()
