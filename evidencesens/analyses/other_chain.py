"""Another chain's marginal posterior or likelihood, fitted; and how far the fit can be trusted where it is used."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from evidencesens.analyses.router import Answer
from evidencesens.arrays import Floats, log_sum
from evidencesens.errors import SpecError
from evidencesens.flows import coordinates
from evidencesens.priors.borrowed import ChainLikelihood, ChainPosterior
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Cut, Factor, Gaussian, Joint
from evidencesens.priors.inverse import inverse
from evidencesens.priors.prior import Prior
from evidencesens.run import Run
from evidencesens.stats import mixtures
from evidencesens.stats.batches import Batches
from evidencesens.stats.estimate import Estimate
from evidencesens.stats.moments import moments
from evidencesens.stats.resampling import resample
from evidencesens.weights.cloud import Cloud

MOST_PARAMETERS = 8
MOST_POINTS = 12_000
FEWEST_ROWS = 100  # effective, in the whole of the other chain
FEWEST_LOCAL_ROWS = 15  # and where the new posterior lies
NARROWEST = 0.25  # the fit is checked on scales down to this, in the other posterior's standard deviations
LARGEST_ERROR = 0.5
# A rerun under the fitted density would have the same fault.
BOTH_TOGETHER = "run the sampler on both likelihoods together"


@dataclass(frozen=True, eq=False)
class Rows:
    """What a density was fitted to."""

    name: str
    x: Floats
    log_weights: Floats
    batches: Batches


def as_posterior(run: Run, targets: tuple[Expr, ...], other: Run, theirs: tuple[str, ...]) -> ChainPosterior:
    """The density of `targets` in `other`, which calls them `theirs` if those are given."""
    names = tuple(
        run.scope.full_name(target.leaf) if target.op == "name" else target.text for target in targets
    )
    exprs = _in_other(other, targets, theirs)
    fitted = other.posterior.remember(("density", names, exprs), lambda: _fit(other, names, exprs))
    return replace(fitted, description=_call("posterior", other, theirs))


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
            f"{where} does not state its prior: import it with {other.hint(unknown)}, and name that store"
        )
    tied = [f for f in other.prior.factors if set(names) & set(f.names)]
    if loose := [factor.text for factor in tied if not set(factor.names) <= set(names)]:
        raise SpecError(
            f"{where} has the prior {loose[0]}, so its likelihood needs all of those parameters together"
        )
    log_z = other.fit.log_z if other.evidence_obstacle is None else None
    # With L = Z x posterior / prior, only the normalisation of the parameters that are integrated out remains.
    whole, own = other.prior.log_normalisation, prior.log_normalisation
    return ChainLikelihood(
        _call("likelihood", other, theirs),
        tuple(filter(None, undone)),
        other.posterior.remember(("density", names, exprs), lambda: _fit(other, names, exprs)),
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
    if fault := other.spoilt("everything"):
        raise SpecError(f"{where} cannot be used: {fault}")
    if theirs and len(theirs) != len(targets):
        raise SpecError(f"{where}: give its name for each of the {len(targets)} quantities, or for none")
    if len(targets) > MOST_PARAMETERS:
        raise SpecError(
            f"another chain can stand for at most {MOST_PARAMETERS} parameters, not {len(targets)}"
        )
    try:
        return tuple(map(other.scope.resolve, theirs or targets))
    except SpecError as error:
        raise SpecError(
            f'{where}: {error} (its own names may follow the chain: ("chain", "name", ...))'
        ) from None


def _fit(other: Run, names: tuple[str, ...], exprs: tuple[Expr, ...]) -> ChainPosterior:
    posterior, prior = other.posterior, other.samples.prior
    if posterior.prior != other.prior:
        raise SpecError(f"{_name(other)} is a pool of runs; give one of them")
    x = np.column_stack([expr(posterior.columns) for expr in exprs])
    if posterior.effective_rows < FEWEST_ROWS or not np.isfinite(x).all():
        raise SpecError(
            f"{_name(other)} needs {FEWEST_ROWS} effective rows with finite values to give a density"
        )
    limits = tuple(_limits(prior, expr, values) for expr, values in zip(exprs, x.T, strict=True))
    logs = tuple(
        _is_logarithmic(other, expr) and values.min() > 0 for expr, values in zip(exprs, x.T, strict=True)
    )
    ours = {expr.leaf: column(name) for name, expr in zip(names, exprs, strict=True) if expr.op == "name"}
    cuts = tuple(
        extra.test.substituted(ours)
        for extra in prior.extras
        if isinstance(extra, Cut) and len(extra.names) > 1 and set(extra.names) <= set(ours)
    )
    unit = Gaussian(1.0, (0.0,) * len(names), tuple(map(tuple, np.eye(len(names)))))
    origin = Rows(_name(other), x, posterior.log_weights, posterior.batches)
    shape = ChainPosterior("", Joint(names, (unit,)), tuple(map(bool, logs)), limits, cuts, origin)

    rows, counts = np.unique(resample(posterior.weights, MOST_POINTS), return_counts=True)
    weights = posterior.weights if len(x) <= MOST_POINTS else counts / MOST_POINTS
    rows = np.arange(len(x)) if len(x) <= MOST_POINTS else rows
    y = shape.mapped(x[rows])
    spread = np.atleast_2d(np.cov(y.T, aweights=weights))
    if not (
        np.diag(spread).min() > 0 and np.linalg.cond(spread / np.outer(*[np.diag(spread) ** 0.5] * 2)) < 1e10
    ):
        raise SpecError(
            f"{', '.join(names)} do not vary independently in {_name(other)}, so they have no density"
        )
    effective = min(posterior.effective_rows, MOST_POINTS)
    found = mixtures.fit(
        y, weights, posterior.batches.fold[rows], effective, lambda y: shape.allows(shape.unmapped(y))
    )
    parts = zip(found.weights.tolist(), found.means.tolist(), found.covariances.tolist(), strict=True)
    return replace(
        shape, mixture=Joint(names, tuple(Gaussian(w, tuple(m), tuple(map(tuple, c))) for w, m, c in parts))
    )


def _limits(prior: Prior, expr: Expr, values: Floats) -> tuple[float, float]:
    """Where the prior ends, for a function of one parameter that rises or falls throughout."""
    ends = (
        expr({expr.names[0]: np.array(prior.bounds(expr.names[0]))})
        if len(expr.names) == 1
        else np.full(2, np.nan)
    )
    lo, hi = float(ends.min()), float(ends.max())
    slack = 1e-6 * values.std()
    return (lo, hi) if lo - slack <= values.min() and values.max() <= hi + slack else (-math.inf, math.inf)


def _is_logarithmic(other: Run, expr: Expr) -> bool:
    if expr.op == "name":
        return coordinates(other.prior, (expr.leaf,))[0].op in ("log", "ln", "log10")
    return expr.op == "exp" or (expr.op == "**" and not expr.args[0].names)


def vetted(answer: Answer, product: Prior) -> Answer:
    """With the uncertainty of each fitted density in the error; refused where one is used beyond its chain's rows."""
    for factor in product.factors:
        for exprs, fitted in _fitted_in(factor):
            if answer.cloud is None or answer.log_ratio is None:
                return replace(answer, lower=None, upper=None)  # a bound would rest on the fitted tail
            cloud = answer.cloud()
            x = np.column_stack([expr(cloud.columns) for expr in exprs])
            error = _local_error(fitted, x[cloud.weights > 0], cloud.weights[cloud.weights > 0])
            why = None
            if not error < LARGEST_ERROR:
                why = f"the new posterior lies in the tail of {fitted.origin.name}, where that chain has too few rows"
            elif isinstance(factor, ChainLikelihood):
                error, why = math.hypot(error, factor.log_z_err), _past_its_prior(factor, cloud, x, product)
            if why:
                return Answer(
                    "refit", (why, BOTH_TOGETHER), k_hat=answer.k_hat, ess_fraction=answer.ess_fraction
                )
            answer = replace(
                answer,
                log_ratio=answer.log_ratio.widened(error),
                log_integral=answer.log_integral and answer.log_integral.widened(error),
                notes=(
                    *answer.notes,
                    f"the density fitted to {fitted.origin.name} adds {error:.1g} to the error",
                ),
            )
    return answer


