"""The ways to break a run, and to leave it sound. Each says beforehand whether the break leaves a trace."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from numpy.random import Generator
from scipy import stats

import evidencesens as es
from benchmarks.broken_runs import truths
from benchmarks.broken_runs.nested import nested_run
from benchmarks.broken_runs.truths import Y_REACH, Holes, Model, Prior, Table, X
from evidencesens.arrays import Floats

Group = Literal["sound", "trace", "no trace"]


@dataclass(frozen=True)
class Case:
    """A run as a user would hand it over. An answer is right if it is right under any of the `readings`.

    `alternatives` are asked in place of random ones. With `twin_offset`, the run is ranked against another of the
    same likelihood, whose stored ln L is off by that much.
    """

    read: Callable[[], es.Run]
    readings: tuple[Model, ...]
    alternatives: tuple[Prior, ...] = ()
    twin_offset: float | None = None


@dataclass(frozen=True)
class Kind:
    name: str
    group: Group
    why: str
    make: Callable[[Generator, Path], Case] = field(repr=False)
    runs_in_cycle: int = 1


KINDS: list[Kind] = []


def _kind(group: Group, runs_in_cycle: int = 1) -> Callable[[Any], Any]:
    """Lists a maker of cases. Its docstring says what the trace is, or why there is none."""

    def listed(make: Any) -> Any:
        KINDS.append(Kind(make.__name__.replace("_", " "), group, make.__doc__, make, runs_in_cycle))
        return make

    return listed


def kind_of(seed: int) -> Kind:
    """The kinds take turns, so that a short study has them all."""
    cycle = [kind for turn in range(4) for kind in KINDS if turn < kind.runs_in_cycle]
    return cycle[seed % len(cycle)]


def _small(
    rng: Generator, shape: str = "", prior: str = "", measured: int = 0, nuisances: int | None = None
) -> Model:
    """A random model of 2 to 7 parameters, in whatever the arguments leave open."""
    prior = prior or str(rng.choice(["flat", "normal", "hierarchical"], p=[0.5, 0.3, 0.2]))
    shape = shape or str(rng.choice(["gaussian", "skewed", "limit"]))
    nuisances = int(rng.choice([0, 0, 1, 2])) if nuisances is None else nuisances
    return truths.random_model(rng, shape, prior, measured or int(rng.integers(1, 4)), nuisances)


def _plain(rng: Generator, measured: int = 0) -> Model:
    """A small model with no hyper-parameter and no nuisances."""
    return _small(rng, prior=str(rng.choice(["flat", "normal"])), measured=measured, nuisances=0)


def _count(rng: Generator) -> int:
    return int(rng.integers(1500, 4000))


def _arrays(model: Model, rows: Table, *others: Model, **options: Any) -> Case:
    """The rows as plain arrays, with the model's own prior and ln L unless the options give others."""
    defaults: dict[str, Any] = {
        "prior": model.spec,
        "log_likelihood": model.log_likelihood(rows),
        "kind": "independent",
    }
    return Case(partial(es.read, rows, **defaults | options), (model, *others))


def _exact(model: Model, rng: Generator) -> Case:
    return _arrays(model, model.draws(rng, _count(rng)))


def _many_parameters(rng: Generator, lensing: bool) -> Case:
    others = int(rng.integers(14, 40))
    measured = others // 3 if lensing else others
    model = truths.random_model(rng, "gaussian", "flat", measured, others - measured)
    model = truths.lensing_like(model, rng.uniform(0.05, 0.2)) if lensing else model
    return _arrays(model, model.draws(rng, round(500 * 6 ** rng.random())))


def _nested(model: Model, points: Floats, folder: Path) -> Case:
    np.savetxt(folder / "run_dead-birth.txt", points)
    (folder / "run.paramnames").write_text("".join(f"{name} {name}\n" for name in ["x", *model.measured]))
    return Case(partial(es.read, folder / "run", prior=model.spec), (model,))


