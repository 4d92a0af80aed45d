"""A spec, as text or as Python objects, applied to a prior."""

from __future__ import annotations

import numpy as np

from evidencesens.errors import SpecError
from evidencesens.messages import option, percent
from evidencesens.priors.circles import Circle
from evidencesens.priors.collector import Collector
from evidencesens.priors.factors import Cut, Factor
from evidencesens.priors.families import Fixed
from evidencesens.priors.forward import as_forward_maps
from evidencesens.priors.induced import conditioned, induced
from evidencesens.priors.items import Spec, items_of, own_parameters, with_plain_targets
from evidencesens.priors.prior import Prior, parents_first
from evidencesens.priors.relations import in_sampled_terms
from evidencesens.priors.scope import Scope
from evidencesens.stats.lattice import lattice

__all__ = ["Spec", "apply", "read"]

# A prior that depends on parameters is tried at this many of their values.
TRIAL_DRAWS = 4096


def apply(prior: Prior, spec: Spec, scope: Scope, *, keep_extras: bool = False) -> Prior:
    """`prior` with the densities that `spec` states put in place of its own, and the spec's extras added.

    A new density is the whole prior of its parameters, so it also replaces the old extras that read nothing else,
    unless they are cuts or `keep_extras` is set.
    """
    applied = _merged(prior, read(spec, scope, prior), scope, keep_extras)
    _require_values(applied, prior)
    return applied


def _merged(prior: Prior, stated: Prior, scope: Scope, keep_extras: bool) -> Prior:
    replaced = set(stated.parameters)
    for density in prior.densities:
        if replaced & set(density.names) and not replaced >= set(density.names):
            raise SpecError(
                f"{', '.join(density.names)} share one prior, so give a new prior for all of them"
            )
    kept = [density for density in prior.densities if not replaced & set(density.names)]
    densities = sorted([*kept, *stated.densities], key=lambda density: scope.sampled.index(density.names[0]))
    new = Prior(tuple(densities))
    if len(set(own := new.own_parameters)) < len(own):
        raise SpecError(f"two separate models both have a parameter {max(own, key=own.count)!r}: rename one")
    old_extras = [extra for extra in prior.extras if keep_extras or not _is_replaced(extra, stated)]
    old = set(prior.extras)
    new_extras = [extra if extra in old else in_sampled_terms(extra, new, scope) for extra in stated.extras]
    fixed = new.fixed
    # A point on the edge of a cut, such as r = 0 under r > 0, is the limit from inside it.
    extras = [
        Cut(extra.test.closed) if isinstance(extra, Cut) and set(extra.names) <= fixed else extra
        for extra in (*old_extras, *new_extras)
    ]
    return Prior(tuple(densities), tuple(dict.fromkeys(extras)))


def _is_replaced(extra: Factor, stated: Prior) -> bool:
    # At a fixed value the factor is a constant, which the normalisation takes out.
    varied = [density for density in stated.densities if not density.fixes]
    return not extra.inequality and any(set(extra.inputs) <= set(density.names) for density in varied)


def _require_values(prior: Prior, before: Prior) -> None:
    """Where a formula has no value or a family no density, the prior would lose mass unseen."""
    parents_first(prior.densities)  # This refuses priors that depend on each other in a circle.
    for density in prior.densities:
        if not density.parents and not density.own_parameters:
            continue
        ancestors = prior.with_ancestors(density)
        if not ancestors.can_be_drawn or (
            ancestors == before.with_ancestors(density) and density in before.densities
        ):
            continue
        draws = ancestors.draw(lattice(TRIAL_DRAWS, ancestors.dimensions))
        earlier = set(ancestors.parameters) - set(density.names)
        allowed = np.ones(TRIAL_DRAWS, bool)
        for extra in prior.on(earlier).extras:
            allowed &= np.isfinite(extra.log_density(draws))
        for name in density.names:
            if (lost := allowed & ~np.isfinite(draws[name])).any():
                inputs = [each for each in (*density.own_parameters, *density.parents) if each in draws]
                where = ", ".join(f"{each} = {draws[each][lost][0]:.3g}" for each in inputs[:4])
                raise SpecError(
                    f"{density.text[:120]} gives no {name} on {percent(lost.sum() / allowed.sum())} of the prior, "
                    f"as at {where}: narrow the ranges, or add a cut"
                )


def read(spec: Spec, scope: Scope, old: Prior | None = None) -> Prior:
    """The factors that `spec` states, and no others. Some forms are stated against the `old` prior."""
    old, items = old or Prior(), list(items_of(spec, scope.names))
    items, own = with_plain_targets(items, own_parameters(items, scope))

    def collected(turns: dict[str, Circle]) -> Collector:
        collector = Collector(scope.with_parameters(own), old, own, turns)
        for item in items:
            collector.add(item)
        return collector

    # A formula may come before the prior that says on which turn it reads an angle.
    collector = collected({})
    collector = collected(turns) if (turns := collector.stated_turns()) else collector
    collector.finish()
    stated = Prior(tuple(collector.densities), tuple(collector.extras))
    _require_sampled([*stated.parameters], [*scope.sampled, *collector.own])
    stated = as_forward_maps(stated, collector.own) if own else stated
    for expr, family in collector.on_functions:
        _require_sampled(list(expr.names), list(scope.sampled))
        rest = _merged(old, stated, scope, keep_extras=False)
        if isinstance(family, Fixed):
            stated = Prior.of(
                [*_without(stated, found := conditioned(expr, family.value, rest, scope)), *found]
            )
        else:
            stated = Prior.of(
                [*stated.factors, induced(expr, family, rest, scope.columns, collector.labels.get(expr))]
            )
    return stated


def _without(stated: Prior, factors: list[Factor]) -> list[Factor]:
    """The factors of `stated`, less the densities that these replace."""
    replaced = set(Prior.of(factors).parameters)
    return [factor for factor in stated.factors if not (factor.is_density and replaced & set(factor.names))]


def _require_sampled(names: list[str], sampled: list[str]) -> None:
    for name in names:
        if name not in sampled:
            raise SpecError(
                f"{name!r} is derived, so it has no prior of its own: multiply with '{name} *= ...', "
                "or say with " + option("define") + " how it follows from the sampled parameters"
            )
        if names.count(name) > 1:
            raise SpecError(f"{name!r} is given two priors in one spec")
