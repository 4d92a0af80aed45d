"""What is asked of each run, through the public functions. The seed alone fixes the questions and their truths."""

from __future__ import annotations

import math
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

import evidencesens as es
from benchmarks.broken_runs import truths
from benchmarks.broken_runs.breaks import Case, kind_of
from benchmarks.broken_runs.scoring import Record, Reply
from benchmarks.broken_runs.truths import Model, Prior, X

GetRun = Callable[[], es.Run]
DRAWS = 4000


@dataclass(frozen=True)
class Question:
    """One number. For a summary, `unit` gives the posterior standard deviation, in which a miss is measured."""

    analysis: str
    text: str
    ask: Callable[[], Reply]
    truth: Callable[[Model], float]
    unit: Callable[[Model], float] = lambda model: 1.0


def study(seed: int) -> list[Record]:
    """Makes one run, and asks it everything."""
    kind, rng, records = kind_of(seed), np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as folder:
        case = kind.make(rng, Path(folder))
        for question in questions(case, rng, Path(folder)):
            start = time.process_time()
            reply = reply_to(question.ask)
            seconds = time.process_time() - start
            readings = [(float(question.truth(model)), question.unit(model)) for model in case.readings]
            records.append(
                Record(
                    seed, kind.name, kind.group, question.analysis, question.text, readings, reply, seconds
                )
            )
    return records


def reply_to(ask: Callable[[], Reply]) -> Reply:
    try:
        return ask()
    except es.InputError as error:
        return Reply(reason=str(error))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Reply(crash=f"{error!r} at {Path(place.filename).name}:{place.lineno}")


def questions(case: Case, rng: Generator, folder: Path) -> Iterator[Question]:
    run, model = cache(case.read), case.readings[0]
    first, second = case.alternatives or (_alternative(model, rng), _alternative(model, rng))
    null = _null(model, rng)
    yield Question("evidence", "ln Z", lambda: _number(es.evidence(run()), "log_z"), lambda m: m.log_z)
    yield from _compare(run, first, second, null)
    yield from _sweep(run, model, rng)
    yield from _power(run, float(rng.choice([0.8, 1.25, 1.5])))
    yield _fisher(run, model, rng)
    yield _models(run, case, null, rng)
    yield _export(run, first, folder / "exported.csv")
    if model.prior.highest_g:
        yield from _hyper(run, model.prior.highest_g, null, rng)


def _number(row: Any, name: str) -> Reply:
    lower, upper = (getattr(row, f"{name}_{end}", None) for end in ("lower", "upper"))
    reason = getattr(row, "null_reason" if name.endswith("null") else "reason", None)
    return Reply(getattr(row, name), getattr(row, f"{name}_err"), lower, upper, reason)


def _alternative(model: Model, rng: Generator) -> Prior:
    """A prior that is narrower, wider, shifted into a tail or of another family."""
    if model.prior.highest_g:
        return truths.hierarchical(rng.uniform(0.8, model.prior.highest_g))
    mean, sd = model.moments()
    centre = mean + sd * rng.normal(0, 1.2)
    low = centre - sd * rng.uniform(0.5, 4)
    choices = [
        truths.uniform(low, centre + sd * rng.uniform(0.5, 4)),
        truths.uniform(model.quantile(rng.uniform(0.1, 0.9)), 10),
        truths.normal(centre, sd * rng.uniform(0.3, 1.5)),
        truths.normal(centre, sd * rng.uniform(1.5, 6)),
        truths.cauchy(centre, sd * rng.uniform(0.5, 2)),
    ]
    return choices[rng.integers(len(choices))]


def _null(model: Model, rng: Generator) -> float:
    """A value of x within the posterior, or one time in four so far out that only a bound may be possible."""
    if rng.random() < 0.25:
        return round(model.quantile(1 - 10 ** -rng.uniform(3, 7)), 2)
    return round(model.quantile(rng.uniform(0.01, 0.99)), 2)


def _log_bf(analysis: str, prior: Prior, row: Callable[[], Any]) -> Question:
    return Question(
        analysis,
        f"ln B of {prior.spec}",
        lambda: _number(row(), "log_bf"),
        lambda m: m.under(prior).log_z - m.log_z,
    )


def _posterior(analysis: str, prior: Prior, name: str, statistic: str, ask: Callable[[], Reply]) -> Question:
    def truth(model: Model) -> float:
        model = model.under(prior)
        return model.quantile(0.95) if statistic == "upper_95" else model.moments(name)[statistic == "sd"]

    text = f"{statistic} of {name} under {prior.spec}"
    return Question(analysis, text, ask, truth, lambda m: m.under(prior).moments(name)[1])


def _compare(run: GetRun, first: Prior, second: Prior, null: float) -> Iterator[Question]:
    @cache
    def row(prior: Prior) -> Any:
        return es.compare(run(), [prior.spec])[0]

    def summary(prior: Prior, name: str, statistic: str) -> Question:
        return _posterior(
            "summary", prior, name, statistic, lambda: _number(row(prior).summary(name), statistic)
        )

    def mean_of_draws() -> Reply:
        """Draws quote no error, so theirs is that of the summary and of their own number."""
        y = row(second).draws(DRAWS)["y0"]
        return Reply(
            float(y.mean()), math.hypot(row(second).summary("y0").mean_err, y.std() / math.sqrt(DRAWS))
        )

    yield _log_bf("compare", first, lambda: row(first))
    yield _log_bf("compare", second, lambda: row(second))
    yield Question(
        "null",
        f"ln B against x = {null}",
        lambda: _number(es.compare(run(), null=f"x = {null}").original, "log_bf_vs_null"),
        lambda m: m.log_z - float(m.log_z_at(null)),
    )
    yield summary(first, "x", "upper_95")
    yield summary(second, "y0", "sd")
    yield _posterior("draws", second, "y0", "mean", mean_of_draws)


