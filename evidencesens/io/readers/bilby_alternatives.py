"""bilby's priors as alternatives: live objects, a PriorDict, or what a .prior file describes."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError
from evidencesens.io.readers.bilby_priors import (
    UNREADABLE,
    UNSAMPLED_PRIOR,
    BilbyPrior,
    as_bilby_prior,
    density_of,
    named_in_spec,
    prior_of,
    unsampled_priors,
)
from evidencesens.priors.binaries import converted
from evidencesens.priors.borrowed import NamedFamily
from evidencesens.priors.compound import Tabulated
from evidencesens.priors.expressions import Expr, column, name_text, number
from evidencesens.priors.factors import Density
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.grammar import Statement
from evidencesens.priors.spec import Spec
from evidencesens.samples import Samples


def is_bilby_prior(value: Any) -> bool:
    return hasattr(value, "rescale") and hasattr(value, "ln_prob") and not isinstance(value, Mapping)


def is_prior_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and hasattr(value, "sample_subset")


@dataclass(frozen=True)
class LiveConditional(Density):
    """One of bilby's conditional priors, evaluated by bilby itself with the user's own condition function."""

    name: str
    required: tuple[str, ...]
    prior: Any

    def __hash__(self) -> int:
        return hash((self.name, self.required))

    def __eq__(self, other: object) -> bool:
        # bilby's own test compares the limits that the last call happened to leave.
        return isinstance(other, LiveConditional) and (self.name, id(self.prior)) == (
            other.name,
            id(other.prior),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def parents(self) -> tuple[str, ...]:
        return self.required

    @property
    def text(self) -> str:
        return f"{name_text(self.name)} ~ <{type(self.prior).__name__}>({', '.join(self.required)})"

    @property
    def has_holes(self) -> bool:
        return True

    def _called(self, method: str, x: Floats, columns: Columns) -> Floats:
        # A call changes the object's own attributes, so the user's is left alone.
        prior, given = copy.deepcopy(self.prior), {name: columns[name] for name in self.required}
        with np.errstate(all="ignore"):
            try:
                return np.asarray(getattr(prior, method)(x, **given), float) + np.zeros(len(x))
            except (TypeError, ValueError, IndexError):  # It was written for single numbers.
                rows = [{name: values[i] for name, values in given.items()} for i in range(len(x))]
                return np.array(
                    [float(getattr(prior, method)(one, **row)) for one, row in zip(x, rows, strict=True)]
                )

    def log_density(self, columns: Columns) -> Floats:
        values = self._called("ln_prob", columns[self.name], columns)
        return np.where(np.isnan(values), -np.inf, values)

    def place(self, unit: Floats, columns: Columns) -> dict[str, Floats]:
        return {self.name: self._called("rescale", unit[:, 0], columns)}


@dataclass(frozen=True)
class _AsScipy:
    """A live prior of a class that is not known here, under scipy's names for its methods."""

    prior: Any

    def logpdf(self, x: Floats) -> Floats:
        return np.asarray(self.prior.ln_prob(x), float)

    def cdf(self, x: Floats) -> Floats:
        return np.asarray(self.prior.cdf(x), float)

    def ppf(self, unit: Floats) -> Floats:
        return np.asarray(self.prior.rescale(unit), float)

    def support(self) -> tuple[float, float]:
        return self.prior.minimum, self.prior.maximum


def with_bilby_class(statement: Statement, named: bool) -> Statement:
    """A prior such as `sine(0, pi)` with the meaning that bilby gives it."""
    if statement.relation != "~" or [target.op for target in statement.targets] != ["name"]:
        return statement
    density = named_in_spec(statement.targets[0].leaf, statement.right)
    if density is None:
        return statement
    ((expr, family),) = density.univariate
    if expr.op != "name":
        return replace(statement, right=Expr("density", leaf=density))
    is_long = named and isinstance(family, Tabulated)
    return replace(
        statement, right=Expr("family", leaf=NamedFamily(statement.right.text, family) if is_long else family)
    )


def from_objects(priors: Mapping[str, Any], samples: Samples) -> Spec:
    """Live priors, or numbers, by the names of their parameters."""
    known, live = {}, list[Spec]()
    for name, prior in priors.items():
        described = as_bilby_prior(prior)
        if required := tuple(getattr(prior, "required_variables", ())):
            if absent := [each for each in (name, *required) if each not in samples.sampled]:
                raise SpecError(
                    f"the conditional prior of {name} needs {absent[0]}, which the chain did not sample"
                )
            live.append(_readable(name, described) or LiveConditional(name, required, prior))
        elif (
            name in samples.sampled
            and described.kind not in ("DeltaFunction", "Constraint")
            and not _readable(name, described)
        ):
            if not is_bilby_prior(prior):
                raise SpecError(
                    f"the prior of {name} is a {type(prior).__name__}, and none of bilby's priors"
                )
            live.append({name: scipy_object(_AsScipy(prior))})
        else:
            known[name] = described
    return [from_descriptions(known, samples), *live]


def _readable(name: str, described: BilbyPrior) -> Density | None:
    try:
        return density_of(name, described)
    except UNREADABLE:
        return None


def from_descriptions(priors: Mapping[str, BilbyPrior], samples: Samples) -> Spec:
    """A whole dictionary. Only what the run fixed, or marginalised under the same prior, is passed over."""
    unchanged = unsampled_priors(priors, [name for name in priors if name not in samples.sampled]).items()
    kept = {key.removeprefix(UNSAMPLED_PRIOR) for key, _ in unchanged & samples.source.details.items()}
    priors = {name: prior for name, prior in priors.items() if name not in kept}
    fixed = {name: prior for name, prior in priors.items() if prior.kind == "DeltaFunction"}
    stated = [
        name
        for name, p in priors.items()
        if name not in fixed and p.kind not in ("Constraint", "MultivariateGaussianDist")
    ]
    on_sampled = [name for name in stated if name in samples.sampled]
    rest = {name: prior for name, prior in priors.items() if name not in samples.sampled or name not in fixed}
    prior, unknown = prior_of(rest, on_sampled, samples.columns, samples.sampled)
    if unknown:
        raise SpecError(
            f"the prior of {unknown[0]} ({priors[unknown[0]].kind}) is not one that can be read: state it as a spec"
        )
    statements: list[Spec] = [prior]
    for name in [name for name in fixed if name in samples.columns]:
        statements.append(Statement("=", (column(name),), number(fixed[name].keywords["peak"])))
    formulas = converted(samples.sampled, {})
    for name in stated:
        if name in on_sampled:
            continue
        density = _readable(name, priors[name])
        if (
            density is None
            or not density.column_family
            or not (name in formulas or name in samples.definitions)
        ):
            raise SpecError(
                f"the chain did not sample {name}, so its prior cannot be changed here: leave it out. If the "
                f"likelihood was marginalised over it, reweight with '{name} *= ...'"
            )
        statements.append({name: density.column_family})
    return statements