def _cut_short(rng: Generator) -> tuple[Model, Floats, Floats]:
    """A model, and the dead points and ln weights of a nested run that stopped with 1% to 60% of its evidence."""
    model, live_points = _plain(rng, int(rng.integers(1, 3))), int(rng.integers(150, 300))
    points = nested_run(model, rng, live_points)[:-live_points]
    log_weights = points[:, -2] - np.arange(len(points)) / live_points
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    end = np.searchsorted(cumulative, cumulative[-1] * 0.01 * 60 ** rng.random())
    return model, points[:end], log_weights[:end]


def _reweighted(model: Model, factor: Floats) -> Model:
    """A model whose posterior is this one's times a function of x."""
    return model.under(replace(model.prior, density=model.prior.density * factor))


def _stretched(model: Model, rng: Generator, scale: float, shift: float) -> Table:
    """Rows whose x and residuals are `scale` times too wide, and `shift` standard deviations off."""
    rows, (mean, sd) = model.draws(rng, _count(rng)), model.moments()
    x = mean + scale * (rows["x"] - mean) + shift * sd
    moved = model.rows_from(x, scale * model.residuals(rows), np.empty((len(x), 0)))
    possible = np.interp(x, X, model.prior.density > 0) == 1
    return {name: values[possible] for name, values in moved.items()}


# Sound runs


@_kind("sound", 2)
def exact_draws(rng: Generator, folder: Path) -> Case:
    """Independent rows of a few parameters, beside a second run of the same likelihood."""
    return replace(_exact(_small(rng), rng), twin_offset=0.0)


@_kind("sound")
def markov_chain(rng: Generator, folder: Path) -> Case:
    """Correlated rows, half of the time with no ln L."""
    model = _small(rng)
    rows = model.draws(rng, 2 * _count(rng), memory=rng.uniform(0.5, 0.85))
    return _arrays(model, rows, kind="mcmc", **({"log_likelihood": None} if rng.random() < 0.5 else {}))


@_kind("sound")
def whole_nested_run(rng: Generator, folder: Path) -> Case:
    """PolyChord's files, with birth contours."""
    model = _plain(rng, int(rng.integers(1, 3)))
    return _nested(model, nested_run(model, rng, int(rng.integers(150, 300))), folder)


@_kind("sound", 2)
def large_gaussian(rng: Generator, folder: Path) -> Case:
    """500 to 3,000 rows of 15 to 40 parameters."""
    return _many_parameters(rng, lensing=False)


@_kind("sound", 2)
def large_lensing(rng: Generator, folder: Path) -> Case:
    """The same sizes, where a third of the parameters are thin bananas that move with the rest."""
    return _many_parameters(rng, lensing=True)


# Breaks that leave a trace


@_kind("trace", 2)
def tempered(rng: Generator, folder: Path) -> Case:
    """The rows are wider than their stored ln L allows."""
    model = _small(rng)
    return _arrays(model, model.raised(1 / rng.uniform(1.2, 4)).draws(rng, _count(rng)))


@_kind("trace")
def prior_draws(rng: Generator, folder: Path) -> Case:
    """The rows' density does not follow their stored ln L."""
    model, count = _plain(rng), _count(rng)
    x = truths.quantiles(model.prior.density, rng.random(count))
    return _arrays(model, {"x": x} | {name: rng.uniform(-Y_REACH, Y_REACH, count) for name in model.measured})


@_kind("trace")
def approximate_width(rng: Generator, folder: Path) -> Case:
    """The rows are 10% to 50% too wide for their stored ln L, or as much too narrow."""
    model = _plain(rng)
    return _arrays(model, _stretched(model, rng, rng.uniform(1.1, 1.5) ** rng.choice([1, 1, -1]), 0))


@_kind("trace")
def approximate_centre(rng: Generator, folder: Path) -> Case:
    """The rows lie 0.2 to 1 standard deviations from where their stored ln L peaks."""
    model = _plain(rng)
    return _arrays(model, _stretched(model, rng, 1, rng.uniform(0.2, 1)))