def _fitted_in(factor: Factor) -> list[tuple[tuple[Expr, ...], ChainPosterior]]:
    if isinstance(factor, ChainLikelihood):
        return [(factor.exprs, factor.posterior)]
    if isinstance(joint := getattr(factor, "joint", factor), ChainPosterior):
        return [(tuple(map(column, joint.names)), joint)]
    families = getattr(factor, "families", None) or [getattr(factor, "family", None)]
    exprs = getattr(factor, "exprs", None) or [
        getattr(factor, "expr", None) or column(next(iter(factor.names), ""))
    ]
    origins = [getattr(family, "origin", None) for family in families]
    return [((expr,), origin) for expr, origin in zip(exprs, origins, strict=False) if origin]


def _local_error(fitted: ChainPosterior, x: Floats, weights: Floats) -> float:
    """The error that the fit gives to ln B, where the new posterior is at `x`; infinite in the unsampled tail.

    ln B is the mean of some function over the fitted density. A Gaussian stand-in for that function, which carries
    the other posterior to the new one, is averaged over the fit and over the rows: the two must agree.
    """
    rows: Rows = fitted.origin
    theirs = fitted.mapped(rows.x)
    centre, spread = moments(theirs, np.exp(rows.log_weights - rows.log_weights.max()))
    whiten = np.linalg.inv(np.linalg.cholesky(spread)).T
    inside = fitted.allows(x)
    mean, covariance = moments((fitted.mapped(x[inside]) - centre) @ whiten, weights[inside])
    variances, axes = np.linalg.eigh(covariance)
    precisions = 1 / np.clip(variances, NARROWEST**2, 1)

    def log_stand_in(y: Floats) -> Floats:
        z = (y - centre) @ whiten @ axes
        return z @ (precisions * (mean @ axes)) - 0.5 * z**2 @ (precisions - 1)

    on_rows, on_draws = log_stand_in(theirs), log_stand_in(fitted.mapped(fitted.spare))
    measured: Estimate = rows.batches.log_mean(rows.log_weights, on_rows)
    local = rows.batches.effective_rows(rows.log_weights + on_rows)
    if local * math.sqrt(rows.batches.tau) < FEWEST_LOCAL_ROWS:
        return math.inf
    return math.hypot(measured.error, measured.value - log_sum(on_draws) + math.log(len(on_draws)))


def _past_its_prior(factor: ChainLikelihood, cloud: Cloud, x: Floats, product: Prior) -> str | None:
    """Outside the other chain's prior its likelihood is unknown, not zero. That matters at an edge with rows on it."""
    for i, (name, expr) in enumerate(zip(factor.posterior.names, factor.exprs, strict=True)):
        sd = math.sqrt(moments(x[:, [i]], cloud.weights)[1][0, 0])
        ours = _limits(product, expr, x[cloud.weights > 0, i])
        for side, end, own in zip((-1, 1), factor.posterior.limits[i], ours, strict=True):
            beyond = min(side * (own - end) / sd, 1.0) if math.isfinite(end) else 0.0
            if beyond > 0 and 2 * beyond * cloud.weights[np.abs(x[:, i] - end) < 0.5 * sd].sum() > 0.02:
                return (
                    f"the joint posterior reaches {name} = {end:.4g}, where the prior of "
                    f"{factor.posterior.origin.name} ends, and its likelihood beyond that is not known"
                )
    return None
