"""What the routes past the rows share: when they apply, what the prior adds to their error, and the posterior."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from evidencesens import limits
from evidencesens.answering.answers import Question
from evidencesens.arrays import Floats, normalised_weights
from evidencesens.messages import listed, percent
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.reasons import Code, Reason
from evidencesens.stats.batches import MAX_BATCHES, Batches, independent
from evidencesens.stats.polynomials import whitening
from evidencesens.stats.weighted import resample
from evidencesens.surrogate.chart import Chart
from evidencesens.surrogate.integration import Draws
from evidencesens.surrogate.stand_ins import StandIns, stand_ins_of
from evidencesens.value import Value

# These reasons say that a prior asks too much of sound rows. Any other is a fault that going past them cannot mend.
TOO_FAR = (
    Code.NO_ROWS,
    Code.UNCOVERED,
    Code.HEAVY_TAIL,
    Code.FEW_EFFECTIVE_ROWS,
    Code.ONE_ROW_DOMINATES,
    Code.NO_MARGINAL,
)


def chart_of(question: Question) -> Chart:
    return Chart(stand_ins_of(question.run.posterior), question.change.new)


def obstacle(question: Question) -> str | None:
    """Why no smooth stand-in for ln L can answer this, whether it comes from the rows or from calls."""
    run, chart = question.run, chart_of(question)
    if run.unknown_priors:
        return f"the original prior of {listed(run.unknown_priors)} is not known"
    if integers := [name for name in chart.sampled if run.scope.is_integer(name)]:
        return f"{integers[0]} is an integer"
    if not all(np.isfinite(run.posterior.columns[name]).all() for name in chart.derived):
        return "the prior reads a column that is not finite"
    if rough := [
        name for name in chart.derived if chart.stand_ins.derived(name).misfit > limits.MAX_DERIVED_ERROR
    ]:
        return f"{rough[0]} is no smooth function of the sampled parameters"
    if chart.stand_ins.has_separate_modes:
        return "the posterior has separate modes"
    return None


def crossed_wall(chart: Chart, draws: Draws) -> Reason | None:
    columns = chart.parameters(draws.points)
    for wall in chart.walls:
        if (share := float(draws.weights @ chart.past_wall(columns, wall))) > limits.MAX_PAST_PHYSICAL_BOUND:
            name, side, place = wall
            region = f"{name} {'>' if side > 0 else '<'} {place:g}"
            text = f"{percent(share)} of the new posterior would lie at {region}, which may be unphysical"
            cut = f"{name} {'<' if side > 0 else '>'} {place:g}"
            remedy = f'add the cut "{cut}", or give the prior an end of its own there'
            return Reason(Code.CANNOT_EXTRAPOLATE, text, remedy)
    return None


def with_prior_error(log_integral: Value, chart: Chart, draws: Draws) -> Value:
    """With the error of the fits to any derived columns that the prior reads, and that of a finite cloud of draws."""
    errors = [
        float(np.linalg.norm(np.bincount(labels, draws.weights))) for labels in chart.sources(draws.points)
    ]
    if not chart.derived:
        return log_integral.widened(math.hypot(*errors))
    shift = draws.shift(chart.with_coarser_fits.placed(draws.points)[1] - draws.log_prior)
    text = f"{listed(chart.derived)} is taken from a fit to its values on the rows"
    return log_integral.widened(math.hypot(min(abs(shift), 1e3), *errors)).noting(
        Reason(Code.ASSUMPTION, text)
    )


def posterior_at(
    chart: Chart,
    points: Floats,
    log_weights: Floats,
    worth: float = math.inf,
    perturbed_weights: Floats | None = None,
) -> Posterior:
    """New, independent points, whose shape is known as well as `worth` draws would give it.

    Derived columns are fitted when they are first read.
    """
    stand_ins, old = chart.stand_ins, chart.stand_ins.posterior
    if not chart.names:  # A single point still needs several batches for its errors, which are zero.
        points, log_weights, perturbed_weights = np.empty((MAX_BATCHES, 0)), np.zeros(MAX_BATCHES), None
    known, x = chart.parameters(points), chart.positions(points)
    return Posterior(
        columns=LazyColumns([*old.columns, *known], partial(_column, stand_ins, known, x)),
        sampled=old.sampled,
        rows=np.resize(old.rows, len(points)),
        log_weights=log_weights,
        batches=_batches(x, log_weights, worth),
        prior=chart.prior,
        definitions=old.definitions,
        periodic=old.periodic,
        circles=old.circles,
        moved=True,
        perturbed_weights=perturbed_weights,
        perturbed_columns=partial(_coarser_column, stand_ins, known, x),
        column_faults=partial(_column_faults, stand_ins, known, x, log_weights),
    )


def _batches(x: Floats, log_weights: Floats, worth: float) -> Batches:
    """Each replicate's weights are tilted at random, by as much as the means and spreads of `worth` draws scatter."""
    batches = independent(len(x))
    if math.isinf(worth):
        return batches
    typical = x[resample(normalised_weights(log_weights), 2000)]
    centre, varies = typical.mean(axis=0), np.ptp(typical, axis=0) > 0
    z = ((x - centre) @ whitening((typical - centre) * varies)).clip(-6, 6)
    shapes = np.c_[z, (z**2 - 1) / math.sqrt(2)]
    # The jackknife multiplies the scatter of its replicates by the root of one less than their number.
    tilts = np.random.default_rng(0).normal(
        0, (worth * (batches.count - 1)) ** -0.5, (batches.count, shapes.shape[1])
    )
    return replace(batches, drift=np.exp(tilts @ shapes.T))


def _is_fitted(stand_ins: StandIns, known: dict[str, Floats], name: str) -> bool:
    return name not in known and name not in stand_ins.posterior.definitions


def _column(stand_ins: StandIns, known: dict[str, Floats], x: Floats, name: str) -> Floats:
    if _is_fitted(stand_ins, known, name):
        return stand_ins.derived(name).fits(x)[0]
    if name in known:
        return known[name]
    expr = stand_ins.posterior.definitions[name]
    return expr({other: _column(stand_ins, known, x, other) for other in expr.names})


def _coarser_column(stand_ins: StandIns, known: dict[str, Floats], x: Floats, name: str) -> list[Floats]:
    return [stand_ins.derived(name).fits(x)[1]] if _is_fitted(stand_ins, known, name) else []


def _column_faults(
    stand_ins: StandIns, known: dict[str, Floats], x: Floats, log_weights: Floats, name: str
) -> tuple[Reason, ...]:
    if not _is_fitted(stand_ins, known, name):
        return ()
    on_rows = stand_ins.posterior.columns[name]
    if np.isfinite(on_rows).all() and (fit := stand_ins.derived(name)).misfit < limits.MAX_DERIVED_ERROR:
        best, coarser = fit.fits(x)
        gap = np.average(abs(best - coarser), weights=np.exp(log_weights - log_weights.max()))
        if gap <= limits.MAX_DERIVED_ERROR * on_rows[stand_ins.rows].std() or not np.ptp(on_rows):
            return ()
    text = f"no fit to the rows gives {name} at the new points"
    return (Reason(Code.NO_POSTERIOR, text, "work it out from the draws of the sampled parameters"),)