def _sweep(run: GetRun, model: Model, rng: Generator) -> Iterator[Question]:
    if model.prior.highest_g:
        ends = [round(share * model.prior.highest_g, 1) for share in (0.4, 0.7)]
        spec, priors = f"g ~ uniform({truths.LOWEST_G}, end)", [truths.hierarchical(end) for end in ends]
    else:
        low = round(model.quantile(rng.uniform(0.001, 0.2)), 1)
        ends = [round(max(model.quantile(rng.uniform(0.3, 0.7)), low + 0.2), 1), 6.0]
        spec, priors = f"x ~ uniform({low}, end)", [truths.uniform(low, end) for end in ends]
    cells = cache(lambda: es.sweep(run(), spec, {"end": ends}, log_z=False, refine=False).cells)
    yield _log_bf("sweep", priors[0], lambda: cells()[0])
    yield _log_bf("sweep", priors[1], lambda: cells()[1])


def _power(run: GetRun, alpha: float) -> Iterator[Question]:
    @cache
    def scaled() -> Any:
        result = es.power(run(), ["x"], alphas=[alpha])
        for row in result.scaled:
            if row.component == "likelihood":
                return row
        raise es.InputError(result.reason or "the likelihood was not scaled")

    text = f"with the likelihood to the power {alpha}"
    yield Question(
        "power",
        f"ln B {text}",
        lambda: _number(scaled(), "log_bf"),
        lambda m: m.raised(alpha).log_z - m.log_z,
    )
    yield Question(
        "power",
        f"mean of x {text}",
        lambda: Reply(scaled().means.get("x"), scaled().means_err.get("x"), reason=scaled().reason),
        lambda m: m.raised(alpha).moments()[0],
        lambda m: m.raised(alpha).moments()[1],
    )


def _fisher(run: GetRun, model: Model, rng: Generator) -> Question:
    mean, sd = model.moments()
    centre, width = round(mean + sd * rng.normal(0, 2), 2), round(sd * rng.uniform(0.8, 2), 2)
    replaces = model.prior.spec.startswith("x ~ normal") and rng.random() < 0.7
    spec = f"x {'~' if replaces else '*='} normal({centre}, {width})"

    def truth(m: Model) -> float:
        gradient = (centre - X) / width**2
        if replaces:
            gradient -= np.gradient(np.log(np.maximum(m.prior.density, 1e-300)), X)
        return m.moments()[1] ** 2 * float(m.masses @ gradient**2)

    return Question(
        "fisher",
        f"divergence of {spec}",
        lambda: _number(es.fisher(run(), spec).supremum, "divergence"),
        truth,
    )


def _models(run: GetRun, case: Case, null: float, rng: Generator) -> Question:
    """Against a sound run: of the model with x fixed, or of the same likelihood under another prior."""
    model = case.readings[0]
    if case.twin_offset is None:
        rows, spec = model.draws(rng, 1500, fixed_x=null), "; ".join(model.other_specs)
        log_l, log_z, text = model.log_likelihood(rows), float(model.log_z_at(null)), f"x = {null}"
        del rows["x"]
    else:
        twin = model.under(truths.uniform(-10, 10))
        rows, spec = twin.draws(rng, 1500), twin.spec
        log_l, log_z, text = twin.log_likelihood(rows) + case.twin_offset, twin.log_z, twin.prior.spec

    def ask() -> Reply:
        runs = {"run": run(), "other": es.read(rows, prior=spec, log_likelihood=log_l, kind="independent")}
        return _number(es.models(runs, reference="other").original["run"], "log_bf")

    return Question("models", f"ln B against a run with {text}", ask, lambda m: m.log_z - log_z)


def _export(run: GetRun, prior: Prior, path: Path) -> Question:
    def mean_in_file() -> Reply:
        """Its error is what the export's own count of effective rows implies."""
        result = es.export(run(), prior.spec, to="csv", output=path)
        if result.withheld or result.effective_rows is None:
            return Reply(reason=result.reason)
        table = np.genfromtxt(path, delimiter=",", names=True)
        mean = float(np.average(table["x"], weights=table["weight"]))
        variance = np.average((table["x"] - mean) ** 2, weights=table["weight"])
        return Reply(mean, math.sqrt(variance / result.effective_rows))

    return _posterior("export", prior, "x", "mean", mean_in_file)


def _hyper(run: GetRun, highest_g: float, null: float, rng: Generator) -> Iterator[Question]:
    low, anchor, high = (round(g, 2) for g in (rng.uniform(0.45, 0.8), 1.2, rng.uniform(1.5, highest_g)))

    @cache
    def cells() -> Any:
        grid = {"g": [low, high]}
        return es.hyper(run(), "x ~ normal(0, g)", grid, anchor={"g": anchor}, null=f"x = {null}").cells

    def log_z(model: Model, g: float) -> float:
        return model.under(truths.normal(0, g)).log_z

    def against_anchor(index: int, g: float) -> Question:
        text = f"ln B of g = {g} against {anchor}"
        return Question(
            "hyper", text, lambda: _number(cells()[index], "log_bf"), lambda m: log_z(m, g) - log_z(m, anchor)
        )

    yield against_anchor(0, low)
    yield against_anchor(1, high)
    yield Question(
        "hyper",
        f"ln B of g = {high} against x = {null}",
        lambda: _number(cells()[1], "log_bf_vs_null"),
        lambda m: log_z(m, high) - float(m.log_z_at(null)),
    )
