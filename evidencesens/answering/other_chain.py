"""Another chain's marginal posterior or likelihood, fitted with a Gaussian mixture for use as a prior or as data."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats
from evidencesens.cache import cached
from evidencesens.errors import SpecError
from evidencesens.flows import coordinates
from evidencesens.posterior import Posterior
from evidencesens.priors.borrowed import ChainLikelihood, ChainPosterior, FittedRows
from evidencesens.priors.draw_tables import DrawTable
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Gaussian, Joint
from evidencesens.priors.inverse import inverse
from evidencesens.priors.prior import Prior
from evidencesens.reasons import explained
from evidencesens.run import Run
from evidencesens.stats import mixtures
from evidencesens.stats.weighted import moments, resample

MAX_PARAMETERS = 8
MAX_FITTED_POINTS = 12_000


def as_posterior(run: Run, targets: tuple[Expr, ...], other: Run, theirs: tuple[str, ...]) -> ChainPosterior:
    """The density of `targets` in `other`, which calls them `theirs` if those are given."""
    names = tuple(
        run.scope.full_name(target.leaf) if target.op == "name" else target.text for target in targets
    )
    exprs = _in_other(other, targets, theirs)
    fitted = _fit(other, names, exprs)
    return replace(fitted, description=_call("posterior", other, theirs))


def has_density(other: Run, targets: tuple[Expr, ...], theirs: tuple[str, ...]) -> bool:
    """Whether the `targets` vary independently in `other`, and do not lie on a line or a plane."""
    x = np.column_stack([expr(other.posterior.columns) for expr in _in_other(other, targets, theirs)])
    return not np.isfinite(x).all() or _is_full_rank(moments(x, other.posterior.weights)[1])


def _is_full_rank(spread: Floats) -> bool:
    sds = np.sqrt(np.diag(spread))
    return bool(sds.min() > 0 and np.linalg.cond(spread / np.outer(sds, sds)) < 1e10)


def as_draws(other: Run, targets: tuple[Expr, ...], theirs: tuple[str, ...]) -> DrawTable:
    posterior = _unpooled(other)
    x = np.column_stack([expr(posterior.columns) for expr in _in_other(other, targets, theirs)])
    return DrawTable(_call("posterior", other, theirs), x, posterior.weights, posterior.batches.index)


def _unpooled(other: Run) -> Posterior:
    if other.mixes_priors:
        raise SpecError(f"{_name(other)} is a pool of runs; give one of them")
    return other.posterior


def as_likelihood(
    run: Run, targets: tuple[Expr, ...], other: Run, theirs: tuple[str, ...]
) -> ChainLikelihood:
    where, given = _name(other), _in_other(other, targets, theirs)
    # What the other chain only defines, such as r from log r, is turned back into what it sampled.
    undone = [inverse(expr, run.scope.resolve(target)) for expr, target in zip(given, targets, strict=True)]
    exprs = tuple(column(expr.names[0]) if back else expr for expr, back in zip(given, undone, strict=True))
    theirs = tuple(expr.text for expr in exprs) if exprs != given else theirs
    names = tuple(expr.leaf for expr in exprs if expr.op == "name" and expr.leaf in other.samples.sampled)
    if len(names) < len(exprs):
        raise SpecError(
            f"{where} did not sample all of {', '.join(expr.text for expr in exprs)}, so its prior on them is not "
            "known and cannot be divided out; posterior(...) in place of likelihood(...) keeps that prior in"
        )
    prior = other.prior.on(names)
    if unknown := [name for name in names if name not in other.prior.parameters]:
        raise SpecError(
            f"{where} does not state its prior: import it, "
            + other.ask_for_prior(unknown)
            + ", and name that store"
        )
    tied = [
        f
        for f in other.prior.factors
        if set(names) & set(f.reads) and (not f.is_density or set(names) & set(f.names))
    ]
    if loose := [factor.text for factor in tied if not set(factor.reads) <= set(names)]:
        raise SpecError(
            f"{where} has the prior {loose[0]}, so its likelihood needs all of those parameters together"
        )
    log_z = None if other.evidence_faults() else other.fit.log_z.estimate
    # With L = Z x posterior / prior, only the normalisation of the parameters that are integrated out remains.
    whole, own = other.prior.log_normalisation, prior.log_normalisation
    return ChainLikelihood(
        _call("likelihood", other, theirs),
        tuple(filter(None, undone)),
        _fit(other, names, exprs),
        prior,
        own.value,
        (log_z - whole).value if log_z else None,
        (log_z - whole).error if log_z else 0.0,
    )


def _name(other: Run) -> str:
    return other.samples.source.path or f"<{other.samples.source.format}>"


def _call(function: str, other: Run, theirs: tuple[str, ...]) -> str:
    return Expr(function, tuple(Expr("string", leaf=text) for text in (_name(other), *theirs))).text


def _in_other(other: Run, targets: tuple[Expr, ...], theirs: tuple[str, ...]) -> tuple[Expr, ...]:
    where = _name(other)
    if fault := explained(other.faults()):
        raise SpecError(f"{where} cannot be used: " + fault)
    if theirs and len(theirs) != len(targets):
        raise SpecError(f"{where}: give its name for each of the {len(targets)} quantities, or for none")
    if len(targets) > MAX_PARAMETERS:
        raise SpecError(
            f"another chain can stand for at most {MAX_PARAMETERS} parameters, not {len(targets)}"
        )
    try:
        return tuple(map(other.scope.resolve, theirs or targets))
    except SpecError as error:
        raise SpecError(
            f"{where}: " + error.message + ' (its own names may follow the chain: ("chain", "name", ...))'
        ) from None


@cached()
def _fit(other: Run, names: tuple[str, ...], exprs: tuple[Expr, ...]) -> ChainPosterior:
    posterior, prior = _unpooled(other), other.samples.prior
    x = np.column_stack([expr(posterior.columns) for expr in exprs])
    if posterior.effective_rows < limits.MIN_OTHER_CHAIN_ROWS or not np.isfinite(x).all():
        raise SpecError(
            f"{_name(other)} needs {limits.MIN_OTHER_CHAIN_ROWS} effective rows with finite values to give a density"
        )
    ends = tuple(ends_of(prior, expr, values) for expr, values in zip(exprs, x.T, strict=True))
    logs = tuple(
        _is_logarithmic(other, expr) and values.min() > 0 for expr, values in zip(exprs, x.T, strict=True)
    )
    ours = {expr.leaf: column(name) for name, expr in zip(names, exprs, strict=True) if expr.op == "name"}
    cuts = tuple(
        extra.inequality.substituted(ours)
        for extra in prior.extras
        if extra.inequality and len(extra.names) > 1 and set(extra.names) <= set(ours)
    )
    unit = Gaussian(1.0, (0.0,) * len(names), tuple(map(tuple, np.eye(len(names)))))
    origin = FittedRows(_name(other), x, posterior.log_weights, posterior.batches)
    shape = ChainPosterior("", Joint(names, (unit,)), tuple(map(bool, logs)), ends, cuts, origin)

    rows, counts = np.unique(resample(posterior.weights, MAX_FITTED_POINTS), return_counts=True)
    weights = posterior.weights if len(x) <= MAX_FITTED_POINTS else counts / MAX_FITTED_POINTS
    rows = np.arange(len(x)) if len(x) <= MAX_FITTED_POINTS else rows
    y = shape.mapped(x[rows])
    if not _is_full_rank(moments(y, weights)[1]):
        raise SpecError(
            f"{', '.join(names)} do not vary independently in {_name(other)}, so they have no density"
        )
    effective = min(posterior.effective_rows, MAX_FITTED_POINTS)
    found = mixtures.fit(
        y, weights, posterior.batches.fold[rows], effective, lambda y: shape.allows(shape.unmapped(y))
    )
    parts = zip(found.weights.tolist(), found.means.tolist(), found.covariances.tolist(), strict=True)
    return replace(
        shape, mixture=Joint(names, tuple(Gaussian(w, tuple(m), tuple(map(tuple, c))) for w, m, c in parts))
    )


def ends_of(prior: Prior, expr: Expr, values: Floats) -> tuple[float, float]:
    """Where the prior of `expr` ends, provided that all of its `values` lie between those ends."""
    lo, hi = prior.bounds_of(expr)
    slack = 1e-6 * values.std()
    return (lo, hi) if lo - slack <= values.min() and values.max() <= hi + slack else (-math.inf, math.inf)


def _is_logarithmic(other: Run, expr: Expr) -> bool:
    if expr.op == "name":
        return coordinates(other.prior, (expr.leaf,))[0].op in ("log", "ln", "log10")
    return expr.op == "exp" or (expr.op == "**" and not expr.args[0].names)
