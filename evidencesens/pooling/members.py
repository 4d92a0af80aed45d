"""Runs brought to the sampled parameters of the first, so that their priors can be compared row by row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.posterior import LazyColumns, Posterior
from evidencesens.priors.blend import differences
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor
from evidencesens.priors.inverse import inverse
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.priors.transformed import Transformed
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Member:
    """One run. `posterior` is its own, in the pool's parameters; `own` is the part of its prior that others lack."""

    name: str
    run: Run
    posterior: Posterior
    own: Prior
    its_names: Mapping[
        str, str
    ]  # Its own name for each of the pool's parameters that it sampled in another form.

    @property
    def log_likelihood(self) -> Floats | None:
        return usable_log_likelihood(self.run)

    @cached_property
    def log_integral(self) -> Estimate | None:
        """ln of the integral of L x the unnormalised prior, from the run's flow."""
        if self.log_likelihood is None or self.run.posterior.log_posterior is None:
            return None
        return self.run.fit.log_z.detached().estimate


def usable_log_likelihood(run: Run) -> Floats | None:
    """ln L on the rows of the run's posterior, if it can be trusted, its constant included."""
    values = run.samples.log_likelihood
    if values is None or run.faults(log_likelihood=True, constants=True):
        return None
    return values[run.posterior.rows]


def members(runs: Sequence[Run]) -> tuple[list[Member], dict[str, Expr]]:
    """The runs as members, and the names that any of them defines, as functions of the first's parameters."""
    labels = [run.samples.source.path or f"run {i}" for i, run in enumerate(runs, 1)]
    definitions, posteriors = dict(runs[0].samples.definitions), [runs[0].posterior]
    renamed: list[dict[str, str]] = [{}]
    for run, label in zip(runs[1:], labels[1:], strict=True):
        posterior, theirs = _converted(run, runs[0], label)
        renamed.append({theirs[name].names[0]: name for name in run.samples.sampled if name in theirs})
        posteriors.append(posterior)
        definitions = theirs | definitions
    for run, label, posterior in zip(runs, labels, posteriors, strict=True):
        stated = {name for other in posteriors for name in other.prior.parameters}
        if unknown := [
            name for name in posterior.sampled if name in stated - set(posterior.prior.parameters)
        ]:
            raise InputError(
                f"{label}: to be pooled it needs its prior on {unknown[0]}: " + run.ask_for_prior(unknown)
            )
    owns = differences([posterior.prior for posterior in posteriors])[1]
    for run, label, own in zip(runs, labels, owns, strict=True):
        if improper := own.improper:
            raise InputError(
                f"{label}: to be pooled it needs limits on {improper[0]}: " + run.ask_for_prior(improper)
            )
        for extra in own.extras:
            absent = any(name not in other.columns for other in posteriors for name in extra.names)
            # Cobaya's column of that name holds each run's own external prior, and not this one.
            own_column = extra.is_opaque and any(name.startswith("minuslogprior") for name in extra.names)
            if absent or own_column:
                raise InputError(
                    f"{label}: its factor {extra.text} cannot be worked out on the other runs' rows"
                )
    return [
        Member(*fields) for fields in zip(labels, runs, posteriors, owns, renamed, strict=True)
    ], definitions


def _converted(run: Run, first: Run, label: str) -> tuple[Posterior, dict[str, Expr]]:
    """`run` in the parameters of `first`, and its own names as functions of those."""
    posterior, wanted = run.posterior, first.samples.sampled
    made: dict[str, Floats] = {}
    meanings: dict[str, Expr] = {}
    for theirs in (name for name in posterior.sampled if name not in wanted):
        for ours in (name for name in wanted if name not in (*posterior.sampled, *made)):
            if found := _linked(run, theirs, first, ours):
                meanings[theirs], made[ours] = found
                break
    unmatched = set(wanted) ^ (set(posterior.sampled) - set(meanings) | set(made))
    if unmatched:
        raise InputError(
            f"{label} and the first chain do not sample the same parameters ({', '.join(sorted(unmatched))}): "
            "say with "
            + option("define")
            + " how one follows from the other, or compare two models with "
            + option("null")
        )
    columns = LazyColumns.of(posterior.columns, **made)
    scope = Scope(columns, wanted)
    prior = Prior.of([_restated(f, meanings, scope, label) for f in posterior.prior.factors])
    defined = {name: expr.substituted(meanings) for name, expr in run.samples.definitions.items()} | meanings
    converted = replace(posterior, columns=columns, sampled=wanted, prior=prior, log_posterior=None)
    return converted, {name: expr for name, expr in defined.items() if name not in wanted}


def _linked(run: Run, theirs: str, first: Run, ours: str) -> tuple[Expr, Floats] | None:
    """`theirs` as a function of `ours`, and the values of `ours` on the rows of `run`."""
    columns: Columns = run.posterior.columns
    forward, back = first.samples.definitions.get(theirs), run.samples.definitions.get(ours)
    if back and back.names == (theirs,):
        forward, values = inverse(back, column(ours)), back(columns)
    elif forward and forward.names == (ours,):
        if back := inverse(forward, column(theirs)):
            values = back(columns)
        else:
            family = run.posterior.prior.without_extras.marginal(theirs)
            if family is None:
                return None
            density = Transformed((ours,), (forward,), (family,), first.scope.anchors((ours,)))
            values = density.inverse(columns[theirs][:, None])[:, 0]
    else:
        return None
    scale = float(columns[theirs].std())
    if forward is None or not np.allclose(forward({ours: values}), columns[theirs], 1e-6, 1e-9 * scale):
        return None
    # A row on the very edge, such as r = 0 for ln r, has no value there; it keeps the nearest that exists.
    finite = values[np.isfinite(values)]
    values = values.clip(finite.min(), finite.max())
    # Nor may rounding carry a row across an edge.
    return forward, values + 1e-14 * np.abs(values) * np.sign(np.median(values) - values)


def _restated(factor: Factor, meanings: Mapping[str, Expr], scope: Scope, label: str) -> Factor:
    if not set(factor.names) & set(meanings):
        return factor
    if not factor.is_density:
        if restated := factor.substituted(meanings):
            return restated
    elif factor.univariate:
        exprs = tuple(expr.substituted(meanings) for expr, _ in factor.univariate)
        names = tuple(dict.fromkeys(name for expr in exprs for name in expr.names))
        return Transformed(
            names, exprs, tuple(family for _, family in factor.univariate), scope.anchors(names)
        )
    raise InputError(f"{label}: cannot restate {factor.text} for the first chain's parameters")