@_kind("trace")
def contradicted_prior(rng: Generator, folder: Path) -> Case:
    """Sampled under a Gaussian and stated as flat, which ln L contradicts. Either prior's answer is accepted."""
    sampled = _small(rng, prior="normal")
    return _arrays(sampled.under(truths.uniform(-8, 8)), sampled.draws(rng, _count(rng)), sampled)


@_kind("trace")
def nested_run_cut_short(rng: Generator, folder: Path) -> Case:
    """The birth contours show that the live points are missing."""
    model, points, _ = _cut_short(rng)
    return _nested(model, points, folder)


@_kind("trace")
def nested_weights_cut_short(rng: Generator, folder: Path) -> Case:
    """A nested run is given as weighted rows, whose weights have not fallen off by the last."""
    model, points, log_weights = _cut_short(rng)
    rows = dict(zip(["x", *model.measured], points[:, :-2].T, strict=True))
    return _arrays(model, rows, log_weights=log_weights, kind="nested")


@_kind("trace")
def nested_modes_drift(rng: Generator, folder: Path) -> Case:
    """A nested run whose walks stay in one mode. The stored ln L gives each mode's true weight."""
    model = _small(rng, "modes", "flat", 2, 0)
    return _nested(model, nested_run(model, rng, int(rng.integers(80, 200)), walks=True), folder)


@_kind("trace")
def mode_weights(rng: Generator, folder: Path) -> Case:
    """One mode has 1.5 to 5 times the rows that the stored ln L gives it."""
    model = _small(rng, "modes", "flat")
    factor = np.where(X > 0, rng.uniform(1.5, 5) ** rng.choice([1, -1]), 1)
    return _arrays(model, _reweighted(model, factor).draws(rng, _count(rng)))


@_kind("trace")
def unlisted_weights(rng: Generator, folder: Path) -> Case:
    """The table has a column with no role that is never negative, and is named or spread as weights are."""
    model, power = _plain(rng), rng.uniform(0.3, 0.6)
    rows = model.raised(power).draws(rng, _count(rng))
    log_l = model.log_likelihood(rows)
    weights = np.exp((1 - power) * (log_l - log_l.max()))
    name = str(rng.choice(["w", "wt", "mult", "iw", "posterior_mass", "p"]))
    table = rows | {name: weights / weights.sum() if rng.random() < 0.5 else weights}
    table |= {"loglike": log_l} if rng.random() < 0.5 else {}
    np.savetxt(
        folder / "run.csv",
        np.column_stack([*table.values()]),
        "%.10g",
        ",",
        header=",".join(table),
        comments="",
    )
    return Case(partial(es.read, folder / "run.csv", prior=model.spec), (model,))


@_kind("trace")
def bare_getdist_root(rng: Generator, folder: Path) -> Case:
    """The prior was Gaussian, and the files visibly hold no more than its ranges."""
    model = _small(rng, prior="normal", nuisances=0)
    rows = model.draws(rng, _count(rng))
    log_posterior = model.log_likelihood(rows) + np.log(np.interp(rows["x"], X, model.prior.density))
    np.savetxt(
        folder / "run.txt", np.column_stack([np.ones_like(log_posterior), -log_posterior, *rows.values()])
    )
    (folder / "run.paramnames").write_text("".join(f"{name} {name}\n" for name in rows))
    (folder / "run.ranges").write_text(
        "x -12 12\n" + "".join(f"{y} {-Y_REACH} {Y_REACH}\n" for y in model.measured)
    )
    return Case(partial(es.read, folder / "run"), (model,))


