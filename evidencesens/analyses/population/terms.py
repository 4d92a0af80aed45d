"""What each event, and a table of found injections, adds to the hyper-likelihood at every cell."""

from __future__ import annotations

import math
import os
from typing import Any, NamedTuple

import numpy as np

from evidencesens.analyses.population.family_of_priors import FamilyOfPriors
from evidencesens.answering.router import change_faults
from evidencesens.arrays import Floats, log
from evidencesens.errors import InputError, SpecError
from evidencesens.io.density_files import read_columns
from evidencesens.messages import option
from evidencesens.posterior import Posterior
from evidencesens.priors import spec as specs
from evidencesens.priors.draw_tables import as_columns, place_in
from evidencesens.priors.expressions import Expr
from evidencesens.priors.families import Family
from evidencesens.priors.induced import Induced
from evidencesens.priors.prior import Prior
from evidencesens.reasons import explained
from evidencesens.run import Run
from evidencesens.weights.change import Change
from evidencesens.weights.extrapolation import edge

# The names that the density of the injections goes by, in the LVK's files and in gwpopulation.
DENSITY_COLUMNS = ("sampling_pdf", "prior", "p_draw")


class Terms(NamedTuple):
    """For every cell: ln of a Monte Carlo mean, its variance, and how many independent points it rests on.

    `outside` bounds what the part of the population that an event's own prior excluded could add to `log_mean`.
    """

    log_mean: Floats
    variance: Floats
    effective: Floats
    outside: Floats


def event_terms(run: Run, family: FamilyOfPriors) -> Terms:
    """The event's Bayes factor for the population against its own prior."""
    stated = family.stated_for(run)
    change = Change(run.sampled_under, specs.apply(run.sampled_under, stated, run.scope))
    if fault := explained(change_faults(run, change)):
        raise InputError(fault)
    # A cell may happen to equal the event's own prior, so what is replaced is not left to the change to say.
    replaced = [
        density for density in run.sampled_under.densities if set(density.names) & set(stated.parameters)
    ]
    old = Prior.of([*replaced, *(factor for factor in change.removed if not factor.is_density)])
    posterior = run.posterior.unrounded([name for factor in stated.factors for name in factor.reads])
    columns, weights = posterior.columns, posterior.weights

    log_terms = log(weights) - (old.log_density(columns) if old.factors else 0.0)
    for density in stated.transformed:
        log_terms += log(np.abs(density.determinant(posterior.matrix(density.names))))
    for factor in stated.extras:
        if isinstance(factor, Induced):
            log_terms -= factor.old.log_pdf(factor.expr(columns))
    log_mean, concentration = family.sums([expr(columns) for expr in family.quantities], columns, log_terms)

    tau = posterior.batches.tau
    variance = tau * np.maximum(concentration - 1 / len(weights), 0)
    for factor in stated.extras:
        if isinstance(factor, Induced):
            variance += factor.error**2
    outside = np.zeros(len(log_mean))
    for name, families in family.marginals.items():
        with np.errstate(all="ignore"):
            outside += np.nan_to_num(_past_old_prior(posterior, name, families) / np.exp(log_mean))
    return Terms(*map(family.spread, (log_mean, variance, 1 / (tau * concentration), np.log1p(outside))))


def _past_old_prior(posterior: Posterior, name: str, families: list[Family]) -> Floats | float:
    """The most that the population past the two ends of the event's own prior can add to its Bayes factor."""
    total: Floats | float = 0.0
    for side, limit in zip((-1, 1), posterior.prior.bounds(name), strict=True):
        if any(np.any(side * np.asarray(own.support[side > 0]) > side * limit) for own in families):
            end = edge(posterior, name, side)
            cdfs = [own.cdf(np.array([end.outermost])).ravel() for own in families]
            highest = [
                end.integrals(own, end.outermost, cdf)[1] for own, cdf in zip(families, cdfs, strict=True)
            ]
            total = total + np.concatenate(highest)
    return total


def selection_terms(
    run: Run, family: FamilyOfPriors, injections: Any, density: str | None, total: float | None
) -> Terms:
    """The fraction of the population that is found (Farr 2019). `run` says what the spec's names stand for."""
    is_path = isinstance(injections, str | os.PathLike)
    where = os.fspath(injections) if is_path else "the injections"
    table = as_columns(read_columns(where) if is_path else injections)
    if not table:
        raise InputError(f"{where}: must be a table with named columns")
    present = [name for name in DENSITY_COLUMNS if name in table]
    if density is None and len(present) != 1:
        raise InputError(
            f"{where}: name the column of the density that they were drawn from with "
            + option("injection_density")
        )

    def read(name: str) -> Floats:
        try:
            values = np.asarray(table[place_in(list(table), name, where)], float)
        except SpecError:
            raise
        except (TypeError, ValueError):
            values = np.array(math.nan)
        if (
            values.shape != np.shape(next(iter(table.values())))
            or values.ndim != 1
            or not np.isfinite(values).all()
        ):
            raise InputError(f"{where}: {name} must have a finite number for each injection")
        return values

    drawn_from = read(density or present[0])
    if not len(drawn_from) or drawn_from.min() <= 0:
        raise InputError(f"{where}: needs found injections, each drawn with a density above zero")
    if total is not None and not total >= len(drawn_from):
        raise InputError(
            option("n_injected", total) + f" is fewer than the {len(drawn_from):,} that were found"
        )
    labels = {factor.expr: factor.label for factor in family.priors[0].extras if isinstance(factor, Induced)}

    def quantity(expr: Expr) -> Floats:
        label = run.scope.defined_names.get(expr) or labels.get(expr)
        return read(label) if label and label in table else expr({name: read(name) for name in expr.names})

    values = [quantity(expr) for expr in family.quantities]
    columns = {name: read(name) for name in family.other_columns}
    log_total, concentration = family.sums(values, columns, -log(drawn_from))
    variance = np.maximum(concentration - (1 / total if total else 0.0), 0)
    with np.errstate(divide="ignore"):
        found = (
            log_total - math.log(total or len(drawn_from)),
            variance,
            1 / variance,
            np.zeros(len(variance)),
        )
    return Terms(*map(family.spread, found))