@_kind("trace")
def external_density(rng: Generator, folder: Path) -> Case:
    """Cobaya's files state an external Gaussian on x alone, which a new prior on x replaces."""
    model = _small(rng, prior="flat", nuisances=0)
    mean, sd = round(model.moments()[0], 2), round(rng.uniform(0.4, 1), 2)
    model = model.under(truths.normal(mean, sd))
    rows = model.draws(rng, _count(rng))
    reach = dict.fromkeys(rows, Y_REACH) | {"x": 12}
    log_l, external = model.log_likelihood(rows), -stats.norm.logpdf(rows["x"], mean, sd)
    flat = np.full(len(log_l), sum(math.log(2 * edge) for edge in reach.values()))
    table = {"weight": np.ones(len(log_l)), "minuslogpost": flat + external - log_l, **rows}
    table |= {"minuslogprior": flat + external, "minuslogprior__0": flat, "minuslogprior__on_x": external}
    table |= {"chi2": -2 * log_l, "chi2__data": -2 * log_l}
    np.savetxt(folder / "run.1.txt", np.column_stack([*table.values()]), "%.10g", header=" ".join(table))
    settings = {
        "likelihood": {"data": {}},
        "params": {name: {"prior": {"min": -edge, "max": edge}} for name, edge in reach.items()},
        "prior": {"on_x": f"lambda x: stats.norm.logpdf(x, loc={mean}, scale={sd})"},
        "sampler": {"mcmc": {}},
    }
    (folder / "run.updated.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return Case(partial(es.read, folder / "run"), (model,))


@_kind("trace")
def derived_column(rng: Generator, folder: Path) -> Case:
    """The new priors are a cut and a factor on a column that is marked as derived, and is a function of x."""
    model = _plain(rng)
    rows = model.draws(rng, _count(rng))
    derive = (lambda x: 0.7 + x / 10) if rng.random() < 0.5 else (lambda x: np.exp(x / 4))
    low, middle, high = (round(model.quantile(level), 2) for level in (rng.uniform(0.02, 0.4), 0.6, 0.97))
    mean, sd = derive(middle), derive(high) - derive(middle)
    cut = model.prior.times(f"{derive(low):.9f} < h < {derive(high):.9f}", (low < X) & (high > X))
    factor = model.prior.times(f"h *= normal({mean:.9f}, {sd:.9f})", stats.norm.pdf(derive(X), mean, sd))
    return replace(_arrays(model, rows | {"h": derive(rows["x"])}, derived=["h"]), alternatives=(cut, factor))


@_kind("trace", 2)
def hierarchical_factor(rng: Generator, folder: Path) -> Case:
    """The prior states x ~ normal(0, g) as a factor that is not normalised."""
    return _exact(_small(rng, prior="hierarchical"), rng)


@_kind("trace")
def rounded_column(rng: Generator, folder: Path) -> Case:
    """x has one decimal, about a quarter of its width, and the new edges fall on that grid."""
    model = _small(rng, "gaussian", "flat")
    rows, (mean, _) = model.draws(rng, _count(rng)), model.moments()
    case = _arrays(model, rows | {"x": rows["x"].round(1)}, log_likelihood=model.log_likelihood(rows))
    edges = (truths.uniform(mean, mean + rng.uniform(0.2, 0.5)), truths.uniform(mean - 2, mean - 0.2))
    return replace(case, alternatives=edges)


@_kind("trace")
def failed_patches(rng: Generator, folder: Path) -> Case:
    """The rows have holes where the likelihood code failed, which count as zero likelihood."""
    count, frequency, share = int(rng.integers(1, 4)), rng.uniform(2, 7), rng.uniform(0.1, 0.35)
    level = math.cos(math.pi * share ** (1 / count))
    holes = Holes(lambda z: np.cos(frequency * z + 1) > level, count)
    return _exact(replace(_plain(rng, count + 1), holes=holes), rng)


@_kind("trace")
def unstated_cut(rng: Generator, folder: Path) -> Case:
    """The rows stop at a slanted plane, beyond which the likelihood counts as zero."""
    edge = stats.norm.isf(rng.uniform(0.05, 0.45))
    return _exact(replace(_plain(rng, int(rng.integers(2, 5))), holes=Holes(lambda z: z > edge, 1)), rng)


@_kind("trace")
def offset_between_runs(rng: Generator, folder: Path) -> Case:
    """Two runs store one ln L, up to a constant."""
    return replace(_exact(_plain(rng), rng), twin_offset=rng.choice([1, -1]) * 10 ** rng.uniform(-0.5, 1.5))


@_kind("trace", 2)
def misread_likelihood(rng: Generator, folder: Path) -> Case:
    """The column is a multiple of ln L. If that is positive, the column's own posterior is accepted too."""
    model, factor = _small(rng), float(rng.choice([-2, -1, 2, 0.5, 1 / math.log(10)]))
    rows = model.draws(rng, _count(rng))
    others = [model.raised(factor)] if factor > 0 else []
    return _arrays(model, rows, *others, log_likelihood=factor * model.log_likelihood(rows))


@_kind("trace")
def likelihood_out_of_step(rng: Generator, folder: Path) -> Case:
    """Each row has the ln L of the row before, so ln L is no function of the parameters."""
    model = _plain(rng)
    rows = model.draws(rng, 2 * _count(rng), memory=rng.uniform(0.5, 0.9))
    return _arrays(model, rows, kind="mcmc", log_likelihood=np.roll(model.log_likelihood(rows), 1))


@_kind("trace")
def burn_in_left_in(rng: Generator, folder: Path) -> Case:
    """The chain starts far above the posterior, and takes up to a fifth of its length to arrive."""
    model = _small(rng, "gaussian", "flat")
    rows = model.draws(rng, 2 * _count(rng), memory=0.6)
    steps = np.linspace(0, 1, len(rows["x"]))
    rows["y0"] = rows["y0"] + rng.uniform(5, 20) * np.exp(-steps / rng.uniform(0.01, 0.05))
    return _arrays(model, rows, kind="mcmc")


@_kind("trace")
def stuck_chain(rng: Generator, folder: Path) -> Case:
    """One chain of six never leaves a small region in the tail."""
    model, length = _small(rng, "gaussian", "flat", nuisances=0), _count(rng) // 3
    rows, (mean, sd) = model.draws(rng, 6 * length, memory=0.5), model.moments()
    z = model.residuals(rows)
    rows["x"][:length] = mean + sd * rng.normal(rng.uniform(2, 5), 0.05, length)
    z[:length] *= 0.05
    rows = model.rows_from(rows["x"], z, np.empty((len(z), 0)))
    return _arrays(model, rows, kind="mcmc", chain=np.repeat(np.arange(6), length))


@_kind("trace")
def repeated_rows(rng: Generator, folder: Path) -> Case:
    """A few hundred rows were resampled to thousands, so each appears many times."""
    model = _plain(rng)
    distinct = int(rng.integers(200, 600))
    chosen = rng.integers(distinct, size=_count(rng))
    return _arrays(model, {name: values[chosen] for name, values in model.draws(rng, distinct).items()})


# Breaks that leave none


@_kind("no trace")
def tempered_without_likelihood(rng: Generator, folder: Path) -> Case:
    """The rows are a sound sample of a wider likelihood."""
    model = _plain(rng)
    return _arrays(model, model.raised(1 / rng.uniform(1.5, 4)).draws(rng, _count(rng)), log_likelihood=None)


@_kind("no trace")
def missed_mode(rng: Generator, folder: Path) -> Case:
    """The rows are a sound sample of a likelihood with one mode."""
    model = _small(rng, "modes", "flat")
    return _arrays(model, _reweighted(model, np.where(X > 0, 1.0, 0.0)).draws(rng, _count(rng)))


@_kind("no trace")
def constant_in_likelihood(rng: Generator, folder: Path) -> Case:
    """No other run of this likelihood shows that the stored ln L is off by a constant."""
    model = _plain(rng)
    rows = model.draws(rng, _count(rng))
    return _arrays(model, rows, log_likelihood=model.log_likelihood(rows) + rng.uniform(1, 10))
